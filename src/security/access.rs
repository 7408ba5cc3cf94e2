//! What each request to a node with a token may do. It wraps every route, so that a new one is
//! closed by default without anyone having to say so.

use std::sync::Arc;

use axum::Router;
use axum::extract::{ConnectInfo, MatchedPath, Request, State};
use axum::http::header::{AUTHORIZATION, CONNECTION, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use storm_web::{ApiError, read_only};

use super::gate::{Channel, Client};
use super::token::{Access, ClusterToken};

pub const READ_ONLY: &str = "this token is read-only, so it changes nothing and sees no record or log: \
    use the cluster's own token";

/// This header says `read` or `full` on each reply, so that the dashboard offers only what its
/// token allows.
pub(super) const ACCESS_HEADER: &str = "storm-access";
/// This header is sent by a script that asks for the token itself, as the dashboard does.
const SCRIPT_HEADER: &str = "x-requested-with";

const MISSING: &str = "this node needs a token: send `Authorization: Bearer TOKEN`";
const WRONG: &str = "that is not this cluster's token";
const NOT_IN_CLEAR: &str = "this node needs a token, and takes none in clear text from another \
    host: use HTTPS, which its --tls-cert turns on. A token that was sent like this is exposed, so \
    change it";

pub fn require_token(routes: Router, token: Arc<ClusterToken>) -> Router {
    routes.layer(from_fn_with_state(token, admit))
}

async fn admit(
    State(token): State<Arc<ClusterToken>>,
    ConnectInfo(client): ConnectInfo<Client>,
    mut request: Request,
    next: Next,
) -> Response {
    let credentials = request.headers_mut().remove(AUTHORIZATION);
    let why = match identify(&token, client.channel, credentials.as_ref()) {
        Ok(access) => {
            client.mark_authenticated();
            let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str);
            let (mut response, level) = match access {
                Access::Full => (next.run(request).await, "full"),
                Access::Read if read_only::allows(request.method(), route) => {
                    (read_only::serve(next.run(request)).await, "read")
                }
                Access::Read => {
                    (ApiError::new(StatusCode::FORBIDDEN, READ_ONLY).into_response(), "read")
                }
            };
            response.headers_mut().insert(ACCESS_HEADER, HeaderValue::from_static(level));
            return response;
        }
        Err(why) => why,
    };
    // A browser must not be led to send the token in the open, by a login page or by a prompt.
    let may_ask = client.channel == Channel::Private;
    let is_script = request.headers().contains_key(SCRIPT_HEADER);
    let mut response = match request.uri().path() {
        "/healthz" | "/readyz" => next.run(request).await,
        path if may_ask && storm_web::is_dashboard_file(path) => next.run(request).await,
        _ => ApiError::new(StatusCode::UNAUTHORIZED, why).into_response(),
    };
    // A health check gets the header too, so that a command with no token stops before it sends
    // a bundle.
    let headers = response.headers_mut();
    headers.append(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"storm-node\""));
    if may_ask && !is_script {
        headers.append(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"storm-node\""));
    }
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

fn identify(
    token: &ClusterToken,
    channel: Channel,
    credentials: Option<&HeaderValue>,
) -> Result<Access, &'static str> {
    match channel {
        Channel::Proved(access) => Ok(access),
        Channel::Open => Err(NOT_IN_CLEAR),
        Channel::Private => token
            .access_of_text(&credentials.and_then(presented_token).ok_or(MISSING)?)
            .ok_or(WRONG),
    }
}

/// Extracts a bearer token, or the password of any user.
fn presented_token(credentials: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, text) = credentials.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(text.trim().into()),
        "basic" => {
            let pair = BASE64_STANDARD.decode(text.trim()).ok()?;
            pair.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::Token;

    #[test]
    fn the_right_token_is_refused_in_clear_text_from_another_host() {
        let text = ClusterToken::generate().unwrap();
        let Ok(Token::Full(token)) = Token::parse(text.as_bytes()) else { panic!("a weak token") };
        let header = HeaderValue::from_str(&format!("bearer {text}")).unwrap();
        assert_eq!(identify(&token, Channel::Private, Some(&header)), Ok(Access::Full));
        assert_eq!(identify(&token, Channel::Open, Some(&header)), Err(NOT_IN_CLEAR));
    }
}
