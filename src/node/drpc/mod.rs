//! DRPC: takes a client's request to a spout anywhere in the cluster, and brings back the result.
//!
//! A request waits at the node that was asked, its *origin*. That node finds the nodes where spouts
//! fetch the function, and offers it to them in turn. Its id names the origin, so whichever node has
//! the result sends it straight there. Nothing passes through Raft or the leader.

mod spouts;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::StoreError;
use storm_topology::service::DrpcErrorKind::{FailedRequest, ServerShutdown, ServerTimeout};
use storm_topology::service::{
    DrpcError, DrpcOutcome, DrpcRequest, Invocation, MAX_DRPC_BYTES, Reply,
};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep, timeout};

use self::spouts::{OFFER_WAIT, Spouts};
use super::net::peers::Peers;
use super::net::rpc::DRPC_PATH;
use super::state::Replicated;

/// Storm's default for `drpc.request.timeout.secs`.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_FUNCTION_BYTES: usize = 256;
/// How many requests may wait at one node. One counts again for each [`SHARE_BYTES`] of arguments.
const MAX_WAITING: usize = 1024;
const SHARE_BYTES: usize = 64 << 10;
const PEER_TIMEOUT: Duration = Duration::from_secs(2);
const PROBES_AT_ONCE: usize = 32;
/// The pause between searches for a spout doubles from the first of these to the second.
const SEARCH_PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// How often the spout that took a request is looked for, and how often in a row it may be missing.
const WATCH_EVERY: Duration = Duration::from_secs(1);
const MAX_MISSES: u32 = 3;

/// What nodes say to each other. Each is answered with a list of spouts' tasks.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum PeerCall {
    /// Asks for the tasks that fetch this function.
    Spouts { function: String },
    /// Answered with the task that took the request, if one did.
    Offer { function: String, request: Invocation },
    /// Goes to the request's origin.
    Finish { id: String, outcome: DrpcOutcome },
}

pub struct Drpc {
    peers: Arc<Peers>,
    replicated: Replicated,
    timeout: Duration,
    spouts: Spouts,
    room: Semaphore,
    /// It starts at random, so that a result from before a restart ends no other request.
    next_request: AtomicU64,
    /// Where the outcome of each request that began here goes, by its id.
    waiting: Mutex<HashMap<String, oneshot::Sender<DrpcOutcome>>>,
    /// The nodes that were last found to have spouts of each function.
    routes: Mutex<HashMap<String, Route>>,
}

struct Route {
    nodes: Vec<NodeId>,
    found_at: Instant,
}

impl Route {
    /// A new spout gets its share of the requests after this long.
    const LIFE: Duration = Duration::from_secs(5);

    fn is_fresh(&self) -> bool {
        self.found_at.elapsed() < Self::LIFE
    }
}

/// Forgets a request once its client has an answer, or has gone away.
struct Waiting<'a>(&'a Drpc, String);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.waiting.lock().remove(&self.1);
    }
}

impl Drpc {
    pub fn new(peers: Arc<Peers>, replicated: Replicated, timeout: Duration) -> Self {
        Self {
            peers,
            replicated,
            timeout,
            spouts: Spouts::default(),
            room: Semaphore::new(MAX_WAITING),
            next_request: fastrand::u64(..).into(),
            waiting: Mutex::default(),
            routes: Mutex::default(),
        }
    }

    /// Calls a function. `patience` can only shorten the node's own timeout.
    pub async fn execute(
        &self,
        function: &str,
        args: String,
        patience: Option<Duration>,
    ) -> DrpcOutcome {
        check_size("a function's name", function, MAX_FUNCTION_BYTES)?;
        check_size("the argument", &args, MAX_DRPC_BYTES)?;
        let full = |_| ServerShutdown.because("too many DRPC requests are waiting at this node");
        let shares = 1 + args.len() / SHARE_BYTES;
        let _room = self.room.try_acquire_many(shares as u32).map_err(full)?;
        let number = self.next_request.fetch_add(1, Ordering::Relaxed);
        let id = format!("{:x}-{number:x}", self.peers.node().0);
        let (sender, outcome) = oneshot::channel();
        self.waiting.lock().insert(id.clone(), sender);
        let _waiting = Waiting(self, id.clone());

        let patience = patience.map_or(self.timeout, |it| it.min(self.timeout));
        let mut is_taken = false;
        let hand_out = async {
            let (node, spout) = self.deliver(function, Invocation { id, args }).await;
            is_taken = true;
            self.until_lost(node, function, spout).await;
        };
        let ended = async {
            tokio::select! {
                biased;
                Ok(outcome) = outcome => outcome,
                () = hand_out => Err(FailedRequest.because("the worker that took the request was lost")),
            }
        };
        timeout(patience, ended).await.unwrap_or_else(|_| {
            Err(ServerTimeout.because(match is_taken {
                true => "Timed Out".into(),
                false => format!("Timed Out: no spout took the request for `{function}`"),
            }))
        })
    }

