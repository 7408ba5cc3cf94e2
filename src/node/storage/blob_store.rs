//! This node's blobs: one folder of bundles, and one folder of checkpoint files for each lineage.
//!
//! Lineages have separate folders so that one whose manifest is lost, and whose files therefore
//! cannot be judged, does not stop the others from being cleaned up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use parking_lot::Mutex;
use storm_scheduler::{BlobId, LocalState, Topology};
use storm_topology::checkpoint::StoreError;
use storm_topology::state::Mode;

use super::batcher::Batcher;
use super::journal::{Journal, Record};
use super::{BlobFolder, Host, Incoming, LineageStore, Namespace};
use super::{cannot_store, hash_of_bytes, unavailable};
use crate::supervisor::is_plain_name;

/// Commit pins die with the process, so the files that it finds get time for their commits to land.
const GRACE_AFTER_START: Duration = Duration::from_secs(30);
/// How long a refusal for lack of room is reported. The leader hears of it many times meanwhile.
pub(super) const LACK_OF_ROOM_LASTS: Duration = Duration::from_secs(5);
pub(super) const MAX_LEASE: Duration = Duration::from_secs(120);
const SYNC_PAUSE_PER_LINEAGE: Duration = Duration::from_millis(1);
/// A query for no more blobs than this, all known to be sound, is answered without another thread.
const QUICK_QUERY_BLOBS: usize = 16;
/// A smaller state is fetched in no time, so it has no say in where workers go.
const NOTABLE_STATE_BYTES: u64 = 8 << 20;
const MAX_REPORTED_STATES: usize = 256;

/// The contents of some small files of one lineage, with their hashes.
type SmallFiles = (Arc<LineageStore>, Vec<(BlobId, Vec<u8>)>);

pub struct BlobStore {
    host: Arc<dyn Host>,
    bundles: Arc<BlobFolder>,
    /// The folder that holds the lineages' folders.
    checkpoints: PathBuf,
    lineages: Mutex<BTreeMap<String, Arc<LineageStore>>>,
    journal: Arc<Mutex<Journal>>,
    appends: Arc<Batcher<SmallFiles, io::Result<()>>>,
}

/// Asks a node which of some blobs it has sound copies of.
#[derive(Debug, Clone)]
pub struct HeldQuery {
    pub namespace: Namespace,
    pub blobs: Vec<BlobId>,
    /// How long the node is to keep those that it has.
    pub lease: Duration,
    /// Whether it is to hash them again, even if it has found them sound before.
    pub reverify: bool,
}

impl HeldQuery {
    pub fn of_bundle(bundle: BlobId, reverify: bool) -> Self {
        Self { namespace: Namespace::Bundles, blobs: vec![bundle], lease: Duration::ZERO, reverify }
    }
}

impl BlobStore {
    /// Takes the two folders, which must exist.
    pub fn open(
        bundles: PathBuf,
        checkpoints: PathBuf,
        host: Arc<dyn Host>,
    ) -> anyhow::Result<Self> {
        let bundles = BlobFolder::open(Namespace::Bundles, bundles, host.clone());
        let bundles = Arc::new(bundles.context("cannot open the bundles")?);
        let (lineages, journal) =
            open_checkpoints(&checkpoints, &host).context("cannot open the checkpoints")?;
        Ok(Self {
            host,
            bundles,
            checkpoints,
            lineages: Mutex::new(lineages),
            journal: Arc::new(Mutex::new(journal)),
            appends: Batcher::new(SYNC_PAUSE_PER_LINEAGE),
        })
    }

    pub fn host(&self) -> &(dyn Host + 'static) {
        &*self.host
    }

    pub fn bundles(&self) -> &Arc<BlobFolder> {
        &self.bundles
    }

    /// The store of a lineage, whose folder is made if need be.
    pub fn lineage(&self, name: &str) -> Result<Arc<LineageStore>, StoreError> {
        let mut lineages = self.lineages.lock();
        if let Some(lineage) = lineages.get(name) {
            return Ok(lineage.clone());
        }
        if !is_plain_name(name) {
            return Err(StoreError::Refused(format!("{name:?} cannot name a folder")));
        }
        let lineage = open_lineage(&self.checkpoints, name, &self.host).map_err(cannot_store)?;
        Ok(lineages.entry(name.into()).or_insert(lineage).clone())
    }

