//! The trait that a topology's sources implement, and what they emit through.

use std::fmt;
use std::time::Duration;

use storm_topology::layout::TaskId;
use storm_topology::metrics::FailKind;

use crate::dead_letters::letter::Provenance;
use crate::engine::acking::acks::Terms;
use crate::engine::acking::trees::{Origin, Rejected, Trees};
use crate::engine::routing::outbox::{Address, Outbox};
use crate::engine::time::WeakReplayHold;
use crate::position::PositionRef;
use crate::{
    Context, Emit, Entries, Error, ErrorKind, Result, SourcePart, Value, ValueRef, Values,
};

/// A source of tuples. Each task has its own instance, and all calls to it come from one thread.
///
/// Nothing is replayed for it: a spout that must not lose a record emits it again after `fail`.
/// [`Retries`](crate::Retries) keeps the books for that. After a fatal error a new instance
/// replaces this one, and hears nothing of its tuples; after any other, the same one is asked again
/// with back-off. To reject a record, use [`SpoutCollector::reject`].
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// struct Queue(Vec<&'static str>);
///
/// impl Spout for Queue {
///     type Id = &'static str;
///
///     fn next(&mut self, out: &mut SpoutCollector<Self::Id>) -> Result<Next> {
///         let Some(job) = self.0.pop() else { return Ok(Next::Done) };
///         out.emit_tracked(job, (job,));
///         Ok(Next::More)
///     }
///
///     fn fail(&mut self, job: Self::Id, _: &FailReason) -> Result<()> {
///         self.0.push(job);
///         Ok(())
///     }
/// }
///
/// let mut queue = SpoutHarness::new(|| Queue(vec!["wash"])).outputs(["job"]);
/// assert_eq!(queue.drain(), [("wash",)]);
/// queue.fail(("wash",), Error::retry("no water"));
/// assert_eq!(queue.drain(), [("wash",)]);
/// ```
#[allow(unused_variables)]
pub trait Spout: 'static {
    /// Names a tracked tuple in `ack` and `fail`. It never leaves the task.
    type Id: 'static;

    /// Whether the spout can start again from what it puts in [`snapshot`](Self::snapshot), which
    /// it finds in [`Context::restored`] when it opens. `exactly-once` needs that.
    fn rewinds() -> bool {
        false
    }

    /// Called once, before anything else. After an error, a new instance is tried.
    fn open(&mut self, context: &Context) -> Result<()> {
        Ok(())
    }

    /// Emits the next tuple, or a few. It must not block, since acks and earlier tuples would wait
    /// with it: return [`Next::Idle`], or use a [`FeedSpout`](crate::FeedSpout). It is not called
    /// at max pending, under backpressure, or while the topology is inactive.
    fn next(&mut self, out: &mut SpoutCollector<Self::Id>) -> Result<Next>;

    /// The tuple and all that was anchored to it have been processed.
    ///
    /// In a topology that rolls back, a spout that does not rewind hears this only once a
    /// checkpoint covers the tuple. One that rewinds hears it at once, and must tell its source
    /// nothing before [`committed`](Self::committed).
    fn ack(&mut self, id: Self::Id) -> Result<()> {
        Ok(())
    }

    /// Some of the tuple's tree failed, or may be lost.
    fn fail(&mut self, id: Self::Id, reason: &FailReason) -> Result<()> {
        Ok(())
    }

    /// Called for each checkpoint, if it rewinds. It puts, for each part of the input that it reads,
    /// the position before which every tuple has been acked.
    fn snapshot(&mut self, entries: &mut Entries) -> Result<()> {
        Ok(())
    }

    /// The positions of this checkpoint are stored. Not every checkpoint is told of.
    fn committed(&mut self, checkpoint: u64) -> Result<()> {
        Ok(())
    }

    /// Called before the first `next`, and whenever the topology is activated again.
    fn activate(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called when the topology is deactivated or killed. Acks and fails keep coming.
    fn deactivate(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called soon after [`Context::waker`] is woken, even when `next` would not be.
    fn wake(&mut self, out: &mut SpoutCollector<Self::Id>) -> Result<()> {
        Ok(())
    }

    /// Reads a record again that this spout has rejected, for `dead-letters --replay`, and emits it
    /// untracked. After an error it stays a dead letter, as it does by default.
    fn replay(
        &mut self,
        record: &Value,
        position: &Value,
        out: &mut SpoutCollector<Self::Id>,
    ) -> Result<()> {
        Err(Error::retry("its spout cannot read a record again"))
    }

    /// Called once, last, also on an instance that is replaced after a fatal error.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// What a spout has after this call of `next`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// There may be more: ask again at once.
    More,
    /// Nothing for now: ask again within 20 ms, or when the task is woken.
    Idle,
    /// The input is used up. It is asked again only after a `fail` or a wake, and the stream ends
    /// once none of its tuples is pending.
    Done,
}

/// Why a tuple's tree failed.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct FailReason {
    /// What happened.
    pub kind: FailKind,
    /// The component where it happened, if that is known.
    pub component: Option<String>,
    /// The start of that component's error, or nothing.
    pub cause: String,
    pub(crate) hold: WeakReplayHold,
    pub(crate) terms: Box<Terms>,
}

