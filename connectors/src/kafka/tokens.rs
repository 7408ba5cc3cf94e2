//! Keeps an OAuth token fresh for all of a process's clients that share a login.
//!
//! librdkafka asks for a token on whichever thread polls it, which may be a spout's. So a thread of
//! its own fetches tokens ahead of time, and the answer to librdkafka never waits.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::{Condvar, Mutex};
use rdkafka::client::OAuthToken;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, StatusCode};
use serde_json::Value as Json;
use storm_runtime::Timestamp;

use super::oauth::ClientCredentials;
use super::web_service::{ANSWER_TIME, WebService};
use crate::credentials::Tls;
use crate::service::ServiceError;

/// The life of a token that states none.
const PRESUMED_LIFE: Duration = Duration::from_secs(300);
/// A token is renewed at least this often, which bounds the harm of a clock that is set.
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);
/// The wait after a failure doubles within these bounds.
const RETRY_WAIT: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(5)];

pub struct TokenSource {
    client_id: String,
    state: Mutex<State>,
    has_tried: Condvar,
    /// Nothing is sent on this channel. The thread ends when it closes.
    _running: mpsc::Sender<()>,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    /// Why the latest request has failed.
    failure: Option<ServiceError>,
}

struct Token {
    value: String,
    expires_unix_millis: i64,
}

impl TokenSource {
    /// The source for a login, which is [`ClientCredentials`] as JSON. It returns once the token
    /// service has been tried.
    pub fn shared(login: &str) -> Result<Arc<Self>, ServiceError> {
        static SOURCES: Mutex<BTreeMap<String, Weak<TokenSource>>> = Mutex::new(BTreeMap::new());
        let mut sources = SOURCES.lock();
        sources.retain(|_, source| source.strong_count() > 0);
        let source =
            sources.get(login).and_then(Weak::upgrade).map_or_else(|| Self::start(login), Ok)?;
        sources.insert(login.into(), Arc::downgrade(&source));
        drop(sources);
        let is_untried = |state: &mut State| state.token.is_none() && state.failure.is_none();
        source.has_tried.wait_while_for(&mut source.state.lock(), is_untried, 2 * ANSWER_TIME);
        Ok(source)
    }

    fn start(login: &str) -> Result<Arc<Self>, ServiceError> {
        let login: ClientCredentials = serde_json::from_str(login)
            .map_err(|_| ServiceError::refused("`sasl.oauthbearer.config` is not supported"))?;
        let (certificate, key) = login.identity.clone().unzip();
        let tls = Tls { ca: login.ca.clone(), certificate, key: key.map(Into::into) };
        let tls = Some(&tls).filter(|tls| **tls != Tls::default());
        let service = WebService::new("the token service", &login.token_url, tls, Path::new(""))?;
        let (running, ended) = mpsc::channel();
        let source = Arc::new(Self {
            client_id: login.client_id.clone(),
            state: Mutex::default(),
            has_tried: Condvar::new(),
            _running: running,
        });
        let weak = Arc::downgrade(&source);
        let run = move || keep_fresh(&weak, &service, &login, &ended);
        std::thread::Builder::new()
            .name("kafka tokens".into())
            .spawn(run)
            .map_err(ServiceError::down)?;
        Ok(source)
    }

    /// The present token, or why there is none.
    pub fn token(&self) -> Result<OAuthToken, ServiceError> {
        let state = self.state.lock();
        let now = unix_millis();
        let Some(token) = state.token.as_ref().filter(|token| token.expires_unix_millis > now)
        else {
            let late = || ServiceError::down("the token service has not answered yet");
            return Err(state.failure.clone().unwrap_or_else(late));
        };
        Ok(OAuthToken {
            token: token.value.clone(),
            principal_name: self.client_id.clone(),
            // librdkafka asks again at 80% of this, which is after the renewal and well before the
            // broker ends the session.
            lifetime_ms: now + (token.expires_unix_millis - now) * 3 / 4,
        })
    }
}

