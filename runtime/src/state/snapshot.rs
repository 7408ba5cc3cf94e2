//! What a checkpoint holds of one task beside its keyed state.

use std::sync::Arc;

use super::Entries;
use super::sorted::malformed;
use crate::value::encoding::{self, Reader};
use crate::{Result, Timestamp, Value, ValueRef};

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
            return Err(malformed());
        };
        let time = |value| if let Value::Timestamp(time) = value { Some(time) } else { None };
        let seen = time(seen);
        let closed =
            if reader.0.is_empty() { seen } else { time(reader.stored().ok_or_else(malformed)?) };
        self.seen = self.seen.max(seen);
        self.sent = self.sent.max(time(sent));
        self.closed = self.closed.max(closed);
        self.finished |= finished;
        Arc::make_mut(&mut self.entries.values).extend(entries);
        Ok(())
    }

    /// The stored form of a snapshot that has nothing but this entry.
    pub fn of_blob(name: &str, bytes: &[u8]) -> Vec<u8> {
        let mut out = Vec::with_capacity(bytes.len() + name.len() + 32);
        for value in [ValueRef::Null, ValueRef::Null, ValueRef::Bool(false)] {
            encoding::write(value, &mut out);
        }
        out.push(encoding::tag::MAP);
        out.extend(1u32.to_le_bytes());
        encoding::store_bytes(name.as_bytes(), &mut out);
        encoding::write(ValueRef::Bytes(bytes), &mut out);
        out
    }

    pub fn write(&self, out: &mut Vec<u8>) -> Result<()> {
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
