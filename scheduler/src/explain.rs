//! Says in words why a worker has no place, or cannot keep the one that it has.

use std::collections::BTreeMap;

use storm_topology::assignment::NodeId;

use crate::executor_assignment::{Pools, Shortfall};
use crate::state::ClusterState;
use crate::topology::{Topology, WorkerPlacement};

/// How many components one reason names.
const COMPONENTS_NAMED: usize = 5;

impl ClusterState {
    /// The reasons why a topology does not run as it asked to, if it does not.
    pub fn unplaced(&self, topology: &Topology) -> Vec<String> {
        if topology.status.is_killed() || topology.status.is_dormant() {
            return Vec::new();
        }
        let pools = Pools::new(&topology.definition);
        let used = self.used_slots();
        let mut reasons = Vec::new();
        for pool in pools.all() {
            let workers = || topology.workers.iter().filter(|worker| worker.pool == pool);
            let why = || self.refusals(&pools, pool, &used);
            if workers().any(|worker| worker.slot.is_none()) {
                reasons.push(format!("no node can run {}: {}", subject(&pools, pool), why()));
            }
            let stuck =
                workers().filter_map(|worker| self.node(worker.slot?.node)).find(|n| n.draining);
            if let Some(node) = stuck {
                let address = &node.info.address;
                reasons.push(format!("a worker stays on draining node {address}: {}", why()));
            }
        }
        let running = topology.placed().count();
        let target = pools.target();
        if reasons.is_empty() && (1..target).contains(&running) {
            let short = |&pool: &u16| {
                topology.workers.iter().filter(|worker| worker.pool == pool).count()
                    < pools.executors(pool)
            };
            let why = self.refusals(&pools, pools.all().find(short).unwrap_or(0), &used);
            reasons.push(format!("running on {running} of {target} workers: {why}"));
        }
        reasons
    }

    /// Tallies the nodes by why each takes no further worker of a pool.
    fn refusals(&self, pools: &Pools<'_>, pool: u16, used: &BTreeMap<NodeId, usize>) -> String {
        let mut tally = BTreeMap::<String, usize>::new();
        for node in self.nodes() {
            let reason = match pools.shortfall(pool, &node.info) {
                Some(Shortfall::Platform(platform)) => format!("not {platform}"),
                Some(Shortfall::Jdk(needed)) => {
                    format!("with {} (it needs JDK {needed} or later)", node.info.jdk)
                }
                Some(Shortfall::Label(key, value)) => format!("without the label {key}={value}"),
                None if !node.is_up() => "down".into(),
                None if node.draining => "draining".into(),
                None if used.get(&node.id).unwrap_or(&0) >= &node.info.ports.len() => {
                    "with no free slot".into()
                }
                None => return "a slot has just come free".into(),
            };
            *tally.entry(reason).or_default() += 1;
        }
        if tally.is_empty() {
            return "the cluster has no nodes".into();
        }
        let parts =
            tally.iter().map(|(reason, &nodes)| format!("{} {reason}", count(nodes, "node")));
        parts.collect::<Vec<_>>().join(", ")
    }
}

fn subject(pools: &Pools<'_>, pool: u16) -> String {
    if pool == 0 {
        return "its workers".into();
    }
    let names: Vec<_> = pools.members(pool).map(|id| format!("`{id}`")).collect();
    match names.split_at_checked(COMPONENTS_NAMED) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), rest.len())
        }
        _ => names.join(", "),
    }
}

/// Why a placed worker cannot stay where it is.
pub(crate) fn eviction(
    state: &ClusterState,
    topology: &Topology,
    worker: &WorkerPlacement,
) -> Option<String> {
    let slot = worker.slot?;
    let node = state.node(slot.node)?;
    let what = match Pools::new(&topology.definition).shortfall(worker.pool, &node.info) {
        _ if !node.is_up() => "was lost".into(),
        Some(Shortfall::Platform(platform)) => format!("is no longer {platform}"),
        Some(Shortfall::Jdk(needed)) => format!("has {}, and not JDK {needed}", node.info.jdk),
        Some(Shortfall::Label(key, value)) => format!("no longer has the label {key}={value}"),
        None if !node.info.ports.contains(&slot.port) => {
            format!("no longer has a slot on port {}", slot.port)
        }
        None if node.draining => "is draining".into(),
        None => return None,
    };
    Some(format!("node {} {what}", node.info.address))
}

/// A number with its noun, such as `1 slot` or `4 slots`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
