//! The one rule by which expressions and aggregates read values, as `docs/values.md` states it.
//!
//! Null and empty text are both missing. Text is read as the number, time or boolean that it
//! spells when it meets one. Whatever that leaves open is an error.

use std::cmp::Ordering;

pub use super::encoding::{entries, entry, fingerprint, items, nests_within};
pub use super::fixed::Fixed;
pub use super::number::{Exact, Form};
pub use super::shapes::marks_missing;
pub use super::timestamp::{LEAST_COUNT, billionths};
use super::{Timestamp, ValueRef, key, shapes};

/// What a value stands for, whether it is text or has a type of its own.
#[derive(Debug, Clone)]
pub enum Meaning {
    /// The value is null or empty text.
    Missing,
    /// The value is a finite number, or text that spells one. A boolean is 0 or 1.
    Number(Exact),
    /// The value is a timestamp, or RFC 3339 text.
    Time(Timestamp),
    /// The value is text that looks like an amount or a date, and has no single reading. Its
    /// characters would put it in the wrong order: `1,234`, `$5`, `9ms`, `01/04/2026`, `9:30`.
    Unclear,
    /// The value is any other text.
    Word,
    /// The value is bytes, a list, a map, or a number that is infinite or far too long.
    Other,
}

impl Meaning {
    /// Reads a value.
    pub fn of(value: ValueRef<'_>) -> Self {
        if let Some((number, _)) = Exact::of(value) {
            return Self::Number(number);
        }
        match value {
            _ if value.is_missing() => Self::Missing,
            ValueRef::Timestamp(time) => Self::Time(time),
            ValueRef::String(text)
                if starts_with_year(text)
                    && let Ok(time) = text.parse() =>
            {
                Self::Time(time)
            }
            ValueRef::String(text) if shapes::is_unclear(text) => Self::Unclear,
            ValueRef::String(_) => Self::Word,
            _ => Self::Other,
        }
    }
}

fn starts_with_year(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'9', _, _, b'0'..=b'9', b'-', ..])
}

/// Where an ISO 8601 date or time that has no offset would be if it were in UTC.
pub fn local_time(text: &str) -> Option<Timestamp> {
    let is_local = starts_with_year(text) && !text.ends_with(']');
    let local: jiff::civil::DateTime = is_local.then(|| text.parse().ok())??;
    let instant = jiff::tz::Offset::UTC.to_timestamp(local);
    Some(instant.map_or(Timestamp::LAST, |it| Timestamp::nearest(it.as_microsecond())))
}

/// The time that a value stands for where it meets one. Unlike an event time, a count that is too
/// small to tell its unit is none.
pub fn time(value: ValueRef<'_>) -> Option<Timestamp> {
    match value {
        ValueRef::Int(count) => Timestamp::from_count(count, 0),
        other => Timestamp::from_event(other),
    }
}

/// The boolean that a value stands for where it meets one.
pub fn boolean(value: ValueRef<'_>) -> Option<bool> {
    let is_any =
        |text: &str, words: [&str; 5]| words.iter().any(|it| it.eq_ignore_ascii_case(text));
    match value {
        ValueRef::Bool(value) => Some(value),
        ValueRef::String(text) if is_any(text, ["true", "t", "yes", "y", "1"]) => Some(true),
        ValueRef::String(text) if is_any(text, ["false", "f", "no", "n", "0"]) => Some(false),
        _ => None,
    }
}

/// The number that a value stands for, or why it is none.
#[inline(always)]
pub fn number(value: ValueRef<'_>) -> Result<(Exact, Form), String> {
    match value {
        ValueRef::Int(value) => Ok((Exact::Small(value.into(), 0), Form::Int)),
        ValueRef::Decimal(value) if let Some(Fixed { digits, scale }) = Fixed::of(value) => {
            Ok((Exact::Small(digits, scale), Form::Decimal))
        }
        _ => any_number(value),
    }
}

fn any_number(value: ValueRef<'_>) -> Result<(Exact, Form), String> {
    Exact::of(value).ok_or_else(|| match Meaning::of(value) {
        Meaning::Missing => "a missing value is no number".into(),
        Meaning::Unclear => unclear(value),
        _ => format!("{} is not a finite number of at most 400 digits", shown(value)),
    })
}

/// Bytes that are equal exactly when two values are one key. `buffer` is scratch space.
#[inline]
pub fn identity<'a>(value: ValueRef<'a>, buffer: &'a mut Vec<u8>) -> &'a [u8] {
    key::identity([value].into_iter(), buffer)
}

