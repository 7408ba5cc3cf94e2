//! Cycles of built-in and shell bolts, in one process and across workers.

use crate::harness::{Cluster, Sandbox, wait_until};
use crate::multilang::write_named_job;

/// Each number goes round a child and a built-in until it is zero, and is written on every round.
const COUNTDOWN: &str = "\
config: { topology.workers: 2 }
spouts: [{ id: lines, kind: file, with: { path: in.txt }, outputs: [n] }]
bolts:
  - { id: less, SHELL(less), input: [lines, positive], outputs: [n], parallelism: 2 }
  - { id: positive, kind: filter, input: less, with: { when: n > 0 }, parallelism: 2 }
  - { id: out, kind: file, input: less, with: { path: OUT } }
";

const LESS: &str = "\
for tup in inputs():
    time.sleep(0.001)
    emit([int(tup['tuple'][0]) - 1], on=tup)
    ack(tup)";

fn write_countdown(sandbox: &Sandbox, numbers: &str) {
    let yaml = COUNTDOWN.replace("OUT", &sandbox.path("out.jsonl").to_string_lossy());
    write_named_job(sandbox, "loop", &yaml, &[("less", LESS)]);
    sandbox.write("loop/resources/in.txt", numbers);
}

#[test]
fn a_run_ends_once_its_loop_is_empty() {
    for acks in ["topology.acker.executors=1", "topology.acker.executors=0"] {
        let sandbox = Sandbox::new();
        write_countdown(&sandbox, "100\n7\n50\n");
        sandbox.cli(["run", "loop/topology.yaml", "-c", acks]).succeeds();
        assert_eq!(sandbox.lines("out.jsonl").len(), 157);
    }
}

#[test]
fn a_kill_drains_a_loop_across_workers_and_a_replay_of_dead_letters_is_refused() {
    let cluster = Cluster::start(1);
    write_countdown(&cluster, "1500\n");
    let yaml = cluster.read("loop/topology.yaml");
    let picky =
        "  - { id: picky, kind: parse, input: lines, with: { format: json }, outputs: [a] }";
    cluster.write("loop/topology.yaml", &format!("{yaml}{picky}"));
    cluster.cli(["submit", "loop/topology.yaml", "-c", "topology.acker.executors=0"]).succeeds();
    wait_until("a dead letter", || cluster.get("topology/loop/dead-letters")["count"] == 1);
    cluster.cli(["dead-letters", "loop", "--replay"]).fails(1, "cannot pass through the cycle");
    cluster.cli(["kill", "loop", "-w", "0"]).succeeds();
    cluster.wait_for_workers(0);
    assert_eq!(cluster.lines("out.jsonl").len(), 1500);
}
