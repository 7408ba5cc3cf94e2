//! What the views of values, maps and lists share: the way from a key to its cell.

use super::StateValue;
use super::cells::Cell;
use super::items::Source;
use super::key::{AsKey, Key, Keys};
use super::slot::Slot;
use super::table::Table;
use super::task::TaskState;
use crate::{Result, Timestamp};

/// One state of the task that is being called.
#[derive(derive_more::Debug)]
#[debug("{name:?}")]
pub(crate) struct Access<'a> {
    pub name: &'static str,
    pub task: &'a mut TaskState,
    pub keys: &'a mut Keys,
    pub now: Timestamp,
}

/// A place among a task's keys, for [`StateView::next_key`](crate::StateView::next_key). The default
/// is before the first.
#[derive(Debug, Clone)]
pub struct Cursor {
    /// The head at which the next page starts, if there is one.
    next_page: Option<u64>,
    /// What is left of the current page, last first.
    keys: Vec<Key>,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { next_page: Some(0), keys: Vec::new() }
    }
}

impl Access<'_> {
    #[inline]
    pub(super) fn read<C: Cell, R>(
        &mut self,
        key: &impl AsKey,
        look: impl FnOnce(&mut C, &mut Source<'_>) -> Result<R>,
    ) -> Result<R> {
        self.task.with(self.name, key.locate(self.keys)?, self.now, look)
    }

    /// A change that fails has changed nothing.
    #[inline]
    pub(super) fn write<C: Cell, R>(
        &mut self,
        key: &impl AsKey,
        change: impl FnOnce(&mut C, &mut Source<'_>) -> Result<R>,
    ) -> Result<R> {
        self.keys.writes += 1;
        self.read(key, change).inspect_err(|_| self.keys.writes -= 1)
    }

    /// Changes a value. Most changes are to one that has just been changed, and those take a short cut.
    #[inline]
    pub(super) fn modify<T: StateValue, R>(
        &mut self,
        key: &impl AsKey,
        change: impl FnOnce(&mut Option<T>) -> R,
    ) -> Result<R> {
        self.keys.writes += 1;
        let Self { name, task, keys, now } = self;
        let key = key.locate(keys)?;
        let slot = task.keyed::<Slot<T>>(name)?.plain_cell(key);
        let Some(place) = slot.and_then(Slot::change_again) else {
            let change = |slot: &mut Slot<T>, source: &mut Source<'_>| {
                Ok(slot.change(source.expiry, change))
            };
            return task.with(name, key, *now, change).inspect_err(|_| keys.writes -= 1);
        };
        let result = change(place);
        if place.is_none() {
            // The cache drops a cell that is vacant when it has lent it.
            task.with(name, key, *now, |_: &mut Slot<T>, _| Ok(()))?;
        }
        Ok(result)
    }

    pub(super) fn next_key<C: Cell>(&mut self, cursor: &mut Cursor) -> Result<Option<Key>> {
        loop {
            while let Some(key) = cursor.keys.last() {
                let table = self.task.keyed::<C>(self.name)?;
                let stored = table.stored_key(key.located(), self.now);
                if table.gauge.is_due() {
                    self.task.keep_within_limit(self.now);
                }
                let stored = self.task.note_failure(stored)?;
                cursor.keys.pop();
                if stored.is_some() {
                    return Ok(stored);
                }
            }
            let Some(from) = cursor.next_page else { return Ok(None) };
            let page = self.task.keyed::<C>(self.name)?.page_of_keys(from);
            (cursor.keys, cursor.next_page) = self.task.note_failure(page)?;
        }
    }
}
