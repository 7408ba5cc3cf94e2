//! Checkpoints: from the executors' snapshots to a commit, and back.
//!
//! Each worker has a `coordinator`, a pure state machine that takes it through attempts and
//! checkpoints. Other threads reach it through its `handle`, and other workers by `message`s. It
//! leaves I/O to `jobs`: the `writer` turns snapshots into files, `load` turns files into state, and
//! a [`Store`] keeps them.
//!
//! This module builds on `engine`, and knows nothing of `net` or `worker`.

pub(crate) mod coordinator;
mod file;
pub(crate) mod folder;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod handle;
pub(crate) mod jobs;
pub(crate) mod letter_files;
pub(crate) mod load;
pub(crate) mod message;
#[cfg(test)]
mod tests;
mod upgrade;
mod writer;

use std::path::{Path, PathBuf};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use storm_topology::checkpoint::{Checkpoint, FileId, Reply, Request, StoreError};
use storm_topology::ids::{AttemptId, HandoverId};

pub(crate) type Answer = Result<Reply, StoreError>;
pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Where checkpoints are kept: a node, or a folder for a local run.
pub(crate) trait Store: Send + Sync {
    /// The future needs no runtime. Dropping it leaves open whether the request takes effect.
    fn request(&self, request: Request) -> BoxFuture<'_, Answer>;

    fn status(&self) -> StoreStatus;

    /// Where to write the files that the store is to keep.
    fn staging_dir(&self) -> &Path;
}

/// What the store has last said of the topology.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct StoreStatus {
    pub attempt: AttemptId,
    pub checkpoint: Option<Checkpoint>,
    #[serde(skip)]
    pub handover: Option<HandoverId>,
}

/// Why a checkpoint or a restore did not come about.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum CheckpointError {
    /// The attempt, the round or the worker is ending anyway.
    Interrupted,
    /// Another try may work.
    Failed(String),
    /// Someone has to mend the cause.
    Halted(String),
}

impl CheckpointError {
    pub fn into_cause(self) -> String {
        match self {
            Self::Interrupted => "it was interrupted".into(),
            Self::Failed(why) | Self::Halted(why) => why,
        }
    }
}

async fn keep(store: &dyn Store, path: &Path) -> Result<FileId, CheckpointError> {
    match store.request(Request::Keep { path: path.into() }).await {
        Ok(Reply::Kept { file }) => Ok(file),
        other => Err(failure(other)),
    }
}

async fn fetch(store: &dyn Store, file: &FileId) -> Result<PathBuf, CheckpointError> {
    match store.request(Request::Fetch { file: file.clone() }).await {
        Ok(Reply::Fetched { path }) => Ok(path),
        Err(StoreError::Refused(why)) => Err(CheckpointError::Halted(why)),
        other => Err(failure(other)),
    }
}

/// The error for an answer that is not the one that was hoped for.
fn failure(answer: Answer) -> CheckpointError {
    CheckpointError::Failed(match answer {
        Ok(reply) => format!("the store gave the wrong kind of answer: {reply:?}"),
        Err(error) => error.to_string(),
    })
}

/// The output of a future that never waits, such as one that only uses a local folder.
pub(crate) fn expect_ready<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("this future has nothing to wait for"),
    }
}
