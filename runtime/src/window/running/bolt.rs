//! Drives each key's [`Totals`] from tuples, partial aggregates, timers and ticks.

use std::sync::Arc;
use std::time::Duration;

use storm_topology::spec::{Corrections, DEFAULT_STREAM};

use super::totals::Totals;
use super::{Partial, Plan};
use crate::spill::{ChangedKeys, PagedState, each_key};
use crate::window::outcome::Outcome;
use crate::window::panes::{Added, Arrival};
use crate::window::shape::Basis;
use crate::window::{Aggregate, Late, items};
use crate::{
    AsKey, Bolt, Collector, Context, Entries, Error, Keeps, Key, Result, Row, State, Timer,
    Timestamp, Tuple, Value,
};

const CHANGED: &str = "__windows.changed";

const EMIT_EVERY: Duration = Duration::from_secs(1);
/// After a start, no key expires by the clock for the expiry or for this many microseconds, whichever
/// is less. The tuples that would have kept it may be among those that are read again.
const LONGEST_GRACE: i64 = 3_600_000_000;

/// When rows are emitted.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    EachTuple,
    AtTicks,
    /// Only once a key has expired, or the input has ended.
    Final {
        /// Whether a resumed run may emit another row.
        may_correct: bool,
    },
}

pub struct RunningBolt<A> {
    plan: Arc<Plan<A>>,
    pace: Pace,
    late: Late,
    /// The keys that have changed since the last tick.
    changed: ChangedKeys,
    /// Whether it has yet to look for the changes that a version with another pace has left.
    has_leftovers: bool,
    /// When this instance first had a tuple, a tick or a timer, by the clock.
    started: Option<i64>,
    /// The fields of its rows, which end with those of the aggregate's results.
    outputs: Vec<String>,
    rows: Vec<Outcome>,
}

impl<A: Aggregate> RunningBolt<A> {
    const TOTALS: State<Totals<A::State>> = Self::PAGED.heads;
    const PAGED: PagedState<Totals<A::State>> =
        PagedState::new(State::new("windows").version(A::VERSION), "__windows.pages");

    pub(super) fn new(plan: Arc<Plan<A>>) -> Self {
        Self {
            plan,
            pace: Pace::AtTicks,
            late: Late::default(),
            changed: ChangedKeys::new(CHANGED),
            has_leftovers: true,
            started: None,
            outputs: Vec::new(),
            rows: Vec::new(),
        }
    }

    /// Has `add` put tuples in their pane. Returns false if they have come after their own expiry.
    fn place(
        &mut self,
        key: &impl AsKey,
        mut arrival: Arrival,
        out: &mut Collector,
        add: impl Fn(&mut A::State) -> Result<()>,
    ) -> Result<bool> {
        let plan = &*self.plan;
        let now = out.wall_time().unix_micros();
        let passed = out.watermark().filter(|_| plan.expires_by_event_time());
        let has_expired =
            passed.map(Timestamp::unix_micros) >= Some(arrival.last + plan.shape.size - 1);
        let may_correct = self.pace != Pace::Final { may_correct: false };
        let placed = Self::PAGED.change(key, out, |slot, store| {
            let totals = slot.get_or_insert_default();
            let newest = totals.panes.newest();
            if plan.shape.basis == Basis::Clock {
                // The clock may have been set back, or be another machine's.
                let at = newest.map_or(now, |newest| newest.last.max(now));
                arrival = Arrival { first: at, last: at, ..arrival };
            }
            let added = if !may_correct && newest.is_some_and(|newest| newest.shown > 0) {
                Err(shown_before())
            } else if has_expired
                && totals.panes.holder(&plan.shape, arrival.first, store)?.is_none()
            {
                Ok(None)
            } else {
                totals.panes.add(&plan.shape, arrival, &plan.aggregate, store, &add, drop).map(Some)
            };
            let due = plan.expiry.filter(|_| matches!(added, Ok(Some(_))));
            let timer = due.and_then(|expiry| totals.new_timer(arrival.last + expiry - 1));
            slot.take_if(|totals| totals.panes.newest().is_none());
            Ok(added?.map(|added| (added, timer)))
        })?;
        let Some((added, timer)) = placed else { return Ok(false) };
        self.set_timer(key, timer, out)?;
        self.follow_up(key, arrival.first, added, out).map(|()| true)
    }

    /// Does what is left once tuples have been added at `at`.
    #[inline]
    fn follow_up(
        &mut self,
        key: &impl AsKey,
        at: i64,
        added: Added,
        out: &mut Collector,
    ) -> Result<()> {
        if added.needs_tending {
            let Plan { shape, aggregate, .. } = &*self.plan;
            Self::PAGED
                .tend(key, out, |totals, store| totals.panes.tend(shape, at, aggregate, store))?;
        }
        match self.pace {
            Pace::EachTuple => self.show(&out.key(key)?, out),
            Pace::AtTicks if added.is_first_change => self.changed.insert(out.key(key)?, out),
            _ => Ok(()),
        }
    }

    fn set_timer(
        &self,
        key: &impl AsKey,
        at: Option<Timestamp>,
        out: &mut Collector,
    ) -> Result<()> {
        let timer = if self.plan.time.is_some() { Timer::Event } else { Timer::Processing };
        at.map_or(Ok(()), |at| out.set_timer(key, timer(at)))
    }

    /// Emits a key's rows, if it has changed.
    fn show(&mut self, key: &Key, out: &mut Collector) -> Result<()> {
        self.rows.clear();
        Self::PAGED.change(key, out, |slot, store| {
            slot.iter_mut().try_for_each(|it| it.show(i64::MAX, &self.plan, store, &mut self.rows))
        })?;
        self.rows.iter().for_each(|row| row.emit(key, &[], out));
        Ok(())
    }

