//! The history that charts show: rates, latencies and gauges, in steps of three sizes.
//!
//! Steps are numbered by Unix time, so that those of several nodes add up. A step is a few numbers
//! of fixed size, and a component's whole history takes about 16 KB.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use storm_topology::histogram::Histogram;
use storm_topology::metrics::ExecutorStats;

use super::{WorkerStatus, spout_lags};
use crate::checkpoint_state::Checkpoint;

/// How many components have a history of their own on one node. Topologies always have one.
pub const MAX_COMPONENTS: usize = 1000;
/// By this long after its end, every report that touches a step has been counted.
pub const SETTLE_MS: u64 = 2500;
/// The counts of a longer period are an adopted worker's past, and nobody knows when they happened.
const LONGEST_PERIOD_MS: u64 = 60_000;
/// The percentiles that stand for a step's latencies, in thousandths.
const KNOTS: [u64; 8] = [250, 500, 750, 900, 970, 990, 999, 1000];
/// A knot is a logarithm of nanoseconds, with this many values to each doubling.
const KNOT_SCALE: f64 = 256.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    TenMinutes,
    ThreeHours,
    OneDay,
}

impl Scale {
    pub const ALL: [Scale; 3] = [Self::TenMinutes, Self::ThreeHours, Self::OneDay];

    pub fn step_ms(self) -> u64 {
        [5_000, 120_000, 900_000][self as usize]
    }

    pub fn length_ms(self) -> u64 {
        [600_000, 10_800_000, 86_400_000][self as usize]
    }

    /// How many steps are kept, including those that have not settled.
    fn steps_kept(self) -> usize {
        (self.length_ms() / self.step_ms()) as usize + 2
    }
}

/// What one node knows of the history of a topology or a component.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Chart {
    /// The time by that node's clock.
    pub now_ms: u64,
    pub steps: Vec<Step>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    /// The step's start in Unix time, divided by its length.
    pub number: u64,
    pub work: Work,
    pub levels: Levels,
}

/// What a component has done in a step. For a topology, what its spouts have done, and what all
/// its bolts have executed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Work {
    pub emitted: f32,
    pub acked: f32,
    pub failed: f32,
    pub executed: f32,
    /// How many tuples the latencies stand for.
    timed: f32,
    knots: [u16; KNOTS.len()],
    /// The lag at the end of the step.
    pub lag: Option<f32>,
}

impl Work {
    /// Adds its latencies: a spout's until a tree is complete, or a bolt's in `execute`. Each
    /// counts as the next knot above it, so a percentile of several nodes errs on the high side.
    pub fn add_latencies_to(&self, all: &mut Histogram) {
        let mut below = 0;
        for (&knot, share) in self.knots.iter().zip(KNOTS).filter(|_| self.timed > 0.0) {
            let latency = Duration::from_nanos((f64::from(knot) / KNOT_SCALE).exp2() as u64);
            all.record(latency, (self.timed as u64).saturating_mul(share - below));
            below = share;
        }
    }

    fn set_latencies(&mut self, latencies: &Histogram) {
        self.timed = latencies.count() as f32;
        self.knots = KNOTS.map(|share| {
            let latency = latencies.percentile(share as f64 / 1000.0).unwrap_or_default();
            ((latency.as_nanos() as f64).log2() * KNOT_SCALE).round() as u16
        });
    }
}

/// A topology's figures on one node, at the end of a step.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Levels {
    pub memory_bytes: Option<f32>,
    pub state_bytes: Option<f32>,
    /// How long the latest checkpoint took, and since when this node knows it to be current.
    pub checkpoint_ms: Option<f32>,
    pub checkpoint_age_ms: Option<f32>,
}

/// A topology's figures on one node, now.
#[derive(Default)]
pub(super) struct Gauges<'a> {
    levels: Levels,
    lags: BTreeMap<&'a str, f32>,
}

