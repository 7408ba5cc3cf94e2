//! A bolt executor's part in checkpoints: snapshots at barriers, commits, and rollbacks.

use std::time::Duration;

use storm_topology::state::UNPUBLISHED;

use super::BoltExecutor;
use super::failures::Failure;
use crate::engine::checkpoint_shared::{ChangedGroup, ExecutorSnapshot, Resume};
use crate::engine::failure::policy::Hook;
use crate::engine::transport::intake::Intake;
use crate::error::guarded;
use crate::state::task::{RECORDS, TaskSnapshot, TaskState, Unpublished};
use crate::{Entries, Error};

/// For how long after a rollback inputs are compared with those that have used up their retries.
const POISON_CHECK_FOR: Duration = Duration::from_secs(60);

impl BoltExecutor {
    /// Parks or resumes, as the worker has. Returns whether the executor may work.
    pub(super) fn follow_attempt(&mut self, now: Duration) -> bool {
        if !self.parked && self.shared.checkpoints.is_suspended() {
            self.park();
        }
        if self.parked
            && let Some(resume) = self.shared.checkpoints.take_resume(self.out.outbox.me)
        {
            self.resume(resume, now);
        }
        if now > self.resumed_at + POISON_CHECK_FOR {
            self.suspects.clear();
        }
        !self.parked
    }

    fn park(&mut self) {
        // The failure that is to blame may be among them.
        self.serve_settlements();
        for task in &mut self.tasks {
            self.out.holds.remove_task(task.instance.context.task_id());
            task.deferred.clear();
            (task.paused, task.needs_flush, task.flush_stalled) = (false, false, false);
            (task.needs_commit, task.next_tick) = (false, None);
            let host = task.instance.live.as_mut().and_then(|bolt| bolt.as_host());
            if host.is_some_and(|host| guarded(|| host.roll_back()).is_ok()) {
                continue;
            }
            task.instance.context.retire();
            if let Err(error) = task.instance.close(|bolt| bolt.close()) {
                tracing::warn!("closing a task for a rollback failed: {error}");
            }
        }
        self.retries.clear();
        self.out.states.fill_with(TaskState::default);
        self.out.outbox.reset(None);
        self.intake = Intake::new(self.shared.clone(), self.out.outbox.me);
        (self.parked, self.committed) = (true, None);
        self.shared.checkpoints.park(self.out.outbox.me);
    }

    fn resume(&mut self, Resume { record, tasks, replayed, .. }: Resume, now: Duration) {
        self.out.outbox.reset(record.sent);
        (self.out.states, self.time) =
            (tasks, crate::engine::executor::bolt::time::Time::from(record.seen));
        // A reset of the watermark opens the windows again too.
        self.out.closed = record.closed.min(record.seen);
        (self.parked, self.resumed_at, self.lingering_since) = (false, now, None);
        for task in &mut self.tasks {
            task.needs_finish = !record.finished;
            task.instance.context.set_restored(record.entries.clone());
        }
        let evidence = self.shared.evidence[self.component].lock();
        self.suspects = evidence.suspects(self.settings.max_retries, now);
        drop(evidence);
        self.is_replaying = replayed.is_some();
        self.take_replayed(&replayed.unwrap_or_default());
    }

    /// Tells the tasks of a commit. One that fails takes no input until it has succeeded.
    pub(super) fn serve_commit(&mut self, committed: Option<u64>) -> bool {
        if committed.is_some() {
            self.committed = committed;
            self.tasks.iter_mut().for_each(|task| task.needs_commit = true);
        }
        let Some(number) = self.committed else { return false };
        let mut served = false;
        for at in 0..self.tasks.len() {
            let task = &mut self.tasks[at];
            // A crashed task that is not rolled back has kept nothing to commit.
            if !task.needs_commit
                || (task.instance.live.is_some() && task.instance.ready().is_none())
            {
                continue;
            }
            served = true;
            match self.call(at, |bolt, _| bolt.committed(number)) {
                Ok(()) => self.tasks[at].needs_commit = false,
                Err(failure) => {
                    self.hook_failed(at, (Hook::Commit, "commit"), &failure);
                    self.crash_if_fatal(at, &failure.error);
                }
            }
        }
        if self.tasks.iter().all(|task| !task.needs_commit) {
            self.committed = None;
            self.shared.checkpoints.applied(self.out.outbox.me, number);
        }
        served
    }

