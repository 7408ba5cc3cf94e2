//! The inputs that a bolt has executed but not yet acked: held ones, and those that await a flush.

use std::time::Duration;

use smallvec::SmallVec;
use storm_topology::layout::TaskId;

use super::ledger::Root;
use crate::OwnedTuple;
use crate::engine::plan::ExecutorId;
use crate::engine::time::{Origin, PartitionId};
use crate::position::PositionRef;

/// An input behind a [`Held`](crate::Held), or one that waits to be tried again.
pub(crate) struct HeldInput {
    pub task: TaskId,
    /// An index into the bolt's inputs.
    pub input: usize,
    pub roots: SmallVec<[Root; 1]>,
    pub edge: u64,
    pub origin: Origin,
    /// A copy, to try again or to reject.
    pub tuple: OwnedTuple,
    /// The id that the input first had. Each retry has another.
    pub order: u64,
    pub is_retry: bool,
    /// Whether an emit or a change of state is known to stem from it.
    pub had_effects: bool,
    /// The bolt's effects that stem from no known input, when it was held.
    pub loose_effects: u64,
    pub held_at: Duration,
    /// When the input's timeout last started here. `None` once its spout knows who holds it.
    pub quiet_since: Option<Duration>,
}

#[derive(Default)]
pub(crate) struct Holds {
    inputs: foldhash::HashMap<u64, HeldInput>,
    /// The latest id. Its top bits name the executor, so that another executor's handle names
    /// nothing here.
    next_id: u64,
    /// How many have no root, and so would be lost if the executor ended before them.
    untracked: usize,
    /// The partition of the latest input, and the last id from before inputs began to come from it.
    partition: Option<PartitionId>,
    last_foreign_id: u64,
    /// How many of the inputs up to that id are still held.
    foreign: usize,
}

impl Holds {
    pub fn new(executor: ExecutorId) -> Self {
        Self { next_id: u64::from(executor.0) << 48, ..Self::default() }
    }

    pub fn len(&self) -> usize {
        self.inputs.len()
    }

    pub fn has_untracked(&self) -> bool {
        self.untracked > 0
    }

    /// An id that names no input until one is inserted under it.
    pub fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    pub fn last_id(&self) -> u64 {
        self.next_id
    }

    /// The lowest `order`, leaving out tracked inputs that have been quiet since before `stale`.
    pub fn oldest(&self, stale: Option<Duration>) -> Option<u64> {
        let counts = |it: &HeldInput| {
            it.roots.is_empty() || it.is_retry || Some(it.quiet_since.unwrap_or(it.held_at)) > stale
        };
        self.inputs.values().filter(|input| counts(input)).map(|input| input.order).min()
    }

    /// When the oldest of the untracked inputs was held.
    pub fn untracked_since(&self) -> Option<Duration> {
        let inputs = self.inputs.values().take(if self.untracked > 0 { usize::MAX } else { 0 });
        inputs.filter(|input| input.roots.is_empty()).map(|input| input.held_at).min()
    }

    pub fn insert(&mut self, id: u64, input: HeldInput) {
        self.untracked += usize::from(input.roots.is_empty());
        self.foreign += usize::from(id <= self.last_foreign_id);
        self.inputs.insert(id, input);
    }

