//! The tuples of one key in one stretch of positions.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::items::Store;
use crate::spill::{Item, Paged};
use crate::{Result, StateValue};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pane<S> {
    pub start: i64,
    /// The greatest position of its tuples.
    pub last: i64,
    pub tuples: u64,
    /// How many tuples it had when a row that may be corrected last showed it.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub shown: u64,
    pub state: S,
    /// The sets of [items](super::items) that have been split off its state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sets: Vec<u64>,
}

/// Where a pane lies.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub start: i64,
    pub last: i64,
}

pub fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl<S> Pane<S> {
    #[inline]
    pub fn has_changed(&self) -> bool {
        self.tuples != self.shown
    }

    #[inline]
    pub fn span(&self) -> Span {
        Span { start: self.start, last: self.last }
    }
}

impl<S: StateValue> Item for Pane<S> {
    #[inline]
    fn position(&self) -> i64 {
        self.start
    }
}

/// Looks at the panes that start within `starts`, for as long as `goes_on`. Returns whether that was
/// to the last.
#[inline]
pub fn visit<S: StateValue>(
    panes: &Paged<Pane<S>>,
    starts: Range<i64>,
    store: &mut Store<'_, S>,
    mut goes_on: impl FnMut(&Pane<S>) -> bool,
) -> Result<bool> {
    if starts.is_empty() {
        return Ok(true);
    }
    let verdict = |pane: &Pane<S>| match pane.start < starts.end {
        true => (!goes_on(pane)).then_some(false),
        false => Some(true),
    };
    Ok(panes.find_map(starts.start, store, verdict)?.unwrap_or(true))
}
