//! The options of the Kafka sink.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::internal::Overwrites;
use storm_runtime::{BoltDeclarer, Guarantee, Result, TopologyBuilder, TwoPhase};

use super::access::Access;
use super::options::check_topic;
use super::registry::{check_files, check_schema};
use super::sink::PlainSink;
use super::topics::Subscription;
use super::{KafkaKeyFormat, KafkaTransactionalSink, Sasl, SchemaRegistry, grants};
use crate::by_guarantee::{ByGuarantee, OpenSink};
use crate::credentials::{self, Credential, Tls};
use crate::kind::{ArrivalOrder, Delivery, Identity, Kind, OptionError, Place, Reads, add_bolt};
use crate::options::with_defaults;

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
    /// JSON object or an Avro record of all the fields.
    pub value: Option<String>,
    /// How the value is written.
    #[serde(default)]
    pub format: KafkaSinkFormat,
    /// How the key is written. It is `text` by default, and `avro` if there is a `key_schema`.
    pub key_format: Option<KafkaKeyFormat>,
    /// With `avro`: the schema registry.
    pub registry: Option<SchemaRegistry>,
    /// With `avro`: the value's schema, written out or as the name of a file among the resources, or
    /// `latest` for that of the subject. By default it is the subject's latest, or else is
    /// [derived from the input](kafka.md#writing-avro).
    #[serde(default, deserialize_with = "super::registry::schema")]
    #[schemars(extend("type" = ["string", "object"]))]
    pub schema: Option<String>,
    /// With `avro`: the subject of the value's schema. `TOPIC-value` by default.
    pub subject: Option<String>,
    /// The key's schema, in the same forms as `schema`. Its subject is `TOPIC-key`.
    #[serde(default, deserialize_with = "super::registry::schema")]
    #[schemars(extend("type" = ["string", "object"]))]
    pub key_schema: Option<String>,
    /// The fields that become headers.
    pub headers: Option<KafkaHeaders>,
    /// The field that is the record's timestamp. Without it, or for null, that is the time of writing.
    pub timestamp: Option<String>,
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

/// How a sink writes a record's value.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KafkaSinkFormat {
    /// JSON. A `value` that is text or bytes is written as it is.
    #[default]
    Json,
    /// Avro, in Confluent's wire format.
    Avro,
}

/// The fields that become a record's headers.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "it must be a field, a list of fields, or a map from header to field"
)]
#[schemars(inline)]
#[non_exhaustive]
pub enum KafkaHeaders {
    /// As a list of one.
    Field(String),
    /// Each field is a header of its name. One that holds a map gives a header for each entry.
    Fields(Vec<String>),
    /// The name of each header, and its field.
    Named(BTreeMap<String, String>),
}

impl KafkaHeaders {
    pub(super) fn fields(&self) -> Vec<String> {
        match self {
            Self::Field(field) => vec![field.clone()],
            Self::Fields(fields) => fields.clone(),
            Self::Named(named) => named.values().cloned().collect(),
        }
    }

    /// The name of the header for each of the fields.
    pub(super) fn names(&self) -> Vec<String> {
        if let Self::Named(named) = self { named.keys().cloned().collect() } else { self.fields() }
    }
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

    pub(super) fn has_avro_key(&self) -> bool {
        self.key_format.map_or(self.key_schema.is_some(), |format| format == KafkaKeyFormat::Avro)
    }

    /// Whether its records may have more than a key and a value.
    pub(super) fn has_metadata(&self) -> bool {
        self.headers.is_some() || self.timestamp.is_some()
    }

    pub(super) fn header_fields(&self) -> Vec<String> {
        self.headers.as_ref().map(KafkaHeaders::fields).unwrap_or_default()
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
    fn arrival_order(&self) -> ArrivalOrder {
        if self.key.is_some() { ArrivalOrder::Needed } else { ArrivalOrder::PassedOn }
    }

    fn check(&self) -> Result<(), OptionError> {
        check_topic("topic", &self.topic)?;
        let is_avro = self.format == KafkaSinkFormat::Avro;
        let for_avro = [("schema", &self.schema), ("subject", &self.subject)];
        if let Some((option, _)) = for_avro.iter().find(|(_, value)| value.is_some() && !is_avro) {
            return Err(OptionError::at(option, "it is for Avro", "add `format: avro`"));
        }
        if self.key_schema.is_some() && !self.has_avro_key() {
            return Err(OptionError::at("key_schema", "it is for Avro", "set `key_format: avro`"));
        }
        if self.has_avro_key() && self.key.is_none() {
            return Err(OptionError::of_component("it has no `key` to write as Avro", "add one"));
        }
        SchemaRegistry::check(self.registry.as_ref(), is_avro || self.has_avro_key())?;
        check_schema("schema", self.schema.as_ref())?;
        check_schema("key_schema", self.key_schema.as_ref())?;
        self.access().check()
    }

    fn reads(&self) -> Vec<Reads> {
        let named = |option, field: &Option<String>| Reads::Named(option, field.as_slice().into());
        vec![
            named("key", &self.key),
            named("value", &self.value),
            named("timestamp", &self.timestamp),
            Reads::Named("headers", self.header_fields()),
        ]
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
        let schemas = [("schema", &self.schema), ("key_schema", &self.key_schema)];
        if let Err(cause) = check_files(&schemas, resources) {
            return Some(Err(cause));
        }
        self.access().probe(
            Subscription::of(std::slice::from_ref(&self.topic)),
            self.registry.clone(),
            resources,
        )
    }

    fn check_grants(&self, identity: &Identity<'_>, resources: &Path) -> Result<(), String> {
        grants::check_sink(self, identity, resources)
    }
}
