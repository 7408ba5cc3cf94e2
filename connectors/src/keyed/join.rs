//! Joins two streams by key, within a window of time.
//!
//! A pair is emitted as soon as its second tuple arrives. A tuple is state until no partner can
//! come any more. Outputs are unanchored, since checkpoints cover them and a replay could not.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use storm_runtime::window::Late;
use storm_runtime::{
    Bolt, BoltDeclarer, Collector, Context, Cursor, Emit, Keeps, Key, Result, Row, State, Timer,
    Timestamp, TopologyBuilder, Tuple, Value, Values,
};

use super::late_stream;
use crate::fields::expect_key;
use crate::kind::{Emits, Fault, Kind, Place, Timed, add_bolt};
use crate::options::{LONGEST_SPAN, Time, some_span};

/// Pairs the tuples of two inputs that have the same key and are close in time. It emits the left's
/// fields, then the right's but for its key. A name that the left has too gets the right's id and
/// `_` in front. Give one of `size` and `within`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct JoinOptions {
    /// The id of the left input. The other is the right.
    pub left: String,
    /// The fields of the key. A key with a null in it matches nothing.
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
    /// How far out of order times may be, unless a component upstream has `event_time`. Five
    /// seconds by default. Tuples that may have missed a partner go to the stream `__late`.
    #[serde(default, deserialize_with = "some_span")]
    #[schemars(with = "Option<Time>")]
    pub lateness: Option<Duration>,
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
        let (left, by) = (left.into(), fields.into_iter().map(Into::into).collect());
        let (right_by, join_type, size, within, time, right_time, lateness) = Default::default();
        Self { left, by, right_by, join_type, size, within, time, right_time, lateness }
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
        let make = |options| Join { options, layouts: Default::default(), late: Late::default() };
        let bolt = add_bolt(self, topology, id, make)?;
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
        let span = self.size.or(self.within).unwrap_or_default().as_micros() as i64;
        if self.size.is_none() {
            return at - span..=at + span;
        }
        let start = at - at.rem_euclid(span);
        start..=start + span - 1
    }

    /// Its two inputs' ids and fields, the left first.
    fn sides<'a>(
        &self,
        inputs: impl Iterator<Item = (&'a str, &'a [String])>,
    ) -> Result<[(&'a str, &'a [String]); 2], Fault> {
        let mut sides = match inputs.collect::<Vec<_>>()[..] {
            [first, second] if first.0 != second.0 => [first, second],
            _ => {
                let cause = "a join needs two inputs, from two components";
                return Err(Fault::of_component(cause, "write `input: [LEFT, RIGHT]`"));
            }
        };
        sides.sort_by_key(|(id, _)| self.side_of(id));
        if sides[LEFT].0 != self.left {
            let suggestion = format!("use {:?} or {:?}", sides[LEFT].0, sides[RIGHT].0);
            return Err(Fault::at("left", "it names neither of the inputs", suggestion));
        }
        for (side, (id, fields)) in sides.into_iter().enumerate() {
            let key = self.key_fields(side).iter().map(|name| ("by", name));
            let mut read = key.chain(self.time_field(side).map(|name| ("time", name)));
            if let Some((option, name)) = read.find(|(_, name)| !fields.contains(name)) {
                let hint = [String::new(), format!(", or give its name in `right_{option}`")];
                let suggestion = format!("use one of {}{}", fields.join(", "), hint[side]);
                return Err(Fault::of_component(
                    format!("{id:?} has no field {name:?}"),
                    suggestion,
                ));
            }
        }
        Ok(sides)
    }
}

impl Kind for JoinOptions {
    fn add(&self, id: &str, topology: &mut TopologyBuilder) -> Result<()> {
        self.add_to(topology, id).map(drop)
    }

    fn emits(&self, place: &Place<'_>) -> Result<Emits, Fault> {
        let inputs = place.inputs.iter().map(|input| (&*input.component, &*input.fields));
        let [(_, left), (id, right)] = self.sides(inputs)?;
        let added = right.iter().filter(|name| !self.key_fields(RIGHT).contains(name));
        let named =
            added.map(|it| if left.contains(it) { format!("{id}_{it}") } else { it.into() });
        let fields = left.iter().cloned().chain(named).collect();
        Ok(Emits::Streams(fields, late_stream(self.time.is_some())))
    }

