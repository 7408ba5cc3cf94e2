//! Workers and tasks that are down, cut off or stuck.

use storm_topology::metrics::FailKind;
use storm_topology::spec::Role;

use super::demand::{backlog, effects};
use super::format::{self, number, percent, time};
use super::observations::{Component, Observations, Worker, executed, settled};
use super::tuples::MIN_SAMPLE;
use super::{Finding, Kind, Severity};

/// This many crashes make a loop. One is an accident, and two may be one record's doing.
const CRASHES: usize = crate::stats::CRASHES_KEPT;
/// Crashes further apart than this, on average, are no loop.
const LONGEST_LOOP_SECS: f64 = 900.0;
/// A loop is over once a run has lasted twice as long as those before it, and at least this long,
/// after which the supervisor too forgets its back-off.
const RECOVERED_SECS: f64 = 30.0;
/// A task that backs off for this much of its time does next to no work.
const DOWN: f64 = 0.5;
/// A call is stuck after this long. That is a little less than the window of the other rules, which
/// would otherwise blame its symptoms.
const STUCK_MS: u64 = 7_000;
/// Where every call is long, one is stuck after this many times their mean.
const UNUSUAL: u64 = 3;

pub fn crashing_workers(observed: &Observations<'_>) -> Option<Finding> {
    let looping: Vec<_> =
        observed.workers.iter().filter_map(|it| Some((it, period(it)?))).collect();
    let &(worker, period) = looping.first()?;
    let status = &worker.part?.status;
    let summary = match looping.len() {
        1 => format!("{} keeps crashing", worker.title()),
        all => format!("{all} workers keep crashing, among them {}", worker.title()),
    };
    let finding = Finding::new(Kind::CrashLoop, Severity::Critical, summary)
        .because([
            format!(
                "it has failed {} times, lately about every {}",
                number(status.failures.into()),
                time(period),
            ),
            format!("the latest cause: {}", format::excerpt_of_death(&status.error.as_ref()?.1)),
        ])
        .remedy(
            "Mend what the cause names, and the worker comes back by itself. If a new version \
             brought this on, `update` the topology to the one before.",
        );
    Some(finding.command(format::command("logs", observed.name)))
}

/// The seconds from one crash to the next, if the worker is in a loop.
fn period(worker: &Worker<'_>) -> Option<f64> {
    let status = &worker.part?.status;
    let last = worker.crashes.last_chunk::<CRASHES>()?;
    let span_ms = last[CRASHES - 1].unix_ms.saturating_sub(last[0].unix_ms);
    let period = span_ms as f64 / 1000.0 / (CRASHES - 1) as f64;
    // The node's records outlive a placement, so they may be those of a version since replaced.
    let are_its_own = status.error.is_some() && status.failures as usize >= CRASHES;
    let is_over = worker.uptime_secs() >= (2.0 * period).max(RECOVERED_SECS);
    (are_its_own && period <= LONGEST_LOOP_SECS && !is_over).then_some(period)
}

pub fn disconnected(observed: &Observations<'_>) -> Option<Finding> {
    let mut cuts = observed.workers.iter().filter_map(|from| {
        let unreachable = &from.part?.unreachable;
        Some((from, observed.workers.iter().find(|to| unreachable.contains(&to.index))?))
    });
    let (from, to) = cuts.next()?;
    let summary = format!("{} cannot reach {}", from.title(), to.title());
    let address = format!("{}:{}", to.node.info.host(), to.part?.status.port);
    let others = Some(cuts.count()).filter(|others| *others > 0);
    let finding = Finding::new(Kind::Disconnected, Severity::Critical, summary)
        .because([format!("both are running, but there is no connection to {address}")])
        .because(others.map(|others| format!("other workers that lack a connection: {others}")))
        .remedy(
            "If it lasts, check the network and the firewalls between the two. Workers listen on \
             the ports of `--worker-ports`, at the host of `--advertise`.",
        );
    Some(finding.command(format::command("logs", observed.name)))
}

