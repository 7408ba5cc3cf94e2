//! How other threads reach a worker's coordinator: a queue of events in, and its status out.

use std::collections::VecDeque;
use std::mem::discriminant;
use std::task::Waker;

use parking_lot::Mutex;
use storm_topology::checkpoint::CheckpointReport;

use super::coordinator::{Event, Status};
use super::message::{CheckpointMessage, MAX_WAITING_PER_WORKER};
use crate::engine::checkpoint_shared::EngineEvent;
use crate::engine::worker_shared::WorkerShared;

/// All events share one queue, because the coordinator relies on their order: whatever an attempt
/// has caused comes before the result of any job that prepares the next.
#[derive(Default)]
pub(crate) struct CoordinatorHandle {
    queue: Mutex<Queue>,
    pub status: Mutex<Status>,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Event>,
    /// How many of the events are messages from other workers.
    messages: usize,
    /// Wakes the driver, if that has found the queue empty.
    waker: Option<Waker>,
}

impl CoordinatorHandle {
    /// An event that carries no data is not queued twice, so the queue stays short while the
    /// driver is busy with a job.
    pub fn post(&self, event: Event) {
        let mut queue = self.queue.lock();
        let is_repeat = |queued: &Event| match (&event, queued) {
            (Event::Engine(EngineEvent::CheckpointWanted), Event::Engine(queued)) => {
                matches!(queued, EngineEvent::CheckpointWanted)
            }
            (Event::Closing | Event::Tick, _) => discriminant(&event) == discriminant(queued),
            _ => false,
        };
        if !queue.events.iter().any(is_repeat) {
            queue.messages += usize::from(matches!(event, Event::Message { .. }));
            queue.events.push_back(event);
        }
        if let Some(waker) = queue.waker.take() {
            drop(queue);
            waker.wake();
        }
    }

    /// Queues a message from one of so many `workers`. Returns whether they are within their limit.
    pub fn receive(&self, from: usize, workers: usize, message: CheckpointMessage) -> bool {
        self.post(match message {
            CheckpointMessage::Hurry => Event::Engine(EngineEvent::CheckpointWanted),
            message => Event::Message { from, message },
        });
        self.queue.lock().messages <= MAX_WAITING_PER_WORKER * workers
    }

    /// Takes the oldest event. If there is none, the next one wakes `waker`.
    pub fn take_event(&self, waker: &Waker) -> Option<Event> {
        let mut queue = self.queue.lock();
        let event = queue.events.pop_front();
        match event {
            Some(Event::Message { .. }) => queue.messages -= 1,
            Some(_) => {}
            None => queue.waker = Some(waker.clone()),
        }
        event
    }

    pub fn report(&self, shared: &WorkerShared) -> CheckpointReport {
        let opening: Result<Vec<_>, _> = shared.handles().map(|it| it.monitor.opening()).collect();
        let status = self.status.lock();
        let age = status.current_at.map(|at| shared.clock.now().saturating_sub(at));
        CheckpointReport {
            age_ms: age.map(|age| age.as_millis() as u64),
            opened: opening.as_ref().is_ok_and(|all| all.iter().all(|opened| *opened)),
            cannot_open: opening.err(),
            dead_letters_full: shared.dead_letters.is_full(),
            ..status.report.clone()
        }
    }
}
