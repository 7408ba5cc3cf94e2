//! `storm-node run`, and the word count example both under it and on a cluster.

use std::collections::BTreeMap;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, FIXTURE, Sandbox, wait_for, wait_until};

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/wordcount/topology.yaml");
const BOOK: &str = include_str!("../../examples/wordcount/resources/book.txt");

/// Copies the lines of `in.txt` to stdout.
const ECHO: &str = "\
name: echo
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts: [{ id: out, kind: stdout, input: lines }]
";

fn count_words(text: &str) -> BTreeMap<String, u64> {
    let mut totals = BTreeMap::new();
    text.split_whitespace().for_each(|word| *totals.entry(word.into()).or_default() += 1);
    totals
}

/// The last total of each word.
fn totals(lines: impl IntoIterator<Item = Value>) -> BTreeMap<String, u64> {
    let pair =
        |line: Value| (line["word"].as_str().unwrap().into(), line["count"].as_u64().unwrap());
    lines.into_iter().map(pair).collect()
}

#[test]
fn the_example_counts_its_words_and_ends() {
    let sandbox = Sandbox::new();
    let printed = sandbox.cli(["run", EXAMPLE]).succeeds();
    assert_eq!(totals(printed.lines().map(|line| line.parse().unwrap())), count_words(BOOK));
    assert_eq!(totals(sandbox.json_lines("counts.jsonl")), count_words(BOOK));
}

#[test]
fn the_example_counts_the_same_on_three_nodes() {
    let cluster = Cluster::start(3);
    cluster.cli(["submit", EXAMPLE]).succeeds();
    wait_until("a node's output folder holds every total", || {
        let file =
            |node: &crate::harness::Node| node.data_dir.join("output/wordcount/counts.jsonl");
        let mut outputs =
            cluster.nodes.iter().map(|node| cluster.json_lines(file(node).to_str().unwrap()));
        outputs.any(|lines| totals(lines) == count_words(BOOK))
    });
    wait_until("every line is acked", || cluster.acked("wordcount") == BOOK.lines().count() as u64);
    assert!(cluster.nodes.iter().all(|node| node.workers().len() == 1));
}

#[test]
fn another_text_is_counted_exactly_with_acking_on_or_off() {
    let text: String = (0..30_000).map(|n| format!("w{} é{}\tthe\r\n", n % 997, n % 13)).collect();
    for ackers in ["topology.acker.executors=1", "topology.acker.executors=0"] {
        let sandbox = Sandbox::new();
        sandbox.write("texts/book.txt", &text);
        sandbox.cli(["run", EXAMPLE, "--resources", "texts", "-c", ackers]).succeeds();
        assert!(totals(sandbox.json_lines("counts.jsonl")) == count_words(&text), "{ackers}");
    }
}

#[test]
fn a_rejected_record_gives_status_1_after_the_rest_have_flowed() {
    let sandbox = Sandbox::new();
    sandbox.write("t.yaml", ECHO);
    std::fs::write(sandbox.write("resources/in.txt", ""), b"one\ncaf\xe9\ntwo\n").unwrap();
    let output = sandbox.cli(["run", "t.yaml"]);
    assert_eq!(output.stdout, "{\"line\":\"one\"}\n{\"line\":\"two\"}\n");
    assert!(output.fails(1, "rejected 1 record").contains("line 2 of"));

    sandbox.write("t.yaml", &ECHO.replace("in.txt", "in.txt, encoding: latin-1"));
    assert!(sandbox.cli(["run", "t.yaml"]).succeeds().contains("café"));
}

#[test]
fn a_component_that_cannot_start_gives_status_1_and_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("t.yaml", ECHO);
    sandbox.cli(["run", "t.yaml"]).fails(1, "in.txt: No such file");
    sandbox.write("in.txt", "a\n");
    sandbox.write("t.yaml", &ECHO.replace("stdout", "file, with: { path: in.txt/out }"));
    sandbox.cli(["run", "t.yaml"]).fails(1, "cannot write to in.txt/out");
}

