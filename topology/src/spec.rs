//! A topology as its author declared it, whether in YAML or in Rust.
//!
//! These types travel as JSON: a Rust program describes itself with them to nodes of later
//! releases, so a new field needs a default. postcard cannot carry them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::config::{self, Config, Settings, applies_to_component};
use crate::cycles::Cycles;
use crate::java;
use crate::state::{Keeps, StateTraits};

/// The stream of an emit or a subscription that names none.
pub const DEFAULT_STREAM: &str = "default";

/// The stream on which every component emits the records that it rejects.
pub const ERRORS_STREAM: &str = "__errors";

/// The stream on which a bolt that goes by event time may declare that it emits late tuples.
pub const LATE_STREAM: &str = "__late";

/// The kind of a component whose code is a Python class of the user's.
pub const PYTHON_KIND: &str = "python";

/// In a subscription to [`ERRORS_STREAM`] or [`LATE_STREAM`], it stands for every component.
pub const EVERY_COMPONENT: &str = "*";

/// The fields of [`ERRORS_STREAM`]: the rejected record as a map from field to value, the cause,
/// and the component that rejected it.
pub const ERRORS_FIELDS: [&str; 3] = ["record", "cause", "component"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TopologySpec {
    pub name: String,
    pub guarantee: Guarantee,
    pub config: Config,
    /// Spouts and bolts, in the order of declaration.
    pub components: Vec<ComponentSpec>,
    /// A program and its arguments, run in the resources folder once per node before workers
    /// start. Empty for none.
    pub setup: Vec<String>,
    /// The passwords that were filled in for placeholders such as `${db.password}`. They are masked
    /// wherever they went.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passwords: Vec<String>,
}

impl TopologySpec {
    pub fn component(&self, id: &str) -> Option<&ComponentSpec> {
        self.components.iter().find(|component| component.id == id)
    }

    /// The topology's config with `component`'s own keys laid over it, but for those that apply
    /// only to a whole topology.
    pub fn config_of(&self, component: &ComponentSpec) -> Config {
        let mut config = self.config.clone();
        let own = component.config.iter().filter(|(key, _)| applies_to_component(key));
        config.extend(own.map(|(key, value)| (key.clone(), value.clone())));
        config
    }

    pub fn has_java(&self) -> bool {
        self.components.iter().any(ComponentSpec::is_hosted)
    }

    /// The settings of the whole topology.
    pub fn settings(&self) -> Settings {
        self.settings_in(&self.config)
    }

    /// Reads the topology's config or a component's, with the defaults that Java changes.
    ///
    /// Those defaults stay out of the config itself, since Trident takes an unset max pending for 1.
    pub fn settings_in(&self, config: &Config) -> Settings {
        let mut settings = Settings::read(config);
        if self.has_java() {
            // As in Storm, a windowed bolt may hold any number of tuples before it acks them.
            if config.get(config::MAX_SPOUT_PENDING).is_none_or(serde_json::Value::is_null) {
                settings.max_spout_pending = config::MAX_PENDING_LIMIT;
            }
            settings.worker_memory_limit_mb.get_or_insert(java::default_memory_limit_mb(config));
        }
        settings
    }

    /// The guarantee of a topology that names none. What its components keep must be known.
    pub fn default_guarantee(&self) -> Guarantee {
        let of_role = |role| self.components.iter().filter(move |it| it.role == role);
        let all_rewind = of_role(Role::Spout).all(|spout| spout.keeps.entries);
        let would_show_replays = of_role(Role::Bolt)
            .any(|bolt| !bolt.keeps.is_empty() || bolt.overwrites == Some(Overwrites::Rows));
        let can_be_exact = all_rewind && Cycles::of(self).is_empty() && !self.has_java();
        match can_be_exact && would_show_replays && self.settings().acking {
            true => Guarantee::ExactlyOnce,
            false => Guarantee::AtLeastOnce,
        }
    }

    /// Turns each subscription to [`EVERY_COMPONENT`] into one for each component that has the stream
    /// in `declared`. Bolts with such a subscription, and those behind them, would make a cycle.
    pub fn expand_wildcards(&mut self, declared: &TopologySpec) {
        let is_wildcard = |input: &Input| input.component == EVERY_COMPONENT;
        let mut left_out: Vec<_> = (self.components.iter())
            .filter(|bolt| bolt.inputs.iter().any(is_wildcard))
            .map(|bolt| bolt.id.clone())
            .collect();
        let mut next = 0;
        while let Some(id) = left_out.get(next).cloned() {
            let behind = self.subscribers(&id).map(|(bolt, _)| bolt.id.clone());
            let new: BTreeSet<_> = behind.filter(|id| !left_out.contains(id)).collect();
            left_out.extend(new);
            next += 1;
        }
        for bolt in &mut self.components {
            let is_for_refusals = |it: &Input| [ERRORS_STREAM, LATE_STREAM].contains(&&*it.stream);
            let wildcards: Vec<_> =
                bolt.inputs.extract_if(.., |it| is_wildcard(it) && is_for_refusals(it)).collect();
            for wildcard in wildcards {
                let sources = declared.components.iter().filter(|it| !left_out.contains(&it.id));
                for source in sources.filter(|it| it.fields(&wildcard.stream).is_some()) {
                    let is_same =
                        |it: &Input| it.component == source.id && it.stream == wildcard.stream;
                    if !bolt.inputs.iter().any(is_same) {
                        bolt.inputs
                            .push(Input { component: source.id.clone(), ..wildcard.clone() });
                    }
                }
            }
        }
    }

    /// Every subscription to one of `id`'s streams, with the bolt that holds it.
    pub fn subscribers<'a>(
        &'a self,
        id: &'a str,
    ) -> impl Iterator<Item = (&'a ComponentSpec, &'a Input)> {
        self.components
            .iter()
            .flat_map(|bolt| bolt.inputs.iter().map(move |input| (bolt, input)))
            .filter(move |(_, input)| input.component == id)
    }
}

