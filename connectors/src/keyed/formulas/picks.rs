//! The aggregates that pick tuples by their order: `first`, `last`, `firstN` and `lastN`.
//!
//! Tuples with the same place are told apart by a hash of all that the bolt's picks read of them. So
//! the choice does not depend on which came first, and every formula makes the same one.

use std::cmp::Ordering;
use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use storm_runtime::{Row, ToValue, Value, ValueRef};

use super::formula::{End, Formula, Function};
use super::order::Place;
use crate::keyed::values::{assign, weigh};

/// A checkpoint stores values 64 deep, and the state is some levels itself.
pub const MAX_DEPTH: usize = 48;

/// What a formula takes of a tuple.
#[derive(Clone, Copy)]
pub enum Taken<'a> {
    Value(ValueRef<'a>),
    /// All of it, as a map.
    Row(Row<'a>),
}

impl Taken<'_> {
    /// Writes it over another value, whose memory it uses again.
    #[inline]
    fn assign_to(self, target: &mut Value) {
        match (self, target) {
            (Self::Value(value), target) => assign(target, value),
            (Self::Row(row), Value::Map(entries))
                if entries.len() == row.fields().len()
                    && row.fields().iter().all(|name| entries.contains_key(name)) =>
            {
                for (name, value) in row.fields().iter().zip(row.values()) {
                    entries.get_mut(name).into_iter().for_each(|entry| assign(entry, value));
                }
            }
            (Self::Row(row), target) => {
                let values = row.values().map(Value::from);
                *target = Value::Map(row.fields().iter().cloned().zip(values).collect());
            }
        }
    }
}

/// A tuple's place in the order, the hash that breaks a tie, and what was taken of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Pick(Vec<Value>, i64, Value);

/// The first or the last tuples so far, in their order.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Picks(VecDeque<Pick>);

impl Picks {
    /// Adds a tuple. In the order of arrival, it is the last so far.
    #[inline]
    pub fn add(
        &mut self,
        formula: &Formula,
        place: &[ValueRef<'_>],
        tie: impl Fn() -> i64,
        taken: Taken<'_>,
    ) {
        let Function::Pick(end, length) = formula.function else { return };
        let is_before = |Pick(held, held_tie, _): &Pick| {
            formula.order.is_of_arrival()
                || formula.order.compare(held, place).then_with(|| held_tie.cmp(&tie()))
                    != Ordering::Greater
        };
        let dropped = match end {
            _ if self.0.len() < length.unwrap_or(1) => Some(Pick::default()),
            End::First => self.0.pop_back_if(|pick| !is_before(pick)),
            End::Last => self.0.pop_front_if(|pick| is_before(pick)),
        };
        let Some(mut pick) = dropped else { return };
        pick.0.resize(place.len(), Value::Null);
        pick.0.iter_mut().zip(place).for_each(|(held, value)| assign(held, *value));
        pick.1 = if formula.order.is_of_arrival() { 0 } else { tie() };
        taken.assign_to(&mut pick.2);
        if self.0.capacity() == 0 {
            self.0.reserve_exact(1);
        }
        self.0.insert(self.0.partition_point(is_before), pick);
    }

    /// Adds other tuples, which in the order of arrival are the later.
    pub fn merge(&mut self, formula: &Formula, other: &Self) {
        for Pick(place, tie, value) in &other.0 {
            let place: Place<'_> = place.iter().map(Value::to_value_ref).collect();
            self.add(formula, &place, || *tie, Taken::Value(value.to_value_ref()));
        }
    }

    /// About how many bytes of memory it takes, if all its tuples are like one.
    pub fn size(&self) -> usize {
        self.0.front().map_or(0, |pick| self.0.len() * (size_of::<Pick>() + weigh(&pick.2)))
    }

    pub fn result(&self, formula: &Formula) -> Value {
        let mut values = self.0.iter().map(|pick| pick.2.clone());
        match formula.function {
            Function::Pick(_, Some(_)) => Value::List(values.collect()),
            _ => values.next().unwrap_or_default(),
        }
    }
}
