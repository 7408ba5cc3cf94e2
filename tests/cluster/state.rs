//! State through failures, rescales, updates, kills and backups.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Node, Output, binary, items, wait_for, wait_until};
use crate::storage::SmallDisk;

/// This must equal the fixture's own value.
const KEYS: u64 = 20;

/// Runs `submit` or `update` with a version of the `tally` topology.
#[track_caller]
fn send(cluster: &Cluster, verb: &str, scenario: &str, flags: &[&str]) -> Output {
    let mut command = cluster.command();
    command.args([verb, &binary("fixture"), "-c", "topology.checkpoint.interval.ms=200"]);
    command.args(flags).args(["--", scenario]).arg(cluster.root());
    cluster.spawn(&mut command).finish()
}

/// The scenario and the number of each tally so far, all of which must be exact.
#[track_caller]
fn tallies(cluster: &Cluster) -> Vec<(String, u64)> {
    let text = cluster.read("tallies");
    let mut all = Vec::new();
    for line in text.lines().filter_map(|line| line.strip_suffix(';')) {
        let words: Vec<_> = line.split(' ').collect();
        let [number, count] = [1, 2].map(|at| words[at].parse::<u64>().unwrap());
        assert_eq!(count, number / KEYS + 1, "the count is wrong in {line:?}");
        all.push((words[0].to_owned(), number));
    }
    all
}

fn checkpoint(cluster: &Cluster) -> u64 {
    cluster.topology("tally")["checkpoints"]["latest"]["number"].as_u64().unwrap_or(0)
}

/// Waits until this version has counted every key further than ever, and a checkpoint has followed.
#[track_caller]
fn goes_on(cluster: &Cluster, scenario: &str) {
    let furthest = tallies(cluster).iter().map(|(_, number)| *number).max().unwrap_or(0);
    wait_until(&format!("{scenario} counts every key past {furthest}"), || {
        let new = tallies(cluster).into_iter().filter(|it| it.0 == scenario && it.1 > furthest);
        BTreeSet::from_iter(new.map(|it| it.1 % KEYS)).len() as u64 == KEYS
    });
    // The first may have been under way already.
    for _ in 0..2 {
        let before =
            wait_for("there is a checkpoint", || Some(checkpoint(cluster)).filter(|it| *it > 0));
        wait_until("a checkpoint follows", || checkpoint(cluster) > before);
    }
}

/// Returns with state that is worth keeping.
#[track_caller]
fn start(cluster: &Cluster) {
    send(cluster, "submit", "tally", &[]).succeeds();
    goes_on(cluster, "tally");
    let seventh = cluster.cli(["state", "tally", "tally", "7", "--json"]).json();
    assert!(seventh["state"]["counts"].as_u64() > Some(0), "{seventh}");
    cluster.write("journal", "");
}

#[track_caller]
fn assert_never_started_empty(cluster: &Cluster) {
    let starts = cluster.journal("start at ");
    assert!(!starts.is_empty() && !starts.contains(&"0".into()), "{starts:?}");
}

fn checkpoint_files(node: &Node) -> Vec<PathBuf> {
    let within =
        |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten().map(|it| it.path());
    within(node.data_dir.join("checkpoints")).flat_map(within).filter(|it| it.is_file()).collect()
}

fn events(cluster: &Cluster, kind: &str) -> Vec<Value> {
    let page = cluster.topology("tally");
    items(&page["events"]).iter().filter(|it| it["kind"] == kind).cloned().collect()
}

