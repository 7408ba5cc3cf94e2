//! Routes that change a running topology.
//!
//! Names are resolved as the change is applied, not here, where the state may lag behind.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use serde::Deserialize;
use storm_scheduler::{Action, LevelChange, Rebalance, Topology};
use utoipa::IntoParams;

use super::topology::{Id, spec_of};
use super::{Node, Reply};
use crate::api;
use crate::backend::Backend;
use crate::error::ApiError;
use crate::extract::{Path, json};
use crate::pages::Snapshot;

/// What a worker logs at unless it is told otherwise.
const USUAL_LEVEL: &str = "INFO";

type Done = Reply<api::TopologyOperation>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct IdAndWait {
    /// A topology's id or name.
    id: String,
    /// How many seconds tuples in flight get to complete, once the spouts have stopped.
    #[param(value_type = u32)]
    wait: String,
}

impl IdAndWait {
    fn secs(&self) -> Result<u32, ApiError> {
        let wrong = |_| format!("the wait is a whole number of seconds, not {:?}", self.wait);
        self.wait.parse().map_err(wrong).map_err(ApiError::invalid)
    }
}

/// Lets the spouts emit
#[utoipa::path(post, path = "/api/v1/topology/{id}/activate", params(Id),
    responses((status = OK, body = api::TopologyOperation)))]
pub async fn activate(State(backend): Node, Path(Id { id }): Path<Id>) -> Done {
    operate(&*backend, "activate", Action::Activate { topology: id }).await
}

/// Stops the spouts
#[utoipa::path(post, path = "/api/v1/topology/{id}/deactivate", params(Id),
    responses((status = OK, body = api::TopologyOperation)))]
pub async fn deactivate(State(backend): Node, Path(Id { id }): Path<Id>) -> Done {
    operate(&*backend, "deactivate", Action::Deactivate { topology: id }).await
}

/// Kills a topology, with its message timeout as the wait
#[utoipa::path(post, path = "/api/v1/topology/{id}/kill", params(Id),
    responses((status = OK, body = api::TopologyOperation)))]
pub async fn kill(State(backend): Node, Path(Id { id }): Path<Id>) -> Done {
    operate(&*backend, "kill", Action::Kill { topology: id, wait_secs: None }).await
}

/// Stops the spouts, waits, drains the workers and removes the topology
#[utoipa::path(post, path = "/api/v1/topology/{id}/kill/{wait}", params(IdAndWait),
    responses((status = OK, body = api::TopologyOperation)))]
pub async fn kill_after(State(backend): Node, Path(path): Path<IdAndWait>) -> Done {
    let wait_secs = Some(path.secs()?);
    operate(&*backend, "kill", Action::Kill { topology: path.id, wait_secs }).await
}

/// Rebalances a topology after a checkpoint or, if it keeps nothing, after its message timeout
#[utoipa::path(post, path = "/api/v1/topology/{id}/rebalance", params(Id),
    request_body = Option<api::RebalanceRequest>,
    responses((status = OK, body = api::TopologyOperation)))]
pub async fn rebalance(State(backend): Node, Path(Id { id }): Path<Id>, body: Body) -> Done {
    start_rebalance(&*backend, id, None, body).await
}

/// Stops the spouts, waits, changes worker and executor counts, and evens the load
#[utoipa::path(post, path = "/api/v1/topology/{id}/rebalance/{wait}", params(IdAndWait),
    request_body = Option<api::RebalanceRequest>,
    responses((status = OK, body = api::TopologyOperation)))]
pub async fn rebalance_after(
    State(backend): Node,
    Path(path): Path<IdAndWait>,
    body: Body,
) -> Done {
    let wait_secs = Some(path.secs()?);
    start_rebalance(&*backend, path.id, wait_secs, body).await
}

async fn start_rebalance(
    backend: &dyn Backend,
    mut topology: String,
    wait_secs: Option<u32>,
    body: Body,
) -> Done {
    let options = json::<api::RebalanceRequest>(body).await?.unwrap_or_default().rebalance_options;
    let change = Rebalance { workers: options.num_workers, executors: options.executors };
    if !change.executors.is_empty() {
        let snapshot = Snapshot::take(backend);
        let found = snapshot.topology(&topology)?;
        let mut spec = std::sync::Arc::unwrap_or_clone(spec_of(backend, found).await?);
        let layout = found.definition.rebalanced(&change).layout;
        for component in &mut spec.components {
            if let Some(laid) = layout.component(&component.id) {
                let tasks = laid.tasks.count();
                component.parallelism = laid.executor_count.clamp(1, tasks);
                component.tasks = Some(tasks)
                    .filter(|&tasks| tasks != component.parallelism || component.tasks.is_some());
            }
        }
        let problems = backend.check(&spec, found.definition.platform.is_some());
        if problems.has_errors() {
            return Err(ApiError::invalid(problems));
        }
        // What was checked is this topology, not a later one of the same name.
        topology.clone_from(&found.id);
    }
    operate(backend, "rebalance", Action::Rebalance { topology, wait_secs, change }).await
}

async fn operate(backend: &dyn Backend, operation: &str, action: Action) -> Done {
    Ok(Json(api::TopologyOperation {
        topology_operation: operation.into(),
        topology_id: backend.propose(action).await?.topology_id.unwrap_or_default(),
        status: "success".into(),
    }))
}

/// The log levels that are set on a topology
#[utoipa::path(get, path = "/api/v1/topology/{id}/logconfig", params(Id),
    responses((status = OK, body = api::LogConfig)))]
pub async fn log_config(State(backend): Node, Path(Id { id }): Path<Id>) -> Reply<api::LogConfig> {
    Ok(Json(levels(Snapshot::take(&*backend).topology(&id)?)))
}

/// Sets or resets the named loggers' levels, and leaves the others
#[utoipa::path(post, path = "/api/v1/topology/{id}/logconfig", params(Id),
    request_body = api::LogConfig, responses((status = OK, body = api::LogConfig)))]
pub async fn set_log_config(
    State(backend): Node,
    Path(Id { id }): Path<Id>,
    body: Body,
) -> Reply<api::LogConfig> {
    let request: Option<api::LogConfig> = json(body).await?;
    let request = request.ok_or_else(|| ApiError::invalid("the body needs `namedLoggerLevels`"))?;
    let changes = request.named_logger_levels.into_iter().map(|(logger, wanted)| {
        let change = |level| LevelChange { level, timeout_secs: wanted.timeout };
        (logger, wanted.target_level.map(change))
    });
    backend
        .propose(Action::SetLogLevels { topology: id.clone(), levels: changes.collect() })
        .await?;
    log_config(State(backend), Path(Id { id })).await
}

fn levels(topology: &Topology) -> api::LogConfig {
    let levels = topology.log_levels.iter().map(|(logger, set)| {
        let level = api::LoggerLevel {
            target_level: Some(set.level.clone()),
            reset_level: USUAL_LEVEL.into(),
            timeout: set.timeout.map_or(0, |timer| timer.secs),
            timeout_epoch: set.timeout.map_or(0, |timer| timer.ends_ms()),
        };
        (logger.clone(), level)
    });
    api::LogConfig { named_logger_levels: levels.collect() }
}