    fn check(&self) -> Result<(), Fault> {
        let untimed =
            [("right_time", self.right_time.is_some()), ("lateness", self.lateness.is_some())];
        Err(match (self.size, self.within) {
            (None, None) | (Some(_), Some(_)) => Fault::of_component(
                "it needs exactly one of `size` and `within`",
                "write `within: 1m` to pair tuples up to a minute apart",
            ),
            (Some(size), _) if size.as_micros() == 0 => Fault::at("size", "it is zero", "raise it"),
            (Some(span), _) | (_, Some(span)) if span > LONGEST_SPAN => {
                Fault::of_component("it would keep tuples for over ten years", "shorten that time")
            }
            _ if self.by.is_empty() => Fault::at("by", "it names no field", "name the key"),
            _ if self.key_fields(RIGHT).len() != self.by.len() => {
                Fault::at("right_by", "it is not as long as `by`", "name one field for each")
            }
            _ => match untimed.into_iter().find(|(_, given)| *given && self.time.is_none()) {
                Some((option, _)) => {
                    Fault::at(option, "it needs `time`", "add that, or remove this")
                }
                None => return Ok(()),
            },
        })
    }

    fn key_of(&self, input: &str) -> Option<Vec<String>> {
        Some(self.key_fields(self.side_of(input)).into())
    }

    fn lags(&self, _field: &str) -> bool {
        true
    }

    fn timed_by(&self, input: &str) -> Option<Timed> {
        Some(Timed {
            field: self.time_field(self.side_of(input))?.clone(),
            lateness: self.lateness,
        })
    }
}

const WAITING: State<[Side; 2]> = State::new("waiting");

/// A checkpoint stores values 64 deep, and the state is a few levels itself.
const MAX_DEPTH: usize = 56;

fn nests_within(value: &Value, depth: usize) -> bool {
    let inner = |value| depth > 0 && nests_within(value, depth - 1);
    match value {
        Value::List(items) => items.iter().all(inner),
        Value::Map(entries) => entries.values().all(inner),
        _ => true,
    }
}

/// One key's tuples from one input, in the order of their times.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Side {
    /// Hashes of the names of the values, which an update may change.
    names: Vec<u32>,
    rows: VecDeque<Kept>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Kept {
    at: i64,
    paired: bool,
    values: Vec<Value>,
}

impl Side {
    /// Gives its rows these fields, with nulls for those that they lack.
    fn align(&mut self, names: &[u32]) {
        if self.names != names {
            for row in &mut self.rows {
                let old = |name| row.values.get(self.names.iter().position(|it| it == name)?);
                row.values = names.iter().map(|it| old(it).cloned().unwrap_or_default()).collect();
            }
            self.names = names.into();
        }
    }
}

/// Where an input holds what.
#[derive(Default)]
struct Layout {
    key: Vec<usize>,
    /// The values that are passed on, and the hashes of their names.
    passed: Vec<usize>,
    names: Vec<u32>,
}

struct Join {
    options: JoinOptions,
    layouts: [Layout; 2],
    late: Late,
}

impl Join {
    fn emit_alone(&self, mut values: Vec<Value>, out: &mut Collector) {
        values.resize(values.len() + self.layouts[RIGHT].passed.len(), Value::Null);
        out.emit_with(Emit::default().unanchored(), values);
    }

    /// Sets the timer for when a tuple at `at` can get no more partners.
    fn wait(&self, key: &Key, at: i64, out: &mut Collector) -> Result<()> {
        let (last, is_timed) = (*self.options.reach(at).end(), self.options.time.is_some());
        // One that is out of range waits for the end of input.
        let Some(due) = Timestamp::from_unix_micros(last + i64::from(!is_timed)) else {
            return Ok(());
        };
        out.set_timer(key, if is_timed { Timer::Event(due) } else { Timer::Processing(due) })
    }

