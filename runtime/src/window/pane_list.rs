//! One key's panes in the order of their starts. Most keys have one, which then needs no allocation.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The tuples of one key in one stretch of positions.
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
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl<S> Pane<S> {
    #[inline]
    pub fn has_changed(&self) -> bool {
        self.tuples != self.shown
    }
}

/// Stored as a list.
#[derive(Debug, Clone)]
pub struct PaneList<S> {
    older: BTreeMap<i64, Pane<S>>,
    newest: Option<Pane<S>>,
}

impl<S> Default for PaneList<S> {
    fn default() -> Self {
        Self { older: BTreeMap::new(), newest: None }
    }
}

impl<S> PaneList<S> {
    pub fn first(&self) -> Option<&Pane<S>> {
        self.older.values().next().or(self.newest.as_ref())
    }

    pub fn last(&self) -> Option<&Pane<S>> {
        self.newest.as_ref()
    }

    #[inline]
    pub fn last_mut(&mut self) -> Option<&mut Pane<S>> {
        self.newest.as_mut()
    }

    /// The last pane that starts at or before `at`.
    pub fn up_to(&self, at: i64) -> Option<&Pane<S>> {
        let newest = self.newest.as_ref().filter(|pane| pane.start <= at);
        newest.or_else(|| self.older.range(..=at).next_back().map(|(_, pane)| pane))
    }

    pub fn get_mut(&mut self, start: i64) -> Option<&mut Pane<S>> {
        self.newest.as_mut().filter(|pane| pane.start == start).or(self.older.get_mut(&start))
    }

    /// The panes that start at or after `start`.
    pub fn since(&self, start: i64) -> impl Iterator<Item = &Pane<S>> {
        let newest = self.newest.iter().filter(move |pane| pane.start >= start);
        self.older.range(start..).map(|(_, pane)| pane).chain(newest)
    }

    /// The first start at or after `at`.
    pub fn next_start(&self, at: i64) -> Option<i64> {
        self.since(at).next().map(|pane| pane.start)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Pane<S>> {
        self.older.values_mut().chain(&mut self.newest)
    }

    /// No other pane has its start.
    pub fn insert(&mut self, mut pane: Pane<S>) {
        let Some(newest) = &mut self.newest else {
            self.newest = Some(pane);
            return;
        };
        if newest.start < pane.start {
            std::mem::swap(newest, &mut pane);
        }
        self.older.insert(pane.start, pane);
    }

    pub fn remove(&mut self, start: i64) -> Option<Pane<S>> {
        let removed = match self.newest.take_if(|pane| pane.start == start) {
            Some(newest) => {
                self.newest = self.older.pop_last().map(|(_, pane)| pane);
                Some(newest)
            }
            None => self.older.remove(&start),
        };
        if self.older.is_empty() {
            // An emptied map keeps its memory.
            self.older = BTreeMap::new();
        }
        removed
    }

    pub fn pop_first(&mut self) -> Option<Pane<S>> {
        self.remove(self.first()?.start)
    }
}

impl<S: Serialize> Serialize for PaneList<S> {
    fn serialize<To: Serializer>(&self, to: To) -> Result<To::Ok, To::Error> {
        to.collect_seq(self.older.values().chain(&self.newest))
    }
}

impl<'de, S: Deserialize<'de>> Deserialize<'de> for PaneList<S> {
    fn deserialize<From: Deserializer<'de>>(from: From) -> Result<Self, From::Error> {
        let mut list = Self::default();
        Vec::deserialize(from)?.into_iter().for_each(|pane| list.insert(pane));
        Ok(list)
    }
}
