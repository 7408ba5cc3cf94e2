//! Topology files with Java classes: how their objects are built, and what is refused.

use serde_json::json;

use super::{JAR, QUICK_JVM, fetched, with_storm};
use crate::harness::{Output, Sandbox, items};

/// Runs a command of the binary on `job.yaml`, with the tests' jar.
#[track_caller]
pub fn with_jar(sandbox: &Sandbox, mut command: std::process::Command, words: &[&str]) -> Output {
    with_storm(&mut command).args(words).arg("job.yaml").arg("--jar").arg(&*JAR);
    command.arg("--jars").arg(fetched("flux").join("flux-core.jar"));
    sandbox.spawn(command.args(["-c", &format!("worker.childopts={QUICK_JVM}")])).finish()
}

const LABELS: &str = "\
name: labels
includes: [{ file: /resources/parts.yaml, resource: true }]
config: { topology.environment: { NEEDS: a new process image }, topology.state.checkpoint.interval.ms: 100 }
components:
  - { id: age, className: java.time.Duration, factory: ofHours, factoryArgs: [2] }
spouts: [{ id: in, kind: file, with: { path: in.txt } }]
bolts:
  - id: label
    className: flux.Label
    input: in
    constructorArgs: [LARGE, reflist: [first, second]]
    properties: [{ name: age, ref: age }, { name: copies, value: 3 }]
    configMethods: [{ name: withCodes, args: [{ 9: 0.25, 1: 1.5 }] }]
    config: { label.ink: red }
  - { id: unused, className: flux.Stamp }
  - { id: out, kind: file, input: label, with: { path: out.jsonl } }
  - { id: tally, className: flux.Tally, input: label }
workerHooks: [{ id: hook, className: flux.Hook, constructorArgs: [$SANDBOX] }]
";

#[test]
#[ignore = "needs .ci/java"]
fn objects_are_built_as_flux_builds_them_and_a_finite_run_ends_though_a_bolt_is_stateful() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yaml", LABELS);
    sandbox.write("in.txt", "crate\n");
    sandbox.write("job.properties", "part=héllo, 🌍\n");
    sandbox.write("tmp/.keep", "");
    let mut command = sandbox.command();
    command.env("TMPDIR", sandbox.path("tmp"));
    let output = with_jar(&sandbox, command, &["run", "-f", "job.properties"]);
    assert!(output.stderr.contains("no stream leads to bolt `unused`"), "{output:?}");
    assert!(output.stderr.contains(" 0 failed"), "{output:?}");
    assert_eq!(output.succeeds(), "");
    let label = "LARGE [héllo, 🌍, from the jar] PT2H 10=0.5 2=3.0 x3 red serif";
    assert_eq!(sandbox.json_lines("out.jsonl"), [json!({ "item": "crate", "label": label })]);
    assert_eq!(sandbox.lines("journal"), ["the worker has stopped"]);
    assert_eq!(sandbox.path("tmp").read_dir().unwrap().count(), 1, "the run has left files");
}

const WRONG: &str = "\
name: wrong
includes: [{ file: gone.yaml, resource: true }]
components:
  - { id: lost, className: flux.Lost }
  - { id: part, className: flux.Label$Part, constructorArgs: [1, hunter2] }
spouts:
  - { id: keys, className: flux.Keys, constructorArgs: [[a]] }
  - { id: bolt, className: flux.Stamp }
bolts:
  - { id: follows, className: flux.Label, input: keys, constructorArgs: [SMALL, reflist: [lost]] }
  - { id: throws, className: flux.Label, input: keys, constructorArgs: [SMALL, []] }
  - { id: method, className: flux.Stamp, input: keys, configMethods: [{ name: execute }] }
  - { id: count, kind: count, input: keys, with: { by: [kye] } }
  - { id: out, kind: stdout, input: [follows, throws] }
streams:
  - { from: keys, to: out, grouping: { type: CUSTOM, customClass: { className: a.B } } }
";

#[test]
#[ignore = "needs .ci/java"]
fn every_fault_of_a_file_is_reported_at_its_line_and_none_that_follows_from_another() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yaml", WRONG);
    let output = with_jar(&sandbox, sandbox.command(), &["validate", "--json"]);
    let verdict: serde_json::Value = output.stdout.parse().expect(&output.stderr);
    assert!(!output.stdout.contains("hunter2"), "{verdict:#}");
    output.fails(2, "at flux.Label.<init>");
    let expected = [
        (2, "cannot find included file `gone.yaml`"),
        (4, "there is no class flux.Lost"),
        (5, "it has `Label$Part(String)`"),
        (8, "`flux.Stamp` is no IRichSpout"),
        (11, "a label needs a part"),
        (12, "it has `execute(Tuple)`"),
        (13, "did you mean `key`?"),
        (16, "runs only between two Java components"),
    ];
    let errors = items(&verdict["problems"]).iter().filter(|it| it["severity"] == "error");
    assert_eq!(errors.clone().count(), expected.len(), "{verdict:#}");
    for (error, (line, words)) in errors.zip(expected) {
        assert!(error["line"] == line && error.to_string().contains(words), "{error:#}");
    }

    sandbox
        .cli(["validate", "job.yaml"])
        .fails(2, "`flux.Keys` cannot run without the topology's jar");
    sandbox.cli(["run", "job.yaml", "--jar", "job.yaml"]).fails(2, "job.yaml is not a jar");
}
