//! The `http` bolt and the `webhook` sink: one request for each tuple, several at once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{
    AsyncBolt, AsyncCollector, Concurrent, Context, Error, Guarantee, OwnedTuple, Result,
    TopologyBuilder, Value, Values,
};

use super::client::{Call, Client};
use crate::kind::{Delivery, Emits, Fault, Kind, Place, Reads};
use crate::options::{Time, interval};
use crate::record::json;

/// The method of a request. All but `GET` send a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename_all = "UPPERCASE")]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum HttpMethod {
    Get,
    Post,
    Put,
    Patch,
    Delete,
}

impl HttpMethod {
    fn method(self) -> &'static Method {
        static METHODS: [Method; 5] =
            [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        &METHODS[self as usize]
    }
}

/// Makes a request for each tuple, and emits its fields, then `response`: a value if the answer is
/// JSON, else text, and null for a 404 from a URL with fields. Tuples leave in any order. See
/// [HTTP](http.md) for failures.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct HttpRequestOptions {
    /// Where to ask. `{field}` in its path or query stands for that field's value.
    pub url: String,
    /// `GET` by default.
    #[serde(default)]
    pub method: Option<HttpMethod>,
    /// Headers to send, such as `Authorization: Bearer ${secret:TOKEN}`.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The field to send as the body. By default, the whole tuple as a JSON object.
    #[serde(default)]
    pub body: Option<String>,
    /// How long one try may take. 10s by default.
    #[serde(default = "ten_seconds", deserialize_with = "interval")]
    #[schemars(with = "Time")]
    pub timeout: Duration,
    /// How many requests each task may have under way. 16 by default.
    #[serde(default)]
    pub concurrency: Option<u32>,
    /// A PEM file of the only certificates to trust, from the resources folder. The machine's by
    /// default.
    #[serde(default)]
    pub ca_file: Option<PathBuf>,
}

/// Sends each tuple to a URL, and acks it once the answer is a success. See [HTTP](http.md) for
/// failures.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WebhookOptions {
    /// Where to send. `{field}` in its path or query stands for that field's value.
    pub url: String,
    /// `POST` by default.
    #[serde(default)]
    pub method: Option<HttpMethod>,
    /// Headers to send, such as `Authorization: Bearer ${secret:TOKEN}`.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The field to send as the body. By default, the whole tuple as a JSON object.
    #[serde(default)]
    pub body: Option<String>,
    /// How long one try may take. 10s by default.
    #[serde(default = "ten_seconds", deserialize_with = "interval")]
    #[schemars(with = "Time")]
    pub timeout: Duration,
    /// How many requests each task may have under way. 1 by default, which keeps their order.
    #[serde(default)]
    pub concurrency: Option<u32>,
    /// A PEM file of the only certificates to trust, from the resources folder. The machine's by
    /// default.
    #[serde(default)]
    pub ca_file: Option<PathBuf>,
}

fn ten_seconds() -> Duration {
    Duration::from_secs(10)
}

macro_rules! calling {
    ($options:ident, $bolt:ident, $method:expr, $concurrency:expr) => {
        impl $options {
            /// Calls `url`.
            pub fn new(url: impl Into<String>) -> Self {
                let (method, headers, body, concurrency, ca_file) = Default::default();
                Self {
                    url: url.into(),
                    method,
                    headers,
                    body,
                    timeout: ten_seconds(),
                    concurrency,
                    ca_file,
                }
            }

            fn call(&self) -> Call<'_> {
                Call {
                    url: &self.url,
                    method: self.method.unwrap_or($method).method(),
                    headers: &self.headers,
                    body: &self.body,
                    timeout: self.timeout,
                    concurrency: self.concurrency.unwrap_or($concurrency),
                    ca_file: self.ca_file.as_deref(),
                }
            }
        }

        /// The URL and the headers may be credentials.
        impl std::fmt::Debug for $options {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($options)).finish_non_exhaustive()
            }
        }

        impl $bolt {
            /// Makes one task's instance.
            pub fn new(options: $options) -> Concurrent<Self> {
                let limit = options.call().concurrency as usize;
                Concurrent::new(Self { options, open: None }, limit)
            }
        }
    };
}
calling!(HttpRequestOptions, HttpRequest, HttpMethod::Get, 16);
calling!(WebhookOptions, Webhook, HttpMethod::Post, 1);

