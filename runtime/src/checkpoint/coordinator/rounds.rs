//! One checkpoint after another, within an attempt.
//!
//! The first worker leads each round, and the others follow. Every worker takes its snapshots,
//! writes them and applies the commit. After each of those steps a follower answers and is idle
//! again, while the leader waits for all answers:
//!
//! ```text
//! Idle -> Snapshotting -> AwaitingSnapshots -> Writing -> AwaitingWrites -> ListingDeadLetters
//!      -> Committing -> Applying -> AwaitingConfirmations -> Idle
//! ```

use std::collections::BTreeMap;
use std::time::Duration;

use storm_topology::checkpoint::Piece;
use storm_topology::dead_letter::DeadLetters;
use storm_topology::ids::{AttemptId, HandoverId};
use storm_topology::state::Mode;

use super::{Context, Effect};
use crate::checkpoint::CheckpointError;
use crate::checkpoint::jobs::{Job, JobResult, PlannedCommit};
use crate::checkpoint::load::Loaded;
use crate::checkpoint::message::{CheckpointMessage as Message, Taken, Written};
use crate::checkpoint::writer::Writer;
use crate::engine::plan::ExecutorId;
use crate::engine::transport::inbox::Barrier;

const LEADER: usize = 0;
/// A wait for a snapshot is shown as a problem after this long.
const SLOW: Duration = Duration::from_secs(10);

pub(super) struct Rounds {
    /// It is `None` for a topology that never rolls back.
    attempt: Option<AttemptId>,
    phase: RoundPhase,
    /// The round that is under way, or the last one.
    round: Round,
    /// The next round begins no sooner than `not_before`, and at `due` unless it is hurried.
    not_before: Duration,
    due: Duration,
    /// The second round of a pair, which follows the first at once.
    next_kind: Option<RoundKind>,
    handed_over: Option<HandoverId>,
    /// It is lent to the job that writes.
    writer: Writer,
    /// Whether the writer has written what no checkpoint is known to list.
    has_uncommitted_files: bool,
    /// The pieces of the latest commit that this worker has led.
    pieces: Option<Vec<Piece>>,
    /// The dead letters of that commit or, before it, of the checkpoint that was loaded.
    dead_letters: DeadLetters,
}

#[derive(Default)]
struct Round {
    number: u64,
    kind: RoundKind,
    began: Duration,
    /// How many links had gone down when it began.
    links_lost: u64,
    /// Whether every executor had finished its input, as far as is known yet.
    finished: bool,
    /// Each follower's latest answer.
    answers: BTreeMap<usize, Message>,
}

/// A topology that is about to stop takes two rounds. Sinks commit before the first counts as done,
/// so the second lists no transaction that is still open.
#[derive(Clone, Copy, Default, PartialEq)]
enum RoundKind {
    #[default]
    Routine,
    BeforeFinal,
    Final,
    BeforeHandover(HandoverId),
    Handover(HandoverId),
    /// The input seems to be used up. After `End`, the cluster may stop the workers at any time.
    BeforeEnd,
    End,
}

enum RoundPhase {
    Idle,
    /// This worker's executors are taking their snapshots.
    Snapshotting {
        slow_at: Duration,
    },
    AwaitingSnapshots {
        own: Taken,
        give_up_at: Option<Duration>,
    },
    Writing,
    AwaitingWrites {
        own: Written,
        give_up_at: Option<Duration>,
    },
    /// It holds what all workers together have written.
    ListingDeadLetters(Written),
    Committing {
        pieces: Vec<Piece>,
        dead_letters: DeadLetters,
    },
    /// This worker's tasks are acting on a commit that has to be confirmed.
    Applying,
    AwaitingConfirmations {
        give_up_at: Option<Duration>,
    },
}

#[derive(PartialEq)]
pub(super) enum Progress {
    Moved,
    Waiting,
    /// The last checkpoint has been committed.
    Closed,
}

