//! Which nodes keep a checkpoint file, by rendezvous hashing.
//!
//! Each file ranks all nodes by a hash of the two ids, and its *homes* are the first [`COPIES`] that
//! are up and not draining. So every node can tell where a file belongs with no record of it, and a
//! node that comes or goes changes the homes of only its own share of the files.

use storm_scheduler::{BlobId, ClusterState};
use storm_topology::assignment::NodeId;

use crate::node::cluster::Member;

/// One more than the nodes that Raft can lose, with its most voters.
pub const COPIES: usize = 3;

/// A node is a home only where too few of a better standing exist.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Serving,
    Draining,
    Lost,
}

pub struct Homes(Vec<(Standing, NodeId)>);

impl Homes {
    pub fn new(members: &[Member], state: &ClusterState) -> Self {
        let standing = |id| match state.node(id).filter(|node| node.is_up()) {
            Some(node) if node.draining => Standing::Draining,
            Some(_) => Standing::Serving,
            None => Standing::Lost,
        };
        Self(members.iter().map(|member| (standing(member.id), member.id)).collect())
    }

    /// Leaves out a node, and those that are lost.
    pub fn without(mut self, node: NodeId) -> Self {
        self.0.retain(|(standing, id)| *id != node && *standing != Standing::Lost);
        self
    }

    pub fn node_count(&self) -> usize {
        self.0.len()
    }

    /// All nodes, with the file's homes first and then their stand-ins.
    pub fn ranking(&self, file: BlobId) -> Vec<NodeId> {
        let mut nodes = self.0.clone();
        nodes.sort_by_key(|&(standing, id)| (standing, rank(file, id)));
        nodes.into_iter().map(|(_, id)| id).collect()
    }

    pub fn is_home(&self, file: BlobId, node: NodeId) -> bool {
        let key = |&(standing, id): &(Standing, NodeId)| (standing, rank(file, id));
        let Some(own) = self.0.iter().find(|(_, id)| *id == node).map(key) else { return false };
        self.0.iter().filter(|other| key(other) < own).nth(COPIES - 1).is_none()
    }

    /// The serving nodes that the file ranks ahead of `node`, best first.
    ///
    /// A node may give up its copy once [`COPIES`] of these have one. Ranks depend on no node's view
    /// of the cluster, so the first holders in that order never give up theirs.
    pub fn ahead_of(&self, file: BlobId, node: NodeId) -> Vec<NodeId> {
        let own = rank(file, node);
        let serving = self.0.iter().filter(|(standing, _)| *standing == Standing::Serving);
        let mut ahead =
            Vec::from_iter(serving.map(|(_, id)| *id).filter(|id| rank(file, *id) < own));
        ahead.sort_by_key(|id| rank(file, *id));
        ahead
    }
}

/// All releases in a cluster must agree on this order.
fn rank(file: BlobId, node: NodeId) -> (u64, NodeId) {
    let prefix = file.0.first_chunk().copied().map_or(0, u64::from_le_bytes);
    (mix(prefix ^ mix(node.0)), node)
}

/// The finaliser of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::storage::hash_of_bytes;

    fn serving(count: u64) -> Homes {
        Homes((1..=count).map(|id| (Standing::Serving, NodeId(id))).collect())
    }

    fn files() -> impl Iterator<Item = BlobId> {
        (0..1000_u32).map(|number| hash_of_bytes(&number.to_le_bytes()))
    }

    #[test]
    fn files_spread_evenly_and_a_new_node_takes_only_its_share() {
        let [before, after] = [5, 6].map(serving);
        for node in (1..=6).map(NodeId) {
            let share = files().filter(|file| after.is_home(*file, node)).count();
            assert!((440..560).contains(&share), "{share}");
        }
        for file in files() {
            let homes = &after.ranking(file)[..COPIES];
            assert!(homes.iter().all(|node| after.is_home(file, *node)));
            assert!(homes.iter().all(|node| *node == NodeId(6) || before.is_home(file, *node)));
            assert_eq!(after.ahead_of(file, after.ranking(file)[COPIES]), homes);
        }
    }

    #[test]
    fn a_draining_or_lost_node_is_a_home_only_where_others_are_too_few() {
        let mut homes = serving(4);
        homes.0[0].0 = Standing::Draining;
        assert!(files().all(|file| !homes.is_home(file, NodeId(1))));
        homes.0[1].0 = Standing::Lost;
        assert!(files().all(|file| homes.ranking(file)[2..] == [NodeId(1), NodeId(2)]));
    }
}
