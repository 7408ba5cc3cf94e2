//! Executes a batch for a bolt that works on many inputs in one call. See [`Batching`].
//!
//! The bolt prepares some of a task's inputs, and then each of them is executed as any other, with
//! no hook in between. So anchors, positions, event time and the failure policy are the usual ones.
//!
//! [`Batching`]: crate::bolt::Batching

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use storm_topology::layout::TaskId;

use super::BoltExecutor;
use super::execute::{Executed, invoke_unless_suspect};
use crate::engine::executor::{ExecutorInit, Factory};
use crate::engine::failure::evidence::fingerprint;
use crate::engine::plan::Plan;
use crate::engine::time::{Origin, PartitionId};
use crate::engine::transport::batch::{Batch, Run};
use crate::engine::transport::intake::Cursor;
use crate::error::guarded;
use crate::position::PositionRef;
use crate::{Bolt, Timestamp, Tuple};

/// The runs of the current batch that are not done, with each task's together and in their order.
pub(super) type Lineup = VecDeque<Place>;

/// What is left of a run, and where that is in its batch.
#[derive(Clone)]
pub(super) struct Place {
    run: Run,
    tuple: u32,
    slot: usize,
    roots: Range<usize>,
    partition: Option<PartitionId>,
}

impl Place {
    #[inline]
    fn tuples<'a>(
        &self,
        batch: &'a Batch,
        plan: &'a Plan,
    ) -> impl Iterator<Item = Tuple<'a>> + use<'a> {
        let Self { run, tuple, slot, .. } = *self;
        let stream = plan.stream(run.stream);
        let arity = stream.fields.len();
        let source_task = TaskId(run.source.into());
        (0..run.tuples).map(move |offset| {
            let slots = &batch.slots[slot + offset as usize * arity..][..arity];
            Tuple { batch, slots, stream, source_task, index: tuple + offset }
        })
    }
}

fn line_up(cursor: &mut Cursor, plan: &Plan, lineup: &mut Lineup) {
    while let Some(run) = cursor.run() {
        let Cursor { tuple, slot, partition, .. } = *cursor;
        lineup.push_back(Place { run, tuple, slot, roots: cursor.roots_of(run), partition });
        cursor.advance(run.tuples, plan.stream(run.stream).fields.len());
    }
    lineup.make_contiguous().sort_by_key(|place| place.run.target);
}

impl BoltExecutor {
    pub(crate) fn batching(init: &ExecutorInit, make: Factory<Box<dyn Bolt>>) -> Self {
        Self { lineup: Some(Lineup::new()), ..Self::new(init, make) }
    }

    /// Has one task prepare and execute its next inputs. Returns whether it got anywhere.
    pub(super) fn execute_together(&mut self, now: Duration) -> bool {
        let Some(mut cursor) = self.intake.current.take() else { return false };
        let mut lineup = self.lineup.take().unwrap_or_default();
        if lineup.is_empty() {
            line_up(&mut cursor, &self.shared.plan, &mut lineup);
        }
        let at = lineup.front().map(|place| self.index_of(TaskId(place.run.target.into())));
        let mut moved = false;
        if let Some(at) = at.filter(|at| self.tasks[*at].takes_input())
            && !self.retries_come_first()
            && !self.shared.checkpoints.is_suspended()
        {
            self.out.outbox.timeout_extender.on_progress(&self.shared, now);
            self.tasks[at].got_input();
            let began = self.shared.clock.now();
            let count = self.prepare(at, &lineup, &cursor.batch).max(1);
            let cost = self.shared.clock.now().saturating_sub(began) / count;
            moved = self.execute_prepared(at, (count, cost), &mut lineup, &cursor.batch);
        }
        self.intake.current = Some(cursor);
        if lineup.is_empty() {
            self.intake.release();
        }
        self.lineup = Some(lineup);
        // What the bolt emits for all of these inputs must not wait behind the output of later ones.
        if moved {
            self.run_flush_hooks();
        }
        moved
    }

