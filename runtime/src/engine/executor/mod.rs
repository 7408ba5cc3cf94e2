//! What spout and bolt executors share: the step that drivers call, and the way through a rollback.
//!
//! An executor never sleeps by itself, `emit` aside. A thread calls [`Executor::step`] and sleeps
//! as told. The test harness and the simulator step many on one thread, under a clock that they move.

mod accounting;
pub(crate) mod bolt;
mod instance;
pub(crate) mod spout;
pub(crate) mod stepped;
pub(crate) mod thread;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use storm_topology::metrics::ExecutorState;
use storm_topology::spec::Input;

use crate::engine::EmitRecorder;
use crate::engine::checkpoint_shared::Resume;
use crate::engine::clock::Deadline;
use crate::engine::plan::ExecutorId;
use crate::engine::routing::combiner::Partials;
use crate::engine::routing::outbox::Outbox;
use crate::engine::transport::inbox::Interest;
use crate::engine::worker_shared::WorkerShared;
use crate::{Context, CustomGrouping, Keeps};

/// How often timeouts are checked, and counters published.
pub(crate) const SWEEP: Duration = Duration::from_millis(200);

pub(crate) trait Executor {
    /// Serves what has arrived, then works for at most one batch or one coarse tick.
    fn step(&mut self) -> Step;

    /// Runs the close hooks, and publishes the final counters.
    fn close(&mut self);
}

pub(crate) enum Step {
    Busy,
    Wait { state: ExecutorState, interest: Interest, deadline: Deadline },
}

impl Step {
    /// The step of an executor that waits for its worker's next attempt.
    pub fn parked() -> Self {
        let interest = Interest { control: true, ..Interest::default() };
        Step::Wait { state: ExecutorState::Checkpoint, interest, deadline: Deadline::default() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum RunState {
    /// The executor has dropped its work, and waits for the state of its worker's next attempt.
    Parked,
    Running,
    /// A spout's executor has passed on the end of its input. Another emit takes that back.
    Ended,
}

/// An executor that goes back to a checkpoint when its worker does.
trait Recoverable {
    fn outbox(&self) -> &Outbox;

    fn run_state(&mut self) -> &mut RunState;

    /// Forgets all that belongs to the attempt that has ended.
    fn drop_work(&mut self);

    fn restore(&mut self, resume: Resume, now: Duration);

    /// Parks or resumes, as the worker has. Returns whether the executor may work.
    fn follow_attempt(&mut self, now: Duration) -> bool {
        let me = self.outbox().me;
        if *self.run_state() != RunState::Parked && self.outbox().shared.checkpoints.is_suspended()
        {
            self.drop_work();
            *self.run_state() = RunState::Parked;
            self.outbox().shared.checkpoints.park(me);
        }
        if *self.run_state() == RunState::Parked
            && let Some(resume) = self.outbox().shared.checkpoints.take_resume(me)
        {
            *self.run_state() = RunState::Running;
            self.restore(resume, now);
        }
        *self.run_state() != RunState::Parked
    }
}

/// What an executor is made from, on its own thread, so that components need not be `Send`.
pub(crate) struct ExecutorInit {
    pub shared: Arc<WorkerShared>,
    pub me: ExecutorId,
    pub code: Arc<ComponentFactories>,
    pub tap: Option<EmitRecorder>,
}

type MakeExecutor = Box<dyn Fn(&ExecutorInit) -> Box<dyn Executor> + Send + Sync>;
pub(crate) type Factory<T> = Arc<dyn Fn() -> T + Send + Sync>;

/// The code behind a topology's names.
#[derive(Default)]
pub(crate) struct ComponentFactories {
    pub components: BTreeMap<String, MakeExecutor>,
    /// By bolt, source and stream.
    pub groupings: BTreeMap<[String; 3], Factory<Box<dyn CustomGrouping>>>,
    pub keeps: BTreeMap<String, Keeps>,
    pub combiners: BTreeMap<String, Factory<Box<dyn Partials>>>,
    /// The components that have said that they never block.
    pub chainable: BTreeSet<String>,
    /// What the bolts that have said so make of the order of their inputs.
    pub arrival_orders: BTreeMap<String, super::arrival_order::ArrivalOrder>,
}

impl ComponentFactories {
    pub fn custom_grouping(&self, bolt: &str, input: &Input) -> Option<Box<dyn CustomGrouping>> {
        self.groupings.get(&Self::grouping_key(bolt, input)).map(|make| make())
    }

    pub fn grouping_key(bolt: &str, input: &Input) -> [String; 3] {
        [bolt, &input.component, &input.stream].map(String::from)
    }
}

impl ExecutorInit {
    pub fn executor(&self) -> Box<dyn Executor> {
        self.shared.handle(self.me).inbox.claim();
        self.code.components[&self.shared.plan.component_of(self.me).spec.id](self)
    }

    /// What the code of the executor's component keeps in checkpoints.
    pub fn keeps(&self) -> Option<&Keeps> {
        self.code.keeps.get(&self.shared.plan.component_of(self.me).spec.id)
    }

    pub fn contexts(&self) -> impl Iterator<Item = Context> {
        self.shared.arrival_orders.get_or_init(|| self.code.arrival_orders.clone());
        let tasks = self.shared.plan.executors[self.me.index()].tasks;
        tasks.iter().map(|task| Context::new(self.shared.clone(), self.me, task))
    }
}
