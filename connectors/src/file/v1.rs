//! Positions as release 0.1.0 stored them, and their migration.
//!
//! That release stored one position for each name, and knew a file by its first 1,024 bytes. Under
//! `follow` that position stood for a whole log: the files rotated before its file had been read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::ops::ControlFlow;

use serde::Deserialize;
use storm_runtime::{Entries, Result};

use super::comparison::{Scanned, scan_records};
use super::hashes::RecordHashes;
use super::listing::{Candidate, Wanted};
use super::notice::Notice;
use super::paths::unreadable;
use super::position::{Position, Seam};
use super::rotation::{self, Age};
use super::settings::Settings;
use super::split::Split;
use crate::record::reader::{FileFormat, Mark};

/// The prefix of the entries of files that were still being skipped. Alone, it marks the first
/// start.
const SKIPPING: char = '\0';

/// The offset that stands for the end of a gzipped file.
const FINISHED: u64 = u64::MAX;

/// A copy or a compressed file may seem this much older than its original, in microseconds.
const CLOCK_SLACK: i64 = 2_000_000;

#[derive(Deserialize)]
enum Entry {
    V1 { file: Identity, mark: Mark },
}

#[derive(Clone, Copy, Deserialize)]
struct Identity {
    inode: u64,
    /// How many bytes `head_crc` covers. It is zero if the log was waiting for a file changed after
    /// `modified`.
    head_bytes: usize,
    head_crc: u32,
    size: u64,
    modified: i64,
}

struct Log {
    file: Identity,
    mark: Mark,
    /// Where in the log its file has been found, and whether that is gzipped.
    found: Option<(Age, bool)>,
}

pub struct Stored {
    logs: BTreeMap<String, Log>,
    skipping: BTreeSet<String>,
}

impl Stored {
    pub fn read(entries: &Entries) -> Result<Self> {
        let mut stored = Self { logs: BTreeMap::new(), skipping: BTreeSet::new() };
        for name in entries.names() {
            if let Some(skipped) = name.strip_prefix(SKIPPING) {
                stored.skipping.insert(skipped.into());
            } else if let Some(Entry::V1 { file, mark }) = entries.get(name)? {
                stored.logs.insert(name.into(), Log { file, mark, found: None });
            }
        }
        Ok(stored)
    }

    pub fn add_to<'a>(&'a self, wanted: &mut Wanted<'a>) {
        wanted.logs.extend(self.logs.keys().map(String::as_str));
        wanted.inodes.extend(self.logs.values().map(|log| log.file.inode));
    }

    pub fn is_skipping(&self, log: &str) -> bool {
        self.skipping.contains(log)
    }

    /// Takes the files that the positions are in out of `candidates`, and makes splits of this task's.
    pub fn migrate(
        &mut self,
        candidates: &mut Vec<Candidate>,
        settings: &Settings,
        notices: &mut Vec<Notice>,
    ) -> Result<Vec<Split>, String> {
        let mut by_inode = HashMap::new();
        let mut by_log = HashMap::<&str, Vec<usize>>::new();
        for (at, Candidate { entry, .. }) in candidates.iter().enumerate().rev() {
            by_inode.insert(entry.stamp.id.inode, at);
            by_log.entry(&entry.log).or_default().push(at);
            if entry.is_rotated() {
                by_log.entry(&entry.name).or_default().push(at);
            }
        }
        let mut taken = vec![false; candidates.len()];
        let mut splits = Vec::new();
        for (name, log) in self.logs.iter_mut().filter(|(_, log)| log.file.head_bytes > 0) {
            let likely = by_inode
                .get(&log.file.inode)
                .into_iter()
                .chain(by_log.get(name.as_str()).into_iter().flatten());
            let Some(at) =
                likely.copied().find(|at| !taken[*at] && log.file.fits(name, &candidates[*at]))
            else {
                if settings.follows && settings.paths.includes(name) {
                    notices.push(Notice::gone(&settings.paths.path(name), log.mark));
                }
                continue;
            };
            let candidate = &candidates[at];
            taken[at] = true;
            log.found = Some((rotation::age(name, &candidate.entry.name), candidate.is_gzip));
            if settings.owns(&candidate.keys) {
                let path = &candidate.entry.path;
                let mut position =
                    log.position(candidate, settings).map_err(|error| unreadable(path, &error))?;
                if !candidate.entry.is_rotated() {
                    position.log = name.clone();
                }
                splits.push(Split::new(position, path.clone()));
            }
        }
        let mut taken = taken.into_iter();
        candidates.retain(|_| taken.next() == Some(false));
        Ok(splits)
    }

    /// Whether a file of a followed log came after the position of that log, if it has one.
    pub fn is_unread(&self, candidate: &Candidate) -> Option<bool> {
        let entry = &candidate.entry;
        let log = self.logs.get(&entry.log)?;
        let newer_by = entry.stamp.modified.saturating_sub(log.file.modified);
        Some(match &log.found {
            None | Some((Age::Renamed, _)) => newer_by > 0,
            Some((Age::Live, _)) => false,
            // A packed file may bear the time of its packing, which says nothing.
            Some((age, is_gzip)) if entry.age() > *age => *is_gzip || newer_by >= -CLOCK_SLACK,
            Some(_) => !candidate.is_gzip && newer_by > CLOCK_SLACK,
        })
    }
}

impl Identity {
    fn fits(&self, name: &str, candidate: &Candidate) -> bool {
        let stamp = &candidate.entry.stamp;
        let is_likely = match candidate.entry.name == name || stamp.id.inode == self.inode {
            true => stamp.size >= self.size,
            // A short start, such as a header alone, is that of older files too.
            false => {
                self.head_bytes == 1024
                    || stamp.modified.saturating_add(CLOCK_SLACK) >= self.modified
            }
        };
        is_likely
            && candidate.head.get(..self.head_bytes).map(crc32fast::hash) == Some(self.head_crc)
    }
}

impl Log {
    /// Reads the file up to the mark, for all that a position knows of it now.
    fn position(&self, candidate: &Candidate, settings: &Settings) -> io::Result<Position> {
        let mut input = candidate.entry.open()?;
        if self.mark.offset == FINISHED {
            input.cut_gzip_at(self.file.size);
        }
        let mut records = RecordHashes::default();
        let mut last = Mark::default();
        let mut has_break = true;
        let fingerprint = scan_records(&input, &settings.layout, u64::MAX, |record| {
            let Scanned { text, decoder, start, end, .. } = record;
            if end.offset > self.mark.offset {
                return ControlFlow::Break(());
            }
            decoder.inspect(|decoder| records.add(text, decoder, settings.max_hashes()));
            has_break = end.offset - start.offset > text.len() as u64;
            last = end;
            ControlFlow::Continue(())
        })?;
        let mark = if self.mark.offset == FINISHED { last } else { self.mark };
        let is_open = settings.layout.format != FileFormat::Jsonl;
        let seam = (!has_break || last.offset != mark.offset)
            .then_some(Seam { offset: mark.offset, is_open });
        Ok(Position { fingerprint, records, mark, seam, ..candidate.start() })
    }
}
