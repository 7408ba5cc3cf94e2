//! The API shows what is wrong with a topology, and watching it costs the topology nothing.

use std::io::Write;
use std::net::TcpStream;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::row;
use crate::doctor::{finding_of, paste};
use crate::harness::{Cluster, items, wait_for, wait_until};
use crate::jobs::{expect_copy, submit_copy};

#[test]
fn a_bolt_that_fails_tuples_and_one_that_never_acks_are_told_apart() {
    let cluster = Cluster::start(2);
    let config = ["-c", "topology.workers=2", "-c", "topology.message.timeout.secs=5"];
    cluster.submit_fixture("faults", &[&config[..], &["--inactive"]].concat());
    // A worker that is slow to start must not be why tuples time out.
    wait_until("the workers are connected", || {
        let page = cluster.topology("faults");
        let is_ready = |it: &&Value| it["state"] == "running" && it["unreachable"] == json!([]);
        items(&page["workers"]).iter().filter(is_ready).count() == 2
    });
    cluster.cli(["activate", "faults"]).succeeds();
    let page = wait_for("every tuple has failed", || {
        let page = cluster.topology("faults");
        let reported = page["spouts"][0]["failed"] == 30;
        reported.then_some(page).filter(|it| row(&it["bolts"], "boltId", "picky")["failed"] == 10)
    });
    let fails = json!([
        { "reason": "timeout", "component": "hoarder", "count": 20 },
        { "reason": "failed", "component": "picky", "count": 10 },
    ]);
    assert_eq!(page["spouts"][0]["fails"], fails);
    assert_eq!(page["topologyStats"][0]["fails"], fails);
    let picky = row(&page["bolts"], "boltId", "picky");
    assert!(picky["lastError"].as_str().unwrap().contains("multiple of three"), "{picky}");
    let hoarder = row(&page["executorStats"], "component", "hoarder");
    assert_eq!(
        ["executed", "acked", "failed", "pending"].map(|it| hoarder[it].clone()),
        [30, 10, 0, 20]
    );
}

#[test]
fn a_slow_bolt_shows_by_its_capacity_latency_and_queue() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("plain", &[]);
    let number = |value: &Value| value.as_str().and_then(|text| text.parse::<f64>().ok());
    let page = wait_for("the relay is the bottleneck", || {
        let page = cluster.topology("plain");
        let relay = items(&page["bolts"]).iter().find(|bolt| bolt["boltId"] == "relay")?;
        let waits = &row(&page["executorStats"], "component", "numbers")["state"] == "backpressure";
        let busy = number(&relay["capacity"])? > 0.5 && relay["queueFill"].as_f64()? > 0.25;
        (waits && busy).then(|| page.clone())
    });
    let [relay, sink] = ["relay", "sink"].map(|id| row(&page["bolts"], "boltId", id));
    assert!(number(&relay["executeLatency"]).unwrap() >= 1.0, "{relay}");
    assert!(relay["executeLatencyPercentiles"]["p50"].as_f64().unwrap() >= 0.9, "{relay}");
    assert!(number(&sink["capacity"]) < number(&relay["capacity"]), "{sink}");
}

#[test]
fn stalled_readers_of_metrics_and_logs_hold_up_neither_tuples_nor_other_readers() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    cluster.submit_fixture("flood", &[]);
    wait_until("tuples flow", || cluster.acked("flood") > 0);
    let link = cluster.topology("flood")["workers"][0]["workerLogLink"].clone();
    let follow = format!("{}?follow", link.as_str().unwrap());
    // Each asks for far more than its socket holds, and never reads.
    let readers = [("/api/v1/topology/flood", 1000), (&*follow, 1)].map(|(path, times)| {
        let mut socket = TcpStream::connect(&node.address).unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n");
        socket.write_all(request.repeat(times).as_bytes()).unwrap();
        socket
    });
    let acked = cluster.acked("flood");
    wait_until("the counts move on", || cluster.acked("flood") > acked + 2000);

    // The node is itself the reader of its workers' reports.
    node.signal(Signal::STOP);
    let written = cluster.lines("sink").len();
    wait_until("tuples flow on", || cluster.lines("sink").len() > written + 2000);
    node.signal(Signal::CONT);
    drop(readers);
    wait_until("the counts catch up", || cluster.acked("flood") > written as u64 + 2000);
    assert_eq!(cluster.topology("flood")["workers"][0]["restarts"], 0);
}

pub fn a_rebalance_gives_a_node_back_from_maintenance_its_share_and_moves_no_more() {
    let cluster = Cluster::start(3);
    let away = &cluster.nodes[2];
    submit_copy(&cluster, "job", 3, &[]);
    expect_copy(&cluster, "job");
    wait_until("all three vote", || {
        items(&cluster.get("nimbus/summary")["nimbuses"]).iter().all(|it| it["role"] != "learner")
    });
    assert_eq!(finding_of(&cluster, "quorum_at_risk"), None);
    away.stop(Signal::INT);
    let running = |page: &Value| {
        let workers = items(&page["workers"]).iter().filter(|it| it["state"] == "running");
        workers.map(|it| (it["supervisorAddress"].clone(), it["pid"].clone())).collect::<Vec<_>>()
    };
    let on_away =
        |workers: &[(Value, Value)]| workers.iter().filter(|it| it.0 == away.address).count();
    let before = wait_for("its worker has moved", || {
        Some(running(&cluster.topology("job"))).filter(|it| it.len() == 3 && on_away(it) == 0)
    });
    let risk = wait_for("the quorum is at risk", || finding_of(&cluster, "quorum_at_risk"));
    assert!(risk["evidence"].to_string().contains(&away.address), "{risk}");
    assert_eq!(finding_of(&cluster, "uneven_placement"), None);
    away.start();
    let uneven = wait_for("the load is uneven", || finding_of(&cluster, "uneven_placement"));
    assert!(uneven["evidence"][1].as_str().unwrap().contains(&away.address), "{uneven}");
    assert_eq!(finding_of(&cluster, "quorum_at_risk"), None);
    assert_eq!(running(&cluster.topology("job")), before);

    paste(&cluster, &format!("{} -w 0", uneven["command"].as_str().unwrap()));
    let after = wait_for("it has a worker again", || {
        Some(running(&cluster.topology("job"))).filter(|it| it.len() == 3 && on_away(it) == 1)
    });
    assert_eq!(after.iter().filter(|worker| before.contains(worker)).count(), 2);
    wait_until("the load is even", || finding_of(&cluster, "uneven_placement").is_none());
    let events = cluster.topology("job")["events"].to_string();
    for why in [&format!("node {} was lost", away.address), "to even the load", "1 worker moved"] {
        assert!(events.contains(why), "{why:?} is not in {events}");
    }
}
