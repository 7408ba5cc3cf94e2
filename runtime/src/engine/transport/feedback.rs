//! Keeps a loop from filling up, and says what happens if it does.
//!
//! A feedback edge never holds its sender back, or the bolts of a loop could wait for each other for
//! good. The receiver instead takes no new input while much has come back to it. The batches that it has no
//! room for wait at the sender, up to a limit. Past that they are dropped. Between two tasks of one
//! host, the tuples wait there as objects, so the host has the limit and does the dropping.

use std::collections::{BTreeSet, VecDeque};

use storm_topology::metrics::FailKind;

use super::batch::Batch;
use super::credit::{self, MAX_BATCH_TUPLES};
use super::inbox::Delivery;
use crate::engine::acking::acks::{AckBuffer, Terms, TreeEvent};
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::worker_shared::WorkerShared;

/// The most that waits at one executor for all of its feedback edges: about a million small tuples.
pub(super) const MAX_BACKLOG_BYTES: usize = 64 << 20;

/// The executors that send to one over a feedback edge.
pub(super) struct FeedbackSenders {
    senders: BTreeSet<ExecutorId>,
    /// The size of a full batch from one of them.
    batch_bytes: usize,
}

impl FeedbackSenders {
    pub fn new(plan: &Plan, me: ExecutorId) -> Self {
        let all = &plan.component_of(me).senders;
        Self {
            senders: all.iter().copied().filter(|from| plan.is_feedback(*from, me)).collect(),
            batch_bytes: credit::batch_bytes(credit::byte_window(all.len())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.senders.is_empty()
    }

    /// The place of the delivery to take next. Feedback goes first once it would fill a batch. Less
    /// than that waits its turn, so that a few tuples which circle for good cannot shut new input out.
    pub fn choose(&self, queue: &VecDeque<Delivery>) -> usize {
        if self.is_empty() {
            return 0;
        }
        let mut first = None;
        let mut tuples = 0;
        let mut bytes = 0;
        for (at, delivery) in queue.iter().enumerate() {
            if self.senders.contains(&delivery.from) {
                let first = *first.get_or_insert(at);
                tuples += delivery.message.tuples();
                bytes += delivery.message.size();
                if first == 0 || tuples >= MAX_BATCH_TUPLES || bytes >= self.batch_bytes {
                    return first;
                }
            }
        }
        0
    }
}

/// Fails the trees of a batch that `from` has no room for, and reports the tuples that have none.
#[cold]
pub(super) fn drop_batch(shared: &WorkerShared, from: ExecutorId, to: ExecutorId, batch: &Batch) {
    let task = shared.plan.executors[from.index()].tasks.first;
    let receiver = &shared.plan.component_of(to).spec.id;
    let cause = format!("the feedback edge to {receiver:?} is full");

    let mut roots = batch.roots.clone();
    roots.sort_unstable_by_key(|root| (root.executor(), root.0));
    roots.dedup();
    // The loop as a whole is too full, which says nothing about any one record.
    let terms = Terms { is_free: true, ..Terms::default() };
    let mut acks = AckBuffer::default();
    acks.notify(shared, &roots, task, &TreeEvent::failed(FailKind::Failed, &cause).on_terms(terms));
    acks.flush(shared);

    let monitor = &shared.handle(from).monitor;
    monitor.count_feedback_dropped(batch.tuples.into());
    match batch.untracked() {
        0 => monitor.error(task, &format_args!("{cause}, so {} tuple trees fail", roots.len())),
        lost => monitor.lose(
            task,
            &format_args!("{cause}, so {lost} tuples are dropped that no spout can replay"),
        ),
    }
}
