//! Keeps tuples that only wait their turn from timing out.
//!
//! Behind a slow bolt or an outage, queues can hold more than a message timeout of work, however
//! short they are. Replaying that work would only lengthen them, and repeat it. So an executor whose
//! input has waited long tells the spouts upstream each time that it gets somewhere. One that is
//! stuck says nothing, and then the trees time out.

use std::collections::BTreeSet;
use std::time::Duration;

use super::acks::{Acks, TreeEvent, TreeNotice};
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::worker_shared::WorkerShared;

/// A wait counts as long from this share of the timeout, so that a path of as many hops is safe.
const LONG_WAIT: u32 = 8;
/// The spouts are told at most this often in one timeout.
const NOTICES_PER_TIMEOUT: u32 = 32;

pub(crate) struct TimeoutExtender {
    me: ExecutorId,
    spouts: Vec<ExecutorId>,
    /// When the batch in hand began to wait, if there is one.
    waiting_since: Option<Duration>,
    next_notice: Duration,
}

impl TimeoutExtender {
    pub fn new(plan: &Plan, me: ExecutorId) -> Self {
        let mut upstream = BTreeSet::new();
        let mut unvisited = vec![plan.executors[me.index()].component];
        let mut visited = BTreeSet::new();
        while let Some(component) = unvisited.pop() {
            if visited.insert(component) {
                let senders = &plan.components[component].senders;
                upstream.extend(senders);
                unvisited
                    .extend(senders.iter().map(|sender| plan.executors[sender.index()].component));
            }
        }
        let matters = plan.settings.acking && plan.settings.timeouts_enabled;
        let spouts = upstream.into_iter().filter(|id| matters && plan.is_spout(*id)).collect();
        Self { me, spouts, waiting_since: None, next_notice: Duration::ZERO }
    }

    pub fn set_waiting_since(&mut self, since: Option<Duration>) {
        self.waiting_since = since;
    }

    /// The executor has started on a tuple, or has got credit for its output.
    pub fn on_progress(&mut self, shared: &WorkerShared, now: Duration) {
        let long = shared.plan.settings.message_timeout / LONG_WAIT;
        if self.waiting_since.is_some_and(|since| now >= since + long) {
            self.extend_timeouts(shared, now);
        }
    }

    /// The executor is held up for a good reason, so tuples may be waiting anywhere upstream.
    pub fn extend_timeouts(&mut self, shared: &WorkerShared, now: Duration) {
        if now < self.next_notice {
            return;
        }
        self.next_notice = now + shared.plan.settings.message_timeout / NOTICES_PER_TIMEOUT;
        let task = shared.plan.executors[self.me.index()].tasks.first;
        for spout in &self.spouts {
            let notices = vec![TreeNotice { roots: Vec::new(), task, event: TreeEvent::Moving }];
            shared.send_acks(*spout, &mut Acks { edges: Vec::new(), notices });
        }
    }
}
