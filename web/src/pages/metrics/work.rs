//! The metrics of one topology's workers on one node.
//!
//! Executors are summed by component, so that the series do not grow with parallelism, and a
//! counter goes on through a worker's restart or a rebalance.

use std::collections::BTreeMap;

use storm_scheduler::Topology;
use storm_scheduler::stats::{Export, WorkerPart, watermarks};
use storm_topology::metrics::{ExecutorReport, ExecutorStats, HeldBy};

use super::text::{Exposition, Labels};
use crate::pages::{format, numbers};

pub fn topology(text: &mut Exposition, labels: &Labels, topology: &Topology, export: &Export) {
    let mut executors = BTreeMap::<_, Vec<_>>::new();
    // A worker is found by its placement, since one that is being replaced has the index and the
    // executors of its successor.
    for (index, _, epoch) in topology.placed() {
        if let Some(part) = export.workers.iter().find(|it| it.status.epoch == epoch) {
            worker(text, &labels.and("worker", &index.to_string()), part);
            for executor in &part.executors {
                executors.entry(&executor.component).or_default().push(executor);
            }
        }
    }
    for layout in &topology.definition.layout.components {
        let labels = labels.and("component", &layout.id);
        let is_spout = topology.definition.is_spout(layout);
        if let Some(stats) = export.counters.get(&layout.id) {
            counters(text, &labels, stats);
            if is_spout { spout(text, &labels, stats) } else { bolt(text, &labels, stats) }
        }
        if let Some(executors) = executors.get(&layout.id) {
            gauges(text, &labels, executors, is_spout);
            watermark(text, &labels, executors);
        }
    }
}

fn worker(text: &mut Exposition, labels: &Labels, part: &WorkerPart) {
    let WorkerPart { status, checkpoints, .. } = part;
    let up = ("worker_up", "Whether the worker's process runs and reports.");
    text.put_flag(up, labels, status.phase == "running");
    let restarts = ("worker_restarts_total", "Restarts of the worker in its present slot.");
    text.put(restarts, labels, status.restarts.into());
    let cut_off = ("worker_unreachable_peers", "The workers to which it has no connection.");
    text.put(cut_off, labels, part.unreachable.len() as f64);
    for (metric, bytes) in [
        (("worker_memory_bytes", "Of its process and that one's children."), status.memory_bytes),
        (
            ("worker_memory_limit_bytes", "The memory at which it is killed."),
            status.memory_limit_bytes,
        ),
    ] {
        bytes.into_iter().for_each(|bytes| text.put(metric, labels, bytes as f64));
    }
    let problem = ("checkpoint_problem", "Whether something holds checkpoints up, or will soon.");
    text.put_flag(problem, labels, checkpoints.problem.is_some());
    if let Some(age_ms) = checkpoints.age_ms {
        let age = ("checkpoint_age_seconds", "Since the latest checkpoint was last current.");
        text.put(age, labels, age_ms as f64 / 1e3);
    }
}

fn counters(text: &mut Exposition, labels: &Labels, stats: &ExecutorStats) {
    for output in stats.outputs.iter().filter(|it| !numbers::is_system(&it.stream)) {
        let labels = labels.and("stream", &output.stream);
        text.put(("emitted_total", "Tuples emitted."), &labels, output.emitted as f64);
        text.put(("transferred_total", "Deliveries to tasks."), &labels, output.transferred as f64);
    }
    for (metric, count) in [
        (("rejected_total", "Records rejected."), stats.rejected),
        (("errors_total", "Errors reported."), stats.errors),
        (("crashes_total", "Panics and fatal errors."), stats.crashes),
    ] {
        text.put(metric, labels, count as f64);
    }
    for (metric, micros) in [
        (("busy_seconds_total", "Time at work, waits aside."), stats.busy_micros),
        (("blocked_seconds_total", "Time held back by a bolt downstream."), stats.blocked_micros),
        (("cpu_seconds_total", "Time on a core, shell children included."), stats.cpu_micros),
    ] {
        text.put(metric, labels, micros as f64 / 1e6);
    }
}

