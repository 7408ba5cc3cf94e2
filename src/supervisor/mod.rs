//! Keeps this node's workers running as the cluster wants them.
//!
//! Each slot has a task that owns at most one worker. [`plan`] and [`health`] decide; the rest
//! does the I/O. The supervisor needs no leader and no quorum: it acts on the last state that it
//! was given, and stops nothing before it has been given one.

mod code;
mod control;
mod environment;
mod files;
mod health;
mod logs;
mod lookups;
mod plan;
mod ports;
mod preparing;
mod process;
mod slot;
mod taps;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use storm_scheduler::{Asker, Progress, ProgressKey};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::{Reply, Request, StoreError};
use storm_topology::ids::{Epoch, UpdateId};
use storm_topology::layout::Layout;
use storm_topology::metrics::WorkerReport;
use storm_topology::protocol::Orders;
use storm_topology::spec::TopologySpec;
use storm_web::LogText;
use tokio::sync::{Semaphore, watch};
use tokio::task::{JoinSet, spawn_blocking};

use code::CodeStore;
use control::Control;
use files::Folders;
pub use files::{is_plain_name, remove_folder};
pub use logs::{LogFile, LogStart};
pub use lookups::Lookups;
use plan::Wanted;
use slot::Slot;
pub use taps::Taps;

use crate::bundle::CheckRoom;
use crate::security::ClusterToken;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const SWEEP_INTERVAL_WHILE_DRAINING: Duration = Duration::from_secs(1);

/// A search reads a whole log, so searches take turns and leave the other cores to the workers.
static SEARCHING: Semaphore = Semaphore::const_new(1);

/// Gives the path of the bundle with this hash, fetching it from other nodes if need be. The
/// supervisor asks again after an error.
pub type Fetch = Arc<dyn Fn(String) -> BoxFuture<'static, anyhow::Result<PathBuf>> + Send + Sync>;

/// Does what a worker asks of the store of its checkpoints.
pub type Store = Arc<
    dyn Fn(Arc<Caller>, Request) -> BoxFuture<'static, Result<Reply, StoreError>> + Send + Sync,
>;

/// The worker that asks, as its supervisor knows it.
pub struct Caller {
    pub asker: Asker,
    pub scratch_dir: PathBuf,
}

pub struct Config {
    /// The node's data folder, which no other node is using.
    pub dir: PathBuf,
    pub node: NodeId,
    pub slots: usize,
    pub worker_ports: Option<BTreeSet<u16>>,
    /// Where workers listen for each other.
    pub listen_ip: IpAddr,
    /// This path is absolute, since workers run in other folders.
    pub secrets_dir: PathBuf,
    pub token: Option<Arc<ClusterToken>>,
    pub check_room: CheckRoom,
    pub fetch: Fetch,
    pub store: Store,
}

/// A topology of the cluster, whether or not it has a worker on this node.
#[derive(Debug, Clone, PartialEq)]
pub struct Topology {
    pub id: String,
    /// Replaces the name in the bundle.
    pub name: String,
    /// The bundle's hash, in hex.
    pub bundle: String,
    /// This is laid over the config in the bundle.
    pub config: storm_topology::config::Config,
    pub layout: Layout,
    pub orders: Orders,
    /// Whether it has been killed, so that its workers finish, and none is started.
    pub is_draining: bool,
    /// Whether the workers of its earlier generations drain.
    pub drains_predecessors: bool,
    /// During an update, the version that is not running.
    pub other_version: Option<Arc<Topology>>,
    /// The id of the update, while that version is to be set up.
    pub preparing: Option<UpdateId>,
}

#[derive(Debug, Clone)]
pub struct WorkerStatus {
    pub topology_id: String,
    pub bundle: String,
    /// Its index in the assignment.
    pub worker: u32,
    pub port: u16,
    pub epoch: Epoch,
    pub phase: Phase,
    pub pid: Option<u32>,
    pub restarts: u32,
    /// How often it has died or could not start, in this place.
    pub failures: u32,
    /// The memory that its process tree uses, once that has been measured.
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
    /// When (in Unix milliseconds) and why it last died or could not start.
    pub error: Option<(u64, String)>,
    /// Whether its code could not be stored or unpacked at the last try, as the disk is full.
    pub lacks_room: bool,
    /// The latest report, which is an earlier process's until the current one has reported.
    pub report: Option<Arc<WorkerReport>>,
    /// The last report of the process that ended last. The next one may replace `report` at once.
    pub final_report: Option<Arc<WorkerReport>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "snake_case")]