impl<'a> Gauges<'a> {
    pub fn of(
        workers: impl Iterator<Item = &'a WorkerStatus>,
        latest: Option<Checkpoint>,
        now_ms: u64,
    ) -> Self {
        let Self { mut levels, mut lags } = Self::default();
        let mut age_ms = latest.map(|it| now_ms.saturating_sub(it.at_ms));
        for worker in workers {
            if let Some(bytes) = worker.memory_bytes {
                *levels.memory_bytes.get_or_insert(0.0) += bytes as f32;
            }
            let Some(report) = worker.live_report() else { continue };
            age_ms = age_ms.map(|age| report.checkpoints.age_ms.map_or(age, |it| it.min(age)));
            for (spout, lag) in spout_lags(report) {
                *lags.entry(&spout.component).or_default() += lag as f32;
            }
        }
        levels.state_bytes = latest.map(|it| it.state_bytes as f32);
        levels.checkpoint_ms = latest.map(|it| it.took_ms as f32);
        levels.checkpoint_age_ms = age_ms.map(|age| age as f32);
        Self { levels, lags }
    }
}

/// One topology's history on one node.
#[derive(Debug, Default)]
pub(super) struct History {
    whole: Lines,
    components: BTreeMap<String, Lines>,
    levels: [Steps<Levels>; 3],
}

impl History {
    pub fn components(&self) -> usize {
        self.components.len()
    }

    /// Counts what an executor did during `period`. A new component takes up some of the `room`.
    pub fn count(&mut self, id: &str, gain: &ExecutorStats, period: Range<u64>, room: &mut usize) {
        if period.end - period.start > LONGEST_PERIOD_MS {
            return;
        }
        let mut work = Work::default();
        let mut latencies = Histogram::default();
        for output in &gain.outputs {
            work.emitted += output.emitted as f32;
            work.acked += output.acked as f32;
            work.failed += output.failed as f32;
            latencies.add(&output.complete_latency);
        }
        for input in &gain.inputs {
            work.executed += input.executed as f32;
            work.acked += input.acked as f32;
            work.failed += input.failed as f32;
            latencies.add(&input.execute_latency);
        }
        if *room > 0 && !self.components.contains_key(id) {
            self.components.insert(id.into(), Lines::default());
            *room -= 1;
        }
        if let Some(lines) = self.components.get_mut(id) {
            lines.count(&work, &latencies, &period);
        }
        if !gain.inputs.is_empty() {
            work = Work { executed: work.executed, ..Work::default() };
            latencies = Histogram::default();
        }
        self.whole.count(&work, &latencies, &period);
    }

    /// Takes the gauges, and forgets the components that have not run here for a day.
    pub fn measure(&mut self, now_ms: u64, Gauges { levels, lags }: Gauges<'_>) {
        for (steps, scale) in self.levels.iter_mut().zip(Scale::ALL) {
            *steps.at(now_ms / scale.step_ms(), scale) = levels;
        }
        self.whole.set_lag(now_ms, lags.values().copied().reduce(|sum, lag| sum + lag));
        self.components.retain(|id, lines| {
            lines.set_lag(now_ms, lags.get(id.as_str()).copied());
            now_ms.abs_diff(lines.counted_ms) < Scale::OneDay.length_ms()
        });
    }

    pub fn steps(&self, component: Option<&str>, scale: Scale) -> Vec<Step> {
        let lines = component.map_or(Some(&self.whole), |id| self.components.get(id));
        let mut steps = BTreeMap::new();
        if let Some(line) = lines.map(|lines| &lines.lines[scale as usize]) {
            for (number, mut work) in line.steps.iter() {
                if number == line.open {
                    work.set_latencies(&line.latencies);
                }
                steps.insert(number, Step { number, work, ..Step::default() });
            }
        }
        for (number, levels) in self.levels[scale as usize].iter().filter(|_| component.is_none()) {
            steps.entry(number).or_insert(Step { number, ..Step::default() }).levels = levels;
        }
        steps.into_values().collect()
    }
}

#[derive(Debug, Default)]
struct Lines {
    /// There is one line for each [`Scale`].
    lines: [Line; 3],
    counted_ms: u64,
}

#[derive(Debug, Default)]
struct Line {
    steps: Steps<Work>,
    /// The number of the step whose latencies are still being gathered in `latencies`.
    open: u64,
    latencies: Histogram,
}

