//! A table of CSV: which cell of a row is which field, and what is no record at all.

use std::borrow::Cow;

use storm_runtime::ValueRef;

use super::dialect::{Cells, Dialect, Quotes, either_delimiter};
use super::history::History;
use super::names::fold;
use super::numbers::{self, Mark, MarkCounts};
use super::{FieldType, Record, Schema, search};

/// Which cell of a row is which field.
#[derive(Debug, Clone)]
pub struct Table {
    schema: Schema,
    pub dialect: Dialect,
    /// For each field, its column.
    columns: Vec<Option<usize>>,
    /// The names of the columns, without the empty ones at the end.
    header: Vec<String>,
    /// The other delimiters that a row may have, where neither a header nor an option names one.
    rivals: Vec<u8>,
    /// The columns whose names show that a row is a header.
    landmarks: Vec<usize>,
}

/// Where the names stand in a row that repeats those of the header.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Same,
    Other,
}

/// Why a row is not the header.
pub struct HeaderMismatch {
    /// How many of the fields it names.
    pub found: usize,
    /// What is wrong. The text follows "its header".
    pub cause: String,
    /// Whether the cause already says what to do.
    pub has_remedy: bool,
}

impl Table {
    /// The tables, one for each delimiter that `dialect` allows, whose columns are the fields in
    /// order.
    pub fn without_header(schema: &Schema, dialect: Dialect) -> Vec<Self> {
        let width = schema.fields.len();
        let table = |dialect| {
            let header = schema.fields.iter().map(|field| field.name.clone()).collect();
            Self::new(schema, dialect, (0..width).map(Some).collect(), header)
        };
        if width == 1 {
            return vec![table(dialect)];
        }
        let with_rivals = |own: Dialect| {
            let others = dialect.candidates().filter(|other| *other != own);
            Self { rivals: others.filter_map(|other| other.delimiter).collect(), ..table(own) }
        };
        dialect.candidates().map(with_rivals).collect()
    }

    /// Takes `row` for the header if it names every field that is not optional.
    pub fn from_header(
        schema: &Schema,
        dialect: Dialect,
        row: &str,
    ) -> Result<Self, HeaderMismatch> {
        let mut readings: Vec<_> =
            dialect.candidates().filter_map(|it| Reading::new(schema, it, row)).collect();
        readings.sort_by_key(|it| (it.found(), it.names.len()));
        let Some(mut best) = readings.pop() else {
            let cause = "has a broken quote: set `quotes: false` or `escape`".into();
            return Err(HeaderMismatch { found: 0, cause, has_remedy: true });
        };
        let found = best.found();
        for (field, columns) in schema.fields.iter().zip(&best.columns) {
            let how_many = match columns.len() {
                0 if !field.is_optional || found == 0 => "no column",
                0 | 1 => continue,
                _ => "more than one column",
            };
            let cause = format!("has {how_many} {:?}", field.name);
            return Err(HeaderMismatch { found, cause, has_remedy: false });
        }
        if let Some(rival) = readings.iter().find(|it| it.found() == found && it.names.len() > 1) {
            let cause = either_delimiter(best.dialect, rival.dialect);
            return Err(HeaderMismatch { found, cause, has_remedy: true });
        }
        let dialect = if best.names.len() == 1 { dialect } else { best.dialect };
        while best.names.pop_if(|name| name.is_empty()).is_some() {}
        let columns = best.columns.iter().map(|columns| columns.first().copied()).collect();
        let header = best.names.into_iter().map(Cow::into_owned).collect();
        Ok(Self::new(schema, dialect, columns, header))
    }

    fn new(
        schema: &Schema,
        dialect: Dialect,
        columns: Vec<Option<usize>>,
        header: Vec<String>,
    ) -> Self {
        let mut schema = schema.clone();
        // Spreadsheets write semicolons where the comma is the decimal mark.
        if dialect.delimiter == Some(b';') {
            schema.fields.iter_mut().for_each(|field| field.mark.doubt());
        }
        let mut landmarks: Vec<_> = columns.iter().flatten().copied().collect();
        // One name alone may be a value.
        if landmarks.len() < 2 {
            landmarks = (0..header.len()).collect();
        }
        landmarks.retain(|&column| header.get(column).is_some_and(|name| !name.is_empty()));
        Self { schema, dialect, columns, header, rivals: Vec::new(), landmarks }
    }

