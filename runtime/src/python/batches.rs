//! Has a batch of rows processed in one exchange, and then gives each row's `execute` its share.

use super::reply::{Effect, Reply, garbled};
use super::session::Fault;
use super::task::{Rows, Task, apply};
use crate::engine::transport::credit::MAX_BATCH_TUPLES;
use crate::{Collector, Emit, Error, Result, Tuple, Value, Values};

pub(super) struct Batches {
    /// The most rows for the next request. It follows how many the child gets through in a turn.
    limit: usize,
    /// How many more rows go one at a time, since a child was lost with them.
    suspects: usize,
    prepared: Option<Prepared>,
    /// The error of the row after the prepared ones.
    failure: Option<Error>,
    /// The streams and values that stem from a whole batch, and so wait for the flush.
    shared: Vec<(String, Vec<Value>)>,
}

/// The rows that the child has done, and the engine has yet to execute.
struct Prepared {
    reply: Reply,
    rows_left: usize,
    next_effect: usize,
    has_shared: bool,
}

impl Batches {
    pub fn new() -> Self {
        let limit = MAX_BATCH_TUPLES as usize;
        Self { limit, suspects: 0, prepared: None, failure: None, shared: Vec::new() }
    }

    pub fn limit(&self) -> usize {
        if self.suspects > 0 { 1 } else { self.limit }
    }

    /// Has the first rows processed, and stores their state. Returns how many have an outcome.
    pub fn prepare(&mut self, task: &mut Task, inputs: &[Tuple<'_>], out: &mut Collector) -> usize {
        if let Err(error) = self.exchange(task, inputs, out) {
            self.failure = Some(error);
        }
        self.prepared.as_ref().map_or(0, |it| it.rows_left) + usize::from(self.failure.is_some())
    }

    /// Fails with the error of the first row that is not prepared.
    fn exchange(&mut self, task: &mut Task, all: &[Tuple<'_>], out: &mut Collector) -> Result<()> {
        task.session.replace_if_ended();
        loop {
            let inputs = &all[..all.len().min(self.limit())];
            let Rows { request, count, keys } = task.rows("process", inputs, out)?;
            let reply = match task.session.call(request) {
                Ok(reply) => reply,
                Err(Fault::Other(error)) => return Err(error),
                Err(Fault::Lost(why)) if self.suspects > 0 => {
                    task.session.context.monitor().crashed();
                    return Err(Error::retry(why));
                }
                Err(Fault::Lost(why)) => {
                    task.session.report_replacement(&why);
                    self.suspects = count;
                    continue;
                }
            };
            let failure = reply.failure();
            let (done, has_shared) = reply.rows_done();
            let checked = reply.check_sizes();
            if count > 1 && (checked.is_err() || (done == 0 && failure.is_none())) {
                self.limit = count / 2;
                continue;
            }
            checked?;
            if !(1..=count).contains(&(done + usize::from(failure.is_some()))) {
                return Err(garbled());
            }
            task.states.store(&reply, &keys, out)?;
            self.suspects = self.suspects.saturating_sub(done);
            let pace = if done < count { done } else { done.max(self.limit / 2) };
            self.limit = (pace * 2).clamp(1, MAX_BATCH_TUPLES as usize);
            let prepared = Prepared { reply, rows_left: done, next_effect: 0, has_shared };
            self.prepared = Some(prepared).filter(|_| done > 0);
            return failure.map_or(Ok(()), Err);
        }
    }

    #[inline]
    pub fn execute(
        &mut self,
        task: &mut Task,
        input: &Tuple<'_>,
        out: &mut Collector,
    ) -> Result<()> {
        if self.prepared.is_none() && self.failure.is_none() {
            // A row that comes unprepared has failed before, so it is to blame for a lost child.
            self.suspects = self.suspects.max(1);
            self.prepare(task, std::slice::from_ref(input), out);
        }
        let Some(prepared) = &mut self.prepared else {
            return Err(self.failure.take().unwrap_or_else(garbled));
        };
        let mut result = Ok(());
        for effect in prepared.reply.effects(prepared.next_effect) {
            prepared.next_effect += 1;
            match effect? {
                Effect::EndOfRow => break,
                effect => result = result.and(apply(effect, input, None, out)),
            }
        }
        if prepared.has_shared {
            out.ack_after_flush();
        }
        prepared.rows_left -= 1;
        if prepared.rows_left == 0 {
            for effect in prepared.reply.effects(prepared.next_effect) {
                let Effect::Emit(stream, values) = effect? else { return Err(garbled()) };
                self.shared.push((stream.into(), values.to_values()));
            }
            self.prepared = None;
        }
        result
    }

    pub fn flush(&mut self, out: &mut Collector) {
        for (stream, values) in self.shared.drain(..) {
            out.emit_with(Emit::on(&stream), values);
        }
    }
}
