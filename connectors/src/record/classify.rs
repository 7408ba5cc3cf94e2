//! Sorts the lines of a table into records, what is passed over, and what is refused because it may
//! or may not be a record.

use super::Totals;
use super::csv::{Order, Table};
use super::frame::Frame;
use super::header::Outline;
use super::reader::{Layout, Mark};
use super::sums::Sums;
use super::totals::{self, Likeness};

const ABOVE_HEADER: &str = " looks like a row of the table, and stands above its header: move it, \
                            or pass over it with `skip_lines`";

const MERGED: &str = " opens a quote that closes in a later line, and the lines between look like \
                      rows: set `quotes: false` if they are, or `quotes: true` if they are one cell";

const OTHER_HEADER: &str =
    " is the header with its columns in another order: give each table a file of its own";

const BELOW_OTHER_HEADER: &str =
    " stands below a header with its columns in another order: give each table a file of its own";

const TOTALS: &str =
    " looks like a row of totals, and not a record: set `totals: skip` or `totals: read`";

const NOTE: &str =
    " looks like a note below the totals, and not a record: set `totals: skip` or `totals: read`";

const UNITS: &str =
    " looks like a row of units, and not a record: set `totals: skip` or `totals: read`";

pub enum Verdict {
    Record,
    /// It is a title, the header, or something that an option passes over.
    Passed,
    /// The line is rejected for this cause, which follows "line 3 of x".
    Refused(&'static str),
}

/// A row in its place.
pub struct Row<'a> {
    /// The text from the start of the row on.
    pub text: &'a [u8],
    /// Whether no more text can be waited for.
    pub is_all: bool,
    pub start: Mark,
    pub frame: Frame,
}

#[derive(Debug, Clone, Default)]
pub struct RowClassifier {
    pub outline: Outline,
    /// Whether a row of totals came after the last row with values.
    is_below_totals: bool,
    /// Whether the latest header had its columns in another order than the first.
    is_below_other_header: bool,
    sums: Sums,
}

impl RowClassifier {
    pub fn new(outline: Outline) -> Self {
        Self { outline, ..Self::default() }
    }

    /// Takes the rows in order. `None` if only the line after this one can tell.
    #[inline]
    pub fn classify(&mut self, row: &Row<'_>, table: &Table, layout: &Layout) -> Option<Verdict> {
        let bytes = &row.text[..row.frame.end];
        let text = || String::from_utf8_lossy(bytes);
        if row.start.offset < self.outline.body.offset {
            let is_stray =
                self.outline.stray_rows.contains(&(row.start.line + 1)) && !table.is_empty(&text());
            return Some(if is_stray { Verdict::Refused(ABOVE_HEADER) } else { Verdict::Passed });
        }
        if layout.has_header
            && let Some(order) = table.repeats_names(bytes)
        {
            self.is_below_other_header = order == Order::Other;
            if self.is_below_other_header {
                return Some(Verdict::Refused(OTHER_HEADER));
            }
        }
        if self.is_below_other_header && !table.is_empty(&text()) {
            return Some(Verdict::Refused(BELOW_OTHER_HEADER));
        }
        if row.frame.lines > 1 && table.has_rows_within(&text()) {
            return Some(Verdict::Refused(MERGED));
        }
        if layout.totals == Totals::Read {
            return Some(Verdict::Record);
        }
        let is_totals = match self.likeness(table, bytes) {
            Likeness::Unlike => false,
            Likeness::Anywhere => true,
            Likeness::IfLast if layout.is_endless => true,
            Likeness::OnlyIfLast if layout.is_endless => false,
            Likeness::IfLast | Likeness::OnlyIfLast => {
                !table.is_data(&String::from_utf8_lossy(row.next_line()?))
            }
        };
        self.is_below_totals = is_totals || (self.is_below_totals && table.is_note(&text()));
        let is_below_header = layout.has_header && row.start.offset == self.outline.body.offset;
        let cause = if is_totals {
            self.sums.end_group();
            TOTALS
        } else if self.is_below_totals && !table.is_empty(&text()) {
            NOTE
        } else if is_below_header
            && totals::is_units(table, &text())
            && (layout.is_endless
                || !totals::has_text_below_units(
                    table,
                    &text(),
                    &String::from_utf8_lossy(row.next_line()?),
                ))
        {
            UNITS
        } else {
            self.sums.add();
            return Some(Verdict::Record);
        };
        Some(if layout.totals == Totals::Skip { Verdict::Passed } else { Verdict::Refused(cause) })
    }

    /// Whether the row at `start` is one among others, with nothing above that bears on it.
    pub fn is_amid_records(&self, start: Mark) -> bool {
        start.offset > self.outline.body.offset
            && !self.is_below_totals
            && !self.is_below_other_header
    }

    /// Takes such a row, which is one line and no header, unless it may be one of totals.
    #[inline]
    pub fn takes_plain(&mut self, row: &[u8], table: &Table, layout: &Layout) -> bool {
        if layout.totals == Totals::Read {
            return true;
        }
        let is_record = self.likeness(table, row) == Likeness::Unlike;
        if is_record {
            self.sums.add();
        }
        is_record
    }

    #[inline]
    fn likeness(&mut self, table: &Table, row: &[u8]) -> Likeness {
        totals::likeness(table, row).max(self.sums.likeness(table, row))
    }
}

impl Row<'_> {
    /// The line below this row, which is empty at the end of the text.
    fn next_line(&self) -> Option<&[u8]> {
        let below = &self.text[self.frame.next..];
        let end = memchr::memchr2(b'\n', b'\r', below).or(self.is_all.then_some(below.len()))?;
        Some(&below[..end])
    }
}