fn spout(text: &mut Exposition, labels: &Labels, stats: &ExecutorStats) {
    let outputs = || stats.outputs.iter();
    let acked = outputs().map(|it| it.acked as f64).sum();
    text.put(("spout_acked_total", "Tuple trees completed."), labels, acked);
    let failed = outputs().map(|it| it.failed as f64).sum();
    text.put(("spout_failed_total", "Tuple trees failed."), labels, failed);
    for fail in &stats.fails {
        let bolt = fail.component.as_deref().unwrap_or_default();
        let labels = labels.and("reason", fail.reason.name()).and("bolt", bolt);
        let causes = ("spout_fail_causes_total", "Failed trees by reason and, if known, by bolt.");
        text.put(causes, &labels, fail.count as f64);
    }
    let latency = ("spout_complete_latency_seconds", "From an emit until its tree is complete.");
    text.put_histogram(latency, labels, &numbers::merged(outputs().map(|it| &it.complete_latency)));
}

fn bolt(text: &mut Exposition, labels: &Labels, stats: &ExecutorStats) {
    let inputs = || stats.inputs.iter().filter(|it| !numbers::is_system(&it.stream));
    for input in inputs() {
        let labels = labels.and("source", &input.component).and("stream", &input.stream);
        text.put(("bolt_executed_total", "Inputs executed."), &labels, input.executed as f64);
        text.put(("bolt_acked_total", "Inputs acked."), &labels, input.acked as f64);
        text.put(("bolt_failed_total", "Inputs failed."), &labels, input.failed as f64);
    }
    let late = ("late_tuples_total", "Inputs that came too late for a window or a partner.");
    text.put(late, labels, stats.late as f64);
    let execute = ("bolt_execute_latency_seconds", "Time in execute.");
    text.put_histogram(execute, labels, &numbers::merged(inputs().map(|it| &it.execute_latency)));
    let process = ("bolt_process_latency_seconds", "From the start of execute to the ack.");
    text.put_histogram(process, labels, &numbers::merged(inputs().map(|it| &it.process_latency)));
}

fn gauges(text: &mut Exposition, labels: &Labels, executors: &[&ExecutorReport], is_spout: bool) {
    let mut states = BTreeMap::<_, f64>::new();
    let mut custom = BTreeMap::<_, f64>::new();
    for executor in executors {
        *states.entry(format::state(Some(executor.state))).or_default() += 1.0;
        for (name, value) in &executor.custom {
            *custom.entry(name).or_default() += value;
        }
    }
    for (state, count) in states {
        let metric = ("executors", "Executors that report, by what they are doing.");
        text.put(metric, &labels.and("state", &state), count);
    }
    for (name, value) in custom {
        let metric = ("component_metric", "A component's own metric, summed over its tasks.");
        text.put(metric, &labels.and("name", name), value);
    }
    let pending = ("pending_tuples", "A spout's trees in flight, or the inputs that a bolt holds.");
    text.put(pending, labels, executors.iter().map(|it| it.pending as f64).sum());
    if !is_spout {
        let queued = ("bolt_queued_tuples", "Tuples that wait in its queues.");
        text.put(queued, labels, executors.iter().map(|it| it.queued as f64).sum());
        let fill = ("bolt_queue_fill_ratio", "How full its fullest queue is, from 0 to 1.");
        text.put(fill, labels, executors.iter().map(|it| it.queue_fill).fold(0.0, f64::max));
    } else if let Some(lag) = executors.iter().filter_map(|it| it.lag()).reduce(|a, b| a + b) {
        text.put(("spout_lag_records", "Records that it has yet to read."), labels, lag);
    }
}

/// The cause is a series of its own, so that the watermark's series does not end when it changes.
fn watermark(text: &mut Exposition, labels: &Labels, executors: &[&ExecutorReport]) {
    let reports = executors.iter().filter_map(|executor| executor.watermark.as_ref());
    let Some(report) = watermarks::deciding(reports) else { return };
    if let Some(unix_ms) = report.unix_ms {
        let time = ("watermark_seconds", "How far event time has come, since 1970.");
        text.put(time, labels, unix_ms as f64 / 1e3);
    }
    // A partition's name is left out, since each new file would make a new series.
    let source = if let HeldBy::Input(component) = &report.held_by { component } else { "" };
    let labels = labels.and("cause", watermarks::cause_name(&report.held_by)).and("source", source);
    text.put(("watermark_held_by", "1 for what holds the watermark back."), &labels, 1.0);
}
