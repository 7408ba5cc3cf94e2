//! The cluster as a node that has joined it sees it: its members, and its replicated state.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use storm_raft::Raft;
use storm_scheduler::{Action, ClusterState, Command, Reply};
use storm_topology::assignment::NodeId;

use super::folder::random_id;
use super::net::peers::{Peer, Peers};
use super::state::{ChangeError, Replicated, command, commit, outcome};

/// A read waits this long to be sure that it is current, and is then served as stale.
const READ_WAIT: Duration = Duration::from_secs(2);

/// A member of the Raft group, at the address where it is now.
#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub id: NodeId,
    pub address: String,
    pub is_voter: bool,
}

impl Member {
    pub fn peer(&self) -> Peer {
        Peer { id: Some(self.id), address: self.address.clone() }
    }
}

/// How many votes make a majority of the voters among `members`.
pub fn majority(members: &[Member]) -> usize {
    members.iter().filter(|member| member.is_voter).count() / 2 + 1
}

/// One node's replica of the cluster's state. It is all that storage knows of Raft.
pub trait Replica: Send + Sync {
    fn node(&self) -> NodeId;

    /// Lists the members, this node included, in the order of their ids.
    fn members(&self) -> Vec<Member>;

    /// The state as far as this node has applied it, which may be behind.
    fn state(&self) -> Arc<ClusterState>;

    /// A state that shows every change confirmed before the call. Waits out an election.
    fn current_state(&self) -> BoxFuture<'_, Result<Arc<ClusterState>, ChangeError>>;

    /// Commits an action that is harmless to repeat. After `Unavailable` it may still take effect.
    fn propose(&self, action: Action) -> BoxFuture<'_, Result<Reply, ChangeError>>;
}

#[derive(Clone)]
pub struct Cluster {
    pub raft: Raft,
    pub replicated: Replicated,
    pub peers: Arc<Peers>,
}

impl Replica for Cluster {
    fn node(&self) -> NodeId {
        self.peers.node()
    }

    fn members(&self) -> Vec<Member> {
        let locate = |(id, member): (u64, storm_raft::Member)| Member {
            id: NodeId(id),
            address: self.peers.locate(NodeId(id), &member.address).address,
            is_voter: member.voter,
        };
        self.raft.status().members.into_iter().map(locate).collect()
    }

    fn state(&self) -> Arc<ClusterState> {
        self.replicated.get()
    }

    fn current_state(&self) -> BoxFuture<'_, Result<Arc<ClusterState>, ChangeError>> {
        Box::pin(async {
            self.raft.catch_up().await?;
            Ok(self.state())
        })
    }

    fn propose(&self, action: Action) -> BoxFuture<'_, Result<Reply, ChangeError>> {
        Box::pin(async {
            let command = self.state().encode(&command(action))?;
            outcome(&self.raft.write(command).await?)
        })
    }
}

impl Cluster {
    /// The leader, but only while it has a quorum.
    pub fn leader(&self) -> Option<Peer> {
        let status = self.raft.status();
        match NodeId(status.leader?) {
            id if id == self.node() => Some(self.peers.own()),
            id => Some(self.peers.locate(id, &status.members.get(&id.0)?.address)),
        }
    }

    /// Whether the state now shows every change confirmed before the call. Waits only briefly.
    pub async fn try_catch_up(&self) -> bool {
        self.raft.status().leader.is_some()
            && matches!(tokio::time::timeout(READ_WAIT, self.raft.catch_up()).await, Ok(Ok(())))
    }

    /// Makes a user's change, exactly once. A refused one never reaches the log.
    pub async fn change(&self, action: Action) -> Result<Reply, ChangeError> {
        let command = Command { request: Some(random_id()), ..command(action) };
        let state = self.current_state().await?;
        state.check(&command)?;
        state.check_room(&command.action)?;
        commit::once(self, &state.encode(&command)?, state.revision()).await
    }

    /// Learns where a member is now. Fails if it is a copy of one that is still running.
    pub async fn note_address(&self, id: NodeId, address: &str) -> Result<(), String> {
        match self.raft.status().members.remove(&id.0) {
            Some(member) if id != self.node() => {
                self.peers.relocate(id, &member.address, address).await
            }
            _ => Ok(()),
        }
    }

    /// Whether this node is alone in a cluster with no topology, as it is just after founding one.
    pub fn is_fresh(&self) -> bool {
        self.members().len() == 1 && self.state().topologies().next().is_none()
    }
}
