//! What a bolt emits through, and how it says that an input is not done yet.

pub(crate) mod call;

use std::fmt;

use storm_topology::layout::TaskId;

use self::call::{AckOwner, CallState, Clocks, Subject};
use crate::dead_letters::letter::Provenance;
use crate::engine::acking::acks::TreeEvent;
use crate::engine::acking::ledger::Root;
use crate::engine::acking::unsettled::Holds;
use crate::engine::failure::resequencer::Place;
use crate::engine::routing::outbox::{Address, Outbox};
use crate::handles::Tracking;
use crate::position::Position;
use crate::state::access::Access;
use crate::state::key::Keys;
use crate::state::task::TaskState;
use crate::{
    AsKey, Emit, Error, ErrorKind, Guarantee, Held, Key, ListState, ListView, MapKey, MapState,
    MapView, OwnedTuple, Result, State, StateValue, StateView, Timer, Timestamp, Tuple, Value,
    ValueRef, Values,
};

/// A bolt's way to emit.
///
/// An emit that breaks the topology's declarations (an unknown stream, a wrong number of values) is
/// fatal once the call returns. One that is too large rejects the input of `execute`, fails other
/// anchors, and with none is itself rejected.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// /// Joins the lines that come together, and acks them once the result is on its way.
/// #[derive(Default)]
/// struct Batcher(String);
///
/// impl Bolt for Batcher {
///     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
///         self.0 += input.get::<&str>(0)?;
///         out.ack_after_flush();
///         Ok(())
///     }
///
///     fn flush(&mut self, out: &mut Collector) -> Result<()> {
///         out.emit((std::mem::take(&mut self.0),));
///         Ok(())
///     }
/// }
///
/// let mut batcher = BoltHarness::new(Batcher::default).outputs(["text"]);
/// assert_eq!(batcher.execute(("a line",)), Verdict::Acked);
/// assert_eq!(batcher.drain(), [("a line",)]);
/// ```
#[derive(derive_more::Debug)]
#[debug("Collector {{ task: {:?}, .. }}", call.task)]
pub struct Collector {
    // The executor works on these five between calls. Each keeps its own invariants.
    pub(crate) outbox: Outbox,
    pub(crate) holds: Holds,
    /// The keyed state of each task, from `first_task`.
    pub(crate) states: Vec<TaskState>,
    pub(crate) keys: Keys,
    /// The components, by index, of which every executor has sent all that it had.
    pub(crate) ended_sources: Vec<usize>,

    first_task: TaskId,
    call: CallState,
    clocks: Clocks,
    windows_closed: Option<Timestamp>,
    follows_origins: bool,
    /// How many of the bolt's effects are known to stem from one held input, or are rejects.
    attributed_effects: u64,
    scratch: Vec<Root>,
}

/// Whether a bolt that [follows its sources](crate::internal::follow_sources) has had all that one of them
/// will ever send.
#[inline]
pub fn has_ended(source: &str, out: &Collector) -> bool {
    let components = &out.outbox.shared.plan.components;
    out.ended_sources.iter().any(|&index| components[index].spec.id == source)
}

impl Collector {
    pub(crate) fn new(outbox: Outbox) -> Self {
        let plan = &outbox.shared.plan;
        let tasks = plan.executors[outbox.me.index()].tasks;
        let clocks = Clocks {
            watermark: None,
            wall: outbox.shared.clock.wall(),
            input_has_ended: false,
            input_is_idle: false,
        };
        Self {
            holds: Holds::new(outbox.me),
            states: tasks.iter().map(|_| TaskState::default()).collect(),
            keys: Keys::new(plan, plan.component_of(outbox.me)),
            ended_sources: Vec::new(),
            first_task: tasks.first,
            call: CallState::new(tasks.first),
            clocks,
            windows_closed: None,
            follows_origins: plan.component_of(outbox.me).timing.follows_origins(),
            attributed_effects: 0,
            scratch: Vec::new(),
            outbox,
        }
    }

