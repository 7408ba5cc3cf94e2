//! The points of charts: every node's steps, added up.

use std::collections::BTreeMap;

use storm_scheduler::stats::Window;
use storm_scheduler::stats::history::{Chart, SETTLE_MS, Scale, Step};
use storm_topology::histogram::Histogram;

use super::numbers::millis;
use crate::api;

/// A chart ends where the slowest clock is, unless that one is further behind than this.
const MAX_SKEW_MS: u64 = 60_000;

/// The finest scale that covers the window, or else the topology's whole life.
pub fn scale(window: Window, age_ms: u64) -> Scale {
    let wanted_ms = window.secs().map_or(age_ms, |secs| age_ms.min(secs * 1000));
    Scale::ALL.into_iter().find(|it| it.length_ms() >= wanted_ms).unwrap_or(Scale::OneDay)
}

/// Adds up the nodes' charts. It leaves out the steps to which reports may still add, which would
/// show as a dip.
pub fn points(charts: &[Chart], scale: Scale, now_ms: u64) -> Vec<api::HistoryPoint> {
    let clocks = charts.iter().filter(|it| !it.steps.is_empty()).map(|it| it.now_ms);
    let slowest = clocks.filter(|clock| now_ms.abs_diff(*clock) < MAX_SKEW_MS).min();
    let end = slowest.unwrap_or(now_ms).saturating_sub(SETTLE_MS) / scale.step_ms();
    let shown = end.saturating_sub(scale.length_ms() / scale.step_ms())..end;
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    for step in charts.iter().flat_map(|it| &it.steps).filter(|it| shown.contains(&it.number)) {
        steps.entry(step.number).or_default().push(step);
    }
    steps.into_iter().map(|(number, steps)| point(number, scale.step_ms(), &steps)).collect()
}

fn point(number: u64, step_ms: u64, steps: &[&Step]) -> api::HistoryPoint {
    let fold = |of: fn(&Step) -> Option<f32>, with: fn(f64, f64) -> f64| {
        steps.iter().filter_map(|step| of(step)).map(f64::from).reduce(with)
    };
    let sum = |of: fn(&Step) -> Option<f32>| fold(of, |sum, more| sum + more);
    let per_sec = |count: Option<f64>| (count.unwrap_or(0.0) * 1e6 / step_ms as f64).round() / 1e3;
    let mut latencies = Histogram::default();
    steps.iter().for_each(|step| step.work.add_latencies_to(&mut latencies));
    let percentile = |share| latencies.percentile(share).map(millis);
    api::HistoryPoint {
        unix_ms: (number + 1) * step_ms,
        rates: api::Rates {
            emitted_per_sec: per_sec(sum(|it| Some(it.work.emitted))),
            executed_per_sec: per_sec(sum(|it| Some(it.work.executed))),
            acked_per_sec: per_sec(sum(|it| Some(it.work.acked))),
            failed_per_sec: per_sec(sum(|it| Some(it.work.failed))),
        },
        p50_ms: percentile(0.5),
        p99_ms: percentile(0.99),
        p999_ms: percentile(0.999),
        lag: sum(|it| it.work.lag),
        // Every node tells of the same checkpoint, and one of them knows best how current it is.
        checkpoint_ms: fold(|it| it.levels.checkpoint_ms, f64::max),
        checkpoint_age_ms: fold(|it| it.levels.checkpoint_age_ms, f64::min),
        state_bytes: fold(|it| it.levels.state_bytes, f64::max),
        memory_bytes: sum(|it| it.levels.memory_bytes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fifty tuples in each step up to the one that holds `now_ms`.
    fn chart(now_ms: u64, age_ms: f32) -> Chart {
        let steps = (1000..=now_ms / 5000).map(|number| {
            let mut step = Step { number, ..Step::default() };
            step.work.acked = 50.0;
            step.levels.memory_bytes = Some(7.0);
            step.levels.state_bytes = Some(3.0);
            step.levels.checkpoint_age_ms = Some(age_ms);
            step
        });
        Chart { now_ms, steps: steps.collect() }
    }

    #[test]
    fn nodes_add_up_as_far_as_the_slowest_clock_has_settled() {
        let charts = [chart(5_030_000, 900.0), chart(5_022_000, 200.0)];
        let shown = points(&charts, Scale::TenMinutes, 5_030_000);
        let ends: Vec<_> = shown.iter().map(|it| it.unix_ms).collect();
        assert_eq!(ends, [5_005_000, 5_010_000, 5_015_000]);
        let last = &shown[2];
        assert_eq!((last.rates.acked_per_sec, last.memory_bytes), (20.0, Some(14.0)));
        assert_eq!((last.state_bytes, last.checkpoint_age_ms), (Some(3.0), Some(200.0)));
        assert_eq!((last.lag, last.p99_ms), (None, None));
    }

    #[test]
    fn a_clock_that_is_far_off_does_not_empty_the_chart() {
        let charts = [chart(9_003_000, 0.0), chart(5_010_000, 0.0)];
        let shown = points(&charts, Scale::TenMinutes, 9_003_000);
        assert_eq!((shown.len(), shown[119].unix_ms), (120, 9_000_000));
    }

    #[test]
    fn a_young_topology_is_shown_in_fine_steps_whatever_the_window() {
        assert_eq!(scale(Window::AllTime, 60_000), Scale::TenMinutes);
        assert_eq!(scale(Window::OneDay, 3_600_000), Scale::ThreeHours);
        assert_eq!(scale(Window::TenMinutes, u64::MAX), Scale::TenMinutes);
        assert_eq!(scale(Window::AllTime, u64::MAX), Scale::OneDay);
    }
}
