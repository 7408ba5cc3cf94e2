//! Fills in the placeholders of a parsed file, so that YAML never reads what a value holds.
//!
//! A placeholder with no quotes that is a whole value may also stand for a list or a map.

use std::collections::HashSet;

use serde_json::Value;

use super::Options;
use super::placeholder::{self, OPENING};
use super::reader::Reader;
use super::source::{MAX_FILE_BYTES, Span};
use super::substitute::{Substitution, Usage, Values};
use super::tree::{Body, Entry, Node, Style, Terminator};
use crate::config::{Config, keys};
use crate::problem::{Path, Problem, quote};

/// Says what reads the value that these keys and list indices lead to.
pub type UsageAt<'a> = &'a dyn Fn(&[&str]) -> Usage;

/// Fills in `root`. Returns `None` if it grows past the size of a file.
pub fn tree(reader: &mut Reader, mut root: Node, values: Values, usage: UsageAt) -> Option<Node> {
    let substitution = Substitution::new(values);
    let mut filler = Filler { reader, substitution, usage, trail: Vec::new() };
    filler.node(&mut root);
    filler.reader.passwords.append(&mut filler.substitution.passwords);
    if filler.substitution.is_past_limit() {
        reader.report(Some(root.span), past_limit());
        return None;
    }
    Some(root)
}

/// The config of `-c`, with its texts filled in.
pub fn overrides(reader: &mut Reader, overrides: &Config, values: Values) -> Config {
    let mut substitution = Substitution::new(values);
    let mut filled = overrides.clone();
    for (key, value) in &mut filled {
        let mut unread = vec![value];
        while let Some(value) = unread.pop() {
            match value {
                Value::Array(items) => unread.extend(items),
                Value::Object(map) => unread.extend(map.values_mut()),
                Value::String(text) => {
                    let done = substitution.fill(text, usage_of_config(key));
                    for problem in done.problems {
                        let cause = format!("in the setting of {}, {}", quote(key), problem.cause);
                        reader.report(None, Problem { cause, ..problem });
                    }
                    *text = done.text;
                }
                _ => {}
            }
        }
    }
    reader.passwords.append(&mut substitution.passwords);
    if substitution.is_past_limit() {
        reader.report(None, past_limit());
    }
    filled
}

/// `classes` has the list and the index of each spout and bolt whose arguments are no command.
pub fn usage_in_topology(trail: &[&str], options: &Options, classes: &[(&str, String)]) -> Usage {
    match trail {
        ["setup", ..] => Usage::Command,
        ["name"] if options.name.is_some() => Usage::Unused,
        ["streams", _, "name"] => Usage::Unused,
        ["config", key, ..] if options.overrides.contains_key(*key) => Usage::Unused,
        ["config", key, ..] => usage_of_config(key),
        [list @ ("spouts" | "bolts"), at, within @ ..] => match within {
            ["constructorArgs", ..] if classes.iter().any(|it| it.0 == *list && it.1 == *at) => {
                Usage::Text
            }
            ["with", "command", ..] | ["constructorArgs", "0", ..] => Usage::Command,
            ["with", "when" | "until" | "set" | "aggregates", ..] => Usage::Expression,
            ["config", key, ..] => usage_of_config(key),
            _ => Usage::Text,
        },
        _ => Usage::Text,
    }
}

pub fn usage_of_config(key: &str) -> Usage {
    if keys::why_ignored(key).is_some() { Usage::Unused } else { Usage::Text }
}

fn past_limit() -> Problem {
    let cause = format!("placeholders add more than the limit of {} MiB", MAX_FILE_BYTES >> 20);
    Problem::error(Path::default(), cause, "keep data in files of its own, in the resources folder")
}

struct Filler<'a> {
    reader: &'a mut Reader,
    substitution: Substitution<'a>,
    usage: UsageAt<'a>,
    /// The keys and list indices that lead to the node being filled in.
    trail: Vec<String>,
}

