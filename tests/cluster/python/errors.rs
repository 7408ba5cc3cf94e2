//! What each kind of error in a Python component leads to, and what the user is told.

use serde_json::json;

use super::{KEYS, numbers, rows, run_job, write_job};
use crate::harness::Sandbox;

const ROWS: u64 = 200;
/// The rows that `Faulty` fails every time.
const BAD_ROWS: [u64; 5] = [10, 50, 60, 70, 90];

/// Runs a class that fails in every way, and checks that its good rows count exactly once.
fn only_bad_rows_are_left_out(class: &str, guarantee: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let bolt = format!(
        "{{ id: b, kind: python, input: numbers, with: {{ class: jobs.{class}, by: [key] }}, \
           outputs: {{ default: [n, whole], totals: [key, count, seen], sizes: [size] }} }}"
    );
    let sink = |id: &str| format!("{{ id: {id}, kind: file, with: {{ path: {id}.jsonl }} }}");
    let stream = |id: &str, from: &str| {
        format!("{{ from: b, to: {id}, grouping: {{ type: SHUFFLE, streamId: {from} }} }}")
    };
    let streams = [("totals", "totals"), ("sizes", "sizes"), ("errors", "__errors")];
    let head = format!(
        "guarantee: {guarantee}\nstreams: [{}]\n\
         config: {{ topology.max.retries: 1, topology.subprocess.timeout.secs: 2 }}",
        streams.map(|(id, from)| stream(id, from)).join(", ")
    );
    let sinks = streams.map(|(id, _)| sink(id)).join(", ");
    // Under `at-least-once` it is the spout that gives up on a record.
    let head = head.replace("from: b, to: errors", "from: '*', to: errors");
    write_job(&sandbox, &head, &numbers(&format!("end: {ROWS}")), &[&sinks, &bolt]);
    let output = sandbox.cli(["run", "t.yaml"]);
    sandbox.write("log", &output.stderr);

    let good = || (0..ROWS).filter(|n| !BAD_ROWS.contains(n));
    let mut printed = rows(&output.succeeds());
    printed.sort_by_key(|row| row["n"].as_u64());
    assert_eq!(printed, Vec::from_iter(good().map(|n| json!({"n": n, "whole": true}))));
    let mut totals = sandbox.json_lines("totals.jsonl");
    totals.sort_by_key(|row| row["key"].as_u64());
    let expected = (0..KEYS).map(|key| {
        let seen = Vec::from_iter(good().filter(|n| n % KEYS == key));
        json!({"key": key, "count": seen.len(), "seen": seen})
    });
    assert_eq!(totals, Vec::from_iter(expected));

    assert_eq!(sandbox.lines("errors.jsonl").len(), BAD_ROWS.len());
    let errors = sandbox.read("errors.jsonl");
    for cause in [
        "ten is bad",
        "ZeroDivisionError: ",
        "by zero (jobs.py, line ",
        "self.emit(row.n // 0, True)",
        "cannot store state seen[",
        "]['lock']: it is of type `lock`",
        "cannot emit field whole: it is a datetime with no zone",
        "the Python process ended with exit status: 3",
    ] {
        assert!(errors.contains(cause), "{cause:?} is not in {errors}");
    }
    sandbox
}

#[test]
fn a_row_that_goes_wrong_leaves_nothing_behind_under_any_guarantee() {
    std::thread::scope(|scope| {
        for guarantee in ["exactly-once", "at-least-once", "at-most-once"] {
            scope.spawn(move || {
                let log = only_bad_rows_are_left_out("Faulty", guarantee).read("log");
                for said in [
                    "python: eighty is fine",
                    "the service is down",
                    "ended with signal: 9",
                    "did not answer for 2 s",
                    "in wait",
                ] {
                    assert!(log.contains(said), "{said:?} is not in:\n{log}");
                }
                assert!(!log.contains("rolling back"));
            });
        }
    });
}

#[test]
fn the_same_holds_for_async_rows() {
    only_bad_rows_are_left_out("AsyncFaulty", "exactly-once");
}

