//! A folder of blobs: immutable files, each named by the SHA-256 of its bytes.
//!
//! A file gets its name only once it is whole and on disk, be it only in the journal. A damaged one
//! is deleted when it is noticed, so that it is fetched again.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use dashmap::{DashMap, Entry};
use futures_util::{Stream, StreamExt};
use parking_lot::{Mutex, RwLock};
use ring::digest::{Context, SHA256};
use rustix::io::Errno;
use storm_runtime::internal::durable;
use storm_scheduler::BlobId;
use tempfile::{NamedTempFile, TempPath};
use tokio::time::Instant;

use super::{Host, Namespace};
use crate::bundle::MAX_BUNDLE_BYTES;

/// A sender that is silent for this long has gone.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct BlobFolder {
    pub namespace: Namespace,
    pub(super) host: Arc<dyn Host>,
    folder: PathBuf,
    /// The folder of files that are still being written.
    incoming: PathBuf,
    /// When this process wrote each blob, or last read it whole.
    verified: DashMap<BlobId, Instant>,
    sizes: DashMap<BlobId, u64>,
    /// When each blob was last needed. A lease puts that in the future.
    needed_until: DashMap<BlobId, Instant>,
    /// Held for reading while a blob may have a name that is not on disk yet.
    naming: RwLock<()>,
    /// A lock for each blob that is being fetched, so that it is fetched once.
    fetching: DashMap<BlobId, Arc<tokio::sync::Mutex<()>>>,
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
            let size = size.div_ceil(1 << 20);
            let limit = MAX_BUNDLE_BYTES >> 20;
            let message = format!(
                "the bundle is {size} MiB as the node packs it, over the limit of {limit} MiB: \
                 keep large files on the nodes, and name them by absolute paths"
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        Ok(Self { hash: hash_file(file.path())?, path: file.into_temp_path() })
    }
}

