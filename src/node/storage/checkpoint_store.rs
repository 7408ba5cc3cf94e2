//! Serves workers' requests to store, commit and fetch their checkpoints.
//!
//! A commit is proposed only once a majority of the voters have all its files on disk, and Raft's
//! apply decides whether the worker that asks still counts.

use std::sync::Arc;
use std::time::Duration;

use storm_scheduler::{Action, Asker, BlobId, Checkpoint, Command, Refusal, Stage, Topology};
use storm_topology::checkpoint::{Commit, Reply, Request, StoreError};
use storm_topology::state::Mode;

use super::{BlobReplicator, BlobSet, CheckpointRef, CommitPin, file_id, unavailable};
use crate::node::state::ChangeError;
use crate::supervisor::Caller;

/// How long a file that a worker has fetched stays, for the worker to open it.
const FETCH_LEASE: Duration = Duration::from_secs(30);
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
            Request::Keep { path } => {
                let store = self.replicator.store();
                let lineage = store.lineage(&topology.checkpoints.lineage)?;
                let scratch = caller.scratch_dir.clone();
                let pin = CommitPin::of(topology);
                let import = move || lineage.import(&scratch, &path, pin);
                let file = store.host().unblock(import).await.map_err(unavailable)??;
                Ok(Reply::Kept { file: file.to_string() })
            }
            Request::Fetch { file, .. } => self.fetch(topology, file_id(&file)?).await,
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

    async fn fetch(&self, topology: &Topology, file: BlobId) -> Result<Reply, StoreError> {
        let lineage = self.replicator.store().lineage(&topology.checkpoints.lineage)?;
        lineage.blobs.reverify(file);
        self.replicator.fetch_missing(&lineage.blobs, &[file].into(), FETCH_LEASE).await?;
        // In this mode there is no rollback, and the other workers commit on while this one
        // restores. So the checkpoint's files are leased together with its manifest.
        let checkpoints = [topology.checkpoints.latest, topology.checkpoints.previous];
        if topology.definition.mode == Mode::Positions
            && checkpoints.iter().flatten().any(|checkpoint| checkpoint.manifest == file)
            && let Ok(files) = lineage.read_files(file).await
        {
            let _ = self.replicator.fetch_missing(&lineage.blobs, &files, FETCH_LEASE).await;
        }
        Ok(Reply::Fetched { path: lineage.blobs.path(file) })
    }

    async fn commit(&self, asker: &Asker, commit: Commit) -> Result<Reply, StoreError> {
        let Commit { attempt, checkpoint, state_bytes, written_bytes, took_ms, handover } = commit;
        let number = checkpoint.number;
        let manifest = file_id(&checkpoint.manifest)?;
        let checkpoint =
            Checkpoint { number, manifest, attempt, state_bytes, written_bytes, took_ms, at_ms: 0 };
        let state = self.replicator.replica().current_state().await?;
        let gone = || StoreError::Refused("the topology has been killed".into());
        let topology = state.topology(&asker.topology).ok_or_else(gone)?;
        // The commit applies only while the pin's count of commits is current, so it can never
        // name a file whose pin has ended.
        let pin = CommitPin::of(topology);
        let commit = storm_scheduler::Commit {
            asker: asker.clone(),
            checkpoint,
            basis: pin.commits,
            handover,
        };
        // Whether a commit is refused does not depend on the time.
        let trial = Command { request: None, at_ms: 0, action: Action::Commit(commit) };
        state.check(&trial).map_err(ChangeError::from)?;
        self.check_letters_would_last(topology, manifest).await?;

        let lineage = topology.checkpoints.lineage.clone();
        let files = BlobSet::Checkpoint(CheckpointRef { lineage, manifest, pin: Some(pin) });
        self.replicator.ensure_on_majority(&files).await?;
        self.replicator.replica().propose(trial.action).await?;
        Ok(Reply::Committed)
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
