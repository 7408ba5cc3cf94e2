//! Serves workers' requests to store, commit and fetch their checkpoints.
//!
//! A commit is proposed only once enough nodes have its files on disk, and Raft's apply decides
//! whether the worker that asks still counts. Commits that come close together share a Raft entry.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use storm_scheduler::{Action, Asker, BlobId, Checkpoint, ClusterState, Command};
use storm_scheduler::{Refusal, Stage, Topology};
use storm_topology::checkpoint::{Commit, Reply, Request, StoreError};
use storm_topology::state::Mode;

use super::batcher::Batcher;
use super::spread::{Check, Spread};
use super::{BlobReplicator, BlobSet, CheckpointRef, CommitPin, Files, Import, Retention};
use super::{cannot_store, file_id, is_spread, unavailable};
use crate::node::cluster::majority;
use crate::node::state::ChangeError;
use crate::supervisor::Caller;

/// How long a file that a worker has fetched stays, for the worker to open it.
const FETCH_LEASE: Duration = Duration::from_secs(10);
/// How long the files of a checkpoint stay for a worker that has fetched its manifest.
const RESTORE_LEASE: Duration = Duration::from_secs(30);
/// A stand-in is asked for a copy that has taken this long, and what its bytes take at a slow rate.
const COPY_PATIENCE: Duration = Duration::from_millis(750);
const SLOW_BYTES_PER_MS: u64 = 10_000;
const MAX_COPY_PATIENCE: Duration = Duration::from_secs(60);
/// Each node does much for each Raft entry, so entries are further apart than syncs and calls.
const ENTRY_PAUSE_PER_TOPOLOGY: Duration = Duration::from_millis(8);
const MAX_CAUSE_BYTES: usize = storm_scheduler::limits::MAX_EVENT_BYTES;

impl From<ChangeError> for StoreError {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(Refusal::Invalid(cause) | Refusal::NotFound(cause)) => {
                Self::Refused(cause)
            }
            error => unavailable(error),
        }
    }
}

#[derive(derive_new::new)]
pub struct CheckpointStore {
    replicator: Arc<BlobReplicator>,
    #[new(value = "Batcher::new(ENTRY_PAUSE_PER_TOPOLOGY)")]
    commits: Arc<Batcher<storm_scheduler::Commit, Result<(), StoreError>>>,
}

impl CheckpointStore {
    pub async fn serve(&self, caller: &Caller, request: Request) -> Result<Reply, StoreError> {
        let asker = &caller.asker;
        let replica = self.replicator.replica();
        let state = replica.state();
        let topology = state.topology(&asker.topology).filter(|it| it.id == asker.topology);
        let Some(topology) = topology.filter(|it| it.has_worker(asker)) else {
            return Err(match state.revision() < asker.epoch.placed_at() {
                true => unavailable("its node is still catching up"),
                false => StoreError::Refused("this worker has been replaced".into()),
            });
        };
        match request {
            Request::Keep { path } => self.keep(topology, caller, path).await,
            Request::Fetch { file, unchecked } => {
                self.fetch(topology, file_id(&file)?, unchecked).await
            }
            Request::Commit(commit) => self.commit(asker, commit).await,
            Request::RollBack { from: Some(from), .. } if from < topology.checkpoints.attempt => {
                Ok(Reply::Attempt { attempt: topology.checkpoints.attempt })
            }
            Request::RollBack { from, mut why } => {
                why.truncate(why.floor_char_boundary(MAX_CAUSE_BYTES));
                let done =
                    replica.propose(Action::RollBack { asker: asker.clone(), from, why }).await?;
                Ok(Reply::Attempt { attempt: done.attempt().unwrap_or_default() })
            }
            Request::Service { .. } => Err(StoreError::Refused("it is no checkpoint".into())),
        }
    }

