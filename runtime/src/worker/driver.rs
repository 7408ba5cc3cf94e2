//! Drives a worker's coordinator: feeds it events and the time, and carries out its effects.
//!
//! The driver decides nothing and never waits. A worker's `checkpoints` thread, the test harness
//! and the simulator all call [`CoordinatorDriver::poll`].

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crate::checkpoint::coordinator::{CheckpointCoordinator, Effect, Event, Policy};
use crate::checkpoint::files::StateFiles;
use crate::checkpoint::jobs::{JobResult, JobRunner};
use crate::checkpoint::{BoxFuture, Store, StoreStatus};
use crate::engine::clock::Deadline;
use crate::engine::executor::ComponentFactories;
use crate::net::endpoint::Endpoint;
use crate::net::frame::Frame;
use crate::secrets::redact;

pub(crate) struct CoordinatorDriver {
    coordinator: CheckpointCoordinator,
    endpoint: Arc<Endpoint>,
    runner: Arc<JobRunner>,
    job: Option<BoxFuture<'static, JobResult>>,
    /// What the coordinator was last told of the store, and of the executors' end.
    store_status: StoreStatus,
    finished: bool,
}

impl CoordinatorDriver {
    pub fn new(
        endpoint: Arc<Endpoint>,
        code: Arc<ComponentFactories>,
        store: Arc<dyn Store>,
        policy: Policy,
    ) -> Self {
        let shared = endpoint.shared.clone();
        let store_status = store.status();
        Self {
            coordinator: CheckpointCoordinator::new(
                shared.plan.clone(),
                policy,
                store_status.clone(),
            ),
            runner: Arc::new(JobRunner {
                files: StateFiles::new(&shared.plan, &store),
                shared,
                code,
                store,
                coordinator: endpoint.coordinator.clone(),
                retry_at: None.into(),
            }),
            endpoint,
            job: None,
            store_status,
            finished: false,
        }
    }

    /// Does all that can be done now, and returns whether that had any effect. It must be called
    /// again when `waker` is woken, or at the `deadline`.
    pub fn poll(&mut self, waker: &Waker, deadline: &mut Deadline) -> bool {
        let handle = self.endpoint.coordinator.clone();
        let mut had_effects = self.feed(Event::Tick);
        loop {
            // The events that have come may cancel the job, so they go first.
            while let Some(event) = handle.take_event(waker) {
                had_effects |= self.feed(event);
            }
            *self.runner.retry_at.lock() = None;
            let Some(job) = &mut self.job else { break };
            if let Poll::Ready(result) = job.as_mut().poll(&mut Context::from_waker(waker)) {
                self.job = None;
                handle.post(Event::JobDone(result));
            }
            let Some(event) = handle.take_event(waker) else { break };
            had_effects |= self.feed(event);
        }
        deadline.by(self.coordinator.next_deadline());
        deadline.by(*self.runner.retry_at.lock());
        had_effects
    }

    pub fn is_closed(&self) -> bool {
        self.coordinator.status().closed.is_some()
    }

    /// The store and the executors' end send no events of their own, so each is looked at first.
    fn feed(&mut self, event: Event) -> bool {
        let mut events = Vec::new();
        let store_status = self.runner.store.status();
        if store_status != self.store_status {
            self.store_status = store_status.clone();
            events.push(Event::StoreStatus(store_status));
        }
        let finished = self.endpoint.shared.is_finished();
        if std::mem::replace(&mut self.finished, finished) != finished {
            events.push(Event::Finished(finished));
        }
        let mut had_effects = false;
        for event in events.into_iter().chain([event]) {
            for effect in self.coordinator.handle(event, self.endpoint.shared.clock.now()) {
                self.carry_out(effect);
                had_effects = true;
            }
        }
        self.publish_status();
        had_effects
    }

    fn carry_out(&mut self, effect: Effect) {
        let Endpoint { shared, links, attempt, .. } = &*self.endpoint;
        match effect {
            Effect::StartJob(job) => self.job = Some(Box::pin(self.runner.clone().run(job))),
            Effect::CancelJob => self.job = None,
            Effect::LeaveAttempt(request) => {
                shared.roll_back(request.why, request.cause);
                attempt.send_replace(None);
            }
            Effect::EnterAttempt(next) => {
                links.others().for_each(|(_, link)| link.clear());
                shared.begin_attempt(next);
                attempt.send_replace(Some(next));
            }
            Effect::Resume(loaded) => {
                if loaded.number > 0 {
                    tracing::info!("resuming from checkpoint {}", loaded.number);
                }
                shared.dead_letters.restore(loaded.number, &loaded.dead_letters);
                loaded.letters_left.into_iter().for_each(|it| shared.dead_letters.add_stored(it));
                shared.resume(loaded.resumes);
            }
            Effect::StartBarrier(barrier) => shared.start_barrier(barrier),
            Effect::ReadOn => shared.tell_spouts(|control| control.read_on = true),
            Effect::ApplyCommit { number, dead_letter_bytes } => {
                shared.commit_dead_letters(number, dead_letter_bytes);
                shared.tell_committed(number);
            }
            Effect::SendToLeader(message) => {
                links[0].send_if_connected(Frame::Checkpoint(message).encode());
            }
            Effect::SendToFollowers(message) => {
                let frame = Frame::Checkpoint(message).encode();
                links.others().for_each(|(_, link)| link.send_if_connected(frame.clone()));
            }
            Effect::Exit(why) => shared.halt(redact(&why)),
            Effect::ExitForStuckExecutor => {
                let stuck = shared.checkpoints.first_running();
                let spec = stuck.map(|executor| &shared.plan.component_of(executor).spec);
                let name = spec.map_or("a task".into(), |it| format!("{} {:?}", it.role, it.id));
                shared.halt(format!("{name} did not stop for a rollback"));
            }
            Effect::Warn(warning) => tracing::warn!("{warning}"),
        }
    }

    /// Shows the coordinator's status to other threads, and logs a problem when it begins.
    fn publish_status(&self) {
        let mut status = self.coordinator.status().clone();
        let report = &mut status.report;
        report.state_memory_bytes = self.runner.files.storage.memory.used() as u64;
        report.problem = report.problem.as_deref().map(redact);
        report.halted = report.halted.as_deref().map(redact);
        let report = report.clone();
        let before = std::mem::replace(&mut *self.endpoint.coordinator.status.lock(), status);
        if let (None, Some(problem)) = (before.report.problem, report.problem) {
            tracing::warn!("{problem}");
        }
        if let (None, Some(why)) = (before.report.halted, report.halted) {
            tracing::error!("halted: {why}");
        }
    }
}
