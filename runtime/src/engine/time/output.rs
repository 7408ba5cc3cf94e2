//! The watermark of one executor's output: what it follows from, and when it is sent.

use std::time::Duration;

use storm_topology::layout::TaskId;
use storm_topology::metrics::HeldBy;
use storm_topology::spec::InputOrder;

use super::partitions::Partitions;
use super::reader::TimeReader;
use super::replays::ReplayGate;
use super::shift::Shift;
use super::timing::Reads;
use super::{Flow, Marks, Moment, Origin, PartitionId, Watermark};
use crate::engine::clock::Deadline;
use crate::engine::plan::{ExecutorId, Plan};
use crate::{Timestamp, ValueRef};

/// An executor works its watermark out at most this often, since each one that it sends ends a batch.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// A watermark crosses every channel, so the spouts wait this long for each before they make the
/// next, within these bounds.
const WAIT_PER_CHANNEL: Duration = Duration::from_micros(12);
const LONGEST_ROUND: Duration = Duration::from_millis(500);

/// The time between two watermarks of a spout.
fn round_of(plan: &Plan) -> Duration {
    let receivers = plan.executor_ids().map(|id| plan.component_of(id));
    let timed = receivers.filter(|bolt| bolt.timing.has_watermarks());
    let channels: usize = timed.map(|bolt| bolt.senders.len()).sum();
    (WAIT_PER_CHANNEL * channels.try_into().unwrap_or(u32::MAX)).clamp(LOOK_EVERY, LONGEST_ROUND)
}

#[derive(Default)]
pub(crate) struct Watermarks {
    /// The index of the executor's component.
    component: usize,
    /// The origin of the emits that follow.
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
    sent: Marks,
    /// The most that a receiver may have heard from this component, in this attempt or before.
    pub highest: Option<Timestamp>,
    round: Duration,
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
    /// A reader for each time field.
    readers: Vec<TimeReader>,
    /// The watermark of the emits that stem from no one partition. A bolt that batches the tuples
    /// of several may have no others, and then goes by this once its spouts count it as idle.
    unattributed: Option<Timestamp>,
    /// The reading time until which its other emits show that it has no need of that.
    attributed_until: Duration,
}

/// A spout's side.
struct Source {
    me: ExecutorId,
    partitions: Partitions,
    gate: ReplayGate,
    is_finite: bool,
    /// The executor's count of emits when `partitions` last heard of them.
    emitted: u64,
}

impl Watermarks {
    pub fn new(plan: &Plan, me: ExecutorId) -> Self {
        Self::numbering_from(plan, me, 0)
    }

    fn numbering_from(plan: &Plan, me: ExecutorId, first_number: u32) -> Self {
        let component = plan.component_of(me);
        let executor = &plan.executors[me.index()];
        let timing = &component.timing;
        let times = match timing.reads {
            None => Times::Unread,
            Some(Reads::Shifts(rules)) => Times::Shifted(Box::new(Shift::new(rules))),
            Some(Reads::Reports(rules)) => Times::Reported(Box::new(Reported {
                readers: (0..rules.fields).map(|_| TimeReader::new(rules)).collect(),
                unattributed: None,
                attributed_until: Duration::ZERO,
            })),
        };
        let source = (plan.is_spout(me) && timing.has_watermarks()).then(|| Source {
            me,
            partitions: Partitions::new(timing.reporters.clone(), executor.tasks, first_number),
            gate: ReplayGate::default(),
            is_finite: component.spec.order == InputOrder::Finite,
            emitted: 0,
        });
        Self {
            component: executor.component,
            times,
            source: source.map(Box::new),
            round: round_of(plan),
            ..Self::default()
        }
    }

