//! Throughput, latency and memory: all of a row's engines are started and warmed up, and then take
//! turns, so that whatever else the machine does falls on them alike.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use storm_bench::{cpu_secs, machine_cpu_secs, memory_mb};

use crate::input;
use crate::protocol::Job;
use crate::results::Metric;
use crate::rows::Entrant;
use crate::runner::{Runner, START_PATIENCE};

/// A warm-up goes on while its rate beats its best by more than this.
const STILL_RISING: f64 = 1.05;

#[derive(Clone, Copy)]
pub struct Pace {
    pub laps: usize,
    /// The timed part of a lap. An eighth as long goes before it, for the queues to fill.
    pub lap: Duration,
}

impl Pace {
    /// The least and most laps' worth of warm-up. A JVM compiles on the cores that it saturates.
    fn warm_up(entrant: Entrant, job: &Job) -> (usize, usize) {
        let is_jvm = entrant.is_jvm() || job.storm_jar;
        if is_jvm { (if job.workers > 1 { 14 } else { 8 }, 20) } else { (1, 1) }
    }
}

pub fn run(runners: &mut [Runner<'_>], pace: Pace) {
    for runner in runners.iter_mut() {
        runner.attempt("start", Runner::start);
        runner.attempt("warm-up", |runner| warm_up(runner, pace));
    }
    for round in 0..pace.laps {
        for turn in 0..runners.len() {
            let turn = (turn + round) % runners.len();
            let others = |runners: &[Runner<'_>], frozen| {
                let others = runners.iter().enumerate().filter(|(index, _)| *index != turn);
                others.for_each(|(_, other)| other.freeze(frozen));
            };
            others(runners, true);
            runners[turn].attempt("a lap", |runner| lap(runner, pace));
            // The other engines are thawed after every lap, so that none misses enough heartbeats
            // to be lost.
            others(runners, false);
            if runners.iter().any(|runner| runner.engine.freezes()) {
                sleep(pace.lap / 10);
            }
        }
    }
    for runner in runners {
        runner.attempt("the measuring of memory", memory);
        runner.attempt("the check of results", Runner::verify);
        runner.clear();
    }
}

fn warm_up(runner: &mut Runner<'_>, pace: Pace) -> Result<()> {
    runner.command("run")?;
    let mut before = runner.until(START_PATIENCE, |_, reading| {
        ensure!(reading.done() > 0, "no tuple has reached the last stage");
        Ok(())
    })?;
    let (least, most) = Pace::warm_up(runner.entrant, &runner.jobs[0]);
    let began = Instant::now();
    let mut rates = Vec::new();
    // A fixed rate cannot show whether the code is still getting faster.
    let is_paced = runner.jobs[0].rate.is_some();
    while rates.len() < least || (rates.len() < most && (is_paced || is_rising(&rates))) {
        sleep(pace.lap);
        let now = runner.read()?;
        rates.push(now.rate_since(&before));
        before = now;
    }
    runner.cell.record(Metric::WarmUpSecs, began.elapsed().as_secs_f64());
    runner.pause().map(drop)
}

/// Whether one of the last two rates beats all before them.
fn is_rising(rates: &[f64]) -> bool {
    let best = |rates: &[f64]| rates.iter().copied().fold(0.0, f64::max);
    let (earlier, latest) = rates.split_at(rates.len().saturating_sub(2));
    best(latest) > best(earlier) * STILL_RISING
}

fn lap(runner: &mut Runner<'_>, pace: Pace) -> Result<()> {
    let processes = runner.processes()?;
    let paused = runner.read()?;
    runner.command("run")?;
    sleep(pace.lap / 8);
    let first = runner.read()?;
    let cpu_before = cpu(&processes);
    let began = Instant::now();
    let machine_before = machine_cpu_secs()?;
    sleep(pace.lap);
    let last = runner.read()?;
    let used =
        cpu(&processes).into_iter().filter_map(|(pid, now)| Some(now - cpu_before.get(&pid)?));
    let cores = used.sum::<f64>() / began.elapsed().as_secs_f64();
    let all_cores = (machine_cpu_secs()? - machine_before) / began.elapsed().as_secs_f64();
    runner.cell.record(Metric::OtherCores, (all_cores - cores).max(0.0));
    let drained = runner.pause()?;
    let millions = last.rate_since(&first) / 1e6;
    runner.cell.record(Metric::MillionsPerSec, millions);
    if millions > 0.0 {
        runner.cell.record(Metric::CpuSecsPerMillion, cores / millions);
    }
    if let Some(rate) = runner.jobs[0].rate {
        runner.cell.record(Metric::OfferedPerSec, rate);
        let due = rate * input::fan_out(runner.jobs[0].workload) as f64;
        runner.cell.record(Metric::ShareOfOffered, millions * 1e6 / due);
        for (metric, share) in
            [(Metric::P50Ms, 0.5), (Metric::P99Ms, 0.99), (Metric::P999Ms, 0.999)]
        {
            let latency = drained.latency_since(&paused, share).context("nothing was acked")?;
            runner.cell.record(metric, latency);
        }
    }
    Ok(())
}

fn cpu(processes: &BTreeSet<u32>) -> BTreeMap<u32, f64> {
    processes.iter().filter_map(|pid| Some((*pid, cpu_secs(*pid).ok()?))).collect()
}

fn memory(runner: &mut Runner<'_>) -> Result<()> {
    let peak =
        |pids: BTreeSet<u32>| pids.iter().filter_map(|pid| memory_mb(*pid, "VmHWM").ok()).sum();
    let workers = peak(runner.workers());
    let cluster = peak(runner.processes()?);
    runner.cell.record(Metric::WorkersMb, workers);
    runner.cell.record(Metric::ClusterMb, cluster);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warm_up_outlasts_one_slow_lap_and_ends_once_two_bring_no_gain() {
        assert!(is_rising(&[1.0, 2.0, 3.0, 2.0]));
        assert!(!is_rising(&[1.0, 2.0, 3.0, 2.0, 3.1]));
    }
}