    /// Drops the tuples whose partners would all be at or before `passed`.
    fn expire(&self, key: &Key, passed: i64, out: &mut Collector) -> Result<()> {
        let mut alone = Vec::new();
        let oldest = out.state(WAITING).modify(key, |slot| {
            let sides = slot.as_mut()?;
            sides[LEFT].align(&self.layouts[LEFT].names);
            for (side, Side { rows, .. }) in sides.iter_mut().enumerate() {
                let over = rows.partition_point(|row| *self.options.reach(row.at).end() <= passed);
                let is_shown = side == LEFT && self.options.join_type == JoinType::Left;
                alone.extend(rows.drain(..over).filter(|row| is_shown && !row.paired));
            }
            let oldest = sides.iter().filter_map(|side| Some(side.rows.front()?.at)).min();
            slot.take_if(|_| oldest.is_none());
            oldest
        })?;
        alone.into_iter().for_each(|row| self.emit_alone(row.values, out));
        oldest.map_or(Ok(()), |at| self.wait(key, at, out))
    }
}

impl Bolt for Join {
    fn declare(keeps: &mut Keeps) {
        keeps.state(WAITING).timers();
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        let options = &self.options;
        let inputs = context.component().inputs().map(|input| (input.component(), input.fields()));
        for (side, (_, fields)) in options.sides(inputs)?.into_iter().enumerate() {
            let is_key = |at: &usize| options.key_fields(side).contains(&fields[*at]);
            let passed: Vec<_> =
                (0..fields.len()).filter(|at| side == LEFT || !is_key(at)).collect();
            let hash = |&at: &usize| xxhash_rust::xxh3::xxh3_64(fields[at].as_bytes()) as u32;
            let (key, names) =
                ((0..fields.len()).filter(is_key).collect(), passed.iter().map(hash).collect());
            self.layouts[side] = Layout { key, passed, names };
        }
        if options.time.is_some() {
            self.late = Late::new(context);
        }
        expect_key(context, |input| options.key_fields(options.side_of(input)))
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let (options, side) = (&self.options, self.options.side_of(input.source_component()));
        let at = match options.time_field(side) {
            Some(field) => input.lend(|values| Row::new(input.fields(), values).time(field))?,
            None => out.wall_time(),
        };
        let (at, layout) = (at.unix_micros(), &self.layouts[side]);
        let values: Vec<Value> =
            layout.passed.iter().map(|&it| input.get(it)).collect::<Result<_>>()?;
        if !values.iter().all(|value| nests_within(value, MAX_DEPTH)) {
            let cause = format!("a join keeps no lists and maps nested more than {MAX_DEPTH} deep");
            return Err(storm_runtime::Error::reject(cause));
        }
        if layout.key.iter().any(|&it| matches!(input.get(it), Ok(storm_runtime::ValueRef::Null))) {
            if side == LEFT && options.join_type == JoinType::Left {
                self.emit_alone(values, out);
            }
            return Ok(());
        }
        // Its earliest partner is the first to be dropped.
        let reach = options.reach(at);
        let passed = out.watermark().filter(|_| options.time.is_some()).map(Timestamp::unix_micros);
        if passed >= Some(*options.reach(*reach.start()).end()) {
            self.late.emit(&input.to_record(), out);
            return Ok(());
        }
        let mut pairs = Vec::new();
        let is_oldest = out.state(WAITING).update(input, |sides| {
            sides.iter_mut().zip(&self.layouts).for_each(|(side, it)| side.align(&it.names));
            let others = &mut sides[1 - side].rows;
            let first = others.partition_point(|row| row.at < *reach.start());
            for other in others.range_mut(first..).take_while(|row| reach.contains(&row.at)) {
                other.paired = true;
                let both = [&values[..], &other.values];
                pairs.push([both[side], both[1 - side]].concat());
            }
            let own = &mut sides[side].rows;
            let place = own.partition_point(|row| row.at <= at);
            own.insert(place, Kept { at, paired: !pairs.is_empty(), values });
            place == 0
        })?;
        for pair in pairs {
            out.emit_with(Emit::default().unanchored(), pair);
        }
        if is_oldest { self.wait(&out.key(input)?, at, out) } else { Ok(()) }
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let passed = match timer {
            Timer::Event(at) => at.unix_micros(),
            Timer::Processing(at) => at.unix_micros() - 1,
            _ => return Ok(()),
        };
        self.expire(key, passed, out)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        let mut cursor = Cursor::default();
        while out.input_has_ended()
            && let Some(key) = out.state(WAITING).next_key(&mut cursor)?
        {
            self.expire(&key, i64::MAX, out)?;
        }
        Ok(())
    }
}
