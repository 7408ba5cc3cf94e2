//! Joins two streams by key, within a window of time.

mod bolt;
mod sides;
mod spellings;
mod visitors;

use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use storm_runtime::internal::{NONE, spell_span};
use storm_runtime::window::Late;
use storm_runtime::{BoltDeclarer, Result, TopologyBuilder};

use self::bolt::Join;
use super::late_stream;
use crate::kind::{
    Correcting, Emits, Kind, OptionError, Place, Rows, Timed, Types, Uses, add_bolt,
};
use crate::options::{LONGEST_SPAN, Time, some_span, with_defaults};

/// Pairs the tuples of two inputs that have the same key and are close in time. It emits the left's
/// fields, then the right's but for its key. A name that the left has too gets the right's id and
/// `_` in front. Give one of `size` and `within`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct JoinOptions {
    /// The id of the left input. The other is the right.
    pub left: String,
    /// The fields of the key. A key with a missing value in it matches nothing.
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
    /// Pairs tuples whose times are at most this far apart.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub within: Option<Duration>,
    /// The field that holds a tuple's event time. Without it, a tuple's time is when it arrives.
    pub time: Option<String>,
    /// The right's name for `time`, if it differs.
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
    /// Pairs the component `left` with another, by `fields`. Then set `size` or `within`.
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
        let bolt = add_bolt(self, topology, id, Join::new)?
            .state_depends_on("left", &self.left)
            .state_depends_on("by", self.by.join(", "))
            .state_depends_on("right_by", self.key_fields(RIGHT).join(", "))
            .state_depends_on("size", span(self.size))
            .state_depends_on("within", span(self.within))
            .state_depends_on("time", time(LEFT))
            .state_depends_on("right_time", time(RIGHT));
        let bolt = self.lateness.into_iter().fold(bolt, BoltDeclarer::lateness);
        Ok(if self.time.is_some() { bolt.stream(Late::STREAM, Late::FIELDS) } else { bolt })
    }

    fn side_of(&self, input: &str) -> usize {
        if input == self.left { LEFT } else { RIGHT }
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
        if sides[LEFT].0 != self.left {
            let suggestion = format!("use {:?} or {:?}", sides[LEFT].0, sides[RIGHT].0);
            return Err(OptionError::at("left", "it names neither of the inputs", suggestion));
        }
        for (side, (id, fields)) in sides.into_iter().enumerate() {
            let key = self.key_fields(side).iter().map(|name| ("by", name));
            let mut read = key.chain(self.time_field(side).map(|name| ("time", name)));
            if let Some((option, name)) = read.find(|(_, name)| !fields.contains(name)) {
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
}

/// What a field of the right input, which has this `id`, is called beside the fields of the left.
fn right_name(left: &[String], id: &str, name: &String) -> String {
    if left.contains(name) { format!("{id}_{name}") } else { name.clone() }
}

impl Kind for JoinOptions {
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
        let untimed =
            [("right_time", self.right_time.is_some()), ("lateness", self.lateness.is_some())];
        Err(match (self.size, self.within) {
            (None, None) | (Some(_), Some(_)) => OptionError::of_component(
                "it needs exactly one of `size` and `within`",
                "write `within: 1m` to pair tuples up to a minute apart",
            ),
            (Some(size), _) if size.as_micros() == 0 => {
                OptionError::at("size", "it is zero", "raise it")
            }
            (Some(span), _) | (_, Some(span)) if span > LONGEST_SPAN => OptionError::of_component(
                "it would keep tuples for over ten years",
                "shorten that time",
            ),
            _ if self.by.is_empty() => OptionError::at("by", "it names no field", "name the key"),
            _ if self.key_fields(RIGHT).len() != self.by.len() => {
                OptionError::at("right_by", "it is not as long as `by`", "name one field for each")
            }
            _ => match untimed.into_iter().find(|(_, given)| *given && self.time.is_none()) {
                Some((option, _)) => {
                    OptionError::at(option, "it needs `time`", "add that, or remove this")
                }
                None => return Ok(()),
            },
        })
    }

    fn key_of(&self, input: &str) -> Option<Vec<String>> {
        Some(self.key_fields(self.side_of(input)).into())
    }

    fn holds_watermark_for(&self, field: &str, place: &Place<'_>) -> bool {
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
        Some(Timed {
            field: self.time_field(self.side_of(input))?.clone(),
            lateness: self.lateness,
        })
    }
}
