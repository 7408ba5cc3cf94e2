//! Measures how a cluster with default settings bears kills, load and idleness. It needs Linux.
//!
//! `cargo build --release --workspace`, then `target/release/recovery` with one of
//!
//! - `kills [ROUNDS [AT_ONCE]]`: each fault on a cluster of its own, beside an idle cluster. All six
//!   run at once, unless a slow machine needs fewer;
//! - `busy [MINUTES]`: saturates every core, and fails if a worker moves;
//! - `idle [MINUTES]`: CPU, memory and disk, minute by minute;
//! - `large [NODES]`: one worker a node, and two voters' hosts lost at once.

mod faults;
mod idle;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use faults::Fault;
use idle::Idle;
use storm_bench::cluster::Cluster;
use storm_bench::median;
use storm_bench::probe::{self, now_ms};

fn main() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let count = |at: usize, default| args.get(at).map_or(Some(default), |it| it.parse().ok());
    match (&args[..], count(1, 10), count(1, 9), count(2, faults::ALL.len())) {
        (["probe", folder, workers], ..) => {
            return Ok(probe::main(folder.into(), workers.parse()?));
        }
        (["kills", ..], Some(rounds @ 1..), _, Some(at_once @ 1..)) => kills(rounds, at_once)?,
        (["busy", ..], Some(minutes), ..) => busy(minutes)?,
        (["idle", ..], Some(minutes), ..) => idle(minutes)?,
        (["large", ..], _, Some(nodes @ 5..), _) => large(nodes)?,
        _ => {
            eprintln!(
                "usage: recovery kills [ROUNDS [AT_ONCE]] | busy [MINUTES] | idle [MINUTES] | \
                 large [NODES]"
            );
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn kills(rounds: usize, at_once: usize) -> Result<()> {
    let mut idle = Idle::start()?;
    let mut outcomes = Vec::new();
    for faults in faults::ALL.chunks(at_once) {
        // Submitting takes real CPU time, so it is over before anything is measured.
        let clusters = faults.iter().map(|_| Cluster::with_probe(3)).collect::<Result<Vec<_>>>()?;
        std::thread::scope(|scope| {
            let start = |(fault, cluster)| scope.spawn(move || repeat(fault, cluster, rounds));
            let runs: Vec<_> = faults.iter().zip(clusters).map(start).collect();
            outcomes.extend(runs.into_iter().map(|run| run.join()));
        });
    }

    println!("{:<40}{:>8}{:>8}{:>8}  ms, over {rounds} rounds", "", "median", "worst", "target");
    let mut records = 0;
    let mut failures = 0;
    for (fault, outcome) in faults::ALL.iter().zip(outcomes) {
        match outcome.map_err(|_| anyhow!("it panicked")).flatten() {
            Ok((times, verified)) => {
                records += verified;
                print_rows(fault, &times);
            }
            Err(error) => {
                failures += 1;
                println!("{:<40}FAILED: {error:#}", fault.rows[0].0);
            }
        }
    }
    println!("an idle node meanwhile: {}", idle.usage()?);
    ensure!(failures == 0, "{failures} faults were not recovered from as promised");
    println!("all {records} records reached every worker");
    Ok(())
}

/// The times of each round, and the number of records that were verified.
fn repeat(fault: &Fault, mut cluster: Cluster, rounds: usize) -> Result<(Vec<Vec<u64>>, u64)> {
    let round = |round| {
        // The wait is random, so that the faults fall anywhere between two heartbeats.
        sleep(Duration::from_millis(fastrand::u64(2000..3000)));
        (fault.round)(&mut cluster, round).with_context(|| format!("round {}", round + 1))
    };
    Ok(((0..rounds).map(round).collect::<Result<_>>()?, cluster.verify()?))
}

fn print_rows(fault: &Fault, rounds: &[Vec<u64>]) {
    for (column, (name, target)) in fault.rows.iter().enumerate() {
        let times = || rounds.iter().map(|round| round[column]);
        let median = median(times().map(|ms| ms as f64));
        let worst = times().max().unwrap_or(0);
        let verdict = if target.is_some_and(|target| worst > target) { "  MISSED" } else { "" };
        let target = target.map(|target| target.to_string()).unwrap_or_default();
        println!("{name:<40}{median:>8}{worst:>8}{target:>8}{verdict}");
        eprintln!("{name}: {:?}", times().collect::<Vec<_>>());
    }
}

fn busy(minutes: usize) -> Result<()> {
    let cluster = Cluster::with_probe(3)?;
    let elections = || -> Result<usize> {
        let log = std::fs::read_to_string(cluster.data_dir(0).with_extension("log"))?;
        Ok(log.matches("the leader is").count())
    };
    let events = || Some(cluster.get(0, "cluster/events")?["events"].take());
    let workers = cluster.workers(0)?;
    let earlier_events = events();
    let earlier_elections = elections()?;
    let since = now_ms();
    let threads = std::thread::available_parallelism()?.get();
    let end = Instant::now() + Duration::from_secs(60 * minutes as u64);
    std::thread::scope(|scope| {
        (0..threads).for_each(|_| _ = scope.spawn(|| while Instant::now() < end {}));
    });
    let pause = cluster.longest_pause(since);
    let events = events().context("no events")?;
    ensure!(Some(&events) == earlier_events.as_ref(), "something happened: {events}");
    ensure!(cluster.workers(0)? == workers, "a worker restarted");
    println!(
        "{minutes} minutes beside {threads} spinning threads: no node was lost and no worker \
         moved; the leader was lost or changed {} times; acks paused for at most {pause} ms; all \
         {} records arrived",
        elections()? - earlier_elections,
        cluster.verify()?,
    );
    Ok(())
}

fn idle(minutes: usize) -> Result<()> {
    let mut idle = Idle::start()?;
    for minute in 1..=minutes {
        sleep(Duration::from_secs(60));
        println!("minute {minute:>3}: {}", idle.usage()?);
    }
    Ok(())
}

fn large(nodes: usize) -> Result<()> {
    let mut cluster = Cluster::with_probe(nodes)?;
    let voters = cluster.voters()?;
    println!("{nodes} nodes, of which {} vote, run {nodes} workers", voters.len());
    let time = faults::lose_hosts(&mut cluster, &voters[..2], true)?;
    println!("the hosts of the leader and of a voter lost: acks flow after {time} ms");
    println!("both are back, and all {} records reached every worker", cluster.verify()?);
    Ok(())
}
