//! Checkpoints that do not commit, and topologies that have halted over their state.

use storm_topology::state::Mode;

use super::format::{self, excerpt, number, percent, time};
use super::observations::{Observations, Worker};
use super::{Finding, Kind, Severity};

/// A checkpoint is overdue after this many intervals, and no sooner than the seconds below: a
/// barrier may wait a second or two in each queue on its way.
const INTERVALS_MISSED: f64 = 3.0;
const OVERDUE_SECS: f64 = 30.0;
/// A rollback takes a spout well under this share of ten seconds.
const PAUSED: f64 = 0.7;

pub fn halted(observed: &Observations<'_>) -> Option<Finding> {
    let said = observed.workers.iter().find_map(|it| it.part?.checkpoints.halted.as_ref());
    let why = said.or(observed.topology.checkpoints.halted.as_ref())?;
    let finding = Finding::new(Kind::Halted, Severity::Critical, "the topology is halted")
        .because([excerpt(why)])
        .remedy(
            "It never runs on with state missing. If files are out of reach, bring back a node that \
             has them. If a value cannot be stored or read, `update` it with code that mends that. \
             Killing it and submitting it again starts it empty.",
        );
    Some(finding.command(format::command("status", observed.name)))
}

pub fn stalled(observed: &Observations<'_>, found: &[Finding]) -> Vec<Finding> {
    let Observations { topology, settings, .. } = observed;
    // A barrier cannot pass a component that is down.
    let is_down = |it: &Finding| matches!(it.kind, Kind::Outage | Kind::Stuck | Kind::CrashLoop);
    // Spouts that wait for room among the dead letters look as if they waited for a checkpoint.
    let is_full = observed
        .workers
        .iter()
        .any(|it| it.part.is_some_and(|it| it.checkpoints.dead_letters_full));
    if topology.definition.mode == Mode::Off || is_full || found.iter().any(is_down) {
        return Vec::new();
    }
    let reports = || observed.workers.iter().filter_map(|it| Some(&it.part?.checkpoints));
    // The first worker leads checkpoints. Until it has seen one through, its uptime is the least
    // wait.
    let age = reports().filter_map(|it| it.age_ms).min().map(|ms| ms as f64 / 1000.0);
    let age = age.unwrap_or(observed.workers.first().map_or(0.0, Worker::uptime_secs));
    let interval = settings.checkpoint_interval.as_secs_f64();
    let is_overdue = age >= (interval * INTERVALS_MISSED).max(OVERDUE_SECS);
    let waiting = observed.spouts().filter_map(|spout| {
        let share = spout.max(|it| it.share(|stats| stats.waits.checkpoint_micros));
        let title = spout.title();
        let most = percent(share);
        (share >= PAUSED).then(|| format!("{title} waits for a checkpoint {most} of the time"))
    });
    let waiting: Vec<_> = waiting.collect();
    if !is_overdue && waiting.is_empty() {
        return Vec::new();
    }

    let (severity, summary) = match waiting.is_empty() {
        true => (Severity::Warning, "checkpoints have stalled"),
        false => (Severity::Critical, "spouts are paused, because a checkpoint is overdue"),
    };
    let rollbacks = topology.checkpoints.rollbacks;
    let since_commit = topology.checkpoints.latest.is_none_or(|it| it.at_ms < rollbacks.last_ms);
    let mut events = observed.state.events().rev().filter(|_| since_commit);
    let rollback =
        events.find(|it| it.kind == "rolled_back" && it.topology.as_ref() == Some(&topology.id));
    let finding = Finding::new(Kind::StalledCheckpoints, severity, summary)
        .because([format!(
            "none has completed for {}, and one is due every {}",
            time(age.round()),
            time(interval)
        )])
        .because(reports().find_map(|it| it.problem.as_deref()).map(excerpt))
        .because(rollback.map(|it| excerpt(&it.message)))
        .because(waiting)
        .remedy(format!(
            "Mend what holds them up: a bolt that keeps inputs unacked, repeated rollbacks, a full \
             disk or a lost quorum. Until then transactional sinks publish nothing, and a failure \
             replays all since the last one.{}",
            match topology.definition.mode.rolls_back() {
                true => format!(
                    " Spouts pause after {} s without one.",
                    number(settings.max_uncommitted.as_secs_f64())
                ),
                false => String::new(),
            }
        ));
    vec![finding.command(format::command("status", observed.name))]
}