    pub fn values(&self) -> impl Iterator<Item = &HeldInput> {
        self.inputs.values()
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut HeldInput> {
        self.inputs.get_mut(&id)
    }

    pub fn remove(&mut self, id: u64) -> Option<HeldInput> {
        let input = self.inputs.remove(&id)?;
        self.untracked -= usize::from(input.roots.is_empty());
        self.foreign -= usize::from(id <= self.last_foreign_id);
        Some(input)
    }

    pub fn remove_task(&mut self, task: TaskId) -> Vec<(u64, HeldInput)> {
        self.remove_where(|input| input.task == task)
    }

    pub fn remove_where(&mut self, pick: impl Fn(&HeldInput) -> bool) -> Vec<(u64, HeldInput)> {
        let ids = self.inputs.iter().filter(|(_, input)| pick(input)).map(|(id, _)| *id);
        let mut ids: Vec<_> = ids.collect();
        ids.sort_unstable();
        ids.into_iter().filter_map(|id| Some((id, self.remove(id)?))).collect()
    }

    /// Notes the partition of the next inputs. Returns whether it is another than that of the last.
    #[inline]
    pub fn switch_to(&mut self, partition: Option<PartitionId>) -> bool {
        let is_other = std::mem::replace(&mut self.partition, partition) != partition;
        if is_other {
            self.last_foreign_id = self.next_id;
            self.foreign = self.inputs.len();
        }
        is_other
    }

    /// The partition of the latest input, if all that are held stem from it too.
    pub fn sole_partition(&self) -> Option<PartitionId> {
        self.partition.filter(|_| self.foreign == 0)
    }

    /// What these inputs have in common, if any of them is held.
    pub fn origin_of(&self, ids: impl Iterator<Item = u64>) -> Option<Origin> {
        let origins = ids.filter_map(|id| Some(self.inputs.get(&id)?.origin));
        origins.reduce(|one, other| Origin {
            partition: one.partition.filter(|_| one.partition == other.partition),
            time: one.time.max(other.time),
        })
    }

    /// Notes that an emit stems from these inputs. Returns the latest one's order, if any is held.
    pub fn record_emit(&mut self, ids: impl Iterator<Item = u64>) -> Option<u64> {
        let orders = ids.filter_map(|id| {
            let input = self.inputs.get_mut(&id)?;
            input.had_effects = true;
            Some(input.order)
        });
        orders.max()
    }

    /// The source position of these inputs, if they all have the same.
    pub fn position_of(&self, ids: impl Iterator<Item = u64>) -> PositionRef<'_> {
        let mut positions =
            ids.filter_map(|id| Some(self.inputs.get(&id)?.tuple.position.as_ref()));
        let first = positions.next().filter(|first| positions.all(|other| other == *first));
        first.unwrap_or_default()
    }

    /// Fills `roots` with the trees that these inputs belong to, each once.
    pub fn roots_of(&self, ids: impl Iterator<Item = u64>, roots: &mut Vec<Root>) {
        roots.clear();
        roots.extend(ids.filter_map(|id| self.inputs.get(&id)).flat_map(|input| &input.roots));
        roots.sort_unstable();
        roots.dedup();
    }

    /// The inputs that have been held since `before`, each given once.
    pub fn newly_overdue(&mut self, before: Duration) -> impl Iterator<Item = &HeldInput> {
        self.inputs.values_mut().filter_map(move |input| {
            input.quiet_since.take_if(|since| *since <= before).map(|_| &*input)
        })
    }
}

/// One task's inputs whose acks wait for its next `flush`.
#[derive(Default)]
pub(crate) struct Deferred {
    pub roots: Vec<Root>,
    /// The edges to fold into each of `roots`.
    pub edges: Vec<u64>,
    /// How many came from each of the bolt's inputs.
    pub counts: SmallVec<[u64; 2]>,
    pub untracked: u64,
    /// Copies of those, where nothing else could bring them back.
    pub copies: Vec<HeldInput>,
    /// The input, start and weight of those whose latency is measured.
    pub samples: Vec<(usize, Duration, u32)>,
    /// Whether some stem from another partition than the latest input.
    pub has_foreign: bool,
}

impl Deferred {
    #[inline]
    pub fn push(&mut self, input: usize, roots: &[Root], edge: u64) {
        if self.counts.len() <= input {
            self.counts.resize(input + 1, 0);
        }
        self.counts[input] += 1;
        self.untracked += u64::from(roots.is_empty());
        for root in roots {
            match self.edges.last_mut() {
                Some(edges) if self.roots.last() == Some(root) => *edges ^= edge,
                _ => {
                    self.roots.push(*root);
                    self.edges.push(edge);
                }
            }
        }
    }

    pub fn len(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn clear(&mut self) {
        self.roots.clear();
        self.edges.clear();
        self.counts.clear();
        self.samples.clear();
        self.copies.clear();
        self.has_foreign = false;
        self.untracked = 0;
    }
}
