//! The aggregates that rank values: `min`, `max`, `largestN` and `topN`.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize, Serializer};
use storm_runtime::internal::rule::{self, Meaning};
use storm_runtime::{Error, Result, ToValue, Value, ValueRef};

use super::distinct::Identity;
use super::formula::Function;
use super::tally::Sum;

/// Values of different sorts cannot be compared. An extreme is taken from the first of these sorts
/// that there is, so a placeholder such as `N/A` never beats a number or a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    Number,
    Time,
    Text,
    Other,
}

impl Sort {
    fn of(meaning: &Meaning) -> Self {
        match meaning {
            Meaning::Number(_) => Self::Number,
            Meaning::Time(_) => Self::Time,
            Meaning::Word | Meaning::Unclear => Self::Text,
            Meaning::Missing | Meaning::Other => Self::Other,
        }
    }
}

/// A total order: by sort, and then by value, which `direction` may reverse. Even `1.0` and `1.00`
/// differ, so that a tie is not won by the first to arrive.
fn order(a: ValueRef<'_>, b: ValueRef<'_>, direction: fn(Ordering) -> Ordering) -> Ordering {
    match (a, b) {
        (ValueRef::Int(a), ValueRef::Int(b)) => return direction(a.cmp(&b)),
        (ValueRef::Float(a), ValueRef::Float(b)) if a.is_finite() && b.is_finite() => {
            return direction(a.total_cmp(&b));
        }
        _ => {}
    }
    let meanings = [a, b].map(Meaning::of);
    let by_value = match (&meanings, a, b) {
        ([Meaning::Number(a), Meaning::Number(b)], ..) => a.compare(b),
        ([Meaning::Time(a), Meaning::Time(b)], ..) => a.cmp(b),
        (_, ValueRef::String(a), ValueRef::String(b)) => a.cmp(b),
        _ => Ordering::Equal,
    };
    let spelling = |value| (matches!(value, ValueRef::Float(_)), value.to_string());
    let by_sort = Sort::of(&meanings[0]).cmp(&Sort::of(&meanings[1]));
    by_sort.then_with(|| direction(by_value.then_with(|| spelling(a).cmp(&spelling(b)))))
}

fn ascending(a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
    order(a, b, |ordering| ordering)
}

fn descending(a: ValueRef<'_>, b: ValueRef<'_>) -> Ordering {
    order(a, b, Ordering::reverse)
}

/// The least or greatest values, the best first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Value>")]
pub struct Best(Vec<Value>);

impl From<Vec<Value>> for Best {
    /// Release 0.1.0 ranked text above numbers. Only `largestN` has several values.
    fn from(mut values: Vec<Value>) -> Self {
        values.sort_by(|a, b| descending(a.to_value_ref(), b.to_value_ref()));
        Self(values)
    }
}

impl Best {
    pub fn add(&mut self, function: Function, value: ValueRef<'_>) {
        let length = if let Function::Largest(length) = function { length } else { 1 };
        let order = if function == Function::Min { ascending } else { descending };
        let holds = |held: &Value| order(held.to_value_ref(), value).is_le();
        if !self.0.get(length - 1).is_some_and(holds) {
            self.0.truncate(length - 1);
            self.0.insert(self.0.partition_point(holds), value.into());
        }
    }

    pub fn merge(&mut self, function: Function, other: &Self) {
        other.0.iter().for_each(|value| self.add(function, value.to_value_ref()));
    }

    pub fn first(&self) -> Value {
        self.0.first().cloned().unwrap_or_default()
    }

    pub fn list(&self) -> Value {
        let sort = |value: &Value| Sort::of(&Meaning::of(value.to_value_ref()));
        let best = self.0.first().map(sort);
        Value::List(self.0.iter().take_while(|it| Some(sort(it)) == best).cloned().collect())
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
