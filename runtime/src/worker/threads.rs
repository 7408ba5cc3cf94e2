//! Runs each local executor or chain on a thread of its own, with one more for the coordinator of
//! checkpoints and one for the coarse clock.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use storm_topology::layout::TaskId;
use storm_topology::metrics::{ExecutorReport, ExecutorState};

use super::driver::CoordinatorDriver;
use crate::checkpoint::Store;
use crate::checkpoint::coordinator::{Event, Policy};
use crate::engine::chaining;
use crate::engine::clock::{COARSE_TICK, Deadline};
use crate::engine::executor::thread::{drive, name_of};
use crate::engine::executor::{ComponentFactories, ExecutorInit, SWEEP};
use crate::engine::plan::ExecutorId;
use crate::engine::worker_shared::WorkerShared;
use crate::error::guarded;
use crate::net::endpoint::Endpoint;

/// An executor gets as much stack as a main thread, since users' code runs here.
const STACK_BYTES: usize = 8 << 20;
/// The share of a drain's time in which spouts wait for their pending trees. Bolts get the rest.
const SPOUTS_SHARE_OF_DRAIN: f64 = 0.6;

/// The running threads of a worker's executors, coordinator and clock.
pub(crate) struct Engine {
    pub shared: Arc<WorkerShared>,
    pub endpoint: Arc<Endpoint>,
    threads: Vec<JoinHandle<()>>,
    /// For each executor that shares its thread, the first task of its chain.
    chains: BTreeMap<ExecutorId, TaskId>,
    /// An executor that has finished shows as running again while it reads its last mail.
    was_finished: AtomicBool,
}

impl Engine {
    pub fn start(
        endpoint: Arc<Endpoint>,
        code: ComponentFactories,
        store: Arc<dyn Store>,
    ) -> io::Result<Self> {
        let code = Arc::new(code);
        let shared = endpoint.shared.clone();
        let mut engine = Self {
            shared: shared.clone(),
            endpoint: endpoint.clone(),
            threads: Vec::new(),
            chains: BTreeMap::new(),
            was_finished: false.into(),
        };
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for chain in chaining::threads(&shared.plan, &code.chainable, cores) {
            let names = Vec::from_iter(chain.iter().map(|id| name_of(&shared.plan, *id)));
            if chain.len() > 1 {
                let first = shared.plan.executors[chain[0].index()].tasks.first;
                engine.chains.extend(chain.iter().map(|id| (*id, first)));
            }
            let init =
                |me| ExecutorInit { shared: shared.clone(), me, code: code.clone(), tap: None };
            let inits = Vec::from_iter(chain.into_iter().map(init));
            let thread = thread::Builder::new().name(names.join("+")).stack_size(STACK_BYTES);
            engine.threads.push(thread.spawn(move || drive(&inits))?);
        }
        let coordinate = move || coordinate(&endpoint, code, store);
        thread::Builder::new().name("checkpoints".into()).spawn(coordinate)?;
        thread::Builder::new().name("clock".into()).spawn(move || {
            while !shared.is_stopping() {
                shared.clock.set_coarse(shared.clock.now());
                thread::sleep(COARSE_TICK);
            }
            // A last tick sends every busy executor back to its loop, where it sees that it must stop.
            shared.clock.set_coarse(shared.clock.now());
        })?;
        Ok(engine)
    }

    pub fn set_active(&self, active: bool) {
        self.shared.tell_spouts(|control| control.active = Some(active));
    }

    /// Stops the spouts and lets the bolts finish, as at the end of input. Returns whether they
    /// did so `within` the time, with the last checkpoint committed.
    pub async fn drain(&self, within: Duration) -> bool {
        begin_drain(&self.endpoint, within);
        tokio::time::timeout(within, self.until_ended()).await.is_ok() && self.is_finished()
    }

    /// Waits for the end of the input and the last checkpoint, or until they cannot come.
    pub async fn until_ended(&self) {
        until_true(|| {
            // Each post also wakes the coordinator, which is how it sees that the executors have ended.
            if self.shared.is_finished() {
                self.endpoint.coordinator.post(Event::Closing);
            }
            self.is_finished() || self.halted().is_some() || self.uncommitted().is_some()
        })
        .await;
    }

