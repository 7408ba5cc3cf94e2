//! Merging the nodes' parts, in cases that real processes reach only by luck.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use storm_scheduler::simulation::{Simulation, spec};
use storm_scheduler::stats::{Part, StatsStore, Window, WorkerStatus};
use storm_topology::assignment::NodeId;
use storm_topology::metrics::{ExecutorReport, InputStats, WorkerReport};
use storm_topology::spec::Grouping;

use super::topology::Merged;
use super::{Snapshot, watermarks};
use crate::fan_out::split_answers;
use crate::{Answer, ApiError, View};

/// The spout `c0` and the bolt's executor `[5-6]` on `n1`, and `[3-4]` on `n2`.
fn cluster() -> Simulation {
    let mut cluster = Simulation::default();
    (0..3).for_each(|_| _ = cluster.join(1, &[]));
    cluster.submit(&spec("job", 2, &[1, 2])).unwrap();
    cluster.run(Duration::from_secs(1));
    cluster
}

/// From a node on which `[3-4]` has executed for `busy_ms` out of ten seconds, a millisecond a
/// tuple, and has had five ticks.
fn part(cluster: &Simulation, busy_ms: u64, still_there: bool) -> Part {
    let topology = cluster.state.topology("job").unwrap();
    let mut executor: ExecutorReport = serde_json::from_value(json!({
        "tasks": { "first": 3, "last": 4 }, "component": "c1", "state": "backpressure",
        "stats": { "inputs": [{ "component": "__system", "stream": "__tick", "executed": 5 }] },
        "queued": 7, "queue_fill": 0.5, "pending": 0, "errors": [], "custom": { "hits": 2.0 },
        "watermark": { "unix_ms": 1500, "held_by": { "type": "input", "name": "c0" } },
    }))
    .unwrap();
    let mut input = InputStats { stream: "default".into(), executed: busy_ms, ..<_>::default() };
    input.execute_latency.record(Duration::from_millis(1), busy_ms);
    executor.stats.inputs.push(input);
    executor.stats.late = 3;
    let report = WorkerReport { uptime_ms: 10_000, executors: vec![executor], ..<_>::default() };
    let status = WorkerStatus {
        topology_id: topology.id.clone(),
        worker: 1,
        epoch: topology.workers[1].epoch,
        phase: "running".into(),
        error: Some((busy_ms, "x".repeat(300))),
        report: Some(Arc::new(report)),
        ..WorkerStatus::default()
    };
    let mut store = StatsStore::default();
    store.observe(&cluster.state, vec![status], cluster.now());
    if !still_there {
        store.observe(&cluster.state, Vec::new(), cluster.now());
    }
    store.part(&topology.id, cluster.now())
}

fn page(cluster: &Simulation, parts: [Result<Part, ApiError>; 3], system_streams: bool) -> Value {
    let view =
        View { node: NodeId(0), cluster_id: String::new(), leader: None, members: <_>::default() };
    let snapshot = Snapshot { state: Arc::new(cluster.state.clone()), view, now_ms: 0 };
    let topology = snapshot.topology("job").unwrap();
    let spec = Err(ApiError::internal("lost"));
    let answers = snapshot.state.nodes().zip(parts.map(|part| part.map(Answer::Stats)));
    let parts = split_answers(answers.collect(), "counts", Answer::into_stats);
    let page =
        Merged::new(&snapshot, topology, spec, parts, Window::AllTime, system_streams).page();
    let json = serde_json::to_value(&page).unwrap();
    assert_eq!(serde_json::from_value::<crate::api::TopologyPage>(json.clone()).unwrap(), page);
    json
}

#[test]
fn a_moved_executor_keeps_its_counts_and_has_the_capacity_of_its_present_node() {
    let cluster = cluster();
    let parts =
        || [Part::default(), part(&cluster, 2500, true), part(&cluster, 9000, false)].map(Ok);
    let shown = page(&cluster, parts(), false);
    let bolt = &shown["bolts"][0];
    let executor = &shown["executorStats"][1];
    for row in [bolt, executor] {
        let figures = ["executed", "executeLatency", "capacity", "queueFill"].map(|it| &row[it]);
        assert_eq!(json!(figures), json!([11_500, "1.000", "0.250", 0.5]));
    }
    let figures = ["id", "host", "state", "metrics"].map(|key| &executor[key]);
    assert_eq!(json!(figures), json!(["[3-4]", "n2", "backpressure", { "hits": 2.0 }]));
    assert_eq!(page(&cluster, parts(), true)["bolts"][0]["executed"], 11_510);

    // The crash is an error of the bolt that the worker ran, and not of the spout.
    assert_eq!((&bolt["lastError"], &bolt["errorHost"]), (&json!("x".repeat(200)), &json!("n3")));
    assert_eq!(shown["spouts"][0]["lastError"], "");
}

#[test]
fn capacity_is_at_most_one_however_the_samples_fall() {
    let cluster = cluster();
    let parts = [Part::default(), part(&cluster, 10_400, true), Part::default()].map(Ok);
    assert_eq!(page(&cluster, parts, false)["bolts"][0]["capacity"], "1.000");
}

#[test]
fn a_page_says_what_it_lacks() {
    let parts = [Ok(Part::default()), Err(ApiError::unavailable("no answer")), Ok(Part::default())];
    let shown = page(&cluster(), parts, false);
    let add_gap = ["its config is unknown: lost", "node n2:80's counts are missing: no answer"];
    assert_eq!((&shown["incomplete"], &shown["stale"]), (&json!(add_gap), &json!(true)));
    assert_eq!([0, 1].map(|index| &shown["workers"][index]["state"]), ["assigned", "unknown"]);
    assert_eq!(shown["bolts"][0]["executeLatency"], "0");
}

#[test]
fn a_watermark_is_partial_while_an_executor_does_not_report_and_late_tuples_outlive_a_move() {
    let cluster = cluster();
    let parts = [Part::default(), part(&cluster, 2500, true), part(&cluster, 9000, false)].map(Ok);
    let shown = page(&cluster, parts, false);
    let mut watermark = json!({
        "unixMs": 1500, "heldBy": "input", "heldByName": "c0", "partial": false,
        "explanation": "held back by its input from `c0`",
    });
    assert_eq!(shown["executorStats"][1]["watermark"], watermark);
    watermark["partial"] = true.into();
    assert_eq!(shown["bolts"][0]["watermark"], watermark);
    assert_eq!(shown["bolts"][0]["late"], 6);
    assert_eq!(shown["spouts"][0]["watermark"], Value::Null);
}

#[test]
fn a_watermark_that_no_executor_reports_is_unknown_from_its_source_on() {
    let mut spec = spec("job", 1, &[1, 1, 1]);
    let event_time = json!({ "field": "at", "lateness_ms": 0, "idle_ms": 1 });
    spec.components[1].event_time = serde_json::from_value(event_time).unwrap();
    let input = json!([{ "component": "c1", "stream": "default", "grouping": Grouping::Shuffle }]);
    spec.components[2].inputs = serde_json::from_value(input).unwrap();
    assert_eq!(Vec::from_iter(watermarks::timed_components(&spec)), ["c1", "c2"]);

    let unknown = watermarks::of_component(&[None, None], true).unwrap();
    assert_eq!((unknown.unix_ms, &*unknown.held_by, unknown.partial), (None, "unknown", true));
    assert_eq!(watermarks::of_component(&[None, None], false), None);
}
