//! Adds and subtracts executors' counters, stream by stream. A report comes from a user's
//! program, so nothing here can overflow.

use storm_topology::histogram::Histogram;
use storm_topology::metrics::{ExecutorStats, FailCount, InputStats, OutputStats};

pub fn add(total: &mut ExecutorStats, more: &ExecutorStats) {
    combine(total, more, u64::saturating_add, Histogram::add);
}

/// What has been counted since the totals were `earlier`.
pub(super) fn since(later: &ExecutorStats, earlier: &ExecutorStats) -> ExecutorStats {
    let mut gain = later.clone();
    combine(&mut gain, earlier, u64::saturating_sub, |later, earlier| {
        *later = later.since(earlier)
    });
    gain
}

fn combine(
    left: &mut ExecutorStats,
    right: &ExecutorStats,
    count: fn(u64, u64) -> u64,
    latency: fn(&mut Histogram, &Histogram),
) {
    let count = |left: &mut u64, right: u64| *left = count(*left, right);
    for right in &right.outputs {
        let left = row(
            &mut left.outputs,
            |row| row.stream == right.stream,
            || OutputStats { stream: right.stream.clone(), ..OutputStats::default() },
        );
        count(&mut left.emitted, right.emitted);
        count(&mut left.transferred, right.transferred);
        count(&mut left.acked, right.acked);
        count(&mut left.failed, right.failed);
        latency(&mut left.complete_latency, &right.complete_latency);
    }
    for right in &right.inputs {
        let left = row(
            &mut left.inputs,
            |row| row.component == right.component && row.stream == right.stream,
            || InputStats {
                component: right.component.clone(),
                stream: right.stream.clone(),
                ..InputStats::default()
            },
        );
        count(&mut left.executed, right.executed);
        count(&mut left.acked, right.acked);
        count(&mut left.failed, right.failed);
        latency(&mut left.execute_latency, &right.execute_latency);
        latency(&mut left.process_latency, &right.process_latency);
    }
    for right in &right.fails {
        let left = row(
            &mut left.fails,
            |row| row.reason == right.reason && row.component == right.component,
            || FailCount { count: 0, ..right.clone() },
        );
        count(&mut left.count, right.count);
    }
    count(&mut left.rejected, right.rejected);
    count(&mut left.crashes, right.crashes);
    count(&mut left.late, right.late);
    count(&mut left.feedback_dropped, right.feedback_dropped);
    count(&mut left.waits.paused_micros, right.waits.paused_micros);
    count(&mut left.waits.max_pending_micros, right.waits.max_pending_micros);
    count(&mut left.waits.outage_micros, right.waits.outage_micros);
    count(&mut left.waits.restarting_micros, right.waits.restarting_micros);
    count(&mut left.waits.checkpoint_micros, right.waits.checkpoint_micros);
    count(&mut left.errors, right.errors);
    count(&mut left.busy_micros, right.busy_micros);
    count(&mut left.blocked_micros, right.blocked_micros);
    count(&mut left.cpu_micros, right.cpu_micros);
    count(&mut left.starved_micros, right.starved_micros);
}

fn row<T>(rows: &mut Vec<T>, is_it: impl Fn(&T) -> bool, new: impl FnOnce() -> T) -> &mut T {
    let at = rows.iter().position(is_it).unwrap_or_else(|| {
        rows.push(new());
        rows.len() - 1
    });
    &mut rows[at]
}
