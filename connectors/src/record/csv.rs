//! Rows of CSV, and the header that says which cell is which field.
//!
//! Quoting is RFC 4180's, with spaces allowed around a cell. It is read here, and not by a library,
//! because those pass over a broken quote in silence, and take the next rows into its cell.

use std::borrow::Cow;

use storm_runtime::Value;

use super::dates::{self, Form};
use super::numbers::{self, Mark};
use super::{Cell, FieldType, Schema, fold};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// For a table of one column, whose commas are part of its values.
const NO_DELIMITER: u8 = b'\n';

/// Why a text is not a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    /// It may go on in the next line.
    OpenQuote,
    TextAfterQuote,
}

/// Which cell of a row is which field.
#[derive(Debug, Clone)]
pub struct Table {
    schema: Schema,
    pub delimiter: u8,
    /// For each field, its column.
    columns: Vec<Option<usize>>,
    /// Without the empty names at its end.
    header: Vec<String>,
}

impl Table {
    /// A table whose columns are the schema's fields, in order. `row` shows the delimiter.
    pub fn without_header(schema: &Schema, row: &str) -> Self {
        let width = schema.fields.len();
        let fits = |&delimiter: &u8| split(row, delimiter).is_ok_and(|row| row.len() == width);
        // Commas come last, since they may be decimal ones.
        let found = || DELIMITERS.into_iter().rev().find(fits).unwrap_or(b',');
        let delimiter = if width == 1 { NO_DELIMITER } else { found() };
        let header = schema.fields.iter().map(|field| field.name.clone()).collect();
        Self::new(
            schema,
            schema.delimiter.unwrap_or(delimiter),
            (0..width).map(Some).collect(),
            header,
        )
    }

    /// Takes `row` for the header if it names every field that is not optional. The error says how
    /// many it names, and what is wrong.
    pub fn from_header(schema: &Schema, row: &str) -> Result<Self, (usize, String)> {
        let delimiters = schema.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
        let readings = delimiters.iter().rev().filter_map(|&delimiter| {
            let names = split(row, delimiter).ok()?;
            let folded: Vec<_> = names.iter().map(|name| fold(name)).collect();
            let columns = schema.fields.iter().map(|field| {
                let all = 0..names.len();
                let exact: Vec<_> = all.clone().filter(|&at| names[at] == field.name).collect();
                let alike = || all.filter(|&at| folded[at] == field.folded).collect();
                if exact.is_empty() { alike() } else { exact }
            });
            Some((delimiter, columns.collect::<Vec<Vec<usize>>>(), names))
        });
        let found = |columns: &[Vec<usize>]| columns.iter().filter(|it| !it.is_empty()).count();
        let best = readings.max_by_key(|(_, columns, names)| (found(columns), names.len()));
        let (delimiter, columns, mut names) = best.ok_or((0, "has a broken quote".into()))?;
        let found = found(&columns);
        for (field, columns) in schema.fields.iter().zip(&columns) {
            let how_many = match columns.len() {
                0 if !field.is_optional || found == 0 => "no column",
                0 | 1 => continue,
                _ => "more than one column",
            };
            return Err((found, format!("has {how_many} {:?}", field.name)));
        }
        let is_single = names.len() == 1 && schema.delimiter.is_none();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        Ok(Self::new(
            schema,
            if is_single { NO_DELIMITER } else { delimiter },
            columns.iter().map(|columns| columns.first().copied()).collect(),
            names.into_iter().map(Cow::into_owned).collect(),
        ))
    }

    fn new(
        schema: &Schema,
        delimiter: u8,
        columns: Vec<Option<usize>>,
        header: Vec<String>,
    ) -> Self {
        let mut schema = schema.clone();
        // Spreadsheets write semicolons where the comma is the decimal mark.
        if delimiter == b';' && schema.mark == Mark::Unknown {
            schema.mark = Mark::Doubtful;
        }
        Self { schema, delimiter, columns, header }
    }