    /// Whether neither an option nor the delimiter says anything of the decimal mark.
    #[inline]
    pub fn has_unknown_marks(&self) -> bool {
        self.schema.fields.iter().any(|field| field.mark == Mark::Unknown)
    }

    pub fn field_name(&self, index: usize) -> &str {
        &self.schema.fields[index].name
    }

    /// Adds the decimal marks of `row` to the counts of each field that may hold numbers, and whose
    /// mark is not known.
    pub fn count_marks(&self, row: &str, counts: &mut [MarkCounts]) {
        let Some(cells) = self.cells(row) else { return };
        for ((field, column), counts) in self.schema.fields.iter().zip(&self.columns).zip(counts) {
            let may_be_number = !matches!(
                field.kind,
                Some(FieldType::Text | FieldType::Boolean | FieldType::Timestamp)
            );
            if let Some(column) = column.filter(|_| may_be_number && field.mark == Mark::Unknown) {
                counts.count(&cells[column]);
            }
        }
    }

    /// Why `row` cannot be read if, in the fields at these indexes, a point may part thousands.
    pub fn doubt_points(&self, row: &str, doubted: &[usize]) -> Option<String> {
        let cells = self.cells(row)?;
        doubted.iter().find_map(|&index| {
            let field = &self.schema.fields[index];
            let text = &cells[self.columns[index]?];
            Some(field.refusal(text, &numbers::doubt(text.trim(), field.kind)?))
        })
    }

