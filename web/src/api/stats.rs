//! Counters, latencies and errors, as the topology and component pages show them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Uptime;

/// In milliseconds, from samples, and within 7%.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
}

/// Exact counts within a window.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    /// Calls of `emit`.
    pub emitted: u64,
    /// Deliveries to tasks.
    pub transferred: u64,
    pub acked: u64,
    pub failed: u64,
    /// Records that were given up on as bad.
    pub rejected: u64,
    /// Tuples that came too late for a window or a partner.
    #[serde(default)]
    pub late: u64,
    /// Errors reported, of which only the last are kept.
    pub error_count: u64,
}

/// How far event time has come, and what holds it back.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Watermark {
    /// Milliseconds since 1970. Null until there is a watermark, or while no executor reports one.
    pub unix_ms: Option<i64>,
    /// `partition`, `input`, `unacked`, `end_of_input`, `idle`, `ended` or `unknown`.
    pub held_by: String,
    /// The name of that partition, or the component that sends that input.
    pub held_by_name: Option<String>,
    /// What holds it back, in words.
    pub explanation: String,
    /// Some of the component's executors do not report theirs, so the true one may be lower.
    pub partial: bool,
}

/// How a spout's tuple trees have ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpoutWork {
    pub complete_latency: String,
    /// Null with no sample, like the other percentiles.
    pub complete_latency_percentiles: Option<Percentiles>,
    pub fails: Vec<Fails>,
}

/// Why tuple trees failed, and where.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fails {
    /// `failed`, `crashed`, `timeout`, `outage`, `restarted` or `worker_lost`.
    pub reason: String,
    /// The bolt that failed them or, for a timeout, one that was still holding them.
    pub component: Option<String>,
    pub count: u64,
}

/// What a bolt has executed, with its mean latencies in milliseconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoltWork {
    pub executed: u64,
    pub execute_latency: String,
    pub execute_latency_percentiles: Option<Percentiles>,
    pub process_latency: String,
    pub process_latency_percentiles: Option<Percentiles>,
}

/// A bolt's work, and how busy it keeps the bolt.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoltLoad {
    #[serde(flatten)]
    pub work: BoltWork,
    /// The share of the last ten minutes that the busiest executor spent executing, from 0 to 1.
    pub capacity: String,
}

/// An executor's work, as a spout's or as a bolt's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Work {
    Spout(SpoutWork),
    Bolt(BoltLoad),
}

/// The period that some counts cover.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WindowName {
    /// `600`, `10800`, `86400` or `:all-time`.
    pub window: String,
    pub window_pretty: String,
}

/// Emits are those of all components. The rest is the spouts'.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyStats {
    #[serde(flatten)]
    pub window: WindowName,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub work: SpoutWork,
}

/// A spout's figures in one window.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpoutSummary {
    #[serde(flatten)]
    pub window: WindowName,
    #[serde(flatten)]
    pub counts: Counts,
    /// A number here alone, as in Storm.
    pub complete_latency: f64,
    pub complete_latency_percentiles: Option<Percentiles>,
    pub fails: Vec<Fails>,
}

/// A bolt's figures in one window.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct BoltStats {
    #[serde(flatten)]
    pub window: WindowName,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub load: BoltLoad,
}

/// A bolt's figures for one stream that it receives.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct InputStats {
    pub component: String,
    pub stream: String,
    pub acked: u64,
    pub failed: u64,
    #[serde(flatten)]
    pub work: BoltWork,
}

/// A component's figures for one stream that it emits.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutputStats {
    pub stream: String,
    pub emitted: u64,
    pub transferred: u64,
    /// A spout's only, like the fields that follow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acked: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub complete_latency: Option<String>,
}

/// One executor: where it runs, what it is doing, and its figures.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecutorStats {
    /// Its tasks, such as `[1-2]`.
    pub id: String,
    pub component: String,
    /// Its worker's index. Null until the topology is first placed.
    pub worker: Option<u32>,
    /// Empty, and the port 0, while its worker has no place.
    pub host: String,
    pub port: u16,
    #[serde(flatten)]
    pub uptime: Uptime,
    pub worker_log_link: String,
    /// `starting`, `running`, `idle`, `inactive`, `max_pending`, `backpressure`, `checkpoint`,
    /// `outage`, `restarting` or `finished`. `unknown` while its worker does not report.
    pub state: String,
    /// Tuples waiting in its queue.
    pub queued: u64,
    /// From 0 to 1.
    pub queue_fill: f64,
    /// A spout's tuple trees in flight, or the inputs that a bolt holds.
    pub pending: u64,
    /// The component's own counters and gauges.
    pub metrics: BTreeMap<String, f64>,
    /// Null unless it reports one.
    pub watermark: Option<Watermark>,
    #[serde(flatten)]
    pub counts: Counts,
    #[serde(flatten)]
    pub work: Work,
}

/// When and where an error happened. Nulls and empty strings if there is none.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ErrorPlace {
    /// Seconds since 1970.
    pub error_time: Option<u64>,
    pub error_lapsed_secs: Option<u64>,
    pub error_host: String,
    pub error_port: Option<u16>,
    pub error_worker_log_link: String,
}

/// An error that a task reported, or a worker's crash.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComponentError {
    pub error: String,
    /// Null if the worker itself crashed or failed to start, like `task`.
    pub component: Option<String>,
    pub task: Option<u32>,
    #[serde(flatten)]
    pub place: ErrorPlace,
}
