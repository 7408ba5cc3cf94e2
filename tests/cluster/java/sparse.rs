//! streamparse's own command, `sparse`, through the gateway.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use super::commands::Gateway;
use super::{QUICK_JVM, jdk_tool};
use crate::harness::{Cluster, SANDBOX_ENV, items, wait_until};

const TARGET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target");
const MANUAL: &str = include_str!("../../../docs/multilang.md");

const PARTS: &str = "import os
from streamparse import Bolt, ReliableSpout, Stream

class Numbers(ReliableSpout):
    outputs = ['n']
    def initialize(self, conf, context): self.todo = iter(range(200))
    def next_tuple(self):
        n = next(self.todo, None)
        if n is not None: self.emit([n], tup_id=n)

class Flaky(Bolt):
    outputs = [Stream(fields=['n'], name='kept')]
    def process(self, tup):
        if tup.values.n == 50 and not os.path.exists('$SANDBOX/failed'):
            os.mkdir('$SANDBOX/failed')
            raise ValueError('once')
        self.emit([tup.values.n], stream='kept')

class Save(Bolt):
    def process(self, tup):
        with open(self.storm_conf['save.to'], 'a') as file: file.write('%s\\n' % tup.values[0])
";

const TOPOLOGY: &str = "from streamparse import Grouping, JavaSpout, Topology
from jobs.parts import *

class WordCount(Topology):
    config = {'save.to': '$SANDBOX/saved'}
    numbers = Numbers.spec()
    words = JavaSpout.spec(
        full_class_name='org.apache.storm.testing.TestWordSpout', args_list=[], outputs=['word'])
    flaky = Flaky.spec(inputs={numbers: Grouping.fields('n')}, par=2, config={'own': 1})
    save = Save.spec(inputs=[flaky['kept'], words])
";

/// The manual's `config.json`, with the test's own port and virtualenv.
fn config(gateway: &Gateway) -> Value {
    let section = MANUAL.split_once("## From a streamparse project").unwrap().1;
    let text = section.split_once("```json\n").unwrap().1.split_once("```").unwrap().0;
    let mut config: Value = serde_json::from_str(text).unwrap();
    let environment = &mut config["envs"]["prod"];
    assert_eq!(environment["use_ssh_for_nimbus"], false);
    environment["nimbus"] = format!("127.0.0.1:{}", gateway.nimbus_port).into();
    environment["install_virtualenv"] = false.into();
    environment["virtualenv_root"] = TARGET.into();
    environment["virtualenv_name"] = "python".into();
    environment["options"] = json!({ "worker.childopts": QUICK_JVM });
    config
}

#[test]
#[ignore = "needs .ci/java, and streamparse from .ci/python"]
fn sparse_submits_lists_and_kills_a_project_with_a_java_spout() {
    let cluster = Cluster::start(1);
    let gateway = Gateway::start(&cluster);
    cluster.write("config.json", &config(&gateway).to_string());
    cluster.write("topologies/wordcount.py", TOPOLOGY);
    cluster.write("src/jobs/parts.py", PARTS);
    cluster.write("resources/jobs/parts.py", PARTS);
    jdk_tool("jar", |jar| jar.args(["cf", "job.jar", "resources"]).current_dir(cluster.root()));
    let sparse = |args: &[&str]| {
        let mut command = Command::new(format!("{TARGET}/python/bin/sparse"));
        command.args(args).current_dir(cluster.root()).env(SANDBOX_ENV, cluster.root());
        // sparse asks root for this variable, even when it has no use for Leiningen.
        cluster.spawn(command.env("LEIN_ROOT", "1")).finish().succeeds()
    };

    sparse(&["submit", "--local_jar_path", "job.jar"]);
    wait_until("all numbers, and a word of the Java spout, are saved", || {
        let saved = BTreeSet::from_iter(cluster.lines("saved"));
        (0..200).all(|n| saved.contains(&n.to_string())) && saved.contains("nathan")
    });
    let definition = cluster.get("topology/wordcount/definition");
    let kinds = items(&definition["components"]).iter().map(|it| &it["builtin"]["kind"]);
    assert_eq!(Vec::from_iter(kinds), ["shell", "java", "shell", "shell"]);

    assert!(sparse(&["list"]).contains("# Topology-specific values"));
    sparse(&["kill", "--wait", "0"]);
    wait_until("the topology is gone", || cluster.topology("wordcount").is_null());
    assert!(sparse(&["list"]).contains("No topologies found."));
}
