//! Topologies that are written in Python. What needs no cluster is in `python/tests/`.

use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::harness::{Cluster, binary, wait_until};

const APP: &str = include_str!("../../examples/fraud/app.py");
const RULES: &str = include_str!("../../examples/fraud/rules.py");
/// The version that `.ci/python` installs.
const PYTEST: &str = "pytest==9.2.0";
const CARDS: u32 = 300;

/// Runs the tests of the package and of the example, with pytest from pip if Python has none.
#[test]
fn the_python_tests_pass() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let installed = scratch.join("pytest");
    let prepared = root.join("target/python/bin/python");
    let python = |program: &Path| {
        let mut command = Command::new(program);
        command.current_dir(root).env("PYTHONPATH", &installed).arg("-B");
        command
    };
    let has_pytest = |program: &&Path| {
        python(program).args(["-c", "import pytest"]).output().is_ok_and(|it| it.status.success())
    };
    let usual = Path::new("python3");
    let program = [prepared.as_path(), usual].into_iter().find(has_pytest).unwrap_or_else(|| {
        let mut pip = python(usual);
        pip.args(["-m", "pip", "install", "--quiet", PYTEST, "--target"]).arg(&installed);
        assert!(pip.status().unwrap().success(), "pip cannot install {PYTEST}");
        usual
    });
    let _turn = Cluster::empty();
    let mut pytest = python(program);
    pytest.args(["-m", "pytest", "--quiet"]).env("STORM_NODE_BINARY", binary("storm-node"));
    let output = pytest.env("STORM_CACHE_DIR", scratch.join("cache")).output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

/// Appends a payment of each card, in the minute `minute`.
fn pay(file: &Path, minute: u32, status_of: impl Fn(u32) -> &'static str) {
    let line = |card| format!("c{card},2026-03-01T10:{minute:02}:00Z,1.50,{}\n", status_of(card));
    let lines: String = (0..CARDS).map(line).collect();
    OpenOptions::new().append(true).open(file).unwrap().write_all(lines.as_bytes()).unwrap();
}

/// The names of the files and folders below `folder`.
fn names_below(folder: &Path) -> Vec<OsString> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        names.push(entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            names.extend(names_below(&entry.path()));
        }
    }
    names
}

#[test]
fn the_fraud_rule_loses_no_alert_through_a_killed_worker_and_ships_only_its_code() {
    let cluster = Cluster::start(1);
    let payments = cluster.write("payments.csv", "card,at,amount,status\n");
    let app = APP
        .replace(r#""payments.csv""#, r#""$SANDBOX/payments.csv", follow=True"#)
        .replace("alerts.jsonl", "$SANDBOX/alerts.jsonl");
    cluster.write("job/app.py", &app);
    cluster.write("job/rules.py", RULES);
    let nearby = ["secrets.env", "unused.py", "venv/lib/site.py"];
    nearby.iter().for_each(|name| drop(cluster.write(&format!("job/{name}"), "KEY = 'hidden'")));
    let flags =
        ["job/app.py", "-c", "topology.workers=2", "-c", "topology.checkpoint.interval.ms=100"];
    cluster.cli([&["submit"][..], &flags[..]].concat()).succeeds();

    // The even cards get their alerts first. The odd ones then have three declines in state.
    (0..3).for_each(|minute| pay(&payments, minute, |_| "declined"));
    pay(&payments, 3, |card| if card % 2 == 0 { "approved" } else { "declined" });
    let alerts = || cluster.lines("alerts.jsonl");
    wait_until("the first alerts are committed", || alerts().len() >= CARDS as usize / 2);
    let (_, worker, _) = cluster.worker_of("fraud", "rule");
    pay(&payments, 4, |_| "declined");
    worker.kill();
    pay(&payments, 5, |_| "approved");
    wait_until("every card has an alert", || alerts().len() >= CARDS as usize);

    let alert = |card: u32| {
        let (minute, declines) = if card.is_multiple_of(2) { (3, 3) } else { (5, 5) };
        let at = format!("2026-03-01T10:0{minute}:00Z");
        format!(r#"{{"card":"c{card}","at":"{at}","amount":1.50,"declines":{declines}}}"#)
    };
    let mut due: Vec<_> = (0..CARDS).map(alert).collect();
    due.sort();
    let mut found = alerts();
    found.sort();
    assert_eq!(found, due);

    let on_the_node = names_below(&cluster.nodes[0].data_dir);
    let has = |name: &str| on_the_node.iter().any(|it| it == name);
    assert!(has("rules.py"));
    assert_eq!(["app.py", "secrets.env", "unused.py", "venv"].map(has), [false; 4]);

    // The same sources in another place are the same version.
    fs::rename(cluster.path("job"), cluster.path("moved")).unwrap();
    cluster.write("moved/__pycache__/rules.pyc", "");
    let applied = cluster.cli([&["apply", "moved/app.py"][..], &flags[1..]].concat());
    assert!(format!("{applied:?}").contains("unchanged"), "{applied:?}");
    applied.succeeds();
}
