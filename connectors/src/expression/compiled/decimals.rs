//! Arithmetic in 128 bits. Each result has the digits and the scale that the interpreter gives.

use storm_runtime::internal::rule::Fixed;

use crate::expression::numbers::{Operator, QUOTIENT_DIGITS};

/// The most decimals of a result, far below those that the interpreter refuses.
const MAX_SCALE: u32 = 100;

/// The least number that has more digits than a quotient.
const QUOTIENT_LIMIT: u128 = 10u128.pow(QUOTIENT_DIGITS as u32);

/// The most decimals with which `BigDecimal` is sure to see that a divisor is one.
const MAX_SCALE_OF_ONE: u32 = 4;

#[inline]
pub fn new(digits: i128, scale: i64) -> Option<Fixed> {
    let scale = u32::try_from(scale).ok().filter(|&scale| scale <= MAX_SCALE)?;
    Some(Fixed { digits, scale })
}

#[inline]
pub fn calculate(operator: Operator, left: Fixed, right: Fixed) -> Option<Fixed> {
    let aligned = |apply: fn(i128, i128) -> Option<i128>| {
        let (left, right, scale) = left.aligned(right)?;
        Some(Fixed { digits: apply(left, right)?, scale })
    };
    match operator {
        Operator::Add => aligned(i128::checked_add),
        Operator::Subtract => aligned(i128::checked_sub),
        Operator::Multiply => {
            new(left.digits.checked_mul(right.digits)?, (left.scale + right.scale).into())
        }
        Operator::Divide => divide(left, right),
        Operator::Remainder => aligned(i128::checked_rem),
    }
}

pub fn negate(number: Fixed) -> Option<Fixed> {
    Some(Fixed { digits: number.digits.checked_neg()?, ..number })
}

/// Divides digit by digit, until nothing remains or the quotient has all its digits.
pub fn divide(dividend: Fixed, divisor: Fixed) -> Option<Fixed> {
    let size = dividend.digits.unsigned_abs();
    let by = divisor.digits.unsigned_abs();
    let mut quotient = size.checked_div(by).filter(|&whole| whole < QUOTIENT_LIMIT)?;
    if size == 0 {
        return Some(dividend);
    }
    if Fixed::from(1).digits_at(divisor.scale) == Some(divisor.digits) {
        return (divisor.scale <= MAX_SCALE_OF_ONE && size < QUOTIENT_LIMIT).then_some(dividend);
    }
    let mut rest = size % by;
    let mut scale = i64::from(dividend.scale) - i64::from(divisor.scale);
    while rest != 0 && quotient < QUOTIENT_LIMIT / 10 {
        rest = rest.checked_mul(10)?;
        quotient = quotient * 10 + rest / by;
        rest %= by;
        scale += 1;
    }
    let rounded = quotient as i128 + i128::from(rest >= by - rest);
    new(if (dividend.digits < 0) == (divisor.digits < 0) { rounded } else { -rounded }, scale)
}

/// Rounds to so many places, with halves going away from zero.
pub fn round(number: Fixed, places: i64) -> Option<Fixed> {
    let Fixed { scale, .. } = new(0, places)?;
    if scale >= number.scale {
        return Some(Fixed { digits: number.digits_at(scale)?, scale });
    }
    let unit = 10i128.checked_pow(number.scale - scale)?;
    let half = unit / 2 * number.digits.signum();
    Some(Fixed { digits: number.digits.checked_add(half)? / unit, scale })
}
