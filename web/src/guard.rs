//! Keeps web pages of other sites from driving a node through a user's browser.
//!
//! A page can send requests to any address, but its browser then says where it is from in
//! `Origin`. A page can also point its own DNS name at the node, but that name then shows in
//! `Host`. Clients that are not browsers send no `Origin`, and pass.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;

use crate::error::ApiError;

/// Wraps every route. `names` are the node's host names: `localhost` and IP addresses always pass.
/// A node with a token gives none, and goes by any: a browser keeps no token for a page's own name.
pub fn guard(router: Router, names: Option<Vec<String>>) -> Router {
    router.layer(from_fn_with_state(names.map(Arc::from), admit))
}

async fn admit(
    State(names): State<Option<Arc<[String]>>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    // Probes come under whatever name a load balancer likes, and learn nothing.
    if !matches!(request.uri().path(), "/healthz" | "/readyz") {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or(""));
        let host = text(header::HOST).or(request.uri().authority().map(Authority::as_str));
        check(names.as_deref(), host, text(header::ORIGIN))
            .map_err(|cause| ApiError::new(StatusCode::FORBIDDEN, cause))?;
    }
    let mut response = next.run(request).await;
    let no_sniffing = HeaderValue::from_static("nosniff");
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, no_sniffing);
    Ok(response)
}

fn check(names: Option<&[String]>, host: Option<&str>, origin: Option<&str>) -> Result<(), String> {
    if let Some(host) = host.filter(|host| names.is_some_and(|names| !is_ours(names, host))) {
        return Err(format!(
            "this node does not go by the name {host:?}; use its IP address or its advertised name"
        ));
    }
    let Some(origin) = origin else { return Ok(()) };
    let site = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
    match site.zip(host) {
        Some((site, host)) if site.eq_ignore_ascii_case(host) => Ok(()),
        _ => Err(format!("a web page from {origin:?} may not use this node's API")),
    }
}

fn is_ours(names: &[String], host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_end_matches('.');
        let mut known = names.iter().map(|name| name.trim_end_matches('.')).chain(["localhost"]);
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || known.any(|known| known.eq_ignore_ascii_case(name))
    })
}

#[cfg(test)]
mod tests {
    use super::check;

    fn passes(host: &str, origin: Option<&str>) -> bool {
        check(Some(&["storm-1.example".into()]), Some(host), origin).is_ok()
    }

    #[test]
    fn only_addresses_and_the_nodes_own_names_are_hosts() {
        for host in ["127.0.0.1:8080", "[::1]:80", "LocalHost:1", "Storm-1.example.:8080"] {
            assert!(passes(host, None), "{host}");
        }
        for host in ["other.example", "127.0.0.1.other.example", "localhost.other.example", ""] {
            assert!(!passes(host, None), "{host}");
        }
    }

    #[test]
    fn only_a_page_that_the_node_served_may_call_it() {
        assert!(passes("localhost:8080", Some("http://localhost:8080")));
        for origin in ["http://localhost:3000", "https://other.example", "null", ""] {
            assert!(!passes("localhost:8080", Some(origin)), "{origin}");
        }
    }
}
