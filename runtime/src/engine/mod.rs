//! The executors of one worker, and all that moves tuples, credit and acks among them.
//!
//! A local run, a cluster's worker and the test harness drive these same executors.

pub(crate) mod acking;
pub(crate) mod clock;
pub(crate) mod executor;
pub(crate) mod failure;
pub(crate) mod plan;
pub(crate) mod routing;
pub(crate) mod threads;
pub(crate) mod time;
pub(crate) mod transport;
pub(crate) mod watch;
pub(crate) mod worker_shared;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// Collects every emitted tuple, for the test harness.
pub(crate) type EmitRecorder = Arc<parking_lot::Mutex<Vec<crate::OwnedTuple>>>;

/// From the operating system or, so that a test always takes the same course, from the executor.
pub(crate) fn random_seed(clock: &clock::Clock, executor: plan::ExecutorId) -> u64 {
    match clock.is_manual() {
        true => xxhash_rust::xxh3::xxh3_64(&executor.0.to_le_bytes()),
        false => RandomState::new().hash_one(executor),
    }
}
