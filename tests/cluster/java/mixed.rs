//! Topologies of both Java components and built-ins.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::flux::with_jar;
use crate::harness::{Cluster, Sandbox, wait_for, wait_until};

/// A built-in and a Java spout send the same keys to `stamp`, and its output goes both ways again.
const BOTH_WAYS: &str = "\
name: job
config: { topology.workers: 2, topology.max.retries: 2, topology.state.checkpoint.interval.ms: 100 }
spouts:
  - { id: lines, kind: file, with: { path: in.txt }, outputs: [key] }
  - { id: keys, className: flux.Keys, constructorArgs: [[KEYS]] }
bolts:
  - { id: stamp, className: flux.Stamp, parallelism: 4, config: { topology.tick.tuple.freq.secs: 1 } }
  - { id: count, kind: count, parallelism: 2, input: stamp, with: { by: [key], every: 100ms } }
  - { id: counts, kind: file, input: count, with: { path: $SANDBOX/counts.jsonl } }
  - { id: pick, kind: filter, input: stamp, with: { when: source == 'keys' } }
  - { id: tally, className: flux.Tally, parallelism: 2 }
  - { id: tallies, kind: file, input: tally, with: { path: $SANDBOX/tallies.jsonl } }
  - { id: stamps, kind: file, input: stamp, with: { path: $SANDBOX/stamps.jsonl } }
  - { id: twice, className: flux.Echo, constructorArgs: [[task]], parallelism: 3 }
  - { id: ticks, kind: file, input: twice, with: { path: $SANDBOX/ticks.jsonl } }
  - { id: clock, className: flux.Gather, config: { topology.tick.tuple.freq.secs: 1 } }
  - { id: chimes, kind: file, input: clock, with: { path: $SANDBOX/chimes.jsonl } }
streams:
  - { from: lines, to: stamp, grouping: { type: FIELDS, args: [key] } }
  - { from: keys, to: stamp, grouping: { type: FIELDS, args: [key] } }
  - { from: __system, to: clock, grouping: { type: ALL, streamId: __tick } }
  - { from: pick, to: tally, grouping: { type: FIELDS, args: [source] } }
  - from: stamp
    to: twice
    grouping:
      type: CUSTOM
      streamId: ticks
      customClass: { className: org.apache.storm.testing.NGrouping, constructorArgs: [2] }
";

fn letters(cluster: &Cluster) -> Vec<Value> {
    let listed = cluster.cli(["dead-letters", "job", "--json"]).succeeds();
    listed.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs .ci/java"]
fn keys_failures_and_dead_letters_cross_between_java_and_built_ins_on_two_workers() {
    let cluster = Cluster::start(1);
    let mut keys: Vec<_> = (0..60).map(|n| format!("clé-{n}-𝄞")).collect();
    keys.push("flaky".into());
    cluster.write("job.yaml", &BOTH_WAYS.replace("KEYS", &keys.join(", ")));
    cluster.write("resources/in.txt", &format!("poison\nodd\n{}\n", keys.join("\n")));
    with_jar(&cluster, cluster.command(), &["submit"]).succeeds();

    let each_twice = BTreeMap::from_iter(keys.iter().map(|key| (key.clone(), json!(2))));
    wait_until("each key is counted from both spouts", || {
        let rows = cluster.json_lines("counts.jsonl").into_iter();
        each_twice == rows.map(|row| (text(&row["key"]), row["count"].clone())).collect()
    });
    wait_until("each key is written twice", || {
        cluster.lines("stamps.jsonl").len() == 2 * keys.len()
    });
    let stamps = cluster.json_lines("stamps.jsonl");
    let places =
        BTreeSet::from_iter(stamps.iter().map(|it| (text(&it["key"]), it["task"].as_u64())));
    assert_eq!(places.len(), keys.len(), "a key has reached two tasks: {places:?}");
    assert_eq!(BTreeSet::from_iter(places.iter().map(|(_, task)| task)).len(), 4);

    // Storm's stateful bolt acks its inputs only once a checkpoint has reached it.
    let last = json!({ "key": "flaky", "count": 1 });
    wait_until("the stateful bolt has acked", || {
        let page = cluster.get("topology/job/component/tally");
        let acked = crate::harness::items(&page["inputStats"])
            .iter()
            .find(|it| it["component"] == "pick")
            .map(|it| it["acked"].clone());
        acked == Some(json!(keys.len()))
    });
    wait_until("it has emitted", || cluster.json_lines("tallies.jsonl").contains(&last));
    wait_until("a tick of each task has been grouped", || {
        BTreeSet::from_iter(cluster.lines("ticks.jsonl")).len() == 4
    });

    wait_until("a bolt with no input has ticked", || cluster.lines("chimes.jsonl").len() > 1);

    let dead = wait_for("two dead letters", || Some(letters(&cluster)).filter(|it| it.len() == 2));
    for (key, cause) in [("poison", "called `fail`"), ("odd", "cannot take a java.util.Optional")] {
        let letter = dead.iter().find(|it| it["record"].to_string().contains(key));
        assert!(letter.is_some_and(|it| text(&it["cause"]).contains(cause)), "{dead:#?}");
    }
    assert_eq!(cluster.workers().len(), 2);

    // The built-ins' state outlives an update, and the Java spout starts again.
    cluster.write("job.yaml", &BOTH_WAYS.replace("KEYS", &keys[0]));
    with_jar(&cluster, cluster.command(), &["update"]).succeeds();
    let third = json!({ "key": keys[0], "count": 3 });
    wait_until("the count goes on", || cluster.json_lines("counts.jsonl").contains(&third));
}

const REJECTS: &str = "\
name: job
config: { topology.max.retries: 1 }
spouts: [{ id: in, kind: file, with: { path: keys.txt }, outputs: [key] }]
bolts:
  - { id: stamp, className: flux.Stamp, input: in }
  - { id: log, kind: log, input: stamp }
  - { id: echo, className: flux.Echo, constructorArgs: [[record, cause, of]], input: __errors }
  - { id: out, kind: file, input: echo, with: { path: out.jsonl } }
";

#[test]
#[ignore = "needs .ci/java"]
fn a_java_bolt_takes_the_rejects_of_both_kinds_from_an_input_in_the_jar() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yaml", REJECTS);
    with_jar(&sandbox, sandbox.command(), &["run"]).succeeds();
    let rejects = sandbox.json_lines("out.jsonl").into_iter();
    let rejects = BTreeMap::from_iter(rejects.map(|it| (text(&it["of"]), it["record"].clone())));
    assert_eq!(rejects["in"], json!({ "line": "poison" }));
    assert_eq!(rejects["stamp"]["key"], "Optional[odd]");
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().into()
}

