//! Reading and writing a state's values, one key at a time.

use std::marker::PhantomData;

use super::StateValue;
use super::access::{Access, Cursor};
use super::key::{AsKey, Key};
use super::slot::Slot;
use crate::Result;

/// One task's values of a [`State`](crate::State), from
/// [`Collector::state`](crate::Collector::state).
///
/// Any call can fail, and lends a value only for the length of a closure. An undeclared state, or a
/// key that belongs to another task, is a fatal error. A file that cannot be read rolls back.
#[derive(derive_more::Debug)]
#[debug("StateView({access:?})")]
pub struct StateView<'a, T> {
    access: Access<'a>,
    values: PhantomData<T>,
}

impl<'a, T: StateValue> StateView<'a, T> {
    #[inline]
    pub(crate) fn new(access: Access<'a>) -> Self {
        Self { access, values: PhantomData }
    }

    /// A copy of the key's value.
    pub fn get(&mut self, key: &impl AsKey) -> Result<Option<T>> {
        self.read(key, T::clone)
    }

    /// Looks at the key's value, if it has one.
    #[inline]
    pub fn read<R>(&mut self, key: &impl AsKey, look: impl FnOnce(&T) -> R) -> Result<Option<R>> {
        self.access.read(key, |slot: &mut Slot<T>, source| Ok(slot.get(source.expiry).map(look)))
    }

    /// Changes the key's value in place, if it has one.
    #[inline]
    pub(crate) fn edit<R>(
        &mut self,
        key: &impl AsKey,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<Option<R>> {
        self.modify(key, |place| place.as_mut().map(change))
    }

    /// Sets the key's value.
    pub fn put(&mut self, key: &impl AsKey, value: T) -> Result<()> {
        self.access.write(key, |slot: &mut Slot<T>, source| {
            slot.change(source.expiry, |place| *place = Some(value));
            slot.weigh();
            Ok(())
        })
    }

    /// Changes the key's value, which starts as the default.
    #[inline]
    pub fn update<R>(&mut self, key: &impl AsKey, change: impl FnOnce(&mut T) -> R) -> Result<R>
    where
        T: Default,
    {
        self.modify(key, |place| change(place.get_or_insert_default()))
    }

    /// Sets, changes or deletes the key's value.
    #[inline]
    pub fn modify<R>(
        &mut self,
        key: &impl AsKey,
        change: impl FnOnce(&mut Option<T>) -> R,
    ) -> Result<R> {
        self.access.modify(key, change)
    }

    /// Removes the key's value, and returns it.
    pub fn delete(&mut self, key: &impl AsKey) -> Result<Option<T>> {
        self.modify(key, Option::take)
    }

    /// The next key that has a value. The state may be changed between calls: a key that is there
    /// all along comes once, and a new one may or may not come.
    pub fn next_key(&mut self, cursor: &mut Cursor) -> Result<Option<Key>> {
        self.access.next_key::<Slot<T>>(cursor)
    }
}
