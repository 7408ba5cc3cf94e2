//! One run: a cluster forms, suffers faults that the seed chooses, and must then recover.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::cluster::{Cluster, HostState, examine};
use super::disk::{Image, MemoryDisk};
use super::runtime::HAS_PANICKED;
use crate::contents::Contents;
use crate::format::LogId;
use crate::{Settings, Verdict};

const HOSTS: usize = 6;
const FAULT_ROUNDS: u32 = 40;
/// A cluster without faults must settle in this time. It exceeds the timeout of a lost snapshot.
const RECOVERY_LIMIT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(100);

/// The error is the first violation.
type Outcome = Result<(), String>;

pub async fn new_cluster() -> Cluster {
    let snapshot_every = [5, 20, 100][fastrand::usize(..3)];
    let mut cluster = Cluster::found(HOSTS, Settings { snapshot_every }).await;
    for host in 1..[2, 3, 3, 3, 4, 5][fastrand::usize(..6)] {
        cluster.join(host).await;
    }
    cluster
}

impl Cluster {
    pub async fn run(&mut self) -> Outcome {
        if fastrand::bool() {
            self.recover().await?;
        }
        for _ in 0..FAULT_ROUNDS {
            self.inject_fault().await?;
            self.run_for(Duration::from_millis(fastrand::u64(..1 << fastrand::u32(7..13)))).await?;
        }
        self.recover().await
    }

    async fn inject_fault(&mut self) -> Outcome {
        let in_use = (0..HOSTS).filter(|&it| !matches!(self.hosts[it].state, HostState::Spare));
        let in_use = Vec::from_iter(in_use);
        let leader = self.leader();
        let host = match &leader {
            Some((host, _)) if fastrand::u32(..3) == 0 => *host,
            _ => *fastrand::choice(&in_use).unwrap(),
        };
        let disk = self.process(host).map(|process| process.disk.clone());
        if let Some(disk) = &disk {
            self.hosts[host].backups.push(disk.synced_image());
        }
        match (fastrand::u32(..26), disk) {
            (0..3, _) => self.partition(host),
            (3..7, _) => self.network.lock().heal(),
            (7, _) => self.network.lock().drop_percent = fastrand::u32(1..25),
            (8, _) => self.network.lock().delay_percent = fastrand::u32(1..50),
            (9, Some(disk)) => {
                self.count("slow disks", host);
                disk.set_max_latency_ms(1 << fastrand::u32(4..10));
            }
            (10, _) => self.crash(host),
            (11..14, Some(disk)) => disk.cut_power_after(fastrand::u64(..30)),
            (14, _) => {
                // A power cut takes several hosts at the same instant, and they start together.
                let struck = in_use.iter().filter(|_| fastrand::u32(..4) > 0);
                struck.for_each(|&host| self.crash(host));
                self.start_all().await;
            }
            (15, Some(_)) => {
                if let Some((host, raft)) = leader {
                    self.count("leader handovers", host);
                    super::spawn(async move { raft.hand_over().await });
                }
            }
            (16, _) => self.add_node().await,
            (17, _) => self.remove_node(host),
            (18 | 19, _) => self.revert_store(host),
            (20, _) if fastrand::u32(..3) == 0 => self.revert_whole_folder(host).await?,
            _ => self.start_all().await,
        }
        Ok(())
    }

    fn count(&self, kind: &'static str, host: usize) {
        self.checker.lock().count_fault(kind, host);
    }

    /// Cuts some or all of the links between the side that has `host` and the other hosts.
    fn partition(&self, host: usize) {
        let (side, others): (Vec<_>, Vec<_>) =
            (0..HOSTS).partition(|&other| other == host || fastrand::u32(..5) == 0);
        let is_partial = fastrand::u32(..4) == 0;
        let shape = fastrand::u32(..6);
        let mut network = self.network.lock();
        for &inside in &side {
            for &outside in others.iter().filter(|_| !is_partial || fastrand::bool()) {
                match shape {
                    0 => network.cuts.extend([(inside, outside)]),
                    1 => network.cuts.extend([(outside, inside)]),
                    2 => network.blocked_calls.extend([(inside, outside)]),
                    3 => network.blocked_calls.extend([(outside, inside)]),
                    _ => network.cuts.extend([(inside, outside), (outside, inside)]),
                }
            }
        }
        self.count(if shape < 4 { "one-way partitions" } else { "two-way partitions" }, host);
    }

    async fn start_all(&mut self) {
        for host in 0..HOSTS {
            self.start(host).await;
        }
    }

    async fn add_node(&mut self) {
        let spare = self.hosts.iter().position(|host| matches!(host.state, HostState::Spare));
        if let Some(host) = spare {
            self.count("nodes added", host);
            self.join(host).await;
        }
    }

    /// Has the leaders remove a node, unless fewer than two would stay.
    fn remove_node(&mut self, host: usize) {
        let mut leaving = self.leaving.lock();
        let staying = self.processes().filter(|(_, it)| !leaving.contains(&it.raft.node_id()));
        if staying.count() > 2 && leaving.insert(self.hosts[host].node) {
            self.count("nodes removed", host);
        }
    }

