//! Nodes found, join, move, leave and come back, and there is only ever one cluster.

use reqwest::Method;
use rustix::process::Signal;

use crate::doctor::finding_of;
use crate::harness::{Cluster, Node, free_address, items, wait_for, wait_until};
use crate::jobs::*;

fn status(node: &Node, path: &str) -> Option<u16> {
    node.request(Method::GET, path).send().ok().map(|reply| reply.status().as_u16())
}

pub fn voters_grow_to_three_and_five_and_a_learner_replaces_a_dead_one() {
    let mut cluster = Cluster::empty();
    for voters in [1, 1, 3, 3, 5, 5] {
        cluster.add_node(&[]).start();
        expect_members(&cluster.nodes, voters);
    }
    cluster.nodes[1].kill_host();
    wait_until("the sixth node votes", || {
        let all = cluster.get("supervisor/summary");
        let roles =
            |list: &str| items(&all[list]).iter().filter(|it| it["role"] == "learner").count();
        (roles("supervisors"), roles("lost")) == (0, 1)
    });
    assert_eq!(cluster.get("supervisor/summary")["lost"][0]["status"], "lost");
    let lost = wait_for("the quorum is safe", || finding_of(&cluster, "node_lost"));
    assert!(lost["evidence"].to_string().contains(&cluster.nodes[1].address), "{lost}");
    cluster.nodes[1].start();
    expect_members(&cluster.nodes, 5);
}

#[test]
fn a_node_is_healthy_but_not_ready_until_it_has_joined() {
    let mut cluster = Cluster::empty();
    cluster.add_node(&[]);
    cluster.add_node(&[]).spawn();
    let [founder, joiner] = &cluster.nodes[..] else { unreachable!() };
    wait_until("it says what it waits for", || joiner.log().contains("waiting to join"));
    assert_eq!((status(joiner, "/healthz"), status(joiner, "/readyz")), (Some(200), Some(503)));
    assert_eq!(post_idle(joiner, "early").0, 503);
    assert!(bundles(joiner).is_empty());
    founder.start();
    joiner.wait_until_ready();
    assert_eq!(cluster_id(founder), cluster_id(joiner));
}

#[test]
fn nodes_with_identical_flags_found_one_cluster_and_a_wiped_one_rejoins_it() {
    let mut cluster = Cluster::empty();
    (0..3).for_each(|_| _ = cluster.add_node(&[]));
    let by_name = |node: &Node| node.address.replace("127.0.0.1", "localhost");
    let all = cluster.nodes.iter().map(by_name).collect::<Vec<_>>().join(",");
    for node in &mut cluster.nodes {
        let flags = ["--join", &all, "--bootstrap-expect", "3", "--advertise", &by_name(node)];
        node.flags = flags.map(String::from).into();
    }
    cluster.nodes[..2].iter().for_each(Node::spawn);
    wait_until("two wait for a third", || cluster.nodes[0].log().contains("2 of 3 founding"));
    cluster.nodes[2].spawn();
    expect_members(&cluster.nodes, 3);
    let id = cluster_id(&cluster.nodes[0]);

    // Readiness alone must make it safe to wipe the next.
    for node in &cluster.nodes {
        wipe(node);
        node.start();
        assert_eq!(cluster_id(node), id);
    }
    expect_members(&cluster.nodes, 3);
    let foundings = cluster.nodes.iter().map(|node| node.log().matches("founded a new").count());
    assert_eq!(foundings.sum::<usize>(), 1);
}

#[test]
fn a_member_never_passes_for_fresh_while_it_starts() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    for call in ["identify", "pledge"].repeat(3) {
        node.stop(Signal::KILL);
        node.spawn();
        // With no pause, so that the call waits at the socket and is the first to be served.
        let started = std::time::Instant::now();
        let answer: serde_json::Value = loop {
            let request = node.request(Method::POST, "/peer/v1/call").header("storm-from", "1");
            match request.json(&serde_json::json!({ "call": call })).send() {
                Ok(reply) => break reply.json().unwrap(),
                Err(error) => assert!(started.elapsed() < crate::harness::PATIENCE, "{error}"),
            }
        };
        assert!(answer == false || answer["cluster"].is_u64(), "{call} gave {answer}");
    }
}

