//! Format level 1, which release 0.1.0 introduced. A type also names the later levels that keep it.
//!
//! postcard stores no names, so the order and the types below are the format, and never change.

use std::collections::BTreeMap;

use storm_topology::assignment::NodeId;
use storm_topology::ids::{AttemptId, Epoch, Generation, HandoverId, Revision, TimerId, UpdateId};
use storm_topology::layout::{ComponentLayout, Layout, TaskId, TaskRange};
use storm_topology::state::Mode;

use crate::checkpoint_state::RollbackBurst;
use crate::state::Counters;
use crate::*;

super::codec::frozen! {
    level 1;

    enum Action {
        Submit { definition: Definition, active: bool },
        Activate { topology: String },
        Deactivate { topology: String },
        Kill { topology: String, wait_secs: Option<u32> },
        Rebalance { topology: String, wait_secs: Option<u32>, change: Rebalance },
        SetLogLevels { topology: String, levels: BTreeMap<String, Option<LevelChange>> },
        Register { node: NodeId, info: NodeInfo },
        Drain { node: NodeId, draining: bool },
        Remove { node: NodeId },
        Reset,
        Liveness(summary: LivenessSummary),
        NodesDown(nodes: Vec<(NodeId, u64)>),
        NodesUp(nodes: Vec<NodeId>),
        Forget { node: NodeId },
        RaiseFormat(level: u32),
        Assign(assign: Assign),
        Elapsed { topology: String, timer: TimerId },
        HandOver { topology: String, cause: Cause },
        Halt { topology: String, why: Option<String> },
        Advance { topology: String, deadline: TimerId, failure: Option<String> },
        Expire { name: String, timer: TimerId },
        Commit(commit: Commit),
        RollBack { asker: Asker, from: Option<AttemptId>, why: String },
        Resume { definition: Definition, active: bool, manifest: BlobId },
        Update {
            topology: String, after: Option<UpdateId>, definition: Definition, start_secs: u32,
            needs_handover: bool,
        },
        StepBack { topology: String },
    } => later { WriteTrident, DeleteTrident, Deploy, Import, SuspendAll, CommitAll, Finish }
    struct NodeInfo {
        address: String, ports: Vec<u16>, labels: Labels, platform: String, cpus: u32,
        memory_mb: u32, version: String, max_format: u32, started_ms: u64,
    } => later { jdk: Jdk }
    struct Definition {
        name: String, owner: String, bundle: BlobId, overrides: String, platform: Option<String>,
        workers: u32, message_timeout_secs: u32, layout: Layout, spouts: Vec<TaskId>,
        placements: Vec<(Labels, Vec<u32>)>, task_bounds: Vec<(u32, u32)>, mode: Mode,
    } => later { java: Option<u32> }
    enum Status {
        Active,
        Inactive,
        Rebalancing {
            wait: Timer, change: Rebalance, was_active: bool, handover: Option<Timer>, cause: Cause,
        },
        Killed(wait: Timer),
        Draining(deadline: Timer),
    } => later { Suspended, Finished }
    struct Update {
        id: UpdateId, other: Definition, stage: Stage, deadline: Timer,
        fallback: Option<Checkpoint>, needs_handover: bool,
    } => later { origin: Option<Origin> }
}

super::codec::frozen! {
    level 1, 2;

    struct Command { request: Option<u64>, at_ms: u64, action: Action }
    struct Asker { topology: String, generation: Generation, epoch: Epoch }
    struct Commit { asker: Asker, checkpoint: Checkpoint, basis: u64, handover: Option<HandoverId> }
    struct Rebalance { workers: Option<u32>, executors: BTreeMap<String, u32> }
    struct LevelChange { level: String, timeout_secs: u32 }
    struct Assign { topology: String, basis: Revision, cause: Cause, workers: Vec<(u16, Option<Slot>)> }
    enum Cause { Repair, Grow, Rebalance, NoRoom }
    struct Reply { topology_id: Option<String>, minted: Option<u64> }

    struct Counters { format: u32, revision: Revision, submitted: u64 }
    struct Node { id: NodeId, info: NodeInfo, draining: bool, down_since_ms: Option<u64> }
    struct LivenessSummary { at_ms: u64, late: Vec<(NodeId, u32)>, absent: Vec<Epoch> }
    struct Event { at_ms: u64, kind: String, topology: Option<String>, message: String }

    struct Layout { components: Vec<ComponentLayout>, key_groups: u32 }
    struct ComponentLayout { id: String, tasks: TaskRange, executor_count: u32 }
    struct TaskRange { first: TaskId, last: TaskId }
    enum Mode { Off, Positions, Unaligned, Aligned }
    struct Timer { id: TimerId, started_ms: u64, secs: u32 }
    struct LogLevel { level: String, timeout: Option<Timer> }
    struct WorkerPlacement { pool: u16, slot: Option<Slot>, epoch: Epoch }
    struct Slot { node: NodeId, port: u16 }

    struct CheckpointState {
        lineage: String, attempt: AttemptId, latest: Option<Checkpoint>,
        previous: Option<Checkpoint>, commits: u64, handed_over: HandoverId, halted: Option<String>,
        rollbacks: RollbackBurst,
    }
    struct Checkpoint {
        number: u64, manifest: BlobId, attempt: AttemptId, state_bytes: u64, written_bytes: u64,
        took_ms: u64, at_ms: u64,
    }
    struct RollbackBurst { count: u64, last_ms: u64, shared_event: Option<u64> }
    struct Saved { lineage: String, checkpoint: Checkpoint, expiry: Timer }
    enum Stage { Preparing, Switching, OnTrial, Reverting(why: String) }
    struct Updated { id: UpdateId, failure: Option<String> }
}
