//! A sorted list whose latest items are in its key's value, and whose earlier ones are in pages.
//!
//! A short list has no pages, and is stored as a plain list. A list that grows at its end writes each
//! page once. Any other change rewrites one page.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

use super::pages::Pages;
use super::tree::{Path, Tree};
use crate::{Result, StateValue};

/// The most items in a page, or in a value, and about the most memory that several there may take.
const MAX_ITEMS: usize = 128;
const MAX_BYTES: usize = 64 << 10;
/// Items that weigh no more than this fill a page by their number, and so need not be weighed.
pub const LIGHT_ITEM_BYTES: usize = MAX_BYTES / MAX_ITEMS;

/// What a [`Paged`] list holds.
pub trait Item: StateValue {
    /// What the list is sorted by. It must not change.
    fn position(&self) -> i64;
}

/// A list in the order of its items' positions, and of their arrival where those are equal.
#[derive(Debug, Clone)]
pub struct Paged<T> {
    tree: Option<Tree>,
    /// The items between those of the tree and the last.
    recent: Vec<T>,
    /// Only an empty list has none. Most lists have no other, and so need no allocation.
    last: Option<T>,
}

/// Some neighbouring items of a list. It is valid until an item is added or removed.
#[derive(Debug)]
pub struct Block(Place);

#[derive(Debug)]
enum Place {
    Page(Box<Path>),
    Recent,
    Last,
}

/// The place among sorted items of the first that is at or after `from`.
#[inline]
pub fn since<T: Item>(items: &[T], from: i64) -> usize {
    // Most calls are about the first item, and a search would miss the cache at each step.
    if items.first().is_none_or(|first| first.position() >= from) {
        return 0;
    }
    items.partition_point(|item| item.position() < from)
}

/// The number of sorted items that are at or before `at`.
#[inline]
fn count_up_to<T: Item>(items: &[T], at: i64) -> usize {
    at.checked_add(1).map_or(items.len(), |after| since(items, after))
}

fn is_overfull<T>(items: &[T], weigh: impl Fn(&T) -> usize) -> bool {
    items.len() > MAX_ITEMS || items.iter().map(weigh).sum::<usize>() > MAX_BYTES
}

impl<T> Default for Paged<T> {
    fn default() -> Self {
        Self { tree: None, recent: Vec::new(), last: None }
    }
}

impl<T: Item> From<Vec<T>> for Paged<T> {
    fn from(mut items: Vec<T>) -> Self {
        items.sort_by_key(T::position);
        let last = items.pop();
        let recent = if items.is_empty() { Vec::new() } else { items };
        Self { tree: None, recent, last }
    }
}

impl<T: Item> Paged<T> {
    /// Whether it has pages.
    #[inline]
    pub fn is_paged(&self) -> bool {
        self.tree.is_some()
    }

    /// The items of a list that has no pages.
    pub fn into_items(self) -> impl Iterator<Item = T> {
        debug_assert!(!self.is_paged());
        self.recent.into_iter().chain(self.last)
    }

    /// The last item, which is never in a page.
    #[inline]
    pub fn last(&self) -> Option<&T> {
        self.last.as_ref()
    }

    /// See [`last`](Self::last).
    #[inline]
    pub fn last_mut(&mut self) -> Option<&mut T> {
        self.last.as_mut()
    }

    /// The first block that may have an item at or after `from`.
    #[inline]
    pub fn first_block(&self, from: i64, pages: &mut Pages<'_, T>) -> Result<Block> {
        let first_held = self.recent.first().or(self.last.as_ref());
        Ok(Block(match &self.tree {
            Some(tree) if first_held.is_some_and(|first| from <= first.position()) => {
                Place::Page(tree.find(pages, |start| start < from)?.into())
            }
            _ if self.recent.is_empty() => Place::Last,
            _ => Place::Recent,
        }))
    }

    /// The block that follows another.
    #[inline]
    pub fn next_block(&self, block: Block, pages: &mut Pages<'_, T>) -> Result<Option<Block>> {
        Ok(Some(Block(match block.0 {
            Place::Page(path) => {
                path.neighbour(1, pages)?.map_or(Place::Recent, |next| Place::Page(next.into()))
            }
            Place::Recent => Place::Last,
            Place::Last => return Ok(None),
        })))
    }

    /// The block that an item at `at` would be added to.
    #[inline]
    fn block_of(&self, at: i64, pages: &mut Pages<'_, T>) -> Result<Block> {
        Ok(Block(match &self.tree {
            _ if self.last.as_ref().is_none_or(|last| last.position() <= at) => Place::Last,
            Some(tree) if self.recent.first().is_none_or(|first| at < first.position()) => {
                Place::Page(tree.find(pages, |start| start <= at)?.into())
            }
            _ => Place::Recent,
        }))
    }

