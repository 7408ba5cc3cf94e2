//! Submits the topology in a savepoint, whose checkpoint becomes the start of a new lineage.

use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream};
use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use storm_scheduler::{Action, BlobId, Checkpoint, ClusterState, Definition, Rebalance};
use storm_topology::checkpoint::Manifest;
use storm_topology::config::{Config, WORKERS};
use storm_topology::ids::AttemptId;
use storm_topology::spec::{Role, TopologySpec};
use storm_topology::state::{Shape, remove_cluster_keys};
use storm_web::api::Submitted;
use storm_web::{ApiError, Start};
use tokio::task::spawn_blocking;

use super::check::{Checked, cannot_store};
use super::savepoints::unpublished;
use super::submissions::{Submissions, set_copy_id};
use crate::bundle;
use crate::node::archive;
use crate::node::cluster::Replica;
use crate::node::folder::random_id;
use crate::node::savepoint::{self, Part, SavedTopology, Savepoint};
use crate::node::storage::{BlobSet, BlobStore, Files, Incoming, LineageStore};

/// The longest that an upload may take. One that trickles would otherwise keep its turn for ever.
const UPLOAD_TIME: Duration = Duration::from_secs(24 * 3600);
/// How many checkpoints are tried, when each is superseded while it is being copied.
const COPY_TRIES: usize = 3;

/// What a submit asks for, beside its savepoint.
pub struct Import {
    pub name: Option<String>,
    pub config: Config,
    pub owner: String,
    pub active: bool,
    pub start: Start,
}

/// A savepoint that is whole on this node.
struct Received {
    savepoint: Savepoint,
    bundle: Incoming,
    /// Whether the bundle has been sent in place of the savepoint's own.
    is_replaced: bool,
    /// These keep the checkpoint's files until the cluster's state names them.
    _holds: Vec<Files>,
}

impl Submissions {
    pub(super) async fn import(&self, body: Body, request: Import) -> Result<Submitted, ApiError> {
        if request.start == Start::Fresh {
            return Err(ApiError::invalid("`fresh` excludes a savepoint"));
        }
        let copy_id = format!("{:016x}", random_id());
        let store = self.replicator.store();
        let lineage = store.lineage(&format!("savepoint-{copy_id}")).map_err(ApiError::internal)?;
        // This task has to stay free, since it also drives the connection that brings the body.
        let receiving = spawn_blocking({
            let replicator = self.replicator.clone();
            let lineage = lineage.clone();
            move || receive(body, replicator.store(), &lineage)
        });
        let Received { savepoint, bundle, is_replaced, _holds } =
            receiving.await.map_err(ApiError::internal)??;
        let Savepoint { topology: saved, manifest } = savepoint;

        let mut name = request.name;
        let mut config = Config::new();
        if !is_replaced {
            name.get_or_insert_with(|| saved.name.clone());
            config.clone_from(&saved.config);
            remove_cluster_keys(&mut config);
        }
        let sets_workers = request.config.contains_key(WORKERS);
        config.extend(request.config);
        let state = self.cluster.current_state().await?;
        let Checked { file, mut definition, shape, mut warnings, .. } =
            self.checker.check_received(&state, bundle, name, config).await?;
        if !is_replaced {
            let workers = (!sets_workers).then_some(saved.workers);
            let executors = saved.executors.clone();
            definition = definition.rebalanced(&Rebalance { workers, executors });
        }
        definition.owner = request.owner;
        set_copy_id(&mut definition, copy_id[..8].into());

        let name = definition.name.clone();
        let mut notes = Vec::new();
        let mut checkpoint = None;
        if let Some((id, manifest)) = &manifest {
            let spec = self.checker.in_turn(|| bundle::manifest_of(file.path())).await;
            let spec = spec.map_err(ApiError::internal)?.spec;
            notes = check_fit(&saved, manifest, &spec, &shape, &name)?;
            checkpoint = first_checkpoint(&saved, *id, &state, &definition);
        }
        if state.saved(&name).is_some() {
            notes.push(format!(
                "the checkpoint of the `{name}` that was killed stays until this one is killed"
            ));
        }
        let active = request.active;
        let lineage = lineage.name.clone();
        let action = Action::Import { definition, active, lineage: lineage.clone(), checkpoint };
        let reply = self.commit_bundle(file, Vec::new(), action, &mut warnings).await?;
        if let Some(checkpoint) = checkpoint {
            self.copy_to_others(&name, &lineage, checkpoint.manifest).await?;
        }
        Ok(Submitted { topology_id: reply.topology_id.unwrap_or_default(), name, warnings, notes })
    }

