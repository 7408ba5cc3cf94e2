//! What the nodes promise of checkpoint files, checked against their disks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use storm_scheduler::BlobId;
use storm_topology::checkpoint::Manifest;

use super::cluster::Cluster;
use super::disk::Disk;
use crate::node::cluster::majority;
use crate::node::storage::{COPIES, Homes, hash_of_bytes};

pub struct Copies {
    cluster: Arc<Cluster>,
    /// How many nodes must hold each file of a checkpoint that the state names.
    needed: usize,
    /// Every manifest that has been committed.
    pub manifests: BTreeMap<BlobId, Manifest>,
    /// The copies that faults have destroyed, which is no fault of the nodes.
    destroyed: BTreeSet<PathBuf>,
    /// How many more disks may be lost or damaged before Raft itself would not survive.
    losses_left: usize,
}

impl Copies {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        let needed = majority(&cluster.members());
        let manifests = BTreeMap::new();
        Self { cluster, needed, manifests, destroyed: BTreeSet::new(), losses_left: needed - 1 }
    }

    /// Checks that enough nodes have every file of each checkpoint that the state names: of a new
    /// one at once, and of the others if it is to check them `all`.
    pub fn check_safety(&mut self, all: bool) {
        for named in self.cluster.state().referenced_checkpoints() {
            if !self.manifests.contains_key(&named.manifest) {
                let manifest = self.read(named.lineage, &named.manifest.to_string());
                self.manifests.insert(named.manifest, Manifest::decode(&manifest).unwrap());
            } else if !all {
                continue;
            }
            for file in self.files_of(named.manifest) {
                let counts = |disk: &&Disk| {
                    let path = path_on(disk, named.lineage, file);
                    disk.holds_durably(&path) || self.destroyed.contains(&path)
                };
                let copies = self.cluster.disks.iter().filter(counts).take(self.needed).count();
                let number = self.manifests[&named.manifest].number;
                assert!(copies == self.needed, "{copies} nodes have {file} of checkpoint {number}");
            }
        }
    }

    /// Checks that every home has its files. With `is_strict`, it also checks that no node has any
    /// other listed file, unless it runs a worker, and that few files are left which nothing lists.
    pub fn check_settled(&self, is_strict: bool) -> Result<(), String> {
        let state = self.cluster.state();
        let homes = Homes::new(&self.cluster.members(), &state);
        let busy = state.used_slots();
        for (disk, node) in self.cluster.disks.iter().zip(&self.cluster.ids) {
            let mut unlisted = disk.checkpoint_files();
            for (lineage, file) in self.named_files() {
                let path = path_on(disk, &lineage, file);
                let is_there = unlisted.remove(&path);
                if homes.is_home(file, *node) && !(is_there && disk.holds_durably(&path)) {
                    return Err(format!("node {node} lacks {file}, of which it is a home"));
                }
                let is_surplus = homes.ahead_of(file, *node).len() >= COPIES;
                if is_strict && is_there && is_surplus && !busy.contains_key(node) {
                    return Err(format!("node {node} has {file}, whose homes are elsewhere"));
                }
            }
            if is_strict && unlisted.len() > MAX_PINNED {
                return Err(format!("node {node} has {} files that nothing lists", unlisted.len()));
            }
        }
        Ok(())
    }

    /// Reads a sound copy of a committed file.
    pub fn read(&self, lineage: &str, file: &str) -> Vec<u8> {
        let file = file.parse().unwrap();
        let copies =
            self.cluster.disks.iter().map(|disk| disk.versions_of(&path_on(disk, lineage, file)));
        let sound = copies.flatten().find(|content| hash_of_bytes(content) == file);
        sound.unwrap_or_else(|| panic!("no node has the committed file {file}"))
    }

    /// Whether one more disk may be lost or damaged.
    pub fn can_lose_more(&self) -> bool {
        self.losses_left > 0
    }

    /// Empties the disk of a node that is down.
    pub fn lose_disk(&mut self, node: usize) {
        self.losses_left -= 1;
        self.destroyed.extend(self.cluster.disks[node].wipe_checkpoints());
    }

    /// Overwrites a node's copies of the committed files.
    pub fn damage_disk(&mut self, node: usize) {
        self.losses_left -= 1;
        for (lineage, file) in self.named_files() {
            let path = path_on(&self.cluster.disks[node], &lineage, file);
            if let Ok(content) = fs::read(&path) {
                fs::write(&path, Vec::from_iter(content.iter().map(|byte| !byte))).unwrap();
                self.destroyed.insert(path);
            }
        }
    }

    fn files_of(&self, manifest: BlobId) -> Vec<BlobId> {
        let listed = self.manifests.get(&manifest).into_iter().flat_map(Manifest::files);
        listed.map(|file| file.parse().unwrap()).chain([manifest]).collect()
    }

    /// The files of the checkpoints that the state names, each with its lineage.
    fn named_files(&self) -> BTreeSet<(String, BlobId)> {
        let mut all = BTreeSet::new();
        for named in self.cluster.state().referenced_checkpoints() {
            let files = self.files_of(named.manifest).into_iter();
            all.extend(files.map(|file| (named.lineage.to_owned(), file)));
        }
        all
    }
}

/// The most files that a node can have pinned, or kept of the checkpoint before the latest: those of
/// three workers and a manifest, with dead letters, for a few checkpoints.
const MAX_PINNED: usize = 24;

fn path_on(disk: &Disk, lineage: &str, file: BlobId) -> PathBuf {
    disk.checkpoints().join(lineage).join(file.to_string())
}
