//! The thread that takes one worker through its attempts: park, load, connect, and run checkpoints
//! until something breaks.

use std::cell::Cell;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::checkpoint::{Reply, Request, StoreError};
use storm_topology::ids::AttemptId;

use super::desk::{Blame, Fault, Papers};
use super::load::{Loaded, load};
use super::{Setback, Store, unexpected};
use crate::engine::clock::back_off;
use crate::engine::executor::ComponentFactories;
use crate::engine::worker_shared::WorkerShared;
use crate::secrets::redact;

/// How often a wait looks at what sends no news.
const GLANCE: Duration = Duration::from_millis(250);
/// The longest wait between two requests to a store that fails them.
const RETRY: Duration = Duration::from_secs(1);
/// How long a checkpoint's files may be out of reach before the topology counts as halted.
const FETCH_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Keeper {
    pub shared: Arc<WorkerShared>,
    code: Arc<ComponentFactories>,
    pub store: Arc<dyn Store>,
    /// The attempt that this worker is in, if it is in one that can end.
    attempt: Cell<Option<AttemptId>>,
    /// Faults of its own since the last commit.
    pub streak: Cell<u32>,
}

/// It ends with the engine.
pub(crate) fn start(
    shared: &Arc<WorkerShared>,
    code: &Arc<ComponentFactories>,
    store: Arc<dyn Store>,
) -> io::Result<()> {
    let (shared, code) = (shared.clone(), code.clone());
    let keeper = Keeper { shared, code, store, attempt: Cell::new(None), streak: Cell::new(0) };
    let run = move || {
        let ran = crate::error::guarded(|| Ok(keeper.run()));
        if let Err(error) = &ran {
            keeper.shared.halt(format!("the keeper of checkpoints {error}"));
        }
        let outcome = ran.unwrap_or_else(|error| Err(error.to_string()));
        keeper.shared.desk.post(|papers| papers.closed = Some(outcome));
    };
    std::thread::Builder::new().name("checkpoints".into()).spawn(run).map(drop)
}

impl Keeper {
    /// Returns whether the last checkpoint was committed.
    fn run(&self) -> Result<(), String> {
        let (mut last, mut has_run) = (None, false);
        loop {
            let joined = self.join(last).inspect(|_| has_run = true);
            let setback = match joined.and_then(|loaded| self.run_rounds(loaded)) {
                Ok(()) => return Ok(()),
                Err(setback) => setback,
            };
            last = self.attempt.take().or(last);
            if !self.shared.plan.mode.rolls_back() {
                // Its rounds carry on after a failure, so only the very end comes here.
                return Err(setback.into_cause());
            }
            let (why, blame) = match &setback {
                Setback::Interrupted => ("another worker rolled back".into(), Blame::Elsewhere),
                Setback::Failed(why) | Setback::Halted(why) => (why.clone(), Blame::Here),
            };
            self.shared.roll_back(why, blame);
            self.shared.desk.joined.send_replace(None);
            let fault = self.shared.desk.papers.lock().fault.clone();
            let why = fault.as_ref().map_or_else(String::new, |fault| fault.why.clone());
            if self.is_over() {
                return Err(why);
            }
            if let Setback::Halted(why) = setback {
                self.halt(&why);
                let _ = self.wait(|_| None::<()>);
                return Err(why);
            }
            // Each worker of a start begins an attempt, and so interrupts those before it.
            if has_run || setback != Setback::Interrupted {
                tracing::warn!("rolling back to the last checkpoint: {why}");
            }
        }
    }

