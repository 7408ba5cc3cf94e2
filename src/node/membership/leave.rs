//! Draining and removing nodes, without losing a bundle or a checkpoint that only they hold.

use std::sync::Arc;
use std::time::{Duration, Instant};

use storm_scheduler::{Action, Refusal};
use storm_topology::assignment::NodeId;

use crate::node::cluster::{Cluster, Member, Replica};
use crate::node::state::{ChangeError, command};
use crate::node::storage::BlobReplicator;

/// How long a removal waits for Raft to drop the node.
const LEAVING_WAIT: Duration = Duration::from_secs(20);

/// Returns once the cluster could do without the node's copies.
pub async fn evacuate(replicator: &Arc<BlobReplicator>, id: NodeId) -> Result<(), ChangeError> {
    replicator.evacuate(id).await.map_err(|error| ChangeError::Unavailable(error.to_string()))
}

/// Returns once the node is out of the state and out of Raft.
pub async fn remove(
    cluster: &Cluster,
    replicator: &Arc<BlobReplicator>,
    id: NodeId,
) -> Result<(), ChangeError> {
    let state = cluster.current_state().await?;
    state.check(&command(Action::Remove { node: id }))?;
    if !state.nodes().any(|node| node.id != id && node.is_up()) {
        let message = "it is the last node that is up; stop it instead".into();
        return Err(Refusal::Conflict(message).into());
    }
    evacuate(replicator, id).await?;
    cluster.change(Action::Remove { node: id }).await?;
    let start = Instant::now();
    // The leader stops writing to a node that it drops, so that node sees only its vote go.
    let remains = |member: &Member| member.id == id && (member.is_voter || id != cluster.node());
    while cluster.members().iter().any(remains) {
        if start.elapsed() > LEAVING_WAIT {
            let message = "Raft still counts the node, so its removal may still take effect; keep \
                           it running until it stops by itself";
            return Err(ChangeError::Unavailable(message.into()));
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(())
}
