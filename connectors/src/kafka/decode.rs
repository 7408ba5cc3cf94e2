//! Turns a Kafka record into the values that a spout declares.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use smallvec::SmallVec;
use storm_runtime::{Timestamp, ToValue, Value, ValueRef, Values};

use super::{KafkaFormat, KafkaSpoutOptions, headers};
use crate::fields::{entry, map};
use crate::kind::OptionError;
use crate::record::history::History;
use crate::record::{self, Schema, json, utf8};

/// The default outputs are those of Storm's Kafka spout.
pub const DEFAULT_OUTPUTS: &[&str] = &["topic", "partition", "offset", "key", "value"];
const PARTS: [(&str, Part); 7] = [
    ("topic", Part::Topic),
    ("partition", Part::Partition),
    ("offset", Part::Offset),
    ("key", Part::Key),
    ("value", Part::Value),
    ("timestamp", Part::Timestamp),
    ("headers", Part::Headers),
];

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Topic,
    Partition,
    Offset,
    Key,
    Value,
    Timestamp,
    Headers,
    /// A field of the schema.
    Member(usize),
}

/// A record, copied out of the client's buffers so that it can be emitted again.
#[derive(Default)]
pub struct Record {
    pub offset: i64,
    unix_millis: Option<i64>,
    /// The key, and then the value.
    bytes: Box<[u8]>,
    key_length: Option<u32>,
    has_value: bool,
    /// The headers, which are kept only if they are emitted and can be read.
    headers: Option<Box<Value>>,
}

impl Record {
    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        let headers = self.headers.as_ref().map_or(0, |headers| 2 * headers.to_string().len());
        size_of::<Self>() + self.bytes.len() + headers
    }

    fn parts(&self) -> (Option<&[u8]>, Option<&[u8]>) {
        let (key, value) = self.bytes.split_at(self.key_length.unwrap_or(0) as usize);
        (self.key_length.map(|_| key), self.has_value.then_some(value))
    }

    /// The record as it is sent to `__errors`.
    pub fn to_value(&self, topic: &str, partition: i32) -> Value {
        let (key, value) = self.parts();
        let mut record = map([
            ("topic", topic.into()),
            ("partition", Value::Int(partition.into())),
            ("offset", Value::Int(self.offset)),
            ("key", text_or_bytes(key).into()),
            ("value", text_or_bytes(value).into()),
        ]);
        if let (Value::Map(parts), Some(headers)) = (&mut record, &self.headers) {
            parts.insert("headers".into(), Value::clone(headers));
        }
        record
    }

    /// Where a dead letter came from. Its `timestamp` is in milliseconds since 1970.
    pub fn position(&self, topic: &str, partition: i32) -> Value {
        map([
            ("topic", topic.into()),
            ("partition", Value::Int(partition.into())),
            ("offset", Value::Int(self.offset)),
            ("timestamp", self.unix_millis.map_or(Value::Null, Value::Int)),
        ])
    }

    /// Makes a rejected record again, with its topic and partition.
    pub fn from_letter<'a>(record: &'a Value, position: &Value) -> Option<(Self, (&'a str, i32))> {
        let number = |map, name| match entry(map, name) {
            Some(Value::Int(number)) => Some(*number),
            _ => None,
        };
        let bytes = |name| match entry(record, name)?.to_value_ref() {
            ValueRef::String(text) => Some(text.as_bytes()),
            ValueRef::Bytes(bytes) => Some(bytes),
            _ => None,
        };
        let ValueRef::String(topic) = entry(record, "topic")?.to_value_ref() else { return None };
        let partition = number(record, "partition")?.try_into().ok()?;
        let key = bytes("key");
        let value = bytes("value");
        let record = Self {
            offset: number(record, "offset")?,
            unix_millis: number(position, "timestamp"),
            bytes: [key.unwrap_or_default(), value.unwrap_or_default()].concat().into(),
            key_length: key.map(|key| key.len() as u32),
            has_value: value.is_some(),
            headers: entry(record, "headers").cloned().map(Box::new),
        };
        Some((record, (topic, partition)))
    }
}

