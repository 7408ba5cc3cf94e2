//! Sends one request for a tuple, and says whose fault a failure is.
//!
//! What any record would meet is an outage, and is waited out. What this record alone meets rejects
//! it. Where the answer could mean either, [`Blame`] goes by other requests. No message shows more of
//! the URL than its host and port, nor any header.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use storm_runtime::{AsyncCollector, Context, Error, OwnedTuple, Result, ValueRef};

use super::answer::{self, Answer, MAX_BODY_BYTES, Unreadable};
use super::blame::{Blame, Verdict};
use super::template::Template;
use crate::credentials::{Credential, Tls};
use crate::kind::{CONNECT_TIMEOUT, OptionError, Reads};
use crate::record::Excerpt;
use crate::service::ServiceError;
use crate::web::{self, root_cause};

const MAX_CONCURRENCY: u32 = 1024;

/// The longest `Retry-After` that is obeyed in full.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How often a waiting request tells the spouts that its input is not lost.
const KEEP_ALIVE_EVERY: Duration = Duration::from_millis(250);

/// How long a failing request may hold others up: after a refusal, after an error in the server,
/// and where the server seems to be unavailable.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);
const ERROR_PATIENCE: Duration = Duration::from_secs(10);
const UNAVAILABLE_PATIENCE: Duration = Duration::MAX;

const PROXY_ADVICE: &str = "check the credentials in `HTTP_PROXY` or `HTTPS_PROXY`";

/// Whether the body of a success is of any use.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Body {
    Wanted,
    Ignored,
}

/// Why a request failed.
enum Failure {
    Record(String),
    Service(ServiceError),
    /// The record or the server may be at fault. The duration is the patience with it.
    Doubt(String, Duration),
}

/// The options that the bolt and the sink have in common.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub url: &'a str,
    pub method: &'a Method,
    pub headers: &'a BTreeMap<String, Credential>,
    pub body: &'a Option<String>,
    pub timeout: Duration,
    pub concurrency: u32,
    pub tls: Option<&'a Tls>,
}

pub struct Client {
    /// The parts of the URL and the headers that a server might echo.
    private: Vec<String>,
    http: reqwest::Client,
    template: Template,
    origin: Url,
    method: Method,
    body: Option<String>,
    timeout: Duration,
    blame: Mutex<Blame>,
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Client").field(&self.name()).finish()
    }
}

impl Call<'_> {
    pub fn check(self) -> Result<(), OptionError> {
        if !(1..=MAX_CONCURRENCY).contains(&self.concurrency) {
            let cause = format!("it must be from 1 to {MAX_CONCURRENCY}");
            return Err(OptionError::at("concurrency", cause, "correct it"));
        }
        let is_plain = self.template()?.origin().is_ok_and(|origin| origin.scheme() == "http");
        if is_plain && self.tls.is_some() {
            return Err(OptionError::at(
                "tls",
                "an `http://` URL is not encrypted",
                "write `https://`",
            ));
        }
        self.header_map().map(drop)
    }

    pub fn reads(self) -> Vec<Reads> {
        let in_url = Reads::Named("url", self.template().unwrap_or_default().fields);
        vec![in_url, Reads::Named("body", Vec::from_iter(self.body.clone()))]
    }

    fn template(self) -> Result<Template, OptionError> {
        Template::new(self.url).map_err(bad_url)
    }

    fn header_map(self) -> Result<HeaderMap, OptionError> {
        let header = |(name, value): (&String, &Credential)| {
            let both =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.0.trim()).ok());
            let fix = "take line breaks out of its value, and spaces out of its name";
            let (name, mut value) = both.ok_or_else(|| {
                OptionError::at("headers", format!("{name:?} is no valid header"), fix).within(name)
            })?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        self.headers.iter().map(header).collect()
    }

    pub fn client(self, resources: &Path) -> Result<Client> {
        self.check()?;
        let template = self.template()?;
        let origin = template.origin().map_err(bad_url)?;
        let mut headers = self.header_map()?;
        if self.method != Method::GET {
            let kind =
                if self.body.is_some() { "text/plain; charset=utf-8" } else { "application/json" };
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static(answer::CODINGS));
        let builder = web::client_for(&origin, self.tls, resources).map_err(Error::fatal)?;
        let builder = builder.default_headers(headers).timeout(self.timeout);
        let http = builder.build().map_err(|error| Error::fatal(Error::from(error)))?;
        Ok(Client {
            private: self.private_words(&http),
            http,
            template,
            origin,
            method: self.method.clone(),
            body: self.body.clone(),
            timeout: self.timeout,
            blame: Mutex::default(),
        })
    }

    /// Lists the parts of the URL and the headers, the longest first, since one may be part of
    /// another.
    fn private_words(self, http: &reqwest::Client) -> Vec<String> {
        // The library turns a user and password in the URL into a header.
        let login = http.get(self.url.trim()).build().ok();
        let login = login.iter().flat_map(|request| request.headers().values());
        let texts = self.headers.values().map(|value| value.0.as_str()).chain([self.url]);
        let texts = texts.chain(login.filter_map(|value| value.to_str().ok()));
        let words = texts.flat_map(|text| text.split(['/', '?', '&', '=', ' ', ':', '@']));
        let url = Url::parse(self.url).ok();
        let words =
            words.filter(|word| word.len() >= 6).chain(url.as_ref().and_then(Url::password));
        let spellings =
            |word: &str| [word.into(), percent_decode_str(word).decode_utf8_lossy().into()];
        let mut words: Vec<String> = words.flat_map(spellings).collect();
        words.sort_by_key(|word| std::cmp::Reverse(word.len()));
        words
    }

    /// Asks for the options of the server's root, since the real request might have an effect.
    pub fn connect(self, resources: &Path) -> Result<String, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| error.to_string())?.block_on(async {
            let call = Call { timeout: self.timeout.min(CONNECT_TIMEOUT), ..self };
            let client = call.client(resources).map_err(|error| error.to_string())?;
            let name = client.name();
            let asked = client.http.request(Method::OPTIONS, client.origin.clone()).send().await;
            let status = asked.map_err(|error| client.unreachable(error).into_cause())?.status();
            match status.as_u16() {
                407 => Err(format!("a proxy answered {status} for {name}: {PROXY_ADVICE}")),
                502..=504 => Err(format!("{name}, or a proxy, answered {status}")),
                _ => Ok(format!("{name} answers; its path and credentials were not tried")),
            }
        })
    }
}

