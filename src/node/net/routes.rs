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
use tokio::task::block_in_place;

use super::rpc::{self, Call, Failure, Greeting};
use crate::address::Address;
use crate::node::Node;
use crate::node::api::{Api, STALE_READ};

pub fn all(node: &Arc<Node>) -> Router {
    let peers = Router::new()
        .route(rpc::CALL_PATH, post(call).layer(DefaultBodyLimit::max(rpc::MAX_CALL_BYTES)))
        .route(
            rpc::RAFT_PATH,
            post(raft).layer(DefaultBodyLimit::max(storm_raft::MAX_MESSAGE_BYTES)),
        )
        .route(&format!("{}/{{blob}}", rpc::BLOB_PATH), get(blob))
        .route(&format!("{}/{{lineage}}/{{file}}", rpc::CHECKPOINT_PATH), get(checkpoint_file))
        .with_state(node.clone());
    let api = storm_web::router(Arc::new(Api(node.clone())))
        .layer(from_fn_with_state(node.clone(), catch_up));
    let options = &node.options;
    // A `--join` name is often that of a service in front of all nodes, which clients use too.
    let names = [&options.listen, &options.advertise].into_iter().chain(&options.join);
    let (routes, names) = (api.merge(peers), names.map(|address| address.host.clone()).collect());
    match node.token.clone() {
        Some(token) => storm_web::guard(crate::security::require_token(routes, token), None),
        None => storm_web::guard(routes, Some(names)),
    }
}

/// Lets a request see every change that any node confirmed before it came.
async fn catch_up(State(node): State<Arc<Node>>, request: Request, next: Next) -> Response {
    let needs_state =
        request.uri().path().starts_with("/api/") || request.uri().path() == "/readyz";
    if needs_state && let Some(cause) = &*node.damage.lock() {
        let message = format!(
            "this node's Raft store is damaged ({cause}), and it heals once the other voters have \
             a quorum"
        );
        return storm_web::ApiError::unavailable(message).into_response();
    }
    let is_stale = request.uri().path().starts_with("/api/") && !node.read().await.1;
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
        let (theirs, ours) = (id(rpc::CLUSTER_HEADER), node.peers.cluster());
        if id(rpc::TO_HEADER).is_some_and(|to| to != node.id.0) {
            if let Some(theirs) = theirs.filter(|theirs| ours.is_some_and(|ours| ours != *theirs)) {
                node.note_claim(theirs);
            }
            return Err(anyhow::anyhow!("another node now has this address").into());
        }
        Ok(Self { node: NodeId(from), same_cluster: ours.is_some() && theirs == ours })
    }
}

impl FromRequestParts<Arc<Node>> for Member {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, node: &Arc<Node>) -> Result<Self, Refusal> {
        Ok(Caller::from_request_parts(parts, node).await?.member().map(|_| Self)?)
    }
}

impl Caller {
    fn member(&self) -> anyhow::Result<NodeId> {
        ensure!(self.same_cluster, "it is not in this node's cluster");
        Ok(self.node)
    }
}

async fn raft(
    State(node): State<Arc<Node>>,
    _: Member,
    message: Bytes,
) -> Result<Vec<u8>, Refusal> {
    Ok(node.raft()?.handle(&message).await)
}

async fn blob(
    State(node): State<Arc<Node>>,
    _: Member,
    Path(blob): Path<String>,
) -> Result<Body, Refusal> {
    let blob = blob.parse()?;
    let file = tokio::fs::File::open(node.blobs.path(blob)).await?;
    Ok(file_body(file))
}

async fn checkpoint_file(
    State(node): State<Arc<Node>>,
    _: Member,
    Path((lineage, file)): Path<(String, String)>,
) -> Result<Body, Refusal> {
    let shelf = node.shelves.find(&lineage).context("it has no such checkpoint")?;
    Ok(file_body(tokio::fs::File::open(shelf.blobs.path(file.parse()?)).await?))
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
    Ok(match call {
        Call::Hello { address } => {
            if caller.same_cluster {
                check(&address)?;
                // The leader tells a copied node so, when its heartbeat comes.
                let _ = node.note_address(caller.node, &address).await;
            }
            Json(node.greeting()).into_response()
        }
        Call::Identify => Json(node.greeting()).into_response(),
        Call::Pledge => {
            Json(node.peers.cluster().is_none() && node.pledge.give(caller.node)).into_response()
        }
        Call::Beat(beat) => {
            caller.member()?;
            check(&beat.info.address)?;
            Json(node.hear(beat).await?).into_response()
        }
        Call::Placements => {
            caller.member()?;
            Json(node.placements_of(caller.node)).into_response()
        }
        Call::Holds { blob } => {
            caller.member()?;
            Json(block_in_place(|| node.blobs.holds(blob))?).into_response()
        }
        Call::Store { blob } => {
            Json(node.obtain(blob, Some(caller.member()?)).await.map(drop)?).into_response()
        }
        Call::Which { lineage, files, lease_secs, doubt } => {
            caller.member()?;
            let held = node.which(&lineage, files, Duration::from_secs(lease_secs), doubt).await;
            Json(held.map_err(anyhow::Error::msg)?).into_response()
        }
        Call::Stock(stock) => {
            caller.member()?;
            Json(node.stock(&stock).await).into_response()
        }
        Call::Ask { question } => {
            caller.member()?;
            Json(node.answer(question).await).into_response()
        }
    })
}

impl Node {
    fn greeting(&self) -> Greeting {
        // A rival must draw nobody away from the cluster that claims it.
        let leader = self.leader().filter(|_| self.check_not_rival().is_ok());
        Greeting {
            node: self.id,
            address: self.address.clone(),
            cluster: self.peers.cluster(),
            leader: leader.and_then(|leader| Some((leader.id?, leader.address))),
        }
    }
}
