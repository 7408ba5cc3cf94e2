//! What one worker's executors share. It carries a message to any executor of the topology: into its
//! inbox, or to its worker.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use storm_topology::ids::AttemptId;
use storm_topology::layout::TaskId;
use storm_topology::metrics::ExecutorState;

use crate::dead_letters::Destination;
use crate::dead_letters::pending::Pending;
use crate::engine::acking::acks::Acks;
use crate::engine::arrival_order::ArrivalOrder;
use crate::engine::checkpoint_shared::{
    CheckpointShared, EngineListener, Resume, RollbackCause, RollbackRequest,
};
use crate::engine::clock::Clock;
use crate::engine::failure::evidence::Evidence;
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::transport::batch::Batch;
use crate::engine::transport::bulletins::Bulletins;
use crate::engine::transport::credit::Credit;
use crate::engine::transport::inbox::{
    Barrier, ChannelMessage, ControlInbox, CreditReturn, Delivery, Inbox,
};
use crate::engine::transport::peers::{Hop, Peers};
use crate::engine::tuning::Tuning;
use crate::engine::watch::monitor::Monitor;
use crate::engine::watch::taps::Taps;
use crate::retries::GivenUp;
use crate::services::Services;

/// The session of a channel within one worker, which never breaks.
const LOCAL_SESSION: u64 = 1;

pub(crate) struct WorkerShared {
    pub plan: Arc<Plan>,
    pub clock: Clock,
    pub tuning: Tuning,
    /// The handle of each executor, or `None` for those of other workers.
    handles: Vec<Option<ExecutorHandle>>,
    /// The way to other workers, which `Links` in `net/link.rs` implements.
    pub peers: Arc<dyn Peers>,
    pub checkpoints: CheckpointShared,
    pub dead_letters: Pending,
    /// The evidence of each component.
    pub evidence: Vec<Mutex<Evidence>>,
    pub taps: Taps,
    pub bulletins: Bulletins,
    /// What answers hosted components' calls. It is set before any executor starts.
    pub services: OnceLock<Box<dyn Services>>,
    /// What the bolts make of the order of their inputs. It is set before any task opens.
    pub arrival_orders: OnceLock<BTreeMap<String, ArrivalOrder>>,
    stopping: AtomicBool,
}

/// The parts of a local executor that other threads reach.
pub(crate) struct ExecutorHandle {
    pub inbox: Arc<Inbox>,
    pub monitor: Monitor,
    pub given_up: GivenUp,
}

impl WorkerShared {
    pub fn new(
        plan: Plan,
        clock: Clock,
        tuning: Tuning,
        peers: Arc<dyn Peers>,
        listener: EngineListener,
    ) -> Arc<Self> {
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
        Arc::new(Self {
            checkpoints: CheckpointShared::new(&plan, listener),
            dead_letters: Pending::new(&plan),
            evidence: plan.components.iter().map(|_| Mutex::default()).collect(),
            taps: Taps::default(),
            bulletins: Bulletins::default(),
            services: OnceLock::new(),
            arrival_orders: OnceLock::new(),
            plan: Arc::new(plan),
            clock,
            tuning,
            handles,
            peers,
            stopping: AtomicBool::new(false),
        })
    }

    /// The handle of an executor that runs here.
    pub fn handle(&self, executor: ExecutorId) -> &ExecutorHandle {
        self.local(executor).expect("only a local executor has a handle")
    }

    pub fn handles(&self) -> impl Iterator<Item = &ExecutorHandle> {
        self.handles.iter().flatten()
    }

    pub fn local(&self, executor: ExecutorId) -> Option<&ExecutorHandle> {
        self.handles.get(executor.index())?.as_ref()
    }

    fn worker_of(&self, executor: ExecutorId) -> usize {
        self.plan.executors[executor.index()].worker
    }