pub enum Phase {
    /// Its bundle is being fetched, unpacked or set up.
    Preparing,
    /// Its process has not reported yet.
    Starting,
    Running,
    BackingOff,
    Stopping,
}

#[derive(Clone, Copy)]
pub enum Shutdown {
    StopWorkers,
    /// The workers run on, for the node's next run to adopt.
    LeaveWorkers,
}

/// What the slots share.
struct Shared {
    config: Config,
    folders: Folders,
    /// This program's path. It is read at start, since an upgrade that replaces the binary hides
    /// it.
    own_binary: PathBuf,
    code: CodeStore,
    control: Arc<Control>,
    /// How the setting up of each update has ended.
    prepared: Mutex<BTreeMap<UpdateId, Result<(), String>>>,
}

type StatusCell = Arc<Mutex<Option<WorkerStatus>>>;

pub struct Supervisor {
    shared: Arc<Shared>,
    wanted: watch::Sender<Wanted>,
    ports: Vec<u16>,
    statuses: Vec<StatusCell>,
    slot_tasks: tokio::sync::Mutex<JoinSet<()>>,
    _services: JoinSet<()>,
}

impl Supervisor {
    /// Locks the slots' ports, and adopts the workers that an earlier run left in them.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        let folders = Folders::create(&config.dir)
            .with_context(|| format!("cannot make folders in {}", config.dir.display()))?;
        let shared = Arc::new(Shared {
            own_binary: std::env::current_exe().context("cannot find this program's own path")?,
            code: CodeStore::default(),
            control: Arc::new(Control::new(&folders.control_file(), config.store.clone())),
            prepared: Mutex::default(),
            folders,
            config,
        });

        let mut adopted = worker::adopt_all(&shared).await;
        let occupied = adopted.keys().copied().collect();
        let file = shared.folders.ports_file();
        let Config { listen_ip, slots, worker_ports, .. } = &shared.config;
        let locks = ports::lock(&file, *listen_ip, *slots, worker_ports.clone(), &occupied)?;

        let wanted = watch::Sender::new(Wanted::Unknown);
        let mut ports = Vec::new();
        let mut statuses = Vec::new();
        let mut slot_tasks = JoinSet::new();
        for lock in locks {
            let worker = adopted.remove(&lock.port);
            let status = StatusCell::default();
            ports.push(lock.port);
            statuses.push(status.clone());
            let slot = Slot::new(shared.clone(), lock, wanted.subscribe(), status, worker.as_ref());
            slot_tasks.spawn(slot.run(worker));
        }
        for (port, worker) in adopted {
            tracing::warn!(port, "killing a worker whose slot this node no longer has");
            worker.process.kill().await;
        }