/// Lends a value's [`identity`]. That of text or of an integer needs no allocation.
#[inline]
pub fn with_identity<R>(value: ValueRef<'_>, read: impl FnOnce(&[u8]) -> R) -> R {
    match value {
        ValueRef::Int(number) => read(itoa::Buffer::new().format(number).as_bytes()),
        ValueRef::String(text) => read(key::identity_of_text(text)),
        _ => read(identity(value, &mut Vec::new())),
    }
}

/// One side of a comparison.
#[derive(Debug, Clone, Copy)]
pub struct Operand<'a> {
    /// The operand's value.
    pub value: ValueRef<'a>,
    /// Whether the user has said that it is text, as with quotes. A cell of CSV says nothing.
    pub is_declared_text: bool,
}

impl<'a> From<ValueRef<'a>> for Operand<'a> {
    fn from(value: ValueRef<'a>) -> Self {
        Self { value, is_declared_text: false }
    }
}

/// Whether two scalars are equal, or why that cannot be told.
pub fn equals(left: Operand<'_>, right: Operand<'_>) -> Result<bool, String> {
    use ValueRef::{Bool, String as Text, Timestamp as Instant};
    match (left.value, right.value) {
        (a, b) if a.is_missing() || b.is_missing() => Ok(a.is_missing() && b.is_missing()),
        (Text(a), Text(b)) if a != b && is_same_instant(a, b) => Ok(true),
        (Text(a), Text(b)) if a == b || left.is_declared_text || right.is_declared_text => {
            Ok(a == b)
        }
        (Text(a), Text(b)) if !a.contains('.') && !b.contains('.') => Ok(false),
        (a @ Text(_), b @ Text(_)) => match (Exact::of(a), Exact::of(b)) {
            (Some((one, _)), Some((other, _))) if one.compare(&other).is_eq() => Err(format!(
                "{} and {} are equal as numbers and differ as text: write `decimal(x)` or \
                 `string(x)` around one of them",
                shown(a),
                shown(b)
            )),
            _ => Ok(false),
        },
        (Bool(flag), text @ Text(_)) | (text @ Text(_), Bool(flag)) => {
            Ok(boolean(text) == Some(flag))
        }
        (a, b) => match (Meaning::of(a), Meaning::of(b)) {
            (Meaning::Other, _) | (_, Meaning::Other) => Ok(false),
            (Meaning::Number(_), Meaning::Word) | (Meaning::Word, Meaning::Number(_)) => Ok(false),
            (Meaning::Number(_), Meaning::Unclear) | (Meaning::Unclear, Meaning::Number(_))
                if significant_digits(a) != significant_digits(b) =>
            {
                Ok(false)
            }
            (Meaning::Number(_), Meaning::Time(_)) | (Meaning::Time(_), Meaning::Number(_))
                if !matches!((a, b), (Instant(_), _) | (_, Instant(_))) =>
            {
                Ok(time(a) == time(b))
            }
            _ => compare(left, right).map(Ordering::is_eq),
        },
    }
}

/// Whether two texts spell one instant, to the nanosecond.
fn is_same_instant(a: &str, b: &str) -> bool {
    let instant =
        |text: &str| starts_with_year(text).then(|| text.parse::<jiff::Timestamp>().ok())?;
    instant(b).is_some_and(|b| instant(a) == Some(b))
}

/// The time in UTC that a date, or declared text with no offset, stands for beside a timestamp.
fn time_in_utc(operand: Operand<'_>) -> Option<Timestamp> {
    let ValueRef::String(text) = operand.value else { return None };
    local_time(text).filter(|_| operand.is_declared_text || text.len() == "2026-03-25".len())
}

/// Two amounts that differ in these differ under any reading of their marks and units.
fn significant_digits(value: ValueRef<'_>) -> Vec<u8> {
    let mut digits = identity(value, &mut Vec::new()).to_vec();
    digits.retain(|digit| matches!(digit, b'1'..=b'9'));
    digits
}

