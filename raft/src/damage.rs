//! Tells a damaged store from a sound one, and replaces a damaged one.
//!
//! sled erases whatever follows a damaged byte as it opens a folder, and some damage makes it panic
//! or loop. So a store is examined in a copy, and by a process that does nothing else.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Bound::Unbounded;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::contents::{Contents, PURGED, checksum};
use crate::disk::SledDisk;
use crate::format::{Identity, LogId, Seal, invalid};
use crate::seal::fitting_peers;
use crate::{ClusterId, NodeId, Store};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Sound,
    /// The store was cut short as it was being made. It held nothing, and can be deleted.
    Unfinished,
    Damaged(Damage),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    pub cause: String,
    /// Whether the store holds a consistent state, though perhaps not its latest.
    pub is_readable: bool,
    /// The id that the node had. This and the fields below are `None` where they are not known.
    pub node: Option<NodeId>,
    pub cluster: Option<ClusterId>,
    /// The addresses of some other members. It is empty for a node that was alone.
    pub peers: Option<Vec<String>>,
}

impl Verdict {
    /// The verdict on the store in `folder`, if it cannot be read. This changes nothing.
    pub fn unreadable(folder: &Path, cause: String) -> Self {
        match Seal::read(folder).ok().flatten() {
            Some(seal) if !seal.has_history() => Self::Unfinished,
            seal => Self::damaged(cause, false, seal),
        }
    }

    fn damaged(cause: String, is_readable: bool, seal: Option<Seal>) -> Self {
        Self::Damaged(Damage {
            cause,
            is_readable,
            node: seal.as_ref().map(|seal| seal.identity.node),
            cluster: seal.as_ref().and_then(|seal| seal.identity.cluster),
            peers: seal.and_then(|seal| seal.peers),
        })
    }
}

impl Store {
    /// Judges a copy of a store and its seal, which this spoils. `Err` is no fault of the store.
    pub fn examine(copy: &Path) -> io::Result<Verdict> {
        let is_of_machine = |error: &io::Error| {
            use ErrorKind::{OutOfMemory, PermissionDenied, QuotaExceeded, StorageFull};
            matches!(error.kind(), OutOfMemory | PermissionDenied | QuotaExceeded | StorageFull)
        };
        match SledDisk::open(copy)
            .and_then(|disk| judge(&Contents(Arc::new(disk)), Seal::read(copy)))
        {
            Err(error) if !is_of_machine(&error) => {
                Ok(Verdict::unreadable(copy, format!("reading it fails: {error}")))
            }
            outcome => outcome,
        }
    }

    /// Makes the store of a new node that is to join `cluster`, in place of one that was moved out
    /// of `folder`. The new id is what makes this safe: nobody counts on the lost votes and entries.
    pub fn succeed(
        folder: &Path,
        node: NodeId,
        cluster: ClusterId,
        peers: &[String],
    ) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let identity = Identity { node, cluster: Some(cluster) };
        Seal::blank(identity, Some(fitting_peers(peers))).write_new(folder)?;
        Self::open(folder, node)
    }
}

/// Compares a store with the outcome of reading its seal.
pub fn judge(contents: &Contents, seal: io::Result<Option<Seal>>) -> io::Result<Verdict> {
    let found = Seal::of(contents)?;
    check_log(contents)?;
    let stored = contents.stored_checksum()?;
    let actual = checksum(&contents.records()?);
    if stored.is_some_and(|stored| stored != actual) {
        return Err(invalid("the state does not match its checksum"));
    }
    let unsealed = |cause: &str| {
        let cause = format!("{cause}, so it may have lost entries unnoticed");
        Verdict::damaged(cause, true, Some(found.clone()))
    };
    Ok(match seal {
        Ok(Some(seal)) => match seal.loss(contents)? {
            Some(cause) => Verdict::damaged(cause, true, Some(seal)),
            None => Verdict::Sound,
        },
        // Release 0.1.0 wrote neither a seal nor a checksum.
        Ok(None) if stored.is_none() => Verdict::Sound,
        Ok(None) => unsealed("its seal is missing"),
        Err(error) => unsealed(&error.to_string()),
    })
}

/// Fails unless the entries follow each other, and the applied state reaches up to the first.
fn check_log(contents: &Contents) -> io::Result<()> {
    let mut last = contents.get::<LogId>(PURGED)?;
    if last.map(|id| id.index) > contents.applied()?.last.map(|id| id.index) {
        return Err(invalid("the state is older than the log's first entry"));
    }
    for item in contents.entries(Unbounded, Unbounded) {
        let (entry, _) = item?;
        if !entry.id.follows(last) {
            return Err(invalid(format!("the log is broken before entry {}", entry.id.index)));
        }
        last = Some(entry.id);
    }
    Ok(())
}
