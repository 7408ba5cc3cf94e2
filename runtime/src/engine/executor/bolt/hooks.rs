//! Calls a bolt's hooks.

use std::time::Duration;

use super::BoltExecutor;
use super::failures::Failure;
use crate::collector::AckOwner;
use crate::engine::acking::acks::{Terms, TreeEvent};
use crate::engine::failure::policy::{Action, Hook};
use crate::engine::failure::resequencer::Place;
use crate::error::guarded;
use crate::{Bolt, Collector, Entries, ErrorKind, Result};

impl BoltExecutor {
    /// Opens, wakes and ticks the tasks that are due for it. Returns whether any was.
    pub(super) fn serve_tasks(&mut self, now: Duration) -> bool {
        let mut served = false;
        for at in 0..self.tasks.len() {
            let task = &mut self.tasks[at];
            served |= task.instance.revive(now, |context| {
                let mut bolt = (self.make)();
                bolt.open(context)?;
                // They may be large, and whatever replaces this instance gets its own.
                context.set_restored(Entries::default());
                Ok(bolt)
            });
            if task.instance.ready().is_some() && task.instance.context.take_wake() {
                served = true;
                self.call_and_report(at, "wake", |bolt, out| bolt.wake(out));
            }
            let task = &mut self.tasks[at];
            let every = task.instance.context.tick_interval();
            // After `finish`, ticks go on for as long as the end of input waits for the task.
            let has_work = task.needs_finish || task.paused || self.out.holds.untracked > 0;
            let Some(every) = every.filter(|_| has_work && task.instance.live.is_some()) else {
                task.next_tick = None;
                continue;
            };
            let due = *task.next_tick.get_or_insert(now + every);
            if now >= due {
                // Ticks keep their rhythm, but those missed during a long call are not made up.
                task.next_tick = Some(if now < due + every { due + every } else { now + every });
                served = true;
                self.call_and_report(at, "tick", |bolt, out| bolt.tick(out));
            }
        }
        served
    }

    /// Calls a hook of a live task.
    pub(super) fn call(
        &mut self,
        at: usize,
        hook: impl FnOnce(&mut dyn Bolt, &mut Collector) -> Result<()>,
    ) -> Result<(), Failure> {
        self.leave_input(at);
        self.out.stream = None;
        self.out.outbox.resequencer.place = Place::after(self.out.holds.last_id());
        let effects = self.out.effects();
        let task = &mut self.tasks[at];
        let Some(bolt) = &mut task.instance.live else { return Ok(()) };
        self.out.task = task.instance.context.task_id();
        self.out.in_hook = true;
        let result = guarded(|| hook(bolt.as_mut(), &mut self.out));
        self.out.in_hook = false;
        self.leave_run();
        let had_effects = self.out.effects() != effects;
        self.conclude_call(at, result).1.map_err(|error| Failure { error, had_effects })
    }

    /// Collects what a call left in the collector. A bad emit outranks the call's own result.
    #[inline]
    pub(super) fn conclude_call(
        &mut self,
        at: usize,
        result: Result<()>,
    ) -> (AckOwner, Result<()>) {
        self.out.needs_slow_path = false;
        if let Some(paused) = self.out.pause.take() {
            self.tasks[at].paused = paused;
        }
        let result = match (result, self.out.fault.take()) {
            (Err(error), _) if error.kind() == ErrorKind::Fatal => Err(error),
            (_, Some(fault)) => Err(fault),
            (result, None) => result,
        };
        (std::mem::take(&mut self.out.claim), result)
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
        self.tally.has_failed_flush
            && !self.intake.has_ended()
            && self.tasks.iter().any(|task| task.needs_flush && !task.flush_stalled)
    }

    pub(super) fn run_flush_hooks(&mut self) -> bool {
        let mut flushed = false;
        for at in 0..self.tasks.len() {
            if !self.tasks[at].needs_flush || self.tasks[at].instance.ready().is_none() {
                continue;
            }
            flushed = true;
            self.out.roots.clone_from(&self.tasks[at].deferred.roots);
            self.out.roots.sort_unstable();
            self.out.roots.dedup();
            let failure = self.call(at, |bolt, out| bolt.flush(out)).err();
            let action =
                failure.as_ref().map(|it| self.hook_failed(at, (Hook::Flush, "flush"), it));
            let task = &mut self.tasks[at];
            task.flush_stalled = action == Some(Action::Wait);
            task.needs_flush = task.flush_stalled;
            self.tally.has_failed_flush = action == Some(Action::RollBack);
            let Some(Failure { error, .. }) = failure else {
                self.settle_deferred(at, None);
                continue;
            };
            if action != Some(Action::Wait) {
                let is_free = action != Some(Action::RollBack) && self.flush_meets_outage(&error);
                let terms = Terms { is_free, ..Terms::default() };
                self.settle_deferred(at, Some(TreeEvent::from_error(&error).on_terms(terms)));
                self.crash_if_fatal(at, &error);
            }
        }
        flushed
    }

    pub(super) fn run_finish_hooks(&mut self) -> bool {
        let mut finished = false;
        for at in 0..self.tasks.len() {
            let task = &mut self.tasks[at];
            if !task.needs_finish || task.needs_flush || task.instance.ready().is_none() {
                continue;
            }
            finished = true;
            if let Err(failure) = self.call(at, |bolt, out| bolt.finish(out)) {
                if self.hook_failed(at, (Hook::Finish, "finish"), &failure) == Action::Wait {
                    continue;
                }
                self.crash_if_fatal(at, &failure.error);
            }
            self.tasks[at].needs_finish = false;
        }
        finished
    }
}
