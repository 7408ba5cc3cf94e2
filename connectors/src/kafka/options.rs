//! The options of the Kafka spout and sink.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::json;
use storm_runtime::internal::Overwrites;
use storm_runtime::internal::skips_backlog;
use storm_runtime::{
    BoltDeclarer, Guarantee, Result, SpoutDeclarer, Timestamp, TopologyBuilder, TwoPhase,
};

use super::client::Access;
use super::decode::{DEFAULT_OUTPUTS, Decoder};
use super::sink::PlainSink;
use super::{KafkaSpout, KafkaTransactionalSink, grants};
use crate::by_guarantee::{ByGuarantee, OpenSink};
use crate::credentials::{self, Credential, Tls};
use crate::kind::{
    Delivery, Emits, Identity, InputOrder, Kind, OptionError, Place, Reads, TimeUses, Type, Types,
    add_bolt, add_spout,
};
use crate::options::with_defaults;
use crate::record::options::FieldOptions;
use crate::record::{FieldType, Notation};

/// Reads Kafka topics. It emits `topic`, `partition`, `offset`, `key` and `value`, or those that
/// `outputs` chooses among these, `timestamp` and `headers`. With `format: json`, `outputs` names
/// keys of the value, and the record's own parts are `kafka_topic`, `kafka_offset` and so on.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KafkaSpoutOptions {
    /// Some of the brokers, each as `HOST:PORT`.
    pub brokers: Vec<String>,
    /// The topics. New partitions are found as they appear.
    pub topics: Vec<String>,
    /// The group under which offsets are committed. `TOPOLOGY-COMPONENT` by default.
    pub group: Option<String>,
    /// Where a new submission starts: `committed` (the group's offsets, else the earliest), which
    /// is the default; `committed-or-latest`; `earliest`; `latest`; or a time, such as
    /// `2026-03-01T00:00:00Z`. A restart always carries on where it was.
    #[serde(default, deserialize_with = "start")]
    #[schemars(with = "String")]
    pub start: KafkaStart,
    /// Ends the input once it has read what the topics held when it started.
    #[serde(default)]
    pub stop_at_end: bool,
    /// What a record's value is.
    #[serde(default)]
    pub format: KafkaFormat,
    /// With `json`: what to read some of the outputs as.
    #[serde(default)]
    pub types: BTreeMap<String, FieldType>,
    /// With `json`: the outputs that a record may lack. They are then null.
    #[serde(default)]
    pub optional: Vec<String>,
    /// With `json`: how numbers and dates are written in its texts.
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
}

/// A SASL login.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Sasl {
    /// How the password is proved.
    pub mechanism: SaslMechanism,
    /// The user's name.
    pub username: String,
    /// The user's password.
    pub password: Credential,
}

impl Sasl {
    /// Logs in as `username`.
    pub fn new(
        mechanism: SaslMechanism,
        username: impl Into<String>,
        password: impl Into<Credential>,
    ) -> Self {
        Self { mechanism, username: username.into(), password: password.into() }
    }
}

/// How a password is proved.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// It is sent as it is, so use `tls` too.
    #[serde(rename = "plain", alias = "PLAIN")]
    Plain,
    /// SCRAM with SHA-256.
    #[serde(rename = "scram-sha-256", alias = "SCRAM-SHA-256")]
    ScramSha256,
    /// SCRAM with SHA-512.
    #[serde(rename = "scram-sha-512", alias = "SCRAM-SHA-512")]
    ScramSha512,
}

impl KafkaSpoutOptions {
    /// Reads `topic`. `brokers` may be several, parted by commas.
    pub fn new(brokers: impl Into<String>, topic: impl Into<String>) -> Self {
        with_defaults(json!({ "brokers": [brokers.into()], "topics": [topic.into()] }))
    }

    /// Adds the spout with Storm's five outputs. For JSON, what is left is to name its outputs.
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
        // The spout never counts as rereading, since retention may have deleted what it has read.
        let spout = add_spout(self, topology, id, KafkaSpout::new)?;
        let may_skip = matches!(self.start, KafkaStart::Latest | KafkaStart::CommittedOrLatest);
        let spout = skips_backlog(spout, may_skip);
        Ok(match self.format {
            KafkaFormat::Json => spout,
            _ => spout.outputs(DEFAULT_OUTPUTS.iter().copied()),
        })
    }

    pub(super) fn group_of(&self, topology: &str, component: &str) -> String {
        self.group.clone().unwrap_or_else(|| format!("{topology}-{component}"))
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
        match place.outputs {
            Some(outputs) => Decoder::new(self, outputs).map(|_| Emits::Declared),
            None if self.format == KafkaFormat::Json => Ok(Emits::Declared),
            None => Emits::fields(DEFAULT_OUTPUTS),
        }
    }

    fn apply_types(&mut self, _: &Place<'_>, _: &[Types]) -> Result<Types, OptionError> {
        Ok(Type::declared(&self.types))
    }

    fn check(&self) -> Result<(), OptionError> {
        if self.topics.is_empty() {
            return Err(OptionError::at("topics", "it is empty", "name a topic"));
        }
        self.topics.iter().try_for_each(|topic| check_topic("topics", topic))?;
        if self.group.as_ref().is_some_and(|group| group.is_empty() || group.contains('\0')) {
            return Err(OptionError::at("group", "it names no group", "leave it out"));
        }
        match self.fields().first_set().filter(|_| self.format != KafkaFormat::Json) {
            Some(option) => Err(OptionError::at(option, "it is for JSON", "add `format: json`")),
            None => self.access().check(),
        }
    }

    fn rewinds(&self) -> Result<(), &'static str> {
        Ok(())
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        self.access().probe(self.topics.clone(), resources)
    }

    fn check_grants(&self, identity: &Identity<'_>, resources: &Path) -> Result<(), String> {
        grants::check_spout(self, identity, resources)
    }

    fn order(&self) -> InputOrder {
        if self.stop_at_end { InputOrder::Finite } else { InputOrder::Unknown }
    }
}