    /// Returns how many inputs the task has prepared. It gets none that has caused rollbacks.
    fn prepare(&mut self, at: usize, lineup: &Lineup, batch: &Batch) -> u32 {
        let bolt = self.tasks[at].instance.running().and_then(|bolt| bolt.as_batching());
        let Some(limit) = bolt.map(|bolt| bolt.limit()) else { return 0 };
        let shared = self.shared.clone();
        let target = self.tasks[at].id().0 as u16;
        let mut inputs = Vec::with_capacity(limit.min(batch.tuples as usize));
        for place in lineup.iter().take_while(|place| place.run.target == target).take(limit) {
            inputs.extend(place.tuples(batch, &shared.plan).take(limit - inputs.len()));
        }
        if !self.suspects.is_empty() {
            let is_suspect = |tuple: &Tuple<'_>| {
                self.suspects.find(|| fingerprint(tuple.stream, tuple.values())).is_some()
            };
            inputs.truncate(inputs.iter().position(is_suspect).unwrap_or(inputs.len()));
        }
        let mut count = 0;
        if !inputs.is_empty() {
            let prepared = self.call(at, |bolt, out| {
                count = bolt.as_batching().map_or(0, |bolt| bolt.prepare(&inputs, out));
                Ok(())
            });
            if let Err(failure) = prepared {
                self.tasks[at].context().report_error(&failure.error);
                self.crash_if_fatal(at, &failure.error);
            }
        }
        count as u32
    }

    /// Executes `count` inputs, whatever the backpressure, each of which has already taken `cost`.
    fn execute_prepared(
        &mut self,
        at: usize,
        (count, cost): (u32, Duration),
        lineup: &mut Lineup,
        batch: &Batch,
    ) -> bool {
        let mut left = count;
        self.out.outbox.channels.set_position(PositionRef::default());
        while left > 0
            && let Some(place) = lineup.front_mut()
        {
            let wanted = place.run.tuples.min(left);
            let done = self.execute_place(at, (wanted, cost), place, batch);
            left -= done;
            place.run.tuples -= done;
            place.tuple += done;
            place.slot += done as usize * self.shared.plan.stream(place.run.stream).fields.len();
            lineup.pop_front_if(|place| place.run.tuples == 0);
            if done < wanted {
                break;
            }
        }
        left < count
    }

    /// Executes up to `count` tuples of one run. Returns how many are done with.
    #[inline]
    fn execute_place(
        &mut self,
        task: usize,
        (count, cost): (u32, Duration),
        place: &Place,
        batch: &Batch,
    ) -> u32 {
        let shared = self.shared.clone();
        let stream = place.run.stream;
        let input = self.input_streams().iter().position(|it| *it == stream).unwrap_or_default();
        let old_time_at = self.time.old_time_at(input);
        self.out.begin_run(self.tasks[task].id(), stream, &batch.roots[place.roots.clone()]);
        if self.out.follows_origins() {
            self.enter_partition(place.partition);
        }
        let mut done = 0;
        for tuple in place.tuples(batch, &shared.plan).take(count as usize) {
            let Some(bolt) = self.tasks[task].instance.running() else { break };
            if let Some(old_time) = old_time_at.and_then(|at| tuple.get(at).ok()) {
                let time = Timestamp::from_event(old_time);
                self.out.outbox.set_origin(Origin { partition: None, time });
            }
            let edge = if place.run.roots > 0 { batch.edge(tuple.index) } else { 0 };
            let sample = self.sampler.due().then(|| {
                let now = shared.clock.now();
                (now.saturating_sub(cost), self.sampler.take(now))
            });
            let effects = self.out.effects();
            let result = guarded(|| {
                invoke_unless_suspect(bolt.as_mut(), &tuple, &mut self.out, &self.suspects, true)
            });
            if result.is_ok()
                && !self.out.needs_slow_path()
                && sample.is_none()
                && !self.settings.debug
            {
                self.out.ack_input(edge);
                self.inputs[input].acked += 1;
            } else {
                let executed =
                    Executed { tuple, task, input, edge, effects, sample, earlier: None };
                let is_done = self.conclude(&executed, result.map(drop));
                self.out.emit_after_held_inputs();
                if !is_done {
                    break;
                }
            }
            done += 1;
        }
        self.out.end_call();
        self.inputs[input].executed += u64::from(done);
        done
    }
}
