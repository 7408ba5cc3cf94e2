//! One sled tree that holds a node's identity, vote, log and applied records, safely.
//!
//! sled 0.34 needs four guards, all kept here:
//!
//! 1. Its `flush` does not survive a power cut, so each is followed by a sync of its data file.
//! 2. It moves large values to files that it never syncs, so segments are large and values small.
//! 3. A snapshot left half written by a full disk reads as corruption, so it is deleted first.
//! 4. Its `flush_async` can deadlock, so flushes run on a thread of our own.

use std::fs::{self, File};
use std::io;
use std::ops::Bound;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::format::{Applied, Entry, Identity, decode, encode, invalid};
use crate::{ClusterId, NodeId, Records};

/// Fixed when a store is created. A leaf of 16 largest values fits in a quarter of it.
const SEGMENT_BYTES: usize = 8 << 20;
pub const MAX_VALUE_BYTES: usize = 64 << 10;
const CACHE_BYTES: u64 = 2 << 20;
/// sled's threads may hold its lock for a moment after the last user has gone.
const LOCK_WAIT: Duration = Duration::from_secs(3);

pub const IDENTITY: &[u8] = b"m/identity";
pub const VOTE: &[u8] = b"m/vote";
pub const PURGED: &[u8] = b"m/purged";
pub const APPLIED: &[u8] = b"m/applied";
/// Followed by the big-endian index.
const LOG: u8 = b'l';
/// Followed by the record's key and a big-endian piece number.
const RECORD: u8 = b'r';

type OnSynced = Box<dyn FnOnce(io::Result<()>) + Send>;

/// A node's Raft folder, opened by one process at a time.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    db: sled::Db,
    node: NodeId,
    syncer: Option<(mpsc::Sender<OnSynced>, JoinHandle<()>)>,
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
    /// Opens the store in `folder`. A new one belongs to node `id_if_new`, and to no cluster yet.
    pub fn open(folder: &Path, id_if_new: NodeId) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        for file in fs::read_dir(folder)? {
            let path = file?.path();
            if path.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(path)?;
            }
        }
        let db = open_sled(folder)?;
        let data = File::open(folder.join("db"))?;
        let node = match db.get(IDENTITY)? {
            Some(bytes) => decode::<Identity>(&bytes)?.node,
            None => {
                db.insert(IDENTITY, encode(&Identity { node: id_if_new, cluster: None }))?;
                id_if_new
            }
        };
        sync(&db, &data)?;
        for path in [&folder.join("conf"), folder, &folder.join("..")] {
            File::open(path)?.sync_all()?;
        }

        let (requests, queue) = mpsc::channel::<OnSynced>();
        let flushed = db.clone();
        let thread = thread::Builder::new().name("raft-sync".into()).spawn(move || {
            // After a failed sync the kernel may have dropped the pages, and a retry would lie.
            let mut outcome = Ok(());
            while let Ok(first) = queue.recv() {
                let waiting: Vec<_> = std::iter::once(first).chain(queue.try_iter()).collect();
                outcome = outcome.and_then(|()| sync(&flushed, &data));
                for on_synced in waiting {
                    let copy = |error: &io::Error| io::Error::new(error.kind(), error.to_string());
                    on_synced(outcome.as_ref().copied().map_err(copy));
                }
            }
        })?;
        Ok(Self(Arc::new(Inner { db, node, syncer: Some((requests, thread)) })))
    }

    pub fn node_id(&self) -> NodeId {
        self.0.node
    }

    /// `None` until the node has founded or joined a cluster.
    pub fn cluster_id(&self) -> io::Result<Option<ClusterId>> {
        Ok(self.get::<Identity>(IDENTITY)?.and_then(|identity| identity.cluster))
    }

    /// The applied state.
    pub fn records(&self) -> io::Result<Records> {
        let mut records = Records::new();
        for item in self.0.db.scan_prefix([RECORD]) {
            let (key, piece) = item?;
            let [_, key @ .., _, _] = &*key else { return Err(invalid("a key is cut short")) };
            records.entry(key.to_vec()).or_default().extend_from_slice(&piece);
        }
        Ok(records)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &[u8]) -> io::Result<Option<T>> {
        self.0.db.get(key)?.map(|bytes| decode(&bytes)).transpose()
    }

    pub(crate) fn applied(&self) -> io::Result<Applied> {
        Ok(self.get(APPLIED)?.unwrap_or_default())
    }

    /// The entries in a range of indexes, each with its stored size.
    pub(crate) fn entries(
        &self,
        from: Bound<u64>,
        to: Bound<u64>,
    ) -> impl DoubleEndedIterator<Item = io::Result<(Entry, usize)>> {
        self.log_range(from, to).map(|item| {
            let (_, bytes) = item?;
            Ok((decode(&bytes)?, bytes.len()))
        })
    }

    fn log_range(&self, from: Bound<u64>, to: Bound<u64>) -> sled::Iter {
        let key = |bound: Bound<u64>, limit| match bound {
            Bound::Unbounded => Bound::Included(log_key(limit)),
            bound => bound.map(log_key),
        };
        self.0.db.range((key(from, 0), key(to, u64::MAX)))
    }

    /// Needs no batch: sled recovers a prefix of its writes, so a crash leaves no hole.
    pub(crate) fn append(&self, entry: &Entry) -> io::Result<()> {
        self.0.db.insert(log_key(entry.id.index), small(encode(entry))?)?;
        Ok(())
    }

    /// Makes a change atomically. It is durable only after a later sync.
    pub(crate) fn change(
        &self,
        describe: impl FnOnce(&mut Change<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut change = Change { store: self, batch: sled::Batch::default() };
        describe(&mut change)?;
        Ok(self.0.db.apply_batch(change.batch)?)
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

    /// Writes the difference. A large record is stored in pieces, since refusing it would stop
    /// every node at the same entry.
    pub fn replace_records(&mut self, old: &Records, new: &Records) {
        for (key, value) in old.iter().filter(|(key, value)| new.get(*key) != Some(value)) {
            pieces(key, value).for_each(|(key, _)| self.batch.remove(key));
        }
        for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
            pieces(key, value).for_each(|(key, piece)| self.batch.insert(key, piece));
        }
    }
}

fn pieces<'a>(key: &'a [u8], value: &'a [u8]) -> impl Iterator<Item = (Vec<u8>, &'a [u8])> {
    let pieces = value.chunks(MAX_VALUE_BYTES).chain(value.is_empty().then_some(value));
    (0u16..).zip(pieces).map(move |(n, piece)| ([&[RECORD], key, &n.to_be_bytes()].concat(), piece))
}

fn log_key(index: u64) -> Vec<u8> {
    [&[LOG][..], &index.to_be_bytes()].concat()
}

fn small(value: Vec<u8>) -> io::Result<Vec<u8>> {
    match value.len() {
        ..=MAX_VALUE_BYTES => Ok(value),
        size => Err(io::Error::other(format!("{size} bytes are too many to store durably"))),
    }
}

fn sync(db: &sled::Db, data: &File) -> io::Result<()> {
    db.flush()?;
    data.sync_data()
}

fn open_sled(folder: &Path) -> io::Result<sled::Db> {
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
            outcome => return Ok(outcome?),
        }
    }
}
