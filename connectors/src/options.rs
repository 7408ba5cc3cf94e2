//! The options of every connector. They are the keys of `with` in a topology file.
//!
//! Deserializing checks them in full, and refuses a key that it does not know.

use std::path::PathBuf;
use std::time::Duration;

use encoding_rs::Encoding;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

/// What a file spout reads.
#[derive(Debug, Clone, PartialEq, Deserialize)]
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
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FileFormat {
    /// Each line is a record with one field.
    #[default]
    Lines,
}

/// What is split, and where.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SplitOptions {
    /// The field that holds the text. The first by default.
    pub field: Option<String>,
    /// The exact text to cut at. Any run of white space by default.
    #[serde(deserialize_with = "separator")]
    pub separator: Option<String>,
}

/// What is counted, and how often totals go out.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct CountOptions {
    /// The fields whose values make a key. With none, all tuples make one total.
    pub by: Vec<String>,
    /// How often changed totals are emitted, such as `500ms`, `5s` or `1m`. A second by default.
    #[serde(default = "one_second", deserialize_with = "interval")]
    pub every: Duration,
}

impl CountOptions {
    /// Counts by `fields`.
    pub fn new(fields: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { by: fields.into_iter().map(Into::into).collect(), every: one_second() }
    }
}

/// Where a file sink writes.
#[derive(Debug, Clone, PartialEq, Deserialize)]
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

/// The stdout sink has no options.
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StdoutSinkOptions {}

fn one_second() -> Duration {
    Duration::from_secs(1)
}

fn path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    let text = String::deserialize(from)?;
    if text.is_empty() || text.ends_with('/') || text.contains('\0') {
        return Err(Error::custom("it must name a file"));
    }
    Ok(text.into())
}

fn separator<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    match Option::<String>::deserialize(from)? {
        Some(text) if text.is_empty() => Err(Error::custom("it must not be empty")),
        separator => Ok(separator),
    }
}

fn encoding<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let label = Option::<String>::deserialize(from)?;
    label.as_deref().map(find_encoding).transpose().map_err(Error::custom)?;
    Ok(label)
}

pub(crate) fn find_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    let find = |label: &str| Encoding::for_label_no_replacement(label.as_bytes());
    find(label)
        .or_else(|| find(&label.replace('-', "")))
        .ok_or("it must name an encoding, such as `utf-8`, `utf-16le` or `windows-1252`")
}

/// A bare number is seconds.
fn interval<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    const RANGE: std::ops::RangeInclusive<Duration> =
        Duration::from_millis(10)..=Duration::from_secs(24 * 3600);
    let text = match serde_json::Value::deserialize(from)? {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    let interval = match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.trim().parse::<jiff::SignedDuration>().ok().and_then(|d| d.try_into().ok()),
    };
    interval
        .filter(|interval| RANGE.contains(interval))
        .ok_or_else(|| Error::custom("it must be a time from 10ms to 24h, such as `500ms` or `5s`"))
}
