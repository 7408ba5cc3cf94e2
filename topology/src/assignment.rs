//! Where a topology runs: its executors shared among workers, and each worker's place.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::ids::{Epoch, Generation};
use crate::layout::TaskRange;

/// A node's identity. It lives in the node's data folder, and is never reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeId(pub u64);

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Every executor of a topology, each in exactly one worker.
///
/// A worker moves as a whole: it keeps its index and executors, gets a new [`Place`], and the
/// other workers run on. Sharing the executors out anew starts a new `generation`, which restarts
/// every worker.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub generation: Generation,
    pub workers: Vec<WorkerAssignment>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerAssignment {
    pub executors: Vec<TaskRange>,
    /// Where the worker runs, or `None` while no node can take it.
    pub place: Option<Place>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub node: NodeId,
    /// The name or address at which other workers reach it.
    pub host: String,
    /// The slot's port.
    pub port: u16,
    pub epoch: Epoch,
}
