//! A bolt executor's way in: its place in the current batch, its pace, and its senders.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::state::Mode;

use super::batch::{Batch, Run};
use super::channels::Channels;
use super::credit::{self, Credit, Pace};
use super::feedback::FeedbackSenders;
use super::inbox::{ChannelMessage, Delivery};
use super::loop_end::{LoopEnd, Passage};
use super::senders::{EndOfInput, Senders};
use crate::engine::plan::ExecutorId;
use crate::engine::time::{Marks, PartitionId, Watermark};
use crate::engine::worker_shared::WorkerShared;

/// Input counts as slow below this many tuples a second.
const LOW_RATE_BELOW: u64 = 2000;
/// This bounds what is looked at in vain if the executor stops early.
const MAX_ALIKE_RUNS: usize = 64;

pub(crate) struct Intake {
    shared: Arc<WorkerShared>,
    me: ExecutorId,
    senders: Senders,
    feedback: FeedbackSenders,
    pub current: Option<Cursor>,
    pace: Pace,
}

/// A batch, and how far the executor has come in it.
#[derive(Default)]
pub(crate) struct Cursor {
    from: ExecutorId,
    session: u64,
    /// When the batch's tuples began to wait, here or at the sender.
    pub waiting_since: Duration,
    pub batch: Batch,
    run: usize,
    /// Tuples of the current run that are done.
    done: u32,
    /// The next tuple, its first slot, and its run's first root.
    pub tuple: u32,
    pub slot: usize,
    root: usize,
    /// The partition that the current run stems from.
    pub partition: Option<PartitionId>,
}

impl Cursor {
    /// The current run, with only the tuples that are left of it.
    #[inline]
    pub fn run(&self) -> Option<Run> {
        self.batch.runs.get(self.run).map(|run| Run { tuples: run.tuples - self.done, ..*run })
    }

    #[inline]
    pub fn roots_of(&self, run: Run) -> Range<usize> {
        self.root..self.root + run.roots as usize
    }

    /// The next runs that differ from the current one in nothing but their trees. Where each tuple has
    /// a tree of its own, that lets one loop go through many.
    #[inline]
    pub fn alike_runs(&self, run: Run) -> &[Run] {
        let is_alike = |next: &&Run| Run { tuples: run.tuples, ..**next } == run;
        let later = &self.batch.runs[self.run + 1..];
        &later[..later.iter().take(MAX_ALIKE_RUNS).take_while(is_alike).count()]
    }

    /// Moves past `tuples` tuples of the current run and those alike, each with `arity` values.
    #[inline]
    pub fn advance(&mut self, tuples: u32, arity: usize) {
        self.done += tuples;
        self.tuple += tuples;
        self.slot += tuples as usize * arity;
        while let Some(run) = self.batch.runs.get(self.run)
            && self.done >= run.tuples
            && !run.is_marker()
        {
            self.run += 1;
            self.done -= run.tuples;
            self.root += run.roots as usize;
        }
        self.pass_markers();
    }

    #[inline]
    fn pass_markers(&mut self) {
        while let Some(marker) = self.batch.runs.get(self.run).filter(|run| run.is_marker()) {
            self.partition = marker.partition();
            self.run += 1;
        }
    }
}

impl Intake {
    pub fn new(shared: Arc<WorkerShared>, me: ExecutorId) -> Self {
        let plan = &shared.plan;
        let senders =
            plan.component_of(me).senders.iter().map(|&id| (id, &plan.component_of(id).timing));
        let mut senders =
            Senders::new(&plan.component_of(me).timing, senders, plan.mode == Mode::Aligned);
        senders.loop_end = LoopEnd::of(plan, me);
        let feedback = FeedbackSenders::new(plan, me);
        let mut pace = Pace::default();
        pace.has_feedback = !feedback.is_empty();
        Self { shared, me, senders, feedback, current: None, pace }
    }