    /// Looks at a block's items.
    #[inline]
    pub fn read<R>(
        &self,
        block: &Block,
        pages: &mut Pages<'_, T>,
        look: impl FnOnce(&[T]) -> R,
    ) -> Result<R> {
        match &block.0 {
            Place::Page(path) => pages.read_items(path.leaf, look),
            Place::Recent => Ok(look(&self.recent)),
            Place::Last => Ok(look(self.last.as_slice())),
        }
    }

    /// Changes a block's items. The next checkpoint writes them all.
    #[inline]
    pub fn edit<R>(
        &mut self,
        block: &Block,
        pages: &mut Pages<'_, T>,
        change: impl FnOnce(&mut [T]) -> R,
    ) -> Result<R> {
        match &block.0 {
            Place::Page(path) => pages.edit_items(path.leaf, |items| change(items)),
            Place::Recent => Ok(change(&mut self.recent)),
            Place::Last => Ok(change(self.last.as_mut_slice())),
        }
    }

    /// The first result that `look` gives for the items at or after `from`.
    #[inline]
    pub fn find_map<R>(
        &self,
        from: i64,
        pages: &mut Pages<'_, T>,
        mut look: impl FnMut(&T) -> Option<R>,
    ) -> Result<Option<R>> {
        let mut next = Some(self.first_block(from, pages)?);
        while let Some(block) = next {
            let find = |items: &[T]| items[since(items, from)..].iter().find_map(&mut look);
            if let Some(found) = self.read(&block, pages, find)? {
                return Ok(Some(found));
            }
            next = self.next_block(block, pages)?;
        }
        Ok(None)
    }

    /// Looks at the last item at or before `at`.
    #[inline]
    pub fn up_to<R>(
        &self,
        at: i64,
        pages: &mut Pages<'_, T>,
        look: impl Fn(&T) -> R,
    ) -> Result<Option<R>> {
        let find = |items: &[T]| items[..count_up_to(items, at)].last().map(&look);
        let block = self.block_of(at, pages)?;
        match (self.read(&block, pages, find)?, block.0) {
            // The items with which this page began have been removed.
            (None, Place::Page(path)) => match path.neighbour(-1, pages)? {
                Some(before) => pages.read_items(before.leaf, find),
                None => Ok(None),
            },
            (found, _) => Ok(found),
        }
    }

    /// Changes the item at `position`, in a list where no two share one.
    #[inline]
    pub fn edit_at<R>(
        &mut self,
        position: i64,
        pages: &mut Pages<'_, T>,
        change: impl FnOnce(&mut T) -> R,
    ) -> Result<Option<R>> {
        let block = self.block_of(position, pages)?;
        self.edit(&block, pages, |items| {
            let place = since(items, position);
            items.get_mut(place).filter(|item| item.position() == position).map(change)
        })
    }

    /// Adds an item behind those with the same position. Returns whether it is the first.
    #[inline]
    pub fn insert(&mut self, item: T, pages: &mut Pages<'_, T>) -> Result<bool> {
        let at = item.position();
        let insert = |items: &mut Vec<T>, item| {
            let place = count_up_to(items, at);
            items.insert(place, item);
            place == 0
        };
        match self.block_of(at, pages)?.0 {
            Place::Last => {
                let before = self.last.replace(item);
                let is_first = before.is_none();
                self.recent.extend(before);
                Ok(is_first)
            }
            Place::Recent => Ok(insert(&mut self.recent, item)),
            Place::Page(path) => {
                let is_first = pages.edit_items(path.leaf, |items| insert(items, item))?;
                self.halve_if_overfull(&path, pages, |_| 0)?;
                Ok(is_first && path.is_first())
            }
        }
    }

    /// Removes the item at `position`, in a list where no two share one.
    pub fn remove(&mut self, position: i64, pages: &mut Pages<'_, T>) -> Result<Option<T>> {
        let block = self.block_of(position, pages)?;
        let place = self.read(&block, pages, |items| {
            let place = since(items, position);
            items.get(place).is_some_and(|item| item.position() == position).then_some(place)
        })?;
        let Some(place) = place else { return Ok(None) };
        Ok(self.take(block, place..place + 1, pages)?.pop())
    }

    /// Removes some of the first items for as long as they are `over`. It gives none only if the
    /// first is not.
    pub fn take_first(
        &mut self,
        pages: &mut Pages<'_, T>,
        is_over: impl Fn(&T) -> bool,
    ) -> Result<SmallVec<[T; 1]>> {
        let block = self.first_block(i64::MIN, pages)?;
        match self.read(&block, pages, |items| items.iter().take_while(|it| is_over(it)).count())? {
            0 => Ok(SmallVec::new()),
            count => self.take(block, 0..count, pages),
        }
    }

