//! An executor between two steps, and what it waits for.

use std::sync::Arc;
use std::time::Duration;

use storm_topology::metrics::ExecutorState;

use super::{Executor, ExecutorInit, Step};
use crate::engine::clock::Deadline;
use crate::engine::plan::ExecutorId;
use crate::engine::transport::inbox::Interest;
use crate::engine::worker_shared::{ExecutorHandle, WorkerShared};

pub(crate) struct SteppedExecutor {
    shared: Arc<WorkerShared>,
    id: ExecutorId,
    executor: Box<dyn Executor>,
    /// What it waits for. It is `None` while the executor is busy.
    pub interest: Option<Interest>,
    pub deadline: Deadline,
}

impl SteppedExecutor {
    pub fn new(init: &ExecutorInit) -> Self {
        Self {
            shared: init.shared.clone(),
            id: init.me,
            executor: init.executor(),
            interest: None,
            deadline: Deadline::default(),
        }
    }

    pub fn handle(&self) -> &ExecutorHandle {
        self.shared.handle(self.id)
    }

    /// Returns the state that the executor is left in.
    pub fn step(&mut self) -> ExecutorState {
        let state;
        (state, self.interest, self.deadline) = match self.executor.step() {
            Step::Busy => (ExecutorState::Running, None, Deadline::default()),
            Step::Wait { state, interest, deadline } => (state, Some(interest), deadline),
        };
        self.handle().monitor.waiting(state);
        state
    }

    /// Whether it has something to do, its deadline aside.
    pub fn has_work(&self) -> bool {
        self.interest.is_none_or(|interest| self.handle().inbox.offers(interest))
    }

    /// Makes a hosted executor due, since only a step shows whether its twin's socket has woken it.
    pub fn wake(&mut self) {
        if self.interest.is_some_and(|it| it.twin_readable || it.twin_writable) {
            self.deadline = Deadline(Some(Duration::ZERO));
        }
    }

    pub fn close(&mut self) {
        self.executor.close();
    }
}