    /// Adds the values of `row` to `record`. It returns false for a row that is empty, or repeats
    /// the header as in files joined end to end.
    pub fn read<'a>(
        &self,
        row: &'a str,
        history: &History,
        record: &mut Record<'a>,
    ) -> Result<bool, String> {
        let mut cells = Cells::new();
        let outcome = self.dialect.split_into(row, &mut cells);
        let cells = cells.as_slice();
        // Writers put the empty value of a lone column in quotes, to tell it from a blank line.
        let is_empty = cells.iter().all(|cell| cell.is_empty());
        let is_blank = is_empty && !(self.is_single() && row == "\"\"");
        if outcome.is_ok() && (self.is_header(cells) || is_blank) {
            return Ok(false);
        }
        if let Some(rival) = self.rival(row) {
            return Err(self.refuse_rival(row, rival));
        }
        outcome.map_err(|broken| self.dialect.explain(broken, row))?;
        if !self.has_width(cells) {
            let found = cells.len();
            let wanted = self.header.len();
            return Err(format!("it has {found} cell(s), and the table has {wanted} column(s)"));
        }
        if self.order_of_names(cells) == Some(Order::Other) {
            return Err("it is a header with its columns in another order than `outputs`".into());
        }
        for (index, column) in self.columns.iter().enumerate() {
            match column.map(|column| &cells[column]) {
                None => record.push(ValueRef::Null),
                Some(&Cow::Borrowed(text)) => self.schema.read(index, text, history, record)?,
                Some(Cow::Owned(text)) => {
                    self.schema.read_owned(index, text.clone(), history, record)?;
                }
            }
        }
        Ok(true)
    }

    /// The means to read its plain rows, if it can have any.
    pub fn plain_rows(&self) -> Option<PlainRows<'_>> {
        let is_plain = self.rivals.is_empty() && self.dialect.escape.is_none() && !self.is_single();
        Some(PlainRows {
            table: self,
            delimiter: self.dialect.delimiter.filter(|_| is_plain)?,
            landmark: &self.header[*self.landmarks.first()?],
        })
    }

    /// Whether `line` can be read as a record.
    fn is_record(&self, line: &str) -> bool {
        self.read(line, &History::default(), &mut Record::default()) == Ok(true)
    }

    /// Another delimiter that `row` fits.
    #[inline]
    fn rival(&self, row: &str) -> Option<Dialect> {
        let present =
            self.rivals.iter().filter(|&&it| memchr::memchr(it, row.as_bytes()).is_some());
        let mut rivals = present.map(|&rival| Dialect { delimiter: Some(rival), ..self.dialect });
        rivals.find(|rival| rival.split(row).is_ok_and(|cells| self.has_width(&cells)))
    }

    #[cold]
    fn refuse_rival(&self, row: &str, rival: Dialect) -> String {
        if self.fits(row) {
            return format!("it {}", either_delimiter(self.dialect, rival));
        }
        let [own, rival] = [self.dialect, rival].map(Dialect::delimiter_char);
        format!("its cells are parted by {rival:?}, and {own:?} is expected: set `delimiter`")
    }

    /// Where the header's names stand in `row`, if it has them.
    #[inline]
    pub fn repeats_names(&self, row: &[u8]) -> Option<Order> {
        // Most rows lack the first name, and need not be split.
        let name = self.header[*self.landmarks.first()?].as_bytes();
        if !may_hold(row, name) {
            return None;
        }
        let is_edge = |byte: Option<&u8>| byte.is_none_or(|it| !it.is_ascii_alphanumeric());
        let is_name = |at: usize| {
            row.get(at..at + name.len()).is_some_and(|it| it.eq_ignore_ascii_case(name))
                && is_edge(row[..at].last())
                && is_edge(row.get(at + name.len()))
        };
        let initial = name[0];
        memchr::memchr2_iter(initial.to_ascii_lowercase(), initial.to_ascii_uppercase(), row)
            .find(|&at| is_name(at))?;
        let row = String::from_utf8_lossy(row);
        self.order_of_names(&self.dialect.split(row.trim_start_matches('\u{feff}')).ok()?)
    }

    /// Whether `line`, which stands above the header, has one value and is a record, as `ann,` is.
    /// So is many a title that a spreadsheet has saved.
    pub fn is_lone_value(&self, line: &str) -> bool {
        let Some(cells) = self.cells(line) else { return false };
        let mut filled = cells.iter().filter(|cell| !cell.is_empty());
        filled.next().is_some_and(|only| !only.starts_with("# ") && !only.ends_with(':'))
            && filled.next().is_none()
            && !self.is_single()
            && self.is_record(line)
    }

    /// Whether the values of `line` could stand in their columns, to judge by those of `row`: each
    /// starts with the same kind of character, and has no more words.
    pub fn is_like(&self, line: &str, row: &str) -> bool {
        let (Some(cells), Some(models)) = (self.cells(line), self.cells(row)) else { return true };
        let kind = |cell: &str| cell.chars().next().map(|it| (it.is_numeric(), it.is_uppercase()));
        let words = |cell: &str| cell.split_whitespace().count();
        let mut pairs = cells.iter().zip(&models).filter(|(a, b)| !a.is_empty() && !b.is_empty());
        pairs.all(|(cell, model)| kind(cell) == kind(model) && words(cell) <= words(model))
    }

    /// Whether `line`, which stands above the header, may be a row of the table and not a title.
    pub fn is_row_above_header(&self, line: &str) -> bool {
        let Ok(cells) = self.dialect.split(line) else { return false };
        let filled: Vec<_> = cells.iter().filter(|cell| !cell.is_empty()).collect();
        match filled[..] {
            [] => false,
            [only] if numbers::is_number(only) => true,
            [_] => self.is_single() && self.is_record(line),
            [first, ..] if numbers::is_number(first) => true,
            [first, ..] if first.starts_with("# ") || first.ends_with(':') => false,
            _ if self.is_prose(line) && !filled.iter().any(|it| numbers::is_number(it)) => false,
            _ => filled.len() >= self.header.len() || self.is_record(line),
        }
    }

    /// Whether the lines of `text`, which a quoted cell spans, look like rows of their own, so that
    /// its quotes may be stray ones.
    pub fn has_rows_within(&self, text: &str) -> bool {
        if self.dialect.quotes != Quotes::Presumed || self.is_single() {
            return false;
        }
        let mut lines = text.split(['\n', '\r']).filter(|line| !line.trim().is_empty());
        let Some(first) = lines.next() else { return false };
        let plain = Dialect { quotes: Quotes::Plain, ..self.dialect };
        let fits = |line: &str| plain.split(line).is_ok_and(|cells| self.has_width(&cells));
        let starts_with_digit = |line: &str| line.starts_with(|it: char| it.is_ascii_digit());
        let is_like_first = |line: &&str| {
            fits(line)
                && (starts_with_digit(line) || !starts_with_digit(first))
                && (self.is_prose(first) || !self.is_prose(line))
        };
        fits(first)
            && lines.clone().next_back().as_ref().is_some_and(is_like_first)
            && 2 * lines.clone().filter(is_like_first).count() >= lines.count()
    }

    /// Whether `line` has a row's width and more than one value, and is not the header.
    pub fn is_data(&self, line: &str) -> bool {
        match self.dialect.split(line) {
            Ok(cells) => {
                let filled = cells.iter().filter(|cell| !cell.is_empty()).count();
                filled > 1 && self.has_width(&cells) && !self.is_header(&cells)
            }
            // It may be the start of a row of several lines.
            Err(_) => true,
        }
    }

    /// Whether `row` has nothing but its first cell, as a remark below a report has.
    pub fn is_note(&self, row: &str) -> bool {
        self.dialect.split(row).is_ok_and(|cells| cells[1..].iter().all(|cell| cell.is_empty()))
    }

    pub fn is_empty(&self, row: &str) -> bool {
        self.dialect.split(row).is_ok_and(|cells| cells.iter().all(|cell| cell.is_empty()))
    }

    pub fn width(&self) -> usize {
        self.header.len()
    }

    /// The names of its columns.
    pub fn header(&self) -> &[String] {
        &self.header
    }

    pub fn is_single(&self) -> bool {
        self.header.len() == 1
    }

    /// Whether `row` has a cell for each column.
    pub fn fits(&self, row: &str) -> bool {
        self.cells(row).is_some()
    }

    /// The cells of `row`, if it has one for each column.
    pub fn cells<'a>(&self, row: &'a str) -> Option<Vec<Cow<'a, str>>> {
        self.dialect.split(row).ok().filter(|cells| self.has_width(cells))
    }

    /// Whether each delimiter in `line` has a space after it, as the commas of a sentence do.
    fn is_prose(&self, line: &str) -> bool {
        let Some(mark @ (b',' | b';')) = self.dialect.delimiter else { return false };
        line.split(char::from(mark)).skip(1).all(|rest| rest.starts_with(' '))
    }

    fn has_width(&self, cells: &[Cow<'_, str>]) -> bool {
        cells.get(self.header.len()..).is_some_and(|rest| rest.iter().all(|cell| cell.is_empty()))
    }

    fn is_header(&self, cells: &[Cow<'_, str>]) -> bool {
        !self.is_single()
            && cells.iter().zip(&self.header).all(|(cell, name)| cell.eq_ignore_ascii_case(name))
            && self.has_width(cells)
    }

    /// `None` unless `cells` has the names of the landmarks, and no number besides.
    fn order_of_names(&self, cells: &[Cow<'_, str>]) -> Option<Order> {
        let is_name = |column: usize, cell: &str| cell.eq_ignore_ascii_case(&self.header[column]);
        let is_anywhere = |&column: &usize| cells.iter().any(|cell| is_name(column, cell));
        let is_in_place = |&column: &usize| cells.get(column).is_some_and(|it| is_name(column, it));
        let is_value =
            |cell: &str| numbers::is_number(cell) && !self.header.iter().any(|it| it == cell);
        let is_header = self.landmarks.len() > 1
            && self.landmarks.iter().all(is_anywhere)
            && !cells.iter().any(|cell| is_value(cell));
        is_header.then(|| {
            if self.landmarks.iter().all(is_in_place) { Order::Same } else { Order::Other }
        })
    }
}

/// Reads the rows that have a cell for each column, with no padding, escape or control character.
pub struct PlainRows<'a> {
    table: &'a Table,
    delimiter: u8,
    /// A row that has this for a cell may be a header.
    landmark: &'a str,
}

impl PlainRows<'_> {
    /// Fills `cells` from the row at `at`. Returns where it ends, and whether it has quotes.
    #[inline]
    pub fn split<'a>(
        &self,
        text: &'a str,
        mut at: usize,
        cells: &mut [&'a str],
    ) -> Option<(usize, bool)> {
        let bytes = text.as_bytes();
        let mut has_quotes = false;
        let mut filled = 0;
        let mut ending = self.delimiter;
        for cell in cells {
            (ending == self.delimiter).then_some(())?;
            let mut end = search::find_cell_end(self.delimiter, bytes, at);
            ending = *bytes.get(end)?;
            if ending == b'"' {
                (end == at && self.table.dialect.quotes != Quotes::Plain).then_some(())?;
                end = search::find_cell_end(b'"', bytes, at + 1) + 1;
                (*bytes.get(end - 1)? == b'"').then_some(())?;
                ending = *bytes.get(end)?;
                has_quotes = true;
                *cell = &text[at + 1..end - 1];
            } else {
                *cell = text.get(at..end)?;
                (!matches!(cell.as_bytes(), [b' ', ..] | [.., b' '])).then_some(())?;
            }
            (!cell.eq_ignore_ascii_case(self.landmark)).then_some(())?;
            filled |= cell.len();
            at = end + 1;
        }
        (matches!(ending, b'\n' | b'\r') && filled > 0).then_some((at - 1, has_quotes))
    }

    /// Adds the values of a row's cells to `record`.
    #[inline]
    pub fn read<'a>(
        &self,
        cells: &[&'a str],
        history: &History,
        record: &mut Record<'a>,
    ) -> Result<(), String> {
        for (index, column) in self.table.columns.iter().enumerate() {
            match column {
                Some(column) => self.table.schema.read(index, cells[*column], history, record)?,
                None => record.push(ValueRef::Null),
            }
        }
        Ok(())
    }
}

