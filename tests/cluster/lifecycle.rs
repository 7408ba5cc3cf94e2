//! Killing, pausing, rebalancing and watching a running topology.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, holds_for, items, wait_for, wait_until};

#[test]
fn a_kill_under_load_drains_every_tuple_and_runs_each_hook_once() {
    let cluster = Cluster::start(2);
    cluster.submit_fixture("steady", &["-c", "topology.workers=3"]);
    cluster.wait_for_flow();
    cluster.cli(["kill", "steady", "-w", "0", "--block"]).succeeds();
    assert_eq!(cluster.workers(), []);

    let mut delivered = cluster.delivered();
    delivered.sort();
    let count = delivered.len();
    assert!(delivered.into_iter().eq(0..count as u64));
    assert_eq!(cluster.journal("close numbers: "), [format!("{count} emitted, {count} acked")]);
    let calls = ["finish sink", "close sink", "close relay"].map(|it| cluster.journal(it).len());
    assert_eq!(calls, [1, 1, 4]);

    for node in &cluster.nodes {
        let code = node.data_dir.join("topologies");
        wait_until("the code is deleted", || code.read_dir().unwrap().count() == 0);
    }
    cluster.submit_fixture("steady", &[]);
    cluster.wait_for_flow();
}

pub fn a_kill_ends_a_worker_whose_close_hook_never_returns() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("stubborn", &["-c", "topology.message.timeout.secs=5"]);
    cluster.wait_for_flow();
    cluster.cli(["kill", "stubborn", "-w", "0", "--block"]).succeeds();
    assert_eq!(cluster.workers(), []);
    assert_eq!(cluster.journal("close relay").len(), 1);
}

#[test]
fn a_kill_first_stops_the_spouts_for_its_wait_which_a_second_kill_can_shorten() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("steady", &[]);
    cluster.wait_for_flow();
    cluster.cli(["kill", "nothing", "steady", "-w", "3600"]).fails(1, "nothing");
    assert_eq!(cluster.topology("steady")["status"], "KILLED");
    wait_until("the spout stops", || cluster.journal("deactivate").len() == 1);
    assert_eq!(cluster.workers().len(), 1);
    cluster.cli(["activate", "steady"]).fails(1, "steady");
    cluster.cli(["kill", "steady", "-w", "0", "--block"]).succeeds();
    cluster.cli(["status", "steady"]).fails(1, "steady");
}

pub fn spouts_emit_only_while_the_topology_is_active() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("steady", &["--inactive", "-c", "topology.workers=2"]);
    cluster.wait_for_status("steady", "2 of 2 workers running");
    let workers = cluster.workers();
    holds_for(Duration::from_secs(1), "nothing flows", || cluster.delivered().is_empty());
    cluster.cli(["activate", "steady"]).succeeds();
    cluster.wait_for_flow();

    cluster.cli(["deactivate", "steady"]).succeeds();
    cluster.cli(["deactivate", "steady"]).succeeds();
    let emitted = wait_for("the spout stops", || cluster.journal("deactivate after ").pop());
    let emitted: u64 = emitted.parse().unwrap();
    wait_until("the tuples in flight are acked", || cluster.acked("steady") == emitted);
    holds_for(Duration::from_secs(1), "nothing flows", || {
        cluster.delivered().len() as u64 == emitted
    });
    cluster.wait_for_status("steady", "steady is INACTIVE");

    cluster.cli(["activate", "steady"]).succeeds();
    cluster.wait_for_flow();
    assert_eq!(cluster.workers(), workers);
}

#[test]
fn a_rebalance_drains_and_then_runs_on_more_workers_and_executors() {
    let cluster = Cluster::start(2);
    cluster.submit_fixture("steady", &[]);
    cluster.wait_for_flow();
    cluster.cli(["rebalance", "steady", "-e", "rely=2"]).fails(2, "rely");
    cluster.cli(["rebalance", "steady", "-e", "relay=5"]).fails(2, "4 tasks");

    let args = ["rebalance", "steady", "-w", "0", "-n", "3", "-e", "relay=4", "--block"];
    cluster.cli(args).succeeds();
    let status = cluster.wait_for_status("steady", "3 of 3 workers running, 6 executors, 6 tasks");
    assert!(status.contains("steady is ACTIVE"), "{status}");
    let [closed] = &cluster.journal("close numbers: ")[..] else { panic!("not closed once") };
    let (emitted, acked) = closed.split_once(" emitted, ").unwrap();
    assert_eq!(acked, format!("{emitted} acked"));
    cluster.wait_for_flow();
    cluster.assert_nothing_is_lost();
    assert!(cluster.nodes.iter().all(|node| !node.workers().is_empty()));
}

