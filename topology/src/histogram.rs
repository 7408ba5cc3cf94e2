//! A latency histogram that is small as JSON, and can be added and subtracted.
//!
//! Time windows are differences of running totals, and reports cross releases, so the bucket
//! bounds are part of the worker protocol. Each power of two has eight buckets, which puts a
//! percentile within 7% of the true value.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const SUB_BITS: u32 = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Histogram {
    /// Each bucket with its count, in the order of the buckets.
    buckets: Vec<(u16, u64)>,
    /// The sum of the latencies. It is a float, since nanoseconds times tuples overflow an integer
    /// within hours.
    sum_secs: f64,
}

impl Histogram {
    /// Records one sample that stands for `weight` tuples.
    pub fn record(&mut self, latency: Duration, weight: u64) {
        self.add_to(bucket_of(u64::try_from(latency.as_nanos()).unwrap_or(u64::MAX)), weight);
        self.sum_secs += latency.as_secs_f64() * weight as f64;
    }

    pub fn add(&mut self, other: &Histogram) {
        for &(bucket, count) in &other.buckets {
            self.add_to(bucket, count);
        }
        self.sum_secs += other.sum_secs;
    }

    /// What has been recorded since this histogram was `earlier`.
    pub fn since(&self, earlier: &Histogram) -> Histogram {
        let before = |bucket| earlier.find(bucket).map_or(0, |at| earlier.buckets[at].1);
        let buckets = (self.buckets.iter())
            .map(|&(bucket, count)| (bucket, count.saturating_sub(before(bucket))))
            .filter(|&(_, count)| count > 0);
        Self { buckets: buckets.collect(), sum_secs: (self.sum_secs - earlier.sum_secs).max(0.0) }
    }

    /// How many tuples the samples stand for.
    pub fn count(&self) -> u64 {
        self.buckets.iter().fold(0, |sum, &(_, count)| sum.saturating_add(count))
    }

    /// How many of the tuples took no longer than `limit`.
    pub fn count_within(&self, limit: Duration) -> u64 {
        let is_within = |bucket| u128::from(middle_of(bucket)) <= limit.as_nanos();
        let within = self.buckets.iter().filter(|&&(bucket, _)| is_within(bucket));
        within.fold(0, |sum, &(_, count)| sum.saturating_add(count))
    }

    /// The time that all the tuples took together.
    pub fn sum_secs(&self) -> f64 {
        self.sum_secs
    }

    pub fn mean(&self) -> Option<Duration> {
        Duration::try_from_secs_f64(self.sum_secs / self.count() as f64).ok()
    }

    /// The latency below which `share` (0 to 1) of the tuples fall.
    pub fn percentile(&self, share: f64) -> Option<Duration> {
        let rank = (self.count() as f64 * share).ceil() as u64;
        let mut seen = 0u64;
        let (bucket, _) = self.buckets.iter().find(|&&(_, count)| {
            seen = seen.saturating_add(count);
            seen >= rank
        })?;
        Some(Duration::from_nanos(middle_of(*bucket)))
    }

    fn find(&self, bucket: u16) -> Result<usize, usize> {
        self.buckets.binary_search_by_key(&bucket, |&(bucket, _)| bucket)
    }

    fn add_to(&mut self, bucket: u16, count: u64) {
        match self.find(bucket) {
            Ok(at) => self.buckets[at].1 = self.buckets[at].1.saturating_add(count),
            Err(at) => self.buckets.insert(at, (bucket, count)),
        }
    }
}

fn bucket_of(nanos: u64) -> u16 {
    let shift = nanos.max(1).ilog2().saturating_sub(SUB_BITS);
    ((shift << SUB_BITS) + (nanos >> shift) as u32) as u16
}

fn middle_of(bucket: u16) -> u64 {
    let bucket = u32::from(bucket.min(bucket_of(u64::MAX)));
    let shift = (bucket >> SUB_BITS).saturating_sub(1);
    (u64::from(bucket - (shift << SUB_BITS)) << shift) + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_stands_within_seven_percent_of_its_samples() {
        for nanos in (0..2000).chain((11..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit])) {
            let middle = middle_of(bucket_of(nanos));
            assert!(middle.abs_diff(nanos) as f64 <= nanos as f64 * 0.07, "{nanos}: {middle}");
        }
    }

    #[test]
    fn a_window_is_the_difference_of_two_totals() {
        let mut total = Histogram::default();
        assert_eq!((total.mean(), total.percentile(0.5)), (None, None));
        total.record(Duration::from_secs(8), 10);
        let earlier = total.clone();
        total.record(Duration::from_millis(1), 99);
        total.record(Duration::from_millis(101), 1);

        let window = total.since(&earlier);
        let millis = |latency: Option<Duration>| (latency.unwrap().as_secs_f64() * 1e3).round();
        assert_eq!(window.count(), 100);
        assert_eq!(millis(window.mean()), 2.0);
        assert_eq!(millis(window.percentile(0.99)), 1.0);
        assert_eq!(millis(window.percentile(1.0)), 105.0);
    }
}
