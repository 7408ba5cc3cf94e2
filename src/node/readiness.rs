//! How far a starting node has got. `/readyz` succeeds only at the last step.

use tokio::sync::watch;

use super::cluster::{Cluster, Replica};
use super::storage::BlobReplicator;

const RETRY: std::time::Duration = std::time::Duration::from_millis(100);

/// A node passes through these in order, and never goes back.
#[derive(Debug, Clone, PartialEq)]
pub enum Readiness {
    /// Its Raft store is damaged for this reason, and has yet to be replaced.
    Healing(String),
    /// The leader has yet to say that it has caught up, and has its vote if it is due one.
    Joining,
    FetchingBundles,
    FetchingCheckpoints,
    Ready,
}

impl Readiness {
    /// Says what a node that is not ready is waiting for.
    pub fn check(&self) -> Result<(), String> {
        Err(match self {
            Self::Healing(cause) => format!(
                "this node's Raft store is damaged ({cause}), and it heals once the other voters \
                 have a quorum"
            ),
            Self::Joining => "this node is still joining".into(),
            Self::FetchingBundles => "this node is fetching bundles".into(),
            Self::FetchingCheckpoints => "this node is fetching checkpoints".into(),
            Self::Ready => return Ok(()),
        })
    }
}

/// Makes the node ready once it has joined, and has then tried to fetch all that it should hold.
/// Were it ready sooner, replacing the nodes one by one could lose the last copy of a file.
pub async fn become_ready(
    readiness: &watch::Sender<Readiness>,
    cluster: &Cluster,
    replicator: &BlobReplicator,
) {
    let _ = readiness.subscribe().wait_for(|now| *now == Readiness::FetchingBundles).await;
    while cluster.current_state().await.is_err() {
        tokio::time::sleep(RETRY).await;
    }
    // The repair loops meet the same failures, and log them.
    replicator.fetch_own_bundles().await;
    readiness.send_replace(Readiness::FetchingCheckpoints);
    replicator.fetch_own_checkpoint_files().await;
    readiness.send_replace(Readiness::Ready);
}
