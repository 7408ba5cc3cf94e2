//! Children that are slow, busy or held up, and yet healthy.

use super::*;
use crate::harness::{Cluster, wait_until};

const SHORT_FUSE: &str = "topology.subprocess.timeout.secs=2";

pub fn a_backlog_longer_than_the_timeout_does_not_pile_up_in_the_pipe() {
    let script =
        "for t in inputs(): time.sleep(0.05); emit_and_wait(t['tuple'], anchors=t['id']); ack(t)";
    let config = ["topology.message.timeout.secs=8", "topology.subprocess.timeout.secs=4"];
    let output = run_bolt(script, 300, &config);
    assert_eq!(numbers(&output.stdout).len(), 300, "the child did some work twice");
    assert!(!expect_all(output, 300).contains("killed"));
}

pub fn a_child_may_take_longer_to_start_than_it_may_be_silent() {
    let script = "time.sleep(3)\nfor t in inputs(): emit(t['tuple'], t); ack(t)";
    let sandbox = job(THROUGH_BOLT, &[("bolt", script)], 10);
    let client = format!("import time; time.sleep(3)\n{}", include_str!("client.py"));
    sandbox.write("job/resources/client.py", &client);
    assert!(!expect_all(run(&sandbox, &[SHORT_FUSE]), 10).contains("killed"));
}

pub fn a_silent_child_that_is_using_the_cpu_is_not_killed() {
    let script = "for t in inputs():
    until = time.monotonic() + 7
    while time.monotonic() < until: pass
    emit(t['tuple'], t); ack(t)";
    let output = run_bolt(script, 1, &["topology.subprocess.timeout.secs=3"]);
    assert!(!expect_all(output, 1).contains("killed"));
}

pub fn a_silent_child_whose_subprocess_is_using_the_cpu_is_not_killed() {
    let script = "for t in inputs():
    until = time.monotonic() + 7
    if os.fork() == 0:
        while time.monotonic() < until: pass
        os._exit(0)
    os.wait(); emit(t['tuple'], t); ack(t)";
    let output = run_bolt(script, 1, &["topology.subprocess.timeout.secs=3"]);
    assert!(!expect_all(output, 1).contains("killed"));
}

pub fn a_child_that_backpressure_holds_up_is_not_killed() {
    let yaml = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: fast, SHELL(fast), input: lines, outputs: [v] }
  - id: slow
    config: { topology.subprocess.timeout.secs: 60 }
    <<: { SHELL(slow), input: fast, outputs: [v] }
  - { id: out, kind: stdout, input: slow }
";
    let fast = "for t in inputs():
    for n in range(3000): emit_and_wait([n], anchors=t['id'])
    ack(t)";
    let slow = "for t in inputs():
    if t['tuple'] == [0]: time.sleep(6)
    emit(t['tuple'], t); ack(t)";
    let output = run(&job(yaml, &[("fast", fast), ("slow", slow)], 1), &[SHORT_FUSE]);
    assert!(!expect_all(output, 3000).contains("killed"));
}

pub fn a_slow_tuple_whose_timeout_is_reset_is_not_replayed() {
    let script = "for t in inputs():
    for _ in range(35): send('reset_timeout', id=t['id']); time.sleep(0.2)
    emit(t['tuple'], t); ack(t)";
    let output = run_bolt(script, 1, &["topology.message.timeout.secs=4"]);
    expect_texts(&expect_all(output, 1), &["1 acked, 0 failed"]);
}

#[test]
fn a_killed_workers_tuples_are_replayed_without_waiting_for_their_timeout() {
    let yaml = "\
config: { topology.workers: 2, topology.message.timeout.secs: 3600 }
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts: [{ id: py, SHELL(bolt), input: lines }]
";
    let script = "holding = first_time('$SANDBOX/held')
for t in inputs():
    if holding: note('$SANDBOX/holder', os.getppid())
    else: ack(t)";
    let cluster = Cluster::start(1);
    write_job(&cluster, yaml, &[("bolt", script)], 10);
    cluster.cli(["submit", "job/topology.yaml"]).succeeds();
    wait_until("the child holds every line", || cluster.lines("holder").len() >= 10);
    let holder = cluster.json_lines("holder").remove(0);
    cluster.workers().iter().find(|worker| holder == worker.pid).unwrap().kill();
    wait_until("every line is acked", || cluster.acked("job") == 10);
}
