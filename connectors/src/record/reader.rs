//! Divides a stream of bytes into records, in bounded memory. It does no I/O: bytes are pushed.
//!
//! The same bytes give the same records and marks, however they are cut into pushes, and reading
//! can resume at any mark.

use std::collections::BTreeMap;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use storm_runtime::Value;

use super::csv::Table;
use super::frame::{self, Frame, MAX_RECORD_BYTES};
use super::text::Text;
use super::{Cell, Excerpt, FieldType, Notation, Schema, json};
use crate::kind::Fault;

/// How far down a CSV header may be.
const MAX_TITLE_LINES: u64 = 100;

/// The same where lines may come slowly, so that a wrong header is soon reported.
const MAX_LIVE_TITLE_LINES: u64 = 10;

/// How much of a table is looked at for its decimal mark and its order of day and month.
const SAMPLE_BYTES: usize = 32 << 10;

/// How much of a record that is too long goes with its rejection.
const EXCERPT_BYTES: usize = 1024;

/// How a text divides into records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum FileFormat {
    /// Each line is a record with one field.
    #[default]
    Lines,
    /// Each line is a JSON object. An array of objects is read too.
    #[serde(alias = "json", alias = "ndjson")]
    Jsonl,
    /// Each row of a table is a record.
    #[serde(alias = "tsv")]
    Csv,
}

/// How to read an input.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    pub format: FileFormat,
    pub schema: Schema,
    pub encoding: Option<&'static Encoding>,
    pub has_header: bool,
    /// More may be long in coming, so a record never waits for what follows it.
    pub is_live: bool,
    /// It has no last row, which might be one of totals.
    pub is_endless: bool,
}

impl Layout {
    /// For UTF-8 with a header, from a component's `outputs` and the options that all readers have.
    pub fn new(
        format: FileFormat,
        outputs: &[String],
        types: &BTreeMap<String, FieldType>,
        optional: &[String],
        notation: &Notation,
    ) -> Result<Self, Fault> {
        let schema = if format != FileFormat::Lines {
            Schema::new(outputs, types, optional, notation)?
        } else if types.is_empty() && optional.is_empty() && *notation == Notation::default() {
            Schema::default()
        } else {
            let cause = "plain text has no `types`, `optional` or `notation`";
            return Err(Fault::of_component(cause, "set `format`, or add a `parse` bolt"));
        };
        Ok(Self { format, schema, has_header: true, ..Self::default() })
    }

    /// The names of a record's values. `plain` is that of a whole text.
    pub fn fields(&self, plain: &str) -> Vec<String> {
        match self.format {
            FileFormat::Lines => vec![plain.into()],
            _ => self.schema.fields.iter().map(|field| field.name.clone()).collect(),
        }
    }
}

/// A place between two records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// In bytes of the text as UTF-8, without a byte order mark.
    pub offset: u64,
    /// How many lines come before it.
    pub line: u64,
}

/// Makes values of a record's text.
#[derive(Debug, Clone)]
pub enum Decoder {
    Line,
    Json { schema: Schema, is_document: bool },
    Csv(Table),
}

impl Decoder {
    /// `None` for a blank line, or its like. `end` is the mark that was found with the record: by
    /// that, a record that is replayed reads as it did the first time.
    pub fn read<'a>(&self, text: &'a str, _end: Mark) -> Result<Option<Vec<Cell<'a>>>, String> {
        match self {
            Self::Line => Ok(Some(vec![Cell::Text(text)])),
            _ if text.trim().is_empty() => Ok(None),
            Self::Json { schema, .. } => json::read(schema, text).map(Some),
            Self::Csv(table) => table.read(text),
        }
    }
}

pub enum Item<'a> {
    Record(&'a str, &'a Decoder),
    /// The record as far as it can be shown, and why it is bad, to follow "line 3 of x".
    Bad(Value, String),
    /// Nothing of the input can be read, and the rest of it is passed over.
    Unreadable(String),
}

pub struct Found<'a> {
    pub item: Item<'a>,
    /// From 1.
    pub line: u64,
    pub end: Mark,
}

pub struct Reader {
    layout: Layout,
    text: Text,
    /// `None` until the start of the text has shown how to read it.
    decoder: Option<Decoder>,
    mark: Mark,
    resume: Mark,
    /// The start of a line that is too long, while the rest of it is passed over.
    overlong: Option<String>,
    is_abandoned: bool,
    /// The input has ended for now, and its last record may be unfinished.
    is_paused: bool,
}

impl Reader {
    /// It is given the input from its first byte, and finds the records after `resume`.
    pub fn new(layout: Layout, resume: Mark) -> Self {
        let (text, mark) = (Text::new(layout.encoding), Mark::default());
        Self {
            layout,
            text,
            decoder: None,
            mark,
            resume,
            overlong: None,
            is_abandoned: false,
            is_paused: false,
        }
    }