    /// Removes the items at some places of a block, of which there is at least one.
    fn take(
        &mut self,
        block: Block,
        places: Range<usize>,
        pages: &mut Pages<'_, T>,
    ) -> Result<SmallVec<[T; 1]>> {
        match block.0 {
            Place::Page(path) => {
                let (taken, is_emptied) = pages.edit_items(path.leaf, |items| {
                    (items.drain(places).collect(), items.is_empty())
                })?;
                if let Some(tree) = self.tree.filter(|_| is_emptied) {
                    self.tree = tree.without(&path, pages)?;
                }
                Ok(taken)
            }
            Place::Recent => Ok(self.recent.drain(places).collect()),
            Place::Last => {
                if let Some(tree) = self.tree.filter(|_| self.recent.is_empty()) {
                    let path = tree.find(pages, |_| true)?;
                    self.recent = pages.edit_items(path.leaf, std::mem::take)?;
                    self.tree = tree.without(&path, pages)?;
                }
                Ok(std::mem::replace(&mut self.last, self.recent.pop()).into_iter().collect())
            }
        }
    }

    /// Whether the value holds so many items that it needs a [`balance`](Self::balance).
    #[inline]
    pub fn is_long(&self) -> bool {
        self.recent.len() >= MAX_ITEMS
    }

    /// Whether it may need a [`balance`](Self::balance) after an item has grown, or a heavy one has
    /// been added. `weigh` gives an item's bytes.
    pub fn may_be_heavy(&self, weigh: impl Fn(&T) -> usize) -> bool {
        self.is_paged() || is_overfull(&self.recent, weigh)
    }

    /// Moves items from the value to pages if it has too many, and halves the page with the position
    /// `at` if that has. Lists that share a value must have different `number`s.
    pub fn balance(
        &mut self,
        number: u8,
        at: i64,
        pages: &mut Pages<'_, T>,
        weigh: impl Fn(&T) -> usize,
    ) -> Result<()> {
        if let Place::Page(path) = self.block_of(at, pages)?.0 {
            self.halve_if_overfull(&path, pages, &weigh)?;
        }
        if !self.is_long() && !is_overfull(&self.recent, &weigh) {
            return Ok(());
        }
        let mut rest = std::mem::take(&mut self.recent).into_iter().peekable();
        while rest.peek().is_some() {
            let mut items = Vec::new();
            let mut bytes = 0;
            while let Some(item) = rest.next_if(|_| items.len() < MAX_ITEMS && bytes < MAX_BYTES) {
                bytes += weigh(&item);
                items.push(item);
            }
            match &mut self.tree {
                Some(tree) => tree.add_after(&tree.find(pages, |_| true)?, items, pages)?,
                None => self.tree = Some(Tree::new(u64::from(number) << 48, items, pages)?),
            }
        }
        Ok(())
    }

    fn halve_if_overfull(
        &mut self,
        path: &Path,
        pages: &mut Pages<'_, T>,
        weigh: impl Fn(&T) -> usize,
    ) -> Result<()> {
        if let Some(tree) = &mut self.tree
            && pages.read_items(path.leaf, |items| items.len() > 1 && is_overfull(items, weigh))?
        {
            let later = pages.edit_items(path.leaf, |items| items.split_off(items.len() / 2))?;
            tree.add_after(path, later, pages)?;
        }
        Ok(())
    }
}

/// The stored form of a list that has pages.
#[derive(Serialize, Deserialize)]
struct WithTree<L> {
    tree: Tree,
    latest: L,
}

/// The items that a list holds itself.
struct Latest<'a, T>(&'a Paged<T>);

impl<T: Serialize> Serialize for Latest<'_, T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(self.0.recent.iter().chain(&self.0.last))
    }
}

impl<T: Serialize> Serialize for Paged<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.tree {
            Some(tree) => WithTree { tree, latest: Latest(self) }.serialize(to),
            None => Latest(self).serialize(to),
        }
    }
}

impl<'de, T: Item> Deserialize<'de> for Paged<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(StoredForms(PhantomData))
    }
}

struct StoredForms<T>(PhantomData<T>);

impl<'de, T: Item> Visitor<'de> for StoredForms<T> {
    type Value = Paged<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list, or its tree and its latest items")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Paged<T>, A::Error> {
        Vec::<T>::deserialize(SeqAccessDeserializer::new(items)).map(Paged::from)
    }

    fn visit_map<A: MapAccess<'de>>(self, parts: A) -> Result<Paged<T>, A::Error> {
        let stored = WithTree::<Vec<T>>::deserialize(MapAccessDeserializer::new(parts))?;
        Ok(Paged { tree: Some(stored.tree), ..Paged::from(stored.latest) })
    }
}