    /// Takes a snapshot and passes the barrier on, once all barriers are in and the tasks are ready.
    pub(super) fn serve_barrier(&mut self, now: Duration) -> bool {
        let Some(number) = self.intake.barrier() else { return false };
        let has_ended = self.intake.has_ended();
        let is_busy = |task: &mut crate::engine::executor::bolt::Task| {
            task.needs_flush
                || task.needs_commit
                || (has_ended && task.needs_finish)
                || task.instance.ready().is_none()
        };
        if self.tasks.iter_mut().any(is_busy) || self.has_due_timers() {
            return false;
        }
        let needs_input = self.retries.is_stuck();
        let changes = match self.out.holds.untracked_since().filter(|_| self.shared.plan.replays())
        {
            // The inputs behind the barrier may show whether it is the records that are at fault.
            _ if needs_input => Err(format!(
                "bolt {:?} has inputs that wait to be tried again",
                self.out.outbox.monitor().component
            )),
            _ if self.has_retries() => return false,
            None => match self.snapshot(number, now) {
                Some(changes) => Ok(changes),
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
        self.is_replaying &= changes.is_err();
        let (executor, finished) = (self.out.outbox.me, self.out.outbox.channels.has_ended());
        let pause = self.shared.clock.now() - now;
        self.shared.checkpoints.submit_snapshot(ExecutorSnapshot {
            number,
            executor,
            changes,
            finished,
            needs_input,
            pause,
        });
        true
    }

    /// `None` if a task failed to take its own.
    fn snapshot(&mut self, number: u64, now: Duration) -> Option<Vec<ChangedGroup>> {
        let mut all_entries = Vec::new();
        for at in 0..self.tasks.len() {
            let mut entries = Entries::new(number);
            let mut taken = self.call(at, |bolt, out| bolt.snapshot(&mut entries, out));
            let spec = &self.shared.plan.components[self.component].spec;
            if !entries.is_empty() && !spec.keeps.entries && !self.is_sink {
                let error = Error::fatal("it puts entries, and its `declare` does not say so");
                taken = Err(Failure { error, had_effects: false });
            }
            if let Err(failure) = taken {
                self.hook_failed(at, (Hook::Snapshot, "snapshot"), &failure);
                return None;
            }
            all_entries.push(entries);
        }
        // What other threads have emitted by now comes from inputs that the checkpoint covers.
        self.serve_settlements();
        self.pass_watermark(now, true);
        self.shared.dead_letters.seal(self.out.outbox.me);
        let (seen, sent) = (self.time.seen, self.out.outbox.watermarks.highest);
        let finished = self.intake.ended() == Some(true);
        let mut changes = Vec::<ChangedGroup>::new();
        for ((task, state), entries) in self.tasks.iter().zip(&mut self.out.states).zip(all_entries)
        {
            let index = task.instance.context.task_index() as u32;
            if self.is_sink {
                changes.push(ChangedGroup::new(
                    UNPUBLISHED,
                    index,
                    Unpublished(!entries.is_empty()),
                ));
            }
            let record = TaskSnapshot { entries, seen, sent, finished, closed: self.out.closed };
            changes.push(ChangedGroup::new(RECORDS, index, record));
            for (state, table) in state.tables() {
                table.freeze(&mut |group, contents| {
                    changes.push(ChangedGroup { state, group, contents })
                });
            }
        }
        Some(changes)
    }
}
