//! Everything that a node serves: the API, and the routes that other nodes call.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::Body;
use axum::extract::{DefaultBodyLimit, FromRequestParts, Path, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use storm_topology::assignment::NodeId;

use super::rpc::{self, Call, Failure, Greeting, Placements};
use crate::address::Address;
use crate::node::Node;
use crate::node::api::{Api, STALE_READ};
use crate::node::readiness::Readiness;
use crate::node::storage::{BlobSet, HeldQuery, MAX_STORE_CALL_BYTES, Namespace};

pub fn all(node: &Arc<Node>) -> Router {
    let peers = Router::new()
        .route(rpc::CALL_PATH, post(call).layer(DefaultBodyLimit::max(rpc::MAX_CALL_BYTES)))
        .route(
            rpc::RAFT_PATH,
            post(raft).layer(DefaultBodyLimit::max(storm_raft::MAX_MESSAGE_BYTES)),
        )
        .route(rpc::STORE_PATH, post(store).layer(DefaultBodyLimit::max(MAX_STORE_CALL_BYTES)))
        .route(rpc::DRPC_PATH, post(drpc).layer(DefaultBodyLimit::max(rpc::MAX_DRPC_CALL_BYTES)))
        .route(&format!("{}/{{blob}}", rpc::BLOB_PATH), get(blob))
        .route(&format!("{}/{{lineage}}/{{file}}", rpc::CHECKPOINT_PATH), get(checkpoint_file))
        .with_state(node.clone());
    let api = storm_web::router(Arc::new(Api(node.clone())))
        .layer(from_fn_with_state(node.clone(), catch_up));
    let options = &node.options;
    // A `--join` name is often that of a service in front of all nodes, which clients use too.
    let names = [&options.listen, &options.advertise].into_iter().chain(&options.join);
    let names = names.map(|address| address.host.clone()).collect();
    let routes = api.merge(peers);
    match node.token.clone() {
        Some(token) => storm_web::guard(crate::security::require_token(routes, token), None),
        None => storm_web::guard(routes, Some(names)),
    }
}

/// Lets a request see every change that any node confirmed before it came.
async fn catch_up(State(node): State<Arc<Node>>, request: Request, next: Next) -> Response {
    let is_api = request.uri().path().starts_with("/api/");
    let readiness = node.readiness.borrow().clone();
    if (is_api || request.uri().path() == "/readyz")
        && matches!(readiness, Readiness::Healing(_))
        && let Err(message) = readiness.check()
    {
        return storm_web::ApiError::unavailable(message).into_response();
    }
    let is_stale = match node.cluster() {
        Some(cluster) => is_api && !cluster.try_catch_up().await,
        None => is_api,
    };
    let is_read = request.method() == Method::GET;
    STALE_READ.scope(is_stale && is_read, next.run(request)).await
}

struct Refusal(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (StatusCode::CONFLICT, Json(Failure { message: format!("{:#}", self.0) })).into_response()
    }
}

/// A node that means to call this one, or whichever has this address.
struct Caller {
    node: NodeId,
    same_cluster: bool,
}

/// A caller from this node's cluster.
struct Member;

impl FromRequestParts<Arc<Node>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        let id = |name| u64::from_str_radix(parts.headers.get(name)?.to_str().ok()?, 16).ok();
        let from = id(rpc::FROM_HEADER).context("this route is for other nodes")?;
        let theirs = id(rpc::CLUSTER_HEADER);
        let ours = node.peers.cluster();
        if id(rpc::TO_HEADER).is_some_and(|to| to != node.peers.node().0) {
            if let Some(theirs) = theirs.filter(|theirs| ours.is_some_and(|ours| ours != *theirs)) {
                node.foreign_calls.record(theirs, node.cluster());
            }
            return Err(anyhow::anyhow!("another node now has this address").into());
        }
        Ok(Self { node: NodeId(from), same_cluster: ours.is_some() && theirs == ours })
    }
}

impl FromRequestParts<Arc<Node>> for Member {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        Ok(Caller::from_request_parts(parts, node).await?.check_member().map(|()| Self)?)
    }
}

impl Caller {
    fn check_member(&self) -> anyhow::Result<()> {
        ensure!(self.same_cluster, "it is not in this node's cluster");
        Ok(())
    }
}

async fn raft(
    State(node): State<Arc<Node>>,
    _: Member,
    message: Bytes,
) -> Result<Vec<u8>, Refusal> {
    Ok(node.services()?.cluster.raft.handle(&message).await)
}

