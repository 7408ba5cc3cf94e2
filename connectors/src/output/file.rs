//! The options of the `file` sink, which appends to one file or publishes part files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use storm_runtime::{BoltDeclarer, Context, Guarantee, Result, TopologyBuilder};

use super::column_type::ColumnType;
use super::lines::{Columns, Csv, LineFormat};
use super::parts::PartFiles;
use super::template::Template;
use super::{appending, output_path};
use crate::by_guarantee::{ByGuarantee, OpenSink};
use crate::kind::{
    ArrivalOrder, Delivery, Emits, Files, Kind, OptionError, Place, Time, Type, Types, add_bolt,
};
use crate::location;
use crate::options::{bounded_span, with_defaults, yes};

/// The sizes at which a part may roll. All of a part is in memory, and in one file of a checkpoint.
const PART_SIZES: std::ops::RangeInclusive<u64> = 1..=512 << 20;

/// The age of parts with only `mode: parts`. Release 0.1.0 published those at each checkpoint, so their
/// readers expect records soon.
const PLAIN_AGE: Duration = Duration::from_secs(5);

/// Writes tuples as JSON Lines, CSV or Parquet: to one file, or as part files in folders or a bucket.
/// See [Writing files](lake.md).
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileSinkOptions {
    /// The file to append to, or the folder of the parts. It is made if need be. A folder may hold
    /// fields, as in `lake/dt={at:%Y-%m-%d}/seller={seller}`, and may start with `s3://`. A relative
    /// path starts from the current folder in a local run, and from `DATA_DIR/output/TOPOLOGY` on a
    /// node.
    #[serde(deserialize_with = "any_path")]
    pub path: PathBuf,
    /// How records are published. `auto` by default.
    #[serde(default = "auto")]
    pub mode: FileMode,
    /// How records are written. `jsonl` by default.
    #[serde(default)]
    pub format: FileSinkFormat,
    /// How parts are compressed. Parquet has `snappy` by default, and the other formats `none`.
    #[serde(default)]
    pub compression: Option<Compression>,
    /// When a part is closed and published. A sink with only `mode: parts` has an `age` of 5 s.
    #[serde(default)]
    pub roll: Option<Roll>,
    /// The zone of the times in `path`, such as `Europe/Berlin` or `+05:30`. UTC by default.
    #[serde(default)]
    pub timezone: Option<String>,
    /// For Parquet: the type of each column that is to have a fixed one, among `text`, `integer`,
    /// `float`, `decimal`, `"decimal(18,2)"`, `boolean`, `timestamp`, `date`, `bytes` and `json`.
    /// Any other column's follows from its values.
    #[serde(default)]
    #[schemars(with = "BTreeMap<String, String>")]
    pub types: BTreeMap<String, ColumnType>,
    /// For CSV: what parts the cells. `,` by default.
    #[serde(default)]
    pub delimiter: Option<char>,
    /// For CSV: `false` leaves out the line of names that each file starts with.
    #[serde(default = "yes")]
    pub header: bool,
    /// For CSV: `false` leaves out the `'` before text that a spreadsheet would run as a formula.
    #[serde(default = "yes")]
    pub escape_formulas: bool,
    /// The endpoint and keys for a `path` that starts with `s3://`.
    #[cfg(feature = "s3")]
    #[serde(default)]
    pub s3: crate::S3Options,
    /// The types that all of its inputs are known to have.
    #[serde(skip)]
    pub(crate) input_types: Types,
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
    /// They are published in whole files named `part-*`, which roll by size and age. Under
    /// `exactly-once` a record shows once.
    Parts,
    /// `parts` with Parquet, `compression`, `roll`, or a `path` that holds fields or is in a bucket,
    /// and otherwise `append`.
    Auto,
}

/// How a file sink writes a record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FileSinkFormat {
    /// As a JSON object on a line of its own.
    #[default]
    #[serde(alias = "json", alias = "ndjson")]
    Jsonl,
    /// As a row of a table, in UTF-8.
    Csv,
    /// As a row of a Parquet file.
    Parquet,
}

