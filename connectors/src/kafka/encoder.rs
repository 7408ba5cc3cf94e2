//! What both sinks do with a tuple before it is sent, and with its record if the broker refuses it.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;
use storm_runtime::{Context, Error, Result, Tuple, Value, ValueRef};

use super::KafkaSinkOptions;
use super::client::setting;
use super::decode::text_or_bytes;
use super::limits::{LimitsCache, Reason};
use super::records::{self, Record};
use super::writer::{DEFAULTS, Writer};
use crate::fields::{Positions, write_object};
use crate::kind::Kind;
use crate::record::json;
use crate::service::{ServiceError, write_plain};

/// What the client counts for a record beside its key and value, and a little more.
const RECORD_OVERHEAD: usize = 128;

/// Makes a record of each tuple that the topic may take.
pub struct Encoder {
    options: KafkaSinkOptions,
    context: Context,
    key: Positions,
    value: Positions,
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
        let mut encoder = Self {
            options: options.clone(),
            context: context.clone(),
            key: Positions::new(context, options.key.as_slice())?,
            value: Positions::new(context, options.value.as_slice())?,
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
        let field = |at: &[usize]| at.first().map(|&at| input.get::<ValueRef<'_>>(at)).transpose();
        let key = field(self.key.of(input)?)?;
        let value = field(self.value.of(input)?)?;
        let plain = |value| match value {
            ValueRef::Null => None,
            value => Some(move |buffer: &mut Vec<u8>| write_plain(value, buffer)),
        };
        let start = buffer.len();
        records::append(buffer, key.and_then(plain));
        match value {
            Some(value) => records::append(buffer, plain(value)),
            None => records::append(buffer, Some(|it: &mut Vec<u8>| write_object(input, it))),
        }
        self.admit(&buffer[start..]).inspect_err(|_| buffer.truncate(start))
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
        let KafkaSinkOptions { key, value, .. } = &self.options;
        let object = record.value.filter(|_| value.is_none()).map(String::from_utf8_lossy);
        let object = object.map(|text| json::value(&text));
        if let Some(Ok(fields @ Value::Map(_))) = object {
            return fields;
        }
        // A restored record may have a key that the sink's options no longer name.
        let key = key.as_deref().or(record.key.map(|_| "key"));
        let key = key.map(|name| (name, record.key));
        let value = (value.as_deref().unwrap_or("value"), record.value);
        // A replay needs every field of an input, so those that the sink does not write are null.
        let fields = self.context.component().inputs().next().map_or(&[][..], |it| it.fields());
        let parts = fields.iter().map(|name| (name.as_str(), None)).chain(key).chain([value]);
        Value::Map(parts.map(|(name, part)| (name.into(), text_or_bytes(part).into())).collect())
    }
}