pub fn broken_components(observed: &Observations<'_>) -> Vec<Finding> {
    let judged = observed.components.iter().filter_map(|it| {
        let finding = crashing(it).or_else(|| outage(observed, it)).or_else(|| stuck(it))?;
        let finding = finding.about(it.id).because(it.error_line()).because(effects(observed, it));
        Some(finding.command(format::command("logs", observed.name)))
    });
    judged.collect()
}

fn crashing(component: &Component<'_>) -> Option<Finding> {
    let down = component.max(|it| it.share(|stats| stats.waits.restarting_micros));
    // Every executor may crash once for one cause, as when their database restarts.
    let most = component.max(|it| it.totals.latest.crashes as f64);
    (most >= CRASHES as f64 || down >= DOWN).then(|| {
        let crashes = component.recent.crashes;
        let title = component.title();
        let verb = if crashes > 0 { "keeps crashing" } else { "keeps failing" };
        Finding::new(Kind::CrashLoop, Severity::Critical, format!("{title} {verb}"))
            .because((crashes > 0).then(|| {
                let period = time(component.recent_secs());
                format!("its tasks have crashed {} times in {period}", number(crashes as f64))
            }))
            .because([format!("it waits to be tried again {} of the time", percent(down))])
            .remedy(
                "Mend what the error names, and its tasks come back by themselves. If the fault is \
                 in its code or its settings, `update` the topology.",
            )
    })
}

fn outage<'a>(observed: &Observations<'a>, component: &Component<'a>) -> Option<Finding> {
    let share = component.max(|it| it.share(|stats| stats.waits.outage_micros));
    // A shell child does not wait: it hands each input back, for its spout to try again later.
    let took = settled(&component.latest);
    let handed_back = observed.latest_fails(component, FailKind::Outage);
    let evidence = if share >= DOWN {
        format!("it waits out an outage {} of the time", percent(share))
    } else if handed_back >= MIN_SAMPLE && handed_back as f64 >= DOWN * took as f64 && took > 0 {
        format!("it has just failed {} tuples because of an outage", number(handed_back as f64))
    } else {
        return None;
    };
    let summary = format!("{} waits for an outside service that is down", component.title());
    Some(Finding::new(Kind::Outage, Severity::Critical, summary).because([evidence]).remedy(
        "Bring back the service that the error names. The topology then carries on by itself, so \
         there is no need to restart it.",
    ))
}

fn stuck(component: &Component<'_>) -> Option<Finding> {
    let usual_ms = component.recent.busy_micros.checked_div(executed(&component.recent));
    let usual_ms = usual_ms.unwrap_or(0) / 1000;
    let evidence = component.executors.iter().find_map(|it| {
        let stats = &it.totals.latest;
        let tasks = it.report.tasks;
        if it.report.call_ms >= STUCK_MS.max(usual_ms.saturating_mul(UNUSUAL)) {
            let secs = time((it.report.call_ms / 1000) as f64);
            return Some(format!("executor {tasks} has been inside one call for {secs}"));
        }
        // A Java spout's executor waits for its JVM whenever `nextTuple` sleeps or polls.
        let can_be_full = component.spec.role == Role::Bolt || component.is_shell();
        let is_full = can_be_full && it.share(|stats| stats.waits.paused_micros) >= DOWN;
        let cause = match component.is_shell() {
            true => "its child process does not read or answer",
            false => "none of its inputs in flight comes to an end",
        };
        let secs = it.totals.latest_ms / 1000;
        (is_full && executed(stats) == 0 && settled(stats) == 0).then(|| {
            format!("executor {tasks} has finished no tuple for {secs} s or more: {cause}")
        })
    })?;
    let remedy = match component.spec.role {
        Role::Spout => {
            "A spout with no input must return and not wait, or its acks wait too. Otherwise look \
             for a call with no timeout, a deadlock or an endless loop."
        }
        Role::Bolt => {
            "Look for a service that does not answer it, a call with no timeout, a deadlock or an \
             endless loop."
        }
    };
    let summary = format!("{} is stuck", component.title());
    let finding = Finding::new(Kind::Stuck, Severity::Critical, summary);
    Some(finding.because([evidence]).because(backlog(component)).remedy(remedy))
}
