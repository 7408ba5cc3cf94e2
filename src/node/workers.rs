//! The node's side of its supervisor: what to run goes in, and heartbeats, metrics and logs come out.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use storm_raft::Raft;
use storm_scheduler::{ClusterState, Definition, Heartbeat, Stage, Status, stats};
use storm_topology::assignment::NodeId;
use storm_topology::ids::Revision;
use storm_web::{Answer, ApiError, LogText, Question, Readings};

use super::Node;
use super::net::rpc::Placements;
use crate::supervisor::{self, LogFile, LogStart, Phase, WorkerStatus};

/// A restarted node that finds no quorum for this long acts on the state that it had stored, less
/// the workers that a leader has said are stale.
const ALONE_AFTER: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);

impl Node {
    pub async fn supervise(self: Arc<Self>, raft: Raft) {
        // Workers may have moved while the node was down, and starting them here would double them.
        while raft.catch_up().await.is_err() {
            if self.started.elapsed() > ALONE_AFTER && self.state.get().node(self.id).is_some() {
                tracing::warn!("this node cannot catch up, and is acting on the state that it had");
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
        let cluster = format!("{:016x}", raft.cluster_id());
        let (mut states, mut given) = (self.state.watch(), None);
        let mut placements = self.placements.subscribe();
        loop {
            let state = states.borrow_and_update().clone();
            let placed = placements.borrow_and_update().clone();
            let revisions = (state.revision(), placed.as_of);
            if given.replace(revisions) != Some(revisions) {
                let mut topologies = wanted(&state);
                fence(&mut topologies, self.id, &placed);
                let up = state.nodes().filter(|node| node.is_up()).map(|node| node.id);
                self.supervisor.set_wanted(&cluster, topologies, up.collect());
                self.supervised.store(state.revision().0, Ordering::Release);
                let named = state.referenced_blobs();
                self.specs.retain(|blob| named.contains(blob));
            }
            let changed = tokio::select! {
                changed = states.changed() => changed,
                changed = placements.changed() => changed,
            };
            changed.expect("the node holds the senders");
        }
    }

    pub fn placements_of(&self, node: NodeId) -> Placements {
        let state = self.state.get();
        let placed = state.topologies().flat_map(storm_scheduler::Topology::placed);
        let epochs = placed.filter(|(_, slot, _)| slot.node == node).map(|(_, _, epoch)| epoch);
        Placements { as_of: state.revision(), epochs: epochs.collect() }
    }

    pub fn heartbeat(&self) -> Heartbeat {
        let seen = Revision(self.supervised.load(Ordering::Acquire));
        let workers = self.observe().workers().iter().map(|worker| worker.epoch).collect();
        let state = self.state.get();
        let lacks_room = |worker: &WorkerStatus| {
            let topology = state.topology(&worker.topology_id);
            worker.lacks_room || topology.is_some_and(|it| self.shelves.lacks_room(it))
        };
        let out_of_disk = self.supervisor.workers().into_iter().filter(lacks_room);
        let out_of_disk = out_of_disk.map(|worker| worker.epoch).collect();
        let progress = self.supervisor.progress();
        Heartbeat { node: self.id, seen, workers, out_of_disk, progress }
    }

    /// The statistics, with the workers' latest reports in them.
    pub fn observe(&self) -> parking_lot::MutexGuard<'_, stats::StatsStore> {
        // Read under the lock, so that an older report never follows a newer one.
        let mut stats = self.stats.lock();
        let workers = self.supervisor.workers().into_iter().map(status).collect();
        stats.observe(&self.state.get(), workers, self.now());
        stats
    }

    fn readings(&self) -> Readings {
        let raft = self.raft.get().map(Raft::status);
        Readings {
            address: self.address.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_ms: self.started.elapsed().as_millis() as u64,
            leader: raft.as_ref().and_then(|it| it.leader).map(NodeId),
            term: raft.as_ref().map_or(0, |it| it.term),
            applied: raft.and_then(|it| it.applied).unwrap_or(0),
            topologies: self.observe().exports(),
        }
    }

    pub async fn answer(&self, question: Question) -> Result<Answer, ApiError> {
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => ApiError::not_found(error),
            ErrorKind::InvalidInput => ApiError::invalid(error),
            _ => ApiError::internal(error),
        };
        Ok(match question {
            Question::Workers => Answer::Workers(self.observe().workers()),
            Question::Readings => Answer::Readings(self.readings()),
            Question::Stats { topology_id } => {
                let name =
                    self.state.get().topology(&topology_id).map(|it| it.definition.name.clone());
                let outputs = name.map(|name| self.supervisor.outputs(&name)).unwrap_or_default();
                let part = self.observe().part(&topology_id, self.now());
                Answer::Stats(stats::Part { outputs, ..part })
            }
            Question::Latest { topology_id } => {
                Answer::Latest(self.observe().latest(&topology_id, self.now()))
            }
            Question::History { topology_id, component, scale } => {
                let stats = self.observe();
                Answer::History(stats.chart(&topology_id, component.as_deref(), scale, self.now()))
            }
            Question::Tap { topology_id, tap, after, lease_ms } => {
                let (taps, lease) = (self.supervisor.taps(), Duration::from_millis(lease_ms));
                let samples = taps.read(topology_id, tap, &after, lease, Instant::now());
                Answer::Tap(samples.map_err(|it| ApiError::new(StatusCode::TOO_MANY_REQUESTS, it))?)
            }
            Question::Logs { topology } => {
                let logs = self.supervisor.logs(&topology).await.map_err(failed)?;
                Answer::Logs(logs.into_iter().map(|log| (log.topology_id, log.name)).collect())
            }
            Question::Log { topology_id, file, query } => {
                let start = match (query.cursor, query.tail) {
                    (Some(cursor), _) => LogStart::Cursor(cursor),
                    (None, Some(lines)) => LogStart::Tail(lines),
                    (None, None) => LogStart::Oldest,
                };
                let log = LogFile { topology_id, name: file };
                let chunk = match query.search {
                    Some(text) => self.supervisor.search_log(log, start, text).await,
                    None => self.supervisor.read_log(log, start).await,
                };
                let chunk = chunk.map_err(failed)?;
                Answer::Log(LogText { text: chunk.text, cursor: chunk.cursor })
            }
        })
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

fn status(worker: WorkerStatus) -> stats::WorkerStatus {
    let phase = match worker.phase {
        Phase::Preparing => "preparing",
        Phase::Starting => "starting",
        Phase::Running => "running",
        Phase::BackingOff => "backing_off",
        Phase::Stopping => "stopping",
    };
    stats::WorkerStatus {
        topology_id: worker.topology_id,
        worker: worker.worker,
        port: worker.port,
        epoch: worker.epoch,
        phase: phase.into(),
        pid: worker.pid,
        uptime_ms: 0,
        restarts: worker.restarts,
        failures: worker.failures,
        memory_bytes: worker.memory_bytes,
        memory_limit_bytes: worker.memory_limit_bytes,
        error: worker.error,
        report: worker.report,
    }
}
