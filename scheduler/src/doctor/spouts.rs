//! Why a spout is silent or slow, where no finding about a bolt has said so.

use storm_topology::metrics::ExecutorState;

use super::demand::{HELD_BACK, backlog};
use super::format::{self, number, percent, time};
use super::load::SATURATED;
use super::observations::{Component, Executor, Observations, completed, emitted};
use super::{Finding, Kind, Severity};
use crate::Status;

/// A silence is news if the spout's usual rate would have brought this many tuples.
const MISSED: f64 = 5.0;

pub fn deactivated(observed: &Observations<'_>) -> Option<Finding> {
    matches!(observed.topology.status, Status::Inactive | Status::Suspended).then(|| {
        let lags = observed.spouts().filter_map(|spout| {
            let lag = number(spout.lag.last().filter(|lag| *lag > 0.0)?);
            Some(format!("{} lags by {lag} records", spout.title()))
        });
        Finding::new(Kind::Deactivated, Severity::Warning, "the topology is deactivated")
            .because(["its status is INACTIVE, so its spouts are not asked for tuples".into()])
            .because(lags)
            .remedy("Activate it, unless it was stopped on purpose.")
            .command(format::command("activate", observed.name))
    })
}

pub fn silent(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    if observed.topology.status != Status::Active {
        return Vec::new();
    }
    let is_stalled = found.iter().any(|it| it.kind == Kind::StalledCheckpoints);
    let times_out = |spout: &Component<'_>| {
        let mut fails = found.iter().filter(|it| it.kind == Kind::ReplayStorm);
        fails.any(|it| {
            let culprit = it.component.as_deref().and_then(|id| observed.component(id));
            culprit.is_some_and(|it| it.id == spout.id || observed.feeds(spout, it))
        })
    };
    let judged = observed.spouts().filter(|it| !it.is_root_cause(found)).filter_map(|spout| {
        // With a lower bar than the bolts', a bottleneck's first and last seconds would land here.
        if spout.backpressure() + spout.max_pending() < SATURATED {
            return no_input(observed, spout);
        }
        if is_stalled || observed.is_explained(spout, found) || times_out(spout) {
            return None;
        }
        let is_at_max = spout.max_pending() > spout.backpressure();
        Some(if is_at_max { max_pending(observed, spout) } else { backpressure(observed, spout) })
    });
    judged.collect()
}

fn no_input(observed: &Observations<'_>, spout: &Component<'_>) -> Option<Finding> {
    // A spout's last report may be from before the topology was activated.
    let is_asked = |it: &Executor<'_>| {
        !matches!(it.report.state, ExecutorState::Finished | ExecutorState::Inactive)
    };
    let is_free = !spout.is_held_back()
        && spout.max(|it| it.share(|stats| stats.waits.checkpoint_micros)) < HELD_BACK
        && spout.executors.iter().any(is_asked);
    let before = emitted(&spout.recent) as f64;
    let recent_secs = spout.recent_secs();
    let is_news = before == 0.0 || before / recent_secs * observed.observed_secs >= MISSED;
    let lags = spout.lag.last().is_some_and(|lag| lag > 0.0);
    (emitted(&spout.latest) == 0 && is_news && is_free && !lags).then(|| {
        let secs = if before == 0.0 { recent_secs } else { observed.observed_secs };
        let summary = format!("{} is silent: it has no input", spout.title());
        Finding::new(Kind::NoInput, Severity::Advice, summary)
            .about(spout.id)
            .because([format!(
                "it has emitted nothing in about {}, and nothing holds it back",
                time(secs.round())
            )])
            .because(spout.error_line())
            .remedy(
                "If there should be input, check that its producer is running, and that the spout \
                 reads the right topic, path or address.",
            )
    })
}

fn max_pending<'a>(observed: &Observations<'a>, spout: &Component<'a>) -> Finding {
    let limit = spout.settings.max_spout_pending;
    let title = spout.title();
    let holders = observed.bolts().filter(|it| it.pending() > 0 && observed.feeds(spout, it));
    let holder = holders.max_by_key(|it| it.pending());
    let (severity, summary, remedy) = match holder {
        _ if completed(&spout.latest) > 0 => (
            Severity::Warning,
            format!("{title} is slowed by max pending, while its bolts have room"),
            format!(
                "Raise `topology.max.spout.pending`, to {} for a start, and `update` the topology.",
                number(f64::from(limit) * 4.0)
            ),
        ),
        _ => (
            Severity::Critical,
            format!("{title} is silent: it is at max pending, and no acks come"),
            format!(
                "Check that {} acks every input. If it waits for a full batch, have it flush on a \
                 tick, or raise `topology.max.spout.pending` above the batch's size.",
                holder.map_or("each bolt".into(), Component::title)
            ),
        ),
    };
    Finding::new(Kind::MaxPending, severity, summary)
        .about(spout.id)
        .because([
            format!(
                "it waits for acks {} of the time, at its limit of {} tuples in flight a task",
                percent(spout.max_pending()),
                number(limit.into()),
            ),
            format!("{} of its tuples are acked a second", number(spout.per_sec(completed))),
        ])
        .because(holder.map(|it| {
            format!("inputs that {} holds unacked: {}", it.title(), number(it.pending() as f64))
        }))
        .remedy(remedy)
}

/// The finding for a spout whose credit comes too slowly, although no bolt is saturated.
fn backpressure<'a>(observed: &Observations<'a>, spout: &Component<'a>) -> Finding {
    let after = observed.bolts().filter(|it| observed.feeds(spout, it));
    let busiest = after.max_by(|a, b| a.max(|it| it.load()).total_cmp(&b.max(|it| it.load())));
    let summary = format!("{} is held back by backpressure", spout.title());
    Finding::new(Kind::Backpressure, Severity::Warning, summary)
        .about(spout.id)
        .because([format!(
            "it waits for room downstream {} of the time, and emits {} tuples/s",
            percent(spout.backpressure()),
            number(spout.per_sec(emitted)),
        )])
        .because(busiest.map(|bolt| {
            let load = percent(bolt.max(|it| it.load()));
            format!("the busiest bolt after it is `{}`, at {load}", bolt.id)
        }))
        .because(busiest.and_then(backlog))
        .remedy(
            "If it lasts, look for a bolt that stalls now and then, machines that are short of CPU, \
             or a slow network between the workers.",
        )
        .command(format::command("status", observed.name))
}
