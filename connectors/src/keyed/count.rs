//! Counts tuples by key.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use storm_runtime::internal::spill::ChangedKeys;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Combine, Context, Entries, Error, Keeps, Key, Result, Row,
    State, Timestamp, TopologyBuilder, Tuple, Value,
};

use crate::fields::{expect_key, map};
use crate::kind::{
    ArrivalOrder, Emits, Kind, OptionError, Place, Reads, Rows, Type, Types, add_bolt,
};
use crate::options::{Time, interval, one_second};

/// Keeps a total for each key, and emits those that change: the fields of `by`, then `count`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CountOptions {
    /// The fields, or paths such as `customer.id`, whose values make a key. With none, all tuples make one total.
    pub by: Vec<String>,
    /// How often changed totals are emitted, such as `500ms`, `5s` or `1m`. A second by default.
    #[serde(default = "one_second", deserialize_with = "interval")]
    #[schemars(with = "Time")]
    pub every: Duration,
}

impl CountOptions {
    /// Counts by `fields`.
    pub fn new(fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { by: fields.into_iter().map(Into::into).collect(), every: one_second() }
    }

    /// Adds the bolt with its key and outputs. Its senders add up the hot keys themselves. What is
    /// left is to group its inputs by `by`.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let options = CountOptions::new(["word"]);
    /// options.add_to(&mut topology, "count")?.fields_grouping("split", ["word"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        Ok(add_bolt(self, topology, id, Count::new)?.combine(|| AddUp).outputs(self.fields()))
    }

    fn fields(&self) -> Vec<String> {
        [&self.by[..], &["count".into()]].concat()
    }
}

impl Kind for CountOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        ArrivalOrder::Forgotten
    }

    fn is_chainable(&self) -> bool {
        true
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Fields(self.fields()))
    }

    fn apply_types(&mut self, _: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        Ok(Type::common(inputs).into_iter().chain([("count".into(), Type::Integer)]).collect())
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::Paths("by", self.by.clone())]
    }

    fn key(&self) -> Option<Vec<String>> {
        Some(self.by.clone())
    }

    fn rows(&self) -> Rows {
        Rows::Counted
    }
}

const TOTALS: State<Total> =
    State::new("totals").merge(|total, other| _ = total.add(other.0.abs()));
const CHANGED: &str = "__totals.changed";

/// A count, which is negated while it has yet to be emitted. That mark is part of the state, so a
/// restore loses no change, and a total is one word.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(transparent)]
struct Total(i64);

impl Total {
    /// Adds to the count, and returns whether this is its first change since it was emitted.
    #[inline]
    fn add(&mut self, more: i64) -> bool {
        let was_emitted = self.0 >= 0;
        self.0 = -self.0.abs() - more;
        was_emitted
    }

    fn has_changed(&self) -> bool {
        self.0 < 0
    }

    /// The count, if it has yet to be emitted.
    fn emit(&mut self) -> Option<i64> {
        let has_changed = self.has_changed();
        self.0 = self.0.abs();
        has_changed.then_some(self.0)
    }
}

/// Keeps a total for each key, as managed state. At intervals, and at the end of input, it emits
/// each total that has changed: the key's values, then the count.
///
/// Its state key must be `by`, which [`CountOptions::add_to`] sees to.
#[derive(Debug)]
pub struct Count {
    options: CountOptions,
    changed: ChangedKeys,
}

impl Count {
    /// Makes one task's instance.
    pub fn new(options: CountOptions) -> Self {
        Self { options, changed: ChangedKeys::new(CHANGED) }
    }
}

impl Bolt for Count {
    fn declare(keeps: &mut Keeps) {
        ChangedKeys::declare(CHANGED, keeps.state(TOTALS));
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        context.tick_every(self.options.every);
        expect_key(context, |_| &self.options.by)
    }

    #[inline]
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        if out.state(TOTALS).update(input, |total| total.add(1))? {
            self.changed.insert(out.key(input)?, out)?;
        }
        Ok(())
    }

    fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
        let Value::Int(more @ 0..) = partial else {
            return Err(Error::fatal(format_args!("{partial} is not a count")));
        };
        if more > 0 && out.state(TOTALS).update(key, |total| total.add(more))? {
            self.changed.insert(key.clone(), out)?;
        }
        Ok(())
    }

    fn describe(&mut self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        let shown = |total: &Total| map([("count", Value::Int(total.0.abs()))]);
        Ok(Some(out.state(TOTALS).read(key, shown)?.unwrap_or_default()))
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        self.changed.recover(TOTALS, out, Total::has_changed)?;
        self.changed.drain(out, |key, out| {
            // The key may have come in another type since its first change.
            let mut row = out.key(key)?.values();
            if let Some(count) = out.state(TOTALS).update(key, Total::emit)? {
                row.push(Value::Int(count));
                out.emit(row);
            }
            Ok(())
        })
    }

    fn snapshot(&mut self, _: &mut Entries, out: &mut Collector) -> Result<()> {
        self.changed.recover(TOTALS, out, Total::has_changed)?;
        self.changed.save(out)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        self.tick(out)
    }
}

struct AddUp;

impl Combine for AddUp {
    type Partial = i64;

    #[inline]
    fn add(&mut self, count: &mut i64, _: Row<'_>, _: Option<Timestamp>) -> bool {
        *count += 1;
        true
    }
}
