//! Internal to storm-node: Nimbus's decisions, as pure functions of state and time.
//!
//! [`ClusterState`] is what Raft replicates, and only a [`Command`] changes it. On the leader,
//! [`Nimbus`] turns heartbeats and the passing of time into commands. Every node derives from the
//! state what it should run, and folds its workers' reports into a [`stats::StatsStore`].
//!
//! Nothing here reads a clock, a random source or a socket.

mod apply;
mod command;
mod deal;
pub mod doctor;
mod encoding;
mod explain;
mod keeping;
pub mod limits;
mod nimbus;
mod plan;
mod room;
pub mod simulation;
mod slots;
mod state;
pub mod stats;
mod topology;

pub use command::{
    Action, Asker, Assign, Cause, Command, Commit, LevelChange, Rebalance, Refusal, Reply,
};
pub use encoding::{DecodeError, FORMAT};
pub use keeping::{Checkpoint, Keeping, Reference, Saved, Stage, Update, Updated};
pub use nimbus::{
    HEARTBEAT_INTERVAL, Heartbeat, NODE_TIMEOUT, Nimbus, Now, Progress, TICK_INTERVAL,
};
pub use plan::plan;
pub use state::{ClusterState, Event, Node, NodeInfo, Pulse};
pub use topology::{
    BlobId, DRAIN_DEADLINE, Definition, Labels, LogLevel, Seat, Slot, Status, Timer, Topology,
};

#[cfg(test)]
mod tests;
