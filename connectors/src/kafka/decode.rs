//! Turns a Kafka record into the values that a spout declares.

use rdkafka::message::BorrowedMessage;
use smallvec::SmallVec;
use storm_runtime::{Context, Timestamp, ToValue, Value, ValueRef, Values};

use super::avro_plans::{Planner, Plans, Role, Unread};
use super::fetched::RecordRef;
use super::registry::{Registry, schema_text};
use super::{KafkaFormat, KafkaKeyFormat, KafkaSpoutOptions, headers};
use crate::avro::{self, Row, Wanted};
use crate::kind::OptionError;
use crate::record::history::History;
use crate::record::wire_format::{self, naming_avro};
use crate::record::{self, INLINE_VALUES, Schema, json, utf8};
use crate::service::ServiceError;
use crate::transform::parse::{Parse, ParseFormat, ParseOptions};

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
/// The room in which the decimals and dates of one Avro record are spelled. Further ones allocate.
const ROOM_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Topic,
    Partition,
    Offset,
    Key,
    Value,
    Timestamp,
    Headers,
    /// A field of the value.
    Member(usize),
}

/// How a record's value is read.
enum ValueReader {
    Text,
    Bytes,
    Json(Schema),
    Line(Box<Parse>),
    /// The whole value, if it is wanted, comes after the fields of `schema`.
    Avro {
        schema: Schema,
        wanted: Vec<Wanted>,
        room: Vec<u8>,
    },
}

#[derive(Clone, Copy, PartialEq)]
enum KeyReader {
    Unwanted,
    As(KafkaKeyFormat),
    /// A key that is no Avro is text, as it often is beside a value in Avro.
    AvroOrText,
}

pub struct Decoder {
    parts: Vec<Part>,
    /// Whether the outputs are the fields of the value, and nothing else.
    has_only_members: bool,
    has_headers: bool,
    key: KeyReader,
    value: ValueReader,
    /// It is `None` without a registry, and until the decoder is connected.
    pub plans: Option<Plans>,
}

