//! The windows of one key. Time is an argument, and so is the store of a key that has outgrown its
//! value: one with very many panes, or with very large ones.
//!
//! A tuple is added to one pane, however many windows hold it. A fixed window is a run of panes,
//! and a session is one pane that swallows its neighbours.
//!
//! A window *fires* when time reaches its end, and *closes* once it accepts no more tuples, which
//! may be later. Before it fires it may be *shown*: early, on a quiet stream, or at the end of
//! input. No row is emitted that would only repeat the last one of its window.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Aggregate;
use super::items::{self, Merged, Store};
use super::pane::{Pane, Span, is_zero};
use super::shape::{Basis, Shape, Zone};
use crate::spill::{Head, LIGHT_ITEM_BYTES, Paged, since};
use crate::{Result, StateValue};

/// A pane is weighed each time that it has had this many more tuples.
const WEIGH_EVERY: u64 = 64;
/// A look at a key's windows holds up its task, so it begins no window past these limits, and gives
/// up the results of one whose state has grown past the last.
const PEEKED_WINDOWS: usize = 100;
const PEEKED_PANES: usize = 100_000;
const PEEKED_BYTES: usize = 8 << 20;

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

/// What came of adding tuples to a pane.
#[derive(Debug, Clone, Copy, Default)]
pub struct Added {
    /// Whether they are the pane's first since it was shown.
    pub is_first_change: bool,
    /// Whether the key must be [tended](Panes::tend) at their position.
    pub needs_tending: bool,
}

/// One row of output. Its bounds are instants.
pub struct Window<S> {
    pub start: i64,
    pub end: i64,
    pub state: S,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(bound(deserialize = "S: StateValue"))]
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
    panes: Paged<Pane<S>>,
    /// How many sets of items its panes have begun.
    #[serde(default, skip_serializing_if = "is_zero")]
    sets: u64,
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

/// What a window holds so far.
pub struct Peeked<S> {
    pub tuples: u64,
    /// The state of all its panes, unless that is too large to put together for a look.
    pub merged: Option<S>,
}

impl<S> Peeked<S> {
    fn add<A: Aggregate<State = S>>(&mut self, pane: &Pane<S>, aggregate: &A) {
        self.tuples += pane.tuples;
        self.merged
            .take_if(|merged| !pane.sets.is_empty() || aggregate.size(merged) > PEEKED_BYTES);
        self.merged.iter_mut().for_each(|merged| aggregate.merge(merged, &pane.state));
    }
}

impl<S: StateValue + Default> Head for Panes<S> {
    type Item = Pane<S>;

    #[inline]
    fn is_paged(&self) -> bool {
        self.sets > 0 || self.panes.is_paged()
    }

    fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.shape, Zone::default(), Horizon::NONE))
    }
}

impl<S: StateValue + Default> Panes<S> {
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
            panes: Paged::default(),
            sets: 0,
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
            let newest = self.panes.last().filter(|_| self.shape.basis == Basis::Count);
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
        self.panes.into_items()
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

    /// The first pane that starts at or after `start`.
    #[inline]
    fn first_since(&self, start: i64, store: &mut Store<'_, S>) -> Result<Option<Span>> {
        self.panes.find_map(start, store, |pane| Some(pane.span()))
    }

    pub fn first_start(&self, store: &mut Store<'_, S>) -> Result<Option<i64>> {
        Ok(self.first_since(i64::MIN, store)?.map(|pane| pane.start))
    }

    /// Whether any pane that starts within `starts` passes a test.
    fn any(
        &self,
        starts: Range<i64>,
        store: &mut Store<'_, S>,
        test: impl Fn(&Pane<S>) -> bool,
    ) -> Result<bool> {
        let decide = |pane: &Pane<S>| match pane.start < starts.end {
            true => test(pane).then_some(true),
            false => Some(false),
        };
        Ok(self.panes.find_map(starts.start, store, decide)? == Some(true))
    }

    /// Whether nothing is left to remember.
    pub fn is_spent(&self, horizon: Horizon) -> bool {
        let is_near =
            |floor: i64| floor > i64::MIN && floor.saturating_add(self.shape.size) > horizon.closed;
        self.panes.last().is_none() && self.owed.is_none() && !self.floor.is_some_and(is_near)
    }

