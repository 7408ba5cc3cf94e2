//! Carries the watermark of a bolt's input over to a time that the bolt computes from its input's.
//!
//! While every new time is the same distance from the old, the watermark moves by that distance.
//! Otherwise it stays behind both the greatest distance so far and the latest new time.

use std::time::Duration;

use super::latest::Latest;
use super::timing::Rules;
use super::{Moment, Watermark};
use crate::Timestamp;

pub(super) struct Shift {
    rules: Rules,
    latest: Latest,
    distance: Distance,
    /// The reading time at which it was first found to have had no more times.
    quiet_since: Option<Duration>,
}

/// How far new times lie before old ones, in microseconds.
#[derive(Clone, Copy)]
enum Distance {
    Unknown,
    Fixed(i64),
    /// With the greatest. An emit whose old time is not known counts as not shifted.
    Varies(i64),
}

impl Shift {
    pub fn new(rules: Rules) -> Self {
        Self { rules, latest: Latest::default(), distance: Distance::Unknown, quiet_since: None }
    }

    pub fn observe(&mut self, old: Option<Timestamp>, new: i64, now: &Moment) {
        // A time from a clock that is far behind would hold the watermark back for good.
        let oldest = self.latest.accepted().map(|it| it.saturating_sub(self.rules.max_ahead));
        self.latest.observe(new, &self.rules, now);
        self.quiet_since = None;
        if Some(new) < oldest {
            return;
        }
        let known = old.map(|old| old.unix_micros() - new);
        let distance = known.unwrap_or(0);
        self.distance = match (self.distance, known) {
            (Distance::Unknown, Some(first)) => Distance::Fixed(first),
            (Distance::Unknown, None) => Distance::Varies(distance),
            (Distance::Fixed(fixed), _) if known == Some(fixed) => Distance::Fixed(fixed),
            (Distance::Fixed(fixed), _) => Distance::Varies(distance.max(fixed)),
            (Distance::Varies(greatest), _) => Distance::Varies(distance.max(greatest)),
        };
    }

    /// Accepts a jump that has stood for long enough. Returns when the next will have.
    pub fn settle(&mut self, now: Moment) -> Option<Duration> {
        self.latest.settle(&self.rules, now)
    }

    /// The watermark of the new times at a reading time, and the one at which it goes idle.
    pub fn watermark(&mut self, input: Watermark, now: Duration) -> (Watermark, Option<Duration>) {
        let idle_from = self.quiet_since.get_or_insert(now).saturating_add(self.rules.idle);
        let old = input.time.map(Timestamp::unix_micros);
        let time = old.and_then(|old| match self.distance {
            Distance::Unknown => None,
            Distance::Fixed(distance) => Timestamp::from_unix_micros(old - distance),
            Distance::Varies(greatest) => {
                self.rules.behind((old - greatest + 1).min(self.latest.accepted()?))
            }
        });
        // With a fixed distance, the watermark moves on without any tuple.
        let waits_for_tuples = !matches!(self.distance, Distance::Fixed(_));
        let idle = input.idle || (waits_for_tuples && now >= idle_from);
        (Watermark { time, idle }, Some(idle_from).filter(|at| *at > now))
    }
}