/// Whether `row` has the first and the last letter of `name` as far apart as they are in that.
#[inline]
fn may_hold(row: &[u8], name: &[u8]) -> bool {
    const LOWER_CASE: u8 = 0x20;
    const LANES: usize = 16;
    let Some(lasts) = row.get(name.len() - 1..) else { return false };
    let ends = [name[0], name[name.len() - 1]].map(|letter| letter | LOWER_CASE);
    let fits = |(first, last): (&u8, &u8)| {
        ((first | LOWER_CASE) == ends[0]) & ((last | LOWER_CASE) == ends[1])
    };
    let Some(last_start) = lasts.len().checked_sub(LANES) else {
        return row.iter().zip(lasts).any(fits);
    };
    // A loop of a fixed length with no early exit compiles to a few vector instructions.
    let has_at = |start: usize| {
        let pairs = row[start..start + LANES].iter().zip(&lasts[start..start + LANES]);
        pairs.fold(false, |any, pair| any | fits(pair))
    };
    (0..last_start).step_by(LANES).any(has_at) || has_at(last_start)
}

/// A header as one delimiter cuts it.
struct Reading<'a> {
    dialect: Dialect,
    names: Vec<Cow<'a, str>>,
    /// For each field, the columns that have its name, or else another spelling of it.
    columns: Vec<Vec<usize>>,
}

impl<'a> Reading<'a> {
    fn new(schema: &Schema, dialect: Dialect, row: &'a str) -> Option<Self> {
        let names = dialect.split(row).ok()?;
        let folded: Vec<_> = names.iter().map(|name| fold(name)).collect();
        let columns = schema.fields.iter().map(|field| {
            let all = 0..names.len();
            let exact: Vec<_> = all.clone().filter(|&at| names[at] == field.name).collect();
            let alike = || all.filter(|&at| folded[at] == field.folded).collect();
            if exact.is_empty() { alike() } else { exact }
        });
        Some(Self { dialect, columns: columns.collect(), names })
    }

    /// How many of the fields it names.
    fn found(&self) -> usize {
        self.columns.iter().filter(|columns| !columns.is_empty()).count()
    }
}
