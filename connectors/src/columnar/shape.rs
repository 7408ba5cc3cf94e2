//! What the values of a column have been like, and so which type holds them all with no loss.
//!
//! A shape only ever widens. Decimals get one of two common scales where they fit, so that the
//! parts of a folder agree although their values have more or fewer digits.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use storm_runtime::{ToValue, Value, ValueRef};

use super::cell::{fixed, survives_as_float};
use crate::ColumnType;
use crate::kind::Type;
use crate::output::column_type::MAX_PRECISION;

/// Lists and maps that nest deeper than this are JSON from there on.
const MAX_DEPTH: usize = 8;
/// A column whose maps have had more keys than this, all told, is JSON.
const MAX_KEYS: usize = 128;

const COMMON_SCALES: [u32; 2] = [9, 18];
/// No two decimals with fewer digits than this has have the same nearest float.
const FLOAT_LIMIT: u64 = 10u64.pow(15);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// Every value has been null.
    #[default]
    Unknown,
    /// The values have had this type, or have been made to fit it.
    Single(ColumnType),
    Numbers(Numbers),
    List(Box<Shape>),
    Map(BTreeMap<String, Shape>),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Numbers {
    has_decimal: bool,
    has_float: bool,
    /// Whether a float would change one of the exact numbers.
    is_beyond_float: bool,
    /// The most digits that one has had before its point, and after it.
    whole: u32,
    scale: u32,
}

impl Numbers {
    #[inline]
    fn add(&mut self, value: ValueRef<'_>) {
        if let ValueRef::Float(_) = value {
            self.has_float = true;
            return;
        }
        self.has_decimal |= !matches!(value, ValueRef::Int(_));
        let Some(number) = fixed(value) else {
            self.whole = u32::from(MAX_PRECISION) + 1;
            self.is_beyond_float |= !survives_as_float(value);
            return;
        };
        let size = number.digits.unsigned_abs();
        let digits = match u64::try_from(size).ok().filter(|size| *size < FLOAT_LIMIT) {
            Some(short) => short.checked_ilog10().unwrap_or(0) + 1,
            None => {
                self.is_beyond_float = self.is_beyond_float || !survives_as_float(value);
                size.ilog10() + 1
            }
        };
        self.whole = self.whole.max(digits.saturating_sub(number.scale));
        self.scale = self.scale.max(number.scale);
    }

    fn column_type(self) -> ColumnType {
        let decimal = |scale: u32| {
            let fits = !self.has_float
                && self.scale <= scale
                && self.whole + scale <= u32::from(MAX_PRECISION);
            fits.then_some(ColumnType::Decimal { precision: MAX_PRECISION, scale: scale as u8 })
        };
        let integer = (!self.has_decimal && !self.has_float).then_some(ColumnType::Integer);
        integer
            .or_else(|| COMMON_SCALES.into_iter().find_map(decimal))
            .or((!self.is_beyond_float).then_some(ColumnType::Float))
            .or_else(|| decimal(self.scale))
            .unwrap_or(ColumnType::Text)
    }
}

impl Shape {
    /// The shape of a field whose type is known before the topology runs.
    pub fn of(known: Type) -> Self {
        match known {
            Type::Boolean => Self::Single(ColumnType::Boolean),
            Type::Timestamp => Self::Single(ColumnType::Timestamp),
            Type::Integer => Self::Numbers(Numbers::default()),
            Type::Fraction | Type::Number | Type::Total => {
                Self::Numbers(Numbers { has_decimal: true, ..Numbers::default() })
            }
            _ => Self::Unknown,
        }
    }

    /// Widens the shape to hold a value.
    #[inline]
    pub fn add(&mut self, value: ValueRef<'_>) {
        match (&mut *self, value) {
            (_, ValueRef::Null) | (Self::Single(ColumnType::Json), _) => {}
            (_, ValueRef::Nested(_)) => {
                self.add_nested(&value.into(), MAX_DEPTH);
                if self.keys() > MAX_KEYS {
                    *self = Self::Single(ColumnType::Json);
                }
            }
            (Self::Single(ColumnType::Text), _)
            | (Self::Single(ColumnType::Timestamp), ValueRef::Timestamp(_))
            | (Self::Single(ColumnType::Boolean), ValueRef::Bool(_))
            | (Self::Single(ColumnType::Bytes), ValueRef::Bytes(_)) => {}
            (Self::Numbers(all), ValueRef::Int(_) | ValueRef::Float(_) | ValueRef::Decimal(_)) => {
                all.add(value);
            }
            _ => self.join(&Self::of_scalar(value)),
        }
    }

