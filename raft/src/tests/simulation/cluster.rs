//! The simulated hosts, and the processes that run on them: a replica, clients and a leader's loop.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::checker::{Checker, WriteList};
use super::disk::{Image, MemoryDisk};
use super::network::{Endpoint, Network};
use super::spawn;
use crate::contents::{Contents, VOTE};
use crate::damage::judge;
use crate::format::{Identity, Seal};
use crate::{NodeId, Raft, Records, Settings, Store, Verdict};

const CLUSTER: u64 = 77;

pub struct Host {
    pub node: NodeId,
    pub state: HostState,
    /// Copies of this node's disk from earlier in the run.
    pub backups: Vec<Image>,
}

pub enum HostState {
    Running(Process),
    Down(Image),
    /// The store was found to be damaged, and the host waits to come back as a new node.
    Damaged,
    /// The host is not in the cluster.
    Spare,
}

pub struct Process {
    pub raft: Raft,
    pub disk: Arc<MemoryDisk>,
    pub applied_writes: Arc<AtomicUsize>,
    tasks: Vec<JoinHandle<()>>,
}

pub struct Cluster {
    pub hosts: Vec<Host>,
    pub network: Arc<Mutex<Network>>,
    pub checker: Arc<Mutex<Checker>>,
    /// The nodes that leaders are to remove. A real cluster keeps these in its replicated state.
    pub leaving: Arc<Mutex<BTreeSet<NodeId>>>,
    settings: Settings,
    last_node: NodeId,
}

impl Cluster {
    /// Founds a cluster on the first of `hosts` hosts.
    pub async fn found(hosts: usize, settings: Settings) -> Self {
        let spare = |_| Host { node: 0, state: HostState::Spare, backups: Vec::new() };
        let mut cluster = Self {
            hosts: (0..hosts).map(spare).collect(),
            network: Arc::default(),
            checker: Arc::new(Mutex::new(Checker::new())),
            leaving: Arc::default(),
            settings,
            last_node: 0,
        };
        cluster.start_new(0, |store| store.found(CLUSTER, "0", &Records::new())).await;
        cluster
    }

    /// Starts a new node on a host, for a leader to admit.
    pub async fn join(&mut self, host: usize) {
        self.start_new(host, |store| store.join(CLUSTER)).await;
    }

    async fn start_new(&mut self, host: usize, enter: fn(&Store) -> std::io::Result<()>) {
        self.last_node += 1;
        // Ids break ties between candidates, so a newer node must not always have a higher one.
        let node = fastrand::u64(1..10) * 100 + self.last_node;
        let disk = MemoryDisk::new(Image::default());
        let seal = Seal::blank(Identity { node, cluster: None }, None);
        enter(&Store::on_disk(disk.clone(), seal).unwrap()).unwrap();
        let state = HostState::Down(disk.synced_image());
        self.hosts[host] = Host { node, state, backups: Vec::new() };
        self.start(host).await;
    }

    /// Starts a host if it is down. As on a real node, its store must first be judged sound.
    pub async fn start(&mut self, host: usize) {
        let Host { node, state: HostState::Down(image), .. } = &self.hosts[host] else { return };
        let node = *node;
        let verdict = examine(image);
        if verdict != Verdict::Sound {
            let violation = || format!("a crash left node {node} with this store: {verdict:?}");
            return self.checker.lock().require(false, violation);
        }
        let disk = MemoryDisk::new(image.clone());
        let store = Store::on_disk(disk.clone(), Seal::parse(&image.seal).unwrap()).unwrap();
        let checker = self.checker.clone();
        checker.lock().trace(node, || format!("node {node} starts on host {host}"));
        checker.lock().on_start(node, store.get(VOTE).unwrap());
        let length = Arc::<AtomicUsize>::default();
        let machine =
            WriteList { node, checker: checker.clone(), bytes: Vec::new(), length: length.clone() };
        let endpoint =
            Endpoint { host, disk: disk.clone(), network: self.network.clone(), checker };
        let transport = Arc::new(endpoint.clone());
        let raft = Raft::start(store, Box::new(machine), transport, self.settings.clone()).await;
        let raft = raft.unwrap();
        self.network.lock().listeners.insert(host, (raft.clone(), disk.clone()));
        let tasks = vec![
            spawn(run_client(raft.clone(), endpoint.clone(), length.clone())),
            spawn(run_client(raft.clone(), endpoint.clone(), length.clone())),
            spawn(manage_members(raft.clone(), endpoint.clone(), self.leaving.clone())),
            spawn(forbid_stopping(raft.clone(), endpoint)),
        ];
        let process = Process { raft, disk, applied_writes: length, tasks };
        self.hosts[host].state = HostState::Running(process);
    }

