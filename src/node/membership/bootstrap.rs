//! How a node with no history gets a cluster: by founding one, or by finding one.
//!
//! With `--bootstrap-expect N`, a node founds only with the votes of N fresh nodes, its own
//! among them. A node votes for one founder at a time, so fewer than 2N cannot found two
//! clusters. A node that finds a cluster at any of its addresses joins that instead.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use storm_raft::{Damage, Records, Store};
use storm_topology::assignment::NodeId;
use tokio::task::block_in_place;

use crate::node::args::Founding;
use crate::node::folder::random_id;
use crate::node::net::peers::{HELLO_TIMEOUT, Peer, Peers};
use crate::node::net::rpc::Call;
use crate::node::readiness::Readiness;
use crate::node::throttled_warning::ThrottledWarning;

const RETRY: Duration = Duration::from_millis(150);
/// A vote for a founder that has since died lapses after this.
const VOTE_LASTS: Duration = Duration::from_secs(6);

/// Who a starting node is, and what it knows of its cluster before Raft runs.
pub struct Origin {
    pub id: NodeId,
    /// The cluster that it is bound to, if any.
    pub cluster: Option<u64>,
    /// Where to look for that cluster, if the store names no members.
    pub seeds: Vec<String>,
    pub readiness: Readiness,
}

impl Origin {
    pub fn of(store: &Result<Store, Damage>) -> std::io::Result<Self> {
        Ok(match store {
            Ok(store) => Self {
                readiness: Readiness::Joining,
                id: NodeId(store.node_id()),
                cluster: if is_member(store)? { store.cluster_id()? } else { None },
                seeds: match store.has_history()? {
                    true => Vec::new(),
                    false => store.known_peers().unwrap_or_default(),
                },
            },
            Err(damage) => Self {
                readiness: Readiness::Healing(damage.cause.clone()),
                id: NodeId(random_id()),
                cluster: damage.cluster,
                seeds: damage.peers.clone().unwrap_or_default(),
            },
        })
    }
}

/// Whether the store is bound to its cluster for good. One that replaces a damaged store is, even
/// before anything has reached it.
fn is_member(store: &Store) -> std::io::Result<bool> {
    Ok(store.has_history()? || store.known_peers().is_some())
}

pub struct Bootstrap {
    peers: Arc<Peers>,
    founding: Founding,
    vote: Mutex<Option<FounderVote>>,
}

/// This node's promise to let one node, and no other, found the cluster.
enum FounderVote {
    /// It holds until this node takes it back.
    Own,
    For {
        founder: NodeId,
        until: Instant,
    },
}

impl Bootstrap {
    pub fn new(peers: Arc<Peers>, founding: Founding) -> Self {
        Self { peers, founding, vote: Mutex::default() }
    }

    /// Gives this node's vote to `founder`, unless it has a cluster or another node has its vote.
    pub fn vote_for(&self, founder: NodeId) -> bool {
        let now = Instant::now();
        let is_own = founder == self.peers.node();
        let mut vote = self.vote.lock();
        let is_free = match *vote {
            _ if self.peers.cluster().is_some() => false,
            None => true,
            Some(FounderVote::Own) => is_own,
            Some(FounderVote::For { founder: earlier, until }) => earlier == founder || until < now,
        };
        if is_free {
            let until = now + VOTE_LASTS;
            *vote =
                Some(if is_own { FounderVote::Own } else { FounderVote::For { founder, until } });
        }
        is_free
    }

    /// Keeps this node from helping to found a cluster.
    pub fn withhold_vote(&self) {
        *self.vote.lock() = Some(FounderVote::Own);
    }

    /// Returns once `store` belongs to a cluster.
    pub async fn run(&self, store: &Store) -> anyhow::Result<()> {
        if is_member(store)? {
            return Ok(());
        }
        let mut warning = ThrottledWarning::default();
        // With no `--join` address, a node founds a cluster at once.
        while let seeds = self.peers.seeds().await
            && !seeds.is_empty()
        {
            let answers = join_all(seeds.iter().map(|seed| self.peers.hello(seed))).await;
            let mut fresh = BTreeMap::new();
            let mut clusters = Vec::new();
            let mut problems = Vec::new();
            for (seed, answer) in seeds.into_iter().zip(answers) {
                match answer {
                    Err(error) => problems.push(format!("{}: {error:#}", seed.address)),
                    Ok(greeting) => match greeting.cluster {
                        Some(cluster) => clusters.push((greeting.leader.is_some(), cluster)),
                        None => {
                            let own = greeting.node == self.peers.node();
                            let why = if own { "is this node" } else { "is in no cluster yet" };
                            problems.push(format!("{} {why}", seed.address));
                            fresh.insert(greeting.node, Peer { id: Some(greeting.node), ..seed });
                        }
                    },
                }
            }
            // A cluster with a leader goes before what is left of one that was recovered.
            if let Some(&(_, cluster)) = clusters.iter().find(|(led, _)| *led) {
                block_in_place(|| store.join(cluster))?;
                return Ok(());
            }
            let needed = match self.founding {
                _ if !clusters.is_empty() => {
                    problems = vec!["the cluster has no quorum".into()];
                    None
                }
                Founding::Never => None,
                Founding::AsSeed(_) if !fresh.contains_key(&self.peers.node()) => None,
                Founding::AsSeed(count) | Founding::With(count) => Some(count),
            };
            if let Some(needed) = needed {
                fresh.insert(self.peers.node(), self.peers.own());
                if fresh.len() >= needed && self.request_votes(&fresh).await {
                    break;
                }
                problems.insert(0, format!("{} of {needed} founding nodes are up", fresh.len()));
            }
            warning.warn(format!("waiting to join: {}", problems.join("; ")));
            tokio::time::sleep(RETRY).await;
        }
        block_in_place(|| store.found(random_id(), self.peers.address(), &Records::new()))?;
        tracing::info!("founded a new cluster");
        Ok(())
    }

    /// Asks in the order of the ids, so that competing founders meet at the first node and one of
    /// them wins.
    async fn request_votes(&self, fresh: &BTreeMap<NodeId, Peer>) -> bool {
        let start = Instant::now();
        for (&id, peer) in fresh {
            let given = match id == self.peers.node() {
                true => self.vote_for(id),
                false => {
                    self.peers.call(peer, &Call::FounderVote, HELLO_TIMEOUT).await.unwrap_or(false)
                }
            };
            if !given || start.elapsed() > VOTE_LASTS / 2 {
                self.vote.lock().take_if(|vote| matches!(vote, FounderVote::Own));
                return false;
            }
        }
        true
    }
}
