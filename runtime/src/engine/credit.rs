//! Backpressure: how much one executor may have in flight to another. Pure.
//!
//! The receiver measures its pace, and with each batch that it finishes it tells the sender how
//! many tuples make about a second of work. Bytes have a fixed bound beside that.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Larger batches gain nothing measurable, and delay their first tuple.
pub(crate) const MAX_BATCH_TUPLES: u32 = 1024;
/// A batch is sent once it passes this size, so only its last tuple can take it further.
pub(crate) const MAX_BATCH_BYTES: usize = 128 << 10;

/// What all senders together may have in flight to one executor.
const QUEUE_BYTES: usize = 4 << 20;
const QUEUE_TIME: Duration = Duration::from_secs(1);
const MAX_WINDOW_TUPLES: u32 = 1 << 16;

/// The bytes that each of `senders` may have in flight to one executor.
pub(crate) fn byte_window(senders: usize) -> usize {
    (QUEUE_BYTES / senders.max(1)).clamp(16 << 10, 2 << 20)
}

/// A finished batch's room, given back.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Credit {
    pub tuples: u32,
    pub bytes: u32,
    /// How many tuples the sender may have in flight from now on.
    pub window: u32,
}

/// The sender's account for one receiver.
#[derive(Debug)]
pub(crate) struct Window {
    tuples: u32,
    bytes: usize,
    max_tuples: u32,
    max_bytes: usize,
    /// The size at which a batch is full: small enough that several fit in the window.
    pub batch_tuples: u32,
    pub batch_bytes: usize,
}

impl Window {
    /// Starts at one tuple, since the receiver's pace is not known yet.
    pub fn new(max_bytes: usize) -> Self {
        let batch_bytes = (max_bytes / 4).min(MAX_BATCH_BYTES);
        Self { tuples: 0, bytes: 0, max_tuples: 1, max_bytes, batch_tuples: 1, batch_bytes }
    }

    /// An empty channel admits any batch, or a large tuple could never pass.
    pub fn admits(&self, tuples: u32, bytes: usize) -> bool {
        self.tuples == 0
            || (self.tuples + tuples <= self.max_tuples && self.bytes + bytes <= self.max_bytes)
    }

    pub fn spend(&mut self, tuples: u32, bytes: usize) {
        self.tuples += tuples;
        self.bytes += bytes;
    }

    pub fn refund(&mut self, credit: Credit) {
        self.tuples = self.tuples.saturating_sub(credit.tuples);
        self.bytes = self.bytes.saturating_sub(credit.bytes as usize);
        self.max_tuples = credit.window.clamp(1, MAX_WINDOW_TUPLES);
        self.batch_tuples = (self.max_tuples / 4).clamp(1, MAX_BATCH_TUPLES);
    }

    /// Forgets what was in flight on a connection that broke.
    pub fn restart(&mut self) {
        *self = Self::new(self.max_bytes);
    }
}

/// The receiver's measure of how fast it takes tuples, its own waits for credit included.
#[derive(Debug, Default)]
pub(crate) struct Pace {
    /// Sums over recent batches, each counting less than the next.
    tuples: f64,
    secs: f64,
    finished: u64,
}

impl Pace {
    pub fn record(&mut self, tuples: u32, took: Duration) {
        self.tuples = self.tuples * 0.75 + f64::from(tuples);
        self.secs = self.secs * 0.75 + took.as_secs_f64();
        self.finished += u64::from(tuples);
    }

    /// Each sender's share. It grows no faster than the evidence: a few quick tuples say little.
    pub fn window(&self, senders: usize) -> u32 {
        let total =
            (self.tuples / self.secs * QUEUE_TIME.as_secs_f64()).min(self.finished as f64 * 2.0);
        ((total / senders.max(1) as f64) as u32).clamp(1, MAX_WINDOW_TUPLES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_follows_the_receivers_pace() {
        let mut pace = Pace::default();
        assert_eq!(pace.window(1), 1);
        pace.record(1, Duration::from_nanos(50));
        assert_eq!(pace.window(1), 2);
        (0..100).for_each(|_| pace.record(1024, Duration::from_micros(50)));
        assert_eq!(pace.window(1), MAX_WINDOW_TUPLES);
        (0..60).for_each(|_| pace.record(10, Duration::from_millis(50)));
        assert_eq!((pace.window(1), pace.window(4)), (200, 50));
    }

    #[test]
    fn only_an_empty_channel_admits_more_than_its_window() {
        let mut window = Window::new(1000);
        assert!(window.admits(500, 1 << 20));
        window.spend(500, 1 << 20);
        assert!(!window.admits(1, 1));
        window.refund(Credit { tuples: 500, bytes: 1 << 20, window: 8 });
        window.spend(4, 900);
        assert_eq!(
            [(4, 100), (5, 100), (4, 101)].map(|(n, bytes)| window.admits(n, bytes)),
            [true, false, false]
        );
    }
}
