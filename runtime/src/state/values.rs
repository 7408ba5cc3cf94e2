//! One task's values of one [`State`].
//!
//! Stored, a group is its entries one after another: the key's length, the key, the tagged value.

use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::groups::{Frozen, Groups, Table, damaged};
use super::key::{Key, KeyBytes, Located};
use super::{State, StateValue};
use crate::value::encoding::{self, Reader};
use crate::{Error, Result, Value};

pub(super) struct Values<T> {
    state: State<T>,
    groups: Groups<Group<T>>,
}

#[derive(Clone)]
struct Group<T>(HashTable<(KeyBytes, T)>);

impl<T> Default for Group<T> {
    fn default() -> Self {
        Self(HashTable::new())
    }
}

/// The keys of a group share their hashes' top bits, which the table would use to tell them apart.
#[inline]
fn stir(hash: u64) -> u64 {
    hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

fn rehash<T>((key, _): &(KeyBytes, T)) -> u64 {
    stir(encoding::key_hash(key.identity()))
}

impl<T: StateValue> Values<T> {
    pub fn new(state: State<T>, groups: Range<u32>) -> Self {
        Self { state, groups: Groups::new(groups) }
    }

    #[inline]
    pub fn get(&self, key: Located<'_>) -> Result<Option<&T>> {
        let Some(group) = self.groups.get(key.group)? else { return Ok(None) };
        Ok(group.0.find(stir(key.hash), |(it, _)| it.is(key.bytes)).map(|(_, value)| value))
    }

    #[inline]
    pub fn get_mut(&mut self, key: Located<'_>) -> Result<Option<&mut T>> {
        let group = self.groups.get_mut(key.group)?;
        let found = group.0.find_mut(stir(key.hash), |(it, _)| it.is(key.bytes));
        Ok(found.map(|(stored, value)| {
            stored.merge_types(key.bytes);
            value
        }))
    }

    #[inline]
    pub fn get_or_default(&mut self, key: Located<'_>) -> Result<&mut T>
    where
        T: Default,
    {
        let entry = self.entry(key)?.or_insert_with(|| (KeyBytes::from(key.bytes), T::default()));
        Ok(&mut entry.into_mut().1)
    }

    pub fn modify<R>(
        &mut self,
        key: Located<'_>,
        change: impl FnOnce(&mut Option<T>) -> R,
    ) -> Result<R> {
        let (old, place) = match self.entry(key)? {
            Entry::Occupied(found) => {
                let (old, place) = found.remove();
                (Some(old), place)
            }
            Entry::Vacant(place) => (None, place),
        };
        let (bytes, mut value) = old.unzip();
        let result = change(&mut value);
        if let Some(value) = value {
            place.insert((bytes.unwrap_or_else(|| KeyBytes::from(key.bytes)), value));
        }
        Ok(result)
    }

    /// The first group from `from` on that has keys, with them in descending order.
    pub fn keys_from(&self, from: u32) -> Option<(u32, Vec<Key>)> {
        let Range { start, end } = self.groups.range();
        (from.max(start)..end).find_map(|group| {
            let entries = self.groups.get(group).ok()??.0.iter();
            let mut keys: Vec<_> =
                entries.map(|(it, _)| Key { group, bytes: it.clone() }).collect();
            keys.sort_unstable_by(|a, b| b.bytes.cmp(&a.bytes));
            (!keys.is_empty()).then_some((group, keys))
        })
    }

    #[inline]
    fn entry(&mut self, key: Located<'_>) -> Result<Entry<'_, (KeyBytes, T)>> {
        let group = self.groups.get_mut(key.group)?;
        let mut entry = group.0.entry(stir(key.hash), |(it, _)| it.is(key.bytes), rehash);
        if let Entry::Occupied(found) = &mut entry {
            found.get_mut().0.merge_types(key.bytes);
        }
        Ok(entry)
    }
}

impl<T: StateValue> Frozen for Group<T> {
    fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        self.0.iter().try_for_each(|(key, value)| {
            encoding::store_bytes(key, out);
            encoding::store(&Value::from_serde(value)?, out)
        })
    }
}

impl<T: StateValue> Table for Values<T> {
    fn freeze(&mut self, take: &mut dyn FnMut(u32, Arc<dyn Frozen>)) {
        self.groups.freeze(take);
    }

    fn mark_changed(&mut self, group: u32) -> Result<()> {
        self.groups.get_mut(group).map(drop)
    }

    fn stored_key(&self, key: Located<'_>) -> Option<Key> {
        let group = self.groups.get(key.group).ok()??;
        let (bytes, _) = group.0.find(stir(key.hash), |(it, _)| it.is(key.bytes))?;
        Some(Key { group: key.group, bytes: bytes.clone() })
    }

    fn load(&mut self, group: u32, bytes: &[u8], version: u32) -> Result<()> {
        let migrate = self.state.migrate.filter(|_| version != self.state.version);
        let mut reader = Reader(bytes);
        let mut entries = Vec::new();
        while !reader.0.is_empty() {
            let key = KeyBytes::from(reader.sized().ok_or_else(damaged)?);
            let stored = reader.stored().ok_or_else(damaged)?;
            let value = match migrate {
                Some(migrate) => migrate(version, stored),
                None => stored.to_serde(),
            };
            let key = Key { group, bytes: key };
            let value =
                value.map_err(|error| Error::fatal(format_args!("key {key:?}: {error}")))?;
            entries.push((key.bytes, value));
        }
        let mut table = HashTable::with_capacity(entries.len());
        for entry in entries {
            match table.entry(rehash(&entry), |(it, _)| it.is(&entry.0), rehash) {
                Entry::Vacant(place) => _ = place.insert(entry),
                Entry::Occupied(found) => {
                    let (bytes, value) = found.into_mut();
                    let Some(merge) = self.state.merge else {
                        return Err(unmerged(Key { group, bytes: entry.0 }));
                    };
                    bytes.merge_types(&entry.0);
                    merge(value, entry.1);
                }
            }
        }
        self.groups.set(group, Group(table), migrate.is_some())
    }
}

fn unmerged(key: Key) -> Error {
    Error::fatal(format_args!(
        "key {key:?} has two values, since an earlier release kept a value apart from its text: \
         say how they make one with `State::merge`"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_one_key_twice(state: State<i64>) -> Result<Option<i64>> {
        let mut chunk = Vec::new();
        for (key, total) in [(&b"7"[..], 1), (b"7\xfe\xf7", 2)] {
            encoding::store_bytes(key, &mut chunk);
            encoding::store(&Value::Int(total), &mut chunk)?;
        }
        let mut values = Values::new(state, 0..1);
        values.load(0, &chunk, 1)?;
        let key = Key { group: 0, bytes: b"7"[..].into() };
        Ok(values.get(key.located())?.copied())
    }

    #[test]
    fn two_values_of_one_key_are_merged_or_refused() {
        let state = State::new("totals");
        assert_eq!(load_one_key_twice(state.merge(|total, more| *total += more)).unwrap(), Some(3));
        assert!(load_one_key_twice(state).unwrap_err().to_string().contains("State::merge"));
    }
}
