//! Appends each staged batch of lines to a file once, whenever its writer dies.
//!
//! All writers of a file share a journal, and take turns by a lock. Before a batch is appended, the
//! journal records where in the file it begins, and afterwards its staged copy is removed. A writer
//! that finds that copy still there completes the append, from the byte at which it broke off. So
//! the file only ever grows, and a reader that tails it sees each line once.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::append::{Appender, create_folder};
use super::draft::sync_folder_of;

/// How many writers a journal remembers. Only those that the last checkpoint names are asked about.
const RECEIPTS_KEPT: usize = 4096;
const BLOCK_BYTES: usize = 256 << 10;

/// A file, and the folder of its journal and staged batches.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Target {
    pub file: PathBuf,
    pub stage: PathBuf,
    /// What the file is given first, if it is empty.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub header: String,
}

/// The journal as it is stored, in JSON.
#[derive(Default, Serialize, Deserialize)]
struct Entries {
    /// Each writer with the number of its last batch, the most recent writer last.
    receipts: Vec<(String, u64)>,
    /// The latest append, which is complete once its staged file is gone.
    latest: Option<Append>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Append {
    /// The staged file, from the stage.
    batch: PathBuf,
    /// How many bytes of the batch are left out. The rest goes into the file at `offset`.
    skipped: u64,
    offset: u64,
}

/// A writer's turn at a file.
pub struct Journal<'a> {
    target: &'a Target,
    entries: Entries,
    lock: File,
}

/// A child that another thread is starting has a copy of the file for a moment, and would keep it
/// locked.
impl Drop for Journal<'_> {
    fn drop(&mut self) {
        // Closing the file unlocks it too, if later.
        let _ = self.lock.unlock();
    }
}

