//! Finds the keys that a column would not give back as they were sent, and so would put in the row
//! of another key.
//!
//! A text must come back letter for letter, since `007` and `7` may be the codes of two things. A
//! number is compared by its value. So is a time, a UUID or a truth value, however it is spelled.
//! But two spellings of one key may go to two tasks, which would race, so a sink with several tasks
//! takes only one spelling of each.

use std::str::FromStr;

use bigdecimal::BigDecimal;
use jiff::{Timestamp, civil};
use storm_runtime::{ToValue, Value, ValueRef};

use super::batch::{Failure, Row};
use super::statement::Table;
use crate::service::write_plain;

const MONEY_SIGNS: [char; 4] = ['$', ',', '(', ')'];

// Each of these causes follows the name of a key column.

pub const NOT_GIVEN_BACK: &str = "would not give the key back as it was sent, but refuse, round, \
    cut, pad or respell it, or drop its time zone, and so may mix it up with another key: give the \
    column a more exact type, or convert the field";
const EMPTY: &str =
    "cannot hold an empty key: filter such records out, or fill the field in a `map`";
const SEVERAL_SPELLINGS: &str = "takes other spellings for the same key, which other tasks of this \
    sink would write out of order: declare the field's type in `types`, or `map` it to the usual \
    spelling, such as a UUID in lower case, `2026-03-01T10:00:00Z`, `2026-03-01` or `true`";

/// How much of a value a column keeps. A server drops the rest and calls that success.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Precision {
    Exact,
    /// The column keeps this many digits after the point.
    Decimals(i64),
    /// Any number of digits, of which zeros at the end of a fraction make no difference.
    Numeric,
    /// A whole number that is given back with leading zeros, up to this many digits.
    ZeroFilled(usize),
    /// MySQL's `year`, which takes `26` for `2026`.
    Year,
    /// MySQL's `bit` of this many bytes, which fills up a shorter text with leading zeros.
    Bits(usize),
    /// Only the server knows how it spells a value of this PostgreSQL type, whose name is quoted.
    ServerSpelled(String),
    /// An array of this PostgreSQL type, and the precision of its items.
    Array(String, Box<Precision>),
    Uuid,
    Boolean,
    /// MySQL's `boolean`, which is a small whole number.
    Flag,
    Single,
    Double,
    /// A time of day, with this many digits of a second's fraction.
    Clock(usize),
    /// The column keeps this many digits of a second's fraction.
    Fraction(usize),
    /// The column keeps this many digits of a second's fraction, and drops a time zone.
    Zoneless(usize),
    Date,
    /// The column keeps this many digits after the point, of an amount that may have a currency's
    /// sign.
    Money(i64),
    /// The column keeps this many bytes.
    Bytes(usize),
    /// The column keeps this many bytes, and fills a shorter value up with zeros.
    Binary(usize),
    /// The members of this MySQL type, such as `enum('a','b')`. The server would also take a
    /// member's number, its name in another letter case, or a set's members in another order.
    Members(String),
    /// The column keeps this many characters. Only spaces are cut without an error.
    Varying(usize),
    /// A text that is filled up with spaces, so that those at its end make no difference.
    Padded,
}

impl Precision {
    pub fn is_server_spelled(&self) -> bool {
        matches!(self, Self::ServerSpelled(_) | Self::Array(..))
    }

