//! What both sinks do with a tuple before it is sent, and with its record if the broker refuses it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rdkafka::ClientConfig;
use smallvec::SmallVec;
use storm_runtime::internal::rule;
use storm_runtime::{Context, Error, Result, Timestamp, ToValue, Tuple, Value, ValueRef};

use super::avro_writer::{AvroWriter, SchemaSource, Unwritten};
use super::client::setting;
use super::decode::text_or_bytes;
use super::limits::{LimitsCache, Reason};
use super::records::{self, Record};
use super::registry::{Registry, schema_text};
use super::writer::{DEFAULTS, Writer};
use super::{KafkaHeaders, KafkaSinkFormat, KafkaSinkOptions};
use crate::avro::derive::name_for;
use crate::fields::{Positions, write_object};
use crate::kind::Kind;
use crate::record::{INLINE_VALUES, json};
use crate::service::{ServiceError, write_plain};

/// What the client counts for a record beside its key and value, and a little more.
const RECORD_OVERHEAD: usize = 128;

/// Makes a record of each tuple that the topic may take.
pub struct Encoder {
    options: KafkaSinkOptions,
    context: Context,
    key: Positions,
    value: Positions,
    timestamp: Positions,
    headers: Positions,
    header_names: Vec<String>,
    avro_key: Option<AvroWriter>,
    avro_value: Option<AvroWriter>,
    /// The largest record that the client takes.
    max_bytes: usize,
    pub cache: LimitsCache,
}

impl Encoder {
    /// Returns the encoder, and the settings of the sink's clients.
    pub fn open(options: &KafkaSinkOptions, context: &Context) -> Result<(Self, ClientConfig)> {
        options.check()?;
        let raise = |failure: ServiceError| failure.raise(context);
        let config = options.access().config(context.resources_dir(), DEFAULTS).map_err(raise)?;
        let max_bytes: usize = setting(&config, "message.max.bytes").map_err(raise)?;
        let [avro_key, avro_value] = avro_writers(options, context).map_err(raise)?;
        let mut encoder = Self {
            options: options.clone(),
            context: context.clone(),
            key: Positions::new(context, options.key.as_slice())?,
            value: Positions::new(context, options.value.as_slice())?,
            timestamp: Positions::new(context, options.timestamp.as_slice())?,
            headers: Positions::new(context, &options.header_fields())?,
            header_names: options.headers.as_ref().map(KafkaHeaders::names).unwrap_or_default(),
            avro_key,
            avro_value,
            max_bytes: max_bytes.saturating_sub(RECORD_OVERHEAD),
            cache: LimitsCache::new(options, &config).map_err(raise)?,
        };
        // The topic's limits are read now, so that a wrong password shows before the first record
        // comes.
        let batch_bytes = encoder.cache.limits.batch_bytes;
        match Writer::new(&config, &options.topic, batch_bytes).map_err(raise)?.check() {
            Ok(()) => _ = encoder.cache.refresh(),
            Err(failure) => context.report_error(encoder.raise(failure)),
        }
        Ok((encoder, config))
    }

    pub fn raise(&self, failure: ServiceError) -> Error {
        failure.of(format_args!("cannot write to {}", self.options.access())).raise(&self.context)
    }

    /// Appends `input` to `buffer` as a record. An error leaves the buffer as it was.
    pub fn append(&mut self, input: &Tuple<'_>, buffer: &mut Vec<u8>) -> Result<()> {
        let start = buffer.len();
        let outcome = self.write(input, buffer).and_then(|()| self.admit(&buffer[start..]));
        outcome.inspect_err(|_| buffer.truncate(start))
    }

