//! What a bolt's executor knows of those that send to it: their barriers, watermarks and ends. Pure.
//!
//! Once a sender's barrier is in, what follows it is put aside until all barriers are. Without
//! alignment, batches may still pass. Markers never do, so every task of a bolt takes its snapshot
//! at the same watermark, and any may take over from another.

use std::collections::{BTreeMap, VecDeque};

use super::inbox::{ChannelMessage, Delivery, enqueue};
use super::loop_end::LoopEnd;
use crate::engine::plan::ExecutorId;
use crate::engine::time::{Flow, Lineage, Marks, Timing, Watermark};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EndOfInput {
    #[default]
    Open,
    /// The topology is being stopped, and may be resumed on more input.
    Killed,
    /// The input is used up for good.
    Exhausted,
}

impl EndOfInput {
    pub fn of_marker(for_good: bool) -> Self {
        if for_good { Self::Exhausted } else { Self::Killed }
    }

    pub fn has_ended(self) -> bool {
        self != Self::Open
    }
}

#[derive(Default)]
pub(crate) struct Senders {
    all: BTreeMap<ExecutorId, Sender>,
    aligned: bool,
    /// The checkpoint whose barriers are coming in, and how many have.
    barrier: (u64, usize),
    aside: VecDeque<Delivery>,
    /// The deliveries that were put aside, and now go ahead of the inbox.
    ahead: VecDeque<Delivery>,
    /// How many senders have ended. Those in the bolt's own loop never do, and `loop_end` follows them.
    ended: usize,
    pub loop_end: Option<LoopEnd>,
    groups: Vec<Group>,
    /// The watermarks of all senders together.
    pub marks: Marks,
    /// The first of those that concerns the bolt, and the sender that holds it back.
    pub slowest: (Watermark, Option<ExecutorId>),
    /// The active senders that are at all of those watermarks, none of which can move until each of
    /// these has been heard from.
    laggards: Vec<ExecutorId>,
    /// Whether a marker has come that may have moved them.
    are_marks_stale: bool,
    /// Whether no sender's end has changed since [`Self::take_changed_ends`] gave them.
    are_ends_taken: bool,
}

/// Senders that pass on the same watermarks, each at its own pace. One that still says that it is
/// idle may have tuples on their way.
#[derive(Default)]
struct Group {
    senders: Vec<ExecutorId>,
    /// Whether the senders have a watermark of their own.
    has_own: bool,
}

#[derive(Default)]
struct Sender {
    marks: Marks,
    end: EndOfInput,
    alignment: Alignment,
}

/// What is taken from a sender while the barriers of a checkpoint come in.
#[derive(Clone, Copy, Default, PartialEq)]
enum Alignment {
    #[default]
    BeforeBarrier,
    /// The sender's barrier is in. Its markers are put aside, and its batches pass.
    PastBarrier,
    /// The sender's batches are put aside too.
    Blocked,
}

