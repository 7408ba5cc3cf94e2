//! Commands about checkpoints: commits, rollbacks, halts, and what outlives a kill.

use std::sync::Arc;

use storm_topology::ids::{AttemptId, TimerId};

use super::{Change, clipped, require};
use crate::checkpoint_state::{Checkpoint, CheckpointState, RollbackBurst, Saved, Stage};
use crate::command::{Asker, Commit, Refusal};
use crate::limits::SAVED_SECS;
use crate::topology::{BlobId, Definition, Topology};

/// A rollback this soon after another belongs to its burst.
const BURST_GAP_MS: u64 = 600_000;

impl Change<'_> {
    /// The topology, if the worker that asks still has its place in it.
    fn fenced(&self, asker: &Asker) -> Result<Topology, Refusal> {
        let topology = self.state.topologies.get(&asker.topology).filter(|it| it.has_worker(asker));
        let replaced = || Refusal::Invalid("this worker has been replaced".into());
        topology.map(|it| Topology::clone(it)).ok_or_else(replaced)
    }

    pub(super) fn commit(&mut self, commit: Commit) -> Result<String, Refusal> {
        let Commit { asker, checkpoint, basis, handover } = commit;
        let known = self.find(&asker.topology)?;
        let same = |it: Checkpoint| (it.number, it.manifest);
        let is_repeat = known.checkpoints.latest.map(same) == Some(same(checkpoint));
        let mut topology = match self.current(&asker, checkpoint.attempt) {
            Ok(topology) => topology,
            Err(_) if is_repeat => return Ok(asker.topology),
            Err(refusal) => return Err(refusal),
        };
        let checkpoints = &mut topology.checkpoints;
        if !is_repeat {
            if let Some(latest) = checkpoints.latest.filter(|it| it.number >= checkpoint.number) {
                let number = checkpoint.number;
                let latest = latest.number;
                let cause = format!("checkpoint {number} is not after checkpoint {latest}");
                return Err(Refusal::Invalid(cause));
            }
            // The nodes hold its files only for so many commits.
            require(checkpoints.commits == basis, || {
                Refusal::Conflict("another checkpoint was committed meanwhile".into())
            })?;
            checkpoints.replace_latest(Some(Checkpoint { at_ms: self.at_ms, ..checkpoint }));
        }
        if let Some(id) = handover.filter(|&id| Some(id) == known.handover()) {
            checkpoints.handed_over = id;
        }
        // Sinks publish what a commit covers, so from here there is no way back.
        if topology.stage() == Some(&Stage::OnTrial) && topology.definition.mode.rolls_back() {
            self.end_update(&mut topology, None);
        }
        self.store(topology);
        Ok(asker.topology)
    }

    fn current(&self, asker: &Asker, attempt: AttemptId) -> Result<Topology, Refusal> {
        let topology = self.fenced(asker)?;
        let current = topology.checkpoints.attempt;
        if matches!(topology.stage(), Some(Stage::Reverting(_))) {
            return Err(Refusal::Invalid("this version of the topology is being withdrawn".into()));
        }
        require(attempt == current || !topology.definition.mode.rolls_back(), || {
            Refusal::Invalid(format!("attempt {attempt} has given way to attempt {current}"))
        })?;
        Ok(topology)
    }

    /// Returns the attempt that is then current.
    pub(super) fn roll_back(
        &mut self,
        asker: &Asker,
        from: Option<AttemptId>,
        why: &str,
    ) -> Result<AttemptId, Refusal> {
        let mut topology = self.fenced(asker)?;
        let checkpoints = &mut topology.checkpoints;
        if from.is_some_and(|from| from < checkpoints.attempt) {
            return Ok(checkpoints.attempt);
        }
        // Each worker of a new generation asks for one as it starts, which is no news.
        if from.is_some() || checkpoints.latest.is_some_and(|it| it.attempt == checkpoints.attempt)
        {
            self.record_rollback(&asker.topology, checkpoints, why);
        }
        let attempt = self.mint(AttemptId);
        checkpoints.attempt = attempt;
        self.store(topology);
        Ok(attempt)
    }

    fn record_rollback(&mut self, id: &str, checkpoints: &mut CheckpointState, why: &str) {
        let to =
            checkpoints.latest.map_or("the start".into(), |it| format!("checkpoint {}", it.number));
        let burst = &mut checkpoints.rollbacks;
        if self.at_ms.saturating_sub(burst.last_ms) > BURST_GAP_MS {
            *burst = RollbackBurst::default();
        }
        let message = match burst.count {
            0 | 1 => format!("rolled back to {to}: {why}"),
            more => format!("rolled back {more} more times, last to {to}: {why}"),
        };
        let event = self.record("rolled_back", Some(id), message);
        if let Some(replaced) = burst.shared_event {
            Arc::make_mut(&mut self.state.events).remove(&replaced);
        }
        let shared_event = (burst.count > 0).then_some(event);
        *burst = RollbackBurst {
            count: burst.count.saturating_add(1),
            last_ms: self.at_ms,
            shared_event,
        };
    }

    pub(super) fn halt(&mut self, name: &str, why: Option<String>) -> Result<String, Refusal> {
        let mut topology = Topology::clone(&*self.find(name)?);
        let id = topology.id.clone();
        match (&topology.checkpoints.halted, &why) {
            (None, Some(why)) => _ = self.record("halted", Some(&id), format!("halted: {why}")),
            (Some(_), None) => _ = self.record("unhalted", Some(&id), "no longer halted".into()),
            _ => {}
        }
        topology.checkpoints.halted = why.map(clipped);
        self.store(topology);
        Ok(id)
    }

    /// Submits a topology that starts from the checkpoint saved under its name.
    pub(super) fn resume(
        &mut self,
        definition: Definition,
        active: bool,
        manifest: BlobId,
    ) -> Result<String, Refusal> {
        let name = definition.name.clone();
        self.check_submit(&definition)?;
        let saved = self.state.saved(&name).filter(|it| it.checkpoint.manifest == manifest);
        let Saved { lineage, checkpoint, .. } = saved.cloned().ok_or_else(|| {
            Refusal::Conflict(format!("the saved checkpoint of `{name}` has just changed"))
        })?;
        let id = self.submit(definition, active)?;
        let mut topology = Topology::clone(&*self.find(&id)?);
        topology.checkpoints.lineage = lineage;
        topology.checkpoints.latest = Some(checkpoint);
        self.record_resume(&topology);
        self.store(topology);
        self.state.saved.remove(&name);
        self.record("resumed", Some(&id), format!("resumed from checkpoint {}", checkpoint.number));
        Ok(id)
    }

    /// Keeps the last checkpoint of a topology that is being removed.
    pub(super) fn save(&mut self, topology: &Topology) {
        let Some(checkpoint) = topology.checkpoints.latest else { return };
        let lineage = topology.checkpoints.lineage.clone();
        let saved = Saved { lineage, checkpoint, expiry: self.timer(SAVED_SECS) };
        self.state.saved.insert(topology.definition.name.clone(), Arc::new(saved));
        self.record_kill(topology);
        let message = format!("checkpoint {} is kept under the topology's name", checkpoint.number);
        self.record("checkpoint_saved", Some(&topology.id), message);
    }

    pub(super) fn expire(&mut self, name: &str, timer: TimerId) {
        if self.state.saved(name).is_some_and(|saved| saved.expiry.id == timer) {
            self.state.saved.remove(name);
            self.forget_ended_histories();
            let message = format!("the saved checkpoint of `{name}` was deleted");
            self.record("checkpoint_deleted", None, message);
        }
    }

    pub(super) fn step_back(&mut self, name: &str) -> Result<String, Refusal> {
        let mut topology = Topology::clone(&*self.find(name)?);
        let id = topology.id.clone();
        let checkpoints = &mut topology.checkpoints;
        let none = || Refusal::Conflict(format!("`{name}` has no earlier checkpoint"));
        let previous = checkpoints.previous.ok_or_else(none)?;
        if let Some(update) =
            topology.update.as_mut().filter(|it| it.fallback == checkpoints.latest)
        {
            Arc::make_mut(update).fallback = Some(previous);
        }
        checkpoints.restart_from(Some(previous));
        self.store(topology);
        let message =
            format!("went back to checkpoint {}: the next was not whole", previous.number);
        self.record("rolled_back", Some(&id), message);
        Ok(id)
    }
}

impl CheckpointState {
    fn replace_latest(&mut self, latest: Option<Checkpoint>) {
        self.previous = std::mem::replace(&mut self.latest, latest);
        self.commits = self.commits.saturating_add(1);
    }

    /// Forgets every other checkpoint.
    pub(super) fn restart_from(&mut self, checkpoint: Option<Checkpoint>) {
        self.replace_latest(checkpoint);
        self.previous = None;
    }
}
