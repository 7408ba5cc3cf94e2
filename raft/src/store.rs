//! One sled tree that holds a node's identity, vote, log and applied records, safely.
//!
//! sled 0.34 needs five guards:
//!
//! 1. Its `flush` does not survive a power cut, so each is followed by a sync of its data file.
//! 2. It moves large values to files that it never syncs, so segments are large and values small.
//! 3. A snapshot left half written by a full disk reads as corruption, so it is deleted first.
//! 4. Its `flush_async` can deadlock, so flushes run on a thread of our own.
//! 5. It drops what follows a damaged byte without an error, so each sync ends by writing a seal.

use std::fs::{self, File};
use std::io;
use std::ops::Bound::{self, Excluded, Unbounded};
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;

use crate::contents::{APPLIED, Contents, IDENTITY, RECORD, checksum, log_key};
use crate::format::{Applied, Entry, Identity, LogId, Seal, encode, invalid};
use crate::seal::SealFile;
use crate::{NodeId, Records};

/// Fixed when a store is created. A leaf of 16 largest values fits in a quarter of it.
const SEGMENT_BYTES: usize = 8 << 20;
pub const MAX_VALUE_BYTES: usize = 64 << 10;
const CACHE_BYTES: u64 = 2 << 20;
/// sled's threads may hold its lock for a moment after the last user has gone.
const LOCK_WAIT: Duration = Duration::from_secs(3);

type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

/// A node's Raft folder, opened by one process at a time.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    contents: Contents,
    node: NodeId,
    disk: Arc<Mutex<Disk>>,
    syncer: Option<(mpsc::Sender<OnSynced>, JoinHandle<()>)>,
}

/// The files that a sync writes. Its lock keeps a sync from sealing entries that are being removed.
struct Disk {
    contents: Contents,
    data: File,
    seal: SealFile,
}

impl Disk {
    fn sync(&mut self) -> io::Result<()> {
        let seal = flush(&self.contents, &self.data)?;
        self.seal.write(seal)
    }
}

impl Deref for Store {
    type Target = Contents;

    fn deref(&self) -> &Contents {
        &self.0.contents
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some((requests, thread)) = self.syncer.take() {
            drop(requests);
            let _ = thread.join();
        }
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
        let new = Identity { node: id_if_new, cluster: None };
        if Seal::read(folder)?.is_none() && !folder.join(Self::DATA_FILE).try_exists()? {
            // This seal tells a first start that was cut short from a store that lost everything.
            SealFile::create(folder, Seal::blank(new, None))?;
        }
        let contents = open_sled(folder)?;
        let old = Seal::read(folder)?.unwrap_or(Seal::blank(new, None));
        if let Some(loss) = old.loss(&contents)? {
            return Err(invalid(loss));
        }
        if !contents.0.contains_key(IDENTITY)? {
            contents.0.insert(IDENTITY, encode(&old.identity))?;
        }
        let data = File::open(folder.join(Self::DATA_FILE))?;
        let mut seal = flush(&contents, &data)?;
        for path in [&folder.join("conf"), folder] {
            File::open(path)?.sync_all()?;
        }
        seal.peers = seal.peers.or(old.peers);
        let node = seal.identity.node;
        let seal = SealFile::create(folder, seal)?;
        let disk = Arc::new(Mutex::new(Disk { contents: contents.clone(), data, seal }));

        let (requests, queue) = mpsc::channel::<OnSynced>();
        let synced = disk.clone();
        let thread = thread::Builder::new().name("raft-sync".into()).spawn(move || {
            // After a failed sync the kernel may have dropped the pages, and a retry would lie.
            let mut outcome = Ok(());
            while let Ok(first) = queue.recv() {
                let waiting: Vec<_> = std::iter::once(first).chain(queue.try_iter()).collect();
                outcome = outcome.and_then(|()| synced.lock().sync());
                for on_synced in waiting {
                    let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
                    on_synced(outcome.as_ref().copied().map_err(copy));
                }
            }
        })?;
        Ok(Self(Arc::new(Inner { contents, node, disk, syncer: Some((requests, thread)) })))
    }

    pub fn node_id(&self) -> NodeId {
        self.0.node
    }

