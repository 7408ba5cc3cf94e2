//! The workers' processes: a stand-in for the supervisors that run them, and for TCP between them.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use storm_runtime::internal::simulated::{SILENCE, SimulatedWorker, spec_of};
use storm_scheduler::{Asker, ClusterState, Heartbeat, Progress, Stage, Status, Topology};
use storm_topology::ids::Revision;
use storm_topology::protocol::{self, Launch};
use tokio::time::sleep;

use super::cluster::Cluster;
use super::faults::Fault;
use super::job::Job;
use super::trace::Trace;
use crate::node::storage::CheckpointStore;
use crate::supervisor::Caller;

const RESTART_WAIT: Duration = Duration::from_millis(250);
const DRAIN_TIME: Duration = Duration::from_secs(5);
/// A supervisor does not judge a younger process.
const JUDGED_AFTER: Duration = Duration::from_millis(1500);
/// How many turns each thread may take before the clock moves on.
const TURNS_AT_ONCE: usize = 8;

/// A node's index, and a port.
pub type Slot = (usize, u16);

pub struct Workers {
    cluster: Arc<Cluster>,
    trace: Arc<Trace>,
    job: Arc<Job>,
    waker: Waker,
    processes: BTreeMap<Slot, Process>,
    /// The slots whose workers have died, and when each may start again.
    restarts: BTreeMap<Slot, Duration>,
    /// The revision on which each node's supervisor has last acted.
    supervised: Vec<Revision>,
    /// What is on its way to each end of each connection. The two ends' ids differ in the last bit.
    pipes: BTreeMap<u64, Pipe>,
    connections_made: u64,
}

struct Process {
    worker: SimulatedWorker,
    index: usize,
    asker: Asker,
    started: Duration,
    frozen_until: Duration,
    drains_until: Option<Duration>,
    next_call: Duration,
    /// The id of its end of the connection to each peer.
    ends: BTreeMap<usize, u64>,
}

struct Pipe {
    /// The nodes at its two ends.
    from: usize,
    to: usize,
    /// Each with the time at which it arrives. `None` is the end of the stream.
    frames: VecDeque<(Duration, Option<Vec<u8>>)>,
    delayed_until: Duration,
    /// Since when not even a ping has got through.
    silent_since: Option<Duration>,
}

impl Workers {
    pub fn new(cluster: Arc<Cluster>, job: Arc<Job>, waker: Waker) -> Self {
        Self {
            trace: cluster.trace.clone(),
            supervised: vec![Revision::default(); cluster.ids.len()],
            cluster,
            job,
            waker,
            processes: BTreeMap::new(),
            restarts: BTreeMap::new(),
            pipes: BTreeMap::new(),
            connections_made: 0,
        }
    }

    /// Does all that is due, and returns when more will be.
    pub fn run(&mut self) -> Option<Duration> {
        let now = self.trace.now();
        self.processes.values_mut().for_each(|process| process.worker.set_time(now));
        (0..self.supervised.len()).for_each(|node| self.supervise(node));
        let is_awake = |(slot, it): (&Slot, &Process)| (now >= it.frozen_until).then_some(*slot);
        for slot in Vec::from_iter(self.processes.iter().filter_map(is_awake)) {
            self.call_peers(slot);
            self.run_process(slot);
        }
        self.processes.values().filter_map(|process| self.next_deadline(process)).min()
    }

    fn next_deadline(&self, process: &Process) -> Option<Duration> {
        let arrivals = process.ends.values().filter_map(|end| {
            let pipe = &self.pipes[end];
            Some(pipe.frames.front()?.0.max(pipe.blocked_until(&self.cluster)))
        });
        let call = (!process.worker.peers_to_call().is_empty()).then_some(process.next_call);
        let soonest = arrivals.chain(call).chain(process.worker.next_deadline()).min();
        soonest.map(|at| at.max(process.frozen_until))
    }

