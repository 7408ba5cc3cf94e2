//! This node's checkpoint files of one lineage.
//!
//! A file stays while a committed checkpoint lists it, a commit to come has pinned it, or a reader
//! has a lease or a hold on it. A listed file whose homes are elsewhere stays while a worker here
//! uses it.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use storm_scheduler::{BlobId, LocalState, Topology};
use storm_topology::assignment::NodeId;
use storm_topology::checkpoint::{MAX_FILE_BYTES, MAX_MANIFEST_BYTES, Manifest, StoreError};
use storm_topology::ids::AttemptId;
use tokio::time::Instant;

use super::blob_store::{LACK_OF_ROOM_LASTS, MAX_LEASE};
use super::{BlobFolder, Incoming, Retention, cannot_store, file_id, hash_of_bytes, unavailable};

/// How long a small file or a manifest stays once nothing needs it, for readers of a state that is
/// a moment old. Any other file goes at once.
const GRACE: Duration = Duration::from_millis(1500);
/// How many files of one lineage may wait for a commit on one node.
const MAX_PINNED_FILES: usize = 200_000;

const _: () = assert!(MAX_FILE_BYTES <= crate::bundle::MAX_BUNDLE_BYTES, "both are blobs");

/// All the files of a checkpoint, its manifest among them.
pub type Files = Arc<BTreeSet<BlobId>>;

/// Keeps a file for a commit to come. It records how far the topology had got when it needed the
/// file, and ends when the topology rolls back or two more checkpoints commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommitPin {
    pub topology: String,
    pub attempt: AttemptId,
    pub commits: u64,
}

impl CommitPin {
    pub fn of(topology: &Topology) -> Self {
        let checkpoints = &topology.checkpoints;
        Self {
            topology: topology.id.clone(),
            attempt: checkpoints.attempt,
            commits: checkpoints.commits,
        }
    }

    /// The first commit after a pin may be an earlier one, of which the node had yet to hear.
    fn is_live(&self, now: &CommitPin) -> bool {
        now.attempt <= self.attempt && now.commits < self.commits.saturating_add(2)
    }
}

pub struct LineageStore {
    pub name: String,
    pub blobs: Arc<BlobFolder>,
    /// Each pinned file's latest pin, and when that was set.
    pins: Mutex<HashMap<BlobId, (Arc<CommitPin>, Instant)>>,
    /// How far the lineage's topology had got at the last sweep.
    progress: Mutex<Option<CommitPin>>,
    holds: Mutex<Vec<Weak<BTreeSet<BlobId>>>>,
    /// The files of each manifest that has been read.
    lists: Mutex<HashMap<BlobId, Files>>,
    /// The manifest that this node last spread, and how many copies each of its files then had.
    confirmed: Mutex<Option<(BlobId, usize)>>,
    local_use: Mutex<LocalUse>,
    /// The addresses of the nodes whose full disks last failed a commit, and when that was.
    full_nodes: Mutex<Option<(Vec<String>, Instant)>>,
}

/// What the lineage's workers have on this node. It lasts until they all run elsewhere.
#[derive(Default)]
struct LocalUse {
    /// The files that they have written or fetched, and when.
    files: HashMap<BlobId, Instant>,
    workers: Vec<u32>,
    /// The size of all the listed files that are here.
    bytes: u64,
}

/// A worker's file, on its way into the store.
pub enum Import {
    Small(Vec<u8>),
    Linked(Incoming),
}

impl LineageStore {
    pub(super) fn new(name: String, blobs: BlobFolder) -> Self {
        Self {
            name,
            blobs: Arc::new(blobs),
            pins: Mutex::default(),
            progress: Mutex::default(),
            holds: Mutex::default(),
            lists: Mutex::default(),
            confirmed: Mutex::default(),
            local_use: Mutex::default(),
            full_nodes: Mutex::default(),
        }
    }

    /// Whether it has no file, and expects none.
    pub(super) fn is_empty(&self) -> bool {
        self.pins.lock().is_empty() && self.blobs.list().is_ok_and(|mut it| it.next().is_none())
    }

    /// Reads or links a worker's file, and pins it. Blocks.
    pub fn import(
        &self,
        scratch: &Path,
        path: &Path,
        pin: CommitPin,
    ) -> Result<(BlobId, Import), StoreError> {
        let refuse = |why: &dyn std::fmt::Display| {
            StoreError::Refused(format!("cannot keep {}: {why}", path.display()))
        };
        let real = path.canonicalize().map_err(|error| refuse(&error))?;
        if !scratch.canonicalize().is_ok_and(|scratch| real.starts_with(scratch)) || !real.is_file()
        {
            return Err(refuse(&"it is not a file in the worker's scratch folder"));
        }
        let file = File::open(&real).map_err(cannot_store)?;
        let size = file.metadata().map_err(cannot_store)?.len();
        if size > MAX_FILE_BYTES {
            return Err(refuse(&format!("a file has at most {} MB", MAX_FILE_BYTES >> 20)));
        }
        let (hash, import) = if size <= self.blobs.host.small_file_bytes() {
            let mut content = Vec::new();
            file.take(size).read_to_end(&mut content).map_err(cannot_store)?;
            (hash_of_bytes(&content), Import::Small(content))
        } else {
            let link = self.blobs.link(&real).map_err(cannot_store)?;
            (link.hash, Import::Linked(link))
        };
        self.pin([hash], pin)?;
        self.lend(hash, Duration::ZERO);
        Ok((hash, import))
    }

