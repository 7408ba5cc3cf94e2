//! The loop over a batch's tuples, and what each result of `execute` leads to.

use std::sync::Arc;
use std::time::Duration;

use storm_topology::layout::TaskId;

use super::BoltExecutor;
use super::failures::Failure;
use crate::collector::call::AckOwner;
use crate::engine::acking::ledger::Root;
use crate::engine::acking::unsettled::HeldInput;
use crate::engine::failure::evidence::{Suspects, Suspicion, fingerprint};
use crate::engine::failure::policy::Hook;
use crate::engine::failure::retry_queue::Wait;
use crate::engine::plan::{PARTIALS, Stream};
use crate::engine::time::Origin;
use crate::engine::transport::batch::Run;
use crate::engine::transport::intake::Cursor;
use crate::engine::transport::positions::PositionFollower;
use crate::error::guarded;
use crate::state::key::LOOKAHEAD;
use crate::{Bolt, Collector, Error, Key, Result, Timestamp, Tuple};

/// An input whose `execute` has just returned.
pub(super) struct Executed<'a> {
    pub tuple: Tuple<'a>,
    /// Indexes into the executor's tasks and the bolt's inputs.
    pub task: usize,
    pub input: usize,
    pub edge: u64,
    /// The collector's count before the call.
    pub effects: u64,
    /// When it began and how many tuples it stands for, if its latency is measured.
    pub sample: Option<(Duration, u32)>,
    /// Its order, if the executor has kept it from before.
    pub earlier: Option<u64>,
}

/// The tuple that lies `nth` after the cursor in its run.
#[inline]
fn tuple_at<'a>(cursor: &'a Cursor, run: Run, stream: &'a Arc<Stream>, nth: u32) -> Tuple<'a> {
    let arity = stream.fields.len();
    let slots = &cursor.batch.slots[cursor.slot + nth as usize * arity..][..arity];
    let source_task = TaskId(run.source.into());
    Tuple { batch: &cursor.batch, slots, stream, source_task, index: cursor.tuple + nth }
}

/// Anchors a bolt's emits to the trees of each input, as its executor goes through runs that are alike.
struct TreeFollower<'a> {
    /// The first tuple of the next run.
    next_tuple: u32,
    runs: std::slice::Iter<'a, Run>,
    /// The roots of those runs.
    roots: &'a [Root],
}

impl<'a> TreeFollower<'a> {
    #[inline]
    fn new(cursor: &'a Cursor, current: Run, alike: &'a [Run]) -> Self {
        let roots = &cursor.batch.roots[cursor.roots_of(current).end..];
        Self { next_tuple: cursor.tuple + current.tuples, runs: alike.iter(), roots }
    }

    /// Takes the tuples in order.
    #[inline(always)]
    fn advance(&mut self, tuple: &Tuple<'_>, out: &mut Collector) {
        if tuple.index == self.next_tuple
            && let Some(run) = self.runs.next()
        {
            let own;
            (own, self.roots) = self.roots.split_at(run.roots as usize);
            out.change_trees(own);
            self.next_tuple += run.tuples;
        }
    }
}

/// Gives a bolt a tuple, or a partial result.
fn invoke(bolt: &mut dyn Bolt, tuple: &Tuple<'_>, out: &mut Collector) -> Result<()> {
    if tuple.stream.id != PARTIALS {
        return bolt.execute(tuple, out);
    }
    let key = Key { group: tuple.get(1)?, bytes: tuple.get::<&[u8]>(0)?.into() };
    bolt.merge(&key, tuple.get(3)?, out)
}

