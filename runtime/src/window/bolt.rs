//! Drives each key's [`KeyWindows`] from tuples, partial aggregates, timers and ticks.
//!
//! A key with panes of time always has a timer at or before the next thing that it has to do. One
//! that fires early only sets the next, so a session that grows costs no timer for each tuple.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;
use storm_topology::spec::DEFAULT_STREAM;

use super::items::{self, Store};
use super::key_windows::{Horizon, KeyWindows, Missed, Window};
use super::outcome::{Outcome, Peeked};
use super::panes::{Added, Arrival};
use super::policy::Policy;
use super::session_starts::SessionStarts;
use super::shape::Basis;
use super::{Aggregate, Late, Plan};
use crate::spill::{ChangedKeys, KeyQueue, PagedState, Queued, Ties, each_key};
use crate::{
    AsKey, Bolt, Collector, Context, Entries, Keeps, Key, Result, Row, State, Timer, Timestamp,
    Tuple, Value,
};

const CHANGED: &str = "__windows.changed";
const QUEUE: &str = "__windows.queue";

/// How many of a key's rows are made before they are emitted.
const ROWS_AT_ONCE: usize = 8;

pub struct Windowed<A> {
    plan: Arc<Plan<A>>,
    policy: Policy,
    late: Late,
    /// The keys that have changed since their last early rows, under `emit_every`.
    changed: ChangedKeys,
    /// When early rows are next due, by the clock.
    early_due: i64,
    /// While the input is quiet, no changed window ends before this.
    quiet_due: i64,
    /// It is `None` until a watermark is passed on.
    session_starts: Option<SessionStarts>,
    /// The fields of its rows, which end with those of the aggregate's results.
    outputs: Vec<String>,
}

/// What is left to do after tuples have been offered to a key's panes.
struct Placed {
    missed: Missed,
    added: Added,
    /// The end of a window of a count that is now full.
    full: Option<i64>,
    timer: Option<i64>,
}

/// The windows that are about to be shown, of which each key has its next in a queue.
struct Showing {
    /// The instant up to which windows are shown.
    until: i64,
    /// The end of the first window that is left.
    first_left: i64,
    queue: KeyQueue,
}

impl Showing {
    fn new(until: i64) -> Self {
        Self { until, first_left: i64::MAX, queue: KeyQueue::new(QUEUE, Ties::ByGroup) }
    }

    /// The end of a key's next window to show, as a position and as an instant.
    fn next<A: Aggregate>(
        &mut self,
        panes: &KeyWindows<A::State>,
        after: Option<i64>,
        store: &mut Store<'_, A::State>,
    ) -> Result<Option<(i64, i64)>> {
        let mut next = panes.next_to_show(after, store)?;
        if let Some((_, instant)) = next.take_if(|(_, instant)| *instant > panes.reach(self.until))
        {
            self.first_left = self.first_left.min(instant);
        }
        Ok(next)
    }

    fn push(&mut self, key: Key, next: Option<(i64, i64)>, out: &mut Collector) -> Result<()> {
        next.map_or(Ok(()), |(note, time)| self.queue.push(Queued { time, key, note }, out))
    }
}

impl<A: Aggregate> Windowed<A> {
    const PANES: State<KeyWindows<A::State>> = Self::PAGED.heads;
    const PAGED: PagedState<KeyWindows<A::State>> = PagedState::new(
        State::new("windows").version(A::VERSION).merge(KeyWindows::unite),
        "__windows.pages",
    );

    pub fn new(plan: Arc<Plan<A>>) -> Self {
        Self {
            plan,
            policy: Policy::default(),
            late: Late::default(),
            changed: ChangedKeys::new(CHANGED),
            early_due: i64::MIN,
            quiet_due: i64::MIN,
            session_starts: None,
            outputs: Vec::new(),
        }
    }

    /// How far event time has come, once the watermark has reached `passed`.
    fn horizon(&self, passed: Option<Timestamp>, out: &Collector) -> Horizon {
        let Some(due) = passed.map(|passed| passed.unix_micros() + 1) else { return Horizon::NONE };
        // An update may have raised `accept_late`, which brings no pane back.
        let closed = out.windows_closed().map_or(i64::MIN, |closed| closed.unix_micros() + 1);
        Horizon { due, closed: closed.max(due - self.policy.accept_late).min(due) }
    }

