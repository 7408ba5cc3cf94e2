//! Blocking requests to a service that answers in JSON: a schema registry, or a token service.

use std::path::Path;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode, Url};
use serde_json::Value as Json;
use tokio::runtime::Runtime;

use crate::credentials::Tls;
use crate::kind::OptionError;
use crate::service::ServiceError;
use crate::web::{client_for, root_cause};

/// How long one request may take before that counts as an outage.
pub const ANSWER_TIME: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 4 << 20;

pub struct WebService {
    /// What it is, with its host and port. No message shows more of its URL.
    name: String,
    url: Url,
    http: reqwest::Client,
    /// It is `None` only while the service is being dropped.
    runtime: Option<Runtime>,
}

/// Checks the URL of an option, unless a secret is yet to be filled in.
pub fn check_url(url: &str, option: &str, key: &str) -> Result<(), OptionError> {
    if url.contains("${secret:") {
        return Ok(());
    }
    let fix = "write it as `https://HOST:PORT/PATH`";
    parse_url(url).map(drop).map_err(|why| OptionError::at(option, why, fix).within(key))
}

fn parse_url(url: &str) -> Result<Url, &'static str> {
    let url = Url::parse(url.trim()).map_err(|_| "it is no URL")?;
    if !["http", "https"].contains(&url.scheme()) {
        return Err("it must start with `http://` or `https://`");
    }
    // Part of a password has ended up in the host or the port, which messages show.
    if url.fragment().is_some() || url[url::Position::BeforePath..].contains('@') {
        return Err("it has a stray `@` or `#`");
    }
    Ok(url)
}

impl WebService {
    pub fn new(
        what: &str,
        url: &str,
        tls: Option<&Tls>,
        resources: &Path,
    ) -> Result<Self, ServiceError> {
        let refused = |why: &dyn std::fmt::Display| ServiceError::refused(why).of(what);
        let url =
            parse_url(url).map_err(|why| refused(&format_args!("its URL is wrong: {why}")))?;
        let builder = client_for(&url, tls, resources).map_err(|why| refused(&why))?;
        // Nothing drives an idle connection between requests.
        let http = builder.timeout(ANSWER_TIME).pool_max_idle_per_host(0).build();
        let http = http.map_err(|error| refused(&root_cause(error)))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let host = url.host_str().unwrap_or_default();
        let name = format!("{what} at {host}:{}", url.port_or_known_default().unwrap_or_default());
        Ok(Self { name, url, http, runtime: Some(runtime.map_err(ServiceError::down)?) })
    }

    /// Begins a request for the URL with these segments after its path.
    pub fn request(&self, method: Method, segments: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        if let (false, Ok(mut path)) = (segments.is_empty(), url.path_segments_mut()) {
            path.pop_if_empty().extend(segments);
        }
        self.http.request(method, url)
    }

    /// Gives the status and the body, which is null unless it is JSON. An answer which says that the
    /// service is in trouble is an error.
    pub fn send(&self, request: RequestBuilder) -> Result<(StatusCode, Json), ServiceError> {
        let unreachable = |error: reqwest::Error| {
            if error.is_timeout() {
                return ServiceError::down(format!("{self} did not answer within {ANSWER_TIME:?}"));
            }
            let why = root_cause(error);
            let cause = format!("cannot reach {self}: {why}");
            ServiceError { refused: why.contains("certificate"), cause }
        };
        let runtime = self.runtime.as_ref().ok_or_else(|| ServiceError::down("it is closed"))?;
        runtime.block_on(async {
            let mut response = request.send().await.map_err(unreachable)?;
            let status = response.status();
            let is_busy = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS];
            if is_busy.contains(&status)
                || (status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED)
            {
                return Err(ServiceError::down(format!("{self} answered {status}")));
            }
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
                if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                    let limit = MAX_ANSWER_BYTES >> 20;
                    return Err(ServiceError::down(format!("{self} sent over {limit} MiB")));
                }
                body.extend_from_slice(&chunk);
            }
            Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
        })
    }
}

impl std::fmt::Display for WebService {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

/// A name lookup that hangs must not hold up the task that closes.
impl Drop for WebService {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
