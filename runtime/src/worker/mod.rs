//! One worker of a cluster: its executors, its links to the other workers, and its supervisor.
//!
//! This module puts `engine`, `checkpoint` and `net` together. `threads` gives each executor and the
//! coordinator's `driver` a thread, for a cluster or a local run. `stepped` runs them all on one,
//! for the test harness and for the simulator's `simulated` worker.

mod control;
mod driver;
mod log_file;
mod node_store;
pub(crate) mod simulated;
pub(crate) mod stepped;
pub(crate) mod threads;

use std::sync::Arc;
use std::time::Duration;

use storm_topology::metrics::WorkerReport;
use storm_topology::protocol::{Launch, Orders};
use storm_topology::spec::TopologySpec;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, timeout, timeout_at};

use self::control::{Control, Event};
use self::node_store::NodeStore;
use self::threads::Engine;
use crate::TopologyBuilder;
use crate::checkpoint::coordinator;
use crate::dead_letters::Destination;
use crate::engine::clock::Clock;
use crate::engine::plan::{Plan, Site};
use crate::engine::tuning::Tuning;
use crate::net::endpoint::Endpoint;
use crate::net::handshake::Identity;
use crate::net::link_security::LinkSecurity;
use crate::net::mesh::Mesh;
use crate::program::logging;

/// What close hooks get when the supervisor has set no deadline.
const CLOSE_TIME: Duration = Duration::from_secs(3);
/// The share of a stop's time in which tuples may still move. Close hooks get the rest.
const DRAIN_SHARE: f64 = 0.75;
/// The time allowed for each of the last words: to the peers, and to the supervisor.
const FAREWELL_TIME: Duration = Duration::from_secs(2);
const CORES_PER_NETWORK_THREAD: usize = 4;

pub(crate) fn serve(
    launch: Launch,
    build: impl FnOnce(&TopologySpec) -> Result<TopologyBuilder, String>,
) -> Result<(), String> {
    let security = LinkSecurity::new(launch.link_key.as_deref())?;
    let code = build(&launch.spec)?.code_for(&launch.spec)?;
    let me = identity_of(&launch)?;
    let plan = plan_of(&launch)?;
    let endpoint = Endpoint::new(plan, Clock::system(), Tuning::production());
    let shared = &endpoint.shared;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(cores.div_ceil(CORES_PER_NETWORK_THREAD).min(shared.plan.worker_count))
        .thread_name("network")
        .enable_all()
        .build()
        .map_err(|error| format!("cannot start the network thread: {error}"))?;
    let served = runtime.block_on(async {
        let listener = (TcpListener::bind(launch.listen).await)
            .map_err(|error| format!("cannot listen on {}: {error}", launch.listen))?;
        tracing::info!(
            "worker {} of {} listens on {}",
            launch.worker,
            launch.topology_id,
            launch.listen
        );
        tokio::spawn(log_file::keep_rotating(launch.log_file.clone()));
        logging::set_levels(&launch.orders.log_levels);
        let assignment = launch.orders.assignment.clone();
        let mesh = Mesh::start(listener, &endpoint, me.clone(), security, assignment);
        let (store, asks) = NodeStore::new(launch.scratch_dir.clone(), &launch.orders);
        shared.services.get_or_init(|| Box::new(store.services()));
        let engine = Engine::start(endpoint.clone(), code, store.clone())
            .map_err(|error| format!("cannot start an executor: {error}"))?;
        let engine = Arc::new(engine);
        let control = Control::start(&launch, shared.clone(), reporter(engine.clone()), asks);
        let worker = Worker { engine, mesh, control, store, me };
        worker.obey(launch.orders.clone());
        worker.run().await
    });
    // A name lookup that hangs must not keep the process alive.
    runtime.shutdown_background();
    served
}

fn identity_of(launch: &Launch) -> Result<Identity, String> {
    let assignment = &launch.orders.assignment;
    let place =
        assignment.workers.get(launch.worker as usize).and_then(|worker| worker.place.as_ref());
    Ok(Identity {
        cluster_id: launch.cluster_id.clone(),
        topology_id: launch.topology_id.clone(),
        generation: assignment.generation,
        attempt: None,
        worker: launch.worker,
        epoch: place.ok_or("this worker has no place in its assignment")?.epoch,
    })
}