const WINDOWS: &str = "\
name: job
spouts:
  - id: in
    kind: file
    with: { path: in.csv, format: csv, types: { at: timestamp, amount: decimal } }
    outputs: [at, amount]
bolts:
  - { id: echo, className: flux.Echo, constructorArgs: [[at, amount]], input: in, parallelism: 2 }
  - { id: sums, kind: window, input: echo, with: { time: at, size: 1m, aggregates: { sum: sum(amount) } } }
  - { id: out, kind: file, input: sums, with: { path: out.jsonl } }
  - { id: gather, className: flux.Gather, input: sums, config: { topology.tick.tuple.freq.secs: 3600 } }
  - { id: gathered, kind: stdout, input: gather }
";

#[test]
#[ignore = "needs .ci/java"]
fn a_built_in_window_behind_a_java_bolt_gets_every_record_and_the_end_brings_a_last_tick() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yaml", WINDOWS);
    let row = |n: u32| format!("2024-05-01T{:02}:{:02}:30Z,0.10\n", n / 6000, n / 100 % 60);
    sandbox.write("in.csv", &format!("at,amount\n{}", String::from_iter((0..20_000).map(row))));
    let gathered = with_jar(&sandbox, sandbox.command(), &["run"]).json();
    assert_eq!(gathered, json!({ "inputs": 200 }));
    let rows = sandbox.lines("out.jsonl");
    assert_eq!(rows.len(), 200);
    assert!(rows.iter().all(|row| row.ends_with("\"sum\":10.00}")), "{rows:#?}");
}

const FICKLE: &str = "\
name: job
config: { topology.max.retries: 2 }
spouts: [{ id: in, kind: file, with: { path: in.txt }, outputs: [key] }]
bolts:
  - { id: counts, kind: window, input: in, with: { by: [key], size: 1h, aggregates: { n: count } } }
  - { id: first, className: flux.Fickle, constructorArgs: [k3], input: counts }
  - { id: second, className: flux.Fickle, constructorArgs: [k5], input: first }
  - { id: out, kind: file, input: second, with: { path: out.jsonl } }
";

#[test]
#[ignore = "needs .ci/java"]
fn a_failed_result_that_no_spout_can_replay_is_tried_again_and_then_kept_as_a_dead_letter() {
    let sandbox = Sandbox::new();
    sandbox.write("job.yaml", FICKLE);
    sandbox.write("in.txt", &String::from_iter((0..40).map(|n| format!("k{n}\n"))));
    let output = with_jar(&sandbox, sandbox.command(), &["run", "--data-dir", "data"]);
    output.fails(1, "2 dead letter(s)");

    let mut rows = sandbox.json_lines("out.jsonl");
    rows.sort_by_key(|row| text(&row["key"])[1..].parse::<u32>().unwrap());
    let good = (0..40).filter(|n| ![3, 5].contains(n));
    assert_eq!(rows, Vec::from_iter(good.map(|n| json!({ "key": format!("k{n}"), "passed": 2 }))));
    let dead = sandbox.json_lines("data/checkpoints/job/dead-letters.jsonl");
    let keys = BTreeSet::from_iter(dead.iter().map(|letter| text(&letter["record"]["key"])));
    assert_eq!(keys, BTreeSet::from(["k3".into(), "k5".into()]));
}
