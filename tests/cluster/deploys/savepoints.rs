//! One topology's state in another topology, on another cluster, or in a drill.

use std::time::Duration;

use super::{counting_all_but, expect_totals, feed};
use crate::harness::{Cluster, holds_for, wait_until};

#[test]
fn a_savepoint_copies_and_moves_a_topology_and_an_inactive_restore_touches_nothing() {
    let mut cluster = Cluster::start(1);
    // No checkpoint comes by itself, so the savepoint has to take one.
    let yaml = counting_all_but("", "out.jsonl");
    let rare = yaml.replace("interval.ms: 100", "interval.ms: 3600000");
    feed(&cluster, "a a b");
    cluster.write("job/topology.yaml", &rare);
    cluster.cli(["apply", "job/topology.yaml"]).succeeds();
    wait_until("the lines are counted", || {
        cluster.get("topology/job/component/out")["boltStats"][0]["executed"].as_u64() >= Some(2)
    });
    cluster.cli(["savepoint", "job", "job.tar"]).succeeds();
    expect_totals(&cluster, "node0/output/job/out.jsonl", "a=2 b=1");
    assert_eq!(cluster.topology("job")["status"], "ACTIVE");

    cluster.cli(["submit", "--from", "job.tar"]).fails(1, "another name with --name");
    let often = "topology.checkpoint.interval.ms=100";
    cluster.cli(["submit", "--from", "job.tar", "--name", "copy", "-c", often]).succeeds();
    cluster.write("other.yaml", &counting_all_but("c", "out.jsonl").replace("job", "other"));
    cluster.cli(["submit", "other.yaml", "--from", "job.tar"]).succeeds();
    cluster.write("lossy.yaml", &yaml.replace("by: [line]", "by: []"));
    let lossy = ["submit", "lossy.yaml", "--from", "job.tar", "--name", "lossy"];
    cluster.cli(lossy).fails(1, "--drop-state count");
    feed(&cluster, "c a");
    // Neither publishes `b`, which is the original's output.
    expect_totals(&cluster, "node0/output/copy/out.jsonl", "a=3 c=1");
    expect_totals(&cluster, "node0/output/other/out.jsonl", "a=3");

    cluster.cli(["kill", "copy", "other", "-w", "0", "--block"]).succeeds();
    cluster.cli(["savepoint", "copy", "copy.tar"]).succeeds();
    cluster.cli(["savepoint", "absent", "copy.tar"]).fails(1, "there is no topology");
    cluster.cli(["backup", "backup.tar"]).succeeds();
    damaged_files_are_refused(&cluster);

    // The second cluster has the backup's `job`, and takes `copy` from its savepoint.
    cluster.nodes.remove(0).kill_host();
    cluster.cli(["restore", "backup.tar", "--inactive", "--data-dir", "drill"]).succeeds();
    let drill = cluster.path("drill");
    cluster.add_node(&[]).data_dir = drill;
    cluster.nodes[0].start();
    cluster.add_node(&[]).start();
    feed(&cluster, "b");
    cluster.cli(["submit", "--from", "copy.tar", "--name", "moved"]).succeeds();
    let (node, ..) = cluster.worker_of("moved", "out");
    let moved = node.data_dir.join("output/moved/out.jsonl").display().to_string();
    expect_totals(&cluster, &moved, "b=2");
    holds_for(Duration::from_millis(300), "only `moved` runs", || cluster.workers().len() == 1);
    assert_eq!(cluster.topology("job")["status"], "INACTIVE");
    assert!(cluster.nodes.iter().all(|node| !node.data_dir.join("output/job").exists()));
    cluster.cli(["rebalance", "job"]).fails(1, "was restored as inactive");
    cluster.cli(["activate", "job"]).succeeds();
    let (node, ..) = cluster.worker_of("job", "out");
    wait_until("the lines are counted", || {
        cluster.get("topology/job/component/out")["boltStats"][0]["executed"].as_u64() >= Some(3)
    });
    cluster.cli(["kill", "job", "-w", "0", "--block"]).succeeds();
    let restored = node.data_dir.join("output/job/out.jsonl").display().to_string();
    expect_totals(&cluster, &restored, "a=3 b=2 c=1");
}

/// The command line refuses each before it uploads anything, and so does a node that gets it.
fn damaged_files_are_refused(cluster: &Cluster) {
    let saved = std::fs::read(cluster.path("copy.tar")).unwrap();
    let find = |text: &[u8]| saved.windows(text.len()).rposition(|it| it == text).unwrap();
    let changed = |at: usize| [&saved[..at], &[saved[at] ^ 3], &saved[at + 1..]].concat();
    let last_file = find(b"checkpoint/") + 512;
    for (bytes, cause) in [
        (b"name: job\n".to_vec(), "not a storm-node savepoint"),
        (std::fs::read(cluster.path("backup.tar")).unwrap(), "backup of a whole cluster"),
        (changed(512 + b"{\n  \"version\": ".len()), "has format 2"),
        (changed(find(b"\"workers\": ") + 11), "description of the topology is damaged"),
        (changed(find(b"bundle\0") + 600), "its bundle is damaged"),
        (changed(last_file), "its checkpoint is damaged"),
        (saved[..last_file + 1].to_vec(), "cut short"),
    ] {
        std::fs::write(cluster.path("bad.tar"), &bytes).unwrap();
        cluster.cli(["submit", "--from", "bad.tar"]).fails(1, cause);
        let (status, reply) = cluster.nodes[0].post("topology", "application/x-tar", bytes);
        assert!(status == 400 && reply.to_string().contains(cause), "{status} {reply}");
    }
    assert!(cluster.topology("copy").is_null());
}
