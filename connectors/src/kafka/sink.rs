//! Writes records as they come, and acks each once all in-sync replicas have it.

use rdkafka::ClientConfig;
use rdkafka::producer::Producer;
use storm_runtime::{Bolt, Collector, Context, Error, Guarantee, Result, Tuple, Value};

use super::KafkaSinkOptions;
use super::client::REQUEST_TIME;
use super::records::{self, Encoder};
use super::writer::{DEFAULTS, MAX_IN_FLIGHT, Writer, trouble_among};
use crate::kind::Kind;
use crate::service::Trouble;

/// A batch of this size is written without waiting for the runtime's flush.
const BATCH_BYTES: usize = 4 << 20;

/// Writes each tuple to a Kafka topic. A record that the broker refuses is rejected, and any other
/// failure is an outage. For exactly-once, see [`KafkaTransactionalSink`](super::KafkaTransactionalSink).
pub struct KafkaSink {
    options: KafkaSinkOptions,
    task: Option<Task>,
}

struct Task {
    config: ClientConfig,
    writer: Writer,
    encoder: Encoder,
    batch: Vec<u8>,
    count: usize,
    /// Batches that are not yet written, the next one last. If `is_sent`, the client has that one.
    unwritten: Vec<Vec<u8>>,
    is_sent: bool,
    refused: Vec<(Value, String)>,
}

impl KafkaSink {
    /// Makes one task's instance.
    pub fn new(options: KafkaSinkOptions) -> Self {
        Self { options, task: None }
    }

    fn write(&mut self) -> Result<&mut Task> {
        let task = self.task.as_mut().ok_or_else(|| Error::fatal("not open"))?;
        match task.write(&self.options.topic) {
            Ok(()) => Ok(task),
            Err(trouble) => {
                // A broker that is going down or coming up can look like a refusal.
                let trouble = trouble.of(format_args!("cannot write to {}", self.options.access()));
                Err(Error::outage(trouble.cause))
            }
        }
    }
}

impl Task {
    fn write(&mut self, topic: &str) -> Result<(), Trouble> {
        self.write_unwritten(topic)?;
        if self.count > 0 {
            self.unwritten.push(std::mem::take(&mut self.batch));
            self.count = 0;
        }
        self.write_unwritten(topic)
    }

    fn write_unwritten(&mut self, topic: &str) -> Result<(), Trouble> {
        while let Some(batch) = self.unwritten.last() {
            let records = records::read(batch).unwrap_or_default();
            if !std::mem::replace(&mut self.is_sent, true) {
                self.writer.send(topic, &records);
            }
            // The client keeps trying meanwhile, without duplicates.
            let failed = self.writer.wait(topic, REQUEST_TIME)?;
            let trouble = trouble_among(&failed);
            // Halving finds the records at fault among those that failed with them.
            let mut again = Vec::new();
            if let ([record], [(_, code)], None) = (&records[..], &failed[..], &trouble) {
                self.refused.push((record.to_value(), format!("Kafka refused the record: {code}")));
            } else if !failed.is_empty() {
                let parts = if trouble.is_some() { 1 } else { 2 };
                for part in failed.chunks(failed.len().div_ceil(parts)).rev() {
                    let batch = again.push_mut(Vec::new());
                    part.iter().for_each(|(at, _)| records[*at].append_to(batch));
                }
            }
            self.is_sent = false;
            self.unwritten.pop();
            self.unwritten.extend(again);
            if self.writer.producer.client().fatal_error().is_some() {
                self.writer = Writer::new(&self.config)?;
            }
            trouble.map_or(Ok(()), Err)?;
        }
        Ok(())
    }
}

impl Bolt for KafkaSink {
    fn open(&mut self, context: &Context) -> Result<()> {
        self.options.check()?;
        if context.guarantee() == Guarantee::ExactlyOnce {
            return Err(Error::fatal(
                "it would repeat records: set the topology's guarantee before adding it",
            ));
        }
        let (access, raise) = (self.options.access(), |trouble: Trouble| trouble.raise(context));
        let mut config = access.config(context.resources_dir(), DEFAULTS).map_err(raise)?;
        config.set("message.timeout.ms", "0");
        let writer = Writer::new(&config).map_err(raise)?;
        // So that a wrong password shows before the first record comes.
        if let Err(trouble) = writer.check(&self.options.topic) {
            context.report_error(raise(trouble.of(format_args!("cannot write to {access}"))));
        }
        self.task = Some(Task {
            config,
            writer,
            encoder: Encoder::new(&self.options, context)?,
            batch: Vec::new(),
            count: 0,
            unwritten: Vec::new(),
            is_sent: false,
            refused: Vec::new(),
        });
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let mut task = self.task.as_mut().ok_or_else(|| Error::fatal("not open"))?;
        // Before adding this input, since after an outage it is executed again.
        if task.batch.len() >= BATCH_BYTES || task.count >= MAX_IN_FLIGHT {
            task = self.write()?;
        }
        task.encoder.append(input, &mut task.batch)?;
        task.count += 1;
        out.ack_after_flush();
        Ok(())
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        self.write()?.refused.drain(..).for_each(|(record, cause)| out.reject(record, cause));
        Ok(())
    }
}
