//! What is wrong with a topology or the cluster, and what to do about it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What the doctor has found.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    /// The worst first. A finding that another explains is left out.
    pub findings: Vec<Finding>,
    /// For how long every executor has been watched, up to 10. Under 8, the flow of tuples has not
    /// been judged. For the cluster, the least of its topologies.
    pub observed_secs: u64,
    /// A sentence for each topology whose flow has not been judged, that says why: it is starting,
    /// say, or one of its nodes does not answer. Left out if a critical finding makes that plain.
    pub unjudged: Vec<String>,
    /// The answering node is out of touch with a quorum, so this may be out of date.
    pub stale: bool,
    /// What could not be learned, and so was not judged.
    pub incomplete: Vec<String>,
}

/// One thing that is wrong, with the evidence and the remedy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// Such as `bottleneck`. Later releases add kinds.
    pub kind: String,
    /// `critical`, `warning` or `advice`.
    pub severity: String,
    /// Its name. Null for a finding about the cluster.
    pub topology: Option<String>,
    pub component: Option<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub remedy: String,
    /// For a POSIX shell: the remedy, or else the next thing to look at.
    pub command: Option<String>,
}
