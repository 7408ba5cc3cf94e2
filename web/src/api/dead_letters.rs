//! The rejected and late records that a topology has stored.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use storm_topology::dead_letter;
use utoipa::ToSchema;

/// One page of a topology's dead letters, the oldest first.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetters {
    /// How many there are on all pages, and their stored size.
    pub count: u64,
    pub bytes: u64,
    /// The `offset` of the next page, unless this is the last.
    pub next: Option<u64>,
    pub dead_letters: Vec<DeadLetter>,
}

/// A rejected or late record that no bolt took.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadLetter {
    /// When it was refused, in RFC 3339.
    pub time: String,
    /// The component that refused it.
    pub component: String,
    /// `rejected` or `late`.
    #[schema(value_type = String)]
    pub kind: dead_letter::Kind,
    pub cause: String,
    /// Its place in a spout's source, or the stream that brought it to a bolt.
    #[schema(value_type = Value)]
    pub position: Box<RawValue>,
    /// Bytes in it are shown as `{"base64": TEXT}`.
    #[schema(value_type = Value)]
    pub record: Box<RawValue>,
}

impl From<dead_letter::DeadLetter> for DeadLetter {
    fn from(letter: dead_letter::DeadLetter) -> Self {
        let dead_letter::DeadLetter { time, component, kind, cause, position, record, .. } = letter;
        Self { time, component, kind, cause, position, record }
    }
}

/// What a replay or a clear has done.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct DeadLettersChanged {
    /// How many there were as it began.
    pub before: u64,
    /// How many there are now: those that were refused again, and any that are new.
    pub after: u64,
}
