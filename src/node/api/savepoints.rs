//! Takes a savepoint of a running or a killed topology.
//!
//! A running topology first hands over to itself. Its checkpoint then covers all that its spouts
//! have sent, and lists no output that is yet to be published. So a copy starts with no transaction
//! of its original's, and a moved topology leaves none behind.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use storm_scheduler::{
    Action, Cause, Checkpoint, ClusterState, Definition, Reference, Status, Topology,
};
use storm_topology::checkpoint::Manifest;
use storm_topology::state::{Mode, UNPUBLISHED};
use storm_web::ApiError;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::node::backup::hold_whole;
use crate::node::cluster::{Cluster, Replica};
use crate::node::savepoint::{self, CheckpointFiles, SavedTopology};
use crate::node::storage::{BlobReplicator, Files, LineageStore};

/// A checkpoint may be superseded before this node has got hold of it.
const MAX_TRIES: u32 = 3;
/// How long past the handover's own deadline this node waits to hear of its end.
const HANDOVER_GRACE: Duration = Duration::from_secs(30);
const CHUNK_BYTES: usize = 256 << 10;
const CHUNKS_QUEUED: usize = 4;
/// A reader that takes nothing for this long has gone, and no longer keeps the files on this disk.
const READER_PATIENCE: Duration = Duration::from_secs(120);

/// What a savepoint is made from.
struct Source {
    definition: Definition,
    lineage: String,
    checkpoint: Option<Checkpoint>,
    /// Whether the topology had got no further than the checkpoint.
    is_current: bool,
}

type Held = (Arc<LineageStore>, Files);

pub async fn take(
    cluster: &Cluster,
    replicator: &BlobReplicator,
    name: &str,
) -> Result<Body, ApiError> {
    let mut tries = 1;
    let (source, held) = loop {
        let source = source_of(cluster, name).await?;
        let held = hold(replicator, &source).await;
        let state = until_settled(cluster, name, &source.definition).await?;
        let has_moved_on = state.topology(name).is_some_and(|topology| {
            source.is_current && topology.checkpoints.latest != source.checkpoint
        });
        match held {
            Err(_) if has_moved_on && tries < MAX_TRIES => tries += 1,
            held => break (source, held?),
        }
    };
    let Source { definition, checkpoint, is_current, .. } = source;
    replicator.store().bundles().reverify(definition.bundle);
    let bundle = replicator.fetch_bundle(definition.bundle).await;
    let bundle = bundle.map_err(|error| ApiError::unavailable(format!("{error:#}")))?;
    let bundle = File::open(bundle).map_err(ApiError::internal)?;
    let topology = SavedTopology::new(&definition, checkpoint, is_current);

    let (chunks, mut queued) = mpsc::channel(CHUNKS_QUEUED);
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || {
        let files = checkpoint.zip(held.as_ref()).map(|(checkpoint, (lineage, files))| {
            CheckpointFiles { folder: &lineage.blobs, manifest: checkpoint.manifest, files }
        });
        let out = BodyWriter { chunks: chunks.clone(), runtime };
        let out = io::BufWriter::with_capacity(CHUNK_BYTES, out);
        if let Err(error) = savepoint::write(&topology, bundle, files, out) {
            tracing::warn!("a savepoint of `{}` broke off: {error}", topology.name);
            // If the queue is full, the reader finds the file cut short instead.
            let _ = chunks.try_send(Err(error));
        }
    });
    Ok(Body::from_stream(futures_util::stream::poll_fn(move |context| queued.poll_recv(context))))
}

async fn source_of(cluster: &Cluster, name: &str) -> Result<Source, ApiError> {
    let state = cluster.current_state().await?;
    let running = state.topology(name);
    let own_name = running.map_or(name, |topology| &topology.definition.name);
    if let Some((id, _)) = state.trident_states().find(|(_, kept)| kept.holder.name == own_name) {
        return Err(ApiError::conflict(format!(
            "a savepoint would lack the transactions of the Trident spout `{id}`, which the \
             cluster keeps apart from `{own_name}`; use `backup`"
        )));
    }
    match running {
        Some(topology) => hand_over(cluster, &state, topology).await,
        None => killed(&state, name),
    }
}

fn killed(state: &ClusterState, name: &str) -> Result<Source, ApiError> {
    let unknown = || ApiError::not_found(format!("there is no topology `{name}`"));
    let saved = state.saved(name).ok_or_else(unknown)?;
    let version = state.killed_version(name).ok_or_else(|| {
        ApiError::conflict(format!(
            "the code of the killed `{name}` was not kept; `apply` it first"
        ))
    })?;
    Ok(Source {
        definition: version.definition.clone(),
        lineage: saved.lineage.clone(),
        checkpoint: Some(saved.checkpoint),
        is_current: true,
    })
}

