//! Every request that a command makes of a cluster.
//!
//! The client talks to the first of its addresses that is ready, and waits a while for a cluster
//! that is still starting. A read is tried again, elsewhere if need be. A write is sent once, since
//! one that got no answer may have taken effect.

use std::cell::RefCell;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures_util::StreamExt;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;
use storm_web::api::{ErrorReply, STALE_HEADER};

use super::output;
use crate::Invalid;
use crate::address::{Address, DEFAULT_PORT};
use crate::security::{self, Dialer, Token};

const DEFAULT_CLUSTER: &str = "127.0.0.1:8080";

/// A frozen node accepts connections, so only a timeout tells it from a live one.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(3600);
/// A savepoint may hold hundreds of gigabytes.
const SAVEPOINT_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// How long a read waits for a ready node. With no quorum, no node becomes ready.
const READ_PATIENCE: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster options")]
pub struct ClientArgs {
    /// Any of the cluster's nodes. Each is tried in turn
    #[arg(
        long,
        env = "STORM_CLUSTER",
        value_name = "HOST:PORT,...",
        default_value = DEFAULT_CLUSTER,
        value_delimiter = ',',
        value_parser = parse_address
    )]
    cluster: Vec<String>,
    /// How long to wait for a node to be ready
    #[arg(long, env = "STORM_CONNECT_TIMEOUT", value_name = "SECS", default_value_t = 10)]
    connect_timeout: u32,
    /// Holds the cluster's token, or its read-only one
    #[arg(long, env = "STORM_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

impl ClientArgs {
    /// Reaches a node that this command has started, and that is ready.
    pub fn of_node(address: &str) -> Self {
        Self { cluster: vec![address.into()], connect_timeout: 0, token_file: None }
    }

    /// The flags that another command needs to reach the same cluster from the same shell.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        let inherited = std::env::var("STORM_CLUSTER").unwrap_or(DEFAULT_CLUSTER.into());
        if self.cluster.join(",") != inherited {
            flags.extend(["--cluster".into(), self.cluster.join(",")]);
        }
        let inherited = std::env::var_os("STORM_TOKEN_FILE").map(PathBuf::from);
        if let Some(file) = self.token_file.as_ref().filter(|_| self.token_file != inherited) {
            flags.push(format!("--token-file={}", file.display()));
        }
        flags
    }

    pub fn client(&self) -> anyhow::Result<Client> {
        let token = self.token_file.as_deref().map(Token::read).transpose()?;
        let http = reqwest::Client::builder()
            // Nothing watches an idle connection between calls, so its closing would go unseen.
            .pool_max_idle_per_host(0)
            .connect_timeout(REQUEST_TIMEOUT);
        Ok(Client {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            http: Dialer::new(token.as_ref(), http)?,
            is_read_only: matches!(token, Some(Token::ReadOnly { .. })),
            addresses: self.cluster.clone(),
            retry_for: Duration::from_secs(self.connect_timeout.into()),
            current: RefCell::default(),
            warned_of_staleness: false.into(),
        })
    }
}

/// Reads a node's address, which may be written as a browser shows it.
fn parse_address(text: &str) -> Result<String, &'static str> {
    let bare = text
        .trim()
        .trim_start_matches("http://")
        .trim_start_matches("https://")
        .trim_end_matches('/');
    Address::with_default_port(bare, DEFAULT_PORT)
        .map(|address| address.to_string())
        .map_err(|_| "expected HOST:PORT, such as 10.0.0.1:8080 or [::1]:8080")
}

/// A path and query under `/api/v1`. Users' text in it cannot make it another route.
#[derive(Clone)]
pub struct Route(Url);

impl Route {
    pub fn new<'a>(segments: impl IntoIterator<Item = &'a str>) -> Self {
        Self::from_root(["api", "v1"].into_iter().chain(segments))
    }

    fn from_root<'a>(segments: impl IntoIterator<Item = &'a str>) -> Self {
        let mut url = Url::parse("http://node").expect("a valid URL");
        // A URL would drop these segments. A space names no topology either, and stays.
        let kept = |segment| if matches!(segment, "" | "." | "..") { " " } else { segment };
        url.path_segments_mut().expect("a URL with a path").extend(segments.into_iter().map(kept));
        Self(url)
    }

    /// The route of a topology's page. It refuses `summary`, which is the route of the list of all
    /// topologies.
    pub fn topology(name: &str) -> Result<Self, Refused> {
        if name == "summary" {
            let message = format!("there is no topology named {name:?}");
            return Err(Refused { status: StatusCode::NOT_FOUND, message });
        }
        Ok(Self::new(["topology", name]))
    }

    pub fn with(mut self, key: &str, value: &str) -> Self {
        self.0.query_pairs_mut().append_pair(key, value);
        self
    }
}

/// A node's answer that is not a success.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub status: StatusCode,
    message: String,
}

pub fn is_not_found(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Refused>().is_some_and(|it| it.status == StatusCode::NOT_FOUND)
}