    /// Emits the keys that have changed, from a list if one is kept and else by looking at all.
    fn show_changed(&mut self, out: &mut Collector) -> Result<()> {
        if self.pace != Pace::AtTicks {
            return each_key(Self::TOTALS, out, |key, out| {
                match out.state(Self::TOTALS).read(&key, Totals::is_changed)? {
                    Some(true) => self.show(&key, out),
                    _ => Ok(()),
                }
            });
        }
        self.changed.recover(Self::TOTALS, out, Totals::is_changed)?;
        let mut changed = std::mem::replace(&mut self.changed, ChangedKeys::new(CHANGED));
        // A key may have come in another type since its first change.
        let drained = changed.drain(out, |key, out| self.show(&out.key(key)?, out));
        self.changed = changed;
        drained
    }
}

#[cold]
fn shown_before() -> Error {
    Error::reject(
        "an earlier run has emitted its key's row, and a bolt downstream would count a second: read \
         all the input in one run",
    )
}

impl<A: Aggregate> Bolt for RunningBolt<A> {
    fn declare(keeps: &mut Keeps) {
        Self::PAGED.declare(keeps);
        ChangedKeys::declare(CHANGED, keeps);
        keeps.map(items::map::<A::State>()).lasting_timers();
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        if self.plan.expires_by_event_time() {
            self.late = Late::new(context);
        }
        self.outputs = context.component().fields(DEFAULT_STREAM).unwrap_or_default().to_vec();
        self.pace = match self.plan.emit_every {
            Some(Duration::ZERO) => Pace::EachTuple,
            None if self.plan.has_stored_input && context.corrections() != Corrections::Replace => {
                Pace::Final { may_correct: context.may_correct() }
            }
            _ => Pace::AtTicks,
        };
        match self.pace {
            Pace::AtTicks => context.tick_every(self.plan.emit_every.unwrap_or(EMIT_EVERY)),
            Pace::EachTuple => context.tick_every(EMIT_EVERY),
            Pace::Final { .. } => {}
        }
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.started.get_or_insert(out.wall_time().unix_micros());
        let plan = &*self.plan;
        let row = Row::of(input);
        let at = plan.position(row, out.wall_time())?;
        // Most tuples go to a key that has changed already, and change nothing else.
        let added = out.state(Self::TOTALS).edit(input, |totals| {
            let add = |state: &mut A::State| plan.aggregate.add(state, row);
            totals.panes.add_to_newest(&plan.shape, at, &plan.aggregate, add)
        })?;
        if let Some(Some(added)) = added {
            return self.follow_up(input, at, added?, out);
        }
        let plan = self.plan.clone();
        if !self.place(input, Arrival::one(at), out, |state| plan.aggregate.add(state, row))? {
            self.late.emit(&input.to_record(), out);
        }
        Ok(())
    }

    fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
        let plan = self.plan.clone();
        let partial: Partial<A::State> = partial.to_serde()?;
        let add = |state: &mut A::State| {
            plan.aggregate.merge(state, &partial.state);
            Ok(())
        };
        self.place(key, partial.arrival(), out, add).map(drop)
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let plan = &*self.plan;
        let now = out.wall_time().unix_micros();
        let grace = plan.expiry.unwrap_or(0).min(LONGEST_GRACE);
        let (passed, not_before) = match timer {
            Timer::Event(at) => (out.watermark().unwrap_or(at).unix_micros(), i64::MIN),
            Timer::Processing(_) => (now, *self.started.get_or_insert(now) + grace - 1),
        };
        let key = out.key(key)?;
        self.rows.clear();
        let next = Self::PAGED.change(&key, out, |slot, store| {
            let Some(totals) = slot else { return Ok(None) };
            let is_heeded = totals.timer_fired(timer.time());
            let Some(expiry) = plan.expiry.filter(|_| is_heeded) else { return Ok(None) };
            if passed >= not_before {
                let until = passed + 1 - expiry;
                totals.show(until, plan, store, &mut self.rows)?;
                while totals.panes.drop_first(store, |pane| pane.last <= until)?.is_some() {}
            }
            let first = totals.panes.first_since(i64::MIN, store)?;
            let next = first.and_then(|it| totals.new_timer(not_before.max(it.last + expiry - 1)));
            slot.take_if(|_| first.is_none());
            Ok(next)
        })?;
        self.rows.iter().for_each(|row| row.emit(&key, &[], out));
        self.set_timer(&key, next, out)
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        self.started.get_or_insert(out.wall_time().unix_micros());
        match self.pace {
            Pace::AtTicks => self.show_changed(out),
            Pace::EachTuple if std::mem::take(&mut self.has_leftovers) => self.show_changed(out),
            _ => Ok(()),
        }
    }

    fn describe(&mut self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        let aggregate = &self.plan.aggregate;
        let peeked = Self::PAGED.read(key, out, |totals, store| {
            let start = totals.panes.newest().map_or(0, |newest| newest.start);
            totals.panes.peek(start..start + 1, aggregate, store)
        })?;
        let described = peeked.map(|(peeked, _)| peeked.describe(aggregate, &self.outputs));
        Ok(Some(described.map_or(Value::Null, Value::Map)))
    }

    fn snapshot(&mut self, _: &mut Entries, out: &mut Collector) -> Result<()> {
        if self.pace != Pace::AtTicks {
            return self.changed.discard(out);
        }
        self.changed.recover(Self::TOTALS, out, Totals::is_changed)?;
        self.changed.save(out)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        match self.pace {
            Pace::Final { .. } if out.input_has_ended() => self.show_changed(out),
            _ => self.tick(out),
        }
    }
}
