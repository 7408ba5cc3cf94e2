//! Bundles and checkpoint files: stored by hash, copied to enough nodes before the replicated state
//! names them, and deleted once it no longer does. Every voter has every bundle, and a checkpoint
//! file has three [`Homes`] among all the nodes.
//!
//! [`BlobStore`] is this node's disk, [`BlobReplicator`] copies between nodes, and
//! [`CheckpointStore`] serves workers. They reach the world only through [`Host`], [`BlobPeers`]
//! and [`Replica`](super::cluster::Replica), read only tokio's clock, and make no random choice. So
//! a simulator can run them on one thread.

mod batcher;
mod blob_folder;
mod blob_store;
mod checkpoint_store;
mod copy_plan;
mod homes;
mod host;
pub mod journal;
mod lineage_store;
mod replicator;
mod spread;
#[cfg(test)]
mod tests;
mod upkeep;

use std::fmt;
use std::sync::Arc;

pub use blob_folder::{BlobFolder, Incoming, hash_of, hash_of_bytes};
pub use blob_store::{BlobStore, HeldQuery};
pub use checkpoint_store::CheckpointStore;
pub use homes::{COPIES, Homes};
pub use host::{Host, RealHost};
pub use lineage_store::{CommitPin, Files, Import, LineageStore};
pub use replicator::{BlobPeers, BlobReplicator, Download};
use serde::{Deserialize, Serialize};
#[cfg(test)]
pub use spread::Check;
pub use spread::{CopyError, MAX_STORE_CALL_BYTES, Retention, StoreRequest, is_spread};
use storm_scheduler::{BlobId, ClusterState};
use storm_topology::checkpoint::StoreError;

/// Names the folder that a blob is in, on every node.
#[derive(Debug, Clone, PartialEq)]
pub enum Namespace {
    Bundles,
    /// The checkpoint files of one lineage: a topology, and those that resumed its state.
    Lineage(String),
}

/// Blobs that are of use only together.
#[derive(Debug, Clone, PartialEq, derive_more::Display)]
pub enum BlobSet {
    #[display("a bundle")]
    Bundle(BlobId),
    #[display("a checkpoint of `{}`", _0.lineage)]
    Checkpoint(CheckpointRef),
}

/// A manifest and the files that it lists. Nodes send this to each other as JSON.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckpointRef {
    pub lineage: String,
    pub manifest: BlobId,
    /// Keeps the files until their commit. A checkpoint that the state names needs none.
    #[serde(rename = "claim")]
    pub pin: Option<CommitPin>,
}

impl BlobSet {
    pub fn committed(lineage: &str, manifest: BlobId) -> Self {
        Self::Checkpoint(CheckpointRef { lineage: lineage.into(), manifest, pin: None })
    }

    /// The bundles that the state names.
    pub fn bundles(state: &ClusterState) -> Vec<Self> {
        state.referenced_blobs().into_iter().map(Self::Bundle).collect()
    }

    /// The checkpoints that the state names.
    pub fn checkpoints(state: &ClusterState) -> Vec<Self> {
        let named = state.referenced_checkpoints();
        named.iter().map(|it| Self::committed(it.lineage, it.manifest)).collect()
    }
}

/// Repairs missing copies and deletes unneeded ones. It never returns.
pub async fn maintain(replicator: Arc<BlobReplicator>) {
    tokio::join!(
        replicator.repair_bundles(),
        upkeep::collect_bundles(&replicator),
        upkeep::tend_checkpoints(&replicator),
        upkeep::retire_journal(replicator.store()),
        upkeep::scrub(replicator.store()),
    );
}

fn unavailable(cause: impl fmt::Display) -> StoreError {
    StoreError::Unavailable(format!("{cause:#}"))
}

fn cannot_store(error: std::io::Error) -> StoreError {
    unavailable(format!("cannot store a file: {error}"))
}

fn file_id(text: &str) -> Result<BlobId, StoreError> {
    text.parse().map_err(|_| StoreError::Refused(format!("{text:.80} names no checkpoint file")))
}