    /// Emits on the default stream, and allocates nothing. In `execute` the tuple is anchored to the
    /// input, and in `flush` to all the inputs that wait for it. In other hooks it is unanchored.
    #[inline]
    pub fn emit(&mut self, values: impl Values) {
        if let Some(input) = values.as_input() {
            match self.outbox.emit_plain(self.call.task, &self.call.roots, input) {
                Some(edge) => self.call.edges ^= edge,
                None => self.emit_values_of(input),
            }
        } else {
            self.emit_values(values);
        }
    }

    #[inline(never)]
    fn emit_values_of(&mut self, input: &Tuple<'_>) {
        self.emit_values(input);
    }

    #[inline(always)]
    fn emit_values(&mut self, values: impl Values) {
        values.lend(|values| {
            match self.outbox.emit_plain(self.call.task, &self.call.roots, values) {
                Some(edge) => self.call.edges ^= edge,
                None => self.emit_anchored(values),
            }
        });
    }

    fn emit_anchored(&mut self, values: &[ValueRef<'_>]) {
        let edges = self.outbox.default_stream().and_then(|stream| {
            let address =
                Address { from: self.call.task, stream, direct: None, roots: &self.call.roots };
            self.outbox.emit_or_reject(address, values, self.call.is_hook())
        });
        match edges {
            Ok(edges) => self.call.edges ^= edges,
            Err(error) => self.set_fault(error),
        }
    }

    /// Emits as `how` says, and returns the tasks that were chosen.
    #[inline]
    pub fn emit_with(&mut self, how: Emit<'_>, values: impl Values) -> &[TaskId] {
        let sent = values.lend(|values| self.try_emit(how, values));
        self.chosen_tasks(sent)
    }

    /// The tasks that an emit has reached. One that failed reached none, and is the call's fault.
    #[inline]
    fn chosen_tasks(&mut self, sent: Result<()>) -> &[TaskId] {
        match sent {
            Ok(()) => self.outbox.chosen_tasks(),
            Err(error) => {
                self.set_fault(error);
                &[]
            }
        }
    }

    fn try_emit(&mut self, how: Emit<'_>, values: &[ValueRef<'_>]) -> Result<()> {
        let from = self.call.task;
        let direct = how.direct;
        let in_hook = self.call.is_hook();
        let send = |outbox: &mut Outbox, roots: &[Root]| {
            let address = Address { from, stream: outbox.stream(how.stream)?, direct, roots };
            outbox.emit_or_reject(address, values, in_hook)
        };
        let Some(anchors) = how.anchors else {
            self.call.edges ^= send(&mut self.outbox, &self.call.roots)?;
            return Ok(());
        };
        self.emit_to_held(anchors.iter().map(Held::id), send)
    }

    /// Has `send` emit into the trees of some held inputs. If it cannot, they fail, since an ack
    /// would then claim work that was not done.
    pub(crate) fn emit_to_held(
        &mut self,
        ids: impl Iterator<Item = u64> + Clone,
        send: impl FnOnce(&mut Outbox, &[Root]) -> Result<u64>,
    ) -> Result<()> {
        self.holds.roots_of(ids.clone(), &mut self.scratch);
        let outer = self.outbox.watermarks.origin();
        if self.follows_origins
            && let Some(origin) = self.holds.origin_of(ids.clone())
        {
            self.outbox.set_origin(origin);
        }
        let outer_input = self.attribute_emit(ids.clone());
        // The input being executed enters the table of holds only when `execute` returns.
        if matches!(&self.call.ack_owner, AckOwner::Handle(current) if ids.into_iter().any(|id| id == current.id()))
        {
            self.scratch.extend(&self.call.roots);
            self.scratch.sort_unstable();
            self.scratch.dedup();
        }
        let sent = send(&mut self.outbox, &self.scratch);
        self.outbox.set_origin(outer);
        self.return_to(outer_input);
        match &sent {
            Ok(edges) => self.outbox.ack(&self.scratch, *edges),
            Err(error) => {
                self.outbox.notify(&self.scratch, self.call.task, &TreeEvent::from_error(error))
            }
        }
        sent.map(drop)
    }

