//! All that commands print. A closed pipe never panics, and no text can steer the terminal.

use std::fmt::Write as _;
use std::io::{self, Write};

use anyhow::Context;
use comfy_table::{CellAlignment, presets};

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long, env = "STORM_JSON")]
    pub json: bool,
}

/// The reader of stdout has gone, as `head` does. The command ends quietly, with status 0.
#[derive(Debug, thiserror::Error)]
#[error("stdout is closed")]
pub struct Closed;

/// Prints data to stdout, and ends its last line.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(escape_lines(text).as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        result => result.context("cannot write to stdout"),
    }
}

/// Prints progress, a warning or an error to stderr, and ends its last line.
pub fn note(text: &str) {
    // With stderr gone, there is nowhere to say so.
    let _ = io::stderr().write_all(escape_lines(text).as_bytes());
}

pub fn json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

/// Lays out rows in columns. A heading that starts with `>` aligns its column to the right.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).set_header(headings.map(|it| it.trim_start_matches('>')));
    for row in rows {
        table.add_row(row.map(|cell| if cell.is_empty() { "-".into() } else { one_line(&cell) }));
    }
    for (column, heading) in table.column_iter_mut().zip(headings) {
        column.set_padding((0, 2));
        if heading.starts_with('>') {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Makes a cell one line, so that it can neither forge a row nor be measured wrongly.
fn one_line(text: &str) -> String {
    escape_lines(text).trim_end().replace(['\n', '\t'], " ")
}

fn escape_lines(text: &str) -> String {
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

/// Whether `character` is a control character, or a mark that reorders the text after it.
fn steers_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_are_shown_and_not_sent() {
        let text = "a\x1b[2Jb\u{9b}c\rd\u{202e}\té\r\nnext";
        assert_eq!(escape_lines(text), "a\\u001b[2Jb\\u009bc\\u000dd\\u202e\té\nnext\n");
    }

    #[test]
    fn a_table_lines_up_whatever_its_cells_hold() {
        let rows = [["单词", "7", "a\nb"], ["\x07", "1000", ""]].map(|row| row.map(String::from));
        let expected = "ID         N  NOTE\n单词       7  a b\n\\u0007  1000  -";
        assert_eq!(table(["ID", ">N", "NOTE"], rows), expected);
    }

    #[test]
    fn json_means_the_same_after_escaping() {
        let value = serde_json::json!({ "error": "\x1b\x7f\u{9b}\u{202e}\n" });
        let printed = escape_lines(&serde_json::to_string_pretty(&value).unwrap());
        assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap(), value);
    }
}
