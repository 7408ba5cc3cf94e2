//! Windows and joins that leave tuples out because they came behind the watermark.

use storm_topology::metrics::{ExecutorStats, HeldBy};
use storm_topology::spec::LATE_STREAM;

use super::format::{self, number, percent, time};
use super::observations::{Component, Observations};
use super::tuples::MIN_SAMPLE;
use super::{Finding, Kind, Severity};
use crate::stats::watermarks::deciding;
use crate::stats::{LateCount, Totals, Window};

/// From this share of late tuples on, the watermark is more likely to be wrong than the tuples.
const NEARLY_ALL: f64 = 0.9;
/// A watermark that is less far ahead may come of the difference between two machines' clocks.
const CLOCK_SKEW_SECS: f64 = 60.0;

impl LateCount {
    fn share(self) -> f64 {
        self.late as f64 / self.executed.max(self.late).max(1) as f64
    }

    fn is_nearly_all(self) -> bool {
        self.late >= MIN_SAMPLE && self.share() >= NEARLY_ALL
    }
}

pub fn late_tuples(observed: &Observations<'_>, _: &[Finding]) -> Vec<Finding> {
    observed.bolts().filter_map(|bolt| late_in(observed, bolt)).collect()
}

fn late_in(observed: &Observations<'_>, bolt: &Component<'_>) -> Option<Finding> {
    let recent = tally(bolt, |totals| &totals.windows[Window::TenMinutes]);
    if recent.late == 0 {
        return None;
    }
    // Ten good minutes must not hide that nothing has counted in the last seconds.
    let latest = tally(bolt, |totals| &totals.latest);
    let (counted, secs) = match latest.is_nearly_all() && !recent.is_nearly_all() {
        true => (latest, observed.observed_secs.round()),
        false => (recent, bolt.recent_secs().min(uptime_secs(observed, bolt))),
    };
    let ahead_secs = secs_ahead_of_clock(observed, bolt);
    let subscriber = observed.bolts().find(|other| {
        other.spec.inputs.iter().any(|it| it.component == bolt.id && it.stream == LATE_STREAM)
    });

    let severity = match subscriber {
        _ if counted.is_nearly_all() => Severity::Critical,
        Some(_) if ahead_secs.is_none() => Severity::Advice,
        _ => Severity::Warning,
    };
    let raise_lateness = "Raise its `lateness` above the most that a tuple can be behind the \
                          latest of its partition, and `update` the topology.";
    let reset = "run `storm-node update FILE --reset-watermarks`, which keeps the open windows";
    let remedy = if ahead_secs.is_some() {
        format!("A wrong time has carried the watermark ahead. To take it back, {reset}.")
    } else if counted.is_nearly_all() {
        format!(
            "If a wrong time has carried the watermark ahead of the input, {reset}. Otherwise the \
             input is out of order. {raise_lateness}"
        )
    } else {
        raise_lateness.into()
    };

    let count = format!(
        "{} of the {} tuples that it took in {} were late ({})",
        number(counted.late as f64),
        number(counted.executed.max(counted.late) as f64),
        time(secs),
        percent(counted.share()),
    );
    let ahead =
        ahead_secs.map(|secs| format!("its watermark is {} ahead of the clock", time(secs)));
    let fate = match subscriber {
        Some(subscriber) => {
            format!("they go to `{}`, on its `{LATE_STREAM}` stream", subscriber.id)
        }
        None => {
            format!("no bolt subscribes to its `{LATE_STREAM}` stream, so they are dead letters")
        }
    };
    let summary = format!("{} leaves tuples out as late", bolt.title());
    let finding = Finding::new(Kind::LateTuples, severity, summary)
        .about(bolt.id)
        .because([count])
        .because(ahead)
        .because([fate])
        .remedy(remedy)
        .command(format::command("status", observed.name));
    Some(finding)
}

/// Counts a period, but nothing from before an executor's process started: the update that started
/// it may have been the cure.
fn tally(bolt: &Component<'_>, period: fn(&Totals) -> &ExecutorStats) -> LateCount {
    let mut sum = LateCount::default();
    for executor in &bolt.executors {
        let in_period = LateCount::of(period(executor.totals));
        let in_process = executor.late_in_process;
        sum.late = sum.late.saturating_add(in_period.late.min(in_process.late));
        sum.executed = sum.executed.saturating_add(in_period.executed.min(in_process.executed));
    }
    sum
}

/// For how long the oldest of a bolt's processes has run.
fn uptime_secs(observed: &Observations<'_>, bolt: &Component<'_>) -> f64 {
    let own =
        observed.workers.iter().filter(|it| bolt.executors.iter().any(|e| e.worker == it.index));
    own.map(|worker| worker.uptime_secs().round()).fold(1.0, f64::max)
}

fn secs_ahead_of_clock(observed: &Observations<'_>, bolt: &Component<'_>) -> Option<f64> {
    let watermark = deciding(bolt.executors.iter().filter_map(|it| it.report.watermark.as_ref()))?;
    let secs = (watermark.unix_ms? as f64 - observed.now_ms as f64) / 1000.0;
    (secs > CLOCK_SKEW_SECS && watermark.held_by != HeldBy::Ended).then_some(secs)
}
