//! A loop-mounted ext4 image under each node's data folder, which can run low or lose its power.
//!
//! The test runs itself again in a mount namespace of its own, so no mount outlasts it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::harness::{Node, wait_until};

const IMAGE_BYTES: u64 = 2 << 30;
/// This is enough for the Raft log, and too little for a bundle or a checkpoint.
const LOW_BYTES: u64 = 30 << 20;

/// Unmounts the folders when it is dropped, so that the sandbox can be deleted.
pub struct Disks(Vec<PathBuf>);

impl Disks {
    pub fn mount(nodes: &[Node]) -> Self {
        for folder in nodes.iter().map(|node| &node.data_dir) {
            File::create(image(folder)).unwrap().set_len(IMAGE_BYTES).unwrap();
            run(Command::new("mkfs.ext4").args(["-q", "-m", "0"]).arg(image(folder)));
            fs::create_dir(folder).unwrap();
            mount(folder);
        }
        Self(nodes.iter().map(|node| node.data_dir.clone()).collect())
    }
}

impl Drop for Disks {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").args(&self.0).status();
    }
}

pub fn fill(node: &Node) {
    let disk = statvfs(&node.data_dir).unwrap();
    let ballast = File::create(node.data_dir.join("ballast")).unwrap();
    let bytes = disk.f_bavail * disk.f_frsize - LOW_BYTES;
    fallocate(ballast, FallocateFlags::empty(), 0, bytes).unwrap();
}

/// Undoes [`fill`], if that was done.
pub fn free(node: &Node) {
    let _ = fs::remove_file(node.data_dir.join("ballast"));
}

/// Loses what the kernel has not yet written to the disk of a node, whose processes have stopped.
pub fn cut_power(node: &Node) {
    let folder = &node.data_dir;
    let unsynced = folder.join("unsynced");
    fs::write(&unsynced, "lost").unwrap();
    let copy = folder.with_extension("cut");
    run(Command::new("cp").arg("--sparse=always").arg(image(folder)).arg(&copy));
    wait_until("the disk is unmounted", || {
        Command::new("umount").arg(folder).status().unwrap().success()
    });
    fs::rename(copy, image(folder)).unwrap();
    mount(folder);
    assert_ne!(fs::read(unsynced).unwrap_or_default(), b"lost", "the power cut lost nothing");
}

fn image(folder: &Path) -> PathBuf {
    folder.with_extension("img")
}

fn mount(folder: &Path) {
    // A commit of the journal that nobody asked for could change the image while it is copied.
    let options = "loop,commit=3600,noinit_itable";
    run(Command::new("mount").args(["-o", options]).arg(image(folder)).arg(folder));
}

#[track_caller]
fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}
