//! Storm's API on two workers, and the commands that watch and steer a Java topology.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::fetched;
use crate::harness::{Cluster, items, wait_for, wait_until};

/// How many tuples the spout `numbers` emits.
const NUMBERS: usize = 120;

#[test]
#[ignore = "needs .ci/java"]
fn a_jar_has_all_of_storms_api_and_can_be_watched_rebalanced_and_updated() {
    let cluster = run_api("storm");
    assert_watched(&cluster);

    cluster.cli(["rebalance", "api", "-e", "fields=5"]).fails(2, "at most 4 tasks");
    cluster.cli(["rebalance", "api", "-n", "1", "-e", "listener=4", "-w", "0"]).succeeds();
    wait_for_notes(&cluster, "first tasks ", 2);
    wait_for_notes(&cluster, "worker stopped", 2);
    for note in ["pulse deactivated", "pulse closed", "hook store cleanup"] {
        wait_for_notes(&cluster, note, 1);
    }
    let [before, after] = &cluster.journal("first tasks ")[..] else { panic!("a worker died") };
    assert_eq!(before, after);
    cluster.wait_for_workers(1);

    let root = cluster.root().to_str().unwrap();
    cluster.jar("api.Api", &["--update", "-c", "test.version=2", root]).succeeds();
    wait_for_notes(&cluster, "first tasks ", 3);
    assert_eq!(cluster.topology("api")["configuration"]["test.version"], 2);

    cluster.cli(["kill", "api", "-w", "0", "--block"]).succeeds();
    wait_until("no JVM and no script is left", || cluster.nodes[0].descendants().is_empty());
}

#[test]
#[ignore = "needs .ci/java"]
fn the_same_jar_runs_on_the_jars_of_storm_2_4() {
    run_api("oldest-storm");
}

#[test]
#[ignore = "needs .ci/java"]
fn windows_state_and_streams_give_exact_results() {
    let cluster = Cluster::start(1);
    cluster.jar("api.Stateful", &[cluster.root().to_str().unwrap()]).succeeds();
    // A stateful bolt acks its inputs only with a checkpoint.
    wait_for_notes(&cluster, "done few", 1);
    assert_eq!(wait_for_notes(&cluster, "window ", 1), [(0..17_000_u64).sum::<u64>().to_string()]);

    let notes = cluster.journal("count ");
    let latest = BTreeMap::from_iter(notes.iter().filter_map(|note| note.split_once(' ')));
    assert_eq!(Vec::from_iter(latest.into_values()), ["50"; 10]);

    let sums = BTreeSet::from_iter(wait_for_notes(&cluster, "stream ", 2));
    let sum = |parity| (0..300).filter(|n| n % 3 != 0 && n % 2 == parity).sum::<u32>();
    assert_eq!(sums, [format!("even {}", sum(0)), format!("odd {}", sum(1))].into());
    assert_eq!(cluster.workers().len(), 2);
}

#[track_caller]
fn wait_for_notes(cluster: &Cluster, start: &str, count: usize) -> Vec<String> {
    let what = format!("the journal has {count} of {start:?}");
    wait_for(&what, || Some(cluster.journal(start)).filter(|notes| notes.len() >= count))
}

#[track_caller]
fn wait_for_log(cluster: &Cluster, text: &str) -> String {
    wait_for(&format!("a log has {text:?}"), || {
        Some(cluster.cli(["logs", "api", "--search", text]).succeeds()).filter(|it| !it.is_empty())
    })
}

/// Runs `api.Api` on the jars of this Storm, and checks all that its components saw.
fn run_api(storm_home: &str) -> Cluster {
    let cluster = Cluster::start(1);
    cluster.write("on-class-path/marker", "");
    let mut jar = cluster.jar_command("api.Api");
    jar.arg(cluster.root()).env("STORM_HOME", fetched(storm_home));
    cluster.spawn(&mut jar).finish().succeeds();

    // A tuple that waited for a JVM to start could time out, and spoil the count of fails.
    for id in ["relay", "store"] {
        wait_for_notes(&cluster, &format!("hook {id} prepare"), 2);
    }
    wait_until("the pulse flows", || cluster.acked("api") > 50);
    cluster.write("go", "");

    assert_groupings(&cluster);
    let mut squares =
        Vec::from_iter(cluster.lines("squares").iter().flat_map(|it| it.parse::<usize>()));
    squares.sort_unstable();
    assert_eq!(squares, Vec::from_iter((0..NUMBERS).map(|n| n * n)));

    assert_eq!(wait_for_notes(&cluster, "orders ", 1), ["20000 acks, 220 fails, 0 early"]);
    wait_until("the cluster has counted the same", || {
        let page = cluster.topology("api");
        let is_exact = |row: &Value| row["acked"] == 20_000 && row["failed"] == 220;
        items(&page["spouts"]).iter().any(|row| row["spoutId"] == "orders" && is_exact(row))
    });

    assert_eq!(wait_for_notes(&cluster, "tick ", 2)[0], "true from task -1, every 1 s");
    assert_eq!(cluster.journal("worker started: "), ["port in childopts true, heap 300"; 2]);
    assert_eq!(cluster.journal("class path has it: "), ["true"; 2]);
    // This bolt emits nothing but its metrics.
    wait_for_notes(&cluster, "hook store emit", 1);
    let calls = |id: &str| BTreeSet::from_iter(cluster.journal(&format!("hook {id} ")));
    let of_spout = ["emit", "prepare", "spoutAck", "spoutFail"];
    assert_eq!(calls("orders"), of_spout.map(String::from).into());
    let of_bolt = ["boltAck", "boltExecute", "boltFail", "emit", "prepare"];
    assert_eq!(calls("store"), of_bolt.map(String::from).into());

    // Two ackers would have had the ids 1 and 2.
    let first_tasks = cluster.journal("first tasks ").concat();
    assert!(first_tasks.contains("__metrics_api.Metrics=3, all=4, "), "{first_tasks}");
    assert_metrics(&cluster);
    cluster
}

