//! A look at one key's state in a running bolt: what to ask a worker, and what it answers.

use serde::{Deserialize, Serialize};

/// The most that the values of a key may have together.
pub const MAX_KEY_BYTES: usize = 8192;
/// A longer string is cut, and so is a state that has grown past the second limit.
pub const MAX_TEXT_BYTES: usize = 64 << 10;
pub const MAX_STATE_BYTES: usize = 1 << 20;
/// How many lookups a node, or an executor, has open at once.
pub const MAX_LOOKUPS: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    pub component: String,
    /// The plain text of each of the key's fields.
    pub key: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Inspected {
    /// The task that has the key's group has answered.
    Found {
        task: u32,
        /// The state as JSON, which is null if there is none. It stays text, so that a decimal
        /// keeps its digits.
        state: String,
        /// Whether any of it is left out for its size.
        cut: bool,
    },
    /// No task here has the key's group, or none has loaded its state.
    Elsewhere,
    Failed {
        cause: String,
    },
}
