//! Replies that hold what Nimbus's Thrift API tells, and Storm UI's does not.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{InputStats, OutputStats};

/// The figures of each of a topology's executors, by window and stream.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Executors {
    pub executors: Vec<ExecutorStreams>,
    /// What this reply lacks, such as the counts of a node that did not answer.
    pub incomplete: Vec<String>,
}

/// One executor's figures.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExecutorStreams {
    /// Its tasks, such as `[1-2]`.
    pub id: String,
    /// `spout` or `bolt`.
    pub component_type: String,
    pub windows: Vec<WindowStreams>,
}

/// An executor's figures in one window.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WindowStreams {
    /// `600`, `10800`, `86400` or `:all-time`.
    pub window: String,
    pub input_stats: Vec<InputStats>,
    pub output_stats: Vec<OutputStats>,
}

/// A topology's components, as they were submitted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TopologyDefinition {
    /// Each is as `validate --json` prints it, with its passwords masked.
    pub components: Vec<Value>,
    /// Thrift's `StormTopology` with the Java components' objects, in Base64. Null if there are none.
    pub storm_topology: Option<String>,
}