/// Gives a bolt a tuple, unless its record has caused several rollbacks. `may_postpone` says whether
/// such a record may wait for later ones. Returns whether the bolt was called.
pub(super) fn invoke_unless_suspect(
    bolt: &mut dyn Bolt,
    tuple: &Tuple<'_>,
    out: &mut Collector,
    suspects: &Suspects,
    may_postpone: bool,
) -> Result<bool> {
    out.outbox.channels.set_position(tuple.position());
    match suspects.find(|| fingerprint(tuple.stream, tuple.values())) {
        Some(Suspicion::Exhausted(cause)) => Err(Error::reject(cause)),
        Some(Suspicion::Postponed) if may_postpone => {
            out.postpone_input();
            Ok(false)
        }
        _ => invoke(bolt, tuple, out).map(|()| true),
    }
}

impl BoltExecutor {
    /// Works on the next batch until it is done, the coarse clock ticks, or something holds the executor
    /// up; or only on its next tuple. Returns whether it got anywhere.
    pub(super) fn execute_batch(&mut self, now: Duration, only_one: bool) -> bool {
        let Some(mut cursor) = self.intake.current.take() else { return false };
        let shared = self.shared.clone();
        let first = cursor.tuple;
        // The loops end when the coarse time differs from this, so a time that it never has ends them
        // after one tuple, with no further check.
        let coarse_now = if only_one { u64::MAX } else { shared.clock.coarse_nanos() };
        let mut positions = PositionFollower::at(cursor.tuple);
        // The stream of the last run, and its place among the bolt's inputs.
        let mut last_input: Option<(u32, &Arc<Stream>, usize)> = None;
        while let Some(mut run) = cursor.run() {
            let at = self.index_of(TaskId(run.target.into()));
            if self.out.outbox.channels.congested
                || !self.tasks[at].takes_input()
                || self.retries_come_first()
                || shared.checkpoints.is_suspended()
            {
                break;
            }
            if cursor.tuple == first {
                self.out.outbox.timeout_extender.on_progress(&shared, now);
            }
            let id = run.stream & !PARTIALS;
            let (_, stream, input) = match last_input {
                Some(same @ (last, ..)) if last == run.stream => same,
                _ => {
                    let input = self.input_streams().iter().position(|it| *it == id);
                    let stream = shared.plan.stream(run.stream);
                    *last_input.insert((run.stream, stream, input.unwrap_or_default()))
                }
            };
            self.tasks[at].got_input();
            let roots = &cursor.batch.roots[cursor.roots_of(run)];
            self.out.begin_run(TaskId(run.target.into()), id, roots);
            let mut is_usual = run.stream == id && self.suspects.is_empty();
            if self.out.follows_origins() {
                self.enter_partition(cursor.partition);
                is_usual &= self.time.old_time_at(input).is_none();
            }
            let alike = if is_usual && !only_one { cursor.alike_runs(run) } else { &[] };
            let mut trees = TreeFollower::new(&cursor, run, alike);
            run.tuples += alike.iter().map(|run| run.tuples).sum::<u32>();
            if is_usual && !only_one && self.out.states[at].is_large() {
                run.tuples = run.tuples.min(LOOKAHEAD as u32);
                self.prefetch_state(&cursor, run, stream, at);
            }
            let done = if is_usual {
                self.execute_run(
                    &cursor,
                    run,
                    stream,
                    (at, input),
                    coarse_now,
                    |bolt, tuple, out| {
                        trees.advance(tuple, out);
                        positions.advance(tuple, &mut out.outbox.channels);
                        bolt.execute(tuple, out)
                    },
                )
            } else {
                let done = self.execute_unusual_run(&cursor, run, stream, (at, input), coarse_now);
                positions = PositionFollower::at(cursor.tuple + done);
                done
            };
            self.out.keys.forget_ahead();
            self.out.end_call();
            cursor.advance(done, stream.fields.len());
            if shared.clock.coarse_nanos() != coarse_now {
                break;
            }
        }
        let moved = cursor.tuple != first;
        self.intake.current = Some(cursor);
        self.intake.release();
        moved
    }

    /// Brings the state of a run's keys into the processor's cache. The waits for memory then overlap,
    /// where each call of the bolt would have its own.
    fn prefetch_state(&mut self, cursor: &Cursor, run: Run, stream: &Arc<Stream>, task: usize) {
        let tuples = (0..run.tuples).map(|nth| tuple_at(cursor, run, stream, nth));
        let heads = self.out.keys.look_ahead(tuples);
        self.out.states[task].prefetch(&heads);
    }

