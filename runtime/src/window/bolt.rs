//! Drives each key's [`Panes`] from tuples, partial aggregates, timers and ticks.
//!
//! A key with panes of time always has a timer at or before the next thing that it has to do. One
//! that fires early only sets the next, so a session that grows costs no timer for each tuple.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::iter::from_fn;
use std::sync::Arc;

use smallvec::SmallVec;

use super::panes::{Arrival, Horizon, Missed, Panes, Window};
use super::policy::Policy;
use super::shape::Basis;
use super::{Aggregate, Late, Plan};
use crate::{
    AsKey, Bolt, Collector, Context, Cursor, Emit, Keeps, Key, Result, Row, State, Timer,
    Timestamp, Tuple, Value,
};

/// How many of a key's rows are made before they are emitted.
const ROWS_AT_ONCE: usize = 8;

pub struct Windowed<A> {
    plan: Arc<Plan<A>>,
    policy: Policy,
    late: Late,
    /// The keys that have changed since their last early rows, under `emit_every`. `None` until the
    /// restored ones have been shown.
    changed: Option<Vec<Key>>,
    /// When early rows are next due, by the clock.
    early_due: i64,
    /// While the input is quiet, no changed window ends before this.
    quiet_due: i64,
    /// How many keys have their first session start at each time. `None` until a watermark is
    /// passed on.
    session_starts: Option<BTreeMap<i64, u32>>,
}

/// What is left to do after tuples have been offered to a key's panes.
struct Placed {
    missed: Missed,
    is_first_change: bool,
    /// The end of a window of a count that is now full.
    full: Option<i64>,
    timer: Option<i64>,
}

impl<A: Aggregate> Windowed<A> {
    const PANES: State<Panes<A::State>> =
        State::new("windows").version(A::VERSION).merge(Panes::unite);

