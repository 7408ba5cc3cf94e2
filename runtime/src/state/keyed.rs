//! The table of a state that has something for each key.
//!
//! Its cache has a hash table for each key group. A flush goes through the groups in order, and so
//! sorts little at a time. An eviction drops whole groups, in turn.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;
use smallvec::SmallVec;
use storm_topology::checkpoint::Layout;

use super::State;
use super::cells::Cell;
use super::items::{Owner, Source};
use super::key::{Key, KeyBytes, LOOKAHEAD, Located};
use super::record::{self, Expiry, Flush, Payload, Scope, UNSTAMPED};
use super::sorted::format::head_of;
use super::sorted::{Listing, Runs, Storage};
use super::table::{self, Gauge, LARGE_WEIGHT, Table, foreign};
use crate::value::encoding;
use crate::{Error, Result, Timestamp, Value};

/// A page of keys ends with its group once it has this many, and with its head at the latest.
const PAGE_KEYS: usize = 1024;
const MAX_PAGE_KEYS: usize = 16 * PAGE_KEYS;
/// A scan for keys seeks past a key once it has met this many of its items.
const ITEMS_BEFORE_SEEK: usize = 256;
const LARGE_VALUE_WEIGHT: usize = 16 << 10;
/// How many stored values a restore reads, to refuse a type that does not fit them.
const SAMPLE: usize = 1000;
/// The least time between two passes that remove what has expired.
const LEAST_PURGE_MS: u64 = 10_000;

pub(super) struct Keyed<C: Cell> {
    state: State<C::Value>,
    migration: Option<super::SharedMigration<C::Value>>,
    first_group: u32,
    groups: Vec<Group<C>>,
    pub runs: Runs,
    pub gauge: Gauge,
    /// About how many records the next flush has to write.
    changes: usize,
    next_to_evict: usize,
    /// When to remove what has expired. It is `None` until the first flush.
    purge_at_ms: Option<u64>,
}

struct Group<C> {
    cells: HashTable<(KeyBytes, C)>,
    /// The heads of the cells that have changed since the last flush.
    changed: Vec<u64>,
    /// Whether the cache has every key of the group.
    is_complete: bool,
    /// The heap memory of the keys and cells.
    heap: usize,
}