    /// Makes a node's processes match its copy of the state.
    fn supervise(&mut self, node: usize) {
        let now = self.trace.now();
        let Some(state) = self.cluster.supervised_state(node) else { return };
        let restarts =
            self.restarts.extract_if(.., |slot, at| slot.0 == node && now >= *at).count();
        let before = std::mem::replace(&mut self.supervised[node], state.revision());
        if before == state.revision() && restarts == 0 {
            return;
        }
        for slot in self.slots_on(node) {
            let process = self.processes.get_mut(&slot).unwrap();
            let topology = state.topology(&process.asker.topology);
            let has_place = topology.filter(|it| it.has_worker(&process.asker));
            if let Some(topology) = has_place {
                process.worker.obey(state.orders(topology));
            }
            let drains = match topology {
                Some(it) if it.generation != process.asker.generation => it.drains_predecessors,
                Some(it) => matches!(it.status, Status::Draining(_)),
                None => true,
            };
            if drains && process.drains_until.is_none() {
                process.drains_until = Some(now + DRAIN_TIME);
                process.worker.drain(DRAIN_TIME);
            } else if !drains && has_place.is_none() {
                self.end(slot, "it has lost its place").stop();
            }
        }
        for topology in state.wanted() {
            for (index, place, _) in topology.placed() {
                let slot = (node, place.port);
                let is_free =
                    !self.processes.contains_key(&slot) && !self.restarts.contains_key(&slot);
                if place.node == self.cluster.ids[node] && is_free {
                    self.start(slot, &state, topology, index);
                }
            }
        }
    }

    fn start(&mut self, slot: Slot, state: &ClusterState, topology: &Topology, index: u32) {
        let now = self.trace.now();
        self.trace.note(format_args!("worker {index} starts in {slot:?}"));
        let builder = self.job.build(topology.definition.bundle);
        let launch = Launch {
            version: protocol::VERSION,
            cluster_id: "simulated".into(),
            topology_id: topology.id.clone(),
            spec: spec_of(&builder).unwrap(),
            layout: topology.definition.layout.clone(),
            worker: index,
            orders: state.orders(topology),
            scratch_dir: self.cluster.disks[slot.0].scratch(),
            // The rest is for sockets and logs, which a simulated worker does not have.
            listen: ([127, 0, 0, 1], slot.1).into(),
            resources_dir: PathBuf::new(),
            log_file: PathBuf::new(),
            control_file: PathBuf::new(),
            control_secret: String::new(),
            orphan_timeout_ms: 0,
            link_key: None,
        };
        let seed = self.trace.random().u64(..);
        let process = Process {
            worker: SimulatedWorker::start(&launch, builder, seed, now, self.waker.clone())
                .unwrap(),
            index: index as usize,
            asker: Asker {
                topology: topology.id.clone(),
                generation: topology.generation,
                epoch: topology.workers[index as usize].epoch,
            },
            started: now,
            frozen_until: now + self.trace.millis(0..=50),
            drains_until: None,
            next_call: now,
            ends: BTreeMap::new(),
        };
        self.processes.insert(slot, process);
    }

    /// Takes a process out of its slot, and closes its connections.
    fn end(&mut self, slot: Slot, why: &str) -> SimulatedWorker {
        let process = self.processes.remove(&slot).unwrap();
        self.trace.note(format_args!("worker {} in {slot:?} ends: {why}", process.index));
        process.ends.into_values().for_each(|end| self.close(end));
        self.restarts.insert(slot, self.trace.now() + RESTART_WAIT);
        process.worker
    }

    fn close(&mut self, end: u64) {
        self.pipes.remove(&end);
        self.send(end, None);
    }

    /// Sends from one end of a connection, unless the other end is closed.
    fn send(&mut self, end: u64, frame: Option<Vec<u8>>) {
        self.trace.hash((end, &frame));
        if let Some(pipe) = self.pipes.get_mut(&(end ^ 1)) {
            pipe.frames.push_back((self.trace.now() + self.trace.millis(1..=6), frame));
        }
    }

