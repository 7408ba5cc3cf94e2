//! The OpenAPI document: what holds for every route, around the routes' own entries.

use axum::Extension;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{ContentBuilder, Ref, RefOr, ResponseBuilder};

use crate::api::ErrorReply;

/// The tag of the routes that we do not promise to keep.
pub const INTERNAL: &str = "internal";
const TOKEN_RULES: &str = "Needed only if the node has a token, and then taken only over HTTPS or \
    from the node's own host. A missing or wrong one gets 401. The read-only one gets 403 for a \
    POST, and for any route that gives out records, logs or code.";

#[derive(OpenApi)]
#[openapi(
    info(title = "storm-node", description = "Storm UI's REST API, and more. Any node answers. \
        Later releases may add routes, fields, and values of those fields that name a kind or a \
        state, so a client should pass over what it does not know."),
    tags((name = INTERNAL, description = "For the dashboard and the command line. Any release may change these.")),
    components(schemas(ErrorReply))
)]
pub struct Outline;

#[derive(Clone)]
pub struct Document(Bytes);

impl Document {
    pub fn new(routes: utoipa::openapi::OpenApi) -> Self {
        Self(serde_json::to_vec(&finish(routes)).expect("the document is plain JSON").into())
    }
}

/// Says once for all routes what a failure looks like, and how to show a token.
fn finish(mut document: utoipa::openapi::OpenApi) -> utoipa::openapi::OpenApi {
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
            // OpenAPI 3.1 requires a description, which utoipa leaves out unless it is given one.
            if let Some(RefOr::T(success)) = operation.responses.responses.get_mut("200") {
                success.description = "Success".into();
            }
            operation.security = matches!(path.as_str(), "/healthz" | "/readyz").then(Vec::new);
            operation.responses.responses.insert("default".into(), failure.clone().into());
        }
    }
    document
}

/// This document
#[utoipa::path(get, path = "/api/v1/openapi.json", responses((status = OK, body = Object)))]
pub async fn openapi(Extension(Document(json)): Extension<Document>) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn every_route_parameter_and_type_is_described_and_the_internal_routes_say_so() {
        let document = json!(finish(crate::routes::documented().into_openapi()));
        let entries = |map: &Value| map.as_object().unwrap().clone();
        let mut internal = Vec::new();
        for (path, methods) in entries(&document["paths"]) {
            for route in entries(&methods).values() {
                assert!(route["summary"].is_string(), "{path}");
                for parameter in route["parameters"].as_array().into_iter().flatten() {
                    assert!(parameter["description"].is_string(), "{path}: {parameter}");
                }
                if route["tags"] == json!([INTERNAL]) {
                    internal.extend(path.rsplit('/').next().map(String::from));
                }
            }
        }
        internal.sort();
        assert_eq!(internal, ["definition", "executors", "graph", "history", "tap"]);
        for (name, schema) in entries(&document["components"]["schemas"]) {
            assert!(schema["description"].is_string(), "{name}");
        }
    }
}
