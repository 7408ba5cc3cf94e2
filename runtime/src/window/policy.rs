//! When a window emits more than its one final row, from its options and what follows it. Pure.

use std::time::Duration;

use super::shape::Basis;
use super::{Corrections, Windows, micros};

/// Where a row replaces the earlier one, a window accepts late tuples for this many slides, and at
/// most this long. Its panes are kept meanwhile.
const LATE_SLIDES: i64 = 60;
const MAX_LATE: Duration = Duration::from_secs(3600);
/// How often a window looks whether its input is quiet.
const QUIET_TICK: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, Default)]
pub struct Policy {
    /// A window that has fired takes more tuples for this many microseconds of event time.
    pub accept_late: i64,
    /// Whether windows that have ended by the clock are shown while the input is idle.
    pub shows_when_quiet: bool,
    /// Whether a window that was shown at the end of input may have another row.
    pub may_correct: bool,
    emit_every: Option<Duration>,
}

impl Policy {
    pub fn new(windows: &Windows, downstream: Corrections) -> Self {
        let Windows { shape, emit_every, accept_late, .. } = *windows;
        let replaces = downstream == Corrections::Replace && shape.basis == Basis::Event;
        let step = if shape.is_session() { shape.size } else { shape.slide };
        let by_default = if replaces { (LATE_SLIDES * step).min(micros(MAX_LATE)) } else { 0 };
        let accept_late = accept_late.map_or(by_default, micros);
        Self {
            accept_late,
            shows_when_quiet: replaces,
            may_correct: downstream != Corrections::Double
                || accept_late > 0
                || emit_every.is_some(),
            emit_every,
        }
    }

    /// Whether windows that have changed are shown at intervals.
    #[inline]
    pub fn emits_early(&self) -> bool {
        self.emit_every.is_some()
    }

    /// How often the bolt must tick.
    pub fn tick(&self) -> Option<Duration> {
        self.emit_every.into_iter().chain(self.shows_when_quiet.then_some(QUIET_TICK)).min()
    }

    /// The microseconds after which a tick gives the next early rows. Ticks are not punctual.
    pub fn early_wait(&self) -> Option<i64> {
        Some(micros(self.emit_every? - self.tick()? / 2))
    }
}
