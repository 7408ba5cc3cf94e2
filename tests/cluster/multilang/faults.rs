//! Children that crash, hang or cannot start, and workers that die.

use rustix::process::Signal;

use super::*;
use crate::harness::{Cluster, items, wait_until};

const PASS_ON: &str = "emit(t['tuple'], t); ack(t)";

#[test]
fn a_child_that_cannot_start_ends_the_run_with_its_stderr() {
    run_bolt("def broken(:", 0, &[]).fails(1, "SyntaxError");
    run_bolt("raise KeyError('after the handshake')", 1, &[]).fails(1, "after the handshake");
    let sandbox = job(THROUGH_BOLT, &[("bolt", "")], 1);
    std::fs::remove_file(sandbox.path("job/resources/bolt.py")).unwrap();
    expect_texts(&run(&sandbox, &[]).fails(1, "exit status: 2"), &["its stderr:", "bolt.py"]);
    let yaml = "spouts: [{ id: s, kind: shell, with: { command: [no-such-program] } }]";
    run(&job(yaml, &[], 0), &[]).fails(1, "cannot start `no-such-program`");
    let yaml = "spouts: [{ id: s, kind: shell, with: { command: [sleep, 1000] } }]";
    let limits = ["supervisor.worker.start.timeout.secs=1", "topology.subprocess.timeout.secs=1"];
    run(&job(yaml, &[], 0), &limits).fails(1, "supervisor.worker.start.timeout.secs");
}

