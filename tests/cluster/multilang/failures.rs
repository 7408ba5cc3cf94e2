//! Children that fail some records, or all of them for a while.

use super::*;
use crate::harness::wait_until;

/// Fails every input while the file `down` exists, as a Storm bolt does while its database is down.
const STORE: &str = "
for t in inputs():
    if os.path.exists('down'):
        note('failed', t['tuple'])
        send('fail', id=t['id'])
    else:
        emit(t['tuple'], t)
        ack(t)";

/// Raises an exception for every input while the file `down` exists.
const CRASHING_STORE: &str = "
for t in inputs():
    if os.path.exists('down'):
        note('failed', t['tuple'])
        sys.exit(1)
    emit(t['tuple'], t)
    ack(t)";

const UNANCHORED: &str = "
for t in inputs():
    emit(t['tuple'])
    ack(t)";

const BEHIND_UNANCHORED: &str = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: first, SHELL(first), input: lines, outputs: [v] }
  - { id: py, SHELL(bolt), input: first, outputs: [v] }
  - { id: out, kind: stdout, input: py }
";

fn exact(yaml: &str) -> String {
    format!("guarantee: exactly-once\n{yaml}")
}

fn dead_letters(stderr: &str) -> Vec<Value> {
    let (_, rest) = stderr.split_once(" dead letter(s) in ").expect(stderr);
    let path = rest.lines().next().unwrap();
    let text = std::fs::read_to_string(path).unwrap();
    std::fs::remove_file(path).unwrap();
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn an_outage_that_the_child_does_not_name_costs_no_record() {
    for (yaml, bolt, lines) in [
        (THROUGH_BOLT.into(), STORE, 100),
        (THROUGH_BOLT.into(), STORE, 1),
        (exact(THROUGH_BOLT), STORE, 100),
        (BEHIND_UNANCHORED.into(), STORE, 100),
        (exact(THROUGH_BOLT), CRASHING_STORE, 2),
    ] {
        let sandbox = job(&yaml, &[("bolt", bolt), ("first", UNANCHORED)], lines);
        let down = sandbox.write("job/resources/down", "");
        let args = ["run", "job/topology.yaml", "-c", "topology.max.retries=1"];
        let running = sandbox.spawn(sandbox.command().args(args));
        let failures = || sandbox.lines("job/resources/failed");
        wait_until("a record has failed more often than it may", || {
            failures().iter().filter(|line| *line == r#"["0"]"#).count() > 2
        });
        assert!(running.stderr().contains("no record succeeds"), "{}", running.stderr());
        std::fs::remove_file(down).unwrap();
        let printed = numbers(&running.finish().succeeds());
        assert!(printed.into_iter().eq(0..lines), "{yaml}");
    }
}

#[test]
fn a_run_in_which_all_records_fail_ends_with_its_position_unmoved() {
    for yaml in [THROUGH_BOLT.into(), exact(THROUGH_BOLT)] {
        let sandbox = job(&yaml, &[("bolt", STORE)], 20);
        let down = sandbox.write("job/resources/down", "");
        let args =
            ["run", "job/topology.yaml", "--data-dir", "data", "-c", "topology.max.failing.secs=1"];
        let stderr = sandbox.cli(args).fails(1, "has failed every record for 1 s");
        assert!(!stderr.contains("dead letter"), "{stderr}");
        std::fs::remove_file(down).unwrap();
        expect_all(sandbox.cli(args), 20);
    }
}

#[test]
fn a_record_that_fails_while_others_succeed_is_a_dead_letter_after_its_bolts_retries() {
    let picky = "
for t in inputs():
    if t['tuple'][0] in ('3', '9'):
        note('failed', t['tuple'])
        send('error', msg='ValueError: no\\nnever')
        send('fail', id=t['id'])
    else:
        emit(t['tuple'], t)
        ack(t)";
    let yaml =
        THROUGH_BOLT.replace("outputs: [v]", "outputs: [v], config: { topology.max.retries: 3 }");
    for yaml in [exact(&yaml), yaml] {
        let sandbox = job(&yaml, &[("bolt", picky)], 10);
        let output = run(&sandbox, &[]);
        assert_eq!(numbers(&output.stdout), [0, 1, 2, 4, 5, 6, 7, 8]);
        let stderr = output.fails(1, "\"py\" rejected 2 record(s)");
        assert!(!stderr.contains("rolling back"), "{stderr}");
        for letter in dead_letters(&stderr) {
            expect_texts(
                &letter["cause"].to_string(),
                &["after 3 retries", "ValueError: no\\nnever"],
            );
            assert!(letter["position"].is_object() && letter["time"].is_string(), "{letter}");
        }
        let failures = sandbox.lines("job/resources/failed");
        assert_eq!(failures.iter().filter(|line| line.contains('3')).count(), 4);
    }
}

#[test]
fn an_emit_on_errors_that_no_bolt_takes_is_a_dead_letter() {
    let script = "
for t in inputs():
    emit([{'line': t['tuple'][0]}, 'bad', 'py'], t, stream='__errors')
    ack(t)";
    let stderr = run_bolt(script, 2, &[]).fails(1, "2 rejected");
    assert_eq!(dead_letters(&stderr)[1]["record"]["line"], "1");
}

#[test]
fn one_bolt_takes_the_rejects_of_every_component() {
    let yaml = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: a, kind: filter, input: lines, with: { when: 1 / int(line) > 0 } }
  - { id: b, kind: filter, input: lines, with: { when: 1 / (int(line) - 1) > 0 } }
  - { id: w, kind: window, input: lines, with: { time: line, size: 1m, aggregates: { n: count } } }
  - { id: out, kind: stdout, input: [__errors, __late] }
";
    let stdout = run(&job(yaml, &[], 2), &[]).succeeds();
    expect_texts(&stdout, &[r#""component":"a""#, r#""component":"b""#, r#""component":"w""#]);
}

#[test]
fn a_failure_on_another_branch_is_not_counted_twice_by_default() {
    let yaml = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: py, SHELL(bolt), input: lines }
  - { id: n, kind: window, input: lines, with: { count: 1000, aggregates: { v: count } } }
  - { id: out, kind: stdout, input: n }
";
    let script = "
for t in inputs():
    is_new = int(t['tuple'][0]) % 20 == 0 and first_time(t['tuple'][0])
    send('fail' if is_new else 'ack', id=t['id'])";
    let sandbox = job(yaml, &[("bolt", script)], 100);
    assert_eq!(numbers(&run(&sandbox, &[]).succeeds()), [100]);
    let said = sandbox.cli(["validate", "job/topology.yaml"]).succeeds();
    expect_texts(&said, &["exactly-once", "its memory sees replays"]);
}

#[test]
fn a_child_keeps_its_memory_through_a_rollback_and_its_void_output_is_dropped() {
    let yaml = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: py, SHELL(bolt), input: lines, outputs: [v] }
  - { id: hasty, SHELL(hasty), input: lines, outputs: [v] }
  - { id: n, kind: window, input: py, with: { count: 9999, aggregates: { v: count } } }
  - { id: out, kind: stdout, input: n }
";
    let hasty = "
for t in inputs():
    emit(t['tuple'], t)
    send('fail' if t['tuple'] == ['200'] and first_time('once') else 'ack', id=t['id'])";
    let bolt = format!("note('starts', 1){UNANCHORED}");
    let sandbox = job(yaml, &[("bolt", &bolt), ("hasty", hasty)], 2000);
    let output = run(&sandbox, &[]);
    assert!(output.stderr.contains("rolling back"), "{}", output.stderr);
    assert_eq!(numbers(&output.succeeds()), [2000]);
    assert_eq!(sandbox.lines("job/resources/starts").len(), 1);
}

#[test]
fn large_unanchored_inputs_that_a_child_fails_late_come_again() {
    let first = "
for t in inputs():
    emit([t['tuple'][0] + ' ' * 100_000])
    ack(t)";
    let bolt = "
held = []
for t in inputs():
    held.append(t)
    if len(held) >= 400:
        is_first = first_time('once')
        for n, t in enumerate(held if is_first else held[-1:]):
            if is_first and n < 10:
                send('fail', id=t['id'])
            else:
                emit([t['tuple'][0].strip()], t)
                ack(t)";
    expect_all(run(&job(BEHIND_UNANCHORED, &[("first", first), ("bolt", bolt)], 400), &[]), 400);
}

#[test]
fn a_record_that_crashes_its_child_is_a_dead_letter_and_the_rest_are_counted() {
    let yaml = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: py, SHELL(bolt), input: lines, outputs: [v] }
  - { id: n, kind: window, input: py, with: { count: 9999, aggregates: { v: count } } }
  - { id: out, kind: stdout, input: n }
";
    for (bad, last_words) in [(0, "pass"), (50, "send('fail', id=t['id'])")] {
        let script = format!(
            "
for t in inputs():
    if t['tuple'] == ['{bad}']: {last_words}; sys.exit(1)
    emit(t['tuple'], t)
    ack(t)"
        );
        let output = run(&job(yaml, &[("bolt", &script)], 100), &["topology.max.retries=4"]);
        assert_eq!(numbers(&output.stdout), [99]);
        output.fails(1, "rejected 1 record(s)");
    }
}

