//! What a task can learn about its topology, and its means to report and be woken.

use std::any::Any;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use storm_topology::layout::TaskId;
use storm_topology::spec::{ComponentSpec, Corrections, Grouping, Guarantee, Input, Role};

use crate::engine::plan::{Component, ExecutorId, Plan};
use crate::engine::watch::monitor::Monitor;
use crate::engine::worker_shared::{ExecutorHandle, WorkerShared};
use crate::{Emitter, Entries, Error, Result};

/// A task's view of its topology. A clone can be kept, and used on any thread.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// #[derive(Default)]
/// struct Cap {
///     limit: i64,
///     capped: Metric,
/// }
///
/// impl Bolt for Cap {
///     fn open(&mut self, context: &Context) -> Result<()> {
///         self.limit = context.config("cap.limit")?.unwrap_or(100);
///         self.capped = context.metric("capped");
///         Ok(())
///     }
///
///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
///         let amount: i64 = input.get(0)?;
///         if amount > self.limit {
///             self.capped.add(1.0);
///         }
///         out.emit((amount.min(self.limit),));
///         Ok(())
///     }
/// }
///
/// let mut cap = BoltHarness::new(Cap::default).config("cap.limit", 10).outputs(["amount"]);
/// cap.execute((25,));
/// assert_eq!(cap.drain(), [(10,)]);
/// ```
#[derive(Clone, derive_more::Debug)]
#[debug("Context {{ task: {:?}, .. }}", _0.id)]
pub struct Context(Arc<Task>);

struct Task {
    shared: Arc<WorkerShared>,
    executor: ExecutorId,
    id: TaskId,
    woken: AtomicBool,
    /// Whether this instance of the task has been replaced.
    retired: Arc<AtomicBool>,
    /// The interval between ticks, or zero for no ticks.
    tick_nanos: AtomicU64,
    restored: Mutex<Entries>,
    /// The values that outlive this instance, one of each type.
    locals: Locals,
}

type Locals = Arc<Mutex<Vec<Arc<dyn Any + Send + Sync>>>>;

impl Task {
    fn handle(&self) -> &ExecutorHandle {
        self.shared.handle(self.executor)
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.woken.swap(true, AcqRel) {
            self.handle().inbox.post(|_| ());
        }
    }
}

impl Context {
    pub(crate) fn new(shared: Arc<WorkerShared>, executor: ExecutorId, id: TaskId) -> Self {
        Self::with_locals(shared, executor, id, Locals::default())
    }

    fn with_locals(
        shared: Arc<WorkerShared>,
        executor: ExecutorId,
        id: TaskId,
        locals: Locals,
    ) -> Self {
        let tick = shared.plan.component_of(executor).settings.tick.unwrap_or_default();
        let tick_nanos = AtomicU64::new(tick.as_nanos() as u64);
        Self(Arc::new(Task {
            shared,
            executor,
            id,
            woken: AtomicBool::new(false),
            retired: Arc::default(),
            tick_nanos,
            restored: Mutex::default(),
            locals,
        }))
    }

    /// The topology's name.
    pub fn topology_name(&self) -> &str {
        &self.plan().name
    }

    /// The id of this submission of the topology, such as `wordcount-3-1767225600`.
    pub fn topology_id(&self) -> &str {
        &self.plan().site.topology_id
    }

    /// This task's id, unique in the topology.
    pub fn task_id(&self) -> TaskId {
        self.0.id
    }

    /// This task's place, from 0, among its component's tasks.
    pub fn task_index(&self) -> usize {
        (self.0.id.0 - self.own().tasks.first.0) as usize
    }

