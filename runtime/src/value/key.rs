//! The bytes of a key, which are a stored format. The tests pin them.
//!
//! A key's *identity* holds each of its values as plain text, so the number 1 and the text `1` are
//! one key. Text is taken as it is written, so `007` and `7` are two. The one exception is a whole
//! number that ends in `.0` or `.00`, as programs write one that they held as a float. Hashes and
//! equality go by the identity alone. A key of state also has the types of its values after it,
//! unless all are plain text, so that they come out as they went in.

use std::io::Write;

use smallvec::SmallVec;

use super::encoding::{Reader, store_bytes, tag};
use super::{Decimal, ToValue, Value, ValueRef};

/// Starts every identity but that of a lone scalar. No UTF-8 text holds this byte.
const COMPOSITE: u8 = 0xff;
/// Parts an identity from its types. No UTF-8 text holds this byte either.
const TYPES: u8 = 0xfe;

/// One byte for each scalar of a key. None is valid in UTF-8, so a key's last byte tells whether it
/// has types. Where a value has come in two types, the lower one is kept.
mod typed {
    pub const NULL: u8 = 0xf5;
    pub const BOOL: u8 = 0xf6;
    pub const WHOLE: u8 = 0xf7;
    pub const DECIMAL: u8 = 0xf8;
    pub const FLOAT: u8 = 0xf9;
    pub const TIMESTAMP: u8 = 0xfa;
    pub const TEXT: u8 = 0xfb;
    /// Text whose `.0` the identity leaves out.
    pub const TEXT_AND_ZERO: u8 = 0xfc;
    /// Text whose `.00` the identity leaves out.
    pub const TEXT_AND_ZEROS: u8 = 0xfd;
    /// Bytes are known by their tag, so they share a type.
    pub const BYTES: u8 = TEXT_AND_ZERO;
}

type Types = SmallVec<[u8; 32]>;

/// The identity of the key that has these values. A lone string needs no copy.
#[inline]
pub(crate) fn identity<'a>(
    values: impl ExactSizeIterator<Item = ValueRef<'a>>,
    buffer: &'a mut Vec<u8>,
) -> &'a [u8] {
    identity_of(with_types(values, buffer))
}

/// The identity of the key that has these values, followed by their types.
#[inline]
pub(crate) fn with_types<'a>(
    mut values: impl ExactSizeIterator<Item = ValueRef<'a>>,
    buffer: &'a mut Vec<u8>,
) -> &'a [u8] {
    let first = values.next();
    match (first, values.len()) {
        (Some(ValueRef::String(text)), 0) if without_zeros(text).1 == typed::TEXT => {
            return text.as_bytes();
        }
        (Some(lone), 0) if !matches!(lone, ValueRef::Bytes(_) | ValueRef::Nested(_)) => {
            buffer.clear();
            let kind = write_plain(lone, buffer);
            buffer.extend([TYPES, kind]);
        }
        _ => write_composite(first.into_iter().chain(values), buffer),
    }
    buffer
}

/// The identity of a key that is one text.
#[inline]
pub(crate) fn identity_of_text(text: &str) -> &[u8] {
    without_zeros(text).0.as_bytes()
}

/// The part of a key's bytes that is its identity.
#[inline]
pub(crate) fn identity_of(key: &[u8]) -> &[u8] {
    if !has_types(key) {
        return key;
    }
    &key[..key.iter().rposition(|&byte| byte == TYPES).unwrap_or(key.len())]
}

#[inline]
pub(crate) fn has_types(key: &[u8]) -> bool {
    matches!(key.last(), Some(typed::NULL..=typed::TEXT_AND_ZEROS))
}

/// Gives `key` the types of `other`, which has the same identity, wherever they are to be preferred.
/// The result does not depend on which of the two came first.
pub(crate) fn merge_types(key: &mut SmallVec<[u8; 16]>, other: &[u8]) {
    let start = identity_of(key).len();
    let types = other.get(start..).unwrap_or_default();
    if has_types(key) {
        key[start..].iter_mut().zip(types).for_each(|(own, other)| *own = (*own).min(*other));
    } else {
        key.extend_from_slice(types);
    }
}

/// The plain text of a text, and its type. Three zeros are kept, since `1.000` may be a thousand.
#[inline(always)]
fn without_zeros(text: &str) -> (&str, u8) {
    let (digits, kind) = match text.as_bytes() {
        [digits @ .., b'.', b'0'] => (digits, typed::TEXT_AND_ZERO),
        [digits @ .., b'.', b'0', b'0'] => (digits, typed::TEXT_AND_ZEROS),
        _ => return (text, typed::TEXT),
    };
    match digits {
        [b'0'] => ("0", kind),
        [b'-', b'1'..=b'9', rest @ ..] | [b'1'..=b'9', rest @ ..]
            if rest.iter().all(u8::is_ascii_digit) =>
        {
            (&text[..digits.len()], kind)
        }
        _ => (text, typed::TEXT),
    }
}

