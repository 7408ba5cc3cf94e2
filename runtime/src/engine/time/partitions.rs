//! The partitions that a spout's executor reads, and the watermark that follows from them.
//!
//! There is a watermark for each component that reports times. A partition has a *lane* for each
//! field that such a reporter reads, and the reporter's watermark is that of its slowest lane. A
//! lane is idle, and left out, while its partition has nothing more to read and no time has been
//! reported for the idle timeout.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use smallvec::SmallVec;
use storm_topology::layout::{TaskId, TaskRange};
use storm_topology::metrics::HeldBy;

use super::timing::Rules;
use super::{Flow, Watermark};

/// When a quiet input gets new records, it may get them in several partitions at once, which are
/// not all noticed at once. So the watermark stands still for this long, or for the idle timeout.
const WAKING_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Partitions {
    reporters: Vec<Reporter>,
    first_task: TaskId,
    tasks: Vec<Task>,
    /// The open partitions, by number.
    open: BTreeMap<u32, Partition>,
    next_number: u32,
    /// The latest time in each lane of the partitions that have closed.
    closed: SmallVec<[Option<i64>; 1]>,
    /// The reading time, as of this step.
    pub(super) now: Duration,
}

struct Reporter {
    component: usize,
    rules: Rules,
    /// The reporter's lanes in each partition.
    lanes: Range<usize>,
    activity: Activity,
}

/// A reporter's watermark.
pub(super) struct Reading {
    pub component: usize,
    pub mark: Watermark,
    pub held_by: HeldBy,
    /// The reading time at which it may change by itself.
    pub changes_at: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Activity {
    Active,
    Idle,
    /// The reporter has been idle, and its watermark moves again from this reading time on.
    Waking(Duration),
}

#[derive(Default)]
struct Task {
    /// The number of each of its partitions. Until it opens one, it has one with no id.
    numbers: BTreeMap<Option<u64>, u32>,
    /// The id and number of the partition that its emits are from.
    current: Option<(Option<u64>, u32)>,
}

struct Partition {
    name: String,
    progress: Progress,
    lanes: SmallVec<[Lane; 1]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Reading,
    CaughtUp,
    /// The partition's task has used up its input.
    Done,
}

#[derive(Clone, Copy)]
struct Lane {
    latest: Option<i64>,
    /// When the lane opened, or a time was last reported.
    active_at: Duration,
}

impl Partitions {
    pub(super) fn new(reporters: Vec<(usize, Rules)>, tasks: TaskRange, first_number: u32) -> Self {
        let mut lanes = 0..0;
        let reporter = |(component, rules): (usize, Rules)| {
            lanes = lanes.end..lanes.end + rules.fields;
            Reporter { component, rules, lanes: lanes.clone(), activity: Activity::Active }
        };
        let reporters = reporters.into_iter().map(reporter).collect();
        let mut partitions = Self {
            closed: SmallVec::from_elem(None, lanes.end),
            reporters,
            first_task: tasks.first,
            tasks: tasks.iter().map(|_| Task::default()).collect(),
            open: BTreeMap::new(),
            next_number: first_number,
            now: Duration::ZERO,
        };
        for task in tasks.iter() {
            let number = partitions.number(task, None);
            partitions.task(task).current = Some((None, number));
        }
        partitions
    }

    pub(super) fn next_number(&self) -> u32 {
        self.next_number
    }

    /// Forgets the times of a spout that runs on through a rollback, and will not open its
    /// partitions again.
    pub(super) fn forget_times(&mut self) {
        self.closed.fill(None);
        for lane in self.open.values_mut().flat_map(|partition| &mut partition.lanes) {
            *lane = Lane { latest: None, active_at: self.now };
        }
    }

    #[inline]
    fn task(&mut self, task: TaskId) -> &mut Task {
        &mut self.tasks[(task.0 - self.first_task.0) as usize]
    }

    /// The number of a task's partition, which is opened if need be.
    fn number(&mut self, task: TaskId, id: Option<u64>) -> u32 {
        if let Some(number) = self.task(task).numbers.get(&id) {
            return *number;
        }
        if let Some(unnamed) = self.task(task).numbers.remove(&None) {
            self.task(task).current = None;
            self.open.remove(&unnamed);
        }
        let number = self.next_number;
        self.next_number = number.wrapping_add(1);
        let lane = Lane { latest: None, active_at: self.now };
        let lanes = SmallVec::from_elem(lane, self.closed.len());
        let partition = Partition { name: String::new(), progress: Progress::Reading, lanes };
        self.open.insert(number, partition);
        self.task(task).numbers.insert(id, number);
        number
    }

