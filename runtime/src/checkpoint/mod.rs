//! Checkpoints: from the executors' snapshots to a commit, and back.
//!
//! Each worker has a `coordinator`, a pure state machine that takes it through attempts and
//! checkpoints. Other threads reach it through its `handle`, and other workers by `message`s. It
//! leaves I/O to `jobs`: the `writer` has a [`Store`] keep the `files` of snapshots, and `load` turns
//! a checkpoint back into state.
//!
//! This module builds on `engine`, and knows nothing of `net` or `worker`.

pub(crate) mod coordinator;
pub(crate) mod files;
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
mod v1;
mod writer;

use std::io::{self, ErrorKind, Write};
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

    /// Waits before another try at a file that the disk has no room for. Returns whether to make one.
    fn wait_for_room(&self, _why: String) -> BoxFuture<'_, bool> {
        Box::pin(std::future::ready(false))
    }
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

/// Has the store keep a file with these contents.
async fn keep_bytes(store: &dyn Store, bytes: &[u8]) -> Result<FileId, CheckpointError> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(store.staging_dir())?;
        file.write_all(bytes).map(|()| file)
    };
    keep(store, stage(store, write).await?.path()).await
}

/// Writes to the staging folder, again and again while its disk is full.
async fn stage<T>(
    store: &dyn Store,
    write: impl Fn() -> io::Result<T>,
) -> Result<T, CheckpointError> {
    loop {
        let error = match write() {
            Ok(written) => return Ok(written),
            Err(error) => error,
        };
        let why = format!("cannot write a checkpoint's file: {error}");
        let is_full = matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded);
        if !is_full || !store.wait_for_room(why.clone()).await {
            return Err(CheckpointError::Failed(why));
        }
    }
}

/// The path of a copy of a file that the store has found to be sound.
async fn fetch(store: &dyn Store, file: &FileId) -> Result<PathBuf, CheckpointError> {
    fetched(store.request(Request::Fetch { file: file.clone(), unchecked: false }).await)
}

fn fetched(answer: Answer) -> Result<PathBuf, CheckpointError> {
    match answer {
        Ok(Reply::Fetched { path }) => Ok(path),
        Err(StoreError::Refused(why)) => Err(CheckpointError::Halted(why)),
        other => Err(failure(other)),
    }
}

fn unreadable(file: &FileId, why: impl std::fmt::Display) -> CheckpointError {
    CheckpointError::Halted(format!("cannot read file {file}: {why}"))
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
