//! The topology and component pages: every node's part, merged.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use storm_scheduler::stats::{ErrorRecord, Part, Window, Windows, WorkerPart};
use storm_scheduler::{Node, Topology};
use storm_topology::checkpoint::CheckpointReport;
use storm_topology::config::{self, Config};
use storm_topology::layout::{ComponentLayout, TaskRange};
use storm_topology::metrics::{ERRORS_KEPT, ExecutorReport, ExecutorState};
use storm_topology::secrets::passwords;
use storm_topology::spec::{Role, TopologySpec};

use super::workers::{self, WorkerReport};
use super::{Snapshot, checkpoints, event, format, hot_keys, numbers, outputs, watermarks};
use crate::api;
use crate::error::ApiError;
use crate::fan_out::Answers;

const EVENTS_SHOWN: usize = 100;
/// How much of a component's last error its row shows, as in Storm.
const LAST_ERROR_CHARS: usize = 200;

pub fn summary(snapshot: &Snapshot) -> api::TopologySummary {
    let topologies = snapshot.state.topologies().map(|topology| row(snapshot, topology));
    api::TopologySummary { topologies: topologies.collect(), stale: snapshot.stale() }
}

fn row(snapshot: &Snapshot, topology: &Topology) -> api::TopologyRow {
    let definition = &topology.definition;
    let components = definition.layout.components.iter();
    api::TopologyRow {
        id: topology.id.clone(),
        encoded_id: format::encode(&topology.id),
        name: definition.name.clone(),
        owner: definition.owner.clone(),
        status: topology.status.name().into(),
        uptime: format::uptime(snapshot.secs_since(topology.submitted_ms)),
        tasks_total: definition.layout.task_count() as usize,
        workers_total: topology.placed().count(),
        workers_requested: definition.workers,
        executors_total: components.map(|component| component.executor_count as usize).sum(),
        halted: topology.checkpoints.halted.clone(),
        update: checkpoints::update(topology),
    }
}

/// Every component has `__errors`, and most never use it.
fn is_shown(output: &storm_topology::metrics::OutputStats) -> bool {
    output.emitted > 0 || !output.stream.starts_with("__")
}

/// All that is known of one topology.
pub struct Merged<'a> {
    snapshot: &'a Snapshot,
    topology: &'a Topology,
    /// The spec, or `None` while no copy of the topology's bundle can be reached.
    spec: Option<Arc<TopologySpec>>,
    /// The components that have watermarks, by the spec.
    timed: BTreeSet<String>,
    window: Window,
    workers: Vec<api::Worker>,
    checkpoints: Vec<CheckpointReport>,
    /// The index of each executor's worker.
    worker_of: BTreeMap<TaskRange, u32>,
    executors: BTreeMap<TaskRange, Executor>,
    components: BTreeMap<String, Windows>,
    /// The errors, the latest first.
    errors: Vec<(&'a Node, ErrorRecord)>,
    outputs: Vec<api::OutputPlace>,
    incomplete: Vec<String>,
}

#[derive(Default)]
struct Executor {
    windows: Windows,
    capacity: f64,
    input_rate: hot_keys::InputRate,
    report: Option<ExecutorReport>,
}

