//! Numbers that add without rounding, so that a sum does not depend on the order of its terms.

use std::cmp::Ordering;
use std::fmt;

use bigdecimal::BigDecimal;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::fixed::Fixed;
use super::ser::{AsText, INLINE};
use super::{Decimal, Value, ValueRef};

/// Digits on either side of the point. Every float fits, and no term can make a sum huge.
const MAX_DIGITS: i64 = 400;
/// Room to spell any 128 bits with a sign, a zero and a point.
const SMALL_TEXT_BYTES: usize = 48;

/// An exact number. A sum has as many decimals as its term with the most.
#[derive(Debug, Clone)]
pub enum Exact {
    /// The number's digits, and how many of them follow the point.
    Small(i128, u32),
    /// The number has too many digits for that.
    Big(Box<BigDecimal>),
}

impl Default for Exact {
    fn default() -> Self {
        Self::Small(0, 0)
    }
}

/// The type of a sum, which is the last of these among its terms.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    /// An integer.
    #[default]
    Int,
    /// A decimal.
    Decimal,
    /// A float.
    Float,
}

impl Exact {
    /// A number, a boolean as 0 or 1, or text that spells a number. A float stands for the
    /// shortest decimal that reads back as it, so 0.1 and 0.2 make 0.3.
    #[inline]
    pub fn of(value: ValueRef<'_>) -> Option<(Self, Form)> {
        Some(match value {
            ValueRef::Bool(value) => (Self::Small(value.into(), 0), Form::Int),
            ValueRef::Int(value) => (Self::Small(value.into(), 0), Form::Int),
            ValueRef::Float(value) => (Self::of_float(value)?, Form::Float),
            ValueRef::Decimal(value) => match Fixed::of(value) {
                Some(Fixed { digits, scale }) => (Self::Small(digits, scale), Form::Decimal),
                None => (Self::parse(&value.text())?, Form::Decimal),
            },
            ValueRef::String(text) => match text.trim().parse::<i64>() {
                Ok(value) => (Self::Small(value.into(), 0), Form::Int),
                Err(_) => Self::of_long_text(text.trim())?,
            },
            _ => return None,
        })
    }

    /// Reads a float as Rust spells it, which is with one decimal if it is whole.
    fn of_float(float: f64) -> Option<Self> {
        match Fixed::of_float(float) {
            Some(Fixed { digits, scale: 0 }) => Some(Self::Small(digits * 10, 1)),
            Some(Fixed { digits, scale }) => Some(Self::Small(digits, scale)),
            None => Self::parse(&format!("{float:?}")),
        }
    }

