//! Settles the inputs that outlive `execute`, and carries out other threads' commands.

use std::sync::atomic::Ordering::Relaxed;

use storm_topology::metrics::FailKind;

use super::BoltExecutor;
use super::failures::Failure;
use crate::Error;
use crate::engine::acking::acks::TreeEvent;
use crate::engine::acking::unsettled::HeldInput;
use crate::engine::failure::policy::{Action, Hook};
use crate::engine::failure::retry_queue::Wait;
use crate::engine::transport::inbox::{Command, RemoteEmit, Settlement};

impl BoltExecutor {
    /// Carries out commands in order, as far as backpressure allows. Returns whether any was.
    pub(super) fn serve_commands(&mut self) -> bool {
        if self.commands.is_empty() {
            self.shared.handle(self.me).inbox.take_commands(&mut self.commands);
        }
        self.serve_commands_while(|executor| !executor.out.outbox.channels.congested)
    }

    /// Carries out every command that has come, whatever the backpressure, for a task that is
    /// about to be replaced.
    pub(super) fn serve_settlements(&mut self) {
        self.shared.handle(self.me).inbox.take_commands(&mut self.commands);
        self.serve_commands_while(|_| true);
    }

    fn serve_commands_while(&mut self, may_emit: impl Fn(&Self) -> bool) -> bool {
        let mut served = false;
        loop {
            let may_emit = may_emit(self);
            let next =
                self.commands.pop_front_if(|next| may_emit || matches!(next, Command::Settle(..)));
            match next {
                Some(Command::Emit(emit)) if emit.retired.load(Relaxed) => {}
                Some(Command::Emit(emit)) => self.emit_for(&emit),
                Some(Command::Settle(id, settlement)) => self.settle(id, settlement),
                None => return served,
            }
            served = true;
            self.schedule.lingering_since = None;
        }
    }

    fn emit_for(&mut self, emit: &RemoteEmit) {
        let at = self.index_of(emit.from);
        self.leave_input(at);
        if let Err(error) = self.out.emit_remote(emit) {
            self.tasks[at].context().report_error(&error);
            self.crash_if_fatal(at, &error);
        }
    }

    fn settle(&mut self, id: u64, settlement: Settlement) {
        let outbox = &mut self.out.outbox;
        let now = self.shared.clock.now();
        if let Settlement::ResetTimeout = settlement {
            if let Some(held) = self.out.holds.get_mut(id) {
                held.quiet_since = Some(now);
                outbox.notify(&held.roots, held.task, &TreeEvent::ResetTimeout);
                outbox.timeout_extender.on_progress(&self.shared, now);
            }
            return;
        }
        let Some(held) = self.out.holds.remove(id) else { return };
        match settlement {
            Settlement::Fail(error) => {
                let failure = Failure { error, had_effects: self.had_effects(&held) };
                self.input_failed(held, Hook::Held, &failure);
            }
            Settlement::FailWithBatch(error) => {
                let failure = Failure { error, had_effects: self.had_effects(&held) };
                self.input_failed(held, Hook::HeldBatch, &failure);
            }
            Settlement::Reject(rejected) => self.reject_input(held, rejected.0, &rejected.1),
            Settlement::Ack | Settlement::ResetTimeout => {
                let stats = &mut self.inputs[held.input];
                stats.acked += 1;
                stats.process_latency.record(now.saturating_sub(held.held_at), 1);
                self.out.outbox.ack(&held.roots, held.edge);
                self.settle_order(held.order, &held.tuple);
            }
        }
    }

    /// Acks the inputs that waited for a flush or, given the event of its failure, fails them.
    pub(super) fn settle_deferred(&mut self, at: usize, failure: Option<TreeEvent>) {
        let id = self.tasks[at].id();
        let deferred = &mut self.tasks[at].deferred;
        let outbox = &mut self.out.outbox;
        for (stats, count) in self.inputs.iter_mut().zip(&deferred.counts) {
            *(if failure.is_some() { &mut stats.failed } else { &mut stats.acked }) += count;
        }
        let has_failed = failure.is_some();
        if let Some(event) = failure {
            outbox.notify(&deferred.roots, id, &event);
            let count = deferred.untracked - deferred.copies.len() as u64;
            if count > 0 {
                self.shared.lose(
                    outbox.me,
                    id,
                    &format_args!("{count} unflushed inputs that no spout can replay are lost"),
                );
            }
        } else {
            for (root, edges) in deferred.roots.iter().zip(&deferred.edges) {
                outbox.ack(&[*root], *edges);
            }
            let now = self.shared.clock.now();
            for &(input, began, weight) in &deferred.samples {
                self.inputs[input].process_latency.record(now.saturating_sub(began), weight.into());
            }
        }
        let copies = if has_failed { std::mem::take(&mut deferred.copies) } else { Vec::new() };
        deferred.clear();
        copies.into_iter().for_each(|copy| self.keep_for_retry(copy, 0, Wait::Stalled));
    }

    /// Has all that a crashed task had not settled come again, using up no record's retries.
    pub(super) fn take_back_inputs(&mut self, at: usize, why: &Error) {
        let task = self.tasks[at].id();
        for (id, held) in self.out.holds.remove_task(task) {
            if self.retries.is_waiting(held.order) {
                self.out.holds.insert(id, held);
                continue;
            }
            let failure = Failure { error: Error::retry(why), had_effects: false };
            if self.decide(at, Hook::Held, &failure, !held.roots.is_empty()) == Action::Retry {
                let retries_used = self.retries.retries_used(held.order);
                self.keep_for_retry(held, retries_used, Wait::Ready);
            } else {
                self.abandon_input(held, why);
            }
        }
        self.settle_deferred(at, Some(TreeEvent::failed(FailKind::Restarted, &why.to_string())));
    }

    /// Gives up waiting for all that a task has not settled.
    pub(super) fn abandon(&mut self, at: usize, why: &Error) {
        for (_, held) in self.out.holds.remove_task(self.tasks[at].id()) {
            self.abandon_input(held, why);
        }
        self.settle_deferred(at, Some(TreeEvent::failed(FailKind::Restarted, &why.to_string())));
    }

    fn abandon_input(&mut self, held: HeldInput, why: &Error) {
        if held.roots.is_empty() && !self.shared.plan.replays() {
            return self.reject_input(held, None, &format!("it was held and never acked: {why}"));
        }
        if held.roots.is_empty() {
            let problem = format_args!("a held input was never acked: {why}");
            self.shared.lose(self.out.outbox.me, held.task, &problem);
        }
        self.inputs[held.input].failed += 1;
        let event = TreeEvent::failed(FailKind::Restarted, &why.to_string());
        self.out.outbox.notify(&held.roots, held.task, &event);
        self.settle_order(held.order, &held.tuple);
    }
}
