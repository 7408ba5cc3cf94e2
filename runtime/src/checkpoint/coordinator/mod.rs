//! The checkpoint and rollback protocol of one worker, as a pure state machine.
//!
//! [`CheckpointCoordinator::handle`] takes an event and the time, and returns effects. It reads no
//! clock, does no I/O and never waits. This file takes the worker from one attempt to the next:
//!
//! ```text
//! Parking -> RequestingAttempt -> BackingOff -> Restoring -> Disconnecting -> Connecting -> Running
//!    ^                                                                                        |
//!    +------------- a rollback is requested, or the store shows a later attempt --------------+
//! ```
//!
//! A new process goes from `Starting` to `RequestingAttempt`.
//! While it is `Running`, `rounds` takes one checkpoint after another. A topology that never rolls
//! back has no attempts: its workers restore once, and run from then on.

mod protocol;
mod rounds;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use storm_topology::checkpoint::Checkpoint;
use storm_topology::ids::AttemptId;

pub(crate) use self::protocol::{Effect, Event, Policy, Status};
use self::rounds::{Progress, Rounds};
use super::jobs::{Job, JobResult, MAX_RETRY_WAIT};
use super::load::Loaded;
use super::message::{CheckpointMessage, MAX_WAITING_PER_WORKER};
use super::{CheckpointError, StoreStatus};
use crate::engine::checkpoint_shared::{
    EngineEvent, ExecutorSnapshot, RollbackCause, RollbackRequest,
};
use crate::engine::clock::back_off;
use crate::engine::plan::{ExecutorId, Plan};

/// How long a checkpoint's files may be out of reach before the topology counts as halted.
const FETCH_PATIENCE: Duration = Duration::from_secs(5);
/// The wait before the next attempt, when an outside service is down.
const OUTAGE_BACK_OFF: Duration = Duration::from_secs(2);

pub(crate) struct CheckpointCoordinator {
    phase: Phase,
    context: Context,
    /// The attempt that this worker is in, and the last one that it has left.
    attempt: Option<AttemptId>,
    last_attempt: Option<AttemptId>,
    /// The first request for a rollback since this worker last entered an attempt.
    rollback: Option<RollbackRequest>,
    all_parked: bool,
    stopped: bool,
    /// Whether the executors have ever been resumed.
    has_run: bool,
}

enum Phase {
    /// The process has just started, so its executors are parked already.
    Starting,
    /// The executors are dropping their work. One that has not by `give_up_at` is stuck.
    Parking {
        give_up_at: Option<Duration>,
    },
    /// The store is being asked for a new attempt. If it has refused, it is asked again at `retry_at`.
    RequestingAttempt {
        retry_at: Option<Duration>,
    },
    /// The worker waits `until` a time, and then until the store's status has reached `attempt`.
    BackingOff {
        attempt: AttemptId,
        until: Option<Duration>,
    },
    Restoring(Restore),
    /// The links of the last attempt are closing.
    Disconnecting {
        attempt: AttemptId,
        loaded: Box<Loaded>,
    },
    /// Until all workers are in this attempt, one may yet start another.
    Connecting(Box<Loaded>),
    Running(Box<Rounds>),
    /// Someone has to mend this cause. The worker only waits to be stopped.
    Halted(String),
    Closed,
}

/// The loading of the latest checkpoint, however long its files take to turn up.
struct Restore {
    began: Duration,
    tries: u32,
    checkpoint: Option<Checkpoint>,
    /// When to load again, if the last try has failed.
    retry_at: Option<Duration>,
}

/// What the events so far have told the coordinator, and what it has to say. Every phase uses it.
struct Context {
    plan: Arc<Plan>,
    policy: Policy,
    now: Duration,
    store: StoreStatus,
    /// The workers to which a link is up, and how many links have ever gone down.
    links: BTreeSet<usize>,
    links_lost: u64,
    /// The messages from other workers that no phase has dealt with yet, each with its sender.
    messages: VecDeque<(usize, CheckpointMessage)>,
    /// Each executor's latest snapshot, and the latest commit on which its tasks have acted.
    snapshots: BTreeMap<ExecutorId, ExecutorSnapshot>,
    applied: BTreeMap<ExecutorId, u64>,
    job_result: Option<JobResult>,
    checkpoint_wanted: bool,
    finished: bool,
    closing: bool,
    /// How many rollbacks this worker has caused since the last commit.
    streak: u32,
    status: Status,
    effects: Vec<Effect>,
}

