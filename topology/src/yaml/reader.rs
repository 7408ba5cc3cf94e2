//! Takes typed values from trees. It notes each fault and carries on, so that one pass finds them
//! all.
//!
//! It also remembers where each part of the spec was written, to place what validation finds.

use std::collections::{BTreeMap, BTreeSet};

use super::report::{Diagnostic, Report};
use super::source::{Source, Span};
use super::tree::{Body, Node, Typing};
use super::{literal, parse};
use crate::config::{self, Config, keys};
use crate::problem::{MAX_PROBLEMS, Path, Problem, Severity, quote, suggest};
use crate::secrets::Redactor;

#[derive(Default)]
pub struct Reader {
    sources: Vec<Source>,
    /// The diagnostics, kept apart by severity so that many warnings cannot crowd out an error.
    found: BTreeMap<Severity, Vec<Diagnostic>>,
    places: BTreeMap<Path, Option<Span>>,
    /// The source and line of each placeholder that was refused. What else is wrong there is not
    /// reported, since it most likely follows from that.
    unfilled: BTreeSet<(usize, usize)>,
    /// How many errors there have been, kept or not.
    pub errors: usize,
    /// Whether a part of the topology could not be read, such as an included file. What the rest
    /// lacks is then not reported.
    pub is_partial: bool,
    /// The passwords that placeholders have brought in, which no diagnostic may quote.
    pub passwords: BTreeSet<String>,
}

impl Reader {
    pub fn parse(&mut self, source: Source) -> Option<Node> {
        let parsed = parse::parse(&source.text, self.sources.len());
        self.sources.push(source);
        parsed
            .map_err(|syntax_error| {
                self.error(syntax_error.span, syntax_error.cause, syntax_error.suggestion)
            })
            .ok()
    }

    /// Adds a file that is not YAML, for spans to point into.
    pub fn add_source(&mut self, source: Source) {
        self.sources.push(source);
    }

    pub fn finish(self) -> Report {
        let mut redactor = Redactor::new();
        self.passwords.iter().for_each(|password| redactor.add_password(password));
        self.found.into_values().flatten().map(|found| found.redacted(&redactor)).collect()
    }

    pub fn add(&mut self, diagnostic: Diagnostic) {
        self.errors += usize::from(diagnostic.severity == Severity::Error);
        self.found.entry(diagnostic.severity).or_default().push(diagnostic);
    }

    pub fn report(&mut self, span: Option<Span>, problem: Problem) {
        let found = self.found.get(&problem.severity);
        let is_full = found.is_some_and(|found| found.len() >= MAX_PROBLEMS);
        if is_full || span.is_some_and(|span| self.unfilled.contains(&(span.source, span.line))) {
            self.errors += usize::from(problem.severity == Severity::Error);
            return;
        }
        self.add(match span {
            Some(span) => Diagnostic::at(problem, &self.sources[span.source], span),
            None => problem.into(),
        });
    }

    /// Reports what is wrong with the placeholders at `span`.
    pub fn report_placeholders(&mut self, span: Span, problems: Vec<Problem>) {
        let line = (span.source, span.line);
        let was_refused = self.unfilled.remove(&line);
        let is_refused = problems.iter().any(|problem| problem.severity == Severity::Error);
        problems.into_iter().for_each(|problem| self.report(Some(span), problem));
        if was_refused || is_refused {
            self.unfilled.insert(line);
        }
    }

    pub fn error(&mut self, span: Span, cause: impl Into<String>, suggestion: impl Into<String>) {
        self.report(Some(span), Problem::error(Path::default(), cause, suggestion));
    }

    pub fn warn(&mut self, span: Span, cause: impl Into<String>, suggestion: impl Into<String>) {
        self.report(Some(span), Problem::warning(Path::default(), cause, suggestion));
    }

    pub fn note(&mut self, span: Span, cause: impl Into<String>, suggestion: impl Into<String>) {
        self.report(Some(span), Problem::note(Path::default(), cause, suggestion));
    }

    /// Reports `problem` at the nearest thing on its path that was written in a file.
    pub fn locate(&mut self, problem: Problem) {
        let steps = &problem.path.0;
        let mut prefixes = (0..=steps.len()).rev().map(|length| Path(steps[..length].to_vec()));
        let span = prefixes.find_map(|path| self.places.get(&path).copied()).flatten();
        self.report(span, problem);
    }

    pub fn place(&mut self, path: Path, span: Span) {
        self.places.insert(path, Some(span));
    }

    /// Says that `path` came from a flag, and not from whatever surrounds it in a file.
    pub fn unplace(&mut self, path: Path) {
        self.places.insert(path, None);
    }

