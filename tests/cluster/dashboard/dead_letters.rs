//! A topology's dead letters on its page.

use super::browser::Browser;
use super::card;
use crate::harness::Cluster;

#[test]
#[ignore = "needs Chromium, which .ci/dashboard installs"]
fn dead_letters_show_as_text_and_are_replayed_and_cleared() {
    let cluster = Cluster::start(1);
    let input = cluster.write("in.txt", "1\n<b>bad</b>\n<b>bad</b>\n");
    let yaml = format!(
        "name: job
spouts: [{{ id: s, kind: file, with: {{ path: {} }} }}]
bolts: [{{ id: f, kind: filter, input: s, with: {{ when: int(line) > 0 }} }}]",
        input.display()
    );
    cluster.submit_yaml("job", &yaml);
    let browser = Browser::start();
    browser.open(&cluster.nodes[0], "/topology/job");
    browser.sees("main", "It has 2 dead letters.");
    browser.sees(&card("Dead letters", "td"), r#"{"line":"<b>bad</b>"}"#);
    assert_eq!(browser.count(&card("Dead letters", "tbody tr")), 2);

    for verb in ["Replay", "Clear"] {
        browser.sees("main", "It has 2 dead letters.");
        browser.click("main p button", verb);
        browser.click("dialog button", verb);
        browser.wait_until("!$('dialog')");
    }
    assert_eq!(cluster.get("topology/job/dead-letters")["count"], 0);
    browser.wait_until("!$('main').textContent.includes('It has 2')");
}
