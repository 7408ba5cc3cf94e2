//! Java's properties format: `key=value`, `key: value` or `key value`, with `\` escapes.
//!
//! Java drops a backslash that starts no escape. Here, a value that was plainly written without
//! escapes is taken as typed, and one that could be meant either way cannot be used.

use std::collections::BTreeMap;

/// The characters that a backslash may stand before, besides `u` and four hexadecimal digits.
const ESCAPED: &str = "\\tnrf:=#! \"',";

#[derive(Debug, PartialEq)]
pub enum Property {
    Known {
        text: String,
        /// How many bytes of white space end the line, where its author may not have seen them.
        padding: usize,
    },
    /// The value has a backslash before this character, which may or may not be an escape.
    Ambiguous(char),
}

pub fn parse(file: &str) -> BTreeMap<String, Property> {
    let mut properties = BTreeMap::new();
    let mut lines = file.lines().map(str::trim_start);
    while let Some(mut line) = lines.next() {
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let is_path = is_windows_path(split(line).1);
        let mut whole = String::new();
        while ends_with_escape(line) && !is_path {
            whole.push_str(&line[..line.len() - 1]);
            line = lines.next().unwrap_or_default();
        }
        whole.push_str(line);
        let (key, value) = split(&whole);
        properties.insert(unescape(key), read_value(value));
    }
    properties
}

/// The key and the value of a line, both as typed.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c: char| {
        let ends = !escaped && matches!(c, '=' | ':' | ' ' | '\t');
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())
}

fn read_value(typed: &str) -> Property {
    let strays = stray_escapes(typed);
    // Whoever doubles a backslash may be writing escapes, and have forgotten one.
    let has_doubled = typed.contains(r"\\");
    let is_unescaped =
        is_windows_path(typed) || (!has_doubled && strays.iter().any(|c| c.is_alphanumeric()));
    let visible = typed.trim_end_matches([' ', '\t']);
    let padding = typed.len() - visible.len();
    match strays.first() {
        _ if is_unescaped => Property::Known { text: typed.into(), padding },
        Some(&stray) => Property::Ambiguous(stray),
        None if ends_with_escape(visible) => Property::Known { text: unescape(typed), padding: 0 },
        None => Property::Known { text: unescape(typed), padding },
    }
}

fn ends_with_escape(text: &str) -> bool {
    (text.len() - text.trim_end_matches('\\').len()) % 2 == 1
}

/// Whether `value` starts as `C:\temp` or `..\temp` does, with one backslash.
fn is_windows_path(value: &str) -> bool {
    let Some((start, rest)) = value.split_once('\\') else { return false };
    let is_drive = matches!(start.as_bytes(), [letter, b':'] if letter.is_ascii_alphabetic());
    (is_drive || matches!(start, "." | "..")) && !rest.starts_with('\\')
}

/// The characters that follow a backslash and make no escape with it.
fn stray_escapes(text: &str) -> Vec<char> {
    let mut strays = Vec::new();
    let mut chars = text.chars();
    while chars.any(|c| c == '\\') {
        let is_unicode = code_unit(chars.as_str()).is_some();
        strays.extend(chars.next().filter(|c| !is_unicode && !ESCAPED.contains(*c)));
    }
    strays
}

/// The UTF-16 code unit, if `text` starts with `u` and four hexadecimal digits.
fn code_unit(text: &str) -> Option<u16> {
    u16::from_str_radix(text.strip_prefix('u')?.get(..4)?, 16).ok()
}

fn unescape(text: &str) -> String {
    // The text is gathered as UTF-16, since two `\u` escapes can make one character.
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            if let Some(unit) = code_unit(chars.as_str()) {
                units.push(unit);
                chars.nth(4);
                continue;
            }
            c = match chars.next().unwrap_or('\\') {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'f' => '\x0c',
                other => other,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}
