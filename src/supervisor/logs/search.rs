//! Finds the lines of a log that hold a text, in either case.

use std::collections::VecDeque;
use std::io;
use std::path::Path;

use storm_web::LogText;

use super::read::{LogFile, LogStart, MAX_CHUNK_BYTES, read};

/// How many chunks one search reads. That is more than all of a log's files hold, so only a worker
/// that logs faster than the search reads can make it stop early.
const MAX_CHUNKS: usize = 100;
const MAX_LINES: usize = 10_000;

/// From [`LogStart::Tail`], gives the last so many such lines of the whole log that fit in a chunk.
/// From elsewhere, gives those of the first chunk that has any.
pub fn search(root: &Path, log: &LogFile, start: LogStart, text: &str) -> io::Result<LogText> {
    let (mut start, tail) = match start {
        LogStart::Tail(lines) => (LogStart::Oldest, Some(lines.min(MAX_LINES))),
        start => (start, None),
    };
    let text = text.to_lowercase();
    let mut found = VecDeque::new();
    let mut bytes = 0;
    let mut cursor = String::new();
    for _ in 0..MAX_CHUNKS {
        let chunk = read(root, log, &start)?;
        let lowered = chunk.text.to_lowercase();
        let lines = chunk.text.split_terminator('\n').zip(lowered.split_terminator('\n'));
        for (line, _) in lines.filter(|(_, lowered)| lowered.contains(&text)) {
            bytes += line.len();
            found.push_back(format!("{line}\n"));
            while let Some(most) = tail
                && (found.len() > most || (found.len() > 1 && bytes > MAX_CHUNK_BYTES as usize))
            {
                bytes -= found.pop_front().map_or(0, |oldest| oldest.len() - 1);
            }
        }
        cursor = chunk.cursor;
        if chunk.text.is_empty() || (tail.is_none() && !found.is_empty()) {
            break;
        }
        start = LogStart::Cursor(cursor.clone());
    }
    Ok(LogText { text: found.into_iter().collect(), cursor })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::supervisor::logs::Log;

    #[test]
    fn a_search_spans_rotated_files_and_goes_on_from_its_cursor() {
        let dir = tempfile::tempdir().unwrap();
        let log = Log::setup(dir.path(), "t");
        let write = |text: &str| log.open().unwrap().0.write_all(text.as_bytes()).unwrap();
        let file = LogFile { topology_id: "t".into(), name: "setup.log".into() };
        let find = |start| search(dir.path(), &file, start, "ÉCHEC (.*").unwrap();
        let filler = format!("{}\n", "échec ".repeat(1000)).repeat(200);

        write(&format!("İ échec (.*) one\n{filler}"));
        storm_runtime::internal::log_rotation::rotate(log.path()).unwrap();
        write("Échec (.*) two\nfine\n");
        assert_eq!(find(LogStart::Tail(9)).text, "İ échec (.*) one\nÉchec (.*) two\n");
        let last = find(LogStart::Tail(1));
        assert_eq!(last.text, "Échec (.*) two\n");

        write(&format!("{filler}échec (.*) three\n"));
        let next = find(LogStart::Cursor(last.cursor));
        assert_eq!(next.text, "échec (.*) three\n");
        assert_eq!(find(LogStart::Cursor(next.cursor)).text, "");

        let many = search(dir.path(), &file, LogStart::Tail(usize::MAX), "échec").unwrap().text;
        assert!(many.len() < MAX_CHUNK_BYTES as usize + 200 && many.ends_with("three\n"));
    }
}