    /// Starts another attempt, in which receivers start from a watermark of at most `highest`.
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
            reported.readers.iter_mut().for_each(|reader| reader.select(origin.partition));
        }
    }

    /// Takes in the value of an emit's time field number `field`.
    #[inline]
    pub fn observe(&mut self, field: usize, value: ValueRef<'_>) {
        let Some(time) = Timestamp::from_event(value).map(Timestamp::unix_micros) else { return };
        match &mut self.times {
            Times::Reported(reported) => reported.readers[field].observe(time, &self.now),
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

    /// Whether it reads times, and so may have news with no new watermark from its input.
    pub fn reads_times(&self) -> bool {
        !matches!(self.times, Times::Unread)
    }

    /// Whether to work the watermark out now. If not, the executor comes back when it is time.
    ///
    /// A worker's spouts all look as a round begins. A bolt may look more often than that, so a round's
    /// watermark passes each stage at once, and wakes each executor once.
    pub fn may_look(&mut self, now: Duration, is_paced: bool, deadline: &mut Deadline) -> bool {
        if is_paced && now < self.next_look {
            deadline.by(self.next_look);
            return false;
        }
        let into_round = now.as_nanos().checked_rem(self.round.as_nanos()).unwrap_or(0);
        self.next_look = match self.source {
            Some(_) => now + self.round - Duration::from_nanos(into_round as u64),
            None => now + LOOK_EVERY.max(self.round / 2),
        };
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

    /// Gives `report` each field and partition that has had a time since the last call, with its
    /// latest.
    pub fn report(
        &mut self,
        deadline: &mut Deadline,
        mut report: impl FnMut(usize, PartitionId, Option<i64>),
    ) {
        let Times::Reported(reported) = &mut self.times else { return };
        let Reported { readers, unattributed, attributed_until } = &mut **reported;
        for (field, reader) in readers.iter_mut().enumerate() {
            let rules = reader.rules;
            let due =
                reader.report(self.now, |partition, latest| match (partition, &mut self.source) {
                    (None, _) => *unattributed = latest.and_then(|latest| rules.behind(latest)),
                    (Some(partition), Some(own)) => {
                        own.partitions.hear(self.component, field, partition.number, latest);
                    }
                    (Some(partition), None) => {
                        *attributed_until = self.reading_time.saturating_add(rules.idle);
                        report(field, partition, latest);
                    }
                });
            deadline.by(due);
        }
    }

    /// A spout's watermarks, and what holds the slowest back. `oldest` tells when the oldest tuple
    /// that may come again was emitted.
    pub fn of_spout(
        &mut self,
        now: Duration,
        emitted: u64,
        oldest: impl FnOnce() -> Option<Duration>,
        deadline: &mut Deadline,
    ) -> Option<(Marks, HeldBy)> {
        self.count_emits(emitted);
        let source = self.source.as_mut()?;
        let readings = source.partitions.watermarks(source.is_finite);
        let mut latest = Marks::default();
        for reading in &readings {
            match reading.component == self.component {
                true => latest.own = reading.mark,
                false => latest.for_readers.push((reading.component, reading.mark)),
            }
        }
        let marks = source.gate.pass(latest, now, oldest);
        let is_holding = source.gate.is_holding();
        deadline.by(is_holding.then_some(self.next_look));
        self.wake_at(readings.iter().filter_map(|reading| reading.changes_at).min(), deadline);
        let slowest = readings.into_iter().min_by_key(|it| (it.mark.flow, it.mark.time))?;
        // Each watermark of a busy spout waits for acks for a moment.
        let is_stuck = is_holding && marks == self.sent && slowest.held_by != HeldBy::EndOfInput;
        Some((marks, if is_stuck { HeldBy::Unacked } else { slowest.held_by }))
    }

    /// A bolt's watermarks, once it has emitted all that comes before those of its `input`.
    pub fn of_bolt(&mut self, input: &Marks, deadline: &mut Deadline) -> Marks {
        let own = match &mut self.times {
            Times::Unread => input.own,
            Times::Shifted(shift) => {
                deadline.by(shift.settle(self.now));
                let (mark, due) = shift.watermark(input.own, self.reading_time);
                self.wake_at(due, deadline);
                mark
            }
            Times::Reported(reported) => {
                let mark = input.for_reader(self.component);
                let is_unheard =
                    mark.flow == Flow::Idle && self.reading_time >= reported.attributed_until;
                Watermark {
                    time: mark.time.max(reported.unattributed.filter(|_| is_unheard)),
                    ..mark
                }
            }
        };
        let further = input.for_readers.iter().filter(|(reader, _)| *reader != self.component);
        Marks { own, for_readers: further.copied().collect() }
    }

    /// Returns what to send for these watermarks, unless receivers have heard it. None goes back.
    pub fn advance(&mut self, mut marks: Marks) -> Option<Marks> {
        for (mark, sent) in marks.all_mut().zip(self.sent.all_mut()) {
            mark.time = mark.time.max(sent.time);
        }
        self.highest = self.highest.max(marks.own.time);
        (marks != self.sent).then(|| {
            self.sent.clone_from(&marks);
            marks
        })
    }

    /// The lowest watermark that has been sent, as `status` shows it for a spout.
    pub fn lowest_sent(&self) -> Option<Timestamp> {
        let for_readers = self.sent.for_readers.iter().map(|(_, mark)| mark.time);
        for_readers.chain(matches!(self.times, Times::Reported(_)).then_some(self.highest)).min()?
    }
}
