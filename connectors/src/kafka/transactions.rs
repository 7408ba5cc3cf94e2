//! Writes each record once, as readers of committed records see it.
//!
//! librdkafka cannot take up another process's transaction, and a broker aborts one that stays open
//! too long. So a checkpoint holds the records themselves, and they are written once it has
//! committed, in one Kafka transaction together with a [receipt](super::receipt).
//!
//! Every doubt is settled in one way: a new producer with the same transactional id fences the old
//! one and ends its transaction, and the receipt then says whether the records are there.

use std::fmt;
use std::time::Instant;

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use serde::{Deserialize, Serialize};
use storm_runtime::{Context, Error, Result, Timestamp, Tuple, TwoPhaseSink, Value};

use super::KafkaSinkOptions;
use super::encoder::Encoder;
use super::receipt::{Found, Receipt, Refused, TransactionName};
use super::records::{self, Record};
use super::session::{STEP_TIME, Session};
use super::triage::Triage;
use crate::service::ServiceError;

/// The version of a transaction whose records have only keys and values, and of any other.
const VERSION: u32 = 1;
const VERSION_WITH_METADATA: u32 = 2;
/// With this much waiting, the sink asks for a checkpoint at once.
const EARLY_CHECKPOINT_BYTES: usize = 8 << 20;
/// With this much, it takes no more until the checkpoint that is under way has been committed.
const FULL_BYTES: usize = 32 << 20;

/// The search for refused records in the transaction that has failed, which holds up all later ones.
/// It is task-local, since a restore drops the instance at any error.
type Search = Mutex<Option<(TransactionName, Triage)>>;

/// What a checkpoint holds for a [`KafkaTransactionalSink`].
#[derive(Clone, Serialize, Deserialize)]
pub struct KafkaTransaction {
    version: u32,
    id: String,
    topic: String,
    /// Tells this instance of the task from all others, of any submission.
    writer: i64,
    /// The checkpoint's number, which rises within a writer.
    checkpoint: u64,
    records: Value,
}

/// Writes each tuple to a Kafka topic exactly once, inside a [`TwoPhase`](storm_runtime::TwoPhase).
/// A record that the topic does not take is rejected.
pub struct KafkaTransactionalSink {
    options: KafkaSinkOptions,
    task: Option<Task>,
}

struct Task {
    context: Context,
    config: ClientConfig,
    encoder: Encoder,
    /// See [`KafkaTransaction::writer`].
    writer: i64,
    /// The latest checkpoint of this writer whose commit the broker has been asked for.
    offered: Option<u64>,
    records: Vec<u8>,
    /// The last session, if it has met no failure.
    session: Option<Session>,
    rejected: Vec<(Value, String)>,
}

impl KafkaTransactionalSink {
    /// Makes one task's instance.
    pub fn new(options: KafkaSinkOptions) -> Self {
        Self { options, task: None }
    }

    fn task(&mut self) -> Result<&mut Task> {
        self.task.as_mut().ok_or_else(|| Error::fatal("not open"))
    }
}

impl Task {
    /// A session in which it is certain whether the transaction has been written. `present_id` is
    /// the id that the sink's options would give the transaction now.
    fn session_for(
        &mut self,
        transaction: &KafkaTransaction,
        present_id: &str,
    ) -> Result<(Session, Receipt), ServiceError> {
        let KafkaTransaction { id, topic, writer, checkpoint, .. } = transaction;
        let may_be_written = *writer != self.writer || self.offered >= Some(*checkpoint);
        let mut cause = String::new();
        for id in [id, present_id] {
            let session = match self.session.take().filter(|it| it.serves(id, topic)) {
                Some(session) => session,
                None => {
                    Session::begin(&self.config, id, topic, self.encoder.cache.limits.batch_bytes)?
                }
            };
            cause = match session.found.clone() {
                Found::Receipt(receipt) => return Ok((session, receipt)),
                Found::Reset if !may_be_written => return Ok((session, Receipt::default())),
                Found::Reset => format!(
                    "the offsets of the group {id:?} were reset, which erased the receipt that \
                     says whether the records of the last checkpoint are written. To write them, \
                     perhaps for the second time, delete that group (`kafka-consumer-groups.sh \
                     --delete --group {id}`) or set another `transactional_id`"
                ),
                Found::Foreign => format!(
                    "the group {id:?} holds another program's offsets: set another \
                     `transactional_id`, or delete that group"
                ),
            };
            if id == present_id {
                break;
            }
        }
        Err(ServiceError::refused(cause))
    }

