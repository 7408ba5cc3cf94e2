//! Takes secrets' values out of text, also where a message has quoted them or cut them short.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::time::Duration;

use super::{MASK, SHOWS_PASSWORD};

/// This much of a value's start gives it away, whatever has become of the rest.
const TELLING_BYTES: usize = 16;
/// Shorter lines of a value that has several, such as a lone brace, are not secret on their own.
const MIN_LINE_BYTES: usize = 6;
/// A longer line passes in pieces.
const PIECE_BYTES: u64 = 1 << 20;
/// A stray child may hold a pipe open for ever.
const DRAIN_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct Redactor {
    /// Each way in which a value may be written.
    forms: BTreeSet<Vec<u8>>,
}

/// Dropping it waits until what was written to a pipe has passed. Close the pipe first.
pub struct Draining(mpsc::Receiver<()>);

impl Drop for Draining {
    fn drop(&mut self) {
        let _ = self.0.recv_timeout(DRAIN_TIME);
    }
}

impl Redactor {
    pub const fn new() -> Self {
        Self { forms: BTreeSet::new() }
    }

    pub fn add(&mut self, value: &str) {
        // Logs pass line by line.
        let lines = value.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_BYTES);
        for text in lines.chain([value]).filter(|text| !text.trim().is_empty()) {
            let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
            let json = unquoted(serde_json::Value::from(text).to_string());
            let escape = |unit: u16| match u8::try_from(unit) {
                Ok(byte @ ..0x80) => char::from(byte).to_string(),
                _ => format!("\\u{unit:04x}"),
            };
            let ascii_json = json.encode_utf16().map(escape).collect();
            let in_url = text.bytes().map(|byte| match byte {
                b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
                _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
                _ => format!("%{byte:02X}"),
            });
            let debug = unquoted(format!("{text:?}"));
            let forms = [text.into(), json, ascii_json, debug, in_url.collect()];
            self.forms.extend(forms.map(String::into_bytes));
        }
    }

    /// Adds every value that `other` has been given.
    pub fn extend(&mut self, other: Self) {
        self.forms.extend(other.forms);
    }

    pub fn is_empty(&self) -> bool {
        self.forms.is_empty()
    }

    pub fn redact(&self, text: &str) -> String {
        let mut done = Vec::with_capacity(text.len());
        self.mask(text.as_bytes(), text.len(), &mut done);
        String::from_utf8(done).unwrap_or_else(|cut| String::from_utf8_lossy(cut.as_bytes()).into())
    }

    /// Leaves the refusal of a password readable, although that password may be one of its words.
    pub fn redact_problem(&self, text: &str) -> String {
        Vec::from_iter(text.split(SHOWS_PASSWORD).map(|it| self.redact(it))).join(SHOWS_PASSWORD)
    }

    /// Whether a program's argument shows a value, and not merely as a part of a longer name.
    pub fn is_in_argument(&self, argument: &str) -> bool {
        let bytes = argument.as_bytes();
        let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-./".contains(byte);
        self.find(bytes).into_iter().any(|found| {
            let neighbours = [bytes[..found.start].last(), bytes.get(found.end)];
            let is_whole = self.forms.contains(&bytes[found]);
            is_whole && !neighbours.into_iter().flatten().any(is_in_name)
        })
    }

    /// A pipe whose lines reach `out` redacted.
    pub fn pipe_to(self, out: impl Write + Send + 'static) -> io::Result<(File, Draining)> {
        let (reader, writer) = io::pipe()?;
        let (done, draining) = mpsc::channel();
        std::thread::Builder::new().name("redact".into()).spawn(move || {
            self.copy(reader, out);
            drop(done);
        })?;
        Ok((OwnedFd::from(writer).into(), Draining(draining)))
    }

    pub(super) fn copy(&self, from: impl Read, mut out: impl Write) {
        let longest = self.forms.iter().map(Vec::len).max().unwrap_or(0);
        let mut from = BufReader::new(from);
        let mut line = Vec::new();
        let mut done = Vec::new();
        loop {
            let count = (&mut from).take(PIECE_BYTES).read_until(b'\n', &mut line).unwrap_or(0);
            let is_whole = count == 0 || line.ends_with(b"\n");
            // The end of a piece may be the start of a value.
            let held = if is_whole { 0 } else { longest };
            let passed = self.mask(&line, line.len().saturating_sub(held), &mut done);
            line.drain(..passed);
            if !from.buffer().contains(&b'\n') {
                // A full disk loses lines, and must not break the pipe of those who write them.
                let _ = out.write_all(&std::mem::take(&mut done));
            }
            if count == 0 {
                return;
            }
        }
    }

    /// Passes on `text` up to `end`, or to the end of a value that starts before it. Gives how far.
    fn mask(&self, text: &[u8], end: usize, out: &mut Vec<u8>) -> usize {
        let mut passed = 0;
        for found in self.find(text).into_iter().take_while(|found| found.start < end) {
            if found.start >= passed {
                out.extend(text[passed..found.start].iter().chain(MASK.as_bytes()));
            }
            passed = passed.max(found.end);
        }
        out.extend(text.get(passed..end).unwrap_or_default());
        passed.max(end)
    }

    /// In the order of their starts. They may overlap.
    fn find(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut all = Vec::new();
        for form in &self.forms {
            let telling = &form[..form.len().min(TELLING_BYTES)];
            let mut from = 0;
            while let Some(start) = memchr::memmem::find(&text[from..], telling).map(|at| from + at)
            {
                let same = text[start..].iter().zip(form).take_while(|(a, b)| a == b).count();
                all.push(start..start + same);
                from = start + 1;
            }
        }
        all.sort_by_key(|found| found.start);
        all
    }
}
