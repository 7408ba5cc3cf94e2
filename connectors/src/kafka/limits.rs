//! Which records a topic takes, as far as a sink knows before it sends them.
//!
//! The topic's settings let a sink reject an input while it still has all of it, and size its
//! batches. A user without the DescribeConfigs grant learns the same from the broker's refusals.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, ResourceSpecifier};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::KafkaSinkOptions;
use super::client::{Listener, REQUEST_TIME, create, has_oauth, setting};
use super::records::Record;
use super::triage::Outcome;
use crate::service::ServiceError;

/// Settings that are older than this are read again before they cost a record.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// How long a request for the settings may take. A sink looks for its answer meanwhile.
const DESCRIBE_TIME: Duration = Duration::from_secs(30);
/// The least that a batch of one record takes beside its key and value.
const BATCH_OVERHEAD: usize = 68;

const NO_SETTINGS: &str = "the broker has not yet said which records the topic takes";

/// Why a record cannot be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    TooLarge,
    NoKey,
    Mistimed,
    Invalid,
}

impl Reason {
    pub fn cause(self, record: Record<'_>) -> String {
        let why = match self {
            Self::TooLarge => &format!(
                "at {} bytes, it is too large for the topic's `max.message.bytes`",
                record.size()
            ),
            Self::NoKey => "it has no key, and the topic is compacted",
            Self::Mistimed => {
                "its timestamp is further from the broker's clock than the topic allows"
            }
            Self::Invalid => "it failed the broker's validation",
        };
        format!("Kafka refused the record: {why}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TopicSettings {
    /// The topic's `max.message.bytes`, which bounds a whole batch.
    pub max_bytes: usize,
    pub is_compacted: bool,
}

impl TopicSettings {
    fn of(described: &ConfigResource) -> Option<Self> {
        let value = |name| described.get(name)?.value.as_deref();
        Some(Self {
            max_bytes: value("max.message.bytes")?.parse().ok()?,
            is_compacted: value("cleanup.policy")?.contains("compact"),
        })
    }
}

/// What is known of the topic and of the producer's settings.
#[derive(Debug, Clone)]
pub struct Limits {
    pub topic: Option<TopicSettings>,
    /// The `batch.size` of the next producer.
    pub batch_bytes: usize,
    /// The broker measures a record after compression, so its own size then proves nothing.
    pub is_compressed: bool,
    /// Whether the sink has a `key`.
    pub is_keyed: bool,
}

impl Limits {
    fn refusal(&self, record: Record<'_>) -> Option<Reason> {
        let topic = self.topic?;
        if topic.is_compacted && record.key.is_none() {
            return Some(Reason::NoKey);
        }
        let least = BATCH_OVERHEAD + if self.is_compressed { 0 } else { record.size() };
        (least > topic.max_bytes).then_some(Reason::TooLarge)
    }

    /// Fails if the topic would refuse whatever this sink sends, which is no record's fault.
    pub fn check(&self) -> Result<(), ServiceError> {
        match self.topic {
            Some(topic) if topic.is_compacted && !self.is_keyed => Err(needs_key()),
            Some(TopicSettings { max_bytes, .. }) if max_bytes <= BATCH_OVERHEAD => {
                let cause =
                    format!("no record fits the topic's `max.message.bytes` of {max_bytes}");
                Err(ServiceError::down(cause))
            }
            _ => Ok(()),
        }
    }
}

pub fn needs_key() -> ServiceError {
    ServiceError::refused(
        "the topic is compacted, so each record needs a key: give the sink a `key`",
    )
}

/// Keeps a sink's [`Limits`] up to date.
pub struct LimitsCache {
    pub limits: Limits,
    config: ClientConfig,
    topic: String,
    /// The `batch.size` of the sink's options.
    most_batch_bytes: usize,
    read_at: Option<Instant>,
    /// The request for the settings that the broker has not answered yet, and when it was last
    /// waited for.
    request: Option<(mpsc::Receiver<Option<TopicSettings>>, Instant)>,
}

impl LimitsCache {
    pub fn new(options: &KafkaSinkOptions, config: &ClientConfig) -> Result<Self, ServiceError> {
        let is_compressed = options.properties.iter().any(|(key, value)| {
            (key.ends_with("compression.type") || key.ends_with("compression.codec"))
                && !["none", "inherit"].contains(&value.0.to_ascii_lowercase().as_str())
        });
        let batch_bytes = setting(config, "batch.size")?;
        let is_keyed = options.key.is_some();
        Ok(Self {
            limits: Limits { topic: None, batch_bytes, is_compressed, is_keyed },
            config: config.clone(),
            topic: options.topic.clone(),
            most_batch_bytes: batch_bytes,
            read_at: None,
            request: None,
        })
    }

    /// Reads the topic's settings, unless it has just done so. Returns whether the broker answered.
    pub fn refresh(&mut self) -> bool {
        if self.read_at.is_some_and(|read_at| read_at.elapsed() < FRESH_FOR) {
            return true;
        }
        // The answer to an older request may be out of date.
        let recent = self.request.take().filter(|(_, waited)| waited.elapsed() < DESCRIBE_TIME);
        let request =
            recent.map_or_else(|| describe(&self.config, &self.topic), |(request, _)| request);
        let settings = match request.recv_timeout(REQUEST_TIME) {
            Ok(settings) => settings,
            Err(mpsc::RecvTimeoutError::Disconnected) => return false,
            Err(mpsc::RecvTimeoutError::Timeout) => {
                self.request = Some((request, Instant::now()));
                return false;
            }
        };
        if let Some(new) = settings.filter(|new| Some(*new) != self.limits.topic) {
            self.limits.batch_bytes = new.max_bytes.clamp(1, self.most_batch_bytes);
        }
        self.limits.topic = settings;
        self.read_at = Some(Instant::now());
        true
    }

    /// Fails if the topic, and not the records, may be why an attempt failed.
    pub fn check_after(&mut self, outcome: &Outcome) -> Result<(), ServiceError> {
        let is_answered = self.refresh();
        if !is_answered && outcome.failed.iter().any(|(_, it)| *it == Code::MessageSizeTooLarge) {
            return Err(ServiceError::down(NO_SETTINGS));
        }
        self.limits.check()
    }

    /// Why the topic would surely refuse this record.
    pub fn refusal(&mut self, record: Record<'_>) -> Result<Option<Reason>, ServiceError> {
        if self.limits.refusal(record).is_none() {
            return Ok(None);
        }
        if !self.refresh() {
            return Err(ServiceError::down(NO_SETTINGS));
        }
        self.limits.check()?;
        Ok(self.limits.refusal(record))
    }
}

/// Asks on a thread of its own, because closing the client takes longer than the request.
///
/// The reply is `None` if the broker will not tell this user. None comes if it did not answer.
fn describe(config: &ClientConfig, topic: &str) -> mpsc::Receiver<Option<TopicSettings>> {
    let (reply, answer) = mpsc::channel();
    // The `rdkafka` crate cannot give a token to the one kind of client that has this request.
    if has_oauth(config) {
        let _ = reply.send(None);
        return answer;
    }
    let config = config.clone();
    let topic = topic.to_owned();
    let ask = move || {
        let admin: AdminClient<Listener> = create(&config, Listener::default()).ok()?;
        let options = AdminOptions::new().request_timeout(Some(DESCRIBE_TIME));
        let resource = ResourceSpecifier::Topic(&topic);
        let request = admin.describe_configs([&resource], &options);
        let runtime = tokio::runtime::Builder::new_current_thread().build().ok()?;
        let described = match runtime.block_on(request) {
            Ok(mut resources) => resources.pop().and_then(Result::ok),
            Err(KafkaError::AdminOp(Code::UnsupportedFeature)) => None,
            Err(_) => return None,
        };
        reply.send(described.as_ref().and_then(TopicSettings::of)).ok()
    };
    // If the thread cannot start, the channel closes, as it does when the broker is silent.
    let _ = std::thread::Builder::new().name("kafka describe".into()).spawn(ask);
    answer
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_record_is_too_large_while_the_broker_is_silent_about_its_topic() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = silent.local_addr().unwrap().to_string();
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &address).set("batch.size", "1000");
        let options = KafkaSinkOptions::new(address, "topic");
        let mut cache = LimitsCache::new(&options, &config).ok().unwrap();
        let outcome = Outcome { failed: vec![(0, Code::MessageSizeTooLarge)], batch_bytes: 1000 };
        assert_eq!(cache.check_after(&outcome).err().unwrap().cause, NO_SETTINGS);
    }
}
