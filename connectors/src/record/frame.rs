//! Where the first record of a text ends. `None` means that only more text can tell.
//!
//! A record that spans lines and turns out to be broken is cut back to its first line, so that one
//! stray quote or brace costs one line.

use super::csv::Table;

/// The longest record, in bytes of UTF-8.
pub const MAX_RECORD_BYTES: usize = 4 << 20;

/// How many lines that look like rows an open quote may hold back, where they may come slowly.
const MAX_LIVE_ROW_LINES: usize = 100;

/// The deepest nesting that is followed. It is above what a record may have, and bounds how often
/// the same text is scanned.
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
pub fn ending_at(end: usize, text: &[u8], at_end: bool) -> Option<Frame> {
    let ending = match text[end..] {
        [b'\r', b'\n', ..] => 2,
        [] | [b'\r'] if !at_end || text.is_empty() => return None,
        [] => 0,
        _ => 1,
    };
    Some(Frame { end, next: end + ending, lines: 1 })
}

#[inline]
pub fn row(text: &[u8], at_end: bool, is_live: bool, table: &Table) -> Option<Frame> {
    let first = line(text, at_end)?;
    if !table.dialect.may_continue(&text[..first.end]) {
        return Some(first);
    }
    let end = table.dialect.row_end(text);
    if end == Some(first.end) {
        return Some(first);
    }
    let within = &text[..end.unwrap_or(text.len())];
    if is_live
        && let Some(limit) = memchr::memchr_iter(b'\n', within).nth(MAX_LIVE_ROW_LINES)
        && table.has_rows_within(&String::from_utf8_lossy(&text[..limit]))
    {
        return Some(first);
    }
    let Some(whole) = end.and_then(|end| ending_at(end, text, at_end)) else {
        return give_up(text, at_end);
    };
    if whole.end > MAX_RECORD_BYTES || !table.fits(&String::from_utf8_lossy(within)) {
        return Some(first);
    }
    Some(Frame { lines: breaks(&text[..whole.end]) + 1, ..whole })
}

/// A line of JSON, or its first object if another follows on the same line.
#[inline]
pub fn json_line(text: &[u8], at_end: bool) -> Option<Frame> {
    let mut is_searching = true;
    let first = usize::from(text.first() == Some(&b'{'));
    for at in memchr::memchr3_iter(b'\n', b'\r', b'{', &text[first..]).map(|at| first + at) {
        if text[at] != b'{' {
            return ending_at(at, text, at_end);
        }
        if is_searching && text[..at].trim_ascii_end().ends_with(b"}") {
            is_searching = false;
            // Those braces may be within a text, so only the first object's own end counts.
            if let Closing::At(end) = closing(text, true)
                && text.trim_ascii_start().starts_with(b"{")
                && text[end..].iter().find(|it| !b" \t".contains(it)) == Some(&b'{')
            {
                return Some(Frame { end, next: end, lines: 0 });
            }
        }
    }
    ending_at(text.len(), text, at_end)
}

/// The next object of a JSON document, or else the brackets, commas and space before it.
pub fn object(text: &[u8], at_end: bool) -> Option<Frame> {
    let is_between = |byte: &&u8| byte.is_ascii_whitespace() || b"[],".contains(byte);
    match text.iter().take_while(is_between).count() {
        0 if text.first() == Some(&b'{') => {}
        0 => return element(text, at_end),
        next => return Some(Frame { end: 0, next, lines: line_feeds(&text[..next]) }),
    }
    match closing(text, false) {
        Closing::At(end) => Some(Frame { end, next: end, lines: line_feeds(&text[..end]) }),
        Closing::Broken => line(text, at_end),
        Closing::Open => give_up(text, at_end),
    }
}

/// Where the object that starts a text ends.
enum Closing {
    /// The object ends at this offset, just after its closing brace.
    At(usize),
    Broken,
    Open,
}

fn closing(text: &[u8], is_one_line: bool) -> Closing {
    let mut depth = 0;
    let mut in_text = false;
    let mut is_escaped = false;
    for (at, &byte) in text.iter().enumerate().take(MAX_RECORD_BYTES) {
        match byte {
            b'\n' if in_text => return Closing::Broken,
            b'\n' | b'\r' if is_one_line => return Closing::Broken,
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => in_text = !in_text,
            b'{' if !in_text && depth == MAX_BRACES => return Closing::Broken,
            b'{' if !in_text => depth += 1,
            b'}' if !in_text && depth > 1 => depth -= 1,
            b'}' if !in_text => return Closing::At(at + 1),
            _ => {}
        }
    }
    Closing::Open
}

/// Something that is no object, up to the next comma or the end of its line.
fn element(text: &[u8], at_end: bool) -> Option<Frame> {
    let mut in_text = false;
    let mut is_escaped = false;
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
            let first = json_line(text, at_end)?;
            match (text[..first.end].trim_ascii_end(), text[first.next..].trim_ascii_start()) {
                (b"{", _) => Some(true),
                // The first object goes on with a key in the next line.
                ([.., b',' | b'{'], []) if !at_end => None,
                ([.., b',' | b'{'], below) => Some(below.starts_with(b"\"")),
                _ => Some(false),
            }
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
