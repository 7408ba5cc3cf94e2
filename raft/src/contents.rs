//! The keys of a store's ordered map, and how their values are read.

use std::io;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::disk::{Disk, Scan};
use crate::format::{Applied, Entry, Identity, decode, invalid};
use crate::{ClusterId, Records};

pub const IDENTITY: &[u8] = b"m/identity";
pub const VOTE: &[u8] = b"m/vote";
pub const PURGED: &[u8] = b"m/purged";
/// This key holds an [`Applied`] and then the [`checksum`] of the records, which release 0.1.0 left out.
pub const APPLIED: &[u8] = b"m/applied";
/// The key of a log entry is this byte and the big-endian index.
const LOG: u8 = b'l';
/// The key of a piece of a record is this byte, the record's key and a big-endian piece number.
pub const RECORD: u8 = b'r';

/// Reads a node's identity, vote, log and applied records.
#[derive(Clone)]
pub struct Contents(pub(crate) Arc<dyn Disk>);

impl Contents {
    /// The cluster's id is `None` until the node has founded or joined a cluster.
    pub fn cluster_id(&self) -> io::Result<Option<ClusterId>> {
        Ok(self.get::<Identity>(IDENTITY)?.and_then(|identity| identity.cluster))
    }

    /// The applied state.
    pub fn records(&self) -> io::Result<Records> {
        let mut records = Records::new();
        for item in self.0.scan(Included(vec![RECORD]), Excluded(vec![RECORD + 1])) {
            let (key, piece) = item?;
            let [_, key @ .., _, _] = &*key else { return Err(invalid("a key is cut short")) };
            records.entry(key.to_vec()).or_default().extend_from_slice(&piece);
        }
        Ok(records)
    }

    /// Whether any state or entry has reached this store.
    pub fn has_history(&self) -> io::Result<bool> {
        Ok(self.applied()?.last.is_some() || self.entries(Unbounded, Unbounded).next().is_some())
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &[u8]) -> io::Result<Option<T>> {
        self.0.get(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    pub(crate) fn applied(&self) -> io::Result<Applied> {
        Ok(self.get(APPLIED)?.unwrap_or_default())
    }

    /// The checksum that was stored with the records, if any was.
    pub(crate) fn stored_checksum(&self) -> io::Result<Option<u32>> {
        let with_checksum = |bytes: sled::IVec| decode::<(Applied, u32)>(&bytes).ok();
        Ok(self.0.get(APPLIED)?.and_then(with_checksum).map(|(_, checksum)| checksum))
    }

    /// The entries in a range of indexes, each with its stored size.
    pub(crate) fn entries(
        &self,
        from: Bound<u64>,
        to: Bound<u64>,
    ) -> impl DoubleEndedIterator<Item = io::Result<(Entry, usize)>> {
        self.log_range(from, to).map(|item| {
            let (_, bytes) = item?;
            Ok((decode(&bytes)?, bytes.len()))
        })
    }

    pub(crate) fn log_range(&self, from: Bound<u64>, to: Bound<u64>) -> Scan {
        let key = |bound: Bound<u64>, limit| match bound {
            Unbounded => Included(log_key(limit)),
            bound => bound.map(log_key),
        };
        self.0.scan(key(from, 0), key(to, u64::MAX))
    }
}

pub fn log_key(index: u64) -> Vec<u8> {
    [&[LOG][..], &index.to_be_bytes()].concat()
}

pub fn checksum(records: &Records) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for bytes in records.iter().flat_map(|(key, value)| [key, value]) {
        hasher.update(&(bytes.len() as u64).to_le_bytes());
        hasher.update(bytes);
    }
    hasher.finalize()
}
