//! A value as a column of some type holds it.

use bigdecimal::BigDecimal;
use storm_runtime::internal::decimal_ref;
use storm_runtime::internal::rule::{self, Fixed};
use storm_runtime::{FromValue, ValueRef};

use crate::ColumnType;

const DAY_MICROS: i64 = 86_400_000_000;

pub enum Cell<'a> {
    Null,
    Boolean(bool),
    /// An integer, a time in microseconds, a day, or the digits of a decimal of up to 18.
    Integer(i64),
    Float(f64),
    /// The digits of a longer decimal.
    Wide(i128),
    Bytes(&'a [u8]),
    /// The value's plain spelling.
    Plain,
    /// The value as JSON.
    Json,
}

/// The most digits of a decimal that is stored in 64 bits.
pub const MAX_SHORT_PRECISION: u8 = 18;

/// Gives `None` if the type has no such value.
#[inline]
pub fn cast(value: ValueRef<'_>, to: ColumnType) -> Option<Cell<'_>> {
    Some(match (to, value) {
        (_, ValueRef::Null) => Cell::Null,
        (ColumnType::Integer, ValueRef::Int(integer)) => Cell::Integer(integer),
        (ColumnType::Text | ColumnType::Bytes, ValueRef::String(text)) => {
            Cell::Bytes(text.as_bytes())
        }
        (ColumnType::Bytes, ValueRef::Bytes(bytes)) => Cell::Bytes(bytes),
        (ColumnType::Bytes, _) => return None,
        (ColumnType::Text, _) => Cell::Plain,
        (ColumnType::Json, _) => Cell::Json,
        (_, ValueRef::String("")) => Cell::Null,
        (ColumnType::Boolean, ValueRef::Int(bit @ (0 | 1))) => Cell::Boolean(bit == 1),
        (ColumnType::Boolean, _) => Cell::Boolean(rule::boolean(value)?),
        (ColumnType::Timestamp, _) => Cell::Integer(micros(value)?),
        (ColumnType::Date, _) => Cell::Integer(micros(value)?.div_euclid(DAY_MICROS)),
        (ColumnType::Float, ValueRef::Float(float)) => Cell::Float(float),
        (ColumnType::Float, ValueRef::String(text)) => Cell::Float(text.trim().parse().ok()?),
        (ColumnType::Float, _) => Cell::Float(f64::from_value(value).filter(|it| it.is_finite())?),
        (ColumnType::Integer, _) => {
            let Fixed { digits, scale } = fixed(value)?;
            let unit = 10i128.checked_pow(scale)?;
            Cell::Integer(i64::try_from(digits / unit).ok().filter(|_| digits % unit == 0)?)
        }
        (ColumnType::Decimal { precision, scale }, _) => {
            let digits = rounded(value, scale.into())?;
            (digits.unsigned_abs() < POWERS[usize::from(precision)]).then_some(())?;
            match precision <= MAX_SHORT_PRECISION {
                true => Cell::Integer(digits as i64),
                false => Cell::Wide(digits),
            }
        }
    })
}

const POWERS: [u128; 39] = {
    let mut powers = [1; 39];
    let mut at = 1;
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10;
        at += 1;
    }
    powers
};

#[inline]
fn micros(value: ValueRef<'_>) -> Option<i64> {
    let local = || if let ValueRef::String(text) = value { rule::local_time(text) } else { None };
    Some(rule::time(value).or_else(local)?.unix_micros())
}

/// The number that a value is or spells, if that has at most 38 digits.
#[inline]
pub fn fixed(value: ValueRef<'_>) -> Option<Fixed> {
    let plain = match value {
        ValueRef::Int(integer) => Some(integer.into()),
        ValueRef::Decimal(decimal) => Fixed::of(decimal),
        ValueRef::Float(float) => Fixed::of_float(float),
        ValueRef::String(text) => Fixed::parse(text.trim()),
        _ => return None,
    };
    plain.or_else(|| Fixed::parse(&any_number(value)?.to_plain_string()))
}

/// The digits of a number at this scale. Half a unit is rounded away from zero.
#[inline]
fn rounded(value: ValueRef<'_>, scale: u32) -> Option<i128> {
    if let Some(Fixed { digits, scale: own }) = fixed(value)
        && own <= scale
    {
        return digits.checked_mul(POWERS[(scale - own) as usize] as i128);
    }
    let number =
        any_number(value)?.with_scale_round(scale.into(), bigdecimal::RoundingMode::HalfUp);
    number.into_bigint_and_exponent().0.try_into().ok()
}

/// A number of any spelling, within the range of floats.
#[cold]
fn any_number(value: ValueRef<'_>) -> Option<BigDecimal> {
    let spelled = match value {
        ValueRef::String(text) => ValueRef::Decimal(decimal_ref(text.trim())?),
        other => other,
    };
    let number = spelled.to_string().parse::<BigDecimal>().ok()?.normalized();
    (number.fractional_digit_count().abs() <= 400).then_some(number)
}

/// Whether a float of 64 bits reads back as this decimal.
#[cold]
pub fn survives_as_float(value: ValueRef<'_>) -> bool {
    let float = f64::from_value(value).and_then(|float| any_number(ValueRef::Float(float)));
    float.is_some() && float == any_number(value)
}
