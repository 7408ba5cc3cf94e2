//! State by key group, in a form whose snapshot costs nothing but a reference to each changed group.
//!
//! A snapshot shares a group with the thread that writes it out. The next change takes the group
//! back, or copies it if that thread is not done with it yet.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::key::{Key, Located};
use crate::{Error, Result};

/// Contents that no longer change, on their way into a checkpoint's file.
pub(crate) trait Frozen: Send + Sync {
    fn write(&self, out: &mut Vec<u8>) -> Result<()>;
}

/// One state of one task, whatever its type.
pub(crate) trait Table: Any + Send {
    /// Passes on each group that has changed since the last call.
    fn freeze(&mut self, take: &mut dyn FnMut(u32, Arc<dyn Frozen>));

    /// Fills a group from what [`Frozen::write`] gave under `version`.
    fn load(&mut self, group: u32, bytes: &[u8], version: u32) -> Result<()>;

    /// Has the next checkpoint write a group anew.
    fn mark_changed(&mut self, group: u32) -> Result<()>;

    /// The key with the types that it is stored with, if it has a value here.
    fn stored_key(&self, _: Located<'_>) -> Option<Key> {
        None
    }
}

pub(super) struct Groups<G> {
    first: u32,
    slots: Vec<Slot<G>>,
}

enum Slot<G> {
    Empty,
    Stored(Arc<G>),
    Changed(G),
}

impl<G: Frozen + Clone + Default + 'static> Groups<G> {
    pub fn new(groups: Range<u32>) -> Self {
        Self { first: groups.start, slots: groups.map(|_| Slot::Empty).collect() }
    }

    pub fn range(&self) -> Range<u32> {
        self.first..self.first + self.slots.len() as u32
    }

    #[inline]
    pub fn get(&self, group: u32) -> Result<Option<&G>> {
        Ok(match self.slots.get(group.wrapping_sub(self.first) as usize).ok_or_else(foreign)? {
            Slot::Empty => None,
            Slot::Stored(contents) => Some(contents),
            Slot::Changed(contents) => Some(contents),
        })
    }

    #[inline]
    pub fn get_mut(&mut self, group: u32) -> Result<&mut G> {
        let slot = self.slot(group)?;
        if !matches!(slot, Slot::Changed(_)) {
            slot.thaw();
        }
        let Slot::Changed(contents) = slot else { unreachable!("it has just been thawed") };
        Ok(contents)
    }

    /// Fills a group. It must be written again if it has `changed` from what is stored.
    pub fn set(&mut self, group: u32, contents: G, changed: bool) -> Result<()> {
        *self.slot(group)? =
            if changed { Slot::Changed(contents) } else { Slot::Stored(Arc::new(contents)) };
        Ok(())
    }

    pub fn freeze(&mut self, take: &mut dyn FnMut(u32, Arc<dyn Frozen>)) {
        for (group, slot) in (self.first..).zip(&mut self.slots) {
            if let Slot::Changed(contents) = slot {
                let contents = Arc::new(std::mem::take(contents));
                take(group, contents.clone());
                *slot = Slot::Stored(contents);
            }
        }
    }

    #[inline]
    fn slot(&mut self, group: u32) -> Result<&mut Slot<G>> {
        self.slots.get_mut(group.wrapping_sub(self.first) as usize).ok_or_else(foreign)
    }
}

impl<G: Clone + Default> Slot<G> {
    #[cold]
    fn thaw(&mut self) {
        *self = Slot::Changed(match std::mem::replace(self, Slot::Empty) {
            Slot::Empty => G::default(),
            Slot::Stored(contents) => Arc::unwrap_or_clone(contents),
            Slot::Changed(contents) => contents,
        });
    }
}

#[cold]
fn foreign() -> Error {
    Error::fatal("the key's state is another task's: only a fields grouping leads to the right one")
}

pub(crate) fn damaged() -> Error {
    Error::fatal("its bytes are malformed")
}
