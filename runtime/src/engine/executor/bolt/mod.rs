//! The executor of a bolt's tasks: its step, and the end of its input.
//!
//! `execute` has the loop over tuples, `hooks` the other calls, `settle` what becomes of inputs that
//! outlive `execute`, `time` timers and watermarks, and `checkpoints` barriers and rollbacks.
//! `failures` acts on errors, and `retries` feeds the bolt the inputs that it has failed before.

mod checkpoints;
mod execute;
mod failures;
mod hooks;
mod retries;
mod settle;
mod time;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::config::Settings;
use storm_topology::layout::TaskId;
use storm_topology::metrics::{ExecutorState, InputStats};

use super::{Executor, ExecutorInit, Factory, Instance, SWEEP, Step, TimeAccounting};
use crate::engine::acking::acks::TreeEvent;
use crate::engine::acking::unsettled::Deferred;
use crate::engine::clock::Deadline;
use crate::engine::failure::evidence::Suspicion;
use crate::engine::failure::retry_queue::RetryQueue;
use crate::engine::routing::outbox::Outbox;
use crate::engine::transport::inbox::{Command, ControlInbox, Interest};
use crate::engine::transport::intake::Intake;
use crate::engine::watch::hot_keys::HotKeys;
use crate::engine::watch::monitor::MetricsSnapshot;
use crate::engine::watch::sampler::Sampler;
use crate::engine::worker_shared::WorkerShared;
use crate::{Bolt, Collector, Error, OwnedTuple};

/// How long inputs may keep coming before a task's `flush` is called anyway.
const FLUSH_HOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct BoltExecutor {
    shared: Arc<WorkerShared>,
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
    hot_keys: HotKeys,
    accounting: TimeAccounting,
    flushed_pulse: u64,
    next_flush_hook: Duration,
    next_sweep: Duration,
    /// Since when all tasks have finished and nothing has been settled.
    lingering_since: Option<Duration>,
    /// Its component's index.
    component: usize,
    time: time::Time,
    /// Whether it has watermarks, and anyone to send them or its times to.
    passes_time: bool,
    /// Whether the end of input leaves event time where it is.
    timers_last: bool,
    /// Whether its entries are output that waits for a commit.
    is_sink: bool,
    /// For each input, where the time is that the bolt's own event time follows from.
    old_times_at: Vec<Option<usize>>,
    /// It waits for its worker's next attempt.
    parked: bool,
    resumed_at: Duration,
    /// A commit of which some task is yet to hear.
    committed: Option<u64>,
    /// The inputs that have caused several rollbacks, by fingerprint.
    suspects: foldhash::HashMap<u64, Suspicion>,
    /// Whether an unanchored input that waits for a flush is copied, since nothing else has it.
    copies_deferred: bool,
    tally: failures::Tally,
    retries: RetryQueue,
    /// Whether an input is to be tried again before any new one.
    has_ready_retry: bool,
    /// Whether only dead letters flow until the next barrier, so that a failure makes one again.
    is_replaying: bool,
    /// The dead letters that are yet to be fed, each with the index of its task.
    replayed: VecDeque<(usize, OwnedTuple)>,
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
    /// It has to act on the executor's `committed` before any more input.
    needs_commit: bool,
    /// The executor's acks at its last failure. If they have risen, its back-off starts afresh.
    acked_at_failure: u64,
}

impl Task {
    #[inline]
    fn takes_input(&mut self) -> bool {
        !self.paused && !self.flush_stalled && !self.needs_commit && self.instance.ready().is_some()
    }
}