    /// Emits with no anchor what is known to stem from a held input.
    pub(crate) fn emit_unanchored_for(
        &mut self,
        input: &Held,
        how: Emit<'_>,
        values: impl Values,
    ) -> &[TaskId] {
        let outer_input = self.attribute_emit([input.id()].into_iter());
        let sent = values.lend(|values| self.try_emit(how.unanchored(), values));
        self.return_to(outer_input);
        self.chosen_tasks(sent)
    }

    /// Gives the next emit the place and the position of the held inputs that it stems from. Returns
    /// those to go back to.
    fn attribute_emit(
        &mut self,
        ids: impl Iterator<Item = u64> + Clone,
    ) -> Option<(Place, Position)> {
        // An input may have been failed earlier in this very call.
        if self.outbox.shared.plan.recovery.keeps_order {
            for id in self.outbox.shared.handle(self.outbox.me).inbox.new_failures() {
                if let Some(failed) = self.holds.get_mut(id) {
                    self.outbox.input_failed(failed.order);
                }
            }
        }
        let latest = self.holds.record_emit(ids.clone())?;
        self.attributed_effects += 1;
        let place = std::mem::replace(&mut self.outbox.resequencer.place, Place::of(latest));
        Some((place, self.outbox.channels.replace_position(self.holds.position_of(ids))))
    }

    fn return_to(&mut self, outer: Option<(Place, Position)>) {
        if let Some((place, position)) = outer {
            self.outbox.resequencer.place = place;
            self.outbox.channels.set_position(position.as_ref());
        }
    }

    /// Keeps the input unacked past `execute`, until the handle settles it. To keep its values too,
    /// use [`Tuple::to_owned`](crate::Tuple::to_owned). If `execute` then returns an error, the
    /// error decides and the handle does nothing, as does one taken outside `execute`.
    pub fn hold(&mut self) -> Held {
        if let AckOwner::Handle(held) = &self.call.ack_owner {
            return held.clone();
        }
        let inbox = self.outbox.shared.handle(self.outbox.me).inbox.clone();
        let plan = &self.outbox.shared.plan;
        let tracking = match plan.recovery.guarantee {
            _ if !self.call.roots.is_empty() || plan.replays() => Tracking::Awaited,
            Guarantee::AtMostOnce => Tracking::Unwatched,
            _ => Tracking::Retried,
        };
        let held = Held::new(self.holds.new_id(), inbox, tracking);
        self.call.ack_owner = AckOwner::Handle(held.clone());
        self.call.needs_slow_path = true;
        held
    }

    /// Acks the input only once the next [`Bolt::flush`](crate::Bolt::flush) succeeds, and fails it
    /// if that fails. This is how a sink batches its writes; it allocates nothing.
    #[inline]
    pub fn ack_after_flush(&mut self) {
        if let AckOwner::Executor = self.call.ack_owner {
            self.call.ack_owner = AckOwner::Flush;
            self.call.needs_slow_path = true;
        }
    }

    /// Sends a bad record to the component's `__errors` stream. With no subscriber it becomes a dead
    /// letter. To reject the input itself, return [`Error::reject`].
    pub fn reject(&mut self, record: Value, cause: impl fmt::Display) {
        self.reject_with(&record, &cause.to_string(), self.provenance());
    }

    fn reject_with(&mut self, record: &Value, cause: &str, provenance: Provenance) {
        let CallState { task, roots, edges, .. } = &mut self.call;
        *edges ^= self.outbox.reject(*task, record, cause, roots, provenance);
    }

    /// Rejects an input that was kept for [`Bolt::flush`](crate::Bolt::flush), so that its dead letter
    /// has its source position.
    pub fn reject_input(&mut self, input: &OwnedTuple, cause: impl fmt::Display) {
        let outer = self.outbox.channels.replace_position(input.position.as_ref());
        let provenance = Provenance::of_input(&input.stream);
        self.reject_with(&input.to_record(), &cause.to_string(), provenance);
        self.outbox.channels.set_position(outer.as_ref());
    }

    pub(crate) fn provenance(&self) -> Provenance {
        let Subject::Input(stream) = self.call.subject else { return Provenance::default() };
        Provenance::of_input(self.outbox.shared.plan.stream(stream))
    }