pub fn a_child_that_breaks_down_is_replaced_and_its_inputs_replayed() {
    let faults = [
        ("sys.exit('out of luck')", "its stderr: out of luck"),
        ("os.kill(os.getpid(), 9)", "SIGKILL"),
        ("os.system('sleep 1000 &'); os._exit(3)", "exit status: 3"),
        ("os.close(1); time.sleep(1000)", "closed its stdout"),
        ("emit([1, 2]); ack(t); continue", "emitted 2 values"),
        ("emit([1], stream='typo'); ack(t); continue", "\"typo\", which is not among"),
        (r#"print('{"command":"emit",\nend'); ack(t); continue"#, "not valid JSON"),
        ("emit(['x' * 17_000_000], t); ack(t); continue", "a message of over 16 MiB"),
    ];
    for (fault, cause) in faults {
        let script = format!(
            "for t in inputs():
    if t['tuple'] == ['200'] and first_time('broke'): {fault}
    {PASS_ON}"
        );
        let sandbox = job(THROUGH_BOLT, &[("bolt", &script)], 500);
        expect_texts(&expect_all(run(&sandbox, &[]), 500), &[cause]);
        assert_eq!(sandbox.processes(), []);
    }
}

pub fn a_hung_child_is_replaced() {
    let script = format!(
        "for t in inputs():
    if first_time('hung'): print('stuck here', file=sys.stderr); time.sleep(1000)
    {PASS_ON}"
    );
    let log = expect_all(run_bolt(&script, 20, &["topology.subprocess.timeout.secs=2"]), 20);
    expect_texts(&log, &["sent nothing for", "its stderr: stuck here"]);
}

pub fn an_input_that_always_hangs_the_child_is_rejected_though_it_times_out_first() {
    let script = "for t in inputs(): time.sleep(1000)";
    let config = [
        "topology.message.timeout.secs=2",
        "topology.subprocess.timeout.secs=3",
        "topology.max.retries=1",
    ];
    run_bolt(script, 1, &config).fails(1, "gave up after 1 retries: it hangs the child");
}

#[test]
fn a_crash_rejects_every_untracked_input_that_the_child_was_sent() {
    let script = format!(
        "for t in inputs():
    if t['tuple'] == ['200']: time.sleep(0.5); sys.exit('poisoned')
    {PASS_ON}"
    );
    let output = run_bolt(&script, 300, &[NO_ACKS]);
    let printed = numbers(&output.stdout);
    for n in (0..300).filter(|n| !printed.contains(n)) {
        expect_texts(&output.stderr, &[&format!(r#"rejected {{"line":"{n}"}}"#)]);
    }
    output.fails(1, "poisoned");
}

/// Checks that line 77 alone was rejected, with a single retry for each line.
#[track_caller]
fn expect_only_the_poison_rejected(script: &str) {
    let output = run_bolt(script, 200, &["topology.max.retries=1"]);
    let mut printed = numbers(&output.stdout);
    printed.dedup();
    assert!(printed.into_iter().eq((0..200).filter(|n| *n != 77)), "{}", output.stderr);
    expect_texts(&output.fails(1, "gave up after 1 retries"), &["poisoned", " 1 rejected"]);
}

pub fn a_tuple_that_always_crashes_the_child_is_rejected_alone() {
    expect_only_the_poison_rejected(&format!(
        "for t in inputs():
    if t['tuple'] == ['77']: sys.exit('poisoned')
    {PASS_ON}"
    ));
}

#[test]
fn a_tuple_that_always_crashes_a_batch_is_rejected_alone() {
    expect_only_the_poison_rejected(&format!(
        "import queue, threading
waiting = queue.SimpleQueue()
lock = threading.Lock()
def work():
    while True:
        time.sleep(0.1)
        batch = [waiting.get() for _ in range(waiting.qsize())]
        if any(t['tuple'] == ['77'] for t in batch): print('poisoned', file=sys.stderr); os._exit(1)
        with lock:
            for t in batch: {PASS_ON}
threading.Thread(target=work, daemon=True).start()
for t in messages():
    if t['stream'] != '__heartbeat': waiting.put(t); continue
    with lock: send('sync')"
    ));
}

#[test]
fn inputs_that_a_child_never_settles_are_let_go_and_reported() {
    let sandbox = job(THROUGH_BOLT, &[("bolt", "for t in inputs(): pass")], 3);
    let args = ["run", "job/topology.yaml", "-c", "topology.message.timeout.secs=1"];
    let running = sandbox.spawn(sandbox.command().args(args));
    wait_until("the log says so", || running.stderr().contains("neither acked nor failed"));
}

#[test]
fn no_child_or_grandchild_outlives_a_killed_run() {
    let script = "import signal
for number in [signal.SIGHUP, signal.SIGTERM]: signal.signal(number, signal.SIG_IGN)
for t in inputs(): os.system('sleep 1000 &'); note('deaf', 1); time.sleep(1000)";
    let sandbox = job(THROUGH_BOLT, &[("bolt", script)], 1);
    let running = sandbox.spawn(sandbox.command().args(["run", "job/topology.yaml"]));
    wait_until("the child has stopped reading", || sandbox.path("job/resources/deaf").exists());
    assert!(sandbox.processes().len() >= 3);
    running.signal(Signal::KILL);
    wait_until("every process is gone", || sandbox.processes().is_empty());
}

#[test]
fn on_a_cluster_a_crashed_child_is_replaced_alone_and_none_outlives_its_worker() {
    let yaml = "\
config: { topology.workers: 2 }
setup: [sh, -c, 'echo ready > from-setup']
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts: [{ id: py, SHELL(bolt), input: lines, parallelism: 2 }]
";
    let script = "assert open('from-setup').read() == 'ready\\n'
note('$SANDBOX/children', [os.getpid(), os.getppid()])
for t in inputs():
    if t['tuple'] == ['50'] and first_time('$SANDBOX/crashed'): sys.exit('last words')
    send('metrics', name='rows-seen', params=2); ack(t)";
    let cluster = Cluster::start(2);
    write_job(&cluster, yaml, &[("bolt", script)], 100);
    cluster.cli(["submit", "job/topology.yaml"]).succeeds();
    wait_until("every line is acked", || cluster.acked("job") == 100);
    cluster.wait_for_status("job", "last words");
    wait_until("the metric shows", || {
        let page = cluster.get("topology/job/component/py");
        let counts = items(&page["executorStats"]).iter().map(|it| &it["metrics"]["rows-seen"]);
        counts.filter_map(Value::as_f64).sum::<f64>() == 200.0
    });
    wait_until("the child is replaced", || cluster.lines("children").len() == 3);
    let workers = cluster.wait_for_workers(2);
    let children = cluster.json_lines("children");
    assert!(children.iter().all(|child| workers.iter().any(|worker| child[1] == worker.pid)));

    let alive = |pid: &Value| cluster.processes().iter().any(|process| *pid == process.pid);
    workers.iter().for_each(|worker| worker.kill());
    wait_until("their children are gone", || !children.iter().any(|child| alive(&child[0])));
    wait_until("new children run", || cluster.lines("children").len() >= 5);
    cluster.cli(["kill", "job", "-w", "0"]).succeeds();
    wait_until("only the nodes are left", || cluster.processes().len() == 2);
}
