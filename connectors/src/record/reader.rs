//! Divides a stream of bytes into records, in bounded memory. It does no I/O: bytes are pushed.
//!
//! The same bytes give the same records and marks, however they are cut into pushes, and reading
//! can resume at any mark. A live input is the exception in one thing: a record does not wait for
//! later ones, so of those only the ones already pushed can cast doubt on it, or settle it.

use std::borrow::Cow;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use storm_runtime::{Value, ValueRef, Values};

use super::classify::{Row, RowClassifier, Verdict};
use super::csv::Table;
use super::decimal_marks::MarkScan;
use super::dialect::Dialect;
use super::frame::{self, MAX_RECORD_BYTES};
use super::header::find_table;
use super::history::History;
use super::plain::{self, Judges, Plain};
use super::shortcut::Shortcut;
use super::text::Text;
use super::{Field, Record, Schema, Totals, is_blank, json, utf8};

/// How much of an input's start is looked at for decimal commas, and for a repeated hour.
const SAMPLE_BYTES: u64 = 32 << 10;

/// How many of the records in those bytes are looked at for times that spell days.
const SAMPLE_RECORDS: usize = 100;

/// How much of a record that is too long goes with its rejection.
const EXCERPT_BYTES: usize = 1024;

/// A shorter run of plain records saves less than it takes to start.
const WORTHWHILE_RUN_BYTES: usize = 1024;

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
    /// Each row of a Parquet file is a record. Only the `file` spout reads it.
    Parquet,
}

/// How to read an input.
#[derive(Debug, Clone, Default)]
pub struct Layout {
    pub format: FileFormat,
    pub schema: Schema,
    pub encoding: Option<&'static Encoding>,
    pub dialect: Dialect,
    pub has_header: bool,
    pub skip_lines: u64,
    pub totals: Totals,
    /// Whether more input may be long in coming, so that a record never waits for what follows it.
    pub is_live: bool,
    /// Whether the input has no last row, so that a row of totals may stand anywhere.
    pub is_endless: bool,
}

impl Layout {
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
    /// The offset in bytes of the text as UTF-8, without a byte order mark.
    pub offset: u64,
    /// How many lines come before it.
    pub line: u64,
}

/// Makes values of a record's text.
#[derive(Debug, Clone)]
pub enum Decoder {
    Line,
    Json { schema: Schema, is_document: bool, history: History },
    Csv(Table, History),
}

impl Decoder {
    /// Adds a record's values to `record`, or returns false for a blank line or its like. `end` is
    /// the mark that was found with the record: by that, a record that is replayed reads as it did
    /// the first time.
    #[inline]
    pub fn read<'a>(
        &self,
        text: &'a str,
        end: Mark,
        record: &mut Record<'a>,
    ) -> Result<bool, String> {
        match self {
            Self::Line => record.push(ValueRef::String(text)),
            _ if is_blank(text) => return Ok(false),
            Self::Json { schema, history, .. } => {
                history.enter(end.offset);
                json::read(schema, text, history, record)?;
            }
            Self::Csv(table, history) => {
                history.enter(end.offset);
                return table.read(text, history, record);
            }
        }
        Ok(true)
    }

    /// Whether a record must be read even if it is not wanted, since it may settle a later one's time.
    #[inline]
    pub fn keeps_history(&self) -> bool {
        matches!(self, Self::Json { history, .. } | Self::Csv(_, history) if history.is_kept())
    }

    /// Like `read`, and gives a copy of the values.
    pub fn values(&self, text: &str, end: Mark) -> Result<Option<Vec<Value>>, String> {
        let mut record = Record::default();
        Ok(self.read(text, end, &mut record)?.then(|| record.to_values()))
    }

    /// The names of all the columns or keys of a record, in their order.
    pub fn names(&self, text: &str) -> Cow<'_, [String]> {
        match self {
            Self::Line => Cow::default(),
            Self::Json { .. } => json::keys(text).into(),
            Self::Csv(table, _) => table.header().into(),
        }
    }

    /// The values of a record with fields, as far as it shows them by itself.
    pub fn read_alone(&self, text: &str) -> Option<Vec<Value>> {
        let history = &History::default();
        let mut record = Record::default();
        let is_record = match self {
            Self::Line => false,
            Self::Json { schema, .. } => json::read(schema, text, history, &mut record).is_ok(),
            Self::Csv(table, _) => table.read(text, history, &mut record).ok()?,
        };
        is_record.then(|| record.to_values())
    }

    /// A record's text with commas between its cells, and without the quotes and spaces that say
    /// nothing. It is made in `buffer` if need be.
    #[inline]
    pub fn plain_form<'a>(&self, text: &'a str, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        match self {
            Self::Line => text.as_bytes(),
            Self::Json { .. } => json::without_spaces(text, buffer),
            Self::Csv(table, _) => table.dialect.with_commas(text, buffer),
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
    /// The number of the record's line, from 1.
    pub line: u64,
    pub end: Mark,
}

