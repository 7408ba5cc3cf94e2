//! All that a checkpoint holds of one task.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use storm_topology::checkpoint::RECORDS;
use storm_topology::state::TIMERS;

use super::groups::{Frozen, Table, damaged};
use super::key::{Key, Located};
use super::timers::Timers;
use super::{Entries, Keeps};
use crate::value::encoding::{self, Reader};
use crate::{Result, Timestamp, Value};

/// A task's keyed states and timers.
#[derive(Default)]
pub(crate) struct TaskState {
    pub groups: Range<u32>,
    tables: Vec<(&'static str, Box<dyn Table>)>,
    pub timers: Option<Timers>,
}

impl TaskState {
    pub fn new(keeps: &Keeps, groups: Range<u32>) -> Self {
        Self {
            tables: keeps.tables.iter().map(|(name, make)| (*name, make(groups.clone()))).collect(),
            timers: keeps.spec.keyed.contains_key(TIMERS).then(|| Timers::new(groups.clone())),
            groups,
        }
    }

    #[inline]
    pub(super) fn table<T: Table>(&mut self, name: &'static str) -> Option<&mut T> {
        let named = |it: &str| std::ptr::eq(it, name) || it == name;
        let (_, table) = self.tables.iter_mut().find(|(it, _)| named(it))?;
        (&mut **table as &mut dyn Any).downcast_mut()
    }

    /// The key with the types that its tuples have had, if it has a value in any state.
    pub fn stored_key(&self, key: Located<'_>) -> Option<Key> {
        self.tables.iter().find_map(|(_, table)| table.stored_key(key))
    }

    /// A timer has the types of the tuple that set it, which may have been any of its key's.
    pub fn as_stored(&self, key: Key) -> Key {
        self.stored_key(key.located()).unwrap_or(key)
    }

    pub fn tables(&mut self) -> impl Iterator<Item = (&'static str, &mut dyn Table)> {
        let timers = self.timers.as_mut().map(|timers| (TIMERS, timers as &mut dyn Table));
        self.tables.iter_mut().map(|(name, table)| (*name, &mut **table)).chain(timers)
    }
}

/// What a task keeps that has no key. Stored as five tagged values, or as nothing if it is blank.
#[derive(Debug, Clone, Default)]
pub(crate) struct TaskSnapshot {
    pub entries: Entries,
    /// The watermark of the task's input.
    pub seen: Option<Timestamp>,
    /// The watermark of the task's output.
    pub sent: Option<Timestamp>,
    /// The task's input had ended for good, and its `finish` had run.
    pub finished: bool,
    /// How far the task's windows have closed. In a record of four values, that is as far as `seen`.
    pub closed: Option<Timestamp>,
}

impl TaskSnapshot {
    /// Folds in another task's stored snapshot, since any task may inherit from any other.
    pub fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let mut reader = Reader(bytes);
        let [Some(seen), Some(sent), Some(Value::Bool(finished)), Some(Value::Map(entries))] =
            [(); 4].map(|()| reader.stored())
        else {
            return Err(damaged());
        };
        let time = |value| if let Value::Timestamp(time) = value { Some(time) } else { None };
        let seen = time(seen);
        let closed =
            if reader.0.is_empty() { seen } else { time(reader.stored().ok_or_else(damaged)?) };
        self.seen = self.seen.max(seen);
        self.sent = self.sent.max(time(sent));
        self.closed = self.closed.max(closed);
        self.finished |= finished;
        Arc::make_mut(&mut self.entries.values).extend(entries);
        Ok(())
    }
}

impl Frozen for TaskSnapshot {
    fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        let Self { entries, seen, sent, finished, closed } = self;
        if entries.is_empty() && seen.or(*sent).is_none() && !finished {
            return Ok(());
        }
        let [seen, sent, closed] =
            [seen, sent, closed].map(|time| time.map_or(Value::Null, Value::Timestamp));
        let entries = Value::Map((*entries.values).clone());
        [seen, sent, (*finished).into(), entries, closed]
            .iter()
            .try_for_each(|it| encoding::store(it, out))
    }
}

/// Whether a sink's entries list any output. It is stored as one byte, or as nothing if they do not,
/// so that a manifest shows it.
pub(crate) struct Unpublished(pub bool);

impl Frozen for Unpublished {
    fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        out.extend(self.0.then_some(1));
        Ok(())
    }
}
