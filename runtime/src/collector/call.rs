//! The executor's side of a [`Collector`]: it begins each call, and takes the outcome afterwards.

use storm_topology::layout::TaskId;

use super::Collector;
use crate::dead_letters::letter::Provenance;
use crate::engine::acking::ledger::Root;
use crate::engine::acking::unsettled::HeldInput;
use crate::engine::failure::resequencer::Place;
use crate::engine::transport::inbox::RemoteEmit;
use crate::{AsKey, Error, ErrorKind, Held, Key, Result, Timestamp, Value};

/// The call that is going on, or the run of calls on inputs that belong to the same trees.
pub(super) struct CallState {
    pub task: TaskId,
    pub subject: Subject,
    /// The trees of the input being executed or, in `flush`, of those that wait for it.
    pub roots: Vec<Root>,
    /// The edges that are yet to be folded into each of `roots`.
    pub edges: u64,
    /// Whether the call has set any of the fields below, which takes the executor off its fast path.
    pub needs_slow_path: bool,
    pub ack_owner: AckOwner,
    /// The error of an emit that could not be sent.
    pub fault: Option<Error>,
    pub pause: Option<bool>,
}

impl CallState {
    pub fn new(task: TaskId) -> Self {
        Self {
            task,
            subject: Subject::None,
            roots: Vec::new(),
            edges: 0,
            needs_slow_path: false,
            ack_owner: AckOwner::Executor,
            fault: None,
            pause: None,
        }
    }

    pub fn is_hook(&self) -> bool {
        self.subject == Subject::Hook
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    /// No call is going on.
    None,
    /// An input on the stream with this id.
    Input(u32),
    /// A hook, which has no input to reject for a bad emit.
    Hook,
}

/// Who acks the input being executed.
#[derive(Default)]
pub(crate) enum AckOwner {
    #[default]
    Executor,
    Flush,
    Handle(Held),
    /// The input has not been executed, and is to be tried after later ones.
    Postponed,
}

/// What a call has returned and asked for.
pub(crate) struct CallOutcome {
    pub result: Result<()>,
    pub ack_owner: AckOwner,
    /// Whether the task's input is to pause or to resume, if the call has said.
    pub pause: Option<bool>,
}

/// The clocks as the tasks see them during one step.
#[derive(Clone, Copy)]
pub(crate) struct Clocks {
    pub watermark: Option<Timestamp>,
    pub wall: Timestamp,
    pub input_has_ended: bool,
    pub input_is_idle: bool,
}

impl Collector {
    /// Begins the calls on inputs of one task, stream and set of trees.
    #[inline]
    pub(crate) fn begin_run(&mut self, task: TaskId, stream: u32, roots: &[Root]) {
        self.begin(task, Subject::Input(stream), roots);
    }

    /// Begins a hook, whose emits are anchored to `roots`.
    pub(crate) fn begin_hook(&mut self, task: TaskId, roots: &[Root]) {
        self.begin(task, Subject::Hook, roots);
        self.call.roots.sort_unstable();
        self.call.roots.dedup();
    }

    #[inline]
    fn begin(&mut self, task: TaskId, subject: Subject, roots: &[Root]) {
        debug_assert!(self.call.subject == Subject::None, "calls do not nest");
        debug_assert!(!self.call.needs_slow_path, "the last call's outcome has been taken");
        self.call.task = task;
        self.call.subject = subject;
        self.call.roots.extend(roots.iter().copied());
        self.emit_after_held_inputs();
    }

    /// Goes on to inputs of the same task and stream that belong to as many other trees.
    #[inline]
    pub(crate) fn change_trees(&mut self, roots: &[Root]) {
        self.send_edges();
        match (&mut self.call.roots[..], roots) {
            ([own], [only]) => *own = *only,
            (own, _) => own.copy_from_slice(roots),
        }
    }

    /// Ends a run or a hook.
    #[inline]
    pub(crate) fn end_call(&mut self) {
        self.send_edges();
        self.call.roots.clear();
        self.call.subject = Subject::None;
    }

    /// Gives the emits that follow their place behind all inputs that have been held so far.
    #[inline]
    pub(crate) fn emit_after_held_inputs(&mut self) {
        self.outbox.resequencer.place = Place::after(self.holds.last_id());
    }

