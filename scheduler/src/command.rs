//! The changes that Raft replicates, and their outcomes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use storm_topology::assignment::NodeId;
use storm_topology::ids::{AttemptId, Epoch, Generation, HandoverId, Revision, TimerId, UpdateId};
use storm_topology::trident;

use crate::checkpoint_state::Checkpoint;
use crate::history::{HISTORY_LEVEL, Origin};
use crate::state::{LivenessSummary, NodeInfo};
use crate::topology::{BlobId, Definition, Slot};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    /// A user's request has a random id, which its retries share: a repeat changes nothing and gets
    /// the first answer. A command that is harmless to repeat has `None`.
    pub request: Option<u64>,
    /// The proposer's wall clock, for ids, uptimes and the event history.
    pub at_ms: u64,
    pub action: Action,
}

/// A change to the cluster's state. A field named `topology` takes an id or a name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Submit {
        definition: Definition,
        active: bool,
    },
    Activate {
        topology: String,
    },
    Deactivate {
        topology: String,
    },
    /// Stops the spouts now and the workers after the wait, which defaults to the message timeout.
    Kill {
        topology: String,
        wait_secs: Option<u32>,
    },
    /// Pauses the spouts, and then places the workers anew. The wait defaults to the message
    /// timeout, or to none for a topology with checkpoints, which waits for a handover instead.
    Rebalance {
        topology: String,
        wait_secs: Option<u32>,
        change: Rebalance,
    },
    /// Sets the levels of loggers. `None` puts a logger back to its usual level.
    SetLogLevels {
        topology: String,
        levels: BTreeMap<String, Option<LevelChange>>,
    },

    /// Adds a node or updates its record, and counts it as up.
    Register {
        node: NodeId,
        info: NodeInfo,
    },
    Drain {
        node: NodeId,
        draining: bool,
    },
    /// Takes a node out of the cluster. It is refused while the node is up and has workers.
    Remove {
        node: NodeId,
    },
    /// Follows a restore or a recovery. It forgets every node, and leaps past any revision that the
    /// former cluster may have reached.
    Reset,

    // Only Nimbus proposes these.
    Liveness(LivenessSummary),
    /// Marks nodes as lost, each with the time at which it was last heard.
    NodesDown(Vec<(NodeId, u64)>),
    NodesUp(Vec<NodeId>),
    /// Drops the record of a lost node, whose address a new one has taken.
    Forget {
        node: NodeId,
    },
    RaiseFormat(u32),
    Assign(Assign),
    /// A kill's wait, its drain or a log level's timeout is over.
    Elapsed {
        topology: String,
        timer: TimerId,
    },
    /// Starts a handover, before a move of workers that no user asked for and that can wait.
    HandOver {
        topology: String,
        cause: Cause,
    },
    /// Records why a worker keeps the topology stopped, or with `None` that it no longer does.
    Halt {
        topology: String,
        why: Option<String>,
    },
    /// Frees the slots of a topology whose workers of this generation have used up its input.
    Finish {
        topology: String,
        generation: Generation,
        dead_letters: u64,
    },
    /// Ends the stage of an update that has this deadline.
    Advance {
        topology: String,
        deadline: TimerId,
        failure: Option<String>,
    },
    /// Deletes a killed topology's checkpoint. A node proposes it, having read the manifest or
    /// been told by the user.
    Expire {
        name: String,
        timer: TimerId,
    },

    // Nodes propose these for their workers. `Invalid` and `NotFound` are final.
    Commit(Commit),
    /// Makes each of the commits that would not be refused by itself.
    CommitAll(Vec<Commit>),
    RollBack {
        asker: Asker,
        from: Option<AttemptId>,
        why: String,
    },

    /// Submits a topology to start from the checkpoint saved under its name, which has this
    /// manifest.
    Resume {
        definition: Definition,
        active: bool,
        manifest: BlobId,
    },
    /// An update that makes no new version in the topology's history.
    Update {
        topology: String,
        /// The topology's last update when this one was checked against it.
        after: Option<UpdateId>,
        definition: Definition,
        /// How long the new version may take to be set up, and again to start.
        start_secs: u32,
        needs_handover: bool,
    },
    /// Gives up the latest checkpoint for the one before it, during a recovery.
    StepBack {
        topology: String,
    },

    /// A worker's write number `sequence` to the state of the Trident spout `id`. It makes the
    /// worker's topology the holder of that id.
    WriteTrident {
        asker: Asker,
        id: String,
        sequence: u64,
        changes: Vec<trident::Change>,
    },
    /// Deletes the state of a Trident spout that no topology holds.
    DeleteTrident {
        id: String,
    },

    Deploy(Deploy),
    /// Submits a topology that starts from a savepoint, whose files are in this new lineage.
    Import {
        definition: Definition,
        active: bool,
        lineage: String,
        checkpoint: Option<Checkpoint>,
    },
    /// Follows a reset, and keeps every topology from starting a worker until it is activated.
    SuspendAll,
}