    fn of_scalar(value: ValueRef<'_>) -> Self {
        Self::Single(match value {
            ValueRef::Bool(_) => ColumnType::Boolean,
            ValueRef::Timestamp(_) => ColumnType::Timestamp,
            ValueRef::Bytes(_) => ColumnType::Bytes,
            ValueRef::Int(_) | ValueRef::Float(_) | ValueRef::Decimal(_) => {
                let mut numbers = Numbers::default();
                numbers.add(value);
                return Self::Numbers(numbers);
            }
            _ => ColumnType::Text,
        })
    }

    fn add_nested(&mut self, value: &Value, depth: usize) {
        match (&*self, value) {
            (Self::Unknown, Value::List(_)) if depth > 0 => *self = Self::List(Box::default()),
            (Self::Unknown, Value::Map(_)) if depth > 0 => *self = Self::Map(BTreeMap::new()),
            _ => {}
        }
        match (&mut *self, value) {
            (Self::List(shape), Value::List(items)) => {
                items.iter().for_each(|item| shape.add_nested(item, depth - 1));
            }
            (Self::Map(shapes), Value::Map(entries)) if !entries.contains_key("") => {
                for (key, value) in entries {
                    match shapes.get_mut(key) {
                        Some(shape) => shape.add_nested(value, depth - 1),
                        None => shapes.entry(key.clone()).or_default().add_nested(value, depth - 1),
                    }
                }
            }
            (_, Value::List(_) | Value::Map(_)) => *self = Self::Single(ColumnType::Json),
            (_, scalar) => self.add(scalar.to_value_ref()),
        }
    }

    /// Widens the shape to hold what another holds.
    pub fn join(&mut self, other: &Self) {
        let is_nested = self.is_nested() || other.is_nested();
        match (&mut *self, other) {
            (_, Self::Unknown) => {}
            (Self::Unknown, _) => *self = other.clone(),
            (Self::Single(own), Self::Single(other)) if own == other => {}
            (Self::Numbers(own), Self::Numbers(other)) => {
                own.has_decimal |= other.has_decimal;
                own.has_float |= other.has_float;
                own.is_beyond_float |= other.is_beyond_float;
                own.whole = own.whole.max(other.whole);
                own.scale = own.scale.max(other.scale);
            }
            (Self::List(own), Self::List(other)) => own.join(other),
            (Self::Map(own), Self::Map(other)) => {
                other
                    .iter()
                    .for_each(|(key, shape)| own.entry(key.clone()).or_default().join(shape));
            }
            _ if is_nested => *self = Self::Single(ColumnType::Json),
            _ => *self = Self::Single(ColumnType::Text),
        }
    }

    fn is_nested(&self) -> bool {
        matches!(self, Self::List(_) | Self::Map(_) | Self::Single(ColumnType::Json))
    }

    fn keys(&self) -> usize {
        match self {
            Self::List(item) => item.keys(),
            Self::Map(shapes) => shapes.values().map(|shape| 1 + shape.keys()).sum(),
            _ => 0,
        }
    }

    /// The type of the column, unless it is a list or a struct. A column of nulls is text, since
    /// readers can turn any later type into that.
    pub fn column_type(&self) -> Option<ColumnType> {
        match self {
            Self::Unknown => Some(ColumnType::Text),
            Self::Single(single) => Some(*single),
            Self::Numbers(numbers) => Some(numbers.column_type()),
            // Parquet has no struct without fields.
            Self::Map(shapes) if shapes.is_empty() => Some(ColumnType::Json),
            Self::List(_) | Self::Map(_) => None,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.column_type(), self) {
            (Some(single), _) => single.fmt(f),
            (None, Self::List(item)) => write!(f, "list({item})"),
            (None, Self::Map(shapes)) => {
                let fields = shapes.iter().map(|(key, shape)| format!("{key:?} {shape}"));
                write!(f, "struct({})", Vec::from_iter(fields).join(", "))
            }
            (None, _) => Ok(()),
        }
    }
}