pub struct Client {
    runtime: tokio::runtime::Runtime,
    http: Dialer,
    is_read_only: bool,
    addresses: Vec<String>,
    retry_for: Duration,
    /// The node that answered the last read.
    current: RefCell<Option<String>>,
    warned_of_staleness: std::cell::Cell<bool>,
}

impl Client {
    pub fn get<T: DeserializeOwned>(&self, route: Route) -> anyhow::Result<T> {
        self.runtime.block_on(async { parse(self.read(&route, REQUEST_TIMEOUT).await?).await })
    }

    /// Writes the body of a reply to `out`, and gives the number of bytes.
    pub fn download(&self, route: Route, out: &mut dyn Write) -> anyhow::Result<u64> {
        self.runtime.block_on(async { copy(self.read(&route, TRANSFER_TIMEOUT).await?, out).await })
    }

    pub fn download_savepoint(&self, route: Route, out: &mut dyn Write) -> anyhow::Result<u64> {
        self.runtime.block_on(async {
            let response = self.send(&route, |request| request.timeout(SAVEPOINT_TIMEOUT)).await?;
            copy(check(response).await?, out).await
        })
    }

    pub fn post<T: DeserializeOwned>(&self, route: Route) -> anyhow::Result<T> {
        self.write(&route, |request| request)
    }

    /// Posts a request whose answer comes only when long work is done.
    pub fn post_and_wait<T: DeserializeOwned>(&self, route: Route) -> anyhow::Result<T> {
        self.write(&route, |request| request.timeout(TRANSFER_TIMEOUT))
    }

    pub fn post_json<T: DeserializeOwned>(
        &self,
        route: Route,
        body: &impl Serialize,
    ) -> anyhow::Result<T> {
        self.write(&route, |request| request.json(body))
    }

    /// Sends a bundle, from the file's current position.
    pub fn upload<T: DeserializeOwned>(
        &self,
        route: Route,
        file: std::fs::File,
    ) -> anyhow::Result<T> {
        self.upload_files(route, "application/gzip", vec![file], TRANSFER_TIMEOUT)
    }

    /// Sends these files, one after another, as one savepoint.
    pub fn upload_savepoint<T: DeserializeOwned>(
        &self,
        route: Route,
        files: Vec<std::fs::File>,
    ) -> anyhow::Result<T> {
        self.upload_files(route, "application/x-tar", files, SAVEPOINT_TIMEOUT)
    }

