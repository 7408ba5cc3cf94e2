//! Aggregates tuples by key, over all time.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::json;
use storm_runtime::internal::{NONE, Running, add_running, arrival_order};
use storm_runtime::{BoltDeclarer, Result, TopologyBuilder};

use super::formulas::Formulas;
use super::late_stream;
use crate::kind::{
    ArrivalOrder, Correcting, Emits, Kind, OptionError, Place, Reads, RowKey, Rows, Timed, Type,
    Types, Uses,
};
use crate::options::{INTERVALS, LONGEST_SPAN, Time, some_span, span, with_defaults};

/// Aggregates the tuples of each key over all time, and emits the keys that change: the fields of
/// `by`, then the aggregates in the order of their names. A later row of a key replaces the earlier.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AggregateOptions {
    /// The fields, or paths such as `customer.id`, whose values make a key. With none, all tuples
    /// make one row.
    #[serde(default)]
    pub by: Vec<String>,
    /// From each output's name to its formula, as in a `window`: `count`, `sum(amount)`,
    /// `last(status)` and so on.
    pub aggregates: BTreeMap<String, String>,
    /// How often the keys that have changed are emitted, or `0s` for a row after each tuple. A second
    /// by default, but stored input that reaches no upsert gives only a final row for each key.
    #[serde(default, alias = "every", deserialize_with = "interval_or_zero")]
    #[schemars(with = "Option<Time>")]
    pub emit_every: Option<Duration>,
    /// A key that has had no tuple for this long, such as `7d`, is forgotten and starts again. No key
    /// expires by default.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub expiry: Option<Duration>,
    /// The field that holds a tuple's event time, which `first`, `last` and `expiry` go by. Without
    /// it, they go by when a tuple arrives.
    pub time: Option<String>,
    /// With `time` and `expiry`, how far out of order the times of one file or partition may be. A
    /// tuple that comes after its own expiry goes to the stream `__late`.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub lateness: Option<Duration>,
    /// The known types of its input.
    #[serde(skip)]
    input_types: Types,
    /// Whether all its input is stored, so that the time at which a tuple arrives means nothing.
    #[serde(skip)]
    has_stored_input: bool,
}

fn interval_or_zero<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Duration>, D::Error> {
    let interval = span(from).ok().filter(|it| it.is_zero() || INTERVALS.contains(it));
    let expected = "it must be `0s`, or a time from 10ms to 24h, such as `500ms` or `5s`";
    interval.map(Some).ok_or_else(|| D::Error::custom(expected))
}

impl AggregateOptions {
    /// Takes each output's name with its formula.
    pub fn new(
        aggregates: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let aggregates: BTreeMap<String, String> =
            aggregates.into_iter().map(|(name, it)| (name.into(), it.into())).collect();
        with_defaults(json!({ "aggregates": aggregates }))
    }

    /// Adds the bolt with its key and outputs. What is left is to group its inputs by `by` and,
    /// with both `time` and `expiry`, to declare `event_time` upstream.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = AggregateOptions::new([("orders", "count"), ("spent", "sum(amount)")]);
    /// options.by = vec!["customer.id".into()];
    /// options.add_to(&mut topology, "totals")?.fields_grouping("orders", ["customer.id"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        self.check()?;
        let formulas = self.formulas()?;
        let running = Running {
            emit_every: self.emit_every,
            expiry: self.expiry,
            time: self.time.clone(),
            has_stored_input: self.has_stored_input,
        };
        let bolt = formulas.pin(add_running(topology, id, running, formulas.aggregates()));
        let bolt = bolt.state_depends_on("time", self.time.as_deref().unwrap_or(NONE));
        let bolt = self.lateness.into_iter().fold(bolt, BoltDeclarer::lateness);
        let bolt = arrival_order(bolt, self.arrival_order());
        Ok(bolt.chainable().keyed_by(&self.by).outputs(self.fields()))
    }

    fn formulas(&self) -> Result<Formulas, OptionError> {
        Formulas::read(&self.aggregates, self.time.as_ref(), &self.input_types)
    }

    fn fields(&self) -> Vec<String> {
        self.by.iter().chain(self.aggregates.keys()).cloned().collect()
    }

    /// The field of event time, if it needs watermarks for that.
    fn awaited_time(&self) -> Option<&String> {
        self.time.as_ref().filter(|_| self.expiry.is_some())
    }
}

impl Kind for AggregateOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        let is_needed = self.emit_every.is_some()
            || self.expiry.is_some()
            || super::picks_by_order(&self.aggregates);
        if is_needed { ArrivalOrder::Needed } else { ArrivalOrder::Forgotten }
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Streams(self.fields(), late_stream(self.awaited_time().is_some())))
    }

    fn apply_types(&mut self, _: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        self.input_types = Type::common(inputs);
        self.formulas()?.output_types(&self.by, self.time.as_ref(), &self.input_types)
    }

    fn apply_uses(&mut self, _: &Place<'_>, later: &Uses) -> Uses {
        self.formulas().unwrap_or_default().input_uses(later)
    }

    fn apply_stored_input(&mut self) {
        self.has_stored_input = true;
    }

    fn check(&self) -> Result<(), OptionError> {
        self.formulas()?;
        Err(match self.expiry {
            Some(expiry) if expiry.as_micros() == 0 => {
                OptionError::at("expiry", "it is zero, so nothing would be kept", "raise it")
            }
            Some(expiry) if expiry > LONGEST_SPAN => {
                OptionError::at("expiry", "it is over ten years", "leave it out")
            }
            _ if self.lateness.is_some() && self.time.is_none() => {
                OptionError::at("lateness", "it needs `time`", "add that, or remove this")
            }
            _ if self.fields().is_empty() => {
                OptionError::at("aggregates", "it names none", "write one, such as `{ n: count }`")
            }
            _ => return Ok(()),
        })
    }

    fn reads(&self) -> Vec<Reads> {
        vec![
            Reads::Paths("by", self.by.clone()),
            Reads::Named("time", self.time.iter().cloned().collect()),
            Reads::Paths("aggregates", self.formulas().unwrap_or_default().arguments()),
        ]
    }

    fn key(&self) -> Option<Vec<String>> {
        Some(self.by.clone())
    }

    fn needs_order(&self, _input: &str) -> bool {
        self.formulas().is_ok_and(|formulas| formulas.go_by_arrival())
    }

    fn corrects(&self) -> Option<Correcting> {
        let key = RowKey { by: self.by.clone(), ..RowKey::default() };
        let is_running = self.emit_every.is_some() || !self.has_stored_input;
        Some(Correcting { key: Some(key), option: is_running.then_some("emit_every") })
    }

    fn rows(&self) -> Rows {
        Rows::Counted
    }

    fn timed_by(&self, _input: &str) -> Option<Timed> {
        Some(Timed { field: self.awaited_time()?.clone(), lateness: self.lateness })
    }
}
