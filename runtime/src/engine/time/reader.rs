//! The latest time that one executor has emitted for each partition.

use std::time::Duration;

use super::latest::Latest;
use super::timing::Rules;
use super::{Moment, PartitionId};

/// A bolt never hears that a partition has closed. Past this many, it forgets the half that it has
/// not seen for longest.
const MAX_PARTITIONS: usize = 1 << 14;

pub(super) struct TimeReader {
    pub rules: Rules,
    /// The partition that is being read, which is `None` for emits that stem from no one partition.
    current: (Option<PartitionId>, Latest),
    /// The other partitions, each with the count of switches at which it was last current.
    others: foldhash::HashMap<Option<PartitionId>, (Latest, u64)>,
    switches: u64,
}

impl TimeReader {
    pub fn new(rules: Rules) -> Self {
        Self { rules, current: Default::default(), others: Default::default(), switches: 0 }
    }

    /// The times that follow are of this partition.
    pub fn select(&mut self, partition: Option<PartitionId>) {
        if partition == self.current.0 {
            return;
        }
        let (next, _) = self.others.remove(&partition).unwrap_or_default();
        let (previous, latest) = std::mem::replace(&mut self.current, (partition, next));
        self.switches += 1;
        self.others.insert(previous, (latest, self.switches));
        if self.others.len() > MAX_PARTITIONS {
            let mut ages: Vec<_> = self.others.values().map(|(_, seen)| *seen).collect();
            let (_, &mut median, _) = ages.select_nth_unstable(MAX_PARTITIONS / 2);
            self.others.retain(|_, (_, seen)| *seen > median);
        }
    }

    #[inline]
    pub fn observe(&mut self, time: i64, now: &Moment) {
        self.current.1.observe(time, &self.rules, now);
    }

    /// The latest time that two partitions claim to have reached. It lets a file of one record count.
    fn borne_out(&self) -> Option<i64> {
        let all = self.others.values().map(|(latest, _)| latest).chain([&self.current.1]);
        let top_two = |(first, second): (Option<i64>, Option<i64>), time: Option<i64>| {
            (first.max(time), second.max(first.min(time)))
        };
        all.map(Latest::claimed).fold((None, None), top_two).1
    }

    /// Gives `report` each partition that has had a time since the last call, with its latest.
    /// Returns when there will be more to report, even if no time comes.
    pub fn report(
        &mut self,
        now: Moment,
        mut report: impl FnMut(Option<PartitionId>, Option<i64>),
    ) -> Option<Duration> {
        let elsewhere = self.borne_out();
        let others = self.others.iter_mut().map(|(partition, (latest, _))| (*partition, latest));
        let all = others.chain([(self.current.0, &mut self.current.1)]);
        let dues = all.filter_map(|(partition, latest)| {
            let due = latest.settle(&self.rules, now, elsewhere);
            if latest.take_change() {
                report(partition, latest.accepted());
            }
            due
        });
        dues.min()
    }
}