/// Appends a scalar's plain text, and returns its type.
#[inline]
fn write_plain(value: ValueRef<'_>, out: &mut Vec<u8>) -> u8 {
    match value {
        ValueRef::Null => typed::NULL,
        ValueRef::Bool(value) => {
            out.extend(if value { "true" } else { "false" }.as_bytes());
            typed::BOOL
        }
        ValueRef::Int(value) => {
            out.extend(itoa::Buffer::new().format(value).as_bytes());
            typed::WHOLE
        }
        ValueRef::Float(value) if value.fract() == 0.0 => {
            // Adding zero takes the sign off a negative zero.
            let _ = write!(out, "{:.0}", value + 0.0);
            typed::WHOLE
        }
        ValueRef::Float(value) => {
            let _ = write!(out, "{value}");
            typed::FLOAT
        }
        ValueRef::Decimal(value) => {
            out.extend(value.shortest().as_bytes());
            typed::DECIMAL
        }
        ValueRef::Timestamp(value) => {
            let _ = write!(out, "{value}");
            typed::TIMESTAMP
        }
        ValueRef::String(text) => {
            let (plain, kind) = without_zeros(text);
            out.extend(plain.as_bytes());
            kind
        }
        ValueRef::Bytes(bytes) => {
            out.extend(bytes);
            typed::BYTES
        }
        ValueRef::Nested(_) => unreachable!("a list or a map is written item by item"),
    }
}

fn write_composite<'a>(values: impl Iterator<Item = ValueRef<'a>>, out: &mut Vec<u8>) {
    let mut types = Types::new();
    out.clear();
    out.push(COMPOSITE);
    values.for_each(|value| write_tagged(value, out, &mut types));
    if types.iter().any(|&kind| kind != typed::TEXT) {
        out.push(TYPES);
        out.extend_from_slice(&types);
    }
}

/// Appends a value as [`Reader`] reads it, but with every scalar other than bytes as text.
fn write_tagged(value: ValueRef<'_>, out: &mut Vec<u8>, types: &mut Types) {
    let ValueRef::Nested(nested) = value else {
        out.push(if let ValueRef::Bytes(_) = value { tag::BYTES } else { tag::STRING });
        let start = out.len() + 4;
        out.resize(start, 0);
        types.push(write_plain(value, out));
        let length = (out.len() - start) as u32;
        out[start - 4..start].copy_from_slice(&length.to_le_bytes());
        return;
    };
    match &*nested.value() {
        Value::List(items) => {
            out.push(tag::LIST);
            out.extend((items.len() as u32).to_le_bytes());
            items.iter().for_each(|item| write_tagged(item.to_value_ref(), out, types));
        }
        Value::Map(entries) => {
            out.push(tag::MAP);
            out.extend((entries.len() as u32).to_le_bytes());
            for (name, item) in entries {
                store_bytes(name.as_bytes(), out);
                write_tagged(item.to_value_ref(), out, types);
            }
        }
        scalar => write_tagged(scalar.to_value_ref(), out, types),
    }
}

/// The values that [`with_types`] was given, each number in its shortest form.
pub(crate) fn values(key: &[u8]) -> Vec<Value> {
    let identity = identity_of(key);
    let mut values = untyped_values(identity);
    let mut types = key.iter().skip(identity.len() + 1).copied();
    values.iter_mut().for_each(|value| restore_types(value, &mut types));
    values
}

/// The values of an identity, which are text. It also reads a key of checkpoint format 1, whose
/// values are tagged with their own types.
pub(crate) fn untyped_values(identity: &[u8]) -> Vec<Value> {
    let Some(tagged) = identity.strip_prefix(&[COMPOSITE]) else {
        return vec![Value::String(String::from_utf8_lossy(identity).into_owned())];
    };
    let mut reader = Reader(tagged);
    std::iter::from_fn(|| reader.stored()).collect()
}

fn restore_types(value: &mut Value, types: &mut impl Iterator<Item = u8>) {
    match value {
        Value::List(items) => items.iter_mut().for_each(|item| restore_types(item, types)),
        Value::Map(entries) => entries.values_mut().for_each(|item| restore_types(item, types)),
        Value::String(text) => {
            if let Some(restored) = types.next().and_then(|kind| read_plain(text, kind)) {
                *value = restored;
            }
        }
        _ => _ = types.next(),
    }
}

