//! Routes that give a topology's live rates, and their past.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;

use super::openapi::INTERNAL;
use super::topology::{Id, component_of, spec_of};
use super::{Node, Reply};
use crate::api;
use crate::backend::{Answer, Question};
use crate::extract::{Path, Query};
use crate::fan_out::{ask_nodes, split_answers};
use crate::pages::{self, Snapshot, format};

/// A topology's components and streams, with their rates over the last ten seconds
#[utoipa::path(get, path = "/api/v1/topology/{id}/graph", tag = INTERNAL, params(Id),
    responses((status = OK, body = api::Graph)))]
pub async fn graph(State(backend): Node, Path(Id { id }): Path<Id>) -> Reply<api::Graph> {
    let snapshot = Snapshot::take(&*backend);
    let topology = snapshot.topology(&id)?;
    let nodes = snapshot.hosts_of(topology);
    let question = Question::Latest { topology_id: topology.id.clone() };
    let (spec, answers) =
        tokio::join!(spec_of(&*backend, topology), ask_nodes(&*backend, nodes, question));
    let (parts, incomplete) = split_answers(answers, "counts", |answer| match answer {
        Answer::Latest(part) => Some(part),
        _ => None,
    });
    let graph = pages::graph::graph(topology, &*spec?, &parts);
    Ok(Json(api::Graph { incomplete, stale: snapshot.stale(), ..graph }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Span {
    /// `600`, `10800`, `86400` or `:all-time`, the default. At most a day is kept.
    window: Option<String>,
    /// A component's id, for its history and not the whole topology's.
    component: Option<String>,
}

/// Throughput, latency, lag, checkpoints and memory over time
#[utoipa::path(get, path = "/api/v1/topology/{id}/history", tag = INTERNAL, params(Id, Span),
    responses((status = OK, body = api::History)))]
pub async fn history(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
    Query(Span { window, component }): Query<Span>,
) -> Reply<api::History> {
    let snapshot = Snapshot::take(&*backend);
    let topology = snapshot.topology(&id)?;
    component.as_deref().map(|it| component_of(topology, it)).transpose()?;
    let age_ms = snapshot.now_ms.saturating_sub(topology.submitted_ms);
    let scale = pages::history::scale(format::parse_window(window.as_deref())?, age_ms);
    // Every node is asked, since a node keeps the history of a worker that has moved away.
    let question = Question::History { topology_id: topology.id.clone(), component, scale };
    let answers = ask_nodes(&*backend, snapshot.nodes_up(), question).await;
    let (charts, incomplete) = split_answers(answers, "counts", |answer| match answer {
        Answer::History(chart) => Some(chart),
        _ => None,
    });
    let charts: Vec<_> = charts.into_iter().map(|(_, chart)| chart).collect();
    let points = pages::history::points(&charts, scale, snapshot.now_ms);
    Ok(Json(api::History { step_ms: scale.step_ms(), points, incomplete, stale: snapshot.stale() }))
}
