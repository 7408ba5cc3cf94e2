//! The protocol, as a spout's child sees it.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;

use super::*;
use crate::harness::{Cluster, wait_until};

const TO_STDOUT: &str = "\
spouts: [{ id: py, SHELL(spout), outputs: [v] }]
bolts: [{ id: out, kind: stdout, input: py }]
";

const THROUGH_PICKY: &str = "\
spouts: [{ id: py, SHELL(spout), outputs: [v] }]
bolts:
  - { id: picky, SHELL(picky), input: py, outputs: [v] }
  - { id: out, kind: stdout, input: picky }
";

/// Emits the numbers below `count` under ids that are objects, and replays them inside `fail`.
fn reliable(count: u32) -> String {
    format!(
        "todo = iter(range({count}))
def put(n): assert len(emit_and_wait([n], id={{'n': n, 'big': 2**80}})) == 1
for m in messages():
    if m['command'] != 'next': note('$SANDBOX/told', [m['command'], m['id'] and m['id']['n']])
    if m['command'] in ['ack', 'fail']: assert m['id']['big'] == 2**80
    if m['command'] == 'fail': put(m['id']['n'])
    if m['command'] == 'next':
        n = next(todo, None)
        send('done') if n is None else put(n)
    send('sync')"
    )
}

fn told(sandbox: &Sandbox, command: &str) -> Vec<u64> {
    let told = sandbox.json_lines("told").into_iter().filter(|it| it[0] == command);
    let mut ids: Vec<_> = told.map(|it| it[1].as_u64().unwrap_or_default()).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn a_spout_is_activated_and_hears_every_ack_with_acking_on_or_off() {
    for acking in ["topology.acker.executors=1", NO_ACKS] {
        let sandbox = job(TO_STDOUT, &[("spout", &reliable(500))], 0);
        expect_all(run(&sandbox, &[acking]), 500);
        assert_eq!(sandbox.json_lines("told")[0], json!(["activate", ""]));
        assert_eq!(told(&sandbox, "ack"), Vec::from_iter(0..500));
    }
}

#[test]
fn a_spout_replays_what_fails_until_its_retries_are_used_up() {
    let picky = "for t in inputs():
    if t['tuple'] == [7] or (t['tuple'] == [9] and first_time('nine')): send('fail', id=t['id'])
    else: emit(t['tuple'], t); ack(t)";
    let sandbox = job(THROUGH_PICKY, &[("spout", &reliable(10)), ("picky", picky)], 0);
    let output = run(&sandbox, &["topology.max.retries=2"]);
    assert_eq!(numbers(&output.stdout), [0, 1, 2, 3, 4, 5, 6, 8, 9]);
    output.fails(1, r#"rejected {"v":7}: gave up after 2 retries"#);
    assert_eq!(told(&sandbox, "fail"), [7, 7, 9]);
    assert_eq!(told(&sandbox, "ack"), Vec::from_iter(0..10));
}

pub fn a_spout_gives_up_by_default_only_if_its_errors_have_a_subscriber() {
    let picky = "fails = 0
for t in inputs():
    if t['tuple'] == [0] and fails < 11: fails += 1; send('fail', id=t['id'])
    else: emit(t['tuple'], t); ack(t)";
    let scripts = [("spout", &*reliable(2)), ("picky", picky)];
    let subscribed = format!(
        "{THROUGH_PICKY}  - {{ id: dead, kind: stdout }}
streams: [{{ from: py, to: dead, grouping: {{ type: SHUFFLE, streamId: __errors }} }}]"
    );
    let sandbox = job(&subscribed, &scripts, 0);
    let limited = sandbox.spawn(sandbox.command().args(["run", "job/topology.yaml"]));
    expect_all(run(&job(THROUGH_PICKY, &scripts, 0), &[]), 2);
    expect_texts(&limited.finish().stdout, &["gave up after 10 retries"]);
}

#[test]
fn a_fail_that_names_an_outage_uses_no_retry() {
    let picky = "for n, t in enumerate(inputs()):
    if n < 2: send('fail', id=t['id'], outage=True)
    else: emit(t['tuple'], t); ack(t)";
    let sandbox = job(THROUGH_PICKY, &[("spout", &reliable(1)), ("picky", picky)], 0);
    expect_all(run(&sandbox, &["topology.max.retries=0"]), 1);
}

#[test]
fn a_spout_that_answers_only_next_still_runs() {
    let script = "todo = iter(range(300))
for m in messages():
    if m['command'] == 'next':
        n = next(todo, None)
        send('done') if n is None else emit_and_wait([n], id=n)
        send('sync')";
    expect_all(run(&job(TO_STDOUT, &[("spout", script)], 0), &[]), 300);
}

#[test]
fn a_spout_is_not_asked_past_max_pending() {
    let spout = "n = pending = 0
for m in messages():
    if m['command'] == 'ack': pending -= 1
    if m['command'] == 'next':
        assert pending < 3
        if n == 200: send('done')
        else: emit([n], id=n); n += 1; pending += 1
    send('sync')";
    let picky = "for t in inputs(): time.sleep(0.002); emit(t['tuple'], t); ack(t)";
    let sandbox = job(THROUGH_PICKY, &[("spout", spout), ("picky", picky)], 0);
    assert!(!expect_all(run(&sandbox, &["topology.max.spout.pending=3"]), 200).contains("ERROR"));
}

pub fn a_crashed_or_hung_spout_is_replaced() {
    let script = "for m in messages():
    if m['command'] == 'next':
        if first_time('crashed'): sys.exit('out of luck')
        if first_time('hung'): time.sleep(1000)
        emit([0]); send('done')
    send('sync')";
    let sandbox = job(TO_STDOUT, &[("spout", script)], 0);
    let log = expect_all(run(&sandbox, &["topology.subprocess.timeout.secs=2"]), 1);
    expect_texts(&log, &["its stderr: out of luck", "sent nothing for"]);
}

#[test]
fn ctrl_c_drains_the_children_and_does_not_reach_them() {
    let picky = "for t in inputs(): emit(t['tuple'], t); ack(t)";
    let sandbox = job(THROUGH_PICKY, &[("spout", &reliable(u32::MAX)), ("picky", picky)], 0);
    let running =
        sandbox.spawn(sandbox.command().args(["run", "job/topology.yaml"]).process_group(0));
    wait_until("tuples flow", || running.stdout().lines().count() > 100);
    kill_process_group(Pid::from_raw(running.pid() as i32).unwrap(), Signal::INT).unwrap();
    let output = running.finish();
    assert!(!output.stderr.contains("KeyboardInterrupt"), "{}", output.stderr);
    let printed = numbers(&output.succeeds()).len();
    // The answer to the last `next` may come after the drain, and is then neither sent nor acked.
    assert!((printed - 1..=printed).contains(&told(&sandbox, "ack").len()));
    assert_eq!(told(&sandbox, "deactivate").len(), 1);
    assert_eq!(sandbox.processes(), []);
}

#[test]
fn a_spout_hears_of_deactivation_and_is_not_asked_meanwhile() {
    let script = "active = False
for m in messages():
    if m['command'] == 'next': assert active
    else: active = m['command'] == 'activate'; note('$SANDBOX/told', m['command'])
    send('sync')";
    let cluster = Cluster::start(1);
    write_job(&cluster, TO_STDOUT, &[("spout", script)], 0);
    cluster.cli(["submit", "job/topology.yaml"]).succeeds();
    for (count, command) in [(1, "deactivate"), (2, "activate"), (3, "status")] {
        wait_until("the child is told", || cluster.lines("told").len() == count);
        assert!(!cluster.cli([command, "job"]).succeeds().contains("AssertionError"));
    }
    assert_eq!(cluster.json_lines("told"), ["activate", "deactivate", "activate"]);
}
