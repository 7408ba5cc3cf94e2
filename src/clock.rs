//! The wall clock, as the cluster's state and events record it.

use std::time::UNIX_EPOCH;

pub fn unix_ms() -> u64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
