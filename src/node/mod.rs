//! A node: Raft, a supervisor and the web server in one process, and Nimbus while it leads.
//!
//! [`Node`] only wires services together. Each service owns its fields, and reads the replicated
//! state afresh on every turn, so none has anything to hand over or to recover.

mod api;
mod archive;
mod args;
pub mod backup;
pub mod cluster;
mod drpc;
mod expiry;
mod folder;
mod membership;
mod monitor;
mod net;
mod readiness;
pub mod savepoint;
mod start;
pub mod state;
pub mod storage;
mod throttled_warning;
mod trident;
mod worker_feed;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};

use anyhow::{Context, anyhow};
use storm_raft::{Damage, Raft, Settings, Store};
use storm_runtime::internal::proc;
use storm_scheduler::{FORMAT, NodeInfo};
use storm_topology::checkpoint::{Reply, Request, StoreError};
use storm_topology::service;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use api::COPIES_UNCONFIRMED;
use api::{Checker, DeadLetterQueue, Specs, Submissions};
use args::Options;
pub use args::{Args, DEFAULT_DATA_DIR};
use cluster::Cluster;
use drpc::Drpc;
use folder::DataFolder;
pub use folder::{examine_store, is_data_folder};
use membership::{Bootstrap, ForeignClusterCalls, Leader, Membership, Origin, heal};
use monitor::Monitor;
use net::peers::Peers;
use readiness::Readiness;
pub use start::run;
use state::{ChangeError, Replicated};
use storage::{BlobReplicator, BlobStore, CheckpointStore};
use worker_feed::WorkerFeed;

use crate::address::Address;
use crate::clock::{Clock, unix_ms};
use crate::security::ClusterToken;
use crate::supervisor::{self, Caller, Supervisor};

/// The parts of a node that exist from its start.
struct Node {
    options: Options,
    token: Option<Arc<ClusterToken>>,
    clock: Clock,
    readiness: watch::Sender<Readiness>,
    peers: Arc<Peers>,
    replicated: Replicated,
    bootstrap: Bootstrap,
    foreign_calls: Arc<ForeignClusterCalls>,
    blobs: Arc<BlobStore>,
    supervisor: Arc<Supervisor>,
    monitor: Arc<Monitor>,
    services: Arc<OnceLock<Services>>,
}

/// The parts that need a cluster, and so exist only once Raft runs.
struct Services {
    cluster: Cluster,
    leader: Arc<Leader>,
    feed: Arc<WorkerFeed>,
    replicator: Arc<BlobReplicator>,
    checkpoints: CheckpointStore,
    specs: Arc<Specs>,
    submissions: Submissions,
    dead_letters: DeadLetterQueue,
    drpc: Drpc,
}

impl Services {
    async fn serve_worker(&self, caller: &Caller, request: Request) -> Result<Reply, StoreError> {
        let Request::Service { request } = request else {
            return self.checkpoints.serve(caller, request).await;
        };
        let reply = match request {
            service::Request::Trident { id, request } => {
                trident::serve(&self.cluster, &caller.asker, id, request).await?
            }
            service::Request::Drpc { request } => self.drpc.serve_worker(request).await?,
        };
        Ok(Reply::Served { reply })
    }
}

/// Why a node ends without a fault.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Stop {
    /// It may be a restart, so workers are left for the next process to adopt.
    Terminated,
    Interrupted,
    Removed,
}

impl Node {
    async fn new(
        options: Options,
        token: Option<Arc<ClusterToken>>,
        listening: SocketAddr,
        folder: &DataFolder,
        origin: Origin,
    ) -> anyhow::Result<Self> {
        let port = Some(options.advertise.port).filter(|port| *port != 0);
        let port = port.unwrap_or(listening.port());
        let address = Address { port, ..options.advertise.clone() }.to_string();
        let blobs = Arc::new(folder.blob_store()?);
        let peers = Peers::new(origin.id, address.clone(), options.join.clone(), token.as_deref())?;
        let peers = Arc::new(peers);
        // If a member passed for fresh while it starts, a fresh node could found a second cluster.
        if let Some(cluster) = origin.cluster {
            peers.set_cluster(cluster);
        }

        let services = Arc::new(OnceLock::new());
        let supervisor = Supervisor::start(supervisor::Config {
            dir: folder.path().into(),
            node: origin.id,
            slots: options.slots,
            worker_ports: options.worker_ports.clone(),
            listen_ip: listening.ip(),
            secrets_dir: std::path::absolute(&options.secrets_dir)?,
            token: token.clone(),
            check_room: folder::check_room,
            fetch: bundle_fetcher(Arc::downgrade(&services)),
            store: worker_server(Arc::downgrade(&services)),
        });
        let supervisor = Arc::new(supervisor.await?);
        let clock = Clock::start();
        let replicated = Replicated::default();
        let monitor = Monitor::new(supervisor.clone(), replicated.clone(), address.clone(), clock);
        Ok(Self {
            readiness: watch::Sender::new(origin.readiness),
            bootstrap: Bootstrap::new(peers.clone(), options.founding),
            foreign_calls: Arc::new(ForeignClusterCalls::new(address, options.data_dir.clone())),
            monitor: Arc::new(monitor),
            options,
            token,
            clock,
            peers,
            replicated,
            blobs,
            supervisor,
            services,
        })
    }

    fn services(&self) -> Result<&Services, ChangeError> {
        let waiting = || ChangeError::Unavailable("this node has not joined a cluster yet".into());
        self.services.get().ok_or_else(waiting)
    }

