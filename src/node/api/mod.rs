//! The node, as the REST API sees it.

mod dead_letters;
mod resume;
pub mod specs;
pub mod submit;
mod update;

use std::fs::File;
use std::io::{self, Seek};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::body::Body;
use futures_util::future::{BoxFuture, join_all};
use serde_json::json;
use storm_scheduler::{Action, ClusterState, Definition, Reference, Reply, Topology};
use storm_topology::assignment::NodeId;
use storm_topology::config::Config;
use storm_topology::dead_letter;
use storm_topology::problem::Problems;
use storm_topology::spec::TopologySpec;
use storm_web::api::{DeadLetters, DeadLettersChanged, Submitted, UpdatePlan};
use storm_web::{Answer, ApiError, Backend, Member, Question, Submission, View};
use tokio::task::block_in_place;

use self::submit::storing;
use super::checkpoints::{Files, Shelf};
use super::net::routes;
use super::net::rpc::Call;
use super::state::ChangeError;
use super::{Node, backup};

/// The API sets shorter deadlines of its own.
const ASK_TIMEOUT: Duration = Duration::from_secs(30);
/// How long other nodes keep a checkpoint's files for a backup to copy them.
const BACKUP_LEASE: Duration = Duration::from_secs(120);
const BACKUP_TRIES: u32 = 3;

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
        self.0.state.get()
    }

    fn view(&self) -> View {
        let (node, cluster_id, members) = (self.0.id, String::new(), Default::default());
        let Some(raft) = self.0.raft.get() else {
            return View { node, cluster_id, leader: None, members };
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
        self.0.check_not_rival().map_err(ApiError::unavailable)?;
        if !self.0.seated.load(Ordering::Relaxed) {
            return Err(ApiError::unavailable("this node is still joining"));
        }
        for (stocked, what) in
            [(&self.0.stocked, "bundles"), (&self.0.checkpoints_stocked, "checkpoints")]
        {
            if !stocked.load(Ordering::Relaxed) {
                return Err(ApiError::unavailable(format!("this node is fetching {what}")));
            }
        }
        Ok(())
    }

    fn config(&self) -> Config {
        let (node, options) = (&self.0, &self.0.options);
        let mut config = options.defaults.clone();
        let voters = node.members().into_iter().filter(|(_, voter)| *voter);
        let port = node.address.rsplit(':').next().and_then(|port| port.parse::<u16>().ok());
        let own = [
            ("nimbus.seeds", voters.map(|(peer, _)| peer.address).collect()),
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
            if let Action::Drain { node, draining: true } = action {
                self.0.copy_files_from(node).await?;
            }
            Ok(self.0.change(action).await?)
        })
    }

    fn submit(&self, submission: Submission) -> BoxFuture<'_, Result<Submitted, ApiError>> {
        Box::pin(self.0.submit(submission))
    }

    fn update(
        &self,
        topology: String,
        submission: Submission,
        dry_run: bool,
    ) -> BoxFuture<'_, Result<UpdatePlan, ApiError>> {
        Box::pin(async move { self.0.update(&topology, submission, dry_run).await })
    }

    fn dead_letters(
        &self,
        topology: String,
        places: Range<u64>,
    ) -> BoxFuture<'_, Result<DeadLetters, ApiError>> {
        Box::pin(async move { self.0.dead_letters(&topology, places).await })
    }

    fn change_dead_letters(
        &self,
        topology: String,
        action: dead_letter::Action,
    ) -> BoxFuture<'_, Result<DeadLettersChanged, ApiError>> {
        let node = self.0.clone();
        // On a task of its own, it goes on to its end without its client.
        let change = tokio::spawn(async move { node.change_dead_letters(&topology, action).await });
        Box::pin(async move { change.await.map_err(ApiError::internal)? })
    }

    fn check(&self, spec: &TopologySpec, is_program: bool) -> Problems {
        crate::catalog::check(spec, is_program)
    }

    fn spec<'a>(
        &'a self,
        topology: &'a Topology,
    ) -> BoxFuture<'a, Result<Arc<TopologySpec>, ApiError>> {
        Box::pin(self.0.spec_of(&topology.definition))
    }

    fn ask(&self, id: NodeId, question: Question) -> BoxFuture<'_, Result<Answer, ApiError>> {
        Box::pin(async move {
            let node = &self.0;
            if id == node.id {
                return node.answer(question).await;
            }
            let peer = node.state.get().node(id).map(|it| node.peers.locate(id, &it.info.address));
            let peer = peer.ok_or_else(|| ApiError::not_found(format!("there is no node {id}")))?;
            let answer = node.peers.call(&peer, &Call::Ask { question }, ASK_TIMEOUT).await;
            answer.map_err(|error| ApiError::unavailable(format!("{}: {error:#}", peer.address)))?
        })
    }

    fn remove(&self, node: NodeId) -> BoxFuture<'_, Result<(), ApiError>> {
        Box::pin(async move { Ok(self.0.remove(node).await?) })
    }

    fn backup(&self) -> BoxFuture<'_, Result<Body, ApiError>> {
        Box::pin(async move { Ok(routes::file_body(self.0.back_up().await?.into())) })
    }
}

