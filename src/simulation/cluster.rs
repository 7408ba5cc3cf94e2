//! The nodes: their real storage, over a stand-in for Raft and for the network between them.
//!
//! There is one replicated state, and each node has a copy that may lag. A node can read or change
//! the state only while it reaches a leader that reaches a majority of the voters.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use storm_scheduler::simulation::Simulation;
use storm_scheduler::{Action, BlobId, ClusterState, Command, Heartbeat, Nimbus, Refusal, Reply};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::StoreError;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::disk::Disk;
use super::faults::Fault;
use super::trace::Trace;
use crate::node::cluster::{Member, Replica};
use crate::node::state::ChangeError;
use crate::node::storage::{self, BlobPeers, BlobReplicator, BlobSet, BlobStore, Download};
use crate::node::storage::{CopyError, HeldQuery, Host, Namespace, StoreRequest};

const SLOTS: u16 = 2;
/// How long a call waits for a leader, or for a cut network, and how often it looks meanwhile.
const PATIENCE: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_millis(200);

pub struct Cluster {
    pub trace: Arc<Trace>,
    /// Nodes are known by their index in these.
    pub ids: Vec<NodeId>,
    pub disks: Vec<Disk>,
    /// All of a run's files are tiny, so each run has its own idea of a small one.
    small_file_bytes: u64,
    /// Wakes the main loop.
    waker: Waker,
    inner: Mutex<Inner>,
}

struct Inner {
    /// The replicated state, and the leader's Nimbus.
    log: Simulation,
    state: Arc<ClusterState>,
    leadership: Leadership,
    nodes: Vec<Node>,
    /// So many of the first nodes vote, and any others are learners.
    voters: usize,
    /// Until when nothing gets from one node to another.
    cuts: BTreeMap<(usize, usize), Duration>,
    /// Proposals whose nodes have given up on them, each with the time at which it is applied.
    late: Vec<(Duration, Action)>,
}

#[derive(Clone, Copy)]
enum Leadership {
    Held(usize),
    ElectionUntil(Duration),
}

struct Node {
    life: Life,
    /// Its copy of the state, which falls behind until `lags_until`.
    applied: Arc<ClusterState>,
    lags_until: Duration,
}

enum Life {
    Down { until: Duration },
    Up(Process),
}

struct Process {
    replicator: Arc<BlobReplicator>,
    tasks: JoinSet<()>,
    /// It starts no worker, and serves none, before it has caught up once.
    has_caught_up: bool,
    /// It has died in the middle of a sync, and the main loop is yet to hear of that.
    death: Option<Fault>,
}

impl Cluster {
    pub fn new(trace: Arc<Trace>, root: &Path, count: usize, waker: Waker) -> Arc<Self> {
        let mut log = Simulation::default();
        let ids = (0..count).map(|_| log.join(SLOTS, &[])).collect();
        let state = Arc::new(log.state.clone());
        let node = |_| Node {
            life: Life::Down { until: Duration::ZERO },
            applied: state.clone(),
            lags_until: Duration::ZERO,
        };
        let inner = Inner {
            nodes: (0..count).map(node).collect(),
            voters: if count < 5 { 3 } else { 5 },
            log,
            state,
            leadership: Leadership::ElectionUntil(Duration::ZERO),
            cuts: BTreeMap::new(),
            late: Vec::new(),
        };
        let disks = (0..count).map(|node| Disk::new(root.join(node.to_string()))).collect();
        let small_file_bytes = trace.random().choice([0, 400, 64 << 10]).unwrap();
        Arc::new(Self { trace, ids, disks, small_file_bytes, waker, inner: Mutex::new(inner) })
    }

    pub fn members(&self) -> Vec<Member> {
        let voters = self.inner.lock().voters;
        let member = |(at, id): (usize, &NodeId)| Member {
            id: *id,
            address: format!("node {at}"),
            is_voter: at < voters,
        };
        self.ids.iter().enumerate().map(member).collect()
    }

    pub fn state(&self) -> Arc<ClusterState> {
        self.inner.lock().state.clone()
    }

    /// The state that a node's supervisor acts on, if the node is up and has ever caught up.
    pub fn supervised_state(&self, node: usize) -> Option<Arc<ClusterState>> {
        let node = &self.inner.lock().nodes[node];
        matches!(&node.life, Life::Up(it) if it.has_caught_up).then(|| node.applied.clone())
    }

    /// Applies a command of a user, if there is a leader to take it.
    pub fn request(&self, action: Action) -> bool {
        let has_leader = matches!(self.inner.lock().leadership, Leadership::Held(_));
        has_leader && self.apply(action).is_ok()
    }