#[test]
fn counts_stay_exact_through_a_lost_worker_rescales_and_a_lost_host() {
    let cluster = Cluster::start(3);
    start(&cluster);
    let first_files = checkpoint_files(&cluster.nodes[0]);
    let status = cluster.cli(["status", "tally"]).succeeds();
    assert!(
        status.contains("exactly-once, attempt ") && status.contains(" s old, holds "),
        "{status}"
    );

    cluster.worker_of("tally", "numbers").1.kill();
    goes_on(&cluster, "tally");
    assert!(!events(&cluster, "rolled_back").is_empty());

    for (tasks, workers) in [(5, "3"), (3, "2")] {
        let executors = format!("tally={tasks}");
        cluster.cli(["rebalance", "tally", "-e", &executors, "-n", workers, "--block"]).succeeds();
        let last = tallies(&cluster).len();
        cluster.worker_of("tally", "numbers");
        goes_on(&cluster, "tally");
        assert_eq!(cluster.get("topology/tally/component/tally")["tasks"], tasks);
        // A handover leaves nothing to replay.
        let all = tallies(&cluster);
        assert!(BTreeSet::from_iter(&all[..last]).is_disjoint(&BTreeSet::from_iter(&all[last..])));
    }
    assert!(!first_files.is_empty());
    wait_until("superseded files are deleted", || {
        first_files.iter().filter(|file| file.exists()).count() < first_files.len()
    });

    cluster.worker_of("tally", "numbers").0.kill_host();
    goes_on(&cluster, "tally");
    assert_never_started_empty(&cluster);
}

#[test]
fn an_update_is_listed_refused_reverted_or_kept_and_the_counts_stay_exact() {
    let cluster = Cluster::start(1);
    start(&cluster);
    let attempt = || cluster.topology("tally")["checkpoints"]["attempt"].clone();
    let before = attempt();
    let listed =
        send(&cluster, "update", "tally-2", &["--dry-run", "--drop-state", "old"]).succeeds();
    let expected = [
        "kept     the position of `numbers`",
        "kept     state `counts` of `tally`",
        "dropped  state `counts` of `old`",
        "added    state `counts` of `new`",
    ];
    assert!(listed.lines().eq(expected), "{listed}");
    send(&cluster, "update", "tally-rekeyed", &[]).fails(1, "its key would change");
    assert_eq!((attempt(), &cluster.topology("tally")["update"]), (before, &Value::Null));

    send(&cluster, "update", "tally-broken", &["--drop-state", "old"])
        .fails(1, "the model file is missing");
    goes_on(&cluster, "tally");
    cluster.wait_for_status("tally", "its latest update is reverted");

    send(&cluster, "update", "tally-2", &["--drop-state", "old"]).succeeds();
    goes_on(&cluster, "tally-2");
    assert_never_started_empty(&cluster);
}

#[test]
fn neither_a_rescale_that_scatters_keys_nor_a_failing_setup_stops_a_worker() {
    let cluster = Cluster::start(1);
    let input = cluster.write("input", "a line\n");
    let yaml = |id: &str, setup: &str| {
        let spout = format!("{{ id: {id}, kind: file, with: {{ path: {} }} }}", input.display());
        let bolt = "{ id: count, kind: count, with: { by: [line] } }";
        let stream = format!("{{ from: {id}, to: count, grouping: {{ type: SHUFFLE }} }}");
        format!(
            "name: job\nsetup: [sh, -c, '{setup}']\nspouts: [{spout}]\nbolts: [{bolt}]\nstreams: [{stream}]\n"
        )
    };
    cluster.submit_yaml("job", &yaml("old", "true"));
    let (_, worker, _) = cluster.worker_of("job", "old");
    cluster.cli(["rebalance", "job", "-e", "count=2"]).fails(2, "scatters its keys");
    cluster.write("job/topology.yaml", &yaml("new", "echo no such package; false"));
    cluster.cli(["update", "job/topology.yaml", "--drop-state", "old"]).fails(1, "no such package");
    assert_eq!(cluster.worker_of("job", "old").1.pid, worker.pid);

    let (status, plan) = cluster.nodes[0].post(
        "topology/job/update?dropState=old",
        "application/yaml",
        yaml("new", "true"),
    );
    assert_eq!(status, 200, "{plan}");
    cluster.worker_of("job", "new");
    let update = serde_json::json!({ "id": plan["updateId"], "state": "updated", "cause": null });
    wait_until("the update is done", || cluster.topology("job")["update"] == update);
    let code =
        cluster.nodes[0].data_dir.join("topologies").join(plan["topologyId"].as_str().unwrap());
    wait_until("only the new code is left", || code.read_dir().unwrap().count() == 1);
}

