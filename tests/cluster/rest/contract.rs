//! Replies have the shapes that the OpenAPI document and Storm's clients expect, and true numbers.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use super::{LINES, SPLIT, count_words, row, schema};
use crate::harness::{Cluster, Node, items, wait_for, wait_until};

/// Calls routes by their templates, and checks each reply against the document.
struct Tour<'a> {
    node: &'a Node,
    document: Value,
    visited: BTreeSet<(String, String)>,
}

impl Tour<'_> {
    /// `route` is a method and a template, whose blanks `fills` fill in order.
    #[track_caller]
    fn call(&mut self, route: &str, fills: &[&str], body: &str) -> Value {
        let (method, template) = route.split_once(' ').unwrap();
        let (template, query) = template.split_once('?').unwrap_or((template, ""));
        let mut fills = fills.iter();
        let segments = template.split('/').map(|it| match it.starts_with('{') {
            true => *fills.next().unwrap(),
            false => it,
        });
        let path = format!("{}?{query}", segments.collect::<Vec<_>>().join("/"));
        let key = (method.to_lowercase(), template.to_owned());
        let request = self.node.request(method.parse().unwrap(), &path);
        let kind = if body.starts_with('{') { "application/json" } else { "application/yaml" };
        let reply = request.header("content-type", kind).body(body.to_owned()).send().unwrap();

        let status = reply.status();
        let kind = reply.headers()["content-type"].clone();
        let value = reply.json().unwrap_or(Value::Null);
        let replies = &self.document["paths"][&key.1][&key.0]["responses"];
        let promised = replies.get(status.as_str()).unwrap_or(&replies["default"]);
        assert!(promised["description"].is_string(), "OpenAPI requires one: {promised}");
        let content = promised["content"].get(kind.to_str().unwrap().split(';').next().unwrap());
        let content = content.unwrap_or_else(|| panic!("{route} gave {status} as {kind:?}"));
        if kind == "application/json" {
            let outcome = schema::check(&self.document, &content["schema"], &value);
            outcome.unwrap_or_else(|fault| panic!("{route}: {fault}\n{value:#}"));
        }
        // Only a Java topology makes these succeed, which the tests of Trident have.
        if status == 200 || template.starts_with("/drpc/") || template.contains("trident/delete") {
            self.visited.insert(key);
        }
        value
    }
}

