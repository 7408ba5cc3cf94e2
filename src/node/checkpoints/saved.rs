//! The checkpoints of killed topologies. Once its time is up, the leader deletes each one whose
//! records its spouts can send again. Any other stays until a submit resumes or discards it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use storm_raft::Raft;
use storm_scheduler::Saved;
use storm_topology::checkpoint::{Manifest, StoreError};
use tokio::task::block_in_place;

use crate::clock::unix_ms;
use crate::node::Node;

const LOOK_EVERY: Duration = Duration::from_secs(10);

impl Node {
    /// Reads the manifest, which is fetched if this node has no sound copy.
    pub async fn manifest_of(&self, saved: &Saved) -> Result<Manifest, StoreError> {
        let manifest = saved.checkpoint.manifest;
        let shelf = self.shelves.get(&saved.lineage)?;
        shelf.blobs.doubt(manifest);
        self.files_of(&shelf, manifest).await?;
        block_in_place(|| shelf.manifest(manifest))
    }

    pub async fn expire_saved(self: Arc<Self>, raft: Raft) {
        let mut irreplaceable = BTreeSet::new();
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if raft.status().leader != Some(self.id.0) {
                continue;
            }
            let state = self.state.get();
            let known = std::mem::take(&mut irreplaceable);
            for (name, saved) in state.overdue_saved(unix_ms()) {
                let manifest = saved.checkpoint.manifest;
                let verdict = match known.contains(&manifest) {
                    true => Ok(true),
                    false => self.manifest_of(saved).await.map(|it| it.is_irreplaceable()),
                };
                match verdict {
                    Ok(true) => _ = irreplaceable.insert(manifest),
                    // If that fails, the next look finds it again.
                    Ok(false) => _ = self.change(saved.deletion(name)).await,
                    Err(error) => {
                        tracing::debug!("the saved checkpoint of `{name}` stays: {error}")
                    }
                }
            }
        }
    }
}
