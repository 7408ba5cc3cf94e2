//! A topology file that a program in another language generated, as a tree in JSON.
//!
//! Each value carries its place in that program's source. The tree is read as a YAML file's is, so
//! both give the same spec, and a problem names the line of the program.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use super::reader::Reader;
use super::source::{Source, Span};
use super::tree::{Body, Entry, Node, Style};

#[derive(Debug, Deserialize)]
pub struct Generated {
    /// The source files, to which places refer by index.
    files: Vec<PathBuf>,
    /// The tree, or `None` if the program failed.
    root: Option<Tree>,
    errors: Vec<Finding>,
    warnings: Vec<Finding>,
}

/// A problem that the program itself found.
#[derive(Debug, Deserialize)]
struct Finding {
    at: Place,
    cause: String,
    suggestion: String,
}

#[derive(Debug, Deserialize)]
struct Tree {
    at: Place,
    #[serde(flatten)]
    content: Content,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Content {
    /// A text, a number, a boolean or null.
    Scalar(Value),
    List(Vec<Tree>),
    /// Each key with its place and its value.
    Map(Vec<(String, Place, Tree)>),
}

/// The index of a file, a line from 1, a column from 0, and a width.
#[derive(Debug, Clone, Copy, Deserialize)]
struct Place(usize, u32, u16, u16);

impl Generated {
    /// Gives `reader`, which has no source yet, the files and the findings, and returns the tree.
    pub(super) fn open(self, reader: &mut Reader) -> Option<Node> {
        let last_file = self.files.len().checked_sub(1)?;
        for path in &self.files {
            // A file that cannot be read is still named, but none of its lines is shown.
            let unread = |_| Source::new(path.display().to_string(), String::new());
            reader.add_source(Source::read(path).unwrap_or_else(unread));
        }
        for Finding { at, cause, suggestion } in self.errors {
            reader.error(at.span(last_file), cause, suggestion);
        }
        for Finding { at, cause, suggestion } in self.warnings {
            reader.warn(at.span(last_file), cause, suggestion);
        }
        self.root.map(|root| root.into_node(last_file))
    }
}

impl Place {
    fn span(self, last_file: usize) -> Span {
        let Self(file, line, column, width) = self;
        Span {
            source: file.min(last_file),
            line: line as usize,
            column: column.into(),
            width: width.into(),
        }
    }
}

impl Tree {
    fn into_node(self, last_file: usize) -> Node {
        let entry = |(key, at, value): (String, Place, Tree)| Entry {
            key,
            key_span: at.span(last_file),
            key_style: Style::Quoted,
            value: value.into_node(last_file),
        };
        let body = match self.content {
            Content::Scalar(Value::Null) => Body::Empty,
            Content::Scalar(Value::String(text)) => Body::Scalar { text, style: Style::Quoted },
            Content::Scalar(other) => Body::Scalar { text: other.to_string(), style: Style::Plain },
            Content::List(items) => {
                Body::List(items.into_iter().map(|item| item.into_node(last_file)).collect())
            }
            Content::Map(entries) => Body::Map(entries.into_iter().map(entry).collect()),
        };
        Node::new(self.at.span(last_file), body)
    }
}