    fn call_peers(&mut self, slot: Slot) {
        let now = self.trace.now();
        if now < self.processes[&slot].next_call {
            return;
        }
        for (peer, place) in self.processes[&slot].worker.peers_to_call() {
            self.processes.get_mut(&slot).unwrap().next_call = now + self.trace.millis(20..=250);
            let node = self.cluster.ids.iter().position(|id| *id == place.node).unwrap();
            let caller = &self.processes[&slot];
            let Some(callee) = self.processes.get(&(node, place.port)) else { continue };
            let is_cut = |from, to| self.cluster.cut_until(from, to).is_some();
            let shake_hands = now >= callee.frozen_until
                && !is_cut(slot.0, node)
                && !is_cut(node, slot.0)
                && callee.worker.accepts(&caller.worker.greeting(peer))
                && caller.worker.accepts(&callee.worker.greeting(caller.index));
            if shake_hands {
                self.connect([(slot, peer), ((node, place.port), caller.index)]);
            }
        }
    }

    /// Takes each side's slot, and the index of the other side.
    fn connect(&mut self, sides: [(Slot, usize); 2]) {
        self.trace.note(format_args!("{:?} connects to {:?}", sides[0].0, sides[1].0));
        self.connections_made += 1;
        let mut closed = Vec::new();
        for (side, (slot, peer)) in sides.into_iter().enumerate() {
            let end = self.connections_made * 2 + side as u64;
            let pipe = Pipe {
                from: sides[1 - side].0.0,
                to: slot.0,
                frames: VecDeque::new(),
                delayed_until: Duration::ZERO,
                silent_since: None,
            };
            self.pipes.insert(end, pipe);
            let process = self.processes.get_mut(&slot).unwrap();
            closed.extend(process.ends.remove(&peer));
            match process.worker.connect(peer) {
                true => _ = process.ends.insert(peer, end),
                false => closed.push(end),
            }
        }
        closed.into_iter().for_each(|end| self.close(end));
    }

    fn run_process(&mut self, slot: Slot) {
        let process = self.processes.get_mut(&slot).unwrap();
        for (&peer, end) in &process.ends {
            self.pipes.get_mut(end).unwrap().deliver(&self.cluster, peer, &mut process.worker);
        }
        let turns = (0..TURNS_AT_ONCE).take_while(|_| process.worker.run()).count();
        let goodbye = process.drains_until.and_then(|_| process.worker.goodbye());
        let is_overdue = process.drains_until.is_some_and(|until| self.trace.now() >= until);
        let halted = if turns > 0 { process.worker.halted() } else { None };
        for (peer, end) in process.ends.clone() {
            let process = self.processes.get_mut(&slot).unwrap();
            let Some(frames) = process.worker.take_frames(peer) else {
                process.ends.remove(&peer);
                self.close(end);
                continue;
            };
            frames.into_iter().chain(goodbye.clone()).for_each(|it| self.send(end, Some(it)));
        }
        self.forward_requests(slot);
        let drained = goodbye.map(|_| "it has drained".into());
        if let Some(why) = halted.or(drained).or(is_overdue.then(|| "its time is up".into())) {
            self.end(slot, &why).stop();
        }
    }

    /// Hands a worker's requests to its node's checkpoint store. They wait while the node is down.
    fn forward_requests(&mut self, slot: Slot) {
        let process = self.processes.get_mut(&slot).unwrap();
        while self.cluster.supervised_state(slot.0).is_some()
            && let Some((request, reply)) = process.worker.take_request()
        {
            let scratch_dir = self.cluster.disks[slot.0].scratch();
            let caller = Caller { asker: process.asker.clone(), scratch_dir };
            let trace = self.trace.clone();
            self.cluster.spawn(slot.0, |replicator| async move {
                let is_delayed = trace.strikes(Fault::DelayRequest, format_args!("{slot:?}"));
                sleep(trace.millis(if is_delayed { 50..=4000 } else { 0..=4 })).await;
                let answer = CheckpointStore::new(replicator).serve(&caller, request).await;
                trace.hash(answer.is_ok());
                if !trace.strikes(Fault::DropAnswer, format_args!("{slot:?}")) {
                    let _ = reply.send(answer);
                }
            });
        }
    }

