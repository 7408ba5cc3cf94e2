//! Watermarks and late tuples as a user sees them, and the cure for a watermark that is far ahead.

mod reset;
mod shown;

use std::io::Write;

use serde_json::Value;

use crate::harness::{Cluster, Sandbox, items, wait_until};

/// Counts the rows of each minute. It believes any time, so that one row can spoil its watermark.
const GULLIBLE: &str = "
name: job
config: { topology.workers: 2, topology.checkpoint.interval.ms: 100 }
spouts:
  - id: s
    kind: file
    with: { path: $SANDBOX/e.jsonl, format: jsonl, follow: true }
    outputs: [key, at]
    event_time: { field: at, lateness: 1s, idle: 1h, max_ahead: 36500d }
bolts:
  - id: w
    kind: window
    input: s
    parallelism: 2
    with: { by: [key], time: at, size: 1m, aggregates: { n: count } }
  - { id: out, kind: file, input: w, with: { path: $SANDBOX/out.jsonl } }
";

fn append(sandbox: &Sandbox, file: &str, key: &str, at: &str, rows: usize) {
    let file = std::fs::File::options().create(true).append(true).open(sandbox.path(file));
    let row = format!("{}\n", serde_json::json!({ "key": key, "at": at }));
    file.unwrap().write_all(row.repeat(rows).as_bytes()).unwrap();
}

/// Returns once a checkpoint covers the rows.
#[track_caller]
pub fn feed(cluster: &Cluster, at: &str, rows: usize) {
    let before = cluster.acked("job");
    append(cluster, "e.jsonl", "a", at, rows);
    wait_until("the rows are acked", || cluster.acked("job") >= before + rows as u64);
}

/// A cluster that runs [`GULLIBLE`], with a watermark and an open window in 2062.
pub fn spoiled_cluster() -> Cluster {
    let cluster = Cluster::start(1);
    cluster.write("e.jsonl", "");
    cluster.submit_yaml("job", GULLIBLE);
    feed(&cluster, "2026-01-01T00:00:10Z", 1);
    feed(&cluster, "2062-01-01T00:00:30Z", 1);
    cluster.wait_for_status("job", "w: watermark 2062-01-01T00:00:2");
    cluster
}

/// The window's row on a topology's page, or null.
fn window_of(page: &Value) -> Value {
    items(&page["bolts"]).iter().find(|it| it["boltId"] == "w").cloned().unwrap_or_default()
}

#[track_caller]
fn wait_for_late(cluster: &Cluster, count: u64) {
    let what = format!("{count} tuples were late");
    wait_until(&what, || window_of(&cluster.topology("job"))["late"] == count);
}
