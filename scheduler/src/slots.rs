//! Which slots are free, as a plan takes and gives them back.

use std::collections::BTreeSet;

use storm_topology::assignment::NodeId;

use crate::state::{ClusterState, Node};
use crate::topology::{Slot, Topology};

pub(crate) struct Slots<'a> {
    /// The hosts, in the order of their nodes' ids.
    pub hosts: Vec<Host<'a>>,
}

pub(crate) struct Host<'a> {
    pub node: &'a Node,
    /// How many workers of any topology the host has.
    pub used: usize,
    /// The free ports. A host that takes no workers has none.
    pub free: BTreeSet<u16>,
}

impl Host<'_> {
    pub fn takes_workers(&self) -> bool {
        self.node.is_up() && !self.node.draining
    }
}

impl<'a> Slots<'a> {
    pub fn new(state: &'a ClusterState) -> Self {
        let hosts = state.nodes().map(|node| {
            let mut host = Host { node, used: 0, free: BTreeSet::new() };
            if host.takes_workers() {
                host.free.extend(&node.info.ports);
            }
            host
        });
        let mut slots = Self { hosts: hosts.collect() };
        for (_, slot, _) in state.topologies().flat_map(Topology::placed) {
            if let Some(host) = slots.index(slot.node) {
                slots.hosts[host].used += 1;
                slots.hosts[host].free.remove(&slot.port);
            }
        }
        slots
    }

    pub fn index(&self, node: NodeId) -> Option<usize> {
        self.hosts.binary_search_by_key(&node, |host| host.node.id).ok()
    }

    pub fn take(&mut self, host: usize) -> Option<Slot> {
        let host = &mut self.hosts[host];
        let port = host.free.pop_first()?;
        host.used += 1;
        Some(Slot { node: host.node.id, port })
    }

    pub fn release(&mut self, host: usize, port: u16) {
        let host = &mut self.hosts[host];
        host.used -= 1;
        if host.takes_workers() && host.node.info.ports.contains(&port) {
            host.free.insert(port);
        }
    }
}
