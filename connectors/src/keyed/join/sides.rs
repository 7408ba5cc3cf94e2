//! The tuples that a join holds for one key. This module does no I/O.

use serde::{Deserialize, Serialize};
use storm_runtime::Value;

use super::timeline::Timeline;

/// One key's tuples from one input, in the order of their times.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Side {
    /// Hashes of the names of the values, which an update may change.
    names: Vec<u32>,
    pub rows: Timeline,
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
        other.drop_while(|_| true).for_each(|row| _ = self.rows.insert(row));
    }

    /// Gives its rows these fields, with nulls for those that they lack.
    pub fn align(&mut self, names: &[u32]) {
        if self.names != names {
            for row in self.rows.since(i64::MIN) {
                let old = |name| row.values.get(self.names.iter().position(|it| it == name)?);
                row.values = names.iter().map(|it| old(it).cloned().unwrap_or_default()).collect();
            }
            self.names = names.into();
        }
    }

    /// Takes out the oldest rows, for as long as their times are `over`.
    pub fn drop_while(&mut self, is_over: impl Fn(i64) -> bool) -> impl Iterator<Item = Kept> {
        std::iter::from_fn(move || {
            let row = self.rows.pop_first_if(|row| is_over(row.at))?;
            self.dropped = self.dropped.max(Some(row.at));
            Some(row)
        })
    }
}
