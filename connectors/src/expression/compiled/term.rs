//! The values that compiled code works on, and how one is read as another.

use std::fmt;
use std::io::Write;

use bigdecimal::ToPrimitive;
use cel::common::types::{CelBool, CelDouble, CelDuration, CelInt, CelNull, CelTimestamp};
use cel::common::value::Val;
use chrono::{DateTime, FixedOffset, TimeDelta};
use storm_runtime::internal::rule::{self, Exact, Fixed, Form};
use storm_runtime::{Timestamp, ToValue, Value, ValueRef};

use super::decimals;
use super::operators::TIMES;
use crate::expression::quotient::Quotient;
use crate::expression::values;
use crate::kind::Use;

/// The deepest list or map that compiled code gives as a result, which is within the interpreter's limit.
const MAX_RESULT_DEPTH: usize = 32;

/// The value of a part of an expression.
#[derive(Debug, Clone, Copy)]
// As with `ValueRef`, a narrow tag would make each move stall.
#[repr(u64)]
pub enum Term<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(Fixed),
    Quotient(Quotient),
    Text(&'a str),
    Bytes(&'a [u8]),
    Time(Timestamp),
    /// A duration in microseconds.
    Duration(i64),
    /// A list or a map.
    Nested(ValueRef<'a>),
}

impl<'a> Term<'a> {
    #[inline(always)]
    pub fn of(value: ValueRef<'a>) -> Option<Self> {
        Some(match value {
            ValueRef::Null => Self::Null,
            ValueRef::Bool(value) => Self::Bool(value),
            ValueRef::Int(value) => Self::Int(value),
            ValueRef::Float(value) => Self::Float(value),
            ValueRef::Decimal(value) => Self::Decimal(Fixed::of(value)?),
            ValueRef::Timestamp(value) => Self::Time(value),
            ValueRef::String(value) => Self::Text(value),
            ValueRef::Bytes(value) => Self::Bytes(value),
            ValueRef::Nested(_) => Self::Nested(value),
            _ => return None,
        })
    }

    /// Converts a value of the interpreter that is no text, if nothing of it is lost.
    pub fn of_constant(value: &dyn Val) -> Option<Self> {
        if let Some(it) = value.downcast_ref::<CelBool>() {
            Some(Self::Bool(*it.inner()))
        } else if let Some(it) = value.downcast_ref::<CelInt>() {
            Some(Self::Int(*it.inner()))
        } else if let Some(it) = value.downcast_ref::<CelDouble>() {
            Some(Self::Float(*it.inner()))
        } else if let Some(values::Exact(it)) = value.downcast_ref() {
            let (digits, scale) = it.as_bigint_and_scale();
            decimals::new(digits.to_i128()?, scale).map(Self::Decimal)
        } else if let Some(it) = value.downcast_ref::<Quotient>() {
            Some(Self::Quotient(*it))
        } else if let Some(it) = value.downcast_ref::<CelTimestamp>() {
            in_micros(*it.inner()).map(Self::Time)
        } else if let Some(it) = value.downcast_ref::<CelDuration>() {
            let nanos = it.inner().num_nanoseconds()?;
            (nanos % 1000 == 0).then_some(Self::Duration(nanos / 1000))
        } else {
            value.downcast_ref::<CelNull>().map(|_| Self::Null)
        }
    }

    /// Converts a result, as [`values::from_cel`] does.
    #[inline]
    pub fn to_value(self, used: Use, room: &mut Room<'a>) -> Option<ValueRef<'a>> {
        match self {
            Self::Quotient(_) => self.settle(used)?.to_scalar(room),
            Self::Duration(micros) => {
                Some(ValueRef::Float(TimeDelta::microseconds(micros).as_seconds_f64()))
            }
            Self::Nested(value) => passes_unchanged(value, 0).then_some(value),
            _ => self.to_scalar(room),
        }
    }

    /// Copies it, to be an item of a list or a map. Those cannot hold a quotient or a duration.
    pub fn to_item(self, room: &mut Room<'a>) -> Option<Value> {
        match self {
            Self::Nested(value) => Some(value.into()),
            _ => self.to_scalar(room).map(Value::from),
        }
    }

    /// What the interpreter charges for it.
    pub fn weight(self) -> usize {
        match self {
            Self::Text(text) => weight(ValueRef::String(text)),
            Self::Bytes(bytes) => weight(ValueRef::Bytes(bytes)),
            Self::Nested(value) => weight(value),
            _ => 1,
        }
    }

    /// The value that the runtime's rule reads.
    #[inline]
    pub fn to_scalar(self, room: &mut Room<'a>) -> Option<ValueRef<'a>> {
        Some(match self {
            Self::Null => ValueRef::Null,
            Self::Bool(value) => ValueRef::Bool(value),
            Self::Int(value) => ValueRef::Int(value),
            Self::Float(value) => ValueRef::Float(value),
            Self::Decimal(value) => value.to_value(&mut room.bytes)?,
            Self::Text(value) => ValueRef::String(value),
            Self::Bytes(value) => ValueRef::Bytes(value),
            Self::Time(value) => ValueRef::Timestamp(value),
            Self::Quotient(_) | Self::Duration(_) | Self::Nested(_) => return None,
        })
    }

    /// Makes a plain number of a quotient, and leaves any other value as it is.
    pub fn settle(self, used: Use) -> Option<Self> {
        let Self::Quotient(quotient) = self else { return Some(self) };
        match quotient.integer_for(used).ok()? {
            Some(integer) => Some(Self::Int(integer)),
            None => self.to_decimal().map(Self::Decimal),
        }
    }

    /// Reads text that spells a number as that number, and leaves any other value as it is.
    #[inline]
    pub fn read(self) -> Option<Self> {
        let Self::Text(text) = self else { return Some(self) };
        match Exact::of(ValueRef::String(text)) {
            None => Some(self),
            Some((Exact::Small(digits, 0), Form::Int)) => digits.try_into().ok().map(Self::Int),
            Some((Exact::Small(digits, scale), _)) => Some(Self::Decimal(Fixed { digits, scale })),
            Some(_) => None,
        }
    }

    /// Reads text or null as an operand of arithmetic, and leaves any other value as it is.
    pub fn operand(self) -> Option<Self> {
        let text = match self {
            Self::Text(text) => text,
            Self::Null => return None,
            _ => return Some(self),
        };
        match self.read().filter(|_| text.len() <= super::MAX_CHARGED_BYTES)? {
            Self::Int(integer) => Some(Self::Quotient(Quotient::spelled(integer))),
            Self::Text(_) => None,
            decimal => Some(decimal),
        }
    }

    #[inline]
    pub fn to_decimal(self) -> Option<Fixed> {
        match self {
            Self::Int(value) => Some(value.into()),
            Self::Float(value) => Fixed::of_float(value),
            Self::Decimal(value) => Some(value),
            Self::Quotient(value) => {
                let (dividend, divisor) = value.parts();
                decimals::divide(decimals::new(dividend, 0)?, decimals::new(divisor, 0)?)
            }
            _ => None,
        }
    }

    pub fn to_quotient(self) -> Option<Quotient> {
        match self {
            Self::Int(value) => Some(Quotient::integer(value)),
            Self::Quotient(value) => Some(value),
            _ => None,
        }
    }

    /// The timestamp that the value stands for.
    pub fn to_time(self, room: &mut Room<'a>) -> Option<Timestamp> {
        match self {
            Self::Text(text) if let Ok(time) = DateTime::parse_from_rfc3339(text) => {
                in_micros(time)
            }
            _ => rule::time(self.to_scalar(room)?),
        }
    }

    /// Writes the value as `string` does.
    pub fn to_text(self, room: &mut Room<'a>) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Bool(value) => Some(if value { "true" } else { "false" }),
            Self::Int(_) | Self::Decimal(_) => self.to_decimal()?.spell(&mut room.bytes),
            Self::Float(value) => room.display(value),
            Self::Time(value) if TIMES.contains(&value.unix_micros()) => room.display(value),
            _ => None,
        }
    }
}

/// The same instant, unless it has nanoseconds or is in a leap second.
fn in_micros(time: DateTime<FixedOffset>) -> Option<Timestamp> {
    let nanos = time.timestamp_subsec_nanos();
    let is_exact = nanos.is_multiple_of(1000) && nanos < 1_000_000_000;
    Timestamp::from_unix_micros(time.timestamp_micros()).filter(|_| is_exact)
}

/// What the interpreter charges for a value.
fn weight(value: ValueRef<'_>) -> usize {
    1 + match value {
        ValueRef::String(text) => text.len() / 16,
        ValueRef::Bytes(bytes) => bytes.len() / 16,
        _ if let Some(items) = rule::items(value) => items.map(weight).sum(),
        _ if let Some(entries) = rule::entries(value) => {
            entries.map(|(key, item)| 1 + key.len() / 16 + weight(item)).sum()
        }
        _ => 0,
    }
}

/// Whether the interpreter gives a value back as it is. It writes out a decimal's exponent, drops the
/// sign of a zero, and refuses a result that nests too deep.
fn passes_unchanged(value: ValueRef<'_>, depth: usize) -> bool {
    let passes = |item| depth < MAX_RESULT_DEPTH && passes_unchanged(item, depth + 1);
    match value {
        ValueRef::Decimal(number) => Fixed::of(number)
            .is_some_and(|it| it.digits != 0 || !number.to_string().starts_with('-')),
        _ if let Some(mut items) = rule::items(value) => items.all(passes),
        _ if let Some(mut entries) = rule::entries(value) => entries.all(|(_, item)| passes(item)),
        _ => true,
    }
}

/// The room that is left for what an evaluation makes.
pub struct Room<'a> {
    pub bytes: &'a mut [u8],
    pub values: &'a mut [Value],
}

impl<'a> Room<'a> {
    /// Takes as many bytes as `fill` says that it has written at the start of the room.
    #[inline]
    pub fn fill(&mut self, fill: impl FnOnce(&mut [u8]) -> Option<usize>) -> Option<&'a mut [u8]> {
        let length = fill(self.bytes)?;
        self.bytes.split_off_mut(..length)
    }

    /// Takes the text that `write` gives to a writer, which fails once the room is full.
    #[inline]
    pub fn write(&mut self, write: impl FnOnce(&mut &mut [u8]) -> Option<()>) -> Option<&'a str> {
        let written = self.fill(|mut rest| {
            let size = rest.len();
            write(&mut rest).map(|()| size - rest.len())
        });
        str::from_utf8(written?).ok()
    }

    pub fn join<'b>(&mut self, parts: impl IntoIterator<Item = &'b str>) -> Option<&'a str> {
        self.write(|out| parts.into_iter().try_for_each(|part| out.write_all(part.as_bytes()).ok()))
    }

    fn display(&mut self, value: impl fmt::Display) -> Option<&'a str> {
        self.write(|out| write!(out, "{value}").ok())
    }

    /// Holds a value for as long as the evaluation's result is in use.
    pub fn keep(&mut self, value: Value) -> Option<Term<'a>> {
        let slot = self.values.split_off_first_mut()?;
        *slot = value;
        Term::of(Value::to_value_ref(slot))
    }
}
