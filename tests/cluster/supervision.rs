//! What a supervisor does about workers that die, hang or outlive their node.

use std::time::Duration;

use rustix::process::Signal;

use crate::harness::{Cluster, holds_for, items, wait_for, wait_until};

const THREE_WORKERS: &[&str] = &["-c", "topology.workers=3"];

#[test]
fn a_worker_killed_under_backpressure_is_restarted_in_place_and_nothing_is_lost() {
    let cluster = Cluster::start(1);
    // No timeout can come to the rescue: only the loss of the worker can cause the replays.
    let flags = [THREE_WORKERS, &["-c", "topology.message.timeout.secs=3600"]].concat();
    cluster.submit_fixture("steady", &flags);
    cluster.wait_for_flow();
    let (_, spout, _) = cluster.worker_of("steady", "numbers");

    for component in ["relay", "sink"] {
        wait_until("the spout is held back", || {
            let page = cluster.get("topology/steady/component/numbers");
            matches!(
                page["executorStats"][0]["state"].as_str(),
                Some("backpressure" | "max_pending")
            )
        });
        let (_, victim, before) = cluster.worker_of("steady", component);
        victim.kill();
        let (_, _, after) = cluster.worker_of("steady", component);
        assert_eq!((&after["port"], &after["epoch"]), (&before["port"], &before["epoch"]));
        assert_eq!(after["restarts"], 1);
        assert!(after["lastError"].as_str().unwrap().contains("SIGKILL"), "{after}");
        cluster.wait_for_flow();
    }
    cluster.assert_nothing_is_lost();
    assert!(spout.is_alive());
}

#[test]
fn a_panicking_bolt_is_a_component_error_and_its_tuple_is_replayed() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("panic", &["-c", "topology.workers=2"]);
    let status = cluster.wait_for_status("panic", "unlucky");
    assert!(!status.contains('\x1b'), "{status}");
    let errors = cluster.cli(["get-errors", "panic"]).json();
    assert_eq!(errors["Topology Name"], "panic");
    assert!(errors["Comp-Errors"]["relay"].as_str().unwrap().contains("unlucky"), "{errors}");

    cluster.assert_nothing_is_lost();
    cluster.wait_for_status("panic", "from numbers: crashed in relay");
    assert!(items(&cluster.topology("panic")["workers"]).iter().all(|it| it["restarts"] == 0));
}

#[test]
fn a_dead_workers_children_die_with_it() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("parent", &[]);
    cluster.wait_for_flow();
    let family = cluster.nodes[0].descendants();
    assert_eq!(family.len(), 5);
    cluster.workers()[0].kill();
    wait_until("the children are gone", || family.iter().all(|process| !process.is_alive()));
    cluster.wait_for_flow();
}

pub fn a_crash_loop_backs_off_and_shows_why_until_it_is_mended() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("crash", &[]);
    let status = cluster.wait_for_status("crash", "exit status: 3");
    assert!(status.contains(r"the licence file is \u001b[31mmissing"), "{status}");

    let crashes =
        wait_for("five crashes", || Some(cluster.journal("crash at ")).filter(|it| it.len() >= 5));
    let times: Vec<u64> = crashes.iter().map(|time| time.parse().unwrap()).collect();
    for (pair, least) in times.windows(2).zip([0, 250, 500, 1000]) {
        assert!(pair[1] - pair[0] >= least, "{times:?}");
    }
    cluster.write("mended", "");
    cluster.wait_for_flow();
}

pub fn a_worker_whose_child_takes_too_much_memory_is_killed() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("greedy", &["-c", "topology.worker.memory.limit.mb=200"]);
    cluster.wait_for_status("greedy", "topology.worker.memory.limit.mb is 200");
    let (node, worker, _) = cluster.worker_of("greedy", "relay");
    assert_eq!(node.descendants(), [worker]);
    cluster.wait_for_flow();
}

pub fn a_worker_stuck_in_a_bolt_is_killed_and_the_bolt_is_named() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("hang", &["-c", "topology.executor.hang.secs=3"]);
    let status = cluster.wait_for_status("hang", "it hangs");
    assert!(
        status.lines().any(|line| line.contains("it hangs") && line.contains("relay")),
        "{status}"
    );
    cluster.wait_for_flow();
    cluster.assert_nothing_is_lost();
}

pub fn a_worker_that_never_starts_is_killed() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("stuck-start", &["-c", "supervisor.worker.start.timeout.secs=3"]);
    cluster.wait_for_status("stuck-start", "did not start within 3 s");
    cluster.wait_for_flow();
}

pub fn a_silent_worker_is_killed_but_not_for_a_pause_that_its_node_shared() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("steady", &["-c", "supervisor.worker.timeout.secs=5"]);
    let (node, worker, _) = cluster.worker_of("steady", "relay");

    node.signal_host(Signal::STOP);
    std::thread::sleep(Duration::from_secs(7));
    node.signal(Signal::CONT);
    holds_for(Duration::from_millis(500), "the worker lives", || worker.is_alive());
    worker.signal(Signal::CONT);
    cluster.wait_for_flow();
    assert!(worker.is_alive());

    worker.signal(Signal::STOP);
    cluster.wait_for_status("steady", "silent for 5 s");
    assert!(!worker.is_alive());
    cluster.wait_for_flow();
}