impl BlobFolder {
    pub fn open(namespace: Namespace, folder: PathBuf, host: Arc<dyn Host>) -> io::Result<Self> {
        let incoming = folder.join("incoming");
        if incoming.exists() {
            fs::remove_dir_all(&incoming)?;
        }
        fs::create_dir_all(&incoming)?;
        // An earlier process may have died between naming a blob and syncing the name.
        host.sync(&folder)?;
        Ok(Self {
            namespace,
            host,
            folder,
            incoming,
            verified: DashMap::new(),
            sizes: DashMap::new(),
            needed_until: DashMap::new(),
            naming: RwLock::default(),
            fetching: DashMap::new(),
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

    /// Takes in a file that will never change, by a hard link if it is on this disk. Blocks.
    pub fn link(&self, file: &Path) -> io::Result<Incoming> {
        self.check_room(0)?;
        let link = |link: &Path| fs::hard_link(file, link);
        if let Ok(link) = tempfile::Builder::new().make_in(&self.incoming, link) {
            return Ok(Incoming { hash: hash_file(link.path())?, path: link.into_temp_path() });
        }
        let file = File::open(file)?;
        let size = file.metadata()?.len();
        self.check_room(size)?;
        let mut copy = self.scratch()?;
        io::copy(&mut file.take(size), copy.as_file_mut())?;
        Incoming::of(copy)
    }

    /// The size of a blob, or 0 if it is not here.
    pub fn size(&self, hash: BlobId) -> u64 {
        let known = self.sizes.get(&hash).map(|size| *size);
        known.unwrap_or_else(|| {
            let Ok(metadata) = fs::metadata(self.path(hash)) else { return 0 };
            self.sizes.insert(hash, metadata.len());
            metadata.len()
        })
    }

    pub fn is_small(&self, hash: BlobId) -> bool {
        self.size(hash) <= self.host.small_file_bytes()
    }

    pub fn check_room(&self, bytes: u64) -> io::Result<()> {
        self.host.check_room(&self.folder, bytes).inspect_err(|error| self.note_if_full(error))
    }

    pub(super) fn note_if_full(&self, error: &io::Error) {
        if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
            *self.last_refusal.lock() = Some(Instant::now());
        }
    }

    /// Whether a file was refused for lack of room within this time.
    pub fn lacked_room_within(&self, time: Duration) -> bool {
        self.last_refusal.lock().is_some_and(|at| at.elapsed() <= time)
    }

    pub async fn turn_to_fetch(&self, hash: BlobId) -> tokio::sync::OwnedMutexGuard<()> {
        self.fetching.retain(|_, turn| Arc::strong_count(turn) > 1);
        let turn = self.fetching.entry(hash).or_default().clone();
        turn.lock_owned().await
    }

    pub async fn receive(
        &self,
        mut chunks: impl Stream<Item = io::Result<Bytes>> + Unpin,
    ) -> io::Result<Incoming> {
        let mut file = self.scratch()?;
        let mut digest = Context::new(&SHA256);
        let mut size = 0;
        while let Some(chunk) = tokio::time::timeout(STALL_TIMEOUT, chunks.next()).await? {
            let chunk = chunk?;
            size += chunk.len() as u64;
            if size > MAX_BUNDLE_BYTES {
                let message = format!("a bundle may have at most {} MB", MAX_BUNDLE_BYTES >> 20);
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
            }
            self.check_room(chunk.len() as u64)?;
            let write = move || {
                digest.update(&chunk);
                file.write_all(&chunk).map(|()| (file, digest))
            };
            (file, digest) =
                self.host.unblock(write).await?.inspect_err(|error| self.note_if_full(error))?;
        }
        Ok(Incoming { hash: finish(digest), path: file.into_temp_path() })
    }

    /// Blocks until the blob would survive a power cut.
    pub fn keep(&self, incoming: Incoming) -> io::Result<()> {
        let Incoming { hash, path } = incoming;
        let _naming = self.naming.read();
        // The blob is touched after each sync, so that no sweep finds it stale after a slow one.
        let sync = |path: &Path| self.host.sync(path).map(|()| self.touch(hash));
        durable::persist(path, &self.path(hash), sync)
            .inspect_err(|error| self.note_if_full(error))?;
        self.sizes.remove(&hash);
        self.verified.insert(hash, Instant::now());
        Ok(())
    }

    /// Writes a blob that the journal has made durable. Blocks.
    pub(super) fn write_journaled(&self, hash: BlobId, content: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.incoming)?;
        file.write_all(content)?;
        self.touch(hash);
        file.persist(self.path(hash))?;
        self.sizes.insert(hash, content.len() as u64);
        self.verified.insert(hash, Instant::now());
        Ok(())
    }

    pub fn verified_within(&self, hash: BlobId, time: Duration) -> bool {
        self.verified.get(&hash).is_some_and(|at| at.elapsed() < time)
    }

    /// As [`holds`](Self::holds), but false where that would have to read the file.
    pub fn is_verified(&self, hash: BlobId) -> bool {
        self.verified.contains_key(&hash) && self.path(hash).exists()
    }

    /// Whether a sound copy is here. Blocks to read it the first time. An error, such as a lack of
    /// descriptors, says nothing about the copy.
    pub fn holds(&self, hash: BlobId) -> io::Result<bool> {
        if self.is_verified(hash) {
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
            // The copy does not count until a `keep` that has just named it has synced the name.
            drop(self.naming.write());
            self.verified.insert(hash, Instant::now());
        } else {
            tracing::warn!("{} is damaged, and will be fetched again", path.display());
            self.delete(hash);
        }
        Ok(is_sound)
    }

    /// Selects the blobs that this node [`holds`](Self::holds).
    pub fn held_of(
        &self,
        hashes: impl IntoIterator<Item = BlobId>,
    ) -> io::Result<BTreeSet<BlobId>> {
        let held = |hash| self.holds(hash).map(|is_held| is_held.then_some(hash)).transpose();
        hashes.into_iter().filter_map(held).collect()
    }

    /// Selects the blobs that are on disk, without reading them. Blocks.
    pub(super) fn present_of(&self, mut hashes: BTreeSet<BlobId>) -> BTreeSet<BlobId> {
        hashes.retain(|hash| self.path(*hash).exists());
        // A copy does not count until a `keep` that has just named it has synced the name.
        drop(self.naming.write());
        hashes
    }

    /// Makes the next [`holds`](Self::holds) read the file again.
    pub fn reverify(&self, hash: BlobId) {
        self.verified.remove(&hash);
    }

    /// Starts the blob's grace in [`sweep`](Self::sweep) anew.
    pub fn touch(&self, hash: BlobId) {
        self.lease(hash, Duration::ZERO);
    }

    /// Counts the blob as needed for some time to come.
    pub fn lease(&self, hash: BlobId, time: Duration) {
        let until = Instant::now() + time;
        self.needed_until.entry(hash).and_modify(|old| *old = until.max(*old)).or_insert(until);
    }

    pub fn list(&self) -> io::Result<impl Iterator<Item = BlobId> + use<>> {
        let files = fs::read_dir(&self.folder)?.flatten();
        Ok(files.filter_map(|file| file.file_name().to_str()?.parse().ok()))
    }

    pub fn is_leased(&self, hash: BlobId) -> bool {
        self.needed_until.get(&hash).is_some_and(|until| *until > Instant::now())
    }

    /// Deletes those of the `present` blobs that are not `needed`, and had not been for their `grace`
    /// at the time `as_of`. Blocks.
    pub fn sweep(
        &self,
        present: &BTreeSet<BlobId>,
        needed: impl IntoIterator<Item = BlobId>,
        as_of: Instant,
        grace: impl Fn(BlobId) -> Duration,
    ) {
        needed.into_iter().for_each(|hash| self.touch(hash));
        for hash in present {
            self.needed_until.entry(*hash).or_insert_with(Instant::now);
        }
        // Deleting under the map's lock means that no blob goes just after it was touched.
        self.needed_until.retain(|hash, until| {
            let keep = *until >= as_of || *until + grace(*hash) >= as_of;
            if !keep {
                self.delete(*hash);
            }
            keep
        });
    }

    /// Blocks.
    pub(super) fn delete_unless_leased(&self, hash: BlobId) {
        if let Entry::Occupied(until) = self.needed_until.entry(hash)
            && *until.get() <= Instant::now()
        {
            self.delete(hash);
        }
    }

    fn delete(&self, hash: BlobId) {
        self.verified.remove(&hash);
        self.sizes.remove(&hash);
        // A blob that stays is found again by the next sweep.
        let _ = fs::remove_file(self.path(hash));
    }
}

pub fn hash_of_bytes(content: &[u8]) -> BlobId {
    let mut digest = Context::new(&SHA256);
    digest.update(content);
    finish(digest)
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

    fn open(folder: &Path) -> BlobFolder {
        BlobFolder::open(Namespace::Bundles, folder.into(), Arc::new(super::super::RealHost))
            .unwrap()
    }

    async fn store(blobs: &BlobFolder, text: &'static str) -> BlobId {
        let chunks = futures_util::stream::iter([Ok(Bytes::from(text))]);
        let incoming = blobs.receive(chunks).await.unwrap();
        let hash = incoming.hash;
        blobs.keep(incoming).unwrap();
        hash
    }

    #[tokio::test]
    async fn a_blob_is_named_by_its_hash_and_a_damaged_one_is_dropped() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = open(folder.path());
        let hash = store(&blobs, "abc").await;
        let name = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(fs::read(folder.path().join(name)).unwrap(), b"abc");
        assert!(blobs.holds(hash).unwrap());
        fs::write(blobs.path(hash), "abd").unwrap();
        blobs.reverify(hash);
        assert!(!blobs.holds(hash).unwrap() && !blobs.path(hash).exists());
    }

    #[test]
    fn a_file_that_cannot_be_opened_is_neither_called_lost_nor_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = open(folder.path());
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

    #[tokio::test]
    async fn a_broken_upload_leaves_nothing_and_only_unneeded_blobs_are_swept() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = open(folder.path());
        let chunks = [Ok(Bytes::from("half")), Err(io::Error::other("reset"))];
        assert!(blobs.receive(futures_util::stream::iter(chunks)).await.is_err());
        assert_eq!(fs::read_dir(&blobs.incoming).unwrap().count(), 0);

        let old = store(&blobs, "old").await;
        let fresh = store(&blobs, "fresh").await;
        let grace = Duration::from_secs(30);
        blobs.needed_until.insert(old, Instant::now() - 2 * grace);
        blobs.sweep(&[old, fresh].into(), [], Instant::now(), |_| grace);
        assert_eq!(blobs.held_of([old, fresh]).unwrap(), [fresh].into());
    }
}
