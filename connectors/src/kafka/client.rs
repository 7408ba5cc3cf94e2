//! Makes clients, and turns what librdkafka reports into a reason that names no credential.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::client::{Client, OAuthToken};
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, ClientContext};

use super::grants;
use super::tokens::TokenSource;
use crate::service::ServiceError;

/// How long one request may take before that counts as an outage.
pub const REQUEST_TIME: Duration = Duration::from_secs(3);

/// The setting in which a config carries its login by OAuth. It is the connector's own, and
/// librdkafka never sees it.
pub const LOGIN: &str = "sasl.oauthbearer.config";

pub type Consumer = BaseConsumer<Listener>;

/// Whether the clients of this config log in by OAuth.
pub fn has_oauth(config: &ClientConfig) -> bool {
    config.get(LOGIN).is_some_and(|login| login.starts_with('{'))
}

/// Makes a consumer, and serves its first request for a token, without which it would not connect.
pub fn consumer(config: &ClientConfig, listener: Listener) -> Result<Consumer, ServiceError> {
    create(config, listener).inspect(|consumer| _ = poll_listener(consumer))
}

pub fn create<C: ClientContext + AsRef<Listener>, T: FromClientConfigAndContext<C>>(
    config: &ClientConfig,
    context: C,
) -> Result<T, ServiceError> {
    // Unlike librdkafka's own set-up, this keeps OpenSSL from freeing its state as the process
    // exits, which crashes a client's threads that are still running.
    openssl_sys::init();
    let mut config = config.clone();
    if let Some(login) = config.get(LOGIN).filter(|_| has_oauth(&config)) {
        let tokens = TokenSource::shared(login)?;
        context.as_ref().tokens.get_or_init(|| tokens);
        config.remove(LOGIN);
    }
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
pub fn misconfigured(error: KafkaError) -> String {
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
    tokens: OnceLock<Arc<TokenSource>>,
}

impl Listener {
    pub fn of_group(group: &str) -> Self {
        Self { group: group.into(), ..Self::default() }
    }

    pub fn explain(&self, failure: ServiceError) -> ServiceError {
        let last = || self.last.lock().clone().filter(|_| !failure.refused);
        self.check_token().err().or_else(last).unwrap_or(failure)
    }

    /// Fails if the client logs in by OAuth, and there is no token to be had.
    pub fn check_token(&self) -> Result<(), ServiceError> {
        self.tokens.get().map_or(Ok(()), |tokens| tokens.token().map(drop))
    }

    /// Whether a poll has served a line of the log since the last call.
    pub fn take_has_logged(&self) -> bool {
        self.has_logged.load(Relaxed) && self.has_logged.swap(false, Relaxed)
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

impl AsRef<Listener> for Listener {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl ClientContext for Listener {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        // A poll that has served this request looks like one that has found nothing.
        self.has_logged.store(true, Relaxed);
        let Some(tokens) = self.tokens.get() else {
            let cause = "a login by OAuth needs the token service: add `sasl.token_url`";
            *self.last.lock() = Some(ServiceError::refused(cause));
            return Err(cause.into());
        };
        tokens.token().map_err(|failure| failure.cause.into())
    }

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
            // The source of tokens tells of its own failures, and only for as long as they last.
            Some(Code::Authentication) if reason.starts_with("Failed to acquire") => return,
            Some(Code::GroupAuthorizationFailed) => grants::denied("Read", "group", &self.group),
            _ => ServiceError { cause, ..classify(error) },
        };
        *self.last.lock() = Some(failure);
    }
}

impl ConsumerContext for Listener {}
