//! What an aggregate makes of a state, and how that is emitted.

use std::collections::BTreeMap;

use super::Aggregate;
use crate::value::lend_all;
use crate::{Collector, Emit, Error, Key, Timestamp, ToValue, Value, ValueRef};

/// The results of one row, and why they lack something, if they do.
pub struct Outcome {
    results: Vec<Value>,
    problem: Option<Error>,
}

impl Outcome {
    pub fn of<A: Aggregate>(state: &A::State, aggregate: &A) -> Self {
        Self { results: aggregate.result(state), problem: aggregate.check(state).err() }
    }

    /// Emits the key's values, then the instants of `bounds`, and then the results.
    pub fn emit(&self, key: &Key, bounds: &[i64], out: &mut Collector) {
        let key = key.values();
        let bounds = bounds.iter().map(|at| ValueRef::Timestamp(Timestamp::nearest(*at)));
        let results = self.results.iter().map(Value::to_value_ref);
        let values = key.iter().map(Value::to_value_ref).chain(bounds).chain(results);
        // A row stems from many records, and not from the input that fires it.
        let position = out.outbox.channels.replace_position(Default::default());
        if let Some(cause) = &self.problem {
            let row = Value::List(values.clone().map(Value::from).collect());
            out.reject(Value::Map([("row".into(), row)].into()), cause);
        }
        // A replay of the input would not bring the row back. A rollback does.
        lend_all(values, |values| _ = out.emit_with(Emit::default().unanchored(), values));
        out.outbox.channels.set_position(position.as_ref());
    }
}

/// What some panes hold so far, as an operator is shown it.
pub struct Peeked<S> {
    pub tuples: u64,
    /// The state of them all, unless that is too large to put together for a look.
    pub merged: Option<S>,
}

impl<S> Peeked<S> {
    /// The number of tuples, and the results by the last names of `outputs`.
    pub fn describe<A: Aggregate<State = S>>(
        self,
        aggregate: &A,
        outputs: &[String],
    ) -> BTreeMap<String, Value> {
        let results = self.merged.map(|state| {
            let names = outputs.iter().rev().cloned();
            Value::Map(names.zip(aggregate.result(&state).into_iter().rev()).collect())
        });
        let results = results.unwrap_or_else(|| "too large to show".into());
        BTreeMap::from([("tuples".into(), self.tuples.into()), ("results".into(), results)])
    }
}