#[test]
fn setup_runs_first_in_the_resources_folder_with_the_topologys_environment() {
    let sandbox = Sandbox::new();
    sandbox.write("resources/kept", "");
    let setup =
        "setup: echo noise; echo $WORD > in.txt\nconfig: { topology.environment: { WORD: hi } }";
    sandbox.write("t.yaml", &format!("{ECHO}{setup}"));
    assert_eq!(sandbox.cli(["run", "t.yaml"]).succeeds(), "{\"line\":\"hi\"}\n");
    sandbox.write("t.yaml", &format!("{ECHO}setup: [sh, -c, exit 3]"));
    sandbox.cli(["run", "t.yaml"]).fails(1, "`setup` failed with exit status: 3");
}

#[test]
fn fluxs_counter_and_logger_act_on_every_tuple() {
    let sandbox = Sandbox::new();
    sandbox.write("in.txt", "a\nb\na\n");
    let bolts = "\
        { id: count, className: org.apache.storm.testing.TestWordCounter, input: lines }, \
        { id: log, className: org.apache.storm.flux.wrappers.bolts.LogInfoBolt, input: count }";
    sandbox.write("t.yaml", &ECHO.replace("{ id: out, kind: stdout, input: lines }", bolts));
    let log = sandbox.cli(["run", "t.yaml"]).fails(0, "3 acked");
    let tuples: Vec<_> =
        log.lines().filter_map(|line| Some(line.split_once("default, ")?.1)).collect();
    assert_eq!(tuples, [r#"["a",1]"#, r#"["b",1]"#, r#"["a",2]"#]);
}

#[test]
fn a_closed_stdout_ends_the_run() {
    let sandbox = Sandbox::new();
    sandbox.write("t.yaml", ECHO);
    sandbox.write("resources/in.txt", &"more than a pipe holds\n".repeat(100_000));
    let mut run = sandbox
        .command()
        .args(["run", "t.yaml"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    drop(run.stdout.take());
    assert_eq!(wait_for("the run ends", || run.try_wait().unwrap()).code(), Some(1));
}

#[test]
fn an_interrupt_drains_a_program_and_runs_its_close_hooks() {
    let sandbox = Sandbox::new();
    let flags = ["run", FIXTURE, "-c", "topology.max.spout.pending=50", "--", "plain"];
    let run = sandbox.spawn(sandbox.command().args(flags).arg(sandbox.path("")));
    wait_until("tuples flow", || sandbox.lines("sink").len() > 100);
    run.signal(Signal::INT);
    run.finish().succeeds();
    let delivered = sandbox.lines("sink").len();
    let closed = format!("close numbers: {delivered} emitted, {delivered} acked");
    assert!(sandbox.lines("journal").contains(&closed), "{}", sandbox.read("journal"));
}

#[test]
fn a_program_is_validated_with_the_flags_laid_over_it() {
    let sandbox = Sandbox::new();
    let validate = |key: &str| sandbox.cli(["validate", FIXTURE, "-c", key, "--", "plain", "."]);
    assert!(
        validate("topology.workers=2")
            .succeeds()
            .starts_with("plain is valid: 3 components, 2 workers")
    );
    validate("topology.workers=two").fails(2, "`topology.workers` must be a whole number");
}

#[test]
fn a_sink_on_a_full_disk_waits_it_out_and_loses_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("resources/in.txt", "a\nb\n");
    sandbox.write("t.yaml", &ECHO.replace("stdout", "file, with: { path: out.jsonl }"));
    std::os::unix::fs::symlink("/dev/full", sandbox.path("out.jsonl")).unwrap();
    let log = std::fs::File::create(sandbox.path("run.log")).unwrap();
    let mut run = sandbox.command().args(["run", "t.yaml"]).stderr(log).spawn().unwrap();
    wait_until("the sink says why it waits", || sandbox.read("run.log").contains("No space left"));
    assert!(run.try_wait().unwrap().is_none());

    std::fs::remove_file(sandbox.path("out.jsonl")).unwrap();
    assert!(wait_for("the run ends", || run.try_wait().unwrap()).success());
    assert_eq!(sandbox.read("out.jsonl"), "{\"line\":\"a\"}\n{\"line\":\"b\"}\n");
    assert!(sandbox.read("run.log").contains("2 emitted, 2 acked, 0 failed"));
}
