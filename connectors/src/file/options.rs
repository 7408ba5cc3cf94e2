//! The options of the `file` spout, and what they say about it as a built-in.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::internal::skips_backlog;
use storm_runtime::{Result, SpoutDeclarer, TopologyBuilder};

use super::input::Input;
use super::paths::{Paths, unreadable};
use super::spout::FileSpout;
use crate::kind::{
    Emits, Files, InputOrder, Kind, OptionError, Place, TimeUses, Type, Types, add_spout,
};
use crate::location;
#[cfg(any(feature = "parquet", feature = "s3"))]
use crate::objects::ObjectSpout;
use crate::options::{path, with_defaults, yes};
use crate::record::options::with_text_options;
use crate::record::reader::{FileFormat, Layout};

with_text_options! {
    /// Reads files, plain or gzipped, and Parquet, on this machine or in a bucket. With `format: lines` it emits `line`; otherwise it emits the
    /// component's `outputs`, by key or column name. See [Reading files](files.md).
    #[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    #[non_exhaustive]
    pub struct FileSpoutOptions {
        /// A file, a pattern such as `logs/**/*.csv`, or `-` for standard input under `run`. A
        /// relative path starts from the topology's resources folder. It may start with `s3://`.
        #[serde(deserialize_with = "path")]
        pub path: PathBuf,
        /// How a file divides into records. `lines` by default.
        #[serde(default)]
        pub format: FileFormat,
        /// Keeps reading as files grow, appear and are rotated, and so never ends.
        #[serde(default)]
        pub follow: bool,
        /// Where a topology with no stored position starts. `earliest` by default.
        #[serde(default)]
        pub start: FileStart,
        /// `false` stores no position, so that each restart reads the files again, as for a table
        /// that a bolt holds in memory.
        #[serde(default = "yes")]
        pub resume: bool,
        /// `true` says that nothing more will be written to a file, so that its last line needs no
        /// line break. Without it, a run that can resume holds such a line back and reports it.
        #[serde(default)]
        pub complete: bool,
        /// The endpoint and keys for a `path` that starts with `s3://`.
        #[cfg(feature = "s3")]
        #[serde(default)]
        pub s3: crate::S3Options,
    }
}

/// Where a topology with no stored position starts to read files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FileStart {
    /// At the start of each file.
    #[default]
    Earliest,
    /// After what the files hold by then. It needs `follow`.
    Latest,
}

impl FileSpoutOptions {
    /// Reads the lines of the file, or the pattern of files, at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..with_defaults(json!({ "path": "-" })) }
    }

    /// Adds the spout. Unless it reads lines, what is left is to name its outputs.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = FileSpoutOptions::new("orders/*.csv");
    /// options.format = FileFormat::Csv;
    /// options.types.insert("amount".into(), FieldType::Decimal);
    /// options.add_to(&mut topology, "orders")?.outputs(["seller", "amount"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<SpoutDeclarer<'a>> {
        let spout = match self.rewinds() {
            #[cfg(any(feature = "parquet", feature = "s3"))]
            Ok(()) if self.reads_objects() => {
                add_spout(self, topology, id, ObjectSpout::<true>::new)?
            }
            #[cfg(any(feature = "parquet", feature = "s3"))]
            Err(_) if self.reads_objects() => {
                add_spout(self, topology, id, ObjectSpout::<false>::new)?
            }
            Ok(()) => add_spout(self, topology, id, FileSpout::<true>::new)?,
            Err(_) => add_spout(self, topology, id, FileSpout::<false>::new)?,
        };
        // A file that is followed may have been rotated away, and one of a pattern removed.
        let may_lose_files = self.follow || super::paths::has_wildcard(&self.path);
        let is_one_way = self.is_stdin() || (may_lose_files && self.resume);
        let spout = skips_backlog(spout.rereads(!is_one_way), self.start == FileStart::Latest);
        Ok(if self.format == FileFormat::Lines { spout.outputs(["line"]) } else { spout })
    }

    pub(super) fn is_stdin(&self) -> bool {
        ["-", "/dev/stdin"].map(Path::new).contains(&&*self.path)
    }

    /// Whether its files are written whole, and so are known by name.
    #[cfg(any(feature = "parquet", feature = "s3"))]
    fn reads_objects(&self) -> bool {
        self.format == FileFormat::Parquet || location::is_in_bucket(&self.path)
    }

    fn check_parquet(&self) -> Result<(), OptionError> {
        if !cfg!(feature = "parquet") {
            return Err(location::not_built("format", "parquet"));
        }
        if self.is_stdin() {
            let cause = "Parquet is read from its end, which standard input cannot give";
            return Err(OptionError::at("path", cause, "save it as a file"));
        }
        let for_text = [("encoding", self.encoding.is_some()), ("header", !self.header)];
        match for_text.into_iter().find(|(_, is_set)| *is_set) {
            Some((option, _)) => Err(OptionError::at(option, "Parquet is no text", "remove it")),
            None => Ok(()),
        }
    }

    pub(crate) fn layout(&self, outputs: &[String]) -> Result<Layout, OptionError> {
        Ok(Layout {
            is_live: self.follow || self.is_stdin(),
            is_endless: self.follow,
            ..self.text_options().layout(outputs)?
        })
    }
}

impl Kind for FileSpoutOptions {
    fn is_chainable(&self) -> bool {
        true
    }

    fn apply_time_uses(&mut self, uses: TimeUses) {
        self.notation.uses = uses;
    }

    fn check(&self) -> Result<(), OptionError> {
        if self.start == FileStart::Latest && !self.follow {
            let cause = "it would skip everything";
            return Err(OptionError::at("start", cause, "add `follow: true`, or remove it"));
        }
        if self.complete && self.follow {
            let cause = "a file that is followed may be in the middle of a line";
            return Err(OptionError::at("complete", cause, "remove it, or `follow`"));
        }
        if self.format == FileFormat::Parquet {
            self.check_parquet()?;
        }
        location::check(&self.path)?;
        #[cfg(feature = "s3")]
        self.s3.check(&self.path)?;
        Ok(())
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Fields(self.layout(place.outputs.unwrap_or_default())?.fields("line")))
    }

    fn apply_types(&mut self, _: &Place<'_>, _: &[Types]) -> Result<Types, OptionError> {
        Ok(Type::declared(&self.types))
    }

    fn rewinds(&self) -> Result<(), &'static str> {
        match self.resume {
            _ if self.is_stdin() => Err("standard input cannot be read again"),
            false => Err("it has `resume: false`"),
            true => Ok(()),
        }
    }

    fn files(&self) -> Files {
        if self.is_stdin() { Files::Stdin } else { Files::Input(location::comparable(&self.path)) }
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        #[cfg(any(feature = "parquet", feature = "s3"))]
        if self.reads_objects() {
            return crate::objects::probe(self, resources);
        }
        let open_all = || {
            let paths = Paths::new(resources, &self.path);
            let files = paths.existing()?;
            for (_, path) in &files {
                Input::open(path).map_err(|error| unreadable(path, &error))?;
            }
            Ok(format!("{} file(s) can be read on this machine", files.len()))
        };
        (!self.is_stdin()).then(open_all)
    }

    fn order(&self) -> InputOrder {
        if self.follow { InputOrder::Unknown } else { InputOrder::Finite }
    }
}
