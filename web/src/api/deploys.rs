//! Replies about a topology's versions, and about changing from one to another.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::UpdatePlan;

/// What applying a topology has done, or in a dry run would do.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    /// Null in a dry run that would submit or resume it.
    pub topology_id: Option<String>,
    pub name: String,
    /// `submit`, `resume`, `update` or `none`.
    #[schema(value_type = String)]
    pub action: ApplyAction,
    /// What an update does with the state, and the id by which to follow it.
    pub plan: Option<UpdatePlan>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// How long the topology's config gives its workers to start.
    pub start_seconds: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyAction {
    Submit,
    Resume,
    Update,
    None,
}

/// Whether a topology's workers run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Readiness {
    /// `starting`, `running` or `failing`.
    #[schema(value_type = String)]
    pub state: ReadinessState,
    /// What it waits for, or why it fails.
    pub cause: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReadinessState {
    Starting,
    Running,
    Failing,
}

/// The versions that the cluster keeps of a topology, the latest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Versions {
    pub name: String,
    pub versions: Vec<Version>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// One version of a topology.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub version: u32,
    /// `current`, `replaced` or `killed`.
    pub state: String,
    /// `submit`, `update`, `resume`, `savepoint` or `rollback`.
    pub origin: String,
    /// The version whose code and state a rollback has given it.
    pub rollback_to: Option<u32>,
    /// When it began to run, in milliseconds since 1970.
    pub started_ms: u64,
    /// When it was replaced or killed.
    pub ended_ms: Option<u64>,
    /// The SHA-256 of its bundle.
    pub bundle: String,
    pub workers: u32,
    /// The checkpoint at which it ended, or the latest one of the current version.
    pub checkpoint: Option<VersionCheckpoint>,
}

/// The checkpoint of a version.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionCheckpoint {
    pub number: u64,
    /// When it was committed, in milliseconds since 1970.
    pub unix_ms: u64,
    pub state_bytes: u64,
}

impl From<storm_scheduler::Checkpoint> for VersionCheckpoint {
    fn from(checkpoint: storm_scheduler::Checkpoint) -> Self {
        let storm_scheduler::Checkpoint { number, at_ms, state_bytes, .. } = checkpoint;
        Self { number, unix_ms: at_ms, state_bytes }
    }
}

/// What a rollback does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RollbackPlan {
    pub topology_id: String,
    pub name: String,
    /// The version that runs, and the one whose code and state are restored.
    pub from: u32,
    pub to: u32,
    /// The checkpoint that is restored. Null if that version keeps nothing.
    pub checkpoint: Option<VersionCheckpoint>,
    /// As in the `update` of the topology's row. Null in a dry run.
    pub update_id: Option<u64>,
    /// What becomes of each bolt's state, what each spout sends again, and what each sink sees again.
    pub effects: Vec<String>,
    /// The records that would not come again. Without `acceptLoss`, any of these makes the request
    /// fail with 409.
    pub losses: Vec<String>,
}
