//! The route that Prometheus scrapes. A reply is made whole before it is sent, so a reader that
//! stalls holds up nothing but itself.

use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::Node;
use crate::backend::{Answer, Question};
use crate::error::ApiError;
use crate::extract::Query;
use crate::fan_out::{ask_nodes, split_answers};
use crate::pages::{self, Snapshot};
use crate::read_only;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Reach {
    /// `node`, the default, for a Prometheus that scrapes every node. `cluster` gives the series of
    /// all nodes that answer, for one that scrapes a single address.
    scope: Option<String>,
}

/// Metrics in Prometheus's text format
#[utoipa::path(get, path = "/metrics", params(Reach),
    responses((status = OK, body = String, content_type = "text/plain")))]
pub async fn metrics(
    State(backend): Node,
    Query(Reach { scope }): Query<Reach>,
) -> Result<Response, ApiError> {
    let is_for_all = match scope.as_deref() {
        None | Some("" | "node") => false,
        Some("cluster") => true,
        Some(other) => {
            return Err(ApiError::invalid(format!("`scope` is node or cluster, not {other:?}")));
        }
    };
    let snapshot = Snapshot::take(&*backend);
    let me = snapshot.view.node;
    let mut others = snapshot.nodes_up();
    others.retain(|node| is_for_all && node.id != me);
    let readings = |answer| match answer {
        Answer::Readings(readings) => Some(readings),
        _ => None,
    };
    // This node is asked by itself, since a node that has not joined is not in the state.
    let own =
        readings(read_only::ask(&*backend, me, Question::Readings).await?).map(|own| (me, own));
    let (others, _) =
        split_answers(ask_nodes(&*backend, others, Question::Readings).await, "", readings);
    let others = others.into_iter().map(|(node, readings)| (node.id, readings));
    let nodes: Vec<_> = own.into_iter().chain(others).collect();
    let with_cluster = snapshot.view.leader.is_some_and(|leader| is_for_all || leader == me);
    let text = pages::metrics::metrics(&snapshot, &nodes, with_cluster);
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], text).into_response())
}
