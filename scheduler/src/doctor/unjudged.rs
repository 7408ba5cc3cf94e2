//! Why the flow of a topology cannot be judged, so that a lack of findings does not pass for
//! health.

use super::format::time;
use super::observations::{Observations, Worker};
use super::{Case, MIN_OBSERVED_SECS};
use crate::Status;

pub fn why(case: &Case<'_>, observed: &Observations<'_>) -> String {
    if let Status::Rebalancing { .. } = case.topology.status {
        let change = if case.topology.update.is_some() { "updated" } else { "rebalanced" };
        return format!("it is being {change}");
    }
    let has_answered = |worker: &&Worker<'_>| case.parts.iter().any(|it| it.0 == worker.node.id);
    if let Some(worker) = observed.workers.iter().find(|it| !has_answered(it)) {
        return format!("node {} does not answer", worker.node.info.address);
    }
    if case.spec.is_none() {
        return "its graph is unknown".into();
    }
    if let Some(cause) = observed.workers.iter().find_map(not_running) {
        return cause;
    }
    match observed.workers.iter().find(|it| it.has_stopped_reporting) {
        Some(worker) => format!("{} has not reported lately", worker.title()),
        None => format!(
            "it is too early, so ask again in {} s",
            MIN_OBSERVED_SECS.saturating_sub(observed.observed_secs as u64)
        ),
    }
}

fn not_running(worker: &Worker<'_>) -> Option<String> {
    let doing = match worker.part.map(|it| (it, &*it.status.phase)) {
        Some((part, "running")) => {
            let (_, id) = part.opening.as_ref().filter(|(ms, _)| *ms == part.status.uptime_ms)?;
            format!("is still opening `{id}`, after {}", time(worker.uptime_secs().round()))
        }
        Some((_, "preparing")) => "is fetching its files or running `setup`".into(),
        Some((_, "backing_off")) => "has crashed, and waits to be restarted".into(),
        Some((_, "stopping")) => "is stopping".into(),
        _ => "is starting".into(),
    };
    Some(format!("{} {doing}", worker.title()))
}
