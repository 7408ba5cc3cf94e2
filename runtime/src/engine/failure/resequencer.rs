//! Keeps a bolt's output in the order of its input while a failed input is tried again.
//!
//! The output of each later input waits here until the failed one is settled, so that an older record
//! never reaches an upsert after a newer one.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use crate::Value;
use crate::engine::acking::ledger::Root;
use crate::engine::routing::route::Target;
use crate::engine::time::PartitionId;
use crate::position::Position;

/// The bolt takes no new input while this much output waits.
const MAX_BYTES: usize = 64 << 20;

/// Where an emit stands among the inputs that a bolt has held or kept, which are numbered in order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place(u64);

impl Place {
    /// The emit stems from this input.
    pub fn of(order: u64) -> Self {
        Self(order).doubled(0)
    }

    /// The emit comes after this input, and before the next.
    #[inline]
    pub fn after(order: u64) -> Self {
        Self(order).doubled(1)
    }

    /// The top bits of an input's number name its executor, and are the same for all.
    #[inline]
    fn doubled(self, odd: u64) -> Self {
        Self((self.0 & (u64::MAX >> 16)) << 1 | odd)
    }
}

/// An emit that has been routed.
pub(crate) struct Delayed {
    pub source: u16,
    pub stream: u32,
    pub targets: SmallVec<[Target; 1]>,
    pub partition: Option<PartitionId>,
    pub position: Position,
    pub roots: SmallVec<[Root; 1]>,
    /// The edge that keeps the trees open meanwhile.
    pub edge: u64,
    pub values: Vec<Value>,
    pub bytes: usize,
}

#[derive(Default)]
pub(crate) struct Resequencer {
    unsettled: BTreeSet<Place>,
    /// The emits that wait, by place and then in the order of emitting.
    delayed: BTreeMap<(Place, u64), Delayed>,
    emits: u64,
    bytes: usize,
    /// The place of the emits that follow.
    pub place: Place,
}

impl Resequencer {
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.unsettled.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn failed(&mut self, order: u64) {
        self.unsettled.insert(Place::of(order));
    }

    #[inline]
    pub fn must_delay(&self) -> bool {
        self.unsettled.first().is_some_and(|first| *first < self.place)
    }

    pub fn delay(&mut self, emit: Delayed) {
        self.emits += 1;
        self.bytes += emit.bytes + size_of::<Delayed>();
        self.delayed.insert((self.place, self.emits), emit);
    }

    pub fn settled(&mut self, order: u64) {
        self.unsettled.remove(&Place::of(order));
    }

    /// The next emit that no failed input comes before.
    pub fn release(&mut self) -> Option<Delayed> {
        let next = self.delayed.first_entry()?;
        let is_free = self.unsettled.first().is_none_or(|first| next.key().0 <= *first);
        let emit = is_free.then(|| next.remove())?;
        self.bytes -= emit.bytes + size_of::<Delayed>();
        Some(emit)
    }
}
