//! The options of the Kafka spout.

use std::collections::BTreeMap;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::json;
use storm_runtime::internal::{bounded, skips_backlog};
use storm_runtime::{Guarantee, Result, SpoutDeclarer, Timestamp, TopologyBuilder};

use super::access::Access;
use super::decode::{DEFAULT_OUTPUTS, Decoder};
use super::registry::{check_files, check_schema};
use super::topics::Subscription;
use super::{KafkaSpout, Sasl, SchemaRegistry, grants};
use crate::credentials::{self, Credential, Tls};
use crate::kind::{
    Emits, Identity, InputOrder, Kind, OptionError, Place, TimeUses, Type, Types, add_spout,
};
use crate::options::with_defaults;
use crate::record::options::FieldOptions;
use crate::record::{FieldType, Notation, nginx};

/// Reads Kafka topics. It emits `topic`, `partition`, `offset`, `key` and `value`, or those that
/// `outputs` chooses among these, `timestamp` and `headers`. With `json`, `avro`, `csv` or `nginx`,
/// `outputs` names fields of the value, and the record's own parts are `kafka_topic`, `kafka_offset` and so on.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KafkaSpoutOptions {
    /// Some of the brokers, each as `HOST:PORT`.
    pub brokers: Vec<String>,
    /// The topics. New partitions are found as they appear.
    #[serde(default)]
    pub topics: Vec<String>,
    /// A regular expression for the whole names of further topics, such as `orders-.*`. New topics
    /// that match are found as they appear, and read from their start.
    #[serde(alias = "topic_pattern", alias = "topics_pattern")]
    pub pattern: Option<String>,
    /// The group under which offsets are committed. `TOPOLOGY-COMPONENT` by default.
    pub group: Option<String>,
    /// Where a new submission starts: `committed` (the group's offsets, else the earliest), which
    /// is the default; `committed-or-latest`; `earliest`; `latest`; or a time, such as
    /// `2026-03-01T00:00:00Z`. A restart always carries on where it was.
    #[serde(default, deserialize_with = "start")]
    #[schemars(with = "String")]
    pub start: KafkaStart,
    /// Where the input ends: before a time, or at `latest`, the end of the topics when it first
    /// started. A cluster then frees the topology's slots. With a `start` that is a time or
    /// `earliest`, the spout [leaves `group` alone](kafka.md#running-a-range-again).
    #[serde(default, deserialize_with = "end")]
    #[schemars(with = "Option<String>")]
    pub end: Option<KafkaEnd>,
    /// Ends the input once it has read what the topics held when it last started or restarted.
    #[serde(default)]
    pub stop_at_end: bool,
    /// What a record's value is.
    #[serde(default)]
    pub format: KafkaFormat,
    /// What a record's key is. By default it is like the value, if that is `bytes` or `avro` and
    /// the key can be read so, and is otherwise text.
    pub key_format: Option<KafkaKeyFormat>,
    /// With `avro`: the schema registry.
    pub registry: Option<SchemaRegistry>,
    /// With `avro`: the reader's schema, written out or as the name of a file among the resources.
    /// By default it is the latest of the topic's subject.
    #[serde(default, deserialize_with = "super::registry::schema")]
    #[schemars(extend("type" = ["string", "object"]))]
    pub schema: Option<String>,
    /// With a format that has fields: what to read some of the outputs as.
    #[serde(default)]
    pub types: BTreeMap<String, FieldType>,
    /// With `json` or `avro`: the outputs that a record may lack. They are then null.
    #[serde(default)]
    pub optional: Vec<String>,
    /// With a format that has fields: how numbers and dates are written in its texts.
    #[serde(default)]
    pub notation: Notation,
    /// `true` encrypts the connections and verifies the brokers. A map also names certificates.
    #[serde(default, deserialize_with = "credentials::tls")]
    pub tls: Option<Tls>,
    /// How to log in.
    pub sasl: Option<Sasl>,
    /// Further settings of librdkafka, such as `client.rack`.
    #[serde(default)]
    pub properties: BTreeMap<String, Credential>,
}

/// Where a new submission starts to read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum KafkaStart {
    /// At the group's offsets, or else at the oldest record.
    #[default]
    Committed,
    /// At the group's offsets, or else after the newest record.
    CommittedOrLatest,
    /// At the oldest record.
    Earliest,
    /// After the newest record.
    Latest,
    /// At the first record whose timestamp is not before this.
    Time(Timestamp),
}

