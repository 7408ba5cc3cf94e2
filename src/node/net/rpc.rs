//! What nodes say to each other beside Raft: JSON, under a versioned path.
//!
//! Releases are mixed during an upgrade, so unknown fields are ignored and a new one needs a
//! default.

use serde::{Deserialize, Serialize};
use storm_scheduler::{BlobId, ClusterState, Heartbeat, NodeInfo, Topology};
use storm_topology::assignment::NodeId;
use storm_topology::ids::{Epoch, Revision};
use storm_web::Question;

use crate::node::storage::CheckpointRef;

pub const CALL_PATH: &str = "/peer/v1/call";
pub const RAFT_PATH: &str = "/peer/v1/raft";
/// Takes a list of [`StoreRequest`](crate::node::storage::StoreRequest)s, and gives a result for
/// each. Both are in postcard.
pub const STORE_PATH: &str = "/peer/v1/store";
pub const DRPC_PATH: &str = "/peer/v1/drpc";
/// This path is followed by `/` and the blob's hash.
pub const BLOB_PATH: &str = "/peer/v1/blob";
/// This path is followed by `/LINEAGE/HASH`.
pub const CHECKPOINT_PATH: &str = "/peer/v1/checkpoint";

/// Each header holds an id as 16 hex digits. A node that is in no cluster yet sends only
/// `FROM_HEADER`.
pub const CLUSTER_HEADER: &str = "storm-cluster";
pub const FROM_HEADER: &str = "storm-from";
pub const TO_HEADER: &str = "storm-to";

pub const MAX_CALL_BYTES: usize = 1 << 20;
/// JSON takes up to six bytes for one of an argument or a result.
pub const MAX_DRPC_CALL_BYTES: usize = 7 * storm_topology::service::MAX_DRPC_BYTES;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Call {
    /// Gives the sender's address, and is answered with a [`Greeting`], whatever its cluster.
    Hello { address: String },
    /// Answered with a [`Greeting`].
    Identify,
    /// Asks a fresh node to let the sender, and no other, found the cluster. Answered with a bool.
    #[serde(rename = "pledge")]
    FounderVote,
    /// Goes to the leader, which answers with a [`MemberStatus`].
    #[serde(rename = "beat")]
    Heartbeat(HeartbeatRequest),
    /// Comes from a node that the leader's appends do not reach. Answered with its [`Placements`].
    Placements,
    /// Answered with whether the node has a sound copy of a bundle.
    #[serde(rename = "holds")]
    HoldsBundle {
        blob: BlobId,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        reverify: bool,
    },
    /// Answered with null once the bundle is on the node's disk.
    #[serde(rename = "store")]
    StoreBundle { blob: BlobId },
    /// Answered with those of the checkpoint files of which the node has sound copies. It keeps
    /// them for the lease, and with `reverify` hashes them first.
    #[serde(rename = "which")]
    ListHeld {
        lineage: String,
        files: Vec<BlobId>,
        lease_secs: u64,
        #[serde(rename = "doubt")]
        reverify: bool,
    },
    /// Answered with a `Result`, once the whole checkpoint is on the node's disk or cannot be.
    #[serde(rename = "stock")]
    StoreCheckpoint(CheckpointRef),
    /// Answered with a `Result` of the API's answer or error.
    Ask { question: Question },
}

/// A node's heartbeat. The first one is how it joins.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HeartbeatRequest {
    pub heartbeat: Heartbeat,
    pub info: NodeInfo,
    /// Whether the leader's appends reach it. If not, it would never learn of an assignment.
    pub following: bool,
}

/// The workers that one node has a place for. Any other of its workers up to `as_of` is stale.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Placements {
    pub as_of: Revision,
    pub epochs: Vec<Epoch>,
}

impl Placements {
    pub fn of(state: &ClusterState, node: NodeId) -> Self {
        let placed = state.topologies().flat_map(Topology::placed);
        let epochs = placed.filter(|(_, slot, _)| slot.node == node).map(|(_, _, epoch)| epoch);
        Self { as_of: state.revision(), epochs: epochs.collect() }
    }
}

