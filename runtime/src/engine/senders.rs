//! What a bolt's executor knows of those that send to it: their barriers, watermarks and ends. Pure.
//!
//! Once a sender's barrier is in, what follows it is put aside until all barriers are. Without
//! alignment, batches may still pass. Markers never do, so every task of a bolt takes its snapshot
//! at the same watermark, and any may take over from another.

use std::collections::{BTreeMap, VecDeque};

use super::inbox::{Delivery, Parcel, enqueue};
use super::plan::ExecutorId;
use super::time::{Lineage, Timing, Watermark};

pub(crate) struct Senders {
    all: BTreeMap<ExecutorId, Sender>,
    aligned: bool,
    /// The checkpoint whose barriers are coming in, and how many have.
    barrier: (u64, usize),
    aside: VecDeque<Delivery>,
    /// Was put aside, and now goes ahead of the inbox.
    ahead: VecDeque<Delivery>,
    ended: usize,
    /// The senders that have watermarks. Those of one group pass on the same ones, each at its own
    /// pace, so one that still says that it is idle may have tuples on their way.
    groups: Vec<Vec<ExecutorId>>,
    pub watermark: Watermark,
    pub slowest: Option<ExecutorId>,
}

#[derive(Default)]
struct Sender {
    watermark: Watermark,
    /// Whether its end is for good, if it has ended.
    ended: Option<bool>,
    at_barrier: bool,
    /// Its batches are put aside too.
    blocked: bool,
}

impl Senders {
    pub fn new<'a>(senders: impl Iterator<Item = (ExecutorId, &'a Timing)>, aligned: bool) -> Self {
        let mut all = BTreeMap::new();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (id, timing) in senders {
            all.insert(id, Sender::default());
            if timing.has_watermarks {
                let alone = (timing.lineage == Lineage::Own).then_some(id);
                groups.entry((&timing.lineage, alone)).or_default().push(id);
            }
        }
        Self {
            all,
            aligned,
            barrier: (0, 0),
            aside: VecDeque::new(),
            ahead: VecDeque::new(),
            ended: 0,
            groups: groups.into_values().collect(),
            watermark: Watermark::default(),
            slowest: None,
        }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// The next delivery that holds a batch, with the markers before it taken in. There is none
    /// while a barrier waits to be passed.
    pub fn next_batch(&mut self, mut inbox: impl FnMut() -> Option<Delivery>) -> Option<Delivery> {
        while self.barrier().is_none() {
            let delivery = self.ahead.pop_front().or_else(&mut inbox)?;
            let Some(sender) = self.all.get_mut(&delivery.from) else { continue };
            let is_batch = matches!(delivery.parcel, Parcel::Batch(_));
            if sender.at_barrier && (sender.blocked || !is_batch) {
                // A batch that overtook an end marker would not take it back.
                sender.blocked |= matches!(delivery.parcel, Parcel::End { .. });
                enqueue(&mut self.aside, delivery);
                continue;
            }
            let had_ended = sender.ended.is_some();
            match delivery.parcel {
                Parcel::Batch(_) if !had_ended => return Some(delivery),
                Parcel::Batch(_) => sender.ended = None,
                Parcel::End { for_good } => sender.ended = Some(for_good),
                Parcel::Watermark(mark) => sender.watermark = mark,
                Parcel::Barrier(number) => {
                    (sender.at_barrier, sender.blocked) = (true, self.aligned);
                    self.barrier = (number, self.barrier.1 + 1);
                }
            }
            self.ended = self.ended + usize::from(sender.ended.is_some()) - usize::from(had_ended);
            let marks = self.groups.iter().filter_map(|group| self.watermark_of(group));
            (self.watermark, self.slowest) = Watermark::of_all(marks);
            if is_batch {
                return Some(delivery);
            }
        }
        None
    }

    /// The lowest watermark of a group, and whose it is.
    fn watermark_of(&self, group: &[ExecutorId]) -> Option<(Watermark, ExecutorId)> {
        let senders = group.iter().map(|id| (&self.all[id], *id));
        let idle = senders.clone().all(|(it, _)| it.watermark.idle || it.ended == Some(true));
        let (time, slowest) = senders.map(|(it, id)| (it.watermark.time, id)).min()?;
        Some((Watermark { time, idle }, slowest))
    }

    /// The checkpoint whose barriers are all in.
    pub fn barrier(&self) -> Option<u64> {
        (self.barrier.1 == self.all.len() && self.barrier.1 > 0).then_some(self.barrier.0)
    }

    pub fn pass_barrier(&mut self) {
        self.all.values_mut().for_each(|it| (it.at_barrier, it.blocked) = (false, false));
        self.barrier.1 = 0;
        self.aside.append(&mut self.ahead);
        std::mem::swap(&mut self.aside, &mut self.ahead);
    }

    /// Whether all have ended for good, if all have ended.
    pub fn ended(&self) -> Option<bool> {
        (self.ended == self.all.len()).then(|| self.all.values().all(|it| it.ended == Some(true)))
    }
}
