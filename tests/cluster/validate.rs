//! `storm-node validate`, and the refusal of bad topology files by every command that loads one.

use serde_json::json;

use crate::harness::Sandbox;

const GOOD: &str = "\
name: wordcount
config:
  topology.workers: 3
spouts:
  - { id: lines, kind: file, with: { path: book.txt } }
bolts:
  - { id: split, kind: split, parallelism: 2, with: { field: line } }
  - id: count
    kind: count
    parallelism: 3
    with:
      by: [word]
      every: 2s
  - { id: out, kind: file, with: { path: counts.jsonl }, input: count }
streams:
  - { from: lines, to: split, grouping: { type: SHUFFLE } }
  - { from: split, to: count, grouping: { type: FIELDS, args: [word] } }
";

/// The text to replace, what replaces it, the line at fault, and part of the message.
const MISTAKES: &[(&str, &str, u32, &str)] = &[
    ("workers: 3", "workers: three", 3, "`topology.workers` must be a whole number"),
    ("workers: 3", "workers: 1000000", 3, "from 1 to 1024, not 1000000"),
    (
        "parallelism: 3",
        "parallelism: many",
        10,
        "must be a whole number from 1 to 1024, not `many`",
    ),
    ("parallelism: 3", "parallelism: 0", 10, "`count` has a parallelism of 0"),
    ("parallelism: 3", "parallelism: -1", 10, "must be a whole number"),
    ("parallelism: 3", "parallelism: 1000000", 10, "parallelism of 1000000"),
    ("parallelism: 3", "parallelism: 99999999999999999999", 10, "must be a whole number"),
    ("parallelism: 3", "numTasks: 2000", 10, "2000 tasks to share 1024 key groups"),
    ("parallelism: 3", "paralellism: 3", 10, "did you mean `parallelism`?"),
    ("config:", "confg:", 2, "did you mean `config`?"),
    ("every: 2s", "evry: 2s", 13, "did you mean `every`?"),
    ("every: 2s", "every: often", 13, "option `every` of `count` is wrong"),
    ("by: [word]", "by: { a: b }", 12, "must be a list, not a map"),
    ("      by: [word]\n", "", 11, "option `by` is missing"),
    ("path: book.txt", "path: book.txt, format: xml", 5, "does not support `xml`"),
    ("kind: split", "kind: splitt", 7, "did you mean `split`?"),
    ("lines, kind: file", "lines, kind: count", 5, "move `lines` under `bolts`"),
    ("from: lines", "from: line", 16, "unknown component `line`"),
    ("to: count", "to: cuont", 17, "did you mean `count`?"),
    ("input: count", "input: counts", 14, "unknown component `counts`"),
    ("type: SHUFFLE", "type: SHUFLE", 16, "did you mean `SHUFFLE`?"),
    ("type: SHUFFLE", "type: SHUFFLE, streamId: odd", 16, "unknown stream `odd` of `lines`"),
    ("args: [word]", "args: [wrod]", 17, "unknown field `wrod`"),
    ("field: line", "field: text", 7, "`split` reads unknown field `text` of `lines`"),
    ("by: [word]", "by: [word, size]", 12, "`count` reads unknown field `size`"),
    ("id: out", "id: split", 14, "duplicate component id `split`"),
    ("from: lines", "from: count", 16, "cycle: `split` -> `count` -> `split`"),
    ("type: FIELDS, args: [word]", "type: SHUFFLE", 17, "scatters its keys over 3 tasks"),
    (", input: count", "", 14, "bolt `out` has no input"),
    ("name: wordcount", "name: ../up", 1, "topology name `../up` contains `.`"),
    ("config:", "guarantee: exactly-one\nconfig:", 2, "unknown guarantee"),
    ("kind: split", "kind: shell", 7, "unknown option `field`"),
];

fn sandbox_with(topology: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("job/t.yaml", topology);
    sandbox.write("job/resources/book.txt", "a b\n");
    sandbox
}

#[test]
fn each_mistake_gives_status_2_with_file_line_and_cause() {
    for (old, new, line, cause) in MISTAKES {
        assert!(GOOD.contains(old), "{old}");
        let sandbox = sandbox_with(&GOOD.replace(old, new));
        for command in ["validate", "run", "submit"] {
            let stderr = sandbox.cli([command, "job/t.yaml"]).fails(2, cause);
            let block = stderr.split("\n\n").find(|block| block.contains(cause)).unwrap();
            assert!(block.contains(&format!("--> job/t.yaml:{line}:")), "{new}:\n{stderr}");
        }
        assert!(!sandbox.path("counts.jsonl").exists());
    }
}

#[test]
fn a_valid_file_is_summed_up_with_its_warnings_and_ignored_keys() {
    let keys = "topology.wrokers: 3\n  topology.worker.childopts: -Xmx1g";
    let output =
        sandbox_with(&GOOD.replace("topology.workers: 3", keys)).cli(["validate", "job/t.yaml"]);
    assert!(output.stderr.contains("did you mean `topology.workers`?"), "{output:?}");
    assert!(output.stderr.contains("`topology.worker.childopts` is ignored"), "{output:?}");
    assert!(
        output.succeeds().starts_with("wordcount is valid: 4 components, 1 worker, 7 executors")
    );
}

#[test]
fn json_gives_the_verdict_and_the_place_of_each_problem() {
    let sandbox = sandbox_with(&GOOD.replace("every", "evry"));
    let output = sandbox.cli(["validate", "--json", "job/t.yaml"]);
    let problem = json!({
        "severity": "error", "file": "job/t.yaml", "line": 13, "column": 7,
        "cause": "unknown option `evry` for count bolt `count`", "suggestion": "did you mean `every`?",
    });
    let expected =
        json!({ "valid": false, "problems": [problem], "topology": null, "sinks": null });
    assert_eq!((output.status, serde_json::from_str(&output.stdout).unwrap()), (Some(2), expected));
}

#[test]
fn flags_fill_in_and_override_the_file() {
    let keys = "a: ${key}\n  b: ${ENV-GREETING}\n  c: file\n  d: file";
    let sandbox = sandbox_with(&GOOD.replace("topology.workers: 3", keys));
    sandbox.write("dev.properties", "key=7");
    sandbox.write("storm.yaml", "d: default\ne: default");
    let flags = "validate job/t.yaml --json --name other -f dev.properties -e --config storm.yaml -c c=[1] -c f=x=y";
    let run = sandbox.spawn(sandbox.command().args(flags.split(' ')).env("GREETING", "hello"));
    let topology = &run.finish().json()["topology"];
    assert_eq!(topology["name"], "other");
    let expected =
        json!({ "a": 7, "b": "hello", "c": [1], "d": "file", "e": "default", "f": "x=y" });
    assert_eq!(topology["config"], expected);
    let stderr =
        sandbox.cli(["validate", "job/t.yaml", "-c", "topology.debug=5"]).fails(2, "true or false");
    assert!(!stderr.split("\n\n").next().unwrap().contains("-->"), "a flag has no line:\n{stderr}");
}

#[test]
fn a_file_that_is_missing_is_named() {
    let sandbox = sandbox_with(&GOOD.replace("book.txt", "bok.txt"));
    sandbox.cli(["validate", "none.yaml"]).fails(2, "cannot read none.yaml");
    sandbox.cli(["validate", "job"]).fails(2, "name a file in it");
    sandbox
        .cli(["validate", "job/t.yaml"])
        .fails(0, "`bok.txt`, which is not in the resources folder");
}
