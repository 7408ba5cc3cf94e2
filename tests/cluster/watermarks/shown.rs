//! What `status`, REST, `/metrics` and the doctor say of a watermark and of late tuples.

use reqwest::Method;
use serde_json::{Value, json};

use super::{feed, spoiled_cluster, wait_for_late, window_of};
use crate::harness::{Cluster, items, wait_for};

/// 2062-01-01T00:00:30Z, less the lateness of a second.
const SPOILED_SECS: f64 = 2_903_299_229.0;

#[track_caller]
fn late_findings(cluster: &Cluster) -> Vec<Value> {
    let diagnosis = wait_for("the doctor has judged the flow", || {
        let diagnosis = cluster.get("topology/job/doctor");
        (diagnosis["observedSecs"].as_u64() >= Some(8)).then_some(diagnosis)
    });
    items(&diagnosis["findings"]).iter().filter(|it| it["kind"] == "late_tuples").cloned().collect()
}

#[test]
fn a_spoiled_watermark_shows_everywhere_and_the_doctors_cure_ends_the_finding() {
    let cluster = spoiled_cluster();
    cluster.wait_for_status("job", "\n  0 tuples were late");
    feed(&cluster, "2026-01-01T00:01:10Z", 30);
    wait_for_late(&cluster, 30);

    let status = cluster.cli(["status", "job"]).succeeds();
    assert!(status.contains("Watermarks:\n  s: watermark 2062-01-01T00:00:2"), "{status}");
    assert!(status.contains("held back by its input from `s`; 30 tuples were late"), "{status}");
    let watermark = window_of(&cluster.cli(["status", "job", "--json"]).json())["watermark"].take();
    let cause = ["heldBy", "heldByName", "partial"].map(|field| &watermark[field]);
    assert_eq!(json!(cause), json!(["input", "s", false]));
    assert!((watermark["unixMs"].as_f64().unwrap() / 1e3 - SPOILED_SECS).abs() < 0.01);
    assert_eq!(cluster.get("topology/job/component/w")["watermark"], watermark);

    let metrics = cluster.nodes[0].request(Method::GET, "/metrics").send().unwrap().text().unwrap();
    let sample = |name: &str, labels: &str| -> f64 {
        let mut lines = metrics.lines().filter(|line| line.starts_with(name));
        let value = lines.find_map(|line| line.split_once(&format!("{labels}}} ")));
        value.expect(&metrics).1.parse().unwrap()
    };
    assert_eq!(sample("storm_late_tuples_total", r#"component="w""#), 30.0);
    assert!((sample("storm_watermark_seconds", r#"component="w""#) - SPOILED_SECS).abs() < 0.01);
    assert_eq!(sample("storm_watermark_held_by", r#""w",cause="input",source="s""#), 1.0);
    assert_eq!(sample("storm_watermark_held_by", r#""s",cause="partition",source="""#), 1.0);

    let [finding] = &late_findings(&cluster)[..] else { panic!("there is not one finding") };
    assert_eq!(finding["component"], "w");
    assert!(finding["evidence"].to_string().contains("ahead of the clock"), "{finding}");
    assert!(finding["remedy"].to_string().contains("--reset-watermarks"), "{finding}");
    cluster.cli(["update", "job/topology.yaml", "--reset-watermarks"]).succeeds();
    feed(&cluster, "2026-01-01T00:01:10Z", 1);
    assert_eq!(late_findings(&cluster), [] as [Value; 0]);
}
