//! A node's life, from its flags to its exit.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use storm_raft::{Damage, Raft, Settings, Store};
use storm_scheduler::{FORMAT, NodeInfo};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::StoreError;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::api::submit;
use super::args::{Args, Options};
use super::blobs::{self, Blobs};
use super::checkpoints::Shelves;
use super::folder::{DataFolder, RESERVED_BYTES, free_bytes, how_to_clear, random_id};
use super::membership::{heal, is_member};
use super::net::connections;
use super::net::listen::{self, Listener};
use super::net::peers::Peers;
use super::net::routes;
use super::{Node, Stop};
use crate::Invalid;
use crate::address::Address;
use crate::clock::unix_ms;
use crate::security::{ClusterToken, Gate};
use crate::supervisor::{self, Supervisor};

/// A node only steers, so more threads would only cost memory on a large machine.
const THREADS: usize = 4;
/// How long requests under way may hold up the exit.
const CLOSING_WAIT: Duration = Duration::from_millis(500);

pub fn run(args: Args) -> anyhow::Result<()> {
    let gate = args.security.load()?;
    let options = args.resolve()?;
    let listen = listen::resolve(&options.listen, gate.is_some())?;
    if options.advertise.is_wildcard() {
        let advice = "give --advertise, with the address at which other nodes reach this one";
        return Err(Invalid(format!("{} names no host: {advice}", options.advertise.host)).into());
    }
    connections::raise_descriptor_limit();
    let folder = Arc::new(DataFolder::open(&options.data_dir)?);
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(cores.clamp(2, THREADS)).enable_all().build()?;
    let outcome = runtime.block_on(live(options, gate, listen, &folder));
    // Waiting could be for a name lookup, or for sled to write to a full disk.
    runtime.shutdown_background();
    outcome
}

async fn live(
    mut options: Options,
    gate: Option<Gate>,
    listen: SocketAddr,
    folder: &Arc<DataFolder>,
) -> anyhow::Result<()> {
    let mut signals = Signals::new().context("cannot listen for signals")?;
    let listener = Listener::bind(listen).await?;
    let store = folder.store()?;
    if let Err(damage) = &store {
        heal::check_can_heal(damage, !options.join.is_empty(), folder.path())?;
    }
    let origin = Origin::of(&store)?;
    options.join.extend(origin.seeds.iter().filter_map(|address| address.parse().ok()));
    let token = gate.as_ref().map(|gate| gate.token.clone());
    let node = Node::new(options, token, listener.address, folder, origin.id).await?;
    *node.damage.lock() = store.as_ref().err().map(|damage| damage.cause.clone());
    // Were it to pass for fresh while it starts, a node that is fresh could found a second cluster.
    if let Some(cluster) = origin.cluster {
        node.peers.enter(cluster);
    }
    tracing::info!("listening on {}", listener.address);
    let (close, closing) = oneshot::channel::<()>();
    let server =
        tokio::spawn(listener.serve(gate, routes::all(&node), async { drop(closing.await) }));

    let mut loops = JoinSet::new();
    loops.spawn(node.clone().take_part(folder.clone(), store));
    let stop = tokio::select! {
        stop = signals.next() => Ok(stop),
        Some(ended) = loops.join_next() => ended.context("the node has a bug").flatten(),
    };
    let stop = stop.map_err(|error| match free_bytes(folder.path()) {
        _ if error.downcast_ref() == Some(&storm_raft::Error::Diverged) => anyhow!(
            "{error}. To keep those changes, stop every node and run `storm-node recover` for this \
             one. To give them up, {} and start this node with --join",
            how_to_clear(folder.path())
        ),
        Ok(free) if free < RESERVED_BYTES / 2 && error.is::<storm_raft::Error>() => anyhow!(
            "the disk of {} is full; free some space and start the node again, which loses \
             nothing that was confirmed",
            folder.path().display()
        ),
        _ => error,
    });
    let stop_workers = matches!(stop, Ok(Stop::Interrupted | Stop::Removed));
    match stop {
        Ok(Stop::Terminated) => tracing::info!("stopping; workers wait a while for a restart"),
        Ok(Stop::Interrupted) => tracing::info!("stopping, with all workers"),
        Ok(Stop::Removed) => tracing::info!("this node was removed from the cluster, and stops"),
        Err(_) => {}
    }
    let wind_down = async {
        let hand_over = async {
            if let Some(heir) = async { node.raft.get()?.hand_over().await }.await {
                tracing::info!("handed leadership to node {}", NodeId(heir));
            }
        };
        tokio::join!(hand_over, node.supervisor.shutdown(stop_workers));
        drop(close);
        let _ = timeout(CLOSING_WAIT, server).await;
    };
    // Everything confirmed is on disk already, so Raft needs no closing.
    tokio::select! {
        () = wind_down => stop.map(drop),
        _ = signals.next() => bail!("stopped at once by a second signal"),
    }
}

/// Who a starting node is, and what it knows of its cluster before Raft runs.
struct Origin {
    id: NodeId,
    /// The cluster that it is bound to, if any.
    cluster: Option<u64>,
    /// Where to look for that cluster, if the store names no members.
    seeds: Vec<String>,
}

impl Origin {
    fn of(store: &Result<Store, Damage>) -> std::io::Result<Self> {
        Ok(match store {
            Ok(store) => Self {
                id: NodeId(store.node_id()),
                cluster: if is_member(store)? { store.cluster_id()? } else { None },
                seeds: match store.has_history()? {
                    true => Vec::new(),
                    false => store.known_peers().unwrap_or_default(),
                },
            },
            Err(damage) => Self {
                id: NodeId(random_id()),
                cluster: damage.cluster,
                seeds: damage.peers.clone().unwrap_or_default(),
            },
        })
    }
}

