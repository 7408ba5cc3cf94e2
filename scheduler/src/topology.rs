//! A submitted topology: what placement needs of it, its status, and where its workers are.
//!
//! Its spec is in its bundle.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use storm_topology::assignment::NodeId;
use storm_topology::config::{Config, Settings};
use storm_topology::ids::{Epoch, Generation, HandoverId, Revision, TimerId};
use storm_topology::layout::{ComponentLayout, Layout, MAX_TASKS, TaskId, TaskRange};
use storm_topology::spec::{Role, TopologySpec};
use storm_topology::state::Mode;

use crate::checkpoint_state::{CheckpointState, Stage, Update, Updated};
use crate::command::{Asker, Cause, Rebalance};
use crate::executor_assignment::Pools;

/// How long a killed topology's name stays taken while a live node still runs one of its workers.
/// It outlasts the time that a supervisor gives a worker to drain.
pub const DRAIN_DEADLINE: Duration = Duration::from_secs(45);

pub type Labels = BTreeMap<String, String>;

/// The SHA-256 of a blob. Its text form is 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlobId(pub [u8; 32]);

impl fmt::Display for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl fmt::Debug for BlobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for BlobId {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// What is submitted. A rebalance changes `workers`, the layout, and with it `spouts`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Definition {
    pub name: String,
    pub owner: String,
    pub bundle: BlobId,
    /// The config to lay over the spec in the bundle, as a JSON object, or empty if there is none.
    pub overrides: String,
    /// The only platform on which the topology's program runs. A YAML topology has `None`.
    pub platform: Option<String>,
    /// The oldest Java that runs the topology, if it has Java components.
    pub java: Option<u32>,
    /// How many workers the topology asks for.
    pub workers: u32,
    pub message_timeout_secs: u32,
    pub layout: Layout,
    /// The first task of each spout.
    pub spouts: Vec<TaskId>,
    /// Each distinct `placement`, with the indexes in the layout of the components that have it.
    pub placements: Vec<(Labels, Vec<u32>)>,
    /// The first number of tasks of each component in the layout, and the most that it may have.
    pub task_bounds: Vec<(u32, u32)>,
    pub mode: Mode,
}

impl Definition {
    /// Describes a valid spec, with its final name and config.
    pub fn new(spec: &TopologySpec, bundle: BlobId) -> Self {
        let settings = Settings::read(&spec.config);
        let layout = Layout::new(spec);
        let mut placements = BTreeMap::<Labels, Vec<u32>>::new();
        let mut task_bounds = Vec::new();
        for (index, component) in (0..).zip(&layout.components) {
            let first = component.tasks.count();
            let most = spec.component(&component.id).map_or(first, |declared| {
                let settings = Settings::read(&spec.config_of(declared));
                // Java's state and fields groupings go by task, and not by key group.
                let is_fixed = declared.tasks.or(settings.tasks).is_some() || spec.has_java();
                if is_fixed { first } else { settings.max_task_parallelism.unwrap_or(MAX_TASKS) }
            });
            task_bounds.push((first, most.min(MAX_TASKS)));
            let labels = spec.component(&component.id).map(|declared| &declared.placement);
            if let Some(labels) = labels.filter(|labels| !labels.is_empty()) {
                placements.entry(labels.clone()).or_default().push(index);
            }
        }
        let spouts = spec.components.iter().filter(|component| component.role == Role::Spout);
        Self {
            spouts: spouts.filter_map(|it| Some(layout.component(&it.id)?.tasks.first)).collect(),
            name: spec.name.clone(),
            owner: String::new(),
            bundle,
            overrides: String::new(),
            platform: None,
            java: None,
            workers: settings.workers,
            message_timeout_secs: settings.message_timeout.as_secs().try_into().unwrap_or(u32::MAX),
            layout,
            placements: placements.into_iter().collect(),
            task_bounds,
            mode: Mode::of(spec),
        }
    }