impl Lines {
    /// Spreads the counts evenly over the period, or a steady rate would jump with the number of
    /// reports that happen to fall in a step.
    fn count(&mut self, work: &Work, latencies: &Histogram, period: &Range<u64>) {
        self.counted_ms = period.end;
        let start = period.start;
        let end = period.end.max(period.start + 1);
        for (line, scale) in self.lines.iter_mut().zip(Scale::ALL) {
            let step_ms = scale.step_ms();
            let last = (end - 1) / scale.step_ms();
            // Workers report at different moments, so one may still be in the step before.
            if last > line.open || last + 1 < line.open {
                if let Some(closed) = line.steps.get(line.open) {
                    closed.set_latencies(&line.latencies);
                }
                line.open = last;
                line.latencies = Histogram::default();
            }
            line.latencies.add(latencies);
            for number in start / step_ms..=last {
                let overlap = end.min((number + 1) * step_ms) - start.max(number * step_ms);
                let share = overlap as f32 / (end - start) as f32;
                let step = line.steps.at(number, scale);
                step.emitted += work.emitted * share;
                step.acked += work.acked * share;
                step.failed += work.failed * share;
                step.executed += work.executed * share;
            }
        }
    }

    fn set_lag(&mut self, now_ms: u64, lag: Option<f32>) {
        for (line, scale) in self.lines.iter_mut().zip(Scale::ALL) {
            let number = now_ms / scale.step_ms();
            if lag.is_some() || line.steps.get(number).is_some() {
                line.steps.at(number, scale).lag = lag;
            }
        }
    }
}

/// The latest steps of one scale, with no gaps.
#[derive(Debug, Default)]
struct Steps<T> {
    first: u64,
    steps: VecDeque<T>,
}

impl<T: Default + Copy> Steps<T> {
    fn get(&mut self, number: u64) -> Option<&mut T> {
        self.steps.get_mut(usize::try_from(number.checked_sub(self.first)?).ok()?)
    }

    /// Finds or adds a step. One that is far from the others means that the clock was set, and they
    /// are dropped.
    fn at(&mut self, number: u64, scale: Scale) -> &mut T {
        let kept = scale.steps_kept();
        let end = self.first + self.steps.len() as u64;
        if self.steps.is_empty() || number >= end + kept as u64 || number + (kept as u64) < end {
            self.first = number;
            self.steps = VecDeque::new();
        }
        while number < self.first {
            self.steps.push_front(T::default());
            self.first -= 1;
        }
        while number >= self.first + self.steps.len() as u64 {
            if self.steps.len() == kept {
                self.steps.pop_front();
                self.first += 1;
            }
            self.steps.push_back(T::default());
        }
        &mut self.steps[(number - self.first) as usize]
    }

    fn iter(&self) -> impl Iterator<Item = (u64, T)> {
        (self.first..).zip(self.steps.iter().copied())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY_MS: u64 = 24 * 3_600_000;

    fn count(history: &mut History, end_ms: u64) {
        history.count("c", &ExecutorStats::default(), end_ms - 1000..end_ms, &mut 1);
    }

    #[test]
    fn a_step_is_kept_for_a_day_and_while_later_ones_settle() {
        let mut history = History::default();
        let step_ms = Scale::OneDay.step_ms();
        let oldest = |history: &History| {
            [None, Some("c")].map(|id| history.steps(id, Scale::OneDay)[0].number)
        };
        for steps in 1..=DAY_MS / step_ms + 2 {
            count(&mut history, steps * step_ms);
        }
        assert_eq!(oldest(&history), [0, 0]);
        count(&mut history, DAY_MS + 3 * step_ms);
        assert_eq!(oldest(&history), [1, 1]);
    }

    #[test]
    fn a_component_is_forgotten_a_day_after_it_last_ran() {
        let mut history = History::default();
        count(&mut history, 1000);
        for (after_ms, components) in [(DAY_MS - 1, 1), (DAY_MS, 0)] {
            history.measure(1000 + after_ms, Gauges::default());
            assert_eq!(history.components(), components);
        }
    }
}
