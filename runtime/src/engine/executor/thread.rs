//! One thread's executors: a [chain](crate::engine::chaining), which may be of just one.
//!
//! Each takes a step in turn, and those after the first then work off all that they have been sent,
//! while it is still in the processor's cache. The thread sleeps once none has anything to do.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::ExecutorInit;
use super::stepped::SteppedExecutor;
use crate::engine::clock::Deadline;
use crate::engine::plan::{ExecutorId, Plan};
use crate::engine::transport::inbox::{Inbox, Interest};
use crate::engine::watch::cpu::Turns;
use crate::engine::worker_shared::WorkerShared;
use crate::error::guarded;

thread_local! {
    static CHAIN: OnceCell<std::rc::Weak<Chain>> = const { OnceCell::new() };
}

struct Chain {
    shared: Arc<WorkerShared>,
    ids: Vec<ExecutorId>,
    /// An executor is borrowed for the length of its step, in which only later ones may take theirs.
    executors: Vec<RefCell<SteppedExecutor>>,
    /// The place of the executor whose turn it is, or was last.
    current: Cell<usize>,
    turn_began: Cell<Duration>,
    turns: Arc<Turns>,
}

/// Runs the executors on this thread until their worker stops.
pub(crate) fn drive(inits: &[ExecutorInit]) {
    let shared = &inits[0].shared;
    let turns = Arc::new(Turns::new(inits.len()));
    for (place, init) in inits.iter().enumerate() {
        shared.handle(init.me).monitor.cpu.share_this_thread(turns.clone(), place);
    }
    let mut failed = inits[0].me;
    let driven = guarded(|| {
        let chain = Rc::new(Chain {
            shared: shared.clone(),
            ids: inits.iter().map(|init| init.me).collect(),
            executors: inits.iter().map(|init| SteppedExecutor::new(init).into()).collect(),
            current: Cell::new(0),
            turn_began: Cell::new(shared.clock.now()),
            turns,
        });
        CHAIN.with(|own| _ = own.set(Rc::downgrade(&chain)));
        let ran = guarded(|| {
            chain.run();
            Ok(())
        });
        failed = chain.ids[chain.current.get()];
        ran
    });
    if let Err(error) = driven {
        let monitor = &shared.handle(failed).monitor;
        monitor.halt(format!("the executor of {:?} {error}", monitor.component));
    }
}

/// An executor's name in the log, such as `split[3-4]`.
pub(crate) fn name_of(plan: &Plan, id: ExecutorId) -> String {
    format!("{}{}", plan.component_of(id).spec.id, plan.executors[id.index()].tasks)
}

/// The name of the executor whose turn it is on this thread, if the thread has executors.
pub(crate) fn current_name() -> Option<String> {
    let chain = own_chain()?;
    Some(name_of(&chain.shared.plan, chain.ids[chain.current.get()]))
}

/// Blocks an `emit` until credit may have come to `inbox`, and returns whether that is still open.
/// The credit may have to come from the rest of the caller's chain, so that goes on working.
pub(crate) fn wait_for_credit(inbox: &Inbox) -> bool {
    let credit = Interest { credit: true, ..Interest::default() };
    if let Some(chain) = own_chain() {
        let caller = chain.current.get();
        while !inbox.offers(credit) {
            if !chain.take_turns(caller + 1) {
                chain.sleep(caller + 1, Some((inbox, credit)));
            }
        }
        chain.begin_turn(caller);
    }
    inbox.is_open()
}

fn own_chain() -> Option<Rc<Chain>> {
    CHAIN.try_with(|own| own.get()?.upgrade()).ok()?
}

impl Chain {
    fn run(&self) {
        while !self.shared.is_stopping() {
            if !self.take_turns(0) {
                self.sleep(0, None);
            }
        }
        for (place, executor) in self.executors.iter().enumerate() {
            self.begin_turn(place);
            executor.borrow_mut().close();
        }
    }

    /// Gives a turn to each executor from `first` on that has something to do. Returns whether any had.
    fn take_turns(&self, first: usize) -> bool {
        let clock = &self.shared.clock;
        let data = Interest { data: true, ..Interest::default() };
        let mut has_worked = false;
        for (place, executor) in self.executors.iter().enumerate().skip(first) {
            let mut executor = executor.borrow_mut();
            let is_due =
                executor.has_work() || executor.deadline.0.is_some_and(|at| at <= clock.now());
            if !is_due || self.shared.is_stopping() {
                continue;
            }
            has_worked = true;
            self.begin_turn(place);
            if executor.interest.is_some() {
                executor.handle().monitor.end_wait();
            }
            let coarse_now = clock.coarse_nanos();
            let mut state = executor.step();
            while place > 0
                && executor.interest.is_none()
                && executor.handle().inbox.offers(data)
                && clock.coarse_nanos() == coarse_now
            {
                state = executor.step();
            }
            if executor.interest.is_some() {
                executor.handle().monitor.begin_wait(state);
            }
        }
        has_worked
    }

    fn begin_turn(&self, place: usize) {
        let now = self.shared.clock.now();
        let took = now.saturating_sub(self.turn_began.replace(now));
        self.turns.add(self.current.replace(place), took);
    }

    /// Sleeps until an executor from `first` on has something to do, or the `other` inbox has what is
    /// of interest. It may return early.
    fn sleep(&self, first: usize, other: Option<(&Inbox, Interest)>) {
        let mut deadline = Deadline::default();
        let mut inboxes = smallvec::SmallVec::<[_; 8]>::from_iter(other);
        for (id, executor) in self.ids.iter().zip(&self.executors).skip(first) {
            let executor = executor.borrow();
            deadline.by(executor.deadline.0);
            let Some(interest) = executor.interest else { return };
            inboxes.push((&*self.shared.handle(*id).inbox, interest));
        }
        self.begin_turn(self.current.get());
        let limit = deadline.0.map(|at| at.saturating_sub(self.turn_began.get()));
        Inbox::wait_for_any(&inboxes, limit);
        self.executors.iter().skip(first).for_each(|executor| executor.borrow_mut().wake());
        self.turn_began.set(self.shared.clock.now());
    }
}
