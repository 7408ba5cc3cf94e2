//! Carries a message to any executor of the topology: into its inbox, or onto its worker's link.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use storm_topology::ids::AttemptId;
use storm_topology::layout::TaskId;
use storm_topology::metrics::ExecutorState;

use crate::checkpoint::desk::{Blame, Desk, Fault, Resume};
use crate::dead_letters::files::Destination;
use crate::dead_letters::pending::Pending;
use crate::engine::acking::acks::Acks;
use crate::engine::clock::Clock;
use crate::engine::failure::evidence::Evidence;
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::transport::batch::Batch;
use crate::engine::transport::credit::Credit;
use crate::engine::transport::inbox::{
    ChannelMessage, ControlInbox, CreditReturn, Delivery, Inbox,
};
use crate::engine::watch::monitor::Monitor;
use crate::engine::watch::taps::Taps;
use crate::net::bulletins::Bulletins;
use crate::net::frame::Frame;
use crate::net::link::Link;
use crate::retries::GivenUp;

/// The session of a channel within one worker, which never breaks.
const LOCAL_SESSION: u64 = 1;

pub(crate) struct WorkerShared {
    pub plan: Plan,
    pub clock: Clock,
    /// By executor; `None` for those of other workers.
    handles: Vec<Option<ExecutorHandle>>,
    /// By worker. This worker's own is never used.
    pub links: Vec<Link>,
    pub desk: Desk,
    pub dead_letters: Pending,
    /// By component.
    pub evidence: Vec<Mutex<Evidence>>,
    pub taps: Taps,
    pub bulletins: Bulletins,
    stopping: AtomicBool,
}

/// The parts of a local executor that other threads reach.
pub(crate) struct ExecutorHandle {
    pub inbox: Arc<Inbox>,
    pub monitor: Monitor,
    pub given_up: GivenUp,
}

impl WorkerShared {
    pub fn new(plan: Plan, clock: Clock) -> Arc<Self> {
        let handle = |id| {
            let component = plan.component_of(id);
            let inbox = Arc::new(Inbox::new(component.senders.len()));
            ExecutorHandle {
                inbox,
                given_up: GivenUp::default(),
                monitor: Monitor::new(&component.spec.id, plan.executors[id.index()].tasks),
            }
        };
        let handles = plan.executor_ids().map(|id| plan.is_local(id).then(|| handle(id))).collect();
        let links = (0..plan.worker_count).map(|_| Link::default()).collect();
        Arc::new(Self {
            desk: Desk::new(&plan),
            dead_letters: Pending::new(&plan),
            evidence: plan.components.iter().map(|_| Mutex::default()).collect(),
            taps: Taps::default(),
            bulletins: Bulletins::default(),
            plan,
            clock,
            handles,
            links,
            stopping: AtomicBool::new(false),
        })
    }

    /// The seat of an executor that runs here.
    pub fn handle(&self, executor: ExecutorId) -> &ExecutorHandle {
        self.local(executor).expect("only a local executor has a handle")
    }

    pub fn handles(&self) -> impl Iterator<Item = &ExecutorHandle> {
        self.handles.iter().flatten()
    }

    fn local(&self, executor: ExecutorId) -> Option<&ExecutorHandle> {
        self.handles.get(executor.index())?.as_ref()
    }

    fn link_to(&self, executor: ExecutorId) -> &Link {
        &self.links[self.plan.executors[executor.index()].worker]
    }

    /// The current connection to `executor`, if there is one.
    pub fn session(&self, executor: ExecutorId) -> Option<u64> {
        self.local(executor)
            .map_or_else(|| self.link_to(executor).session(), |_| Some(LOCAL_SESSION))
    }

    /// Sends a parcel, unless `session` has ended: then the caller keeps it for the next one.
    /// A batch that went out as bytes comes back, to be filled again.
    #[expect(clippy::result_large_err, reason = "boxing would allocate for each batch")]
    pub fn send(
        &self,
        from: ExecutorId,
        to: ExecutorId,
        session: u64,
        message: ChannelMessage,
    ) -> Result<Option<Batch>, ChannelMessage> {
        if let Some(handle) = self.local(to) {
            handle.inbox.deliver(Delivery { from, session, arrived: self.clock.now(), message });
            return Ok(None);
        }
        let frame = Frame::Channel { from, to, message };
        let sent = self.link_to(to).send_data(session, frame.encode());
        match frame {
            Frame::Channel { message, .. } if !sent => Err(message),
            Frame::Channel { message: ChannelMessage::Batch(batch), .. } => Ok(Some(batch)),
            _ => Ok(None),
        }
    }

    /// Gives a finished batch's room back to its sender.
    pub fn return_credit(
        &self,
        from: ExecutorId,
        to: ExecutorId,
        session: u64,
        credit: Credit,
        spare: Batch,
    ) {
        match self.local(to) {
            Some(handle) => {
                handle.inbox.return_credit(CreditReturn {
                    from,
                    session,
                    credit,
                    spare: Some(spare),
                });
            }
            None => {
                self.link_to(to).send_credit(session, Frame::Credit { from, to, credit }.encode())
            }
        }
    }

    /// Empties `acks` towards a spout. A root from a peer may name anything, so this checks it.
    pub fn send_acks(&self, to: ExecutorId, acks: &mut Acks) {
        if !self.plan.is_spout(to) {
            *acks = Acks::default();
        } else if let Some(handle) = self.local(to) {
            handle.inbox.post(|control| control.acks.append(acks));
        } else {
            self.link_to(to).send_acks(Frame::Acks { to, acks: std::mem::take(acks) }.encode());
        }
    }

