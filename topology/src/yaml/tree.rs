//! YAML as a tree that remembers where and how each value was written.
//!
//! Scalars stay text until a reader says what they should be.

use serde_json::Value;

use super::source::Span;
use crate::config::keys;

#[derive(Debug, Clone)]
pub struct Node {
    pub span: Span,
    pub body: Body,
    pub terminator: Terminator,
}

#[derive(Debug, Clone)]
pub enum Body {
    /// Nothing was written.
    Empty,
    Scalar {
        text: String,
        style: Style,
    },
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Style {
    /// The scalar has quotes, is a block or is tagged as text, so it is text.
    Quoted,
    /// The scalar has no quotes, so it may be a number, a boolean or null.
    Plain,
    /// The scalar has no quotes, and placeholders were filled in in it.
    Filled,
}

/// What ends a value that has no quotes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Terminator {
    /// The value is an item between `[` and `]`, where a comma starts the next.
    Comma,
    /// A comment follows that looks like the rest of the value, as in `tiger #42`.
    DoubtfulComment,
    Other,
}

#[derive(Debug, Clone)]
pub struct Entry {
    pub key: String,
    pub key_span: Span,
    pub key_style: Style,
    pub value: Node,
}

/// How scalars with no quotes become JSON.
#[derive(Clone, Copy, PartialEq)]
pub enum Typing {
    /// Scalars are typed as Storm reads config, by YAML 1.1: `yes` is true, `1_000` a number and
    /// `~` null.
    Storm,
    /// A scalar is typed only if its text can be had back exactly, since an option may want `1.10`
    /// as text.
    Lossless,
}

impl Node {
    pub fn new(span: Span, body: Body) -> Self {
        Self { span, body, terminator: Terminator::Other }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.body {
            Body::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn style(&self) -> Option<Style> {
        match self.body {
            Body::Scalar { style, .. } => Some(style),
            _ => None,
        }
    }

    pub fn entries(&self) -> &[Entry] {
        match &self.body {
            Body::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The items of a list, or the values of a map.
    pub fn children(&self) -> impl Iterator<Item = &Node> {
        let items = if let Body::List(items) = &self.body { &items[..] } else { &[] };
        items.iter().chain(self.entries().iter().map(|entry| &entry.value))
    }

    /// Whether the node says that there is no value. A placeholder says so only by being empty.
    pub fn is_null(&self) -> bool {
        match &self.body {
            Body::Empty => true,
            Body::Scalar { text, style: Style::Plain } => is_null_word(text),
            Body::Scalar { text, style: Style::Filled } => text.is_empty(),
            _ => false,
        }
    }

    /// The value of `key`, unless that is null: a key left empty is as good as absent.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let entry = self.entries().iter().find(|entry| entry.key == key)?;
        Some(&entry.value).filter(|value| !value.is_null())
    }

    pub fn to_json(&self, typing: Typing) -> Value {
        match &self.body {
            Body::Empty => Value::Null,
            Body::Scalar { text, style: Style::Quoted } => text.as_str().into(),
            Body::Scalar { text, .. } => match (typing, typed(text)) {
                (Typing::Storm, Some(value)) => value,
                (Typing::Lossless, Some(value)) if is_spelt(&value, text) => value,
                _ => text.as_str().into(),
            },
            Body::List(items) => items.iter().map(|item| item.to_json(typing)).collect(),
            Body::Map(entries) => {
                entries.iter().map(|e| (e.key.clone(), e.value.to_json(typing))).collect()
            }
        }
    }
}

fn is_null_word(text: &str) -> bool {
    matches!(text, "~" | "null" | "Null" | "NULL")
}

/// Whether a reader that wants text gets `text` back from `value`.
fn is_spelt(value: &Value, text: &str) -> bool {
    !value.is_null() && format!("{value}") == text
}

/// The number, boolean or null that Storm takes `text` for.
fn typed(text: &str) -> Option<Value> {
    if is_null_word(text) {
        return Some(Value::Null);
    }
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
        // A leading zero is octal to one version of YAML and decimal to another, so the text stays.
        None
    } else {
        text.parse::<i64>().map(Value::from).or(text.parse::<u64>().map(Value::from)).ok()
    }
}
