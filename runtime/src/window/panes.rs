//! The tuples of one key, as the states of its panes. They know nothing of time or of rows.
//!
//! A tuple is added to one pane, however many windows hold it. A fixed window is a run of panes,
//! and a session is one pane that swallows its neighbours. The store is an argument, for a key that
//! has outgrown its value: one with very many panes, or with very large ones.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Aggregate;
use super::items::{self, Merged, Store};
use super::outcome::{Outcome, Peeked};
use super::pane::{Pane, Span, is_zero, visit};
use super::shape::Shape;
use super::sliding::Sliding;
use crate::spill::{LIGHT_ITEM_BYTES, Paged, since};
use crate::{Result, StateValue};

/// A pane is weighed each time that it has had this many more tuples.
const WEIGH_EVERY: u64 = 64;
/// A look at some panes holds up their task, so it gives up the results of a state past this size.
const PEEKED_BYTES: usize = 8 << 20;

/// The positions of the first and last of some tuples that go into one pane, and their number.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    pub first: i64,
    pub last: i64,
    pub tuples: u64,
}

impl Arrival {
    #[inline]
    pub fn one(at: i64) -> Self {
        Self { first: at, last: at, tuples: 1 }
    }
}

/// What came of adding tuples to a pane.
#[derive(Debug, Clone, Copy, Default)]
pub struct Added {
    /// Whether they are the pane's first since it was shown.
    pub is_first_change: bool,
    /// Whether the key must be [tended](Panes::tend) at their position.
    pub needs_tending: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(bound(deserialize = "S: StateValue"))]
pub struct Panes<S> {
    list: Paged<Pane<S>>,
    /// How many sets of items its panes have begun.
    #[serde(default, skip_serializing_if = "is_zero")]
    sets: u64,
    #[serde(skip)]
    sliding: Option<Box<Sliding<S>>>,
}

impl<S> Panes<S> {
    pub fn from_stored(list: Paged<Pane<S>>, sets: u64) -> Self {
        Self { list, sets, sliding: None }
    }

    /// What it stores, and what it only caches.
    pub fn parts(&self) -> (&Paged<Pane<S>>, u64, Option<&Sliding<S>>) {
        (&self.list, self.sets, self.sliding.as_deref())
    }
}

impl<S: StateValue + Default> Panes<S> {
    /// Whether any of it lies outside its key's value.
    #[inline]
    pub fn is_paged(&self) -> bool {
        self.sets > 0 || self.list.is_paged()
    }

    /// Whether it holds more panes than a value should.
    #[inline]
    pub fn is_long(&self) -> bool {
        self.list.is_long()
    }

    /// The panes of a partial aggregate, or of a key of release 0.1.0. Neither has pages.
    pub fn into_panes(self) -> impl Iterator<Item = Pane<S>> {
        self.list.into_items()
    }

    #[inline]
    pub fn newest(&self) -> Option<&Pane<S>> {
        self.list.last()
    }

    /// The first pane that starts at or after `start`.
    #[inline]
    pub fn first_since(&self, start: i64, store: &mut Store<'_, S>) -> Result<Option<Span>> {
        self.list.find_map(start, store, |pane| Some(pane.span()))
    }

    /// The first pane that starts at or after `start`, and has changed since it was shown.
    pub fn first_changed(&self, start: i64, store: &mut Store<'_, S>) -> Result<Option<Span>> {
        self.list.find_map(start, store, |pane| pane.has_changed().then(|| pane.span()))
    }

    /// Whether any pane that starts within `starts` passes a test.
    pub fn any(
        &self,
        starts: Range<i64>,
        store: &mut Store<'_, S>,
        test: impl Fn(&Pane<S>) -> bool,
    ) -> Result<bool> {
        Ok(!visit(&self.list, starts, store, |pane| !test(pane))?)
    }

    /// The pane that `at` falls in.
    #[inline]
    pub fn holder(&self, shape: &Shape, at: i64, store: &mut Store<'_, S>) -> Result<Option<Span>> {
        Ok(self.list.up_to(at, store, Pane::span)?.filter(|pane| at < shape.end_of(*pane)))
    }

    /// Voids what is cached about the panes from `start` on.
    #[inline]
    fn touch(&mut self, start: i64) {
        if self.sliding.as_ref().is_some_and(|sliding| start < sliding.end()) {
            self.sliding = None;
        }
    }