    #[inline]
    fn end_of(&self, pane: Span) -> i64 {
        self.shape.width + if self.shape.is_session() { pane.last } else { pane.start }
    }

    /// The pane that `at` falls in.
    #[inline]
    fn holder(&self, at: i64, store: &mut Store<'_, S>) -> Result<Option<Span>> {
        Ok(self.panes.up_to(at, store, Pane::span)?.filter(|pane| at < self.end_of(*pane)))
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
        let newest = self.panes.last()?;
        let fits = (newest.start..self.end_of(newest.span())).contains(&at)
            && newest.has_changed()
            && self.fired <= Some(at);
        let newest = self.panes.last_mut().filter(|_| fits)?;
        Some(add(&mut newest.state).map(|()| {
            newest.last = newest.last.max(at);
            newest.tuples += 1;
            let needs_tending = newest.tuples.is_multiple_of(WEIGH_EVERY)
                && aggregate.size(&newest.state) > items::max_size(!newest.sets.is_empty());
            Added { is_first_change: false, needs_tending }
        }))
    }

    /// Whether a tuple at `at` would start a pane after all others, and change nothing else: its
    /// windows have had no row, and the key's timer is set for no later than the first of them.
    pub fn only_starts_pane(&self, at: i64) -> bool {
        if self.shape.is_session() || self.fired > Some(at) {
            return false;
        }
        let end = self.shape.first_end(at);
        self.panes.last().is_some_and(|newest| self.end_of(newest.span()) <= at)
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
        let is_open = end > closed || self.any(at..end, store, |_| true)?;
        let is_clear = at >= *self.floor.get_or_insert(closed);
        let counts = (is_open && is_clear) || self.holder(at, store)?.is_some();
        Ok(if counts { Missed::None } else { Missed::All })
    }

    /// Whether a tuple at `at` would change a window that has been shown.
    pub fn would_correct(&self, at: i64, store: &mut Store<'_, S>) -> Result<bool> {
        let size = self.shape.size;
        let near = match self.shape.is_session() {
            true => self.holder(at, store)?.map_or(at, |pane| pane.start)..at + size,
            false if Some(self.shape.first_end(at)) > self.shown => return Ok(false),
            false => self.shape.first_end(at) - size..self.shape.last_end(at),
        };
        self.any(near, store, |pane| pane.shown > 0)
    }

    /// Has `add` put tuples in their pane. If it fails, nothing has changed.
    pub fn add<A: Aggregate<State = S>>(
        &mut self,
        arrival: Arrival,
        aggregate: &A,
        store: &mut Store<'_, S>,
        add: impl FnOnce(&mut S) -> Result<()>,
    ) -> Result<Added> {
        let Arrival { first, last, tuples } = arrival;
        // Gives whether it is the pane's first change, and its size if it is time to weigh it.
        let fill = |pane: &mut Pane<S>| -> Result<(bool, Option<usize>)> {
            let was_unchanged = !pane.has_changed();
            add(&mut pane.state)?;
            pane.last = pane.last.max(last);
            let is_due = pane.tuples % WEIGH_EVERY + tuples >= WEIGH_EVERY;
            pane.tuples += tuples;
            Ok((was_unchanged, is_due.then(|| aggregate.size(&pane.state))))
        };
        let (start, (is_first_change, size)) = match self.holder(first, store)? {
            Some(Span { start, .. }) => {
                (start, self.panes.edit_at(start, store, fill)?.transpose()?.unwrap_or_default())
            }
            None => {
                let within =
                    if self.shape.is_session() { 0 } else { first.rem_euclid(self.shape.width) };
                let start = first - within;
                let state = S::default();
                let mut pane = Pane { start, last, tuples: 0, shown: 0, state, sets: Vec::new() };
                let (_, size) = fill(&mut pane)?;
                // The pane that was the newest is weighed with the others from now on.
                let before = self.panes.last().filter(|newest| newest.tuples >= WEIGH_EVERY);
                let size = size.max(before.map(|newest| aggregate.size(&newest.state)));
                self.panes.insert(pane, store)?;
                (start, (true, size))
            }
        };
        let size = match self.shape.is_session() {
            true => size.max(self.swallow_after(start, aggregate, store)?),
            false => size,
        };
        let is_heavy = |size| {
            size > items::max_size(self.sets > 0)
                || (size > LIGHT_ITEM_BYTES
                    && self.panes.may_be_heavy(|pane| aggregate.size(&pane.state)))
        };
        Ok(Added { is_first_change, needs_tending: self.is_long() || size.is_some_and(is_heavy) })
    }

