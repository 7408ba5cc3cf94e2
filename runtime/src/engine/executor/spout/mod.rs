//! The executor of a spout's tasks: asks them for tuples, and tells them what became of each.
//!
//! [`SpoutExecutor::step`] lists the phases of its work. `calls` owns the tasks and calls them,
//! `checkpoints` owns barriers and the acks that wait for a commit, and `hosted` owns the twin of a
//! spout that runs in a host.

mod calls;
mod checkpoints;
mod hosted;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use storm_topology::config::Settings;
use storm_topology::java;
use storm_topology::layout::TaskId;
use storm_topology::metrics::{ExecutorState, FailKind, HeldBy};
use storm_topology::state::Mode;

use self::calls::Task;
use self::checkpoints::SpoutCheckpointState;
use self::hosted::Exchange;
use super::accounting::TimeAccounting;
use super::{Executor, ExecutorInit, Factory, Recoverable, RunState, SWEEP, Step};
use crate::engine::acking::trees::Trees;
use crate::engine::clock::{COARSE_TICK, Deadline};
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::routing::outbox::Outbox;
use crate::engine::transport::inbox::{Command, ControlInbox, Interest};
use crate::engine::watch::monitor::MetricsSnapshot;
use crate::engine::worker_shared::WorkerShared;
use crate::{Spout, SpoutCollector};

/// An idle spout is asked less often the longer it has been idle, within these bounds.
const IDLE_WAIT: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(20)];

pub(crate) struct SpoutExecutor<S: Spout> {
    shared: Arc<WorkerShared>,
    make: Factory<S>,
    settings: Settings,
    first_task: TaskId,
    tasks: Vec<Task<S>>,
    /// The task that is asked first, so that backpressure starves none.
    turn: usize,
    out: SpoutCollector<S::Id>,
    hosted: Option<Box<dyn Exchange<S>>>,
    control: ControlInbox,
    commands: VecDeque<Command>,
    checkpoints: SpoutCheckpointState<S::Id>,
    run_state: RunState,
    activity: Activity,
    accounting: TimeAccounting,
    last_emit: Duration,
    /// Part-filled batches wait until then, which gathers a brisk trickle into fewer batches.
    next_flush: Duration,
    /// The coarse time at which the output was last sent.
    sent_at_nanos: u64,
    swept_at: Duration,
    /// The executors of the other spouts, if this one [serves](outlasted_spouts) them.
    outlasts: Option<Vec<ExecutorId>>,
}

/// Storm's stateful bolts ack their inputs at its checkpoints, so its checkpoint spout must end just
/// after all others. It can see them only if they are in its worker.
fn outlasted_spouts(plan: &Plan, me: ExecutorId) -> Option<Vec<ExecutorId>> {
    let spec = &plan.component_of(me).spec;
    let others = Vec::from_iter(plan.executor_ids().filter(|id| *id != me && plan.is_spout(*id)));
    let is_checkpoint_spout = spec.is_hosted() && spec.id == java::CHECKPOINT_SPOUT;
    (is_checkpoint_spout && others.iter().all(|id| plan.is_local(*id))).then_some(others)
}

/// What the topology wants of its spouts. It outlasts a rollback.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Activity {
    Inactive,
    Active,
    /// The topology is being stopped, and pending trees are waited for until then. Of the trees that
    /// have failed, only the `failed_before` from before the drain are replayed.
    Draining {
        until: Duration,
        failed_before: u64,
    },
}

impl Activity {
    fn is_draining(self) -> bool {
        matches!(self, Self::Draining { .. })
    }
}