fn plan_of(launch: &Launch) -> Result<Plan, String> {
    let site = Site {
        topology_id: launch.topology_id.clone(),
        port: launch.listen.port(),
        resources_dir: launch.resources_dir.clone(),
        scratch_dir: launch.scratch_dir.clone(),
        local: false,
        resumable: true,
        dead_letters: Destination::Store,
    };
    let placed = (&launch.orders.assignment, launch.worker as usize);
    Plan::new(site, &launch.spec, &launch.layout, Some(placed))
}

/// Passes orders on to the spouts and the coordinator. Returns whether they are for this worker's
/// generation.
fn follow_orders(endpoint: &Endpoint, store: &NodeStore, me: &Identity, orders: &Orders) -> bool {
    let is_active = orders.active && orders.handover.is_none();
    endpoint.shared.tell_spouts(|control| control.active = Some(is_active));
    let is_own = orders.assignment.generation == me.generation;
    if is_own {
        store.follow(orders);
        // The driver looks at the store's status before each event.
        endpoint.coordinator.post(coordinator::Event::Tick);
    }
    is_own
}

fn reporter(engine: Arc<Engine>) -> impl Fn() -> WorkerReport + Send + Sync + 'static {
    move || {
        let Endpoint { shared, coordinator, links, .. } = &*engine.endpoint;
        let down = links.others().filter(|(_, link)| link.session().is_none());
        WorkerReport {
            incarnation: shared.tuning.seed,
            uptime_ms: shared.clock.now().as_millis() as u64,
            executors: engine.reports(),
            unreachable: down.map(|(worker, _)| worker as u32).collect(),
            hung: engine.hung(),
            checkpoints: coordinator.report(shared),
        }
    }
}

struct Worker {
    engine: Arc<Engine>,
    mesh: Mesh,
    control: Control,
    store: Arc<NodeStore>,
    me: Identity,
}

impl Worker {
    fn obey(&self, orders: Orders) {
        logging::set_levels(&orders.log_levels);
        if follow_orders(&self.engine.endpoint, &self.store, &self.me, &orders) {
            self.mesh.reassign(orders.assignment);
        }
    }

    async fn run(mut self) -> Result<(), String> {
        let mut terminate = signal(SignalKind::terminate()).map_err(|error| error.to_string())?;
        let engine = self.engine.clone();
        let halted = async {
            while engine.halted().is_none() {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        tokio::pin!(halted);
        let (drain, within) = loop {
            tokio::select! {
                event = self.control.next() => match event {
                    Event::Orders(orders) => self.obey(orders),
                    Event::Stop { drain, within } => break (drain, within),
                    Event::Orphaned => {
                        tracing::warn!("the node is gone, so this worker stops");
                        self.engine.stop(CLOSE_TIME).await;
                        control::kill_own_process_group();
                        return Ok(());
                    }
                },
                _ = terminate.recv() => break (false, CLOSE_TIME),
                () = &mut halted => break (false, CLOSE_TIME),
            }
        };
        self.stop(drain, within).await;
        engine.halted().map_or(Ok(()), Err)
    }

    async fn stop(&mut self, drain: bool, within: Duration) {
        let mut deadline = Instant::now() + within;
        if drain && self.drain(within.mul_f64(DRAIN_SHARE), &mut deadline).await {
            // Leaving first lets the peers finish, however long this worker's close hooks take.
            let _ =
                timeout_at(deadline.min(Instant::now() + FAREWELL_TIME), self.mesh.leave()).await;
        } else if drain {
            match self.engine.uncommitted() {
                Some(why) => tracing::warn!("stopping without a last checkpoint: {why}"),
                None => tracing::warn!("stopping with tuples still in flight"),
            }
        }
        self.engine.stop(deadline.saturating_duration_since(Instant::now())).await;
        let _ = timeout(FAREWELL_TIME, self.control.finish()).await;
        tracing::info!("stopped");
    }

    /// Returns whether every executor finished. An order to stop at once may bring `deadline` in.
    async fn drain(&mut self, within: Duration, deadline: &mut Instant) -> bool {
        tracing::info!("draining");
        let engine = self.engine.clone();
        let mut draining = std::pin::pin!(engine.drain(within));
        loop {
            tokio::select! {
                finished = &mut draining => return finished,
                event = self.control.next() => match event {
                    Event::Orders(orders) => self.obey(orders),
                    Event::Stop { drain: false, within } => {
                        *deadline = (*deadline).min(Instant::now() + within);
                        return false;
                    }
                    Event::Stop { .. } | Event::Orphaned => {}
                },
            }
        }
    }
}
