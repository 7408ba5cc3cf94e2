//! A join whose right input is a table: each left tuple is paired once, with one row of its key.
//!
//! A key's right side has its rows, and its left side the tuples that wait. They wait for as long as
//! a better row is known to be on its way.
//!
//! | The table | A tuple waits until | And takes |
//! |---|---|---|
//! | Goes by event time | The watermark has reached the tuple | The last row up to its time |
//! | Is stored, and may repeat a key | The table has ended | The key's last row |
//! | Any other | Its key has a row, the table has ended, or its time is up | The row that is there |

use std::time::Duration;

use storm_runtime::internal::spill::{Pages, each_key};
use storm_runtime::internal::{follow_sources, has_ended, spell_span};
use storm_runtime::window::Late;
use storm_runtime::{
    AsKey, Bolt, Collector, Context, Error, Keeps, Key, Result, Timer, Timestamp, Tuple, Value,
};

use super::inputs::Inputs;
use super::sides::{Kept, Side, Sides, WAITING};
use super::visitors::Output;
use super::{JoinOptions, JoinType, LEFT, RIGHT};

/// How long a tuple waits for its row if the user has not said. It is then rejected.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// How far a table with no event time has come.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Any row may yet be replaced by one that is stored already.
    Loading,
    /// A row counts as soon as it is there.
    Live,
    /// No more rows are to come.
    Complete,
}

pub struct TableJoin {
    options: JoinOptions,
    inputs: Inputs,
    output: Output,
    late: Late,
    phase: Phase,
    /// When this instance first had a tuple or a timer, by the clock.
    started: Option<i64>,
}

impl TableJoin {
    pub fn new(options: JoinOptions) -> Self {
        let phase =
            if options.has_stored_table && !options.unique { Phase::Loading } else { Phase::Live };
        Self {
            options,
            inputs: Inputs::default(),
            output: Output::default(),
            late: Late::default(),
            phase,
            started: None,
        }
    }

    fn is_timed(&self) -> bool {
        self.options.time.is_some()
    }

    /// For how many microseconds a tuple waits for its row, unless it waits for the table's end.
    fn patience(&self) -> Option<i64> {
        let wait = self.options.within.unwrap_or(LONGEST_WAIT);
        (!self.options.has_stored_table).then_some(wait.as_micros() as i64)
    }

    /// Settles all tuples that wait, once the table has ended.
    #[inline]
    fn follow_table(&mut self, out: &mut Collector) -> Result<()> {
        if self.phase == Phase::Complete || self.is_timed() {
            return Ok(());
        }
        if self.options.table.as_deref().is_some_and(|table| has_ended(table, out)) {
            self.settle_all(out)?;
            self.phase = Phase::Complete;
        }
        Ok(())
    }

    fn settle_all(&mut self, out: &mut Collector) -> Result<()> {
        each_key(WAITING.heads, out, |key, out| {
            let waits = |Sides([left, _]): &Sides| left.rows.last().is_some();
            match out.state(WAITING.heads).read(&key, waits)? {
                Some(true) => self.settle(&key, i64::MAX, out).map(drop),
                _ => Ok(()),
            }
        })
    }

    /// Lets a key's tuples up to `until` go, each with its row if it has one. Returns the time of the
    /// first that is left.
    fn settle(&mut self, key: &impl AsKey, until: i64, out: &mut Collector) -> Result<Option<i64>> {
        let is_timed = self.is_timed();
        let shows_alone = self.options.join_type == JoinType::Left;
        let Self { inputs, output, .. } = self;
        output.clear();
        let first = WAITING.change(key, out, |slot, pages| {
            let Some(sides) = slot else { return Ok(None) };
            inputs.align(sides, pages)?;
            let Sides([left, right]) = sides;
            while let due = left.rows.take_first(pages, |tuple| tuple.at <= until)?
                && let Some(last) = due.last()
            {
                left.dropped = left.dropped.max(is_timed.then_some(last.at));
                for tuple in &due {
                    let at = if is_timed { tuple.at } else { i64::MAX };
                    let pair = |row: &Kept| output.push(tuple.borrowed().chain(row.borrowed()));
                    if !with_row_at(right, at, pages, pair)? && shows_alone {
                        output.push(tuple.borrowed());
                    }
                }
                output.emit_early(pages);
            }
            let first = left.rows.find_map(i64::MIN, pages, |tuple| Some(tuple.at))?;
            let is_empty = first.is_none() && right.rows.last().is_none();
            slot.take_if(|_| is_empty);
            Ok(first)
        })?;
        output.emit(out);
        Ok(first)
    }

