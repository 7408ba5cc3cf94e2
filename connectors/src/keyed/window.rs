//! Aggregates tuples by key and window.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::internal::arrival_order;
use storm_runtime::window::Windows;
use storm_runtime::{BoltDeclarer, Error, Result, TopologyBuilder};

use super::formulas::Formulas;
use super::late_stream;
use crate::kind::{
    ArrivalOrder, Correcting, Emits, Kind, OptionError, Place, Reads, RowKey, Rows, Timed, Type,
    Types, Uses,
};
use crate::options::{Time, some_interval, some_span, with_defaults};

const BOUNDS: [&str; 2] = ["window_start", "window_end"];

/// Aggregates the tuples of each key in windows. As a window ends, it emits the fields of `by`,
/// `window_start` and `window_end` (unless it goes by `count`), and the aggregates in the order of
/// their names. Give one of `size`, `gap` and `count`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WindowOptions {
    /// The fields, or paths such as `customer.id`, whose values make a key. With none, all tuples share their windows.
    #[serde(default)]
    pub by: Vec<String>,
    /// From each output's name to its formula: `count`, or `count`, `sum`, `min`, `max`, `mean`,
    /// `first`, `last`, `distinct`, `approx_distinct`, `median`, `p99`, `top10` or `largest10` of a
    /// field, as in `sum(amount)`, or of a comparison, as in `mean(status >= 500)`.
    pub aggregates: BTreeMap<String, String>,
    /// How long a window is, such as `1m`.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub size: Option<Duration>,
    /// How often a window of `size` ends, so that windows overlap. Once in its size by default.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub slide: Option<Duration>,
    /// Makes sessions: a key's window ends once it has had no tuple for this long.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub gap: Option<Duration>,
    /// How many tuples a window holds.
    pub count: Option<u64>,
    /// After how many tuples a window of `count` ends, so that windows overlap. Its count by default.
    pub slide_count: Option<u64>,
    /// The field that holds a tuple's event time. Without it, windows go by the clock.
    pub time: Option<String>,
    /// How far out of order the times of one file or partition may be. By default, input that ends
    /// may be in any order, and other input five seconds out of order. A tuple that misses a window
    /// goes to the stream `__late`.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub lateness: Option<Duration>,
    /// How long after a window has fired a late tuple still gives a corrected row. Before an upsert
    /// or an `alert`, the default is an hour, or 60 windows if that is less. Otherwise it is zero.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub accept_late: Option<Duration>,
    /// How often each open window that has changed emits its result so far, such as `10s`.
    #[serde(default, deserialize_with = "some_interval")]
    #[schemars(with = "Option<Time>")]
    pub emit_every: Option<Duration>,
    /// The zone whose local time windows are aligned to, such as `Europe/Berlin`. UTC by default.
    pub timezone: Option<String>,
    /// The known types of its input.
    #[serde(skip)]
    input_types: Types,
}

impl WindowOptions {
    /// Takes each output's name with its formula. Then set `size`, `gap` or `count`.
    pub fn new(
        aggregates: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let aggregates: BTreeMap<String, String> =
            aggregates.into_iter().map(|(name, it)| (name.into(), it.into())).collect();
        with_defaults(json!({ "aggregates": aggregates }))
    }

