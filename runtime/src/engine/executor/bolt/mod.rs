//! The executor of a bolt's tasks. [`BoltExecutor::step`] lists the phases of its work.
//!
//! Each module owns one part of the executor's state, whose fields only it can see:
//!
//! | Module | Owns | Does |
//! |---|---|---|
//! | `task` | [`Task`] | Knows which hooks each task is owed |
//! | `execute` | | Loops over a batch's tuples |
//! | `batching` | [`Lineup`] | Does that for a bolt that prepares many tuples at once |
//! | `hosted` | [`Hosted`] | Has a twin in the host execute the batches instead |
//! | `hooks` | | Makes the other calls |
//! | `settle` | | Acks and fails the inputs that outlive `execute` |
//! | `time` | [`TimeState`] | Fires timers, and passes watermarks on |
//! | `checkpoints` | [`CheckpointState`] | Snapshots at barriers, commits, and rolls back |
//! | `inspect` | | Shows an operator one key's state |
//! | `failures` | | Carries out what the failure policy decides |
//! | `outages` | [`Tally`] | Tells a bad record from an outage |
//! | `retries` | [`Replay`] | Feeds the bolt the inputs that it has failed before |

mod batching;
mod checkpoints;
mod execute;
mod failures;
mod hooks;
mod hosted;
mod inspect;
mod outages;
mod retries;
mod settle;
mod task;
mod time;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::config::Settings;
use storm_topology::layout::TaskId;
use storm_topology::metrics::{ExecutorState, InputStats};

use self::batching::Lineup;
use self::checkpoints::CheckpointState;
use self::hosted::Hosted;
use self::outages::Tally;
use self::retries::Replay;
use self::task::Task;
use self::time::TimeState;
use super::accounting::TimeAccounting;
use super::{Executor, ExecutorInit, Factory, Recoverable, SWEEP, Step};
use crate::engine::acking::acks::TreeEvent;
use crate::engine::clock::Deadline;
use crate::engine::failure::evidence::Suspects;
use crate::engine::failure::retry_queue::RetryQueue;
use crate::engine::plan::ExecutorId;
use crate::engine::routing::outbox::Outbox;
use crate::engine::transport::inbox::{Command, ControlInbox, Inbox, Interest};
use crate::engine::transport::intake::Intake;
use crate::engine::transport::loop_end::Passage;
use crate::engine::watch::hot_keys::HotKeys;
use crate::engine::watch::monitor::MetricsSnapshot;
use crate::engine::watch::sampler::Sampler;
use crate::engine::worker_shared::WorkerShared;
use crate::{Bolt, Collector, Error};

/// How long inputs may keep coming before a task's `flush` is called anyway.
const FLUSH_HOOK_EVERY: Duration = Duration::from_millis(100);

pub(crate) struct BoltExecutor {
    shared: Arc<WorkerShared>,
    me: ExecutorId,
    /// The index of its component in the plan.
    component: usize,
    settings: Settings,
    make: Factory<Box<dyn Bolt>>,
    first_task: TaskId,
    tasks: Vec<Task>,

    intake: Intake,
    hosted: Option<Box<Hosted>>,
    /// The order in which the current batch is executed, if the bolt prepares its inputs.
    lineup: Option<Lineup>,
    /// The emits and settlements of other threads that wait for room in the output.
    commands: VecDeque<Command>,
    out: Collector,

    time: TimeState,
    checkpoints: CheckpointState,
    tally: Tally,
    suspects: Suspects,
    retries: RetryQueue,
    replay: Replay,
    schedule: Schedule,

    /// The counters of each of the bolt's inputs.
    inputs: Vec<InputStats>,
    sampler: Sampler,
    hot_keys: HotKeys,
    accounting: TimeAccounting,
}

/// When the executor next does what it does not do in every step.
#[derive(Default)]
struct Schedule {
    /// The coarse time at which the output was last sent.
    sent_at_nanos: u64,
    next_flush_hook: Duration,
    next_sweep: Duration,
    /// Since when all tasks have finished and nothing has been settled.
    lingering_since: Option<Duration>,
}

