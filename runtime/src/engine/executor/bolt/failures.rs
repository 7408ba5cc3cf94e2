//! Carries out what the failure policy decides, for a hook or for an input.

use std::time::Duration;

use storm_topology::config::MAX_RETRIES;

use super::BoltExecutor;
use crate::engine::acking::acks::{Terms, TreeEvent};
use crate::engine::acking::unsettled::HeldInput;
use crate::engine::checkpoint_shared::RollbackCause;
use crate::engine::clock::back_off;
use crate::engine::failure::evidence::{Culprit, fingerprint, gave_up};
use crate::engine::failure::policy::{Action, Facts, Hook, decide};
use crate::engine::failure::retry_queue::Wait;
use crate::{Error, ErrorKind, Guarantee, OwnedTuple, ToValue, Value};

/// How long an input waits after an outage that other inputs do not meet.
const OUTAGE_WAIT: Duration = Duration::from_secs(1);

/// A call that has returned an error.
pub(super) struct Failure {
    pub error: Error,
    pub had_effects: bool,
}

fn record_of(tuple: &OwnedTuple) -> u64 {
    fingerprint(&tuple.stream, tuple.values.iter().map(Value::to_value_ref))
}

impl BoltExecutor {
    pub(super) fn decide(
        &mut self,
        at: usize,
        hook: Hook,
        failure: &Failure,
        is_tracked: bool,
    ) -> Action {
        let kind = failure.error.kind();
        let keeps_state = kind == ErrorKind::Fatal && self.crash_needs_checkpoint(at);
        let facts = Facts { is_tracked, had_effects: failure.had_effects, keeps_state };
        decide(hook, kind, facts, self.shared.plan.recovery)
    }

    /// Whether a crash may have left state half changed, or lost what nothing would send again.
    fn crash_needs_checkpoint(&mut self, at: usize) -> bool {
        let plan = &self.shared.plan;
        let instance = self.tasks[at].instance.opened();
        let is_host = instance.is_some_and(|bolt| bolt.as_host().is_some());
        let can_go_on = is_host && !self.out.holds.values().any(|held| self.had_effects(held));
        !plan.components[self.component].spec.keeps.is_empty()
            || (plan.recovery.guarantee == Guarantee::ExactlyOnce && !can_go_on)
    }

    pub(super) fn had_effects(&self, held: &HeldInput) -> bool {
        let is_running = !self.retries.is_waiting(held.order);
        is_running && (held.had_effects || held.loose_effects != self.out.loose_effects())
    }

    /// Deals with a hook that has failed, but for the inputs that wait for a flush.
    pub(super) fn hook_failed(
        &mut self,
        at: usize,
        (hook, name): (Hook, &str),
        failure: &Failure,
    ) -> Action {
        let error = &failure.error;
        let is_tracked = self.tasks[at].deferred.untracked == 0;
        let action = self.decide(at, hook, failure, is_tracked);
        let problem = format_args!("{name}: {error}");
        match action {
            Action::Lose if hook == Hook::Finish => {
                self.out.outbox.monitor().lose(self.tasks[at].id(), &problem)
            }
            _ => self.tasks[at].context().report_error(problem),
        }
        match action {
            Action::Wait => self.back_off(at, &Error::outage(error)),
            Action::RollBack => {
                let is_outage = error.kind() == ErrorKind::Outage
                    || (hook == Hook::Flush && self.flush_meets_outage(error));
                let cause = if is_outage { RollbackCause::Outage } else { RollbackCause::Here };
                self.roll_back(at, cause, error);
            }
            _ => {}
        }
        action
    }