    /// Has `add` put a tuple in the newest pane, if it belongs there and that has changed already.
    #[inline]
    pub fn add_to_newest<A: Aggregate<State = S>>(
        &mut self,
        shape: &Shape,
        at: i64,
        aggregate: &A,
        add: impl FnOnce(&mut S) -> Result<()>,
    ) -> Option<Result<Added>> {
        let newest = self.list.last().filter(|newest| newest.has_changed())?.span();
        if !(newest.start..shape.end_of(newest)).contains(&at) {
            return None;
        }
        self.touch(newest.start);
        let newest = self.list.last_mut()?;
        Some(add(&mut newest.state).map(|()| {
            newest.last = newest.last.max(at);
            newest.tuples += 1;
            let needs_tending = newest.tuples.is_multiple_of(WEIGH_EVERY)
                && aggregate.size(&newest.state) > items::max_size(!newest.sets.is_empty());
            Added { is_first_change: false, needs_tending }
        }))
    }

    /// Has `add` put tuples in their pane. If it fails, nothing has changed. `swallowed` is told the
    /// bounds of each session that has been shown, and is now part of an earlier one.
    pub fn add<A: Aggregate<State = S>>(
        &mut self,
        shape: &Shape,
        arrival: Arrival,
        aggregate: &A,
        store: &mut Store<'_, S>,
        add: impl FnOnce(&mut S) -> Result<()>,
        swallowed: impl FnMut([i64; 2]),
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
        let (start, (is_first_change, size)) = match self.holder(shape, first, store)? {
            Some(Span { start, .. }) => {
                (start, self.list.edit_at(start, store, fill)?.transpose()?.unwrap_or_default())
            }
            None => {
                let within = if shape.is_session() { 0 } else { first.rem_euclid(shape.width) };
                let start = first - within;
                let state = S::default();
                let mut pane = Pane { start, last, tuples: 0, shown: 0, state, sets: Vec::new() };
                let (_, size) = fill(&mut pane)?;
                // The pane that was the newest is weighed with the others from now on.
                let before = self.list.last().filter(|newest| newest.tuples >= WEIGH_EVERY);
                let size = size.max(before.map(|newest| aggregate.size(&newest.state)));
                self.list.insert(pane, store)?;
                (start, (true, size))
            }
        };
        self.touch(start);
        let size = match shape.is_session() {
            true => size.max(self.swallow_after(shape, start, aggregate, store, swallowed)?),
            false => size,
        };
        let is_heavy = |size| {
            size > items::max_size(self.sets > 0)
                || (size > LIGHT_ITEM_BYTES
                    && self.list.may_be_heavy(|pane| aggregate.size(&pane.state)))
        };
        Ok(Added { is_first_change, needs_tending: self.is_long() || size.is_some_and(is_heavy) })
    }

