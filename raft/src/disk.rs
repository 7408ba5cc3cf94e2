//! The I/O beneath a [`Store`](crate::Store): an ordered map in sled, and the seal's file.
//!
//! sled 0.34 needs four guards here, and the seal is a fifth:
//!
//! 1. Its `flush` does not survive a power cut, so each is followed by a sync of its data file.
//! 2. It moves large values to files that it never syncs, so segments are large and values small.
//! 3. A snapshot left half written by a full disk reads as corruption, so it is deleted first.
//! 4. Its `flush_async` can deadlock, so only the blocking `flush` is used.

use std::fs::{self, File};
use std::io;
use std::ops::Bound;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sled::IVec;

use crate::Store;
use crate::reserve::Reserve;

/// The segment size is fixed when a store is created. A leaf of 16 of the largest values fits in a
/// quarter of it.
const SEGMENT_BYTES: usize = 8 << 20;
pub const MAX_VALUE_BYTES: usize = 64 << 10;
const CACHE_BYTES: u64 = 2 << 20;
/// sled's threads may hold its lock for a moment after the last user has gone.
const LOCK_WAIT: Duration = Duration::from_secs(3);

/// Keys with their new values, in the order of writing. `None` removes the key.
pub type Batch = Vec<(IVec, Option<IVec>)>;
pub type Scan = Box<dyn DoubleEndedIterator<Item = io::Result<(IVec, IVec)>>>;

/// All that a store asks of its machine. The simulation has a disk in memory.
pub trait Disk: Send + Sync {
    fn get(&self, key: &[u8]) -> io::Result<Option<IVec>>;

    fn scan(&self, from: Bound<Vec<u8>>, to: Bound<Vec<u8>>) -> Scan;

    /// Writes atomically. A crash keeps a prefix of the batches written since the last sync.
    fn write(&self, batch: Batch) -> io::Result<()>;

    /// Returns once every earlier batch would survive a power cut.
    fn sync(&self) -> io::Result<()>;

    /// Replaces the seal's file, atomically and durably.
    fn replace_seal(&self, bytes: &[u8]) -> io::Result<()>;

    /// Durably overwrites part of the seal's file. A crash may tear the write.
    fn overwrite_seal(&self, offset: usize, bytes: &[u8]) -> io::Result<()>;

    /// Runs blocking work where it cannot hold up timers and heartbeats.
    fn spawn(&self, work: Box<dyn FnOnce() + Send>);
}

pub struct SledDisk {
    folder: PathBuf,
    tree: sled::Db,
    data_file: File,
    /// The seal's file stays open, so that a write needs no new descriptor and no more room.
    seal_file: Mutex<Option<File>>,
    reserve: Option<Reserve>,
}

impl SledDisk {
    pub fn open(folder: &Path) -> io::Result<Self> {
        for file in fs::read_dir(folder)? {
            let path = file?.path();
            if path.extension().is_some_and(|extension| extension == "generating") {
                fs::remove_file(path)?;
            }
        }
        let tree = open_sled(folder)?;
        let data_file = File::open(folder.join(Store::DATA_FILE))?;
        for path in [&folder.join("conf"), folder] {
            File::open(path)?.sync_all()?;
        }
        let seal_file = Mutex::default();
        Ok(Self { folder: folder.to_owned(), tree, data_file, seal_file, reserve: None })
    }

    pub fn with_reserve(self) -> io::Result<Self> {
        Ok(Self { reserve: Some(Reserve::open(&self.folder)?), ..self })
    }

    fn make_room(&self) {
        // Not every filesystem can reserve room, and a write that finds none says so itself.
        let _ = self.reserve.as_ref().map(Reserve::adjust);
    }
}

impl Disk for SledDisk {
    fn get(&self, key: &[u8]) -> io::Result<Option<IVec>> {
        Ok(self.tree.get(key)?)
    }

    fn scan(&self, from: Bound<Vec<u8>>, to: Bound<Vec<u8>>) -> Scan {
        Box::new(self.tree.range((from, to)).map(|item| Ok(item?)))
    }

    fn write(&self, batch: Batch) -> io::Result<()> {
        self.make_room();
        // One insert is atomic by itself, and unlike a batch does not lock readers out.
        if let [(key, Some(value))] = &batch[..] {
            self.tree.insert(key, value)?;
            return Ok(());
        }
        let mut atomic = sled::Batch::default();
        for (key, value) in batch {
            match value {
                Some(value) => atomic.insert(key, value),
                None => atomic.remove(key),
            }
        }
        Ok(self.tree.apply_batch(atomic)?)
    }

    fn sync(&self) -> io::Result<()> {
        self.make_room();
        self.tree.flush()?;
        self.data_file.sync_data()
    }

    fn replace_seal(&self, bytes: &[u8]) -> io::Result<()> {
        *self.seal_file.lock() = Some(replace_seal_file(&self.folder, bytes)?);
        Ok(())
    }

    fn overwrite_seal(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let file = self.seal_file.lock();
        let file = file.as_ref().expect("a store replaces its seal as it opens");
        file.write_all_at(bytes, offset as u64)?;
        file.sync_data()
    }

    fn spawn(&self, work: Box<dyn FnOnce() + Send>) {
        tokio::task::spawn_blocking(work);
    }
}

/// Replaces the seal of the store in `folder`, atomically and durably.
pub fn replace_seal_file(folder: &Path, bytes: &[u8]) -> io::Result<File> {
    let path = Store::seal_path(folder);
    let draft = path.with_extension("seal-draft");
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all_at(bytes, 0)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(folder.join(".."))?.sync_all()?;
    Ok(file)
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
                std::thread::sleep(Duration::from_millis(20));
            }
            outcome => return Ok(outcome?),
        }
    }
}
