//! The routes. Each handler's attribute is both its route and its entry in the OpenAPI document.

mod cluster;
mod control;
mod dead_letters;
mod deploys;
mod doctor;
mod drpc;
mod logs;
mod metrics;
mod openapi;
mod state;
mod submit;
mod tap;
mod topology;
mod trident;
mod watch;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, Uri};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::{Extension, Json, Router};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::openapi::{Document, Outline};
pub(crate) use self::topology::spec_of;
use crate::api::STALE_HEADER;
use crate::backend::Backend;
use crate::error::ApiError;

type Node = State<Arc<dyn Backend>>;
type Reply<T> = Result<Json<T>, ApiError>;

/// Every route, and a fallback that answers as they do.
pub fn router(backend: Arc<dyn Backend>) -> Router {
    let (router, document) = documented().split_for_parts();
    router
        .merge(crate::dashboard::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(Extension(Document::new(document)))
        .layer(from_fn_with_state(backend.clone(), mark_stale))
        .with_state(backend)
}

fn documented() -> OpenApiRouter<Arc<dyn Backend>> {
    OpenApiRouter::with_openapi(Outline::openapi())
        .routes(routes!(openapi::openapi))
        .routes(routes!(cluster::healthz))
        .routes(routes!(cluster::readyz))
        .routes(routes!(metrics::metrics))
        .routes(routes!(cluster::cluster_configuration))
        .routes(routes!(cluster::cluster_summary))
        .routes(routes!(cluster::cluster_events))
        .routes(routes!(cluster::backup))
        .routes(routes!(cluster::nimbus_summary))
        .routes(routes!(cluster::supervisor_summary))
        .routes(routes!(cluster::supervisor))
        .routes(routes!(cluster::drain))
        .routes(routes!(cluster::undrain))
        .routes(routes!(cluster::remove))
        .routes(routes!(submit::submit))
        .routes(routes!(submit::update))
        .routes(routes!(submit::apply))
        .routes(routes!(deploys::readiness))
        .routes(routes!(deploys::versions))
        .routes(routes!(deploys::rollback))
        .routes(routes!(deploys::savepoint))
        .routes(routes!(topology::topology_summary))
        .routes(routes!(topology::topology))
        .routes(routes!(topology::topology_metrics))
        .routes(routes!(topology::component))
        .routes(routes!(topology::topology_workers))
        .routes(routes!(topology::executors))
        .routes(routes!(topology::definition))
        .routes(routes!(topology::lag))
        .routes(routes!(watch::graph))
        .routes(routes!(watch::history))
        .routes(routes!(tap::tap))
        .routes(routes!(state::state))
        .routes(routes!(dead_letters::dead_letters))
        .routes(routes!(dead_letters::replay_dead_letters))
        .routes(routes!(dead_letters::clear_dead_letters))
        .routes(routes!(doctor::topology_doctor))
        .routes(routes!(doctor::cluster_doctor))
        .routes(routes!(control::activate))
        .routes(routes!(control::deactivate))
        .routes(routes!(control::kill))
        .routes(routes!(control::kill_after))
        .routes(routes!(control::rebalance))
        .routes(routes!(control::rebalance_after))
        .routes(routes!(control::log_config, control::set_log_config))
        .routes(routes!(logs::logs))
        .routes(routes!(logs::log))
        .routes(routes!(trident::trident))
        .routes(routes!(trident::delete_trident))
        .routes(routes!(drpc::drpc))
        .routes(routes!(drpc::drpc_without_args, drpc::drpc_with_body))
}

async fn no_route(uri: Uri) -> ApiError {
    ApiError::not_found(format!(
        "there is no route {}; /api/v1/openapi.json lists them",
        uri.path()
    ))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, format!("{} does not take {method}", uri.path()))
}

async fn mark_stale(State(backend): Node, request: Request, next: Next) -> Response {
    let stale = request.method() != Method::POST && backend.view().leader.is_none();
    let mut response = next.run(request).await;
    if stale {
        response.headers_mut().insert(STALE_HEADER, HeaderValue::from_static("true"));
    }
    response
}
