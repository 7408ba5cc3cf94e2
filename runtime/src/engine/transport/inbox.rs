//! Everything that reaches an executor from other threads, behind one lock and one wake-up.
//!
//! Data, acks, credit and commands have separate queues, so none waits behind another. The
//! executor says what it can use when it goes to sleep, and nothing else wakes it.

use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use smallvec::SmallVec;
use storm_topology::layout::TaskId;

use super::batch::{Batch, MAX_TUPLE_BYTES};
use super::credit::{self, Credit};
use super::doorbell::Doorbell;
use super::loop_end::LoopRound;
use crate::engine::acking::acks::Acks;
use crate::engine::plan::ExecutorId;
use crate::engine::time::Marks;
use crate::engine::watch::inspection::Inspection;
use crate::{Error, Result, Value};

/// Other threads' emits wait once this many bytes of them are queued.
const MAX_COMMAND_BYTES: usize = 1 << 20;
/// Past this many unread acks, they are dropped and every pending tree fails instead.
const MAX_ACKS: usize = 1 << 23;
/// A peer that returns more credits than this, unread, is not following the protocol.
const MAX_CREDIT_RETURNS: usize = 1 << 20;

/// What travels in order from one executor to another.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ChannelMessage {
    Batch(Batch),
    /// The sender's input has ended: `for_good`, or for a kill. A later batch takes that back.
    End {
        for_good: bool,
    },
    /// What came before belongs to this checkpoint.
    Barrier(u64),
    Watermark(Marks),
    /// Stands in for `End` between the executors of a loop.
    Round(LoopRound),
}

impl ChannelMessage {
    pub fn tuples(&self) -> u32 {
        if let ChannelMessage::Batch(batch) = self { batch.tuples } else { 0 }
    }

    pub fn size(&self) -> usize {
        if let ChannelMessage::Batch(batch) = self { batch.size() } else { 0 }
    }
}

pub(crate) struct Delivery {
    pub from: ExecutorId,
    /// The connection that the message came over. Its credit is only good there.
    pub session: u64,
    pub arrived: Duration,
    pub message: ChannelMessage,
}

/// Returns whether the queue has grown. Watermarks cost no credit, so one replaces another that is
/// the last thing from its sender.
pub(crate) fn enqueue(queue: &mut VecDeque<Delivery>, delivery: Delivery) -> bool {
    let is_watermark = |it: &Delivery| matches!(it.message, ChannelMessage::Watermark(_));
    if is_watermark(&delivery)
        && let Some(last) = queue.iter_mut().rfind(|it| it.from == delivery.from)
        && is_watermark(last)
    {
        *last = delivery;
        return false;
    }
    queue.push_back(delivery);
    true
}

pub(crate) struct CreditReturn {
    pub from: ExecutorId,
    pub session: u64,
    pub credit: Credit,
    /// A local batch comes back to be filled again.
    pub spare: Option<Batch>,
}

/// What an [`Emitter`](crate::Emitter) or a [`Held`](crate::Held) asks of its executor. They share
/// a queue, since an ack must follow the emits anchored to its tuple.
pub(crate) enum Command {
    Emit(Box<RemoteEmit>),
    Settle(u64, Settlement),
}

pub(crate) struct RemoteEmit {
    pub from: TaskId,
    pub stream: String,
    pub direct: Option<TaskId>,
    pub anchors: SmallVec<[u64; 2]>,
    pub values: Vec<Value>,
    pub reply: Option<SyncSender<Result<Vec<TaskId>>>>,
    /// Whether the instance that the emit is for has been replaced.
    pub retired: Arc<AtomicBool>,
}

pub(crate) enum Settlement {
    Ack,
    Fail(Error),
    /// The input has failed along with others, any of which may be at fault.
    FailWithBatch(Error),
    /// The record and the cause. With no record, the input itself is rejected.
    Reject(Box<(Option<Value>, String)>),
    ResetTimeout,
}

