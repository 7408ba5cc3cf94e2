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
    /// The stream to sample, or `None` for every stream.
    pub stream: Option<String>,
    /// The most samples a second from the whole component. Each executor gets an even share.
    pub per_sec: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// The tuples that the component receives.
    In,
    /// The tuples that the component emits.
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
    /// The task of the tapped component.
    pub task: TaskId,
    /// The component that emitted the tuple.
    pub source: String,
    pub stream: String,
    pub fields: Vec<String>,
    /// The values as a JSON array. They stay text, so that a decimal keeps its digits.
    pub values: String,
    /// Whether any of the tuple is left out for its size.
    pub cut: bool,
}

impl TappedTuple {
    /// About how many bytes of memory the tuple takes.
    pub fn size(&self) -> usize {
        let texts = self.fields.iter().chain([&self.source, &self.stream, &self.values]);
        texts.map(|text| size_of::<String>() + text.len()).sum()
    }
}
