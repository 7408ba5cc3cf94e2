//! What nodes store outlives them: copies of bundles, a full disk, recovery and backups.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::harness::{Cluster, Node, wait_for, wait_until};
use crate::jobs::*;

#[test]
fn a_new_voter_has_every_bundle_once_it_is_ready() {
    let mut cluster = Cluster::start(2);
    (0..5).for_each(|n| submit_copy(&cluster, &format!("job{n}"), 1, &["--inactive"]));
    cluster.add_node(&["--slots", "0"]).start();
    assert_eq!(bundles(&cluster.nodes[2]).len(), 5);
}

/// A small filesystem under a node's data folder.
pub struct SmallDisk(PathBuf);

impl SmallDisk {
    /// Runs the test of this name again in a mount namespace of its own, so that no mount outlasts
    /// it. Returns true only in that run.
    pub fn is_allowed_in(test: &str) -> bool {
        const INSIDE: &str = "HAS_OWN_MOUNTS";
        if std::env::var_os(INSIDE).is_some() {
            return true;
        }
        let mut again = Command::new("unshare");
        again.arg("--mount").arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
        let output = again.args(["--ignored", "--exact", test]).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("ok. 1 passed"), "{text}{}", output.stderr.escape_ascii());
        false
    }

    pub fn mount(folder: &Path, megabytes: u32) -> Self {
        std::fs::create_dir(folder).unwrap();
        let options = format!("size={megabytes}m,mode=700");
        let mut mount = Command::new("mount");
        mount.args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(folder);
        assert!(mount.status().unwrap().success());
        Self(folder.into())
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_is_named_as_the_cause_gives_up_its_worker_and_loses_nothing() {
    let name = "storage::a_full_disk_is_named_as_the_cause_gives_up_its_worker_and_loses_nothing";
    if !SmallDisk::is_allowed_in(name) {
        return;
    }
    let mut cluster = Cluster::empty();
    let disk = cluster.add_node(&[]).data_dir.clone();
    cluster.add_node(&[]);
    let _mounted = SmallDisk::mount(&disk, 96);
    let node = &cluster.nodes[0];
    let roomy = &cluster.nodes[1];
    let ballast = disk.join("ballast");
    let drain = |node: &Node, verb: &str| {
        let path = format!("supervisor/{}/{verb}", node.address);
        assert_eq!(node.post(&path, "application/json", "").0, 200);
    };
    cluster.nodes.iter().for_each(Node::start);
    drain(node, "drain");
    assert_eq!(post_idle(node, "kept").0, 200);
    wait_until("the other node has the worker", || roomy.workers().len() == 1);

    std::fs::write(&ballast, vec![1; 48 << 20]).unwrap();
    assert_eq!(post_idle(node, "refused").0, 507);
    drain(node, "undrain");
    drain(roomy, "drain");
    cluster.wait_for_status("kept", "the disk is full");
    drain(roomy, "undrain");
    cluster.wait_for_status("kept", "the disk had no room");
    cluster.wait_for_status("kept", "1 of 1 worker");
    roomy.kill_host();

    // The Raft store would take long to use its reserve up.
    std::fs::write(disk.join("raft.reserve"), "").unwrap();
    std::fs::write(&ballast, vec![1; 96 << 20]).unwrap_err();
    let status = wait_for("the node exits", || {
        for verb in ["activate", "deactivate"] {
            let path = format!("/api/v1/topology/kept/{verb}");
            let _ = node.request(reqwest::Method::POST, &path).send();
        }
        node.reap()
    });
    assert!(status.code() == Some(1) && node.log().contains("is full"), "{}", node.log());
    cluster.cli(["--listen", "127.0.0.1:0", "--data-dir", "node0"]).fails(1, "is full");

    std::fs::remove_file(&ballast).unwrap();
    node.start();
    assert_eq!(names(node), ["kept".into()].into());
    node.kill_host();
}

pub fn a_job_runs_when_the_leader_is_destroyed_as_its_submit_returns() {
    let cluster = Cluster::start(3);
    let leader = cluster.leader();
    submit_copy(&cluster, "job", 1, &["--inactive", "--cluster", &leader.address]);
    wipe(leader);
    // An election may take longer than a write waits for it.
    wait_until("it is activated", || cluster.cli(["activate", "job"]).status == Some(0));
    expect_copy(&cluster, "job");
}

#[test]
fn lost_copies_of_a_bundle_are_repaired_and_losing_all_fails_only_its_job() {
    let cluster = Cluster::start(3);
    submit_copy(&cluster, "lost", 1, &["--inactive"]);
    let copies: Vec<_> = cluster
        .nodes
        .iter()
        .map(|node| wait_for("it has a copy", || bundles(node).pop()))
        .collect();
    std::fs::remove_file(&copies[0]).unwrap();
    wait_until("the copy is back", || copies[0].exists());

    submit_copy(&cluster, "kept", 1, &[]);
    expect_copy(&cluster, "kept");
    cluster.nodes.iter().for_each(Node::kill_host);
    for (node, copy) in cluster.nodes.iter().zip(&copies) {
        std::fs::write(copy, "damaged").unwrap();
        std::fs::remove_dir_all(node.data_dir.join("topologies")).unwrap();
    }
    cluster.nodes.iter().for_each(Node::spawn);
    expect_copy(&cluster, "kept");
    wait_until("the cause is shown", || {
        cluster.topology("lost").to_string().contains("has bundle")
    });
    cluster.cli(["kill", "lost", "-w", "0", "--block"]).succeeds();
}

pub fn a_killed_topologys_bundle_is_cleaned_up_and_an_upload_that_outlasts_that_succeeds() {
    struct Slow(std::sync::mpsc::Receiver<u8>);
    impl std::io::Read for Slow {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            Ok(self.0.recv().map(|byte| buffer[0] = byte).map_or(0, |()| 1))
        }
    }
    let mut cluster = Cluster::empty();
    cluster.add_node(&[]).start();
    let node = &cluster.nodes[0];
    submit_copy(&cluster, "job", 1, &["--inactive"]);
    let mut bundle = std::fs::read(&bundles(node)[0]).unwrap().into_iter();
    cluster.cli(["kill", "job", "-w", "0", "--block"]).succeeds();

    let (send, bytes) = std::sync::mpsc::channel();
    let request = node.request(reqwest::Method::POST, "/api/v1/topology?name=slow");
    let request =
        request.header("content-type", "application/gzip").timeout(Duration::from_secs(120));
    let upload =
        std::thread::spawn(|| request.body(reqwest::blocking::Body::new(Slow(bytes))).send());
    wait_until("the old bundle is gone", || {
        send.send(bundle.next().unwrap()).unwrap();
        std::thread::sleep(Duration::from_millis(500));
        bundles(node).is_empty()
    });
    bundle.for_each(|byte| send.send(byte).unwrap());
    drop(send);
    assert_eq!(upload.join().unwrap().unwrap().status(), 200);
    expect_copy(&cluster, "job");
}

