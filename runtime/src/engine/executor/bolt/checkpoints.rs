//! A bolt executor's part in checkpoints: snapshots at barriers, commits, and rollbacks.

use std::time::Duration;

use super::BoltExecutor;
use super::failures::Failure;
use crate::engine::checkpoint_shared::{ExecutorSnapshot, Resume, RollbackCause, TaskShare};
use crate::engine::executor::{ExecutorInit, Recoverable, RunState};
use crate::engine::failure::policy::Hook;
use crate::engine::routing::outbox::Outbox;
use crate::engine::transport::intake::Intake;
use crate::engine::transport::senders::EndOfInput;
use crate::error::guarded;
use crate::state::snapshot::TaskSnapshot;
use crate::state::task::TaskState;
use crate::{Entries, Error};

pub(super) struct CheckpointState {
    run_state: RunState,
    /// Whether the bolt's entries are output that waits for a commit.
    is_sink: bool,
    /// The number of a commit of which some task is yet to hear.
    committed: Option<u64>,
}

impl CheckpointState {
    pub fn new(init: &ExecutorInit) -> Self {
        let rolls_back = init.shared.plan.mode.rolls_back();
        Self {
            run_state: if rolls_back { RunState::Parked } else { RunState::Running },
            is_sink: init.keeps().is_some_and(|keeps| keeps.is_sink),
            committed: None,
        }
    }
}

impl Recoverable for BoltExecutor {
    fn outbox(&self) -> &Outbox {
        &self.out.outbox
    }

    fn run_state(&mut self) -> &mut RunState {
        &mut self.checkpoints.run_state
    }

    fn drop_work(&mut self) {
        // The failure that is to blame for the rollback may be among the settlements.
        self.serve_settlements();
        for task in &mut self.tasks {
            self.out.holds.remove_task(task.id());
            task.deferred.clear();
            task.reset();
            let host = task.instance.opened().and_then(|bolt| bolt.as_host());
            if host.is_some_and(|host| guarded(|| host.roll_back()).is_ok()) {
                continue;
            }
            task.instance.retire_context();
            if let Err(error) = task.instance.close(|bolt| bolt.close()) {
                tracing::warn!("closing a task for a rollback failed: {error}");
            }
        }
        self.retries.clear();
        self.lineup.iter_mut().for_each(|lineup| lineup.clear());
        if let Some(hosted) = &mut self.hosted {
            hosted.roll_back(&self.out);
        }
        self.out.states.iter_mut().for_each(TaskState::discard);
        self.out.outbox.reset(None);
        self.intake = Intake::new(self.shared.clone(), self.me);
        self.checkpoints.committed = None;
    }

    fn restore(&mut self, Resume { record, tasks, replayed, .. }: Resume, now: Duration) {
        debug_assert_eq!(self.out.holds.len(), 0, "no input outlives its attempt");
        self.out.outbox.reset(record.sent);
        self.out.states = tasks;
        self.time.restart(record.seen);
        // A reset of the watermark opens the windows again too.
        self.out.set_windows_closed(record.closed.min(record.seen));
        self.schedule.lingering_since = None;
        for task in &mut self.tasks {
            task.set_finished(record.finished);
            task.context().set_restored(record.entries.clone());
        }
        let suspects = self.evidence().suspects(self.settings.max_retries, now);
        self.suspects = suspects;
        self.start_replay(replayed.as_deref());
    }
}

impl BoltExecutor {
    /// Pauses each task whose state has to leave memory, for as long as the disk refuses it.
    pub(super) fn spill_state(&mut self) {
        for at in 0..self.tasks.len() {
            if self.tasks[at].instance.is_running()
                && let Err(error) = self.out.states[at].recover()
            {
                self.state_failed(at, error);
            }
        }
    }

    /// Rolls back if a task's state could not be read. Returns whether it does.
    pub(super) fn roll_back_torn_state(&mut self) -> bool {
        let mut states = self.out.states.iter().enumerate();
        let torn = states.find_map(|(at, state)| Some((at, state.torn_by()?.clone())));
        torn.map(|(at, error)| self.roll_back(at, RollbackCause::Outage, &error)).is_some()
    }

    /// Deals with an error of a task's state that came outside any call of the bolt.
    pub(super) fn state_failed(&mut self, at: usize, error: Error) {
        self.hook_failed(at, (Hook::Snapshot, "state"), &Failure { error, had_effects: false });
    }

