//! A cluster with no processes and a clock that the caller moves, for tests and benchmarks.
//!
//! Its nodes send heartbeats and obey at once. Every command goes through its encoding, as in
//! Raft. A broken invariant panics.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use storm_topology::assignment::NodeId;
use storm_topology::config::WORKERS;
use storm_topology::ids::Epoch;
use storm_topology::spec::{ComponentSpec, Role, TopologySpec};

use crate::executor_assignment::Pools;
use crate::limits::MAX_RECORD_BYTES;
use crate::{
    Action, BlobId, ClusterState, Command, Definition, FORMAT, HEARTBEAT_INTERVAL, Heartbeat,
    Nimbus, Node, NodeInfo, Now, Progress, ProgressKey, Rebalance, Refusal, Reply, Topology,
};

const START_MS: u64 = 1_800_000_000_000;

#[derive(Default)]
pub struct Simulation {
    pub state: ClusterState,
    pub nimbus: Nimbus,
    pub elapsed: Duration,
    /// The nodes whose heartbeats do not arrive.
    pub silent: BTreeSet<NodeId>,
    /// Workers that go on running although they are no longer wanted.
    pub lingering: BTreeSet<Epoch>,
    /// The nodes whose disks have room for no bundle.
    pub full: BTreeSet<NodeId>,
    /// What every node says of its workers and of updates.
    pub progress: BTreeMap<ProgressKey, Progress>,
    pub largest_command: usize,
    pub largest_liveness: usize,
    joined: u64,
}

/// A spout `c0` and bolts `c1` onwards, each with this many executors and twice as many tasks.
pub fn spec(name: &str, workers: u32, executors: &[u32]) -> TopologySpec {
    let components = executors.iter().enumerate().map(|(index, &parallelism)| {
        let role = if index == 0 { Role::Spout } else { Role::Bolt };
        let plain = ComponentSpec::new(format!("c{index}"), role);
        ComponentSpec { parallelism, tasks: Some(parallelism * 2), ..plain }
    });
    TopologySpec {
        name: name.into(),
        config: [(WORKERS.into(), workers.into())].into(),
        components: components.collect(),
        ..TopologySpec::default()
    }
}

impl Simulation {
    pub fn now(&self) -> Now {
        Now { monotonic: self.elapsed, unix_ms: START_MS + self.elapsed.as_millis() as u64 }
    }

    pub fn request(&mut self, action: Action) -> Result<Reply, Refusal> {
        self.apply(Command { request: None, at_ms: self.now().unix_ms, action })
    }

    pub fn apply(&mut self, command: Command) -> Result<Reply, Refusal> {
        let bytes = self.state.encode(&command)?;
        self.largest_command = self.largest_command.max(bytes.len());
        if matches!(command.action, Action::Liveness(_)) {
            self.largest_liveness = self.largest_liveness.max(bytes.len());
        }
        self.state.apply(Command::decode(&bytes).expect("a command decodes"))
    }

    /// Adds the node `n1:80`, then `n2:80`, and so on.
    pub fn join(&mut self, slots: u16, labels: &[(&str, &str)]) -> NodeId {
        self.joined += 1;
        // As long, once encoded, as a random id.
        let node = NodeId(1 << 63 | self.joined);
        let info = NodeInfo {
            address: format!("n{}:80", self.joined),
            ports: (20_000..20_000 + slots).collect(),
            labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            max_format: FORMAT,
            started_ms: self.now().unix_ms,
            ..NodeInfo::default()
        };
        self.request(Action::Register { node, info }).expect("a new node may join");
        node
    }

    pub fn submit(&mut self, spec: &TopologySpec) -> Result<Reply, Refusal> {
        let definition = Definition::new(spec, BlobId([7; 32]));
        self.request(Action::Submit { definition, active: true })
    }

    /// Moves the clock on by one heartbeat interval, and delivers the heartbeats.
    pub fn beat(&mut self) {
        self.elapsed += HEARTBEAT_INTERVAL;
        let mut workers = BTreeMap::<NodeId, Vec<Epoch>>::new();
        for (_, slot, epoch) in self.state.wanted().flat_map(Topology::placed) {
            workers.entry(slot.node).or_default().push(epoch);
        }
        for node in self.state.nodes().map(|node| node.id).filter(|id| !self.silent.contains(id)) {
            let mut workers = workers.remove(&node).unwrap_or_default();
            let out_of_disk = if self.full.contains(&node) { workers.clone() } else { Vec::new() };
            workers.extend(&self.lingering);
            let seen = self.state.revision();
            let progress = Vec::from_iter(self.progress.clone());
            self.nimbus.heartbeat(
                Heartbeat { node, seen, workers, out_of_disk, progress, states: Vec::new() },
                self.now(),
            );
        }
    }

    pub fn decide(&mut self) -> Vec<Command> {
        self.nimbus.tick(&self.state, self.now())
    }

