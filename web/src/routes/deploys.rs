//! Routes about a topology's versions: whether one runs, the history, rollbacks and savepoints.

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::topology::Id;
use super::{Node, Reply};
use crate::api;
use crate::backend::{Answer, Question, Rollback};
use crate::error::ApiError;
use crate::extract::{Path, Query, flag};
use crate::fan_out::{ask_nodes, split_answers};
use crate::pages::{Snapshot, deploys};

/// Whether a topology's workers have started, or why they fail
#[utoipa::path(get, path = "/api/v1/topology/{id}/readiness", params(Id),
    responses((status = OK, body = api::Readiness)))]
pub async fn readiness(State(backend): Node, Path(Id { id }): Path<Id>) -> Reply<api::Readiness> {
    let snapshot = Snapshot::take(&*backend);
    let topology = snapshot.topology(&id)?;
    let answers = ask_nodes(&*backend, snapshot.hosts_of(topology), Question::Progress).await;
    let (answers, _) = split_answers(answers, "workers", |answer| match answer {
        Answer::Progress(progress) => Some(progress),
        _ => None,
    });
    let progress = answers.into_iter().flat_map(|(_, progress)| progress).collect();
    Ok(Json(deploys::readiness(&snapshot.state, topology, &progress)))
}

/// The versions that are kept of a running or a killed topology
#[utoipa::path(get, path = "/api/v1/topology/{id}/versions", params(Id),
    responses((status = OK, body = api::Versions)))]
pub async fn versions(State(backend): Node, Path(Id { id }): Path<Id>) -> Reply<api::Versions> {
    deploys::versions(&Snapshot::take(&*backend), &id).map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Target {
    /// The version to go back to. The default is the one that was replaced last.
    to: Option<u32>,
    /// Only says what the rollback would do.
    #[param(value_type = Option<bool>)]
    dry_run: Option<String>,
    /// Goes back even if some spout cannot send its records again.
    #[param(value_type = Option<bool>)]
    accept_loss: Option<String>,
}

/// Starts to restore the code, state and input position of an earlier version; the topology's row tells how that ends
#[utoipa::path(post, path = "/api/v1/topology/{id}/rollback", params(Id, Target),
    responses((status = OK, body = api::RollbackPlan)))]
pub async fn rollback(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
    Query(target): Query<Target>,
) -> Reply<api::RollbackPlan> {
    let rollback = Rollback {
        topology: id,
        to: target.to,
        accept_loss: flag("acceptLoss", target.accept_loss.as_deref())?,
        dry_run: flag("dryRun", target.dry_run.as_deref())?,
    };
    backend.roll_back(rollback).await.map(Json)
}

/// Pauses a topology for a checkpoint, and gives that with its code, as the file that a submit takes
#[utoipa::path(post, path = "/api/v1/topology/{id}/savepoint", params(Id),
    responses((status = OK, content_type = "application/x-tar")))]
pub async fn savepoint(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
) -> Result<Response, ApiError> {
    let headers = [
        (header::CONTENT_TYPE, "application/x-tar"),
        (header::CONTENT_DISPOSITION, "attachment; filename=storm-node.savepoint"),
    ];
    Ok((headers, backend.savepoint(id).await?).into_response())
}
