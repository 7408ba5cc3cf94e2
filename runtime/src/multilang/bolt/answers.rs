//! Acts on what a bolt's child says, and on its silence.

use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::Running;
use crate::multilang::child::{Phase, TURN, linger, refusal};
use crate::multilang::message::{Emission, Message};
use crate::multilang::pipes::PIPE_BYTES;
use crate::{Collector, ERRORS_STREAM, Emit, Error, ErrorKind, Result, Value};

/// A child flushes every message. Letting them gather for this long saves a wake-up for each.
const GATHER: Duration = Duration::from_millis(1);
/// Messages gather for longer from a child with a backlog, whose latency is longer anyway. The
/// fastest children fill their pipe in about 5 ms.
const GATHER_WITH_BACKLOG: Duration = Duration::from_millis(3);
/// So many unread inputs are a backlog.
const BACKLOG: i64 = 128;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

impl Running {
    /// Takes in what the child has said, and serves the timers.
    pub(super) fn serve(&mut self, out: &mut Collector) -> Result<()> {
        let began = Instant::now();
        // A child that waits for task ids will be back with its next emit at once.
        let mut is_waiting = self.take_messages(out)?;
        let mut reads = 0;
        let last_read = loop {
            let bytes =
                self.child.exchange(if reads == 0 { Duration::ZERO } else { linger(reads) })?;
            is_waiting |= self.take_messages(out)?;
            if !is_waiting || bytes == 0 || self.window.unread() == 0 || began.elapsed() >= TURN {
                break bytes;
            }
            reads += 1;
        };
        if last_read == 0 {
            self.child.check_alive(self.window.asked_at())?;
        }
        self.serve_timers()?;
        self.child.write();
        self.child.pipes.watch(match self.window.unread() {
            // Much output may come from a child that a full pipe is holding up.
            _ if is_waiting || last_read == 0 || last_read > PIPE_BYTES * 3 / 4 => Duration::ZERO,
            BACKLOG.. => GATHER_WITH_BACKLOG,
            _ => GATHER,
        });
        Ok(())
    }

    /// Returns whether the child asked for task ids.
    fn take_messages(&mut self, out: &mut Collector) -> Result<bool> {
        let mut asked = false;
        let mut emitted = false;
        let mut settled = false;
        loop {
            let message = match self.early.take() {
                Some(early) => early,
                None if let Some(message) = self.child.next_message()? => message,
                None => break,
            };
            let is_extra_sync = std::mem::take(&mut self.expects_extra_sync);
            match message {
                Message::Emit(emission) => {
                    self.emit(&emission, out)?;
                    asked |= emission.wants_task_ids;
                    emitted = true;
                }
                Message::Ack(id) => settled |= self.settle(id, None),
                Message::Fail(id) => settled |= self.settle(id, Some(|why| Error::retry(why))),
                Message::Outage(id) => settled |= self.settle(id, Some(|why| Error::outage(why))),
                Message::ResetTimeout(Some(id)) => {
                    self.inputs.reset_timeout(id);
                    self.held_back_since = None;
                    settled = true;
                }
                Message::Sync if !is_extra_sync => {
                    self.window.synced(Instant::now());
                    self.child.phase = Phase::Running;
                    self.child.last_error = None;
                    self.just_failed = false;
                    self.inputs.end_failures();
                }
                Message::Error(Value::String(text)) => {
                    let words: Vec<_> = text.split_whitespace().take(3).collect();
                    self.expects_extra_sync = matches!(words[..], ["Python", _, "raised"]);
                }
                _ => {}
            }
        }
        match &mut self.ending {
            Some(ending) if settled => ending.progressed(Instant::now()),
            Some(ending) if emitted => ending.emitted(Instant::now()),
            _ => {}
        }
        Ok(asked)
    }

    fn emit(&mut self, emission: &Emission, out: &mut Collector) -> Result<()> {
        let how = self.child.address(emission)?;
        let ids = emission.anchors.iter().filter(|id| id.is_none_or(|id| id >= 0));
        let is_void =
            |id: &Option<i64>| id.is_some_and(|id| (self.first..self.rolled_back).contains(&id));
        let is_unanchored = ids.clone().next().is_none();
        let is_stale = if is_unanchored {
            self.window.read < self.rolled_back
        } else {
            ids.clone().all(is_void)
        };
        if is_stale {
            self.child.answer(emission, &[]);
            return Ok(());
        }
        let mut anchors = SmallVec::<[_; 2]>::new();
        for id in ids.filter(|id| !is_void(id)) {
            match id.and_then(|id| self.inputs.held(id)) {
                Some(held) => anchors.push(held.clone()),
                None => self.child.warn_once(
                    "anchored an emit to an input that is settled or unknown",
                    "the new tuple is not replayed with that input, so emit before the ack",
                ),
            }
        }
        self.just_failed = false;
        // `Collector::reject` cannot anchor, and the record must not be lost on its way.
        if let Some((record, cause)) = refusal(emission) {
            let errors = Emit::on(ERRORS_STREAM).anchored_to(&anchors[..]);
            out.emit_with(errors, (&record, &cause, self.child.context.component().id()));
            self.child.answer(emission, &[]);
            return Ok(());
        }
        let tasks = match self.inputs.in_hand(self.window.read).filter(|_| is_unanchored) {
            Some(input) => out.emit_unanchored_for(input, how, &emission.values),
            None => out.emit_with(how.anchored_to(&anchors[..]), &emission.values),
        };
        self.child.answer(emission, tasks);
        Ok(())
    }

