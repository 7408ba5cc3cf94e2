//! Settles a local time in the hour that comes twice when the clocks go back, by the order of the
//! records of one input.
//!
//! Where that order gives no evidence, the time is not settled. A record that is read again gets
//! the same answer.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::trend::{Evidence, Trend};
use super::{RepeatedHour, Schema};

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
    trend: Trend,
    /// The position of the newest record.
    newest: u64,
    /// The pass of each repeated time from that position on.
    passes: VecDeque<(u64, RepeatedHour)>,
    /// The positions of the times whose pass a preview has presumed.
    presumed: Vec<u64>,
    /// The positions, in order, of presumed times that a change of the clocks then proved right.
    proven: Vec<u64>,
}

impl History {
    /// Makes a history, which keeps nothing unless `schema` can meet a repeated hour.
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
        match instants {
            Instants::One(only) => {
                if !is_replay {
                    self.presumed.clear();
                    self.trend.follow(only);
                }
                Some(only)
            }
            Instants::Two { first, second } => {
                if !is_replay {
                    self.decide(first, second, position, is_previewing)?;
                }
                let after = self.passes.partition_point(|&(from, _)| from <= position);
                Some(match self.passes.get(after.checked_sub(1)?)?.1 {
                    RepeatedHour::First => first,
                    RepeatedHour::Second => second,
                })
            }
        }
    }

    /// Notes the pass of the repeated time at `position`, if it can be told.
    fn decide(&mut self, first: i64, second: i64, position: u64, previews: bool) -> Option<()> {
        let pass = match self.trend.weigh(first, second) {
            Evidence::Shows(pass) => pass,
            Evidence::Change(pass) => {
                self.proven.append(&mut self.presumed);
                pass
            }
            Evidence::Presumes(pass) if previews => {
                self.presumed.push(position);
                pass
            }
            Evidence::Presumes(pass) if self.proven.binary_search(&position).is_ok() => pass,
            Evidence::Presumes(_) | Evidence::BothFit => return None,
        };
        if self.passes.back().is_none_or(|&(_, last)| last != pass) {
            if self.passes.len() == MAX_CHANGES {
                self.passes.pop_front();
            }
            self.passes.push_back((position, pass));
        }
        Some(())
    }
}
