//! What a node with no token asks of a caller: that it is the node's own user, or root.

use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, Request};
use axum::http::header::CONNECTION;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use storm_runtime::internal::check_caller;
use storm_web::ApiError;
use tokio::net::TcpStream;

use super::access::ACCESS_HEADER;

pub(super) const OTHER_USER: &str = "a node with no token serves only the user who started it, \
    and root. To share it, make a token with `storm-node token FILE`, and give that file to the \
    node and to each command with --token-file";
/// What [`ACCESS_HEADER`] says to any other user.
pub(super) const NO_ACCESS: &str = "none";

/// Who holds the other end of a connection. The kernel is asked once, as it is accepted.
#[derive(Clone)]
pub enum Caller {
    Trusted,
    /// The text says why it is not trusted.
    Untrusted(Arc<str>),
}

impl Caller {
    pub fn of(stream: &TcpStream) -> Self {
        // Tuning fails only if the caller has left.
        let _ = super::gate::tune(stream);
        match check_caller(stream) {
            Ok(()) => Self::Trusted,
            Err(why) => Self::Untrusted(why.to_string().into()),
        }
    }
}

/// Wraps every route, so that a new one is closed to other users without anyone having to say so.
pub fn require_own_user(routes: Router) -> Router {
    routes.layer(from_fn(admit))
}

async fn admit(ConnectInfo(caller): ConnectInfo<Caller>, request: Request, next: Next) -> Response {
    let Caller::Untrusted(why) = caller else { return next.run(request).await };
    let mut response = match request.uri().path() {
        "/healthz" | "/readyz" => next.run(request).await,
        _ => {
            let message = format!("this connection is refused, since {why}: {OTHER_USER}");
            ApiError::new(StatusCode::FORBIDDEN, message).into_response()
        }
    };
    // A health check says so too, so that a command stops before it sends a bundle.
    response.headers_mut().insert(ACCESS_HEADER, HeaderValue::from_static(NO_ACCESS));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
