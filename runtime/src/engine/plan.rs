//! A topology with its names resolved to indexes. Every worker derives the same numbers.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use storm_topology::assignment::Assignment;
use storm_topology::config::{self, Config, Settings};
use storm_topology::cycles::Cycles;
use storm_topology::dead_letter::Request;
use storm_topology::layout::{Layout, TaskId, TaskRange};
use storm_topology::spec::{ComponentSpec, Guarantee, InputOrder, Role, TopologySpec};
use storm_topology::state::{Mode, Shape};

use crate::dead_letters::Destination;
use crate::engine::failure::policy::Recovery;
use crate::engine::time::Timing;
use crate::engine::transport::batch::Batch;

/// Added to a stream's id, it marks a run of partial results in place of the stream's tuples.
pub(crate) const PARTIALS: u32 = 1 << 31;
/// Added to a stream's id, it marks a run of tuples whose values only a host can read.
pub(crate) const OPAQUE: u32 = 1 << 30;

/// An executor's place in the order of tasks.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Default,
)]
pub(crate) struct ExecutorId(pub u16);

impl ExecutorId {
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Where a topology runs, as its components may ask.
#[derive(Debug, Clone, Default)]
pub(crate) struct Site {
    pub topology_id: String,
    /// The port of this worker's slot, or zero in a local run.
    pub port: u16,
    pub resources_dir: PathBuf,
    pub scratch_dir: PathBuf,
    /// Whether this process is the whole topology, with no cluster.
    pub local: bool,
    /// Whether a later run may go on from this one's checkpoints.
    pub resumable: bool,
    pub dead_letters: Destination,
}

/// One worker's fixed view of its topology: the components, streams and executors, and which worker
/// runs each.
pub(crate) struct Plan {
    pub site: Site,
    pub name: String,
    pub config: Config,
    pub settings: Settings,
    pub guarantee: Guarantee,
    pub mode: Mode,
    pub recovery: Recovery,
    /// Whether every spout's input is taken to end, so that no record fails alone for want of others.
    pub input_ends: bool,
    pub dead_letter_request: Option<Request>,
    pub shape: Shape,
    pub cycles: Cycles,
    pub key_groups: u32,
    /// The components, in the order of their tasks.
    pub components: Vec<Component>,
    pub streams: Vec<Arc<Stream>>,
    /// The fields of a partial result.
    partials: Arc<Stream>,
    /// The one field of an opaque tuple.
    opaque: Arc<Stream>,
    pub executors: Vec<Executor>,
    /// This process's index among the workers.
    pub worker: usize,
    pub worker_count: usize,
}

pub(crate) struct Component {
    pub spec: ComponentSpec,
    pub config: Config,
    pub settings: Settings,
    pub tasks: TaskRange,
    /// The stream of each of the spec's inputs.
    pub inputs: Vec<u32>,
    /// Every executor that sends to it.
    pub senders: BTreeSet<ExecutorId>,
    pub timing: Timing,
}

#[derive(Debug, derive_more::Display)]
#[display("stream {name:?} of {component:?}")]
pub(crate) struct Stream {
    pub id: u32,
    pub component: String,
    pub name: String,
    pub fields: Vec<String>,
}

pub(crate) struct Executor {
    pub component: usize,
    pub tasks: TaskRange,
    pub worker: usize,
}

impl Plan {
    /// `placed` is the assignment and this worker's index in it. Without one, all runs here.
    pub fn new(
        site: Site,
        spec: &TopologySpec,
        layout: &Layout,
        placed: Option<(&Assignment, usize)>,
    ) -> Result<Self, String> {
        let mut spec = spec.clone();
        spec.config.insert(config::NAME.into(), spec.name.clone().into());
        if spec.guarantee != Guarantee::AtLeastOnce {
            spec.config.insert(config::ACKER_EXECUTORS.into(), 0.into());
        }
        let recovery = Recovery {
            guarantee: spec.guarantee,
            has_barriers: Mode::of(&spec).rolls_back(),
            keeps_order: spec.components.iter().any(|it| it.overwrites.is_some()),
        };
        // Nothing is known of a program's own spout, but a local run is usually meant to end.
        let ends = |spout: &ComponentSpec| {
            spout.order != InputOrder::Unknown || (site.local && spout.builtin.is_none())
        };
        let mut plan = Self {
            recovery,
            input_ends: spec.components.iter().filter(|it| it.role == Role::Spout).all(ends),
            dead_letter_request: Request::of(&spec.config),
            site,
            name: spec.name.clone(),
            settings: spec.settings(),
            config: spec.config.clone(),
            guarantee: spec.guarantee,
            mode: Mode::of(&spec),
            shape: Shape { key_groups: layout.key_groups, ..Shape::of(&spec) },
            cycles: Cycles::of(&spec),
            partials: Arc::new(Stream {
                id: PARTIALS,
                component: String::new(),
                name: String::new(),
                fields: ["key", "group", "tuples", "partial"].map(String::from).into(),
            }),
            opaque: Arc::new(Stream {
                id: OPAQUE,
                component: String::new(),
                name: String::new(),
                fields: vec!["tuple".into()],
            }),
            key_groups: layout.key_groups.max(1),
            components: Vec::new(),
            streams: Vec::new(),
            executors: Vec::new(),
            worker: placed.map_or(0, |(_, worker)| worker),
            worker_count: placed.map_or(1, |(assignment, _)| assignment.workers.len()),
        };
        let workers =
            placed.iter().flat_map(|(assignment, _)| assignment.workers.iter().enumerate());
        let worker_of: std::collections::BTreeMap<_, _> = workers
            .flat_map(|(index, worker)| worker.executors.iter().map(move |tasks| (*tasks, index)))
            .collect();
        for (index, numbered) in layout.components.iter().enumerate() {
            let component = (spec.component(&numbered.id))
                .ok_or_else(|| format!("the topology has no component {:?}", numbered.id))?;
            for tasks in numbered.executors() {
                let worker = (placed.map_or(Some(0), |_| worker_of.get(&tasks).copied()))
                    .ok_or_else(|| format!("executor {tasks} is assigned to no worker"))?;
                plan.executors.push(Executor { component: index, tasks, worker });
            }
            for name in component.streams() {
                plan.streams.push(Arc::new(Stream {
                    id: plan.streams.len() as u32,
                    component: component.id.clone(),
                    name: name.into(),
                    fields: component.fields(name).unwrap_or_default(),
                }));
            }
            let mut config = spec.config_of(component);
            if let Some(retries) = retries_of_spouts(&spec, component) {
                config.insert(config::MAX_RETRIES.into(), retries.into());
            }
            plan.components.push(Component {
                spec: component.clone(),
                settings: spec.settings_in(&config),
                config,
                tasks: numbered.tasks,
                inputs: Vec::new(),
                senders: BTreeSet::new(),
                timing: Timing::default(),
            });
        }
        for index in 0..plan.components.len() {
            for input in plan.components[index].spec.inputs.clone() {
                let stream = (plan.streams_of(&input.component))
                    .find(|stream| stream.name == input.stream)
                    .ok_or_else(|| {
                        format!("{:?} has no stream {:?}", input.component, input.stream)
                    })?
                    .id;
                let senders: Vec<_> = (plan.executor_ids())
                    .filter(|id| plan.component_of(*id).spec.id == input.component)
                    .collect();
                plan.components[index].inputs.push(stream);
                plan.components[index].senders.extend(senders);
            }
            // A bolt that lives on ticks alone takes its barriers and its end from the spouts.
            let component = &plan.components[index];
            if component.spec.role == Role::Bolt && component.inputs.is_empty() {
                let spouts = plan.executor_ids().filter(|id| plan.is_spout(*id)).collect();
                plan.components[index].senders = spouts;
            }
        }
        let specs: Vec<_> = plan.components.iter().map(|component| &component.spec).collect();
        for (timing, component) in Timing::of_all(&specs).into_iter().zip(&mut plan.components) {
            component.timing = timing;
        }
        Ok(plan)
    }

