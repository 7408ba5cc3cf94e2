//! Counts tuples by key.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{Bolt, Collector, Context, Result, TopologyBuilder, Tuple, Value};

use crate::fields::Positions;
use crate::kind::{Emits, Fault, Kind, Place, Reads};
use crate::options::{Time, interval, one_second};

/// Keeps a total for each key, and emits those that change: the fields of `by`, then `count`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CountOptions {
    /// The fields whose values make a key. With none, all tuples make one total.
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
}

impl Kind for CountOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) {
        let options = self.clone();
        topology.bolt(id, move || Count::new(options.clone()));
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, Fault> {
        Ok(Emits::Fields([&self.by[..], &["count".into()]].concat()))
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::Named("by", self.by.clone())]
    }

    fn key(&self) -> Option<Vec<String>> {
        Some(self.by.clone())
    }
}

/// Keeps a total for each key. At intervals, and at the end of input, it emits each total that has
/// changed: the key's values, then the count.
///
/// Totals live in memory, and an input is acked once it is counted. So they start again from zero
/// when the task restarts, and a replayed tuple counts twice.
#[derive(Debug)]
pub struct Count {
    options: CountOptions,
    by: Positions,
    /// From a key's bytes to its place in `totals` and `rows`.
    places: foldhash::HashMap<Box<[u8]>, usize>,
    /// Apart from `rows`, so that counting touches little memory.
    totals: Vec<Total>,
    /// What to emit for each key, but for the last value, which is filled in then.
    rows: Vec<Box<[Value]>>,
    changed: Vec<usize>,
    scratch: Vec<u8>,
}

#[derive(Debug, Default)]
struct Total {
    counted: i64,
    emitted: i64,
}

impl Count {
    /// Makes one task's instance.
    pub fn new(options: CountOptions) -> Self {
        let (by, places, totals, rows, changed, scratch) = Default::default();
        Self { options, by, places, totals, rows, changed, scratch }
    }
}

impl Bolt for Count {
    fn open(&mut self, context: &Context) -> Result<()> {
        context.tick_every(self.options.every);
        self.by = Positions::new(context, &self.options.by)?;
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        let by = self.by.of(input)?;
        let key = input.key(by, &mut self.scratch)?;
        let place = match self.places.get(key) {
            Some(&place) => place,
            None => {
                let values = by.iter().map(|&at| input.get::<Value>(at));
                self.rows.push(values.chain([Ok(Value::Null)]).collect::<Result<_>>()?);
                self.places.insert(key.into(), self.totals.len());
                self.totals.push(Total::default());
                self.totals.len() - 1
            }
        };
        let total = &mut self.totals[place];
        if total.counted == total.emitted {
            self.changed.push(place);
        }
        total.counted += 1;
        Ok(())
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        for place in self.changed.drain(..) {
            let (total, row) = (&mut self.totals[place], &mut self.rows[place]);
            total.emitted = total.counted;
            row[self.options.by.len()] = Value::Int(total.counted);
            out.emit(&row[..]);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        self.tick(out)
    }
}
