//! The routes. Each handler's attribute is both its route and its entry in the OpenAPI document.

mod cluster;
mod control;
mod doctor;
mod logs;
mod metrics;
mod submit;
mod tap;
mod topology;
mod watch;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use bytes::Bytes;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, RefOr, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::api::{ErrorReply, STALE_HEADER};
use crate::backend::Backend;
use crate::error::ApiError;

type Node = State<Arc<dyn Backend>>;
type Reply<T> = Result<Json<T>, ApiError>;

const TOKEN_RULES: &str = "Needed only if the node has a token, and then taken only over HTTPS or \
    from the node's own host. A missing or wrong one gets 401. The read-only one gets 403 for a \
    POST, a backup or a tap.";

#[derive(OpenApi)]
#[openapi(
    info(title = "storm-node", description = "Storm UI's REST API, and more. Any node answers."),
    components(schemas(ErrorReply))
)]
struct Outline;

#[derive(Clone)]
struct Document(Bytes);

/// Every route, and a fallback that answers as they do.
pub fn router(backend: Arc<dyn Backend>) -> Router {
    let (router, document) = OpenApiRouter::with_openapi(Outline::openapi())
        .routes(routes!(openapi))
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
        .routes(routes!(topology::topology_summary))
        .routes(routes!(topology::topology))
        .routes(routes!(topology::topology_metrics))
        .routes(routes!(topology::component))
        .routes(routes!(topology::topology_workers))
        .routes(routes!(topology::lag))
        .routes(routes!(watch::graph))
        .routes(routes!(watch::history))
        .routes(routes!(tap::tap))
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
        .split_for_parts();
    router
        .merge(crate::dashboard::routes())
        .fallback(no_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(Extension(Document(finish(document))))
        .layer(from_fn_with_state(backend.clone(), mark_stale))
        .with_state(backend)
}

/// Says once for all routes what a failure looks like, and how to show a token.
fn finish(mut document: utoipa::openapi::OpenApi) -> Bytes {
    let body = ContentBuilder::new().schema(Some(Ref::from_schema_name("ErrorReply"))).build();
    let failure = ResponseBuilder::new().description("A failure").content("application/json", body);
    let failure = failure.build();
    let mut ways = Vec::new();
    for (name, scheme, about) in [
        ("bearer", HttpAuthScheme::Bearer, TOKEN_RULES),
        ("basic", HttpAuthScheme::Basic, "The same token, as the password of any user."),
    ] {
        let http = Http::builder().scheme(scheme).description(Some(about)).build();
        let components = document.components.get_or_insert_default();
        components.add_security_scheme(name, SecurityScheme::Http(http));
        ways.push(SecurityRequirement::new(name, [""; 0]));
    }
    document.security = Some(ways);
    for (path, item) in &mut document.paths.paths {
        for operation in [&mut item.get, &mut item.post].into_iter().flatten() {
            operation.tags = None;
            // OpenAPI 3.1 requires a description, which utoipa leaves out unless it is given one.
            if let Some(RefOr::T(success)) = operation.responses.responses.get_mut("200") {
                success.description = "Success".into();
            }
            operation.security = matches!(path.as_str(), "/healthz" | "/readyz").then(Vec::new);
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
    }
    serde_json::to_vec(&document).expect("the document is plain JSON").into()
}

/// This document
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = OK, body = Object)))]
async fn openapi(Extension(Document(json)): Extension<Document>) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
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
