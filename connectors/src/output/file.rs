//! The `file` sink: appends to one file, or publishes part files.

use std::path::{Path, PathBuf};

use rustix::fs::Access;
use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::internal::can_resume;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Error, Guarantee, Result, TopologyBuilder, Tuple,
    TwoPhase,
};

use super::append::Appender;
use super::append_once::AppendOnce;
use super::parts::PartFiles;
use super::{Batch, output_path};
use crate::by_guarantee::{ByGuarantee, CheckpointRequester, OpenSink};
use crate::kind::{Delivery, Files, Kind, OptionError, Place, add_bolt};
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
    /// Each is appended to one file: under `exactly-once` at the next checkpoint and once, and
    /// otherwise as it comes.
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
        Ok(match self.mode {
            FileMode::Append => {
                let make = |options| ByGuarantee::new(options, open_appending);
                add_bolt(self, topology, id, make)?.state_depends_on("mode", "append")
            }
            FileMode::Parts => {
                let make = |options: Self| TwoPhase::new(PartFiles::new(&options.path));
                add_bolt(self, topology, id, make)?.state_depends_on("mode", "parts")
            }
        })
    }

    fn is_device(&self) -> bool {
        self.path.parent().is_some_and(|it| it == Path::new("/dev") || it == Path::new("/dev/fd"))
    }

    /// Says whether the sink could write on this machine, and makes nothing.
    fn probe(&self) -> Result<String, String> {
        let path = output_path(&self.path);
        let cannot = |why: String| format!("cannot write to {}: {why}", path.display());
        let whole = std::path::absolute(&path).map_err(|error| cannot(error.to_string()))?;
        let exists = |part: &&Path| part.symlink_metadata().is_ok();
        let nearest = whole.ancestors().find(exists).unwrap_or(&whole);
        let needs_folder = nearest != whole || self.mode == FileMode::Parts;
        if nearest.is_dir() != needs_folder {
            let not = if needs_folder { "not " } else { "" };
            return Err(cannot(format!("{} is {not}a folder", nearest.display())));
        }
        // A link to a file that is yet to be made has no rights of its own.
        if nearest.exists() {
            let access = rustix::fs::access(nearest, Access::WRITE_OK);
            access.map_err(|error| cannot(format!("{}: {error}", nearest.display())))?;
        }
        Ok(format!("{} can be written on this machine", path.display()))
    }
}

impl Kind for FileSinkOptions {
    fn check(&self) -> Result<(), OptionError> {
        let path = self.path.to_string_lossy();
        let is_nameless = path.is_empty() || path.contains('\0');
        match self.mode {
            FileMode::Parts if is_nameless => {
                Err(OptionError::at("path", "it must name a folder", "correct it"))
            }
            FileMode::Append if is_nameless || path.ends_with('/') => Err(OptionError::at(
                "path",
                "it must name a file",
                "name one, or use `mode: parts`",
            )),
            _ if path == "-" => {
                Err(OptionError::at("path", "`-` would be a file's name", "use `kind: stdout`"))
            }
            _ if path.contains('*') => Err(OptionError::at(
                "path",
                "a sink cannot write to a pattern",
                "name one file, or a folder with `mode: parts`",
            )),
            _ => local_path::check(&self.path),
        }
    }

    fn files(&self) -> Files {
        Files::Output(match self.mode {
            FileMode::Append => self.path.clone(),
            FileMode::Parts => self.path.join("part-0000000001-0-1.jsonl"),
        })
    }

    fn connect(&self, _: &Place<'_>, _: &Path) -> Option<Result<String, String>> {
        Some(self.probe())
    }

    fn delivery(&self, guarantee: Guarantee) -> Option<Delivery> {
        Some(match self.mode {
            FileMode::Append if guarantee != Guarantee::ExactlyOnce || self.is_device() => {
                Delivery::Repeats("it appends each record as it comes")
            }
            FileMode::Append => Delivery::Transactional("it appends at each checkpoint"),
            FileMode::Parts if self.path.is_relative() => Delivery::Transactional(
                "it publishes parts at each checkpoint (on a cluster, a relative `path` stops it \
                 at a restore on another node: use a shared folder, or `placement`)",
            ),
            FileMode::Parts => Delivery::Transactional("it publishes parts at each checkpoint"),
        })
    }
}

/// Opens a sink that appends to one file. Under `exactly-once` it writes once a checkpoint has
/// committed.
///
/// Tasks may share a file. Lines stay whole, also after a crash. A failed write, as on a full disk,
/// is an outage: it is tried again for as long as it takes.
fn open_appending(options: &FileSinkOptions, context: &Context) -> Result<OpenSink> {
    let path = output_path(&options.path);
    let failed = |error| Error::fatal(format_args!("cannot write to {}: {error}", path.display()));
    let file = Appender::open(&path).map_err(failed)?;
    tracing::info!("appending to {}", file.path().display());
    // Nobody can tell what a device or a pipe has already taken.
    let is_file = file.is_regular().map_err(failed)? && !options.is_device();
    if context.guarantee() != Guarantee::ExactlyOnce || !is_file {
        return OpenSink::new(DirectSink { file, batch: Batch::default() }, context);
    }
    let sink = TwoPhase::new(AppendOnce::new(&path, context).map_err(failed)?);
    let mut open = OpenSink::new(sink, context)?;
    open.requester = (!can_resume(context)).then(|| CheckpointRequester::new(context));
    Ok(open)
}

/// Appends each tuple as it comes, and acks it when its line is synced to disk.
struct DirectSink {
    file: Appender,
    batch: Batch,
}

impl Bolt for DirectSink {
    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.batch.add(input, |lines| append(&mut self.file, lines)).map(|()| out.ack_after_flush())
    }

    fn flush(&mut self, _: &mut Collector) -> Result<()> {
        append(&mut self.file, &mut self.batch.0)
    }
}

fn append(file: &mut Appender, lines: &mut Vec<u8>) -> Result<()> {
    if !lines.is_empty() {
        file.append(lines).map_err(|error| {
            Error::outage(format_args!("cannot write to {}: {error}", file.path().display()))
        })?;
        lines.clear();
    }
    Ok(())
}