    /// This task's component.
    pub fn component(&self) -> ComponentInfo<'_> {
        ComponentInfo { plan: self.plan(), component: self.own() }
    }

    /// Every component of the topology, in the order of their tasks.
    pub fn components(&self) -> impl Iterator<Item = ComponentInfo<'_>> {
        let plan = self.plan();
        plan.components.iter().map(move |component| ComponentInfo { plan, component })
    }

    /// A config value: the component's own, or else the topology's. One of another type is fatal.
    pub fn config<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(value) = self.own().config.get(key) else { return Ok(None) };
        serde::Deserialize::deserialize(value)
            .map_err(|error| Error::fatal(format_args!("config key {key:?}: {error}")))
    }

    /// The keys that have a config value.
    pub fn config_keys(&self) -> impl Iterator<Item = &str> {
        self.own().config.keys().map(String::as_str)
    }

    /// How long a tuple's tree may take, or `None` if timeouts are off.
    pub fn message_timeout(&self) -> Option<Duration> {
        let settings = &self.plan().settings;
        settings.timeouts_enabled.then_some(settings.message_timeout)
    }

    /// What the topology promises after a failure.
    pub fn guarantee(&self) -> Guarantee {
        self.plan().guarantee
    }

    /// Gives, in `open`, the entries that all of this component's tasks put in the checkpoint that
    /// this instance starts from.
    pub fn restored(&self) -> Entries {
        self.0.restored.lock().clone()
    }

    /// This task's one value of type `T`, which starts as the default. It outlives an instance that is
    /// replaced after a crash or a rollback, but not the worker, and is in no checkpoint.
    pub fn task_local<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut locals = self.0.locals.lock();
        locals.iter().find_map(|local| local.clone().downcast().ok()).unwrap_or_else(|| {
            let local = Arc::new(T::default());
            locals.push(local.clone());
            local
        })
    }

    /// A number that rises with each start and each rollback, in a topology that rolls back.
    pub fn attempt(&self) -> u64 {
        self.0.shared.checkpoints.attempt().0
    }

    /// Asks for a checkpoint soon, without waiting for the interval.
    pub fn request_checkpoint(&self) {
        self.0.shared.checkpoints.request_checkpoint();
    }

    /// The folder of files that ship with the topology.
    pub fn resources_dir(&self) -> &Path {
        &self.plan().site.resources_dir
    }

    /// A folder for temporary files, shared by the tasks of this worker.
    pub fn scratch_dir(&self) -> &Path {
        &self.plan().site.scratch_dir
    }

    /// The time since this worker started, or under the test harness the time that the test set.
    pub fn now(&self) -> Duration {
        self.0.shared.clock.now()
    }

    /// Has a bolt's `tick` called at this interval (1 ms at least), whatever the config says.
    pub fn tick_every(&self, interval: Duration) {
        let nanos = interval.max(Duration::from_millis(1)).as_nanos();
        self.0.tick_nanos.store(u64::try_from(nanos).unwrap_or(u64::MAX), Relaxed);
    }

    /// Waking this has the task's `wake` hook called, and an idle spout asked again.
    pub fn waker(&self) -> Waker {
        Waker::from(self.0.clone())
    }

    /// Emits for this instance of the task from other threads.
    pub fn emitter(&self) -> Emitter {
        Emitter {
            inbox: self.0.handle().inbox.clone(),
            task: self.0.id,
            retired: self.0.retired.clone(),
        }
    }

    /// A metric of this task's own, which starts at zero. Reports show the sum over tasks.
    pub fn metric(&self, name: &str) -> Metric {
        Metric(self.0.handle().monitor.metric(self.0.id, name))
    }

    /// Counts the CPU time of a child process, and of its own children, as this task's. That lets
    /// the doctor tell a task that computes from one that waits.
    pub fn count_cpu_of(&self, pid: u32) {
        self.monitor().cpu.add_process(pid);
    }

    /// Logs an error and shows it as the component's, with no other effect.
    pub fn report_error(&self, error: impl fmt::Display) {
        self.0.handle().monitor.error(self.0.id, &error);
    }

    /// Ends a local run as failed, for a fault that no retry can mend. `problem` follows the
    /// component's name, as in "cannot write to stdout". On a cluster this does nothing.
    pub fn halt_local_run(&self, problem: &str) {
        if is_local_run(self) {
            let spec = &self.own().spec;
            self.0.handle().monitor.halt(format!("{} {:?} {problem}", spec.role, spec.id));
        }
    }

    /// Whether the task may emit a row that corrects an earlier one. It may not if a bolt
    /// downstream would count both.
    pub fn may_correct(&self) -> bool {
        self.corrections() != Corrections::Double
    }

    pub(crate) fn corrections(&self) -> Corrections {
        let Component { spec, timing, .. } = self.own();
        let likely = if timing.feeds_state { Corrections::Double } else { Corrections::Append };
        spec.corrections.unwrap_or(likely)
    }

    /// Cuts off the emitters that this context has given out, and becomes the next instance's.
    pub(crate) fn retire(&mut self) {
        self.0.retired.store(true, Relaxed);
        self.0.handle().inbox.release_emitters();
        let restored = self.restored();
        let Task { shared, executor, id, locals, .. } = &*self.0;
        *self = Self::with_locals(shared.clone(), *executor, *id, locals.clone());
        self.set_restored(restored);
    }

    pub(crate) fn given_up(&self) -> crate::retries::GivenUp {
        self.0.handle().given_up.clone()
    }

    pub(crate) fn set_restored(&self, entries: Entries) {
        *self.0.restored.lock() = entries;
    }

    pub(crate) fn shared(&self) -> &WorkerShared {
        &self.0.shared
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        &self.0.handle().monitor
    }

    pub(crate) fn take_wake(&self) -> bool {
        self.0.woken.swap(false, AcqRel)
    }

    pub(crate) fn tick_interval(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.0.tick_nanos.load(Relaxed))).filter(|every| !every.is_zero())
    }

    pub(crate) fn own(&self) -> &Component {
        self.plan().component_of(self.0.executor)
    }

    fn plan(&self) -> &Plan {
        &self.0.shared.plan
    }
}

