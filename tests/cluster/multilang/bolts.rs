//! The protocol, as a bolt's child sees it.

use serde_json::json;

use super::*;

#[test]
fn the_handshake_and_the_tuples_are_as_in_storm() {
    let yaml = "\
config: { own.key: [1, { a: b }], both: topology }
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: py, SHELL(bolt), outputs: { default: [v], side: [a, b] }, config: { both: component } }
  - { id: out, kind: stdout }
streams:
  - { from: lines, to: py, grouping: { type: FIELDS, args: [line] } }
  - { from: py, to: out, grouping: { type: GLOBAL } }
";
    let script = "for t in inputs(): emit([[setup, t]], t); ack(t)";
    let seen = values(&run(&job(yaml, &[("bolt", script)], 1), &[]).succeeds()).remove(0);
    let conf = &seen[0]["conf"];
    let tuple = &seen[1];
    assert_eq!(
        [&conf["topology.name"], &conf["own.key"], &conf["both"]],
        [&json!("job"), &json!([1, { "a": "b" }]), &json!("component")]
    );
    assert_eq!([&conf["topology.workers"], &conf["topology.message.timeout.secs"]], [1, 30]);
    let context = json!({
        "taskid": 3,
        "componentid": "py",
        "task->component": { "1": "lines", "2": "out", "3": "py" },
        "streams": ["default", "side"],
        "stream->outputfields": { "default": ["v"], "side": ["a", "b"] },
        "stream->target->grouping": { "default": { "out": { "type": "FIELDS", "fields": [] } } },
        "source->stream->grouping": {
            "lines": { "default": { "type": "FIELDS", "fields": ["line"] } },
        },
        "source->stream->fields": { "lines": { "default": ["line"] } },
    });
    assert_eq!(seen[0]["context"], context);
    let id = tuple["id"].as_str().unwrap();
    assert_eq!(
        *tuple,
        json!({ "id": id, "comp": "lines", "stream": "default", "task": 1, "tuple": ["0"] })
    );
}

#[test]
fn a_child_gets_its_folder_and_variables_with_path_appended() {
    let with = "kind: shell, with: { command: [./start], cwd: sub, env: { A: b, PATH: /more } }";
    let script = "for t in inputs():
    emit([[os.path.basename(os.getcwd()), os.environ['A'], os.environ['PATH']]], t); ack(t)";
    let sandbox = job(&THROUGH_BOLT.replace("SHELL(bolt)", with), &[("bolt", script)], 1);
    let start =
        sandbox.write("job/resources/sub/start", &format!("#!/bin/sh\n'{}' ../bolt.py", *PYTHON));
    std::fs::set_permissions(start, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let path = format!("{}:/more", std::env::var("PATH").unwrap());
    assert_eq!(values(&run(&sandbox, &[]).succeeds()), [json!(["sub", "b", path])]);
}

#[test]
fn task_ids_come_back_in_order_and_never_for_a_direct_emit() {
    let yaml = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: py, SHELL(bolt), input: lines, outputs: { default: [v], one: [v], unread: [] } }
  - { id: every, SHELL(sink), parallelism: 2 }
  - { id: chosen, SHELL(sink), parallelism: 2, outputs: [v] }
  - { id: out, kind: stdout, input: chosen }
streams:
  - { from: py, to: every, grouping: { type: ALL } }
  - { from: py, to: chosen, grouping: { type: DIRECT, streamId: one } }
";
    let bolt = "for t in inputs():
    n = int(t['tuple'][0])
    assert emit_and_wait([n], anchors=t['id']) == [3, 4]
    send('emit', tuple=[n], stream='one', task=1 + n % 2, anchors=[t['id']])
    assert emit_and_wait([], stream='unread', task=0) == []
    ack(t)";
    let sink = "for t in inputs():
    if t['stream'] == 'one':
        assert setup['context']['taskid'] == 1 + t['tuple'][0] % 2
        emit(t['tuple'], t)
    ack(t)";
    let output = run(&job(yaml, &[("bolt", bolt), ("sink", sink)], 2000), &[]);
    expect_texts(&expect_all(output, 2000), &["2000 acked, 0 failed"]);
}

#[test]
fn a_tuple_with_two_anchors_fails_both() {
    let yaml = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: pair, SHELL(pair), input: lines, outputs: [a, b] }
  - { id: picky, SHELL(picky), input: pair, outputs: [v] }
  - { id: out, kind: stdout, input: picky }
";
    let pair = "stream = inputs()
for a, b in zip(stream, stream):
    send('emit', tuple=a['tuple'] + b['tuple'], anchors=[a['id'], b['id']], need_task_ids=False)
    ack(a); ack(b)";
    let picky = "for t in inputs():
    if first_time('failed'): send('fail', id=t['id'])
    else: emit(t['tuple'][:1], t); emit(t['tuple'][1:], t); ack(t)";
    let output = run(&job(yaml, &[("pair", pair), ("picky", picky)], 2), &[]);
    expect_texts(&expect_all(output, 2), &["2 acked, 2 failed"]);
}

#[test]
fn numbers_and_unicode_pass_between_children_unharmed() {
    let yaml = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: a, SHELL(a), input: lines, outputs: [v] }
  - { id: b, SHELL(b), input: a, outputs: [v] }
  - { id: out, kind: stdout, input: b }
";
    let samples = r"SAMPLES = [2**63, -2**200, 2**63 - 1, 1.0, -0.0, 0.1 + 0.2, 1e300, 5e-324,
    float('nan'), [float('-inf'), {'k': float('inf')}], None, True,
    'é 😀 \u2028 \0 \\', '\nend\n', 'x' * 3_000_000]