#[test]
fn a_batch_that_goes_wrong_is_split_until_the_bad_row_is_found() {
    let sandbox = only_bad_rows_are_left_out("BatchFaulty", "exactly-once");
    let sizes = sandbox.json_lines("sizes.jsonl");
    let sizes = || sizes.iter().map(|row| row["size"].as_u64().unwrap());
    assert_eq!(sizes().sum::<u64>(), ROWS - BAD_ROWS.len() as u64);
    assert!(sizes().any(|size| size > 1));
}

#[test]
fn a_spout_that_dies_rewinds_to_its_checkpoint() {
    let sandbox = Sandbox::new();
    let bolts = [
        "{ id: count, kind: count, input: numbers, with: { by: [n] } }",
        "{ id: kept, kind: file, input: count, with: { path: kept.jsonl } }",
        "{ id: none, kind: filter, input: count, with: { when: 'false' } }",
    ];
    let head = "guarantee: exactly-once\nconfig: { topology.checkpoint.interval.ms: 100 }";
    write_job(&sandbox, head, &numbers("end: 400, dies_at: 300, pause: 0.001"), &bolts);
    let output = sandbox.cli(["run", "t.yaml"]);
    assert!(output.stderr.contains("ended with signal: 9"), "{}", output.stderr);
    output.succeeds();
    let mut kept = sandbox.json_lines("kept.jsonl");
    kept.sort_by_key(|row| row["n"].as_u64());
    assert_eq!(kept, Vec::from_iter((0..400).map(|n| json!({"n": n, "count": 1}))));
}

#[test]
fn a_class_that_cannot_be_loaded_is_refused_with_its_cause() {
    let sandbox = Sandbox::new();
    let source = "{ id: s, kind: generator }";
    sandbox.write("resources/needs.py", "import os\nimport no_such_module\n");
    sandbox.write("resources/syntax.py", "def broken(:\n");
    for (class, cause) in [
        ("needs.Bolt", "No module named 'no_such_module' (needs.py, line 2, in <module>)"),
        ("syntax.Bolt", "(syntax.py, line 1)"),
        ("absent.Bolt", "No module named 'absent'"),
        ("jobs.Ecco", "has no class `Ecco`: its spouts and bolts are ['Numbers', "),
        ("jobs.Visit", "derives from neither"),
        ("jobs.Numbers", "is a spout"),
        ("jobs.py", "it is no module and class"),
    ] {
        let bolt = format!(
            "{{ id: b, kind: python, input: s, outputs: [n], with: {{ class: {class} }} }}"
        );
        write_job(&sandbox, "", source, &[&bolt]);
        sandbox.cli(["validate", "t.yaml"]).fails(2, cause);
    }
    let spout = "{ id: s, kind: python, outputs: [n], with: { class: jobs.Queue } }";
    let bolt = "{ id: b, kind: python, input: s, outputs: [n], with: { class: jobs.Echo, args: { x: 1 } } }";
    run_job("guarantee: exactly-once", spout, &[bolt]).fails(2, "no `positions` and `rewind`");
    run_job("", spout, &[bolt]).fails(1, "cannot open: TypeError: Echo() takes no arguments");
}

#[test]
fn a_row_that_fails_leaves_no_trace_in_a_large_value() {
    let bolts = [
        "{ id: b, kind: python, input: numbers, outputs: [count, sum], with: { class: jobs.Large } }",
    ];
    let output = run_job("config: { topology.max.retries: 1 }", &numbers("end: 2000"), &bolts);
    assert!(output.stderr.contains("cannot store state seen['1500']"), "{}", output.stderr);
    let sum = (0..2000).sum::<u64>() - 1000 - 1500;
    assert_eq!(rows(&output.stdout), [json!({"count": 1998, "sum": sum})]);
}

#[test]
fn a_result_that_is_returned_and_a_state_outside_the_class_are_not_dropped_in_silence() {
    for (class, cause) in
        [("Returns", "call `self.emit`"), ("LateState", "declare it in the class")]
    {
        let with = format!("{{ class: jobs.{class} }}");
        let bolt = format!("{{ id: b, kind: python, input: numbers, outputs: [n], with: {with} }}");
        let output = run_job("guarantee: at-most-once", &numbers("end: 1"), &[&bolt]);
        assert!(output.status != Some(0) && output.stderr.contains(cause), "{output:?}");
    }
}
