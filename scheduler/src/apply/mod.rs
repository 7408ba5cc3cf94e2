//! Applies commands. It reads no clock, cannot panic, and changes nothing when it refuses.

mod assign;
mod checkpoints;
mod history;
mod nodes;
mod topologies;
mod trident;
mod updates;

use std::sync::Arc;

use storm_topology::ids::Revision;

use crate::command::{Action, Command, Deploy, Refusal, Reply};
use crate::limits::{
    EVENTS_KEPT, MAX_EVENT_BYTES, MAX_RECORD_BYTES, MAX_STATE_BYTES, REQUESTS_KEPT,
};
use crate::state::{ClusterState, Event};
use crate::stored::encode;

impl ClusterState {
    /// Returns what [`apply`](Self::apply) would answer, unless the command is unsafe to propose.
    pub fn check(&self, command: &Command) -> Result<Reply, Refusal> {
        let reply = self.clone().apply(command.clone())?;
        if let Action::Update { topology, definition, .. } = &command.action {
            self.check_update_during_upgrade(topology, definition)?;
        }
        Ok(reply)
    }

    /// Refuses a user's request that would add to a state that is full. It reads the whole state,
    /// so it is asked once, by the proposer, and is no part of [`apply`](Self::apply).
    pub fn check_room(&self, action: &Action) -> Result<(), Refusal> {
        let grows = match action {
            _ if has_definition(action) => true,
            Action::Rebalance { change, .. } => !change.executors.is_empty(),
            Action::SetLogLevels { levels, .. } => levels.values().any(Option::is_some),
            _ => false,
        };
        let size = || self.records().iter().map(|(key, it)| key.len() + it.len()).sum::<usize>();
        require(!grows || size() + encode(self.format(), action)?.len() <= MAX_STATE_BYTES, || {
            Refusal::Conflict(format!(
                "the cluster's state is at its limit of {} MiB; kill some topologies, or submit \
                 them with fewer config overrides",
                MAX_STATE_BYTES >> 20
            ))
        })
    }