    fn upload_files<T: DeserializeOwned>(
        &self,
        route: Route,
        content_type: &str,
        files: Vec<std::fs::File>,
        timeout: Duration,
    ) -> anyhow::Result<T> {
        let sizes = files.iter().map(|file| Ok(file.metadata()?.len()));
        let size = sizes.sum::<std::io::Result<u64>>()?;
        self.write(&route, |request| {
            let chunks = futures_util::stream::iter(files).flat_map(|file| {
                tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::from(file), 1 << 18)
            });
            let request = request.header(CONTENT_TYPE, content_type).header(CONTENT_LENGTH, size);
            request.body(reqwest::Body::wrap_stream(chunks)).timeout(timeout)
        })
    }

    /// Calls a DRPC function. The inner error is the node's own answer.
    pub fn drpc(&self, function: &str, args: String) -> anyhow::Result<Result<String, ErrorReply>> {
        let route = Route::from_root(["drpc", function]);
        self.runtime.block_on(async {
            let response = self.send(&route, |it| it.body(args).timeout(TRANSFER_TIMEOUT)).await?;
            match response.status().is_success() {
                true => Ok(Ok(String::from_utf8(body_of(response).await?)?)),
                false => Ok(Err(parse(response).await?)),
            }
        })
    }

    fn write<T: DeserializeOwned>(
        &self,
        route: &Route,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> anyhow::Result<T> {
        self.runtime.block_on(async { parse(check(self.send(route, fill).await?).await?).await })
    }

    async fn send(
        &self,
        route: &Route,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> anyhow::Result<Response> {
        // The node would refuse too, but its answer can get lost under a large upload.
        anyhow::ensure!(!self.is_read_only, security::READ_ONLY);
        let address = self.find_node(Instant::now(), true).await?;
        let request = self.request(Method::POST, &address, &route.0).timeout(REQUEST_TIMEOUT);
        fill(request).send().await.map_err(|error| {
            let cause = cause_of(&error);
            anyhow!("no answer from {address} ({cause}). The request may have taken effect")
        })
    }

    async fn read(&self, route: &Route, timeout: Duration) -> anyhow::Result<Response> {
        let started = Instant::now();
        loop {
            let (address, is_fresh) = match self.current.take() {
                Some(address) => (address, false),
                None => (self.find_node(started, false).await?, true),
            };
            let may_retry = || !is_fresh || started.elapsed() < self.retry_for;
            match self.request(Method::GET, &address, &route.0).timeout(timeout).send().await {
                Ok(response) => {
                    let is_stale = response.headers().contains_key(STALE_HEADER);
                    // With a quorum in reach, a 503 is about another node, and waiting is no use.
                    let is_starting =
                        response.status() == StatusCode::SERVICE_UNAVAILABLE && is_stale;
                    if !(is_starting && may_retry()) {
                        if is_stale && !self.warned_of_staleness.replace(true) {
                            output::note(&format!(
                                "warning: {address} has no quorum, so this may be out of date"
                            ));
                        }
                        // The next read looks for a better node, if there is another to try.
                        let is_best = !is_stale || self.addresses.len() == 1;
                        self.current.replace(Some(address).filter(|_| is_best));
                        return check(response).await;
                    }
                }
                Err(_) if may_retry() => {}
                Err(error) => anyhow::bail!("no answer from {address} ({})", cause_of(&error)),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Finds a node that is ready. It settles for one that answers but is not ready: soon for a
    /// read, and for a write once the time is up, so that the node itself says why it refuses.
    async fn find_node(&self, started: Instant, is_write: bool) -> anyhow::Result<String> {
        let route = Url::parse("http://node/readyz").expect("a valid URL");
        let mut has_said_so = false;
        let mut unready_since = None::<Instant>;
        loop {
            let mut unready = None;
            let mut causes = Vec::new();
            let mut mismatches = Vec::new();
            for address in &self.addresses {
                let probe = self.request(Method::GET, address, &route).timeout(PROBE_TIMEOUT);
                let answer = probe.send().await;
                if let Some(why) = security::mismatch(&answer) {
                    mismatches.push(format!("cannot use {address}: {why}"));
                    continue;
                }
                match answer.map(|response| response.status()) {
                    Ok(StatusCode::OK) => return Ok(address.clone()),
                    Ok(StatusCode::NOT_FOUND) => {
                        causes.push(format!("{address} (not a storm-node)"))
                    }
                    Ok(_) => unready = unready.or(Some(address)),
                    Err(error) => causes.push(format!("{address} ({})", cause_of(&error))),
                }
            }
            let is_late = started.elapsed() >= self.retry_for;
            unready_since = unready.and(unready_since.or(Some(Instant::now())));
            let has_waited = unready_since.is_some_and(|since| since.elapsed() > READ_PATIENCE);
            match unready {
                Some(address) if is_late || (has_waited && !is_write) => return Ok(address.clone()),
                // Waiting would mend nothing, and a node that is down has the same token.
                None if !mismatches.is_empty() => anyhow::bail!(mismatches.join("\n")),
                None if is_late => anyhow::bail!(
                    "no node answers at {}. Start one with `storm-node`, or name one with --cluster",
                    causes.join(", ")
                ),
                _ => {}
            }
            if !has_said_so && started.elapsed() > Duration::from_secs(1) {
                has_said_so = true;
                output::note(&format!("waiting for {} to be ready", self.addresses.join(" or ")));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn request(&self, method: Method, address: &str, route: &Url) -> RequestBuilder {
        let query = route.query().map(|query| format!("?{query}")).unwrap_or_default();
        self.http.request(method, address, &format!("{}{query}", route.path()))
    }
}

fn cause_of(error: &reqwest::Error) -> String {
    if error.is_timeout() {
        return "timed out".into();
    }
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

async fn check(response: Response) -> anyhow::Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let reply = parse::<ErrorReply>(response).await;
    let message = reply.map_or(format!("the node answered {status}"), |it| it.error_message);
    Err(match status {
        StatusCode::BAD_REQUEST => Invalid(message).into(),
        _ => Refused { status, message }.into(),
    })
}

async fn copy(mut response: Response, out: &mut dyn Write) -> anyhow::Result<u64> {
    let mut size = 0;
    while let Some(chunk) = response.chunk().await.context("the download broke off")? {
        out.write_all(&chunk)?;
        size += chunk.len() as u64;
    }
    Ok(size)
}

async fn parse<T: DeserializeOwned>(response: Response) -> anyhow::Result<T> {
    serde_json::from_slice(&body_of(response).await?)
        .context("cannot read the answer. Is it a storm-node of this release?")
}

async fn body_of(mut response: Response) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.context("the node's answer broke off")? {
        body.extend_from_slice(&chunk);
        anyhow::ensure!(body.len() <= MAX_REPLY_BYTES, "the node's answer is too long");
    }
    Ok(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_read_as_people_write_them() {
        for (text, address) in [
            ("node-1:80", "node-1:80"),
            (" http://127.0.0.1:8081/", "127.0.0.1:8081"),
            ("localhost", "localhost:8080"),
            ("[::1]:9", "[::1]:9"),
        ] {
            assert_eq!(parse_address(text).as_deref(), Ok(address));
        }
        for text in ["", ":80", "a:b", "a:99999", "ftp://a:1", "a:1/x", "me@a:1", "a b:1"] {
            assert!(parse_address(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_name_stays_one_segment_of_its_route() {
        let path = |name| Route::new(["topology", name, "kill"]).0.path().to_owned();
        assert_eq!(path("a/kill/0?b#%2e"), "/api/v1/topology/a%2Fkill%2F0%3Fb%23%252e/kill");
        assert_eq!(path(".."), "/api/v1/topology/%20/kill");
    }
}
