//! What a worker reports about its executors. It travels as JSON, beside Raft.
//!
//! Counters are exact running totals since the worker's process started. Latencies are sampled.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checkpoint::CheckpointReport;
use crate::histogram::Histogram;
use crate::layout::{TaskId, TaskRange};

/// How many of its latest errors an executor reports.
pub const ERRORS_KEPT: usize = 10;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerReport {
    /// A random number for each process. When it changes, every counter has started again from
    /// zero.
    pub incarnation: u64,
    pub uptime_ms: u64,
    pub executors: Vec<ExecutorReport>,
    /// The indexes of the workers to which this one has no connection.
    pub unreachable: Vec<u32>,
    /// Says which component is stuck, once a call into it has outlasted the hang limit.
    pub hung: Option<String>,
    pub checkpoints: CheckpointReport,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ExecutorReport {
    pub tasks: TaskRange,
    pub component: String,
    pub state: ExecutorState,
    pub stats: ExecutorStats,
    /// Tuples waiting in its queue.
    pub queued: u64,
    /// The waiting tuples as a share (0 to 1) of what its senders may have in flight.
    pub queue_fill: f64,
    /// A spout's tuple trees in flight, or the inputs that a bolt holds.
    pub pending: u64,
    /// The executor's latest errors, the oldest first.
    pub errors: Vec<ComponentError>,
    /// The component's own counters and gauges, summed over the executor's tasks.
    pub custom: BTreeMap<String, f64>,
    /// The most frequent recent keys of its inputs that are grouped by fields, the hottest first.
    #[serde(default)]
    pub hot_keys: Vec<HotKey>,
    /// For how long the executor has been inside one call. That time is in no counter until the
    /// call returns.
    #[serde(default)]
    pub call_ms: u64,
    /// The first task of its chain, if it shares a thread with other executors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<TaskId>,
    /// How far event time has come here. `None` for a component that has nothing to do with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watermark: Option<WatermarkReport>,
}

/// The watermark that a spout's executor has sent, or that a bolt's executor has received.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WatermarkReport {
    /// The watermark in milliseconds since 1970, or `None` until there is one.
    pub unix_ms: Option<i64>,
    pub held_by: HeldBy,
}

/// What a watermark waits for before it can move on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", content = "name", rename_all = "snake_case")]
pub enum HeldBy {
    /// A spout's slowest partition, such as a file. The name is empty if the spout gave it none.
    Partition(String),
    /// The slowest of the components that send to a bolt.
    Input(String),
    /// A spout's tuples that are not acked yet, or wait for their replay.
    Unacked,
    /// The end of a finite input, for which no lateness is written.
    EndOfInput,
    /// The next tuple, since every input is idle.
    Idle,
    /// Nothing, since the input has ended.
    Ended,
    /// The cause is not known, or is one of a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

impl ExecutorReport {
    /// How many records a spout has yet to read, if it says: in a metric named `lag`, or as a
    /// position and an end for each Kafka partition.
    pub fn lag(&self) -> Option<f64> {
        let partitions = self.custom.iter().filter_map(|(name, position)| {
            let partition = name.strip_prefix("kafka.position/")?;
            Some(self.custom.get(&format!("kafka.end/{partition}"))? - position)
        });
        let lags = partitions.chain(self.custom.get("lag").copied());
        lags.map(|lag| lag.clamp(0.0, u64::MAX as f64)).reduce(|sum, lag| sum + lag)
    }
}

/// A frequent key, as found in a sample.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HotKey {
    /// The component of the input that the key comes on.
    pub component: String,
    pub stream: String,
    /// The key, cut if it is long. A single string is as it is, and any other key is JSON.
    pub key: String,
    /// The key's share of all that the executor takes in, from 0 to 1.
    pub share: f64,
}

/// What an executor was doing when it reported.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ExecutorState {
    /// Its tasks are opening.
    #[default]
    Starting,
    /// It has no input.
    Idle,
    /// It is a spout of an inactive topology.
    Inactive,
    /// A spout waits for acks.
    MaxPending,
    /// It waits for credit from a bolt downstream.
    Backpressure,
    /// It waits for an outside service to come back.
    Outage,
    /// It waits for a rollback to finish or, as a spout, for a checkpoint that is overdue.
    Checkpoint,
    /// A task failed, and waits to be opened again.
    Restarting,
    /// Its input has ended, and it has passed that on.
    Finished,
    /// It is at work, or in a state of a later release.
    #[serde(other)]
    Running,
}