    /// Other nodes keep only the files that the state names, so they get these after the commit.
    /// Until then the user has the savepoint.
    async fn copy_to_others(
        &self,
        name: &str,
        lineage: &str,
        mut manifest: BlobId,
    ) -> Result<(), ApiError> {
        let mut tries = 0;
        loop {
            let checkpoint = BlobSet::committed(lineage, manifest);
            let Err(error) = self.replicator.ensure_on_majority(&checkpoint).await else {
                return Ok(());
            };
            tries += 1;
            // A later checkpoint may list the same files. The state names the latest first.
            let state = self.cluster.state();
            let latest =
                state.referenced_checkpoints().into_iter().find(|it| it.lineage == lineage);
            let Some(latest) = latest.map(|it| it.manifest) else { return Ok(()) };
            if latest == manifest || tries == COPY_TRIES {
                // The first commit that a node makes checks the copies of all its files.
                return Err(ApiError::unavailable(format!(
                    "`{name}` is submitted, but too few nodes hold its state yet ({error}); keep \
                     the savepoint until it has run and `status` shows a later checkpoint than now"
                )));
            }
            manifest = latest;
        }
    }
}

/// Refuses a topology that would lose or misread the saved state, and says what else to know.
fn check_fit(
    saved: &SavedTopology,
    manifest: &Manifest,
    spec: &TopologySpec,
    shape: &Shape,
    name: &str,
) -> Result<Vec<String>, ApiError> {
    let original = &saved.name;
    let cannot = format!("`{name}` cannot start from the savepoint of `{original}`");
    if let Some(sink) = unpublished(manifest) {
        return Err(ApiError::invalid(format!("{cannot}: it lists output of `{sink}` to publish")));
    }
    let carry = manifest.carry_to(shape);
    carry.check(&cannot).map_err(ApiError::conflict)?;
    let mut notes = vec![format!("it starts from the state and positions of `{original}`")];
    notes.extend(carry.notes());

    let spouts = spec.components.iter().filter(|it| it.role == Role::Spout && !it.keeps.entries);
    for spout in spouts {
        let id = &spout.id;
        let has_default_group = (spout.builtin.as_ref())
            .is_some_and(|builtin| builtin.kind == "redis" && !builtin.with.contains_key("group"));
        if has_default_group && name != original && !carry.kept.is_empty() {
            return Err(ApiError::conflict(format!(
                "{cannot}: `{id}` would read its stream in a new group, which knows nothing of \
                 what the state has counted. Keep the name, or give the topology's file too, with \
                 the `group` `{original}-{id}` to move it, or another to copy it"
            )));
        }
        notes.push(format!("`{id}` stores no position, so it starts wherever its source has it"));
    }
    Ok(notes)
}

fn first_checkpoint(
    saved: &SavedTopology,
    manifest: BlobId,
    state: &ClusterState,
    definition: &Definition,
) -> Option<Checkpoint> {
    let checkpoint = saved.checkpoint.as_ref()?;
    // Sinks name their transactions by numbers, which a killed topology of this name has used.
    let killed = state.saved(&definition.name).map_or(0, |killed| killed.checkpoint.number);
    Some(Checkpoint {
        number: checkpoint.number.max(killed),
        manifest,
        attempt: AttemptId(0),
        state_bytes: checkpoint.state_bytes,
        written_bytes: 0,
        took_ms: 0,
        at_ms: checkpoint.committed_ms,
    })
}

/// Reads an upload to its end, and stores its checkpoint's files in `lineage`. Blocks.
fn receive(body: Body, store: &BlobStore, lineage: &LineageStore) -> Result<Received, ApiError> {
    let mut upload = BodyReader {
        chunks: body.into_data_stream(),
        chunk: Bytes::new(),
        deadline: Instant::now() + UPLOAD_TIME,
    };
    let mut own = None;
    let mut replacement = None;
    let mut holds = Vec::new();
    let mut take = |part: Part, size: u64, content: &mut dyn Read| -> io::Result<BlobId> {
        let folder = if let Part::File(_) = part { &lineage.blobs } else { store.bundles() };
        folder.check_room(size.min(bundle::MAX_BUNDLE_BYTES))?;
        let file = archive::receive(folder, content)?;
        let hash = file.hash;
        match part {
            Part::Bundle => own = Some(file),
            Part::Replacement => replacement = Some(file),
            Part::File(wanted) if wanted == hash => {
                holds.push(lineage.hold(&Arc::new([hash].into())));
                folder.keep(file)?;
            }
            Part::File(_) => {}
        }
        Ok(hash)
    };
    let savepoint = savepoint::read(&mut upload, &mut take);
    // Many clients read no reply until they have sent all.
    let _ = io::copy(&mut upload, &mut io::sink());
    let unusable = |why| ApiError::invalid(format!("cannot use the savepoint: {why:#}"));
    let savepoint =
        savepoint.map_err(|error| error.downcast().map_or_else(unusable, cannot_store))?;
    let is_replaced = replacement.is_some();
    let bundle = replacement.or(own).ok_or_else(|| ApiError::internal("no bundle was read"))?;
    Ok(Received { savepoint, bundle, is_replaced, _holds: holds })
}

/// Lets a thread that may block read a request's body.
struct BodyReader {
    chunks: BodyDataStream,
    chunk: Bytes,
    deadline: Instant,
}

impl Read for BodyReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            if Instant::now() > self.deadline {
                return Err(ErrorKind::TimedOut.into());
            }
            let Some(chunk) = tokio::runtime::Handle::current().block_on(self.chunks.next()) else {
                return Ok(0);
            };
            self.chunk = chunk.map_err(|error| io::Error::new(ErrorKind::UnexpectedEof, error))?;
        }
        let length = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
