//! How far event time has come: at a source of watermarks, and behind several inputs. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use storm_topology::layout::{TaskId, TaskRange};
use storm_topology::spec::{EventTime, Role};

use super::clock::Deadline;
use super::plan::{ExecutorId, Plan};
use crate::{Timestamp, ValueRef};

/// An executor passes its watermark on at most this often, since each one ends a batch.
const SEND_EVERY: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Watermark {
    /// No tuple at or before this is to come.
    pub time: Option<Timestamp>,
    /// It holds nobody back.
    pub idle: bool,
}

impl Watermark {
    /// The lowest of those that are not idle. Once all are, none has anything to wait for.
    pub fn of_all(marks: impl Iterator<Item = Watermark> + Clone) -> Watermark {
        match marks.clone().filter(|mark| !mark.idle).map(|mark| mark.time).min() {
            Some(time) => Watermark { time, idle: false },
            None => Watermark { time: marks.filter_map(|mark| mark.time).max(), idle: true },
        }
    }
}

/// The watermark of one executor's output.
#[derive(Default)]
pub(crate) struct Watermarks {
    /// `None` if it passes on those of its inputs.
    pub source: Option<Source>,
    pub wanted: Watermark,
    sent: Watermark,
    /// The most that a receiver may have heard from this component, in this attempt or before.
    pub highest: Option<Timestamp>,
    next_send: Duration,
}

impl Watermarks {
    pub fn new(plan: &Plan, me: ExecutorId) -> Self {
        let (spec, tasks) = (&plan.component_of(me).spec, plan.executors[me.index()].tasks);
        // A bolt's tasks share their input.
        let readers = (spec.role == Role::Spout).then_some(tasks);
        Self {
            source: spec.event_time.as_ref().map(|it| Source::new(it, readers)),
            ..Self::default()
        }
    }

    /// For another attempt, in which receivers start from a watermark of at most `highest`.
    pub fn reset(&mut self, plan: &Plan, me: ExecutorId, highest: Option<Timestamp>) {
        let old = std::mem::replace(self, Self { highest, ..Self::new(plan, me) });
        // A spout that does not rewind runs on, and will not name its partitions again.
        if let Some(mut source) = old.source
            && plan.is_spout(me)
            && !plan.component_of(me).spec.keeps.entries
        {
            let partitions = source.readers.iter_mut().flat_map(|it| it.partitions.values_mut());
            partitions.for_each(|partition| partition.latest = None);
            self.source = Some(Source { closed: None, ..source });
        }
    }

    /// While a component is kept from reading, a backlog may build up in a partition that had
    /// caught up. So that time does not count towards the idle timeout.
    pub fn set_stalled(&mut self, stalled: bool, now: Duration) {
        if let Some(source) = &mut self.source {
            source.stalls +=
                source.stalled_since.map_or(Duration::ZERO, |at| now.saturating_sub(at));
            source.stalled_since = stalled.then_some(now);
        }
    }

    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.next_send
    }

    pub fn next_send(&self) -> Duration {
        self.next_send
    }

    /// The watermark to send now, if there is a new one and it is time, or that is `urgent`.
    pub fn take(
        &mut self,
        now: Duration,
        urgent: bool,
        deadline: &mut Deadline,
    ) -> Option<Watermark> {
        if let Some(source) = &self.source {
            self.wanted = source.watermark(now, deadline);
        }
        let mark = Watermark { time: self.wanted.time.max(self.sent.time), ..self.wanted };
        if mark == self.sent {
            return None;
        }
        if !urgent && !self.is_due(now) {
            deadline.by(self.next_send);
            return None;
        }
        (self.sent, self.next_send) = (mark, now + SEND_EVERY);
        self.highest = self.highest.max(mark.time);
        Some(mark)
    }
}

/// Follows the times in a component's tuples, for each partition of what it reads.
pub(crate) struct Source {
    lateness_micros: i64,
    idle_after: Duration,
    /// The first task, if each reads for itself.
    first: Option<TaskId>,
    readers: Vec<Reader>,
    /// The latest time of the partitions that have been closed.
    closed: Option<Timestamp>,
    stalled_since: Option<Duration>,
    /// The sum of earlier stalls, by which the clock of `idle_from` is behind.
    stalls: Duration,
}

struct Reader {
    /// Until it names one, it has one with no id.
    partitions: BTreeMap<Option<u64>, Partition>,
    current: Option<u64>,
}

#[derive(Default)]
struct Partition {
    latest: Option<Timestamp>,
    idle_from: Option<Duration>,
}

