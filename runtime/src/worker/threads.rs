//! Runs each local executor on a thread of its own, with one more for the coordinator of checkpoints
//! and one for the coarse clock.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use storm_topology::metrics::{ExecutorReport, ExecutorState};

use super::driver::CoordinatorDriver;
use crate::checkpoint::Store;
use crate::checkpoint::coordinator::{Event, Policy};
use crate::engine::clock::{COARSE_TICK, Deadline};
use crate::engine::executor::{ComponentFactories, ExecutorInit, SWEEP, Step};
use crate::engine::worker_shared::{ExecutorHandle, WorkerShared};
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
            was_finished: false.into(),
        };
        for me in shared.plan.local_executors() {
            // The log shows the name, and a component's log level is found by it.
            let tasks = shared.plan.executors[me.index()].tasks;
            let name = format!("{}{tasks}", shared.plan.component_of(me).spec.id);
            let init = ExecutorInit { shared: shared.clone(), me, code: code.clone(), tap: None };
            let thread = thread::Builder::new().name(name).stack_size(STACK_BYTES);
            engine.threads.push(thread.spawn(move || drive(&init))?);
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
        let report = |handle: &ExecutorHandle| {
            let mut report = handle.monitor.report(&handle.inbox);
            // An executor names its state after a step, so a long call still shows the wait before.
            let call = handle.monitor.stuck_for(self.shared.clock.now());
            if report.state != ExecutorState::Starting && call > SWEEP {
                report.state = ExecutorState::Running;
            }
            ExecutorReport { call_ms: call.as_millis() as u64, ..report }
        };
        self.shared.handles().map(report).collect()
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

fn drive(init: &ExecutorInit) {
    let shared = &init.shared;
    let handle = shared.handle(init.me);
    handle.monitor.cpu.add_this_thread();
    let driven = guarded(|| {
        let mut executor = init.executor();
        while !shared.is_stopping() {
            match executor.step() {
                Step::Busy => handle.monitor.set_state(ExecutorState::Running),
                Step::Wait { state, interest, deadline } => {
                    let limit = deadline.0.map(|at| at.saturating_sub(shared.clock.now()));
                    handle.monitor.wait_in(state, || _ = handle.inbox.wait(interest, limit));
                }
            }
        }
        executor.close();
        Ok(())
    });
    if let Err(error) = driven {
        handle.monitor.halt(format!("the executor of {:?} {error}", handle.monitor.component));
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