/// Runs a job that must end with dead letters. Gives what it printed, and the lines of those letters.
fn printed_and_refused(sandbox: &Sandbox, config: &[&str]) -> (Vec<usize>, Vec<u64>) {
    let output = run(sandbox, config);
    let printed = numbers(&output.stdout);
    let letters = dead_letters(&output.fails(1, "dead letter(s)"));
    let line = |letter: &Value| letter["position"]["line"].as_u64().unwrap();
    let mut lines: Vec<_> = letters.iter().map(line).collect();
    lines.sort_unstable();
    (printed, lines)
}

#[test]
fn a_bad_record_takes_no_other_of_its_batch_with_it() {
    let script = "import queue, threading
waiting = queue.SimpleQueue()
lock = threading.Lock()
def work():
    while True:
        time.sleep(0.05)
        batch = [waiting.get() for _ in range(waiting.qsize())]
        is_bad = any(t['tuple'][0].endswith('77') for t in batch)
        with lock:
            for t in batch:
                if is_bad: send('fail', id=t['id'])
                else: emit(t['tuple'], t); ack(t)
threading.Thread(target=work, daemon=True).start()
for t in messages():
    if t['stream'] != '__heartbeat': waiting.put(t); continue
    with lock: send('sync')";
    for yaml in [THROUGH_BOLT.into(), exact(THROUGH_BOLT)] {
        let sandbox = job(&yaml, &[("bolt", script)], 400);
        let (printed, refused) = printed_and_refused(&sandbox, &["topology.max.retries=0"]);
        assert_eq!(refused, [78, 178, 278, 378], "{yaml}");
        assert!(printed.into_iter().eq((0..400).filter(|n| n % 100 != 77)), "{yaml}");
    }
}