pub struct Reader {
    layout: Layout,
    text: Text,
    /// The decoder is `None` until the start of the text has shown how to read it.
    decoder: Option<Decoder>,
    mark: Mark,
    resume: Mark,
    /// The last record before `resume` ended with the input, so its line may go on. This holds until
    /// the next byte has shown whether it does.
    is_at_seam: bool,
    /// Whether the last byte before `resume` is a CR.
    follows_return: bool,
    /// The start of a line that is too long, while the rest of it is passed over.
    overlong: Option<String>,
    is_abandoned: bool,
    /// The input has ended for now, and its last record may be unfinished.
    is_paused: bool,
    history: History,
    classifier: RowClassifier,
    mark_scan: MarkScan,
    plain_runs: Shortcut,
}

/// The part of the text in hand that a record is sought in.
#[derive(Clone, Copy)]
struct Window {
    length: usize,
    /// Whether its end also ends a record.
    is_final: bool,
}

impl Reader {
    /// Makes a reader that is given the input from its first byte, and finds the records after
    /// `resume`.
    pub fn new(layout: Layout, resume: Mark) -> Self {
        let text = Text::new(layout.encoding);
        let history = History::new(&layout.schema);
        Self {
            layout,
            text,
            decoder: None,
            mark: Mark::default(),
            resume,
            is_at_seam: false,
            follows_return: false,
            overlong: None,
            is_abandoned: false,
            is_paused: false,
            history,
            classifier: RowClassifier::default(),
            mark_scan: MarkScan::default(),
            plain_runs: Shortcut::default(),
        }
    }

    /// Says whether the last record before the mark of resuming was ended by the end of the input.
    pub fn at_seam(self, is_at_seam: bool) -> Self {
        Self { is_at_seam, ..self }
    }

