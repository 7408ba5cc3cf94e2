//! The cache of items that lie in order under one prefix: a key's map or list, or a clock's timers.
//!
//! It knows all items up to some point, and single ones beyond it. So a small map is read once, a
//! queue is read a page at a time, and tombstones are passed over only once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::ops::RangeBounds;

use super::StateValue;
use super::key::KeyBytes;
use super::map_key::MapKey;
use super::record::{self, Expiry, Flush, Payload, Scope};
use super::slot::Slot;
use super::sorted::{Runs, malformed};
use super::weight::ALLOCATION;
use crate::Result;

/// How many items are read at the first touch, and with each later page.
const FIRST_PAGE: usize = 48;
const PAGE: usize = 512;
/// A page also ends once its values weigh this much.
const PAGE_BYTES: usize = 256 << 10;

/// What names an item. It adds to [`MapKey`] the types of a timer's key.
pub(super) trait ItemKey: Ord + Clone + Send + 'static {
    fn write(&self, out: &mut Vec<u8>);

    fn read(bytes: &[u8], types: &[u8]) -> Option<Self>;

    /// The types to store with the item, given those of its owner.
    fn types<'a>(&'a self, owners: &'a [u8]) -> &'a [u8];

    /// It must be the same for equal keys.
    fn heap_weight(&self) -> usize;
}

impl<K: MapKey> ItemKey for K {
    fn write(&self, out: &mut Vec<u8>) {
        self.encode(out);
    }

    fn read(mut bytes: &[u8], _: &[u8]) -> Option<Self> {
        K::decode(&mut bytes).filter(|_| bytes.is_empty())
    }

    fn types<'a>(&'a self, owners: &'a [u8]) -> &'a [u8] {
        owners
    }

    fn heap_weight(&self) -> usize {
        if !std::mem::needs_drop::<K>() {
            return 0;
        }
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        bytes.len() + 2 * ALLOCATION
    }
}

/// Where to read what a cache lacks.
pub(super) struct Source<'a> {
    pub runs: &'a mut Runs,
    pub owner: Owner<'a>,
    pub expiry: Expiry,
}

/// Whose records are meant.
pub(super) enum Owner<'a> {
    /// A key learns its stored types from what is read. They replace those of a key that is new to
    /// the cache, which has only been asked for.
    Key {
        head: u64,
        bytes: &'a mut KeyBytes,
        is_new: bool,
    },
    Clock(u8),
}

impl Owner<'_> {
    pub fn prefix(&self) -> Vec<u8> {
        match self {
            Self::Key { head, bytes, .. } => record::prefix(*head, bytes),
            Self::Clock(clock) => vec![*clock],
        }
    }

    fn last_head(&self) -> u64 {
        match self {
            Self::Key { head, .. } => *head,
            Self::Clock(clock) => u64::from(*clock) << 56 | u64::MAX >> 8,
        }
    }

    fn learn(&mut self, types: &[u8]) {
        let Self::Key { bytes, is_new, .. } = self else { return };
        if bytes.types() != types {
            let stored = KeyBytes::join(bytes.identity(), types);
            if *is_new { **bytes = stored } else { bytes.merge_types(&stored) }
        }
        *is_new = false;
    }
}

