//! A pair is emitted as soon as its second tuple arrives. A tuple is state until no partner can
//! come any more. Outputs are unanchored, since checkpoints cover them and a replay could not.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use storm_runtime::window::Late;
use storm_runtime::{
    Bolt, Collector, Context, Cursor, Emit, Keeps, Key, Result, Row, State, Timer, Timestamp,
    Tuple, Value, Values,
};

use super::{JoinOptions, JoinType, LEFT, RIGHT};
use crate::fields::expect_key;

const WAITING: State<[Side; 2]> = State::new("waiting").merge(|sides, others| {
    sides.iter_mut().zip(others).for_each(|(side, other)| side.unite(other));
});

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
    /// Takes over the rows of a key that has become one with this.
    fn unite(&mut self, mut other: Self) {
        other.align(&self.names);
        self.rows.append(&mut other.rows);
        self.rows.make_contiguous().sort_by_key(|row| row.at);
    }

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

pub struct Join {
    options: JoinOptions,
    layouts: [Layout; 2],
    late: Late,
}

impl Join {
    pub fn new(options: JoinOptions) -> Self {
        Self { options, layouts: Default::default(), late: Late::default() }
    }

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