/// An executor's running totals.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExecutorStats {
    pub outputs: Vec<OutputStats>,
    /// The figures of each input stream. A spout has none.
    pub inputs: Vec<InputStats>,
    /// Why a spout's tuple trees failed. Empty for a bolt.
    pub fails: Vec<FailCount>,
    /// Records that it rejected, whether or not a bolt subscribes to its `__errors`.
    pub rejected: u64,
    /// Tuples that came too late for a window or a partner, whether or not a bolt subscribes to its
    /// `__late`.
    #[serde(skip_serializing_if = "is_zero")]
    pub late: u64,
    /// Tuples that it dropped, since its feedback edges were full.
    #[serde(skip_serializing_if = "is_zero")]
    pub feedback_dropped: u64,
    /// Errors that it reported, and rejected records that only reached the log.
    pub errors: u64,
    /// Fatal errors and panics, each of which cost a task its instance.
    pub crashes: u64,
    pub waits: Waits,
    /// Time spent in the component and in routing, waits aside.
    pub busy_micros: u64,
    /// Time spent waiting for credit.
    pub blocked_micros: u64,
    /// The time that its thread has spent on a core, and ready to run but waiting for one, with
    /// that of its shell children or async threads. Both stay zero where the system does not say.
    pub cpu_micros: u64,
    pub starved_micros: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// How long an executor has been kept from its work, by cause. A state is one moment, and says
/// little of an executor that changes it a thousand times a second.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Waits {
    /// A bolt had input waiting and took none: its child, or its calls in flight, were full.
    pub paused_micros: u64,
    /// Each of these is the time in the [`ExecutorState`] of its name.
    pub max_pending_micros: u64,
    pub outage_micros: u64,
    pub restarting_micros: u64,
    pub checkpoint_micros: u64,
}

impl Waits {
    /// The counter of a wait in this state, if it has one.
    pub fn of(&mut self, state: ExecutorState) -> Option<&mut u64> {
        match state {
            ExecutorState::Running => Some(&mut self.paused_micros),
            ExecutorState::MaxPending => Some(&mut self.max_pending_micros),
            ExecutorState::Outage => Some(&mut self.outage_micros),
            ExecutorState::Restarting => Some(&mut self.restarting_micros),
            ExecutorState::Checkpoint => Some(&mut self.checkpoint_micros),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OutputStats {
    pub stream: String,
    /// The calls of `emit`.
    pub emitted: u64,
    /// The deliveries to tasks.
    pub transferred: u64,
    /// The tuple trees that completed. Only a spout with acking on has this, `failed` and
    /// `complete_latency`.
    pub acked: u64,
    pub failed: u64,
    pub complete_latency: Histogram,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InputStats {
    pub component: String,
    pub stream: String,
    pub executed: u64,
    pub acked: u64,
    pub failed: u64,
    /// The time in `execute`.
    pub execute_latency: Histogram,
    /// The time from the start of `execute` to the ack.
    pub process_latency: Histogram,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailCount {
    pub reason: FailKind,
    /// The bolt that failed the tuple or, for a timeout, one that was still holding it.
    pub component: Option<String>,
    pub count: u64,
}

/// Why a tuple tree failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailKind {
    /// A bolt failed one of its tuples, or returned an error for it.
    Failed,
    /// A bolt panicked, or returned a fatal error, while executing one of its tuples.
    Crashed,
    /// It was not complete within the message timeout.
    Timeout,
    /// A service that a bolt needs was down.
    Outage,
    /// A task was restarted while it held one of its tuples.
    Restarted,
    /// A worker, or the connection to one, was lost.
    WorkerLost,
}

impl FailKind {
    /// Its name in reports and over REST, such as `worker_lost`.
    pub fn name(self) -> &'static str {
        match self {
            FailKind::Failed => "failed",
            FailKind::Crashed => "crashed",
            FailKind::Timeout => "timeout",
            FailKind::Outage => "outage",
            FailKind::Restarted => "restarted",
            FailKind::WorkerLost => "worker_lost",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComponentError {
    pub unix_ms: u64,
    pub task: TaskId,
    pub message: String,
}
