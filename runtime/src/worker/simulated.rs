//! A cluster's worker for the simulator: real executors, a real coordinator and real frames, with no
//! thread, socket or system clock. The caller plays the network and the node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Duration;

use storm_topology::assignment::{Assignment, Place};
use storm_topology::checkpoint::{CheckpointReport, Request};
use storm_topology::ids::{AttemptId, Epoch};
use storm_topology::protocol::{Launch, Orders};
use storm_topology::spec::TopologySpec;
use tokio::sync::{mpsc, oneshot};

use super::node_store::{Ask, NodeStore};
use super::stepped::SteppedWorker;
use crate::TopologyBuilder;
use crate::checkpoint::Answer;
use crate::checkpoint::coordinator::{Event, Policy};
use crate::engine::clock::{COARSE_TICK, Clock, Deadline};
use crate::engine::tuning::Tuning;
use crate::net::endpoint::Endpoint;
use crate::net::frame::{self, Frame};
use crate::net::handshake::Identity;

/// How long a connection may be silent before it counts as broken.
pub const SILENCE: Duration = crate::net::session::SILENCE;
/// A thread that has nothing but its deadline to wait for sleeps at least this long.
const SHORTEST_SLEEP: Duration = Duration::from_millis(1);

/// The spec that a topology would be submitted with.
pub fn spec_of(topology: &TopologyBuilder) -> Result<TopologySpec, String> {
    topology.checked_spec()
}

/// One worker process. Dropping it is a crash. All times are the simulator's, counted from 1970.
#[expect(missing_debug_implementations)]
pub struct SimulatedWorker {
    worker: SteppedWorker,
    endpoint: Arc<Endpoint>,
    me: Identity,
    assignment: Assignment,
    store: Arc<NodeStore>,
    asks: mpsc::Receiver<Ask>,
    sessions: BTreeMap<usize, Session>,
    started: Duration,
    random: fastrand::Rng,
    /// One for each executor, and last the coordinator's.
    threads: Vec<Thread>,
    coordinator_wakeup: Arc<Wakeup>,
    /// While it drains: when to remind the coordinator of that, as [`super::threads`] does.
    next_closing: Option<Duration>,
}

struct Session {
    number: u64,
    attempt: Option<AttemptId>,
    peer_epoch: Epoch,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    stalled_until: Duration,
    deadline: Option<Duration>,
}

struct Wakeup {
    is_woken: AtomicBool,
    simulator: Waker,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.is_woken.store(true, Relaxed);
        self.simulator.wake_by_ref();
    }
}

impl SimulatedWorker {
    /// The worker wakes `waker` when it needs to [`run`](Self::run) before its deadline.
    pub fn start(
        launch: &Launch,
        topology: TopologyBuilder,
        seed: u64,
        now: Duration,
        waker: Waker,
    ) -> Result<Self, String> {
        let code = topology.code_for(&launch.spec)?;
        let plan = super::plan_of(launch)?;
        let policy = Policy::production(&plan);
        let tuning = Tuning { seed, wait_for_credit: None, ..Tuning::production() };
        let endpoint = Endpoint::new(plan, Clock::manual(now), tuning);
        let (store, asks) = NodeStore::new(launch.scratch_dir.clone(), &launch.orders);
        let worker = SteppedWorker::new(endpoint.clone(), code, store.clone(), policy, None);
        let mut simulated = Self {
            threads: vec![Thread::default(); worker.executors.len() + 1],
            worker,
            endpoint,
            me: super::identity_of(launch)?,
            assignment: launch.orders.assignment.clone(),
            store,
            asks,
            sessions: BTreeMap::new(),
            started: now,
            random: fastrand::Rng::with_seed(seed),
            coordinator_wakeup: Arc::new(Wakeup { is_woken: true.into(), simulator: waker }),
            next_closing: None,
        };
        simulated.obey(launch.orders.clone());
        Ok(simulated)
    }

    /// Takes new orders from its node.
    pub fn obey(&mut self, orders: Orders) {
        if super::follow_orders(&self.endpoint, &self.store, &self.me, &orders) {
            self.assignment = orders.assignment;
        }
    }

    /// Moves the worker's clock.
    pub fn set_time(&mut self, now: Duration) {
        self.endpoint.shared.clock.set_coarse(now - self.started);
    }

    /// Gives each thread that is awake one turn, in a random order. Returns whether any took one.
    pub fn run(&mut self) -> bool {
        let uptime = self.endpoint.shared.clock.now();
        if self.next_closing.is_some_and(|at| uptime >= at) {
            self.next_closing = Some(uptime + COARSE_TICK);
            self.endpoint.coordinator.post(Event::Closing);
        }
        let is_due = |at: &usize| self.due(*at).is_some_and(|due| uptime >= due);
        let mut awake: Vec<_> = (0..self.threads.len()).filter(is_due).collect();
        self.random.shuffle(&mut awake);
        for &at in &awake {
            let mut deadline = Deadline::default();
            if let Some(executor) = self.worker.executors.get_mut(at) {
                executor.step();
                deadline = executor.deadline;
            } else {
                self.coordinator_wakeup.is_woken.store(false, Relaxed);
                self.worker.driver.poll(&self.coordinator_wakeup.clone().into(), &mut deadline);
            }
            self.threads[at].deadline = deadline.0.map(|at| at.max(uptime + SHORTEST_SLEEP));
        }
        !awake.is_empty()
    }

