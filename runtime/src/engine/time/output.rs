//! The watermark of one executor's output: what it follows from, and when it is sent.

use std::time::Duration;

use storm_topology::layout::TaskId;
use storm_topology::metrics::HeldBy;

use super::partitions::Partitions;
use super::reader::TimeReader;
use super::replays::ReplayGate;
use super::shift::Shift;
use super::timing::Reads;
use super::{Moment, Origin, PartitionId, Watermark};
use crate::engine::clock::Deadline;
use crate::engine::plan::{ExecutorId, Plan};
use crate::{Timestamp, ValueRef};

/// An executor works its watermark out at most this often, since each one that it sends ends a batch.
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Watermarks {
    /// Of the emits that follow.
    origin: Origin,
    times: Times,
    source: Option<Box<Source>>,
    now: Moment,
    /// The worker's time, less all that the executor has spent kept from reading. A backlog may
    /// build up meanwhile, so that time does not count towards the idle timeout.
    reading_time: Duration,
    stalled_since: Option<Duration>,
    /// The sum of the stalls that are over, by which the reading time is behind the worker's.
    stalls: Duration,
    sent: Watermark,
    /// The most that a receiver may have heard from this component, in this attempt or before.
    pub highest: Option<Timestamp>,
    next_look: Duration,
}

/// What becomes of the times in the executor's emits.
#[derive(Default)]
enum Times {
    #[default]
    Unread,
    Reported(Box<Reported>),
    Shifted(Box<Shift>),
}

struct Reported {
    reader: TimeReader,
    /// The latest time of the emits that stem from no one partition.
    unattributed: Option<i64>,
    /// The reading time until which there are partitions to go by.
    attributed_until: Duration,
}

/// A spout's side.
struct Source {
    me: ExecutorId,
    component: usize,
    partitions: Partitions,
    gate: ReplayGate,
    waits_for_end: bool,
    /// The executor's count of emits when `partitions` last heard of them.
    emitted: u64,
}

impl Watermarks {
    pub fn new(plan: &Plan, me: ExecutorId) -> Self {
        Self::numbering_from(plan, me, 0)
    }

    fn numbering_from(plan: &Plan, me: ExecutorId, first_number: u32) -> Self {
        let (component, executor) = (plan.component_of(me), &plan.executors[me.index()]);
        let timing = &component.timing;
        let times = match timing.reads {
            None => Times::Unread,
            Some(Reads::Shifts(rules)) => Times::Shifted(Box::new(Shift::new(rules))),
            Some(Reads::Reports(rules)) => Times::Reported(Box::new(Reported {
                reader: TimeReader::new(rules),
                unattributed: None,
                attributed_until: Duration::ZERO,
            })),
        };
        let source = (plan.is_spout(me) && timing.has_watermarks).then(|| Source {
            me,
            component: executor.component,
            partitions: Partitions::new(timing.reporters.clone(), executor.tasks, first_number),
            gate: ReplayGate::default(),
            waits_for_end: timing.waits_for_end(&component.spec),
            emitted: 0,
        });
        Self { times, source: source.map(Box::new), ..Self::default() }
    }

    /// For another attempt, in which receivers start from a watermark of at most `highest`.
    pub fn reset(&mut self, plan: &Plan, me: ExecutorId, highest: Option<Timestamp>) {
        let first_number = self.source.as_ref().map_or(0, |it| it.partitions.next_number());
        let fresh = Self::numbering_from(plan, me, first_number);
        let Self { now, reading_time, stalls, .. } = *self;
        let old = std::mem::replace(self, Self { highest, now, reading_time, stalls, ..fresh });
        if let (Some(old), Some(source)) = (old.source, &mut self.source) {
            source.emitted = old.emitted;
            if !plan.component_of(me).spec.keeps.entries {
                source.partitions = old.partitions;
            }
            source.partitions.now = reading_time;
            source.partitions.forget_times();
        }
    }

    /// Sets the clocks for a step.
    pub fn begin_step(&mut self, now: Duration, wall: Timestamp, is_stalled: bool) {
        self.set_stalled(is_stalled, now);
        self.now = Moment { elapsed: now, wall: wall.unix_micros() };
        self.reading_time = now.saturating_sub(self.stalls);
        if let Some(source) = &mut self.source {
            source.partitions.now = self.reading_time;
        }
    }

    /// Says whether the executor is kept from reading, from now on.
    pub fn set_stalled(&mut self, is_stalled: bool, now: Duration) {
        self.stalls += self.stalled_since.map_or(Duration::ZERO, |at| now.saturating_sub(at));
        self.stalled_since = is_stalled.then_some(now);
    }

    pub fn reading_time(&self) -> Duration {
        self.reading_time
    }

