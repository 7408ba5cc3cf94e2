//! The one shape of a built-in, by which the `storm-node` binary checks, documents and runs it.
//!
//! A kind is its options struct. That derives `Deserialize` and `JsonSchema`, and its doc comments
//! are the reference page. Until a worker fills them in, options may hold `${secret:NAME}`, so only
//! `Kind::connect` and the component itself may rely on the form of a text that can be secret.

use std::fmt;
use std::path::{Path, PathBuf};

pub use storm_runtime::internal::{ArrivalOrder, InputOrder};
use storm_runtime::internal::{Overwrites, arrival_order, overwrites};
use storm_runtime::{Bolt, BoltDeclarer, Guarantee, Result, Spout, SpoutDeclarer, TopologyBuilder};

pub use crate::file::{names_a_file, path_matches};
pub use crate::options::{Time, some_span};
pub use crate::record::options::TimeUses;
pub use crate::types::{Type, Types, Use, Uses};

/// What a built-in's options say about it. Only `connect` may do I/O.
#[allow(unused_variables)]
pub trait Kind: fmt::Debug + std::any::Any {
    /// What it emits in this place, or why it cannot work there. A sink need not say.
    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        Ok(Emits::Nothing)
    }

    /// Takes note of the known types of each of `place`'s inputs, before it is added. Returns
    /// those of the fields that it emits, or what can never work with them.
    fn apply_types(&mut self, place: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        Ok(Types::new())
    }

    /// Takes note of what later bolts do with the fields that it emits, after
    /// [`apply_types`](Self::apply_types). Returns what it and they do with those of its inputs.
    fn apply_uses(&mut self, place: &Place<'_>, later: &Uses) -> Uses {
        let key = self.key().unwrap_or_default();
        let passed_on = later.iter().filter(|(field, _)| !key.contains(field));
        passed_on.map(|(field, used)| (field.clone(), *used)).collect()
    }

    /// Tells a kind that reads records from text what later bolts do with their times.
    fn apply_time_uses(&mut self, uses: TimeUses) {}

    /// Checks what deserializing cannot, such as two options that exclude each other.
    fn check(&self) -> Result<(), OptionError> {
        Ok(())
    }

    /// The fields that every input must carry.
    fn reads(&self) -> Vec<Reads> {
        Vec::new()
    }

    /// The fields by which it keeps state. An empty list is one key for everything.
    fn key(&self) -> Option<Vec<String>> {
        None
    }

    /// How this component names the key of `input`, if its inputs name the key differently.
    fn key_of(&self, input: &str) -> Option<Vec<String>> {
        None
    }

    /// Whether its results depend on the order in which each key's tuples come from this component.
    fn needs_order(&self, input: &str) -> bool {
        false
    }

    /// The event time that it reads from this component, which so must bring watermarks.
    fn timed_by(&self, input: &str) -> Option<Timed> {
        None
    }

    /// The field of its input that it emits, at once and unchanged, as this one of its own.
    fn copies(&self, field: &str) -> Option<String> {
        None
    }

    /// The fields of its input from which it may compute this one of its own.
    fn computes_from(&self, field: &str) -> Vec<String> {
        vec![field.into()]
    }

    /// Whether it holds its watermark behind the times that it may still emit in this field.
    fn holds_watermark_for(&self, field: &str, place: &Place<'_>) -> bool {
        false
    }

    /// What is known of the order of a spout's input.
    fn order(&self) -> InputOrder {
        InputOrder::Unknown
    }

    /// Tells a bolt that all its input is stored and ends, and so comes as fast as it can be read.
    fn apply_stored_input(&mut self) {}

    /// Tells a bolt the same of one of its inputs, whatever the others are.
    fn apply_stored_source(&mut self, input: &str) {}

    /// How the kind corrects its earlier rows, if it may do so.
    fn corrects(&self) -> Option<Correcting> {
        None
    }

    /// What it makes of such a row.
    fn rows(&self) -> Rows {
        Rows::Unrelated
    }

    /// What a bolt makes of the order in which its inputs arrive.
    fn arrival_order(&self) -> ArrivalOrder {
        ArrivalOrder::Needed
    }

    /// Whether it never waits for anything but the local disk, and so may share a thread.
    fn is_chainable(&self) -> bool {
        false
    }

    /// Whether it keeps only the latest row of each key from this component, whatever
    /// [`rows`](Self::rows) says.
    fn keeps_latest_of(&self, input: &str) -> bool {
        false
    }

    /// Whether a spout can go back to a stored position, or why not.
    fn rewinds(&self) -> Result<(), &'static str> {
        Err("it stores no position")
    }

    /// What becomes of a record that comes a second time, if the kind writes outside the topology.
    fn delivery(&self, guarantee: Guarantee) -> Option<Delivery> {
        None
    }

    /// How, and by which fields, a later record replaces an earlier one, if that happens in this
    /// sink.
    fn overwrites(&self) -> Option<(Overwrites, Vec<String>)> {
        let upserts = matches!(self.delivery(Guarantee::default()), Some(Delivery::Idempotent(_)));
        Some((Overwrites::Rows, self.key().filter(|_| upserts)?))
    }

    /// The files that it may need from the resources folder, or writes.
    fn files(&self) -> Files {
        Files::None
    }

    /// Tries its connection, with secrets filled in. It changes nothing outside, and gives up
    /// within [`CONNECT_TIMEOUT`]. Either text is for the user, and shows no credential.
    fn connect(&self, place: &Place<'_>, resources: &Path) -> Option<Result<String, String>> {
        None
    }

    /// Once `connect` has passed, and on the same terms, tries the rights that its tasks need.
    fn check_grants(&self, identity: &Identity<'_>, resources: &Path) -> Result<(), String> {
        Ok(())
    }
}

