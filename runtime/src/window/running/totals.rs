//! What an aggregate over all time keeps for one key.

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::spill::Head;
use crate::window::Aggregate;
use crate::window::items::Store;
use crate::window::outcome::Outcome;
use crate::window::pane::Pane;
use crate::window::panes::Panes;
use crate::{Result, StateValue, Timestamp};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(bound(deserialize = "S: StateValue"))]
pub struct Totals<S> {
    /// There is one pane, unless the key's event times have gaps as long as the expiry. The newest
    /// is the key's result.
    pub panes: Panes<S>,
    /// The time of the one timer that the key heeds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    timer: Option<i64>,
}

impl<S: StateValue + Default> Head for Totals<S> {
    type Item = Pane<S>;

    #[inline]
    fn is_paged(&self) -> bool {
        self.panes.is_paged()
    }

    fn take(&mut self) -> Self {
        std::mem::take(self)
    }
}

impl<S: StateValue + Default> Totals<S> {
    /// Whether it may need a row.
    pub fn is_changed(&self) -> bool {
        self.panes.is_paged()
            || self
                .panes
                .any(i64::MIN..i64::MAX, &mut Store::none(), Pane::has_changed)
                .unwrap_or(true)
    }

    /// Gives a row for each pane that has changed, and whose last tuple is at or before `until`.
    pub(super) fn show<A: Aggregate<State = S>>(
        &mut self,
        until: i64,
        plan: &Plan<A>,
        store: &mut Store<'_, S>,
        rows: &mut Vec<Outcome>,
    ) -> Result<()> {
        let mut from = i64::MIN;
        while let Some(pane) = self.panes.first_changed(from, store)?.filter(|it| it.last <= until)
        {
            rows.extend(self.row(pane.start, plan, store)?);
            from = pane.start + 1;
        }
        // The row of an earlier pane must not stand as the key's last.
        let is_overwritten = |it: &&Pane<S>| from > i64::MIN && it.start >= from && it.shown > 0;
        if let Some(start) = self.panes.newest().filter(is_overwritten).map(|newest| newest.start) {
            rows.extend(self.row(start, plan, store)?);
        }
        Ok(())
    }

    fn row<A: Aggregate<State = S>>(
        &mut self,
        start: i64,
        plan: &Plan<A>,
        store: &mut Store<'_, S>,
    ) -> Result<Option<Outcome>> {
        self.panes.mark_shown_at(start, store)?;
        self.panes.outcome(&plan.shape, start..start + 1, false, &plan.aggregate, store)
    }

    /// Returns when a timer must be set for the key to be looked at by `due`, unless one is.
    pub fn new_timer(&mut self, due: i64) -> Option<Timestamp> {
        let due = Timestamp::nearest(due);
        let is_sooner = self.timer.is_none_or(|timer| due.unix_micros() < timer);
        is_sooner.then(|| self.timer = Some(due.unix_micros())).map(|()| due)
    }

    /// Returns whether a timer that has fired is the one that it heeds.
    pub fn timer_fired(&mut self, at: Timestamp) -> bool {
        self.timer.take_if(|timer| *timer == at.unix_micros()).is_some()
    }
}