#[derive(Default)]
pub struct Decoder {
    format: KafkaFormat,
    parts: Vec<Part>,
    schema: Schema,
}

impl Decoder {
    pub fn new(options: &KafkaSpoutOptions, outputs: &[String]) -> Result<Self, OptionError> {
        let is_json = options.format == KafkaFormat::Json;
        let mut members = Vec::new();
        let mut part = |output: &String| {
            let name = output.strip_prefix("kafka_").or((!is_json).then_some(output));
            match PARTS.iter().find(|(known, _)| Some(*known) == name) {
                Some((_, part)) => Ok(*part),
                None if is_json => {
                    members.push(output.clone());
                    Ok(Part::Member(members.len() - 1))
                }
                None => Err(OptionError::of_component(
                    format!("a Kafka record has no {output:?}"),
                    format!(
                        "choose its `outputs` among {}, or add `format: json`",
                        PARTS.map(|(name, _)| name).join(", ")
                    ),
                )),
            }
        };
        let parts = outputs.iter().map(&mut part).collect::<Result<_, _>>()?;
        let schema = match is_json {
            true => options.fields().schema(&members)?,
            false => Schema::default(),
        };
        Ok(Self { format: options.format, parts, schema })
    }

    pub fn copy(&self, message: &BorrowedMessage<'_>) -> Record {
        let key = message.key();
        let value = message.payload();
        let is_emitted = self.parts.contains(&Part::Headers);
        let headers = is_emitted.then(|| headers::read(message)).flatten().map(Box::new);
        Record {
            offset: message.offset(),
            unix_millis: message.timestamp().to_millis(),
            bytes: [key.unwrap_or_default(), value.unwrap_or_default()].concat().into(),
            key_length: key.map(|key| key.len() as u32),
            has_value: value.is_some(),
            headers,
        }
    }

    /// Lends the record's values to `emit`, or says why it cannot be read.
    pub fn decode(
        &self,
        (topic, partition): (&str, i32),
        record: &Record,
        emit: impl FnOnce(&[ValueRef<'_>]),
    ) -> Result<(), String> {
        if record.headers.is_none() && self.parts.contains(&Part::Headers) {
            return Err("the name of one of its headers is not UTF-8".into());
        }
        let (key, value) = record.parts();
        let (key, value) = match self.format {
            KafkaFormat::Bytes => (key.to_value_ref(), value.to_value_ref()),
            _ => (text_or_bytes(key), text_or_bytes(value)),
        };
        let history = &History::default();
        let mut members = record::Record::default();
        match (self.format, value) {
            (KafkaFormat::Bytes, _) => {}
            (_, ValueRef::Bytes(_)) => {
                return Err("its value is not UTF-8: `format: bytes` takes any value".into());
            }
            (KafkaFormat::Json, ValueRef::String(text)) => {
                json::read(&self.schema, text, history, &mut members)?;
            }
            (KafkaFormat::Json, _) => json::read(&self.schema, "{}", history, &mut members)
                .map_err(|why| format!("it is a tombstone, so {why}"))?,
            _ => {}
        }
        members.lend(|members| {
            let mut values = SmallVec::<[ValueRef<'_>; record::INLINE_VALUES]>::new();
            for part in &self.parts {
                values.push(match part {
                    Part::Topic => ValueRef::String(topic),
                    Part::Partition => ValueRef::Int(partition.into()),
                    Part::Offset => ValueRef::Int(record.offset),
                    Part::Key => key,
                    Part::Value => value,
                    Part::Timestamp => (record.unix_millis)
                        .and_then(|millis| Timestamp::from_unix_micros(millis.checked_mul(1000)?))
                        .map_or(ValueRef::Null, ValueRef::Timestamp),
                    Part::Headers => record.headers.to_value_ref(),
                    Part::Member(at) => members[*at],
                });
            }
            emit(values.as_slice());
        });
        Ok(())
    }
}

pub fn text_or_bytes(bytes: Option<&[u8]>) -> ValueRef<'_> {
    let Some(bytes) = bytes else { return ValueRef::Null };
    utf8(bytes).map_or(ValueRef::Bytes(bytes), ValueRef::String)
}