    /// Call it only when `next` has returned `None`.
    pub fn push(&mut self, bytes: &[u8]) {
        self.text.push(if self.is_abandoned { &[] } else { bytes }, false);
    }

    pub fn end(&mut self) {
        if !std::mem::take(&mut self.is_paused) {
            self.text.push(&[], true);
        }
    }

    /// Like `end`, but a last record that more text could continue is held back until `end`.
    pub fn pause(&mut self) {
        self.end();
        self.is_paused = true;
    }

    /// The text after the last record that was found.
    pub fn rest(&self) -> &[u8] {
        self.text.rest()
    }

    pub fn has_ended(&self) -> bool {
        self.text.at_end
    }

    /// Whether `next` has nothing more to find, now or later.
    #[cfg(feature = "http")]
    pub fn is_used_up(&self) -> bool {
        self.text.at_end && self.text.rest().is_empty()
    }

    /// How many of the next bytes the caller must now leave out, for one that can seek.
    pub fn leap(&mut self) -> u64 {
        if self.decoder.is_none()
            || !self.text.is_verbatim()
            || self.mark.offset >= self.resume.offset
        {
            return 0;
        }
        self.resume.offset - std::mem::replace(&mut self.mark, self.resume).offset
    }

    /// `None` when it needs more input or, after `end`, has no more records.
    #[inline]
    pub fn next(&mut self) -> Option<Found<'_>> {
        if self.decoder.is_none()
            && let Err(why) = self.begin()?
        {
            self.is_abandoned = true;
            return Some(Found { item: Item::Unreadable(why), line: 1, end: Mark::default() });
        }
        if self.mark.offset < self.resume.offset {
            self.catch_up()?;
        }
        let (rest, at_end) = (self.text.rest(), self.text.at_end);
        let is_last = at_end && !self.is_paused;
        let frame = match self.decoder.as_ref()? {
            _ if self.overlong.is_some() => None,
            Decoder::Csv(table) => frame::row(rest, is_last, self.layout.is_live, table),
            Decoder::Json { is_document: true, .. } => frame::object(rest, is_last),
            _ => frame::line(rest, is_last),
        };
        let Some(Frame { end, next, lines }) = frame.filter(|it| it.end <= MAX_RECORD_BYTES) else {
            return self.pass_overlong();
        };
        let mut is_totals = false;
        if let Some(Decoder::Csv(table)) = &self.decoder
            && !self.layout.is_endless
            && rest[next..].iter().take(EXCERPT_BYTES).all(|byte| b"\r\n\t ,;|".contains(byte))
            && table.is_totals(&String::from_utf8_lossy(&rest[..end]))
        {
            (at_end || rest.len() - next >= EXCERPT_BYTES).then_some(())?;
            is_totals = true;
        }
        let (line, encoding) = (self.mark.line + 1, self.text.encoding);
        self.mark = Mark { offset: self.mark.offset + next as u64, line: self.mark.line + lines };
        let bytes = &self.text.take(next)[..end];
        let item = match str::from_utf8(bytes) {
            Ok(text) if is_totals => {
                Item::Bad(text.into(), " looks like a row of totals, and not a record".into())
            }
            // Files joined end to end have a byte order mark at each seam.
            Ok(text) => {
                Item::Record(text.strip_prefix('\u{feff}').unwrap_or(text), self.decoder.as_ref()?)
            }
            Err(_) => undecodable(bytes, encoding),
        };
        Some(Found { item, line, end: self.mark })
    }

    fn catch_up(&mut self) -> Option<()> {
        let length = (self.resume.offset - self.mark.offset).min(self.text.rest().len() as u64);
        self.text.take(length as usize);
        self.mark = Mark { offset: self.mark.offset + length, line: self.resume.line };
        (self.mark == self.resume).then_some(())
    }

    /// Reports a line that is too long only at its end, so that no mark falls within it.
    fn pass_overlong(&mut self) -> Option<Found<'_>> {
        let rest = self.text.rest();
        let at_end = self.text.at_end && !self.is_paused;
        if self.overlong.is_none() {
            (rest.len() > MAX_RECORD_BYTES + 1 || (at_end && !rest.is_empty())).then_some(())?;
            self.overlong = Some(String::from_utf8_lossy(&rest[..EXCERPT_BYTES]).into_owned());
        }
        let frame = frame::line(rest, at_end);
        // The last byte may be the first half of a line ending.
        let length = frame.map_or(rest.len().saturating_sub(1), |frame| frame.next);
        self.text.take(length);
        self.mark.offset += length as u64;
        self.mark.line += frame?.lines;
        let cause = format!(" is longer than {} MiB", MAX_RECORD_BYTES >> 20);
        let item = Item::Bad(self.overlong.take()?.into(), cause);
        Some(Found { item, line: self.mark.line, end: self.mark })
    }

    #[cold]
    fn begin(&mut self) -> Option<Result<(), String>> {
        let (rest, at_end) = (self.text.rest(), self.text.at_end);
        if self.is_abandoned || rest.is_empty() {
            return None;
        }
        if self.text.is_binary {
            return Some(Err(
                "it starts with NUL bytes, so it is binary, UTF-32, or UTF-16 with no \
                             byte order mark: save it as UTF-8, or name its `encoding`"
                    .into(),
            ));
        }
        let is_enough = at_end || rest.len() > MAX_RECORD_BYTES;
        self.decoder = Some(match self.layout.format {
            FileFormat::Lines => Decoder::Line,
            FileFormat::Jsonl => Decoder::Json {
                schema: self.layout.schema.clone(),
                is_document: frame::is_document(rest, is_enough)?,
            },
            FileFormat::Csv => {
                let (mut table, body) = match find_table(rest, is_enough, &self.layout)? {
                    Ok(found) => found,
                    Err(why) => return Some(Err(why)),
                };
                let rows = &rest[body.offset as usize..];
                (at_end || self.layout.is_live || rows.len() > SAMPLE_BYTES).then_some(())?;
                let sample = String::from_utf8_lossy(&rows[..rows.len().min(SAMPLE_BYTES)]);
                let is_all = at_end && rows.len() <= SAMPLE_BYTES;
                let whole =
                    if is_all { sample.len() } else { sample.rfind(['\n', '\r']).unwrap_or(0) };
                table.learn(sample[..whole].split(['\n', '\r']));
                if body.line > 1 {
                    tracing::info!("line {} is the header; those above are passed over", body.line);
                }
                self.text.take(body.offset as usize);
                self.mark = body;
                Decoder::Csv(table)
            }
        });
        Some(Ok(()))
    }
}

