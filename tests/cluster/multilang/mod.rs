//! Shell spouts and bolts, with real Python children. Only `clients` needs more than `python3`.

pub mod bolts;
mod clients;
mod exactly_once;
mod failures;
pub mod faults;
pub mod load;
pub mod spouts;

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::harness::{Output, Sandbox};

/// The interpreter itself, since `python3` may be a version manager's slow script.
static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let found = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    String::from_utf8(found.expect("these tests need python3").stdout).unwrap().trim().into()
});

const NO_ACKS: &str = "topology.acker.executors=0";

/// Numbered lines, through `bolt.py`, to stdout.
const THROUGH_BOLT: &str = "\
spouts: [{ id: lines, kind: file, with: { path: in.txt } }]
bolts:
  - { id: py, SHELL(bolt), input: lines, outputs: [v] }
  - { id: out, kind: stdout, input: py }
";

/// Writes `job/topology.yaml`, and scripts that use `client.py`. `SHELL(name)` in the topology
/// stands for the `kind` and `with` that run a script.
fn write_job(sandbox: &Sandbox, yaml: &str, scripts: &[(&str, &str)], lines: usize) {
    write_named_job(sandbox, "job", yaml, scripts);
    sandbox
        .write("job/resources/in.txt", &(0..lines).map(|n| format!("{n}\n")).collect::<String>());
}

pub fn write_named_job(sandbox: &Sandbox, job: &str, yaml: &str, scripts: &[(&str, &str)]) {
    let mut yaml = format!("name: {job}\n{yaml}");
    for (name, script) in scripts {
        let script = format!("import os, sys, time\nfrom client import *\n{script}\n");
        sandbox.write(&format!("{job}/resources/{name}.py"), &script);
        let shell = format!("kind: shell, with: {{ command: ['{}', {name}.py] }}", *PYTHON);
        yaml = yaml.replace(&format!("SHELL({name})"), &shell);
    }
    sandbox.write(&format!("{job}/topology.yaml"), &yaml);
    sandbox.write(&format!("{job}/resources/client.py"), include_str!("client.py"));
}

fn job(yaml: &str, scripts: &[(&str, &str)], lines: usize) -> Sandbox {
    let sandbox = Sandbox::new();
    write_job(&sandbox, yaml, scripts, lines);
    sandbox
}

#[track_caller]
fn run(sandbox: &Sandbox, config: &[&str]) -> Output {
    let config = config.iter().flat_map(|pair| ["-c", pair]);
    sandbox.cli(["run", "job/topology.yaml"].into_iter().chain(config))
}

#[track_caller]
fn run_bolt(script: &str, lines: usize, config: &[&str]) -> Output {
    run(&job(THROUGH_BOLT, &[("bolt", script)], lines), config)
}

/// The field `v` of each line that was printed.
fn values(stdout: &str) -> Vec<Value> {
    stdout.lines().map(|line| line.parse::<Value>().expect(line)["v"].take()).collect()
}

/// The same as numbers, in rising order.
fn numbers(stdout: &str) -> Vec<usize> {
    let number = |value: &Value| value.to_string().trim_matches('"').parse().unwrap();
    let mut numbers: Vec<_> = values(stdout).iter().map(number).collect();
    numbers.sort_unstable();
    numbers
}

/// Checks that the run succeeded and printed each number below `count`, and gives its stderr.
#[track_caller]
fn expect_all(output: Output, count: usize) -> String {
    let stderr = output.stderr.clone();
    let mut printed = numbers(&output.succeeds());
    printed.dedup();
    assert!(printed.iter().copied().eq(0..count), "{} of {count}:\n{stderr}", printed.len());
    stderr
}

#[track_caller]
fn expect_texts(text: &str, wanted: &[&str]) {
    for wanted in wanted {
        assert!(text.contains(wanted), "{wanted:?} is not in:\n{text}");
    }
}
