//! Sinks that write each tuple as a line of JSON, in batches, and ack it only once it is written.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Error, Guarantee, Result, TopologyBuilder, Tuple,
    TwoPhase, ValueRef,
};

use crate::append::Appender;
use crate::kind::{Delivery, Emits, Fault, Kind, Place};
use crate::parts::PartFiles;

/// A batch of this size is written without waiting for the runtime's flush.
const BATCH_BYTES: usize = 1 << 20;

/// Set by a node for its workers: the folder in which relative output paths resolve.
const OUTPUT_DIR_ENV: &str = "STORM_OUTPUT_DIR";

/// Writes each tuple to a file, as a JSON object on a line of its own.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileSinkOptions {
    /// The file to append to, or the folder of the parts. It is made if need be. A relative path
    /// starts from the current folder in a local run, and from `DATA_DIR/output/TOPOLOGY` on a node.
    #[serde(deserialize_with = "any_path")]
    pub path: PathBuf,
    /// How records are published.
    #[serde(default)]
    pub mode: FileMode,
}

/// How a file sink publishes its records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FileMode {
    /// Each is appended to one file as it comes, so a replayed record shows twice.
    #[default]
    Append,
    /// Each checkpoint publishes whole files named `part-*.jsonl`, so under `exactly-once` a record
    /// shows once. On a cluster the folder must be shared, or the sink kept on one node.
    Parts,
}

/// A name of digits is text too.
fn any_path<'de, D: serde::Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    String::deserialize(from).map(PathBuf::from)
}

impl FileSinkOptions {
    /// Appends to the file at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), mode: FileMode::Append }
    }

    /// Publishes part files in `folder`.
    pub fn parts(folder: impl Into<PathBuf>) -> Self {
        Self { path: folder.into(), mode: FileMode::Parts }
    }

    /// Adds the sink that the mode asks for.
    pub fn add_to<'a>(&self, topology: &'a mut TopologyBuilder, id: &str) -> BoltDeclarer<'a> {
        let options = self.clone();
        match self.mode {
            FileMode::Append => topology.bolt(id, move || FileSink::new(options.clone())),
            FileMode::Parts => {
                topology.bolt(id, move || TwoPhase::new(PartFiles::new(&options.path)))
            }
        }
    }
}

/// Prints each tuple as a JSON object on a line of its own. On a cluster, that is the worker's log.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StdoutSinkOptions {}

impl Kind for FileSinkOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) {
        self.add_to(topology, id);
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, Fault> {
        Ok(Emits::Nothing)
    }

    fn check(&self) -> Result<(), Fault> {
        let path = self.path.to_string_lossy();
        let is_nameless = path.is_empty() || path.contains('\0');
        match self.mode {
            FileMode::Parts if is_nameless => {
                Err(Fault::at("path", "it must name a folder", "correct it"))
            }
            FileMode::Append if is_nameless || path.ends_with('/') => {
                Err(Fault::at("path", "it must name a file", "name one, or use `mode: parts`"))
            }
            _ => Ok(()),
        }
    }

    fn delivery(&self, _: Guarantee) -> Option<Delivery> {
        Some(match self.mode {
            FileMode::Append => {
                Delivery::Repeats("it appends each record as it comes, unlike `mode: parts`")
            }
            FileMode::Parts if self.path.is_relative() => Delivery::Transactional(
                "it publishes parts at each checkpoint (on a cluster, a relative `path` stops it \
                 at a restore on another node: use a shared folder, or `placement`)",
            ),
            FileMode::Parts => Delivery::Transactional("it publishes parts at each checkpoint"),
        })
    }
}

impl Kind for StdoutSinkOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) {
        let options = self.clone();
        topology.bolt(id, move || StdoutSink::new(options.clone()));
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, Fault> {
        Ok(Emits::Nothing)
    }

    fn delivery(&self, _: Guarantee) -> Option<Delivery> {
        Some(Delivery::Repeats("it prints each record as it comes"))
    }
}

pub(crate) fn output_path(path: &Path) -> PathBuf {
    PathBuf::from(std::env::var_os(OUTPUT_DIR_ENV).unwrap_or_default()).join(path)
}

