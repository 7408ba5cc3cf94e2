//! One executor's channels to those downstream: a batch being filled, and credit, for each.
//!
//! A full batch without credit waits in its channel's backlog. A short backlog makes the executor
//! *congested*: it takes no new input, but goes on serving acks and ticks. Only a call that emits
//! on and on makes it *overflow*, and then `emit` itself waits. A [feedback](super::feedback) edge
//! does neither.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::batch::{Batch, Envelope};
use super::credit::{self, CreditWindow};
use super::feedback;
use super::inbox::{ChannelMessage, CreditReturn};
use super::loop_end::LoopRound;
use super::payload::Payload;
use super::senders::EndOfInput;
use crate::engine::clock::COARSE_TICK;
use crate::engine::plan::ExecutorId;
use crate::engine::time::PartitionId;
use crate::engine::worker_shared::WorkerShared;
use crate::position::{Position, PositionRef, SourcePart};

const CONGESTED_AT: usize = 2;
/// A shuffle steers round a slow channel, so its backlog need not stop the executor as early.
const SLOW_CONGESTED_AT: usize = 4;
const OVERFLOWING_AT: usize = 8;
/// A channel counts as slow when it waits for credit for this long. Shorter waits are just
/// threads taking turns, and steering round them would make a shuffle uneven.
const SLOW_AFTER: Duration = Duration::from_millis(50);
const SLOW_FOR: Duration = Duration::from_secs(2);
const MAX_SPARE_BATCHES: usize = 16;

pub(crate) struct Channels {
    shared: Arc<WorkerShared>,
    me: ExecutorId,
    /// The channels, in the order of their executors.
    all: Vec<Channel>,
    /// The channels that have something unsent.
    unsent: Vec<u16>,
    spares: Vec<Batch>,
    credit_returns: Vec<CreditReturn>,
    random: fastrand::Rng,
    ended: bool,
    /// The partition that the next tuples stem from, if receivers are to know it.
    partition: Option<PartitionId>,
    /// The source position of the next tuples, and one more than how often its part has changed.
    position: Position,
    part_changes: u64,
    /// The id of that part, or zero if it is not known.
    part_id: u64,
    pub congested: bool,
    pub overflowing: bool,
    pub got_credit: bool,
    /// The tuples for which the host has had no room since the last pump, by their receiver.
    refused: BTreeMap<ExecutorId, Batch>,
}

/// A channel's place among the topology's cycles.
#[derive(Clone, Copy, Default, PartialEq)]
enum Edge {
    #[default]
    Acyclic,
    /// The receiver is further on in the sender's loop.
    Forward,
    Feedback,
}

#[derive(Default)]
struct Channel {
    to: ExecutorId,
    edge: Edge,
    /// Whether both ends are in this worker's host. That holds the tuples, and bounds a feedback edge.
    is_within_host: bool,
    open: Batch,
    /// The open batch goes as soon as there is credit, full or not.
    flushed: bool,
    /// When the open batch got its first tuple, in nanoseconds.
    opened: u64,
    /// The count of changes as of the last part that the open batch was told, and the last number.
    /// The count is zero while that batch is empty.
    part_changes: u64,
    number: u64,
    /// The messages that wait for credit, each with the time at which it was opened.
    backlog: VecDeque<(ChannelMessage, u64)>,
    backlog_bytes: usize,
    window: CreditWindow,
    /// The connection that the window accounts for.
    session: Option<u64>,
    /// How many tuples of each batch in flight no spout could replay.
    untracked: VecDeque<u32>,
    listed: bool,
    /// What the last end marker said, unless a batch has followed it.
    end: EndOfInput,
    starved_since: Option<Duration>,
    slow_until: Option<Duration>,
}

impl Channels {
    /// `receivers` are in order.
    pub fn new(
        shared: Arc<WorkerShared>,
        me: ExecutorId,
        receivers: &[ExecutorId],
        seed: u64,
    ) -> Self {
        let channel = |&to| {
            let senders = shared.plan.component_of(to).senders.len();
            let bytes = credit::byte_window(senders);
            let (edge, window) = match shared.plan.share_a_loop(me, to) {
                false => (Edge::Acyclic, CreditWindow::new(bytes)),
                true if shared.plan.is_feedback(me, to) => {
                    (Edge::Feedback, CreditWindow::fixed(bytes))
                }
                true => (Edge::Forward, CreditWindow::new(bytes)),
            };
            let is_hosted = |id| shared.plan.component_of(id).spec.is_hosted();
            let is_local = shared.plan.executors[to.index()].worker == shared.plan.worker;
            let is_within_host = is_local && is_hosted(me) && is_hosted(to);
            Channel { to, edge, is_within_host, window, ..Channel::default() }
        };
        Self {
            all: receivers.iter().map(channel).collect(),
            shared,
            me,
            unsent: Vec::new(),
            spares: Vec::new(),
            credit_returns: Vec::new(),
            random: fastrand::Rng::with_seed(seed),
            ended: false,
            partition: None,
            position: Position::default(),
            part_changes: 1,
            part_id: 0,
            congested: false,
            overflowing: false,
            got_credit: false,
            refused: BTreeMap::new(),
        }
    }