    /// Notes that a worker here uses a file, and keeps it for a while even if nothing lists it.
    pub fn lend(&self, file: BlobId, lease: Duration) {
        self.local_use.lock().files.insert(file, Instant::now());
        self.blobs.lease(file, lease);
    }

    pub fn retain(
        &self,
        files: impl Iterator<Item = BlobId>,
        retention: &Retention,
    ) -> Result<(), StoreError> {
        match retention {
            Retention::Pin(pin) => self.pin(files, pin.clone())?,
            Retention::Lease(time) => {
                files.for_each(|file| self.blobs.lease(file, MAX_LEASE.min(*time)));
            }
        }
        Ok(())
    }

    pub fn pin(
        &self,
        files: impl IntoIterator<Item = BlobId>,
        pin: CommitPin,
    ) -> Result<(), StoreError> {
        let new = (Arc::new(pin), Instant::now());
        let mut pins = self.pins.lock();
        if pins.len() >= MAX_PINNED_FILES {
            let cause = format!("{MAX_PINNED_FILES} checkpoint files are waiting for a commit");
            return Err(StoreError::Refused(cause));
        }
        let rank = |pin: &CommitPin| (pin.attempt, pin.commits);
        for file in files {
            self.blobs.touch(file);
            if pins.get(&file).is_none_or(|(old, _)| rank(old) <= rank(&new.0)) {
                pins.insert(file, new.clone());
            }
        }
        Ok(())
    }

    /// Keeps the files until the result is dropped.
    pub fn hold(&self, files: &Files) -> Files {
        let held = Arc::new(BTreeSet::clone(files));
        self.holds.lock().push(Arc::downgrade(&held));
        // A sweep that is under way has not seen the hold.
        held.iter().for_each(|file| self.blobs.touch(*file));
        held
    }

    /// Reads this node's copy of a manifest, and checks its hash. Blocks.
    pub fn manifest(&self, id: BlobId) -> Result<Manifest, StoreError> {
        let mut bytes = Vec::new();
        File::open(self.blobs.path(id))
            .and_then(|file| file.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| unavailable(format!("cannot read manifest {id}: {error}")))?;
        if bytes.len() > MAX_MANIFEST_BYTES {
            let cause = format!("a manifest has at most {} MB", MAX_MANIFEST_BYTES >> 20);
            return Err(StoreError::Refused(cause));
        }
        if hash_of_bytes(&bytes) != id {
            self.blobs.reverify(id);
            return Err(unavailable(format!("this node's copy of manifest {id} is damaged")));
        }
        Manifest::decode(&bytes).map_err(StoreError::Refused)
    }

    /// Lists the files of a checkpoint whose manifest has been read.
    pub fn known_files(&self, manifest: BlobId) -> Option<Files> {
        self.lists.lock().get(&manifest).cloned()
    }

    /// Lists the files of a checkpoint whose manifest is here. Blocks the first time.
    pub fn files(&self, manifest: BlobId) -> Result<Files, StoreError> {
        if let Some(files) = self.known_files(manifest) {
            return Ok(files);
        }
        self.remember(manifest, &self.manifest(manifest)?)
    }

    /// Remembers what a manifest lists, for as long as it is needed.
    pub fn remember(&self, manifest: BlobId, listed: &Manifest) -> Result<Files, StoreError> {
        let files = listed.files().into_iter().map(|file| file_id(file)).chain([Ok(manifest)]);
        let files = Arc::new(files.collect::<Result<BTreeSet<_>, _>>()?);
        self.blobs.lease(manifest, GRACE);
        self.lists.lock().insert(manifest, files.clone());
        Ok(files)
    }

    pub async fn read_files(self: &Arc<Self>, manifest: BlobId) -> Result<Files, StoreError> {
        if let Some(files) = self.known_files(manifest) {
            return Ok(files);
        }
        let lineage = self.clone();
        self.blobs.host.unblock(move || lineage.files(manifest)).await.map_err(unavailable)?
    }

    /// Whether this node has sound copies of all the files of a checkpoint. Blocks.
    pub fn is_whole(&self, manifest: BlobId) -> bool {
        self.files(manifest)
            .is_ok_and(|files| files.iter().all(|&file| self.blobs.holds(file).unwrap_or(false)))
    }

