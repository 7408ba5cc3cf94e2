//! openraft's type configuration, and conversions between its types and ours.

use std::{fmt, io};

use openraft::raft::VoteRequest;
use openraft::type_config::alias::{
    EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, StoredMembershipOf, VoteOf,
};
use openraft::{BasicNode, EntryPayload};
use serde::{Deserialize, Serialize};

use crate::NodeId;
use crate::format::{Applied, Candidacy, Entry, LogId, Membership, Payload, Vote, invalid};

#[cfg(not(test))]
type Runtime = openraft_rt_tokio::TokioRuntime;
#[cfg(test)]
type Runtime = crate::tests::simulation::SeededRuntime;

openraft::declare_raft_types!(pub Types: D = Command, R = Vec<u8>, AsyncRuntime = Runtime);

pub type Core = openraft::Raft<Types, crate::machine::StateMachine>;
pub type Metrics = openraft::RaftMetrics<Types>;
type CoreMembership = openraft::Membership<NodeId, BasicNode>;

/// A command prints as its size, so that no log line holds a user's data.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Command(pub Vec<u8>);

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl LogId {
    pub fn of(id: LogIdOf<Types>) -> Self {
        Self { term: id.leader_id.term, leader: id.leader_id.node_id, index: id.index }
    }

    pub fn core(self) -> LogIdOf<Types> {
        let leader = LeaderIdOf::<Types> { term: self.term, node_id: self.leader };
        openraft::LogId::new(leader, self.index)
    }
}

impl Vote {
    pub fn of(vote: VoteOf<Types>) -> Self {
        Self { term: vote.leader_id.term, node: vote.leader_id.node_id, committed: vote.committed }
    }

    pub fn core(self) -> VoteOf<Types> {
        let leader_id = LeaderIdOf::<Types> { term: self.term, node_id: self.node };
        openraft::Vote { leader_id, committed: self.committed }
    }
}

impl Candidacy {
    pub fn of(request: VoteRequest<Types>) -> Self {
        Self {
            vote: Vote::of(request.vote),
            last: request.last_log_id.map(LogId::of),
            is_leadership_transfer: request.leadership_transfer,
        }
    }

    pub fn core(self) -> VoteRequest<Types> {
        VoteRequest {
            vote: self.vote.core(),
            last_log_id: self.last.map(LogId::core),
            leadership_transfer: self.is_leadership_transfer,
        }
    }
}

impl Membership {
    pub fn of(membership: &CoreMembership) -> Self {
        Self {
            voters: membership.get_joint_config().clone(),
            addresses: membership.nodes().map(|(id, node)| (*id, node.addr.clone())).collect(),
        }
    }

    fn core(self) -> io::Result<CoreMembership> {
        if self == Self::default() {
            return Ok(CoreMembership::default());
        }
        let nodes = self.addresses.into_iter().map(|(id, addr)| (id, BasicNode { addr }));
        CoreMembership::new(self.voters, nodes.collect::<std::collections::BTreeMap<_, _>>())
            .map_err(invalid)
    }
}

impl Entry {
    pub fn of(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(command) => Payload::Command(command.0),
            EntryPayload::Membership(members) => Payload::Membership(Membership::of(&members)),
        };
        Self { id: LogId::of(entry.log_id), payload }
    }

    pub fn core(self) -> io::Result<EntryOf<Types>> {
        let payload = match self.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Command(command) => EntryPayload::Normal(Command(command)),
            Payload::Membership(members) => EntryPayload::Membership(members.core()?),
        };
        Ok(openraft::Entry { log_id: self.id.core(), payload })
    }
}

impl Applied {
    pub fn of(meta: &SnapshotMetaOf<Types>) -> Self {
        Self {
            last: meta.last_log_id.map(LogId::of),
            membership_at: meta.last_membership.log_id().map(LogId::of),
            membership: Membership::of(meta.last_membership.membership()),
        }
    }

    pub fn core(self) -> io::Result<SnapshotMetaOf<Types>> {
        let at = self.membership_at.map(LogId::core);
        Ok(openraft::SnapshotMeta {
            last_log_id: self.last.map(LogId::core),
            last_membership: StoredMembershipOf::<Types>::new(at, self.membership.core()?),
        })
    }
}