impl Executor for BoltExecutor {
    fn step(&mut self) -> Step {
        let now = self.accounting.begin_step(&self.out.outbox);
        self.out.outbox.follow_taps(now);

        // 1. Follow a rollback. It makes all else void, so it comes first.
        let ControlInbox { committed, inspections, .. } = self.take_control();
        if !self.follow_attempt(now) {
            self.out.outbox.pump();
            self.publish();
            return Step::parked();
        }

        // 2. Take the next batch, which brings the watermarks and barriers before it. The clocks are
        //    read after that, and stay the same for the whole step.
        self.fetch_input();
        self.read_clocks(now);
        self.suspects.expire(now);

        // 3. Take the credit that has come back, so that the phases below see what room there is.
        self.out.outbox.pump();

        // 4. Do what is older than the batch: hooks that are due, what other threads have settled, a
        //    commit, timers that the watermark has passed, and inputs that failed earlier.
        let mut worked = self.serve_tasks(now);
        self.spill_state();
        worked |= self.serve_commands();
        worked |= self.serve_commit(committed);
        worked |= self.serve_timers();
        worked |= self.serve_retries(now);
        self.sweep_if_due(now);
        inspections.into_iter().for_each(|inspection| self.inspect(&inspection));

        // 5. Execute the batch, unless timers or congested output must go first.
        let low_rate = self.intake.is_low_rate();
        let may_execute = !self.is_held_back(low_rate) && !self.has_due_timers();
        let executed = match self.hosted {
            Some(_) => self.exchange(now),
            None if self.lineup.is_some() => may_execute && self.execute_together(now),
            None => may_execute && self.execute_batch(now, low_rate),
        };
        worked |= executed;

        // 6. Call `flush` and then `finish`, which cover every input so far.
        if now >= self.schedule.next_flush_hook || !(executed || self.gathers_inputs()) {
            self.schedule.next_flush_hook = now + FLUSH_HOOK_EVERY;
            worked |= self.run_flush_hooks();
        }
        if self.intake.has_ended() && !self.has_due_timers() && !self.has_retries() {
            worked |= self.run_finish_hooks();
        }

        // 7. Snapshot at a barrier. That must follow every effect of the inputs before it.
        worked |= self.roll_back_torn_state() || self.serve_barrier(now);
        if worked {
            self.report_successes();
        }

        // 8. Send the output, with the watermark behind it, and say what to wait for.
        let was_held_back = self.is_held_back(low_rate);
        self.send_output(now, worked, low_rate);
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
        let committed = self.take_control().committed;
        self.serve_commit(committed);
        self.run_flush_hooks();
        self.out.outbox.flush();
        self.hosted.iter_mut().for_each(|hosted| hosted.close());
        for task in &mut self.tasks {
            if let Err(error) = task.instance.close(|bolt| bolt.close()) {
                self.out.outbox.monitor().lose(task.id(), &format_args!("close: {error}"));
            }
        }
        self.publish();
    }
}

impl BoltExecutor {
    pub fn new(init: &ExecutorInit, make: Factory<Box<dyn Bolt>>) -> Self {
        let ExecutorInit { shared, me, .. } = init;
        let component = shared.plan.component_of(*me);
        let inputs = component.spec.inputs.iter().map(|input| InputStats {
            component: input.component.clone(),
            stream: input.stream.clone(),
            ..InputStats::default()
        });
        let outbox = Outbox::new(init);
        Self {
            shared: shared.clone(),
            me: *me,
            component: shared.plan.executors[me.index()].component,
            settings: component.settings.clone(),
            make,
            first_task: shared.plan.executors[me.index()].tasks.first,
            tasks: init.contexts().map(Task::new).collect(),
            intake: Intake::new(shared.clone(), *me),
            hosted: None,
            lineup: None,
            commands: VecDeque::new(),
            time: TimeState::new(init, &outbox),
            out: Collector::new(outbox),
            checkpoints: CheckpointState::new(init),
            tally: Tally::default(),
            suspects: Suspects::default(),
            retries: RetryQueue::default(),
            replay: Replay::default(),
            schedule: Schedule::default(),
            inputs: inputs.collect(),
            sampler: Sampler::new(shared.tuning.seed_for(*me)),
            hot_keys: HotKeys::new(&shared.plan, component),
            accounting: TimeAccounting::default(),
        }
    }

