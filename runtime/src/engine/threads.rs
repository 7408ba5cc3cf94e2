//! Runs each local executor on a thread of its own, with one more thread for the clock's pulse.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use storm_topology::checkpoint::CheckpointReport;
use storm_topology::metrics::{ExecutorReport, ExecutorState};

use super::clock::PULSE;
use super::executor::{Code, SWEEP, Step, Wiring};
use super::switchboard::{Seat, Switchboard};
use crate::checkpoint::{Store, keeper};
use crate::error::guarded;

/// As much as a main thread gets, since users' code runs here.
const STACK_BYTES: usize = 8 << 20;
/// The share of a drain's time in which spouts wait for their pending trees. Bolts get the rest.
const SPOUTS_SHARE_OF_DRAIN: f64 = 0.6;

pub(crate) struct Engine {
    pub board: Arc<Switchboard>,
    threads: Vec<JoinHandle<()>>,
    /// An executor that has finished shows as running again while it reads its last mail.
    was_finished: AtomicBool,
}

impl Engine {
    pub fn start(board: Arc<Switchboard>, code: Code, store: Arc<dyn Store>) -> io::Result<Self> {
        let code = Arc::new(code);
        let mut engine =
            Self { board: board.clone(), threads: Vec::new(), was_finished: false.into() };
        for me in board.plan.local_executors() {
            // The log shows the name, and a component's log level is found by it.
            let tasks = board.plan.executors[me.index()].tasks;
            let name = format!("{}{tasks}", board.plan.component_of(me).spec.id);
            let wiring = Wiring { board: board.clone(), me, code: code.clone(), tap: None };
            let thread = thread::Builder::new().name(name).stack_size(STACK_BYTES);
            engine.threads.push(thread.spawn(move || drive(&wiring))?);
        }
        keeper::start(&board, &code, store)?;
        thread::Builder::new().name("pulse".into()).spawn(move || {
            while !board.is_stopping() {
                board.clock.set_pulse(board.clock.now());
                thread::sleep(PULSE);
            }
            // Sends every busy executor back to its loop, where it sees that it must stop.
            board.clock.set_pulse(board.clock.now());
        })?;
        Ok(engine)
    }

    pub fn set_active(&self, active: bool) {
        self.board.tell_spouts(|mail| mail.active = Some(active));
    }

    /// Stops the spouts and lets the bolts finish, as at the end of input. Returns whether they
    /// did so `within` the time, with the last checkpoint committed.
    pub async fn drain(&self, within: Duration) -> bool {
        let until = self.board.clock.now() + within.mul_f64(SPOUTS_SHARE_OF_DRAIN);
        self.board.tell_spouts(|mail| mail.drain = Some(until));
        self.board.desk.post(|papers| papers.closing = true);
        tokio::time::timeout(within, self.until_ended()).await.is_ok() && self.is_finished()
    }

    /// Waits for the end of the input and the last checkpoint, or until they cannot come.
    pub async fn until_ended(&self) {
        until_true(|| {
            if self.board.is_finished() {
                self.board.desk.post(|papers| papers.closing = true);
            }
            self.is_finished() || self.halted().is_some() || self.uncommitted().is_some()
        })
        .await;
    }

    /// Why the last checkpoint will not be committed, if it will not.
    pub fn uncommitted(&self) -> Option<String> {
        self.board.desk.papers.lock().closed.clone()?.err()
    }

    /// Has every task close. Returns whether they all did so `within` the time.
    pub async fn stop(&self, within: Duration) -> bool {
        self.board.stop();
        let closed = until_true(|| self.threads.iter().all(JoinHandle::is_finished));
        let closed = tokio::time::timeout(within, closed).await.is_ok();
        for thread in self.threads.iter().filter(|thread| !thread.is_finished()) {
            tracing::warn!("{} did not close in time", thread.thread().name().unwrap_or_default());
        }
        closed
    }

    pub fn is_finished(&self) -> bool {
        let closed = self.board.desk.papers.lock().closed == Some(Ok(()));
        self.was_finished.fetch_or(closed && self.board.is_finished(), Relaxed);
        closed && self.was_finished.load(Relaxed)
    }

    /// Why the topology cannot go on here, if it cannot.
    pub fn halted(&self) -> Option<String> {
        self.board.seats().find_map(|seat| seat.monitor.trouble().halted)
    }

    /// Names a component that has been inside one call for longer than the hang limit.
    pub fn hung(&self) -> Option<String> {
        let (plan, now) = (&self.board.plan, self.board.clock.now());
        plan.local_executors().find_map(|id| {
            let component = plan.component_of(id);
            let stuck = self.board.seat(id).monitor.stuck_for(now);
            (stuck > component.settings.executor_hang?).then(|| {
                let (role, id, secs) = (component.spec.role, &component.spec.id, stuck.as_secs());
                format!("{role} {id:?} has not returned from one call in {secs} s")
            })
        })
    }

    pub fn checkpoints(&self) -> CheckpointReport {
        let opening: Result<Vec<_>, _> =
            self.board.seats().map(|it| it.monitor.opening()).collect();
        let papers = self.board.desk.papers.lock();
        let age = papers.current_at.map(|at| self.board.clock.now().saturating_sub(at));
        CheckpointReport {
            age_ms: age.map(|age| age.as_millis() as u64),
            opened: opening.as_ref().is_ok_and(|all| all.iter().all(|opened| *opened)),
            cannot_open: opening.err(),
            dead_letters_full: self.board.dead_letters.is_full(),
            ..papers.report.clone()
        }
    }

    pub fn reports(&self) -> Vec<ExecutorReport> {
        let report = |seat: &Seat| {
            let mut report = seat.monitor.report(&seat.inbox);
            // An executor names its state after a step, so a long call still shows the wait before.
            let call = seat.monitor.stuck_for(self.board.clock.now());
            if report.state != ExecutorState::Starting && call > SWEEP {
                report.state = ExecutorState::Running;
            }
            ExecutorReport { call_ms: call.as_millis() as u64, ..report }
        };
        self.board.seats().map(report).collect()
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.board.stop();
    }
}

pub(crate) async fn until_true(condition: impl Fn() -> bool) {
    while !condition() {
        tokio::time::sleep(PULSE).await;
    }
}

fn drive(wiring: &Wiring) {
    let board = &wiring.board;
    let seat = board.seat(wiring.me);
    seat.monitor.cpu.add_this_thread();
    let driven = guarded(|| {
        let mut executor = wiring.executor();
        while !board.is_stopping() {
            match executor.step() {
                Step::Busy => seat.monitor.set_state(ExecutorState::Running),
                Step::Wait { state, interest, deadline } => {
                    let limit = deadline.0.map(|at| at.saturating_sub(board.clock.now()));
                    seat.monitor.wait_in(state, || _ = seat.inbox.wait(interest, limit));
                }
            }
        }
        executor.close();
        Ok(())
    });
    if let Err(error) = driven {
        seat.monitor.halt(format!("the executor of {:?} {error}", seat.monitor.component));
    }
}
