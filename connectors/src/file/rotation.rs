//! A log as a series of files: those that were rotated away, oldest first, and then the live one.
//!
//! A rotated file is beside the log, and has its name with a number or a date after it, and perhaps
//! `.gz`. Numbers rise with age, and dates fall.

use std::cmp::Reverse;
use std::mem::discriminant;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::input::{HEAD_BYTES, Identity, Input, modified};

/// A copy or a compressed file may seem this much older than its original, in microseconds.
const CLOCK_SLACK: i64 = 2_000_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    Dated(String),
    Numbered(Reverse<u32>),
    Live,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    age: Age,
    path: PathBuf,
    inode: u64,
}

/// The names of the logs that a file of this name may have been rotated from.
pub fn logs_of(name: &str) -> impl Iterator<Item = &str> {
    let cuts = name.match_indices(['.', '-', '_']).map(|(at, _)| &name[..at]);
    cuts.filter(|log| age(log, name).is_some())
}

fn age(log: &str, name: &str) -> Option<Age> {
    let suffix = name.strip_prefix(log)?;
    if suffix.is_empty() {
        return Some(Age::Live);
    }
    let stamp = suffix.strip_suffix(".gz").unwrap_or(suffix).strip_prefix(['.', '-', '_'])?;
    let digits = stamp.bytes().filter(u8::is_ascii_digit).count();
    match digits {
        _ if stamp.bytes().any(|byte| !byte.is_ascii_digit() && !b".-_".contains(&byte)) => None,
        6.. => Some(Age::Dated(stamp.into())),
        _ => stamp.parse().ok().filter(|_| suffix.starts_with('.')).map(Reverse).map(Age::Numbered),
    }
}

pub struct Series {
    log: PathBuf,
    members: Vec<Member>,
}

/// The files were being renamed, so look again.
fn in_motion() -> io::Error {
    io::ErrorKind::Interrupted.into()
}

impl Series {
    pub fn of(log: &Path) -> io::Result<Self> {
        let members = list(log)?;
        // A listing is not atomic, and could miss a file that is renamed meanwhile.
        if members != list(log)? {
            return Err(in_motion());
        }
        Ok(Self { log: log.into(), members })
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    /// The file that has this identity, or that was made from it by copying or compressing.
    pub fn find(&self, wanted: &Identity, may_be_live: bool) -> io::Result<Option<Input>> {
        if let Some((_, found)) = self.locate(wanted, may_be_live)? {
            return Ok(Some(found));
        }
        // It may have been given any other name.
        for entry in fs::read_dir(folder(&self.log)).into_iter().flatten().flatten() {
            if entry.ino() == wanted.inode && entry.path() != self.log {
                let found = Input::open(&entry.path(), true).ok();
                return Ok(found.filter(|found| found.starts_like(wanted)));
            }
        }
        Ok(None)
    }

    /// The first file with any content after the one that has this identity, and whether it is the
    /// live one. If that one is gone, the times of change say which came after it.
    pub fn after(&self, last: &Identity) -> io::Result<Option<(Input, bool)>> {
        let located = self.locate(last, false)?;
        let (before, later) = self.members.split_at(located.as_ref().map_or(0, |(at, _)| at + 1));
        // Names may mislead: some tools count upwards, and an earlier scheme leaves files behind.
        let earlier = before.iter().rev().skip(1).map(|member| (member, false));
        for (member, is_later) in earlier.chain(later.iter().map(|member| (member, true))) {
            let is_live = member.age == Age::Live;
            let is_next = match &located {
                _ if is_live => true,
                None => changed(member)? > last.modified,
                // A packed file may bear the time of its packing, which says nothing.
                Some(_) if !is_later => {
                    member.path.extension().is_none_or(|it| it != "gz")
                        && changed(member)? > last.modified.saturating_add(CLOCK_SLACK)
                }
                Some((at, found)) => {
                    let is_alike =
                        discriminant(&member.age) == discriminant(&self.members[*at].age);
                    (found.is_gzip() && is_alike)
                        || changed(member)?.saturating_add(CLOCK_SLACK) >= last.modified
                }
            };
            if is_next {
                let input = open(member)?;
                if input.identity.head_bytes > 0 {
                    return Ok(Some((input, is_live)));
                }
            }
        }
        Ok(None)
    }

    /// Stands for no file, and comes after each rotated one that `is_wanted` turns down.
    pub fn start(&self, is_wanted: impl Fn(&Path) -> bool) -> io::Result<Identity> {
        let mut start = Identity { modified: i64::MIN, ..Identity::default() };
        for member in self.members.iter().filter(|it| it.age != Age::Live && !is_wanted(&it.path)) {
            start.modified = start.modified.max(changed(member)?);
        }
        Ok(start)
    }

    fn locate(&self, wanted: &Identity, may_be_live: bool) -> io::Result<Option<(usize, Input)>> {
        let members = self.members.iter().enumerate().filter(|_| wanted.head_bytes > 0);
        let mut likely: Vec<_> =
            members.filter(|(_, it)| may_be_live || it.age != Age::Live).collect();
        likely
            .sort_by_key(|(at, it)| (it.inode != wanted.inode, it.age == Age::Live, Reverse(*at)));
        for (at, member) in likely {
            let found = open(member)?;
            let fits = match member.age {
                Age::Live => found.identity.size >= wanted.size,
                // A short start, such as a header alone, is that of older files too.
                _ if wanted.head_bytes == HEAD_BYTES => true,
                _ => found.identity.modified.saturating_add(CLOCK_SLACK) >= wanted.modified,
            };
            if fits && found.starts_like(wanted) {
                return Ok(Some((at, found)));
            }
        }
        Ok(None)
    }
}

fn folder(log: &Path) -> &Path {
    log.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn list(log: &Path) -> io::Result<Vec<Member>> {
    let (name, mut members) = (log.file_name().unwrap_or_default().to_string_lossy(), Vec::new());
    let entries = match fs::read_dir(folder(log)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(members),
        entries => entries?,
    };
    for entry in entries {
        let own = entry?.file_name();
        let path = log.with_file_name(&own);
        if let Some(age) = age(&name, &own.to_string_lossy())
            && let Ok(found) = fs::metadata(&path)
            && (found.is_file() || age == Age::Live)
        {
            members.push(Member { age, path, inode: found.ino() });
        }
    }
    members.sort();
    // A file that is being compressed is there twice, and its plain form sorts first.
    members.dedup_by(|later, earlier| later.age == earlier.age);
    Ok(members)
}

fn changed(member: &Member) -> io::Result<i64> {
    let found = fs::metadata(&member.path).ok().filter(|found| found.ino() == member.inode);
    found.as_ref().map(modified).ok_or_else(in_motion)
}

fn open(member: &Member) -> io::Result<Input> {
    match Input::open(&member.path, true) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(in_motion()),
        Ok(input) if input.identity.inode != member.inode => Err(in_motion()),
        opened => opened,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_sort_from_oldest_to_live() {
        let names =
            ["a.log-20260101.gz", "a.log-20260102", "a.log.10.gz", "a.log.2", "a.log.1", "a.log"];
        assert!(names.map(|name| age("a.log", name).unwrap()).is_sorted_by(|a, b| a < b));
        assert!(names[..5].iter().all(|name| logs_of(name).next() == Some("a.log")));
        for other in ["a.log.bak", "a.log2", "a.logs.1", "a.log-1", "a.log.1.tmp", "a.log."] {
            assert_eq!(age("a.log", other), None, "{other}");
        }
    }
}
