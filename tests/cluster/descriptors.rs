//! Idle clients do not take the file descriptors that a node needs.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::harness::{Cluster, PATIENCE, Running, binary, wait_for, wait_until};

/// Runs the cluster's one node under `SOFT:HARD` limits, with a topology that commits checkpoints.
fn start_limited(cluster: &mut Cluster, limits: &str) -> Running {
    cluster.add_node(&[]);
    let mut command = Command::new("prlimit");
    for (name, value) in cluster.command().get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.current_dir(cluster.root()).arg(format!("--nofile={limits}")).arg(binary("storm-node"));
    command.args(["--listen", &cluster.nodes[0].address, "--data-dir", "node0"]);
    let node = cluster.spawn(&mut command);
    cluster.submit_fixture("tally", &["-c", "topology.checkpoint.interval.ms=200"]);
    expect_commits(cluster);
    node
}

#[track_caller]
fn expect_commits(cluster: &Cluster) {
    let latest =
        || cluster.nodes[0].get("topology/tally")["checkpoints"]["latest"]["number"].as_u64();
    let before = wait_for("there is a checkpoint", latest);
    wait_until("more checkpoints are committed", || latest() > Some(before + 3));
}

fn client(cluster: &Cluster, request: &str) -> TcpStream {
    let mut client = TcpStream::connect(&cluster.nodes[0].address).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    // The node may have closed it already, to make room.
    let _ = client.write_all(request.as_bytes());
    client
}

/// Some send nothing, some half a request, and some a whole one.
fn idle_clients(cluster: &Cluster) -> Vec<TcpStream> {
    let requests = ["", "GET /hea", "GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n"];
    requests.iter().cycle().take(110).map(|request| client(cluster, request)).collect()
}

pub fn a_node_raises_its_soft_limit_and_closes_idle_clients_in_time() {
    let mut cluster = Cluster::empty();
    let node = start_limited(&mut cluster, "100:1000");
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", node.pid())).unwrap();
    let files = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(files.split_whitespace().next(), Some("1000"));
    let mut clients = idle_clients(&cluster);
    let without_body = "POST /peer/v1/call HTTP/1.1\r\nhost: localhost\r\nstorm-from: 1\r\n\
                        content-length: 9\r\n\r\n";
    clients.push(client(&cluster, without_body));
    expect_commits(&cluster);
    cluster.cli(["deactivate", "tally"]).succeeds();
    for mut client in clients {
        client.read_to_end(&mut Vec::new()).expect("the node closes the connection");
    }
}

#[test]
fn commits_go_on_when_idle_clients_outnumber_the_hard_limit() {
    for new_cluster in [Cluster::empty, Cluster::with_token] {
        let mut cluster = new_cluster();
        let node = start_limited(&mut cluster, "100:100");
        let _clients = idle_clients(&cluster);
        expect_commits(&cluster);
        assert!(!node.stderr().contains("Too many open files"), "{}", node.stderr());
    }
}
