//! What lets the built-in bolts keep more under one key, or about all keys, than memory holds.
//!
//! Each of these stays in a plain value or in memory while it is small, and moves the rest into a
//! managed map, which spills to disk and is checkpointed by item.
//!
//! | To keep | Use |
//! |---|---|
//! | A key's items in the order of their times | [`Paged`], in the value of a [`PagedState`] |
//! | The keys that have changed since they were last emitted | [`ChangedKeys`] |
//! | Keys in an order, during one call | [`KeyQueue`] |
//!
//! Their states are named `__OWNER.PART`, and are declared after their
//! [owner](storm_topology::state::owner_of).

mod changed;
mod paged;
mod pages;
mod queue;
#[cfg(test)]
mod tests;
mod tree;

pub use self::changed::ChangedKeys;
pub use self::paged::{Block, Item, LIGHT_ITEM_BYTES, Paged, since};
pub use self::pages::{Head, PagedState, Pages};
pub use self::queue::{KeyQueue, Queued, Ties};
use crate::{Collector, Cursor, Key, Result, State, StateValue};

/// Tells the worker now and then that a long loop is not stuck.
#[derive(Debug, Default)]
struct Pulse(u32);

impl Pulse {
    const STEPS: u32 = 1 << 16;

    fn step(&mut self, out: &mut Collector) {
        self.0 = (self.0 + 1) % Self::STEPS;
        if self.0 == 0 {
            out.reset_timeout();
        }
    }
}

/// Visits each key that has a value in a state, which `visit` may change.
pub fn each_key<T: StateValue>(
    state: State<T>,
    out: &mut Collector,
    mut visit: impl FnMut(Key, &mut Collector) -> Result<()>,
) -> Result<()> {
    let mut cursor = Cursor::default();
    let mut pulse = Pulse::default();
    while let Some(key) = out.state(state).next_key(&mut cursor)? {
        pulse.step(out);
        visit(key, out)?;
    }
    Ok(())
}