/// What a component's tasks call themselves towards a server, and how they write to it.
pub struct Identity<'a> {
    /// The topology's name.
    pub topology: &'a str,
    /// The component's id.
    pub component: &'a str,
    /// How many tasks the component has.
    pub tasks: u32,
    /// The topology's guarantee.
    pub guarantee: Guarantee,
}

/// Checks the options, and adds a spout whose tasks `make` makes from them.
pub(crate) fn add_spout<'a, K: Kind + Clone + Send + Sync, S: Spout>(
    options: &K,
    topology: &'a mut TopologyBuilder,
    id: &str,
    make: fn(K) -> S,
) -> Result<SpoutDeclarer<'a>> {
    options.check()?;
    let is_chainable = options.is_chainable();
    let options = options.clone();
    let spout = topology.spout(id, move || make(options.clone()));
    Ok(if is_chainable { spout.chainable() } else { spout })
}

/// Checks the options and adds a bolt, which is declared with its key if it has one.
pub(crate) fn add_bolt<'a, K: Kind + Clone + Send + Sync, B: Bolt>(
    options: &K,
    topology: &'a mut TopologyBuilder,
    id: &str,
    make: fn(K) -> B,
) -> Result<BoltDeclarer<'a>> {
    options.check()?;
    let key = options.key();
    let order = options.arrival_order();
    let how = options.overwrites().map(|(how, _)| how);
    let is_chainable = options.is_chainable();
    let options = options.clone();
    let bolt = overwrites(topology.bolt(id, move || make(options.clone())), how);
    let bolt = if is_chainable { bolt.chainable() } else { bolt };
    Ok(key.into_iter().fold(arrival_order(bolt, order), BoltDeclarer::keyed_by))
}

/// How long [`Kind::connect`] may take.
pub const CONNECT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);

/// Where a component stands in its topology.
#[derive(Debug, Clone, Copy)]
pub struct Place<'a> {
    /// The streams that it subscribes to.
    pub inputs: &'a [Input],
    /// The fields that its `outputs` declares for the default stream.
    pub outputs: Option<&'a [String]>,
}

/// A stream that a bolt subscribes to.
#[derive(Debug, Clone)]
pub struct Input {
    /// The component that emits it.
    pub component: String,
    /// Its fields.
    pub fields: Vec<String>,
}

impl Place<'_> {
    /// The fields of its inputs, for a bolt that passes them on and so needs them to be alike.
    pub fn input_fields(&self) -> Result<Vec<String>, OptionError> {
        let Some(first) = self.inputs.first() else { return Ok(Vec::new()) };
        match self.inputs.iter().find(|input| input.fields != first.fields) {
            None => Ok(first.fields.clone()),
            Some(other) => Err(OptionError::of_component(
                format!(
                    "it passes its input on, and {:?} emits other fields than {:?}",
                    other.component, first.component
                ),
                "give its inputs the same `outputs`, or give each a bolt of its own",
            )),
        }
    }
}

