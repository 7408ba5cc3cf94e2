//! Carries out a plan's rounds on real nodes, and mends each.
//!
//! Every fault strikes what it was planned for, or the test fails. One whose victim is missing
//! waits for it.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use reqwest::Method;
use rustix::process::Signal;
use serde_json::Value;

use super::damage::Harm;
use super::network::{Dropped, Network};
use super::plan::{Fault, Kind, MEMBERS, Round, Target};
use super::{EXACT, PYTHON, WORKLOAD, disks, health, say};
use crate::harness::{Cluster, Node, Process, binary, items, wait_for, wait_until};

/// A paused node never answers.
const ASKING_TIME: Duration = Duration::from_secs(1);
/// If a fault has no victim for this long, the faults before it are mended first.
const VICTIM_WAIT: Duration = Duration::from_secs(6);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

struct Victim {
    node: usize,
    /// The worker or its child, for the kinds of fault that strike one.
    worker: Option<Process>,
}

pub struct Nemesis<'a> {
    cluster: &'a Cluster,
    scenario: &'a str,
    network: Option<&'a Network>,
    /// Indexes of the cluster's nodes. The others are spare, with empty disks.
    members: Vec<usize>,
    /// The member that this round removes, and its id.
    leaving: Option<(usize, String)>,
    paused: Vec<Process>,
    /// The members whose own process is paused.
    frozen: Vec<usize>,
    pub injected: BTreeMap<Kind, usize>,
    pub crashes: Vec<String>,
}

impl<'a> Nemesis<'a> {
    pub fn new(cluster: &'a Cluster, scenario: &'a str, network: Option<&'a Network>) -> Self {
        let members = (0..*MEMBERS.start()).collect();
        Self {
            cluster,
            scenario,
            network,
            members,
            leaving: None,
            paused: Default::default(),
            frozen: Default::default(),
            injected: Default::default(),
            crashes: Default::default(),
        }
    }