    /// Whether it holds more panes than a value should.
    #[inline]
    pub fn is_long(&self) -> bool {
        self.panes.is_long()
    }

    /// Moves to the store what is too much for a value: the items of the pane at `at`, and panes.
    pub fn tend<A: Aggregate<State = S>>(
        &mut self,
        at: i64,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<()> {
        let Some(Span { start, .. }) = self.holder(at, store)? else { return Ok(()) };
        let sets = &mut self.sets;
        let split = self.panes.edit_at(start, store, |pane| {
            let is_large = aggregate.size(&pane.state) > items::max_size(!pane.sets.is_empty());
            let items = is_large.then(|| aggregate.split(&mut pane.state));
            let items = items.filter(|items| !items.is_empty())?;
            if pane.sets.is_empty() {
                *sets += 1;
                pane.sets.push(*sets);
            }
            Some((pane.sets[0], items))
        })?;
        if let Some((set, items)) = split.flatten() {
            items::add(set, items, aggregate, store)?;
        }
        self.panes.balance(0, start, store, |pane| aggregate.size(&pane.state))
    }

    /// Has the session at `start` take in those that it has grown to reach. If there were any, it
    /// gives the session's size.
    fn swallow_after<A: Aggregate<State = S>>(
        &mut self,
        start: i64,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<usize>> {
        let mut size = None;
        while let Some(next) = self.first_since(start + 1, store)?
            && let Some(session) = self.holder(start, store)?
            && next.start < self.end_of(session)
            && let Some(mut next) = self.panes.remove(next.start, store)?
        {
            if next.shown > 0 {
                let bounds = [next.start, self.end_of(next.span())];
                self.owed.get_or_insert_default().swallowed.push(bounds);
            }
            size = self.panes.edit_at(start, store, |session| {
                // A merge costs as much as the state that is taken in.
                if session.tuples < next.tuples {
                    std::mem::swap(&mut session.state, &mut next.state);
                }
                aggregate.merge(&mut session.state, &next.state);
                session.sets.append(&mut next.sets);
                session.last = session.last.max(next.last);
                session.tuples += next.tuples;
                aggregate.size(&session.state)
            })?;
        }
        Ok(size)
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
        let ends = match self.holder(at, store)?.filter(|_| self.shape.is_session()) {
            Some(session) => self.end_of(session)..=self.end_of(session).min(due),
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
            let first = self.first_since(self.shape.first_end(after) - self.shape.size, store)?;
            return Ok(first.map(|first| self.shape.first_end(first.start.max(after))));
        }
        let session = match self.holder(after, store)? {
            None => self.first_since(after, store)?,
            holder => holder,
        };
        Ok(session.map(|session| self.end_of(session)))
    }

    /// The start of the window that ends at `end`, unless that is a session which has grown since.
    fn start_of(&self, end: i64, store: &mut Store<'_, S>) -> Result<Option<i64>> {
        if !self.shape.is_session() {
            return Ok(Some(end - self.shape.size));
        }
        Ok(self.holder(end - 1, store)?.filter(|it| self.end_of(*it) == end).map(|it| it.start))
    }

    /// Whether a window that has not fired has more to say than its last row.
    fn needs_row(&self, end: i64, store: &mut Store<'_, S>) -> Result<bool> {
        if !self.shape.is_session() && Some(end) > self.shown {
            return Ok(true);
        }
        let start = self.start_of(end, store)?.unwrap_or(end);
        self.any(start..end, store, Pane::has_changed)
    }

    /// The row of a window. With `is_last`, it takes the panes that no later window holds.
    fn row<A: Aggregate<State = S>>(
        &mut self,
        end: i64,
        is_last: bool,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<Window<S>>> {
        let Some(start) = self.start_of(end, store)? else { return Ok(None) };
        let mut merged = Merged::new();
        while is_last
            && let Some(next) = self.first_since(start, store)?
            && next.start < start + self.shape.slide.max(1)
            && let Some(pane) = self.panes.remove(next.start, store)?
        {
            self.forget(next);
            merged.take(pane, aggregate);
            merged.trim(aggregate, store)?;
        }
        let mut next = Some(self.panes.first_block(start, store)?);
        while let Some(block) = next {
            let has_ended = self.panes.read(&block, store, |panes| {
                let held = since(panes, start)..since(panes, end);
                panes[held.clone()].iter().for_each(|pane| merged.add(pane, aggregate));
                held.end < panes.len()
            })?;
            merged.trim(aggregate, store)?;
            next = if has_ended { None } else { self.panes.next_block(block, store)? };
        }
        if self.shape.is_session() && !is_last {
            self.panes.edit_at(start, store, |session| session.shown = session.tuples)?;
        }
        let state = merged.finish(aggregate, store)?;
        Ok(state.map(|state| Window { start: self.instant(start), end: self.instant(end), state }))
    }

    fn forget(&mut self, pane: Span) {
        if self.shape.is_session() && self.shape.basis == Basis::Event {
            self.floor = self.floor.max(Some(self.end_of(pane)));
        }
    }

    /// The end of the last window that holds a pane.
    fn last_end_of(&self, pane: Span) -> i64 {
        if self.shape.is_session() { self.end_of(pane) } else { self.shape.last_end(pane.start) }
    }

    /// The next row that corrects an earlier one. That of a swallowed session has no tuples.
    fn correct<A: Aggregate<State = S>>(
        &mut self,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<Window<S>>> {
        while let Some(owed) = &mut self.owed {
            if let Some([start, end]) = owed.swallowed.pop() {
                return Ok(Some(Window { start, end, state: S::default() }));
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
    ) -> Result<Option<Window<S>>> {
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
        while let Some(first) = self.first_since(i64::MIN, store)?
            && self.last_end_of(first) <= closed
            && let Some(pane) = self.panes.remove(first.start, store)?
        {
            self.forget(first);
            items::discard(&pane, store)?;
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
            let mut peeked = Peeked { tuples: 0, merged: Some(S::default()) };
            self.panes.find_map(start, store, |pane| {
                if pane.start >= end {
                    return Some(());
                }
                panes_read += 1;
                peeked.add(pane, aggregate);
                None
            })?;
            windows.push(Window {
                start: self.instant(start),
                end: self.instant(end),
                state: peeked,
            });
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
        let closes = match self.first_since(i64::MIN, store)? {
            Some(first) => Some(self.instant(self.last_end_of(first))),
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
    ) -> Result<Option<Window<S>>> {
        self.row(end, false, aggregate, store)
    }

    /// Notes that the windows that needed a row have been shown, up to the one that ends at `end`.
    pub fn mark_shown(&mut self, end: i64, store: &mut Store<'_, S>) -> Result<()> {
        if self.shape.is_session() {
            return Ok(());
        }
        let shown = *self.shown.insert(self.shown.map_or(end, |shown| shown.max(end)));
        let mut next = Some(self.panes.first_block(i64::MIN, store)?);
        while let Some(block) = next {
            let (count, has_changed, has_ended) = self.panes.read(&block, store, |panes| {
                let count = since(panes, shown);
                (count, panes[..count].iter().any(Pane::has_changed), count < panes.len())
            })?;
            if has_changed {
                self.panes.edit(&block, store, |panes| {
                    panes[..count].iter_mut().for_each(|pane| pane.shown = pane.tuples);
                })?;
            }
            next = if has_ended { None } else { self.panes.next_block(block, store)? };
        }
        Ok(())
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
        assert_eq!(
            (panes.shape.width, panes.next_due(&mut Store::none()).unwrap()),
            (10, Some(40))
        );
        assert_eq!(Value::from_serde(&panes).unwrap().to_string(), stored);
    }

    #[test]
    fn the_stored_form_of_windows_that_may_be_corrected_never_changes() {
        let stored = r#"{"fired":20,"floor":3,"owed":{"changed":[20],"swallowed":[[4,9]]},"panes":[{"last":4,"shown":1,"start":0,"state":1,"tuples":1},{"last":24,"start":20,"state":7,"tuples":2}],"shape":["event",30,20],"shown":40,"zone":"Europe/Berlin"}"#;
        let panes: Panes<i64> = serde_json::from_str(stored).unwrap();
        assert_eq!(Value::from_serde(&panes).unwrap().to_string(), stored);
    }
}