/// What a kind emits.
#[derive(Debug, Clone)]
pub enum Emits {
    /// The kind is a sink.
    Nothing,
    /// These fields on the default stream. `outputs` may rename them.
    Fields(Vec<String>),
    /// These fields on the default stream, which take in those that `outputs` declares.
    Exactly(Vec<String>),
    /// These fields on the default stream, and these named streams too.
    Streams(Vec<String>, Vec<(&'static str, Vec<String>)>),
    /// Whatever `outputs` declares.
    Declared,
}

impl Emits {
    /// [`Emits::Fields`], from fixed names.
    pub fn fields(names: &[&str]) -> Result<Self, OptionError> {
        Ok(Self::Fields(names.iter().map(|&name| name.into()).collect()))
    }
}

/// What a bolt needs of each of its inputs.
#[derive(Debug, Clone)]
pub enum Reads {
    /// Each input must have at least one field.
    FirstField,
    /// The fields that this option names.
    Named(&'static str, Vec<String>),
    /// The same, but each may also be a path into a field, such as `customer.id`.
    Paths(&'static str, Vec<String>),
}

impl Reads {
    /// The field that `option` names, or else the first.
    pub fn field(option: &'static str, name: &Option<String>) -> Vec<Self> {
        vec![name.clone().map_or(Self::FirstField, |name| Self::Named(option, vec![name]))]
    }
}

/// The event time that a bolt goes by.
#[derive(Debug, Clone)]
pub struct Timed {
    /// The field that holds it.
    pub field: String,
    /// The lateness that is written on it.
    pub lateness: Option<std::time::Duration>,
}

/// How a kind corrects its earlier rows.
#[derive(Debug, Clone)]
pub struct Correcting {
    /// The fields that say which row a later one replaces, if any do.
    pub key: Option<RowKey>,
    /// The option that has it do so while it runs. Without one, only a resumed run does.
    pub option: Option<&'static str>,
}

/// The fields that tell the rows of a window or an aggregate apart.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey {
    pub by: Vec<String>,
    /// Each of these alone names the window.
    pub bounds: Vec<String>,
    /// These change from one row of a window to the next, as a session's end does.
    pub moving: Vec<String>,
    /// Whether a key has a row for each of several windows, and not just one.
    pub has_windows: bool,
}

impl RowKey {
    /// Whether all rows of one window have the same values in these fields.
    pub fn includes(&self, fields: &[String]) -> bool {
        fields.iter().all(|field| self.by.contains(field) || self.bounds.contains(field))
    }

    /// Whether two rows have the same values in these fields exactly when they are of one window.
    pub fn is(&self, fields: &[String]) -> bool {
        self.includes(fields)
            && self.by.iter().all(|field| fields.contains(field))
            && (!self.has_windows || self.bounds.iter().any(|field| fields.contains(field)))
    }
}

/// What a bolt makes of a row that corrects an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rows {
    /// It handles the two as any others.
    Unrelated,
    /// It emits one row for each, so its second replaces its first.
    Mapped,
    /// It may pass either on without the other.
    Filtered,
    /// Its state would hold both.
    Counted,
    /// It goes by the latest. With streaks, it must be able to tell a correction from a new row.
    Watched { has_streaks: bool },
}

/// What becomes of a record that reaches a sink a second time. Each text says why, as in
/// "it appends each record as it comes".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Delivery {
    /// It shows twice.
    Repeats(&'static str),
    /// It overwrites itself.
    Idempotent(&'static str),
    /// It shows only once a checkpoint has committed.
    Transactional(&'static str),
}

/// The files that a kind may need from the resources folder, or writes.
#[derive(Debug, Clone)]
pub enum Files {
    /// It needs none.
    None,
    /// Its `path` option names this input, or a pattern of inputs.
    Input(PathBuf),
    /// It writes this file, or files that are named like it.
    Output(PathBuf),
    /// It reads standard input, which only a local run has.
    Stdin,
    /// Any of these that exists is its code.
    Code(Vec<PathBuf>),
}

/// What is wrong with a component.
#[derive(Debug, Clone)]
pub struct OptionError {
    /// Keys from `with` down to the value at fault. With none, it is the component as a whole.
    pub option: Vec<String>,
    /// What is wrong. The text follows "option `x` of `id` is wrong: ", or "`id` cannot work: ".
    pub cause: String,
    /// What to try.
    pub suggestion: String,
}

impl OptionError {
    /// The value of `option` is at fault.
    pub fn at(option: &str, cause: impl Into<String>, suggestion: impl Into<String>) -> Self {
        Self { option: vec![option.into()], ..Self::of_component(cause, suggestion) }
    }

    /// Makes an error for which no one option is at fault.
    pub fn of_component(cause: impl Into<String>, suggestion: impl Into<String>) -> Self {
        Self { option: Vec::new(), cause: cause.into(), suggestion: suggestion.into() }
    }

    /// Narrows it to one key of the option's map.
    pub fn within(mut self, key: &str) -> Self {
        self.option.push(key.into());
        self
    }
}

/// A topology in Rust has no file to point into, so its error is plain text.
impl From<OptionError> for storm_runtime::Error {
    fn from(OptionError { option, cause, suggestion }: OptionError) -> Self {
        match option.is_empty() {
            true => Self::fatal(format_args!("{cause}: {suggestion}")),
            false => {
                Self::fatal(format_args!("option `{}`: {cause}: {suggestion}", option.join(".")))
            }
        }
    }
}
