//! A spout executor's part in checkpoints: it starts barriers, and keeps acks behind commits.
//!
//! A spout that rewinds stores how far its tuples have been acked, and a rollback replaces it. Any
//! other may confirm a record to its source on `ack`, so that waits until a checkpoint covers the
//! record. It outlives a rollback, and hears that all the rest have failed.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use storm_topology::layout::TaskId;
use storm_topology::metrics::FailKind;
use storm_topology::spec::Guarantee;
use storm_topology::state::Mode;

use super::SpoutExecutor;
use crate::dead_letters::letter::Replayed;
use crate::engine::checkpoint_shared::{ExecutorSnapshot, Resume, TaskShare};
use crate::engine::executor::{Recoverable, RunState};
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::routing::outbox::Outbox;
use crate::engine::transport::inbox::Barrier;
use crate::state::snapshot::TaskSnapshot;
use crate::{Entries, ErrorKind, FailReason, SourcePart, Spout};

/// An executor with this many acks waiting for a checkpoint pauses its spouts.
const MAX_ACKS_AWAITING_COMMIT: usize = 1 << 20;

pub(super) struct SpoutCheckpointState<Id> {
    ack_mode: AckMode,
    /// Each ack comes with the last barrier before its tree completed. Any later checkpoint covers it.
    acks_awaiting_commit: VecDeque<(u64, TaskId, Id)>,
    last_barrier: u64,
    /// The barrier that is waiting to start, and when it was asked for.
    barrier: Option<(Barrier, Duration)>,
    /// How many tuples each stream had emitted at the last barrier. With no trees, a commit is what
    /// makes a tuple count as acked.
    emitted_at_barrier: Vec<u64>,
    /// When a checkpoint was last committed, or given up on for want of more input.
    committed_at: Duration,
    /// The dead letters that are to be read again before the next barrier.
    replayed: VecDeque<Replayed>,
    /// Whether the topology replays dead letters, and takes no new input until the next commit.
    is_replaying: bool,
}

/// When a spout hears that a tuple's tree is complete.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AckMode {
    /// It hears at once, since it stores positions and a rollback takes it back to them.
    Rewinds,
    /// It hears once a checkpoint covers the tuple, since a rollback could not bring that back.
    AfterCommit,
    /// It hears at once, since no rollback replays anything.
    Immediate,
}

impl<Id> SpoutCheckpointState<Id> {
    pub fn new(plan: &Plan, me: ExecutorId) -> Self {
        let ack_mode = match plan.component_of(me).spec.keeps.entries {
            true => AckMode::Rewinds,
            false if plan.replays() => AckMode::AfterCommit,
            false => AckMode::Immediate,
        };
        Self {
            ack_mode,
            acks_awaiting_commit: VecDeque::new(),
            last_barrier: 0,
            barrier: None,
            emitted_at_barrier: Vec::new(),
            committed_at: Duration::ZERO,
            replayed: VecDeque::new(),
            is_replaying: false,
        }
    }

    pub fn rewinds(&self) -> bool {
        self.ack_mode == AckMode::Rewinds
    }

    pub fn holds_acks(&self) -> bool {
        self.ack_mode == AckMode::AfterCommit
    }

    /// Keeps an ack until a commit covers it. Returns whether a checkpoint should be hurried on.
    pub fn hold(&mut self, task: TaskId, id: Id) -> bool {
        debug_assert!(self.holds_acks());
        self.acks_awaiting_commit.push_back((self.last_barrier, task, id));
        self.acks_awaiting_commit.len().is_multiple_of(MAX_ACKS_AWAITING_COMMIT / 4)
    }

    pub fn forget(&mut self, task: TaskId) {
        self.acks_awaiting_commit.retain(|(_, of, _)| *of != task);
    }

    pub fn acks_awaiting_commit(&self) -> usize {
        self.acks_awaiting_commit.len()
    }
}

impl<S: Spout> Recoverable for SpoutExecutor<S> {
    fn outbox(&self) -> &Outbox {
        &self.out.outbox
    }

