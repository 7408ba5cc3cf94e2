//! Values as JSON text.

use std::fmt;

use base64::Engine;

use super::{ToValue, Value, ValueRef};

impl ValueRef<'_> {
    /// Appends it as JSON. A decimal is a number with all its digits, a timestamp is RFC 3339
    /// text, bytes are Base64 text, and a float that is not finite is `null`.
    pub fn write_json(self, out: &mut Vec<u8>) {
        self.write_json_as::<false>(out);
    }

    /// Appends it as JSON. With `PYTHON`, floats that are not finite are spelled as Python reads them.
    pub(crate) fn write_json_as<const PYTHON: bool>(self, out: &mut Vec<u8>) {
        fn plain(value: impl serde::Serialize, out: &mut Vec<u8>) {
            serde_json::to_writer(out, &value).expect("writing a scalar to memory cannot fail");
        }
        match self {
            ValueRef::Null => out.extend(b"null"),
            ValueRef::Bool(value) => plain(value, out),
            ValueRef::Int(value) => plain(value, out),
            ValueRef::Float(value) if PYTHON && value.is_nan() => out.extend(b"NaN"),
            ValueRef::Float(f64::INFINITY) if PYTHON => out.extend(b"Infinity"),
            ValueRef::Float(f64::NEG_INFINITY) if PYTHON => out.extend(b"-Infinity"),
            ValueRef::Float(value) => plain(value, out),
            ValueRef::Decimal(value) => out.extend(value.text().as_bytes()),
            ValueRef::Timestamp(value) => plain(value.to_string(), out),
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
