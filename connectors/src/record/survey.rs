//! Finds the columns of a table in which `1.200` may be a thousand and more, by the decimal marks
//! of its first rows. That gives no cell another value: a cell in doubt is refused.

use super::csv::Table;
use super::frame;
use super::numbers::Census;

#[derive(Debug, Default)]
pub struct Survey {
    /// For each field, the decimal marks of its column.
    census: Vec<Census>,
    /// The indexes of the fields that are in doubt.
    doubted: Vec<usize>,
    /// The offset of the next row to count.
    next: u64,
    /// The offset at which the survey ends.
    end: u64,
}

impl Survey {
    /// It counts the rows between the offsets `start` and `end`.
    pub fn new(fields: usize, start: u64, end: u64) -> Self {
        Self { census: vec![Census::default(); fields], doubted: Vec::new(), next: start, end }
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
            table.count_marks(&String::from_utf8_lossy(&rest[..frame.end]), &mut self.census);
            self.next += frame.next as u64;
        }
        if !is_all {
            self.next = self.end;
        }
        let fields = 0..self.census.len();
        self.doubted = fields.filter(|&index| self.census[index].casts_doubt()).collect();
    }

    /// Why `row` cannot be read, if it has a cell that is in doubt.
    #[inline]
    pub fn refusal(&self, table: &Table, row: &str) -> Option<String> {
        if self.doubted.is_empty() { None } else { table.doubt_points(row, &self.doubted) }
    }
}
