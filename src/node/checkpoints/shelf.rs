//! This node's checkpoint files: a folder of blobs for each lineage.
//!
//! A file stays while a checkpoint lists it, a commit to come has a claim on it, or a reader has a
//! lease or a hold. Apart, a lineage whose manifest is lost keeps no other from being cleaned up.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use storm_scheduler::{BlobId, ClusterState, Topology};
use storm_topology::checkpoint::{MAX_FILE_BYTES, MAX_MANIFEST_BYTES, Manifest, StoreError};
use storm_topology::ids::AttemptId;
use storm_topology::state::Mode;

use super::{blocking, file_id, unavailable};
use crate::node::blobs::{Blobs, Incoming, check_room, hash_of};
use crate::node::folder::sync_folder;
use crate::supervisor::is_plain_name;

/// How long a file stays once nothing needs it.
const GRACE: Duration = Duration::from_secs(2);
/// Claims die with the process, so the files that it finds get time for their commits to land.
const GRACE_AFTER_START: Duration = Duration::from_secs(30);
/// How long a refusal for lack of room is reported. The leader hears of it many times meanwhile.
const LACK_OF_ROOM_LASTS: Duration = Duration::from_secs(5);
/// Of one lineage on one node.
const MAX_CLAIMED_FILES: usize = 200_000;

const _: () = assert!(MAX_FILE_BYTES <= crate::bundle::MAX_BUNDLE_BYTES, "both are blobs");

/// All the files of a checkpoint, its manifest among them.
pub type Files = Arc<BTreeSet<BlobId>>;

/// Where a topology stood when it needed a file for a commit to come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub topology: String,
    pub attempt: AttemptId,
    pub commits: u64,
}

impl Claim {
    pub fn of(topology: &Topology) -> Self {
        let (attempt, commits) = (topology.checkpoints.attempt, topology.checkpoints.commits);
        Self { topology: topology.id.clone(), attempt, commits }
    }

    /// The first commit after a claim may be an earlier one, of which the node had yet to hear.
    fn stands(&self, now: &Claim) -> bool {
        now.attempt <= self.attempt && now.commits < self.commits.saturating_add(2)
    }
}

pub struct Shelves {
    folder: PathBuf,
    open: Mutex<BTreeMap<String, Arc<Shelf>>>,
}

pub struct Shelf {
    pub lineage: String,
    pub blobs: Blobs,
    claims: Mutex<HashMap<BlobId, (Arc<Claim>, Instant)>>,
    holds: Mutex<Vec<Weak<BTreeSet<BlobId>>>>,
    /// The manifests that have been read.
    lists: Mutex<HashMap<BlobId, Files>>,
}

impl Shelves {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let shelves = Self { folder, open: Mutex::default() };
        for entry in fs::read_dir(&shelves.folder)? {
            let entry = entry?;
            let name = entry.file_name().into_string().ok().filter(|name| is_plain_name(name));
            if let Some(lineage) = name.filter(|_| entry.path().is_dir()) {
                let shelf = shelves.create(&lineage)?;
                shelf.blobs.list()?.for_each(|file| shelf.blobs.lease(file, GRACE_AFTER_START));
                shelves.open.lock().insert(lineage, shelf);
            }
        }
        Ok(shelves)
    }

    fn create(&self, lineage: &str) -> io::Result<Arc<Shelf>> {
        let blobs = Blobs::open(self.folder.join(lineage))?;
        sync_folder(&self.folder)?;
        let (claims, holds, lists) = Default::default();
        Ok(Arc::new(Shelf { lineage: lineage.into(), blobs, claims, holds, lists }))
    }

    pub fn find(&self, lineage: &str) -> Option<Arc<Shelf>> {
        self.open.lock().get(lineage).cloned()
    }

    /// Makes the folder if need be.
    pub fn get(&self, lineage: &str) -> Result<Arc<Shelf>, StoreError> {
        let mut open = self.open.lock();
        if let Some(shelf) = open.get(lineage) {
            return Ok(shelf.clone());
        }
        if !is_plain_name(lineage) {
            return Err(StoreError::Refused(format!("{lineage:?} cannot name a folder")));
        }
        let shelf = self.create(lineage).map_err(storing)?;
        Ok(open.entry(lineage.into()).or_insert(shelf).clone())
    }

    /// Whether this disk has too little room for the topology's checkpoints. A worker on a disk
    /// that is very low fails to write its file, and so never gets as far as being refused.
    pub fn lacks_room(&self, topology: &Topology) -> bool {
        let is_low =
            || check_room(&self.folder, 0).is_err_and(|it| it.kind() == io::ErrorKind::StorageFull);
        let shelf = self.find(&topology.checkpoints.lineage);
        shelf.is_some_and(|shelf| shelf.blobs.lacked_room_within(LACK_OF_ROOM_LASTS))
            || (topology.definition.mode != Mode::Off && is_low())
    }

    pub fn all(&self) -> Vec<Arc<Shelf>> {
        self.open.lock().values().cloned().collect()
    }

    /// Deletes the folders that are empty and not in use.
    pub fn prune(&self, named: &BTreeSet<&str>) {
        self.open.lock().retain(|lineage, shelf| {
            let is_idle = Arc::strong_count(shelf) == 1
                && !named.contains(&**lineage)
                && shelf.claims.lock().is_empty()
                && shelf.blobs.list().is_ok_and(|mut files| files.next().is_none());
            if is_idle {
                let _ = fs::remove_dir_all(self.folder.join(lineage));
            }
            !is_idle
        });
    }
}

