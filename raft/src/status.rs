//! What a node knows of its cluster, and whether that knowledge is current.

use std::collections::BTreeMap;
use std::time::Duration;

use openraft::{Instant as _, ServerState, TokioInstant as Instant};

use crate::adapter::Metrics;
use crate::{NodeId, Raft};

/// A leader that a majority has not answered for this long has no quorum. It equals the lease:
/// no other node can be elected sooner.
pub const LEASE: Duration = Duration::from_millis(1200);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Status {
    /// The leader, only while it is in touch with this node and with a majority of the voters.
    pub leader: Option<NodeId>,
    pub term: u64,
    /// The index of the last entry applied here.
    pub applied: Option<u64>,
    pub members: BTreeMap<NodeId, Member>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Member {
    pub address: String,
    pub voter: bool,
}

/// The last sign of a quorum, or the replica's start.
#[derive(Clone, Copy)]
pub struct QuorumContact {
    /// The leader is `None` before the first sign, and once a majority has been found to be down.
    pub leader: Option<NodeId>,
    pub at: Instant,
}

/// Whether this node leads and has heard from a majority lately. An isolated leader goes on calling
/// itself the leader, so its state alone says nothing.
pub fn leads_a_quorum(metrics: &Metrics) -> bool {
    metrics.running_state.is_ok()
        && metrics.state == ServerState::Leader
        && (is_alone(metrics) || quorum_acked(metrics).is_some_and(|at| at.elapsed() < LEASE))
}

fn is_alone(metrics: &Metrics) -> bool {
    metrics.membership_config.voter_ids().eq([metrics.id])
}

fn quorum_acked(metrics: &Metrics) -> Option<Instant> {
    metrics.last_quorum_acked.map(|at| at.into_inner())
}

impl Raft {
    pub fn status(&self) -> Status {
        let metrics = self.metrics();
        let membership = &metrics.membership_config;
        let members = membership.nodes().map(|(&id, node)| {
            let voter = membership.voter_ids().any(|voter| voter == id);
            (id, Member { address: node.addr.clone(), voter })
        });
        Status {
            leader: self.leader(&metrics),
            term: metrics.current_term,
            applied: metrics.last_applied.map(|id| id.index),
            members: members.collect(),
        }
    }

    pub(crate) fn leader(&self, metrics: &Metrics) -> Option<NodeId> {
        let contact = self.contact(metrics);
        let current = match contact.leader == Some(metrics.id) {
            true => leads_a_quorum(metrics),
            false => metrics.running_state.is_ok() && contact.at.elapsed() < LEASE,
        };
        contact.leader.filter(|_| current && contact.leader == metrics.current_leader)
    }

    /// The last sign of a quorum, be it from a leader or, on the leader, from the voters.
    pub(crate) fn contact(&self, metrics: &Metrics) -> QuorumContact {
        let mut contact = self.0.contact.lock();
        let alone = metrics.state == ServerState::Leader && is_alone(metrics);
        let led = if alone { Some(Instant::now()) } else { quorum_acked(metrics) };
        if let Some(at) = led.filter(|at| *at > contact.at) {
            *contact = QuorumContact { leader: Some(metrics.id), at };
        }
        *contact
    }

    /// Forgets the leader without waiting for its lease to run out, until the next sign of it.
    pub(crate) fn forget_leader(&self) {
        self.contact(&self.metrics());
        self.0.contact.lock().leader = None;
    }
}
