//! Topologies and confirmed writes outlive nodes, leaders and quorums.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use tokio::net::{TcpListener, TcpStream};

use crate::doctor::finding_of;
use crate::harness::{Cluster, Node, Process, free_address, holds_for, wait_for, wait_until};
use crate::jobs::*;

fn others<'a>(cluster: &'a Cluster, node: &Node) -> Vec<&'a Node> {
    cluster.nodes.iter().filter(|other| other.address != node.address).collect()
}

fn workers_on(nodes: &[&Node]) -> Vec<Process> {
    nodes.iter().flat_map(|node| node.workers()).collect()
}

#[test]
fn topologies_come_back_when_all_nodes_are_stopped_and_started() {
    let cluster = Cluster::start(3);
    submit_copy(&cluster, "job", 3, &[]);
    expect_copy(&cluster, "job");
    cluster.nodes.iter().for_each(Node::kill_host);
    cluster.nodes.iter().for_each(Node::spawn);
    expect_copy(&cluster, "job");
    expect_members(&cluster.nodes, 3);
}

pub fn a_dead_leaders_workers_move_and_the_others_are_untouched() {
    let cluster = Cluster::start(3);
    submit_copy(&cluster, "job", 3, &[]);
    expect_copy(&cluster, "job");
    cluster.wait_for_workers(3);
    let leader = cluster.leader();
    let survivors = others(&cluster, leader);
    let before = workers_on(&survivors);
    assert_eq!(before.len(), 2);
    leader.kill_host();
    cluster.wait_for_workers(3);
    assert!(before.iter().all(Process::is_alive));
    assert_eq!(events(survivors[0], "node_lost"), 1);
}

pub fn a_stalled_leader_costs_no_other_node_its_workers() {
    let cluster = Cluster::start(3);
    submit_copy(&cluster, "job", 3, &[]);
    expect_copy(&cluster, "job");
    cluster.wait_for_workers(3);
    let leader = cluster.leader();
    let before = workers_on(&others(&cluster, leader));
    let untouched = || before.iter().all(Process::is_alive);
    leader.signal(Signal::STOP);
    holds_for(Duration::from_secs(10), "their workers run on", untouched);
    leader.signal(Signal::CONT);
    expect_members(&cluster.nodes, 3);
    cluster.wait_for_workers(3);
    assert!(untouched());
    assert_eq!(events(leader, "node_lost"), 1);
}

/// Forwards connections to a node, until it is dropped.
fn relay(from: &str, to: &str) -> tokio::runtime::Runtime {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_io().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind(from)).unwrap();
    let to: SocketAddr = to.parse().unwrap();
    runtime.spawn(async move {
        while let Ok((mut caller, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut node = TcpStream::connect(to).await?;
                caller.set_nodelay(true).and(node.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut caller, &mut node).await
            });
        }
    });
    runtime
}

/// Adds a node that others can call, at a host on which its workers do not listen.
fn start_with_closed_worker_ports(cluster: &mut Cluster) -> tokio::runtime::Runtime {
    let node = cluster.add_node(&[]);
    let front = node.address.replace("127.0.0.1", "127.0.0.2");
    let link = relay(&front, &node.address);
    node.flags.extend(["--advertise".into(), front]);
    node.start();
    link
}

/// The doctor needs about as long as this takes to see that two workers are cut off.
pub fn a_leader_that_can_call_but_not_be_called_is_the_only_node_lost() {
    let mut cluster = Cluster::empty();
    let front = free_address();
    let link = relay(&front, &cluster.add_node(&["--advertise", &front, "--slots", "0"]).address);
    cluster.nodes[0].start();
    let _links = [(); 2].map(|()| start_with_closed_worker_ports(&mut cluster));
    submit_copy(&cluster, "job", 2, &[]);
    drop(link);
    let other = &cluster.nodes[1];
    wait_until("it is lost", || other.get("supervisor/summary")["lost"][0]["address"] == *front);
    assert_eq!(events(other, "node_lost"), 1);

    let _link = relay(&front, &cluster.nodes[0].address);
    wait_until("it is back", || events(other, "node_back") == 1);
    let cut = wait_for("the workers are cut off", || finding_of(&cluster, "disconnected"));
    assert!(cut["evidence"].to_string().contains("no connection to 127.0.0.2:"), "{cut}");
}

