//! The executor of a bolt's tasks: its loop, its hooks, and the end of its input.
//!
//! `execute` has the loop over tuples, and `settle` what becomes of inputs that outlive it.

mod execute;
mod settle;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::config::Settings;
use storm_topology::layout::TaskId;
use storm_topology::metrics::{ExecutorState, InputStats};

use super::acks::News;
use super::clock::Deadline;
use super::executor::{Executor, Factory, Instance, SWEEP, Step, Timesheet, Wiring};
use super::inbox::{Command, Interest, Mail};
use super::intake::Intake;
use super::monitor::Figures;
use super::outbox::Outbox;
use super::random_seed;
use super::sampler::Sampler;
use super::switchboard::Switchboard;
use super::unsettled::Deferred;
use crate::collector::Claim;
use crate::error::guarded;
use crate::{Bolt, Collector, Error, ErrorKind, Result};

/// How long inputs may keep coming before a task's `flush` is called anyway.
const FLUSH_HOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct BoltExecutor {
    board: Arc<Switchboard>,
    make: Factory<Box<dyn Bolt>>,
    settings: Settings,
    first_task: TaskId,
    tasks: Vec<Task>,
    out: Collector,
    intake: Intake,
    /// The stream of each of the bolt's inputs, and its counters.
    streams: Vec<u32>,
    inputs: Vec<InputStats>,
    commands: VecDeque<Command>,
    sampler: Sampler,
    timesheet: Timesheet,
    flushed_pulse: u64,
    next_flush_hook: Duration,
    next_sweep: Duration,
    /// Since when all tasks have finished and nothing has been settled.
    lingering_since: Option<Duration>,
}

struct Task {
    instance: Instance<Box<dyn Bolt>>,
    next_tick: Option<Duration>,
    deferred: Deferred,
    paused: bool,
    /// Whether it has had input since its last `flush`, and since its last `finish`.
    needs_flush: bool,
    needs_finish: bool,
    /// Its `flush` met an outage, so it takes no input until one succeeds.
    flush_stalled: bool,
    /// The executor's acks at its last failure. If they have risen, its back-off starts afresh.
    acked_at_failure: u64,
}

impl Task {
    #[inline]
    fn takes_input(&mut self) -> bool {
        !self.paused && !self.flush_stalled && self.instance.ready().is_some()
    }
}

impl BoltExecutor {
    pub fn new(wiring: &Wiring, make: Factory<Box<dyn Bolt>>) -> Self {
        let Wiring { board, me, .. } = wiring;
        let component = board.plan.component_of(*me);
        let task = |context| Task {
            instance: Instance::new(context),
            next_tick: None,
            deferred: Deferred::default(),
            paused: false,
            needs_flush: false,
            needs_finish: true,
            flush_stalled: false,
            acked_at_failure: 0,
        };
        let inputs = component.spec.inputs.iter().map(|input| InputStats {
            component: input.component.clone(),
            stream: input.stream.clone(),
            ..InputStats::default()
        });
        Self {
            board: board.clone(),
            make,
            settings: component.settings.clone(),
            first_task: board.plan.executors[me.index()].tasks.first,
            tasks: wiring.contexts().map(task).collect(),
            out: Collector::new(Outbox::new(wiring)),
            intake: Intake::new(board.clone(), *me),
            streams: component.inputs.clone(),
            inputs: inputs.collect(),
            commands: VecDeque::new(),
            sampler: Sampler::new(random_seed(&board.clock, *me)),
            timesheet: Timesheet::default(),
            flushed_pulse: 0,
            next_flush_hook: Duration::ZERO,
            next_sweep: Duration::ZERO,
            lingering_since: None,
        }
    }

    #[inline]
    fn index_of(&self, task: TaskId) -> usize {
        (task.0 - self.first_task.0) as usize
    }

    /// Whether its output keeps it from its next input. Output that is left without credit would
    /// sit through the next call, so an unhurried bolt gives the credit a moment to come.
    fn is_held_back(&self, unhurried: bool) -> bool {
        let channels = &self.out.outbox.channels;
        channels.congested || (unhurried && channels.is_handing_over())
    }

