//! Calls a bolt's hooks, and replaces a task that has crashed.

use std::time::Duration;

use storm_topology::state::Mode;

use super::BoltExecutor;
use crate::collector::Claim;
use crate::engine::acks::News;
use crate::error::guarded;
use crate::{Bolt, Collector, Entries, Error, ErrorKind, Result};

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
    ) -> Result<()> {
        self.leave_input(at);
        let task = &mut self.tasks[at];
        let Some(bolt) = &mut task.instance.live else { return Ok(()) };
        self.out.task = task.instance.context.task_id();
        self.out.in_hook = true;
        let result = guarded(|| hook(bolt.as_mut(), &mut self.out));
        self.out.in_hook = false;
        self.out.outbox.ack(&self.out.roots, std::mem::take(&mut self.out.edges));
        self.out.roots.clear();
        self.conclude_call(at, result).1
    }

    /// Collects what a call left in the collector. A bad emit outranks the call's own result.
    #[inline]
    pub(super) fn conclude_call(&mut self, at: usize, result: Result<()>) -> (Claim, Result<()>) {
        self.out.eventful = false;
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
        if let Err(error) = self.call(at, hook) {
            self.tasks[at].instance.context.report_error(format_args!("{name}: {error}"));
            // Nothing makes this call again, so what it took out of the state would be lost.
            if self.out.keys.writes != writes && self.board.plan.replays() {
                self.roll_back(at, None, &error);
            }
            self.crash_if_fatal(at, &error);
        }
    }

    /// Backs off, for longer each time that nothing was acked in between.
    pub(super) fn rest(&mut self, at: usize, error: &Error) {
        let acked = self.inputs.iter().map(|input| input.acked).sum();
        let task = &mut self.tasks[at];
        if std::mem::replace(&mut task.acked_at_failure, acked) != acked {
            task.instance.failures = 0;
        }
        task.instance.rest(error);
    }

    pub(super) fn crash_if_fatal(&mut self, at: usize, error: &Error) {
        if error.kind() != ErrorKind::Fatal || self.tasks[at].instance.live.is_none() {
            return;
        }
        // Acks that came before the crash still count.
        self.serve_settlements();
        self.tasks[at].instance.context.retire();
        if self.crash_rolls_back() {
            self.roll_back(at, None, error);
        }
        self.abandon(at, error);
        let task = &mut self.tasks[at];
        (task.paused, task.needs_flush, task.flush_stalled) = (false, false, false);
        task.needs_commit = false;
        if let Err(error) = task.instance.close(|bolt| bolt.close()) {
            tracing::warn!("closing a crashed task failed too: {error}");
        }
        self.rest(at, error);
    }

    /// Whether a crash may have left state half changed, or lost what no tree would replay.
    pub(super) fn crash_rolls_back(&self) -> bool {
        let plan = &self.board.plan;
        plan.mode == Mode::Aligned || !plan.components[self.component].spec.keeps.is_empty()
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
            let result = self.call(at, |bolt, out| bolt.flush(out));
            if let Err(error) = &result {
                self.tasks[at].instance.context.report_error(format_args!("flush: {error}"));
                if error.kind() == ErrorKind::Outage {
                    self.tasks[at].flush_stalled = true;
                    self.rest(at, error);
                    continue;
                }
            }
            (self.tasks[at].needs_flush, self.tasks[at].flush_stalled) = (false, false);
            self.settle_deferred(at, result.as_ref().err().map(News::from_error));
            if let Err(error) = result {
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
            let effects = self.out.effects();
            let result = self.call(at, |bolt, out| bolt.finish(out));
            match &result {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Outage => {
                    self.tasks[at].instance.context.report_error(format_args!("finish: {error}"));
                    if self.would_double(effects) {
                        self.roll_back(at, None, error);
                    }
                    self.rest(at, error);
                    continue;
                }
                Err(error) => {
                    self.board.lose(
                        self.out.outbox.me,
                        self.out.task,
                        &format_args!("finish: {error}"),
                    );
                    self.crash_if_fatal(at, error);
                }
            }
            self.tasks[at].needs_finish = false;
        }
        finished
    }
}
