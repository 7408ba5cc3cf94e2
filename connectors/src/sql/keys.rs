//! Finds the keys that a column would round or cut, and so put in the row of another key.

use bigdecimal::BigDecimal;
use storm_runtime::ValueRef;

use super::batch::{Failure, Row};
use super::statement::Table;
use crate::service::write_plain;

/// How much of a value a column keeps. A server drops the rest and calls that success.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Precision {
    Exact,
    /// This many digits after the point.
    Decimals(i64),
    Single,
    Double,
    /// This many digits of a second's fraction.
    Fraction(usize),
    /// As `Fraction`, but a time zone is dropped.
    Zoneless(usize),
    Date,
    /// This many digits after the point, of an amount that may have a currency's sign.
    Money(i64),
    /// This many bytes.
    Bytes(usize),
    /// This many bytes, filled up with zeros.
    Binary(usize),
    /// The members of this MySQL type, such as `enum('a','b')`. The server would also take a
    /// member's number, or its name in another letter case.
    Members(String),
    /// This many characters. Only spaces are cut without an error.
    Varying(usize),
    /// This many characters, filled up with spaces.
    Padded(usize),
}

impl Precision {
    /// Text that the column cannot read at all is left for the server to refuse.
    fn keeps(&self, bytes: &[u8]) -> bool {
        let text = &*String::from_utf8_lossy(bytes);
        let number = || text.trim().parse::<BigDecimal>().ok();
        let is_same = |stored: String| number().is_none_or(|it| stored.parse().ok() == Some(it));
        let clock = || split_time(text).0;
        let is_in_utc = || is_utc(split_time(text).1);
        match *self {
            Self::Exact => true,
            Self::Decimals(0..) if text.bytes().all(|byte| byte.is_ascii_digit()) => true,
            Self::Decimals(scale) => number().is_none_or(|it| {
                it.fractional_digit_count() <= scale
                    || it.normalized().fractional_digit_count() <= scale
            }),
            Self::Single => text.trim().parse().ok().is_none_or(|it: f32| is_same(it.to_string())),
            Self::Double => text.trim().parse().ok().is_none_or(|it: f64| is_same(it.to_string())),
            Self::Fraction(digits) => clock()
                .split_once('.')
                .is_none_or(|(_, it)| it.trim_end_matches('0').len() <= digits),
            Self::Zoneless(digits) => Self::Fraction(digits).keeps(bytes) && is_in_utc(),
            Self::Date => !clock().contains(|it| matches!(it, '1'..='9')) && is_in_utc(),
            Self::Money(scale) => {
                Self::Decimals(scale).keeps(text.replace(['$', ',', '(', ')'], "").as_bytes())
            }
            Self::Bytes(width) => bytes.len() <= width,
            Self::Binary(width) => !bytes.ends_with(&[0]) || bytes.len() == width,
            Self::Members(ref kind) if kind.starts_with("set") => {
                text.is_empty() || text.split(',').all(|name| has_member(kind, name))
            }
            Self::Members(ref kind) => has_member(kind, text),
            Self::Varying(width) => !text.ends_with(' ') || text.chars().count() <= width,
            Self::Padded(width) => !text.ends_with(' ') || text.chars().count() == width,
        }
    }
}

/// The time of day in `text`, and what follows it.
fn split_time(text: &str) -> (&str, &str) {
    let Some(colon) = text.find(':') else { return ("", "") };
    let rest = &text[text[..colon].trim_end_matches(|it: char| it.is_ascii_digit()).len()..];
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

fn has_member(kind: &str, name: &str) -> bool {
    let quoted = format!("'{}'", name.replace('\\', "\\\\").replace('\'', "''"));
    // The server may describe a type with `?` for each character of four bytes.
    kind.contains(&quoted) || kind.contains(&quoted.replace(|it: char| it.len_utf8() == 4, "?"))
}

/// Appends a key's value as the server gets it.
pub fn write_key(value: ValueRef<'_>, out: &mut Vec<u8>) {
    match value {
        ValueRef::Float(number) => out.extend(number.to_string().bytes()),
        other => write_plain(other, out),
    }
}

/// `precisions` has one item for each column of the table's key.
pub fn check(table: &Table, precisions: &[Precision], rows: &[&Row]) -> Result<(), Failure> {
    let mut bytes = Vec::new();
    for (&column, precision) in table.key.iter().zip(precisions) {
        for row in rows.iter().filter(|_| *precision != Precision::Exact) {
            bytes.clear();
            write_key(row.cell(column), &mut bytes);
            if !precision.keeps(&bytes) {
                return Err(Failure::Record(format!(
                    "the key column {:?} would round, cut or respell its value, or drop its time \
                     zone, and so mix it up with another key: give the column a more exact type, \
                     or convert the field",
                    table.columns[column]
                )));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::Precision::*;

    #[test]
    fn a_key_is_kept_only_if_nothing_of_it_is_lost() {
        for (precision, kept, lost) in [
            (Decimals(0), "007.00", "1.4"),
            (Decimals(2), "1.250", "1.251"),
            (Decimals(-2), "1200", "1210"),
            (Single, "0.1", "16777217"),
            (Double, "1e3", "9007199254740993"),
            (Fraction(0), "2026-03-01T01:02:03.000Z", "2026-03-01 01:02:03.5"),
            (Fraction(3), "01.03.2026 01:02:03.125", "2026-03-01T01:02:03.1251+01:00"),
            (Date, "2026-03-01T00:00:00Z", "2026-03-01T10:00:00Z"),
            (Date, "2026-03-11", "2026-03-01 00:00:01"),
            (Date, "2026-03-01T00:00:00+00:00", "2026-03-01T00:00:00-08:00"),
            (Zoneless(6), "2026-03-01T10:00:00.5Z", "2026-03-01T10:00:00+01"),
            (Zoneless(6), "2026-03-01 10:00 PM", "2026-03-01 10:00 Europe/Paris"),
            (Money(2), "$1,000.10", "$1.001"),
            (Bytes(2), "é", "éa"),
            (Binary(2), "a\0", "\0"),
            (Members("enum('it''s','b')".into()), "it's", "B"),
            (Members("set('a','b')".into()), "a,b", "3"),
            (Varying(2), "é ", "ab "),
            (Padded(3), "a  ", "a "),
        ] {
            assert!(precision.keeps(kept.as_bytes()), "{precision:?} {kept}");
            assert!(!precision.keeps(lost.as_bytes()), "{precision:?} {lost}");
        }
    }
}
