//! Arithmetic. Numbers of different types mix, and text counts as the number that it spells.

use bigdecimal::{BigDecimal, One, RoundingMode, Signed, Zero};
use cel::ExecutionError;
use cel::common::types::{CelDouble, CelDuration, CelInt, CelNull, CelString, CelTimestamp};
use cel::common::value::{CowVal, Val};
use storm_runtime::ValueRef;
use storm_runtime::internal::rule::{self, Meaning};

use super::functions::{Args, Hints, Outcome, charge, failure, text, wrong_arguments};
use super::quotient::Quotient;
use super::values::{Exact, exact, to_cel_owned, weight};
use super::{concatenation, times};
use crate::kind::Use;

/// The significant digits of a quotient of decimals.
pub const QUOTIENT_DIGITS: u64 = 28;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    fn sign(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        }
    }

    pub fn on_integers(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => left.checked_div(right),
            Self::Remainder => left.checked_rem(right),
        }
    }

    /// Applies the operator to fractions, each a dividend with its divisor. A division by zero
    /// gives `None`.
    pub fn on_fractions(
        self,
        (a, b): (BigDecimal, BigDecimal),
        (c, d): (BigDecimal, BigDecimal),
    ) -> Option<(BigDecimal, BigDecimal)> {
        Some(match self {
            Self::Add => (a * &d + c * &b, b * d),
            Self::Subtract => (a * &d - c * &b, b * d),
            Self::Multiply => (a * c, b * d),
            _ if c.is_zero() => return None,
            Self::Divide => (a * d, b * c),
            Self::Remainder => ((a * &d) % (c * &b), b * d),
        })
    }
}

pub fn arithmetic<'b, 'v>(operator: Operator, mut args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let hints = Hints::take(&mut args);
    charge(args.iter().map(|it| weight(it.as_ref())).sum())?;
    if operator == Operator::Add
        && let Some(joined) = concatenation::join(args[0].as_ref(), args[1].as_ref(), hints)
            .map_err(|why| failure("+", why))?
    {
        return Ok(CowVal::owned(CelString::from(joined)));
    }
    if matches!(operator, Operator::Add | Operator::Subtract) && is_about_time(operator, &args) {
        for operand in args.iter_mut().filter(|it| !is::<CelDuration>(it.as_ref())) {
            *operand = times::instant(operand.as_ref())?;
        }
    }
    for value in &mut args {
        if text(value.as_ref()).is_some() || is::<CelNull>(value.as_ref()) {
            *value = operand(operator.sign(), value.clone())?;
        }
    }
    if operator == Operator::Divide || args.iter().any(|it| is::<Quotient>(it.as_ref())) {
        return with_quotients(operator, args, hints);
    }
    calculate(operator, args)
}

pub fn is<T: Val + 'static>(value: &dyn Val) -> bool {
    value.as_any().is_some_and(|any| any.is::<T>())
}

fn is_about_time(operator: Operator, args: &Args<'_, '_>) -> bool {
    let spells_time = |value: &dyn Val| {
        text(value).is_some_and(|it| matches!(Meaning::of(ValueRef::String(it)), Meaning::Time(_)))
    };
    args.iter().map(CowVal::as_ref).any(|it| {
        is::<CelDuration>(it)
            || (operator == Operator::Subtract && (is::<CelTimestamp>(it) || spells_time(it)))
    })
}

/// Reads text or null as an operand of arithmetic, and leaves any other value as it is.
pub fn operand<'b, 'v>(sign: &str, value: CowVal<'b, 'v>) -> Outcome<'b, 'v> {
    if concatenation::text_or_null(value.as_ref()).is_none() {
        return Ok(value);
    }
    let number = spelled(value.as_ref()).map_err(|why| failure(sign, why))?;
    let integer = number.downcast_ref::<CelInt>().map(|it| Quotient::spelled(*it.inner()));
    Ok(integer.map_or(number, CowVal::owned))
}

/// The number that a text spells.
pub fn spelled<'b, 'v>(value: &dyn Val) -> Result<CowVal<'b, 'v>, String> {
    let (number, form) = rule::number(text(value).map_or(ValueRef::Null, ValueRef::String))?;
    Ok(to_cel_owned(number.to_value(form)).into())
}

