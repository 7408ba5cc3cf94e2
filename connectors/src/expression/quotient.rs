//! Quotients of integers. Each has an exact value, and the one that integer arithmetic cuts it to.
//! Where it came from and what it meets decide which of the two counts.

use std::cmp::Ordering;

use bigdecimal::{BigDecimal, ToPrimitive};
use cel::common::types::CelInt;
use cel::common::value::Val;

use super::numbers::{Operator, divide};
use super::values::Exact;
use crate::kind::Use;

const OVERFLOW: &str = "as a calculation with integers, it overflows or divides by zero";

const UNSETTLED: &str = "a quotient of text that spells an integer may be meant cut or exact: write \
                         `int(a / b)` or `decimal(a) / b`, or give the field a type in `types`";

/// The most decimals that a divisor can stand for.
const MAX_SCALE: i64 = 38;

#[derive(Debug, Clone, Copy)]
pub struct Quotient {
    dividend: i128,
    /// The divisor, which is positive.
    divisor: i128,
    /// What integer arithmetic gives, unless that overflows or divides by zero.
    cut: Option<i64>,
    /// Whether the quotient comes of dividing by something that varies, as `errors / total` does.
    is_ratio: bool,
    /// Whether the quotient comes of text such as `5`, which may as well have been written `5.00`.
    is_from_text: bool,
}

impl Quotient {
    pub fn integer(value: i64) -> Self {
        let cut = Some(value);
        Self { dividend: value.into(), divisor: 1, cut, is_ratio: false, is_from_text: false }
    }

    /// An integer that a text spells.
    pub fn spelled(value: i64) -> Self {
        Self { is_from_text: true, ..Self::integer(value) }
    }

    /// Reads `value` if it is a quotient or an integer.
    pub fn of(value: &dyn Val) -> Option<Self> {
        let integer = || Some(Self::integer(*value.downcast_ref::<CelInt>()?.inner()));
        value.downcast_ref::<Self>().copied().or_else(integer)
    }

    /// Its value, if nothing has been cut from it.
    pub fn to_integer(self) -> Option<i64> {
        self.cut.filter(|&cut| self.divisor.checked_mul(cut.into()) == Some(self.dividend))
    }

    pub fn to_f64(self) -> f64 {
        self.dividend as f64 / self.divisor as f64
    }

    pub fn to_decimal(self) -> BigDecimal {
        let (dividend, divisor) = self.parts();
        divide(&dividend, &divisor)
    }

    /// The dividend and the divisor.
    pub fn parts<T: From<i128>>(self) -> (T, T) {
        (self.dividend.into(), self.divisor.into())
    }

    pub fn negated(self) -> Result<Self, &'static str> {
        let dividend = self.dividend.checked_neg().ok_or(OVERFLOW)?;
        Ok(Self { dividend, cut: self.cut.and_then(i64::checked_neg), ..self })
    }

    /// Applies `operator` to both. `is_constant` tells whether `other` reads no field.
    pub fn calculate(
        self,
        operator: Operator,
        other: Self,
        is_constant: bool,
    ) -> Result<Self, &'static str> {
        if other.dividend == 0 && matches!(operator, Operator::Divide | Operator::Remainder) {
            return Err("division by zero");
        }
        let exact = self.in_integers(operator, other).or_else(|| self.in_decimals(operator, other));
        let (dividend, divisor) = exact.ok_or(OVERFLOW)?;
        Ok(Self {
            dividend,
            divisor,
            cut: self.cut.zip(other.cut).and_then(|(a, b)| operator.on_integers(a, b)),
            is_ratio: self.is_ratio
                || other.is_ratio
                || (operator == Operator::Divide && !is_constant),
            is_from_text: self.is_from_text || other.is_from_text,
        })
    }

    /// The dividend and the divisor of a result, if they fit.
    fn in_integers(self, operator: Operator, other: Self) -> Option<(i128, i128)> {
        let left = self.dividend.checked_mul(other.divisor)?;
        let right = other.dividend.checked_mul(self.divisor)?;
        let common = self.divisor.checked_mul(other.divisor)?;
        Some(match operator {
            Operator::Add => (left.checked_add(right)?, common),
            Operator::Subtract => (left.checked_sub(right)?, common),
            Operator::Multiply => (self.dividend.checked_mul(other.dividend)?, common),
            Operator::Divide => (left.checked_mul(right.signum())?, right.checked_abs()?),
            Operator::Remainder => (left.checked_rem(right)?, common),
        })
    }

    /// The dividend and the divisor of a result, to as many digits as a quotient of decimals has.
    fn in_decimals(self, operator: Operator, other: Self) -> Option<(i128, i128)> {
        let (dividend, divisor) = operator.on_fractions(self.parts(), other.parts())?;
        let rounded = divide(&dividend, &divisor);
        let scale = rounded.fractional_digit_count().clamp(0, MAX_SCALE);
        let (digits, _) = rounded.with_scale(scale).into_bigint_and_scale();
        Some((digits.to_i128()?, 10i128.pow(scale as u32)))
    }

    /// Whether the order of the two is one that `holds`.
    pub fn compare(self, other: Self, holds: fn(Ordering) -> bool) -> Result<bool, &'static str> {
        let exact = || {
            let left = self.dividend.checked_mul(other.divisor);
            holds(match left.zip(other.dividend.checked_mul(self.divisor)) {
                Some((left, right)) => left.cmp(&right),
                None => self.to_decimal().cmp(&other.to_decimal()),
            })
        };
        if self.is_ratio || other.is_ratio {
            return Ok(exact());
        }
        let (left, right) = self.cut.zip(other.cut).ok_or(OVERFLOW)?;
        let cut = holds(left.cmp(&right));
        if (self.is_from_text || other.is_from_text) && cut != exact() {
            return Err(UNSETTLED);
        }
        Ok(cut)
    }

    /// The integer that the quotient is for this use, or `None` if it is a decimal.
    pub fn integer_for(self, used: Use) -> Result<Option<i64>, &'static str> {
        if let Some(integer) = self.to_integer() {
            return Ok(Some(integer));
        }
        if used == Use::Fractional || self.is_ratio && (self.is_from_text || used == Use::Compared)
        {
            return Ok(None);
        }
        let cut = self.cut.ok_or(OVERFLOW)?;
        if self.is_from_text { Err(UNSETTLED) } else { Ok(Some(cut)) }
    }

    /// Makes the integer or the decimal that the quotient is for this use.
    pub fn settle(self, used: Use) -> Result<Box<dyn Val>, &'static str> {
        Ok(match self.integer_for(used)? {
            Some(integer) => Box::new(CelInt::from(integer)),
            None => Box::new(Exact::new(self.to_decimal()).ok_or(OVERFLOW)?),
        })
    }

    /// What `int` makes of it.
    pub fn truncate(self) -> Result<i64, &'static str> {
        let exact = i64::try_from(self.dividend / self.divisor).ok();
        match (self.is_from_text, self.is_ratio) {
            (false, _) => self.cut.ok_or(OVERFLOW),
            (true, false) if exact != self.cut => Err(UNSETTLED),
            (true, _) => exact.ok_or(OVERFLOW),
        }
    }
}