    async fn keep(
        &self,
        topology: &Topology,
        caller: &Caller,
        path: PathBuf,
    ) -> Result<Reply, StoreError> {
        let store = self.replicator.store();
        let lineage = store.lineage(&topology.checkpoints.lineage)?;
        let importer = lineage.clone();
        let scratch = caller.scratch_dir.clone();
        let pin = CommitPin::of(topology);
        let import = move || importer.import(&scratch, &path, pin);
        let (file, import) = store.host().unblock(import).await.map_err(unavailable)??;
        let kept = match import {
            Import::Small(content) => store.keep_small(&lineage, vec![content]).await,
            Import::Linked(link) => store.keep(&lineage.blobs, link).await,
        };
        kept.map_err(cannot_store)?;
        Ok(Reply::Kept { file: file.to_string() })
    }

    async fn fetch(
        &self,
        topology: &Topology,
        file: BlobId,
        unchecked: bool,
    ) -> Result<Reply, StoreError> {
        let lineage = self.replicator.store().lineage(&topology.checkpoints.lineage)?;
        let path = lineage.blobs.path(file);
        lineage.lend(file, FETCH_LEASE);
        if !unchecked || !path.exists() {
            lineage.blobs.reverify(file);
            self.replicator.fetch_missing(&lineage.blobs, &[file].into(), FETCH_LEASE).await?;
            lineage.lend(file, FETCH_LEASE);
        }
        // In this mode there is no rollback, and the other workers commit on while this one
        // restores. So the checkpoint's files are leased together with its manifest.
        let checkpoints = [topology.checkpoints.latest, topology.checkpoints.previous];
        if topology.definition.mode == Mode::Positions
            && checkpoints.iter().flatten().any(|checkpoint| checkpoint.manifest == file)
            && let Ok(files) = lineage.read_files(file).await
        {
            let _ = self.replicator.fetch_missing(&lineage.blobs, &files, RESTORE_LEASE).await;
        }
        Ok(Reply::Fetched { path })
    }

    async fn commit(&self, asker: &Asker, commit: Commit) -> Result<Reply, StoreError> {
        let Commit { attempt, checkpoint, state_bytes, written_bytes, took_ms, handover } = commit;
        let number = checkpoint.number;
        let manifest = file_id(&checkpoint.manifest)?;
        let checkpoint =
            Checkpoint { number, manifest, attempt, state_bytes, written_bytes, took_ms, at_ms: 0 };
        let mut commit =
            storm_scheduler::Commit { asker: asker.clone(), checkpoint, basis: 0, handover };
        // Raft's apply has the last word, so only a refusal needs a state that is current.
        let mut state = self.replicator.replica().state();
        if try_on(&state, &mut commit).is_err() {
            state = self.replicator.replica().current_state().await?;
        }
        let topology = try_on(&state, &mut commit)?;
        self.check_letters_would_last(topology, manifest).await?;
        if is_spread(&state) {
            self.spread_files(topology, &checkpoint).await?;
        } else {
            let lineage = topology.checkpoints.lineage.clone();
            let whole = CheckpointRef { lineage, manifest, pin: Some(CommitPin::of(topology)) };
            self.replicator.ensure_on_majority(&BlobSet::Checkpoint(whole)).await?;
        }

        let replicator = self.replicator.clone();
        let propose = move |batch| propose_all(replicator.clone(), batch);
        let host = self.replicator.store().host();
        let proposed = self.commits.submit(host, &asker.topology, commit, propose).await;
        proposed.ok_or_else(|| unavailable("its node is stopping"))??;
        Ok(Reply::Committed)
    }

