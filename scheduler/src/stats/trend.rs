//! How one figure of a worker's process has moved, in a bounded number of readings.

use serde::{Deserialize, Serialize};

/// The newest readings are this far apart, a little under the interval of reports.
const GAP_MS: u64 = 900;
const NEWEST: usize = 64;
/// Older readings are thinned, and reach back a quarter of an hour.
const OLDER_GAP_MS: u64 = 14_400;
const OLDER: usize = 60;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trend {
    /// Each reading is the process's uptime in milliseconds and the figure then. The oldest comes
    /// first.
    pub readings: Vec<(u64, u64)>,
}

impl Trend {
    pub fn record(&mut self, uptime_ms: u64, value: u64) {
        let readings = &mut self.readings;
        if readings.last().is_some_and(|&(at, _)| uptime_ms.saturating_sub(at) < GAP_MS) {
            return;
        }
        readings.push((uptime_ms, value));
        let older = readings.len().saturating_sub(NEWEST);
        if let [.., (before, _), (at, _)] = readings[..older]
            && at - before < OLDER_GAP_MS
        {
            readings.remove(older - 1);
        } else if older > OLDER {
            readings.remove(0);
        }
    }
}