impl Kind for HttpRequestOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) {
        let options = self.clone();
        topology.bolt(id, move || HttpRequest::new(options.clone()));
    }

    fn check(&self) -> Result<(), Fault> {
        self.call().check()
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, Fault> {
        Ok(Emits::Fields([place.input_fields()?, vec!["response".into()]].concat()))
    }

    fn reads(&self) -> Vec<Reads> {
        self.call().reads()
    }

    fn delivery(&self, _: Guarantee) -> Option<Delivery> {
        (self.call().method != Method::GET).then_some(SENDS_AGAIN)
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        Some(self.call().connect(resources))
    }
}

impl Kind for WebhookOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) {
        let options = self.clone();
        topology.bolt(id, move || Webhook::new(options.clone()));
    }

    fn check(&self) -> Result<(), Fault> {
        self.call().check()
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, Fault> {
        Ok(Emits::Nothing)
    }

    fn reads(&self) -> Vec<Reads> {
        self.call().reads()
    }

    fn delivery(&self, _: Guarantee) -> Option<Delivery> {
        Some(SENDS_AGAIN)
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        Some(self.call().connect(resources))
    }
}

const SENDS_AGAIN: Delivery = Delivery::Repeats("it sends a request for each record as it comes");

/// Emits each input with the answer to a request after its values.
#[derive(Debug)]
pub struct HttpRequest {
    options: HttpRequestOptions,
    open: Option<(Client, Context)>,
}

impl AsyncBolt for HttpRequest {
    async fn open(&mut self, context: &Context) -> Result<()> {
        self.open = Some((self.options.call().client(context.resources_dir())?, context.clone()));
        Ok(())
    }

    async fn execute(&self, input: &OwnedTuple, out: &mut AsyncCollector) -> Result<()> {
        let (client, context) = self.open.as_ref().ok_or_else(|| Error::fatal("not open"))?;
        let response = client.send(input, out, context).await?;
        let is_missing = response.status() == StatusCode::NOT_FOUND;
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        let is_json =
            kind.is_some_and(|kind| kind.split(';').next().is_some_and(|it| it.ends_with("json")));
        let answer = match String::from_utf8(client.read(response).await?) {
            _ if is_missing => Value::Null,
            Ok(text) if is_json && !text.is_empty() => json::value(&text).map_err(|why| {
                Error::reject(format_args!("the answer is not valid JSON: {why}"))
            })?,
            Ok(text) => Value::String(text),
            Err(error) => Value::Bytes(error.into_bytes()),
        };
        out.emit([input.to_values(), vec![answer]].concat());
        Ok(())
    }
}

/// Sends each input in a request, and acks it once that has succeeded.
#[derive(Debug)]
pub struct Webhook {
    options: WebhookOptions,
    open: Option<(Client, Context)>,
}

impl AsyncBolt for Webhook {
    async fn open(&mut self, context: &Context) -> Result<()> {
        self.open = Some((self.options.call().client(context.resources_dir())?, context.clone()));
        Ok(())
    }

    async fn execute(&self, input: &OwnedTuple, out: &mut AsyncCollector) -> Result<()> {
        let (client, context) = self.open.as_ref().ok_or_else(|| Error::fatal("not open"))?;
        let response = client.send(input, out, context).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Err(client.not_found());
        }
        // Only so that the connection can be used again: the record has been taken.
        drop(client.read(response).await);
        Ok(())
    }
}