/// How a file sink compresses its parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[serde(alias = "uncompressed")]
    None,
    /// With gzip, for any format.
    #[serde(alias = "gz")]
    Gzip,
    /// With Snappy, for Parquet.
    Snappy,
    /// With Zstandard, for Parquet.
    Zstd,
    /// With LZ4, for Parquet.
    Lz4,
}

/// A part is closed as soon as it has either this size or this age.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Roll {
    /// The bytes of its rows before any compression, such as `10MB`. `64MiB` by default, and at most
    /// `512MiB`.
    #[serde(deserialize_with = "size")]
    #[schemars(extend("type" = ["string", "integer"]))]
    pub size: u64,
    /// The time since its first record came. `30s` by default.
    #[serde(deserialize_with = "bounded_span")]
    #[schemars(with = "Time")]
    pub age: Duration,
}

impl Default for Roll {
    fn default() -> Self {
        Self { size: 64 << 20, age: Duration::from_secs(30) }
    }
}

fn auto() -> FileMode {
    FileMode::Auto
}

/// A name of digits is text too.
fn any_path<'de, D: serde::Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    String::deserialize(from).map(PathBuf::from)
}

/// A number of bytes, which may have a unit.
fn size<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    let text = match serde_json::Value::deserialize(from)? {
        serde_json::Value::String(text) => text.to_ascii_lowercase(),
        other => other.to_string(),
    };
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let units = [("", 1), ("k", 1000), ("m", 1_000_000), ("g", 1_000_000_000)];
    let units = units.into_iter().chain([("ki", 1 << 10), ("mi", 1 << 20), ("gi", 1 << 30)]);
    let unit = unit.trim().trim_end_matches('b');
    let unit = units.filter_map(|(name, bytes)| (name == unit).then_some(f64::from(bytes))).next();
    let bytes = unit.zip(number.trim().parse::<f64>().ok()).map(|(unit, it)| (unit * it) as u64);
    bytes.ok_or_else(|| serde::de::Error::custom("it must be a size, such as `500kB` or `64MiB`"))
}