    /// Settles the decimal mark and the order of day and month, where `rows` show them and agree.
    pub fn learn<'a>(&mut self, rows: impl Iterator<Item = &'a str>) {
        let (mut marks, mut forms) = (Vec::new(), Vec::new());
        let rows = rows.filter_map(|row| split(row, self.delimiter).ok());
        for row in rows.filter(|row| self.has_width(row)) {
            for (field, column) in self.schema.fields.iter().zip(&self.columns) {
                let Some(text) = column.and_then(|column| row.get(column)) else { continue };
                match field.kind {
                    Some(FieldType::Timestamp) => forms.extend(dates::evidence(text)),
                    Some(FieldType::Integer | FieldType::Float | FieldType::Decimal) => {
                        marks.extend(numbers::evidence(text));
                    }
                    _ => {}
                }
            }
        }
        marks.dedup();
        forms.dedup();
        match (self.schema.mark, &marks[..]) {
            (Mark::Point | Mark::Comma, _) | (_, []) => {}
            (_, [mark]) => self.schema.mark = *mark,
            _ => self.schema.mark = Mark::Doubtful,
        }
        if let (Form::Any, [form]) = (&self.schema.dates.form, &forms[..]) {
            self.schema.dates.form = form.clone();
        }
    }

    /// `None` for a row that is empty, or repeats the header as in files joined end to end.
    pub fn read<'a>(&self, row: &'a str) -> Result<Option<Vec<Cell<'a>>>, String> {
        let cells = split(row, self.delimiter).map_err(|broken| match broken {
            Broken::OpenQuote => "it has a quote that is not closed",
            Broken::TextAfterQuote => "it has text after a closing quote",
        })?;
        let is_header =
            self.header.len() > 1 && cells.iter().take(self.header.len()).eq(&self.header);
        if is_header || cells.iter().all(|cell| cell.is_empty()) {
            return Ok(None);
        }
        if !self.has_width(&cells) {
            let (found, wanted) = (cells.len(), self.header.len());
            return Err(format!("it has {found} cell(s), and the table has {wanted} column(s)"));
        }
        let values = self.columns.iter().enumerate().map(|(index, column)| {
            match column.map(|column| &cells[column]) {
                None => Ok(Cell::Other(Value::Null)),
                Some(Cow::Borrowed(text)) => self.schema.cell(index, text),
                Some(Cow::Owned(text)) => self.schema.cell(index, text).map(Cell::into_owned),
            }
        });
        values.collect::<Result<_, _>>().map(Some)
    }

    /// Whether `row` is a label such as "Total" with nothing but numbers after it.
    pub fn is_totals(&self, row: &str) -> bool {
        let Ok(cells) = split(row, self.delimiter) else { return false };
        let filled: Vec<_> = cells.iter().filter(|cell| !cell.is_empty()).collect();
        filled.len() > 1
            && ["total", "totals", "grandtotal", "sum"].contains(&&*fold(filled[0]))
            && filled[1..].iter().all(|cell| numbers::is_number(cell))
    }

    pub fn is_single(&self) -> bool {
        self.header.len() == 1
    }

    pub fn has_width(&self, cells: &[Cow<'_, str>]) -> bool {
        cells.get(self.header.len()..).is_some_and(|rest| rest.iter().all(|cell| cell.is_empty()))
    }
}

pub fn split(row: &str, delimiter: u8) -> Result<Vec<Cow<'_, str>>, Broken> {
    let is_padding = |it: char| (it == ' ' || it == '\t') && it != char::from(delimiter);
    let (mut cells, mut rest) = (Vec::with_capacity(16), row);
    loop {
        rest = rest.trim_start_matches(is_padding);
        if let Some(inner) = rest.strip_prefix('"') {
            let end = closing_quote(inner.as_bytes()).ok_or(Broken::OpenQuote)?;
            let text = &inner[..end];
            cells.push(if text.contains('"') {
                text.replace("\"\"", "\"").into()
            } else {
                text.into()
            });
            rest = inner[end + 1..].trim_start_matches(is_padding);
        } else {
            let end = memchr::memchr(delimiter, rest.as_bytes()).unwrap_or(rest.len());
            cells.push(rest[..end].trim_end_matches(is_padding).into());
            rest = &rest[end..];
        }
        match rest.strip_prefix(char::from(delimiter)) {
            Some(after) => rest = after,
            None if rest.is_empty() => return Ok(cells),
            None => return Err(Broken::TextAfterQuote),
        }
    }
}

/// Where the row that starts `text` ends: at the first line break outside quotes, or with the
/// text. `None` if a quote is still open then.
pub fn row_end(text: &[u8], delimiter: u8) -> Option<usize> {
    let mut at = 0;
    while let Some(found) = memchr::memchr3(b'"', b'\n', b'\r', &text[at..]) {
        at += found;
        if text[at] != b'"' {
            return Some(at);
        }
        let before = text[..at].iter().rfind(|&&it| it == delimiter || !b" \t".contains(&it));
        if before.is_none_or(|&before| before == delimiter) {
            at += 1 + closing_quote(&text[at + 1..])?;
        }
        at += 1;
    }
    Some(text.len())
}

fn closing_quote(inner: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr::memchr(b'"', &inner[at..])?;
        if inner.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}