#[test]
fn recovery_from_two_destroyed_nodes_keeps_the_jobs_and_takes_new_nodes() {
    let cluster = Cluster::start(3);
    submit_copy(&cluster, "job", 1, &[]);
    expect_copy(&cluster, "job");
    let survivor = &cluster.nodes[0];
    let old_id = cluster_id(&cluster.nodes[0]);
    cluster.nodes[1..].iter().for_each(wipe);
    cluster.cli(["recover", "--data-dir", "node0"]).fails(1, "is in use");
    cluster.cli(["recover", "--data-dir", "typo"]).fails(1, "holds no cluster");
    survivor.kill_host();
    cluster.cli(["recover", "--data-dir", "node0"]).succeeds();

    cluster.nodes.iter().for_each(Node::start);
    expect_members(&cluster.nodes, 3);
    expect_copy(&cluster, "job");
    assert_ne!(cluster_id(survivor), old_id);
}

#[test]
fn a_backup_restores_into_an_empty_folder_and_a_damaged_one_is_refused() {
    let cluster = Cluster::start(2);
    submit_copy(&cluster, "job", 1, &[]);
    expect_copy(&cluster, "job");
    cluster.cli(["backup", "saved.tar", "--cluster", &cluster.nodes[1].address]).succeeds();
    cluster.nodes[1].kill_host();
    wipe(&cluster.nodes[0]);

    let saved = std::fs::read(cluster.path("saved.tar")).unwrap();
    let bundle_at = saved.windows(6).position(|name| name == b"blobs/").unwrap() + 512;
    let flipped = |at: usize| [&saved[..at], &[!saved[at]], &saved[at + 1..]].concat();
    for (bytes, cause) in [
        (b"name: job\n".to_vec(), "not a storm-node backup"),
        (flipped(1536), "state is damaged"),
        (flipped(bundle_at), "bundle of `job`"),
        (saved[..bundle_at + 9].to_vec(), "cut short"),
    ] {
        std::fs::write(cluster.path("bad.tar"), bytes).unwrap();
        cluster.cli(["restore", "bad.tar", "--data-dir", "node0"]).fails(1, cause);
        assert!(!cluster.nodes[0].data_dir.exists());
    }
    cluster.cli(["restore", "saved.tar", "--data-dir", "node1"]).fails(1, "already belongs");
    cluster.cli(["restore", "saved.tar", "--data-dir", "node0"]).succeeds();
    cluster.nodes[0].start();
    expect_copy(&cluster, "job");
}