/// How two scalars are ordered, or why they are not.
pub fn compare(left: Operand<'_>, right: Operand<'_>) -> Result<Ordering, String> {
    use Meaning::{Missing, Number, Time, Unclear, Word};
    let a = left.value;
    let b = right.value;
    let meanings = (Meaning::of(a), Meaning::of(b));
    let by_value = match &meanings {
        (Number(one), Number(other)) => Some(one.compare(other)),
        (Time(one), Time(other)) => Some(one.cmp(other)),
        (Time(one), Number(_)) => time(b).map(|other| one.cmp(&other)),
        (Number(_), Time(other)) => time(a).map(|one| one.cmp(other)),
        (Time(one), Word) if matches!(a, ValueRef::Timestamp(_)) => {
            time_in_utc(right).map(|other| one.cmp(&other))
        }
        (Word, Time(other)) if matches!(b, ValueRef::Timestamp(_)) => {
            time_in_utc(left).map(|one| one.cmp(other))
        }
        _ => None,
    };
    let is_alphabetical = match &meanings {
        (Missing, _) | (_, Missing) => false,
        _ if left.is_declared_text && right.is_declared_text => true,
        (Word | Time(_), Word | Time(_)) => true,
        // `3M` comes before `"N"`, but its characters would put `9:30` after `"10:00"`.
        (Word, Unclear) => left.is_declared_text && !starts_with_digit(a),
        (Unclear, Word) => right.is_declared_text && !starts_with_digit(b),
        (Word, _) => left.is_declared_text,
        (_, Word) => right.is_declared_text,
        _ => false,
    };
    match (by_value, a, b) {
        (Some(ordering), ..) => Ok(ordering),
        (None, ValueRef::String(a), ValueRef::String(b)) if is_alphabetical => by_characters(a, b),
        _ => Err(match meanings {
            (Missing, _) | (_, Missing) => {
                "a missing value has no order: test for it first, as in `x != null && x > 5`".into()
            }
            (Unclear, _) => unclear(a),
            (_, Unclear) => unclear(b),
            _ => format!("{} cannot be compared with {}", shown(a), shown(b)),
        }),
    }
}

fn starts_with_digit(value: ValueRef<'_>) -> bool {
    matches!(value, ValueRef::String(text) if text.starts_with(|it: char| it.is_ascii_digit()))
}

/// Orders two texts by their characters, unless those would put a time in the wrong place.
fn by_characters(a: &str, b: &str) -> Result<Ordering, String> {
    let is_dated = |text: &str| {
        matches!(text.as_bytes(), [b'1' | b'2', _, _, _, b'-' | b'/' | b'.', b'0' | b'1', _, ..])
            && text.bytes().take(4).all(|it| it.is_ascii_digit())
    };
    // A date alone stands for a day in the other's zone.
    let have_clocks = a.len().min(b.len()) > "2026-03-25".len();
    let is_instant = |text: &str| text.parse::<Timestamp>().is_ok();
    let differ_in_form = || {
        let mut pairs = a.bytes().zip(b.bytes()).take("2026-03-25T".len());
        pairs.any(|(a, b)| a != b && !(a.is_ascii_digit() && b.is_ascii_digit()))
            || (have_clocks && is_instant(a) != is_instant(b))
    };
    let is_unordered = match (is_dated(a), is_dated(b)) {
        (true, true) => differ_in_form(),
        (true, false) => marks_missing(b),
        (false, true) => marks_missing(a),
        (false, false) => false,
    };
    if is_unordered {
        let [a, b] = [a, b].map(|text| shown(ValueRef::String(text)));
        return Err(format!(
            "{a} and {b} are not times of one form: give each field the type `timestamp` in `types`"
        ));
    }
    Ok(a.cmp(b))
}

/// Why text that is [`Meaning::Unclear`] cannot be used as a number or put in order.
pub fn unclear(value: ValueRef<'_>) -> String {
    format!(
        "{} is no plain number or time: give its field a type in `types`, with a `notation` if it \
         needs one, or the type `text` to go by its characters",
        shown(value)
    )
}