pub fn storing(error: io::Error) -> StoreError {
    unavailable(format!("cannot store a checkpoint file: {error}"))
}

impl Shelf {
    /// Copies a worker's file, so that nothing that the worker does later can change it. Blocks.
    pub fn take(&self, scratch: &Path, path: &Path, claim: Claim) -> Result<BlobId, StoreError> {
        let refuse = |why: &dyn std::fmt::Display| {
            StoreError::Refused(format!("cannot keep {}: {why}", path.display()))
        };
        let real = path.canonicalize().map_err(|error| refuse(&error))?;
        if !scratch.canonicalize().is_ok_and(|scratch| real.starts_with(scratch)) || !real.is_file()
        {
            return Err(refuse(&"it is not a file in the worker's scratch folder"));
        }
        let file = File::open(&real).map_err(storing)?;
        let size = file.metadata().map_err(storing)?.len();
        if size > MAX_FILE_BYTES {
            return Err(refuse(&format!("a file has at most {} MB", MAX_FILE_BYTES >> 20)));
        }
        let copy = || {
            self.blobs.check_room(size)?;
            let mut copy = self.blobs.scratch()?;
            io::copy(&mut file.take(size), copy.as_file_mut())?;
            Incoming::of(copy)
        };
        let copy = copy().map_err(storing)?;
        let hash = copy.hash;
        self.claim([hash], claim)?;
        self.blobs.keep(copy).map_err(storing).map(|()| hash)
    }

    pub fn claim(
        &self,
        files: impl IntoIterator<Item = BlobId>,
        claim: Claim,
    ) -> Result<(), StoreError> {
        let (mut claims, new) = (self.claims.lock(), (Arc::new(claim), Instant::now()));
        if claims.len() >= MAX_CLAIMED_FILES {
            let cause = format!("{MAX_CLAIMED_FILES} checkpoint files are waiting for a commit");
            return Err(StoreError::Refused(cause));
        }
        let rank = |claim: &Claim| (claim.attempt, claim.commits);
        for file in files {
            self.blobs.want(file);
            if claims.get(&file).is_none_or(|(old, _)| rank(old) <= rank(&new.0)) {
                claims.insert(file, new.clone());
            }
        }
        Ok(())
    }

    /// Keeps the files until the result is dropped.
    pub fn hold(&self, files: &Files) -> Files {
        let held = Arc::new(BTreeSet::clone(files));
        self.holds.lock().push(Arc::downgrade(&held));
        held
    }

    /// Blocks.
    pub fn manifest(&self, id: BlobId) -> Result<Manifest, StoreError> {
        let mut bytes = Vec::new();
        File::open(self.blobs.path(id))
            .and_then(|file| file.take(MAX_MANIFEST_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| unavailable(format!("cannot read manifest {id}: {error}")))?;
        if bytes.len() > MAX_MANIFEST_BYTES {
            let cause = format!("a manifest has at most {} MB", MAX_MANIFEST_BYTES >> 20);
            return Err(StoreError::Refused(cause));
        }
        if hash_of(&bytes[..]).ok() != Some(id) {
            self.blobs.doubt(id);
            return Err(unavailable(format!("this node's copy of manifest {id} is damaged")));
        }
        Manifest::decode(&bytes).map_err(StoreError::Refused)
    }

    /// Blocks the first time.
    pub fn files(&self, manifest: BlobId) -> Result<Files, StoreError> {
        if let Some(files) = self.lists.lock().get(&manifest) {
            return Ok(files.clone());
        }
        self.learn(manifest, &self.manifest(manifest)?)
    }

    /// Remembers what a manifest lists, for as long as it is needed.
    pub fn learn(&self, manifest: BlobId, listed: &Manifest) -> Result<Files, StoreError> {
        let files = listed.files().into_iter().map(|file| file_id(file)).chain([Ok(manifest)]);
        let files = Arc::new(files.collect::<Result<BTreeSet<_>, _>>()?);
        self.lists.lock().insert(manifest, files.clone());
        Ok(files)
    }

    pub async fn read_files(self: &Arc<Self>, manifest: BlobId) -> Result<Files, StoreError> {
        let shelf = self.clone();
        blocking(move || shelf.files(manifest)).await
    }

    /// Blocks.
    pub fn is_whole(&self, manifest: BlobId) -> bool {
        self.files(manifest)
            .is_ok_and(|files| files.iter().all(|&file| self.blobs.holds(file).unwrap_or(false)))
    }

    /// Deletes what nothing needs. `state` shows every change made before `as_of`, and `listed`
    /// holds the files of its checkpoints of this lineage. Blocks.
    pub fn sweep(&self, state: &ClusterState, as_of: Instant, listed: &[Files]) -> io::Result<()> {
        let mut needed: BTreeSet<BlobId> =
            listed.iter().flat_map(|it| it.iter()).copied().collect();
        let owner =
            state.topologies().find(|it| it.checkpoints.lineage == self.lineage).map(Claim::of);
        self.claims.lock().retain(|&file, (claim, at)| {
            let owner = owner.as_ref().filter(|owner| owner.topology == claim.topology);
            let stands = *at >= as_of || owner.is_some_and(|now| claim.stands(now));
            needed.extend(stands.then_some(file));
            stands
        });
        self.holds.lock().retain(|held| held.upgrade().map(|held| needed.extend(&*held)).is_some());
        self.lists.lock().retain(|manifest, _| needed.contains(manifest));
        needed.into_iter().for_each(|file| self.blobs.want(file));
        self.blobs.sweep(GRACE + as_of.elapsed())
    }
}

#[cfg(test)]
mod tests {
    use storm_scheduler::simulation::{Simulation, spec};

