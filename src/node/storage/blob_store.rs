//! This node's blobs: one folder of bundles, and one folder of checkpoint files for each lineage.
//!
//! Lineages have separate folders so that one whose manifest is lost, and whose files therefore
//! cannot be judged, does not stop the others from being cleaned up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use parking_lot::Mutex;
use storm_scheduler::{BlobId, Topology};
use storm_topology::checkpoint::StoreError;
use storm_topology::state::Mode;

use super::{BlobFolder, Host, LineageStore, Namespace, cannot_store, unavailable};
use crate::supervisor::is_plain_name;

/// Commit pins die with the process, so the files that it finds get time for their commits to land.
const GRACE_AFTER_START: Duration = Duration::from_secs(30);
/// How long a refusal for lack of room is reported. The leader hears of it many times meanwhile.
const LACK_OF_ROOM_LASTS: Duration = Duration::from_secs(5);
const MAX_LEASE: Duration = Duration::from_secs(120);

pub struct BlobStore {
    host: Arc<dyn Host>,
    bundles: Arc<BlobFolder>,
    /// The folder that holds the lineages' folders.
    checkpoints: PathBuf,
    lineages: Mutex<BTreeMap<String, Arc<LineageStore>>>,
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
        let store = Self { host, bundles, checkpoints, lineages: Mutex::default() };
        store.open_lineages().context("cannot open the checkpoints")?;
        Ok(store)
    }

    fn open_lineages(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.checkpoints)?.map(|entry| Ok(entry?.file_name()));
        for name in entries.collect::<io::Result<BTreeSet<_>>>()? {
            let name = name.into_string().ok().filter(|name| is_plain_name(name));
            if let Some(name) = name.filter(|name| self.checkpoints.join(name).is_dir()) {
                let lineage = self.open_lineage(&name)?;
                lineage.blobs.list()?.for_each(|file| lineage.blobs.lease(file, GRACE_AFTER_START));
                self.lineages.lock().insert(name, lineage);
            }
        }
        Ok(())
    }

    fn open_lineage(&self, name: &str) -> io::Result<Arc<LineageStore>> {
        let namespace = Namespace::Lineage(name.into());
        let blobs = BlobFolder::open(namespace, self.checkpoints.join(name), self.host.clone())?;
        self.host.sync(&self.checkpoints)?;
        Ok(Arc::new(LineageStore::new(name.into(), blobs)))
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
        let lineage = self.open_lineage(name).map_err(cannot_store)?;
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
        let list = move || {
            for &blob in &query.blobs {
                folder.lease(blob, query.lease.min(MAX_LEASE));
                if query.reverify {
                    folder.reverify(blob);
                }
            }
            folder.held_of(query.blobs)
        };
        self.host.unblock(list).await.flatten().map_err(unavailable)
    }

    /// Whether this disk has too little room for the topology's checkpoints. A worker on a disk
    /// that is very low fails to write its file, and so never gets as far as being refused.
    pub fn lacks_room(&self, topology: &Topology) -> bool {
        let is_low = || {
            let room = self.host.check_room(&self.checkpoints, 0);
            room.is_err_and(|error| error.kind() == io::ErrorKind::StorageFull)
        };
        let lineage = self.find_lineage(&topology.checkpoints.lineage);
        lineage.is_some_and(|it| it.blobs.lacked_room_within(LACK_OF_ROOM_LASTS))
            || (topology.definition.mode != Mode::Off && is_low())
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
