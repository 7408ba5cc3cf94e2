//! How long the flow stops: at a rollback, a worker's restart, a rescale and an update.

use anyhow::{Context, Result, ensure};
use clap::Args;
use rustix::process::Signal;
use storm_bench::{median, signal};

use crate::events::{Event, Events, SECOND, now, seconds};
use crate::job::{Job, NAME};
use crate::{Setup, ours};

/// The records a second.
const RATE: u64 = 1000;
/// After a shorter run, the next start would be delayed as that of something which keeps failing.
const HEALTHY_RUN: i64 = 2 * SECOND;

#[derive(Args)]
pub struct Rollback {
    #[arg(long, value_delimiter = ',', default_value = "1000000,10000000")]
    keys: Vec<u64>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

#[derive(Args)]
pub struct Deploys {
    #[arg(long, default_value_t = 1000)]
    keys: u64,
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// Kills the job's one worker, and gives the seconds until the next one runs.
pub fn restart(events: &mut Events) -> Result<f64> {
    let worker = events.commit_after(now())?.pid;
    let killed = now();
    signal(worker, Signal::KILL)?;
    Ok(seconds(events.running_after(killed)?.at - killed))
}

/// Has a task fail after it has changed its state, and gives the seconds until it runs again.
fn roll_back(events: &mut Events, job: &Job) -> Result<f64> {
    let asked = now();
    std::fs::write(job.rollback_request(), "")?;
    let failing = events.next("a task fails", asked, |event| *event == Event::Failing)?;
    let running = events.running_after(failing.at)?;
    ensure!(running.pid == failing.pid, "the rollback ended the worker");
    Ok(seconds(running.at - failing.at))
}

/// Waits until the job has run soundly for a while, with a lap that can be checked.
fn run_on(events: &mut Events) -> Result<()> {
    let lap = events.lap_after(now() + HEALTHY_RUN)?;
    events.commit_after(lap.at).map(drop)
}

impl Rollback {
    pub fn run(&self, setup: &Setup) -> Result<()> {
        println!("| Keys | Rollback | Worker's restart |\n|---|---|---|");
        for &keys in &self.keys {
            let job = setup.job("rollback", keys);
            let job = Job { rate: Some(RATE), lap: RATE / 2, warm_up: RATE, ..job };
            let mut run = ours::Run::start(&setup.binaries, 3, &job)?;
            run.events.filled()?;
            let mut rollbacks = Vec::new();
            let mut restarts = Vec::new();
            for _ in 0..self.rounds {
                rollbacks.push(roll_back(&mut run.events, &job)?);
                run_on(&mut run.events)?;
                restarts.push(restart(&mut run.events)?);
                run_on(&mut run.events)?;
            }
            run.events.verify()?;
            println!("| {keys} | {:.3} s | {:.3} s |", median(rollbacks), median(restarts));
        }
        Ok(())
    }
}

impl Deploys {
    pub fn run(&self, setup: &Setup) -> Result<()> {
        let job = setup.job("deploys", self.keys);
        let job = Job { rate: Some(RATE), lap: RATE / 2, workers: 3, ..job };
        let mut run = ours::Run::start(&setup.binaries, 3, &job)?;
        run.events.filled()?;
        println!("| Command | The flow stops, median | Worst |\n|---|---|---|");
        self.time("rebalance -e", &mut run, |run, round| {
            let executors = format!("count={}", [2, 5, 3][round as usize % 3]);
            run.cluster.cli(0, &["rebalance", NAME, "-e", &executors])
        })?;
        self.time("update", &mut run, |run, round| {
            run.send("update", &Job { workers: 2 + round % 2, ..job.clone() })
        })?;
        run.events.verify()
    }

    fn time(
        &self,
        command: &str,
        run: &mut ours::Run,
        change: impl Fn(&ours::Run, u32) -> Result<()>,
    ) -> Result<()> {
        let mut stops = Vec::new();
        for round in 0..self.rounds {
            let asked = now();
            change(run, round)?;
            let resumed = run.events.running_after(asked)?.at;
            run_on(&mut run.events)?;
            let last_tuples = run.events.lines.iter().filter_map(|line| match line.event {
                Event::Closed { last_tuple } if last_tuple < resumed => Some(last_tuple),
                _ => None,
            });
            stops.push(seconds(resumed - last_tuples.max().context("no task closed")?));
        }
        let worst = stops.iter().copied().fold(0.0, f64::max);
        println!("| `{command}` | {:.2} s | {worst:.2} s |", median(stops));
        Ok(())
    }
}
