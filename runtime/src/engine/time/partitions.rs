//! The partitions that a spout's executor reads, and the watermark that follows from them.
//!
//! A partition has a *lane* for each component that reports its times. The watermark is that of the
//! slowest lane. A lane is idle, and left out, while its partition has nothing more to read and no
//! time has been reported for the idle timeout.

use std::collections::BTreeMap;
use std::time::Duration;

use smallvec::SmallVec;
use storm_topology::layout::{TaskId, TaskRange};
use storm_topology::metrics::HeldBy;

use super::Watermark;
use super::timing::Rules;

/// When a quiet input gets new records, it may get them in several partitions at once, which are
/// not all noticed at once. So the watermark stands still for this long, or for the idle timeout.
const WAKING_TIME: Duration = Duration::from_secs(2);

pub(crate) struct Partitions {
    /// The component of each lane, and its rules.
    reporters: Vec<(usize, Rules)>,
    first_task: TaskId,
    tasks: Vec<Task>,
    /// By number.
    open: BTreeMap<u32, Partition>,
    next_number: u32,
    /// For each lane, the latest time of the partitions that have closed.
    closed: SmallVec<[Option<i64>; 1]>,
    activity: Activity,
    /// The reading time, as of this step.
    pub(super) now: Duration,
}

#[derive(Clone, Copy)]
enum Activity {
    Active,
    Idle,
    /// It has been idle, and its watermark moves again from this reading time on.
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
    /// Its task has used up its input.
    Done,
}

#[derive(Clone, Copy)]
struct Lane {
    latest: Option<i64>,
    /// When it opened, or a time was last reported.
    active_at: Duration,
}

impl Partitions {
    pub(super) fn new(reporters: Vec<(usize, Rules)>, tasks: TaskRange, first_number: u32) -> Self {
        let mut partitions = Self {
            closed: reporters.iter().map(|_| None).collect(),
            reporters,
            first_task: tasks.first,
            tasks: tasks.iter().map(|_| Task::default()).collect(),
            open: BTreeMap::new(),
            next_number: first_number,
            activity: Activity::Active,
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

    /// For a spout that runs on through a rollback, and will not open its partitions again.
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
        let lanes = SmallVec::from_elem(lane, self.reporters.len());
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

    /// Takes in what `component` reports of a partition.
    pub fn hear(&mut self, component: usize, number: u32, latest: Option<i64>) {
        let Some(index) = self.reporters.iter().position(|(it, _)| *it == component) else {
            return;
        };
        match self.open.get_mut(&number) {
            Some(partition) => {
                let lane = &mut partition.lanes[index];
                *lane = Lane { latest: lane.latest.max(latest), active_at: self.now };
            }
            None => self.closed[index] = self.closed[index].max(latest),
        }
    }

    /// The watermark, what holds it back, and the reading time at which it may change by itself.
    pub(super) fn watermark(&mut self) -> (Watermark, HeldBy, Option<Duration>) {
        let (mark, held_by, next_idle) = self.of_lanes();
        let idle_timeouts = self.reporters.iter().map(|(_, rules)| rules.idle);
        self.activity = match self.activity {
            _ if mark.idle => Activity::Idle,
            Activity::Idle => {
                Activity::Waking(self.now + idle_timeouts.fold(WAKING_TIME, Ord::min))
            }
            Activity::Waking(until) if self.now >= until => Activity::Active,
            unchanged => unchanged,
        };
        match self.activity {
            Activity::Waking(until) => (Watermark::default(), held_by, Some(until)),
            Activity::Active | Activity::Idle => (mark, held_by, next_idle),
        }
    }

    fn of_lanes(&self) -> (Watermark, HeldBy, Option<Duration>) {
        let lanes = self.open.values().flat_map(|partition| {
            partition.lanes.iter().zip(&self.reporters).map(move |(lane, (_, rules))| {
                let idle_from = match partition.progress {
                    Progress::Reading => None,
                    Progress::CaughtUp => Some(lane.active_at.saturating_add(rules.idle)),
                    Progress::Done => Some(Duration::ZERO),
                };
                (partition, lane.latest.and_then(|latest| rules.behind(latest)), idle_from)
            })
        });
        let next_idle =
            lanes.clone().filter_map(|(.., from)| from).filter(|at| *at > self.now).min();
        let (mark, slowest) = Watermark::of_all(lanes.map(|(partition, time, idle_from)| {
            (Watermark { time, idle: idle_from.is_some_and(|at| at <= self.now) }, partition)
        }));
        match slowest {
            Some(partition) => (mark, HeldBy::Partition(partition.name.clone()), next_idle),
            None => (self.when_all_are_idle(), HeldBy::Idle, None),
        }
    }

    /// Each reporter's times have come as far as its latest in any partition.
    fn when_all_are_idle(&self) -> Watermark {
        let furthest = self.reporters.iter().enumerate().filter_map(|(index, (_, rules))| {
            let open = self.open.values().map(|partition| partition.lanes[index].latest);
            rules.behind(open.chain([self.closed[index]]).max()??)
        });
        Watermark { time: furthest.min(), idle: true }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TASK: TaskId = TaskId(1);

    fn partitions(reporters: usize) -> Partitions {
        let rules = Rules { lateness: Some(5), max_ahead: i64::MAX, idle: Duration::from_secs(1) };
        let reporters = (0..reporters).map(|component| (component, rules)).collect();
        Partitions::new(reporters, TaskRange { first: TASK, last: TASK }, 0)
    }

    fn report(partitions: &mut Partitions, component: usize, id: u64, latest: i64) {
        let number = partitions.number(TASK, Some(id));
        partitions.hear(component, number, Some(latest));
    }

    fn mark(partitions: &mut Partitions, secs: u64) -> (Option<i64>, bool) {
        partitions.now = Duration::from_secs(secs);
        let (mark, ..) = partitions.watermark();
        (mark.time.map(|time| time.unix_micros() + 1), mark.idle)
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
        assert_eq!(all.watermark().1, HeldBy::Partition("slow".into()));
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
    fn the_watermark_suits_each_component_that_reads_times() {
        let mut all = partitions(2);
        report(&mut all, 0, 1, 100);
        assert_eq!(mark(&mut all, 0), (None, false));
        report(&mut all, 1, 1, 40);
        assert_eq!(mark(&mut all, 0), (Some(35), false));
        all.done(TASK);
        assert_eq!(mark(&mut all, 0), (Some(35), true));
    }
}
