//! The node, as the REST API sees it.

mod apply;
mod check;
mod dead_letters;
mod import;
mod resume;
mod rollback;
mod savepoints;
mod specs;
mod submissions;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::future::BoxFuture;
use serde_json::json;
use storm_scheduler::{Action, ClusterState, Reply, Topology};
use storm_topology::assignment::NodeId;
use storm_topology::config::Config;
use storm_topology::dead_letter;
use storm_topology::problem::Problems;
use storm_topology::service::DrpcErrorKind::ServerShutdown;
use storm_topology::service::DrpcOutcome;
use storm_topology::spec::TopologySpec;
use storm_web::api::{
    Applied, DeadLetters, DeadLettersChanged, RollbackPlan, Submitted, UpdatePlan,
};
use storm_web::{Answer, ApiError, Backend, Member, Question, Rollback, Submission, View};

pub use self::check::{Checker, cannot_store};
pub use self::dead_letters::DeadLetterQueue;
pub use self::specs::Specs;
pub use self::submissions::{COPIES_UNCONFIRMED, Submissions};
use super::cluster::{Cluster, Replica};
use super::net::routes;
use super::net::rpc::Call;
use super::state::ChangeError;
use super::{Node, Services, backup, membership};

/// The API sets shorter deadlines of its own.
const ASK_TIMEOUT: Duration = Duration::from_secs(30);

tokio::task_local! {
    /// Whether the request being served is a read for which this node could not catch up.
    pub static STALE_READ: bool;
}

pub struct Api(pub Arc<Node>);

impl From<ChangeError> for ApiError {
    fn from(error: ChangeError) -> Self {
        match error {
            ChangeError::Refused(refusal) => refusal.into(),
            ChangeError::Unavailable(message) => Self::unavailable(message),
        }
    }
}

impl Backend for Api {
    fn state(&self) -> Arc<ClusterState> {
        self.0.replicated.get()
    }

    fn view(&self) -> View {
        let node = self.0.peers.node();
        let Some(Cluster { raft, .. }) = self.0.cluster() else {
            let members = Default::default();
            return View { node, cluster_id: String::new(), leader: None, members };
        };
        let status = raft.status();
        let member =
            |(id, storm_raft::Member { address, voter })| (NodeId(id), Member { address, voter });
        View {
            node,
            cluster_id: format!("{:016x}", raft.cluster_id()),
            leader: status.leader.map(NodeId).filter(|_| !STALE_READ.try_get().unwrap_or(false)),
            members: status.members.into_iter().map(member).collect(),
        }
    }

    fn ready(&self) -> Result<(), ApiError> {
        if let Some(cluster) = self.0.cluster() {
            self.0.foreign_calls.check(cluster).map_err(ApiError::unavailable)?;
        }
        self.0.readiness.borrow().check().map_err(ApiError::unavailable)
    }

    fn config(&self) -> Config {
        let node = &self.0;
        let options = &node.options;
        let mut config = options.defaults.clone();
        let voters = node.cluster().into_iter().flat_map(Replica::members).filter(|it| it.is_voter);
        let port =
            node.peers.address().rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
        let own = [
            ("nimbus.seeds", voters.map(|voter| voter.address).collect()),
            ("storm.local.dir", json!(options.data_dir.to_string_lossy())),
            ("storm.local.hostname", json!(options.advertise.host)),
            ("supervisor.slots.ports", json!(node.supervisor.ports())),
            ("ui.host", json!(options.listen.host)),
            ("ui.port", json!(port)),
        ];
        config.extend(own.map(|(key, value)| (key.to_owned(), value)));
        config
    }

