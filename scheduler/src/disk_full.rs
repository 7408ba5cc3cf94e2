//! Moves a worker off a node whose disk has no room for its bundle or its checkpoints.
//!
//! Room depends on the topology, so the node keeps its other workers and takes new ones. With
//! nowhere else to go, the worker stays, and its supervisor goes on trying.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use storm_topology::assignment::NodeId;
use storm_topology::ids::Epoch;

use crate::command::{Assign, Cause};
use crate::executor_assignment::Pools;
use crate::slots::Slots;
use crate::state::ClusterState;

/// How long a topology's workers are not moved back to such a node. If all nodes are full, a worker
/// goes round them once in this time.
const AVOIDED_FOR: Duration = Duration::from_secs(300);

/// Until when each topology avoids each node.
#[derive(Debug, Default)]
pub(crate) struct DiskFullNodes(BTreeMap<(String, NodeId), Duration>);

impl DiskFullNodes {
    /// Plans a move for one of the workers that are out of disk, if any can be moved.
    pub fn next_move(
        &mut self,
        state: &ClusterState,
        out_of_disk: &BTreeSet<Epoch>,
        now: Duration,
    ) -> Option<Assign> {
        self.0.retain(|_, until| *until > now);
        if out_of_disk.is_empty() {
            return None;
        }
        let mut stuck = Vec::new();
        for topology in state.wanted() {
            for (index, worker) in topology.workers.iter().enumerate() {
                if let Some(slot) = worker.slot.filter(|_| out_of_disk.contains(&worker.epoch)) {
                    self.0.insert((topology.id.clone(), slot.node), now + AVOIDED_FOR);
                    stuck.push((topology, index));
                }
            }
        }
        let mut slots = Slots::new(state);
        stuck.into_iter().find_map(|(topology, index)| {
            let pools = Pools::new(&topology.definition);
            let pool = topology.workers[index].pool;
            let open = slots.hosts.iter().enumerate().filter(|(_, host)| {
                !host.free.is_empty()
                    && pools.shortfall(pool, &host.node.info).is_none()
                    && !self.0.contains_key(&(topology.id.clone(), host.node.id))
            });
            let own = |node| topology.placed().filter(|(_, slot, _)| slot.node == node).count();
            let (host, _) = open.min_by_key(|(_, host)| (own(host.node.id), host.used))?;
            let mut workers: Vec<_> =
                topology.workers.iter().map(|it| (it.pool, it.slot)).collect();
            workers[index].1 = slots.take(host);
            let basis = topology.revision;
            let topology = topology.id.clone();
            Some(Assign { topology, basis, cause: Cause::NoRoom, workers })
        })
    }
}