    /// Tells the tasks of a commit. One that fails takes no input until it has succeeded.
    pub(super) fn serve_commit(&mut self, committed: Option<u64>) -> bool {
        if committed.is_some() {
            self.checkpoints.committed = committed;
            self.tasks.iter_mut().for_each(|task| task.set_needs_commit(true));
        }
        let Some(number) = self.checkpoints.committed else { return false };
        let mut served = false;
        for at in 0..self.tasks.len() {
            let task = &self.tasks[at];
            // A crashed task that is not rolled back has kept nothing to commit.
            if !task.needs_commit() || (task.instance.is_open() && !task.instance.is_running()) {
                continue;
            }
            served = true;
            match self.call(at, |bolt, _| bolt.committed(number)) {
                Ok(()) => self.tasks[at].set_needs_commit(false),
                Err(failure) => {
                    self.hook_failed(at, (Hook::Commit, "commit"), &failure);
                    self.crash_if_fatal(at, &failure.error);
                }
            }
        }
        if self.tasks.iter().all(|task| !task.needs_commit()) {
            self.checkpoints.committed = None;
            self.shared.checkpoints.applied(self.me, number);
        }
        served
    }

    /// Takes a snapshot and passes the barrier on, once all barriers are in and the tasks are ready.
    pub(super) fn serve_barrier(&mut self, now: Duration) -> bool {
        let Some(number) = self.intake.barrier() else { return false };
        debug_assert!(self.intake.current.is_none(), "a barrier follows the batches before it");
        let has_ended = self.intake.has_ended();
        let are_ready = self.tasks.iter().all(|task| task.is_ready_for_snapshot(has_ended));
        if !are_ready || self.has_due_timers() || self.is_twin_busy() {
            return false;
        }
        // A sink must know whether a stop follows, which only the leader's message says.
        let is_sink = self.shared.plan.components[self.component].spec.state.is_sink;
        if is_sink && self.shared.checkpoints.barrier(number).is_none() {
            return false;
        }
        let needs_input = self.retries.is_stuck();
        let held_since = self.out.holds.untracked_since().filter(|_| self.shared.plan.replays());
        let shares = match held_since {
            // The inputs behind the barrier may show whether it is the records that are at fault.
            _ if needs_input => Err(format!(
                "bolt {:?} has inputs that wait to be tried again",
                self.out.outbox.monitor().component
            )),
            _ if self.has_retries() => return false,
            None => match self.snapshot(number, now) {
                Some(shares) => Ok(shares),
                None => return true,
            },
            Some(since) if now < since + self.settings.checkpoint_timeout => return false,
            Some(_) => Err(format!(
                "bolt {:?} has held an input for {} s without an ack. Inputs that wait for \
                 other inputs belong in managed state",
                self.out.outbox.monitor().component,
                self.settings.checkpoint_timeout.as_secs()
            )),
        };
        self.out.outbox.send_barrier(number);
        self.intake.pass_barrier();
        if shares.is_ok() {
            self.replay.end();
        }
        self.shared.checkpoints.submit_snapshot(ExecutorSnapshot {
            number,
            executor: self.me,
            shares,
            finished: self.out.outbox.channels.has_ended(),
            needs_input,
            pause: self.shared.clock.now() - now,
        });
        true
    }

    /// Gives `None` if a task has failed to take its own snapshot.
    fn snapshot(&mut self, number: u64, now: Duration) -> Option<Vec<TaskShare>> {
        debug_assert!(self.tasks.iter().all(|task| task.deferred.len() == 0), "all is flushed");
        let mut all_entries = Vec::new();
        for at in 0..self.tasks.len() {
            all_entries.push(self.take_entries(at, number)?);
        }
        if self.roll_back_torn_state() {
            return None;
        }
        // What other threads have emitted by now comes from inputs that the checkpoint covers.
        self.serve_settlements();
        self.pass_watermark(now, true);
        self.shared.dead_letters.seal(self.me);
        let common = TaskSnapshot {
            entries: Entries::default(),
            seen: self.time.seen(),
            sent: self.out.outbox.watermarks.highest,
            finished: self.intake.end() == EndOfInput::Exhausted,
            closed: self.out.windows_closed(),
        };
        let wall = self.out.wall_time();
        let tasks = self.tasks.iter().zip(&mut self.out.states).zip(all_entries);
        let shares = tasks.map(|((task, state), entries)| TaskShare {
            index: task.context().task_index() as u32,
            has_unpublished: self.checkpoints.is_sink && !entries.is_empty(),
            record: TaskSnapshot { entries, ..common },
            states: state.snapshot(wall),
        });
        Some(shares.collect())
    }

    /// Calls a task's `snapshot` hook, and deals with its failure.
    fn take_entries(&mut self, at: usize, number: u64) -> Option<Entries> {
        let mut entries = Entries::new(number);
        entries.precedes_stop = self.shared.checkpoints.barrier(number).is_some_and(|it| it.settle);
        let mut taken = self.call(at, |bolt, out| bolt.snapshot(&mut entries, out));
        let spec = &self.shared.plan.components[self.component].spec;
        if !entries.is_empty() && !spec.keeps.entries && !self.checkpoints.is_sink {
            let error = Error::fatal("it puts entries, and its `declare` does not say so");
            taken = Err(Failure { error, had_effects: false });
        }
        if let Err(failure) = taken {
            self.hook_failed(at, (Hook::Snapshot, "snapshot"), &failure);
            return None;
        }
        Some(entries)
    }
}
