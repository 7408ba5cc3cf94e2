//! The executors' side of checkpoints and rollbacks: what they report, and what they resume from.
//!
//! A rollback request suspends the worker: every executor drops its work and parks. Once all have,
//! the worker's coordinator gives each its state back. No snapshot is accepted in between, so none
//! that follows a loss can reach a checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use storm_topology::ids::AttemptId;

use crate::dead_letters::letter::Replayed;
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::transport::inbox::Barrier;
use crate::state::snapshot::TaskSnapshot;
use crate::state::sorted::Listing;
use crate::state::task::TaskState;

/// What the engine tells the coordinator of its checkpoints.
pub(crate) enum EngineEvent {
    /// The worker is now suspended. Only the first request of an attempt is reported.
    RollbackRequested(RollbackRequest),
    /// The worker is suspended, and no executor is running any more.
    AllParked,
    Snapshot(ExecutorSnapshot),
    /// An executor's tasks have acted on the commit with this number.
    CommitApplied(ExecutorId, u64),
    /// A task would like a checkpoint soon.
    CheckpointWanted,
    Stopped,
}

/// The listener is called on the executors' threads, and must not block.
pub(crate) type EngineListener = Box<dyn Fn(EngineEvent) + Send + Sync>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RollbackRequest {
    pub why: String,
    pub cause: RollbackCause,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum RollbackCause {
    /// Another worker, or the network.
    Elsewhere,
    /// A record, which has now failed this often.
    Record(u32),
    /// An outside service is down.
    Outage,
    /// Something in this worker that may well happen again.
    Here,
}

/// What an executor starts an attempt from.
pub(crate) struct Resume {
    pub number: u64,
    /// The snapshots of all of its component's tasks, merged.
    pub record: TaskSnapshot,
    pub tasks: Vec<TaskState>,
    /// The dead letters that a replay feeds to the executor's component before the first barrier.
    pub replayed: Option<Arc<[Replayed]>>,
}

/// All that a checkpoint holds of one task.
pub(crate) struct TaskShare {
    /// The task's place among those of its component.
    pub index: u32,
    pub record: TaskSnapshot,
    /// Whether the task is a sink whose entries list any output.
    pub has_unpublished: bool,
    /// The runs of each keyed state. The error says which value cannot be stored.
    pub states: Result<Vec<(&'static str, Listing)>, String>,
}

pub(crate) struct ExecutorSnapshot {
    pub number: u64,
    pub executor: ExecutorId,
    /// The error says why the executor declined to take a snapshot.
    pub shares: Result<Vec<TaskShare>, String>,
    /// The executor had passed on the end of its input.
    pub finished: bool,
    /// The executor declined, and only later input can change that.
    pub needs_input: bool,
    /// How long the executor stood still to take it.
    pub pause: Duration,
}

enum ExecutorPhase {
    Parked,
    Ready(Resume),
    Running,
}

pub(crate) struct CheckpointShared {
    /// Whether the worker is suspended. This changes only under the lock of `phases`.
    suspended: AtomicBool,
    attempt: AtomicU64,
    /// The barrier that this worker has started last, in this attempt.
    barrier: Mutex<Option<Barrier>>,
    /// The phase of each executor that takes part in checkpoints.
    phases: Mutex<BTreeMap<ExecutorId, ExecutorPhase>>,
    listener: EngineListener,
}

impl CheckpointShared {
    pub(super) fn new(plan: &Plan, listener: EngineListener) -> Self {
        let phases = plan.checkpointed_executors().map(|id| (id, ExecutorPhase::Parked));
        Self {
            suspended: AtomicBool::new(false),
            attempt: AtomicU64::new(0),
            barrier: Mutex::new(None),
            phases: Mutex::new(phases.collect()),
            listener,
        }
    }

    #[inline]
    pub fn is_suspended(&self) -> bool {
        self.suspended.load(SeqCst)
    }

    pub fn attempt(&self) -> AttemptId {
        AttemptId(self.attempt.load(SeqCst))
    }

    pub fn start_barrier(&self, barrier: Barrier) {
        *self.barrier.lock() = Some(barrier);
    }

    /// The barrier with this number, once the worker has heard of it from the leader.
    pub fn barrier(&self, number: u64) -> Option<Barrier> {
        self.barrier.lock().filter(|barrier| barrier.number == number)
    }

    pub fn park(&self, executor: ExecutorId) {
        let mut phases = self.phases.lock();
        phases.insert(executor, ExecutorPhase::Parked);
        self.report_if_all_parked(&phases);
    }

    pub fn take_resume(&self, executor: ExecutorId) -> Option<Resume> {
        let mut phases = self.phases.lock();
        let phase = phases.get_mut(&executor)?;
        match std::mem::replace(phase, ExecutorPhase::Running) {
            ExecutorPhase::Ready(resume) => Some(resume),
            unchanged => {
                *phase = unchanged;
                None
            }
        }
    }

    pub fn submit_snapshot(&self, snapshot: ExecutorSnapshot) {
        let _phases = self.phases.lock();
        if !self.is_suspended() {
            (self.listener)(EngineEvent::Snapshot(snapshot));
        }
    }

    pub fn applied(&self, executor: ExecutorId, number: u64) {
        (self.listener)(EngineEvent::CommitApplied(executor, number));
    }

    pub fn request_checkpoint(&self) {
        (self.listener)(EngineEvent::CheckpointWanted);
    }

    /// An executor that has not parked, if there is one.
    pub fn first_running(&self) -> Option<ExecutorId> {
        first_running(&self.phases.lock())
    }

    pub(super) fn suspend(&self, request: RollbackRequest) {
        let mut phases = self.phases.lock();
        if !self.suspended.swap(true, SeqCst) {
            (self.listener)(EngineEvent::RollbackRequested(request));
            let ready = phases.values_mut().filter(|it| matches!(it, ExecutorPhase::Ready(_)));
            ready.for_each(|phase| *phase = ExecutorPhase::Parked);
            self.report_if_all_parked(&phases);
        }
    }

    pub(super) fn begin_attempt(&self, attempt: AttemptId) {
        let phases = self.phases.lock();
        debug_assert_eq!(first_running(&phases), None, "an attempt begins with all parked");
        self.attempt.store(attempt.0, SeqCst);
        *self.barrier.lock() = None;
        self.suspended.store(false, SeqCst);
    }

    pub(super) fn offer_resumes(&self, resumes: BTreeMap<ExecutorId, Resume>) {
        let mut phases = self.phases.lock();
        if !self.is_suspended() {
            phases.extend(resumes.into_iter().map(|(id, it)| (id, ExecutorPhase::Ready(it))));
        }
    }

    pub(super) fn report_stop(&self) {
        (self.listener)(EngineEvent::Stopped);
    }

    fn report_if_all_parked(&self, phases: &BTreeMap<ExecutorId, ExecutorPhase>) {
        if first_running(phases).is_none() {
            (self.listener)(EngineEvent::AllParked);
        }
    }
}

fn first_running(phases: &BTreeMap<ExecutorId, ExecutorPhase>) -> Option<ExecutorId> {
    phases.iter().find(|(_, phase)| !matches!(phase, ExecutorPhase::Parked)).map(|(id, _)| *id)
}
