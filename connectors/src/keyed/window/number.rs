//! Numbers that add without rounding, so that a sum does not depend on the order of its terms.

use std::cmp::Ordering;
use std::fmt;

use bigdecimal::BigDecimal;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use storm_runtime::{Decimal, Value, ValueRef};

/// Digits on either side of the point. Every float fits, and no term can make a sum huge.
const MAX_DIGITS: i64 = 400;

/// An exact number. A sum has as many decimals as its term with the most.
#[derive(Debug, Clone)]
pub enum Exact {
    /// Its digits, and how many of them follow the point.
    Small(i128, u32),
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
    #[default]
    Int,
    Decimal,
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
            ValueRef::Float(value) => (Self::parse(&format!("{value:?}"))?, Form::Float),
            ValueRef::Decimal(value) => (Self::parse(&value.to_string())?, Form::Decimal),
            ValueRef::String(text) => match text.trim().parse::<i64>() {
                Ok(value) => (Self::Small(value.into(), 0), Form::Int),
                Err(_) => (Self::parse(text.trim())?, Form::Decimal),
            },
            _ => return None,
        })
    }

    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let digits = whole.bytes().chain(fraction.bytes());
        if (1..=38).contains(&digits.clone().count())
            && digits.clone().all(|it| it.is_ascii_digit())
        {
            let size = digits.fold(0, |size, digit| size * 10 + i128::from(digit - b'0'));
            let signed = if text.starts_with('-') { -size } else { size };
            return Some(Self::Small(signed, fraction.len() as u32));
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
        if of_a == of_b {
            return Some((a, b, of_a));
        }
        let scale = of_a.max(of_b);
        let widen = |digits: i128, own| digits.checked_mul(10i128.checked_pow(scale - own)?);
        Some((widen(a, of_a)?, widen(b, of_b)?, scale))
    }

    fn big(&self) -> BigDecimal {
        match self {
            Self::Small(digits, scale) => BigDecimal::new((*digits).into(), (*scale).into()),
            Self::Big(big) => (**big).clone(),
        }
    }

    #[inline]
    pub fn add(&mut self, other: &Self) {
        let small = self.aligned(other).and_then(|(a, b, scale)| Some((a.checked_add(b)?, scale)));
        *self = match small {
            Some((digits, scale)) => Self::Small(digits, scale),
            None => {
                let (a, b) = (self.big(), other.big());
                let scale = a.fractional_digit_count().max(b.fractional_digit_count());
                Self::Big(Box::new((a + b).with_scale(scale)))
            }
        };
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.aligned(other).map_or_else(|| self.big().cmp(&other.big()), |(a, b, _)| a.cmp(&b))
    }

    /// The nearest float.
    pub fn to_f64(&self) -> f64 {
        match self {
            Self::Small(digits, 0) => *digits as f64,
            _ => self.to_string().parse().unwrap_or(f64::NAN),
        }
    }

    /// One spelling for all that are equal.
    pub fn canonical(&self) -> String {
        let text = self.to_string();
        if text.contains('.') {
            text.trim_end_matches('0').trim_end_matches('.').into()
        } else {
            text
        }
    }

    pub fn to_value(&self, form: Form) -> Value {
        let text = self.to_string();
        match (form, text.parse()) {
            (Form::Float, _) => Value::Float(self.to_f64()),
            (Form::Int, Ok(integer)) => Value::Int(integer),
            _ => text.parse::<Decimal>().map_or(Value::Null, Value::Decimal),
        }
    }
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
        to.collect_str(self)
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

/// A value's place in one order over all values: numbers, then times, then text, then the rest.
pub enum Rank<'a> {
    Number(Exact),
    Other(ValueRef<'a>),
}

impl<'a> Rank<'a> {
    /// Text that spells a number is that number, as a CSV file means it.
    pub fn of(value: ValueRef<'a>) -> Self {
        Exact::of(value).map_or(Self::Other(value), |(number, _)| Self::Number(number))
    }

    /// `None` if they are of different sorts.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        use ValueRef::{String, Timestamp};
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => Some(a.compare(b)),
            (Self::Other(Timestamp(a)), Self::Other(Timestamp(b))) => Some(a.cmp(b)),
            (Self::Other(String(a)), Self::Other(String(b))) => Some(a.cmp(b)),
            _ => None,
        }
    }

    fn sort(&self) -> u8 {
        match self {
            Self::Number(_) => 0,
            Self::Other(ValueRef::Timestamp(_)) => 1,
            Self::Other(ValueRef::String(_)) => 2,
            Self::Other(_) => 3,
        }
    }
}

/// A total order, in which even `1.0` and `1.00` differ, so that a tie is not won by the first to
/// arrive.
pub fn order(a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
    match (a, b) {
        (ValueRef::Int(a), ValueRef::Int(b)) => return a.cmp(&b),
        (ValueRef::Float(a), ValueRef::Float(b)) if a.is_finite() && b.is_finite() => {
            return a.total_cmp(&b);
        }
        _ => {}
    }
    let (of_a, of_b) = (Rank::of(a), Rank::of(b));
    let spelling = |value| (matches!(value, ValueRef::Float(_)), value.to_string());
    let by_value = of_a.compare(&of_b).unwrap_or_else(|| of_a.sort().cmp(&of_b.sort()));
    by_value.then_with(|| spelling(a).cmp(&spelling(b)))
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
