//! The tuples that a join holds for one key. Pure.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use storm_runtime::Value;

/// One key's tuples from one input, in the order of their times.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Side {
    /// Hashes of the names of the values, which an update may change.
    names: Vec<u32>,
    pub rows: VecDeque<Kept>,
    /// The latest time of the tuples that it has let go, for as long as a straggler may miss them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kept {
    pub at: i64,
    /// Whether it has had a partner, or may have missed one.
    pub paired: bool,
    /// Whether it was emitted with no partner when the input ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shown_alone: bool,
    pub values: Vec<Value>,
}

impl Kept {
    /// Whether a left join has yet to emit it.
    pub fn is_unmatched(&self) -> bool {
        !self.paired && !self.shown_alone
    }
}

impl Side {
    /// Takes over the rows of a key that has become one with this.
    pub fn unite(&mut self, mut other: Self) {
        other.align(&self.names);
        self.rows.append(&mut other.rows);
        self.rows.make_contiguous().sort_by_key(|row| row.at);
    }

    /// Gives its rows these fields, with nulls for those that they lack.
    pub fn align(&mut self, names: &[u32]) {
        if self.names != names {
            for row in &mut self.rows {
                let old = |name| row.values.get(self.names.iter().position(|it| it == name)?);
                row.values = names.iter().map(|it| old(it).cloned().unwrap_or_default()).collect();
            }
            self.names = names.into();
        }
    }

    /// Returns whether the row is the oldest.
    pub fn insert(&mut self, row: Kept) -> bool {
        let place = self.rows.partition_point(|other| other.at <= row.at);
        self.rows.insert(place, row);
        place == 0
    }

    /// Takes out the oldest rows, for as long as their times are `over`.
    pub fn drop_while(&mut self, is_over: impl Fn(i64) -> bool) -> impl Iterator<Item = Kept> {
        let over = self.rows.partition_point(|row| is_over(row.at));
        let latest = over.checked_sub(1).map(|last| self.rows[last].at);
        self.dropped = self.dropped.max(latest);
        self.rows.drain(..over)
    }
}