    /// The files that the latest checkpoint lists are left out if this node has confirmed enough
    /// copies of them. The commit applies only while that is still the latest.
    async fn spread_files(
        &self,
        topology: &Topology,
        checkpoint: &Checkpoint,
    ) -> Result<(), StoreError> {
        let lineage = &self.replicator.store().lineage(&topology.checkpoints.lineage)?;
        let all = self.replicator.files_of(lineage, checkpoint.manifest).await?;
        let old = match topology.checkpoints.latest {
            Some(latest) => lineage.read_files(latest.manifest).await.unwrap_or_default(),
            None => Files::default(),
        };
        let needed = majority(&self.replicator.replica().members());
        let latest = topology.checkpoints.latest;
        let old_copies = match latest.and_then(|it| lineage.confirmed_copies(it.manifest)) {
            Some(copies) if copies >= needed => copies,
            _ => {
                let spread = Spread {
                    lineage,
                    files: &(&*all & &*old),
                    retention: Retention::Lease(Duration::ZERO),
                    check: Check::Presence,
                    patience: copy_patience(checkpoint.state_bytes),
                };
                self.replicator.spread(&spread).await?
            }
        };
        let spread = Spread {
            lineage,
            files: &(&*all - &*old),
            retention: Retention::Pin(CommitPin::of(topology)),
            check: Check::Content,
            patience: copy_patience(checkpoint.written_bytes),
        };
        let new_copies = self.replicator.spread(&spread).await?;
        lineage.confirm_copies(checkpoint.manifest, old_copies.min(new_copies));
        Ok(())
    }

    /// A version that does not roll back may commit while it is on trial, and a failed update undoes
    /// those commits. Dead letters must not go with them, since their records are acked once they
    /// are stored. So a checkpoint with new ones waits for the trial's end.
    async fn check_letters_would_last(
        &self,
        topology: &Topology,
        manifest: BlobId,
    ) -> Result<(), StoreError> {
        let on_trial = topology.update.as_ref().filter(|update| update.stage == Stage::OnTrial);
        let Some(update) = on_trial.filter(|_| !topology.definition.mode.rolls_back()) else {
            return Ok(());
        };
        let lineage = &topology.checkpoints.lineage;
        let mut letters =
            self.replicator.fetch_manifest(lineage, manifest).await?.dead_letters.files;
        if let Some(fallback) = update.fallback {
            let lasting = self.replicator.fetch_manifest(lineage, fallback.manifest).await?;
            letters.retain(|file| !lasting.dead_letters.files.contains(file));
        }
        match letters.is_empty() {
            true => Ok(()),
            false => Err(unavailable("new dead letters are stored once the update has succeeded")),
        }
    }
}

fn copy_patience(bytes: u64) -> Duration {
    COPY_PATIENCE + Duration::from_millis(bytes / SLOW_BYTES_PER_MS).min(MAX_COPY_PATIENCE)
}

/// Bases a commit on a state, and returns its topology unless that state would refuse it.
///
/// The commit applies only while its basis is the count of commits, as are its pins. So it can never
/// name a file whose pin has ended.
fn try_on<'a>(
    state: &'a ClusterState,
    commit: &mut storm_scheduler::Commit,
) -> Result<&'a Topology, StoreError> {
    let gone = || StoreError::Refused("the topology has been killed".into());
    let topology = state.topology(&commit.asker.topology).ok_or_else(gone)?;
    commit.basis = topology.checkpoints.commits;
    // Whether a commit is refused does not depend on the time.
    let trial = Command { request: None, at_ms: 0, action: Action::Commit(commit.clone()) };
    state.check(&trial).map_err(ChangeError::from)?;
    Ok(topology)
}

/// Proposes commits together. One that the state then does not show is proposed alone, for the reason.
async fn propose_all(
    replicator: Arc<BlobReplicator>,
    commits: Vec<storm_scheduler::Commit>,
) -> Vec<Result<(), StoreError>> {
    let replica = replicator.replica();
    let is_batch = commits.len() > 1 && is_spread(&replica.state());
    if is_batch && let Err(error) = replica.propose(Action::CommitAll(commits.clone())).await {
        return vec![Err(unavailable(error)); commits.len()];
    }
    let state = &replica.state();
    let settle = |commit: storm_scheduler::Commit| async move {
        let identity = |it: Checkpoint| (it.number, it.manifest);
        let latest = state.topology(&commit.asker.topology).and_then(|it| it.checkpoints.latest);
        if is_batch && latest.map(identity) == Some(identity(commit.checkpoint)) {
            return Ok(());
        }
        replica.propose(Action::Commit(commit)).await.map(drop).map_err(StoreError::from)
    };
    join_all(commits.into_iter().map(settle)).await
}
