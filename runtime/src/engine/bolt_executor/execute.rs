//! The loop over a batch's tuples, and what each result of `execute` leads to.

use std::sync::Arc;
use std::time::Duration;

use storm_topology::layout::TaskId;

use super::BoltExecutor;
use crate::collector::Claim;
use crate::engine::acks::News;
use crate::engine::batch::Run;
use crate::engine::intake::Cursor;
use crate::engine::plan::{PARTIALS, Stream};
use crate::engine::suspects::fingerprint;
use crate::engine::time::Origin;
use crate::engine::unsettled::HeldInput;
use crate::error::guarded;
use crate::{Bolt, Collector, Error, ErrorKind, Key, Result, Timestamp, Tuple};

/// An input whose `execute` has just returned.
struct Executed<'a> {
    tuple: Tuple<'a>,
    /// Indexes into the executor's tasks and the bolt's inputs.
    task: usize,
    input: usize,
    edge: u64,
    /// The collector's count before the call.
    effects: u64,
    /// When it began and how many tuples it stands for, if its latency is measured.
    sample: Option<(Duration, u32)>,
}

impl BoltExecutor {
    /// Works on the next batch until it is done, the pulse beats, or something holds the executor
    /// up; or only on its next tuple. Returns whether it got anywhere.
    pub(super) fn execute_batch(&mut self, now: Duration, only_one: bool) -> bool {
        let Some(mut cursor) = self.intake.current.take() else { return false };
        let (board, first) = (self.board.clone(), cursor.tuple);
        // A pulse that never was looks like one that has passed, at no cost to the loops.
        let pulse = if only_one { u64::MAX } else { board.clock.pulse() };
        while let Some(run) = cursor.run() {
            let at = self.index_of(TaskId(run.target.into()));
            let task = &mut self.tasks[at];
            if self.out.outbox.channels.congested
                || !task.takes_input()
                || board.desk.is_suspended()
            {
                break;
            }
            (task.needs_flush, task.needs_finish) = (true, true);
            if cursor.tuple == first {
                self.out.outbox.vigil.moved(&board, now);
            }
            let (stream, id) = (board.plan.stream(run.stream), run.stream & !PARTIALS);
            let input = self.streams.iter().position(|it| *it == id).unwrap_or_default();
            self.out.task = TaskId(run.target.into());
            self.out.roots.extend(cursor.batch.roots[cursor.roots_of(run)].iter().copied());
            let mut is_usual = run.stream == id && self.condemned.is_empty();
            if self.out.follows_origins {
                self.enter_partition(cursor.partition);
                is_usual &= self.old_times_at[input].is_none();
            }
            let done = if is_usual {
                self.execute_run(&cursor, run, stream, (at, input), pulse, |bolt, tuple, out| {
                    bolt.execute(tuple, out)
                })
            } else {
                self.execute_unusual_run(&cursor, run, stream, (at, input), pulse)
            };
            self.out.outbox.ack(&self.out.roots, std::mem::take(&mut self.out.edges));
            self.out.roots.clear();
            cursor.advance(done, stream.fields.len());
            if board.clock.pulse() != pulse {
                break;
            }
        }
        let moved = cursor.tuple != first;
        self.intake.current = Some(cursor);
        self.intake.release();
        moved
    }

