//! The start of a worker's JVM, and of its tasks.

use crate::harness::{Cluster, wait_until};

#[test]
#[ignore = "needs .ci/java"]
fn a_jvm_takes_storms_path_for_its_gc_log_and_a_spout_may_emit_much_as_it_opens() {
    let cluster = Cluster::start(1);
    let gc_log = "topology.worker.childopts=-Xloggc:artifacts/gc.log";
    cluster.jar("api.Early", &["-c", gc_log]).succeeds();
    wait_until("the spout has all its acks", || {
        cluster.cli(["logs", "early"]).stdout.contains("every tuple is acked")
    });
}
