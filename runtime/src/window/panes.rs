//! The open windows of one key, as pure functions of positions: microseconds, or tuples so far.
//!
//! A tuple is added to one pane, however many windows hold it. A fixed window is a run of panes,
//! and a session is one pane that swallows its neighbours.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Aggregate;
use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Count,
    Clock,
    Event,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(Basis, i64, i64)", into = "(Basis, i64, i64)")]
pub struct Shape {
    pub basis: Basis,
    /// Of a session, the gap.
    pub size: i64,
    /// Zero for sessions.
    pub slide: i64,
    /// Of a pane: the greatest that divides both size and slide.
    pub width: i64,
}

impl Shape {
    pub fn fixed(basis: Basis, size: i64, slide: i64) -> Self {
        let (mut width, mut rest) = (size, slide);
        while rest != 0 {
            (width, rest) = (rest, width % rest);
        }
        Self { basis, size, slide, width }
    }

    pub fn session(basis: Basis, gap: i64) -> Self {
        Self::fixed(basis, gap, 0)
    }

    fn is_session(&self) -> bool {
        self.slide == 0
    }

    /// The end of the first fixed window that holds `at`.
    fn first_end(&self, at: i64) -> i64 {
        (at.div_euclid(self.slide) + 1) * self.slide
    }

    /// Whether every window that could hold `at` is open while the watermark is at `passed`.
    pub fn is_ahead(&self, at: i64, passed: i64) -> bool {
        at > passed || (!self.is_session() && self.first_end(at) - 1 > passed)
    }
}

impl From<(Basis, i64, i64)> for Shape {
    fn from((basis, size, slide): (Basis, i64, i64)) -> Self {
        Self::fixed(basis, size, slide)
    }
}

