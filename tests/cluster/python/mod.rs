//! `kind: python`, on the machine's `python3`. The classes are in the Python files beside this one.

mod errors;
mod state;

use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Output, Sandbox, wait_until};

/// This must equal the value in `jobs.py`.
const KEYS: u64 = 5;

/// A spout `numbers` with these arguments.
fn numbers(args: &str) -> String {
    let with = format!("{{ class: jobs.Numbers, args: {{ {args} }} }}");
    format!("{{ id: numbers, kind: python, outputs: [n, key, at], with: {with} }}")
}

/// Writes `t.yaml` with `head`, one spout and some bolts. `stdout` prints what the last emits.
fn write_job(sandbox: &Sandbox, head: &str, spout: &str, bolts: &[&str]) {
    let last = bolts.last().unwrap().split([' ', ',']).nth(2).unwrap();
    let bolts = format!("{}, {{ id: out, kind: stdout, input: {last} }}", bolts.join(", "));
    sandbox.write("t.yaml", &format!("name: t\n{head}\nspouts: [{spout}]\nbolts: [{bolts}]\n"));
    sandbox.write("resources/jobs.py", include_str!("jobs.py"));
}

fn run_job(head: &str, spout: &str, bolts: &[&str]) -> Output {
    let sandbox = Sandbox::new();
    write_job(&sandbox, head, spout, bolts);
    sandbox.cli(["run", "t.yaml"])
}