    fn apply(&self, action: Action) -> Result<Reply, Refusal> {
        let now = self.trace.now();
        let mut inner = self.inner.lock();
        inner.log.elapsed = now;
        let described = match &action {
            Action::Commit(it) => format!("Commit {} by {:?}", it.checkpoint.number, it.asker),
            action => format!("{:.200}", format!("{action:?}")),
        };
        let command = Command { request: None, at_ms: inner.log.now().unix_ms, action };
        let reply = inner.log.apply(command);
        self.trace.note(format_args!("{described} -> {:?}", reply.as_ref().map(Reply::attempt)));
        inner.state = Arc::new(inner.log.state.clone());
        for node in &mut inner.nodes {
            node.lags_until = node.lags_until.max(now + self.trace.millis(0..=10));
        }
        self.waker.wake_by_ref();
        reply
    }

    /// Restarts nodes, elects a leader and replicates the state. Returns when a copy is next due.
    pub fn tick(self: &Arc<Self>) -> Option<Duration> {
        let now = self.trace.now();
        for node in 0..self.ids.len() {
            if matches!(self.inner.lock().nodes[node].life, Life::Down { until } if now >= until) {
                self.start(node);
            }
        }
        let late: Vec<_> = self.inner.lock().late.extract_if(.., |(at, _)| now >= *at).collect();
        late.into_iter().for_each(|(_, action)| _ = self.apply(action));

        let inner = &mut *self.inner.lock();
        match inner.leadership {
            Leadership::Held(leader) if !inner.may_lead(leader, now) => inner.depose(&self.trace),
            Leadership::ElectionUntil(until) if now >= until => {
                let able: Vec<_> =
                    (0..inner.voters).filter(|node| inner.may_lead(*node, now)).collect();
                let elected = self.trace.random().choice(able);
                if let Some(leader) = elected {
                    self.trace.note(format_args!("node {leader} leads"));
                    inner.leadership = Leadership::Held(leader);
                    inner.log.nimbus = Nimbus::default();
                }
            }
            _ => {}
        }
        for at in 0..inner.nodes.len() {
            let is_current = inner.reaches_leader(at, now) && now >= inner.nodes[at].lags_until;
            let node = &mut inner.nodes[at];
            if is_current && let Life::Up(process) = &mut node.life {
                node.applied = inner.state.clone();
                process.has_caught_up = true;
            }
        }
        inner.nodes.iter().map(|node| node.lags_until).filter(|until| now < *until).min()
    }

    /// Gives the leader the heartbeats that reach it, and commits what Nimbus then proposes.
    pub fn tick_nimbus(&self, heartbeats: Vec<(usize, Heartbeat)>) {
        let now = self.trace.now();
        let mut inner = self.inner.lock();
        let Leadership::Held(leader) = inner.leadership else { return };
        inner.log.elapsed = now;
        let time = inner.log.now();
        for (node, heartbeat) in heartbeats {
            if inner.reaches(node, leader, now) {
                inner.log.nimbus.heartbeat(heartbeat, time);
            }
        }
        let commands = inner.log.decide();
        drop(inner);
        for command in commands {
            self.apply(command.action).expect("Nimbus proposes only what applies");
        }
        for node in &mut self.inner.lock().nodes {
            while let Life::Up(process) = &mut node.life
                && let Some(ended) = process.tasks.try_join_next()
            {
                ended.expect("no task of a node panics");
            }
        }
    }

    fn start(self: &Arc<Self>, node: usize) {
        self.trace.note(format_args!("node {node} starts"));
        let view = Arc::new(View { node, cluster: Arc::downgrade(self) });
        let disk = &self.disks[node];
        let store = BlobStore::open(disk.bundles(), disk.checkpoints(), view.clone()).unwrap();
        disk.note_start();
        let replicator = Arc::new(BlobReplicator::new(Arc::new(store), view.clone(), view));
        let mut tasks = JoinSet::new();
        tasks.spawn(storage::maintain(replicator.clone()));
        let process = Process { replicator, tasks, has_caught_up: false, death: None };
        self.inner.lock().nodes[node].life = Life::Up(process);
    }

    /// Ends a node's process for a time. Returns whether it was running.
    pub fn crash(&self, node: usize, time: Duration) -> bool {
        let life = &mut self.inner.lock().nodes[node].life;
        let was_up = matches!(life, Life::Up(_));
        if was_up {
            *life = Life::Down { until: self.trace.now() + time };
        }
        was_up
    }

    /// The fault of which a node has died in the middle of a sync, if it has.
    pub fn death(&self, node: usize) -> Option<Fault> {
        match &self.inner.lock().nodes[node].life {
            Life::Up(process) => process.death,
            Life::Down { .. } => None,
        }
    }

