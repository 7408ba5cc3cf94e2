//! Joins two streams by key, within a window of time, or a stream with a table.

mod bolt;
mod inputs;
mod sides;
mod spellings;
mod table;
mod visitors;

use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::internal::{NONE, find_field, spell_span};
use storm_runtime::window::Late;
use storm_runtime::{BoltDeclarer, Result, TopologyBuilder};

use self::bolt::Join;
use self::table::TableJoin;
use super::late_stream;
use crate::kind::{
    ArrivalOrder, Correcting, Emits, Kind, OptionError, Place, Rows, Timed, Types, Uses, add_bolt,
};
use crate::options::{LONGEST_SPAN, Time, some_span, with_defaults};

/// Pairs the tuples of two inputs that have the same key and are close in time, or each tuple with its
/// key's latest row in a table. It emits the left's fields, then the right's but for its key. A name
/// that the left has too gets the right's id and `_` in front. Give `size`, `within` or `table`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct JoinOptions {
    /// The id of the left input. The other is the right. With `table` it may be left out.
    #[serde(default)]
    pub left: String,
    /// The id of the right input, of which each key's latest row is kept as a table. A table whose
    /// input ends is read whole before a tuple is paired.
    pub table: Option<String>,
    /// Whether the table has only one row for each key, so that a tuple need not wait for its end. A
    /// second row that differs is an error.
    #[serde(default)]
    pub unique: bool,
    /// The fields of the key, or paths such as `customer.id`. A key with a missing value in it matches nothing.
    pub by: Vec<String>,
    /// The right's names for the key, if they differ.
    pub right_by: Option<Vec<String>>,
    /// What becomes of a left tuple with no partner.
    #[serde(default, rename = "type")]
    pub join_type: JoinType,
    /// Pairs tuples that fall in the same tumbling window of this size, such as `1m`.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub size: Option<Duration>,
    /// Pairs tuples whose times are at most this far apart. With a `table` that does not end, it is
    /// how long a tuple waits for its key's first row.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub within: Option<Duration>,
    /// The field that holds a tuple's event time. Without it, a tuple's time is when it arrives. With
    /// `table`, a tuple gets the row that its key had at that time.
    pub time: Option<String>,
    /// The right's name for `time`, if it differs. With `table` and no `time`, it says which row is
    /// the latest.
    pub right_time: Option<String>,
    /// How far out of order the times of one file or partition may be. By default, input that ends
    /// may be in any order, and other input five seconds out of order. A tuple that may have missed
    /// a partner goes to the stream `__late`.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub lateness: Option<Duration>,
    /// The known types of the left input and of the right.
    #[serde(skip)]
    input_types: [Types; 2],
    /// Whether all its input is stored, so that the time at which a tuple arrives means nothing.
    #[serde(skip)]
    has_stored_input: bool,
    /// Whether that is so of its table.
    #[serde(skip)]
    has_stored_table: bool,
}

/// What becomes of a left tuple with no partner.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum JoinType {
    /// It is left out.
    #[default]
    Inner,
    /// It is emitted once no partner can come, with nulls for the right's fields.
    Left,
}

const LEFT: usize = 0;
const RIGHT: usize = 1;

impl JoinOptions {
    /// Pairs the component `left` with another, by `fields`. Then set `size`, `within` or `table`.
    pub fn new(
        left: impl Into<String>,
        fields: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        let by: Vec<String> = fields.into_iter().map(Into::into).collect();
        with_defaults(json!({ "left": left.into(), "by": by }))
    }