impl Node {
    /// The spec in a bundle, with the definition's name and config laid over it.
    pub async fn spec_of(
        self: &Arc<Self>,
        definition: &Definition,
    ) -> Result<Arc<TopologySpec>, ApiError> {
        let node = self.clone();
        let blob = definition.bundle;
        // On a task of its own, a long fetch outlives an impatient request and serves the next.
        let load = tokio::spawn(async move {
            if let Some(spec) = node.specs.get(blob) {
                return Ok(spec);
            }
            let path = node.obtain(blob, None).await?;
            node.specs.load(blob, || Ok(crate::bundle::manifest_of(&path)?.spec)).await
        });
        let spec = load.await.map_err(ApiError::internal)?;
        let spec = spec.map_err(|error| ApiError::unavailable(format!("{error:#}")))?;
        if spec.name == definition.name && definition.overrides.is_empty() {
            return Ok(spec);
        }
        let mut spec = Arc::unwrap_or_clone(spec);
        spec.name.clone_from(&definition.name);
        spec.config.extend(definition.config());
        Ok(Arc::new(spec))
    }

    async fn back_up(&self) -> Result<File, ApiError> {
        let mut tries = 0;
        let (state, current, checkpoints) = loop {
            let (state, current) = self.read().await;
            if state.node(self.id).is_none() {
                return Err(ApiError::unavailable("this node has not joined a cluster yet"));
            }
            let named = state.referenced_checkpoints();
            let held = join_all(named.iter().map(|it| self.hold_whole(*it))).await;
            // One that was superseded before it could be copied is not lost.
            let now = self.state.get();
            let still_named = now.referenced_checkpoints();
            let missed = named
                .iter()
                .zip(&held)
                .any(|(it, held)| held.is_none() && !still_named.contains(it));
            tries += 1;
            if !missed {
                break (state, current, Vec::from_iter(held.into_iter().flatten()));
            } else if tries == BACKUP_TRIES {
                return Err(ApiError::unavailable(
                    "this node cannot keep up with the checkpoints; ask a voter",
                ));
            }
        };
        for blob in state.referenced_blobs() {
            self.blobs.doubt(blob);
            // The backup names the topologies whose bundles are not to be had.
            let _ = self.obtain(blob, None).await;
        }
        let mut file = self.blobs.scratch().map_err(storing)?.into_file();
        let written =
            block_in_place(|| backup::write(&state, !current, &self.blobs, &checkpoints, &file));
        written.map_err(|error| {
            error.downcast::<io::Error>().map_or_else(ApiError::internal, storing)
        })?;
        file.rewind().map_err(storing)?;
        Ok(file)
    }

    /// Sound copies of all the files of a checkpoint, which stay until they are dropped.
    async fn hold_whole(&self, named: Reference<'_>) -> Option<(Arc<Shelf>, Files)> {
        let shelf = self.shelves.get(named.lineage).ok()?;
        let files = shelf.hold(&self.files_of(&shelf, named.manifest).await.ok()?);
        files.iter().for_each(|&file| shelf.blobs.doubt(file));
        self.gather(&shelf, files.clone(), BACKUP_LEASE).await.ok()?;
        Some((shelf, files))
    }
}
