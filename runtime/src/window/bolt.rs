//! Drives each key's [`Panes`] from tuples, partial aggregates and timers.
//!
//! A key with panes of time always has a timer at or before its next window's end. One that fires
//! early only sets the next, so a session that grows costs no timer for each tuple.

use std::sync::Arc;

use serde::Serialize;

use super::panes::{Basis, Pane, Panes, Shape};
use super::{Aggregate, Late, Windows};
use crate::{
    Bolt, Collector, Combine, Context, Cursor, Emit, Error, Keeps, Key, Result, Row, State, Timer,
    Timestamp, Tuple, Value, ValueRef,
};

pub struct Plan<A> {
    pub windows: Windows,
    pub aggregate: A,
}

impl<A> Plan<A> {
    /// A tuple's event time, if the windows go by one.
    #[inline]
    fn time_of(&self, row: Row<'_>) -> Result<Option<i64>> {
        let Some(field) = &self.windows.time else { return Ok(None) };
        let (at, size) = (row.time(field)?.unix_micros(), self.windows.shape.size);
        if Timestamp::from_unix_micros(if at < 0 { at - size } else { at + size }).is_none() {
            return Err(Error::reject(format_args!("the time in {field:?} is out of range")));
        }
        Ok(Some(at))
    }
}

pub struct Windowed<A> {
    plan: Arc<Plan<A>>,
    late: Late,
}

/// What is left to do after a change to a key's panes.
enum Then {
    Nothing,
    /// The next window ends here, which is sooner than before.
    Wait(i64),
    Fire(i64),
    Late,
    /// The panes are of other sizes, from before an update, and nothing was changed.
    Outdated,
}

impl<A: Aggregate> Windowed<A> {
    const PANES: State<Panes<A::State>> =
        State::new("windows").version(A::VERSION).merge(Panes::unite);

    pub fn new(plan: Arc<Plan<A>>) -> Self {
        Self { plan, late: Late::default() }
    }

    /// Has `put` add tuples at their event time, or else at the position that it is given.
    #[inline]
    fn place(
        shape: Shape,
        slot: &mut Option<Panes<A::State>>,
        time: Option<i64>,
        now: Option<i64>,
        put: impl FnOnce(&mut Panes<A::State>, i64) -> Result<()>,
    ) -> Result<Then> {
        let panes = slot.get_or_insert_with(|| Panes::new(shape));
        if panes.shape != shape {
            return Ok(Then::Outdated);
        }
        let at = match shape.basis {
            Basis::Count => panes.next_position(),
            Basis::Event => time.unwrap_or_default(),
            // The clock may have been set back, or be another machine's.
            Basis::Clock => now.max(panes.fired).unwrap_or_default(),
        };
        let before = panes.due();
        let then = match shape.basis == Basis::Event && !panes.admits(at, now) {
            true => Ok(Then::Late),
            false => put(panes, at).map(|()| match (shape.basis, panes.due()) {
                (Basis::Count, Some(end)) if end == at + 1 => Then::Fire(end),
                (Basis::Count, _) => Then::Nothing,
                (_, Some(end)) if before.is_none_or(|before| end < before) => Then::Wait(end),
                _ => Then::Nothing,
            }),
        };
        slot.take_if(|panes| panes.panes.is_empty());
        then
    }

    /// The clock or the watermark, whichever the windows go by.
    #[inline]
    fn now(&self, out: &mut Collector) -> Option<i64> {
        match self.plan.windows.shape.basis {
            Basis::Count => None,
            Basis::Clock => Some(out.wall_time().unix_micros()),
            Basis::Event => out.watermark().map(Timestamp::unix_micros),
        }
    }

    /// Emits the key's windows that end at or before `until`, and waits for the next.
    fn fire(&self, key: &Key, until: i64, out: &mut Collector) -> Result<()> {
        let aggregate = &self.plan.aggregate;
        loop {
            let (window, next) = out.state(Self::PANES).modify(key, |slot| {
                let window = slot.as_mut().and_then(|panes| panes.fire(until, aggregate));
                slot.take_if(|panes| panes.panes.is_empty());
                (window, slot.as_ref().and_then(|panes| Some((panes.shape.basis, panes.due()?))))
            })?;
            if let Some(window) = &window {
                let mut values = key.values();
                if self.plan.windows.shape.basis != Basis::Count {
                    values.extend([window.start, window.end].map(|at| instant(at).into()));
                }
                values.extend(aggregate.result(&window.state));
                // A replay of the input would not bring the window back. A rollback does.
                out.emit_with(Emit::default().unanchored(), values);
            }
            match next {
                Some((_, end)) if end <= until => {}
                Some((basis, end)) => return wait(key, basis, end, out),
                None => return Ok(()),
            }
        }
    }

    fn follow(&self, key: &Key, then: Then, out: &mut Collector) -> Result<()> {
        match then {
            Then::Nothing | Then::Late => Ok(()),
            Then::Wait(end) => wait(key, self.plan.windows.shape.basis, end, out),
            Then::Fire(end) => self.fire(key, end, out),
            Then::Outdated => self.fire(key, i64::MAX, out),
        }
    }
}

fn instant(micros: i64) -> Timestamp {
    Timestamp::from_unix_micros(micros).unwrap_or_default()
}