    /// Says why a key may not be written. `bytes` is scratch space.
    fn judge(
        &self,
        key: ValueRef<'_>,
        has_several_writers: bool,
        bytes: &mut Vec<u8>,
    ) -> Result<(), &'static str> {
        if let (Self::Array(_, precision), ValueRef::Nested(_)) = (self, key) {
            let judge =
                |item: &Value| precision.judge(item.to_value_ref(), has_several_writers, bytes);
            return items(key.into()).iter().try_for_each(judge);
        }
        bytes.clear();
        write_key(key, bytes);
        let is_kept = match key {
            ValueRef::Bool(_) if !matches!(self, Self::Members(_)) => true,
            _ => self.keeps(bytes, matches!(key, ValueRef::String(_) | ValueRef::Bytes(_))),
        };
        if !is_kept {
            return Err(if bytes.is_empty() { EMPTY } else { NOT_GIVEN_BACK });
        }
        if has_several_writers && !self.is_usual(key, &String::from_utf8_lossy(bytes)) {
            return Err(SEVERAL_SPELLINGS);
        }
        Ok(())
    }

    /// Whether a key that is kept, and sent as `text`, has the one usual spelling of its value.
    fn is_usual(&self, key: ValueRef<'_>, text: &str) -> bool {
        fn is_as_shown<T: FromStr + ToString>(text: &str) -> bool {
            text.parse::<T>().is_ok_and(|it| it.to_string() == text)
        }
        match self {
            Self::Uuid => {
                text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
                    && !text.contains(char::is_uppercase)
            }
            Self::Boolean => is_as_shown::<bool>(text),
            Self::Flag => !matches!(text.parse(), Ok(0.0 | 1.0)),
            Self::Fraction(_) | Self::Zoneless(_) => is_as_shown::<Timestamp>(text),
            Self::Date => matches!(key, ValueRef::Timestamp(_)) || is_as_shown::<civil::Date>(text),
            Self::Clock(_) => is_as_shown::<civil::Time>(text),
            Self::Money(_) => !text.contains(MONEY_SIGNS),
            // MySQL stores a truth value as a number.
            Self::Decimals(_) | Self::Single | Self::Double => !matches!(key, ValueRef::Bool(_)),
            _ => true,
        }
    }

    /// Whether the column gives back the key that is sent as `bytes`. `is_text` says that the key's
    /// spelling counts. What the column cannot read at all may be left for the server to refuse.
    fn keeps(&self, bytes: &[u8], is_text: bool) -> bool {
        let text = &*String::from_utf8_lossy(bytes);
        let number = || text.parse::<BigDecimal>().ok();
        let is_same = |stored: String| match is_text {
            true => stored == text && text != "-0",
            false => number().is_none_or(|it| stored.parse().ok() == Some(it)),
        };
        let is_digits = || bytes.iter().all(u8::is_ascii_digit);
        let clock = || split_time(text).0;
        let is_in_utc = || is_utc(split_time(text).1);
        let keeps_fraction = |digits| {
            clock().split_once('.').is_none_or(|(_, it)| it.trim_end_matches('0').len() <= digits)
        };
        match *self {
            Self::Exact | Self::ServerSpelled(_) | Self::Array(..) => true,
            Self::Uuid | Self::Boolean => !text.is_empty(),
            Self::Flag => Self::Decimals(0).keeps(bytes, is_text),
            Self::Decimals(scale) if is_text => {
                plain_fraction(text).is_some_and(|it| it.len() as i64 == scale.max(0))
                    && self.keeps(bytes, false)
            }
            Self::Decimals(0..) if is_digits() => true,
            Self::Decimals(scale) => number().is_none_or(|it| {
                it.fractional_digit_count() <= scale
                    || it.normalized().fractional_digit_count() <= scale
            }),
            Self::Numeric => !is_text || plain_fraction(text).is_some_and(|it| !it.ends_with('0')),
            Self::ZeroFilled(width) if is_text => {
                is_digits() && text == format!("{:0>width$}", text.trim_start_matches('0'))
            }
            Self::ZeroFilled(_) => Self::Decimals(0).keeps(bytes, false),
            Self::Year => is_digits() && bytes.len() == 4 && !text.starts_with('0'),
            Self::Bits(width) if is_text => bytes.len() == width,
            Self::Bits(_) => Self::Decimals(0).keeps(bytes, false),
            Self::Single => text.parse().is_ok_and(|it: f32| is_same(it.to_string())),
            Self::Double => text.parse().is_ok_and(|it: f64| is_same(it.to_string())),
            Self::Clock(digits) => starts_with_hour(text) && keeps_fraction(digits) && is_in_utc(),
            Self::Fraction(digits) => starts_with_year(text) && keeps_fraction(digits),
            Self::Zoneless(digits) => Self::Fraction(digits).keeps(bytes, is_text) && is_in_utc(),
            Self::Date => {
                starts_with_year(text)
                    && !clock().contains(|it| matches!(it, '1'..='9'))
                    && is_in_utc()
            }
            Self::Money(scale) => {
                let amount = text.replace(MONEY_SIGNS, "");
                Self::Decimals(scale).keeps(amount.as_bytes(), is_text)
            }
            Self::Bytes(width) => bytes.len() <= width,
            Self::Binary(width) => bytes.len() == width,
            Self::Members(ref kind) if kind.starts_with("set") => {
                text.is_empty() || text.split(',').try_fold(&**kind, after_member).is_some()
            }
            Self::Members(ref kind) => after_member(kind, text).is_some(),
            Self::Varying(width) => !text.ends_with(' ') || text.chars().count() <= width,
            Self::Padded => !text.ends_with(' '),
        }
    }
}