/// Reads text that spells a number as that number, and leaves any other value as it is.
pub fn read<'b, 'v>(value: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    text(value.as_ref()).and_then(|_| spelled(value.as_ref()).ok()).unwrap_or(value)
}

fn calculate<'b, 'v>(operator: Operator, args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let left = args[0].as_ref();
    let right = args[1].as_ref();
    if let Some((left, right)) = decimals(left, right) {
        charge((left.digits() + right.digits()) as usize)?;
        return decimal_of(match operator {
            Operator::Add => left + right,
            // The library drops the scale of a zero in a difference.
            Operator::Subtract => left + -right,
            // The library drops the scale of a product with one.
            Operator::Multiply => (&left * &right)
                .with_scale(left.fractional_digit_count() + right.fractional_digit_count()),
            _ if right.is_zero() => return Err(failure(operator.sign(), "division by zero")),
            Operator::Divide => divide(&left, &right),
            Operator::Remainder => left % right,
        });
    }
    let widen = |int: &dyn Val, other: &dyn Val| {
        other.downcast_ref::<CelDouble>()?;
        Some(CelDouble::from(*int.downcast_ref::<CelInt>()?.inner() as f64))
    };
    let widened = (widen(left, right), widen(right, left));
    let left = widened.0.as_ref().map_or(left, |it| it);
    let right = widened.1.as_ref().map_or(right, |it| it);
    let result = match operator {
        Operator::Add => left.as_adder().map(|left| left.add(right)),
        Operator::Subtract => left.as_subtractor().map(|left| left.sub(right)),
        Operator::Multiply => left.as_multiplier().map(|left| left.mul(right)),
        Operator::Divide => left.as_divider().map(|left| left.div(right)),
        Operator::Remainder => left.as_modder().map(|left| left.modulo(right)),
    };
    match result {
        None | Some(Err(ExecutionError::UnsupportedBinaryOperator(..))) => {
            Err(wrong_arguments(operator.sign(), &args))
        }
        Some(result) => Ok(result?.into_owned().into()),
    }
}

/// Calculates where an operand is a [`Quotient`], or the result may be one.
fn with_quotients<'b, 'v>(
    operator: Operator,
    mut args: Args<'b, 'v>,
    hints: Hints,
) -> Outcome<'b, 'v> {
    let fail = |why| failure(operator.sign(), why);
    // A remainder is taken of what `/` gives by itself, as in `seconds / 60 % 60`.
    let is_settled_first =
        |it: &Quotient| operator == Operator::Remainder && it.to_integer().is_none();
    for value in &mut args {
        if value.downcast_ref::<Quotient>().is_some_and(is_settled_first) {
            *value = settle(value.clone())?;
        }
    }
    let [left, right] = [0, 1].map(|at| Quotient::of(args[at].as_ref()));
    if let Some((left, right)) = left.zip(right) {
        let result = left.calculate(operator, right, hints.right_is_constant);
        return Ok(CowVal::owned(result.map_err(fail)?));
    }
    let has_remainder = left.or(right).is_some_and(|it| it.to_integer().is_none());
    let fraction = |value: &dyn Val| match value.downcast_ref::<Exact>() {
        Some(_) => Some((exact(value)?, BigDecimal::one())),
        None => Quotient::of(value).map(Quotient::parts),
    };
    // Dividing last keeps `1 / 3 * decimal(3)` at 1.
    if has_remainder
        && let Some((left, right)) = fraction(args[0].as_ref()).zip(fraction(args[1].as_ref()))
    {
        charge((left.0.digits() + right.0.digits()) as usize)?;
        let result = operator.on_fractions(left, right);
        let (dividend, divisor) = result.ok_or_else(|| fail("division by zero"))?;
        return decimal_of(divide(&dividend, &divisor));
    }
    settle_beside(&mut args)?;
    calculate(operator, args)
}

/// Makes a plain number of each quotient among two operands. It is exact if the other is a double
/// or a decimal.
pub fn settle_beside(args: &mut [CowVal<'_, '_>]) -> Result<(), ExecutionError> {
    let meets_double = args.iter().any(|it| is::<CelDouble>(it.as_ref()));
    // Beside null, either value gives the same outcome, and the exact one is never in doubt.
    let is_exact = args.iter().any(|it| is::<Exact>(it.as_ref()) || is::<CelNull>(it.as_ref()));
    for value in args {
        let Some(&quotient) = value.downcast_ref::<Quotient>() else { continue };
        let used = if is_exact { Use::Fractional } else { Use::Plain };
        *value = match meets_double {
            true => CowVal::owned(CelDouble::from(quotient.to_f64())),
            false => quotient.settle(used).map_err(|why| failure("/", why))?.into(),
        };
    }
    Ok(())
}

