//! How a node talks to a topology's program: to describe it, launch it and steer it.
//!
//! A program outlives the release that it was built with, so all of this is JSON with a version.
//! Unknown fields and message types are ignored, and a new field needs a default.
//!
//! - **Describe.** With [`DESCRIBE_ENV`] set, the program writes a [`Description`] to the file
//!   that it names, and exits.
//! - **Run.** With [`RUN_ENV`] set, the program reads a [`LocalRun`] from the file that it names,
//!   and runs the whole topology in its own process.
//! - **Launch.** With [`LAUNCH_ENV`] set, the program reads a [`Launch`] from the file that it
//!   names, and serves as that worker. Its stdout and stderr are [`Launch::log_file`], opened for
//!   appending, which it rotates itself so that logging does not depend on the node.
//! - **Steer.** The worker dials the loopback address that it reads from [`Launch::control_file`],
//!   and both sides send one message a line. It reads the file and dials again whenever the
//!   connection ends, which is how a restarted node adopts it. With no supervisor for
//!   [`Launch::orphan_timeout_ms`], it stops and kills its process group.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::assignment::Assignment;
use crate::checkpoint::{Checkpoint, Reply, Request, StoreError};
use crate::ids::{AttemptId, HandoverId};
use crate::inspect::{Inspected, Lookup};
use crate::layout::Layout;
use crate::metrics::WorkerReport;
use crate::spec::TopologySpec;
use crate::tap::{Catch, Tap};

pub const VERSION: u32 = 1;
pub const DESCRIBE_ENV: &str = "STORM_DESCRIBE";
pub const RUN_ENV: &str = "STORM_RUN";
pub const LAUNCH_ENV: &str = "STORM_LAUNCH";
/// Names the folder in which a worker's relative output paths resolve. It outlives the topology,
/// and may not exist yet.
pub const OUTPUT_DIR_ENV: &str = "STORM_OUTPUT_DIR";

/// Why a program cannot run on a cluster with a token.
pub const NEEDS_TLS: &str = "this cluster has a token, so its workers encrypt their links, and the \
    program was built without that. Turn on storm-runtime's `tls` feature in its Cargo.toml, build \
    it again and submit it";

/// The longest line that either side reads.
pub const MAX_LINE_BYTES: usize = 32 << 20;

/// How often a worker sends its report, which is also its heartbeat.
pub const REPORT_INTERVAL_MS: u64 = 1000;

/// A log is rotated past this size, to the same name with `.1` (the newest), `.2` and so on.
pub const LOG_FILE_BYTES: u64 = 16 << 20;
pub const ROTATED_LOGS_KEPT: u32 = 4;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub version: u32,
    /// Whether the program was built with storm-runtime's `tls` feature.
    pub tls: bool,
    pub spec: TopologySpec,
}

/// A program's topology as `storm-node run` has changed it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LocalRun {
    pub version: u32,
    pub spec: TopologySpec,
    pub resources_dir: PathBuf,
    /// Where checkpoints are kept from one run to the next.
    #[serde(default)]
    pub data_dir: Option<PathBuf>,
}

/// All that a worker needs to start. The file is private to the node's user.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub version: u32,
    pub cluster_id: String,
    pub topology_id: String,
    /// The topology, with the name and config that it was submitted under. A program takes only its
    /// code from the topology that it builds.
    pub spec: TopologySpec,
    pub layout: Layout,
    /// This worker's index in the assignment.
    pub worker: u32,
    pub orders: Orders,
    /// Where the worker listens for other workers.
    pub listen: SocketAddr,
    pub resources_dir: PathBuf,
    /// A folder of this worker's own.
    pub scratch_dir: PathBuf,
    pub log_file: PathBuf,
    /// Holds the supervisor's address as text.
    pub control_file: PathBuf,
    /// Proves to the supervisor which worker is calling.
    pub control_secret: String,
    pub orphan_timeout_ms: u64,
    /// On a cluster with a token: the secret from which the topology's workers derive the key of
    /// their TLS links. A worker that cannot use it must not start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link_key: Option<String>,
}

impl Launch {
    /// Whether this worker has a task of the component.
    pub fn runs(&self, component: &str) -> bool {
        let worker = self.orders.assignment.workers.get(self.worker as usize);
        let mut executors = worker.into_iter().flat_map(|worker| &worker.executors);
        let tasks = self.layout.component(component).map(|component| component.tasks);
        executors.any(|executor| tasks.is_some_and(|tasks| tasks.contains(executor.first)))
    }
}

/// What may change while a worker runs. Each message replaces the last one whole.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Orders {
    /// Whether spouts are asked for tuples.
    pub active: bool,
    /// The assignment, of the generation that the worker was launched in: only places change.
    pub assignment: Assignment,
    /// The level of each logger: a module path, a component id, or `ROOT`.
    pub log_levels: BTreeMap<String, String>,
    /// The attempt rises with each rollback. Workers connect only within one attempt.
    pub attempt: AttemptId,
    /// The latest checkpoint, as of the same moment as `attempt`.
    pub checkpoint: Option<Checkpoint>,
    /// Set while the topology is about to be restarted in another shape. The spouts stop, their
    /// tuples settle, and the checkpoint that follows is committed with this mark.
    pub handover: Option<HandoverId>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToWorker {
    /// The answer to `Hello`, and sent again on every change.
    Orders(Orders),
    /// Run the close hooks and exit with status 0, within the deadline.
    ///
    /// With `drain`, spouts first stop and every bolt finishes its queue, as at the end of input.
    /// That needs every worker of the topology to get the same message.
    /// A topology that keeps anything then commits a last checkpoint.
    Stop { drain: bool, deadline_ms: u64 },
    /// The answer to an `Ask`, on the same connection. Answers may come in any order.
    Answer { id: u64, answer: Result<Reply, StoreError> },
    /// Sample tuples for this long from now. Sent again with the same id, it goes on.
    Tap { id: u64, tap: Tap, for_ms: u64 },
    /// Answer `Inspected` with the same id.
    Inspect { id: u64, lookup: Lookup },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromWorker {
    /// The first message on every connection, sent once the worker listens.
    Hello { version: u32, secret: String, pid: u32 },
    /// Sent after `Hello`, then at every interval, and a last time before exiting.
    Report(WorkerReport),
    /// A request to the store. A few may be open at once, and the end of the connection counts as
    /// `Unavailable`.
    Ask { id: u64, request: Request },
    /// What the tap with this id has caught. Sent a few times a second, unless nothing has passed.
    Tapped { id: u64, catch: Catch },
    /// The answer to an `Inspect`, on the same connection.
    Inspected { id: u64, answer: Inspected },
    #[serde(other)]
    Unknown,
}
