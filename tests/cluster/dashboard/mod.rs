//! The dashboard, in Chromium, on real nodes. Only `serving` needs no browser.

mod actions;
mod browser;
mod dead_letters;
mod failures;
mod login;
mod pages;
mod serving;
mod text;
mod watermarks;

use self::browser::Browser;
use crate::harness::wait_until;

/// Light enough to run beside a browser.
const WORDS: &str = "
spouts: [{ id: lines, kind: generator, with: { records: sentences, rate: 20 } }]
bolts:
  - { id: split, kind: split, input: lines, numTasks: 2 }
  - { id: count, kind: count, input: split, parallelism: 2, with: { by: [word] } }
";

/// The selector of what is within the card with this title.
fn card(title: &str, within: &str) -> String {
    format!("[aria-label='{title}'] {within}")
}

impl Browser {
    /// Waits until this text is drawn anew, as an uptime is with each update.
    #[track_caller]
    fn sees_change(&self, selector: &str) {
        let before = self.text(selector);
        wait_until(&format!("{selector} changes"), || self.text(selector) != before);
    }

    /// Clicks an action's button, and then the same verb in its dialog.
    #[track_caller]
    fn confirm(&self, verb: &str, fields: &[(&str, &str)]) {
        self.click(".heading button", verb);
        for (name, value) in fields {
            self.fill(&format!("dialog [name={name}]"), value);
        }
        self.click("dialog button", verb);
    }

    /// Waits until the Acked column of the spouts has passed what it shows now.
    #[track_caller]
    fn sees_acks_rise(&self) {
        let acked = || {
            let cell = self.text(&card("Spouts", "td:nth-child(8)"));
            cell.replace(',', "").parse::<u64>().ok()
        };
        let before = crate::harness::wait_for("the spouts are shown", acked);
        wait_until("the page shows more acks", || acked() > Some(before));
    }
}