    /// Returns whether `id` was an input's. With no `failure`, it is acked.
    fn settle(&mut self, id: Option<i64>, failure: Option<fn(&str) -> Error>) -> bool {
        let Some(id) = id.filter(|id| id.unsigned_abs() <= self.window.sent as u64) else {
            self.child.warn_once("acked or failed an id that it was never sent", "it is ignored");
            return false;
        };
        self.held_back_since.take_if(|_| id > 0);
        self.reads_ahead |= (1..=self.window.read).contains(&id);
        let may_be_in_batch = self.reads_ahead || self.tick.is_some();
        self.window.settled(id.abs());
        self.has_settled = true;
        self.just_failed = failure.is_some();
        if let Some(failure) = failure {
            let why = self.child.last_error.as_deref().map_or("the child failed it", exception_of);
            if self.inputs.may_have_forgotten(id) {
                let context = &self.child.context;
                let lost = "the child failed an unanchored input after too many later ones to have it still";
                context.monitor().lose(context.task_id(), &lost);
            }
            match failure(why) {
                error if may_be_in_batch && error.kind() == ErrorKind::Retry => {
                    self.inputs.fail_in_batch(id, error)
                }
                error => self.inputs.fail(id, error),
            }
        } else {
            self.child.last_error = None;
            self.inputs.ack(id);
        }
        id > 0
    }

    fn serve_timers(&mut self) -> Result<()> {
        let now = Instant::now();
        self.serve_search(now)?;
        self.serve_ending(now);
        if self.window.is_heartbeat_due(now, self.ending.is_some()) {
            self.send_heartbeat()?;
        }
        if now < self.next_sweep {
            return Ok(());
        }
        self.next_sweep = now + SWEEP_EVERY;
        let context = &self.child.context;
        let expired = context.message_timeout().map_or(0, |limit| self.inputs.expire(now, limit));
        if expired > 0 {
            context.report_error(format_args!(
                "the child neither acked nor failed {expired} inputs within the message timeout"
            ));
        }
        // Tells the executor, which waits only so long at the end, that the child is still at it.
        if let Some(held) = self.inputs.any_untracked().filter(|_| self.ending.is_some()) {
            held.reset_timeout();
        }
        Ok(())
    }

    /// Gives up on smaller batches if the child waits for a full one, and sends an input that waited.
    fn serve_search(&mut self, now: Instant) -> Result<()> {
        let patience = self.child.context.own().settings.message_timeout;
        self.held_back_since =
            self.is_held_back_by_search().then(|| self.held_back_since.unwrap_or(now));
        if self.held_back_since.is_some_and(|since| now >= since + patience) {
            self.child.warn_once(
                "does not settle a smaller batch",
                "so a failed batch uses up a retry of each of its inputs",
            );
            self.inputs.stop_bisecting(now);
        }
        self.send_isolated_if_due()
    }

    /// Lets the end of input pass once the child has read everything and has done with it. No
    /// spout waits for untracked inputs, so they are waited for here, with ticks going on for a
    /// child that works in batches.
    fn serve_ending(&mut self, now: Instant) {
        let Some(ending) = &mut self.ending else { return };
        let timeout = self.child.context.message_timeout();
        if self.window.read < self.last_input {
            ending.progressed(now);
        } else if !self.window.is_synced() {
            // Its answer to the last tick, or to the last input, is still to come.
        } else if self.inputs.any_untracked().is_none()
            || ending.is_over(
                now,
                self.first_input.filter(|_| !self.has_settled),
                timeout,
                self.tick,
            )
        {
            if self.inputs.any_untracked().is_some() {
                self.child.warn_once("left inputs unacked", "the end of input has waited for them");
            }
            self.inputs.ack_untracked();
            self.ending = None;
        }
    }

    /// A child that fails an input as it dies, as pystorm does, has named the cause itself.
    pub(super) fn blame(&mut self, error: &Error) {
        if !self.just_failed {
            self.inputs.blame(self.window.read + 1, self.child.phase == Phase::Hung, error);
        }
        self.inputs.reject_untracked(self.window.read);
    }
}

/// The type and message of an exception, which follow the last frame of Python's traceback.
fn exception_of(error: &str) -> &str {
    let Some(frame) = error.rfind("\n  File \"") else { return error };
    let mut lines = error[frame..].match_indices('\n').map(|(at, _)| &error[frame + at + 1..]);
    lines.find(|rest| !rest.starts_with(' ')).unwrap_or(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_has_the_type_and_the_whole_message_of_an_exception() {
        let exception = "psycopg.Error: it is long\nDETAIL:  and has\n  more lines";
        let frame = "  File \"a.py\", line 3, in f\n    save(row)\n    ^^^^^^^^^";
        let traceback =
            format!("Traceback (most recent call last):\n{frame}\n{frame}\n{exception}");
        assert_eq!(exception_of(&traceback), exception);
        assert_eq!(exception_of(exception), exception);
    }
}
