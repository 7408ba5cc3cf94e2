//! The harness's half of the protocol: a job's folder, and what its progress files add up to.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};

use crate::input;
use crate::protocol::{Job, Progress, Source};

pub fn create(job: &Job, control: &str) -> Result<()> {
    fs::create_dir_all(job.dir.join("progress"))?;
    command(job, control)
}

pub fn command(job: &Job, control: &str) -> Result<()> {
    let new = job.dir.join("control.new");
    fs::write(&new, control)?;
    Ok(fs::rename(new, job.dir.join("control"))?)
}

/// The latest progress of each of a job's processes.
#[derive(Clone, Default)]
pub struct Reading(pub Vec<Progress>);

impl Reading {
    pub fn take(job: &Job) -> Result<Self> {
        let mut all = Vec::new();
        for entry in fs::read_dir(job.dir.join("progress"))? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == "json") {
                let progress = serde_json::from_slice(&fs::read(&path)?);
                all.push(progress.with_context(|| format!("{} is malformed", path.display()))?);
            }
        }
        let reading = Self(all);
        ensure!(reading.0.len() <= job.workers as usize, "a worker was restarted");
        let failed = reading.sum(|it| it.failed);
        ensure!(failed == 0, "{failed} tuples failed");
        let sources = reading.sources();
        ensure!(sources.iter().all(|it| sources.len() as u64 <= it.of), "a source was restarted");
        Ok(reading)
    }

    fn sum(&self, counter: impl Fn(&Progress) -> u64) -> u64 {
        self.0.iter().map(counter).sum()
    }

    pub fn done(&self) -> u64 {
        self.sum(|it| it.done)
    }

    pub fn sources(&self) -> Vec<Source> {
        self.0.iter().flat_map(|it| it.sources.clone()).collect()
    }

    pub fn emitted(&self) -> u64 {
        self.sources().iter().map(|source| source.emitted).sum()
    }

    pub fn is_open(&self, job: &Job) -> bool {
        let sources = self.sources();
        let all_sources = sources.first().is_some_and(|it| sources.len() as u64 == it.of);
        all_sources && self.0.len() == job.workers as usize
    }

    /// Whether every process has reported since the Unix time `micros`.
    pub fn is_after(&self, micros: u64) -> bool {
        self.0.iter().all(|it| it.micros > micros)
    }

    /// Fails unless all that was emitted has reached the last stage, once, and has been acked.
    pub fn check_drained(&self, job: &Job) -> Result<()> {
        let emitted = self.emitted();
        let done = self.done();
        let due = emitted * input::fan_out(job.workload);
        ensure!(done == due, "the last stage got {done} tuples of {due}");
        let acked = self.0.iter().filter_map(|it| it.acked).reduce(|a, b| a + b).unwrap_or(emitted);
        ensure!(acked == emitted, "{acked} records of {emitted} were acked");
        Ok(())
    }

    pub fn checksum(&self) -> i64 {
        self.0.iter().map(|it| it.checksum).fold(0, i64::wrapping_add)
    }

    pub fn right_checksum(&self, job: &Job) -> Result<i64> {
        input::checksum(job.workload, &fs::read_to_string(&job.input)?, &self.sources())
    }

    /// The tuples a second since `earlier`. Each process is timed by its own stamps, so a late look
    /// costs no precision.
    pub fn rate_since(&self, earlier: &Self) -> f64 {
        let rate = |now: &Progress| {
            let then = earlier.0.iter().find(|it| it.pid == now.pid && it.micros < now.micros)?;
            Some(
                now.done.saturating_sub(then.done) as f64 * 1e6 / (now.micros - then.micros) as f64,
            )
        };
        self.0.iter().filter_map(rate).sum()
    }

    /// The latency in milliseconds that this share of the acks since `earlier` stayed within.
    pub fn latency_since(&self, earlier: &Self, share: f64) -> Option<f64> {
        let mut counts = BTreeMap::<u64, i64>::new();
        for (reading, sign) in [(self, 1), (earlier, -1)] {
            for (micros, count) in reading.0.iter().flat_map(|it| &it.latency) {
                *counts.entry(*micros).or_default() += sign * *count as i64;
            }
        }
        let mut left = (counts.values().sum::<i64>() as f64 * share).ceil() as i64;
        let reached = counts.into_iter().filter(|(_, count)| *count > 0).find(|(_, count)| {
            left -= count;
            left <= 0
        });
        reached.map(|(micros, _)| micros as f64 / 1000.0)
    }

    /// How many acks the latency histograms hold.
    pub fn timed(&self) -> u64 {
        self.sum(|it| it.latency.iter().map(|(_, count)| count).sum())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_process_is_timed_by_its_own_stamps() {
        let at = |pid, micros, done| Progress { pid, micros, done, ..Progress::default() };
        let earlier = Reading(vec![at(1, 0, 0), at(2, 500_000, 10)]);
        let later = Reading(vec![at(2, 1_000_000, 60), at(1, 2_000_000, 20)]);
        assert_eq!(later.rate_since(&earlier), 110.0);
    }

    #[test]
    fn a_percentile_leaves_out_the_acks_of_earlier_laps() {
        let with = |latency: &[_]| {
            Reading(vec![Progress { latency: latency.into(), ..Progress::default() }])
        };
        let earlier = with(&[(9000, 50)]);
        let later = with(&[(100, 98), (2000, 2), (9000, 50)]);
        let latencies = [0.5, 0.98, 0.99, 1.0].map(|share| later.latency_since(&earlier, share));
        assert_eq!(latencies, [0.1, 0.1, 2.0, 2.0].map(Some));
        assert_eq!(earlier.latency_since(&earlier, 0.5), None);
    }

    #[test]
    fn a_lost_or_doubled_tuple_and_a_missing_ack_are_noticed() {
        let job = crate::rows::select(&["wordcount-acked".into()]).unwrap().remove(0).job;
        let is_drained = |done, acked| {
            let sources = vec![Source { index: 0, of: 1, emitted: 3 }];
            Reading(vec![Progress { sources, done, acked, ..Progress::default() }])
                .check_drained(&job)
                .is_ok()
        };
        assert!(is_drained(30, Some(3)) && is_drained(30, None));
        assert!(!is_drained(29, Some(3)) && !is_drained(31, Some(3)) && !is_drained(30, Some(2)));
    }
}
