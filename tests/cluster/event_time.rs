//! Whole jobs that go by event time, with default settings.

use std::collections::BTreeMap;
use std::io::Write;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Running, Sandbox, wait_until};

/// 2026-03-25T00:00:00Z.
const START: i64 = 1_774_396_800;
const FINITE: &str = "{ id: s, kind: file, with: { path: e.jsonl, format: jsonl }, outputs: [at] }";
const FOLLOWED: &str =
    "{ id: s, kind: file, with: { path: e.jsonl, format: jsonl, follow: true }, outputs: [at] }";
const PRINT: &str = "{ id: out, kind: stdout, input: w }";

/// A window `w` that counts the tuples of `input` by their `at`.
fn window(input: &str, options: &str) -> String {
    let with = format!("time: at, aggregates: {{ n: count }}, {options}");
    format!("{{ id: w, kind: window, input: {input}, with: {{ {with} }} }}")
}

fn job(spouts: &[&str], bolts: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    let [spouts, bolts] = [spouts, bolts].map(|components| components.join(", "));
    sandbox.write("t.yaml", &format!("name: t\nspouts: [{spouts}]\nbolts: [{bolts}]\n"));
    sandbox
}

fn line(second: i64) -> String {
    format!("{{\"at\":{}}}\n", START + second)
}

fn append(sandbox: &Sandbox, name: &str, lines: impl IntoIterator<Item = String>) {
    let file = std::fs::OpenOptions::new().create(true).append(true).open(sandbox.path(name));
    file.unwrap().write_all(String::from_iter(lines).as_bytes()).unwrap();
}

