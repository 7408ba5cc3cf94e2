//! Routes that list and delete the state of Trident's spouts.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use storm_scheduler::{Action, ClusterState, TridentState};
use utoipa::IntoParams;

use super::{Node, Reply};
use crate::api;
use crate::extract::Query;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Which {
    /// The spout's id, as it is listed.
    id: String,
}

/// The Trident spouts whose transactions the cluster remembers
#[utoipa::path(get, path = "/api/v1/trident", responses((status = OK, body = api::TridentSpouts)))]
pub async fn trident(State(backend): Node) -> Json<api::TridentSpouts> {
    Json(list(&backend.state()))
}

/// Deletes a Trident spout's state, so that it next starts at transaction 1. Lists what is left
#[utoipa::path(post, path = "/api/v1/trident/delete", params(Which),
    responses((status = OK, body = api::TridentSpouts)))]
pub async fn delete_trident(
    State(backend): Node,
    Query(Which { id }): Query<Which>,
) -> Reply<api::TridentSpouts> {
    backend.propose(Action::DeleteTrident { id }).await?;
    Ok(Json(list(&backend.state())))
}

fn list(state: &ClusterState) -> api::TridentSpouts {
    let describe = |(id, kept): (&str, &TridentState)| api::TridentSpout {
        id: id.into(),
        topology: kept.holder.name.clone(),
        in_use: state.trident_holder(kept).is_some(),
        txid: kept.entries.current_transaction(),
        bytes: kept.entries.bytes() as u64,
    };
    api::TridentSpouts { spouts: state.trident_states().map(describe).collect() }
}
