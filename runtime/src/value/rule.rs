//! The one rule by which expressions and aggregates read values, as `docs/values.md` states it.
//!
//! Null and empty text are both missing. Text is read as the number, time or boolean that it
//! spells when it meets one. Whatever that leaves open is an error.

use std::cmp::Ordering;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

pub use super::number::{Exact, Form};
use super::{Timestamp, ValueRef, key};

/// What a value stands for, whether it is text or has a type of its own.
#[derive(Debug, Clone)]
pub enum Meaning {
    /// It is null or empty text.
    Missing,
    /// It is a finite number, or text that spells one. A boolean is 0 or 1.
    Number(Exact),
    /// It is a timestamp, or RFC 3339 text.
    Time(Timestamp),
    /// It is text that looks like an amount or a date, and has no single reading. Its characters
    /// would put it in the wrong order: `1,234`, `$5`, `9ms`, `01/04/2026`.
    Unclear,
    /// It is any other text.
    Word,
    /// It is bytes, a list, a map, or a number that is infinite or far too long.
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
            ValueRef::String(text) if looks_like_an_amount(text) || has_year_last(text) => {
                Self::Unclear
            }
            ValueRef::String(text) if text.as_bytes().get(4) == Some(&b'-') => {
                text.parse().map_or(Self::Word, Self::Time)
            }
            ValueRef::String(_) => Self::Word,
            _ => Self::Other,
        }
    }
}

fn looks_like_an_amount(text: &str) -> bool {
    let is_affix = |it: char| it.is_whitespace() || "+-−()%$¢£¥€₹₩₽₺".contains(it);
    let is_mark = |it: char| it.is_whitespace() || ".,'’".contains(it);
    let amount = text.trim_end_matches(char::is_alphabetic);
    let unit = &text[amount.len()..];
    // An identifier such as `12ab` is no amount.
    let is_identifier = unit.bytes().all(|it| it.is_ascii_hexdigit()) && !amount.ends_with(' ');
    if !unit.is_empty() && (unit.len() > 3 || is_identifier) {
        return false;
    }
    let amount = amount.trim_matches(is_affix);
    // Addresses, versions and dates have several points, and few have only groups of three.
    let is_dotted_name = || {
        amount.matches('.').count() > 1
            && !amount.contains(',')
            && (amount.split('.').skip(1).any(|group| group.len() != 3)
                || amount.parse::<Ipv4Addr>().is_ok())
    };
    amount.chars().all(|it| it.is_ascii_digit() || is_mark(it))
        && amount.contains(|it: char| it.is_ascii_digit())
        && !is_dotted_name()
}

/// Whether text starts with a day and a month, in either order, and then a year.
fn has_year_last(text: &str) -> bool {
    let has_digits = |part: &str, counts: RangeInclusive<usize>| {
        counts.contains(&part.len()) && part.bytes().all(|it| it.is_ascii_digit())
    };
    let mut parts = text.split(['/', '.', '-', ' ', ':']);
    let [Some(first), Some(second), Some(year)] = [(); 3].map(|()| parts.next()) else {
        return false;
    };
    has_digits(first, 1..=2)
        && (has_digits(second, 1..=2) || second.len() == 3 && !has_digits(second, 3..=3))
        && has_digits(year, 4..=4)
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
pub fn number(value: ValueRef<'_>) -> Result<(Exact, Form), String> {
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

/// One side of a comparison.
#[derive(Debug, Clone, Copy)]
pub struct Operand<'a> {
    /// Its value.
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

/// Two amounts that differ in these differ under any reading of their marks and units.
fn significant_digits(value: ValueRef<'_>) -> Vec<u8> {
    let mut digits = identity(value, &mut Vec::new()).to_vec();
    digits.retain(|digit| matches!(digit, b'1'..=b'9'));
    digits
}

/// How two scalars are ordered, or why they are not.
pub fn compare(left: Operand<'_>, right: Operand<'_>) -> Result<Ordering, String> {
    use Meaning::{Missing, Number, Time, Unclear, Word};
    let (a, b) = (left.value, right.value);
    let meanings = (Meaning::of(a), Meaning::of(b));
    let by_value = match &meanings {
        (Number(one), Number(other)) => Some(one.compare(other)),
        (Time(one), Time(other)) => Some(one.cmp(other)),
        (Time(one), Number(_)) => time(b).map(|other| one.cmp(&other)),
        (Number(_), Time(other)) => time(a).map(|one| one.cmp(other)),
        _ => None,
    };
    let is_alphabetical = match &meanings {
        (Missing, _) | (_, Missing) => false,
        (Word | Time(_), Word | Time(_)) => true,
        (Word, _) if left.is_declared_text => true,
        (_, Word) if right.is_declared_text => true,
        _ => left.is_declared_text && right.is_declared_text,
    };
    match (by_value, a, b) {
        (Some(ordering), ..) => Ok(ordering),
        (None, ValueRef::String(a), ValueRef::String(b)) if is_alphabetical => Ok(a.cmp(b)),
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

/// Why text that is [`Meaning::Unclear`] cannot be used as a number or put in order.
pub fn unclear(value: ValueRef<'_>) -> String {
    format!(
        "{} is no plain number or time: give its field a type in `types`, with a `notation` if it needs one",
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
        ] {
            assert_eq!(meaning(text), "Unclear", "{text}");
        }
        for text in ["N/A", "-", "NaN", "5ab", "1.2.3", "10.100.100.100", "2026-03-25", "Gate 5"] {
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
