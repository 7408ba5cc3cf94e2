//! Cycles of Java bolts.

use serde_json::json;

use super::flux::with_jar;
use crate::harness::{Cluster, Sandbox, items, wait_until};

/// Each number halves its way down, both by a short loop of Java alone and through a built-in.
const RECURSION: &str = "\
name: job
spouts: [{ id: in, kind: file, with: { path: in.jsonl, format: jsonl }, outputs: [n] }]
bolts:
  - { id: fork, className: flux.Fork, constructorArgs: [1], input: [in, fork, back], parallelism: 2 }
  - { id: back, kind: filter, input: fork, with: { when: n >= 0 } }
  - { id: leaves, className: flux.Echo, constructorArgs: [[n]] }
  - { id: out, kind: file, input: leaves, with: { path: out.jsonl } }
streams: [{ from: fork, to: leaves, grouping: { type: SHUFFLE, streamId: leaves } }]
";

#[test]
#[ignore = "needs .ci/java"]
fn a_run_with_no_acks_ends_only_once_its_loop_is_empty() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yaml", &format!("guarantee: at-most-once\n{RECURSION}"));
    sandbox.write("in.jsonl", "{\"n\":13}\n{\"n\":5}\n");
    with_jar(&sandbox, sandbox.command(), &["run"]).succeeds();
    assert_eq!(sandbox.lines("out.jsonl").len(), (1 << 13) + (1 << 5));
}

const SOURCE: &str = "\
name: job
config: { fork.ways: WAYS }
topologySource: { className: flux.Source, constructorArgs: [DEPTH], methodName: forks }
";

#[test]
#[ignore = "needs .ci/java"]
fn a_full_feedback_edge_fails_its_trees_within_a_small_heap_and_the_doctor_says_so() {
    let cluster = Cluster::start(1);
    // One call emits more tuples than this heap could hold.
    cluster.write("job.yaml", &SOURCE.replace("WAYS", "3000000").replace("DEPTH", "1"));
    let submit = ["submit", "-c", "topology.worker.childopts=-Xmx96m"];
    with_jar(&cluster, cluster.command(), &submit).succeeds();
    let worker = cluster.wait_for_workers(1);
    wait_until("the doctor names the edge", || {
        let diagnosis = cluster.get("topology/job/doctor");
        items(&diagnosis["findings"]).iter().any(|it| it["kind"] == "full_feedback_edge")
    });
    wait_until("the tree has failed twice", || {
        cluster.topology("job")["spouts"][0]["failed"].as_u64() >= Some(2)
    });
    assert_eq!(cluster.topology("job")["spouts"][0]["acked"], json!(0));
    assert_eq!(cluster.workers(), worker);
}
