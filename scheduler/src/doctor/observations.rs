//! The nodes' parts, merged into the rates and shares of time that the rules read.

use std::collections::{BTreeMap, BTreeSet};

use storm_topology::config::Settings;
use storm_topology::cycles::Cycles;
use storm_topology::layout::TaskRange;
use storm_topology::metrics::{ExecutorReport, ExecutorStats, FailKind};
use storm_topology::spec::{ComponentSpec, Role};

use super::format::excerpt;
use super::series::Series;
use super::{Case, Finding};
use crate::stats::{ErrorRecord, LATEST_SECS, LateCount, Part, Totals, Window, WorkerPart, add};
use crate::{ClusterState, Node, Status, Topology};

/// A shorter observation is mostly start-up: tasks open, and queues find their size.
pub const MIN_OBSERVED_SECS: u64 = 8;
/// Late reports shorten an executor's latest window. Down to this, it still serves.
const LEAST_LATEST_MS: u64 = 5_000;
/// A slow `open` counts as busy time when it returns, which is up to a report after it was last
/// seen. That has to leave the latest window first.
const AFTER_OPENING_MS: u64 = (LATEST_SECS - MIN_OBSERVED_SECS + 2) * 1000;

pub struct Observations<'a> {
    pub state: &'a ClusterState,
    pub topology: &'a Topology,
    pub name: &'a str,
    pub settings: Settings,
    pub cycles: Cycles,
    /// The workers that have a place.
    pub workers: Vec<Worker<'a>>,
    /// The components, in the order of their ids. There are none without the spec.
    pub components: Vec<Component<'a>>,
    pub observed_secs: f64,
    /// The wall clock, in milliseconds since 1970.
    pub now_ms: u64,
}

pub struct Worker<'a> {
    pub index: u32,
    pub node: &'a Node,
    /// The worker's statistics, unless its node has not answered or has not started it.
    pub part: Option<&'a WorkerPart>,
    /// The worker's crashes, from the oldest to the newest.
    pub crashes: Vec<&'a ErrorRecord>,
    pub memory: Series,
    pub has_stopped_reporting: bool,
}

pub struct Component<'a> {
    pub id: &'a str,
    pub spec: &'a ComponentSpec,
    pub settings: Settings,
    pub executor_count: u32,
    pub task_count: u32,
    /// The most executors that a rebalance accepts.
    pub most: u32,
    /// The executors that have been watched for long enough.
    pub executors: Vec<Executor<'a>>,
    /// The sums of those executors' last seconds, and of their last ten minutes.
    pub latest: ExecutorStats,
    pub recent: ExecutorStats,
    pub last_error: Option<&'a ErrorRecord>,
    pub lag: Series,
}

pub struct Executor<'a> {
    pub worker: u32,
    pub node: &'a Node,
    pub report: &'a ExecutorReport,
    pub totals: &'a Totals,
    /// The late tuples since the executor's process started. It is all zero unless one was late.
    pub late_in_process: LateCount,
}

impl Executor<'_> {
    pub fn per_sec(&self, count: impl Fn(&ExecutorStats) -> u64) -> f64 {
        self.totals.per_sec(count(&self.totals.latest))
    }

    /// The share of the executor's time that a count of microseconds stands for.
    pub fn share(&self, micros: impl Fn(&ExecutorStats) -> u64) -> f64 {
        (self.per_sec(micros) / 1e6).min(1.0)
    }

    /// The share of its time in which it could take no more. Waiting for the bolts after it does
    /// not count, which is what tells a bottleneck from a bolt that is backed up behind one.
    pub fn load(&self) -> f64 {
        self.share(|it| occupied(it).saturating_add(self.report.call_ms.saturating_mul(1000)))
    }

    /// Its load, less the time that it waited for a core.
    pub fn work(&self) -> f64 {
        let cpu = self.share(|it| it.cpu_micros);
        (self.load() - self.share(|it| it.starved_micros)).max(cpu.min(self.load()))
    }

    /// The part of its load in which it neither had a core nor wanted one.
    pub fn asleep(&self) -> f64 {
        (self.load() - self.share(|it| it.cpu_micros.saturating_add(it.starved_micros))).max(0.0)
    }
}

pub fn occupied(stats: &ExecutorStats) -> u64 {
    stats.busy_micros.saturating_add(stats.waits.paused_micros)
}

