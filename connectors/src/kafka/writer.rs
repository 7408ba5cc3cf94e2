//! A producer that sends some records and waits to learn what became of each.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer, ProducerContext, PurgeConfig, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext, Message};
use storm_runtime::Timestamp;

use super::client::{Listener, REQUEST_TIME, create, judge_code, partitions};
use super::grants;
use super::limits::needs_key;
use super::records::Record;
use super::triage::{Outcome, Stop};
use crate::service::ServiceError;

/// At most this many records are in the client at once.
pub const MAX_IN_FLIGHT: usize = 50_000;
/// How often a wait looks whether the producer has failed.
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub const DEFAULTS: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    ("linger.ms", "2"),
    ("batch.size", "262144"),
];

pub struct Writer {
    pub producer: ThreadedProducer<Deliveries>,
    topic: String,
    batch_bytes: usize,
}

/// Collects the client's reports on the records that were sent.
#[derive(Default)]
pub struct Deliveries {
    listener: Listener,
    tally: Mutex<Tally>,
    settled: Condvar,
}

#[derive(Default)]
struct Tally {
    in_flight: usize,
    failed: Vec<(usize, Code)>,
    /// The offset of the latest record that went to partition 0.
    last_offset: Option<i64>,
    /// The highest partition that a record has gone to.
    highest_partition: i32,
}

impl Writer {
    pub fn new(
        config: &ClientConfig,
        topic: &str,
        batch_bytes: usize,
    ) -> Result<Self, ServiceError> {
        let mut config = config.clone();
        config.set("batch.size", batch_bytes.to_string());
        // The sinks bound what they send, and a full queue would only fail records.
        config.set("queue.buffering.max.messages", "0");
        config.set("queue.buffering.max.kbytes", i32::MAX.to_string());
        let producer = create(&config, Deliveries::default())?;
        Ok(Self { producer, topic: topic.into(), batch_bytes })
    }

    /// Sends the records at these places. None is sent after one that the client will not take.
    pub fn send(&self, records: &[Record<'_>], places: &[usize]) {
        let deliveries = self.producer.context();
        deliveries.tally.lock().in_flight += places.len();
        let mut places = places.iter().copied();
        for place in places.by_ref() {
            let record = records[place];
            let add = |headers: Option<OwnedHeaders>, (key, value)| {
                Some(headers.unwrap_or_default().insert(Header { key, value }))
            };
            let record = BaseRecord {
                key: record.key,
                payload: record.value,
                timestamp: record.unix_millis,
                headers: record.headers().fold(None, add),
                ..BaseRecord::with_opaque_to(&self.topic, place)
            };
            if let Err((error, _)) = self.producer.send(record) {
                deliveries.settle(place, Err(code_of(&error)));
                break;
            }
        }
        places.for_each(|place| deliveries.settle(place, Err(Code::PurgeQueue)));
    }

    /// Waits until all records are settled. It gives up when none has been for `patience`, and can
    /// then be called again.
    pub fn wait(&self, patience: Duration) -> Result<Outcome, ServiceError> {
        let deliveries = self.producer.context();
        let mut tally = deliveries.tally.lock();
        let mut deadline = Instant::now() + patience;
        while tally.in_flight > 0 {
            let before = tally.in_flight;
            deliveries.settled.wait_for(&mut tally, LOOK_EVERY);
            if tally.in_flight < before {
                deadline = Instant::now() + patience;
                continue;
            }
            let has_failed = !tally.failed.is_empty();
            let is_overdue = Instant::now() >= deadline;
            drop(tally);
            // A producer that has failed would hold its queue for ever. The answers to its requests
            // are awaited, since a record that is taken for unwritten is sent again.
            if has_failed || self.producer.client().fatal_error().is_some() {
                let queue = PurgeConfig::default().queue();
                self.producer.purge(if is_overdue { queue.inflight() } else { queue });
            } else if is_overdue {
                self.check().map_err(grants::unless_denied)?;
                return Err(ServiceError::down(format!(
                    "no record was acknowledged in {patience:?}"
                )));
            }
            tally = deliveries.tally.lock();
        }
        tally.failed.sort_unstable_by_key(|(place, _)| *place);
        Ok(Outcome { failed: std::mem::take(&mut tally.failed), batch_bytes: self.batch_bytes })
    }

    /// The offset of the latest record that has gone to partition 0 since the last call.
    pub fn take_last_offset(&self) -> Option<i64> {
        self.producer.context().tally.lock().last_offset.take()
    }

    /// The least count of partitions that the topic has, by where records have gone.
    pub fn partitions_seen(&self) -> usize {
        self.producer.context().tally.lock().highest_partition as usize + 1
    }

    /// Whether the cluster answers, and has the topic.
    pub fn check(&self) -> Result<(), ServiceError> {
        self.producer.context().listener.check_token()?;
        let found = partitions(self.producer.client(), &self.topic, REQUEST_TIME);
        found.map(|_| self.producer.context().listener.forget()).map_err(|it| self.explain(it))
    }

    pub fn explain(&self, failure: ServiceError) -> ServiceError {
        self.producer.context().listener.explain(failure)
    }

    /// Puts into words a failure that no record is to blame for.
    pub fn diagnose(&self, stop: &Stop, outcome: &Outcome) -> ServiceError {
        match stop {
            Stop::NeedsKey => needs_key(),
            Stop::NonePassed => ServiceError::down(NONE_PASSED),
            Stop::Clock => ServiceError::down(format!(
                "the broker refuses the records' timestamps: this machine's clock, which shows {}, \
                 is further from the broker's than the topic allows. Correct the clock, or raise \
                 `message.timestamp.after.max.ms` or `message.timestamp.before.max.ms`",
                Timestamp::now()
            )),
            Stop::Service => {
                let follows = [Code::PurgeQueue, Code::PurgeInflight, Code::Fatal, Code::State];
                let codes = outcome.failed.iter().map(|(_, code)| *code);
                let fatal = self.producer.client().fatal_error().map(|(code, _)| code);
                match codes.chain(fatal).min_by_key(|code| follows.contains(code)) {
                    // The second is the answer to a new producer that may write to no topic.
                    Some(Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed) => {
                        grants::denied("Write", "topic", &self.topic)
                    }
                    code => grants::unless_denied(judge_code(code.unwrap_or(Code::Unknown))),
                }
            }
        }
    }
}

pub const NONE_PASSED: &str = "the broker's validation has refused every record that was tried";

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Unknown)
}

impl Deliveries {
    /// Notes the outcome of one record. For one that was written, `result` has its partition and
    /// offset.
    fn settle(&self, place: usize, result: Result<(i32, i64), Code>) {
        let mut tally = self.tally.lock();
        match result {
            Ok((0, offset @ 0..)) => tally.last_offset = Some(offset),
            Ok((partition, _)) => tally.highest_partition = tally.highest_partition.max(partition),
            Err(code) => tally.failed.push((place, code)),
        }
        tally.in_flight -= 1;
        if tally.in_flight == 0 {
            self.settled.notify_all();
        }
    }
}

impl AsRef<Listener> for Deliveries {
    fn as_ref(&self) -> &Listener {
        &self.listener
    }
}

impl ClientContext for Deliveries {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(
        &self,
        config: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.listener.generate_oauth_token(config)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.listener.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, place: usize) {
        let result = result.as_ref().map(|written| (written.partition(), written.offset()));
        self.settle(place, result.map_err(|(error, _)| code_of(error)));
    }
}
