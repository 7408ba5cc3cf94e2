//! Folds the tuples of a hot key into one partial result, in the sender, before the fields hop.
//!
//! A partial belongs to no tree. It is sent before any later watermark, barrier or end marker, so
//! the checkpoint that covers a folded tuple holds its effect, and any loss rolls back.

use super::route::Target;
use crate::engine::plan::{PARTIALS, Stream};
use crate::engine::transport::batch::{self, Envelope};
use crate::engine::transport::channels::Channels;
use crate::state::key::{Key, Keys};
use crate::value::encoding;
use crate::{Combine, Result, Row, Timestamp, Value, ValueRef, Values};

const SLOTS: usize = 1024;
/// A key is hot once it has come this often since the last flush.
const HOT: u32 = 8;
/// After this many tuples with under a quarter of them folded, looking costs more than it saves.
const TRIAL: u32 = 1 << 14;
/// So this many pass unseen before the next trial.
const REST: u32 = 1 << 19;
/// Bounds a partial that grows with its tuples.
const MAX_FOLDED: u32 = 1 << 14;

/// A [`Combine`] with a partial for each slot.
pub(crate) trait Partials {
    fn add(&mut self, slot: usize, _: &Stream, _: &[ValueRef<'_>], _: Option<Timestamp>) -> bool;
    fn take(&mut self, slot: usize) -> Result<Value>;
}

pub(crate) fn partials<C: Combine>(combine: C) -> Box<dyn Partials> {
    Box::new((combine, (0..SLOTS).map(|_| C::Partial::default()).collect::<Vec<_>>()))
}

impl<C: Combine> Partials for (C, Vec<C::Partial>) {
    fn add(
        &mut self,
        slot: usize,
        stream: &Stream,
        values: &[ValueRef<'_>],
        watermark: Option<Timestamp>,
    ) -> bool {
        self.0.add(&mut self.1[slot], Row::new(&stream.fields, values), watermark)
    }

    fn take(&mut self, slot: usize) -> Result<Value> {
        Value::from_serde(&std::mem::take(&mut self.1[slot]))
    }
}

pub(crate) struct Combiner {
    keys: Keys,
    partials: Box<dyn Partials>,
    /// The tasks that own key groups, in order.
    owners: Vec<Target>,
    groups: u32,
    slots: Box<[Slot]>,
    open: Vec<Open>,
    /// The number of flushes so far, which spares each flush from clearing the slots.
    round: u32,
    seen: u32,
    folded: u32,
    resting: u32,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u64,
    round: u32,
    hits: u16,
    /// One more than the index of the slot's partial in `open`, or zero if it has none.
    open: u16,
}

struct Open {
    slot: usize,
    key: Key,
    from: u16,
    to: Target,
    tuples: u32,
}

impl Combiner {
    pub fn new(keys: Keys, partials: Box<dyn Partials>, owners: Vec<Target>, groups: u32) -> Self {
        Self {
            keys,
            partials,
            owners,
            groups,
            slots: vec![Slot::default(); SLOTS].into(),
            open: Vec::new(),
            round: 0,
            seen: 0,
            folded: 0,
            resting: 0,
        }
    }

    /// Whether this tuple is one of those that pass unseen.
    #[inline]
    pub fn skips(&mut self) -> bool {
        self.resting.checked_sub(1).map(|rest| self.resting = rest).is_some()
    }

    /// Returns the task that will get the tuple's effect, if it has been folded.
    #[inline]
    pub fn fold(
        &mut self,
        from: u16,
        stream: &Stream,
        values: &[ValueRef<'_>],
        watermark: Option<Timestamp>,
    ) -> Option<Target> {
        if self.skips() {
            return None;
        }
        self.seen += 1;
        if self.seen == TRIAL {
            self.resting = if self.folded < TRIAL / 4 { REST } else { 0 };
            self.seen = 0;
            self.folded = 0;
        }
        let key = self.keys.of(stream, |at| values[at]).ok()?;
        let at = key.hash as usize % SLOTS;
        let slot = &mut self.slots[at];
        if slot.round != self.round || slot.hits == 0 {
            *slot = Slot { hash: key.hash, round: self.round, hits: 0, open: 0 };
        }
        if slot.open == 0 {
            slot.hits = if slot.hash == key.hash { slot.hits + 1 } else { slot.hits - 1 };
            if u32::from(slot.hits) < HOT {
                return None;
            }
            let owner = encoding::owner_of(key.group, self.groups, self.owners.len() as u32);
            let to = self.owners[owner as usize];
            self.open.push(Open { slot: at, key: key.to_key(), from, to, tuples: 0 });
            slot.open = self.open.len() as u16;
        }
        let open = &mut self.open[usize::from(slot.open) - 1];
        let fits =
            slot.hash == key.hash && *open.key.bytes == *key.bytes && open.tuples < MAX_FOLDED;
        (fits && self.partials.add(at, stream, values, watermark)).then(|| {
            open.tuples += 1;
            self.folded += 1;
            open.to
        })
    }

    /// Sends each partial, as a tuple of its key, its group, its weight and itself.
    pub fn flush(&mut self, stream: u32, channels: &mut Channels) -> Result<()> {
        self.round = self.round.wrapping_add(1);
        for Open { slot, key, from, to, tuples } in self.open.drain(..).filter(|it| it.tuples > 0) {
            let envelope =
                Envelope { source: from, target: to.task, stream: stream | PARTIALS, roots: &[] };
            let partial = self.partials.take(slot)?;
            (ValueRef::Bytes(&key.bytes), key.group, tuples, &partial).lend(|values| {
                batch::check_size(values, &[]).map(|_| channels.push(to.channel, envelope, values))
            })?;
        }
        Ok(())
    }

    /// Forgets all, for a rollback.
    pub fn clear(&mut self) {
        self.round = self.round.wrapping_add(1);
        self.open.clear();
        (0..SLOTS).for_each(|slot| _ = self.partials.take(slot));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::engine::plan::{ExecutorId, Plan};

    struct TakesAll;

    impl Partials for TakesAll {
        fn add(&mut self, _: usize, _: &Stream, _: &[ValueRef<'_>], _: Option<Timestamp>) -> bool {
            true
        }

        fn take(&mut self, _: usize) -> Result<Value> {
            Ok(Value::Null)
        }
    }

    struct Sender(Combiner, Plan);

    impl Sender {
        fn new() -> Self {
            let plan = Plan::pair();
            let owners = vec![Target { task: 2, channel: 0 }];
            let keys = Keys::new(&plan, plan.component_of(ExecutorId(1)));
            Self(Combiner::new(keys, Box::new(TakesAll), owners, plan.key_groups), plan)
        }

        fn slot_of(&mut self, key: i64) -> usize {
            self.0.keys.of(self.1.stream(0), |_| ValueRef::Int(key)).unwrap().hash as usize % SLOTS
        }

        /// How many of so many tuples of a key are folded.
        fn folds(&mut self, key: i64, tuples: u32) -> usize {
            let fold = |_| self.0.fold(1, self.1.stream(0), &[ValueRef::Int(key)], None);
            (0..tuples).filter_map(fold).count()
        }
    }

    #[test]
    fn a_hot_key_that_finds_every_slot_taken_is_sent_as_it_is() {
        let mut sender = Sender::new();
        let by_slot = BTreeMap::from_iter((0..20_000).map(|key| (sender.slot_of(key), key)));
        assert_eq!(by_slot.values().map(|&key| sender.folds(key, HOT)).sum::<usize>(), 1024);
        assert_eq!(sender.folds(-1, 10 * HOT), 0);
        assert!(by_slot.values().all(|&key| sender.folds(key, 1) == 1));
    }

    #[test]
    fn a_full_partial_takes_no_more_tuples() {
        let mut sender = Sender::new();
        assert_eq!(sender.folds(7, HOT - 1), 0);
        assert_eq!(sender.folds(7, 16_384), 16_384);
        assert_eq!(sender.folds(7, 1), 0);
    }
}