impl<'a> Merged<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        topology: &'a Topology,
        spec: Result<Arc<TopologySpec>, ApiError>,
        (parts, missing): Answers<'a, Part>,
        window: Window,
        system_streams: bool,
    ) -> Self {
        let lack = spec.as_ref().err().map(|error| format!("its config is unknown: {error}"));
        let executors_by_worker = topology.executors();
        let worker_of = (0..)
            .zip(&executors_by_worker)
            .flat_map(|(index, executors)| executors.iter().map(move |&e| (e, index)));
        let mut merged = Self {
            snapshot,
            topology,
            outputs: outputs::places(&snapshot.state, spec.as_deref().ok(), &parts),
            timed: spec.as_deref().map(watermarks::timed_components).unwrap_or_default(),
            spec: spec.ok(),
            window,
            workers: Vec::new(),
            checkpoints: Vec::new(),
            worker_of: worker_of.collect(),
            executors: topology
                .definition
                .layout
                .executors()
                .map(|e| (e, <_>::default()))
                .collect(),
            components: BTreeMap::new(),
            errors: Vec::new(),
            incomplete: lack.into_iter().chain(missing).collect(),
        };
        let mut heard = BTreeMap::new();
        for (node, part) in parts {
            heard.insert(node.id, merged.add(node, part, system_streams));
        }
        // A task lists its errors oldest first, which tells those of one millisecond apart.
        merged.errors.reverse();
        merged.errors.sort_by_key(|(_, error)| Reverse(error.unix_ms));

        for (index, slot, epoch) in topology.placed() {
            let Some(node) = snapshot.state.node(slot.node) else { continue };
            let parts = heard.get(&node.id);
            let part = parts.and_then(|parts| parts.iter().find(|it| it.status.epoch == epoch));
            let heard = match (parts, part) {
                (None, _) => WorkerReport::Nothing,
                (_, None) => WorkerReport::NotTakenUp,
                (_, Some(part)) => WorkerReport::Status(&part.status),
            };
            let mut row =
                workers::row(topology, index, &executors_by_worker[index as usize], node, heard);
            if let Some(part) = part {
                row.unreachable.clone_from(&part.unreachable);
                let report = part.checkpoints.clone();
                merged.checkpoints.push(report.clone());
                row.state_bytes = report.state_bytes;
                row.checkpoint_problem = report.problem;
                row.halted = report.halted;
                for report in &part.executors {
                    if let Some(executor) = merged.executors.get_mut(&report.tasks) {
                        executor.report = Some(report.clone());
                    }
                }
            }
            merged.workers.push(row);
        }
        merged
    }

    fn add(&mut self, node: &'a Node, part: Part, system_streams: bool) -> Vec<WorkerPart> {
        for mut totals in part.totals {
            if !system_streams {
                numbers::drop_system_streams(&mut totals.windows);
            }
            let layout = &self.topology.definition.layout;
            if let Some(tasks) = totals.tasks
                && layout.component_of(tasks.first).is_some_and(|it| it.id == totals.component)
                && let Some(executor) = self.executors.get_mut(&tasks)
            {
                executor.windows.add(&totals.windows);
                let seat = self
                    .worker_of
                    .get(&tasks)
                    .map(|&worker_index| self.topology.workers[worker_index as usize]);
                if seat.and_then(|seat| seat.slot).is_some_and(|slot| slot.node == node.id) {
                    executor.capacity = numbers::capacity(&totals);
                    executor.input_rate = hot_keys::InputRate::of(&totals);
                }
            }
            self.components.entry(totals.component).or_default().add(&totals.windows);
        }
        self.errors.extend(part.errors.into_iter().map(|error| (node, error)));
        part.workers
    }

    pub fn page(&self) -> api::TopologyPage {
        let snapshot = self.snapshot;
        let topology = self.topology;
        let components = &topology.definition.layout.components;
        let mut all = Windows::default();
        self.components.values().for_each(|windows| all.add(windows));
        let topology_stats = Window::ALL.map(|window| api::TopologyStats {
            window: format::window(window),
            counts: numbers::counts(&all[window], Role::Spout),
            work: numbers::spout_work(&all[window]),
        });

        let mut spouts = Vec::new();
        let mut bolts = Vec::new();
        for layout in components {
            let stats = &self.windows(layout)[self.window];
            let id = layout.id.clone();
            let encoded = format::encode(&layout.id);
            let component = self.component_row(layout);
            match self.role(layout) {
                Role::Spout => {
                    let work = numbers::spout_work(stats);
                    spouts.push(api::SpoutRow {
                        spout_id: id,
                        encoded_spout_id: encoded,
                        component,
                        work,
                    });
                }
                Role::Bolt => {
                    let load = numbers::bolt_load(stats, self.capacity(layout));
                    bolts.push(api::BoltRow {
                        bolt_id: id,
                        encoded_bolt_id: encoded,
                        component,
                        load,
                    });
                }
            }
        }

        let mut kept = BTreeMap::<_, usize>::new();
        let errors = self.errors.iter().filter(|(_, error)| {
            let kept = kept.entry(error.source.as_ref().map(|(id, _)| id)).or_default();
            *kept += 1;
            *kept <= ERRORS_KEPT
        });
        let name = format::window(self.window);
        api::TopologyPage {
            summary: row(snapshot, topology),
            window: name.window,
            window_hint: name.window_pretty,
            msg_timeout: topology.definition.message_timeout_secs,
            guarantee: self.spec.as_ref().map(|spec| format::name_of(spec.guarantee)),
            checkpoints: checkpoints::checkpoints(topology, &self.checkpoints, snapshot.now_ms),
            configuration: self.configuration(),
            workers: self.workers.clone(),
            topology_stats: topology_stats.into(),
            spouts,
            bolts,
            executor_stats: components.iter().flat_map(|it| self.executor_stats(it)).collect(),
            errors: errors.map(|(node, error)| self.error(node, error)).collect(),
            outputs: self.outputs.clone(),
            unplaced: snapshot.state.unplaced(topology),
            events: self.events(),
            incomplete: self.incomplete.clone(),
            stale: snapshot.stale(),
        }
    }

    pub fn component_page(&self, layout: &ComponentLayout) -> api::ComponentPage {
        let windows = self.windows(layout);
        let role = self.role(layout);
        let spout_summary = Window::ALL.iter().map(|&window| {
            let work = numbers::spout_work(&windows[window]);
            api::SpoutSummary {
                window: format::window(window),
                counts: numbers::counts(&windows[window], role),
                complete_latency: work.complete_latency.parse().unwrap_or(0.0),
                complete_latency_percentiles: work.complete_latency_percentiles,
                fails: work.fails,
            }
        });
        let bolt_stats = Window::ALL.iter().map(|&window| api::BoltStats {
            window: format::window(window),
            counts: numbers::counts(&windows[window], role),
            load: numbers::bolt_load(&windows[window], self.capacity(layout)),
        });
        let stats = &windows[self.window];
        let outputs = stats.outputs.iter().filter(|output| is_shown(output));
        let keys = self
            .executors_of(layout)
            .filter_map(|(_, it)| Some((it.input_rate, &it.report.as_ref()?.hot_keys[..])));
        let name = format::window(self.window);
        api::ComponentPage {
            id: layout.id.clone(),
            encoded_id: format::encode(&layout.id),
            name: self.topology.definition.name.clone(),
            topology_id: self.topology.id.clone(),
            topology_status: self.topology.status.name().into(),
            component_type: role.to_string(),
            executors: layout.executor_count,
            tasks: layout.tasks.count(),
            window: name.window,
            window_hint: name.window_pretty,
            spout_summary: (role == Role::Spout).then(|| spout_summary.collect()),
            bolt_stats: (role == Role::Bolt).then(|| bolt_stats.collect()),
            input_stats: stats.inputs.iter().map(numbers::input).collect(),
            output_stats: outputs.map(|output| numbers::output(output, role)).collect(),
            executor_stats: self.executor_stats(layout),
            hot_keys: hot_keys::hottest(&keys.collect::<Vec<_>>()),
            key_fields: (self.spec.as_ref())
                .and_then(|spec| super::key_fields(spec.component(&layout.id)?).ok()),
            watermark: self.watermark(layout),
            component_errors: self.errors_of(layout).take(ERRORS_KEPT).collect(),
            incomplete: self.incomplete.clone(),
            stale: self.snapshot.stale(),
        }
    }

    pub fn executor_streams(&self) -> api::Executors {
        let components = self.topology.definition.layout.components.iter();
        let executors = components.flat_map(|layout| {
            let role = self.role(layout);
            self.executors_of(layout).map(move |(tasks, executor)| {
                let windows = Window::ALL.map(|window| {
                    let stats = &executor.windows[window];
                    let outputs = stats.outputs.iter().filter(|output| is_shown(output));
                    api::WindowStreams {
                        window: format::window(window).window,
                        input_stats: stats.inputs.iter().map(numbers::input).collect(),
                        output_stats: outputs.map(|output| numbers::output(output, role)).collect(),
                    }
                });
                api::ExecutorStreams {
                    id: tasks.to_string(),
                    component_type: role.to_string(),
                    windows: windows.into(),
                }
            })
        });
        api::Executors { executors: executors.collect(), incomplete: self.incomplete.clone() }
    }

    fn component_row(&self, layout: &ComponentLayout) -> api::ComponentRow {
        let last = self.errors_of(layout).next().unwrap_or_default();
        let reports = self.executors_of(layout).filter_map(|(_, it)| it.report.as_ref());
        api::ComponentRow {
            executors: layout.executor_count,
            tasks: layout.tasks.count(),
            queue_fill: reports.map(|report| report.queue_fill).fold(0.0, f64::max),
            last_error: last.error.chars().take(LAST_ERROR_CHARS).collect(),
            watermark: self.watermark(layout).filter(|_| !self.topology.status.is_finished()),
            error: last.place,
            counts: numbers::counts(&self.windows(layout)[self.window], self.role(layout)),
        }
    }

    fn executor_stats(&self, layout: &ComponentLayout) -> Vec<api::ExecutorStats> {
        let role = self.role(layout);
        let ended = self.topology.status.is_finished().then_some(ExecutorState::Finished);
        let rows = self.executors_of(layout).map(|(tasks, executor)| {
            let worker_index = self.worker_of.get(&tasks).copied();
            let worker = self.workers.iter().find(|worker| Some(worker.index) == worker_index);
            let stats = &executor.windows[self.window];
            let report = executor.report.as_ref();
            api::ExecutorStats {
                id: tasks.to_string(),
                component: layout.id.clone(),
                worker: worker_index,
                host: worker.map(|worker| worker.host.clone()).unwrap_or_default(),
                port: worker.map_or(0, |worker| worker.port),
                uptime: format::uptime(worker.map_or(0, |worker| worker.uptime.uptime_seconds)),
                worker_log_link: worker.map(|it| it.worker_log_link.clone()).unwrap_or_default(),
                state: format::state(ended.or(report.map(|report| report.state))),
                queued: report.map_or(0, |report| report.queued),
                queue_fill: report.map_or(0.0, |report| report.queue_fill),
                pending: report.map_or(0, |report| report.pending),
                metrics: report.map(|report| report.custom.clone()).unwrap_or_default(),
                watermark: report.and_then(|it| it.watermark.as_ref()).map(watermarks::of_executor),
                counts: numbers::counts(stats, role),
                work: match role {
                    Role::Spout => api::Work::Spout(numbers::spout_work(stats)),
                    Role::Bolt => api::Work::Bolt(numbers::bolt_load(stats, executor.capacity)),
                },
            }
        });
        rows.collect()
    }

    fn executors_of(
        &self,
        layout: &ComponentLayout,
    ) -> impl Iterator<Item = (TaskRange, &Executor)> {
        layout.executors().filter_map(|tasks| Some((tasks, self.executors.get(&tasks)?)))
    }

    fn windows(&self, layout: &ComponentLayout) -> Windows {
        self.components.get(&layout.id).cloned().unwrap_or_default()
    }

    fn capacity(&self, layout: &ComponentLayout) -> f64 {
        self.executors_of(layout).map(|(_, executor)| executor.capacity).fold(0.0, f64::max)
    }

    fn watermark(&self, layout: &ComponentLayout) -> Option<api::Watermark> {
        let reports: Vec<_> = self.executors_of(layout).map(|(_, it)| it.report.as_ref()).collect();
        watermarks::of_component(&reports, self.timed.contains(&layout.id))
    }

    fn role(&self, layout: &ComponentLayout) -> Role {
        if self.topology.definition.is_spout(layout) { Role::Spout } else { Role::Bolt }
    }

    /// A component's own errors, and the crashes of the workers that run it.
    fn errors_of(&self, layout: &ComponentLayout) -> impl Iterator<Item = api::ComponentError> {
        let concerns = |error: &ErrorRecord| match &error.source {
            Some((component, _)) => *component == layout.id,
            None => {
                layout.executors().any(|tasks| self.worker_of.get(&tasks) == Some(&error.worker))
            }
        };
        let errors = self.errors.iter().filter(move |(_, error)| concerns(error));
        errors.map(|(node, error)| self.error(node, error))
    }

    fn error(&self, node: &Node, error: &ErrorRecord) -> api::ComponentError {
        api::ComponentError {
            error: error.message.clone(),
            component: error.source.as_ref().map(|(component, _)| component.clone()),
            task: error.source.as_ref().map(|(_, task)| task.0),
            place: api::ErrorPlace {
                error_time: Some(error.unix_ms / 1000),
                error_lapsed_secs: Some(self.snapshot.secs_since(error.unix_ms)),
                error_host: node.info.host().into(),
                error_port: Some(error.port),
                error_worker_log_link: format::worker_log_link(
                    &self.topology.id,
                    node.id,
                    error.port,
                ),
            },
        }
    }

    fn configuration(&self) -> Config {
        let definition = &self.topology.definition;
        let mut all =
            self.spec.as_ref().map(|spec| passwords::masked(spec).config).unwrap_or_default();
        all.insert(config::NAME.into(), definition.name.clone().into());
        all.insert(config::WORKERS.into(), definition.workers.into());
        all.insert(config::MESSAGE_TIMEOUT_SECS.into(), definition.message_timeout_secs.into());
        let mut shown = config::with_defaults(all);
        if let Some(spec) = self.spec.as_ref().filter(|spec| spec.has_java()) {
            let pending = spec.config.get(config::MAX_SPOUT_PENDING).cloned().unwrap_or_default();
            let memory = spec.settings().worker_memory_limit_mb;
            shown.insert(config::MAX_SPOUT_PENDING.into(), pending);
            shown.insert(config::WORKER_MEMORY_LIMIT_MB.into(), memory.into());
        }
        shown
    }

    fn events(&self) -> Vec<api::Event> {
        let topology = self.topology;
        let ours = self.snapshot.state.events().filter(|event| match &event.topology {
            Some(id) => *id == topology.id,
            None => event.at_ms >= topology.submitted_ms,
        });
        let mut events: Vec<_> = ours.rev().take(EVENTS_SHOWN).map(event).collect();
        events.reverse();
        events
    }
}