pub fn a_node_that_cannot_be_called_stops_its_moved_worker_for_good_and_can_be_removed() {
    let mut cluster = Cluster::start(2);
    let front = free_address();
    cluster.add_node(&["--advertise", &front]);
    let deaf = &cluster.nodes[2];
    let link = relay(&front, &deaf.address);
    deaf.start();
    submit_copy(&cluster, "job", 3, &[]);
    expect_copy(&cluster, "job");
    let stale = wait_for("it has a worker", || deaf.workers().pop());
    drop(link);
    wait_until("the worker has moved", || workers_on(&others(&cluster, deaf)).len() == 3);
    wait_until("the old one has stopped", || !stale.is_alive());

    deaf.kill_host();
    deaf.spawn();
    wait_until("it acts on its own", || deaf.log().contains("acting on the state that it had"));
    holds_for(Duration::from_secs(1), "it starts no worker", || deaf.workers().is_empty());

    cluster.cli(["remove", &front]).succeeds();
    expect_members(&cluster.nodes[..2], 1);
    deaf.wait_for_exit();
    assert!(deaf.log().contains("was removed from"));
    assert_eq!(deaf.log().matches("started worker").count(), 1);
}

#[test]
fn with_no_free_slot_the_survivors_do_not_drain_towards_a_lost_host() {
    let mut cluster = Cluster::empty();
    (0..3).for_each(|_| cluster.add_node(&["--slots", "1"]).start());
    cluster.submit_fixture("steady", &["-c", "topology.workers=3"]);
    let before = cluster.wait_for_workers(3);
    cluster.wait_for_flow();
    cluster.nodes[2].kill_host();
    wait_until("the old workers are gone", || !before.iter().any(Process::is_alive));
    cluster.wait_for_workers(2);
    cluster.wait_for_flow();
    cluster.assert_nothing_is_lost();
    for log in cluster.nodes[..2].iter().map(Node::log) {
        assert!(log.contains("drain=false") && !log.contains("drain=true"), "{log}");
    }
}

#[test]
fn a_terminated_leader_hands_over_first() {
    let cluster = Cluster::start(3);
    let leader = cluster.leader();
    assert_eq!(leader.stop(Signal::TERM).code(), Some(0));
    assert!(leader.log().contains("handed leadership"));
    assert_eq!(post_idle(others(&cluster, leader)[0], "next").0, 200);
}

#[test]
fn without_a_quorum_workers_run_on_reads_are_stale_and_writes_are_refused() {
    let cluster = Cluster::start(3);
    submit_copy(&cluster, "job", 3, &[]);
    expect_copy(&cluster, "job");
    cluster.wait_for_workers(3);
    let survivor = cluster.leader();
    let workers = survivor.workers();
    others(&cluster, survivor).into_iter().for_each(Node::kill_host);

    assert_eq!(post_idle(survivor, "refused").0, 503);
    assert_eq!(survivor.post("topology/job/kill/0", "application/json", "").0, 503);
    assert_eq!(survivor.get("topology/summary")["stale"], true);
    for route in ["cluster/doctor", "topology/job/doctor"] {
        assert_eq!(survivor.get(route)["findings"][0]["kind"], "no_quorum", "{route}");
    }
    assert_eq!(names(survivor), ["job".into()].into());
    assert_eq!(bundles(survivor).len(), 1);

    others(&cluster, survivor).into_iter().for_each(Node::spawn);
    expect_members(&cluster.nodes, 3);
    cluster.wait_for_workers(3);
    assert!(workers.len() == 1 && workers[0].is_alive());
    assert_eq!(names(survivor), ["job".into()].into());
    assert_eq!(cluster.topology("job")["status"], "ACTIVE");
}

#[test]
fn no_confirmed_write_is_lost_while_nodes_join_die_and_are_wiped() {
    let mut cluster = Cluster::empty();
    (0..4).for_each(|_| _ = cluster.add_node(&["--slots", "0"]));
    let all: Vec<_> = cluster.nodes.iter().map(|node| node.address.clone()).collect();
    cluster.nodes[0].start();
    cluster.nodes.iter_mut().for_each(|node| node.flags.extend(["--join".into(), all.join(",")]));
    cluster.nodes[1..3].iter().for_each(Node::start);

    /// Ends the writer, also when the test fails.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    let confirmed = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let writes = (0..).take_while(|_| !stopped.load(Ordering::Relaxed));
            let confirm = |n: usize| {
                std::thread::sleep(Duration::from_millis(50));
                let name = format!("job{n}");
                let reply = idle_request(&cluster.nodes[n % 4], &name).send();
                reply.is_ok_and(|reply| reply.status() == 200).then_some(name)
            };
            writes.filter_map(confirm).collect::<BTreeSet<_>>()
        });
        let stop = Stop(&stopped);
        cluster.nodes[3].start();
        for wiped in [false, true, false] {
            let leader = cluster.leader();
            if wiped {
                wipe(leader)
            } else {
                leader.kill_host()
            }
            leader.start();
            expect_members(&cluster.nodes, 3);
        }
        drop(stop);
        writer.join().unwrap()
    });
    assert!(confirmed.len() > 3, "{confirmed:?}");
    for node in &cluster.nodes {
        assert!(names(node).is_superset(&confirmed));
    }
}
