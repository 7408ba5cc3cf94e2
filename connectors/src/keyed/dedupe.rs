//! Drops tuples whose key has been seen lately.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use storm_runtime::internal::{Column, row_of};
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Emit, Error, Keeps, Key, Metric, Result, State, Timer,
    Timestamp, TopologyBuilder, Tuple, Value,
};

use crate::fields::{expect_key, map};
use crate::kind::{Emits, Kind, OptionError, Place, Reads, Rows, Type, Types, add_bolt};
use crate::options::{Time, bounded_span};

/// Passes on the first tuple of each key, and drops the others until the key expires. The metric
/// `duplicates` counts those.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DedupeOptions {
    /// The fields, or paths such as `order.id`, whose values make a key. A tuple with a null or an
    /// empty text in its key is always passed on.
    pub by: Vec<String>,
    /// How long a key is remembered, by the clock, from the tuple that was passed on. Such as `1h`.
    #[serde(deserialize_with = "bounded_span")]
    #[schemars(with = "Time")]
    pub expiry: Duration,
    /// Whether all its input is stored, so that the time at which a tuple arrives means nothing.
    #[serde(skip)]
    has_stored_input: bool,
}

impl DedupeOptions {
    /// Remembers the values of `fields` for `expiry`.
    pub fn new(fields: impl IntoIterator<Item = impl Into<String>>, expiry: Duration) -> Self {
        Self { by: fields.into_iter().map(Into::into).collect(), expiry, has_stored_input: false }
    }

    /// Adds the bolt with its key. What is left is to name its outputs, which are its input's
    /// fields, and to group its inputs by `by`.
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, |options| Dedupe {
            by: options.by.iter().map(Column::new).collect(),
            options,
            duplicates: Metric::default(),
            started: None,
        })
    }
}

impl Kind for DedupeOptions {
    fn is_chainable(&self) -> bool {
        true
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        place.input_fields().map(Emits::Fields)
    }

    fn apply_types(&mut self, _: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        Ok(Type::common(inputs))
    }

    fn apply_stored_input(&mut self) {
        self.has_stored_input = true;
    }

    fn check(&self) -> Result<(), OptionError> {
        match self.expiry.is_zero() {
            true => Err(OptionError::at(
                "expiry",
                "it is zero, so nothing would be dropped",
                "raise it",
            )),
            false => Ok(()),
        }
    }

    fn reads(&self) -> Vec<Reads> {
        vec![Reads::Paths("by", self.by.clone())]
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

/// How long a key that has outlived its expiry within one run is kept before the next look at it.
const RECHECK: Duration = Duration::from_secs(600);

const SEEN: State<Seen> = State::new("seen").merge(|seen, other| seen.0 = other.0.max(seen.0));

/// When a key was passed on, in microseconds since 1970 with all bits inverted, so that a changed
/// `expiry` applies to it. A number that is not negative is from release 0.1.0, which stored when the
/// key expires.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
struct Seen(i64);

impl Seen {
    fn at(now: Timestamp) -> Self {
        Self(!now.unix_micros())
    }

    fn expires(self, expiry: Duration) -> Result<Timestamp> {
        let span = i64::try_from(expiry.as_micros()).unwrap_or(i64::MAX);
        let micros = if self.0 < 0 { (!self.0).saturating_add(span) } else { self.0 };
        Timestamp::from_unix_micros(micros)
            .ok_or_else(|| Error::fatal("the expiry is beyond the year 9999"))
    }
}

struct Dedupe {
    options: DedupeOptions,
    by: Vec<Column>,
    duplicates: Metric,
    started: Option<Timestamp>,
}

impl Dedupe {
    /// The time by which keys expire. It stands still while stored input is read, so that what is
    /// dropped does not depend on the speed of reading.
    fn clock(&mut self, now: Timestamp) -> Timestamp {
        if self.options.has_stored_input { *self.started.get_or_insert(now) } else { now }
    }
}

impl Bolt for Dedupe {
    fn declare(keeps: &mut Keeps) {
        keeps.state(SEEN).timers();
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.duplicates = context.metric("duplicates");
        expect_key(context, |_| &self.options.by)
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        for column in &self.by {
            if column.read(row_of(input))?.is_missing() {
                out.emit(input);
                return Ok(());
            }
        }
        let now = out.wall_time();
        let clock = self.clock(now);
        if let Some(seen) = out.state(SEEN).get(input)?
            && clock < seen.expires(self.options.expiry)?
        {
            self.duplicates.add(1.0);
            return Ok(());
        }
        let seen = Seen::at(now);
        let until = seen.expires(self.options.expiry)?;
        out.state(SEEN).put(input, seen)?;
        out.set_timer(input, Timer::Processing(until))?;
        // A replay would be dropped as a duplicate, so only a rollback can bring this back.
        out.emit_with(Emit::default().unanchored(), input);
        Ok(())
    }

    fn describe(&mut self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        let Some(seen) = out.state(SEEN).get(key)? else { return Ok(Some(Value::Null)) };
        Ok(Some(map([("expires", seen.expires(self.options.expiry)?.into())])))
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let Timer::Processing(now) = timer else { return Ok(()) };
        let Some(seen) = out.state(SEEN).get(key)? else { return Ok(()) };
        let wall_time = out.wall_time();
        match seen.expires(self.options.expiry)? {
            until if now < until => out.set_timer(key, Timer::Processing(until)),
            until if self.options.has_stored_input && self.clock(wall_time) < until => {
                out.set_timer(key, Timer::Processing(Seen::at(wall_time).expires(RECHECK)?))
            }
            _ => out.state(SEEN).delete(key).map(drop),
        }
    }
}
