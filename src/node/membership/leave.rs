//! Draining and removing nodes, without losing a bundle or a checkpoint that only they hold.

use std::sync::Arc;
use std::time::{Duration, Instant};

use storm_scheduler::{Action, ClusterState, Refusal};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::StoreError;

use crate::node::Node;
use crate::node::checkpoints::Stock;
use crate::node::net::peers::HELLO_TIMEOUT;
use crate::node::net::rpc::Call;
use crate::node::state::{ChangeError, command};

/// How long a removal waits for Raft to drop the node.
const LEAVING_WAIT: Duration = Duration::from_secs(20);

impl Node {
    /// Returns once the cluster could do without this node's copies.
    pub async fn copy_files_from(self: &Arc<Self>, leaving: NodeId) -> Result<(), ChangeError> {
        let state = self.read_current().await?;
        let members = self.members();
        let Some((source, _)) = members.iter().find(|(peer, _)| peer.id == Some(leaving)) else {
            return Ok(());
        };
        let majority = members.iter().filter(|(_, voter)| *voter).count() / 2 + 1;
        let mut others = members.clone();
        others.retain(|(peer, _)| peer.id.is_some_and(|id| id != leaving && is_up(&state, id)));
        // Learners stand in only where the other voters are too few.
        others.sort_by_key(|(_, voter)| !voter);
        others.truncate(others.iter().filter(|(_, voter)| *voter).count().max(majority));
        let others: Vec<_> = others.into_iter().map(|(peer, _)| peer).collect();

        for blob in state.referenced_blobs() {
            let stored = self.store_on(blob, others.clone(), majority.min(others.len())).await;
            // Nothing is gained by the staying of a node that is lost, or that lacks the bundle too.
            if let Err(error) = stored
                && is_up(&state, leaving)
                && self
                    .peers
                    .call(source, &Call::Holds { blob }, HELLO_TIMEOUT * 10)
                    .await
                    .unwrap_or(true)
            {
                let message =
                    format!("{} may hold a bundle that others lack: {error:#}", source.address);
                return Err(ChangeError::Unavailable(message));
            }
        }
        let others: Vec<_> = others.into_iter().map(|peer| (peer, true)).collect();
        for named in state.referenced_checkpoints() {
            let stock =
                Stock { lineage: named.lineage.into(), manifest: named.manifest, claim: None };
            let stocked = self.stock_on(&stock, others.clone(), majority.min(others.len())).await;
            let now = self.state.get();
            // A refusal means that no node has it. A later commit has seen to its own copies.
            if let Err(StoreError::Unavailable(why)) = stocked
                && is_up(&now, leaving)
                && now.referenced_checkpoints().contains(&named)
            {
                let (address, name) = (&source.address, named.name);
                let message =
                    format!("{address} may hold state of `{name}` that others lack: {why}");
                return Err(ChangeError::Unavailable(message));
            }
        }
        Ok(())
    }

    /// Returns once the node is out of the state and out of Raft.
    pub async fn remove(self: &Arc<Self>, id: NodeId) -> Result<(), ChangeError> {
        let state = self.read_current().await?;
        state.check(&command(Action::Remove { node: id }))?;
        if !state.nodes().any(|node| node.id != id && node.is_up()) {
            let message = "it is the last node that is up; stop it instead".into();
            return Err(Refusal::Conflict(message).into());
        }
        self.copy_files_from(id).await?;
        self.change(Action::Remove { node: id }).await?;
        let start = Instant::now();
        let is_member = |voter: bool| voter || id != self.id;
        // The leader stops writing to a node that it drops, so that one sees only its vote go.
        while self.members().iter().any(|(peer, voter)| peer.id == Some(id) && is_member(*voter)) {
            if start.elapsed() > LEAVING_WAIT {
                let message = "Raft still counts the node, so its removal may still take effect; \
                               keep it running until it stops by itself";
                return Err(ChangeError::Unavailable(message.into()));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

fn is_up(state: &ClusterState, id: NodeId) -> bool {
    state.node(id).is_some_and(|node| node.is_up())
}
