//! A tuple's values as CEL's, and back.

use std::any::Any;
use std::collections::HashMap;

use bigdecimal::BigDecimal;
use cel::ExecutionError;
use cel::common::traits::Negator;
use cel::common::types::{
    CelBool, CelBytes, CelDouble, CelDuration, CelInt, CelList, CelMap, CelMapKey, CelNull,
    CelString, CelTimestamp, CelUInt, Type,
};
use cel::common::value::{StaticVal, Val};
use storm_runtime::{Timestamp, ToValue, Value, ValueRef};

use super::quotient::Quotient;
use crate::kind::Use;

/// The most digits on either side of the point, in the result of arithmetic.
const MAX_DIGITS: u64 = 1000;

/// The deepest nesting of a result, which is as deep as a tuple's values may be.
const MAX_DEPTH: usize = 64;

pub static DECIMAL: Type = Type::new_unspecified_type("decimal");
static QUOTIENT: Type = Type::new_unspecified_type("int");
static PATTERN: Type = Type::new_unspecified_type("pattern");

#[derive(Debug, Clone)]
pub struct Exact(pub BigDecimal);

#[derive(Debug, Clone)]
pub struct Pattern(pub regex::Regex);

impl Exact {
    pub fn new(number: BigDecimal) -> Option<Self> {
        let scale = number.fractional_digit_count().unsigned_abs();
        (number.digits() <= 2 * MAX_DIGITS && scale <= MAX_DIGITS).then_some(Self(number))
    }
}

macro_rules! own_type {
    ($type:ty, $name:expr, $($more:item)*) => {
        impl StaticVal for $type {}

        impl Val for $type {
            fn get_type(&self) -> &Type {
                &$name
            }

            fn cel_type() -> &'static Type {
                &$name
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }

            $($more)*
        }
    };
}
own_type!(Pattern, PATTERN,);
own_type! {
    Exact, DECIMAL,
    fn equals(&self, other: &dyn Val) -> bool {
        match other.downcast_ref::<Exact>() {
            // The other decimal may be too long for arithmetic.
            Some(other) => other.0 == self.0,
            None => exact(other).is_some_and(|other| other == self.0),
        }
    }

    fn as_negator<'b, 'v>(&'b self) -> Option<&'b (dyn Negator + 'v)> where Self: 'v {
        Some(self)
    }
}

own_type! {
    Quotient, QUOTIENT,
    fn as_negator<'b, 'v>(&'b self) -> Option<&'b (dyn Negator + 'v)> where Self: 'v {
        Some(self)
    }
}

impl Negator for Quotient {
    fn negate<'v>(&self) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(Box::new(self.negated().map_err(|why| ExecutionError::function_error("-", why))?))
    }
}

impl Negator for Exact {
    fn negate<'v>(&self) -> Result<Box<dyn Val + 'v>, ExecutionError>
    where
        Self: 'v,
    {
        Ok(Box::new(Self(-&self.0)))
    }
}

/// Gives any number as a decimal. A double counts as its shortest spelling, so `0.1` is a tenth.
pub fn exact(value: &dyn Val) -> Option<BigDecimal> {
    (value.downcast_ref::<Exact>().and_then(|it| Exact::new(it.0.clone())).map(|it| it.0))
        .or_else(|| value.downcast_ref::<CelInt>().map(|it| (*it.inner()).into()))
        .or_else(|| value.downcast_ref::<CelUInt>().map(|it| (*it.inner()).into()))
        .or_else(|| value.downcast_ref::<CelDouble>()?.inner().to_string().parse().ok())
}

/// What it costs to copy a value, or to go through it.
pub fn weight(value: &dyn Val) -> usize {
    let inside = (value.downcast_ref::<CelString<'_>>().map(|it| it.inner().len() / 16))
        .or_else(|| value.downcast_ref::<CelBytes<'_>>().map(|it| it.inner().len() / 16))
        .or_else(|| {
            let items = value.downcast_ref::<CelList<'_>>()?.inner();
            Some(items.iter().map(|item| weight(item.as_ref())).sum())
        })
        .or_else(|| {
            let entries = value.downcast_ref::<CelMap<'_>>()?.inner();
            Some(entries.iter().map(|(key, it)| weight(key.inner()) + weight(it.as_ref())).sum())
        });
    1 + inside.unwrap_or(0)
}

pub fn to_cel<'a>(value: ValueRef<'a>) -> Box<dyn Val + 'a> {
    match value {
        ValueRef::String(text) => Box::new(CelString::from(text)),
        ValueRef::Bytes(bytes) => Box::new(CelBytes::from(bytes)),
        other => to_cel_owned(other.into()),
    }
}

pub fn to_cel_owned(value: Value) -> Box<dyn Val> {
    match value {
        Value::Bool(value) => Box::new(CelBool::from(value)),
        Value::Int(value) => Box::new(CelInt::from(value)),
        Value::Float(value) => Box::new(CelDouble::from(value)),
        Value::Decimal(value) => Box::new(Exact(value.as_str().parse().unwrap_or_default())),
        Value::Timestamp(value) => {
            let instant = chrono::DateTime::from_timestamp_micros(value.unix_micros());
            Box::new(CelTimestamp::from(instant.unwrap_or_default().fixed_offset()))
        }
        Value::String(value) => Box::new(CelString::from(value)),
        Value::Bytes(value) => Box::new(CelBytes::from(value)),
        Value::List(items) => {
            Box::new(CelList::from(items.into_iter().map(to_cel_owned).collect::<Vec<_>>()))
        }
        Value::Map(entries) => {
            let entries =
                entries.into_iter().map(|(key, it)| (CelMapKey::from(key), to_cel_owned(it)));
            Box::new(CelMap::from(entries.collect::<HashMap<_, _>>()))
        }
        _ => Box::new(CelNull),
    }
}

/// A value that the runtime's rule can read. Text is not copied.
pub enum Scalar<'a> {
    Text(&'a str),
    Other(Value),
}

impl<'a> Scalar<'a> {
    pub fn of(value: &'a dyn Val) -> Option<Self> {
        if let Some(text) = value.downcast_ref::<CelString<'_>>() {
            return Some(Self::Text(text.inner()));
        }
        let is_scalar = value.downcast_ref::<CelDuration>().is_none()
            && value.downcast_ref::<CelList<'_>>().is_none()
            && value.downcast_ref::<CelMap<'_>>().is_none();
        is_scalar.then(|| from_cel(value, Use::Plain).ok().map(Self::Other))?
    }
}

impl ToValue for Scalar<'_> {
    fn to_value_ref(&self) -> ValueRef<'_> {
        match self {
            Self::Text(text) => ValueRef::String(text),
            Self::Other(value) => value.to_value_ref(),
        }
    }
}

