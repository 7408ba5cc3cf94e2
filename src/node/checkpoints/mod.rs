//! The store in which workers keep their checkpoints.
//!
//! A commit is proposed only once a majority of the voters have all its files on disk, and Raft's
//! apply decides whether the worker that asks still counts.

mod copies;
mod saved;
mod shelf;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use copies::Stock;
pub use shelf::{Claim, Files, Shelf, Shelves};
use storm_scheduler::{Action, Asker, BlobId, Checkpoint, CheckpointState, Refusal};
use storm_topology::checkpoint::{Commit, Reply, Request, StoreError};
use storm_topology::state::Mode;

use super::Node;
use super::state::{ChangeError, command, outcome};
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

fn unavailable(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unavailable(cause.to_string())
}

fn file_id(text: &str) -> Result<BlobId, StoreError> {
    text.parse().map_err(|_| StoreError::Refused(format!("{text:.80} names no checkpoint file")))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, StoreError> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(work).await.map_err(unavailable)?
}

impl Node {
    pub async fn serve_worker(
        self: &Arc<Self>,
        caller: &Caller,
        request: Request,
    ) -> Result<Reply, StoreError> {
        // An adopted worker may call before this node knows what became of it.
        if self.supervised.load(Ordering::Acquire) == 0 {
            return Err(unavailable("its node is still starting"));
        }
        let (asker, state) = (&caller.asker, self.state.get());
        let topology = state.topology(&asker.topology).filter(|it| it.id == asker.topology);
        let Some(topology) = topology.filter(|it| it.has_worker(asker)) else {
            return Err(match state.revision() < asker.epoch.placed_at() {
                true => unavailable("its node is still catching up"),
                false => StoreError::Refused("this worker has been replaced".into()),
            });
        };
        let checkpoints = &topology.checkpoints;
        match request {
            Request::Keep { path } => {
                let shelf = self.shelves.get(&checkpoints.lineage)?;
                let (scratch, claim) = (caller.scratch_dir.clone(), Claim::of(topology));
                let file = blocking(move || shelf.take(&scratch, &path, claim)).await?;
                Ok(Reply::Kept { file: file.to_string() })
            }
            Request::Fetch { file } => {
                let may_be_superseded = topology.definition.mode == Mode::Positions;
                self.fetch_for_worker(checkpoints, file_id(&file)?, may_be_superseded).await
            }
            Request::Commit(commit) => self.commit_checkpoint(asker, commit).await,
            Request::RollBack { from: Some(from), .. } if from < checkpoints.attempt => {
                Ok(Reply::Attempt { attempt: checkpoints.attempt })
            }
            Request::RollBack { from, mut why } => {
                why.truncate(why.floor_char_boundary(MAX_CAUSE_BYTES));
                let done = self.write(Action::RollBack { asker: asker.clone(), from, why }).await?;
                Ok(Reply::Attempt { attempt: done.attempt().unwrap_or_default() })
            }
        }
    }

    async fn fetch_for_worker(
        &self,
        checkpoints: &CheckpointState,
        file: BlobId,
        may_be_superseded: bool,
    ) -> Result<Reply, StoreError> {
        let shelf = self.shelves.get(&checkpoints.lineage)?;
        shelf.blobs.doubt(file);
        self.gather(&shelf, Arc::new([file].into()), FETCH_LEASE).await?;
        // With no rollback, the other workers commit on while this one restores.
        let is_manifest = [checkpoints.latest, checkpoints.previous]
            .iter()
            .flatten()
            .any(|it| it.manifest == file);
        if may_be_superseded
            && is_manifest
            && let Ok(files) = shelf.read_files(file).await
        {
            let _ = self.gather(&shelf, files, FETCH_LEASE).await;
        }
        Ok(Reply::Fetched { path: shelf.blobs.path(file) })
    }

    async fn commit_checkpoint(
        self: &Arc<Self>,
        asker: &Asker,
        commit: Commit,
    ) -> Result<Reply, StoreError> {
        let Commit { attempt, checkpoint, state_bytes, written_bytes, took_ms, handover } = commit;
        let (number, manifest) = (checkpoint.number, file_id(&checkpoint.manifest)?);
        let checkpoint =
            Checkpoint { number, manifest, attempt, state_bytes, written_bytes, took_ms, at_ms: 0 };
        let state = self.read_current().await?;
        let gone = || StoreError::Refused("the topology has been killed".into());
        let topology = state.topology(&asker.topology).ok_or_else(gone)?;
        let (asker, basis) = (asker.clone(), topology.checkpoints.commits);
        let action = Action::Commit(storm_scheduler::Commit { asker, checkpoint, basis, handover });
        state.check(&command(action.clone())).map_err(ChangeError::from)?;

        let (lineage, claim) = (topology.checkpoints.lineage.clone(), Some(Claim::of(topology)));
        self.stock_majority(&Stock { lineage, manifest, claim }).await?;
        self.write(action).await?;
        Ok(Reply::Committed)
    }

    async fn write(&self, action: Action) -> Result<storm_scheduler::Reply, ChangeError> {
        outcome(&self.raft()?.write(command(action).encode()).await?)
    }
}