    pub fn cut(&self, from: usize, to: usize, time: Duration) {
        self.inner.lock().cuts.insert((from, to), self.trace.now() + time);
    }

    /// When a cut between two machines ends, if they are cut off.
    pub fn cut_until(&self, from: usize, to: usize) -> Option<Duration> {
        self.inner.lock().cuts.get(&(from, to)).copied().filter(|until| self.trace.now() < *until)
    }

    pub fn lag(&self, node: usize, time: Duration) {
        self.inner.lock().nodes[node].lags_until = self.trace.now() + time;
    }

    /// Starts an election. Returns whether there was a leader.
    pub fn depose_leader(&self) -> bool {
        let mut inner = self.inner.lock();
        let has_leader = matches!(inner.leadership, Leadership::Held(_));
        if has_leader {
            inner.depose(&self.trace);
        }
        has_leader
    }

    /// Runs a task in a node's process. It is dropped if the node is down, or goes down.
    pub fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        node: usize,
        task: impl FnOnce(Arc<BlobReplicator>) -> F,
    ) {
        if let Life::Up(process) = &mut self.inner.lock().nodes[node].life {
            process.tasks.spawn(task(process.replicator.clone()));
        }
    }

    /// Waits a while for a condition on the cluster, and returns whether it came true.
    async fn wait_for(&self, condition: impl Fn(&Inner, Duration) -> bool) -> bool {
        let give_up = self.trace.now() + PATIENCE;
        sleep(self.trace.millis(0..=8)).await;
        while !condition(&self.inner.lock(), self.trace.now()) {
            if self.trace.now() >= give_up {
                return false;
            }
            sleep(RETRY).await;
        }
        true
    }

    async fn reach_leader(&self, node: usize) -> Result<(), ChangeError> {
        let reached = self.wait_for(|inner, now| inner.reaches_leader(node, now)).await;
        reached.then_some(()).ok_or_else(|| ChangeError::Unavailable("there is no leader".into()))
    }

    /// Carries a call or its answer from one node to another.
    async fn carry(&self, from: usize, to: usize) -> anyhow::Result<()> {
        if self.trace.strikes(Fault::DelayCall, format_args!("node {from} to {to}")) {
            sleep(self.trace.millis(50..=4000)).await;
        }
        let is_open = self.wait_for(|inner, now| !inner.is_cut(from, to, now)).await;
        let is_dropped = self.trace.strikes(Fault::DropCall, format_args!("node {from} to {to}"));
        anyhow::ensure!(is_open && !is_dropped, "the connection broke");
        Ok(())
    }
}

impl Inner {
    fn is_cut(&self, from: usize, to: usize, now: Duration) -> bool {
        self.cuts.get(&(from, to)).is_some_and(|until| now < *until)
    }

    fn reaches(&self, from: usize, to: usize, now: Duration) -> bool {
        let is_up = |node: usize| matches!(self.nodes[node].life, Life::Up(_));
        is_up(from) && is_up(to) && !self.is_cut(from, to, now)
    }

    fn converses(&self, one: usize, other: usize, now: Duration) -> bool {
        self.reaches(one, other, now) && self.reaches(other, one, now)
    }

    fn may_lead(&self, node: usize, now: Duration) -> bool {
        (0..self.voters).filter(|voter| self.converses(node, *voter, now)).count() > self.voters / 2
    }

    fn reaches_leader(&self, node: usize, now: Duration) -> bool {
        matches!(self.leadership, Leadership::Held(leader) if self.converses(node, leader, now))
    }

    fn depose(&mut self, trace: &Trace) {
        self.leadership = Leadership::ElectionUntil(trace.now() + trace.millis(100..=1500));
    }
}

/// The world as one node's storage sees it.
struct View {
    node: usize,
    cluster: Weak<Cluster>,
}

impl View {
    fn cluster(&self) -> Arc<Cluster> {
        self.cluster.upgrade().expect("a cluster outlives its nodes' tasks")
    }

    async fn call<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        to: &Member,
        serve: impl FnOnce(Arc<BlobReplicator>) -> F,
    ) -> anyhow::Result<T> {
        let cluster = self.cluster();
        let callee = cluster.ids.iter().position(|id| *id == to.id).context("no such node")?;
        cluster.carry(self.node, callee).await?;
        let (reply, answer) = oneshot::channel();
        cluster.spawn(callee, |replicator| {
            let served = serve(replicator);
            async move { _ = reply.send(served.await) }
        });
        let answer = answer.await.context("the node is down")?;
        cluster.carry(callee, self.node).await.map(|()| answer)
    }
}