/// The heads of a group share their top bits, which the hash table would use to tell them apart.
#[inline]
fn stir(head: u64) -> u64 {
    head.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn head_in(group: u32, key: &KeyBytes) -> u64 {
    record::head(group, encoding::key_hash(key.identity()))
}

impl<C: Cell> Group<C> {
    fn new(is_complete: bool) -> Self {
        Self { cells: HashTable::new(), changed: Vec::new(), is_complete, heap: 0 }
    }

    fn weight(&self) -> usize {
        self.cells.allocation_size() + self.changed.capacity() * size_of::<u64>() + self.heap
    }

    fn flush(&mut self, group: u32, out: &mut Flush) {
        let mut heads = std::mem::take(&mut self.changed);
        let is_wanted = |cell: &C, scope| scope == Scope::All || cell.changes() > 0;
        let scope = out.scope;
        let mut vacated = Vec::new();
        let mut write = |cells: &mut [(u64, &mut (KeyBytes, C))]| {
            cells.sort_unstable_by(|(a_head, (a, _)), (b_head, (b, _))| {
                a_head.cmp(b_head).then_with(|| record::prefix(0, a).cmp(&record::prefix(0, b)))
            });
            for (head, (key, cell)) in cells {
                out.key.clear();
                record::put_prefix(*head, key.identity(), &mut out.key);
                self.heap -= cell.weight();
                cell.flush(key.types(), out);
                self.heap += cell.weight();
                vacated.extend(cell.is_vacant().then_some(*head));
            }
        };
        if scope == Scope::All || heads.len() * 8 >= self.cells.len() {
            let cells = self.cells.iter_mut().filter(|(_, cell)| is_wanted(cell, scope));
            write(&mut cells.map(|it| (head_in(group, &it.0), it)).collect::<Vec<_>>());
        } else {
            heads.sort_unstable();
            heads.dedup();
            for head in heads {
                let cells = self.cells.iter_hash_mut(stir(head));
                let cells =
                    cells.filter(|it| is_wanted(&it.1, scope) && head_in(group, &it.0) == head);
                write(&mut cells.map(|it| (head, it)).collect::<SmallVec<[_; 1]>>());
            }
        }
        for head in vacated {
            if let Ok(found) = self.cells.find_entry(stir(head), |(_, cell)| cell.is_vacant()) {
                let ((key, cell), _) = found.remove();
                self.heap -= key.heap_weight() + cell.weight();
            }
        }
        if self.cells.len() * 8 < self.cells.capacity() {
            self.cells.shrink_to(self.cells.len() * 2, |(key, _)| stir(head_in(group, key)));
        }
    }
}

impl<C: Cell> Keyed<C> {
    pub fn new(
        state: State<C::Value>,
        migration: Option<super::SharedMigration<C::Value>>,
        layout: Layout,
        groups: &Range<u32>,
        storage: &Arc<Storage>,
    ) -> Self {
        Self {
            state,
            migration,
            first_group: groups.start,
            groups: groups.clone().map(|_| Group::new(true)).collect(),
            runs: Runs::new(storage, layout, groups),
            gauge: Gauge::default(),
            changes: 0,
            next_to_evict: 0,
            purge_at_ms: None,
        }
    }

    #[inline]
    fn expiry(&self, now: Timestamp) -> Expiry {
        Expiry::new(now, self.state.lifetime)
    }

    /// The cell of a key that is cached in the same types, if its state does not expire.
    #[inline]
    pub fn plain_cell(&mut self, key: Located<'_>) -> Option<&mut C> {
        let group = self.groups.get_mut(key.group.wrapping_sub(self.first_group) as usize)?;
        let found = group.cells.find_mut(stir(key.head()), |(it, _)| **it == *key.bytes);
        found.filter(|_| self.state.lifetime.is_none()).map(|(_, cell)| cell)
    }

    /// Lends a key's cell, which is read first if it is not cached.
    #[inline]
    pub fn with<R>(
        &mut self,
        key: Located<'_>,
        now: Timestamp,
        act: impl FnOnce(&mut C, &mut Source<'_>) -> Result<R>,
    ) -> Result<R> {
        let expiry = self.expiry(now);
        let at = key.group.wrapping_sub(self.first_group) as usize;
        let group = self.groups.get_mut(at).ok_or_else(foreign)?;
        let head = key.head();
        let Ok(mut entry) = group.cells.find_entry(stir(head), |(it, _)| it.is(key.bytes)) else {
            return self.with_uncached(at, key, expiry, act);
        };
        let (bytes, cell) = entry.get_mut();
        let weight = bytes.heap_weight() + cell.weight();
        let changes = cell.changes();
        let owner = Owner::Key { head, bytes, is_new: false };
        let result = act(cell, &mut Source { runs: &mut self.runs, owner, expiry });
        if cell.changes() > 0 {
            bytes.merge_types(key.bytes);
        }
        let mut new_weight = bytes.heap_weight() + cell.weight();
        let new_changes = cell.changes();
        if cell.is_vacant() {
            entry.remove();
            new_weight = 0;
        }
        if new_weight != weight {
            group.heap = group.heap + new_weight - weight;
            self.gauge.weight = self.gauge.weight + new_weight - weight;
        }
        if new_changes != changes {
            self.changes = (self.changes + new_changes).saturating_sub(changes);
            if changes == 0 {
                let before = group.weight();
                group.changed.push(head);
                self.gauge.weight += group.weight() - before;
            }
        }
        result
    }

    #[inline(never)]
    fn with_uncached<R>(
        &mut self,
        at: usize,
        key: Located<'_>,
        expiry: Expiry,
        act: impl FnOnce(&mut C, &mut Source<'_>) -> Result<R>,
    ) -> Result<R> {
        let group = &mut self.groups[at];
        let head = key.head();
        let mut bytes = KeyBytes::from(key.bytes);
        let owner = Owner::Key { head, bytes: &mut bytes, is_new: true };
        let mut source = Source { runs: &mut self.runs, owner, expiry };
        let mut cell = if group.is_complete { C::absent() } else { C::read(&mut source)? };
        let result = act(&mut cell, &mut source);
        if cell.is_vacant() {
            return result;
        }
        let before = group.weight();
        if cell.changes() > 0 {
            bytes.merge_types(key.bytes);
            group.changed.push(head);
            self.changes += cell.changes();
        }
        group.heap += bytes.heap_weight() + cell.weight();
        group.cells.insert_unique(stir(head), (bytes, cell), |it| stir(head_in(key.group, &it.0)));
        self.gauge.weight = self.gauge.weight + group.weight() - before;
        result
    }

    /// Keys from a head on that may have something, last first, and the head of the next page.
    pub fn page_of_keys(&self, from: u64) -> Result<(Vec<Key>, Option<u64>)> {
        let groups = self.first_group..self.first_group + self.groups.len() as u32;
        if groups.is_empty() {
            return Ok((Vec::new(), None));
        }
        let (first, last) = record::heads_of(&groups);
        let from = from.max(first);
        let at = (record::group_of(from) - groups.start) as usize;
        let (mut keys, until) = match self.groups[at..].iter().all(|it| it.is_complete) {
            true => {
                let filled = self.groups[at..].iter().position(|it| !it.cells.is_empty());
                let group = filled.map_or(groups.end - 1, |it| groups.start + (at + it) as u32);
                (Vec::new(), record::head(group, u64::MAX))
            }
            false => self.stored_keys(from, last)?,
        };
        for group in record::group_of(from)..=record::group_of(until) {
            let cached = self.groups[(group - groups.start) as usize].cells.iter();
            let cached = cached.filter(|(key, _)| (from..=until).contains(&head_in(group, key)));
            keys.extend(cached.map(|(key, _)| Key { group, bytes: key.clone() }));
        }
        keys.sort_unstable_by(|a, b| (b.group, &b.bytes).cmp(&(a.group, &a.bytes)));
        keys.dedup();
        Ok((keys, (until < last).then_some(until + 1)))
    }

    /// A page of the keys that runs have, and the last head that it covers.
    fn stored_keys(&self, from: u64, last: u64) -> Result<(Vec<Key>, u64)> {
        let mut keys: Vec<Key> = Vec::new();
        let mut scan = self.runs.scan(&from.to_be_bytes(), last)?;
        let mut prefix = Vec::new();
        let mut items = 0;
        while let Some(record) = scan.next()? {
            if !prefix.is_empty() && record.key.starts_with(&prefix) {
                items += 1;
                if items == ITEMS_BEFORE_SEEK {
                    scan = self.runs.scan(&successor(&prefix), last)?;
                }
                continue;
            }
            let head = head_of(record.key);
            let previous = head_of(&prefix);
            let is_full = match record::group_of(head) == record::group_of(previous) {
                true => keys.len() >= MAX_PAGE_KEYS,
                false => keys.len() >= PAGE_KEYS,
            };
            if is_full && head > previous {
                return Ok((keys, head - 1));
            }
            if let Some(payload) = record.value {
                let (key, prefix_len) = record::key_of(record.key, Payload::parse(payload)?.types)?;
                record.key[..prefix_len].clone_into(&mut prefix);
                items = 0;
                keys.push(key);
            }
        }
        Ok((keys, last))
    }

    fn evict_group(&mut self, at: usize) {
        if !self.groups[at].cells.is_empty() {
            self.gauge.weight -=
                std::mem::replace(&mut self.groups[at], Group::new(false)).weight();
        }
    }

    fn purge_if_due(&mut self, expiry: Expiry) {
        let Some(lifetime) = self.state.lifetime else { return };
        let period = u64::try_from(lifetime.as_millis()).unwrap_or(u64::MAX).max(LEAST_PURGE_MS);
        let next = expiry.now_ms.saturating_add(period);
        if expiry.now_ms >= *self.purge_at_ms.get_or_insert(next) && self.runs.purge(expiry) {
            self.purge_at_ms = Some(next);
            (0..self.groups.len()).for_each(|at| self.evict_group(at));
        }
    }

    fn migration_from(&self, version: u32) -> Option<super::SharedMigration<C::Value>> {
        self.migration.clone().filter(|_| version != self.state.version)
    }

    /// Rewrites all values, since a later version need not know how to migrate these.
    fn migrate(&mut self, migrate: impl Fn(Value) -> Result<C::Value>) -> Result<()> {
        let mut scan = self.runs.scan(&[], u64::MAX)?;
        let mut run = self.runs.writer();
        let mut bytes = Vec::new();
        while let Some(record) = scan.next()? {
            let Some(payload) = record.value.map(Payload::parse).transpose()? else { continue };
            let value =
                migrate(payload.untyped()?).map_err(|it| of_key(record.key, payload, it))?;
            bytes.clear();
            Payload { value: &[], ..payload }.write(&mut bytes);
            encoding::store(&Value::from_serde(&value)?, &mut bytes)?;
            run.stream(record.key, Some(&bytes))?;
        }
        self.runs.clear();
        self.runs.push(run.finish_stream()?);
        Ok(())
    }

    fn check_sample(&mut self) -> Result<()> {
        let mut scan = self.runs.sample()?;
        for _ in 0..SAMPLE {
            let Some(record) = scan.next()? else { break };
            let Some(payload) = record.value.map(Payload::parse).transpose()? else { continue };
            let value = payload.untyped()?.to_serde::<C::Value>();
            value.map_err(|error| of_key(record.key, payload, error))?;
            if payload.written_ms == UNSTAMPED {
                // If the state has gained a lifetime, a purge starts that of the older values.
                self.purge_at_ms = Some(0);
            }
        }
        Ok(())
    }
}

/// The least key that is above all that start with `prefix`, whose key group leaves room for one.
fn successor(prefix: &[u8]) -> Vec<u8> {
    let last = prefix.iter().rposition(|byte| *byte < u8::MAX).unwrap_or(0);
    [&prefix[..last], &[prefix[last].saturating_add(1)]].concat()
}

fn of_key(record_key: &[u8], payload: Payload<'_>, error: Error) -> Error {
    match record::key_of(record_key, payload.types) {
        Ok((key, _)) => Error::fatal(format_args!("key {key:?}: {error}")),
        Err(malformed) => malformed,
    }
}

impl<C: Cell> Table for Keyed<C> {
    fn runs(&mut self) -> &mut Runs {
        &mut self.runs
    }

    fn gauge(&mut self) -> &mut Gauge {
        &mut self.gauge
    }

    fn prefetch(&self, heads: &[u64]) {
        if self.gauge.weight < LARGE_WEIGHT {
            return;
        }
        let entries = heads.iter().filter_map(|&head| {
            let at = record::group_of(head).wrapping_sub(self.first_group) as usize;
            self.groups.get(at)?.cells.iter_hash(stir(head)).next()
        });
        // The reads have a loop of their own, since the shorter it is, the more of them overlap.
        let entries: SmallVec<[_; LOOKAHEAD]> = entries.collect();
        let read =
            |(key, cell): &&(KeyBytes, C)| usize::from(*key.first().unwrap_or(&0)) + cell.changes();
        std::hint::black_box(entries.iter().map(read).sum::<usize>());
    }

    fn flush(&mut self, now: Timestamp) -> Result<()> {
        let expiry = self.expiry(now);
        if self.groups.iter().any(|group| !group.changed.is_empty()) {
            let has_all = self.groups.iter().all(|group| group.is_complete);
            let scope = table::scope_for(&self.runs, std::mem::take(&mut self.changes), has_all);
            let mut out = Flush::new(self.runs.writer(), scope, expiry);
            for (number, group) in (self.first_group..).zip(&mut self.groups) {
                if !group.changed.is_empty() || (scope == Scope::All && !group.cells.is_empty()) {
                    group.flush(number, &mut out);
                }
            }
            self.gauge.weight = self.groups.iter().map(Group::weight).sum();
            out.finish(&mut self.runs)?;
        }
        self.purge_if_due(expiry);
        self.runs.compact(expiry);
        Ok(())
    }

    fn has_large_values(&self) -> bool {
        let cells: usize = self.groups.iter().map(|group| group.cells.len()).sum();
        self.runs.layout() == Layout::Value && self.gauge.weight > cells * LARGE_VALUE_WEIGHT
    }

    fn evict(&mut self) {
        let target = self.gauge.weight / 2;
        for _ in 0..self.groups.len() {
            if self.gauge.weight <= target {
                break;
            }
            self.evict_group(self.next_to_evict);
            self.next_to_evict = (self.next_to_evict + 1) % self.groups.len();
        }
    }

    fn restore(&mut self, listing: Listing, version: u32) -> Result<()> {
        table::adopt(&mut self.runs, listing)?;
        self.groups.iter_mut().for_each(|group| group.is_complete = false);
        if let Some(migrate) = self.migration_from(version) {
            self.migrate(|value| migrate(version, value))?;
        }
        self.check_sample()
    }

    fn import(&mut self, key: Located<'_>, old: Value, version: u32, now: Timestamp) -> Result<()> {
        let value = match self.migration_from(version) {
            Some(migrate) => migrate(version, old),
            None => old.to_serde(),
        };
        let merge = self.state.merge;
        let layout = self.runs.layout();
        let imported = self.with(key, now, |cell, source| {
            let slot = cell.as_slot().ok_or_else(|| table::other_layout(Layout::Value, layout))?;
            let value = value?;
            slot.change(source.expiry, |place| {
                match (place, merge) {
                    (Some(other), Some(merge)) => merge(other, value),
                    (Some(_), None) => return Err(unmerged()),
                    (place, _) => *place = Some(value),
                }
                Ok(())
            })
        });
        imported.map_err(|error| Error::fatal(format_args!("key {:?}: {error}", key.to_key())))
    }

    fn stored_key(&mut self, key: Located<'_>, now: Timestamp) -> Result<Option<Key>> {
        self.with(key, now, |cell, source| {
            Ok(match (cell.exists(source)?, &source.owner) {
                (true, Owner::Key { bytes, .. }) => {
                    Some(Key { group: key.group, bytes: KeyBytes::clone(bytes) })
                }
                _ => None,
            })
        })
    }

    fn show(&mut self, key: Located<'_>, now: Timestamp) -> Result<Option<Value>> {
        self.with(key, now, |cell, source| {
            cell.exists(source)?.then(|| cell.show(source)).transpose()
        })
    }
}

fn unmerged() -> Error {
    Error::fatal(
        "it has two values, since an earlier release kept a value apart from its text: say how \
         they make one with `State::merge`",
    )
}