/// Whether the task's process is the whole topology, with no cluster.
pub fn is_local_run(context: &Context) -> bool {
    context.plan().site.local
}

/// Whether a later run may go on from this one's checkpoints.
pub fn can_resume(context: &Context) -> bool {
    context.plan().site.resumable
}

/// Whether a commit has a source give up records that no later run could get from a checkpoint.
pub fn commits_are_final(context: &Context) -> bool {
    let plan = context.plan();
    let mut spouts = plan.components.iter().map(|it| &it.spec).filter(|it| it.role == Role::Spout);
    !plan.site.resumable
        && spouts.any(|spout| {
            !spout.state.rereads && spout.builtin.as_ref().is_none_or(|it| it.kind != "file")
        })
}

/// One spout or bolt of the topology.
#[derive(Clone, Copy)]
pub struct ComponentInfo<'a> {
    plan: &'a Plan,
    component: &'a Component,
}

impl<'a> ComponentInfo<'a> {
    /// The component's id.
    pub fn id(self) -> &'a str {
        &self.component.spec.id
    }

    /// The component's tasks, in rising order.
    pub fn tasks(self) -> Vec<TaskId> {
        self.component.tasks.iter().collect()
    }

    /// The name and fields of each stream that it emits, with `__errors` last.
    pub fn streams(self) -> impl Iterator<Item = (&'a str, &'a [String])> {
        self.plan.streams_of(self.id()).map(|stream| (&*stream.name, &*stream.fields))
    }

    /// The fields of one of its streams.
    pub fn fields(self, stream: &str) -> Option<&'a [String]> {
        self.streams().find_map(|(name, fields)| (name == stream).then_some(fields))
    }

    /// The streams that the component subscribes to.
    pub fn inputs(self) -> impl Iterator<Item = InputInfo<'a>> {
        let inputs = self.component.spec.inputs.iter().zip(&self.component.inputs);
        inputs.map(move |(input, stream)| InputInfo {
            bolt: &self.component.spec,
            input,
            fields: &self.plan.streams[*stream as usize].fields,
        })
    }
}

impl fmt::Debug for ComponentInfo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ComponentInfo").field(&self.id()).finish()
    }
}

/// A bolt's subscription to a stream.
#[derive(Debug, Clone, Copy)]
pub struct InputInfo<'a> {
    bolt: &'a ComponentSpec,
    input: &'a Input,
    fields: &'a [String],
}

impl<'a> InputInfo<'a> {
    /// The component that emits the stream.
    pub fn component(self) -> &'a str {
        &self.input.component
    }

    /// The stream's name.
    pub fn stream(self) -> &'a str {
        &self.input.stream
    }

    /// The stream's fields.
    pub fn fields(self) -> &'a [String] {
        self.fields
    }

    /// The stream's fields that are the key of the bolt's state.
    pub fn key(self) -> &'a [String] {
        self.bolt.key_fields(self.input)
    }

    /// How the stream's tuples are shared among the bolt's tasks.
    pub fn grouping(self) -> &'a Grouping {
        &self.input.grouping
    }
}

/// A counter or gauge, from [`Context::metric`]. A clone can be used on any thread.
#[derive(Debug, Clone, Default)]
pub struct Metric(Arc<AtomicU64>);

impl Metric {
    /// Adds to it, as to a counter.
    pub fn add(&self, amount: f64) {
        self.0.update(Relaxed, Relaxed, |bits| (f64::from_bits(bits) + amount).to_bits());
    }

    /// Sets it, as a gauge.
    pub fn set(&self, value: f64) {
        self.0.store(value.to_bits(), Relaxed);
    }
}
