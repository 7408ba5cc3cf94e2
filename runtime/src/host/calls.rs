//! Answers what a host asks of the cluster.

use serde_json::Value;

use crate::engine::worker_shared::WorkerShared;

/// Each call has a thread of its own, so this may block.
pub(super) fn answer(shared: &WorkerShared, request: Value) -> Result<Value, String> {
    Err(format!("{} has no service for {request}", shared.plan.name))
}
