//! Routes that say what is wrong.
//!
//! They ask only the nodes that run a topology: the past of a worker that has moved explains nothing.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, timeout_at};

use super::topology::{Id, spec_and_stats};
use super::{Node, Reply};
use crate::api;
use crate::extract::Path;
use crate::pages::Snapshot;
use crate::pages::doctor::Report;

/// How many topologies are examined at once, which bounds the counters that one request holds in
/// memory.
const EXAMINED_AT_ONCE: usize = 8;
/// How long the cluster's doctor may take. A silent node costs each of its topologies a timeout.
const ROUND_TIMEOUT: Duration = Duration::from_secs(15);

/// What is wrong with a topology, and what to do about it
#[utoipa::path(get, path = "/api/v1/topology/{id}/doctor", params(Id),
    responses((status = OK, body = api::Diagnosis)))]
pub async fn topology_doctor(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
) -> Reply<api::Diagnosis> {
    let snapshot = Snapshot::take(&*backend);
    let topology = snapshot.topology(&id)?;
    let (spec, parts) = spec_and_stats(&*backend, topology, snapshot.hosts_of(topology)).await;
    let mut report = Report::of_topology(&snapshot);
    report.examine(topology, spec, parts);
    Ok(Json(report.finish()))
}

/// What is wrong with the cluster and with each of its topologies
#[utoipa::path(get, path = "/api/v1/cluster/doctor",
    responses((status = OK, body = api::Diagnosis)))]
pub async fn cluster_doctor(State(backend): Node) -> Json<api::Diagnosis> {
    let snapshot = Snapshot::take(&*backend);
    let deadline = Instant::now() + ROUND_TIMEOUT;
    let mut asks = Vec::new();
    for topology in snapshot.state.topologies() {
        if !topology.status.is_killed() {
            let asked = spec_and_stats(&*backend, topology, snapshot.hosts_of(topology));
            asks.push(async move { (topology, asked.await) }.boxed());
        }
    }
    let mut report = Report::of_cluster(&snapshot);
    let mut left = asks.len();
    let mut answers = stream::iter(asks).buffer_unordered(EXAMINED_AT_ONCE);
    while let Ok(Some((topology, (spec, parts)))) = timeout_at(deadline, answers.next()).await {
        report.examine(topology, spec, parts);
        left -= 1;
    }
    if left > 0 {
        report.add_gap(format!("topologies that were not examined in time: {left}; ask by name"));
    }
    Json(report.finish())
}
