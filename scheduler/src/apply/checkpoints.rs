//! Commands about checkpoints: commits, rollbacks, halts, and what outlives a kill.

use std::sync::Arc;

use storm_topology::assignment::Epoch;

use super::{Change, clipped, require};
use crate::command::{Asker, Commit, Refusal};
use crate::keeping::{Burst, Checkpoint, Keeping, Saved, Stage};
use crate::limits::SAVED_SECS;
use crate::topology::{BlobId, Definition, Topology};

/// A rollback this soon after another belongs to its burst.
const BURST_GAP_MS: u64 = 600_000;

impl Change<'_> {
    /// The topology, if the worker that asks still has its place in it.
    fn fenced(&self, asker: &Asker) -> Result<Topology, Refusal> {
        let topology = self.state.topologies.get(&asker.topology).filter(|it| it.seats(asker));
        let replaced = || Refusal::Invalid("this worker has been replaced".into());
        topology.map(|it| Topology::clone(it)).ok_or_else(replaced)
    }

    pub(super) fn commit(&mut self, commit: Commit) -> Result<String, Refusal> {
        let Commit { asker, checkpoint, basis, handover } = commit;
        let known = self.find(&asker.topology)?;
        let same = |it: Checkpoint| (it.number, it.manifest);
        let is_repeat = known.keeping.latest.map(same) == Some(same(checkpoint));
        let mut topology = match self.current(&asker, checkpoint.attempt) {
            Ok(topology) => topology,
            Err(_) if is_repeat => return Ok(asker.topology),
            Err(refusal) => return Err(refusal),
        };
        let keeping = &mut topology.keeping;
        if !is_repeat {
            if let Some(latest) = keeping.latest.filter(|it| it.number >= checkpoint.number) {
                let (number, latest) = (checkpoint.number, latest.number);
                let cause = format!("checkpoint {number} is not after checkpoint {latest}");
                return Err(Refusal::Invalid(cause));
            }
            // The nodes hold its files only for so many commits.
            require(keeping.commits == basis, || {
                Refusal::Conflict("another checkpoint was committed meanwhile".into())
            })?;
            keeping.replace_latest(Some(Checkpoint { at_ms: self.at_ms, ..checkpoint }));
        }
        if let Some(mark) = handover.filter(|&mark| Some(mark) == known.handover()) {
            keeping.handed_over = mark;
        }
        // Sinks publish what a commit covers, so from here there is no way back.
        if topology.stage() == Some(&Stage::OnTrial) && topology.definition.mode.rolls_back() {
            self.end_update(&mut topology, None);
        }
        self.store(topology);
        Ok(asker.topology)
    }

    fn current(&self, asker: &Asker, attempt: Epoch) -> Result<Topology, Refusal> {
        let topology = self.fenced(asker)?;
        let current = topology.keeping.attempt;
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
        from: Option<Epoch>,
        why: &str,
    ) -> Result<Epoch, Refusal> {
        let mut topology = self.fenced(asker)?;
        let keeping = &mut topology.keeping;
        if from.is_some_and(|from| from < keeping.attempt) {
            return Ok(keeping.attempt);
        }
        // Each worker of a new generation asks for one as it starts, which is no news.
        if from.is_some() || keeping.latest.is_some_and(|it| it.attempt == keeping.attempt) {
            self.record_rollback(&asker.topology, keeping, why);
        }
        let attempt = self.next_epoch();
        keeping.attempt = attempt;
        self.store(topology);
        Ok(attempt)
    }

    fn record_rollback(&mut self, id: &str, keeping: &mut Keeping, why: &str) {
        let to =
            keeping.latest.map_or("the start".into(), |it| format!("checkpoint {}", it.number));
        let burst = &mut keeping.rollbacks;
        if self.at_ms.saturating_sub(burst.last_ms) > BURST_GAP_MS {
            *burst = Burst::default();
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
        *burst = Burst { count: burst.count.saturating_add(1), last_ms: self.at_ms, shared_event };
    }

    pub(super) fn halt(&mut self, name: &str, why: Option<String>) -> Result<String, Refusal> {
        let mut topology = Topology::clone(&*self.find(name)?);
        let id = topology.id.clone();
        match (&topology.keeping.halted, &why) {
            (None, Some(why)) => _ = self.record("halted", Some(&id), format!("halted: {why}")),
            (Some(_), None) => _ = self.record("unhalted", Some(&id), "no longer halted".into()),
            _ => {}
        }
        topology.keeping.halted = why.map(clipped);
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
        (topology.keeping.lineage, topology.keeping.latest) = (lineage, Some(checkpoint));
        self.store(topology);
        self.state.saved.remove(&name);
        self.record("resumed", Some(&id), format!("resumed from checkpoint {}", checkpoint.number));
        Ok(id)
    }

    /// Keeps the last checkpoint of a topology that is being removed.
    pub(super) fn save(&mut self, topology: &Topology) {
        let Some(checkpoint) = topology.keeping.latest else { return };
        let lineage = topology.keeping.lineage.clone();
        let saved = Saved { lineage, checkpoint, expiry: self.timer(SAVED_SECS) };
        self.state.saved.insert(topology.definition.name.clone(), Arc::new(saved));
        let message = format!("checkpoint {} is kept under the topology's name", checkpoint.number);
        self.record("checkpoint_saved", Some(&topology.id), message);
    }

    pub(super) fn expire(&mut self, name: &str, timer: Epoch) {
        if self.state.saved(name).is_some_and(|saved| saved.expiry.id == timer) {
            self.state.saved.remove(name);
            let message = format!("the saved checkpoint of `{name}` was deleted");
            self.record("checkpoint_deleted", None, message);
        }
    }

    pub(super) fn step_back(&mut self, name: &str) -> Result<String, Refusal> {
        let mut topology = Topology::clone(&*self.find(name)?);
        let (id, keeping) = (topology.id.clone(), &mut topology.keeping);
        let none = || Refusal::Conflict(format!("`{name}` has no earlier checkpoint"));
        let previous = keeping.previous.ok_or_else(none)?;
        if let Some(update) = topology.update.as_mut().filter(|it| it.fallback == keeping.latest) {
            Arc::make_mut(update).fallback = Some(previous);
        }
        keeping.restart_from(Some(previous));
        self.store(topology);
        let message =
            format!("went back to checkpoint {}: the next was not whole", previous.number);
        self.record("rolled_back", Some(&id), message);
        Ok(id)
    }
}

impl Keeping {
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