    /// The current connection to `executor`, if there is one.
    pub fn session(&self, executor: ExecutorId) -> Option<u64> {
        match self.local(executor) {
            Some(_) => Some(LOCAL_SESSION),
            None => self.peers.session(self.worker_of(executor)),
        }
    }

    /// Sends a message, unless `session` has ended: then the caller keeps it for the next one.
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
        self.peers.send(self.worker_of(to), Hop { from, to, session }, message)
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
                let spare = Some(spare);
                handle.inbox.return_credit(CreditReturn { from, session, credit, spare });
            }
            None => self.peers.send_credit(self.worker_of(to), Hop { from, to, session }, credit),
        }
    }

    /// Empties `acks` towards a spout. A root from a peer may name anything, so this checks it.
    pub fn send_acks(&self, to: ExecutorId, acks: &mut Acks) {
        if !self.plan.is_spout(to) {
            *acks = Acks::default();
        } else if let Some(handle) = self.local(to) {
            handle.inbox.post(|control| control.acks.append(acks));
        } else {
            self.peers.send_acks(self.worker_of(to), to, std::mem::take(acks));
        }
    }

    pub fn links_changed(&self) {
        self.handles().for_each(|handle| handle.inbox.links_changed());
    }

    fn wake_executors(&self) {
        self.handles().for_each(|handle| handle.inbox.post(|_| ()));
    }

    /// Has every executor drop its work and park, so that the topology can go back to its last
    /// checkpoint.
    pub fn roll_back(&self, why: String, cause: RollbackCause) {
        self.checkpoints.suspend(RollbackRequest { why, cause });
        // An `emit` that waits for credit reads no control message, but it does wake for a
        // change of links.
        self.links_changed();
        self.wake_executors();
    }

    /// Reports work that no tree will replay, and rolls back if that would bring it back.
    pub fn lose(&self, executor: ExecutorId, task: TaskId, problem: &dyn Display) {
        let monitor = &self.handle(executor).monitor;
        if !self.plan.replays() || self.is_stopping() {
            monitor.lose(task, problem);
        } else if !self.checkpoints.is_suspended() {
            monitor.error(task, problem);
            let why = format!("{:?} lost work: {problem}", monitor.component);
            self.roll_back(why, RollbackCause::Here);
        }
    }

    /// Forgets the last attempt, once every executor has parked and every link is down.
    pub fn begin_attempt(&self, attempt: AttemptId) {
        self.handles().for_each(|handle| handle.inbox.clear());
        self.checkpoints.begin_attempt(attempt);
    }

    pub fn resume(&self, resumes: BTreeMap<ExecutorId, Resume>) {
        self.checkpoints.offer_resumes(resumes);
        self.wake_executors();
    }

    /// Lets the records go on whose letters are now stored. A local run cannot wait for room.
    pub fn commit_dead_letters(&self, number: u64, stored_bytes: u64) {
        let before = (self.dead_letters.committed(), self.dead_letters.is_full());
        self.dead_letters.commit(number, stored_bytes);
        if before != (self.dead_letters.committed(), self.dead_letters.is_full()) {
            self.wake_executors();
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

    /// Has the spouts start a barrier, and wakes the sinks that another worker's has reached first.
    pub fn start_barrier(&self, barrier: Barrier) {
        self.checkpoints.start_barrier(barrier);
        self.tell_spouts(|control| control.barrier = Some(barrier));
        let is_sink = |id: &ExecutorId| self.plan.component_of(*id).spec.state.is_sink;
        for sink in self.plan.local_executors().filter(is_sink) {
            self.handle(sink).inbox.post(|_| ());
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
        self.checkpoints.report_stop();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }
}

#[cfg(test)]
impl WorkerShared {
    /// A worker with no peers, whose coordinator never runs.
    pub fn alone(plan: Plan) -> Arc<Self> {
        let clock = Clock::manual(std::time::Duration::ZERO);
        crate::net::endpoint::Endpoint::new(plan, clock, Tuning::unpaced()).shared.clone()
    }
}
