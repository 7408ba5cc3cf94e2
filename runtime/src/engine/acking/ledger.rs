//! The acker: one spout executor's open tuple trees. Pure; time is an argument.
//!
//! Each delivery has a random edge id, which is XORed into its tree twice: by the sender and by
//! the receiver's ack. A tree whose value returns to zero is complete, in whatever order the
//! updates came, as long as no task's ack overtakes its own emits. An update for a tree that is
//! already closed is ignored.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use storm_topology::config::MAX_PENDING_LIMIT;

use crate::engine::plan::ExecutorId;

const SLOT_BITS: u32 = MAX_PENDING_LIMIT.ilog2();
const GENERATION_BITS: u32 = 48 - SLOT_BITS;
const GENERATION_MASK: u32 = (1 << GENERATION_BITS) - 1;

/// Names a tuple tree: the spout's executor, a slot of its ledger, and which use of that slot.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable, Serialize, Deserialize,
)]
#[repr(transparent)]
pub(crate) struct Root(pub u64);

impl Root {
    #[inline]
    pub fn executor(self) -> ExecutorId {
        ExecutorId((self.0 >> 48) as u16)
    }

    #[inline]
    fn slot(self) -> usize {
        (self.0 >> GENERATION_BITS) as usize & (MAX_PENDING_LIMIT as usize - 1)
    }
}

/// Open trees, each with a `T` that it gives back when it closes.
pub(crate) struct Ledger<T> {
    executor: ExecutorId,
    /// The generation that each slot starts at. It is random, so that acks meant for the process
    /// that this one replaces miss.
    first_generation: u32,
    entries: Vec<Entry<T>>,
    free: FreeSlots,
}

/// Hands slots out in rising order, round and round. Acks come in about the order of their emits,
/// so both walk through the entries in a way that the processor can foresee.
#[derive(Default)]
struct FreeSlots {
    bits: Vec<u64>,
    count: usize,
    /// The word of `bits` that was last taken from.
    at: usize,
}

impl FreeSlots {
    #[inline]
    fn pop(&mut self) -> Option<u32> {
        self.count = self.count.checked_sub(1)?;
        while self.bits[self.at] == 0 {
            self.at = if self.at + 1 == self.bits.len() { 0 } else { self.at + 1 };
        }
        let word = &mut self.bits[self.at];
        let slot = self.at as u32 * u64::BITS + word.trailing_zeros();
        *word &= *word - 1;
        Some(slot)
    }

    #[inline]
    fn push(&mut self, slot: usize) {
        let at = slot / u64::BITS as usize;
        let bit = slot % u64::BITS as usize;
        if at >= self.bits.len() {
            self.bits.resize(at + 1, 0);
        }
        self.bits[at] |= 1 << bit;
        self.count += 1;
    }
}

struct Entry<T> {
    root: Root,
    xor: u64,
    /// When the tree's timeout last started, in nanoseconds.
    since: u64,
    data: Option<T>,
}

impl<T> Ledger<T> {
    pub fn new(executor: ExecutorId, first_generation: u32) -> Self {
        Self { executor, first_generation, entries: Vec::new(), free: FreeSlots::default() }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len() - self.free.count
    }

    /// Opens a tree, unless every slot is taken. The caller follows up with [`Ledger::update`] for
    /// the edges that it sent.
    ///
    /// The data is made in its slot. A copy from the stack would stall the processor until all
    /// earlier stores had reached its cache.
    #[inline(always)]
    pub fn open(&mut self, now_nanos: u64, data: impl FnOnce() -> T) -> Option<Root> {
        let slot = self.free.pop().or_else(|| self.add_slot())?;
        let entry = &mut self.entries[slot as usize];
        let generation = (entry.root.0 as u32).wrapping_add(1) & GENERATION_MASK;
        let place = u64::from(self.executor.0) << SLOT_BITS | u64::from(slot);
        entry.root = Root(place << GENERATION_BITS | u64::from(generation));
        entry.xor = 0;
        entry.since = now_nanos;
        entry.data.get_or_insert_with(data);
        Some(entry.root)
    }

    #[cold]
    fn add_slot(&mut self) -> Option<u32> {
        let slot = Some(self.entries.len() as u32).filter(|slot| *slot < MAX_PENDING_LIMIT)?;
        let root = Root(self.first_generation.into());
        self.entries.push(Entry { root, xor: 0, since: 0, data: None });
        Some(slot)
    }

    /// Folds edges into a tree, and closes it if that completes it.
    #[inline]
    pub fn update(&mut self, root: Root, edges: u64) -> Option<T> {
        let entry = self.entry(root)?;
        entry.xor ^= edges;
        if entry.xor == 0 { self.close(root) } else { None }
    }

    #[inline]
    pub fn close(&mut self, root: Root) -> Option<T> {
        let data = self.entry(root)?.data.take();
        self.free.push(root.slot());
        data
    }

    /// The open trees, in no order.
    pub fn trees(&self) -> impl Iterator<Item = &T> {
        let entries = if self.len() == 0 { &[][..] } else { &self.entries };
        entries.iter().filter_map(|entry| entry.data.as_ref())
    }

    pub fn get_mut(&mut self, root: Root) -> Option<&mut T> {
        self.entry(root)?.data.as_mut()
    }

    pub fn reset_timeout(&mut self, root: Root, now_nanos: u64) {
        if let Some(entry) = self.entry(root) {
            entry.since = entry.since.max(now_nanos);
        }
    }

