//! Answers what a host asks of the cluster.

use serde_json::Value;

use crate::engine::worker_shared::WorkerShared;

/// Each call has a thread of its own, so this may block for as long as the cluster has no leader.
pub(super) fn answer(shared: &WorkerShared, request: Value) -> Result<Value, String> {
    let services = shared.services.get().ok_or("this run has neither Trident nor DRPC")?;
    let request = serde_json::from_value(request)
        .map_err(|error| format!("cannot read the host's call: {error}"))?;
    let reply = services.answer(request, &|| shared.is_stopping())?;
    serde_json::to_value(reply).map_err(|error| error.to_string())
}