/// Renews the token halfway through its life, for as long as a client holds the source.
fn keep_fresh(
    source: &Weak<TokenSource>,
    service: &WebService,
    login: &ClientCredentials,
    ended: &mpsc::Receiver<()>,
) {
    let mut retry_wait = RETRY_WAIT[0];
    loop {
        let fetched = fetch(service, login);
        let wait = match &fetched {
            Ok(token) => {
                retry_wait = RETRY_WAIT[0];
                let left = token.expires_unix_millis.saturating_sub(unix_millis());
                Duration::from_millis(u64::try_from(left).unwrap_or(0) / 2).max(RETRY_WAIT[0])
            }
            Err(_) => {
                let doubled = (2 * retry_wait).min(RETRY_WAIT[1]);
                std::mem::replace(&mut retry_wait, doubled)
            }
        };
        let Some(source) = source.upgrade() else { return };
        let mut state = source.state.lock();
        match fetched {
            Ok(token) => *state = State { token: Some(token), failure: None },
            Err(failure) => {
                if state.failure.is_none() && state.token.is_some() {
                    tracing::warn!("cannot renew the OAuth token: {}", failure.cause);
                }
                state.failure = Some(failure);
            }
        }
        drop(state);
        source.has_tried.notify_all();
        drop(source);
        if ended.recv_timeout(wait) == Err(mpsc::RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

/// Asks for a token as RFC 6749 says. Some services take the secret only in a header, and some only
/// in the form.
fn fetch(service: &WebService, login: &ClientCredentials) -> Result<Token, ServiceError> {
    let ClientCredentials { client_id, client_secret, scope, audience, .. } = login;
    let asked_at = unix_millis();
    let request = |credentials: &[(&str, &String)]| {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials");
        form.extend_pairs(scope.iter().map(|scope| ("scope", scope)));
        form.extend_pairs(audience.iter().map(|audience| ("audience", audience)));
        form.extend_pairs(credentials);
        let request = service.request(Method::POST, &[]).header(ACCEPT, "application/json");
        request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.finish())
    };
    let mut answer = service.send(request(&[]).basic_auth(client_id, Some(client_secret)))?;
    if [StatusCode::BAD_REQUEST, StatusCode::UNAUTHORIZED].contains(&answer.0) {
        let second =
            service.send(request(&[("client_id", client_id), ("client_secret", client_secret)]))?;
        answer = if second.0.is_success() { second } else { answer };
    }
    let (status, body) = answer;
    if !status.is_success() {
        // A description might quote the request, so only the standard's codes are shown.
        const CODES: [&str; 6] = [
            "invalid_request",
            "invalid_client",
            "invalid_grant",
            "invalid_scope",
            "unauthorized_client",
            "unsupported_grant_type",
        ];
        let code = CODES.iter().find(|code| body["error"] == **code);
        let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
        return Err(ServiceError::refused(format!(
            "{service} answered {status}{code}: check its URL, the client's id and secret, and the scope"
        )));
    }
    let is_token = |text: &&str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_graphic());
    let value = body["access_token"].as_str().filter(is_token);
    let value =
        value.ok_or_else(|| ServiceError::down(format!("{service} sent no `access_token`")))?;
    let life = life_of(value, &body["expires_in"], asked_at);
    Ok(Token { value: value.into(), expires_unix_millis: asked_at + life.as_millis() as i64 })
}

/// How long a token lasts: by the answer, or by its own claims if it is a JWT, whichever is shorter.
fn life_of(token: &str, expires_in: &Json, now_millis: i64) -> Duration {
    let stated = expires_in.as_f64().or_else(|| expires_in.as_str()?.parse().ok());
    let claimed = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('='));
        let claims: Json = serde_json::from_slice(&claims.ok()?).ok()?;
        Some(claims["exp"].as_f64()? - now_millis as f64 / 1000.0)
    };
    // A time that has passed may only show that this machine's clock is wrong.
    let lives = stated.into_iter().chain(claimed()).filter(|seconds| *seconds > 0.0);
    let lives = lives.filter_map(|seconds| Duration::try_from_secs_f64(seconds).ok());
    lives.min().unwrap_or(PRESUMED_LIFE).min(LONGEST_LIFE)
}

fn unix_millis() -> i64 {
    Timestamp::now().unix_micros() / 1000
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_lasts_as_long_as_the_answer_and_its_claims_both_say() {
        let jwt = format!("h.{}.s", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp": 160}"#));
        let secs = |token, stated| life_of(token, &stated, 100_000).as_secs();
        assert_eq!(
            [secs(&jwt, json!(null)), secs(&jwt, json!(90)), secs(&jwt, json!("30"))],
            [60, 60, 30]
        );
        assert_eq!([secs("opaque", json!(null)), secs("opaque", json!(1e15))], [300, 86_400]);
    }
}
