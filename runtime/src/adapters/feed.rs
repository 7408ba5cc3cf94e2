//! A spout for sources that push: another thread hands it records, and it replays those that fail.

use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::task::Waker;

use storm_topology::spec::DEFAULT_STREAM;

use crate::handles::stopped;
use crate::{
    Context, Due, Error, FailReason, Next, Result, Retries, Spout, SpoutCollector, Value, Values,
    tuple,
};

/// Records that may wait for the spout before `send` does.
const QUEUE_RECORDS: usize = 1024;

/// A spout that is fed from other threads. Its input ends when every [`Feeder`] has been dropped.
///
/// It keeps each record until it is acked, replays it after a fail, and rejects it once it has used
/// up its retries. The records are in memory only: to outlast a crash, confirm each to its source
/// from [`Feeder::send_then`].
///
/// ```
/// # use storm_runtime::{FeedSpout, TopologyBuilder};
/// let mut topology = TopologyBuilder::new("numbers");
/// let numbers = || {
///     FeedSpout::new(|feeder, _context| {
///         std::thread::spawn(move || (0..100).try_for_each(|n| feeder.send((n,))));
///         Ok(())
///     })
/// };
/// topology.spout("numbers", numbers).outputs(["n"]);
/// topology.run().unwrap();
/// ```
#[derive(derive_more::Debug)]
#[debug("FeedSpout {{ unacked: {}, .. }}", unacked.len())]
pub struct FeedSpout {
    start: Option<Start>,
    queue: Option<Receiver<Record>>,
    fields: Vec<String>,
    unacked: foldhash::HashMap<FeedId, Record>,
    retries: Retries<FeedId>,
    emitted: u64,
}

type Start = Box<dyn FnOnce(Feeder, &Context) -> Result<()>>;

struct Record {
    values: Vec<Value>,
    done: Option<Box<dyn FnOnce(Result<()>) + Send>>,
}

/// A [`FeedSpout`]'s own name for a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FeedId(u64);

/// Hands records to a [`FeedSpout`]. It can be cloned, and used on any thread but the spout's.
#[derive(Debug, Clone)]
pub struct Feeder {
    queue: SyncSender<Record>,
    waker: Waker,
}

impl Feeder {
    /// Queues a record for the default stream, and waits while the topology can take no more. An
    /// error means that the task has stopped, and so should the caller.
    pub fn send(&self, values: impl Values) -> Result<()> {
        self.queue(Record { values: values.to_values(), done: None })
    }

    /// Queues a record as `send` does, and calls `done` on the spout's thread once the record is
    /// acked or, with an error, rejected. If the task stops first, `done` is dropped uncalled.
    pub fn send_then(
        &self,
        values: impl Values,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        self.queue(Record { values: values.to_values(), done: Some(Box::new(done)) })
    }

    fn queue(&self, record: Record) -> Result<()> {
        self.queue.send(record).map_err(|_| stopped())?;
        self.waker.wake_by_ref();
        Ok(())
    }
}

impl FeedSpout {
    /// `start` is called when the task opens. It passes the feeder to whatever will call it, and
    /// returns.
    pub fn new(start: impl FnOnce(Feeder, &Context) -> Result<()> + 'static) -> Self {
        Self {
            start: Some(Box::new(start)),
            queue: None,
            fields: Vec::new(),
            unacked: Default::default(),
            retries: Retries::default(),
            emitted: 0,
        }
    }

    fn forget(&mut self, id: FeedId, outcome: Result<()>) -> Vec<Value> {
        let Some(Record { values, done }) = self.unacked.remove(&id) else { return Vec::new() };
        if let Some(done) = done {
            done(outcome);
        }
        values
    }
}

impl Spout for FeedSpout {
    type Id = FeedId;

    fn open(&mut self, context: &Context) -> Result<()> {
        let (sender, queue) = mpsc::sync_channel(QUEUE_RECORDS);
        self.fields = context.component().fields(DEFAULT_STREAM).unwrap_or_default().into();
        self.queue = Some(queue);
        self.retries = Retries::new(context);
        let feeder = Feeder { queue: sender, waker: context.waker() };
        self.start.take().map_or(Ok(()), |start| start(feeder, context))
    }

    fn next(&mut self, out: &mut SpoutCollector<FeedId>) -> Result<Next> {
        match self.retries.next_due(out.now()) {
            Some(Due::Replay(id)) => out.emit_tracked(id, &self.unacked[&id].values),
            Some(Due::GiveUp(id, cause)) => {
                let values = self.forget(id, Err(Error::reject(&cause)));
                out.reject(tuple::record(&self.fields, values), cause);
            }
            None if self.retries.is_full() => return Ok(Next::Idle),
            None => match self.queue.as_ref().map(Receiver::try_recv) {
                Some(Ok(record)) => {
                    self.emitted += 1;
                    out.emit_tracked(FeedId(self.emitted), &record.values);
                    self.unacked.insert(FeedId(self.emitted), record);
                }
                Some(Err(TryRecvError::Disconnected)) if self.retries.is_empty() => {
                    return Ok(Next::Done);
                }
                _ => return Ok(Next::Idle),
            },
        }
        Ok(Next::More)
    }

    fn ack(&mut self, id: FeedId) -> Result<()> {
        self.retries.acked(&id);
        self.forget(id, Ok(()));
        Ok(())
    }

    fn fail(&mut self, id: FeedId, reason: &FailReason) -> Result<()> {
        self.retries.failed(id, reason);
        Ok(())
    }

    /// A record with a `done` was never confirmed, so its source still has it. Others are lost.
    fn close(&mut self) -> Result<()> {
        let queued: Vec<_> =
            self.queue.iter().flat_map(|queue| queue.try_iter().take(QUEUE_RECORDS)).collect();
        match self.unacked.values().chain(&queued).filter(|record| record.done.is_none()).count() {
            0 => Ok(()),
            lost => {
                Err(Error::fatal(format_args!("{lost} records that were sent to it are not acked")))
            }
        }
    }
}
