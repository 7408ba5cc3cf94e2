//! The windows of one key: which of them take a tuple, and which are due for a row. Time is an
//! argument. Their tuples are in [`Panes`].
//!
//! A window *fires* when time reaches its end, and *closes* once it accepts no more tuples, which
//! may be later. Before it fires it may be *shown*: early, on a quiet stream, or at the end of
//! input. No row is emitted that would only repeat the last one of its window.

mod stored;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Aggregate;
use super::items::Store;
use super::outcome::{Outcome, Peeked};
use super::pane::Pane;
use super::panes::{Added, Arrival, Panes};
use super::shape::{Basis, Shape, Zone};
use crate::spill::Head;
use crate::{Result, StateValue};

/// A look at a key's windows holds up its task, so it begins no window past these limits.
const PEEKED_WINDOWS: usize = 100;
const PEEKED_PANES: usize = 100_000;

/// How far time has come. Windows that end at or before `due` have fired, or are about to, and
/// those that end at or before `closed` take no more tuples.
#[derive(Debug, Clone, Copy)]
pub struct Horizon {
    pub due: i64,
    pub closed: i64,
}

impl Horizon {
    pub const NONE: Self = Self::at(i64::MIN);
    pub const END: Self = Self::at(i64::MAX);

    /// The horizon of windows that close as they fire.
    pub const fn at(due: i64) -> Self {
        Self { due, closed: due }
    }
}

/// Which of its windows a tuple has missed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missed {
    None,
    Some,
    All,
}

/// One row of output. Its bounds are instants.
pub struct Window<T> {
    pub start: i64,
    pub end: i64,
    pub content: T,
}

#[derive(Debug, Clone)]
pub struct KeyWindows<S> {
    /// The shape is stored, like the zone, since release 0.1.0 let an update change it under open
    /// windows.
    pub shape: Shape,
    pub zone: Zone,
    /// The windows that end at or before this have fired.
    fired: Option<i64>,
    /// The fixed windows that end at or before this have been shown.
    shown: Option<i64>,
    /// A session that has closed may have reached as far as this.
    floor: Option<i64>,
    owed: Option<Box<Owed<S>>>,
    panes: Panes<S>,
    /// The instant for which a timer is known to be set. It is not stored.
    timer: Option<i64>,
}

/// What is left to do before the next window fires.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Owed<S> {
    /// The ends of the windows that have changed since they fired.
    changed: BTreeSet<i64>,
    /// The bounds of sessions that have had a row, and have since become part of an earlier one.
    swallowed: Vec<[i64; 2]>,
    /// The panes of a key that has become one with this. Only an aggregate can merge them.
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    adopted: Vec<Pane<S>>,
}

impl<S: StateValue + Default> Head for KeyWindows<S> {
    type Item = Pane<S>;

    #[inline]
    fn is_paged(&self) -> bool {
        self.panes.is_paged()
    }

    fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.shape, Zone::default(), Horizon::NONE))
    }
}

impl<S: StateValue + Default> KeyWindows<S> {
    /// `horizon` is in instants.
    pub fn new(shape: Shape, zone: Zone, horizon: Horizon) -> Self {
        // A key is remembered for one gap after its last session has closed.
        let floor = horizon.closed.saturating_sub(shape.size);
        Self {
            shape,
            zone,
            fired: None,
            shown: None,
            floor: (shape.is_session() && shape.basis == Basis::Event).then_some(floor),
            owed: None,
            panes: Panes::default(),
            timer: None,
        }
    }

    /// Takes over the panes of a key that has become one with this.
    pub fn unite(&mut self, other: Self) {
        if self.shape.basis != Basis::Count {
            self.fired = self.fired.max(other.fired);
        }
        self.owed.get_or_insert_default().adopted.extend(other.into_panes());
    }

    pub fn owes(&self) -> bool {
        self.owed.is_some()
    }

    pub fn has_adopted(&self) -> bool {
        self.owed.as_ref().is_some_and(|owed| !owed.adopted.is_empty())
    }

