//! Rejected and late records that no bolt takes, and how a checkpoint lists them.
//!
//! They are stored as JSON Lines, one [`DeadLetter`] to a line, in files that a checkpoint's manifest
//! names. So they are replicated, backed up and rolled back with the rest of a checkpoint.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::checkpoint::FileId;
use crate::config::Config;

/// The config key that holds a [`Request`].
const REQUEST: &str = "topology.dead.letters.request";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DeadLetter {
    /// When it was refused, in RFC 3339.
    pub time: String,
    /// The component that refused it.
    pub component: String,
    pub kind: Kind,
    pub cause: String,
    /// Where it came from: a place in a spout's source, or a stream into a bolt.
    pub position: Box<RawValue>,
    pub record: Box<RawValue>,
    /// What a replay feeds to the component. It is stored, and never shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input: Option<StoredInput>,
    /// The spout that gave up on the record, if `component` is a bolt that kept failing its tuples.
    /// There may have been several of those, so a replay starts at the spout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spout: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Rejected,
    Late,
}

/// A record with the types of its values, which JSON would lose.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredInput {
    /// The component and the stream that it came from, if they are known.
    pub source: Option<[String; 2]>,
    /// Its tagged encoding, in Base64.
    pub record: String,
}

/// The dead letters of one checkpoint.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeadLetters {
    /// The oldest comes first.
    pub files: Vec<LetterFile>,
    /// The id of the last request that has been carried out.
    pub request_id: Option<String>,
    /// A local run appends them to one file instead. This is its length.
    pub local_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LetterFile {
    pub file: FileId,
    pub letters: u64,
    pub bytes: u64,
}

impl DeadLetters {
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    pub fn count(&self) -> u64 {
        self.files.iter().map(|file| file.letters).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.bytes).sum::<u64>() + self.local_bytes
    }
}

/// What a topology is to do, once, with the dead letters of the checkpoint that it starts from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// No checkpoint may have it yet.
    pub id: String,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Replay,
    Clear,
}

impl Request {
    pub fn of(config: &Config) -> Option<Self> {
        serde_json::from_value(config.get(REQUEST)?.clone()).ok()
    }

    /// Puts a request into a config, or takes the last one out.
    pub fn set(config: &mut Config, request: Option<&Self>) {
        match request {
            Some(request) => config.insert(REQUEST.into(), serde_json::json!(request)),
            None => config.remove(REQUEST),
        };
    }
}
