//! A spout executor's tuple trees from emit to outcome: the ledger, with its counters and reasons.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use storm_topology::dead_letter::Kind;
use storm_topology::layout::TaskId;
use storm_topology::metrics::{FailCount, FailKind};
use storm_topology::state::TIMERS;

use super::acks::{Acks, TreeEvent};
use super::ledger::{Ledger, Root};
use crate::dead_letters::letter::Provenance;
use crate::dead_letters::pending::AwaitingStore;
use crate::engine::plan::Plan;
use crate::engine::routing::outbox::{Address, Outbox};
use crate::engine::time::ReplayHolds;
use crate::engine::watch::sampler::Sampler;
use crate::{Error, FailReason, Result, Value};

pub(crate) struct Trees<Id> {
    ledger: Ledger<Tree<Id>>,
    /// Whether trees are tracked. If not, an emit counts as acked at once.
    acking: bool,
    first_task: TaskId,
    /// How many trees each task has open.
    pending: Vec<u32>,
    /// What the tasks are yet to be told: an ack, or a fail with its reason.
    pub outcomes: Vec<(TaskId, Id, Option<Rc<FailReason>>)>,
    /// Rejected records whose tasks hear `ack` once their letters are committed.
    pub awaiting_store: AwaitingStore<(TaskId, Id)>,
    pub sampler: Sampler,
    /// When a bolt last said that its queue is moving, in nanoseconds.
    moving_at: u64,
    /// Trees of any spout task that have failed.
    pub failed: u64,
    fails: BTreeMap<(FailKind, Option<String>), u64>,
    /// The failures that hold the watermark back, or `None` if the spout makes no watermarks.
    replays: Option<ReplayHolds>,
}

struct Tree<Id> {
    origin: Origin<Id>,
    task: TaskId,
    stream: u32,
    /// A task that is known to hold one of its tuples.
    holder: Option<u16>,
    /// How many trees its latency stands for; zero if it is not measured.
    weight: u32,
    /// When the tree was opened, by the coarse clock unless its latency is measured.
    began_nanos: u64,
}

pub(crate) enum Origin<Id> {
    Spout(Id),
    /// A rejected record and its cause, kept until a subscriber to `__errors` has taken it.
    Rejected(Box<(Rejected, Option<Id>)>),
}

#[derive(Clone)]
pub(crate) struct Rejected {
    pub record: Value,
    pub cause: String,
    pub provenance: Provenance,
}

impl Rejected {
    fn store(self, outbox: &mut Outbox, task: TaskId) {
        let why = (Kind::Rejected, &*self.cause);
        outbox.store_letter(task, why, &self.record, &[], self.provenance);
    }
}

impl<Id> Trees<Id> {
    pub fn new(outbox: &Outbox) -> Self {
        let plan = &outbox.shared.plan;
        let seed = outbox.shared.tuning.seed_for(outbox.me);
        let tasks = plan.executors[outbox.me.index()].tasks;
        Self {
            ledger: Ledger::new(outbox.me, seed as u32),
            acking: plan.settings.acking,
            first_task: tasks.first,
            pending: vec![0; tasks.count() as usize],
            outcomes: Vec::new(),
            awaiting_store: VecDeque::new(),
            sampler: Sampler::new(seed),
            moving_at: 0,
            failed: 0,
            fails: BTreeMap::new(),
            replays: plan.component_of(outbox.me).timing.has_watermarks().then(Default::default),
        }
    }

    pub fn len(&self) -> usize {
        self.ledger.len()
    }

    #[inline]
    pub fn pending(&mut self, task: TaskId) -> &mut u32 {
        &mut self.pending[(task.0 - self.first_task.0) as usize]
    }

