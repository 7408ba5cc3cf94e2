//! Acking and emitting from other threads. Both become commands to the task's executor.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use storm_topology::layout::TaskId;

use crate::engine::transport::batch;
use crate::engine::transport::inbox::{Command, Inbox, RemoteEmit, Settlement};
use crate::{Emit, Error, Result, Value, Values};

/// An input that is kept unacked, from [`Collector::hold`](crate::Collector::hold).
///
/// It can be cloned and used on any thread. The first ack, fail or reject counts, and later or
/// late ones are harmless. Dropping the last clone without one fails the input.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// /// Adds its inputs two by two.
/// #[derive(Default)]
/// struct Pairs(Option<(i64, Held)>);
///
/// impl Bolt for Pairs {
///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
///         let number: i64 = input.get(0)?;
///         let held = out.hold();
///         if let Some((first, earlier)) = self.0.take() {
///             let both = [earlier, held];
///             out.emit_with(Emit::default().anchored_to(&both), (first + number,));
///             both.iter().for_each(Held::ack);
///         } else {
///             self.0 = Some((number, held));
///         }
///         Ok(())
///     }
/// }
///
/// let mut pairs = BoltHarness::new(Pairs::default).outputs(["sum"]);
/// assert_eq!(pairs.execute((1,)), Verdict::Pending);
/// assert_eq!(pairs.execute((2,)), Verdict::Acked);
/// assert_eq!(pairs.drain(), [(3,)]);
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Held({})", _0.id)]
pub struct Held(Arc<Handle>);

struct Handle {
    id: u64,
    inbox: Arc<Inbox>,
    tracking: Tracking,
    settled: AtomicBool,
}

/// What looks after a held input.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tracking {
    /// A spout or a checkpoint waits for it.
    Awaited,
    /// Only its bolt, which tries it again after a failure.
    Retried,
    /// The topology is at-most-once.
    Unwatched,
}

impl Held {
    pub(crate) fn new(id: u64, inbox: Arc<Inbox>, tracking: Tracking) -> Self {
        Self(Arc::new(Handle { id, inbox, tracking, settled: AtomicBool::new(false) }))
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// Whether the input would come again after a fail. If not, a fail rejects it.
    pub fn is_tracked(&self) -> bool {
        self.0.tracking != Tracking::Unwatched
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.0.tracking == Tracking::Awaited
    }

    /// Rejects the input as it came.
    pub(crate) fn reject_input(&self, cause: impl fmt::Display) {
        self.0.settle(|| Settlement::Reject(Box::new((None, cause.to_string()))));
    }

    /// Marks the input as done. Emit what is anchored to it first.
    pub fn ack(&self) {
        self.0.settle(|| Settlement::Ack);
    }

    /// Fails the input, so that it comes again. An outage uses up none of the record's
    /// retries, and a fatal error also replaces the task. A reject counts as a retry here, since the
    /// handle has no record to pass on: use [`Held::reject`].
    pub fn fail(&self, error: Error) {
        self.0.settle(|| Settlement::Fail(error));
    }

    /// Fails the input along with others, any of which may be at fault. That uses up no retry.
    pub(crate) fn fail_with_batch(&self, error: Error) {
        self.0.settle(|| Settlement::FailWithBatch(error));
    }

    /// Sends `record` to `__errors` or the dead letters, and acks the input. See
    /// [`OwnedTuple::to_record`](crate::OwnedTuple::to_record).
    pub fn reject(&self, record: Value, cause: impl fmt::Display) {
        self.0.settle(|| Settlement::Reject(Box::new((Some(record), cause.to_string()))));
    }

    /// Starts the message timeout of the input's trees again.
    pub fn reset_timeout(&self) {
        self.0.inbox.command(Command::Settle(self.0.id, Settlement::ResetTimeout), 0);
    }
}

impl Handle {
    fn settle(&self, settlement: impl FnOnce() -> Settlement) {
        if !self.settled.swap(true, Relaxed) {
            self.inbox.command(Command::Settle(self.id, settlement()), 0);
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.settle(|| Settlement::Fail(Error::retry("a held input was dropped without an ack")));
    }
}

impl AsRef<[Held]> for Held {
    fn as_ref(&self) -> &[Held] {
        std::slice::from_ref(self)
    }
}

/// Emits for a task from any thread, from [`Context::emitter`](crate::Context::emitter).
///
/// Values are copied, and a call waits while the task is under backpressure. Tuples are unanchored
/// unless [`Emit::anchored_to`] says otherwise. An error means that the tuple is too large, or that
/// the instance has stopped or been replaced, and so should the caller. An unknown stream or a wrong
/// number of values is fatal to the task.
///
/// ```
/// # use storm_runtime::*;
/// # fn execute(emitter: Emitter, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
/// let path: String = input.get("path")?;
/// let held = out.hold();
/// std::thread::spawn(move || {
///     let work = || {
///         let size = std::fs::metadata(&path)?.len();
///         emitter.emit_with(Emit::default().anchored_to(&held), (&path, size))
///     };
///     work().map_or_else(|error| held.fail(error), |()| held.ack());
/// });
/// # Ok(())
/// # }
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Emitter {{ task: {task:?}, .. }}")]
pub struct Emitter {
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) task: TaskId,
    pub(crate) retired: Arc<AtomicBool>,
}

impl Emitter {
    /// Emits on the default stream.
    pub fn emit(&self, values: impl Values) -> Result<()> {
        self.emit_with(Emit::default(), values)
    }

    /// Emits as `how` says.
    pub fn emit_with(&self, how: Emit<'_>, values: impl Values) -> Result<()> {
        self.send(how, values, None)
    }

    /// Emits, and waits to learn which tasks were chosen. Not for the task's own thread, where the
    /// collector's `emit_with` tells the same.
    pub fn emit_and_wait(&self, how: Emit<'_>, values: impl Values) -> Result<Vec<TaskId>> {
        if self.inbox.is_own_thread() {
            return Err(Error::fatal("emit_and_wait would wait for its own thread"));
        }
        let (reply, answer) = mpsc::sync_channel(1);
        self.send(how, values, Some(reply))?;
        answer.recv().map_err(|_| stopped())?
    }

    fn send(
        &self,
        how: Emit<'_>,
        values: impl Values,
        reply: Option<mpsc::SyncSender<Result<Vec<TaskId>>>>,
    ) -> Result<()> {
        let size = values.lend(|values| batch::check_size(values, &[]))?;
        let emit = RemoteEmit {
            from: self.task,
            stream: how.stream.into(),
            direct: how.direct,
            anchors: how.anchors.unwrap_or_default().iter().map(Held::id).collect(),
            values: values.to_values(),
            reply,
            retired: self.retired.clone(),
        };
        let queued =
            self.inbox.command(Command::Emit(Box::new(emit)), size + size_of::<RemoteEmit>());
        queued.then_some(()).ok_or_else(stopped)
    }
}

pub(crate) fn stopped() -> Error {
    Error::fatal("the task has stopped")
}