        // Listening starts only now, since a worker that calls before it is adopted would be
        // told to stop.
        let listener = control::listen(&shared.folders.control_file())
            .await
            .context("cannot listen for workers")?;
        let mut services = JoinSet::new();
        services.spawn(shared.control.clone().serve(listener));
        services.spawn(sweep(shared.clone(), wanted.subscribe(), statuses.clone()));
        services.spawn(preparing::prepare_updates(shared.clone(), wanted.subscribe()));
        let slot_tasks = slot_tasks.into();
        Ok(Self { shared, wanted, ports, statuses, slot_tasks, _services: services })
    }

    /// The slots' ports.
    pub fn ports(&self) -> Vec<u16> {
        self.ports.clone()
    }

    /// Takes every topology of the cluster. The workers of one that is absent are drained, so the
    /// state must be no older than what this node last acted on.
    pub fn set_wanted(&self, cluster_id: &str, topologies: Vec<Topology>, up: BTreeSet<NodeId>) {
        let topologies = topologies.into_iter().map(Arc::new).collect();
        let new = Wanted::Cluster { id: cluster_id.into(), topologies, up };
        self.wanted.send_if_modified(|wanted| {
            let is_change = !wanted.is_ending() && *wanted != new;
            if is_change {
                *wanted = new;
            }
            is_change
        });
    }

    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.statuses.iter().filter_map(|status| status.lock().clone()).collect()
    }

    /// What the leader needs to know of the workers, and of the updates being set up.
    pub fn progress(&self) -> Vec<(ProgressKey, Progress)> {
        let workers = self.workers().into_iter();
        let mut all: Vec<_> =
            workers.filter_map(|it| Some((it.epoch.into(), health::progress(&it)?))).collect();
        all.extend(self.shared.prepared.lock().iter().map(|(&id, outcome)| match outcome {
            Ok(()) => (id.into(), Progress::Ready),
            Err(why) => (id.into(), Progress::Failing(health::clipped(why))),
        }));
        all
    }

    /// What the sinks of topologies with this name have written to relative paths here.
    pub fn outputs(&self, topology_name: &str) -> Vec<String> {
        let outputs = files::outputs_in(&self.shared.folders.output(topology_name));
        outputs.iter().map(|path| path.display().to_string()).collect()
    }

    /// This node's logs of the topologies with this id or name, killed ones included.
    pub async fn logs(&self, topology: &str) -> io::Result<Vec<LogFile>> {
        let root = self.shared.folders.logs();
        let topology = topology.to_owned();
        spawn_blocking(move || logs::list(&root, &topology)).await?
    }

    /// Reads a log or, with a `search`, only the lines that hold that text in either case. Fails with
    /// `NotFound` for an unknown log, and `InvalidInput` for a garbled cursor.
    pub async fn read_log(
        &self,
        log: LogFile,
        start: LogStart,
        search: Option<String>,
    ) -> io::Result<LogText> {
        let root = self.shared.folders.logs();
        let Some(text) = search else {
            return spawn_blocking(move || logs::read(&root, &log, &start)).await?;
        };
        let turn = SEARCHING.acquire().await;
        let search = spawn_blocking(move || {
            let _turn = turn;
            logs::search(&root, &log, start, &text)
        });
        search.await?
    }

    pub fn taps(&self) -> &Taps {
        &self.shared.control.taps
    }

    pub fn lookups(&self) -> &Lookups {
        &self.shared.control.lookups
    }

    /// Returns once the workers have stopped, or are left to be adopted.
    pub async fn shutdown(&self, shutdown: Shutdown) {
        self.wanted.send_replace(match shutdown {
            Shutdown::StopWorkers => Wanted::Nothing,
            Shutdown::LeaveWorkers => {
                self.shared.control.leave_workers();
                Wanted::Leave
            }
        });
        let mut tasks = self.slot_tasks.lock().await;
        while tasks.join_next().await.is_some() {}
    }
}

/// How long a version may take from its submit until its workers run.
pub fn time_to_start(spec: &TopologySpec) -> Duration {
    let limits = health::Limits::read(spec);
    // A topology in Python may have requirements to install.
    let sets_up = !spec.setup.is_empty() || crate::python::components(spec).next().is_some();
    limits.start.saturating_add(if sets_up { limits.setup } else { Duration::ZERO })
}

/// Deletes the code of versions that are gone, the samples that nobody reads any more, and in time
/// the logs of topologies that are gone.
async fn sweep(shared: Arc<Shared>, mut wanted: watch::Receiver<Wanted>, slots: Vec<StatusCell>) {
    let mut pause = SWEEP_INTERVAL;
    let mut last: Option<(Instant, _)> = None;
    while !matches!(tokio::time::timeout(pause, wanted.changed()).await, Ok(Err(_))) {
        shared.control.taps.expire(Instant::now());
        let mut live = BTreeSet::new();
        match &*wanted.borrow_and_update() {
            Wanted::Cluster { topologies, .. } => {
                let running = topologies.iter().filter(|topology| !topology.is_draining);
                let versions = running.flat_map(|it| it.other_version.iter().chain([it]));
                live.extend(versions.map(|it| (it.id.clone(), it.bundle.clone())));
            }
            _ => continue,
        }
        let wanted_count = live.len();
        live.extend(slots.iter().filter_map(|slot| {
            slot.lock().as_ref().map(|it| (it.topology_id.clone(), it.bundle.clone()))
        }));
        let is_draining = live.len() > wanted_count;
        pause = if is_draining { SWEEP_INTERVAL_WHILE_DRAINING } else { SWEEP_INTERVAL };
        // Every checkpoint changes what is wanted.
        if last.as_ref().is_some_and(|(at, was)| *was == live && at.elapsed() < SWEEP_INTERVAL) {
            continue;
        }
        last = Some((Instant::now(), live.clone()));
        let shared = shared.clone();
        let swept = spawn_blocking(move || {
            let code = shared.code.sweep(&shared.folders.code(), &live);
            let ids = live.into_iter().map(|(id, _)| id).collect();
            logs::sweep(&shared.folders.logs(), &ids, SystemTime::now()).and(code)
        });
        if let Ok(Err(error)) = swept.await {
            tracing::warn!("cannot clean up after killed topologies: {error}");
        }
    }
}
