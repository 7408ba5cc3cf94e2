//! Fires a bolt's timers, and passes its input's watermark on behind all that came before it.

use std::time::Duration;

use super::BoltExecutor;
use crate::engine::clock::{Deadline, PULSE};
use crate::engine::suspects::hash;
use crate::engine::watermarks::Watermark;
use crate::state::timers::Domain;
use crate::{Error, ErrorKind, Key, Timer, Timestamp, Value, ValueRef};

#[derive(Default)]
pub(super) struct Time {
    /// How far event time has come. The end of the input takes it only as far as the timers that
    /// fire then, so that a topology which is resumed on more input does not find it all late.
    pub seen: Option<Timestamp>,
    /// A watermark that waits for the inputs that were held when it came: those up to this id.
    passing: Option<(Watermark, u64)>,
}

impl From<Option<Timestamp>> for Time {
    fn from(seen: Option<Timestamp>) -> Self {
        Self { seen, passing: None }
    }
}

impl BoltExecutor {
    /// Sets the times that the tasks see during this step.
    pub(super) fn read_clocks(&mut self) {
        self.time.seen = self.time.seen.max(self.intake.watermark().time);
        self.out.ended = self.intake.ended() == Some(true);
        self.out.watermark = if self.out.ended { Some(Timestamp::LAST) } else { self.time.seen };
        self.out.wall = self.out.wall.max(self.board.clock.wall());
    }

    fn horizons(&self) -> impl Iterator<Item = (Domain, Timestamp)> + use<> {
        let processing = (!self.intake.has_ended()).then_some((Domain::Processing, self.out.wall));
        self.out.watermark.map(|time| (Domain::Event, time)).into_iter().chain(processing)
    }

    /// Whether event time has passed a timer that has not fired yet.
    pub(super) fn has_due_timers(&self) -> bool {
        let mut firsts =
            self.out.states.iter().filter_map(|it| it.timers.as_ref()?.first(Domain::Event));
        firsts.any(|first| Some(first) <= self.out.watermark)
    }

    /// Fires timers until none is due, the pulse beats, or the output is congested.
    pub(super) fn serve_timers(&mut self) -> bool {
        let (pulse, mut served) = (self.board.clock.pulse(), false);
        for (domain, horizon) in self.horizons() {
            for at in 0..self.tasks.len() {
                while !self.out.outbox.channels.congested
                    && (!served || self.board.clock.pulse() == pulse)
                    && self.tasks[at].instance.ready().is_some()
                    && !self.board.desk.is_suspended()
                    && let Some(timers) = &mut self.out.states[at].timers
                    && let Some((key, timer)) = timers.pop(domain, horizon)
                {
                    served = true;
                    if let Timer::Event(time) = timer
                        && time < Timestamp::LAST
                    {
                        self.time.seen = self.time.seen.max(Some(time));
                    }
                    self.tasks[at].needs_flush = true;
                    self.fire(at, self.out.states[at].as_stored(key), timer);
                }
            }
        }
        served
    }

    fn fire(&mut self, at: usize, key: Key, timer: Timer) {
        let record =
            || hash([ValueRef::Bytes(&key.bytes), ValueRef::Timestamp(timer.time())].into_iter());
        let effects = self.out.effects();
        let condemned =
            (!self.condemned.is_empty()).then(|| self.condemned.get(&record())).flatten();
        let fired = match condemned {
            Some(cause) => Err(Error::reject(cause)),
            None => self.call(at, |bolt, out| bolt.timer(&key, timer, out)),
        };
        let Err(error) = fired else { return };
        if error.kind() == ErrorKind::Reject {
            self.out.task = self.tasks[at].instance.context.task_id();
            return self.out.reject(Value::List(key.values()), &error);
        }
        self.tasks[at].instance.context.report_error(format_args!("timer: {error}"));
        if error.kind() != ErrorKind::Outage || self.would_double(effects) {
            return self.roll_back(at, Some(record()), &error);
        }
        if let Some(timers) = &mut self.out.states[at].timers {
            timers.restore(key, timer);
        }
        self.rest(at, &error);
    }

    /// When the next processing-time timer is due.
    pub(super) fn next_timer(&self, now: Duration) -> Option<Duration> {
        let states = self.out.states.iter().zip(&self.tasks);
        let awake = states.filter(|(_, task)| task.instance.setback().is_none());
        let first =
            awake.filter_map(|(it, _)| it.timers.as_ref()?.first(Domain::Processing)).min()?;
        let micros = first.unix_micros().saturating_sub(self.out.wall.unix_micros());
        let may_fire = !self.intake.has_ended() && !self.out.outbox.channels.congested;
        may_fire.then(|| now.saturating_add(Duration::from_micros(micros.max(0) as u64)))
    }

    /// Returns when to look again.
    pub(super) fn pass_watermark(&mut self, now: Duration, urgent: bool) -> Deadline {
        let mut deadline = Deadline::default();
        if !self.passes_time {
            return deadline;
        }
        let urgent = urgent || self.board.clock.is_manual();
        let own = &self.out.outbox.watermarks;
        let mark = Watermark { time: self.time.seen, ..self.intake.watermark() };
        if own.source.is_none() && mark != own.wanted && !self.has_due_timers() {
            if urgent || own.is_due(now) {
                self.run_flush_hooks();
                self.release_watermark(mark, now);
            }
            // Whatever is still in the way may be gone by then.
            if mark != self.out.outbox.watermarks.wanted {
                deadline.by(self
                    .next_sweep
                    .min(self.out.outbox.watermarks.next_send().max(now + PULSE)));
            }
        }
        self.out.outbox.send_watermark(now, urgent, &mut deadline);
        deadline
    }

    fn release_watermark(&mut self, latest: Watermark, now: Duration) {
        if self.tasks.iter().any(|task| task.needs_flush) {
            return;
        }
        // An input that has been held for a whole timeout is being replayed, or never will be.
        let stale = now.checked_sub(self.settings.message_timeout);
        let oldest = self.out.holds.oldest(stale);
        for (mark, last_held) in
            self.time.passing.take().into_iter().chain([(latest, self.out.holds.last_id())])
        {
            if oldest.is_some_and(|oldest| oldest <= last_held) {
                self.time.passing = Some((mark, last_held));
                return;
            }
            self.out.outbox.watermarks.wanted = mark;
        }
    }
}
