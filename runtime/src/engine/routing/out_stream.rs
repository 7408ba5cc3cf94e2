//! One stream of a sending executor: the route to each subscriber, and its counters.

use std::sync::Arc;

use smallvec::SmallVec;
use storm_topology::dead_letter::Kind;
use storm_topology::layout::TaskId;
use storm_topology::metrics::OutputStats;
use storm_topology::spec::{ERRORS_STREAM, LATE_STREAM};
use storm_topology::spec::{EventTime, Grouping};

use super::combiner::Combiner;
use super::route::{Route, Subscription, Target};
use crate::engine::chaining::next_in_chain;
use crate::engine::executor::ExecutorInit;
use crate::engine::plan::{ExecutorId, Stream};
use crate::state::key::Keys;
use crate::window::Late;
use crate::{Error, Result, ValueRef};

pub(crate) struct OutStream {
    pub(super) stream: Arc<Stream>,
    /// The stream's id and its number of fields, where an emit finds them without a pointer to follow.
    pub(super) id: u32,
    pub(super) arity: usize,
    pub(super) routes: SmallVec<[(Route, Option<Box<Combiner>>); 1]>,
    /// Each time field that is read here and that it has: its number, and its position.
    pub(super) times_at: Box<[(usize, usize)]>,
    /// Whether the stream's subscribers are direct. Validation refuses a mix.
    pub(super) direct: bool,
    /// The kind of refused records that the stream carries, if it does.
    pub(super) refusals: Option<Kind>,
    /// Whether the stream's next emit is to be shown to anyone.
    pub(super) watched: bool,
    pub stats: OutputStats,
}

impl OutStream {
    /// `receivers` are the executors to which the sender has channels, in order.
    pub(super) fn new(
        init: &ExecutorInit,
        receivers: &[ExecutorId],
        stream: &Arc<Stream>,
        watched: bool,
    ) -> Self {
        let ExecutorInit { shared, me, .. } = init;
        let plan = &shared.plan;
        let target = |task: TaskId| {
            let executor = plan.executor_of(task)?;
            let channel = receivers.binary_search(&executor).ok()? as u16;
            Some((Target { task: task.0 as u16, channel }, plan.is_local(executor)))
        };
        let time_fields = plan.component_of(*me).spec.event_time.iter().flat_map(EventTime::fields);
        let partner = next_in_chain(plan, &init.code.chainable, *me);
        let mut routes = SmallVec::<[_; 1]>::new();
        // A host chooses the tasks of hosted subscribers itself, but rejects come from the engine.
        let is_hosted = plan.component_of(*me).spec.is_hosted() && stream.name != ERRORS_STREAM;
        for bolt in plan.components.iter().filter(|bolt| !(is_hosted && bolt.spec.is_hosted())) {
            let inputs = bolt.spec.inputs.iter().zip(&bolt.inputs);
            for (input, _) in inputs.filter(|(_, id)| **id == stream.id) {
                let tasks = partner.map_or(bolt.tasks, |it| plan.executors[it.index()].tasks);
                let targets: Vec<_> = tasks.iter().filter_map(target).collect();
                let owners = match input.grouping {
                    Grouping::Fields(_) => targets.len(),
                    Grouping::Global => 1,
                    Grouping::Direct | Grouping::Custom => 0,
                    _ => usize::from(targets.len() == 1),
                };
                let make = init.code.combiners.get(&bolt.spec.id);
                // Folding spares a hop, which a chain does not have.
                let folds = owners > 0 && bolt.settings.combine && partner.is_none();
                let combiner = make.filter(|_| folds).map(|make| {
                    let owners = targets[..owners].iter().map(|(target, _)| *target).collect();
                    Box::new(Combiner::new(Keys::new(plan, bolt), make(), owners, plan.key_groups))
                });
                let route = Route::new(Subscription {
                    grouping: &input.grouping,
                    custom: init.code.custom_grouping(&bolt.spec.id, input),
                    fields: &stream.fields,
                    targets,
                    key_groups: plan.key_groups,
                    hashes_as_java: bolt.spec.is_hosted(),
                    load_aware: plan.settings.load_aware,
                    seed: shared.tuning.seed_for(*me),
                });
                routes.push((route, combiner));
            }
        }
        let position = |(number, name): (usize, &String)| {
            Some((number, stream.fields.iter().position(|field| field == name)?))
        };
        let stats = OutputStats { stream: stream.name.clone(), ..OutputStats::default() };
        Self {
            stream: stream.clone(),
            id: stream.id,
            arity: stream.fields.len(),
            direct: routes.iter().any(|(route, _)| route.is_direct()),
            times_at: time_fields.enumerate().filter_map(position).collect(),
            routes,
            refusals: match &*stream.name {
                ERRORS_STREAM => Some(Kind::Rejected),
                LATE_STREAM if stream.fields == Late::FIELDS => Some(Kind::Late),
                _ => None,
            },
            watched,
            stats,
        }
    }

    #[cold]
    pub(super) fn wrong_count(&self, values: &[ValueRef<'_>]) -> Error {
        let Stream { name, fields, .. } = &*self.stream;
        let count = values.len();
        Error::fatal(format_args!(
            "emitted {count} values on stream {name:?}, whose fields are {fields:?}"
        ))
    }

    pub(super) fn check_direct(
        &self,
        direct: Option<TaskId>,
        chosen: &mut Vec<Target>,
    ) -> Result<()> {
        let problem = match direct {
            _ if self.routes.is_empty() => return Ok(()),
            None => "named no task, though its subscribers use a direct grouping".to_string(),
            Some(_) if !self.direct => {
                "named a task, though its subscribers do not use a direct grouping".to_string()
            }
            Some(task) if chosen.is_empty() => {
                format!("named task {task}, which does not subscribe to it")
            }
            Some(_) => return Ok(()),
        };
        chosen.clear();
        Err(Error::fatal(format_args!("an emit on stream {:?} {problem}", self.stream.name)))
    }
}
