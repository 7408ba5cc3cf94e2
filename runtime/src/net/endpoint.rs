//! One worker's end of its links, without the sockets: what a frame, a new connection and a broken
//! one mean for its executors and its coordinator.

use std::sync::Arc;

use storm_topology::ids::AttemptId;
use tokio::sync::watch;

use super::frame::Frame;
use super::link::Links;
use crate::checkpoint::coordinator::Event;
use crate::checkpoint::handle::CoordinatorHandle;
use crate::engine::checkpoint_shared::RollbackCause;
use crate::engine::clock::Clock;
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::transport::inbox::{ChannelMessage, CreditReturn, Delivery, Inbox};
use crate::engine::transport::peers::Peers;
use crate::engine::tuning::Tuning;
use crate::engine::worker_shared::WorkerShared;

pub(crate) struct Endpoint {
    pub shared: Arc<WorkerShared>,
    pub coordinator: Arc<CoordinatorHandle>,
    pub links: Arc<Links>,
    /// The attempt in which links may connect. It is `None` between attempts.
    pub attempt: watch::Sender<Option<AttemptId>>,
}

impl Endpoint {
    /// Makes all that a worker's threads share.
    pub fn new(plan: Plan, clock: Clock, tuning: Tuning) -> Arc<Self> {
        let coordinator = Arc::new(CoordinatorHandle::default());
        let links = Arc::new(Links::new(&plan));
        let attempt = watch::Sender::new((!plan.mode.rolls_back()).then_some(AttemptId(0)));
        let handle = coordinator.clone();
        let listener = Box::new(move |event| handle.post(Event::Engine(event)));
        let shared = WorkerShared::new(plan, clock, tuning, links.clone(), listener);
        Arc::new(Self { shared, coordinator, links, attempt })
    }

    /// Starts a session with `worker`, unless the attempt of its handshake has ended since.
    pub fn connect(&self, worker: usize, attempt: Option<AttemptId>) -> Option<u64> {
        // While this is borrowed, the coordinator cannot leave the attempt.
        let current = self.attempt.borrow();
        if *current != attempt || self.shared.checkpoints.is_suspended() {
            return None;
        }
        let session = self.links[worker].connect();
        self.coordinator.post(Event::LinkUp(worker));
        self.shared.links_changed();
        Some(session)
    }

    /// Ends the session with `worker`. With a `fault`, tuples or acks may have been lost.
    pub fn disconnect(&self, worker: usize, fault: Option<String>) {
        let rolls_back = self.shared.plan.mode.rolls_back();
        if let Some(why) = fault.as_ref().filter(|_| rolls_back) {
            self.shared.roll_back(format!("lost worker {worker}: {why}"), RollbackCause::Elsewhere);
        }
        self.links[worker].disconnect();
        self.coordinator.post(Event::LinkDown(worker));
        if let Some(why) = fault.filter(|_| !rolls_back) {
            // Every pending tree of the topology fails now, and not at its timeout.
            tracing::warn!("lost worker {worker}, so pending tuples fail: {why}");
            self.shared.tell_spouts(|control| control.lost = true);
            self.links.others().for_each(|(_, link)| link.send_lost());
        }
        self.shared.links_changed();
    }

    /// Hands over a frame from `worker`. An error is a breach of the protocol.
    pub fn receive(&self, worker: usize, session: u64, frame: Frame) -> Result<(), &'static str> {
        let shared = &self.shared;
        let plan = &shared.plan;
        let within_credit = match frame {
            Frame::Channel { from, to, message } => {
                let inbox = self.inbox(worker, Some(from), to)?;
                let sound = match &message {
                    ChannelMessage::Batch(batch) => plan.admits(from, to, batch),
                    ChannelMessage::Barrier(_) => plan.mode.rolls_back(),
                    ChannelMessage::Watermark(marks) => {
                        marks.for_readers.len() <= plan.components.len()
                    }
                    ChannelMessage::End { .. } => !plan.share_a_loop(from, to),
                    ChannelMessage::Round(_) => plan.share_a_loop(from, to),
                };
                if !sound || !plan.component_of(to).senders.contains(&from) {
                    return Err("its tuples do not fit this topology");
                }
                inbox.deliver(Delivery { from, session, arrived: shared.clock.now(), message })
            }
            Frame::Credit { from, to, credit } => {
                let inbox = self.inbox(worker, Some(from), to)?;
                inbox.return_credit(CreditReturn { from, session, credit, spare: None })
            }
            Frame::Acks { to, mut acks } => {
                self.inbox(worker, None, to)?;
                shared.send_acks(to, &mut acks);
                true
            }
            Frame::Lost => {
                shared.tell_spouts(|control| control.lost = true);
                true
            }
            Frame::Checkpoint(message) => {
                self.coordinator.receive(worker, plan.worker_count, message)
            }
            Frame::Bulletin(bulletin) => {
                if let Some(answer) = shared.bulletins.receive(bulletin) {
                    self.links.send_bulletin(worker, answer);
                }
                true
            }
            Frame::Ping | Frame::Goodbye => true,
            Frame::Hello(_) | Frame::Refusal(_) => return Err("the handshake is over"),
        };
        within_credit.then_some(()).ok_or("the sender has gone past its credit")
    }

    /// The inbox of `to`, if that runs here and `from` runs in `worker`.
    fn inbox(
        &self,
        worker: usize,
        from: Option<ExecutorId>,
        to: ExecutorId,
    ) -> Result<&Inbox, &'static str> {
        let executors = &self.shared.plan.executors;
        let is_theirs =
            |from: ExecutorId| executors.get(from.index()).is_some_and(|it| it.worker == worker);
        let handle = self.shared.local(to).filter(|_| from.is_none_or(is_theirs));
        handle.map(|handle| &*handle.inbox).ok_or("it names an executor that runs elsewhere")
    }
}
