//! Sends one request for a tuple, and says whose fault a failure is.
//!
//! What any record would meet is an outage, and is waited out. What this record alone meets rejects
//! it. No message shows more of the URL than its host and port, nor any header.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, ClientBuilder, Identity, Method, Response, StatusCode, Url};
use storm_runtime::{AsyncCollector, Context, Error, OwnedTuple, Result, ValueRef};

use super::template::Template;
use crate::credentials::{self, Credential, Tls};
use crate::kind::{CONNECT_TIMEOUT, Fault, Reads};
use crate::record::Excerpt;

const MAX_RESPONSE_BYTES: usize = 4 << 20;
const MAX_CONCURRENCY: u32 = 1024;

/// The longest `Retry-After` that is obeyed in full.
const MAX_RETRY_AFTER_SECS: u64 = 300;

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
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Client").field(&self.name()).finish()
    }
}

impl Call<'_> {
    pub fn check(self) -> Result<(), Fault> {
        if !(1..=MAX_CONCURRENCY).contains(&self.concurrency) {
            let cause = format!("it must be from 1 to {MAX_CONCURRENCY}");
            return Err(Fault::at("concurrency", cause, "correct it"));
        }
        let is_plain = self.template()?.origin().is_ok_and(|origin| origin.scheme() == "http");
        if is_plain && self.tls.is_some() {
            return Err(Fault::at("tls", "an `http://` URL is not encrypted", "write `https://`"));
        }
        self.header_map().map(drop)
    }

    pub fn reads(self) -> Vec<Reads> {
        let in_url = Reads::Named("url", self.template().unwrap_or_default().fields);
        vec![in_url, Reads::Named("body", Vec::from_iter(self.body.clone()))]
    }

    fn template(self) -> Result<Template, Fault> {
        Template::new(self.url).map_err(bad_url)
    }

    fn header_map(self) -> Result<HeaderMap, Fault> {
        let header = |(name, value): (&String, &Credential)| {
            let both =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.0.trim()).ok());
            let fix = "take line breaks out of its value, and spaces out of its name";
            let (name, mut value) = both.ok_or_else(|| {
                Fault::at("headers", format!("{name:?} is no valid header"), fix).within(name)
            })?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        self.headers.iter().map(header).collect()
    }

    pub fn client(self, resources: &Path) -> Result<Client> {
        self.check()?;
        // It fails only if the process has chosen a provider already.
        let _ = credentials::crypto().install_default();
        let template = self.template()?;
        let origin = template.origin().map_err(bad_url)?;
        let mut headers = self.header_map()?;
        if self.method != Method::GET {
            let kind =
                if self.body.is_some() { "text/plain; charset=utf-8" } else { "application/json" };
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        let mut builder = reqwest::Client::builder()
            .user_agent("storm-node")
            .default_headers(headers)
            .timeout(self.timeout)
            // A redirect would take the record, and perhaps a credential, somewhere else.
            .redirect(reqwest::redirect::Policy::none());
        let host = origin.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()) {
            builder = builder.no_proxy();
        }
        if let Some(tls) = self.tls {
            builder = with_certificates(builder, tls, resources).map_err(Error::fatal)?;
        } else if origin.scheme() == "http" {
            // So that a machine with no roots of trust can still speak plain HTTP.
            builder = builder.tls_certs_only([]);
        }
        let http = builder.build().map_err(|error| Error::fatal(Error::from(error)))?;
        let (method, body, timeout) = (self.method.clone(), self.body.clone(), self.timeout);
        let texts = self.headers.values().map(|value| value.0.as_str()).chain([self.url]);
        let words = texts.flat_map(|text| text.split(['/', '?', '&', '=', ' ', ':', '@']));
        let private = words.filter(|word| word.len() >= 6).map(String::from).collect();
        Ok(Client { private, http, template, origin, method, body, timeout })
    }

    /// Asks for the options of the server's root, since the real request might have an effect.
    pub fn connect(self, resources: &Path) -> Result<String, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map_err(|error| error.to_string())?.block_on(async {
            let call = Call { timeout: self.timeout.min(CONNECT_TIMEOUT), ..self };
            let client = call.client(resources).map_err(|error| error.to_string())?;
            match client.http.request(Method::OPTIONS, client.origin.clone()).send().await {
                Ok(_) => Ok(format!(
                    "{} answers; its path and credentials were not tried",
                    client.name()
                )),
                Err(error) => Err(client.unreachable(error).to_string()),
            }
        })
    }
}