    /// Whether a rollback brings back what has no tree to replay it.
    pub fn replays(&self) -> bool {
        self.recovery.rollback_replays()
    }

    /// The executors of this worker that take snapshots.
    pub fn checkpointed_executors(&self) -> impl Iterator<Item = ExecutorId> {
        let takes_part =
            |id| self.mode.rolls_back() || self.mode == Mode::Positions && self.is_spout(id);
        self.local_executors().filter(move |id| takes_part(*id))
    }

    /// The component of one of these that none of the others sends to.
    pub fn furthest_upstream(&self, executors: &[ExecutorId]) -> Option<&Component> {
        let mut components = executors.iter().map(|id| self.component_of(*id));
        components.find(|component| !executors.iter().any(|id| component.senders.contains(id)))
    }

    pub fn is_feedback(&self, from: ExecutorId, to: ExecutorId) -> bool {
        self.cycles.is_feedback(&self.component_of(from).spec.id, &self.component_of(to).spec.id)
    }

    pub fn share_a_loop(&self, from: ExecutorId, to: ExecutorId) -> bool {
        self.cycles.share_a_loop(&self.component_of(from).spec.id, &self.component_of(to).spec.id)
    }

    /// What gives the tuples of a run their fields.
    #[inline]
    pub fn stream(&self, id: u32) -> &Arc<Stream> {
        let stand_in = if id & OPAQUE != 0 { &self.opaque } else { &self.partials };
        self.streams.get(id as usize).unwrap_or(stand_in)
    }

