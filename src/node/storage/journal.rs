//! A write-ahead log for small checkpoint files, so that many share one sync.
//!
//! A small file is appended to the journal, and once that is synced, it is written to its folder
//! with no sync of its own. Most are deleted before the kernel has written them out. A segment of
//! the journal is *retired* by syncing those of its files that are left, and then deleting it.
//! A node that starts writes again whatever its segments hold and its folders lack.
//!
//! A segment is a series of records: one byte for the length of the lineage's name, four for that of
//! the content (little-endian), the content's SHA-256, the name, and the content.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use storm_scheduler::BlobId;

use super::{Host, hash_of_bytes};

/// A segment's name is this and its number. No lineage's name starts with a dot.
pub const SEGMENT_PREFIX: &str = ".journal-";

#[derive(Debug, PartialEq)]
pub struct Record<'a> {
    pub lineage: &'a str,
    pub hash: BlobId,
    pub content: &'a [u8],
}

impl<'a> Record<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.lineage.len() as u8);
        out.extend_from_slice(&(self.content.len() as u32).to_le_bytes());
        out.extend_from_slice(&self.hash.0);
        out.extend_from_slice(self.lineage.as_bytes());
        out.extend_from_slice(self.content);
    }

    /// The sound records of a segment, whose end may be torn.
    pub fn read_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        let next = move || {
            let (name_length, rest) = bytes.split_first()?;
            let (length, rest) = rest.split_first_chunk()?;
            let (hash, rest) = rest.split_first_chunk()?;
            let (name, rest) = rest.split_at_checked(usize::from(*name_length))?;
            let (content, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            bytes = rest;
            let lineage = str::from_utf8(name).unwrap_or_default();
            Some(Self { lineage, hash: BlobId(*hash), content })
        };
        std::iter::from_fn(next).filter(|record| {
            crate::supervisor::is_plain_name(record.lineage)
                && hash_of_bytes(record.content) == record.hash
        })
    }
}

pub struct Journal {
    /// The folder of the segments, and of the lineages' folders.
    folder: PathBuf,
    host: Arc<dyn Host>,
    next_number: u64,
    /// The segment that is being appended to.
    open: Option<(File, Segment)>,
    closed: Vec<Segment>,
}

pub struct Segment {
    path: PathBuf,
    /// The paths of the files that it holds.
    files: BTreeSet<PathBuf>,
}

impl Journal {
    /// Gives `replay` every record that an earlier process left.
    pub fn open(
        folder: PathBuf,
        host: Arc<dyn Host>,
        mut replay: impl FnMut(&Record<'_>) -> io::Result<()>,
    ) -> io::Result<Self> {
        let number = |entry: fs::DirEntry| {
            entry.file_name().to_str()?.strip_prefix(SEGMENT_PREFIX)?.parse().ok()
        };
        let numbers: BTreeSet<u64> = fs::read_dir(&folder)?.flatten().filter_map(number).collect();
        let next_number = numbers.last().map_or(0, |last| last.wrapping_add(1));
        let mut journal = Self { folder, host, next_number, open: None, closed: Vec::new() };
        for number in numbers {
            let mut segment = journal.segment(number);
            // That process may have died between an append and its sync.
            journal.host.sync(&segment.path)?;
            journal.host.sync(&journal.folder)?;
            for record in Record::read_all(&fs::read(&segment.path)?) {
                replay(&record)?;
                segment.files.insert(journal.path_of(&record));
            }
            journal.closed.push(segment);
        }
        Ok(journal)
    }

    fn segment(&self, number: u64) -> Segment {
        let path = self.folder.join(format!("{SEGMENT_PREFIX}{number}"));
        Segment { path, files: BTreeSet::new() }
    }

    fn path_of(&self, record: &Record<'_>) -> PathBuf {
        self.folder.join(record.lineage).join(record.hash.to_string())
    }

    /// Blocks until the records would survive a power cut.
    pub fn append(&mut self, records: &[Record<'_>]) -> io::Result<()> {
        let is_new = self.open.is_none();
        let (mut file, mut segment) = match self.open.take() {
            Some(open) => open,
            None => {
                let segment = self.segment(self.next_number);
                self.next_number = self.next_number.wrapping_add(1);
                (File::create_new(&segment.path)?, segment)
            }
        };
        let mut bytes = Vec::new();
        for record in records {
            record.encode(&mut bytes);
            segment.files.insert(self.path_of(record));
        }
        let appended = (file.write_all(&bytes))
            .and_then(|()| self.host.sync(&segment.path))
            .and_then(|()| if is_new { self.host.sync(&self.folder) } else { Ok(()) });
        match appended {
            Ok(()) => self.open = Some((file, segment)),
            // Nothing could be read that followed a torn record.
            Err(_) => self.closed.push(segment),
        }
        appended
    }

    /// Closes the open segment, and returns those that were closed before, to be retired.
    pub fn rotate(&mut self) -> Vec<Segment> {
        let closing = self.open.take().map(|(_, segment)| segment);
        std::mem::replace(&mut self.closed, Vec::from_iter(closing))
    }

    /// Takes back a segment that could not be retired.
    pub fn put_back(&mut self, segment: Segment) {
        self.closed.push(segment);
    }
}

impl Segment {
    /// Syncs the files that are left, and deletes the segment. Blocks.
    pub fn retire(&self, host: &dyn Host) -> io::Result<()> {
        let sync_if_there = |path: &Path| match host.sync(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            synced => synced.map(|()| true),
        };
        let mut folders = BTreeSet::new();
        for file in &self.files {
            if sync_if_there(file)? {
                folders.extend(file.parent());
            }
        }
        folders.into_iter().try_for_each(|folder| sync_if_there(folder).map(drop))?;
        fs::remove_file(&self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_torn_end_or_a_damaged_content_costs_only_that_record() {
        let record = |content: &'static [u8]| Record {
            lineage: "t-1",
            hash: hash_of_bytes(content),
            content,
        };
        let records = [record(b"first"), record(b""), record(b"third")];
        let mut bytes = Vec::new();
        records.iter().for_each(|record| record.encode(&mut bytes));
        assert_eq!(bytes[..5], [3, 5, 0, 0, 0]);
        assert_eq!(bytes[37..45], *b"t-1first");
        assert_eq!(Vec::from_iter(Record::read_all(&bytes)), records);
        for length in 0..bytes.len() {
            let whole = [45, 85].iter().filter(|end| **end <= length).count();
            assert_eq!(Vec::from_iter(Record::read_all(&bytes[..length])), records[..whole]);
        }
        bytes[42] ^= 1;
        bytes.extend([0; 100]);
        assert_eq!(Vec::from_iter(Record::read_all(&bytes)), records[1..]);
    }
}
