//! What a node does while it leads: it runs Nimbus, admits nodes, and tends the voters.
//!
//! The replicated node records decide who is a member. A node is recorded before Raft admits it,
//! and Raft drops whichever member has no record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use storm_raft::Raft;
use storm_scheduler::{Action, Nimbus, NodeInfo, Now, TICK_INTERVAL};
use storm_topology::assignment::NodeId;

use crate::clock::unix_ms;
use crate::node::Node;
use crate::node::nag::Nag;
use crate::node::net::peers::{HELLO_TIMEOUT, Peer};
use crate::node::net::rpc::{Beat, Call, Greeting, Standing};
use crate::node::state::{command, outcome};

const FOLLOWER_POLL: Duration = Duration::from_millis(100);
/// Shorter than any silence after which Nimbus counts a node as lost.
const DEAF_AFTER: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Leadership {
    /// Begun anew in each term, once this node's state is current.
    nimbus: Mutex<Option<(u64, Nimbus)>>,
    /// When another node's heartbeat last came.
    last_called: Mutex<Option<Instant>>,
    /// Raft changes its membership one step at a time.
    changing_members: tokio::sync::Mutex<()>,
}

impl Node {
    /// `None` unless this node leads, with a quorum and a current state.
    fn nimbus(&self, raft: &Raft) -> Option<MappedMutexGuard<'_, Nimbus>> {
        let status = raft.status();
        let of_term = MutexGuard::try_map(self.leadership.nimbus.lock(), |nimbus| match nimbus {
            Some((term, nimbus)) if *term == status.term => Some(nimbus),
            _ => None,
        });
        of_term.ok().filter(|_| status.leader == Some(self.id.0))
    }

    pub fn now(&self) -> Now {
        Now { monotonic: self.started.elapsed(), unix_ms: unix_ms() }
    }

    pub async fn run_nimbus(self: Arc<Self>, raft: Raft) {
        loop {
            let status = raft.status();
            if status.leader != Some(self.id.0) {
                tokio::time::sleep(FOLLOWER_POLL).await;
                continue;
            }
            let commands = self.nimbus(&raft).map(|mut it| it.tick(&self.state.get(), self.now()));
            if commands.is_none() && raft.catch_up().await.is_ok() {
                *self.leadership.nimbus.lock() = Some((status.term, Nimbus::default()));
                continue;
            }
            for command in commands.into_iter().flatten() {
                // The later ones build on this one, and the next tick decides afresh.
                if let Err(error) = raft.write_as_leader(command.encode()).await {
                    tracing::debug!("a decision of Nimbus was not committed: {error}");
                    break;
                }
            }
            tokio::time::sleep(TICK_INTERVAL).await;
        }
    }

    /// Apart from Nimbus, so that a slow change of voters delays no failover.
    pub async fn tend_members(self: Arc<Self>, raft: Raft) {
        let (mut nag, mut leading_since) = (Nag::default(), Instant::now());
        loop {
            let slept = Instant::now();
            tokio::time::sleep(2 * TICK_INTERVAL).await;
            if self.nimbus(&raft).is_none() || slept.elapsed() > DEAF_AFTER / 2 {
                leading_since = Instant::now();
                continue;
            }
            // Voters that answer its calls but never call cannot reach it. Were it to lead on, it
            // would count them all as lost.
            let called = self.leadership.last_called.lock().unwrap_or(leading_since);
            if called.max(leading_since).elapsed() > DEAF_AFTER && raft.hand_over().await.is_some()
            {
                tracing::warn!("handed leadership over, since no other node can reach this one");
                continue;
            }
            match self.tend_once(&raft).await {
                Ok(()) => drop(nag.clear()),
                Err(error) => nag.warn(format_args!("cannot change the voters: {error}")),
            }
        }
    }

    async fn tend_once(&self, raft: &Raft) -> Result<(), storm_raft::Error> {
        let _turn = self.leadership.changing_members.lock().await;
        let state = self.state.get();
        // A founder is a member before it has a record.
        let leaves = |id| state.is_removed(id) || (id != self.id && state.node(id).is_none());
        let leaving = raft.status().members.into_keys().filter(|id| leaves(NodeId(*id)));
        raft.tend_members(&leaving.collect()).await
    }

    /// Takes in a node's heartbeat, and brings its record and its membership up to date.
    pub async fn hear(
        self: &Arc<Self>,
        Beat { heartbeat, info, following }: Beat,
    ) -> anyhow::Result<Standing> {
        let (raft, id) = (self.raft()?, heartbeat.node);
        ensure!(self.nimbus(raft).is_some(), "it does not lead any more");
        let state = self.state.get();
        if id != self.id {
            *self.leadership.last_called.lock() = Some(Instant::now());
        }
        let mut others = raft.status().members;
        let member = others.remove(&id.0);
        // Until the node that it replaces is out, one more failure could cost the quorum.
        let has_ghost = others.values().any(|other| other.address == info.address);
        if state.is_removed(id) {
            // It may be needed to commit its own leaving.
            return Ok(if member.is_some() { Standing::Admitted } else { Standing::Removed });
        }
        if member.is_none_or(|member| member.address != info.address)
            || state.node(id).is_none_or(|node| node.info != info)
        {
            // On a task of its own, it is not cut short when the sender tires of waiting.
            let node = self.clone();
            if let Some(refusal) = tokio::spawn(async move { node.admit(id, info).await }).await?? {
                return Ok(Standing::Refused(refusal));
            }
        }
        if following && let Some(mut nimbus) = self.nimbus(raft) {
            nimbus.heartbeat(heartbeat, self.now());
        }
        Ok(if !has_ghost && raft.is_seated(id.0) { Standing::Seated } else { Standing::Admitted })
    }

    /// Returns the reason if the node is refused.
    async fn admit(&self, id: NodeId, info: NodeInfo) -> anyhow::Result<Option<String>> {
        let (raft, address) = (self.raft()?, info.address.clone());
        if id != self.id {
            self.check_not_rival().map_err(anyhow::Error::msg)?;
            let peer = Peer { id: Some(id), address: address.clone() };
            let reached = self.peers.call::<Greeting>(&peer, &Call::Identify, HELLO_TIMEOUT).await;
            reached.with_context(|| {
                format!("it cannot reach this node at {address} (is --advertise right?)")
            })?;
            if let Err(copied) = self.note_address(id, &address).await {
                return Ok(Some(copied));
            }
        }
        let _turn = self.leadership.changing_members.lock().await;
        let state = self.state.get();
        if state.node(id).is_none_or(|node| node.info != info) {
            let register = command(Action::Register { node: id, info });
            if let Err(refusal) = state.check(&register) {
                return Ok(Some(refusal.to_string()));
            }
            outcome(&raft.write_as_leader(register.encode()).await?)?;
        }
        raft.admit(id.0, &address).await?;
        Ok(None)
    }
}