    /// Keeps a tuple on its side. Returns whether it is the first there.
    fn keep(
        &mut self,
        side: usize,
        at: i64,
        input: &Tuple<'_>,
        out: &mut Collector,
    ) -> Result<bool> {
        let inputs = &self.inputs;
        let passed = self.passed(out);
        let (is_first, needs_balance) = WAITING.change(input, out, |slot, pages| {
            let sides = slot.get_or_insert_with(|| {
                // Tuples up to the watermark may have come and gone while the key had no state.
                let mut sides = Sides::default();
                sides.0[LEFT].dropped = passed;
                sides
            });
            inputs.align(sides, pages)?;
            let kept = Kept::new(at, inputs.layouts[side].owned_values(input));
            let weight = kept.weight();
            let is_first = sides.0[side].rows.insert(kept, pages)?;
            Ok((is_first, sides.0[side].needs_balance(weight)))
        })?;
        if needs_balance {
            WAITING.tend(input, out, |sides, pages| {
                sides.0[side].rows.balance(side as u8, at, pages, Kept::weight)
            })?;
        }
        Ok(is_first)
    }

    /// The watermark, if it goes by one.
    fn passed(&self, out: &Collector) -> Option<i64> {
        out.watermark().filter(|_| self.is_timed()).map(Timestamp::unix_micros)
    }

    fn take_tuple(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let [left, right] = &self.inputs.layouts;
        if self.phase != Phase::Loading {
            // Most tuples find their row, and change nothing.
            let output = &mut self.output;
            let paired = out.state(WAITING.heads).read(input, |Sides([waiting, rows])| {
                let is_ready = waiting.rows.last().is_none() && rows.has_fields(&right.names);
                let row = rows.rows.last().filter(|_| is_ready)?;
                output.push(left.values(input).chain(row.borrowed()));
                Some(())
            })?;
            match paired {
                Some(Some(())) => {
                    self.output.emit(out);
                    return Ok(());
                }
                None if self.phase == Phase::Complete => {
                    self.pass_alone(input, out);
                    return Ok(());
                }
                _ => {}
            }
        }
        let now = out.wall_time().unix_micros();
        let is_first = self.keep(LEFT, now, input, out)?;
        let has_row = |Sides([_, right]): &Sides| right.rows.last().is_some();
        match self.phase {
            Phase::Loading => Ok(()),
            Phase::Live if out.state(WAITING.heads).read(input, has_row)? != Some(true) => {
                let due = self.patience().filter(|_| is_first).map(|patience| now + patience);
                due.map_or(Ok(()), |due| set_timer(input, Timer::Processing, due, out))
            }
            Phase::Live | Phase::Complete => self.settle(input, i64::MAX, out).map(drop),
        }
    }

    /// Emits a tuple that can have no row, if the join does that.
    fn pass_alone(&mut self, input: &Tuple<'_>, out: &mut Collector) {
        if self.options.join_type == JoinType::Left {
            self.output.push(self.inputs.layouts[LEFT].values(input));
            self.output.emit(out);
        }
    }

    /// Makes a row its key's, unless the one that is there has a later time.
    fn take_row(&mut self, at: i64, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        let inputs = &self.inputs;
        let is_unique = self.options.unique;
        let is_awaited = WAITING.change(input, out, |slot, pages| {
            let sides = slot.get_or_insert_default();
            inputs.align(sides, pages)?;
            let Sides([left, right]) = sides;
            let row = Kept::new(at, inputs.layouts[RIGHT].owned_values(input));
            match right.rows.last_mut() {
                Some(held) if is_unique && held.values != row.values => return Err(repeated()),
                Some(held) if held.at > at => {}
                Some(held) => *held = row,
                None => _ = right.rows.insert(row, pages)?,
            }
            Ok(left.rows.last().is_some())
        })?;
        if is_awaited && self.phase != Phase::Loading {
            self.settle(input, i64::MAX, out)?;
        }
        Ok(())
    }

    fn take_timed(
        &mut self,
        side: usize,
        at: i64,
        input: &Tuple<'_>,
        out: &mut Collector,
    ) -> Result<()> {
        let is_straggler = self.passed(out) >= Some(at);
        // A tuple is late if its row may be gone, and a row if a tuple that it was for may be.
        let is_late = is_straggler
            && match WAITING.read(input, out, |Sides([left, right]), pages| match side {
                LEFT => Ok(right.dropped.is_some() && !with_row_at(right, at, pages, |_| {})?),
                _ => Ok(left.dropped >= Some(at)),
            })? {
                Some(is_late) => is_late,
                None => side == RIGHT,
            };
        if is_late {
            self.late.emit(&input.to_record(), out);
            if side == LEFT {
                return Ok(());
            }
        }
        let is_first = self.keep(side, at, input, out)?;
        // A tuple's timer lets it go, and a row's drops the rows before it.
        if is_first || side == RIGHT { set_timer(input, Timer::Event, at, out) } else { Ok(()) }
    }

    /// Settles a key's tuples up to the watermark, and drops the rows that no later one can take.
    fn follow_watermark(&mut self, key: &Key, passed: i64, out: &mut Collector) -> Result<()> {
        let next = self.settle(key, passed, out)?;
        WAITING.change(key, out, |slot, pages| {
            let Some(Sides([_, right])) = slot else { return Ok(()) };
            let Some(current) = right.rows.up_to(passed, pages, |row| row.at)? else {
                return Ok(());
            };
            while let replaced = right.rows.take_first(pages, |row| row.at < current)?
                && let Some(last) = replaced.last()
            {
                right.dropped = right.dropped.max(Some(last.at));
            }
            Ok(())
        })?;
        next.map_or(Ok(()), |at| set_timer(key, Timer::Event, at, out))
    }