impl Source<'_> {
    /// The stored value under a record key.
    pub fn slot<T: StateValue>(&mut self, key: &[u8]) -> Result<Option<Slot<T>>> {
        let Some(payload) = self.runs.get(key)? else { return Ok(None) };
        let payload = Payload::parse(payload)?;
        if self.expiry.has_passed(payload.written_ms) {
            return Ok(None);
        }
        self.owner.learn(payload.types);
        Slot::stored(payload).map(Some)
    }

    /// Shows the stored items within bounds, until `take` returns false.
    fn each<K: ItemKey>(
        &mut self,
        (start, end): (Bound<&K>, Bound<&K>),
        mut take: impl FnMut(K, Payload<'_>) -> Result<bool>,
    ) -> Result<Ending> {
        let prefix = self.owner.prefix();
        let mut from = prefix.clone();
        if let Included(key) | Excluded(key) = start {
            key.write(&mut from);
        }
        let mut scan = self.runs.scan(&from, self.owner.last_head())?;
        let mut dead = 0;
        while let Some(record) = scan.next()? {
            let Some(item) = record.key.strip_prefix(&*prefix) else { break };
            let payload = record.value.map(Payload::parse).transpose()?;
            let key = K::read(item, payload.map_or(&[], |it| it.types)).ok_or_else(malformed)?;
            if !(Unbounded, end).contains(&key) {
                return Ok(Ending::Stopped);
            }
            let payload = payload.filter(|it| !self.expiry.has_passed(it.written_ms));
            let Some(payload) = payload.filter(|_| (start, Unbounded).contains(&key)) else {
                dead += 1;
                continue;
            };
            self.owner.learn(payload.types);
            if !take(key, payload)? {
                return Ok(Ending::Stopped);
            }
        }
        Ok(Ending::Exhausted { dead })
    }
}

enum Ending {
    Stopped,
    /// All items have come. So many were deleted or had expired.
    Exhausted {
        dead: usize,
    },
}

/// How far the cache has every item.
#[derive(Clone, PartialEq)]
pub(super) enum Known<K> {
    Nothing,
    Through(K),
    All,
}

impl<K: Ord> Known<K> {
    #[inline]
    pub fn covers(&self, key: &K) -> bool {
        match self {
            Self::Nothing => false,
            Self::Through(last) => key <= last,
            Self::All => true,
        }
    }

    /// Where the unknown begins.
    fn frontier(&self) -> Option<Bound<&K>> {
        match self {
            Self::Nothing => Some(Unbounded),
            Self::Through(last) => Some(Excluded(last)),
            Self::All => None,
        }
    }
}

pub(super) struct Items<K, T> {
    live: BTreeMap<K, Slot<T>>,
    /// The items that need a tombstone. None of them is live.
    removed: BTreeSet<K>,
    changed: Changed<K>,
    pub known: Known<K>,
    /// Whether it would take long to find out again that there are no items.
    has_many_tombstones: bool,
    /// The heap memory of the keys and values above.
    heap: usize,
}

/// Which live items have changed since the last flush.
enum Changed<K> {
    These(Vec<K>),
    /// So many that it is quicker to look at all.
    Many,
}

impl<K: ItemKey, T: StateValue> Items<K, T> {
    pub fn new(known: Known<K>) -> Self {
        let changed = Changed::These(Vec::new());
        Self {
            live: BTreeMap::new(),
            removed: BTreeSet::new(),
            changed,
            known,
            has_many_tombstones: false,
            heap: 0,
        }
    }

    /// About how many records a flush of the changes would write.
    pub fn changes(&self) -> usize {
        self.removed.len()
            + match &self.changed {
                Changed::These(keys) => keys.len(),
                Changed::Many => self.live.len(),
            }
    }

    pub fn is_vacant(&self) -> bool {
        self.live.is_empty() && self.removed.is_empty() && !self.has_many_tombstones
    }

    pub fn weight(&self) -> usize {
        // A tree's node has room for eleven entries, and is about half full.
        let tree = |len: usize, entry: usize| len.div_ceil(6) * (11 * entry + 2 * ALLOCATION);
        let listed = if let Changed::These(keys) = &self.changed { keys.capacity() } else { 0 };
        tree(self.live.len(), size_of::<(K, Slot<T>)>())
            + tree(self.removed.len(), size_of::<K>())
            + listed * size_of::<K>()
            + self.heap
    }

    /// The first item that is cached. It is the first of all if [`Self::known`] covers it.
    #[inline]
    pub fn first_cached(&self) -> Option<&K> {
        self.live.first_key_value().map(|(key, _)| key)
    }

