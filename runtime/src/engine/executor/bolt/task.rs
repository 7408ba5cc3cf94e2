//! One task of a bolt: its instance, and the hooks that it is owed.

use std::time::Duration;

use storm_topology::layout::TaskId;

use crate::engine::acking::unsettled::Deferred;
use crate::engine::executor::instance::Instance;
use crate::{Bolt, Context, Error};

pub(super) struct Task {
    pub instance: Instance<Box<dyn Bolt>>,
    /// The inputs whose acks wait for its next `flush`.
    pub deferred: Deferred,
    flush: Flush,
    /// Whether it has had input since its last `finish`, or has never had that hook called.
    needs_finish: bool,
    /// Whether it has to hear of a commit before any more input.
    needs_commit: bool,
    /// Whether it has asked for no more input, or waits for the rollback that it has caused.
    is_paused: bool,
    next_tick: Option<Duration>,
    /// The executor's progress at the task's last failure.
    progress_at_failure: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flush {
    /// The task has had no input or timer since its last `flush`.
    Done,
    Due,
    /// Its `flush` met an outage, so it takes no input until one succeeds.
    Stalled,
}

impl Task {
    pub fn new(context: Context) -> Self {
        Self {
            instance: Instance::new(context),
            deferred: Deferred::default(),
            flush: Flush::Done,
            needs_finish: true,
            needs_commit: false,
            is_paused: false,
            next_tick: None,
            progress_at_failure: 0,
        }
    }

    pub fn id(&self) -> TaskId {
        self.context().task_id()
    }

    pub fn context(&self) -> &Context {
        self.instance.context()
    }

    #[inline]
    pub fn takes_input(&self) -> bool {
        !self.is_paused
            && self.flush != Flush::Stalled
            && !self.needs_commit
            && self.instance.is_running()
    }

    #[inline]
    pub fn got_input(&mut self) {
        debug_assert!(self.takes_input());
        self.flush = Flush::Due;
        self.needs_finish = true;
    }

    pub fn got_timer(&mut self) {
        if self.flush == Flush::Done {
            self.flush = Flush::Due;
        }
    }

    pub fn needs_flush(&self) -> bool {
        self.flush != Flush::Done
    }

    /// Whether it has inputs to flush, and could take more before that.
    pub fn may_gather(&self) -> bool {
        self.flush == Flush::Due
    }

    pub fn flushed(&mut self) {
        self.flush = Flush::Done;
    }

    pub fn stall_flush(&mut self) {
        self.flush = Flush::Stalled;
    }

    pub fn needs_finish(&self) -> bool {
        self.needs_finish
    }

    pub fn set_finished(&mut self, is_finished: bool) {
        self.needs_finish = !is_finished;
    }

    pub fn needs_commit(&self) -> bool {
        self.needs_commit
    }

    pub fn set_needs_commit(&mut self, needs_commit: bool) {
        self.needs_commit = needs_commit;
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// Whether every hook that must come before a snapshot has been called.
    pub fn is_ready_for_snapshot(&self, input_has_ended: bool) -> bool {
        let awaits_finish = input_has_ended && self.needs_finish;
        !self.needs_flush() && !self.needs_commit && !awaits_finish && self.instance.is_running()
    }

    pub fn next_tick(&self) -> Option<Duration> {
        self.next_tick
    }

    /// Returns whether a tick is due, and if so schedules the next. After `finish`, ticks go on only
    /// while the end of input waits for the task, or for the inputs that its executor `holds`.
    pub fn take_tick(&mut self, now: Duration, holds_inputs: bool) -> bool {
        let has_work = self.needs_finish || self.is_paused || holds_inputs;
        let every = self.context().tick_interval().filter(|_| has_work && self.instance.is_open());
        let Some(every) = every else {
            self.next_tick = None;
            return false;
        };
        let due = *self.next_tick.get_or_insert(now + every);
        if now >= due {
            // Ticks keep their rhythm, but those missed during a long call are not made up.
            self.next_tick = Some(if now < due + every { due + every } else { now + every });
        }
        now >= due
    }

    /// Forgets what the instance was owed, after a crash or for a rollback.
    pub fn reset(&mut self) {
        self.flush = Flush::Done;
        self.needs_commit = false;
        self.is_paused = false;
        self.next_tick = None;
    }

    /// Backs off, for longer each time that the executor's `progress` has not risen in between.
    pub fn back_off(&mut self, progress: u64, error: &Error) {
        if std::mem::replace(&mut self.progress_at_failure, progress) != progress {
            self.instance.forget_failures();
        }
        self.instance.back_off(error);
    }
}
