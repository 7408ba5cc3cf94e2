//! Fires a bolt's timers, and passes its input's watermark on behind all that came before it.

use std::time::Duration;

use storm_topology::metrics::HeldBy;

use super::BoltExecutor;
use super::failures::Failure;
use super::task::Task;
use crate::collector::call::Clocks;
use crate::engine::clock::Deadline;
use crate::engine::executor::ExecutorInit;
use crate::engine::failure::evidence::{Suspicion, hash};
use crate::engine::failure::policy::{Action, Hook};
use crate::engine::plan::ExecutorId;
use crate::engine::routing::outbox::Outbox;
use crate::engine::time::{Flow, Marks, Origin, PartitionId, Watermark};
use crate::engine::transport::senders::EndOfInput;
use crate::position::PositionRef;
use crate::state::timers::Domain;
use crate::{Error, Key, Timer, Timestamp, Value, ValueRef};

pub(super) struct TimeState {
    /// Whether the bolt has watermarks, and anyone to send them or its times to.
    passes_time: bool,
    /// Whether the end of input leaves event time where it is.
    timers_last: bool,
    /// Whether the bolt is told which of its sources have ended.
    follows_sources: bool,
    /// For each input, the field with the time that the bolt's own event time follows from.
    old_times_at: Vec<Option<usize>>,
    progress: Progress,
}

/// How far time has come in this attempt.
#[derive(Default)]
struct Progress {
    /// How far event time has come. The end of the input takes it only as far as the timers that
    /// fire then, so that a topology which is resumed on more input does not find it all late.
    seen: Option<Timestamp>,
    /// The latest advance whose output is all on its way.
    released: Advance,
    /// An advance that waits for the inputs that were held when it came: those up to this id.
    passing: Option<(Advance, u64)>,
    /// The watermark, its slowest sender and whether the input had ended, as last reported.
    reported: Option<(Watermark, Option<ExecutorId>, bool)>,
}

/// The watermarks of the input, and those that the tasks make of them.
#[derive(Default)]
struct Advance {
    input: Marks,
    output: Marks,
}

impl TimeState {
    pub fn new(init: &ExecutorInit, outbox: &Outbox) -> Self {
        let plan = &init.shared.plan;
        let component = plan.component_of(init.me);
        let old_time_at = |stream: &u32| {
            let follows = component.spec.event_time.as_ref()?.follows.as_ref()?;
            plan.stream(*stream).fields.iter().position(|field| field == follows)
        };
        Self {
            passes_time: component.timing.has_watermarks()
                && (!outbox.channels.is_empty() || component.timing.follows_origins()),
            timers_last: init.keeps().is_some_and(|keeps| keeps.timers_last),
            follows_sources: init.keeps().is_some_and(|keeps| keeps.follows_sources),
            old_times_at: component.inputs.iter().map(old_time_at).collect(),
            progress: Progress::default(),
        }
    }

    /// Begins an attempt at the event time of its checkpoint.
    pub fn restart(&mut self, seen: Option<Timestamp>) {
        self.progress = Progress { seen, ..Progress::default() };
    }

    pub fn seen(&self) -> Option<Timestamp> {
        self.progress.seen
    }

    #[inline]
    pub fn old_time_at(&self, input: usize) -> Option<usize> {
        self.old_times_at[input]
    }
}

impl BoltExecutor {
    /// Sets the times that the tasks see during this step.
    pub(super) fn read_clocks(&mut self, now: Duration) {
        let own = self.intake.marks().own;
        self.time.progress.seen = self.time.progress.seen.max(own.time);
        let has_watermarks = self.shared.plan.components[self.component].timing.has_watermarks();
        let has_input = self.intake.current.is_some();
        let input_has_ended = self.intake.end() == EndOfInput::Exhausted;
        let is_over = input_has_ended && !self.time.timers_last;
        if self.time.follows_sources && self.intake.list_ended_sources(&mut self.out.ended_sources)
        {
            self.tasks.iter_mut().for_each(Task::got_timer);
        }
        let wall = self.out.wall_time().max(self.shared.clock.wall());
        self.out.set_clocks(Clocks {
            watermark: if is_over { Some(Timestamp::LAST) } else { self.time.progress.seen },
            wall,
            input_has_ended,
            input_is_idle: has_watermarks && own.flow != Flow::Active && !has_input,
        });
        if has_watermarks {
            self.out.outbox.watermarks.begin_step(now, wall, has_input);
            self.show_watermark();
        }
    }

