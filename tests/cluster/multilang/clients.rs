//! pystorm and streamparse from PyPI, and the example. `.ci/python` installs what they need.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::*;
use crate::harness::{Cluster, wait_until};

const VENV: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/python");

fn venv() -> &'static str {
    assert!(Path::new(VENV).join("streamparse_run").exists(), "run .ci/python first");
    VENV
}

/// Runs numbered lines through the pystorm bolt `It`.
fn run_pystorm(class: &str, lines: usize, config: &[&str]) -> Output {
    let shell = format!("kind: shell, with: {{ command: ['{}/python', bolt.py] }}", venv());
    let sandbox = job(&THROUGH_BOLT.replace("SHELL(bolt)", &shell), &[], lines);
    sandbox
        .write("job/resources/bolt.py", &format!("from pystorm import *\n{class}\nIt().run()\n"));
    run(&sandbox, config)
}

#[test]
#[ignore = "needs pystorm, from .ci/python"]
fn a_pystorm_bolt_prints_logs_and_gets_task_ids() {
    let class = "class It(Bolt):
    def process(self, tup):
        if tup.values.line == '5': print('a stray line'); self.logger.warning('a warning')
        assert self.emit([tup.values.line], need_task_ids=True) == [2]";
    let log = expect_all(run_pystorm(class, 2000, &[]), 2000);
    expect_texts(&log, &["a stray line", "a warning", "2000 acked, 0 failed"]);
}

#[test]
#[ignore = "needs pystorm, from .ci/python"]
fn a_pystorm_exception_costs_only_its_own_record() {
    for exits in ["True", "False"] {
        let class = format!(
            "class It(Bolt):
    exit_on_exception = {exits}
    def process(self, tup): self.emit([int(tup.values.line) + 0 // (int(tup.values.line) - 77)])"
        );
        let output = run_pystorm(&class, 300, &["topology.max.retries=1"]);
        assert!(numbers(&output.stdout).into_iter().eq((0..300).filter(|n| *n != 77)));
        let cause = "gave up after 1 retries: failed at \"py\": ZeroDivisionError";
        expect_texts(&output.fails(1, cause), &[" 1 rejected"]);
    }
}

#[test]
#[ignore = "needs pystorm, from .ci/python"]
fn pystorm_batching_bolts_finish_their_last_batch_with_acking_on_or_off() {
    let kinds =
        [("BatchingBolt", "topology.tick.tuple.freq.secs=1"), ("TicklessBatchingBolt", "a=b")];
    for (kind, tick) in kinds {
        let class = format!(
            "class It({kind}):
    secs_between_batches = 1
    def group_key(self, tup): return int(tup.values.line) // 10
    def process_batch(self, key, tups):
        for tup in tups: self.emit([tup.values.line])"
        );
        expect_all(run_pystorm(&class, 3000, &[tick]), 3000);
        expect_all(run_pystorm(&class, 3000, &[tick, NO_ACKS]), 3000);
    }
}

/// Copies the example, so that `setup` writes nothing into the repository. Gives its word counts.
fn copy_example(sandbox: &Sandbox) -> BTreeMap<String, u64> {
    let files = ["requirements.txt", "sentences.py", "split.py", "count.py", "sentences.txt"];
    for file in
        files.map(|name| format!("resources/{name}")).iter().chain([&"topology.yaml".into()])
    {
        sandbox.write(file, &std::fs::read_to_string(Path::new(EXAMPLE).join(file)).unwrap());
    }
    let wanted = sandbox.read("resources/requirements.txt");
    let wheels = Path::new(VENV).with_file_name("wheels");
    sandbox.write(
        "resources/requirements.txt",
        &format!("--no-index\n--find-links {}\n{wanted}", wheels.display()),
    );
    let mut totals = BTreeMap::new();
    for word in sandbox.read("resources/sentences.txt").split_whitespace() {
        *totals.entry(word.into()).or_default() += 1;
    }
    totals
}

/// The last total of each word, in text that may hold log lines too.
fn totals(text: &str) -> BTreeMap<String, u64> {
    let lines = text.lines().filter_map(|line| line[line.find('{')?..].parse::<Value>().ok());
    lines.filter_map(|it| Some((it["word"].as_str()?.into(), it["count"].as_u64()?))).collect()
}

#[test]
#[ignore = "its `setup` installs pystorm with pip"]
fn the_python_example_runs_and_is_then_submitted_from_the_same_folder() {
    let cluster = Cluster::start(2);
    let wanted = copy_example(&cluster);
    assert_eq!(totals(&cluster.cli(["run", "topology.yaml"]).succeeds()), wanted);
    cluster.cli(["submit", "topology.yaml"]).succeeds();
    wait_until("the log holds every total", || {
        totals(&cluster.cli(["logs", "python-words"]).stdout) == wanted
    });
}

#[test]
#[ignore = "its `setup` installs pystorm with pip"]
fn setup_installs_the_python_examples_dependency_on_each_node() {
    let cluster = Cluster::start(2);
    copy_example(&cluster);
    cluster.cli(["submit", "topology.yaml"]).succeeds();
    let lines = cluster.lines("resources/sentences.txt").len() as u64;
    wait_until("every line is acked", || cluster.acked("python-words") == lines);
    for node in &cluster.nodes {
        let inside = |folder: PathBuf| folder.read_dir().unwrap().flatten().map(|it| it.path());
        let mut bundles = inside(node.data_dir.join("topologies")).flat_map(inside);
        assert!(bundles.any(|bundle| bundle.join("resources/deps/pystorm").is_dir()));
    }
}
