//! Jars of the Storm project itself, as Maven serves them.

use std::process::Command;

use rustix::process::Signal;

use super::{QUICK_JVM, fetched, with_storm};
use crate::harness::{Cluster, items, wait_until};

fn jar_command(cluster: &Cluster, jar: &str, class: &str) -> Command {
    let mut command = cluster.command();
    with_storm(&mut command).arg("jar").arg(fetched("published").join(jar)).arg(class);
    command.args(["-c", &format!("worker.childopts={QUICK_JVM}"), "-c", "topology.workers=2"]);
    command
}

/// Waits until two workers run, and then until each bolt has acked more tuples.
#[track_caller]
fn wait_for_flow(cluster: &Cluster, name: &str) {
    cluster.wait_for_status(name, "2 of 2 workers running");
    let acked = || {
        let page = cluster.topology(name);
        Vec::from_iter(items(&page["bolts"]).iter().filter_map(|bolt| bolt["acked"].as_u64()))
    };
    let mut before = acked();
    wait_until("both bolts ack", || {
        let now = acked();
        let has_grown = now.len() == 2 && now.iter().zip(&before).all(|(now, then)| now > then);
        // The counts of a worker that has started again may be lower than its last ones.
        before.resize(now.len(), u64::MAX);
        before.iter_mut().zip(now).for_each(|(then, now)| *then = now.min(*then));
        has_grown
    });
}

#[test]
#[ignore = "needs .ci/java"]
fn storm_starter_runs_through_a_killed_worker_and_a_lost_host() {
    let cluster = Cluster::start(3);
    let class = "org.apache.storm.starter.ExclamationTopology";
    let mut command = jar_command(&cluster, "storm-starter.jar", class);
    cluster.spawn(command.arg("shout")).finish().succeeds();
    wait_for_flow(&cluster, "shout");
    let tapped = cluster.cli(["tap", "shout", "exclaim2", "-n", "1"]).succeeds();
    assert!(tapped.contains("!!!!!!"), "{tapped}");

    let (_, killed, _) = cluster.worker_of("shout", "exclaim2");
    killed.kill();
    cluster.worker_of("shout", "exclaim2");
    wait_for_flow(&cluster, "shout");

    let (lost, _, _) = cluster.worker_of("shout", "exclaim2");
    lost.kill_host();
    wait_until("its worker has moved", || {
        let page = cluster.topology("shout");
        let workers = items(&page["workers"]);
        workers.len() == 2 && workers.iter().all(|it| it["supervisorAddress"] != lost.address)
    });
    wait_for_flow(&cluster, "shout");
}

#[test]
#[ignore = "needs .ci/java"]
fn storm_perf_runs_through_a_killed_worker_and_its_main_kills_it() {
    let name = "ConstSpoutIdBoltNullBoltTopo";
    let cluster = Cluster::start(1);
    let class = format!("org.apache.storm.perf.{name}");
    let mut command = jar_command(&cluster, "storm-perf.jar", &class);
    // Its spout never pauses, and would take the processors of the other tests.
    let main = cluster.spawn(command.args(["600", "-c", "topology.max.spout.pending=1"]));
    wait_until("the main has submitted", || !cluster.topology(name).is_null());
    wait_for_flow(&cluster, name);

    cluster.worker_of(name, "nullBolt").1.kill();
    cluster.worker_of(name, "nullBolt");
    wait_for_flow(&cluster, name);

    // Its shutdown hook asks Nimbus for the kill.
    main.signal(Signal::INT);
    assert_eq!(main.finish().status, Some(128 + Signal::TERM.as_raw()));
    wait_until("the topology is gone", || cluster.topology(name).is_null());
}
