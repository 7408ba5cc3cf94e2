//! What spout and bolt executors share: the step that drivers call, and a task's life cycle.
//!
//! An executor never sleeps by itself, `emit` aside. A thread calls [`Executor::step`] and sleeps
//! as told; the test harness steps many on one thread, under a clock that it moves.

pub(crate) mod bolt;
pub(crate) mod spout;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use storm_topology::metrics::{ExecutorState, ExecutorStats};
use storm_topology::spec::{Input, Role};

use crate::engine::EmitRecorder;
use crate::engine::clock::{Deadline, back_off};
use crate::engine::plan::{Component, ExecutorId};
use crate::engine::routing::combiner::Partials;
use crate::engine::routing::outbox::Outbox;
use crate::engine::transport::inbox::Interest;
use crate::engine::worker_shared::WorkerShared;
use crate::error::guarded;
use crate::{Context, CustomGrouping, Error, ErrorKind, Keeps, Result};

/// How often timeouts are checked, and counters published.
pub(crate) const SWEEP: Duration = Duration::from_millis(200);

pub(crate) trait Executor {
    /// Serves what has arrived, then works for at most one batch or one pulse.
    fn step(&mut self) -> Step;

    /// Runs the close hooks, and publishes the final counters.
    fn close(&mut self);
}

pub(crate) enum Step {
    Busy,
    Wait { state: ExecutorState, interest: Interest, deadline: Deadline },
}

impl Step {
    /// Of an executor that waits for its worker's next attempt.
    pub fn parked() -> Self {
        let interest = Interest { control: true, ..Interest::default() };
        Step::Wait { state: ExecutorState::Checkpoint, interest, deadline: Deadline::default() }
    }
}

/// What an executor is made from, on its own thread, so that components need not be `Send`.
pub(crate) struct ExecutorInit {
    pub shared: Arc<WorkerShared>,
    pub me: ExecutorId,
    pub code: Arc<ComponentFactories>,
    pub tap: Option<EmitRecorder>,
}

type MakeExecutor = Box<dyn Fn(&ExecutorInit) -> Box<dyn Executor> + Send + Sync>;
pub(crate) type Factory<T> = Arc<dyn Fn() -> T + Send + Sync>;

/// The code behind a topology's names.
#[derive(Default)]
pub(crate) struct ComponentFactories {
    pub components: BTreeMap<String, MakeExecutor>,
    /// By bolt, source and stream.
    pub groupings: BTreeMap<[String; 3], Factory<Box<dyn CustomGrouping>>>,
    pub keeps: BTreeMap<String, Keeps>,
    pub combiners: BTreeMap<String, Factory<Box<dyn Partials>>>,
}

impl ComponentFactories {
    pub fn custom_grouping(&self, bolt: &str, input: &Input) -> Option<Box<dyn CustomGrouping>> {
        self.groupings.get(&Self::grouping_key(bolt, input)).map(|make| make())
    }

    pub fn grouping_key(bolt: &str, input: &Input) -> [String; 3] {
        [bolt, &input.component, &input.stream].map(String::from)
    }
}

impl ExecutorInit {
    pub fn executor(&self) -> Box<dyn Executor> {
        self.shared.handle(self.me).inbox.claim();
        self.code.components[&self.shared.plan.component_of(self.me).spec.id](self)
    }

    pub fn contexts(&self) -> impl Iterator<Item = Context> {
        let tasks = self.shared.plan.executors[self.me.index()].tasks;
        tasks.iter().map(|task| Context::new(self.shared.clone(), self.me, task))
    }
}

/// A task's spout or bolt, which is replaced when it crashes.
pub(crate) struct Instance<T> {
    pub context: Context,
    /// `None` until it has opened, and again after a crash.
    pub live: Option<T>,
    pub has_opened: bool,
    /// Failures in a row.
    pub failures: u32,
    /// It is left alone until then.
    rest_until: Option<Duration>,
    in_outage: bool,
}