impl Senders {
    /// `own` is the timing of the bolt, and each sender comes with its component's.
    pub fn new<'a>(
        own: &Timing,
        senders: impl Iterator<Item = (ExecutorId, &'a Timing)>,
        aligned: bool,
    ) -> Self {
        let mut all = BTreeMap::new();
        let mut groups = BTreeMap::<_, Group>::new();
        for (id, timing) in senders {
            all.insert(id, Sender::default());
            if timing.has_watermarks() {
                let alone = (timing.lineage == Lineage::Own).then_some(id);
                let group = groups.entry((&timing.lineage, alone)).or_default();
                group.senders.push(id);
                group.has_own = timing.has_own;
            }
        }
        let for_readers = own.readers().map(|reader| (reader, Watermark::default()));
        let marks = Marks { own: Watermark::default(), for_readers: for_readers.collect() };
        Self { all, aligned, groups: groups.into_values().collect(), marks, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// The next delivery that holds a batch, with the markers before it taken in. There is none
    /// while a barrier waits to be passed.
    pub fn next_batch(&mut self, inbox: impl FnMut() -> Option<Delivery>) -> Option<Delivery> {
        let batch = self.take_in_markers(inbox);
        if std::mem::take(&mut self.are_marks_stale) {
            self.combine_marks();
            self.find_laggards();
        }
        batch
    }

    fn take_in_markers(&mut self, mut inbox: impl FnMut() -> Option<Delivery>) -> Option<Delivery> {
        while self.barrier().is_none() {
            let delivery = self.ahead.pop_front().or_else(&mut inbox)?;
            let Some(sender) = self.all.get_mut(&delivery.from) else { continue };
            let is_batch = matches!(delivery.message, ChannelMessage::Batch(_));
            if sender.alignment == Alignment::Blocked
                || (sender.alignment == Alignment::PastBarrier && !is_batch)
            {
                // A batch that overtook an end marker would not take it back.
                if let ChannelMessage::End { .. } = delivery.message {
                    sender.alignment = Alignment::Blocked;
                }
                enqueue(&mut self.aside, delivery);
                continue;
            }
            if let Some(loop_end) = &mut self.loop_end {
                match delivery.message {
                    ChannelMessage::Round(marker) => loop_end.on_marker(delivery.from, marker),
                    _ => loop_end.on_work(),
                }
            }
            let earlier_end = sender.end;
            let had_ended = earlier_end.has_ended();
            match delivery.message {
                ChannelMessage::Batch(_) if !had_ended => return Some(delivery),
                ChannelMessage::Batch(_) => sender.end = EndOfInput::Open,
                ChannelMessage::End { for_good } => sender.end = EndOfInput::of_marker(for_good),
                ChannelMessage::Watermark(ref marks) => sender.marks.clone_from(marks),
                ChannelMessage::Round(_) => {}
                ChannelMessage::Barrier(number) => {
                    sender.alignment =
                        if self.aligned { Alignment::Blocked } else { Alignment::PastBarrier };
                    self.barrier = (number, self.barrier.1 + 1);
                }
            }
            self.ended = self.ended + usize::from(sender.end.has_ended()) - usize::from(had_ended);
            self.are_ends_taken &= sender.end == earlier_end;
            let is_watermark = matches!(delivery.message, ChannelMessage::Watermark(_));
            self.laggards.retain(|laggard| *laggard != delivery.from);
            self.are_marks_stale |=
                !is_watermark || self.laggards.is_empty() || self.slowest.1 == Some(delivery.from);
            if is_batch {
                return Some(delivery);
            }
        }
        None
    }

    fn combine_marks(&mut self) {
        for index in (0..self.marks.for_readers.len()).rev() {
            let (reader, _) = self.marks.for_readers[index];
            self.slowest = self.combined(self.groups.iter(), |marks| marks.for_reader(reader));
            self.marks.for_readers[index].1 = self.slowest.0;
        }
        let with_own = self.groups.iter().filter(|group| group.has_own);
        if with_own.clone().next().is_some() {
            self.slowest = self.combined(with_own, |marks| marks.own);
            self.marks.own = self.slowest.0;
        }
    }

    fn find_laggards(&mut self) {
        let has_own = self.groups.iter().any(|group| group.has_own);
        let holds =
            |one: Watermark, all: Watermark| one.flow == Flow::Active && one.time == all.time;
        self.laggards.clear();
        for group in self.groups.iter().filter(|group| group.has_own == has_own) {
            self.laggards.extend(group.senders.iter().filter(|id| {
                let Sender { marks, end, .. } = &self.all[*id];
                let mut for_readers = self.marks.for_readers.iter();
                !end.has_ended()
                    && (!has_own || holds(marks.own, self.marks.own))
                    && for_readers.all(|(reader, all)| holds(marks.for_reader(*reader), *all))
            }));
        }
    }

    /// The senders that must all be heard from before any watermark moves, if that is known.
    pub fn laggards(&self) -> &[ExecutorId] {
        &self.laggards
    }

    /// How far the input of each sender has ended, if that has changed since the last call.
    #[inline]
    pub fn take_changed_ends(&mut self) -> Option<impl Iterator<Item = (ExecutorId, EndOfInput)>> {
        let have_changed = !std::mem::replace(&mut self.are_ends_taken, true);
        have_changed.then(|| self.all.iter().map(|(id, sender)| (*id, sender.end)))
    }

    /// One of the watermarks of these groups together, and the sender that holds it back.
    fn combined<'a>(
        &self,
        groups: impl Iterator<Item = &'a Group>,
        pick: impl Fn(&Marks) -> Watermark,
    ) -> (Watermark, Option<ExecutorId>) {
        let of_sender = |id: &ExecutorId| {
            let Sender { marks, end, .. } = &self.all[id];
            let Watermark { time, flow } = pick(marks);
            (time, if *end == EndOfInput::Exhausted { Flow::Idle } else { flow }, *id)
        };
        Watermark::of_all(groups.filter_map(|group| {
            let flow = group.senders.iter().map(of_sender).map(|(_, flow, _)| flow).min()?;
            let (time, _, slowest) = group.senders.iter().map(of_sender).min()?;
            Some((Watermark { time, flow }, slowest))
        }))
    }

    /// The checkpoint whose barriers are all in.
    pub fn barrier(&self) -> Option<u64> {
        (self.barrier.1 == self.all.len() && self.barrier.1 > 0).then_some(self.barrier.0)
    }

    pub fn pass_barrier(&mut self) {
        self.all.values_mut().for_each(|it| it.alignment = Alignment::BeforeBarrier);
        self.barrier.1 = 0;
        self.aside.append(&mut self.ahead);
        std::mem::swap(&mut self.aside, &mut self.ahead);
    }

    /// How far the input of all senders together has ended.
    pub fn end(&self) -> EndOfInput {
        let within_loop = self.loop_end.as_ref().map_or(EndOfInput::Exhausted, LoopEnd::end);
        self.outside_end().min(within_loop)
    }

    /// The same for the senders that are not in a loop with the bolt.
    pub fn outside_end(&self) -> EndOfInput {
        let in_loop = self.loop_end.as_ref();
        if self.ended + in_loop.map_or(0, LoopEnd::sender_count) < self.all.len() {
            return EndOfInput::Open;
        }
        let outside =
            self.all.iter().filter(|(id, _)| !in_loop.is_some_and(|it| it.includes(**id)));
        outside.map(|(_, sender)| sender.end).min().unwrap_or(EndOfInput::Exhausted)
    }
}