async fn store(
    State(node): State<Arc<Node>>,
    caller: Caller,
    requests: Bytes,
) -> Result<Vec<u8>, Refusal> {
    caller.check_member()?;
    let requests =
        postcard::from_bytes(&requests).context("this release does not know the call")?;
    let answers = node.services()?.replicator.serve_store(requests, caller.node).await;
    Ok(postcard::to_stdvec(&answers)?)
}

async fn drpc(
    State(node): State<Arc<Node>>,
    _: Member,
    call: Bytes,
) -> Result<Json<Vec<u64>>, Refusal> {
    let call = serde_json::from_slice(&call).context("this release does not know the call")?;
    Ok(Json(node.services()?.drpc.answer_peer(call).await))
}

async fn blob(
    State(node): State<Arc<Node>>,
    _: Member,
    Path(blob): Path<String>,
) -> Result<Body, Refusal> {
    let blob = blob.parse()?;
    let file = tokio::fs::File::open(node.blobs.bundles().path(blob)).await?;
    Ok(file_body(file))
}

async fn checkpoint_file(
    State(node): State<Arc<Node>>,
    _: Member,
    Path((lineage, file)): Path<(String, String)>,
) -> Result<Body, Refusal> {
    let lineage = node.blobs.find_lineage(&lineage).context("it has no such checkpoint")?;
    Ok(file_body(tokio::fs::File::open(lineage.blobs.path(file.parse()?)).await?))
}

pub fn file_body(file: tokio::fs::File) -> Body {
    Body::from_stream(tokio_util::io::ReaderStream::with_capacity(file, 256 << 10))
}

async fn call(
    State(node): State<Arc<Node>>,
    caller: Caller,
    call: Bytes,
) -> Result<Response, Refusal> {
    let call = serde_json::from_slice(&call).context("this release does not know the call")?;
    let check = |address: &str| address.parse::<Address>().map_err(anyhow::Error::msg);
    if !matches!(call, Call::Hello { .. } | Call::Identify | Call::FounderVote) {
        caller.check_member()?;
    }
    Ok(match call {
        Call::Hello { address } => {
            if let Some(cluster) = node.cluster().filter(|_| caller.same_cluster) {
                check(&address)?;
                // The leader tells a copied node so, when its heartbeat comes.
                let _ = cluster.note_address(caller.node, &address).await;
            }
            Json(greeting(&node)).into_response()
        }
        Call::Identify => Json(greeting(&node)).into_response(),
        Call::FounderVote => Json(node.bootstrap.vote_for(caller.node)).into_response(),
        Call::Heartbeat(request) => {
            check(&request.info.address)?;
            Json(node.services()?.leader.on_heartbeat(request).await?).into_response()
        }
        Call::Placements => {
            Json(Placements::of(&node.replicated.get(), caller.node)).into_response()
        }
        Call::HoldsBundle { blob, reverify } => {
            let query = HeldQuery::of_bundle(blob, reverify);
            let held = node.blobs.list_held(query).await.map_err(anyhow::Error::msg)?;
            Json(held.contains(&blob)).into_response()
        }
        Call::ListHeld { lineage, files, lease_secs, reverify } => {
            let namespace = Namespace::Lineage(lineage);
            let lease = Duration::from_secs(lease_secs);
            let query = HeldQuery { namespace, blobs: files, lease, reverify };
            Json(node.blobs.list_held(query).await.map_err(anyhow::Error::msg)?).into_response()
        }
        Call::StoreBundle { blob } => {
            let set = BlobSet::Bundle(blob);
            let stored = node.services()?.replicator.ensure_local(&set, Some(caller.node)).await;
            Json(stored.map_err(anyhow::Error::msg)?).into_response()
        }
        Call::StoreCheckpoint(checkpoint) => {
            let set = BlobSet::Checkpoint(checkpoint);
            let stored = node.services()?.replicator.ensure_local(&set, Some(caller.node)).await;
            Json(stored).into_response()
        }
        Call::Ask { question } => {
            Json(node.monitor.answer(question, node.cluster()).await).into_response()
        }
    })
}

fn greeting(node: &Node) -> Greeting {
    // A node that another cluster still counts as its own must draw nobody away from that one.
    let cluster = node.cluster().filter(|own| node.foreign_calls.check(own).is_ok());
    let leader = cluster.and_then(|cluster| cluster.leader());
    Greeting {
        node: node.peers.node(),
        address: node.peers.address().into(),
        cluster: node.peers.cluster(),
        leader: leader.and_then(|leader| Some((leader.id?, leader.address))),
    }
}