fn rows(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn counts(text: &str) -> Vec<i64> {
    rows(text).iter().map(|row| row["n"].as_i64().unwrap()).collect()
}

/// The run has a data folder, so that an interrupt fires no window.
fn start(sandbox: &Sandbox) -> Running {
    sandbox.spawn(sandbox.command().args(["run", "t.yaml", "--data-dir", "data"]))
}

/// Waits until an endless job has counted so many tuples, and checks that none was late.
#[track_caller]
fn expect_total(running: Running, total: i64) {
    let counted = || counts(&running.stdout()).iter().sum::<i64>();
    wait_until("the windows fire", || counted() >= total || running.stderr().contains(" late"));
    running.signal(Signal::INT);
    assert_eq!(counts(&running.finish().succeeds()).iter().sum::<i64>(), total);
}

#[test]
fn a_file_gives_the_same_rows_in_any_order() {
    let mut seconds: Vec<_> = (0..50_000).rev().collect();
    let mut outputs = Vec::new();
    for _ in 0..2 {
        let sandbox = job(&[FINITE], &[&window("s", "size: 1m"), PRINT]);
        append(&sandbox, "e.jsonl", seconds.iter().copied().map(line));
        outputs.push(sandbox.cli(["run", "t.yaml"]).succeeds());
        fastrand::Rng::with_seed(1).shuffle(&mut seconds);
    }
    assert_eq!(counts(&outputs[0]), [vec![60; 833], vec![20]].concat());
    assert_eq!(rows(&outputs[0])[0]["window_start"], "2026-03-25T00:00:00Z");
    assert_eq!(outputs[0], outputs[1]);
}

#[test]
fn a_resumed_run_emits_a_corrected_row() {
    let sandbox = job(&[FINITE], &[&window("s", "size: 1d"), PRINT]);
    let run = |hours: &[i64]| {
        append(&sandbox, "e.jsonl", hours.iter().map(|hour| line(hour * 3600)));
        counts(&sandbox.cli(["run", "t.yaml", "--data-dir", "data"]).succeeds())
    };
    assert_eq!(run(&[9, 10, 30]), [2, 1]);
    assert_eq!(run(&[11, 12, 13]), [5]);
    assert_eq!(run(&[]), [0; 0]);
}

#[test]
fn a_resumed_run_never_has_a_second_window_count_a_row_twice() {
    let minutes = window("s", "size: 1m").replace("id: w", "id: minutes");
    let with = "time: window_start, size: 1d, aggregates: { n: sum(n) }";
    let days = format!("{{ id: w, kind: window, input: minutes, with: {{ {with} }} }}");
    let sandbox = job(&[FINITE], &[&minutes, &days, PRINT]);
    let run = |seconds: &[i64]| {
        append(&sandbox, "e.jsonl", seconds.iter().copied().map(line));
        sandbox.cli(["run", "t.yaml", "--data-dir", "data"])
    };
    assert_eq!(counts(&run(&[600, 601]).succeeds()), [2]);
    assert_eq!(counts(&run(&[0, 900]).succeeds()), [4]);
    run(&[602]).fails(1, "got 1 tuple(s) too late");
}

#[test]
fn one_wrong_clock_does_not_end_the_windows() {
    let wrong = [36 * 365 * 86_400, 90 * 86_400];
    for (wrong, place) in wrong.into_iter().flat_map(|wrong| [(wrong, 0), (wrong, 300)]) {
        let sandbox = job(&[FOLLOWED], &[&window("s", "size: 1m"), PRINT]);
        append(&sandbox, "e.jsonl", (0..place).chain([wrong]).map(line));
        let running = start(&sandbox);
        if place > 0 {
            wait_until("the first rows are read", || !running.stdout().is_empty());
        }
        append(&sandbox, "e.jsonl", (place..610).map(line));
        expect_total(running, 600);
    }
}

#[test]
fn a_sparse_stream_and_a_real_jump_advance() {
    let sparse: Vec<_> = (0..12).map(|day| day * 86_400).collect();
    let jump = (0..100).chain(86_400..86_470).collect();
    for (seconds, total) in [(sparse, 10), (jump, 160)] {
        let sandbox = job(&[FOLLOWED], &[&window("s", "size: 1m"), PRINT]);
        append(&sandbox, "e.jsonl", seconds.into_iter().map(line));
        expect_total(start(&sandbox), total);
    }
}

#[test]
fn two_logs_of_the_same_hours_are_counted_whole_behind_a_parse() {
    let request = |second: i64| {
        let at = jiff::Timestamp::from_second(START + second).unwrap();
        format!("192.0.2.7 - - [{}] \"GET / HTTP/1.1\" 200 5\n", at.strftime("%d/%b/%Y:%T %z"))
    };
    for follow in [false, true] {
        let spout = format!("{{ id: s, kind: file, with: {{ path: '*.log', follow: {follow} }} }}");
        let parse = "{ id: p, kind: parse, input: s, parallelism: 3, with: { format: nginx } }";
        let minutes = window("p", "size: 1m").replace("time: at", "time: time");
        let sandbox = job(&[&spout], &[parse, &minutes, PRINT]);
        append(&sandbox, "a.log", (0..20_000).chain([20_100]).map(request));
        append(&sandbox, "b.log", (1..=20_000).chain([20_100]).map(request));
        match follow {
            true => expect_total(start(&sandbox), 40_000),
            false => {
                let total: i64 = counts(&sandbox.cli(["run", "t.yaml"]).succeeds()).iter().sum();
                assert_eq!(total, 40_002);
            }
        }
    }
}

/// A shell bolt `p` that decodes the lines of `s`. `answer` is what it does with `at` and `tup`.
fn decoder(sandbox: &Sandbox, answer: &str) {
    sandbox.write("client.py", include_str!("multilang/client.py"));
    let start = "import json\nfrom client import *\nfor tup in inputs():\n";
    sandbox
        .write("p.py", &format!("{start}  at = json.loads(tup['tuple'][-1])['at']\n  {answer}\n"));
}

const SHELL: &str =
    "{ id: p, kind: shell, input: s, with: { command: [python3, p.py] }, outputs: [at] }";

#[test]
fn a_shell_bolt_makes_no_tuple_late_whether_it_anchors_or_fails_some_once() {
    let fails = "send('fail', id=tup['id']) if at % 60 == 59 and first_time(f'f{at}') \
                 else (emit([at], tup), ack(tup))";
    for answer in [fails, "emit([at]); ack(tup)"] {
        let spout = "{ id: s, kind: file, with: { path: '*.log', follow: true } }";
        let sandbox = job(&[spout], &[SHELL, &window("p", "size: 1m"), PRINT]);
        decoder(&sandbox, answer);
        append(&sandbox, "a.log", (0..3000).chain([3010]).map(line));
        append(&sandbox, "b.log", (1..3000).chain([3010]).map(line));
        let with_short_idle =
            sandbox.read("t.yaml").replace("[at] }", "[at], event_time: { field: at, idle: 3s } }");
        sandbox.write("t.yaml", &with_short_idle);
        expect_total(start(&sandbox), 5999);
    }
}

#[cfg(feature = "kafka")]
#[test]
#[ignore = "needs Kafka: run .ci/servers"]
fn kafka_partitions_are_counted_whole_behind_a_bolt_that_decodes_them() {
    let kafka = storm_servers::Kafka::new();
    kafka.create_topic("times", 3, &[]);
    for partition in 0..3 {
        let seconds = (0..5000).chain([5100]);
        kafka.produce("times", seconds.map(|second| (partition, line(second))));
    }
    let with = format!("brokers: '{}', topics: times, start: earliest", kafka.address());
    let spout = format!("{{ id: s, kind: kafka, with: {{ {with} }}, outputs: [value] }}");
    let parse = "{ id: p, kind: parse, input: s, with: { format: json }, outputs: [at] }";
    for (group, bolt) in [("one", parse), ("two", SHELL)] {
        let spout = spout.replace("topics:", &format!("group: {group}, topics:"));
        let sandbox = job(&[&spout], &[bolt, &window("p", "size: 1m"), PRINT]);
        decoder(&sandbox, "emit([at], tup); ack(tup)");
        expect_total(start(&sandbox), 15_000);
    }
}

#[test]
fn the_greatest_lateness_wins() {
    let spout = FOLLOWED.replace("outputs:", "event_time: at, outputs:");
    let sandbox = job(&[&spout], &[&window("s", "size: 1m, lateness: 1h"), PRINT]);
    let rows = (0..20_000).map(|second| second - second % 2 * 1800);
    append(&sandbox, "e.jsonl", rows.chain([22_000, 24_000]).map(line));
    expect_total(start(&sandbox), 20_000);
}

#[test]
fn a_late_tuple_that_no_bolt_takes_is_logged_and_fails_the_run() {
    let sandbox = job(&[FOLLOWED], &[&window("s", "size: 1m"), PRINT]);
    append(&sandbox, "e.jsonl", [0, 120].map(line));
    let running = start(&sandbox);
    wait_until("the first window fires", || !running.stdout().is_empty());
    append(&sandbox, "e.jsonl", [line(1)]);
    wait_until("it is late", || running.stderr().contains(&format!("{}}} late", START + 1)));
    running.signal(Signal::INT);
    running.finish().fails(1, "got 1 tuple(s) too late");
}

#[test]
fn a_quiet_stream_alerts_by_the_clock_and_a_late_tuple_corrects_that() {
    let spout = FOLLOWED.replace("outputs:", "event_time: { field: at, idle: 200ms }, outputs:");
    let alert = "{ id: a, kind: alert, input: w, with: { when: n == 3 } }";
    let sandbox = job(&[&spout], &[&window("s", "size: 1m"), alert, &PRINT.replace(": w", ": a")]);
    append(&sandbox, "e.jsonl", [1, 2, 3].map(line));
    let running = start(&sandbox);
    wait_until("the alert fires", || running.stdout().contains("firing"));
    append(&sandbox, "e.jsonl", [line(4)]);
    wait_until("the corrected row resolves it", || running.stdout().contains("resolved"));
    assert_eq!(counts(&running.stdout()), [3, 4]);
}

#[test]
fn days_follow_the_local_clock() {
    let sandbox = job(&[FINITE], &[&window("s", "size: 1d, timezone: Europe/Berlin"), PRINT]);
    append(&sandbox, "e.jsonl", (0..240 * 24).map(|hour| line(hour * 3600)));
    let days = rows(&sandbox.cli(["run", "t.yaml"]).succeeds());
    let hours = days.iter().map(|day| (day["window_start"].as_str().unwrap(), &day["n"]));
    let odd: BTreeMap<_, _> = hours.skip(1).take(239).filter(|(_, hours)| **hours != 24).collect();
    assert_eq!(
        serde_json::to_string(&odd).unwrap(),
        r#"{"2026-03-28T23:00:00Z":23,"2026-10-24T22:00:00Z":25}"#
    );
}

/// Two fields with times, of which `sent` is `behind` the other, or null.
fn timed_twice(second: i64, behind: Option<i64>) -> String {
    let sent = behind.map(|behind| START + second - behind);
    format!("{}\n", serde_json::json!({ "at": START + second, "sent": sent }))
}

#[test]
fn a_branch_that_goes_by_another_time_neither_is_late_nor_delays_the_other() {
    let spout = FOLLOWED.replace("e.jsonl", "'*.log'").replace("[at]", "[at, sent]");
    let beside = window("s", "size: 1m").replace("id: w", "id: beside");
    let known = "{ id: f, kind: filter, input: s, with: { when: sent != null } }";
    let computed = "{ id: m, kind: map, input: f, with: { set: { at: timestamp(sent) } } }";
    let copied = "{ id: m, kind: map, input: f, with: { set: { at: sent } } }";
    for map in [computed, copied] {
        let sandbox = job(&[&spout], &[&beside, known, map, &window("m", "size: 1m"), PRINT]);
        let rows = |behind| (0..9000).map(move |n| timed_twice(n, (n % 2 == 0).then_some(behind)));
        append(&sandbox, "a.log", rows(0));
        append(
            &sandbox,
            "b.log",
            rows(7200).chain((9000..16_300).map(|n| timed_twice(n, Some(7200)))),
        );
        append(&sandbox, "a.log", [timed_twice(9010, Some(0))]);
        expect_total(start(&sandbox), 4500 + 4500 + 7200);
    }
}

#[test]
fn a_window_that_holds_rows_is_waited_for_though_its_input_is_idle() {
    let spout = |id: &str| {
        let with = format!("path: {id}.log, format: jsonl, follow: true");
        let time = "event_time: { field: at, idle: 100ms }";
        format!("{{ id: {id}, kind: file, with: {{ {with} }}, outputs: [at], {time} }}")
    };
    let minutes =
        |input: &str| window(input, "size: 1m").replace("id: w", &format!("id: {input}1"));
    let with = "time: window_start, size: 1m, aggregates: { n: sum(n) }";
    let both = format!("{{ id: w, kind: window, input: [a1, b1], with: {{ {with} }} }}");
    let shows_b = "{ id: progress, kind: file, input: b1, with: { path: b.out } }";
    let sandbox =
        job(&[&spout("a"), &spout("b")], &[&minutes("a"), &minutes("b"), &both, shows_b, PRINT]);
    append(&sandbox, "a.log", [0, 1].map(line));
    let running = start(&sandbox);
    for minute in 0..6 {
        append(&sandbox, "b.log", [minute * 60 + 10, minute * 60 + 11].map(line));
        wait_until("b's window fires", || sandbox.lines("b.out").len() as i64 >= minute);
    }
    append(&sandbox, "a.log", [2, 400].map(line));
    expect_total(running, 3 + 10);
}

#[test]
fn files_of_one_record_each_move_the_watermark() {
    let spout = FOLLOWED.replace("e.jsonl", "'*.json'");
    let spout = spout.replace("outputs:", "event_time: { field: at, idle: 1s }, outputs:");
    let sandbox = job(&[&spout], &[&window("s", "size: 1m"), PRINT]);
    (0..10)
        .for_each(|minute| append(&sandbox, &format!("{minute}.json"), [line(minute * 60 + 10)]));
    expect_total(start(&sandbox), 9);
}