impl<'a> Journal<'a> {
    /// Waits for the turn, and completes an append that broke off.
    pub fn open(target: &'a Target) -> io::Result<Self> {
        create_folder(&target.stage)?;
        let lock = File::create(target.stage.join("lock"))?;
        lock.lock()?;
        let mut journal = Self { target, entries: Entries::default(), lock };
        match fs::read(journal.path()) {
            Ok(json) => {
                journal.entries = serde_json::from_slice(&json).map_err(|error| {
                    io::Error::other(format!("{} is damaged: {error}", journal.path().display()))
                })?;
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        if let Some(latest) = journal.entries.latest.clone()
            && target.stage.join(&latest.batch).try_exists()?
        {
            journal.complete(&latest.batch, Some(&latest))?;
        }
        Ok(journal)
    }

    /// Whether the file has got this batch of a writer.
    pub fn has(&self, writer: &str, number: u64) -> bool {
        self.entries.receipts.iter().any(|(name, last)| name == writer && *last >= number)
    }

    /// Appends the batch that is durably staged under this name, and ends the turn.
    pub fn append(mut self, writer: &str, number: u64, batch: &Path) -> io::Result<()> {
        let receipts = &mut self.entries.receipts;
        receipts.retain(|(name, _)| name != writer);
        receipts.drain(..receipts.len().saturating_sub(RECEIPTS_KEPT - 1));
        receipts.push((writer.into(), number));
        self.complete(batch, None)
    }

    /// Appends what the file lacks of a batch, after an append that was `begun` or with none.
    fn complete(&mut self, batch: &Path, begun: Option<&Append>) -> io::Result<()> {
        let path = self.target.stage.join(batch);
        let staged = File::open(&path)?;
        Appender::open(&self.target.file, &self.target.header)?.with_lock(|appender| {
            let progress = begun.map(|begun| begun.progress(&staged, appender.file()));
            let from = match progress.transpose()?.unwrap_or(Progress::Interrupted(0)) {
                Progress::AtEnd(written) => written,
                Progress::Interrupted(skipped) => {
                    appender.end_last_line()?;
                    let offset = appender.file().metadata()?.len();
                    self.entries.latest = Some(Append { batch: batch.into(), skipped, offset });
                    self.store()?;
                    skipped
                }
            };
            copy_lines(reader_at(&staged, from)?, appender.file())
        })?;
        fs::remove_file(path)
    }

    fn store(&self) -> io::Result<()> {
        let draft = self.path().with_extension("new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(&self.entries)?)?;
        file.sync_all()?;
        fs::rename(&draft, self.path())?;
        sync_folder_of(&draft)
    }

    fn path(&self) -> PathBuf {
        self.target.stage.join("journal")
    }
}

/// How many bytes of a batch are in the file.
enum Progress {
    /// The file ends with this many bytes of the batch, perhaps within a line.
    AtEnd(u64),
    /// The file has this many bytes of the batch, in whole lines, and has since been changed by
    /// someone else.
    Interrupted(u64),
}

impl Append {
    fn progress(&self, staged: &File, file: &File) -> io::Result<Progress> {
        let mut wanted = reader_at(staged, self.skipped)?;
        let mut found = reader_at(file, self.offset)?;
        let mut wanted_line = Vec::new();
        let mut found_line = Vec::new();
        let mut written = self.skipped;
        loop {
            wanted_line.clear();
            found_line.clear();
            wanted.read_until(b'\n', &mut wanted_line)?;
            found.read_until(b'\n', &mut found_line)?;
            if wanted_line.is_empty() || wanted_line != found_line {
                break;
            }
            written += wanted_line.len() as u64;
        }
        let with_part = written + found_line.len() as u64;
        let ends_there = file.metadata()?.len() == self.offset + (with_part - self.skipped);
        Ok(match ends_there && wanted_line.starts_with(&found_line) {
            true => Progress::AtEnd(with_part),
            false => Progress::Interrupted(written),
        })
    }
}

fn reader_at(mut file: &File, offset: u64) -> io::Result<BufReader<&File>> {
    file.seek(SeekFrom::Start(offset))?;
    Ok(BufReader::with_capacity(BLOCK_BYTES, file))
}

/// Copies in writes that each end with a line, so that neither a reader nor a writer that takes no
/// lock meets half of one.
fn copy_lines(mut from: impl BufRead, mut to: &File) -> io::Result<()> {
    let mut block = Vec::new();
    loop {
        block.clear();
        block.extend_from_slice(from.fill_buf()?);
        if block.is_empty() {
            return Ok(());
        }
        from.consume(block.len());
        from.read_until(b'\n', &mut block)?;
        to.write_all(&block)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BATCH: &str = "{\"n\":1}\n{\"n\":1}\n{\"n\":22}\n";

    /// Leaves the file as a writer would that died after `written` bytes of the batch.
    fn die_after(folder: &Path, written: usize) -> Target {
        let stage = folder.join("stage");
        let target = Target { file: folder.join("out"), stage, header: String::new() };
        fs::write(&target.file, "{}\n").unwrap();
        let journal = Journal::open(&target).unwrap();
        fs::write(target.stage.join("batch"), BATCH).unwrap();
        journal.append("writer", 1, Path::new("batch")).unwrap();
        fs::write(target.stage.join("batch"), BATCH).unwrap();
        fs::write(&target.file, format!("{{}}\n{}", &BATCH[..written])).unwrap();
        target
    }

    #[test]
    fn an_append_that_broke_off_at_any_byte_is_completed() {
        for written in 0..=BATCH.len() {
            let folder = tempfile::tempdir().unwrap();
            let target = die_after(folder.path(), written);
            let journal = Journal::open(&target).unwrap();
            assert!(journal.has("writer", 1) && !journal.has("writer", 2));
            assert_eq!(fs::read_to_string(&target.file).unwrap(), format!("{{}}\n{BATCH}"));
        }
    }

    #[test]
    fn lines_that_another_writer_has_added_meanwhile_stay() {
        for written in [0, 3, 8, 12, BATCH.len()] {
            let folder = tempfile::tempdir().unwrap();
            let target = die_after(folder.path(), written);
            Appender::open(&target.file, "").unwrap().append(b"other\n").unwrap();
            Journal::open(&target).unwrap();
            let text = fs::read_to_string(&target.file).unwrap();
            assert_eq!(text.replacen("other\n", "", 1), format!("{{}}\n{BATCH}"));
            assert!(text.contains("other"));
        }
    }
}
