//! What is wrong with a topology: how bad it is, where, why, and what to try.

use std::fmt;

use serde::Serialize;

/// The most problems kept from one check. Past it, an error displaces a lesser problem.
pub const MAX_PROBLEMS: usize = 200;

/// The most characters of a user's text that a message repeats.
const MAX_QUOTED_CHARS: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The topology is refused.
    Error,
    /// The topology runs, but probably not as its author meant.
    Warning,
    /// Something is worth knowing, such as that a key is ignored.
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        })
    }
}

/// A place in the JSON form of a [`TopologySpec`](crate::spec::TopologySpec).
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path(pub Vec<Step>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Key(String),
    Index(usize),
}

impl Path {
    pub fn of(key: &str) -> Self {
        Self::default().key(key)
    }

    pub fn component(index: usize) -> Self {
        Self::of("components").index(index)
    }

    pub fn key(&self, key: &str) -> Self {
        self.join(&[Step::Key(key.to_owned())])
    }

    pub fn index(&self, index: usize) -> Self {
        self.join(&[Step::Index(index)])
    }

    pub fn join(&self, steps: &[Step]) -> Self {
        Self([&self.0, steps].concat())
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    pub path: Path,
    /// The cause names the component or key, so that it reads well without the path.
    pub cause: String,
    pub suggestion: String,
}

impl Problem {
    pub fn error(path: Path, cause: impl Into<String>, suggestion: impl Into<String>) -> Self {
        Self { severity: Severity::Error, path, cause: cause.into(), suggestion: suggestion.into() }
    }

    pub fn warning(path: Path, cause: impl Into<String>, suggestion: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(path, cause, suggestion) }
    }

    pub fn note(path: Path, cause: impl Into<String>, suggestion: impl Into<String>) -> Self {
        Self { severity: Severity::Note, ..Self::error(path, cause, suggestion) }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}\n  help: {}", self.severity, self.cause, self.suggestion)
    }
}

/// Everything that a check found. Displays as one problem after another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        if self.0.len() < MAX_PROBLEMS {
            self.0.push(problem);
        } else if let Some(lesser) = self.0.iter_mut().rfind(|p| p.severity > problem.severity) {
            *lesser = problem;
        }
    }

    pub fn error(&mut self, path: Path, cause: impl Into<String>, suggestion: impl Into<String>) {
        self.push(Problem::error(path, cause, suggestion));
    }

    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|problem| problem.severity == Severity::Error)
    }

    /// Whether the list has no room for another error, so that a check may stop looking.
    pub fn is_full(&self) -> bool {
        self.0.len() >= MAX_PROBLEMS && self.0.iter().all(|p| p.severity == Severity::Error)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Problem> {
        self.0.iter()
    }
}

impl Extend<Problem> for Problems {
    fn extend<I: IntoIterator<Item = Problem>>(&mut self, problems: I) {
        problems.into_iter().for_each(|problem| self.push(problem));
    }
}

impl IntoIterator for Problems {
    type Item = Problem;
    type IntoIter = std::vec::IntoIter<Problem>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.iter().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}

/// Quotes a user's text for a message: in backticks, short, and with nothing invisible.
pub fn quote(text: &str) -> String {
    let mut quoted = String::from("`");
    for c in text.chars().take(MAX_QUOTED_CHARS) {
        match c {
            '"' | '\'' | '\\' => quoted.push(c),
            _ => quoted.extend(c.escape_debug()),
        }
    }
    if text.chars().nth(MAX_QUOTED_CHARS).is_some() {
        quoted.push_str("...");
    }
    quoted + "`"
}

/// The first few of `names`, quoted and with commas between.
pub fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let mut names = names.into_iter();
    let mut shown: Vec<_> = names.by_ref().take(20).map(|name| quote(name.as_ref())).collect();
    if names.next().is_some() {
        shown.push("...".into());
    }
    if shown.is_empty() { "none".into() } else { shown.join(", ") }
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if word.len() > MAX_QUOTED_CHARS {
        return None;
    }
    let word = word.to_lowercase();
    let allowed = (word.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The suggestion for an unknown `word`: the nearest of `known`, or else all of them.
pub fn suggest<S: AsRef<str>>(word: &str, known: &[S]) -> String {
    match nearest(word, known.iter().map(S::as_ref)) {
        Some(near) => format!("did you mean {}?", quote(near)),
        None if known.is_empty() => "there are none to choose from".into(),
        None => format!("choose from {}", list(known)),
    }
}