    /// Cuts the power of a host, if it is running.
    pub fn crash(&mut self, host: usize) {
        let Some(process) = self.process(host) else { return };
        let (image, lost_batches) = process.disk.cut_power();
        self.checker.lock().count_fault("crashes", host);
        if lost_batches > 0 {
            self.checker.lock().count_fault("disks back at a sync", host);
        }
        process.tasks.iter().for_each(JoinHandle::abort);
        // The replica can reach neither its disk nor the network. This only ends its tasks.
        let raft = process.raft.clone();
        spawn(async move { raft.shutdown().await });
        self.network.lock().listeners.remove(&host);
        self.hosts[host].state = HostState::Down(image);
    }

    pub fn process(&self, host: usize) -> Option<&Process> {
        match &self.hosts[host].state {
            HostState::Running(process) => Some(process),
            _ => None,
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = (usize, &Process)> {
        (0..self.hosts.len()).filter_map(|host| Some((host, self.process(host)?)))
    }

    /// The host and the replica of the latest leader that is in touch with a majority.
    pub fn leader(&self) -> Option<(usize, Raft)> {
        let leaders = self.processes().filter(|(_, it)| it.disk.has_power() && leads(&it.raft));
        let (host, process) = leaders.max_by_key(|(_, it)| it.raft.metrics().current_term)?;
        Some((host, process.raft.clone()))
    }
}

pub fn examine(image: &Image) -> Verdict {
    judge(&Contents(MemoryDisk::new(image.clone())), Seal::parse(&image.seal).map(Some)).unwrap()
}

fn leads(raft: &Raft) -> bool {
    raft.leader(&raft.metrics()) == Some(raft.node_id())
}

/// Writes and reads for ever. A read must show every write that was confirmed before it began.
async fn run_client(raft: Raft, endpoint: Endpoint, applied_writes: Arc<AtomicUsize>) {
    let Endpoint { checker, disk, .. } = endpoint;
    loop {
        sleep(Duration::from_millis(fastrand::u64(..1 << fastrand::u32(6..13)))).await;
        if fastrand::u32(..4) == 0 {
            let confirmed = checker.lock().confirmed_prefix;
            if raft.catch_up().await.is_ok() && disk.has_power() {
                let seen = applied_writes.load(Relaxed);
                checker.lock().require(seen >= confirmed, || {
                    format!("node {} read {seen} of {confirmed} confirmed writes", raft.node_id())
                });
            }
            continue;
        }
        let write = checker.lock().next_write;
        checker.lock().next_write += 1;
        let outcome = raft.write(write.to_le_bytes().into()).await;
        if disk.has_power() {
            checker.lock().on_write_outcome(write, outcome);
        }
    }
}

/// Does what a node does while it leads: it admits the nodes that run, and adjusts the voters.
async fn manage_members(raft: Raft, endpoint: Endpoint, leaving: Arc<Mutex<BTreeSet<NodeId>>>) {
    loop {
        sleep(Duration::from_millis(200)).await;
        if !leads(&raft) {
            continue;
        }
        let leaving = leaving.lock().clone();
        let listeners = endpoint.network.lock().listeners.clone();
        let members = raft.status().members;
        for (host, (other, _)) in listeners {
            if !members.contains_key(&other.node_id()) && !leaving.contains(&other.node_id()) {
                // The next round tries again, as it does after a failure below.
                let _ = raft.admit(other.node_id(), &host.to_string()).await;
            }
        }
        let _ = raft.reconcile_members(&leaving).await;
    }
}

async fn forbid_stopping(raft: Raft, endpoint: Endpoint) {
    let cause = raft.stopped().await;
    let violation = || format!("node {} stopped by itself: {cause}", raft.node_id());
    endpoint.checker.lock().require(!endpoint.disk.has_power(), violation);
}
