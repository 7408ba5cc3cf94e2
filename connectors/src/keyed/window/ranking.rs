//! The aggregates that rank values: `min`, `max`, `largestN` and `topN`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use storm_runtime::internal::rule::{self, Exact, Meaning};
use storm_runtime::{Error, Result, Timestamp, ToValue, Value, ValueRef};

use super::distinct::Identity;
use super::formula::{Formula, Function};
use super::tally::Sum;

/// Where a value stands among all others. Values of different sorts go in the order of these.
enum Rank<'a> {
    Number(Exact),
    /// A time with no offset is taken to be in UTC.
    Time(Timestamp),
    Text(&'a str),
    Other,
}

impl<'a> Rank<'a> {
    fn of(value: ValueRef<'a>) -> Self {
        match (Meaning::of(value), value) {
            (Meaning::Number(number), _) => Self::Number(number),
            (Meaning::Time(time), _) => Self::Time(time),
            (_, ValueRef::String(text)) => {
                rule::local_time(text).map_or(Self::Text(text), Self::Time)
            }
            _ => Self::Other,
        }
    }

    fn sort(&self) -> u8 {
        match self {
            Self::Number(_) => 0,
            Self::Time(_) => 1,
            Self::Text(_) => 2,
            Self::Other => 3,
        }
    }

    fn compare(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Self::Number(a), Self::Number(b)) => a.compare(b),
            (Self::Time(a), Self::Time(b)) => a.cmp(b),
            (Self::Text(a), Self::Text(b)) => a.cmp(b),
            _ => self.sort().cmp(&other.sort()),
        }
    }
}

/// A total order. Even `1.0` and `1.00` differ, so that a tie is not won by the first to arrive.
fn ascending(a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
    let spelling = |value| (matches!(value, ValueRef::Float(_)), value.to_string());
    match (a, b) {
        (ValueRef::Int(a), ValueRef::Int(b)) => a.cmp(&b),
        (ValueRef::Float(a), ValueRef::Float(b)) if a.is_finite() && b.is_finite() => {
            a.total_cmp(&b)
        }
        (ValueRef::String(a), ValueRef::String(b)) if a == b => Ordering::Equal,
        _ => Rank::of(a).compare(&Rank::of(b)).then_with(|| spelling(a).cmp(&spelling(b))),
    }
}

/// Whether a value is `N/A` or its like, which counts only where there is nothing else.
fn is_marker(formula: &Formula, value: ValueRef<'_>) -> bool {
    !formula.is_declared_text && matches!(value, ValueRef::String(it) if rule::marks_missing(it))
}

/// The order in which a formula prefers values, the best first.
fn preference(formula: &Formula, a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
    let order = match (a, b) {
        (ValueRef::String(a), ValueRef::String(b)) if formula.is_declared_text => a.cmp(b),
        // A window that was open when its field got the type may still hold other values.
        (ValueRef::String(_), _) if formula.is_declared_text => Ordering::Greater,
        (_, ValueRef::String(_)) if formula.is_declared_text => Ordering::Less,
        _ => ascending(a, b),
    };
    let order = if formula.function == Function::Min { order } else { order.reverse() };
    is_marker(formula, a).cmp(&is_marker(formula, b)).then(order)
}

/// The least or greatest values.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Best {
    values: Vec<Value>,
    /// Whether the best is first. Stored values may have been ranked under another type.
    #[serde(skip)]
    is_sorted: bool,
}

impl Best {
    fn sort(&mut self, formula: &Formula) {
        if !self.is_sorted {
            self.values.sort_by(|a, b| preference(formula, a.to_value_ref(), b.to_value_ref()));
            self.is_sorted = true;
        }
    }

    pub fn add(&mut self, formula: &Formula, value: ValueRef<'_>) {
        self.sort(formula);
        let length = if let Function::Largest(length) = formula.function { length } else { 1 };
        let holds = |held: &Value| preference(formula, held.to_value_ref(), value).is_le();
        if !self.values.get(length - 1).is_some_and(holds) {
            self.values.truncate(length - 1);
            self.values.insert(self.values.partition_point(holds), value.into());
        }
    }

    pub fn merge(&mut self, formula: &Formula, other: &Self) {
        other.values.iter().for_each(|value| self.add(formula, value.to_value_ref()));
    }

    /// The result of `min` or `max`, which keep one value.
    pub fn first(&self) -> Value {
        self.values.first().cloned().unwrap_or_default()
    }

    pub fn list(&self, formula: &Formula) -> Value {
        let mut best = self.clone();
        best.sort(formula);
        let is_real = |value: &Value| !is_marker(formula, value.to_value_ref());
        if best.values.first().is_some_and(is_real) {
            best.values.retain(is_real);
        }
        Value::List(best.values)
    }
}

/// For each different value: how it is shown, and its total. Stored, it is a list of those pairs.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct Top(BTreeMap<Identity, (Value, Sum)>);

impl Top {
    /// A value that has come both as text and in a type of its own is shown in that type.
    pub fn add(&mut self, value: ValueRef<'_>, weight: &Sum) {
        let mut buffer = Vec::new();
        let identity = rule::identity(value, &mut buffer);
        let Some((shown, total)) = self.0.get_mut(identity) else {
            self.0.insert(Identity(identity.into()), (value.into(), weight.clone()));
            return;
        };
        total.add(weight);
        let is_preferred = match (value, &*shown) {
            (ValueRef::String(text), Value::String(shown)) => text.len() < shown.len(),
            (ValueRef::String(_), _) => false,
            (_, Value::String(_)) => true,
            _ => ascending(value, shown.to_value_ref()).is_lt(),
        };
        if is_preferred {
            *shown = value.into();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.values().for_each(|(value, total)| self.add(value.to_value_ref(), total));
    }

    /// The values with the greatest totals, each as a map that calls its total `name`.
    pub fn list(&self, length: usize, name: &str) -> Value {
        let mut ranked: Vec<_> = self.0.values().collect();
        ranked.sort_by(|(a, of_a), (b, of_b)| {
            of_b.compare(of_a).then_with(|| ascending(a.to_value_ref(), b.to_value_ref()))
        });
        let entries = ranked.into_iter().take(length).map(|(value, total)| {
            Value::Map([("value".into(), value.clone()), (name.into(), total.total())].into())
        });
        Value::List(entries.collect())
    }
}

impl Serialize for Top {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.0.values())
    }
}

impl TryFrom<Value> for Top {
    type Error = Error;

    /// Release 0.1.0 stored the pairs as the values of a map.
    fn try_from(stored: Value) -> Result<Self> {
        let pairs: Vec<(Value, Sum)> = match stored {
            Value::Map(pairs) => Value::List(pairs.into_values().collect()).to_serde()?,
            pairs => pairs.to_serde()?,
        };
        let mut top = Self::default();
        pairs.iter().for_each(|(value, total)| top.add(value.to_value_ref(), total));
        Ok(top)
    }
}
