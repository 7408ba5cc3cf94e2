//! How to reach a cluster and log in to it, and the settings of librdkafka that follow from that.

use std::collections::BTreeMap;
use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::Consumer as _;
use schemars::JsonSchema;
use serde::Deserialize;

use super::client::{
    LOGIN, Listener, REQUEST_TIME, consumer, misconfigured, partitions, poll_listener,
};
use super::oauth::{self, ClientCredentials};
use super::registry::{Registry, SchemaRegistry};
use super::topics::Subscription;
use crate::credentials::{self, Credential, Tls};
use crate::kind::OptionError;
use crate::service::{self, ServiceError};

/// The properties that a user may not set, since the guarantees depend on them or an option sets
/// them.
const RESERVED: &[&str] = &[
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.gapless.guarantee",
    "enable.partition.eof",
    "group.id",
    "message.timeout.ms",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
];

/// How many topics `validate` looks up one by one.
const TOPICS_PROBED: usize = 100;

/// A SASL login.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `mechanism`")]
#[non_exhaustive]
pub struct Sasl {
    /// How to log in.
    pub mechanism: SaslMechanism,
    /// The user's name, for any mechanism but `oauthbearer`.
    #[serde(default)]
    pub username: String,
    /// The user's password.
    #[serde(default = "no_password")]
    pub password: Credential,
    /// With `oauthbearer`: the token service's endpoint, such as `https://login.example.com/oauth2/token`.
    #[serde(alias = "token_endpoint", alias = "token_endpoint_url")]
    pub token_url: Option<String>,
    /// With `oauthbearer`: the client's id.
    pub client_id: Option<String>,
    /// With `oauthbearer`: the client's secret.
    pub client_secret: Option<Credential>,
    /// With `oauthbearer`: the scopes to ask for, with spaces between them.
    pub scope: Option<String>,
    /// With `oauthbearer`: the audience to ask for, if the token service needs one.
    pub audience: Option<String>,
    /// With `oauthbearer`: the certificates for the token service, if the system's will not do.
    #[serde(default, deserialize_with = "credentials::tls")]
    pub tls: Option<Tls>,
}

fn no_password() -> Credential {
    "".into()
}

impl Sasl {
    /// Logs in as `username`.
    pub fn new(
        mechanism: SaslMechanism,
        username: impl Into<String>,
        password: impl Into<Credential>,
    ) -> Self {
        Self {
            mechanism,
            username: username.into(),
            password: password.into(),
            token_url: None,
            client_id: None,
            client_secret: None,
            scope: None,
            audience: None,
            tls: None,
        }
    }

    /// Logs in with tokens that the service at `token_url` gives for a client's credentials.
    pub fn oauth(
        token_url: impl Into<String>,
        client_id: impl Into<String>,
        client_secret: impl Into<Credential>,
    ) -> Self {
        Self {
            token_url: Some(token_url.into()),
            client_id: Some(client_id.into()),
            client_secret: Some(client_secret.into()),
            ..Self::new(SaslMechanism::OAuthBearer, "", "")
        }
    }

    fn check_password(&self) -> Result<(), OptionError> {
        if *self != Self::new(self.mechanism, &self.username, self.password.clone()) {
            let cause = "only `oauthbearer` takes more than `username` and `password`";
            return Err(OptionError::at("sasl", cause, "set `mechanism: oauthbearer`"));
        }
        if self.username.is_empty() || self.password.0.is_empty() {
            return Err(OptionError::at("sasl", "it lacks a `username` or a `password`", "add it"));
        }
        Ok(())
    }
}

/// How a client proves who it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// The password is sent as it is, so use `tls` too.
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    /// SCRAM with SHA-256.
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    ScramSha256,
    /// SCRAM with SHA-512.
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    ScramSha512,
    /// A token from an OAuth service, which is renewed before it expires. Use `tls` too.
    #[serde(rename = "oauthbearer", alias = "OAUTHBEARER", alias = "oauth")]
    OAuthBearer,
}

/// How to reach a cluster.
#[derive(Clone)]
pub struct Access {
    pub brokers: Vec<String>,
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    pub properties: BTreeMap<String, Credential>,
}

impl Access {
    pub fn check(&self) -> Result<(), OptionError> {
        if self.brokers.iter().all(|broker| broker.trim().is_empty()) {
            return Err(OptionError::at("brokers", "it is empty", "give a broker as `HOST:PORT`"));
        }
        // Messages name the brokers.
        if self.brokers.iter().any(|broker| broker.contains('@')) {
            let fix = "give a broker as `HOST:PORT`, and the login as `sasl`";
            return Err(OptionError::at("brokers", "it holds a login", fix));
        }
        let has_oauth = self.oauth()?.is_some();
        self.sasl.iter().filter(|_| !has_oauth).try_for_each(Sasl::check_password)?;
        for (key, value) in self.native_properties(has_oauth) {
            let wrong = |cause, fix| Err(OptionError::at("properties", cause, fix).within(key));
            // librdkafka takes a topic's setting with this prefix too.
            if RESERVED.contains(&key.trim_start_matches("topic.")) {
                return wrong(format!("the connector sets `{key}` itself"), "leave it out");
            }
            // Setting this one would load code.
            if value.0.contains("${secret:") || key == "plugin.library.paths" {
                continue;
            }
            if let Err(error) = ClientConfig::new().set(key, &value.0).create_native_config() {
                return wrong(misconfigured(error), "see the properties of librdkafka");
            }
        }
        Ok(())
    }

