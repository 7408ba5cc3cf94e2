//! A worker's time, as the span since it started, and the back-off that all its retries share.
//!
//! Reading the system clock for each tuple would cost as much as the tuple. One thread stores the
//! time every [`COARSE_TICK`], and the hot loops look at that.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::Timestamp;

/// How long a busy executor may go without flushing its output and serving its other duties.
pub(crate) const COARSE_TICK: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(crate) struct Clock(Arc<Inner>);

struct Inner {
    /// `None` for a clock that a test moves.
    start: Option<Instant>,
    pulse: AtomicU64,
}

impl Clock {
    pub fn system() -> Self {
        Self(Arc::new(Inner { start: Some(Instant::now()), pulse: AtomicU64::new(0) }))
    }

    pub fn manual() -> Self {
        Self(Arc::new(Inner { start: None, pulse: AtomicU64::new(0) }))
    }

    pub fn is_manual(&self) -> bool {
        self.0.start.is_none()
    }

    pub fn now(&self) -> Duration {
        self.0.start.map_or_else(|| Duration::from_nanos(self.pulse()), |start| start.elapsed())
    }

    /// The machine's time. Under test, it starts in 1970.
    pub fn wall(&self) -> Timestamp {
        let set = || Timestamp::from_unix_micros((self.pulse() / 1000) as i64).unwrap_or_default();
        if self.is_manual() { set() } else { Timestamp::now() }
    }

    /// The time of the last pulse, in nanoseconds.
    #[inline]
    pub fn pulse(&self) -> u64 {
        self.0.pulse.load(Relaxed)
    }

    pub fn set_pulse(&self, now: Duration) {
        self.0.pulse.store(now.as_nanos() as u64, Relaxed);
    }
}

/// The wait after `failures` failures in a row: 10 ms, doubling up to 5 s.
pub(crate) fn back_off(failures: u32) -> Duration {
    let doublings = failures.saturating_sub(1).min(16);
    (Duration::from_millis(10) * (1 << doublings)).min(Duration::from_secs(5))
}

/// The earliest of the times at which an executor has something to do.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Deadline(pub Option<Duration>);

impl Deadline {
    pub fn by(&mut self, time: impl Into<Option<Duration>>) {
        self.0 = [self.0, time.into()].into_iter().flatten().min();
    }
}