impl FileSinkOptions {
    /// Appends to the file at `path`, unless it is given an option that calls for parts.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..with_defaults(json!({ "path": "" })) }
    }

    /// Publishes part files in `folder`.
    pub fn parts(folder: impl Into<PathBuf>) -> Self {
        Self { mode: FileMode::Parts, ..Self::new(folder) }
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
        if !self.has_parts() {
            let make = |options| ByGuarantee::new(options, appending::open);
            return Ok(add_bolt(self, topology, id, make)?.state_depends_on("mode", "append"));
        }
        let make = |options| {
            ByGuarantee::new(options, |it, context| {
                OpenSink::new(PartFiles::new(it, context)?, context)
            })
        };
        let sink = add_bolt(self, topology, id, make)?.keeps(|keeps| keeps.entries());
        Ok(sink.state_depends_on("mode", "parts"))
    }

    fn has_parts(&self) -> bool {
        self.mode == FileMode::Parts
            || (self.mode == FileMode::Auto && self.needs_parts().is_some())
    }

    /// What an appending sink could not do.
    fn needs_parts(&self) -> Option<&'static str> {
        let needs = [
            (self.format == FileSinkFormat::Parquet, "Parquet"),
            (self.compression.is_some_and(|it| it != Compression::None), "`compression`"),
            (self.roll.is_some(), "`roll`"),
            (location::is_in_bucket(&self.path), "a bucket"),
            (self.template().is_ok_and(|it| it.has_fields()), "a `path` with fields"),
        ];
        needs.into_iter().find_map(|(is_needed, what)| is_needed.then_some(what))
    }

    pub(super) fn roll(&self) -> Roll {
        let mut roll = self.roll.clone().unwrap_or_default();
        if self.needs_parts().is_none() {
            roll.age = PLAIN_AGE;
        }
        roll
    }

    pub(super) fn template(&self) -> Result<Template, OptionError> {
        Template::new(&self.path.to_string_lossy(), self.timezone.as_deref())
    }

    pub(super) fn extension(&self) -> String {
        let gzip = if self.compression == Some(Compression::Gzip) { ".gz" } else { "" };
        match self.format {
            FileSinkFormat::Jsonl => format!("jsonl{gzip}"),
            FileSinkFormat::Csv => format!("csv{gzip}"),
            FileSinkFormat::Parquet => "parquet".into(),
        }
    }

    pub(super) fn line_format(&self, context: &Context) -> LineFormat {
        match self.format {
            FileSinkFormat::Csv => LineFormat::Csv(Csv {
                columns: Columns::of(context),
                delimiter: self.delimiter.map_or(b',', |delimiter| delimiter as u8),
                has_header: self.header,
                escapes_formulas: self.escape_formulas,
            }),
            _ => LineFormat::Json,
        }
    }

    fn check_path(&self) -> Result<(), OptionError> {
        let template = self.template()?;
        let path = template.example();
        let wrong = |cause, fix| Err(OptionError::at("path", cause, fix));
        let is_nameless = path.is_empty() || path.contains('\0');
        if self.timezone.is_some() && !template.has_times() {
            let fix = "put one in, as in `dt={at:%Y-%m-%d}`, or remove it";
            return Err(OptionError::at("timezone", "`path` holds no time", fix));
        }
        match self.has_parts() {
            true if is_nameless => wrong("it must name a folder", "correct it"),
            false if is_nameless || path.ends_with('/') => {
                wrong("it must name a file", "name one, or use `mode: parts`")
            }
            _ if path == "-" => wrong("`-` would be a file's name", "use `kind: stdout`"),
            _ if path.contains('*') => wrong(
                "a sink cannot write to a pattern",
                "name one file, or a folder with `mode: parts`",
            ),
            _ if location::in_bucket(&path).is_some_and(|(bucket, _)| {
                location::in_bucket(&template.root).is_none_or(|(fixed, _)| fixed != bucket)
            }) =>
            {
                wrong("a field cannot name the bucket", "put it in a folder of the bucket")
            }
            _ => location::check(path.as_ref()),
        }
    }

    fn check_format(&self) -> Result<(), OptionError> {
        let is_parquet = self.format == FileSinkFormat::Parquet;
        if is_parquet && !cfg!(feature = "parquet") {
            return Err(location::not_built("format", "parquet"));
        }
        let is_csv = self.format == FileSinkFormat::Csv;
        let misplaced = [
            ("types", "parquet", !is_parquet && !self.types.is_empty()),
            ("delimiter", "csv", !is_csv && self.delimiter.is_some()),
            ("header", "csv", !is_csv && !self.header),
            ("escape_formulas", "csv", !is_csv && !self.escape_formulas),
        ];
        if let Some((option, format, _)) = misplaced.into_iter().find(|(.., is_set)| *is_set) {
            let fix = format!("set `format: {format}`, or remove it");
            return Err(OptionError::at(option, "it is for another format", fix));
        }
        let is_gzip = self.compression == Some(Compression::Gzip);
        let fix = match self.path.extension().and_then(|it| it.to_str()) {
            Some("parquet") if !is_parquet => Some("set `format: parquet`, or rename it"),
            Some("gz") if is_csv && !is_gzip => Some("set `compression: gzip`, or rename it"),
            _ => None,
        };
        if let Some(fix) = fix {
            return Err(OptionError::at("path", "its ending belongs to another format", fix));
        }
        if !is_parquet
            && !matches!(self.compression, None | Some(Compression::None | Compression::Gzip))
        {
            return Err(OptionError::at("compression", "it is for Parquet", "use `gzip`"));
        }
        if self.delimiter.is_some_and(|it| !it.is_ascii() || matches!(it, '"' | '\r' | '\n')) {
            let fix = "give an ASCII character";
            return Err(OptionError::at("delimiter", "it cannot part cells", fix));
        }
        Ok(())
    }

    pub(super) fn is_device(&self) -> bool {
        self.path.parent().is_some_and(|it| it == Path::new("/dev") || it == Path::new("/dev/fd"))
    }

    /// Says whether the sink could write on this machine, and makes nothing.
    fn probe(&self, root: &Path) -> Result<String, String> {
        let path = Path::new(".").join(output_path(root));
        let path = path.strip_prefix(".").ok().filter(|it| *it != Path::new("")).unwrap_or(&path);
        let cannot = |why: String| format!("cannot write to {}: {why}", path.display());
        let whole = std::path::absolute(path).map_err(|error| cannot(error.to_string()))?;
        let exists = |part: &&Path| part.symlink_metadata().is_ok();
        let nearest = whole.ancestors().find(exists).unwrap_or(&whole);
        let needs_folder = nearest != whole || self.has_parts();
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
    fn arrival_order(&self) -> ArrivalOrder {
        ArrivalOrder::PassedOn
    }

    fn check(&self) -> Result<(), OptionError> {
        self.check_path()?;
        self.check_format()?;
        if let Some(what) = self.needs_parts().filter(|_| self.mode == FileMode::Append) {
            let cause = format!("{what} needs files that are written whole");
            return Err(OptionError::at("mode", cause, "remove it, or use `mode: parts`"));
        }
        if self.roll.as_ref().is_some_and(|roll| !PART_SIZES.contains(&roll.size)) {
            let cause = format!("it must be from 1 byte to {}MiB", PART_SIZES.end() >> 20);
            return Err(OptionError::at("roll", cause, "correct it").within("size"));
        }
        #[cfg(feature = "s3")]
        self.s3.check(&self.path)?;
        Ok(())
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        let template = self.template()?;
        place.inputs.iter().try_for_each(|it| template.check_input(&it.component, &it.fields))?;
        let is_emitted = |name: &&String| place.inputs.iter().any(|it| it.fields.contains(name));
        match self.types.keys().find(|name| !place.inputs.is_empty() && !is_emitted(name)) {
            None => Ok(Emits::Nothing),
            Some(name) => {
                let cause = format!("no input has a field {name:?}");
                Err(OptionError::at("types", cause, "correct it").within(name))
            }
        }
    }

    fn apply_types(&mut self, _: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        self.input_types = Type::common(inputs);
        Ok(Types::new())
    }

    fn files(&self) -> Files {
        let path = self.template().map_or_else(|_| self.path.clone(), |it| it.example().into());
        Files::Output(match self.has_parts() {
            true => location::comparable(&path)
                .join(format!("part-0000000001-0-1.{}", self.extension())),
            false => path,
        })
    }

    #[cfg_attr(not(feature = "s3"), expect(unused_variables))]
    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        let root = self.template().ok()?.root;
        #[cfg(feature = "s3")]
        if location::in_bucket(&root).is_some() {
            return crate::s3::probe(root, self.s3.clone(), resources.into());
        }
        Some(self.probe(root.as_ref()))
    }

    fn delivery(&self, guarantee: Guarantee) -> Option<Delivery> {
        Some(match self.has_parts() {
            false if guarantee != Guarantee::ExactlyOnce || self.is_device() => {
                Delivery::Repeats("it appends each record as it comes")
            }
            false => Delivery::Transactional("it appends at each checkpoint"),
            true if self.path.is_relative() && !location::is_in_bucket(&self.path) => {
                Delivery::Transactional(
                    "it publishes a part once a checkpoint covers it (on a cluster, a relative `path` \
                     leaves parts on each node that runs it: use a bucket, a shared folder, or \
                     `placement`)",
                )
            }
            true => Delivery::Transactional("it publishes a part once a checkpoint covers it"),
        })
    }
}