    fn run_state(&mut self) -> &mut RunState {
        &mut self.run_state
    }

    fn drop_work(&mut self) {
        self.out.trees.fail_all(&mut self.out.outbox, None, FailKind::WorkerLost);
        if self.checkpoints.rewinds() {
            self.out.trees.outcomes.clear();
            self.out.trees.awaiting_store.clear();
            (0..self.tasks.len()).for_each(|at| self.retire(at));
        }
        self.out.outbox.reset(None);
        self.checkpoints.barrier = None;
    }

    fn restore(&mut self, Resume { number, record, replayed, .. }: Resume, now: Duration) {
        let is_first =
            self.first_task == self.shared.plan.component_of(self.out.outbox.me).tasks.first;
        self.checkpoints.is_replaying = replayed.is_some();
        self.checkpoints.replayed =
            replayed.filter(|_| is_first).unwrap_or_default().to_vec().into();
        self.out.outbox.reset(record.sent);
        self.checkpoints.committed_at = now;
        // The notice of the last commit may have been lost with the attempt.
        self.release_acks(number);
        let mut reason = Rc::new(FailReason::new(FailKind::WorkerLost, None, String::new()));
        if self.checkpoints.acks_awaiting_commit() + self.out.trees.outcomes.len() > 0 {
            let plain = FailReason::clone(&reason);
            reason = self.out.trees.for_tuples_since(&self.out.outbox, Duration::ZERO, plain);
        }
        let outcomes = &mut self.out.trees.outcomes;
        outcomes.iter_mut().for_each(|(.., failure)| _ = failure.get_or_insert(reason.clone()));
        let uncovered = self.checkpoints.acks_awaiting_commit.drain(..);
        outcomes.extend(uncovered.map(|(_, task, id)| (task, id, Some(reason.clone()))));
        if self.shared.plan.guarantee == Guarantee::ExactlyOnce {
            for stats in self.out.outbox.streams.iter_mut().map(|stream| &mut stream.stats) {
                stats.failed = stats.emitted - stats.acked;
            }
        }
        self.checkpoints.last_barrier = number;
        for task in &mut self.tasks {
            task.instance.context().set_restored(record.entries.clone());
        }
    }
}

impl<S: Spout> SpoutExecutor<S> {
    /// Whether the spouts must wait for a checkpoint.
    pub(super) fn awaits_checkpoint(&self, now: Duration) -> bool {
        let plan = &self.shared.plan;
        let checkpoints = &self.checkpoints;
        checkpoints.barrier.is_some()
            || checkpoints.is_replaying
            || self.shared.dead_letters.is_full()
            || checkpoints.acks_awaiting_commit.len() >= MAX_ACKS_AWAITING_COMMIT
            || (plan.mode.rolls_back()
                && now > checkpoints.committed_at + plan.settings.max_uncommitted)
    }

    /// Acts on the notice of a commit, and starts a barrier that is due. Returns whether it did either.
    pub(super) fn serve_checkpoints(&mut self, now: Duration) -> bool {
        let committed = self.control.committed.take();
        if let Some(number) = committed {
            self.checkpoints.committed_at = now;
            self.checkpoints.is_replaying = false;
            self.release_acks(number);
            self.tell_committed(number);
        }
        if let Some(barrier) = self.control.barrier.take() {
            self.checkpoints.barrier = Some((barrier, now));
        }
        if std::mem::take(&mut self.control.read_on) {
            self.checkpoints.committed_at = now;
        }
        let has_replayed = self.replay_dead_letters();
        // Nimbus waits for a handover for a whole timeout.
        let patience = self.settings.message_timeout / 2;
        let settled = |since| self.out.trees.len() == 0 || now >= since + patience;
        let due = self.checkpoints.barrier.filter(|(barrier, since)| {
            self.checkpoints.replayed.is_empty() && (!barrier.settle || settled(*since))
        });
        if let Some((barrier, _)) = due {
            self.checkpoints.barrier = None;
            self.start_barrier(barrier.number, now);
        }
        committed.is_some() || due.is_some() || has_replayed
    }

