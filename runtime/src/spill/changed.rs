//! The keys that have changed since a bolt last emitted them.
//!
//! They are listed in memory. At a checkpoint, or when the list is full, they are also written to a
//! state in chunks, so that a restore need not search all keys for them. A chunk has keys of one key
//! group and is stored under one of them, so it follows them through a rescale.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Pulse, each_key};
use crate::value::encoding::{self, Reader};
use crate::{Collector, Error, Keeps, Key, Result, State, StateValue, Value};

/// The most keys that are listed in memory, and the most bytes that their texts may take.
const MAX_KEYS: usize = 1 << 17;
const MAX_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Chunk {
    /// Each key group that has had a key keeps one such chunk, if only an empty one. It shows that
    /// the checkpoint lists its changes, as those of release 0.1.0 do not.
    stays: bool,
    /// The length and the bytes of each key, or null.
    keys: Value,
}

/// Whether a task knows all of its changed keys.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Knowledge {
    /// It has not looked at what was restored.
    Unread,
    /// Some are only in chunks.
    Stored,
    /// All are in memory.
    Listed,
}

/// One task's changed keys. A key may come more than once.
#[derive(Debug)]
pub struct ChangedKeys {
    state: State<Chunk>,
    knowledge: Knowledge,
    listed: Vec<Key>,
    bytes: usize,
    /// How many of the listed keys are also in chunks, and the keys under which those are stored.
    saved: usize,
    chunks: Vec<Key>,
    /// For each key group, whether it has a chunk that stays, or is about to get one.
    is_marked: Vec<bool>,
    to_mark: Vec<Key>,
}

impl ChangedKeys {
    /// Keeps its chunks in the state called `name`.
    pub const fn new(name: &'static str) -> Self {
        Self {
            state: State::new(name),
            knowledge: Knowledge::Unread,
            listed: Vec::new(),
            bytes: 0,
            saved: 0,
            chunks: Vec::new(),
            is_marked: Vec::new(),
            to_mark: Vec::new(),
        }
    }

    /// Declares the state called `name`.
    pub fn declare(name: &'static str, keeps: &mut Keeps) {
        keeps.state(State::<Chunk>::new(name));
    }

    /// Adds a key.
    #[inline]
    pub fn insert(&mut self, key: Key, out: &mut Collector) -> Result<()> {
        if !self.mark(key.group) {
            self.to_mark.push(key.clone());
        }
        self.bytes += key.bytes.len();
        self.listed.push(key);
        if self.listed.len() >= MAX_KEYS || self.bytes >= MAX_BYTES {
            self.write_chunks(out)?;
            self.forget_listed();
            if self.knowledge == Knowledge::Listed {
                self.knowledge = Knowledge::Stored;
            }
        }
        Ok(())
    }

    /// Returns whether the group was marked before.
    #[inline]
    fn mark(&mut self, group: u32) -> bool {
        let group = group as usize;
        if group >= self.is_marked.len() {
            self.is_marked.resize(group + 1, false);
        }
        std::mem::replace(&mut self.is_marked[group], true)
    }

    fn forget_listed(&mut self) {
        self.listed.clear();
        self.chunks.clear();
        self.bytes = 0;
        self.saved = 0;
    }

    /// Reads what was restored, the first time that it is called. If that is no list of changes, it
    /// lists each key of `values` whose value `has_changed`. Call it before any of the methods below.
    pub fn recover<T: StateValue>(
        &mut self,
        values: State<T>,
        out: &mut Collector,
        has_changed: impl Fn(&T) -> bool,
    ) -> Result<()> {
        if self.knowledge != Knowledge::Unread {
            return Ok(());
        }
        let mut marked = BTreeSet::new();
        each_key(self.state, out, |key, out| {
            let stays = out.state(self.state).read(&key, |chunk| chunk.stays)?;
            marked.extend((stays == Some(true)).then_some(key.group));
            Ok(())
        })?;
        self.to_mark.retain(|key| !marked.contains(&key.group));
        marked.iter().for_each(|group| _ = self.mark(*group));
        if marked.is_empty() {
            self.discard_chunks(out)?;
            self.forget_listed();
            each_key(values, out, |key, out| {
                match out.state(values).read(&key, &has_changed)? {
                    Some(true) => self.insert(key, out),
                    _ => {
                        let is_marked = self.mark(key.group);
                        self.to_mark.extend((!is_marked).then_some(key));
                        Ok(())
                    }
                }
            })?;
        }
        self.knowledge = Knowledge::Stored;
        Ok(())
    }

