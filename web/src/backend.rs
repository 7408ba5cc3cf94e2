//! What the API needs of the node that it runs in.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use storm_scheduler::stats::history::{Chart, Scale};
use storm_scheduler::stats::{Export, Part, WorkerStatus};
use storm_scheduler::{Action, ClusterState, Progress, ProgressKey, Reply, Topology};
use storm_topology::assignment::NodeId;
use storm_topology::config::Config;
use storm_topology::dead_letter;
use storm_topology::ids::Generation;
use storm_topology::inspect::{Inspected, Lookup};
use storm_topology::problem::Problems;
use storm_topology::service::DrpcOutcome;
use storm_topology::spec::TopologySpec;
use storm_topology::tap::{Tap, TappedTuple};

use crate::api::{Applied, DeadLetters, DeadLettersChanged, RollbackPlan, Submitted, UpdatePlan};
use crate::error::ApiError;

pub trait Backend: Send + Sync {
    /// This node's copy of the cluster's state. It holds every write that this node has confirmed.
    fn state(&self) -> Arc<ClusterState>;

    fn view(&self) -> View;

    /// Why the node should take no requests although it has joined and knows a leader.
    fn ready(&self) -> Result<(), ApiError> {
        Ok(())
    }

    /// The node's own settings, under Storm's keys.
    fn config(&self) -> Config;

    /// Checks and commits a user's request, once however often it has to be sent. Without a
    /// quorum it is promptly [`ApiError::unavailable`].
    fn propose(&self, action: Action) -> BoxFuture<'_, Result<Reply, ApiError>>;

    /// Validates a topology, stores its bundle on a majority, and commits it.
    fn submit(&self, submission: Submission) -> BoxFuture<'_, Result<Submitted, ApiError>>;

    /// Validates a new version of a topology, says what becomes of its state and, unless it is a
    /// dry run, starts the update. It ignores the submission's name, owner, `active` and `start`.
    fn update(
        &self,
        topology: String,
        submission: Submission,
        dry_run: bool,
    ) -> BoxFuture<'_, Result<UpdatePlan, ApiError>>;

    /// Submits, resumes or updates a topology, unless it runs as it is. It ignores the submission's
    /// `start`.
    fn apply(
        &self,
        submission: Submission,
        dry_run: bool,
    ) -> BoxFuture<'_, Result<Applied, ApiError>>;

    /// Says what a rollback does and, unless it is a dry run, starts it.
    fn roll_back(&self, rollback: Rollback) -> BoxFuture<'_, Result<RollbackPlan, ApiError>>;

    /// The file that `storm-node submit --from` reads, of a running or a killed topology.
    fn savepoint(&self, topology: String) -> BoxFuture<'_, Result<Body, ApiError>>;

    /// The dead letters at these places in the latest checkpoint of a running or a killed topology.
    fn dead_letters(
        &self,
        topology: String,
        places: Range<u64>,
    ) -> BoxFuture<'_, Result<DeadLetters, ApiError>>;

    /// Has a running topology replay or drop its dead letters, and waits until it has.
    fn change_dead_letters(
        &self,
        topology: String,
        action: dead_letter::Action,
    ) -> BoxFuture<'_, Result<DeadLettersChanged, ApiError>>;

    /// Calls a DRPC function. `patience` can only shorten the node's own timeout.
    fn drpc(
        &self,
        function: String,
        args: String,
        patience: Option<Duration>,
    ) -> BoxFuture<'_, DrpcOutcome>;

    /// What a submit would find wrong with a spec.
    fn check(&self, spec: &TopologySpec, is_program: bool) -> Problems;

    /// The spec in a topology's bundle, with the definition's name and config laid over it.
    fn spec<'a>(
        &'a self,
        topology: &'a Topology,
    ) -> BoxFuture<'a, Result<Arc<TopologySpec>, ApiError>>;

    /// The `StormTopology` in a topology's bundle, in Base64, if it has Java components.
    fn storm_topology<'a>(
        &'a self,
        _: &'a Topology,
    ) -> BoxFuture<'a, Result<Option<String>, ApiError>> {
        Box::pin(async { Ok(None) })
    }

    /// Puts a question to a node, which may be this one. The caller sets the deadline.
    fn ask(&self, node: NodeId, question: Question) -> BoxFuture<'_, Result<Answer, ApiError>>;

    /// Takes a node out of the state and out of Raft, once no bundle or checkpoint depends on its copy.
    fn remove(&self, node: NodeId) -> BoxFuture<'_, Result<(), ApiError>>;

    /// The file that `storm-node restore` reads.
    fn backup(&self) -> BoxFuture<'_, Result<Body, ApiError>>;
}

