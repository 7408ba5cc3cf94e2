//! Steps a whole topology's executors on the calling thread.

use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use storm_topology::metrics::ExecutorReport;
use storm_topology::state::Mode;

use crate::checkpoint::coordinator::{Event, Policy, Status};
use crate::checkpoint::folder::Folder;
use crate::engine::EmitRecorder;
use crate::engine::checkpoint_shared::RollbackCause;
use crate::engine::clock::{Clock, Deadline};
use crate::engine::tuning::Tuning;
use crate::engine::worker_shared::WorkerShared;
use crate::net::endpoint::Endpoint;
use crate::program::local;
use crate::worker::stepped::SteppedWorker;
use crate::{OwnedTuple, TopologyBuilder};

/// A topology that is still busy after this many tuples, or turns, is taken to be endless.
const ENDLESS: usize = 1_000_000;
/// How long a condition may take to come true, in real time.
const PATIENCE: Duration = Duration::from_secs(60);

/// A whole topology under test. Its clock starts at zero, and only [`advance`](Self::advance)
/// moves it. It takes checkpoints by that clock, and rolls back as a cluster would.
///
/// ```
/// # use storm_runtime::{testing::*, *};
/// # struct Lines;
/// # impl Spout for Lines {
/// #     type Id = ();
/// #     fn next(&mut self, out: &mut SpoutCollector<()>) -> Result<Next> {
/// #         out.emit(("to be",));
/// #         Ok(Next::Done)
/// #     }
/// # }
/// # struct Split;
/// # impl Bolt for Split {
/// #     fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
/// #         input.get::<&str>(0)?.split(' ').for_each(|word| out.emit((word,)));
/// #         Ok(())
/// #     }
/// # }
/// let mut topology = TopologyBuilder::new("words");
/// topology.spout("lines", || Lines).outputs(["line"]);
/// topology.bolt("split", || Split).outputs(["word"]).shuffle_grouping("lines");
///
/// let mut harness = TopologyHarness::new(topology);
/// harness.settle();
/// assert_eq!(harness.drain("split"), [("to",), ("be",)]);
/// assert!(harness.is_finished());
/// ```
pub struct TopologyHarness {
    shared: Arc<WorkerShared>,
    worker: SteppedWorker,
    tap: EmitRecorder,
    /// When an executor or the coordinator next has something to do.
    deadline: Deadline,
    /// The store and its folder, which outlive a [`replace`](Self::replace).
    store: (Arc<Folder>, Arc<tempfile::TempDir>),
    _scratch: tempfile::TempDir,
}

impl TopologyHarness {
    /// Nothing runs until a method says so.
    #[track_caller]
    pub fn new(topology: TopologyBuilder) -> Self {
        Self::after(None, topology)
    }

    #[track_caller]
    fn after(earlier: Option<&Self>, topology: TopologyBuilder) -> Self {
        let made = topology
            .checked_spec()
            .and_then(|spec| Ok((local::plan(&spec, ".".into())?, topology.code_for(&spec)?)));
        let ((plan, scratch), code) = made.unwrap_or_else(|why| panic!("{why}"));
        let clock = earlier.map_or(Clock::manual(Duration::ZERO), |it| it.shared.clock.clone());
        let tap = earlier.map_or_else(EmitRecorder::default, |earlier| earlier.tap.clone());
        let store = earlier.map_or_else(new_store, |earlier| earlier.store.clone());
        // The harness keeps no dead letters, so without state there is nothing to store.
        let interval =
            if plan.mode == Mode::Off { Duration::MAX } else { plan.settings.checkpoint_interval };
        let policy = Policy {
            is_supervised: true,
            interval,
            first_interval: interval,
            min_interval: Duration::ZERO,
        };
        let endpoint = Endpoint::new(plan, clock, Tuning::unpaced());
        let shared = endpoint.shared.clone();
        let mut worker =
            SteppedWorker::new(endpoint, code, store.0.clone(), policy, Some(tap.clone()));
        let mut deadline = Deadline::default();
        worker.driver.poll(Waker::noop(), &mut deadline);
        let mut harness = Self { shared, worker, tap, deadline, store, _scratch: scratch };
        harness.assert_not_halted();
        harness.set_active(true);
        harness
    }

    #[cfg(test)]
    pub(crate) fn shared(&self) -> &WorkerShared {
        &self.shared
    }

    /// Runs until nothing more can happen at the present time. With an endless spout, use
    /// [`run_until`](Self::run_until).
    #[track_caller]
    pub fn settle(&mut self) {
        let before = self.tap.lock().len();
        let mut turns = 0;
        while self.turn() {
            turns += 1;
            assert!(
                turns.max(self.tap.lock().len() - before) < ENDLESS,
                "the topology never settles"
            );
        }
    }

    /// Moves the clock, with every tick, retry and timeout on the way.
    #[track_caller]
    pub fn advance(&mut self, by: Duration) {
        let until = self.now() + by;
        self.settle();
        while self.now() < until {
            self.move_towards(until);
        }
    }