    /// Whether the other nodes would keep a quorum if this host's node never came back.
    fn can_lose(&self, host: usize) -> bool {
        let Some((_, leader)) = self.leader() else { return false };
        let metrics = leader.metrics();
        let members = &metrics.membership_config;
        let leaving = self.leaving.lock();
        let is_steady = *members == metrics.committed_membership_config
            && members.nodes().all(|(node, _)| !leaving.contains(node))
            && !self.hosts.iter().any(|host| matches!(host.state, HostState::Damaged));
        let can_spare =
            |voters: &BTreeSet<_>| voters.len() >= 3 || !voters.contains(&self.hosts[host].node);
        is_steady && matches!(&members.get_joint_config()[..], [voters] if can_spare(voters))
    }

    /// Crashes a host, and puts an older copy of its store under its present seal. The store must be
    /// found damaged, unless it has lost nothing that it acknowledged.
    fn revert_store(&mut self, host: usize) {
        let backup = fastrand::choice(&self.hosts[host].backups).cloned();
        let Some(Image { tree, .. }) = backup.filter(|_| self.can_lose(host)) else { return };
        self.crash(host);
        let HostState::Down(image) = &mut self.hosts[host].state else { return };
        image.tree = tree;
        if examine(image) != Verdict::Sound {
            self.hosts[host].state = HostState::Damaged;
        }
        self.count("stores back at a copy", host);
    }

    /// Puts back an older copy of a store together with its seal, which its node cannot notice, and
    /// which the leader must refill. That is safe only while every other node has all that this one
    /// forgets, and if the copy knows the present voters: under earlier ones it might elect itself.
    async fn revert_whole_folder(&mut self, host: usize) -> Outcome {
        self.recover().await?;
        let Some((leader_host, leader)) = self.leader() else { return Ok(()) };
        let present = leader.metrics().membership_config.log_id().map(LogId::of);
        let knows_the_voters = |image: &&Image| {
            Contents(MemoryDisk::new(Image::clone(image))).applied().unwrap().membership_at
                == present
        };
        let backup = self.hosts[host].backups.iter().find(knows_the_voters).cloned();
        let can_revert = host != leader_host && self.process(host).is_some() && self.can_lose(host);
        let Some(image) = backup.filter(|_| can_revert) else { return Ok(()) };
        self.crash(host);
        self.run_for(Duration::from_secs(1)).await?;
        self.count("folders back at a copy", host);
        self.hosts[host].state = HostState::Down(image);
        self.checker.lock().promises.remove(&self.hosts[host].node);
        self.recover().await
    }

    /// Lets time pass, and does meanwhile what hosts and their operator would.
    async fn run_for(&mut self, time: Duration) -> Outcome {
        let end = Instant::now() + time;
        while Instant::now() < end {
            sleep(POLL.min(end - Instant::now())).await;
            for host in 0..HOSTS {
                self.manage_host(host).await;
            }
            let mut checker = self.checker.lock();
            checker.require(!HAS_PANICKED.take(), || "a task panicked".into());
            checker.violation.take().map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    async fn manage_host(&mut self, host: usize) {
        let node = self.hosts[host].node;
        match &self.hosts[host].state {
            HostState::Running(process) if !process.disk.has_power() => {
                self.crash(host);
                if fastrand::bool() {
                    self.start(host).await;
                }
            }
            HostState::Running(_) if self.leaving.lock().contains(&node) => {
                let is_out = self.leader().is_some_and(|(_, leader)| {
                    let metrics = leader.metrics();
                    metrics.membership_config == metrics.committed_membership_config
                        && metrics.membership_config.get_node(&node).is_none()
                });
                if is_out {
                    self.crash(host);
                    self.hosts[host].state = HostState::Spare;
                }
            }
            // A damaged node comes back under a new id, once the others have a quorum without it.
            HostState::Damaged if self.leader().is_some() => {
                self.leaving.lock().insert(node);
                self.join(host).await;
            }
            _ => {}
        }
    }

    /// Ends all faults. A new write must then be confirmed, and reach every node with all before it.
    async fn recover(&mut self) -> Outcome {
        self.network.lock().heal();
        self.checker.lock().trace("recovery", || "the faults end".into());
        let before = self.checker.lock().confirmed_prefix;
        let deadline = Instant::now() + RECOVERY_LIMIT;
        let mut goal = None;
        while Instant::now() < deadline {
            self.start_all().await;
            for (_, process) in self.processes() {
                process.disk.cut_power_after(u64::MAX);
                process.disk.set_max_latency_ms(4);
            }
            self.run_for(POLL).await?;
            goal = goal.or(Some(self.checker.lock().confirmed_prefix).filter(|now| *now > before));
            if goal.is_some_and(|goal| self.has_settled(goal)) {
                return Ok(());
            }
        }
        let states =
            self.processes().map(|(host, it)| format!("\nhost {host}: {}", it.raft.metrics()));
        Err(format!(
            "the cluster did not recover once its faults ended{}",
            String::from_iter(states)
        ))
    }

    /// Whether the members are just the running nodes, each in its due role and with `writes` writes.
    fn has_settled(&self, writes: usize) -> bool {
        let Some((_, leader)) = self.leader() else { return false };
        let members = leader.status().members;
        members.len() == self.processes().count()
            && self.hosts.iter().all(|host| match &host.state {
                HostState::Running(process) => {
                    process.applied_writes.load(Relaxed) >= writes
                        && !self.leaving.lock().contains(&host.node)
                        && leader.is_settled_member(host.node)
                }
                HostState::Spare => true,
                HostState::Down(_) | HostState::Damaged => false,
            })
    }
}