impl Context {
    fn start_job(&mut self, job: Job) {
        self.job_result = None;
        self.effects.push(Effect::StartJob(job));
    }

    fn is_connected(&self) -> bool {
        self.links.len() + 1 == self.plan.worker_count
    }

    /// Shows what holds checkpoints up, or that nothing does.
    fn report_problem(&mut self, problem: Option<String>) {
        self.status.report.problem = problem;
    }

    /// Shows that the topology cannot go on.
    fn report_halt(&mut self, why: String) {
        if !self.policy.is_supervised {
            self.effects.push(Effect::Exit(why.clone()));
        }
        self.status.report.halted = Some(why);
    }
}

impl CheckpointCoordinator {
    /// Nothing happens until the first event, which may be a [`Event::Tick`].
    pub fn new(plan: Arc<Plan>, policy: Policy, store: StoreStatus) -> Self {
        let context = Context {
            plan,
            policy,
            now: Duration::ZERO,
            store,
            links: BTreeSet::new(),
            links_lost: 0,
            messages: VecDeque::new(),
            snapshots: BTreeMap::new(),
            applied: BTreeMap::new(),
            job_result: None,
            checkpoint_wanted: false,
            finished: false,
            closing: false,
            streak: 0,
            status: Status::default(),
            effects: Vec::new(),
        };
        Self {
            phase: Phase::Starting,
            context,
            attempt: None,
            last_attempt: None,
            rollback: None,
            all_parked: true,
            stopped: false,
            has_run: false,
        }
    }

    pub fn handle(&mut self, event: Event, now: Duration) -> Vec<Effect> {
        self.context.now = now;
        self.record(event);
        while self.advance() {}
        std::mem::take(&mut self.context.effects)
    }

    /// When the coordinator needs an [`Event::Tick`], if no other event comes first.
    pub fn next_deadline(&self) -> Option<Duration> {
        match &self.phase {
            Phase::Starting => Some(Duration::ZERO),
            Phase::Parking { give_up_at: at }
            | Phase::RequestingAttempt { retry_at: at }
            | Phase::BackingOff { until: at, .. }
            | Phase::Restoring(Restore { retry_at: at, .. }) => *at,
            Phase::Running(rounds) => rounds.next_deadline(&self.context),
            _ => None,
        }
    }

    pub fn status(&self) -> &Status {
        &self.context.status
    }

    fn record(&mut self, event: Event) {
        let context = &mut self.context;
        match event {
            Event::Tick => {}
            Event::Engine(EngineEvent::RollbackRequested(request)) => {
                self.rollback.get_or_insert(request);
            }
            Event::Engine(EngineEvent::AllParked) => self.all_parked = true,
            Event::Engine(EngineEvent::Snapshot(snapshot)) => {
                context.snapshots.insert(snapshot.executor, snapshot);
            }
            Event::Engine(EngineEvent::CommitApplied(executor, number)) => {
                context.applied.insert(executor, number);
            }
            Event::Engine(EngineEvent::CheckpointWanted) => context.checkpoint_wanted = true,
            Event::Engine(EngineEvent::Stopped) => self.stopped = true,
            Event::Finished(finished) => context.finished = finished,
            Event::Closing => context.closing = true,
            Event::SkipWait => match &mut self.phase {
                Phase::BackingOff { until, .. } => *until = None,
                Phase::Running(rounds) => rounds.skip_wait(),
                _ => {}
            },
            Event::LinkUp(worker) => _ = context.links.insert(worker),
            Event::LinkDown(worker) => {
                context.links.remove(&worker);
                context.links_lost += 1;
            }
            Event::Message { from, message } => {
                // So many pile up only if their rounds have long been given up.
                if context.messages.len() >= MAX_WAITING_PER_WORKER * context.plan.worker_count {
                    context.messages.pop_front();
                }
                context.messages.push_back((from, message));
            }
            Event::StoreStatus(status) => context.store = status,
            Event::StoreUnavailable(why) => {
                context.report_problem(Some(format!("checkpoints are held up: {why}")));
            }
            Event::JobDone(result) => context.job_result = Some(result),
        }
    }

