//! Finds the table in the first lines of a text: its header, its delimiter, and where its rows
//! start. `None` means that only more text can tell, or that the text is blank.

use std::borrow::Cow;
use std::ops::Range;

use super::Excerpt;
use super::csv::{HeaderMismatch, Table};
use super::delimiter::Candidates;
use super::frame;
use super::reader::{Layout, Mark};

/// How many lines are searched for the header or, with no header, for the delimiter.
const MAX_LINES: u64 = 100;

/// How many lines are searched where they may come slowly, so that a wrong header is soon reported.
const MAX_LIVE_LINES: u64 = 10;

/// Where the parts of a table start.
#[derive(Debug, Clone, Default)]
pub struct Outline {
    /// The numbers, from 1, of the lines above the header that may be rows.
    pub stray_rows: Range<u64>,
    /// The start of the first row.
    pub body: Mark,
}

/// The lines of a text that are not blank.
#[derive(Clone)]
struct Lines<'a> {
    text: &'a [u8],
    at_end: bool,
    /// The place after the last line that was read.
    mark: Mark,
    /// The number of the last line to read.
    limit: u64,
}

impl<'a> Lines<'a> {
    fn next_line(&mut self) -> Option<&'a [u8]> {
        let rest = &self.text[self.mark.offset as usize..];
        let frame = frame::line(rest, self.at_end).filter(|_| self.mark.line < self.limit)?;
        self.mark.offset += frame.next as u64;
        self.mark.line += 1;
        Some(&rest[..frame.end])
    }

    /// Whether more text would bring no more lines. It is asked once they have run out.
    fn is_complete(&self) -> bool {
        self.at_end || self.mark.line == self.limit
    }
}

impl<'a> Iterator for Lines<'a> {
    type Item = Cow<'a, str>;

    fn next(&mut self) -> Option<Self::Item> {
        let lines = std::iter::from_fn(|| self.next_line());
        lines.map(String::from_utf8_lossy).find(|line| !line.trim().is_empty())
    }
}

type Search = Option<Result<(Table, Outline), String>>;

pub fn find_table(text: &[u8], at_end: bool, layout: &Layout) -> Search {
    let most = if layout.is_live { MAX_LIVE_LINES } else { MAX_LINES };
    let mut lines = Lines { text, at_end, mark: Mark::default(), limit: layout.skip_lines + most };
    for _ in 0..layout.skip_lines {
        if lines.next_line().is_none() {
            return at_end.then(|| Err("it ends within the lines of `skip_lines`".into()));
        }
    }
    if layout.has_header { by_header(lines, layout) } else { by_rows(lines, layout) }
}

fn by_header(mut lines: Lines<'_>, layout: &Layout) -> Search {
    let mut nearest: Option<(usize, String)> = None;
    // The lines that were not the header, with their numbers.
    let mut above = Vec::new();
    while let Some(row) = lines.next() {
        let line = lines.mark.line;
        let mut found = Table::from_header(&layout.schema, layout.dialect, &row);
        if found.is_err()
            && let Some((table, below)) = wrapped_header(&row, lines.clone(), layout)?
        {
            found = Ok(table);
            lines = below;
        }
        match found {
            Ok(table) if table.is_single() && has_wider_header(lines.clone(), layout)? => {}
            Ok(table) => {
                let stray_rows = first_stray_row(&table, &above, line, lines.clone())?..line;
                return Some(Ok((table, Outline { stray_rows, body: lines.mark })));
            }
            Err(mismatch) if nearest.as_ref().is_some_and(|(most, _)| *most >= mismatch.found) => {}
            Err(HeaderMismatch { found, cause, has_remedy }) => {
                let remedy = match row {
                    Cow::Owned(_) => ": it is not UTF-8, so name its `encoding`",
                    _ if has_remedy => "",
                    _ => ": make `outputs` match it, or set `header: false` if there is none",
                };
                let row = Excerpt(&row);
                nearest = Some((found, format!("its header, line {line} {row}, {cause}{remedy}")));
            }
        }
        above.push((line, row));
    }
    lines.is_complete().then_some(())?;
    match nearest {
        Some((_, why)) => Some(Err(why)),
        None if lines.at_end && lines.mark.offset == lines.text.len() as u64 => None,
        None => Some(Err(format!("its first {} lines are empty", lines.limit))),
    }
}

/// The table whose header starts with `first` and has line breaks in its names, and the lines below
/// that header.
fn wrapped_header<'a>(
    first: &str,
    mut lines: Lines<'a>,
    layout: &Layout,
) -> Option<Option<(Table, Lines<'a>)>> {
    let mut row = first.to_owned();
    while layout.dialect.candidates().any(|it| it.row_end(row.as_bytes()).is_none()) {
        let Some(next) = lines.next_line() else { return lines.is_complete().then_some(None) };
        row.push('\n');
        row.push_str(&String::from_utf8_lossy(next));
    }
    let table = Table::from_header(&layout.schema, layout.dialect, &row);
    Some(table.ok().filter(|table| !table.is_single()).map(|table| (table, lines)))
}

/// The number of the first line of `above` that may be a row, or else `header`, which is that of the
/// header. Titles do not come after such a line.
fn first_stray_row(
    table: &Table,
    above: &[(u64, Cow<'_, str>)],
    header: u64,
    mut below: Lines<'_>,
) -> Option<u64> {
    let above: Vec<_> = above.iter().filter(|(_, row)| !table.is_empty(row)).collect();
    let first_row = below.next();
    for (index, (line, row)) in above.iter().enumerate() {
        // A line with one value may be a title or a row. An empty line sets a title apart.
        let is_attached = line + (above.len() - index) as u64 == header;
        let is_stray = match &first_row {
            _ if table.is_row_above_header(row) => is_attached || !table.is_single(),
            _ if !is_attached || !table.is_lone_value(row) => false,
            Some(first_row) => table.is_like(row, first_row),
            // A table with no rows has nothing to compare it with.
            None => below.is_complete().then_some(false)?,
        };
        if is_stray {
            return Some(*line);
        }
    }
    Some(header)
}

/// Whether a header of several columns follows, since a title may be the very name of the one
/// column that is wanted.
fn has_wider_header(mut below: Lines<'_>, layout: &Layout) -> Option<bool> {
    // A live table's first row does not wait for others.
    for _ in 0..if layout.is_live { 1 } else { 3 } {
        let Some(row) = below.next() else { return below.is_complete().then_some(false) };
        let table = Table::from_header(&layout.schema, layout.dialect, &row);
        if table.is_ok_and(|table| !table.is_single()) {
            return Some(true);
        }
    }
    Some(false)
}

/// With no header, the delimiter is the one that most rows can only have been written with. In a
/// live table the first such row decides.
fn by_rows(mut lines: Lines<'_>, layout: &Layout) -> Search {
    let outline = Outline { body: lines.mark, ..Outline::default() };
    let mut candidates = Candidates::new(&layout.schema, layout.dialect);
    let wants_more = |it: &Candidates| if layout.is_live { it.is_open() } else { it.has_choice() };
    while wants_more(&candidates)
        && let Some(row) = lines.next()
    {
        candidates.observe(&row);
    }
    (!wants_more(&candidates) || lines.is_complete()).then_some(())?;
    Some(candidates.leader().map(|table| (table.clone(), outline)))
}