/// The digits after the point, if `text` spells a number as a server does: with no exponent, no
/// space, no plus sign, no leading zero and no minus sign before zero.
fn plain_fraction(text: &str) -> Option<&str> {
    let unsigned = text.strip_prefix('-').filter(|it| it.contains(|it| matches!(it, '1'..='9')));
    let unsigned = unsigned.unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_plain = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        && matches!(whole.as_bytes(), [b'0'] | [b'1'..=b'9', ..])
        && !text.ends_with('.');
    is_plain.then_some(fraction)
}

/// Any other date, such as `03/01/2026` or `today`, depends on the server's settings or its clock.
fn starts_with_year(text: &str) -> bool {
    matches!(text.bytes().take_while(u8::is_ascii_digit).count(), 4 | 8 | 14)
        || matches!(text, "infinity" | "-infinity")
}

/// Whether `text` is a time of day, and neither a word such as `now` nor a date with a time.
fn starts_with_hour(text: &str) -> bool {
    text.split(':').next().is_some_and(|hour| hour.parse::<i32>().is_ok())
}

/// The time of day in `text`, and what follows it.
fn split_time(text: &str) -> (&str, &str) {
    const DATE_DIGITS: usize = 8;
    let start = match text.find(':') {
        Some(colon) => Some(text[..colon].trim_end_matches(|it: char| it.is_ascii_digit()).len()),
        // The time is run together, as in `20260301101112`.
        None => text.match_indices(|it: char| it.is_ascii_digit()).nth(DATE_DIGITS).map(|it| it.0),
    };
    let rest = &text[start.unwrap_or(text.len())..];
    rest.split_at(rest.find(|it| !matches!(it, '0'..='9' | ':' | '.')).unwrap_or(rest.len()))
}

/// Whether what follows a time of day names no time zone but UTC.
fn is_utc(rest: &str) -> bool {
    let (words, offset) = rest.split_once(['+', '-']).unwrap_or((rest, ""));
    let is_neutral = |word: &str| {
        ["", "z", "utc", "gmt", "am", "pm", "ad", "bc"]
            .iter()
            .any(|it| word.eq_ignore_ascii_case(it))
    };
    words.split(|it: char| !it.is_alphabetic()).all(is_neutral)
        && !offset.contains(|it| matches!(it, '1'..='9'))
}

/// What follows the member `name` in the description of a type, if it has that member.
fn after_member<'a>(kind: &'a str, name: &str) -> Option<&'a str> {
    let quoted = format!("'{}'", name.replace('\\', "\\\\").replace('\'', "''"));
    // The server may describe a type with `?` for each character of four bytes.
    let described = quoted.replace(|it: char| it.len_utf8() == 4, "?");
    kind.split_once(&quoted).or_else(|| kind.split_once(&described)).map(|(_, rest)| rest)
}

/// Appends a key's value as the server gets it.
pub fn write_key(value: ValueRef<'_>, out: &mut Vec<u8>) {
    match value {
        ValueRef::Float(number) => out.extend(number.to_string().bytes()),
        other => write_plain(other, out),
    }
}

/// The items of a list and of the lists in it, without nulls.
pub fn items(value: Value) -> Vec<Value> {
    match value {
        Value::List(list) => list.into_iter().flat_map(items).collect(),
        Value::Null => Vec::new(),
        item => vec![item],
    }
}

/// `precisions` has one item for each column of the table's key.
pub fn check(table: &Table, precisions: &[Precision], rows: &[&Row]) -> Result<(), Failure> {
    let mut bytes = Vec::new();
    for (&column, precision) in table.key.iter().zip(precisions) {
        for row in rows.iter().filter(|_| *precision != Precision::Exact) {
            let judged = precision.judge(row.cell(column), table.has_several_writers, &mut bytes);
            judged.map_err(|cause| refusal(&table.columns[column], cause))?;
        }
    }
    Ok(())
}

pub fn refusal(column: &str, cause: &str) -> Failure {
    Failure::Record(format!("the key column {column:?} {cause}"))
}

#[cfg(test)]
mod tests {
    use super::Precision::*;
    use super::*;

