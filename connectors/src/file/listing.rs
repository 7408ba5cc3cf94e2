//! The files that a task has to consider: those that `path` names, and some that lie beside them.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::fingerprint::Keys;
use super::input::{Input, Stamp, Stop};
use super::paths::Paths;
use super::position::Position;
use super::rotation::{self, Age};

/// Why a file is listed. Of several names of one file, the first in this order counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    /// `path` names the file.
    Named,
    /// The file has the name of a rotated file of a log that `path` names.
    Rotated,
    /// The file may be a known one under another name, and is of no interest otherwise.
    Beside,
}

#[derive(Debug, Clone)]
pub struct Entry {
    /// The file's name, as `path` would spell it.
    pub name: String,
    /// The log that its name says it was rotated from, or else its name.
    pub log: String,
    pub path: PathBuf,
    pub stamp: Stamp,
    pub relevance: Relevance,
}

/// What a listing looks for beside the files that `path` names.
#[derive(Default)]
pub struct Wanted<'a> {
    /// The logs of known files.
    pub logs: HashSet<&'a str>,
    /// The inodes of known files.
    pub inodes: HashSet<u64>,
    /// The logs whose copies are looked for.
    pub lost: BTreeSet<&'a str>,
}

/// Lists each file once, whatever links it has. They are sorted by log, and a log's files from the
/// oldest on.
pub fn list(paths: &Paths, wanted: Option<&Wanted<'_>>) -> Result<Vec<Entry>, String> {
    let named = paths.list()?;
    let mut found: Vec<_> =
        named.iter().map(|(name, path)| (Relevance::Named, name.clone(), path.clone())).collect();
    let named: HashSet<&str> = named.iter().map(|(name, _)| name.as_str()).collect();
    let known_logs = wanted.map(|wanted| &wanted.logs);
    // `worker.1` is a log of its own, unless there is or was a `worker`.
    let is_log = |log: &&str| {
        paths.includes(log)
            && (log.ends_with(".log")
                || named.contains(log)
                || known_logs.is_some_and(|logs| logs.contains(log)))
    };
    if let Some(wanted) = wanted {
        let names = named.iter().chain(&wanted.logs).map(Path::new).chain([paths.written()]);
        let folders: BTreeSet<_> = names.filter_map(Path::parent).collect();
        // The file behind a link is rotated where it lies.
        let links = named.iter().map(|name| paths.path(name)).filter(|path| path.is_symlink());
        let targets: BTreeSet<_> = links.filter_map(|link| fs::canonicalize(link).ok()).collect();
        let behind_links: BTreeSet<_> = targets.iter().filter_map(|it| it.parent()).collect();
        for &folder in folders.iter().chain(behind_links.difference(&folders)) {
            // A folder that cannot be listed hides only files that `path` does not name.
            for file in fs::read_dir(paths.path(folder)).into_iter().flatten().flatten() {
                let name = folder.join(file.file_name()).to_string_lossy().into_owned();
                if named.contains(name.as_str()) {
                    continue;
                }
                if rotation::logs_of(&name).any(|log| is_log(&log)) {
                    found.push((Relevance::Rotated, name, file.path()));
                } else if wanted.inodes.contains(&file.ino())
                    || wanted.lost.iter().any(|log| rotation::resembles(log, &name))
                {
                    found.push((Relevance::Beside, name, file.path()));
                }
            }
        }
    }
    let mut seen = HashSet::new();
    let mut entries = Vec::new();
    // A file that is given another link keeps the name that it is known by.
    let is_known = |name: &str| known_logs.is_some_and(|logs| logs.contains(name));
    found.sort_by_cached_key(|(relevance, name, _)| (*relevance, !is_known(name)));
    for (relevance, name, path) in found {
        if let Ok(file) = fs::metadata(&path)
            && file.is_file()
            && seen.insert((file.dev(), file.ino()))
        {
            let log = rotation::logs_of(&name).find(is_log).unwrap_or(&name).to_owned();
            entries.push(Entry { name, log, path, stamp: Stamp::of(&file), relevance });
        }
    }
    entries.sort_by_cached_key(|entry| (entry.log.clone(), entry.age()));
    Ok(entries)
}

impl Entry {
    pub fn age(&self) -> Age {
        rotation::age(&self.log, &self.name)
    }

    pub fn is_rotated(&self) -> bool {
        self.name != self.log
    }

    pub fn open(&self) -> io::Result<Input> {
        Input::reopen(&self.path, self.stamp.id)
    }
}

/// A listed file whose start has been read.
pub struct Candidate {
    pub entry: Entry,
    pub head: Vec<u8>,
    /// Why the head ends.
    pub stop: Stop,
    pub keys: Keys,
    pub is_gzip: bool,
}

impl Candidate {
    pub fn new(entry: Entry, input: &Input) -> io::Result<Self> {
        let (head, stop) = input.head()?;
        Ok(Self { entry, keys: Keys::of(&head), head, stop, is_gzip: input.is_gzip() })
    }

    /// The position of a source of which nothing has been read.
    pub fn start(&self) -> Position {
        Position {
            name: self.entry.name.clone(),
            log: self.entry.log.clone(),
            stamp: self.entry.stamp,
            is_gzip: self.is_gzip,
            keys: self.keys,
            ..Position::default()
        }
    }
}
