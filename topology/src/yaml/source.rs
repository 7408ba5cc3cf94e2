//! A file's bytes as text, with a bound on their size.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::report::Diagnostic;
use crate::problem::Problem;

/// The largest YAML or properties file, and the most that placeholders add to one.
pub const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Span {
    /// The index of the file among the reader's sources.
    pub source: usize,
    /// The line, counted from 1.
    pub line: usize,
    /// The column, counted in characters from 0.
    pub column: usize,
    pub width: usize,
}

pub struct Source {
    pub name: String,
    /// The file's text, whose lines end with `\n` alone.
    pub text: String,
    /// The offset of each line, which is found only once there is a line to show.
    line_starts: OnceCell<Vec<usize>>,
}

impl Source {
    pub fn new(name: String, text: String) -> Self {
        Self { name, text, line_starts: OnceCell::new() }
    }

    pub fn read(path: &Path) -> Result<Self, Box<Diagnostic>> {
        Self::read_from(path, File::open(path))
    }

    pub fn read_from(path: &Path, file: io::Result<impl Read>) -> Result<Self, Box<Diagnostic>> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        match file.and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)) {
            Ok(_) => Self::decode(name, &bytes),
            Err(error) => {
                let suggestion = match error.kind() {
                    io::ErrorKind::IsADirectory => "name a file in it",
                    _ => "check the path, and that you may read it",
                };
                let cause = format!("cannot read {name}: {error}");
                Err(Box::new(Problem::error(Default::default(), cause, suggestion).into()))
            }
        }
    }

    /// Reads UTF-8, or UTF-16 that starts with a byte order mark.
    pub fn decode(name: String, bytes: &[u8]) -> Result<Self, Box<Diagnostic>> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(too_large(&name));
        }
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
        let source = Self::new(name, text.replace("\r\n", "\n").replace('\r', "\n"));
        let (at, cause) = match (source.text.find('\0'), source.text.find('\u{fffd}')) {
            (Some(at), _) => {
                (at, "the file holds NUL bytes: it is binary, UTF-32, or UTF-16 with no BOM".into())
            }
            (_, Some(at)) if malformed => {
                (at, format!("the file is not valid {}", encoding.name()))
            }
            _ => return Ok(source),
        };
        let problem = Problem::error(Default::default(), cause, "save it as UTF-8");
        let before = source.text[..at].rsplit('\n').next().unwrap_or_default();
        let line = source.text[..at].matches('\n').count() + 1;
        let span = Span { source: 0, line, column: before.chars().count(), width: 1 };
        Err(Box::new(Diagnostic::at(problem, &source, span)))
    }

    pub fn line(&self, number: usize) -> &str {
        let after_ends = self.text.match_indices('\n').map(|(end, _)| end + 1);
        let starts = self.line_starts.get_or_init(|| [0].into_iter().chain(after_ends).collect());
        let start = starts.get(number.saturating_sub(1));
        start.and_then(|&start| self.text[start..].lines().next()).unwrap_or_default()
    }
}

fn too_large(name: &str) -> Box<Diagnostic> {
    let cause = format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    let suggestion = "keep data in files of its own, in the resources folder";
    Box::new(Diagnostic::in_file(Problem::error(Default::default(), cause, suggestion), name))
}
