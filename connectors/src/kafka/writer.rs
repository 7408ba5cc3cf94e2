//! A producer that sends some records and waits to learn what became of each.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use super::client::{Listener, REQUEST_TIME, create, judge_code, partitions};
use super::records::Record;
use crate::service::Trouble;

/// At most this many are in the client at once, which is within its queue.
pub const MAX_IN_FLIGHT: usize = 50_000;

pub const DEFAULTS: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    ("linger.ms", "2"),
    ("batch.size", "262144"),
];

pub struct Writer {
    pub producer: ThreadedProducer<Receipts>,
}

#[derive(Default)]
pub struct Receipts {
    listener: Listener,
    tally: Mutex<Tally>,
    settled: Condvar,
}

#[derive(Default)]
struct Tally {
    in_flight: usize,
    failed: Vec<(usize, Code)>,
}

impl Writer {
    pub fn new(config: &ClientConfig) -> Result<Self, Trouble> {
        Ok(Self { producer: create(config, Receipts::default())? })
    }

    /// `wait` tells of failures by the place among `records`.
    pub fn send(&self, topic: &str, records: &[Record<'_>]) {
        let receipts = self.producer.context();
        receipts.tally.lock().in_flight += records.len();
        for (at, &Record { key, value }) in records.iter().enumerate() {
            let record = BaseRecord::with_opaque_to(topic, at);
            if let Err((error, _)) =
                self.producer.send(BaseRecord { key, payload: value, ..record })
            {
                receipts.settle(at, Some(&error));
            }
        }
    }

    /// Gives the records that failed, in order, once all are settled. It gives up when none has
    /// been for `patience`, and can then be called again.
    pub fn wait(&self, topic: &str, patience: Duration) -> Result<Vec<(usize, Code)>, Trouble> {
        let receipts = self.producer.context();
        let mut tally = receipts.tally.lock();
        while tally.in_flight > 0 {
            let before = tally.in_flight;
            if receipts.settled.wait_for(&mut tally, patience).timed_out()
                && tally.in_flight == before
            {
                drop(tally);
                self.check(topic)?;
                return Err(Trouble::down(format!("no record was acknowledged in {patience:?}")));
            }
        }
        tally.failed.sort_unstable_by_key(|(at, _)| *at);
        Ok(std::mem::take(&mut tally.failed))
    }

    /// Whether the cluster answers, and has the topic.
    pub fn check(&self, topic: &str) -> Result<(), Trouble> {
        let found = partitions(self.producer.client(), topic, REQUEST_TIME);
        found.map(|_| self.producer.context().listener.forget()).map_err(|it| self.explain(it))
    }

    pub fn explain(&self, trouble: Trouble) -> Trouble {
        self.producer.context().listener.explain(trouble)
    }
}

/// Whether a record may be at fault. The broker refuses a whole batch for one such record.
pub fn blames_record(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidTimestamp
    )
}

/// The first failure that no record is to blame for.
pub fn trouble_among(failed: &[(usize, Code)]) -> Option<Trouble> {
    failed.iter().find(|(_, code)| !blames_record(*code)).map(|(_, code)| judge_code(*code))
}

impl Receipts {
    fn settle(&self, at: usize, error: Option<&KafkaError>) {
        let mut tally = self.tally.lock();
        tally.failed.extend(error.map(|it| (at, it.rdkafka_error_code().unwrap_or(Code::Unknown))));
        tally.in_flight -= 1;
        if tally.in_flight == 0 {
            self.settled.notify_all();
        }
    }
}

impl ClientContext for Receipts {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.listener.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.listener.error(error, reason);
    }
}

impl ProducerContext for Receipts {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, at: usize) {
        self.settle(at, result.as_ref().err().map(|(error, _)| error));
    }
}
