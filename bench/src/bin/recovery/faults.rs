//! One round of each fault: strike, measure, check what must not have happened, and mend.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use storm_bench::cluster::{Cluster, Worker, wait_for};
use storm_bench::probe::{NAME, now_ms};
use storm_bench::signal;

/// This is longer than it takes for a node to count as lost and its workers to move.
const PAST_FAILOVER: Duration = Duration::from_secs(8);

pub struct Fault {
    /// What each of a round's times is, and the most milliseconds that it may be, if any.
    pub rows: &'static [(&'static str, Option<u64>)],
    pub round: fn(&mut Cluster, usize) -> Result<Vec<u64>>,
}

pub const ALL: [Fault; 6] = [
    Fault { rows: &[("worker killed: acks flow", Some(2000))], round: kill_worker },
    Fault { rows: &[("follower's host lost: acks flow", Some(8000))], round: lose_follower },
    Fault { rows: &[("leader's host lost: acks flow", Some(8000))], round: lose_leader },
    Fault { rows: &[("leader lost: a write is accepted", Some(3000))], round: write_past_leader },
    Fault { rows: &[("node restarted: longest pause in acks", None)], round: restart_node },
    Fault {
        rows: &[
            ("quorum lost: a write gets 503", None),
            ("quorum lost: longest pause in acks", None),
            ("quorum back: a write is accepted", None),
        ],
        round: lose_quorum,
    },
];

/// Whether a round freezes a node, whose sockets go silent, or kills it, which resets them. Rounds
/// take turns.
fn is_silent(round: usize) -> bool {
    round % 2 == 1
}

fn write(cluster: &Cluster, via: usize) -> Result<u16> {
    Ok(cluster.request(via, "POST", &format!("topology/{NAME}/activate"))?.0)
}

fn time_to_write(cluster: &Cluster, via: usize, since: u64) -> Result<u64> {
    wait_for("a write is accepted", || write(cluster, via).ok().filter(|status| *status == 200))?;
    Ok(now_ms() - since)
}

fn kill_worker(cluster: &mut Cluster, round: usize) -> Result<Vec<u64>> {
    let mut expected = cluster.workers(0)?;
    let index = round % expected.len();
    signal(expected[index].pid, Signal::KILL)?;
    let time = cluster.first_ack(now_ms())?;
    let after =
        wait_for("it is restarted", || cluster.workers(0).ok().filter(|it| *it != expected))?;
    expected[index].pid = after[index].pid;
    ensure!(after == expected, "it moved, or another worker restarted");
    Ok(vec![time])
}

fn lose_follower(cluster: &mut Cluster, round: usize) -> Result<Vec<u64>> {
    let follower = cluster.voters()?[1 + round / 2 % 2];
    Ok(vec![lose_hosts(cluster, &[follower], is_silent(round))?])
}

fn lose_leader(cluster: &mut Cluster, round: usize) -> Result<Vec<u64>> {
    Ok(vec![lose_hosts(cluster, &[cluster.leader()?], is_silent(round))?])
}

pub fn lose_hosts(cluster: &mut Cluster, hosts: &[usize], silently: bool) -> Result<u64> {
    let before = cluster.workers(0)?;
    let (lost, kept): (Vec<Worker>, _) = before.iter().partition(|it| hosts.contains(&it.node));
    ensure!(lost.len() == hosts.len(), "the workers are not spread evenly: {before:?}");
    hosts.iter().try_for_each(|host| cluster.freeze(*host, &lost))?;
    let since = now_ms();
    if !silently {
        hosts.iter().try_for_each(|host| cluster.kill(*host))?;
    }
    let time = cluster.first_ack(since)?;
    let after = cluster.workers(kept[0].node)?;
    ensure!(kept.iter().all(|worker| after.contains(worker)), "another node's worker restarted");

    for &host in hosts {
        if silently {
            cluster.kill(host)?;
        }
        cluster.spawn(host)?;
    }
    cluster.cli(cluster.leader()?, &["rebalance", NAME, "-w", "0", "--block"])?;
    wait_for("they have workers again", || {
        let workers = cluster.workers(0).ok()?;
        hosts.iter().all(|host| workers.iter().any(|it| it.node == *host)).then_some(())
    })?;
    cluster.first_ack(now_ms())?;
    Ok(time)
}

fn write_past_leader(cluster: &mut Cluster, round: usize) -> Result<Vec<u64>> {
    let voters = cluster.voters()?;
    let leader = voters[0];
    let since = now_ms();
    if is_silent(round) {
        cluster.freeze(leader, &[])?
    } else {
        cluster.kill(leader)?
    }
    let time = time_to_write(cluster, voters[1 + round / 2 % 2], since)?;
    if is_silent(round) {
        cluster.kill(leader)?;
    }
    cluster.spawn(leader)?;
    cluster.voters()?;
    Ok(vec![time])
}

fn restart_node(cluster: &mut Cluster, round: usize) -> Result<Vec<u64>> {
    let node = cluster.voters()?[round % 3];
    let before = cluster.workers(0)?;
    let since = now_ms();
    cluster.kill(node)?;
    cluster.spawn(node)?;
    sleep(PAST_FAILOVER);
    let events = || cluster.get(node, "cluster/events").unwrap_or_default();
    ensure!(cluster.workers(node)? == before, "a worker restarted; the events are {}", events());
    Ok(vec![cluster.longest_pause(since)])
}

/// The workers are first gathered on the survivor, since those of a lost host are lost with it.
fn lose_quorum(cluster: &mut Cluster, round: usize) -> Result<Vec<u64>> {
    let survivor = 0;
    let others = [1, 2];
    if round == 0 {
        others.iter().try_for_each(|it| cluster.cli(survivor, &["drain", cluster.address(*it)]))?;
        cluster.first_ack(now_ms())?;
    }
    let before = cluster.workers(survivor)?;
    let since = now_ms();
    for other in others {
        if is_silent(round) { cluster.freeze(other, &[])? } else { cluster.kill(other)? }
    }
    let status = write(cluster, survivor)?;
    let refusal = now_ms() - since;
    ensure!(status == 503, "a write got {status}");
    let summary = cluster.get(survivor, "topology/summary");
    ensure!(summary.is_some_and(|it| it["stale"] == true), "a read did not say that it is stale");
    sleep(PAST_FAILOVER.saturating_sub(Duration::from_millis(now_ms() - since)));

    let back = now_ms();
    for other in others {
        if is_silent(round) {
            cluster.kill(other)?;
        }
        cluster.spawn(other)?;
    }
    let resumed = time_to_write(cluster, survivor, back)?;
    cluster.voters()?;
    ensure!(cluster.workers(survivor)? == before, "a worker restarted");
    Ok(vec![refusal, cluster.longest_pause(since), resumed])
}
