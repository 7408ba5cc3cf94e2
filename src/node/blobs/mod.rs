//! This node's blobs: immutable, synced files, each named by the SHA-256 of its bytes.
//!
//! A file gets its name only once it is whole and on disk. A damaged one is deleted when it is
//! noticed, so that it is fetched again.

mod copies;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use dashmap::{DashMap, DashSet};
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use ring::digest::{Context, SHA256};
use rustix::io::Errno;
use storm_scheduler::BlobId;
use tempfile::{NamedTempFile, TempPath};
use tokio::task::spawn_blocking;

use super::folder::{RESERVED_BYTES, free_bytes, sync_folder};
use crate::bundle::MAX_BUNDLE_BYTES;

/// A sender that is silent for this long has gone.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Blobs {
    folder: PathBuf,
    incoming: PathBuf,
    /// Those that this process has written or read whole.
    checked: DashSet<BlobId>,
    last_wanted: DashMap<BlobId, Instant>,
    /// When a file was last refused for lack of room.
    last_refusal: Mutex<Option<Instant>>,
}

/// A file that is not a blob yet. Dropping it deletes it.
pub struct Incoming {
    pub hash: BlobId,
    path: TempPath,
}

impl Incoming {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Refuses what no other node would take. An upload may grow when the node packs it anew.
    pub fn of(file: NamedTempFile) -> io::Result<Self> {
        let size = file.as_file().metadata()?.len();
        if size > MAX_BUNDLE_BYTES {
            let (size, limit) = (size.div_ceil(1 << 20), MAX_BUNDLE_BYTES >> 20);
            let message = format!(
                "the bundle is {size} MiB as the node packs it, over the limit of {limit} MiB: \
                 keep large files on the nodes, and name them by absolute paths"
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(Self { hash: hash_file(file.path())?, path: file.into_temp_path() })
    }
}

impl Blobs {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        let incoming = folder.join("incoming");
        if incoming.exists() {
            fs::remove_dir_all(&incoming)?;
        }
        fs::create_dir_all(&incoming)?;
        // An earlier process may have died between naming a blob and syncing the name.
        sync_folder(&folder)?;
        Ok(Self {
            folder,
            incoming,
            checked: DashSet::new(),
            last_wanted: DashMap::new(),
            last_refusal: Mutex::default(),
        })
    }

    pub fn path(&self, hash: BlobId) -> PathBuf {
        self.folder.join(hash.to_string())
    }

    /// An empty file on the blobs' disk.
    pub fn scratch(&self) -> io::Result<NamedTempFile> {
        self.check_room(0)?;
        NamedTempFile::new_in(&self.incoming)
    }

    /// An empty folder on the blobs' disk.
    pub fn scratch_folder(&self) -> io::Result<tempfile::TempDir> {
        self.check_room(0)?;
        tempfile::tempdir_in(&self.incoming)
    }

    pub fn check_room(&self, bytes: u64) -> io::Result<()> {
        check_room(&self.folder, bytes).inspect_err(|error| {
            if error.kind() == io::ErrorKind::StorageFull {
                *self.last_refusal.lock() = Some(Instant::now());
            }
        })
    }

    /// Whether a file was refused for lack of room within this time.
    pub fn lacked_room_within(&self, time: Duration) -> bool {
        self.last_refusal.lock().is_some_and(|at| at.elapsed() < time)
    }

    pub async fn receive(
        &self,
        mut chunks: impl Stream<Item = io::Result<Bytes>> + Unpin,
    ) -> io::Result<Incoming> {
        let (mut file, mut digest, mut size) = (self.scratch()?, Context::new(&SHA256), 0);
        while let Some(chunk) = tokio::time::timeout(STALL_TIMEOUT, chunks.next()).await? {
            let chunk = chunk?;
            size += chunk.len() as u64;
            if size > MAX_BUNDLE_BYTES {
                let message = format!("a bundle may have at most {} MB", MAX_BUNDLE_BYTES >> 20);
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
            }
            self.check_room(chunk.len() as u64)?;
            // `block_in_place` would move the runtime to a new thread for each chunk, and leave
            // buffers behind in the allocator's arena of each.
            let write = move || {
                digest.update(&chunk);
                file.write_all(&chunk).map(|()| (file, digest))
            };
            (file, digest) = spawn_blocking(write).await??;
        }
        Ok(Incoming { hash: finish(digest), path: file.into_temp_path() })
    }

    /// Blocks until the blob would survive a power cut.
    pub fn keep(&self, incoming: Incoming) -> io::Result<()> {
        File::open(&incoming.path)?.sync_all()?;
        self.want(incoming.hash);
        incoming.path.persist(self.path(incoming.hash))?;
        sync_folder(&self.folder)?;
        self.checked.insert(incoming.hash);
        Ok(())
    }

    /// As [`holds`](Self::holds), but false where that would have to read the file.
    pub fn is_checked(&self, hash: BlobId) -> bool {
        self.checked.contains(&hash) && self.path(hash).exists()
    }

    /// Whether a sound copy is here. Blocks to read it the first time. An error, such as a lack of
    /// descriptors, says nothing about the copy.
    pub fn holds(&self, hash: BlobId) -> io::Result<bool> {
        if self.is_checked(hash) {
            return Ok(true);
        }
        let path = self.path(hash);
        let is_sound = match hash_file(&path) {
            Ok(found) => found == hash,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => false,
            Err(error) => {
                let message = format!("cannot read {}: {error}", path.display());
                return Err(io::Error::new(error.kind(), message));
            }
        };
        if is_sound {
            self.checked.insert(hash);
        } else {
            tracing::warn!("{} is damaged, and will be fetched again", path.display());
            let _ = fs::remove_file(&path);
        }
        Ok(is_sound)
    }

    /// Those of the blobs that this node [`holds`](Self::holds).
    pub fn held_of(
        &self,
        hashes: impl IntoIterator<Item = BlobId>,
    ) -> io::Result<BTreeSet<BlobId>> {
        let held = |hash| self.holds(hash).map(|is_held| is_held.then_some(hash)).transpose();
        hashes.into_iter().filter_map(held).collect()
    }

    /// Makes the next [`holds`](Self::holds) read the file again.
    pub fn doubt(&self, hash: BlobId) {
        self.checked.remove(&hash);
    }

    /// Starts the blob's grace in [`sweep`](Self::sweep) anew.
    pub fn want(&self, hash: BlobId) {
        self.lease(hash, Duration::ZERO);
    }

    /// Counts the blob as wanted for some time to come.
    pub fn lease(&self, hash: BlobId, time: Duration) {
        let until = Instant::now() + time;
        self.last_wanted.entry(hash).and_modify(|old| *old = until.max(*old)).or_insert(until);
    }

    pub fn list(&self) -> io::Result<impl Iterator<Item = BlobId> + use<>> {
        let files = fs::read_dir(&self.folder)?.flatten();
        Ok(files.filter_map(|file| file.file_name().to_str()?.parse().ok()))
    }

    /// Deletes the blobs that nothing has wanted for `grace`.
    pub fn sweep(&self, grace: Duration) -> io::Result<()> {
        for hash in self.list()? {
            self.last_wanted.entry(hash).or_insert_with(Instant::now);
        }
        // Deleting under the map's lock means that no blob goes just after it was wanted.
        self.last_wanted.retain(|hash, wanted| {
            let keep = wanted.elapsed() < grace;
            if !keep {
                self.checked.remove(hash);
                let _ = fs::remove_file(self.path(*hash));
            }
            keep
        });
        Ok(())
    }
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

fn hash_file(path: &Path) -> io::Result<BlobId> {
    hash_of(File::open(path)?)
}

pub fn hash_of(mut content: impl Read) -> io::Result<BlobId> {
    let mut digest = Context::new(&SHA256);
    let mut buffer = vec![0; 64 << 10];
    loop {
        match content.read(&mut buffer)? {
            0 => return Ok(finish(digest)),
            read => digest.update(&buffer[..read]),
        }
    }
}

fn finish(digest: Context) -> BlobId {
    BlobId(digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn store(blobs: &Blobs, text: &'static str) -> BlobId {
        let chunks = futures_util::stream::iter([Ok(Bytes::from(text))]);
        let incoming = blobs.receive(chunks).await.unwrap();
        let hash = incoming.hash;
        blobs.keep(incoming).unwrap();
        hash
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_blob_is_named_by_its_hash_and_a_damaged_one_is_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(folder.path().into()).unwrap();
        let hash = store(&blobs, "abc").await;
        let name = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), b"abc");
        assert!(blobs.holds(hash).unwrap());
        fs::write(blobs.path(hash), "abd").unwrap();
        blobs.doubt(hash);
        assert!(!blobs.holds(hash).unwrap() && !blobs.path(hash).exists());
    }

    #[test]
    fn a_file_that_cannot_be_opened_is_neither_called_lost_nor_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(folder.path().into()).unwrap();
        let path = blobs.path(BlobId([7; 32]));
        std::os::unix::fs::symlink(&path, &path).unwrap();
        let error = blobs.holds(BlobId([7; 32])).unwrap_err();
        assert!(error.to_string().starts_with("cannot read") && path.is_symlink(), "{error}");
    }

    #[test]
    fn a_file_that_no_other_node_would_take_is_refused() {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(MAX_BUNDLE_BYTES + 1).unwrap();
        let refusal = Incoming::of(file).err().map(|error| error.kind());
        assert_eq!(refusal, Some(io::ErrorKind::FileTooLarge));
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_broken_upload_leaves_nothing_and_only_unwanted_blobs_are_swept() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(folder.path().into()).unwrap();
        let chunks = [Ok(Bytes::from("half")), Err(io::Error::other("reset"))];
        assert!(blobs.receive(futures_util::stream::iter(chunks)).await.is_err());
        assert_eq!(fs::read_dir(&blobs.incoming).unwrap().count(), 0);

        let (old, fresh) = (store(&blobs, "old").await, store(&blobs, "fresh").await);
        let grace = Duration::from_secs(30);
        blobs.last_wanted.insert(old, Instant::now() - grace);
        blobs.sweep(grace).unwrap();
        assert_eq!(blobs.held_of([old, fresh]).unwrap(), [fresh].into());
    }
}
