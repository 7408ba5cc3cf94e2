//! The checkpoints of killed topologies. Once its time is up, the leader deletes each one whose
//! records its spouts can send again. Any other stays until a submit resumes or discards it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::cluster::{Cluster, Replica};
use super::storage::BlobReplicator;
use crate::clock::unix_ms;

const INTERVAL: Duration = Duration::from_secs(10);

pub async fn expire_saved(cluster: Cluster, replicator: Arc<BlobReplicator>) {
    let mut irreplaceable = BTreeSet::new();
    loop {
        tokio::time::sleep(INTERVAL).await;
        if cluster.raft.status().leader != Some(cluster.node().0) {
            continue;
        }
        let state = cluster.state();
        let known = std::mem::take(&mut irreplaceable);
        for (name, saved) in state.overdue_saved(unix_ms()) {
            let id = saved.checkpoint.manifest;
            if known.contains(&id) {
                irreplaceable.insert(id);
                continue;
            }
            match replicator.fetch_manifest(&saved.lineage, id).await {
                Ok(manifest) if manifest.is_irreplaceable() => _ = irreplaceable.insert(id),
                // If the deletion fails, the next turn tries again.
                Ok(_) => _ = cluster.change(saved.deletion(name)).await,
                Err(error) => tracing::debug!("the saved checkpoint of `{name}` stays: {error}"),
            }
        }
    }
}
