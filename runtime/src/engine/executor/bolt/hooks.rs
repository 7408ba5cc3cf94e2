//! Calls a bolt's hooks.

use std::time::Duration;

use super::BoltExecutor;
use super::failures::Failure;
use super::task::Task;
use crate::collector::call::{AckOwner, CallOutcome};
use crate::engine::acking::acks::{Terms, TreeEvent};
use crate::engine::failure::policy::{Action, Hook};
use crate::error::guarded;
use crate::{Bolt, Collector, Entries, Result};

impl BoltExecutor {
    /// Opens, wakes and ticks the tasks that are due for it. Returns whether any was.
    pub(super) fn serve_tasks(&mut self, now: Duration) -> bool {
        let mut served = false;
        for at in 0..self.tasks.len() {
            let task = &mut self.tasks[at];
            served |= task.instance.open_if_due(now, |context| {
                let mut bolt = (self.make)();
                bolt.open(context)?;
                // The entries may be large, and whatever replaces this instance gets its own.
                context.set_restored(Entries::default());
                Ok(bolt)
            });
            if task.instance.is_running() && task.context().take_wake() {
                served = true;
                self.call_and_report(at, "wake", |bolt, out| bolt.wake(out));
            }
            if self.tasks[at].take_tick(now, self.out.holds.has_untracked()) {
                served = true;
                self.call_and_report(at, "tick", |bolt, out| bolt.tick(out));
            }
        }
        served
    }

    /// Calls a hook of a task that is open. Its emits are unanchored.
    pub(super) fn call(
        &mut self,
        at: usize,
        hook: impl FnOnce(&mut dyn Bolt, &mut Collector) -> Result<()>,
    ) -> Result<(), Failure> {
        self.out.begin_hook(self.tasks[at].id(), &[]);
        self.finish_call(at, hook)
    }

    /// Calls `flush`, whose emits are anchored to the inputs that wait for it.
    fn call_flush(&mut self, at: usize) -> Result<(), Failure> {
        self.out.begin_hook(self.tasks[at].id(), &self.tasks[at].deferred.roots);
        self.finish_call(at, |bolt, out| bolt.flush(out))
    }

    fn finish_call(
        &mut self,
        at: usize,
        hook: impl FnOnce(&mut dyn Bolt, &mut Collector) -> Result<()>,
    ) -> Result<(), Failure> {
        self.leave_input(at);
        let effects = self.out.effects();
        let bolt = self.tasks[at].instance.opened();
        let result = bolt.map_or(Ok(()), |bolt| guarded(|| hook(bolt.as_mut(), &mut self.out)));
        self.out.end_call();
        let had_effects = self.out.effects() != effects;
        let (_, result) = self.take_outcome(at, result);
        result.map_err(|error| Failure { error, had_effects })
    }

    /// Takes what a call has left in the collector, and pauses or resumes its task as it asks.
    #[inline]
    pub(super) fn take_outcome(&mut self, at: usize, result: Result<()>) -> (AckOwner, Result<()>) {
        let CallOutcome { result, ack_owner, pause } = self.out.take_outcome(result);
        if let Some(is_paused) = pause {
            self.tasks[at].set_paused(is_paused);
        }
        (ack_owner, result)
    }

    fn call_and_report(
        &mut self,
        at: usize,
        name: &str,
        hook: impl FnOnce(&mut dyn Bolt, &mut Collector) -> Result<()>,
    ) {
        let writes = self.out.keys.writes;
        if let Err(failure) = self.call(at, hook) {
            // Nothing makes this call again, so what it took out of the state would be lost.
            let failure = Failure { had_effects: self.out.keys.writes != writes, ..failure };
            self.blame_crash(at, &failure);
            self.hook_failed(at, (Hook::Tick, name), &failure);
            self.crash_if_fatal(at, &failure.error);
        }
    }

    /// Whether a flush waits for more inputs, even if the executor is idle. After a failed flush has
    /// rolled back, only the other records of a batch can show a sink which one is at fault.
    pub(super) fn gathers_inputs(&self) -> bool {
        self.tally.last_flush_rolled_back()
            && !self.intake.has_ended()
            && self.tasks.iter().any(Task::may_gather)
    }

    pub(super) fn run_flush_hooks(&mut self) -> bool {
        let mut flushed = false;
        for at in 0..self.tasks.len() {
            if !self.tasks[at].needs_flush() || !self.tasks[at].instance.is_running() {
                continue;
            }
            flushed = true;
            match self.call_flush(at) {
                Ok(()) => {
                    self.tally.record_flush(None);
                    self.tasks[at].flushed();
                    self.settle_deferred(at, None);
                }
                Err(failure) => self.flush_failed(at, &failure),
            }
        }
        flushed
    }

    fn flush_failed(&mut self, at: usize, failure: &Failure) {
        let action = self.hook_failed(at, (Hook::Flush, "flush"), failure);
        self.tally.record_flush(Some(action));
        if action == Action::Wait {
            return self.tasks[at].stall_flush();
        }
        self.tasks[at].flushed();
        let is_free = action != Action::RollBack && self.flush_meets_outage(&failure.error);
        let terms = Terms { is_free, ..Terms::default() };
        self.settle_deferred(at, Some(TreeEvent::from_error(&failure.error).on_terms(terms)));
        self.crash_if_fatal(at, &failure.error);
    }

    pub(super) fn run_finish_hooks(&mut self) -> bool {
        let mut finished = false;
        for at in 0..self.tasks.len() {
            let task = &self.tasks[at];
            if !task.needs_finish() || task.needs_flush() || !task.instance.is_running() {
                continue;
            }
            finished = true;
            if let Err(failure) = self.call(at, |bolt, out| bolt.finish(out)) {
                if self.hook_failed(at, (Hook::Finish, "finish"), &failure) == Action::Wait {
                    continue;
                }
                self.crash_if_fatal(at, &failure.error);
            }
            self.tasks[at].set_finished(true);
        }
        finished
    }
}