impl FailReason {
    pub(crate) fn new(kind: FailKind, component: Option<String>, cause: String) -> Self {
        Self { kind, component, cause, hold: WeakReplayHold::default(), terms: Box::default() }
    }

    /// Whether the record itself may be to blame, so that its replay counts as a retry.
    pub fn uses_retry(&self) -> bool {
        matches!(self.kind, FailKind::Failed | FailKind::Crashed) && !self.terms.is_free
    }
}

impl fmt::Display for FailReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.kind.name().replace('_', " "))?;
        if let Some(component) = &self.component {
            write!(f, " at {component:?}")?;
        }
        if self.cause.is_empty() { Ok(()) } else { write!(f, ": {}", self.cause) }
    }
}

/// A spout's way to emit.
///
/// An emit that breaks the topology's declarations (an unknown stream, a wrong number of values) is
/// fatal when the call returns. A tracked tuple that is too large fails.
#[derive(derive_more::Debug)]
#[debug("SpoutCollector {{ task: {task:?}, .. }}")]
pub struct SpoutCollector<Id> {
    pub(crate) outbox: Outbox,
    pub(crate) trees: Trees<Id>,
    /// The task being called.
    pub(crate) task: TaskId,
    pub(crate) fault: Option<Error>,
    pub(crate) max_pending: u32,
    /// The count of emitted tuples at which the task's turn is over.
    pub(crate) turn_ends_at: u64,
}

/// Whether the task would be asked again at once, and so may as well emit more in this call.
#[inline]
pub fn wants_more<Id>(out: &mut SpoutCollector<Id>) -> bool {
    out.outbox.emitted < out.turn_ends_at
        && *out.trees.pending(out.task) < out.max_pending
        && !out.outbox.channels.congested
        && out.fault.is_none()
}

/// Whether a tracked tuple can fail once it has been emitted.
pub fn is_acking<Id>(out: &SpoutCollector<Id>) -> bool {
    out.outbox.shared.plan.settings.acking
}

impl<Id> SpoutCollector<Id> {
    /// Emits on the default stream, untracked: nothing tells the spout what became of it.
    #[inline]
    pub fn emit(&mut self, values: impl Values) {
        values.lend(|values| {
            if self.outbox.emit_plain(self.task, &[], values).is_none() {
                self.send(self.outbox.default_stream(), None, values);
            }
        });
    }

    /// Emits on the default stream, and gives `id` back to `ack` or `fail`. With acking off, `ack`
    /// follows as soon as the call returns.
    #[inline]
    pub fn emit_tracked(&mut self, id: Id, values: impl Values) {
        self.send_tracked(self.outbox.default_stream(), None, id, |outbox, address| {
            values.lend(|values| match outbox.emit_plain(address.from, address.roots, values) {
                Some(edge) => Ok(edge),
                None => outbox.emit(address, values),
            })
        });
    }

    /// Emits as `how` says, tracked if there is an `id`, and returns the tasks that were chosen.
    pub fn emit_with(&mut self, how: Emit<'_>, id: Option<Id>, values: impl Values) -> &[TaskId] {
        let stream = self.outbox.stream(how.stream);
        let is_sent = values.lend(|values| match id {
            Some(id) => self.send_tracked(stream, how.direct, id, |outbox, address| {
                outbox.emit(address, values)
            }),
            None => self.send(stream, how.direct, values),
        });
        if is_sent { self.outbox.chosen_tasks() } else { &[] }
    }

    /// Says where the record is that the next emits of this call stem from. If a bolt refuses one of
    /// its tuples, or a tuple made from one, the dead letter has this position.
    #[inline]
    pub fn set_position(&mut self, part: &SourcePart, number: u64) {
        self.outbox.channels.set_position_in(part, number);
    }

