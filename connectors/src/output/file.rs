//! The `file` sink: appends to one file and acks what is synced, or publishes part files.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Error, Guarantee, Result, TopologyBuilder, Tuple,
    TwoPhase,
};

use super::append::Appender;
use super::parts::PartFiles;
use super::{Batch, output_path};
use crate::kind::{Delivery, Emits, Fault, Kind, Place, add_bolt};
use crate::local_path;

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

    /// Adds the sink.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let options = FileSinkOptions::parts("/data/totals");
    /// options.add_to(&mut topology, "out")?.global_grouping("totals");
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        match self.mode {
            FileMode::Append => add_bolt(self, topology, id, FileSink::new),
            FileMode::Parts => {
                add_bolt(self, topology, id, |options| TwoPhase::new(PartFiles::new(&options.path)))
            }
        }
    }
}

impl Kind for FileSinkOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) -> Result<()> {
        self.add_to(topology, id).map(drop)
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
            _ if path == "-" => {
                Err(Fault::at("path", "`-` would be a file's name", "use `kind: stdout`"))
            }
            _ if path.contains('*') => Err(Fault::at(
                "path",
                "a sink cannot write to a pattern",
                "name one file, or a folder with `mode: parts`",
            )),
            _ => local_path::check(&self.path),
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

/// Appends each tuple to a file as a JSON object on a line of its own, and acks it once it is
/// synced to disk.
///
/// Tasks may share a file. Lines stay whole, also after a crash. A failed write, as on a full disk,
/// is an outage: it is tried again for as long as it takes.
#[derive(Debug)]
struct FileSink {
    options: FileSinkOptions,
    file: Option<Appender>,
    batch: Batch,
}

impl FileSink {
    fn new(options: FileSinkOptions) -> Self {
        Self { options, file: None, batch: Batch::default() }
    }
}

impl Bolt for FileSink {
    fn open(&mut self, _: &Context) -> Result<()> {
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
