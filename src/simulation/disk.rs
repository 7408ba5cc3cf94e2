//! One node's disk. Its files are real, and it remembers which of them a power cut would spare.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;

use crate::node::storage::journal::{Record, SEGMENT_PREFIX};

pub struct Disk {
    root: PathBuf,
    synced: Mutex<Synced>,
    /// Until when it has no room for checkpoint files.
    pub full_until: Mutex<Duration>,
}

#[derive(Default)]
struct Synced {
    /// How many bytes of each file are synced, by inode, which a rename does not change.
    contents: BTreeMap<u64, u64>,
    /// The files that the synced part of each segment of the journal holds, with their contents.
    journaled: BTreeMap<PathBuf, BTreeMap<PathBuf, Vec<u8>>>,
    /// The files that were there at a power cut since which the node has not started.
    before_cut: BTreeSet<PathBuf>,
    /// The names that each folder held when it was last synced.
    folders: BTreeMap<PathBuf, BTreeSet<OsString>>,
}

impl Disk {
    pub fn new(root: PathBuf) -> Self {
        let disk = Self { root, synced: Mutex::default(), full_until: Mutex::default() };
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
            let mut synced = self.synced.lock();
            let before = synced.contents.insert(metadata.ino(), metadata.len()).unwrap_or(0);
            if path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(SEGMENT_PREFIX)) {
                let bytes = fs::read(path)?;
                let files = Record::read_all(&bytes[before as usize..]).map(|record| {
                    let folder = self.checkpoints().join(record.lineage);
                    (folder.join(record.hash.to_string()), record.content.to_vec())
                });
                let journaled = synced.journaled.entry(path.into()).or_default();
                // An earlier segment may have had this name.
                journaled.retain(|_, _| before > 0);
                journaled.extend(files);
            }
        }
        Ok(())
    }

    /// Whether a file has not been deleted, and would be there after a power cut and a new start.
    pub fn holds_durably(&self, path: &Path) -> bool {
        let synced = self.synced.lock();
        let is_durable = |path: &Path| {
            let folder = path.parent().and_then(|folder| synced.folders.get(folder));
            folder.zip(path.file_name()).is_some_and(|(names, it)| names.contains(it))
                && fs::metadata(path).is_ok_and(|it| synced.contents.contains_key(&it.ino()))
        };
        let mut segments = synced.journaled.iter();
        is_durable(path)
            || (segments.any(|(at, files)| files.contains_key(path) && is_durable(at))
                && (path.exists() || synced.before_cut.contains(path)))
    }

    /// The contents of a file: as it is, and as the journal has it.
    pub fn versions_of(&self, path: &Path) -> Vec<Vec<u8>> {
        let synced = self.synced.lock();
        let journaled = synced.journaled.values().filter_map(|files| files.get(path).cloned());
        fs::read(path).into_iter().chain(journaled).collect()
    }

    pub fn note_start(&self) {
        self.synced.lock().before_cut.clear();
    }

    /// The checkpoint files in the lineages' folders.
    pub fn checkpoint_files(&self) -> BTreeSet<PathBuf> {
        let within = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let files = within(self.checkpoints()).flat_map(|lineage| within(lineage.path()));
        files.map(|file| file.path()).filter(|path| path.is_file()).collect()
    }

    /// Loses every checkpoint file, and returns those that it had.
    pub fn wipe_checkpoints(&self) -> BTreeSet<PathBuf> {
        let mut lost = self.checkpoint_files();
        let mut synced = self.synced.lock();
        synced.journaled.clear();
        lost.append(&mut synced.before_cut);
        fs::remove_dir_all(self.checkpoints()).unwrap();
        fs::create_dir(self.checkpoints()).unwrap();
        lost
    }

    /// Removes the names and the bytes that were never synced.
    pub fn cut_power(&self) {
        let mut synced = self.synced.lock();
        synced.before_cut.extend(self.checkpoint_files());
        let mut folders = vec![self.bundles(), self.checkpoints()];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(&folder).unwrap().flatten() {
                let path = entry.path();
                let is_named =
                    synced.folders.get(&folder).is_some_and(|it| it.contains(&entry.file_name()));
                match (is_named, path.is_dir()) {
                    (true, true) => folders.push(path),
                    (true, false) => {
                        let length = synced.contents.get(&entry.ino()).copied().unwrap_or(0);
                        let file = fs::File::options().write(true).open(path).unwrap();
                        file.set_len(length).unwrap();
                    }
                    (false, true) => fs::remove_dir_all(path).unwrap(),
                    (false, false) => fs::remove_file(path).unwrap(),
                }
            }
        }
    }
}
