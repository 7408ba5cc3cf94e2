//! Measures how a three-node cluster with default settings bears kills, load and idleness.
//!
//! `cargo build --release --workspace`, then one of
//!
//! - `target/release/recovery kills [ROUNDS]`: the time until acks flow, or a write is accepted;
//! - `target/release/recovery busy [MINUTES]`: saturates every core, and fails if a worker moves;
//! - `target/release/recovery idle [MINUTES]`: each node's CPU, memory and disk. Needs Linux.

mod cluster;
mod probe;

use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cluster::{Cluster, NODES, Worker, signal, wait_for};
use probe::{NAME, WORKERS, acks_since, now_ms};
use rustix::process::Signal;

fn main() -> Result<ExitCode> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let count = args.get(1).map_or(Ok(10), |count| count.parse::<usize>());
    match (args.first().map(String::as_str), count) {
        (Some("probe"), _) => return Ok(probe::main(args.get(1).context("no journal")?.into())),
        (Some("kills"), Ok(rounds @ 1..)) => kills(rounds)?,
        (Some("busy"), Ok(minutes)) => busy(minutes)?,
        (Some("idle"), Ok(minutes)) => idle(minutes)?,
        _ => {
            eprintln!("usage: recovery kills [ROUNDS] | busy [MINUTES] | idle [MINUTES]");
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn start_probe() -> Result<Cluster> {
    let cluster = Cluster::start()?;
    let (program, journal) = (std::env::current_exe()?, cluster.path("acks"));
    let (program, journal) = (program.to_string_lossy(), journal.to_string_lossy());
    let workers = format!("topology.workers={WORKERS}");
    cluster.cli(0, &["submit", &program, "-c", &workers, "--", "probe", &journal])?;
    first_ack(&cluster, now_ms())?;
    Ok(cluster)
}

/// Milliseconds from `since` until a tuple emitted after it has been through every worker.
fn first_ack(cluster: &Cluster, since: u64) -> Result<u64> {
    let first = || acks_since(&cluster.path("acks"), since).into_iter().min();
    Ok(wait_for("acks flow", first)? - since)
}

fn longest_pause(cluster: &Cluster, since: u64) -> u64 {
    let acks = [vec![since], acks_since(&cluster.path("acks"), since), vec![now_ms()]].concat();
    acks.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).max().unwrap_or(0)
}

fn kills(rounds: usize) -> Result<()> {
    type Fault = fn(&mut Cluster, usize) -> Result<u64>;
    let faults: [(&str, Fault); 5] = [
        ("worker killed, to acks", kill_worker),
        ("follower's host lost, to acks", |cluster, round| {
            lose_host(cluster, (cluster.leader()? + 1 + round % 2) % NODES)
        }),
        ("leader's host lost, to acks", |cluster, _| lose_host(cluster, cluster.leader()?)),
        ("leader killed, to a write", kill_leader),
        ("node restarted, longest pause", restart_node),
    ];
    println!("{:<32}{:>8}{:>8}{:>8}  ms, over {rounds} rounds", "", "least", "median", "most");
    for (name, fault) in faults {
        let mut cluster = start_probe()?;
        let mut times = Vec::new();
        for round in 0..rounds {
            // So that the faults fall anywhere between two heartbeats.
            sleep(Duration::from_millis(fastrand::u64(1000..2000)));
            times.push(fault(&mut cluster, round).context(name)?);
        }
        times.sort();
        println!("{name:<32}{:>8}{:>8}{:>8}", times[0], times[rounds / 2], times[rounds - 1]);
    }
    Ok(())
}

fn kill_worker(cluster: &mut Cluster, round: usize) -> Result<u64> {
    let workers = cluster.workers(0)?;
    signal(workers[round % workers.len()].pid, Signal::KILL)?;
    let time = first_ack(cluster, now_ms())?;
    // A worker that dies again sooner is in a crash loop, and is restarted ever more slowly.
    sleep(Duration::from_secs(10));
    Ok(time)
}

fn lose_host(cluster: &mut Cluster, node: usize) -> Result<u64> {
    let (lost, kept): (Vec<Worker>, _) = cluster.workers(0)?.iter().partition(|it| it.node == node);
    ensure!(!lost.is_empty(), "the node has no worker");
    cluster.kill(node)?;
    lost.iter().try_for_each(|worker| signal(worker.pid, Signal::KILL))?;
    let time = first_ack(cluster, now_ms())?;
    let after = cluster.workers((node + 1) % NODES)?;
    ensure!(kept.iter().all(|worker| after.contains(worker)), "another node's worker restarted");

    cluster.spawn(node)?;
    cluster.leader()?;
    cluster.cli(node, &["rebalance", NAME, "-w", "0", "--block"])?;
    wait_for("it has a worker", || {
        cluster.workers(0).ok()?.into_iter().find(|it| it.node == node)
    })?;
    first_ack(cluster, now_ms())?;
    Ok(time)
}

fn kill_leader(cluster: &mut Cluster, _: usize) -> Result<u64> {
    let leader = cluster.leader()?;
    cluster.kill(leader)?;
    let start = now_ms();
    cluster.cli((leader + 1) % NODES, &["activate", NAME])?;
    let time = now_ms() - start;
    cluster.spawn(leader)?;
    cluster.workers(leader)?;
    Ok(time)
}

fn restart_node(cluster: &mut Cluster, round: usize) -> Result<u64> {
    let (node, before, start) = (round % NODES, cluster.workers(0)?, now_ms());
    cluster.kill(node)?;
    cluster.spawn(node)?;
    // Longer than it takes for a node to count as lost.
    sleep(Duration::from_secs(8));
    ensure!(cluster.workers(node)? == before, "a worker restarted");
    Ok(longest_pause(cluster, start))
}

fn busy(minutes: usize) -> Result<()> {
    let cluster = start_probe()?;
    let (before, start) = (cluster.workers(0)?, now_ms());
    let threads = 2 * std::thread::available_parallelism()?.get();
    let end = Instant::now() + Duration::from_secs(60 * minutes as u64);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| while Instant::now() < end {});
        }
    });
    ensure!(cluster.workers(0)? == before, "a worker restarted or moved");
    let leaders = std::fs::read_to_string(cluster.path("0.log"))?.matches("the leader is").count();
    println!(
        "{minutes} minutes beside {threads} spinning threads: no worker moved, the leader changed \
         {} times, and acks paused for at most {} ms",
        leaders.saturating_sub(1),
        longest_pause(&cluster, start),
    );
    Ok(())
}