impl<S: Spout> SpoutExecutor<S> {
    pub fn new(init: &ExecutorInit, make: Factory<S>) -> Self {
        let ExecutorInit { shared, me, .. } = init;
        let outbox = Outbox::new(init);
        let first_task = shared.plan.executors[me.index()].tasks.first;
        let takes_checkpoints = shared.plan.mode != Mode::Off;
        Self {
            shared: shared.clone(),
            make,
            settings: shared.plan.component_of(*me).settings.clone(),
            first_task,
            tasks: init.contexts().map(Task::new).collect(),
            turn: 0,
            out: SpoutCollector {
                trees: Trees::new(&outbox),
                outbox,
                task: first_task,
                fault: None,
                max_pending: shared.plan.component_of(*me).settings.max_spout_pending,
                turn_ends_at: 0,
            },
            hosted: None,
            control: ControlInbox::default(),
            commands: VecDeque::new(),
            checkpoints: SpoutCheckpointState::new(&shared.plan, *me),
            run_state: if takes_checkpoints { RunState::Parked } else { RunState::Running },
            activity: Activity::Inactive,
            accounting: TimeAccounting::default(),
            last_emit: Duration::ZERO,
            next_flush: Duration::ZERO,
            sent_at_nanos: 0,
            swept_at: Duration::ZERO,
            outlasts: outlasted_spouts(&shared.plan, *me),
        }
    }

    /// Takes in acks and orders, and then times trees out. Returns whether anything had come.
    fn serve_control(&mut self, now: Duration) -> bool {
        let any = self.shared.handle(self.out.outbox.me).inbox.take_control(&mut self.control);
        if !self.follow_attempt(now) {
            self.control = ControlInbox {
                active: self.control.active,
                drain: self.control.drain,
                ..ControlInbox::default()
            };
        }
        let SpoutCollector { outbox, trees, .. } = &mut self.out;
        // The loss comes first: an ack that follows a lost one could complete a tree wrongly.
        if std::mem::take(&mut self.control.lost) {
            trees.fail_all(outbox, None, FailKind::WorkerLost);
        }
        trees.apply(outbox, &mut self.control.acks);
        let drain = self.control.drain.take();
        let active = self.control.active.take();
        let drain = match &self.outlasts {
            None => drain,
            Some(others) => {
                let state = |id: &ExecutorId| self.shared.handle(*id).monitor.state();
                let have_ended = others.iter().all(|id| state(id) == ExecutorState::Finished);
                // A rollback may have set them going again.
                if self.activity.is_draining() && !have_ended {
                    self.activity = Activity::Active;
                }
                have_ended.then(|| now + self.settings.message_timeout)
            }
        };
        self.activity = match (self.activity, drain, active) {
            (draining @ Activity::Draining { .. }, ..) => draining,
            (_, Some(until), _) => Activity::Draining { until, failed_before: trees.failed },
            (_, None, Some(true)) => Activity::Active,
            (_, None, Some(false)) => Activity::Inactive,
            (unchanged, None, None) => unchanged,
        };
        if now >= self.swept_at + self.shared.tuning.timeout_check_gap {
            self.swept_at = now;
            trees.sampler.catch_up(now);
            if self.settings.timeouts_enabled {
                trees.expire(outbox, self.settings.message_timeout);
            }
        }
        any
    }

    /// Emits for other threads, as far as backpressure allows unless `all` must go.
    fn serve_commands(&mut self, all: bool) -> bool {
        if all || self.commands.is_empty() {
            self.shared.handle(self.out.outbox.me).inbox.take_commands(&mut self.commands);
        }
        let mut served = false;
        while (all || !self.out.outbox.channels.congested)
            && let Some(Command::Emit(emit)) = self.commands.pop_front()
        {
            served = true;
            self.out.outbox.change_partitions(emit.from, |_| ());
            if !emit.retired.load(Relaxed)
                && let Err(error) = self.out.outbox.emit_for(&emit, &[])
            {
                self.recover((emit.from.0 - self.first_task.0) as usize, &error);
            }
        }
        served
    }

    fn flush(&mut self, now: Duration) {
        self.sent_at_nanos = self.shared.clock.coarse_nanos();
        if self.out.outbox.channels.has_unsent() {
            self.next_flush =
                now + self.settings.flush_interval.min(self.shared.tuning.max_flush_wait);
        }
        self.out.outbox.flush();
    }

