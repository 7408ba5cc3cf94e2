//! Finds the columns of a table in which `1.200` may be a thousand and more. That gives no cell
//! another value: a cell in doubt is refused.
//!
//! The first rows are counted before any is read. Further on, only a number such as `1.234,50` casts
//! doubt, and only on the rows below it.

use super::csv::Table;
use super::frame;
use super::numbers::MarkCounts;

#[derive(Debug, Default)]
pub struct MarkScan {
    /// For each field, the decimal marks of its column.
    counts: Vec<MarkCounts>,
    /// The indexes of the fields that are in doubt.
    doubted: Vec<usize>,
    /// The fields that were not in doubt when a row with digits such as `1.200` was first read.
    trusted: Option<Vec<usize>>,
    /// The offset of the next row to count.
    next: u64,
    /// The offset at which the scan ends.
    end: u64,
}

impl MarkScan {
    /// Makes a scan of the rows between the offsets `start` and `end`.
    pub fn new(fields: usize, start: u64, end: u64) -> Self {
        Self { counts: vec![MarkCounts::default(); fields], next: start, end, ..Self::default() }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.next >= self.end
    }

    /// Counts the new rows of `text`, which starts at `offset`, before any of them is read.
    pub fn look_ahead(&mut self, table: &Table, text: &[u8], offset: u64, at_end: bool) {
        let length = self.end.saturating_sub(offset) as usize;
        let is_all = text.len() <= length;
        let sample = &text[..text.len().min(length)];
        self.next = self.next.max(offset);
        while let Some(rest) = sample.get((self.next - offset) as usize..)
            && let Some(frame) = frame::row(rest, is_all && at_end, false, table)
        {
            table.count_marks(&String::from_utf8_lossy(&rest[..frame.end]), &mut self.counts);
            self.next += frame.next as u64;
        }
        if !is_all {
            self.next = self.end;
        }
        self.update_doubts();
    }

    /// Takes the records in order, and says why one cannot be read.
    #[inline]
    pub fn refusal(&mut self, table: &Table, row: &str) -> Option<String> {
        if !table.has_unknown_marks() {
            return None;
        }
        let has_group = after_groups(row).next().is_some();
        let has_grouped_number = has_group && has_grouped_number(table, row);
        if has_grouped_number && let Some(why) = self.notice_grouping(table, row) {
            return Some(why);
        }
        if has_group && self.trusted.is_none() {
            let fields = 0..self.counts.len();
            self.trusted = Some(fields.filter(|index| !self.doubted.contains(index)).collect());
        }
        if has_group && !self.doubted.is_empty() {
            table.doubt_points(row, &self.doubted)
        } else {
            None
        }
    }

    /// Whether [`refusal`](Self::refusal) would neither refuse `row` nor learn from it.
    #[inline]
    pub fn ignores(&self, table: &Table, row: &str) -> bool {
        !table.has_unknown_marks()
            || after_groups(row).next().is_none()
            || (self.trusts_all() && !has_grouped_number(table, row))
    }

    /// Whether it ignores every row that has no quotes.
    pub fn is_settled(&self, table: &Table) -> bool {
        !table.has_unknown_marks() || (self.trusts_all() && table.dialect.delimiter == Some(b','))
    }

    fn trusts_all(&self) -> bool {
        self.trusted.is_some() && self.doubted.is_empty()
    }

    /// Doubts each field in which `row` groups by points. If that comes too late for the rows above,
    /// `row` is refused, so that it is known.
    #[cold]
    fn notice_grouping(&mut self, table: &Table, row: &str) -> Option<String> {
        let mut marks = vec![MarkCounts::default(); self.counts.len()];
        table.count_marks(row, &mut marks);
        for (counts, marks) in self.counts.iter_mut().zip(&marks) {
            counts.groups_by_point |= marks.groups_by_point;
        }
        self.update_doubts();
        let trusted = self.trusted.as_mut()?;
        let misread = trusted.iter().position(|&index| marks[index].groups_by_point)?;
        Some(format!(
            "field {:?} has points between thousands here, and in the rows above a point was taken \
             for the decimal mark: set `notation: {{ decimal: \",\" }}` or `\".\"`",
            table.field_name(trusted.remove(misread)),
        ))
    }

    fn update_doubts(&mut self) {
        let fields = 0..self.counts.len();
        self.doubted = fields.filter(|&index| self.counts[index].casts_doubt()).collect();
    }
}

/// What follows each point with three digits in `row`.
#[inline]
fn after_groups(row: &str) -> impl Iterator<Item = &[u8]> {
    let bytes = row.as_bytes();
    memchr::memchr_iter(b'.', bytes).filter_map(|at| after_group(&bytes[at + 1..]))
}

#[inline]
fn has_grouped_number(table: &Table, row: &str) -> bool {
    after_groups(row).any(|rest| starts_with_decimal_comma(rest, table))
}

/// What follows the digits that start `text`, if there are three of them.
#[inline]
fn after_group(text: &[u8]) -> Option<&[u8]> {
    let digits = text.iter().take_while(|it| it.is_ascii_digit()).count();
    (digits == 3).then(|| &text[digits..])
}

/// Where commas part the cells, a number with a decimal comma ends in a quote.
#[inline]
fn starts_with_decimal_comma(text: &[u8], table: &Table) -> bool {
    let [b',', fraction @ ..] = text else { return false };
    let digits = fraction.iter().take_while(|it| it.is_ascii_digit()).count();
    digits > 0 && (table.dialect.delimiter != Some(b',') || fraction.get(digits) == Some(&b'"'))
}
