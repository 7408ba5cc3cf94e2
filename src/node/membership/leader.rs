//! What a node does while it leads: it runs Nimbus, admits nodes, and chooses the voters.
//!
//! The replicated node records decide who is a member. A node is recorded before Raft admits it,
//! and Raft drops whichever member has no record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use storm_scheduler::{Action, Nimbus, NodeInfo, TICK_INTERVAL};
use storm_topology::assignment::NodeId;

use super::ForeignClusterCalls;
use crate::clock::Clock;
use crate::node::cluster::{Cluster, Replica};
use crate::node::net::peers::{HELLO_TIMEOUT, Peer};
use crate::node::net::rpc::{Call, Greeting, HeartbeatRequest, MemberStatus};
use crate::node::state::{command, outcome};
use crate::node::throttled_warning::ThrottledWarning;

const FOLLOWER_POLL: Duration = Duration::from_millis(100);
/// A leader that no other node has called for this long hands over. It is shorter than any silence
/// after which Nimbus counts a node as lost.
const UNREACHABLE_AFTER: Duration = Duration::from_millis(2500);

#[derive(derive_new::new)]
pub struct Leader {
    cluster: Cluster,
    foreign_calls: Arc<ForeignClusterCalls>,
    clock: Clock,
    /// Nimbus and its term. It is begun anew in each term, once this node's state is current.
    #[new(default)]
    nimbus: Mutex<Option<(u64, Nimbus)>>,
    /// When another node's heartbeat last came.
    #[new(default)]
    last_called: Mutex<Option<Instant>>,
    /// Raft changes its membership one step at a time.
    #[new(default)]
    changing_members: tokio::sync::Mutex<()>,
}

