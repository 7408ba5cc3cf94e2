//! Values as an operator may see them: of bounded size, and without secrets.
//!
//! The work is bounded too, since it is done on an executor's thread.

use storm_topology::{inspect, tap};

use crate::secrets::redact;
use crate::value::encoding;
use crate::{ToValue, Value, ValueRef};

/// A larger list or map is not opened, since that takes decoding all of it.
const MAX_NESTED_BYTES: usize = 64 << 10;
/// This many bytes are more than the longest start of a secret that the redactor does not know for
/// one.
const UNSAFE_END_BYTES: usize = 32;
const MASK: &str = "***";
const MORE: &str = "…";

pub(super) struct Excerpt {
    json: Vec<u8>,
    /// A longer string is cut, and so is the whole once it has `max_bytes`.
    max_text_bytes: usize,
    max_bytes: usize,
    pub cut: bool,
    /// How many bytes were decoded for it.
    pub decoded: usize,
}

impl Excerpt {
    fn new(max_text_bytes: usize, max_bytes: usize) -> Self {
        Self { json: Vec::new(), max_text_bytes, max_bytes, cut: false, decoded: 0 }
    }

    pub fn of_state(state: &Value) -> Self {
        let mut excerpt = Self::new(inspect::MAX_TEXT_BYTES, inspect::MAX_STATE_BYTES);
        excerpt.write_owned(state);
        excerpt
    }

    /// A JSON array with an item for each value.
    pub fn of<'a>(values: impl Iterator<Item = ValueRef<'a>>) -> Self {
        let mut excerpt = Self::new(tap::MAX_TEXT_BYTES, tap::MAX_TUPLE_BYTES);
        excerpt.json.push(b'[');
        for (at, value) in values.enumerate() {
            excerpt.json.extend((at > 0).then_some(b','));
            excerpt.write(value);
        }
        excerpt.json.push(b']');
        excerpt
    }

    pub fn into_json(self) -> String {
        String::from_utf8(self.json).unwrap_or_default()
    }

    fn is_full(&self) -> bool {
        self.json.len() >= self.max_bytes
    }

    fn write(&mut self, value: ValueRef<'_>) {
        match value {
            _ if self.is_full() => self.leave_out(MORE),
            ValueRef::String(text) => self.write_text(text),
            ValueRef::Bytes(bytes) => {
                let start = |length: usize| &bytes[..bytes.len().min(length)];
                let shown = start(self.max_text_bytes / 4 * 3);
                self.cut |= shown.len() < bytes.len();
                let text = String::from_utf8_lossy(start(shown.len() + UNSAFE_END_BYTES));
                self.write_unless_secret(ValueRef::Bytes(shown), &text);
            }
            ValueRef::Nested(nested) => match encoding::encoded_len(nested).unwrap_or_default() {
                size if self.decoded + size > MAX_NESTED_BYTES => {
                    self.leave_out(&format!("{MORE} ({size} bytes)"));
                }
                size => {
                    self.decoded += size;
                    self.write_owned(&value.into());
                }
            },
            ValueRef::Decimal(number) if number.text().len() > self.max_text_bytes => {
                self.write_text(&number.text());
            }
            _ => self.write_unless_secret(value, &value.to_string()),
        }
    }

    fn write_owned(&mut self, value: &Value) {
        match value {
            Value::List(items) => self.write_all(b"[]", items.iter().map(|item| (None, item))),
            Value::Map(entries) => {
                self.write_all(b"{}", entries.iter().map(|(key, value)| (Some(&**key), value)));
            }
            _ => self.write(value.to_value_ref()),
        }
    }

    fn write_all<'a>(
        &mut self,
        [open, close]: &[u8; 2],
        items: impl Iterator<Item = (Option<&'a str>, &'a Value)>,
    ) {
        self.json.push(*open);
        for (at, (key, item)) in items.enumerate() {
            if self.is_full() {
                self.cut = true;
                break;
            }
            self.json.extend((at > 0).then_some(b','));
            if let Some(key) = key {
                self.write_text(key);
                self.json.push(b':');
            }
            self.write_owned(item);
        }
        self.json.push(*close);
    }

    fn write_text(&mut self, text: &str) {
        let (text, cut) = shorten(text, self.max_text_bytes);
        self.cut |= cut;
        ValueRef::String(&text).write_json(&mut self.json);
    }

    fn write_unless_secret(&mut self, value: ValueRef<'_>, as_text: &str) {
        let shown = if redact(as_text) == as_text { value } else { ValueRef::String(MASK) };
        shown.write_json(&mut self.json);
    }

    fn leave_out(&mut self, instead: &str) {
        self.cut = true;
        ValueRef::String(instead).write_json(&mut self.json);
    }
}

/// Redacts text and cuts it to about `limit`. Returns whether it was cut.
pub(super) fn shorten(text: &str, limit: usize) -> (String, bool) {
    if text.len() <= limit + UNSAFE_END_BYTES {
        return (redact(text), false);
    }
    let mut start = redact(&text[..text.floor_char_boundary(limit + UNSAFE_END_BYTES)]);
    start.truncate(start.floor_char_boundary(start.len().saturating_sub(UNSAFE_END_BYTES)));
    (start + MORE, true)
}
