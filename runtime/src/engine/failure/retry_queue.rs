//! When each failed input that a bolt keeps is due again. Time is an argument.
//!
//! An input that has used up a retry waits out its back-off. One that has not, since nothing
//! succeeds, is *stalled*: all of those are due once a record succeeds, and until then the first few
//! are tried now and then.
//!
//! A checkpoint waits for these inputs, so their back-offs come out of a budget. When bad records are
//! frequent, the budget is spent and they are retried at once.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::clock::back_off;

/// The bolt takes no new input while it keeps this many, or this much.
const MAX_INPUTS: usize = 1 << 14;
const MAX_BYTES: usize = 64 << 20;
/// The budget is enough for one record's retries at their default, and refills at a tenth of the time.
const MAX_BUDGET: Duration = Duration::from_secs(12);
const REFILL: u32 = 10;
/// So many inputs in their back-off at once spend all of the budget.
const CROWD: usize = 32;
/// Stalled inputs are tried at least this often.
const MAX_PROBE_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct RetryQueue {
    /// The kept inputs, by the order of their first arrival.
    inputs: BTreeMap<u64, Input>,
    bytes: usize,
    /// Whether an input is to be tried again before any new one.
    has_urgent: bool,
    /// How much of `MAX_BUDGET` is used up.
    spent: Duration,
    /// When the budget was last brought up to date.
    looked_at: Duration,
    /// The bolt's successes when that was.
    successes: u64,
    /// How often the stalled inputs have been tried since the last success, and when they next are.
    probes: u32,
    next_probe: Option<Duration>,
}