    fn set_progress(&mut self, number: u32, progress: Progress) {
        self.open.entry(number).and_modify(|partition| partition.progress = progress);
    }

    /// The number of the partition that the task's emits are from.
    #[inline]
    pub(super) fn current(&mut self, task: TaskId) -> Option<u32> {
        self.task(task).current.map(|(_, number)| number)
    }

    #[inline]
    pub fn is_current(&mut self, task: TaskId, id: u64) -> bool {
        self.task(task).current.is_some_and(|(current, _)| current == Some(id))
    }

    pub fn open(&mut self, task: TaskId, id: u64) {
        let number = self.number(task, Some(id));
        self.set_progress(number, Progress::Reading);
    }

    pub fn name(&mut self, task: TaskId, id: u64, name: String) {
        let number = self.number(task, Some(id));
        self.open.entry(number).and_modify(|partition| partition.name = name);
    }

    pub fn select(&mut self, task: TaskId, id: u64) {
        let number = self.number(task, Some(id));
        self.task(task).current = Some((Some(id), number));
    }

    pub fn caught_up(&mut self, task: TaskId, id: u64) {
        let number = self.number(task, Some(id));
        self.set_progress(number, Progress::CaughtUp);
    }

    pub fn close(&mut self, task: TaskId, id: u64) {
        let number = self.number(task, Some(id));
        let task = self.task(task);
        task.numbers.remove(&Some(id));
        task.current.take_if(|(_, current)| *current == number);
        let lanes = self.open.remove(&number).into_iter().flat_map(|partition| partition.lanes);
        for (closed, lane) in self.closed.iter_mut().zip(lanes) {
            *closed = lane.latest.max(*closed);
        }
    }

    /// The task has nothing to do for now. That says nothing about the partitions that it has
    /// opened, whose service may be down.
    pub fn ran_dry(&mut self, task: TaskId) {
        if let Some(&unnamed) = self.task(task).numbers.get(&None) {
            self.set_progress(unnamed, Progress::CaughtUp);
        }
    }

    /// The task has used up its input.
    pub fn done(&mut self, task: TaskId) {
        for number in self.task(task).numbers.clone().into_values() {
            self.set_progress(number, Progress::Done);
        }
    }

    /// The spout has emitted from this partition, which so may have more.
    pub(super) fn emitted(&mut self, number: u32) {
        self.set_progress(number, Progress::Reading);
    }

    /// Takes in what `component` reports of one of its fields in a partition.
    pub fn hear(&mut self, component: usize, field: usize, number: u32, latest: Option<i64>) {
        let reporter = self.reporters.iter().find(|it| it.component == component);
        let Some(index) = reporter.and_then(|it| it.lanes.clone().nth(field)) else { return };
        match self.open.get_mut(&number) {
            Some(partition) => {
                let lane = &mut partition.lanes[index];
                *lane = Lane { latest: lane.latest.max(latest), active_at: self.now };
            }
            None => self.closed[index] = self.closed[index].max(latest),
        }
    }

    /// Gives the watermark of each reporter. For those with no written lateness, a spout may
    /// `wait_for_end`.
    pub(super) fn watermarks(&mut self, wait_for_end: bool) -> Vec<Reading> {
        let mut readings = Vec::new();
        for index in 0..self.reporters.len() {
            let mut reading = self.of_lanes(&self.reporters[index]);
            let Reporter { rules, activity, .. } = &mut self.reporters[index];
            *activity = match *activity {
                _ if reading.mark.flow == Flow::Idle => Activity::Idle,
                Activity::Idle => Activity::Waking(self.now + WAKING_TIME.min(rules.idle)),
                Activity::Waking(until) if self.now >= until => Activity::Active,
                unchanged => unchanged,
            };
            if wait_for_end && rules.lateness.is_none() {
                reading.mark = Watermark::default();
                reading.held_by = HeldBy::EndOfInput;
            } else if let Activity::Waking(until) = *activity {
                reading.mark = Watermark::default();
                reading.changes_at = Some(until);
            }
            readings.push(reading);
        }
        readings
    }

