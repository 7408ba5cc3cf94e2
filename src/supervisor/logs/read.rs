//! Reads a log and its rotated files as one text, in whole lines.
//!
//! A cursor names a file by its inode, which rotation keeps, so a reader that follows a log
//! neither skips nor repeats a line while that file is among those kept.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use storm_runtime::internal::log_rotation::aged;
use storm_topology::protocol::ROTATED_LOGS_KEPT;
use storm_web::LogText;

use super::Log;
use crate::supervisor::files;

/// The most that one read gives. A longer line comes in pieces.
pub const MAX_CHUNK_BYTES: u64 = 1 << 20;
const SCAN_BYTES: u64 = 64 << 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogFile {
    pub topology_id: String,
    /// The file's name, such as `worker-6700.log` or `setup.log`.
    pub name: String,
}

#[derive(Debug, Clone)]
pub enum LogStart {
    /// The oldest line that is kept.
    Oldest,
    /// This many lines before the end.
    Tail(usize),
    /// Where an earlier chunk ended.
    Cursor(String),
}

/// Lists a topology's logs. It takes its id, or its name, which an id extends with two numbers.
pub fn list(root: &Path, topology: &str) -> io::Result<Vec<LogFile>> {
    let mut logs = Vec::new();
    for id in files::names_in(root)? {
        if id == topology || id.rsplitn(3, '-').nth(2) == Some(topology) {
            let names = files::names_in(&root.join(&id)).unwrap_or_default();
            let names = names.into_iter().filter(|name| name.ends_with(".log"));
            logs.extend(names.map(|name| LogFile { topology_id: id.clone(), name }));
        }
    }
    Ok(logs)
}

/// Reads a piece of a log. Its text is empty only at the end of the log.
pub fn read(root: &Path, log: &LogFile, start: &LogStart) -> io::Result<LogText> {
    let LogFile { topology_id, name } = log;
    let is_ours = files::is_plain_name(topology_id) && files::is_plain_name(name);
    let parts = if is_ours { open(&Log(root.join(topology_id).join(name)))? } else { Vec::new() };
    let Some(newest) = parts.len().checked_sub(1) else {
        return Err(io::Error::new(io::ErrorKind::NotFound, format!("there is no log {name:?}")));
    };

    let (mut index, mut offset) = match start {
        LogStart::Oldest => (0, 0),
        LogStart::Tail(lines) => find_tail(&parts, *lines)?,
        LogStart::Cursor(cursor) => find_cursor(&parts, cursor)?,
    };
    while offset >= parts[index].size && index < newest {
        index += 1;
        offset = 0;
    }
    let part = &parts[index];
    let mut bytes = part.read(offset, part.size.min(offset + MAX_CHUNK_BYTES))?;
    match bytes.iter().rposition(|byte| *byte == b'\n') {
        Some(last) => bytes.truncate(last + 1),
        // The rest of the line is still to be written.
        None if index == newest && (bytes.len() as u64) < MAX_CHUNK_BYTES => bytes.clear(),
        None => {}
    }
    let cursor = format!("{}-{}", part.inode, offset + bytes.len() as u64);
    Ok(LogText { text: String::from_utf8_lossy(&bytes).into_owned(), cursor })
}

struct Part {
    file: File,
    inode: u64,
    size: u64,
}

impl Part {
    fn read(&self, start: u64, end: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        self.file.read_exact_at(&mut bytes, start)?;
        Ok(bytes)
    }
}

/// Opens a log's files, and gives the oldest first. It looks in the direction in which rotation
/// moves them, and so misses none.
fn open(log: &Log) -> io::Result<Vec<Part>> {
    let mut parts: Vec<Part> = Vec::new();
    for age in 0..=ROTATED_LOGS_KEPT {
        let file = match File::open(aged(log.path(), age)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            file => file?,
        };
        let metadata = file.metadata()?;
        if parts.iter().all(|part| part.inode != metadata.ino()) {
            parts.insert(0, Part { file, inode: metadata.ino(), size: metadata.len() });
        }
    }
    // Until a rotating worker has switched to its new file, the one before may still grow.
    if parts.len() > 1 {
        parts.pop_if(|newest| newest.size == 0);
    }
    Ok(parts)
}

