//! Dead letters, from the component that refuses a record to the store, and back in a replay.
//!
//! An executor makes a `letter`, and adds it to its worker's `pending` ones. A checkpoint writes those
//! as files. A record counts as done only once that checkpoint is committed: by its barrier, by a
//! spout's stored position, or by an edge that keeps its tree open.

pub(crate) mod letter;
pub(crate) mod pending;

use std::path::PathBuf;

/// Where a topology's dead letters go.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Destination {
    /// The cluster stores them with the checkpoints.
    Store,
    /// A local run appends them to this file.
    File(PathBuf),
    /// The test harness shows them, and keeps none.
    #[default]
    Nowhere,
}