    fn of_lanes(&self, reporter: &Reporter) -> Reading {
        let Reporter { component, rules, .. } = *reporter;
        let lanes = self.open.values().flat_map(|partition| {
            partition.lanes[reporter.lanes.clone()].iter().map(move |lane| {
                let idle_from = match partition.progress {
                    Progress::Reading => None,
                    Progress::CaughtUp => Some(lane.active_at.saturating_add(rules.idle)),
                    Progress::Done => Some(Duration::ZERO),
                };
                (partition, lane.latest, idle_from)
            })
        });
        let active = lanes.filter(|(.., idle_from)| idle_from.is_none_or(|at| at > self.now));
        let changes_at = active.clone().filter_map(|(.., idle_from)| idle_from).min();
        let (latest, flow, held_by) = match active.min_by_key(|(_, latest, _)| *latest) {
            Some((slowest, latest, _)) => {
                (latest, Flow::Active, HeldBy::Partition(slowest.name.clone()))
            }
            None => (self.furthest(reporter), Flow::Idle, HeldBy::Idle),
        };
        let mark = Watermark { time: latest.and_then(|latest| rules.behind(latest)), flow };
        Reading { component, mark, held_by, changes_at }
    }

    /// How far all of a reporter's fields have come, each in whichever partition is furthest.
    fn furthest(&self, reporter: &Reporter) -> Option<i64> {
        let of_fields = reporter.lanes.clone().filter_map(|index| {
            let open = self.open.values().map(|partition| partition.lanes[index].latest);
            open.chain([self.closed[index]]).max()?
        });
        of_fields.min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: TaskId = TaskId(1);

    /// Has one reporter, which reads so many fields.
    fn partitions(fields: usize) -> Partitions {
        let idle = Duration::from_secs(1);
        let rules = Rules { fields, lateness: Some(5), max_ahead: i64::MAX, idle };
        Partitions::new(vec![(0, rules)], TaskRange { first: TASK, last: TASK }, 0)
    }

    fn report(partitions: &mut Partitions, field: usize, id: u64, latest: i64) {
        let number = partitions.number(TASK, Some(id));
        partitions.hear(0, field, number, Some(latest));
    }

    fn mark(partitions: &mut Partitions, secs: u64) -> (Option<i64>, bool) {
        partitions.now = Duration::from_secs(secs);
        let mark = partitions.watermarks(false)[0].mark;
        (mark.time.map(|time| time.unix_micros() + 1), mark.flow == Flow::Idle)
    }

    #[test]
    fn the_slowest_partition_holds_the_watermark_until_it_is_idle_or_closed() {
        let mut all = partitions(1);
        all.name(TASK, 1, "slow".into());
        report(&mut all, 0, 2, 100);
        assert_eq!(mark(&mut all, 0), (None, false));
        all.ran_dry(TASK);
        assert_eq!(mark(&mut all, 9), (None, false));
        report(&mut all, 0, 1, 50);
        all.caught_up(TASK, 1);
        assert_eq!(mark(&mut all, 9), (Some(45), false));
        assert_eq!(all.watermarks(false)[0].held_by, HeldBy::Partition("slow".into()));
        assert_eq!(mark(&mut all, 10), (Some(95), false));
        all.close(TASK, 2);
        assert_eq!(mark(&mut all, 10), (Some(95), true));
    }

    #[test]
    fn a_partition_that_wakes_waits_for_the_others_to_wake() {
        let mut all = partitions(1);
        [1, 2].into_iter().for_each(|id| all.caught_up(TASK, id));
        assert_eq!(mark(&mut all, 5), (None, true));
        all.open(TASK, 1);
        report(&mut all, 0, 1, 100);
        assert_eq!(mark(&mut all, 5), (None, false));
        all.open(TASK, 2);
        report(&mut all, 0, 2, 20);
        assert_eq!(mark(&mut all, 6), (Some(15), false));
    }

    #[test]
    fn the_watermark_suits_each_field_that_is_read() {
        let mut all = partitions(2);
        report(&mut all, 0, 1, 100);
        assert_eq!(mark(&mut all, 0), (None, false));
        report(&mut all, 1, 1, 40);
        assert_eq!(mark(&mut all, 0), (Some(35), false));
        all.done(TASK);
        assert_eq!(mark(&mut all, 0), (Some(35), true));
    }
}