impl Client {
    /// Returns a success, or a 404 for a URL that the tuple chose.
    pub async fn send(
        &self,
        input: &OwnedTuple,
        out: &AsyncCollector,
        context: &Context,
    ) -> Result<Response> {
        let mut request = self.http.request(self.method.clone(), self.template.fill(input)?);
        if self.method != Method::GET {
            request = request.body(self.body_of(input)?);
        }
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let (status, is_fixed) = (response.status(), self.template.fields.is_empty());
        let answered = format!("{} answered {status}", self.name());
        let advice = match status.as_u16() {
            200..=299 => return Ok(response),
            404 if !is_fixed => return Ok(response),
            408 | 425 | 429 | 500.. => {
                let header = response.headers().get(RETRY_AFTER);
                let seconds = header.and_then(|it| it.to_str().ok()?.parse::<u64>().ok());
                for second in 0..seconds.unwrap_or(0).min(MAX_RETRY_AFTER_SECS) {
                    if second == 0 {
                        context.report_error(format_args!("{answered}, and asks for a pause"));
                    }
                    for _ in 0..4 {
                        out.reset_timeout();
                        tokio::time::sleep(Duration::from_millis(250)).await;
                    }
                }
                return Err(Error::outage(answered));
            }
            401 | 407 => "check the credentials in `headers` or `url`",
            403 if is_fixed => "check the credentials in `headers` or `url`",
            300..=399 | 404 | 405 | 410 if is_fixed => {
                "check `url` and `method`; redirects are not followed"
            }
            _ => {
                let body = self.read(response).await.unwrap_or_default();
                let said = String::from_utf8_lossy(&body).into_owned();
                let said = self.private.iter().fold(said, |said, it| said.replace(it, "***"));
                let said = Excerpt(&said);
                return Err(Error::reject(format_args!("{answered}: {said}")));
            }
        };
        // No wait will mend it in a local run. On a cluster, records wait for the operator.
        let cause = format!("{answered}: {advice}");
        context.halt_local_run(&format!("cannot send: {cause}"));
        Err(Error::outage(cause))
    }

    pub async fn read(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.unreachable(error))? {
            if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
                let limit = MAX_RESPONSE_BYTES >> 20;
                return Err(Error::reject(format_args!(
                    "{} answered with over {limit} MiB",
                    self.name()
                )));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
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

    fn unreachable(&self, error: reqwest::Error) -> Error {
        if error.is_timeout() {
            return Error::outage(format_args!(
                "{} did not answer within {:?}",
                self.name(),
                self.timeout
            ));
        }
        let error = error.without_url();
        let causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        Error::outage(format_args!("cannot reach {}: {cause}", self.name()))
    }
}

fn with_certificates(
    mut builder: ClientBuilder,
    tls: &Tls,
    resources: &Path,
) -> Result<ClientBuilder, String> {
    let pem = tls.load(resources)?;
    if let Some(ca) = pem.ca {
        let roots = Certificate::from_pem_bundle(ca.as_bytes()).ok().filter(|it| !it.is_empty());
        builder = builder.tls_certs_only(roots.ok_or("`tls.ca` holds no certificate")?);
    }
    if let Some((chain, key)) = pem.identity {
        let identity = Identity::from_pem(format!("{chain}\n{key}").as_bytes());
        let unusable = "`tls` needs a certificate and its unencrypted private key";
        builder = builder.identity(identity.map_err(|_| unusable)?);
    }
    Ok(builder)
}

fn bad_url(why: &str) -> Fault {
    Fault::at("url", why, "write, for example, `https://example.com/users/{id}`")
}