    /// What the nodes that are up would tell the leader.
    pub fn heartbeats(&self) -> Vec<(usize, Heartbeat)> {
        let heartbeat = |node| {
            let state = self.cluster.supervised_state(node)?;
            let processes =
                Vec::from_iter(self.slots_on(node).iter().map(|it| &self.processes[it]));
            let of_workers = processes.iter().filter_map(|process| {
                Some((process.asker.epoch.into(), process.progress(self.trace.now())?))
            });
            let updates = state.topologies().filter_map(|topology| topology.update.as_ref());
            let prepared = updates.filter(|update| update.stage == Stage::Preparing);
            let heartbeat = Heartbeat {
                node: self.cluster.ids[node],
                seen: self.supervised[node],
                workers: processes.iter().map(|process| process.asker.epoch).collect(),
                out_of_disk: Vec::new(),
                states: Vec::new(),
                progress: of_workers
                    .chain(prepared.map(|it| (it.id.into(), Progress::Ready)))
                    .collect(),
            };
            Some((node, heartbeat))
        };
        (0..self.supervised.len()).filter_map(heartbeat).collect()
    }

    pub fn slots_on(&self, node: usize) -> Vec<Slot> {
        self.processes.keys().filter(|slot| slot.0 == node).copied().collect()
    }

    pub fn any_slot(&self) -> Option<Slot> {
        self.trace.random().choice(self.processes.keys()).copied()
    }

    pub fn crash(&mut self, slot: Slot) {
        drop(self.end(slot, "it has crashed"));
    }

    pub fn freeze(&mut self, slot: Slot, time: Duration) {
        self.processes.get_mut(&slot).unwrap().frozen_until = self.trace.now() + time;
    }

    pub fn stall_a_thread(&mut self, slot: Slot, time: Duration) {
        let worker = &mut self.processes.get_mut(&slot).unwrap().worker;
        worker.set_time(self.trace.now());
        worker.stall_a_thread(time);
    }

    /// Holds up one direction of a connection, and returns which.
    pub fn delay_a_link(&mut self, time: Duration) -> Option<u64> {
        let (end, pipe) = self.trace.random().choice(&mut self.pipes)?;
        pipe.delayed_until = self.trace.now() + time;
        Some(*end)
    }

    /// Breaks a connection and drops some of its frames. Each end hears of it in its own time.
    pub fn break_a_link(&mut self) -> Option<u64> {
        let end = *self.trace.random().choice(self.pipes.keys())?;
        for (_, pipe) in self.pipes.range_mut(end & !1..=end | 1) {
            pipe.frames.truncate(self.trace.random().usize(..=pipe.frames.len()));
            pipe.frames.push_back((self.trace.now() + self.trace.millis(0..=300), None));
        }
        Some(end)
    }

    /// What the workers say is wrong, for a run that has made no progress.
    pub fn describe(&self) -> String {
        let line = |(slot, it): (&Slot, &Process)| format!("{slot:?}: {:?}\n", it.worker.report());
        self.processes.iter().map(line).collect()
    }
}

impl Process {
    fn progress(&self, now: Duration) -> Option<Progress> {
        let report = (now >= self.started + JUDGED_AFTER).then(|| self.worker.report())?;
        let fault =
            report.halted.map(Progress::Halted).or(report.cannot_open.map(Progress::Failing));
        fault.or(report.opened.then_some(Progress::Ready))
    }
}

impl Pipe {
    fn blocked_until(&self, cluster: &Cluster) -> Duration {
        cluster.cut_until(self.from, self.to).unwrap_or_default().max(self.delayed_until)
    }

    /// Gives a worker the frames that have arrived from `peer`.
    fn deliver(&mut self, cluster: &Cluster, peer: usize, worker: &mut SimulatedWorker) {
        let now = cluster.trace.now();
        if now < self.blocked_until(cluster) {
            if now >= *self.silent_since.get_or_insert(now) + SILENCE {
                worker.disconnect(peer, Some("it has gone silent"));
            }
            return;
        }
        self.silent_since = None;
        while let Some((_, frame)) = self.frames.pop_front_if(|(at, _)| now >= *at) {
            match frame {
                Some(frame) => worker.receive(peer, &frame).expect("a peer keeps to the protocol"),
                None => worker.disconnect(peer, Some("it closed the connection")),
            }
        }
    }
}