/// The messages that are neither data, credit nor a command.
#[derive(Default)]
pub(crate) struct ControlInbox {
    pub acks: Acks,
    /// Tuples or acks may have been lost somewhere in the topology.
    pub lost: bool,
    pub active: Option<bool>,
    /// Stop the spout, and wait for its pending trees until this time.
    pub drain: Option<Duration>,
    pub barrier: Option<Barrier>,
    /// A checkpoint was aborted since a bolt needs more input, so the spout must not pause for it.
    pub read_on: bool,
    pub committed: Option<u64>,
    pub inspections: Vec<Arc<Inspection>>,
}

/// Has a spout's executor start a checkpoint.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Barrier {
    pub number: u64,
    /// Whether the spout's pending trees are waited for, so that none is replayed after the stop
    /// that follows.
    pub settle: bool,
}

/// What a sleeping executor wants to be woken for. Closing the inbox always wakes it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Interest {
    pub control: bool,
    pub data: bool,
    pub credit: bool,
    pub commands: bool,
    pub twin_readable: bool,
    pub twin_writable: bool,
}

#[derive(Default)]
pub(crate) struct Inbox {
    queues: Mutex<Queues>,
    /// The thread that reads this inbox.
    owner: OnceLock<Thread>,
    /// A hosted executor's thread sleeps on this, where any other parks.
    doorbell: OnceLock<Doorbell>,
    room: Condvar,
    /// A bound on the queue, which is above what its senders' credit allows.
    max_queued_bytes: usize,
    /// Whether a held input has been failed since the last look.
    has_failures: AtomicBool,
}

#[derive(Default)]
struct Queues {
    control: ControlInbox,
    has_control: bool,
    data: VecDeque<Delivery>,
    /// While there are senders in this, `data` holds only watermarks that would move nothing.
    awaited: Vec<ExecutorId>,
    queued_tuples: u64,
    queued_bytes: usize,
    credit_returns: Vec<CreditReturn>,
    links_changed: bool,
    commands: VecDeque<Command>,
    command_bytes: usize,
    closed: bool,
    asleep: Option<Interest>,
}

impl Queues {
    fn offers(&self, interest: Interest) -> bool {
        self.closed
            || self.links_changed
            || (interest.control && self.has_control)
            || (interest.data && !self.data.is_empty() && self.awaited.is_empty())
            || (interest.credit && !self.credit_returns.is_empty())
            || (interest.commands && !self.commands.is_empty())
    }
}

impl Inbox {
    pub fn new(senders: usize) -> Self {
        let each = credit::byte_window(senders) + 2 * MAX_TUPLE_BYTES;
        Self { max_queued_bytes: senders * each, ..Self::default() }
    }

    /// Makes the calling thread the one that reads this inbox.
    pub fn claim(&self) {
        self.owner.get_or_init(thread::current);
    }

    /// Has [`Inbox::wait_for_any`] watch the socket of a hosted executor's twin too.
    pub fn watch_twin(&self, twin: UnixStream) -> std::io::Result<()> {
        let doorbell = Doorbell::new(twin)?;
        self.doorbell.get_or_init(|| doorbell);
        Ok(())
    }

    pub fn is_own_thread(&self) -> bool {
        self.owner.get().is_some_and(|owner| owner.id() == thread::current().id())
    }

    /// Returns whether the queue is still within what its senders' credit allows.
    pub fn deliver(&self, delivery: Delivery) -> bool {
        let mut queues = self.queues.lock();
        let tuples = delivery.message.tuples();
        let size = delivery.message.size();
        match delivery.message {
            ChannelMessage::Watermark(_) => queues.awaited.retain(|it| *it != delivery.from),
            _ => queues.awaited.clear(),
        }
        if enqueue(&mut queues.data, delivery) {
            queues.queued_tuples += u64::from(tuples);
            queues.queued_bytes += size_of::<Delivery>() + size;
        }
        let within = queues.queued_bytes <= self.max_queued_bytes;
        self.wake(queues);
        within
    }

