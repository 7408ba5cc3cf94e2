//! Answers the API's questions about this node's workers: their status, metrics, samples and logs.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use parking_lot::{Mutex, MutexGuard};
use storm_scheduler::stats::{self, StatsStore};
use storm_topology::assignment::NodeId;
use storm_web::{Answer, ApiError, Question, Readings};

use super::cluster::Cluster;
use super::state::Replicated;
use crate::clock::Clock;
use crate::supervisor::{LogFile, LogStart, Supervisor, WorkerStatus};

#[derive(derive_new::new)]
pub struct Monitor {
    supervisor: Arc<Supervisor>,
    state: Replicated,
    address: String,
    clock: Clock,
    #[new(default)]
    stats: Mutex<StatsStore>,
}

impl Monitor {
    /// The statistics, with the workers' latest reports in them.
    pub fn observe(&self) -> MutexGuard<'_, StatsStore> {
        // The reports are read under the lock, so that an older report never follows a newer one.
        let mut stats = self.stats.lock();
        let workers = self.supervisor.workers().into_iter().map(status).collect();
        stats.observe(&self.state.get(), workers, self.clock.now());
        stats
    }

    fn readings(&self, cluster: Option<&Cluster>) -> Readings {
        let raft = cluster.map(|cluster| cluster.raft.status());
        Readings {
            address: self.address.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            uptime_ms: self.clock.uptime().as_millis() as u64,
            leader: raft.as_ref().and_then(|it| it.leader).map(NodeId),
            term: raft.as_ref().map_or(0, |it| it.term),
            applied: raft.and_then(|it| it.applied).unwrap_or(0),
            topologies: self.observe().exports(),
        }
    }

    /// A node answers even before it has a cluster.
    pub async fn answer(
        &self,
        question: Question,
        cluster: Option<&Cluster>,
    ) -> Result<Answer, ApiError> {
        let failed = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => ApiError::not_found(error),
            ErrorKind::InvalidInput => ApiError::invalid(error),
            _ => ApiError::internal(error),
        };
        Ok(match question {
            Question::Workers => Answer::Workers(self.observe().workers()),
            Question::Readings => Answer::Readings(self.readings(cluster)),
            Question::Progress => Answer::Progress(self.supervisor.progress()),
            Question::Stats { topology_id } => {
                let name =
                    self.state.get().topology(&topology_id).map(|it| it.definition.name.clone());
                let outputs = name.map(|name| self.supervisor.outputs(&name)).unwrap_or_default();
                let part = self.observe().part(&topology_id, self.clock.now());
                Answer::Stats(stats::Part { outputs, ..part })
            }
            Question::Latest { topology_id } => {
                Answer::Latest(self.observe().latest(&topology_id, self.clock.now()))
            }
            Question::History { topology_id, component, scale } => {
                let stats = self.observe();
                let now = self.clock.now();
                Answer::History(stats.chart(&topology_id, component.as_deref(), scale, now))
            }
            Question::Tap { topology_id, tap, after, lease_ms } => {
                let lease = Duration::from_millis(lease_ms);
                let samples =
                    self.supervisor.taps().read(topology_id, tap, &after, lease, Instant::now());
                Answer::Tap(samples.map_err(|it| ApiError::new(StatusCode::TOO_MANY_REQUESTS, it))?)
            }
            Question::State { topology_id, generation, lookup } => {
                let answer = self.supervisor.lookups().ask(&topology_id, generation, lookup).await;
                Answer::State(
                    answer.map_err(|it| ApiError::new(StatusCode::TOO_MANY_REQUESTS, it))?,
                )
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
                let text = self.supervisor.read_log(log, start, query.search).await;
                Answer::Log(text.map_err(failed)?)
            }
        })
    }
}

fn status(worker: WorkerStatus) -> stats::WorkerStatus {
    stats::WorkerStatus {
        topology_id: worker.topology_id,
        worker: worker.worker,
        port: worker.port,
        epoch: worker.epoch,
        phase: worker.phase.to_string(),
        pid: worker.pid,
        uptime_ms: 0,
        restarts: worker.restarts,
        failures: worker.failures,
        memory_bytes: worker.memory_bytes,
        memory_limit_bytes: worker.memory_limit_bytes,
        error: worker.error,
        report: worker.report,
        final_report: worker.final_report,
    }
}
