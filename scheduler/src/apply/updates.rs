//! The stages of an update. The old version stays in the state until the new one has proved itself.

use storm_topology::ids::{Generation, TimerId, UpdateId};
use storm_topology::state::Mode;

use super::topologies::{check_definition, check_settled, check_wait};
use super::{Change, clipped, require, valid};
use crate::checkpoint_state::{Stage, Update, Updated};
use crate::command::{Cause, Deploy, Rebalance, Refusal};
use crate::history::Origin;
use crate::state::{ClusterState, Node};
use crate::topology::{Definition, Status, Topology};

impl Change<'_> {
    /// Returns the topology's id and the update's.
    pub(super) fn update(&mut self, deploy: Deploy) -> Result<(String, UpdateId), Refusal> {
        let Deploy { topology: name, after, definition, start_secs, needs_handover, origin } =
            deploy;
        let mut topology = Topology::clone(&*self.find(&name)?);
        let name = &topology.definition.name;
        check_definition(&definition, self.state.format())?;
        check_wait(start_secs)?;
        valid(definition.name == topology.definition.name, || "an update keeps the name".into())?;
        check_settled(&topology, "updated")?;
        check_not_updating(&topology)?;
        require(topology.updated.as_ref().map(|it| it.id) == after, || {
            Refusal::Conflict(format!("topology `{name}` was updated meanwhile; try again"))
        })?;
        if let Some(Origin::Rollback(number)) = origin {
            self.check_rollback(&topology, number)?;
        }
        let deadline = self.timer(start_secs);
        let id = topology.id.clone();
        let update_id = UpdateId(deadline.id.0);
        let update = Update {
            id: update_id,
            other: definition,
            stage: Stage::Preparing,
            deadline,
            fallback: None,
            needs_handover,
            origin,
        };
        topology.update = Some(update.into());
        self.store(topology);
        self.record("updating", Some(&id), "updating: the new version is being set up".into());
        Ok((id, update_id))
    }

    /// Ends the stage that has this deadline, well or with a failure.
    pub(super) fn advance(
        &mut self,
        name: &str,
        deadline: TimerId,
        failure: Option<String>,
    ) -> Result<String, Refusal> {
        let mut topology = Topology::clone(&*self.find(name)?);
        let stage = topology.update.as_ref().filter(|it| it.deadline.id == deadline);
        match (stage.map(|it| it.stage.clone()), failure.map(clipped)) {
            (Some(Stage::Preparing), None) => {
                topology.set_stage(Stage::Switching);
                self.pause(&mut topology, 0, Rebalance::default(), Cause::Rebalance);
            }
            (Some(Stage::OnTrial), Some(why)) => {
                topology.set_stage(Stage::Reverting(why));
                self.pause(&mut topology, 0, Rebalance::default(), Cause::Rebalance);
                if let Status::Rebalancing { handover, .. } = &mut topology.status {
                    *handover = None;
                }
            }
            (Some(Stage::Switching), failure @ Some(_)) => {
                if let Status::Rebalancing { was_active, .. } = topology.status {
                    topology.status = if was_active { Status::Active } else { Status::Inactive };
                }
                topology.revision = self.next_revision();
                self.end_update(&mut topology, failure);
            }
            (Some(Stage::Preparing | Stage::OnTrial), failure) => {
                self.end_update(&mut topology, failure);
            }
            _ => return Err(Refusal::Conflict("the update has moved on".into())),
        }
        let id = topology.id.clone();
        self.store(topology);
        Ok(id)
    }

    /// Follows the swap of the definitions, with which a new generation starts.
    pub(super) fn switch(&mut self, old: &Topology, new: &mut Topology) {
        let Some(update) = &old.update else { return };
        match &update.stage {
            Stage::Switching => {
                let other = old.definition.clone();
                let fallback = old.checkpoints.latest;
                let stage = Stage::OnTrial;
                let deadline = self.timer(update.deadline.secs);
                let update = Update { other, stage, deadline, fallback, ..**update };
                if let Some(Origin::Rollback(number)) = update.origin {
                    self.restore_version(new, number);
                }
                new.update = Some(update.into());
            }
            Stage::Reverting(why) => {
                new.checkpoints.restart_from(update.fallback);
                new.drains_predecessors = false;
                self.end_update(new, Some(why.clone()));
            }
            Stage::Preparing | Stage::OnTrial => {}
        }
    }

    /// Ends the update of a topology that is being killed or suspended. A version that has not
    /// proved itself must not leave its state as the last.
    pub(super) fn cancel_update(&mut self, topology: &mut Topology, why: &str) {
        if let Some(update) = topology.update.clone()
            && matches!(update.stage, Stage::OnTrial | Stage::Reverting(_))
        {
            topology.definition = update.other.clone();
            topology.checkpoints.restart_from(update.fallback);
            topology.workers.clear();
            topology.generation = self.mint(Generation);
            topology.drains_predecessors = false;
        }
        self.end_update(topology, Some(why.into()));
    }

    pub(super) fn end_update(&mut self, topology: &mut Topology, failure: Option<String>) {
        let Some(update) = topology.update.take() else { return };
        let (kind, message) = match &failure {
            None => ("updated", "updated: the new version runs".into()),
            Some(why) => ("update_failed", format!("the update was given up: {why}")),
        };
        // Release 0.1.0 forgets the checkpoint here and counts a commit. Replicas must not differ.
        if failure.is_none()
            && topology.definition.mode == Mode::Off
            && (topology.checkpoints.latest.is_none() || self.state.is_upgrading_from_0_1_0())
        {
            topology.checkpoints.restart_from(None);
        }
        self.record(kind, Some(&topology.id), message);
        if failure.is_none() {
            self.record_version(topology, &update);
        }
        topology.updated = Some(Updated { id: update.id, failure });
    }
}

impl ClusterState {
    fn is_upgrading_from_0_1_0(&self) -> bool {
        let is_old = |node: &Node| node.info.version == "0.1.0";
        self.nodes().any(is_old) && !self.nodes().all(is_old)
    }

    /// Refuses an update at whose end a node of release 0.1.0 would forget the checkpoint.
    pub(super) fn check_update_during_upgrade(
        &self,
        name: &str,
        new: &Definition,
    ) -> Result<(), Refusal> {
        let has_checkpoint = self.topology(name).is_some_and(|it| it.checkpoints.latest.is_some());
        require(
            !(has_checkpoint && new.mode == Mode::Off && self.is_upgrading_from_0_1_0()),
            || {
                Refusal::Conflict(format!(
                    "nodes of release 0.1.0 would drop the checkpoint of `{name}` and its dead letters; \
                 upgrade or remove those nodes first"
                ))
            },
        )
    }
}

pub(super) fn check_not_updating(topology: &Topology) -> Result<(), Refusal> {
    require(topology.update.is_none(), || {
        let name = &topology.definition.name;
        Refusal::Conflict(format!("topology `{name}` is being updated; wait until that has ended"))
    })
}

impl Topology {
    fn set_stage(&mut self, stage: Stage) {
        if let Some(update) = &mut self.update {
            std::sync::Arc::make_mut(update).stage = stage;
        }
    }
}
