//! What a node knows of its cluster, and whether that knowledge is current.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use openraft::ServerState;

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

/// The last sign of a quorum.
#[derive(Clone, Copy)]
pub struct Contact {
    /// `None` before the first.
    pub leader: Option<NodeId>,
    pub at: Instant,
}

/// An isolated leader goes on calling itself the leader, so its state alone says nothing.
pub fn leads_a_quorum(metrics: &Metrics) -> bool {
    let alone = || metrics.membership_config.voter_ids().eq([metrics.id]);
    metrics.running_state.is_ok()
        && metrics.state == ServerState::Leader
        && (alone() || quorum_acked(metrics).is_some_and(|at| at.elapsed() < LEASE))
}

fn quorum_acked(metrics: &Metrics) -> Option<Instant> {
    metrics.last_quorum_acked.map(|at| instant(at.into_inner()))
}

pub fn instant(at: openraft::TokioInstant) -> Instant {
    let now = Instant::now();
    now.checked_sub(openraft::Instant::elapsed(&at)).unwrap_or(now)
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
        if leads_a_quorum(metrics) {
            return Some(metrics.id);
        }
        let contact = *self.0.contact.lock();
        let current = metrics.running_state.is_ok() && contact.at.elapsed() < LEASE;
        contact.leader.filter(|_| current && contact.leader == metrics.current_leader)
    }

    /// When this node last knew of a quorum, or else when it started.
    pub(crate) fn last_quorum(&self, metrics: &Metrics) -> Instant {
        let mut contact = self.0.contact.lock();
        let led =
            if leads_a_quorum(metrics) { Some(Instant::now()) } else { quorum_acked(metrics) };
        if let Some(at) = led.filter(|at| *at > contact.at) {
            *contact = Contact { leader: None, at };
        }
        contact.at
    }
}
