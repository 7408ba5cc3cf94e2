//! How state is laid out in the keys and values of records. `docs/formats.md` describes the bytes.

use std::ops::Range;
use std::time::Duration;

use super::StateValue;
use super::key::{Key, KeyBytes, Located};
use super::sorted::format::{HEAD_BYTES, head_of, put_varint, take_varint};
use super::sorted::{RunWriter, Runs, malformed};
use crate::error::guarded;
use crate::value::encoding;
use crate::value::store::store_serde;
use crate::{Error, Result, Timestamp, Value};

/// A head is a key's group, and then this many bits of its hash.
const HASH_BITS: u32 = 48;
/// A record must fit in a file, with room to spare.
const MAX_RECORD_BYTES: usize = 256 << 20;

#[inline]
pub(super) fn head(group: u32, hash: u64) -> u64 {
    u64::from(group) << HASH_BITS | hash & ((1 << HASH_BITS) - 1)
}

pub(super) fn group_of(head: u64) -> u32 {
    (head >> HASH_BITS) as u32
}

/// The first and last head of some key groups, of which there is at least one.
pub(crate) fn heads_of(groups: &Range<u32>) -> (u64, u64) {
    (head(groups.start, 0), head(groups.end - 1, u64::MAX))
}

/// The key group in a timer's record key, which follows its clock and its time.
#[inline]
pub(super) fn timer_group(key: &[u8]) -> Option<u32> {
    Some(u16::from_be_bytes(*key.get(9..)?.first_chunk()?).into())
}

/// Appends the record key of a value, which also starts those of a map's or a list's items.
#[inline]
pub(super) fn put_prefix(head: u64, identity: &[u8], out: &mut Vec<u8>) {
    out.extend(head.to_be_bytes());
    put_varint(identity.len() as u64, out);
    out.extend_from_slice(identity);
}

pub(super) fn prefix(head: u64, key: &KeyBytes) -> Vec<u8> {
    let mut prefix = Vec::with_capacity(64);
    put_prefix(head, key.identity(), &mut prefix);
    prefix
}

/// The key that a record belongs to, and the length of its prefix.
pub(super) fn key_of(record_key: &[u8], types: &[u8]) -> Result<(Key, usize)> {
    let mut rest = &record_key[HEAD_BYTES..];
    let len = take_varint(&mut rest).ok_or_else(malformed)?;
    let identity = rest.split_off(..len as usize).ok_or_else(malformed)?;
    let key = Key { group: group_of(head_of(record_key)), bytes: KeyBytes::join(identity, types) };
    Ok((key, record_key.len() - rest.len()))
}

impl Located<'_> {
    #[inline]
    pub(super) fn head(self) -> u64 {
        head(self.group, self.hash)
    }
}

/// The time, and what has expired by then. Both are in milliseconds since 1970.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Expiry {
    pub now_ms: u64,
    /// What was last written at this time or earlier is gone. It is `None` if nothing expires.
    through_ms: Option<u64>,
}

/// The time of a value that was written while its state had no expiry.
pub(super) const UNSTAMPED: u64 = 0;

impl Expiry {
    #[inline]
    pub fn new(now: Timestamp, lifetime: Option<Duration>) -> Self {
        let now_ms = (now.unix_micros() / 1000).max(1) as u64;
        let millis = |it: Duration| it.as_millis().try_into().unwrap_or(u64::MAX);
        Self { now_ms, through_ms: lifetime.map(|it| now_ms.saturating_sub(millis(it))) }
    }

    #[inline]
    pub fn applies(self) -> bool {
        self.through_ms.is_some()
    }

    #[inline]
    pub fn has_passed(self, written_ms: u64) -> bool {
        self.through_ms.is_some_and(|through| written_ms != UNSTAMPED && written_ms <= through)
    }

    /// The time to store for what was written at `written_ms`.
    #[inline]
    pub fn stamp(self, written_ms: u64) -> u64 {
        match written_ms {
            _ if !self.applies() => UNSTAMPED,
            UNSTAMPED => self.now_ms,
            known => known,
        }
    }
}

/// The value of a record.
#[derive(Clone, Copy)]
pub(super) struct Payload<'a> {
    /// What the key's bytes have after its identity.
    pub types: &'a [u8],
    pub written_ms: u64,
    /// The tagged value.
    pub value: &'a [u8],
}

impl<'a> Payload<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> Result<Self> {
        let len = take_varint(&mut bytes).ok_or_else(malformed)?;
        let types = bytes.split_off(..len as usize).ok_or_else(malformed)?;
        let written_ms = take_varint(&mut bytes).ok_or_else(malformed)?;
        Ok(Self { types, written_ms, value: bytes })
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        put_varint(self.types.len() as u64, out);
        out.extend_from_slice(self.types);
        put_varint(self.written_ms, out);
        out.extend_from_slice(self.value);
    }

    pub fn untyped(self) -> Result<Value> {
        encoding::decode(self.value).ok_or_else(malformed)
    }

    pub fn typed<T: StateValue>(self) -> Result<T> {
        let value = self.untyped()?.to_serde();
        value.map_err(|error| Error::fatal(format_args!("a stored value cannot be read: {error}")))
    }
}

/// Which cached values a flush writes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Changes,
    /// The cache has all of the state, and the new run replaces all others.
    All,
}

/// Turns cached values into a new run.
pub(super) struct Flush {
    run: RunWriter,
    pub scope: Scope,
    pub expiry: Expiry,
    /// The record key of the next record.
    pub key: Vec<u8>,
    payload: Vec<u8>,
    /// Why a value was left out.
    failure: Option<Error>,
}

impl Flush {
    pub fn new(run: RunWriter, scope: Scope, expiry: Expiry) -> Self {
        Self { run, scope, expiry, key: Vec::new(), payload: Vec::new(), failure: None }
    }

    /// Writes a value, or a tombstone for none.
    #[inline]
    pub fn put<T: StateValue>(&mut self, types: &[u8], written_ms: u64, value: Option<&T>) {
        let Some(value) = value else {
            if self.scope == Scope::Changes {
                self.run.add(&self.key, None);
            }
            return;
        };
        self.payload.clear();
        Payload { types, written_ms: self.expiry.stamp(written_ms), value: &[] }
            .write(&mut self.payload);
        match guarded(|| store_serde(value, &mut self.payload)) {
            Ok(()) if self.key.len() + self.payload.len() > MAX_RECORD_BYTES => {
                let limit = MAX_RECORD_BYTES >> 20;
                let why = format_args!("one value is over {limit} MiB: keep it in a map or a list");
                self.failure = Some(Error::fatal(why));
            }
            Ok(()) => self.run.add(&self.key, Some(&self.payload)),
            Err(error) => self.failure = Some(error),
        }
    }

    /// Adds the run to the others. It fails if a value was left out.
    pub fn finish(self, runs: &mut Runs) -> Result<()> {
        if self.scope == Scope::All {
            runs.clear();
        }
        runs.push(self.run.finish());
        self.failure.map_or(Ok(()), Err)
    }
}
