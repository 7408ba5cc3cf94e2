//! Turns executors' counters into the figures of a reply.

use std::cmp::Reverse;
use std::time::Duration;

use storm_scheduler::stats::{Totals, Window, Windows};
use storm_topology::histogram::Histogram;
use storm_topology::metrics::{ExecutorStats, InputStats, OutputStats};
use storm_topology::spec::Role;

use crate::api;

/// Storm's system streams. `__errors` carries users' records, and is not among them.
const SYSTEM_STREAMS: [&str; 7] =
    ["__tick", "__flush", "__heartbeat", "__system", "__eventlog", "__metrics", "__ack_"];
/// The greatest capacity shown. Latencies are sampled, so an executor that is always busy can work
/// out at more.
pub const FULL_CAPACITY: f64 = 1.0;

pub fn is_system(stream: &str) -> bool {
    SYSTEM_STREAMS.iter().any(|start| stream.starts_with(start))
}

pub fn drop_system_streams(windows: &mut Windows) {
    for stats in windows.iter_mut() {
        stats.inputs.retain(|input| !is_system(&input.stream));
        stats.outputs.retain(|output| !is_system(&output.stream));
    }
}

pub fn counts(stats: &ExecutorStats, role: Role) -> api::Counts {
    let outputs = |field: fn(&OutputStats) -> u64| sum(stats.outputs.iter().map(field));
    let inputs = |field: fn(&InputStats) -> u64| sum(stats.inputs.iter().map(field));
    let (acked, failed) = match role {
        Role::Spout => (outputs(|output| output.acked), outputs(|output| output.failed)),
        Role::Bolt => (inputs(|input| input.acked), inputs(|input| input.failed)),
    };
    api::Counts {
        emitted: outputs(|output| output.emitted),
        transferred: outputs(|output| output.transferred),
        acked,
        failed,
        rejected: stats.rejected,
        late: stats.late,
        error_count: stats.errors,
    }
}

pub fn spout_work(stats: &ExecutorStats) -> api::SpoutWork {
    let latency = merged(stats.outputs.iter().map(|output| &output.complete_latency));
    let fails = stats.fails.iter().filter(|fail| fail.count > 0).map(|fail| api::Fails {
        reason: fail.reason.name().into(),
        component: fail.component.clone(),
        count: fail.count,
    });
    let mut fails: Vec<_> = fails.collect();
    fails.sort_by_key(|fail| Reverse(fail.count));
    api::SpoutWork {
        complete_latency: mean(&latency),
        complete_latency_percentiles: percentiles(&latency),
        fails,
    }
}

pub fn bolt_work(inputs: &[InputStats]) -> api::BoltWork {
    let execute = merged(inputs.iter().map(|input| &input.execute_latency));
    let process = merged(inputs.iter().map(|input| &input.process_latency));
    api::BoltWork {
        executed: sum(inputs.iter().map(|input| input.executed)),
        execute_latency: mean(&execute),
        execute_latency_percentiles: percentiles(&execute),
        process_latency: mean(&process),
        process_latency_percentiles: percentiles(&process),
    }
}

pub fn bolt_load(stats: &ExecutorStats, capacity: f64) -> api::BoltLoad {
    api::BoltLoad { work: bolt_work(&stats.inputs), capacity: format!("{capacity:.3}") }
}

/// Storm's capacity: the tuples executed times the execute latency, over the time in which they
/// were counted.
pub fn capacity(totals: &Totals) -> f64 {
    let inputs = totals.windows[Window::TenMinutes].inputs.iter();
    let busy_ms =
        inputs.filter_map(|it| Some(millis(it.execute_latency.mean()?) * it.executed as f64));
    (busy_ms.fold(0.0, |sum, more| sum + more) / totals.recent_ms.max(1) as f64).min(FULL_CAPACITY)
}

pub fn input(input: &InputStats) -> api::InputStats {
    api::InputStats {
        component: input.component.clone(),
        stream: input.stream.clone(),
        acked: input.acked,
        failed: input.failed,
        work: bolt_work(std::slice::from_ref(input)),
    }
}

pub fn output(output: &OutputStats, role: Role) -> api::OutputStats {
    let spout = Some(output).filter(|_| role == Role::Spout);
    api::OutputStats {
        stream: output.stream.clone(),
        emitted: output.emitted,
        transferred: output.transferred,
        acked: spout.map(|output| output.acked),
        failed: spout.map(|output| output.failed),
        complete_latency: spout.map(|output| mean(&output.complete_latency)),
    }
}

fn sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

pub fn merged<'a>(histograms: impl Iterator<Item = &'a Histogram>) -> Histogram {
    let mut all = Histogram::default();
    histograms.for_each(|histogram| all.add(histogram));
    all
}

fn mean(latency: &Histogram) -> String {
    latency.mean().map_or_else(|| "0".into(), |mean| format!("{:.3}", millis(mean)))
}

fn percentiles(latency: &Histogram) -> Option<api::Percentiles> {
    let at = |share| latency.percentile(share).map(millis);
    Some(api::Percentiles { p50: at(0.5)?, p90: at(0.9)?, p99: at(0.99)?, p999: at(0.999)? })
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_nanos() as f64 / 1e6
}