    fn show_watermark(&mut self) {
        let (mut mark, slowest) = self.intake.slowest();
        mark.time = mark.time.max(self.time.progress.seen);
        let reported = Some((mark, slowest, self.out.input_has_ended()));
        if std::mem::replace(&mut self.time.progress.reported, reported) == reported {
            return;
        }
        let held_by = match slowest {
            _ if self.out.input_has_ended() => HeldBy::Ended,
            Some(sender) => HeldBy::Input(self.shared.plan.component_of(sender).spec.id.clone()),
            None => HeldBy::Idle,
        };
        self.out.outbox.monitor().show_watermark(mark.time, held_by);
    }

    /// The emits that follow stem from a run of inputs of this partition.
    #[inline]
    pub(super) fn enter_partition(&mut self, partition: Option<PartitionId>) {
        if self.out.holds.switch_to(partition) {
            for deferred in self.tasks.iter_mut().map(|task| &mut task.deferred) {
                deferred.has_foreign = deferred.len() > 0;
            }
        }
        self.out.outbox.set_origin(Origin { partition, time: None });
    }

    /// The emits that follow stem from any of the inputs that a task has not settled.
    pub(super) fn leave_input(&mut self, at: usize) {
        self.out.outbox.channels.set_position(PositionRef::default());
        if self.out.follows_origins() {
            let is_mixed = self.tasks[at].deferred.has_foreign;
            let partition = self.out.holds.sole_partition().filter(|_| !is_mixed);
            self.out.outbox.set_origin(Origin { partition, time: None });
        }
    }

    fn horizons(&self) -> impl Iterator<Item = (Domain, Timestamp)> + use<> {
        let processing =
            (!self.intake.has_ended()).then_some((Domain::Processing, self.out.wall_time()));
        self.out.watermark().map(|time| (Domain::Event, time)).into_iter().chain(processing)
    }

    /// Whether event time has passed a timer that has not fired yet.
    pub(super) fn has_due_timers(&self) -> bool {
        let mut firsts =
            self.out.states.iter().filter_map(|it| it.timers.as_ref()?.first(Domain::Event));
        firsts.any(|first| Some(first) <= self.out.watermark())
    }

    /// Fires timers until none is due, the coarse clock ticks, or the output is congested.
    pub(super) fn serve_timers(&mut self) -> bool {
        let coarse_now = self.shared.clock.coarse_nanos();
        let mut served = false;
        for (domain, horizon) in self.horizons() {
            for at in 0..self.tasks.len() {
                while !self.out.outbox.channels.congested
                    && (!served || self.shared.clock.coarse_nanos() == coarse_now)
                    && self.tasks[at].instance.is_running()
                    && !self.shared.checkpoints.is_suspended()
                    && let Some((key, timer)) = self.pop_timer(at, domain, horizon)
                {
                    served = true;
                    if let Timer::Event(time) = timer
                        && time < Timestamp::LAST
                    {
                        self.time.progress.seen = self.time.progress.seen.max(Some(time));
                    }
                    self.tasks[at].got_timer();
                    self.fire(at, key, timer);
                }
            }
        }
        served
    }

    fn pop_timer(&mut self, at: usize, domain: Domain, horizon: Timestamp) -> Option<(Key, Timer)> {
        let now = self.out.wall_time();
        let popped = self.out.states[at].pop_timer(domain, horizon, now);
        popped.map_err(|error| self.state_failed(at, error)).ok()?
    }

    fn fire(&mut self, at: usize, key: Key, timer: Timer) {
        let record =
            || hash([ValueRef::Bytes(&key.bytes), ValueRef::Timestamp(timer.time())].into_iter());
        let fired = match self.suspects.find(record) {
            Some(Suspicion::Exhausted(cause)) => {
                Err(Failure { error: Error::reject(cause), had_effects: false })
            }
            _ => self.call(at, |bolt, out| bolt.timer(&key, timer, out)),
        };
        let Err(failure) = fired else {
            return self.tally.record_timer();
        };
        let error = &failure.error;
        let action = self.decide(at, Hook::Timer, &failure, false);
        if action == Action::Reject {
            self.leave_input(at);
            self.out.begin_hook(self.tasks[at].id(), &[]);
            self.out.reject(Value::List(key.values()), error);
            return self.out.end_call();
        }
        self.tasks[at].context().report_error(format_args!("timer: {error}"));
        if action == Action::RollBack {
            // No later timer can fire before it.
            return self.roll_back_for(at, record(), true, error);
        }
        let now = self.out.wall_time();
        // The timer has come from this task, so the task can have it.
        let _ = self.out.states[at].put_timer(key.located(), timer, true, now);
        self.back_off(at, error);
    }