    /// How many copies each file of a checkpoint had, if it is the last that this node has spread.
    pub(super) fn confirmed_copies(&self, manifest: BlobId) -> Option<usize> {
        self.confirmed.lock().filter(|(last, _)| *last == manifest).map(|(_, copies)| copies)
    }

    pub(super) fn confirm_copies(&self, manifest: BlobId, copies: usize) {
        *self.confirmed.lock() = Some((manifest, copies));
    }

    /// Deletes those of the `present` files that nothing needs. `owner` is the lineage's topology, and
    /// `listed` the files of its checkpoints, in a state that shows every change made before `as_of`.
    /// Blocks.
    pub fn sweep(
        &self,
        owner: Option<&Topology>,
        as_of: Instant,
        present: &BTreeSet<BlobId>,
        listed: BTreeSet<BlobId>,
    ) {
        let needed = self.prune(owner, as_of, listed);
        let grace = |file| if self.blobs.is_small(file) { GRACE } else { Duration::ZERO };
        self.blobs.sweep(present, needed, as_of, grace);
    }

    /// The part of a [`sweep`](Self::sweep) that deletes no file. It forgets the pins, holds and
    /// lists that have ended, and returns the files that are needed. Blocks.
    pub fn prune(
        &self,
        owner: Option<&Topology>,
        as_of: Instant,
        listed: BTreeSet<BlobId>,
    ) -> BTreeSet<BlobId> {
        let mut needed = listed;
        let owner = owner.map(CommitPin::of);
        self.progress.lock().clone_from(&owner);
        self.pins.lock().retain(|&file, (pin, at)| {
            let owner = owner.as_ref().filter(|owner| owner.topology == pin.topology);
            let is_live = *at >= as_of || owner.is_some_and(|now| pin.is_live(now));
            needed.extend(is_live.then_some(file));
            is_live
        });
        self.holds.lock().retain(|held| held.upgrade().map(|held| needed.extend(&*held)).is_some());
        let is_awaited = |file: &BlobId| needed.contains(file) || self.blobs.is_leased(*file);
        let mut manifests = BTreeSet::from_iter(self.lists.lock().keys().copied());
        manifests.retain(|manifest| !is_awaited(manifest));
        for manifest in manifests {
            self.lists.lock().remove(&manifest);
            if !self.blobs.is_small(manifest) {
                self.blobs.lease(manifest, GRACE);
            }
        }
        self.local_use.lock().files.retain(|file, at| *at >= as_of || is_awaited(file));
        needed
    }

