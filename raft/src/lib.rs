//! Internal to storm-node: a replicated state machine on openraft, sled and postcard.
//!
//! A confirmed write is on the disks of a majority of voters, and survives a power cut. Commands,
//! replies and messages are bytes, and the application sits behind [`Machine`] and [`Transport`],
//! so openraft is compiled here once and none of its types reaches a disk, a wire or a caller.

mod adapter;
mod contents;
mod damage;
mod disk;
mod format;
mod log;
mod machine;
mod membership;
mod network;
mod offline;
mod replica;
mod reserve;
mod seal;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod voters;
mod write;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub use contents::Contents;
pub use damage::{Damage, Verdict};
pub use replica::{Raft, Settings};
pub use status::{Member, Status};
pub use store::Store;

/// Names a node for the life of its data folder. A wiped node gets a new one.
pub type NodeId = u64;

/// Names a cluster. Nodes ignore messages from any other.
pub type ClusterId = u64;

/// The whole state of a [`Machine`], as values under short keys.
pub type Records = BTreeMap<Vec<u8>, Vec<u8>>;

/// The largest command. With its framing it stays under the size at which sled stops syncing.
pub const MAX_COMMAND_BYTES: usize = 63 * 1024;

/// A write that is sent to the leader is logged within this many entries or never, however long
/// the network holds it up. So a machine need not remember requests for ever to apply each once.
pub const MAX_WRITE_LAG: u64 = 64;

/// The largest message a [`Transport`] must carry. A snapshot is one message.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The application's state. Equal commands in equal order must give equal records.
pub trait Machine: Send + Sync + 'static {
    /// Applies a committed command and returns the reply for its writer.
    ///
    /// A refusal belongs in the reply. `Err` means that this node cannot follow the others, and
    /// stops it.
    fn apply(&mut self, command: &[u8]) -> Result<Vec<u8>, String>;

    /// Lists the state. Only the records that changed are written.
    fn records(&self) -> Records;

    /// Replaces the state.
    fn restore(&mut self, records: &Records) -> Result<(), String>;
}

/// Carries a message to a peer's [`Raft::handle`], and brings back the answer.
pub trait Transport: Send + Sync + 'static {
    /// `address` is the one on record for `to`; a transport that knows a newer one may use that.
    fn call(
        &self,
        to: NodeId,
        address: &str,
        message: Vec<u8>,
        timeout: Duration,
    ) -> BoxFuture<'static, Result<Vec<u8>, String>>;
}

/// Why an operation failed. Only [`Error::Unconfirmed`] leaves a write's outcome open.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("no leader is in touch with a majority of the voters, so nothing was changed")]
    NoQuorum,
    #[error("the leader was lost before it confirmed the change, which may still take effect")]
    Unconfirmed,
    #[error("this node is not the leader")]
    NotLeader,
    #[error("a change of {0} bytes is over the limit of {MAX_COMMAND_BYTES}")]
    TooLarge(usize),
    #[error("{0}")]
    Refused(String),
    #[error("the replicated store has stopped: {0}")]
    Stopped(String),
    #[error(
        "the leader lacks changes that were confirmed, and that this node holds. Another node must \
         have been started from an old copy of its data folder"
    )]
    Diverged,
}
