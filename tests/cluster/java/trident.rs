//! Trident's totals and DRPC, while workers, the leader and at last the whole cluster are lost.

use std::collections::BTreeMap;

use reqwest::Method;
use serde_json::Value;

use crate::harness::{Cluster, Node, items, wait_for};

const KINDS: [&str; 2] = ["opaque", "transactional"];
const PARTITIONS: &str = "p0 p1 p2 p3 p4 p5";
/// More numbers than the batches in flight can hold of one partition.
const PROGRESS: u64 = 60;
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

/// The status and the body of the answer to a DRPC request.
fn call(node: &Node, function: &str, argument: &str) -> (u16, String) {
    let request = node.request(Method::POST, &format!("/drpc/{function}?timeout=20"));
    let reply = request.body(argument.to_owned()).send().unwrap();
    (reply.status().as_u16(), reply.text().unwrap())
}

/// How many numbers of each kind and partition have been counted, unless a worker is away.
///
/// A partition holds 0, 1, 2 and so on, so a number that is lost or counted twice spoils its sum.
#[track_caller]
fn exact_counts(cluster: &Cluster) -> Option<BTreeMap<String, u64>> {
    let node = cluster.nodes.iter().find(|node| node.is_started()).unwrap();
    let mut counts = BTreeMap::new();
    for kind in KINDS {
        let (200, answer) = call(node, kind, PARTITIONS) else { return None };
        let rows: Vec<(String, String)> = serde_json::from_str(&answer).expect(&answer);
        assert_eq!(rows.len(), PARTITIONS.split(' ').count(), "{answer}");
        for (partition, total) in rows {
            let total: Option<(u64, u64)> = serde_json::from_str(&total).expect(&total);
            let (count, sum) = total.unwrap_or_default();
            assert_eq!(sum, (0..count).sum::<u64>(), "{kind} {partition} has counted {count}");
            counts.insert(format!("{kind} {partition}"), count);
        }
    }
    Some(counts)
}

#[track_caller]
fn totals_grow_and_stay_exact(cluster: &Cluster) {
    let before = wait_for("DRPC answers", || exact_counts(cluster));
    wait_for("every total has grown", || {
        let now = exact_counts(cluster)?;
        before.iter().all(|(key, count)| now[key] >= count + PROGRESS).then_some(())
    });
}

fn every_node_serves_drpc(cluster: &Cluster) {
    for node in &cluster.nodes {
        assert_eq!(call(node, "shout", "zoë \"\0\n"), (200, "ZOË \"\0\n".into()));
    }
    let node = &cluster.nodes[0];
    let get = |path| node.request(Method::GET, path).send().unwrap().text().unwrap();
    assert_eq!(get("/drpc/shout/a%2Fb"), "A/B");
    assert_eq!(get("/drpc/shout"), "");
    assert_eq!(call(node, "shout", "ask another"), (200, r#"[["none","null"]]"#.into()));

    let longest = "a".repeat(MAX_ARGUMENT_BYTES);
    let (_, shouted) = call(node, "shout", &longest);
    assert!(shouted == longest.to_uppercase(), "{shouted:.200}");
    for (argument, cause) in [("fail", "Request failed"), ("too much", "the limit is 1048576")] {
        let (status, failure) = call(node, "shout", argument);
        assert_eq!(status, 400);
        assert!(failure.contains("FAILED_REQUEST") && failure.contains(cause), "{failure}");
    }
    // Each of many clients at once gets its own result.
    std::thread::scope(|scope| {
        for (client, node) in cluster.nodes.iter().cycle().take(30).enumerate() {
            let argument = format!("client {client}");
            let expected = (200, argument.to_uppercase());
            scope.spawn(move || assert_eq!(call(node, "shout", &argument), expected));
        }
    });
}

fn spouts(cluster: &Cluster) -> Vec<Value> {
    items(&cluster.cli(["trident", "--json"]).json()["spouts"]).to_vec()
}

#[test]
#[ignore = "needs a JDK and Storm's jars: run .ci/java fetch"]
fn totals_stay_exact_through_killed_workers_a_lost_leader_and_a_restore() {
    let mut cluster = Cluster::start(3);
    let database = cluster.path("database").display().to_string();
    let said = cluster.jar("trident.Totals", &["totals", &database, "hello", "fail"]).succeeds();
    assert!(said.contains("result: HELLO\nfailure: FAILED_REQUEST\n"), "{said}");
    totals_grow_and_stay_exact(&cluster);
    every_node_serves_drpc(&cluster);

    for worker in cluster.wait_for_workers(2) {
        worker.kill();
        totals_grow_and_stay_exact(&cluster);
    }
    cluster.leader().kill_host();
    totals_grow_and_stay_exact(&cluster);

    cluster.cli(["trident", "--delete", "opaque"]).fails(1, "`totals` is using");
    cluster.cli(["kill", "totals", "-w", "0", "--block"]).succeeds();
    let kept = spouts(&cluster);
    assert_eq!(kept.iter().map(|spout| &spout["id"]).collect::<Vec<_>>(), KINDS);
    assert!(kept.iter().all(|spout| spout["inUse"] == false && spout["txid"].as_u64() > Some(1)));
    cluster.cli(["backup", "saved"]).succeeds();
    cluster.nodes.drain(..).filter(Node::is_started).for_each(|node| node.kill_host());
    std::fs::remove_dir_all(cluster.path("node0")).unwrap();
    cluster.cli(["restore", "saved", "--data-dir", "node0"]).succeeds();
    cluster.add_node(&[]).start();
    assert_eq!(spouts(&cluster), kept);

    // The state belongs to the spouts' ids, so it passes to a topology of another name.
    cluster.jar("trident.Totals", &["successor", &database, "-c", "topology.workers=1"]).succeeds();
    totals_grow_and_stay_exact(&cluster);
    cluster.cli(["kill", "successor", "-w", "0", "--block"]).succeeds();
    cluster.cli(["trident", "--delete", "opaque"]).succeeds();
    let left = cluster.cli(["trident"]).succeeds();
    assert!(left.contains("successor (killed)") && !left.contains("opaque"), "{left}");
}