/// The start of a value, for a message.
pub fn shown(value: ValueRef<'_>) -> String {
    let json = value.to_string();
    let start = &json[..json.floor_char_boundary(40)];
    format!("{start}{}", if start.len() < json.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ToValue, Value};

    fn meaning(text: &str) -> String {
        match Meaning::of(ValueRef::String(text)) {
            Meaning::Number(number) => number.to_string(),
            other => format!("{other:?}"),
        }
    }

    fn outcomes(left: impl Into<Value>, right: impl Into<Value>) -> (Option<bool>, Option<i8>) {
        let values = [left.into(), right.into()];
        let [left, right] = values.each_ref().map(|value| Operand::from(value.to_value_ref()));
        let order = |a, b| compare(a, b).ok().map(|ordering| ordering as i8);
        assert_eq!(equals(left, right).ok(), equals(right, left).ok());
        assert_eq!(order(left, right), order(right, left).map(|sign| -sign));
        (equals(left, right).ok(), order(left, right))
    }

    #[test]
    fn text_is_a_number_only_if_it_has_one_reading() {
        for (text, number) in
            [("007", "7"), ("+1e3", "1000"), ("-9,000.00", "-9000.00"), ("1,234,567", "1234567")]
        {
            assert_eq!(meaning(text), number);
        }
        for text in [
            "1,234",
            "12,5",
            "9.000,00",
            "1.234.567",
            "9 000",
            "$5",
            "5%",
            "(5)",
            "5 kg",
            "9ms",
            "01/04/2026",
            "25.03.2026 14:05",
            "25/Mar/2026",
            "25/Mar/2026:14:05:00 +0000",
            "3/5/26",
            "12/05/26",
            "03/2026",
            "2026-3-5",
            "Mar 25 2026",
            "Wed, 25 March 2026",
            "9:30",
            "10:15 PM",
            "2026-03-25 9:30",
            "EUR 9.00",
            "USD1500",
            "R$5",
            "512B",
            "9d",
            "9°C",
            "1500 bytes",
            "1h 30m",
        ] {
            assert_eq!(meaning(text), "Unclear", "{text}");
        }
        for text in [
            "N/A",
            "-",
            "NaN",
            "5ab",
            "1.2.3",
            "10.100.100.100",
            "2026-03-25",
            "Gate 5",
            "A12",
            "INV-12",
            "09:30",
            "2026-03",
            "2026/03/25",
            "2026-03-25 14:05:00",
            "marc-1",
            "12dec345-0000-4000-8000-000000000000",
        ] {
            assert_eq!(meaning(text), "Word", "{text}");
        }
    }

    #[test]
    fn text_is_read_as_what_it_meets() {
        let noon: Timestamp = "2026-03-25T12:00:00Z".parse().unwrap();
        assert_eq!(outcomes("500", 500), (Some(true), Some(0)));
        assert_eq!(outcomes("0.1", 0.1), (Some(true), Some(0)));
        assert_eq!(outcomes("10", "9"), (Some(false), Some(1)));
        assert_eq!(outcomes("b", "a"), (Some(false), Some(1)));
        assert_eq!(outcomes("2026-03-25T14:00:00+02:00", noon), (Some(true), Some(0)));
        assert_eq!(outcomes("2026-03-25T13:00:00+02:00", noon.to_string()).1, Some(-1));
        assert_eq!(outcomes(1_774_440_000, noon), (Some(true), Some(0)));
        assert_eq!(outcomes("TRUE", true).0, Some(true));
        assert_eq!(outcomes("", Value::Null), (Some(true), None));
    }

    #[test]
    fn times_go_by_their_characters_only_if_they_have_one_form() {
        for (earlier, later) in [
            ("09:30", "10:15"),
            ("2026-03-25 09:05:00", "2026-03-25 14:05:00"),
            ("2026-03-25", "2026-03-25T10:00:00Z"),
            ("2026-03", "2026-04-01"),
        ] {
            assert_eq!(outcomes(earlier, later).1, Some(-1), "{earlier}");
        }
        for (one, other) in [
            ("2026-03-25 14:05:00", "2026-03-25T10:00:00Z"),
            ("2026-03-25 14:05:00", "2026-03-25T10:00:00"),
            ("2026-03-25T14:05:00+09:00", "2026-03-25T10:00:00"),
            ("2026/03/25", "2026-04-01"),
            ("N/A", "2026-04-01"),
            ("9:30", "10:15"),
        ] {
            for is_declared_text in [false, true] {
                let other = Operand { value: ValueRef::String(other), is_declared_text };
                assert!(compare(ValueRef::String(one).into(), other).is_err(), "{one}");
            }
        }
    }

    #[test]
    fn what_the_rule_cannot_settle_is_an_error() {
        let noon: Timestamp = "2026-03-25T12:00:00Z".parse().unwrap();
        assert_eq!(outcomes("N/A", 5), (Some(false), None));
        assert_eq!(outcomes("N/A", "5"), (Some(false), None));
        assert_eq!(outcomes("", 0), (Some(false), None));
        assert_eq!(outcomes("007", "7").0, Some(false));
        assert_eq!(outcomes("1.10", "1.1").0, None);
        assert_eq!(outcomes("1,234", 1234), (None, None));
        assert_eq!(outcomes("5xx", 404), (Some(false), None));
        assert_eq!(outcomes("25/03/2026", "01/04/2026"), (Some(false), None));
        assert_eq!(outcomes("25/03/2026", noon), (None, None));
        assert_eq!(outcomes(5, noon), (None, None));
    }
}
