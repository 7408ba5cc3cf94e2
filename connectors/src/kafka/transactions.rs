//! Writes each record once, as readers of committed records see it.
//!
//! librdkafka cannot take up another process's transaction, and a broker aborts one that stays open
//! too long. So a checkpoint holds the records themselves, and they are written once it has
//! committed, in one Kafka transaction together with a receipt. The receipt is the metadata of an
//! offset of a consumer group named after the transactional id.
//!
//! Every doubt is settled in one way: a new producer with that id fences the old one and ends its
//! transaction, and the receipt then says whether the records are there.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::producer::Producer;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use storm_runtime::{Context, Error, Result, Timestamp, Tuple, TwoPhaseSink, Value};

use super::KafkaSinkOptions;
use super::client::{Consumer, Listener, create, hear, judge, judge_code};
use super::records::{self, Encoder, Record};
use super::writer::{DEFAULTS, MAX_IN_FLIGHT, Writer, blames_record};
use crate::kind::Kind;
use crate::service::Trouble;

const VERSION: u32 = 1;
/// With this much waiting, the sink asks for a checkpoint at once.
const EARLY_CHECKPOINT_BYTES: usize = 8 << 20;
/// With this much, it takes no more until the checkpoint that is under way has been committed.
const FULL_BYTES: usize = 32 << 20;
/// How long one step of a transaction may take before it is begun anew.
const STEP_TIME: Duration = Duration::from_secs(10);
/// How many instances of a task a receipt remembers, within the broker's 4096 bytes.
const WRITERS_KEPT: usize = 64;

/// The records that the broker will not take, of each transaction in hand, by its writer and
/// checkpoint. The search for them must outlast an instance, which a restore drops at any error.
static REFUSED: Mutex<BTreeMap<(i64, u64), BTreeSet<usize>>> = Mutex::new(BTreeMap::new());

/// What a checkpoint holds for a [`KafkaTransactionalSink`].
#[derive(Clone, Serialize, Deserialize)]
pub struct KafkaTransaction {
    version: u32,
    id: String,
    topic: String,
    /// Tells this instance of the task from all others, of any submission.
    writer: i64,
    /// Rises within a writer.
    checkpoint: u64,
    records: Value,
}

/// The last checkpoint that each writer has had written, the latest writer last.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Receipt {
    version: u32,
    written: Vec<(i64, u64)>,
}

impl Receipt {
    fn read(metadata: &str, group: &str) -> Result<Self, String> {
        let json: serde_json::Value = serde_json::from_str(metadata).unwrap_or_default();
        match json["version"].as_u64() {
            Some(version) if version != u64::from(VERSION) => Err(format!(
                "the group {group:?} has a receipt of format {version}, and this release reads \
                 format {VERSION}"
            )),
            _ => Self::deserialize(json)
                .map_err(|_| format!("the group {group:?} is another's: set `transactional_id`")),
        }
    }

    fn covers(&self, writer: i64, checkpoint: u64) -> bool {
        self.written.iter().any(|&(it, written)| it == writer && written >= checkpoint)
    }

    fn with(&self, writer: i64, checkpoint: u64) -> Self {
        let others = self.written.iter().copied().filter(|(it, _)| *it != writer);
        let mut written: Vec<_> = others.chain([(writer, checkpoint)]).collect();
        written.drain(..written.len().saturating_sub(WRITERS_KEPT));
        Self { version: VERSION, written }
    }
}

/// Writes each tuple to a Kafka topic exactly once, inside a [`TwoPhase`](storm_runtime::TwoPhase).
/// A record that is too large is rejected. One that only the broker refuses goes whole to the log.
pub struct KafkaTransactionalSink {
    options: KafkaSinkOptions,
    open: Option<(Context, ClientConfig)>,
    encoder: Encoder,
    writer: i64,
    records: Vec<u8>,
    session: Option<Session>,
}

impl KafkaTransactionalSink {
    /// Makes one task's instance.
    pub fn new(options: KafkaSinkOptions) -> Self {
        let (encoder, records) = Default::default();
        Self { options, open: None, encoder, writer: 0, records, session: None }
    }

