//! A topology's versions: applying one, listing them, and going back.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use super::{counting_all_but, expect_totals, feed};
use crate::harness::{Cluster, Output, free_address, items};

const OUT: &str = "$SANDBOX/out.jsonl";

#[track_caller]
fn apply(cluster: &Cluster, yaml: &str, flags: &[&str]) -> Output {
    cluster.write("job/topology.yaml", yaml);
    cluster.cli([&["apply", "job/topology.yaml"], flags].concat())
}

/// Each version as `NUMBER:ORIGIN`, the latest first.
#[track_caller]
fn history(cluster: &Cluster) -> String {
    let history = cluster.cli(["history", "job", "--json"]).json();
    let row = |it: &Value| format!("{}:{}", it["version"], it["origin"].as_str().unwrap());
    items(&history["versions"]).iter().map(row).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_rollback_mends_the_totals_of_a_bad_version_and_can_be_undone() {
    let cluster = Cluster::start(3);
    let good = counting_all_but("", OUT);
    let two = ["-c", "topology.workers=2"];
    feed(&cluster, "a a b");
    let note = cluster.write("job/resources/note", "one");
    assert_eq!(apply(&cluster, &good, &["--dry-run"]).succeeds(), "job would be submitted\n");
    assert_eq!(apply(&cluster, &good, &two).succeeds(), "job is submitted, and runs\n");
    expect_totals(&cluster, "out.jsonl", "a=2 b=1");
    cluster.cli(["rollback", "job"]).fails(1, "no earlier version");

    // Neither a comment, nor a file's time or umask, nor a stale flag is a change.
    let pids = || Vec::from_iter(cluster.workers().iter().map(|worker| worker.pid));
    let before = (pids(), cluster.get("cluster/events"));
    cluster.write("job/resources/note", "one");
    std::fs::set_permissions(&note, PermissionsExt::from_mode(0o660)).unwrap();
    let flags = [&two[..], &["--drop-state", "count"]].concat();
    assert_eq!(
        apply(&cluster, &format!("# Same.\n{good}"), &flags).succeeds(),
        "job is unchanged\n"
    );
    assert_eq!((pids(), cluster.get("cluster/events")), before);
    let action = |flags: &[&str]| {
        apply(&cluster, &good, &[flags, &["--dry-run", "--json"]].concat()).json()["action"].clone()
    };
    assert_eq!(action(&[]), "update");
    assert_eq!(action(&two), "none");
    cluster.write("job/resources/note", "two");
    assert_eq!(action(&two), "update");

    apply(&cluster, &counting_all_but("b", OUT), &[]).succeeds();
    feed(&cluster, "b b c a");
    expect_totals(&cluster, "out.jsonl", "a=3 b=1 c=1");
    let broken = format!("setup: [sh, -c, 'echo no such wheel; exit 1']\n{good}");
    apply(&cluster, &broken, &[]).fails(1, "no such wheel");
    assert_eq!(history(&cluster), "2:update 1:submit");

    // The other nodes have the old version's bundle and checkpoint too.
    let (node, ..) = cluster.worker_of("job", "out");
    node.kill_host();
    node.start();
    cluster.cli(["rollback", "job", "--to", "7"]).fails(1, "it can go back to 1");
    let plan = cluster.cli(["rollback", "job", "--dry-run"]).succeeds();
    assert!(plan.contains("sink `out` sees the results of those records again"), "{plan}");
    let number = || cluster.topology("job")["checkpoints"]["latest"]["number"].as_u64().unwrap();
    let last_of_bad = number();
    assert_eq!(cluster.cli(["rollback", "job"]).succeeds(), plan);
    expect_totals(&cluster, "out.jsonl", "a=3 b=3 c=1");
    assert!(number() > last_of_bad);
    cluster.wait_for_workers(2);

    // The bad version comes back with its own state and position, in which `b` is still 1.
    cluster.cli(["rollback", "job"]).succeeds();
    assert_eq!(history(&cluster), "4:rollback 3:rollback 2:update 1:submit");
    cluster.cli(["kill", "job", "-w", "0"]).succeeds();
    assert_eq!(apply(&cluster, &good, &[]).succeeds(), "job is resumed, and runs\n");
    feed(&cluster, "b");
    expect_totals(&cluster, "out.jsonl", "a=3 b=2 c=1");
    let table = cluster.cli(["history", "job"]).succeeds();
    assert!(table.contains("rollback to 2") && table.lines().count() == 6, "{table}");
}

#[test]
fn apply_fails_for_a_version_that_does_not_run_and_a_rollback_loses_records_only_if_told_to() {
    let cluster = Cluster::start(1);
    let listen = format!("kind: http, with: {{ listen: '{}' }}", free_address());
    let posted = |dropped| {
        (counting_all_but(dropped, OUT).replace("guarantee: exactly-once\n", ""))
            .replace("kind: file, with: { path: $SANDBOX/in.txt, follow: true }", &listen)
    };
    let unwritable = posted("a").replace(OUT, "/dev/null/out");
    apply(&cluster, &unwritable, &[]).fails(1, "job is submitted, but does not run");
    apply(&cluster, &unwritable, &[]).fails(1, "job is unchanged, but does not run");
    apply(&cluster, &posted("a"), &[]).succeeds();
    cluster.cli(["rollback", "job"]).fails(1, "never committed a checkpoint");

    apply(&cluster, &posted("b"), &[]).succeeds();
    cluster.cli(["rollback", "job"]).fails(1, "spout `in` cannot go back");
    assert_eq!(history(&cluster), "3:update 2:update 1:submit");
    let done = cluster.cli(["rollback", "job", "--accept-loss", "--json"]).json();
    assert_eq!((&done["to"], &done["update"]["state"]), (&2.into(), &"updated".into()));
}