/// The table that `text` holds, and where its rows start.
fn find_table(text: &[u8], at_end: bool, layout: &Layout) -> Option<Result<(Table, Mark), String>> {
    let (mut mark, mut nearest) = (Mark::default(), None);
    let limit = if layout.is_live { MAX_LIVE_TITLE_LINES } else { MAX_TITLE_LINES };
    while mark.line < limit {
        let rest = &text[mark.offset as usize..];
        let Some(Frame { end, next, .. }) = frame::line(rest, at_end) else {
            at_end.then_some(())?;
            break;
        };
        let row = String::from_utf8_lossy(&rest[..end]);
        mark = Mark { offset: mark.offset + next as u64, line: mark.line + 1 };
        if row.trim().is_empty() {
            continue;
        } else if !layout.has_header {
            return Some(Ok((Table::without_header(&layout.schema, &row), Mark::default())));
        }
        match Table::from_header(&layout.schema, &row) {
            Ok(table) if table.is_single() && has_wider_header(&rest[next..], layout) => {}
            Ok(table) => return Some(Ok((table, mark))),
            Err((found, _)) if nearest.as_ref().is_some_and(|(most, _)| *most >= found) => {}
            Err((found, why)) => {
                let hint = match matches!(row, std::borrow::Cow::Owned(_)) {
                    true => "it is not UTF-8, so name its `encoding`",
                    false => "make `outputs` match it, or set `header: false` if there is none",
                };
                let (line, row) = (mark.line, Excerpt(&row));
                nearest = Some((found, format!("its header, line {line} {row}, {why}: {hint}")));
            }
        }
    }
    match nearest {
        Some((_, why)) => Some(Err(why)),
        None if mark.offset == text.len() as u64 && at_end => None,
        None => Some(Err(format!("its first {limit} lines are empty"))),
    }
}

/// A title may be the very name of the one column that is wanted.
fn has_wider_header(below: &[u8], layout: &Layout) -> bool {
    let below = String::from_utf8_lossy(&below[..below.len().min(SAMPLE_BYTES)]);
    let rows = below.split(['\n', '\r']).filter(|row| !row.is_empty());
    rows.take(3).any(|row| Table::from_header(&layout.schema, row).is_ok_and(|it| !it.is_single()))
}

#[cold]
fn undecodable(bytes: &[u8], encoding: &'static Encoding) -> Item<'static> {
    let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let cause = format!(
        " is not valid {} at column {}: save it as UTF-8, or name its `encoding`, such as \
         `windows-1252`",
        encoding.name(),
        valid.chars().count() + 1,
    );
    Item::Bad(Value::Bytes(bytes.to_vec()), cause)
}

/// What goes to `__errors` for a record that has no fields yet.
pub fn raw_record(text: Value) -> Value {
    Value::Map([("line".to_owned(), text)].into())
}