    /// Offers a request until a spout takes it, and returns that spout with its node.
    async fn deliver(&self, function: &str, request: Invocation) -> (NodeId, u64) {
        let offer = PeerCall::Offer { function: function.into(), request };
        let (mut pause, longest_pause) = SEARCH_PAUSES;
        loop {
            let mut nodes = self.nodes_serving(function).await;
            fastrand::shuffle(&mut nodes);
            for node in nodes {
                match self.call(node, &offer).await.as_deref() {
                    Ok([spout]) => return (node, *spout),
                    _ => _ = self.routes.lock().remove(function),
                }
            }
            sleep(pause).await;
            pause = longest_pause.min(pause * 2);
        }
    }

    async fn nodes_serving(&self, function: &str) -> Vec<NodeId> {
        if let Some(route) = self.routes.lock().get(function).filter(|it| it.is_fresh()) {
            return route.nodes.clone();
        }
        let question = PeerCall::Spouts { function: function.into() };
        let probe = async |node| {
            let spouts = self.call(node, &question).await;
            spouts.is_ok_and(|spouts| !spouts.is_empty()).then_some(node)
        };
        let probes: Vec<_> = {
            let state = self.replicated.get();
            let is_up = |id: &NodeId| state.node(*id).is_some_and(|node| node.is_up());
            state.used_slots().into_keys().filter(is_up).map(probe).collect()
        };
        let answers: Vec<_> = stream::iter(probes).buffer_unordered(PROBES_AT_ONCE).collect().await;
        let nodes: Vec<_> = answers.into_iter().flatten().collect();
        let mut routes = self.routes.lock();
        routes.retain(|_, route| route.is_fresh());
        if !nodes.is_empty() {
            let route = Route { nodes: nodes.clone(), found_at: Instant::now() };
            routes.insert(function.into(), route);
        }
        nodes
    }

    /// A tree whose spout is gone is never failed, so its client would wait for the whole timeout.
    async fn until_lost(&self, node: NodeId, function: &str, spout: u64) {
        let question = PeerCall::Spouts { function: function.into() };
        let mut misses = 0;
        while misses < MAX_MISSES {
            sleep(WATCH_EVERY).await;
            let lives = self.call(node, &question).await.is_ok_and(|all| all.contains(&spout));
            misses = if lives { 0 } else { misses + 1 };
        }
    }

    async fn call(&self, node: NodeId, call: &PeerCall) -> anyhow::Result<Vec<u64>> {
        if node == self.peers.node() {
            return Ok(self.answer_peer(call.clone()).await);
        }
        let state = self.replicated.get();
        let record = state.node(node).ok_or_else(|| anyhow::anyhow!("there is no node {node}"))?;
        let peer = self.peers.locate(node, &record.info.address);
        self.peers.post(&peer, DRPC_PATH, call, OFFER_WAIT + PEER_TIMEOUT).await
    }

    pub async fn answer_peer(&self, call: PeerCall) -> Vec<u64> {
        match call {
            PeerCall::Spouts { function } => self.spouts.of(&function),
            PeerCall::Offer { function, request } => {
                Vec::from_iter(self.spouts.offer(&function, request).await)
            }
            PeerCall::Finish { id, outcome } => {
                if let Some(client) = self.waiting.lock().remove(&id) {
                    let _ = client.send(outcome);
                }
                Vec::new()
            }
        }
    }

    pub async fn serve_worker(&self, request: DrpcRequest) -> Result<Reply, StoreError> {
        Ok(match request {
            DrpcRequest::Execute { function, args } => {
                Reply::Executed { outcome: self.execute(&function, args, None).await }
            }
            DrpcRequest::Fetch { function, spout, has_room } => {
                check_size("a function's name", &function, MAX_FUNCTION_BYTES)
                    .map_err(|error| StoreError::Refused(error.message))?;
                Reply::Fetched { request: self.spouts.fetch(&function, spout, has_room).await }
            }
            DrpcRequest::Finish { id, outcome } => {
                self.finish(id, outcome).await;
                Reply::Done
            }
        })
    }

    /// The bolt that waits for this has other clients to answer, so an origin gets only two tries.
    async fn finish(&self, id: String, outcome: DrpcOutcome) {
        let origin = id.split_once('-').and_then(|(node, _)| u64::from_str_radix(node, 16).ok());
        let Some(origin) = origin.map(NodeId) else { return };
        let text = outcome.as_ref().unwrap_or_else(|error| &error.message);
        let outcome = check_size("the result", text, MAX_DRPC_BYTES).and(outcome);
        let call = PeerCall::Finish { id, outcome };
        let is_up = || self.replicated.get().node(origin).is_some_and(|node| node.is_up());
        if self.call(origin, &call).await.is_err()
            && is_up()
            && let Err(error) = self.call(origin, &call).await
        {
            tracing::debug!("cannot return a DRPC result to node {origin}: {error:#}");
        }
    }
}

fn check_size(what: &str, text: &str, limit: usize) -> Result<(), DrpcError> {
    let size = text.len();
    match size <= limit {
        true => Ok(()),
        false => {
            Err(FailedRequest.because(format!("{what} has {size} bytes, and the limit is {limit}")))
        }
    }
}
