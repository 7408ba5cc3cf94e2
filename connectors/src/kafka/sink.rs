//! Writes records as they come, and acks each once all in-sync replicas have it.
//!
//! A producer stops for good at its first failed batch, so that no later record passes it. A new
//! producer then sends what is left, in order.

use rdkafka::ClientConfig;
use storm_runtime::{Bolt, Collector, Context, Error, Result, Tuple, Value};

use super::KafkaSinkOptions;
use super::client::{REQUEST_TIME, setting};
use super::encoder::Encoder;
use super::records;
use super::triage::{Stop, Triage};
use super::warm_up::WarmUp;
use super::writer::{MAX_IN_FLIGHT, NONE_PASSED, Writer};
use crate::service::ServiceError;

/// A batch of this size is written without waiting for the runtime's flush.
const BATCH_BYTES: usize = 4 << 20;

/// Writes each tuple to a Kafka topic. A record that the broker refuses is rejected, and any other
/// failure is an outage.
pub struct PlainSink {
    options: KafkaSinkOptions,
    task: Option<Task>,
}

struct Task {
    encoder: Encoder,
    config: ClientConfig,
    topic: String,
    /// The producer, until it fails.
    writer: Option<Writer>,
    warm_up: WarmUp,
    /// The records that have come since the last write began.
    batch: Vec<u8>,
    count: usize,
    writing: Option<Writing>,
    /// The records to reject at the next flush, each with its cause.
    refused: Vec<(Value, String)>,
    /// Whether the broker has called a whole batch invalid since the last flush.
    is_in_doubt: bool,
}

/// A batch that is not yet written in full.
struct Writing {
    buffer: Vec<u8>,
    triage: Triage,
    /// How many of the next records the producer has.
    sent: Option<usize>,
}

impl PlainSink {
    /// Makes one task's instance.
    pub fn new(options: KafkaSinkOptions) -> Self {
        Self { options, task: None }
    }

    fn task(&mut self) -> Result<&mut Task> {
        self.task.as_mut().ok_or_else(|| Error::fatal("not open"))
    }
}

impl Task {
    fn write(&mut self) -> Result<()> {
        self.finish_writing().map_err(|failure| self.encoder.raise(failure))?;
        let triage = Triage::new(std::mem::take(&mut self.count));
        let buffer = std::mem::take(&mut self.batch);
        self.writing = Some(Writing { buffer, triage, sent: None });
        self.finish_writing().map_err(|failure| self.encoder.raise(failure))
    }

    fn finish_writing(&mut self) -> Result<(), ServiceError> {
        let Some(Writing { buffer, triage, sent }) = &mut self.writing else { return Ok(()) };
        let records = records::read(buffer).unwrap_or_default();
        let cache = &mut self.encoder.cache;
        while !triage.next().is_empty() {
            let writer = match &mut self.writer {
                Some(writer) => writer,
                none => {
                    self.warm_up = WarmUp::default();
                    none.insert(Writer::new(&self.config, &self.topic, cache.limits.batch_bytes)?)
                }
            };
            let count = *sent.get_or_insert_with(|| {
                let count = self.warm_up.may_send(&records, triage.next());
                writer.send(&records, &triage.next()[..count]);
                count
            });
            // The client keeps trying meanwhile, without duplicates.
            let outcome = writer.wait(REQUEST_TIME)?;
            *sent = None;
            if outcome.failed.is_empty() {
                self.warm_up.written(&records, &triage.next()[..count], writer.partitions_seen());
            } else if let Err(failure) = cache.check_after(&outcome)
                && outcome.failed.len() == count
            {
                self.writer = None;
                return Err(failure);
            }
            let judged = triage.after_plain_write(&records, count, &outcome, &mut cache.limits);
            let stop = judged.err().map(|stop| (writer.diagnose(&stop, &outcome), stop));
            if !outcome.failed.is_empty() {
                self.writer = None;
            }
            match stop {
                None => {}
                Some((_, Stop::NonePassed)) => {
                    self.is_in_doubt = true;
                    break;
                }
                Some((failure, _)) => return Err(failure),
            }
        }
        self.is_in_doubt |= triage.is_in_doubt();
        self.refused.extend(self.encoder.rejections(&records, &triage.refused));
        self.writing = None;
        Ok(())
    }
}

/// Makes a producer try for as long as it takes, and let no batch pass a failed one.
fn keep_order(config: &mut ClientConfig) -> Result<(), ServiceError> {
    config.set("message.timeout.ms", "0");
    if setting(config, "enable.idempotence")? {
        config.set("enable.gapless.guarantee", "true");
    } else {
        config.remove("max.in.flight").set("max.in.flight.requests.per.connection", "1");
    }
    Ok(())
}

impl Bolt for PlainSink {
    fn open(&mut self, context: &Context) -> Result<()> {
        let (encoder, mut config) = Encoder::open(&self.options, context)?;
        let topic = self.options.topic.clone();
        let writer = keep_order(&mut config)
            .and_then(|()| Writer::new(&config, &topic, encoder.cache.limits.batch_bytes))
            .map_err(|failure| encoder.raise(failure))?;
        self.task = Some(Task {
            encoder,
            config,
            topic,
            writer: Some(writer),
            warm_up: WarmUp::default(),
            batch: Vec::new(),
            count: 0,
            writing: None,
            refused: Vec::new(),
            is_in_doubt: false,
        });
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let task = self.task()?;
        // A full batch is sent before this input is added, since after an outage the input is
        // executed again.
        if task.batch.len() >= BATCH_BYTES || task.count >= MAX_IN_FLIGHT {
            task.write()?;
        }
        task.encoder.append(input, &mut task.batch)?;
        task.count += 1;
        out.ack_after_flush();
        Ok(())
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        let task = self.task()?;
        task.write()?;
        let refused = std::mem::take(&mut task.refused);
        if std::mem::take(&mut task.is_in_doubt) {
            // The inputs come again along with later ones, whose fate shows who is at fault.
            return Err(Error::retry(task.encoder.raise(ServiceError::down(NONE_PASSED))));
        }
        refused.into_iter().for_each(|(record, cause)| out.reject(record, cause));
        Ok(())
    }
}