    fn cluster(&self) -> Option<&Cluster> {
        self.services.get().map(|services| &services.cluster)
    }

    /// Runs until the node cannot go on, or is removed.
    async fn run(
        self: Arc<Self>,
        folder: Arc<DataFolder>,
        store: Result<Store, Damage>,
    ) -> anyhow::Result<Stop> {
        let cluster = self.join(&folder, store).await?;
        let Services { cluster, leader, feed, replicator, specs, .. } =
            self.services.get_or_init(|| self.wire(cluster));

        // Each has a task of its own, so that one busy with the disk delays no heartbeat.
        let mut loops = JoinSet::new();
        loops.spawn(leader.clone().run_nimbus());
        loops.spawn(leader.clone().reconcile_members());
        loops.spawn(feed.clone().run());
        loops.spawn(storage::maintain(replicator.clone()));
        loops.spawn(expiry::expire_saved(cluster.clone(), replicator.clone()));
        loops.spawn(specs.clone().forget_unnamed(self.replicated.clone()));
        let membership =
            Membership::new(cluster.clone(), leader.clone(), feed.clone(), self.info());
        let become_ready = async {
            readiness::become_ready(&self.readiness, cluster, replicator).await;
            std::future::pending().await
        };
        tokio::select! {
            stop = membership.run(&self.readiness, &self.options.data_dir) => stop,
            never = become_ready => never,
            error = cluster.raft.stopped() => Err(error.into()),
            ended = loops.join_next() => Err(anyhow!("the node has a bug: a loop ended: {ended:?}")),
        }
    }

    /// Heals the store if need be, founds or finds a cluster, and starts Raft.
    async fn join(
        &self,
        folder: &DataFolder,
        store: Result<Store, Damage>,
    ) -> anyhow::Result<Cluster> {
        let store = match store {
            Ok(store) => store,
            Err(damage) => {
                self.bootstrap.withhold_vote();
                heal::heal(&self.peers, folder, &damage).await?
            }
        };
        self.readiness.send_replace(Readiness::Joining);
        self.bootstrap.run(&store).await?;
        self.peers.set_cluster(store.cluster_id()?.context("the node is in no cluster")?);
        let machine = Box::new(self.replicated.clone());
        let raft = Raft::start(store, machine, self.peers.clone(), Settings::default()).await;
        let raft =
            raft.with_context(|| format!("cannot use {}", self.options.data_dir.display()))?;
        Ok(Cluster { raft, replicated: self.replicated.clone(), peers: self.peers.clone() })
    }

    fn wire(&self, cluster: Cluster) -> Services {
        let replica = Arc::new(cluster.clone());
        let replicator =
            Arc::new(BlobReplicator::new(self.blobs.clone(), replica, self.peers.clone()));
        let specs = Arc::new(Specs::new(replicator.clone()));
        let checker = Checker::new(
            self.blobs.bundles().clone(),
            self.options.defaults.clone(),
            self.token.clone(),
        );
        Services {
            leader: Arc::new(Leader::new(cluster.clone(), self.foreign_calls.clone(), self.clock)),
            feed: Arc::new(WorkerFeed::new(
                cluster.clone(),
                self.supervisor.clone(),
                self.monitor.clone(),
                self.blobs.clone(),
                self.clock,
            )),
            checkpoints: CheckpointStore::new(replicator.clone()),
            submissions: Submissions::new(
                cluster.clone(),
                replicator.clone(),
                specs.clone(),
                checker,
                self.foreign_calls.clone(),
                self.clock,
            ),
            dead_letters: DeadLetterQueue::new(cluster.clone(), replicator.clone(), specs.clone()),
            drpc: Drpc::new(self.peers.clone(), self.replicated.clone(), self.options.drpc_timeout),
            cluster,
            replicator,
            specs,
        }
    }

    fn info(&self) -> NodeInfo {
        NodeInfo {
            address: self.peers.address().into(),
            ports: self.supervisor.ports(),
            labels: self.options.labels.clone(),
            platform: crate::bundle::host_platform(),
            cpus: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            memory_mb: (proc::sum_of_sizes("/proc/meminfo", &["MemTotal"]) >> 20) as u32,
            version: env!("CARGO_PKG_VERSION").into(),
            max_format: FORMAT,
            started_ms: unix_ms(),
            jdk: crate::java::jdk::summary(),
        }
    }
}

/// The supervisor starts before the services, but asks for no bundle until they have given it work.
fn bundle_fetcher(services: Weak<OnceLock<Services>>) -> supervisor::Fetch {
    Arc::new(move |hash| {
        let replicator = services.upgrade().and_then(|it| Some(it.get()?.replicator.clone()));
        Box::pin(async move {
            let replicator = replicator.context("the node is stopping")?;
            let bundle = hash.parse()?;
            replicator.store().bundles().reverify(bundle);
            replicator.fetch_bundle(bundle).await
        })
    })
}

/// An adopted worker may call before this node knows what became of it, and must then try again.
fn worker_server(services: Weak<OnceLock<Services>>) -> supervisor::Store {
    Arc::new(move |caller, request| {
        let services = services.upgrade();
        Box::pin(async move {
            match services.as_deref().and_then(OnceLock::get).filter(|it| it.feed.has_started()) {
                Some(services) => services.serve_worker(&caller, request).await,
                None => Err(StoreError::Unavailable("its node is starting or stopping".into())),
            }
        })
    })
}