    #[inline]
    pub fn origin(&self) -> Origin {
        self.origin
    }

    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
        if let Times::Reported(reported) = &mut self.times {
            reported.reader.select(origin.partition);
        }
    }

    /// Takes in an emit, whose time is the earliest of the values at these `positions`.
    #[inline]
    pub fn observe(&mut self, positions: &[usize], values: &[ValueRef<'_>]) {
        let time = match *positions {
            [only] => Timestamp::from_event(values[only]),
            _ => positions.iter().filter_map(|at| Timestamp::from_event(values[*at])).min(),
        };
        let Some(time) = time.map(Timestamp::unix_micros) else { return };
        match &mut self.times {
            Times::Reported(reported) => reported.reader.observe(time, &self.now),
            Times::Shifted(shift) => shift.observe(self.origin.time, time, &self.now),
            Times::Unread => {}
        }
    }

    /// A spout's partitions, if it makes watermarks. Those that it has emitted from are not told
    /// so: use [`change_partitions`](Self::change_partitions) for that.
    #[inline]
    pub fn partitions(&mut self) -> Option<&mut Partitions> {
        Some(&mut self.source.as_mut()?.partitions)
    }

    /// Lets a spout's task change its partitions, after the executor has `emitted` so many tuples.
    /// Returns the origin of the task's next emits.
    pub fn change_partitions(
        &mut self,
        task: TaskId,
        emitted: u64,
        change: impl FnOnce(&mut Partitions),
    ) -> Origin {
        self.count_emits(emitted);
        let partition = self.source.as_mut().and_then(|source| {
            change(&mut source.partitions);
            Some(PartitionId { spout: source.me, number: source.partitions.current(task)? })
        });
        Origin { partition, time: None }
    }

    fn count_emits(&mut self, emitted: u64) {
        if let Some(source) = &mut self.source
            && std::mem::replace(&mut source.emitted, emitted) != emitted
            && let Some(partition) = self.origin.partition
        {
            source.partitions.emitted(partition.number);
        }
    }

    /// Whether to work the watermark out now. If not, the executor comes back when it is.
    pub fn may_look(&mut self, now: Duration, urgent: bool, deadline: &mut Deadline) -> bool {
        if !urgent && now < self.next_look {
            deadline.by(self.next_look);
            return false;
        }
        self.next_look = now + LOOK_EVERY;
        true
    }

    pub fn next_look(&self) -> Duration {
        self.next_look
    }

    /// Has the executor come back at a reading time.
    fn wake_at(&self, reading: Option<Duration>, deadline: &mut Deadline) {
        let worker_time = reading.map(|at| at.saturating_add(self.stalls));
        // While it is stalled, the reading time stands still.
        let is_stalled = self.stalled_since.is_some();
        deadline.by(worker_time.map(|at| if is_stalled { at.max(self.next_look) } else { at }));
    }

    /// Gives `report` the latest time of each partition that has had one since the last call.
    pub fn report(
        &mut self,
        deadline: &mut Deadline,
        mut report: impl FnMut(PartitionId, Option<i64>),
    ) {
        let Times::Reported(reported) = &mut self.times else { return };
        let Reported { reader, unattributed, attributed_until } = &mut **reported;
        let until = self.reading_time.saturating_add(reader.rules.idle);
        let due =
            reader.report(self.now, |partition, latest| match (partition, &mut self.source) {
                (None, _) => *unattributed = latest,
                (Some(partition), Some(own)) => {
                    own.partitions.hear(own.component, partition.number, latest);
                }
                (Some(partition), None) => {
                    *attributed_until = until;
                    report(partition, latest);
                }
            });
        deadline.by(due);
    }

    /// A spout's watermark, and what holds it back. `oldest` tells when the oldest tuple that may
    /// come again was emitted.
    pub fn of_spout(
        &mut self,
        now: Duration,
        emitted: u64,
        oldest: impl FnOnce() -> Option<Duration>,
        deadline: &mut Deadline,
    ) -> Option<(Watermark, HeldBy)> {
        self.count_emits(emitted);
        let source = self.source.as_mut()?;
        if source.waits_for_end {
            return Some((Watermark::default(), HeldBy::EndOfInput));
        }
        let (latest, mut held_by, next_idle) = source.partitions.watermark();
        let mark = source.gate.pass(latest, now, oldest);
        if source.gate.is_holding() {
            deadline.by(self.next_look);
            // Each watermark of a busy spout waits for acks for a moment.
            if mark == self.sent {
                held_by = HeldBy::Unacked;
            }
        }
        self.wake_at(next_idle, deadline);
        Some((mark, held_by))
    }

    /// A bolt's watermark, once it has emitted all that comes before the watermark of its `input`.
    pub fn of_bolt(&mut self, input: Watermark, deadline: &mut Deadline) -> Watermark {
        match &mut self.times {
            Times::Shifted(shift) => {
                deadline.by(shift.settle(self.now));
                let (mark, due) = shift.watermark(input, self.reading_time);
                self.wake_at(due, deadline);
                mark
            }
            // The spouts hear of no times, and so make no watermark.
            Times::Reported(reported)
                if input.idle && self.reading_time >= reported.attributed_until =>
            {
                let own = reported.unattributed.and_then(|it| reported.reader.rules.behind(it));
                Watermark { time: input.time.max(own), ..input }
            }
            _ => input,
        }
    }

    /// Returns what to send for this watermark, unless receivers have heard it.
    pub fn advance(&mut self, mark: Watermark) -> Option<Watermark> {
        let mark = Watermark { time: mark.time.max(self.sent.time), ..mark };
        self.highest = self.highest.max(mark.time);
        (std::mem::replace(&mut self.sent, mark) != mark).then_some(mark)
    }
}