    /// Reads a fraction, an exponent, or commas between thousands. Commas are read only where they
    /// cannot be a decimal mark, which is before a point or another comma.
    fn of_long_text(text: &str) -> Option<(Self, Form)> {
        if !text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) {
            return None;
        }
        let Some((first, rest)) = text.trim_start_matches(['-', '+']).split_once(',') else {
            return Some((Self::parse(text)?, Form::Decimal));
        };
        let (groups, fraction) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
        let is_group =
            |group: &str| group.len() == 3 && group.bytes().all(|it| it.is_ascii_digit());
        let is_grouped = matches!(first.parse::<u16>(), Ok(1..1000))
            && !first.starts_with('0')
            && groups.split(',').all(is_group)
            && !fraction.contains(',')
            && (groups.contains(',') || !fraction.is_empty());
        is_grouped.then(|| Self::of(ValueRef::String(&text.replace(',', ""))))?
    }

    fn parse(text: &str) -> Option<Self> {
        if let Some(Fixed { digits, scale }) = Fixed::parse(text) {
            return Some(Self::Small(digits, scale));
        }
        // The parser below would take `1_000`, and is slow to refuse a long text.
        let is_plain = text.bytes().all(|it| it.is_ascii_digit() || b"+-.eE".contains(&it));
        let big: BigDecimal = (is_plain && text.len() < 1000).then(|| text.parse().ok())??;
        let scale = big.fractional_digit_count();
        (scale <= MAX_DIGITS && (big.digits() as i64).saturating_sub(scale) <= MAX_DIGITS)
            .then(|| Self::Big(Box::new(big.with_scale(scale.max(0)))))
    }

    /// Both with as many decimals, if they fit.
    #[inline]
    fn aligned(&self, other: &Self) -> Option<(i128, i128, u32)> {
        let (&Self::Small(a, of_a), &Self::Small(b, of_b)) = (self, other) else { return None };
        Fixed { digits: a, scale: of_a }.aligned(Fixed { digits: b, scale: of_b })
    }

    fn big(&self) -> BigDecimal {
        match self {
            Self::Small(digits, scale) => BigDecimal::new((*digits).into(), (*scale).into()),
            Self::Big(big) => (**big).clone(),
        }
    }

    /// Adds a term, without rounding.
    #[inline]
    pub fn add(&mut self, other: &Self) {
        // Most terms have as many decimals as their sum.
        if let (Self::Small(digits, scale), Self::Small(more, its_scale)) = (&mut *self, other)
            && scale == its_scale
            && let Some(sum) = digits.checked_add(*more)
        {
            *digits = sum;
        } else {
            self.add_any(other);
        }
    }

    fn add_any(&mut self, other: &Self) {
        let small = self.aligned(other).and_then(|(a, b, scale)| Some((a.checked_add(b)?, scale)));
        *self = match small {
            Some((digits, scale)) => Self::Small(digits, scale),
            None => {
                let a = self.big();
                let b = other.big();
                let scale = a.fractional_digit_count().max(b.fractional_digit_count());
                Self::Big(Box::new((a + b).with_scale(scale)))
            }
        };
    }

    /// Orders by value, so that 1.0 and 1.00 are equal.
    pub fn compare(&self, other: &Self) -> Ordering {
        self.aligned(other).map_or_else(|| self.big().cmp(&other.big()), |(a, b, _)| a.cmp(&b))
    }

    /// The nearest float.
    pub fn to_f64(&self) -> f64 {
        match self {
            Self::Small(digits, 0) => *digits as f64,
            // Both operands are exact, so the quotient is rounded once.
            Self::Small(digits, scale @ ..=19) if digits.unsigned_abs() < 1 << 53 => {
                *digits as f64 / 10u64.pow(*scale) as f64
            }
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    /// The number as a value of this form.
    pub fn to_value(&self, form: Form) -> Value {
        if let (Self::Small(digits, 0), Form::Int) = (self, form)
            && let Ok(integer) = i64::try_from(*digits)
        {
            return Value::Int(integer);
        }
        if form == Form::Float {
            return Value::Float(self.to_f64());
        }
        if let Self::Small(digits, scale) = *self
            && let Some(decimal) =
                (Fixed { digits, scale }).to_value(&mut &mut [0; SMALL_TEXT_BYTES][..])
        {
            return decimal.into();
        }
        let text = self.to_string();
        match (form, text.parse()) {
            (Form::Int, Ok(integer)) => Value::Int(integer),
            _ => text.parse::<Decimal>().map_or(Value::Null, Value::Decimal),
        }
    }
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Self::Small(digits, scale) = *self
            && let Some(text) = (Fixed { digits, scale }).spell(&mut &mut [0; SMALL_TEXT_BYTES][..])
        {
            return f.write_str(text);
        }
        let (digits, scale) = match self {
            Self::Small(digits, scale) => (digits.to_string(), *scale as usize),
            Self::Big(big) => {
                let (digits, scale) = big.as_bigint_and_scale();
                (digits.to_string(), scale as usize)
            }
        };
        if scale == 0 {
            return f.write_str(&digits);
        }
        let (sign, digits) = digits.split_at(digits.starts_with('-').into());
        let padded = format!("{digits:0>0$}", scale + 1);
        let (whole, fraction) = padded.split_at(padded.len() - scale);
        write!(f, "{sign}{whole}.{fraction}")
    }
}

impl Serialize for Exact {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Small(..) => to.serialize_newtype_struct(INLINE, &AsText(self)),
            Self::Big(_) => to.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Exact {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        // A sum may have outgrown the limit on its terms.
        let outgrown = || Some(Self::Big(Box::new(text.parse().ok()?)));
        Self::parse(&text).or_else(outgrown).ok_or_else(|| serde::de::Error::custom("no number"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(terms: &[&str]) -> String {
        let mut total = Exact::default();
        for term in terms {
            total.add(&Exact::of(ValueRef::String(term)).unwrap().0);
            total = serde_json::from_value(serde_json::to_value(total).unwrap()).unwrap();
        }
        total.to_string()
    }

    #[test]
    fn sums_keep_every_digit_in_any_order() {
        let nines = "9".repeat(38);
        assert_eq!(sum(&["19.90", "0.1", "-20"]), "0.00");
        assert_eq!(sum(&["-.05", " 1e-3 "]), "-0.049");
        assert_eq!(sum(&[&nines, &nines, "2", "0.50"]), format!("2{}.50", "0".repeat(38)));
        assert_eq!(sum(&["1e300", "1.10", "-1e300"]), sum(&["1e300", "-1e300", "1.10"]));
    }

    #[test]
    fn a_float_is_the_decimal_that_it_is_spelled_as() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let size = 10i64.pow(rng.u32(..19));
            let float: f64 =
                format!("{}e{}", rng.i64(-size..size), rng.i32(-20..3)).parse().unwrap();
            let spelled = Exact::parse(&format!("{float:?}")).unwrap();
            assert_eq!(Exact::of_float(float).unwrap().to_string(), spelled.to_string());
        }
    }

    #[test]
    fn what_is_no_number_or_would_make_a_sum_huge_is_refused() {
        for text in ["", "-", ".", "1,5", "1_0", "NaN", "1e401", "1e-401", "1e9223372036854775807"]
        {
            assert!(Exact::of(ValueRef::String(text)).is_none(), "{text}");
        }
        for (float, fits) in [(f64::MAX, true), (5e-324, true), (f64::INFINITY, false)] {
            let read = Exact::of(ValueRef::Float(float)).map(|(exact, _)| exact.to_f64());
            assert_eq!(read, fits.then_some(float));
        }
    }
}