    fn oauth(&self) -> Result<Option<ClientCredentials>, OptionError> {
        oauth::find(self.sasl.as_ref(), &self.properties)
    }

    /// The properties that go to librdkafka.
    fn native_properties(&self, has_oauth: bool) -> impl Iterator<Item = (&String, &Credential)> {
        self.properties.iter().filter(move |(key, _)| !(has_oauth && oauth::is_part_of_login(key)))
    }

    /// Makes a client's config, with `defaults` under the user's own properties.
    pub fn config(
        &self,
        resources: &Path,
        defaults: &[(&str, &str)],
    ) -> Result<ClientConfig, ServiceError> {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Warning);
        config.set("bootstrap.servers", self.brokers.join(",")).set("client.id", "storm-node");
        config.set("allow.auto.create.topics", "false").set("enable.metrics.push", "false");
        config.set("reconnect.backoff.max.ms", "1000").set("socket.keepalive.enable", "true");
        let protocol = if self.tls.is_some() { "ssl" } else { "plaintext" };
        config.set("security.protocol", protocol);
        let oauth = self.oauth().map_err(|fault| ServiceError::refused(fault.cause))?;
        if let Some(login) = &oauth {
            config.set("security.protocol", format!("sasl_{protocol}"));
            config.set("sasl.mechanisms", "OAUTHBEARER").set(LOGIN, login_text(login, resources)?);
        } else if let Some(Sasl { mechanism, username, password, .. }) = &self.sasl {
            let mechanism = match mechanism {
                SaslMechanism::Plain => "PLAIN",
                SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
                SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
                SaslMechanism::OAuthBearer => "OAUTHBEARER",
            };
            config.set("security.protocol", format!("sasl_{protocol}"));
            config.set("sasl.mechanisms", mechanism);
            config.set("sasl.username", username).set("sasl.password", &password.0);
        }
        if let Some(pem) = self
            .tls
            .as_ref()
            .map(|tls| tls.load(resources))
            .transpose()
            .map_err(ServiceError::refused)?
        {
            if let Some(ca) = pem.ca {
                config.set("ssl.ca.pem", ca);
            } else if cfg!(feature = "vendored-openssl")
                && ["SSL_CERT_FILE", "SSL_CERT_DIR"].iter().all(|it| std::env::var_os(it).is_none())
            {
                // An OpenSSL of our own does not know where this system keeps its authorities.
                config.set("ssl.ca.location", "probe");
            }
            if let Some((chain, key)) = pem.identity {
                config.set("ssl.certificate.pem", chain).set("ssl.key.pem", key);
            }
        }
        let own = self.native_properties(oauth.is_some());
        let own = own.map(|(key, value)| (key.as_str(), value.0.as_str()));
        for (key, value) in defaults.iter().copied().chain(own) {
            config.set(key, value);
        }
        // Java's client takes the mechanism in any case, and librdkafka only in capitals.
        if oauth.is_some() {
            config.remove("sasl.mechanism").set("sasl.mechanisms", "OAUTHBEARER");
        }
        Ok(config)
    }

    /// Looks the topics up and tries the registry, for `validate`.
    pub fn probe(
        self,
        subscription: Subscription,
        registry: Option<SchemaRegistry>,
        resources: &Path,
    ) -> Option<Result<String, String>> {
        let resources = resources.to_owned();
        service::probe(move || {
            self.check()
                .map_err(|fault| ServiceError::refused(storm_runtime::Error::from(fault)))?;
            let consumer = consumer(&self.config(&resources, &[])?, Listener::default())?;
            consumer.context().check_token()?;
            let explain = |failure| poll_listener(&consumer).explain(failure).of(&self);
            let topics =
                subscription.present(consumer.client(), 2 * REQUEST_TIME).map_err(explain)?;
            let mut found = Vec::new();
            for topic in topics.iter().take(TOPICS_PROBED) {
                let led =
                    partitions(consumer.client(), topic, 2 * REQUEST_TIME).map_err(explain)?;
                found.push(format!("{topic:?} with {} partitions", led.len()));
            }
            if topics.len() > TOPICS_PROBED {
                found.push(format!("{} more topics", topics.len() - TOPICS_PROBED));
            }
            if found.is_empty() {
                return Err(ServiceError::refused("no topic matches `pattern`").of(&self));
            }
            let registry =
                registry.map(|it| Registry::new(&it, &resources)?.probe()).transpose()?;
            let registry = registry.map(|said| format!(", and {said}")).unwrap_or_default();
            Ok(format!("found {} in {self}{registry}", found.join(", ")))
        })
    }
}

/// A login as the setting [`LOGIN`] carries it, with its certificates read.
fn login_text(login: &ClientCredentials, resources: &Path) -> Result<String, ServiceError> {
    let (certificate, key) = login.identity.clone().unzip();
    let tls = Tls { ca: login.ca.clone(), certificate, key: key.map(Into::into) };
    let pem =
        tls.load(resources).map_err(|why| ServiceError::refused(why).of("the token service"))?;
    let login = ClientCredentials { ca: pem.ca, identity: pem.identity, ..login.clone() };
    serde_json::to_string(&login).map_err(ServiceError::refused)
}

impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Kafka at {}", self.brokers.join(","))
    }
}