    pub fn apply(&mut self, command: Command) -> Result<Reply, Refusal> {
        let earlier = self.answers.values().find(|(request, _)| Some(*request) == command.request);
        if let Some((_, reply)) = earlier {
            return Ok(reply.clone());
        }
        // A definition has a tighter limit of its own, with better advice.
        let size = self.encode(&command)?.len();
        if size > MAX_RECORD_BYTES && !has_definition(&command.action) {
            return Err(Refusal::Invalid(format!(
                "the request takes {size} bytes, and the limit is {MAX_RECORD_BYTES}"
            )));
        }
        let mut change = Change { state: self, at_ms: command.at_ms };
        let mut minted = None;
        let topology_id = match command.action {
            Action::Liveness(liveness) => {
                self.liveness = liveness;
                return Ok(Reply::default());
            }
            // There are several for each batch, and none changes what any node should run.
            Action::WriteTrident { asker, id, sequence, changes } => {
                return change
                    .write_trident(&asker, id, sequence, changes)
                    .map(|()| Reply::default());
            }
            Action::DeleteTrident { id } => change.delete_trident(&id).map(|()| None),
            Action::Submit { definition, active } => change.submit(definition, active).map(Some),
            Action::Activate { topology } => change.set_active(&topology, true).map(Some),
            Action::Deactivate { topology } => change.set_active(&topology, false).map(Some),
            Action::Kill { topology, wait_secs } => change.kill(&topology, wait_secs).map(Some),
            Action::Rebalance { topology, wait_secs, change: wanted } => {
                change.rebalance(&topology, wait_secs, wanted).map(Some)
            }
            Action::SetLogLevels { topology, levels } => {
                change.set_log_levels(&topology, levels).map(Some)
            }
            Action::Assign(assign) => change.assign(assign).map(Some),
            Action::Elapsed { topology, timer } => change.elapsed(&topology, timer).map(Some),
            Action::HandOver { topology, cause } => change.hand_over(&topology, cause).map(Some),
            Action::Halt { topology, why } => change.halt(&topology, why).map(Some),
            Action::Finish { topology, generation, dead_letters } => {
                change.finish(&topology, generation, dead_letters).map(Some)
            }
            Action::Advance { topology, deadline, failure } => {
                change.advance(&topology, deadline, failure).map(Some)
            }
            Action::Expire { name, timer } => {
                change.expire(&name, timer);
                Ok(None)
            }
            Action::Commit(commit) => change.commit(commit).map(Some),
            Action::CommitAll(commits) => {
                commits.into_iter().for_each(|commit| _ = change.commit(commit));
                Ok(None)
            }
            Action::RollBack { asker, from, why } => {
                minted = Some(change.roll_back(&asker, from, &why)?.0);
                Ok(Some(asker.topology))
            }
            Action::Resume { definition, active, manifest } => {
                change.resume(definition, active, manifest).map(Some)
            }
            Action::Update { topology, after, definition, start_secs, needs_handover } => {
                let origin = None;
                let deploy =
                    Deploy { topology, after, definition, start_secs, needs_handover, origin };
                let (id, update) = change.update(deploy)?;
                minted = Some(update.0);
                Ok(Some(id))
            }
            Action::Deploy(deploy) => {
                let (id, update) = change.update(deploy)?;
                minted = Some(update.0);
                Ok(Some(id))
            }
            Action::Import { definition, active, lineage, checkpoint } => {
                change.import(definition, active, lineage, checkpoint).map(Some)
            }
            Action::SuspendAll => {
                change.suspend_all();
                Ok(None)
            }
            Action::StepBack { topology } => change.step_back(&topology).map(Some),
            Action::Register { node, info } => change.register(node, info).map(|()| None),
            Action::Drain { node, draining } => change.drain(node, draining).map(|()| None),
            Action::Remove { node } => change.remove(node).map(|()| None),
            Action::Forget { node } => change.forget(node).map(|()| None),
            Action::RaiseFormat(level) => change.raise_format(level).map(|()| None),
            Action::NodesDown(nodes) => {
                nodes.into_iter().for_each(|(node, heard)| change.set_down(node, Some(heard)));
                Ok(None)
            }
            Action::NodesUp(nodes) => {
                nodes.into_iter().for_each(|node| change.set_down(node, None));
                Ok(None)
            }
            Action::Reset => {
                change.reset();
                Ok(None)
            }
        }?;
        let revision = change.next_revision();
        let reply = Reply { topology_id, minted };
        if let Some(request) = command.request {
            let answers = Arc::make_mut(&mut self.answers);
            answers.insert(revision, (request, reply.clone()));
            if answers.len() > REQUESTS_KEPT {
                answers.pop_first();
            }
        }
        Ok(reply)
    }
}

/// One command being applied. Each method checks all that it needs before it writes anything.
struct Change<'a> {
    state: &'a mut ClusterState,
    at_ms: u64,
}

impl Change<'_> {
    fn next_revision(&mut self) -> Revision {
        self.mint(Revision)
    }

    /// Draws an id of any kind from the cluster's one counter.
    fn mint<Id>(&mut self, id: fn(u64) -> Id) -> Id {
        let revision = &mut self.state.counters.revision;
        revision.0 = revision.0.saturating_add(1);
        id(revision.0)
    }

    /// Returns the event's number.
    fn record(&mut self, kind: &str, topology: Option<&str>, message: String) -> u64 {
        let message = clipped(message);
        let topology = topology.map(str::to_owned);
        let event = Event { at_ms: self.at_ms, kind: kind.to_owned(), topology, message };
        let events = Arc::make_mut(&mut self.state.events);
        let next = events.last_key_value().map_or(0, |(last, _)| last.saturating_add(1));
        events.insert(next, Arc::new(event));
        if events.len() > EVENTS_KEPT {
            events.pop_first();
        }
        next
    }
}

fn has_definition(action: &Action) -> bool {
    matches!(
        action,
        Action::Submit { .. }
            | Action::Resume { .. }
            | Action::Update { .. }
            | Action::Deploy(_)
            | Action::Import { .. }
    )
}

fn clipped(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_EVENT_BYTES));
    text
}

fn require(holds: bool, refusal: impl FnOnce() -> Refusal) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(refusal()) }
}

fn valid(holds: bool, message: impl FnOnce() -> String) -> Result<(), Refusal> {
    require(holds, || Refusal::Invalid(message()))
}