    #[inline]
    pub fn is_cached(&self, key: &K) -> bool {
        self.live.contains_key(key)
    }

    pub fn get(&mut self, key: &K, source: &mut Source<'_>) -> Result<Option<&T>> {
        self.fetch(key, source)?;
        Ok(self.live.get(key).and_then(|slot| slot.get(source.expiry)))
    }

    /// Makes sure that an item is cached, if there is one.
    pub fn fetch(&mut self, key: &K, source: &mut Source<'_>) -> Result<()> {
        if self.known.covers(key) || self.live.contains_key(key) || self.removed.contains(key) {
            return Ok(());
        }
        let mut record_key = source.owner.prefix();
        key.write(&mut record_key);
        if let Some(slot) = source.slot(&record_key)? {
            self.heap += key.heap_weight() + slot.weight();
            self.live.insert(key.clone(), slot);
        }
        Ok(())
    }

    /// Changes an item, without reading it: `change` sees the old value only if that is cached.
    pub fn change<R>(
        &mut self,
        key: K,
        expiry: Expiry,
        change: impl FnOnce(&mut Option<T>) -> R,
    ) -> R {
        let Some(slot) = self.live.get_mut(&key) else { return self.add(key, expiry, change) };
        let was_changed = slot.is_changed();
        self.heap -= slot.weight();
        let result = slot.change(expiry, change);
        self.heap += slot.weight();
        if !slot.has_value() {
            self.remove(&key);
        } else if !was_changed {
            self.note_change(key);
        }
        result
    }

    fn add<R>(&mut self, key: K, expiry: Expiry, change: impl FnOnce(&mut Option<T>) -> R) -> R {
        let was_removed = self.removed.remove(&key);
        let mut slot = Slot::empty(was_removed || !self.known.covers(&key));
        let result = slot.change(expiry, change);
        if !was_removed && (slot.has_value() || slot.is_stored) {
            self.heap += key.heap_weight();
        }
        if slot.has_value() {
            self.heap += slot.weight();
            self.live.insert(key.clone(), slot);
            self.note_change(key);
        } else if slot.is_stored {
            self.removed.insert(key);
        }
        result
    }

    /// Removes an item that is cached.
    pub fn remove(&mut self, key: &K) {
        let Some((key, slot)) = self.live.remove_entry(key) else { return };
        self.heap -= slot.weight();
        if slot.is_stored {
            self.removed.insert(key);
        } else {
            self.heap -= key.heap_weight();
        }
    }

    fn note_change(&mut self, key: K) {
        match &mut self.changed {
            Changed::These(keys) if keys.len() * 4 < self.live.len() => keys.push(key),
            changed => *changed = Changed::Many,
        }
    }

    /// Makes sure that the first item is cached, and has not expired.
    pub fn fetch_first(&mut self, source: &mut Source<'_>) -> Result<()> {
        loop {
            match self.live.first_key_value().filter(|(key, _)| self.known.covers(key)) {
                Some((_, slot)) if slot.get(source.expiry).is_some() => return Ok(()),
                Some((expired, _)) => self.remove(&expired.clone()),
                None if self.known == Known::All => return Ok(()),
                None => self.read_page(source)?,
            }
        }
    }