    /// Moves to the store what is too much for a value: the items of the pane at `at`, and panes.
    pub fn tend<A: Aggregate<State = S>>(
        &mut self,
        shape: &Shape,
        at: i64,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<()> {
        let Some(Span { start, .. }) = self.holder(shape, at, store)? else { return Ok(()) };
        let sets = &mut self.sets;
        let split = self.list.edit_at(start, store, |pane| {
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
        self.list.balance(0, start, store, |pane| aggregate.size(&pane.state))
    }

    /// Has the session at `start` take in those that it has grown to reach. If there were any, it
    /// gives the session's size.
    fn swallow_after<A: Aggregate<State = S>>(
        &mut self,
        shape: &Shape,
        start: i64,
        aggregate: &A,
        store: &mut Store<'_, S>,
        mut swallowed: impl FnMut([i64; 2]),
    ) -> Result<Option<usize>> {
        let mut size = None;
        while let Some(next) = self.first_since(start + 1, store)?
            && let Some(session) = self.holder(shape, start, store)?
            && next.start < shape.end_of(session)
            && let Some(mut next) = self.list.remove(next.start, store)?
        {
            if next.shown > 0 {
                swallowed([next.start, shape.end_of(next.span())]);
            }
            size = self.list.edit_at(start, store, |session| {
                // A merge costs as much as the state that is taken in.
                if session.tuples < next.tuples && !aggregate.is_ordered() {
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

    /// The results of the panes that start within `window`, unless there are none. With `is_last`, it
    /// may take the panes that no later window holds.
    pub fn outcome<A: Aggregate<State = S>>(
        &mut self,
        shape: &Shape,
        window: Range<i64>,
        is_last: bool,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<Outcome>> {
        if shape.overlaps_much() {
            let sliding = self.sliding.get_or_insert_default();
            if let Some(state) = sliding.state_of(window.clone(), &self.list, aggregate, store)? {
                return Ok(Some(Outcome::of(&state, aggregate)));
            }
        } else if shape.width == shape.size && !is_last {
            // The window is one pane, whose state need not be copied.
            let of_whole = |pane: &Pane<S>| {
                let is_whole = pane.start < window.end && pane.sets.is_empty();
                Some(is_whole.then(|| Outcome::of(&pane.state, aggregate)))
            };
            if let Some(Some(outcome)) = self.list.find_map(window.start, store, of_whole)? {
                return Ok(Some(outcome));
            }
        }
        let spent = if is_last { shape.slide.max(1) } else { 0 };
        let state = self.merge_each(window, spent, aggregate, store)?;
        Ok(state.map(|state| Outcome::of(&state, aggregate)))
    }

    /// Merges the panes of a window one by one, and takes those of its first `spent` positions.
    fn merge_each<A: Aggregate<State = S>>(
        &mut self,
        Range { start, end }: Range<i64>,
        spent: i64,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<S>> {
        let mut merged = Merged::new();
        while spent > 0
            && let Some(next) = self.first_since(start, store)?
            && next.start < start + spent
            && let Some(pane) = self.list.remove(next.start, store)?
        {
            merged.take(pane, aggregate);
            merged.trim(aggregate, store)?;
        }
        let mut next = Some(self.list.first_block(start, store)?);
        while let Some(block) = next {
            let has_ended = self.list.read(&block, store, |panes| {
                let held = since(panes, start)..since(panes, end);
                panes[held.clone()].iter().for_each(|pane| merged.add(pane, aggregate));
                held.end < panes.len()
            })?;
            merged.trim(aggregate, store)?;
            next = if has_ended { None } else { self.list.next_block(block, store)? };
        }
        merged.finish(aggregate, store)
    }

    /// Removes the first pane if it `is_over`, and says where it was.
    pub fn drop_first(
        &mut self,
        store: &mut Store<'_, S>,
        is_over: impl Fn(Span) -> bool,
    ) -> Result<Option<Span>> {
        let Some(first) = self.first_since(i64::MIN, store)?.filter(|first| is_over(*first)) else {
            return Ok(None);
        };
        let Some(pane) = self.list.remove(first.start, store)? else { return Ok(None) };
        items::discard(&pane, store)?;
        Ok(Some(first))
    }

    /// What the panes that start within `window` hold, and how many they are.
    pub fn peek<A: Aggregate<State = S>>(
        &self,
        window: Range<i64>,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<(Peeked<S>, usize)> {
        let mut peeked = Peeked { tuples: 0, merged: Some(S::default()) };
        let mut count = 0;
        visit(&self.list, window, store, |pane| {
            count += 1;
            peeked.tuples += pane.tuples;
            peeked.merged.take_if(|it| !pane.sets.is_empty() || aggregate.size(it) > PEEKED_BYTES);
            peeked.merged.iter_mut().for_each(|merged| aggregate.merge(merged, &pane.state));
            true
        })?;
        Ok((peeked, count))
    }

    /// Notes that a row has shown the pane at `start`.
    pub fn mark_shown_at(&mut self, start: i64, store: &mut Store<'_, S>) -> Result<()> {
        self.list.edit_at(start, store, |pane| pane.shown = pane.tuples).map(drop)
    }

    /// Notes that rows have shown all panes that start before `shown`.
    pub fn mark_shown_before(&mut self, shown: i64, store: &mut Store<'_, S>) -> Result<()> {
        let mut next = Some(self.list.first_block(i64::MIN, store)?);
        while let Some(block) = next {
            let (count, has_changed, has_ended) = self.list.read(&block, store, |panes| {
                let count = since(panes, shown);
                (count, panes[..count].iter().any(Pane::has_changed), count < panes.len())
            })?;
            if has_changed {
                self.list.edit(&block, store, |panes| {
                    panes[..count].iter_mut().for_each(|pane| pane.shown = pane.tuples);
                })?;
            }
            next = if has_ended { None } else { self.list.next_block(block, store)? };
        }
        Ok(())
    }
}
