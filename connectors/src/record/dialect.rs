//! How a row of CSV divides into cells.
//!
//! Quoting is RFC 4180's, with spaces allowed around a cell. It is read here, and not by a library,
//! because those pass over a broken quote in silence, and take the next rows into its cell.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{INLINE_VALUES, search};

const DELIMITERS: [u8; 4] = *b",;\t|";

/// The cells of a row.
pub type Cells<'a> = SmallVec<[Cow<'a, str>; INLINE_VALUES]>;

/// What a `"` at the start of a cell means.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Quotes {
    /// It opens a quoted cell, unless that would merge lines that look like rows.
    #[default]
    Presumed,
    /// It always opens a quoted cell.
    Declared,
    /// It is a character like any other.
    Plain,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Dialect {
    /// The delimiter is `None` until it is known, and for a table of one column, whose commas are
    /// part of its values.
    pub delimiter: Option<u8>,
    pub quotes: Quotes,
    /// The character that makes plain text of a quote, a delimiter, a line break or itself. Before
    /// any other character it stands for itself.
    pub escape: Option<u8>,
}

/// Why a text is not a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    OpenQuote,
    TextAfterQuote,
}

impl Dialect {
    /// This dialect with each delimiter that it may have.
    pub fn candidates(self) -> impl Iterator<Item = Self> {
        let usual = DELIMITERS.into_iter().filter(move |_| self.delimiter.is_none());
        let delimiters = self.delimiter.into_iter().chain(usual);
        delimiters.map(move |delimiter| Self { delimiter: Some(delimiter), ..self })
    }

    /// The delimiter, for a message.
    pub fn delimiter_char(self) -> char {
        self.delimiter.unwrap_or_default().into()
    }

    /// Whether a row that starts with this line may go on in the next.
    #[inline]
    pub fn may_continue(self, line: &[u8]) -> bool {
        (self.quotes != Quotes::Plain && memchr::memchr(b'"', line).is_some())
            || self.escape.is_some_and(|escape| line.last() == Some(&escape))
    }