fn wait(key: &Key, basis: Basis, end: i64, out: &mut Collector) -> Result<()> {
    match basis {
        Basis::Count => Ok(()),
        Basis::Clock => out.set_timer(key, Timer::Processing(instant(end))),
        Basis::Event => out.set_timer(key, Timer::Event(instant(end - 1))),
    }
}

impl<A: Aggregate> Bolt for Windowed<A> {
    fn declare(keeps: &mut Keeps) {
        keeps.state(Self::PANES).timers();
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        if self.plan.windows.time.is_some() {
            self.late = Late::new(context);
        }
        self.plan.windows.check()
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let (plan, now) = (&*self.plan, self.now(out));
        let (row, shape, aggregate) = (Row::of(input), plan.windows.shape, &plan.aggregate);
        let (time, add) = (plan.time_of(row)?, |state: &mut A::State| aggregate.add(state, row));
        // Most tuples go to their key's newest pane, and change nothing else.
        if let Some(at) = time.or(now)
            && let Some(Some(added)) = out.state(Self::PANES).edit(input, |panes| {
                let panes = (panes.shape == shape).then_some(panes)?;
                Some(panes.newest_for(at, time.and(now))?.add(at, add))
            })?
        {
            return added;
        }
        let then = out.state(Self::PANES).modify(input, |slot| {
            Self::place(shape, slot, time, now, |panes, at| panes.add(at, aggregate, add))
        })??;
        match then {
            Then::Nothing => {}
            Then::Late => self.late.emit(&input.to_record(), out),
            Then::Outdated => {
                self.follow(&out.key(input)?, then, out)?;
                return self.execute(input, out);
            }
            then => self.follow(&out.key(input)?, then, out)?,
        }
        Ok(())
    }

    fn merge(&mut self, key: &Key, partial: Value, out: &mut Collector) -> Result<()> {
        let Some(Panes { shape, panes, .. }) = partial.to_serde::<Option<Panes<A::State>>>()?
        else {
            return Ok(());
        };
        if out.state(Self::PANES).read(key, |own| own.shape != shape)? == Some(true) {
            self.follow(key, Then::Outdated, out)?;
        }
        let (plan, now) = (self.plan.clone(), self.now(out));
        for pane in panes {
            let (time, mut pane) = (Some(pane.start), Some(pane));
            let then = out.state(Self::PANES).modify(key, |slot| {
                Self::place(shape, slot, time, now, |panes, at| {
                    if let Some(pane) = pane.take() {
                        let last = if shape.basis == Basis::Event { pane.last } else { at };
                        panes.insert(Pane { start: at, last, ..pane }, &plan.aggregate);
                    }
                    Ok(())
                })
            })??;
            self.follow(key, then, out)?;
            // Its sender was idle, and so was not waited for. The tuples themselves are gone.
            if let Some(Pane { start, tuples, state, .. }) = pane {
                let record = [
                    ("key", key.values().into()),
                    ("time", instant(start).into()),
                    ("tuples", tuples.into()),
                    ("result", plan.aggregate.result(&state).into()),
                ];
                let record = Value::Map(record.map(|(name, value)| (name.into(), value)).into());
                self.late.emit_for(tuples, &record, out);
            }
        }
        Ok(())
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let (basis, until) = match timer {
            Timer::Event(at) => (Basis::Event, at.unix_micros() + 1),
            Timer::Processing(at) => (Basis::Clock, at.unix_micros()),
        };
        // A timer from before an update may go by another clock than the panes.
        match out.state(Self::PANES).read(key, |panes| panes.shape.basis == basis)? {
            Some(true) => self.fire(key, until, out),
            _ => Ok(()),
        }
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        let mut cursor = Cursor::default();
        while out.input_has_ended()
            && let Some(key) = out.state(Self::PANES).next_key(&mut cursor)?
        {
            self.fire(&key, i64::MAX, out)?;
        }
        Ok(())
    }
}

/// A partial must fit in a tuple, so it stands for no more text than this.
const MAX_PARTIAL_BYTES: usize = 1 << 20;

#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Partial<S> {
    panes: Option<Panes<S>>,
    #[serde(skip)]
    bytes: usize,
}

/// Adds the tuples of a hot key to panes in their sender.
pub struct PreAggregate<A>(pub Arc<Plan<A>>);

impl<A: Aggregate> Combine for PreAggregate<A> {
    type Partial = Partial<A::State>;

    fn add(
        &mut self,
        partial: &mut Self::Partial,
        row: Row<'_>,
        watermark: Option<Timestamp>,
    ) -> bool {
        let Plan { windows, aggregate } = &*self.0;
        let at = match (self.0.time_of(row), watermark) {
            (Ok(None), _) => 0,
            (Ok(Some(at)), Some(passed)) if windows.shape.is_ahead(at, passed.unix_micros()) => at,
            // Only the receiver can tell whether it is late, and it needs the tuple to say so.
            _ => return false,
        };
        let bytes = row.values().map(|value| match value {
            ValueRef::String(text) => text.len(),
            ValueRef::Bytes(bytes) => bytes.len(),
            _ => 0,
        });
        partial.bytes += bytes.sum::<usize>();
        let panes = partial.panes.get_or_insert_with(|| Panes::new(windows.shape));
        partial.bytes <= MAX_PARTIAL_BYTES
            && panes.add(at, aggregate, |state| aggregate.add(state, row)).is_ok()
    }
}