    /// The first items within bounds.
    pub fn range(
        &mut self,
        (start, end): (Bound<&K>, Bound<&K>),
        limit: usize,
        source: &mut Source<'_>,
    ) -> Result<Vec<(K, T)>> {
        let is_empty = match (start, end) {
            (Included(start), Included(end)) => start > end,
            (Included(start) | Excluded(start), Included(end) | Excluded(end)) => start >= end,
            _ => false,
        };
        if is_empty || limit == 0 {
            return Ok(Vec::new());
        }
        if start == Unbounded {
            self.fetch_first(source)?;
        }
        let expiry = source.expiry;
        let cached = self.live.range((start, end));
        let cached =
            cached.filter_map(|(key, slot)| Some((key.clone(), slot.get(expiry)?.clone())));
        let mut found: Vec<_> = cached.take(limit).collect();
        let last = found.get(limit - 1).map(|(key, _)| key.clone());
        let end = last.as_ref().map_or(end, Included);
        let is_known =
            |bound| matches!(bound, Included(it) | Excluded(it) if self.known.covers(it));
        let Some(frontier) = self.known.frontier().filter(|_| !is_known(end)) else {
            return Ok(found);
        };
        let mut wanted = limit;
        let start = if start == Unbounded || is_known(start) { frontier } else { start };
        source.each((start, end), |key, payload| {
            if !self.live.contains_key(&key) && !self.removed.contains(&key) {
                found.push((key, payload.typed()?));
                wanted -= 1;
            }
            Ok(wanted > 0)
        })?;
        found.sort_by(|a, b| a.0.cmp(&b.0));
        found.truncate(limit);
        Ok(found)
    }

    fn read_page(&mut self, source: &mut Source<'_>) -> Result<()> {
        let known = self.known.clone();
        let Some(frontier) = known.frontier() else { return Ok(()) };
        let mut left = if known == Known::Nothing { FIRST_PAGE } else { PAGE };
        let heap_limit = self.heap + PAGE_BYTES;
        let ending = source.each((frontier, Unbounded), |key, payload| {
            if !self.live.contains_key(&key) && !self.removed.contains(&key) {
                let slot = Slot::stored(payload)?;
                self.heap += key.heap_weight() + slot.weight();
                self.live.insert(key.clone(), slot);
            }
            left -= 1;
            let goes_on = left > 0 && self.heap < heap_limit;
            if !goes_on {
                self.known = Known::Through(key);
            }
            Ok(goes_on)
        })?;
        if let Ending::Exhausted { dead } = ending {
            self.known = Known::All;
            self.has_many_tombstones |= dead > FIRST_PAGE;
        }
        Ok(())
    }

    /// Writes the items after the prefix that is the flush's key.
    pub fn flush(&mut self, owner_types: &[u8], out: &mut Flush) {
        let prefix_len = out.key.len();
        let scope = out.scope;
        let mut removed = std::mem::take(&mut self.removed).into_iter().peekable();
        let heap = &mut self.heap;
        let mut write = |item: Option<(&K, &mut Slot<T>)>| {
            let is_due = |key: &K| item.as_ref().is_none_or(|(next, _)| key < *next);
            while let Some(key) = removed.next_if(is_due) {
                out.key.truncate(prefix_len);
                key.write(&mut out.key);
                out.put::<T>(&[], 0, None);
                *heap -= key.heap_weight();
            }
            let Some((key, slot)) = item else { return };
            if slot.is_changed() || scope == Scope::All {
                out.key.truncate(prefix_len);
                key.write(&mut out.key);
                *heap -= slot.weight();
                slot.flush(key.types(owner_types), out);
                *heap += slot.weight();
            }
        };
        match std::mem::replace(&mut self.changed, Changed::These(Vec::new())) {
            Changed::These(mut keys) if scope == Scope::Changes => {
                keys.sort_unstable();
                for key in keys {
                    self.live.range_mut(&key..=&key).for_each(|item| write(Some(item)));
                }
            }
            _ => self.live.iter_mut().for_each(|item| write(Some(item))),
        }
        write(None);
    }

    /// Forgets the later half of the items, which must all be flushed.
    pub fn forget_half(&mut self) {
        let Some(last) = self.live.keys().nth(self.live.len() / 2).cloned() else { return };
        let mut later = self.live.split_off(&last);
        self.live.extend(later.pop_first());
        if !later.is_empty() && self.known.covers(&last) {
            self.known = Known::Through(last);
        }
        self.heap = self.live.iter().map(|(key, slot)| key.heap_weight() + slot.weight()).sum();
    }
}
