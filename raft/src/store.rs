//! A node's identity, vote, log and applied records, in one ordered map on a [`Disk`].
//!
//! Nothing is acknowledged before it is synced, and each sync ends by writing the [seal](crate::seal).

use std::fs;
use std::io;
use std::ops::Bound::{self, Excluded, Unbounded};
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;

use crate::contents::{APPLIED, Contents, IDENTITY, RECORD, checksum, log_key};
use crate::disk::{Batch, Disk, MAX_VALUE_BYTES, SledDisk};
use crate::format::{Applied, Entry, Identity, LogId, Seal, encode, invalid};
use crate::seal::SealFile;
use crate::{NodeId, Records};

type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

/// A node's Raft folder, opened by one process at a time.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    contents: Contents,
    node: NodeId,
    /// Its lock keeps a sync from sealing entries that are being removed.
    syncer: Mutex<Syncer>,
    /// The callbacks that wait for the next sync, in the order of asking.
    waiting: Mutex<Vec<OnSynced>>,
}

struct Syncer {
    seal: SealFile,
    /// A failure is final: the kernel may have dropped the pages, and a retry would report success.
    outcome: io::Result<()>,
}

impl Syncer {
    fn outcome(&self) -> io::Result<()> {
        self.outcome.as_ref().copied().map_err(|it| io::Error::new(it.kind(), it.to_string()))
    }
}

impl Deref for Store {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.0.contents
    }
}

impl Store {
    /// The file that holds a store's contents. sled can make the folder's other files anew.
    pub const DATA_FILE: &str = "db";

    /// Opens the store in `folder`. A new one belongs to node `id_if_new`, and to no cluster yet.
    ///
    /// Opening a damaged store destroys what is left of it, so [`examine`](Self::examine) it first.
    pub fn open(folder: &Path, id_if_new: NodeId) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let blank = Seal::blank(Identity { node: id_if_new, cluster: None }, None);
        if Seal::read(folder)?.is_none() && !folder.join(Self::DATA_FILE).try_exists()? {
            // This seal tells a first start that was cut short from a store that lost everything.
            blank.write_new(folder)?;
        }
        let disk = SledDisk::open(folder)?.with_reserve()?;
        Self::on_disk(Arc::new(disk), Seal::read(folder)?.unwrap_or(blank))
    }

    /// Opens the store on a disk whose last seal was `old`.
    pub(crate) fn on_disk(disk: Arc<dyn Disk>, old: Seal) -> io::Result<Self> {
        let contents = Contents(disk.clone());
        if let Some(loss) = old.loss(&contents)? {
            return Err(invalid(loss));
        }
        if disk.get(IDENTITY)?.is_none() {
            disk.write(vec![(IDENTITY.into(), Some(encode(&old.identity).into()))])?;
        }
        let mut seal = sync_contents(&contents)?;
        seal.peers = seal.peers.or(old.peers);
        let node = seal.identity.node;
        let syncer = Mutex::new(Syncer { seal: SealFile::create(disk, seal)?, outcome: Ok(()) });
        Ok(Self(Arc::new(Inner { contents, node, syncer, waiting: Mutex::default() })))
    }

    pub fn node_id(&self) -> NodeId {
        self.0.node
    }

    /// The addresses of some other members, once this node or one that it succeeds was a member.
    pub fn known_peers(&self) -> Option<Vec<String>> {
        self.0.syncer.lock().seal.seal().peers.clone()
    }

    /// Appends one entry. A crash keeps a prefix of the writes, so it leaves no hole in the log.
    pub(crate) fn append(&self, entry: &Entry) -> io::Result<()> {
        self.change(|change| change.set(&log_key(entry.id.index), entry))
    }

    /// Durably removes the entries after `last`. The seal gives them up first, so that a crash in
    /// between does not look like damage.
    pub(crate) fn truncate_after(&self, last: Option<LogId>) -> io::Result<()> {
        let mut syncer = self.0.syncer.lock();
        let sealed = syncer.seal.seal().clone();
        if sealed.last.map(|id| id.index) > last.map(|id| id.index) {
            syncer.seal.write(Seal { last, ..sealed })?;
        }
        let from = last.map_or(Unbounded, |id| Excluded(id.index));
        self.change(|change| change.remove_entries(from, Unbounded))?;
        self.sync_locked(&mut syncer)
    }

    /// Makes a change atomically. It is durable only after a later sync.
    pub(crate) fn change(
        &self,
        describe: impl FnOnce(&mut Change<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut change = Change { store: self, batch: Batch::new() };
        describe(&mut change)?;
        self.0.contents.0.write(change.batch)
    }

    /// Calls back, in order of asking, once all earlier writes would survive a power cut. Callbacks
    /// that come while a sync is under way share the next one.
    pub(crate) fn on_synced(&self, callback: OnSynced) {
        let mut waiting = self.0.waiting.lock();
        waiting.push(callback);
        if waiting.len() == 1 {
            let store = self.clone();
            self.0.contents.0.spawn(Box::new(move || {
                let mut syncer = store.0.syncer.lock();
                if !store.0.waiting.lock().is_empty() {
                    // The callbacks are given the outcome.
                    let _ = store.sync_locked(&mut syncer);
                }
            }));
        }
    }

    /// Blocks until all earlier writes would survive a power cut.
    pub(crate) fn sync(&self) -> io::Result<()> {
        self.sync_locked(&mut self.0.syncer.lock())
    }

    fn sync_locked(&self, syncer: &mut Syncer) -> io::Result<()> {
        let waiting = std::mem::take(&mut *self.0.waiting.lock());
        if syncer.outcome.is_ok() {
            syncer.outcome = sync_contents(self).and_then(|seal| syncer.seal.write(seal));
        }
        waiting.into_iter().for_each(|on_synced| on_synced(syncer.outcome()));
        syncer.outcome()
    }

    /// Runs disk work where it cannot hold up timers and heartbeats.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let store = self.clone();
        let (done, outcome) = oneshot::channel();
        self.0.contents.0.spawn(Box::new(move || drop(done.send(work(&store)))));
        outcome.await.map_err(|_| io::Error::other("a task that uses the disk did not finish"))?
    }
}

