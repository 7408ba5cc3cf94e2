//! The requests of one Kafka transaction after another, under one transactional id.
//!
//! A session whose transaction has failed is never used again: after an abort, the broker can take
//! its producer's sequence numbers for out of order.

use std::time::Duration;

use rdkafka::consumer::Consumer as _;
use rdkafka::producer::Producer;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::client::{Consumer, Listener, classify, consumer, poll_listener};
use super::grants::{self, classify_group_error};
use super::receipt::{Found, Receipt};
use super::records::Record;
use super::triage::Outcome;
use super::writer::{MAX_IN_FLIGHT, Writer};
use crate::service::ServiceError;

/// How long one step of a transaction may take before it is begun anew.
pub const STEP_TIME: Duration = Duration::from_secs(10);

/// The sole holder of a transactional id, until another fences it.
pub struct Session {
    id: String,
    topic: String,
    pub writer: Writer,
    group: Consumer,
    pub found: Found,
}

impl Session {
    /// Fences the id's last holder, which ends its transaction, and reads the receipt.
    pub fn begin(
        config: &ClientConfig,
        id: &str,
        topic: &str,
        batch_bytes: usize,
    ) -> Result<Self, ServiceError> {
        let writer = Writer::new(config.clone().set("transactional.id", id), topic, batch_bytes)?;
        writer.check().map_err(grants::unless_denied)?;
        if let Err(error) = writer.producer.init_transactions(STEP_TIME) {
            return Err(grants::unless_denied(
                writer.explain(classify_group_error(error, topic, id)),
            ));
        }

        // This makes the broker hold its answer back while a transaction is ending.
        let mut config = config.clone();
        config.set("isolation.level", "read_committed");
        config.set("group.id", id).set("enable.auto.commit", "false");
        let group = consumer(&config, Listener::of_group(id))?;
        let classify = |error| {
            grants::unless_denied(
                poll_listener(&group).explain(classify_group_error(error, topic, id)),
            )
        };
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, 0);
        let list = group.committed_offsets(list, STEP_TIME).map_err(classify)?;
        let stored =
            list.find_partition(topic, 0).ok_or_else(|| ServiceError::down("an empty reply"))?;
        stored.error().map_err(classify)?;
        let found = match stored.offset() {
            Offset::Offset(_) => {
                Found::read(stored.metadata(), id).map_err(ServiceError::refused)?
            }
            _ => Found::Receipt(Receipt::default()),
        };
        Ok(Self { id: id.into(), topic: topic.into(), writer, group, found })
    }

    pub fn serves(&self, id: &str, topic: &str) -> bool {
        self.id == id && self.topic == topic
    }

    /// Begins a transaction with the records at these places.
    pub fn send(&self, records: &[Record<'_>], places: &[usize]) -> Result<Outcome, ServiceError> {
        poll_listener(&self.group);
        self.writer
            .producer
            .begin_transaction()
            .map_err(|it| grants::unless_denied(classify(it)))?;
        for chunk in places.chunks(MAX_IN_FLIGHT) {
            self.writer.send(records, chunk);
            let outcome = self.writer.wait(STEP_TIME)?;
            if !outcome.failed.is_empty() {
                return Ok(outcome);
            }
        }
        Ok(Outcome::default())
    }

    /// Commits the transaction together with its receipt.
    pub fn commit(&mut self, receipt: Receipt) -> Result<(), ServiceError> {
        let classify = |error| {
            let failure = classify_group_error(error, &self.topic, &self.id);
            grants::unless_denied(self.writer.explain(failure))
        };
        // The group stands at the partition's end, so that monitors see no consumer that is stuck.
        // The marker of this commit takes up an offset after the last record.
        let end = match self.writer.take_last_offset() {
            Some(last) => last + 2,
            None => self.group.fetch_watermarks(&self.topic, 0, STEP_TIME).map_or(0, |it| it.1),
        };
        let mut list = TopicPartitionList::new();
        let mut element = list.add_partition(&self.topic, 0);
        element.set_offset(Offset::Offset(end)).map_err(classify)?;
        element.set_metadata(receipt.to_metadata());
        let group =
            self.group.group_metadata().ok_or_else(|| ServiceError::down("it has no group"))?;
        let producer = &self.writer.producer;
        producer.send_offsets_to_transaction(&list, &group, STEP_TIME).map_err(classify)?;
        producer.commit_transaction(STEP_TIME).map_err(classify)?;
        self.found = Found::Receipt(receipt);
        Ok(())
    }
}
