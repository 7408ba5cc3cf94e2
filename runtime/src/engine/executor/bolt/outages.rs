//! Tells the worker's [`Evidence`] what succeeds and fails at this executor, and shows the bolt as
//! waiting while nothing succeeds.

use std::time::Duration;

use parking_lot::MutexGuard;
use storm_topology::config::MAX_FAILING_SECS;

use super::BoltExecutor;
use crate::dead_letters::Destination;
use crate::engine::failure::evidence::{Culprit, Evidence, Input};
use crate::engine::failure::policy::Action;
use crate::{Error, ErrorKind};

/// A bolt that has had no failure for this long no longer shows as waiting.
const FAILING_SHOWN_FOR: Duration = Duration::from_secs(30);

/// What an executor knows of its own successes and failures.
#[derive(Default)]
pub(super) struct Tally {
    /// How many of the inputs that count as acked were rejected.
    rejected: u64,
    /// How many timers have fired without an error.
    timers: u64,
    /// How many failures were shown to be their records' own.
    proven_failures: u64,
    /// How many successes the worker's evidence has been told of.
    reported: u64,
    /// The bolt's successes when a flush last failed.
    at_failed_flush: Option<u64>,
    /// What the latest flush led to, if it failed.
    last_flush: Option<Action>,
    /// The record that was last kept for a retry, unless an input has succeeded since.
    last_retried: Option<u64>,
    /// When an input last failed, if the bolt shows as waiting for an outage to end.
    last_failure: Option<Duration>,
}

impl Tally {
    pub fn record_reject(&mut self) {
        self.rejected += 1;
    }

    pub fn record_timer(&mut self) {
        self.timers += 1;
    }

    pub fn record_flush(&mut self, failed: Option<Action>) {
        self.last_flush = failed;
    }

    pub fn last_flush_rolled_back(&self) -> bool {
        self.last_flush == Some(Action::RollBack)
    }

    pub fn record_retry(&mut self, record: u64) {
        self.last_retried = Some(record);
    }

    pub fn take_last_retried(&mut self) -> Option<u64> {
        self.last_retried.take()
    }

    pub fn is_waiting(&self) -> bool {
        self.last_failure.is_some()
    }
}

impl BoltExecutor {
    pub(super) fn evidence(&self) -> MutexGuard<'_, Evidence> {
        self.shared.evidence[self.component].lock()
    }

    fn acked(&self) -> u64 {
        self.inputs.iter().map(|input| input.acked).sum()
    }

    /// Has a task back off. Each ack, and each failure that is shown to be a record's own, makes the
    /// next back-off start from the shortest.
    pub(super) fn back_off(&mut self, at: usize, error: &Error) {
        let progress = self.acked() + self.tally.proven_failures;
        self.tasks[at].back_off(progress, error);
    }

    /// Notes a record's failure. Returns what that says of it, and how often it had failed before.
    pub(super) fn judge(&mut self, record: u64, is_last: bool) -> (Culprit, u32) {
        self.report_successes();
        let input = match is_last {
            true if self.is_overdue() => Input::LongEnded,
            true => Input::Ended,
            false => Input::GoesOn,
        };
        let (culprit, earlier) = self.evidence().failed(record, input, self.shared.clock.now());
        // A spout may replay a record for ever, and that is no progress.
        let is_bounded = earlier <= self.settings.max_retries.saturating_mul(2);
        self.tally.proven_failures += u64::from(culprit == Culprit::Record && is_bounded);
        (culprit, earlier)
    }

    /// Tells the bolt's other tasks of this executor's successes. Returns those of them all.
    pub(super) fn report_successes(&mut self) -> u64 {
        let successes = self.acked() + self.tally.timers - self.tally.rejected;
        let new = successes - std::mem::replace(&mut self.tally.reported, successes);
        let mut evidence = self.shared.evidence[self.component].lock();
        evidence.succeeded(new);
        self.tally.last_retried.take_if(|_| new > 0);
        if evidence.failing_since().is_none() && self.tally.last_failure.take().is_some() {
            self.out.outbox.monitor().set_outage(false);
        }
        evidence.successes()
    }

    /// Whether nothing has succeeded since a flush last failed with such a plain error.
    pub(super) fn flush_meets_outage(&mut self, error: &Error) -> bool {
        let successes = self.report_successes();
        let is_repeat = self.tally.at_failed_flush.replace(successes) == Some(successes);
        let is_outage = is_repeat && error.kind() == ErrorKind::Retry;
        if is_outage {
            self.start_waiting(error);
        }
        is_outage
    }

    /// Says that the bolt waits, since nothing succeeds at it. A local run does so only for a while.
    pub(super) fn start_waiting(&mut self, error: &Error) {
        self.show_waiting(error);
        if self.is_overdue() && !self.evidence().has_few_failures() {
            let secs = self.settings.max_failing.as_secs();
            self.tasks[0].context().halt_local_run(&format!(
                "has failed every record for {secs} s (`{MAX_FAILING_SECS}`), and none of them \
                 counts as done: {error}"
            ));
        }
    }

    /// Says that the bolt waits, for as long as it takes.
    pub(super) fn show_waiting(&mut self, error: &Error) {
        let now = self.shared.clock.now();
        if self.evidence().start_waiting(now) {
            self.tasks[0].context().report_error(format_args!(
                "no record succeeds, so it waits as in an outage and gives up on none: {error}"
            ));
        }
        self.tally.last_failure = Some(now);
        self.out.outbox.monitor().set_outage(true);
    }

    /// Whether a local run whose input ends has waited for long enough.
    pub(super) fn is_overdue(&self) -> bool {
        let since = self.evidence().failing_since();
        let plan = &self.shared.plan;
        since.is_some_and(|since| self.shared.clock.now() >= since + self.settings.max_failing)
            && plan.input_ends
            && matches!(plan.site.dead_letters, Destination::File(_))
    }

    /// Stops showing the bolt as waiting once its failures have ceased.
    pub(super) fn review_waiting(&mut self, now: Duration) {
        if self.tally.is_waiting() {
            self.report_successes();
        }
        let has_ceased = |last: &mut Duration| now >= *last + FAILING_SHOWN_FOR;
        if self.retries.is_empty() && self.tally.last_failure.take_if(has_ceased).is_some() {
            self.out.outbox.monitor().set_outage(false);
        }
    }
}
