//! `--reset-watermarks` keeps all state but the watermarks, and takes effect once.

use rustix::process::Signal;
use serde_json::Value;

use super::{GULLIBLE, append, feed, spoiled_cluster, wait_for_late};
use crate::harness::{Cluster, Sandbox, wait_until};

/// What release 0.1.0 left of `run topology.yaml --data-dir run`, with the topology and its input.
/// Key `a` had a row in 2026. Key `b` had two in 2062, of which the second is in an open window.
const SPOILED_RUN: &[u8] = include_bytes!("spoiled-by-0.1.0.tar.gz");

/// The counts that some output has for a key's window.
fn counts(output: &str, key: &str, window_start: &str) -> Vec<u64> {
    let rows = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let ours = rows.filter(|row| row["key"] == key && row["window_start"] == window_start);
    ours.filter_map(|row| row["n"].as_u64()).collect()
}

/// Leaves the watermark in the minute 00:03.
#[track_caller]
fn assert_counts_again(cluster: &Cluster) {
    feed(cluster, "2026-01-01T00:02:10Z", 3);
    feed(cluster, "2026-01-01T00:03:10Z", 1);
    wait_until("the minute is counted", || {
        counts(&cluster.read("out.jsonl"), "a", "2026-01-01T00:02:00Z") == [3]
    });
    // This row's checkpoint comes after the watermark that fired the window.
    feed(cluster, "2026-01-01T00:03:10Z", 1);
}

#[test]
fn an_update_resets_the_watermarks_only_with_the_flag_and_only_once() {
    let cluster = spoiled_cluster();
    let update = |flags: &[&str]| cluster.cli([&["update", "job/topology.yaml"], flags].concat());
    let dry_run = update(&["--reset-watermarks", "--dry-run"]).succeeds();
    assert!(dry_run.contains("kept     state `windows` of `w`"), "{dry_run}");
    assert!(dry_run.contains("reset    the watermarks"), "{dry_run}");
    assert!(!update(&[]).succeeds().contains("watermarks"));
    feed(&cluster, "2026-01-01T00:01:10Z", 1);
    wait_for_late(&cluster, 1);

    assert_eq!(update(&["--reset-watermarks", "--json"]).json()["resetsWatermarks"], true);
    assert_counts_again(&cluster);

    // After a second reset, these rows would find no watermark and would not be late.
    let attempt = || cluster.topology("job")["checkpoints"]["attempt"].as_u64();
    let before = attempt();
    cluster.wait_for_workers(2)[0].kill();
    wait_until("the topology has rolled back", || attempt() > before);
    feed(&cluster, "2026-01-01T00:02:10Z", 1);
    wait_for_late(&cluster, 2);
    assert_eq!(update(&["--json"]).json()["resetsWatermarks"], false);
    feed(&cluster, "2026-01-01T00:02:10Z", 1);
    wait_for_late(&cluster, 3);

    feed(&cluster, "2062-01-01T00:01:30Z", 1);
    wait_until("the window that was open all along fires", || {
        counts(&cluster.read("out.jsonl"), "a", "2062-01-01T00:00:00Z") == [1]
    });
}

#[test]
fn a_resumed_topology_and_a_posted_file_can_reset_their_watermarks_too() {
    let cluster = spoiled_cluster();
    let yaml = cluster.read("job/topology.yaml");
    let post = |route: &str| cluster.nodes[0].post(route, "application/yaml", yaml.clone());
    let (_, plan) = post("topology/job/update?resetWatermarks=true&dryRun=true");
    assert_eq!(plan["resetsWatermarks"], true, "{plan}");
    let (status, refusal) = post("topology?name=other&resetWatermarks=true");
    assert_eq!(status, 400);
    assert!(refusal["errorMessage"].to_string().contains("needs `resume`"), "{refusal}");

    cluster.cli(["kill", "job", "-w", "0"]).succeeds();
    wait_until("the topology is gone", || cluster.topology("job").is_null());
    cluster
        .cli(["submit", "job/topology.yaml", "--resume", "--reset-watermarks"])
        .fails(0, "its watermarks are reset");
    assert_counts_again(&cluster);
}

#[test]
fn the_flag_is_refused_where_no_state_is_restored() {
    let sandbox = Sandbox::new();
    sandbox.write("t.yaml", GULLIBLE);
    sandbox.cli(["run", "t.yaml", "--reset-watermarks"]).fails(2, "--data-dir");
    sandbox.cli(["submit", "t.yaml", "--reset-watermarks"]).fails(2, "--resume");
}

#[test]
fn a_run_goes_on_from_a_checkpoint_that_the_first_release_spoiled() {
    let sandbox = Sandbox::new();
    tar::Archive::new(flate2::read::GzDecoder::new(SPOILED_RUN)).unpack(sandbox.root()).unwrap();
    let add = |key, at, rows| append(&sandbox, "resources/e.jsonl", key, at, rows);
    let run = ["run", "topology.yaml", "--data-dir", "run"];

    add("a", "2026-01-01T00:01:10Z", 2);
    let spoiled = sandbox.spawn(sandbox.command().args(run));
    wait_until("the rows are late", || spoiled.stderr().matches(" late: ").count() == 2);
    spoiled.signal(Signal::INT);
    let summary = spoiled.finish().stderr;
    assert!(summary.contains("0 rejected, 2 late in "), "{summary}");

    add("a", "2026-01-01T00:02:10Z", 3);
    add("b", "2026-01-01T00:02:20Z", 4);
    add("a", "2026-01-01T00:03:10Z", 1);
    let cured = sandbox.spawn(sandbox.command().args(run).arg("--reset-watermarks"));
    wait_until("the minute is counted for both keys", || {
        let output = cured.stdout();
        ["a", "b"].map(|key| counts(&output, key, "2026-01-01T00:02:00Z")) == [[3], [4]]
    });
    cured.signal(Signal::INT);
    cured.finish().fails(0, "0 rejected in ");

    // Once the input ends, the windows that are still open fire.
    sandbox.write("topology.yaml", &sandbox.read("topology.yaml").replace(", follow: true", ""));
    let rest = sandbox.cli(run).succeeds();
    assert_eq!(counts(&rest, "a", "2026-01-01T00:03:00Z"), [1]);
    assert_eq!(counts(&rest, "b", "2062-01-01T00:02:00Z"), [1]);
}