/// What a topology promises about its records after a failure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Guarantee {
    /// Nothing is tracked, and tuples in flight are lost.
    AtMostOnce,
    /// Tuples are tracked, and their spout hears of each one that fails.
    #[default]
    AtLeastOnce,
    /// Managed state and two-phase sinks show each record once. Checkpoints take the place of acks.
    ExactlyOnce,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Spout,
    Bolt,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Role::Spout => "spout",
            Role::Bolt => "bolt",
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ComponentSpec {
    pub id: String,
    pub role: Role,
    /// The component's kind and options, or `None` if the topology's own program implements it.
    #[serde(default)]
    pub builtin: Option<Builtin>,
    /// How many executors (threads) run it.
    pub parallelism: u32,
    /// How many tasks (instances) it has. `None` gives one per executor.
    #[serde(default)]
    pub tasks: Option<u32>,
    /// The fields of each stream that it emits, [`ERRORS_STREAM`] aside.
    #[serde(default)]
    pub outputs: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub inputs: Vec<Input>,
    /// The fields by which it keeps state, so that its inputs must not scatter them. An empty
    /// list is a single key for everything.
    #[serde(default)]
    pub keyed_by: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Keeps::is_empty")]
    pub keeps: Keeps,
    #[serde(default, skip_serializing_if = "StateTraits::is_default")]
    pub state: StateTraits,
    /// How event time is read from what the component emits. With `None`, it passes its inputs'
    /// watermarks on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_time: Option<EventTime>,
    /// The lateness that is written on a bolt which goes by event time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lateness_ms: Option<u64>,
    /// What is known of a spout's input.
    #[serde(default, skip_serializing_if = "InputOrder::is_unknown")]
    pub order: InputOrder,
    /// What the bolts behind a window or a join make of a corrected row, if their kinds are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub corrections: Option<Corrections>,
    /// How a later record of a key takes the place of an earlier one, if this is a sink in which it
    /// does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overwrites: Option<Overwrites>,
    #[serde(default)]
    pub config: Config,
    /// Labels that a node must carry to run it.
    #[serde(default)]
    pub placement: BTreeMap<String, String>,
}

impl ComponentSpec {
    /// A component with one executor, and no streams yet.
    pub fn new(id: impl Into<String>, role: Role) -> Self {
        Self {
            id: id.into(),
            role,
            builtin: None,
            parallelism: 1,
            tasks: None,
            outputs: BTreeMap::new(),
            inputs: Vec::new(),
            keyed_by: None,
            keeps: Keeps::default(),
            state: StateTraits::default(),
            event_time: None,
            lateness_ms: None,
            order: InputOrder::Unknown,
            corrections: None,
            overwrites: None,
            config: Config::new(),
            placement: BTreeMap::new(),
        }
    }

    /// Whether a JVM runs it, as the worker's child.
    pub fn is_hosted(&self) -> bool {
        self.builtin.as_ref().is_some_and(|builtin| builtin.kind == java::KIND)
    }

    /// The names of its streams, with [`ERRORS_STREAM`] last.
    pub fn streams(&self) -> impl Iterator<Item = &str> {
        self.outputs.keys().map(String::as_str).chain([ERRORS_STREAM])
    }

    /// The fields of one of its [`streams`](Self::streams).
    pub fn fields(&self, stream: &str) -> Option<Vec<String>> {
        if stream == ERRORS_STREAM {
            return Some(ERRORS_FIELDS.map(String::from).to_vec());
        }
        self.outputs.get(stream).cloned()
    }
}