#[test]
fn state_outlives_a_kill_a_restore_and_a_recovery() {
    let mut cluster = Cluster::start(1);
    send(&cluster, "submit", "tally", &["--resume"]).fails(1, "there is no checkpoint of `tally`");
    start(&cluster);
    cluster.cli(["kill", "tally", "-w", "0", "--block"]).succeeds();
    let counted = tallies(&cluster).iter().map(|(_, number)| number + 1).max().unwrap();
    send(&cluster, "submit", "tally-rekeyed", &["--resume"]).fails(1, "its key would change");
    send(&cluster, "submit", "tally", &["--resume"]).succeeds();
    goes_on(&cluster, "tally");
    assert_eq!(cluster.journal("start at ")[0], counted.to_string());

    cluster.cli(["backup", "saved"]).succeeds();
    cluster.nodes.pop().unwrap().kill_host();
    let saved = std::fs::read(cluster.path("saved")).unwrap();
    let last_file = saved.windows(12).rposition(|name| name == b"checkpoints/").unwrap();
    std::fs::write(cluster.path("cut"), &saved[..last_file]).unwrap();
    cluster.cli(["restore", "cut", "--data-dir", "unused"]).fails(1, "cut short");
    std::fs::remove_dir_all(cluster.path("node0")).unwrap();
    cluster.cli(["restore", "saved", "--data-dir", "node0"]).succeeds();
    cluster.add_node(&[]).start();
    goes_on(&cluster, "tally");

    cluster.nodes[0].kill_host();
    cluster.cli(["recover", "--data-dir", "node0"]).succeeds();
    cluster.nodes[0].start();
    goes_on(&cluster, "tally");
    assert_never_started_empty(&cluster);
}

#[test]
fn a_damaged_copy_is_replaced_and_with_none_left_only_that_topology_halts() {
    let mut cluster = Cluster::start(1);
    cluster.add_node(&["--slots", "0"]).start();
    start(&cluster);
    let host = &cluster.nodes[0];
    let spare = &cluster.nodes[1];
    let damage = |node: &Node| {
        checkpoint_files(node).iter().for_each(|file| _ = std::fs::write(file, "damaged"));
    };
    // Frozen workers commit nothing, so the files stand still.
    let freeze = || {
        let workers = cluster.wait_for_workers(2);
        workers.iter().for_each(|worker| worker.signal(Signal::STOP));
        // A backup waits until its node has the whole checkpoint.
        wait_until("both nodes have the last checkpoint", || {
            let before = checkpoint(&cluster);
            cluster.cli(["backup", "saved", "--cluster", &spare.address]).succeeds();
            checkpoint(&cluster) == before
        });
        workers
    };

    let workers = freeze();
    damage(host);
    workers.iter().for_each(|worker| worker.kill());
    goes_on(&cluster, "tally");

    let workers = freeze();
    let sound =
        checkpoint_files(spare).into_iter().filter_map(|it| Some((std::fs::read(&it).ok()?, it)));
    let sound: Vec<_> = sound.collect();
    [host, spare].into_iter().for_each(damage);
    workers.iter().for_each(|worker| worker.kill());
    wait_until("it is listed as halted", || cluster.cli(["list"]).succeeds().contains("HALTED"));
    cluster.wait_for_status("tally", "no node has a sound copy of checkpoint file");
    let counted = tallies(&cluster).len();
    cluster.submit_fixture("steady", &[]);
    cluster.wait_for_flow();
    assert_eq!(tallies(&cluster).len(), counted);

    for (content, file) in sound {
        let draft = cluster.path("draft");
        std::fs::write(&draft, content).and_then(|()| std::fs::rename(draft, file)).unwrap();
    }
    goes_on(&cluster, "tally");
    wait_until("it is no longer halted", || !cluster.cli(["list"]).succeeds().contains("HALTED"));
    assert_never_started_empty(&cluster);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_pauses_a_topology_which_then_goes_on_with_exact_counts() {
    let name = "state::a_full_disk_pauses_a_topology_which_then_goes_on_with_exact_counts";
    if !SmallDisk::is_allowed_in(name) {
        return;
    }
    let mut cluster = Cluster::empty();
    let disk = cluster.add_node(&[]).data_dir.clone();
    let _mounted = SmallDisk::mount(&disk, 256);
    let node = &cluster.nodes[0];
    node.start();
    start(&cluster);

    let mut ballast = std::fs::File::create(disk.join("ballast")).unwrap();
    std::io::copy(&mut std::io::repeat(1), &mut ballast).unwrap_err();
    let status = cluster.wait_for_status("tally", "The topology is paused");
    assert!(status.contains(&format!("the disk is full on node {}", node.address)), "{status}");
    let mut counted = 0;
    wait_until("the spout stands still", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        std::mem::replace(&mut counted, tallies(&cluster).len()) == counted
    });

    ballast.set_len(0).unwrap();
    goes_on(&cluster, "tally");
    assert!(!cluster.cli(["list"]).succeeds().contains("HALTED"));
    node.kill_host();
}

