//! Tuple trees that do not complete: bolts that never ack, timeouts and replay storms.

use storm_topology::metrics::{ExecutorStats, FailCount, FailKind};

use super::demand::effects;
use super::format::{self, number, percent, time};
use super::observations::{Component, Observations, acked, completed, executed, fails_in, total};
use super::{Finding, Kind, Severity};

/// Fewer fails than this are a bad record or two, with their retries.
pub const MIN_SAMPLE: u64 = 10;
/// Each timeout delays a record by the whole timeout, so a small share is worth a word.
const SOME_TIMEOUTS: f64 = 0.01;
/// From this share of fails on, replays add a third to the load, and can feed on themselves.
const STORM: f64 = 0.25;
/// From this share on, next to nothing gets through.
const STANDSTILL: f64 = 0.9;

pub fn never_acks<'a>(observed: &Observations<'a>, found: &[Finding]) -> Vec<Finding> {
    // Its own count of fails will not do: a shell bolt fails what its child has long forgotten.
    let answers = |bolt: &Component<'a>| {
        let reasons = [FailKind::Failed, FailKind::Crashed, FailKind::Outage];
        reasons.into_iter().any(|reason| observed.latest_fails(bolt, reason) > 0)
    };
    let silent = observed.bolts().filter(|it| acked(&it.latest) == 0 && !answers(it));
    let judged = silent.filter(|it| !it.is_root_cause(found)).filter_map(|bolt| {
        // Until a tree times out, a bolt that gathers a batch looks just the same.
        let lately = observed.latest_fails(bolt, FailKind::Timeout);
        let timeouts =
            total(observed.spouts().map(|it| fails_in(&it.recent, bolt.id, FailKind::Timeout)));
        let took = executed(&bolt.recent);
        let acked = acked(&bolt.recent);
        let goes_on = lately > 0 || (bolt.pending() > 0 && timeouts > acked);
        if !goes_on || took <= acked {
            return None;
        }
        let verb = if acked == 0 { "never acks" } else { "has stopped acking" };
        let [took, acked, timeouts] = [took, acked, timeouts].map(|it| number(it as f64));
        let period = time(bolt.recent_secs());
        let timeout = time(observed.settings.message_timeout.as_secs_f64());
        let finding =
            Finding::new(Kind::NeverAcks, Severity::Critical, format!("{} {verb}", bolt.title()))
                .about(bolt.id)
                .because([
                    format!("in {period} it took {took} tuples, and acked {acked}"),
                    format!(
                        "{timeouts} tuple trees hit the timeout of {timeout} while it held them"
                    ),
                ])
                .because(bolt.error_line())
                .because(effects(observed, bolt))
                .remedy(
                    "Make it ack or fail every input, on every path through its code. If it holds \
                     inputs on purpose, have it settle them on a tick or reset their timeout, or \
                     raise `topology.message.timeout.secs`.",
                );
        Some(finding)
    });
    judged.collect()
}

/// Fails that come of a lost worker, a restart or an outage end by themselves, or have a finding
/// of their own.
fn own_fails(stats: &ExecutorStats) -> impl Iterator<Item = &FailCount> {
    let is_own = |kind| matches!(kind, FailKind::Failed | FailKind::Crashed | FailKind::Timeout);
    stats.fails.iter().filter(move |it| it.count > 0 && is_own(it.reason))
}

pub fn failing(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    observed.spouts().filter_map(|spout| fails_of(observed, spout, found)).collect()
}

fn fails_of<'a>(
    observed: &Observations<'a>,
    spout: &Component<'a>,
    found: &[Finding],
) -> Option<Finding> {
    // A spout at max pending hears nothing between one wave of timeouts and the next.
    let is_between_waves =
        completed(&spout.latest) == 0 && spout.latest.fails.iter().all(|it| it.count == 0);
    let (stats, period) = match is_between_waves && spout.is_held_back() {
        true => (&spout.recent, time(spout.recent_secs())),
        false => (&spout.latest, time(observed.observed_secs.round())),
    };
    let is_explained = |fail: &FailCount| {
        let bolt = fail.component.as_deref().and_then(|id| observed.component(id));
        let mut own = found.iter().filter(|it| it.component == fail.component);
        match bolt {
            Some(_) => {
                own.any(|it| it.severity == Severity::Critical || it.kind == Kind::FullFeedbackEdge)
            }
            None => observed.is_explained(spout, found),
        }
    };
    let fails: Vec<_> = own_fails(stats).filter(|it| !is_explained(it)).collect();
    let failed = total(fails.iter().map(|it| it.count));
    let worst = *fails.iter().max_by_key(|it| it.count)?;
    let ended = total(own_fails(stats).map(|it| it.count)).saturating_add(completed(stats));
    let share = failed as f64 / ended as f64;
    let times_out = worst.reason == FailKind::Timeout;

    let title = spout.title();
    let bolt = worst.component.as_deref();
    let place = bolt.map(|id| format!(" in `{id}`")).unwrap_or_default();
    let how = if times_out { "time out" } else { "fail" };
    let finding = if share >= STORM && failed >= MIN_SAMPLE {
        let severity = if share >= STANDSTILL { Severity::Critical } else { Severity::Warning };
        let summary =
            format!("replay storm: {} of the tuples of {title} {how}{place}", percent(share));
        Finding::new(Kind::ReplayStorm, severity, summary)
    } else if times_out && share >= SOME_TIMEOUTS {
        let summary = format!("{} of the tuples of {title} time out{place}", percent(share));
        Finding::new(Kind::Timeouts, Severity::Warning, summary)
    } else {
        return None;
    };

    let [failed, ended] = [failed, ended].map(|it| number(it as f64));
    let culprit = bolt.and_then(|id| observed.component(id));
    let finding = finding
        .about(bolt.unwrap_or(spout.id))
        .because([format!("{failed} of the {ended} tuple trees that ended in {period} failed")])
        .because(fails.iter().map(|it| {
            let place = it.component.as_ref().map(|id| format!(" in `{id}`")).unwrap_or_default();
            format!("{}{place}: {}", it.reason.name(), number(it.count as f64))
        }))
        .because(culprit.and_then(Component::error_line));
    let timeout = time(observed.settings.message_timeout.as_secs_f64());
    Some(match (times_out, bolt) {
        (false, _) => finding.command(format::command("logs", observed.name)).remedy(
            "Each replay does the work again. Mend what the error names. The bolt should reject a \
             record that can never succeed, and report a service that is down as an outage: \
             neither is replayed.",
        ),
        (true, Some(bolt)) => finding.remedy(format!(
            "`{bolt}` holds some inputs for longer than the timeout of {timeout}. Look for a path \
             through its code with no ack. If they need that long, have it reset their timeout, or \
             raise `topology.message.timeout.secs`."
        )),
        (true, None) => finding.remedy(format!(
            "The trees take longer than the timeout of {timeout}, and replays add to the load. Raise \
             `topology.message.timeout.secs` or lower `topology.max.spout.pending`, and `update` \
             the topology."
        )),
    })
}
