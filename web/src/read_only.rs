//! What the read-only token may see: figures and the names of a topology's parts, and no record,
//! key, log or password.
//!
//! Each rule here lists what is shown. So a new route, a new text in a worker's report, a new kind
//! of event and a user's own config key are all hidden until they are listed. Texts are hidden
//! before a page or a finding is built, so that none can quote them.

use std::sync::Arc;

use axum::http::Method;
use serde_json::Value;
use storm_scheduler::stats::WorkerPart;
use storm_scheduler::{ClusterState, Event};
use storm_topology::assignment::NodeId;
use storm_topology::config::{self, Config};
use storm_topology::secrets::MASK;
use storm_topology::spec::TopologySpec;

use crate::backend::{Answer, Backend, Question};
use crate::error::ApiError;

/// Stands in the place of a text that may quote a record.
const HIDDEN: &str = "(hidden from the read-only token)";

/// The routes that it may `GET`, as the router spells them.
const ROUTES: &[&str] = &[
    "/",
    "/assets/{*file}",
    "/healthz",
    "/readyz",
    "/metrics",
    "/api/v1/openapi.json",
    "/api/v1/cluster/configuration",
    "/api/v1/cluster/doctor",
    "/api/v1/cluster/events",
    "/api/v1/cluster/summary",
    "/api/v1/nimbus/summary",
    "/api/v1/supervisor",
    "/api/v1/supervisor/summary",
    "/api/v1/topology/summary",
    "/api/v1/topology/{id}",
    "/api/v1/topology/{id}/component/{component}",
    "/api/v1/topology/{id}/doctor",
    "/api/v1/topology/{id}/executors",
    "/api/v1/topology/{id}/graph",
    "/api/v1/topology/{id}/history",
    "/api/v1/topology/{id}/lag",
    "/api/v1/topology/{id}/logconfig",
    "/api/v1/topology/{id}/metrics",
    "/api/v1/topology/{id}/versions",
    "/api/v1/topology-workers/{id}",
    "/api/v1/trident",
];

/// The fields of a node's [`Answer`] whose texts are ids, or the names of an enum's variants.
const ANSWER_FIELDS: &[&str] = &[
    "address",
    "component",
    "opening",
    "phase",
    "reason",
    "source",
    "state",
    "stream",
    "topology_id",
    "version",
];

/// The kinds of a topology's events whose messages quote nothing that a worker has said.
const EVENT_KINDS: &[&str] = &[
    "activated",
    "checkpoint_saved",
    "deactivated",
    "grown",
    "killed",
    "placed",
    "rebalanced",
    "rebalancing",
    "removed",
    "reshaped",
    "resumed",
    "submitted",
    "switched",
    "unhalted",
    "unplaced",
    "updated",
    "updating",
    "version_restored",
    "worker_moved",
];

/// The settings that a node adds to its configuration.
const NODE_KEYS: &[&str] = &[
    "nimbus.seeds",
    "storm.local.dir",
    "storm.local.hostname",
    "supervisor.slots.ports",
    "ui.host",
    "ui.port",
];

/// The metrics of the built-ins. A component may name one of its own after a key.
const METRICS: &[&str] = &["duplicates", "kafka.end/*", "kafka.position/*", "lag", "late"];

tokio::task_local! {
    /// This is set while a request with the read-only token is served.
    static READ_ONLY: ();
}

/// Whether the read-only token may call `route`, which is spelled as the router has it.
pub fn allows(method: &Method, route: &str) -> bool {
    matches!(*method, Method::GET | Method::HEAD) && ROUTES.contains(&route)
}

/// Serves a request that has shown the read-only token.
pub async fn serve<T>(request: impl Future<Output = T>) -> T {
    READ_ONLY.scope((), request).await
}

/// Whether the request that is being served has shown the read-only token.
pub(crate) fn applies() -> bool {
    READ_ONLY.try_get().is_ok()
}

/// What the request that is being served may see of the cluster's state.
pub(crate) fn state(state: Arc<ClusterState>) -> Arc<ClusterState> {
    let is_shown = |event: &Event| event.topology.is_none() || EVENT_KINDS.contains(&&*event.kind);
    if applies() { Arc::new(state.without_causes(HIDDEN, is_shown)) } else { state }
}

/// What the request that is being served may see of a topology's or a node's config.
pub(crate) fn config(mut config: Config) -> Config {
    if applies() {
        let defaults = config::with_defaults(Config::new());
        for (key, value) in &mut config {
            let is_ours = config::is_known(key) && key != config::ENVIRONMENT;
            if !is_ours && !NODE_KEYS.contains(&&**key) && defaults.get(key) != Some(value) {
                *value = MASK.into();
            }
        }
    }
    config
}