    /// Runs until `condition` holds, which may take work on other threads. The clock stands still.
    #[track_caller]
    pub fn run_until(&mut self, mut condition: impl FnMut(&mut Self) -> bool) {
        let began = Instant::now();
        while !condition(self) {
            self.turn_or_wait(began);
        }
    }

    /// Takes a checkpoint now, and commits it. It moves the executors only as far as that needs.
    #[track_caller]
    pub fn checkpoint(&mut self) {
        let before = self.status().begun;
        let began = Instant::now();
        while self.status().completed <= before {
            self.worker.endpoint.coordinator.post(Event::SkipWait);
            self.turn_or_wait(began);
        }
        self.turn();
    }

    /// Goes back to the last checkpoint, as after a lost worker. The topology must keep state.
    #[track_caller]
    pub fn roll_back(&mut self) {
        assert!(self.shared.plan.mode.rolls_back(), "the topology keeps no state to roll back");
        self.shared.roll_back("the test said so".into(), RollbackCause::Elsewhere);
        self.turn();
    }

    /// Carries on as another topology, as `rebalance` and `update` do: it takes a checkpoint, stops,
    /// and restores. It panics if the state does not fit.
    #[track_caller]
    pub fn replace(&mut self, topology: TopologyBuilder) {
        self.set_active(false);
        self.settle();
        self.checkpoint();
        self.worker.close();
        *self = Self::after(Some(self), topology);
    }

    /// Activates or deactivates the spouts.
    pub fn set_active(&mut self, active: bool) {
        self.shared.tell_spouts(|control| control.active = Some(active));
    }

    /// Ends the topology as a kill does: spouts stop, bolts finish, and every task closes.
    #[track_caller]
    pub fn finish(&mut self) {
        let now = self.now();
        let began = Instant::now();
        self.shared.tell_spouts(|control| control.drain = Some(now));
        while !self.is_finished() {
            self.turn_or_wait(began);
        }
        self.checkpoint();
        self.worker.close();
    }

    /// Whether the input has ended, and every bolt has finished.
    pub fn is_finished(&self) -> bool {
        self.shared.is_finished()
    }

    /// Takes what `component` has emitted so far, on all its streams, `__errors` among them.
    pub fn drain(&mut self, component: &str) -> Vec<OwnedTuple> {
        self.tap.lock().extract_if(.., |tuple| tuple.source_component() == component).collect()
    }

    /// The latest errors of `component`.
    pub fn errors(&self, component: &str) -> Vec<String> {
        reports(self, component)
            .flat_map(|report| report.errors)
            .map(|error| error.message)
            .collect()
    }

    /// The sum over tasks of one of `component`'s own metrics.
    pub fn metric(&self, component: &str, name: &str) -> f64 {
        reports(self, component).filter_map(|report| report.custom.get(name).copied()).sum()
    }

    /// The time on the clock.
    pub fn now(&self) -> Duration {
        self.shared.clock.now()
    }

    /// Steps each executor once. Returns whether that may have led to more work.
    fn turn(&mut self) -> bool {
        self.deadline = Deadline::default();
        let tapped = self.tap.lock().len();
        let is_busy = self.worker.turn(&mut self.deadline);
        self.assert_not_halted();
        is_busy || self.tap.lock().len() != tapped
    }

    fn status(&self) -> parking_lot::MutexGuard<'_, Status> {
        self.worker.endpoint.coordinator.status.lock()
    }

    #[track_caller]
    fn assert_not_halted(&self) {
        let halted = self.status().report.halted.clone();
        if let Some(why) = halted {
            panic!("{why}");
        }
    }

    #[track_caller]
    pub(super) fn turn_or_wait(&mut self, began: Instant) {
        assert!(began.elapsed() < PATIENCE, "the condition did not come true in {PATIENCE:?}");
        if !self.turn() {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    #[track_caller]
    fn move_towards(&mut self, until: Duration) {
        let soonest = self.now() + Duration::from_micros(1);
        self.shared.clock.set_coarse(self.deadline.0.unwrap_or(until).max(soonest).min(until));
        self.settle();
    }
}

/// A store whose attempts count from one, so that a test takes the same course every time.
fn new_store() -> (Arc<Folder>, Arc<tempfile::TempDir>) {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut store = Folder::open(folder.path().into(), false).expect("the folder is empty");
    store.least_attempt = || 0;
    (Arc::new(store), Arc::new(folder))
}

/// What the executors of `component` would report to their node.
pub fn reports(harness: &TopologyHarness, component: &str) -> impl Iterator<Item = ExecutorReport> {
    let handles =
        harness.shared.handles().filter(move |handle| handle.monitor.component == component);
    handles.map(|handle| handle.monitor.report(&handle.inbox))
}

impl Drop for TopologyHarness {
    fn drop(&mut self) {
        self.worker.close();
    }
}

impl fmt::Debug for TopologyHarness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TopologyHarness").field("now", &self.now()).finish_non_exhaustive()
    }
}
