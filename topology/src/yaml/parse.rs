//! Parses YAML into a tree.
//!
//! Aliases and merge keys are expanded here, within limits, so the tree is small and shallow
//! whatever the input. Placeholders stay in their scalars, whole.

use std::collections::{HashMap, HashSet};

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StructureStyle};

use super::placeholder;
use super::source::{MAX_FILE_BYTES, Span};
use super::tree::{Body, Entry, Node, Style, Terminator};
use crate::problem::quote;

pub const MAX_DEPTH: usize = 32;
pub const MAX_ALIASES: usize = 1000;

/// The most keys and values in a file, counting all that aliases stand for.
pub const MAX_NODES: usize = 100_000;

const QUOTE_SYMBOL: &str = "put quotes around a value that starts with `&`, `|` or `>`";

pub struct SyntaxError {
    pub span: Span,
    pub cause: String,
    pub suggestion: &'static str,
}

fn syntax_error<T>(span: Span, cause: String, suggestion: &'static str) -> Result<T, SyntaxError> {
    Err(SyntaxError { span, cause, suggestion })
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
    /// Where the latest scalar or alias is.
    latest: Span,
    /// The text that follows the latest scalar or alias.
    rest: &'a str,
}

/// Parses the one document in `text`, which is the reader's source number `source`.
pub fn parse(text: &str, source: usize) -> Result<Node, SyntaxError> {
    let text = &placeholder::mask(text);
    let start = Span { source, line: 1, column: 0, width: 1 };
    let mut builder = Builder {
        text,
        source,
        parser: Parser::new_from_str(text),
        anchors: HashMap::new(),
        aliases: 0,
        spent: Weight::default(),
        latest: start,
        rest: text,
    };
    let mut root = Node::new(start, Body::Empty);
    while let Some(node) = builder.node(0)? {
        match root.body {
            _ if node.is_null() => {}
            Body::Empty => root = node,
            _ => {
                let cause = "the file holds a second YAML document".into();
                return syntax_error(
                    node.span,
                    cause,
                    "remove the `---` above it, or split the file",
                );
            }
        }
    }
    Ok(root)
}