/// Makes a plain number of a quotient that has met no fraction, and leaves any other value as it is.
pub fn settle<'b, 'v>(value: CowVal<'b, 'v>) -> Outcome<'b, 'v> {
    let Some(quotient) = value.downcast_ref::<Quotient>() else { return Ok(value) };
    Ok(quotient.settle(Use::Plain).map_err(|why| failure("/", why))?.into())
}

/// Makes a decimal of a quotient that has a remainder, and leaves any other number as it is.
pub fn uncut<'b, 'v>(value: CowVal<'b, 'v>) -> Outcome<'b, 'v> {
    let Some(quotient) = value.downcast_ref::<Quotient>() else { return Ok(value) };
    Ok(quotient.settle(Use::Fractional).map_err(|why| failure("/", why))?.into())
}

/// Makes an integer of a quotient, and leaves any other value as it is.
pub fn truncate<'b, 'v>(value: CowVal<'b, 'v>) -> Outcome<'b, 'v> {
    let Some(quotient) = value.downcast_ref::<Quotient>() else { return Ok(value) };
    Ok(CowVal::owned(CelInt::from(quotient.truncate().map_err(|why| failure("int", why))?)))
}

/// Makes a double of a quotient that has a remainder, and leaves any other number as it is.
pub fn fractional<'b, 'v>(value: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    let Some(quotient) = value.downcast_ref::<Quotient>() else { return value };
    match quotient.to_integer() {
        Some(integer) => CowVal::owned(CelInt::from(integer)),
        None => CowVal::owned(CelDouble::from(quotient.to_f64())),
    }
}

pub fn divide(dividend: &BigDecimal, divisor: &BigDecimal) -> BigDecimal {
    match dividend / divisor {
        short if short.digits() <= QUOTIENT_DIGITS => short,
        // The library would cut a negative number, and not round it.
        long if long.is_negative() => -(-long).with_prec(QUOTIENT_DIGITS),
        long => long.with_prec(QUOTIENT_DIGITS),
    }
}

/// Gives both values as decimals, if one is a decimal and the other a number.
pub fn decimals(left: &dyn Val, right: &dyn Val) -> Option<(BigDecimal, BigDecimal)> {
    left.downcast_ref::<Exact>().or(right.downcast_ref())?;
    exact(left).zip(exact(right))
}

/// Gives any number, or text that spells one, as a decimal.
pub fn number(function: &str, value: &CowVal<'_, '_>) -> Result<BigDecimal, ExecutionError> {
    if let Some(quotient) = value.downcast_ref::<Quotient>() {
        return Ok(quotient.to_decimal());
    }
    if text(value.as_ref()).is_some() {
        return number(function, &spelled(value.as_ref()).map_err(|why| failure(function, why))?);
    }
    exact(value.as_ref()).ok_or_else(|| wrong_arguments(function, std::slice::from_ref(value)))
}

fn decimal_of<'b, 'v>(number: BigDecimal) -> Outcome<'b, 'v> {
    let number = Exact::new(number).ok_or_else(|| failure("decimal", "it has too many digits"))?;
    Ok(CowVal::owned(number))
}

/// Rounds a number. Halves go away from zero, as on an invoice.
pub fn round<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let places = args.get(1).map_or(Some(0), |places| {
        settle(read(places.clone())).ok()?.downcast_ref::<CelInt>().map(|it| *it.inner())
    });
    let places = places.filter(|places| places.abs_diff(0) <= 100);
    let places = places.ok_or_else(|| failure("round", "it takes from -100 to 100 places"))?;
    decimal_of(number("round", &args[0])?.with_scale_round(places, RoundingMode::HalfUp))
}

pub fn decimal<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    // A decimal may be longer than the numbers that are read from text unasked.
    let long = text(args[0].as_ref())
        .and_then(|text| text.trim().parse::<storm_runtime::Decimal>().ok()?.as_str().parse().ok());
    decimal_of(long.map_or_else(|| number("decimal", &args[0]), Ok)?)
}
