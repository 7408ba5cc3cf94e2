//! What the cluster records of a topology's checkpoints, and of an update to it.

use storm_topology::ids::{AttemptId, HandoverId, UpdateId};

use crate::command::Action;
use crate::history::Origin;
use crate::topology::{BlobId, Definition, Timer};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct CheckpointState {
    /// The lineage names the folder of the checkpoints' files. It is the id of the topology that
    /// began this state.
    pub lineage: String,
    pub attempt: AttemptId,
    pub latest: Option<Checkpoint>,
    /// The checkpoint before the latest. `recover` uses it on a node that has heard of the latest
    /// commit but lacks its files.
    pub previous: Option<Checkpoint>,
    /// How many times `latest` has changed.
    pub commits: u64,
    /// The last handover that a commit completed.
    pub handed_over: HandoverId,
    /// Why a worker keeps the topology stopped.
    pub halted: Option<String>,
    pub(crate) rollbacks: RollbackBurst,
}

/// A committed checkpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Checkpoint {
    pub number: u64,
    pub manifest: BlobId,
    pub attempt: AttemptId,
    pub state_bytes: u64,
    pub written_bytes: u64,
    pub took_ms: u64,
    pub at_ms: u64,
}

/// Rollbacks that follow each other closely. All but the first share one event.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RollbackBurst {
    pub count: u64,
    pub last_ms: u64,
    pub shared_event: Option<u64>,
}

/// The last checkpoint of a killed topology.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Saved {
    pub lineage: String,
    pub checkpoint: Checkpoint,
    /// The timer at whose end the checkpoint is deleted, unless it is irreplaceable.
    pub expiry: Timer,
}

impl Saved {
    /// The action that deletes this checkpoint, and no later one of the same name.
    pub fn deletion(&self, name: &str) -> Action {
        Action::Expire { name: name.into(), timer: self.expiry.id }
    }
}

/// An update that is under way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Update {
    pub id: UpdateId,
    /// The version that is not running: the new one before the switch, and the old one after it.
    pub other: Definition,
    pub stage: Stage,
    /// The deadline of the preparation, and after the switch that of the trial.
    pub deadline: Timer,
    /// The checkpoint at which the old version stopped.
    pub fallback: Option<Checkpoint>,
    /// Whether the update drops a bolt's entries. They may list unpublished output until a handover
    /// has been committed.
    pub needs_handover: bool,
    /// How the new version enters the history. A restart of the same version has `None`.
    pub origin: Option<Origin>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Stage {
    /// The old version runs on, while its nodes unpack and set up the new one.
    Preparing,
    /// The old version settles its tuples and commits a last checkpoint.
    Switching,
    /// The new version has yet to show that it runs.
    OnTrial,
    /// The new version has failed for this reason, and can commit nothing more.
    Reverting(String),
}

/// How the last update ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Updated {
    pub id: UpdateId,
    pub failure: Option<String>,
}

/// A checkpoint whose files must be kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference<'a> {
    /// The topology's name.
    pub name: &'a str,
    pub lineage: &'a str,
    pub manifest: BlobId,
}
