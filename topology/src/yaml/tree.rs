//! YAML as a tree that remembers where each value was written.
//!
//! Aliases and merge keys are expanded here, within limits, so the tree is small and shallow
//! whatever the input. Scalars stay text until a reader says what they should be.

use std::collections::{HashMap, HashSet};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError};
use serde_json::Value;

use super::source::{MAX_FILE_BYTES, Span};
use crate::config::keys;
use crate::problem::quote;

pub const MAX_DEPTH: usize = 32;
pub const MAX_ALIASES: usize = 1000;

/// The most keys and values in a file, counting all that aliases stand for.
pub const MAX_NODES: usize = 100_000;

#[derive(Debug, Clone)]
pub struct Node {
    pub span: Span,
    pub body: Body,
}

#[derive(Debug, Clone)]
pub enum Body {
    Null,
    /// A `plain` one was not quoted, and so may be a number or a boolean.
    Scalar {
        text: String,
        plain: bool,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub value: Node,
}

/// How plain scalars become JSON.
#[derive(Clone, Copy, PartialEq)]
pub enum Typing {
    /// As Storm reads config, by YAML 1.1: `yes` is true, and `1_000` a number.
    Storm,
    /// Only where the text can be had back exactly, since an option may want `1.10` as text.
    Lossless,
}

impl Node {
    pub fn text(&self) -> Option<&str> {
        match &self.body {
            Body::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.body {
            Body::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The value of `key`, unless that is null: a key left empty is as good as absent.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let entry = self.entries().iter().find(|entry| entry.key == key)?;
        Some(&entry.value).filter(|value| !matches!(value.body, Body::Null))
    }

    pub fn to_json(&self, typing: Typing) -> Value {
        match &self.body {
            Body::Null => Value::Null,
            Body::Scalar { text, plain } => plain
                .then(|| typed(text))
                .flatten()
                .filter(|value| typing == Typing::Storm || *text == format!("{value}"))
                .unwrap_or_else(|| text.as_str().into()),
            Body::List(items) => items.iter().map(|item| item.to_json(typing)).collect(),
            Body::Map(entries) => {
                entries.iter().map(|e| (e.key.clone(), e.value.to_json(typing))).collect()
            }
        }
    }
}

fn typed(text: &str) -> Option<Value> {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    if !digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return keys::flag(text).map(Value::from);
    }
    let text = text.replace('_', "");
    if let Some(hex) = text.strip_prefix("0x") {
        u64::from_str_radix(hex, 16).ok().map(Value::from)
    } else if text.contains(['.', 'e', 'E']) {
        text.parse().ok().and_then(serde_json::Number::from_f64).map(Value::Number)
    } else if digits.starts_with('0') && digits.len() > 1 {
        // Octal to one version of YAML and decimal to another, so it stays as written.
        None
    } else {
        text.parse::<i64>().map(Value::from).or(text.parse::<u64>().map(Value::from)).ok()
    }
}

pub struct Fault {
    pub span: Span,
    pub cause: String,
    pub suggestion: &'static str,
}

fn fault<T>(span: Span, cause: String, suggestion: &'static str) -> Result<T, Fault> {
    Err(Fault { span, cause, suggestion })
}

#[derive(Clone, Copy, Default)]
struct Weight {
    nodes: usize,
    bytes: usize,
}

struct Builder<'a> {
    text: &'a str,
    source: usize,
    parser: Parser<'a, granit_parser::StrInput<'a>>,
    anchors: HashMap<usize, (Node, Weight)>,
    aliases: usize,
    spent: Weight,
}

/// Parses the one document in `text`, which is the reader's source number `source`.
pub fn parse(text: &str, source: usize) -> Result<Node, Fault> {
    let parser = Parser::new_from_str(text);
    let (anchors, spent) = Default::default();
    let mut builder = Builder { text, source, parser, anchors, aliases: 0, spent };
    let mut root = Node { span: Span { source, line: 1, column: 0, width: 1 }, body: Body::Null };
    while let Some(node) = builder.node(0)? {
        match (&root.body, &node.body) {
            (_, Body::Null) => {}
            (Body::Null, _) => root = node,
            _ => {
                let cause = "the file holds a second YAML document".into();
                return fault(node.span, cause, "remove the `---` above it, or split the file");
            }
        }
    }
    Ok(root)
}

impl Builder<'_> {
    /// The next node, or `None` at the end of a list, a map or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, Fault> {
        loop {
            let Some(next) = self.parser.next() else { return Ok(None) };
            let (event, at) = next.map_err(|error| self.syntax(&error))?;
            let (line, column) = (at.start.line(), at.start.col());
            let width = if at.end.line() == line { at.end.col().saturating_sub(column) } else { 1 };
            let span = Span { source: self.source, line, column, width };
            let (anchor, before) = (event.anchor_id(), self.spent);
            if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
                let cause = format!("unknown YAML tag {}", quote(&tag.original()));
                return fault(span, cause, "remove it, or quote a value that starts with `!`");
            }
            let body = match event {
                Event::Alias { anchor_id, .. } => {
                    return self.alias(anchor_id, span, depth).map(Some);
                }
                Event::Scalar { value, style, tag, .. } => {
                    self.spend(Weight { nodes: 0, bytes: value.len() }, span)?;
                    let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    let plain = matches!(style, ScalarStyle::Plain { .. }) && !is_text;
                    match &*value {
                        "" | "~" | "null" | "Null" | "NULL" if plain => Body::Null,
                        _ => Body::Scalar { text: value.into_owned(), plain },
                    }
                }
                Event::SequenceStart { .. } | Event::MappingStart { .. } if depth >= MAX_DEPTH => {
                    return too_deep(span);
                }
                Event::SequenceStart { .. } => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                    Body::List(items.collect::<Result<_, _>>()?)
                }
                Event::MappingStart { .. } => Body::Map(self.entries(depth + 1)?),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };
            self.spend(Weight { nodes: 1, bytes: 0 }, span)?;
            let node = Node { span, body };
            if let Some(anchor) = anchor {
                let (nodes, bytes) =
                    (self.spent.nodes - before.nodes, self.spent.bytes - before.bytes);
                // The copy kept for aliases is memory too.
                self.spend(Weight { nodes, bytes: 0 }, span)?;
                self.anchors.insert(anchor, (node.clone(), Weight { nodes, bytes }));
            }
            return Ok(Some(node));
        }
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, Fault> {
        let (mut entries, mut merged, mut keys) = (Vec::new(), Vec::new(), HashSet::new());
        while let Some(Node { span: key_span, body: key }) = self.node(depth)? {
            let Some(mut value) = self.node(depth)? else { break };
            let Body::Scalar { text: key, plain } = key else {
                return fault(key_span, "a key must be text".into(), "write `KEY: VALUE`");
            };
            // A value on a later line, or none at all, is best pointed to by its key.
            if value.text().is_none() {
                value.span = key_span;
            }
            if key == "<<" && plain {
                let maps = if let Body::List(maps) = value.body { maps } else { vec![value] };
                for map in maps {
                    let Body::Map(entries) = map.body else {
                        return fault(map.span, "`<<` merges maps only".into(), "give it a map");
                    };
                    merged.extend(entries);
                }
            } else if keys.insert(key.clone()) {
                entries.push(Entry { key, key_span, value });
            } else {
                return fault(key_span, format!("duplicate key {}", quote(&key)), "keep only one");
            }
        }
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        Ok(entries)
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Node, Fault> {
        self.aliases += 1;
        if self.aliases > MAX_ALIASES {
            let cause = format!("the file has more than the limit of {MAX_ALIASES} aliases");
            return fault(span, cause, "use fewer");
        }
        let Some((node, weight)) = self.anchors.get(&anchor).cloned() else {
            return fault(span, "an alias refers to what contains it".into(), "remove the alias");
        };
        self.spend(weight, span)?;
        if depth + height(&node) > MAX_DEPTH { too_deep(span) } else { Ok(node) }
    }

    fn spend(&mut self, weight: Weight, span: Span) -> Result<(), Fault> {
        self.spent.nodes += weight.nodes;
        self.spent.bytes += weight.bytes;
        let limit = match self.spent {
            Weight { nodes, .. } if nodes > MAX_NODES => format!("{MAX_NODES} values"),
            Weight { bytes, .. } if bytes > MAX_FILE_BYTES => {
                format!("{} MiB", MAX_FILE_BYTES >> 20)
            }
            _ => return Ok(()),
        };
        let cause = format!("the file, with any aliases expanded, is past the limit of {limit}");
        fault(span, cause, "keep data in files of its own, in the resources folder")
    }

    fn syntax(&self, error: &ScanError) -> Fault {
        let (mut line, mut column) = (error.marker().line(), error.marker().col());
        let tab = |text: &str| text[..text.len() - text.trim_start().len()].find('\t');
        // The parser blames the value before the line that a tab indents.
        if *error.kind() == ErrorKind::TabInPlainScalar {
            let mut later = (1..).zip(self.text.lines()).skip(line);
            (line, column) =
                later.find_map(|(n, text)| Some((n, tab(text)?))).unwrap_or((line, column));
        }
        let span = Span { source: self.source, line, column, width: 1 };
        let text = self.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let suggestion = if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) {
            return too_deep::<()>(span).expect_err("it only fails");
        } else if tab(text).is_some() {
            "indent with spaces, not tabs"
        } else if self.text.lines().take(line).any(|text| text.contains(":\u{a0}"))
            || text.contains('\u{a0}')
        {
            "this line or one above has a no-break space: type a plain one"
        } else if text.starts_with("```") {
            "remove the Markdown fence around the YAML"
        } else if text.contains("${") {
            "put quotes around a value that holds `${...}`"
        } else if text.contains('\\') {
            "put single quotes around a value that holds `\\`"
        } else {
            "check the indentation, brackets and quotes here and just above"
        };
        Fault { span, cause: format!("invalid YAML: {}", error.info()), suggestion }
    }
}

fn too_deep<T>(span: Span) -> Result<T, Fault> {
    fault(span, format!("lists and maps nest deeper than the limit of {MAX_DEPTH}"), "flatten them")
}

fn height(node: &Node) -> usize {
    match &node.body {
        Body::List(items) => 1 + items.iter().map(height).max().unwrap_or(0),
        Body::Map(entries) => 1 + entries.iter().map(|e| height(&e.value)).max().unwrap_or(0),
        _ => 0,
    }
}
