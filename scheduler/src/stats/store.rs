//! One node's statistics. It counts each report once, whatever restarts or moves in between.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use storm_topology::ids::Epoch;
use storm_topology::layout::{TaskId, TaskRange};
use storm_topology::metrics::{ERRORS_KEPT, ExecutorReport, ExecutorStats, WorkerReport};

use super::history::{self, Chart, Gauges, History, Scale};
use super::sum::{self, add};
use super::windows::{WindowCounts, Windows};
use super::{
    CRASHES_KEPT, ErrorRecord, Export, LateCount, MAX_ERROR_BYTES, Part, Totals, Trend, WorkerPart,
    WorkerStatus, spout_lags,
};
use crate::nimbus::Now;
use crate::state::ClusterState;

/// A task that opens faster than this leaves no mark on the figures of the seconds that follow.
const SLOW_OPEN_MS: u64 = 500;

#[derive(Debug, Default)]
pub struct StatsStore {
    topologies: BTreeMap<String, TopologyStats>,
    workers: BTreeMap<Epoch, TrackedWorker>,
}

#[derive(Debug)]
struct TrackedWorker {
    status: WorkerStatus,
    /// The last report that was counted.
    counted: Option<Arc<WorkerReport>>,
    process: Process,
}

/// What starts again with each of a worker's processes.
#[derive(Debug, Default)]
struct Process {
    /// When the process started, on the node's monotonic clock. It tells when a report was made,
    /// however late it is counted.
    started_ms: Option<i128>,
    memory: Trend,
    lag: BTreeMap<String, Trend>,
    opening: Option<(u64, String)>,
}

impl Process {
    /// Returns the Unix time at which the report was made.
    fn record(&mut self, status: &WorkerStatus, report: &WorkerReport, now: Now) -> u64 {
        if let Some(bytes) = status.memory_bytes {
            self.memory.record(report.uptime_ms, bytes);
        }
        // An executor that has failed to open is past its start-up, however long each further try
        // takes.
        let is_slow = |it: &&ExecutorReport| it.call_ms >= SLOW_OPEN_MS && it.stats.errors == 0;
        if !report.checkpoints.opened
            && let Some(executor) = report.executors.iter().find(is_slow)
        {
            self.opening = Some((report.uptime_ms, executor.component.clone()));
        }
        let mut lags = BTreeMap::<_, f64>::new();
        for (executor, lag) in spout_lags(report) {
            *lags.entry(&executor.component).or_default() += lag;
        }
        self.lag.retain(|spout, _| lags.contains_key(spout));
        for (spout, lag) in lags {
            self.lag.entry(spout.clone()).or_default().record(report.uptime_ms, lag as u64);
        }
        let at_the_latest = now.monotonic.as_millis() as i128 - i128::from(report.uptime_ms);
        let started_ms = self.started_ms.map_or(at_the_latest, |known| known.min(at_the_latest));
        self.started_ms = Some(started_ms);
        now.unix_ms.saturating_sub((at_the_latest - started_ms) as u64)
    }
}

#[derive(Debug, Default)]
struct TopologyStats {
    /// The component and counts of each executor. No two overlap, so there are no more than there
    /// are tasks.
    executors: BTreeMap<TaskRange, (String, WindowCounts)>,
    retired: BTreeMap<String, WindowCounts>,
    /// The latest errors of each component. The workers' own are under `None`.
    errors: BTreeMap<Option<String>, VecDeque<ErrorRecord>>,
    counters: BTreeMap<String, ExecutorStats>,
    history: History,
}

