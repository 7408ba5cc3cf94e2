//! One key's panes in the order of their starts. Most keys have one, which then needs no allocation.

use std::cmp::Ordering;
use std::collections::VecDeque;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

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

/// A run is split once it is longer than this, so that adding a pane anywhere moves few others.
const MAX_RUN: usize = 128;

/// A key's panes, which are stored as a list.
#[derive(Debug, Clone)]
pub struct PaneList<S> {
    /// The panes before the newest, in runs of which none is empty.
    older: SmallVec<[VecDeque<Pane<S>>; 1]>,
    newest: Option<Pane<S>>,
}

impl<S> Default for PaneList<S> {
    fn default() -> Self {
        Self { older: SmallVec::new(), newest: None }
    }
}

impl<S> PaneList<S> {
    pub fn first(&self) -> Option<&Pane<S>> {
        self.older.first().map_or(self.newest.as_ref(), VecDeque::front)
    }

    pub fn last(&self) -> Option<&Pane<S>> {
        self.newest.as_ref()
    }

    #[inline]
    pub fn last_mut(&mut self) -> Option<&mut Pane<S>> {
        self.newest.as_mut()
    }

    /// The run and the place in it of the last older pane that starts at or before `at`.
    fn locate(&self, at: i64) -> Option<(usize, usize)> {
        // Most calls are about the first pane, and a search would miss the cache at each step.
        match at.cmp(&self.older.first()?[0].start) {
            Ordering::Less => return None,
            Ordering::Equal => return Some((0, 0)),
            Ordering::Greater => {}
        }
        let run = self.older.partition_point(|run| run[0].start <= at) - 1;
        Some((run, self.older[run].partition_point(|pane| pane.start <= at) - 1))
    }

    /// The last pane that starts at or before `at`.
    pub fn up_to(&self, at: i64) -> Option<&Pane<S>> {
        let newest = self.newest.as_ref().filter(|pane| pane.start <= at);
        newest.or_else(|| self.locate(at).map(|(run, place)| &self.older[run][place]))
    }

    pub fn get_mut(&mut self, start: i64) -> Option<&mut Pane<S>> {
        let pane = if self.newest.as_ref()?.start <= start {
            self.newest.as_mut()?
        } else {
            let (run, place) = self.locate(start)?;
            &mut self.older[run][place]
        };
        Some(pane).filter(|pane| pane.start == start)
    }

    /// The panes that start at or after `start`.
    pub fn since(&self, start: i64) -> impl Iterator<Item = &Pane<S>> {
        let before = start.checked_sub(1).and_then(|at| self.locate(at));
        let (run, place) = before.map_or((0, 0), |(run, place)| (run, place + 1));
        let newest = self.newest.iter().filter(move |pane| pane.start >= start);
        self.older[run..].iter().flatten().skip(place).chain(newest)
    }

    /// The first start at or after `at`.
    pub fn next_start(&self, at: i64) -> Option<i64> {
        self.since(at).next().map(|pane| pane.start)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Pane<S>> {
        self.older.iter_mut().flatten().chain(&mut self.newest)
    }

    /// No other pane has its start.
    pub fn insert(&mut self, mut pane: Pane<S>) {
        let Some(newest) = &mut self.newest else {
            self.newest = Some(pane);
            return;
        };
        let is_newest = newest.start < pane.start;
        if is_newest {
            std::mem::swap(newest, &mut pane);
        }
        let Some(last) = self.older.len().checked_sub(1) else {
            self.older.push(VecDeque::from([pane]));
            return;
        };
        let (run, place) = match is_newest {
            true => (last, self.older[last].len()),
            false => self.locate(pane.start).map_or((0, 0), |(run, place)| (run, place + 1)),
        };
        self.older[run].insert(place, pane);
        if self.older[run].len() > MAX_RUN {
            let later = self.older[run].split_off(MAX_RUN / 2);
            self.older[run].shrink_to_fit();
            self.older.insert(run + 1, later);
        }
    }

    pub fn remove(&mut self, start: i64) -> Option<Pane<S>> {
        if let Some(newest) = self.newest.take_if(|pane| pane.start == start) {
            self.newest = self.locate(start).and_then(|(run, place)| self.take(run, place));
            return Some(newest);
        }
        let (run, place) = self.locate(start)?;
        if self.older[run][place].start == start { self.take(run, place) } else { None }
    }

    fn take(&mut self, run: usize, place: usize) -> Option<Pane<S>> {
        let pane = self.older[run].remove(place);
        if self.older[run].is_empty() {
            self.older.remove(run);
        }
        pane
    }

    pub fn pop_first(&mut self) -> Option<Pane<S>> {
        self.remove(self.first()?.start)
    }
}

impl<S: Serialize> Serialize for PaneList<S> {
    fn serialize<To: Serializer>(&self, to: To) -> Result<To::Ok, To::Error> {
        to.collect_seq(self.older.iter().flatten().chain(&self.newest))
    }
}

impl<'de, S: Deserialize<'de>> Deserialize<'de> for PaneList<S> {
    fn deserialize<From: Deserializer<'de>>(from: From) -> Result<Self, From::Error> {
        let mut list = Self::default();
        Vec::deserialize(from)?.into_iter().for_each(|pane| list.insert(pane));
        Ok(list)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_sorted_set_through_many_runs() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut list = PaneList::default();
        let mut model = BTreeSet::new();
        for step in 0..12_000 {
            let start = random.i64(0..1000);
            if step > 4000 || random.u8(..3) == 0 {
                assert_eq!(list.remove(start).is_some(), model.remove(&start));
            } else if model.insert(start) {
                list.insert(Pane { start, last: start, tuples: 1, shown: 0, state: () });
            }
            let at = random.i64(-1..1001);
            assert_eq!(list.up_to(at).map(|it| &it.start), model.range(..=at).next_back());
            assert_eq!(list.get_mut(at).is_some(), model.contains(&at));
            assert_eq!(list.first().map(|it| &it.start), model.first());
            assert!(list.since(at).map(|it| &it.start).eq(model.range(at..)));
        }
    }
}