impl Failure {
    fn into_cause(self) -> String {
        match self {
            Self::Record(cause) | Self::Doubt(cause, _) => cause,
            Self::Service(failure) => failure.cause,
        }
    }
}

impl Client {
    /// Sends the request for a tuple, and returns a success, or a 404 for a URL that the tuple
    /// chose.
    pub async fn send(
        &self,
        input: &OwnedTuple,
        body: Body,
        out: &AsyncCollector,
        context: &Context,
    ) -> Result<Answer> {
        let mut request = self.http.request(self.method.clone(), self.template.fill(input)?);
        if self.method != Method::GET {
            request = request.body(self.body_of(input)?);
        }
        let number = self.blame.lock().begin();
        let mut exchange = std::pin::pin!(self.exchange(request, body, context));
        // The request has a timeout of its own, which may be longer than the message timeout.
        let outcome = loop {
            match tokio::time::timeout(KEEP_ALIVE_EVERY, &mut exchange).await {
                Ok(outcome) => break outcome,
                Err(_) => out.reset_timeout(),
            }
        };
        let fingerprint = || xxhash_rust::xxh3::xxh3_64(input.to_record().to_string().as_bytes());
        let mut blame = self.blame.lock();
        match outcome {
            Ok(answer) => {
                blame.succeeded(number, fingerprint);
                Ok(answer)
            }
            Err(Failure::Record(cause)) => Err(Error::reject(cause)),
            Err(Failure::Service(failure)) => Err(failure.raise(context)),
            Err(Failure::Doubt(cause, patience)) => {
                match blame.failed(number, fingerprint(), patience, Instant::now()) {
                    Verdict::Outage => Err(Error::outage(cause)),
                    Verdict::Suspect => Err(Error::retry(cause)),
                }
            }
        }
    }