/// Makes a copy that borrows nothing. A type cannot be copied.
pub fn detach(value: &dyn Val) -> Option<Box<dyn Val>> {
    fn copy<T: Val + Clone + 'static>(value: &dyn Val) -> Option<Box<dyn Val>> {
        Some(Box::new(value.as_any()?.downcast_ref::<T>()?.clone()))
    }
    if let Some(list) = value.downcast_ref::<CelList<'_>>() {
        let items = list.inner().iter().map(|item| detach(item.as_ref()));
        return Some(Box::new(CelList::from(items.collect::<Option<Vec<_>>>()?)));
    }
    (copy::<Quotient>(value).or_else(|| copy::<CelDuration>(value)))
        .or_else(|| copy::<CelUInt>(value))
        .or_else(|| from_cel(value, Use::Plain).ok().map(to_cel_owned))
}

/// Converts a result to a tuple's value. A duration becomes its seconds, and a quotient what it is
/// for this use.
pub fn from_cel(value: &dyn Val, used: Use) -> Result<Value, String> {
    convert(value, used, 0)
}

fn convert(value: &dyn Val, used: Use, depth: usize) -> Result<Value, String> {
    let inner = |value: &dyn Val| match depth {
        MAX_DEPTH => Err(format!("the result nests more than {MAX_DEPTH} deep")),
        _ => convert(value, used, depth + 1),
    };
    Ok(if let Some(it) = value.downcast_ref::<CelBool>() {
        Value::Bool(*it.inner())
    } else if let Some(it) = value.downcast_ref::<CelInt>() {
        Value::Int(*it.inner())
    } else if let Some(it) = value.downcast_ref::<Quotient>() {
        convert(it.settle(used)?.as_ref(), used, depth)?
    } else if let Some(it) = value.downcast_ref::<CelUInt>() {
        it.inner().to_value_ref().into()
    } else if let Some(it) = value.downcast_ref::<CelDouble>() {
        Value::Float(*it.inner())
    } else if let Some(it) = value.downcast_ref::<CelString<'_>>() {
        it.inner().into()
    } else if let Some(Exact(it)) = value.downcast_ref() {
        let is_short = it.fractional_digit_count().unsigned_abs() <= MAX_DIGITS;
        let text = if is_short { it.to_plain_string() } else { it.to_string() };
        Value::Decimal(text.parse().map_err(|why| format!("{why}"))?)
    } else if let Some(it) = value.downcast_ref::<CelTimestamp>() {
        let instant = Timestamp::from_unix_micros(it.inner().timestamp_micros());
        Value::Timestamp(instant.ok_or("the time is out of range")?)
    } else if let Some(it) = value.downcast_ref::<CelDuration>() {
        Value::Float(it.inner().as_seconds_f64())
    } else if let Some(it) = value.downcast_ref::<CelBytes<'_>>() {
        Value::Bytes(it.inner().into())
    } else if let Some(it) = value.downcast_ref::<CelList<'_>>() {
        Value::List(it.inner().iter().map(|item| inner(item.as_ref())).collect::<Result<_, _>>()?)
    } else if let Some(it) = value.downcast_ref::<CelMap<'_>>() {
        let entries = it.inner().iter().map(|(key, item)| match inner(key.inner())? {
            Value::String(key) => Ok((key, inner(item.as_ref())?)),
            other => Ok((other.to_string(), inner(item.as_ref())?)),
        });
        Value::Map(entries.collect::<Result<_, String>>()?)
    } else if value.downcast_ref::<CelNull>().is_some() {
        Value::Null
    } else {
        return Err(format!("a tuple cannot hold a {}", value.get_type().name()));
    })
}
