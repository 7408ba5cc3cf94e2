//! What the driver of a worker's executors chooses: their seed, their pacing, and how `emit` waits.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::engine::executor::{SWEEP, thread};
use crate::engine::plan::ExecutorId;
use crate::engine::transport::inbox::Inbox;

#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// Every random choice of the executors follows from it.
    pub seed: u64,
    /// The least time between two checks of a spout's timeouts.
    pub timeout_check_gap: Duration,
    /// Whether time must pass between two looks at a watermark.
    pub paces_watermarks: bool,
    /// The least time between two copies of an executor's counters.
    pub publish_gap: Duration,
    /// A cap on the configured time for which a spout's part-filled batches wait.
    pub max_flush_wait: Duration,
    /// Blocks an `emit` whose channels overflow until credit may have come, and returns whether
    /// the inbox is still open. A driver that steps all executors itself supplies none,
    /// and the backlog then grows until the call returns.
    pub wait_for_credit: Option<fn(&Inbox) -> bool>,
}

impl Tuning {
    /// The tuning for executors on real threads.
    pub fn production() -> Self {
        Self {
            seed: RandomState::new().hash_one(()),
            timeout_check_gap: SWEEP,
            paces_watermarks: true,
            publish_gap: SWEEP,
            max_flush_wait: Duration::MAX,
            wait_for_credit: Some(thread::wait_for_credit),
        }
    }

    /// The tuning for one thread and a clock that stands still, under which paced work would never
    /// be done.
    pub fn unpaced() -> Self {
        Self {
            seed: 0,
            timeout_check_gap: Duration::ZERO,
            paces_watermarks: false,
            publish_gap: Duration::ZERO,
            max_flush_wait: Duration::ZERO,
            wait_for_credit: None,
        }
    }

    pub fn seed_for(&self, executor: ExecutorId) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(&executor.0.to_le_bytes(), self.seed)
    }
}
