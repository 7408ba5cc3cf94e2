//! Makes clients, and turns what librdkafka reports into a reason that names no credential.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use super::{Sasl, SaslMechanism};
use crate::credentials::{Credential, Tls};
use crate::kind::Fault;
use crate::service::{self, Trouble};

/// How long one request may take before that counts as an outage.
pub const REQUEST_TIME: Duration = Duration::from_secs(3);

/// The guarantees depend on these, or an option sets them.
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
    "enable.partition.eof",
    "group.id",
    "message.timeout.ms",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
];

pub type Consumer = BaseConsumer<Listener>;

/// How to reach a cluster.
#[derive(Clone)]
pub struct Access {
    pub brokers: Vec<String>,
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    pub properties: BTreeMap<String, Credential>,
}

impl Access {
    pub fn check(&self) -> Result<(), Fault> {
        if self.brokers.iter().all(|broker| broker.trim().is_empty()) {
            return Err(Fault::at("brokers", "it is empty", "give a broker as `HOST:PORT`"));
        }
        for (key, value) in &self.properties {
            let wrong = |cause, fix| Err(Fault::at("properties", cause, fix).within(key));
            if RESERVED.contains(&key.as_str()) {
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

    /// With `defaults` under the user's own properties.
    pub fn config(
        &self,
        resources: &Path,
        defaults: &[(&str, &str)],
    ) -> Result<ClientConfig, Trouble> {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Warning);
        config.set("bootstrap.servers", self.brokers.join(",")).set("client.id", "storm-node");
        config.set("allow.auto.create.topics", "false").set("enable.metrics.push", "false");
        config.set("reconnect.backoff.max.ms", "1000").set("socket.keepalive.enable", "true");
        let protocol = if self.tls.is_some() { "ssl" } else { "plaintext" };
        config.set("security.protocol", protocol);
        if let Some(Sasl { mechanism, username, password }) = &self.sasl {
            let mechanism = match mechanism {
                SaslMechanism::Plain => "PLAIN",
                SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
                SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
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
            .map_err(Trouble::refused)?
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
        let own = self.properties.iter().map(|(key, value)| (key.as_str(), value.0.as_str()));
        for (key, value) in defaults.iter().copied().chain(own) {
            config.set(key, value);
        }
        Ok(config)
    }

    /// Looks the topics up, for `validate`.
    pub fn probe(self, topics: Vec<String>, resources: &Path) -> Option<Result<String, String>> {
        let resources = resources.to_owned();
        service::probe(move || {
            let consumer: Consumer = create(&self.config(&resources, &[])?, Listener::default())?;
            let found = topics.iter().map(|topic| {
                let found = partitions(consumer.client(), topic, 2 * REQUEST_TIME);
                let found = found.map_err(|trouble| hear(&consumer).explain(trouble).of(&self))?;
                Ok(format!("{topic:?} with {} partitions", found.len()))
            });
            Ok(format!(
                "found {} in {self}",
                found.collect::<Result<Vec<_>, Trouble>>()?.join(", ")
            ))
        })
    }
}

impl std::fmt::Display for Access {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Kafka at {}", self.brokers.join(","))
    }
}

pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
) -> Result<T, Trouble> {
    let made = config.create_with_context(context);
    made.map_err(|error| {
        Trouble::refused(misconfigured(error)).of("cannot set up its Kafka client")
    })
}

/// The library's own text would quote the value.
fn misconfigured(error: KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause,
        _ => "a setting holds a NUL character".into(),
    }
}

/// For each partition of `topic`, in order, whether it has a leader.
pub fn partitions<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    limit: Duration,
) -> Result<Vec<bool>, Trouble> {
    let metadata = client.fetch_metadata(Some(topic), limit).map_err(judge)?;
    let found = metadata.topics().first().ok_or_else(|| Trouble::down("an empty reply"))?;
    match found.error().map(Code::from) {
        Some(Code::UnknownTopicOrPartition) => {
            Err(Trouble::refused(format!("it has no topic {topic:?}")))
        }
        Some(code) => Err(judge_code(code).of(format_args!("topic {topic:?}"))),
        None => {
            let led = |id| found.partitions().iter().any(|it| it.id() == id && it.leader() >= 0);
            Ok((0..found.partitions().len() as i32).map(led).collect())
        }
    }
}

pub fn judge(error: KafkaError) -> Trouble {
    match (&error, error.rdkafka_error_code()) {
        (KafkaError::Transaction(told), _) => {
            Trouble { cause: told.string(), ..judge_code(told.code()) }
        }
        (_, Some(code)) => judge_code(code),
        (_, None) => Trouble::down(error),
    }
}

pub fn judge_code(code: Code) -> Trouble {
    let refused = matches!(
        code,
        Code::Authentication
            | Code::SaslAuthenticationFailed
            | Code::UnsupportedSASLMechanism
            | Code::SSL
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
    );
    Trouble { cause: code.to_string(), refused }
}

/// Has a consumer that reads no records take in its errors and logs.
pub fn hear(consumer: &Consumer) -> &Listener {
    // A poll does not say whether it served a log line or found nothing.
    let listener = consumer.context();
    while consumer.poll(Duration::ZERO).is_some() | listener.has_logged.swap(false, Relaxed) {}
    listener
}

/// Keeps what a client last said of its connections. A request only says that it timed out.
#[derive(Default)]
pub struct Listener {
    last: Mutex<Option<Trouble>>,
    has_logged: AtomicBool,
    /// Set when a consumer had to skip ahead or start over.
    pub reset: Mutex<Option<String>>,
}

impl Listener {
    pub fn explain(&self, trouble: Trouble) -> Trouble {
        self.last.lock().clone().filter(|_| !trouble.refused).unwrap_or(trouble)
    }

    /// Call it when a request has succeeded.
    pub fn forget(&self) {
        *self.last.lock() = None;
    }
}

impl ClientContext for Listener {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        self.has_logged.store(true, Relaxed);
        match facility {
            "OFFSET" => *self.reset.lock() = Some(message.into()),
            _ => tracing::debug!("librdkafka: {facility}: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // That sums up the errors before it, which say more.
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            let cause = reason.split_once(" (after ").map_or(reason, |(cause, _)| cause).into();
            *self.last.lock() = Some(Trouble { cause, ..judge(error) });
        }
    }
}

impl ConsumerContext for Listener {}
