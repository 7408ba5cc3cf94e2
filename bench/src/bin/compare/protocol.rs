//! What the harness and an engine's program say to each other. `bench/README.md` explains it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The event time of the first order. Each later one is a millisecond on.
pub const FIRST_ORDER_MS: i64 = 1_772_323_200_000;
pub const WINDOW_MS: u64 = 100_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    pub name: String,
    pub workload: Workload,
    pub guarantee: Guarantee,
    pub workers: u32,
    /// The nodes of the cluster. With 0, the job may run in one process without one.
    pub nodes: u32,
    pub encrypted: bool,
    pub spouts: u32,
    pub parallelism: u32,
    pub local_shuffle: bool,
    pub pre_aggregate: bool,
    /// Whether storm-node runs Storm's jar, with Storm's settings, in place of our own program.
    pub storm_jar: bool,
    /// The records a second of all sources together, or `None` for as many as they can.
    pub rate: Option<f64>,
    /// Ends the input after this many records. Only `compare once` sets it, for our own program.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub records: Option<u64>,
    pub input: PathBuf,
    pub command: Vec<String>,
    pub dir: PathBuf,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Workload {
    Identity,
    WordCount,
    Orders,
    Python,
    Probe,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[allow(clippy::enum_variant_names)]
pub enum Guarantee {
    AtMostOnce,
    AtLeastOnce,
    ExactlyOnce,
}

/// One process's counters since it started.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub pid: u32,
    pub micros: u64,
    pub sources: Vec<Source>,
    pub acked: Option<u64>,
    pub failed: u64,
    pub done: u64,
    pub checksum: i64,
    /// Each latency in microseconds, with how many tuples took about that long.
    pub latency: Vec<(u64, u64)>,
}

/// A source, which has emitted the records `index`, `index + of`, and so on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub index: u64,
    pub of: u64,
    pub emitted: u64,
}

impl Job {
    /// Writes the job as the argument of an engine's program.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("the harness's paths are UTF-8")
    }
}
