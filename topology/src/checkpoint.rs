//! A checkpoint's manifest, and what a worker asks of the store that keeps its files.
//!
//! A checkpoint is a manifest and the immutable files that it lists. Later checkpoints share the
//! files whose contents still hold. Only the runtime reads inside a file; a store needs no more
//! than [`Manifest::files`].

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::dead_letter::DeadLetters;
use crate::ids::{AttemptId, HandoverId};
use crate::service;
use crate::state::Shape;

/// In version 1, a piece holds whole key groups, and has no segment.
pub const MANIFEST_VERSION: u32 = 2;
pub const MAX_MANIFEST_BYTES: usize = 64 << 20;
/// A worker starts another file once one has passed 32 MiB, so only a huge value gets near this.
pub const MAX_FILE_BYTES: u64 = 1 << 30;

/// The name under which tasks' records are kept, each in the group of its task's index. A record
/// has a task's entries and watermarks.
pub const RECORDS: &str = "__tasks";

/// The name that a store gave a file. On a cluster it is the SHA-256 of the contents, in hex.
pub type FileId = String;

/// The list of a checkpoint's files, which is stored as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub number: u64,
    pub shape: Shape,
    /// The pieces of one run come in the order of their keys.
    pub pieces: Vec<Piece>,
    #[serde(default, skip_serializing_if = "DeadLetters::is_blank")]
    pub dead_letters: DeadLetters,
}

/// A file's part in one state of one component.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub component: String,
    pub state: String,
    /// The first and last key group for which the file counts. For tasks' own entries: their indexes.
    pub groups: (u32, u32),
    pub file: FileId,
    /// The place of its run among those of its task. Where two hold a key, the later one counts.
    pub written: u64,
    #[serde(default)]
    pub segment: Option<SegmentUse>,
}

/// Where a piece's sorted records lie in its file, and which of them count.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentUse {
    pub layout: Layout,
    pub offset: u64,
    pub len: u64,
    /// The least and the greatest first eight bytes of the keys that count.
    pub heads: (u64, u64),
    /// Estimates of how much counts.
    pub bytes: u64,
    pub records: u64,
    /// No item of a list has a higher number.
    pub pushed: u64,
}

/// What a state has for a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layout {
    Value,
    Map,
    List,
    Timers,
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Value => "a value",
            Self::Map => "a map",
            Self::List => "a list",
            Self::Timers => "timers",
        })
    }
}

impl Manifest {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a manifest is plain data")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, String> {
        crate::versioned::decode_up_to(bytes, MANIFEST_VERSION)
            .map_err(|why| format!("the checkpoint's manifest {why}"))
    }

    pub fn files(&self) -> BTreeSet<&FileId> {
        let letters = self.dead_letters.files.iter().map(|letters| &letters.file);
        self.pieces.iter().map(|piece| &piece.file).chain(letters).collect()
    }
}

/// A committed checkpoint.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The number rises over the whole life of the state, with gaps.
    pub number: u64,
    pub manifest: FileId,
}

/// A request to the store. Any may be repeated after [`StoreError::Unavailable`], and must then do
/// no harm.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    /// Make a file in the worker's scratch folder durable, and answer [`Reply::Kept`]. The file is
    /// left in place, and never changed. The store holds on to it for a commit that is to come.
    Keep { path: PathBuf },
    /// Answer [`Reply::Fetched`] with a sound copy that the worker can read.
    /// If it is `unchecked`, the worker verifies what it reads, so any local copy will do.
    Fetch {
        file: FileId,
        #[serde(default)]
        unchecked: bool,
    },
    /// Make a checkpoint the latest, and answer [`Reply::Committed`].
    Commit(Commit),
    /// Start a new attempt unless the current one is already past `from`, and answer
    /// [`Reply::Attempt`]. A process that has joined none gives no `from`, and always starts one:
    /// it cannot know in which its predecessor took part.
    RollBack { from: Option<AttemptId>, why: String },
    /// Do something for a hosted component, and answer [`Reply::Served`].
    Service { request: service::Request },
}

/// Refused unless the attempt is current, the number is above the latest checkpoint's, and the
/// manifest and all its files are durable. Repeating the latest commit succeeds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub attempt: AttemptId,
    pub checkpoint: Checkpoint,
    /// The size of the whole state, and of what this checkpoint wrote.
    pub state_bytes: u64,
    pub written_bytes: u64,
    /// The time from the checkpoint's start until this request.
    pub took_ms: u64,
    /// The [`Orders::handover`](crate::protocol::Orders::handover) that it completes.
    pub handover: Option<HandoverId>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Reply {
    Kept {
        file: FileId,
    },
    Fetched {
        path: PathBuf,
    },
    Committed,
    /// The attempt that is current once the request has taken effect.
    Attempt {
        attempt: AttemptId,
    },
    Served {
        reply: service::Reply,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", content = "cause", rename_all = "snake_case")]
pub enum StoreError {
    /// The request may or may not have taken effect, and may work later.
    Unavailable(String),
    /// The request has not taken effect, and never will.
    Refused(String),
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (StoreError::Unavailable(cause) | StoreError::Refused(cause)) = self;
        f.write_str(cause)
    }
}

/// How one worker's part in checkpoints is going.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckpointReport {
    /// The stored size of this worker's state.
    pub state_bytes: u64,
    /// The memory that its state takes, which is bounded.
    pub state_memory_bytes: u64,
    /// Since when the latest checkpoint is known to be current, if this worker leads them. One that
    /// would change nothing is not stored, so the stored one may be much older.
    pub age_ms: Option<u64>,
    /// What holds checkpoints up, or will soon.
    pub problem: Option<String>,
    /// Why this worker keeps the topology stopped: its state is missing, or cannot be read or stored.
    pub halted: Option<String>,
    /// Why a task has never opened in this process.
    pub cannot_open: Option<String>,
    /// Whether every task of this worker is open.
    pub opened: bool,
    /// The longest that a task stood still for the latest snapshot, and how long the latest restore
    /// took.
    pub pause_micros: u64,
    pub restore_micros: u64,
    /// How many dead letters the whole topology has stored, and whether that pauses its spouts.
    pub dead_letters: u64,
    pub dead_letters_full: bool,
    /// Whether a topology with a bounded spout has used up its input, and every sink has acted on a
    /// checkpoint of that end. Only the worker that leads checkpoints says so.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub finished: bool,
}