    /// Executes a run of partial results, one that may hold a record that has caused rollbacks, or
    /// one whose event times the bolt shifts.
    fn execute_unusual_run(
        &mut self,
        cursor: &Cursor,
        run: Run,
        stream: &Arc<Stream>,
        (task, input): (usize, usize),
        coarse_now: u64,
    ) -> u32 {
        let suspects = std::mem::take(&mut self.suspects);
        let old_time_at = self.time.old_time_at(input);
        let mut folded = 0;
        let done =
            self.execute_run(cursor, run, stream, (task, input), coarse_now, |bolt, tuple, out| {
                if let Some(at) = old_time_at.filter(|_| run.stream & PARTIALS == 0) {
                    let time = Timestamp::from_event(tuple.get(at)?);
                    out.outbox.set_origin(Origin { partition: None, time });
                }
                let was_invoked = invoke_unless_suspect(bolt, tuple, out, &suspects, true)?;
                if was_invoked && run.stream & PARTIALS != 0 {
                    folded += u64::from(tuple.get::<u32>(2)?.saturating_sub(1));
                }
                Ok(())
            });
        self.suspects = suspects;
        self.inputs[input].executed += folded;
        self.inputs[input].acked += folded;
        done
    }

    /// Returns how many of the run's tuples are done with.
    #[inline]
    fn execute_run(
        &mut self,
        cursor: &Cursor,
        run: Run,
        stream: &Arc<Stream>,
        (task, input): (usize, usize),
        coarse_now: u64,
        mut execute: impl FnMut(&mut dyn Bolt, &Tuple<'_>, &mut Collector) -> Result<()>,
    ) -> u32 {
        let batch = &cursor.batch;
        let mut done = 0;
        let mut acked = 0;
        while done < run.tuples
            && let Some(bolt) = self.tasks[task].instance.running()
        {
            let bolt = bolt.as_mut();
            let out = &mut self.out;
            let clock = &self.shared.clock;
            let mut tuple = tuple_at(cursor, run, stream, done);
            let mut later_slots =
                &batch.slots[cursor.slot + (done as usize + 1) * tuple.slots.len()..];
            let edge_of =
                |tuple: &Tuple<'_>| if run.roots > 0 { batch.edge(tuple.index) } else { 0 };
            let unsampled = if self.settings.debug { 0 } else { self.sampler.until_due() };
            let sample = (unsampled == 0 && self.sampler.due()).then(|| {
                let now = clock.now();
                (now, self.sampler.take(now))
            });
            // This loop is all that most tuples see. It ends at the first that needs more than an ack.
            let mut plain = 0;
            let most = unsampled.min(run.tuples - done);
            let mut effects = 0;
            let unusual = guarded(|| {
                loop {
                    effects = out.effects();
                    execute(bolt, &tuple, out)?;
                    if out.needs_slow_path() || most == 0 {
                        return Ok(true);
                    }
                    out.ack_input(edge_of(&tuple));
                    plain += 1;
                    if plain == most
                        || out.outbox.channels.congested
                        || clock.coarse_nanos() != coarse_now
                    {
                        return Ok(false);
                    }
                    (tuple.slots, later_slots) = later_slots.split_at(tuple.slots.len());
                    tuple.index += 1;
                }
            });
            self.sampler.pass(plain);
            acked += u64::from(plain);
            done += plain;
            if !matches!(unusual, Ok(false)) {
                self.sampler.pass(u32::from(most > 0));
                // A failure is judged by the successes that come after it.
                self.inputs[input].acked += std::mem::take(&mut acked);
                let edge = edge_of(&tuple);
                let executed =
                    Executed { tuple, task, input, edge, effects, sample, earlier: None };
                done += u32::from(self.conclude(&executed, unusual.map(drop)));
                self.out.emit_after_held_inputs();
                if !self.tasks[task].takes_input()
                    || self.retries_come_first()
                    || self.shared.checkpoints.is_suspended()
                {
                    break;
                }
            }
            if self.out.outbox.channels.congested || self.shared.clock.coarse_nanos() != coarse_now
            {
                break;
            }
        }
        self.inputs[input].executed += u64::from(done);
        self.inputs[input].acked += acked;
        done
    }

    /// Deals with every result of `execute` but the plain ack. Returns false if the tuple must be executed again.
    pub(super) fn conclude(&mut self, executed: &Executed<'_>, result: Result<()>) -> bool {
        let &Executed { tuple, task, input, edge, sample, .. } = executed;
        let (ack_owner, result) = self.take_outcome(task, result);
        if self.settings.debug {
            tracing::info!(
                "task {} executed {tuple:?} from {}: {result:?}",
                self.tasks[task].id(),
                tuple.stream
            );
        }
        let stats = &mut self.inputs[input];
        if let Some((began, weight)) = sample {
            let took = self.shared.clock.now().saturating_sub(began);
            stats.execute_latency.record(took, weight.into());
            self.hot_keys.record(input, &tuple, weight, began);
            match (&ack_owner, &result) {
                (AckOwner::Executor, Ok(())) => stats.process_latency.record(took, weight.into()),
                (AckOwner::Flush, Ok(())) => {
                    self.tasks[task].deferred.samples.push((input, began, weight))
                }
                _ => {}
            }
        }
        match (ack_owner, result) {
            (_, Err(error)) => return self.recover(executed, error),
            (AckOwner::Executor, _) => {
                self.out.ack_input(edge);
                stats.acked += 1;
            }
            (AckOwner::Flush, _) => {
                self.tasks[task].deferred.push(input, self.out.roots(), edge);
                // Nothing else could bring an unanchored input back if the flush fails.
                let plan = &self.shared.plan;
                if self.out.roots().is_empty() && plan.settings.acking && !plan.replays() {
                    let id = self.out.holds.new_id();
                    let copy = self.to_held(executed, id);
                    self.tasks[task].deferred.copies.push(copy);
                }
            }
            (AckOwner::Handle(handle), _) => {
                let held = self.to_held(executed, handle.id());
                self.out.holds.insert(handle.id(), held);
                return true;
            }
            (AckOwner::Postponed, _) => {
                let id = self.out.holds.new_id();
                let held = self.to_held(executed, id);
                self.keep_for_retry(held, 0, Wait::Stalled);
                return true;
            }
        }
        if let Some(order) = executed.earlier {
            self.settle_order(order, &tuple.to_owned());
        }
        true
    }

    /// Makes a copy of the input to keep. `id` becomes its order, unless it has one.
    fn to_held(&self, executed: &Executed<'_>, id: u64) -> HeldInput {
        let &Executed { tuple, task, input, edge, effects, sample, earlier, .. } = executed;
        let held_at = sample.map_or_else(|| self.shared.clock.now(), |(began, _)| began);
        HeldInput {
            task: self.tasks[task].id(),
            input,
            roots: self.out.roots().into(),
            edge,
            origin: self.out.outbox.watermarks.origin(),
            tuple: tuple.to_owned(),
            order: earlier.unwrap_or(id),
            is_retry: earlier.is_some(),
            had_effects: self.out.effects() != effects,
            loose_effects: self.out.loose_effects(),
            held_at,
            quiet_since: Some(held_at),
        }
    }

    #[cold]
    fn recover(&mut self, executed: &Executed<'_>, error: Error) -> bool {
        let id = self.out.holds.new_id();
        let held = self.to_held(executed, id);
        let failure = Failure { error, had_effects: held.had_effects };
        // A crash settles held inputs, whose acks must follow the emits made so far. The input's own
        // edge keeps its trees open.
        self.out.send_edges();
        self.input_failed(held, Hook::Execute, &failure).is_none()
    }
}