    /// When the next processing-time timer is due.
    pub(super) fn next_timer(&self, now: Duration) -> Option<Duration> {
        let states = self.out.states.iter().zip(&self.tasks);
        let awake = states.filter(|(_, task)| task.instance.backoff_state().is_none());
        let first =
            awake.filter_map(|(it, _)| it.timers.as_ref()?.first(Domain::Processing)).min()?;
        let micros = first.unix_micros().saturating_sub(self.out.wall_time().unix_micros());
        let may_fire = !self.intake.has_ended() && !self.out.outbox.channels.congested;
        may_fire.then(|| now.saturating_add(Duration::from_micros(micros.max(0) as u64)))
    }

    /// Returns when to look again.
    pub(super) fn pass_watermark(&mut self, now: Duration, urgent: bool) -> Deadline {
        let mut deadline = Deadline::default();
        if !self.time.passes_time {
            return deadline;
        }
        let mut input = self.intake.marks().clone();
        input.own.time = self.time.progress.seen;
        // A look for nothing would cost a wake-up, and put off the next one.
        let has_news =
            input != self.time.progress.released.input || self.out.outbox.watermarks.reads_times();
        if !has_news || !self.out.outbox.look_at_time(now, urgent, &mut deadline) {
            return deadline;
        }
        if input != self.time.progress.released.input && !self.has_due_timers() {
            self.run_flush_hooks();
            self.release_watermark(&input, now);
        }
        // Whatever is still in the way may be gone by then.
        if input != self.time.progress.released.input {
            deadline.by(self.out.outbox.watermarks.next_look());
        }
        let marks =
            self.out.outbox.watermarks.of_bolt(&self.time.progress.released.output, &mut deadline);
        self.out.outbox.send_watermarks(marks);
        deadline
    }

    fn release_watermark(&mut self, input: &Marks, now: Duration) {
        if self.tasks.iter().any(|task| task.needs_flush()) {
            return;
        }
        let Some(own) = self.output_watermark(input.own) else { return };
        let output = Marks { own, ..input.clone() };
        let latest = (Advance { input: input.clone(), output }, self.out.holds.last_id());
        // An input that has been held for a whole timeout is being replayed, or never will be.
        let stale = now.checked_sub(self.settings.message_timeout);
        let oldest = self.out.holds.oldest(stale);
        for (advance, last_held) in self.time.progress.passing.take().into_iter().chain([latest]) {
            if oldest.is_some_and(|oldest| oldest <= last_held) {
                self.time.progress.passing = Some((advance, last_held));
                return;
            }
            self.time.progress.released = advance;
        }
    }

    /// What the tasks make of the input's watermark, if all can say.
    fn output_watermark(&mut self, input: Watermark) -> Option<Watermark> {
        let Some(time) = input.time else { return Some(input) };
        let mut lowest = time;
        for at in 0..self.tasks.len() {
            self.tasks[at].instance.opened()?;
            let asked = self.call(at, |bolt, out| {
                bolt.output_watermark(time, out).map(|own| lowest = lowest.min(own))
            });
            if let Err(failure) = asked {
                // The hook only reads, so there is nothing to undo.
                let failure = Failure { had_effects: false, ..failure };
                self.hook_failed(at, (Hook::Tick, "output_watermark"), &failure);
                self.crash_if_fatal(at, &failure.error);
                return None;
            }
        }
        let mut timers = self.out.states.iter().filter_map(|state| state.timers.as_ref());
        let holds_rows = lowest < time && timers.any(|it| it.first(Domain::Event).is_some());
        let flow = if holds_rows { input.flow.min(Flow::Quiet) } else { input.flow };
        Some(Watermark { time: Some(lowest), flow })
    }
}
