//! Calls a spout's tasks, and replaces one that has crashed.

use std::time::Duration;

use storm_topology::layout::TaskId;
use storm_topology::metrics::FailKind;

use super::{Activity, SpoutExecutor};
use crate::engine::checkpoint_shared::RollbackCause;
use crate::engine::executor::instance::Instance;
use crate::engine::failure::policy::{Action, Facts, Hook, decide};
use crate::error::guarded;
use crate::position::PositionRef;
use crate::spout::wants_more;
use crate::{Context, Error, ErrorKind, Next, Result, Spout, SpoutCollector};

/// How many calls or tuples one task gets in a row before acks and the other tasks have their turn.
const TURN_LENGTH: u64 = 1024;
/// A task that has gone this long without an error starts its back-off afresh.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

pub(super) struct Task<S> {
    pub instance: Instance<S>,
    /// Whether the instance has been told that it is active.
    active: bool,
    /// Whether its input is used up, and nothing has failed or woken it since.
    done: bool,
    /// When the task last had an error, and how many tuples the executor had emitted by then.
    last_error: (Duration, u64),
}

impl<S> Task<S> {
    pub fn new(context: Context) -> Self {
        let instance = Instance::new(context);
        Self { instance, active: false, done: false, last_error: (Duration::ZERO, 0) }
    }

    pub fn is_done(&self) -> bool {
        self.done
    }
}

impl<S: Spout> SpoutExecutor<S> {
    /// Opens, activates, deactivates and wakes the tasks that are due for it.
    pub(super) fn serve_tasks(&mut self, now: Duration) -> bool {
        let mut served = false;
        for at in 0..self.tasks.len() {
            let active = self.activity == Activity::Active;
            let task = &mut self.tasks[at];
            served |= task.instance.open_if_due(now, |context| {
                let mut spout = (self.make)();
                spout.open(context).map(|()| spout)
            });
            if task.instance.is_running() && task.active != active {
                let switch = |spout: &mut S, _: &mut _| {
                    if active { spout.activate() } else { spout.deactivate() }
                };
                if self.call(at, switch).is_some() {
                    self.tasks[at].active = active;
                }
            }
            let task = &mut self.tasks[at];
            if task.instance.is_running() && task.instance.context().take_wake() {
                task.done = false;
                served = true;
                self.call(at, S::wake);
            }
        }
        served
    }

    /// Tells the tasks of their acks and fails. Returns whether there were any.
    pub(super) fn deliver_outcomes(&mut self) -> bool {
        let mut any = !self.out.trees.outcomes.is_empty();
        while let Some((task, id)) =
            self.shared.dead_letters.pop_stored(&mut self.out.trees.awaiting_store)
        {
            self.call((task.0 - self.first_task.0) as usize, |spout, _| spout.ack(id));
            any = true;
        }
        let mut all = std::mem::take(&mut self.out.trees.outcomes);
        let mut outcomes = all.drain(..);
        while let Some((task, id, failure)) = outcomes.next() {
            let at = (task.0 - self.first_task.0) as usize;
            // The ids of an instance that has just crashed mean nothing to the next one.
            if !self.tasks[at].instance.is_open() {
                continue;
            }
            if failure.is_none() && self.checkpoints.holds_acks() {
                if self.checkpoints.hold(task, id) {
                    self.tasks[at].instance.context().request_checkpoint();
                }
                continue;
            }
            self.tasks[at].done &= failure.is_none();
            self.call(at, |spout, _| {
                if let Some(reason) = failure {
                    return spout.fail(id, &reason);
                }
                spout.ack(id)?;
                let is_own_ack =
                    |(to, _, failure): &&(_, _, Option<_>)| *to == task && failure.is_none();
                let count = outcomes.as_slice().iter().take_while(is_own_ack).count();
                outcomes.by_ref().take(count).try_for_each(|(_, id, _)| spout.ack(id))
            });
        }
        drop(outcomes);
        all.append(&mut self.out.trees.outcomes);
        self.out.trees.outcomes = all;
        any
    }

