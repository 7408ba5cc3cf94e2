//! Backpressure: how much one executor may have in flight to another. Pure.
//!
//! With each batch that it finishes, the receiver lets the sender have as many tuples in flight as
//! it finished in about the last second. So a queue holds a second or two of work at any pace, and
//! the window of a sender that could go faster doubles with each round trip. Bytes have a fixed
//! bound beside that.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::plan::ExecutorId;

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

/// The size at which a batch is full, under a window of this many bytes.
pub(crate) fn batch_bytes(window: usize) -> usize {
    (window / 4).min(MAX_BATCH_BYTES)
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
#[derive(Debug, Default)]
pub(crate) struct CreditWindow {
    tuples: u32,
    bytes: usize,
    max_tuples: u32,
    max_bytes: usize,
    /// Whether the window is always the largest, whatever the receiver's pace.
    is_fixed: bool,
    /// The size at which a batch is full: small enough that several fit in the window.
    pub batch_tuples: u32,
    pub batch_bytes: usize,
}

impl CreditWindow {
    /// Starts at one tuple, since the receiver's pace is not known yet.
    pub fn new(max_bytes: usize) -> Self {
        let batch_bytes = batch_bytes(max_bytes);
        Self { max_tuples: 1, max_bytes, batch_tuples: 1, batch_bytes, ..Self::default() }
    }

    /// The window of a feedback edge. Its sender cannot be slowed, so its tuples had better wait at the
    /// receiver, which can then put them ahead of new input.
    pub fn fixed(max_bytes: usize) -> Self {
        let max_tuples = MAX_WINDOW_TUPLES;
        Self { is_fixed: true, max_tuples, batch_tuples: MAX_BATCH_TUPLES, ..Self::new(max_bytes) }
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

    pub fn return_credit(&mut self, credit: Credit) {
        self.tuples = self.tuples.saturating_sub(credit.tuples);
        self.bytes = self.bytes.saturating_sub(credit.bytes as usize);
        if !self.is_fixed {
            self.max_tuples = credit.window.clamp(1, MAX_WINDOW_TUPLES);
            self.batch_tuples = (self.max_tuples / 4).clamp(1, MAX_BATCH_TUPLES);
        }
    }

    /// Forgets what was in flight on a connection that broke.
    pub fn restart(&mut self) {
        *self = if self.is_fixed { Self::fixed(self.max_bytes) } else { Self::new(self.max_bytes) };
    }
}

/// How many tuples a receiver has lately finished, in all and from each sender.
///
/// Idle time counts too. A bolt that passes a trickle on at once says nothing about the bolts
/// behind it, and must not invite a flood.
#[derive(Debug, Default)]
pub(crate) struct Pace {
    all: Recent,
    by_sender: BTreeMap<ExecutorId, Recent>,
    /// Whether the receiver has a feedback edge. One new tuple may then mean many rounds of work, so
    /// no sender gets a share of what others have been getting through.
    pub has_feedback: bool,
}

/// A count that fades over [`QUEUE_TIME`].
#[derive(Debug, Default)]
struct Recent {
    tuples: f64,
    at: Duration,
}

impl Recent {
    fn add(&mut self, tuples: u32, now: Duration, limit: f64) -> f64 {
        let age = now.saturating_sub(std::mem::replace(&mut self.at, now));
        self.tuples = (self.tuples * (-age.div_duration_f64(QUEUE_TIME)).exp() + f64::from(tuples))
            .min(limit);
        self.tuples
    }
}

impl Pace {
    /// Counts finished tuples, and returns their sender's window: what it has been getting through,
    /// or an even share if that is more.
    pub fn record(&mut self, from: ExecutorId, senders: usize, tuples: u32, now: Duration) -> u32 {
        let limit = f64::from(MAX_WINDOW_TUPLES);
        let senders = senders as f64;
        let share = self.all.add(tuples, now, limit * senders) / senders;
        let own = self.by_sender.entry(from).or_default().add(tuples, now, limit);
        let share = if self.has_feedback { 0.0 } else { share };
        (own.max(share).ceil() as u32).max(1)
    }

    /// About how many tuples all senders together may have in flight.
    pub fn capacity(&self) -> u64 {
        self.all.tuples as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_follows_the_receivers_pace() {
        let mut pace = Pace::default();
        let mut now = Duration::ZERO;
        let mut run = |from, batches, tuples, every_ms| {
            let windows = (0..batches).map(|_| {
                now += Duration::from_millis(every_ms);
                pace.record(ExecutorId(from), 4, tuples, now)
            });
            windows.fold(0, |_, window| window)
        };
        assert_eq!(run(0, 1, 1, 0), 1);
        assert_eq!(run(0, 100, 1024, 1), MAX_WINDOW_TUPLES);
        assert_eq!(run(0, 2000, 2, 10), 202);
        assert_eq!(run(1, 1, 1, 0), 51, "a sender that has been quiet gets an even share");
        assert_eq!(run(0, 20, 1, 0), 222, "a burst that took no time is not a pace");
    }

    #[test]
    fn only_an_empty_channel_admits_more_than_its_window() {
        let mut window = CreditWindow::new(1000);
        assert!(window.admits(500, 1 << 20));
        window.spend(500, 1 << 20);
        assert!(!window.admits(1, 1));
        window.return_credit(Credit { tuples: 500, bytes: 1 << 20, window: 8 });
        window.spend(4, 900);
        assert_eq!(
            [(4, 100), (5, 100), (4, 101)].map(|(n, bytes)| window.admits(n, bytes)),
            [true, false, false]
        );
    }
}
