//! What bolts tell spouts about their tuple trees, gathered into one message per spout executor.

use serde::{Deserialize, Serialize};
use storm_topology::layout::TaskId;
use storm_topology::metrics::FailKind;

use super::ledger::Root;
use crate::engine::plan::ExecutorId;
use crate::engine::worker_shared::WorkerShared;
use crate::{Error, ErrorKind};

/// A message goes once it holds this many entries, so that a busy bolt frees the spout steadily.
const SEND_AT: usize = 1024;
/// The spout gets this much of a cause. The bolt's own error has it all.
const MAX_CAUSE_BYTES: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Acks {
    /// A root, and the edges to fold into it.
    pub edges: Vec<[u64; 2]>,
    pub notices: Vec<TreeNotice>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TreeNotice {
    pub roots: Vec<Root>,
    pub task: TaskId,
    pub event: TreeEvent,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum TreeEvent {
    Failed(FailKind, String, Box<Terms>),
    ResetTimeout,
    /// The task has held the tuple for long, so a timeout can name it.
    Holding,
    /// Tuples have long been waiting for the task, which is slow but not stuck. The notice names no
    /// roots. Any tree may be among them, so none times out that is not known to be held.
    Moving,
    /// The task has emitted times, in one of its time fields, that stem from the partition with
    /// this number. The notice names no roots. This is the latest of them that can be trusted.
    Times {
        field: usize,
        partition: u32,
        latest: Option<i64>,
    },
}

impl TreeEvent {
    pub fn failed(kind: FailKind, cause: &str) -> Self {
        let cause = crate::secrets::redact(cause);
        let cause = &cause[..cause.floor_char_boundary(MAX_CAUSE_BYTES)];
        TreeEvent::Failed(kind, cause.into(), Box::default())
    }

    pub fn from_error(error: &Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Fatal => FailKind::Crashed,
            ErrorKind::Outage => FailKind::Outage,
            ErrorKind::Retry | ErrorKind::Reject => FailKind::Failed,
        };
        Self::failed(kind, &error.to_string())
    }

    pub fn on_terms(self, terms: Terms) -> Self {
        match self {
            TreeEvent::Failed(kind, cause, _) => TreeEvent::Failed(kind, cause, Box::new(terms)),
            other => other,
        }
    }
}

/// What the bolt that fails a tuple says of its retries.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// The failure uses up no retry, since no other record succeeds at the bolt.
    pub is_free: bool,
    /// Nothing at the bolt shows yet that the record is at fault.
    pub is_unproven: bool,
    /// The bolt's own limit.
    pub max_retries: Option<u32>,
    /// The bolt's successes so far, if the proof must be that they rise. The bolt knows a record only
    /// by its values, and so may take it for an equal one that failed long ago.
    pub successes: Option<u64>,
}

impl Acks {
    #[inline]
    pub fn len(&self) -> usize {
        self.edges.len() + self.notices.len()
    }

    pub fn append(&mut self, other: &mut Acks) {
        self.edges.append(&mut other.edges);
        self.notices.append(&mut other.notices);
    }
}

/// One executor's unsent acks. They leave in the order that they came, which is what keeps a
/// tuple's ack from reaching the ledger before the edges of the emits anchored to it.
#[derive(Default)]
pub(crate) struct AckBuffer {
    /// The acks for each spout executor, in the order of the executors.
    lanes: Vec<(ExecutorId, Acks)>,
    /// The place of the lane that was used last.
    last_lane: usize,
    unsent: bool,
}

impl AckBuffer {
    #[inline]
    pub fn fold(&mut self, shared: &WorkerShared, root: Root, edges: u64) {
        let acks = self.lane(root.executor());
        match acks.edges.last_mut() {
            Some([last, folded]) if *last == root.0 => *folded ^= edges,
            _ => acks.edges.push([root.0, edges]),
        }
        if acks.len() >= SEND_AT {
            shared.send_acks(root.executor(), acks);
        }
    }

    pub fn notify(
        &mut self,
        shared: &WorkerShared,
        roots: &[Root],
        task: TaskId,
        event: &TreeEvent,
    ) {
        let same_spout = roots.chunk_by(|a, b| a.executor() == b.executor());
        for roots in same_spout.flat_map(|roots| roots.chunks(SEND_AT)) {
            let acks = self.lane(roots[0].executor());
            acks.notices.push(TreeNotice { roots: roots.into(), task, event: event.clone() });
            if acks.len() >= SEND_AT {
                shared.send_acks(roots[0].executor(), acks);
            }
        }
    }

    /// Adds a notice that is about no tree.
    pub fn notify_spout(&mut self, spout: ExecutorId, task: TaskId, event: TreeEvent) {
        self.lane(spout).notices.push(TreeNotice { roots: Vec::new(), task, event });
    }

    pub fn flush(&mut self, shared: &WorkerShared) {
        if std::mem::take(&mut self.unsent) {
            for (spout, acks) in self.lanes.iter_mut().filter(|(_, acks)| acks.len() > 0) {
                shared.send_acks(*spout, acks);
            }
        }
    }

    #[inline]
    fn lane(&mut self, spout: ExecutorId) -> &mut Acks {
        self.unsent = true;
        if self.lanes.get(self.last_lane).is_none_or(|(id, _)| *id != spout) {
            self.last_lane = self.find_lane(spout);
        }
        &mut self.lanes[self.last_lane].1
    }

    #[inline(never)]
    fn find_lane(&mut self, spout: ExecutorId) -> usize {
        self.lanes.binary_search_by_key(&spout, |(id, _)| *id).unwrap_or_else(|at| {
            self.lanes.insert(at, (spout, Acks::default()));
            at
        })
    }
}