    /// The addresses of some other members, once this node or one that it succeeds was a member.
    pub fn known_peers(&self) -> Option<Vec<String>> {
        self.0.disk.lock().seal.seal().peers.clone()
    }

    /// Needs no batch: sled recovers a prefix of its writes, so a crash leaves no hole.
    pub(crate) fn append(&self, entry: &Entry) -> io::Result<()> {
        self.0.contents.0.insert(log_key(entry.id.index), small(encode(entry))?)?;
        Ok(())
    }

    /// Durably removes the entries after `last`. The seal gives them up first, so that a crash in
    /// between does not look like damage.
    pub(crate) fn truncate_after(&self, last: Option<LogId>) -> io::Result<()> {
        let mut disk = self.0.disk.lock();
        let sealed = disk.seal.seal().clone();
        if sealed.last.map(|id| id.index) > last.map(|id| id.index) {
            disk.seal.write(Seal { last, ..sealed })?;
        }
        let from = last.map_or(Unbounded, |id| Excluded(id.index));
        self.change(|change| change.remove_entries(from, Unbounded))?;
        drop(disk);
        self.sync()
    }

    /// Makes a change atomically. It is durable only after a later sync.
    pub(crate) fn change(
        &self,
        describe: impl FnOnce(&mut Change<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut change = Change { store: self, batch: sled::Batch::default() };
        describe(&mut change)?;
        Ok(self.0.contents.0.apply_batch(change.batch)?)
    }

    /// Calls back, in order of asking, once all earlier writes would survive a power cut.
    pub(crate) fn on_synced(&self, callback: OnSynced) {
        let (requests, _) = self.0.syncer.as_ref().expect("present until dropped");
        if let Err(mpsc::SendError(callback)) = requests.send(callback) {
            callback(Err(io::Error::other("the sync thread has stopped")));
        }
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        let (done, outcome) = mpsc::channel();
        self.on_synced(Box::new(move |result| drop(done.send(result))));
        outcome.recv().map_err(io::Error::other)?
    }

    /// Runs disk work where it cannot hold up timers and heartbeats.
    pub(crate) async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Store) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || work(&store)).await?
    }
}

pub(crate) struct Change<'a> {
    store: &'a Store,
    batch: sled::Batch,
}

impl Change<'_> {
    pub fn set(&mut self, key: &[u8], value: &impl Serialize) -> io::Result<()> {
        self.batch.insert(key, small(encode(value))?);
        Ok(())
    }

    pub fn remove_entries(&mut self, from: Bound<u64>, to: Bound<u64>) -> io::Result<()> {
        for key in self.store.log_range(from, to).keys() {
            self.batch.remove(key?);
        }
        Ok(())
    }

    /// Writes the records that differ. A large one is stored in pieces, since refusing it would
    /// stop every node at the same entry.
    pub fn set_state(&mut self, applied: &Applied, old: &Records, new: &Records) -> io::Result<()> {
        for (key, value) in old.iter().filter(|(key, value)| new.get(*key) != Some(value)) {
            pieces(key, value).for_each(|(key, _)| self.batch.remove(key));
        }
        for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
            pieces(key, value).for_each(|(key, piece)| self.batch.insert(key, piece));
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
fn flush(contents: &Contents, data: &File) -> io::Result<Seal> {
    let seal = Seal::of(contents)?;
    contents.0.flush()?;
    data.sync_data()?;
    Ok(seal)
}

pub fn open_sled(folder: &Path) -> io::Result<Contents> {
    for file in fs::read_dir(folder)? {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(path)?;
        }
    }
    let start = Instant::now();
    loop {
        let config = sled::Config::new()
            .path(folder)
            .segment_size(SEGMENT_BYTES)
            .cache_capacity(CACHE_BYTES)
            .flush_every_ms(None);
        match config.open() {
            Err(error) if error.to_string().contains("could not acquire lock") => {
                if start.elapsed() > LOCK_WAIT {
                    let message = "another process is using it";
                    return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
                }
                thread::sleep(Duration::from_millis(20));
            }
            outcome => return Ok(Contents(outcome?)),
        }
    }
}