";
    let a = format!(
        "{samples}for t in inputs():
    for sample in SAMPLES: emit([sample], t)
    ack(t)"
    );
    let b = format!(
        "{samples}for n, t in enumerate(inputs()):
    assert repr(t['tuple'][0]) == repr(SAMPLES[n]), t
    emit([n], t); ack(t)"
    );
    expect_all(run(&job(yaml, &[("a", &a), ("b", &b)], 1), &[]), 15);

    let long = "0.1234567890123456789012345678901234567890";
    let script = format!(
        r#"for t in inputs(): print('{{"command":"emit","tuple":[{long}],"need_task_ids":false}}\nend'); ack(t)"#
    );
    assert_eq!(run_bolt(&script, 1, &[]).succeeds(), format!("{{\"v\":{long}}}\n"));
}

#[test]
fn a_lone_surrogate_rejects_only_its_own_record() {
    let script = r"for t in inputs(): emit(['bad \ud800'] if t['tuple'] == ['3'] else t['tuple'], t); ack(t)";
    let output = run_bolt(script, 5, &[]);
    assert_eq!(numbers(&output.stdout), [0, 1, 2, 4]);
    expect_texts(&output.fails(1, "lone surrogate"), &[r"bad \\ud800", "0 failed, 1 rejected"]);
}

#[test]
fn stray_output_and_a_flood_of_stderr_reach_the_log_and_stop_nothing() {
    let script = "print('starting up')
for t in inputs():
    print('saw', {'n': t['tuple'][0]}); print('end'); print('no newline', end='')
    sys.stderr.write('noise ' * 200 + '\\n')
    emit(t['tuple'], t); ack(t)
    if t['tuple'] == ['0']:
        for level in range(5): send('log', msg=f'at level {level}', level=level)
        send('error', msg='only reported')";
    let log = expect_all(run_bolt(script, 500, &[]), 500);
    let wanted =
        ["stdout: starting up", "saw {'n': '499'}", "no newline", "only reported", " 0 failed"];
    expect_texts(&log, &wanted);
    assert_eq!(log.matches("stderr: noise").count(), 500);
    let level = |n| log.lines().find(|line| line.contains(&format!("at level {n}")));
    let levels = [0, 1, 2, 3, 4].map(|n| level(n).and_then(|line| line.split_whitespace().nth(1)));
    assert_eq!(levels, [None, None, Some("INFO"), Some("WARN"), Some("ERROR")]);
}

#[test]
fn repeated_and_unknown_acks_are_harmless() {
    let script = "for t in inputs():
    emit(t['tuple'], t)
    send('ack', id=int(t['id'])); ack(t); send('fail', id=t['id'])
    for id in ['nonsense', None, 2**63 - 1, -2**63]: send('ack', id=id)
    send('sync'); send('dance')";
    let log = expect_all(run_bolt(script, 100, &[]), 100);
    expect_texts(&log, &["100 acked, 0 failed", "unknown command: dance"]);
}

#[test]
fn thousands_of_inputs_can_wait_for_a_tick_with_acking_on_or_off() {
    let script = "batch = []
for t in inputs():
    if t['stream'] != '__tick':
        batch.append(t)
        continue
    assert (t['comp'], t['task'], t['tuple']) == ('__system', -1, [1])
    if len(batch) == 5000:
        for held in batch:
            send('emit', tuple=held['tuple'], anchors=[held['id'], t['id']], need_task_ids=False)
            ack(held)
        batch = []
    ack(t)";
    for acking in ["topology.acker.executors=1", NO_ACKS] {
        let output = run_bolt(script, 5000, &["topology.tick.tuple.freq.secs=1", acking]);
        assert!(!expect_all(output, 5000).contains("WARN"));
    }
}

#[test]
fn a_child_that_reports_on_ticks_gets_one_after_its_last_input() {
    let script = "count = 0
for t in inputs():
    if t['stream'] == '__tick': emit([count])
    else: count += 1
    ack(t)";
    let output = run_bolt(script, 300, &["topology.tick.tuple.freq.secs=3600"]);
    assert_eq!(numbers(&output.succeeds()), [300]);
}

pub fn the_end_of_input_waits_for_a_child_that_never_acks() {
    let script = "for t in inputs():
    if t['tuple'] == ['2999']: time.sleep(4)
    emit_and_wait(t['tuple'], anchors=[t['id']])";
    let output = run_bolt(script, 3000, &[NO_ACKS, "topology.message.timeout.secs=3"]);
    expect_texts(&expect_all(output, 3000), &["left inputs unacked"]);
}

pub fn the_end_of_input_waits_for_a_child_that_answers_heartbeats_and_works_later() {
    let script = "began, waiting = time.monotonic(), []
for t in messages():
    send('sync') if t['stream'] == '__heartbeat' else waiting.append(t)
    while waiting and time.monotonic() > began + 6: t = waiting.pop(); emit(t['tuple'], t); ack(t)";
    expect_all(run_bolt(script, 100, &[NO_ACKS]), 100);
}

#[test]
fn an_input_that_no_spout_replays_is_retried_and_then_rejected_whole() {
    let script = "for t in inputs():
    if t['tuple'] == ['0']: send('error', msg='no good'); send('fail', id=t['id'])
    else: ack(t)";
    let output = run_bolt(script, 2, &[NO_ACKS, "topology.max.retries=2"]);
    output.fails(1, r#"rejected {"line":"0"}: gave up after 2 retries: no good"#);
}
