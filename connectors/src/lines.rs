//! A stream of bytes as numbered lines, in bounded memory.
//!
//! A line ends at LF, CRLF or CR. Text in another encoding comes out as UTF-8, and whatever cannot
//! be decoded comes out as invalid UTF-8, so that it spoils its own line and no other.

use std::fmt;
use std::io::{self, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

/// The longest line, in bytes of UTF-8.
pub const MAX_LINE_BYTES: usize = 4 << 20;

const CHUNK_BYTES: usize = 64 << 10;

/// Never part of valid UTF-8.
const UNDECODABLE: u8 = 0xff;

pub struct Lines<R> {
    source: R,
    encoding: &'static Encoding,
    /// `None` for UTF-8, which needs no copy.
    decoder: Option<Decoder>,
    raw: Vec<u8>,
    text: Vec<u8>,
    /// Where the next line starts in `text`.
    start: usize,
    /// How far `text` has been searched for the end of that line.
    searched: usize,
    after_cr: bool,
    /// Within a line that was too long, and has been given out already.
    skipping: bool,
    at_end: bool,
    number: u64,
}

impl<R> fmt::Debug for Lines<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lines").field("number", &self.number).finish_non_exhaustive()
    }
}

pub struct Line<'a> {
    /// From 1.
    pub number: u64,
    /// Without its ending. Past [`MAX_LINE_BYTES`], only the start of the line.
    pub bytes: &'a [u8],
}

impl<R: Read> Lines<R> {
    /// A byte order mark wins over `declared`. With neither, the text is UTF-8.
    pub fn new(mut source: R, declared: Option<&'static Encoding>) -> io::Result<Self> {
        let mut head = Vec::new();
        source.by_ref().take(4).read_to_end(&mut head)?;
        let marked = Encoding::for_bom(&head).filter(|_| head != b"\xff\xfe\0\0");
        if marked.is_none() && declared.is_none() && head.contains(&0) {
            return Err(io::Error::other(
                "it starts with NUL bytes, so it is binary, UTF-32, or UTF-16 with no byte order \
                 mark: save it as UTF-8, or name its `encoding`",
            ));
        }
        let (encoding, mark) = marked.unwrap_or((declared.unwrap_or(UTF_8), 0));
        let mut lines = Self {
            source,
            encoding,
            decoder: (encoding != UTF_8).then(|| encoding.new_decoder_without_bom_handling()),
            raw: head.split_off(mark),
            text: Vec::new(),
            start: 0,
            searched: 0,
            after_cr: false,
            skipping: false,
            at_end: false,
            number: 0,
        };
        lines.decode();
        Ok(lines)
    }

    pub fn encoding(&self) -> &'static str {
        self.encoding.name()
    }

    /// After an error, calling again carries on from the same place.
    #[inline]
    pub fn next(&mut self) -> io::Result<Option<Line<'_>>> {
        let (start, end) = loop {
            let start = self.start;
            if let Some(found) = memchr::memchr2(b'\n', b'\r', &self.text[self.searched..]) {
                let end = self.searched + found;
                let ends_crlf = self.after_cr && end == start && self.text[end] == b'\n';
                self.after_cr = self.text[end] == b'\r';
                (self.start, self.searched) = (end + 1, end + 1);
                if !std::mem::take(&mut self.skipping) && !ends_crlf {
                    break (start, end);
                }
                continue;
            }
            let end = self.text.len();
            self.searched = end;
            if self.skipping {
                self.start = end;
            } else if end - start > MAX_LINE_BYTES || (self.at_end && end > start) {
                (self.start, self.skipping) = (end, true);
                break (start, end);
            }
            if self.at_end {
                return Ok(None);
            }
            self.fill()?;
        };
        self.number += 1;
        Ok(Some(Line { number: self.number, bytes: &self.text[start..end] }))
    }

    fn fill(&mut self) -> io::Result<()> {
        self.text.drain(..self.start);
        (self.start, self.searched) = (0, self.searched - self.start);
        let into = if self.decoder.is_some() { &mut self.raw } else { &mut self.text };
        into.reserve(CHUNK_BYTES);
        self.at_end = self.source.by_ref().take(CHUNK_BYTES as u64).read_to_end(into)? == 0;
        self.decode();
        Ok(())
    }

    /// Moves `raw` to the end of `text`.
    fn decode(&mut self) {
        let Some(decoder) = &mut self.decoder else { return self.text.append(&mut self.raw) };
        let (mut rest, mut out) = (&self.raw[..], [0; 4096]);
        loop {
            let (result, read, written) =
                decoder.decode_to_utf8_without_replacement(rest, &mut out, self.at_end);
            self.text.extend_from_slice(&out[..written]);
            rest = &rest[read..];
            match result {
                DecoderResult::InputEmpty => break,
                DecoderResult::OutputFull => {}
                DecoderResult::Malformed(..) => self.text.push(UNDECODABLE),
            }
        }
        self.raw.clear();
    }
}