pub fn total(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

pub fn executed(stats: &ExecutorStats) -> u64 {
    total(stats.inputs.iter().map(|it| it.executed))
}

pub fn emitted(stats: &ExecutorStats) -> u64 {
    total(stats.outputs.iter().map(|it| it.emitted))
}

/// A spout's completed trees.
pub fn completed(stats: &ExecutorStats) -> u64 {
    total(stats.outputs.iter().map(|it| it.acked))
}

pub fn acked(stats: &ExecutorStats) -> u64 {
    total(stats.inputs.iter().map(|it| it.acked))
}

/// The inputs that a bolt has acked or failed.
pub fn settled(stats: &ExecutorStats) -> u64 {
    total(stats.inputs.iter().flat_map(|it| [it.acked, it.failed]))
}

/// A spout's trees that failed in this bolt, for this reason.
pub fn fails_in(stats: &ExecutorStats, bolt: &str, reason: FailKind) -> u64 {
    let ours = stats.fails.iter().filter(|it| it.component.as_deref() == Some(bolt));
    total(ours.filter(|it| it.reason == reason).map(|it| it.count))
}

impl<'a> Component<'a> {
    pub fn sum(&self, of: impl Fn(&Executor<'a>) -> f64) -> f64 {
        self.executors.iter().fold(0.0, |sum, it| sum + of(it))
    }

    pub fn mean(&self, of: impl Fn(&Executor<'a>) -> f64) -> f64 {
        self.sum(of) / self.executors.len().max(1) as f64
    }

    pub fn max(&self, of: impl Fn(&Executor<'a>) -> f64) -> f64 {
        self.executors.iter().map(of).fold(0.0, f64::max)
    }

    pub fn per_sec(&self, count: impl Fn(&ExecutorStats) -> u64) -> f64 {
        self.sum(|it| it.per_sec(&count))
    }

    pub fn busiest(&self) -> Option<&Executor<'a>> {
        self.executors.iter().max_by(|a, b| a.load().total_cmp(&b.load()))
    }

    /// A spout's trees in flight, or the inputs that a bolt holds.
    pub fn pending(&self) -> u64 {
        total(self.executors.iter().map(|it| it.report.pending))
    }

    /// The time that `recent` covers, which is less than ten minutes at first.
    pub fn recent_secs(&self) -> f64 {
        self.max(|it| it.totals.recent_ms as f64 / 1000.0).round().max(1.0)
    }

    pub fn is_shell(&self) -> bool {
        self.spec.builtin.as_ref().is_some_and(|it| it.kind == "shell")
    }

    /// The component's role and id, such as ``bolt `split` ``.
    pub fn title(&self) -> String {
        format!("{} `{}`", self.spec.role, self.id)
    }

    pub fn error_line(&self) -> Option<String> {
        self.last_error.map(|it| format!("its latest error: {}", excerpt(&it.message)))
    }

    /// Whether a finding says that it holds others up.
    pub fn is_root_cause(&self, found: &[Finding]) -> bool {
        found.iter().any(|it| it.holds_up() && it.component.as_deref() == Some(self.id))
    }
}

impl Worker<'_> {
    pub fn title(&self) -> String {
        format!("worker {} on {}", self.index, self.node.info.address)
    }

    pub fn uptime_secs(&self) -> f64 {
        self.part.map_or(0.0, |it| it.status.uptime_ms as f64 / 1000.0)
    }
}

impl<'a> Observations<'a> {
    pub fn new(case: &Case<'a>) -> Self {
        let Case { state, topology, spec, parts, now_ms } = *case;
        let mut workers = Vec::new();
        let mut watched = BTreeMap::new();
        for (index, slot, epoch) in topology.placed() {
            let Some(node) = state.node(slot.node) else { continue };
            let all = parts.iter().find(|(id, _)| *id == node.id).map(|(_, part)| part);
            let part = all.and_then(|all| all.workers.iter().find(|it| it.status.epoch == epoch));
            let errors = all.iter().flat_map(|all| &all.errors);
            let crashes = errors.filter(|it| it.source.is_none() && it.worker == index).collect();
            let memory = Series::new(part.map(|it| &it.memory));
            let mut has_stopped_reporting = false;
            if let (Some(all), Some(part)) = (all, part) {
                for (tasks, (secs, executor)) in executors_of(all, part, index, node) {
                    has_stopped_reporting |=
                        executor.totals.latest_ms < LEAST_LATEST_MS.min(part.status.uptime_ms / 2);
                    watched.insert(tasks, (secs, executor));
                }
            }
            workers.push(Worker { index, node, part, crashes, memory, has_stopped_reporting });
        }

        let definition = &topology.definition;
        let is_paused = matches!(topology.status, Status::Rebalancing { .. });
        let secs = |tasks| watched.get(&tasks).map_or(0.0, |(secs, _)| *secs);
        let observed = definition.layout.executors().map(secs).reduce(f64::min);
        let observed_secs = observed.filter(|_| spec.is_some() && !is_paused).unwrap_or(0.0);
        watched.retain(|_, (secs, _)| *secs >= MIN_OBSERVED_SECS as f64);

        let mut components = Vec::new();
        for (layout, &(_, most)) in definition.layout.components.iter().zip(&definition.task_bounds)
        {
            let Some((whole, spec)) = spec.and_then(|it| Some((it, it.component(&layout.id)?)))
            else {
                continue;
            };
            let executors = layout.executors().filter_map(|tasks| watched.remove(&tasks));
            let executors: Vec<_> = executors.map(|(_, executor)| executor).collect();
            let mut latest = ExecutorStats::default();
            let mut recent = ExecutorStats::default();
            for Executor { totals, .. } in &executors {
                add(&mut latest, &totals.latest);
                add(&mut recent, &totals.windows[Window::TenMinutes]);
            }
            let errors = parts.iter().flat_map(|(_, part)| &part.errors);
            let own = errors.filter(|it| it.source.as_ref().is_some_and(|(id, _)| *id == spec.id));
            components.push(Component {
                id: &spec.id,
                spec,
                settings: whole.settings_in(&whole.config_of(spec)),
                executor_count: layout.executor_count,
                task_count: layout.tasks.count(),
                most,
                executors,
                // An error from long ago would send the reader down the wrong path.
                last_error: own.max_by_key(|it| it.unix_ms).filter(|_| recent.errors > 0),
                latest,
                recent,
                lag: Series::new(workers.iter().filter_map(|it| it.part?.lag.get(&spec.id))),
            });
        }
        let settings = spec.map_or_else(|| Settings::read(&Default::default()), |it| it.settings());
        let name = &definition.name;
        let cycles = spec.map(Cycles::of).unwrap_or_default();
        Self { state, topology, name, settings, cycles, workers, components, observed_secs, now_ms }
    }

    pub fn is_observed(&self) -> bool {
        self.observed_secs >= MIN_OBSERVED_SECS as f64
    }

    pub fn component(&self, id: &str) -> Option<&Component<'a>> {
        let at = self.components.binary_search_by_key(&id, |it| it.id).ok()?;
        Some(&self.components[at])
    }

    pub fn spouts(&self) -> impl Iterator<Item = &Component<'a>> {
        self.components.iter().filter(|it| it.spec.role == Role::Spout)
    }

    pub fn bolts(&self) -> impl Iterator<Item = &Component<'a>> {
        self.components.iter().filter(|it| it.spec.role == Role::Bolt)
    }

    /// The other components whose tuples lead to this one's inputs.
    pub fn upstream(&self, of: &Component<'a>) -> Vec<&Component<'a>> {
        let mut seen = BTreeSet::new();
        let mut unvisited = vec![of.spec];
        while let Some(spec) = unvisited.pop() {
            let new = spec.inputs.iter().filter(|input| seen.insert(&*input.component));
            unvisited.extend(new.filter_map(|it| Some(self.component(&it.component)?.spec)));
        }
        seen.remove(of.id);
        seen.into_iter().filter_map(|id| self.component(id)).collect()
    }

    pub fn spouts_of(&self, bolt: &Component<'a>) -> impl Iterator<Item = &Component<'a>> {
        self.upstream(bolt).into_iter().filter(|it| it.spec.role == Role::Spout)
    }

    /// The trees that have failed in a bolt for this reason, in the last seconds.
    pub fn latest_fails(&self, bolt: &Component<'a>, reason: FailKind) -> u64 {
        total(self.spouts().map(|spout| fails_in(&spout.latest, bolt.id, reason)))
    }

    /// Whether a finding explains why this component is held back.
    pub fn is_explained(&self, component: &Component<'a>, found: &[Finding]) -> bool {
        let mut causes = self.components.iter().filter(|it| it.is_root_cause(found));
        causes.any(|it| it.id == component.id || self.feeds(component, it))
    }

    pub fn feeds(&self, source: &Component<'a>, bolt: &Component<'a>) -> bool {
        self.upstream(bolt).iter().any(|it| it.id == source.id)
    }
}

/// A worker's executors, each with the seconds for which its present process has been watched.
fn executors_of<'a>(
    all: &'a Part,
    part: &'a WorkerPart,
    worker: u32,
    node: &'a Node,
) -> impl Iterator<Item = (TaskRange, (f64, Executor<'a>))> {
    let totals: BTreeMap<_, _> = all.totals.iter().filter_map(|it| Some((it.tasks?, it))).collect();
    let late: BTreeMap<_, _> = part.late.iter().copied().collect();
    let opened_ms = part.opening.as_ref().map_or(0, |(ms, _)| ms.saturating_add(AFTER_OPENING_MS));
    let open_for_ms = part.status.uptime_ms.saturating_sub(opened_ms);
    part.executors.iter().filter_map(move |report| {
        let totals = *totals.get(&report.tasks).filter(|it| it.component == report.component)?;
        let is_covered = totals.latest_ms >= LEAST_LATEST_MS;
        let covered_ms = if is_covered { LATEST_SECS * 1000 } else { totals.latest_ms };
        let secs = covered_ms.min(open_for_ms) as f64 / 1000.0;
        let late_in_process = late.get(&report.tasks).copied().unwrap_or_default();
        Some((report.tasks, (secs, Executor { worker, node, report, totals, late_in_process })))
    })
}
