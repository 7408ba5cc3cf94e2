//! Config maps, and the typed settings that the engine reads from them.
//!
//! Reading never fails: validation has refused a wrongly typed key before any of this runs.

mod defaults;
pub(crate) mod keys;

use std::collections::BTreeMap;
use std::time::Duration;

pub use defaults::*;
pub use keys::{
    applies_to_component, described_keys, flag, is_known, matches, normalize, parse_override,
};
use serde_json::Value;

pub type Config = BTreeMap<String, Value>;

pub const NAME: &str = "topology.name";
pub const WORKERS: &str = "topology.workers";
pub const ACKER_EXECUTORS: &str = "topology.acker.executors";
pub const TASKS: &str = "topology.tasks";
pub const MAX_TASK_PARALLELISM: &str = "topology.max.task.parallelism";
pub const MAX_SPOUT_PENDING: &str = "topology.max.spout.pending";
pub const MESSAGE_TIMEOUT_SECS: &str = "topology.message.timeout.secs";
pub const ENABLE_MESSAGE_TIMEOUTS: &str = "topology.enable.message.timeouts";
pub const TICK_FREQ_SECS: &str = "topology.tick.tuple.freq.secs";
pub const DEBUG: &str = "topology.debug";
pub const DISABLE_LOADAWARE: &str = "topology.disable.loadaware.messaging";
pub const MAX_RETRIES: &str = "topology.max.retries";
pub const KEY_GROUPS: &str = "topology.key.groups";
pub const FLUSH_INTERVAL_MICROS: &str = "topology.flush.interval.micros";
pub const EXECUTOR_HANG_SECS: &str = "topology.executor.hang.secs";
pub const WORKER_MEMORY_LIMIT_MB: &str = "topology.worker.memory.limit.mb";
pub const ENVIRONMENT: &str = "topology.environment";
pub const SUBPROCESS_TIMEOUT_SECS: &str = "topology.subprocess.timeout.secs";
pub const SUPERVISOR_WORKER_TIMEOUT_SECS: &str = "supervisor.worker.timeout.secs";
pub const WORKER_START_TIMEOUT_SECS: &str = "supervisor.worker.start.timeout.secs";
pub const SETUP_TIMEOUT_SECS: &str = "topology.setup.timeout.secs";
pub const SHELLBOLT_MAX_PENDING: &str = "topology.shellbolt.max.pending";
pub const CHECKPOINT_INTERVAL_MS: &str = "topology.checkpoint.interval.ms";
pub const CHECKPOINT_TIMEOUT_SECS: &str = "topology.checkpoint.timeout.secs";
pub const MAX_FAILING_SECS: &str = "topology.max.failing.secs";
pub const DEAD_LETTERS_LIMIT_MB: &str = "topology.dead.letters.limit.mb";
pub const MAX_UNCOMMITTED_SECS: &str = "topology.max.uncommitted.secs";
pub const WORKER_STATE_LIMIT_MB: &str = "topology.worker.state.limit.mb";
pub const PUBLIC_METRICS: &str = "topology.public.metrics";
pub const CHAINING: &str = "topology.chaining";
pub const COMBINE: &str = "topology.combine";

pub const DEFAULT_WORKER_MEMORY_LIMIT_MB: u32 = 4096;
pub const MAX_WORKERS: u32 = 1024;
pub const MAX_KEY_GROUPS: u32 = 32_768;

/// The most tuple trees that one spout task can track, fixed by the layout of a root id.
pub const MAX_PENDING_LIMIT: u32 = 1 << 22;

/// Lays `defaults` under `config`: a key that `config` has, even as null, stays.
pub fn under(config: &mut Config, defaults: &Config) {
    for (key, value) in defaults {
        config.entry(key.clone()).or_insert_with(|| value.clone());
    }
}

