//! Replies about topologies and their components.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{
    BoltLoad, BoltStats, ComponentError, Counts, ErrorPlace, Event, ExecutorStats, HotKey,
    InputStats, OutputStats, SpoutSummary, SpoutWork, TopologyStats, Uptime, Watermark, Worker,
};

/// Every topology.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologySummary {
    pub topologies: Vec<TopologyRow>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// A topology's name, status and size.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyRow {
    pub id: String,
    pub encoded_id: String,
    pub name: String,
    pub owner: String,
    /// `ACTIVE`, `INACTIVE`, `REBALANCING`, `FINISHED` or `KILLED`.
    pub status: String,
    #[serde(flatten)]
    pub uptime: Uptime,
    pub tasks_total: usize,
    /// Those that have a place.
    pub workers_total: usize,
    pub workers_requested: u32,
    pub executors_total: usize,
    /// Why nothing flows whatever the status says: its state is missing, unreadable or too large.
    pub halted: Option<String>,
    /// The update under way, or else the last one.
    pub update: Option<UpdateStatus>,
}

/// How far an update has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdateStatus {
    pub id: u64,
    /// `preparing`, `switching`, `on_trial` or `reverting`; in the end `updated` or `reverted`.
    pub state: String,
    /// Why the new version was given up.
    pub cause: Option<String>,
}

/// How a topology's checkpoints are going.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoints {
    /// `positions` if only spouts keep anything, else `unaligned` or `aligned`.
    pub mode: String,
    /// Rises with each rollback and each restart of all workers.
    pub attempt: u64,
    /// Null until the first is committed.
    pub latest: Option<Checkpoint>,
    /// The longest that a task stood still for the latest snapshot.
    pub pause_ms: f64,
    /// The longest that a worker took for its latest restore.
    pub restore_ms: f64,
}

/// A committed checkpoint.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub number: u64,
    /// Since it was last known to be current. One that would change nothing is not stored.
    pub age_ms: u64,
    /// From its start until its files were written.
    pub duration_ms: u64,
    pub state_bytes: u64,
    /// The part of the state that it had to write.
    pub written_bytes: u64,
}

/// A topology with its workers, components, errors and events.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyPage {
    #[serde(flatten)]
    pub summary: TopologyRow,
    pub window: String,
    pub window_hint: String,
    pub msg_timeout: u32,
    /// `at-most-once`, `at-least-once` or `exactly-once`. Null while its bundle is out of reach.
    pub guarantee: Option<String>,
    /// Null if it keeps nothing.
    pub checkpoints: Option<Checkpoints>,
    pub configuration: BTreeMap<String, Value>,
    pub workers: Vec<Worker>,
    /// One for each window.
    pub topology_stats: Vec<TopologyStats>,
    pub spouts: Vec<SpoutRow>,
    pub bolts: Vec<BoltRow>,
    /// Those of every component.
    pub executor_stats: Vec<ExecutorStats>,
    /// The last ten of each component and of the workers themselves, the latest first.
    pub errors: Vec<ComponentError>,
    /// Where its sinks have written to relative paths, on any node and under any submit of its name.
    #[serde(default)]
    pub outputs: Vec<OutputPlace>,
    /// Why it does not run on the workers that it asked for.
    pub unplaced: Vec<String>,
    /// Its own and the nodes' since it was submitted: the last hundred, the oldest first.
    pub events: Vec<Event>,
    /// What this reply lacks, such as the counts of a node that did not answer.
    pub incomplete: Vec<String>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// A file or a folder that a sink has written in a node's data folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutputPlace {
    /// The node's address.
    pub node: String,
    /// Absolute, unless the node has not answered. Then it starts from the node's data folder.
    pub path: String,
    /// False if the node has not answered, so that there may be nothing in this place.
    pub confirmed: bool,
}

/// What spouts and bolts alike show on their topology's page.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentRow {
    pub executors: u32,
    pub tasks: u32,
    /// That of the fullest executor, from 0 to 1.
    pub queue_fill: f64,
    /// Up to 200 characters. Empty if there is none.
    pub last_error: String,
    /// That of its slowest executor. Null if it has no event time.
    pub watermark: Option<Watermark>,
    #[serde(flatten)]
    pub error: ErrorPlace,
    #[serde(flatten)]
    pub counts: Counts,
}

/// A spout on its topology's page.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpoutRow {
    pub spout_id: String,
    pub encoded_spout_id: String,
    #[serde(flatten)]
    pub component: ComponentRow,
    #[serde(flatten)]
    pub work: SpoutWork,
}

/// A bolt on its topology's page.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoltRow {
    pub bolt_id: String,
    pub encoded_bolt_id: String,
    #[serde(flatten)]
    pub component: ComponentRow,
    #[serde(flatten)]
    pub load: BoltLoad,
}

/// A spout or a bolt with its streams, executors and errors.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentPage {
    pub id: String,
    pub encoded_id: String,
    /// The topology's.
    pub name: String,
    pub topology_id: String,
    pub topology_status: String,
    /// `spout` or `bolt`.
    pub component_type: String,
    pub executors: u32,
    pub tasks: u32,
    pub window: String,
    pub window_hint: String,
    /// A spout's only: one for each window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spout_summary: Option<Vec<SpoutSummary>>,
    /// A bolt's only: one for each window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bolt_stats: Option<Vec<BoltStats>>,
    pub input_stats: Vec<InputStats>,
    pub output_stats: Vec<OutputStats>,
    pub executor_stats: Vec<ExecutorStats>,
    /// The ten most frequent keys of late, the hottest first.
    #[serde(default)]
    pub hot_keys: Vec<HotKey>,
    /// The fields by which its state can be looked up. Null if it has none to look up.
    #[serde(default)]
    pub key_fields: Option<Vec<String>>,
    /// That of its slowest executor. Null if it has no event time.
    pub watermark: Option<Watermark>,
    /// The last ten, its workers' crashes among them, the latest first.
    pub component_errors: Vec<ComponentError>,
    /// What this reply lacks, such as the counts of a node that did not answer.
    pub incomplete: Vec<String>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// Where a topology's workers listen.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyWorkers {
    pub host_port_list: Vec<HostPort>,
}

/// Where one worker listens.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostPort {
    pub host: String,
    pub port: u16,
}
