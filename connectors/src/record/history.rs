//! Settles a local time in the hour that comes twice when the clocks go back, by the order of the
//! records: the second pass begins where the times jump back.
//!
//! Where the record before gives no such evidence, the time is not settled. A record that is read
//! again gets the same answer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::{RepeatedHour, Schema};

const MINUTE: i64 = 60_000_000;

/// How far a line of a log may be out of order, in microseconds.
const JITTER: i64 = MINUTE;

/// How near the record before must be to say anything of the next, in microseconds.
const REACH: i64 = 180 * MINUTE;

/// How many changes between the passes are kept for replays. It is above the number of records that
/// a spout holds unacked.
const MAX_CHANGES: usize = 1 << 20;

/// The instants that a local time may mean, in microseconds since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Instants {
    One(i64),
    Two { first: i64, second: i64 },
}

/// The times of one input's records so far. Clones share it, and the default one settles nothing.
#[derive(Debug, Clone, Default)]
pub struct History(Option<Rc<RefCell<Fields>>>);

#[derive(Debug, Default)]
struct Fields {
    series: Vec<Series>,
    /// The position of the record that is being read.
    position: u64,
    is_previewing: bool,
}

/// The times of one field.
#[derive(Debug, Clone, Default)]
struct Series {
    trend: Option<Trend>,
    /// The position of the newest record.
    newest: u64,
    /// The pass of each repeated time from that position on.
    passes: VecDeque<(u64, RepeatedHour)>,
    /// In a preview: the position of a time that is presumed to be in the first pass.
    presumed: Option<u64>,
    /// The positions of presumed times that a jump back then proved right.
    proven: Vec<u64>,
}

#[derive(Debug, Clone, Copy)]
struct Trend {
    last: i64,
    /// The last change of time that was more than jitter, or zero.
    step: i64,
    /// How many records in a row have had the last time.
    run: u64,
    /// The same for the time before that.
    previous_run: u64,
}

impl History {
    /// It keeps nothing unless `schema` can meet a repeated hour.
    pub fn new(schema: &Schema) -> Self {
        let series = vec![Series::default(); schema.fields.len()];
        let fields = Fields { series, ..Fields::default() };
        Self(schema.needs_history().then(|| Rc::new(RefCell::new(fields))))
    }

    /// Whether one record can matter to the reading of another.
    pub fn is_kept(&self) -> bool {
        self.0.is_some()
    }

    /// Names the record that is read next. Positions are above zero, and rise except in a replay.
    #[inline]
    pub fn enter(&self, position: u64) {
        self.0.iter().for_each(|fields| fields.borrow_mut().position = position);
    }

    /// Starts a look at the first records, in which a later one can settle an earlier one.
    pub fn start_preview(&self) {
        self.0.iter().for_each(|fields| fields.borrow_mut().is_previewing = true);
    }

    /// Goes back to the first record, and keeps only what the preview proved.
    pub fn end_preview(&self) {
        let Some(mut fields) = self.0.as_deref().map(RefCell::borrow_mut) else { return };
        fields.is_previewing = false;
        for series in &mut fields.series {
            *series = Series { proven: std::mem::take(&mut series.proven), ..Series::default() };
        }
    }

    /// The instant of the field at `index` in the present record, if it can be told.
    #[inline]
    pub fn settle(&self, index: usize, instants: Instants) -> Option<i64> {
        match (&self.0, instants) {
            (None, Instants::One(only)) => Some(only),
            (None, Instants::Two { .. }) => None,
            (Some(fields), _) => {
                let Fields { series, position, is_previewing } = &mut *fields.borrow_mut();
                series[index].settle(instants, *position, *is_previewing)
            }
        }
    }
}

impl Series {
    fn settle(&mut self, instants: Instants, position: u64, is_previewing: bool) -> Option<i64> {
        let is_replay = position <= self.newest;
        self.newest = self.newest.max(position);
        let instant = match instants {
            Instants::One(only) => {
                self.presumed = None;
                only
            }
            Instants::Two { first, second } => {
                if !is_replay {
                    self.decide(first, second, position, is_previewing)?;
                }
                let after = self.passes.partition_point(|&(from, _)| from <= position);
                match self.passes.get(after.checked_sub(1)?)?.1 {
                    RepeatedHour::First => first,
                    RepeatedHour::Second => second,
                }
            }
        };
        if !is_replay {
            self.trend = Some(self.trend.map_or(Trend::new(instant), |it| it.then(instant)));
        }
        Some(instant)
    }

    /// Notes the pass of the repeated time at `position`, if it can be told.
    fn decide(&mut self, first: i64, second: i64, position: u64, previews: bool) -> Option<()> {
        let pass = match self.trend.and_then(|trend| trend.pass(first, second)) {
            Some(pass) => pass,
            None if previews || self.proven.contains(&position) => {
                self.presumed = Some(position);
                self.trend = None;
                RepeatedHour::First
            }
            None => return None,
        };
        if previews && pass == RepeatedHour::Second {
            self.proven.extend(self.presumed.take());
        }
        if self.passes.back().is_none_or(|&(_, last)| last != pass) {
            if self.passes.len() == MAX_CHANGES {
                self.passes.pop_front();
            }
            self.passes.push_back((position, pass));
        }
        Some(())
    }
}

impl Trend {
    fn new(last: i64) -> Self {
        Self { last, step: 0, run: 1, previous_run: 0 }
    }

    fn then(self, next: i64) -> Self {
        let step = match next - self.last {
            0 => return Self { run: self.run + 1, ..self },
            step if step.abs() <= JITTER && self.step.abs() <= REACH => self.step,
            step if step.abs() <= JITTER => 0,
            step => step,
        };
        Self { last: next, step, run: 1, previous_run: self.run }
    }

    /// Which of the two instants carries the trend on.
    fn pass(self, first: i64, second: i64) -> Option<RepeatedHour> {
        // A jump further than `REACH` starts another series, such as the next seller's.
        let is_falling = match self.step {
            step if step != 0 && step.abs() <= REACH => step < 0,
            _ => self.last > second + JITTER,
        };
        let mut passes = [(RepeatedHour::First, first), (RepeatedHour::Second, second)];
        if is_falling {
            passes.reverse();
        }
        // In an hourly series the clocks go back between two equal times.
        let is_hour_over = self.step.abs() == second - first && self.run == self.previous_run;
        let follows = |&(_, instant): &(RepeatedHour, i64)| {
            let ahead = if is_falling { self.last - instant } else { instant - self.last };
            (-JITTER..=REACH).contains(&ahead) && !(ahead == 0 && is_hour_over)
        };
        passes.into_iter().find(follows).map(|(pass, _)| pass)
    }
}