fn assert_groupings(cluster: &Cluster) {
    // Each tuple went to 4 tasks of `all` and to 1 of 8 other bolts, and a third to 2 of `custom`.
    let targets = NUMBERS * 12 + NUMBERS / 3 * 2;
    assert_eq!(wait_for_notes(cluster, "numbers went to ", 1), [format!("{targets} targets")]);

    let tasks_of = |bolt: &str| {
        let mut tasks = vec![Vec::<usize>::new(); NUMBERS];
        for line in cluster.lines(bolt) {
            let (n, task) = line.split_once(' ').unwrap();
            tasks[n.parse::<usize>().unwrap()].push(task.parse().unwrap());
        }
        tasks.iter_mut().for_each(|tasks| tasks.sort_unstable());
        tasks
    };
    let expect = |bolt: &str, due: fn(usize) -> Vec<usize>| {
        assert_eq!(tasks_of(bolt), Vec::from_iter((0..NUMBERS).map(due)), "{bolt}");
    };
    expect("all", |_| vec![0, 1, 2, 3]);
    expect("global", |_| vec![0]);
    expect("direct", |n| vec![n % 4]);
    expect("custom", |n| if n % 3 == 0 { vec![0, 3] } else { vec![] });
    // This is the hash code of a Java list that holds one integer.
    expect("fields", |n| vec![(31 + n % 10) % 4]);

    for (bolt, used) in [("shuffle", 4..=4), ("none", 4..=4), ("local", 2..=2), ("partial", 2..=4)]
    {
        let tasks = tasks_of(bolt);
        assert!(tasks.iter().all(|tasks| tasks.len() == 1), "{bolt}: {tasks:?}");
        assert!(used.contains(&BTreeSet::from_iter(&tasks).len()), "{bolt}: {tasks:?}");
    }
    let partial = tasks_of("partial");
    for key in 0..10 {
        assert!(BTreeSet::from_iter(partial[key..].iter().step_by(10)).len() <= 2, "{partial:?}");
    }
}

fn assert_metrics(cluster: &Cluster) {
    let values = |name: &str| {
        let notes = cluster.journal(&format!("metric metered {name} "));
        Vec::<usize>::from_iter(notes.iter().map(|value| value.parse().unwrap()))
    };
    // The older API's count starts again with each report.
    wait_until("the consumer has all counts", || values("in-v1").iter().sum::<usize>() == NUMBERS);
    wait_until("it has the registry's too", || values("in-v2").last() == Some(&NUMBERS));
    wait_for_log(cluster, &format!("count = {NUMBERS}"));
}

fn assert_watched(cluster: &Cluster) {
    let status = cluster.wait_for_status("api", "reported, and not thrown");
    assert!(status.contains("clock/1 s"), "{status}");
    let of_clock = cluster.get("topology/api/component/clock%2F1%20s");
    assert_eq!(of_clock["id"], "clock/1 s");

    assert!(wait_for_log(cluster, "the pulse has opened").contains("INFO"));
    wait_for_log(cluster, "the pulse has printed");
    assert_eq!(cluster.cli(["logs", "api", "--search", "the pulse goes on"]).succeeds(), "");
    cluster.cli(["set_log_level", "api", "-l", "api.Pulse=DEBUG"]).succeeds();
    assert!(wait_for_log(cluster, "the pulse goes on").contains("DEBUG"));

    // The spout's emits are sampled in one JVM, and the bolt's inputs in both.
    for component in ["pulse", "listener"] {
        let tap = ["tap", "api", component, "-s", "default", "-n", "6", "--json"];
        let printed = cluster.cli(tap).succeeds();
        assert_eq!(printed.lines().count(), 6, "{printed}");
        for line in printed.lines() {
            let tuple: Value = line.parse().unwrap();
            assert_eq!(tuple["fields"], json!(["key", "n", "object"]));
            let values = &tuple["values"];
            assert!(values[0].is_string() && values[1].is_u64(), "{tuple}");
            assert_eq!(values[2], "an object");
        }
    }
    let hot = wait_for("one key is most of the input", || {
        let hot = cluster.get("topology/api/component/listener")["hotKeys"][0].clone();
        (hot["share"].as_f64()? > 0.6).then_some(hot)
    });
    assert_eq!((&hot["key"], &hot["component"]), (&json!("hot"), &json!("pulse")));

    let graph = cluster.get("topology/api/graph");
    let is_pulse = |edge: &&Value| edge["from"] == "pulse" && edge["to"] == "listener";
    let edge = items(&graph["streams"]).iter().find(is_pulse).unwrap();
    assert!(edge["perSec"].as_f64() > Some(0.0), "{edge}");
    // A worker without its JVM takes a fraction of this.
    for worker in items(&cluster.topology("api")["workers"]) {
        assert!(worker["memoryBytes"].as_u64() > Some(80 << 20), "{worker}");
    }
}
