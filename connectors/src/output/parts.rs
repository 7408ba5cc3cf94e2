//! Publishes each record once, in part files that appear whole when a checkpoint has committed.
//!
//! A part is written under `.staged`, synced when it is prepared, and renamed into the folder when
//! it is committed. Just before the rename, its writer's receipt is raised to its number. So a part
//! that a reader has already taken away can be told from one that is lost, or on another machine.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use storm_runtime::{Context, Error, Result, Tuple, TwoPhaseSink};

use super::append::create_folder;
use super::{Batch, output_path};

/// The folder of the parts that are not yet published. Readers of `FOLDER/*.jsonl` see nothing in
/// it, and no name in it ends in `.jsonl`.
const STAGED: &str = ".staged";
const RECEIPT: &str = "receipt";
/// How long the receipt of a writer that is gone is kept, since a restored backup may still ask
/// about it.
const RECEIPT_LIFE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Debug, Default)]
pub struct PartFiles {
    folder: PathBuf,
    /// This component's folder under [`STAGED`].
    stage: PathBuf,
    attempt: u64,
    /// This instance's name. It is random, so that no other instance of any topology uses its file
    /// names.
    writer: String,
    /// How many parts it has prepared.
    prepared: u64,
    batch: Batch,
    draft: Draft,
    /// The writers whose parts it has committed, which the last checkpoint may name.
    served: BTreeSet<String>,
}

/// A prepared part. Its paths are whole, since an update may give the sink another folder.
#[derive(Debug, Serialize, Deserialize)]
pub struct Part {
    staged: PathBuf,
    published: PathBuf,
    writer: String,
    number: u64,
}

impl PartFiles {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), ..Self::default() }
    }

    fn next_staged(&self) -> PathBuf {
        self.stage.join(format!("{}-{}-{}", self.attempt, self.writer, self.prepared + 1))
    }
}

/// The staged file being written, which is made for its first lines.
#[derive(Debug, Default)]
pub(super) struct Draft {
    path: PathBuf,
    file: Option<File>,
    length: u64,
}

impl Draft {
    pub fn new(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }

    pub fn is_begun(&self) -> bool {
        self.file.is_some()
    }

    /// Syncs the file, and returns its path if it has any lines.
    pub fn finish(&mut self) -> Result<Option<PathBuf>> {
        let Some(file) = self.file.take() else { return Ok(None) };
        // A second sync would report success for pages that the first has given up.
        let synced = file.sync_all().and_then(|()| sync_folder_of(&self.path));
        let found = synced.and_then(|()| fs::metadata(&self.path));
        found.map_err(|error| Error::fatal(cannot("keep", &self.path, error)))?;
        Ok(Some(self.path.clone()))
    }

    /// Removes the file. If that fails, the next attempt removes it.
    pub fn discard(&mut self) {
        if self.file.take().is_some() {
            let _ = fs::remove_file(&self.path);
        }
    }

    /// Writes and clears `lines`. After an error, it may be called again.
    pub fn write(&mut self, lines: &mut Vec<u8>) -> Result<()> {
        let written = match &self.file {
            _ if lines.is_empty() => return Ok(()),
            Some(file) => file.write_all_at(lines, self.length),
            None => create_folder(self.path.parent().unwrap_or(&self.path))
                .and_then(|()| self.file.insert(File::create(&self.path)?).write_all_at(lines, 0)),
        };
        written.map_err(|error| Error::outage(cannot("write to", &self.path, error)))?;
        self.length += lines.len() as u64;
        lines.clear();
        Ok(())
    }
}

pub(super) fn cannot(action: &str, path: &Path, error: io::Error) -> String {
    format!("cannot {action} {}: {error}", path.display())
}

