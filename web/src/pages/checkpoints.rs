//! How a topology's checkpoints and its update are going.

use storm_scheduler::{Stage, Topology};
use storm_topology::checkpoint::CheckpointReport;
use storm_topology::state::Mode;

use crate::api;

/// Describes a topology's checkpoints, from the `reports` of its running workers.
pub fn checkpoints(
    topology: &Topology,
    reports: &[CheckpointReport],
    now_ms: u64,
) -> Option<api::Checkpoints> {
    let mode = match topology.definition.mode {
        Mode::Off => return None,
        Mode::Positions => "positions",
        Mode::Unaligned => "unaligned",
        Mode::Aligned => "aligned",
    };
    let confirmed = reports.iter().filter_map(|report| report.age_ms);
    let latest = topology.checkpoints.latest.map(|it| api::Checkpoint {
        number: it.number,
        age_ms: confirmed.fold(now_ms.saturating_sub(it.at_ms), u64::min),
        duration_ms: it.took_ms,
        state_bytes: it.state_bytes,
        written_bytes: it.written_bytes,
    });
    let longest = |micros: fn(&CheckpointReport) -> u64| {
        reports.iter().map(micros).max().unwrap_or(0) as f64 / 1000.0
    };
    Some(api::Checkpoints {
        mode: mode.into(),
        attempt: topology.checkpoints.attempt.0,
        latest,
        pause_ms: longest(|report| report.pause_micros),
        restore_ms: longest(|report| report.restore_micros),
    })
}

pub fn update(topology: &Topology) -> Option<api::UpdateStatus> {
    let (id, state, cause) = match (&topology.update, &topology.updated) {
        (Some(update), _) => match &update.stage {
            Stage::Preparing => (update.id, "preparing", None),
            Stage::Switching => (update.id, "switching", None),
            Stage::OnTrial => (update.id, "on_trial", None),
            Stage::Reverting(why) => (update.id, "reverting", Some(why.clone())),
        },
        (None, Some(last)) => {
            let state = if last.failure.is_some() { "reverted" } else { "updated" };
            (last.id, state, last.failure.clone())
        }
        (None, None) => return None,
    };
    Some(api::UpdateStatus { id: id.0, state: state.into(), cause })
}
