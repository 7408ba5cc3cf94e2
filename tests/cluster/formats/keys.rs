//! State that release 0.1.0 kept under numbers and under their text goes on as one key.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{text, unpack};
use crate::harness::{Sandbox, wait_until};

const FIXTURE: &str = "0.1.0-keys";

/// Follows the recorded input, with each key in its other type where it has one.
const MORE: [&str; 2] = [
    r#"{"key":"500","shop":1,"x":10,"at":"2026-01-01T00:10:00Z"}
{"key":"404","shop":"1","x":"30","at":"2026-01-01T00:11:00Z"}
{"key":"7","shop":1,"x":3,"at":"2026-01-01T00:12:00Z"}
"#,
    r#"{"key":"1.5","shop":1,"x":4,"at":"2026-01-01T00:13:00Z"}
{"key":"8","shop":1,"x":4,"at":"2026-01-01T00:14:00Z"}
"#,
];

const HOUR: &str = r#""window_start":"2026-01-01T00:00:00Z","window_end":"2026-01-01T01:00:00Z""#;

/// The rows of the hourly window, sorted.
fn hours(sandbox: &Sandbox) -> Vec<String> {
    let lines = sandbox.lines("out.jsonl").into_iter().filter(|line| line.contains(HOUR));
    let mut rows: Vec<_> = lines.map(|line| line.replace(HOUR, "HOUR")).collect();
    rows.sort();
    rows
}

/// The last total that was written for each key, by the key as JSON.
fn totals(sandbox: &Sandbox) -> BTreeMap<String, u64> {
    let rows = sandbox.json_lines("out.jsonl").into_iter();
    rows.filter_map(|row| Some((row["key"].to_string(), row["count"].as_u64()?))).collect()
}

#[test]
fn keys_of_the_first_format_go_on_at_any_parallelism() {
    for tasks in [1, 2, 5] {
        let sandbox = Sandbox::new();
        unpack(FIXTURE, "checkpoint.tar.gz", &sandbox.path("run"));
        let topology = text(FIXTURE, "topology.yaml");
        let with_tasks =
            |tasks| topology.replace("parallelism: 2", &format!("parallelism: {tasks}"));
        let run = ["run", "topology.yaml", "--data-dir", "run"];

        // The first run is interrupted, so the second opens what it stored in the present format.
        sandbox.write("topology.yaml", &with_tasks(tasks));
        sandbox.write("events.jsonl", &(text(FIXTURE, "events.jsonl") + MORE[0]));
        let running = sandbox.spawn(sandbox.command().args(run));
        wait_until("all are counted", || totals(&sandbox).get("7") == Some(&3));
        running.signal(rustix::process::Signal::INT);
        running.finish().succeeds();

        sandbox.write("topology.yaml", &with_tasks(3).replace("follow: true", "follow: false"));
        sandbox.write("events.jsonl", &(text(FIXTURE, "events.jsonl") + &MORE.concat()));
        sandbox.cli(run).succeeds();

        let expected = [(r#""500""#, 3), (r#""8""#, 1), ("1.5", 2), ("404", 2), ("7", 3)];
        assert_eq!(totals(&sandbox), expected.map(|(key, total)| (key.into(), total)).into());
        assert_eq!(
            hours(&sandbox),
            [
                r#"{"shop":1,"key":"007",HOUR,"different":1,"median":3.0,"n":1}"#,
                r#"{"shop":1,"key":"500",HOUR,"different":2,"median":10.0,"n":3}"#,
                r#"{"shop":1,"key":"8",HOUR,"different":1,"median":4.0,"n":1}"#,
                r#"{"shop":1,"key":1.5,HOUR,"different":1,"median":4.0,"n":2}"#,
                r#"{"shop":1,"key":404,HOUR,"different":2,"median":10.0,"n":2}"#,
                r#"{"shop":1,"key":7,HOUR,"different":3,"median":2.0,"n":3}"#,
                r#"{"shop":1,"key":null,HOUR,"different":1,"median":5.0,"n":1}"#,
            ]
        );
        let sessions = sandbox.json_lines("out.jsonl");
        let sessions: Vec<_> = sessions.iter().filter_map(|row| row["session"].as_u64()).collect();
        assert_eq!((sessions.len(), sessions.iter().sum()), (7, 13));
        let passed =
            sandbox.json_lines("out.jsonl").into_iter().filter(|row| row["x"] != Value::Null);
        assert!(passed.map(|row| row["key"].clone()).eq(["8"]), "only a new key is no duplicate");
    }
}
