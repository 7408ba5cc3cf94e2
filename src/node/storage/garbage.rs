//! Deletes the bundles and checkpoint files that nothing needs any more.
//!
//! A stale state may not name what has been committed since, so a node that cannot catch up
//! deletes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use storm_scheduler::{BlobId, ClusterState};
use tokio::time::{Instant, sleep};

use super::replicator::writers;
use super::{BlobReplicator, Files, LineageStore};
use crate::node::throttled_warning::ThrottledWarning;

/// How long a bundle that the state does not name is kept. It outlasts the commit of its submit.
const BUNDLE_GRACE: Duration = Duration::from_secs(30);
const BUNDLE_INTERVAL: Duration = Duration::from_secs(5);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
/// A node that neither holds a lineage nor writes it has to fetch the manifest just to sweep it,
/// and so does that only once in this many turns.
const BYSTANDER_TURNS: u64 = 60;

pub async fn collect_bundles(replicator: &BlobReplicator) {
    loop {
        sleep(BUNDLE_INTERVAL).await;
        let as_of = Instant::now();
        let Ok(state) = replicator.replica().current_state().await else { continue };
        let bundles = replicator.store().bundles().clone();
        let sweep = move || bundles.sweep(state.referenced_blobs(), BUNDLE_GRACE + as_of.elapsed());
        if let Err(error) = replicator.store().host().unblock(sweep).await.flatten() {
            tracing::warn!("cannot clean up bundles: {error}");
        }
    }
}

pub async fn collect_checkpoints(replicator: &BlobReplicator) {
    let mut warning = ThrottledWarning::default();
    for turn in 0_u64.. {
        sleep(CHECKPOINT_INTERVAL).await;
        let as_of = Instant::now();
        let mut lineages = replicator.store().lineages();
        if lineages.is_empty() {
            continue;
        }
        let Ok(state) = replicator.replica().current_state().await else { continue };
        let named: BTreeSet<_> =
            state.referenced_checkpoints().iter().map(|it| it.lineage).collect();
        if !replicator.is_holder() && turn % BYSTANDER_TURNS != 0 {
            let node = replicator.replica().node();
            let is_written =
                |it: &LineageStore| writers(&state, &it.blobs.namespace).contains(&node);
            lineages.retain(|lineage| is_written(lineage) || !named.contains(&*lineage.name));
        }
        let sweep = |lineage| sweep_lineage(replicator, lineage, state.clone(), as_of);
        match join_all(lineages.into_iter().map(sweep)).await.into_iter().find_map(Result::err) {
            Some(error) => warning.warn(format_args!("cannot clean up checkpoints: {error}")),
            None => _ = warning.clear(),
        }
        replicator.store().prune(&named);
    }
}

/// `state` shows every change that was made before `as_of`.
async fn sweep_lineage(
    replicator: &BlobReplicator,
    lineage: Arc<LineageStore>,
    state: Arc<ClusterState>,
    as_of: Instant,
) -> std::io::Result<()> {
    let mut listed = Vec::new();
    for named in state.referenced_checkpoints().iter().filter(|it| it.lineage == lineage.name) {
        // Without its manifest, any file may belong to the checkpoint. Repair reports the loss.
        let Some(files) = files_to_spare(replicator, &lineage, named.manifest).await else {
            return Ok(());
        };
        listed.push(files);
    }
    let sweep = move || {
        let owner = state.topologies().find(|it| it.checkpoints.lineage == lineage.name);
        let previous = owner.and_then(|owner| owner.checkpoints.previous);
        listed.extend(previous.and_then(|previous| lineage.files(previous.manifest).ok()));
        lineage.sweep(&state, as_of, &listed)
    };
    replicator.store().host().unblock(sweep).await?
}

/// Lists a checkpoint's files even if this disk has no room for the manifest. That disk could
/// otherwise never be rid of the old files that fill it.
async fn files_to_spare(
    replicator: &BlobReplicator,
    lineage: &Arc<LineageStore>,
    manifest: BlobId,
) -> Option<Files> {
    if lineage.blobs.check_room(0).is_ok() {
        return replicator.files_of(lineage, manifest).await.ok();
    }
    if let Ok(files) = lineage.read_files(manifest).await {
        return Some(files);
    }
    let content = replicator.peek_manifest(&lineage.blobs.namespace, manifest).await?;
    lineage.remember(manifest, &content).ok()
}