    /// Deals with an input that has failed. It is given back if the same call is to be made again.
    pub(super) fn input_failed(
        &mut self,
        held: HeldInput,
        hook: Hook,
        failure: &Failure,
    ) -> Option<HeldInput> {
        let at = self.index_of(held.task);
        let error = &failure.error;
        let action = self.decide(at, hook, failure, self.is_worth_a_replay(&held));
        let is_news = match hook {
            Hook::Held | Hook::HeldBatch => {
                error.kind() == ErrorKind::Fatal || action == Action::RollBack
            }
            _ => action != Action::Reject || error.kind() == ErrorKind::Fatal,
        };
        if is_news && !self.shared.checkpoints.is_suspended() {
            self.tasks[at].context().report_error(error);
        }
        match action {
            Action::Wait => {
                self.back_off(at, error);
                return Some(held);
            }
            Action::Reject => self.reject_input(held, None, &error.to_string()),
            Action::Retry => self.retry_later(held, hook, error),
            Action::Replay => self.fail_trees(held, hook, error),
            Action::RollBack if hook == Hook::HeldBatch => {
                self.roll_back(at, RollbackCause::Record(1), error)
            }
            Action::RollBack | Action::Lose | Action::Report => {
                self.inputs[held.input].failed += 1;
                self.out.outbox.notify(&held.roots, held.task, &TreeEvent::from_error(error));
                self.roll_back_for(at, record_of(&held.tuple), self.intake.has_ended(), error);
            }
        }
        self.crash_if_fatal(at, error);
        None
    }

    /// Whether spouts are to send a failed input's records again. An input that stems from several gets
    /// one such replay, as in Storm. More would repeat the good records, and use up their retries.
    fn is_worth_a_replay(&self, held: &HeldInput) -> bool {
        match held.roots.len() {
            0 => false,
            1 => true,
            _ => {
                self.settings.max_retries > 0 && !self.evidence().has_failed(record_of(&held.tuple))
            }
        }
    }

    /// Rejects `record`, or else the input itself, and acks the input.
    pub(super) fn reject_input(&mut self, held: HeldInput, record: Option<Value>, cause: &str) {
        let record = record.unwrap_or_else(|| held.tuple.to_record());
        self.out.reject_held(&held, &record, cause);
        self.inputs[held.input].acked += 1;
        self.tally.record_reject();
        self.settle_order(held.order, &held.tuple);
    }

    /// An input is done with, in whatever way.
    #[inline]
    pub(super) fn settle_order(&mut self, order: u64, tuple: &OwnedTuple) {
        if !self.retries.is_empty() && self.retries.remove(order) {
            self.evidence().settled(record_of(tuple));
        }
        self.out.outbox.input_settled(order);
    }

    fn retry_later(&mut self, held: HeldInput, hook: Hook, error: &Error) {
        let now = self.shared.clock.now();
        let max_retries = self.settings.max_retries;
        let record = record_of(&held.tuple);
        let (culprit, _) = self.judge(record, self.intake.has_ended());
        self.tally.record_retry(record);
        let used = self.retries.retries_used(held.order);
        self.inputs[held.input].failed += 1;
        let (used, wait) = match error.kind() {
            ErrorKind::Outage if culprit == Culprit::Record => {
                (used, Wait::Outage(now + OUTAGE_WAIT))
            }
            ErrorKind::Outage => (used, Wait::Stalled),
            _ if hook == Hook::HeldBatch
                && (culprit != Culprit::Service || self.replay.is_on()) =>
            {
                (used, Wait::Ready)
            }
            _ if hook == Hook::HeldBatch => {
                self.show_waiting(error);
                (used, Wait::Stalled)
            }
            _ if self.replay.is_on() => {
                return self.reject_input(held, None, &error.to_string());
            }
            _ if !culprit.uses_retry(used, max_retries) => {
                let would_be_lost = held.roots.is_empty() && !self.shared.plan.replays();
                if would_be_lost && self.is_overdue() {
                    // A run that halted would leave its spouts' positions past this input.
                    self.retries.try_all();
                    return self.reject_input(held, None, &error.to_string());
                }
                if would_be_lost {
                    self.show_waiting(error);
                } else {
                    self.start_waiting(error);
                }
                (used, Wait::Stalled)
            }
            _ if used >= max_retries => {
                return self.reject_input(held, None, &gave_up(max_retries, error));
            }
            // One that then succeeds has kept its place, also in the bolt's own state.
            _ if used == 0 && hook == Hook::Execute => (1, Wait::Ready),
            _ => (used + 1, Wait::BackOff(now + back_off(used + 1))),
        };
        self.keep_for_retry(held, used, wait);
    }

    pub(super) fn keep_for_retry(&mut self, held: HeldInput, retries_used: u32, wait: Wait) {
        let id = self.out.holds.new_id();
        self.retries.put(held.order, (id, held.tuple.size()), retries_used, wait);
        self.out.outbox.input_failed(held.order);
        self.out.holds.insert(id, HeldInput { is_retry: true, quiet_since: None, ..held });
    }