    fn opened(&self) -> Result<&(Context, ClientConfig)> {
        self.open.as_ref().ok_or_else(|| Error::fatal("not open"))
    }

    fn deliver(
        &mut self,
        (context, config): &(Context, ClientConfig),
        transaction: &KafkaTransaction,
        records: &[Record<'_>],
    ) -> Result<(), Trouble> {
        let (KafkaTransaction { id, topic, .. }, began) = (transaction, Instant::now());
        let name = (transaction.writer, transaction.checkpoint);
        loop {
            let refused = REFUSED.lock().get(&name).cloned().unwrap_or_default();
            let places: Vec<_> = (0..records.len()).filter(|at| !refused.contains(at)).collect();
            let kept: Vec<_> = places.iter().map(|&at| records[at]).collect();
            // Only a session that has met no failure is put back.
            let session = self.session.take().filter(|it| it.id == *id && it.topic == *topic);
            let mut session = session.map_or_else(|| Session::begin(config, id, topic), Ok)?;
            let suspects = session.write(transaction, &kept)?;
            if suspects.is_empty() {
                self.session = Some(session);
                REFUSED.lock().remove(&name);
                return Ok(());
            }
            drop(session);
            let (at, code) = find_culprit(&kept, suspects, |trial| {
                // It is never committed: the next producer aborts it.
                send(&fence(config, id, topic)?, topic, trial).map(|blamed| !blamed.is_empty())
            })?;
            tracing::error!("Kafka refused the record {}: {code}", kept[at].to_value());
            let refusal = format!("Kafka refused a record, which is in the log: {code}");
            REFUSED.lock().entry(name).or_default().insert(places[at]);
            if began.elapsed() > STEP_TIME {
                return Err(Trouble::down(refusal));
            }
            context.report_error(refusal);
        }
    }
}

impl TwoPhaseSink for KafkaTransactionalSink {
    type Transaction = KafkaTransaction;

    fn open(&mut self, context: &Context) -> Result<()> {
        use std::hash::BuildHasher;
        self.options.check()?;
        let (access, raise) = (self.options.access(), |trouble: Trouble| trouble.raise(context));
        let config = access.config(context.resources_dir(), DEFAULTS).map_err(raise)?;
        // So that a wrong password shows before the first record comes.
        if let Err(trouble) = Writer::new(&config).map_err(raise)?.check(&self.options.topic) {
            context.report_error(raise(trouble.of(format_args!("cannot write to {access}"))));
        }
        self.encoder = Encoder::new(&self.options, context)?;
        self.writer = (std::hash::RandomState::new().hash_one(Timestamp::now()) >> 1) as i64;
        self.open = Some((context.clone(), config));
        Ok(())
    }

    fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
        let before = self.records.len();
        self.encoder.append(input, &mut self.records)?;
        if before < EARLY_CHECKPOINT_BYTES && self.records.len() >= EARLY_CHECKPOINT_BYTES {
            self.opened()?.0.request_checkpoint();
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.records.len() >= FULL_BYTES
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Option<KafkaTransaction>> {
        if self.records.is_empty() {
            return Ok(None);
        }
        let (context, _) = self.opened()?;
        let name = format!("{}-{}", context.topology_name(), context.component().id());
        let prefix = self.options.transactional_id.as_ref().unwrap_or(&name);
        Ok(Some(KafkaTransaction {
            version: VERSION,
            id: format!("{prefix}-{}", context.task_index()),
            topic: self.options.topic.clone(),
            writer: self.writer,
            checkpoint,
            records: Value::Bytes(std::mem::take(&mut self.records)),
        }))
    }

    fn commit(&mut self, transaction: &KafkaTransaction) -> Result<()> {
        let KafkaTransaction { version, records, .. } = transaction;
        let records = match records {
            Value::Bytes(bytes) if *version == VERSION => records::read(bytes),
            _ => None,
        };
        let records = records.ok_or_else(|| {
            Error::fatal(format_args!("cannot read a stored transaction of version {version}"))
        })?;
        self.deliver(&self.opened()?.clone(), transaction, &records).map_err(|trouble| {
            Error::outage(
                trouble.of(format_args!("cannot commit to {}", self.options.access())).cause,
            )
        })
    }

    /// Nothing reaches Kafka before its checkpoint has committed.
    fn abort_unprepared(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The sole holder of a transactional id, until another fences it.
struct Session {
    id: String,
    topic: String,
    writer: Writer,
    group: Consumer,
    receipt: Receipt,
}

impl Session {
    fn begin(config: &ClientConfig, id: &str, topic: &str) -> Result<Self, Trouble> {
        let writer = fence(config, id, topic)?;

        // This makes the broker hold its answer back while a transaction is ending.
        let mut config = config.clone();
        config.set("isolation.level", "read_committed");
        config.set("group.id", id).set("enable.auto.commit", "false");
        let group: Consumer = create(&config, Listener::default())?;
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, 0);
        let list = group
            .committed_offsets(list, STEP_TIME)
            .map_err(|it| hear(&group).explain(judge(it)))?;
        let stored =
            list.find_partition(topic, 0).ok_or_else(|| Trouble::down("an empty reply"))?;
        stored.error().map_err(judge)?;
        let receipt = match stored.offset() {
            Offset::Offset(_) => Receipt::read(stored.metadata(), id).map_err(Trouble::refused)?,
            _ => Receipt::default(),
        };
        Ok(Self { id: id.into(), topic: topic.into(), writer, group, receipt })
    }

    /// Commits the records unless they are there, or else gives those that the broker blames.
    fn write(
        &mut self,
        &KafkaTransaction { writer, checkpoint, .. }: &KafkaTransaction,
        records: &[Record<'_>],
    ) -> Result<Blamed, Trouble> {
        hear(&self.group);
        if self.receipt.covers(writer, checkpoint) {
            return Ok(Blamed::new());
        }
        let blamed = send(&self.writer, &self.topic, records)?;
        if !blamed.is_empty() {
            return Ok(blamed);
        }
        let (receipt, mut list) =
            (self.receipt.with(writer, checkpoint), TopicPartitionList::new());
        let mut element = list.add_partition(&self.topic, 0);
        element.set_offset(Offset::Offset(0)).map_err(judge)?;
        element.set_metadata(serde_json::to_string(&receipt).map_err(Trouble::down)?);
        let group = self.group.group_metadata().ok_or_else(|| Trouble::down("it has no group"))?;
        let producer = &self.writer.producer;
        (producer.send_offsets_to_transaction(&list, &group, STEP_TIME))
            .and_then(|()| producer.commit_transaction(STEP_TIME))
            .map_err(|error| self.writer.explain(judge(error)))?;
        self.receipt = receipt;
        Ok(blamed)
    }
}

/// The places of the records that were refused, or shared a batch with one that was.
type Blamed = Vec<(usize, Code)>;

/// A producer whose transaction has failed is never used again: after an abort, the broker can
/// take its sequence numbers for out of order.
fn fence(config: &ClientConfig, id: &str, topic: &str) -> Result<Writer, Trouble> {
    let writer = Writer::new(config.clone().set("transactional.id", id))?;
    writer.check(topic)?;
    writer.producer.init_transactions(STEP_TIME).map_err(|it| writer.explain(judge(it)))?;
    Ok(writer)
}

/// Begins a transaction with these records.
fn send(writer: &Writer, topic: &str, records: &[Record<'_>]) -> Result<Blamed, Trouble> {
    writer.producer.begin_transaction().map_err(judge)?;
    for (index, chunk) in records.chunks(MAX_IN_FLIGHT).enumerate() {
        writer.send(topic, chunk);
        let failed = writer.wait(topic, STEP_TIME)?;
        let blamed = failed.iter().filter(|(_, code)| blames_record(*code));
        let blamed: Blamed = blamed.map(|&(at, code)| (index * MAX_IN_FLIGHT + at, code)).collect();
        match failed.first() {
            None => {}
            // Other failures only follow from a refusal.
            Some(_) if !blamed.is_empty() => return Ok(blamed),
            Some((_, code)) => return Err(writer.explain(judge_code(*code))),
        }
    }
    Ok(Blamed::new())
}

/// A suspect that fails alone. Each trial takes a new producer, so the likeliest goes first: the
/// largest, or for a compacted topic one with no key. Then it halves the rest.
fn find_culprit(
    records: &[Record<'_>],
    mut suspects: Blamed,
    mut is_refused: impl FnMut(&[Record<'_>]) -> Result<bool, Trouble>,
) -> Result<(usize, Code), Trouble> {
    suspects.sort_by_key(|&(at, code)| {
        let Record { key, value } = records[at];
        let size = key.map_or(0, <[u8]>::len) + value.map_or(0, <[u8]>::len);
        std::cmp::Reverse((code == Code::InvalidRecord && key.is_none(), size))
    });
    let mut untried = vec![&suspects[1..], &suspects[..1]];
    while let Some(part) = untried.pop().filter(|part| !part.is_empty()) {
        match (is_refused(&part.iter().map(|(at, _)| records[*at]).collect::<Vec<_>>())?, part) {
            (false, _) => {}
            (true, [culprit]) => return Ok(*culprit),
            (true, _) => untried.extend(part.chunks(part.len().div_ceil(2)).rev()),
        }
    }
    Err(Trouble::down("the topic takes these records only in smaller batches: lower `batch.size`"))
}

impl fmt::Debug for KafkaTransactionalSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaTransactionalSink").field(&self.options).finish()
    }
}

impl fmt::Debug for KafkaTransaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KafkaTransaction({} of {})", self.checkpoint, self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_covers_each_writers_own_checkpoints() {
        let receipt = Receipt::default().with(7, 4).with(8, 1).with(7, 5);
        let stored = r#"{"version":1,"written":[[8,1],[7,5]]}"#;
        assert_eq!(serde_json::to_string(&receipt).unwrap(), stored);
        assert_eq!(Receipt::read(stored, "g").as_ref(), Ok(&receipt));
        assert!(Receipt::read(r#"{"version":2}"#, "g").unwrap_err().contains("format 2"));
        assert!(Receipt::read("theirs", "g").unwrap_err().contains("another's"));
        assert!(receipt.covers(7, 4) && receipt.covers(8, 1));
        assert!(!receipt.covers(7, 6) && !receipt.covers(8, 2) && !receipt.covers(9, 1));
        let full = (0..1000).fold(receipt, |receipt, n| receipt.with(i64::MAX - n, u64::MAX));
        assert!(serde_json::to_string(&full).unwrap().len() < 4096);
    }

    #[test]
    fn a_culprit_that_looks_like_the_others_is_found_by_halving() {
        let values: Vec<_> = (0..100u8).map(|n| [n]).collect();
        let records: Vec<_> =
            values.iter().map(|it| Record { key: None, value: Some(it) }).collect();
        let suspects = || (0..100).map(|at| (at, Code::InvalidRecord)).collect();
        let found = find_culprit(&records, suspects(), |trial| Ok(trial.contains(&records[77])));
        assert_eq!(found, Ok((77, Code::InvalidRecord)));
        assert!(find_culprit(&records, suspects(), |trial| Ok(trial.len() > 10)).is_err());
    }

    #[test]
    fn a_stored_transaction_keeps_its_form() {
        let (id, topic, records) = ("job-out-0".into(), "t".into(), Value::Bytes(vec![0, 255]));
        let stored =
            KafkaTransaction { version: VERSION, id, topic, writer: 7, checkpoint: 4, records };
        let value = Value::from_serde(&stored).unwrap();
        assert_eq!(
            value.to_string(),
            r#"{"checkpoint":4,"id":"job-out-0","records":"AP8=","topic":"t","version":1,"writer":7}"#
        );
        assert_eq!(value.to_serde::<KafkaTransaction>().unwrap().records, stored.records);
    }
}
