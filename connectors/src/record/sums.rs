//! Tells a row of totals whose label leaves doubt, by its being the sum of the rows above it.

use std::collections::VecDeque;

use storm_runtime::Value;

use super::FieldType;
use super::csv::Table;
use super::numbers::{self, Mark};
use super::totals::{self, Label, Likeness};

/// How many records of a table are added up. Those of a longer one then cost nothing.
const MAX_RECORDS: usize = 100_000;

/// After how many of the latest rows of totals a group of records may start.
const MAX_GROUPS: usize = 64;

#[derive(Debug, Clone, Default)]
pub struct Sums {
    columns: Vec<Column>,
    records: usize,
}

#[derive(Debug, Clone, Default)]
struct Column {
    /// The sum so far. It is NaN once the column has had digits that are no amount.
    sum: f64,
    /// The sum at each of the latest rows of totals.
    marks: VecDeque<f64>,
    /// How many records have a value in it.
    filled: usize,
    /// Its cell in the row at hand. It is `None` if that is empty, and zero if it has no digit.
    cell: Option<f64>,
}

impl Sums {
    /// Takes a row in hand, and says whether it totals the records so far.
    #[inline]
    pub fn likeness(&mut self, table: &Table, row: &[u8]) -> Likeness {
        if self.records > MAX_RECORDS {
            return Likeness::Unlike;
        }
        self.compare(table, row)
    }

    fn compare(&mut self, table: &Table, row: &[u8]) -> Likeness {
        self.columns.resize_with(table.width(), Column::default);
        let mut is_quoted = false;
        let mut cells = row.split(|&byte| {
            is_quoted ^= byte == b'"';
            !is_quoted && Some(byte) == table.dialect.delimiter
        });
        for column in &mut self.columns {
            column.take(cells.next().unwrap_or_default(), table);
        }
        // The first column names or numbers the records, and record 3 is no total of 1 and 2.
        if self.columns.iter().skip(1).any(Column::is_total) {
            self.examine(table, &String::from_utf8_lossy(row))
        } else {
            Likeness::Unlike
        }
    }

    #[cold]
    fn examine(&self, table: &Table, row: &str) -> Likeness {
        let is_gap = |column: &Column| column.cell.is_none() && column.filled == self.records;
        let has_gap = self.columns.iter().any(is_gap);
        let is_bare = self.columns.first().is_some_and(is_gap)
            && self.columns.iter().all(|column| column.cell.is_none() || column.is_total());
        let has_only_sums = self.columns[1..]
            .iter()
            .all(|column| column.cell.unwrap_or_default() == 0.0 || column.is_total());
        // One record alone may well have the same amount as the next.
        let has_several = self.records > 1;
        // A row of totals may be numbered or dated, but only a record is both.
        let has_id = row.starts_with(|it: char| it.is_ascii_digit());
        let has_time = self.columns[1..].iter().any(|column| column.cell.is_some_and(f64::is_nan));
        match totals::label(table, row) {
            Some(_) if has_id && has_time => Likeness::Unlike,
            Some(Label::Plain) if has_gap || (has_several && has_only_sums) => Likeness::Anywhere,
            Some(Label::LikeName) if has_gap && has_several => Likeness::Anywhere,
            None if is_bare && has_several => Likeness::OnlyIfLast,
            _ => Likeness::Unlike,
        }
    }

    /// Counts the row at hand as a record.
    #[inline]
    pub fn add(&mut self) {
        if self.records > MAX_RECORDS || self.columns.iter().all(|it| it.cell.is_none()) {
            return;
        }
        self.records += 1;
        for column in &mut self.columns {
            column.sum += column.cell.unwrap_or_default();
            column.filled += usize::from(column.cell.is_some());
        }
    }

    /// Notes that a row of totals stands here.
    pub fn end_group(&mut self) {
        for column in &mut self.columns {
            column.marks.truncate(MAX_GROUPS - 1);
            column.marks.push_front(column.sum);
        }
    }
}

impl Column {
    #[inline]
    fn take(&mut self, cell: &[u8], table: &Table) {
        self.cell = match cell.trim_ascii() {
            b"" | b"\"\"" => None,
            cell if !cell.iter().any(u8::is_ascii_digit) => Some(0.0),
            _ if self.sum.is_nan() => Some(f64::NAN),
            cell => Some(amount(cell, table).unwrap_or(f64::NAN)),
        };
    }

    #[inline]
    fn is_total(&self) -> bool {
        let Some(amount) = self.cell.filter(|amount| *amount != 0.0) else { return false };
        let is_sum_since = |mark: &f64| (self.sum - mark - amount).abs() <= amount.abs() * 1e-9;
        self.marks.iter().chain(&[0.0]).any(is_sum_since)
    }
}

/// The number in a cell, without its currency.
#[inline]
fn amount(cell: &[u8], table: &Table) -> Option<f64> {
    let is_adornment = |it: char| !it.is_ascii_digit() && !"-−(),.".contains(it);
    let text = str::from_utf8(cell).ok()?.trim_matches(is_adornment);
    let marks = match table.dialect.delimiter {
        Some(b';') if text.contains(['.', ',']) => [Mark::Comma, Mark::Point],
        _ => match text.parse() {
            Ok(plain) => return Some(plain),
            Err(_) => [Mark::Point, Mark::Comma],
        },
    };
    marks.into_iter().find_map(|mark| match numbers::read(text, FieldType::Float, mark) {
        Ok(Value::Float(amount)) => Some(amount),
        _ => None,
    })
}
