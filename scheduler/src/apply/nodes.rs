//! Commands about nodes.

use std::collections::BTreeSet;
use std::sync::Arc;

use storm_topology::assignment::NodeId;

use super::{Change, require, valid};
use crate::command::Refusal;
use crate::explain::count;
use crate::limits::{MAX_NODE_BYTES, MAX_NODES, MAX_SLOTS_PER_NODE, REMOVED_NODES_KEPT};
use crate::state::{LivenessSummary, Node, NodeInfo};
use crate::stored::encode;

/// A reset skips this many revisions, which is more than a cluster uses between a backup and its
/// restore.
const RESET_LEAP: u64 = 1 << 32;

impl Change<'_> {
    pub(super) fn register(&mut self, id: NodeId, info: NodeInfo) -> Result<(), Refusal> {
        valid(info.ports.len() <= MAX_SLOTS_PER_NODE, || {
            format!("a node has at most {MAX_SLOTS_PER_NODE} slots, not {}", info.ports.len())
        })?;
        valid(info.ports.iter().collect::<BTreeSet<_>>().len() == info.ports.len(), || {
            "two slots of the node have the same port".into()
        })?;
        valid(encode(self.state.format(), &info)?.len() <= MAX_NODE_BYTES, || {
            format!("the node's labels and address take more than {MAX_NODE_BYTES} bytes")
        })?;
        require(!self.state.is_removed(id), || {
            Refusal::Conflict(format!(
                "node {id} was removed from the cluster; delete `raft` and `raft.seal` in its data \
                 folder to join as a new node"
            ))
        })?;
        require(info.max_format >= self.state.format(), || {
            Refusal::Conflict(format!(
                "the cluster is at format level {}, and release {} supports only {}; upgrade the node",
                self.state.format(),
                info.version,
                info.max_format
            ))
        })?;
        let known = self.state.node(id);
        require(known.is_some() || self.state.nodes.len() < MAX_NODES, || {
            Refusal::Conflict(format!("the cluster has its limit of {MAX_NODES} nodes"))
        })?;

        let address = &info.address;
        let event = match known {
            None => {
                let slots = count(info.ports.len(), "slot");
                Some(("node_joined", format!("node {address} joined with {slots}")))
            }
            Some(known) if known.info.address != *address => {
                Some(("node_started", format!("node {} is now at {address}", known.info.address)))
            }
            // A node registers again to add what a new format level stores.
            Some(known) if known.is_up() && known.info == info.clone().at_level(1) => None,
            Some(known) if known.info != info || !known.is_up() => {
                Some(("node_started", format!("node {address} started again")))
            }
            Some(_) => None,
        };
        let draining = known.is_some_and(|known| known.draining);
        self.state.nodes.insert(id, Arc::new(Node { id, info, draining, down_since_ms: None }));
        if let Some((kind, message)) = event {
            self.record(kind, None, message);
        }
        Ok(())
    }

    pub(super) fn drain(&mut self, id: NodeId, draining: bool) -> Result<(), Refusal> {
        let node = self.state.nodes.get_mut(&id).ok_or_else(|| unknown(id))?;
        if node.draining != draining {
            Arc::make_mut(node).draining = draining;
            let (kind, what) = match draining {
                true => ("node_draining", "is draining"),
                false => ("node_undrained", "takes workers again"),
            };
            let message = format!("node {} {what}", node.info.address);
            self.record(kind, None, message);
        }
        Ok(())
    }

    pub(super) fn set_down(&mut self, id: NodeId, since_ms: Option<u64>) {
        let Some(node) = self.state.nodes.get_mut(&id) else { return };
        if node.is_up() == since_ms.is_none() {
            return;
        }
        Arc::make_mut(node).down_since_ms = since_ms;
        let (kind, what) = match since_ms {
            Some(_) => ("node_lost", "is lost: its heartbeats stopped"),
            None => ("node_back", "is back"),
        };
        let message = format!("node {} {what}", node.info.address);
        self.record(kind, None, message);
    }

    pub(super) fn remove(&mut self, id: NodeId) -> Result<(), Refusal> {
        if self.state.is_removed(id) {
            return Ok(());
        }
        let node = self.state.node(id).ok_or_else(|| unknown(id))?;
        let address = node.info.address.clone();
        let workers = self.state.used_slots().get(&id).copied().unwrap_or(0);
        require(workers == 0 || !node.is_up(), || {
            let workers = count(workers, "worker");
            Refusal::Conflict(format!("node {address} runs {workers}; drain it first"))
        })?;
        self.state.nodes.remove(&id);
        self.vacate_unknown_nodes();
        self.state.removed.push_back(id);
        if self.state.removed.len() > REMOVED_NODES_KEPT {
            self.state.removed.pop_front();
        }
        self.record("node_removed", None, format!("node {address} was removed"));
        Ok(())
    }

    pub(super) fn forget(&mut self, id: NodeId) -> Result<(), Refusal> {
        let node = self.state.node(id).ok_or_else(|| unknown(id))?;
        require(!node.is_up(), || Refusal::Conflict(format!("node {id} is up")))?;
        let message = format!("node {id} was replaced by a new node at {}", node.info.address);
        self.state.nodes.remove(&id);
        self.vacate_unknown_nodes();
        self.record("node_removed", None, message);
        Ok(())
    }

    pub(super) fn reset(&mut self) {
        let revision = &mut self.state.counters.revision;
        revision.0 = revision.0.saturating_add(RESET_LEAP);
        self.state.nodes.clear();
        self.state.removed.clear();
        self.state.liveness = LivenessSummary::default();
        // However old the backup is, its saved checkpoints get their whole time again.
        for saved in self.state.saved.values_mut() {
            Arc::make_mut(saved).expiry.started_ms = self.at_ms;
        }
        self.vacate_unknown_nodes();
        self.record("cluster_reset", None, "the cluster was rebuilt from saved state".into());
    }

    pub(super) fn raise_format(&mut self, level: u32) -> Result<(), Refusal> {
        if let Some(node) = self.state.nodes().find(|node| node.info.max_format < level) {
            let address = &node.info.address;
            return Err(Refusal::Conflict(format!("node {address} lacks format level {level}")));
        }
        if level > self.state.format() {
            self.state.counters.format = level;
            self.record("format_raised", None, format!("the cluster is at format level {level}"));
        }
        Ok(())
    }

    fn vacate_unknown_nodes(&mut self) {
        let revision = self.next_revision();
        let nodes = &self.state.nodes;
        for topology in self.state.topologies.values_mut() {
            if topology.placed().any(|(_, slot, _)| !nodes.contains_key(&slot.node)) {
                let topology = Arc::make_mut(topology);
                topology.revision = revision;
                for worker in &mut topology.workers {
                    worker.slot.take_if(|slot| !nodes.contains_key(&slot.node));
                }
            }
        }
    }
}

fn unknown(id: NodeId) -> Refusal {
    Refusal::NotFound(format!("there is no node {id}"))
}
