//! Which records a spout with an `end` reads, and where it stops. This module does no I/O.
//!
//! Timestamps need not rise with offsets. So a rerun judges each record by its own timestamp, and
//! reads each partition as far as it reached once the end had passed. A spout that follows its group
//! may pass over nothing, so it stops at the first record from the end on, where the next run starts.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use storm_runtime::{Entries, Error, Result, Timestamp};

use super::positions::{self, Offsets, Positions};
use super::{KafkaEnd, KafkaSpoutOptions, KafkaStart};

/// How long after the end a record from before it may still reach the broker, and be read.
const IN_FLIGHT_TIME: Duration = Duration::from_secs(5);
const ENTRY: &str = "/range";

/// The times are in milliseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Range {
    from: Option<i64>,
    until: Option<i64>,
    is_rerun: bool,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Read,
    Pass,
    Stop,
}

/// What a checkpoint holds of a range.
#[derive(Serialize, Deserialize)]
struct Stored {
    range: Range,
    topology_id: String,
}

impl Range {
    /// It is `None` for a spout with no `end`.
    pub fn of(options: &KafkaSpoutOptions) -> Option<Self> {
        let millis = |time: Timestamp| (time.unix_micros() + 999).div_euclid(1000);
        let from =
            if let KafkaStart::Time(time) = options.start { Some(millis(time)) } else { None };
        let until = if let KafkaEnd::Time(time) = options.end? { Some(millis(time)) } else { None };
        Some(Self { from, until, is_rerun: options.is_rerun() })
    }

    /// A record with no timestamp is read.
    #[inline]
    pub fn judge(&self, unix_millis: Option<i64>) -> Verdict {
        let is_early = self.from.zip(unix_millis).is_some_and(|(from, time)| time < from);
        let is_late = self.until.zip(unix_millis).is_some_and(|(until, time)| time >= until);
        match (is_early, is_late) {
            (false, false) => Verdict::Read,
            (_, true) if !self.is_rerun => Verdict::Stop,
            _ => Verdict::Pass,
        }
    }

    /// Whether the partitions hold all of the range by this time.
    pub fn is_complete_at(&self, now: Timestamp) -> bool {
        let settled = now.unix_micros() / 1000 - IN_FLIGHT_TIME.as_millis() as i64;
        self.until.is_none_or(|until| until <= settled)
    }

    /// The times outside which it passes over records.
    fn filter(range: Option<Self>) -> (Option<i64>, Option<i64>) {
        range.filter(|it| it.is_rerun).map_or((None, None), |it| (it.from, it.until))
    }

    pub fn write(self, entries: &mut Entries, topology_id: &str) -> Result<()> {
        entries.put(ENTRY, &Stored { range: self, topology_id: topology_id.into() })
    }
}

/// The offsets at which the checkpoint's run was to stop, if this is still that run. `positions` are
/// those of all tasks. It fails if they are of a range that passes over other records.
pub fn restored_stops(
    range: Option<Range>,
    restored: &Entries,
    topics: &[String],
    positions: &Positions,
    topology_id: &str,
) -> Result<Offsets> {
    let stored = restored.get::<Stored>(ENTRY)?;
    let stored_range = stored.as_ref().map(|stored| stored.range);
    if !positions.is_empty() && Range::filter(stored_range) != Range::filter(range) {
        return Err(Error::fatal(
            "its checkpoint is of a run with another `start` or `end`, so going on from there would \
             miss records or repeat them: kill the topology, and submit it with --fresh",
        ));
    }
    let Some(stored) = stored.filter(|_| stored_range == range) else { return Ok(Offsets::new()) };
    let stops = positions::read_stops(restored, topics)?;
    let is_short = |(split, stop)| {
        positions.get(split).is_some_and(|it: &positions::Position| &it.offset < stop)
    };
    let goes_on = stored.topology_id == topology_id || stops.iter().any(is_short);
    Ok(if goes_on { stops } else { Offsets::new() })
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    #[test]
    fn a_rerun_passes_over_other_times_and_a_run_in_a_group_stops_at_the_first_late_one() {
        let rerun = Range { from: Some(10), until: Some(20), is_rerun: true };
        let times = [Some(9), Some(10), Some(19), Some(20), None];
        assert_eq!(times.map(|time| rerun.judge(time)), [Pass, Read, Read, Pass, Read]);
        let in_group = Range { from: None, is_rerun: false, ..rerun };
        assert_eq!(times.map(|time| in_group.judge(time)), [Read, Read, Read, Stop, Read]);
        let at = |millis: i64| Timestamp::from_unix_micros(millis * 1000).unwrap();
        assert!(!rerun.is_complete_at(at(5019)) && rerun.is_complete_at(at(5020)));
    }
}