    /// Fails an input's trees, and tells their spouts whether that uses up a retry.
    fn fail_trees(&mut self, held: HeldInput, hook: Hook, error: &Error) {
        let terms = self.terms_of_failure(record_of(&held.tuple), hook, error);
        self.inputs[held.input].failed += 1;
        let event = TreeEvent::from_error(error).on_terms(terms);
        self.out.outbox.notify(&held.roots, held.task, &event);
        self.settle_order(held.order, &held.tuple);
    }

    fn terms_of_failure(&mut self, record: u64, hook: Hook, error: &Error) -> Terms {
        let max_retries = self.settings.max_retries;
        let spec = &self.shared.plan.components[self.component].spec;
        let has_own_limit = spec.config.contains_key(MAX_RETRIES);
        let mut terms =
            Terms { max_retries: has_own_limit.then_some(max_retries), ..Terms::default() };
        if error.kind() != ErrorKind::Outage {
            let (culprit, earlier) = self.judge(record, self.shared.plan.input_ends);
            terms.is_free = !culprit.uses_retry(earlier, max_retries);
            terms.is_unproven = culprit != Culprit::Record;
            terms.successes = self.evidence().proof_needed();
            if terms.is_free {
                self.start_waiting(error);
            }
            terms.is_free |= hook == Hook::HeldBatch;
        }
        terms
    }

    /// Rolls back, and counts that against a record unless its bolt fails every other too.
    pub(super) fn roll_back_for(&mut self, at: usize, record: u64, is_last: bool, error: &Error) {
        if error.kind() == ErrorKind::Outage {
            return self.roll_back(at, RollbackCause::Outage, error);
        }
        let (culprit, _) = self.judge(record, is_last);
        if self.replay.is_on() {
            // Spouts are paused, so no other record could show that it is this one's fault.
            self.evidence().exhaust(record, error.to_string());
            return self.roll_back(at, RollbackCause::Record(1), error);
        }
        let (rollbacks, counts) = self.evidence().rolled_back(
            record,
            (culprit, error.to_string()),
            self.shared.checkpoints.attempt(),
            self.settings.max_retries,
        );
        if !counts {
            self.start_waiting(error);
        }
        self.roll_back(at, RollbackCause::Record(if counts { rollbacks } else { u32::MAX }), error);
    }

    pub(super) fn roll_back(&mut self, at: usize, cause: RollbackCause, error: &Error) {
        self.tasks[at].set_paused(true);
        let id = &self.out.outbox.monitor().component;
        self.shared.roll_back(format!("bolt {id:?} failed: {error}"), cause);
    }

    /// A child that dies names the input to blame by failing it. If its death rolls back, that must
    /// count against the record, whose retries at this bolt go with the attempt.
    pub(super) fn blame_crash(&mut self, at: usize, failure: &Failure) {
        if failure.error.kind() != ErrorKind::Fatal {
            return;
        }
        self.serve_settlements();
        if let Some(record) = self.tally.take_last_retried()
            && !self.shared.checkpoints.is_suspended()
            && self.decide(at, Hook::Tick, failure, false) == Action::RollBack
        {
            self.roll_back_for(at, record, self.intake.has_ended(), &failure.error);
        }
    }

    /// Replaces a task after a fatal error.
    pub(super) fn crash_if_fatal(&mut self, at: usize, error: &Error) {
        if error.kind() != ErrorKind::Fatal || !self.tasks[at].instance.is_open() {
            return;
        }
        // Acks that came before the crash still count.
        self.serve_settlements();
        self.tasks[at].instance.retire_context();
        let failure = Failure { error: error.clone(), had_effects: false };
        if !self.shared.checkpoints.is_suspended()
            && self.decide(at, Hook::Tick, &failure, false) == Action::RollBack
        {
            self.roll_back(at, RollbackCause::Here, error);
        }
        self.take_back_inputs(at, error);
        let task = &mut self.tasks[at];
        task.reset();
        if let Err(error) = task.instance.close(|bolt| bolt.close()) {
            tracing::warn!("closing a crashed task failed too: {error}");
        }
        self.back_off(at, error);
    }
}
