//! A table of CSV: which cell of a row is which field, and what is no record at all.

use std::borrow::Cow;

use storm_runtime::Value;

use super::dialect::{Dialect, Quotes, either_delimiter};
use super::history::History;
use super::names::fold;
use super::numbers::{self, Census, Mark};
use super::{Cell, Schema};

/// Which cell of a row is which field.
#[derive(Debug, Clone)]
pub struct Table {
    schema: Schema,
    pub dialect: Dialect,
    /// For each field, its column.
    columns: Vec<Option<usize>>,
    /// Without the empty names at its end.
    header: Vec<String>,
    /// For each field, the decimal marks of the rows that were surveyed.
    census: Vec<Census>,
}

/// Why a row is not the header.
pub struct Misfit {
    /// How many of the fields it names.
    pub found: usize,
    /// It reads after "its header".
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
        if width == 1 { vec![table(dialect)] } else { dialect.candidates().map(table).collect() }
    }

    /// Which of the tables of `without_header` has `row` for a row. `None` if none does. The error
    /// reads after a subject.
    pub fn choose(tables: &[Self], row: &str) -> Result<Option<usize>, String> {
        let present = || {
            let is_in_row = |it: u8| row.as_bytes().contains(&it);
            (0..tables.len()).filter(move |&at| tables[at].dialect.delimiter.is_none_or(is_in_row))
        };
        if present().nth(1).is_none() {
            return Ok(present().next());
        }
        let mut fitting: Vec<_> = present().filter(|&at| tables[at].fits(row)).collect();
        let is_readable = |&at: &usize| tables[at].read(row, &History::default()).is_ok();
        if fitting.len() > 1 && fitting.iter().any(is_readable) {
            fitting.retain(is_readable);
        }
        match fitting[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            [one, other, ..] => Err(either_delimiter(tables[one].dialect, tables[other].dialect)),
        }
    }

    /// The same for a row that has no neighbours to confirm its delimiter. Such a row may be one of
    /// commas with a cell too many or too few, so another delimiter is taken only if its commas are
    /// those of numbers and sentences.
    pub fn for_lone_row<'a>(tables: &'a [Self], row: &str) -> Result<&'a Self, String> {
        let by_comma = &tables[0];
        if tables.len() == 1 {
            return Ok(by_comma);
        }
        let chosen = Self::choose(tables, row).map_err(|why| format!("it {why}"))?;
        let table = &tables[chosen.unwrap_or(0)];
        let is_within_value = |at: usize| match row.as_bytes()[at.saturating_sub(1)..] {
            [_, b',', b' ', ..] => true,
            [before, b',', after, ..] => before.is_ascii_digit() && after.is_ascii_digit(),
            _ => false,
        };
        if table.dialect != by_comma.dialect
            && !memchr::memchr_iter(b',', row.as_bytes()).all(is_within_value)
            && by_comma.dialect.split(row).is_ok_and(|cells| cells.len() > 1)
        {
            return Err(format!("it {}", either_delimiter(by_comma.dialect, table.dialect)));
        }
        Ok(table)
    }

    /// Takes `row` for the header if it names every field that is not optional.
    pub fn from_header(schema: &Schema, dialect: Dialect, row: &str) -> Result<Self, Misfit> {
        let mut readings: Vec<_> =
            dialect.candidates().filter_map(|it| Reading::new(schema, it, row)).collect();
        readings.sort_by_key(|it| (it.found(), it.names.len()));
        let Some(mut best) = readings.pop() else {
            let cause = "has a broken quote: set `quotes: false` or `escape`".into();
            return Err(Misfit { found: 0, cause, has_remedy: true });
        };
        let found = best.found();
        for (field, columns) in schema.fields.iter().zip(&best.columns) {
            let how_many = match columns.len() {
                0 if !field.is_optional || found == 0 => "no column",
                0 | 1 => continue,
                _ => "more than one column",
            };
            let cause = format!("has {how_many} {:?}", field.name);
            return Err(Misfit { found, cause, has_remedy: false });
        }
        if let Some(rival) = readings.iter().find(|it| it.found() == found && it.names.len() > 1) {
            let cause = either_delimiter(best.dialect, rival.dialect);
            return Err(Misfit { found, cause, has_remedy: true });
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
        let census = vec![Census::default(); columns.len()];
        Self { schema, dialect, columns, header, census }
    }

    /// Counts the decimal marks of `row`, for `doubt_points`.
    pub fn survey(&mut self, row: &str) {
        let Ok(cells) = self.dialect.split(row) else { return };
        if !self.has_width(&cells) {
            return;
        }
        for (index, column) in self.columns.iter().enumerate() {
            if let (Some(column), Mark::Unknown) = (column, self.schema.fields[index].mark) {
                self.census[index].count(&cells[*column]);
            }
        }
    }

    /// From now on, refuses `1.234` in each column where decimal commas have been common. That never
    /// gives a cell another value.
    pub fn doubt_points(&mut self) {
        for (field, census) in self.schema.fields.iter_mut().zip(&self.census) {
            if census.has_common_commas() {
                field.mark.doubt();
            }
        }
    }

    /// `None` for a row that is empty, or repeats the header as in files joined end to end.
    pub fn read<'a>(
        &self,
        row: &'a str,
        history: &History,
    ) -> Result<Option<Vec<Cell<'a>>>, String> {
        let cells = self.dialect.split(row).map_err(|broken| self.dialect.explain(broken, row))?;
        if self.is_header(&cells) || cells.iter().all(|cell| cell.is_empty()) {
            return Ok(None);
        }
        if !self.has_width(&cells) {
            let found = cells.len();
            let wanted = self.header.len();
            return Err(format!("it has {found} cell(s), and the table has {wanted} column(s)"));
        }
        if self.is_reordered_header(&cells) {
            return Err("it is the header with its columns in another order, which would put the \
                        cells below it in the wrong fields: give each table a file of its own"
                .into());
        }
        let values = self.columns.iter().enumerate().map(|(index, column)| {
            match column.map(|column| &cells[column]) {
                None => Ok(Cell::Other(Value::Null)),
                Some(Cow::Borrowed(text)) => self.schema.cell(index, text, history),
                Some(Cow::Owned(text)) => {
                    self.schema.cell(index, text, history).map(Cell::into_owned)
                }
            }
        });
        values.collect::<Result<_, _>>().map(Some)
    }

    /// Whether `line`, which stands above the header, may be a row of the table and not a title.
    pub fn is_row_above_header(&self, line: &str) -> bool {
        let Ok(cells) = self.dialect.split(line) else { return false };
        let filled: Vec<_> = cells.iter().filter(|cell| !cell.is_empty()).collect();
        let is_record = || self.read(line, &History::default()).is_ok_and(|it| it.is_some());
        match filled[..] {
            [] => false,
            [only] if numbers::is_number(only) => true,
            [_] => self.is_single() && is_record(),
            [first, ..] if numbers::is_number(first) => true,
            [first, ..] if first.starts_with("# ") || first.ends_with(':') => false,
            _ if self.is_prose(line) && !filled.iter().any(|it| numbers::is_number(it)) => false,
            _ => filled.len() >= self.header.len() || is_record(),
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

    pub fn is_single(&self) -> bool {
        self.header.len() == 1
    }

    /// Whether `row` has a cell for each column.
    pub fn fits(&self, row: &str) -> bool {
        self.dialect.split(row).is_ok_and(|cells| self.has_width(&cells))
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

    fn is_reordered_header(&self, cells: &[Cow<'_, str>]) -> bool {
        let is_there = |name: &String| cells.iter().any(|cell| cell.eq_ignore_ascii_case(name));
        !self.is_single() && self.header.iter().all(is_there)
    }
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
