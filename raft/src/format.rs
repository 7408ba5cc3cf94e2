//! Everything that this crate stores or sends: a version byte, then postcard.
//!
//! postcard carries no names, so the order of fields and variants is the format. Add variants at
//! the end; anything else needs a new version.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{ClusterId, NodeId, Records};

const VERSION: u8 = 1;

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    postcard::to_extend(value, vec![VERSION]).expect("these types always serialise")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    match bytes {
        [VERSION, rest @ ..] => postcard::from_bytes(rest).map_err(invalid),
        [other, ..] => Err(invalid(format!(
            "it has format {other}, and this release reads only format {VERSION}"
        ))),
        [] => Err(invalid("it is empty")),
    }
}

pub fn invalid(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("unreadable Raft data: {cause}"))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub cluster: Option<ClusterId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogId {
    pub term: u64,
    pub leader: NodeId,
    pub index: u64,
}

impl LogId {
    /// The leadership in which the entry was made. A later one compares as greater.
    pub fn leadership(self) -> (u64, NodeId) {
        (self.term, self.leader)
    }

    /// Whether this entry can come next in a log that ends with `last`.
    pub fn follows(self, last: Option<LogId>) -> bool {
        last.map_or(self.index == 0, |last| {
            last.index.checked_add(1) == Some(self.index) && last.leadership() <= self.leadership()
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub node: NodeId,
    pub committed: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// There is one set of voters, or the old and the new one while the voters change.
    pub voters: Vec<BTreeSet<NodeId>>,
    pub addresses: BTreeMap<NodeId, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub id: LogId,
    pub payload: Payload,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Payload {
    Blank,
    Command(Vec<u8>),
    Membership(Membership),
}

/// How far a set of records has followed the log.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub last: Option<LogId>,
    pub membership_at: Option<LogId>,
    pub membership: Membership,
}

/// What a store held when it was last synced.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub identity: Identity,
    pub vote: Option<Vote>,
    /// The last entry that was logged or applied.
    pub last: Option<LogId>,
    /// The addresses of some other members, for a node that has to find them without its store.
    pub peers: Option<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Envelope {
    pub cluster: ClusterId,
    pub from: NodeId,
    pub to: NodeId,
    pub request: Request,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    Append {
        vote: Vote,
        previous: Option<LogId>,
        entries: Vec<Entry>,
        committed: Option<LogId>,
        /// A leader cut off with a minority still sends appends; this tells them that it is.
        has_quorum: bool,
    },
    PreVote(Candidacy),
    Vote(Candidacy),
    Snapshot {
        vote: Vote,
        applied: Applied,
        records: Records,
    },
    TransferLeader {
        vote: Vote,
        to: NodeId,
        last: Option<LogId>,
    },
    ReadIndex,
    Write {
        command: Vec<u8>,
        /// What the leader had committed when this was sent.
        sent_at: u64,
    },
    Ping,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidacy {
    pub vote: Vote,
    pub last: Option<LogId>,
    pub is_leadership_transfer: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response {
    /// The request was not acted on.
    Refused(String),
    Done,
    AppendedUpTo(Option<LogId>),
    Conflict,
    HigherVote(Vote),
    Ballot {
        vote: Vote,
        granted: bool,
        last: Option<LogId>,
    },
    Installed(Vote),
    ReadIndex(u64),
    Written {
        index: u64,
        reply: Vec<u8>,
    },
    Unconfirmed,
}
