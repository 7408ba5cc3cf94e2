//! A record that the spout has fetched: borrowed from the client, or copied out so that it can be
//! emitted later or again.

use rdkafka::Message;
use rdkafka::message::BorrowedMessage;
use storm_runtime::{ToValue, Value, ValueRef};

use super::decode::text_or_bytes;
use crate::fields::{entry, map};

/// Buffers of up to this size are used again, while they take no more than that together.
const MAX_SPARE_BUFFER_BYTES: usize = 2 << 10;
const MAX_SPARE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct RecordRef<'a> {
    pub offset: i64,
    pub unix_millis: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    /// The headers, which are read only if they are emitted, and are `None` if they cannot be.
    pub headers: Option<&'a Value>,
}

impl<'a> RecordRef<'a> {
    #[inline]
    pub fn of(message: &'a BorrowedMessage<'_>, headers: Option<&'a Value>) -> Self {
        Self {
            offset: message.offset(),
            unix_millis: message.timestamp().to_millis(),
            key: message.key(),
            value: message.payload(),
            headers,
        }
    }

    /// The record as it is sent to `__errors`.
    pub fn to_value(self, topic: &str, partition: i32) -> Value {
        // Binary data may be UTF-8 by chance, and has a zero in front if it is Avro.
        let shown = |part: Option<&[u8]>| match part {
            Some(bytes @ [0, ..]) => Value::Bytes(bytes.into()),
            other => text_or_bytes(other).into(),
        };
        let mut record = map([
            ("topic", topic.into()),
            ("partition", Value::Int(partition.into())),
            ("offset", Value::Int(self.offset)),
            ("key", shown(self.key)),
            ("value", shown(self.value)),
        ]);
        if let (Value::Map(parts), Some(headers)) = (&mut record, self.headers) {
            parts.insert("headers".into(), headers.clone());
        }
        record
    }

    /// Where a dead letter came from. Its `timestamp` is in milliseconds since 1970.
    pub fn position(self, topic: &str, partition: i32) -> Value {
        map([
            ("topic", topic.into()),
            ("partition", Value::Int(partition.into())),
            ("offset", Value::Int(self.offset)),
            ("timestamp", self.unix_millis.map_or(Value::Null, Value::Int)),
        ])
    }

    /// Makes a rejected record again, with its topic and partition.
    pub fn from_letter(record: &'a Value, position: &Value) -> Option<(Self, (&'a str, i32))> {
        let number = |map: &Value, name| match entry(map, name) {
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
        let record = Self {
            offset: number(record, "offset")?,
            unix_millis: number(position, "timestamp"),
            key: bytes("key"),
            value: bytes("value"),
            headers: entry(record, "headers"),
        };
        Some((record, (topic, partition)))
    }
}

#[derive(Default)]
pub struct Record {
    pub offset: i64,
    unix_millis: Option<i64>,
    /// The key, and then the value.
    bytes: Vec<u8>,
    key_length: Option<u32>,
    has_value: bool,
    headers: Option<Box<Value>>,
}

impl Record {
    /// About how much memory it takes.
    #[inline]
    pub fn size(&self) -> usize {
        let headers = self.headers.as_ref().map_or(0, |headers| 2 * headers.to_string().len());
        size_of::<Self>() + self.bytes.capacity() + headers
    }

    #[inline]
    pub fn borrowed(&self) -> RecordRef<'_> {
        let (key, value) = self.bytes.split_at(self.key_length.unwrap_or(0) as usize);
        RecordRef {
            offset: self.offset,
            unix_millis: self.unix_millis,
            key: self.key_length.map(|_| key),
            value: self.has_value.then_some(value),
            headers: self.headers.as_deref(),
        }
    }
}

/// The buffers of records that are done with, so that a copy seldom allocates.
#[derive(Default)]
pub struct BufferPool {
    spare: Vec<Vec<u8>>,
    spare_bytes: usize,
}

impl BufferPool {
    #[inline]
    pub fn copy(&mut self, record: RecordRef<'_>) -> Record {
        let key = record.key.unwrap_or_default();
        let value = record.value.unwrap_or_default();
        let mut bytes = self.spare.pop().unwrap_or_default();
        self.spare_bytes -= bytes.capacity();
        bytes.clear();
        // A little room spares a record that is slightly longer an allocation.
        bytes.reserve_exact((key.len() + value.len()).next_multiple_of(16));
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(value);
        Record {
            offset: record.offset,
            unix_millis: record.unix_millis,
            bytes,
            key_length: record.key.map(|key| key.len() as u32),
            has_value: record.value.is_some(),
            headers: record.headers.cloned().map(Box::new),
        }
    }

    #[inline]
    pub fn recycle(&mut self, Record { bytes, .. }: Record) {
        if (1..=MAX_SPARE_BUFFER_BYTES).contains(&bytes.capacity())
            && self.spare_bytes < MAX_SPARE_BYTES
        {
            self.spare_bytes += bytes.capacity();
            self.spare.push(bytes);
        }
    }
}