    /// Adds the bolt. What is left is to name its outputs, to group each input by its key and, with
    /// `time`, to declare `event_time` upstream.
    ///
    /// ```
    /// # use storm_connectors::*;
    /// # let mut topology = storm_runtime::TopologyBuilder::new("example");
    /// let mut options = JoinOptions::new("orders", ["order"]);
    /// options.within = Some(std::time::Duration::from_secs(600));
    /// options
    ///     .add_to(&mut topology, "paid")?
    ///     .outputs(["order", "seller", "amount"])
    ///     .fields_grouping("orders", ["order"])
    ///     .fields_grouping("payments", ["order"]);
    /// # Ok::<(), storm_runtime::Error>(())
    /// ```
    pub fn add_to<'a>(
        &self,
        topology: &'a mut TopologyBuilder,
        id: &str,
    ) -> Result<BoltDeclarer<'a>> {
        let span = |span: Option<Duration>| span.map_or(NONE.into(), spell_span);
        let time = |side| self.time_field(side).map_or(NONE, String::as_str);
        let bolt = match &self.table {
            Some(table) => {
                add_bolt(self, topology, id, TableJoin::new)?.state_depends_on("table", table)
            }
            None => add_bolt(self, topology, id, Join::new)?.state_depends_on("left", &self.left),
        };
        let bolt = bolt
            .state_depends_on("by", self.by.join(", "))
            .state_depends_on("right_by", self.key_fields(RIGHT).join(", "))
            .state_depends_on("size", span(self.size))
            .state_depends_on("within", span(self.within.filter(|_| self.table.is_none())))
            .state_depends_on("time", time(LEFT))
            .state_depends_on("right_time", time(RIGHT));
        let bolt = self.lateness.into_iter().fold(bolt, BoltDeclarer::lateness);
        Ok(if self.time.is_some() { bolt.stream(Late::STREAM, Late::FIELDS) } else { bolt })
    }

    fn side_of(&self, input: &str) -> usize {
        let is_left = self.table.as_ref().map_or(input == self.left, |table| input != table);
        if is_left { LEFT } else { RIGHT }
    }

    fn key_fields(&self, side: usize) -> &[String] {
        self.right_by.as_ref().filter(|_| side == RIGHT).unwrap_or(&self.by)
    }

    fn time_field(&self, side: usize) -> Option<&String> {
        self.right_time.as_ref().filter(|_| side == RIGHT).or(self.time.as_ref())
    }

    /// The times of the partners of a tuple at `at`.
    fn reach(&self, at: i64) -> RangeInclusive<i64> {
        if self.has_stored_input && self.time.is_none() {
            // These lie beyond every timestamp, and leave room for arithmetic.
            return i64::MIN / 2..=i64::MAX / 2;
        }
        let span = self.size.or(self.within).unwrap_or_default().as_micros() as i64;
        if self.size.is_none() {
            return at - span..=at + span;
        }
        let start = at - at.rem_euclid(span);
        start..=start + span - 1
    }

    /// The watermark at which a tuple at `at` can get no more partners that are on time.
    fn expiry(&self, at: i64) -> i64 {
        *self.reach(at).end()
    }

    /// The ids and fields of the join's two inputs, the left first.
    fn sides<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a str, &'a [String])>,
    ) -> Result<[(&'a str, &'a [String]); 2], OptionError> {
        let mut sides = match inputs.collect::<Vec<_>>()[..] {
            [first, second] if first.0 != second.0 => [first, second],
            _ => {
                let cause = "a join needs two inputs, from two components";
                return Err(OptionError::of_component(cause, "write `input: [LEFT, RIGHT]`"));
            }
        };
        sides.sort_by_key(|(id, _)| self.side_of(id));
        let left = Some(&self.left).filter(|left| !left.is_empty());
        for (option, id, side) in [("table", self.table.as_ref(), RIGHT), ("left", left, LEFT)] {
            if id.is_some_and(|id| id != sides[side].0) {
                let suggestion = format!("use {:?} or {:?}", sides[LEFT].0, sides[RIGHT].0);
                return Err(OptionError::at(option, "it names neither of the inputs", suggestion));
            }
        }
        for (side, (id, fields)) in sides.into_iter().enumerate() {
            let key = self.key_fields(side).iter().map(|name| ("by", name));
            let mut read = key.chain(self.time_field(side).map(|name| ("time", name)));
            let is_there = |option, name: &String| match option {
                "by" => find_field(fields, name).is_some(),
                _ => fields.contains(name),
            };
            if let Some((option, name)) = read.find(|(option, name)| !is_there(*option, name)) {
                let hint = [String::new(), format!(", or give its name in `right_{option}`")];
                let suggestion = format!("use one of {}{}", fields.join(", "), hint[side]);
                return Err(OptionError::of_component(
                    format!("{id:?} has no field {name:?}"),
                    suggestion,
                ));
            }
        }
        Ok(sides)
    }

    fn check_windows(&self) -> Result<(), OptionError> {
        let needs = |option, other| {
            OptionError::at(option, format!("it needs `{other}`"), "add that, or remove this")
        };
        Err(match (self.size, self.within) {
            _ if self.left.is_empty() => OptionError::of_component(
                "it needs `left` or `table`",
                "name one of its inputs in either",
            ),
            (None, None) | (Some(_), Some(_)) => OptionError::of_component(
                "it needs exactly one of `size` and `within`",
                "write `within: 1m` to pair tuples up to a minute apart, or name an input in `table`",
            ),
            (Some(size), _) if size.as_micros() == 0 => {
                OptionError::at("size", "it is zero", "raise it")
            }
            _ if self.unique => needs("unique", "table"),
            _ if self.right_time.is_some() && self.time.is_none() => needs("right_time", "time"),
            _ => return Ok(()),
        })
    }

    fn check_table(&self, table: &str) -> Result<(), OptionError> {
        let by_time = "with `time`, a tuple gets the row that its key had then";
        let (option, cause) = match self.time {
            _ if table == self.left => ("left", "the table is the right input"),
            _ if self.size.is_some() => ("size", "a table has no windows"),
            Some(_) if self.within.is_some() => ("within", by_time),
            Some(_) if self.unique => ("unique", by_time),
            _ => return Ok(()),
        };
        Err(OptionError::at(option, cause, "remove it"))
    }
}

