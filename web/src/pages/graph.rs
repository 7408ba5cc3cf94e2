//! The live graph: each component's and each subscription's last few seconds.

use std::collections::BTreeMap;

use storm_scheduler::stats::{Part, Totals};
use storm_scheduler::{Node, Topology};
use storm_topology::histogram::Histogram;
use storm_topology::layout::{ComponentLayout, TaskRange};
use storm_topology::metrics::{ExecutorReport, ExecutorState, InputStats};
use storm_topology::spec::{Role, TopologySpec};

use super::{format, numbers};
use crate::api;

/// A component shows the first of these states that any of its executors is in. `None` stands for
/// an executor that does not report.
const STATE_PRIORITY: [Option<ExecutorState>; 11] = [
    Some(ExecutorState::Restarting),
    Some(ExecutorState::Outage),
    None,
    Some(ExecutorState::Starting),
    Some(ExecutorState::Checkpoint),
    Some(ExecutorState::Backpressure),
    Some(ExecutorState::MaxPending),
    Some(ExecutorState::Running),
    Some(ExecutorState::Inactive),
    Some(ExecutorState::Idle),
    Some(ExecutorState::Finished),
];

/// An executor that runs where the state puts it.
struct Running<'a> {
    report: &'a ExecutorReport,
    totals: &'a Totals,
}

impl Running<'_> {
    fn inputs(&self) -> impl Iterator<Item = &InputStats> {
        self.totals.latest.inputs.iter().filter(|it| !numbers::is_system(&it.stream))
    }
}

pub fn graph(topology: &Topology, spec: &TopologySpec, parts: &[(&Node, Part)]) -> api::Graph {
    let running = running(topology, parts);
    let mut graph = api::Graph::default();
    for declared in &spec.components {
        let Some(layout) = topology.definition.layout.component(&declared.id) else { continue };
        let executors: Vec<_> = layout.executors().filter_map(|it| running.get(&it)).collect();
        graph.components.push(component(layout, declared.role, &executors));
        let mut rates = BTreeMap::<_, f64>::new();
        for executor in &executors {
            for input in executor.inputs() {
                *rates.entry((&input.component, &input.stream)).or_default() +=
                    executor.totals.per_sec(input.executed);
            }
        }
        graph.streams.extend(declared.inputs.iter().map(|input| api::GraphStream {
            from: input.component.clone(),
            to: declared.id.clone(),
            stream: input.stream.clone(),
            grouping: input.grouping.name().into(),
            fields: input.grouping.fields().into(),
            per_sec: rates.get(&(&input.component, &input.stream)).copied().unwrap_or(0.0),
        }));
    }
    graph
}

/// Finds the executors that run now. A node also remembers the last seconds of one that has died or
/// moved, which are no current rate.
fn running<'a>(
    topology: &Topology,
    parts: &'a [(&Node, Part)],
) -> BTreeMap<TaskRange, Running<'a>> {
    let mut running = BTreeMap::new();
    for (_, part) in parts {
        let totals: BTreeMap<_, _> = part.totals.iter().map(|it| (it.tasks, it)).collect();
        let is_placed = |epoch| topology.placed().any(|(.., placed)| placed == epoch);
        let workers = part.workers.iter().filter(|it| is_placed(it.status.epoch));
        running.extend(workers.flat_map(|worker| &worker.executors).filter_map(|report| {
            Some((report.tasks, Running { report, totals: totals.get(&Some(report.tasks))? }))
        }));
    }
    running
}

fn component(
    layout: &ComponentLayout,
    role: Role,
    executors: &[&Running<'_>],
) -> api::GraphComponent {
    let mut rates = api::Rates::default();
    let mut latency = Histogram::default();
    let mut capacity = 0.0;
    for executor in executors {
        for output in &executor.totals.latest.outputs {
            rates.emitted_per_sec += executor.totals.per_sec(output.emitted);
            rates.acked_per_sec += executor.totals.per_sec(output.acked);
            rates.failed_per_sec += executor.totals.per_sec(output.failed);
            latency.add(&output.complete_latency);
        }
        let mut load = 0.0;
        for input in executor.inputs() {
            rates.executed_per_sec += executor.totals.per_sec(input.executed);
            rates.acked_per_sec += executor.totals.per_sec(input.acked);
            rates.failed_per_sec += executor.totals.per_sec(input.failed);
            latency.add(&input.execute_latency);
            let each = input.execute_latency.mean().unwrap_or_default();
            load += executor.totals.per_sec(input.executed) * each.as_secs_f64();
        }
        capacity = f64::max(capacity, load).min(numbers::FULL_CAPACITY);
    }

    let mut states: Vec<_> = executors.iter().map(|it| Some(it.report.state)).collect();
    states.extend((executors.len() < layout.executor_count as usize).then_some(None));
    // An executor that keeps up is idle at most moments.
    if rates.emitted_per_sec + rates.executed_per_sec > 0.0
        && states.contains(&Some(ExecutorState::Idle))
    {
        states.push(Some(ExecutorState::Running));
    }
    api::GraphComponent {
        id: layout.id.clone(),
        r#type: role.to_string(),
        executors: layout.executor_count,
        rates,
        capacity,
        queue_fill: executors.iter().map(|it| it.report.queue_fill).fold(0.0, f64::max),
        latency_ms: latency.mean().map(numbers::millis),
        state: format::state(STATE_PRIORITY.into_iter().find(|it| states.contains(it)).flatten()),
    }
}