    /// Appends a tuple, and returns the edge id of this delivery, or zero if it is in no tree.
    #[inline(always)]
    pub fn push(
        &mut self,
        index: u16,
        envelope: Envelope<'_>,
        values: &(impl Payload + ?Sized),
    ) -> u64 {
        let mut channel = &mut self.all[usize::from(index)];
        let number = self.position.number();
        if channel.part_changes != self.part_changes {
            channel = self.introduce(index);
        } else if channel.number != number {
            channel.number = number;
            channel.open.renumber(number);
        }
        let tracked = !envelope.roots.is_empty();
        let edge = if tracked { channel.open.edge(channel.open.tuples) } else { 0 };
        channel.open.push(envelope, values);
        if channel.open.tuples >= channel.window.batch_tuples
            || channel.open.size() >= channel.window.batch_bytes
        {
            self.send_full(index);
        }
        edge
    }

    /// Starts a channel's batch if that is empty, and tells it the position of the next tuples.
    #[inline(never)]
    fn introduce(&mut self, index: u16) -> &mut Channel {
        let channel = &mut self.all[usize::from(index)];
        let is_empty = channel.open.tuples == 0;
        if is_empty {
            channel.open.seed = self.random.u64(..);
            channel.opened = self.shared.clock.coarse_nanos();
            channel.end = EndOfInput::Open;
            channel.list(index, &mut self.unsent);
            if self.partition.is_some() {
                channel.open.name_partition(self.partition);
            }
        }
        let position = self.position.as_ref();
        if !position.part.is_empty() || !channel.open.positions.is_empty() {
            channel.open.name_position(position);
        }
        channel.part_changes = self.part_changes;
        channel.number = position.number;
        channel
    }

    #[inline(never)]
    fn send_full(&mut self, index: u16) {
        self.all[usize::from(index)].seal(&mut self.spares);
        self.pump();
    }

    /// Notes a tuple that the host has dropped from a full feedback edge. Returns an edge id that
    /// nobody will ack, so that its trees cannot complete before they fail.
    #[cold]
    pub fn refuse(&mut self, index: u16, envelope: Envelope<'_>) -> u64 {
        let refused = self.refused.entry(self.all[usize::from(index)].to).or_default();
        refused.push(envelope, &[][..]);
        if refused.tuples >= credit::MAX_BATCH_TUPLES {
            self.pump();
        }
        if envelope.roots.is_empty() { 0 } else { self.random.u64(1..) }
    }

    /// The tuples that follow stem from this partition.
    pub fn set_partition(&mut self, partition: Option<PartitionId>) {
        if std::mem::replace(&mut self.partition, partition) == partition {
            return;
        }
        for &index in &self.unsent {
            let open = &mut self.all[usize::from(index)].open;
            if open.tuples > 0 {
                open.name_partition(partition);
            }
        }
    }