    /// A run of partial results, one that may hold a record that has used up its retries, or one
    /// whose event times the bolt shifts.
    fn execute_unusual_run(
        &mut self,
        cursor: &Cursor,
        run: Run,
        stream: &Arc<Stream>,
        (task, input): (usize, usize),
        pulse: u64,
    ) -> u32 {
        let (condemned, mut folded) = (std::mem::take(&mut self.condemned), 0);
        let old_time_at = self.old_times_at[input];
        let done =
            self.execute_run(cursor, run, stream, (task, input), pulse, |bolt, tuple, out| {
                if !condemned.is_empty()
                    && let Some(cause) = condemned.get(&fingerprint(tuple))
                {
                    return Err(Error::reject(cause));
                }
                if run.stream & PARTIALS == 0 {
                    if let Some(at) = old_time_at {
                        let time = Timestamp::from_event(tuple.get(at)?);
                        out.outbox.set_origin(Origin { partition: None, time });
                    }
                    return bolt.execute(tuple, out);
                }
                let key = Key { group: tuple.get(1)?, bytes: tuple.get::<&[u8]>(0)?.into() };
                bolt.merge(&key, tuple.get(3)?, out)?;
                folded += u64::from(tuple.get::<u32>(2)?.saturating_sub(1));
                Ok(())
            });
        self.condemned = condemned;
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
        pulse: u64,
        mut execute: impl FnMut(&mut dyn Bolt, &Tuple<'_>, &mut Collector) -> Result<()>,
    ) -> u32 {
        let (batch, arity) = (&cursor.batch, stream.fields.len());
        let source_task = TaskId(run.source.into());
        let (mut done, mut acked) = (0, 0);
        while done < run.tuples
            && let Some(bolt) = &mut self.tasks[task].instance.live
        {
            let slots = &batch.slots[cursor.slot + done as usize * arity..][..arity];
            let tuple = Tuple { batch, slots, stream, source_task };
            let edge = if run.roots > 0 { batch.edge(cursor.tuple + done) } else { 0 };
            let sample = self.sampler.due().then(|| {
                let now = self.board.clock.now();
                (now, self.sampler.take(now))
            });
            let effects = self.out.effects();
            let result = guarded(|| execute(bolt.as_mut(), &tuple, &mut self.out));
            if result.is_ok() && !self.out.eventful && sample.is_none() && !self.settings.debug {
                self.out.edges ^= edge;
                acked += 1;
                done += 1;
            } else {
                let executed = Executed { tuple, task, input, edge, effects, sample };
                done += u32::from(self.conclude(&executed, result));
                if !self.tasks[task].takes_input() || self.board.desk.is_suspended() {
                    break;
                }
            }
            if self.out.outbox.channels.congested || self.board.clock.pulse() != pulse {
                break;
            }
        }
        self.inputs[input].executed += u64::from(done);
        self.inputs[input].acked += acked;
        done
    }

    /// Everything but the plain ack. Returns false if the tuple must be executed again.
    fn conclude(&mut self, executed: &Executed<'_>, result: Result<()>) -> bool {
        let &Executed { tuple, task, input, edge, sample, .. } = executed;
        let (claim, result) = self.conclude_call(task, result);
        if self.settings.debug {
            tracing::info!(
                "task {} executed {tuple:?} from {}: {result:?}",
                self.out.task,
                tuple.stream
            );
        }
        let stats = &mut self.inputs[input];
        if let Some((began, weight)) = sample {
            let took = self.board.clock.now().saturating_sub(began);
            stats.execute_latency.record(took, weight.into());
            self.hot_keys.note(input, &tuple, weight, began);
            match (&claim, &result) {
                (Claim::Executor, Ok(())) => stats.process_latency.record(took, weight.into()),
                (Claim::Flush, Ok(())) => {
                    self.tasks[task].deferred.samples.push((input, began, weight))
                }
                _ => {}
            }
        }
        match (claim, result) {
            (_, Err(error)) => return self.recover(executed, &error),
            (Claim::Executor, _) => {
                self.out.edges ^= edge;
                stats.acked += 1;
            }
            (Claim::Flush, _) => self.tasks[task].deferred.push(input, &self.out.roots, edge),
            (Claim::Handle(held), _) => {
                let held_at = sample.map_or_else(|| self.board.clock.now(), |(began, _)| began);
                let (task, roots) = (self.out.task, self.out.roots[..].into());
                let may_roll_back = self.out.roots.is_empty() || self.crash_rolls_back();
                let record =
                    (may_roll_back && self.board.plan.replays()).then(|| fingerprint(&tuple));
                let quiet_since = Some(held_at);
                let origin = self.out.outbox.watermarks.origin();
                let input =
                    HeldInput { task, input, roots, edge, origin, record, held_at, quiet_since };
                self.out.holds.insert(held.id(), input);
            }
        }
        true
    }

    #[cold]
    fn recover(&mut self, executed: &Executed<'_>, error: &Error) -> bool {
        let &Executed { tuple, task, input, edge, effects, .. } = executed;
        let kind = error.kind();
        let untracked = self.out.roots.is_empty();
        let rolls_back = match kind {
            ErrorKind::Fatal if self.crash_rolls_back() => true,
            ErrorKind::Fatal | ErrorKind::Retry => untracked && self.board.plan.replays(),
            ErrorKind::Outage | ErrorKind::Reject => false,
        };
        let rejected = kind == ErrorKind::Reject || (untracked && !rolls_back);
        if kind == ErrorKind::Outage || kind == ErrorKind::Fatal || !rejected {
            self.tasks[task].instance.context.report_error(error);
        }
        if kind == ErrorKind::Outage {
            if self.would_double(effects) {
                self.roll_back(task, None, error);
            }
            self.rest(task, error);
            return false;
        }
        if rolls_back {
            self.roll_back(task, Some(fingerprint(&tuple)), error);
        }
        if rejected {
            self.out.reject(tuple.to_record(), error);
            self.out.edges ^= edge;
        } else {
            self.out.outbox.note(&self.out.roots, self.out.task, &News::from_error(error));
        }
        let stats = &mut self.inputs[input];
        *(if kind == ErrorKind::Reject { &mut stats.acked } else { &mut stats.failed }) += 1;
        // A crash settles held inputs, whose acks must follow the emits made so far.
        self.out.outbox.ack(&self.out.roots, std::mem::take(&mut self.out.edges));
        self.crash_if_fatal(task, error);
        true
    }
}