    #[test]
    fn several_tasks_take_one_spelling_of_a_key() {
        let uuid = "0f8fad5b-d9cb-469f-a165-70867728950e";
        for (precision, usual, other) in [
            (Uuid, uuid, &*uuid.to_uppercase()),
            (Uuid, uuid, &uuid.replace('-', "")),
            (Boolean, "true", "yes"),
            (Boolean, "false", "0"),
            (Flag, "2", "1"),
            (Fraction(6), "2026-03-01T10:00:00Z", "2026-03-01T11:00:00+01:00"),
            (Zoneless(6), "2026-03-01T10:00:00.5Z", "2026-03-01T10:00:00.500Z"),
            (Date, "2026-03-01", "20260301"),
            (Clock(6), "10:00:00", "10:00"),
            (Money(2), "1000.10", "$1,000.10"),
        ] {
            let judge = |text, has_several_writers| {
                precision.judge(ValueRef::String(text), has_several_writers, &mut Vec::new())
            };
            assert_eq!(judge(usual, true), Ok(()), "{usual}");
            assert_eq!(judge(other, false), Ok(()), "{other}");
            assert_eq!(judge(other, true), Err(SEVERAL_SPELLINGS), "{other}");
            assert_eq!(judge("", false), Err(EMPTY), "{precision:?}");
        }
    }

    #[test]
    fn a_number_is_kept_only_if_its_value_is() {
        for (precision, kept, lost) in [
            (Decimals(0), "7.00", "1.4"),
            (Decimals(2), "1.250", "1.251"),
            (Decimals(-2), "1200", "1210"),
            (Single, "0.1", "16777217"),
            (Double, "1e3", "9007199254740993"),
            (ZeroFilled(3), "7", "7.5"),
            (Year, "2026", "26"),
            (Date, "20260301", "20260301101112"),
        ] {
            assert!(precision.keeps(kept.as_bytes(), false), "{precision:?} {kept}");
            assert!(!precision.keeps(lost.as_bytes(), false), "{precision:?} {lost}");
        }
    }

    #[test]
    fn a_text_is_kept_only_if_it_is_given_back() {
        for lost in ["007", "+7", " 7", "7 ", "7.", "7.0", "7e0", "-0", "0x7", "1_0", "-", ""] {
            assert!(!Decimals(0).keeps(lost.as_bytes(), true), "{lost}");
        }
        for (precision, kept, lost) in [
            (Decimals(0), "0", "00"),
            (Decimals(2), "-0.50", "-0.5"),
            (Decimals(-2), "1200", "1210"),
            (Numeric, "1.1", "1.10"),
            (ZeroFilled(3), "000", "0"),
            (ZeroFilled(3), "1007", "0007"),
            (Double, "1000", "1e3"),
            (Fraction(0), "2026-03-01T01:02:03.000Z", "2026-03-01 01:02:03.5"),
            (Fraction(0), "20260301010203", "20260301010203.5"),
            (Fraction(3), "2026.03.01 01:02:03.125", "2026-03-01T01:02:03.1251+01:00"),
            (Date, "2026-03-01T00:00:00Z", "2026-03-01T10:00:00Z"),
            (Date, "2026-03-11", "2026-03-01 00:00:01"),
            (Date, "2026-03-01T00:00:00+00:00", "2026-03-01T00:00:00-08:00"),
            (Zoneless(6), "2026-03-01T10:00:00.5Z", "2026-03-01T10:00:00+01"),
            (Zoneless(6), "2026-03-01 10:00 PM", "2026-03-01 10:00 Europe/Paris"),
            (Date, "2026-03-01", "03/01/2026"),
            (Date, "2026/03/01", "today"),
            (Fraction(6), "infinity", "now"),
            (Clock(0), "10:00", "2026-03-01 10:00"),
            (Clock(0), "10:00:00", "10:00:00.5"),
            (Money(2), "$1,000.10", "$1.001"),
            (Bytes(2), "é", "éa"),
            (Binary(2), "a\0", "a"),
            (Bits(2), "\0a", "a"),
            (Members("enum('it''s','b')".into()), "it's", "B"),
            (Members("set('a','b')".into()), "a,b", "b,a"),
            (Members("set('a','b')".into()), "b", "b,b"),
            (Varying(2), "é ", "ab "),
            (Padded, "a", "a  "),
        ] {
            assert!(precision.keeps(kept.as_bytes(), true), "{precision:?} {kept}");
            assert!(!precision.keeps(lost.as_bytes(), true), "{precision:?} {lost}");
        }
    }
}
