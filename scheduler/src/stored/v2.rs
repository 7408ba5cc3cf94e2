//! What format level 2 adds to level 1: Trident's state, the JDKs that nodes have and topologies
//! need, and the histories of topologies.

use std::collections::BTreeMap;

use storm_topology::assignment::NodeId;
use storm_topology::ids::{AttemptId, Epoch, Generation, TimerId, UpdateId};
use storm_topology::layout::{Layout, TaskId};
use storm_topology::state::Mode;
use storm_topology::trident::Change;

use crate::*;

super::codec::frozen! {
    level 2;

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
        WriteTrident { asker: Asker, id: String, sequence: u64, changes: Vec<Change> },
        DeleteTrident { id: String },
        Deploy(deploy: Deploy),
        Import {
            definition: Definition, active: bool, lineage: String, checkpoint: Option<Checkpoint>,
        },
        SuspendAll,
        CommitAll(commits: Vec<Commit>),
        Finish { topology: String, generation: Generation, dead_letters: u64 },
    }
    struct Change { path: String, data: Option<String> }
    struct NodeInfo {
        address: String, ports: Vec<u16>, labels: Labels, platform: String, cpus: u32,
        memory_mb: u32, version: String, max_format: u32, started_ms: u64, jdk: Jdk,
    }
    enum Jdk { Unknown, Missing, Jre, Version(version: u32) }
    struct Definition {
        name: String, owner: String, bundle: BlobId, overrides: String, platform: Option<String>,
        workers: u32, message_timeout_secs: u32, layout: Layout, spouts: Vec<TaskId>,
        placements: Vec<(Labels, Vec<u32>)>, task_bounds: Vec<(u32, u32)>, mode: Mode,
        java: Option<u32>,
    }
    struct Deploy {
        topology: String, after: Option<UpdateId>, definition: Definition, start_secs: u32,
        needs_handover: bool, origin: Option<Origin>,
    }
    enum Status {
        Active,
        Inactive,
        Rebalancing {
            wait: Timer, change: Rebalance, was_active: bool, handover: Option<Timer>, cause: Cause,
        },
        Killed(wait: Timer),
        Draining(deadline: Timer),
        Suspended,
        Finished { dead_letters: u64 },
    }
    struct Update {
        id: UpdateId, other: Definition, stage: Stage, deadline: Timer,
        fallback: Option<Checkpoint>, needs_handover: bool, origin: Option<Origin>,
    }
}

// No command of level 1 makes these records, so they are never written at that level.
super::codec::frozen! {
    level 1, 2;

    struct TridentHolder { topology_id: String, name: String, writes: Vec<(Epoch, u64)> }
    struct Deployment { number: u32, at_ms: u64, origin: Origin }
    enum Origin { Submit, Update, Resume, Savepoint, Rollback(version: u32) }
    struct Version {
        deployment: Deployment, definition: Definition, checkpoint: Option<Checkpoint>,
        replaced_ms: u64,
    }
}