    /// Keeps watermarks from waking the executor until each of these senders has sent one. With many
    /// senders, it would otherwise wake for each.
    pub fn await_watermarks(&self, senders: impl IntoIterator<Item = ExecutorId>) {
        let queues = &mut *self.queues.lock();
        queues.awaited.clear();
        if queues.data.is_empty() {
            queues.awaited.extend(senders);
        }
    }

    /// Returns whether the unread credits are still within their limit.
    pub fn return_credit(&self, credit: CreditReturn) -> bool {
        let mut queues = self.queues.lock();
        queues.credit_returns.push(credit);
        let within = queues.credit_returns.len() <= MAX_CREDIT_RETURNS;
        self.wake(queues);
        within
    }

    pub fn links_changed(&self) {
        let mut queues = self.queues.lock();
        queues.links_changed = true;
        self.wake(queues);
    }

    pub fn post(&self, write: impl FnOnce(&mut ControlInbox)) {
        let mut queues = self.queues.lock();
        write(&mut queues.control);
        if queues.control.acks.len() > MAX_ACKS {
            queues.control.acks = Acks::default();
            queues.control.lost = true;
        }
        queues.has_control = true;
        self.wake(queues);
    }

    /// Queues a command. One with `bytes` waits for room, unless it comes from the executor's own
    /// thread. Returns false once the executor, or the instance that an emit is for, has stopped.
    pub fn command(&self, command: Command, bytes: usize) -> bool {
        let is_stale = || matches!(&command, Command::Emit(emit) if emit.retired.load(Relaxed));
        let mut queues = self.queues.lock();
        while bytes > 0
            && !is_stale()
            && queues.command_bytes >= MAX_COMMAND_BYTES
            && !queues.closed
            && !self.is_own_thread()
        {
            self.room.wait(&mut queues);
        }
        if queues.closed || is_stale() {
            return false;
        }
        queues.command_bytes += bytes;
        if let Command::Settle(_, Settlement::Fail(_)) = command {
            self.has_failures.store(true, Relaxed);
        }
        queues.commands.push_back(command);
        self.wake(queues);
        true
    }

    /// The held inputs whose failure is among the commands, if any has come since the last call.
    #[inline]
    pub fn new_failures(&self) -> Vec<u64> {
        if !self.has_failures.load(Relaxed) {
            return Vec::new();
        }
        let queues = self.queues.lock();
        self.has_failures.store(false, Relaxed);
        let failed = queues.commands.iter().filter_map(|command| match command {
            Command::Settle(id, Settlement::Fail(_)) => Some(*id),
            _ => None,
        });
        failed.collect()
    }

    /// Has the threads that wait to emit look again whether their instance is still there.
    pub fn release_emitters(&self) {
        let _queues = self.queues.lock();
        self.room.notify_all();
    }

    /// Drops all that is left of an attempt. Commands know by themselves when they are stale.
    pub fn clear(&self) {
        let queues = &mut *self.queues.lock();
        let ControlInbox { active, drain, .. } = queues.control;
        queues.control = ControlInbox { active, drain, ..ControlInbox::default() };
        queues.data.clear();
        queues.awaited.clear();
        queues.credit_returns.clear();
        queues.queued_tuples = 0;
        queues.queued_bytes = 0;
    }

    /// Tells the executor to stop, and releases every thread that waits on it.
    pub fn close(&self) {
        let mut queues = self.queues.lock();
        queues.closed = true;
        queues.commands.clear();
        self.room.notify_all();
        self.wake(queues);
    }

    /// Swaps the control messages into `empty`. Returns false if there were none.
    pub fn take_control(&self, empty: &mut ControlInbox) -> bool {
        let mut queues = self.queues.lock();
        std::mem::swap(&mut queues.control, empty);
        std::mem::take(&mut queues.has_control)
    }

    /// Takes the delivery that `choose` gives the place of, which must be the first from its sender.
    pub fn take_data(&self, choose: impl FnOnce(&VecDeque<Delivery>) -> usize) -> Option<Delivery> {
        let mut queues = self.queues.lock();
        queues.awaited.clear();
        let at = choose(&queues.data);
        let delivery = queues.data.remove(at)?;
        queues.queued_tuples -= u64::from(delivery.message.tuples());
        queues.queued_bytes -= size_of::<Delivery>() + delivery.message.size();
        Some(delivery)
    }

