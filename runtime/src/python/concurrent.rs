//! Has the rows of an `async` bolt processed side by side.
//!
//! Each row is held, and has a request of its own. Rows are settled in the order in which they came,
//! and one starts only once the earlier rows of its key are settled, so it sees their state.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::reply::Reply;
use super::session::Fault;
use super::task::{Task, apply};
use crate::engine::clock::back_off;
use crate::{Collector, Error, ErrorKind, Held, Key, OwnedTuple, Result, Tuple};

/// How many rows may be held for each that may run, so that a slow one does not stop the rest.
const HELD_PER_CALL: usize = 4;
/// The child cancels a call at its timeout. One that has not done so this much later is hung.
const CANCEL_TIME: Duration = Duration::from_secs(2);
/// The step of the wait for all calls to end.
const DRAIN_STEP: Duration = Duration::from_millis(50);

pub(super) struct Calls {
    limit: usize,
    /// The rows that are not settled yet, the oldest first.
    calls: VecDeque<Call>,
    /// The number of the first of `calls`. They are numbered in their order, from 1.
    first_number: u64,
    /// When the timeouts of the held rows were last reset.
    reset_at: Instant,
}

struct Call {
    input: OwnedTuple,
    held: Held,
    /// The row's key, if its rows must take turns.
    key: Option<Key>,
    stage: Stage,
    outages: u32,
    /// Whether a child was lost while the row ran, so that it now runs alone.
    is_suspect: bool,
}

enum Stage {
    Ready,
    /// The row has met an outage, and starts again at this time.
    BackingOff(Instant, Error),
    /// The row has been with the child since this time.
    Running(Instant),
    Done(Result<Box<Reply>>),
}

