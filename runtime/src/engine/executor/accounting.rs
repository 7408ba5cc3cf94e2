//! Accounts for an executor's time, and says when its counters are due to be published.

use std::time::Duration;

use storm_topology::metrics::{ExecutorState, ExecutorStats};

use super::{SWEEP, Step};
use crate::engine::routing::outbox::Outbox;

#[derive(Default)]
pub(crate) struct TimeAccounting {
    stepping: Duration,
    congested: Duration,
    congested_since: Option<Duration>,
    published: Option<Duration>,
    unpublished: bool,
}

impl TimeAccounting {
    pub fn begin_step(&mut self, outbox: &Outbox) -> Duration {
        let now = outbox.shared.clock.now();
        outbox.monitor().working(now);
        if let Some(since) = self.congested_since.take() {
            self.congested += now.saturating_sub(since);
        }
        now
    }

    /// Returns whether to publish now. A step that did not `matter` leaves nothing to publish.
    pub fn end_step(
        &mut self,
        outbox: &Outbox,
        began: Duration,
        mattered: bool,
        step: &mut Step,
    ) -> bool {
        let clock = &outbox.shared.clock;
        let now = clock.now();
        let state =
            if let Step::Wait { state, .. } = step { *state } else { ExecutorState::Running };
        if mattered {
            self.stepping += now.saturating_sub(began);
        }
        if state == ExecutorState::Backpressure {
            self.congested_since = Some(now);
        }
        self.unpublished |= mattered || self.congested_since.is_some() || self.published.is_none();
        let next = self.published.map_or(now, |at| at + outbox.shared.tuning.publish_gap);
        let due = self.unpublished && (now >= next || state == ExecutorState::Finished);
        if due {
            self.published = Some(now);
            self.unpublished = false;
        }
        if let Step::Wait { deadline, .. } = step
            && (self.unpublished || self.congested_since.is_some())
        {
            deadline.by(self.published.map(|published| published + SWEEP));
        }
        due
    }

    /// The counters that spouts and bolts have in common.
    pub fn stats(&self, outbox: &Outbox) -> ExecutorStats {
        let errors = outbox.streams.len() - 1;
        let used = (outbox.streams.iter().enumerate())
            .filter(|(at, out)| *at != errors || out.stats.emitted > 0);
        ExecutorStats {
            outputs: used.map(|(_, out)| out.stats.clone()).collect(),
            rejected: outbox.rejected,
            late: outbox.late,
            busy_micros: self.stepping.saturating_sub(outbox.monitor().blocked()).as_micros()
                as u64,
            blocked_micros: self.congested.as_micros() as u64,
            ..ExecutorStats::default()
        }
    }
}
