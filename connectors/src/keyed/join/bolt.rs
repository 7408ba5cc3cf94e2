//! A pair is emitted as soon as its second tuple arrives. A tuple is state until no partner can
//! come any more.

use storm_runtime::internal::spill::{KeyQueue, Queued, Ties, each_key};
use storm_runtime::window::Late;
use storm_runtime::{
    AsKey, Bolt, Collector, Context, Keeps, Key, Result, Timer, Timestamp, Tuple, Value,
};

use super::inputs::Inputs;
use super::sides::{Kept, Sides, WAITING};
use super::visitors::{Output, Pairing, ShowAlone};
use super::{JoinOptions, JoinType, LEFT};

const QUEUE: &str = "__waiting.queue";

pub struct Join {
    options: JoinOptions,
    inputs: Inputs,
    output: Output,
    late: Late,
    /// Whether a tuple that was emitted alone at the end of input may still be paired.
    may_correct: bool,
}

impl Join {
    pub fn new(options: JoinOptions) -> Self {
        Self {
            options,
            inputs: Inputs::default(),
            output: Output::default(),
            late: Late::default(),
            may_correct: false,
        }
    }

    /// Sets the timer for when time has passed `last`.
    fn wait(&self, key: &impl AsKey, last: i64, out: &mut Collector) -> Result<()> {
        let is_timed = self.options.time.is_some();
        // If the time is out of range, no timer is set, and the tuple waits for the end of input.
        let Some(due) = Timestamp::from_unix_micros(last + i64::from(!is_timed)) else {
            return Ok(());
        };
        out.set_timer(key, if is_timed { Timer::Event(due) } else { Timer::Processing(due) })
    }

    /// Drops the tuples whose partners would all be at or before `passed`.
    fn expire(&mut self, key: &Key, passed: i64, out: &mut Collector) -> Result<()> {
        let options = &self.options;
        let output = &mut self.output;
        output.clear();
        let next = WAITING.change(key, out, |slot, pages| {
            let Some(Sides(sides)) = slot else { return Ok(None) };
            sides[LEFT].align(&self.inputs.layouts[LEFT].names, pages)?;
            let mut oldest = None;
            for (index, side) in sides.iter_mut().enumerate() {
                let is_shown = index == LEFT && options.join_type == JoinType::Left;
                let is_over = |row: &Kept| options.expiry(row.at) <= passed;
                while let dropped = side.rows.take_first(pages, is_over)?
                    && let Some(last) = dropped.last()
                {
                    side.dropped = side.dropped.max(Some(last.at));
                    for row in dropped.into_iter().filter(|row| is_shown && row.is_unmatched()) {
                        output.push(row.borrowed());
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
    fn show_unmatched(&mut self, out: &mut Collector) -> Result<()> {
        let mut queue = KeyQueue::new(QUEUE, Ties::ByKey);
        each_key(WAITING.heads, out, |key, out| {
            let first = WAITING
                .read(&key, out, |sides, pages| sides.0[LEFT].next_unmatched(i64::MIN, pages))?;
            first.flatten().map_or(Ok(()), |time| queue.push(Queued { time, key, note: 0 }, out))
        })?;
        let output = &mut self.output;
        output.clear();
        while let Some(queued) = queue.pop(out)? {
            let next = WAITING.change(&queued.key, out, |slot, pages| {
                let Some(Sides([left, _])) = slot else { return Ok(None) };
                left.align(&self.inputs.layouts[LEFT].names, pages)?;
                let mut show = ShowAlone { output };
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
        self.inputs = Inputs::new(&self.options, context)?;
        self.output = Output::new(self.inputs.width());
        if self.options.time.is_some() {
            self.late = Late::new(context);
        }
        self.may_correct = context.may_correct();
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let Self { options, inputs, output, .. } = self;
        let side = options.side_of(input.source_component());
        let has_key = inputs.check(side, input)?;
        let layout = &inputs.layouts[side];
        let at = layout.time_of(input)?.unwrap_or(out.wall_time().unix_micros());
        output.clear();
        if !has_key {
            if side == LEFT && options.join_type == JoinType::Left {
                output.push(layout.values(input));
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
            let sides = slot.get_or_insert_default();
            inputs.align(sides, pages)?;
            let Sides(sides) = sides;
            let others = &mut sides[1 - side];
            let mut pairing = Pairing {
                side,
                input,
                layout,
                may_correct: self.may_correct,
                has_paired: false,
                has_missed: has_expired
                    || (passed.is_some() && others.dropped >= Some(*reach.start())),
                output,
            };
            others.visit(reach.clone(), pages, &mut pairing)?;
            let Pairing { has_paired, has_missed, .. } = pairing;
            if !has_expired {
                let paired = has_paired || has_missed;
                let row = Kept { paired, ..Kept::new(at, layout.owned_values(input)) };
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
        if is_oldest { self.wait(input, self.options.expiry(at), out) } else { Ok(()) }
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
        self.inputs.describe(key, out)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        self.inputs.finish();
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
