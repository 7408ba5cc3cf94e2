//! Values as JSON text.

use std::fmt;

use base64::Engine;

use super::{ToValue, Value, ValueRef};

impl ValueRef<'_> {
    /// Appends it as JSON. A decimal is a number with all its digits, a timestamp is RFC 3339
    /// text, bytes are Base64 text, and a float that is not finite is `null`.
    #[inline]
    pub fn write_json(self, out: &mut Vec<u8>) {
        self.write_json_as::<false>(out);
    }

    /// Appends it as JSON. With `PYTHON`, floats that are not finite are spelled as Python reads them.
    pub(crate) fn write_json_as<const PYTHON: bool>(self, out: &mut Vec<u8>) {
        fn plain(value: impl serde::Serialize, out: &mut Vec<u8>) {
            serde_json::to_writer(out, &value).expect("writing a scalar to memory cannot fail");
        }
        match self {
            ValueRef::String(text) if !needs_escapes(text.as_bytes()) => {
                out.reserve(text.len() + 2);
                out.push(b'"');
                out.extend_from_slice(text.as_bytes());
                out.push(b'"');
            }
            ValueRef::Null => out.extend(b"null"),
            ValueRef::Bool(value) => plain(value, out),
            ValueRef::Int(value) => plain(value, out),
            ValueRef::Float(value) if PYTHON && value.is_nan() => out.extend(b"NaN"),
            ValueRef::Float(f64::INFINITY) if PYTHON => out.extend(b"Infinity"),
            ValueRef::Float(f64::NEG_INFINITY) if PYTHON => out.extend(b"-Infinity"),
            ValueRef::Float(value) => plain(value, out),
            ValueRef::Decimal(value) => out.extend(value.text().as_bytes()),
            ValueRef::Timestamp(value) => {
                out.push(b'"');
                value.write(out);
                out.push(b'"');
            }
            ValueRef::String(value) => plain(value, out),
            ValueRef::Bytes(value) => plain(base64::prelude::BASE64_STANDARD.encode(value), out),
            ValueRef::Nested(nested) => match &*nested.value() {
                Value::List(items) => {
                    write_json_list::<PYTHON>(items.iter().map(Value::to_value_ref), out)
                }
                Value::Map(entries) => joined(b"{}", entries, out, |(key, value), out| {
                    plain(key, out);
                    out.push(b':');
                    value.to_value_ref().write_json_as::<PYTHON>(out);
                }),
                other => other.to_value_ref().write_json_as::<PYTHON>(out),
            },
        }
    }
}

/// Whether `text` has a quote, a backslash or a control character. It tests eight bytes at a time.
#[inline]
fn needs_escapes(text: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
    let equal = |word: u64, byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
    let flags = |bytes: &[u8; 8]| {
        let word = u64::from_le_bytes(*bytes);
        (below(word, b' ') | equal(word, b'"') | equal(word, b'\\')) & (ONES << 7)
    };
    match text.last_chunk() {
        Some(last) => text.as_chunks().0.iter().fold(flags(last), |all, it| all | flags(it)) != 0,
        None => text.iter().any(|&byte| byte < b' ' || byte == b'"' || byte == b'\\'),
    }
}

pub(crate) fn write_json_list<'a, const PYTHON: bool>(
    values: impl Iterator<Item = ValueRef<'a>>,
    out: &mut Vec<u8>,
) {
    joined(b"[]", values, out, ValueRef::write_json_as::<PYTHON>);
}

fn joined<T>(
    [open, close]: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(*open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(*close);
}

impl fmt::Display for ValueRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut json = Vec::new();
        self.write_json(&mut json);
        f.write_str(&String::from_utf8_lossy(&json))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_value_ref().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_has_a_json_form() {
        let value = Value::List(vec![
            Value::Null,
            u64::MAX.into(),
            Value::Decimal("0.10".parse().unwrap()),
            f64::NAN.into(),
            Value::Timestamp("2026-01-02T03:04:05.5+01:00".parse().unwrap()),
            Value::Bytes(vec![0, 255]),
            Value::Map([("é\"\n".to_string(), true.into())].into()),
        ]);
        assert_eq!(
            value.to_string(),
            r#"[null,18446744073709551615,0.10,null,"2026-01-02T02:04:05.5Z","AP8=",{"é\"\n":true}]"#
        );
    }
}
