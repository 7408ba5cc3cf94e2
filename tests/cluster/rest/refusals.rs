//! Bad requests get a true status and a cause, and change nothing.

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Node, items, wait_until};
use crate::jobs::{bundles, idle_request, names, post_idle};

#[track_caller]
fn refused(request: RequestBuilder, status: u16, cause: &str) {
    let reply = request.send().unwrap();
    let url = reply.url().clone();
    let got = reply.status();
    let body: Value = reply.json().unwrap_or_else(|error| panic!("{url} gave {got}: {error}"));
    assert_eq!((got.as_u16(), &body["error"]), (status, &got.to_string().into()), "{url}: {body}");
    assert!(body["errorMessage"].as_str().unwrap().contains(cause), "{url}: {body}");
}

fn api(node: &Node, route: &str) -> RequestBuilder {
    let (method, path) = route.split_once(' ').unwrap();
    node.request(method.parse().unwrap(), &format!("/api/v1/{path}"))
}

#[test]
fn a_wrong_route_method_parameter_or_body_is_named() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    assert_eq!(post_idle(node, "job").0, 200);
    let huge = " ".repeat(65 << 10);
    let cases = [
        ("GET nothing", "", 404, "/api/v1/nothing"),
        ("GET topology/absent", "", 404, "no topology `absent`"),
        ("GET topology/job/component/absent", "", 404, "no component `absent`"),
        ("GET topology/absent/logs", "", 404, "no topology `absent`"),
        ("GET topology/job/logs/127.0.0.1/absent.log", "", 404, "absent.log"),
        ("GET topology/job/logs/127.0.0.1/a.log?tail=some", "", 400, "tail"),
        ("GET topology/job?window=5", "", 400, "600, 10800"),
        ("GET topology/job?sys=maybe", "", 400, "`sys`"),
        ("GET topology/%FF", "", 400, "UTF-8"),
        ("GET supervisor", "", 400, "`id` or `host`"),
        ("GET supervisor?id=absent", "", 404, "no node `absent`"),
        ("GET topology/job/kill/0", "", 405, "does not take GET"),
        ("DELETE topology/job", "", 405, "does not take DELETE"),
        ("POST topology", "name: a", 415, "application/yaml"),
        ("POST topology?nmae=a", "", 400, "`nmae`"),
        ("POST topology?name=a.b", "", 400, "a.b"),
        ("POST topology?config=a", "", 400, "KEY=VALUE"),
        ("POST topology/absent/activate", "", 404, "no topology `absent`"),
        ("POST topology/job/kill/-1", "", 400, "whole number"),
        ("POST topology/job/kill/4000000000", "", 400, "limit"),
        ("POST topology/job/rebalance/0", "{", 400, "line 1"),
        ("POST topology/job/rebalance/0", &huge, 413, "65536 bytes"),
        ("POST topology/job/rebalance", r#"{"numWorkers": 2}"#, 400, "rebalanceOptions"),
        (
            "POST topology/job/rebalance",
            r#"{"rebalanceOptions": {"numWorkers": -1}}"#,
            400,
            "numWorkers",
        ),
        (
            "POST topology/job/rebalance",
            r#"{"rebalanceOptions": {"executors": {"x": 1}}}"#,
            400,
            "`x`",
        ),
        ("POST topology/job/logconfig", "", 400, "namedLoggerLevels"),
        ("POST topology/job/logconfig", r#"{"namedLoggerLevels": {"a": {}}}"#, 400, "target_level"),
        ("POST supervisor/absent/drain", "", 404, "no node `absent`"),
    ];
    for (route, body, status, cause) in cases {
        refused(api(node, route).body(body.to_owned()), status, cause);
    }
    refused(idle_request(node, "job"), 409, "exists");
    refused(idle_request(node, "big").body("#".repeat(20 << 20)), 413, "1048576 bytes");
    assert_eq!(cluster.topology("job")["status"], "INACTIVE");
    assert_eq!(names(node), ["job".into()].into());
}

#[test]
fn a_wrongly_typed_or_misspelt_setting_is_refused_by_name_and_nothing_is_stored() {
    let cluster = Cluster::start(2);
    let node = &cluster.nodes[1];
    let leader = &cluster.leader().address;
    let spout = "spouts: [{ id: a, kind: file, with: { path: /dev/null } }]";
    let cases = [
        ("config: { topology.workers: many }", "topology.workers"),
        ("config: { topology.workers: 99999999999 }", "topology.workers"),
        ("config: { topology.message.timeout.secs: -5 }", "topology.message.timeout.secs"),
        ("config: { topology.debug: [yes] }", "topology.debug"),
        ("confg: {}", "confg"),
        ("bolts: [{ id: b, kind: stdout, input: a, paralelism: 2 }]", "paralelism"),
        ("bolts: [{ id: b, kind: stdout, input: a, parallelism: 0.5 }]", "parallelism"),
    ];
    for (line, key) in cases {
        for cause in [key, ":2"] {
            refused(idle_request(node, "job").body(format!("{spout}\n{line}\n")), 400, cause);
        }
    }
    let overridden = idle_request(node, "job").query(&[("config", "topology.workers=many")]);
    refused(overridden, 400, "topology.workers");
    assert!(names(node).is_empty() && cluster.nodes.iter().all(|it| bundles(it).is_empty()));
    assert_eq!(&cluster.leader().address, leader);

    // A key that only resembles one of Storm's may be the user's own.
    let parameters = [("config", "topology.wrokers=2"), ("config", "a=b=c"), ("owner", "ops")];
    let reply: Value = idle_request(node, "job").query(&parameters).send().unwrap().json().unwrap();
    assert!(reply["warnings"].to_string().contains("topology.workers"), "{reply}");
    let page = node.get("topology/job");
    assert_eq!([&page["configuration"]["a"], &page["owner"]], ["b=c", "ops"]);
}

#[test]
fn a_page_of_another_site_cannot_use_the_api() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    refused(idle_request(node, "job").header("origin", "http://other.example"), 403, "web page");
    refused(idle_request(node, "job").header("host", "other.example"), 403, "other.example");
    refused(api(node, "GET topology/summary").header("host", "other.example"), 403, "name");
    assert!(names(node).is_empty());

    let own_page = idle_request(node, "job").header("origin", format!("http://{}", node.address));
    assert_eq!(own_page.send().unwrap().status(), 200);
    let probe = node.request(Method::GET, "/readyz").header("host", "other.example");
    assert_eq!(probe.send().unwrap().status(), 200);
}

pub fn a_node_without_a_quorum_says_what_it_cannot_know() {
    let cluster = Cluster::start(3);
    let node = &cluster.nodes[0];
    assert_eq!(post_idle(node, "job").0, 200);
    let is_marked = || {
        let reply = api(node, "GET topology-workers/job").send().unwrap();
        reply.error_for_status().unwrap().headers().contains_key("storm-stale")
    };
    wait_until("reads are current", || !is_marked());

    cluster.nodes[1..].iter().for_each(|other| other.signal(Signal::STOP));
    wait_until("reads are marked stale", is_marked);
    let page = node.get("topology/job");
    assert_eq!((&page["stale"], items(&page["incomplete"]).len()), (&true.into(), 2), "{page:#}");
    refused(api(node, "GET topology/absent"), 503, "out of touch");
    refused(api(node, "POST topology/job/activate"), 503, "");
    refused(node.request(Method::GET, "/readyz"), 503, "quorum");

    cluster.nodes[1..].iter().for_each(|other| other.signal(Signal::CONT));
    wait_until("reads are current", || !is_marked());
}
