//! The executors of one worker, and all that moves tuples, credit and acks among them.
//!
//! A local run, a cluster's worker and the test harness drive these same executors. The engine knows
//! nothing of `checkpoint`, `net` or `worker`. It reports to the first through `checkpoint_shared`,
//! and reaches the second through `transport::peers`.

pub(crate) mod acking;
pub(crate) mod arrival_order;
pub(crate) mod chaining;
pub(crate) mod checkpoint_shared;
pub(crate) mod clock;
pub(crate) mod executor;
pub(crate) mod failure;
pub(crate) mod plan;
pub(crate) mod routing;
pub(crate) mod time;
pub(crate) mod transport;
pub(crate) mod tuning;
pub(crate) mod watch;
pub(crate) mod worker_shared;

use std::sync::Arc;

/// Collects every emitted tuple, for the test harness.
pub(crate) type EmitRecorder = Arc<parking_lot::Mutex<Vec<crate::OwnedTuple>>>;