    pub fn is_spout(&self, component: &ComponentLayout) -> bool {
        self.spouts.contains(&component.tasks.first)
    }

    /// The config that `overrides` holds.
    pub fn config(&self) -> Config {
        serde_json::from_str(&self.overrides).unwrap_or_default()
    }

    /// The definition as it will be once `change` has taken effect.
    pub fn rebalanced(&self, change: &Rebalance) -> Self {
        let mut changed = self.clone();
        changed.workers = change.workers.unwrap_or(self.workers);
        changed.spouts.clear();
        let mut next = 1;
        let mut old_next = 1;
        for (component, &(first, most)) in
            changed.layout.components.iter_mut().zip(&self.task_bounds)
        {
            let is_spout = self.is_spout(component);
            let mut tasks = component.tasks.count();
            // A gap in the numbering stays.
            next += component.tasks.first.0 - old_next;
            old_next = component.tasks.last.0 + 1;
            if let Some(&count) = change.executors.get(&component.id) {
                component.executor_count = count;
                tasks = count.min(most).max(first);
            }
            component.tasks = TaskRange { first: TaskId(next), last: TaskId(next + tasks - 1) };
            changed.spouts.extend(is_spout.then_some(TaskId(next)));
            next += tasks;
        }
        changed
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Topology {
    /// The id has the form `<name>-<counter>-<Unix seconds>`.
    pub id: String,
    pub submitted_ms: u64,
    pub definition: Definition,
    pub status: Status,
    pub log_levels: BTreeMap<String, LogLevel>,
    /// The revision at which its status or placements last changed. A plan made before that is
    /// refused.
    pub revision: Revision,
    pub generation: Generation,
    /// The placement of each worker. The list is empty until Nimbus first plans the topology.
    pub workers: Vec<WorkerPlacement>,
    /// Whether the workers of the generation before this one finish their tuples as they stop.
    pub drains_predecessors: bool,
    pub checkpoints: CheckpointState,
    pub update: Option<Arc<Update>>,
    pub updated: Option<Updated>,
}

impl Topology {
    /// The executors of each worker, in the order of `workers`.
    pub fn executors(&self) -> Vec<Vec<TaskRange>> {
        Pools::new(&self.definition).assign_executors(self.workers.iter().map(|worker| worker.pool))
    }

    /// The index, slot and epoch of each worker that has a place.
    pub fn placed(&self) -> impl Iterator<Item = (u32, Slot, Epoch)> + '_ {
        (0..)
            .zip(&self.workers)
            .filter_map(|(index, worker)| Some((index, worker.slot?, worker.epoch)))
    }

    /// Whether a worker still has its place.
    pub fn has_worker(&self, asker: &Asker) -> bool {
        self.generation == asker.generation && self.placed().any(|(.., epoch)| epoch == asker.epoch)
    }

    pub fn stage(&self) -> Option<&Stage> {
        self.update.as_ref().map(|update| &update.stage)
    }

    /// The handover that the workers are to complete, by committing a checkpoint once their tuples
    /// have settled.
    pub fn handover(&self) -> Option<HandoverId> {
        match self.status {
            Status::Rebalancing { handover, .. } => {
                handover.map(|deadline| HandoverId(deadline.id.0))
            }
            _ => None,
        }
    }

    pub(crate) fn awaits_handover(&self) -> bool {
        self.handover().is_some_and(|id| id != self.checkpoints.handed_over)
    }

    /// Whether an update would lose output were it to go on without its handover.
    pub(crate) fn must_hand_over(&self) -> bool {
        let needs = self.update.as_ref().is_some_and(|update| update.needs_handover);
        needs && self.awaits_handover() && self.checkpoints.latest.is_some()
    }

    /// The definition that a paused topology will have once the pause is over, and the cause of the
    /// pause.
    pub(crate) fn after_pause(&self) -> Option<(Definition, Cause)> {
        let Status::Rebalancing { change, cause, .. } = &self.status else { return None };
        let other = self.update.as_ref().map(|update| update.other.clone());
        Some((other.unwrap_or_else(|| self.definition.rebalanced(change)), *cause))
    }

    /// The timers that end with [`Action::Elapsed`](crate::Action::Elapsed).
    pub(crate) fn timers(&self) -> impl Iterator<Item = &Timer> {
        let levels = self.log_levels.values().filter_map(|level| level.timeout.as_ref());
        let is_paused = matches!(self.status, Status::Rebalancing { .. });
        self.status.timer().filter(|_| !is_paused).into_iter().chain(levels)
    }

    /// The timers of a pause and of an update.
    pub(crate) fn deadlines(&self) -> impl Iterator<Item = &Timer> {
        let pause = match &self.status {
            Status::Rebalancing { wait, handover, .. } => [Some(wait), handover.as_ref()],
            _ => [None; 2],
        };
        pause.into_iter().flatten().chain(self.update.as_ref().map(|update| &update.deadline))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Status {
    Active,
    Inactive,
    /// Spouts are stopped until the wait and the handover are over. Then the change, or else the
    /// update, takes effect.
    Rebalancing {
        wait: Timer,
        change: Rebalance,
        was_active: bool,
        /// The deadline of the handover, if the topology has checkpoints. The handover takes its id
        /// from this timer.
        handover: Option<Timer>,
        cause: Cause,
    },
    /// Spouts are stopped, and tuples in flight have the wait in which to complete.
    Killed(Timer),
    /// The kill's wait is over: workers finish their queues, run their close hooks and exit.
    Draining(Timer),
    /// It was restored as inactive, and gets no worker until it is activated.
    Suspended,
    /// Its input is used up and its output is committed. It has no worker, unless it is activated or
    /// updated again.
    Finished {
        dead_letters: u64,
    },
}

impl Status {
    /// Storm's name for the status.
    pub fn name(&self) -> &'static str {
        match self {
            Status::Active => "ACTIVE",
            Status::Inactive | Status::Suspended => "INACTIVE",
            Status::Finished { .. } => "FINISHED",
            Status::Rebalancing { .. } => "REBALANCING",
            Status::Killed(_) | Status::Draining(_) => "KILLED",
        }
    }

    pub fn is_killed(&self) -> bool {
        matches!(self, Status::Killed(_) | Status::Draining(_))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self, Status::Finished { .. })
    }

    /// Whether the topology is meant to have no worker.
    pub fn is_dormant(&self) -> bool {
        matches!(self, Status::Suspended | Status::Finished { .. })
    }

    pub fn timer(&self) -> Option<&Timer> {
        match self {
            Status::Active | Status::Inactive | Status::Suspended | Status::Finished { .. } => None,
            Status::Rebalancing { wait, .. } | Status::Killed(wait) | Status::Draining(wait) => {
                Some(wait)
            }
        }
    }
}

/// A wait. The leader times it on its own clock, and says when it is over.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timer {
    pub id: TimerId,
    pub started_ms: u64,
    pub secs: u32,
}

impl Timer {
    pub fn ends_ms(&self) -> u64 {
        self.started_ms.saturating_add(u64::from(self.secs) * 1000)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogLevel {
    /// The level's name, in capitals.
    pub level: String,
    pub timeout: Option<Timer>,
}

impl LogLevel {
    /// Storm's levels.
    pub const NAMES: [&str; 8] = ["ALL", "TRACE", "DEBUG", "INFO", "WARN", "ERROR", "FATAL", "OFF"];
}

/// Where one worker of a topology may run, and where it does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WorkerPlacement {
    /// The pool is 0 if any node will do, and otherwise one more than an index into
    /// [`Definition::placements`].
    pub pool: u16,
    pub slot: Option<Slot>,
    /// No two placements in a cluster share an epoch.
    pub epoch: Epoch,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub node: NodeId,
    pub port: u16,
}