/// What a field of the right input, which has this `id`, is called beside the fields of the left.
fn right_name(left: &[String], id: &str, name: &String) -> String {
    if left.contains(name) { format!("{id}_{name}") } else { name.clone() }
}

impl Kind for JoinOptions {
    fn arrival_order(&self) -> ArrivalOrder {
        let takes_latest = self.table.is_some() && !self.unique;
        if takes_latest { ArrivalOrder::Needed } else { ArrivalOrder::PassedOn }
    }

    fn is_chainable(&self) -> bool {
        true
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, OptionError> {
        let inputs = place.inputs.iter().map(|input| (&*input.component, &*input.fields));
        let [(_, left), (id, right)] = self.sides(inputs)?;
        let added = right.iter().filter(|name| !self.key_fields(RIGHT).contains(name));
        let named = added.map(|name| right_name(left, id, name));
        let fields = left.iter().cloned().chain(named).collect();
        Ok(Emits::Streams(fields, late_stream(self.time.is_some())))
    }

    fn apply_types(&mut self, place: &Place<'_>, inputs: &[Types]) -> Result<Types, OptionError> {
        let waits_by_clock = self.table.is_some() && !self.has_stored_table && self.time.is_none();
        if waits_by_clock && self.join_type == JoinType::Left && self.within.is_none() {
            return Err(OptionError::of_component(
                "its table does not end, so it cannot tell when a tuple has no row",
                "say how long a tuple waits for its row, as in `within: 10s`",
            ));
        }
        let mut types = Types::new();
        let left = place.inputs.iter().find(|input| self.side_of(&input.component) == LEFT);
        for (input, own) in place.inputs.iter().zip(inputs) {
            let is_right = self.side_of(&input.component) == RIGHT;
            self.input_types[usize::from(is_right)] = own.clone();
            for (name, &kind) in own {
                let name = match left.filter(|_| is_right) {
                    Some(left) => right_name(&left.fields, &input.component, name),
                    None => name.clone(),
                };
                types.insert(name, kind);
            }
        }
        Ok(types)
    }

    fn apply_stored_input(&mut self) {
        self.has_stored_input = true;
    }

    fn apply_stored_source(&mut self, input: &str) {
        self.has_stored_table |= self.table.as_deref() == Some(input);
    }

    fn apply_uses(&mut self, place: &Place<'_>, later: &Uses) -> Uses {
        let mut uses = later.clone();
        for input in place.inputs {
            let renamed = |name: &String| later.get(&format!("{}_{name}", input.component));
            uses.extend(input.fields.iter().filter_map(|it| Some((it.clone(), *renamed(it)?))));
        }
        uses.retain(|field, _| !self.by.contains(field));
        uses
    }

    fn check(&self) -> Result<(), OptionError> {
        match &self.table {
            Some(table) => self.check_table(table)?,
            None => self.check_windows()?,
        }
        Err(match self.size.or(self.within) {
            Some(span) if span > LONGEST_SPAN => OptionError::of_component(
                "it would keep tuples for over ten years",
                "shorten that time",
            ),
            _ if self.by.is_empty() => OptionError::at("by", "it names no field", "name the key"),
            _ if self.key_fields(RIGHT).len() != self.by.len() => {
                OptionError::at("right_by", "it is not as long as `by`", "name one field for each")
            }
            _ if self.lateness.is_some() && self.time.is_none() => {
                OptionError::at("lateness", "it needs `time`", "add that, or remove this")
            }
            _ => return Ok(()),
        })
    }

    fn key_of(&self, input: &str) -> Option<Vec<String>> {
        Some(self.key_fields(self.side_of(input)).into())
    }

    fn needs_order(&self, input: &str) -> bool {
        self.keeps_latest_of(input)
    }

    fn keeps_latest_of(&self, input: &str) -> bool {
        self.table.as_deref() == Some(input) && !self.unique
    }

    fn holds_watermark_for(&self, field: &str, place: &Place<'_>) -> bool {
        if self.table.is_some() {
            return self.time.as_deref() == Some(field);
        }
        let inputs = place.inputs.iter().map(|input| (&*input.component, &*input.fields));
        let (Ok([(_, left), (id, _)]), Some(right_time)) =
            (self.sides(inputs), self.time_field(RIGHT))
        else {
            return false;
        };
        self.time.as_deref() == Some(field) || right_name(left, id, right_time) == field
    }

    fn corrects(&self) -> Option<Correcting> {
        Some(Correcting { key: None, option: None })
    }

    fn rows(&self) -> Rows {
        Rows::Counted
    }

    fn timed_by(&self, input: &str) -> Option<Timed> {
        self.time.as_ref()?;
        Some(Timed {
            field: self.time_field(self.side_of(input))?.clone(),
            lateness: self.lateness,
        })
    }
}