#[test]
fn files_are_spread_over_six_nodes_and_outlive_two_hosts_a_backup_and_a_recovery() {
    let mut cluster = Cluster::start(6);
    start(&cluster);
    let (leading, ..) = cluster.worker_of("tally", "numbers");
    let (lost, mut left): (Vec<_>, Vec<_>) = {
        let other = cluster.nodes.iter().find(|node| node.workers().is_empty()).unwrap();
        cluster
            .nodes
            .iter()
            .partition(|it| [&leading.address, &other.address].contains(&&it.address))
    };
    // The homes of a file are three, and the node of the worker that wrote it may be a fourth.
    cluster.cli(["deactivate", "tally"]).succeeds();
    let copies = |nodes: &[&Node]| {
        let mut copies = BTreeMap::<_, usize>::new();
        for file in nodes.iter().copied().flat_map(checkpoint_files) {
            *copies.entry(file.file_name().unwrap().to_owned()).or_default() += 1;
        }
        BTreeSet::from_iter(copies.into_values())
    };
    wait_until("each file has three or four copies", || {
        copies(&Vec::from_iter(&cluster.nodes)).is_subset(&[3, 4].into())
    });

    lost.iter().for_each(|node| node.kill_host());
    wait_until("the copies are repaired", || copies(&left).first() >= Some(&3));
    wait_until("it is activated", || cluster.cli(["activate", "tally"]).status == Some(0));
    goes_on(&cluster, "tally");
    let backup = cluster.cli(["backup", "saved", "--cluster", &left[0].address]);
    assert!(!backup.stderr.contains("is missing"), "{}", backup.stderr);
    backup.succeeds();

    // The node that is recovered goes last, so that it knows of the latest commit.
    left.iter().rev().for_each(|node| node.kill_host());
    let first = left.remove(0);
    cluster.cli(["recover", "--data-dir", first.data_dir.to_str().unwrap()]).succeeds();
    first.start();
    let seed = first.address.clone();
    let others = Vec::from_iter(left.iter().map(|node| node.address.clone()));
    for node in cluster.nodes.iter_mut().filter(|node| others.contains(&node.address)) {
        node.flags = vec!["--join".into(), seed.clone()];
        std::fs::remove_dir_all(node.data_dir.join("raft")).unwrap();
        std::fs::remove_file(node.data_dir.join("raft.seal")).unwrap();
        node.start();
    }
    goes_on(&cluster, "tally");
    assert_never_started_empty(&cluster);
}