fn idle(minutes: usize) -> Result<()> {
    let cluster = Cluster::start()?;
    println!("node {} leads", cluster.leader()?);
    let field = |node, file, label: &str, index| -> Result<f64> {
        let text = std::fs::read_to_string(format!("/proc/{}/{file}", cluster.pid(node)?))?;
        let (_, rest) = text.split_once(label).context("no such field")?;
        Ok(rest.split_whitespace().nth(index).context("too few fields")?.parse()?)
    };
    // User and system time, which Linux gives in hundredths of a second.
    let cpu_secs = |node| -> Result<f64> {
        Ok((field(node, "stat", ")", 11)? + field(node, "stat", ")", 12)?) / 100.0)
    };
    for minute in 1..=minutes {
        let before = (0..NODES).map(cpu_secs).collect::<Result<Vec<_>>>()?;
        sleep(Duration::from_secs(60));
        print!("minute {minute:>3}");
        for (node, before) in before.into_iter().enumerate() {
            let percent = (cpu_secs(node)? - before) / 60.0 * 100.0;
            let megabytes = field(node, "status", "VmRSS:", 0)? * 1024.0 / 1e6;
            let disk = cluster.path(&format!("{node}/raft/db")).metadata()?.blocks() / 2;
            print!(" | {percent:.1}% of a core, {megabytes:.0} MB, {disk} KiB of disk");
        }
        println!();
    }
    Ok(())
}
