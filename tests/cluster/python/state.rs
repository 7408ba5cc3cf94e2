//! A Python bolt's state on a cluster.

use std::collections::BTreeSet;

use rustix::process::Signal;

use super::{KEYS, numbers, write_wheel};
use crate::harness::{Cluster, Output, wait_for, wait_until};

/// A line of the file that `tally.py` writes.
struct Tally {
    class: String,
    n: u64,
    pid: u32,
}

#[track_caller]
fn send(cluster: &Cluster, verb: &str, class: &str) -> Output {
    let with = format!("{{ class: tally.{class}, by: [key] }}");
    let yaml = format!(
        "name: t\nconfig: {{ topology.checkpoint.interval.ms: 200 }}\nspouts: [{}]\n\
         bolts: [{{ id: tally, kind: python, input: numbers, with: {with} }}]\n",
        numbers("pause: 0.005")
    );
    cluster.write("t.yaml", &yaml);
    cluster.cli([verb, "t.yaml"])
}

/// All tallies so far, each of which must be exact.
#[track_caller]
fn tallies(cluster: &Cluster) -> Vec<Tally> {
    let text = cluster.read("tallies");
    let mut all = Vec::new();
    for line in text.lines().filter_map(|line| line.strip_suffix(';')) {
        let words: Vec<_> = line.split(' ').collect();
        let [n, count, pid] = [1, 2, 3].map(|at| words[at].parse::<u64>().unwrap());
        assert_eq!(count, n / KEYS + 1, "the count is wrong in {line:?}");
        all.push(Tally { class: words[0].into(), n, pid: pid as u32 });
    }
    all
}

/// Waits until this class has counted every key further than ever, and a checkpoint has followed.
#[track_caller]
fn goes_on(cluster: &Cluster, class: &str) {
    let furthest = tallies(cluster).iter().map(|it| it.n).max().unwrap_or(0);
    wait_until(&format!("{class} counts every key past {furthest}"), || {
        let new = tallies(cluster).into_iter().filter(|it| it.class == class && it.n > furthest);
        BTreeSet::from_iter(new.map(|it| it.n % KEYS)).len() as u64 == KEYS
    });
    let checkpoint = || cluster.topology("t")["checkpoints"]["latest"]["number"].as_u64();
    let before = wait_for("there is a checkpoint", checkpoint);
    wait_until("a checkpoint follows", || checkpoint() > Some(before + 1));
}

#[test]
fn counts_stay_exact_through_a_killed_child_a_killed_worker_a_rescale_and_a_migration() {
    let mut cluster = Cluster::empty();
    let cache = cluster.path("cache").display().to_string();
    let node = cluster.add_node(&[]);
    node.env.push(("STORM_CACHE_DIR".into(), cache));
    node.start();
    cluster.write("resources/jobs.py", include_str!("jobs.py"));
    cluster.write("resources/tally.py", &format!("import helper\n{}", include_str!("tally.py")));
    write_wheel(&cluster, "on the node");
    send(&cluster, "submit", "First").succeeds();
    goes_on(&cluster, "First");

    let attempt = || cluster.topology("t")["checkpoints"]["attempt"].clone();
    let first_attempt = attempt();
    let child = tallies(&cluster).last().unwrap().pid;
    cluster.processes().iter().find(|it| it.pid == child).unwrap().signal(Signal::KILL);
    wait_until("another child counts", || tallies(&cluster).last().unwrap().pid != child);
    goes_on(&cluster, "First");
    assert_eq!(attempt(), first_attempt, "a new child needs no rollback");

    cluster.worker_of("t", "tally").1.kill();
    wait_until("the topology rolls back", || attempt() != first_attempt);
    goes_on(&cluster, "First");

    cluster.cli(["rebalance", "t", "-e", "tally=3", "--block"]).succeeds();
    goes_on(&cluster, "First");
    assert_eq!(cluster.get("topology/t/component/tally")["tasks"], 3);

    send(&cluster, "update", "Unmigrated").fails(1, "version");
    send(&cluster, "update", "Broken").fails(1, "'int' object is not subscriptable (tally.py");
    goes_on(&cluster, "First");
    send(&cluster, "update", "Migrated").succeeds();
    goes_on(&cluster, "Migrated");

    let counted = tallies(&cluster).iter().filter(|it| it.n % KEYS == 0).map(|it| it.n).max();
    let shown = cluster.cli(["state", "t", "tally", "0", "--json"]).json();
    let rows = shown["state"]["tally"]["rows"].as_u64();
    assert!(rows >= counted.map(|n| n / KEYS), "{shown}");

    let logs = cluster.cli(["logs", "t"]).succeeds();
    assert_eq!(logs.matches("installing requirements.txt").count(), 1, "{logs}");
}