    /// Starts the message timeout of the input's trees again, during an `execute` that takes long.
    pub fn reset_timeout(&mut self) {
        let now = self.outbox.shared.clock.now();
        self.outbox.timeout_extender.extend_timeouts(&self.outbox.shared, now);
        self.outbox.monitor().working(now);
        self.outbox.notify(&self.call.roots, self.call.task, &TreeEvent::ResetTimeout);
        self.outbox.flush();
    }

    /// Sends what has been emitted so far, without waiting for the call to return.
    pub fn flush(&mut self) {
        self.outbox.flush();
    }

    /// Stops or resumes inputs to this task, which passes backpressure upstream. Ticks and wakes go
    /// on, and the end of the task's output waits until it resumes.
    pub fn pause_input(&mut self, paused: bool) {
        self.call.pause = Some(paused);
        self.call.needs_slow_path = true;
    }

    /// This task's values of a state that the bolt has declared.
    #[inline]
    pub fn state<T: StateValue>(&mut self, state: State<T>) -> StateView<'_, T> {
        StateView::new(self.access(state.name))
    }

    /// This task's maps of a state that the bolt has declared.
    #[inline]
    pub fn map<K: MapKey, T: StateValue>(&mut self, map: MapState<K, T>) -> MapView<'_, K, T> {
        MapView::new(self.access(map.name()))
    }

    /// This task's lists of a state that the bolt has declared.
    #[inline]
    pub fn list<T: StateValue>(&mut self, list: ListState<T>) -> ListView<'_, T> {
        ListView::new(self.access(list.0.name()))
    }

    #[inline]
    fn access(&mut self, name: &'static str) -> Access<'_> {
        let task = &mut self.states[(self.call.task.0 - self.first_task.0) as usize];
        Access { name, task, keys: &mut self.keys, now: self.clocks.wall }
    }

    /// An input's key, to be kept. Its values have the types that the bolt's state has for them.
    pub fn key(&mut self, of: &impl AsKey) -> Result<Key> {
        let key = of.locate(&mut self.keys)?;
        let task = self.states.get_mut((self.call.task.0 - self.first_task.0) as usize);
        let stored = task.map_or(Ok(None), |task| task.stored_key(key, self.clocks.wall))?;
        Ok(stored.unwrap_or_else(|| key.to_key()))
    }

    /// Has [`Bolt::timer`](crate::Bolt::timer) called for the key, once however often it is set.
    /// Timers are part of the bolt's state.
    pub fn set_timer(&mut self, key: &impl AsKey, timer: Timer) -> Result<()> {
        self.put_timer(key, timer, true)
    }

    /// Takes a timer back, if it is set.
    pub fn cancel_timer(&mut self, key: &impl AsKey, timer: Timer) -> Result<()> {
        self.put_timer(key, timer, false)
    }

    fn put_timer(&mut self, key: &impl AsKey, timer: Timer, wanted: bool) -> Result<()> {
        let task = &mut self.states[(self.call.task.0 - self.first_task.0) as usize];
        task.put_timer(key.locate(&mut self.keys)?, timer, wanted, self.clocks.wall)
    }

    /// How far event time has come: an input whose time is not past this is late. It never goes
    /// back. Once the input has ended it is in the year 9999, unless the bolt has declared
    /// [`lasting_timers`](crate::Keeps::lasting_timers).
    pub fn watermark(&self) -> Option<Timestamp> {
        self.clocks.watermark
    }

    /// The clock of processing-time timers, as of the current batch of inputs.
    pub fn wall_time(&self) -> Timestamp {
        self.clocks.wall
    }

    /// Whether the input is used up. It is not when the topology is killed, and may be resumed.
    pub fn input_has_ended(&self) -> bool {
        self.clocks.input_has_ended
    }

    /// Whether every source of event time has had nothing to read for its idle timeout.
    pub fn input_is_idle(&self) -> bool {
        self.clocks.input_is_idle
    }

    #[cold]
    fn set_fault(&mut self, error: Error) {
        self.call.needs_slow_path = true;
        if self.call.fault.as_ref().is_none_or(|first| first.kind() != ErrorKind::Fatal) {
            self.call.fault = Some(error);
        }
    }
}
