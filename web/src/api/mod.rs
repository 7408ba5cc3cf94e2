//! The bodies of requests and replies. The OpenAPI document is generated from them.
//!
//! Storm's fields keep Storm's types, so its latencies (in milliseconds) and capacities are
//! strings such as `"0.250"`. The fields that Storm lacks are numbers.

mod cluster;
mod dead_letters;
mod deploys;
mod doctor;
mod lag;
mod nimbus;
mod state;
mod stats;
mod topology;
mod trident;
mod watch;

use std::collections::BTreeMap;

pub use cluster::*;
pub use dead_letters::*;
pub use deploys::*;
pub use doctor::*;
pub use lag::*;
pub use nimbus::*;
use serde::{Deserialize, Serialize};
pub use state::*;
pub use stats::*;
pub use topology::*;
pub use trident::*;
use utoipa::ToSchema;
pub use watch::*;

pub use crate::backend::LogText;

/// Set to `true` on every reply of a node that is out of touch with a quorum.
pub const STALE_HEADER: &str = "storm-stale";

/// The body of every failure.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorReply {
    /// The status, such as `404 Not Found`.
    pub error: String,
    pub error_message: String,
}

/// The reply of a health check that has passed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// `ok`
    pub status: String,
}

/// For how long something has run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Uptime {
    /// Such as `1h 2m 3s`.
    pub uptime: String,
    pub uptime_seconds: u64,
}

/// Something that happened, and why.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Event {
    /// Milliseconds since 1970.
    pub unix_ms: u64,
    /// Such as `worker_moved` or `node_lost`. Later releases add kinds.
    pub kind: String,
    pub topology_id: Option<String>,
    pub message: String,
}

/// A topology that the cluster has stored.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Submitted {
    pub topology_id: String,
    pub name: String,
    pub warnings: Vec<String>,
    /// What becomes of the checkpoint of a killed topology of the same name.
    pub notes: Vec<String>,
}

/// What an update does with a topology's state. Each line names one piece of it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpdatePlan {
    pub topology_id: String,
    pub name: String,
    /// As in the `update` of the topology's row. Null in a dry run.
    pub update_id: Option<u64>,
    pub kept: Vec<String>,
    pub dropped: Vec<String>,
    /// It starts empty.
    pub added: Vec<String>,
    /// Each with its reason. Outside a dry run, any of these makes the request fail with 409.
    pub refused: Vec<String>,
    /// Whether the new version starts with no watermark.
    #[serde(default)]
    pub resets_watermarks: bool,
    pub warnings: Vec<String>,
}

/// A change to a topology that has been committed, and may not have run its course.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyOperation {
    /// `activate`, `deactivate`, `kill` or `rebalance`.
    pub topology_operation: String,
    pub topology_id: String,
    /// `success`
    pub status: String,
}

/// The body of a rebalance.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RebalanceRequest {
    #[serde(default)]
    pub rebalance_options: RebalanceOptions,
    /// Accepted because Storm's documented request has it, and ignored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub callback: Option<String>,
}

/// The counts to change. Those that are left out stay.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct RebalanceOptions {
    pub num_workers: Option<u32>,
    /// By component. Its tasks grow with them, unless `numTasks` has fixed their number.
    pub executors: BTreeMap<String, u32>,
}

/// Log levels by logger: `ROOT`, a component id or a Rust module path.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogConfig {
    pub named_logger_levels: BTreeMap<String, LoggerLevel>,
}

/// One logger's level, and for how long it holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LoggerLevel {
    /// In a request, null puts the logger back to its usual level.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required)]
    pub target_level: Option<String>,
    /// The level after the timeout. Ignored in a request.
    #[serde(default)]
    pub reset_level: String,
    /// In seconds. 0 for none.
    #[serde(default)]
    pub timeout: u32,
    /// When it times out, in milliseconds since 1970, or 0. Ignored in a request.
    #[serde(default)]
    pub timeout_epoch: u64,
}

/// A topology's logs on the nodes that are up.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogFiles {
    pub topology_id: String,
    pub logs: Vec<LogFile>,
    /// What this reply lacks, such as the logs of a node that did not answer.
    pub incomplete: Vec<String>,
}

/// One log on one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogFile {
    /// The id of the node that has it.
    pub supervisor_id: String,
    /// That node's `HOST:PORT`.
    pub supervisor_address: String,
    /// Such as `worker-6700.log` or `setup.log`.
    pub file: String,
    /// The route that reads it.
    pub link: String,
}