impl Host for View {
    fn small_file_bytes(&self) -> u64 {
        self.cluster().small_file_bytes
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        let cluster = self.cluster();
        if let Life::Up(process) = &mut cluster.inner.lock().nodes[self.node].life {
            // Half of the chances pass, so that a death comes at any of a write's syncs.
            let strikes = |fault: &Fault| {
                let is_now = cluster.trace.random().bool();
                is_now && cluster.trace.strikes(*fault, format_args!("node {}", self.node))
            };
            let mut deaths = [Fault::CrashInSync, Fault::PowerCutInSync].into_iter();
            process.death = process.death.or_else(|| deaths.find(strikes));
            if process.death.is_some() {
                cluster.waker.wake_by_ref();
                return Err(io::Error::other("the node has died"));
            }
        }
        cluster.disks[self.node].sync(path)
    }

    fn check_room(&self, _: &Path, _: u64) -> io::Result<()> {
        let cluster = self.cluster();
        match cluster.trace.now() < *cluster.disks[self.node].full_until.lock() {
            true => Err(io::ErrorKind::StorageFull.into()),
            false => Ok(()),
        }
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        if self.cluster().death(self.node).is_none() {
            work();
        }
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.cluster().spawn(self.node, |_| task);
    }
}

impl Replica for View {
    fn node(&self) -> NodeId {
        self.cluster().ids[self.node]
    }

    fn members(&self) -> Vec<Member> {
        self.cluster().members()
    }

    fn state(&self) -> Arc<ClusterState> {
        self.cluster().inner.lock().nodes[self.node].applied.clone()
    }

    fn current_state(&self) -> BoxFuture<'_, Result<Arc<ClusterState>, ChangeError>> {
        Box::pin(async {
            let cluster = self.cluster();
            cluster.reach_leader(self.node).await?;
            let state = cluster.state();
            let lags_until = cluster.inner.lock().nodes[self.node].lags_until;
            tokio::time::sleep_until(cluster.trace.instant_of(lags_until)).await;
            let applied = &mut cluster.inner.lock().nodes[self.node].applied;
            if applied.revision() < state.revision() {
                *applied = state;
                cluster.waker.wake_by_ref();
            }
            Ok(applied.clone())
        })
    }

    fn propose(&self, action: Action) -> BoxFuture<'_, Result<Reply, ChangeError>> {
        Box::pin(async {
            let cluster = self.cluster();
            let trace = &cluster.trace;
            if trace.strikes(Fault::DelayProposal, self.node) {
                sleep(trace.millis(100..=8000)).await;
            }
            cluster.reach_leader(self.node).await?;
            if trace.strikes(Fault::LateProposal, self.node) {
                cluster.inner.lock().late.push((trace.now() + trace.millis(0..=6000), action));
                return Err(ChangeError::Unavailable("the leader has changed".into()));
            }
            let reply = cluster.apply(action);
            sleep(trace.millis(0..=8)).await;
            Ok(reply?)
        })
    }
}

impl BlobPeers for View {
    fn list_held<'a>(
        &'a self,
        to: &'a Member,
        query: HeldQuery,
    ) -> BoxFuture<'a, anyhow::Result<BTreeSet<BlobId>>> {
        let list = |node: Arc<BlobReplicator>| async move { node.store().list_held(query).await };
        Box::pin(async { self.call(to, list).await?.map_err(anyhow::Error::msg) })
    }

    fn replicate<'a>(
        &'a self,
        to: &'a Member,
        set: &'a BlobSet,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        let set = set.clone();
        let hint = Some(self.node());
        let store =
            move |node: Arc<BlobReplicator>| async move { node.ensure_local(&set, hint).await };
        Box::pin(async {
            self.call(to, store)
                .await
                .map_err(|error| StoreError::Unavailable(error.to_string()))?
        })
    }

    fn store<'a>(
        &'a self,
        to: &'a Member,
        requests: Vec<StoreRequest>,
    ) -> BoxFuture<'a, anyhow::Result<Vec<Result<(), CopyError>>>> {
        let from = self.node();
        let serve =
            move |node: Arc<BlobReplicator>| async move { node.serve_store(requests, from).await };
        Box::pin(self.call(to, serve))
    }

    fn download<'a>(
        &'a self,
        from: &'a Member,
        namespace: &'a Namespace,
        blob: BlobId,
    ) -> BoxFuture<'a, anyhow::Result<Download>> {
        let namespace = namespace.clone();
        let read = move |node: Arc<BlobReplicator>| async move {
            fs::read(node.store().find(&namespace)?.path(blob)).ok()
        };
        Box::pin(async {
            let bytes = self.call(from, read).await?.context("it has no such file")?;
            Ok(Box::pin(futures_util::stream::iter([Ok(bytes.into())])) as Download)
        })
    }
}
