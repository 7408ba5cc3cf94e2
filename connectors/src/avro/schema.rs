//! Parses a schema into a list of nodes. Nodes refer to each other by index, so a type may hold itself.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::defaults;
use crate::record::Excerpt;

/// The longest text of a schema.
const MAX_SCHEMA_BYTES: usize = 2 << 20;
/// The most digits of a decimal, and the most places after its point.
pub const MAX_DIGITS: u32 = 1000;

/// The index of a node in its schema.
pub type NodeId = usize;

#[derive(Debug, Clone, Default)]
pub struct Schema {
    pub(super) nodes: Vec<Node>,
    pub(super) root: NodeId,
}

/// A type, with its logical type if it has a valid one.
#[derive(Debug, Clone)]
pub enum Node {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum(Vec<String>),
    Array(NodeId),
    Map(NodeId),
    Union(Vec<NodeId>),
    Record(Record),
    Date,
    Time(Unit),
    Timestamp(Unit),
    LocalTimestamp(Unit),
    /// It has a `size` if it lies in a `fixed`.
    Decimal {
        size: Option<usize>,
        precision: u32,
        scale: u32,
    },
    /// Each value has a scale of its own.
    BigDecimal,
    /// A UUID in a `fixed`. One in a `string` is a string like any other.
    Uuid,
    Duration,
    /// An `int` or a `long` that the reader's schema has promoted.
    IntegerAsDouble,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Millis,
    Micros,
    Nanos,
}

#[derive(Debug, Clone, Default)]
pub struct Record {
    /// The name with its namespace.
    pub name: String,
    pub aliases: Vec<String>,
    pub fields: Vec<Field>,
    /// The fields that only the reader's schema has, each with its default and that value's weight.
    pub added: Vec<(String, storm_runtime::Value, usize)>,
}

#[derive(Debug, Clone)]
pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub node: NodeId,
    /// The default in the binary encoding, if the field has a valid one.
    pub default: Option<Vec<u8>>,
}

impl Schema {
    /// Parses `text`, which may use the named types of `references`. Each of those may use the ones
    /// before it.
    pub fn parse(text: &str, references: &[String]) -> Result<Self, String> {
        let texts = references.iter().map(String::as_str).chain([text]);
        if texts.clone().map(str::len).sum::<usize>() > MAX_SCHEMA_BYTES {
            return Err(format!("it is longer than {} MiB", MAX_SCHEMA_BYTES >> 20));
        }
        let documents = texts.map(read_json).collect::<Result<Vec<_>, _>>()?;
        let mut parser = Parser::default();
        let mut root = 0;
        for document in &documents {
            root = parser.node(document, "")?;
        }
        let mut schema = Self { nodes: parser.nodes, root };
        defaults::fill_in(&mut schema, &parser.defaults);
        Ok(schema)
    }

    /// The full name of the record that it describes, if it is one.
    pub fn name(&self) -> Option<&str> {
        self.record(self.root).map(|record| record.name.as_str())
    }

    pub(super) fn record(&self, id: NodeId) -> Option<&Record> {
        if let Node::Record(record) = &self.nodes[id] { Some(record) } else { None }
    }

    /// The branches of a union. Any other type is its own only branch.
    pub(super) fn branches<'a>(&'a self, id: &'a NodeId) -> &'a [NodeId] {
        if let Node::Union(branches) = &self.nodes[*id] {
            branches
        } else {
            std::slice::from_ref(id)
        }
    }
}

impl Node {
    /// What to call it in a message.
    pub fn describe(&self) -> String {
        let name = match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Int => "an int",
            Self::Long | Self::IntegerAsDouble => "a long",
            Self::Float => "a float",
            Self::Double => "a double",
            Self::Bytes => "bytes",
            Self::String => "a string",
            Self::Fixed(size) => return format!("{size} bytes"),
            Self::Enum(symbols) => return format!("one of {}", Excerpt(&symbols.join(", "))),
            Self::Array(_) => "an array",
            Self::Map(_) => "a map",
            Self::Union(_) => "a union",
            Self::Record(record) => return format!("the record {}", record.name),
            Self::Date => "a date",
            Self::Time(_) => "a time of day",
            Self::Timestamp(_) => "a timestamp",
            Self::LocalTimestamp(_) => "a local timestamp",
            Self::Decimal { precision, scale, .. } => {
                return format!("a decimal of {precision} digits, {scale} of them after the point");
            }
            Self::BigDecimal => "a decimal",
            Self::Uuid => "a UUID",
            Self::Duration => "a duration",
        };
        name.into()
    }
}

