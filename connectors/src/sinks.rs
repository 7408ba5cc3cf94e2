//! Sinks that write each tuple as a line of JSON, in batches, and ack it only once it is written.

use std::io::{self, Write};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{
    Bolt, Collector, Context, Error, Guarantee, Result, TopologyBuilder, Tuple, ValueRef,
};

use crate::append::Appender;
use crate::kind::{Delivery, Emits, Fault, Kind, Place};
use crate::options::path;

/// A batch of this size is written without waiting for the runtime's flush.
const BATCH_BYTES: usize = 1 << 20;

/// Set by a node for its workers: the folder in which relative output paths resolve.
const OUTPUT_DIR_ENV: &str = "STORM_OUTPUT_DIR";

/// Writes each tuple to a file, as a JSON object on a line of its own.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileSinkOptions {
    /// The file to append to. It and its folders are made if need be. A relative path starts from
    /// the current folder in a local run, and from `DATA_DIR/output/TOPOLOGY` on a node.
    #[serde(deserialize_with = "path")]
    pub path: PathBuf,
}

impl FileSinkOptions {
    /// Appends to the file at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into() }
    }
}

/// Prints each tuple as a JSON object on a line of its own. On a cluster, that is the worker's log.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StdoutSinkOptions {}

impl Kind for FileSinkOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) {
        let options = self.clone();
        topology.bolt(id, move || FileSink::new(options.clone()));
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, Fault> {
        Ok(Emits::Nothing)
    }

    fn delivery(&self, _: Guarantee) -> Option<Delivery> {
        Some(Delivery::Repeats("it appends each record as it comes"))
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

/// Appends each tuple to a file as a JSON object on a line of its own, and acks it once it is
/// synced to disk.
///
/// Tasks may share a file. Lines stay whole, also after a crash. A failed write, as on a full disk,
/// is an outage: it is tried again for as long as it takes.
#[derive(Debug)]
pub struct FileSink {
    options: FileSinkOptions,
    file: Option<Appender>,
    batch: Vec<u8>,
}

impl FileSink {
    /// Makes one task's instance.
    pub fn new(options: FileSinkOptions) -> Self {
        Self { options, file: None, batch: Vec::new() }
    }
}

impl Bolt for FileSink {
    fn open(&mut self, _: &Context) -> Result<()> {
        let folder = PathBuf::from(std::env::var_os(OUTPUT_DIR_ENV).unwrap_or_default());
        let path = folder.join(&self.options.path);
        let file = Appender::open(&path).map_err(|error| {
            Error::fatal(format_args!("cannot write to {}: {error}", path.display()))
        })?;
        tracing::info!("appending to {}", file.path().display());
        self.file = Some(file);
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        // Before adding this input, since after an outage it is executed again.
        if self.batch.len() >= BATCH_BYTES {
            self.flush(out)?;
        }
        add_line(input, &mut self.batch);
        out.ack_after_flush();
        Ok(())
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        if let Some(file) = self.file.as_mut().filter(|_| !self.batch.is_empty()) {
            file.append(&self.batch).map_err(|error| {
                Error::outage(format_args!("cannot write to {}: {error}", file.path().display()))
            })?;
            self.batch.clear();
        }
        Ok(())
    }
}

/// Prints each tuple as a JSON object on a line of its own, and acks it once it is written. On a
/// cluster, stdout is the worker's log. A local run ends if stdout is closed.
#[derive(Debug)]
pub struct StdoutSink {
    context: Option<Context>,
    batch: Vec<u8>,
}

impl StdoutSink {
    /// Makes one task's instance.
    pub fn new(_: StdoutSinkOptions) -> Self {
        Self { context: None, batch: Vec::new() }
    }
}

impl Bolt for StdoutSink {
    fn open(&mut self, context: &Context) -> Result<()> {
        crate::file::progress::yield_to_stdout();
        self.context = Some(context.clone());
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        if self.batch.len() >= BATCH_BYTES {
            self.flush(out)?;
        }
        add_line(input, &mut self.batch);
        out.ack_after_flush();
        Ok(())
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        if let Err(error) = print(&mut self.batch) {
            let cause = format!("cannot write to stdout: {error}");
            // The reader has gone, as `head` does, and no wait will bring it back.
            if let (io::ErrorKind::BrokenPipe, Some(context)) = (error.kind(), &self.context) {
                context.halt_local_run(&cause);
            }
            return Err(Error::outage(cause));
        }
        Ok(())
    }
}

/// Takes out of `batch` what has been written, so that another try carries on within the line.
fn print(batch: &mut Vec<u8>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    while !batch.is_empty() {
        match stdout.write(batch) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => drop(batch.drain(..written)),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    stdout.flush()
}

fn add_line(input: &Tuple<'_>, batch: &mut Vec<u8>) {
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
}
