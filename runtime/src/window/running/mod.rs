//! An [`Aggregate`] over all time: each key has one result, which is emitted again as it changes.
//!
//! A key's tuples are one session whose gap is endless. With an expiry by event time, the gap is that
//! expiry, so which tuples count together does not depend on when they arrive.

mod bolt;
mod totals;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::bolt::RunningBolt;
use super::combine::Room;
use super::panes::Arrival;
use super::shape::{Basis, Shape};
use super::{Aggregate, Late, micros};
use crate::row::Column;
use crate::{BoltDeclarer, Combine, Result, Row, Timestamp, TopologyBuilder};

/// A gap that is longer than the range of times, and leaves room for arithmetic.
const ENDLESS: i64 = 1 << 61;

/// When an aggregate over all time emits its rows, and when it forgets a key.
#[derive(Debug, Clone, Default)]
pub struct Running {
    /// How often the keys that have changed are emitted. Zero is after each tuple.
    pub emit_every: Option<Duration>,
    /// How long a key may have no tuple before it is forgotten.
    pub expiry: Option<Duration>,
    /// The field with the event time that `expiry` goes by, in place of the clock.
    pub time: Option<String>,
    /// Whether all its input is stored, so that the time at which a tuple arrives means nothing.
    pub has_stored_input: bool,
}

/// What the tasks and their senders share.
struct Plan<A> {
    shape: Shape,
    time: Option<Column>,
    /// The expiry in microseconds, if keys do expire.
    expiry: Option<i64>,
    emit_every: Option<Duration>,
    has_stored_input: bool,
    aggregate: A,
}

impl<A> Plan<A> {
    fn new(running: Running, aggregate: A) -> Self {
        let Running { emit_every, expiry, time, has_stored_input } = running;
        let expiry = expiry.filter(|_| time.is_some() || !has_stored_input).map(micros);
        let shape = match time {
            Some(_) => Shape::session(Basis::Event, expiry.unwrap_or(ENDLESS)),
            None => Shape::session(Basis::Clock, ENDLESS),
        };
        Self { shape, time: time.map(Column::new), expiry, emit_every, has_stored_input, aggregate }
    }

    #[inline]
    fn expires_by_event_time(&self) -> bool {
        self.shape.size < ENDLESS
    }

    /// A tuple's event time, or else `now`.
    #[inline]
    fn position(&self, row: Row<'_>, now: Timestamp) -> Result<i64> {
        Ok(self.time.as_ref().map_or(Ok(now), |column| column.time(row))?.unix_micros())
    }
}

/// Adds a bolt that emits each key's values, and then the aggregate's result.
pub fn add_running<'a, A: Aggregate>(
    topology: &'a mut TopologyBuilder,
    id: &str,
    running: Running,
    aggregate: A,
) -> BoltDeclarer<'a> {
    let plan = Arc::new(Plan::new(running, aggregate));
    let shared = plan.clone();
    let bolt = topology.bolt(id, move || RunningBolt::new(shared.clone()));
    if plan.expires_by_event_time() {
        return bolt.stream(Late::STREAM, Late::FIELDS);
    }
    if plan.aggregate.is_ordered() || plan.emit_every == Some(Duration::ZERO) {
        return bolt;
    }
    bolt.combine(move || PreAggregate(plan.clone()))
}

/// The tuples of a hot key that a sender has added up.
#[derive(Default, Serialize, Deserialize)]
struct Partial<S> {
    /// The first and the last of their positions, which mean nothing without event time.
    first: i64,
    last: i64,
    tuples: u64,
    state: S,
    #[serde(skip)]
    room: Room,
}

impl<S> Partial<S> {
    fn arrival(&self) -> Arrival {
        Arrival { first: self.first, last: self.last, tuples: self.tuples }
    }
}

struct PreAggregate<A>(Arc<Plan<A>>);

impl<A: Aggregate> Combine for PreAggregate<A> {
    type Partial = Partial<A::State>;

    fn add(&mut self, partial: &mut Self::Partial, row: Row<'_>, _: Option<Timestamp>) -> bool {
        let Ok(at) = self.0.position(row, Timestamp::default()) else { return false };
        if !partial.room.take(row) || self.0.aggregate.add(&mut partial.state, row).is_err() {
            return false;
        }
        let is_first = partial.tuples == 0;
        partial.first = if is_first { at } else { partial.first.min(at) };
        partial.last = if is_first { at } else { partial.last.max(at) };
        partial.tuples += 1;
        true
    }
}