    /// Whether the engine runs some components itself, beside any that are hosted.
    pub fn is_mixed(&self) -> bool {
        self.components.iter().any(|component| !component.spec.is_hosted())
    }

    pub fn executor_ids(&self) -> impl Iterator<Item = ExecutorId> + use<> {
        (0..self.executors.len()).map(|index| ExecutorId(index as u16))
    }

    pub fn local_executors(&self) -> impl Iterator<Item = ExecutorId> {
        self.executor_ids().filter(|id| self.is_local(*id))
    }

    pub fn is_local(&self, executor: ExecutorId) -> bool {
        self.executors[executor.index()].worker == self.worker
    }

    pub fn is_spout(&self, executor: ExecutorId) -> bool {
        executor.index() < self.executors.len()
            && self.component_of(executor).spec.role == Role::Spout
    }

    pub fn component_of(&self, executor: ExecutorId) -> &Component {
        &self.components[self.executors[executor.index()].component]
    }

    pub fn executor_of(&self, task: TaskId) -> Option<ExecutorId> {
        let at = self.executors.partition_point(|executor| executor.tasks.last < task);
        self.executors.get(at)?.tasks.contains(task).then_some(ExecutorId(at as u16))
    }

    pub fn streams_of<'a>(&'a self, component: &'a str) -> impl Iterator<Item = &'a Arc<Stream>> {
        self.streams.iter().filter(move |stream| stream.component == component)
    }

    /// Whether a batch from a peer is one that `from` could have made for `to`, so that an
    /// executor may index by it.
    pub fn admits(&self, from: ExecutorId, to: ExecutorId, batch: &Batch) -> bool {
        let sender = &self.executors[from.index()];
        let receiver = &self.executors[to.index()];
        let Component { inputs, spec, .. } = &self.components[receiver.component];
        let mark = if spec.is_hosted() { OPAQUE } else { PARTIALS };
        let mut tuples = 0u64;
        let mut slots = 0u64;
        let mut roots = 0u64;
        let runs_fit = batch.runs.iter().filter(|run| !run.is_marker()).all(|run| {
            let fits = run.tuples > 0
                && inputs.contains(&(run.stream & !mark))
                && sender.tasks.contains(TaskId(run.source.into()))
                && receiver.tasks.contains(TaskId(run.target.into()));
            if fits {
                let arity = self.stream(run.stream).fields.len() as u64;
                tuples += u64::from(run.tuples);
                slots = slots.saturating_add(u64::from(run.tuples) * arity);
                roots += u64::from(run.roots);
            }
            fits
        });
        runs_fit
            && (1..=crate::engine::transport::credit::MAX_BATCH_TUPLES).contains(&batch.tuples)
            && (tuples, slots, roots)
                == (batch.tuples.into(), batch.slots.len() as u64, batch.roots.len() as u64)
            && batch.values_are_sound()
    }
}

/// A bolt with no `topology.max.retries` of its own goes by the greatest that a spout has.
fn retries_of_spouts(spec: &TopologySpec, bolt: &ComponentSpec) -> Option<u64> {
    if bolt.role == Role::Spout || bolt.config.contains_key(config::MAX_RETRIES) {
        return None;
    }
    let spouts = spec.components.iter().filter(|it| it.role == Role::Spout);
    spouts.filter_map(|spout| spout.config.get(config::MAX_RETRIES)?.as_u64()).max()
}

#[cfg(test)]
impl Plan {
    /// Executor 0 is a spout, and executor 1 a bolt that is keyed by the spout's one field.
    pub fn pair() -> Self {
        use storm_topology::spec::{Grouping, Input, Role};
        let [mut spout, mut bolt] =
            [("a", Role::Spout), ("b", Role::Bolt)].map(|(id, role)| ComponentSpec::new(id, role));
        let fields = vec!["key".to_owned()];
        spout.outputs.insert("s".into(), fields.clone());
        bolt.keyed_by = Some(fields.clone());
        let grouping = Grouping::Fields(fields);
        bolt.inputs.push(Input { component: "a".into(), stream: "s".into(), grouping });
        let spec = TopologySpec { components: vec![spout, bolt], ..TopologySpec::default() };
        Self::new(Site::default(), &spec, &Layout::new(&spec), None).unwrap()
    }
}