    /// Merges the panes that it has taken over into its own.
    pub fn merge_adopted<A: Aggregate<State = S>>(
        &mut self,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<()> {
        let adopted = self.owed.as_mut().map(|owed| std::mem::take(&mut owed.adopted));
        for Pane { start, last, tuples, state, .. } in adopted.into_iter().flatten() {
            // The other key's tuples fill this key's newest pane, so that none is left out.
            let newest = self.panes.newest().filter(|_| self.shape.basis == Basis::Count);
            let (first, last) = newest.map_or((start, last), |pane| (pane.start, pane.last));
            self.add(Arrival { first, last, tuples }, aggregate, store, |own| {
                aggregate.merge(own, &state);
                Ok(())
            })?;
        }
        Ok(())
    }

    /// The panes of a partial aggregate, or of a key of release 0.1.0. Neither has pages.
    pub fn into_panes(self) -> impl Iterator<Item = Pane<S>> {
        self.panes.into_panes()
    }

    #[inline]
    fn position(&self, instant: i64) -> i64 {
        self.zone.position(&self.shape, instant)
    }

    fn instant(&self, position: i64) -> i64 {
        self.zone.instant(&self.shape, position)
    }

    fn positions(&self, horizon: Horizon) -> Horizon {
        Horizon { due: self.position(horizon.due), closed: self.position(horizon.closed) }
    }

    /// The position of the next tuple in a window of a count.
    pub fn next_position(&self) -> i64 {
        self.panes.newest().map_or(0, |pane| pane.last + 1)
    }

    /// The position of a tuple that arrives at this time. The clock may have been set back, or be
    /// another machine's.
    pub fn position_by_clock(&self, now: i64) -> i64 {
        self.position(now).max(self.fired.unwrap_or(i64::MIN))
    }

    pub fn first_start(&self, store: &mut Store<'_, S>) -> Result<Option<i64>> {
        Ok(self.panes.first_since(i64::MIN, store)?.map(|pane| pane.start))
    }

    /// Whether nothing is left to remember.
    pub fn is_spent(&self, horizon: Horizon) -> bool {
        let is_near =
            |floor: i64| floor > i64::MIN && floor.saturating_add(self.shape.size) > horizon.closed;
        self.panes.newest().is_none() && self.owed.is_none() && !self.floor.is_some_and(is_near)
    }

    /// Has `add` put a tuple in the newest pane, if that changes nothing else. The tuple's time is
    /// not behind the watermark.
    #[inline]
    pub fn add_to_newest<A: Aggregate<State = S>>(
        &mut self,
        at: i64,
        aggregate: &A,
        add: impl FnOnce(&mut S) -> Result<()>,
    ) -> Option<Result<Added>> {
        if self.fired > Some(at) {
            return None;
        }
        self.panes.add_to_newest(&self.shape, at, aggregate, add)
    }

    /// Whether a tuple at `at` would start a pane after all others, and change nothing else: its
    /// windows have had no row, and the key's timer is set for no later than the first of them.
    pub fn only_starts_pane(&self, at: i64) -> bool {
        if self.shape.is_session() || self.fired > Some(at) {
            return false;
        }
        let end = self.shape.first_end(at);
        self.panes.newest().is_some_and(|newest| self.shape.end_of(newest.span()) <= at)
            && self.shown < Some(end)
            && self.timer.is_some_and(|timer| timer <= self.instant(end))
    }

    /// Which of its windows a tuple at `at` is too late for. `horizon` is in instants.
    pub fn missed(
        &mut self,
        at: i64,
        horizon: Horizon,
        store: &mut Store<'_, S>,
    ) -> Result<Missed> {
        let Horizon { closed, .. } = self.positions(horizon);
        if self.shape.is_ahead(at, closed) {
            return Ok(Missed::None);
        }
        if !self.shape.is_session() {
            return Ok(if self.shape.last_end(at) > closed { Missed::Some } else { Missed::All });
        }
        let end = at + self.shape.size;
        let is_open = end > closed || self.panes.any(at..end, store, |_| true)?;
        let is_clear = at >= *self.floor.get_or_insert(closed);
        let counts = (is_open && is_clear) || self.panes.holder(&self.shape, at, store)?.is_some();
        Ok(if counts { Missed::None } else { Missed::All })
    }

    /// Whether a tuple at `at` would change a window that has been shown.
    pub fn would_correct(&self, at: i64, store: &mut Store<'_, S>) -> Result<bool> {
        let size = self.shape.size;
        let near = match self.shape.is_session() {
            true => {
                self.panes.holder(&self.shape, at, store)?.map_or(at, |pane| pane.start)..at + size
            }
            false if Some(self.shape.first_end(at)) > self.shown => return Ok(false),
            false => self.shape.first_end(at) - size..self.shape.last_end(at),
        };
        self.panes.any(near, store, |pane| pane.shown > 0)
    }

    /// Has `add` put tuples in their pane. If it fails, nothing has changed.
    pub fn add<A: Aggregate<State = S>>(
        &mut self,
        arrival: Arrival,
        aggregate: &A,
        store: &mut Store<'_, S>,
        add: impl FnOnce(&mut S) -> Result<()>,
    ) -> Result<Added> {
        let swallowed = |bounds| self.owed.get_or_insert_default().swallowed.push(bounds);
        self.panes.add(&self.shape, arrival, aggregate, store, add, swallowed)
    }

    /// Whether it holds more panes than a value should.
    #[inline]
    pub fn is_long(&self) -> bool {
        self.panes.is_long()
    }

    /// See [`Panes::tend`].
    pub fn tend<A: Aggregate<State = S>>(
        &mut self,
        at: i64,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<()> {
        self.panes.tend(&self.shape, at, aggregate, store)
    }

    /// Notes which windows that have fired the tuple just added at `at` has changed. All windows
    /// that are due have fired before it came. `horizon` is in instants.
    pub fn record_corrections(
        &mut self,
        at: i64,
        horizon: Horizon,
        store: &mut Store<'_, S>,
    ) -> Result<()> {
        let Horizon { due, closed } = self.positions(horizon);
        // A key is ahead of its watermark only once that has been reset.
        if self.fired.is_none_or(|fired| fired < due || !self.shape.is_ahead(at, fired)) {
            self.fired = (due > i64::MIN).then_some(due);
        }
        if self.shape.is_ahead(at, due) {
            return Ok(());
        }
        let ends =
            match self.panes.holder(&self.shape, at, store)?.filter(|_| self.shape.is_session()) {
                Some(session) => self.shape.end_of(session)..=self.shape.end_of(session).min(due),
                None => self.shape.first_end(at.max(closed))..=self.shape.last_end(at).min(due),
            };
        for end in ends.step_by(self.shape.slide.max(1) as usize) {
            self.owed.get_or_insert_default().changed.insert(end);
        }
        Ok(())
    }

    /// The end of the first window with a tuple that ends after `after`.
    fn next_end(&self, after: Option<i64>, store: &mut Store<'_, S>) -> Result<Option<i64>> {
        let after = if after.is_some() { after } else { self.first_start(store)? };
        let Some(after) = after else { return Ok(None) };
        if !self.shape.is_session() {
            let first =
                self.panes.first_since(self.shape.first_end(after) - self.shape.size, store)?;
            return Ok(first.map(|first| self.shape.first_end(first.start.max(after))));
        }
        let session = match self.panes.holder(&self.shape, after, store)? {
            None => self.panes.first_since(after, store)?,
            holder => holder,
        };
        Ok(session.map(|session| self.shape.end_of(session)))
    }

    /// The start of the window that ends at `end`, unless that is a session which has grown since.
    fn start_of(&self, end: i64, store: &mut Store<'_, S>) -> Result<Option<i64>> {
        if !self.shape.is_session() {
            return Ok(Some(end - self.shape.size));
        }
        Ok(self
            .panes
            .holder(&self.shape, end - 1, store)?
            .filter(|it| self.shape.end_of(*it) == end)
            .map(|it| it.start))
    }

    /// Whether a window that has not fired has more to say than its last row.
    fn needs_row(&self, end: i64, store: &mut Store<'_, S>) -> Result<bool> {
        if !self.shape.is_session() && Some(end) > self.shown {
            return Ok(true);
        }
        let start = self.start_of(end, store)?.unwrap_or(end);
        self.panes.any(start..end, store, Pane::has_changed)
    }

    /// The row of a window. With `is_last`, it may take the panes that no later window holds.
    fn row<A: Aggregate<State = S>>(
        &mut self,
        end: i64,
        is_last: bool,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<Window<Outcome>>> {
        let Some(start) = self.start_of(end, store)? else { return Ok(None) };
        let outcome = self.panes.outcome(&self.shape, start..end, is_last, aggregate, store)?;
        match self.shape.is_session() {
            true if is_last => self.forget_until(end),
            true => self.panes.mark_shown_at(start, store)?,
            false => {}
        }
        let window =
            |content| Window { start: self.instant(start), end: self.instant(end), content };
        Ok(outcome.map(window))
    }

    /// Notes that a pane which ends at `end` is gone.
    fn forget_until(&mut self, end: i64) {
        if self.shape.is_session() && self.shape.basis == Basis::Event {
            self.floor = self.floor.max(Some(end));
        }
    }

    /// The next row that corrects an earlier one. That of a swallowed session has no tuples.
    fn correct<A: Aggregate<State = S>>(
        &mut self,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<Window<Outcome>>> {
        while let Some(owed) = &mut self.owed {
            if let Some([start, end]) = owed.swallowed.pop() {
                let content = Outcome::of(&S::default(), aggregate);
                return Ok(Some(Window { start, end, content }));
            }
            match owed.changed.pop_first() {
                Some(end) if let Some(row) = self.row(end, false, aggregate, store)? => {
                    return Ok(Some(row));
                }
                Some(_) => {}
                None => self.owed = None,
            }
        }
        Ok(None)
    }

    /// The next row that is owed or due. Once there is none, the panes of closed windows are gone.
    /// `horizon` is in instants.
    pub fn fire<A: Aggregate<State = S>>(
        &mut self,
        horizon: Horizon,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<Window<Outcome>>> {
        if let Some(correction) = self.correct(aggregate, store)? {
            return Ok(Some(correction));
        }
        let Horizon { due, mut closed } = self.positions(horizon);
        while let Some(end) = self.next_due(store)?.filter(|end| *end <= due) {
            // Windows of a count do not slide on past their last tuple.
            if self.shape.basis == Basis::Count && self.fired >= Some(self.next_position()) {
                closed = i64::MAX;
                break;
            }
            self.fired = Some(end);
            if self.needs_row(end, store)? {
                return self.row(end, end <= closed, aggregate, store);
            }
        }
        let shape = self.shape;
        while let Some(pane) = self.panes.drop_first(store, |it| shape.last_end_of(it) <= closed)? {
            self.forget_until(shape.end_of(pane));
        }
        Ok(None)
    }

    /// The first windows that have yet to fire, and whether there are more. It changes nothing.
    pub fn peek<A: Aggregate<State = S>>(
        &self,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<(Vec<Window<Peeked<S>>>, bool)> {
        let mut windows = Vec::new();
        let mut after = self.fired;
        let mut panes_read = 0;
        while let Some(end) = self.next_end(after, store)? {
            if windows.len() == PEEKED_WINDOWS || panes_read >= PEEKED_PANES {
                return Ok((windows, true));
            }
            after = Some(end);
            let Some(start) = self.start_of(end, store)? else { continue };
            let (content, count) = self.panes.peek(start..end, aggregate, store)?;
            panes_read += count;
            windows.push(Window { start: self.instant(start), end: self.instant(end), content });
        }
        Ok((windows, false))
    }

    /// The end of the next window to fire.
    pub fn next_due(&self, store: &mut Store<'_, S>) -> Result<Option<i64>> {
        self.next_end(self.fired, store)
    }

    /// The instant at which [`fire`](Self::fire) next has something to do, unless a timer is set
    /// for then or sooner. Windows close `accept_late` after their end.
    pub fn new_timer(&mut self, accept_late: i64, store: &mut Store<'_, S>) -> Result<Option<i64>> {
        let owed = self.owed.as_ref().map(|_| i64::MIN);
        let fires = self.next_due(store)?.map(|end| self.instant(end));
        let closes = match self.panes.first_since(i64::MIN, store)? {
            Some(first) => Some(self.instant(self.shape.last_end_of(first))),
            None => self.floor.map(|floor| floor.saturating_add(self.shape.size)),
        };
        let closes = closes.map(|end| end.saturating_add(accept_late));
        let next = [owed, fires, closes].into_iter().flatten().min();
        let sooner = next.filter(|next| self.timer.is_none_or(|timer| *next < timer));
        Ok(sooner.inspect(|next| self.timer = Some(*next)))
    }

    /// The timers up to this instant have fired.
    pub fn timers_fired(&mut self, until: i64) {
        self.timer.take_if(|timer| *timer <= until);
    }

    /// The end of the next window after the position `after` that has not fired and needs a row, as a
    /// position and as an instant.
    pub fn next_to_show(
        &self,
        mut after: Option<i64>,
        store: &mut Store<'_, S>,
    ) -> Result<Option<(i64, i64)>> {
        while let Some(end) = self.next_end(after.max(self.fired), store)? {
            if self.needs_row(end, store)? {
                return Ok(Some((end, self.instant(end))));
            }
            after = Some(end);
        }
        Ok(None)
    }

    /// The instant up to which windows must be shown, if those up to `until` are. A change to a
    /// pane shows in all of its windows that have been shown before, or in none.
    pub fn reach(&self, until: i64) -> i64 {
        self.shown.map_or(until, |shown| until.max(self.instant(shown)))
    }

    pub fn show<A: Aggregate<State = S>>(
        &mut self,
        end: i64,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<Window<Outcome>>> {
        self.row(end, false, aggregate, store)
    }

    /// Notes that the windows that needed a row have been shown, up to the one that ends at `end`.
    pub fn mark_shown(&mut self, end: i64, store: &mut Store<'_, S>) -> Result<()> {
        if self.shape.is_session() {
            return Ok(());
        }
        let shown = *self.shown.insert(self.shown.map_or(end, |shown| shown.max(end)));
        self.panes.mark_shown_before(shown, store)
    }
}
