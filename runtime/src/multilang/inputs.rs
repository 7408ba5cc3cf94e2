//! The inputs that a bolt's child has been sent and has not settled. None stays for ever.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::bisection::Bisection;
use crate::{Context, Error, Held};

/// A child need not ack the inputs that no spout tracks, so past either limit the oldest that it has
/// read count as done.
const MAX_UNTRACKED: usize = 1 << 18;
const MAX_UNTRACKED_BYTES: usize = 256 << 20;

/// The unsettled inputs, by the number that each was sent under.
#[derive(Default)]
pub(super) struct Inputs {
    tracked: BTreeMap<i64, Tracked>,
    untracked: BTreeMap<i64, Untracked>,
    untracked_bytes: usize,
    /// The last untracked input that counted as done for want of room.
    forgotten: Option<i64>,
    /// How many suspects are among them, and the least of their limits.
    suspects: Option<(usize, usize)>,
    bisection: Arc<Mutex<Bisection>>,
    failures: Failures,
}

/// The tracked inputs that the child has failed since it last acked one or answered a heartbeat.
#[derive(Default)]
enum Failures {
    #[default]
    None,
    /// The hash of the only one so far, which may have failed by itself.
    One(u64),
    /// How many of one batch there are.
    Batch(usize),
}

struct Tracked {
    held: Held,
    hash: u64,
    /// How many inputs the child could have with this one, if it is a suspect. At 1 it goes alone.
    limit: Option<usize>,
    /// When a sweep first saw it, since it was sent or its timeout was reset.
    since: Option<Instant>,
}

struct Untracked {
    held: Held,
    bytes: usize,
}

impl Inputs {
    pub fn new(context: &Context) -> Self {
        Self { bisection: context.task_local(), ..Self::default() }
    }

    /// Whether an input has hung so many children that it is to be rejected untried.
    pub fn hangs_children(&self, hash: u64, max_retries: u32) -> bool {
        self.bisection.lock().gives_up(hash, max_retries, Instant::now)
    }

    pub fn add_tracked(&mut self, number: i64, held: Held, hash: u64) {
        let limit = self.bisection.lock().limit(hash);
        if let Some(limit) = limit {
            let (count, least) = self.suspects.unwrap_or((0, limit));
            self.suspects = Some((count + 1, least.min(limit)));
        }
        self.tracked.insert(number, Tracked { held, hash, limit, since: None });
    }

    /// `read` is the number up to which the child has read.
    pub fn add_untracked(&mut self, number: i64, held: Held, bytes: usize, read: i64) {
        self.untracked.insert(number, Untracked { held, bytes });
        self.untracked_bytes += bytes;
        while (self.untracked.len() > MAX_UNTRACKED || self.untracked_bytes > MAX_UNTRACKED_BYTES)
            && let Some((&oldest, _)) = self.untracked.range(..=read).next()
        {
            self.ack(oldest);
            self.forgotten = Some(oldest);
        }
    }

    /// Whether an input that is no longer here may have been let go unsettled.
    pub fn may_have_forgotten(&self, number: i64) -> bool {
        Some(number) <= self.forgotten && self.held(number).is_none()
    }

    /// The input that a child which works in order is at. `read` is as for `add_untracked`.
    pub fn in_hand(&self, read: i64) -> Option<&Held> {
        let firsts = [self.tracked.keys().next(), self.untracked.keys().next()];
        self.held(*firsts.into_iter().flatten().min().filter(|first| **first > read)?)
    }

    pub fn held(&self, number: i64) -> Option<&Held> {
        let tracked = self.tracked.get(&number).map(|input| &input.held);
        tracked.or_else(|| self.untracked.get(&number).map(|input| &input.held))
    }

    pub fn any_untracked(&self) -> Option<&Held> {
        self.untracked.values().next().map(|input| &input.held)
    }

    /// Whether an input is to be tried alone, and so has to wait for these.
    pub fn must_wait(&self, hash: u64) -> bool {
        !self.tracked.is_empty() && self.bisection.lock().limit(hash) == Some(1)
    }

    /// Lifts every limit, for a child that will not work on a smaller batch.
    pub fn stop_bisecting(&mut self, now: Instant) {
        self.bisection.lock().abandon(now);
        self.suspects = None;
        self.tracked.values_mut().for_each(|input| input.limit = None);
    }

    /// Whether a suspect among them forbids another input.
    pub fn are_at_limit(&self) -> bool {
        self.suspects.is_some_and(|(_, limit)| self.tracked.len() >= limit)
    }

    pub fn ack(&mut self, number: i64) {
        if let Some(input) = self.take_tracked(number) {
            input.held.ack();
            self.end_failures();
            let mut bisection = self.bisection.lock();
            bisection.acked(input.hash);
            if input.limit.is_some() && self.suspects.is_none() {
                bisection.batch_succeeded();
            }
        } else if let Some(input) = self.take_untracked(number) {
            input.held.ack();
        }
    }