    pub fn commit(&mut self, commands: Vec<Command>) {
        for command in commands {
            self.apply(command).expect("Nimbus proposes only what applies");
        }
    }

    pub fn run(&mut self, time: Duration) {
        let end = self.elapsed + time;
        while self.elapsed < end {
            self.beat();
            let commands = self.decide();
            self.commit(commands);
        }
    }

    /// Makes one random change to the cluster, such as a lost node or a rebalance. It may be
    /// refused.
    pub fn churn(&mut self, rng: &mut Rng) {
        let nodes: Vec<_> = self.state.nodes().cloned().collect();
        let topologies: Vec<_> = self.state.topologies().collect();
        let Some(Node { id: node, info, draining, .. }) = rng.choice(nodes) else { return };
        let topology = rng.choice(topologies).map(|chosen| chosen.id.clone()).unwrap_or_default();
        let wait_secs = Some(rng.u32(0..3));
        match rng.u32(0..12) {
            0..=2 => _ = self.silent.insert(node),
            3 | 4 => _ = self.silent.pop_first(),
            5 => _ = self.join(rng.u16(0..6), &[("zone", ["a", "b"][rng.usize(0..2)])]),
            6 => self.nimbus = Nimbus::default(),
            7 => _ = self.request(Action::Drain { node, draining: !draining }),
            8 => _ = self.request(Action::Remove { node }),
            9 => {
                let mut info = NodeInfo { started_ms: self.now().unix_ms, ..info };
                info.ports.pop();
                info.labels.retain(|_, _| rng.bool());
                _ = self.request(Action::Register { node, info });
            }
            10 if rng.u32(0..3) == 0 => _ = self.request(Action::Kill { topology, wait_secs }),
            _ => {
                let executors = rng.bool().then(|| ("c0".to_owned(), rng.u32(1..4)));
                let workers = rng.bool().then(|| rng.u32(1..8));
                let change = Rebalance { workers, executors: executors.into_iter().collect() };
                _ = self.request(Action::Rebalance { topology, wait_secs, change });
            }
        }
    }

    /// Checks what must hold after every tick.
    pub fn check(&self) {
        let mut slots = BTreeSet::new();
        let mut epochs = BTreeSet::new();
        for topology in self.state.topologies().filter(|topology| !topology.workers.is_empty()) {
            let id = &topology.id;
            let per_worker = topology.executors();
            let mut assigned = per_worker.concat();
            assigned.sort();
            assert!(
                assigned.into_iter().eq(topology.definition.layout.executors()),
                "{id}: executors are lost or doubled"
            );
            assert!(
                per_worker.iter().all(|executors| !executors.is_empty()),
                "{id} has an empty worker"
            );
            for (_, slot, epoch) in topology.placed() {
                assert!(slots.insert(slot), "{slot:?} has two workers");
                assert!(
                    epochs.insert(epoch) && epoch.placed_at() <= self.state.revision(),
                    "{id}: epoch {epoch}"
                );
            }
        }
        for topology in self.state.wanted() {
            let pools = Pools::new(&topology.definition);
            for (index, slot, _) in topology.placed() {
                let node = self.state.node(slot.node).expect("a worker's node is known");
                let suits = pools.shortfall(topology.workers[index as usize].pool, &node.info);
                let sound = node.is_up() && node.info.ports.contains(&slot.port) && suits.is_none();
                assert!(sound, "worker {index} of {} cannot run on {node:?}", topology.id);
            }
        }
        assert!(self.largest_command <= MAX_RECORD_BYTES);
    }

    /// Checks that the state survives being stored, and gives the size of its largest record.
    pub fn check_records(&self) -> usize {
        let records = self.state.records();
        let largest = records.iter().map(|(key, value)| key.len() + value.len()).max().unwrap_or(0);
        assert!(largest <= MAX_RECORD_BYTES, "a record takes {largest} bytes");
        assert!(ClusterState::from_records(records).is_ok_and(|read| read == self.state));
        largest
    }

    /// A cluster of 1,000 nodes with four slots each, and 50,000 executors in 3,000 workers, all
    /// placed.
    pub fn large() -> Self {
        let mut cluster = Self::default();
        for index in 0..1000 {
            cluster.join(4, &[("zone", ["a", "b"][index % 2])]);
        }
        let mut specs = vec![spec("wide", 1000, &[1000; 8])];
        specs.extend((0..100).map(|index| spec(&format!("t{index}"), 20, &[20, 100, 100, 200])));
        for (index, spec) in specs.iter_mut().enumerate() {
            if index % 10 == 1 {
                spec.components[1].placement.insert("zone".into(), "a".into());
            }
            cluster.submit(spec).expect("the topology is within the limits");
        }
        cluster.run(HEARTBEAT_INTERVAL);
        cluster
    }
}