fn read_plain(text: &str, kind: u8) -> Option<Value> {
    match kind {
        typed::NULL => Some(Value::Null),
        typed::BOOL => text.parse().ok().map(Value::Bool),
        typed::WHOLE | typed::DECIMAL => (text.parse().ok().map(Value::Int))
            .or_else(|| text.parse::<Decimal>().ok().map(Value::Decimal)),
        typed::FLOAT => text.parse().ok().map(Value::Float),
        typed::TIMESTAMP => text.parse().ok().map(Value::Timestamp),
        typed::TEXT_AND_ZERO => Some(format!("{text}.0").into()),
        typed::TEXT_AND_ZEROS => Some(format!("{text}.00").into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Timestamp, Values};

    fn key_of(values: impl Values) -> Vec<u8> {
        values.lend(|values| with_types(values.iter().copied(), &mut Vec::new()).to_vec())
    }

    fn is_one_key(left: impl Values, right: impl Values) -> bool {
        identity_of(&key_of(left)) == identity_of(&key_of(right))
    }

    fn decimal(text: &str) -> Decimal {
        text.parse().unwrap()
    }

    #[test]
    fn the_bytes_of_a_key_never_change() {
        let list = Value::List(vec![Value::Null, true.into(), 0.5.into()]);
        assert_eq!(key_of(("word",)), b"word");
        assert_eq!([key_of(("5.0",)), key_of(("5.00",))], [b"5\xfe\xfc", b"5\xfe\xfd"]);
        assert_eq!(key_of((500,)), b"500\xfe\xf7");
        assert_eq!(key_of((decimal("1.50"),)), b"1.5\xfe\xf8");
        assert_eq!(hex::encode(key_of(("7", "a"))), "ff060100000037060100000061");
        assert_eq!(hex::encode(key_of((7, "a"))), "ff060100000037060100000061fef7fb");
        assert_eq!(
            hex::encode(key_of((list,))),
            "ff080300000006000000000604000000747275650603000000302e35fef5f6f9"
        );
    }

    #[test]
    fn a_value_is_one_key_with_its_plain_text() {
        let time: Timestamp = "2026-03-25T15:05:00+01:00".parse().unwrap();
        let spellings: [(&str, Vec<Value>); 8] = [
            ("5", vec![5.into(), 5.0.into(), decimal("5.00").into(), decimal("0.5e1").into()]),
            ("0", vec![(-0.0).into(), decimal("-0.00").into(), decimal("0e5").into()]),
            ("-1.5", vec![(-1.5).into(), decimal("-1.50").into(), decimal("-15e-1").into()]),
            ("100", vec![decimal("100").into(), decimal("100.0").into(), decimal("1E2").into()]),
            ("9223372036854775808", vec![(1u64 << 63).into(), 2f64.powi(63).into()]),
            ("", vec![Value::Null]),
            ("true", vec![true.into()]),
            ("2026-03-25T14:05:00Z", vec![time.into()]),
        ];
        for (text, values) in spellings {
            for value in values {
                assert!(is_one_key((text,), (&value,)), "{value}");
                assert!(is_one_key((text, "a"), (&value, "a")), "{value}");
                let [texts, values] = [text.into(), value].map(|item| Value::List(vec![item]));
                assert!(is_one_key((texts,), (values,)), "{text}");
            }
        }
    }

    #[test]
    fn a_whole_number_that_was_written_as_a_float_is_that_number_and_keeps_its_spelling() {
        for (text, number) in [("2.0", 2), ("-20.00", -20), ("0.0", 0)] {
            assert!(is_one_key((text,), (number,)) && is_one_key((text, "a"), (number, "a")));
            assert_eq!(values(&key_of((text,))), [text.into()]);
            assert_eq!(values(&key_of((text, "a"))), [text.into(), "a".into()]);
        }
        for (text, other) in [("1.000", "1"), ("1.2.0", "1.2"), ("v1.0", "v1"), (".0", "")] {
            assert!(!is_one_key((text,), (other,)), "{text}");
        }
    }

    #[test]
    fn different_identifiers_stay_apart() {
        for (text, number) in
            [("007", "7"), ("1e3", "1000"), ("+1", "1"), ("1.10", "1.1"), ("-0", "0"), (" 1", "1")]
        {
            assert!(!is_one_key((text,), (number,)), "{text}");
            assert!(!is_one_key((text,), (decimal(number),)), "{text}");
        }
        assert!(!is_one_key(("12345678901234567890123",), (decimal("12345678901234567890124"),)));
        assert!(!is_one_key(("ab", "c"), ("a", "bc")));
        assert!(!is_one_key(("a",), (&b"a"[..],)));
    }

    #[test]
    fn a_key_gives_its_values_back_in_their_types() {
        let key = key_of((5.0, "5", decimal("1.50"), Value::Null, "", decimal("1e9999")));
        assert_eq!(Value::List(values(&key)).to_string(), r#"[5,"5",1.5,null,"",1e9999]"#);
    }

    #[test]
    fn a_value_that_came_as_text_and_as_a_number_is_a_number_in_either_order() {
        let keys = [key_of(("1", "2", "3")), key_of((1, "2", "3")), key_of(("1", 2, "3"))];
        for order in [[0, 1, 2], [1, 0, 2], [2, 1, 0]] {
            let mut merged = SmallVec::from_slice(&keys[order[0]]);
            order.iter().for_each(|&at| merge_types(&mut merged, &keys[at]));
            assert_eq!(Value::List(values(&merged)).to_string(), r#"[1,2,"3"]"#);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        #[test]
        fn the_values_of_a_key_make_the_same_key(
            given in proptest::collection::vec(crate::value::arbitrary(), 0..3),
        ) {
            prop_assert!(is_one_key(values(&key_of(&given)), &given));
        }
    }
}
