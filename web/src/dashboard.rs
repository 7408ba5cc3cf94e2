//! Serves the dashboard: the files of `web/assets`, which are part of the binary.
//!
//! They are the same on every cluster and say nothing about this one, so they need no token. All
//! that the page shows comes from the REST API.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hasher};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::error::ApiError;

static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// The content security policy. It allows only the node's own files, and no inline script or style,
/// text turned into markup, or framing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new().route("/", get(serve)).route("/assets/{*file}", get(serve))
}

/// Whether `path` is that of one of the dashboard's files.
pub fn is_dashboard_file(path: &str) -> bool {
    find(path).is_some()
}

fn find(path: &str) -> Option<(&'static str, &'static [u8])> {
    let path = if path == "/" { "/assets/index.html" } else { path };
    FILES.iter().copied().find(|(name, _)| *name == path)
}

async fn serve(uri: Uri, request: HeaderMap) -> Result<Response, ApiError> {
    let missing = || ApiError::not_found(format!("the dashboard has no file {}", uri.path()));
    let (name, embedded) = find(uri.path()).ok_or_else(missing)?;
    let content = edited(name).map_or(Cow::Borrowed(embedded), Cow::Owned);
    let mut hasher = DefaultHasher::new();
    hasher.write(&content);
    let tag = format!("\"{:x}\"", hasher.finish());
    let headers = [
        (header::CONTENT_TYPE, media_type(name)),
        // A browser asks again at each load, so that an upgrade never leaves old and new files
        // mixed.
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &tag),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::REFERRER_POLICY, "same-origin"),
    ];
    Ok(match request.get(header::IF_NONE_MATCH) {
        Some(known) if *known == *tag => (StatusCode::NOT_MODIFIED, headers).into_response(),
        _ => (headers, content).into_response(),
    })
}

/// A debug build prefers the source tree's copy, so that an edit shows at the next reload.
fn edited(name: &str) -> Option<Vec<u8>> {
    let read = || std::fs::read([env!("CARGO_MANIFEST_DIR"), name].concat()).ok();
    cfg!(debug_assertions).then(read).flatten()
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_binary_holds_the_files_of_the_source_tree_and_serves_no_other() {
        for (name, embedded) in FILES {
            let source = std::fs::read([env!("CARGO_MANIFEST_DIR"), name].concat()).unwrap();
            assert!(source == *embedded, "{name}");
        }
        assert!(is_dashboard_file("/") && is_dashboard_file("/assets/lib/dom.js"));
        for path in ["/assets/", "/assets/../Cargo.toml", "/assets/types.d.ts", "/api/v1"] {
            assert!(!is_dashboard_file(path), "{path}");
        }
    }
}
