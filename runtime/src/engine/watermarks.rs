//! How far event time has come: at a source of watermarks, and behind several inputs. Pure.

use std::time::Duration;

use storm_topology::spec::EventTime;

use super::clock::Deadline;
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
    pub fn new(event_time: Option<&EventTime>) -> Self {
        Self { source: event_time.map(Source::new), ..Self::default() }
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
    partitions: Vec<Partition>,
    current: usize,
    /// Whether the component names its partitions. Until it does, it is one.
    named: bool,
    /// The latest time of those that have been closed.
    closed: Option<Timestamp>,
}

/// An executor's tasks may use the same ids.
pub(crate) type PartitionId = (u32, u64);

#[derive(Default)]
struct Partition {
    id: PartitionId,
    latest: Option<Timestamp>,
    caught_up_since: Option<Duration>,
}

impl Source {
    fn new(spec: &EventTime) -> Self {
        Self {
            lateness_micros: i64::try_from(spec.lateness_ms)
                .unwrap_or(i64::MAX)
                .saturating_mul(1000),
            idle_after: Duration::from_millis(spec.idle_ms),
            partitions: vec![Partition::default()],
            current: 0,
            named: false,
            closed: None,
        }
    }

    #[inline]
    pub fn observe(&mut self, value: ValueRef<'_>) {
        if let Some(partition) = self.partitions.get_mut(self.current) {
            partition.latest = partition.latest.max(Timestamp::from_event(value));
            partition.caught_up_since = None;
        }
    }

    /// Returns its index.
    pub fn open(&mut self, id: PartitionId) -> usize {
        if !std::mem::replace(&mut self.named, true) {
            self.partitions.clear();
        }
        self.partitions.binary_search_by_key(&id, |it| it.id).unwrap_or_else(|at| {
            self.current += usize::from(at <= self.current && !self.partitions.is_empty());
            self.partitions.insert(at, Partition { id, ..Partition::default() });
            at
        })
    }

    pub fn select(&mut self, id: PartitionId) {
        self.current = self.open(id);
    }

    pub fn caught_up(&mut self, id: PartitionId, now: Duration) {
        let at = self.open(id);
        self.partitions[at].caught_up_since.get_or_insert(now);
    }

    pub fn close(&mut self, id: PartitionId) {
        let at = self.open(id);
        self.closed = self.closed.max(self.partitions.remove(at).latest);
        self.current -= usize::from(at < self.current);
    }

    /// The component has nothing to do. That says nothing about partitions that it names, whose
    /// service may be down.
    pub fn ran_dry(&mut self, now: Duration) {
        if !self.named {
            self.partitions[0].caught_up_since.get_or_insert(now);
        }
    }

    fn watermark(&self, now: Duration, deadline: &mut Deadline) -> Watermark {
        let idle_at = |it: &Partition| Some(it.caught_up_since?.saturating_add(self.idle_after));
        deadline.by(self.partitions.iter().filter_map(idle_at).filter(|at| *at > now).min());
        let open = self.partitions.iter().map(|partition| Watermark {
            time: partition.latest,
            idle: idle_at(partition).is_some_and(|at| at <= now),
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
        let mut source = Source::new(&spec);
        let mark = |source: &Source, secs| {
            let mark = source.watermark(Duration::from_secs(secs), &mut Deadline::default());
            (mark.time.map(|time| (time.unix_micros() + 1) / 1000), mark.idle)
        };
        source.select((0, 2));
        source.open((0, 1));
        source.observe(ValueRef::Int(100));
        assert_eq!(mark(&source, 0), (None, false));
        source.select((0, 1));
        source.observe(ValueRef::Int(50));
        source.ran_dry(Duration::ZERO);
        assert_eq!(mark(&source, 9), (Some(45), false));
        source.caught_up((0, 1), Duration::from_secs(9));
        assert_eq!([9, 10].map(|secs| mark(&source, secs)), [(Some(45), false), (Some(95), false)]);
        source.close((0, 2));
        assert_eq!(mark(&source, 10), (Some(95), true));
    }
}
