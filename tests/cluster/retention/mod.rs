//! State and output go only when the user says so.

mod changes;
mod file_sink;
mod large_key;
mod stopping;

use crate::harness::{Cluster, Sandbox};

/// The field of the last line of `out.jsonl`.
fn last(sandbox: &Sandbox, field: &str) -> Option<i64> {
    sandbox.json_lines("out.jsonl").last()?[field].as_i64()
}

#[track_caller]
fn kill(cluster: &Cluster) {
    cluster.cli(["kill", "job", "-w", "0", "--block"]).succeeds();
}
