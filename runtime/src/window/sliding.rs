//! Gives the states of overlapping windows with a few merges each, however many panes they hold.
//!
//! It is the two-stacks algorithm, which subtracts nothing, and so suits any aggregate. The panes
//! from a *pivot* on are merged into one state as they enter. For those before it, a stack has the
//! *suffixes*: the state of all panes from some start up to the pivot. A window is then one suffix and
//! that one state. When the window's start reaches the pivot, the window's end becomes the next.
//!
//! Suffixes are kept for each block of panes, and for each pane of the first block only, so they take
//! a small part of the panes' memory.

use std::ops::Range;

use serde::Serialize;

use super::Aggregate;
use super::items::Store;
use super::pane::{Pane, visit};
use crate::spill::Paged;
use crate::state::weight::heap_weight;
use crate::{Result, StateValue};

const BLOCK_PANES: usize = 32;
/// The suffixes of a state that grows with its tuples would take the square of a window's memory, so
/// none may be larger than this.
const MAX_STATE_BYTES: usize = 16 << 10;

#[derive(Debug, Clone, Serialize)]
struct Suffix<S> {
    start: i64,
    state: S,
}

impl<S: Clone> Suffix<S> {
    fn of(pane: &Pane<S>) -> Self {
        Self { start: pane.start, state: pane.state.clone() }
    }
}

/// What is kept from one window to the next. It is void once a pane before [`Self::end`] changes.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Sliding<S> {
    /// The last window that was asked for.
    window: Range<i64>,
    pivot: i64,
    /// The suffixes, unless a state before the next pivot has been too large.
    stacks: Option<Stacks<S>>,
}

#[derive(Debug, Clone, Serialize)]
struct Stacks<S> {
    /// The suffix of each pane of the first block, and of each later block. The earliest is last.
    near: Vec<Suffix<S>>,
    far: Vec<Suffix<S>>,
    /// The state of the panes from the pivot on.
    back: Option<S>,
}

impl<S: StateValue> Sliding<S> {
    #[inline]
    pub fn end(&self) -> i64 {
        self.window.end
    }

    /// The state of the panes that start within `window`, unless they are none or too large.
    pub fn state_of<A: Aggregate<State = S>>(
        &mut self,
        window: Range<i64>,
        panes: &Paged<Pane<S>>,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<S>> {
        let earlier = std::mem::replace(&mut self.window, window.clone());
        let follows =
            (earlier.start..self.pivot).contains(&window.start) && earlier.end <= window.end;
        let mut entering = earlier.end..window.end;
        if !follows {
            self.pivot = window.end;
            self.stacks = None;
            self.stacks = Stacks::new(window.clone(), panes, aggregate, store)?;
            entering.start = window.end;
        }
        let Some(mut stacks) = self.stacks.take() else { return Ok(None) };
        if !stacks.enter(entering, panes, aggregate, store)?
            || !stacks.leave(window.start..self.pivot, panes, aggregate, store)?
        {
            return Ok(None);
        }
        Ok(self.stacks.insert(stacks).state(aggregate))
    }
}

fn is_light<A: Aggregate>(state: &A::State, aggregate: &A) -> bool {
    aggregate.size(state) <= MAX_STATE_BYTES && heap_weight(state) <= MAX_STATE_BYTES
}

impl<S: StateValue> Stacks<S> {
    /// Makes the suffixes of a window's blocks, if they are small enough.
    fn new<A: Aggregate<State = S>>(
        window: Range<i64>,
        panes: &Paged<Pane<S>>,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<Option<Self>> {
        let mut blocks: Vec<Suffix<S>> = Vec::new();
        let mut count = 0;
        let are_light = visit(panes, window, store, |pane| {
            match blocks.last_mut() {
                Some(block) if count % BLOCK_PANES > 0 => {
                    aggregate.merge(&mut block.state, &pane.state)
                }
                Some(block) if !is_light(&block.state, aggregate) => return false,
                _ => blocks.push(Suffix::of(pane)),
            }
            count += 1;
            pane.sets.is_empty()
        })?;
        if !are_light {
            return Ok(None);
        }
        let mut far: Vec<Suffix<S>> = Vec::with_capacity(blocks.len());
        for mut block in blocks.into_iter().rev() {
            far.last().inspect(|later| aggregate.merge(&mut block.state, &later.state));
            if !is_light(&block.state, aggregate) {
                return Ok(None);
            }
            far.push(block);
        }
        Ok(Some(Self { near: Vec::new(), far, back: None }))
    }

    /// Takes in the panes that have entered the window. Returns whether its states are still small.
    fn enter<A: Aggregate<State = S>>(
        &mut self,
        entering: Range<i64>,
        panes: &Paged<Pane<S>>,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<bool> {
        visit(panes, entering, store, |pane| {
            match &mut self.back {
                Some(back) => aggregate.merge(back, &pane.state),
                None => self.back = Some(pane.state.clone()),
            }
            pane.sets.is_empty() && self.back.iter().all(|it| aggregate.size(it) <= MAX_STATE_BYTES)
        })
    }

    /// Drops the suffixes that start before `front`, which ends at the pivot, and makes those of the
    /// next block if it needs them. Returns whether it could.
    fn leave<A: Aggregate<State = S>>(
        &mut self,
        front: Range<i64>,
        panes: &Paged<Pane<S>>,
        aggregate: &A,
        store: &mut Store<'_, S>,
    ) -> Result<bool> {
        while self.near.pop_if(|suffix| suffix.start < front.start).is_some() {}
        if !self.near.is_empty() {
            return Ok(true);
        }
        while self.far.pop_if(|suffix| suffix.start <= front.start).is_some() {}
        let block = front.start..self.far.last().map_or(front.end, |next| next.start);
        let is_whole = visit(panes, block, store, |pane| {
            self.near.push(Suffix::of(pane));
            pane.sets.is_empty()
        })?;
        self.near.reverse();
        let mut later = self.far.last();
        for suffix in &mut self.near {
            later.inspect(|later| aggregate.merge(&mut suffix.state, &later.state));
            later = Some(suffix);
        }
        Ok(is_whole)
    }

    fn state<A: Aggregate<State = S>>(&self, aggregate: &A) -> Option<S> {
        let Some(front) = self.near.last().or(self.far.last()) else { return self.back.clone() };
        let mut state = front.state.clone();
        self.back.iter().for_each(|back| aggregate.merge(&mut state, back));
        Some(state)
    }
}
