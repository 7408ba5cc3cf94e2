//! Recognises the text whose characters say nothing of its order: amounts, dates and times of day
//! that are not written in a plain form, and markers of a missing value.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

const MISSING_MARKERS: [&str; 14] = [
    "n/a",
    "#n/a",
    "n.a.",
    "na",
    "<na>",
    "nan",
    "nat",
    "null",
    "\\n",
    "nil",
    "none",
    "missing",
    "unknown",
    "undefined",
];

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// These count as a currency even where they touch their digits, as other letters of a name do.
const CURRENCIES: [&str; 9] = ["AUD", "CAD", "CHF", "CNY", "EUR", "GBP", "INR", "JPY", "USD"];

/// Whether text is `N/A` or its like, which tables write where they have no value.
pub fn marks_missing(text: &str) -> bool {
    let text = text.trim();
    text.chars().all(|it| "-–—?.".contains(it))
        || MISSING_MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text))
}

/// Whether text that is no plain number looks like an amount, a date or a time of day whose
/// characters would put it in the wrong order.
pub fn is_unclear(text: &str) -> bool {
    text.bytes().any(|it| it.is_ascii_digit())
        && (is_amount(text)
            || is_duration(text)
            || is_unordered_date(text)
            || has_unordered_clock(text)
            || starts_with_month(text))
}

fn has_digits(part: &str, counts: RangeInclusive<usize>) -> bool {
    counts.contains(&part.len()) && part.bytes().all(|it| it.is_ascii_digit())
}

/// Whether text is a number with marks, a currency before it or a unit after it.
fn is_amount(text: &str) -> bool {
    let is_affix = |it: char| it.is_whitespace() || "+-−()%$¢£¥€₹₩₽₺".contains(it);
    let is_mark = |it: char| it.is_whitespace() || ".,'’".contains(it);
    let priced = text.trim_end_matches(|it: char| it.is_alphabetic() || "/°²³".contains(it));
    let unit = &text[priced.len()..];
    let amount = priced.trim_start_matches(char::is_alphabetic);
    let currency = &priced[..priced.len() - amount.len()];
    // An identifier such as `12ab`, `A12` or `INV-12` is no amount.
    let is_hexadecimal = unit.len() > 1
        && unit.bytes().all(|it| it.is_ascii_hexdigit())
        && !amount.contains([' ', '.', ',']);
    let is_name = match currency.chars().count() {
        0 => false,
        1..=3 => !CURRENCIES.contains(&currency) && !amount.contains([' ', '.', ',', '$']),
        _ => true,
    };
    let amount = amount.trim_matches(is_affix);
    // Addresses, versions and dates have several points, and few have only groups of three.
    let is_dotted_name = || {
        amount.matches('.').count() > 1
            && !amount.contains(',')
            && (amount.split('.').skip(1).any(|group| group.len() != 3)
                || amount.parse::<Ipv4Addr>().is_ok())
    };
    !is_hexadecimal
        && !is_name
        && amount.chars().all(|it| it.is_ascii_digit() || is_mark(it))
        && !is_dotted_name()
}

/// Whether text is like `1h 30m`.
fn is_duration(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_digit())
        && text.ends_with(['h', 'm', 's'])
        && text.chars().all(|it| it.is_ascii_digit() || " .dhms".contains(it))
}

/// Whether text starts with a date whose year is not first, or whose parts are not padded.
fn is_unordered_date(text: &str) -> bool {
    let date = text.split([' ', ':', 'T', ',']).next().unwrap_or(text);
    let mut parts = date.split(['/', '.', '-']);
    match [(); 4].map(|()| parts.next()) {
        [Some(year), Some(month), day, None] if has_digits(year, 4..=4) => {
            let day = day.unwrap_or("01");
            has_digits(month, 1..=2) && has_digits(day, 1..=2) && month.len() + day.len() < 4
        }
        [Some(first), Some(second), Some(year), None] => {
            let is_name = second.len() == 3 && second.bytes().all(|it| it.is_ascii_alphabetic());
            has_digits(first, 1..=2)
                && (has_digits(second, 1..=2) || is_name)
                && (has_digits(year, 2..=2) || has_digits(year, 4..=4))
        }
        [Some(first), Some(second), None, None] => {
            has_digits(first, 1..=2) && has_digits(second, 1..=4) && date.contains('/')
        }
        _ => false,
    }
}

/// Whether text is a time of day, perhaps after a date, whose hour is not two digits of 24 hours.
fn has_unordered_clock(text: &str) -> bool {
    let Some((before, after)) = text.split_once(':') else { return false };
    let (date, hour) = before.rsplit_once([' ', 'T']).unwrap_or(("", before));
    let is_half_day = |word: &str| ["am", "pm"].iter().any(|it| it.eq_ignore_ascii_case(word));
    !date.contains(char::is_alphabetic)
        && has_digits(hour, 1..=3)
        && after.get(..2).is_some_and(|minutes| has_digits(minutes, 2..=2))
        && (hour.len() != 2 || words(after).any(is_half_day))
}

/// Whether the first word of text, other than a weekday, is the name of a month.
fn starts_with_month(text: &str) -> bool {
    let is_one_of = |names: &[&str], word: &str| {
        let is_start = |name: &&str| {
            name.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        word.len() >= 3 && names.iter().any(is_start)
    };
    let first = words(text).find(|word| !is_one_of(&WEEKDAYS, word));
    // A UUID, or a name such as `marc-1`, may hold the letters of a month by chance.
    let is_short_form = text.contains(['-', '/']) && text.len() <= "Mar-25-2026".len();
    first.is_some_and(|word| {
        is_one_of(&MONTHS, word) && (text.contains(' ') || (is_short_form && word.len() == 3))
    })
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphabetic()).filter(|word| !word.is_empty())
}
