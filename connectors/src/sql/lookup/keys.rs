//! Spells a value of a key for its column.
//!
//! Left to itself, MySQL would take `abc` for 0 and `1x` for 1, and either server would cut a time to
//! fit a date. So numbers and times are read here, and a value that no row can have is never sent.

use jiff::civil::DateTime;
use storm_runtime::internal::rule;
use storm_runtime::{Timestamp, ValueRef};

/// The sorts of column whose keys are spelled alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    Integer,
    Number,
    Date,
    /// A time with or without a zone. The session is in UTC.
    DateTime,
    /// Bytes, which are spelled in hexadecimal digits.
    Binary,
    /// Text, and whatever else the server reads from text.
    Text,
}

/// The value as a column of this sort reads it, or `None` if the column cannot hold it.
pub fn spell(value: &[u8], sort: Sort) -> Option<String> {
    let text = || str::from_utf8(value).ok();
    match sort {
        Sort::Integer => match text()? {
            "true" => Some("1".into()),
            "false" => Some("0".into()),
            text => number(text).filter(|number| !number.contains('.')),
        },
        Sort::Number => number(text()?),
        Sort::Date => time(text()?)?.strip_suffix(" 00:00:00").map(String::from),
        Sort::DateTime => time(text()?),
        Sort::Binary => Some(hex::encode(value)),
        Sort::Text => text().map(String::from),
    }
}

/// A number with no exponent and no needless zeros.
fn number(text: &str) -> Option<String> {
    let digits = rule::number(ValueRef::String(text)).ok()?.0.to_string();
    match digits.contains('.') {
        true => Some(digits.trim_end_matches('0').trim_end_matches('.').into()),
        false => Some(digits),
    }
}

/// A time in UTC, as `2026-03-25 14:05:00`. One with no offset is in UTC already.
fn time(text: &str) -> Option<String> {
    let local = || format!("{}Z", text.parse::<DateTime>().ok()?).parse::<Timestamp>().ok();
    let time = rule::time(ValueRef::String(text)).or_else(local)?.to_string();
    let is_from_year_one = time.as_str() >= "0001";
    is_from_year_one.then(|| time.replace('T', " ").replace('Z', ""))
}
