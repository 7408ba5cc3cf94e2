//! Appends whole lines to a file, durably, beside other writers.
//!
//! Writers take turns by a lock on the file. One that died while writing leaves part of a line,
//! which it never acked, and the next to write removes it.

use std::fs::{self, File, Metadata};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::de::IgnoredAny;

/// Makes an absolute path's missing folders, so that they outlast a power cut.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|part| !part.exists()).count();
    fs::create_dir_all(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|folder| File::open(folder)?.sync_all())
}

#[derive(Debug)]
pub struct Appender {
    path: PathBuf,
    file: File,
    /// What an empty file is given before its first line.
    header: String,
}

impl Appender {
    /// Makes the file and its folders if need be.
    pub fn open(path: &Path, header: &str) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        let is_new = !path.exists();
        create_folder(folder)?;
        // Reading is for mending a torn line, which only a regular file can have.
        let is_special = fs::metadata(&path).is_ok_and(|found| !found.is_file());
        let file = File::options().read(!is_special).append(true).create(true).open(&path)?;
        // Synced lines are lost all the same if a power cut takes the file's name.
        if is_new {
            File::open(folder)?.sync_all()?;
        }
        Ok(Self { path, file, header: header.into() })
    }

    /// Gives an empty file the header. It fails if the file starts with another, under which the lines
    /// would be misread.
    pub fn start_with_header(&mut self) -> io::Result<()> {
        if self.header.is_empty() || !self.is_regular()? {
            return Ok(());
        }
        self.with_lock(
            |it| if it.file.metadata()?.len() == 0 { it.end_last_line() } else { Ok(()) },
        )?;
        let mut start = Vec::new();
        File::open(&self.path)?.take(self.header.len() as u64 + 4).read_to_end(&mut start)?;
        let start = String::from_utf8_lossy(&start).replace("\r\n", "\n");
        let start = start.trim_start_matches('\u{feff}');
        if start.starts_with(&self.header) || self.header.starts_with(start) {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "it does not start with the header {:?}: move it away, or name another file",
            self.header.trim_end()
        )))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Once this returns `Ok`, `lines` are on disk. After an error, it may be called again.
    pub fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        self.follow_rotation()?;
        if !self.is_regular()? {
            self.file.write_all(self.header.as_bytes())?;
            self.header.clear();
            return self.file.write_all(lines);
        }
        self.with_lock(|appender| appender.write_locked(lines))
    }

    /// Whether it is neither a device nor a pipe.
    pub fn is_regular(&self) -> io::Result<bool> {
        Ok(self.file.metadata()?.is_file())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Has `write` take this writer's turn, and then syncs what it has written.
    pub fn with_lock(&mut self, write: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.file.lock()?;
        let written = write(self);
        self.file.unlock()?;
        written?;
        self.file.sync_data()
    }

    /// Opens the path again if the file was removed or rotated away, since lines written to it
    /// might never be read.
    fn follow_rotation(&mut self) -> io::Result<()> {
        let opened = self.file.metadata()?;
        let identity = |of: &Metadata| (of.dev(), of.ino());
        if !fs::metadata(&self.path).is_ok_and(|named| identity(&named) == identity(&opened)) {
            *self = Self::open(&self.path, &self.header)?;
        }
        Ok(())
    }

    fn write_locked(&mut self, lines: &[u8]) -> io::Result<()> {
        self.refuse_open_row()?;
        self.end_last_line()?;
        let length = self.file.metadata()?.len();
        self.file.write_all(lines).inspect_err(|_| {
            // If this fails too, the next append mends the last line and repeats the others.
            let _ = self.file.set_len(length);
        })
    }

    /// Half a row of a table looks like a whole one, so only its user can say what to do with it.
    fn refuse_open_row(&self) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        if self.header.is_empty() || self.last_line_start(length)? == length {
            return Ok(());
        }
        Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "its last row has no line break, and may be half written: end that line, or remove it",
        ))
    }

    /// Removes an unfinished JSON object from the end. Any other text is someone else's, and is
    /// only given its line ending. An empty file is given the header.
    pub fn end_last_line(&mut self) -> io::Result<()> {
        let length = self.file.metadata()?.len();
        if length == 0 {
            let written = self.file.write_all(self.header.as_bytes());
            return written.inspect_err(|_| drop(self.file.set_len(0)));
        }
        let start = self.last_line_start(length)?;
        if start == length {
            return Ok(());
        }
        let mut first = [0];
        self.file.read_exact_at(&mut first, start)?;
        // The parser takes a number that ends at its sign or point for wrong, not for unfinished.
        if first == *b"{" && (self.json_runs_out(start, b"")? || self.json_runs_out(start, b"0")?) {
            tracing::warn!("removing a half-written line from the end of {}", self.path.display());
            self.file.set_len(start)
        } else {
            self.file.write_all(b"\n")
        }
    }

    /// Whether the file from `start`, and then `more`, is JSON that stops too soon.
    fn json_runs_out(&mut self, start: u64, more: &[u8]) -> io::Result<bool> {
        self.file.seek(SeekFrom::Start(start))?;
        let text = BufReader::new(&self.file).chain(more);
        Ok(serde_json::from_reader::<_, IgnoredAny>(text).is_err_and(|error| error.is_eof()))
    }

    fn last_line_start(&self, mut end: u64) -> io::Result<u64> {
        let mut block = [0; 4096];
        while end > 0 {
            let start = end.saturating_sub(block.len() as u64);
            let block = &mut block[..(end - start) as usize];
            self.file.read_exact_at(block, start)?;
            if let Some(at) = memchr::memrchr(b'\n', block) {
                return Ok(start + at as u64 + 1);
            }
            end = start;
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_appending_to(existing: &[u8]) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut appender = Appender::open(file.path(), "").unwrap();
        fs::write(file.path(), existing).unwrap();
        appender.append(b"{}\n").unwrap();
        fs::read_to_string(file.path()).unwrap()
    }

    #[test]
    fn a_line_torn_at_any_byte_is_removed() {
        let line = r#"{"a":"é\n\u0001","b":[-1.5e-7,null,true,{"c":10}]}"#.as_bytes();
        for length in 0..line.len() {
            assert_eq!(
                after_appending_to(&[b"{}\n", &line[..length]].concat()),
                "{}\n{}\n",
                "{length}"
            );
        }
        assert_eq!(
            after_appending_to(format!("{{\"a\":\"{}", "x".repeat(9000)).as_bytes()),
            "{}\n"
        );
    }

    #[test]
    fn nothing_is_added_to_a_table_whose_last_row_may_be_torn() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut appender = Appender::open(file.path(), "id,cents\n").unwrap();
        fs::write(file.path(), "id,cents\n7,12").unwrap();
        assert!(appender.append(b"7,1250\n").unwrap_err().to_string().contains("half written"));
        assert_eq!(fs::read_to_string(file.path()).unwrap(), "id,cents\n7,12");
    }

    #[test]
    fn other_text_with_no_line_ending_is_kept() {
        for text in ["my notes", r#"{"a":1}"#, "{not json"] {
            assert_eq!(after_appending_to(text.as_bytes()), format!("{text}\n{{}}\n"));
        }
    }

    #[test]
    fn writers_side_by_side_never_mix_their_lines() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("new/folder/out");
        let line = |letter: &str| format!("{{\"a\":\"{}\"}}\n", letter.repeat(100_000));
        std::thread::scope(|scope| {
            for letter in ["x", "y", "z"] {
                scope.spawn(move || {
                    let mut appender = Appender::open(path, "").unwrap();
                    (0..10).for_each(|_| appender.append(line(letter).as_bytes()).unwrap());
                });
            }
        });
        let text = fs::read_to_string(path).unwrap();
        assert_eq!(["x", "y", "z"].map(|letter| text.matches(&line(letter)).count()), [10; 3]);
    }

    #[test]
    fn a_removed_file_is_made_anew() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        let mut appender = Appender::open(&path, "").unwrap();
        fs::remove_file(&path).unwrap();
        appender.append(b"{}\n").unwrap();
        assert_eq!(fs::read(path).unwrap(), b"{}\n");
    }
}