    /// Notes which of the lineage's workers run on this `node`, and which listed files are `here`.
    pub fn note_workers<'a>(
        &self,
        owner: Option<&Topology>,
        node: NodeId,
        here: impl Iterator<Item = &'a BlobId>,
    ) {
        let bytes = here.map(|file| self.blobs.size(*file)).sum();
        let mut local_use = self.local_use.lock();
        local_use.bytes = bytes;
        let Some(owner) = owner.filter(|owner| owner.placed().next().is_some()) else { return };
        let workers = (0..).zip(&owner.workers);
        let own = workers.filter(|(_, worker)| worker.slot.is_some_and(|slot| slot.node == node));
        local_use.workers = own.map(|(index, _)| index).collect();
        if local_use.workers.is_empty() {
            local_use.files.clear();
        }
    }

    pub fn local_state(&self) -> LocalState {
        let LocalUse { workers, bytes, .. } = &*self.local_use.lock();
        LocalState { lineage: self.name.clone(), bytes: *bytes, workers: workers.clone() }
    }

    /// Whether nothing but a checkpoint's list keeps a file here.
    pub fn is_spare(&self, file: BlobId) -> bool {
        let is_counted = self.pins.lock().get(&file).is_some_and(|(pin, _)| self.may_commit(pin));
        !is_counted && !self.is_read(file) && !self.blobs.is_leased(file)
    }

    /// Whether a commit that has counted the copies under this pin could still apply.
    fn may_commit(&self, pin: &CommitPin) -> bool {
        let is_past = |now: &CommitPin| now.topology == pin.topology && now.commits > pin.commits;
        !self.progress.lock().as_ref().is_some_and(is_past)
    }

    fn is_read(&self, file: BlobId) -> bool {
        let is_used = self.local_use.lock().files.contains_key(&file);
        is_used || self.holds.lock().iter().filter_map(Weak::upgrade).any(|it| it.contains(&file))
    }

    /// Gives up the copy of a file that other nodes keep. Blocks.
    pub fn discard_if_spare(&self, file: BlobId) {
        // No commit can count on this copy while the lock is held.
        let pins = self.pins.lock();
        if !pins.get(&file).is_some_and(|(pin, _)| self.may_commit(pin)) && !self.is_read(file) {
            self.blobs.delete_unless_leased(file);
        }
    }

    pub(super) fn note_full_nodes(&self, addresses: Vec<String>) {
        *self.full_nodes.lock() = Some((addresses, Instant::now()));
    }

    /// The addresses of the nodes whose full disks keep a commit from getting its copies.
    pub fn full_nodes(&self) -> Vec<String> {
        let noted = self.full_nodes.lock().clone();
        let recent = noted.filter(|(_, at)| at.elapsed() <= LACK_OF_ROOM_LASTS);
        recent.map(|(addresses, _)| addresses).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use storm_scheduler::simulation::{Simulation, spec};

    use super::*;
    use crate::node::storage::{BlobStore, RealHost};

    struct Bench {
        folder: tempfile::TempDir,
        store: BlobStore,
        cluster: Simulation,
        pin: CommitPin,
    }

    impl Bench {
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let [_, bundles, checkpoints] = ["scratch", "blobs", "checkpoints"].map(|name| {
                fs::create_dir(folder.path().join(name)).unwrap();
                folder.path().join(name)
            });
            let store = BlobStore::open(bundles, checkpoints, Arc::new(RealHost)).unwrap();
            let mut cluster = Simulation::default();
            cluster.submit(&spec("t", 1, &[1])).unwrap();
            let pin = CommitPin::of(cluster.state.topology("t").unwrap());
            Self { folder, store, cluster, pin }
        }

        fn import(&self, name: &str, pin: &CommitPin) -> Result<BlobId, StoreError> {
            let scratch = self.folder.path().join("scratch");
            let _ = fs::write(scratch.join(name), name);
            let lineage = self.store.lineage(&self.pin.topology)?;
            let (hash, _) = lineage.import(&scratch, &scratch.join(name), pin.clone())?;
            lineage.blobs.write_journaled(hash, name.as_bytes()).unwrap();
            Ok(hash)
        }
    }

    #[test]
    fn only_a_file_in_the_workers_scratch_folder_is_kept() {
        let bench = Bench::new();
        assert_eq!(bench.import("abc", &bench.pin), Ok(hash_of_bytes(b"abc")));
        std::os::unix::fs::symlink("../outside", bench.folder.path().join("scratch/link")).unwrap();
        for name in ["../outside", "link", ".", "absent/file"] {
            assert!(
                matches!(bench.import(name, &bench.pin), Err(StoreError::Refused(_))),
                "{name}"
            );
        }
        assert!(bench.store.lineage("../escape").is_err());
    }

    #[test]
    fn a_pin_lasts_for_two_commits_of_its_attempt() {
        let at = |attempt, commits| CommitPin {
            topology: "t".into(),
            attempt: AttemptId(attempt),
            commits,
        };
        let later = [at(4, 6), at(5, 7), at(5, 8), at(5, 9), at(6, 7)];
        assert_eq!(later.map(|now| at(5, 7).is_live(&now)), [true, true, true, false, false]);
    }

    #[test]
    fn a_sweep_spares_what_is_listed_pinned_held_or_leased() {
        let bench = Bench::new();
        let ended = CommitPin { topology: "killed".into(), ..bench.pin.clone() };
        let pinned = bench.import("pinned", &bench.pin).unwrap();
        let [listed, held, leased, spare] =
            ["listed", "held", "leased", "spare"].map(|name| bench.import(name, &ended).unwrap());
        let lineage = bench.store.lineage(&bench.pin.topology).unwrap();
        let _hold = lineage.hold(&Arc::new([held].into()));
        lineage.blobs.lease(leased, GRACE * 100);
        std::thread::sleep(GRACE + Duration::from_millis(100));
        let present = lineage.blobs.list().unwrap().collect();
        lineage.sweep(bench.cluster.state.topology("t"), Instant::now(), &present, [listed].into());
        let kept =
            [pinned, listed, held, leased, spare].map(|file| lineage.blobs.holds(file).unwrap());
        assert_eq!(kept, [true, true, true, true, false]);
    }

    #[test]
    fn a_file_is_refused_while_too_many_wait_for_a_commit() {
        let bench = Bench::new();
        let lineage = bench.store.lineage(&bench.pin.topology).unwrap();
        let pin = (Arc::new(bench.pin.clone()), Instant::now());
        lineage.pins.lock().extend((0..199_999_u32).map(|n| {
            let mut file = BlobId([0; 32]);
            file.0[..4].copy_from_slice(&n.to_le_bytes());
            (file, pin.clone())
        }));
        assert!(bench.import("the last", &bench.pin).is_ok());
        let full = StoreError::Refused("200000 checkpoint files are waiting for a commit".into());
        assert_eq!(bench.import("one more", &bench.pin), Err(full));
        assert_eq!(lineage.blobs.list().unwrap().count(), 1);
    }
}