impl Node {
    async fn new(
        options: Options,
        token: Option<Arc<ClusterToken>>,
        listening: SocketAddr,
        folder: &DataFolder,
        id: NodeId,
    ) -> anyhow::Result<Arc<Self>> {
        let port = Some(options.advertise.port).filter(|port| *port != 0);
        let address =
            Address { port: port.unwrap_or(listening.port()), ..options.advertise.clone() };
        let blobs = Blobs::open(folder.private("blobs")?).context("cannot open the bundles")?;
        let shelves =
            Shelves::open(folder.private("checkpoints")?).context("cannot open the checkpoints")?;
        let peers = Arc::new(Peers::new(id, address.to_string(), token.as_deref())?);

        // The supervisor asks for no bundle before the node has given it work.
        let cell = Arc::new(OnceLock::<Weak<Self>>::new());
        let later = cell.clone();
        let fetch: supervisor::Fetch = Arc::new(move |hash| {
            let node = later.get().and_then(Weak::upgrade);
            Box::pin(async move {
                let (node, blob) = (node.context("the node is stopping")?, hash.parse()?);
                node.blobs.doubt(blob);
                node.obtain(blob, None).await
            })
        });
        let later = cell.clone();
        let store: supervisor::Store = Arc::new(move |caller, request| {
            let node = later.get().and_then(Weak::upgrade);
            Box::pin(async move {
                let away = || StoreError::Unavailable("its node is starting or stopping".into());
                node.ok_or_else(away)?.serve_worker(&caller, request).await
            })
        });
        let supervisor = Supervisor::start(supervisor::Config {
            dir: folder.path().into(),
            node: id,
            slots: options.slots,
            worker_ports: options.worker_ports.clone(),
            listen_ip: listening.ip(),
            secrets_dir: std::path::absolute(&options.secrets_dir)?,
            token: token.clone(),
            check_room: blobs::check_room,
            fetch,
            store,
        });
        let node = Arc::new(Self {
            id,
            address: address.to_string(),
            supervisor: supervisor.await?,
            options,
            token,
            started: Instant::now(),
            peers,
            raft: OnceLock::new(),
            damage: Default::default(),
            state: Default::default(),
            pledge: Default::default(),
            seated: Default::default(),
            stocked: Default::default(),
            claims: Default::default(),
            leadership: Default::default(),
            blobs,
            shelves,
            checkpoints_stocked: Default::default(),
            fetching: Default::default(),
            specs: Default::default(),
            submits: Semaphore::new(submit::MAX_AT_ONCE),
            checks: Semaphore::new(submit::MAX_CHECKS),
            supervised: Default::default(),
            placements: Default::default(),
            stats: Default::default(),
        });
        let _ = cell.set(Arc::downgrade(&node));
        Ok(node)
    }

    /// Runs until the node cannot go on, or is removed.
    async fn take_part(
        self: Arc<Self>,
        folder: Arc<DataFolder>,
        store: Result<Store, Damage>,
    ) -> anyhow::Result<Stop> {
        let store = match store {
            Ok(store) => store,
            Err(damage) => self.heal(&folder, &damage).await?,
        };
        if self.enter(&store).await? {
            tracing::info!("founded a new cluster");
        }
        self.peers.enter(store.cluster_id()?.context("the node is in no cluster")?);
        let machine = Box::new(self.state.clone());
        let raft = Raft::start(store, machine, self.peers.clone(), Settings::default()).await;
        let raft =
            raft.with_context(|| format!("cannot use {}", self.options.data_dir.display()))?;
        let raft = self.raft.get_or_init(|| raft);

        // Each has a task of its own, so that one busy with the disk delays no heartbeat.
        let mut loops = JoinSet::new();
        loops.spawn(self.clone().run_nimbus(raft.clone()));
        loops.spawn(self.clone().tend_members(raft.clone()));
        loops.spawn(self.clone().expire_saved(raft.clone()));
        loops.spawn(self.clone().supervise(raft.clone()));
        loops.spawn(self.clone().repair_blobs(raft.clone()));
        loops.spawn(self.clone().sweep_blobs());
        loops.spawn(self.clone().repair_checkpoints(raft.clone()));
        loops.spawn(self.clone().sweep_checkpoints(raft.clone()));
        tokio::select! {
            stop = self.beat(raft, self.info()) => stop,
            error = raft.stopped() => Err(error.into()),
            ended = loops.join_next() => Err(anyhow!("the node has a bug: a loop ended: {ended:?}")),
        }
    }

    fn info(&self) -> NodeInfo {
        NodeInfo {
            address: self.address.clone(),
            ports: self.supervisor.ports(),
            labels: self.options.labels.clone(),
            platform: crate::bundle::host_platform(),
            cpus: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            memory_mb: memory_mb().unwrap_or(0),
            version: env!("CARGO_PKG_VERSION").into(),
            max_format: FORMAT,
            started_ms: unix_ms(),
        }
    }
}

fn memory_mb() -> Option<u32> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let kilobytes = text.strip_prefix("MemTotal:")?.split_whitespace().next()?;
    (kilobytes.parse::<u64>().ok()? >> 10).try_into().ok()
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    fn new() -> std::io::Result<Self> {
        let (terminate, interrupt) = (SignalKind::terminate(), SignalKind::interrupt());
        Ok(Self { terminate: signal(terminate)?, interrupt: signal(interrupt)? })
    }

    async fn next(&mut self) -> Stop {
        tokio::select! {
            _ = self.terminate.recv() => Stop::Terminated,
            _ = self.interrupt.recv() => Stop::Interrupted,
        }
    }
}