    /// Takes one step if what is known allows it, and returns whether it did.
    fn advance(&mut self) -> bool {
        let now = self.context.now;
        let is_due = |at: Option<Duration>| at.is_some_and(|at| now >= at);
        self.phase = match std::mem::replace(&mut self.phase, Phase::Closed) {
            Phase::Closed => return false,
            Phase::Halted(why) if self.is_interrupted() => self.close(Err(why)),
            _ if self.is_interrupted() => self.abandon(CheckpointError::Interrupted),

            // A local folder records an attempt before it gets any file.
            Phase::Starting if self.rolls_back() || !self.context.policy.is_supervised => {
                self.request_attempt()
            }
            Phase::Starting => self.load(now, 0),
            Phase::Parking { .. } if self.all_parked => self.request_attempt(),
            Phase::Parking { give_up_at } if is_due(give_up_at) => {
                self.context.effects.push(Effect::ExitForStuckExecutor);
                Phase::Halted("a task did not stop for a rollback".into())
            }
            Phase::RequestingAttempt { retry_at } if is_due(retry_at) => self.request_attempt(),
            Phase::BackingOff { attempt, until } if is_due(until) => {
                Phase::BackingOff { attempt, until: None }
            }
            Phase::BackingOff { attempt, until: None } if self.context.store.attempt >= attempt => {
                self.load(now, 0)
            }
            Phase::Restoring(restore) if is_due(restore.retry_at) => {
                self.load(restore.began, restore.tries)
            }
            Phase::Disconnecting { attempt, loaded } if self.context.links.is_empty() => {
                self.enter(attempt);
                Phase::Connecting(loaded)
            }
            Phase::Connecting(loaded) if self.context.is_connected() => self.resume(loaded),
            Phase::Running(mut rounds) => match rounds.advance(&mut self.context) {
                Ok(Progress::Closed) => self.close(Ok(())),
                Ok(progress) => {
                    self.phase = Phase::Running(rounds);
                    return progress == Progress::Moved;
                }
                Err(error) => self.abandon(error),
            },
            phase => match (phase, self.context.job_result.take()) {
                (Phase::RequestingAttempt { .. }, Some(JobResult::Attempt(result))) => {
                    self.on_attempt(result)
                }
                (Phase::Restoring(restore), Some(JobResult::Loaded(result))) => {
                    self.on_loaded(restore, result)
                }
                // Any other result is that of a job which was cancelled too late.
                (phase, _) => {
                    self.phase = phase;
                    return false;
                }
            },
        };
        true
    }

    fn rolls_back(&self) -> bool {
        self.context.plan.mode.rolls_back()
    }

    /// Whether the other workers are leaving, so that there is no attempt to come back to.
    fn is_cluster_closing(&self) -> bool {
        self.context.closing && self.context.policy.is_supervised
    }

    fn is_interrupted(&self) -> bool {
        let is_halted = self.context.status.report.halted.is_some();
        self.stopped
            || match self.attempt {
                Some(attempt) => self.rollback.is_some() || self.context.store.attempt > attempt,
                None => self.is_cluster_closing() && (self.rolls_back() || is_halted),
            }
    }

    /// Gives up whatever the worker was doing, and starts a rollback if one can follow.
    fn abandon(&mut self, error: CheckpointError) -> Phase {
        self.context.effects.push(Effect::CancelJob);
        self.last_attempt = self.attempt.take().or(self.last_attempt);
        if !self.rolls_back() {
            return self.close(Err(error.into_cause()));
        }
        let request = self.rollback.get_or_insert_with(|| match error.clone() {
            CheckpointError::Interrupted => RollbackRequest {
                why: "another worker rolled back".into(),
                cause: RollbackCause::Elsewhere,
            },
            error => RollbackRequest { why: error.into_cause(), cause: RollbackCause::Here },
        });
        let why = request.why.clone();
        self.context.effects.push(Effect::LeaveAttempt(request.clone()));
        if self.stopped || self.is_cluster_closing() {
            return self.close(Err(why));
        }
        if let CheckpointError::Halted(why) = error {
            self.context.report_halt(why.clone());
            return Phase::Halted(why);
        }
        // Each worker of a start begins an attempt, and so interrupts those before it.
        if self.has_run || error != CheckpointError::Interrupted {
            let warning = format!("rolling back to the last checkpoint: {why}");
            self.context.effects.push(Effect::Warn(warning));
        }
        // A task that does not come back from a call can only be stopped with its process.
        let give_up_at = self.context.now + self.context.plan.settings.checkpoint_timeout;
        Phase::Parking { give_up_at: self.context.policy.is_supervised.then_some(give_up_at) }
    }

