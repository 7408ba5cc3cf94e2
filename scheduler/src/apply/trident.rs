//! Commands about Trident's state.

use std::cmp::Ordering;
use std::sync::Arc;

use storm_topology::trident::{self, MAX_SPOUT_BYTES, check_name};

use super::{Change, require, valid};
use crate::command::{Asker, Refusal};
use crate::limits::MAX_TRIDENT_BYTES;
use crate::trident::{TridentHolder, TridentState};

impl Change<'_> {
    /// A write that comes late, as a repeat or from a process that has died, has a number that is
    /// used up. So it cannot undo a later one.
    pub(super) fn write_trident(
        &mut self,
        asker: &Asker,
        id: String,
        sequence: u64,
        changes: Vec<trident::Change>,
    ) -> Result<(), Refusal> {
        check_name("spout id", &id).map_err(Refusal::Invalid)?;
        let kept = self.state.trident_state(asker, &id)?;
        match sequence.cmp(&kept.next_sequence(asker.epoch)) {
            Ordering::Less => return Ok(()),
            Ordering::Equal => {}
            Ordering::Greater => return Err(Refusal::Invalid("a write is missing".into())),
        }
        let entries = kept.entries.after(&id, changes).map_err(Refusal::Invalid)?;
        // The last of the room is for the spouts that already run.
        let needed = match self.state.trident.contains_key(&id) {
            true => entries.bytes().saturating_sub(kept.entries.bytes()),
            false => MAX_SPOUT_BYTES,
        };
        valid(needed == 0 || self.state.trident_bytes() + needed <= MAX_TRIDENT_BYTES, || {
            format!(
                "the cluster has no room for more Trident state, of which it keeps {} MiB; see \
                 `storm-node trident` for what can be deleted",
                MAX_TRIDENT_BYTES >> 20
            )
        })?;

        let topology = self.find(&asker.topology)?;
        let TridentHolder { topology_id, name, writes } = &kept.holder;
        if !topology_id.is_empty() && *topology_id != topology.id {
            let message = format!("took over the state of the Trident spout `{id}` from `{name}`");
            self.record("resumed", Some(&topology.id), message);
        }
        let is_placed = |epoch| topology.placed().any(|(.., placed)| placed == epoch);
        let mut writes = writes.clone();
        writes.retain(|&(epoch, _)| epoch != asker.epoch && is_placed(epoch));
        writes.push((asker.epoch, sequence.saturating_add(1)));
        let name = topology.definition.name.clone();
        let holder = TridentHolder { topology_id: topology.id.clone(), name, writes };
        self.state.trident.insert(id, Arc::new(TridentState { holder, entries }));
        Ok(())
    }

    pub(super) fn delete_trident(&mut self, id: &str) -> Result<(), Refusal> {
        let unknown = || Refusal::NotFound(format!("no Trident spout has the id `{id}`"));
        let kept = self.state.trident.get(id).ok_or_else(unknown)?;
        require(self.state.trident_holder(kept).is_none(), || {
            let name = &kept.holder.name;
            Refusal::Conflict(format!(
                "topology `{name}` is using the Trident spout id `{id}`; kill it, and wait until it \
                 is gone"
            ))
        })?;
        self.state.trident.remove(id);
        let message = format!("the state of the Trident spout `{id}` was deleted");
        self.record("trident_deleted", None, message);
        Ok(())
    }
}