    /// Hands over a frame from `worker`. An error is a breach of the protocol.
    pub fn receive(&self, worker: usize, session: u64, frame: Frame) -> Result<(), &'static str> {
        let inbox = |from: Option<ExecutorId>, to| {
            let theirs = |from: ExecutorId| {
                self.plan.executors.get(from.index()).is_some_and(|found| found.worker == worker)
            };
            let handle = self.local(to).filter(|_| from.is_none_or(theirs));
            handle.map(|handle| &handle.inbox).ok_or("it names an executor that runs elsewhere")
        };
        let within_credit = match frame {
            Frame::Channel { from, to, message } => {
                let inbox = inbox(Some(from), to)?;
                let sound = match &message {
                    ChannelMessage::Batch(batch) => self.plan.admits(from, to, batch),
                    ChannelMessage::Barrier(_) => self.plan.mode.rolls_back(),
                    ChannelMessage::Watermark(marks) => {
                        marks.for_readers.len() <= self.plan.components.len()
                    }
                    ChannelMessage::End { .. } => true,
                };
                if !sound || !self.plan.component_of(to).senders.contains(&from) {
                    return Err("its tuples do not fit this topology");
                }
                inbox.deliver(Delivery { from, session, arrived: self.clock.now(), message })
            }
            Frame::Credit { from, to, credit } => inbox(Some(from), to)?
                .return_credit(CreditReturn { from, session, credit, spare: None }),
            Frame::Acks { to, mut acks } => {
                inbox(None, to)?;
                self.send_acks(to, &mut acks);
                true
            }
            Frame::Lost => {
                self.tell_spouts(|control| control.lost = true);
                true
            }
            Frame::Checkpoint(note) => self.desk.receive(worker, note),
            Frame::Bulletin(bulletin) => {
                if let Some(answer) = self.bulletins.receive(bulletin) {
                    self.links[worker].send_note(answer.encode());
                }
                true
            }
            Frame::Ping | Frame::Goodbye => true,
            Frame::Hello(_) | Frame::Refusal(_) => return Err("the handshake is over"),
        };
        within_credit.then_some(()).ok_or("the sender has gone past its credit")
    }

    /// A connection broke, so every pending tree of the topology fails now, not at its timeout.
    pub fn announce_loss(&self) {
        self.tell_spouts(|control| control.lost = true);
        self.links.iter().for_each(Link::send_lost);
    }

    pub fn links_changed(&self) {
        self.handles().for_each(|handle| handle.inbox.links_changed());
        self.desk.post(|_| ());
    }

    /// The links to the other workers.
    pub fn peers(&self) -> impl Iterator<Item = &Link> {
        let others = self.links.iter().enumerate().filter(|(at, _)| *at != self.plan.worker);
        others.map(|(_, link)| link)
    }

    /// Has every executor drop its work and park, so that the topology can go back to its last
    /// checkpoint.
    pub fn roll_back(&self, why: String, blame: Blame) {
        self.desk.suspend(Fault { why, blame });
        // The first reaches an `emit` that waits for credit.
        self.links_changed();
        self.handles().for_each(|handle| handle.inbox.post(|_| ()));
    }

    /// Reports work that no tree will replay, and rolls back if that would bring it back.
    pub fn lose(&self, executor: ExecutorId, task: TaskId, problem: &dyn Display) {
        let monitor = &self.handle(executor).monitor;
        if !self.plan.replays() || self.is_stopping() {
            monitor.lose(task, problem);
        } else if !self.desk.is_suspended() {
            monitor.error(task, problem);
            self.roll_back(format!("{:?} lost work: {problem}", monitor.component), Blame::Here);
        }
    }

    /// Forgets the last attempt, once every executor has parked and every link is down.
    pub fn clear(&self, attempt: AttemptId) {
        self.handles().for_each(|handle| handle.inbox.clear());
        self.links.iter().for_each(Link::clear);
        self.desk.clear(attempt);
    }

    pub fn resume(&self, resumes: BTreeMap<ExecutorId, Resume>) {
        self.desk.hand_out(resumes);
        self.handles().for_each(|handle| handle.inbox.post(|_| ()));
    }

    /// Lets the records go on whose letters are now stored. A local run cannot wait for room.
    pub fn commit_dead_letters(&self, number: u64, stored_bytes: u64) {
        let before = (self.dead_letters.committed(), self.dead_letters.is_full());
        self.dead_letters.commit(number, stored_bytes);
        if before != (self.dead_letters.committed(), self.dead_letters.is_full()) {
            self.handles().for_each(|handle| handle.inbox.post(|_| ()));
        }
        if let Destination::File(path) = &self.plan.site.dead_letters
            && self.dead_letters.is_full()
        {
            self.halt(format!(
                "{} has reached `{}`: move it away, or raise that",
                path.display(),
                storm_topology::config::DEAD_LETTERS_LIMIT_MB
            ));
        }
    }

    pub fn tell_committed(&self, number: u64) {
        for executor in self.plan.checkpointed_executors() {
            self.handle(executor).inbox.post(|control| control.committed = Some(number));
        }
    }

    pub fn is_finished(&self) -> bool {
        self.handles().all(|handle| handle.monitor.state() == ExecutorState::Finished)
    }

    /// Says why this process cannot go on.
    pub fn halt(&self, why: String) {
        self.handles().take(1).for_each(|handle| handle.monitor.halt(why.clone()));
    }

    pub fn tell_spouts(&self, write: impl Fn(&mut ControlInbox)) {
        for spout in self.plan.local_executors().filter(|id| self.plan.is_spout(*id)) {
            self.handle(spout).inbox.post(&write);
        }
    }

    /// Has every executor close its tasks and end.
    pub fn stop(&self) {
        self.stopping.store(true, Relaxed);
        self.handles().for_each(|handle| handle.inbox.close());
        self.desk.post(|_| ());
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }
}
