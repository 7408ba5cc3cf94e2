//! The wall clock, as the cluster's state and events record it, and the time since a node started.

use std::time::{Duration, Instant, UNIX_EPOCH};

use storm_scheduler::Now;

pub fn unix_ms() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub fn uptime(self) -> Duration {
        self.started.elapsed()
    }

    pub fn now(self) -> Now {
        Now { monotonic: self.uptime(), unix_ms: unix_ms() }
    }
}
