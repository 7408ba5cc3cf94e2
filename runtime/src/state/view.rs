//! Reading and writing managed state, one key at a time.

use std::fmt;

use super::key::{AsKey, Key, Keys, Located};
use super::task::TaskState;
use super::values::Values;
use super::{State, StateValue};
use crate::{Error, Result};

/// One task's values of a [`State`], from [`Collector::state`](crate::Collector::state).
///
/// Any call can fail, and lends a value only for the length of a closure. An undeclared state, or a
/// key that belongs to another task, is a fatal error.
pub struct StateView<'a, T> {
    name: &'static str,
    values: Option<&'a mut Values<T>>,
    keys: &'a mut Keys,
}

/// A place among a task's keys, for [`StateView::next_key`]. The default is before the first.
#[derive(Debug, Clone, Default)]
pub struct Cursor {
    next_group: u32,
    keys: Vec<Key>,
}

impl<'a, T: StateValue> StateView<'a, T> {
    #[inline]
    pub(crate) fn new(state: State<T>, task: &'a mut TaskState, keys: &'a mut Keys) -> Self {
        Self { name: state.name, values: task.table(state.name), keys }
    }

    /// A copy of the key's value.
    pub fn get(&mut self, key: &impl AsKey) -> Result<Option<T>> {
        self.read(key, T::clone)
    }

    /// Looks at the key's value, if it has one.
    #[inline]
    pub fn read<R>(&mut self, key: &impl AsKey, look: impl FnOnce(&T) -> R) -> Result<Option<R>> {
        let (values, key) = self.at(key)?;
        Ok(values.get(key)?.map(look))
    }

    /// Changes the key's value in place, if it has one.
    #[inline]
    pub(crate) fn edit<R>(
        &mut self,
        key: &impl AsKey,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<Option<R>> {
        self.keys.writes += 1;
        let (values, key) = self.at(key)?;
        Ok(values.get_mut(key)?.map(change))
    }

    /// Sets the key's value.
    pub fn put(&mut self, key: &impl AsKey, value: T) -> Result<()> {
        self.modify(key, |place| *place = Some(value))
    }

    /// Changes the key's value, which starts as the default.
    #[inline]
    pub fn update<R>(&mut self, key: &impl AsKey, change: impl FnOnce(&mut T) -> R) -> Result<R>
    where
        T: Default,
    {
        self.keys.writes += 1;
        let (values, key) = self.at(key)?;
        values.get_or_default(key).map(change)
    }

    /// Sets, changes or deletes the key's value.
    #[inline]
    pub fn modify<R>(
        &mut self,
        key: &impl AsKey,
        change: impl FnOnce(&mut Option<T>) -> R,
    ) -> Result<R> {
        self.keys.writes += 1;
        let (values, key) = self.at(key)?;
        values.modify(key, change)
    }

    /// Removes the key's value, and returns it.
    pub fn delete(&mut self, key: &impl AsKey) -> Result<Option<T>> {
        self.modify(key, Option::take)
    }

    /// The next key that has a value. The state may be changed between calls: a key that is there
    /// all along comes once, and a new one may or may not come.
    pub fn next_key(&mut self, cursor: &mut Cursor) -> Result<Option<Key>> {
        loop {
            while let Some(key) = cursor.keys.pop() {
                if self.read(&key, |_| ())?.is_some() {
                    return Ok(Some(key));
                }
            }
            let values = self.values.as_ref().ok_or_else(|| undeclared(self.name))?;
            let Some((group, keys)) = values.keys_from(cursor.next_group) else { return Ok(None) };
            *cursor = Cursor { next_group: group + 1, keys };
        }
    }

    #[inline]
    fn at<'k>(&'k mut self, key: &'k impl AsKey) -> Result<(&'k mut Values<T>, Located<'k>)> {
        let values = self.values.as_mut().ok_or_else(|| undeclared(self.name))?;
        Ok((values, key.locate(self.keys)?))
    }
}

#[cold]
fn undeclared(name: &str) -> Error {
    Error::fatal(format_args!("state {name:?} is not in the bolt's `declare`, with this type"))
}

impl<T> fmt::Debug for StateView<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateView").field(&self.name).finish()
    }
}