    /// Places `node` at `path`, and its keys or items below that.
    pub fn place_with_children(&mut self, path: Path, node: &Node) {
        for entry in node.entries() {
            self.place(path.key(&entry.key), entry.key_span);
        }
        if let Body::List(items) = &node.body {
            items.iter().enumerate().for_each(|(at, item)| self.place(path.index(at), item.span));
        }
        self.place(path, node.span);
    }

    pub fn wrong_type(&mut self, node: &Node, what: &str, wanted: &str, suggestion: &str) {
        let found = match &node.body {
            Body::Empty => "empty".into(),
            Body::Scalar { text, .. } => quote(text),
            Body::List(_) => "a list".into(),
            Body::Map(_) => "a map".into(),
        };
        self.error(node.span, format!("{what} must be {wanted}, not {found}"), suggestion);
    }

    /// Checks that `node` is a map, and reports an error if it is not.
    pub fn map(&mut self, node: &Node, what: &str) -> bool {
        let is_map = matches!(node.body, Body::Map(_));
        if !is_map {
            self.wrong_type(
                node,
                what,
                "a map",
                "write `KEY: VALUE`, with a space after the colon",
            );
        }
        is_map
    }

    /// Checks that `node` is a map, and reports any key but the `known` ones as an error.
    pub fn object(&mut self, node: &Node, what: &str, known: &[&str]) -> bool {
        let unknown = node.entries().iter().filter(|entry| !known.contains(&entry.key.as_str()));
        for entry in unknown.take(MAX_PROBLEMS) {
            let suggestion = match &entry.key {
                key if key.contains('\u{a0}') => "it has a no-break space: type a plain one".into(),
                key if key.contains(':') => "put a space after the colon".into(),
                key if key.starts_with("topology.") => "move it under `config`".into(),
                key => suggest(key, known),
            };
            let cause = format!("unknown key {} in {what}", quote(&entry.key));
            self.error(entry.key_span, cause, suggestion);
        }
        self.map(node, what)
    }

    pub fn required<'a>(&mut self, map: &'a Node, what: &str, key: &str) -> Option<&'a Node> {
        let value = map.get(key);
        if value.is_none() {
            self.error(map.span, format!("{what} has no `{key}`"), format!("add `{key}: ...`"));
        }
        value
    }

    /// The items of the list at `key`, if there is one.
    pub fn list<'a>(&mut self, map: &'a Node, key: &str) -> &'a [Node] {
        match map.get(key) {
            Some(Node { body: Body::List(items), .. }) => return items,
            Some(other) => {
                self.wrong_type(other, &quote(key), "a list", "start each item with `- `");
            }
            None => {}
        }
        &[]
    }

    pub fn text<'a>(&mut self, node: &'a Node, what: &str) -> Option<&'a str> {
        if node.text().is_none() {
            self.wrong_type(node, what, "text", "write one value, in quotes if need be");
        }
        node.text()
    }

    /// Reads a list of texts. One text stands for a list of one.
    pub fn texts(&mut self, node: &Node, what: &str) -> Vec<String> {
        let items = items(node);
        items.iter().filter_map(|item| self.text(item, what).map(String::from)).collect()
    }

    pub fn count(&mut self, node: &Node, what: &str, max: u32) -> Option<u32> {
        let count = keys::whole(&node.to_json(Typing::Storm)).and_then(|n| u32::try_from(n).ok());
        if count.is_none() {
            let wanted = format!("a whole number from 1 to {max}");
            self.wrong_type(node, what, &wanted, "write it in digits, such as `2`");
        }
        count
    }

    pub fn flag(&mut self, node: &Node, what: &str) -> Option<bool> {
        let flag = node.text().and_then(keys::flag);
        if flag.is_none() {
            self.wrong_type(node, what, "true or false", "write `true` or `false`");
        }
        flag
    }

    /// Reads a map into `config`, which is at `path`. Keys already there stay unless `replace`.
    pub fn config(&mut self, node: &Node, path: &Path, config: &mut Config, replace: bool) {
        self.map(node, "`config`");
        for entry in node.entries() {
            if replace || !config.contains_key(&entry.key) {
                config.insert(entry.key.clone(), literal::config(self, &entry.key, &entry.value));
                self.place(path.key(&entry.key), entry.key_span);
            }
        }
        config::normalize(config);
    }
}

/// The items of a list, or else the node alone.
pub fn items(node: &Node) -> &[Node] {
    match &node.body {
        Body::List(items) => items,
        _ if node.is_null() => &[],
        _ => std::slice::from_ref(node),
    }
}
