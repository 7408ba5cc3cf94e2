//! Drops tuples whose key has been seen lately.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Emit, Error, Keeps, Key, Metric, Result, State, Timer,
    Timestamp, TopologyBuilder, Tuple, ValueRef,
};

use crate::fields::{Positions, expect_key};
use crate::kind::{Emits, Fault, Kind, Place, Reads, Rows, Type, Types, add_bolt};
use crate::options::{Time, bounded_span};

/// Passes on the first tuple of each key, and drops the others until the key expires. The metric
/// `duplicates` counts those.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DedupeOptions {
    /// The fields whose values make a key. A tuple with a null or an empty text in its key is
    /// always passed on.
    pub by: Vec<String>,
    /// How long a key is remembered, by the clock, from the tuple that was passed on. Such as `1h`.
    #[serde(deserialize_with = "bounded_span")]
    #[schemars(with = "Time")]
    pub expiry: Duration,
}

impl DedupeOptions {
    /// Remembers the values of `fields` for `expiry`.
    pub fn new(fields: impl IntoIterator<Item = impl Into<String>>, expiry: Duration) -> Self {
        Self { by: fields.into_iter().map(Into::into).collect(), expiry }
    }

    /// Adds the bolt with its key. What is left is to name its outputs, which are its input's
    /// fields, and to group its inputs by `by`.
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, |options| Dedupe {
            options,
            by: Positions::default(),
            duplicates: Metric::default(),
        })
    }
}

impl Kind for DedupeOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) -> Result<()> {
        self.add_to(topology, id).map(drop)
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, Fault> {
        place.input_fields().map(Emits::Fields)
    }

    fn apply_types(&mut self, _: &Place<'_>, inputs: &[Types]) -> Result<Types, Fault> {
        Ok(Type::common(inputs))
    }

    fn check(&self) -> Result<(), Fault> {
        match self.expiry.is_zero() {
            true => Err(Fault::at("expiry", "it is zero, so nothing would be dropped", "raise it")),
            false => Ok(()),
        }
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::Named("by", self.by.clone())]
    }

    fn key(&self) -> Option<Vec<String>> {
        Some(self.by.clone())
    }

    fn copies(&self, field: &str) -> Option<String> {
        Some(field.into())
    }

    fn rows(&self) -> Rows {
        Rows::Counted
    }
}

/// When each key expires, in microseconds since 1970.
const SEEN: State<i64> = State::new("seen").merge(|until, other| *until = other.max(*until));

struct Dedupe {
    options: DedupeOptions,
    by: Positions,
    duplicates: Metric,
}

impl Bolt for Dedupe {
    fn declare(keeps: &mut Keeps) {
        keeps.state(SEEN).timers();
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.duplicates = context.metric("duplicates");
        self.by = Positions::new(context, &self.options.by)?;
        expect_key(context, |_| &self.options.by)
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        if self.by.of(input)?.iter().any(|&at| input.get(at).is_ok_and(ValueRef::is_missing)) {
            out.emit(input);
            return Ok(());
        }
        let now = out.wall_time().unix_micros();
        if out.state(SEEN).get(input)?.is_some_and(|until| now < until) {
            self.duplicates.add(1.0);
            return Ok(());
        }
        let until = i64::try_from(self.options.expiry.as_micros()).ok();
        let until = until.and_then(|span| Timestamp::from_unix_micros(now.checked_add(span)?));
        let until = until.ok_or_else(|| Error::fatal("the expiry is beyond the year 9999"))?;
        out.state(SEEN).put(input, until.unix_micros())?;
        out.set_timer(input, Timer::Processing(until))?;
        // A replay would be dropped as a duplicate, so only a rollback can bring this back.
        out.emit_with(Emit::default().unanchored(), input);
        Ok(())
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let Timer::Processing(now) = timer else { return Ok(()) };
        out.state(SEEN).modify(key, |seen| _ = seen.take_if(|until| *until <= now.unix_micros()))
    }
}
