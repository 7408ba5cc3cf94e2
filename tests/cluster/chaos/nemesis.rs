//! Carries out a plan's rounds on real nodes, and mends each.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::Value;

use super::network::{Dropped, Network};
use super::plan::{Fault, Kind, MEMBERS, Round, Target};
use super::{health, say};
use crate::harness::{Cluster, Node, Process, items, wait_until};

/// A paused node never answers.
const ASKING_TIME: Duration = Duration::from_secs(1);

pub struct Nemesis<'a> {
    cluster: &'a Cluster,
    network: Option<&'a Network>,
    /// Indexes of the cluster's nodes. The others are spare, with empty disks.
    members: Vec<usize>,
    /// The member that this round removes, and its id.
    leaving: Option<(usize, String)>,
    paused: Vec<Process>,
    pub injected: BTreeMap<Kind, usize>,
    pub crashes: Vec<String>,
}

impl<'a> Nemesis<'a> {
    pub fn new(cluster: &'a Cluster, network: Option<&'a Network>) -> Self {
        let (leaving, paused, injected, crashes) = Default::default();
        let members = (0..*MEMBERS.start()).collect();
        Self { cluster, network, members, leaving, paused, injected, crashes }
    }

    pub fn members(&self) -> Vec<&'a Node> {
        self.members.iter().map(|member| &self.cluster.nodes[*member]).collect()
    }

    pub fn play(&mut self, round: &Round) {
        if round.starts_healthy {
            self.wait_until_healthy();
        }
        for fault in &round.faults {
            self.reap();
            let target = self.resolve(fault.target);
            say(format_args!("{:?} node{target}, then {:?}", fault.kind, fault.then_wait));
            if self.strike(fault, target) {
                *self.injected.entry(fault.kind).or_default() += 1;
            }
            self.wait(fault.then_wait);
        }
        self.mend();
    }

    pub fn wait_until_healthy(&mut self) {
        health::wait_until_healthy(self.cluster, &self.members(), || self.restart());
    }

    fn resolve(&self, target: Target) -> usize {
        let leader = || {
            let summary = self.members().into_iter().find_map(|it| ask(it, "nimbus/summary"))?;
            let leader = items(&summary["nimbuses"]).iter().find(|it| it["status"] == "Leader")?;
            let address = format!("{}:{}", leader["host"].as_str()?, leader["port"]);
            self.members.iter().copied().find(|at| self.cluster.nodes[*at].address == address)
        };
        match target {
            Target::Leader => leader().unwrap_or(self.members[0]),
            Target::Member(count) => self.members[count % self.members.len()],
        }
    }

    /// Returns false if an earlier fault has left nothing to strike.
    fn strike(&mut self, fault: &Fault, target: usize) -> bool {
        let node = &self.cluster.nodes[target];
        let others: Vec<_> = self.members.iter().copied().filter(|it| *it != target).collect();
        let other = others[fault.choice % others.len()];
        let cut = |from: &[usize], to: &[usize], dropped| {
            let network = self.network.expect("cutting links takes a network");
            from.iter().for_each(|from| to.iter().for_each(|to| network.cut(*from, *to, dropped)));
        };
        let cut_both_ways = |one: &[usize], other: &[usize]| {
            cut(one, other, Dropped::AllPackets);
            cut(other, one, Dropped::AllPackets);
        };
        match fault.kind {
            Kind::KillWorker | Kind::PauseWorker => {
                let workers = health::workload_workers(self.cluster);
                let Some(worker) = workers.get(fault.choice % workers.len().max(1)) else {
                    return false;
                };
                match fault.kind {
                    Kind::KillWorker => worker.kill(),
                    _ => self.pause([worker.clone()]),
                }
            }
            Kind::KillEverything => {
                // All at once, so that none has time to react to another's death.
                self.cluster.processes().iter().for_each(|process| process.signal(Signal::KILL));
                self.members().into_iter().for_each(kill_host);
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
            _ if !node.is_started() => return false,
            Kind::KillNode => drop(node.stop(Signal::KILL)),
            Kind::TerminateNode => {
                node.signal(Signal::TERM);
                node.signal(Signal::CONT);
                node.wait_for_exit();
            }
            Kind::KillHost | Kind::KillLeader => kill_host(node),
            Kind::PauseNode => node.signal(Signal::STOP),
            Kind::PauseHost => {
                node.signal(Signal::STOP);
                self.pause(node.descendants());
            }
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
        true
    }

    fn pause(&mut self, processes: impl IntoIterator<Item = Process>) {
        for process in processes {
            process.signal(Signal::STOP);
            self.paused.push(process);
        }
    }

    /// A removal is pressed meanwhile, so that the round's other fault meets it half done.
    fn wait(&self, time: Duration) {
        let end = std::time::Instant::now() + time;
        std::thread::scope(|scope| {
            if let Some((_, id)) = &self.leaving {
                for node in self.members() {
                    scope.spawn(move || press_removal(node, id, time.min(ASKING_TIME)));
                }
            }
            std::thread::sleep(end.saturating_duration_since(std::time::Instant::now()));
        });
    }

    fn mend(&mut self) {
        say(format_args!("mending"));
        self.network.inspect(|network| network.mend());
        self.paused.drain(..).for_each(|process| process.signal(Signal::CONT));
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

/// A reply that the node vouches for.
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
