//! Runs spouts and bolts that are written in another language, in a child process of the worker.
//!
//! That process is the *host*. Each hosted executor is an ordinary executor here, with a *twin*
//! thread there, and the two exchange whole batches over a Unix socket. So the ledger, timeouts,
//! credit and counters exist once, in the engine. The host is built from the same release as the
//! worker, so the protocol has no version.
//!
//! A hosted component chooses the tasks of its hosted subscribers itself. Those tuples are *opaque*
//! to the engine: each is one value, which is either the number of an object that stays in the host,
//! or bytes in the host's own encoding. All other tuples cross as typed values.
//!
//! | Module | Its job |
//! |---|---|
//! | `session` | Starts the host, serves its control connection, and stops it |
//! | `description` | Tells the host of the topology |
//! | `twin` | Is one executor's connection to its twin |
//! | `wire` | Encodes requests, and decodes answers |
//! | `calls` | Answers what the host asks of the cluster |

mod calls;
mod description;
pub(crate) mod session;
pub(crate) mod twin;
pub(crate) mod wire;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use storm_topology::config::Config;
use storm_topology::spec::{Role, TopologySpec};

use self::session::Session;
use self::twin::Twin;
use crate::TopologyBuilder;
use crate::engine::executor::bolt::BoltExecutor;
use crate::engine::executor::spout::SpoutExecutor;
use crate::engine::executor::{Executor, ExecutorInit, Step};

/// What a host's command may depend on.
#[derive(Debug)]
pub struct HostSite<'a> {
    /// The topology's name, with the number and the time of its submission.
    pub topology_id: &'a str,
    /// The port of the worker's slot, or zero in a local run.
    pub port: u16,
    /// The topology's config, with its secrets.
    pub config: &'a Config,
    /// A private folder, which is removed once the host has connected.
    pub start_dir: &'a Path,
}

type Launcher = Box<dyn Fn(&HostSite<'_>) -> Result<HostLaunch, String> + Send>;

/// How a worker gets its host.
#[derive(Debug)]
pub enum HostLaunch {
    /// The worker starts this command, with the path of a socket as one more argument.
    Spawn(Command),
    /// A host runs already, and listens here. The worker sends it that path, as one line.
    Attach(PathBuf),
}

/// Gives every hosted component of `spec` its code. The host starts with the first of their
/// executors, and gets `options` beside its description of the topology.
pub fn add_hosted(
    topology: &mut TopologyBuilder,
    spec: &TopologySpec,
    launch: impl Fn(&HostSite<'_>) -> Result<HostLaunch, String> + Send + 'static,
    options: serde_json::Value,
) {
    let host = Arc::new(Mutex::new(Host::Unstarted(Box::new(launch), options)));
    for component in spec.components.iter().filter(|component| component.is_hosted()) {
        let host = host.clone();
        let role = component.role;
        topology.add_executor(&component.id, role, move |init| {
            let twin = host.lock().twin_of(init);
            match (twin, role) {
                (Ok(twin), Role::Spout) => Box::new(SpoutExecutor::hosted(init, twin)),
                (Ok(twin), Role::Bolt) => Box::new(BoltExecutor::hosted(init, twin)),
                (Err(why), _) => {
                    init.shared.handle(init.me).monitor.cannot_open(&format!("cannot open: {why}"));
                    init.shared.halt(why);
                    Box::new(Halted)
                }
            }
        });
    }
}

enum Host {
    Unstarted(Launcher, serde_json::Value),
    Running(Arc<Session>),
    Failed(String),
}

impl Host {
    fn twin_of(&mut self, init: &ExecutorInit) -> Result<Twin, String> {
        if let Host::Unstarted(launch, options) = self {
            let started = Session::start(&init.shared, launch, options);
            *self = started.map_or_else(Host::Failed, Host::Running);
        }
        match self {
            Host::Running(session) => Twin::new(session.clone(), init)
                .map_err(|error| format!("cannot connect to the host: {error}")),
            Host::Failed(why) => Err(why.clone()),
            Host::Unstarted(..) => unreachable!("it has just been started"),
        }
    }
}

/// Stands in for an executor whose host did not start, until the worker stops for that reason.
struct Halted;

impl Executor for Halted {
    fn step(&mut self) -> Step {
        Step::parked()
    }

    fn close(&mut self) {}
}