    /// Makes the next batch current, if none is and one has come.
    pub fn fetch(&mut self) {
        if self.current.is_some() {
            return;
        }
        let inbox = &self.shared.handle(self.me).inbox;
        if let Some(Delivery { from, session, arrived, message: ChannelMessage::Batch(batch) }) =
            self.senders.next_batch(|| inbox.take_data(|queue| self.feedback.choose(queue)))
        {
            let waiting_since =
                arrived.saturating_sub(Duration::from_millis(batch.waited_ms.into()));
            let cursor = Cursor { from, session, waiting_since, batch, ..Cursor::default() };
            self.current.insert(cursor).pass_markers();
        } else if let Some(slowest) = self.senders.slowest.1.filter(|_| self.senders.len() > 1) {
            // The executor reports which component holds it back, so it wakes once that has moved on.
            let component = |id: ExecutorId| self.shared.plan.executors[id.index()].component;
            let laggards = self.senders.laggards().iter().copied();
            inbox.await_watermarks(laggards.filter(|id| component(*id) == component(slowest)));
        }
    }

    /// Gives the current batch's room back, if it is done.
    pub fn release(&mut self) {
        if let Some(cursor) = self.current.take_if(|cursor| cursor.run().is_none()) {
            self.finish(cursor);
        }
    }

    /// Gives back the room of a batch that was taken from `current`.
    pub fn finish(&mut self, cursor: Cursor) {
        let Cursor { from, session, batch, .. } = cursor;
        let window =
            self.pace.record(from, self.senders.len(), batch.tuples, self.shared.clock.now());
        let credit = Credit { tuples: batch.tuples, bytes: batch.size() as u32, window };
        self.shared.return_credit(self.me, from, session, credit, batch);
    }

    /// Whether tuples come slowly enough that sending after each one costs nothing to speak of.
    /// Any call may then be a long one, and earlier output should not wait for it.
    pub fn is_low_rate(&self) -> bool {
        self.pace.capacity() < LOW_RATE_BELOW
    }

    pub fn has_ended(&self) -> bool {
        self.end().has_ended()
    }

    /// The input has not ended while a batch is in hand.
    pub fn end(&self) -> EndOfInput {
        if self.current.is_some() { EndOfInput::Open } else { self.senders.end() }
    }

    /// Keeps a list up to date of the components, by index, whose input is used up for good. Returns
    /// whether there may be a new one.
    #[inline]
    pub fn list_ended_sources(&mut self, ended: &mut Vec<usize>) -> bool {
        let Some(senders) = self.senders.take_changed_ends() else { return false };
        let executors = &self.shared.plan.executors;
        let mut sources = BTreeMap::new();
        for (id, end) in senders {
            *sources.entry(executors[id.index()].component).or_insert(true) &=
                end == EndOfInput::Exhausted;
        }
        ended.clear();
        ended.extend(sources.into_iter().filter(|(_, has_ended)| *has_ended).map(|(it, _)| it));
        !ended.is_empty()
    }

    pub fn has_feedback(&self) -> bool {
        !self.feedback.is_empty()
    }

    /// Whether only the executor's own loop keeps its input from ending.
    pub fn awaits_loop(&self) -> bool {
        self.current.is_none() && self.senders.outside_end().has_ended() && !self.has_ended()
    }

    /// Tells the executor's loop, if it is in one, that it has nothing to do. Its input must have
    /// ended and its tasks have finished, or else it [awaits the loop](Self::awaits_loop).
    pub fn pass_end(&mut self, channels: &mut Channels) -> Passage {
        let outside = self.senders.outside_end();
        let Some(loop_end) = &mut self.senders.loop_end else { return Passage::Clear };
        if channels.has_fed_loop() {
            loop_end.on_work();
        }
        let (passage, marker) = loop_end.advance(outside);
        if let Some(marker) = marker {
            channels.mark_loop(marker);
        }
        passage
    }

    pub fn marks(&self) -> &Marks {
        &self.senders.marks
    }

    /// The watermark that concerns the bolt most, and the sender that holds it back.
    pub fn slowest(&self) -> (Watermark, Option<ExecutorId>) {
        self.senders.slowest
    }

    /// The checkpoint that all input so far belongs to. No more is taken until it has been passed.
    pub fn barrier(&self) -> Option<u64> {
        self.senders.barrier()
    }

    pub fn pass_barrier(&mut self) {
        self.senders.pass_barrier();
    }

    /// The tuples and bytes that all senders together may have in flight.
    pub fn capacity(&self) -> (u64, usize) {
        let senders = self.senders.len();
        (self.pace.capacity().max(senders as u64), credit::byte_window(senders) * senders)
    }

    pub fn unfinished(&self) -> u64 {
        self.current.as_ref().map_or(0, |cursor| (cursor.batch.tuples - cursor.tuple).into())
    }
}
