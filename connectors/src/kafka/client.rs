//! Makes clients, and turns what librdkafka reports into a reason that names no credential.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use super::{Sasl, SaslMechanism, grants};
use crate::credentials::{Credential, Tls};
use crate::kind::OptionError;
use crate::service::{self, ServiceError};

/// How long one request may take before that counts as an outage.
pub const REQUEST_TIME: Duration = Duration::from_secs(3);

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
    pub fn check(&self) -> Result<(), OptionError> {
        if self.brokers.iter().all(|broker| broker.trim().is_empty()) {
            return Err(OptionError::at("brokers", "it is empty", "give a broker as `HOST:PORT`"));
        }
        // Messages name the brokers.
        if self.brokers.iter().any(|broker| broker.contains('@')) {
            let fix = "give a broker as `HOST:PORT`, and the login as `sasl`";
            return Err(OptionError::at("brokers", "it holds a login", fix));
        }
        for (key, value) in &self.properties {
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
            self.check()
                .map_err(|fault| ServiceError::refused(storm_runtime::Error::from(fault)))?;
            let consumer: Consumer = create(&self.config(&resources, &[])?, Listener::default())?;
            let found = topics.iter().map(|topic| {
                let found = partitions(consumer.client(), topic, 2 * REQUEST_TIME);
                let found =
                    found.map_err(|failure| poll_listener(&consumer).explain(failure).of(&self))?;
                Ok(format!("{topic:?} with {} partitions", found.len()))
            });
            Ok(format!(
                "found {} in {self}",
                found.collect::<Result<Vec<_>, ServiceError>>()?.join(", ")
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
) -> Result<T, ServiceError> {
    // Unlike librdkafka's own set-up, this keeps OpenSSL from freeing its state as the process
    // exits, which crashes a client's threads that are still running.
    openssl_sys::init();
    let made = config.create_with_context(context);
    made.map_err(|error| {
        ServiceError::refused(misconfigured(error)).of("cannot set up its Kafka client")
    })
}

/// A setting as librdkafka reads it, or its default.
pub fn setting<T: FromStr>(config: &ClientConfig, key: &str) -> Result<T, ServiceError> {
    let text = config.create_native_config().and_then(|native| native.get(key));
    let text = text.map_err(|error| ServiceError::refused(misconfigured(error)))?;
    text.parse().map_err(|_| ServiceError::refused(format!("`{key}` cannot be {text}")))
}

/// Describes a wrong setting without its value, which the library's own text would quote.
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
) -> Result<Vec<bool>, ServiceError> {
    let metadata = client.fetch_metadata(Some(topic), limit).map_err(classify)?;
    let found = metadata.topics().first().ok_or_else(|| ServiceError::down("an empty reply"))?;
    match found.error().map(Code::from) {
        Some(Code::UnknownTopicOrPartition) => {
            Err(ServiceError::refused(format!("it has no topic {topic:?}")))
        }
        Some(Code::TopicAuthorizationFailed) => {
            Err(grants::denied("Read or Write", "topic", topic))
        }
        Some(code) => Err(judge_code(code).of(format_args!("topic {topic:?}"))),
        None => {
            let led = |id| found.partitions().iter().any(|it| it.id() == id && it.leader() >= 0);
            Ok((0..found.partitions().len() as i32).map(led).collect())
        }
    }
}

pub fn classify(error: KafkaError) -> ServiceError {
    match (&error, error.rdkafka_error_code()) {
        (KafkaError::Transaction(told), _) => {
            ServiceError { cause: told.string(), ..judge_code(told.code()) }
        }
        (_, Some(code)) => judge_code(code),
        (_, None) => ServiceError::down(error),
    }
}

pub fn judge_code(code: Code) -> ServiceError {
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
    ServiceError { cause: code.to_string(), refused }
}

/// Has a consumer tell its [`Listener`] the ids of its topics, which change when a topic is deleted
/// and made again. The `rdkafka` crate has no call for them, so they are taken from the client's log.
/// The line with a new id comes before any record of the new topic.
pub fn report_topic_ids(config: &mut ClientConfig) {
    config.set_log_level(RDKafkaLogLevel::Debug);
    config.set("debug", "metadata").set("log.thread.name", "true");
}

/// Has a consumer that reads no records take in its errors and logs.
pub fn poll_listener(consumer: &Consumer) -> &Listener {
    // A poll does not say whether it served a log line or found nothing.
    let listener = consumer.context();
    while consumer.poll(Duration::ZERO).is_some() | listener.take_has_logged() {}
    listener
}

/// Keeps what a client last said of its connections. A request only says that it timed out.
#[derive(Default)]
pub struct Listener {
    /// The consumer's group, which the client's own errors do not name.
    group: String,
    last: Mutex<Option<ServiceError>>,
    has_logged: AtomicBool,
    /// The partitions in which a consumer has had to skip ahead or start over.
    pub resets: Mutex<BTreeSet<(String, i32)>>,
    /// The id that the client last heard for each topic. See [`report_topic_ids`].
    topic_ids: Mutex<BTreeMap<String, String>>,
}

impl Listener {
    pub fn of_group(group: &str) -> Self {
        Self { group: group.into(), ..Self::default() }
    }

    pub fn explain(&self, failure: ServiceError) -> ServiceError {
        self.last.lock().clone().filter(|_| !failure.refused).unwrap_or(failure)
    }

    /// Whether a poll has served a line of the log since the last call.
    pub fn take_has_logged(&self) -> bool {
        self.has_logged.swap(false, Relaxed)
    }

    /// The id of a topic. It is `None` until the client has heard of the topic, and for brokers
    /// before Kafka 2.8.
    pub fn topic_id(&self, topic: &str) -> Option<String> {
        self.topic_ids.lock().get(topic).cloned()
    }

    /// Forgets the last error, once a request has succeeded.
    pub fn forget(&self) {
        *self.last.lock() = None;
    }
}

impl ClientContext for Listener {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.has_logged.store(true, Relaxed);
        // A line starts with the name of its thread.
        let words: Vec<_> = message.split(' ').skip(1).collect();
        match (facility, level, &words[..]) {
            ("METADATA", _, ["Topic", topic, "changed", "id", "from", _, "to", id]) => {
                self.topic_ids.lock().insert(topic.to_string(), id.to_string());
            }
            ("OFFSET", RDKafkaLogLevel::Warning, [topic, partition, "offset", "reset", ..]) => {
                let partition = partition.trim_matches(['[', ']', ':']).parse().ok();
                self.resets.lock().extend(partition.map(|it| (topic.to_string(), it)));
            }
            (_, RDKafkaLogLevel::Debug, _) => {}
            _ => tracing::debug!("librdkafka: {facility}: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let cause = reason.split_once(" (after ").map_or(reason, |(cause, _)| cause).into();
        let failure = match error.rdkafka_error_code() {
            // This error sums up the errors before it, which say more.
            Some(Code::AllBrokersDown) => return,
            Some(Code::GroupAuthorizationFailed) => grants::denied("Read", "group", &self.group),
            _ => ServiceError { cause, ..classify(error) },
        };
        *self.last.lock() = Some(failure);
    }
}

impl ConsumerContext for Listener {}
