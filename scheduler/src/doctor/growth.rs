//! What grows with no end in sight: a worker's memory, and a spout's lag.

use super::demand::hindrance;
use super::format::{self, megabytes, number, percent, time};
use super::observations::{Observations, Worker};
use super::series::Growth;
use super::{Finding, Kind, Severity};
use crate::Status;

/// Less growth than this is queues filling and the allocator settling.
const LEAST_BYTES: f64 = (32 << 20) as f64;
/// State takes up to this many times what its worker reckons, with the buffers that write it.
const STATE_OVERHEAD: f64 = 2.0;
/// Growth is followed this many times as far ahead as it has been seen: 20 s of it speak for 7
/// minutes, and a quarter of an hour for 5 hours.
const EXTRAPOLATION_FACTOR: f64 = 20.0;
/// With less time than this left, someone has to act now.
const IMMINENT_SECS: f64 = 120.0;
/// A lag that grows by less than this share of what is read, or by fewer records, is noise.
const LEAST_SHORTFALL: f64 = 0.05;
const LEAST_RECORDS: f64 = 100.0;
/// A spout that is this busy is itself the limit.
const BUSY: f64 = 0.8;

pub fn memory(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    // The inputs that such a bolt holds are what grows.
    if found.iter().any(|it| it.kind == Kind::NeverAcks) {
        return Vec::new();
    }
    let growing: Vec<_> = observed.workers.iter().filter_map(leak).collect();
    let others = growing.len().saturating_sub(1);
    let soonest = growing.into_iter().min_by(|a, b| a.0.total_cmp(&b.0));
    let others = (others > 0).then(|| format!("other workers whose memory grows: {others}"));
    Vec::from_iter(soonest.map(|(_, finding)| finding.because(others)))
}

/// Finds a worker whose memory keeps growing, and gives the seconds until it reaches its limit.
fn leak(worker: &Worker<'_>) -> Option<(f64, Finding)> {
    let part = worker.part?;
    let limit = part.status.memory_limit_bytes? as f64;
    // Memory that only returns to an earlier peak is a window or a batch that fills again.
    let gain = |it: &Growth| it.to - it.from.max(worker.memory.peak_before(it.secs));
    // Managed state grows only until it spills.
    let bounded = part.checkpoints.state_memory_bytes as f64 * STATE_OVERHEAD;
    let is_new = |it: &Growth| gain(it) >= LEAST_BYTES + bounded;
    let growth = worker.memory.growth().filter(is_new);
    let mut outlook = growth.map(|it| (it, (limit - it.to).max(0.0) / it.per_sec()));
    let (growth, left) = outlook.find(|(it, left)| *left <= it.secs * EXTRAPOLATION_FACTOR)?;

    let severity = if left <= IMMINENT_SECS { Severity::Critical } else { Severity::Warning };
    let mut runs: Vec<_> = part.executors.iter().map(|it| format!("`{}`", it.component)).collect();
    runs.dedup();
    let summary = format!("the memory of {} keeps growing", worker.title());
    let finding = Finding::new(Kind::MemoryGrowth, severity, summary)
        .because([
            format!(
                "it went from {} to {} in {}",
                megabytes(growth.from),
                megabytes(growth.to),
                time(growth.secs.round()),
            ),
            format!(
                "at that pace it is killed in about {}, at its limit of {}",
                time(left.round().max(1.0)),
                megabytes(limit),
            ),
            format!("it runs {}", format::excerpt(&runs.join(", "))),
        ])
        .remedy(
            "Look for a cache or a map with no bound, and move it to managed state, which spills to \
             disk. If the growth is meant, use more workers or raise `topology.worker.memory.limit.mb`.",
        );
    Some((left, finding))
}

pub fn lag(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    let stops_all =
        |it: &Finding| it.kind == Kind::StalledCheckpoints && it.severity == Severity::Critical;
    if observed.topology.status != Status::Active || found.iter().any(stops_all) {
        return Vec::new();
    }
    // Whatever holds a spout back has a finding already.
    let free = observed.spouts().filter(|spout| {
        let mut own = found.iter().filter(|it| it.component.as_deref() == Some(spout.id));
        !own.any(|it| matches!(it.kind, Kind::MaxPending | Kind::Backpressure))
            && !observed.is_explained(spout, found)
    });
    let judged = free.filter_map(|spout| {
        let throughput = spout.throughput();
        let busy = spout.mean(|it| it.load());
        spout.lag.slope().filter(|slope| *slope > 0.0)?;
        let growth = spout.lag.growth().find(|it| {
            it.to - it.from >= LEAST_RECORDS && it.per_sec() >= throughput * LEAST_SHORTFALL
        })?;
        let summary = format!("{} falls further and further behind its input", spout.title());
        let finding =
            Finding::new(Kind::GrowingLag, Severity::Warning, summary).about(spout.id).because([
                format!(
                    "its lag went from {} to {} records in {}",
                    number(growth.from),
                    number(growth.to),
                    time(growth.secs.round()),
                ),
                format!(
                    "it gets through {} a second while {} arrive, and is busy {} of the time",
                    number(throughput),
                    number(throughput + growth.per_sec()),
                    percent(busy),
                ),
            ]);
        let more = (spout.executor_count * 2).min(spout.most);
        Some(match busy >= BUSY && more > spout.executor_count {
            true => finding
                .remedy(format!(
                    "The spout itself is the limit. Give it {more} executors, if its input has as \
                     many partitions."
                ))
                .command(format::rebalance(observed.name, None, [(spout.id, more)])),
            false if spout.is_held_back() => finding
                .because(hindrance(spout))
                .remedy(
                    "No bolt is saturated all of the time. Look for one that stalls now and then, \
                     or raise `topology.max.spout.pending` if that is what it waits at.",
                )
                .command(format::command("status", observed.name)),
            false => finding.because(spout.error_line()).remedy(
                "No bolt holds it back. Check its source and the network to it, any limit on its \
                 rate, and whether one partition has most of the input or a record that keeps failing.",
            ),
        })
    });
    judged.collect()
}
