//! A node's heartbeat to the leader. It carries all that the node says about itself, so joining,
//! coming back and changing address are the same thing: the leader sees a difference and mends it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use storm_raft::Raft;
use storm_scheduler::{HEARTBEAT_INTERVAL, NodeInfo};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Leader;
use crate::node::Stop;
use crate::node::cluster::{Cluster, Replica};
use crate::node::folder::how_to_clear;
use crate::node::net::peers::Peer;
use crate::node::net::rpc::{Call, Greeting, HeartbeatRequest, MemberStatus, Placements};
use crate::node::readiness::Readiness;
use crate::node::throttled_warning::ThrottledWarning;
use crate::node::worker_feed::WorkerFeed;

const JOINING_INTERVAL: Duration = Duration::from_millis(100);
/// The timeout is short, so that a frozen leader does not keep this node from its successor.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);
/// How many members a node with no leader asks at once, voters first.
const MEMBERS_ASKED: usize = 8;

#[derive(derive_new::new)]
pub struct Membership {
    cluster: Cluster,
    /// Takes this node's own heartbeats while it leads.
    leader: Arc<Leader>,
    feed: Arc<WorkerFeed>,
    info: NodeInfo,
}

impl Membership {
    /// Sends heartbeats, and ends only when the cluster will not have this node. It moves
    /// `readiness` on from `Joining`.
    pub async fn run(
        &self,
        readiness: &watch::Sender<Readiness>,
        data_dir: &Path,
    ) -> anyhow::Result<Stop> {
        let raft = &self.cluster.raft;
        let is_member = || *readiness.borrow() != Readiness::Joining;
        let mut warning = ThrottledWarning::default();
        let mut known_leader = None;
        loop {
            let start = Instant::now();
            let leader = raft.status().leader;
            let outcome = tokio::select! {
                outcome = self.send_heartbeat() => outcome,
                () = new_leader(raft, leader) => continue,
            };
            match outcome {
                Ok((leader, MemberStatus::Joined)) => {
                    if !is_member() {
                        readiness.send_replace(Readiness::FetchingBundles);
                        tracing::info!(
                            "node {} is in cluster {:016x}",
                            self.cluster.node(),
                            raft.cluster_id()
                        );
                    }
                    if warning.clear() || known_leader.as_ref() != Some(&leader) {
                        tracing::info!("the leader is {}", leader.address);
                    }
                    known_leader = Some(leader);
                }
                Ok((_, MemberStatus::Admitted)) => warning.warn(format_args!(
                    "waiting to catch up and become a member; can the leader reach {}?",
                    self.info.address
                )),
                Ok((_, MemberStatus::Removed)) if is_member() => return Ok(Stop::Removed),
                Ok((_, MemberStatus::Removed)) => bail!(
                    "this node was removed from its cluster; {} to join as a new node",
                    how_to_clear(data_dir)
                ),
                Ok((_, MemberStatus::Refused(why))) if is_member() => warning.warn(why),
                Ok((_, MemberStatus::Refused(why))) => {
                    bail!("the cluster refused this node: {why}")
                }
                Err(error) => warning.warn(format_args!("{error:#}")),
            }
            let interval = if is_member() { HEARTBEAT_INTERVAL } else { JOINING_INTERVAL };
            tokio::time::sleep_until(start + interval).await;
        }
    }

    async fn send_heartbeat(&self) -> anyhow::Result<(Peer, MemberStatus)> {
        let known = self.cluster.leader();
        let following = known.is_some();
        let leader = match known {
            Some(leader) => leader,
            None => self.find_leader().await?,
        };
        let request = HeartbeatRequest {
            heartbeat: self.feed.heartbeat(),
            info: self.info.clone(),
            following,
        };
        let status = if leader.id == Some(self.cluster.node()) {
            self.leader.on_heartbeat(request).await
        } else {
            let call = Call::Heartbeat(request);
            let fence = async {
                if !following {
                    self.ask_for_placements(&leader).await;
                }
            };
            tokio::join!(self.cluster.peers.call(&leader, &call, HEARTBEAT_TIMEOUT), fence).0
        };
        let status = status.with_context(|| format!("the leader at {}", leader.address))?;
        Ok((leader, status))
    }

    /// A node that cannot be called never sees its workers move or be killed, so it has to ask.
    async fn ask_for_placements(&self, leader: &Peer) {
        if Placements::of(&self.cluster.state(), self.cluster.node()).epochs.is_empty() {
            return;
        }
        let peers = &self.cluster.peers;
        if let Ok(placements) = peers.call(leader, &Call::Placements, HEARTBEAT_TIMEOUT).await {
            self.feed.on_placements(placements);
        }
    }

    /// Asks around for the leader. Those asked learn this node's address, and it learns theirs.
    async fn find_leader(&self) -> anyhow::Result<Peer> {
        let mut members = self.cluster.members();
        members.retain(|member| member.id != self.cluster.node());
        fastrand::shuffle(&mut members);
        members.sort_by_key(|member| !member.is_voter);
        let members = members.into_iter().take(MEMBERS_ASKED).map(|member| member.peer());
        let ask = async |peer: Peer| {
            let greeting = self.cluster.peers.hello(&peer).await;
            let leader = match greeting {
                Ok(Greeting { cluster: Some(cluster), .. })
                    if cluster != self.cluster.raft.cluster_id() =>
                {
                    Err(anyhow!("it is in another cluster"))
                }
                Ok(Greeting { node, address, leader, .. }) => {
                    let _ = self.cluster.note_address(node, &address).await;
                    leader.context("it knows of no leader")
                }
                Err(error) => Err(error),
            };
            leader.map_err(|error| format!("{}: {error:#}", peer.address))
        };
        let mut answers: FuturesUnordered<_> =
            members.chain(self.cluster.peers.seeds().await).map(ask).collect();
        let mut problems = Vec::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok((id, address)) => return Ok(Peer { id: Some(id), address }),
                Err(problem) => problems.push(problem),
            }
        }
        problems.sort();
        problems.dedup();
        bail!("no leader is in touch with a majority of the voters ({})", problems.join("; "))
    }
}

/// Waits until there is a leader other than `old`, which a heartbeat should go to at once.
async fn new_leader(raft: &Raft, old: Option<u64>) {
    loop {
        tokio::time::sleep(JOINING_INTERVAL).await;
        if raft.status().leader.is_some_and(|leader| Some(leader) != old) {
            return;
        }
    }
}
