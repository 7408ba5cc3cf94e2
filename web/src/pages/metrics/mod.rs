//! What Prometheus is served.
//!
//! Each fact has one source, so that a sum over all nodes counts it once: a node tells of itself
//! and of its own workers, under a `node` label, and the leader tells of the cluster's state.

mod text;
mod work;

use storm_scheduler::{Status, Topology};
use storm_topology::assignment::NodeId;

use self::text::{Exposition, Labels};
use super::Snapshot;
use crate::backend::Readings;

pub fn metrics(snapshot: &Snapshot, nodes: &[(NodeId, Readings)], with_cluster: bool) -> String {
    let mut text = Exposition::default();
    for (id, readings) in nodes {
        let node = Labels::default().and("node", &readings.address);
        own(&mut text, &node, *id, readings);
        for export in &readings.topologies {
            if let Some(topology) = snapshot.state.topology(&export.topology_id) {
                let labels = node.and("topology", &topology.definition.name);
                work::topology(&mut text, &labels, topology, export);
            }
        }
    }
    if with_cluster {
        cluster(&mut text, snapshot);
        snapshot.state.topologies().for_each(|it| topology(&mut text, it));
    }
    text.finish()
}

fn own(text: &mut Exposition, node: &Labels, id: NodeId, readings: &Readings) {
    let Readings { version, uptime_ms, leader, term, applied, .. } = readings;
    let info = node.and("id", &id.to_string()).and("version", version);
    text.put(("node_info", "The node's id and release."), &info, 1.0);
    let uptime = *uptime_ms as f64 / 1e3;
    text.put(("node_uptime_seconds", "Since the node's process started."), node, uptime);
    let has_leader =
        ("raft_has_leader", "Whether the node is in touch with a leader and a quorum.");
    text.put_flag(has_leader, node, leader.is_some());
    text.put_flag(("raft_is_leader", "Whether the node leads."), node, *leader == Some(id));
    text.put(("raft_term", "Rises with each election."), node, *term as f64);
    text.put(("raft_applied_index", "The last log entry applied."), node, *applied as f64);
}

fn cluster(text: &mut Exposition, snapshot: &Snapshot) {
    let none = Labels::default();
    let up = snapshot.nodes_up();
    let nodes = ("cluster_nodes", "The cluster's nodes, up or lost.");
    text.put(nodes, &none.and("status", "up"), up.len() as f64);
    let lost = snapshot.state.nodes().count() - up.len();
    text.put(nodes, &none.and("status", "lost"), lost as f64);

    let voters = snapshot.view.members.iter().filter(|(_, member)| member.voter);
    let voters_up = voters.clone().filter(|(id, _)| up.iter().any(|node| node.id == **id));
    let slots = super::cluster::summary(snapshot).slots;
    for (metric, count) in [
        (("cluster_voters", "The nodes that vote in Raft."), voters.count()),
        (("cluster_voters_up", "The voters that are up."), voters_up.count()),
        (("cluster_slots", "The slots of the nodes that are up."), slots.slots_total),
        (("cluster_slots_free", "The slots that could take a worker."), slots.slots_free),
    ] {
        text.put(metric, &none, count as f64);
    }
}

fn topology(text: &mut Exposition, topology: &Topology) {
    let labels = Labels::default().and("topology", &topology.definition.name);
    let active = ("topology_active", "Whether its spouts are asked for tuples.");
    text.put_flag(active, &labels, topology.status == Status::Active);
    let halted = ("topology_halted", "Whether it is stopped for the sake of its state.");
    text.put_flag(halted, &labels, topology.checkpoints.halted.is_some());
    let requested = ("topology_workers_requested", "The workers that it asks for.");
    text.put(requested, &labels, topology.definition.workers.into());
    let placed = ("topology_workers_placed", "Its workers that have a slot.");
    text.put(placed, &labels, topology.placed().count() as f64);

    let Some(latest) = topology.checkpoints.latest else { return };
    let duration = ("checkpoint_duration_seconds", "How long the latest checkpoint took.");
    text.put(duration, &labels, latest.took_ms as f64 / 1e3);
    for (metric, value) in [
        (("checkpoint_number", "The latest checkpoint's number."), latest.number),
        (("checkpoint_state_bytes", "The state in the latest checkpoint."), latest.state_bytes),
        (("checkpoint_written_bytes", "What of that it had to write."), latest.written_bytes),
        (("checkpoint_attempt", "Changes with each rollback."), topology.checkpoints.attempt.0),
    ] {
        text.put(metric, &labels, value as f64);
    }
}
