//! The store of a local run: a folder of files named by their hash, and `latest.json`.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use storm_topology::checkpoint::{Commit, FileId, Manifest, Reply, Request, StoreError};
use storm_topology::ids::AttemptId;
use storm_topology::versioned;

use super::{Answer, BoxFuture, Store, StoreStatus};
use crate::Timestamp;
use crate::state::sorted::SPILL_PREFIX;

/// Raised with the format of anything in the folder.
const VERSION: u32 = 2;
const LATEST: &str = "latest.json";

pub(crate) struct Folder {
    root: PathBuf,
    files: PathBuf,
    /// Whether the folder outlives the run, and so must survive a power cut.
    durable: bool,
    status: Mutex<StoreStatus>,
    lock: File,
    /// Gives the least id for a new attempt. By default that is the time, so that ids also rise over
    /// runs that share no folder.
    pub least_attempt: fn() -> u64,
}

#[derive(Serialize, Deserialize)]
struct Latest {
    version: u32,
    #[serde(flatten)]
    status: StoreStatus,
}

/// A child that another thread is starting has a copy of the file for a moment, and would keep it
/// locked.
impl Drop for Folder {
    fn drop(&mut self) {
        // Closing the file unlocks it too, if later.
        let _ = self.lock.unlock();
    }
}

impl Folder {
    pub fn open(root: PathBuf, durable: bool) -> Result<Self, String> {
        let open = || {
            let files = root.join("files");
            // The status is read once before anything is written, and again under the lock.
            read_latest(&root, &files)?;
            fs::create_dir_all(&files)?;
            let lock = File::create(root.join("lock"))?;
            lock.try_lock().map_err(|error| match error {
                fs::TryLockError::WouldBlock => io::Error::other("another run is using it"),
                fs::TryLockError::Error(error) => error,
            })?;
            let status = Mutex::new(read_latest(&root, &files)?);
            let least_attempt = || Timestamp::now().unix_micros().unsigned_abs() / 1000;
            io::Result::Ok(Self { root: root.clone(), files, durable, status, lock, least_attempt })
        };
        open().map_err(|error| format!("cannot keep checkpoints in {}: {error}", root.display()))
    }

    fn keep(&self, path: &Path) -> io::Result<FileId> {
        let id = name_for(path)?;
        self.sync(path)?;
        // Whatever is there under this name may be damaged.
        let kept = self.files.join(&id);
        let link = self.files.join(".link");
        let _ = fs::remove_file(&link);
        fs::hard_link(path, &link)
            .or_else(|_| fs::copy(path, &link).and_then(|_| self.sync(&link)))?;
        fs::rename(link, kept).map(|()| id)
    }

    fn fetch(&self, file: &FileId) -> io::Result<PathBuf> {
        let path = self.files.join(file);
        let found = name_for(&path).and_then(|name| match name == *file {
            true => Ok(()),
            false => Err(io::Error::other("it is damaged")),
        });
        found.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        Ok(path)
    }

    fn commit(&self, commit: Commit) -> io::Result<()> {
        let manifest = fs::read(self.files.join(&commit.checkpoint.manifest))?;
        let manifest = Manifest::decode(&manifest).map_err(io::Error::other)?;
        let mut needed: BTreeSet<_> = manifest.files().into_iter().cloned().collect();
        needed.insert(commit.checkpoint.manifest.clone());
        needed.iter().try_for_each(|file| fs::metadata(self.files.join(file)).map(drop))?;
        self.sync(&self.files)?;
        self.change(|status| status.checkpoint = Some(commit.checkpoint))?;
        let all = fs::read_dir(&self.files).into_iter().flatten().flatten();
        let is_needed = |name: &str| needed.contains(name) || name.starts_with(SPILL_PREFIX);
        for entry in all.filter(|entry| !is_needed(&entry.file_name().to_string_lossy())) {
            // The next commit tries again.
            let _ = fs::remove_file(entry.path());
        }
        Ok(())
    }

    fn change(&self, change: impl FnOnce(&mut StoreStatus)) -> io::Result<StoreStatus> {
        let mut status = self.status();
        change(&mut status);
        if self.durable {
            let mut file = tempfile::NamedTempFile::new_in(&self.files)?;
            file.write_all(&serde_json::to_vec(&Latest {
                version: VERSION,
                status: status.clone(),
            })?)?;
            file.as_file().sync_all()?;
            file.persist(self.root.join(LATEST))?;
        }
        // From here on, the next run would see it.
        self.status.lock().clone_from(&status);
        self.sync(&self.root).map(|()| status)
    }

    fn sync(&self, path: &Path) -> io::Result<()> {
        if self.durable { File::open(path)?.sync_all() } else { Ok(()) }
    }
}

impl Store for Folder {
    fn request(&self, request: Request) -> BoxFuture<'_, Answer> {
        let answer = match request {
            Request::Keep { path } => self.keep(&path).map(|file| Reply::Kept { file }),
            Request::Fetch { file, unchecked: true } => {
                Ok(Reply::Fetched { path: self.files.join(file) })
            }
            Request::Fetch { file, .. } => self.fetch(&file).map(|path| Reply::Fetched { path }),
            Request::Commit(commit) => self.commit(commit).map(|()| Reply::Committed),
            Request::RollBack { .. } => {
                let least = (self.least_attempt)();
                let next =
                    |it: &mut StoreStatus| it.attempt = AttemptId(least.max(it.attempt.0 + 1));
                self.change(next).map(|status| Reply::Attempt { attempt: status.attempt })
            }
            Request::Service { .. } => Err(io::Error::other("a folder keeps only checkpoints")),
        };
        Box::pin(std::future::ready(answer.map_err(|it| StoreError::Refused(it.to_string()))))
    }

    fn status(&self) -> StoreStatus {
        self.status.lock().clone()
    }

    fn staging_dir(&self) -> &Path {
        &self.files
    }
}

/// A new folder gets its `latest.json` before any file, so files without one mean that it was lost.
fn read_latest(root: &Path, files: &Path) -> io::Result<StoreStatus> {
    let is_kept = |entry: fs::DirEntry| !entry.file_name().to_string_lossy().starts_with('.');
    match fs::read(root.join(LATEST)) {
        Ok(bytes) => (versioned::decode_up_to::<Latest>(&bytes, VERSION).map(|it| it.status))
            .map_err(|why| io::Error::other(format!("{LATEST} {why}"))),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        Err(_) if fs::read_dir(files).into_iter().flatten().flatten().any(is_kept) => Err(
            io::Error::other(format!("{LATEST} is missing; to start afresh, remove the folder")),
        ),
        Err(_) => Ok(StoreStatus::default()),
    }
}

fn name_for(path: &Path) -> io::Result<FileId> {
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    let mut file = File::open(path)?;
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(format!("{:032x}", hash.digest128())),
            len => hash.update(&buffer[..len]),
        }
    }
}