    /// Sends a record that is bad, or has used up its retries, to the component's `__errors`
    /// stream. With no subscriber, or if it fails on the way, it becomes a dead letter.
    pub fn reject(&mut self, record: Value, cause: impl fmt::Display) {
        self.reject_at(Value::Null, record, cause);
    }

    /// Rejects a record whose place in its source is known, such as a map of `file` and `line`.
    pub fn reject_at(&mut self, position: Value, record: Value, cause: impl fmt::Display) {
        self.refuse(None, position, record, cause.to_string());
    }

    /// Rejects a record as `reject_at` does, and gives `id` back to `ack` once a subscriber has
    /// taken the record, or it is stored. A spout that does not rewind confirms the record to its
    /// source only then.
    pub fn reject_tracked(
        &mut self,
        id: Id,
        position: Value,
        record: Value,
        cause: impl fmt::Display,
    ) {
        self.refuse(Some(id), position, record, cause.to_string());
    }

    fn refuse(&mut self, id: Option<Id>, position: Value, record: Value, cause: String) {
        let failed_by = self.outbox.shared.handle(self.outbox.me).given_up.take(&cause);
        self.set_position(&SourcePart::of(&position), 0);
        let provenance = Provenance { position: Some(position), source: None, failed_by };
        self.trees.reject(&mut self.outbox, self.task, Rejected { record, cause, provenance }, id);
        self.outbox.channels.set_position(PositionRef::default());
    }

    /// The same clock as [`Context::now`], cheaper to read but up to 10 ms behind.
    #[inline]
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.outbox.shared.clock.coarse_nanos())
    }

    /// From now on, this part of the input holds the task's watermark back, until it has caught up.
    /// A task that opens no partition is one. Like the next four, it matters only if the spout or a
    /// bolt downstream has an [`event_time`](crate::SpoutDeclarer::event_time).
    pub fn open_partition(&mut self, id: u64) {
        let task = self.task;
        self.outbox.change_partitions(task, |partitions| partitions.open(task, id));
    }

    /// Says what `status` calls the partition, which is opened if need be.
    pub fn name_partition(&mut self, id: u64, name: impl fmt::Display) {
        let task = self.task;
        let name = || crate::secrets::redact(&name.to_string());
        self.outbox.change_partitions(task, |partitions| partitions.name(task, id, name()));
    }

    /// The emits that follow are from this partition, which is opened if need be.
    #[inline]
    pub fn set_partition(&mut self, id: u64) {
        let task = self.task;
        if self.outbox.watermarks.partitions().is_some_and(|all| !all.is_current(task, id)) {
            self.outbox.change_partitions(task, |partitions| partitions.select(task, id));
        }
    }

    /// The partition has nothing more for now. Unless it emits, it counts as idle after the timeout.
    pub fn partition_caught_up(&mut self, id: u64) {
        let task = self.task;
        self.outbox.change_partitions(task, |partitions| partitions.caught_up(task, id));
    }

    /// The partition has ended. Open those that follow it first.
    pub fn close_partition(&mut self, id: u64) {
        let task = self.task;
        self.outbox.change_partitions(task, |partitions| partitions.close(task, id));
    }

    /// Returns whether the untracked tuple went out.
    fn send(
        &mut self,
        stream: Result<usize>,
        direct: Option<TaskId>,
        values: &[ValueRef<'_>],
    ) -> bool {
        let sent = stream.and_then(|stream| {
            let address = Address { from: self.task, stream, direct, roots: &[] };
            self.outbox.emit_or_reject(address, values, true)
        });
        sent.map_err(|error| self.report(error)).is_ok()
    }

    /// Has `emit` send the first tuple of a new tree. Returns whether it went out.
    #[inline]
    fn send_tracked(
        &mut self,
        stream: Result<usize>,
        direct: Option<TaskId>,
        id: Id,
        emit: impl FnOnce(&mut Outbox, Address<'_>) -> Result<u64>,
    ) -> bool {
        let sent = stream.and_then(|stream| {
            let address = Address { from: self.task, stream, direct, roots: &[] };
            self.trees.open_tree(&mut self.outbox, address, Origin::Spout(id), emit)
        });
        sent.map_err(|error| self.report(error)).is_ok()
    }

    #[cold]
    fn report(&mut self, error: Error) {
        // Any other error has failed the tuple, and is no reason to stop the spout.
        match error.kind() {
            ErrorKind::Fatal => self.fault = Some(error),
            _ => self.outbox.monitor().error(self.task, &error),
        }
    }
}