    pub fn members(&self) -> Vec<&'a Node> {
        self.members.iter().map(|member| &self.cluster.nodes[*member]).collect()
    }

    pub fn play(&mut self, round: &Round) {
        if round.starts_healthy {
            self.wait_until_healthy();
        }
        for fault in &round.faults {
            let victim = self.wait_for_victim(fault);
            say(format_args!("{:?} node{}, then {:?}", fault.kind, victim.node, fault.then_wait));
            let cut = self.strike(fault, victim);
            let end = Instant::now() + fault.then_wait;
            self.network.zip(cut).inspect(|(network, (from, to))| network.assert_cut(*from, *to));
            *self.injected.entry(fault.kind).or_default() += 1;
            self.wait(end);
        }
        self.mend();
        self.expect_new_shape(round);
    }

    /// A rescale that was accepted must happen, and so must an update that met no fault.
    fn expect_new_shape(&self, round: &Round) {
        let page = || ask(self.members()[0], &format!("topology/{WORKLOAD}")).unwrap_or_default();
        match round.faults[..] {
            [Fault { kind: Kind::Rescale, choice, .. }, ..] => wait_until("it is rescaled", || {
                let is_due =
                    |it: &Value| it["boltId"] == "count" && it["executors"] == 1 + choice % 5;
                items(&page()["bolts"]).iter().any(is_due)
            }),
            [Fault { kind: Kind::Update, .. }] if round.starts_healthy => {
                wait_until("it is updated", || page()["update"]["state"] == "updated");
            }
            _ => {}
        }
    }

    pub fn wait_until_healthy(&mut self) {
        health::wait_until_healthy(self.cluster, &self.members(), || self.restart());
    }

    fn wait_for_victim(&mut self, fault: &Fault) -> Victim {
        let started = Instant::now();
        let mut is_mended = false;
        wait_for(&format!("{fault:?} has a victim"), || {
            self.reap();
            let victim = self.find_victim(fault);
            let is_hopeless = self.running().is_empty() || started.elapsed() > VICTIM_WAIT;
            if victim.is_none() && is_hopeless && !std::mem::replace(&mut is_mended, true) {
                self.mend();
            }
            victim
        })
    }

    fn find_victim(&self, fault: &Fault) -> Option<Victim> {
        let running = self.running();
        let nodes = &self.cluster.nodes;
        let candidates = match fault.kind {
            Kind::KillWorker | Kind::PauseWorker | Kind::LowDisk => {
                Some(health::workload_workers(self.cluster))
            }
            Kind::KillPython => Some(health::python_children(self.cluster)),
            _ => None,
        };
        if let Some(mut workers) = candidates {
            workers.retain(|worker| !self.paused.contains(worker));
            let worker = workers.get(fault.choice % workers.len().max(1))?;
            let node = nodes.iter().position(|node| node.descendants().contains(worker))?;
            return Some(Victim { node, worker: Some(worker.clone()) });
        }
        let node = match fault.target {
            Target::Member(count) => *running.get(count % running.len().max(1))?,
            // A reply is current only if its leader has just heard from a majority.
            Target::Leader => {
                let summary = running.iter().find_map(|at| ask(&nodes[*at], "nimbus/summary"))?;
                let replica =
                    items(&summary["nimbuses"]).iter().find(|it| it["status"] == "Leader")?;
                let address = format!("{}:{}", replica["host"].as_str()?, replica["port"]);
                *running.iter().find(|at| nodes[**at].address == address)?
            }
        };
        Some(Victim { node, worker: None })
    }

    /// The members that are neither dead nor paused.
    fn running(&self) -> Vec<usize> {
        let runs = |at: &usize| self.cluster.nodes[*at].is_started() && !self.frozen.contains(at);
        self.members.iter().copied().filter(runs).collect()
    }

    /// Gives the two ends of a link that it has cut.
    fn strike(&mut self, fault: &Fault, victim: Victim) -> Option<(usize, usize)> {
        let target = victim.node;
        let last_cut = Cell::new(None);
        let node = &self.cluster.nodes[target];
        let others: Vec<_> = self.members.iter().copied().filter(|it| *it != target).collect();
        let other = others[fault.choice % others.len()];
        let cut = |from: &[usize], to: &[usize], dropped| {
            let network = self.network.expect("cutting links takes a network");
            from.iter().for_each(|from| to.iter().for_each(|to| network.cut(*from, *to, dropped)));
            last_cut.set(Some((from[0], to[0])));
        };
        let cut_both_ways = |one: &[usize], other: &[usize]| {
            cut(one, other, Dropped::AllPackets);
            cut(other, one, Dropped::AllPackets);
        };
        match fault.kind {
            Kind::KillWorker | Kind::KillPython => victim.worker.unwrap().kill(),
            Kind::PauseWorker => self.pause(victim.worker),
            Kind::KillEverything => self.kill_everything(),
            Kind::PowerCut => {
                self.kill_everything();
                self.members().into_iter().for_each(disks::cut_power);
            }
            Kind::LowDisk => {
                disks::fill(node);
                self.expect_commits_without(node);
            }
            Kind::FlipBit | Kind::TruncateStore => {
                let place = fault.choice * 15;
                let harm = if fault.kind == Kind::FlipBit { Harm::FlipBit } else { Harm::Truncate };
                kill_host(node);
                harm(place).strike(&node.data_dir.join("raft/db"));
                node.spawn();
            }
            Kind::Join => {
                let spare = (0..).find(|spare| !self.members.contains(spare)).unwrap();
                self.cluster.nodes[spare].spawn();
                self.members.push(spare);
            }
            Kind::Isolate => cut_both_ways(&[target], &others),
            Kind::CutLink => cut_both_ways(&[target], &[other]),
            Kind::Split => {
                let rest: Vec<_> = others.iter().copied().filter(|it| *it != other).collect();
                cut_both_ways(&[target, other], &rest);
            }
            Kind::RefuseCalls => cut(&others, &[target], Dropped::Calls),
            Kind::BlockCalls => cut(&[target], &others, Dropped::Calls),
            Kind::DropIncoming => cut(&others, &[target], Dropped::AllPackets),
            Kind::KillNode => drop(node.stop(Signal::KILL)),
            Kind::TerminateNode => {
                node.signal(Signal::TERM);
                node.wait_for_exit();
            }
            Kind::KillHost | Kind::KillLeader => kill_host(node),
            Kind::PauseNode | Kind::PauseHost => {
                node.pause();
                self.frozen.push(target);
                if fault.kind == Kind::PauseHost {
                    self.pause(node.descendants());
                }
            }
            Kind::Rescale => self.rescale(fault.choice),
            Kind::Update => self.update(),
            Kind::Wipe => {
                destroy(node);
                node.spawn();
            }
            Kind::Remove | Kind::RemoveDead => {
                self.leaving = Some((target, health::id_of(node)));
                if fault.kind == Kind::RemoveDead {
                    destroy(node);
                    self.members = others;
                }
            }
        }
        last_cut.get()
    }

    fn kill_everything(&self) {
        // All at once, so that none has time to react to another's death.
        self.cluster.processes().iter().for_each(|process| process.signal(Signal::KILL));
        self.members().into_iter().for_each(kill_host);
    }

    fn expect_commits_without(&self, node: &Node) {
        wait_until("the workload has left the node", || {
            let workers = health::workload_workers(self.cluster);
            !node.descendants().iter().any(|process| workers.contains(process))
        });
        let before = health::positions(self.cluster);
        wait_until("a checkpoint is committed", || health::positions(self.cluster) > before);
    }

    /// Returns once the cluster has agreed, so that the round's other fault meets it half done. An
    /// earlier change, or the last round's faults, may get it refused at first.
    fn rescale(&self, choice: usize) {
        let most = [("records", 2), ("count", 5), ("window", 4), ("copies", 3)];
        let counts = most.map(|(id, most)| format!("-e{id}={}", 1 + choice % most));
        wait_until("the rescale is accepted", || {
            let mut command = self.cluster.command();
            command.args(["rebalance", WORKLOAD]).args(&counts);
            self.cluster.spawn(&mut command).finish().status == Some(0)
        });
    }

    /// Returns once an update is accepted, which the command shows by printing its plan.
    fn update(&self) {
        let version = 1 + self.injected.get(&Kind::Update).unwrap_or(&0);
        wait_until("the update is accepted", || {
            let mut command = self.cluster.command();
            if self.scenario == PYTHON {
                command.args(["update", PYTHON]).env("CHAOS_VERSION", version.to_string());
            } else {
                command.args(["update", &binary("fixture"), "--", &format!("{EXACT}-{version}")]);
                command.arg(self.cluster.root());
            }
            let running = self.cluster.spawn(&mut command);
            let is_accepted = || running.stdout().contains("kept");
            wait_until("the update is answered", || {
                is_accepted() || running.stderr().contains("error")
            });
            let accepted = is_accepted();
            running.signal(Signal::KILL);
            let _ = running.finish();
            accepted
        });
    }

    fn pause(&mut self, processes: impl IntoIterator<Item = Process>) {
        for process in processes {
            process.pause();
            self.paused.push(process);
        }
    }

    /// A removal is pressed meanwhile, so that the round's other fault meets it half done.
    fn wait(&self, end: Instant) {
        let left = || end.saturating_duration_since(Instant::now());
        std::thread::scope(|scope| {
            if let Some((_, id)) = &self.leaving {
                for node in self.members() {
                    scope.spawn(move || press_removal(node, id, left().min(ASKING_TIME)));
                }
            }
            while !left().is_zero() {
                health::assert_no_twins(self.cluster);
                std::thread::sleep(left().min(LOOK_INTERVAL));
            }
        });
    }

    fn mend(&mut self) {
        say(format_args!("mending"));
        self.network.inspect(|network| network.mend());
        self.paused.drain(..).for_each(|process| process.signal(Signal::CONT));
        self.frozen.clear();
        self.members().into_iter().for_each(disks::free);
        let started = self.members().into_iter().filter(|node| node.is_started());
        started.for_each(|node| node.signal(Signal::CONT));
        self.members().into_iter().filter(|node| !node.is_started()).for_each(Node::spawn);

        let Some((leaving, id)) = self.leaving.clone() else { return };
        let mut staying = self.members();
        staying.retain(|node| node.address != self.cluster.nodes[leaving].address);
        wait_until(&format!("node{leaving} is removed"), || {
            self.reap();
            press_removal(staying[0], &id, 30 * ASKING_TIME);
            staying.iter().all(|node| {
                let summary = ask(node, "nimbus/summary");
                summary.is_some_and(|it| !it.to_string().contains(&id))
            })
        });
        destroy(&self.cluster.nodes[leaving]);
        self.members.retain(|member| *member != leaving);
        self.leaving = None;
    }

    /// Notes the nodes that have exited unasked, and returns them.
    fn reap(&mut self) -> BTreeSet<usize> {
        let mut exited = BTreeSet::new();
        for &member in &self.members {
            let is_leaving = self.leaving.as_ref().is_some_and(|(leaving, _)| *leaving == member);
            if let Some(status) = self.cluster.nodes[member].reap().filter(|_| !is_leaving) {
                let log = self.cluster.nodes[member].log();
                let last = log.lines().last().unwrap_or_default();
                let crash = format!("node{member} ended with {status}: {last}");
                say(format_args!("{crash}"));
                self.crashes.push(crash);
                exited.insert(member);
            }
        }
        exited
    }

    /// As a process manager would, so that the run goes on and the checker tells of the crash.
    fn restart(&mut self) {
        self.reap().into_iter().for_each(|member| self.cluster.nodes[member].spawn());
    }
}

/// A reply that the node has not marked as stale.
fn ask(node: &Node, path: &str) -> Option<Value> {
    let request = node.request(Method::GET, &format!("/api/v1/{path}")).timeout(ASKING_TIME);
    request.send().ok()?.json::<Value>().ok().filter(|reply| reply["stale"] == false)
}

fn press_removal(through: &Node, id: &str, patience: Duration) {
    for step in ["drain", "remove"] {
        let request = through.request(Method::POST, &format!("/api/v1/supervisor/{id}/{step}"));
        let _ = request.timeout(patience).send();
    }
}

fn kill_host(node: &Node) {
    if node.is_started() {
        node.kill_host();
    }
    node.descendants().iter().for_each(Process::kill);
}

fn destroy(node: &Node) {
    kill_host(node);
    if node.data_dir.exists() {
        std::fs::remove_dir_all(&node.data_dir).unwrap();
    }
}
