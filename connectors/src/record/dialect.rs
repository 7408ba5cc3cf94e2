//! How a row of CSV divides into cells.
//!
//! Quoting is RFC 4180's, with spaces allowed around a cell. It is read here, and not by a library,
//! because those pass over a broken quote in silence, and take the next rows into its cell.

use std::borrow::Cow;

const DELIMITERS: [u8; 4] = *b",;\t|";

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
        (self.quotes != Quotes::Plain && line.contains(&b'"'))
            || self.escape.is_some_and(|escape| line.last() == Some(&escape))
    }

    pub fn split(self, row: &str) -> Result<Vec<Cow<'_, str>>, Broken> {
        let is_padding = |it: char| u8::try_from(it).is_ok_and(|it| self.is_padding(it));
        let mut cells = Vec::with_capacity(16);
        let mut rest = row;
        loop {
            rest = rest.trim_start_matches(is_padding);
            if let Some(inner) = rest.strip_prefix('"').filter(|_| self.quotes != Quotes::Plain) {
                let end = self.closing_quote(inner.as_bytes()).ok_or(Broken::OpenQuote)?;
                cells.push(self.unescape(&inner[..end], true));
                rest = inner[end + 1..].trim_start_matches(is_padding);
            } else {
                let end = self.delimiter.and_then(|it| self.find(it, rest.as_bytes()));
                let (cell, after) = rest.split_at(end.unwrap_or(rest.len()));
                cells.push(self.unescape(cell.trim_end_matches(is_padding), false));
                rest = after;
            }
            match rest.bytes().next() {
                None => return Ok(cells),
                next if next == self.delimiter => rest = &rest[1..],
                Some(_) => return Err(Broken::TextAfterQuote),
            }
        }
    }

    /// The cells of `row` with a comma between each two.
    #[inline]
    pub fn with_commas(self, row: &str) -> Cow<'_, str> {
        let is_plain = self.delimiter == Some(b',')
            && memchr::memchr3(b'"', b' ', b'\t', row.as_bytes()).is_none();
        let cells = if is_plain { None } else { self.split(row).ok() };
        cells.map_or(row.into(), |cells| cells.join(",").into())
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
                    at += 1 + self.closing_quote(&text[at + 1..])?;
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

    /// Where `wanted` first stands with no escape before it.
    #[inline]
    fn find(self, wanted: u8, text: &[u8]) -> Option<usize> {
        let Some(escape) = self.escape else { return memchr::memchr(wanted, text) };
        let mut at = 0;
        loop {
            at += memchr::memchr2(wanted, escape, text.get(at..)?)?;
            if text[at] == wanted {
                return Some(at);
            }
            at += 2;
        }
    }

    fn closing_quote(self, inner: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            at += self.find(b'"', &inner[at..])?;
            if inner.get(at + 1) != Some(&b'"') {
                return Some(at);
            }
            at += 2;
        }
    }

    #[inline]
    fn unescape(self, cell: &str, is_quoted: bool) -> Cow<'_, str> {
        let has_escape = self.escape.is_some_and(|escape| cell.as_bytes().contains(&escape));
        let has_quote = is_quoted && cell.contains('"');
        if !has_escape && !has_quote {
            return cell.into();
        }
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
        text.into()
    }
}

/// The refusal of a text that either dialect reads, each in another way. It reads after a subject.
pub fn either_delimiter(one: Dialect, other: Dialect) -> String {
    let [one, other] = [one, other].map(Dialect::delimiter_char);
    format!("can be cut at {one:?} or at {other:?}: set `delimiter`")
}
