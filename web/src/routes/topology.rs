//! Routes that read topologies.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::json;
use storm_scheduler::Topology;
use storm_scheduler::stats::Part;
use storm_topology::layout::ComponentLayout;
use storm_topology::problem::suggest;
use storm_topology::secrets::passwords;
use storm_topology::spec::TopologySpec;
use utoipa::IntoParams;

use super::openapi::INTERNAL;
use super::{Node, Reply};
use crate::backend::{Answer, Backend, Question};
use crate::error::ApiError;
use crate::extract::{Path, Query, flag};
use crate::fan_out::{Answers, ask_nodes, split_answers};
use crate::pages::topology::{Merged, summary};
use crate::pages::{Snapshot, format};
use crate::{api, read_only};

/// How long a page waits for a spec, which a node may have to fetch with the bundle.
const SPEC_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Id {
    /// A topology's id or name.
    pub id: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Scope {
    /// `600`, `10800`, `86400` or `:all-time`, the default.
    window: Option<String>,
    /// Whether to count system streams, such as ticks.
    #[param(value_type = Option<bool>)]
    sys: Option<String>,
}

/// Every topology
#[utoipa::path(get, path = "/api/v1/topology/summary",
    responses((status = OK, body = api::TopologySummary)))]
pub async fn topology_summary(State(backend): Node) -> Json<api::TopologySummary> {
    Json(summary(&Snapshot::take(&*backend)))
}

/// A topology's workers, counters, errors and events
#[utoipa::path(get, path = "/api/v1/topology/{id}", params(Id, Scope),
    responses((status = OK, body = api::TopologyPage)))]
pub async fn topology(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
    Query(scope): Query<Scope>,
) -> Reply<api::TopologyPage> {
    let snapshot = Snapshot::take(&*backend);
    let mut page = gather(&*backend, &snapshot, snapshot.topology(&id)?, scope).await?.page();
    page.configuration = read_only::config(page.configuration);
    Ok(Json(page))
}

/// The same as the topology's page, as in Storm
#[utoipa::path(get, path = "/api/v1/topology/{id}/metrics", params(Id, Scope),
    responses((status = OK, body = api::TopologyPage)))]
pub async fn topology_metrics(
    node: Node,
    id: Path<Id>,
    scope: Query<Scope>,
) -> Reply<api::TopologyPage> {
    topology(node, id, scope).await
}

/// A spout's or bolt's streams, executors and errors
#[utoipa::path(get, path = "/api/v1/topology/{id}/component/{component}",
    params(Id, ("component" = String, Path, description = "A spout's or a bolt's id"), Scope),
    responses((status = OK, body = api::ComponentPage)))]
pub async fn component(
    State(backend): Node,
    Path((id, component)): Path<(String, String)>,
    Query(scope): Query<Scope>,
) -> Reply<api::ComponentPage> {
    let snapshot = Snapshot::take(&*backend);
    let found = snapshot.topology(&id)?;
    let layout = component_of(found, &component)?;
    let mut page = gather(&*backend, &snapshot, found, scope).await?.component_page(layout);
    if read_only::applies() {
        // Hidden keys all read alike, so their shares would pass for that of one key.
        page.hot_keys.clear();
    }
    Ok(Json(page))
}

/// Each executor's figures, by window and stream
#[utoipa::path(get, path = "/api/v1/topology/{id}/executors", tag = INTERNAL, params(Id),
    responses((status = OK, body = api::Executors)))]
pub async fn executors(State(backend): Node, Path(Id { id }): Path<Id>) -> Reply<api::Executors> {
    let snapshot = Snapshot::take(&*backend);
    let scope = Scope { window: None, sys: Some("true".into()) };
    Ok(Json(gather(&*backend, &snapshot, snapshot.topology(&id)?, scope).await?.executor_streams()))
}

/// A topology's components, as they were submitted
#[utoipa::path(get, path = "/api/v1/topology/{id}/definition", tag = INTERNAL, params(Id),
    responses((status = OK, body = api::TopologyDefinition)))]
pub async fn definition(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
) -> Reply<api::TopologyDefinition> {
    let snapshot = Snapshot::take(&*backend);
    let topology = snapshot.topology(&id)?;
    let spec = passwords::masked(&*spec_of(&*backend, topology).await?);
    Ok(Json(api::TopologyDefinition {
        components: spec.components.iter().map(|component| json!(component)).collect(),
        storm_topology: backend.storm_topology(topology).await?,
    }))
}

/// Where a topology's workers listen
#[utoipa::path(get, path = "/api/v1/topology-workers/{id}", params(Id),
    responses((status = OK, body = api::TopologyWorkers)))]
pub async fn topology_workers(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
) -> Reply<api::TopologyWorkers> {
    let snapshot = Snapshot::take(&*backend);
    let places = snapshot.topology(&id)?.placed().filter_map(|(_, slot, _)| {
        let host = snapshot.state.node(slot.node)?.info.host().into();
        Some(api::HostPort { host, port: slot.port })
    });
    Ok(Json(api::TopologyWorkers { host_port_list: places.collect() }))
}

/// How far each Kafka spout is behind, by partition
#[utoipa::path(get, path = "/api/v1/topology/{id}/lag", params(Id),
    responses((status = OK, body = BTreeMap<String, api::SpoutLag>)))]
pub async fn lag(node: Node, id: Path<Id>) -> Reply<BTreeMap<String, api::SpoutLag>> {
    let scope = Query(Scope { window: None, sys: None });
    Ok(Json(topology(node, id, scope).await?.lag()))
}

/// Asks every node that is up, since one keeps the counts of a worker that has moved away.
async fn gather<'a>(
    backend: &dyn Backend,
    snapshot: &'a Snapshot,
    wanted: &'a Topology,
    scope: Scope,
) -> Result<Merged<'a>, ApiError> {
    let window = format::parse_window(scope.window.as_deref())?;
    let system_streams = flag("sys", scope.sys.as_deref())?;
    let (spec, parts) = spec_and_stats(backend, wanted, snapshot.nodes_up()).await;
    Ok(Merged::new(snapshot, wanted, spec, parts, window, system_streams))
}

pub async fn spec_and_stats<'a>(
    backend: &dyn Backend,
    of: &Topology,
    nodes: Vec<&'a storm_scheduler::Node>,
) -> (Result<Arc<TopologySpec>, ApiError>, Answers<'a, Part>) {
    let question = Question::Stats { topology_id: of.id.clone() };
    let (spec, answers) = tokio::join!(spec_of(backend, of), ask_nodes(backend, nodes, question));
    (spec, split_answers(answers, "counts", Answer::into_stats))
}

pub fn component_of<'a>(topology: &'a Topology, id: &str) -> Result<&'a ComponentLayout, ApiError> {
    let name = &topology.definition.name;
    let layout = &topology.definition.layout;
    layout.component(id).ok_or_else(|| {
        let hint = suggest(id, &layout.components.iter().map(|it| &it.id).collect::<Vec<_>>());
        ApiError::not_found(format!("topology `{name}` has no component `{id}`; {hint}"))
    })
}

pub async fn spec_of(backend: &dyn Backend, of: &Topology) -> Result<Arc<TopologySpec>, ApiError> {
    let late = |_| ApiError::unavailable("this node is still fetching the topology's bundle");
    tokio::time::timeout(SPEC_TIMEOUT, backend.spec(of)).await.map_err(late)?
}
