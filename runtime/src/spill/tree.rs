//! A B+ tree whose nodes are pages. It finds, adds and removes whole leaves.
//!
//! A page goes when it is empty, and is never merged with another.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Item;
use super::pages::{Child, Page, Pages, missing};
use crate::Result;

/// An index is halved once it has more children than this.
const MAX_CHILDREN: usize = 128;
/// No tree grows this deep, so a longer path is a loop.
const MAX_DEPTH: usize = 16;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Tree {
    root: u64,
    next_id: u64,
}

/// The way from the root to a leaf.
#[derive(Debug, Clone, Default)]
pub(super) struct Path {
    /// Each index on the way, and the place of the child that is taken.
    steps: SmallVec<[(u64, usize); 4]>,
    pub leaf: u64,
}

impl Path {
    pub fn is_first(&self) -> bool {
        self.steps.iter().all(|(_, place)| *place == 0)
    }

    /// Goes down from the page `id`. Of an index's children it takes the last whose position
    /// `is_passed`, or else the first.
    fn descend<T: Item>(
        mut self,
        mut id: u64,
        pages: &mut Pages<'_, T>,
        is_passed: impl Fn(i64) -> bool,
    ) -> Result<Self> {
        while self.steps.len() < MAX_DEPTH {
            let step = pages.read(id, |page| {
                let Page::Index(children) = page else { return Some(None) };
                let place = children.get(1..)?.partition_point(|child| is_passed(child.0));
                Some(Some((place, children[place].1)))
            })?;
            let Some((place, child)) = step else { return Ok(Self { leaf: id, ..self }) };
            self.steps.push((id, place));
            id = child;
        }
        Err(missing())
    }

    /// The leaf that comes `by` one place later, or earlier if that is negative.
    pub fn neighbour<T: Item>(
        mut self,
        by: isize,
        pages: &mut Pages<'_, T>,
    ) -> Result<Option<Self>> {
        while let Some((id, place)) = self.steps.pop() {
            let Some(place) = place.checked_add_signed(by) else { continue };
            let sibling = pages.read(id, |page| match page {
                Page::Index(children) => Some(children.get(place).copied()),
                Page::Items(_) => None,
            })?;
            if let Some((_, child)) = sibling {
                self.steps.push((id, place));
                return self.descend(child, pages, |_| by < 0).map(Some);
            }
        }
        Ok(None)
    }
}

impl Tree {
    /// A tree of one leaf, whose pages have ids from `first_id` on.
    pub fn new<T: Item>(first_id: u64, items: Vec<T>, pages: &mut Pages<'_, T>) -> Result<Self> {
        let mut tree = Self { root: first_id, next_id: first_id };
        tree.store(Page::Items(items), pages)?;
        Ok(tree)
    }

    fn store<T: Item>(&mut self, page: Page<T>, pages: &mut Pages<'_, T>) -> Result<u64> {
        let id = self.next_id;
        self.next_id += 1;
        pages.put(id, page).map(|()| id)
    }

    /// The last leaf whose start `is_passed`, or else the first.
    pub fn find<T: Item>(
        &self,
        pages: &mut Pages<'_, T>,
        is_passed: impl Fn(i64) -> bool,
    ) -> Result<Path> {
        Path::default().descend(self.root, pages, is_passed)
    }

    /// Adds a leaf behind another, unless it has no items.
    pub fn add_after<T: Item>(
        &mut self,
        path: &Path,
        items: Vec<T>,
        pages: &mut Pages<'_, T>,
    ) -> Result<()> {
        let Some(start) = items.first().map(T::position) else { return Ok(()) };
        let mut child: Child = (start, self.store(Page::Items(items), pages)?);
        for &(id, place) in path.steps.iter().rev() {
            let later = pages.edit_index(id, |children| {
                children.insert(place + 1, child);
                (children.len() > MAX_CHILDREN).then(|| children.split_off(MAX_CHILDREN / 2))
            })?;
            let Some(later) = later else { return Ok(()) };
            child = (later[0].0, self.store(Page::Index(later), pages)?);
        }
        self.root = self.store(Page::Index(vec![(i64::MIN, self.root), child]), pages)?;
        Ok(())
    }

    /// Forgets a leaf that has been emptied. Gives what is left of the tree.
    pub fn without<T: Item>(self, path: &Path, pages: &mut Pages<'_, T>) -> Result<Option<Self>> {
        for &(id, place) in path.steps.iter().rev() {
            let has_others = pages.edit_index(id, |children| {
                children.remove(place);
                !children.is_empty()
            })?;
            if has_others {
                return Ok(Some(self));
            }
        }
        Ok(None)
    }
}