    /// Opens, wakes and ticks the tasks that are due for it. Returns whether any was.
    fn serve_tasks(&mut self, now: Duration) -> bool {
        let mut served = false;
        for at in 0..self.tasks.len() {
            let task = &mut self.tasks[at];
            served |= task.instance.revive(now, |context| {
                let mut bolt = (self.make)();
                bolt.open(context).map(|()| bolt)
            });
            if task.instance.ready().is_some() && task.instance.context.take_wake() {
                served = true;
                self.call_and_report(at, "wake", |bolt, out| bolt.wake(out));
            }
            let task = &mut self.tasks[at];
            let every = task.instance.context.tick_interval();
            let Some(every) = every.filter(|_| task.needs_finish && task.instance.live.is_some())
            else {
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
    fn call(
        &mut self,
        at: usize,
        hook: impl FnOnce(&mut dyn Bolt, &mut Collector) -> Result<()>,
    ) -> Result<()> {
        let task = &mut self.tasks[at];
        let Some(bolt) = &mut task.instance.live else { return Ok(()) };
        self.out.task = task.instance.context.task_id();
        let result = guarded(|| hook(bolt.as_mut(), &mut self.out));
        self.out.edges = 0;
        self.conclude_call(at, result).1
    }

    /// Collects what a call left in the collector. A bad emit outranks the call's own result.
    #[inline]
    fn conclude_call(&mut self, at: usize, result: Result<()>) -> (Claim, Result<()>) {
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
        if let Err(error) = self.call(at, hook) {
            self.tasks[at].instance.context.report_error(format_args!("{name}: {error}"));
            self.crash_if_fatal(at, &error);
        }
    }

    /// Backs off, for longer each time that nothing was acked in between.
    fn rest(&mut self, at: usize, error: &Error) {
        let acked = self.inputs.iter().map(|input| input.acked).sum();
        let task = &mut self.tasks[at];
        if std::mem::replace(&mut task.acked_at_failure, acked) != acked {
            task.instance.failures = 0;
        }
        task.instance.rest(error);
    }

    fn crash_if_fatal(&mut self, at: usize, error: &Error) {
        if error.kind() != ErrorKind::Fatal || self.tasks[at].instance.live.is_none() {
            return;
        }
        // Acks that came before the crash still count.
        self.serve_settlements();
        self.abandon(at, error);
        let task = &mut self.tasks[at];
        (task.paused, task.needs_flush, task.flush_stalled) = (false, false, false);
        if let Err(error) = task.instance.close(|bolt| bolt.close()) {
            tracing::warn!("closing a crashed task failed too: {error}");
        }
        self.rest(at, error);
    }

    fn run_flush_hooks(&mut self) -> bool {
        let mut flushed = false;
        for at in 0..self.tasks.len() {
            if !self.tasks[at].needs_flush || self.tasks[at].instance.ready().is_none() {
                continue;
            }
            flushed = true;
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

    fn run_finish_hooks(&mut self) -> bool {
        let mut finished = false;
        for at in 0..self.tasks.len() {
            let task = &mut self.tasks[at];
            if !task.needs_finish || task.needs_flush || task.instance.ready().is_none() {
                continue;
            }
            finished = true;
            let result = self.call(at, |bolt, out| bolt.finish(out));
            match &result {
                Ok(()) => {}
                Err(error) if error.kind() == ErrorKind::Outage => {
                    self.tasks[at].instance.context.report_error(format_args!("finish: {error}"));
                    self.rest(at, error);
                    continue;
                }
                Err(error) => {
                    self.out.outbox.monitor().lose(self.out.task, &format_args!("finish: {error}"));
                    self.crash_if_fatal(at, error);
                }
            }
            self.tasks[at].needs_finish = false;
        }
        finished
    }

    /// Whether the end of input may be passed on. Work that no spout waits for gets as long as a
    /// tracked tuple would, counted from the last sign of progress.
    fn may_end(&mut self, now: Duration, deadline: &mut Deadline) -> bool {
        if !self.intake.has_ended() || self.tasks.iter().any(|task| task.needs_finish) {
            self.lingering_since = None;
            return false;
        }
        let commands = Interest { commands: true, ..Interest::default() };
        if !self.commands.is_empty() || self.board.seat(self.out.outbox.me).inbox.offers(commands) {
            return false;
        }
        if self.out.holds.untracked == 0 && !self.tasks.iter().any(|task| task.paused) {
            return true;
        }
        let give_up = *self.lingering_since.get_or_insert(now) + self.settings.message_timeout;
        if now < give_up {
            deadline.by(give_up);
            return false;
        }
        let error = Error::retry("the input ended, and a message timeout has passed");
        for at in 0..self.tasks.len() {
            self.tasks[at].paused = false;
            self.abandon(at, &error);
        }
        true
    }

    /// Keeps the spouts informed about the inputs that are waiting here.
    fn sweep(&mut self, now: Duration) {
        self.sampler.catch_up(now);
        let Collector { holds, outbox, last_reset, .. } = &mut self.out;
        if let Some(before) = now.checked_sub(self.settings.message_timeout / 2) {
            for input in holds.newly_overdue(before) {
                outbox.note(&input.roots, input.task, &News::Holding);
            }
        }
        let in_outage =
            |task: &&Task| matches!(task.instance.setback(), Some((ExecutorState::Outage, _)));
        for task in self.tasks.iter().filter(in_outage) {
            let id = task.instance.context.task_id();
            outbox.note(&task.deferred.roots, id, &News::ResetTimeout);
            if let Some(cursor) = &self.intake.current {
                outbox.note(&cursor.batch.roots[cursor.roots_left()], id, &News::ResetTimeout);
            }
            *last_reset = Some(now);
        }
    }

    /// What to wait for, now that there is nothing to do.
    fn idle(&mut self, now: Duration) -> Step {
        let mut deadline = Deadline::default();
        let ended = self.may_end(now, &mut deadline);
        let channels = &mut self.out.outbox.channels;
        if ended {
            channels.end();
        }
        deadline.by(channels.deadline());
        let mut setback = None;
        for task in &self.tasks {
            deadline.by(task.next_tick);
            if let Some((state, until)) = task.instance.setback() {
                deadline.by(until);
                setback = Some(state);
            }
        }
        if setback.is_some() || self.out.holds.len() > 0 {
            deadline.by(self.next_sweep);
        }
        let state = match setback {
            _ if ended && !channels.has_unsent() => ExecutorState::Finished,
            Some(state) => state,
            None if channels.congested || ended => ExecutorState::Backpressure,
            None if self.intake.current.is_some() => ExecutorState::Running,
            None => ExecutorState::Idle,
        };
        let interest = Interest {
            mail: true,
            data: self.intake.current.is_none(),
            credit: channels.wants_credit(),
            commands: self.commands.is_empty(),
        };
        Step::Wait { state, interest, deadline }
    }

    fn publish(&self) {
        let mut stats = self.timesheet.stats(&self.out.outbox);
        stats.inputs.clone_from(&self.inputs);
        let deferred: u64 = self.tasks.iter().map(|task| task.deferred.len()).sum();
        self.out.outbox.monitor().publish(Figures {
            stats,
            pending: self.out.holds.len() as u64 + deferred,
            capacity: self.intake.capacity(),
            unfinished: self.intake.unfinished(),
        });
    }
}

impl Executor for BoltExecutor {
    fn step(&mut self) -> Step {
        let now = self.timesheet.begin_step(&self.out.outbox);
        // A bolt's only mail is the news that a task was woken, which the task itself records.
        self.board.seat(self.out.outbox.me).inbox.take_mail(&mut Mail::default());
        self.out.outbox.channels.pump();
        let mut worked = self.serve_tasks(now) | self.serve_commands();
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP;
            self.sweep(now);
        }
        self.intake.fetch();
        let unhurried = self.intake.is_unhurried();
        let executed = !self.is_held_back(unhurried) && self.execute_batch(unhurried);
        if !executed || now >= self.next_flush_hook {
            self.next_flush_hook = now + FLUSH_HOOK_EVERY;
            worked |= self.run_flush_hooks();
        }
        if self.intake.has_ended() {
            worked |= self.run_finish_hooks();
        }
        worked |= executed;
        let pulse = self.board.clock.pulse();
        let was_held_back = self.is_held_back(unhurried);
        if !worked || unhurried || pulse != self.flushed_pulse {
            self.flushed_pulse = pulse;
            self.out.outbox.flush();
        }
        let mut step = if worked { Step::Busy } else { self.idle(now) };
        if was_held_back && !self.is_held_back(unhurried) {
            step = Step::Busy;
        }
        if self.timesheet.end_step(&self.out.outbox, now, worked, &mut step) {
            self.publish();
        }
        step
    }

    fn close(&mut self) {
        self.run_flush_hooks();
        self.out.outbox.flush();
        for task in &mut self.tasks {
            if let Err(error) = task.instance.close(|bolt| bolt.close()) {
                let id = task.instance.context.task_id();
                self.out.outbox.monitor().lose(id, &format_args!("close: {error}"));
            }
        }
        self.publish();
    }
}
