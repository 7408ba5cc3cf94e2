//! The windows of one key. Pure; time is an argument.
//!
//! A tuple is added to one pane, however many windows hold it. A fixed window is a run of panes,
//! and a session is one pane that swallows its neighbours.
//!
//! A window *fires* when time reaches its end, and *closes* once it accepts no more tuples, which
//! may be later. Before it fires it may be *shown*: early, on a quiet stream, or at the end of
//! input. No row is emitted that would only repeat the last one of its window.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Aggregate;
use super::pane_list::{Pane, PaneList};
use super::shape::{Basis, Shape, Zone};
use crate::Result;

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

/// The positions of the first and last of some tuples that go into one pane, and their number.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub first: i64,
    pub last: i64,
    pub tuples: u64,
}

/// Which of its windows a tuple has missed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missed {
    None,
    Some,
    All,
}

/// One row of output. Its bounds are instants.
pub struct Window<S> {
    pub start: i64,
    pub end: i64,
    pub state: S,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Panes<S> {
    /// The shape is stored, like the zone, since release 0.1.0 let an update change it under open
    /// windows.
    pub shape: Shape,
    #[serde(default, skip_serializing_if = "Zone::is_utc")]
    pub zone: Zone,
    /// The windows that end at or before this have fired.
    fired: Option<i64>,
    /// The fixed windows that end at or before this have been shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shown: Option<i64>,
    /// A session that has closed may have reached as far as this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    floor: Option<i64>,
    #[serde(default = "Option::default", skip_serializing_if = "Option::is_none")]
    owed: Option<Box<Owed<S>>>,
    panes: PaneList<S>,
    /// The instant for which a timer is known to be set.
    #[serde(skip)]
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

impl<S: Default + Clone> Panes<S> {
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
            panes: PaneList::default(),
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
    pub fn merge_adopted<A: Aggregate<State = S>>(&mut self, aggregate: &A) -> Result<()> {
        let adopted = self.owed.as_mut().map(|owed| std::mem::take(&mut owed.adopted));
        for Pane { start, last, tuples, state, .. } in adopted.into_iter().flatten() {
            // The other key's tuples fill this key's newest pane, so that none is left out.
            let newest = self.panes.last().filter(|_| self.shape.basis == Basis::Count);
            let (first, last) = newest.map_or((start, last), |pane| (pane.start, pane.last));
            self.add(Arrival { first, last, tuples }, aggregate, |own| {
                aggregate.merge(own, &state);
                Ok(())
            })?;
        }
        Ok(())
    }

    pub fn into_panes(mut self) -> impl Iterator<Item = Pane<S>> {
        std::iter::from_fn(move || self.panes.pop_first())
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
        self.panes.last().map_or(0, |pane| pane.last + 1)
    }

    /// The position of a tuple that arrives at this time. The clock may have been set back, or be
    /// another machine's.
    pub fn position_by_clock(&self, now: i64) -> i64 {
        self.position(now).max(self.fired.unwrap_or(i64::MIN))
    }

    pub fn first_start(&self) -> Option<i64> {
        self.panes.first().map(|pane| pane.start)
    }

    /// Whether nothing is left to remember.
    pub fn is_spent(&self, horizon: Horizon) -> bool {
        let is_near =
            |floor: i64| floor > i64::MIN && floor.saturating_add(self.shape.size) > horizon.closed;
        self.panes.last().is_none() && self.owed.is_none() && !self.floor.is_some_and(is_near)
    }

    #[inline]
    fn end_of(&self, pane: &Pane<S>) -> i64 {
        self.shape.width + if self.shape.is_session() { pane.last } else { pane.start }
    }

    /// The pane that `at` falls in.
    fn holder(&self, at: i64) -> Option<&Pane<S>> {
        self.panes.up_to(at).filter(|pane| at < self.end_of(pane))
    }

    /// Has `add` put a tuple in the newest pane, if that changes nothing else. The tuple's time is
    /// not behind the watermark.
    #[inline]
    pub fn add_to_newest(
        &mut self,
        at: i64,
        add: impl FnOnce(&mut S) -> Result<()>,
    ) -> Option<Result<()>> {
        let newest = self.panes.last()?;
        let fits = (newest.start..self.end_of(newest)).contains(&at)
            && newest.has_changed()
            && self.fired <= Some(at);
        let newest = self.panes.last_mut().filter(|_| fits)?;
        Some(add(&mut newest.state).map(|()| {
            newest.last = newest.last.max(at);
            newest.tuples += 1;
        }))
    }

    /// Whether a tuple at `at` would start a pane after all others, and change nothing else: its
    /// windows have had no row, and the key's timer is set for no later than the first of them.
    pub fn only_starts_pane(&self, at: i64) -> bool {
        if self.shape.is_session() || self.fired > Some(at) {
            return false;
        }
        let end = self.shape.first_end(at);
        self.panes.last().is_some_and(|newest| self.end_of(newest) <= at)
            && self.shown < Some(end)
            && self.timer.is_some_and(|timer| timer <= self.instant(end))
    }

    /// Which of its windows a tuple at `at` is too late for. `horizon` is in instants.
    pub fn missed(&mut self, at: i64, horizon: Horizon) -> Missed {
        let Horizon { closed, .. } = self.positions(horizon);
        if self.shape.is_ahead(at, closed) {
            return Missed::None;
        }
        if !self.shape.is_session() {
            return if self.shape.last_end(at) > closed { Missed::Some } else { Missed::All };
        }
        let end = at + self.shape.size;
        let is_open = end > closed || self.panes.next_start(at).is_some_and(|start| start < end);
        let is_clear = at >= *self.floor.get_or_insert(closed);
        if (is_open && is_clear) || self.holder(at).is_some() { Missed::None } else { Missed::All }
    }

    /// Whether a tuple at `at` would change a window that has been shown.
    pub fn would_correct(&self, at: i64) -> bool {
        let size = self.shape.size;
        let near = match self.shape.is_session() {
            true => self.holder(at).map_or(at, |pane| pane.start)..at + size,
            false if Some(self.shape.first_end(at)) > self.shown => return false,
            false => self.shape.first_end(at) - size..self.shape.last_end(at),
        };
        self.panes.since(near.start).take_while(|it| it.start < near.end).any(|it| it.shown > 0)
    }

    /// Has `add` put tuples in their pane. If it fails, nothing has changed. Returns whether they
    /// are the pane's first since it was shown.
    pub fn add<A: Aggregate<State = S>>(
        &mut self,
        arrival: Arrival,
        aggregate: &A,
        add: impl FnOnce(&mut S) -> Result<()>,
    ) -> Result<bool> {
        let Arrival { first, last, tuples } = arrival;
        let holder = self.holder(first).map(|pane| pane.start);
        let (start, was_unchanged) = match holder.and_then(|start| self.panes.get_mut(start)) {
            Some(pane) => {
                let was_unchanged = !pane.has_changed();
                add(&mut pane.state)?;
                pane.last = pane.last.max(last);
                pane.tuples += tuples;
                (pane.start, was_unchanged)
            }
            None => {
                let mut state = S::default();
                add(&mut state)?;
                let within =
                    if self.shape.is_session() { 0 } else { first.rem_euclid(self.shape.width) };
                let start = first - within;
                self.panes.insert(Pane { start, last, tuples, shown: 0, state });
                (start, true)
            }
        };
        if self.shape.is_session() {
            self.swallow_after(start, aggregate);
        }
        Ok(was_unchanged)
    }

    /// Has the session at `start` take in those that it has grown to reach.
    fn swallow_after<A: Aggregate<State = S>>(&mut self, start: i64, aggregate: &A) {
        loop {
            let end = self.panes.up_to(start).map(|session| self.end_of(session));
            let next = self.panes.next_start(start + 1);
            let reached = next.filter(|next| Some(*next) < end);
            let Some(mut next) = reached.and_then(|next| self.panes.remove(next)) else { return };
            if next.shown > 0 {
                let bounds = [next.start, self.end_of(&next)];
                self.owed.get_or_insert_default().swallowed.push(bounds);
            }
            let Some(session) = self.panes.get_mut(start) else { return };
            // A merge costs as much as the state that is taken in.
            if session.tuples < next.tuples {
                std::mem::swap(&mut session.state, &mut next.state);
            }
            aggregate.merge(&mut session.state, &next.state);
            session.last = session.last.max(next.last);
            session.tuples += next.tuples;
        }
    }

    /// Notes which windows that have fired the tuple just added at `at` has changed. All windows
    /// that are due have fired before it came. `horizon` is in instants.
    pub fn record_corrections(&mut self, at: i64, horizon: Horizon) {
        let Horizon { due, closed } = self.positions(horizon);
        // A key is ahead of its watermark only once that has been reset.
        if self.fired.is_none_or(|fired| fired < due || !self.shape.is_ahead(at, fired)) {
            self.fired = (due > i64::MIN).then_some(due);
        }
        if self.shape.is_ahead(at, due) {
            return;
        }
        let ends = match self.holder(at).filter(|_| self.shape.is_session()) {
            Some(session) => self.end_of(session)..=self.end_of(session).min(due),
            None => self.shape.first_end(at.max(closed))..=self.shape.last_end(at).min(due),
        };
        for end in ends.step_by(self.shape.slide.max(1) as usize) {
            self.owed.get_or_insert_default().changed.insert(end);
        }
    }

    /// The end of the first window with a tuple that ends after `after`.
    fn next_end(&self, after: Option<i64>) -> Option<i64> {
        let after = after.unwrap_or(self.panes.first()?.start);
        if self.shape.is_session() {
            let session = self.holder(after).or_else(|| self.panes.since(after).next())?;
            return Some(self.end_of(session));
        }
        let first = self.panes.since(self.shape.first_end(after) - self.shape.size).next()?;
        Some(self.shape.first_end(first.start.max(after)))
    }

    /// The start of the window that ends at `end`, unless that is a session which has grown since.
    fn start_of(&self, end: i64) -> Option<i64> {
        if !self.shape.is_session() {
            return Some(end - self.shape.size);
        }
        self.panes.up_to(end - 1).filter(|it| self.end_of(it) == end).map(|it| it.start)
    }

    fn panes_of(&self, end: i64) -> impl Iterator<Item = &Pane<S>> {
        let start = self.start_of(end).unwrap_or(end);
        self.panes.since(start).take_while(move |pane| pane.start < end)
    }

    /// Whether a window that has not fired has more to say than its last row.
    fn needs_row(&self, end: i64) -> bool {
        (!self.shape.is_session() && Some(end) > self.shown)
            || self.panes_of(end).any(Pane::has_changed)
    }

    /// The row of a window. With `is_last`, it takes the panes that no later window holds.
    fn row<A: Aggregate<State = S>>(
        &mut self,
        end: i64,
        is_last: bool,
        aggregate: &A,
    ) -> Option<Window<S>> {
        let start = self.start_of(end)?;
        let mut state = None;
        let taken = start..start + if is_last { self.shape.slide.max(1) } else { 0 };
        while let Some(next) = self.panes.next_start(start)
            && taken.contains(&next)
            && let Some(pane) = self.panes.remove(next)
        {
            self.forget(&pane);
            match &mut state {
                Some(state) => aggregate.merge(state, &pane.state),
                None => state = Some(pane.state),
            }
        }
        for pane in self.panes.since(start).take_while(|pane| pane.start < end) {
            aggregate.merge(state.get_or_insert_default(), &pane.state);
        }
        if let Some(session) = self.panes.get_mut(start).filter(|_| self.shape.is_session()) {
            session.shown = session.tuples;
        }
        Some(Window { start: self.instant(start), end: self.instant(end), state: state? })
    }

    fn forget(&mut self, pane: &Pane<S>) {
        if self.shape.is_session() && self.shape.basis == Basis::Event {
            self.floor = self.floor.max(Some(self.end_of(pane)));
        }
    }

    /// The end of the last window that holds a pane.
    fn last_end_of(&self, pane: &Pane<S>) -> i64 {
        if self.shape.is_session() { self.end_of(pane) } else { self.shape.last_end(pane.start) }
    }

    /// The next row that corrects an earlier one. That of a swallowed session has no tuples.
    fn correct<A: Aggregate<State = S>>(&mut self, aggregate: &A) -> Option<Window<S>> {
        while let Some(owed) = &mut self.owed {
            if let Some([start, end]) = owed.swallowed.pop() {
                return Some(Window { start, end, state: S::default() });
            }
            match owed.changed.pop_first() {
                Some(end) if let Some(row) = self.row(end, false, aggregate) => return Some(row),
                Some(_) => {}
                None => self.owed = None,
            }
        }
        None
    }

    /// The next row that is owed or due. Once there is none, the panes of closed windows are gone.
    /// `horizon` is in instants.
    pub fn fire<A: Aggregate<State = S>>(
        &mut self,
        horizon: Horizon,
        aggregate: &A,
    ) -> Option<Window<S>> {
        if let Some(correction) = self.correct(aggregate) {
            return Some(correction);
        }
        let Horizon { due, closed } = self.positions(horizon);
        while let Some(end) = self.next_end(self.fired).filter(|end| *end <= due) {
            // Windows of a count do not slide on past their last tuple.
            if self.shape.basis == Basis::Count && self.fired >= Some(self.next_position()) {
                self.panes = PaneList::default();
                return None;
            }
            self.fired = Some(end);
            if self.needs_row(end) {
                return self.row(end, end <= closed, aggregate);
            }
        }
        while self.panes.first().is_some_and(|first| self.last_end_of(first) <= closed)
            && let Some(pane) = self.panes.pop_first()
        {
            self.forget(&pane);
        }
        None
    }

    /// The end of the next window of a count.
    pub fn next_due(&self) -> Option<i64> {
        self.next_end(self.fired)
    }

    /// The instant at which [`fire`](Self::fire) next has something to do, unless a timer is set
    /// for then or sooner. Windows close `accept_late` after their end.
    pub fn new_timer(&mut self, accept_late: i64) -> Option<i64> {
        let owed = self.owed.as_ref().map(|_| i64::MIN);
        let fires = self.next_due().map(|end| self.instant(end));
        let closes = match self.panes.first() {
            Some(first) => Some(self.instant(self.last_end_of(first))),
            None => self.floor.map(|floor| floor.saturating_add(self.shape.size)),
        };
        let closes = closes.map(|end| end.saturating_add(accept_late));
        let next = [owed, fires, closes].into_iter().flatten().min()?;
        self.timer.is_none_or(|timer| next < timer).then(|| *self.timer.insert(next))
    }

    /// The timers up to this instant have fired.
    pub fn timers_fired(&mut self, until: i64) {
        self.timer.take_if(|timer| *timer <= until);
    }

    /// The end of the next window after the position `after` that has not fired and needs a row, as a
    /// position and as an instant.
    pub fn next_to_show(&self, after: Option<i64>) -> Option<(i64, i64)> {
        let mut end = self.next_end(after.max(self.fired))?;
        while !self.needs_row(end) {
            end = self.next_end(Some(end))?;
        }
        Some((end, self.instant(end)))
    }

    /// The instant up to which windows must be shown, if those up to `until` are. A change to a
    /// pane shows in all of its windows that have been shown before, or in none.
    pub fn reach(&self, until: i64) -> i64 {
        self.shown.map_or(until, |shown| until.max(self.instant(shown)))
    }

    pub fn show<A: Aggregate<State = S>>(&mut self, end: i64, aggregate: &A) -> Option<Window<S>> {
        self.row(end, false, aggregate)
    }

    /// Notes that the windows that needed a row have been shown, up to the one that ends at `end`.
    pub fn mark_shown(&mut self, end: i64) {
        if self.shape.is_session() {
            return;
        }
        let shown = *self.shown.insert(self.shown.map_or(end, |shown| shown.max(end)));
        for pane in self.panes.iter_mut().take_while(|pane| pane.start < shown) {
            pane.shown = pane.tuples;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn the_stored_form_of_the_first_release_is_read_and_written() {
        let stored = r#"{"fired":20,"panes":[{"last":24,"start":20,"state":7,"tuples":2}],"shape":["event",30,20]}"#;
        let panes: Panes<i64> = serde_json::from_str(stored).unwrap();
        assert_eq!((panes.shape.width, panes.next_due()), (10, Some(40)));
        assert_eq!(Value::from_serde(&panes).unwrap().to_string(), stored);
    }

    #[test]
    fn the_stored_form_of_windows_that_may_be_corrected_never_changes() {
        let stored = r#"{"fired":20,"floor":3,"owed":{"changed":[20],"swallowed":[[4,9]]},"panes":[{"last":4,"shown":1,"start":0,"state":1,"tuples":1},{"last":24,"start":20,"state":7,"tuples":2}],"shape":["event",30,20],"shown":40,"zone":"Europe/Berlin"}"#;
        let panes: Panes<i64> = serde_json::from_str(stored).unwrap();
        assert_eq!(Value::from_serde(&panes).unwrap().to_string(), stored);
    }
}