    fn propose(&self, action: Action) -> BoxFuture<'_, Result<Reply, ApiError>> {
        Box::pin(async move {
            let Services { cluster, replicator, .. } = self.0.services()?;
            if let Action::Drain { node, draining: true } = action {
                membership::evacuate(replicator, node).await?;
            }
            Ok(cluster.change(action).await?)
        })
    }

    fn submit(&self, submission: Submission) -> BoxFuture<'_, Result<Submitted, ApiError>> {
        Box::pin(async { self.0.services()?.submissions.submit(submission).await })
    }

    fn update(
        &self,
        topology: String,
        submission: Submission,
        dry_run: bool,
    ) -> BoxFuture<'_, Result<UpdatePlan, ApiError>> {
        Box::pin(async move {
            self.0.services()?.submissions.update(&topology, submission, dry_run).await
        })
    }

    fn apply(
        &self,
        submission: Submission,
        dry_run: bool,
    ) -> BoxFuture<'_, Result<Applied, ApiError>> {
        Box::pin(async move { self.0.services()?.submissions.apply(submission, dry_run).await })
    }

    fn roll_back(&self, request: Rollback) -> BoxFuture<'_, Result<RollbackPlan, ApiError>> {
        Box::pin(async move {
            let Services { cluster, replicator, specs, .. } = self.0.services()?;
            rollback::roll_back(cluster, replicator, specs, request).await
        })
    }

    fn savepoint(&self, topology: String) -> BoxFuture<'_, Result<Body, ApiError>> {
        Box::pin(async move {
            let Services { cluster, replicator, .. } = self.0.services()?;
            savepoints::take(cluster, replicator, &topology).await
        })
    }

    fn dead_letters(
        &self,
        topology: String,
        places: Range<u64>,
    ) -> BoxFuture<'_, Result<DeadLetters, ApiError>> {
        Box::pin(async move { self.0.services()?.dead_letters.read(&topology, places).await })
    }

    fn change_dead_letters(
        &self,
        topology: String,
        action: dead_letter::Action,
    ) -> BoxFuture<'_, Result<DeadLettersChanged, ApiError>> {
        let node = self.0.clone();
        // On a task of its own, the change goes on to its end without its client.
        let change =
            tokio::spawn(
                async move { node.services()?.dead_letters.change(&topology, action).await },
            );
        Box::pin(async move { change.await.map_err(ApiError::internal)? })
    }

    fn drpc(
        &self,
        function: String,
        args: String,
        patience: Option<Duration>,
    ) -> BoxFuture<'_, DrpcOutcome> {
        Box::pin(async move {
            let services = self.0.services().map_err(|why| ServerShutdown.because(why))?;
            services.drpc.execute(&function, args, patience).await
        })
    }

    fn check(&self, spec: &TopologySpec, is_program: bool) -> Problems {
        crate::catalog::check(spec, is_program)
    }

    fn spec<'a>(
        &'a self,
        topology: &'a Topology,
    ) -> BoxFuture<'a, Result<Arc<TopologySpec>, ApiError>> {
        Box::pin(async { self.0.services()?.specs.of(&topology.definition).await })
    }

    fn storm_topology<'a>(
        &'a self,
        topology: &'a Topology,
    ) -> BoxFuture<'a, Result<Option<String>, ApiError>> {
        Box::pin(async {
            let read = self.0.services()?.specs.storm_topology(&topology.definition).await;
            read.map_err(|error| ApiError::unavailable(format!("{error:#}")))
        })
    }

    fn ask(&self, id: NodeId, question: Question) -> BoxFuture<'_, Result<Answer, ApiError>> {
        Box::pin(async move {
            let node = &self.0;
            if id == node.peers.node() {
                return node.monitor.answer(question, node.cluster()).await;
            }
            let peer =
                node.replicated.get().node(id).map(|it| node.peers.locate(id, &it.info.address));
            let peer = peer.ok_or_else(|| ApiError::not_found(format!("there is no node {id}")))?;
            let answer = node.peers.call(&peer, &Call::Ask { question }, ASK_TIMEOUT).await;
            answer.map_err(|error| ApiError::unavailable(format!("{}: {error:#}", peer.address)))?
        })
    }

    fn remove(&self, node: NodeId) -> BoxFuture<'_, Result<(), ApiError>> {
        Box::pin(async move {
            let Services { cluster, replicator, .. } = self.0.services()?;
            Ok(membership::remove(cluster, replicator, node).await?)
        })
    }

    fn backup(&self) -> BoxFuture<'_, Result<Body, ApiError>> {
        Box::pin(async move {
            let Services { cluster, replicator, .. } = self.0.services()?;
            Ok(routes::file_body(backup::take(cluster, replicator).await?.into()))
        })
    }
}