    /// Adds the bolt with its key and outputs. What is left is to group its inputs by `by` and,
    /// with `time`, to declare `event_time` upstream.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = WindowOptions::new([("orders", "count"), ("revenue", "sum(amount)")]);
    /// options.by = vec!["seller".into()];
    /// options.size = Some(std::time::Duration::from_secs(60));
    /// options.add_to(&mut topology, "minutes")?.fields_grouping("orders", ["seller"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        let formulas = self.formulas()?;
        let bolt = formulas.pin(topology.window(id, self.windows()?, formulas.aggregates()));
        let bolt = self.lateness.into_iter().fold(bolt, BoltDeclarer::lateness);
        let bolt = arrival_order(bolt, self.arrival_order());
        Ok(bolt.chainable().keyed_by(&self.by).outputs(self.fields()))
    }

    fn windows(&self) -> Result<Windows, OptionError> {
        let needs = |option, other| {
            Err(OptionError::at(option, format!("it needs `{other}`"), "add that, or remove this"))
        };
        let (option, windows) = match (self.size, self.gap, self.count) {
            (None, ..) if self.slide.is_some() => return needs("slide", "size"),
            (.., None) if self.slide_count.is_some() => return needs("slide_count", "count"),
            _ if self.lateness.is_some() && self.time.is_none() => {
                return needs("lateness", "time");
            }
            (Some(size), None, None) => {
                ("size", Windows::sliding(size, self.slide.unwrap_or(size)))
            }
            (None, Some(gap), None) => ("gap", Windows::session(gap)),
            (None, None, Some(count)) => {
                let sliding = self.slide_count.map(|slide| Windows::sliding_count(count, slide));
                ("count", sliding.unwrap_or_else(|| Windows::tumbling_count(count)))
            }
            _ => {
                let cause = "it needs exactly one of `size`, `gap` and `count`";
                return Err(OptionError::of_component(
                    cause,
                    "write `size: 1m` for a window a minute",
                ));
            }
        };
        let windows = self.time.iter().fold(windows, Windows::by_event_time);
        let checked = |option: &str, windows: Windows| {
            let fault = |error: Error| OptionError::at(option, error.to_string(), "correct it");
            windows.check().map(|()| windows).map_err(fault)
        };
        let mut windows = checked(option, windows)?;
        if let Some(span) = self.accept_late {
            windows = checked("accept_late", windows.accept_late(span))?;
        }
        if let Some(interval) = self.emit_every {
            windows = checked("emit_every", windows.emit_every(interval))?;
        }
        if let Some(name) = &self.timezone {
            windows = checked("timezone", windows.timezone(name))?;
        }
        Ok(windows)
    }

    fn formulas(&self) -> Result<Formulas, OptionError> {
        Formulas::read(&self.aggregates, self.time.as_ref(), &self.input_types)
    }

    fn fields(&self) -> Vec<String> {
        let bounds = BOUNDS.map(String::from);
        let bounds = bounds.iter().filter(|_| self.count.is_none());
        self.by.iter().chain(bounds).chain(self.aggregates.keys()).cloned().collect()
    }
}

impl Kind for WindowOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        let is_needed = self.count.is_some() || super::picks_by_order(&self.aggregates);
        if is_needed { ArrivalOrder::Needed } else { ArrivalOrder::Forgotten }
    }

    fn emits(&self, _: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Streams(self.fields(), late_stream(self.time.is_some())))
    }

    fn apply_types(&mut self, _: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        self.input_types = Type::common(inputs);
        let mut types =
            self.formulas()?.output_types(&self.by, self.time.as_ref(), &self.input_types)?;
        if self.count.is_none() {
            types.extend(BOUNDS.map(|name| (name.into(), Type::Timestamp)));
        }
        Ok(types)
    }

    fn apply_uses(&mut self, _: &Place<'_>, later: &Uses) -> Uses {
        self.formulas().unwrap_or_default().input_uses(later)
    }

    fn check(&self) -> Result<(), OptionError> {
        self.windows()?;
        self.formulas().map(drop)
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

    fn holds_watermark_for(&self, field: &str, _: &Place<'_>) -> bool {
        let Some(time) = &self.time else { return false };
        let formula = self.aggregates.get(field).map(|it| it.replace(' ', ""));
        let extremes =
            ["min", "max", "first", "last"].map(|function| Some(format!("{function}({time})")));
        BOUNDS.contains(&field) || extremes.contains(&formula)
    }

    fn corrects(&self) -> Option<Correcting> {
        let mut bounds = BOUNDS.map(String::from).to_vec();
        let moving = bounds.split_off(if self.gap.is_some() { 1 } else { 2 });
        let key = self.count.is_none().then(|| RowKey {
            by: self.by.clone(),
            bounds,
            moving,
            has_windows: true,
        });
        let accept_late = self.accept_late.filter(|span| !span.is_zero()).map(|_| "accept_late");
        Some(Correcting { key, option: self.emit_every.map(|_| "emit_every").or(accept_late) })
    }

    fn rows(&self) -> Rows {
        Rows::Counted
    }

    fn timed_by(&self, _input: &str) -> Option<Timed> {
        Some(Timed { field: self.time.clone()?, lateness: self.lateness })
    }
}
