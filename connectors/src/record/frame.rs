//! Where the first record of a text ends. `None` means that only more text can tell.
//!
//! A record that spans lines and turns out to be broken is cut back to its first line, so that one
//! stray quote or brace costs one line.

use super::csv::{self, Table};

/// The longest record, in bytes of UTF-8.
pub const MAX_RECORD_BYTES: usize = 4 << 20;

/// How long an open quote may hold back the rows after it, where they may come slowly.
const MAX_LIVE_ROW_LINES: u64 = 100;

/// Above what a record may have. It bounds how often the same text is scanned.
const MAX_BRACES: usize = 128;

#[derive(Debug, Clone, Copy)]
pub struct Frame {
    /// Where the record ends.
    pub end: usize,
    /// Where the next one starts.
    pub next: usize,
    /// The line breaks before that.
    pub lines: u64,
}

/// A line ends at LF, CRLF or CR.
#[inline]
pub fn line(text: &[u8], at_end: bool) -> Option<Frame> {
    ending_at(memchr::memchr2(b'\n', b'\r', text).unwrap_or(text.len()), text, at_end)
}

#[inline]
fn ending_at(end: usize, text: &[u8], at_end: bool) -> Option<Frame> {
    let ending = match text[end..] {
        [b'\r', b'\n', ..] => 2,
        [] | [b'\r'] if !at_end || text.is_empty() => return None,
        [] => 0,
        _ => 1,
    };
    Some(Frame { end, next: end + ending, lines: 1 })
}

pub fn row(text: &[u8], at_end: bool, is_live: bool, table: &Table) -> Option<Frame> {
    let first = line(text, at_end)?;
    if !text[..first.end].contains(&b'"') {
        return Some(first);
    }
    let whole = csv::row_end(text, table.delimiter).and_then(|end| ending_at(end, text, at_end));
    let Some(whole) = whole else {
        return give_up(text, at_end)
            .or_else(|| (is_live && line_feeds(text) > MAX_LIVE_ROW_LINES).then_some(first));
    };
    let is_sound = |row: &[u8]| {
        let row = String::from_utf8_lossy(row);
        csv::split(&row, table.delimiter).is_ok_and(|cells| table.has_width(&cells))
    };
    if whole.end == first.end || whole.end > MAX_RECORD_BYTES || !is_sound(&text[..whole.end]) {
        return Some(first);
    }
    Some(Frame { lines: breaks(&text[..whole.next]), ..whole })
}

/// The next object of a JSON document, or else the brackets, commas and space before it.
pub fn object(text: &[u8], at_end: bool) -> Option<Frame> {
    let is_between = |byte: &&u8| byte.is_ascii_whitespace() || b"[],".contains(byte);
    match text.iter().take_while(is_between).count() {
        0 if text.first() == Some(&b'{') => {}
        0 => return element(text, at_end),
        next => return Some(Frame { end: 0, next, lines: line_feeds(&text[..next]) }),
    }
    let (mut depth, mut in_text, mut is_escaped) = (0, false, false);
    for (at, &byte) in text.iter().enumerate().take(MAX_RECORD_BYTES) {
        match byte {
            b'\n' if in_text => return line(text, at_end),
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_text = !in_text,
            b'{' if !in_text && depth == MAX_BRACES => return line(text, at_end),
            b'{' if !in_text => depth += 1,
            b'}' if !in_text && depth > 1 => depth -= 1,
            b'}' if !in_text => {
                return Some(Frame { end: at + 1, next: at + 1, lines: line_feeds(&text[..at]) });
            }
            _ => {}
        }
    }
    give_up(text, at_end)
}

/// Something that is no object, up to the next comma or the end of its line.
fn element(text: &[u8], at_end: bool) -> Option<Frame> {
    let (mut in_text, mut is_escaped) = (false, false);
    for (at, &byte) in text.iter().enumerate() {
        match byte {
            b'\n' | b'\r' => break,
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_text = !in_text,
            b',' | b']' if !in_text => return Some(Frame { end: at, next: at, lines: 0 }),
            _ => {}
        }
    }
    line(text, at_end)
}

/// Whether JSON is laid out as an array or as indented objects, and not as one object a line.
pub fn is_document(text: &[u8], at_end: bool) -> Option<bool> {
    let text = text.trim_ascii_start();
    match (text.first(), text.get(1..).and_then(|rest| rest.trim_ascii_start().first())) {
        (None | Some(b'[' | b'{'), None) if !at_end => None,
        (Some(b'['), next) => Some(matches!(next, Some(b'{' | b']'))),
        (Some(b'{'), _) => {
            Some(line(text, true).is_some_and(|it| text[..it.end].trim_ascii_end() == b"{"))
        }
        _ => Some(false),
    }
}

fn give_up(text: &[u8], at_end: bool) -> Option<Frame> {
    line(text, at_end).filter(|_| at_end || text.len() > MAX_RECORD_BYTES)
}

fn line_feeds(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

fn breaks(text: &[u8]) -> u64 {
    let lone = memchr::memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n'));
    line_feeds(text) + lone.count() as u64
}