    /// Gives up on the tuples of a key that have waited long enough.
    fn follow_clock(&mut self, key: &Key, out: &mut Collector) -> Result<()> {
        let Some(patience) = self.patience() else { return Ok(()) };
        let now = out.wall_time().unix_micros();
        // After a restart, the row may be among the input that is read again.
        let not_before =
            *self.started.get_or_insert(now) + patience.min(LONGEST_WAIT.as_micros() as i64);
        if now < not_before {
            return set_timer(key, Timer::Processing, not_before, out);
        }
        if self.options.within.is_none() && self.options.join_type == JoinType::Inner {
            self.reject_waiting(key, now - patience, out)?;
        }
        let next = self.settle(key, now - patience, out)?;
        next.map_or(Ok(()), |at| set_timer(key, Timer::Processing, at + patience, out))
    }

    fn reject_waiting(&mut self, key: &Key, until: i64, out: &mut Collector) -> Result<()> {
        let cause = format!(
            "the table has had no row for its key in {}: set `within` to say how long a tuple waits \
             before it is left out",
            spell_span(LONGEST_WAIT)
        );
        loop {
            let overdue = WAITING.change(key, out, |slot, pages| {
                let Some(sides) = slot else { return Ok(Default::default()) };
                self.inputs.align(sides, pages)?;
                sides.0[LEFT].rows.take_first(pages, |tuple| tuple.at <= until)
            })?;
            if overdue.is_empty() {
                return Ok(());
            }
            for tuple in overdue {
                out.reject(self.inputs.layouts[LEFT].record(tuple.values), &cause);
            }
        }
    }
}

/// Has `look` see the last row at or before `at`. Returns whether there is one.
#[inline]
fn with_row_at(
    rows: &Side,
    at: i64,
    pages: &mut Pages<'_, Kept>,
    look: impl FnOnce(&Kept),
) -> Result<bool> {
    Ok(match rows.rows.last() {
        Some(newest) if newest.at > at => {
            rows.rows.up_to(at, pages, Kept::clone)?.as_ref().map(look)
        }
        newest => newest.map(look),
    }
    .is_some())
}

fn set_timer(
    key: &impl AsKey,
    timer: fn(Timestamp) -> Timer,
    at: i64,
    out: &mut Collector,
) -> Result<()> {
    // If the time is out of range, the tuple waits for the end of input.
    Timestamp::from_unix_micros(at).map_or(Ok(()), |at| out.set_timer(key, timer(at)))
}

#[cold]
fn repeated() -> Error {
    Error::reject("the table has another row for this key, and is declared to be `unique`")
}

impl Bolt for TableJoin {
    fn declare(keeps: &mut Keeps) {
        WAITING.declare(keeps);
        follow_sources(keeps.lasting_timers());
    }

    fn open(&mut self, context: &Context) -> Result<()> {
        self.inputs = Inputs::new(&self.options, context)?;
        self.output = Output::new(self.inputs.width());
        if self.is_timed() {
            self.late = Late::new(context);
        }
        Ok(())
    }

    fn execute(&mut self, input: &Tuple<'_>, out: &mut Collector) -> Result<()> {
        self.started.get_or_insert(out.wall_time().unix_micros());
        self.follow_table(out)?;
        self.output.clear();
        let side = self.options.side_of(input.source_component());
        let has_key = self.inputs.check(side, input)?;
        let time = self.inputs.layouts[side].time_of(input)?;
        match (side, time) {
            (LEFT, _) if !has_key => {
                self.pass_alone(input, out);
                Ok(())
            }
            _ if !has_key => Ok(()),
            (_, Some(at)) if self.is_timed() => self.take_timed(side, at, input, out),
            (LEFT, _) => self.take_tuple(input, out),
            _ => self.take_row(time.unwrap_or(0), input, out),
        }
    }

    fn timer(&mut self, key: &Key, timer: Timer, out: &mut Collector) -> Result<()> {
        match timer {
            Timer::Event(at) => {
                self.follow_watermark(key, self.passed(out).unwrap_or(at.unix_micros()), out)
            }
            _ => self.follow_clock(key, out),
        }
    }

    fn flush(&mut self, out: &mut Collector) -> Result<()> {
        self.follow_table(out)
    }

    fn describe(&mut self, key: &Key, out: &mut Collector) -> Result<Option<Value>> {
        self.inputs.describe(key, out)
    }

    fn finish(&mut self, out: &mut Collector) -> Result<()> {
        self.inputs.finish();
        match self.is_timed() && out.input_has_ended() {
            true => self.settle_all(out),
            false => self.follow_table(out),
        }
    }
}