impl Source {
    fn new(spec: &EventTime, tasks: Option<TaskRange>) -> Self {
        let reader =
            |_| Reader { partitions: [(None, Partition::default())].into(), current: None };
        let lateness_ms = i64::try_from(spec.lateness_ms).unwrap_or(i64::MAX);
        Self {
            lateness_micros: lateness_ms.saturating_mul(1000),
            idle_after: Duration::from_millis(spec.idle_ms),
            first: tasks.map(|tasks| tasks.first),
            readers: (0..tasks.map_or(1, TaskRange::count)).map(reader).collect(),
            closed: None,
            stalled_since: None,
            stalls: Duration::ZERO,
        }
    }

    #[inline]
    fn reader(&mut self, task: TaskId) -> &mut Reader {
        &mut self.readers[self.first.map_or(0, |first| task.0 - first.0) as usize]
    }

    #[inline]
    pub fn observe(&mut self, task: TaskId, value: ValueRef<'_>) {
        let reader = self.reader(task);
        if let Some(partition) = reader.partitions.get_mut(&reader.current) {
            partition.latest = partition.latest.max(Timestamp::from_event(value));
            partition.idle_from = None;
        }
    }

    pub fn open(&mut self, task: TaskId, id: u64) {
        self.partition(task, id);
    }

    pub fn select(&mut self, task: TaskId, id: u64) {
        if self.reader(task).current.replace(id) != Some(id) {
            self.open(task, id);
        }
    }

    pub fn caught_up(&mut self, task: TaskId, id: u64, now: Duration) {
        let idle_from = self.reading_time(now).saturating_add(self.idle_after);
        self.partition(task, id).idle_from.get_or_insert(idle_from);
    }

    pub fn close(&mut self, task: TaskId, id: u64) {
        self.closed = self.partition(task, id).latest.max(self.closed);
        let reader = self.reader(task);
        reader.partitions.remove(&Some(id));
        reader.current.take_if(|current| *current == id);
    }

    /// The task has nothing to do for now, or is `done`. The former says nothing about partitions
    /// that it names, whose service may be down.
    pub fn ran_dry(&mut self, task: TaskId, now: Duration, done: bool) {
        let idle_from = self.reading_time(now).saturating_add(self.idle_after);
        for (id, partition) in &mut self.reader(task).partitions {
            if done {
                partition.idle_from = Some(Duration::ZERO);
            } else if id.is_none() {
                partition.idle_from.get_or_insert(idle_from);
            }
        }
    }

    fn reading_time(&self, now: Duration) -> Duration {
        self.stalled_since.unwrap_or(now).saturating_sub(self.stalls)
    }

    fn partition(&mut self, task: TaskId, id: u64) -> &mut Partition {
        let partitions = &mut self.reader(task).partitions;
        partitions.remove(&None);
        partitions.entry(Some(id)).or_default()
    }

    fn watermark(&self, now: Duration, deadline: &mut Deadline) -> Watermark {
        let partitions = self.readers.iter().flat_map(|reader| reader.partitions.values());
        let now = self.reading_time(now);
        let next = partitions.clone().filter_map(|it| it.idle_from).filter(|at| *at > now).min();
        deadline.by(next.map(|at| at.saturating_add(self.stalls)));
        let open = partitions.map(|partition| Watermark {
            time: partition.latest,
            idle: partition.idle_from.is_some_and(|at| at <= now),
        });
        let all = Watermark::of_all(open.chain([Watermark { time: self.closed, idle: true }]));
        // Another tuple may well have the very time of the latest.
        let behind = |time: Timestamp| {
            time.unix_micros().saturating_sub(self.lateness_micros).saturating_sub(1)
        };
        Watermark { time: all.time.map(behind).and_then(Timestamp::from_unix_micros), ..all }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_partition_holds_the_watermark_until_it_is_idle_or_closed() {
        let spec = EventTime { field: "at".into(), lateness_ms: 5, idle_ms: 1000 };
        let mut source = Source::new(&spec, None);
        let task = TaskId(1);
        let mark = |source: &Source, secs| {
            let mark = source.watermark(Duration::from_secs(secs), &mut Deadline::default());
            (mark.time.map(|time| (time.unix_micros() + 1) / 1000), mark.idle)
        };
        source.select(task, 2);
        source.open(task, 1);
        source.observe(task, ValueRef::Int(100));
        assert_eq!(mark(&source, 0), (None, false));
        source.select(task, 1);
        source.observe(task, ValueRef::Int(50));
        source.ran_dry(task, Duration::ZERO, false);
        assert_eq!(mark(&source, 9), (Some(45), false));
        source.caught_up(task, 1, Duration::from_secs(9));
        assert_eq!([9, 10].map(|secs| mark(&source, secs)), [(Some(45), false), (Some(95), false)]);
        source.close(task, 2);
        assert_eq!(mark(&source, 10), (Some(95), true));
    }
}
