//! Tells the supervisor what the cluster wants of it, and tells the leader what it has done.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use storm_scheduler::{ClusterState, Definition, Heartbeat, Progress, ProgressKey, Stage, Status};
use storm_topology::assignment::NodeId;
use storm_topology::ids::Revision;
use storm_topology::state::Mode;
use tokio::sync::watch;

use super::cluster::{Cluster, Replica};
use super::monitor::Monitor;
use super::net::rpc::Placements;
use super::storage::BlobStore;
use crate::clock::Clock;
use crate::supervisor::{self, Supervisor, WorkerStatus};

/// A restarted node that finds no quorum for this long acts on the state that it had stored, less
/// the workers that a leader has said are stale.
const ALONE_AFTER: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);

#[derive(derive_new::new)]
pub struct WorkerFeed {
    cluster: Cluster,
    supervisor: Arc<Supervisor>,
    monitor: Arc<Monitor>,
    blobs: Arc<BlobStore>,
    clock: Clock,
    /// The revision of the last state that the supervisor was given, or 0 before the first.
    #[new(default)]
    supervised: AtomicU64,
    /// The leader's last word on this node's workers, given while its appends did not arrive.
    #[new(default)]
    placements: watch::Sender<Placements>,
}

impl WorkerFeed {
    /// Whether the supervisor has been given a state.
    pub fn has_started(&self) -> bool {
        self.supervised.load(Ordering::Acquire) != 0
    }

    pub async fn run(self: Arc<Self>) {
        let raft = &self.cluster.raft;
        // Workers may have moved while the node was down, and starting them here would double them.
        while raft.catch_up().await.is_err() {
            if self.clock.uptime() > ALONE_AFTER
                && self.cluster.state().node(self.cluster.node()).is_some()
            {
                tracing::warn!("this node cannot catch up, and is acting on the state that it had");
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
        let cluster = format!("{:016x}", raft.cluster_id());
        let mut given = None;
        let mut states = self.cluster.replicated.watch();
        let mut placements = self.placements.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            let placed = placements.borrow_and_update().clone();
            let epochs = (state.revision(), placed.as_of);
            if given.replace(epochs) != Some(epochs) {
                let mut topologies = wanted(&state);
                fence(&mut topologies, self.cluster.node(), &placed);
                let up = state.nodes().filter(|node| node.is_up()).map(|node| node.id);
                self.supervisor.set_wanted(&cluster, topologies, up.collect());
                self.supervised.store(state.revision().0, Ordering::Release);
            }
            let changed = tokio::select! {
                changed = states.changed() => changed,
                changed = placements.changed() => changed,
            };
            changed.expect("the feed holds the senders");
        }
    }

    pub fn on_placements(&self, placements: Placements) {
        if placements.as_of > self.placements.borrow().as_of {
            self.placements.send_replace(placements);
        }
    }

    pub fn heartbeat(&self) -> Heartbeat {
        let seen = Revision(self.supervised.load(Ordering::Acquire));
        let workers = self.monitor.observe().workers().iter().map(|worker| worker.epoch).collect();
        let state = self.cluster.state();
        let lacks_room = |worker: &WorkerStatus| {
            let topology = state.topology(&worker.topology_id);
            worker.lacks_room || topology.is_some_and(|it| self.blobs.lacks_room(it))
        };
        let out_of_disk = self.supervisor.workers().into_iter().filter(lacks_room);
        let out_of_disk = out_of_disk.map(|worker| worker.epoch).collect();
        let mut progress = self.supervisor.progress();
        let pauses = self.pauses(&state);
        for (key, progress) in &mut progress {
            if let Some(why) = pauses.get(key).filter(|_| *progress == Progress::Ready) {
                *progress = Progress::Halted(why.clone());
            }
            // A leader of release 0.1.0 could not read the heartbeat.
            if matches!(progress, Progress::Finished { .. }) && state.format() < 2 {
                *progress = Progress::Ready;
            }
        }
        let states = self.blobs.local_states();
        Heartbeat { node: self.cluster.node(), seen, workers, out_of_disk, progress, states }
    }

    /// The workers here whose checkpoints a full disk holds up, each with what to tell the operator.
    /// Their topologies pause, since more state would only fill the disks further.
    fn pauses(&self, state: &ClusterState) -> BTreeMap<ProgressKey, String> {
        let is_full = self.blobs.is_full();
        let pause = |worker: WorkerStatus| {
            let topology = state.topology(&worker.topology_id)?;
            let full = match is_full && topology.definition.mode != Mode::Off {
                true => vec![self.cluster.peers.address().to_owned()],
                false => self.blobs.find_lineage(&topology.checkpoints.lineage)?.full_nodes(),
            };
            let more = match full.len() {
                0 => return None,
                1 => String::new(),
                count => format!(" and {} more", count - 1),
            };
            let why = format!(
                "the disk is full on node {}{more}, so no checkpoint can be stored. The topology is \
                 paused, loses nothing, and goes on by itself when there is room",
                full[0]
            );
            Some((worker.epoch.into(), why))
        };
        self.supervisor.workers().into_iter().filter_map(pause).collect()
    }
}

fn wanted(state: &ClusterState) -> Vec<supervisor::Topology> {
    let describe = |topology: &storm_scheduler::Topology| {
        let version = |definition: &Definition| supervisor::Topology {
            id: topology.id.clone(),
            name: definition.name.clone(),
            bundle: definition.bundle.to_string(),
            config: definition.config(),
            layout: definition.layout.clone(),
            orders: state.orders(topology),
            is_draining: matches!(topology.status, Status::Draining(_)),
            drains_predecessors: topology.drains_predecessors,
            other_version: None,
            preparing: None,
        };
        let update = topology.update.as_ref();
        supervisor::Topology {
            other_version: update.map(|update| Arc::new(version(&update.other))),
            preparing: update.filter(|it| it.stage == Stage::Preparing).map(|it| it.id),
            ..version(&topology.definition)
        }
    };
    state.topologies().map(describe).collect()
}

/// Takes away the places on `node` that have ended since its own state was current.
fn fence(topologies: &mut [supervisor::Topology], node: NodeId, placed: &Placements) {
    for worker in topologies.iter_mut().flat_map(|it| &mut it.orders.assignment.workers) {
        worker.place.take_if(|place| {
            place.node == node
                && place.epoch.placed_at() <= placed.as_of
                && !placed.epochs.contains(&place.epoch)
        });
    }
}
