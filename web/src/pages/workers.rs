//! A worker's row: where the state puts it, and what its supervisor says of it.

use std::collections::BTreeMap;

use storm_scheduler::stats::WorkerStatus;
use storm_scheduler::{Node, Topology};
use storm_topology::layout::TaskRange;

use super::format;
use crate::api;

/// What a node has said of one of its workers.
#[derive(Clone, Copy)]
pub enum WorkerReport<'a> {
    Nothing,
    NotTakenUp,
    Status(&'a WorkerStatus),
}

pub fn row(
    topology: &Topology,
    index: u32,
    executors: &[TaskRange],
    node: &Node,
    heard: WorkerReport<'_>,
) -> api::Worker {
    let seat = topology.workers[index as usize];
    let port = seat.slot.map_or(0, |slot| slot.port);
    let mut component_num_tasks = BTreeMap::new();
    for tasks in executors {
        if let Some(component) = topology.definition.layout.component_of(tasks.first) {
            *component_num_tasks.entry(component.id.clone()).or_default() += tasks.count();
        }
    }
    let (state, status) = match heard {
        WorkerReport::Nothing => ("unknown", None),
        WorkerReport::NotTakenUp
            if matches!(topology.status, storm_scheduler::Status::Draining(_)) =>
        {
            ("stopped", None)
        }
        WorkerReport::NotTakenUp => ("assigned", None),
        WorkerReport::Status(status) => (&*status.phase, Some(status)),
    };
    api::Worker {
        supervisor_id: node.id.to_string(),
        supervisor_address: node.info.address.clone(),
        host: node.info.host().into(),
        port,
        topology_id: topology.id.clone(),
        topology_name: topology.definition.name.clone(),
        index,
        epoch: seat.epoch.0,
        executors_total: executors.len(),
        component_num_tasks,
        uptime: format::uptime(status.map_or(0, |status| status.uptime_ms / 1000)),
        worker_log_link: format::worker_log_link(&topology.id, node.id, port),
        state: state.into(),
        pid: status.and_then(|status| status.pid),
        restarts: status.map_or(0, |status| status.restarts),
        last_error: status.and_then(|status| Some(status.error.as_ref()?.1.clone())),
        memory_bytes: status.and_then(|status| status.memory_bytes),
        memory_limit_bytes: status.and_then(|status| status.memory_limit_bytes),
        ..Default::default()
    }
}