    /// Removes what a bolt that listed its changes has left to one that does not. It needs no
    /// [`recover`](Self::recover).
    pub fn discard(&mut self, out: &mut Collector) -> Result<()> {
        if self.knowledge == Knowledge::Unread {
            self.discard_chunks(out)?;
            self.knowledge = Knowledge::Listed;
        }
        Ok(())
    }

    fn discard_chunks(&self, out: &mut Collector) -> Result<()> {
        each_key(self.state, out, |key, out| out.state(self.state).delete(&key).map(drop))
    }

    /// Puts the list in the checkpoint that is being taken.
    pub fn save(&mut self, out: &mut Collector) -> Result<()> {
        while let Some(key) = self.to_mark.last() {
            out.state(self.state).update(key, |chunk| chunk.stays = true)?;
            self.to_mark.pop();
        }
        self.write_chunks(out)
    }

    fn write_chunks(&mut self, out: &mut Collector) -> Result<()> {
        let mut groups = BTreeMap::new();
        for key in &self.listed[self.saved..] {
            let (_, bytes) = groups.entry(key.group).or_insert_with(|| (key, Vec::new()));
            encoding::store_bytes(&key.bytes, bytes);
        }
        for (first, mut bytes) in groups.into_values() {
            out.state(self.state).update(first, |chunk| match &mut chunk.keys {
                Value::Bytes(earlier) => earlier.append(&mut bytes),
                none => *none = Value::Bytes(bytes),
            })?;
            self.chunks.push(first.clone());
        }
        self.saved = self.listed.len();
        Ok(())
    }

    /// Visits each key, and forgets it.
    pub fn drain(
        &mut self,
        out: &mut Collector,
        mut visit: impl FnMut(&Key, &mut Collector) -> Result<()>,
    ) -> Result<()> {
        if self.knowledge == Knowledge::Listed {
            self.chunks.iter().try_for_each(|place| self.take_chunk(place, out).map(drop))?;
            self.saved = 0;
        } else {
            let mut pulse = Pulse::default();
            each_key(self.state, out, |place, out| {
                let Value::Bytes(keys) = self.take_chunk(&place, out)? else { return Ok(()) };
                let mut reader = Reader(&keys);
                while !reader.0.is_empty() {
                    let bytes = reader.sized().ok_or_else(malformed)?.into();
                    pulse.step(out);
                    visit(&Key { group: place.group, bytes }, out)?;
                }
                Ok(())
            })?;
            self.knowledge = Knowledge::Listed;
        }
        self.listed[self.saved..].iter().try_for_each(|key| visit(key, out))?;
        self.forget_listed();
        Ok(())
    }

    fn take_chunk(&self, place: &Key, out: &mut Collector) -> Result<Value> {
        if out.state(self.state).read(place, |chunk| chunk.keys != Value::Null)? != Some(true) {
            return Ok(Value::Null);
        }
        out.state(self.state).modify(place, |slot| {
            let keys = slot.as_mut().map(|chunk| std::mem::take(&mut chunk.keys));
            slot.take_if(|chunk| !chunk.stays);
            keys.unwrap_or_default()
        })
    }
}

fn malformed() -> Error {
    Error::fatal("a list of changed keys is malformed")
}
