//! A damaged Raft store is noticed and left as it is, and its node heals where others can help.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use reqwest::Method;
use rustix::process::Signal;

use crate::harness::{Cluster, Node, holds_for, wait_for, wait_until};
use crate::jobs::{cluster_id, expect_members, names, post_idle};

/// A place in a file, in thousandths of the part that is in use.
pub type Place = usize;

#[derive(Debug, Clone, Copy)]
pub enum Harm {
    FlipBit(Place),
    Truncate(Place),
    Delete,
}

impl Harm {
    pub fn strike(self, path: &Path) {
        let edit = |change: &dyn Fn(&mut Vec<u8>, usize)| {
            let mut bytes = fs::read(path).unwrap();
            let used = bytes.iter().rposition(|byte| *byte != 0).unwrap();
            change(&mut bytes, used);
            fs::write(path, bytes).unwrap();
        };
        match self {
            Harm::FlipBit(at) => edit(&|bytes, used| bytes[used * at / 1000] ^= 1 << (at % 8)),
            Harm::Truncate(at) => edit(&|bytes, used| bytes.truncate(used * at / 1000)),
            Harm::Delete if path.is_dir() => fs::remove_dir_all(path).unwrap(),
            Harm::Delete => fs::remove_file(path).unwrap(),
        }
    }
}

/// The files of the store in a folder, and its seal.
fn store_files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let inside = folder.join("raft").read_dir().into_iter().flatten();
    let paths = inside.map(|entry| entry.unwrap().path()).chain([folder.join("raft.seal")]);
    let read = |path: PathBuf| Some((path.file_name()?.into(), fs::read(path).ok()?));
    paths.filter_map(read).collect()
}

fn copy_folder(from: &Path, to: &Path) {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

fn submit_all(node: &Node, numbers: std::ops::Range<usize>) {
    for name in numbers.map(|number| format!("job{number}")) {
        wait_until("a submit is confirmed", || matches!(post_idle(node, &name).0, 200 | 409));
    }
}

fn readiness(node: &Node) -> Option<(u16, String)> {
    let reply = node.request(Method::GET, "/readyz").send().ok()?;
    Some((reply.status().as_u16(), reply.text().ok()?))
}

/// A stopped node that is alone, with ten topologies, of which five came after a restart.
fn lone_node() -> Cluster {
    let mut cluster = Cluster::empty();
    let node = cluster.add_node(&["--slots", "0"]);
    for numbers in [0..5, 5..10] {
        node.start();
        submit_all(node, numbers);
        node.stop(Signal::TERM);
    }
    cluster
}

#[test]
fn a_lone_node_has_every_topology_or_refuses_to_start_and_leaves_its_store_untouched() {
    let cluster = lone_node();
    let node = &cluster.nodes[0];
    let sound = cluster.path("sound");
    copy_folder(&node.data_dir, &sound);
    let mut files = store_files(&sound).into_keys();
    let snapshot = files.find(|name| name.to_string_lossy().starts_with("snap.")).unwrap();
    let snapshot = format!("raft/{}", snapshot.display());

    let mut cases = vec![("raft", Harm::Delete)];
    for file in ["raft/db", "raft/conf", &snapshot, "raft.seal"] {
        let harms = [Harm::Delete, Harm::Truncate(0), Harm::Truncate(400), Harm::FlipBit(300)];
        cases.extend(harms.map(|harm| (file, harm)));
    }
    cases.extend((0..1000).step_by(111).map(|at| ("raft/db", Harm::FlipBit(at))));
    let mut refused = BTreeSet::new();
    for (file, harm) in cases {
        copy_folder(&sound, &node.data_dir);
        harm.strike(&node.data_dir.join(file));
        let before = store_files(&node.data_dir);
        let logged = node.log().len();
        node.spawn();
        let exit = wait_for("the node is ready or has exited", || match readiness(node) {
            Some((200, _)) => Some(None),
            _ => node.reap().map(Some),
        });
        let Some(status) = exit else {
            assert_eq!(names(node).len(), 10, "{file}: {harm:?}");
            node.stop(Signal::KILL);
            continue;
        };
        let log = node.log().split_off(logged);
        assert!(status.code() == Some(1) && log.contains("is damaged"), "{file}: {harm:?}: {log}");
        assert!(store_files(&node.data_dir) == before, "{file}: {harm:?} changed the store");
        refused.insert(file);
    }
    assert!(refused.is_superset(&["raft", "raft/db", "raft.seal"].into()), "{refused:?}");
}

#[test]
fn a_damaged_store_is_recovered_only_when_the_loss_is_accepted_and_its_output_stays() {
    let cluster = lone_node();
    let node = &cluster.nodes[0];
    let output = cluster.write("node0/output/job0/out.jsonl", "{}\n");
    Harm::FlipBit(800).strike(&node.data_dir.join("raft/db"));
    let damaged = store_files(&node.data_dir);
    cluster.cli(["recover", "--data-dir", "node0"]).fails(1, "--accept-loss");
    cluster.cli(["recover", "--data-dir", "node0", "--accept-loss"]).succeeds();
    assert!(store_files(&node.data_dir.join("raft.damaged")) == damaged);
    node.start();
    let kept = names(node).len();
    assert!((5..10).contains(&kept), "{kept}");

    cluster.cli(["backup", "saved"]).succeeds();
    node.stop(Signal::TERM);
    Harm::Delete.strike(&node.data_dir.join("raft"));
    let restore = ["restore", "saved", "--data-dir", "node0"];
    cluster.cli(restore).fails(1, "delete `raft` and `raft.seal`");
    Harm::Delete.strike(&node.data_dir.join("raft.seal"));
    cluster.cli(restore).succeeds();
    node.start();
    assert_eq!(names(node).len(), kept);
    assert!(output.exists());
}

#[test]
fn a_damaged_voter_elects_no_stale_one_and_heals_once_the_sound_one_is_back() {
    let cluster = Cluster::start(3);
    // The founder has no --join, so only its seal tells it where the others are.
    let [damaged, stale, sound] = &cluster.nodes[..] else { unreachable!() };
    let id = cluster_id(sound);
    submit_all(sound, 0..2);
    stale.kill_host();
    submit_all(sound, 2..7);
    [damaged, sound].into_iter().for_each(Node::kill_host);
    Harm::FlipBit(400).strike(&damaged.data_dir.join("raft/db"));
    let evidence = store_files(&damaged.data_dir);

    [stale, damaged].into_iter().for_each(Node::spawn);
    wait_until("it says why it is not ready", || {
        readiness(damaged).is_some_and(|(status, why)| status == 503 && why.contains("is damaged"))
    });
    holds_for(Duration::from_secs(4), "no leader is elected", || {
        readiness(stale).is_none_or(|(status, _)| status == 503)
    });
    assert_eq!(post_idle(damaged, "refused").0, 503);
    assert!(store_files(&damaged.data_dir) == evidence);

    sound.spawn();
    wait_until("it joins again", || damaged.log().contains("set the damaged store aside"));
    // It must not found a cluster of its own, however little has reached its new store.
    damaged.kill_host();
    damaged.start();
    expect_members(&cluster.nodes, 3);
    for node in &cluster.nodes {
        assert_eq!((names(node).len(), cluster_id(node)), (7, id.clone()));
    }
    assert!(store_files(&damaged.data_dir.join("raft.damaged")) == evidence);
}