#[test]
fn a_wiped_founder_says_so_and_refuses_submits_until_it_joins_again() {
    let mut cluster = Cluster::start(3);
    let founder = &cluster.nodes[0];
    wipe(founder);
    founder.spawn();
    wait_until("it sees its former cluster", || founder.log().contains("still has a member"));
    let (status, reply) = post_idle(founder, "stray");
    assert_eq!(status, 409);
    assert!(reply["errorMessage"].as_str().unwrap().contains("--join"), "{reply}");

    wipe(founder);
    cluster.nodes[0].flags = vec!["--join".into(), cluster.nodes[2].address.clone()];
    cluster.nodes[0].start();
    expect_members(&cluster.nodes, 3);
}

#[test]
fn a_cluster_survives_a_change_of_one_address_and_of_all() {
    let mut cluster = Cluster::start(3);
    assert_eq!(post_idle(&cluster.nodes[0], "kept").0, 200);
    cluster.nodes[0].stop(Signal::INT);
    cluster.nodes[0].address = free_address();
    cluster.nodes[0].start();
    expect_members(&cluster.nodes, 3);

    cluster.nodes.iter().for_each(Node::kill_host);
    let seed = free_address();
    for (index, node) in cluster.nodes.iter_mut().enumerate() {
        node.address = if index == 0 { seed.clone() } else { free_address() };
        node.flags = vec!["--join".into(), seed.clone()];
        node.spawn();
    }
    expect_members(&cluster.nodes, 3);
    assert!(names(&cluster.nodes[2]).contains("kept"));
}

#[test]
fn a_node_with_data_rejoins_its_own_cluster_whatever_the_flags_say() {
    let mut cluster = Cluster::start(2);
    cluster.add_node(&[]).flags.clear();
    cluster.nodes[2].start();
    cluster.nodes[1].stop(Signal::TERM);
    cluster.nodes[1].flags = vec!["--join".into(), cluster.nodes[2].address.clone()];
    cluster.nodes[1].start();
    expect_members(&cluster.nodes[..2], 1);
    expect_members(&cluster.nodes[2..], 1);
}

#[test]
fn a_drained_and_removed_node_stops_and_comes_back_only_wiped_and_leaves_no_ghost() {
    let cluster = Cluster::start(3);
    submit_copy(&cluster, "job", 3, &[]);
    cluster.wait_for_workers(3);
    let leaving = cluster.leader();
    let staying = || cluster.nodes.iter().filter(|node| node.address != leaving.address);
    cluster.cli(["remove", &leaving.address]).fails(1, "drain it first");
    cluster.cli(["drain", &leaving.address]).succeeds();
    wait_until("its worker has moved", || {
        leaving.workers().is_empty() && cluster.workers().len() == 3
    });
    cluster.cli(["remove", &leaving.address]).succeeds();
    assert_eq!(leaving.wait_for_exit().code(), Some(0));
    expect_members(staying(), 1);

    leaving.spawn();
    assert_eq!(leaving.wait_for_exit().code(), Some(1));
    assert!(leaving.log().contains("was removed from its cluster; delete `raft` and `raft.seal`"));

    std::fs::remove_dir_all(&leaving.data_dir).unwrap();
    let seed = &staying().next().unwrap().address;
    let flags = ["--listen", &leaving.address, "--join", seed, "--data-dir"];
    let _running = cluster.spawn(cluster.command().args(flags).arg(&leaving.data_dir));
    expect_members(&cluster.nodes, 3);
}

#[test]
fn a_dead_node_can_be_removed_and_the_last_one_cannot() {
    let cluster = Cluster::start(3);
    cluster.nodes[2].kill_host();
    cluster.cli(["remove", &cluster.nodes[2].address]).succeeds();
    expect_members(&cluster.nodes[..2], 1);
    cluster.cli(["remove", &cluster.nodes[0].address]).succeeds();
    expect_members(&cluster.nodes[1..2], 1);
    cluster.cli(["remove", &cluster.nodes[1].address]).fails(1, "last node");
}

pub fn a_silent_node_with_a_bundles_last_copy_is_not_removed_until_it_is_lost() {
    let cluster = Cluster::start(2);
    let [leader, silent] = &cluster.nodes[..] else { unreachable!() };
    let yaml =
        "spouts: [{ id: s, kind: file, with: { path: /dev/null }, placement: { at: none } }]";
    cluster.submit_yaml("job", yaml);
    wait_until("both have a copy", || bundles(silent).len() == 1);
    silent.kill_host();
    std::fs::remove_file(&bundles(leader)[0]).unwrap();
    wait_until("it is removed", || {
        let path = format!("supervisor/{}/remove", silent.address);
        let (status, reply) = leader.post(&path, "application/json", "");
        assert!(status == 200 || reply.to_string().contains("may hold a bundle"), "{reply}");
        status == 200
    });
    assert_eq!(events(leader, "node_lost"), 1);
}