fn rows(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_bolt_keeps_a_total_for_each_key_with_nothing_installed() {
    let sandbox = Sandbox::new();
    let source = "{ id: payments, kind: file, with: { path: p.jsonl, format: jsonl }, outputs: [card, cents] }";
    let bolt = "{ id: spend, kind: python, input: payments, outputs: [card, total], \
                with: { class: rules.Spend, by: [card] } }";
    write_job(&sandbox, "", source, &[bolt]);
    sandbox.write(
        "resources/rules.py",
        "import storm_node as sn\n\nclass Spend(sn.Bolt):\n    total = sn.State(int)\n\n    \
         def process(self, row):\n        self.total += row.cents\n        \
         self.emit(row.card, self.total)\n",
    );
    let payments = [("a", 1), ("b", 20), ("a", 300)];
    let lines =
        payments.map(|(card, cents)| format!("{}\n", json!({"card": card, "cents": cents})));
    sandbox.write("resources/p.jsonl", &lines.concat());
    let totals = [("a", 1), ("b", 20), ("a", 301)];
    let totals = totals.map(|(card, total)| json!({"card": card, "total": total}));
    assert_eq!(rows(&sandbox.cli(["run", "t.yaml"]).succeeds()), totals);
    assert!(!sandbox.path("resources/__pycache__").exists());
}

#[test]
fn every_type_of_value_goes_there_and_back() {
    let spout = "{ id: s, kind: python, outputs: [index, value], with: { class: jobs.Values } }";
    let bolts = [
        "{ id: echo, kind: python, input: s, outputs: [index, value], with: { class: jobs.Echo } }",
        "{ id: same, kind: python, input: echo, outputs: [index, same], with: { class: jobs.SameValues } }",
    ];
    let expected: Vec<_> = (0..19).map(|index| json!({"index": index, "same": true})).collect();
    assert_eq!(rows(&run_job("", spout, &bolts).succeeds()), expected);

    let printed = run_job("", spout, &bolts[..1]).succeeds();
    for value in [":1.50}", ":0.00000001}", r#":"2026-03-25T01:02:03.456789Z"}"#] {
        assert!(printed.contains(value), "{value} is not in {printed}");
    }
}

#[test]
fn every_type_of_state_comes_back_from_a_checkpoint_unless_it_has_expired() {
    let sandbox = Sandbox::new();
    let bolt = "{ id: keep, kind: python, input: numbers, outputs: [changed], with: { class: jobs.Keep } }";
    let printed = [1, 2].map(|end| {
        write_job(&sandbox, "", &numbers(&format!("end: {end}")), &[bolt]);
        rows(&sandbox.cli(["run", "t.yaml", "--data-dir", "data"]).succeeds())
    });
    assert_eq!(printed, [vec![], vec![json!({"changed": []})]]);
}

/// Checks that a window behind a bolt `b` fires while the input goes on, with all of its rows.
fn windows_are_whole_behind(bolt: &str, aggregate: &str) {
    let sandbox = Sandbox::new();
    let with = format!("{{ time: at, size: 2m, aggregates: {{ n: {aggregate} }} }}");
    let window = format!("{{ id: w, kind: window, input: b, with: {with} }}");
    write_job(&sandbox, "", &numbers("pause: 0.001"), &[bolt, &window]);
    let running = sandbox.spawn(sandbox.command().args(["run", "t.yaml", "--data-dir", "data"]));
    wait_until("windows fire", || rows(&running.stdout()).len() >= 3);
    running.signal(Signal::INT);
    let windows = rows(&running.finish().succeeds());
    assert!(windows.iter().all(|window| window["n"] == 120), "{bolt} gave {windows:?}");
}

#[test]
fn event_timers_fire_and_a_window_behind_them_sees_nothing_late() {
    let bolt = "{ id: b, kind: python, input: numbers, outputs: [key, at, n], parallelism: 2, numTasks: 3, \
                with: { class: jobs.Minutes, by: [key], time: at, lateness: 0s } }";
    windows_are_whole_behind(bolt, "sum(n)");
}

#[test]
fn event_time_passes_through_every_kind_of_bolt() {
    for with in ["Echo", "Echo, time: at", "AsyncEcho", "BatchEcho"] {
        let with = format!("{{ class: jobs.{with} }}");
        let outputs = "outputs: [n, key, at], parallelism: 2";
        let bolt = format!("{{ id: b, kind: python, input: numbers, {outputs}, with: {with} }}");
        windows_are_whole_behind(&bolt, "count");
    }
}

#[test]
fn a_row_has_the_fields_of_its_own_input() {
    let queue = "{ id: queue, kind: python, outputs: [n], with: { class: jobs.Queue } }";
    let bolt = "{ id: b, kind: python, input: [numbers, queue], outputs: [source, narrow], \
                with: { class: jobs.Sources } }";
    let printed =
        rows(&run_job("", &format!("{}, {queue}", numbers("end: 30")), &[bolt]).succeeds());
    let count = |row: Value| printed.iter().filter(|it| **it == row).count();
    assert_eq!(count(json!({"source": "numbers", "narrow": false})), 30);
    assert_eq!(count(json!({"source": "queue", "narrow": true})), 20);
}

#[test]
fn a_timer_fires_by_the_clock_and_a_tick_sees_its_state() {
    let sandbox = Sandbox::new();
    let bolt =
        "{ id: b, kind: python, input: numbers, outputs: [said], with: { class: jobs.Clocked } }";
    write_job(&sandbox, "", &numbers("pause: 0.01"), &[bolt]);
    let running = sandbox.spawn(sandbox.command().args(["run", "t.yaml"]));
    wait_until("the tick emits", || !rows(&running.stdout()).is_empty());
    running.signal(Signal::INT);
    let output = running.finish();
    assert!(output.stderr.contains("closed b"), "{}", output.stderr);
    assert_eq!(rows(&output.succeeds()), [json!({"said": "ticked after the timer"})]);
}

#[test]
fn async_rows_run_side_by_side_within_their_bound_and_come_out_in_order() {
    let bolt = "{ id: b, kind: python, input: numbers, outputs: [n, bounded], with: { class: jobs.Together } }";
    let expected: Vec<_> = (0..50).map(|n| json!({"n": n, "bounded": true})).collect();
    assert_eq!(rows(&run_job("", &numbers("end: 50"), &[bolt]).succeeds()), expected);
}

#[test]
fn a_failed_tuple_comes_again_from_the_engine_or_from_its_spout_and_is_acked_once() {
    for (class, fails) in [("Queue", 0), ("HooksFailOnce", 1)] {
        let spout =
            format!("{{ id: s, kind: python, outputs: [n], with: {{ class: jobs.{class} }} }}");
        let bolt =
            "{ id: b, kind: python, input: s, outputs: [n], with: { class: jobs.FailsOnce } }";
        let output = run_job("", &spout, &[bolt]);
        let said = |text: &str| output.stderr.matches(text).count();
        assert!((0..20).all(|n| said(&format!("acked job {n};")) == 1), "{}", output.stderr);
        assert_eq!(said("failed job 7;"), fails);
        let mut numbers: Vec<_> =
            rows(&output.succeeds()).iter().map(|it| it["n"].as_u64()).collect();
        numbers.sort();
        assert_eq!(numbers, Vec::from_iter((0..20).map(Some)));
    }
}

/// Writes a wheel of the module `helper`, whose `NAME` is `name`.
fn write_wheel(sandbox: &Sandbox, name: &str) {
    let path = sandbox.write("resources/wheels/helper-1.0-py3-none-any.whl", "");
    let mut wheel = zip::ZipWriter::new(std::fs::File::create(path).unwrap());
    let options = zip::write::SimpleFileOptions::default();
    for (file, text) in [
        ("helper.py", &*format!("NAME = {name:?}\n")),
        ("helper-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: helper\nVersion: 1.0\n"),
        (
            "helper-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("helper-1.0.dist-info/RECORD", ""),
    ] {
        wheel.start_file(file, options.compression_method(zip::CompressionMethod::Stored)).unwrap();
        wheel.write_all(text.as_bytes()).unwrap();
    }
    wheel.finish().unwrap();
    sandbox.write("resources/requirements.txt", "--no-index\n--find-links wheels\nhelper==1.0\n");
}

#[test]
fn requirements_are_installed_once_and_again_when_a_wheel_changes() {
    let sandbox = Sandbox::new();
    let bolt =
        "{ id: b, kind: python, input: numbers, outputs: [name], with: { class: uses.Uses } }";
    write_job(&sandbox, "", &numbers("end: 1"), &[bolt]);
    sandbox.write(
        "resources/uses.py",
        "import helper, storm_node as sn\nNAME = helper.NAME.upper()\nclass Uses(sn.Bolt):\n    \
         def process(self, row): self.emit(NAME)\n",
    );
    for (name, installs) in [("one", 1), ("one", 0), ("two", 1)] {
        write_wheel(&sandbox, name);
        let mut command = sandbox.command();
        command.args(["run", "t.yaml"]).env("STORM_CACHE_DIR", sandbox.path("cache"));
        let output = sandbox.spawn(&mut command).finish();
        assert_eq!(output.stderr.matches("installing requirements.txt").count(), installs);
        assert_eq!(rows(&output.succeeds()), [json!({"name": name.to_uppercase()})]);
    }
}

#[test]
fn each_row_counts_once_for_its_key_through_tasks_a_failed_next_and_a_failed_finish() {
    let spout = numbers("end: 100").replace("Numbers", "Stumbles");
    let bolt = "{ id: b, kind: python, input: numbers, outputs: [key, total, seen], \
                with: { class: jobs.Scattered, by: [key] } }";
    let mut printed = rows(&run_job("guarantee: at-least-once", &spout, &[bolt]).succeeds());
    printed.sort_by_key(|row| row["key"].as_u64());
    let expected = (0..KEYS).map(|key| {
        let sum: u64 = (0..100).filter(|n| n % KEYS == key).sum();
        json!({"key": key, "total": sum, "seen": sum})
    });
    assert_eq!(printed, Vec::from_iter(expected));
}

#[test]
fn a_timer_of_an_async_bolt_fires_under_a_backlog() {
    let sandbox = Sandbox::new();
    let bolt = "{ id: b, kind: python, input: numbers, outputs: [said], with: { class: jobs.Busy, by: [n] } }";
    write_job(&sandbox, "", &numbers(""), &[bolt]);
    let running = sandbox.spawn(sandbox.command().args(["run", "t.yaml"]));
    wait_until("the timer fires", || !rows(&running.stdout()).is_empty());
    assert_eq!(rows(&running.stdout()), [json!({"said": "fired"})]);
}