    #[inline]
    fn index_of(&self, task: TaskId) -> usize {
        (task.0 - self.first_task.0) as usize
    }

    /// The id of the stream that each of the bolt's inputs subscribes to.
    #[inline]
    fn input_streams(&self) -> &[u32] {
        &self.shared.plan.components[self.component].inputs
    }

    fn inbox(&self) -> &Inbox {
        &self.shared.handle(self.me).inbox
    }

    /// The notice of a commit, and the inspections, that have come since the last step.
    fn take_control(&self) -> ControlInbox {
        let mut control = ControlInbox::default();
        self.inbox().take_control(&mut control);
        control
    }

    fn fetch_input(&mut self) {
        // Timers that are due come before the inputs that followed their watermark.
        if !self.has_due_timers() && self.intake.current.is_none() {
            self.intake.fetch();
            if let Some(cursor) = &self.intake.current {
                self.out.outbox.probes.offer_batch(&self.shared.plan, &cursor.batch);
            }
        }
        let oldest = self.hosted_batches().next().or(self.intake.current.as_ref());
        let waiting_since = oldest.map(|cursor| cursor.waiting_since);
        self.out.outbox.timeout_extender.set_waiting_since(waiting_since);
    }

    /// Whether its output keeps it from its next input. Output that is left without credit would
    /// sit through the next call, so at a low rate the credit gets a moment to come.
    fn is_held_back(&self, low_rate: bool) -> bool {
        let channels = &self.out.outbox.channels;
        channels.congested || (low_rate && channels.is_handing_over())
    }

    /// A busy executor lets its batches fill for one coarse tick. Any other sends them at once.
    fn send_output(&mut self, now: Duration, worked: bool, low_rate: bool) {
        let coarse_now = self.shared.clock.coarse_nanos();
        if !worked || low_rate || coarse_now != self.schedule.sent_at_nanos {
            self.schedule.sent_at_nanos = coarse_now;
            if worked {
                self.pass_watermark(now, false);
            }
            self.out.outbox.flush();
        }
    }

    /// Keeps the spouts informed about the inputs that are waiting here.
    fn sweep_if_due(&mut self, now: Duration) {
        if now < self.schedule.next_sweep {
            return;
        }
        self.schedule.next_sweep = now + SWEEP;
        self.sampler.catch_up(now);
        self.review_waiting(now);
        let Collector { holds, outbox, .. } = &mut self.out;
        if let Some(before) = now.checked_sub(self.settings.message_timeout / 2) {
            for input in holds.newly_overdue(before) {
                outbox.notify(&input.roots, input.task, &TreeEvent::Holding);
            }
        }
        let in_outage =
            |task: &Task| matches!(task.instance.backoff_state(), Some((ExecutorState::Outage, _)));
        if self.tasks.iter().any(in_outage) || !self.retries.is_empty() {
            outbox.timeout_extender.extend_timeouts(&self.shared, now);
        }
    }

