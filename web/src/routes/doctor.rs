//! Routes that say what is wrong.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use futures_util::{FutureExt, StreamExt, stream};
use storm_scheduler::stats::Part;
use storm_scheduler::{Status, Topology};
use storm_topology::spec::TopologySpec;
use tokio::time::{Instant, timeout_at};

use super::topology::{Id, spec_of};
use super::{Node, Reply};
use crate::api;
use crate::backend::{Answer, Backend, Question};
use crate::error::ApiError;
use crate::extract::Path;
use crate::pages::Snapshot;
use crate::pages::doctor::Report;
use crate::survey::survey;

/// Bounds the counters that one request holds in memory.
const EXAMINED_AT_ONCE: usize = 8;
/// A silent node costs each of its topologies a survey's timeout. The reply waits for only so many.
const ROUND_TIMEOUT: Duration = Duration::from_secs(15);

/// What is wrong with a topology, and what to do about it
#[utoipa::path(get, path = "/api/v1/topology/{id}/doctor", params(Id),
    responses((status = OK, body = api::Diagnosis)))]
pub async fn topology_doctor(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
) -> Reply<api::Diagnosis> {
    let snapshot = Snapshot::take(&*backend);
    let (topology, spec, parts) = gather(&*backend, &snapshot, snapshot.topology(&id)?).await;
    let mut report = Report::of_topology(&snapshot);
    report.examine(topology, spec, parts);
    Ok(Json(report.finish()))
}

/// What is wrong with the cluster and with each of its topologies
#[utoipa::path(get, path = "/api/v1/cluster/doctor",
    responses((status = OK, body = api::Diagnosis)))]
pub async fn cluster_doctor(State(backend): Node) -> Json<api::Diagnosis> {
    let (snapshot, deadline) = (Snapshot::take(&*backend), Instant::now() + ROUND_TIMEOUT);
    let mut asks = Vec::new();
    for topology in snapshot.state.topologies() {
        if !matches!(topology.status, Status::Killed(_) | Status::Draining(_)) {
            asks.push(gather(&*backend, &snapshot, topology).boxed());
        }
    }
    let (mut report, mut left) = (Report::of_cluster(&snapshot), asks.len());
    let mut answers = stream::iter(asks).buffer_unordered(EXAMINED_AT_ONCE);
    while let Ok(Some((topology, spec, parts))) = timeout_at(deadline, answers.next()).await {
        report.examine(topology, spec, parts);
        left -= 1;
    }
    if left > 0 {
        report.lacks(format!("topologies that were not examined in time: {left}; ask by name"));
    }
    Json(report.finish())
}

type Parts<'a> = Vec<(&'a storm_scheduler::Node, Result<Part, ApiError>)>;

/// Asks only the nodes that run its workers: the past of one that has moved explains nothing.
async fn gather<'a>(
    backend: &dyn Backend,
    snapshot: &'a Snapshot,
    topology: &'a Topology,
) -> (&'a Topology, Result<Arc<TopologySpec>, ApiError>, Parts<'a>) {
    let mut nodes = snapshot.nodes_up();
    nodes.retain(|node| topology.placed().any(|(_, slot, _)| slot.node == node.id));
    let question = Question::Stats { topology_id: topology.id.clone() };
    let (spec, answers) =
        tokio::join!(spec_of(backend, topology), survey(backend, nodes, question));
    let parts = answers.into_iter().map(|(node, answer)| match answer {
        Ok(Answer::Stats(part)) => (node, Ok(part)),
        Ok(_) => (node, Err(ApiError::internal("it answered another question"))),
        Err(error) => (node, Err(error)),
    });
    (topology, spec, parts.collect())
}