    /// Changes a key's panes, and keeps count of where its first session starts.
    fn change<R>(
        &mut self,
        key: &impl AsKey,
        out: &mut Collector,
        mut change: impl FnMut(&mut Option<KeyWindows<A::State>>, &mut Store<'_, A::State>) -> Result<R>,
    ) -> Result<R> {
        let first_start = |slot: &Option<KeyWindows<A::State>>, store: &mut Store<'_, A::State>| {
            slot.as_ref().map_or(Ok(None), |panes| panes.first_start(store))
        };
        Self::PAGED.change(key, out, |slot, store| {
            let Some(starts) = &mut self.session_starts else { return change(slot, store) };
            let before = first_start(slot, store)?;
            let result = change(slot, store);
            let after = first_start(slot, store)?;
            if before != after {
                after.inspect(|after| starts.add(*after));
                before.inspect(|before| starts.remove(*before));
            }
            result
        })
    }

    #[cold]
    fn tend(&self, key: &impl AsKey, at: i64, out: &mut Collector) -> Result<()> {
        Self::PAGED.tend(key, out, |panes, store| panes.tend(at, &self.plan.aggregate, store))
    }

    fn merge_adopted(&mut self, key: &impl AsKey, out: &mut Collector) -> Result<()> {
        if out.state(Self::PANES).read(key, KeyWindows::has_adopted)? != Some(true) {
            return Ok(());
        }
        let plan = self.plan.clone();
        self.change(key, out, |slot, store| {
            slot.iter_mut().try_for_each(|panes| panes.merge_adopted(&plan.aggregate, store))
        })
    }

    /// Has `add` put tuples in their pane: at their positions, if they go by event time. Returns
    /// which of their windows they have missed.
    fn place(
        &mut self,
        key: &impl AsKey,
        arrival: Arrival,
        out: &mut Collector,
        add: impl Fn(&mut A::State) -> Result<()>,
    ) -> Result<Missed> {
        let plan = self.plan.clone();
        let policy = self.policy;
        match out.state(Self::PANES).read(key, |panes| (plan.fits(panes), panes.has_adopted()))? {
            Some((false, _)) => self.fire(&out.key(key)?, Horizon::END, out)?,
            Some((true, true)) => self.merge_adopted(key, out)?,
            _ => {}
        }
        let basis = plan.windows.shape.basis;
        let horizon = self.horizon(out.watermark().filter(|_| basis == Basis::Event), out);
        let now = out.wall_time().unix_micros();
        let (at, placed) = self.change(key, out, |slot, store| {
            let fresh = || KeyWindows::new(plan.windows.shape, plan.zone.clone(), horizon);
            let panes = slot.get_or_insert_with(fresh);
            let at = match basis {
                Basis::Event => None,
                Basis::Count => Some(panes.next_position()),
                Basis::Clock => Some(panes.position_by_clock(now)),
            };
            let arrival = at.map_or(arrival, |at| Arrival { first: at, last: at, ..arrival });
            let placed = offer(panes, arrival, horizon, policy, &plan.aggregate, store, &add);
            slot.take_if(|panes| panes.is_spent(horizon));
            Ok((arrival.first, placed?))
        })?;
        if placed.added.needs_tending {
            self.tend(key, at, out)?;
        }
        if placed.added.is_first_change && policy.emits_early() {
            self.changed.insert(out.key(key)?, out)?;
        }
        if let Some(end) = placed.full {
            self.fire(&out.key(key)?, Horizon::at(end), out)?;
        }
        placed.timer.map_or(Ok(()), |at| set_timer(key, basis, at, out))?;
        Ok(placed.missed)
    }

