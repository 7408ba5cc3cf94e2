//! The only place where a node dials another.
//!
//! Every request names the cluster, the sender and the node that it is meant for, so an address
//! that has changed hands is never mistaken for the node that had it.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use dashmap::DashMap;
use futures_util::TryStreamExt;
use futures_util::future::{BoxFuture, join_all};
use reqwest::{Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use storm_topology::assignment::NodeId;

use super::rpc::{self, Call, Greeting};
use crate::address::Address;
use crate::node::storage::Download;
use crate::security::{self, ClusterToken, Dialer, Token};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
pub const HELLO_TIMEOUT: Duration = Duration::from_secs(1);

/// A node to dial. Its id is unknown only when the address comes from a flag.
#[derive(Debug, Clone, PartialEq)]
pub struct Peer {
    pub id: Option<NodeId>,
    pub address: String,
}

pub struct Peers {
    http: Dialer,
    /// This node's id, and the address that it advertises.
    node: NodeId,
    address: String,
    seeds: Vec<Address>,
    cluster: OnceLock<u64>,
    /// The recorded and the true address of nodes that have moved. Recording a move takes a
    /// quorum, which may need the very nodes that moved.
    moved: DashMap<NodeId, (String, String)>,
}

impl Peers {
    pub fn new(
        node: NodeId,
        address: String,
        seeds: Vec<Address>,
        token: Option<&ClusterToken>,
    ) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_max_idle_per_host(8)
            // A request that met the other node's closing of the connection would fail.
            .pool_idle_timeout(super::connections::IDLE_TIMEOUT / 2);
        let http = Dialer::new(token.cloned().map(Token::Full).as_ref(), http)
            .context("cannot set up the client for other nodes")?;
        Ok(Self { http, node, address, seeds, cluster: OnceLock::new(), moved: DashMap::new() })
    }

    pub fn node(&self) -> NodeId {
        self.node
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// This node, as others dial it.
    pub fn own(&self) -> Peer {
        Peer { id: Some(self.node), address: self.address.clone() }
    }

    /// The `--join` addresses, resolved: a name may stand for several nodes, none of which knows
    /// it.
    pub async fn seeds(&self) -> Vec<Peer> {
        let resolve = async |seed: String| {
            let found = tokio::time::timeout(HELLO_TIMEOUT, tokio::net::lookup_host(&seed)).await;
            let found: Vec<_> = found.ok().and_then(Result::ok).into_iter().flatten().collect();
            match found.len() {
                0 => vec![seed.clone()],
                _ => found.iter().map(ToString::to_string).collect(),
            }
        };
        let seeds = join_all(self.seeds.iter().map(|seed| resolve(seed.to_string()))).await;
        seeds.into_iter().flatten().map(|address| Peer { id: None, address }).collect()
    }

    pub fn set_cluster(&self, cluster: u64) {
        let _ = self.cluster.set(cluster);
    }

    /// The cluster's id is known before Raft has started, and on a node with history before
    /// it answers any call.
    pub fn cluster(&self) -> Option<u64> {
        self.cluster.get().copied()
    }

    /// Where to find a node whose address on record is `recorded`.
    pub fn locate(&self, id: NodeId, recorded: &str) -> Peer {
        self.moved.remove_if(&id, |_, (old, _)| old != recorded);
        let address = self.moved.get(&id).map_or_else(|| recorded.into(), |moved| moved.1.clone());
        Peer { id: Some(id), address }
    }

    /// Notes that a member is now at `address`, unless it still answers at the old one.
    pub async fn relocate(&self, id: NodeId, recorded: &str, address: &str) -> Result<(), String> {
        let known = self.locate(id, recorded);
        if known.address == address {
            return Ok(());
        }
        // This is not a `Hello`, since a greeting in return could set off this very check again.
        let there = self.call::<Greeting>(&known, &Call::Identify, HELLO_TIMEOUT / 2).await;
        if there.is_ok_and(|there| there.address != address) {
            return Err(format!(
                "node {id} is already running at {}, so the data folder of the node at {address} \
                 is a copy; start that node with a new one",
                known.address
            ));
        }
        self.moved.insert(id, (recorded.into(), address.into()));
        Ok(())
    }

    pub async fn hello(&self, peer: &Peer) -> anyhow::Result<Greeting> {
        self.call(peer, &Call::Hello { address: self.address.clone() }, HELLO_TIMEOUT).await
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        peer: &Peer,
        call: &Call,
        timeout: Duration,
    ) -> anyhow::Result<T> {
        self.post(peer, rpc::CALL_PATH, call, timeout).await
    }

    pub async fn post<T: DeserializeOwned>(
        &self,
        peer: &Peer,
        path: &str,
        body: &impl Serialize,
        timeout: Duration,
    ) -> anyhow::Result<T> {
        let request = self.request(Method::POST, peer, path).json(body).timeout(timeout);
        serde_json::from_slice(&read(send(request).await?).await?)
            .context("its answer is not that of a storm-node")
    }

    pub async fn post_bytes(
        &self,
        peer: &Peer,
        path: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<Vec<u8>> {
        read(send(self.request(Method::POST, peer, path).body(body)).await?).await
    }

    pub async fn get(&self, peer: &Peer, path: &str) -> anyhow::Result<Download> {
        let response = send(self.request(Method::GET, peer, path)).await?;
        Ok(Box::pin(response.bytes_stream().map_err(io::Error::other)))
    }

    fn request(&self, method: Method, peer: &Peer, path: &str) -> RequestBuilder {
        let mut request = self.http.request(method, &peer.address, path);
        for (name, id) in [
            (rpc::CLUSTER_HEADER, self.cluster.get().copied()),
            (rpc::FROM_HEADER, Some(self.node.0)),
            (rpc::TO_HEADER, peer.id.map(|id| id.0)),
        ] {
            if let Some(id) = id {
                request = request.header(name, format!("{id:016x}"));
            }
        }
        request
    }
}

impl storm_raft::Transport for Peers {
    fn call(
        &self,
        to: u64,
        address: &str,
        message: Vec<u8>,
        timeout: Duration,
    ) -> BoxFuture<'static, Result<Vec<u8>, String>> {
        let peer = self.locate(NodeId(to), address);
        let request = self.request(Method::POST, &peer, rpc::RAFT_PATH);
        let answer = async move { read(send(request.body(message).timeout(timeout)).await?).await };
        Box::pin(async move { answer.await.map_err(|error| format!("{error:#}")) })
    }
}

async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    let (client, request) = request.build_split();
    let request = request?;
    security::check_node(request.url()).await?;
    let response = client.execute(request).await;
    if let Some(why) = security::mismatch(&response) {
        bail!(why);
    }
    let response = response.map_err(root_cause)?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = read(response).await?;
    match serde_json::from_slice::<rpc::Failure>(&body) {
        Ok(failure) => bail!(failure.message),
        Err(_) => bail!("it answered {status}"),
    }
}

async fn read(mut response: Response) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(root_cause)? {
        if body.len() + chunk.len() > storm_raft::MAX_MESSAGE_BYTES {
            bail!("its answer is too large");
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Keeps the cause, such as a refused connection, and drops the layers of wrapping around it.
fn root_cause(error: reqwest::Error) -> anyhow::Error {
    if error.is_timeout() {
        return anyhow!("it did not answer in time");
    }
    anyhow!("{}", anyhow::Error::new(error).root_cause())
}
