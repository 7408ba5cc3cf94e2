//! The summaries of the cluster and of its nodes.

use std::collections::BTreeMap;

use storm_scheduler::Node;
use storm_scheduler::stats::WorkerStatus;
use storm_topology::assignment::NodeId;

use super::workers::{self, WorkerReport};
use super::{Snapshot, event, format};
use crate::api;

/// Storm counts a core as 100.
const CPU_PER_CORE: f64 = 100.0;

pub fn summary(snapshot: &Snapshot) -> api::ClusterSummary {
    let supervisors = supervisors(snapshot, snapshot.nodes_up());
    let slots =
        |field: fn(&api::Slots) -> usize| supervisors.iter().map(|it| field(&it.slots)).sum();
    let memory = supervisors.iter().fold(0.0, |sum, it| sum + it.total_mem);
    let cpu = supervisors.iter().fold(0.0, |sum, it| sum + it.total_cpu);
    let topologies = super::topology::summary(snapshot).topologies;
    api::ClusterSummary {
        storm_version: env!("CARGO_PKG_VERSION").into(),
        cluster_id: snapshot.view.cluster_id.clone(),
        format_level: snapshot.state.format(),
        supervisors: supervisors.len(),
        topologies: topologies.len(),
        slots: api::Slots {
            slots_total: slots(|slots| slots.slots_total),
            slots_used: slots(|slots| slots.slots_used),
            slots_free: slots(|slots| slots.slots_free),
        },
        executors_total: topologies.iter().map(|row| row.executors_total).sum(),
        tasks_total: topologies.iter().map(|row| row.tasks_total).sum(),
        total_mem: memory,
        avail_mem: memory,
        total_cpu: cpu,
        avail_cpu: cpu,
        stale: snapshot.stale(),
    }
}

pub fn events(snapshot: &Snapshot) -> api::ClusterEvents {
    let events = snapshot.state.events().map(event).collect();
    api::ClusterEvents { events, stale: snapshot.stale() }
}

pub fn nimbuses(snapshot: &Snapshot) -> api::NimbusSummary {
    let nimbuses = by_address(snapshot.state.nodes().collect()).map(|node| {
        let status = match node.is_up() {
            _ if snapshot.view.leader == Some(node.id) => "Leader",
            true => "Not a Leader",
            false => "Offline",
        };
        let uptime = uptime(snapshot, node);
        api::Nimbus {
            id: node.id.to_string(),
            host: node.info.host().into(),
            port: node.info.port(),
            status: status.into(),
            role: role(snapshot, node).into(),
            version: node.info.version.clone(),
            nimbus_up_time: uptime.uptime,
            nimbus_up_time_seconds: uptime.uptime_seconds,
        }
    });
    api::NimbusSummary { nimbuses: nimbuses.collect(), stale: snapshot.stale() }
}

pub fn supervisor_summary(snapshot: &Snapshot) -> api::SupervisorSummary {
    let (up, lost) = snapshot.state.nodes().partition(|node| node.is_up());
    api::SupervisorSummary {
        supervisors: supervisors(snapshot, up),
        lost: supervisors(snapshot, lost),
        stale: snapshot.stale(),
    }
}

/// Builds the page of `nodes`. `heard` holds the workers of each node that answered.
pub fn supervisor_page(
    snapshot: &Snapshot,
    nodes: Vec<&Node>,
    heard: &BTreeMap<NodeId, Vec<WorkerStatus>>,
) -> api::SupervisorPage {
    let mut rows = Vec::new();
    for topology in snapshot.state.topologies() {
        let mut executors_by_worker = None;
        for (index, slot, epoch) in topology.placed() {
            let Some(node) = nodes.iter().find(|node| node.id == slot.node) else { continue };
            let heard = heard.get(&node.id).map_or(WorkerReport::Nothing, |statuses| {
                let status = statuses.iter().find(|status| status.epoch == epoch);
                status.map_or(WorkerReport::NotTakenUp, WorkerReport::Status)
            });
            let executors =
                &executors_by_worker.get_or_insert_with(|| topology.executors())[index as usize];
            rows.push(workers::row(topology, index, executors, node, heard));
        }
    }
    let supervisors = supervisors(snapshot, nodes);
    api::SupervisorPage { supervisors, workers: rows, stale: snapshot.stale() }
}

fn supervisors(snapshot: &Snapshot, nodes: Vec<&Node>) -> Vec<api::Supervisor> {
    let used = snapshot.state.used_slots();
    let rows = by_address(nodes).map(|node| {
        let status = match (node.is_up(), node.draining) {
            (false, _) => "lost",
            (true, true) => "draining",
            (true, false) => "up",
        };
        let slots_total = node.info.ports.len();
        let slots_used = *used.get(&node.id).unwrap_or(&0);
        let slots_free = if status == "up" { slots_total.saturating_sub(slots_used) } else { 0 };
        api::Supervisor {
            id: node.id.to_string(),
            host: node.info.host().into(),
            address: node.info.address.clone(),
            status: status.into(),
            role: role(snapshot, node).into(),
            uptime: uptime(snapshot, node),
            last_heard_secs: match snapshot.state.liveness().is_healthy() && node.is_up() {
                true if snapshot.view.leader.is_some() => 0,
                _ => snapshot.secs_since(snapshot.state.last_heard_ms(node)),
            },
            slots: api::Slots { slots_total, slots_used, slots_free },
            total_mem: node.info.memory_mb.into(),
            used_mem: 0.0,
            total_cpu: f64::from(node.info.cpus) * CPU_PER_CORE,
            used_cpu: 0.0,
            version: node.info.version.clone(),
            platform: node.info.platform.clone(),
            java: node.info.jdk.to_string(),
            labels: node.info.labels.clone(),
        }
    });
    rows.collect()
}

fn by_address(mut nodes: Vec<&Node>) -> impl Iterator<Item = &Node> {
    nodes.sort_by_key(|node| (node.info.host(), node.info.port()));
    nodes.into_iter()
}

fn uptime(snapshot: &Snapshot, node: &Node) -> api::Uptime {
    format::uptime(if node.is_up() { snapshot.secs_since(node.info.started_ms) } else { 0 })
}

fn role(snapshot: &Snapshot, node: &Node) -> &'static str {
    match snapshot.view.members.get(&node.id) {
        _ if snapshot.view.leader == Some(node.id) => "leader",
        Some(member) if member.voter => "voter",
        _ => "learner",
    }
}