impl BoltExecutor {
    pub fn new(init: &ExecutorInit, make: Factory<Box<dyn Bolt>>) -> Self {
        let ExecutorInit { shared, me, .. } = init;
        let component = shared.plan.component_of(*me);
        let task = |context| Task {
            instance: Instance::new(context),
            next_tick: None,
            deferred: Deferred::default(),
            paused: false,
            needs_flush: false,
            needs_finish: true,
            flush_stalled: false,
            needs_commit: false,
            acked_at_failure: 0,
        };
        let inputs = component.spec.inputs.iter().map(|input| InputStats {
            component: input.component.clone(),
            stream: input.stream.clone(),
            ..InputStats::default()
        });
        let old_time_at = |stream: &u32| {
            let follows = component.spec.event_time.as_ref()?.follows.as_ref()?;
            shared.plan.stream(*stream).fields.iter().position(|field| field == follows)
        };
        let outbox = Outbox::new(init);
        Self {
            component: shared.plan.executors[me.index()].component,
            time: time::Time::default(),
            passes_time: component.timing.has_watermarks()
                && (!outbox.channels.is_empty() || component.timing.follows_origins()),
            timers_last: init.code.keeps.get(&component.spec.id).is_some_and(|it| it.timers_last),
            is_sink: init.code.keeps.get(&component.spec.id).is_some_and(|it| it.is_sink),
            old_times_at: component.inputs.iter().map(old_time_at).collect(),
            parked: shared.plan.mode.rolls_back(),
            resumed_at: Duration::ZERO,
            committed: None,
            suspects: Default::default(),
            copies_deferred: shared.plan.settings.acking && !shared.plan.replays(),
            tally: failures::Tally::default(),
            retries: RetryQueue::default(),
            has_ready_retry: false,
            is_replaying: false,
            replayed: VecDeque::new(),
            shared: shared.clone(),
            make,
            settings: component.settings.clone(),
            first_task: shared.plan.executors[me.index()].tasks.first,
            tasks: init.contexts().map(task).collect(),
            out: Collector::new(outbox),
            intake: Intake::new(shared.clone(), *me),
            streams: component.inputs.clone(),
            inputs: inputs.collect(),
            commands: VecDeque::new(),
            sampler: Sampler::new(shared.tuning.seed_for(*me)),
            hot_keys: HotKeys::new(&shared.plan, component),
            accounting: TimeAccounting::default(),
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
    fn is_held_back(&self, low_rate: bool) -> bool {
        let channels = &self.out.outbox.channels;
        channels.congested || (low_rate && channels.is_handing_over())
    }

    /// Whether the end of input may be passed on. Work that no spout waits for gets as long as a
    /// tracked tuple would, counted from the last sign of progress.
    fn may_end(&mut self, now: Duration, deadline: &mut Deadline) -> bool {
        let is_busy = |task: &Task| task.needs_finish || task.needs_flush;
        if !self.intake.has_ended()
            || self.tasks.iter().any(is_busy)
            || self.has_due_timers()
            || self.has_retries()
        {
            self.lingering_since = None;
            return false;
        }
        let commands = Interest { commands: true, ..Interest::default() };
        if !self.commands.is_empty()
            || self.shared.handle(self.out.outbox.me).inbox.offers(commands)
        {
            return false;
        }
        if self.out.holds.untracked == 0 && !self.tasks.iter().any(|task| task.paused) {
            return true;
        }
        let give_up = *self.lingering_since.get_or_insert(now) + self.settings.message_timeout;
        if now < give_up || !self.settings.timeouts_enabled {
            deadline.by(Some(give_up).filter(|at| now < *at));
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
        self.review_waiting(now);
        let Collector { holds, outbox, .. } = &mut self.out;
        if let Some(before) = now.checked_sub(self.settings.message_timeout / 2) {
            for input in holds.newly_overdue(before) {
                outbox.note(&input.roots, input.task, &TreeEvent::Holding);
            }
        }
        let in_outage =
            |task: &Task| matches!(task.instance.setback(), Some((ExecutorState::Outage, _)));
        if self.tasks.iter().any(in_outage) || !self.retries.is_empty() {
            outbox.timeout_extender.tell(&self.shared, now);
        }
    }

    /// What to wait for, now that there is nothing to do.
    fn idle(&mut self, now: Duration) -> Step {
        let has_input = self.intake.current.is_some() || self.out.holds.len() > 0;
        self.out.outbox.watermarks.set_stalled(has_input, now);
        let mut deadline = self.pass_watermark(now, false);
        let ended = self.may_end(now, &mut deadline);
        if ended {
            self.pass_watermark(now, true);
            self.out.outbox.send_end(self.out.ended);
        }
        let channels = &self.out.outbox.channels;
        deadline.by(self.next_timer(now));
        deadline.by(channels.deadline());
        deadline.by(self.retries.deadline());
        deadline.by(Some(self.next_flush_hook).filter(|_| self.gathers_inputs()));
        let mut setback = None;
        for task in &self.tasks {
            deadline.by(task.next_tick);
            if let Some((state, until)) = task.instance.setback() {
                deadline.by(until);
                setback = Some(state);
            }
        }
        if setback.is_some() || self.out.holds.len() > 0 || self.tally.last_failure.is_some() {
            deadline.by(self.next_sweep);
        }
        let state = match setback {
            _ if ended && !channels.has_unsent() => ExecutorState::Finished,
            Some(state) => state,
            None if channels.congested || ended => ExecutorState::Backpressure,
            None if self.intake.current.is_none() => ExecutorState::Idle,
            None if self.is_held_back(self.intake.is_unhurried()) => ExecutorState::Backpressure,
            None => ExecutorState::Running,
        };
        let interest = Interest {
            control: true,
            data: self.intake.current.is_none()
                && self.intake.barrier().is_none()
                && !self.has_due_timers(),
            credit: channels.wants_credit(),
            commands: self.commands.is_empty(),
        };
        Step::Wait { state, interest, deadline }
    }

    fn publish(&self) {
        let mut stats = self.accounting.stats(&self.out.outbox);
        stats.inputs.clone_from(&self.inputs);
        let deferred: u64 = self.tasks.iter().map(|task| task.deferred.len()).sum();
        self.out.outbox.monitor().publish(MetricsSnapshot {
            stats,
            pending: self.out.holds.len() as u64 + deferred,
            capacity: self.intake.capacity(),
            unfinished: self.intake.unfinished(),
            hot_keys: self.hot_keys.hottest(&self.inputs),
        });
    }
}

impl Executor for BoltExecutor {
    fn step(&mut self) -> Step {
        let now = self.accounting.begin_step(&self.out.outbox);
        self.out.outbox.follow_taps(now);
        let mut control = ControlInbox::default();
        self.shared.handle(self.out.outbox.me).inbox.take_mail(&mut control);
        if !self.follow_attempt(now) {
            self.out.outbox.pump();
            self.publish();
            return Step::parked();
        }
        // Timers that are due come before the inputs that followed their watermark.
        if !self.has_due_timers() && self.intake.current.is_none() {
            self.intake.fetch();
            if let Some(cursor) = &self.intake.current {
                self.out.outbox.probes.offer_batch(&self.shared.plan, &cursor.batch);
            }
        }
        self.read_clocks(now);
        self.out.outbox.timeout_extender.waiting_since =
            self.intake.current.as_ref().map(|it| it.waiting_since);
        self.out.outbox.pump();
        let mut worked = self.serve_tasks(now) | self.serve_commands();
        worked |= self.serve_commit(control.committed) | self.serve_timers();
        worked |= self.serve_retries(now);
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP;
            self.sweep(now);
        }
        let low_rate = self.intake.is_unhurried();
        let executed = !self.is_held_back(low_rate)
            && !self.has_due_timers()
            && self.execute_batch(now, low_rate);
        if now >= self.next_flush_hook || !(executed || self.gathers_inputs()) {
            self.next_flush_hook = now + FLUSH_HOOK_EVERY;
            worked |= self.run_flush_hooks();
        }
        if self.intake.has_ended() && !self.has_due_timers() && !self.has_retries() {
            worked |= self.run_finish_hooks();
        }
        worked |= executed | self.serve_barrier(now);
        if worked {
            self.report_successes();
        }
        let pulse = self.shared.clock.pulse();
        let was_held_back = self.is_held_back(low_rate);
        if !worked || low_rate || pulse != self.flushed_pulse {
            self.flushed_pulse = pulse;
            if worked {
                self.pass_watermark(now, false);
            }
            self.out.outbox.flush();
        }
        let mut step = if worked { Step::Busy } else { self.idle(now) };
        if was_held_back && !self.is_held_back(low_rate) {
            step = Step::Busy;
        }
        if self.accounting.end_step(&self.out.outbox, now, worked, &mut step) {
            self.publish();
        }
        step
    }

    fn close(&mut self) {
        let mut control = ControlInbox::default();
        self.shared.handle(self.out.outbox.me).inbox.take_mail(&mut control);
        self.serve_commit(control.committed);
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