impl Leader {
    /// Nimbus is there only while this node leads, with a quorum and a current state.
    fn nimbus(&self) -> Option<MappedMutexGuard<'_, Nimbus>> {
        let status = self.cluster.raft.status();
        let of_term = MutexGuard::try_map(self.nimbus.lock(), |nimbus| match nimbus {
            Some((term, nimbus)) if *term == status.term => Some(nimbus),
            _ => None,
        });
        of_term.ok().filter(|_| status.leader == Some(self.cluster.node().0))
    }

    pub async fn run_nimbus(self: Arc<Self>) {
        let raft = &self.cluster.raft;
        loop {
            let status = raft.status();
            if status.leader != Some(self.cluster.node().0) {
                tokio::time::sleep(FOLLOWER_POLL).await;
                continue;
            }
            let commands =
                self.nimbus().map(|mut it| it.tick(&self.cluster.state(), self.clock.now()));
            if commands.is_none() && raft.catch_up().await.is_ok() {
                *self.nimbus.lock() = Some((status.term, Nimbus::default()));
                continue;
            }
            for command in commands.into_iter().flatten() {
                // The later ones build on this one, and the next tick decides afresh.
                let Ok(command) = self.cluster.state().encode(&command) else { break };
                if let Err(error) = raft.write_as_leader(command).await {
                    tracing::debug!("a decision of Nimbus was not committed: {error}");
                    break;
                }
            }
            tokio::time::sleep(TICK_INTERVAL).await;
        }
    }

    /// Keeps Raft's members and voters right. It runs apart from Nimbus, so that a slow change of
    /// voters delays no failover.
    pub async fn reconcile_members(self: Arc<Self>) {
        let raft = &self.cluster.raft;
        let mut warning = ThrottledWarning::default();
        let mut leading_since = Instant::now();
        loop {
            let slept = Instant::now();
            tokio::time::sleep(2 * TICK_INTERVAL).await;
            if self.nimbus().is_none() || slept.elapsed() > UNREACHABLE_AFTER / 2 {
                leading_since = Instant::now();
                continue;
            }
            // Voters that answer its calls but never call cannot reach it. Were it to lead on, it
            // would count them all as lost.
            let called = self.last_called.lock().unwrap_or(leading_since);
            if called.max(leading_since).elapsed() > UNREACHABLE_AFTER
                && raft.hand_over().await.is_some()
            {
                tracing::warn!("handed leadership over, since no other node can reach this one");
                continue;
            }
            match self.reconcile_once().await {
                Ok(()) => drop(warning.clear()),
                Err(error) => warning.warn(format_args!("cannot change the voters: {error}")),
            }
        }
    }

    async fn reconcile_once(&self) -> Result<(), storm_raft::Error> {
        let raft = &self.cluster.raft;
        let _turn = self.changing_members.lock().await;
        let state = self.cluster.state();
        // A founder is a member before it has a record.
        let leaves =
            |id| state.is_removed(id) || (id != self.cluster.node() && state.node(id).is_none());
        let leaving = raft.status().members.into_keys().filter(|id| leaves(NodeId(*id)));
        raft.reconcile_members(&leaving.collect()).await
    }

    /// Takes in a node's heartbeat, and brings its record and its membership up to date.
    pub async fn on_heartbeat(
        self: &Arc<Self>,
        HeartbeatRequest { heartbeat, info, following }: HeartbeatRequest,
    ) -> anyhow::Result<MemberStatus> {
        let raft = &self.cluster.raft;
        let id = heartbeat.node;
        ensure!(self.nimbus().is_some(), "it does not lead any more");
        let state = self.cluster.state();
        let info = info.at_level(state.format());
        if id != self.cluster.node() {
            *self.last_called.lock() = Some(Instant::now());
        }
        let mut others = raft.status().members;
        let member = others.remove(&id.0);
        // Until the node that it replaces is out, one more failure could cost the quorum.
        let has_predecessor = others.values().any(|other| other.address == info.address);
        if state.is_removed(id) {
            // A removed node may still be needed, to commit its own leaving.
            return Ok(if member.is_some() {
                MemberStatus::Admitted
            } else {
                MemberStatus::Removed
            });
        }
        if member.is_none_or(|member| member.address != info.address)
            || state.node(id).is_none_or(|node| node.info != info)
        {
            // On a task of its own, the admission is not cut short when the sender tires of
            // waiting.
            let leader = self.clone();
            if let Some(refusal) =
                tokio::spawn(async move { leader.admit(id, info).await }).await??
            {
                return Ok(MemberStatus::Refused(refusal));
            }
        }
        if following && let Some(mut nimbus) = self.nimbus() {
            nimbus.heartbeat(heartbeat, self.clock.now());
        }
        Ok(if !has_predecessor && raft.is_settled_member(id.0) {
            MemberStatus::Joined
        } else {
            MemberStatus::Admitted
        })
    }

    /// Returns the reason if the node is refused.
    async fn admit(&self, id: NodeId, info: NodeInfo) -> anyhow::Result<Option<String>> {
        let raft = &self.cluster.raft;
        let address = info.address.clone();
        if id != self.cluster.node() {
            self.foreign_calls.check(&self.cluster).map_err(anyhow::Error::msg)?;
            let peer = Peer { id: Some(id), address: address.clone() };
            let reached =
                self.cluster.peers.call::<Greeting>(&peer, &Call::Identify, HELLO_TIMEOUT).await;
            reached.with_context(|| {
                format!("it cannot reach this node at {address} (is --advertise right?)")
            })?;
            if let Err(copied) = self.cluster.note_address(id, &address).await {
                return Ok(Some(copied));
            }
        }
        let _turn = self.changing_members.lock().await;
        let state = self.cluster.state();
        if state.node(id).is_none_or(|node| node.info != info) {
            let register = command(Action::Register { node: id, info });
            if let Err(refusal) = state.check(&register) {
                return Ok(Some(refusal.to_string()));
            }
            outcome(&raft.write_as_leader(state.encode(&register)?).await?)?;
        }
        raft.admit(id.0, &address).await?;
        Ok(None)
    }
}
