//! Has a twin in the host execute a bolt's batches, and carries out its answers.
//!
//! Several batches may be with the twin at once, and each one's credit goes back when it is done.
//! A crash ends the worker, as in Storm. A failed input fails its trees, or beside built-ins follows
//! their failure policy.

use std::collections::{HashMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::layout::TaskId;

use super::BoltExecutor;
use super::failures::Failure;
use crate::bolt::Host;
use crate::engine::acking::acks::TreeEvent;
use crate::engine::acking::ledger::Root;
use crate::engine::acking::unsettled::HeldInput;
use crate::engine::clock::Deadline;
use crate::engine::executor::ExecutorInit;
use crate::engine::failure::policy::Hook;
use crate::engine::plan::OPAQUE;
use crate::engine::routing::outbox::Outbox;
use crate::engine::time::Origin;
use crate::engine::transport::batch::{Batch, Envelope};
use crate::engine::transport::inbox::Interest;
use crate::engine::transport::intake::Cursor;
use crate::engine::watch::monitor::MetricsSnapshot;
use crate::host::session::Session;
use crate::host::twin::{Twin, garbled};
use crate::host::wire::{Answer, Emit, Encoded, Request, Sample};
use crate::{Bolt, Collector, Context, Error, OwnedTuple, Result, Tuple, Value, ValueRef, Values};

/// This many keep the twin busy while its answers are read. The rest wait in the inbox.
const MAX_OPEN_REQUESTS: usize = 32;
/// Feedback can go ahead of new input only in the inbox, so a bolt that has any leaves more there.
const MAX_OPEN_WITH_FEEDBACK: usize = 3;
const FAILED: &str = "the bolt called `fail`";

pub(super) struct Hosted {
    twin: Twin,
    requests: Requests,
    /// Whether the twin has had input since the last time that its input ended.
    owes_last_tick: bool,
}

struct Requests {
    /// The requests that the twin has not done, the oldest first.
    open: VecDeque<Open>,
    anchoring: Anchoring,
    /// How many inputs the twin has executed and not acked.
    held: u32,
    /// The host's own encoding of each opaque input that waits to be tried again, by its order.
    packed: HashMap<u64, Box<[u8]>>,
}

#[expect(clippy::large_enum_variant, reason = "boxing would allocate for each batch")]
enum Open {
    /// A batch, and the ids under which its tuples are held, if they are.
    Batch(Cursor, Option<RangeInclusive<u64>>),
    Clock,
    LastTick,
    /// An input that is tried again.
    Retry,
    /// A batch from before a rollback.
    Void,
}

/// What the twin gets as the roots of an input, and gives back as anchors.
#[derive(Clone, Copy)]
enum Anchoring {
    /// It gets the roots themselves, so the executor keeps nothing for a tuple.
    Roots,
    /// It gets the id of a held input. That costs more, but passes on the watermarks, partitions
    /// and positions that built-ins need. The ids up to `void_through` are from before a rollback.
    Holds { void_through: u64 },
}

/// The executor's side of a task that runs in the host.
struct HostedTask(Arc<Session>);

impl Bolt for HostedTask {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.0.wait_until_open(context.task_id())
    }

    fn execute(&mut self, _: &Tuple<'_>, _: &mut Collector) -> Result<()> {
        Err(Error::reject("it has failed, and its objects could not be kept for another try"))
    }

    fn as_host(&mut self) -> Option<&mut dyn Host> {
        Some(self)
    }
}