    pub fn new(plan: Arc<Plan<A>>) -> Self {
        Self {
            plan,
            policy: Policy::default(),
            late: Late::default(),
            changed: None,
            early_due: i64::MIN,
            quiet_due: i64::MIN,
            session_starts: None,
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
        change: impl FnOnce(&mut Option<Panes<A::State>>) -> R,
    ) -> Result<R> {
        out.state(Self::PANES).modify(key, |slot| {
            let Some(starts) = &mut self.session_starts else { return change(slot) };
            let before = slot.as_ref().and_then(Panes::first_start);
            let result = change(slot);
            let after = slot.as_ref().and_then(Panes::first_start);
            if before != after {
                after.inspect(|after| *starts.entry(*after).or_default() += 1);
                if let Some(before) = before
                    && let Some(keys @ 2..) = starts.remove(&before)
                {
                    starts.insert(before, keys - 1);
                }
            }
            result
        })
    }

    fn merge_adopted(&mut self, key: &impl AsKey, out: &mut Collector) -> Result<()> {
        if out.state(Self::PANES).read(key, Panes::has_adopted)? != Some(true) {
            return Ok(());
        }
        let plan = self.plan.clone();
        self.change(key, out, |slot| {
            slot.iter_mut().try_for_each(|panes| panes.merge_adopted(&plan.aggregate))
        })?
    }

    /// Has `add` put tuples in their pane: at their positions, if they go by event time. Returns
    /// which of their windows they have missed.
    fn place(
        &mut self,
        key: &impl AsKey,
        arrival: Arrival,
        out: &mut Collector,
        add: impl FnOnce(&mut A::State) -> Result<()>,
    ) -> Result<Missed> {
        let plan = self.plan.clone();
        let policy = self.policy;
        if out.state(Self::PANES).read(key, |panes| !plan.fits(panes))? == Some(true) {
            self.fire(&out.key(key)?, Horizon::END, out)?;
        }
        self.merge_adopted(key, out)?;
        let basis = plan.windows.shape.basis;
        let horizon = self.horizon(out.watermark().filter(|_| basis == Basis::Event), out);
        let now = out.wall_time().unix_micros();
        let placed = self.change(key, out, |slot| {
            let fresh = || Panes::new(plan.windows.shape, plan.zone.clone(), horizon);
            let panes = slot.get_or_insert_with(fresh);
            let at = match basis {
                Basis::Event => None,
                Basis::Count => Some(panes.next_position()),
                Basis::Clock => Some(panes.position_by_clock(now)),
            };
            let arrival = at.map_or(arrival, |at| Arrival { first: at, last: at, ..arrival });
            let placed = offer(panes, arrival, horizon, policy, &plan.aggregate, add);
            slot.take_if(|panes| panes.is_spent(horizon));
            placed
        })??;
        if let Some(changed) = self.changed.as_mut().filter(|_| placed.is_first_change) {
            changed.push(out.key(key)?);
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
            let timer = self.change(key, out, |slot| {
                let panes = slot.as_mut()?;
                rows.extend(from_fn(|| panes.fire(horizon, &plan.aggregate)).take(ROWS_AT_ONCE));
                if rows.len() == ROWS_AT_ONCE {
                    return None;
                }
                panes.timers_fired(horizon.due);
                let timer = panes.new_timer(accept_late).map(|at| (panes.shape.basis, at));
                let spent = slot.take_if(|panes| panes.is_spent(horizon));
                timer.filter(|_| spent.is_none())
            })?;
            rows.iter().for_each(|row| self.emit(key, row, out));
            if rows.len() < ROWS_AT_ONCE {
                return timer.map_or(Ok(()), |(basis, at)| set_timer(key, basis, at, out));
            }
        }
    }

    fn emit(&self, key: &Key, row: &Window<A::State>, out: &mut Collector) {
        let mut values = key.values();
        if self.plan.windows.shape.basis != Basis::Count {
            values.extend([row.start, row.end].map(|at| Timestamp::nearest(at).into()));
        }
        values.extend(self.plan.aggregate.result(&row.state));
        // A row stems from many records, and not from the input that fires it.
        let position = out.outbox.channels.replace_position(Default::default());
        if let Err(cause) = self.plan.aggregate.check(&row.state) {
            out.reject(Value::Map([("row".into(), values.clone().into())].into()), cause);
        }
        // A replay of the input would not bring the window back. A rollback does.
        out.emit_with(Emit::default().unanchored(), values);
        out.outbox.channels.set_position(position.as_ref());
    }

    /// Emits, in the order of their ends, the windows up to `until` that have changed and have not
    /// fired. Returns the end of the first that is left.
    fn show(&mut self, mut keys: Vec<Key>, until: i64, out: &mut Collector) -> Result<i64> {
        keys.sort_unstable_by(|a, b| (a.group, &a.bytes).cmp(&(b.group, &b.bytes)));
        keys.dedup();
        for key in &mut keys {
            *key = out.key(key)?;
            // With no watermark, no timer brings out the corrections that are owed.
            if out.state(Self::PANES).read(key, Panes::owes)? == Some(true) {
                self.fire(key, Horizon::NONE, out)?;
            }
        }
        let mut first_left = i64::MAX;
        let mut next_to_show = |panes: &Panes<A::State>, after| {
            let (end, instant) = panes.next_to_show(after)?;
            if instant > panes.reach(until) {
                first_left = first_left.min(instant);
                return None;
            }
            Some((instant, end))
        };
        let mut queue = BinaryHeap::new();
        for (index, key) in keys.iter().enumerate() {
            let first = out.state(Self::PANES).read(key, |panes| next_to_show(panes, None))?;
            queue.extend(first.flatten().map(|(instant, end)| Reverse((instant, index, end))));
        }
        while let Some(Reverse((_, index, end))) = queue.pop() {
            let row = out.state(Self::PANES).edit(&keys[index], |panes| {
                let row = panes.show(end, &self.plan.aggregate);
                match next_to_show(panes, Some(end)) {
                    Some((instant, next)) => queue.push(Reverse((instant, index, next))),
                    None => panes.mark_shown(end),
                }
                row
            })?;
            row.flatten().inspect(|row| self.emit(&keys[index], row, out));
        }
        Ok(first_left)
    }

    fn all_keys(out: &mut Collector) -> Result<Vec<Key>> {
        let mut cursor = Cursor::default();
        from_fn(|| out.state(Self::PANES).next_key(&mut cursor).transpose()).collect()
    }

    /// The start of the earliest session that is open.
    fn first_session(&mut self, out: &mut Collector) -> Result<Option<i64>> {
        if self.session_starts.is_none() {
            let mut starts = BTreeMap::new();
            for key in Self::all_keys(out)? {
                if let Some(Some(start)) = out.state(Self::PANES).read(&key, Panes::first_start)? {
                    *starts.entry(start).or_default() += 1;
                }
            }
            self.session_starts = Some(starts);
        }
        Ok(self.session_starts.iter().flat_map(BTreeMap::keys).next().copied())
    }
}

/// Adds tuples to a key's panes, unless they are too late for all of their windows.
fn offer<A: Aggregate>(
    panes: &mut Panes<A::State>,
    arrival: Arrival,
    horizon: Horizon,
    policy: Policy,
    aggregate: &A,
    add: impl FnOnce(&mut A::State) -> Result<()>,
) -> Result<Placed> {
    let basis = panes.shape.basis;
    let at = arrival.first;
    let missed = match basis {
        Basis::Event if !policy.may_correct && panes.would_correct(at) => Missed::All,
        Basis::Event => panes.missed(at, horizon),
        Basis::Count | Basis::Clock => Missed::None,
    };
    let mut placed = Placed { missed, is_first_change: false, full: None, timer: None };
    if missed == Missed::All {
        return Ok(placed);
    }
    placed.is_first_change = panes.add(arrival, aggregate, add)?;
    if basis == Basis::Event {
        panes.record_corrections(at, horizon);
    }
    match basis {
        Basis::Count => placed.full = panes.next_due().filter(|end| *end == at + 1),
        Basis::Clock | Basis::Event => placed.timer = panes.new_timer(policy.accept_late),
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
        keeps.state(Self::PANES).lasting_timers();
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.plan.windows.check()?;
        if self.plan.windows.time.is_some() {
            self.late = Late::new(context);
        }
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
        let arrival = Arrival { first: at, last: at, tuples: 1 };
        // Most tuples go to their key's newest pane or start the next, and change nothing else.
        if is_on_time
            && let Some(Some(added)) = out.state(Self::PANES).edit(input, |panes| {
                let panes = plan.fits(panes).then_some(panes)?;
                let add = |state: &mut A::State| plan.aggregate.add(state, row);
                panes.add_to_newest(at, add).or_else(|| {
                    let is_plain = self.changed.is_none() && panes.only_starts_pane(at);
                    is_plain.then(|| panes.add(arrival, &plan.aggregate, add).map(drop))
                })
            })?
        {
            return added;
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
        let panes = partial.to_serde::<Option<Panes<A::State>>>()?;
        for pane in panes.into_iter().flat_map(Panes::into_panes) {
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

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        let now = out.wall_time().unix_micros();
        if let Some(wait) = self.policy.early_wait().filter(|_| now >= self.early_due) {
            self.early_due = now + wait;
            let keys = self.changed.replace(Vec::new()).map_or_else(|| Self::all_keys(out), Ok)?;
            self.show(keys, i64::MAX, out)?;
        }
        if self.policy.shows_when_quiet && out.input_is_idle() && now >= self.quiet_due {
            self.quiet_due = self.show(Self::all_keys(out)?, now, out)?;
        }
        Ok(())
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
        let is_kept = |panes: &Panes<A::State>| match panes.shape.basis {
            Basis::Event => true,
            Basis::Clock => self.policy.may_correct,
            Basis::Count => false,
        };
        let mut kept = Vec::new();
        let mut dropped = Vec::new();
        for key in Self::all_keys(out)? {
            match out.state(Self::PANES).read(&key, is_kept)? {
                Some(true) => kept.push(key),
                _ => dropped.push(key),
            }
        }
        self.show(kept, i64::MAX, out)?;
        dropped.iter().try_for_each(|key| self.fire(key, Horizon::END, out))
    }
}