    /// Closes the trees that have been open for `timeout`, but for the `spared` ones.
    pub fn close_expired(
        &mut self,
        now_nanos: u64,
        timeout: Duration,
        spared: impl Fn(&T) -> bool,
    ) -> Vec<T> {
        let timeout = u64::try_from(timeout.as_nanos()).unwrap_or(u64::MAX);
        self.close_entries(|since, data| {
            now_nanos.saturating_sub(since) >= timeout && !spared(data)
        })
    }

    pub fn close_where(&mut self, pick: impl Fn(&T) -> bool) -> Vec<T> {
        self.close_entries(|_, data| pick(data))
    }

    /// The oldest come first, so that replays keep roughly to the order of the input.
    fn close_entries(&mut self, pick: impl Fn(u64, &T) -> bool) -> Vec<T> {
        let mut picked: Vec<_> = (self.entries.iter())
            .filter(|entry| entry.data.as_ref().is_some_and(|data| pick(entry.since, data)))
            .map(|entry| (entry.since, entry.root))
            .collect();
        picked.sort_unstable();
        picked.into_iter().filter_map(|(_, root)| self.close(root)).collect()
    }

    #[inline]
    fn entry(&mut self, root: Root) -> Option<&mut Entry<T>> {
        self.entries.get_mut(root.slot()).filter(|entry| entry.root == root && entry.data.is_some())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_late_ack_does_not_touch_the_tree_that_reuses_its_slot() {
        let mut ledger = Ledger::new(ExecutorId(3), u32::MAX);
        let old = ledger.open(0, || "old").unwrap();
        assert_eq!(ledger.update(old, 7), None);
        assert_eq!(ledger.close(old), Some("old"));
        let new = ledger.open(0, || "new").unwrap();
        assert_eq!((new.slot(), new.executor()), (old.slot(), ExecutorId(3)));
        assert_eq!(ledger.update(new, 7), None);
        assert_eq!((ledger.update(old, 7), ledger.close(old)), (None, None));
        assert_eq!(ledger.update(new, 7), Some("new"));
        assert_eq!((ledger.update(new, 0), ledger.len()), (None, 0));
    }

    #[test]
    fn a_reset_starts_the_timeout_again() {
        let mut ledger = Ledger::new(ExecutorId(0), 0);
        let timeout = Duration::from_secs(30);
        ledger.open(0, || "left").unwrap();
        let reset = ledger.open(0, || "reset").unwrap();
        ledger.reset_timeout(reset, 20 * SECOND);
        assert!(ledger.close_expired(30 * SECOND - 1, timeout, |_| false).is_empty());
        assert_eq!(ledger.close_expired(30 * SECOND, timeout, |_| false), ["left"]);
        assert_eq!(ledger.close_expired(50 * SECOND, timeout, |_| false), ["reset"]);
    }

    #[test]
    fn a_full_ledger_opens_no_tree_until_one_closes() {
        let mut ledger = Ledger::new(ExecutorId(1), u32::MAX);
        for _ in 1..4_194_304 {
            ledger.open(0, || 0_u8).unwrap();
        }
        let last = ledger.open(0, || 1).unwrap();
        assert_eq!((last.executor(), ledger.open(0, || 2)), (ExecutorId(1), None));
        assert_eq!(ledger.close(last), Some(1));
        assert!(ledger.open(0, || 2).is_some());
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]
        /// Random graphs of tuples, each anchored to any earlier ones, with some acks lost and
        /// the rest in any order.
        #[test]
        fn a_tree_completes_exactly_at_its_last_ack(seed: u64, trees in 1..5usize, more in 0..40usize) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut ledger = Ledger::new(ExecutorId(1), random.u32(..));
            let roots: Vec<_> = (0..trees).map(|tree| ledger.open(0, || tree).unwrap()).collect();
            // For each tuple and each tree that it is in, what its ack XORs in.
            let mut acks: Vec<std::collections::BTreeMap<usize, u64>> = Vec::new();
            for (tree, root) in roots.iter().enumerate() {
                let edge = random.u64(1..);
                prop_assert_eq!(ledger.update(*root, edge), None);
                acks.push([(tree, edge)].into());
            }
            for _ in 0..more {
                let edge = random.u64(1..);
                let mut joined = std::collections::BTreeMap::new();
                for _ in 0..random.usize(1..4) {
                    let anchor = random.usize(..acks.len());
                    for (tree, ack) in &mut acks[anchor] {
                        if joined.insert(*tree, edge).is_none() {
                            *ack ^= edge;
                        }
                    }
                }
                acks.push(joined);
            }
            let mut updates: Vec<(usize, u64)> = acks.into_iter().flatten().collect();
            random.shuffle(&mut updates);
            let lost = updates.split_off(updates.len() - random.usize(..2));
            let stuck: BTreeSet<_> = lost.iter().map(|(tree, _)| *tree).collect();

            for (at, &(tree, edges)) in updates.iter().enumerate() {
                let last = !stuck.contains(&tree) && updates[at + 1..].iter().all(|(other, _)| *other != tree);
                prop_assert_eq!(ledger.update(roots[tree], edges), last.then_some(tree));
            }
            let expired = ledger.close_expired(SECOND, Duration::from_secs(1), |_| false);
            prop_assert_eq!(BTreeSet::from_iter(expired), stuck);
            prop_assert_eq!(ledger.len(), 0);
        }
    }
}