#[cfg(test)]
mod tests {
    use encoding_rs::{UTF_16LE, WINDOWS_1252};

    use super::*;

    fn read(bytes: &[u8], declared: Option<&'static Encoding>) -> Vec<Option<String>> {
        let (mut lines, mut all) = (Lines::new(bytes, declared).unwrap(), Vec::new());
        while let Some(line) = lines.next().unwrap() {
            assert_eq!(line.number, all.len() as u64 + 1);
            let fits = line.bytes.len() <= MAX_LINE_BYTES;
            all.push(String::from_utf8(line.bytes.to_vec()).ok().filter(|_| fits));
        }
        assert!(lines.text.capacity() <= 3 * MAX_LINE_BYTES);
        all
    }

    fn some(lines: &[&str]) -> Vec<Option<String>> {
        lines.iter().map(|line| Some(line.to_string())).collect()
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn every_ending_and_encoding_reads_alike_wherever_a_chunk_ends() {
        for padding in
            (CHUNK_BYTES - 12..CHUNK_BYTES + 6).chain(CHUNK_BYTES / 2 - 8..CHUNK_BYTES / 2 + 4)
        {
            let lines = [&*"x".repeat(padding), "é😀", "", "z"];
            for (ending, last) in [("\n", ""), ("\r\n", "\r\n"), ("\r", "\r")] {
                let text = format!("\u{feff}{}{last}", lines.join(ending));
                let wide = [utf16(&text, u16::to_le_bytes), utf16(&text, u16::to_be_bytes)];
                for bytes in [text.as_bytes(), &text.as_bytes()[3..], &wide[0], &wide[1]] {
                    assert!(read(bytes, None) == some(&lines), "{padding} {ending:?}");
                }
            }
        }
        assert_eq!(read(b"", None), []);
        assert_eq!(read(b"\n", None), some(&[""]));
    }

    #[test]
    fn undecodable_bytes_spoil_only_their_line() {
        let expected = [Some("a".into()), None, Some("b".into()), None];
        assert_eq!(read(b"a\n\xe9\nb\n\xc3", None), expected);
        assert_eq!(read(b"\xff\xfea\0\n\0\0\xd8\n\0b\0\n\0c", None), expected);
    }

    #[test]
    fn a_file_with_no_mark_is_read_as_declared_and_never_guessed_at() {
        assert_eq!(read(b"caf\xe9", Some(WINDOWS_1252)), some(&["café"]));
        assert_eq!(read(b"a\0b\0", Some(UTF_16LE)), some(&["ab"]));
        assert!(Lines::new(&b"a\0b\0"[..], None).is_err());
        assert!(Lines::new(&b"\xff\xfe\0\0a\0\0\0"[..], None).is_err());
    }

    #[test]
    fn a_line_past_the_limit_is_cut_short_and_the_next_is_whole() {
        let longest = "x".repeat(MAX_LINE_BYTES);
        let text = format!("{longest}\r\n{longest}y\r\n{}\r\nz", longest.repeat(5));
        assert!(read(text.as_bytes(), None) == [Some(longest), None, None, Some("z".into())]);
    }
}