/// The body of every answer whose status is not 200.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Greeting {
    pub node: NodeId,
    pub address: String,
    pub cluster: Option<u64>,
    /// The leader and its address, while that has a quorum.
    pub leader: Option<(NodeId, String)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberStatus {
    /// It is a member, but has yet to catch up or to get its vote.
    Admitted,
    /// It has caught up, and votes if it is due to.
    #[serde(rename = "seated")]
    Joined,
    Removed,
    /// Asking again will not help until an operator acts.
    Refused(String),
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};
    use storm_topology::ids::AttemptId;

    use storm_scheduler::Progress;

    use super::*;
    use crate::node::storage::{Check, CommitPin, CopyError, Retention, StoreRequest};

    #[track_caller]
    fn golden<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(
        value: T,
        text: Value,
    ) {
        assert_eq!(serde_json::to_value(&value).unwrap(), text);
        assert_eq!(serde_json::from_str::<T>(&text.to_string()).unwrap(), value);
    }

    #[test]
    fn requests_to_store_files_keep_their_bytes() {
        let pin = CommitPin { topology: "u".into(), attempt: AttemptId(3), commits: 4 };
        let request = StoreRequest {
            lineage: "t".into(),
            retention: Retention::Pin(pin),
            check: Check::Content,
            files: vec![BlobId([7; 32])],
            contents: vec![vec![8, 9]],
        };
        let expected = [&[1, b't', 0, 1, b'u', 3, 4, 0, 1][..], &[7; 32], &[1, 2, 8, 9]].concat();
        assert_eq!(postcard::to_stdvec(&request).unwrap(), expected);
        let answers = vec![Ok(()), Err(CopyError::DiskFull), Err(CopyError::Failed("x".into()))];
        assert_eq!(postcard::to_stdvec(&answers).unwrap(), [3, 0, 1, 0, 1, 2, 1, b'x']);
    }

    #[test]
    fn messages_keep_their_shape() {
        let node = NodeId(u64::MAX);
        let bytes = [7; 32];
        let blob = BlobId(bytes);
        golden(Call::Hello { address: "a:1".into() }, json!({"call": "hello", "address": "a:1"}));
        golden(Call::Identify, json!({"call": "identify"}));
        golden(Call::FounderVote, json!({"call": "pledge"}));
        golden(Call::Placements, json!({"call": "placements"}));
        golden(
            Placements { as_of: Revision(9), epochs: vec![Epoch(4)] },
            json!({"as_of": 9, "epochs": [4]}),
        );
        golden(
            Call::HoldsBundle { blob, reverify: false },
            json!({"call": "holds", "blob": bytes}),
        );
        golden(
            Call::HoldsBundle { blob, reverify: true },
            json!({"call": "holds", "blob": bytes, "reverify": true}),
        );
        golden(Call::StoreBundle { blob }, json!({"call": "store", "blob": bytes}));
        golden(
            Call::Ask { question: Question::Workers },
            json!({"call": "ask", "question": "workers"}),
        );
        golden(
            Call::ListHeld {
                lineage: "t".into(),
                files: vec![blob],
                lease_secs: 2,
                reverify: true,
            },
            json!({"call": "which", "lineage": "t", "files": [bytes], "lease_secs": 2, "doubt": true}),
        );
        let pin = Some(CommitPin { topology: "u".into(), attempt: AttemptId(3), commits: 4 });
        golden(
            Call::StoreCheckpoint(CheckpointRef { lineage: "t".into(), manifest: blob, pin }),
            json!({
                "call": "stock", "lineage": "t", "manifest": bytes,
                "claim": {"topology": "u", "attempt": 3, "commits": 4},
            }),
        );
        let progress = vec![
            (Epoch(1).into(), Progress::Ready),
            (Epoch(2).into(), Progress::Halted("x".into())),
        ];
        let heartbeat = Heartbeat {
            node,
            seen: Default::default(),
            workers: vec![],
            out_of_disk: vec![],
            states: vec![],
            progress,
        };
        golden(
            Call::Heartbeat(HeartbeatRequest {
                heartbeat,
                info: NodeInfo::default(),
                following: true,
            }),
            json!({
                "call": "beat",
                "following": true,
                "heartbeat": {
                    "node": u64::MAX, "seen": 0, "workers": [], "cramped": [],
                    "progress": [[1, "ready"], [2, {"halted": "x"}]],
                },
                "info": {
                    "address": "", "ports": [], "labels": {}, "platform": "", "cpus": 0,
                    "memory_mb": 0, "version": "", "max_format": 0, "started_ms": 0,
                },
            }),
        );
        golden(
            Greeting {
                node,
                address: "a:1".into(),
                cluster: Some(9),
                leader: Some((node, "a:1".into())),
            },
            json!({"node": u64::MAX, "address": "a:1", "cluster": 9, "leader": [u64::MAX, "a:1"]}),
        );
        golden(Failure { message: "no".into() }, json!({"message": "no"}));
        golden(
            vec![
                MemberStatus::Admitted,
                MemberStatus::Joined,
                MemberStatus::Removed,
                MemberStatus::Refused("no".into()),
            ],
            json!(["admitted", "seated", "removed", {"refused": "no"}]),
        );
    }
}
