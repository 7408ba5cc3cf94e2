//! What a new version takes over: from a running topology in an update, or from a killed one.

use std::sync::Arc;

use storm_scheduler::limits::MAX_WAIT_SECS;
use storm_scheduler::{Action, BlobId, Definition};
use storm_topology::checkpoint::StoreError;
use storm_topology::spec::Role;
use storm_topology::state::{Carry, ComponentShape, Shape};
use storm_web::api::UpdatePlan;
use storm_web::{ApiError, Submission};
use tokio::task::block_in_place;

use super::submit::Checked;
use crate::node::Node;
use crate::node::checkpoints::Stock;
use crate::node::state::command;

impl Node {
    pub async fn update(
        self: &Arc<Self>,
        topology: &str,
        submission: Submission,
        dry_run: bool,
    ) -> Result<UpdatePlan, ApiError> {
        let _turn = self.turn_to_submit()?;
        let state = self.read_current().await?;
        let unknown = || format!("there is no topology `{topology}` to update; submit it");
        let old = state.topology(topology).ok_or_else(unknown).map_err(ApiError::not_found)?;
        let name = old.definition.name.clone();
        let Submission { source, config, reset_watermarks, .. } = submission;
        let Checked { file, definition, shape: is, time_to_start, mut warnings } =
            self.check(source, Some(name.clone()), config, reset_watermarks).await?;
        let was = Shape::of(&*self.spec_of(&old.definition).await?);
        let Carry { kept, dropped, added, refused, resets_watermarks } = was.carry_to(&is);

        let action = Action::Update {
            topology: old.id.clone(),
            needs_handover: drops_a_sink(&was, &is),
            after: old.updated.as_ref().map(|updated| updated.id),
            definition: Definition { owner: old.definition.owner.clone(), ..definition },
            start_secs: time_to_start.as_secs().min(MAX_WAIT_SECS.into()) as u32,
        };
        self.read_current().await?.check(&command(action.clone()))?;
        let mut update_id = None;
        if !dry_run {
            check_carried(&refused, &format!("the update was refused, and `{name}` is unchanged"))?;
            update_id = self.commit_bundle(file, action, &mut warnings).await?.epoch.map(|id| id.0);
        }
        let topology_id = old.id.clone();
        Ok(UpdatePlan {
            topology_id,
            name,
            update_id,
            kept,
            dropped,
            added,
            refused,
            resets_watermarks,
            warnings,
        })
    }

    /// The manifest of the checkpoint saved under `name`, once it is known to be whole and to fit,
    /// and what becomes of it.
    pub async fn check_resume(
        self: &Arc<Self>,
        name: &str,
        shape: &Shape,
    ) -> Result<(BlobId, Vec<String>), ApiError> {
        let state = self.read_current().await?;
        let saved = state.saved(name).ok_or_else(|| {
            let hours = storm_scheduler::limits::SAVED_SECS / 3600;
            ApiError::conflict(format!(
                "there is no checkpoint of `{name}` to resume from: that of a killed topology is \
                 kept for {hours} h. To start it empty, submit it without --resume"
            ))
        })?;
        let (number, manifest) = (saved.checkpoint.number, saved.checkpoint.manifest);
        let cannot = format!("`{name}` cannot resume from checkpoint {number}");
        let failed = |error| match error {
            StoreError::Refused(why) => ApiError::conflict(format!("{cannot}: {why}")),
            StoreError::Unavailable(why) => ApiError::unavailable(format!("{cannot}: {why}")),
        };
        let shelf = self.shelves.get(&saved.lineage).map_err(failed)?;
        shelf.blobs.doubt(manifest);
        self.files_of(&shelf, manifest).await.map_err(failed)?;
        let was = block_in_place(|| shelf.manifest(manifest)).map_err(failed)?.shape;
        let carry = was.carry_to(shape);
        check_carried(&carry.refused, &cannot)?;
        if carry.kept.is_empty() {
            return Err(ApiError::conflict(format!(
                "{cannot}: it would keep nothing of it. State goes by component id, and the \
                 checkpoint has {}",
                carry.dropped.join(", ")
            )));
        }
        let stock = Stock { lineage: saved.lineage.clone(), manifest, claim: None };
        self.stock_majority(&stock).await.map_err(failed)?;

        let mut notes = vec![format!("it resumes from checkpoint {number}")];
        notes.extend(carry.dropped.iter().map(|what| format!("{what} is dropped")));
        notes.extend(carry.added.iter().map(|what| format!("{what} starts empty")));
        if carry.resets_watermarks {
            notes.push("its watermarks are reset".into());
        }
        if drops_a_sink(&was, shape) {
            notes.push(
                "unless the kill ran its course, output that a dropped sink had prepared is lost"
                    .into(),
            );
        }
        Ok((manifest, notes))
    }
}

/// A bolt's entries may be transactions that are committed in a checkpoint, and not yet published.
fn drops_a_sink(old: &Shape, new: &Shape) -> bool {
    let is_sink = |it: &ComponentShape| it.role == Role::Bolt && it.keeps.entries;
    old.components
        .iter()
        .any(|(id, was)| is_sink(was) && !new.components.get(id).is_some_and(is_sink))
}

fn check_carried(refused: &[String], headline: &str) -> Result<(), ApiError> {
    if refused.is_empty() {
        return Ok(());
    }
    let advice = "to start that state empty, give its component another id";
    Err(ApiError::conflict(format!("{headline}:\n  {}\n{advice}", refused.join("\n  "))))
}