    /// Gets from wherever the worker stands to where its executors run in a new attempt.
    fn join(&self, last: Option<AttemptId>) -> Result<Loaded, Setback> {
        let (shared, desk) = (&self.shared, &self.shared.desk);
        self.wait_for_executors()?;
        let fault = desk.papers.lock().fault.clone();
        let mut floor = AttemptId(0);
        if shared.plan.mode.rolls_back() || shared.plan.site.local {
            floor = self.new_attempt(last, fault.as_ref())?;
        }
        if let Some(fault) = fault {
            self.back_off(&fault)?;
        }
        self.wait(|_| (self.store.standing().attempt >= floor).then_some(()))?;
        let began = shared.clock.now();
        let (attempt, mut loaded) = self.restore()?;
        let took = shared.clock.now() - began;
        desk.post(|papers| papers.report.restore_micros = took.as_micros() as u64);
        if shared.plan.mode.rolls_back() {
            self.wait(|_| shared.peers().all(|link| link.session().is_none()).then_some(()))?;
            shared.clear(attempt);
            self.attempt.set(Some(attempt));
            desk.joined.send_replace(Some(attempt));
            // Until all are here, one may yet start another attempt.
            self.wait_for_links()?;
        }
        if loaded.number > 0 {
            tracing::info!("resuming from checkpoint {}", loaded.number);
        }
        shared.dead_letters.restore(loaded.number, &loaded.dead_letters);
        loaded.letters_left.drain(..).for_each(|line| shared.dead_letters.add_stored(line));
        shared.resume(std::mem::take(&mut loaded.resumes));
        Ok(loaded)
    }

    /// A task that does not come back from a call can only be stopped with its process.
    fn wait_for_executors(&self) -> Result<(), Setback> {
        let (plan, clock) = (&self.shared.plan, &self.shared.clock);
        let give_up = clock.now() + plan.settings.checkpoint_timeout;
        let stuck = self.wait(|papers| match papers.running().next() {
            Some(executor) => (clock.now() > give_up && !plan.site.local).then_some(Some(executor)),
            None => Some(None),
        })?;
        let Some(executor) = stuck else { return Ok(()) };
        let spec = &plan.component_of(executor).spec;
        self.shared.halt(format!("{} {:?} did not stop for a rollback", spec.role, spec.id));
        self.wait(|_| None)
    }

    fn new_attempt(
        &self,
        from: Option<AttemptId>,
        fault: Option<&Fault>,
    ) -> Result<AttemptId, Setback> {
        let why = fault.map_or_else(|| "a worker started".into(), |fault| redact(&fault.why));
        loop {
            match self.insist(Request::RollBack { from, why: why.clone() }) {
                Ok(Reply::Attempt { attempt }) => return Ok(attempt),
                Ok(other) => return Err(unexpected(&other)),
                Err(Setback::Failed(why)) if self.shared.plan.site.local => {
                    self.halt(&why);
                    return Err(Setback::Halted(why));
                }
                // It has been replaced, and will be stopped.
                Err(Setback::Failed(why)) => self.complain(Some(why)),
                Err(other) => return Err(other),
            }
            self.sleep(RETRY)?;
        }
    }

    fn back_off(&self, fault: &Fault) -> Result<(), Setback> {
        self.streak.update(|streak| streak + u32::from(fault.blame == Blame::Here));
        let plan = &self.shared.plan;
        if plan.site.local && self.streak.get() > plan.settings.max_retries.saturating_add(2) {
            return Err(Setback::Halted(format!("it keeps rolling back: {}", fault.why)));
        }
        self.sleep(fault.delay(self.streak.get()))
    }

    /// Loads the latest checkpoint, however long its files take to turn up.
    fn restore(&self) -> Result<(AttemptId, Loaded), Setback> {
        let (shared, began) = (&self.shared, self.shared.clock.now());
        let ask = |request| {
            self.store.ask(request, &|| self.is_interrupted()).map_err(|error| match error {
                StoreError::Unavailable(why) if shared.clock.now() < began + FETCH_PATIENCE => {
                    Setback::Failed(why)
                }
                error => Setback::Halted(error.to_string()),
            })
        };
        for tries in 1.. {
            let standing = self.store.standing();
            let loaded = load(&shared.plan, &self.code, standing.checkpoint.as_ref(), &ask);
            let now = self.store.standing();
            match loaded {
                // Only positions move on while a worker is away, and older ones are safe.
                Ok(loaded)
                    if now.checkpoint == standing.checkpoint || !shared.plan.mode.rolls_back() =>
                {
                    shared.desk.post(|papers| papers.report.halted = None);
                    self.complain(None);
                    return Ok((now.attempt, loaded));
                }
                Ok(_) => continue,
                Err(Setback::Halted(why)) if now.checkpoint == standing.checkpoint => {
                    self.halt(&why)
                }
                Err(setback) => self.complain(Some(setback.into_cause())),
            }
            self.sleep(back_off(tries))?;
        }
        Err(Setback::Interrupted)
    }

