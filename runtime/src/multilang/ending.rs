//! How long the end of input waits for inputs that a child has read but not settled. It may be
//! gathering them into a batch, or it may never ack. Pure; time is an argument.

use std::time::{Duration, Instant};

/// The silence after which a child that has never acked counts as done.
const QUIET: Duration = Duration::from_secs(3);
/// Stands for the message timeout when timeouts are off.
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

    /// A child that `acks` gets as long as a tracked tuple would. So, at most, does one that goes
    /// on emitting, as it may do on every tick for ever.
    pub fn is_over(
        &self,
        now: Instant,
        acks: bool,
        timeout: Option<Duration>,
        tick: Option<Duration>,
    ) -> bool {
        let quiet = QUIET.max(TICKS * tick.unwrap_or_default());
        now >= self.progressed + quiet.max(timeout.unwrap_or(DEFAULT_TIMEOUT))
            || (!acks && now >= self.emitted + quiet)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_is_short_only_for_a_quiet_child_that_never_acks() {
        let start = Instant::now();
        let wait = |acks, emits, tick: Option<u64>| {
            let mut ending = Ending::new(start);
            (0..1000).find(|secs| {
                let now = start + Duration::from_secs(*secs);
                if emits {
                    ending.emitted(now);
                }
                ending.is_over(now, acks, None, tick.map(Duration::from_secs))
            })
        };
        assert_eq!(wait(false, false, None), Some(3));
        assert_eq!(wait(false, true, None), Some(30));
        assert_eq!(wait(true, false, None), Some(30));
        assert_eq!(wait(true, false, Some(60)), Some(180));
    }
}
