//! How one figure of a worker's process has moved, in a bounded number of readings.

use serde::{Deserialize, Serialize};

const MAX_READINGS: usize = 64;
/// Readings start this far apart, a little under the interval of reports. The gap doubles each time
/// that they are too many, until they cover a quarter of an hour.
const FIRST_GAP_MS: u64 = 900;
const LAST_GAP_MS: u64 = FIRST_GAP_MS * 16;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trend {
    /// The process's uptime in milliseconds, and the figure then. The oldest first.
    pub readings: Vec<(u64, u64)>,
    #[serde(skip)]
    doublings: u32,
}

impl Trend {
    pub fn record(&mut self, uptime_ms: u64, value: u64) {
        let gap_ms = FIRST_GAP_MS << self.doublings;
        if self.readings.last().is_some_and(|&(at, _)| uptime_ms.saturating_sub(at) < gap_ms) {
            return;
        }
        if self.readings.len() == MAX_READINGS && gap_ms < LAST_GAP_MS {
            self.readings = self.readings.iter().copied().step_by(2).collect();
            self.doublings += 1;
        } else if self.readings.len() == MAX_READINGS {
            self.readings.remove(0);
        }
        self.readings.push((uptime_ms, value));
    }
}