    /// Sends a watermark that is new, if it is time or that is `urgent`.
    fn pass_watermark(&mut self, now: Duration, urgent: bool, deadline: &mut Deadline) {
        let SpoutCollector { outbox, trees, .. } = &mut self.out;
        if outbox.watermarks.partitions().is_none() || !outbox.look_at_time(now, urgent, deadline) {
            return;
        }
        trees.forget_replays(outbox.watermarks.reading_time());
        // The step's own time would be before that of the trees which the step has opened.
        let made_at = self.shared.clock.now();
        let oldest = || trees.oldest_replayable(&self.shared.plan);
        let made = outbox.watermarks.of_spout(made_at, outbox.emitted, oldest, deadline);
        let Some((marks, held_by)) = made else { return };
        outbox.send_watermarks(marks);
        let has_ended = self.run_state == RunState::Ended && !self.activity.is_draining();
        let held_by = if has_ended { HeldBy::Ended } else { held_by };
        outbox.monitor().show_watermark(outbox.watermarks.lowest_sent(), held_by);
    }

    fn idle_wait(&self, now: Duration) -> Duration {
        (now.saturating_sub(self.last_emit) / 8).clamp(IDLE_WAIT[0], IDLE_WAIT[1])
    }

    /// What to wait for, now that no task has more.
    fn idle(&mut self, now: Duration) -> Step {
        let mut deadline = Deadline::default();
        let was_congested = self.out.outbox.channels.congested;
        let awaits_checkpoint = self.awaits_checkpoint(now);
        let is_twin_busy = self.hosted.as_ref().is_some_and(|hosted| hosted.is_busy());
        let polling = !was_congested
            && !awaits_checkpoint
            && (0..self.tasks.len()).any(|at| self.may_ask(at));
        if polling && self.hosted.is_none() {
            deadline.by(now + self.idle_wait(now));
        }
        if !polling || now >= self.next_flush {
            self.flush(now);
        } else if self.out.outbox.channels.has_unsent() {
            deadline.by(self.next_flush);
        }
        let pending = self.out.trees.len() > 0 || !self.out.trees.awaiting_store.is_empty();
        if pending {
            deadline.by(self.swept_at + SWEEP);
        }
        if let Activity::Draining { until, .. } = self.activity {
            deadline.by(Some(until).filter(|until| now < *until));
        }
        let all_done = self.tasks.iter().all(Task::is_done);
        let ended = match self.activity {
            Activity::Draining { until, .. } => !(pending || is_twin_busy) || now >= until,
            _ => all_done && !pending && self.commands.is_empty(),
        };
        self.run_state = if ended { RunState::Ended } else { RunState::Running };
        self.pass_watermark(now, ended, &mut deadline);
        if ended {
            // A run that keeps no checkpoint has no later input, so a drain ends it for good.
            let is_last = self.activity.is_draining() && !self.shared.plan.site.resumable;
            // The spouts that this one has outlasted have said which end it is.
            self.out.outbox.send_end(is_last || self.outlasts.is_some() || (all_done && !pending));
        }
        let channels = &self.out.outbox.channels;
        if was_congested && !channels.congested {
            return Step::Busy;
        }
        deadline.by(channels.deadline());
        let backing_off = self
            .tasks
            .iter()
            .filter_map(|task| task.instance.backoff_state())
            .min_by_key(|(_, until)| *until);
        deadline.by(backing_off.map(|(_, until)| until));
        let state = match backing_off {
            _ if ended && !channels.has_unsent() => ExecutorState::Finished,
            Some((state, _)) => state,
            None if self.activity != Activity::Active => ExecutorState::Inactive,
            None if awaits_checkpoint && !all_done => ExecutorState::Checkpoint,
            None if channels.congested => ExecutorState::Backpressure,
            None if is_twin_busy && now < self.last_emit + COARSE_TICK => ExecutorState::Running,
            None if polling || all_done => ExecutorState::Idle,
            None => ExecutorState::MaxPending,
        };
        let credit = channels.wants_credit();
        let commands = self.commands.is_empty();
        let mut interest = Interest { control: true, credit, commands, ..Interest::default() };
        if let Some(hosted) = &self.hosted {
            hosted.wait_for(!channels.congested, polling, &mut interest, &mut deadline);
        }
        Step::Wait { state, interest, deadline }
    }

