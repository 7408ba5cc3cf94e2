//! Exact numbers, kept as the digits that they were written with.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use bigdecimal::{BigDecimal, ToPrimitive};

use crate::{Error, Result};

/// Comparing decimals takes time that grows faster than their length.
const MAX_DECIMAL_CHARS: usize = 10_000;
const MAX_EXPONENT_DIGITS: usize = 5;
/// Every float can be written without an exponent within this many places of the point.
const MAX_PLAIN_ZEROS: usize = 400;

/// An exact number of any size, such as an amount of money. Parse it from text.
///
/// It keeps its spelling, so `1.50` prints as `1.50`, yet equals `1.5`.
#[derive(Debug, Clone)]
pub struct Decimal(Box<str>);

/// A borrowed [`Decimal`].
#[derive(Debug, Clone, Copy)]
pub struct DecimalRef<'a>(Digits<'a>);

#[derive(Debug, Clone, Copy)]
enum Digits<'a> {
    Text(&'a str),
    Unsigned(u64),
}

impl Decimal {
    /// The number's digits, spelled as a JSON number.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn borrowed(&self) -> DecimalRef<'_> {
        DecimalRef::trusted(&self.0)
    }

    pub(crate) fn from_integer(integer: impl fmt::Display) -> Self {
        Self(integer.to_string().into())
    }
}

impl<'a> DecimalRef<'a> {
    /// Borrows `text`, or gives `None` unless it is a JSON number within the limits.
    #[inline]
    pub(crate) fn checked(text: &'a str) -> Option<Self> {
        let bytes = text.as_bytes();
        let mut rest = match bytes.strip_prefix(b"-").unwrap_or(bytes) {
            [b'0', rest @ ..] => rest,
            whole => after_digits(whole)?,
        };
        if let [b'.', fraction @ ..] = rest {
            rest = after_digits(fraction)?;
        }
        if let [b'e' | b'E', b'+' | b'-', exponent @ ..] | [b'e' | b'E', exponent @ ..] = rest {
            rest = after_digits(exponent).filter(|_| exponent.len() <= MAX_EXPONENT_DIGITS)?;
        }
        (rest.is_empty() && text.len() <= MAX_DECIMAL_CHARS).then_some(Self::trusted(text))
    }

    #[inline]
    pub(crate) fn trusted(text: &'a str) -> Self {
        Self(Digits::Text(text))
    }

    pub(crate) fn unsigned(number: u64) -> Self {
        Self(Digits::Unsigned(number))
    }

    /// Its digits, unless they are yet to be written.
    #[inline(always)]
    pub(crate) fn borrowed_text(self) -> Option<&'a str> {
        if let Digits::Text(text) = self.0 { Some(text) } else { None }
    }

    #[inline]
    pub(crate) fn text(self) -> Cow<'a, str> {
        match self.0 {
            Digits::Text(text) => Cow::Borrowed(text),
            Digits::Unsigned(number) => Cow::Owned(number.to_string()),
        }
    }

    /// The same number, if it is whole and fits.
    pub(crate) fn to_integer(self) -> Option<i128> {
        let number = self.number();
        // Outside this range it is a fraction or too large, and scaling it would be slow.
        (-40..=0).contains(&number.fractional_digit_count()).then(|| number.to_i128())?
    }

    /// One spelling for all that are equal. It has no needless zeros, and no exponent unless that
    /// is beyond the range of floats.
    pub(crate) fn shortest(self) -> Cow<'a, str> {
        if let Digits::Text(text) = self.0
            && text.len() <= MAX_PLAIN_ZEROS
            && !text.contains(['e', 'E'])
        {
            let trimmed = match text.contains('.') {
                true => text.trim_end_matches('0').trim_end_matches('.'),
                false => text,
            };
            return Cow::Borrowed(if trimmed == "-0" { "0" } else { trimmed });
        }
        let number = self.number();
        if number.fractional_digit_count().unsigned_abs() <= MAX_PLAIN_ZEROS as u64 {
            return number.to_plain_string().into();
        }
        let (digits, scale) = number.into_bigint_and_exponent();
        format!("{digits}e{}", -scale).into()
    }

    fn number(self) -> BigDecimal {
        BigDecimal::from_str(&self.text()).unwrap_or_default().normalized()
    }
}

/// Borrows `text` as a decimal, or gives `None` unless it is a JSON number within the limits.
#[inline]
pub fn decimal_ref(text: &str) -> Option<DecimalRef<'_>> {
    DecimalRef::checked(text)
}

/// What follows the digits that start `text`, if it starts with one.
#[inline]
fn after_digits(text: &[u8]) -> Option<&[u8]> {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (digits > 0).then(|| &text[digits..])
}

fn within_limits(text: &str) -> bool {
    let exponent = text.split_once(['e', 'E']).map_or("", |(_, exponent)| exponent);
    text.len() <= MAX_DECIMAL_CHARS
        && exponent.trim_start_matches(['+', '-']).len() <= MAX_EXPONENT_DIGITS
}

impl FromStr for Decimal {
    type Err = Error;

    /// Anything else than a number gives an error that rejects the record.
    fn from_str(text: &str) -> Result<Self> {
        if !within_limits(text) {
            return Err(Error::reject(format_args!(
                "a decimal may have {MAX_DECIMAL_CHARS} characters, and {MAX_EXPONENT_DIGITS} \
                 digits in its exponent"
            )));
        }
        // Spellings such as `+1`, `.5` and `007` are numbers, though not JSON's.
        let respelled = || Some(BigDecimal::from_str(text).ok()?.to_string());
        (DecimalRef::checked(text).map(Decimal::from))
            .or_else(|| DecimalRef::checked(&respelled()?).map(Decimal::from))
            .ok_or_else(|| Error::reject(format_args!("{text:?} is not a decimal number")))
    }
}

impl From<DecimalRef<'_>> for Decimal {
    fn from(decimal: DecimalRef<'_>) -> Self {
        Self(decimal.text().into())
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0 || self.borrowed().number() == other.borrowed().number()
    }
}

impl Eq for Decimal {}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        self.borrowed().number().cmp(&other.borrowed().number())
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Decimal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.borrowed().shortest().hash(state);
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for DecimalRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Decimal {
        text.parse().unwrap()
    }

    #[test]
    fn a_decimal_keeps_its_digits_and_compares_by_value() {
        let long = "123456789012345678901234567890.123456789012345678901234567890";
        assert_eq!(
            ["1.50", long, "+1.5", "007"].map(|text| parse(text).0),
            ["1.50", long, "1.5", "7"].map(Box::from)
        );
        assert_eq!(parse("1.50"), parse("15e-1"));
        assert_ne!(parse(long), parse(&format!("{long}1")));
        assert_eq!(parse("1.200e3").borrowed().to_integer(), Some(1200));
        assert_eq!(parse("1.5").borrowed().to_integer(), None);
    }

    #[test]
    fn order_and_hash_go_by_value_too() {
        assert!(["-1e3", "-0.5", "0", "9.99", "1e1"].map(parse).is_sorted_by(|a, b| a < b));
        let distinct = std::collections::HashSet::from(["1.50", "15e-1", "0.0", "-0"].map(parse));
        assert_eq!(distinct.len(), 2);
    }

    #[test]
    fn what_is_no_number_or_is_too_long_is_refused() {
        for text in ["", "1,5", "NaN", "1}", "\"1\"", "1e999999999", &"9".repeat(10_001)] {
            assert!(text.parse::<Decimal>().is_err(), "{text}");
        }
    }
}