    /// Has `send` emit the first tuple of a new tree. If it cannot, the tree fails.
    #[inline]
    pub fn open_tree(
        &mut self,
        outbox: &mut Outbox,
        address: Address<'_>,
        origin: Origin<Id>,
        send: impl FnOnce(&mut Outbox, Address<'_>) -> Result<u64>,
    ) -> Result<()> {
        let task = address.from;
        let stream = address.stream as u32;
        let coarse_now = outbox.shared.clock.coarse_nanos();
        if !self.acking {
            let sent = send(outbox, address);
            match origin {
                Origin::Spout(id) => {
                    let reason = sent.as_ref().err().map(|error| Rc::new(own_fault(outbox, error)));
                    self.add_outcome(|| (task, id, reason));
                }
                Origin::Rejected(rejected) => self.ack_once_stored(outbox, task, rejected.1),
            }
            return sent.map(drop);
        }
        let (weight, began_nanos) = if self.sampler.due() {
            let now = outbox.shared.clock.now();
            (self.sampler.take(now), now.as_nanos() as u64)
        } else {
            (0, coarse_now)
        };
        let tree = || Tree { origin, task, stream, holder: None, weight, began_nanos };
        let root = (self.ledger.open(coarse_now, tree))
            .ok_or_else(|| Error::fatal("more tuples are pending than one executor can track"))?;
        *self.pending(task) += 1;
        match send(outbox, Address { roots: &[root], ..address }) {
            Ok(edges) => {
                self.update(outbox, root, edges);
                Ok(())
            }
            Err(error) => {
                let closed = self.ledger.close(root);
                let reason = own_fault(outbox, &error);
                self.fail(outbox, closed.into_iter().collect(), reason);
                Err(error)
            }
        }
    }

    /// The outcome is made in its place, for the reason that [`Ledger::open`] gives.
    #[inline(always)]
    fn add_outcome(&mut self, outcome: impl FnOnce() -> (TaskId, Id, Option<Rc<FailReason>>)) {
        self.outcomes.extend(std::iter::once_with(outcome));
    }

    pub fn reject(
        &mut self,
        outbox: &mut Outbox,
        task: TaskId,
        rejected: Rejected,
        id: Option<Id>,
    ) {
        let address =
            Address { from: task, stream: outbox.streams.len() - 1, direct: None, roots: &[] };
        let origin = Origin::Rejected(Box::new((rejected.clone(), id)));
        let send = |outbox: &mut Outbox, address: Address<'_>| {
            let Rejected { record, cause, provenance } = &rejected;
            Ok(outbox.reject(task, record, cause, address.roots, provenance.clone()))
        };
        if self.open_tree(outbox, address, origin, send).is_err() {
            rejected.store(outbox, task);
        }
    }

    #[cold]
    fn ack_once_stored(&mut self, outbox: &Outbox, task: TaskId, id: Option<Id>) {
        let serial = outbox.shared.dead_letters.last_serial();
        self.awaiting_store.extend(id.map(|id| (serial, (task, id))));
    }

    /// Stores a rejected record that has not reached the subscribers of `__errors`.
    fn store(&mut self, outbox: &mut Outbox, task: TaskId, (rejected, id): (Rejected, Option<Id>)) {
        rejected.store(outbox, task);
        self.ack_once_stored(outbox, task, id);
    }

    #[inline]
    fn update(&mut self, outbox: &mut Outbox, root: Root, edges: u64) {
        let Some(tree) = self.ledger.update(root, edges) else { return };
        *self.pending(tree.task) -= 1;
        let stats = &mut outbox.streams[tree.stream as usize].stats;
        stats.acked += 1;
        if tree.weight > 0 {
            let took =
                outbox.shared.clock.now().saturating_sub(Duration::from_nanos(tree.began_nanos));
            stats.complete_latency.record(took, tree.weight.into());
        }
        match tree.origin {
            Origin::Spout(id) => self.add_outcome(|| (tree.task, id, None)),
            Origin::Rejected(rejected) => self.ack_once_stored(outbox, tree.task, rejected.1),
        }
    }

    /// Takes in what the bolts have sent, and leaves `acks` empty. A fail counts before the edges
    /// that came with it.
    pub fn apply(&mut self, outbox: &mut Outbox, acks: &mut Acks) {
        let now = outbox.shared.clock.coarse_nanos();
        for notice in acks.notices.drain(..) {
            match notice.event {
                TreeEvent::Failed(kind, cause, terms) => {
                    let component = component_of(&outbox.shared.plan, notice.task);
                    let closed: Vec<_> =
                        notice.roots.iter().filter_map(|root| self.ledger.close(*root)).collect();
                    let reason = FailReason::new(kind, component, cause);
                    self.fail(outbox, closed, FailReason { terms, ..reason });
                }
                TreeEvent::ResetTimeout => {
                    notice.roots.iter().for_each(|root| self.ledger.reset_timeout(*root, now))
                }
                TreeEvent::Moving => self.moving_at = now,
                TreeEvent::Times { field, partition, latest } => {
                    let plan = &outbox.shared.plan;
                    if let Some(reporter) = plan.executor_of(notice.task)
                        && let Some(partitions) = outbox.watermarks.partitions()
                    {
                        let component = plan.executors[reporter.index()].component;
                        partitions.hear(component, field, partition, latest);
                    }
                }
                TreeEvent::Holding => {
                    for root in notice.roots {
                        self.ledger.reset_timeout(root, self.moving_at);
                        if let Some(tree) = self.ledger.get_mut(root) {
                            tree.holder = u16::try_from(notice.task.0).ok();
                        }
                    }
                }
            }
        }
        for [root, edges] in acks.edges.drain(..) {
            self.update(outbox, Root(root), edges);
        }
    }