fn start<'de, D: Deserializer<'de>>(from: D) -> Result<KafkaStart, D::Error> {
    let text = String::deserialize(from)?;
    Ok(match text.to_ascii_lowercase().replace('_', "-").as_str() {
        // The second spellings are Storm's.
        "committed" | "uncommitted-earliest" => KafkaStart::Committed,
        "committed-or-latest" | "uncommitted-latest" => KafkaStart::CommittedOrLatest,
        "earliest" => KafkaStart::Earliest,
        "latest" => KafkaStart::Latest,
        _ => KafkaStart::Time(text.parse().map_err(|_| {
            serde::de::Error::custom(
                "it must be `committed`, `committed-or-latest`, `earliest`, `latest`, or a time \
                 with its offset, such as `2026-03-01T00:00:00Z`",
            )
        })?),
    })
}

/// Where the input ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum KafkaEnd {
    /// After the newest record that there is when the spout first starts.
    Latest,
    /// Before this time.
    Time(Timestamp),
}

fn end<'de, D: Deserializer<'de>>(from: D) -> Result<Option<KafkaEnd>, D::Error> {
    let Some(text) = Option::<String>::deserialize(from)? else { return Ok(None) };
    if text.eq_ignore_ascii_case("latest") {
        return Ok(Some(KafkaEnd::Latest));
    }
    let wrong = "it must be `latest`, or a time with its offset, such as `2026-03-02T00:00:00Z`";
    let time = text.parse().map_err(|_| serde::de::Error::custom(wrong))?;
    Ok(Some(KafkaEnd::Time(time)))
}

/// What a record's value is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KafkaFormat {
    /// UTF-8 text. A tombstone is null.
    #[default]
    Text,
    /// Bytes, as is the key. A tombstone is null.
    Bytes,
    /// A JSON object. A tombstone has no keys.
    Json,
    /// Avro, in Confluent's wire format. A tombstone has no fields.
    Avro,
    /// One row of CSV, whose cells `outputs` names in order. `notation.delimiter` is `,` by default.
    Csv,
    /// A line of an access log, with the fields that the `parse` bolt offers.
    Nginx,
}

impl KafkaFormat {
    pub(super) fn has_fields(self) -> bool {
        !matches!(self, Self::Text | Self::Bytes)
    }
}

/// What a record's key is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KafkaKeyFormat {
    /// Text. A key that is not UTF-8 is read as bytes.
    #[serde(alias = "string")]
    Text,
    /// Bytes.
    Bytes,
    /// Avro, in Confluent's wire format.
    Avro,
}

impl KafkaSpoutOptions {
    /// Reads `topic`. `brokers` may be several, parted by commas.
    pub fn new(brokers: impl Into<String>, topic: impl Into<String>) -> Self {
        with_defaults(json!({ "brokers": [brokers.into()], "topics": [topic.into()] }))
    }

