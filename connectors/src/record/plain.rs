//! Reads a run of plain records in one loop, which finds each one's end and its values together.
//!
//! A record is plain if it is one line, reads without a fault, and leaves no doubt that it is a
//! record. The run ends before any other, which the [reader](super::reader) then deals with. So this
//! changes speed and never a result.

use super::classify::RowClassifier;
use super::csv::Table;
use super::decimal_marks::MarkScan;
use super::history::History;
use super::reader::{Decoder, Layout, Mark};
use super::{Record, Schema, frame, is_blank, json, utf8};

/// The most text that one run covers.
const MAX_RUN_BYTES: usize = 32 << 10;

pub struct Plain<'a, 'b> {
    pub text: &'a str,
    pub values: &'b Record<'a>,
    pub decoder: &'a Decoder,
    /// The mark after it, whose count of lines is also its own line's number.
    pub end: Mark,
}

/// What judges whether a row of a table is a record.
pub(super) struct Judges<'a> {
    pub classifier: &'a mut RowClassifier,
    pub mark_scan: &'a MarkScan,
    pub layout: &'a Layout,
}

/// Gives `take` the plain records that start `bytes`, for as long as it returns true. Returns the mark
/// after the last.
#[inline]
pub(super) fn read_run(
    bytes: &[u8],
    start: Mark,
    decoder: &Decoder,
    judges: Judges<'_>,
    take: impl FnMut(Plain<'_, '_>) -> bool,
) -> Mark {
    let bytes = &bytes[..bytes.len().min(MAX_RUN_BYTES)];
    let Some(text) = memchr::memrchr(b'\n', bytes).and_then(|last| utf8(&bytes[..=last])) else {
        return start;
    };
    let run = Run { text, start, decoder };
    match decoder {
        Decoder::Json { schema, is_document: false, .. } => run.objects(schema, take),
        Decoder::Csv(table, _) => run.rows(table, judges, take),
        _ => start,
    }
}

struct Run<'a> {
    /// Whole lines.
    text: &'a str,
    start: Mark,
    decoder: &'a Decoder,
}

impl<'a> Run<'a> {
    #[inline]
    fn objects(self, schema: &Schema, take: impl FnMut(Plain<'_, '_>) -> bool) -> Mark {
        let text = self.text;
        let history = History::default();
        self.each(take, |at, record| {
            // `take` may read records too, so the finder is lent for no longer than this.
            let shapes = &mut schema.finder.borrow_mut().shapes;
            let end = shapes.fit(text.as_bytes(), at)?;
            matches!(text.as_bytes().get(end)?, b'\n' | b'\r').then_some(())?;
            json::read_shaped(schema, shapes, text, &history, record).ok()?;
            Some(end)
        })
    }

    #[inline]
    fn rows(
        self,
        table: &Table,
        judges: Judges<'_>,
        take: impl FnMut(Plain<'_, '_>) -> bool,
    ) -> Mark {
        let Self { text, start, .. } = self;
        let Judges { classifier, mark_scan, layout } = judges;
        let Some(rows) = table.plain_rows().filter(|_| classifier.is_amid_records(start)) else {
            return start;
        };
        let history = History::default();
        let mut cells = vec![""; table.width()];
        let has_settled_marks = mark_scan.is_settled(table);
        self.each(take, |at, record| {
            let (end, has_quotes) = rows.split(text, at, &mut cells)?;
            let row = &text[at..end];
            let is_plain = !is_blank(row)
                && !row.starts_with('\u{feff}')
                && ((has_settled_marks && !has_quotes) || mark_scan.ignores(table, row))
                && rows.read(&cells, &history, record).is_ok()
                && classifier.takes_plain(row.as_bytes(), table, layout);
            is_plain.then_some(end)
        })
    }

    /// `read` fills the record that starts at an offset, and gives the offset of its line's ending.
    #[inline(always)]
    fn each(
        self,
        mut take: impl FnMut(Plain<'_, '_>) -> bool,
        mut read: impl FnMut(usize, &mut Record<'a>) -> Option<usize>,
    ) -> Mark {
        let Self { text, start, decoder } = self;
        let mut mark = start;
        let mut at = 0;
        let mut values = Record::default();
        while at < text.len()
            && let Some(end) = read(at, &mut values)
            && let Some(frame) = frame::ending_at(end, text.as_bytes(), false)
        {
            let text = &text[at..end];
            at = frame.next;
            mark = Mark { offset: start.offset + at as u64, line: mark.line + 1 };
            if !take(Plain { text, values: &values, decoder, end: mark }) {
                break;
            }
            values.clear();
        }
        mark
    }
}
