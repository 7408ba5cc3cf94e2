//! What hosted components ask of their node: Trident's state, and DRPC.
//!
//! A host sends these to its worker, and the worker passes them on over its line to the supervisor.

use serde::{Deserialize, Serialize};

use crate::trident::Change;

/// The longest argument or result of a DRPC request, which is Storm's `drpc.max_buffer_size`.
pub const MAX_DRPC_BYTES: usize = 1 << 20;
/// How long a [`DrpcRequest::Fetch`] waits for a request.
pub const DRPC_FETCH_WAIT_MS: u64 = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "service", rename_all = "snake_case")]
pub enum Request {
    /// A request about the state of the Trident spout with this transaction id.
    Trident {
        id: String,
        request: TridentRequest,
    },
    Drpc {
        request: DrpcRequest,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum TridentRequest {
    /// Answered with [`Reply::Data`].
    Get { path: String },
    /// Answered with [`Reply::Children`].
    List { path: String },
    /// Makes all of the changes or none, and only as this worker's write number `sequence`, so it
    /// is safe to repeat. A host leaves the number to its worker.
    Write {
        #[serde(default)]
        sequence: u64,
        changes: Vec<Change>,
    },
    /// Answered with [`Reply::Sequence`].
    NextSequence,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum DrpcRequest {
    /// Calls a function as a client does. Answered with [`Reply::Executed`].
    Execute { function: String, args: String },
    /// Waits a while for a request, and is answered with [`Reply::Fetched`]. A spout's task names
    /// itself with a random number, and asks even when it has no room, to show that it lives.
    Fetch { function: String, spout: u64, has_room: bool },
    /// Ends a request. One that has ended already is passed over.
    Finish { id: String, outcome: DrpcOutcome },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Reply {
    Done,
    Data { data: Option<String> },
    Children { names: Vec<String> },
    Sequence { next: u64 },
    Executed { outcome: DrpcOutcome },
    Fetched { request: Option<Invocation> },
}

/// A DRPC request, as a spout gets it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    pub id: String,
    pub args: String,
}

pub type DrpcOutcome = Result<String, DrpcError>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrpcError {
    pub kind: DrpcErrorKind,
    pub message: String,
}

/// Storm's `DRPCExceptionType`, in its spelling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum DrpcErrorKind {
    FailedRequest,
    ServerTimeout,
    /// The node cannot take the request now, and another may.
    ServerShutdown,
    InternalError,
}

impl DrpcErrorKind {
    pub fn because(self, message: impl ToString) -> DrpcError {
        DrpcError { kind: self, message: message.to_string() }
    }
}