    /// Reports the acks and the emits of the run so far to its trees.
    #[inline]
    pub(crate) fn send_edges(&mut self) {
        self.outbox.ack(&self.call.roots, std::mem::take(&mut self.call.edges));
    }

    #[inline]
    pub(crate) fn ack_input(&mut self, edge: u64) {
        self.call.edges ^= edge;
    }

    pub(crate) fn postpone_input(&mut self) {
        self.call.ack_owner = AckOwner::Postponed;
        self.call.needs_slow_path = true;
    }

    /// Whether the call has done more than emit and change state.
    #[inline]
    pub(crate) fn needs_slow_path(&self) -> bool {
        self.call.needs_slow_path
    }

    pub(crate) fn roots(&self) -> &[Root] {
        &self.call.roots
    }

    /// Takes what a call has left here. A bad emit outranks any result but a fatal error.
    #[inline]
    pub(crate) fn take_outcome(&mut self, result: Result<()>) -> CallOutcome {
        let call = &mut self.call;
        call.needs_slow_path = false;
        let result = match (result, call.fault.take()) {
            (Err(error), _) if error.kind() == ErrorKind::Fatal => Err(error),
            (_, Some(fault)) => Err(fault),
            (result, None) => result,
        };
        let ack_owner = std::mem::take(&mut call.ack_owner);
        CallOutcome { result, ack_owner, pause: call.pause.take() }
    }

    /// Carries out another thread's emit, which may come in the middle of a run of another task.
    pub(crate) fn emit_remote(&mut self, emit: &RemoteEmit) -> Result<()> {
        let caller = std::mem::replace(&mut self.call.task, emit.from);
        self.emit_after_held_inputs();
        let anchors = emit.anchors.iter().copied();
        let sent = self.emit_to_held(anchors, |outbox, roots| outbox.emit_for(emit, roots));
        self.call.task = caller;
        sent
    }

    /// Rejects `record` in the place of a held input, and acks that.
    pub(crate) fn reject_held(&mut self, held: &HeldInput, record: &Value, cause: &str) {
        let provenance = Provenance::of_input(&held.tuple.stream);
        let effects = self.effects();
        let place = std::mem::replace(&mut self.outbox.resequencer.place, Place::of(held.order));
        let position = self.outbox.channels.replace_position(held.tuple.position.as_ref());
        let edges = self.outbox.reject(held.task, record, cause, &held.roots, provenance);
        self.return_to(Some((place, position)));
        self.outbox.ack(&held.roots, held.edge ^ edges);
        self.attributed_effects += self.effects() - effects;
    }

    pub(crate) fn set_clocks(&mut self, clocks: Clocks) {
        debug_assert!(clocks.wall >= self.clocks.wall, "processing time never goes back");
        self.clocks = clocks;
    }

    /// The windows that end by this watermark may have lost their panes. Checkpoints keep it.
    pub(crate) fn windows_closed(&self) -> Option<Timestamp> {
        self.windows_closed
    }

    pub(crate) fn set_windows_closed(&mut self, watermark: Option<Timestamp>) {
        self.windows_closed = watermark;
    }

    /// Whether event time needs to know which input each emit stems from.
    #[inline]
    pub(crate) fn follows_origins(&self) -> bool {
        self.follows_origins
    }

    /// Rises with each emit and each change to a value, but not to a timer: those can be repeated.
    #[inline]
    pub(crate) fn effects(&self) -> u64 {
        self.outbox.emitted + self.keys.writes
    }

    /// Has `write` change state for one held input, so that this counts against no other.
    pub(crate) fn attribute_writes<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.keys.writes;
        let result = write(self);
        self.attributed_effects += self.keys.writes - before;
        result
    }

    /// An input's key with the input's own types, which takes no look at the state.
    #[inline]
    pub(crate) fn key_as_given(&mut self, of: &impl AsKey) -> Result<Key> {
        Ok(of.locate(&mut self.keys)?.to_key())
    }

    /// Whether the key belongs to the task that is being called.
    pub(crate) fn owns(&self, key: &Key) -> bool {
        self.states[(self.call.task.0 - self.first_task.0) as usize].groups.contains(&key.group)
    }

    /// Changes with each effect that may stem from any of the held inputs.
    pub(crate) fn loose_effects(&self) -> u64 {
        self.effects().wrapping_sub(self.attributed_effects)
    }
}