#[test]
fn two_nodes_can_share_neither_a_data_folder_nor_a_copy_of_one() {
    let cluster = Cluster::start(2);
    let node = &cluster.nodes[1];
    let listen = free_address();
    cluster.cli(["--listen", &listen, "--data-dir", "node1"]).fails(1, "is in use by process");

    node.stop(Signal::INT);
    let copy = std::process::Command::new("cp")
        .arg("-r")
        .arg(&node.data_dir)
        .arg(cluster.path("copy"))
        .status();
    assert!(copy.unwrap().success());
    node.start();
    cluster.cli(["--listen", &listen, "--data-dir", "copy"]).fails(1, "is a copy");
    expect_members(&cluster.nodes, 1);
}

#[test]
fn peer_routes_refuse_strangers_garbage_and_a_release_behind_the_format_level() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    let own = cluster_id(node);
    let id = &node.get("nimbus/summary")["nimbuses"][0]["id"];
    let id = id.as_str().unwrap();
    let call = |cluster: &str, to: &str, body: &str| {
        let request = node.request(Method::POST, "/peer/v1/call").header("storm-from", id);
        let request = request.header("storm-cluster", cluster).header("storm-to", to);
        request.body(body.to_owned()).send().unwrap().text().unwrap()
    };
    let beat = serde_json::json!({
        "call": "beat",
        "following": true,
        "heartbeat": { "node": u64::from_str_radix(id, 16).unwrap(), "seen": 0, "workers": [] },
        "info": {
            "address": node.address, "ports": [], "labels": {}, "platform": "", "cpus": 1,
            "memory_mb": 1, "version": "0.0.1", "max_format": 0, "started_ms": 0,
        },
    });
    let beat = beat.to_string();
    assert!(call("1", id, &beat).contains("not in this node's cluster"));
    assert!(call(&own, "1", &beat).contains("another node now has this address"));
    assert!(call(&own, id, "{").contains("does not know the call"));
    assert!(call(&own, id, &beat).contains("format level"));
    assert_eq!(status(node, "/peer/v1/blob/..%2Flock"), Some(409));
    assert_eq!(post_idle(node, "unharmed").0, 200);
}

#[test]
fn a_node_that_the_leader_cannot_reach_is_told_so_and_not_admitted() {
    let mut cluster = Cluster::start(1);
    cluster.add_node(&["--advertise", &free_address()]).spawn();
    wait_until("it names the flag", || cluster.nodes[1].log().contains("is --advertise right?"));
    expect_members(&cluster.nodes[..1], 1);
}

#[test]
fn wrong_flags_are_refused_before_a_data_folder_is_made() {
    let cluster = Cluster::empty();
    cluster.write("storm.yaml", "supervisor.slots.ports: [6700, many]\n");
    for (flags, cause) in [
        (&["--listen", "8080"][..], "HOST:PORT"),
        (&["--bootstrap-expect", "3"], "needs --join"),
        (&["--slots", "3", "--worker-ports", "6700-6701"], "3 slots need as many ports"),
        (&["--label", "ssd"], "KEY=VALUE"),
        (&["--config", "storm.yaml"], "storm.yaml:1"),
    ] {
        cluster.cli(flags).fails(2, cause);
    }
    assert!(!cluster.path("storm-local").exists());
}

#[test]
fn storm_yaml_sets_up_a_node_and_lies_under_a_topologys_config() {
    let mut cluster = Cluster::empty();
    cluster.write(
        "storm.yaml",
        "nimbus.seeds: [localhost]\ntopology.message.timeout.secs: 7\ntopology.workers: 2\n\
         ui.https.keystore.password: hunter2\napi.token.url: here\n",
    );
    cluster.add_node(&["--config", "storm.yaml"]).start();
    submit_copy(&cluster, "job", 1, &[]);
    let page = cluster.topology("job");
    assert_eq!(page["msgTimeout"], 7);
    assert_eq!(page["configuration"]["api.token.url"], "here");
    assert!(!page.to_string().contains("hunter2"));
    assert_eq!(page["configuration"]["topology.workers"], 1);
}