fn find_cursor(parts: &[Part], cursor: &str) -> io::Result<(usize, u64)> {
    let (inode, offset): (u64, u64) = cursor
        .split_once('-')
        .and_then(|(inode, offset)| Some((inode.parse().ok()?, offset.parse().ok()?)))
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, "that is not a log's cursor"))?;
    // A reader whose file has been deleted goes on with the oldest one that is left.
    let index = parts.iter().position(|part| part.inode == inode && offset <= part.size);
    Ok(index.map_or((0, 0), |index| (index, offset)))
}

fn find_tail(parts: &[Part], lines: usize) -> io::Result<(usize, u64)> {
    let mut newlines = 0;
    for (index, part) in parts.iter().enumerate().rev() {
        let mut end = part.size;
        while end > 0 {
            let start = end.saturating_sub(SCAN_BYTES);
            for (at, byte) in part.read(start, end)?.into_iter().enumerate().rev() {
                newlines += usize::from(byte == b'\n');
                if newlines > lines {
                    return Ok((index, start + at as u64 + 1));
                }
            }
            end = start;
        }
    }
    Ok((0, 0))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    struct Fixture(tempfile::TempDir, Log);

    impl Fixture {
        fn new() -> Self {
            let dir = tempfile::tempdir().unwrap();
            let log = Log::worker(dir.path(), "word-count-1-99", 7);
            Self(dir, log)
        }

        fn write(&self, text: &str) {
            self.1.open().unwrap().0.write_all(text.as_bytes()).unwrap();
        }

        fn rotate(&self) {
            storm_runtime::internal::log_rotation::rotate(self.1.path()).unwrap();
        }

        fn read_to_end(&self, mut start: LogStart) -> (String, LogStart) {
            let [log] = &list(self.0.path(), "word-count").unwrap()[..] else { panic!("no log") };
            let mut text = String::new();
            loop {
                let chunk = read(self.0.path(), log, &start).unwrap();
                start = LogStart::Cursor(chunk.cursor);
                if chunk.text.is_empty() {
                    return (text, start);
                }
                text += &chunk.text;
            }
        }
    }

    #[test]
    fn a_follower_sees_each_line_once_across_rotations() {
        let log = Fixture::new();
        log.write("one\ntw");
        let (text, cursor) = log.read_to_end(LogStart::Oldest);
        assert_eq!(text, "one\n");

        log.write("o\n");
        log.rotate();
        let mut writer = log.1.open().unwrap().0;
        log.rotate();
        log.write("");
        let (text, cursor) = log.read_to_end(cursor);
        assert_eq!(text, "two\n");

        writer.write_all(b"three\n").unwrap();
        log.write("four\n");
        let (text, cursor) = log.read_to_end(cursor);
        assert_eq!(text, "three\nfour\n");
        assert_eq!(log.read_to_end(cursor).0, "");

        assert_eq!(log.read_to_end(LogStart::Tail(0)).0, "");
        assert_eq!(log.read_to_end(LogStart::Tail(3)).0, "two\nthree\nfour\n");
        assert_eq!(log.read_to_end(LogStart::Tail(9)).0, "one\ntwo\nthree\nfour\n");
    }

    #[test]
    fn a_line_longer_than_a_chunk_does_not_stop_the_reader() {
        let log = Fixture::new();
        let text = format!("first\n{}\nlast\n", "x".repeat(3 << 20));
        log.write(&text);
        assert!(log.read_to_end(LogStart::Tail(3)).0 == text);
    }

    #[test]
    fn a_name_matches_whole_and_cannot_lead_out_of_the_logs() {
        let log = Fixture::new();
        log.write("private\n");
        assert_eq!(list(log.0.path(), "word").unwrap(), []);
        assert_eq!(list(log.0.path(), "word-count-1-99").unwrap().len(), 1);

        let root = log.0.path().join("logs");
        std::fs::create_dir_all(root.join("t")).unwrap();
        for (id, name) in [
            ("../word-count-1-99", "worker-7.log"),
            ("t", "../../word-count-1-99/worker-7.log"),
            ("t", log.1.path().to_str().unwrap()),
        ] {
            let file = LogFile { topology_id: id.into(), name: name.into() };
            let error = read(&root, &file, &LogStart::Oldest).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::NotFound);
        }
    }
}