#[test]
fn a_log_level_reaches_the_workers_and_ends_when_reset_or_timed_out() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("chatty", &[]);
    cluster.wait_for_flow();
    let logs = || cluster.cli(["logs", "chatty", "-n", "20"]).succeeds();
    assert!(!logs().contains("relaying in detail"));

    cluster.cli(["set_log_level", "chatty", "-l", "relay=debug", "-l", "x=WARN:1"]).succeeds();
    wait_until("the bolt logs in detail", || logs().contains("relaying in detail"));
    let levels = || cluster.get("topology/chatty/logconfig")["namedLoggerLevels"].clone();
    wait_until("the timed level ends", || levels()["x"].is_null());
    assert_eq!(levels()["relay"]["target_level"], "DEBUG");

    cluster.cli(["set_log_level", "chatty", "-r", "relay"]).succeeds();
    wait_until("the log is quiet while tuples flow", || {
        let before = logs();
        cluster.wait_for_flow();
        logs() == before
    });
}

pub fn monitor_prints_throughput_until_the_topology_is_gone() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("steady", &["--inactive"]);
    let args = ["monitor", "steady", "-i", "1", "-m", "relay", "-w", "transferred", "--json"];
    let monitor = cluster.spawn(cluster.command().args(args));
    wait_until("it prints a line", || monitor.stdout().contains('\n'));
    cluster.cli(["monitor", "steady", "-m", "relay", "-s", "nope"]).fails(2, "nope");
    cluster.cli(["monitor", "steady", "-m", "nobody"]).fails(1, "nobody");

    cluster.cli(["activate", "steady"]).succeeds();
    cluster.wait_for_flow();
    cluster.assert_nothing_is_lost();
    wait_until("its counts add up to what was delivered", || {
        let lines = monitor.stdout();
        let lines = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let total: u64 = lines.map(|line| line["transferred"].as_u64().unwrap()).sum();
        total == cluster.delivered().len() as u64
    });
    cluster.cli(["kill", "steady", "-w", "0"]).succeeds();
    monitor.finish().fails(1, "steady");
}

#[test]
fn monitor_shows_zero_for_a_topology_whose_workers_have_not_started() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("stuck-start", &[]);
    let monitor = cluster.spawn(cluster.command().args(["monitor", "stuck-start", "-i", "1"]));
    let line = wait_for("it prints a count", || monitor.stdout().lines().nth(1).map(String::from));
    assert!(
        line.starts_with("stuck-start\tnumbers\t1\tdefault\t") && line.ends_with("\t0\t0.0"),
        "{line}"
    );
}

#[test]
fn logs_come_from_every_node_and_outlive_a_kill() {
    let cluster = Cluster::start(2);
    cluster.submit_fixture("panic", &["-c", "topology.workers=2"]);
    cluster.wait_for_status("panic", "unlucky");
    cluster.cli(["kill", "panic", "-w", "0", "--block"]).succeeds();

    let logs = cluster.cli(["logs", "panic"]).succeeds();
    assert!(logs.contains("unlucky") && !logs.contains('\x1b'), "{logs}");
    for node in &cluster.nodes {
        let is_its_end =
            |line: &str| line.starts_with(&node.address) && line.contains("worker ended");
        assert!(logs.lines().any(is_its_end), "{logs}");
    }
    assert_eq!(cluster.cli(["logs", "panic", "-n", "1"]).succeeds().lines().count(), 2);
    cluster.cli(["logs", "other"]).fails(1, "other");
}

#[test]
fn a_followed_log_loses_no_line_to_rotation() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("flood", &["--inactive", "-c", "topology.max.spout.pending=100"]);
    let follower = cluster.spawn(cluster.command().args(["logs", "flood", "-f"]));
    wait_until("it follows", || follower.stdout().contains("starting worker"));
    cluster.cli(["activate", "flood"]).succeeds();

    let (_, _, worker) = cluster.worker_of("flood", "sink");
    let id = worker["topologyId"].as_str().unwrap();
    let rotated = cluster.path(&format!("node0/logs/{id}/worker-{}.log.1", worker["port"]));
    wait_until("the log rotates", || rotated.exists());
    cluster.wait_for_flow();
    cluster.assert_nothing_is_lost();

    let delivered = cluster.delivered();
    let last = format!("| line {} ", delivered.last().unwrap());
    wait_until("the follower has caught up", || follower.stdout().contains(&last));
    // Not SIGINT, which stays ignored if the tests were started in the background.
    follower.signal(Signal::TERM);
    let text = follower.finish().stdout;
    let number = |line: &str| line.split_once("| line ")?.1.split(' ').next()?.parse().ok();
    assert!(text.lines().filter_map(number).collect::<Vec<u64>>() == delivered);
    assert_eq!(items(&cluster.get("topology/flood/logs")["logs"]).len(), 1);
}
