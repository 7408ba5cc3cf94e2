//! Finds the keys that a column would round or cut, and so put in the row of another key.

use bigdecimal::BigDecimal;
use storm_runtime::ValueRef;

use super::batch::{Failure, Row};
use super::statement::Table;
use crate::service::write_plain;

/// How much of a value a column keeps. A server drops the rest and calls that success.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Exact,
    /// This many digits after the point.
    Decimals(i64),
    Single,
    Double,
    /// This many digits of a second's fraction.
    Fraction(usize),
    Date,
    /// This many characters. Only spaces are cut without an error.
    Varying(usize),
    /// This many characters, filled up with spaces.
    Padded(usize),
}

impl Precision {
    /// Text that the column cannot read at all is left for the server to refuse.
    fn keeps(self, text: &str) -> bool {
        let number = || text.trim().parse::<BigDecimal>().ok();
        let is_same = |stored: String| number().is_none_or(|it| stored.parse().ok() == Some(it));
        let clock = || {
            let colon = text.find(':').unwrap_or(text.len());
            let start = text[..colon].trim_end_matches(|it: char| it.is_ascii_digit()).len();
            let rest = if colon < text.len() { &text[start..] } else { "" };
            rest.split(|it: char| !matches!(it, '0'..='9' | ':' | '.')).next().unwrap_or_default()
        };
        match self {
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
            Self::Date => !clock().contains(|it| matches!(it, '1'..='9')),
            Self::Varying(width) => !text.ends_with(' ') || text.chars().count() <= width,
            Self::Padded(width) => !text.ends_with(' ') || text.chars().count() == width,
        }
    }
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
            if !precision.keeps(&String::from_utf8_lossy(&bytes)) {
                return Err(Failure::Record(format!(
                    "the key column {:?} would round or cut its value, and so mix it up with \
                     another key: give the column a more exact type, or round the field",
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
            (Varying(2), "é ", "ab "),
            (Padded(3), "a  ", "a "),
        ] {
            assert!(precision.keeps(kept), "{precision:?} {kept}");
            assert!(!precision.keeps(lost), "{precision:?} {lost}");
        }
    }
}