impl StatsStore {
    /// Takes in all of this node's workers, and forgets the topologies that have left `state`.
    /// Call it at least as often as workers report. A report seen twice counts once.
    pub fn observe(&mut self, state: &ClusterState, workers: Vec<WorkerStatus>, now: Now) {
        let mut earlier = std::mem::take(&mut self.workers);
        let charted: usize = self.topologies.values().map(|it| it.history.components()).sum();
        let mut room = history::MAX_COMPONENTS.saturating_sub(charted);
        for mut status in workers {
            status.uptime_ms = status.live_report().map_or(0, |report| report.uptime_ms);
            let before = earlier.remove(&status.epoch);
            let stats = self.topologies.entry(status.topology_id.clone()).or_default();
            if let Some((unix_ms, message)) = &status.error
                && before.as_ref().is_none_or(|before| before.status.error != status.error)
            {
                stats.record_error(&status, *unix_ms, None, message);
            }
            let seen_final = before.as_ref().and_then(|it| it.status.final_report.clone());
            let new_final = status.final_report.iter().filter(|it| !is_same(&seen_final, it));
            let (mut counted, mut process) =
                before.map(|before| (before.counted, before.process)).unwrap_or_default();
            for report in new_final.chain(&status.report) {
                if is_same(&counted, report) {
                    continue;
                }
                let base = counted.as_deref().filter(|base| base.incarnation == report.incarnation);
                if base.is_none() {
                    process = Process::default();
                }
                let made_ms = process.record(&status, report, now);
                stats.count(&status, report, base, (now, made_ms), &mut room);
                counted = Some(report.clone());
            }
            self.workers.insert(status.epoch, TrackedWorker { status, counted, process });
        }
        self.topologies.retain(|id, _| state.topologies.contains_key(id));
        for (id, stats) in &mut self.topologies {
            let workers = self.workers.values().map(|tracked| &tracked.status);
            let workers = workers.filter(|status| status.topology_id == *id);
            let latest = state.topologies.get(id).and_then(|topology| topology.checkpoints.latest);
            stats.history.measure(now.unix_ms, Gauges::of(workers, latest, now.unix_ms));
        }
    }

    /// The history of a topology, or of one of its components.
    pub fn chart(
        &self,
        topology_id: &str,
        component: Option<&str>,
        scale: Scale,
        now: Now,
    ) -> Chart {
        let stats = self.topologies.get(topology_id);
        let steps = stats.map(|stats| stats.history.steps(component, scale)).unwrap_or_default();
        Chart { now_ms: now.unix_ms, steps }
    }

    pub fn exports(&self) -> Vec<Export> {
        let export = |(id, stats): (&String, &TopologyStats)| Export {
            topology_id: id.clone(),
            workers: self.workers_of(id).map(|tracked| worker_part(&tracked.status)).collect(),
            counters: stats.counters.clone(),
        };
        self.topologies.iter().map(export).collect()
    }

    fn workers_of(&self, topology_id: &str) -> impl Iterator<Item = &TrackedWorker> {
        self.workers.values().filter(move |tracked| tracked.status.topology_id == topology_id)
    }

    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.workers.values().map(|tracked| tracked.status.clone()).collect()
    }

    /// The cheap share of a [`Part`]: no windows, trends, errors or retired executors.
    pub fn latest(&self, topology_id: &str, now: Now) -> Part {
        let workers = self.workers_of(topology_id).map(|tracked| worker_part(&tracked.status));
        let executors = self.topologies.get(topology_id).into_iter().flat_map(|it| &it.executors);
        let totals = executors.map(|(&tasks, (component, counts))| {
            let (latest, latest_ms) = counts.latest(now.monotonic);
            let component = component.clone();
            let windows = Windows::default();
            Totals { component, tasks: Some(tasks), windows, recent_ms: 0, latest, latest_ms }
        });
        Part { workers: workers.collect(), totals: totals.collect(), ..Part::default() }
    }

    pub fn part(&self, topology_id: &str, now: Now) -> Part {
        let workers =
            self.workers_of(topology_id).map(|TrackedWorker { status, process, .. }| {
                let mut part = worker_part(status);
                if status.live_report().is_some() {
                    part.memory = process.memory.clone();
                    part.lag = process.lag.clone();
                    part.opening.clone_from(&process.opening);
                }
                part
            });
        let mut part = Part { workers: workers.collect(), ..Part::default() };
        let Some(stats) = self.topologies.get(topology_id) else { return part };
        let running =
            stats.executors.iter().map(|(&tasks, (id, counts))| (id, Some(tasks), counts));
        let retired = stats.retired.iter().map(|(id, counts)| (id, None, counts));
        part.totals.extend(running.chain(retired).map(|(component, tasks, counts)| {
            let (latest, latest_ms) = counts.latest(now.monotonic);
            Totals {
                component: component.clone(),
                tasks,
                windows: counts.windows(now.monotonic),
                recent_ms: counts.recent(now.monotonic).as_millis() as u64,
                latest,
                latest_ms,
            }
        }));
        part.errors.extend(stats.errors.values().flatten().cloned());
        part
    }
}