impl Host for HostedTask {
    fn roll_back(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Hosted {
    fn batches(&self) -> impl Iterator<Item = &Cursor> {
        self.requests.open.iter().filter_map(|open| match open {
            Open::Batch(cursor, _) => Some(cursor),
            _ => None,
        })
    }

    /// Whether the twin is to be told the time. A bolt that has ended gets no more ticks.
    fn wants_clock(&self, outbox: &Outbox) -> bool {
        !outbox.channels.has_ended()
            && !self.requests.open.iter().any(|open| matches!(open, Open::Clock))
    }

    pub fn wait_for(&self, outbox: &Outbox, interest: &mut Interest, deadline: &mut Deadline) {
        self.twin.wait_for(!outbox.channels.congested, interest, deadline);
        deadline.by(self.wants_clock(outbox).then(|| self.twin.next_clock()));
    }

    pub fn add_to(&self, snapshot: &mut MetricsSnapshot) {
        snapshot.stats.busy_micros += self.twin.busy.as_micros() as u64;
        snapshot.unfinished += self.batches().map(|it| u64::from(it.batch.tuples)).sum::<u64>();
        if let Anchoring::Roots = self.requests.anchoring {
            snapshot.pending += u64::from(self.requests.held);
        }
    }

    /// Has whatever the twin still emits for the inputs so far be dropped.
    pub fn roll_back(&mut self, out: &Collector) {
        self.requests.open.iter_mut().for_each(|open| *open = Open::Void);
        self.requests.packed.clear();
        self.requests.anchoring = Anchoring::Holds { void_through: out.holds.last_id() };
        out.outbox.monitor().twin_working(None);
    }

    pub fn close(&mut self) {
        self.twin.close();
    }
}

impl BoltExecutor {
    pub(crate) fn hosted(init: &ExecutorInit, twin: Twin) -> Self {
        let session = twin.session.clone();
        let anchoring = match init.shared.plan.is_mixed() {
            true => Anchoring::Holds { void_through: 0 },
            false => Anchoring::Roots,
        };
        let requests =
            Requests { open: VecDeque::new(), anchoring, held: 0, packed: HashMap::new() };
        Self {
            hosted: Some(Box::new(Hosted { twin, requests, owes_last_tick: false })),
            ..Self::new(init, Arc::new(move || Box::new(HostedTask(session.clone()))))
        }
    }

    /// The batches that are with the twin, the oldest first.
    pub(super) fn hosted_batches(&self) -> impl Iterator<Item = &Cursor> {
        self.hosted.iter().flat_map(|hosted| hosted.batches())
    }

    pub(super) fn is_twin_busy(&self) -> bool {
        let mut open = self.hosted.iter().flat_map(|hosted| &hosted.requests.open);
        open.any(|open| matches!(open, Open::Batch(..) | Open::LastTick | Open::Retry))
    }

    /// Carries out the twin's answers, and gives it the batches that have come. Returns whether
    /// there was any of either.
    pub(super) fn exchange(&mut self, now: Duration) -> bool {
        let Some(mut hosted) = self.hosted.take() else { return false };
        let Hosted { twin, requests, .. } = &mut *hosted;
        let mut worked = false;
        if !self.out.outbox.channels.congested {
            let received = twin.receive(now, |answer, anchors| {
                self.serve_answer(requests, answer, anchors, now)?;
                Ok(!self.out.outbox.channels.congested)
            });
            worked = received.map_err(|error| twin.fail(&self.out.outbox, &error)).unwrap_or(true);
        }
        twin.give_hints(&self.out.outbox, now);
        if hosted.wants_clock(&self.out.outbox) && hosted.twin.request_clock(now) {
            hosted.requests.open.push_back(Open::Clock);
            self.forget_timed_out_holds(&hosted.requests, now);
            hosted.requests.packed.retain(|order, _| self.retries.is_waiting(*order));
        }
        let has_feedback = self.intake.has_feedback();
        let max_open = if has_feedback { MAX_OPEN_WITH_FEEDBACK } else { MAX_OPEN_REQUESTS };
        while hosted.requests.open.len() < max_open
            && !self.retries_come_first()
            && let Some(cursor) = self.intake.current.take()
        {
            self.hand_over(&mut hosted, cursor, now);
            self.fetch_input();
            hosted.owes_last_tick = true;
            worked = true;
        }
        // A bolt may have acked its inputs, and keep their result for its next tick.
        if self.intake.has_ended()
            && !self.has_retries()
            && std::mem::take(&mut hosted.owes_last_tick)
        {
            hosted.twin.request(&Request::LastTick, now);
            hosted.requests.open.push_back(Open::LastTick);
        }
        hosted.twin.send();
        hosted.twin.show_progress(&self.out.outbox, now);
        self.hosted = Some(hosted);
        worked
    }

    fn hand_over(&mut self, hosted: &mut Hosted, mut cursor: Cursor, now: Duration) {
        let ids = match hosted.requests.anchoring {
            Anchoring::Roots => {
                hosted.twin.request(&Request::Batch(&cursor.batch), now);
                None
            }
            Anchoring::Holds { .. } => {
                let first_id = self.out.holds.last_id() + 1;
                hosted.twin.request(&Request::Batch(&self.hold_all(&mut cursor, now)), now);
                Some(first_id..=self.out.holds.last_id())
            }
        };
        hosted.requests.open.push_back(Open::Batch(cursor, ids));
    }

    /// Has the twin execute a failed input again. It is given back if there is no twin, or if the twin
    /// would not get the objects that it had.
    pub(super) fn retry_in_twin(&mut self, held: HeldInput, now: Duration) -> Option<HeldInput> {
        let Some(hosted) = &mut self.hosted else { return Some(held) };
        let OwnedTuple { values, stream, source_task, .. } = &held.tuple;
        let id = self.out.holds.new_id();
        let source = source_task.0 as u16;
        let target = held.task.0 as u16;
        let envelope = Envelope { source, target, stream: stream.id, roots: &[Root(id)] };
        let sender = self.shared.plan.components.iter().find(|it| it.spec.id == stream.component);
        let mut batch = Batch::default();
        if let Some(packed) = hosted.requests.packed.remove(&held.order) {
            let envelope = Envelope { stream: stream.id | OPAQUE, ..envelope };
            batch.push(envelope, &[ValueRef::Bytes(&packed)][..]);
        } else if sender.is_some_and(|sender| !sender.spec.is_hosted()) {
            values.lend(|values| batch.push(envelope, values));
        } else {
            return Some(held);
        }
        hosted.twin.request(&Request::Batch(&batch), now);
        hosted.requests.open.push_back(Open::Retry);
        hosted.owes_last_tick = true;
        self.retries.start(held.order);
        self.inputs[held.input].executed += 1;
        self.out.holds.insert(id, HeldInput { held_at: now, quiet_since: Some(now), ..held });
        None
    }

    /// Holds each tuple of a batch. Returns a copy in which each one's root is the id of its hold.
    fn hold_all(&mut self, cursor: &mut Cursor, now: Duration) -> Batch {
        let shared = self.shared.clone();
        let mut copy = Batch::default();
        while let Some(run) = cursor.run() {
            self.enter_partition(cursor.partition);
            let batch = &cursor.batch;
            let stream = shared.plan.stream(run.stream);
            let arity = stream.fields.len();
            let slots = &batch.slots[cursor.slot..][..arity];
            let source_task = TaskId(run.source.into());
            let tuple = Tuple { batch, slots, stream, source_task, index: cursor.tuple };
            let id = self.out.holds.new_id();
            let held = HeldInput {
                task: TaskId(run.target.into()),
                input: self.input_of(run.stream),
                roots: batch.roots[cursor.roots_of(run)].into(),
                edge: batch.edge(cursor.tuple),
                origin: Origin { partition: cursor.partition, time: None },
                tuple: tuple.to_owned(),
                order: id,
                is_retry: false,
                had_effects: false,
                loose_effects: 0,
                held_at: now,
                // Until its batch is done, it only waits its turn.
                quiet_since: None,
            };
            let roots = &[Root(id)];
            let envelope =
                Envelope { source: run.source, target: run.target, stream: run.stream, roots };
            held.tuple.values.lend(|values| copy.push(envelope, values));
            self.out.holds.insert(id, held);
            cursor.advance(1, arity);
        }
        copy
    }

    /// A Storm bolt may drop an input without an ack, and leave it to the timeout.
    fn forget_timed_out_holds(&mut self, requests: &Requests, now: Duration) {
        let before = now.checked_sub(self.settings.message_timeout * 2);
        let first_unexecuted = requests.open.iter().find_map(|open| match open {
            Open::Batch(_, Some(ids)) => Some(*ids.start()),
            _ => None,
        });
        let is_executed = |held: &HeldInput| first_unexecuted.is_none_or(|id| held.order < id);
        if self.settings.timeouts_enabled {
            let retries = &self.retries;
            let dropped = self.out.holds.remove_where(|held| {
                is_executed(held) && Some(held.held_at) < before && !retries.is_waiting(held.order)
            });
            dropped.iter().for_each(|(_, held)| self.settle_order(held.order, &held.tuple));
        }
    }

    fn input_of(&self, stream: u32) -> usize {
        self.input_streams().iter().position(|id| *id == stream & !OPAQUE).unwrap_or_default()
    }

    #[inline]
    fn serve_answer(
        &mut self,
        requests: &mut Requests,
        answer: Answer<'_>,
        anchors: &[Root],
        now: Duration,
    ) -> Result<()> {
        match (answer, requests.anchoring) {
            (Answer::Emit(emit), Anchoring::Roots) => {
                let edges = self.out.outbox.emit_hosted(&emit, anchors)?;
                self.out.outbox.ack(anchors, edges);
            }
            (Answer::Emit(emit), Anchoring::Holds { void_through }) => {
                if anchors.last().is_none_or(|latest| latest.0 > void_through) {
                    self.emit_for_holds(&emit, anchors)?;
                }
            }
            (Answer::Ack { input, count, edges }, anchoring) => {
                self.inputs.get_mut(input).ok_or_else(garbled)?.acked += u64::from(count);
                if let Anchoring::Roots = anchoring {
                    self.out.outbox.ack(anchors, edges);
                } else if let Some(held) = self.take_hold(anchors) {
                    self.out.outbox.ack(&held.roots, held.edge);
                    self.settle_order(held.order, &held.tuple);
                }
            }
            (Answer::Fail { input, task, .. }, Anchoring::Roots) => {
                self.inputs.get_mut(input).ok_or_else(garbled)?.failed += 1;
                let event = TreeEvent::from_error(&Error::retry(FAILED));
                self.out.outbox.notify(anchors, task, &event);
            }
            (Answer::Fail { values, packed, .. }, Anchoring::Holds { .. }) => {
                if let Some(held) = self.take_hold(anchors) {
                    if !packed.is_empty() {
                        requests.packed.insert(held.order, packed.into());
                    }
                    self.fail_hold(held, values);
                }
            }
            (Answer::ResetTimeout { task }, Anchoring::Roots) => {
                self.out.outbox.notify(anchors, task, &TreeEvent::ResetTimeout);
                self.out.outbox.timeout_extender.on_progress(&self.shared, now);
            }
            (Answer::ResetTimeout { task }, Anchoring::Holds { .. }) => {
                if let Some(held) = anchors.first().and_then(|id| self.out.holds.get_mut(id.0)) {
                    held.held_at = now;
                    held.quiet_since = Some(now);
                    self.out.outbox.notify(&held.roots, task, &TreeEvent::ResetTimeout);
                }
                self.out.outbox.timeout_extender.on_progress(&self.shared, now);
            }
            (Answer::Holding { task }, Anchoring::Roots) => {
                self.out.outbox.notify(anchors, task, &TreeEvent::Holding);
            }
            (Answer::Executed { sample, task, is_shown, values }, _) => {
                self.record_sample(&sample, is_shown.then_some(task), values, now)?;
            }
            (Answer::Processed(Sample { input, weight, took }), _) => {
                let stats = self.inputs.get_mut(input).ok_or_else(garbled)?;
                stats.process_latency.record(took, weight.into());
            }
            (Answer::Alive, _) => self.out.outbox.timeout_extender.on_progress(&self.shared, now),
            (Answer::Done { held, .. }, _) => {
                requests.held = held;
                if let Some(Open::Batch(cursor, ids)) = requests.open.pop_front() {
                    self.finish_batch(cursor, ids, now);
                }
            }
            // The executor's own sweep finds the holds that are overdue.
            (Answer::Holding { .. } | Answer::Anchors(_), _) => {}
        }
        Ok(())
    }

    fn emit_for_holds(&mut self, emit: &Emit<'_>, anchors: &[Root]) -> Result<()> {
        let tasks = self.shared.plan.executors[self.me.index()].tasks;
        if !tasks.contains(emit.from) {
            return Err(garbled());
        }
        self.leave_input(self.index_of(emit.from));
        let ids = anchors.iter().map(|id| id.0);
        self.out.emit_to_held(ids, |outbox, roots| outbox.emit_hosted(emit, roots))
    }

    /// An opaque input gets its `values`, by which it is known when it fails again, and rejected.
    fn fail_hold(&mut self, mut held: HeldInput, values: Encoded<'_>) {
        let stream = self.shared.plan.stream(self.input_streams()[held.input]);
        if let Some(mut values) = values.decode() {
            values.resize(stream.fields.len(), Value::Null);
            held.tuple = OwnedTuple { values, stream: stream.clone(), ..held.tuple };
        }
        let failure = Failure { error: Error::retry(FAILED), had_effects: self.had_effects(&held) };
        self.input_failed(held, Hook::Held, &failure);
    }

    fn take_hold(&mut self, anchors: &[Root]) -> Option<HeldInput> {
        self.out.holds.remove(anchors.first()?.0)
    }

    fn finish_batch(&mut self, cursor: Cursor, ids: Option<RangeInclusive<u64>>, now: Duration) {
        for run in cursor.batch.runs.iter().filter(|run| !run.is_marker()) {
            let input = self.input_of(run.stream);
            self.inputs[input].executed += u64::from(run.tuples);
        }
        for id in ids.into_iter().flatten() {
            match self.out.holds.get_mut(id) {
                // An input in no tree needs no ack, unless a checkpoint must wait for it.
                Some(held) if held.roots.is_empty() && !self.shared.plan.replays() => {
                    self.out.holds.remove(id);
                }
                Some(held) => {
                    held.held_at = now;
                    held.quiet_since = Some(now);
                }
                None => {}
            }
        }
        self.out.outbox.probes.count_unshown(&cursor.batch);
        self.out.outbox.timeout_extender.on_progress(&self.shared, now);
        self.intake.finish(cursor);
    }

    /// Counts a sample's latency and its key, and shows it to taps if it has a task to be `shown_at`.
    fn record_sample(
        &mut self,
        &Sample { input, weight, took }: &Sample,
        shown_at: Option<TaskId>,
        values: Encoded<'_>,
        now: Duration,
    ) -> Result<()> {
        let stats = self.inputs.get_mut(input).ok_or_else(garbled)?;
        if weight > 0 {
            stats.execute_latency.record(took, weight.into());
        }
        let plan = &self.shared.plan;
        let stream = plan.stream(plan.components[self.component].inputs[input]);
        let Some(values) = values.decode().filter(|it| it.len() == stream.fields.len()) else {
            return Ok(());
        };
        let mut batch = Batch::default();
        values.lend(|values| {
            batch.push(Envelope { source: 0, target: 0, stream: stream.id, roots: &[] }, values);
            if let Some(task) = shown_at {
                self.out.outbox.probes.offer_input(task, stream, values);
            }
        });
        if weight > 0 {
            let source_task = TaskId(0);
            let tuple = Tuple { batch: &batch, slots: &batch.slots, stream, source_task, index: 0 };
            self.hot_keys.record(input, &tuple, weight, now);
        }
        Ok(())
    }
}