    /// Adds the spout with Storm's five outputs. For a format with fields, what is left is to name its outputs.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = KafkaSpoutOptions::new("localhost:9092", "orders");
    /// options.format = KafkaFormat::Json;
    /// options.types.insert("amount".into(), FieldType::Decimal);
    /// options.add_to(&mut topology, "orders")?.parallelism(2).outputs(["seller", "amount"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<SpoutDeclarer<'a>> {
        // Retention may have deleted what the spout has read. But a range that is submitted again
        // is meant to be read again.
        let spout = add_spout(self, topology, id, KafkaSpout::new)?.rereads(self.is_rerun());
        let may_skip = matches!(self.start, KafkaStart::Latest | KafkaStart::CommittedOrLatest);
        let spout = bounded(skips_backlog(spout, may_skip), self.end.is_some());
        Ok(match self.default_outputs() {
            Some(outputs) => spout.outputs(outputs),
            None => spout,
        })
    }

    fn default_outputs(&self) -> Option<Vec<&'static str>> {
        match self.format {
            KafkaFormat::Nginx => Some(nginx::FIELDS.map(|(name, _)| name).into()),
            format => (!format.has_fields()).then(|| DEFAULT_OUTPUTS.into()),
        }
    }

    /// Whether it reads a range that its options alone give, wherever any group stands.
    pub(super) fn is_rerun(&self) -> bool {
        self.end.is_some() && matches!(self.start, KafkaStart::Earliest | KafkaStart::Time(_))
    }

    /// The group in which it keeps offsets. A rerun needs one only under at-most-once, where no
    /// checkpoint has them, and that is never the group of the live job.
    pub(super) fn group_of(
        &self,
        topology: &str,
        component: &str,
        guarantee: Guarantee,
    ) -> Option<String> {
        let group = self.group.clone().unwrap_or_else(|| format!("{topology}-{component}"));
        match self.is_rerun() {
            true => {
                (guarantee == Guarantee::AtMostOnce).then(|| format!("{group}-rerun-{topology}"))
            }
            false => Some(group),
        }
    }

    pub(super) fn subscription(&self) -> Result<Subscription, OptionError> {
        Subscription::of(&self.topics).with_pattern(self.pattern.as_deref())
    }

    fn check_end(&self) -> Result<(), OptionError> {
        match (self.start, self.end) {
            (_, Some(_)) if self.stop_at_end => Err(OptionError::at(
                "stop_at_end",
                "`end` says where to stop",
                "remove one of them",
            )),
            (KafkaStart::Time(start), Some(KafkaEnd::Time(end))) if end <= start => {
                Err(OptionError::at("end", "it is not after `start`", "give a later time"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn fields(&self) -> FieldOptions<'_> {
        FieldOptions { types: &self.types, optional: &self.optional, notation: &self.notation }
    }

    pub(super) fn access(&self) -> Access {
        let Self { brokers, tls, sasl, properties, .. } = self.clone();
        Access { brokers, tls, sasl, properties }
    }
}

impl Kind for KafkaSpoutOptions {
    fn is_chainable(&self) -> bool {
        true
    }

    fn apply_time_uses(&mut self, uses: TimeUses) {
        self.notation.uses = uses;
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        match (place.outputs, self.default_outputs()) {
            (None, Some(outputs)) => Emits::fields(&outputs),
            (None, None) if self.format == KafkaFormat::Json => Ok(Emits::Declared),
            (outputs, _) => {
                Decoder::new(self, outputs.unwrap_or_default()).map(|_| Emits::Declared)
            }
        }
    }

    fn apply_types(&mut self, _: &Place<'_>, _: &[Types]) -> Result<Types, OptionError> {
        let of_log = nginx::FIELDS.iter().filter(|_| self.format == KafkaFormat::Nginx);
        let of_log = of_log.map(|(name, kind)| (name.to_string(), Type::from(*kind)));
        Ok(of_log.chain(Type::declared(&self.types)).collect())
    }

    fn check(&self) -> Result<(), OptionError> {
        if self.topics.is_empty() && self.pattern.is_none() {
            return Err(OptionError::of_component(
                "it has no `topics`",
                "name a topic, or give a `pattern`",
            ));
        }
        self.topics.iter().try_for_each(|topic| check_topic("topics", topic))?;
        self.subscription()?;
        if self.group.as_ref().is_some_and(|group| group.is_empty() || group.contains('\0')) {
            return Err(OptionError::at("group", "it names no group", "leave it out"));
        }
        self.check_end()?;
        if let Some(option) = self.fields().first_set().filter(|_| !self.format.has_fields()) {
            return Err(OptionError::at(
                option,
                "it is for a value with fields",
                "add `format: json`, or another",
            ));
        }
        let is_avro = self.format == KafkaFormat::Avro;
        if self.schema.is_some() && !is_avro {
            return Err(OptionError::at("schema", "it is for Avro", "add `format: avro`"));
        }
        check_schema("schema", self.schema.as_ref())?;
        let has_avro = is_avro || self.key_format == Some(KafkaKeyFormat::Avro);
        SchemaRegistry::check(self.registry.as_ref(), has_avro)?;
        self.access().check()
    }

    fn rewinds(&self) -> Result<(), &'static str> {
        Ok(())
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        let files = check_files(&[("schema", &self.schema)], resources);
        match files.and(self.subscription().map_err(|fault| fault.cause)) {
            Ok(subscription) => self.access().probe(subscription, self.registry.clone(), resources),
            Err(cause) => Some(Err(cause)),
        }
    }

    fn check_grants(&self, identity: &Identity<'_>, resources: &Path) -> Result<(), String> {
        grants::check_spout(self, identity, resources)
    }

    fn order(&self) -> InputOrder {
        if self.stop_at_end || self.end.is_some() {
            InputOrder::Finite
        } else {
            InputOrder::Unknown
        }
    }
}

pub(super) fn check_topic(option: &str, topic: &str) -> Result<(), OptionError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if topic.contains("${secret:") || ((1..250).contains(&topic.len()) && topic.bytes().all(legal))
    {
        return Ok(());
    }
    let suggestion = match option == "topics" && topic.contains(['*', '^', '[', '+', '|', '?']) {
        true => "give a regular expression as `pattern`, as in `pattern: orders-.*`",
        false => "a topic's name has up to 249 letters, digits, dots, hyphens and underscores",
    };
    Err(OptionError::at(option, format!("{topic:?} cannot be a topic"), suggestion))
}