impl Builder<'_> {
    /// The next node, or `None` at the end of a list, a map or the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, SyntaxError> {
        loop {
            let Some(next) = self.parser.next() else { return Ok(None) };
            let (event, at) = next.map_err(|error| self.syntax(&error))?;
            let line = at.start.line();
            let column = at.start.col();
            let width = if at.end.line() == line { at.end.col().saturating_sub(column) } else { 1 };
            let span = Span { source: self.source, line, column, width };
            let anchor = event.anchor_id();
            let before = self.spent;
            if let Some(tag) = event.tag().filter(|tag| !tag.is_yaml_core_schema()) {
                let cause = format!("unknown YAML tag {}", quote(&tag.original()));
                return syntax_error(
                    span,
                    cause,
                    "remove it, or quote a value that starts with `!`",
                );
            }
            let previous = self.latest;
            if matches!(event, Event::Alias { .. } | Event::Scalar { .. }) {
                self.latest = span;
                let end = at.end.byte_offset();
                self.rest = end.and_then(|end| self.text.get(end..)).unwrap_or_default();
            }
            let body = match event {
                Event::Alias { anchor_id, .. } => {
                    return self.alias(anchor_id, span, depth).map(Some);
                }
                Event::Scalar { value, style, tag, .. } => {
                    self.spend(Weight { nodes: 0, bytes: value.len() }, span)?;
                    let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                    match style {
                        ScalarStyle::Plain { implicit: true, .. } if anchor.is_some() => {
                            return syntax_error(
                                previous,
                                "an anchor names no value".into(),
                                QUOTE_SYMBOL,
                            );
                        }
                        ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. }
                            if value.is_empty() =>
                        {
                            let cause = "`|` or `>` starts a block of text, and none follows";
                            return syntax_error(previous, cause.into(), QUOTE_SYMBOL);
                        }
                        ScalarStyle::Plain { implicit: true, .. } if !is_text => Body::Empty,
                        ScalarStyle::Plain { .. } if !is_text => {
                            Body::Scalar { text: placeholder::unmask(&value), style: Style::Plain }
                        }
                        _ => {
                            Body::Scalar { text: placeholder::unmask(&value), style: Style::Quoted }
                        }
                    }
                }
                Event::SequenceStart { .. } | Event::MappingStart { .. } if depth >= MAX_DEPTH => {
                    return too_deep(span);
                }
                Event::SequenceStart { style, .. } => Body::List(self.items(style, depth + 1)?),
                Event::MappingStart { .. } => Body::Map(self.entries(depth + 1)?),
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return Ok(None),
                _ => continue,
            };
            self.spend(Weight { nodes: 1, bytes: 0 }, span)?;
            let mut node = Node::new(span, body);
            if let Body::Scalar { text, style: Style::Plain } = &node.body {
                node.terminator = terminator(text, self.rest);
            }
            if let Some(anchor) = anchor {
                let nodes = self.spent.nodes - before.nodes;
                let bytes = self.spent.bytes - before.bytes;
                // The copy kept for aliases is memory too.
                self.spend(Weight { nodes, bytes: 0 }, span)?;
                self.anchors.insert(anchor, (node.clone(), Weight { nodes, bytes }));
            }
            return Ok(Some(node));
        }
    }

    fn items(&mut self, style: StructureStyle, depth: usize) -> Result<Vec<Node>, SyntaxError> {
        let mut items = Vec::new();
        while let Some(mut item) = self.node(depth)? {
            if style == StructureStyle::Flow && item.terminator == Terminator::Other {
                item.terminator = Terminator::Comma;
            }
            items.push(item);
        }
        Ok(items)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>, SyntaxError> {
        let mut entries = Vec::new();
        let mut merged = Vec::new();
        let mut keys = HashSet::new();
        while let Some(Node { span: key_span, body: key, .. }) = self.node(depth)? {
            let after_key = self.rest;
            let Some(mut value) = self.node(depth)? else { break };
            let Body::Scalar { text: key, style } = key else {
                return syntax_error(key_span, "a key must be text".into(), "write `KEY: VALUE`");
            };
            if matches!(value.body, Body::Empty) {
                let Some(after_colon) = after_key.trim_start().strip_prefix(':') else {
                    let cause = format!("{} is read as a key with no value", quote(&key));
                    let suggestion = "between `{` and `}`, put quotes around a value that holds a \
                                      comma or braces, and a space after each key's colon";
                    return syntax_error(key_span, cause, suggestion);
                };
                value.terminator = terminator("", after_colon);
            }
            // A value on a later line, or none at all, is best pointed to by its key.
            if value.text().is_none() {
                value.span = key_span;
            }
            if key == "<<" && style == Style::Plain {
                let maps = if let Body::List(maps) = value.body { maps } else { vec![value] };
                for map in maps {
                    let Body::Map(entries) = map.body else {
                        return syntax_error(
                            map.span,
                            "`<<` merges maps only".into(),
                            "give it a map",
                        );
                    };
                    merged.extend(entries);
                }
            } else if keys.insert(key.clone()) {
                entries.push(Entry { key, key_span, key_style: style, value });
            } else {
                return syntax_error(
                    key_span,
                    format!("duplicate key {}", quote(&key)),
                    "keep only one",
                );
            }
        }
        entries.extend(merged.into_iter().filter(|entry| keys.insert(entry.key.clone())));
        Ok(entries)
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Node, SyntaxError> {
        self.aliases += 1;
        if self.aliases > MAX_ALIASES {
            let cause = format!("the file has more than the limit of {MAX_ALIASES} aliases");
            return syntax_error(span, cause, "use fewer");
        }
        let Some((node, weight)) = self.anchors.get(&anchor).cloned() else {
            return syntax_error(
                span,
                "an alias refers to what contains it".into(),
                "remove the alias",
            );
        };
        self.spend(weight, span)?;
        if depth + height(&node) > MAX_DEPTH { too_deep(span) } else { Ok(node) }
    }

    fn spend(&mut self, weight: Weight, span: Span) -> Result<(), SyntaxError> {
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
        syntax_error(span, cause, "keep data in files of its own, in the resources folder")
    }

    fn syntax(&self, error: &ScanError) -> SyntaxError {
        let mut line = error.marker().line();
        let mut column = error.marker().col();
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
        } else if placeholder::unmask(text).contains(placeholder::OPENING) {
            "put quotes around a value that holds `${...}`"
        } else if text.contains('\\') {
            "put single quotes around a value that holds `\\`"
        } else {
            "check the indentation, brackets and quotes here and just above"
        };
        SyntaxError { span, cause: format!("invalid YAML: {}", error.info()), suggestion }
    }
}

/// What ends the unquoted `value`, which `rest` follows in the file.
///
/// A comment is beyond doubt if a space follows its `#` or if it reads as several words, unless it
/// closes a quote that the value opened.
fn terminator(value: &str, rest: &str) -> Terminator {
    let Some(comment) = rest.trim_start_matches([' ', '\t']).strip_prefix('#') else {
        return Terminator::Other;
    };
    let comment = comment.lines().next().unwrap_or_default().trim_end();
    let is_spaced = comment.trim_start_matches('#').starts_with([' ', '\t']);
    let is_prose = comment.starts_with(char::is_alphabetic) && comment.contains(' ');
    let closes = |mark| value.matches(mark).count() % 2 == 1 && comment.contains(mark);
    if (is_spaced || is_prose) && !closes('"') && !closes('\'') {
        Terminator::Other
    } else {
        Terminator::DoubtfulComment
    }
}

fn too_deep<T>(span: Span) -> Result<T, SyntaxError> {
    syntax_error(
        span,
        format!("lists and maps nest deeper than the limit of {MAX_DEPTH}"),
        "flatten them",
    )
}

fn height(node: &Node) -> usize {
    match &node.body {
        Body::List(_) | Body::Map(_) => 1 + node.children().map(height).max().unwrap_or(0),
        _ => 0,
    }
}