    pub fn halt(&self, why: &str) {
        let why = redact(why);
        if self.shared.desk.post(|papers| papers.report.halted.replace(why.clone())).is_none() {
            tracing::error!("halted: {why}");
        }
        if self.shared.plan.site.local {
            self.shared.halt(why);
        }
    }

    /// Shows what holds checkpoints up, or that nothing does.
    pub fn complain(&self, problem: Option<String>) {
        let problem = problem.map(|problem| redact(&problem));
        let report =
            |papers: &mut Papers| std::mem::replace(&mut papers.report.problem, problem.clone());
        if let (None, Some(problem)) = (self.shared.desk.post(report), problem) {
            tracing::warn!("{problem}");
        }
    }

    /// Asks until the store has a definite answer.
    pub fn insist(&self, request: Request) -> Result<Reply, Setback> {
        let mut tries = 0;
        loop {
            match self.store.ask(request.clone(), &|| self.is_interrupted()) {
                Ok(reply) => return Ok(reply),
                Err(StoreError::Refused(why)) => return Err(Setback::Failed(why)),
                Err(_) if self.is_interrupted() => return Err(Setback::Interrupted),
                Err(error) => self.complain(Some(format!("checkpoints are held up: {error}"))),
            }
            tries += 1;
            self.sleep(back_off(tries).min(RETRY))?;
        }
    }

    pub fn wait_for_links(&self) -> Result<(), Setback> {
        self.wait(|_| self.shared.peers().all(|link| link.session().is_some()).then_some(()))
    }

    pub fn sleep(&self, span: Duration) -> Result<(), Setback> {
        self.wait_until(self.shared.clock.now() + span, |_| None::<()>).map(drop)
    }

    pub fn wait<T>(&self, mut find: impl FnMut(&mut Papers) -> Option<T>) -> Result<T, Setback> {
        loop {
            if let Some(found) = self.wait_until(Duration::MAX, &mut find)? {
                return Ok(found);
            }
        }
    }

    /// Gives `None` once the time has come.
    pub fn wait_until<T>(
        &self,
        until: Duration,
        mut find: impl FnMut(&mut Papers) -> Option<T>,
    ) -> Result<Option<T>, Setback> {
        loop {
            let left = until.saturating_sub(self.shared.clock.now());
            let found = self.shared.desk.look(left.min(GLANCE), |papers| {
                if self.interrupts(papers) { Some(None) } else { find(papers).map(Some) }
            });
            match found {
                Some(None) => return Err(Setback::Interrupted),
                Some(found) => return Ok(found),
                None if left.is_zero() => return Ok(None),
                None => {}
            }
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupts(&self.shared.desk.papers.lock())
    }

    fn interrupts(&self, papers: &Papers) -> bool {
        let left = |attempt| papers.fault.is_some() || self.store.standing().attempt > attempt;
        // The others are leaving, so a worker of a cluster has no attempt to come back to.
        let stranded = papers.closing
            && !self.shared.plan.site.local
            && (self.shared.plan.mode.rolls_back() || papers.report.halted.is_some());
        self.shared.is_stopping() || self.attempt.get().map_or(stranded, left)
    }

    fn is_over(&self) -> bool {
        let closing = self.shared.desk.papers.lock().closing;
        self.shared.is_stopping() || (closing && !self.shared.plan.site.local)
    }
}

impl Setback {
    pub fn into_cause(self) -> String {
        match self {
            Setback::Interrupted => "it was interrupted".into(),
            Setback::Failed(why) | Setback::Halted(why) => why,
        }
    }
}
