//! A node's data folder: private to its user, and open in one process at a time.

mod private;
mod stamp;
mod store;

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use storm_runtime::internal::durable;

pub use self::stamp::is_data_folder;
pub use self::store::{DAMAGED, examine_store, how_to_clear};
use super::storage::{BlobStore, RealHost};

/// The folders in which a node overwrites or deletes what it does not know.
const MANAGED: [&str; 6] = ["blobs", "checkpoints", "logs", "raft", "topologies", "workers"];
const LOCK_FILE: &str = "lock";

/// A node that was just killed may take a moment to let go of the lock.
const LOCK_WAIT: Duration = Duration::from_secs(2);

/// A node stores no bundle that would leave less than this free, and needs at least half of it to
/// start. It is kept for the Raft log, without which the node stops.
pub const RESERVED_BYTES: u64 = 64 << 20;

pub struct DataFolder {
    path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            let path = path.canonicalize()?;
            let is_stamped = stamp::check(&path)?;
            private::make_private(&path)?;
            if !is_stamped {
                stamp::write(&path)?;
            }
            let mut options = OpenOptions::new();
            let lock = options.create(true).append(true).mode(0o600).open(path.join(LOCK_FILE))?;
            io::Result::Ok((path, lock))
        };
        let cannot_open = |path: &Path| format!("cannot open the data folder {}", path.display());
        let (path, mut lock) = open().with_context(|| cannot_open(path))?;
        let start = Instant::now();
        loop {
            match lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) if start.elapsed() < LOCK_WAIT => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(TryLockError::WouldBlock) => bail!(
                    "the data folder {} is in use by process {}: stop that node, or give this one \
                     a --data-dir of its own",
                    path.display(),
                    fs::read_to_string(path.join(LOCK_FILE)).unwrap_or_default().trim(),
                ),
                Err(TryLockError::Error(error)) => {
                    return Err(error).with_context(|| format!("cannot lock {}", path.display()));
                }
            }
        }
        // The process that held the lock may have been of a later release.
        stamp::check(&path).with_context(|| cannot_open(&path))?;
        // The process id only makes the message above more helpful.
        let _ = lock.set_len(0).and_then(|()| writeln!(lock, "{}", std::process::id()));
        Ok(Self { path, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn blob_store(&self) -> anyhow::Result<BlobStore> {
        BlobStore::open(self.private("blobs")?, self.private("checkpoints")?, Arc::new(RealHost))
    }

    /// Makes a folder inside that only this user can read, whoever made the data folder itself.
    pub fn private(&self, name: &str) -> anyhow::Result<PathBuf> {
        let path = self.path.join(name);
        fs::create_dir_all(&path)
            .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o700)))
            .and_then(|()| durable::sync(&self.path))
            .and_then(|()| durable::sync(&self.path.join("..")).or(Ok(())))
            .with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }
}

/// A new id for a node, a cluster or a request.
pub fn random_id() -> u64 {
    let random = ring::rand::generate(&ring::rand::SystemRandom::new());
    u64::from_le_bytes(random.expect("the system has a random source").expose())
}

pub fn free_bytes(path: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Fails if `bytes` more in `folder` would take room that is kept for the Raft log.
pub fn check_room(folder: &Path, bytes: u64) -> io::Result<()> {
    if free_bytes(folder)? < RESERVED_BYTES.saturating_add(bytes) {
        let message = format!(
            "the disk is full at {}: a node keeps {} MB free for its Raft log",
            folder.display(),
            RESERVED_BYTES >> 20
        );
        return Err(io::Error::new(io::ErrorKind::StorageFull, message));
    }
    Ok(())
}
