//! A bolt executor's way in: its place in the current batch, its pace, and its senders.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::state::Mode;

use super::batch::{Batch, Run};
use super::credit::{self, Credit, Pace};
use super::inbox::{ChannelMessage, Delivery};
use super::senders::{EndOfInput, Senders};
use crate::engine::plan::ExecutorId;
use crate::engine::time::{Marks, PartitionId, Watermark};
use crate::engine::worker_shared::WorkerShared;

/// Input counts as slow below this many tuples a second.
const LOW_RATE_BELOW: u64 = 2000;

pub(crate) struct Intake {
    shared: Arc<WorkerShared>,
    me: ExecutorId,
    senders: Senders,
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

    /// Moves past `tuples` tuples of the current run, each with `arity` values.
    #[inline]
    pub fn advance(&mut self, tuples: u32, arity: usize) {
        self.done += tuples;
        self.tuple += tuples;
        self.slot += tuples as usize * arity;
        let run = self.batch.runs[self.run];
        if self.done == run.tuples {
            self.run += 1;
            self.done = 0;
            self.root += run.roots as usize;
            self.pass_markers();
        }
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
        let senders =
            Senders::new(&plan.component_of(me).timing, senders, plan.mode == Mode::Aligned);
        Self { shared, me, senders, current: None, pace: Pace::default() }
    }

    /// Makes the next batch current, if none is and one has come.
    pub fn fetch(&mut self) {
        let inbox = &self.shared.handle(self.me).inbox;
        if self.current.is_none()
            && let Some(Delivery { from, session, arrived, message: ChannelMessage::Batch(batch) }) =
                self.senders.next_batch(|| inbox.take_data())
        {
            let waiting_since =
                arrived.saturating_sub(Duration::from_millis(batch.waited_ms.into()));
            let cursor = Cursor { from, session, waiting_since, batch, ..Cursor::default() };
            self.current.insert(cursor).pass_markers();
        }
    }

    /// Gives the current batch's room back, if it is done.
    pub fn release(&mut self) {
        let Some(cursor) = self.current.take_if(|cursor| cursor.run().is_none()) else { return };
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
