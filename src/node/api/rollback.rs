//! Plans and starts a rollback, which is an update to an earlier version and its last checkpoint.

use std::collections::BTreeSet;
use std::sync::Arc;

use storm_scheduler::{Action, Checkpoint, Deploy, History, Origin, Topology, Version};
use storm_topology::checkpoint::{Manifest, StoreError};
use storm_topology::dead_letter::Request;
use storm_topology::spec::TopologySpec;
use storm_topology::state::Mode;
use storm_web::api::RollbackPlan;
use storm_web::{ApiError, Rollback};

use super::Specs;
use super::submissions::start_secs;
use crate::catalog::{self, Restored};
use crate::node::cluster::{Cluster, Replica};
use crate::node::state::command;
use crate::node::storage::{BlobReplicator, BlobSet};
use crate::supervisor;

pub async fn roll_back(
    cluster: &Cluster,
    replicator: &Arc<BlobReplicator>,
    specs: &Arc<Specs>,
    request: Rollback,
) -> Result<RollbackPlan, ApiError> {
    let state = cluster.current_state().await?;
    let id = &request.topology;
    let topology = state.topology(id).ok_or_else(|| match state.saved(id) {
        Some(_) => ApiError::conflict(format!("`{id}` has been killed; `apply` it first")),
        None => ApiError::not_found(format!("there is no topology `{id}`")),
    })?;
    let name = &topology.definition.name;
    let history = state.history(topology);
    let version = choose(name, &history, request.to)?;
    let from = history.current.number;
    let to = version.deployment.number;

    let current = specs.of(&topology.definition).await?;
    let target = specs.of(&version.definition).await?;
    let action = Action::Deploy(deploy(topology, version, &current, &target, request.accept_loss));
    state.check(&command(action.clone()))?;

    let lineage = &topology.checkpoints.lineage;
    let unreadable = |error: StoreError| {
        ApiError::unavailable(format!("the checkpoint of version {to} cannot be read: {error}"))
    };
    let checkpoint = version.restored_checkpoint();
    let mut restored = None;
    if let Some(Checkpoint { manifest, .. }) = checkpoint {
        let manifest = replicator.fetch_manifest(lineage, manifest).await.map_err(unreadable)?;
        let has_new_letters = has_new_letters(replicator, topology, &manifest).await;
        let components = manifest.pieces.iter().map(|piece| piece.component.clone()).collect();
        restored = Some(Restored { components, has_new_letters });
    }
    let (mut effects, losses) = catalog::rollback_effects(&current, &target, restored, from);
    let trident = state.trident_states().filter(|(_, it)| it.holder.topology_id == topology.id);
    effects.extend(
        trident.map(|(id, _)| {
            format!("the Trident spout `{id}` goes on from its present transaction")
        }),
    );

    let mut update_id = None;
    if !request.dry_run {
        if !losses.is_empty() && !request.accept_loss {
            return Err(ApiError::conflict(format!(
                "the rollback was refused, and `{name}` is unchanged:\n  {}\nTo go back all the \
                 same, add --accept-loss. To go back in code alone, `apply` the earlier file",
                losses.join("\n  ")
            )));
        }
        if let Some(Checkpoint { manifest, .. }) = checkpoint {
            let files = BlobSet::committed(lineage, manifest);
            replicator.ensure_on_majority(&files).await.map_err(unreadable)?;
        }
        update_id = cluster.change(action).await?.update_id().map(|id| id.0);
    }
    Ok(RollbackPlan {
        topology_id: topology.id.clone(),
        name: name.clone(),
        from,
        to,
        checkpoint: checkpoint.map(Into::into),
        update_id,
        effects,
        losses,
    })
}

fn choose<'a>(name: &str, history: &'a History, to: Option<u32>) -> Result<&'a Version, ApiError> {
    let Some(last) = history.past.last() else {
        return Err(ApiError::conflict(format!("`{name}` has no earlier version to go back to")));
    };
    match to {
        None => Ok(last),
        Some(to) if to == history.current.number => {
            Err(ApiError::conflict(format!("version {to} of `{name}` is the one that runs")))
        }
        Some(to) => history.version(to).ok_or_else(|| {
            let kept = history.past.iter().map(|version| version.deployment.number.to_string());
            let kept = kept.collect::<Vec<_>>().join(", ");
            ApiError::not_found(format!("`{name}` has no version {to}; it can go back to {kept}"))
        }),
    }
}

fn deploy(
    topology: &Topology,
    version: &Version,
    current: &TopologySpec,
    target: &TopologySpec,
    accept_loss: bool,
) -> Deploy {
    let mut definition = version.definition.clone();
    // Such a version goes on from the latest checkpoint, whose dead letters its request never meant.
    let mut overrides = definition.config();
    if definition.mode == Mode::Off && Request::of(&overrides).is_some() {
        Request::set(&mut overrides, None);
        definition.overrides = serde_json::json!(overrides).to_string();
    }
    // What the sinks have prepared is made again only if every spout goes back.
    let is_made_again = catalog::all_spouts_go_back(current) && catalog::all_spouts_go_back(target);
    Deploy {
        topology: topology.id.clone(),
        after: topology.updated.as_ref().map(|updated| updated.id),
        definition,
        start_secs: start_secs(supervisor::time_to_start(target)),
        needs_handover: topology.definition.mode.rolls_back() && !is_made_again && !accept_loss,
        origin: Some(Origin::Rollback(version.deployment.number)),
    }
}

/// Whether the latest checkpoint may have dead letters that `restored` lacks.
async fn has_new_letters(
    replicator: &BlobReplicator,
    topology: &Topology,
    restored: &Manifest,
) -> bool {
    let Some(latest) = topology.checkpoints.latest else { return false };
    let latest = replicator.fetch_manifest(&topology.checkpoints.lineage, latest.manifest).await;
    let old: BTreeSet<_> = restored.dead_letters.files.iter().map(|it| &it.file).collect();
    latest.map_or(true, |latest| latest.dead_letters.files.iter().any(|it| !old.contains(&it.file)))
}