    /// Emits the key's rows that are owed or due, and waits for the next.
    fn fire(&mut self, key: &Key, horizon: Horizon, out: &mut Collector) -> Result<()> {
        let plan = self.plan.clone();
        let accept_late = self.policy.accept_late;
        self.merge_adopted(key, out)?;
        loop {
            let mut rows = SmallVec::<[_; 2]>::new();
            let timer = self.change(key, out, |slot, store| {
                let Some(panes) = slot else { return Ok(None) };
                while let Some(row) = panes.fire(horizon, &plan.aggregate, store)? {
                    rows.push(row);
                    if rows.len() == ROWS_AT_ONCE {
                        return Ok(None);
                    }
                }
                panes.timers_fired(horizon.due);
                let timer = panes.new_timer(accept_late, store)?.map(|at| (panes.shape.basis, at));
                let spent = slot.take_if(|panes| panes.is_spent(horizon));
                Ok(timer.filter(|_| spent.is_none()))
            })?;
            rows.iter().for_each(|row| self.emit(key, row, out));
            if rows.len() < ROWS_AT_ONCE {
                return timer.map_or(Ok(()), |(basis, at)| set_timer(key, basis, at, out));
            }
        }
    }

    fn emit(&self, key: &Key, row: &Window<Outcome>, out: &mut Collector) {
        match self.plan.windows.shape.basis {
            Basis::Count => row.content.emit(key, &[], out),
            Basis::Clock | Basis::Event => row.content.emit(key, &[row.start, row.end], out),
        }
    }

    /// A window's bounds, how many tuples it has, and the results that it would emit now.
    fn describe_window(&self, window: Window<Peeked<A::State>>) -> Value {
        let Window { start, end, content } = window;
        let mut shown = content.describe(&self.plan.aggregate, &self.outputs);
        if self.plan.windows.shape.basis != Basis::Count {
            shown.insert("window_start".into(), Timestamp::nearest(start).into());
            shown.insert("window_end".into(), Timestamp::nearest(end).into());
        }
        Value::Map(shown)
    }

    /// Adds a key to those whose windows are about to be shown.
    fn prepare_to_show(
        &mut self,
        key: &Key,
        showing: &mut Showing,
        out: &mut Collector,
    ) -> Result<()> {
        let key = out.key(key)?;
        // With no watermark, no timer brings out the corrections that are owed.
        if out.state(Self::PANES).read(&key, KeyWindows::owes)? == Some(true) {
            self.fire(&key, Horizon::NONE, out)?;
        }
        let first =
            Self::PAGED.read(&key, out, |panes, store| showing.next::<A>(panes, None, store))?;
        showing.push(key, first.flatten(), out)
    }

    /// Emits, in the order of their ends, the windows that have changed and have not fired. Returns
    /// the end of the first that is left.
    fn show(&self, mut showing: Showing, out: &mut Collector) -> Result<i64> {
        while let Some(Queued { key, note: end, .. }) = showing.queue.pop(out)? {
            let (row, next) = Self::PAGED.change(&key, out, |slot, store| {
                let Some(panes) = slot else { return Ok((None, None)) };
                let row = panes.show(end, &self.plan.aggregate, store)?;
                let next = showing.next::<A>(panes, Some(end), store)?;
                if next.is_none() {
                    panes.mark_shown(end, store)?;
                }
                Ok((row, next))
            })?;
            row.inspect(|row| self.emit(&key, row, out));
            showing.push(key, next, out)?;
        }
        Ok(showing.first_left)
    }

    fn show_changed(&mut self, out: &mut Collector) -> Result<()> {
        let mut showing = Showing::new(i64::MAX);
        self.changed.recover(Self::PANES, out, |_| true)?;
        let mut changed = std::mem::replace(&mut self.changed, ChangedKeys::new(CHANGED));
        let drained = changed.drain(out, |key, out| self.prepare_to_show(key, &mut showing, out));
        self.changed = changed;
        drained.and_then(|()| self.show(showing, out)).map(drop)
    }

    /// The start of the earliest session that is open, or a time shortly before it.
    fn first_session(&mut self, out: &mut Collector) -> Result<Option<i64>> {
        if self.session_starts.as_ref().is_none_or(SessionStarts::is_too_coarse) {
            let mut starts = SessionStarts::default();
            each_key(Self::PANES, out, |key, out| {
                let start = Self::PAGED.read(&key, out, |panes, store| panes.first_start(store))?;
                start.flatten().inspect(|start| starts.add(*start));
                Ok(())
            })?;
            self.session_starts = Some(starts);
        }
        Ok(self.session_starts.as_ref().and_then(SessionStarts::first))
    }
}