    pub fn split(self, row: &str) -> Result<Vec<Cow<'_, str>>, Broken> {
        let mut cells = Cells::new();
        self.split_into(row, &mut cells)?;
        Ok(cells.into_vec())
    }

    /// Like `split`, with no allocation for a usual row.
    pub fn split_into<'a>(self, row: &'a str, cells: &mut Cells<'a>) -> Result<(), Broken> {
        let bytes = row.as_bytes();
        let mut at = 0;
        loop {
            at = self.skip_padding(bytes, at);
            let is_quoted = bytes.get(at) == Some(&b'"') && self.quotes != Quotes::Plain;
            let start = at + usize::from(is_quoted);
            let mut end;
            if is_quoted {
                end = self.closing_quote(bytes, start).ok_or(Broken::OpenQuote)?;
                at = self.skip_padding(bytes, end + 1);
            } else {
                at = self.delimiter.and_then(|it| self.find(it, bytes, at)).unwrap_or(row.len());
                end = at;
                while end > start && self.is_padding(bytes[end - 1]) {
                    end -= 1;
                }
            }
            let cell = &row[start..end];
            if self.has_escapes(cell, is_quoted) {
                cells.push(Cow::Owned(self.unescape(cell, is_quoted)));
            } else {
                cells.push(Cow::Borrowed(cell));
            }
            match bytes.get(at).copied() {
                None => return Ok(()),
                next if next == self.delimiter => at += 1,
                Some(_) => return Err(Broken::TextAfterQuote),
            }
        }
    }

    /// The cells of `row` with a comma between each two. That is made in `buffer` if need be.
    #[inline]
    pub fn with_commas<'a>(self, row: &'a str, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        let is_plain = self.delimiter == Some(b',')
            && memchr::memchr3(b'"', b' ', b'\t', row.as_bytes()).is_none();
        let mut cells = Cells::new();
        if is_plain || self.split_into(row, &mut cells).is_err() {
            return row.as_bytes();
        }
        buffer.clear();
        for cell in &cells {
            buffer.extend_from_slice(cell.as_bytes());
            buffer.push(b',');
        }
        buffer.pop();
        buffer
    }

    /// Where the row that starts `text` ends: at the first line break that is neither quoted nor
    /// escaped, or with the text. `None` if a quote is still open then.
    pub fn row_end(self, text: &[u8]) -> Option<usize> {
        let mut at = 0;
        let mut is_cell_start = true;
        while let Some(&byte) = text.get(at) {
            match byte {
                b'\n' | b'\r' => return Some(at),
                b'"' if is_cell_start && self.quotes != Quotes::Plain => {
                    at = self.closing_quote(text, at + 1)?;
                }
                _ if Some(byte) == self.escape => {
                    at += if text[at + 1..].starts_with(b"\r\n") { 2 } else { 1 };
                }
                _ => {}
            }
            is_cell_start =
                Some(byte) == self.delimiter || (is_cell_start && self.is_padding(byte));
            at += 1;
        }
        Some(text.len())
    }

    /// What is wrong with `row`, and the option that may read it.
    #[cold]
    pub fn explain(self, broken: Broken, row: &str) -> String {
        let cause = match broken {
            Broken::OpenQuote => "it has a quote that is not closed",
            Broken::TextAfterQuote => "it has text after a closing quote",
        };
        if self.escape.is_none() && row.contains("\\\"") {
            format!(r"{cause}: set `escape: '\'` if a backslash escapes quotes")
        } else {
            format!("{cause}: set `quotes: false` if quotes are part of the text")
        }
    }

    #[inline]
    fn is_padding(self, byte: u8) -> bool {
        matches!(byte, b' ' | b'\t') && Some(byte) != self.delimiter
    }

    #[inline(always)]
    fn skip_padding(self, text: &[u8], mut at: usize) -> usize {
        while text.get(at).is_some_and(|&byte| self.is_padding(byte)) {
            at += 1;
        }
        at
    }

    /// Where `wanted` first stands with no escape before it, from `from` on.
    #[inline(always)]
    fn find(self, wanted: u8, text: &[u8], from: usize) -> Option<usize> {
        match self.escape {
            None => search::find(wanted, text, from),
            Some(escape) => search::find_unescaped(wanted, escape, text, from),
        }
    }

    #[inline]
    fn closing_quote(self, text: &[u8], from: usize) -> Option<usize> {
        let mut at = from;
        loop {
            at = self.find(b'"', text, at)?;
            if text.get(at + 1) != Some(&b'"') {
                return Some(at);
            }
            at += 2;
        }
    }

    #[inline(always)]
    fn has_escapes(self, cell: &str, is_quoted: bool) -> bool {
        let has = |byte| search::find(byte, cell.as_bytes(), 0).is_some();
        self.escape.is_some_and(has) || (is_quoted && has(b'"'))
    }

    #[inline(never)]
    fn unescape(self, cell: &str, is_quoted: bool) -> String {
        let escape = self.escape.map(char::from);
        let delimiter = self.delimiter.map(char::from);
        let is_special =
            |&it: &char| matches!(it, '"' | '\n' | '\r') || [escape, delimiter].contains(&Some(it));
        let mut text = String::with_capacity(cell.len());
        let mut characters = cell.chars().peekable();
        while let Some(character) = characters.next() {
            let escapes = Some(character) == escape || (is_quoted && character == '"');
            let escaped = if escapes { characters.next_if(is_special) } else { None };
            text.push(escaped.unwrap_or(character));
        }
        text
    }
}

/// The refusal of a text that either dialect reads, each in another way. It reads after a subject.
pub fn either_delimiter(one: Dialect, other: Dialect) -> String {
    let [one, other] = [one, other].map(Dialect::delimiter_char);
    format!("can be cut at {one:?} or at {other:?}: set `delimiter`")
}