impl Filler<'_> {
    fn node(&mut self, node: &mut Node) {
        match &mut node.body {
            Body::Empty => {}
            Body::Scalar { .. } => self.scalar(node),
            Body::Map(entries) => self.entries(entries),
            Body::List(items) => match self.spread(items) {
                Some(spread) => *items = spread,
                None => {
                    for (index, item) in items.iter_mut().enumerate() {
                        self.child(index.to_string(), item);
                    }
                }
            },
        }
    }

    fn child(&mut self, step: String, node: &mut Node) {
        self.trail.push(step);
        self.node(node);
        self.trail.pop();
    }

    fn entries(&mut self, entries: &mut [Entry]) {
        let mut keys = HashSet::new();
        for entry in entries {
            if entry.key.contains(OPENING) {
                let filled = self.substitution.fill(&entry.key, Usage::Key);
                self.reader.report_placeholders(entry.key_span, filled.problems);
                entry.key = filled.text[..filled.text.len() - filled.padding].into();
            }
            if !keys.insert(entry.key.clone()) && !self.substitution.is_past_limit() {
                let cause = format!("duplicate key {}", quote(&entry.key));
                self.reader.error(entry.key_span, cause, "keep only one");
            }
            self.child(entry.key.clone(), &mut entry.value);
        }
    }

    /// The items that `[${key}]` stands for, where the value is several or none.
    fn spread(&mut self, items: &[Node]) -> Option<Vec<Node>> {
        let [item @ Node { terminator: Terminator::Comma, .. }] = items else { return None };
        let template = item.text().filter(|_| item.style() == Some(Style::Plain))?;
        let key = placeholder::sole_key(template)?;
        let filled = self.substitution.fill(template, Usage::Text);
        let spread = self.substitution.as_items(key, &filled.text)?;
        let is_one_text = matches!(&*spread, [one] if one.style() != Some(Style::Quoted));
        if is_one_text || !filled.problems.is_empty() {
            return None;
        }
        Some(spread.iter().map(|node| self.copy_at(node, item.span)).collect())
    }

    fn scalar(&mut self, node: &mut Node) {
        let Body::Scalar { text: template, style } = &node.body else { return };
        if !template.contains(OPENING) {
            return;
        }
        let usage = (self.usage)(&Vec::from_iter(self.trail.iter().map(String::as_str)));
        let mut filled = self.substitution.fill(template, usage);
        let is_whole = filled.problems.is_empty() && filled.text != *template;
        self.reader.report_placeholders(node.span, filled.problems);
        if *style == Style::Quoted {
            node.body = Body::Scalar { text: filled.text, style: Style::Quoted };
            return;
        }
        filled.text.truncate(filled.text.len() - filled.padding);
        let key = placeholder::sole_key(template).filter(|_| is_whole && usage != Usage::Unused);
        let collection = key.and_then(|key| self.collection(key, &filled.text, node));
        node.body = collection.unwrap_or(Body::Scalar { text: filled.text, style: Style::Filled });
    }

    /// The list or map that `text`, the value of `key`, spells. It also refuses a value which, in
    /// the place of `node`, may be meant either as YAML or as text.
    fn collection(&mut self, key: &str, text: &str, node: &Node) -> Option<Body> {
        let items = self.substitution.as_items(key, text)?;
        let written = placeholder::written(key);
        let (doubt, otherwise) = match &*items {
            [one]
                if one.text().is_none() && text.starts_with(['[', '{']) && !text.ends_with(',') =>
            {
                return Some(self.copy_at(one, node.span).body);
            }
            [one] if one.style() == Some(Style::Quoted) && text.starts_with(['"', '\'']) => {
                ("has quotes around it, which may or may not belong to it", "remove them")
            }
            [_, _, ..] if node.terminator == Terminator::Comma => {
                ("has a comma, so it may be one item or several", "give each item a placeholder")
            }
            _ => return None,
        };
        let cause = format!("the value of {} {doubt}", quote(&written));
        let suggestion = format!("write `\"{written}\"` to take it as typed, or else {otherwise}");
        self.reader.error(node.span, cause, suggestion);
        None
    }

    /// Copies `node`, which came from a placeholder's value, and gives the copy that placeholder's
    /// span.
    fn copy_at(&mut self, node: &Node, span: Span) -> Node {
        self.substitution.spend(1 + node.text().map_or(0, str::len));
        let body = match &node.body {
            _ if self.substitution.is_past_limit() => Body::Empty,
            Body::List(items) => {
                Body::List(items.iter().map(|it| self.copy_at(it, span)).collect())
            }
            Body::Map(entries) => {
                let copy_at = |entry: &Entry| {
                    self.substitution.spend(entry.key.len());
                    let value = self.copy_at(&entry.value, span);
                    Entry {
                        key: entry.key.clone(),
                        key_span: span,
                        key_style: entry.key_style,
                        value,
                    }
                };
                Body::Map(entries.iter().map(copy_at).collect())
            }
            scalar => scalar.clone(),
        };
        Node::new(span, body)
    }
}
