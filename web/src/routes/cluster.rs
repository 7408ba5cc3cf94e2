//! Routes about the cluster and its nodes.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use storm_scheduler::Action;
use storm_topology::assignment::NodeId;
use storm_topology::config::{Config, with_defaults};
use storm_topology::secrets::{Redactor, passwords};
use utoipa::IntoParams;

use super::{Node, Reply};
use crate::backend::{Answer, Backend, Question};
use crate::error::ApiError;
use crate::extract::{Path, Query};
use crate::fan_out::ask_nodes;
use crate::pages::{Snapshot, cluster};
use crate::{api, read_only};

/// Whether the node's process serves requests
#[utoipa::path(get, path = "/healthz", responses((status = OK, body = api::Health)))]
pub async fn healthz() -> Json<api::Health> {
    Json(api::Health { status: "ok".into() })
}

/// Whether the node has joined and knows a leader
#[utoipa::path(get, path = "/readyz", responses((status = OK, body = api::Health)))]
pub async fn readyz(State(backend): Node) -> Reply<api::Health> {
    backend.ready()?;
    let snapshot = Snapshot::take(&*backend);
    if snapshot.stale() {
        return Err(ApiError::unavailable("this node knows of no leader that has a quorum"));
    }
    if !snapshot.state.node(snapshot.view.node).is_some_and(|node| node.is_up()) {
        return Err(ApiError::unavailable("this node has not joined the cluster yet"));
    }
    Ok(healthz().await)
}

/// The answering node's settings, under Storm's keys
#[utoipa::path(get, path = "/api/v1/cluster/configuration", responses((status = OK, body = Object)))]
pub async fn cluster_configuration(State(backend): Node) -> Json<Config> {
    let mut config = with_defaults(backend.config());
    config.iter_mut().for_each(|(key, value)| passwords::mask(key, value, &Redactor::new()));
    Json(read_only::config(config))
}

/// Counts of nodes, slots, topologies and tasks
#[utoipa::path(get, path = "/api/v1/cluster/summary",
    responses((status = OK, body = api::ClusterSummary)))]
pub async fn cluster_summary(State(backend): Node) -> Json<api::ClusterSummary> {
    Json(cluster::summary(&Snapshot::take(&*backend)))
}

/// What has happened lately, and why
#[utoipa::path(get, path = "/api/v1/cluster/events",
    responses((status = OK, body = api::ClusterEvents)))]
pub async fn cluster_events(State(backend): Node) -> Json<api::ClusterEvents> {
    Json(cluster::events(&Snapshot::take(&*backend)))
}

/// The cluster's state and bundles, as the file that `storm-node restore` reads
#[utoipa::path(get, path = "/api/v1/cluster/backup",
    responses((status = OK, content_type = "application/octet-stream")))]
pub async fn backup(State(backend): Node) -> Result<Response, ApiError> {
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment; filename=storm-node.backup"),
    ];
    Ok((headers, backend.backup().await?).into_response())
}

/// Every node, with its role in Raft
#[utoipa::path(get, path = "/api/v1/nimbus/summary",
    responses((status = OK, body = api::NimbusSummary)))]
pub async fn nimbus_summary(State(backend): Node) -> Json<api::NimbusSummary> {
    Json(cluster::nimbuses(&Snapshot::take(&*backend)))
}

/// Every node, with its slots
#[utoipa::path(get, path = "/api/v1/supervisor/summary",
    responses((status = OK, body = api::SupervisorSummary)))]
pub async fn supervisor_summary(State(backend): Node) -> Json<api::SupervisorSummary> {
    Json(cluster::supervisor_summary(&Snapshot::take(&*backend)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct WhichNodes {
    /// A node's id.
    id: Option<String>,
    /// Without `id`: all the nodes on this host.
    host: Option<String>,
}

/// One node or one host, with its workers
#[utoipa::path(get, path = "/api/v1/supervisor", params(WhichNodes),
    responses((status = OK, body = api::SupervisorPage)))]
pub async fn supervisor(
    State(backend): Node,
    Query(which): Query<WhichNodes>,
) -> Reply<api::SupervisorPage> {
    let name = [which.id, which.host].into_iter().flatten().find(|name| !name.is_empty());
    let name = name.ok_or_else(|| ApiError::invalid("give `id` or `host` as a parameter"))?;
    let snapshot = Snapshot::take(&*backend);
    let nodes = snapshot.state.nodes_named(&name);
    if nodes.is_empty() {
        return Err(snapshot.unknown("node", &name));
    }
    let up = nodes.iter().copied().filter(|node| node.is_up()).collect();
    let answers = ask_nodes(&*backend, up, Question::Workers).await;
    let heard = answers.into_iter().filter_map(|(node, answer)| match answer {
        Ok(Answer::Workers(workers)) => Some((node.id, workers)),
        _ => None,
    });
    Ok(Json(cluster::supervisor_page(&snapshot, nodes, &heard.collect())))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct NodeName {
    /// A node's id, the start of it, its address or its host.
    node: String,
}

impl NodeName {
    fn id(&self, backend: &dyn Backend) -> Result<NodeId, ApiError> {
        Ok(Snapshot::take(backend).node(&self.node)?.id)
    }
}

/// Moves a node's workers away, and gives it no new ones
#[utoipa::path(post, path = "/api/v1/supervisor/{node}/drain", params(NodeName),
    responses((status = OK, body = api::NodeOperation)))]
pub async fn drain(State(backend): Node, Path(name): Path<NodeName>) -> Reply<api::NodeOperation> {
    let node = name.id(&*backend)?;
    backend.propose(Action::Drain { node, draining: true }).await?;
    done("drain", node)
}

/// Lets a drained node take workers again
#[utoipa::path(post, path = "/api/v1/supervisor/{node}/undrain", params(NodeName),
    responses((status = OK, body = api::NodeOperation)))]
pub async fn undrain(
    State(backend): Node,
    Path(name): Path<NodeName>,
) -> Reply<api::NodeOperation> {
    let node = name.id(&*backend)?;
    backend.propose(Action::Drain { node, draining: false }).await?;
    done("undrain", node)
}

/// Takes a lost or drained node out of the cluster for good
#[utoipa::path(post, path = "/api/v1/supervisor/{node}/remove", params(NodeName),
    responses((status = OK, body = api::NodeOperation)))]
pub async fn remove(State(backend): Node, Path(name): Path<NodeName>) -> Reply<api::NodeOperation> {
    let node = name.id(&*backend)?;
    backend.remove(node).await?;
    done("remove", node)
}

fn done(operation: &str, node: NodeId) -> Reply<api::NodeOperation> {
    Ok(Json(api::NodeOperation {
        supervisor_operation: operation.into(),
        supervisor_id: node.to_string(),
        status: "success".into(),
    }))
}