/// How the watermark follows the times in a component's tuples.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventTime {
    pub field: String,
    /// More fields that bolts go by. A tuple's time is the earliest of them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_fields: Vec<String>,
    /// How far a tuple may be behind the latest of its partition, and not be late. `None` unless it
    /// is written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lateness_ms: Option<u64>,
    /// How long a partition with nothing to read goes on holding the watermark back.
    pub idle_ms: u64,
    /// How far a time may be ahead of its partition's latest, or of the clock, and move the
    /// watermark by itself. `None` unless it is written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_ahead_ms: Option<u64>,
    /// The field of a bolt's input that its watermark is about, if the bolt computes another time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
}

impl EventTime {
    pub const DEFAULT_LATENESS_MS: u64 = 5_000;
    pub const DEFAULT_IDLE_MS: u64 = 30_000;
    pub const DEFAULT_MAX_AHEAD_MS: u64 = 3_600_000;

    pub fn new(field: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            more_fields: Vec::new(),
            lateness_ms: None,
            idle_ms: Self::DEFAULT_IDLE_MS,
            max_ahead_ms: None,
            follows: None,
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &String> {
        [&self.field].into_iter().chain(&self.more_fields)
    }
}

/// What is known of the order of the times in a spout's input.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputOrder {
    /// The input may never end, so it is taken to be in order within the lateness.
    #[default]
    Unknown,
    /// The input ends, and may be in any order.
    Finite,
    /// The input is in order, and all its times are right.
    Sorted,
}

impl InputOrder {
    fn is_unknown(&self) -> bool {
        *self == InputOrder::Unknown
    }
}

/// The position of the field with this name, or else of the one that a path such as `customer.id`
/// starts in, with the rest of that path. The longest name wins.
pub fn find_field<'a>(fields: &[String], path: &'a str) -> Option<(usize, Option<&'a str>)> {
    let position = |name: &str| fields.iter().position(|field| field == name);
    let inside = |(dot, _): (usize, &str)| {
        let rest = Some(&path[dot + 1..]).filter(|rest| !rest.is_empty())?;
        Some((position(&path[..dot])?, Some(rest)))
    };
    position(path).map(|at| (at, None)).or_else(|| path.rmatch_indices('.').find_map(inside))
}

/// What the bolts downstream make of a row that corrects an earlier one. The worst of them counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Corrections {
    /// The correction takes the place of the earlier row.
    Replace,
    /// The correction shows after the earlier row.
    Append,
    /// The correction would be counted beside the earlier row, so there must be none.
    Double,
}

/// How a later record of a key takes the place of an earlier one in a sink.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Overwrites {
    /// The sink upserts.
    Rows,
    /// The sink appends to a log whose readers go by the last record of each key.
    Keys,
}

/// A component that the `storm-node` binary implements: YAML's `kind` and `with`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Builtin {
    pub kind: String,
    #[serde(default)]
    pub with: serde_json::Map<String, serde_json::Value>,
}

/// A bolt's subscription to one stream of another component.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    pub component: String,
    pub stream: String,
    pub grouping: Grouping,
}

/// How a stream's tuples are shared among the tasks of a bolt.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", content = "fields", rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Grouping {
    /// Evenly across all tasks, easing off from those whose queues are full.
    Shuffle,
    /// Equal values of these fields always reach the same task.
    Fields(Vec<String>),
    /// Every task gets every tuple.
    All,
    /// The lowest task gets every tuple.
    Global,
    /// The sender names the task.
    Direct,
    /// A shuffle over the tasks in the sender's worker or, with none there, over all.
    LocalOrShuffle,
    /// A random task.
    None,
    /// These fields (the first value, if none is named) pick two tasks, and the one that the
    /// sender has used less gets the tuple.
    PartialKey(Vec<String>),
    /// The topology's program chooses the tasks.
    Custom,
}

impl Grouping {
    /// Whether any tuple may go to any task.
    #[doc(hidden)]
    pub fn is_shuffle(&self) -> bool {
        matches!(self, Grouping::Shuffle | Grouping::LocalOrShuffle | Grouping::None)
    }

    /// Storm's name for it, such as `LOCAL_OR_SHUFFLE`.
    pub fn name(&self) -> &'static str {
        match self {
            Grouping::Shuffle => "SHUFFLE",
            Grouping::Fields(_) => "FIELDS",
            Grouping::All => "ALL",
            Grouping::Global => "GLOBAL",
            Grouping::Direct => "DIRECT",
            Grouping::LocalOrShuffle => "LOCAL_OR_SHUFFLE",
            Grouping::None => "NONE",
            Grouping::PartialKey(_) => "PARTIAL_KEY",
            Grouping::Custom => "CUSTOM",
        }
    }

    /// The fields that it reads.
    pub fn fields(&self) -> &[String] {
        match self {
            Grouping::Fields(fields) | Grouping::PartialKey(fields) => fields,
            _ => &[],
        }
    }
}
