//! The routes of Storm's DRPC server, with its statuses and its names for errors.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use storm_topology::service::{DrpcError, DrpcErrorKind, MAX_DRPC_BYTES};
use utoipa::IntoParams;

use super::Node;
use crate::backend::Backend;
use crate::error::ApiError;
use crate::extract::{self, Path, Query};

const FUNCTION: &str = "The name that a DRPC spout or `newDRPCStream` was given.";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Options {
    /// How many seconds to wait, if that is less than the node's `drpc.request.timeout.secs`.
    timeout: Option<u32>,
}

impl<S: Send + Sync> FromRequestParts<S> for Options {
    type Rejection = ApiError;

    /// A GET runs a topology's code here, and a browser sends no `Origin` with one for an image.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let site = parts.headers.get("sec-fetch-site");
        if site.is_some_and(|site| site != "same-origin" && site != "none") {
            let cause = "a web page from another site may not call this node's functions";
            return Err(ApiError::new(StatusCode::FORBIDDEN, cause));
        }
        Ok(Query::from_request_parts(parts, state).await?.0)
    }
}

/// Calls a DRPC function with the body as its argument
#[utoipa::path(post, path = "/drpc/{function}",
    params(("function" = String, Path, description = FUNCTION), Options),
    request_body(content = String, content_type = "text/plain"),
    responses((status = OK, body = String, content_type = "text/plain")))]
pub async fn drpc_with_body(
    State(backend): Node,
    Path(function): Path<String>,
    options: Options,
    body: Body,
) -> Result<Response, ApiError> {
    let args = String::from_utf8(extract::whole(body, MAX_DRPC_BYTES).await?.into());
    let args = args.map_err(|_| ApiError::invalid("the body is not UTF-8 text"))?;
    Ok(execute(&*backend, function, args, options).await)
}

/// Calls a DRPC function with an empty argument
#[utoipa::path(get, path = "/drpc/{function}",
    params(("function" = String, Path, description = FUNCTION), Options),
    responses((status = OK, body = String, content_type = "text/plain")))]
pub async fn drpc_without_args(
    State(backend): Node,
    Path(function): Path<String>,
    options: Options,
) -> Response {
    execute(&*backend, function, String::new(), options).await
}

/// Calls a DRPC function
#[utoipa::path(get, path = "/drpc/{function}/{args}",
    params(("function" = String, Path, description = FUNCTION),
        ("args" = String, Path, description = "Its argument."), Options),
    responses((status = OK, body = String, content_type = "text/plain")))]
pub async fn drpc(
    State(backend): Node,
    Path((function, args)): Path<(String, String)>,
    options: Options,
) -> Response {
    execute(&*backend, function, args, options).await
}

async fn execute(
    backend: &dyn Backend,
    function: String,
    args: String,
    options: Options,
) -> Response {
    let patience = options.timeout.map(|secs| Duration::from_secs(secs.into()));
    let DrpcError { kind, message } = match backend.drpc(function, args, patience).await {
        Ok(result) => return result.into_response(),
        Err(error) => error,
    };
    let status = match kind {
        DrpcErrorKind::FailedRequest => StatusCode::BAD_REQUEST,
        DrpcErrorKind::ServerTimeout => StatusCode::GATEWAY_TIMEOUT,
        DrpcErrorKind::ServerShutdown => StatusCode::SERVICE_UNAVAILABLE,
        DrpcErrorKind::InternalError => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (status, Json(json!({ "error": kind, "errorMessage": message }))).into_response()
}
