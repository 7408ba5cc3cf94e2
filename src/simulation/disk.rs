//! One node's disk. Its files are real, and it remembers which of them a power cut would spare.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use parking_lot::Mutex;

pub struct Disk {
    root: PathBuf,
    synced: Mutex<Synced>,
}

#[derive(Default)]
struct Synced {
    /// The files whose contents are synced, by inode, which a rename does not change.
    contents: BTreeSet<u64>,
    /// The names that each folder held when it was last synced.
    folders: BTreeMap<PathBuf, BTreeSet<OsString>>,
}

impl Disk {
    pub fn new(root: PathBuf) -> Self {
        let disk = Self { root, synced: Mutex::default() };
        for folder in [disk.bundles(), disk.checkpoints(), disk.scratch()] {
            fs::create_dir_all(folder).unwrap();
        }
        disk
    }

    pub fn bundles(&self) -> PathBuf {
        self.root.join("blobs")
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.root.join("checkpoints")
    }

    pub fn scratch(&self) -> PathBuf {
        self.root.join("scratch")
    }

    pub fn sync(&self, path: &Path) -> io::Result<()> {
        let metadata = fs::metadata(path)?;
        if metadata.is_dir() {
            let entries = fs::read_dir(path)?.flatten().map(|entry| entry.file_name());
            self.synced.lock().folders.insert(path.into(), entries.collect());
        } else {
            self.synced.lock().contents.insert(metadata.ino());
        }
        Ok(())
    }

    /// Whether a file is there, and would still be after a power cut.
    pub fn holds_durably(&self, path: &Path) -> bool {
        let Ok(inode) = fs::metadata(path).map(|it| it.ino()) else { return false };
        let synced = self.synced.lock();
        let folder = path.parent().and_then(|folder| synced.folders.get(folder));
        let is_named = folder.zip(path.file_name()).is_some_and(|(names, it)| names.contains(it));
        is_named && synced.contents.contains(&inode)
    }

    /// Removes the names, and empties the files, that were never synced.
    pub fn cut_power(&self) {
        let synced = self.synced.lock();
        let mut folders = vec![self.bundles(), self.checkpoints()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder).unwrap().flatten() {
                let path = entry.path();
                let is_named =
                    synced.folders.get(&folder).is_some_and(|it| it.contains(&entry.file_name()));
                match (is_named, path.is_dir()) {
                    (true, true) => folders.push(path),
                    (true, false) if synced.contents.contains(&entry.ino()) => {}
                    (true, false) => fs::write(path, []).unwrap(),
                    (false, true) => fs::remove_dir_all(path).unwrap(),
                    (false, false) => fs::remove_file(path).unwrap(),
                }
            }
        }
    }
}
