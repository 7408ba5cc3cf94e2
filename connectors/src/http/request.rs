//! The `http` bolt and the `webhook` sink: one request for each tuple, several at once.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use reqwest::{Method, StatusCode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::{
    AsyncBolt, AsyncCollector, BoltDeclarer, Concurrent, Context, Error, Guarantee, OwnedTuple,
    Result, TopologyBuilder, Value, Values,
};

use super::client::{Body, Call, Client};
use crate::credentials::{self, Credential, Tls};
use crate::kind::{Delivery, Emits, Kind, OptionError, Place, Reads, Type, Types, add_bolt};
use crate::options::{Time, interval, with_defaults};

/// The method of a request. All but `GET` send a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum HttpMethod {
    /// Reads.
    Get,
    /// Adds.
    Post,
    /// Replaces.
    Put,
    /// Changes a part.
    Patch,
    /// Removes.
    Delete,
}

impl HttpMethod {
    fn method(self) -> &'static Method {
        static METHODS: [Method; 5] =
            [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        &METHODS[self as usize]
    }
}

fn ten_seconds() -> Duration {
    Duration::from_secs(10)
}

/// Declares the options of the bolt or of the sink, which differ only in two defaults.
macro_rules! options {
    (
        $(#[$about:meta])*
        $options:ident for $bolt:ident {
            $(#[$about_method:meta])*
            method: $method:expr,
            $(#[$about_concurrency:meta])*
            concurrency: $concurrency:expr,
        }
    ) => {
        $(#[$about])*
        #[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        #[non_exhaustive]
        pub struct $options {
            /// Where to send the request. `{field}` in its path or query stands for that field's
            /// value.
            pub url: Credential,
            $(#[$about_method])*
            pub method: Option<HttpMethod>,
            /// Headers to send, such as `Authorization: Bearer ${secret:TOKEN}`.
            #[serde(default)]
            pub headers: BTreeMap<String, Credential>,
            /// The field to send as the body. By default, the whole tuple as a JSON object.
            pub body: Option<String>,
            /// How long one try may take. 10s by default.
            #[serde(default = "ten_seconds", deserialize_with = "interval")]
            #[schemars(with = "Time")]
            pub timeout: Duration,
            $(#[$about_concurrency])*
            pub concurrency: Option<u32>,
            /// Names certificates for an `https://` URL, whose server is always verified.
            #[serde(default, deserialize_with = "credentials::tls")]
            pub tls: Option<Tls>,
        }

        impl $options {
            /// Calls `url`.
            pub fn new(url: impl Into<Credential>) -> Self {
                with_defaults(json!({ "url": url.into().0 }))
            }

            fn call(&self) -> Call<'_> {
                Call {
                    url: &self.url.0,
                    method: self.method.unwrap_or($method).method(),
                    headers: &self.headers,
                    body: &self.body,
                    timeout: self.timeout,
                    concurrency: self.concurrency.unwrap_or($concurrency),
                    tls: self.tls.as_ref(),
                }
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

options! {
    /// Makes a request for each tuple, and emits its fields, then `response`: a value if the answer
    /// is JSON, else text, and null for a 404 from a URL with fields. Tuples keep their order. See
    /// [HTTP](http.md) for failures.
    HttpRequestOptions for HttpRequest {
        /// `GET` by default.
        method: HttpMethod::Get,
        /// How many requests each task may have under way. 16 by default.
        concurrency: 16,
    }
}

options! {
    /// Sends each tuple to a URL, and acks it once the answer is a success. See [HTTP](http.md) for
    /// failures.
    WebhookOptions for Webhook {
        /// `POST` by default.
        method: HttpMethod::Post,
        /// How many requests each task may have under way. 1 by default, which keeps their order.
        concurrency: 1,
    }
}

impl HttpRequestOptions {
    /// Adds the bolt. What is left is to name its outputs: its input's fields, then the response.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// HttpRequestOptions::new("https://crm.example.com/users/{user}")
    ///     .add_to(&mut topology, "look")?
    ///     .outputs(["user", "response"])
    ///     .shuffle_grouping("signups");
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, HttpRequest::new)
    }
}

impl Kind for HttpRequestOptions {
    fn check(&self) -> Result<(), OptionError> {
        self.call().check()
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Fields([place.input_fields()?, vec!["response".into()]].concat()))
    }

    fn apply_types(&mut self, _: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        let mut types = Type::common(inputs);
        types.remove("response");
        Ok(types)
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

impl WebhookOptions {
    /// Adds the sink.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let options = WebhookOptions::new("https://example.com/hook");
    /// options.add_to(&mut topology, "page")?.global_grouping("alerts");
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, Webhook::new)
    }
}

impl Kind for WebhookOptions {
    fn check(&self) -> Result<(), OptionError> {
        self.call().check()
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
        let answer = client.send(input, Body::Wanted, out, context).await?;
        let is_missing = answer.status == StatusCode::NOT_FOUND;
        let answer = if is_missing { Value::Null } else { answer.into_value()? };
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
        match client.send(input, Body::Ignored, out, context).await?.status {
            StatusCode::NOT_FOUND => Err(client.not_found()),
            _ => Ok(()),
        }
    }
}