#[test]
fn workers_ride_out_a_restart_of_their_node_and_are_adopted() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    cluster.submit_fixture("parent", THREE_WORKERS);
    cluster.wait_for_flow();
    let workers = cluster.wait_for_workers(3);

    for signal in [Signal::KILL, Signal::TERM] {
        // A request under way holds up the exit, so the workers find the node still there.
        let mut upload = std::net::TcpStream::connect(&node.address).unwrap();
        let head = "POST /api/v1/topology HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\
                    Content-Type: application/yaml\r\nExpect: 100-continue\r\n\r\n";
        std::io::Write::write_all(&mut upload, head.as_bytes()).unwrap();
        upload.peek(&mut [0]).unwrap();
        node.stop(signal);
        cluster.wait_for_flow();
        node.start();
        cluster.wait_for_status("parent", "3 of 3 workers running");
        assert_eq!(cluster.workers(), workers);
    }
    assert_eq!(cluster.journal("activate").len(), 1);

    // An adopted worker is supervised like any other, though it is not the node's child.
    let family = node.descendants();
    cluster.worker_of("parent", "relay").1.kill();
    wait_until("only the other workers are left of the old processes", || {
        family.iter().filter(|process| process.is_alive()).count() == 2
    });
    cluster.worker_of("parent", "relay");
    cluster.assert_nothing_is_lost();
    cluster.cli(["kill", "parent", "-w", "0", "--block"]).succeeds();
    assert_eq!(node.descendants(), []);
}

#[test]
fn a_restarted_node_leaves_alone_a_stranger_that_has_its_workers_pid() {
    let cluster = Cluster::start(1);
    let node = &cluster.nodes[0];
    cluster.submit_fixture("steady", &[]);
    let (_, _, row) = cluster.worker_of("steady", "relay");
    node.kill_host();

    let mut sleep = std::process::Command::new("sleep");
    std::os::unix::process::CommandExt::process_group(&mut sleep, 0);
    let stranger = cluster.spawn(sleep.arg("600").env(crate::harness::SANDBOX_ENV, cluster.root()));
    let file = format!("node0/workers/{}/process.json", row["port"]);
    let mut record: serde_json::Value = serde_json::from_str(&cluster.read(&file)).unwrap();
    record["pid"] = stranger.pid().into();
    cluster.write(&file, &record.to_string());

    node.start();
    cluster.wait_for_flow();
    cluster.cli(["kill", "steady", "-w", "0", "--block"]).succeeds();
    assert!(cluster.processes().iter().any(|process| process.pid == stranger.pid()));
}

pub fn workers_and_their_children_exit_when_their_node_stays_away() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("parent", &["-c", "topology.workers=2"]);
    cluster.wait_for_flow();
    cluster.nodes[0].stop(Signal::KILL);
    wait_until("no process is left", || cluster.processes().is_empty());
    assert_eq!(cluster.journal("close sink").len(), 1);
}

#[test]
fn ctrl_c_stops_the_workers_before_the_node_exits() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("parent", &["-c", "topology.workers=2"]);
    cluster.wait_for_flow();
    assert!(cluster.nodes[0].stop(Signal::INT).success());
    assert_eq!(cluster.processes(), []);
    assert_eq!(cluster.journal("close ").len(), 6);

    cluster.nodes[0].start();
    cluster.wait_for_flow();
}

#[test]
fn a_frozen_hosts_worker_is_replaced_and_stops_when_it_thaws() {
    let cluster = Cluster::start(3);
    cluster.submit_fixture("steady", THREE_WORKERS);
    cluster.wait_for_flow();
    let (frozen, stale, before) = cluster.worker_of("steady", "sink");
    let others: Vec<_> = cluster.workers().into_iter().filter(|it| *it != stale).collect();
    let witness = cluster.nodes.iter().find(|node| node.address != frozen.address).unwrap();

    frozen.signal_host(Signal::STOP);
    wait_until("the worker runs elsewhere", || {
        items(&witness.get("topology/steady")["workers"]).iter().any(|row| {
            row["index"] == before["index"]
                && row["epoch"] != before["epoch"]
                && row["state"] == "running"
        })
    });
    cluster.wait_for_flow();
    assert!(cluster.cli(["nodes"]).succeeds().contains(" lost "));

    frozen.signal_host(Signal::CONT);
    wait_until("the stale worker exits", || !stale.is_alive());
    assert_eq!(cluster.journal("finish sink"), [""; 0], "a fenced worker does not drain");
    cluster.assert_nothing_is_lost();
    assert!(others.iter().all(|worker| worker.is_alive()));
    assert_eq!(cluster.workers().len(), 3);
}