impl Rounds {
    pub fn new(context: &Context, attempt: Option<AttemptId>, loaded: &mut Loaded) -> Self {
        Self {
            attempt,
            phase: RoundPhase::Idle,
            round: Round { number: loaded.number.max(context.status.begun), ..Round::default() },
            not_before: Duration::ZERO,
            due: context.now.saturating_add(context.policy.first_interval),
            next_kind: None,
            handed_over: None,
            writer: std::mem::take(&mut loaded.writer),
            has_uncommitted_files: false,
            pieces: None,
            dead_letters: loaded.dead_letters.clone(),
        }
    }

    pub fn next_deadline(&self, context: &Context) -> Option<Duration> {
        match self.phase {
            RoundPhase::Idle if context.now < self.not_before => Some(self.not_before),
            RoundPhase::Idle if is_leader(context) && context.is_connected() => Some(self.due),
            RoundPhase::Snapshotting { slow_at } => Some(slow_at),
            RoundPhase::AwaitingSnapshots { give_up_at, .. }
            | RoundPhase::AwaitingWrites { give_up_at, .. }
            | RoundPhase::AwaitingConfirmations { give_up_at } => give_up_at,
            _ => None,
        }
    }

    pub fn skip_wait(&mut self) {
        if matches!(self.phase, RoundPhase::Idle) {
            self.not_before = Duration::ZERO;
            self.due = Duration::ZERO;
        }
    }

    /// Takes one step if what is known allows it. An error ends the attempt.
    pub fn advance(&mut self, context: &mut Context) -> Result<Progress, CheckpointError> {
        let error = match self.step(context) {
            Err(error) if self.attempt.is_none() => error,
            result => return result,
        };
        // Positions are stored whole each time, so the next round makes up for this one.
        if error != CheckpointError::Interrupted {
            if context.closing {
                return Err(error);
            }
            context.report_problem(Some(error.into_cause()));
        }
        self.not_before = context.now + context.policy.interval.min(SLOW);
        self.due = Duration::ZERO;
        Ok(Progress::Moved)
    }

    /// A step that sets no other phase leaves the worker idle.
    fn step(&mut self, context: &mut Context) -> Result<Progress, CheckpointError> {
        let number = self.round.number;
        let phase = std::mem::replace(&mut self.phase, RoundPhase::Idle);
        match (phase, context.job_result.take()) {
            (RoundPhase::Idle, _) if context.now < self.not_before => return Ok(Progress::Waiting),
            (RoundPhase::Idle, _) if is_leader(context) => return Ok(self.lead(context)),
            (RoundPhase::Idle, _) => return Ok(self.follow(context)),
            (RoundPhase::Snapshotting { .. }, _) if self.unsnapshotted(context).is_empty() => {
                self.on_snapshots(context);
            }
            (RoundPhase::Snapshotting { slow_at }, _) if context.now >= slow_at => {
                let slowest = context.plan.furthest_upstream(&self.unsnapshotted(context));
                let problem = slowest.map(|it| {
                    format!("checkpoint {number} waits for {} {:?}", it.spec.role, it.spec.id)
                });
                context.report_problem(problem);
                self.phase = RoundPhase::Snapshotting { slow_at: context.now + SLOW };
            }
            (RoundPhase::AwaitingSnapshots { own, give_up_at }, _)
                if self.have_all_answered(
                    context,
                    give_up_at,
                    |answer| matches!(answer, Message::Taken(of, _) if *of == number),
                )? =>
            {
                return Ok(self.on_all_snapshots(context, own));
            }
            (RoundPhase::Writing, Some(JobResult::Written(writer, written))) => {
                self.writer = writer;
                self.on_written(context, written?);
            }
            (RoundPhase::AwaitingWrites { own, give_up_at }, _)
                if self.have_all_answered(
                    context,
                    give_up_at,
                    |answer| matches!(answer, Message::Written(of, _) if *of == number),
                )? =>
            {
                self.on_all_written(context, own);
            }
            (RoundPhase::ListingDeadLetters(all), Some(JobResult::DeadLettersListed(list))) => {
                self.commit(context, all, list?);
            }
            (RoundPhase::Committing { pieces, dead_letters }, Some(JobResult::Committed(done))) => {
                done?;
                self.pieces = Some(pieces);
                self.dead_letters = dead_letters;
                self.announce_commit(context);
            }
            (RoundPhase::Applying, _) if has_applied(context, number) => match is_leader(context) {
                true => {
                    let give_up_at = self.give_up_at(context);
                    self.phase = RoundPhase::AwaitingConfirmations { give_up_at };
                }
                false => context.effects.push(Effect::SendToLeader(Message::Confirmed(number))),
            },
            (RoundPhase::AwaitingConfirmations { give_up_at }, _)
                if self.have_all_answered(context, give_up_at, |answer| {
                    *answer == Message::Confirmed(number)
                })? =>
            {
                return Ok(self.end_round(context, true));
            }
            (phase, _) => {
                self.phase = phase;
                return Ok(Progress::Waiting);
            }
        }
        Ok(Progress::Moved)
    }