    fn publish(&self) {
        let mut stats = self.accounting.stats(&self.out.outbox);
        stats.fails = self.out.trees.fail_counts();
        stats.busy_micros += self.hosted.as_ref().map_or(0, |it| it.busy().as_micros() as u64);
        let pending = self.out.trees.len() as u64;
        self.out.outbox.monitor().publish(MetricsSnapshot {
            stats,
            pending,
            ..MetricsSnapshot::default()
        });
    }
}

impl<S: Spout> Executor for SpoutExecutor<S> {
    fn step(&mut self) -> Step {
        let now = self.accounting.begin_step(&self.out.outbox);
        self.out.outbox.follow_taps(now);
        let emitted = self.out.outbox.emitted;
        self.out.outbox.watermarks.begin_step(now, self.shared.clock.wall(), false);

        // 1. Take credit, acks and orders, and follow a rollback, which makes the acks void.
        self.out.outbox.pump();
        let mut mattered = self.serve_control(now);
        if self.run_state == RunState::Parked {
            self.out.outbox.monitor().twin_working(None);
            self.publish();
            return Step::parked();
        }

        // 2. Tell the tasks of acks and fails before they are asked again, so that a replay comes
        //    before new input. Then call the hooks that are due, and emit for other threads.
        mattered |= self.deliver_outcomes();
        mattered |= self.serve_tasks(now);
        mattered |= self.serve_commands(false);

        // 3. Start a barrier between two calls, where a position matches what has been emitted.
        mattered |= self.serve_checkpoints(now);

        // 4. Ask for tuples. With acking off, or no subscriber, an outcome follows its emit at once.
        let more = match self.hosted.take() {
            Some(mut hosted) => {
                let more = hosted.exchange(self, now);
                self.hosted = Some(hosted);
                more
            }
            None => !self.awaits_checkpoint(now) && self.ask_for_tuples(),
        };
        let told = self.deliver_outcomes();
        if self.out.outbox.emitted != emitted {
            self.last_emit = now;
            self.run_state = RunState::Running;
            mattered = true;
        }

        // 5. Send the output, with the watermark behind it, and say what to wait for.
        let mut step = if more || told { Step::Busy } else { self.idle(now) };
        if matches!(step, Step::Busy) && self.shared.clock.coarse_nanos() != self.sent_at_nanos {
            self.flush(now);
            self.pass_watermark(now, false, &mut Deadline::default());
        }
        if let Step::Wait { state, .. } = step {
            let is_asked = matches!(state, ExecutorState::Idle | ExecutorState::Finished);
            self.out.outbox.watermarks.set_stalled(!is_asked, now);
        }
        if self.accounting.end_step(&self.out.outbox, now, mattered || more || told, &mut step) {
            self.publish();
        }
        step
    }

    fn close(&mut self) {
        self.serve_control(self.shared.clock.now());
        self.deliver_outcomes();
        self.serve_checkpoints(self.shared.clock.now());
        self.out.trees.close(&mut self.out.outbox);
        let unacked = self.out.trees.len() + self.checkpoints.acks_awaiting_commit();
        if let Activity::Draining { failed_before, .. } = self.activity
            && let unfinished @ 1.. = self.out.trees.failed - failed_before + unacked as u64
        {
            let problem = format_args!("it was stopped with {unfinished} tuples failed or unacked");
            self.out.outbox.monitor().lose(self.first_task, &problem);
        }
        if let Some(mut hosted) = self.hosted.take() {
            hosted.close(self);
            self.hosted = Some(hosted);
        }
        for task in &mut self.tasks {
            if let Err(error) = task.instance.close(S::close) {
                let id = task.instance.context().task_id();
                self.out.outbox.monitor().lose(id, &format_args!("close: {error}"));
            }
        }
        self.publish();
    }
}
