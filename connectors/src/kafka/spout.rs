//! The Kafka spout as the runtime sees it. Each hook passes to its [`Task`].

use std::rc::Rc;

use storm_runtime::{
    Context, Entries, Error, FailReason, Next, Result, Spout, SpoutCollector, Value,
};

use super::KafkaSpoutOptions;
use super::task::{KafkaRecordId, Task};
use crate::kind::Kind;

/// Emits the records of Kafka topics, by the names of its declared outputs. A record that cannot be
/// read is rejected, with its topic, partition and offset.
pub struct KafkaSpout {
    options: KafkaSpoutOptions,
    task: Option<Task>,
}

impl KafkaSpout {
    /// Makes one task's instance.
    pub fn new(options: KafkaSpoutOptions) -> Self {
        Self { options, task: None }
    }

    #[inline]
    fn task(&mut self) -> Result<&mut Task> {
        self.task.as_mut().ok_or_else(|| Error::fatal("not open"))
    }
}

impl Spout for KafkaSpout {
    type Id = KafkaRecordId;

    fn rewinds() -> bool {
        true
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.options.check()?;
        self.task = Some(Task::open(&self.options, context)?);
        Ok(())
    }

    #[inline]
    fn next(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> Result<Next> {
        self.task()?.next(out)
    }

    fn wake(&mut self, out: &mut SpoutCollector<KafkaRecordId>) -> Result<()> {
        self.task()?.catch_up(out)
    }

    #[inline]
    fn ack(&mut self, id: KafkaRecordId) -> Result<()> {
        self.task().map(|task| task.acked(id))
    }

    fn fail(&mut self, id: KafkaRecordId, reason: &FailReason) -> Result<()> {
        self.task()?.retries.failed(id, reason);
        Ok(())
    }

    fn replay(
        &mut self,
        record: &Value,
        position: &Value,
        out: &mut SpoutCollector<KafkaRecordId>,
    ) -> Result<()> {
        self.task()?.replay(record, position, out)
    }

    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        self.task()?.snapshot(entries)
    }

    fn committed(&mut self, checkpoint: u64) -> Result<()> {
        self.task().map(|task| task.committed(checkpoint))
    }

    fn close(&mut self) -> Result<()> {
        if let Some(Task { metadata, reader, .. }) = self.task.take()
            && let Some(reader) = Rc::into_inner(reader)
        {
            metadata.close(reader);
        }
        Ok(())
    }
}
