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
    source: Source,
    coarse_nanos: AtomicU64,
}

enum Source {
    /// The system's clock, counted from this instant.
    System(Instant),
    /// Only [`Clock::set_coarse`] moves the time. It was zero so long after 1970.
    Manual(Duration),
}

impl Clock {
    pub fn system() -> Self {
        Self::new(Source::System(Instant::now()))
    }

    /// A clock that its driver moves. Its wall time starts `since_1970`.
    pub fn manual(since_1970: Duration) -> Self {
        Self::new(Source::Manual(since_1970))
    }

    fn new(source: Source) -> Self {
        Self(Arc::new(Inner { source, coarse_nanos: AtomicU64::new(0) }))
    }

    pub fn now(&self) -> Duration {
        match self.0.source {
            Source::System(start) => start.elapsed(),
            Source::Manual(_) => Duration::from_nanos(self.coarse_nanos()),
        }
    }

    /// The machine's time.
    pub fn wall(&self) -> Timestamp {
        match self.0.source {
            Source::System(_) => Timestamp::now(),
            Source::Manual(start) => {
                let micros = (start + self.now()).as_micros() as i64;
                Timestamp::from_unix_micros(micros).unwrap_or_default()
            }
        }
    }

    /// The time of the last coarse tick, in nanoseconds.
    #[inline]
    pub fn coarse_nanos(&self) -> u64 {
        self.0.coarse_nanos.load(Relaxed)
    }

    pub fn set_coarse(&self, now: Duration) {
        self.0.coarse_nanos.store(now.as_nanos() as u64, Relaxed);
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
