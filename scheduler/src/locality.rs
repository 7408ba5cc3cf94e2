//! How much of a topology's state each node already has on its disk, so that a worker which needs a
//! place can go where it has least to fetch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use storm_topology::assignment::NodeId;

/// What a node holds of one lineage's checkpoints. It travels in heartbeats.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalState {
    pub lineage: String,
    pub bytes: u64,
    /// The indexes of the workers that last ran on the node, if it still has their files.
    pub workers: Vec<u32>,
}

/// What each node has last reported.
#[derive(Debug, Default)]
pub struct Locality<'a>(pub BTreeMap<NodeId, &'a [LocalState]>);

/// How near each node is to one lineage's files.
#[derive(Default)]
pub(crate) struct Nearness(BTreeMap<NodeId, (Vec<u32>, u128)>);

impl Locality<'_> {
    pub(crate) fn of(&self, lineage: &str) -> Nearness {
        let held = self.0.iter().filter_map(|(node, states)| {
            Some((*node, states.iter().find(|state| state.lineage == lineage)?))
        });
        let most = held.clone().map(|(_, state)| u128::from(state.bytes)).max().unwrap_or(0).max(1);
        // Shares are rounded to quarters, so that load decides among nodes that hold about as much.
        let quarters = |bytes: u64| (4 * u128::from(bytes) + most / 2) / most;
        Nearness(held.map(|(node, it)| (node, (it.workers.clone(), quarters(it.bytes)))).collect())
    }
}

impl Nearness {
    /// The greater it is, the less the worker of this index has to fetch on that node.
    pub fn of(&self, node: NodeId, worker: usize) -> (bool, u128) {
        let nearness = |(workers, share): &(Vec<u32>, u128)| {
            (workers.iter().any(|it| *it as usize == worker), *share)
        };
        self.0.get(&node).map_or((false, 0), nearness)
    }
}
