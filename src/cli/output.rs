//! All that commands print. A closed pipe never panics, and no text can steer the terminal.

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::Context;

/// The reader of stdout has gone, as `head` does. The command ends quietly, with status 0.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct Closed;

/// Prints data to stdout, and ends its last line.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(harmless_lines(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        result => result.context("cannot write to stdout"),
    }
}

/// Prints progress, a warning or an error to stderr, and ends its last line.
pub fn note(text: &str) {
    // With stderr gone, there is nowhere to say so.
    let _ = io::stderr().write_all(harmless_lines(text).as_bytes());
}

fn harmless_lines(text: &str) -> String {
    let mut clean = String::with_capacity(text.len() + 1);
    for line in text.lines() {
        for character in line.chars() {
            if character != '\t' && steers_terminal(character) {
                // This is also how JSON spells it, so that printed JSON stays valid.
                let _ = write!(clean, "\\u{:04x}", u32::from(character));
            } else {
                clean.push(character);
            }
        }
        clean.push('\n');
    }
    clean
}

/// Control characters, and the marks that reorder the text after them.
fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_and_not_sent() {
        let text = "a\x1b[2Jb\u{9b}c\rd\u{202e}\té\r\nnext";
        assert_eq!(harmless_lines(text), "a\\u001b[2Jb\\u009bc\\u000dd\\u202e\té\nnext\n");
    }

    #[test]
    fn json_means_the_same_after_escaping() {
        let value = serde_json::json!({ "error": "\x1b\x7f\u{9b}\u{202e}\n" });
        let printed = harmless_lines(&serde_json::to_string_pretty(&value).unwrap());
        assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap(), value);
    }
}