    fn write(&mut self, input: &Tuple<'_>, buffer: &mut Vec<u8>) -> Result<()> {
        if self.options.has_metadata() {
            self.write_metadata(input, buffer)?;
        }
        let key = field(&mut self.key, input)?.unwrap_or(ValueRef::Null);
        let written = write_part(key, self.avro_key.as_mut(), buffer);
        written.map_err(|unwritten| self.explain(unwritten))?;
        let written = match (field(&mut self.value, input)?, &mut self.avro_value) {
            (Some(value), avro) => write_part(value, avro.as_mut(), buffer),
            (None, None) => {
                records::append(buffer, Some(|it: &mut Vec<u8>| write_object(input, it)));
                Ok(())
            }
            (None, Some(avro)) => {
                let values: SmallVec<[ValueRef<'_>; INLINE_VALUES]> = input.values().collect();
                let write = |it: &mut Vec<u8>| avro.write_tuple(input.fields(), &values, it);
                records::append(buffer, Some(write)).unwrap_or(Ok(()))
            }
        };
        written.map_err(|unwritten| self.explain(unwritten))
    }

    fn write_metadata(&mut self, input: &Tuple<'_>, buffer: &mut Vec<u8>) -> Result<()> {
        let time = field(&mut self.timestamp, input)?.filter(|time| !time.is_missing());
        records::append_timestamp(buffer, time.map(unix_millis).transpose()?);
        let is_named = matches!(self.options.headers, Some(KafkaHeaders::Named(_)));
        let write_headers = |buffer: &mut Vec<u8>| {
            for (name, &at) in self.header_names.iter().zip(self.headers.of(input)?) {
                let value = input.get::<ValueRef<'_>>(at)?;
                let may_be_map = !is_named && matches!(value, ValueRef::Nested(_));
                match may_be_map.then(|| Value::from(value)) {
                    Some(Value::Map(entries)) => (entries.iter())
                        .for_each(|(name, value)| write_header(name, value.to_value_ref(), buffer)),
                    _ => write_header(name, value, buffer),
                }
            }
            Ok(())
        };
        records::append(buffer, Some(write_headers)).unwrap_or(Ok(()))
    }

    fn explain(&self, unwritten: Unwritten) -> Error {
        match unwritten {
            Unwritten::Record(cause) => Error::reject(cause),
            Unwritten::Service(failure) => self.raise(failure),
        }
    }

    fn admit(&mut self, mut encoded: &[u8]) -> Result<()> {
        let size = encoded.len();
        let Some(record) = records::take(&mut encoded).filter(|_| size <= self.max_bytes) else {
            let cause = format_args!("its record of {size} bytes passes `message.max.bytes`");
            return Err(Error::reject(cause));
        };
        match self.cache.refusal(record) {
            Ok(None) => Ok(()),
            Ok(Some(reason)) => Err(Error::reject(reason.cause(record))),
            Err(failure) => Err(self.raise(failure)),
        }
    }

    /// What to reject for the records that the broker refused, each with its cause.
    pub fn rejections(
        &self,
        records: &[Record<'_>],
        refused: &BTreeMap<usize, Reason>,
    ) -> impl Iterator<Item = (Value, String)> {
        let rejection = |(&place, reason): (&usize, &Reason)| {
            (self.to_input(records[place]), reason.cause(records[place]))
        };
        refused.iter().map(rejection)
    }

    /// The fields that a record was made of, by their names, so that a replay makes it again.
    fn to_input(&self, record: Record<'_>) -> Value {
        let KafkaSinkOptions { key, value, timestamp, .. } = &self.options;
        let read_back = |avro: &Option<AvroWriter>, part: Option<&[u8]>| {
            avro.as_ref().zip(part).and_then(|(avro, bytes)| avro.read_back(bytes))
        };
        let is_object = value.is_none() && self.avro_value.is_none();
        let object = record.value.filter(|_| is_object).map(String::from_utf8_lossy);
        if let Some(Ok(fields @ Value::Map(_))) = object.map(|text| json::value(&text)) {
            return fields;
        }
        // A replay needs every field of an input, so those that the sink does not write are null.
        let names = self.context.component().inputs().next().map_or(&[][..], |it| it.fields());
        let mut fields: BTreeMap<_, _> =
            names.iter().map(|name| (name.clone(), Value::Null)).collect();
        let headers =
            record.headers().map(|(name, value)| (name.to_owned(), text_or_bytes(value).into()));
        let mut headers: BTreeMap<String, Value> = headers.collect();
        let own = self.header_names.iter().map(|name| headers.remove(name)).collect::<Vec<_>>();
        for (field, header) in self.options.header_fields().into_iter().zip(own) {
            fields
                .insert(field, header.unwrap_or_else(|| Value::Map(std::mem::take(&mut headers))));
        }
        let time = record
            .unix_millis
            .and_then(|millis| Timestamp::from_unix_micros(millis.checked_mul(1000)?));
        fields.extend(timestamp.clone().zip(time.map(Value::from)));
        // A restored record may have a key that the sink's options no longer name.
        if let Some(name) = key.as_deref().or(record.key.map(|_| "key")) {
            let key = read_back(&self.avro_key, record.key);
            fields.insert(name.into(), key.unwrap_or_else(|| text_or_bytes(record.key).into()));
        }
        match (read_back(&self.avro_value, record.value), value) {
            (Some(Value::Map(written)), None) => {
                for (name, field) in &mut fields {
                    if let Some(value) = written.get(name).or_else(|| written.get(&name_for(name)))
                    {
                        field.clone_from(value);
                    }
                }
            }
            (read, name) => {
                let read = read.unwrap_or_else(|| text_or_bytes(record.value).into());
                fields.insert(name.as_deref().unwrap_or("value").into(), read);
            }
        }
        Value::Map(fields)
    }
}

/// The writers of the key and of the value, for each that is Avro.
fn avro_writers(
    options: &KafkaSinkOptions,
    context: &Context,
) -> Result<[Option<AvroWriter>; 2], ServiceError> {
    let Some(registry) = &options.registry else { return Ok([None, None]) };
    let registry = Arc::new(Registry::new(registry, context.resources_dir())?);
    let mut written_elsewhere = options.header_fields();
    written_elsewhere.extend(options.key.iter().chain(&options.timestamp).cloned());
    let writer = |subject, option, schema: &Option<String>| {
        let source = match schema.as_deref() {
            None => SchemaSource::Automatic,
            Some("latest") => SchemaSource::Latest,
            Some(schema) => {
                SchemaSource::Given(schema_text(option, schema, context.resources_dir())?)
            }
        };
        Ok::<_, ServiceError>(AvroWriter::new(
            registry.clone(),
            subject,
            source,
            written_elsewhere.clone(),
        ))
    };
    let topic = &options.topic;
    let subject = options.subject.clone().unwrap_or_else(|| format!("{topic}-value"));
    let key = options
        .has_avro_key()
        .then(|| writer(format!("{topic}-key"), "key_schema", &options.key_schema));
    let value = (options.format == KafkaSinkFormat::Avro)
        .then(|| writer(subject, "schema", &options.schema));
    Ok([key.transpose()?, value.transpose()?])
}

/// The value of the field that an option names, if it names one.
fn field<'a>(named: &mut Positions, input: &Tuple<'a>) -> Result<Option<ValueRef<'a>>> {
    named.of(input)?.first().map(|&at| input.get::<ValueRef<'a>>(at)).transpose()
}

/// Appends a key or a value that is one field.
fn write_part(
    value: ValueRef<'_>,
    avro: Option<&mut AvroWriter>,
    buffer: &mut Vec<u8>,
) -> Result<(), Unwritten> {
    let write = |buffer: &mut Vec<u8>| match avro {
        Some(avro) => avro.write_value(value, buffer),
        None => {
            write_plain(value, buffer);
            Ok(())
        }
    };
    records::append(buffer, (!matches!(value, ValueRef::Null)).then_some(write)).unwrap_or(Ok(()))
}

fn write_header(name: &str, value: ValueRef<'_>, buffer: &mut Vec<u8>) {
    records::append(buffer, Some(|it: &mut Vec<u8>| it.extend(name.as_bytes())));
    let write = |it: &mut Vec<u8>| write_plain(value, it);
    records::append(buffer, (!matches!(value, ValueRef::Null)).then_some(write));
}

/// A record's timestamp, which Kafka counts from the start of 1970.
fn unix_millis(time: ValueRef<'_>) -> Result<i64> {
    let millis = Timestamp::from_event(time).map(|time| time.unix_micros() / 1000);
    millis.filter(|millis| *millis > 0).ok_or_else(|| {
        Error::reject(format_args!("its `timestamp`, {}, is no time after 1970", rule::shown(time)))
    })
}