/// Writes each tuple as a record of a Kafka topic, which must exist. Under `exactly-once` it writes
/// in transactions, once a checkpoint has committed.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KafkaSinkOptions {
    /// Some of the brokers, each as `HOST:PORT`.
    pub brokers: Vec<String>,
    /// The topic.
    pub topic: String,
    /// The field that is the record's key. A key goes to the partition that Java's client chooses.
    pub key: Option<String>,
    /// The field that is the record's value; null makes a tombstone. By default the value is a
    /// JSON object of all the fields.
    pub value: Option<String>,
    /// Starts each task's transactional id, which is also the name of a consumer group that it
    /// uses. `TOPOLOGY-COMPONENT` by default.
    pub transactional_id: Option<String>,
    /// `true` encrypts the connections and verifies the brokers. A map also names certificates.
    #[serde(default, deserialize_with = "credentials::tls")]
    pub tls: Option<Tls>,
    /// How to log in.
    pub sasl: Option<Sasl>,
    /// Further settings of librdkafka, such as `compression.type`.
    #[serde(default)]
    pub properties: BTreeMap<String, Credential>,
}

impl KafkaSinkOptions {
    /// Writes to `topic`. `brokers` may be several, parted by commas.
    pub fn new(brokers: impl Into<String>, topic: impl Into<String>) -> Self {
        with_defaults(json!({ "brokers": [brokers.into()], "topic": topic.into() }))
    }

    /// Adds the sink. Under `exactly-once` it writes in transactions, each once its checkpoint has
    /// committed.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = KafkaSinkOptions::new("localhost:9092", "totals");
    /// options.key = Some("seller".into());
    /// options.add_to(&mut topology, "out")?.fields_grouping("totals", ["seller"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        add_bolt(self, topology, id, |options| ByGuarantee::new(options, Self::open))
    }

    fn open(&self, context: &storm_runtime::Context) -> Result<OpenSink> {
        if context.guarantee() == Guarantee::ExactlyOnce {
            OpenSink::new(TwoPhase::new(KafkaTransactionalSink::new(self.clone())), context)
        } else {
            OpenSink::new(PlainSink::new(self.clone()), context)
        }
    }

    /// What the transactional id of each task starts with.
    pub(super) fn id_prefix(&self, topology: &str, component: &str) -> String {
        self.transactional_id.clone().unwrap_or_else(|| format!("{topology}-{component}"))
    }

    /// The transactional id of one task of a running topology, which may be a copy.
    pub(super) fn id_in(&self, context: &storm_runtime::Context, task: impl Display) -> String {
        let prefix = self.id_prefix(context.topology_name(), context.component().id());
        format!("{prefix}{}-{task}", crate::copy::suffix(context))
    }

    pub(super) fn access(&self) -> Access {
        let Self { brokers, tls, sasl, properties, .. } = self.clone();
        Access { brokers, tls, sasl, properties }
    }
}

impl Kind for KafkaSinkOptions {
    fn check(&self) -> Result<(), OptionError> {
        check_topic("topic", &self.topic)?;
        self.access().check()
    }

    fn reads(&self) -> Vec<Reads> {
        let named = |option, field: &Option<String>| Reads::Named(option, field.as_slice().into());
        vec![named("key", &self.key), named("value", &self.value)]
    }

    fn overwrites(&self) -> Option<(Overwrites, Vec<String>)> {
        self.key.clone().map(|key| (Overwrites::Keys, vec![key]))
    }

    fn delivery(&self, guarantee: Guarantee) -> Option<Delivery> {
        Some(match guarantee {
            Guarantee::ExactlyOnce => Delivery::Transactional("it writes in Kafka transactions"),
            _ => Delivery::Repeats("it writes each record as it comes"),
        })
    }

    fn connect(&self, _: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        self.access().probe(vec![self.topic.clone()], resources)
    }

    fn check_grants(&self, identity: &Identity<'_>, resources: &Path) -> Result<(), String> {
        grants::check_sink(self, identity, resources)
    }
}

fn check_topic(option: &str, topic: &str) -> Result<(), OptionError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if topic.contains("${secret:") || ((1..250).contains(&topic.len()) && topic.bytes().all(legal))
    {
        return Ok(());
    }
    let suggestion = "a topic's name has up to 249 letters, digits, dots, hyphens and underscores";
    Err(OptionError::at(option, format!("{topic:?} cannot be a topic"), suggestion))
}
