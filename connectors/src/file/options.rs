//! The options of the `file` spout, and what they say about it as a built-in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use storm_runtime::internal::skips_backlog;
use storm_runtime::{Result, SpoutDeclarer, TopologyBuilder};

use super::input::Input;
use super::paths::{Paths, unreadable};
use super::spout::{FileSpout, Forgetful};
use crate::kind::{Emits, Fault, Files, InputOrder, Kind, Place, TimeUses, Type, Types, add_spout};
use crate::options::{encoding, path, yes};
use crate::record::options::{CellOptions, FieldOptions, TextOptions};
use crate::record::reader::{FileFormat, Layout};
use crate::record::{FieldType, Notation, Totals};

/// Reads files, plain or gzipped. With `format: lines` it emits `line`; otherwise it emits the
/// component's `outputs`, by key or column name. See [Reading files](files.md).
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileSpoutOptions {
    /// A file, a pattern such as `logs/**/*.csv`, or `-` for standard input under `run`. A relative
    /// path starts from the topology's resources folder.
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
    /// `false` stores no position, so that each restart reads the files again, as for a table that
    /// a bolt holds in memory.
    #[serde(default = "yes")]
    pub resume: bool,
    /// `true` says that nothing more will be written to a file, so that its last line needs no line
    /// break. Without it, a run that can resume holds such a line back and reports it.
    #[serde(default)]
    pub complete: bool,
    /// The encoding of a file with no byte order mark, such as `windows-1252`. UTF-8 by default.
    #[serde(default, deserialize_with = "encoding")]
    pub encoding: Option<String>,
    /// `false` for CSV with no header, whose columns are the `outputs` in order.
    #[serde(default = "yes")]
    pub header: bool,
    /// What parts the cells of CSV. By default, whichever of `,` `;` `|` and tab the header uses.
    #[serde(default)]
    pub delimiter: Option<char>,
    /// `false` for CSV in which `"` is a character like any other. `true` lets a quoted cell span
    /// lines even if they look like rows.
    #[serde(default)]
    pub quotes: Option<bool>,
    /// For CSV: the character, such as `'\'`, that makes plain text of a quote or a delimiter after it.
    #[serde(default)]
    pub escape: Option<char>,
    /// For CSV: how many lines at the start to pass over, whatever they hold.
    #[serde(default)]
    pub skip_lines: u32,
    /// For CSV: what becomes of a row that looks like totals or units. `reject` by default.
    #[serde(default)]
    pub totals: Totals,
    /// The type of each field that needs one. Others are text in CSV, and as written in JSON.
    #[serde(default)]
    pub types: BTreeMap<String, FieldType>,
    /// The fields whose key or column may be missing. They are then null.
    #[serde(default)]
    pub optional: Vec<String>,
    /// How values are written, where their spelling alone cannot say.
    #[serde(default)]
    pub notation: Notation,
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
        let (format, follow, start, encoding, types, optional, notation) = Default::default();
        let path = path.into();
        Self {
            path,
            format,
            follow,
            start,
            encoding,
            header: true,
            delimiter: None,
            quotes: None,
            escape: None,
            skip_lines: 0,
            totals: Totals::default(),
            resume: true,
            complete: false,
            types,
            optional,
            notation,
        }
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
            Ok(()) => add_spout(self, topology, id, FileSpout::new)?,
            Err(_) => add_spout(self, topology, id, Forgetful::new)?,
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

    pub(super) fn layout(&self, outputs: &[String]) -> Result<Layout, Fault> {
        let options = TextOptions {
            format: self.format,
            encoding: self.encoding.as_deref(),
            header: self.header,
            skip_lines: self.skip_lines,
            totals: self.totals,
            cells: CellOptions {
                delimiter: self.delimiter,
                quotes: self.quotes,
                escape: self.escape,
            },
            fields: FieldOptions {
                types: &self.types,
                optional: &self.optional,
                notation: &self.notation,
            },
        };
        Ok(Layout {
            is_live: self.follow || self.is_stdin(),
            is_endless: self.follow,
            ..options.layout(outputs)?
        })
    }
}

impl Kind for FileSpoutOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) -> Result<()> {
        self.add_to(topology, id).map(drop)
    }

    fn apply_time_uses(&mut self, uses: TimeUses) {
        self.notation.uses = uses;
    }

    fn check(&self) -> Result<(), Fault> {
        if self.start == FileStart::Latest && !self.follow {
            let cause = "it would skip everything";
            return Err(Fault::at("start", cause, "add `follow: true`, or remove it"));
        }
        if self.complete && self.follow {
            let cause = "a file that is followed may be in the middle of a line";
            return Err(Fault::at("complete", cause, "remove it, or `follow`"));
        }
        crate::local_path::check(&self.path)
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, Fault> {
        Ok(Emits::Fields(self.layout(place.outputs.unwrap_or_default())?.fields("line")))
    }

    fn apply_types(&mut self, _: &Place<'_>, _: &[Types]) -> Result<Types, Fault> {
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
        if self.is_stdin() { Files::Stdin } else { Files::Input(self.path.clone()) }
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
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
