//! State that is large under one key.

use std::collections::BTreeMap;
use std::ffi::OsString;

use serde_json::json;

use crate::harness::Sandbox;

/// All rows have one key, and no window closes.
const JOB: &str = "\
name: job
spouts:
  - { id: a, kind: file, with: { path: a.jsonl, format: jsonl }, outputs: [key, at, user] }
  - { id: b, kind: file, with: { path: b.jsonl, format: jsonl }, outputs: [key, at] }
bolts:
  - { id: users, kind: window, input: a, with: { time: at, size: 1d, aggregates: { all: distinct(user), top: top1(user) } } }
  - { id: instants, kind: window, input: a, with: { time: at, size: 1ms, lateness: 1d, aggregates: { n: count } } }
  - { id: pairs, kind: join, input: [a, b], with: { left: a, by: [key], time: at, size: 1ms, lateness: 1d } }
  - { id: users-out, kind: file, input: users, with: { path: users.jsonl } }
  - { id: instants-out, kind: file, input: instants, with: { path: instants.jsonl } }
  - { id: pairs-out, kind: file, input: pairs, with: { path: pairs.jsonl } }
";
const ROWS: u64 = 8000;

/// Runs the job on what has been added to its input, and gives the size of each file that it keeps.
fn run(sandbox: &Sandbox) -> BTreeMap<OsString, u64> {
    sandbox.cli(["run", "job.yaml", "--data-dir", "data"]).succeeds();
    let files = std::fs::read_dir(sandbox.path("data/checkpoints/job/files")).unwrap().flatten();
    files.map(|file| (file.file_name(), file.metadata().unwrap().len())).collect()
}

#[test]
fn a_small_change_to_a_large_key_is_right_and_writes_little_of_it() {
    let sandbox = Sandbox::new();
    let row =
        |at, user| format!("{}\n", json!({ "key": "k", "at": at, "user": format!("u{user}") }));
    let mut rows: String = (0..ROWS).map(|at| row(at, at)).collect();
    let mut partners = String::new();
    sandbox.write("job.yaml", JOB);
    sandbox.write("a.jsonl", &rows);
    sandbox.write("b.jsonl", &partners);
    let mut files = run(&sandbox);
    let held: u64 = files.values().sum();

    let mut written = Vec::new();
    for round in 1..=3 {
        let early = round * 1000;
        rows += &row(early, 7);
        partners += &row(early + 1, 0);
        sandbox.write("a.jsonl", &rows);
        sandbox.write("b.jsonl", &partners);
        let before = std::mem::replace(&mut files, run(&sandbox));
        let added = files.iter().filter(|(name, _)| !before.contains_key(*name));
        written.push(added.map(|(_, bytes)| bytes).sum::<u64>());

        let last = |file| sandbox.json_lines(file).pop().unwrap();
        assert_eq!(last("users.jsonl")["all"], ROWS);
        assert_eq!(last("users.jsonl")["top"], json!([{ "value": "u7", "count": round + 1 }]));
        assert_eq!(last("instants.jsonl")["n"], 2);
        assert_eq!(last("pairs.jsonl")["user"], format!("u{}", early + 1));
        let counts = ["instants.jsonl", "pairs.jsonl"].map(|file| sandbox.lines(file).len() as u64);
        assert_eq!(counts, [ROWS + round, round]);
    }
    // Any one run may also merge files.
    assert!(written.iter().any(|bytes| *bytes < held / 10), "{written:?} of {held} bytes");
}