pub(super) fn sync_folder_of(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

impl Part {
    fn receipt(&self) -> PathBuf {
        self.staged.with_file_name(&self.writer).with_extension(RECEIPT)
    }

    fn has_receipt(&self) -> bool {
        let text = fs::read_to_string(self.receipt()).unwrap_or_default();
        text.trim().parse().is_ok_and(|last: u64| last >= self.number)
    }

    /// Publishes the part, and returns whether it has been published, now or earlier.
    fn publish(&self) -> io::Result<bool> {
        if self.staged.try_exists()? {
            if !self.has_receipt() {
                let mut options = File::options();
                let receipt =
                    options.write(true).create(true).truncate(false).open(self.receipt())?;
                receipt.write_all_at(format!("{:020}\n", self.number).as_bytes(), 0)?;
                receipt.sync_all()?;
            }
            fs::rename(&self.staged, &self.published)?;
        } else if !self.has_receipt() {
            return self.published.try_exists();
        }
        sync_folder_of(&self.published)?;
        sync_folder_of(&self.staged).map(|()| true)
    }
}

impl TwoPhaseSink for PartFiles {
    type Transaction = Part;

    fn open(&mut self, context: &Context) -> Result<()> {
        let named = output_path(&self.folder);
        let owner = super::stage_owner(context);
        let opened = std::path::absolute(&named).and_then(|folder| {
            self.stage = folder.join(STAGED).join(owner);
            self.folder = folder;
            create_folder(&self.stage)
        });
        opened.map_err(|error| Error::fatal(cannot("make the folder", &named, error)))?;
        self.attempt = context.attempt();
        self.writer = format!("{:016x}", fastrand::u64(..));
        self.draft.path = self.next_staged();
        tracing::info!("publishing parts in {}", self.folder.display());
        Ok(())
    }

    fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
        self.batch.add(input, |lines| self.draft.write(lines))
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Option<Part>> {
        self.draft.write(&mut self.batch.0)?;
        let Some(staged) = self.draft.finish()? else { return Ok(None) };
        self.prepared += 1;
        self.draft = Draft::new(self.next_staged());
        let writer = self.writer.clone();
        let number = self.prepared;
        let published = self.folder.join(format!("part-{checkpoint:010}-{writer}-{number}.jsonl"));
        Ok(Some(Part { staged, published, writer, number }))
    }

    fn commit(&mut self, part: &Part) -> Result<()> {
        self.served.insert(part.writer.clone());
        match part.publish() {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::outage(format_args!(
                "the prepared part {} is missing on this node. All tasks of the sink must see the \
                 same folder: share it, or keep the sink on one node with `placement`. To go on, \
                 copy the part to {}, or make an empty file there to give up its records",
                part.staged.display(),
                part.published.display(),
            ))),
            Err(error) => Err(Error::outage(cannot("publish", &part.published, error))),
        }
    }

    fn abort_unprepared(&mut self) -> Result<()> {
        let files = fs::read_dir(&self.stage);
        for file in files.map_err(|it| Error::outage(cannot("list", &self.stage, it)))?.flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            let age = || file.metadata().ok()?.modified().ok()?.elapsed().ok();
            let is_left_over = match (name.split_once('-'), name.split_once('.')) {
                (Some((attempt, _)), _) => attempt.parse().is_ok_and(|it: u64| it < self.attempt),
                (_, Some((writer, RECEIPT))) => {
                    !self.served.contains(writer) && age() > Some(RECEIPT_LIFE)
                }
                _ => false,
            };
            if is_left_over && let Err(error) = fs::remove_file(file.path()) {
                tracing::warn!("{}", cannot("remove", &file.path(), error));
            }
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.draft.discard();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use storm_runtime::Value;

    use super::*;

    /// The fixtures of releases have none, since its paths are those of one machine.
    #[test]
    fn a_prepared_part_of_the_first_format_opens() {
        let stored = r#"{"number":2,"published":"/b","staged":"/a/1-w-2","writer":"w"}"#;
        let part: Part = serde_json::from_str::<Value>(stored).unwrap().to_serde().unwrap();
        assert_eq!(part.receipt(), Path::new("/a/w.receipt"));
        assert_eq!(Value::from_serde(&part).unwrap().to_string(), stored);
    }
}