    /// Adds input. Call it only when `next` has returned `None`.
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
        self.text.unconsumed()
    }

    /// Where `rest` starts.
    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// Whether `next` has nothing more to find, now or later.
    #[cfg(feature = "http")]
    pub fn is_used_up(&self) -> bool {
        self.text.at_end && self.text.rest().is_empty()
    }

    /// How many of the next bytes the caller must now leave out, for one that can seek.
    pub fn skip_ahead(&mut self) -> u64 {
        if self.decoder.is_none() || !self.text.is_verbatim() || !self.text.rest().is_empty() {
            return 0;
        }
        // The last byte before a seam tells whether its line has ended.
        let length = self.needless_bytes().saturating_sub(self.is_at_seam.into());
        self.advance_unread(length);
        length
    }

    /// Finds the next record. It returns `None` when it needs more input or, after `end`, has no
    /// more records.
    #[inline]
    pub fn next(&mut self) -> Option<Found<'_>> {
        if self.decoder.is_none()
            && let Err(why) = self.begin()?
        {
            self.is_abandoned = true;
            return Some(Found { item: Item::Unreadable(why), line: 1, end: Mark::default() });
        }
        if !self.mark_scan.is_done() {
            self.look_ahead();
        }
        if self.mark.offset < self.resume.offset {
            self.catch_up()?;
        }
        if self.is_at_seam {
            self.cross_seam()?;
        }
        let is_final = self.text.at_end && !self.is_paused;
        self.find(Window { length: self.text.rest().len(), is_final })
    }

    /// Gives `take` the next records for as long as they are [plain](super::plain), and it returns
    /// true. That is faster than `next`. Returns whether there were any.
    #[inline]
    pub fn read_plain(&mut self, take: impl FnMut(Plain<'_, '_>) -> bool) -> bool {
        let is_under_way = self.mark.offset >= self.resume.offset
            && !self.is_at_seam
            && self.overlong.is_none()
            && self.mark_scan.is_done()
            && !self.history.is_kept();
        let Some(decoder) = self.decoder.as_ref().filter(|_| is_under_way) else { return false };
        if matches!(decoder, Decoder::Line) || !self.plain_runs.is_worth_trying() {
            return false;
        }
        let Self { classifier, mark_scan, layout, .. } = self;
        let judges = Judges { classifier, mark_scan, layout };
        let start = self.mark;
        self.mark = plain::read_run(self.text.rest(), start, decoder, judges, take);
        self.text.take((self.mark.offset - start.offset) as usize);
        if self.text.rest().len() > WORTHWHILE_RUN_BYTES || self.mark != start {
            let length = self.mark.offset - start.offset;
            self.plain_runs.record(length >= WORTHWHILE_RUN_BYTES as u64);
        }
        self.mark != start
    }

    #[inline]
    fn find(&mut self, window: Window) -> Option<Found<'_>> {
        let rest = &self.text.rest()[..window.length];
        let frame = match self.decoder.as_ref()? {
            _ if self.overlong.is_some() => None,
            Decoder::Csv(table, _) if self.mark.offset >= self.classifier.outline.body.offset => {
                frame::row(rest, window.is_final, self.layout.is_live, table)
            }
            Decoder::Json { is_document: true, .. } => frame::object(rest, window.is_final),
            Decoder::Json { .. } => frame::json_line(rest, window.is_final),
            _ => frame::line(rest, window.is_final),
        };
        let Some(frame) = frame.filter(|it| it.end <= MAX_RECORD_BYTES) else {
            return self.pass_overlong(window);
        };
        let start = self.mark;
        let verdict = match &self.decoder {
            Some(Decoder::Csv(table, _)) => {
                let is_all = window.is_final
                    || (self.text.at_end && window.length == self.text.rest().len())
                    || rest.len() - frame.next > MAX_RECORD_BYTES;
                self.classifier.classify(
                    &Row { text: rest, is_all, start, frame },
                    table,
                    &self.layout,
                )?
            }
            _ => Verdict::Record,
        };
        self.mark.offset += frame.next as u64;
        self.mark.line += frame.lines;
        let encoding = self.text.encoding;
        let bytes = &self.text.take(frame.next)[..frame.end];
        let decoder = self.decoder.as_ref()?;
        let item = match (verdict, utf8(bytes)) {
            (Verdict::Passed, _) => Item::Record("", decoder),
            (_, None) => undecodable(bytes, encoding),
            (Verdict::Refused(cause), Some(text)) => Item::Bad(text.into(), cause.into()),
            (Verdict::Record, Some(text)) => {
                // Files joined end to end have a byte order mark at each seam.
                let text = text.strip_prefix('\u{feff}').unwrap_or(text);
                if let Decoder::Csv(table, _) = decoder
                    && let Some(why) = self.mark_scan.refusal(table, text)
                {
                    Item::Bad(text.into(), format!(": {why}"))
                } else {
                    Item::Record(text, decoder)
                }
            }
        };
        Some(Found { item, line: start.line + 1, end: self.mark })
    }

    #[cold]
    fn look_ahead(&mut self) {
        if let Some(Decoder::Csv(table, _)) = &self.decoder {
            self.mark_scan.look_ahead(table, self.text.rest(), self.mark.offset, self.text.at_end);
        }
    }

    /// Goes to the mark at which it resumes. On the way it reads whatever may matter to later records.
    #[cold]
    fn catch_up(&mut self) -> Option<()> {
        while self.mark.offset < self.resume.offset {
            let in_hand = self.text.rest().len() as u64;
            let behind = self.resume.offset - self.mark.offset;
            self.follows_return = self.text.rest().get(behind as usize - 1) == Some(&b'\r');
            let needless = self.needless_bytes().min(in_hand);
            if needless > 0 {
                self.text.take(needless as usize);
                self.advance_unread(needless);
                continue;
            }
            let window =
                Window { length: behind.min(in_hand) as usize, is_final: behind <= in_hand };
            self.read_for_history(window)?;
        }
        self.mark = self.resume;
        Some(())
    }

    /// What follows a seam is on the line that was counted last, unless a lone CR has ended that.
    #[cold]
    fn cross_seam(&mut self) -> Option<()> {
        if *self.text.rest().first()? == b'\n' || !self.follows_return {
            self.mark.line = self.mark.line.saturating_sub(1);
        }
        self.is_at_seam = false;
        Some(())
    }

    /// How much of the text from here on has no bearing on the records after the mark of resuming.
    fn needless_bytes(&self) -> u64 {
        // Any row of a table may be a header in another order, or a row of totals.
        if self.history.is_kept() || self.layout.format == FileFormat::Csv {
            return 0;
        }
        self.resume.offset.saturating_sub(self.mark.offset)
    }

    fn advance_unread(&mut self, length: u64) {
        self.mark.offset += length;
        if length > 0 && self.mark.offset == self.resume.offset {
            self.mark = self.resume;
        }
    }

    /// Reads the next record only for its bearing on others.
    fn read_for_history(&mut self, window: Window) -> Option<()> {
        let keeps_history = self.history.is_kept();
        let Found { item, end, .. } = self.find(window)?;
        if keeps_history && let Item::Record(text, decoder) = item {
            // A fault in it is reported when it is read in earnest.
            drop(decoder.read(text, end, &mut Record::default()));
        }
        Some(())
    }

    /// Reports a line that is too long only at its end, so that no mark falls within it.
    fn pass_overlong(&mut self, window: Window) -> Option<Found<'_>> {
        let rest = &self.text.rest()[..window.length];
        if self.overlong.is_none() {
            (rest.len() > MAX_RECORD_BYTES + 1 || (window.is_final && !rest.is_empty()))
                .then_some(())?;
            self.overlong = Some(String::from_utf8_lossy(&rest[..EXCERPT_BYTES]).into_owned());
        }
        let frame = frame::line(rest, window.is_final);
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
        let rest = self.text.rest();
        if self.is_abandoned || rest.is_empty() {
            return None;
        }
        if rest.starts_with(b"PAR1\x15") {
            return Some(Err("it is a Parquet file: set `format: parquet`".into()));
        }
        if self.text.is_binary {
            return Some(Err(
                "it starts with NUL bytes, so it is binary, UTF-32, or UTF-16 with no \
                             byte order mark: save it as UTF-8, or name its `encoding`"
                    .into(),
            ));
        }
        let is_enough = self.text.at_end || rest.len() > MAX_RECORD_BYTES;
        let history = self.history.clone();
        let mut decoder = match self.layout.format {
            FileFormat::Lines => Decoder::Line,
            FileFormat::Parquet => return Some(Err("Parquet is no text".into())),
            FileFormat::Jsonl => Decoder::Json {
                schema: self.layout.schema.clone(),
                is_document: frame::is_document(rest, is_enough)?,
                history,
            },
            FileFormat::Csv => match find_table(rest, is_enough, &self.layout)? {
                Ok((table, outline)) => {
                    let start = outline.body.offset;
                    let fields = self.layout.schema.fields.len();
                    self.mark_scan = MarkScan::new(fields, start, start + SAMPLE_BYTES);
                    self.classifier = RowClassifier::new(outline);
                    Decoder::Csv(table, history)
                }
                Err(why) => return Some(Err(why)),
            },
        };
        let has_untyped_time = self.layout.schema.fields.iter().any(Field::is_untyped_time);
        let awaits_sample = !self.layout.is_live
            && (self.layout.format == FileFormat::Csv
                || self.history.is_kept()
                || has_untyped_time);
        let sample = (self.classifier.outline.body.offset + SAMPLE_BYTES) as usize;
        let is_all = rest.len() <= sample;
        if awaits_sample && is_all && !self.text.at_end {
            return None;
        }
        let window =
            Window { length: rest.len().min(sample), is_final: is_all && self.text.at_end };
        if has_untyped_time && let Decoder::Json { schema, is_document, .. } = &mut decoder {
            let cut = if *is_document { frame::object } else { frame::json_line };
            let mut sample = &rest[..window.length];
            let records = std::iter::from_fn(|| {
                let frame = cut(sample, window.is_final)?;
                let record = str::from_utf8(&sample[..frame.end]).unwrap_or_default();
                sample = &sample[frame.next..];
                Some(record)
            });
            json::type_day_numbers(schema, records.take(SAMPLE_RECORDS));
        }
        self.decoder = Some(decoder);
        if self.history.is_kept() {
            self.look_ahead();
            self.preview(window);
        }
        Some(Ok(()))
    }

    /// Reads the first records for the bearing of their times on each other, and goes back to the start.
    fn preview(&mut self, sample: Window) {
        let start = self.mark;
        let taken = |reader: &Self| (reader.mark.offset - start.offset) as usize;
        self.history.start_preview();
        while self
            .read_for_history(Window { length: sample.length - taken(self), ..sample })
            .is_some()
        {}
        self.history.end_preview();
        self.text.put_back(taken(self));
        self.mark = start;
        self.overlong = None;
        self.classifier = RowClassifier::new(self.classifier.outline.clone());
    }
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

/// What goes to `__errors` for a record that has no fields yet. `line` is always text, and bytes
/// that are none are also given exactly.
pub fn raw_record(text: Value) -> Value {
    let Value::Bytes(bytes) = &text else { return Value::Map([("line".to_owned(), text)].into()) };
    let line = String::from_utf8_lossy(bytes).into_owned().into();
    Value::Map([("line".to_owned(), line), ("base64".to_owned(), text)].into())
}
