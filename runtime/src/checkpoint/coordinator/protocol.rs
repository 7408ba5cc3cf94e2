//! What goes into a coordinator, and what comes out.

use std::time::Duration;

use storm_topology::checkpoint::CheckpointReport;
use storm_topology::ids::AttemptId;

use crate::checkpoint::StoreStatus;
use crate::checkpoint::jobs::{Job, JobResult};
use crate::checkpoint::load::Loaded;
use crate::checkpoint::message::CheckpointMessage;
use crate::engine::checkpoint_shared::{EngineEvent, RollbackRequest};
use crate::engine::plan::Plan;
use crate::engine::transport::inbox::Barrier;

pub(crate) enum Event {
    /// Nothing has happened, but time has passed.
    Tick,
    Engine(EngineEvent),
    /// Whether every executor of this worker has finished its input, each time that changes.
    Finished(bool),
    /// The input is ending, so the next checkpoints are to be the last.
    Closing,
    /// A caller whose clock stands still wants a checkpoint. It ends a wait for the next checkpoint
    /// or attempt, and does nothing at other times.
    SkipWait,
    LinkUp(usize),
    LinkDown(usize),
    Message {
        from: usize,
        message: CheckpointMessage,
    },
    StoreStatus(StoreStatus),
    /// The running job has got no answer from the store, and will ask again.
    StoreUnavailable(String),
    JobDone(JobResult),
}

/// The driver carries effects out in their order.
pub(crate) enum Effect {
    /// At most one job runs at a time. Its result comes back as [`Event::JobDone`].
    StartJob(Job),
    CancelJob,
    /// Have the executors park, and close the links to the other workers.
    LeaveAttempt(RollbackRequest),
    /// Drop what is left of the last attempt, and let links connect in this one.
    EnterAttempt(AttemptId),
    /// Give the executors the state that was loaded.
    Resume(Box<Loaded>),
    /// Have this worker's spouts start a barrier.
    StartBarrier(Barrier),
    /// Have this worker's spouts read on, although no checkpoint was committed.
    ReadOn,
    /// Tell this worker's tasks of a commit, and release the dead letters that it has stored.
    ApplyCommit {
        number: u64,
        dead_letter_bytes: u64,
    },
    SendToLeader(CheckpointMessage),
    SendToFollowers(CheckpointMessage),
    /// End the process, for this reason.
    Exit(String),
    /// End the process, because an executor does not come back from a call to park.
    ExitForStuckExecutor,
    Warn(String),
}

/// What a coordinator shows of itself.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Status {
    pub report: CheckpointReport,
    /// When the latest checkpoint was last found to be current, if this worker leads.
    pub current_at: Option<Duration>,
    /// The numbers of the latest round that this worker has begun, and of the latest that ended
    /// with its checkpoint current.
    pub begun: u64,
    pub completed: u64,
    /// Set once there will be no more checkpoints, with the reason if the last one is missing.
    pub closed: Option<Result<(), String>>,
}

/// What the driver chooses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Policy {
    /// Whether a node stands behind this worker. Such a worker exits if it is stuck, to be started
    /// again, and otherwise waits for an operator. A local run has neither, so it gives up.
    pub is_supervised: bool,
    pub interval: Duration,
    /// The wait for an attempt's first checkpoint.
    pub first_interval: Duration,
    /// The least time between checkpoints that do not wait for the interval.
    pub min_interval: Duration,
}

impl Policy {
    pub fn production(plan: &Plan) -> Self {
        Self {
            is_supervised: !plan.site.local,
            interval: plan.settings.checkpoint_interval,
            // The first checkpoint comes at once, to show that this version of the topology works.
            first_interval: Duration::ZERO,
            min_interval: Duration::from_millis(20),
        }
    }
}
