//! A figure over time, summed over the workers that report it.

use crate::stats::{LATEST_SECS, Trend};

/// A slope is taken over as long as the rates that it is added to, and over at least
/// `LEAST_SLOPE_SECS`.
const SLOPE_SECS: f64 = LATEST_SECS as f64;
const LEAST_SLOPE_SECS: f64 = 5.0;
/// The periods in which to look for growth: the shorter find a fast one soon.
const PERIODS_SECS: [f64; 4] = [20.0, 60.0, 240.0, 900.0];
/// A period must hold this many readings, or it would show nothing but the lines between them.
const LEAST_READINGS: usize = 8;
const STAGES: usize = 4;
const SAMPLES_PER_STAGE: usize = 16;

#[derive(Debug, Default)]
pub struct Series {
    /// Each worker's readings, oldest first, as the seconds before its last reading and the figure
    /// then.
    tracks: Vec<Vec<(f64, f64)>>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Growth {
    pub secs: f64,
    pub from: f64,
    pub to: f64,
}

impl Growth {
    pub fn per_sec(&self) -> f64 {
        (self.to - self.from) / self.secs
    }
}

impl Series {
    pub fn new<'a>(trends: impl IntoIterator<Item = &'a Trend>) -> Self {
        let tracks = trends.into_iter().filter_map(|trend| {
            let &(last_ms, _) = trend.readings.last()?;
            let age = |ms: u64| last_ms.saturating_sub(ms) as f64 / 1000.0;
            Some(trend.readings.iter().map(|&(ms, value)| (age(ms), value as f64)).collect())
        });
        Self { tracks: tracks.collect() }
    }

    pub fn last(&self) -> Option<f64> {
        (!self.tracks.is_empty()).then(|| self.at(0.0))
    }

    /// The figure's recent change in a second.
    pub fn slope(&self) -> Option<f64> {
        let secs = self.span().min(SLOPE_SECS);
        (secs >= LEAST_SLOPE_SECS).then(|| (self.at(0.0) - self.at(secs)) / secs)
    }

    /// The periods, up to now, all through which the figure has risen. The longest comes first.
    ///
    /// It goes by the low point of each stage, so a sawtooth is no growth. And each stage must add
    /// its part, so neither is a step nor a climb that levels off.
    pub fn growth(&self) -> impl Iterator<Item = Growth> {
        let periods = PERIODS_SECS.into_iter().rev().map(|secs| secs.min(self.span()));
        periods.filter(|secs| *secs >= PERIODS_SECS[0]).filter_map(|secs| {
            let readings = |track: &Vec<(f64, f64)>| track.iter().filter(|it| it.0 <= secs).count();
            let samples = (STAGES * SAMPLES_PER_STAGE) as f64;
            let lows: [f64; STAGES] = std::array::from_fn(|stage| {
                let ages = (1..=SAMPLES_PER_STAGE).map(|at| stage * SAMPLES_PER_STAGE + at);
                let values = ages.map(|at| self.at(secs * (1.0 - at as f64 / samples)));
                values.fold(f64::INFINITY, f64::min)
            });
            let from = self.at(secs);
            let to = self.at(0.0);
            let least = (to - from) / STAGES as f64 / 2.0;
            let is_steady = lows.windows(2).all(|pair| pair[1] - pair[0] >= least)
                && to - lows[STAGES - 1] >= least;
            (to > from && is_steady && self.tracks.iter().all(|it| readings(it) >= LEAST_READINGS))
                .then_some(Growth { secs, from, to })
        })
    }

    /// The figure's highest value at any reading before the last `secs`.
    pub fn peak_before(&self, secs: f64) -> f64 {
        let earlier = self.tracks.iter().flatten().filter(|it| it.0 > secs);
        earlier.map(|it| self.at(it.0)).fold(0.0, f64::max)
    }

    /// How far back every track reaches.
    fn span(&self) -> f64 {
        self.tracks.iter().map(|track| track[0].0).reduce(f64::min).unwrap_or(0.0)
    }

    fn at(&self, age: f64) -> f64 {
        let value = |track: &Vec<(f64, f64)>| {
            let after = track.partition_point(|it| it.0 > age).min(track.len() - 1);
            let (older, from) = track[after.saturating_sub(1)];
            let (newer, to) = track[after];
            if older > newer { from + (to - from) * (older - age) / (older - newer) } else { to }
        };
        self.tracks.iter().map(value).sum()
    }
}
