//! Threads and network traffic that buy nothing. These wait until nothing worse is wrong.

use std::collections::BTreeMap;

use storm_topology::metrics::ExecutorStats;
use storm_topology::spec::{Grouping, Input};

use super::format::{self, number, percent, time};
use super::observations::{Component, Observations, executed, occupied, total};
use super::{Finding, Kind, Severity};
use crate::explain::count;
use crate::stats::Window;

/// Fewer idle executors than this cost next to nothing, and may be there for the daily peak.
const MANY_EXECUTORS: u32 = 16;
/// A bolt is wasteful with this many times the executors that it would need with generous headroom.
const EXCESS: u32 = 4;
const GENEROUS: f64 = 4.0;
/// Below this many tuples a second between workers, the saving would not repay an update.
const HEAVY_TRAFFIC: f64 = 2_000.0;
/// With tuples kept local, no executor may get more than this multiple of an even share.
const STILL_EVEN: f64 = 1.25;

fn is_troubled(found: &[Finding]) -> bool {
    found.iter().any(|it| it.severity != Severity::Advice)
}

pub fn too_much_parallelism(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    let wide = observed.bolts().filter(|it| it.executor_count >= MANY_EXECUTORS);
    let judged = wide.filter(|it| executed(&it.latest) > 0 && !is_troubled(found));
    let judged = judged.filter_map(|bolt| {
        let over_ten_minutes = bolt.sum(|it| {
            let recent_secs = it.totals.recent_ms.max(1) as f64 / 1000.0;
            secs_at_work(&it.totals.windows[Window::TenMinutes]) / recent_secs
        });
        let now = bolt.sum(|it| secs_at_work(&it.totals.latest) * 1e3 / it.totals.latest_ms as f64);
        let has = bolt.executor_count;
        let used = now.max(over_ten_minutes);
        let enough = ((used * GENEROUS).ceil() as u32).max(observed.workers.len() as u32).max(1);
        (has >= enough.saturating_mul(EXCESS)).then(|| {
            let summary = format!("{} has far more executors than it needs", bolt.title());
            Finding::new(Kind::TooMuchParallelism, Severity::Advice, summary)
                .about(bolt.id)
                .because([format!(
                    "its {has} executors are busy {} of the time, with {} tuples/s among them",
                    percent(used / f64::from(has)),
                    number(bolt.per_sec(executed)),
                )])
                .remedy(format!(
                    "Each is a thread with queues of its own, and makes batches smaller. Unless \
                     its peaks are far higher than in the last {}, give it {}.",
                    time(bolt.recent_secs()),
                    count(enough as usize, "executor"),
                ))
                .command(format::rebalance(observed.name, None, [(bolt.id, enough)]))
        })
    });
    judged.collect()
}

/// A child or an async call works while its executor is idle, so a held input counts until its ack.
fn secs_at_work(stats: &ExecutorStats) -> f64 {
    let held = stats.inputs.iter().map(|it| {
        it.process_latency.mean().map_or(0.0, |mean| mean.as_secs_f64() * it.executed as f64)
    });
    held.sum::<f64>().max(occupied(stats).saturating_sub(stats.starved_micros) as f64 / 1e6)
}

pub fn cross_worker_shuffle(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    let edges = observed.bolts().flat_map(|bolt| bolt.spec.inputs.iter().map(move |it| (bolt, it)));
    let shuffles = edges.filter(|(_, it)| it.grouping == Grouping::Shuffle && !is_troubled(found));
    shuffles.filter_map(|(bolt, input)| shuffle(observed, bolt, input)).collect()
}

fn shuffle(observed: &Observations<'_>, bolt: &Component<'_>, input: &Input) -> Option<Finding> {
    let on_stream = |stats: &ExecutorStats| {
        total(stats.outputs.iter().filter(|it| it.stream == input.stream).map(|it| it.emitted))
    };
    // This holds the tuples a second that each worker sends, and its share of the bolt's executors.
    let mut workers = BTreeMap::<u32, (f64, f64)>::new();
    let sender = observed.component(&input.component)?;
    for executor in &sender.executors {
        workers.entry(executor.worker).or_default().0 += executor.per_sec(on_stream);
    }
    for executor in &bolt.executors {
        workers.entry(executor.worker).or_default().1 += 1.0 / f64::from(bolt.executor_count);
    }
    let rate = sender.per_sec(on_stream);
    let crossing: f64 = workers.values().map(|(sent, share)| sent * (1.0 - share)).sum();
    let stays_even = workers.values().all(|(sent, share)| *sent <= rate * share * STILL_EVEN);
    (crossing >= HEAVY_TRAFFIC && stays_even).then(|| {
        let from = sender.id;
        let to = bolt.id;
        let summary = format!("the shuffle from `{from}` to `{to}` crosses workers for nothing");
        Finding::new(Kind::CrossWorkerShuffle, Severity::Advice, summary)
            .about(to)
            .because([
                format!(
                    "about {} of its {} tuples/s leave their worker",
                    number(crossing),
                    number(rate)
                ),
                format!("every worker that sends them has its share of the executors of `{to}`"),
            ])
            .remedy(
                "Group that stream by LOCAL_OR_SHUFFLE, and `update` the topology. The load stays \
                 even, and the tuples stay off the network.",
            )
    })
}