/// Asks a node, and gives what the request that is being served may see of its answer.
pub(crate) async fn ask(
    backend: &dyn Backend,
    node: NodeId,
    question: Question,
) -> Result<Answer, ApiError> {
    let mut answer = backend.ask(node, question).await?;
    if !applies() {
        return Ok(answer);
    }
    let workers: Vec<&mut WorkerPart> = match &mut answer {
        Answer::Stats(part) | Answer::Latest(part) => part.workers.iter_mut().collect(),
        Answer::Readings(all) => all.topologies.iter_mut().flat_map(|it| &mut it.workers).collect(),
        _ => Vec::new(),
    };
    let state = backend.state();
    for worker in workers {
        let mut spec = None;
        let mut names = worker.executors.iter().flat_map(|executor| executor.custom.keys());
        if names.any(|name| !is_public(name, None))
            && let Some(topology) = state.topology(&worker.status.topology_id)
        {
            spec = crate::routes::spec_of(backend, topology).await.ok();
        }
        for executor in &mut worker.executors {
            executor.custom.retain(|name, it| it.is_finite() && is_public(name, spec.as_deref()));
        }
    }
    without_texts(&answer).map_err(ApiError::internal)
}

fn is_public(metric: &str, spec: Option<&TopologySpec>) -> bool {
    let listed = spec.and_then(|spec| spec.config.get(config::PUBLIC_METRICS)?.as_array());
    let listed = listed.into_iter().flatten().filter_map(Value::as_str);
    listed.chain(METRICS.iter().copied()).any(|pattern| config::matches(pattern, metric))
}

fn without_texts(answer: &Answer) -> serde_json::Result<Answer> {
    let mut json = serde_json::to_value(answer)?;
    hide_texts(&mut json, "");
    serde_json::from_value(json)
}

/// Hides each text in `value`, which is in the field called `field`, unless its field is listed.
fn hide_texts(value: &mut Value, field: &str) {
    match value {
        Value::String(text) if !ANSWER_FIELDS.contains(&field) => *text = HIDDEN.into(),
        Value::Array(items) => items.iter_mut().for_each(|item| hide_texts(item, field)),
        // A watermark is held by a component, whose id is shown, or by a partition such as a file.
        Value::Object(cause) if field == "held_by" && cause.contains_key("type") => {
            let is_component = cause["type"] == "input";
            if let Some(name) = cause.get_mut("name").filter(|_| !is_component) {
                *name = "".into();
            }
        }
        Value::Object(map) => map.iter_mut().for_each(|(field, item)| hide_texts(item, field)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_listed_route_is_open_and_only_to_a_read() {
        assert!(allows(&Method::GET, "/api/v1/topology/{id}"));
        assert!(!allows(&Method::POST, "/api/v1/topology/{id}/logconfig"));
        assert!(!allows(&Method::GET, "/api/v1/topology/{id}/anything-new"));
    }

    #[test]
    fn a_report_keeps_its_figures_and_ids_and_loses_every_other_text() {
        let report = |text: &str, partition: &str| {
            let executor = |held_by: Value| {
                json!({
                    "tasks": { "first": 1, "last": 1 }, "component": "count", "state": "outage",
                    "stats": { "fails": [{ "reason": "timeout", "component": "sum", "count": 2 }] },
                    "queued": 7, "queue_fill": 0.5, "pending": 0, "custom": { "lag": 3.0 },
                    "errors": [{ "unix_ms": 1, "task": 1, "message": text }],
                    "hot_keys": [{ "component": "in", "stream": "s", "key": text, "share": 0.5 }],
                    "watermark": { "held_by": held_by },
                })
            };
            let worker = json!({
                "status": { "topology_id": "t-1", "phase": "running", "error": [5, text] },
                "checkpoints": { "problem": text, "halted": text, "cannot_open": text },
                "opening": [9, "count"],
                "executors": [
                    executor(json!({ "type": "partition", "name": partition })),
                    executor(json!({ "type": "input", "name": "in" })),
                    executor(json!({ "type": "idle" })),
                ],
            });
            let error = json!({ "unix_ms": 1, "source": ["count", 1], "worker": 0, "port": 1, "message": text });
            let part = json!({ "stats": { "workers": [worker], "errors": [error] } });
            serde_json::from_value::<Answer>(part).unwrap()
        };
        assert_eq!(without_texts(&report("alice", "alice.csv")).unwrap(), report(HIDDEN, ""));
    }
}