    pub fn position(&self) -> PositionRef<'_> {
        self.position.as_ref()
    }

    /// The tuples that follow stem from the record at this position.
    #[inline]
    pub fn set_position(&mut self, position: PositionRef<'_>) {
        if self.position.set(position) {
            self.part_changes += 1;
            self.part_id = 0;
        }
    }

    /// Does the same without comparing the names of parts.
    #[inline]
    pub fn set_position_in(&mut self, part: &SourcePart, number: u64) {
        if self.part_id == part.id() {
            return self.renumber(number);
        }
        self.set_position(part.at(number));
        self.part_id = part.id();
    }

    #[inline]
    pub fn part_changes(&self) -> u64 {
        self.part_changes
    }

    /// The tuples that follow stem from another record of the same part.
    #[inline]
    pub fn renumber(&mut self, number: u64) {
        self.position.renumber(number);
    }

    /// Sets the position, and returns the one to go back to afterwards.
    pub fn replace_position(&mut self, position: PositionRef<'_>) -> Position {
        let outer = self.position.clone();
        self.set_position(position);
        outer
    }

    /// Whether a shuffle should pass this channel by.
    #[inline]
    pub fn is_slow(&self, index: u16) -> bool {
        let channel = &self.all[usize::from(index)];
        channel.slow_until.is_some() && !channel.backlog.is_empty()
    }

    /// The executors that have lately been slow, and have tuples waiting.
    pub fn slow_receivers(&self) -> impl Iterator<Item = ExecutorId> {
        let slow = self.unsent.iter().filter(|&&index| self.is_slow(index));
        slow.map(|&index| self.all[usize::from(index)].to)
    }

    /// How many tuples fill one batch for each receiver, which follows the receivers' pace.
    pub fn batch_tuples(&self) -> u32 {
        self.all.iter().map(|channel| channel.window.batch_tuples).sum()
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Whether credit would let something go.
    pub fn wants_credit(&self) -> bool {
        self.waiting().any(Channel::wants_credit)
    }

    /// Whether something waits for credit that is likely to come at any moment.
    pub fn is_handing_over(&self) -> bool {
        let mut forward = self.waiting().filter(|channel| channel.edge != Edge::Feedback);
        forward.any(|channel| channel.wants_credit() && channel.slow_until.is_none())
    }

    /// When a starved channel will count as slow.
    pub fn deadline(&self) -> Option<Duration> {
        let not_yet_slow = self.waiting().filter(|channel| channel.slow_until.is_none());
        not_yet_slow
            .filter_map(|channel| channel.starved_since)
            .min()
            .map(|since| since + SLOW_AFTER + COARSE_TICK)
    }

    fn waiting(&self) -> impl Iterator<Item = &Channel> {
        self.unsent.iter().map(|&index| &self.all[usize::from(index)])
    }

    /// Lets part-filled batches go too.
    pub fn flush(&mut self) {
        for &index in &self.unsent {
            let channel = &mut self.all[usize::from(index)];
            channel.flushed = channel.open.tuples > 0;
        }
        self.pump();
    }

    /// Puts an end marker behind whatever each channel has carried, but for those within a loop.
    pub fn end(&mut self, for_good: bool) {
        for (index, channel) in self.all.iter_mut().enumerate() {
            let end = EndOfInput::of_marker(for_good);
            if channel.edge == Edge::Acyclic && std::mem::replace(&mut channel.end, end) != end {
                channel.mark(ChannelMessage::End { for_good }, &mut self.spares);
                channel.list(index as u16, &mut self.unsent);
            }
        }
        self.ended = true;
        self.pump();
    }

    /// Whether a channel within the executor's loop has had a tuple, or a new connection, since its
    /// last marker.
    pub fn has_fed_loop(&self) -> bool {
        self.all.iter().any(|channel| channel.edge != Edge::Acyclic && !channel.end.has_ended())
    }

    /// Puts a marker behind whatever each channel within the executor's loop has carried.
    pub fn mark_loop(&mut self, marker: LoopRound) {
        for (index, channel) in self.all.iter_mut().enumerate() {
            if channel.edge != Edge::Acyclic {
                channel.end = EndOfInput::of_marker(marker.for_good);
                channel.mark(ChannelMessage::Round(marker), &mut self.spares);
                channel.list(index as u16, &mut self.unsent);
            }
        }
        self.pump();
    }

    /// Whether the last that it sent, markers aside, was the end.
    pub fn has_ended(&self) -> bool {
        self.ended && self.all.iter().all(|channel| channel.end.has_ended())
    }

    /// Puts a barrier or a watermark behind whatever each channel has carried.
    pub fn mark(&mut self, marker: &ChannelMessage) {
        for (index, channel) in self.all.iter_mut().enumerate() {
            channel.mark(marker.clone(), &mut self.spares);
            channel.list(index as u16, &mut self.unsent);
        }
        self.pump();
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Forgets all that is unsent or in flight, for another attempt.
    pub fn reset(&mut self) {
        let receivers: Vec<_> = self.all.iter().map(|channel| channel.to).collect();
        *self = Self::new(self.shared.clone(), self.me, &receivers, self.random.u64(..));
    }

    /// Drops every backlog, for an executor that is stopping.
    pub fn discard(&mut self) {
        for channel in &mut self.all {
            channel.backlog.clear();
            channel.backlog_bytes = 0;
        }
        self.pump();
    }

    /// Takes the credit that has come back, and sends all that it allows.
    pub fn pump(&mut self) {
        let shared = &*self.shared;
        let links_changed =
            shared.handle(self.me).inbox.take_credit_returns(&mut self.credit_returns);
        for CreditReturn { from, session, credit, spare } in self.credit_returns.drain(..) {
            recycle(spare, &mut self.spares);
            if let Ok(index) = self.all.binary_search_by_key(&from, |channel| channel.to)
                && self.all[index].session == Some(session)
            {
                self.all[index].window.return_credit(credit);
                self.all[index].untracked.pop_front();
                self.got_credit = true;
            }
        }
        if links_changed {
            self.all.iter_mut().for_each(|channel| channel.follow_link(shared, self.me));
        }
        let now = Duration::from_nanos(shared.clock.coarse_nanos());
        self.congested = false;
        self.overflowing = false;
        let mut feedback_bytes = 0;
        self.unsent.retain(|&index| {
            let channel = &mut self.all[usize::from(index)];
            let moved = channel.send(shared, self.me, &mut self.spares);
            channel.judge_pace(moved, now);
            let limit = if channel.slow_until.is_some() { SLOW_CONGESTED_AT } else { CONGESTED_AT };
            if channel.edge == Edge::Feedback {
                feedback_bytes += channel.droppable_bytes();
            } else {
                self.congested |= channel.backlog.len() >= limit;
                self.overflowing |= channel.backlog.len() >= OVERFLOWING_AT;
            }
            channel.listed = channel.open.tuples > 0 || !channel.backlog.is_empty();
            channel.listed
        });
        while feedback_bytes > feedback::MAX_BACKLOG_BYTES
            && let Some(dropped_bytes) = self.drop_feedback()
        {
            feedback_bytes -= dropped_bytes;
        }
        while let Some((to, batch)) = self.refused.pop_first() {
            feedback::drop_batch(&self.shared, self.me, to, &batch);
        }
    }

    /// Drops the newest batch of the fullest feedback edge, and returns its size.
    #[cold]
    fn drop_feedback(&mut self) -> Option<usize> {
        let fullest = self.all.iter_mut().max_by_key(|channel| channel.droppable_bytes())?;
        let newest = fullest.backlog.iter().rposition(|(message, _)| message.tuples() > 0)?;
        let (ChannelMessage::Batch(batch), _) = fullest.backlog.remove(newest)? else {
            return None;
        };
        fullest.backlog_bytes -= batch.size();
        feedback::drop_batch(&self.shared, self.me, fullest.to, &batch);
        Some(batch.size())
    }
}

impl Channel {
    #[inline]
    fn list(&mut self, index: u16, unsent: &mut Vec<u16>) {
        if !std::mem::replace(&mut self.listed, true) {
            unsent.push(index);
        }
    }

    fn droppable_bytes(&self) -> usize {
        if self.edge == Edge::Feedback && !self.is_within_host { self.backlog_bytes } else { 0 }
    }

    fn wants_credit(&self) -> bool {
        self.flushed || !self.backlog.is_empty()
    }

    fn seal(&mut self, spares: &mut Vec<Batch>) {
        self.flushed = false;
        if self.open.tuples > 0 {
            self.part_changes = 0;
            let full = std::mem::replace(&mut self.open, spares.pop().unwrap_or_default());
            self.backlog_bytes += full.size();
            self.backlog.push_back((ChannelMessage::Batch(full), self.opened));
        }
    }

    fn mark(&mut self, marker: ChannelMessage, spares: &mut Vec<Batch>) {
        self.seal(spares);
        if let ChannelMessage::Watermark(_) = marker {
            self.backlog.pop_back_if(|(last, _)| matches!(last, ChannelMessage::Watermark(_)));
        }
        self.backlog.push_back((marker, 0));
    }

    /// Starts afresh if the connection to the receiver is no longer the one that it was.
    fn follow_link(&mut self, shared: &WorkerShared, me: ExecutorId) {
        let session = shared.session(self.to);
        if std::mem::replace(&mut self.session, session) == session {
            return;
        }
        self.window.restart();
        // A worker that has just connected may be a new process, which never saw the marker.
        if session.is_some() && self.backlog.is_empty() {
            self.end = EndOfInput::Open;
        }
        let lost: u32 = self.untracked.drain(..).sum();
        // Where a lost connection rolls back, its link has seen to that.
        if lost > 0 && !shared.plan.mode.rolls_back() {
            let plan = &shared.plan;
            let monitor = &shared.handle(me).monitor;
            let to = &plan.component_of(self.to).spec.id;
            let problem = format_args!(
                "the connection to {to:?} broke with {lost} tuples in flight that no spout can replay"
            );
            monitor.lose(plan.executors[me.index()].tasks.first, &problem);
        }
    }

    /// Returns whether anything went.
    fn send(&mut self, shared: &WorkerShared, me: ExecutorId, spares: &mut Vec<Batch>) -> bool {
        if !self.wants_credit() {
            return false;
        }
        self.follow_link(shared, me);
        let Some(session) = self.session else { return false };
        let mut moved = false;
        loop {
            if self.backlog.is_empty()
                && self.flushed
                && self.window.admits(self.open.tuples, self.open.size())
            {
                self.seal(spares);
            }
            let admitted = |(message, _): &mut (ChannelMessage, u64)| {
                message.tuples() == 0 || self.window.admits(message.tuples(), message.size())
            };
            let Some((mut message, opened)) = self.backlog.pop_front_if(admitted) else {
                return moved;
            };
            let mut untracked = None;
            if let ChannelMessage::Batch(batch) = &mut message {
                untracked = Some(batch.untracked());
                let waited_ms = shared.clock.coarse_nanos().saturating_sub(opened) / 1_000_000;
                batch.waited_ms = waited_ms.try_into().unwrap_or(u32::MAX);
            }
            let size = message.size();
            self.window.spend(message.tuples(), size);
            match shared.send(me, self.to, session, message) {
                Ok(spare) => {
                    self.backlog_bytes -= size;
                    self.untracked.extend(untracked);
                    recycle(spare, spares);
                }
                Err(message) => {
                    self.backlog.push_front((message, opened));
                    return moved;
                }
            }
            moved = true;
        }
    }

    fn judge_pace(&mut self, moved: bool, now: Duration) {
        if self.starved_since.is_some_and(|since| now >= since + SLOW_AFTER) {
            self.slow_until = Some(now + SLOW_FOR);
        }
        self.slow_until.take_if(|until| now >= *until);
        if moved || !self.wants_credit() {
            self.starved_since = None;
        }
        if self.wants_credit() {
            self.starved_since.get_or_insert(now);
        }
    }
}

fn recycle(spare: Option<Batch>, spares: &mut Vec<Batch>) {
    // A batch that grew for one huge tuple would keep its memory for good.
    let ordinary = |batch: &Batch| batch.size() <= 2 * credit::MAX_BATCH_BYTES;
    if let Some(mut batch) =
        spare.filter(|batch| spares.len() < MAX_SPARE_BATCHES && ordinary(batch))
    {
        batch.clear();
        spares.push(batch);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::plan::Plan;
    use crate::engine::transport::batch::{Run, Slot};
    use crate::engine::transport::credit::Credit;

    const SPOUT: ExecutorId = ExecutorId(0);
    const BOLT: ExecutorId = ExecutorId(1);

    impl Channels {
        fn with_window(tuples: u32) -> Self {
            let shared = WorkerShared::alone(Plan::pair());
            shared.links_changed();
            let mut channels = Self::new(shared, SPOUT, &[BOLT], 0);
            channels.pump();
            channels.give(Credit { tuples: 0, bytes: 0, window: tuples });
            channels
        }

        fn give(&mut self, credit: Credit) {
            let session = self.shared.session(BOLT).unwrap();
            self.shared.return_credit(BOLT, SPOUT, session, credit, Batch::default());
            self.pump();
        }

        /// Returns the number of tuples in the batch that then arrives, if one does.
        fn emit(&mut self, text: &str) -> Option<u32> {
            let envelope = Envelope { source: 1, target: 2, stream: 0, roots: &[] };
            self.push(0, envelope, &[crate::ValueRef::String(text)][..]);
            self.shared
                .handle(BOLT)
                .inbox
                .take_data(|_| 0)
                .map(|delivery| delivery.message.tuples())
        }
    }

    #[test]
    fn a_batch_goes_with_the_tuple_that_fills_it() {
        let mut channels = Channels::with_window(u32::MAX);
        assert!((0..1023).all(|_| channels.emit("").is_none()));
        assert_eq!(channels.emit(""), Some(1024));

        let filling = "x".repeat((128 << 10) - size_of::<Run>() - size_of::<Slot>());
        assert_eq!(channels.emit(&filling), Some(1));
        assert_eq!(channels.emit(&filling[1..]), None);
        assert_eq!(channels.emit(&filling), Some(2));
    }

    #[test]
    fn the_eighth_waiting_batch_holds_up_the_sender_until_credit_comes() {
        let mut channels = Channels::with_window(1);
        assert_eq!(channels.emit("in flight"), Some(1));
        for waiting in 1..=8 {
            assert_eq!((channels.emit("waits"), channels.overflowing), (None, waiting == 8));
        }
        channels.give(Credit { tuples: 1, bytes: 0, window: 1 });
        assert!(!channels.overflowing);
    }
}