    /// Begins a round if there is a reason for one.
    fn lead(&mut self, context: &mut Context) -> Progress {
        let handover = context.store.handover.filter(|mark| Some(*mark) != self.handed_over);
        let kind = match (self.next_kind, handover) {
            _ if !context.is_connected() => return Progress::Waiting,
            (Some(kind), _) => kind,
            _ if context.closing && context.finished => RoundKind::BeforeFinal,
            (_, Some(mark)) => RoundKind::BeforeHandover(mark),
            _ if self.round.finished && awaits_end(context) => RoundKind::BeforeEnd,
            _ if context.checkpoint_wanted || context.now >= self.due => RoundKind::Routine,
            _ => return Progress::Waiting,
        };
        self.next_kind = None;
        self.not_before = context.now + context.policy.min_interval;
        self.due = context.now.saturating_add(context.policy.interval);
        context.checkpoint_wanted = false;
        context.messages.clear();
        let stored = context.store.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.number);
        let number = self.round.number.max(stored) + 1;
        let settle = kind != RoundKind::Routine;
        context.effects.push(Effect::SendToFollowers(Message::Begin { number, settle }));
        self.snapshot(context, Barrier { number, settle }, kind);
        Progress::Moved
    }

    /// Does the next thing that the leader has asked for.
    fn follow(&mut self, context: &mut Context) -> Progress {
        if std::mem::take(&mut context.checkpoint_wanted) {
            context.effects.push(Effect::SendToLeader(Message::Hurry));
        }
        match context.messages.pop_front() {
            None => return Progress::Waiting,
            Some((LEADER, Message::Begin { number, settle })) => {
                self.snapshot(context, Barrier { number, settle }, RoundKind::Routine);
            }
            Some((LEADER, Message::Write(number))) => self.write(context, number),
            Some((LEADER, Message::Committed { number, confirm, dead_letter_bytes })) => {
                self.round.number = number;
                self.apply(context, confirm, dead_letter_bytes);
            }
            Some((LEADER, Message::ReadOn)) => context.effects.push(Effect::ReadOn),
            Some((LEADER, Message::Closed)) => return Progress::Closed,
            Some(_) => {}
        }
        Progress::Moved
    }

    fn snapshot(&mut self, context: &mut Context, barrier: Barrier, kind: RoundKind) {
        self.round = Round {
            number: barrier.number,
            kind,
            began: context.now,
            links_lost: context.links_lost,
            // With no barrier to follow them, bolts may refuse records for as long as they work.
            finished: context.plan.mode.rolls_back() || context.finished,
            answers: BTreeMap::new(),
        };
        context.status.begun = barrier.number;
        if context.plan.mode != Mode::Off {
            context.effects.push(Effect::StartBarrier(barrier));
        }
        self.phase = RoundPhase::Snapshotting { slow_at: context.now + SLOW };
    }

    /// The executors whose snapshots for this round are still to come.
    fn unsnapshotted(&self, context: &Context) -> Vec<ExecutorId> {
        let number_of = |id| context.snapshots.get(&id).map(|snapshot| snapshot.number);
        let executors = context.plan.checkpointed_executors();
        executors.filter(|id| number_of(*id) != Some(self.round.number)).collect()
    }

    fn on_snapshots(&mut self, context: &mut Context) {
        let snapshots = std::mem::take(&mut context.snapshots);
        let pause = snapshots.values().map(|snapshot| snapshot.pause).max().unwrap_or_default();
        context.status.report.pause_micros = pause.as_micros() as u64;
        let mut own = self.writer.take(&context.plan, snapshots.into_values());
        own.finished &= self.round.finished;
        if is_leader(context) {
            let give_up_at = self.give_up_at(context);
            self.phase = RoundPhase::AwaitingSnapshots { own, give_up_at };
        } else {
            context.effects.push(Effect::SendToLeader(Message::Taken(self.round.number, own)));
        }
    }

    fn on_all_snapshots(&mut self, context: &mut Context, own: Taken) -> Progress {
        let number = self.round.number;
        let mut all = vec![own];
        for answer in std::mem::take(&mut self.round.answers).into_values() {
            if let Message::Taken(_, taken) = answer {
                all.push(taken);
            }
        }
        self.round.finished = all.iter().all(|taken| taken.finished);
        let Some(why) = all.iter().find_map(|taken| taken.declined.as_ref()) else {
            context.effects.push(Effect::SendToFollowers(Message::Write(number)));
            self.write(context, number);
            return Progress::Moved;
        };
        context.report_problem(Some(format!("checkpoint {number} was aborted: {why}")));
        if all.iter().any(|taken| taken.needs_input) {
            context.effects.push(Effect::SendToFollowers(Message::ReadOn));
            context.effects.push(Effect::ReadOn);
        }
        self.end_round(context, false)
    }

    fn write(&mut self, context: &mut Context, number: u64) {
        if std::mem::replace(&mut self.has_uncommitted_files, true) {
            // Only positions get here, and each snapshot has them all.
            self.writer.forget_records();
        }
        self.round.number = number;
        context.start_job(Job::Write { number, writer: std::mem::take(&mut self.writer) });
        self.phase = RoundPhase::Writing;
    }

    fn on_written(&mut self, context: &mut Context, own: Written) {
        context.status.report.state_bytes = own.state_bytes;
        if is_leader(context) {
            self.phase = RoundPhase::AwaitingWrites { own, give_up_at: self.give_up_at(context) };
        } else {
            context.effects.push(Effect::SendToLeader(Message::Written(self.round.number, own)));
        }
    }

    fn on_all_written(&mut self, context: &mut Context, mut all: Written) {
        for answer in std::mem::take(&mut self.round.answers).into_values() {
            if let Message::Written(_, written) = answer {
                all.pieces.extend(written.pieces);
                all.letters.extend(written.letters);
                all.state_bytes = all.state_bytes.saturating_add(written.state_bytes);
                all.written_bytes = all.written_bytes.saturating_add(written.written_bytes);
            }
        }
        context.start_job(Job::ListDeadLetters {
            number: self.round.number,
            stored: self.dead_letters.clone(),
            new: std::mem::take(&mut all.letters),
        });
        self.phase = RoundPhase::ListingDeadLetters(all);
    }

    /// A checkpoint that would change nothing is not stored, and yet counts as committed.
    fn commit(&mut self, context: &mut Context, written: Written, dead_letters: DeadLetters) {
        let handover = match self.round.kind {
            RoundKind::Handover(mark) => Some(mark),
            _ => None,
        };
        let has_changed =
            self.pieces.as_ref() != Some(&written.pieces) || dead_letters != self.dead_letters;
        let has_nothing = context.plan.mode == Mode::Off
            && context.store.checkpoint.is_none()
            && dead_letters.is_blank();
        if handover.is_none() && (!has_changed || has_nothing) {
            return self.announce_commit(context);
        }
        self.pieces = None;
        self.phase = RoundPhase::Committing {
            pieces: written.pieces.clone(),
            dead_letters: dead_letters.clone(),
        };
        context.start_job(Job::Commit(PlannedCommit {
            attempt: self.attempt.unwrap_or(context.store.attempt),
            number: self.round.number,
            written,
            dead_letters,
            began: self.round.began,
            handover,
        }));
    }

    fn announce_commit(&mut self, context: &mut Context) {
        context.status.current_at = Some(self.round.began);
        context.status.report.dead_letters = self.dead_letters.count();
        let number = self.round.number;
        let confirm = self.round.kind != RoundKind::Routine;
        let dead_letter_bytes = self.dead_letters.bytes();
        let message = Message::Committed { number, confirm, dead_letter_bytes };
        context.effects.push(Effect::SendToFollowers(message));
        self.apply(context, confirm, dead_letter_bytes);
    }

    fn apply(&mut self, context: &mut Context, confirm: bool, dead_letter_bytes: u64) {
        let number = self.round.number;
        self.has_uncommitted_files = false;
        context.streak = 0;
        context.status.completed = number;
        context.report_problem(None);
        context.effects.push(Effect::ApplyCommit { number, dead_letter_bytes });
        if confirm {
            self.phase = RoundPhase::Applying;
        }
    }

    /// Decides what follows a round that was aborted, or that all workers have confirmed.
    fn end_round(&mut self, context: &mut Context, is_committed: bool) -> Progress {
        match self.round.kind {
            RoundKind::Final => {
                context.effects.push(Effect::SendToFollowers(Message::Closed));
                return Progress::Closed;
            }
            _ if !is_committed => {}
            RoundKind::BeforeFinal if self.round.finished => {
                self.next_kind = Some(RoundKind::Final);
            }
            RoundKind::BeforeHandover(mark) => self.next_kind = Some(RoundKind::Handover(mark)),
            RoundKind::Handover(mark) => self.handed_over = Some(mark),
            RoundKind::BeforeEnd if self.round.finished => self.next_kind = Some(RoundKind::End),
            RoundKind::End => context.status.report.finished = self.round.finished,
            RoundKind::Routine | RoundKind::BeforeFinal | RoundKind::BeforeEnd => {}
        }
        if self.next_kind.is_some() {
            self.not_before = Duration::ZERO;
        }
        Progress::Moved
    }

    /// When to stop waiting for the followers. Without rollbacks, nothing else would end a round
    /// that one of them has given up on.
    fn give_up_at(&self, context: &Context) -> Option<Duration> {
        let settings = &context.plan.settings;
        let patience = settings.checkpoint_timeout + settings.message_timeout;
        self.attempt.is_none().then_some(context.now + patience)
    }

    /// Takes the followers' answers in. It fails if those that are missing will not come.
    fn have_all_answered(
        &mut self,
        context: &mut Context,
        give_up_at: Option<Duration>,
        is_awaited: impl Fn(&Message) -> bool,
    ) -> Result<bool, CheckpointError> {
        let answers = &mut self.round.answers;
        answers.extend(context.messages.drain(..).filter(|(_, message)| is_awaited(message)));
        let have_all = answers.len() + 1 == context.plan.worker_count;
        // A worker that has come back knows nothing of this round.
        let has_lost_link = context.links_lost != self.round.links_lost;
        if has_lost_link || (!have_all && give_up_at.is_some_and(|at| context.now >= at)) {
            return Err(CheckpointError::Interrupted);
        }
        Ok(have_all)
    }
}

fn is_leader(context: &Context) -> bool {
    context.plan.worker == LEADER
}

/// Whether the cluster is yet to be told that a topology with a bounded spout has finished.
fn awaits_end(context: &Context) -> bool {
    context.policy.is_supervised
        && !context.closing
        && !context.status.report.finished
        && context.plan.components.iter().any(|component| component.spec.state.is_bounded)
}

fn has_applied(context: &Context, number: u64) -> bool {
    context.plan.checkpointed_executors().all(|id| context.applied.get(&id) >= Some(&number))
}
