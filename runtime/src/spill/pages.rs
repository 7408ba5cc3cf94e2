//! A key's value together with the pages that its lists have moved out of it.

use serde::{Deserialize, Serialize};

use super::Item;
use crate::{AsKey, Collector, Error, Keeps, Key, MapState, Result, State, StateValue};

/// A child of an index: a position that none of its items is before, and its id. The position of an
/// index's first child means nothing.
pub(super) type Child = (i64, u64);

/// A node of a tree. None is empty.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Page<T> {
    Items(Vec<T>),
    Index(Vec<Child>),
}

/// A key's value that holds [`Paged`](super::Paged) lists.
pub trait Head: StateValue {
    /// What its lists hold.
    type Item: Item;

    /// Whether any of it lies outside the value.
    fn is_paged(&self) -> bool;

    /// Moves the contents out, and leaves a value that is cheap to make.
    fn take(&mut self) -> Self;
}

/// Names a state of [`Head`]s, and the map of their pages.
#[derive(derive_more::Debug)]
#[debug("Paged{heads:?}")]
pub struct PagedState<H: Head> {
    /// The values, for calls that need no page.
    pub heads: State<H>,
    pages: MapState<u64, Page<H::Item>>,
}

impl<H: Head> PagedState<H> {
    /// The map of pages is called `pages`.
    pub const fn new(heads: State<H>, pages: &'static str) -> Self {
        Self { heads, pages: MapState::new(pages) }
    }

    /// Declares both states.
    pub fn declare(&self, keeps: &mut Keeps) {
        keeps.state(self.heads).map(self.pages);
    }

    /// Looks at a key's value, if it has one.
    #[inline]
    pub fn read<R>(
        &self,
        key: &impl AsKey,
        out: &mut Collector,
        mut look: impl FnMut(&H, &mut Pages<'_, H::Item>) -> Result<R>,
    ) -> Result<Option<R>> {
        let direct = |head: &H| (!head.is_paged()).then(|| look(head, &mut Pages::none()));
        match out.state(self.heads).read(key, direct)? {
            Some(None) => {}
            looked => return looked.flatten().transpose(),
        }
        let key = out.key(key)?;
        let head = out.state(self.heads).get(&key)?;
        head.map(|head| look(&head, &mut self.pages(&key, out))).transpose()
    }

    /// Sets, changes or deletes a key's value. A value that is not paged is changed in place, and
    /// cannot make pages.
    #[inline]
    pub fn change<R>(
        &self,
        key: &impl AsKey,
        out: &mut Collector,
        mut change: impl FnMut(&mut Option<H>, &mut Pages<'_, H::Item>) -> Result<R>,
    ) -> Result<R> {
        let outcome = out.state(self.heads).modify(key, |slot| match slot {
            Some(head) if head.is_paged() => Err(Box::new(head.take())),
            _ => Ok(change(slot, &mut Pages::none())),
        })?;
        outcome.unwrap_or_else(|head| self.lend(Some(*head), key, out, change))
    }

    /// Changes a key's value, if it has one, so that it can make pages.
    pub fn tend(
        &self,
        key: &impl AsKey,
        out: &mut Collector,
        mut tend: impl FnMut(&mut H, &mut Pages<'_, H::Item>) -> Result<()>,
    ) -> Result<()> {
        let head = out.state(self.heads).edit(key, H::take)?;
        self.lend(head, key, out, |slot, pages| slot.iter_mut().try_for_each(|it| tend(it, pages)))
    }

    /// Changes a value that has been taken out of its state, and puts it back.
    fn lend<R>(
        &self,
        mut head: Option<H>,
        key: &impl AsKey,
        out: &mut Collector,
        change: impl FnOnce(&mut Option<H>, &mut Pages<'_, H::Item>) -> Result<R>,
    ) -> Result<R> {
        let result = out.key(key).and_then(|key| change(&mut head, &mut self.pages(&key, out)));
        out.state(self.heads).modify(key, |slot| *slot = head)?;
        result
    }

    fn pages<'a>(&self, key: &'a Key, out: &'a mut Collector) -> Pages<'a, H::Item> {
        Pages(Some(Home { out, key, map: self.pages }))
    }
}

/// The way to one key's pages.
#[derive(derive_more::Debug)]
#[debug("Pages")]
pub struct Pages<'a, T>(Option<Home<'a, T>>);

struct Home<'a, T> {
    out: &'a mut Collector,
    key: &'a Key,
    map: MapState<u64, Page<T>>,
}

impl<'a, T: Item> Pages<'a, T> {
    /// For a list that has no pages, and is not to make any.
    #[inline]
    pub fn none() -> Self {
        Self(None)
    }

    /// The collector and the key, unless the value is being changed in place.
    pub fn collector(&mut self) -> Option<(&mut Collector, &Key)> {
        self.0.as_mut().map(|home| (&mut *home.out, home.key))
    }

    fn home(&mut self) -> Result<&mut Home<'a, T>> {
        self.0.as_mut().ok_or_else(missing)
    }

    /// Fails if the page is missing, or if `look` finds nothing in it.
    pub(super) fn read<R>(
        &mut self,
        id: u64,
        look: impl FnOnce(&Page<T>) -> Option<R>,
    ) -> Result<R> {
        let Home { out, key, map } = self.home()?;
        out.map(*map).read(*key, &id, look)?.flatten().ok_or_else(missing)
    }

    pub(super) fn read_items<R>(&mut self, id: u64, look: impl FnOnce(&[T]) -> R) -> Result<R> {
        self.read(id, |page| if let Page::Items(items) = page { Some(look(items)) } else { None })
    }

    /// Changes a page of items, and removes it if that leaves it empty.
    pub(super) fn edit_items<R>(
        &mut self,
        id: u64,
        change: impl FnOnce(&mut Vec<T>) -> R,
    ) -> Result<R> {
        self.edit(id, |page| if let Page::Items(items) = page { Some(change(items)) } else { None })
    }

    /// Changes an index, and removes it if that leaves it empty.
    pub(super) fn edit_index<R>(
        &mut self,
        id: u64,
        change: impl FnOnce(&mut Vec<Child>) -> R,
    ) -> Result<R> {
        self.edit(id, |page| if let Page::Index(index) = page { Some(change(index)) } else { None })
    }

    fn edit<R>(&mut self, id: u64, change: impl FnOnce(&mut Page<T>) -> Option<R>) -> Result<R> {
        let Home { out, key, map } = self.home()?;
        let changed = out.map(*map).modify(*key, id, |slot| {
            let result = change(slot.as_mut()?);
            slot.take_if(|page| match page {
                Page::Items(items) => items.is_empty(),
                Page::Index(index) => index.is_empty(),
            });
            result
        })?;
        changed.ok_or_else(missing)
    }

    pub(super) fn put(&mut self, id: u64, page: Page<T>) -> Result<()> {
        let Home { out, key, map } = self.home()?;
        out.map(*map).put(*key, id, page)
    }
}

#[cold]
pub(super) fn missing() -> Error {
    Error::fatal("a page of a key's state is missing or malformed")
}