impl Unit {
    pub fn nanos(self) -> i64 {
        match self {
            Self::Millis => 1_000_000,
            Self::Micros => 1000,
            Self::Nanos => 1,
        }
    }
}

impl Record {
    /// Whether the two are versions of one type. As the specification says, namespaces do not count.
    pub fn is_like(&self, other: &Self) -> bool {
        let answers_to = |one: &Self, name: &str| {
            let mut names = one.aliases.iter().chain([&one.name]);
            names.any(|own| unqualified(own) == unqualified(name))
        };
        answers_to(self, &other.name) || answers_to(other, &self.name)
    }
}

fn unqualified(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn read_json(text: &str) -> Result<Json, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if primitive(text).is_some() {
        return Ok(text.into());
    }
    serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"))
}

/// Its recursion is bounded by the depth of JSON that `serde_json` reads.
#[derive(Default)]
struct Parser<'a> {
    nodes: Vec<Node>,
    named: BTreeMap<String, NodeId>,
    defaults: defaults::Written<'a>,
}

impl<'a> Parser<'a> {
    fn node(&mut self, json: &'a Json, namespace: &str) -> Result<NodeId, String> {
        let node = match json {
            Json::String(name) => return self.by_name(name, namespace),
            Json::Array(branches) => self.union(branches, namespace)?,
            Json::Object(_) => match &json["type"] {
                Json::String(kind) => match kind.as_str() {
                    "record" | "error" | "enum" | "fixed" => return self.define(json, namespace),
                    "array" => Node::Array(self.node(required(json, "items")?, namespace)?),
                    "map" => Node::Map(self.node(required(json, "values")?, namespace)?),
                    name => match primitive(name) {
                        Some(plain) => logical(json, &plain).unwrap_or(plain),
                        None => return self.by_name(name, namespace),
                    },
                },
                _ => return self.node(required(json, "type")?, namespace),
            },
            Json::Null => return Err("the type \"null\" needs its quotes".into()),
            other => return Err(format!("{other} is no type")),
        };
        Ok(self.add(node))
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    fn by_name(&mut self, name: &str, namespace: &str) -> Result<NodeId, String> {
        if let Some(node) = primitive(name) {
            return Ok(self.add(node));
        }
        let found = self.named.get(&qualified(name, namespace)).or(self.named.get(name));
        found.copied().ok_or_else(|| format!("it does not define the type {}", Excerpt(name)))
    }

    fn union(&mut self, branches: &'a [Json], namespace: &str) -> Result<Node, String> {
        let branches = branches.iter().map(|branch| self.node(branch, namespace));
        let branches = branches.collect::<Result<Vec<_>, _>>()?;
        if branches.iter().any(|&id| matches!(self.nodes[id], Node::Union(_))) {
            return Err("it has a union directly in a union".into());
        }
        Ok(Node::Union(branches))
    }

    /// Adds a named type. The name is known from here on, also within the type.
    fn define(&mut self, json: &'a Json, enclosing: &str) -> Result<NodeId, String> {
        let name = qualified(name_of(json)?, json["namespace"].as_str().unwrap_or(enclosing));
        let id = self.add(Node::Null);
        // Two references may each hold a copy of a type that they share.
        self.named.insert(name.clone(), id);
        self.nodes[id] = match json["type"].as_str() {
            Some("enum") => Node::Enum(texts(required(json, "symbols")?)),
            Some("fixed") => {
                let size = count(&json["size"]).ok_or(format!("{name} has no `size`"))?;
                let plain = Node::Fixed(size as usize);
                logical(json, &plain).unwrap_or(plain)
            }
            _ => Node::Record(self.record(id, name, json)?),
        };
        Ok(id)
    }

    fn record(&mut self, id: NodeId, name: String, json: &'a Json) -> Result<Record, String> {
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let listed = json["fields"].as_array().ok_or(format!("{name} has no list of `fields`"))?;
        let mut names = BTreeSet::new();
        let mut fields = Vec::new();
        for (place, field) in listed.iter().enumerate() {
            let field_name = name_of(field)?;
            if !names.insert(field_name) {
                return Err(format!("{name} has two fields called {field_name:?}"));
            }
            self.defaults.extend(field.get("default").map(|default| ((id, place), default)));
            fields.push(Field {
                name: field_name.into(),
                aliases: texts(&field["aliases"]),
                node: self.node(required(field, "type")?, namespace)?,
                default: None,
            });
        }
        Ok(Record { name, aliases: texts(&json["aliases"]), fields, added: Vec::new() })
    }
}

fn primitive(name: &str) -> Option<Node> {
    Some(match name {
        "null" => Node::Null,
        "boolean" => Node::Boolean,
        "int" => Node::Int,
        "long" => Node::Long,
        "float" => Node::Float,
        "double" => Node::Double,
        "bytes" => Node::Bytes,
        "string" => Node::String,
        _ => return None,
    })
}

/// The logical type that `json` lays over `plain`. One that is unknown or invalid is ignored, as the
/// specification asks.
fn logical(json: &Json, plain: &Node) -> Option<Node> {
    Some(match (json["logicalType"].as_str()?, plain) {
        ("date", Node::Int) => Node::Date,
        ("time-millis", Node::Int) => Node::Time(Unit::Millis),
        ("time-micros", Node::Long) => Node::Time(Unit::Micros),
        ("timestamp-millis", Node::Long) => Node::Timestamp(Unit::Millis),
        ("timestamp-micros", Node::Long) => Node::Timestamp(Unit::Micros),
        ("timestamp-nanos", Node::Long) => Node::Timestamp(Unit::Nanos),
        ("local-timestamp-millis", Node::Long) => Node::LocalTimestamp(Unit::Millis),
        ("local-timestamp-micros", Node::Long) => Node::LocalTimestamp(Unit::Micros),
        ("local-timestamp-nanos", Node::Long) => Node::LocalTimestamp(Unit::Nanos),
        ("decimal", Node::Bytes) => decimal(json, None)?,
        ("decimal", Node::Fixed(size)) if *size <= MAX_DIGITS as usize => {
            decimal(json, Some(*size))?
        }
        ("big-decimal", Node::Bytes) => Node::BigDecimal,
        ("uuid", Node::Fixed(16)) => Node::Uuid,
        ("duration", Node::Fixed(12)) => Node::Duration,
        _ => return None,
    })
}

fn decimal(json: &Json, size: Option<usize>) -> Option<Node> {
    let precision = count(&json["precision"]).filter(|digits| *digits > 0)?;
    let scale = json.get("scale").map_or(Some(0), count)?;
    (scale <= precision.min(MAX_DIGITS)).then_some(Node::Decimal { size, precision, scale })
}

/// A number that is not negative. Some tools write it as text.
fn count(json: &Json) -> Option<u32> {
    json.as_u64().or_else(|| json.as_str()?.parse().ok())?.try_into().ok()
}

fn required<'a>(json: &'a Json, key: &str) -> Result<&'a Json, String> {
    json.get(key).ok_or_else(|| format!("`{key}` is missing in {}", Excerpt(&json.to_string())))
}

fn name_of(json: &Json) -> Result<&str, String> {
    const MAX_NAME_BYTES: usize = 1000;
    let is_usable = |text: &&str| (1..=MAX_NAME_BYTES).contains(&text.len());
    if json["namespace"].as_str().is_some_and(|namespace| namespace.len() > MAX_NAME_BYTES) {
        return Err(format!("a `namespace` is longer than {MAX_NAME_BYTES} bytes"));
    }
    let name = required(json, "name")?.as_str().filter(is_usable);
    name.ok_or_else(|| format!("a `name` must be text of 1 to {MAX_NAME_BYTES} bytes"))
}

fn texts(list: &Json) -> Vec<String> {
    let text = |item: &Json| item.as_str().map_or_else(|| item.to_string(), String::from);
    list.as_array().into_iter().flatten().map(text).collect()
}

fn qualified(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.into()
    } else {
        format!("{namespace}.{name}")
    }
}
