//! Builds replies from the state and the nodes' answers, with no I/O. The routes do the asking.

mod checkpoints;
pub mod cluster;
pub mod deploys;
pub mod doctor;
pub mod format;
pub mod graph;
pub mod history;
mod hot_keys;
pub mod metrics;
mod numbers;
mod outputs;
#[cfg(test)]
mod tests;
pub mod topology;
mod watermarks;
mod workers;

use std::sync::Arc;
use std::time::SystemTime;

use storm_scheduler::{ClusterState, Node, Topology};
use storm_topology::problem::{nearest, quote};
use storm_topology::spec::{ComponentSpec, Grouping};

use crate::backend::{Backend, View};
use crate::error::ApiError;
use crate::{api, read_only};

/// What one reply is built from.
pub struct Snapshot {
    pub state: Arc<ClusterState>,
    pub view: View,
    pub now_ms: u64,
}

impl Snapshot {
    pub fn take(backend: &dyn Backend) -> Self {
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
        Self { state: read_only::state(backend.state()), view: backend.view(), now_ms }
    }

    pub fn stale(&self) -> bool {
        self.view.leader.is_none()
    }

    pub fn topology(&self, id_or_name: &str) -> Result<&Topology, ApiError> {
        self.state.topology(id_or_name).ok_or_else(|| {
            let unknown = self.unknown("topology", id_or_name);
            let names = self.state.topologies().map(|it| &*it.definition.name);
            let Some(near) = nearest(id_or_name, names) else { return unknown };
            ApiError::new(unknown.status(), format!("{unknown}; did you mean {}?", quote(near)))
        })
    }

    pub fn node(&self, name: &str) -> Result<&Node, ApiError> {
        match self.state.nodes_named(name)[..] {
            [] => Err(self.unknown("node", name)),
            [node] => Ok(node),
            ref nodes => {
                let ids =
                    nodes.iter().take(10).map(|it| format!("{} at {}", it.id, it.info.address));
                let ids = ids.collect::<Vec<_>>().join(", ");
                Err(ApiError::invalid(format!("`{name}` names several nodes; give an id: {ids}")))
            }
        }
    }

    pub fn nodes_up(&self) -> Vec<&Node> {
        self.state.nodes().filter(|node| node.is_up()).collect()
    }

    /// The nodes that are up and have one of the topology's workers.
    pub fn hosts_of(&self, topology: &Topology) -> Vec<&Node> {
        let mut nodes = self.nodes_up();
        nodes.retain(|node| topology.placed().any(|(_, slot, _)| slot.node == node.id));
        nodes
    }

    /// The error for a name that is not found. A node that is out of touch cannot tell that it does
    /// not exist.
    pub fn unknown(&self, what: &str, name: &str) -> ApiError {
        match self.stale() {
            false => ApiError::not_found(format!("there is no {what} `{name}`")),
            true => ApiError::unavailable(format!(
                "this node knows of no {what} `{name}`, but it is out of touch with a quorum"
            )),
        }
    }

    fn secs_since(&self, unix_ms: u64) -> u64 {
        self.now_ms.saturating_sub(unix_ms) / 1000
    }
}

/// The fields by which a component's state can be looked up, or why it cannot be.
pub fn key_fields(component: &ComponentSpec) -> Result<Vec<String>, &'static str> {
    if component.is_hosted() {
        return Err("is written in Java, whose state only its own code can read");
    }
    if component.keeps.keyed.is_empty() {
        return Err("keeps no state by key");
    }
    let input = component.inputs.iter().find(|input| input.grouping != Grouping::All);
    Ok(input.map(|input| component.key_fields(input).to_vec()).unwrap_or_default())
}

fn event(event: &storm_scheduler::Event) -> api::Event {
    api::Event {
        unix_ms: event.at_ms,
        kind: event.kind.clone(),
        topology_id: event.topology.clone(),
        message: event.message.clone(),
    }
}
