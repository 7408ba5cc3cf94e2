//! What can be done to a [`Store`] while no [`Raft`](crate::Raft) runs on it.
//!
//! The cluster id changes in the same atomic write as the state, so a crash leaves the old
//! cluster or the new one, and never the new state under the old name.

use std::io;
use std::ops::Bound::{Excluded, Unbounded};

use crate::contents::{IDENTITY, PURGED, VOTE};
use crate::format::{Applied, Identity, LogId, Membership, Payload, Vote};
use crate::{ClusterId, Machine, Records, Store};

impl Store {
    /// Makes this node the only member of a new cluster whose state is `records`.
    ///
    /// This founds a cluster, restores a backup, and ends a recovery. `cluster` must be a fresh
    /// id: it is what stops the former members, should they return, from deposing this node.
    pub fn found(&self, cluster: ClusterId, address: &str, records: &Records) -> io::Result<()> {
        let node = self.node_id();
        let start = LogId { term: 1, leader: node, index: 0 };
        let membership = Membership {
            voters: vec![[node].into()],
            addresses: [(node, address.to_owned())].into(),
        };
        let applied = Applied { last: Some(start), membership_at: Some(start), membership };
        let old = self.records()?;
        self.change(|change| {
            change.remove_entries(Unbounded, Unbounded)?;
            change.set(IDENTITY, &Identity { node, cluster: Some(cluster) })?;
            change.set(VOTE, &Vote { term: start.term, node, committed: false })?;
            change.set(PURGED, &start)?;
            change.set_state(&applied, &old, records)
        })?;
        self.sync()
    }

    /// Binds a new node to the cluster that is about to admit it.
    pub fn join(&self, cluster: ClusterId) -> io::Result<()> {
        if self.has_history()? {
            return Err(io::Error::other("this node is already in a cluster"));
        }
        let identity = Identity { node: self.node_id(), cluster: Some(cluster) };
        self.change(|change| change.set(IDENTITY, &identity))?;
        self.sync()
    }

    /// Loads all that this node knows into `machine`, for a recovery from lost quorum.
    ///
    /// That includes entries not known to be committed, since the lost leader may have confirmed
    /// them.
    pub fn replay(&self, machine: &mut dyn Machine) -> io::Result<()> {
        machine.restore(&self.records()?).map_err(io::Error::other)?;
        let from = self.applied()?.last.map_or(Unbounded, |id| Excluded(id.index));
        for item in self.entries(from, Unbounded) {
            if let Payload::Command(command) = item?.0.payload {
                machine.apply(&command).map_err(io::Error::other)?;
            }
        }
        Ok(())
    }
}
