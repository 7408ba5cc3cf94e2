//! Storage's calls to other nodes. Bundles and checkpoints have different calls and paths on the
//! wire, which is a versioned format.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::BoxFuture;
use storm_scheduler::BlobId;
use storm_topology::checkpoint::StoreError;

use super::peers::Peers;
use super::rpc::{BLOB_PATH, CHECKPOINT_PATH, Call, STORE_PATH};
use crate::node::cluster::Member;
use crate::node::storage::{
    BlobPeers, BlobSet, CopyError, Download, HeldQuery, Namespace, StoreRequest,
};

/// The replicator gives up before this.
const TIMEOUT: Duration = Duration::from_secs(3600);

impl BlobPeers for Peers {
    fn list_held<'a>(
        &'a self,
        to: &'a Member,
        HeldQuery { namespace, blobs, lease, reverify }: HeldQuery,
    ) -> BoxFuture<'a, anyhow::Result<BTreeSet<BlobId>>> {
        Box::pin(async move {
            if let Namespace::Lineage(lineage) = namespace {
                let lease_secs = lease.as_secs();
                let call = Call::ListHeld { lineage, files: blobs, lease_secs, reverify };
                return self.call(&to.peer(), &call, TIMEOUT).await;
            }
            let mut held = BTreeSet::new();
            for blob in blobs {
                if self.call(&to.peer(), &Call::HoldsBundle { blob, reverify }, TIMEOUT).await? {
                    held.insert(blob);
                }
            }
            Ok(held)
        })
    }

    fn replicate<'a>(
        &'a self,
        to: &'a Member,
        set: &'a BlobSet,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async move {
            let answer = match set.clone() {
                BlobSet::Bundle(blob) => {
                    self.call(&to.peer(), &Call::StoreBundle { blob }, TIMEOUT).await.map(Ok)
                }
                BlobSet::Checkpoint(checkpoint) => {
                    self.call(&to.peer(), &Call::StoreCheckpoint(checkpoint), TIMEOUT).await
                }
            };
            answer.unwrap_or_else(|error| Err(StoreError::Unavailable(format!("{error:#}"))))
        })
    }

    fn store<'a>(
        &'a self,
        to: &'a Member,
        requests: Vec<StoreRequest>,
    ) -> BoxFuture<'a, anyhow::Result<Vec<Result<(), CopyError>>>> {
        Box::pin(async move {
            let body = postcard::to_stdvec(&requests)?;
            Ok(postcard::from_bytes(&self.post_bytes(&to.peer(), STORE_PATH, body).await?)?)
        })
    }

    fn download<'a>(
        &'a self,
        from: &'a Member,
        namespace: &'a Namespace,
        blob: BlobId,
    ) -> BoxFuture<'a, anyhow::Result<Download>> {
        let path = match namespace {
            Namespace::Bundles => format!("{BLOB_PATH}/{blob}"),
            Namespace::Lineage(lineage) => format!("{CHECKPOINT_PATH}/{lineage}/{blob}"),
        };
        Box::pin(async move { self.get(&from.peer(), &path).await })
    }
}
