//! What the name of a file says of the log that it may have been rotated from.
//!
//! A rotated file is beside the log, and has its name with a number or a date after it, and perhaps
//! a suffix such as `.gz`. Numbers rise with age, and dates fall. Names give the order of reading,
//! and say where to look for what `path` does not name.

use std::cmp::Reverse;

const SEPARATORS: [char; 3] = ['.', '-', '_'];

/// The suffixes of packed files. Only gzip is read, and the others are listed so as to be rejected.
const PACKED_SUFFIXES: [&str; 4] = [".gz", ".xz", ".zst", ".bz2"];

/// What copies of a file are commonly called, after its own name.
const BACKUP_SUFFIXES: [&str; 5] = ["~", ".bak", ".old", ".orig", ".prev"];

/// Sorts from the oldest file of a log to the live one.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Age {
    Dated(String),
    Numbered(Reverse<u32>),
    /// The file was the log, and has any other name now.
    Renamed,
    Live,
}

/// The names of the logs that a file of this name may have been rotated from.
pub fn logs_of(name: &str) -> impl Iterator<Item = &str> {
    let cuts = name.match_indices(SEPARATORS).map(|(at, _)| &name[..at]);
    cuts.filter(|log| is_rotated(log, name))
}

pub fn is_rotated(log: &str, name: &str) -> bool {
    age(log, name) < Age::Renamed
}

pub fn age(log: &str, name: &str) -> Age {
    let stamped = |suffix: &str| {
        let unpacked = PACKED_SUFFIXES.iter().find_map(|packed| suffix.strip_suffix(packed));
        let stamp = unpacked.unwrap_or(suffix).strip_prefix(SEPARATORS)?;
        match stamp.bytes().filter(u8::is_ascii_digit).count() {
            _ if !is_stamp(stamp) => None,
            6.. => Some(Age::Dated(stamp.into())),
            _ if suffix.starts_with('.') => stamp.parse().ok().map(Reverse).map(Age::Numbered),
            _ => None,
        }
    };
    match name.strip_prefix(log) {
        Some("") => Age::Live,
        suffix => suffix.and_then(stamped).unwrap_or(Age::Renamed),
    }
}

/// The suffix of a name which says that the file is packed, and not with gzip.
pub fn unknown_packing(name: &str) -> Option<&'static str> {
    PACKED_SUFFIXES.into_iter().find(|suffix| *suffix != ".gz" && name.ends_with(suffix))
}

pub fn is_backup(log: &str, name: &str) -> bool {
    name.strip_prefix(log).is_some_and(|suffix| BACKUP_SUFFIXES.contains(&suffix))
}

/// Whether a copy of `log` might well be called `name`, as `a.log.bak` and `a-2026-03-25.log.gz`.
pub fn resembles(log: &str, name: &str) -> bool {
    let name = name.strip_suffix(".gz").unwrap_or(name);
    let suffix = name.strip_prefix(log);
    let infix = log
        .rsplit_once('.')
        .and_then(|(stem, extension)| name.strip_prefix(stem)?.strip_suffix(extension));
    is_backup(log, name) || suffix.is_some_and(is_stamp) || infix.is_some_and(is_stamp)
}

fn is_stamp(text: &str) -> bool {
    text.chars().all(|it| it.is_ascii_digit() || SEPARATORS.contains(&it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotated_names_sort_from_oldest_to_live() {
        let names =
            ["a.log-20260101.gz", "a.log-20260102", "a.log.10.gz", "a.log.2", "a.log.1", "a.log"];
        assert!(names.map(|name| age("a.log", name)).is_sorted_by(|a, b| a < b));
        assert!(names[..5].iter().all(|name| logs_of(name).next() == Some("a.log")));
        for other in ["a.log.bak", "a.log2", "a.logs.1", "a.log-1", "a.log.1.tmp", "a.log."] {
            assert_eq!(age("a.log", other), Age::Renamed, "{other}");
        }
    }

    #[test]
    fn copies_are_looked_for_under_their_usual_names_alone() {
        for copy in ["a.log.1", "a.log.gz", "a.log.bak", "a.log~", "a-2026-03-25.log.gz", "a.1.log"]
        {
            assert!(resembles("a.log", copy), "{copy}");
        }
        for other in ["a.log.out", "a-out.log", "b.log.1"] {
            assert!(!resembles("a.log", other), "{other}");
        }
    }
}
