//! The tuples of one key in one stretch of positions.

use serde::{Deserialize, Serialize};

use crate::StateValue;
use crate::spill::Item;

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