#[derive(Default)]
struct Input {
    wait: Wait,
    /// The input's id among the bolt's held inputs.
    id: u64,
    bytes: usize,
    retries_used: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Wait {
    /// The input is due as soon as its task takes input.
    #[default]
    Ready,
    /// The input is due at this time, or once the budget is spent.
    BackOff(Duration),
    /// The input is due at this time, since its service is down while others are not.
    Outage(Duration),
    Stalled,
    /// The input was stalled, and is due after all others. It may be what crashes the bolt before
    /// they succeed.
    Probe,
    /// The bolt has it again.
    Running,
}

impl RetryQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.inputs.len() >= MAX_INPUTS || self.bytes >= MAX_BYTES
    }

    /// Whether new inputs must wait for these.
    #[inline]
    pub fn comes_first(&self) -> bool {
        self.has_urgent || self.is_full()
    }

    pub fn set_urgent(&mut self, has_urgent: bool) {
        self.has_urgent = has_urgent;
    }

    /// Whether an input may need later ones to go by before it can be settled.
    pub fn is_stuck(&self) -> bool {
        self.inputs
            .values()
            .any(|input| matches!(input.wait, Wait::Stalled | Wait::Probe | Wait::Outage(_)))
    }

    pub fn is_waiting(&self, order: u64) -> bool {
        self.inputs.get(&order).is_some_and(|input| input.wait != Wait::Running)
    }

    pub fn retries_used(&self, order: u64) -> u32 {
        self.inputs.get(&order).map_or(0, |input| input.retries_used)
    }

    pub fn put(&mut self, order: u64, (id, bytes): (u64, usize), retries_used: u32, wait: Wait) {
        let old = self.inputs.insert(order, Input { wait, id, bytes, retries_used });
        self.bytes = self.bytes + bytes - old.map_or(0, |old| old.bytes);
        self.has_urgent |= wait == Wait::Ready;
    }

    /// Returns whether the input was here.
    pub fn remove(&mut self, order: u64) -> bool {
        self.next_probe.take_if(|_| self.inputs.len() == 1);
        self.inputs.remove(&order).inspect(|input| self.bytes -= input.bytes).is_some()
    }

    /// Notes that the bolt has an input again.
    pub fn start(&mut self, order: u64) {
        self.inputs.entry(order).and_modify(|input| input.wait = Wait::Running);
    }

    /// The ids of the inputs that wait.
    pub fn waiting(&self) -> impl Iterator<Item = u64> {
        self.inputs.values().filter(|input| input.wait != Wait::Running).map(|input| input.id)
    }

    /// Makes every stalled input due, as a success does.
    pub fn try_all(&mut self) {
        self.successes = u64::MAX;
    }

    /// Makes back-offs end at once for a while.
    pub fn spend_budget(&mut self) {
        self.spent = MAX_BUDGET;
    }

    /// Brings the queue up to this time, when the bolt has had so many successes. Returns the ids of
    /// the inputs that are due, oldest first.
    pub fn due(&mut self, now: Duration, successes: u64) -> Vec<u64> {
        let backing_off =
            self.inputs.values().filter(|it| matches!(it.wait, Wait::BackOff(_))).count();
        let passed = now.saturating_sub(std::mem::replace(&mut self.looked_at, now));
        self.spent = match backing_off {
            0 => self.spent.saturating_sub(passed / REFILL),
            CROWD.. => MAX_BUDGET,
            _ => (self.spent + passed).min(MAX_BUDGET),
        };
        let has_succeeded = std::mem::replace(&mut self.successes, successes) != successes;
        let mut to_probe = self.stalled_to_probe(now, has_succeeded);
        for input in self.inputs.values_mut() {
            input.wait = match input.wait {
                Wait::BackOff(until) if now >= until || self.spent == MAX_BUDGET => Wait::Ready,
                Wait::Outage(until) if now >= until => Wait::Ready,
                Wait::Stalled | Wait::Probe if has_succeeded => Wait::Ready,
                Wait::Stalled if to_probe > 0 => {
                    to_probe -= 1;
                    Wait::Probe
                }
                wait => wait,
            };
        }
        let ids = |wait| self.inputs.values().filter(move |it| it.wait == wait).map(|it| it.id);
        ids(Wait::Ready).chain(ids(Wait::Probe)).collect()
    }

    /// Every other probe takes more inputs than the last, in case the first ones are bad.
    fn stalled_to_probe(&mut self, now: Duration, has_succeeded: bool) -> usize {
        if has_succeeded || !self.inputs.values().any(|input| input.wait == Wait::Stalled) {
            self.probes = 0;
            self.next_probe = None;
            return 0;
        }
        if now < *self.next_probe.get_or_insert(now + MAX_PROBE_WAIT / 4) {
            return 0;
        }
        self.probes += 1;
        self.next_probe = Some(now + back_off(self.probes + 5).min(MAX_PROBE_WAIT));
        4 << self.probes.trailing_zeros()
    }

    /// When an input next becomes due, or the bolt's other tasks may have had a success.
    pub fn deadline(&self) -> Option<Duration> {
        let deadlines = self.inputs.values().filter_map(|input| match input.wait {
            Wait::BackOff(until) => Some(until.min(self.looked_at + MAX_BUDGET - self.spent)),
            Wait::Outage(until) => Some(until),
            Wait::Stalled => Some(self.next_probe.unwrap_or(self.looked_at)),
            Wait::Ready | Wait::Probe | Wait::Running => None,
        });
        deadlines.min()
    }

    /// Forgets the inputs, and keeps the budget.
    pub fn clear(&mut self) {
        self.inputs.clear();
        self.bytes = 0;
        self.next_probe = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn queue(inputs: u64, wait: Wait) -> RetryQueue {
        let mut queue = RetryQueue::default();
        (0..inputs).for_each(|id| queue.put(id, (id, 1), 1, wait));
        queue
    }

    #[test]
    fn a_few_inputs_wait_out_their_back_off_and_a_crowd_does_not() {
        let mut few = queue(3, Wait::BackOff(SECOND));
        assert!(few.due(SECOND / 2, 0).is_empty());
        assert_eq!(few.deadline(), Some(SECOND));
        assert_eq!(few.due(SECOND, 0), [0, 1, 2]);
        assert_eq!(queue(32, Wait::BackOff(SECOND)).due(Duration::ZERO, 0).len(), 32);
    }

    #[test]
    fn the_first_stalled_inputs_are_probed_and_all_are_due_after_a_success() {
        let mut queue = queue(100, Wait::Stalled);
        let mut probe = |secs: u32| {
            let due = queue.due(SECOND * secs, 0);
            due.iter().for_each(|id| queue.put(*id, (*id, 1), 1, Wait::Stalled));
            due.len()
        };
        assert_eq!([0, 1, 1, 2, 3, 4].map(&mut probe), [0, 4, 0, 8, 4, 16]);
        assert_eq!(queue.due(SECOND * 4, 1).len(), 100);
    }
}
