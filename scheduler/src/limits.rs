//! The bounds of the replicated state. Together they keep each record and each command within
//! [`MAX_RECORD_BYTES`].

pub use storm_topology::config::MAX_WORKERS;

/// sled writes a value much past 64 KB to a file that it never syncs.
pub const MAX_RECORD_BYTES: usize = 60_000;

/// Users cannot grow the state past this. A snapshot must fit one message of 64 MiB, and a node
/// takes some 25 times the state's size in memory if its records are the largest.
pub const MAX_STATE_BYTES: usize = 16 << 20;

pub const MAX_NODES: usize = 2000;
pub const MAX_SLOTS_PER_NODE: usize = 1024;
/// The most that a node's address, labels, platform and ports take, encoded.
pub const MAX_NODE_BYTES: usize = 16_000;
/// How many removed nodes are remembered, so as to refuse them.
pub const REMOVED_NODES_KEPT: usize = 2000;

pub const MAX_TOPOLOGIES: usize = 2000;
/// The most that a topology's component ids, placement rules and config overrides take, encoded.
pub const MAX_DEFINITION_BYTES: usize = 56_000;

/// How many loggers of one topology may have a level set.
pub const MAX_LOGGERS: usize = 64;
pub const MAX_LOGGER_BYTES: usize = 256;
/// The longest wait of a kill or a rebalance, and the longest timeout of a log level: a year.
pub const MAX_WAIT_SECS: u32 = 365 * 86_400;

/// How long the last checkpoint of a killed topology is kept, if its spouts can replace it.
pub const SAVED_SECS: u32 = 24 * 3600;

/// How many replaced versions of a topology are kept, each with its bundle and its last checkpoint.
pub const VERSIONS_KEPT: usize = 5;

/// The most that all Trident spouts keep together. A node encodes its whole state for each batch of
/// Raft entries, so this stays near what the events may take.
pub const MAX_TRIDENT_BYTES: usize = 2 << 20;

/// How many events the whole cluster keeps.
pub const EVENTS_KEPT: usize = 1000;
pub const MAX_EVENT_BYTES: usize = 1000;
/// How many users' requests are remembered, so that a retry is not applied twice.
pub const REQUESTS_KEPT: usize = 256;
/// How many workers one liveness summary can name as not running.
pub const MAX_ABSENT_WORKERS: usize = 2000;