/// Returns as soon as the handover's checkpoint is committed, or is known not to come.
async fn hand_over(
    cluster: &Cluster,
    state: &ClusterState,
    topology: &Topology,
) -> Result<Source, ApiError> {
    let source = |topology: &Topology, is_current| Source {
        definition: topology.definition.clone(),
        lineage: topology.checkpoints.lineage.clone(),
        checkpoint: topology.checkpoints.latest,
        is_current,
    };
    let name = &topology.definition.name;
    if topology.update.is_some() || topology.status.timer().is_some() {
        return Err(ApiError::conflict(format!(
            "`{name}` is being updated, rebalanced or killed; take the savepoint once that has ended"
        )));
    }
    if topology.definition.mode == Mode::Off || topology.status.is_dormant() {
        return Ok(source(topology, true));
    }
    let id = &topology.id;
    // A handover's id is drawn from the counter of revisions.
    let is_handed_over = |it: &Topology| it.checkpoints.handed_over.0 > state.revision().0;
    // A repair moves no worker that is sound.
    cluster.change(Action::HandOver { topology: id.clone(), cause: Cause::Repair }).await?;
    let has_ended = |it: &Topology| is_handed_over(it) || !is_paused(it);
    let state = wait_until(cluster, id, &topology.definition, has_ended).await?;
    let killed = || ApiError::conflict(format!("`{name}` was killed meanwhile"));
    let topology = state.topology(id).ok_or_else(killed)?;
    Ok(source(topology, is_handed_over(topology)))
}

fn is_paused(topology: &Topology) -> bool {
    matches!(topology.status, Status::Rebalancing { .. })
}

/// Waits for the end of the handover's pause, so that the user's next command is not refused.
async fn until_settled(
    cluster: &Cluster,
    name: &str,
    definition: &Definition,
) -> Result<Arc<ClusterState>, ApiError> {
    wait_until(cluster, name, definition, |topology| !is_paused(topology)).await
}

/// Gives the first state in which the topology is gone, or `holds` for it.
async fn wait_until(
    cluster: &Cluster,
    topology: &str,
    definition: &Definition,
    holds: impl Fn(&Topology) -> bool,
) -> Result<Arc<ClusterState>, ApiError> {
    let mut states = cluster.replicated.watch();
    let patience = Duration::from_secs(definition.message_timeout_secs.into()) + HANDOVER_GRACE;
    let found = states.wait_for(|state| state.topology(topology).is_none_or(&holds));
    let found = timeout(patience, found).await.ok().and_then(Result::ok);
    let found = found.map(|state| Arc::clone(&state));
    found
        .ok_or_else(|| ApiError::unavailable("the topology's pause for a checkpoint has not ended"))
}

/// Gets sound copies of the checkpoint's files, which stay until the result is dropped.
async fn hold(replicator: &BlobReplicator, source: &Source) -> Result<Option<Held>, ApiError> {
    let Some(Checkpoint { number, manifest, .. }) = source.checkpoint else { return Ok(None) };
    let name = &*source.definition.name;
    let lineage = &*source.lineage;
    let unreadable = |why: &dyn std::fmt::Display| {
        ApiError::unavailable(format!("checkpoint {number} of `{name}` cannot be read: {why}"))
    };
    let listed = replicator.fetch_manifest(lineage, manifest).await;
    if let Some(sink) = unpublished(&listed.map_err(|error| unreadable(&error))?) {
        return Err(ApiError::conflict(format!(
            "checkpoint {number} of `{name}` lists output that `{sink}` may not have published, \
             which a copy would publish again. Take the savepoint once the topology runs and \
             commits, or use `backup`"
        )));
    }
    let held = hold_whole(replicator, Reference { name, lineage, manifest }).await;
    held.map(Some).ok_or_else(|| unreadable(&"this node cannot get, or has no room for, its files"))
}

/// A sink whose output the checkpoint lists as prepared.
pub(super) fn unpublished(manifest: &Manifest) -> Option<&str> {
    let mark = manifest.pieces.iter().find(|piece| piece.state == UNPUBLISHED);
    mark.map(|piece| &*piece.component)
}

/// Passes what a blocking thread writes on to a reply's body.
struct BodyWriter {
    chunks: mpsc::Sender<io::Result<Bytes>>,
    runtime: tokio::runtime::Handle,
}

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = Ok(Bytes::copy_from_slice(bytes));
        let sent = self.runtime.block_on(self.chunks.send_timeout(chunk, READER_PATIENCE));
        sent.map_err(|_| io::Error::new(io::ErrorKind::BrokenPipe, "its reader has gone"))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