impl<T> Instance<T> {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            live: None,
            has_opened: false,
            failures: 0,
            rest_until: None,
            in_outage: false,
        }
    }

    /// Opens a new instance if one is due, and returns whether it did.
    pub fn revive(&mut self, now: Duration, open: impl FnOnce(&Context) -> Result<T>) -> bool {
        self.rest_until.take_if(|until| now >= *until);
        if self.live.is_some() || self.rest_until.is_some() {
            return false;
        }
        match guarded(|| open(&self.context)) {
            Ok(live) => {
                self.live = Some(live);
                if !std::mem::replace(&mut self.has_opened, true) {
                    self.context.monitor().opened();
                }
            }
            Err(error) => {
                let problem = format!("cannot open: {error}");
                self.context.report_error(&problem);
                self.context.retire();
                self.rest(&error);
                // On a cluster someone may yet mend the cause. A local run just says so and ends.
                if !self.has_opened && error.kind() != ErrorKind::Outage {
                    self.context.monitor().cannot_open(&problem);
                    self.context.halt_local_run(&problem);
                }
            }
        }
        self.live.is_some()
    }

    /// The instance, unless it has crashed or is backing off.
    #[inline]
    pub fn ready(&mut self) -> Option<&mut T> {
        self.live.as_mut().filter(|_| self.rest_until.is_none())
    }

    /// Backs off after an error. A local run ends once the errors in a row are more than a few bad
    /// records could cause, each with its retries.
    pub fn rest(&mut self, error: &Error) {
        let in_outage = error.kind() == ErrorKind::Outage;
        if std::mem::replace(&mut self.in_outage, in_outage) != in_outage {
            self.failures = 0;
        }
        if error.kind() == ErrorKind::Fatal {
            self.context.monitor().crashed();
        }
        self.failures = self.failures.saturating_add(1);
        self.rest_until = Some(self.context.now() + back_off(self.failures));
        let Component { spec, settings, .. } = self.context.own();
        let patience = match spec.role {
            Role::Spout => settings.max_retries,
            Role::Bolt => settings.max_retries.saturating_mul(2).saturating_add(12),
        };
        if !in_outage && self.failures > patience {
            self.context.halt_local_run(&format!("keeps failing: {error}"));
        }
    }

    /// Ends the instance with its close hook. Both may panic.
    pub fn close(&mut self, close: impl FnOnce(&mut T) -> Result<()>) -> Result<()> {
        let Some(mut live) = self.live.take() else { return Ok(()) };
        let closed = guarded(|| close(&mut live));
        let dropped = guarded(|| {
            drop(live);
            Ok(())
        });
        closed.and(dropped)
    }

    /// What keeps it from working, and until when.
    pub fn setback(&self) -> Option<(ExecutorState, Duration)> {
        let state = if self.in_outage { ExecutorState::Outage } else { ExecutorState::Restarting };
        self.rest_until.map(|until| (state, until))
    }
}

/// Accounts for an executor's time, and says when its counters are due to be published.
#[derive(Default)]
pub(crate) struct TimeAccounting {
    stepping: Duration,
    congested: Duration,
    congested_since: Option<Duration>,
    published: Option<Duration>,
    unpublished: bool,
}

impl TimeAccounting {
    pub fn begin_step(&mut self, outbox: &Outbox) -> Duration {
        let now = outbox.shared.clock.now();
        outbox.monitor().working(now);
        if let Some(since) = self.congested_since.take() {
            self.congested += now.saturating_sub(since);
        }
        now
    }

    /// Returns whether to publish now. A step that did not `matter` leaves nothing to publish.
    pub fn end_step(
        &mut self,
        outbox: &Outbox,
        began: Duration,
        mattered: bool,
        step: &mut Step,
    ) -> bool {
        let clock = &outbox.shared.clock;
        let now = clock.now();
        let state =
            if let Step::Wait { state, .. } = step { *state } else { ExecutorState::Running };
        if mattered {
            self.stepping += now.saturating_sub(began);
        }
        if state == ExecutorState::Backpressure {
            self.congested_since = Some(now);
        }
        self.unpublished |= mattered || self.congested_since.is_some() || self.published.is_none();
        let next = self.published.map_or(now, |at| at + outbox.shared.tuning.publish_gap);
        let due = self.unpublished && (now >= next || state == ExecutorState::Finished);
        if due {
            (self.published, self.unpublished) = (Some(now), false);
        }
        if let Step::Wait { deadline, .. } = step
            && (self.unpublished || self.congested_since.is_some())
        {
            deadline.by(self.published.map(|published| published + SWEEP));
        }
        due
    }

    /// The counters that spouts and bolts have in common.
    pub fn stats(&self, outbox: &Outbox) -> ExecutorStats {
        let errors = outbox.streams.len() - 1;
        let used = (outbox.streams.iter().enumerate())
            .filter(|(at, out)| *at != errors || out.stats.emitted > 0);
        ExecutorStats {
            outputs: used.map(|(_, out)| out.stats.clone()).collect(),
            rejected: outbox.rejected,
            late: outbox.late,
            busy_micros: self.stepping.saturating_sub(outbox.monitor().blocked()).as_micros()
                as u64,
            blocked_micros: self.congested.as_micros() as u64,
            ..ExecutorStats::default()
        }
    }
}