fn is_same(known: &Option<Arc<WorkerReport>>, report: &Arc<WorkerReport>) -> bool {
    known.as_ref().is_some_and(|known| Arc::ptr_eq(known, report))
}

fn worker_part(status: &WorkerStatus) -> WorkerPart {
    let mut part = WorkerPart { status: status.clone(), ..WorkerPart::default() };
    if let Some(report) = status.live_report() {
        part.unreachable.clone_from(&report.unreachable);
        part.checkpoints.clone_from(&report.checkpoints);
        let with_late = report.executors.iter().filter(|executor| executor.stats.late > 0);
        part.late.extend(with_late.map(|it| (it.tasks, LateCount::of(&it.stats))));
        part.executors.extend(report.executors.iter().map(|executor| ExecutorReport {
            stats: ExecutorStats::default(),
            errors: Vec::new(),
            // JSON would write a value that is not finite as null, and then refuse to read it.
            queue_fill: if executor.queue_fill.is_finite() { executor.queue_fill } else { 0.0 },
            ..executor.clone()
        }));
    }
    part
}

impl TopologyStats {
    /// Counts what a process has done since `base`, its previous report.
    fn count(
        &mut self,
        status: &WorkerStatus,
        report: &WorkerReport,
        base: Option<&WorkerReport>,
        (now, made_ms): (Now, u64),
        room: &mut usize,
    ) {
        // The node's last process has served those counts. Prometheus would take them for new ones.
        let is_adopted = base.is_none() && u128::from(report.uptime_ms) > now.monotonic.as_millis();
        let period_ms = report.uptime_ms.saturating_sub(base.map_or(0, |base| base.uptime_ms));
        let bases: BTreeMap<_, _> =
            base.iter().flat_map(|base| &base.executors).map(|base| (base.tasks, base)).collect();
        for executor in &report.executors {
            let base = bases.get(&executor.tasks);
            let gain = match base {
                Some(base) => sum::since(&executor.stats, &base.stats),
                None => executor.stats.clone(),
            };
            self.counts_of(executor).record(&gain, period_ms, now.monotonic);
            let counters = self.counters.entry(executor.component.clone()).or_default();
            if !is_adopted {
                add(counters, &gain);
            }
            self.history.count(
                &executor.component,
                &gain,
                made_ms.saturating_sub(period_ms)..made_ms,
                room,
            );

            let known = base.map_or(&[][..], |base| &base.errors);
            for error in executor.errors.iter().filter(|error| !known.contains(error)) {
                let source = Some((executor.component.clone(), error.task));
                self.record_error(status, error.unix_ms, source, &error.message);
            }
        }
    }

    fn counts_of(&mut self, executor: &ExecutorReport) -> &mut WindowCounts {
        let tasks = executor.tasks;
        // A rescale or an update numbers the tasks anew.
        if self.executors.get(&tasks).is_none_or(|(id, _)| *id != executor.component) {
            let overlaps =
                |other: &TaskRange| other.first <= tasks.last && tasks.first <= other.last;
            for (_, (component, counts)) in
                self.executors.extract_if(.., |other, _| overlaps(other))
            {
                self.retired.entry(component).or_default().absorb(counts);
            }
        }
        let new = || (executor.component.clone(), WindowCounts::default());
        &mut self.executors.entry(tasks).or_insert_with(new).1
    }

    fn record_error(
        &mut self,
        status: &WorkerStatus,
        unix_ms: u64,
        source: Option<(String, TaskId)>,
        message: &str,
    ) {
        let errors = self.errors.entry(source.as_ref().map(|(id, _)| id.clone())).or_default();
        let message = message[..message.floor_char_boundary(MAX_ERROR_BYTES)].to_owned();
        let record =
            ErrorRecord { unix_ms, source, worker: status.worker, port: status.port, message };
        errors.insert(errors.partition_point(|other| other.unix_ms <= unix_ms), record);
        let is_spare = |it: &ErrorRecord| {
            let own = errors.iter().filter(|other| other.worker == it.worker);
            it.source.is_some() || own.count() > CRASHES_KEPT
        };
        if errors.len() > ERRORS_KEPT
            && let Some(oldest) = errors.iter().position(is_spare)
        {
            errors.remove(oldest);
        }
    }
}
