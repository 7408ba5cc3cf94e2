//! How a node with no history gets a cluster: by founding one, or by finding one.
//!
//! With `--bootstrap-expect N`, a node founds only with the pledges of N fresh nodes, its own
//! among them. A node pledges to one founder at a time, so fewer than 2N cannot found two
//! clusters. A node that finds a cluster at any of its addresses joins that instead.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use storm_raft::{Records, Store};
use storm_topology::assignment::NodeId;
use tokio::task::block_in_place;

use crate::node::Node;
use crate::node::args::Founding;
use crate::node::folder::random_id;
use crate::node::nag::Nag;
use crate::node::net::peers::{HELLO_TIMEOUT, Peer};
use crate::node::net::rpc::Call;

const RETRY: Duration = Duration::from_millis(150);
/// A pledge to a founder that has since died lapses after this.
const PLEDGE_LASTS: Duration = Duration::from_secs(6);

#[derive(Default)]
pub struct Pledge(Mutex<Option<Given>>);

struct Given {
    to: NodeId,
    /// `None` for a node's own, which holds until it takes it back.
    until: Option<Instant>,
}

impl Pledge {
    pub fn give(&self, to: NodeId) -> bool {
        self.give_until(to, Some(Instant::now() + PLEDGE_LASTS))
    }

    /// Keeps this node, which is `own`, from helping to found a cluster.
    pub fn withhold(&self, own: NodeId) {
        *self.0.lock() = Some(Given { to: own, until: None });
    }

    fn give_until(&self, to: NodeId, until: Option<Instant>) -> bool {
        let mut given = self.0.lock();
        let lapsed = |given: &Given| given.until.is_some_and(|until| until < Instant::now());
        let free = given.as_ref().is_none_or(|given| given.to == to || lapsed(given));
        if free {
            *given = Some(Given { to, until });
        }
        free
    }
}

/// Whether the store is bound to its cluster for good. One that replaces a damaged store is, even
/// before anything has reached it.
pub fn is_member(store: &Store) -> std::io::Result<bool> {
    Ok(store.has_history()? || store.known_peers().is_some())
}

impl Node {
    /// Returns once `store` belongs to a cluster, and says whether this call founded it.
    pub async fn enter(&self, store: &Store) -> anyhow::Result<bool> {
        if is_member(store)? {
            return Ok(false);
        }
        let mut nag = Nag::default();
        while !self.options.join.is_empty() {
            let seeds = self.seeds().await;
            let answers = join_all(seeds.iter().map(|seed| self.peers.hello(seed))).await;
            let (mut fresh, mut clusters, mut problems) = (BTreeMap::new(), Vec::new(), Vec::new());
            for (seed, answer) in seeds.into_iter().zip(answers) {
                match answer {
                    Err(error) => problems.push(format!("{}: {error:#}", seed.address)),
                    Ok(greeting) => match greeting.cluster {
                        Some(cluster) => clusters.push((greeting.leader.is_some(), cluster)),
                        None => {
                            let own = greeting.node == self.id;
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
                return Ok(false);
            }
            let needed = match self.options.founding {
                _ if !clusters.is_empty() => {
                    problems = vec!["the cluster has no quorum".into()];
                    None
                }
                Founding::Never => None,
                Founding::AsSeed(_) if !fresh.contains_key(&self.id) => None,
                Founding::AsSeed(count) | Founding::With(count) => Some(count),
            };
            if let Some(needed) = needed {
                fresh.insert(self.id, Peer { id: Some(self.id), address: self.address.clone() });
                if fresh.len() >= needed && self.gather_pledges(&fresh).await {
                    break;
                }
                problems.insert(0, format!("{} of {needed} founding nodes are up", fresh.len()));
            }
            nag.warn(format!("waiting to join: {}", problems.join("; ")));
            tokio::time::sleep(RETRY).await;
        }
        block_in_place(|| store.found(random_id(), &self.address, &Records::new()))?;
        Ok(true)
    }

    /// The `--join` addresses, resolved: a name may stand for several nodes, none of which knows it.
    pub async fn seeds(&self) -> Vec<Peer> {
        let resolve = async |seed: String| {
            let found = tokio::time::timeout(HELLO_TIMEOUT, tokio::net::lookup_host(&seed)).await;
            let found: Vec<_> = found.ok().and_then(Result::ok).into_iter().flatten().collect();
            match found.len() {
                0 => vec![seed.clone()],
                _ => found.iter().map(ToString::to_string).collect(),
            }
        };
        let seeds = join_all(self.options.join.iter().map(|seed| resolve(seed.to_string()))).await;
        seeds.into_iter().flatten().map(|address| Peer { id: None, address }).collect()
    }

    /// Asks in the order of the ids, so that rivals meet at the first node and one of them wins.
    async fn gather_pledges(&self, fresh: &BTreeMap<NodeId, Peer>) -> bool {
        let start = Instant::now();
        for (&id, peer) in fresh {
            let given = match id == self.id {
                true => self.pledge.give_until(id, None),
                false => self.peers.call(peer, &Call::Pledge, HELLO_TIMEOUT).await.unwrap_or(false),
            };
            if !given || start.elapsed() > PLEDGE_LASTS / 2 {
                self.pledge.0.lock().take_if(|given| given.to == self.id);
                return false;
            }
        }
        true
    }
}
