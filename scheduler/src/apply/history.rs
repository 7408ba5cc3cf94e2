//! Commands that start a topology from an earlier checkpoint, and the keeping of its history.

use std::sync::Arc;

use storm_topology::state::Mode;

use super::{Change, require};
use crate::checkpoint_state::{Checkpoint, Update};
use crate::command::Refusal;
use crate::history::{Deployment, HISTORY_LEVEL, History, Origin, Version};
use crate::limits::VERSIONS_KEPT;
use crate::topology::{Definition, Topology};

impl Change<'_> {
    /// Refuses a rollback to a version that is not kept, or that has no state to go back to.
    pub(super) fn check_rollback(&self, topology: &Topology, number: u32) -> Result<(), Refusal> {
        let name = &topology.definition.name;
        let history = self.state.history(topology);
        let version = history.version(number).ok_or_else(|| {
            Refusal::NotFound(format!("version {number} of `{name}` is no longer kept"))
        })?;
        let would_start_empty = version.checkpoint.is_none()
            && version.definition.mode != Mode::Off
            && topology.checkpoints.latest.is_some();
        require(!would_start_empty, || {
            Refusal::Conflict(format!(
                "version {number} of `{name}` never committed a checkpoint, or a restored backup \
                 lacked it, so it has no state to go back to; `apply` its file to run it with the \
                 present state"
            ))
        })
    }

    /// Makes the checkpoint of a past version the latest.
    ///
    /// It gets a new number, since sinks name their transactions by numbers that must never repeat.
    pub(super) fn restore_version(&mut self, topology: &mut Topology, number: u32) {
        let history = self.state.history(topology);
        let Some(old) = history.version(number).and_then(Version::restored_checkpoint) else {
            return;
        };
        let highest = topology.checkpoints.latest.map_or(old.number, |latest| latest.number);
        let number = highest.max(old.number).saturating_add(1);
        topology.checkpoints.restart_from(Some(Checkpoint { number, ..old }));
    }

    /// Follows an update that has succeeded, and keeps the version that it has replaced.
    pub(super) fn record_version(&mut self, topology: &Topology, update: &Update) {
        let Some(origin) = update.origin else { return };
        let mut history = self.state.history(topology);
        self.retire(&mut history, update.other.clone(), update.fallback);
        self.begin_version(topology, history, origin);
        if let Origin::Rollback(number) = origin {
            let message = format!("rolled back to the code and state of version {number}");
            self.record("version_restored", Some(&topology.id), message);
        }
    }

    /// Keeps the version of a killed topology whose checkpoint has been saved.
    pub(super) fn record_kill(&mut self, topology: &Topology) {
        if self.state.format() >= HISTORY_LEVEL {
            let mut history = self.state.history(topology);
            self.retire(&mut history, topology.definition.clone(), topology.checkpoints.latest);
            self.state.histories.insert(topology.checkpoints.lineage.clone(), history);
        }
    }

    /// Follows a resume. The killed version goes on if it is the one that was submitted again.
    pub(super) fn record_resume(&mut self, topology: &Topology) {
        let lineage = &topology.checkpoints.lineage;
        let Some(mut history) = self.state.histories.remove(lineage) else { return };
        let new = &topology.definition;
        let is_same = |killed: &mut Arc<Version>| {
            killed.definition.bundle == new.bundle && killed.definition.overrides == new.overrides
        };
        if history.past.pop_if(is_same).is_some() {
            self.state.histories.insert(lineage.clone(), history);
        } else {
            self.begin_version(topology, history, Origin::Resume);
        }
    }

    /// Submits a topology that starts from the checkpoint of a savepoint, as a new lineage.
    pub(super) fn import(
        &mut self,
        definition: Definition,
        active: bool,
        lineage: String,
        checkpoint: Option<Checkpoint>,
    ) -> Result<String, Refusal> {
        require(!self.is_live(&lineage), || {
            Refusal::Conflict(format!("the lineage `{lineage}` is in use"))
        })?;
        let id = self.submit(definition, active)?;
        let mut topology = Topology::clone(&*self.find(&id)?);
        topology.checkpoints.lineage = lineage.clone();
        topology.checkpoints.latest = checkpoint;
        self.store(topology);
        let current = Deployment { number: 1, at_ms: self.at_ms, origin: Origin::Savepoint };
        self.state.histories.insert(lineage, History { current, past: Vec::new() });
        self.record("resumed", Some(&id), "started from a savepoint".into());
        Ok(id)
    }

    /// Drops the histories of the lineages that neither run nor are saved.
    pub(super) fn forget_ended_histories(&mut self) {
        let lineages = self.state.histories.keys().filter(|lineage| !self.is_live(lineage));
        for lineage in lineages.cloned().collect::<Vec<_>>() {
            self.state.histories.remove(&lineage);
        }
    }

    fn is_live(&self, lineage: &str) -> bool {
        self.state.topologies().any(|topology| topology.checkpoints.lineage == lineage)
            || self.state.saved.values().any(|saved| saved.lineage == lineage)
    }

    fn retire(
        &self,
        history: &mut History,
        definition: Definition,
        checkpoint: Option<Checkpoint>,
    ) {
        let deployment = history.current;
        let version = Version { deployment, definition, checkpoint, replaced_ms: self.at_ms };
        history.past.push(Arc::new(version));
    }

    fn begin_version(&mut self, topology: &Topology, mut history: History, origin: Origin) {
        let number = history.current.number.saturating_add(1);
        history.current = Deployment { number, at_ms: self.at_ms, origin };
        history.past.drain(..history.past.len().saturating_sub(VERSIONS_KEPT));
        self.state.histories.insert(topology.checkpoints.lineage.clone(), history);
    }
}