    pub fn find_lineage(&self, name: &str) -> Option<Arc<LineageStore>> {
        self.lineages.lock().get(name).cloned()
    }

    pub fn lineages(&self) -> Vec<Arc<LineageStore>> {
        self.lineages.lock().values().cloned().collect()
    }

    pub fn find(&self, namespace: &Namespace) -> Option<Arc<BlobFolder>> {
        match namespace {
            Namespace::Bundles => Some(self.bundles.clone()),
            Namespace::Lineage(name) => Some(self.find_lineage(name)?.blobs.clone()),
        }
    }

    /// Answers another node's [`BlobPeers::list_held`](super::BlobPeers::list_held).
    pub async fn list_held(&self, query: HeldQuery) -> Result<BTreeSet<BlobId>, StoreError> {
        let Some(folder) = self.find(&query.namespace) else { return Ok(BTreeSet::new()) };
        for &blob in &query.blobs {
            folder.lease(blob, query.lease.min(MAX_LEASE));
            if query.reverify {
                folder.reverify(blob);
            }
        }
        let blobs = query.blobs;
        if blobs.len() <= QUICK_QUERY_BLOBS && blobs.iter().all(|blob| folder.is_verified(*blob)) {
            return Ok(blobs.into_iter().collect());
        }
        self.host.unblock(move || folder.held_of(blobs)).await.flatten().map_err(unavailable)
    }

    /// Returns once a file would survive a power cut.
    pub async fn keep(&self, folder: &Arc<BlobFolder>, file: Incoming) -> io::Result<()> {
        let lineage = match &folder.namespace {
            Namespace::Lineage(name) => self.find_lineage(name),
            Namespace::Bundles => None,
        };
        let small_file_bytes = self.host.small_file_bytes();
        let folder = folder.clone();
        let keep_or_read = move || match lineage {
            Some(lineage) if fs::metadata(file.path())?.len() <= small_file_bytes => {
                fs::read(file.path()).map(|content| Some((lineage, content)))
            }
            _ => folder.keep(file).map(|()| None),
        };
        match self.host.unblock(keep_or_read).await?? {
            Some((lineage, content)) => self.keep_small(&lineage, vec![content]).await,
            None => Ok(()),
        }
    }

    /// Returns once files with these contents would survive a power cut.
    pub async fn keep_small(
        &self,
        lineage: &Arc<LineageStore>,
        contents: Vec<Vec<u8>>,
    ) -> io::Result<()> {
        if contents.is_empty() {
            return Ok(());
        }
        lineage.blobs.check_room(0)?;
        let files = contents.into_iter().map(|it| (hash_of_bytes(&it), it)).collect();
        let host = self.host.clone();
        let journal = self.journal.clone();
        let append = move |batch: Vec<SmallFiles>| {
            let host = host.clone();
            let journal = journal.clone();
            async move {
                let write = move || write_through(&mut journal.lock(), &batch);
                host.unblock(write).await.unwrap_or_default()
            }
        };
        let request = (lineage.clone(), files);
        let kept = self.appends.submit(&*self.host, &lineage.name, request, append).await;
        kept.unwrap_or_else(|| Err(io::Error::other("work on the disk was cut short")))
            .inspect_err(|error| lineage.blobs.note_if_full(error))
    }

    /// Closes the journal's open segment, and retires those before it.
    pub(super) async fn rotate_journal(&self) -> io::Result<()> {
        let host = self.host.clone();
        let journal = self.journal.clone();
        let rotate = move || {
            let segments = journal.lock().rotate();
            let mut outcome = Ok(());
            for segment in segments {
                if let Err(error) = segment.retire(&*host) {
                    journal.lock().put_back(segment);
                    outcome = Err(error);
                }
            }
            outcome
        };
        self.host.unblock(rotate).await?
    }

