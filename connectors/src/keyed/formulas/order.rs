//! The order of tuples by which `first` and `last` pick, as in `by price desc, at`.

use std::cmp::Ordering;
use std::fmt;

use smallvec::SmallVec;
use storm_runtime::internal::Column;
use storm_runtime::internal::rule::{self, Meaning};
use storm_runtime::{Result, Row, ToValue, Value, ValueRef};

use super::ranking::by_meaning;
use super::tally::unfit;
use crate::kind::{Type, Types};

/// A tuple's values in the fields of an order.
pub type Place<'a> = SmallVec<[ValueRef<'a>; 2]>;

/// The fields that are written, and then the event time. With neither, it is the order of arrival.
#[derive(Debug, Clone, Default)]
pub struct Order {
    keys: Vec<SortKey>,
    time: Option<Column>,
}

#[derive(Debug, Clone)]
struct SortKey {
    column: Column,
    is_descending: bool,
    is_declared_text: bool,
}

impl SortKey {
    fn parse(text: &str) -> Result<Self, String> {
        let (name, is_descending) = match text.trim().rsplit_once(' ') {
            Some((name, word)) if word.eq_ignore_ascii_case("desc") => (name, true),
            Some((name, word)) if word.eq_ignore_ascii_case("asc") => (name, false),
            _ => (text, false),
        };
        match name.trim() {
            "" => Err("`by` needs a field, and one more after each comma".into()),
            name => Ok(Self { column: Column::new(name), is_descending, is_declared_text: false }),
        }
    }

    /// Its value in a row, unless that is missing.
    #[inline]
    fn read<'a>(&self, row: Row<'a>) -> Result<Option<ValueRef<'a>>> {
        let value = self.column.read(row)?;
        let why = match value {
            _ if value.is_missing() => return Ok(None),
            ValueRef::String(_) if self.is_declared_text => return Ok(Some(value)),
            ValueRef::String(text) if rule::marks_missing(text) => return Ok(None),
            ValueRef::String(_) if matches!(Meaning::of(value), Meaning::Unclear) => {
                rule::unclear(value)
            }
            ValueRef::Nested(_) => "a list or a map has no rank".into(),
            ValueRef::Float(number) if !number.is_finite() => {
                "a number that is not finite has no rank".into()
            }
            _ => return Ok(Some(value)),
        };
        Err(unfit(Some(&self.column), &why))
    }

    #[inline]
    fn compare(&self, a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
        let order = match (a, b) {
            (ValueRef::String(a), ValueRef::String(b)) if self.is_declared_text => a.cmp(b),
            _ => by_meaning(a, b),
        };
        if self.is_descending { order.reverse() } else { order }
    }
}

impl Order {
    pub fn parse(text: &str) -> Result<Self, String> {
        Ok(Self {
            keys: text.split(',').map(SortKey::parse).collect::<Result<_, _>>()?,
            time: None,
        })
    }

    pub fn then_by_time(&mut self, field: &str) {
        self.time = Some(Column::new(field));
    }

    /// The same, without the event time.
    pub fn as_written(&self) -> Self {
        Self { keys: self.keys.clone(), time: None }
    }

    pub fn apply_types(&mut self, input: &Types) {
        for key in &mut self.keys {
            key.is_declared_text = input.get(key.column.name()) == Some(&Type::Text);
        }
    }

    #[inline]
    pub fn is_of_arrival(&self) -> bool {
        self.keys.is_empty() && self.time.is_none()
    }

    /// The fields that are written.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|key| key.column.name())
    }

    /// A row's place, unless one of its values is missing.
    #[inline]
    pub fn place_of<'a>(&self, row: Row<'a>) -> Result<Option<Place<'a>>> {
        let mut place = Place::new();
        for key in &self.keys {
            let Some(value) = key.read(row)? else { return Ok(None) };
            place.push(value);
        }
        if let Some(column) = &self.time {
            place.push(ValueRef::Int(column.time(row)?.unix_micros()));
        }
        Ok(Some(place))
    }

    /// Compares a place that is held with another.
    #[inline]
    pub fn compare(&self, held: &[Value], other: &[ValueRef<'_>]) -> Ordering {
        let mut orders =
            held.iter().zip(other).enumerate().map(|(at, (held, other))| match self.keys.get(at) {
                Some(key) => key.compare(held.to_value_ref(), *other),
                None => by_meaning(held.to_value_ref(), *other),
            });
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}

/// The one spelling of what is written, from ` by` on. Checkpoints store it, so it must not change.
impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.keys.iter().enumerate().try_for_each(|(at, key)| {
            let before = if at == 0 { " by" } else { "," };
            let after = if key.is_descending { " desc" } else { "" };
            write!(f, "{before} {}{after}", key.column.name())
        })
    }
}