    pub fn expire(&mut self, outbox: &mut Outbox, timeout: Duration) {
        let now = outbox.shared.clock.coarse_nanos();
        let moving = Duration::from_nanos(now.saturating_sub(self.moving_at)) < timeout;
        for tree in self.ledger.close_expired(now, timeout, |tree| moving && tree.holder.is_none())
        {
            let component =
                tree.holder.and_then(|task| component_of(&outbox.shared.plan, TaskId(task.into())));
            let cause = if component.is_some() { "the bolt held it without an ack" } else { "" };
            let reason = FailReason::new(FailKind::Timeout, component, cause.into());
            self.fail(outbox, vec![tree], reason);
        }
    }

    /// Fails every open tree, or every one of a `task`.
    pub fn fail_all(&mut self, outbox: &mut Outbox, task: Option<TaskId>, kind: FailKind) {
        let closed = self.ledger.close_where(|tree| task.is_none_or(|task| task == tree.task));
        let component = task.map(|_| outbox.monitor().component.clone());
        self.fail(outbox, closed, FailReason::new(kind, component, String::new()));
    }

    /// Makes `reason` that of tuples which were emitted at this time or later, and so lets their
    /// replays hold the watermark.
    pub fn for_tuples_since(
        &mut self,
        outbox: &Outbox,
        emitted_at: Duration,
        mut reason: FailReason,
    ) -> Rc<FailReason> {
        if let Some(replays) = &mut self.replays {
            reason.hold = replays.add(emitted_at, outbox.watermarks.reading_time());
        }
        Rc::new(reason)
    }

    /// Forgets the failures whose replays are done, as of this reading time.
    pub fn forget_replays(&mut self, now: Duration) {
        self.replays.iter_mut().for_each(|replays| replays.prune(now));
    }

    /// When the oldest tuple that may yet be replayed was emitted.
    pub fn oldest_replayable(&self, plan: &Plan) -> Option<Duration> {
        // A bolt with timers may hold a tuple for the very watermark that would wait for it.
        let awaits_timer = |tree: &Tree<Id>| {
            let holder = tree.holder.and_then(|task| plan.executor_of(TaskId(task.into())));
            holder.is_some_and(|it| plan.component_of(it).spec.keeps.keyed.contains_key(TIMERS))
        };
        let pending = self.ledger.trees().filter(|tree| !awaits_timer(tree));
        let pending = pending.map(|tree| tree.began_nanos).min().map(Duration::from_nanos);
        pending.into_iter().chain(self.replays.as_ref()?.oldest()).min()
    }

    /// Stores the rejected records that are still on their way, as the executor ends.
    pub fn close(&mut self, outbox: &mut Outbox) {
        for tree in self.ledger.close_where(|tree| matches!(tree.origin, Origin::Rejected(_))) {
            if let Origin::Rejected(rejected) = tree.origin {
                self.store(outbox, tree.task, *rejected);
            }
        }
    }

    fn fail(&mut self, outbox: &mut Outbox, trees: Vec<Tree<Id>>, reason: FailReason) {
        let Some(first) = trees.iter().map(|tree| tree.began_nanos).min() else { return };
        let reason = self.for_tuples_since(outbox, Duration::from_nanos(first), reason);
        let count = trees.len() as u64;
        for tree in trees {
            *self.pending(tree.task) -= 1;
            outbox.streams[tree.stream as usize].stats.failed += 1;
            match tree.origin {
                Origin::Spout(id) => self.outcomes.push((tree.task, id, Some(reason.clone()))),
                Origin::Rejected(rejected) => self.store(outbox, tree.task, *rejected),
            }
        }
        self.failed += count;
        *self.fails.entry((reason.kind, reason.component.clone())).or_default() += count;
    }

    pub fn fail_counts(&self) -> Vec<FailCount> {
        let count = |((reason, component), count): (&(FailKind, Option<String>), &u64)| FailCount {
            reason: *reason,
            component: component.clone(),
            count: *count,
        };
        self.fails.iter().map(count).collect()
    }
}

fn component_of(plan: &Plan, task: TaskId) -> Option<String> {
    plan.executor_of(task).map(|executor| plan.component_of(executor).spec.id.clone())
}

/// The reason for a tuple that the spout could not emit.
#[cold]
fn own_fault(outbox: &Outbox, error: &Error) -> FailReason {
    let component = Some(outbox.monitor().component.clone());
    FailReason::new(FailKind::Failed, component, error.to_string())
}