/// The settings of a topology or, from [`config_of`](crate::spec::TopologySpec::config_of), of
/// one component.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub workers: u32,
    /// Whether tuples are tracked, which they are unless there are zero ackers.
    pub acking: bool,
    pub tasks: Option<u32>,
    pub max_task_parallelism: Option<u32>,
    /// The most tuple trees in flight from one spout task.
    pub max_spout_pending: u32,
    pub message_timeout: Duration,
    pub timeouts_enabled: bool,
    pub tick: Option<Duration>,
    /// Whether every emit and every input is logged.
    pub debug: bool,
    pub load_aware: bool,
    /// How often a record that keeps failing is replayed before it is rejected.
    pub max_retries: u32,
    pub key_groups: u32,
    /// The least time between two flushes of part-filled batches by one executor.
    pub flush_interval: Duration,
    /// How long one call into a component may last before its worker counts as hung.
    pub executor_hang: Option<Duration>,
    pub worker_memory_limit_mb: Option<u32>,
    pub checkpoint_interval: Duration,
    /// How long a checkpoint waits for a bolt to settle the inputs that it holds.
    pub checkpoint_timeout: Duration,
    /// Spouts pause once no checkpoint has been committed for this long.
    pub max_uncommitted: Duration,
    /// For how long a local run whose input ends waits at a bolt that fails every record.
    pub max_failing: Duration,
    pub dead_letters_limit_mb: u32,
    /// The limit on the stored size of a worker's state. In memory, and copied for a snapshot,
    /// state takes several times that.
    pub worker_state_limit_mb: u32,
    /// Whether senders may fold the tuples of a bolt's hot keys.
    pub combine: bool,
    /// Whether a component that never blocks may share a thread with its neighbours.
    pub chaining: bool,
}

impl Settings {
    pub fn read(config: &Config) -> Self {
        let number = |key: &str| {
            let number = config.get(key)?.as_u64()?;
            Some(u32::try_from(number).unwrap_or(u32::MAX))
        };
        let positive = |key: &str| number(key).filter(|number| *number > 0);
        let flag = |key: &str| config.get(key).and_then(Value::as_bool);
        let secs = |secs: u32| Duration::from_secs(secs.into());
        Self {
            workers: positive(WORKERS).unwrap_or(1),
            acking: number(ACKER_EXECUTORS) != Some(0),
            tasks: positive(TASKS),
            max_task_parallelism: positive(MAX_TASK_PARALLELISM),
            max_spout_pending: positive(MAX_SPOUT_PENDING).unwrap_or(16_384).min(MAX_PENDING_LIMIT),
            message_timeout: secs(positive(MESSAGE_TIMEOUT_SECS).unwrap_or(30)),
            timeouts_enabled: flag(ENABLE_MESSAGE_TIMEOUTS).unwrap_or(true),
            tick: positive(TICK_FREQ_SECS).map(secs),
            debug: flag(DEBUG).unwrap_or(false),
            load_aware: !flag(DISABLE_LOADAWARE).unwrap_or(false),
            max_retries: number(MAX_RETRIES).unwrap_or(DEFAULT_MAX_RETRIES),
            key_groups: positive(KEY_GROUPS).unwrap_or(1024),
            flush_interval: Duration::from_micros(
                number(FLUSH_INTERVAL_MICROS).unwrap_or(500).into(),
            ),
            executor_hang: Some(secs(number(EXECUTOR_HANG_SECS).unwrap_or(300)))
                .filter(|limit| !limit.is_zero()),
            worker_memory_limit_mb: positive(WORKER_MEMORY_LIMIT_MB),
            checkpoint_interval: Duration::from_millis(
                positive(CHECKPOINT_INTERVAL_MS).unwrap_or(1000).into(),
            ),
            combine: flag(COMBINE).unwrap_or(true),
            chaining: flag(CHAINING).unwrap_or(true),
            checkpoint_timeout: secs(positive(CHECKPOINT_TIMEOUT_SECS).unwrap_or(30)),
            max_failing: secs(positive(MAX_FAILING_SECS).unwrap_or(120)),
            dead_letters_limit_mb: positive(DEAD_LETTERS_LIMIT_MB).unwrap_or(128),
            max_uncommitted: secs(positive(MAX_UNCOMMITTED_SECS).unwrap_or(300)),
            worker_state_limit_mb: positive(WORKER_STATE_LIMIT_MB).unwrap_or(
                positive(WORKER_MEMORY_LIMIT_MB).unwrap_or(DEFAULT_WORKER_MEMORY_LIMIT_MB) / 4,
            ),
        }
    }
}