/// Adds tuples to a key's panes, unless they are too late for all of their windows.
fn offer<A: Aggregate>(
    panes: &mut KeyWindows<A::State>,
    arrival: Arrival,
    horizon: Horizon,
    policy: Policy,
    aggregate: &A,
    store: &mut Store<'_, A::State>,
    add: impl FnOnce(&mut A::State) -> Result<()>,
) -> Result<Placed> {
    let basis = panes.shape.basis;
    let at = arrival.first;
    let missed = match basis {
        Basis::Event if !policy.may_correct && panes.would_correct(at, store)? => Missed::All,
        Basis::Event => panes.missed(at, horizon, store)?,
        Basis::Count | Basis::Clock => Missed::None,
    };
    let mut placed = Placed { missed, added: Added::default(), full: None, timer: None };
    if missed == Missed::All {
        return Ok(placed);
    }
    placed.added = panes.add(arrival, aggregate, store, add)?;
    if basis == Basis::Event {
        panes.record_corrections(at, horizon, store)?;
    }
    match basis {
        Basis::Count => placed.full = panes.next_due(store)?.filter(|end| *end == at + 1),
        Basis::Clock | Basis::Event => placed.timer = panes.new_timer(policy.accept_late, store)?,
    }
    Ok(placed)
}

/// Has the key's timer fire once windows that end at this instant are due.
fn set_timer(key: &impl AsKey, basis: Basis, at: i64, out: &mut Collector) -> Result<()> {
    let timer = match basis {
        Basis::Count => return Ok(()),
        Basis::Clock => Timer::Processing(Timestamp::nearest(at)),
        Basis::Event => Timer::Event(Timestamp::nearest(at.saturating_sub(1))),
    };
    out.set_timer(key, timer)
}

impl<A: Aggregate> Bolt for Windowed<A> {
    fn declare(keeps: &mut Keeps) {
        Self::PAGED.declare(keeps);
        ChangedKeys::declare(CHANGED, keeps);
        KeyQueue::declare(QUEUE, keeps);
        keeps.map(items::map::<A::State>()).lasting_timers();
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.plan.windows.check()?;
        if self.plan.windows.time.is_some() {
            self.late = Late::new(context);
        }
        self.outputs = context.component().fields(DEFAULT_STREAM).unwrap_or_default().to_vec();
        self.policy = Policy::new(&self.plan.windows, context.corrections());
        self.policy.tick().inspect(|every| context.tick_every(*every));
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let plan = &*self.plan;
        let row = Row::of(input);
        let time = plan.time_of(row)?;
        let is_on_time = match time {
            Some(time) => out.watermark().map(Timestamp::unix_micros) < Some(time),
            None => plan.windows.shape.basis == Basis::Clock,
        };
        let time = time.unwrap_or(out.wall_time().unix_micros());
        let at = plan.zone.position(&plan.windows.shape, time);
        let arrival = Arrival::one(at);
        // Most tuples go to their key's newest pane or start the next, and change nothing else.
        if is_on_time
            && let Some(Some(added)) = out.state(Self::PANES).edit(input, |panes| {
                let panes = plan.fits(panes).then_some(panes)?;
                let add = |state: &mut A::State| plan.aggregate.add(state, row);
                panes.add_to_newest(at, &plan.aggregate, add).or_else(|| {
                    let is_plain = !self.policy.emits_early() && panes.only_starts_pane(at);
                    is_plain.then(|| panes.add(arrival, &plan.aggregate, &mut Store::none(), add))
                })
            })?
        {
            return if added?.needs_tending { self.tend(input, at, out) } else { Ok(()) };
        }
        let plan = self.plan.clone();
        let missed = self.place(input, arrival, out, |state| plan.aggregate.add(state, row))?;
        if missed != Missed::None {
            self.late.emit(&input.to_record(), out);
        }
        Ok(())
    }

    fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
        let plan = self.plan.clone();
        let panes = partial.to_serde::<Option<KeyWindows<A::State>>>()?;
        for pane in panes.into_iter().flat_map(KeyWindows::into_panes) {
            let arrival = Arrival { first: pane.start, last: pane.last, tuples: pane.tuples };
            let missed = self.place(key, arrival, out, |state| {
                plan.aggregate.merge(state, &pane.state);
                Ok(())
            })?;
            // Its sender was idle, and so was not waited for. The tuples themselves are gone.
            if missed != Missed::None {
                let time = plan.zone.instant(&plan.windows.shape, pane.start);
                let record = [
                    ("key", key.values().into()),
                    ("time", Timestamp::nearest(time).into()),
                    ("tuples", pane.tuples.into()),
                    ("result", plan.aggregate.result(&pane.state).into()),
                ];
                let record = Value::Map(record.map(|(name, value)| (name.into(), value)).into());
                self.late.emit_for(pane.tuples, &record, out);
            }
        }
        Ok(())
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let (basis, horizon) = match timer {
            Timer::Event(at) => (Basis::Event, self.horizon(Some(at), out)),
            Timer::Processing(at) => (Basis::Clock, Horizon::at(at.unix_micros())),
        };
        if basis == Basis::Event {
            let closed = Some(Timestamp::nearest(horizon.closed - 1));
            out.set_windows_closed(out.windows_closed().max(closed));
        }
        // A timer from before an update may go by another clock than the panes.
        match out.state(Self::PANES).read(key, |panes| panes.shape.basis == basis)? {
            Some(true) => self.fire(key, horizon, out),
            _ => Ok(()),
        }
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        self.quiet_due = i64::MIN;
        Ok(())
    }

    fn describe(&mut self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        let aggregate = &self.plan.aggregate;
        let peeked = Self::PAGED.read(key, out, |panes, store| panes.peek(aggregate, store))?;
        let Some((windows, has_more)) = peeked else { return Ok(Some(Value::Null)) };
        let windows = windows.into_iter().map(|window| self.describe_window(window));
        let mut shown = BTreeMap::from([("windows".into(), Value::List(windows.collect()))]);
        shown.extend(has_more.then(|| ("more".into(), true.into())));
        Ok(Some(Value::Map(shown)))
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        let now = out.wall_time().unix_micros();
        if let Some(wait) = self.policy.early_wait().filter(|_| now >= self.early_due) {
            self.early_due = now + wait;
            self.show_changed(out)?;
        }
        if self.policy.shows_when_quiet && out.input_is_idle() && now >= self.quiet_due {
            let mut showing = Showing::new(now);
            each_key(Self::PANES, out, |key, out| self.prepare_to_show(&key, &mut showing, out))?;
            self.quiet_due = self.show(showing, out)?;
        }
        Ok(())
    }

    fn snapshot(&mut self, _: &mut Entries, out: &mut Collector) -> Result<()> {
        if !self.policy.emits_early() {
            return self.changed.discard(out);
        }
        self.changed.recover(Self::PANES, out, |_| true)?;
        self.changed.save(out)
    }

    fn output_watermark(&mut self, input: Timestamp, out: &mut Collector) -> Result<Timestamp> {
        let shape = self.plan.windows.shape;
        let closed = self.horizon(Some(input), out).closed;
        let earliest_start = match shape.basis {
            Basis::Count | Basis::Clock => return Ok(input),
            // A straggler may start a session up to a gap before one that is open.
            Basis::Event if shape.is_session() => {
                self.first_session(out)?.map_or(closed, |first| first.min(closed)) - shape.size + 1
            }
            Basis::Event => {
                let end = shape.first_end(self.plan.zone.position(&shape, closed));
                self.plan.zone.instant(&shape, end - shape.size)
            }
        };
        Ok(Timestamp::nearest(earliest_start - 1))
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        if !out.input_has_ended() {
            return Ok(());
        }
        // What is kept can be corrected, or known to be late, if the topology is resumed.
        let may_correct = self.policy.may_correct;
        let is_kept = |panes: &KeyWindows<A::State>| match panes.shape.basis {
            Basis::Event => true,
            Basis::Clock => may_correct,
            Basis::Count => false,
        };
        let mut showing = Showing::new(i64::MAX);
        let mut drops_any = false;
        each_key(Self::PANES, out, |key, out| {
            if out.state(Self::PANES).read(&key, is_kept)? == Some(true) {
                return self.prepare_to_show(&key, &mut showing, out);
            }
            drops_any = true;
            Ok(())
        })?;
        self.show(showing, out)?;
        if !drops_any {
            return Ok(());
        }
        each_key(Self::PANES, out, |key, out| match out.state(Self::PANES).read(&key, is_kept)? {
            Some(false) => self.fire(&key, Horizon::END, out),
            _ => Ok(()),
        })
    }
}