/// An update or a rollback. Its other fields are those of [`Action::Update`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Deploy {
    pub topology: String,
    pub after: Option<UpdateId>,
    pub definition: Definition,
    pub start_secs: u32,
    pub needs_handover: bool,
    /// How the new version enters the history, if it does.
    pub origin: Option<Origin>,
}

impl Deploy {
    /// The action for a cluster of this format level, which may be too low to keep a history.
    pub fn at_level(self, level: u32) -> Action {
        if level >= HISTORY_LEVEL || matches!(self.origin, Some(Origin::Rollback(_))) {
            return Action::Deploy(self);
        }
        let Deploy { topology, after, definition, start_secs, needs_handover, .. } = self;
        Action::Update { topology, after, definition, start_secs, needs_handover }
    }
}

/// The worker that makes a request, identified by the placement that it believes it has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Asker {
    /// The topology's id.
    pub topology: String,
    pub generation: Generation,
    pub epoch: Epoch,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Commit {
    pub asker: Asker,
    /// The checkpoint to commit. Its `at_ms` is replaced by the command's.
    pub checkpoint: Checkpoint,
    /// The topology's count of commits when the voters were asked to hold its files.
    pub basis: u64,
    pub handover: Option<HandoverId>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rebalance {
    pub workers: Option<u32>,
    /// The new number of executors, by component id.
    pub executors: BTreeMap<String, u32>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LevelChange {
    pub level: String,
    /// How long the level lasts, or 0 for no limit.
    pub timeout_secs: u32,
}

/// New placements for a topology's workers. Unless their pools are the same as before, a new
/// generation starts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Assign {
    pub topology: String,
    /// The revision that the plan was made from.
    pub basis: Revision,
    pub cause: Cause,
    /// Each worker's pool and slot.
    pub workers: Vec<(u16, Option<Slot>)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// Workers had no place, or could not stay in theirs.
    Repair,
    /// Slots have come free for a topology that ran on too few workers.
    Grow,
    /// A pause for a rebalance, an update or a handover is over, and ends with these placements.
    Rebalance,
    /// A worker's node has no disk room for its bundle.
    NoRoom,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    /// The id of the topology that the command was about.
    pub topology_id: Option<String>,
    /// The attempt after a rollback, or the id of an update.
    #[serde(rename = "epoch")]
    pub(crate) minted: Option<u64>,
}

impl Reply {
    /// The attempt that is current, if this answers [`Action::RollBack`].
    pub fn attempt(&self) -> Option<AttemptId> {
        self.minted.map(AttemptId)
    }

    /// The id of the update, if this answers [`Action::Update`].
    pub fn update_id(&self) -> Option<UpdateId> {
        self.minted.map(UpdateId)
    }
}

/// Why a command changed nothing, in words for an operator.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    /// The command is wrong in itself, or passes a limit.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The present state does not allow it.
    #[error("{0}")]
    Conflict(String),
}
