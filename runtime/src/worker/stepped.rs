//! A worker whose executors and coordinator all take turns on the calling thread.

use std::sync::Arc;
use std::task::Waker;

use super::driver::CoordinatorDriver;
use crate::checkpoint::Store;
use crate::checkpoint::coordinator::Policy;
use crate::engine::EmitRecorder;
use crate::engine::clock::Deadline;
use crate::engine::executor::stepped::SteppedExecutor;
use crate::engine::executor::{ComponentFactories, ExecutorInit};
use crate::net::endpoint::Endpoint;

pub(crate) struct SteppedWorker {
    pub endpoint: Arc<Endpoint>,
    pub driver: CoordinatorDriver,
    pub executors: Vec<SteppedExecutor>,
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
            SteppedExecutor::new(&init)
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
            executor.step();
            deadline.by(executor.deadline.0);
        }
        is_busy |= self.driver.poll(Waker::noop(), deadline);
        is_busy || self.executors.iter().any(SteppedExecutor::has_work)
    }

    /// Has every task close.
    pub fn close(&mut self) {
        self.endpoint.shared.stop();
        self.executors.drain(..).for_each(|mut stepped| stepped.close());
    }
}