impl From<Shape> for (Basis, i64, i64) {
    fn from(shape: Shape) -> Self {
        (shape.basis, shape.size, shape.slide)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Pane<S> {
    pub start: i64,
    /// The greatest position of its tuples.
    pub last: i64,
    pub tuples: u64,
    pub state: S,
}

impl<S> Pane<S> {
    #[inline]
    pub fn add(&mut self, at: i64, add: impl FnOnce(&mut S) -> Result<()>) -> Result<()> {
        add(&mut self.state)?;
        (self.last, self.tuples) = (self.last.max(at), self.tuples + 1);
        Ok(())
    }
}

/// A window that has fired.
pub struct Window<S> {
    pub start: i64,
    pub end: i64,
    pub state: S,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Panes<S> {
    /// Stored, since an update may change the sizes under open windows.
    pub shape: Shape,
    /// The end of the last fixed window that fired.
    pub fired: Option<i64>,
    /// In order, with no overlap.
    pub panes: VecDeque<Pane<S>>,
}

impl<S: Default + Clone> Panes<S> {
    pub fn new(shape: Shape) -> Self {
        Self { shape, fired: None, panes: VecDeque::with_capacity(1) }
    }

    /// Takes over the panes of a key that has become one with this. Panes that overlap are merged
    /// when their window fires.
    pub fn unite(&mut self, mut other: Self) {
        if self.shape.basis == Basis::Count {
            // The other key's tuples fill this key's newest pane, so that none is left out.
            let (start, last) = self.panes.back().map_or((0, 0), |pane| (pane.start, pane.last));
            other.panes.iter_mut().for_each(|pane| (pane.start, pane.last) = (start, last));
        } else {
            self.fired = self.fired.max(other.fired);
        }
        self.panes.append(&mut other.panes);
        self.panes.make_contiguous().sort_by_key(|pane| pane.start);
    }

    /// The position of the next tuple in a window of a count.
    pub fn next_position(&self) -> i64 {
        self.panes.back().map_or(0, |pane| pane.last + 1)
    }

    /// Whether a tuple at `at` would still be counted in all of its windows.
    pub fn admits(&self, at: i64, passed: Option<i64>) -> bool {
        let passed = passed.max(self.fired.map(|end| end - 1));
        passed.is_none_or(|passed| self.shape.is_ahead(at, passed))
            || (self.shape.is_session() && self.holder(at).is_some())
    }

    /// The newest pane, if a tuple at the time `at` is not late and belongs there. Adding to it
    /// makes no window end sooner.
    #[inline]
    pub fn newest_for(&mut self, at: i64, passed: Option<i64>) -> Option<&mut Pane<S>> {
        let newest = self.panes.back()?;
        let fits = (newest.start..self.end_of(newest)).contains(&at)
            && passed < Some(at)
            && self.fired <= Some(at);
        self.panes.back_mut().filter(|_| fits)
    }

    /// The pane that `at` falls in.
    #[inline]
    fn holder(&self, at: i64) -> Option<usize> {
        let index = match self.panes.back()?.start <= at {
            true => self.panes.len() - 1,
            false => self.panes.partition_point(|pane| pane.start <= at).checked_sub(1)?,
        };
        (at < self.end_of(&self.panes[index])).then_some(index)
    }

    fn end_of(&self, pane: &Pane<S>) -> i64 {
        self.shape.width + if self.shape.is_session() { pane.last } else { pane.start }
    }

    /// Has `add` put one tuple in the pane of `at`. If it fails, nothing has changed.
    #[inline]
    pub fn add<A: Aggregate<State = S>>(
        &mut self,
        at: i64,
        aggregate: &A,
        add: impl FnOnce(&mut S) -> Result<()>,
    ) -> Result<()> {
        let Some(index) = self.holder(at) else {
            let mut state = S::default();
            add(&mut state)?;
            self.insert(Pane { start: at, last: at, tuples: 1, state }, aggregate);
            return Ok(());
        };
        self.panes[index].add(at, add)?;
        self.absorb_after(index, aggregate);
        Ok(())
    }

    /// Takes in a pane of this shape, or one whose tuples all have one position.
    pub fn insert<A: Aggregate<State = S>>(&mut self, mut pane: Pane<S>, aggregate: &A) {
        if !self.shape.is_session() {
            pane.start -= pane.start.rem_euclid(self.shape.width);
        }
        let holder = self.holder(pane.start);
        let index = self.panes.partition_point(|other| other.start <= pane.start);
        self.panes.insert(index, pane);
        self.absorb_after(holder.unwrap_or(index), aggregate);
    }

    #[inline]
    fn absorb_after<A: Aggregate<State = S>>(&mut self, index: usize, aggregate: &A) {
        while self.panes.get(index + 1).is_some_and(|it| it.start < self.end_of(&self.panes[index]))
            && let Some(next) = self.panes.remove(index + 1)
        {
            let pane = &mut self.panes[index];
            aggregate.merge(&mut pane.state, &next.state);
            (pane.last, pane.tuples) = (pane.last.max(next.last), pane.tuples + next.tuples);
        }
    }

    /// The end of the next window to fire.
    #[inline]
    pub fn due(&self) -> Option<i64> {
        let first = self.panes.front()?;
        if self.shape.is_session() {
            return Some(self.end_of(first));
        }
        Some(self.shape.first_end(first.start.max(self.fired.unwrap_or(i64::MIN))))
    }

    /// Fires the next window, if it ends at or before `until`.
    pub fn fire<A: Aggregate<State = S>>(
        &mut self,
        until: i64,
        aggregate: &A,
    ) -> Option<Window<S>> {
        if self.shape.is_session() && !self.panes.is_empty() {
            // Sessions overlap only after `unite`.
            self.absorb_after(0, aggregate);
        }
        let end = self.due().filter(|&end| end <= until)?;
        let Shape { basis, size, slide, .. } = self.shape;
        if self.shape.is_session() {
            return self.panes.pop_front().map(|it| Window {
                start: it.start,
                end,
                state: it.state,
            });
        }
        // Windows of a count do not slide on past their last tuple.
        if basis == Basis::Count && self.fired >= Some(self.next_position()) {
            self.panes.clear();
            return None;
        }
        let (start, mut merged) = (end - size, None::<S>);
        while let Some(pane) = self.panes.pop_front_if(|pane| pane.start < start + slide) {
            match &mut merged {
                Some(state) => aggregate.merge(state, &pane.state),
                None => merged = Some(pane.state),
            }
        }
        let mut state = merged.unwrap_or_default();
        for pane in self.panes.iter().take_while(|pane| pane.start < end) {
            aggregate.merge(&mut state, &pane.state);
        }
        self.fired = Some(end);
        Some(Window { start, end, state })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn the_stored_form_never_changes() {
        let stored = r#"{"fired":20,"panes":[{"last":24,"start":20,"state":7,"tuples":2}],"shape":["event",30,20]}"#;
        let panes: Panes<i64> = serde_json::from_str(stored).unwrap();
        assert_eq!((panes.shape.width, panes.due()), (10, Some(40)));
        assert_eq!(Value::from_serde(&panes).unwrap().to_string(), stored);
    }
}
