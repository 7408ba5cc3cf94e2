//! Rewrites a writer's schema so that its data reads as a reader's schema would have it.
//!
//! Fields take the reader's names, numbers and texts are promoted, and the reader's other fields come
//! with their defaults. Unlike the specification's resolution, this one never fails and drops
//! nothing: what the reader's schema has no place for stays as it was written.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;

use super::decode::decode_node;
use super::schema::{Node, NodeId, Record, Schema};

/// The most memory that the defaults which are added to one schema may take.
const MAX_ADDED_WEIGHT: usize = 4 << 20;

pub fn resolve(writer: &Schema, reader: &Schema) -> Schema {
    let mut resolved = writer.clone();
    let mut visited = BTreeSet::new();
    let mut weight_left = MAX_ADDED_WEIGHT;
    let mut pairs = vec![(writer.root, reader.root)];
    while let Some((written, read)) = pairs.pop() {
        if let Node::Union(branches) = &writer.nodes[written] {
            pairs.extend(branches.iter().map(|branch| (*branch, read)));
            continue;
        }
        if visited.contains(&written) {
            continue;
        }
        let Some(read) = counterpart(&writer.nodes[written], reader, read) else { continue };
        visited.insert(written);
        match (&mut resolved.nodes[written], &reader.nodes[read]) {
            (Node::Array(item), Node::Array(other)) | (Node::Map(item), Node::Map(other)) => {
                pairs.push((*item, *other));
            }
            (Node::Record(record), Node::Record(other)) => {
                pairs.extend(adopt_fields(record, other, reader, &mut weight_left));
            }
            (node, other) => {
                if let Some(promoted) = promoted(node, other) {
                    *node = promoted;
                }
            }
        }
    }
    resolved
}

/// The type, or the branch of a union, by which the reader reads what is `written`.
pub fn counterpart(written: &Node, reader: &Schema, read: NodeId) -> Option<NodeId> {
    let is_same = |id: &&NodeId| match (written, &reader.nodes[**id]) {
        (Node::Record(one), Node::Record(other)) => one.is_like(other),
        (one, other) => discriminant(one) == discriminant(other),
    };
    let is_promotion = |id: &&NodeId| promoted(written, &reader.nodes[**id]).is_some();
    let branches = reader.branches(&read);
    branches.iter().find(is_same).or_else(|| branches.iter().find(is_promotion)).copied()
}

/// The type that reads the bytes of `written` and gives the values of `read`.
fn promoted(written: &Node, read: &Node) -> Option<Node> {
    match (written, read) {
        (Node::Int, Node::Long) => Some(Node::Long),
        (Node::Int | Node::Long, Node::Float | Node::Double) => Some(Node::IntegerAsDouble),
        (Node::String, Node::Bytes) | (Node::Bytes, Node::String) => Some(read.clone()),
        _ => None,
    }
}

/// Gives `record` the names and the other fields of `other`. Returns the types of the fields that
/// both have.
fn adopt_fields(
    record: &mut Record,
    other: &Record,
    reader: &Schema,
    weight_left: &mut usize,
) -> Vec<(NodeId, NodeId)> {
    let names = record.fields.iter().map(|field| field.name.clone());
    let mut places: BTreeMap<String, usize> = names.zip(0..).collect();
    // A field's own name counts before another's alias.
    let by_name: Vec<_> = other.fields.iter().map(|field| places.remove(&field.name)).collect();
    let mut names_by_alias = BTreeMap::new();
    for field in &record.fields {
        names_by_alias.extend(field.aliases.iter().map(|it| (it.clone(), field.name.clone())));
    }
    let mut pairs = Vec::new();
    for (field, place) in other.fields.iter().zip(by_name) {
        let mut names = field.aliases.iter().chain(names_by_alias.get(&field.name));
        match place.or_else(|| names.find_map(|name| places.remove(name))) {
            Some(place) => {
                let own = &mut record.fields[place];
                let former = std::mem::replace(&mut own.name, field.name.clone());
                own.aliases.push(former);
                pairs.push((own.node, field.node));
            }
            None => {
                let default = field.default.as_ref().filter(|_| *weight_left > 0);
                if let Some(Ok((value, weight))) =
                    default.map(|bytes| decode_node(reader, field.node, bytes))
                {
                    *weight_left = weight_left.saturating_sub(weight);
                    record.added.push((field.name.clone(), value, weight));
                }
            }
        }
    }
    pairs
}
