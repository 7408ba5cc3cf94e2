//! Checkpoints: from the executors' snapshots to a commit, and back.
//!
//! Executors meet their worker's `keeper` at the `desk`. The keeper takes the worker through
//! attempts, and the first worker's keeper also leads the `rounds`. A `writer` turns snapshots into
//! files, `load` turns files into state, and a [`Store`] keeps them.

pub(crate) mod desk;
mod file;
pub(crate) mod folder;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
pub(crate) mod keeper;
pub(crate) mod load;
pub(crate) mod note;
mod rounds;
#[cfg(test)]
mod tests;
mod upgrade;
pub(crate) mod writer;

use std::path::{Path, PathBuf};

use storm_topology::checkpoint::{Checkpoint, FileId, Reply, Request, StoreError};
use storm_topology::ids::{AttemptId, HandoverId};

/// A node, or a folder for a local run.
pub(crate) trait Store: Send + Sync {
    /// Blocks for the answer, unless that is `no_longer_wanted`.
    fn ask(&self, request: Request, no_longer_wanted: &dyn Fn() -> bool) -> Answer;

    fn standing(&self) -> Standing;

    /// Where to write the files that it is to keep.
    fn workshop(&self) -> &Path;
}

pub(crate) type Answer = Result<Reply, StoreError>;

/// What the store has last said of the topology.
#[derive(Debug, Clone, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Standing {
    pub attempt: AttemptId,
    pub checkpoint: Option<Checkpoint>,
    #[serde(skip)]
    pub handover: Option<HandoverId>,
}

/// Why a checkpoint or a restore did not come about.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Setback {
    /// The attempt, the round or the worker is ending anyway.
    Interrupted,
    /// Another try may work.
    Failed(String),
    /// Someone has to mend the cause.
    Halted(String),
}

/// Asks a store, with whatever patience the caller has.
pub(crate) type Ask<'a> = &'a dyn Fn(Request) -> Result<Reply, Setback>;

pub(crate) fn keep(ask: Ask<'_>, path: &Path) -> Result<FileId, Setback> {
    match ask(Request::Keep { path: path.into() })? {
        Reply::Kept { file } => Ok(file),
        other => Err(unexpected(&other)),
    }
}

pub(crate) fn fetch(ask: Ask<'_>, file: &FileId) -> Result<PathBuf, Setback> {
    match ask(Request::Fetch { file: file.clone() })? {
        Reply::Fetched { path } => Ok(path),
        other => Err(unexpected(&other)),
    }
}

fn unexpected(reply: &Reply) -> Setback {
    Setback::Failed(format!("the store gave the wrong kind of answer: {reply:?}"))
}