    use super::*;

    struct Bench {
        folder: tempfile::TempDir,
        shelves: Shelves,
        cluster: Simulation,
        claim: Claim,
    }

    impl Bench {
        fn new() -> Self {
            let (folder, mut cluster) = (tempfile::tempdir().unwrap(), Simulation::default());
            ["scratch", "store"]
                .iter()
                .for_each(|it| fs::create_dir(folder.path().join(it)).unwrap());
            cluster.submit(&spec("t", 1, &[1])).unwrap();
            let claim = Claim::of(cluster.state.topology("t").unwrap());
            Self {
                shelves: Shelves::open(folder.path().join("store")).unwrap(),
                folder,
                cluster,
                claim,
            }
        }

        fn take(&self, name: &str, claim: &Claim) -> Result<BlobId, StoreError> {
            let (scratch, shelf) =
                (self.folder.path().join("scratch"), self.shelves.get(&self.claim.topology)?);
            let _ = fs::write(scratch.join(name), name);
            shelf.take(&scratch, &scratch.join(name), claim.clone())
        }
    }

    #[test]
    fn only_a_file_in_the_workers_scratch_folder_is_kept() {
        let bench = Bench::new();
        assert_eq!(bench.take("abc", &bench.claim), Ok(hash_of(&b"abc"[..]).unwrap()));
        std::os::unix::fs::symlink("../outside", bench.folder.path().join("scratch/link")).unwrap();
        for name in ["../outside", "link", ".", "absent/file"] {
            assert!(
                matches!(bench.take(name, &bench.claim), Err(StoreError::Refused(_))),
                "{name}"
            );
        }
        assert!(bench.shelves.get("../escape").is_err());
    }

    #[test]
    fn a_claim_stands_for_two_commits_of_its_attempt() {
        let at =
            |attempt, commits| Claim { topology: "t".into(), attempt: AttemptId(attempt), commits };
        let later = [at(4, 6), at(5, 7), at(5, 8), at(5, 9), at(6, 7)];
        assert_eq!(later.map(|now| at(5, 7).stands(&now)), [true, true, true, false, false]);
    }

    #[test]
    fn a_sweep_spares_what_is_listed_claimed_held_or_leased() {
        let bench = Bench::new();
        let ended = Claim { topology: "killed".into(), ..bench.claim.clone() };
        let claimed = bench.take("claimed", &bench.claim).unwrap();
        let [listed, held, leased, spare] =
            ["listed", "held", "leased", "spare"].map(|name| bench.take(name, &ended).unwrap());
        let shelf = bench.shelves.get(&bench.claim.topology).unwrap();
        let _hold = shelf.hold(&Arc::new([held].into()));
        shelf.blobs.lease(leased, GRACE * 100);
        std::thread::sleep(GRACE + Duration::from_millis(100));
        shelf.sweep(&bench.cluster.state, Instant::now(), &[Arc::new([listed].into())]).unwrap();
        let kept =
            [claimed, listed, held, leased, spare].map(|file| shelf.blobs.holds(file).unwrap());
        assert_eq!(kept, [true, true, true, true, false]);
    }

    #[test]
    fn a_file_is_refused_while_too_many_wait_for_a_commit() {
        let bench = Bench::new();
        let shelf = bench.shelves.get(&bench.claim.topology).unwrap();
        let claim = (Arc::new(bench.claim.clone()), Instant::now());
        shelf.claims.lock().extend((0..199_999_u32).map(|n| {
            let mut file = BlobId([0; 32]);
            file.0[..4].copy_from_slice(&n.to_le_bytes());
            (file, claim.clone())
        }));
        assert!(bench.take("the last", &bench.claim).is_ok());
        let full = StoreError::Refused("200000 checkpoint files are waiting for a commit".into());
        assert_eq!(bench.take("one more", &bench.claim), Err(full));
        assert_eq!(shelf.blobs.list().unwrap().count(), 1);
    }
}
