//! Internal to storm-node: Nimbus's decisions, as pure functions of state and time.
//!
//! [`ClusterState`] is what Raft replicates, and only a [`Command`] changes it. On the leader,
//! [`Nimbus`] turns heartbeats and the passing of time into commands. Every node derives from the
//! state what it should run, and folds its workers' reports into a [`stats::StatsStore`].
//!
//! Nothing here reads a clock, a random source or a socket.

mod apply;
mod checkpoint_state;
mod command;
mod disk_full;
pub mod doctor;
mod executor_assignment;
mod explain;
mod history;
pub mod limits;
mod locality;
mod nimbus;
mod plan;
pub mod simulation;
mod slots;
mod state;
pub mod stats;
mod stored;
mod topology;
mod trident;

pub use checkpoint_state::{Checkpoint, CheckpointState, Reference, Saved, Stage, Update, Updated};
pub use command::{
    Action, Asker, Assign, Cause, Command, Commit, Deploy, LevelChange, Rebalance, Refusal, Reply,
};
pub use history::{Deployment, HISTORY_LEVEL, History, Origin, Version};
pub use locality::{LocalState, Locality};
pub use nimbus::{
    HEARTBEAT_INTERVAL, Heartbeat, NODE_TIMEOUT, Nimbus, Now, Progress, ProgressKey, TICK_INTERVAL,
};
pub use plan::plan;
pub use state::{ClusterState, Event, Jdk, LivenessSummary, Node, NodeInfo};
pub use stored::{DecodeError, FORMAT};
pub use topology::{
    BlobId, DRAIN_DEADLINE, Definition, Labels, LogLevel, Slot, Status, Timer, Topology,
    WorkerPlacement,
};
pub use trident::{TridentHolder, TridentState};

#[cfg(test)]
mod tests;
