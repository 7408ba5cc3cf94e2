//! Emits the lines of a file, and keeps each until it is acked.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{
    Context, Due, Error, FailReason, Next, Result, Retries, Spout, SpoutCollector, TopologyBuilder,
    Value,
};

use crate::kind::{Emits, Fault, Files, Kind, Place};
use crate::lines::{Line, Lines, MAX_LINE_BYTES};
use crate::options::{encoding, find_encoding, path};

/// The most text that a task keeps for replay. Past it, the task waits for acks.
const MAX_UNACKED_BYTES: usize = 32 << 20;

/// An acked line's buffer is reused up to this size, so that long lines leave no weight behind.
const REUSED_BYTES: usize = 2048;

/// How much of a line that is too long goes with its rejection.
const EXCERPT_BYTES: usize = 1024;

/// What a file spout reads.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileSpoutOptions {
    /// The file. A relative path starts from the topology's resources folder.
    #[serde(deserialize_with = "path")]
    pub path: PathBuf,
    /// How the file divides into records.
    #[serde(default)]
    pub format: FileFormat,
    /// The encoding of a file with no byte order mark, such as `windows-1252`. UTF-8 by default.
    #[serde(default, deserialize_with = "encoding")]
    pub encoding: Option<String>,
}

impl FileSpoutOptions {
    /// Reads the lines of the file at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), format: FileFormat::Lines, encoding: None }
    }
}

/// How a file divides into records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FileFormat {
    /// Each line is a record with one field.
    #[default]
    Lines,
}

impl Kind for FileSpoutOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) {
        let options = self.clone();
        topology.spout(id, move || FileSpout::new(options.clone()));
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, Fault> {
        Emits::fields(&["line"])
    }

    fn files(&self) -> Files {
        Files::Input(self.path.clone())
    }
}

/// Emits each line of a file as a tracked tuple of one value, and ends with the file.
///
/// A failed line is replayed until it has used up its retries, and then rejected. So is, at once, a
/// line that cannot be decoded or is longer than 4 MiB. With several tasks, each emits every nth
/// line. No position is stored: a restarted task starts again from the first line.
#[derive(Debug)]
pub struct FileSpout {
    options: FileSpoutOptions,
    path: PathBuf,
    /// `None` before `open`, and once the file is used up.
    lines: Option<Lines<File>>,
    tasks: usize,
    /// How many lines go to other tasks before this one's next.
    to_skip: usize,
    unacked: Unacked,
    retries: Retries<usize>,
}

impl FileSpout {
    /// Makes one task's instance.
    pub fn new(options: FileSpoutOptions) -> Self {
        let (path, unacked, retries) = Default::default();
        Self { options, path, lines: None, tasks: 1, to_skip: 0, unacked, retries }
    }

    /// Emits or rejects this task's next line, if there is one.
    fn read(&mut self, out: &mut SpoutCollector<usize>) -> Result<()> {
        let Some(lines) = &mut self.lines else { return Ok(()) };
        let encoding = lines.encoding();
        while let Some(line) =
            lines.next().map_err(|error| Error::retry(unreadable(&self.path, &error)))?
        {
            if self.to_skip > 0 {
                self.to_skip -= 1;
                continue;
            }
            self.to_skip = self.tasks - 1;
            match str::from_utf8(line.bytes) {
                Ok(text) if text.len() <= MAX_LINE_BYTES => {
                    // Files joined end to end have a byte order mark at each seam.
                    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
                    out.emit_tracked(self.unacked.keep(line.number, text), (text,));
                }
                _ => reject(&line, &self.path, encoding, out),
            }
            return Ok(());
        }
        self.lines = None;
        Ok(())
    }
}

impl Spout for FileSpout {
    type Id = usize;

    fn open(&mut self, context: &Context) -> Result<()> {
        let encoding = self.options.encoding.as_deref().map(find_encoding).transpose();
        let encoding =
            encoding.map_err(|why| Error::fatal(format_args!("option `encoding`: {why}")))?;
        self.path = context.resources_dir().join(&self.options.path);
        let lines = open(&self.path, encoding);
        self.lines = Some(lines.map_err(|error| Error::fatal(unreadable(&self.path, &error)))?);
        (self.tasks, self.to_skip) = (context.component().tasks().len(), context.task_index());
        self.retries = Retries::new(context);
        Ok(())
    }

    fn next(&mut self, out: &mut SpoutCollector<usize>) -> Result<Next> {
        match self.retries.next_due(out.now()) {
            Some(Due::Replay(id)) => out.emit_tracked(id, (&self.unacked.lines[id].text,)),
            Some(Due::GiveUp(id, cause)) => {
                let Kept { number, text } = &self.unacked.lines[id];
                let cause = format_args!("line {number} of {}: {cause}", self.path.display());
                out.reject(record(text.as_str().into()), cause);
                self.unacked.release(id);
            }
            None if self.lines.is_none() && self.retries.is_empty() => return Ok(Next::Done),
            None if self.lines.is_none()
                || self.retries.is_full()
                || self.unacked.bytes >= MAX_UNACKED_BYTES =>
            {
                return Ok(Next::Idle);
            }
            None => self.read(out)?,
        }
        Ok(Next::More)
    }

    fn ack(&mut self, id: usize) -> Result<()> {
        self.retries.acked(&id);
        self.unacked.release(id);
        Ok(())
    }

    fn fail(&mut self, id: usize, reason: &FailReason) -> Result<()> {
        self.retries.failed(id, reason);
        Ok(())
    }
}

fn open(path: &Path, encoding: Option<&'static Encoding>) -> io::Result<Lines<File>> {
    // A pipe would block the executor, and could be neither shared nor read again after a restart.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Lines::new(File::open(path)?, encoding)
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {error}", path.display())
}

fn record(line: Value) -> Value {
    Value::Map([("line".to_owned(), line)].into())
}

#[cold]
fn reject(line: &Line<'_>, path: &Path, encoding: &str, out: &mut SpoutCollector<usize>) {
    let place = format!("line {} of {}", line.number, path.display());
    if line.bytes.len() > MAX_LINE_BYTES {
        let start = String::from_utf8_lossy(&line.bytes[..EXCERPT_BYTES]).into_owned();
        let cause = format_args!("{place} is longer than {} MiB", MAX_LINE_BYTES >> 20);
        return out.reject(record(Value::String(start)), cause);
    }
    let valid = line.bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let cause = format_args!(
        "{place} is not valid {encoding} at column {}: save the file as UTF-8, or name its `encoding`",
        valid.chars().count() + 1,
    );
    out.reject(record(Value::Bytes(line.bytes.to_vec())), cause);
}

/// The lines in flight. A line's place here is its message id.
#[derive(Debug, Default)]
struct Unacked {
    lines: Vec<Kept>,
    free: Vec<usize>,
    bytes: usize,
}

#[derive(Debug, Default)]
struct Kept {
    number: u64,
    text: String,
}

impl Unacked {
    #[inline]
    fn keep(&mut self, number: u64, text: &str) -> usize {
        let id = self.free.pop().unwrap_or_else(|| {
            self.lines.push(Kept::default());
            self.lines.len() - 1
        });
        self.lines[id].number = number;
        self.lines[id].text.push_str(text);
        self.bytes += text.len();
        id
    }

    #[inline]
    fn release(&mut self, id: usize) {
        let text = &mut self.lines[id].text;
        self.bytes -= text.len();
        text.clear();
        if text.capacity() > REUSED_BYTES {
            *text = String::new();
        }
        self.free.push(id);
    }
}
