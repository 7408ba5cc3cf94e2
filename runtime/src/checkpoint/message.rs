//! What workers tell each other about a checkpoint. The first worker leads, and the others answer.

use serde::{Deserialize, Serialize};
use storm_topology::checkpoint::Piece;
use storm_topology::dead_letter::LetterFile;

/// A peer that has more messages than this waiting is not following the protocol.
pub(super) const MAX_WAITING_PER_WORKER: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum CheckpointMessage {
    /// Have the spouts start a barrier, once their tuples are acked if they are to `settle`.
    Begin {
        number: u64,
        settle: bool,
    },
    Taken(u64, Taken),
    /// All workers have taken their snapshots, so they are worth writing.
    Write(u64),
    Written(u64, Written),
    /// Tell the tasks of a commit. To `confirm`, answer once they have acted on it.
    Committed {
        number: u64,
        confirm: bool,
        /// The size of all the dead letters that the checkpoint lists.
        dead_letter_bytes: u64,
    },
    Confirmed(u64),
    /// A task would like a checkpoint soon.
    Hurry,
    /// There will be no more checkpoints.
    Closed,
    /// The checkpoint was aborted for want of input, so the spouts must not pause for it.
    ReadOn,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Taken {
    /// Why a task took no snapshot, which aborts the checkpoint.
    pub declined: Option<String>,
    /// Every executor had passed on the end of its input.
    pub finished: bool,
    /// A task that declined can go on only with later input.
    pub needs_input: bool,
}

/// One worker's share of a checkpoint.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Written {
    pub pieces: Vec<Piece>,
    /// The dead letters that are new.
    pub letters: Vec<LetterFile>,
    pub state_bytes: u64,
    pub written_bytes: u64,
}
