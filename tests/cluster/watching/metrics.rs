//! `/metrics`, and the example alert rules.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use reqwest::Method;
use rustix::process::Signal;

use super::{append, start_follower, three_nodes};
use crate::harness::{Cluster, Node, wait_for, wait_until};

const PROMTOOL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/prometheus/promtool");
const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/prometheus");
const RULES: &str = include_str!("../../../examples/prometheus/alerts.yaml");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");

#[track_caller]
fn scrape(node: &Node, query: &str) -> String {
    let reply = node.request(Method::GET, &format!("/metrics{query}")).send().unwrap();
    assert_eq!(reply.headers()["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    reply.text().unwrap()
}

fn scrape_all(cluster: &Cluster) -> String {
    cluster.nodes.iter().map(|node| scrape(node, "")).collect()
}

/// By name and labels. No series may come twice.
#[track_caller]
fn series(text: &str) -> BTreeMap<&str, f64> {
    let mut all = BTreeMap::new();
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        assert_eq!(all.insert(series, value.parse().unwrap()), None, "{series} comes twice");
    }
    all
}

/// As `sum(storm_NAME{LABEL})` would give it.
fn total(text: &str, name: &str, label: &str) -> f64 {
    let is_it = |series: &str| {
        series.split('{').next() == Some(&format!("storm_{name}")) && series.contains(label)
    };
    series(text).into_iter().filter(|(series, _)| is_it(series)).map(|(_, value)| value).sum()
}

/// The metrics that a text names, with a histogram's three as one.
fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    let names = words.filter(|word| word.starts_with("storm_"));
    let endings = ["_bucket", "_sum", "_count"];
    names.map(|name| endings.iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name)).collect()
}

/// Returns once every figure of the `watched` topology is final, with what all nodes then serve.
fn watch_to_the_end(cluster: &Cluster) -> String {
    cluster.submit_fixture("watched", &[]);
    let expected = [
        ("emitted_total", r#"component="tally""#, 1200.0),
        ("spout_acked_total", "", 599.0),
        ("spout_failed_total", "", 1.0),
        ("spout_fail_causes_total", r#"reason="failed",bolt="picky""#, 1.0),
        ("bolt_executed_total", r#"topology="watched",component="picky",source="tally""#, 1200.0),
        ("spout_lag_records", "", 42.0),
        ("component_metric", r#"name="a \"quoted\" \\ é\nname""#, 3.0),
        ("executors", "", 5.0),
        ("worker_up", "", 2.0),
        ("topology_workers_placed", "", 2.0),
        ("raft_is_leader", "", 1.0),
        ("raft_has_leader", "", 3.0),
        ("cluster_voters_up", "", 3.0),
        ("cluster_nodes", r#"status="up""#, 3.0),
    ];
    wait_for("the sums over all nodes are the true figures", || {
        let text = scrape_all(cluster);
        let wrong = expected.iter().filter(|(name, label, sum)| total(&text, name, label) != *sum);
        let wrong: Vec<_> = wrong.collect();
        cluster.write("wrong.log", &format!("{wrong:#?}"));
        let levels = ["checkpoint_age_seconds", "checkpoint_state_bytes", "worker_memory_bytes"];
        (wrong.is_empty() && levels.iter().all(|it| total(&text, it, "") > 0.0)).then_some(text)
    })
}

pub fn all_nodes_together_serve_each_figure_once_and_all_that_the_rules_and_the_manual_name() {
    let cluster = three_nodes();
    let text = watch_to_the_end(&cluster);
    let served = names(&text);
    assert_eq!(names(MANUAL), served);
    assert!(names(RULES).len() > 10);
    assert_eq!(&names(RULES) - &served, BTreeSet::new());

    wait_until("one node can give the series of all", || {
        let apart = scrape_all(&cluster);
        let together = scrape(&cluster.nodes[2], "?scope=cluster");
        series(&apart).keys().eq(series(&together).keys())
    });

    // The new process emits its numbers again, and the counter goes on from where it was.
    cluster.worker_of("watched", "numbers").1.kill();
    wait_until("both runs are counted", || {
        let text = scrape_all(&cluster);
        let emitted = total(&text, "emitted_total", r#"component="numbers""#);
        assert!(emitted >= 600.0);
        emitted >= 1200.0 && total(&text, "worker_restarts_total", "") == 1.0
    });

    cluster.nodes[..2].iter().for_each(Node::kill_host);
    let alone = wait_for("the last node misses its quorum", || {
        Some(scrape(&cluster.nodes[2], "")).filter(|it| total(it, "raft_has_leader", "") == 0.0)
    });
    assert!(alone.contains("storm_raft_has_leader{") && !alone.contains("storm_cluster_nodes"));
}

pub fn readers_that_stall_hold_up_neither_the_topology_nor_other_readers() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    start_follower(&cluster);
    let tap = cluster.spawn(cluster.command().args(["tap", "job", "split", "--rate", "1000"]));
    wait_until("the tap is open", || {
        append(&cluster, "warm\n");
        !tap.stdout().is_empty()
    });
    tap.signal(Signal::STOP);
    // Far more in replies than the sockets' buffers hold, and none of it is ever read.
    let mut stalled = TcpStream::connect(&node.address).unwrap();
    let requests = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(1000);
    stalled.write_all(requests.as_bytes()).unwrap();

    append(&cluster, &format!("{}\n", "word ".repeat(20)).repeat(1000));
    let lines = cluster.lines("in.txt").len() as f64;
    let text = wait_for("another reader sees every line acked", || {
        Some(scrape(node, "")).filter(|text| total(text, "spout_acked_total", "") == lines)
    });
    assert!(text.len() * 1000 > 10 << 20, "the replies may all have been sent");
    assert_eq!(total(&text, "spout_failed_total", ""), 0.0);
    assert!(text.contains(r#"component="é \"sink\" ?""#));
    tap.signal(Signal::CONT);
    tap.signal(Signal::INT);
    tap.finish().succeeds();
}

#[track_caller]
fn promtool(args: &[&str], input: Option<&Path>) {
    let mut command = Command::new(PROMTOOL);
    command.args(args).current_dir(EXAMPLE);
    if let Some(path) = input {
        command.stdin(std::fs::File::open(path).unwrap());
    }
    let output = command.output().expect("promtool is missing: run .ci/servers");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&said));
}

#[test]
#[ignore = "needs promtool, which .ci/servers unpacks"]
fn promtool_accepts_the_metrics_and_the_example_and_sees_each_alert_fire() {
    promtool(&["check", "config", "prometheus.yaml"], None);
    promtool(&["check", "rules", "alerts.yaml"], None);
    promtool(&["test", "rules", "alerts.test.yaml"], None);
    let tests = std::fs::read_to_string(Path::new(EXAMPLE).join("alerts.test.yaml")).unwrap();
    for (_, alert) in RULES.lines().filter_map(|line| line.split_once("- alert: ")) {
        assert!(tests.contains(&format!("alertname=\"{alert}\"")), "{alert} has no test");
    }

    let cluster = three_nodes();
    watch_to_the_end(&cluster);
    let each = cluster.nodes.iter().map(|node| scrape(node, ""));
    for text in each.chain([scrape(&cluster.nodes[0], "?scope=cluster")]) {
        promtool(&["check", "metrics"], Some(&cluster.write("scraped", &text)));
    }
}
