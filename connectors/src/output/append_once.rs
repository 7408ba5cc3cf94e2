//! Appends each record to a file once, when a checkpoint that covers it has committed.
//!
//! On a cluster the lines travel in the checkpoint, so that a sink which has moved to another node
//! can still append them. Where they are many, or the run is local, they wait in a staged file.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use storm_runtime::internal::{can_resume, is_local_run};
use storm_runtime::{Context, Error, Result, Tuple, TwoPhaseSink};

use super::BATCH_BYTES;
use super::draft::{Draft, cannot};
use super::journal::{Journal, Target};
use super::lines::LineFormat;

/// With this many bytes of lines in memory, a task asks for a checkpoint and slows its input.
const FULL_BYTES: usize = 16 << 20;
/// A task of a cluster puts at most this many bytes of lines in one checkpoint.
const MAX_CARRIED_BYTES: usize = 3 * FULL_BYTES;

pub struct AppendOnce {
    context: Context,
    target: Target,
    format: LineFormat,
    /// This component's folder in the stage.
    owner: PathBuf,
    attempt: u64,
    /// Random, so that no other instance of any topology uses its names.
    writer: String,
    /// How many batches it has prepared.
    prepared: u64,
    lines: Vec<u8>,
    /// With this many bytes, `lines` go to the draft.
    max_bytes: usize,
    draft: Draft,
}

/// A prepared batch of lines. It has its own target, since an update may give the sink another.
#[derive(Debug, Serialize, Deserialize)]
pub struct Batch {
    target: Target,
    writer: String,
    number: u64,
    /// The path of the batch's staged file, relative to the stage.
    name: PathBuf,
    /// The batch's lines, unless the staged file has them already.
    lines: Option<String>,
}

impl AppendOnce {
    /// Takes the path of a regular file that exists.
    pub fn new(path: &Path, format: LineFormat, context: &Context) -> io::Result<Self> {
        let file = path.canonicalize()?;
        let name = format!(".{}.staged", file.file_name().unwrap_or_default().display());
        let owner = super::stage_owner(context);
        let stage = match can_resume(context) {
            true => file.with_file_name(name),
            false => context.scratch_dir().join(format!(".{owner}.staged")),
        };
        let mut sink = Self {
            context: context.clone(),
            target: Target { file, stage, header: format.header() },
            format,
            owner: owner.into(),
            attempt: context.attempt(),
            writer: format!("{:016x}", fastrand::u64(..)),
            prepared: 0,
            lines: Vec::new(),
            max_bytes: if is_local_run(context) { BATCH_BYTES } else { MAX_CARRIED_BYTES },
            draft: Draft::default(),
        };
        sink.begin_batch();
        Ok(sink)
    }

    fn next_name(&self) -> PathBuf {
        self.owner.join(format!("{}-{}-{}", self.attempt, self.writer, self.prepared + 1))
    }

    fn begin_batch(&mut self) {
        self.draft = Draft::new(self.target.stage.join(self.next_name()));
    }
}

impl TwoPhaseSink for AppendOnce {
    type Transaction = Batch;

    fn open(&mut self, _: &Context) -> Result<()> {
        Journal::open(&self.target).map(drop).map_err(|error| {
            let cause = cannot("keep a journal in", &self.target.stage, error);
            Error::fatal(format_args!("{cause}. The sink needs it to write each record once"))
        })
    }

    fn write(&mut self, input: &Tuple<'_>) -> Result<()> {
        if self.lines.len() >= self.max_bytes {
            self.draft.write(&mut self.lines)?;
        }
        let was_full = self.is_full();
        self.format.write(input, &mut self.lines);
        if self.is_full() && !was_full {
            self.context.request_checkpoint();
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.lines.len() >= FULL_BYTES
    }

    fn prepare(&mut self, _: u64) -> Result<Option<Batch>> {
        let lines = if self.draft.is_begun() {
            self.draft.write(&mut self.lines)?;
            self.draft.finish()?;
            None
        } else if self.lines.is_empty() {
            return Ok(None);
        } else {
            Some(String::from_utf8(std::mem::take(&mut self.lines)).map_err(Error::fatal)?)
        };
        let name = self.next_name();
        self.prepared += 1;
        self.begin_batch();
        let target = self.target.clone();
        Ok(Some(Batch { target, writer: self.writer.clone(), number: self.prepared, name, lines }))
    }

    fn commit(&mut self, batch: &Batch) -> Result<()> {
        // A stage that is not here was on another node.
        let target = if batch.target.stage.exists() { &batch.target } else { &self.target };
        let failed = |error| Error::outage(cannot("write to", &target.file, error));
        let journal = Journal::open(target).map_err(failed)?;
        if journal.has(&batch.writer, batch.number) {
            return Ok(());
        }
        let staged = target.stage.join(&batch.name);
        if let Some(lines) = &batch.lines {
            let mut draft = Draft::new(staged);
            draft.write(&mut lines.clone().into_bytes())?;
            draft.finish()?;
        } else if !staged.try_exists().map_err(failed)? {
            return Err(Error::outage(format_args!(
                "the prepared lines in {} are missing on this node. To go on, copy that file to \
                 {}, or make an empty file there to give up its records",
                batch.target.stage.join(&batch.name).display(),
                staged.display(),
            )));
        }
        journal.append(&batch.writer, batch.number, &batch.name).map_err(failed)
    }

    fn abort_unprepared(&mut self) -> Result<()> {
        let files = fs::read_dir(self.target.stage.join(&self.owner));
        for file in files.into_iter().flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            let attempt = name.split_once('-').and_then(|(attempt, _)| attempt.parse().ok());
            if attempt.is_some_and(|attempt: u64| attempt < self.attempt)
                && let Err(error) = fs::remove_file(file.path())
            {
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
