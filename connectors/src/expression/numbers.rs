//! Arithmetic. Numbers of different types mix, and text counts as the number that it spells.

use bigdecimal::{BigDecimal, One, RoundingMode, ToPrimitive, Zero};
use cel::ExecutionError;
use cel::common::types::{CelDouble, CelDuration, CelInt, CelNull, CelString, CelTimestamp};
use cel::common::value::{CowVal, Val};
use storm_runtime::ValueRef;
use storm_runtime::internal::rule::{self, Meaning};

use super::functions::{Args, Hints, Outcome, charge, failure, misfit, text};
use super::times;
use super::values::{Exact, Quotient, exact, to_cel_owned, weight};

/// Those of a quotient of decimals.
const QUOTIENT_DIGITS: u64 = 28;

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

    fn on_integers(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => left.checked_div(right),
            Self::Remainder => left.checked_rem(right),
        }
    }
}

pub fn arithmetic<'b, 'v>(operator: Operator, mut args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let hints = Hints::take(&mut args);
    charge(args.iter().map(|it| weight(it.as_ref())).sum())?;
    if operator == Operator::Add
        && let Some(joined) = concatenation(&args, hints)?
    {
        return Ok(CowVal::owned(CelString::from(joined)));
    }
    if matches!(operator, Operator::Add | Operator::Subtract) && is_about_time(operator, &args) {
        for operand in args.iter_mut().filter(|it| !is::<CelDuration>(it.as_ref())) {
            *operand = times::instant(operand.as_ref())?;
        }
    }
    for operand in &mut args {
        if text(operand.as_ref()).is_some() || is::<CelNull>(operand.as_ref()) {
            *operand = spelled(operand.as_ref()).map_err(|why| failure(operator.sign(), why))?;
        }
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

/// What `+` gives if it joins two texts. It adds those that both spell numbers, unless one of them
/// is declared to be text.
fn concatenation(args: &Args<'_, '_>, hints: Hints) -> Result<Option<String>, ExecutionError> {
    let texts = [0, 1].map(|at| {
        let operand = args[at].as_ref();
        text(operand).or(is::<CelNull>(operand).then_some(""))
    });
    let is_word = |text: &str| matches!(Meaning::of(ValueRef::String(text)), Meaning::Word);
    let (left, right) = match texts {
        [Some(left), Some(right)] => (left, right),
        [Some(text), None] | [None, Some(text)] if is_word(text) => {
            let shown = rule::shown(ValueRef::String(text));
            return Err(failure(
                "+",
                format!("{shown} is no number, and joins only text: write `string(x)`"),
            ));
        }
        _ => return Ok(None),
    };
    if hints.left_is_text || hints.right_is_text {
        return Ok(Some([left, right].concat()));
    }
    let is_padded = |text: &str| matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let values = [left, right].map(ValueRef::String);
    match values.map(Meaning::of) {
        [Meaning::Number(_), Meaning::Number(_)] if !is_padded(left) && !is_padded(right) => {
            Ok(None)
        }
        [Meaning::Number(_) | Meaning::Unclear, _] | [_, Meaning::Number(_) | Meaning::Unclear] => {
            let [left, right] = values.map(rule::shown);
            let fix = "write `string(x)` to join them, or `decimal(x)` to add them";
            Err(failure("+", format!("{left} and {right} may be text or numbers: {fix}")))
        }
        _ => Ok(Some([left, right].concat())),
    }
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

fn calculate<'b, 'v>(operator: Operator, mut args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    if let Some(result) = with_quotient(operator, args[0].as_ref(), args[1].as_ref())? {
        return Ok(result);
    }
    settle_quotients(&mut args, false)?;
    let (left, right) = (args[0].as_ref(), args[1].as_ref());
    if let Some((left, right)) = decimals(left, right) {
        charge((left.digits() + right.digits()) as usize)?;
        return decimal_of(match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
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
            Err(misfit(operator.sign(), &args))
        }
        Some(result) => Ok(result?.into_owned().into()),
    }
}

/// Calculates with fractions of integers, if the operation makes a [`Quotient`] or has one beside an
/// integer or a decimal.
fn with_quotient<'b, 'v>(
    operator: Operator,
    left: &dyn Val,
    right: &dyn Val,
) -> Result<Option<CowVal<'b, 'v>>, ExecutionError> {
    let whole = |value: &dyn Val| match value.downcast_ref::<Quotient>() {
        Some(quotient) => quotient.whole,
        None => value.downcast_ref::<CelInt>().map(|it| *it.inner()),
    };
    let wholes = whole(left).zip(whole(right));
    let leaves_remainder = operator == Operator::Divide
        && wholes.is_some_and(|(left, right)| left.checked_rem(right).is_some_and(|it| it != 0));
    if !(leaves_remainder || is::<Quotient>(left) || is::<Quotient>(right)) {
        return Ok(None);
    }
    let fraction = |value: &dyn Val| match value.downcast_ref::<Quotient>() {
        Some(quotient) => Some((quotient.dividend.clone(), quotient.divisor.clone())),
        None if is::<CelDouble>(value) => None,
        None => Some((exact(value)?, BigDecimal::one())),
    };
    let Some(((a, b), (c, d))) = fraction(left).zip(fraction(right)) else { return Ok(None) };
    charge([&a, &b, &c, &d].iter().map(|it| it.digits() as usize).sum())?;
    let (dividend, divisor) = match operator {
        Operator::Add => (a * &d + c * &b, b * d),
        Operator::Subtract => (a * &d - c * &b, b * d),
        Operator::Multiply => (a * c, b * d),
        Operator::Divide if c.is_zero() => return Err(failure("/", "division by zero")),
        Operator::Divide => (a * d, b * c),
        Operator::Remainder => return Ok(None),
    };
    if is::<Exact>(left) || is::<Exact>(right) {
        return decimal_of(divide(&dividend, &divisor)).map(Some);
    }
    let whole = wholes.and_then(|(left, right)| operator.on_integers(left, right));
    Ok(Some(CowVal::owned(Quotient { whole, dividend, divisor })))
}

/// Makes a plain number of each quotient among two operands: an exact one if the other is a double
/// or a decimal, or if `is_exact`, and otherwise an integer.
pub fn settle_quotients(args: &mut [CowVal<'_, '_>], is_exact: bool) -> Result<(), ExecutionError> {
    if !args.iter().any(|it| is::<Quotient>(it.as_ref())) {
        return Ok(());
    }
    args.iter_mut().for_each(|operand| *operand = read(operand.clone()));
    let meets_double = args.iter().any(|it| is::<CelDouble>(it.as_ref()));
    let meets_decimal = args.iter().any(|it| is::<Exact>(it.as_ref()));
    for operand in args {
        let Some(quotient) = operand.downcast_ref::<Quotient>() else { continue };
        *operand = match (meets_double, meets_decimal || is_exact) {
            (true, _) => CowVal::owned(CelDouble::from(to_f64(quotient))),
            (_, true) => decimal_of(divide(&quotient.dividend, &quotient.divisor))?,
            _ => whole(operand.clone())?,
        };
    }
    Ok(())
}

fn to_f64(quotient: &Quotient) -> f64 {
    let [dividend, divisor] = [&quotient.dividend, &quotient.divisor].map(ToPrimitive::to_f64);
    dividend.zip(divisor).map_or(f64::NAN, |(dividend, divisor)| dividend / divisor)
}

/// Makes an integer of a quotient that has met no fraction, and leaves any other value as it is.
pub fn whole<'b, 'v>(value: CowVal<'b, 'v>) -> Outcome<'b, 'v> {
    let Some(quotient) = value.downcast_ref::<Quotient>() else { return Ok(value) };
    Ok(CowVal::owned(CelInt::from(quotient.whole().map_err(|why| failure("/", why))?)))
}

/// Makes a double of a quotient, and leaves any other value as it is.
pub fn fractional<'b, 'v>(value: CowVal<'b, 'v>) -> CowVal<'b, 'v> {
    match value.downcast_ref::<Quotient>() {
        Some(quotient) => CowVal::owned(CelDouble::from(to_f64(quotient))),
        None => value,
    }
}

fn divide(dividend: &BigDecimal, divisor: &BigDecimal) -> BigDecimal {
    match dividend / divisor {
        long if long.digits() > QUOTIENT_DIGITS => long.with_prec(QUOTIENT_DIGITS),
        short => short,
    }
}

/// Both as decimals, if one is a decimal and the other a number.
pub fn decimals(left: &dyn Val, right: &dyn Val) -> Option<(BigDecimal, BigDecimal)> {
    left.downcast_ref::<Exact>().or(right.downcast_ref())?;
    exact(left).zip(exact(right))
}

/// Any number, or text that spells one, as a decimal.
pub fn number(function: &str, value: &CowVal<'_, '_>) -> Result<BigDecimal, ExecutionError> {
    if let Some(quotient) = value.downcast_ref::<Quotient>() {
        return Ok(divide(&quotient.dividend, &quotient.divisor));
    }
    if text(value.as_ref()).is_some() {
        return number(function, &spelled(value.as_ref()).map_err(|why| failure(function, why))?);
    }
    exact(value.as_ref()).ok_or_else(|| misfit(function, std::slice::from_ref(value)))
}

fn decimal_of<'b, 'v>(number: BigDecimal) -> Outcome<'b, 'v> {
    let number = Exact::new(number).ok_or_else(|| failure("decimal", "it has too many digits"))?;
    Ok(CowVal::owned(number))
}

/// Halves go away from zero, as on an invoice.
pub fn round<'b, 'v>(args: Args<'b, 'v>) -> Outcome<'b, 'v> {
    let places = args.get(1).map_or(Some(0), |places| {
        whole(read(places.clone())).ok()?.downcast_ref::<CelInt>().map(|it| *it.inner())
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
