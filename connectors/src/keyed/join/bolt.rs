//! A pair is emitted as soon as its second tuple arrives. A tuple is state until no partner can
//! come any more.

use std::collections::BTreeMap;

use storm_runtime::internal::spill::{KeyQueue, PagedState, Queued, Ties, each_key};
use storm_runtime::window::Late;
use storm_runtime::{
    Bolt, Collector, Context, Error, Keeps, Key, Result, Row, State, Timer, Timestamp, Tuple,
    Value, ValueRef, Values,
};

use super::sides::{Kept, Sides};
use super::spellings::{Mismatch, Spellings};
use super::visitors::{Output, Pairing, ShowAlone};
use super::{JoinOptions, JoinType, LEFT, RIGHT};
use crate::fields::expect_key;

const WAITING: PagedState<Sides> =
    PagedState::new(State::new("waiting").merge(Sides::unite), "__waiting.pages");
const QUEUE: &str = "__waiting.queue";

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

/// Where an input holds what.
#[derive(Default)]
struct Layout {
    key: Vec<usize>,
    /// The values that are passed on, and the hashes of their names.
    passed: Vec<usize>,
    names: Vec<u32>,
    /// The names themselves.
    fields: Vec<String>,
}

pub struct Join {
    options: JoinOptions,
    layouts: [Layout; 2],
    /// The spellings that have been seen in each field of the key.
    spellings: Vec<Spellings>,
    /// Why tuples that it has taken in may have missed their partners. That fails a local run.
    missed: Option<String>,
    context: Option<Context>,
    late: Late,
    /// Whether a tuple that was emitted alone at the end of input may still be paired.
    may_correct: bool,
}

impl Join {
    pub fn new(options: JoinOptions) -> Self {
        let spellings = options.by.iter().map(|_| Spellings::default()).collect();
        let layouts = Default::default();
        Self {
            options,
            layouts,
            spellings,
            missed: None,
            context: None,
            late: Late::default(),
            may_correct: false,
        }
    }