    /// Whether the end of input may be passed on. Work that no spout waits for gets as long as a
    /// tracked tuple would, counted from the last sign of progress. In a loop, this is asked before the
    /// tasks finish as well.
    fn may_end(&mut self, now: Duration, deadline: &mut Deadline) -> bool {
        let awaits_loop = self.intake.awaits_loop();
        let is_busy = |task: &Task| (task.needs_finish() && !awaits_loop) || task.needs_flush();
        if !(self.intake.has_ended() || awaits_loop)
            || self.tasks.iter().any(is_busy)
            || self.is_twin_busy()
            || self.has_due_timers()
            || self.has_retries()
        {
            self.schedule.lingering_since = None;
            return false;
        }
        let commands = Interest { commands: true, ..Interest::default() };
        if !self.commands.is_empty() || self.inbox().offers(commands) {
            return false;
        }
        if !self.out.holds.has_untracked() && !self.tasks.iter().any(Task::is_paused) {
            return true;
        }
        let since = *self.schedule.lingering_since.get_or_insert(now);
        let give_up = since + self.settings.message_timeout;
        if now < give_up || !self.settings.timeouts_enabled {
            deadline.by(Some(give_up).filter(|at| now < *at));
            return false;
        }
        if awaits_loop {
            return true;
        }
        let error = Error::retry("the input ended, and a message timeout has passed");
        for at in 0..self.tasks.len() {
            self.tasks[at].set_paused(false);
            self.abandon(at, &error);
        }
        true
    }

    /// What to wait for, now that there is nothing to do.
    fn idle(&mut self, now: Duration) -> Step {
        let is_executing = self.intake.current.is_some() || self.is_twin_busy();
        let has_input = is_executing || self.out.holds.len() > 0;
        self.out.outbox.watermarks.set_stalled(has_input, now);
        let mut deadline = self.pass_watermark(now, false);
        let may_end = self.may_end(now, &mut deadline);
        let passage = may_end.then(|| self.intake.pass_end(&mut self.out.outbox.channels));
        if passage == Some(Passage::Emptied) {
            self.schedule.lingering_since = None;
            return Step::Busy;
        }
        let ended = passage == Some(Passage::Clear);
        if ended {
            self.pass_watermark(now, true);
            self.out.outbox.send_end(self.out.input_has_ended());
        }
        let channels = &self.out.outbox.channels;
        deadline.by(self.next_timer(now));
        deadline.by(channels.deadline());
        deadline.by(self.retries.deadline());
        deadline.by(Some(self.schedule.next_flush_hook).filter(|_| self.gathers_inputs()));
        let mut backing_off = None;
        for task in &self.tasks {
            deadline.by(task.next_tick());
            if let Some((state, until)) = task.instance.backoff_state() {
                deadline.by(until);
                backing_off = Some(state);
            }
        }
        if backing_off.is_some() || self.out.holds.len() > 0 || self.tally.is_waiting() {
            deadline.by(self.schedule.next_sweep);
        }
        let state = match backing_off {
            _ if ended && !channels.has_unsent() => ExecutorState::Finished,
            Some(state) => state,
            None if channels.congested || ended => ExecutorState::Backpressure,
            None if !is_executing => ExecutorState::Idle,
            None if self.is_held_back(self.intake.is_low_rate()) => ExecutorState::Backpressure,
            None => ExecutorState::Running,
        };
        let mut interest = Interest {
            control: true,
            data: self.intake.current.is_none()
                && self.intake.barrier().is_none()
                && !self.has_due_timers(),
            credit: channels.wants_credit(),
            commands: self.commands.is_empty(),
            ..Interest::default()
        };
        if let Some(hosted) = &self.hosted {
            hosted.wait_for(&self.out.outbox, &mut interest, &mut deadline);
        }
        Step::Wait { state, interest, deadline }
    }

    fn publish(&self) {
        let mut stats = self.accounting.stats(&self.out.outbox);
        stats.inputs.clone_from(&self.inputs);
        let deferred: u64 = self.tasks.iter().map(|task| task.deferred.len()).sum();
        let mut snapshot = MetricsSnapshot {
            stats,
            pending: self.out.holds.len() as u64 + deferred,
            capacity: self.intake.capacity(),
            unfinished: self.intake.unfinished(),
            hot_keys: self.hot_keys.hottest(&self.inputs),
        };
        self.hosted.iter().for_each(|hosted| hosted.add_to(&mut snapshot));
        self.out.outbox.monitor().publish(snapshot);
    }
}
