//! A priority queue of keys, which may be longer than memory allows.
//!
//! Its later entries wait in a map under one of its keys. It must be emptied within one
//! call to its bolt, so that no checkpoint holds any of it.

use std::collections::BTreeSet;

use super::Pulse;
use crate::state::key::KeyBytes;
use crate::{Collector, Keeps, Key, MapState, Result, Value};

/// Once this many entries are in memory, the later half leaves it.
const MAX_HELD: usize = 1 << 16;
/// How many entries come back at once.
const PAGE: usize = 1024;

/// An entry's time, rank and identity.
type Order = (i64, u32, Vec<u8>);
/// An entry's key group, bytes and note.
type Rest = (u32, Value, i64);

/// The order of keys with the same time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ties {
    /// By their key groups, and then by their bytes.
    ByGroup,
    /// By their bytes.
    ByKey,
}

/// A key in a [`KeyQueue`].
#[derive(Debug)]
pub struct Queued {
    /// What the queue is sorted by.
    pub time: i64,
    /// The key, which may be in the queue once for each time.
    pub key: Key,
    /// Any number that goes with it.
    pub note: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    time: i64,
    rank: u32,
    bytes: KeyBytes,
    group: u32,
    note: i64,
}

impl Entry {
    fn key(&self) -> Key {
        Key { group: self.group, bytes: self.bytes.clone() }
    }

    fn order(&self) -> Order {
        (self.time, self.rank, self.bytes.identity().into())
    }
}

/// Gives keys back in the order of the times that they were pushed with.
#[derive(derive_more::Debug)]
#[debug("KeyQueue({map:?})")]
pub struct KeyQueue {
    map: MapState<Order, Rest>,
    ties: Ties,
    held: BTreeSet<Entry>,
    overflow: Option<Overflow>,
    pulse: Pulse,
}

struct Overflow {
    /// The key whose map has the entries.
    home: Key,
    /// The entries from this one on are in the map, and all earlier ones in memory.
    first: Entry,
}

impl KeyQueue {
    /// Overflows into the state called `name`.
    pub fn new(name: &'static str, ties: Ties) -> Self {
        let map = MapState::new(name);
        Self { map, ties, held: BTreeSet::new(), overflow: None, pulse: Pulse::default() }
    }

    /// Declares the state called `name`.
    pub fn declare(name: &'static str, keeps: &mut Keeps) {
        keeps.map(MapState::<Order, Rest>::new(name));
    }

    /// Adds a key, unless it is there with that time.
    pub fn push(&mut self, queued: Queued, out: &mut Collector) -> Result<()> {
        let Queued { time, key: Key { group, bytes }, note } = queued;
        let rank = if self.ties == Ties::ByGroup { group } else { 0 };
        let entry = Entry { time, rank, bytes, group, note };
        if let Some(overflow) = self.overflow.as_ref().filter(|it| entry >= it.first) {
            return self.store(&overflow.home, &entry, out);
        }
        self.held.insert(entry);
        if self.held.len() >= MAX_HELD
            && let Some(first) = self.held.iter().nth(MAX_HELD / 2).cloned()
        {
            let home = self.overflow.take().map_or_else(|| first.key(), |it| it.home);
            let later = self.held.split_off(&first);
            later.iter().try_for_each(|entry| self.store(&home, entry, out))?;
            self.overflow = Some(Overflow { home, first });
        }
        Ok(())
    }

    fn store(&self, home: &Key, entry: &Entry, out: &mut Collector) -> Result<()> {
        let rest = (entry.group, Value::Bytes(entry.bytes.to_vec()), entry.note);
        out.map(self.map).put(home, entry.order(), rest)
    }

    /// Removes the first key.
    pub fn pop(&mut self, out: &mut Collector) -> Result<Option<Queued>> {
        self.pulse.step(out);
        if self.held.is_empty() {
            self.read_page(out)?;
        }
        let queued = |Entry { time, bytes, group, note, .. }| Queued {
            time,
            key: Key { group, bytes },
            note,
        };
        Ok(self.held.pop_first().map(queued))
    }

    fn read_page(&mut self, out: &mut Collector) -> Result<()> {
        let Some(Overflow { home, first }) = self.overflow.take() else { return Ok(()) };
        let page = out.map(self.map).range(&home, first.order().., PAGE + 1)?;
        for (place, (order, (group, bytes, note))) in page.into_iter().enumerate() {
            let Value::Bytes(bytes) = bytes else { continue };
            let entry =
                Entry { time: order.0, rank: order.1, bytes: bytes[..].into(), group, note };
            if place == PAGE {
                self.overflow = Some(Overflow { home, first: entry });
                break;
            }
            out.map(self.map).remove(&home, order)?;
            self.held.insert(entry);
        }
        Ok(())
    }
}