    /// Rejects a tuple whose key is text that may be meant to match a number or a timestamp. Such
    /// tuples that were taken in before that could be known are reported once.
    fn check_spellings(&mut self, side: usize, input: &Tuple<'_>) -> Result<()> {
        let cause = |text| {
            format!(
                "the key {text:?} is text, and does not match the number or time that it spells, as \
                 the other input has its keys: give the field one type on both sides, in `types`"
            )
        };
        for (spellings, &at) in self.spellings.iter_mut().zip(&self.layouts[side].key) {
            match spellings.note(side, input.get(at)?) {
                Some(Mismatch::Now(text)) => return Err(Error::reject(cause(text))),
                Some(Mismatch::Earlier(text)) if self.missed.is_none() => {
                    let problem = format!("may have missed pairs, since {}", cause(text));
                    self.context.iter().for_each(|context| context.report_error(&problem));
                    self.missed = Some(problem);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// How many values a partner adds to a left tuple.
    fn right_width(&self) -> usize {
        self.layouts[RIGHT].passed.len()
    }

    /// Sets the timer for when time has passed `last`.
    fn wait(&self, key: &Key, last: i64, out: &mut Collector) -> Result<()> {
        let is_timed = self.options.time.is_some();
        // If the time is out of range, no timer is set, and the tuple waits for the end of input.
        let Some(due) = Timestamp::from_unix_micros(last + i64::from(!is_timed)) else {
            return Ok(());
        };
        out.set_timer(key, if is_timed { Timer::Event(due) } else { Timer::Processing(due) })
    }

    /// Drops the tuples whose partners would all be at or before `passed`.
    fn expire(&self, key: &Key, passed: i64, out: &mut Collector) -> Result<()> {
        let options = &self.options;
        let mut output = Output::default();
        let next = WAITING.change(key, out, |slot, pages| {
            let Some(Sides(sides)) = slot else { return Ok(None) };
            sides[LEFT].align(&self.layouts[LEFT].names, pages)?;
            let mut oldest = None;
            for (index, side) in sides.iter_mut().enumerate() {
                let is_shown = index == LEFT && options.join_type == JoinType::Left;
                let is_over = |row: &Kept| options.expiry(row.at) <= passed;
                while let dropped = side.rows.take_first(pages, is_over)?
                    && let Some(last) = dropped.last()
                {
                    side.dropped = side.dropped.max(Some(last.at));
                    for row in dropped.into_iter().filter(|row| is_shown && row.is_unmatched()) {
                        output.push_alone(row.values, self.right_width());
                    }
                    output.emit_early(pages);
                }
                let first = side.rows.find_map(i64::MIN, pages, |row| Some(row.at))?;
                oldest = oldest.into_iter().chain(first).min();
            }
            // The last partner of a dropped tuple may still come as a straggler.
            let dropped = sides.iter().filter_map(|side| side.dropped).max();
            let missed_until = dropped.map(|at| options.expiry(options.expiry(at)));
            let missed_until = missed_until.filter(|it| *it > passed && options.time.is_some());
            let next = oldest.map(|at| options.expiry(at)).or(missed_until);
            slot.take_if(|_| next.is_none());
            Ok(next)
        })?;
        output.emit(out);
        next.map_or(Ok(()), |last| self.wait(key, last, out))
    }

    /// Emits the left tuples that have no partner so far, in the order of their times. They are
    /// kept, since a run that is resumed may bring one.
    fn show_unmatched(&self, out: &mut Collector) -> Result<()> {
        let mut queue = KeyQueue::new(QUEUE, Ties::ByKey);
        each_key(WAITING.heads, out, |key, out| {
            let first = WAITING
                .read(&key, out, |sides, pages| sides.0[LEFT].next_unmatched(i64::MIN, pages))?;
            first.flatten().map_or(Ok(()), |time| queue.push(Queued { time, key, note: 0 }, out))
        })?;
        let mut output = Output::default();
        while let Some(queued) = queue.pop(out)? {
            let next = WAITING.change(&queued.key, out, |slot, pages| {
                let Some(Sides([left, _])) = slot else { return Ok(None) };
                left.align(&self.layouts[LEFT].names, pages)?;
                let mut show = ShowAlone { missing: self.right_width(), output: &mut output };
                left.visit(queued.time..=queued.time, pages, &mut show)?;
                left.next_unmatched(queued.time + 1, pages)
            })?;
            output.emit(out);
            next.map_or(Ok(()), |time| queue.push(Queued { time, ..queued }, out))?;
        }
        Ok(())
    }
}

impl Bolt for Join {
    fn declare(keeps: &mut Keeps) {
        WAITING.declare(keeps);
        KeyQueue::declare(QUEUE, keeps);
        keeps.lasting_timers();
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        let options = &self.options;
        let inputs = context.component().inputs().map(|input| (input.component(), input.fields()));
        for (side, (_, fields)) in options.sides(inputs)?.into_iter().enumerate() {
            let is_key = |at: &usize| options.key_fields(side).contains(&fields[*at]);
            let passed: Vec<_> =
                (0..fields.len()).filter(|at| side == LEFT || !is_key(at)).collect();
            let hash = |&at: &usize| xxhash_rust::xxh3::xxh3_64(fields[at].as_bytes()) as u32;
            let position = |name: &String| fields.iter().position(|field| field == name);
            let key = options.key_fields(side).iter().filter_map(position).collect();
            let names = passed.iter().map(hash).collect();
            let fields = passed.iter().map(|&at| fields[at].clone()).collect();
            self.layouts[side] = Layout { key, passed, names, fields };
            for (spellings, name) in self.spellings.iter_mut().zip(options.key_fields(side)) {
                if let Some(&kind) = options.input_types[side].get(name) {
                    spellings.declare(side, kind);
                }
            }
        }
        self.context = Some(context.clone());
        if options.time.is_some() {
            self.late = Late::new(context);
        }
        self.may_correct = context.may_correct();
        expect_key(context, |input| options.key_fields(options.side_of(input)))
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let side = self.options.side_of(input.source_component());
        self.check_spellings(side, input)?;
        let options = &self.options;
        let at = match options.time_field(side) {
            Some(field) => input.lend(|values| Row::new(input.fields(), values).time(field))?,
            None => out.wall_time(),
        };
        let at = at.unix_micros();
        let layout = &self.layouts[side];
        let mut output = Output::default();
        let mut values: Vec<Value> =
            layout.passed.iter().map(|&it| input.get(it)).collect::<Result<_>>()?;
        if !values.iter().all(|value| nests_within(value, MAX_DEPTH)) {
            let cause = format!("a join keeps no lists and maps nested more than {MAX_DEPTH} deep");
            return Err(Error::reject(cause));
        }
        if layout
            .key
            .iter()
            .any(|&it| input.get(it).is_ok_and(|value: ValueRef<'_>| value.is_missing()))
        {
            if side == LEFT && options.join_type == JoinType::Left {
                output.push_alone(values, self.right_width());
                output.emit(out);
            }
            return Ok(());
        }
        let reach = options.reach(at);
        let passed = out.watermark().filter(|_| options.time.is_some()).map(Timestamp::unix_micros);
        let has_expired = passed >= Some(options.expiry(at));
        let mut is_oldest = false;
        let mut needs_balance = false;
        let has_missed = WAITING.change(input, out, |slot, pages| {
            if has_expired && slot.is_none() {
                return Ok(true);
            }
            let Sides(sides) = slot.get_or_insert_default();
            for (side, layout) in sides.iter_mut().zip(&self.layouts) {
                side.align(&layout.names, pages)?;
            }
            let others = &mut sides[1 - side];
            let mut pairing = Pairing {
                side,
                values: &values,
                may_correct: self.may_correct,
                has_paired: false,
                has_missed: has_expired
                    || (passed.is_some() && others.dropped >= Some(*reach.start())),
                output: &mut output,
            };
            others.visit(reach.clone(), pages, &mut pairing)?;
            let Pairing { has_paired, has_missed, .. } = pairing;
            if !has_expired {
                let values = std::mem::take(&mut values);
                let row = Kept { at, paired: has_paired || has_missed, shown_alone: false, values };
                let weight = row.weight();
                is_oldest = sides[side].rows.insert(row, pages)?;
                needs_balance = sides[side].needs_balance(weight);
            }
            Ok(has_missed)
        })?;
        output.emit(out);
        if needs_balance {
            WAITING.tend(input, out, |sides, pages| {
                sides.0[side].rows.balance(side as u8, at, pages, Kept::weight)
            })?;
        }
        if has_missed {
            self.late.emit(&input.to_record(), out);
        }
        if is_oldest { self.wait(&out.key(input)?, options.expiry(at), out) } else { Ok(()) }
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        let passed = match timer {
            Timer::Event(at) => at.unix_micros(),
            Timer::Processing(at) => at.unix_micros() - 1,
            _ => return Ok(()),
        };
        self.expire(key, passed, out)
    }

    fn output_watermark(&mut self, input: Timestamp, _: &mut Collector) -> Result<Timestamp> {
        if self.options.time.is_none() {
            return Ok(input);
        }
        // A straggler may still pair with the oldest tuple that is held.
        let earliest_partner = |at| *self.options.reach(at).start();
        let oldest_held = earliest_partner(input.unix_micros() + 1);
        Ok(Timestamp::nearest(earliest_partner(oldest_held) - 1))
    }

    fn describe(&mut self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        let described = WAITING.read(key, out, |Sides(sides), pages| {
            let mut shown = BTreeMap::new();
            for (name, index) in [("left", LEFT), ("right", RIGHT)] {
                let Layout { names, fields, .. } = &self.layouts[index];
                let (rows, has_more) = sides[index].describe(names, fields, pages)?;
                shown.insert(name.into(), Value::List(rows));
                shown.extend(has_more.then(|| ("more".into(), true.into())));
            }
            Ok(Value::Map(shown))
        })?;
        Ok(Some(described.unwrap_or_default()))
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        if let Some((context, problem)) = self.context.as_ref().zip(self.missed.as_ref()) {
            context.halt_local_run(problem);
        }
        if !out.input_has_ended() {
            return Ok(());
        }
        if self.options.join_type == JoinType::Left {
            self.show_unmatched(out)?;
        }
        if self.options.time.is_some() {
            return Ok(());
        }
        each_key(WAITING.heads, out, |key, out| self.expire(&key, i64::MAX, out))
    }
}