    /// Whether this disk has too little room for any checkpoint.
    pub fn is_full(&self) -> bool {
        let room = self.host.check_room(&self.checkpoints, 0);
        room.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull)
    }

    /// Whether this disk has too little room for the topology's checkpoints. A worker on a disk
    /// that is very low fails to write its file, and so never gets as far as being refused.
    pub fn lacks_room(&self, topology: &Topology) -> bool {
        let lineage = self.find_lineage(&topology.checkpoints.lineage);
        lineage.is_some_and(|it| it.blobs.lacked_room_within(LACK_OF_ROOM_LASTS))
            || (topology.definition.mode != Mode::Off && self.is_full())
    }

    /// The largest states of which this node holds files.
    pub fn local_states(&self) -> Vec<LocalState> {
        let mut states = Vec::from_iter(self.lineages().iter().map(|it| it.local_state()));
        states.retain(|state| state.bytes >= NOTABLE_STATE_BYTES);
        states.sort_by_key(|state| std::cmp::Reverse(state.bytes));
        states.truncate(MAX_REPORTED_STATES);
        states
    }

    /// Deletes the lineages' folders that are empty, not in use, and not in `named`.
    pub fn prune(&self, named: &BTreeSet<&str>) {
        self.lineages.lock().retain(|name, lineage| {
            let is_idle = Arc::strong_count(lineage) == 1
                && Arc::strong_count(&lineage.blobs) == 1
                && !named.contains(&**name)
                && lineage.is_empty();
            if is_idle {
                let _ = fs::remove_dir_all(self.checkpoints.join(name));
            }
            !is_idle
        });
    }
}

/// Opens the lineages' folders, and puts back in them what a power cut has left only in the journal.
fn open_checkpoints(
    folder: &Path,
    host: &Arc<dyn Host>,
) -> io::Result<(BTreeMap<String, Arc<LineageStore>>, Journal)> {
    let mut lineages = BTreeMap::<String, Arc<LineageStore>>::new();
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name()));
    for name in entries.collect::<io::Result<BTreeSet<_>>>()? {
        let name = name.into_string().ok().filter(|name| is_plain_name(name));
        if let Some(name) = name.filter(|name| folder.join(name).is_dir()) {
            let lineage = open_lineage(folder, &name, host)?;
            lineages.insert(name, lineage);
        }
    }
    // A folder is synced before the journal names it, so one that is gone was deleted on purpose.
    let replay = |record: &Record<'_>| match lineages.get(record.lineage) {
        Some(lineage)
            if fs::read(lineage.blobs.path(record.hash)).ok().as_deref()
                != Some(record.content) =>
        {
            lineage.blobs.write_journaled(record.hash, record.content)
        }
        _ => Ok(()),
    };
    let journal = Journal::open(folder.into(), host.clone(), replay)?;
    for lineage in lineages.values() {
        // Workers that have outlived the node's last process may be using any of the files.
        lineage.blobs.list()?.for_each(|file| lineage.lend(file, GRACE_AFTER_START));
    }
    Ok((lineages, journal))
}

fn open_lineage(folder: &Path, name: &str, host: &Arc<dyn Host>) -> io::Result<Arc<LineageStore>> {
    let blobs = BlobFolder::open(Namespace::Lineage(name.into()), folder.join(name), host.clone())?;
    host.sync(folder)?;
    Ok(Arc::new(LineageStore::new(name.into(), blobs)))
}

/// Appends a batch to the journal, and then writes its files. Blocks.
fn write_through(journal: &mut Journal, batch: &[SmallFiles]) -> Vec<io::Result<()>> {
    let mut records = Vec::new();
    for (lineage, files) in batch {
        let lineage = &*lineage.name;
        records.extend(files.iter().map(|(hash, content)| Record {
            lineage,
            hash: *hash,
            content,
        }));
    }
    let appended = journal.append(&records);
    let write = |(lineage, files): &SmallFiles| match &appended {
        Ok(()) => files.iter().try_for_each(|(hash, it)| lineage.blobs.write_journaled(*hash, it)),
        Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
    };
    batch.iter().map(write).collect()
}