    /// Gives each task a turn. Returns whether one of them has more.
    pub(super) fn ask_for_tuples(&mut self) -> bool {
        let coarse_now = self.shared.clock.coarse_nanos();
        let mut more = false;
        for _ in 0..self.tasks.len() {
            if self.out.outbox.channels.congested {
                break;
            }
            let at = self.turn;
            self.turn = (at + 1) % self.tasks.len();
            if !self.may_ask(at) {
                continue;
            }
            self.out.turn_ends_at = self.out.outbox.emitted + TURN_LENGTH;
            let clock = self.shared.clock.clone();
            let next = self.call(at, |spout, out| {
                for _ in 0..TURN_LENGTH {
                    let next = spout.next(out)?;
                    if next != Next::More {
                        return Ok(next);
                    }
                    if !wants_more(out) || clock.coarse_nanos() != coarse_now {
                        break;
                    }
                }
                Ok(Next::More)
            });
            let task = self.out.task;
            match next {
                Some(Next::Idle) => self.out.outbox.change_partitions(task, |it| it.ran_dry(task)),
                Some(Next::Done) => self.out.outbox.change_partitions(task, |it| it.done(task)),
                _ => {}
            }
            self.tasks[at].done = next == Some(Next::Done);
            more |= next == Some(Next::More);
        }
        more
    }

    pub(super) fn may_ask(&mut self, at: usize) -> bool {
        let task = &mut self.tasks[at];
        let pending = *self.out.trees.pending(task.instance.context().task_id());
        task.active
            && !task.done
            && task.instance.is_running()
            && pending < self.settings.max_spout_pending
    }

    /// Calls a live task, and deals with its error if it has one.
    #[inline]
    pub(super) fn call<T>(
        &mut self,
        at: usize,
        call: impl FnOnce(&mut S, &mut SpoutCollector<S::Id>) -> Result<T>,
    ) -> Option<T> {
        let spout = self.tasks[at].instance.opened()?;
        self.out.task = TaskId(self.first_task.0 + at as u32);
        self.out.outbox.change_partitions(self.out.task, |_| ());
        let result = guarded(|| call(spout, &mut self.out));
        self.out.outbox.channels.set_position(PositionRef::default());
        self.out.fault.take().map_or(result, Err).map_err(|error| self.recover(at, &error)).ok()
    }

    #[cold]
    pub(super) fn recover(&mut self, at: usize, error: &Error) {
        let emitted = self.out.outbox.emitted;
        let now = self.shared.clock.now();
        let task = &mut self.tasks[at];
        let id = task.instance.context().task_id();
        task.instance.context().report_error(error);
        // Emits show that a passing error has passed. A spout that crashes may well emit each time,
        // since it starts over.
        let (last_time, last_emitted) = std::mem::replace(&mut task.last_error, (now, emitted));
        if now > last_time + HEALTHY_AFTER
            || (error.kind() != ErrorKind::Fatal && emitted > last_emitted)
        {
            task.instance.forget_failures();
        }
        task.instance.back_off(error);
        if error.kind() == ErrorKind::Fatal {
            self.retire(at);
            // The ids mean nothing to the next instance.
            self.out.trees.fail_all(&mut self.out.outbox, Some(id), FailKind::Restarted);
            self.out.trees.outcomes.retain(|(task, ..)| *task != id);
            self.out.trees.awaiting_store.retain(|(_, (task, _))| *task != id);
            self.checkpoints.forget(id);
        }
        let facts = Facts { keeps_state: self.checkpoints.rewinds(), ..Facts::default() };
        if decide(Hook::Spout, error.kind(), facts, self.shared.plan.recovery) == Action::RollBack {
            let spout = &self.out.outbox.monitor().component;
            self.shared.roll_back(format!("spout {spout:?} failed: {error}"), RollbackCause::Here);
        }
    }

    /// Closes a task's instance, so that another takes its place.
    pub(super) fn retire(&mut self, at: usize) {
        let task = &mut self.tasks[at];
        task.active = false;
        task.done = false;
        task.instance.retire_context();
        if let Err(error) = task.instance.close(S::close) {
            tracing::warn!("closing a task that is being replaced failed: {error}");
        }
    }
}