/// What a node knows of Raft.
#[derive(Debug, Clone)]
pub struct View {
    pub node: NodeId,
    pub cluster_id: String,
    /// The leader, only while it is in touch with this node and with a quorum. Without one, reads
    /// are stale.
    pub leader: Option<NodeId>,
    pub members: BTreeMap<NodeId, Member>,
}

#[derive(Debug, Clone)]
pub struct Member {
    pub address: String,
    pub voter: bool,
}

pub struct Submission {
    pub source: Source,
    /// The name to use in place of the topology's own.
    pub name: Option<String>,
    /// The config to lay over the topology's own. It has not been validated yet.
    pub config: Config,
    pub owner: String,
    pub active: bool,
    pub start: Start,
    /// The state that may go: components' ids, or `ID/NAME` for one state.
    pub drop_state: Vec<String>,
    /// Whether the state that it takes over starts with no watermark.
    pub reset_watermarks: bool,
}

/// What a submit does with the checkpoint of a killed topology of the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Start {
    /// The topology resumes if starting empty would lose records.
    Auto,
    Resume,
    /// The topology starts empty, and the checkpoint is deleted.
    Fresh,
}

pub enum Source {
    Yaml(Bytes),
    /// A bundle that has not been read yet. The backend enforces the size limit, at once if
    /// `length` is past it.
    Bundle {
        body: Body,
        length: Option<u64>,
    },
    /// A savepoint that has not been read yet. Only a submit takes one.
    Savepoint(Body),
}

pub struct Rollback {
    pub topology: String,
    /// The version to go back to, or `None` for the one that was replaced last.
    pub to: Option<u32>,
    /// Whether it may drop the effects of records that no spout can send again.
    pub accept_loss: bool,
    pub dry_run: bool,
}

/// Questions and answers travel between nodes as JSON, which a later release can extend.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// Asks for the status of all of the node's workers.
    Workers,
    /// Asks for the metrics that the node serves to Prometheus.
    Readings,
    /// Asks how the node's workers are doing, as it would tell the leader.
    Progress,
    Stats {
        topology_id: String,
    },
    /// Asks for only the last few seconds of a topology's stats.
    Latest {
        topology_id: String,
    },
    History {
        topology_id: String,
        component: Option<String>,
        scale: Scale,
    },
    /// Opens a tap or keeps it open, and reads on from the one of these marks that is its own.
    Tap {
        topology_id: String,
        tap: Tap,
        after: Vec<TapMark>,
        lease_ms: u64,
    },
    /// Asks the workers of this generation for one key's state.
    State {
        topology_id: String,
        generation: Generation,
        lookup: Lookup,
    },
    /// The log files of the topologies with this id or name, killed ones included.
    Logs {
        topology: String,
    },
    Log {
        topology_id: String,
        file: String,
        query: LogQuery,
    },
}

/// A node's answer, whose variant has the same name as the question's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Workers(Vec<WorkerStatus>),
    Readings(Readings),
    Progress(Vec<(ProgressKey, Progress)>),
    Stats(Part),
    Latest(Part),
    History(Chart),
    Tap(Samples),
    State(Inspected),
    /// Each log's topology id and file name.
    Logs(Vec<(String, String)>),
    Log(LogText),
}

impl Answer {
    pub(crate) fn into_stats(self) -> Option<Part> {
        if let Answer::Stats(part) = self { Some(part) } else { None }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LogQuery {
    /// Where to read on from, as an earlier answer gave it.
    pub cursor: Option<String>,
    /// Without a cursor, how many of the last lines to read. With neither, from the oldest.
    pub tail: Option<usize>,
    /// A text that each line must hold, in either case. `tail` then counts the lines that do.
    #[serde(default)]
    pub search: Option<String>,
}

/// A node's own metrics.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Readings {
    pub address: String,
    pub version: String,
    pub uptime_ms: u64,
    /// The leader, only while it is in touch with this node and with a quorum.
    pub leader: Option<NodeId>,
    pub term: u64,
    pub applied: u64,
    pub topologies: Vec<Export>,
}

/// A reader's place in one node's tap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TapMark {
    /// The tap's id.
    pub tap: u64,
    /// How many tuples the tap had caught by then. `dropped` is how many it had let pass.
    pub caught: u64,
    pub dropped: u64,
}

/// What has passed one node's tap since a mark.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub tuples: Vec<TappedTuple>,
    pub dropped: u64,
    pub mark: TapMark,
}

/// Whole lines of a log. The text is empty only at the log's end.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct LogText {
    pub text: String,
    /// Pass it as `cursor` to get what follows.
    pub cursor: String,
}
