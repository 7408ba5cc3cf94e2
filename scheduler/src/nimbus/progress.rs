//! What the leader makes of workers' progress: halts, ends, handovers, and the fate of updates.

use storm_topology::assignment::NodeId;

use super::{Decisions, Nimbus, Now, Progress, ProgressKey};
use crate::checkpoint_state::{Stage, Update};
use crate::command::Action;
use crate::state::ClusterState;
use crate::topology::{Status, Topology};

impl Nimbus {
    fn progress(&self, node: NodeId, of: ProgressKey) -> Option<&Progress> {
        let mut all = self.last_heartbeat(node)?.progress.iter();
        all.find(|(key, _)| *key == of).map(|(_, progress)| progress)
    }

    /// The progress of each worker of a topology, in order.
    fn workers<'a>(&'a self, of: &'a Topology) -> impl Iterator<Item = Option<&'a Progress>> {
        of.workers.iter().map(|worker| self.progress(worker.slot?.node, worker.epoch.into()))
    }

    /// Whether a pause for new placements is over: its wait has passed, and its handover has been
    /// committed, is overdue, or cannot come.
    pub(super) fn pause_is_over(&self, topology: &Topology, now: Now) -> bool {
        let Status::Rebalancing { wait, handover, .. } = topology.status else { return false };
        let is_stuck = || {
            topology.placed().count() < topology.workers.len().max(1)
                || self.workers(topology).flatten().any(|it| it.fault().is_some())
        };
        self.is_over(wait.id, now)
            && handover.is_none_or(|deadline| {
                !topology.awaits_handover() || self.is_over(deadline.id, now) || is_stuck()
            })
    }

    pub(super) fn follow_progress(&self, decisions: &mut Decisions<'_>) {
        let mut actions = Vec::new();
        for topology in decisions.state.wanted() {
            actions.extend(self.judge_halt(topology));
            actions.extend(self.judge_end(topology));
            if let Some(update) = &topology.update
                && let Some(outcome) =
                    self.judge_update(&decisions.state, topology, update, decisions.now)
            {
                let topology = topology.id.clone();
                let deadline = update.deadline.id;
                actions.push(Action::Advance { topology, deadline, failure: outcome.err() });
            }
        }
        actions.into_iter().for_each(|action| decisions.propose(action));
    }

    fn judge_halt(&self, topology: &Topology) -> Option<Action> {
        let why = self.workers(topology).find_map(|progress| match progress? {
            Progress::Halted(why) => Some(why.clone()),
            _ => None,
        });
        let is_news = match (&topology.checkpoints.halted, &why) {
            (None, Some(_)) => true,
            (Some(_), None) => self.workers(topology).all(|progress| progress.is_some()),
            _ => false,
        };
        is_news.then(|| Action::Halt { topology: topology.id.clone(), why })
    }

    fn judge_end(&self, topology: &Topology) -> Option<Action> {
        let Progress::Finished { dead_letters } = *self.workers(topology).next()?? else {
            return None;
        };
        let generation = topology.generation;
        Some(Action::Finish { topology: topology.id.clone(), generation, dead_letters })
    }

    /// How the update's present stage has ended, if it has.
    fn judge_update(
        &self,
        state: &ClusterState,
        topology: &Topology,
        update: &Update,
        now: Now,
    ) -> Option<Result<(), String>> {
        let progress: Vec<_> = match update.stage {
            Stage::Preparing => {
                let nodes = topology.placed().map(|(_, slot, _)| slot.node);
                nodes.map(|node| self.progress(node, update.id.into())).collect()
            }
            Stage::OnTrial if topology.placed().count() < topology.workers.len() => {
                return Some(Err(state.unplaced(topology).join("; ")));
            }
            Stage::OnTrial => self.workers(topology).collect(),
            Stage::Switching if topology.must_hand_over() && self.pause_is_over(topology, now) => {
                let why = "the old version did not hand over, so a sink that the new one drops may \
                           have output left to publish; keep that sink's id, or mend the old version first";
                return Some(Err(why.into()));
            }
            Stage::Switching | Stage::Reverting(_) => return None,
        };
        if let Some(fault) = progress.iter().flatten().find_map(|it| it.fault()) {
            return Some(Err(fault.into()));
        }
        let is_ready = progress.iter().all(Option::is_some);
        // Its first commit ends the trial of a version that rolls back.
        if is_ready && !(update.stage == Stage::OnTrial && topology.definition.mode.rolls_back()) {
            return Some(Ok(()));
        }
        let what = match update.stage {
            Stage::Preparing => "was not set up",
            _ if is_ready => "committed no checkpoint",
            _ => "did not open all its tasks",
        };
        let late = format!("the new version {what} within {} s", update.deadline.secs);
        self.is_over(update.deadline.id, now).then_some(Err(late))
    }
}