    pub fn fail(&mut self, number: i64, error: Error) {
        if let Some(input) = self.take_tracked(number) {
            input.held.fail(error);
        } else if let Some(input) = self.take_untracked(number) {
            input.held.fail(error);
        }
    }

    /// Fails an input of a child that may have worked on others with it. Failures that follow each other
    /// are taken for those of one batch, and cost no retry until the bad input is singled out.
    pub fn fail_in_batch(&mut self, number: i64, error: Error) {
        let Some(input) = self.take_tracked(number) else { return self.fail(number, error) };
        let mut bisection = self.bisection.lock();
        bisection.resume_if_due(Instant::now());
        let failed_before = match self.failures {
            _ if bisection.is_abandoned() => return input.held.fail(error),
            Failures::None if input.limit.is_none() => {
                self.failures = Failures::One(input.hash);
                if !self.tracked.is_empty() && bisection.note_first_failure(input.hash) {
                    return input.held.fail_with_batch(error);
                }
                return input.held.fail(error);
            }
            Failures::None => 0,
            Failures::One(_) => 1,
            Failures::Batch(count) => count,
        };
        let batch_size = failed_before + 1 + self.tracked.len();
        if input.limit == Some(1) {
            input.held.fail(error);
        } else {
            input.held.fail_with_batch(error);
        }
        bisection.narrow(input.hash, input.limit, batch_size);
        let earlier = std::mem::replace(&mut self.failures, Failures::Batch(failed_before + 1));
        if let Failures::One(first) = earlier {
            bisection.narrow(first, None, batch_size);
        }
    }

    /// The next failure belongs to another batch than the last.
    pub fn end_failures(&mut self) {
        self.failures = Failures::None;
    }

    pub fn reset_timeout(&mut self, number: i64) {
        if let Some(input) = self.tracked.get_mut(&number) {
            input.since = None;
            input.held.reset_timeout();
        }
    }

    /// Lets go of the tracked inputs that their spouts have long given up. Returns how many.
    pub fn expire(&mut self, now: Instant, timeout: Duration) -> usize {
        let overdue = self.tracked.iter_mut().filter_map(|(number, input)| {
            (now >= *input.since.get_or_insert(now) + 2 * timeout).then_some(*number)
        });
        let overdue: Vec<_> = overdue.collect();
        for number in &overdue {
            // Another bolt may have kept the tree alive. If so, the record is not at fault.
            self.fail(*number, Error::outage("the child neither acked nor failed it"));
        }
        overdue.len()
    }

    pub fn ack_untracked(&mut self) {
        while let Some((&number, _)) = self.untracked.first_key_value() {
            self.ack(number);
        }
    }

    /// Charges the child's death to the input that caused it, if that can be told. The executor
    /// fails the others at no cost to their retries. `in_hand` is what the child would have read
    /// next.
    pub fn blame(&mut self, in_hand: i64, has_hung: bool, error: &Error) {
        let works_in_order = self.tracked.range(..in_hand).next().is_none();
        let culprit = if works_in_order {
            Some(in_hand)
        } else {
            let mut bisection = self.bisection.lock();
            for input in self.tracked.values() {
                bisection.narrow(input.hash, input.limit, self.tracked.len());
            }
            self.tracked.iter().find(|(_, input)| input.limit == Some(1)).map(|(number, _)| *number)
        };
        if let Some(number) = culprit {
            if has_hung && let Some(input) = self.tracked.get(&number) {
                self.bisection.lock().hung(input.hash);
            }
            self.fail(number, Error::retry(error));
        }
    }

    /// After the child's death, nothing tells whether it had done with the untracked inputs that it
    /// had read. The next child gets the others.
    pub fn reject_untracked(&mut self, read: i64) {
        let unread = self.untracked.split_off(&(read + 1));
        for input in std::mem::replace(&mut self.untracked, unread).into_values() {
            self.untracked_bytes -= input.bytes;
            input
                .held
                .reject_input("the child ended without acking it, and no spout can replay it");
        }
    }

    fn take_tracked(&mut self, number: i64) -> Option<Tracked> {
        let input = self.tracked.remove(&number)?;
        if input.limit.is_some() {
            let fewer = self.suspects.map(|(count, limit)| (count - 1, limit));
            self.suspects = fewer.filter(|(count, _)| *count > 0);
        }
        Some(input)
    }

    fn take_untracked(&mut self, number: i64) -> Option<Untracked> {
        self.untracked.remove(&number).inspect(|input| self.untracked_bytes -= input.bytes)
    }
}
