//! Carries the watermark of a bolt's input over to a time that the bolt computes from its input's.
//!
//! While every new time is the same distance from the old, the watermark moves by that distance.
//! Otherwise it stays behind both the greatest distance so far and the latest new time.

use std::time::Duration;

use super::latest::Latest;
use super::timing::Rules;
use super::{Flow, Moment, Watermark};
use crate::Timestamp;

#[derive(Default)]
pub(super) struct Shift {
    rules: Rules,
    latest: Latest,
    distance: Distance,
    /// The greatest distance, which one wrong clock cannot move either. An emit whose old time is
    /// not known counts as not shifted.
    greatest: Latest,
    /// The reading time at which it was first found to have had no more times.
    quiet_since: Option<Duration>,
}

/// How far new times lie before old ones, in microseconds.
#[derive(Clone, Copy, Default)]
enum Distance {
    #[default]
    Unknown,
    Fixed(i64),
    Varies,
}

impl Shift {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    pub fn observe(&mut self, old: Option<Timestamp>, new: i64, now: &Moment) {
        let distance = old.map(|old| old.unix_micros() - new);
        self.latest.observe(new, &self.rules, now);
        self.greatest.observe(distance.unwrap_or(0), &self.rules, now);
        self.quiet_since = None;
        self.distance = match (self.distance, distance) {
            (Distance::Unknown, Some(first)) => Distance::Fixed(first),
            (Distance::Fixed(fixed), _) if distance == Some(fixed) => Distance::Fixed(fixed),
            _ => Distance::Varies,
        };
    }

    /// Accepts the jumps that have stood for long enough. Returns when the next will have.
    pub fn settle(&mut self, now: Moment) -> Option<Duration> {
        let both = [&mut self.latest, &mut self.greatest].into_iter();
        both.filter_map(|latest| latest.settle(&self.rules, now, None)).min()
    }

    /// The watermark of the new times at a reading time, and the one at which it goes idle.
    pub fn watermark(&mut self, input: Watermark, now: Duration) -> (Watermark, Option<Duration>) {
        let idle_from = self.quiet_since.get_or_insert(now).saturating_add(self.rules.idle);
        let old = input.time.map(Timestamp::unix_micros);
        let time = old.and_then(|old| match self.distance {
            Distance::Unknown => None,
            Distance::Fixed(distance) => Timestamp::from_unix_micros(old - distance),
            Distance::Varies => {
                let moved = old - self.greatest.accepted()? + 1;
                self.rules.behind(moved.min(self.latest.accepted()?))
            }
        });
        // With a fixed distance, the watermark moves on without any tuple.
        let waits_for_tuples = !matches!(self.distance, Distance::Fixed(_));
        let flow = if waits_for_tuples && now >= idle_from { Flow::Idle } else { input.flow };
        (Watermark { time, flow }, Some(idle_from).filter(|at| *at > now))
    }
}