#[test]
fn every_route_in_the_openapi_document_answers_as_it_says() {
    let mut cluster = Cluster::start(2);
    cluster.add_node(&["--slots", "0"]).start();
    count_words(&cluster);
    cluster.workers()[0].kill();
    wait_until("there is an error to show", || cluster.topology("job")["errors"][0].is_object());
    let node = &cluster.nodes[1];
    let spare = &*cluster.nodes[2].address;
    let mut tour = Tour { node, document: node.get("openapi.json"), visited: BTreeSet::new() };

    for route in ["/healthz", "/readyz", "/metrics", "/api/v1/supervisor?host=127.0.0.1"] {
        tour.call(&format!("GET {route}"), &[], "");
    }
    let plain = "openapi.json cluster/configuration cluster/summary cluster/events cluster/backup \
        nimbus/summary supervisor/summary topology/summary topology/{id} topology/{id}/metrics \
        topology/{id}/lag topology/{id}/graph topology/{id}/history \
        topology-workers/{id} topology/{id}/logconfig topology/{id}/executors \
        topology/{id}/definition topology/{id}/versions topology/{id}/readiness";
    for route in plain.split_whitespace() {
        tour.call(&format!("GET /api/v1/{route}"), &["job"], "");
    }
    for route in ["cluster/doctor", "topology/{id}/doctor"] {
        tour.call(&format!("GET /api/v1/{route}"), &["job"], "");
    }
    for component in ["lines", SPLIT, "absent"] {
        tour.call("GET /api/v1/topology/{id}/component/{component}", &["job", component], "");
    }
    tour.call("GET /api/v1/topology/{id}/component/{component}/tap", &["job", "count"], "");
    wait_until("the state is loaded", || {
        let route = "GET /api/v1/topology/{id}/component/{component}/state?key=a";
        tour.call(route, &["job", "count"], "")["task"].is_number()
    });
    let logs = tour.call("GET /api/v1/topology/{id}/logs", &["job"], "");
    let log = ["supervisorId", "file"].map(|key| logs["logs"][0][key].as_str().unwrap());
    tour.call("GET /api/v1/topology/{id}/logs/{node}/{file}", &["job", log[0], log[1]], "");

    let levels = r#"{"namedLoggerLevels": {"ROOT": {"target_level": "WARN", "timeout": 60}}}"#;
    tour.call("POST /api/v1/topology/{id}/logconfig", &["job"], levels);
    let idle = "spouts: [{ id: lines, kind: file, with: { path: /dev/null } }]";
    tour.call("POST /api/v1/topology?name=idle&inactive", &[], idle);
    tour.call("POST /api/v1/topology/{id}/update?dryRun", &["idle"], idle);
    for version in 1..=2 {
        let numbers = "spouts: [{ id: n, kind: generator, with: { count: 1 } }]";
        tour.call(&format!("POST /api/v1/apply?name=twice&config=v={version}"), &[], numbers);
        wait_until("the version runs", || {
            let current = &cluster.get("topology/twice/versions")["versions"][0];
            current["version"] == version && current["checkpoint"].is_object()
        });
    }
    tour.call("POST /api/v1/topology/{id}/rollback?dryRun", &["twice"], "");
    tour.call("POST /api/v1/topology/{id}/savepoint", &["twice"], "");
    for route in ["activate", "deactivate", "rebalance", "kill"] {
        tour.call(&format!("POST /api/v1/topology/{{id}}/{route}"), &["idle"], "");
    }
    tour.call("GET /api/v1/topology/{id}/dead-letters", &["job"], "");
    for route in ["replay", "clear"] {
        tour.call(&format!("POST /api/v1/topology/{{id}}/dead-letters/{route}"), &["job"], "");
    }
    tour.call("GET /api/v1/trident", &[], "");
    let absent = tour.call("POST /api/v1/trident/delete?id=absent", &[], "");
    assert_eq!(absent["error"], "404 Not Found");
    for route in ["GET /drpc/{function}", "GET /drpc/{function}/{args}", "POST /drpc/{function}"] {
        let unserved = tour.call(&format!("{route}?timeout=0"), &["f", "x"], "");
        assert_eq!(unserved["error"], "SERVER_TIMEOUT");
    }
    let options = r#"{"rebalanceOptions": {"numWorkers": 1, "executors": {"count": 1}}}"#;
    tour.call("POST /api/v1/topology/{id}/rebalance/{wait}", &["job", "0"], options);
    tour.call("POST /api/v1/topology/{id}/kill/{wait}", &["job", "0"], "");
    for route in ["drain", "undrain", "remove"] {
        tour.call(&format!("POST /api/v1/supervisor/{{node}}/{route}"), &[spare], "");
    }

    let paths = tour.document["paths"].as_object().unwrap();
    let listed = paths.iter().flat_map(|(path, methods)| {
        methods.as_object().unwrap().keys().map(|method| (method.clone(), path.clone()))
    });
    assert_eq!(tour.visited, listed.collect());
}

/// Storm's fields. A bare name is a number, `$` marks a string, `~` a number written as a string,
/// and `%` a map. A capital letter stands for a set of them.
#[track_caller]
fn has(value: &Value, fields: &str) {
    for field in fields.split_whitespace() {
        let found = &value[field.trim_start_matches(['$', '~', '%'])];
        let fits = match field {
            "T" | "S" | "B" | "W" | "U" | "E" | "R" | "K" => {
                has(value, set(field));
                true
            }
            _ if field.starts_with('$') => found.is_string(),
            _ if field.starts_with('~') => {
                found.as_str().is_some_and(|it| it.parse::<f64>().is_ok())
            }
            _ if field.starts_with('%') => found.is_object(),
            _ => found.is_number(),
        };
        assert!(fits, "{field} is {found} in {value:#}");
    }
}