impl Calls {
    pub fn new(limit: usize) -> Self {
        Self { limit, calls: VecDeque::new(), first_number: 1, reset_at: Instant::now() }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn execute(
        &mut self,
        task: &mut Task,
        input: &Tuple<'_>,
        out: &mut Collector,
    ) -> Result<()> {
        let has_key = task.session.context.component().inputs().any(|it| !it.key().is_empty());
        let key = (has_key || !task.states.is_empty()).then(|| out.key_as_given(input));
        if self.calls.is_empty() {
            task.session.replace_if_ended();
        }
        self.calls.push_back(Call {
            key: key.transpose()?,
            input: input.to_owned(),
            held: out.hold(),
            stage: Stage::Ready,
            outages: 0,
            is_suspect: false,
        });
        // The row is in the table of holds only once this call has returned.
        task.session.context.waker().wake();
        out.pause_input(self.is_full());
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.calls.len() >= self.limit.saturating_mul(HELD_PER_CALL)
    }

    fn running(&mut self) -> impl Iterator<Item = &mut Call> {
        self.calls.iter_mut().filter(|call| matches!(call.stage, Stage::Running(_)))
    }

    /// Takes in replies, waiting up to `patience` for the first. Then settles and starts rows.
    pub fn serve(
        &mut self,
        task: &mut Task,
        patience: Duration,
        out: &mut Collector,
    ) -> Result<()> {
        if self.running().next().is_some() {
            match self.receive(task, patience) {
                Err(Fault::Lost(why)) => self.child_lost(task, &why),
                other => other.map_err(Fault::into_fatal)?,
            }
        }
        loop {
            self.settle(task, out)?;
            self.start(task, out)?;
            if !matches!(self.calls.front(), Some(Call { stage: Stage::Done(_), .. })) {
                break;
            }
        }
        let context = task.session.context.clone();
        context.monitor().set_outage(self.outage().is_some());
        if context.message_timeout().is_some_and(|it| self.reset_at.elapsed() > it / 4) {
            self.reset_at = Instant::now();
            self.calls.iter().for_each(|call| call.held.reset_timeout());
        }
        if !self.calls.is_empty() {
            let watched = task.session.with_child(|child| {
                child.watch();
                Ok(())
            });
            watched.map_err(|fault| Error::fatal(fault.into_fatal()))?;
        }
        out.pause_input(self.is_full());
        Ok(())
    }

    /// Waits until every row is settled, or fails with the outage that one of them waits out.
    pub fn drain(&mut self, task: &mut Task, out: &mut Collector) -> Result<()> {
        while !self.calls.is_empty() {
            self.serve(task, DRAIN_STEP, out)?;
            if let Some(error) = self.outage() {
                return Err(error.clone());
            }
        }
        Ok(())
    }

    fn outage(&self) -> Option<&Error> {
        self.calls.iter().find_map(|call| match &call.stage {
            Stage::BackingOff(_, error) => Some(error),
            _ => None,
        })
    }

    fn receive(&mut self, task: &mut Task, mut patience: Duration) -> Result<(), Fault> {
        while let Some(reply) = task.session.with_child(|child| child.poll(patience))? {
            patience = Duration::ZERO;
            reply.report_metrics(&task.session.context);
            let index = reply.number().wrapping_sub(self.first_number) as usize;
            let call = self.calls.get_mut(index).ok_or_else(super::reply::garbled)?;
            call.stage = match reply.failure() {
                Some(error) if error.kind() == ErrorKind::Outage => {
                    task.session.context.report_error(&error);
                    call.outages = call.outages.saturating_add(1);
                    Stage::BackingOff(Instant::now() + back_off(call.outages), error)
                }
                Some(error) => Stage::Done(Err(error)),
                None => Stage::Done(reply.check_sizes().map(|()| Box::new(reply))),
            };
        }
        let limit = task.session.site.timeouts.call + CANCEL_TIME;
        let is_overdue =
            |call: &Call| matches!(call.stage, Stage::Running(at) if at.elapsed() > limit);
        match self.calls.iter().any(is_overdue) {
            true => task.session.with_child(|child| Err(child.hung(limit))),
            false => Ok(()),
        }
    }

    /// Has the rows that were running start again one at a time, or blames one that ran alone.
    fn child_lost(&mut self, task: &Task, why: &str) {
        task.session.report_replacement(why);
        for call in self.running() {
            let was_alone = std::mem::replace(&mut call.is_suspect, true);
            call.stage = if was_alone { Stage::Done(Err(Error::retry(why))) } else { Stage::Ready };
        }
    }

    fn settle(&mut self, task: &Task, out: &mut Collector) -> Result<()> {
        while let Some(call) = self.calls.pop_front_if(|call| matches!(call.stage, Stage::Done(_)))
        {
            self.first_number += 1;
            let Call { input, held, key, stage: Stage::Done(outcome), .. } = call else { continue };
            let result = outcome.and_then(|reply| {
                out.attribute_writes(|out| task.states.store(&reply, key.as_slice(), out))?;
                reply.effects(0).try_for_each(|effect| apply(effect?, &input, Some(&held), out))
            });
            match result {
                Ok(()) => held.ack(),
                Err(error) if error.kind() == ErrorKind::Fatal => return Err(error),
                Err(error) if error.kind() == ErrorKind::Reject => held.reject_input(error),
                Err(error) => {
                    task.session.context.report_error(&error);
                    held.fail(error);
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, task: &mut Task, out: &mut Collector) -> Result<()> {
        let has_suspects = self.calls.iter().any(|call| call.is_suspect);
        let limit = if has_suspects { 1 } else { self.limit };
        let mut running = self.running().count();
        let mut earlier_keys = foldhash::HashSet::default();
        let now = Instant::now();
        for (number, call) in (self.first_number..).zip(&mut self.calls) {
            if running >= limit {
                break;
            }
            let has_turn = call.key.clone().is_none_or(|key| earlier_keys.insert(key));
            let is_due = match call.stage {
                Stage::Ready => true,
                Stage::BackingOff(until, _) => until <= now,
                Stage::Running(_) | Stage::Done(_) => false,
            };
            if !(has_turn && is_due) {
                continue;
            }
            match task.rows("start", std::slice::from_ref(&call.input), out) {
                Ok(mut rows) => {
                    rows.request.integer(number as i64);
                    let sent = task.session.with_child(|child| {
                        child.send(rows.request);
                        Ok(())
                    });
                    // No wake would follow an error that leaves the task as it is.
                    sent.map_err(|fault| Error::fatal(fault.into_fatal()))?;
                    call.stage = Stage::Running(Instant::now());
                    running += 1;
                }
                Err(error) => call.stage = Stage::Done(Err(error)),
            }
        }
        Ok(())
    }
}