    /// Feeds the first task its dead letters, as far as backpressure allows. Returns whether it did.
    fn replay_dead_letters(&mut self) -> bool {
        let before = self.checkpoints.replayed.len();
        while !self.out.outbox.channels.congested
            && self.tasks[0].instance.is_running()
            && let Some(Replayed::Record { record, position, cause, tuple }) =
                self.checkpoints.replayed.pop_front()
        {
            self.call(0, |spout, out| {
                out.set_position(&SourcePart::of(&position), 0);
                match (spout.replay(&record, &position, out), tuple) {
                    (Ok(()), _) => {}
                    (Err(_), Some(tuple)) => out.emit(tuple),
                    (Err(error), None) if error.kind() == ErrorKind::Reject => {
                        out.reject_at(position, record, error)
                    }
                    (Err(_), None) => out.reject_at(position, record, cause),
                }
                Ok(())
            });
        }
        self.checkpoints.replayed.len() != before
    }

    fn release_acks(&mut self, number: u64) {
        while let Some((_, task, id)) =
            self.checkpoints.acks_awaiting_commit.pop_front_if(|it| it.0 < number)
        {
            self.call((task.0 - self.first_task.0) as usize, |spout, _| spout.ack(id));
        }
        let emitted = std::mem::take(&mut self.checkpoints.emitted_at_barrier);
        if number >= self.checkpoints.last_barrier {
            for (stream, emitted) in self.out.outbox.streams.iter_mut().zip(emitted) {
                stream.stats.acked = emitted - stream.stats.failed;
            }
        }
    }

    /// A task that fails to take the notice hears of the next commit, which covers this one.
    fn tell_committed(&mut self, number: u64) {
        for at in 0..self.tasks.len() {
            self.call(at, |spout, _| spout.committed(number));
        }
        self.shared.checkpoints.applied(self.out.outbox.me, number);
    }

    fn start_barrier(&mut self, number: u64, now: Duration) {
        debug_assert!(self.checkpoints.replayed.is_empty(), "a barrier follows the dead letters");
        self.deliver_outcomes();
        self.pass_watermark(now, true, &mut Default::default());
        let shares = (0..self.tasks.len()).map(|at| self.snapshot(at, number)).collect();
        self.serve_commands(true);
        let outbox = &mut self.out.outbox;
        if self.shared.plan.mode.rolls_back() {
            outbox.send_barrier(number);
        }
        if self.shared.plan.guarantee == Guarantee::ExactlyOnce {
            self.checkpoints.emitted_at_barrier =
                outbox.streams.iter().map(|stream| stream.stats.emitted).collect();
        }
        self.checkpoints.last_barrier = number;
        self.shared.dead_letters.seal(outbox.me);
        let finished = self.run_state == RunState::Ended;
        let pause = self.shared.clock.now() - now;
        self.shared.checkpoints.submit_snapshot(ExecutorSnapshot {
            number,
            executor: outbox.me,
            shares,
            finished,
            needs_input: false,
            pause,
        });
    }

    fn snapshot(&mut self, at: usize, number: u64) -> Result<TaskShare, String> {
        let mut entries = Entries::new(number);
        let taken = match self.checkpoints.rewinds() {
            true => self.call(at, |spout, _| spout.snapshot(&mut entries)).is_some(),
            // A commit is what shows that an update works.
            false => self.tasks[at].instance.has_ever_opened(),
        };
        if !taken {
            return Err(format!("spout {:?} is failing", self.out.outbox.monitor().component));
        }
        let context = self.tasks[at].instance.context();
        if self.shared.plan.mode == Mode::Positions {
            // With no rollback, this is where an instance that replaces it starts.
            let mut restored = context.restored();
            restored.extend(&entries);
            context.set_restored(restored);
        }
        let sent = self.out.outbox.watermarks.highest;
        let record = TaskSnapshot { entries, sent, ..TaskSnapshot::default() };
        let index = context.task_index() as u32;
        Ok(TaskShare { index, record, has_unpublished: false, states: Ok(Vec::new()) })
    }
}
