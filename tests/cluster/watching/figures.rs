//! The figures that the dashboard draws, from a node that runs none of the topology.

use reqwest::Method;
use serde_json::{Value, json};

use super::{sum, three_nodes};
use crate::harness::{items, wait_for, wait_until};

pub fn any_node_gives_the_graph_the_history_hot_keys_memory_and_a_search_of_the_logs() {
    let cluster = three_nodes();
    cluster.submit_fixture("watched", &[]);
    let get = |path: &str| cluster.nodes[2].get(&format!("topology/watched{path}"));

    let graph = wait_for("both edges carry tuples", || {
        let graph = get("/graph");
        let [first, second] = [0, 1].map(|at| graph["streams"][at]["perSec"].as_f64());
        (first? > 0.0 && second? > first? * 1.5).then_some(graph)
    });
    let pick = |rows: &str, fields: &[&str]| {
        let row = |row: &Value| fields.iter().map(|it| row[it].clone()).collect::<Value>();
        items(&graph[rows]).iter().map(row).collect::<Value>()
    };
    let edges = json!([["numbers", "tally", "FIELDS", ["key"]], ["tally", "picky", "SHUFFLE", []]]);
    assert_eq!(pick("streams", &["from", "to", "grouping", "fields"]), edges);
    let boxes = json!([["numbers", "spout", 1], ["tally", "bolt", 2], ["picky", "bolt", 2]]);
    assert_eq!(pick("components", &["id", "type", "executors"]), boxes);
    let tally = &graph["components"][1];
    assert_eq!(tally["executedPerSec"], graph["streams"][0]["perSec"]);
    assert!(["capacity", "latencyMs"].iter().all(|it| tally[it].as_f64() > Some(0.0)), "{tally}");

    let hot = wait_for("half of the input has one key", || {
        let hot = get("/component/tally")["hotKeys"][0].clone();
        (0.3..0.7).contains(&hot["share"].as_f64()?).then_some(hot)
    });
    assert_eq!((&hot["key"], &hot["component"]), (&json!("even"), &json!("numbers")));
    assert_eq!(get("/component/picky")["hotKeys"], json!([]));

    // Every tuple is in some step, so the area under each curve is the exact count.
    let areas = |history: &Value| {
        let secs = history["stepMs"].as_f64().unwrap_or_default() / 1000.0;
        let rates = ["emittedPerSec", "ackedPerSec", "failedPerSec", "executedPerSec"];
        rates.map(|rate| (sum(&history["points"], rate) * secs).round() as u64)
    };
    let history = wait_for("the history has every tuple, and a checkpoint", || {
        let history = get("/history?window=600");
        let last = items(&history["points"]).last()?;
        let has_levels =
            ["stateBytes", "memoryBytes"].iter().all(|it| last[it].as_f64() > Some(0.0));
        (has_levels && last["lag"] == 42.0 && areas(&history) == [600, 599, 1, 1800])
            .then_some(history)
    });
    assert!(sum(&history["points"], "p99Ms") >= sum(&history["points"], "p50Ms"));
    assert!(sum(&history["points"], "p50Ms") > 0.0);
    wait_until("a component's history has its own tuples", || {
        areas(&get("/history?component=tally")) == [1200, 600, 0, 600]
    });
    for (query, status) in [("component=taly", 404), ("window=5", 400)] {
        let path = format!("/api/v1/topology/watched/history?{query}");
        assert_eq!(cluster.nodes[2].request(Method::GET, &path).send().unwrap().status(), status);
    }

    let mut found = String::new();
    for worker in items(&get("")["workers"]) {
        let [used, limit] = ["memoryBytes", "memoryLimitBytes"].map(|it| worker[it].as_u64());
        assert!(used > Some(0) && limit > used, "{worker}");
        let log = worker["workerLogLink"].as_str().unwrap().strip_prefix("/api/v1/").unwrap();
        found +=
            cluster.nodes[2].get(&format!("{log}?search=seven+is+un"))["text"].as_str().unwrap();
    }
    assert!(found.lines().count() == 1 && found.contains("Seven is UNLUCKY"), "{found}");
    let printed = cluster.cli(["logs", "watched", "--search", "unlucky"]).succeeds();
    assert!(printed.lines().count() == 1 && printed.ends_with(&found), "{printed}");

    let (home, ..) = cluster.worker_of("watched", "numbers");
    home.kill_host();
    let spout = wait_for("the graph is served", || get("/graph")["components"].get(0).cloned());
    assert_eq!((&spout["state"], &spout["emittedPerSec"]), (&json!("unknown"), &json!(0.0)));
}
