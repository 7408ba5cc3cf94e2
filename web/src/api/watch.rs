//! Replies that show a topology as it runs: live rates, their past, and sampled tuples.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

/// Every figure in it is of the last ten seconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Graph {
    pub components: Vec<GraphComponent>,
    /// One for each subscription.
    pub streams: Vec<GraphStream>,
    /// What this reply lacks, such as the counts of a node that did not answer.
    pub incomplete: Vec<String>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// A spout or a bolt in the live graph.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GraphComponent {
    pub id: String,
    /// `spout` or `bolt`.
    pub r#type: String,
    pub executors: u32,
    #[serde(flatten)]
    pub rates: Rates,
    /// The share of its time that a bolt's busiest executor spends in `execute`.
    pub capacity: f64,
    /// That of the fullest executor, from 0 to 1.
    pub queue_fill: f64,
    /// The mean of a spout's complete latency, or of a bolt's execute latency.
    pub latency_ms: Option<f64>,
    /// The most troubled of its executors' states. `unknown` if one of them does not report.
    pub state: String,
}

/// Tuples a second.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rates {
    pub emitted_per_sec: f64,
    pub executed_per_sec: f64,
    pub acked_per_sec: f64,
    pub failed_per_sec: f64,
}

/// A subscription in the live graph.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GraphStream {
    pub from: String,
    pub to: String,
    pub stream: String,
    /// Such as `LOCAL_OR_SHUFFLE`.
    pub grouping: String,
    /// Those that the grouping reads.
    pub fields: Vec<String>,
    /// What the subscriber executes of it.
    pub per_sec: f64,
}

/// A topology's or a component's past, in steps of equal length.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub step_ms: u64,
    /// The oldest first. A step of which no node knows anything is left out.
    pub points: Vec<HistoryPoint>,
    /// What this reply lacks, such as the counts of a node that did not answer.
    pub incomplete: Vec<String>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
}

/// One step. A topology's rates and latencies are its spouts', but for what its bolts execute.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryPoint {
    /// The end of the step.
    pub unix_ms: u64,
    #[serde(flatten)]
    pub rates: Rates,
    /// Of a spout's complete latency, or of a bolt's execute latency.
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub p999_ms: Option<f64>,
    /// The records that spouts have yet to read, if they say.
    pub lag: Option<f64>,
    /// How long the latest checkpoint took. This and the rest are null for a component.
    pub checkpoint_ms: Option<f64>,
    pub checkpoint_age_ms: Option<f64>,
    pub state_bytes: Option<f64>,
    /// Of all its workers.
    pub memory_bytes: Option<f64>,
}

/// A frequent key of an input that is grouped by fields, as found in a sample.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct HotKey {
    /// With `stream`, the input that it comes on.
    pub component: String,
    pub stream: String,
    /// A single string as it is, and any other key as JSON. A long one is cut.
    pub key: String,
    /// Of all that the bolt takes in, from 0 to 1.
    pub share: f64,
}

/// What has passed a tap since a cursor.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tapped {
    pub topology_id: String,
    /// `in` or `out`.
    pub direction: String,
    /// The oldest first.
    pub tuples: Vec<SampledTuple>,
    /// How many more have passed since the cursor.
    pub dropped: u64,
    /// Pass it as `cursor`, to any node, to get what follows.
    pub cursor: String,
    /// Why some of the component's tuples cannot be seen just now.
    pub incomplete: Vec<String>,
}

/// A tuple that a tap has caught.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SampledTuple {
    pub unix_ms: u64,
    /// The tapped component's.
    pub task: u32,
    /// `in` or `out`.
    pub direction: String,
    /// The component that emitted it.
    pub source: String,
    pub stream: String,
    pub fields: Vec<String>,
    /// Numbers keep all their digits. Secrets are masked.
    #[schema(value_type = Vec<serde_json::Value>)]
    pub values: Vec<Box<RawValue>>,
    /// Whether any of it is left out for its size.
    pub cut: bool,
}