fn set(letter: &str) -> &'static str {
    match letter {
        "T" => "emitted transferred",
        "S" => "T acked failed ~completeLatency",
        "B" => "T acked failed executed ~executeLatency ~processLatency ~capacity",
        "W" => "$window $windowPretty",
        "U" => "$uptime uptimeSeconds",
        "E" => "errorTime errorLapsedSecs $errorHost errorPort $errorWorkerLogLink",
        "R" => "$id $encodedId $name $owner $status U tasksTotal workersTotal executorsTotal",
        _ => {
            "$supervisorId $host port $topologyId $topologyName executorsTotal %componentNumTasks \
             U $workerLogLink"
        }
    }
}

#[track_caller]
fn each_has(rows: &Value, count: usize, fields: &str) {
    assert_eq!(items(rows).len(), count, "{rows:#}");
    items(rows).iter().for_each(|row| has(row, fields));
}

#[test]
fn replies_have_storms_fields_with_storms_types() {
    let cluster = Cluster::start(3);
    count_words(&cluster);
    let node = &cluster.nodes[2];
    let none = json!({ "errorTime": null, "errorPort": null, "errorHost": "", "lastError": "" });
    let spout = &cluster.topology("job")["spouts"][0];
    none.as_object().unwrap().iter().for_each(|(key, it)| assert_eq!(spout.get(key), Some(it)));
    cluster.workers().iter().for_each(|worker| worker.kill());
    wait_until("every worker has an error", || {
        items(&node.get("topology/job")["errors"]).len() == 3
    });

    assert_eq!(node.get("cluster/configuration")["topology.workers"], 1);
    assert_eq!(
        node.get("cluster/configuration")["supervisor.slots.ports"].as_array().unwrap().len(),
        4
    );
    has(
        &node.get("cluster/summary"),
        "$stormVersion supervisors topologies slotsTotal slotsUsed slotsFree executorsTotal \
         tasksTotal totalMem availMem totalCpu availCpu",
    );
    let nimbus = "$host port $status $version $nimbusUpTime nimbusUpTimeSeconds";
    each_has(&node.get("nimbus/summary")["nimbuses"], 3, nimbus);
    let supervisor =
        "$id $host U slotsTotal slotsUsed slotsFree totalMem usedMem totalCpu usedCpu $version";
    let supervisors = &node.get("supervisor/summary")["supervisors"];
    each_has(supervisors, 3, supervisor);
    let one = node.get(&format!("supervisor?id={}", supervisors[0]["id"].as_str().unwrap()));
    each_has(&one["supervisors"], 1, supervisor);
    each_has(&one["workers"], 1, "K");
    each_has(&node.get("supervisor?host=127.0.0.1")["workers"], 3, "K");

    let topologies = &node.get("topology/summary")["topologies"];
    each_has(topologies, 1, "R");
    let id = topologies[0]["encodedId"].as_str().unwrap();
    for path in [format!("topology/{id}"), format!("topology/{id}/metrics")] {
        let page = node.get(&path);
        has(&page, "R $window $windowHint msgTimeout %configuration");
        each_has(&page["workers"], 3, "K");
        each_has(&page["topologyStats"], 4, "W S");
        each_has(&page["spouts"], 1, "$spoutId S executors tasks $lastError E");
        each_has(&page["bolts"], 2, "$boltId B executors tasks $lastError E");
    }

    let [spout, bolt] =
        ["lines", SPLIT].map(|it| node.get(&format!("topology/{id}/component/{it}")));
    for page in [&spout, &bolt] {
        has(page, "$id $name $topologyId $topologyStatus $componentType executors tasks");
        has(&page["componentErrors"][0], "$error E");
    }
    let executor = "$id $host port U $workerLogLink";
    each_has(&spout["spoutSummary"], 4, "W T acked failed completeLatency");
    each_has(&spout["outputStats"], 1, "$stream S");
    each_has(&spout["executorStats"], 1, &format!("{executor} S"));
    each_has(&bolt["boltStats"], 4, "W B");
    let input = "$component $stream acked failed executed ~executeLatency ~processLatency";
    each_has(&bolt["inputStats"], 1, input);
    each_has(&bolt["outputStats"], 1, "$stream T");
    each_has(&bolt["executorStats"], 2, &format!("{executor} B"));
    assert_eq!((&bolt["executorStats"][1]["id"], &bolt["name"]), (&json!("[6-7]"), &json!("job")));

    each_has(&node.get(&format!("topology-workers/{id}"))["hostPortList"], 3, "$host port");
    assert_eq!(node.get(&format!("topology/{id}/lag")), json!({}));
    let levels = r#"{"namedLoggerLevels": {"a": {"target_level": "DEBUG", "timeout": 600}}}"#;
    let (_, set) = node.post(&format!("topology/{id}/logconfig"), "application/json", levels);
    has(&set["namedLoggerLevels"]["a"], "$target_level $reset_level timeout timeout_epoch");
    assert_eq!(node.get(&format!("topology/{id}/logconfig")), set);
    for path in ["deactivate", "activate", "rebalance/9", "kill/0"] {
        let operation = path.split('/').next();
        let done = json!({ "topologyOperation": operation, "topologyId": id, "status": "success" });
        assert_eq!(node.post(&format!("topology/job/{path}"), "text/plain", ""), (200, done));
    }
}