    /// Commits the records unless they are there, and gives those that were left out.
    fn deliver(
        &mut self,
        transaction: &KafkaTransaction,
        present_id: &str,
        records: &[Record<'_>],
    ) -> Result<Refused, ServiceError> {
        let name = (transaction.writer, transaction.checkpoint);
        let began = Instant::now();
        let search = self.context.task_local::<Search>();
        let begun = search.lock().clone().filter(|(searched, _)| *searched == name);
        let mut triage = begun.map_or_else(|| Triage::new(records.len()), |(_, triage)| triage);
        loop {
            let (mut session, receipt) = self.session_for(transaction, present_id)?;
            if receipt.covers(name) {
                self.session = Some(session);
                return Ok(receipt.left_out(name, records));
            }
            let outcome = session.send(records, triage.next())?;
            if outcome.failed.is_empty() && !triage.is_trying_a_suspect() {
                if transaction.writer == self.writer {
                    self.offered = Some(transaction.checkpoint);
                }
                session.commit(receipt.with(name, records, &triage.refused))?;
                self.session = Some(session);
                return Ok(triage.refused);
            }
            // The next session aborts this one's transaction.
            let cache = &mut self.encoder.cache;
            cache.check_after(&outcome)?;
            let judged = triage.after_transaction(records, &outcome, &mut cache.limits);
            *search.lock() = Some((name, triage.clone()));
            judged.map_err(|stop| session.writer.diagnose(&stop, &outcome))?;
            if began.elapsed() > 3 * STEP_TIME {
                return Err(ServiceError::down(
                    "it is still finding the records that the broker refuses",
                ));
            }
        }
    }
}

impl TwoPhaseSink for KafkaTransactionalSink {
    type Transaction = KafkaTransaction;

    fn open(&mut self, context: &Context) -> Result<()> {
        use std::hash::BuildHasher;
        let (encoder, config) = Encoder::open(&self.options, context)?;
        self.task = Some(Task {
            context: context.clone(),
            config,
            encoder,
            writer: (std::hash::RandomState::new().hash_one(Timestamp::now()) >> 1) as i64,
            offered: None,
            records: Vec::new(),
            session: None,
            rejected: Vec::new(),
        });
        Ok(())
    }

    fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
        let task = self.task()?;
        let before = task.records.len();
        task.encoder.append(input, &mut task.records)?;
        if before < EARLY_CHECKPOINT_BYTES && task.records.len() >= EARLY_CHECKPOINT_BYTES {
            task.context.request_checkpoint();
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.task.as_ref().is_some_and(|task| task.records.len() >= FULL_BYTES)
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Option<KafkaTransaction>> {
        let Some(task) = self.task.as_mut().filter(|task| !task.records.is_empty()) else {
            return Ok(None);
        };
        let context = &task.context;
        Ok(Some(KafkaTransaction {
            version: if self.options.has_metadata() { VERSION_WITH_METADATA } else { VERSION },
            id: self.options.id_in(context, context.task_index()),
            topic: self.options.topic.clone(),
            writer: task.writer,
            checkpoint,
            records: Value::Bytes(std::mem::take(&mut task.records)),
        }))
    }

    fn commit(&mut self, transaction: &KafkaTransaction) -> Result<()> {
        let KafkaTransaction { version, records, .. } = transaction;
        let records = match records {
            Value::Bytes(bytes) if (VERSION..=VERSION_WITH_METADATA).contains(version) => {
                records::read(bytes)
            }
            _ => None,
        };
        let records = records.ok_or_else(|| {
            Error::fatal(format_args!("cannot read a stored transaction of version {version}"))
        })?;
        let context = self.task()?.context.clone();
        let index = transaction.id.rsplit('-').next().unwrap_or_default();
        let present_id = self.options.id_in(&context, index);
        let task = self.task()?;
        let refused = task.deliver(transaction, &present_id, &records);
        let refused = refused.map_err(|failure| task.encoder.raise(failure))?;
        let name = (transaction.writer, transaction.checkpoint);
        task.context.task_local::<Search>().lock().take_if(|(searched, _)| *searched == name);
        task.rejected.extend(task.encoder.rejections(&records, &refused));
        Ok(())
    }

    fn rejects_at_commit(&self) -> bool {
        true
    }

    fn take_rejected(&mut self) -> Vec<(Value, String)> {
        self.task.as_mut().map(|task| std::mem::take(&mut task.rejected)).unwrap_or_default()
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
    fn a_stored_transaction_keeps_its_form() {
        let id = "job-out-0".into();
        let topic = "t".into();
        let records = Value::Bytes(vec![0, 255]);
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
