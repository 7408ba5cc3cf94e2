//! An update: what a new version takes over from the topology that runs.

use std::sync::Arc;

use storm_scheduler::limits::MAX_WAIT_SECS;
use storm_scheduler::{Action, Definition};
use storm_topology::carry::Carry;
use storm_web::api::UpdatePlan;
use storm_web::{ApiError, Submission};
use tokio::task::block_in_place;

use super::submit::{Checked, config_of};
use crate::catalog;
use crate::node::Node;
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
        let config = config_of(&submission);
        let Checked { file, definition, shape: is, time_to_start, mut warnings } =
            self.check(submission.source, Some(name.clone()), config).await?;
        let old_spec = self.spec_of(&old.definition).await?;
        let carry = block_in_place(|| catalog::shape_of(&old_spec)).carry_to(&is);

        let action = Action::Update {
            topology: old.id.clone(),
            needs_handover: carry.needs_handover,
            after: old.updated.as_ref().map(|updated| updated.id),
            definition: Definition { owner: old.definition.owner.clone(), ..definition },
            start_secs: time_to_start.as_secs().min(MAX_WAIT_SECS.into()) as u32,
        };
        self.read_current().await?.check(&command(action.clone()))?;
        let mut update_id = None;
        if !dry_run {
            let headline = format!("the update was refused, and `{name}` is unchanged");
            carry.check(&headline).map_err(ApiError::conflict)?;
            update_id =
                self.commit_bundle(file, action, &mut warnings).await?.update_id().map(|id| id.0);
        }
        let topology_id = old.id.clone();
        let Carry { kept, dropped, added, refused, resets_watermarks, .. } = carry;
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
}