pub(crate) struct Change<'a> {
    store: &'a Store,
    batch: Batch,
}

impl Change<'_> {
    pub fn set(&mut self, key: &[u8], value: &impl Serialize) -> io::Result<()> {
        self.batch.push((key.into(), Some(small(encode(value))?.into())));
        Ok(())
    }

    pub fn remove_entries(&mut self, from: Bound<u64>, to: Bound<u64>) -> io::Result<()> {
        for item in self.store.log_range(from, to) {
            self.batch.push((item?.0, None));
        }
        Ok(())
    }

    /// Writes the records that differ. A large one is stored in pieces, since refusing it would
    /// stop every node at the same entry.
    pub fn set_state(&mut self, applied: &Applied, old: &Records, new: &Records) -> io::Result<()> {
        for (key, value) in old.iter().filter(|(key, value)| new.get(*key) != Some(value)) {
            self.batch.extend(pieces(key, value).map(|(key, _)| (key.into(), None)));
        }
        for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
            self.batch
                .extend(pieces(key, value).map(|(key, piece)| (key.into(), Some(piece.into()))));
        }
        self.set(APPLIED, &(applied, checksum(new)))
    }
}

fn pieces<'a>(key: &'a [u8], value: &'a [u8]) -> impl Iterator<Item = (Vec<u8>, &'a [u8])> {
    let pieces = value.chunks(MAX_VALUE_BYTES).chain(value.is_empty().then_some(value));
    (0u16..).zip(pieces).map(move |(n, piece)| ([&[RECORD], key, &n.to_be_bytes()].concat(), piece))
}

fn small(value: Vec<u8>) -> io::Result<Vec<u8>> {
    match value.len() {
        ..=MAX_VALUE_BYTES => Ok(value),
        size => Err(io::Error::other(format!("{size} bytes are too many to store durably"))),
    }
}

/// Makes all writes durable, and returns a seal of those that were made before the call.
fn sync_contents(contents: &Contents) -> io::Result<Seal> {
    let seal = Seal::of(contents)?;
    contents.0.sync()?;
    Ok(seal)
}
