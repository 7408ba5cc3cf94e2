//! Sinks that show each record once, by committing in step with checkpoints.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Bolt, Collector, Context, Entries, Keeps, Result, Tuple, Value};

/// How long a full sink waits for a commit before it takes as much again. The checkpoint may have
/// been aborted, and then the next barrier is behind the inputs that wait.
const PATIENCE: Duration = Duration::from_secs(30);

/// A sink whose writes stay hidden until a checkpoint that covers them has been committed. Add it
/// to a topology inside a [`TwoPhase`].
///
/// Tag what it stages with [`Context::attempt`] and the task's index, so that no two instances
/// write under one name.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// # use std::{collections::BTreeMap, sync::Mutex};
/// /// Stands for a database. Pages have names, so a second commit of one changes nothing.
/// static PAGES: Mutex<BTreeMap<u64, Vec<String>>> = Mutex::new(BTreeMap::new());
///
/// #[derive(Default)]
/// struct Publish(Vec<String>);
///
/// impl TwoPhaseSink for Publish {
///     type Transaction = (u64, Vec<String>);
///
///     fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
///         self.0.push(input.get(0)?);
///         Ok(())
///     }
///
///     fn prepare(&mut self, checkpoint: u64) -> Result<Option<Self::Transaction>> {
///         Ok((!self.0.is_empty()).then(|| (checkpoint, std::mem::take(&mut self.0))))
///     }
///
///     fn commit(&mut self, (page, lines): &Self::Transaction) -> Result<()> {
///         PAGES.lock()?.insert(*page, lines.clone());
///         Ok(())
///     }
/// }
///
/// let mut sink = BoltHarness::new(|| TwoPhase::new(Publish::default()));
/// sink.execute(("a line",));
/// assert!(PAGES.lock().unwrap().is_empty());
/// sink.checkpoint();
/// assert_eq!(PAGES.lock().unwrap().len(), 1);
/// ```
#[allow(unused_variables)]
pub trait TwoPhaseSink: 'static {
    /// What another instance, perhaps on another node, needs to commit prepared writes.
    type Transaction: Serialize + DeserializeOwned;

    /// Called once, before anything else.
    fn open(&mut self, context: &Context) -> Result<()> {
        Ok(())
    }

    /// Adds a record to the open transaction, with errors as in [`Bolt::execute`].
    fn write(&mut self, input: &Tuple<'_>) -> Result<()>;

    /// Whether the open transaction should not grow. While a checkpoint is on its way to a commit,
    /// the sink then gets only as many records again every 30 s. Without that, each checkpoint of a
    /// backlog could be larger than the last.
    fn is_full(&self) -> bool {
        false
    }

    /// Ends the open transaction so that it can still be committed after a crash. `None` stands
    /// for one with nothing in it. After an outage error it is called again.
    fn prepare(&mut self, checkpoint: u64) -> Result<Option<Self::Transaction>>;

    /// Shows a transaction's writes. Transactions come in order, and any may come again: after an
    /// error, and after a restore.
    fn commit(&mut self, transaction: &Self::Transaction) -> Result<()>;

    /// Whether `commit` may find records that it has to leave out. The task's output then ends only
    /// after its last commit, so that those records still reach the subscribers of `__errors`.
    fn rejects_at_commit(&self) -> bool {
        false
    }

    /// Takes the records that commits have left out, each with its cause, to be rejected. When a
    /// transaction comes again after a restore, its commit must leave the same records here again.
    fn take_rejected(&mut self) -> Vec<(Value, String)> {
        Vec::new()
    }

    /// Drops whatever earlier attempts staged. Only the first task is asked, once it has committed
    /// the restored transactions of all tasks. The others may be writing by then.
    fn abort_unprepared(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called once, last. Prepared transactions must outlast it.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Runs a [`TwoPhaseSink`] as a bolt. Under `exactly-once` it shows each record once. Under
/// `at-least-once`, a replayed record may show twice.
#[derive(derive_more::Debug)]
#[debug("TwoPhase {{ prepared: {}, .. }}", prepared.len())]
pub struct TwoPhase<S: TwoPhaseSink> {
    sink: S,
    task: usize,
    /// The transactions that await a commit, each with its checkpoint.
    prepared: VecDeque<(u64, S::Transaction)>,
    context: Option<Context>,
    awaited: Option<Awaited>,
    input: Input,
    /// Whether records have been written since the last snapshot.
    has_unprepared: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Input {
    Open,
    Paused,
    /// The input has ended, and the end of the output waits for the last commit.
    Ending,
}

/// The latest snapshot, until it is committed.
#[derive(Default)]
struct Awaited {
    checkpoint: u64,
    /// When the snapshot was taken, or the sink was last let go on.
    since: Duration,
    /// The records since then, and how many it took to fill the sink.
    written: u64,
    filling: Option<u64>,
}

impl Awaited {
    fn has_had_its_share(&self) -> bool {
        self.filling.is_some_and(|filling| self.written >= filling)
    }
}

impl<S: TwoPhaseSink> TwoPhase<S> {
    /// Makes one task's instance.
    pub fn new(sink: S) -> Self {
        Self {
            sink,
            task: 0,
            prepared: VecDeque::new(),
            context: None,
            awaited: None,
            input: Input::Open,
            has_unprepared: false,
        }
    }

    fn has_uncommitted(&self) -> bool {
        self.has_unprepared || !self.prepared.is_empty()
    }

    fn reject_left_out(&mut self, out: &mut Collector) {
        self.sink.take_rejected().into_iter().for_each(|(record, cause)| out.reject(record, cause));
    }

    /// Has `wake` called if a commit may have left it something to do.
    fn wake_after_commit(&self) {
        let has_work = self.input != Input::Open || self.sink.rejects_at_commit();
        if let Some(context) = self.context.as_ref().filter(|_| has_work) {
            context.waker().wake();
        }
    }

    fn now(&self) -> Duration {
        self.context.as_ref().map(Context::now).unwrap_or_default()
    }
}

impl<S: TwoPhaseSink> Bolt for TwoPhase<S> {
    fn declare(keeps: &mut Keeps) {
        crate::state::keep_output(keeps.entries());
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.sink.open(context)?;
        self.task = context.task_index();
        self.context = Some(context.clone());
        context.tick_every(PATIENCE / 6);
        if self.task > 0 {
            return Ok(());
        }
        // Were this shared out, one task could abort what another is yet to commit.
        let restored = context.restored();
        for name in restored.names() {
            restored.get(name)?.iter().try_for_each(|prepared| self.sink.commit(prepared))?;
        }
        self.wake_after_commit();
        self.sink.abort_unprepared()
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.sink.write(input)?;
        self.has_unprepared = true;
        if let Some(awaited) = &mut self.awaited {
            awaited.written += 1;
            if awaited.filling.is_none() && self.sink.is_full() {
                awaited.filling = Some(awaited.written);
            }
            if awaited.has_had_its_share() {
                self.input = self.input.max(Input::Paused);
                out.pause_input(true);
            }
        }
        Ok(())
    }

    fn tick(&mut self, out: &mut Collector) -> Result<()> {
        let now = self.now();
        if let Some(awaited) = self.awaited.as_mut().filter(|it| now >= it.since + PATIENCE)
            && self.input != Input::Open
        {
            awaited.since = now;
            awaited.written = 0;
        }
        self.wake(out)
    }

    fn wake(&mut self, out: &mut Collector) -> Result<()> {
        self.reject_left_out(out);
        if self.input == Input::Ending && !self.has_uncommitted() {
            self.input = Input::Paused;
        }
        let is_full = self.awaited.as_ref().is_some_and(Awaited::has_had_its_share);
        if self.input == Input::Paused && !is_full {
            self.input = Input::Open;
            out.pause_input(false);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        self.reject_left_out(out);
        if self.sink.rejects_at_commit() && self.has_uncommitted() {
            self.input = Input::Ending;
            out.pause_input(true);
            self.context.iter().for_each(Context::request_checkpoint);
        }
        Ok(())
    }

    fn snapshot(&mut self, entries: &mut Entries, out: &mut Collector) -> Result<()> {
        // This checkpoint no longer lists their transactions, so it must cover their rejection.
        self.reject_left_out(out);
        let checkpoint = entries.checkpoint();
        self.prepared.extend(self.sink.prepare(checkpoint)?.map(|it| (checkpoint, it)));
        self.has_unprepared = false;
        self.awaited = Some(Awaited { checkpoint, since: self.now(), ..Awaited::default() });
        self.prepared.iter().enumerate().try_for_each(|(at, (checkpoint, transaction))| {
            entries.put(format!("{checkpoint:020}-{:05}-{at:010}", self.task), transaction)
        })
    }

    fn committed(&mut self, checkpoint: u64) -> Result<()> {
        while let Some((_, transaction)) = self.prepared.front().filter(|it| it.0 <= checkpoint) {
            self.sink.commit(transaction)?;
            self.prepared.pop_front();
        }
        self.awaited.take_if(|awaited| awaited.checkpoint <= checkpoint);
        self.wake_after_commit();
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.sink.close()
    }
}