    /// When a thread is next to run, by the worker's own clock.
    fn due(&self, at: usize) -> Option<Duration> {
        let has_work = match self.worker.executors.get(at) {
            Some(executor) => executor.has_work(),
            None => self.coordinator_wakeup.is_woken.load(Relaxed),
        };
        let Thread { stalled_until, deadline } = self.threads[at];
        if has_work { Some(stalled_until) } else { deadline.map(|at| at.max(stalled_until)) }
    }

    /// When it next needs to [`run`](Self::run).
    pub fn next_deadline(&self) -> Option<Duration> {
        let all = (0..self.threads.len()).filter_map(|at| self.due(at)).chain(self.next_closing);
        all.min().map(|uptime| self.started + uptime)
    }

    /// Keeps one of its threads from running for a time.
    pub fn stall_a_thread(&mut self, time: Duration) {
        let at = self.random.usize(..self.threads.len());
        self.threads[at].stalled_until = self.endpoint.shared.clock.now() + time;
    }

    /// Takes the next request for its node's checkpoint store.
    pub fn take_request(&mut self) -> Option<(Request, oneshot::Sender<Answer>)> {
        self.asks.try_recv().ok()
    }

    /// The peers that it would be calling now, each with its place.
    pub fn peers_to_call(&self) -> Vec<(usize, Place)> {
        let may_call = self.endpoint.attempt.borrow().is_some()
            && !self.endpoint.shared.checkpoints.is_suspended();
        let later = self.me.worker as usize + 1..self.assignment.workers.len();
        let missing = later.filter(|peer| may_call && !self.sessions.contains_key(peer));
        missing
            .filter_map(|peer| Some((peer, self.assignment.workers[peer].place.clone()?)))
            .collect()
    }

    /// Its first frame on a connection to `peer`.
    pub fn greeting(&self, peer: usize) -> Vec<u8> {
        Frame::Hello(self.identity().hello(peer as u32)).encode()
    }

    /// Whether it would take the sender of a greeting for a peer.
    pub fn accepts(&self, greeting: &[u8]) -> bool {
        let hello = frame::read_slice(greeting);
        matches!(hello, Ok(Frame::Hello(hello)) if self.identity().check(&hello, &self.assignment).is_ok())
    }

    fn identity(&self) -> Identity {
        Identity { attempt: *self.endpoint.attempt.borrow(), ..self.me.clone() }
    }

    /// Starts a session with a peer that it [`accepts`](Self::accepts). Returns whether it did.
    pub fn connect(&mut self, peer: usize) -> bool {
        self.disconnect(peer, Some("it has connected anew"));
        let attempt = *self.endpoint.attempt.borrow();
        let Some(peer_epoch) = self.epoch_of(peer) else { return false };
        let Some(number) = self.endpoint.connect(peer, attempt) else { return false };
        self.sessions.insert(peer, Session { number, attempt, peer_epoch });
        true
    }

    fn epoch_of(&self, peer: usize) -> Option<Epoch> {
        Some(self.assignment.workers[peer].place.as_ref()?.epoch)
    }

    /// Ends the session with `peer`, if there is one.
    pub fn disconnect(&mut self, peer: usize, fault: Option<&str>) {
        if self.sessions.remove(&peer).is_some() {
            self.endpoint.disconnect(peer, fault.map(String::from));
        }
    }

    /// The frames that it has for `peer`, or `None` once it has ended their session.
    pub fn take_frames(&mut self, peer: usize) -> Option<Vec<Vec<u8>>> {
        let session = self.sessions.get(&peer)?;
        if session.attempt != *self.endpoint.attempt.borrow() {
            self.disconnect(peer, None);
            return None;
        }
        if Some(session.peer_epoch) != self.epoch_of(peer) {
            self.disconnect(peer, Some("it has been moved"));
            return None;
        }
        let mut frames = Vec::new();
        self.endpoint.links[peer].take(usize::MAX, &mut frames);
        Some(frames)
    }

    /// Takes in a frame from `peer`. An error is a breach of the protocol.
    pub fn receive(&mut self, peer: usize, frame: &[u8]) -> Result<(), String> {
        let Some(session) = self.sessions.get(&peer) else { return Ok(()) };
        match frame::read_slice(frame).map_err(|error| error.to_string())? {
            Frame::Goodbye => self.disconnect(peer, None),
            frame => self.endpoint.receive(peer, session.number, frame)?,
        }
        Ok(())
    }

    /// Stops the spouts and lets the bolts finish, `within` a time.
    pub fn drain(&mut self, within: Duration) {
        super::threads::begin_drain(&self.endpoint, within);
        self.next_closing = Some(Duration::ZERO);
    }

    /// Once it has drained: the frame with which it takes leave of its peers.
    pub fn goodbye(&self) -> Option<Vec<u8>> {
        let is_closed = self.endpoint.coordinator.status.lock().closed == Some(Ok(()));
        (is_closed && self.endpoint.shared.is_finished()).then(|| Frame::Goodbye.encode())
    }

    /// Why its process would exit, if it would.
    pub fn halted(&self) -> Option<String> {
        self.endpoint.shared.handles().find_map(|handle| handle.monitor.trouble().halted)
    }

    /// What it would report of its checkpoints.
    pub fn report(&self) -> CheckpointReport {
        self.endpoint.coordinator.report(&self.endpoint.shared)
    }

    /// Ends it with its tasks' close hooks.
    pub fn stop(mut self) {
        self.worker.close();
    }
}
