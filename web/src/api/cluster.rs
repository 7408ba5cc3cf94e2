//! Replies about the cluster and its nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Event, Uptime};

/// Places for workers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Slots {
    pub slots_total: usize,
    pub slots_used: usize,
    /// Those that could take a worker now.
    pub slots_free: usize,
}

/// Of the nodes that are up. Nothing reserves memory or CPU, so all of it counts as available.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterSummary {
    pub storm_version: String,
    pub cluster_id: String,
    pub format_level: u32,
    pub supervisors: usize,
    pub topologies: usize,
    #[serde(flatten)]
    pub slots: Slots,
    pub executors_total: usize,
    pub tasks_total: usize,
    /// In MB.
    pub total_mem: f64,
    pub avail_mem: f64,
    /// 100 for each core.
    pub total_cpu: f64,
    pub avail_cpu: f64,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// What has happened in the cluster lately.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterEvents {
    /// The oldest first.
    pub events: Vec<Event>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// The nodes, as Storm lists its Nimbus hosts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NimbusSummary {
    /// Every node, since any may lead.
    pub nimbuses: Vec<Nimbus>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// A node, with its role in Raft.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Nimbus {
    pub id: String,
    pub host: String,
    pub port: u16,
    /// `Leader`, `Not a Leader` or `Offline`.
    pub status: String,
    /// In Raft: `leader`, `voter` or `learner`.
    pub role: String,
    pub version: String,
    pub nimbus_up_time: String,
    pub nimbus_up_time_seconds: u64,
}

/// The nodes, as Storm lists its supervisors.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SupervisorSummary {
    /// The nodes that are up, as in Storm.
    pub supervisors: Vec<Supervisor>,
    /// The nodes that are lost, until they come back or are removed.
    pub lost: Vec<Supervisor>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// A node, with its slots.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Supervisor {
    pub id: String,
    pub host: String,
    /// Its `HOST:PORT`.
    pub address: String,
    /// `up`, `draining` or `lost`.
    pub status: String,
    /// In Raft: `leader`, `voter` or `learner`.
    pub role: String,
    #[serde(flatten)]
    pub uptime: Uptime,
    /// 0 while no node is late. Otherwise, as of the last heartbeat that was replicated.
    pub last_heard_secs: u64,
    #[serde(flatten)]
    pub slots: Slots,
    pub total_mem: f64,
    pub used_mem: f64,
    pub total_cpu: f64,
    pub used_cpu: f64,
    pub version: String,
    pub platform: String,
    /// What it has to run Java with, such as `JDK 17`, `only a JRE` or `no JDK`.
    #[serde(default)]
    pub java: String,
    pub labels: BTreeMap<String, String>,
}

/// Some nodes, with their workers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SupervisorPage {
    pub supervisors: Vec<Supervisor>,
    pub workers: Vec<Worker>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// A worker that has a place.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Worker {
    pub supervisor_id: String,
    /// Its node's `HOST:PORT`.
    pub supervisor_address: String,
    pub host: String,
    pub port: u16,
    pub topology_id: String,
    pub topology_name: String,
    /// Its number within the topology, from 0. It keeps it when it moves.
    pub index: u32,
    /// Rises each time it is placed.
    pub epoch: u64,
    pub executors_total: usize,
    pub component_num_tasks: BTreeMap<String, u32>,
    #[serde(flatten)]
    pub uptime: Uptime,
    pub worker_log_link: String,
    /// `assigned` until its supervisor takes it up, then `preparing`, `starting`, `running`,
    /// `backing_off`, `stopping` or `stopped`. `unknown` if its node did not answer.
    pub state: String,
    pub pid: Option<u32>,
    pub restarts: u32,
    /// Why it last crashed or failed to start, with the last lines of its log.
    pub last_error: Option<String>,
    /// What its process and that one's children use, once measured, and at how much it is killed.
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    /// The indexes of the workers to which it has no connection.
    pub unreachable: Vec<u32>,
    /// The stored size of its state. This and the next two are given only on a topology's page.
    pub state_bytes: u64,
    /// What holds its checkpoints up, or will soon.
    pub checkpoint_problem: Option<String>,
    /// Why it keeps its topology stopped.
    pub halted: Option<String>,
}

/// A change to a node that has been committed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeOperation {
    /// `drain`, `undrain` or `remove`.
    pub supervisor_operation: String,
    pub supervisor_id: String,
    /// `success`
    pub status: String,
}