    async fn exchange(
        &self,
        request: RequestBuilder,
        body: Body,
        context: &Context,
    ) -> Result<Answer, Failure> {
        let mut response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        let headers = std::mem::take(response.headers_mut());
        // Even a body of no use is read, so that the connection can be used again.
        let read = read(response).await.and_then(|body| answer::unpack(&headers, body));
        let answered = format!("{} answered {status}", self.name());
        let is_fixed = self.template.fields.is_empty();
        if status.is_success() || (status == StatusCode::NOT_FOUND && !is_fixed) {
            return match read {
                Ok(body) => Ok(Answer { status, headers, body }),
                Err(_) if body == Body::Ignored || !status.is_success() => {
                    Ok(Answer { status, headers, body: Vec::new() })
                }
                Err(Unreadable::TooLarge) => Err(Failure::Record(format!(
                    "{} answered with over {} MiB",
                    self.name(),
                    MAX_BODY_BYTES >> 20
                ))),
                Err(Unreadable::Broken(why)) => Err(Failure::Doubt(
                    format!("{answered}, but its body cannot be read: {why}"),
                    ERROR_PATIENCE,
                )),
            };
        }
        if let Some(pause) = answer::retry_after(&headers, SystemTime::now())
            && matches!(status.as_u16(), 403 | 408 | 425 | 429 | 500..)
        {
            context.report_error(format_args!("{answered}, and asks for a pause"));
            tokio::time::sleep(pause.min(MAX_RETRY_AFTER)).await;
            return Err(Failure::Service(ServiceError::down(answered)));
        }
        let said = String::from_utf8_lossy(&read.unwrap_or_default()).into_owned();
        let said = self.private.iter().fold(said, |said, word| said.replace(word, "***"));
        Err(classify(status, is_fixed, &answered, &said))
    }

    pub fn not_found(&self) -> Error {
        Error::reject(format_args!("{} answered {}", self.name(), StatusCode::NOT_FOUND))
    }

    fn body_of(&self, input: &OwnedTuple) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        match self.body.as_ref().map(|field| input.get(field)).transpose()? {
            Some(ValueRef::String(text)) => body.extend(text.as_bytes()),
            Some(ValueRef::Bytes(bytes)) => body.extend(bytes),
            Some(other) => other.write_json(&mut body),
            None => body = input.to_record().to_string().into(),
        }
        Ok(body)
    }

    fn name(&self) -> &str {
        self.origin.as_str().trim_end_matches('/')
    }

    fn unreachable(&self, error: reqwest::Error) -> Failure {
        let name = self.name();
        if error.is_timeout() {
            let cause = format!("{name} did not answer within {:?}", self.timeout);
            return Failure::Doubt(cause, UNAVAILABLE_PATIENCE);
        }
        let is_connect = error.is_connect();
        let why = root_cause(error);
        let cause = format!("cannot reach {name}: {why}");
        if !is_connect {
            // The server hung up on the request.
            Failure::Doubt(cause, ERROR_PATIENCE)
        } else if why.contains("proxy authorization") {
            Failure::Service(ServiceError::refused(format_args!("{cause} (407): {PROXY_ADVICE}")))
        } else {
            Failure::Service(ServiceError { refused: why.contains("certificate"), cause })
        }
    }
}

/// Says whose fault a status is. `is_fixed` says that every record goes to the same URL.
fn classify(status: StatusCode, is_fixed: bool, answered: &str, said: &str) -> Failure {
    const CREDENTIALS: &str = "check the credentials in `headers` or `url`";
    const ADDRESS: &str = "check `url` and `method`; redirects are not followed";
    let refused = |advice| {
        Failure::Service(ServiceError::refused(format_args!("cannot send: {answered}: {advice}")))
    };
    let quoted = format!("{answered}: {}", Excerpt(said));
    match status.as_u16() {
        401 => refused(CREDENTIALS),
        407 => refused(PROXY_ADVICE),
        403 if is_fixed => refused(CREDENTIALS),
        300..=399 | 404 | 405 | 410 if is_fixed => refused(ADDRESS),
        300..=399 => Failure::Doubt(format!("{answered}: {ADDRESS}"), REFUSAL_PATIENCE),
        // These may be about the account, the method or the headers, which all records share.
        402 | 403 | 405 | 406 | 411 | 415 | 417 | 421 | 426 | 428 => {
            Failure::Doubt(quoted, REFUSAL_PATIENCE)
        }
        408 | 425 | 429 => Failure::Service(ServiceError::down(answered)),
        502..=504 => Failure::Doubt(answered.into(), UNAVAILABLE_PATIENCE),
        500.. => Failure::Doubt(answered.into(), ERROR_PATIENCE),
        _ => Failure::Record(quoted),
    }
}

async fn read(mut response: Response) -> Result<Vec<u8>, Unreadable> {
    let mut body = Vec::new();
    let broken = |error| Unreadable::Broken(root_cause(error));
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > MAX_BODY_BYTES {
            return Err(Unreadable::TooLarge);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn bad_url(why: &str) -> OptionError {
    OptionError::at("url", why, "write, for example, `https://example.com/users/{id}`")
}