#[test]
fn many_records_that_each_crash_the_child_do_not_end_the_run() {
    let script = "
for t in inputs():
    if t['tuple'][0].endswith('7'): sys.exit(1)
    emit(t['tuple'], t)
    ack(t)";
    let sandbox = job(THROUGH_BOLT, &[("bolt", script)], 200);
    let (mut printed, refused) = printed_and_refused(&sandbox, &["topology.max.retries=2"]);
    printed.dedup();
    assert!(refused.into_iter().eq((8..200).step_by(10)));
    assert_eq!(printed.len(), 180);
}

#[test]
fn a_dead_letter_names_its_line_however_far_downstream_it_is_refused() {
    let yaml = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: first, SHELL(first), input: lines, outputs: [v], parallelism: 2 }
  - { id: number, kind: map, input: first, with: { set: { v: int(v) } } }
  - { id: ratio, kind: filter, input: number, with: { when: 100 / (v % 40) >= 0 } }
  - { id: out, kind: stdout, input: ratio }
";
    for yaml in [yaml.into(), exact(yaml)] {
        let sandbox = job(&yaml, &[("first", UNANCHORED)], 100);
        let (printed, refused) = printed_and_refused(&sandbox, &[]);
        assert_eq!(refused, [1, 41, 81], "{yaml}");
        assert_eq!(printed.len(), 97);
    }
}

#[test]
fn a_run_that_is_interrupted_in_an_outage_says_so_and_fails() {
    let sandbox = job(THROUGH_BOLT, &[("bolt", STORE)], 20);
    sandbox.write("job/resources/down", "");
    let running = sandbox.spawn(sandbox.command().args(["run", "job/topology.yaml"]));
    wait_until("the bolt waits", || running.stderr().contains("no record succeeds"));
    running.signal(rustix::process::Signal::INT);
    running.finish().fails(1, r#"during an outage at "py""#);
}

#[test]
fn a_record_that_is_rejected_again_after_a_rollback_counts_once_in_the_summary() {
    let script = "
for t in inputs():
    if t['tuple'] == ['3']: emit([{'v': 3}, 'it is bad', 'py'], t, stream='__errors')
    else: emit(t['tuple'], t)
    if t['tuple'] == ['9'] and first_time('once'): send('fail', id=t['id'])
    else: ack(t)";
    let sandbox = job(&exact(THROUGH_BOLT), &[("bolt", script)], 10);
    let stderr = run(&sandbox, &[]).fails(1, "rolling back");
    assert!(stderr.contains(" 1 rejected in"), "{stderr}");
    assert_eq!(dead_letters(&stderr).len(), 1);
}

#[test]
fn a_child_that_only_takes_full_batches_gets_them_again_after_one_has_failed() {
    let script = "batch = []
for t in inputs():
    batch.append(t)
    if len(batch) == 20:
        is_bad = first_time('once')
        for held in batch:
            if is_bad: send('fail', id=held['id'])
            else: emit(held['tuple'], held); ack(held)
        batch = []";
    let no_timeouts = ["topology.enable.message.timeouts=false", "topology.message.timeout.secs=1"];
    expect_all(run_bolt(script, 40, &no_timeouts), 40);
}

#[test]
fn a_bad_tuple_that_is_anchored_to_a_whole_batch_is_given_up_on_alone_and_names_no_line() {
    let first = "batch = []
for t in inputs():
    batch.append(t)
    if len(batch) == 10:
        anchors = [held['id'] for held in batch]
        for held in batch: send('emit', tuple=held['tuple'], anchors=anchors, need_task_ids=False)
        for held in batch: ack(held)
        batch = []";
    let bolt = "
for t in inputs():
    if t['tuple'] == ['4']: send('fail', id=t['id'])
    else: emit(t['tuple'], t); ack(t)";
    let sandbox = job(BEHIND_UNANCHORED, &[("first", first), ("bolt", bolt)], 10);
    let output = run(&sandbox, &["topology.max.retries=2"]);
    let printed = numbers(&output.stdout);
    let letters = dead_letters(&output.fails(1, "1 dead letter(s)"));
    assert_eq!(letters[0]["record"]["v"], "4");
    assert_eq!(letters[0]["position"]["component"], "first");
    assert!(printed.into_iter().eq((0..10).filter(|n| *n != 4).flat_map(|n| [n, n])));
}
