//! A topology's versions, and whether the current one runs.

use std::collections::BTreeMap;

use storm_scheduler::{
    Checkpoint, ClusterState, Definition, Deployment, History, Origin, Progress, ProgressKey,
    Stage, Status, Topology,
};

use super::Snapshot;
use crate::api::{self, ReadinessState};
use crate::error::ApiError;

/// Judges a topology as the leader judges a version that is on trial.
pub fn readiness(
    state: &ClusterState,
    topology: &Topology,
    progress: &BTreeMap<ProgressKey, Progress>,
) -> api::Readiness {
    let failing =
        |cause: &str| api::Readiness { state: ReadinessState::Failing, cause: Some(cause.into()) };
    let starting =
        |cause: &str| api::Readiness { state: ReadinessState::Starting, cause: Some(cause.into()) };
    if topology.status.is_killed() {
        return failing("it has been killed");
    }
    if topology.status.is_finished() {
        return api::Readiness { state: ReadinessState::Running, cause: None };
    }
    if topology.status == Status::Suspended {
        return failing("it was restored as inactive, and has no worker until it is activated");
    }
    if topology.placed().count() < topology.workers.len() {
        return failing(&state.unplaced(topology).join("; "));
    }
    let workers = || topology.placed().map(|(.., epoch)| progress.get(&epoch.into()));
    let fault = workers().find_map(|worker| match worker? {
        Progress::Failing(why) | Progress::Halted(why) => Some(why),
        Progress::Ready | Progress::Finished { .. } => None,
    });
    if let Some(why) = fault {
        return failing(why);
    }
    if topology.workers.is_empty() || workers().any(|worker| worker.is_none()) {
        return starting("not all of its tasks are open");
    }
    // A generation and its first attempt are drawn from one counter.
    let is_own = |checkpoint: Checkpoint| checkpoint.attempt.0 >= topology.generation.0;
    if topology.definition.mode.rolls_back() && !topology.checkpoints.latest.is_some_and(is_own) {
        return starting("it has committed no checkpoint");
    }
    api::Readiness { state: ReadinessState::Running, cause: None }
}

pub fn versions(snapshot: &Snapshot, id: &str) -> Result<api::Versions, ApiError> {
    let (name, versions) = match (snapshot.topology(id), snapshot.state.saved_history(id)) {
        (Ok(topology), _) => {
            let history = snapshot.state.history(topology);
            let versions = [current(topology, history.current)].into_iter().chain(past(&history));
            (topology.definition.name.clone(), versions.collect())
        }
        (Err(_), Some(history)) => (id.to_owned(), past(history).collect()),
        (Err(unknown), None) => return Err(unknown),
    };
    Ok(api::Versions { name, versions, stale: snapshot.stale() })
}

/// A version that is on trial is not in the history yet, so the one that it replaces is current.
fn current(topology: &Topology, deployment: Deployment) -> api::Version {
    match topology.update.as_deref() {
        Some(update) if matches!(update.stage, Stage::OnTrial | Stage::Reverting(_)) => {
            row(deployment, &update.other, update.fallback)
        }
        _ => row(deployment, &topology.definition, topology.checkpoints.latest),
    }
}

fn past(history: &History) -> impl Iterator<Item = api::Version> {
    history.past.iter().rev().map(|version| api::Version {
        state: if version.deployment == history.current { "killed" } else { "replaced" }.into(),
        ended_ms: Some(version.replaced_ms),
        ..row(version.deployment, &version.definition, version.checkpoint)
    })
}

fn row(
    deployment: Deployment,
    definition: &Definition,
    checkpoint: Option<Checkpoint>,
) -> api::Version {
    let (origin, rollback_to) = match deployment.origin {
        Origin::Submit => ("submit", None),
        Origin::Update => ("update", None),
        Origin::Resume => ("resume", None),
        Origin::Savepoint => ("savepoint", None),
        Origin::Rollback(to) => ("rollback", Some(to)),
    };
    api::Version {
        version: deployment.number,
        state: "current".into(),
        origin: origin.into(),
        rollback_to,
        started_ms: deployment.at_ms,
        ended_ms: None,
        bundle: definition.bundle.to_string(),
        workers: definition.workers,
        checkpoint: checkpoint.map(Into::into),
    }
}
