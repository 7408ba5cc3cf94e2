//! Turns the defaults of fields from their JSON into the binary encoding, so that they are read and
//! written like any other datum.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::MAX_DEPTH;
use super::encode::{write_bytes, write_long};
use super::schema::{Node, NodeId, Schema};

/// The most values and bytes in all the defaults of a schema. A default may stand for many others.
const MAX_WORK: usize = 1 << 20;

/// Each default as it is written, by its record and the place of its field.
pub type Written<'a> = BTreeMap<(NodeId, usize), &'a Json>;

/// Gives each field its default. One that does not fit its type counts as none.
pub fn fill_in(schema: &mut Schema, written: &Written<'_>) {
    let mut work_left = MAX_WORK;
    for (&(record, place), json) in written {
        let Some(node) = schema.record(record).map(|it| it.fields[place].node) else { continue };
        let mut encoder = Encoder { schema, written, work_left: &mut work_left, out: Vec::new() };
        let default = encoder.write(node, json, 0).map(|()| encoder.out);
        if let Node::Record(record) = &mut schema.nodes[record] {
            record.fields[place].default = default;
        }
    }
}

struct Encoder<'a> {
    schema: &'a Schema,
    written: &'a Written<'a>,
    work_left: &'a mut usize,
    out: Vec<u8>,
}

impl Encoder<'_> {
    fn write(&mut self, id: NodeId, json: &Json, depth: usize) -> Option<()> {
        self.spend(json.as_str().map_or(0, str::len))?;
        let depth = Some(depth + 1).filter(|depth| *depth <= MAX_DEPTH)?;
        let out = &mut self.out;
        match &self.schema.nodes[id] {
            Node::Null => json.as_null()?,
            Node::Boolean => out.push(json.as_bool()?.into()),
            Node::Int | Node::Long | Node::IntegerAsDouble => write_long(json.as_i64()?, out),
            Node::Date | Node::Time(_) | Node::Timestamp(_) | Node::LocalTimestamp(_) => {
                write_long(json.as_i64()?, out);
            }
            Node::Float => out.extend((float(json)? as f32).to_le_bytes()),
            Node::Double => out.extend(float(json)?.to_le_bytes()),
            Node::String => write_bytes(json.as_str()?.as_bytes(), out),
            Node::Bytes | Node::BigDecimal | Node::Decimal { size: None, .. } => {
                write_bytes(&bytes(json)?, out);
            }
            Node::Fixed(size) | Node::Decimal { size: Some(size), .. } => {
                out.extend(bytes(json).filter(|bytes| bytes.len() == *size)?);
            }
            Node::Uuid => out.extend(bytes(json).filter(|bytes| bytes.len() == 16)?),
            Node::Duration => out.extend(bytes(json).filter(|bytes| bytes.len() == 12)?),
            Node::Enum(symbols) => {
                write_long(symbols.iter().position(|symbol| json == symbol)? as i64, out);
            }
            Node::Array(item) => {
                for json in json.as_array()? {
                    write_long(1, &mut self.out);
                    self.write(*item, json, depth)?;
                }
                self.out.push(0);
            }
            Node::Map(value) => {
                for (key, json) in json.as_object()? {
                    self.spend(key.len())?;
                    write_long(1, &mut self.out);
                    write_bytes(key.as_bytes(), &mut self.out);
                    self.write(*value, json, depth)?;
                }
                self.out.push(0);
            }
            Node::Union(branches) => {
                let start = out.len();
                branches.iter().enumerate().find_map(|(index, branch)| {
                    self.out.truncate(start);
                    write_long(index as i64, &mut self.out);
                    self.write(*branch, json, depth)
                })?;
            }
            Node::Record(record) => {
                let members = json.as_object()?;
                for (place, field) in record.fields.iter().enumerate() {
                    let own_default = self.written.get(&(id, place)).copied();
                    self.write(field.node, members.get(&field.name).or(own_default)?, depth)?;
                }
            }
        }
        Some(())
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        *self.work_left = self.work_left.checked_sub(1 + bytes)?;
        Some(())
    }
}

/// JSON has no spelling for `NaN` and the infinities, so they are written as text.
fn float(json: &Json) -> Option<f64> {
    json.as_f64().or_else(|| json.as_str()?.parse().ok().filter(|it: &f64| !it.is_finite()))
}

/// Each character of a text stands for the byte of its number.
fn bytes(json: &Json) -> Option<Vec<u8>> {
    json.as_str()?.chars().map(|character| u8::try_from(character).ok()).collect()
}
