//! Problems with their place in a file, as text for people and as JSON for tools.

use std::fmt;

use serde::Serialize;

use super::source::{Source, Span};
use crate::problem::{MAX_PROBLEMS, Problem, Problems, Severity};
use crate::secrets::{Redactor, passwords};

/// How much of a long line is shown on each side of a problem, in characters.
const EXCERPT_REACH: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub cause: String,
    pub suggestion: String,
    /// The file, or `None` if the problem came from a flag or a program.
    pub file: Option<String>,
    /// The line, counted from 1.
    pub line: Option<usize>,
    /// The column, counted in characters from 1.
    pub column: Option<usize>,
    /// The line, and the marks to print under it.
    #[serde(skip)]
    excerpt: Option<(String, String)>,
}

impl Diagnostic {
    pub(super) fn in_file(problem: Problem, file: &str) -> Self {
        Self { file: Some(file.to_owned()), ..problem.into() }
    }

    pub(super) fn at(problem: Problem, source: &Source, span: Span) -> Self {
        let line = source.line(span.line);
        let skipped = span.column.saturating_sub(EXCERPT_REACH);
        let mut hidden = passwords::places_in_line(line);
        let mut redactor = Redactor::new();
        for password in hidden.iter().map(|place| &line[place.clone()]) {
            // A cause may quote only the part that YAML took for one value.
            let parts = password.split([',', '"', '\'', '{', '}', '[', ']']);
            parts.chain([password]).for_each(|part| redactor.add_password(part));
        }
        hidden.extend(passwords::places_of_paths(line));
        // Each character of a password gets a star, so that the marks stay under their place.
        let shown =
            line.char_indices().skip(skipped).take(2 * EXCERPT_REACH).map(|(at, c)| match c {
                _ if hidden.iter().any(|place| place.contains(&at)) => '*',
                _ if c.is_control() => ' ',
                _ => c,
            });
        let text: String = shown.collect();
        let marks = " ".repeat(span.column - skipped) + &"^".repeat(span.width.clamp(1, 80));
        Self {
            line: Some(span.line),
            column: Some(span.column + 1),
            excerpt: (!text.trim().is_empty()).then_some((text, marks)),
            ..Self::in_file(problem, &source.name).redacted(&redactor)
        }
    }

    pub(super) fn redacted(self, redactor: &Redactor) -> Self {
        let cause = redactor.redact_problem(&self.cause);
        Self { cause, suggestion: redactor.redact(&self.suggestion), ..self }
    }
}

impl From<Problem> for Diagnostic {
    fn from(Problem { severity, cause, suggestion, .. }: Problem) -> Self {
        Self { severity, cause, suggestion, file: None, line: None, column: None, excerpt: None }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}: {}", self.severity, self.cause)?;
        let number = self.line.map(|line| line.to_string()).unwrap_or_default();
        let margin = " ".repeat(number.len());
        match (&self.file, self.column) {
            (Some(file), Some(column)) => writeln!(f, "{margin}--> {file}:{number}:{column}")?,
            (Some(file), None) => writeln!(f, " --> {file}")?,
            _ => {}
        }
        if let Some((text, marks)) =
            self.excerpt.as_ref().filter(|_| self.severity != Severity::Note)
        {
            writeln!(f, "{number} | {}\n{margin} | {marks}", text.trim_end())?;
        }
        write!(f, "{margin} = help: {}", self.suggestion)
    }
}

/// Everything found in a file and those that it includes: errors first, then by place.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Report(Vec<Diagnostic>);

impl Report {
    pub fn has_errors(&self) -> bool {
        self.iter().any(|found| found.severity == Severity::Error)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Diagnostic> {
        self.0.iter()
    }

    pub fn without_notes(&self) -> Self {
        self.iter().filter(|found| found.severity != Severity::Note).cloned().collect()
    }

    pub fn and(self, other: Self) -> Self {
        self.0.into_iter().chain(other.0).collect()
    }
}

impl FromIterator<Diagnostic> for Report {
    fn from_iter<I: IntoIterator<Item = Diagnostic>>(found: I) -> Self {
        let mut found: Vec<_> = found.into_iter().collect();
        found.sort_by_cached_key(|d| (d.severity, d.file.clone(), d.line, d.column));
        found.dedup();
        found.truncate(MAX_PROBLEMS);
        Self(found)
    }
}

impl From<Diagnostic> for Report {
    fn from(found: Diagnostic) -> Self {
        Self(vec![found])
    }
}

impl From<Problems> for Report {
    fn from(problems: Problems) -> Self {
        problems.into_iter().map(Diagnostic::from).collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blocks: Vec<_> = self.iter().map(Diagnostic::to_string).collect();
        f.write_str(&blocks.join("\n\n"))
    }
}

impl std::error::Error for Report {}