impl Decoder {
    pub fn new(options: &KafkaSpoutOptions, outputs: &[String]) -> Result<Self, OptionError> {
        let has_fields = options.format.has_fields();
        let mut members = Vec::new();
        let mut part = |output: &String| {
            let name = output.strip_prefix("kafka_").or((!has_fields).then_some(output));
            match PARTS.iter().find(|(known, _)| Some(*known) == name) {
                Some((_, part)) => Ok(*part),
                None if has_fields => {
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
        let mut parts: Vec<_> = outputs.iter().map(&mut part).collect::<Result<_, _>>()?;
        let value = ValueReader::new(options, &members, &mut parts)?;
        let key = match (options.key_format, options.format) {
            _ if !parts.contains(&Part::Key) => KeyReader::Unwanted,
            (Some(format), _) => KeyReader::As(format),
            (None, KafkaFormat::Bytes) => KeyReader::As(KafkaKeyFormat::Bytes),
            (None, KafkaFormat::Avro) => KeyReader::AvroOrText,
            (None, _) => KeyReader::As(KafkaKeyFormat::Text),
        };
        Ok(Self {
            has_only_members: parts.iter().enumerate().all(|(at, part)| *part == Part::Member(at)),
            has_headers: parts.contains(&Part::Headers),
            parts,
            key,
            value,
            plans: None,
        })
    }

    /// Gives it the schema registry, if the options name one.
    pub fn connect(
        &mut self,
        options: &KafkaSpoutOptions,
        context: &Context,
    ) -> Result<(), ServiceError> {
        let Some(registry) = &options.registry else { return Ok(()) };
        let resources = context.resources_dir();
        let parse = |schema: &str| {
            let text = schema_text("schema", schema, resources)?;
            avro::Schema::parse(&text, &[]).map_err(ServiceError::refused)
        };
        let planner = Planner {
            registry: Registry::new(registry, resources)?,
            reader: options
                .schema
                .as_deref()
                .filter(|it| *it != "latest")
                .map(parse)
                .transpose()?,
            wanted: match &self.value {
                ValueReader::Avro { wanted, .. } => wanted.clone(),
                _ => Vec::new(),
            },
        };
        self.plans = Some(Plans::new(planner, context.waker()));
        Ok(())
    }

    /// A message's headers, if they are emitted and can be read.
    #[inline]
    pub fn headers(&self, message: &BorrowedMessage<'_>) -> Option<Value> {
        self.has_headers.then(|| headers::read(message)).flatten()
    }

    /// Lends the record's values to `emit`. It returns false for a blank line, which has none.
    #[inline]
    pub fn decode(
        &mut self,
        (topic, partition): (&str, i32),
        record: RecordRef<'_>,
        emit: impl FnOnce(&[ValueRef<'_>]),
    ) -> Result<bool, Unread> {
        if self.has_headers && record.headers.is_none() {
            return Err(Unread::Bad("the name of one of its headers is not UTF-8".into()));
        }
        let avro_key = match (self.key, record.key) {
            (KeyReader::As(KafkaKeyFormat::Avro) | KeyReader::AvroOrText, Some(key)) => {
                self.avro_key(topic, key)?
            }
            _ => None,
        };
        let key = match (&avro_key, self.key) {
            (Some(key), _) => key.to_value_ref(),
            (None, KeyReader::Unwanted) => ValueRef::Null,
            (None, KeyReader::As(KafkaKeyFormat::Bytes)) => {
                record.key.map_or(ValueRef::Null, ValueRef::Bytes)
            }
            (None, _) => text_or_bytes(record.key),
        };
        let Self { parts, has_only_members, value: reader, plans, .. } = self;
        let assemble = |value: ValueRef<'_>, members: &[ValueRef<'_>]| {
            if *has_only_members {
                return emit(members);
            }
            let mut values = SmallVec::<[ValueRef<'_>; INLINE_VALUES]>::new();
            values.extend(parts.iter().map(|part| {
                match part {
                    Part::Topic => ValueRef::String(topic),
                    Part::Partition => ValueRef::Int(partition.into()),
                    Part::Offset => ValueRef::Int(record.offset),
                    Part::Key => key,
                    Part::Value => value,
                    Part::Timestamp => (record.unix_millis)
                        .and_then(|millis| Timestamp::from_unix_micros(millis.checked_mul(1000)?))
                        .map_or(ValueRef::Null, ValueRef::Timestamp),
                    Part::Headers => record.headers.map_or(ValueRef::Null, ToValue::to_value_ref),
                    Part::Member(at) => members[*at],
                }
            }));
            emit(values.as_slice());
        };
        match reader {
            ValueReader::Bytes => {
                assemble(record.value.map_or(ValueRef::Null, ValueRef::Bytes), &[])
            }
            ValueReader::Text => {
                assemble(text(record.value)?.map_or(ValueRef::Null, ValueRef::String), &[])
            }
            ValueReader::Json(schema) => {
                let text = text(record.value)?;
                let mut members = record::Record::default();
                json::read(schema, text.unwrap_or("{}"), &History::default(), &mut members)
                    .map_err(|why| unreadable(record.value, why))?;
                members.lend(|members| {
                    assemble(text.map_or(ValueRef::Null, ValueRef::String), members)
                });
            }
            ValueReader::Line(parser) => {
                let text = text(record.value)?
                    .ok_or_else(|| unreadable(None, "it has no fields".into()))?;
                let mut members = record::Record::default();
                if !parser.read(text, &mut members).map_err(|why| unreadable(record.value, why))? {
                    return Ok(false);
                }
                members.lend(|members| assemble(ValueRef::String(text), members));
            }
            ValueReader::Avro { schema, wanted, room } => {
                let mut row = Row::default();
                match record.value {
                    Some(bytes) => {
                        read_avro(plans, Role::Value, topic, bytes, room, &mut row)?;
                        for slot in 0..schema.fields.len() {
                            if let Some(converted) = avro::convert(schema, slot, row.get(slot))? {
                                row.set(slot, converted);
                            }
                        }
                    }
                    None => read_tombstone(wanted, &mut row)?,
                }
                row.lend(|members| assemble(ValueRef::Null, members));
            }
        }
        Ok(true)
    }

    /// Gives `None` for a key that is to be read as text.
    fn avro_key(&mut self, topic: &str, key: &[u8]) -> Result<Option<Value>, Unread> {
        let may_be_text = self.key == KeyReader::AvroOrText;
        if may_be_text && wire_format::split(key).is_none() {
            return Ok(None);
        }
        let mut row = Row::default();
        match read_avro(&mut self.plans, Role::Key, topic, key, &mut [], &mut row) {
            Ok(()) => Ok(Some(row.get(0).into())),
            Err(Unread::Bad(_)) if may_be_text => Ok(None),
            Err(Unread::Bad(why)) => Err(Unread::Bad(format!("its key cannot be read: {why}"))),
            Err(Unread::AwaitsSchema) => Err(Unread::AwaitsSchema),
        }
    }
}

impl ValueReader {
    /// The whole of an Avro value is read as its fields are, so that part becomes a member.
    fn new(
        options: &KafkaSpoutOptions,
        members: &[String],
        parts: &mut [Part],
    ) -> Result<Self, OptionError> {
        let line = |format| {
            let KafkaSpoutOptions { types, optional, notation, .. } = options.clone();
            let options = ParseOptions { types, optional, notation, ..ParseOptions::new(format) };
            Parse::for_spout(options, members).map(|parser| Self::Line(Box::new(parser)))
        };
        match options.format {
            KafkaFormat::Text => Ok(Self::Text),
            KafkaFormat::Bytes => Ok(Self::Bytes),
            KafkaFormat::Json => options.fields().schema(members).map(Self::Json),
            KafkaFormat::Csv => line(ParseFormat::Csv),
            KafkaFormat::Nginx => line(ParseFormat::Nginx),
            KafkaFormat::Avro => {
                let is_plain = members.is_empty()
                    && !parts.is_empty()
                    && options.fields().first_set().is_none();
                let schema =
                    if is_plain { Schema::default() } else { options.fields().schema(members)? };
                let fields = schema.fields.iter();
                let mut wanted: Vec<_> = fields
                    .map(|it| Wanted { path: it.name.clone(), is_optional: it.is_optional })
                    .collect();
                if let Some(part) = parts.iter_mut().find(|part| **part == Part::Value) {
                    *part = Part::Member(wanted.len());
                    wanted.push(Wanted { path: String::new(), is_optional: true });
                }
                Ok(Self::Avro { schema, wanted, room: vec![0; ROOM_BYTES] })
            }
        }
    }
}

#[inline]
fn read_avro<'a>(
    plans: &'a mut Option<Plans>,
    role: Role,
    topic: &str,
    bytes: &'a [u8],
    room: &'a mut [u8],
    row: &mut Row<'a>,
) -> Result<(), Unread> {
    let (id, datum) = wire_format::split(bytes).ok_or_else(|| not_avro(bytes))?;
    let plans = plans.as_mut().ok_or_else(|| "the spout has no `registry`".to_owned())?;
    let read = plans.get(role, topic, id)?.read(datum, room, row);
    read.map_err(|why| Unread::Bad(format!("with the schema id {id}, {why}")))
}

fn read_tombstone(wanted: &[Wanted], row: &mut Row<'_>) -> Result<(), String> {
    row.fill_with_nulls(wanted.len());
    wanted.iter().find(|it| !it.is_optional).map_or(Ok(()), |Wanted { path, .. }| {
        let why =
            format!("it has no field {path:?}: list that under `optional` if records may lack it");
        Err(unreadable(None, why))
    })
}

#[cold]
fn not_avro(bytes: &[u8]) -> String {
    let hint = match bytes.trim_ascii_start() {
        [b'{', ..] => ": it looks like JSON, which `format: json` reads",
        [b'O', b'b', b'j', 1, ..] => ": it is an Avro container file",
        _ => ", which starts with a zero and the id of a schema",
    };
    format!("it is not Avro in Confluent's wire format{hint}")
}

/// A value that must be text. A tombstone has none.
#[inline]
fn text(value: Option<&[u8]>) -> Result<Option<&str>, String> {
    let refusal =
        || unreadable(value, "its value is not UTF-8: `format: bytes` takes any value".into());
    value.map(|bytes| utf8(bytes).ok_or_else(refusal)).transpose()
}

#[cold]
fn unreadable(value: Option<&[u8]>, why: String) -> String {
    match value {
        Some(bytes) => naming_avro(bytes, why),
        None => format!("it is a tombstone, so {why}"),
    }
}

#[inline]
pub fn text_or_bytes(bytes: Option<&[u8]>) -> ValueRef<'_> {
    let Some(bytes) = bytes else { return ValueRef::Null };
    utf8(bytes).map_or(ValueRef::Bytes(bytes), ValueRef::String)
}