    /// Why the last checkpoint will not be committed, if it will not.
    pub fn uncommitted(&self) -> Option<String> {
        self.endpoint.coordinator.status.lock().closed.clone()?.err()
    }

    /// Has every task close. Returns whether they all did so `within` the time.
    pub async fn stop(&self, within: Duration) -> bool {
        self.shared.stop();
        let closed = until_true(|| self.threads.iter().all(JoinHandle::is_finished));
        let closed = tokio::time::timeout(within, closed).await.is_ok();
        for thread in self.threads.iter().filter(|thread| !thread.is_finished()) {
            tracing::warn!("{} did not close in time", thread.thread().name().unwrap_or_default());
        }
        closed
    }

    pub fn is_finished(&self) -> bool {
        let closed = self.endpoint.coordinator.status.lock().closed == Some(Ok(()));
        self.was_finished.fetch_or(closed && self.shared.is_finished(), Relaxed);
        closed && self.was_finished.load(Relaxed)
    }

    /// Why the topology cannot go on here, if it cannot.
    pub fn halted(&self) -> Option<String> {
        self.shared.handles().find_map(|handle| handle.monitor.trouble().halted)
    }

    /// Names a component that has been inside one call for longer than the hang limit.
    pub fn hung(&self) -> Option<String> {
        let plan = &self.shared.plan;
        let now = self.shared.clock.now();
        plan.local_executors().find_map(|id| {
            let component = plan.component_of(id);
            let stuck = self.shared.handle(id).monitor.stuck_for(now);
            (stuck > component.settings.executor_hang?).then(|| {
                let spec = &component.spec;
                let secs = stuck.as_secs();
                format!("{} {:?} has not returned from one call in {secs} s", spec.role, spec.id)
            })
        })
    }

    pub fn reports(&self) -> Vec<ExecutorReport> {
        let report = |id| {
            let handle = self.shared.handle(id);
            let mut report = handle.monitor.report(&handle.inbox);
            // An executor names its state after a step, so a long call still shows the wait before.
            let call = handle.monitor.stuck_for(self.shared.clock.now());
            if report.state != ExecutorState::Starting && call > SWEEP {
                report.state = ExecutorState::Running;
            }
            let chain = self.chains.get(&id).copied();
            ExecutorReport { call_ms: call.as_millis() as u64, chain, ..report }
        };
        self.shared.plan.local_executors().map(report).collect()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

/// Stops the spouts, and has the coordinator take the last checkpoints once the bolts have finished.
pub(super) fn begin_drain(endpoint: &Endpoint, within: Duration) {
    let until = endpoint.shared.clock.now() + within.mul_f64(SPOUTS_SHARE_OF_DRAIN);
    endpoint.shared.tell_spouts(|control| control.drain = Some(until));
    endpoint.coordinator.post(Event::Closing);
}

pub(crate) async fn until_true(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(COARSE_TICK).await;
    }
}

/// Drives the coordinator until it closes, which it does at the latest when the engine stops.
fn coordinate(endpoint: &Arc<Endpoint>, code: Arc<ComponentFactories>, store: Arc<dyn Store>) {
    let shared = &endpoint.shared;
    let waker = Waker::from(Arc::new(Unparker(thread::current())));
    let driven = guarded(|| {
        let policy = Policy::production(&shared.plan);
        let mut driver = CoordinatorDriver::new(endpoint.clone(), code, store, policy);
        loop {
            let mut deadline = Deadline::default();
            driver.poll(&waker, &mut deadline);
            match deadline.0 {
                _ if driver.is_closed() => return Ok(()),
                Some(at) => thread::park_timeout(at.saturating_sub(shared.clock.now())),
                None => thread::park(),
            }
        }
    });
    if let Err(error) = driven {
        shared.halt(format!("the coordinator of checkpoints {error}"));
        endpoint.coordinator.status.lock().closed = Some(Err(error.to_string()));
    }
}

struct Unparker(thread::Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
