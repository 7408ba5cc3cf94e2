//! The node's side of its supervisor: what to run goes in, and heartbeats, metrics and logs come out.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use storm_raft::Raft;
use storm_scheduler::{ClusterState, Heartbeat, stats};
use storm_topology::assignment::Epoch;
use storm_web::{Answer, ApiError, LogText, Question};

use super::Node;
use crate::supervisor::{self, LogFile, LogStart, Phase, WorkerStatus};

/// A restarted node that finds no quorum for this long acts on the state that it had stored.
const ALONE_AFTER: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(50);

impl Node {
    pub async fn supervise(self: Arc<Self>, raft: Raft) {
        // Workers may have moved while the node was down, and starting them here would double them.
        while raft.catch_up().await.is_err() {
            if self.started.elapsed() > ALONE_AFTER && self.state.get().node(self.id).is_some() {
                break;
            }
            tokio::time::sleep(RETRY).await;
        }
        let cluster = format!("{:016x}", raft.cluster_id());
        let (mut states, mut given) = (self.state.watch(), None);
        loop {
            let state = states.borrow_and_update().clone();
            if given.replace(state.epoch()) != Some(state.epoch()) {
                self.supervisor.set_wanted(&cluster, wanted(&state));
                self.supervised.store(state.epoch().0, Ordering::Release);
                let named = state.referenced_blobs();
                self.specs.retain(|blob, _| named.contains(blob));
            }
            states.changed().await.expect("the node holds the sender");
        }
    }

    pub fn heartbeat(&self) -> Heartbeat {
        let seen = Epoch(self.supervised.load(Ordering::Acquire));
        let workers = self.observe().workers().iter().map(|worker| worker.epoch).collect();
        Heartbeat { node: self.id, seen, workers }
    }

    /// The statistics, with the workers' latest reports in them.
    pub fn observe(&self) -> parking_lot::MutexGuard<'_, stats::StatsStore> {
        // Read under the lock, so that an older report never follows a newer one.
        let mut stats = self.stats.lock();
        let workers = self.supervisor.workers().into_iter().map(status).collect();
        stats.observe(&self.state.get(), workers, self.now());
        stats
    }

    pub async fn answer(&self, question: Question) -> Result<Answer, ApiError> {
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => ApiError::not_found(error),
            ErrorKind::InvalidInput => ApiError::invalid(error),
            _ => ApiError::internal(error),
        };
        Ok(match question {
            Question::Workers => Answer::Workers(self.observe().workers()),
            Question::Stats { topology_id } => {
                Answer::Stats(self.observe().part(&topology_id, self.now()))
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
                let read = self.supervisor.read_log(LogFile { topology_id, name: file }, start);
                let chunk = read.await.map_err(failed)?;
                Answer::Log(LogText { text: chunk.text, cursor: chunk.cursor })
            }
        })
    }
}

fn wanted(state: &ClusterState) -> Vec<supervisor::Topology> {
    let describe = |topology: &storm_scheduler::Topology| supervisor::Topology {
        id: topology.id.clone(),
        name: topology.definition.name.clone(),
        bundle: topology.definition.bundle.to_string(),
        config: topology.definition.config(),
        layout: topology.definition.layout.clone(),
        orders: state.orders(topology),
    };
    state.wanted().map(describe).collect()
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
        error: worker.error,
        report: worker.report,
    }
}
