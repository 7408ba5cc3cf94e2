//! pystorm and streamparse from PyPI, and the example. `.ci/python` installs what they need.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::*;
use crate::harness::{Cluster, wait_until};

const VENV: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/python");
const MANUAL: &str = include_str!("../../../docs/multilang.md");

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

#[test]
#[ignore = "needs streamparse, from .ci/python"]
fn a_streamparse_project_runs_by_the_manuals_steps() {
    let sandbox = Sandbox::new();
    let parts = "import os
from streamparse import Bolt, ReliableSpout, Stream

class Numbers(ReliableSpout):
    outputs = ['n']
    def initialize(self, conf, context): self.todo = iter(range(200))
    def next_tuple(self):
        n = next(self.todo, None)
        if n is None: self.send_message({'command': 'done'})
        else: self.emit([n], tup_id=n)

class Flaky(Bolt):
    outputs = [Stream(fields=['n'], name='kept')]
    def process(self, tup):
        if tup.values.n == 50 and not os.path.exists('failed'):
            os.mkdir('failed')
            raise ValueError('once')
        self.emit([tup.values.n], stream='kept')

class Save(Bolt):
    def process(self, tup):
        with open(self.storm_conf['save.to'], 'a') as file: file.write('{\"v\":%d}\\n' % tup.values.n)
";
    let topology = "from streamparse import Grouping, Topology
from jobs.parts import *

class WordCount(Topology):
    config = {'save.to': '$SANDBOX/saved'}
    numbers = Numbers.spec()
    flaky = Flaky.spec(inputs={numbers: Grouping.fields('n')}, par=2, config={'own': 1})
    save = Save.spec(inputs=[flaky['kept']])
";
    sandbox.write("src/jobs/parts.py", parts);
    sandbox.write("topologies/wordcount.py", topology);
    sandbox.write("virtualenvs/wordcount.txt", "streamparse==5.0.1\n");
    let section = MANUAL.split_once("## From a streamparse project").unwrap().1;
    let steps = section.split_once("```sh elsewhere\n").unwrap().1.split_once("```").unwrap().0;
    let binary = crate::harness::binary("storm-node");
    let binaries = Path::new(&binary).parent().unwrap().display();
    let path = format!("{binaries}:{}:{}", venv(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-ec", steps]).env("PATH", path).current_dir(sandbox.root());
    shell.env(crate::harness::SANDBOX_ENV, sandbox.root());
    // Installing its dependencies anew can take minutes, and the venv has them.
    shell.env("PIP_NO_DEPS", "1").env("PIP_NO_INDEX", "1");
    shell.env("PIP_FIND_LINKS", Path::new(VENV).with_file_name("wheels"));
    sandbox.spawn(&mut shell).finish().succeeds();
    let mut saved = numbers(&sandbox.read("saved"));
    saved.dedup();
    assert_eq!(saved, Vec::from_iter(0..200));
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