#[test]
fn every_node_gives_the_same_exact_counts_in_every_window() {
    let cluster = Cluster::start(3);
    count_words(&cluster);
    for (node, window) in cluster.nodes.iter().cycle().zip(["600", "10800", "86400", ":all-time"]) {
        let page = node.get(&format!("topology/job?window={window}"));
        assert_eq!((&page["window"], &page["incomplete"]), (&json!(window), &json!([])));
        assert_eq!(page["configuration"]["topology.debug"], false);
        assert_eq!(page["configuration"]["my.key"], json!([1, "two"]));
        let totals = row(&page["topologyStats"], "window", window);
        assert_eq!((&totals["acked"], &totals["failed"]), (&json!(LINES), &json!(0)));
        assert!(totals["completeLatencyPercentiles"]["p99"].as_f64().unwrap() > 0.0);
        let split = row(&page["bolts"], "encodedBoltId", SPLIT);
        let counts = ["executed", "emitted", "transferred"].map(|key| split[key].clone());
        assert_eq!(counts, [LINES, LINES * 3, LINES * 3]);
        let counters = items(&page["executorStats"]).iter().filter(|it| it["component"] == "count");
        assert_eq!(counters.filter_map(|it| it["executed"].as_u64()).sum::<u64>(), LINES * 3);
    }

    // The new process reads its file again, and the old one's counts stay.
    let page = cluster.topology("job");
    let index = row(&page["executorStats"], "component", "lines")["worker"].as_u64().unwrap();
    let pid = &page["workers"][index as usize]["pid"];
    cluster.workers().iter().find(|worker| *pid == worker.pid).unwrap().kill();
    wait_until("both runs are counted", || cluster.acked("job") == LINES * 2);
    assert_eq!(cluster.topology("job")["workers"][index as usize]["restarts"], 1);
}

#[test]
fn a_followed_log_is_plain_text_that_ends_with_its_topology() {
    let cluster = Cluster::start(2);
    count_words(&cluster);
    let page = cluster.topology("job");
    let elsewhere = row(&page["workers"], "supervisorAddress", &cluster.nodes[1].address);
    let link = elsewhere["workerLogLink"].as_str().unwrap();
    let request = cluster.nodes[0].request(Method::GET, &format!("{link}?follow"));
    let follower = request.timeout(std::time::Duration::from_secs(90)).send().unwrap();
    assert_eq!(follower.headers()["content-type"], "text/plain; charset=utf-8");
    cluster.cli(["kill", "job", "-w", "0"]).succeeds();

    let followed = follower.text().unwrap();
    let whole = wait_for("the log is read", || {
        cluster.get(link.strip_prefix("/api/v1/")?)["text"].as_str().map(String::from)
    });
    assert_eq!(followed, whole);
    assert!(cluster.topology("job").is_null() && followed.lines().count() > 1);
}
