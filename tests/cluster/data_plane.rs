//! Tuples between worker processes: credit, groupings across workers, and bad bytes on their ports.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, holds_for, items, wait_for};

const THREE_WORKERS: &[&str] = &["-c", "topology.workers=3"];

fn spout(cluster: &Cluster, counter: &str) -> u64 {
    cluster.topology("steady")["spouts"][0][counter].as_u64().unwrap()
}

#[test]
fn with_acking_off_a_fast_spout_keeps_to_the_pace_of_a_slow_remote_bolt() {
    let cluster = Cluster::start(1);
    cluster
        .submit_fixture("steady", &[THREE_WORKERS, &["-c", "topology.acker.executors=0"]].concat());
    // The relay takes at most 1,000 tuples a second, and its queue holds about a second's worth.
    while cluster.delivered().len() < 3000 {
        cluster.wait_for_flow();
        let emitted = spout(&cluster, "emitted");
        let delivered = cluster.delivered().len() as u64;
        assert!(emitted < delivered + 5000, "{emitted} emitted, and only {delivered} delivered");
    }
    cluster.cli(["kill", "steady", "-w", "0", "--block"]).succeeds();
    let delivered = cluster.delivered().len();
    assert_eq!(
        cluster.journal("close numbers: "),
        [format!("{delivered} emitted, {delivered} acked")]
    );
}

pub fn full_queues_drain_after_a_bolt_has_paused_for_ten_seconds() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture(
        "steady",
        &[THREE_WORKERS, &["-c", "topology.max.spout.pending=8"]].concat(),
    );
    cluster.wait_for_flow();
    let (_, relay, _) = cluster.worker_of("steady", "relay");
    relay.signal(Signal::STOP);
    let before = cluster.delivered().len();
    holds_for(Duration::from_secs(10), "the flow is held up", || {
        cluster.delivered().len() <= before + 16
    });
    relay.signal(Signal::CONT);
    cluster.wait_for_flow();
    cluster.assert_nothing_is_lost();
}

#[test]
fn garbage_on_a_workers_port_closes_that_connection_only() {
    let cluster = Cluster::start(1);
    cluster.submit_fixture("steady", THREE_WORKERS);
    cluster.wait_for_flow();
    let oversized = [b"SN\x02\x03".as_slice(), &u32::MAX.to_le_bytes(), &[0; 8]].concat();
    let bad_checksum = [b"SN\x02\x08".as_slice(), &[0; 12]].concat();
    for component in ["numbers", "relay", "sink"] {
        let (_, worker, row) = cluster.worker_of("steady", component);
        for bytes in [b"GET / HTTP/1.1\r\n".as_slice(), &oversized, &bad_checksum] {
            let mut socket =
                TcpStream::connect(("127.0.0.1", row["port"].as_u64().unwrap() as u16)).unwrap();
            socket.write_all(bytes).unwrap();
            assert_eq!(socket.read(&mut [0]).unwrap(), 0, "it was not hung up on");
        }
        assert!(worker.is_alive());
    }
    cluster.wait_for_flow();
    cluster.assert_nothing_is_lost();
    assert_eq!(spout(&cluster, "failed"), 0);
    assert!(cluster.cli(["logs", "steady"]).succeeds().contains("over the limit"));
}

#[test]
fn local_or_shuffle_stays_in_the_worker_and_shuffle_leaves_it() {
    let cluster = Cluster::start(1);
    cluster.write("spread/resources/lines.txt", &"a line\n".repeat(2000));
    cluster.submit_yaml(
        "spread",
        "
name: spread
config: { topology.workers: 2, topology.disable.loadaware.messaging: true }
spouts: [{ id: lines, kind: file, with: { path: lines.txt } }]
bolts:
  - { id: near, kind: split, parallelism: 2, with: { field: line } }
  - { id: anywhere, kind: split, parallelism: 2, with: { field: line } }
streams:
  - { from: lines, to: near, grouping: { type: LOCAL_OR_SHUFFLE } }
  - { from: lines, to: anywhere, grouping: { type: SHUFFLE } }
",
    );
    let page = wait_for("every executor has reported its tuples", || {
        let page = cluster.topology("spread");
        let done =
            items(&page["bolts"]).iter().filter(|bolt| bolt["executed"] == 2000).count() == 2;
        (done && page["spouts"][0]["acked"] == 2000).then_some(page)
    });
    let executors =
        |id| items(&page["executorStats"]).iter().filter(move |row| row["component"] == id);
    let home = &executors("lines").next().unwrap()["port"];
    let executed = |id, at_home| {
        let row: &Value = executors(id).find(|row| (row["port"] == *home) == at_home).unwrap();
        row["executed"].as_u64().unwrap()
    };
    assert_eq!([executed("near", true), executed("near", false)], [2000, 0]);
    assert_eq!([executed("anywhere", true), executed("anywhere", false)], [1000, 1000]);
}
