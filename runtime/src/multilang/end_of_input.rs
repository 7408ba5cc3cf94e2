//! How long the end of input waits for inputs that a child has read but not settled. It may be
//! gathering them into a batch, or it may never ack. Pure; time is an argument.

use std::time::{Duration, Instant};

/// The silence after which a child that never acks counts as done.
const QUIET: Duration = Duration::from_secs(3);
/// This stands for the message timeout when timeouts are off.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// pystorm's batching bolts work on every second tick.
const TICKS: u32 = 3;

pub(super) struct Ending {
    progressed: Instant,
    emitted: Instant,
}

impl Ending {
    pub fn new(now: Instant) -> Self {
        Self { progressed: now, emitted: now }
    }

    /// The child has settled an input, or has some still to read.
    pub fn progressed(&mut self, now: Instant) {
        *self = Self::new(now);
    }

    pub fn emitted(&mut self, now: Instant) {
        self.emitted = now;
    }

    /// The wait is as long as a tracked tuple would get. It is cut short only for a child that has
    /// gone quiet, and has settled nothing in a whole timeout since its `first_input`. One that
    /// is merely slow looks the same until then.
    pub fn is_over(
        &self,
        now: Instant,
        first_input: Option<Instant>,
        timeout: Option<Duration>,
        tick: Option<Duration>,
    ) -> bool {
        let quiet = QUIET.max(TICKS * tick.unwrap_or_default());
        let timeout = quiet.max(timeout.unwrap_or(DEFAULT_TIMEOUT));
        let never_acks = first_input.is_some_and(|first| now >= first + timeout);
        now >= self.progressed + timeout || (never_acks && now >= self.emitted + quiet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_short_only_for_a_quiet_child_that_never_acks() {
        let first = Instant::now();
        let secs = Duration::from_secs;
        let wait = |input_lasted, acks: bool, emits, tick: Option<u64>| {
            let start = first + secs(input_lasted);
            let mut ending = Ending::new(start);
            (0..1000).find(|waited| {
                let now = start + secs(*waited);
                if emits {
                    ending.emitted(now);
                }
                ending.is_over(now, (!acks).then_some(first), None, tick.map(secs))
            })
        };
        assert_eq!(wait(100, false, false, None), Some(3));
        assert_eq!(wait(10, false, false, None), Some(20));
        assert_eq!(wait(100, false, true, None), Some(30));
        assert_eq!(wait(100, true, false, None), Some(30));
        assert_eq!(wait(100, true, false, Some(60)), Some(180));
    }
}
