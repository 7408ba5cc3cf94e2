//! Storm's time windows, each kept as a few buckets so that memory does not grow with time.

use std::collections::BTreeMap;
use std::ops::Index;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use storm_topology::metrics::ExecutorStats;

use super::sum::add;

/// A window moves on by one bucket at a time, so it covers 90% to 100% of its length.
const BUCKETS: u64 = 10;
const LENGTHS_SECS: [u64; 3] = [600, 10_800, 86_400];
/// The span behind live rates, which moves on by a fifth at a time.
pub const LATEST_SECS: u64 = 10;
const LATEST_BUCKETS: u64 = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Window {
    TenMinutes,
    ThreeHours,
    OneDay,
    AllTime,
}

impl Window {
    pub const ALL: [Window; 4] = [Self::TenMinutes, Self::ThreeHours, Self::OneDay, Self::AllTime];

    /// The window's length, or `None` for all time.
    pub fn secs(self) -> Option<u64> {
        LENGTHS_SECS.get(self as usize).copied()
    }
}

/// Totals for each of [`Window::ALL`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Windows([ExecutorStats; 4]);

impl Windows {
    pub fn add(&mut self, other: &Windows) {
        self.0.iter_mut().zip(&other.0).for_each(|(total, more)| add(total, more));
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut ExecutorStats> {
        self.0.iter_mut()
    }
}

impl Index<Window> for Windows {
    type Output = ExecutorStats;

    fn index(&self, window: Window) -> &ExecutorStats {
        &self.0[window as usize]
    }
}

#[derive(Debug, Default)]
pub(super) struct WindowCounts {
    /// The buckets of each of `LENGTHS_SECS`, by their numbers.
    buckets: [BTreeMap<u64, Bucket>; 3],
    all_time: ExecutorStats,
    latest: BTreeMap<u64, Bucket>,
}

#[derive(Debug, Default)]
struct Bucket {
    stats: ExecutorStats,
    /// How long the executor ran to count them.
    period_ms: u64,
}

impl Bucket {
    fn add(&mut self, stats: &ExecutorStats, period_ms: u64) {
        add(&mut self.stats, stats);
        self.period_ms = self.period_ms.saturating_add(period_ms);
    }
}

impl WindowCounts {
    /// Records what was counted in the period that ends now. A window shorter than the period
    /// does not get it: that is an adopted worker's past, and nobody knows when it happened.
    pub fn record(&mut self, gain: &ExecutorStats, period_ms: u64, now: Duration) {
        add(&mut self.all_time, gain);
        let current = latest_bucket_at(now);
        self.latest.retain(|&number, _| number + LATEST_BUCKETS > current);
        if period_ms / 1000 < LATEST_SECS {
            self.latest.entry(current).or_default().add(gain, period_ms);
        }
        for (buckets, length) in self.buckets.iter_mut().zip(LENGTHS_SECS) {
            let current = bucket_at(now, length);
            buckets.retain(|&number, _| number + BUCKETS > current);
            if period_ms / 1000 < length {
                buckets.entry(current).or_default().add(gain, period_ms);
            }
        }
    }

    pub fn absorb(&mut self, other: WindowCounts) {
        add(&mut self.all_time, &other.all_time);
        for (buckets, others) in self.buckets.iter_mut().zip(other.buckets) {
            for (number, other) in others {
                buckets.entry(number).or_default().add(&other.stats, other.period_ms);
            }
            while buckets.len() > BUCKETS as usize {
                buckets.pop_first();
            }
        }
    }

    pub fn windows(&self, now: Duration) -> Windows {
        let total = |window: usize| {
            let mut total = ExecutorStats::default();
            self.within(window, now).for_each(|bucket| add(&mut total, &bucket.stats));
            total
        };
        Windows([total(0), total(1), total(2), self.all_time.clone()])
    }

    /// How long the executor has run within the shortest window.
    pub fn recent(&self, now: Duration) -> Duration {
        let periods = self.within(0, now).map(|bucket| bucket.period_ms);
        Duration::from_millis(periods.fold(0, u64::saturating_add))
    }

    /// What the executor has counted in the last [`LATEST_SECS`], and in how many milliseconds of
    /// running.
    pub fn latest(&self, now: Duration) -> (ExecutorStats, u64) {
        let oldest = (latest_bucket_at(now) + 1).saturating_sub(LATEST_BUCKETS);
        let mut total = Bucket::default();
        self.latest.range(oldest..).for_each(|(_, it)| total.add(&it.stats, it.period_ms));
        (total.stats, total.period_ms)
    }

    fn within(&self, window: usize, now: Duration) -> impl Iterator<Item = &Bucket> {
        let oldest = (bucket_at(now, LENGTHS_SECS[window]) + 1).saturating_sub(BUCKETS);
        self.buckets[window].range(oldest..).map(|(_, bucket)| bucket)
    }
}

fn bucket_at(now: Duration, length_secs: u64) -> u64 {
    now.as_secs() / (length_secs / BUCKETS)
}

fn latest_bucket_at(now: Duration) -> u64 {
    now.as_secs() / (LATEST_SECS / LATEST_BUCKETS)
}
