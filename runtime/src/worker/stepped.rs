//! A worker whose executors and coordinator all take turns on the calling thread.

use std::sync::Arc;
use std::task::Waker;

use storm_topology::metrics::ExecutorState;

use super::driver::CoordinatorDriver;
use crate::checkpoint::Store;
use crate::checkpoint::coordinator::Policy;
use crate::engine::EmitRecorder;
use crate::engine::clock::Deadline;
use crate::engine::executor::{ComponentFactories, Executor, ExecutorInit, Step};
use crate::engine::plan::ExecutorId;
use crate::engine::transport::inbox::Interest;
use crate::net::endpoint::Endpoint;

pub(crate) struct SteppedWorker {
    pub endpoint: Arc<Endpoint>,
    pub driver: CoordinatorDriver,
    pub executors: Vec<SteppedExecutor>,
}

pub(crate) struct SteppedExecutor {
    id: ExecutorId,
    executor: Box<dyn Executor>,
    /// What its thread would be waiting for. It is `None` while the executor is busy.
    interest: Option<Interest>,
    pub deadline: Deadline,
}

impl SteppedWorker {
    pub fn new(
        endpoint: Arc<Endpoint>,
        code: ComponentFactories,
        store: Arc<dyn Store>,
        policy: Policy,
        tap: Option<EmitRecorder>,
    ) -> Self {
        let code = Arc::new(code);
        let shared = &endpoint.shared;
        let executors = shared.plan.local_executors().map(|me| {
            let init =
                ExecutorInit { shared: shared.clone(), me, code: code.clone(), tap: tap.clone() };
            let executor = init.executor();
            SteppedExecutor { id: me, executor, interest: None, deadline: Deadline::default() }
        });
        let executors = executors.collect();
        let driver = CoordinatorDriver::new(endpoint.clone(), code, store, policy);
        Self { endpoint, driver, executors }
    }

    /// Steps each executor once, with the coordinator before and after them. Returns whether that
    /// may have led to more work.
    pub fn turn(&mut self, deadline: &mut Deadline) -> bool {
        let mut is_busy = self.driver.poll(Waker::noop(), &mut Deadline::default());
        for executor in &mut self.executors {
            executor.step(&self.endpoint);
            deadline.by(executor.deadline.0);
        }
        is_busy |= self.driver.poll(Waker::noop(), deadline);
        is_busy || self.executors.iter().any(|executor| executor.has_work(&self.endpoint))
    }

    /// Has every task close.
    pub fn close(&mut self) {
        self.endpoint.shared.stop();
        self.executors.drain(..).for_each(|mut stepped| stepped.executor.close());
    }
}

impl SteppedExecutor {
    pub fn step(&mut self, endpoint: &Endpoint) {
        let monitor = &endpoint.shared.handle(self.id).monitor;
        match self.executor.step() {
            Step::Busy => {
                monitor.set_state(ExecutorState::Running);
                self.interest = None;
                self.deadline = Deadline::default();
            }
            Step::Wait { state, interest, deadline } => {
                monitor.waiting(state);
                self.interest = Some(interest);
                self.deadline = deadline;
            }
        }
    }

    /// Whether its thread would be awake, its deadline aside.
    pub fn has_work(&self, endpoint: &Endpoint) -> bool {
        let inbox = &endpoint.shared.handle(self.id).inbox;
        self.interest.is_none_or(|interest| inbox.offers(interest))
    }
}
