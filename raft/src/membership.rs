//! The leader's side of membership: admitting nodes, choosing voters, and transferring leadership.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::errors::{ClientWriteError, RaftError};
use openraft::{BasicNode, ChangeMembers, Instant as _, TokioInstant as Instant};
use tokio::time::sleep;

use crate::adapter::Metrics;
use crate::format::{Membership, encode};
use crate::status::leads_a_quorum;
use crate::voters::{MemberView, next_voters};
use crate::write::POLL;
use crate::{Error, MAX_COMMAND_BYTES, NodeId, Raft};

/// A member at most this many entries behind has caught up.
const MAX_LAG: u64 = 50;
const HANDOVER_WAIT: Duration = Duration::from_secs(2);

impl Raft {
    /// On the leader, adds a node as a learner, or records a member's new address.
    pub async fn admit(&self, id: NodeId, address: &str) -> Result<(), Error> {
        let mut members = Membership::of(self.leading()?.membership_config.membership());
        if members.addresses.insert(id, address.to_owned()).is_some_and(|old| old == address) {
            return Ok(());
        }
        if encode(&members).len() > MAX_COMMAND_BYTES {
            let count = members.addresses.len() - 1;
            return Err(Error::Refused(format!("the cluster is full, with {count} nodes")));
        }
        // Changing an address is safe because every message names the node that it is meant for.
        self.change(ChangeMembers::SetNodes([(id, BasicNode::new(address))].into())).await
    }

    /// On the leader, takes one step towards the right voters, and drops the `leaving` members
    /// once they no longer vote. Call it regularly.
    pub async fn reconcile_members(&self, leaving: &BTreeSet<NodeId>) -> Result<(), Error> {
        let metrics = self.leading()?;
        if let [_, .., goal] = &metrics.membership_config.get_joint_config()[..] {
            // An earlier change stopped half way.
            return self.change(ChangeMembers::ReplaceAllVoters(goal.clone())).await;
        }
        let members = self.member_views(&metrics, leaving);
        if members.iter().any(|member| member.id == metrics.id && !member.voter) {
            // openraft lets a leader that no longer votes lead on for as long as it is a member.
            self.hand_over().await;
            return Ok(());
        }
        if let Some(voters) = next_voters(metrics.id, &members) {
            let names: Vec<_> = voters.iter().map(|id| format!("{id:016x}")).collect();
            tracing::info!("the voters are changing to {}", names.join(", "));
            return self.change(ChangeMembers::ReplaceAllVoters(voters)).await;
        }
        let gone = members.iter().filter(|m| m.leaving && !m.voter);
        match gone.map(|member| member.id).collect::<BTreeSet<_>>() {
            gone if gone.is_empty() => Ok(()),
            gone => self.change(ChangeMembers::RemoveNodes(gone)).await,
        }
    }

    /// On the leader, tells whether a member has caught up, and is a voter if it is due to be one.
    pub fn is_settled_member(&self, id: NodeId) -> bool {
        let Ok(metrics) = self.leading() else { return false };
        let members = self.member_views(&metrics, &BTreeSet::new());
        metrics.membership_config == metrics.committed_membership_config
            && metrics.membership_config.get_joint_config().len() == 1
            && members.iter().any(|member| member.id == id && member.healthy())
            && next_voters(metrics.id, &members).is_none()
    }

    /// If this node leads, passes that to another voter. Returns the new leader, if one took over.
    pub async fn hand_over(&self) -> Option<NodeId> {
        let metrics = self.leading().ok()?;
        let successor = (self.member_views(&metrics, &BTreeSet::new()).into_iter())
            .filter(|member| member.voter && member.healthy() && member.id != metrics.id)
            .min_by_key(|member| member.silent_for)?;
        self.0.core.trigger().transfer_leader(successor.id).await.ok()?;
        let start = Instant::now();
        while start.elapsed() < HANDOVER_WAIT {
            match self.metrics().current_leader {
                Some(leader) if leader != metrics.id => return Some(leader),
                _ => sleep(POLL).await,
            }
        }
        None
    }

    fn leading(&self) -> Result<Metrics, Error> {
        Some(self.metrics()).filter(leads_a_quorum).ok_or(Error::NotLeader)
    }

    fn member_views(&self, metrics: &Metrics, leaving: &BTreeSet<NodeId>) -> Vec<MemberView> {
        let term = metrics.current_term;
        let mut watching = self.0.watching_since.lock();
        let (_, since) = watching.filter(|(of, _)| *of == term).unwrap_or((term, Instant::now()));
        *watching = Some((term, since));

        let membership = &metrics.membership_config;
        let committed = metrics.last_applied.map_or(0, |id| id.index);
        let view = |id: NodeId| {
            let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
            let heard = heard.map_or(since, |at| at.into_inner());
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&id)?);
            let own = id == metrics.id;
            MemberView {
                id,
                voter: membership.voter_ids().any(|voter| voter == id),
                silent_for: if own { Duration::ZERO } else { heard.elapsed() },
                caught_up: own || matched.is_some_and(|at| at.index + MAX_LAG >= committed),
                leaving: leaving.contains(&id),
            }
        };
        membership.nodes().map(|(&id, _)| view(id)).collect()
    }

    async fn change(&self, change: ChangeMembers<NodeId, BasicNode>) -> Result<(), Error> {
        match self.while_quorum(self.0.core.change_membership(change, true)).await? {
            Ok(_) => Ok(()),
            Err(RaftError::APIError(ClientWriteError::ForwardToLeader(_))) => Err(Error::NotLeader),
            Err(RaftError::APIError(error)) => Err(Error::Refused(error.to_string())),
            Err(RaftError::Fatal(fatal)) => Err(Error::Stopped(fatal.to_string())),
        }
    }
}