    /// Swaps the credits into `empty`. Returns whether a link came up or went down.
    pub fn take_credit_returns(&self, empty: &mut Vec<CreditReturn>) -> bool {
        let mut queues = self.queues.lock();
        std::mem::swap(&mut queues.credit_returns, empty);
        std::mem::take(&mut queues.links_changed)
    }

    /// Moves the commands to the end of `taken`.
    pub fn take_commands(&self, taken: &mut VecDeque<Command>) {
        let mut queues = self.queues.lock();
        if taken.is_empty() {
            std::mem::swap(&mut queues.commands, taken);
        } else {
            taken.append(&mut queues.commands);
        }
        if std::mem::take(&mut queues.command_bytes) > 0 {
            self.room.notify_all();
        }
    }

    /// The waiting tuples, and their bytes.
    pub fn queued(&self) -> (u64, usize) {
        let queues = self.queues.lock();
        (queues.queued_tuples, queues.queued_bytes)
    }

    pub fn offers(&self, interest: Interest) -> bool {
        self.queues.lock().offers(interest)
    }

    pub fn is_open(&self) -> bool {
        !self.queues.lock().closed
    }

    /// Sleeps until one of the thread's own inboxes has something of interest, or for `limit`. It may
    /// return early.
    pub fn wait_for_any(inboxes: &[(&Inbox, Interest)], limit: Option<Duration>) {
        let are_empty = inboxes.iter().all(|&(inbox, interest)| {
            let mut queues = inbox.queues.lock();
            queues.asleep = Some(interest);
            !queues.offers(interest)
        });
        // A hosted executor is never chained, so there is at most one doorbell.
        let doorbell =
            inboxes.iter().find_map(|(it, interest)| Some((it.doorbell.get()?, interest)));
        match (doorbell, limit) {
            _ if !are_empty => {}
            (Some((doorbell, interest)), _) => doorbell.wait(*interest, limit),
            (None, Some(limit)) => thread::park_timeout(limit),
            (None, None) => thread::park(),
        }
        inboxes.iter().for_each(|(inbox, _)| inbox.queues.lock().asleep = None);
    }

    fn wake(&self, mut queues: MutexGuard<'_, Queues>) {
        if queues.asleep.is_some_and(|interest| queues.offers(interest)) {
            queues.asleep = None;
            drop(queues);
            match self.doorbell.get() {
                Some(doorbell) => doorbell.ring(),
                None => self.owner.get().into_iter().for_each(Thread::unpark),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn watermarks_wake_an_executor_only_once_all_that_it_awaits_have_come() {
        let inbox = Inbox::new(3);
        let wakes = |from, message| {
            let from = ExecutorId(from);
            inbox.deliver(Delivery { from, session: 0, arrived: Duration::ZERO, message });
            inbox.offers(Interest { data: true, ..Interest::default() })
        };
        let watermark = || ChannelMessage::Watermark(Marks::default());
        inbox.await_watermarks([ExecutorId(0), ExecutorId(1)]);
        assert_eq!([2, 0, 0, 1].map(|from| wakes(from, watermark())), [false, false, false, true]);
        inbox.clear();
        inbox.await_watermarks([ExecutorId(0)]);
        assert!(!wakes(1, watermark()) && wakes(2, ChannelMessage::Barrier(1)));
    }

    #[test]
    fn one_unread_ack_too_many_turns_them_all_into_a_loss() {
        for (unread, expected) in [(8_388_608, (8_388_608, false)), (8_388_609, (0, true))] {
            let inbox = Inbox::new(0);
            let mut control = ControlInbox::default();
            inbox.post(|control| control.acks.edges = vec![[0; 2]; unread]);
            assert!(inbox.take_control(&mut control));
            assert_eq!((control.acks.len(), control.lost), expected);
        }
    }
}
