//! Routes that list, replay and drop a topology's dead letters.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use storm_topology::dead_letter::Action;
use utoipa::IntoParams;

use super::topology::Id;
use super::{Node, Reply};
use crate::api;
use crate::extract::{Path, Query};

const DEFAULT_LIMIT: u64 = 100;
const MAX_LIMIT: u64 = 10_000;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Page {
    /// How many of the oldest to pass over.
    offset: Option<u64>,
    /// The most to give: 100 by default, and up to 10,000. A page also ends at 8 MiB.
    limit: Option<u64>,
}

/// The rejected and late records that no bolt took, of a running or a killed topology
#[utoipa::path(get, path = "/api/v1/topology/{id}/dead-letters", params(Id, Page),
    responses((status = OK, body = api::DeadLetters)))]
pub async fn dead_letters(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
    Query(page): Query<Page>,
) -> Reply<api::DeadLetters> {
    let offset = page.offset.unwrap_or(0);
    let limit = page.limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT);
    backend.dead_letters(id, offset..offset.saturating_add(limit)).await.map(Json)
}

/// Feeds each dead letter once to the component that refused it, and waits until that is committed
#[utoipa::path(post, path = "/api/v1/topology/{id}/dead-letters/replay", params(Id),
    responses((status = OK, body = api::DeadLettersChanged)))]
pub async fn replay_dead_letters(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
) -> Reply<api::DeadLettersChanged> {
    backend.change_dead_letters(id, Action::Replay).await.map(Json)
}

/// Drops every dead letter
#[utoipa::path(post, path = "/api/v1/topology/{id}/dead-letters/clear", params(Id),
    responses((status = OK, body = api::DeadLettersChanged)))]
pub async fn clear_dead_letters(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
) -> Reply<api::DeadLettersChanged> {
    backend.change_dead_letters(id, Action::Clear).await.map(Json)
}
