//! The seal: a small file beside a store, which says how far the store had come at its last sync.
//!
//! sled takes a damaged byte for the end of its log, and opens as it was before that byte. Only a
//! record kept elsewhere can tell that from a crash. The seal is written after the store is synced
//! and before anything is acknowledged, so a sound store holds at least what its seal says.
//!
//! The file has two slots, which are written in turn, so that a torn write leaves the one before.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Bound::{Included, Unbounded};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::contents::{Contents, IDENTITY, VOTE};
use crate::disk::{Disk, replace_seal_file};
use crate::format::{Identity, LogId, Membership, Seal, Vote, decode, encode, invalid};
use crate::{NodeId, Store};

/// A slot holds a CRC-32 of its other bytes, a serial number, the seal, and zeros.
const SLOT_BYTES: usize = 4096;
const CHECKSUM_BYTES: usize = 4;
/// These limits keep a seal within its slot. There are five voters at most.
pub const MAX_PEERS: usize = 8;
pub const MAX_ADDRESS_BYTES: usize = 300;

impl Store {
    /// Where the seal of the store in `folder` is kept. It is outside, to outlast the folder.
    pub fn seal_path(folder: &Path) -> PathBuf {
        folder.with_extension("seal")
    }
}

impl Seal {
    /// The seal of a store that holds nothing yet.
    pub fn blank(identity: Identity, peers: Option<Vec<String>>) -> Self {
        Self { identity, vote: None, last: None, peers }
    }

    /// Describes a store as it is now. Writes may be under way.
    pub fn of(contents: &Contents) -> io::Result<Self> {
        let identity: Identity =
            contents.get(IDENTITY)?.ok_or_else(|| invalid("the node's identity is missing"))?;
        let vote = contents.get(VOTE)?;
        // The log is read first, since an entry is purged only after it is applied.
        let logged = contents.entries(Unbounded, Unbounded).next_back().transpose()?;
        let applied = contents.applied()?;
        let ends = logged.map(|(entry, _)| entry.id).into_iter().chain(applied.last);
        let last = ends.max_by_key(|id| id.index);
        let peers = applied.last.map(|_| peers_of(identity.node, &applied.membership));
        Ok(Self { identity, vote, last, peers })
    }

    /// Reads the seal of the store in `folder`. A damaged one gives an `InvalidData` error.
    pub fn read(folder: &Path) -> io::Result<Option<Self>> {
        let mut bytes = Vec::new();
        match File::open(Store::seal_path(folder)) {
            Ok(file) => file.take(2 * SLOT_BYTES as u64).read_to_end(&mut bytes)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) => return Err(error),
        };
        Self::parse(&bytes).map(Some)
    }

    /// Reads the newer of a file's sound slots.
    pub fn parse(bytes: &[u8]) -> io::Result<Self> {
        let slots = bytes.chunks_exact(SLOT_BYTES).filter_map(decode_slot);
        let (_, seal) = slots
            .max_by_key(|(serial, _)| *serial)
            .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "its seal is damaged"))?;
        Ok(seal)
    }

    /// Makes this the seal of the store in `folder`, which is not open.
    pub fn write_new(&self, folder: &Path) -> io::Result<()> {
        replace_seal_file(folder, &self.file_bytes()).map(drop)
    }

    fn file_bytes(&self) -> Vec<u8> {
        [encode_slot(0, self), encode_slot(1, self)].concat()
    }

    /// Whether the node has voted, or has acknowledged an entry.
    pub fn has_history(&self) -> bool {
        self.vote.is_some() || self.last.is_some()
    }

    /// Says what the store has lost since this seal was written, if it has lost anything.
    pub fn loss(&self, contents: &Contents) -> io::Result<Option<String>> {
        if !self.has_history() {
            return Ok(None);
        }
        let now = Self::of(contents)?;
        if now.identity != self.identity {
            return Ok(Some("it has lost the id of its node or its cluster".into()));
        }
        let rank = |vote: Option<Vote>| vote.map(|vote| (vote.term, vote.node));
        if rank(now.vote) > rank(self.vote) {
            // The store is ahead of its seal, and the later leader may have replaced entries.
            return Ok(None);
        }
        if let Some(last) = self.last
            && !holds(contents, last)?
        {
            let left = now.last.map_or(0, |id| id.index);
            return Ok(Some(format!(
                "its log went back from entry {} to entry {left}",
                last.index
            )));
        }
        Ok((rank(now.vote) < rank(self.vote)).then(|| "it has lost its last vote".into()))
    }
}

fn holds(contents: &Contents, id: LogId) -> io::Result<bool> {
    let is_applied = contents.applied()?.last.is_some_and(|applied| applied.index >= id.index);
    let logged = contents.entries(Included(id.index), Included(id.index)).next().transpose()?;
    Ok(is_applied || logged.is_some_and(|(entry, _)| entry.id == id))
}

/// The addresses of the other members, with those of the voters first.
fn peers_of(node: NodeId, membership: &Membership) -> Vec<String> {
    let mut others: Vec<_> = membership.addresses.iter().filter(|(id, _)| **id != node).collect();
    others.sort_by_key(|(id, _)| !membership.voters.iter().any(|voters| voters.contains(id)));
    fitting_peers(others.into_iter().map(|(_, address)| address))
}

/// As many of the addresses as a seal has room for.
pub fn fitting_peers<'a>(addresses: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let short = addresses.into_iter().filter(|address| address.len() <= MAX_ADDRESS_BYTES);
    short.take(MAX_PEERS).cloned().collect()
}

fn encode_slot(serial: u64, seal: &Seal) -> Vec<u8> {
    let mut body = encode(&(serial, seal));
    body.resize(SLOT_BYTES - CHECKSUM_BYTES, 0);
    [&crc32fast::hash(&body).to_le_bytes()[..], &body].concat()
}

fn decode_slot(slot: &[u8]) -> Option<(u64, Seal)> {
    let (checksum, body) = slot.split_first_chunk::<CHECKSUM_BYTES>()?;
    (crc32fast::hash(body).to_le_bytes() == *checksum).then(|| decode(body).ok())?
}

/// The seal of an open store.
pub struct SealFile {
    disk: Arc<dyn Disk>,
    /// The serial number of the slot that was written last.
    serial: u64,
    seal: Seal,
}

impl SealFile {
    /// Replaces the seal on a disk, atomically and durably.
    pub fn create(disk: Arc<dyn Disk>, seal: Seal) -> io::Result<Self> {
        disk.replace_seal(&seal.file_bytes())?;
        Ok(Self { disk, serial: 1, seal })
    }

    pub fn seal(&self) -> &Seal {
        &self.seal
    }

    /// Returns once the seal would survive a power cut. Peers stay until others are known.
    pub fn write(&mut self, mut seal: Seal) -> io::Result<()> {
        seal.peers = seal.peers.or_else(|| self.seal.peers.clone());
        if seal == self.seal {
            return Ok(());
        }
        let serial = self.serial + 1;
        self.disk
            .overwrite_seal((serial % 2) as usize * SLOT_BYTES, &encode_slot(serial, &seal))?;
        self.serial = serial;
        self.seal = seal;
        Ok(())
    }
}
