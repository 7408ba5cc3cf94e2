//! Samples of a running component's tuples: what to take, and what a worker sends back.
//!
//! A tap is a lease. It ends by itself unless it is asked for again.

use serde::{Deserialize, Serialize};

use crate::layout::TaskId;

/// How long a tap lasts after it was last asked for.
pub const LEASE_MS: u64 = 10_000;
/// How many different taps a node or a worker serves at once.
pub const MAX_TAPS: usize = 16;
pub const MAX_PER_SEC: u32 = 1000;
/// A longer string is cut, and so are the values of a tuple that has grown past the second limit.
pub const MAX_TEXT_BYTES: usize = 1024;
pub const MAX_TUPLE_BYTES: usize = 8192;

/// Which tuples to sample.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tap {
    pub component: String,
    pub direction: Direction,
    /// `None` for every stream.
    pub stream: Option<String>,
    /// For the whole component. Each executor gets an even share.
    pub per_sec: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// What it receives.
    In,
    /// What it emits.
    Out,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Catch {
    pub tuples: Vec<TappedTuple>,
    /// How many tuples have passed the tap since the last catch, and are not in this one.
    pub dropped: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TappedTuple {
    pub unix_ms: u64,
    /// The tapped component's.
    pub task: TaskId,
    /// The component that emitted it.
    pub source: String,
    pub stream: String,
    pub fields: Vec<String>,
    /// A JSON array. It stays text, so that a decimal keeps its digits.
    pub values: String,
    /// Whether any of it is left out for its size.
    pub cut: bool,
}

impl TappedTuple {
    /// About the memory that it takes.
    pub fn size(&self) -> usize {
        let texts = self.fields.iter().chain([&self.source, &self.stream, &self.values]);
        texts.map(|text| size_of::<String>() + text.len()).sum()
    }
}