/// Lines that are yet to be written.
#[derive(Debug, Default)]
pub(crate) struct Batch(pub Vec<u8>);

impl Batch {
    /// Adds a line. A full batch is first given to `write`, so that after an outage the input can
    /// be executed again.
    pub fn add(
        &mut self,
        input: &Tuple<'_>,
        write: impl FnOnce(&mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let batch = &mut self.0;
        if batch.len() >= BATCH_BYTES {
            write(batch)?;
        }
        batch.push(b'{');
        for (index, (field, value)) in input.fields().iter().zip(input.values()).enumerate() {
            if index > 0 {
                batch.push(b',');
            }
            ValueRef::String(field).write_json(batch);
            batch.push(b':');
            value.write_json(batch);
        }
        batch.extend_from_slice(b"}\n");
        Ok(())
    }
}

/// Appends each tuple to a file as a JSON object on a line of its own, and acks it once it is
/// synced to disk. For part files, see [`FileSinkOptions::add_to`].
///
/// Tasks may share a file. Lines stay whole, also after a crash. A failed write, as on a full disk,
/// is an outage: it is tried again for as long as it takes.
#[derive(Debug)]
pub struct FileSink {
    options: FileSinkOptions,
    file: Option<Appender>,
    batch: Batch,
}

impl FileSink {
    /// Makes one task's instance.
    pub fn new(options: FileSinkOptions) -> Self {
        Self { options, file: None, batch: Batch::default() }
    }
}

impl Bolt for FileSink {
    fn open(&mut self, _: &Context) -> Result<()> {
        if self.options.mode != FileMode::Append {
            return Err(Error::fatal("a FileSink only appends: use FileSinkOptions::add_to"));
        }
        let path = output_path(&self.options.path);
        let file = Appender::open(&path).map_err(|error| {
            Error::fatal(format_args!("cannot write to {}: {error}", path.display()))
        })?;
        tracing::info!("appending to {}", file.path().display());
        self.file = Some(file);
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.batch.add(input, |lines| append(&mut self.file, lines)).map(|()| out.ack_after_flush())
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        append(&mut self.file, &mut self.batch.0)
    }
}

fn append(file: &mut Option<Appender>, lines: &mut Vec<u8>) -> Result<()> {
    if let Some(file) = file.as_mut().filter(|_| !lines.is_empty()) {
        file.append(lines).map_err(|error| {
            Error::outage(format_args!("cannot write to {}: {error}", file.path().display()))
        })?;
        lines.clear();
    }
    Ok(())
}

/// Prints each tuple as a JSON object on a line of its own, and acks it once it is written. On a
/// cluster, stdout is the worker's log. A local run ends if stdout is closed.
#[derive(Debug)]
pub struct StdoutSink {
    context: Option<Context>,
    batch: Batch,
}

impl StdoutSink {
    /// Makes one task's instance.
    pub fn new(_: StdoutSinkOptions) -> Self {
        Self { context: None, batch: Batch::default() }
    }
}

impl Bolt for StdoutSink {
    fn open(&mut self, context: &Context) -> Result<()> {
        crate::file::progress::yield_to_stdout();
        self.context = Some(context.clone());
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.batch.add(input, |lines| print(&self.context, lines)).map(|()| out.ack_after_flush())
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        print(&self.context, &mut self.batch.0)
    }
}

fn print(context: &Option<Context>, lines: &mut Vec<u8>) -> Result<()> {
    write_out(lines).map_err(|error| {
        let cause = format!("cannot write to stdout: {error}");
        // The reader has gone, as `head` does, and no wait will bring it back.
        if let (io::ErrorKind::BrokenPipe, Some(context)) = (error.kind(), context) {
            context.halt_local_run(&cause);
        }
        Error::outage(cause)
    })
}

/// Takes out of `lines` what has been written, so that another try carries on within the line.
fn write_out(lines: &mut Vec<u8>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    while !lines.is_empty() {
        match stdout.write(lines) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => drop(lines.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    stdout.flush()
}