    fn close(&mut self, outcome: Result<(), String>) -> Phase {
        self.context.status.closed = Some(outcome);
        Phase::Closed
    }

    fn request_attempt(&mut self) -> Phase {
        let why = self.rollback.as_ref().map_or("a worker started", |request| &request.why);
        self.context.start_job(Job::RequestAttempt { from: self.last_attempt, why: why.into() });
        Phase::RequestingAttempt { retry_at: None }
    }

    fn on_attempt(&mut self, result: Result<AttemptId, CheckpointError>) -> Phase {
        let context = &mut self.context;
        let attempt = match result.map_err(CheckpointError::into_cause) {
            Ok(attempt) => attempt,
            // The worker has been replaced, and will be stopped.
            Err(why) if context.policy.is_supervised => {
                context.report_problem(Some(why));
                return Phase::RequestingAttempt { retry_at: Some(context.now + MAX_RETRY_WAIT) };
            }
            Err(why) => {
                context.report_halt(why.clone());
                return self.abandon(CheckpointError::Halted(why));
            }
        };
        let Some(RollbackRequest { why, cause }) = &self.rollback else {
            return Phase::BackingOff { attempt, until: None };
        };
        context.streak += u32::from(*cause == RollbackCause::Here);
        let limit = context.plan.settings.max_retries.saturating_add(2);
        if !context.policy.is_supervised && context.streak > limit {
            return self.abandon(CheckpointError::Halted(format!("it keeps rolling back: {why}")));
        }
        let delay = match *cause {
            RollbackCause::Elsewhere => Duration::ZERO,
            // The whole topology waits, and not just the record.
            RollbackCause::Record(failures) => back_off(failures.min(6)),
            RollbackCause::Outage => OUTAGE_BACK_OFF,
            RollbackCause::Here => back_off(context.streak),
        };
        Phase::BackingOff { attempt, until: Some(context.now + delay) }
    }

    fn load(&mut self, began: Duration, tries: u32) -> Phase {
        let checkpoint = self.context.store.checkpoint.clone();
        self.context.start_job(Job::Load(checkpoint.clone()));
        Phase::Restoring(Restore { began, tries: tries + 1, checkpoint, retry_at: None })
    }

    fn on_loaded(
        &mut self,
        restore: Restore,
        result: Result<Box<Loaded>, CheckpointError>,
    ) -> Phase {
        let rolls_back = self.rolls_back();
        let context = &mut self.context;
        let is_latest = context.store.checkpoint == restore.checkpoint;
        let took = context.now - restore.began;
        let error = match result {
            Err(error) => error,
            // Without rollbacks only positions move on while a worker is away, and older ones are safe.
            Ok(_) if rolls_back && !is_latest => return self.load(restore.began, restore.tries),
            Ok(loaded) => {
                context.status.report.halted = None;
                context.status.report.restore_micros = took.as_micros() as u64;
                context.report_problem(None);
                return match rolls_back {
                    true => Phase::Disconnecting { attempt: context.store.attempt, loaded },
                    false => self.resume(loaded),
                };
            }
        };
        if is_latest && (matches!(error, CheckpointError::Halted(_)) || took >= FETCH_PATIENCE) {
            context.report_halt(error.into_cause());
        } else {
            context.report_problem(Some(error.into_cause()));
        }
        let retry_at = Some(context.now + back_off(restore.tries));
        Phase::Restoring(Restore { retry_at, ..restore })
    }

    /// All is parked and every link is down, so nothing more can come from the last attempt.
    fn enter(&mut self, attempt: AttemptId) {
        self.attempt = Some(attempt);
        self.rollback = None;
        self.all_parked = false;
        self.context.messages.clear();
        self.context.snapshots.clear();
        self.context.applied.clear();
        self.context.effects.push(Effect::EnterAttempt(attempt));
    }

    fn resume(&mut self, mut loaded: Box<Loaded>) -> Phase {
        self.has_run = true;
        let rounds = Rounds::new(&self.context, self.attempt, &mut loaded);
        self.context.effects.push(Effect::Resume(loaded));
        Phase::Running(Box::new(rounds))
    }
}
