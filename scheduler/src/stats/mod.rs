//! Workers' running totals, folded into Storm's four time windows.
//!
//! Each node keeps a [`StatsStore`] for the workers that it runs or has run, and the node that
//! answers a request merges a [`Part`] from each. Totals outlive a worker's restart or move, but
//! not the node process that counted them. These types travel between nodes as JSON.

pub mod history;
mod store;
mod sum;
mod trend;
pub mod watermarks;
mod windows;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
pub use store::StatsStore;
use storm_topology::checkpoint::CheckpointReport;
use storm_topology::ids::Epoch;
use storm_topology::layout::{TaskId, TaskRange};
use storm_topology::metrics::{ExecutorReport, ExecutorStats, WorkerReport};
pub use sum::add;
pub use trend::Trend;
pub use windows::{LATEST_SECS, Window, Windows};

/// An error's text is cut to this length.
pub const MAX_ERROR_BYTES: usize = 16_384;
/// Each worker keeps this many of its crashes, however many others crash: enough to show a loop.
pub(crate) const CRASHES_KEPT: usize = 3;

/// A worker as its supervisor sees it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerStatus {
    pub topology_id: String,
    /// The worker's index in the assignment.
    pub worker: u32,
    pub port: u16,
    pub epoch: Epoch,
    /// The phase is `preparing`, `starting`, `running`, `backing_off` or `stopping`.
    pub phase: String,
    pub pid: Option<u32>,
    /// The uptime of the worker's present process. The store fills it in from the report.
    pub uptime_ms: u64,
    pub restarts: u32,
    /// How often the worker has crashed in this slot, or could not be started.
    pub failures: u32,
    /// What its process and that one's children use, once measured, and at how much they are killed.
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    /// When and why it last crashed or failed to start, with the last lines of its log.
    pub error: Option<(u64, String)>,
    /// The latest report, which may be that of a process that has ended.
    #[serde(skip)]
    pub report: Option<Arc<WorkerReport>>,
    /// The last report of the process that ended last, which has the error that ended it.
    #[serde(skip)]
    pub final_report: Option<Arc<WorkerReport>>,
}

impl WorkerStatus {
    fn live_report(&self) -> Option<&WorkerReport> {
        self.report.as_deref().filter(|_| matches!(&*self.phase, "running" | "stopping"))
    }
}

/// What one node knows of one topology.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub workers: Vec<WorkerPart>,
    pub totals: Vec<Totals>,
    pub errors: Vec<ErrorRecord>,
    /// The files and folders that its sinks have written in the node's data folder.
    pub outputs: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerPart {
    pub status: WorkerStatus,
    /// The executors as the present process last reported them, without their stats and errors.
    pub executors: Vec<ExecutorReport>,
    /// The workers to which it has no connection.
    pub unreachable: Vec<u32>,
    pub checkpoints: CheckpointReport,
    /// The bytes that its present process has used, and the lag of each of its spouts that has one.
    pub memory: Trend,
    pub lag: BTreeMap<String, Trend>,
    /// The latest uptime at which a component was slow to open, in milliseconds, and which.
    pub opening: Option<(u64, String)>,
    /// What its present process has counted, for each executor that has had a late tuple.
    pub late: Vec<(TaskRange, LateCount)>,
}

/// How many of an executor's inputs were late in some period.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LateCount {
    pub late: u64,
    pub executed: u64,
}

impl LateCount {
    pub fn of(stats: &ExecutorStats) -> Self {
        let executed = stats.inputs.iter().map(|input| input.executed).fold(0, u64::saturating_add);
        Self { late: stats.late, executed }
    }
}

/// What an executor has done on one node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub component: String,
    /// The executor's tasks, or `None` for the component's executors that a rebalance has done away
    /// with.
    pub tasks: Option<TaskRange>,
    pub windows: Windows,
    /// How much time the ten-minute window covers.
    pub recent_ms: u64,
    /// The counts of about the last [`LATEST_SECS`], and how much running time they cover. Both
    /// fade away once the executor has stopped or moved.
    #[serde(default)]
    pub latest: ExecutorStats,
    #[serde(default)]
    pub latest_ms: u64,
}

impl Totals {
    /// The rate that a count of `latest` stands for.
    pub fn per_sec(&self, count: u64) -> f64 {
        if self.latest_ms == 0 { 0.0 } else { count as f64 * 1000.0 / self.latest_ms as f64 }
    }
}

/// What a node serves to Prometheus of one topology.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Export {
    pub topology_id: String,
    /// The topology's workers on this node, without their trends.
    pub workers: Vec<WorkerPart>,
    /// What each component has counted here since the node's process started. These counters only
    /// rise.
    pub counters: BTreeMap<String, ExecutorStats>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorRecord {
    pub unix_ms: u64,
    /// The component and task that raised the error, or `None` if the worker itself crashed or
    /// failed to start.
    pub source: Option<(String, TaskId)>,
    pub worker: u32,
    pub port: u16,
    pub message: String,
}

fn spout_lags(report: &WorkerReport) -> impl Iterator<Item = (&ExecutorReport, f64)> {
    let spouts = report.executors.iter().filter(|executor| executor.stats.inputs.is_empty());
    spouts.filter_map(|spout| Some((spout, spout.lag()?)))
}
