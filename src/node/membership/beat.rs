//! A node's heartbeat to the leader. It carries all that the node says about itself, so joining,
//! coming back and changing address are the same thing: the leader sees a difference and mends it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use storm_raft::Raft;
use storm_scheduler::{HEARTBEAT_INTERVAL, NodeInfo};
use storm_topology::assignment::NodeId;
use tokio::time::Instant;

use crate::node::folder::how_to_clear;
use crate::node::nag::Nag;
use crate::node::net::peers::Peer;
use crate::node::net::rpc::{Beat, Call, Greeting, Placements, Standing};
use crate::node::{Node, Stop};

const JOINING_INTERVAL: Duration = Duration::from_millis(100);
/// Short, so that a frozen leader does not keep this node from its successor.
const BEAT_TIMEOUT: Duration = Duration::from_secs(2);
/// How many members a node with no leader asks at once, voters first.
const MEMBERS_ASKED: usize = 8;

impl Node {
    /// Ends only when the cluster will not have this node.
    pub async fn beat(self: &Arc<Self>, raft: &Raft, info: NodeInfo) -> anyhow::Result<Stop> {
        let (mut nag, mut known_leader) = (Nag::default(), None);
        loop {
            let start = Instant::now();
            let seated = self.seated.load(Ordering::Relaxed);
            let leader = raft.status().leader;
            let outcome = tokio::select! {
                outcome = self.beat_once(raft, &info) => outcome,
                () = new_leader(raft, leader) => continue,
            };
            match outcome {
                Ok((leader, Standing::Seated)) => {
                    if !self.seated.swap(true, Ordering::Relaxed) {
                        tracing::info!("node {} is in cluster {:016x}", self.id, raft.cluster_id());
                    }
                    if nag.clear() || known_leader.as_ref() != Some(&leader) {
                        tracing::info!("the leader is {}", leader.address);
                    }
                    known_leader = Some(leader);
                }
                Ok((_, Standing::Admitted)) => nag.warn(format_args!(
                    "waiting to catch up and get a seat; can the leader reach {}?",
                    self.address
                )),
                Ok((_, Standing::Removed)) if seated => return Ok(Stop::Removed),
                Ok((_, Standing::Removed)) => bail!(
                    "this node was removed from its cluster; {} to join as a new node",
                    how_to_clear(&self.options.data_dir)
                ),
                Ok((_, Standing::Refused(why))) if seated => nag.warn(why),
                Ok((_, Standing::Refused(why))) => bail!("the cluster refused this node: {why}"),
                Err(error) => nag.warn(format_args!("{error:#}")),
            }
            let seated = self.seated.load(Ordering::Relaxed);
            let interval = if seated { HEARTBEAT_INTERVAL } else { JOINING_INTERVAL };
            tokio::time::sleep_until(start + interval).await;
        }
    }

    async fn beat_once(
        self: &Arc<Self>,
        raft: &Raft,
        info: &NodeInfo,
    ) -> anyhow::Result<(Peer, Standing)> {
        let (leader, following) = match self.leader() {
            Some(leader) => (leader, true),
            None => (self.search(raft).await?, false),
        };
        let beat = Beat { heartbeat: self.heartbeat(), info: info.clone(), following };
        let standing = if leader.id == Some(self.id) {
            self.hear(beat).await
        } else {
            let beat = Call::Beat(beat);
            let fence = async {
                if !following {
                    self.ask_for_placements(&leader).await;
                }
            };
            tokio::join!(self.peers.call(&leader, &beat, BEAT_TIMEOUT), fence).0
        };
        let standing = standing.with_context(|| format!("the leader at {}", leader.address))?;
        Ok((leader, standing))
    }

    /// A node that cannot be called never sees its workers move or be killed, so it has to ask.
    async fn ask_for_placements(&self, leader: &Peer) {
        if self.placements_of(self.id).epochs.is_empty() {
            return;
        }
        let answer = self.peers.call::<Placements>(leader, &Call::Placements, BEAT_TIMEOUT).await;
        if let Ok(new) = answer
            && new.as_of > self.placements.borrow().as_of
        {
            self.placements.send_replace(new);
        }
    }

    /// Asks around for the leader. Those asked learn this node's address, and it learns theirs.
    async fn search(&self, raft: &Raft) -> anyhow::Result<Peer> {
        let mut members = self.members();
        members.retain(|(peer, _)| peer.id != Some(self.id));
        fastrand::shuffle(&mut members);
        members.sort_by_key(|(_, voter)| !voter);
        let members = members.into_iter().take(MEMBERS_ASKED).map(|(peer, _)| peer);
        let ask = async |peer: Peer| {
            let greeting = self.peers.hello(&peer).await;
            let leader = match greeting {
                Ok(Greeting { cluster: Some(cluster), .. }) if cluster != raft.cluster_id() => {
                    Err(anyhow!("it is in another cluster"))
                }
                Ok(Greeting { node, address, leader, .. }) => {
                    let _ = self.note_address(node, &address).await;
                    leader.context("it knows of no leader")
                }
                Err(error) => Err(error),
            };
            leader.map_err(|error| format!("{}: {error:#}", peer.address))
        };
        let mut answers: FuturesUnordered<_> = members.chain(self.seeds().await).map(ask).collect();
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

    /// Learns where a member is now. Fails if it is a copy of one that is still running.
    pub async fn note_address(&self, id: NodeId, address: &str) -> Result<(), String> {
        let member = self.raft().ok().and_then(|raft| raft.status().members.remove(&id.0));
        match member {
            Some(member) if id != self.id => {
                self.peers.relocate(id, &member.address, address).await
            }
            _ => Ok(()),
        }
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
