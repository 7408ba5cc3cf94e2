//! Trident's part of the replicated state.
//!
//! As in Storm, it belongs to a spout's transaction id and not to a topology. So transaction numbers
//! never start again against a database that remembers them, whatever a topology is next called.
//! One topology at a time holds an id.

use std::sync::Arc;

use storm_topology::ids::Epoch;
use storm_topology::trident::{ENTRY_OVERHEAD_BYTES, Entries};

use crate::command::{Asker, Refusal};
use crate::state::ClusterState;
use crate::topology::{Status, Topology};

/// What is kept under one transaction id.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TridentState {
    pub holder: TridentHolder,
    pub entries: Entries,
}

/// The topology that last used a transaction id, which may have been killed since.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TridentHolder {
    pub topology_id: String,
    pub name: String,
    /// How many writes each of its workers has made.
    pub writes: Vec<(Epoch, u64)>,
}

impl TridentState {
    /// The number that the next write of this worker must have.
    pub fn next_sequence(&self, epoch: Epoch) -> u64 {
        self.holder.writes.iter().find(|(it, _)| *it == epoch).map_or(0, |(_, count)| *count)
    }
}

impl ClusterState {
    /// Each transaction id with its state, in order.
    pub fn trident_states(&self) -> impl Iterator<Item = (&str, &TridentState)> {
        self.trident.iter().map(|(id, state)| (id.as_str(), state.as_ref()))
    }

    /// The topology that holds a state, unless it is gone.
    pub fn trident_holder(&self, state: &TridentState) -> Option<&Topology> {
        self.topologies.get(&state.holder.topology_id).map(Arc::as_ref)
    }

    /// The state under `id`, if this worker may read and write it. [`Refusal::Conflict`] passes
    /// with time, and any other refusal does not.
    pub fn trident_state(&self, asker: &Asker, id: &str) -> Result<Arc<TridentState>, Refusal> {
        if !self.topologies.get(&asker.topology).is_some_and(|it| it.has_worker(asker)) {
            return Err(Refusal::Invalid("this worker has been replaced".into()));
        }
        let state = self.trident.get(id).cloned().unwrap_or_default();
        let Some(other) = self.trident_holder(&state).filter(|it| it.id != asker.topology) else {
            return Ok(state);
        };
        let name = &other.definition.name;
        Err(match other.status {
            Status::Killed(_) | Status::Draining(_) => Refusal::Conflict(format!(
                "topology `{name}` holds the Trident spout id `{id}` until its workers have stopped"
            )),
            _ => Refusal::Invalid(format!(
                "topology `{name}` is using the Trident spout id `{id}`, and two topologies that \
                 share one would corrupt each other's transactions. Kill `{name}` to go on from its \
                 state, or keep this topology's apart with -c transactional.zookeeper.root=/NAME"
            )),
        })
    }

    /// The size of all of Trident's state, as its limit counts it.
    pub(crate) fn trident_bytes(&self) -> usize {
        let bytes = |(id, state): (&str, &TridentState)| {
            let records = 1 + state.entries.0.len();
            ENTRY_OVERHEAD_BYTES + records * id.len() + state.entries.bytes()
        };
        self.trident_states().map(bytes).sum()
    }
}
