//! Times without output: from a start to the first tuple, and from a fault until acks flow again.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use storm_bench::probe::{self, now_ms};
use storm_bench::{wait_for, with_descendants};

use crate::engines::Host;
use crate::folder;
use crate::guard::signal_own;
use crate::protocol::Job;
use crate::results::Metric;
use crate::rows::Entrant;
use crate::runner::{Runner, START_PATIENCE};

pub fn start(runners: &mut [Runner<'_>], rounds: usize) {
    for runner in runners.iter_mut().filter(|it| it.jobs[0].nodes > 0) {
        runner.attempt("start", |runner| {
            let began = Instant::now();
            runner.engine.prepare(&runner.jobs[0])?;
            // Flink's daemons start with its job.
            if runner.entrant != Entrant::Flink {
                runner.cell.record(Metric::ClusterStartSecs, began.elapsed().as_secs_f64());
            }
            Ok(())
        });
    }
    for _ in 0..rounds {
        for runner in runners.iter_mut() {
            runner.attempt("a submit", first_tuple);
            runner.clear();
        }
    }
}

fn first_tuple(runner: &mut Runner<'_>) -> Result<()> {
    let Job { name, dir, .. } = &mut runner.jobs[0];
    *name = format!("{name}-n");
    *dir = dir.join("n");
    folder::create(&runner.jobs[0], "run")?;
    let is_cold = runner.jobs[0].nodes == 0;
    if is_cold {
        runner.engine.shut_down();
    }
    let began = Instant::now();
    if is_cold {
        runner.engine.prepare(&runner.jobs[0])?;
    }
    runner.engine.submit(&runner.jobs[0])?;
    runner.until(START_PATIENCE, |_, reading| {
        ensure!(reading.done() > 0, "no tuple has reached the last stage");
        Ok(())
    })?;
    runner.cell.record(Metric::FirstTupleSecs, began.elapsed().as_secs_f64());
    runner.verify()
}

pub fn recovery(runner: &mut Runner<'_>, rounds: usize) {
    let job = runner.jobs[0].clone();
    runner.attempt("start", |runner| {
        folder::create(&job, "run")?;
        runner.engine.prepare(&job)?;
        runner.engine.submit(&job)
    });
    for round in 0..rounds {
        runner.attempt("the loss of a worker", |runner| lose_worker(runner, &job, round));
    }
    for round in 0..rounds {
        runner.attempt("the loss of a node", |runner| lose_host(runner, &job, round));
    }
    runner.attempt("the check of results", |runner| {
        runner.cell.verified = probe::verify(&job.dir, job.workers.into(), START_PATIENCE)?;
        Ok(())
    });
    runner.engine.shut_down();
}

/// Waits until acks flow through all workers, and then for a random time, so that the fault falls
/// anywhere between two heartbeats.
fn healthy_hosts(runner: &mut Runner<'_>, job: &Job) -> Result<Vec<Host>> {
    probe::first_ack(&job.dir, now_ms(), START_PATIENCE)?;
    sleep(Duration::from_millis(fastrand::u64(1000..4000)));
    wait_for("all workers run", START_PATIENCE, || {
        let hosts = runner.engine.hosts().ok()?;
        let workers: Vec<_> = hosts.iter().flat_map(|host| host.workers.clone()).collect();
        let alive = with_descendants(workers.clone());
        let are_all = workers.len() == job.workers as usize;
        (are_all && workers.iter().all(|pid| alive.contains(pid))).then_some(hosts)
    })
}

fn secs_until_acks(job: &Job) -> Result<f64> {
    Ok(probe::first_ack(&job.dir, now_ms(), START_PATIENCE)? as f64 / 1000.0)
}

fn lose_worker(runner: &mut Runner<'_>, job: &Job, round: usize) -> Result<()> {
    let hosts = healthy_hosts(runner, job)?;
    signal_own(hosts.iter().flat_map(|host| host.workers.clone()).cycle().nth(round), Signal::KILL);
    runner.cell.record(Metric::LostWorkerSecs, secs_until_acks(job)?);
    Ok(())
}

/// The host goes silent, as a machine does when its power is cut.
fn lose_host(runner: &mut Runner<'_>, job: &Job, round: usize) -> Result<()> {
    let hosts = healthy_hosts(runner, job)?;
    let mut in_turn = (round..round + hosts.len()).map(|index| index % hosts.len());
    let index = in_turn.find(|index| !hosts[*index].workers.is_empty()).context("no workers")?;
    let processes =
        with_descendants(hosts[index].workers.iter().copied().chain([hosts[index].daemon]));
    signal_own(processes.clone(), Signal::STOP);
    let secs = secs_until_acks(job);
    signal_own(processes.clone(), Signal::KILL);
    runner.cell.record(Metric::LostNodeSecs, secs?);
    wait_for("the host is gone", START_PATIENCE, || {
        with_descendants(processes.clone()).is_empty().then_some(())
    })?;
    runner.engine.restart_host(index)
}
