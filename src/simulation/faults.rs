//! What can befall a run. A fault counts only if it found something to strike.

use std::time::Duration;

use storm_scheduler::{Action, Rebalance};

use super::job::{COMPONENTS, NAME};
use super::run::Run;
use super::trace::Trace;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// A worker's process dies, with no hook called.
    CrashWorker,
    /// A worker's process stands still for a time.
    FreezeWorker,
    /// One executor, or the coordinator, does not get to run for a time.
    StallThread,
    /// A connection between workers breaks, and loses frames.
    BreakLink,
    /// One direction of a connection between workers is held up.
    DelayLink,
    /// Nothing gets from one machine to another, although the way back is open.
    CutOneWay,
    /// A machine is cut off from all others, while its node and workers run on.
    IsolateNode,
    /// A node's process dies, and its workers run on.
    CrashNode,
    /// A machine loses its node, its workers and what it had not synced.
    PowerCut,
    /// As the two before, but in the middle of storing a file.
    CrashInSync,
    PowerCutInSync,
    /// A machine loses its power, and comes back with no checkpoint files.
    LoseDisk,
    /// A node's copies of the committed files are overwritten.
    DamageDisk,
    /// A node has no room for checkpoint files for a time.
    FillDisk,
    /// A node is drained, or no longer is, which changes the homes of files.
    Drain,
    /// A call between nodes, or its answer, is lost or held up.
    DropCall,
    DelayCall,
    /// A worker's request to its node is held up, or is served and its answer lost.
    DelayRequest,
    DropAnswer,
    /// A proposal takes long to reach the leader.
    DelayProposal,
    /// A proposal is reported to have failed, and takes effect later.
    LateProposal,
    /// A node's copy of the state falls behind.
    LagReplica,
    DeposeLeader,
    Rebalance,
    /// An update, sometimes to a version that cannot open.
    Update,
    /// The topology is killed, and then submitted again to resume its state.
    Kill,
    /// A bolt's call fails: before it emits, after that, or fatally.
    FailRecord,
    FailAfterEmit,
    CrashTask,
    DatabaseOutage,
}

/// How likely each fault is. Those that stop the topology for long are rare, so that most faults
/// strike one that is working.
const WEIGHTS: [(Fault, u32); 30] = [
    (Fault::CrashWorker, 8),
    (Fault::FreezeWorker, 8),
    (Fault::StallThread, 60),
    (Fault::BreakLink, 16),
    (Fault::DelayLink, 60),
    (Fault::CutOneWay, 4),
    (Fault::IsolateNode, 2),
    (Fault::CrashNode, 2),
    (Fault::PowerCut, 2),
    (Fault::CrashInSync, 2),
    (Fault::PowerCutInSync, 2),
    (Fault::LoseDisk, 3),
    (Fault::DamageDisk, 3),
    (Fault::FillDisk, 10),
    (Fault::Drain, 4),
    (Fault::DropCall, 30),
    (Fault::DelayCall, 20),
    (Fault::DelayRequest, 6),
    (Fault::DropAnswer, 16),
    (Fault::DelayProposal, 4),
    (Fault::LateProposal, 8),
    (Fault::LagReplica, 12),
    (Fault::DeposeLeader, 2),
    (Fault::Rebalance, 4),
    (Fault::Update, 3),
    (Fault::Kill, 1),
    (Fault::FailRecord, 8),
    (Fault::FailAfterEmit, 4),
    (Fault::CrashTask, 4),
    (Fault::DatabaseOutage, 8),
];

/// The faults of one run. Each run leaves some kinds out, which lets the others go deeper.
pub struct Schedule {
    /// Each kind, as often as its weight says.
    deck: Vec<Fault>,
    longest_gap_ms: u64,
    pub next: Duration,
}

impl Schedule {
    pub fn new(trace: &Trace) -> Self {
        let mut random = trace.random();
        let mut deck = vec![Fault::StallThread];
        for (fault, weight) in WEIGHTS {
            let factor = random.choice([0, 1, 1, 3]).unwrap();
            deck.extend((0..weight * factor).map(|_| fault));
        }
        let longest_gap_ms = random.choice([100, 200, 400, 1000]).unwrap();
        Self { deck, longest_gap_ms, next: Duration::ZERO }
    }

    pub fn take_due(&mut self, trace: &Trace) -> Option<Fault> {
        if trace.now() < self.next {
            return None;
        }
        self.next = trace.now() + trace.millis(0..=self.longest_gap_ms);
        trace.random().choice(&self.deck).copied()
    }
}

impl Run {
    pub fn inject(&mut self, fault: Fault) {
        if let Some(victim) = self.strike(fault) {
            self.trace.count(fault, victim);
        }
    }

    /// Names what the fault has struck, unless it found nothing or waits for its chance.
    fn strike(&mut self, fault: Fault) -> Option<String> {
        let trace = self.trace.clone();
        let nodes = self.cluster.ids.len();
        let node = trace.random().usize(..nodes);
        // Most times are short. A few outlast the timeouts of nodes, tasks and links.
        let is_long = trace.random().u8(..30) == 0;
        let time = trace.millis(if is_long { 1000..=20_000 } else { 5..=500 });
        let victim = match fault {
            Fault::CrashWorker | Fault::FreezeWorker | Fault::StallThread => {
                let slot = self.workers.any_slot()?;
                match fault {
                    Fault::CrashWorker => self.workers.crash(slot),
                    Fault::FreezeWorker => self.workers.freeze(slot, time),
                    _ => self.workers.stall_a_thread(slot, time),
                }
                format!("{slot:?}")
            }
            Fault::BreakLink => format!("end {}", self.workers.break_a_link()?),
            Fault::DelayLink => format!("end {}", self.workers.delay_a_link(time)?),
            Fault::CutOneWay => {
                let to = (node + trace.random().usize(1..nodes)) % nodes;
                self.cluster.cut(node, to, time);
                format!("node {node} to {to}")
            }
            Fault::IsolateNode => {
                let time = trace.millis(200..=16_000);
                for other in (0..nodes).filter(|other| *other != node) {
                    self.cluster.cut(node, other, time);
                    self.cluster.cut(other, node, time);
                }
                return Some(format!("node {node} for {time:?}"));
            }
            Fault::CrashNode | Fault::PowerCut => {
                return self.bring_down(node, fault).then(|| format!("node {node}"));
            }
            Fault::LoseDisk | Fault::DamageDisk if !self.copies.can_lose_more() => return None,
            Fault::LoseDisk => {
                self.bring_down(node, Fault::PowerCut).then_some(())?;
                self.copies.lose_disk(node);
                return Some(format!("node {node}"));
            }
            Fault::DamageDisk => {
                self.copies.damage_disk(node);
                return Some(format!("node {node}"));
            }
            Fault::FillDisk => {
                *self.cluster.disks[node].full_until.lock() = trace.now() + time;
                format!("node {node}")
            }
            Fault::Drain => {
                // One node drains at a time, so that the workers have places to go to.
                let state = self.cluster.state();
                let drained = state.nodes().find(|it| it.draining).map(|it| it.id);
                let node = drained.unwrap_or(self.cluster.ids[node]);
                let action = Action::Drain { node, draining: drained.is_none() };
                return self.cluster.request(action).then(|| format!("node {node}"));
            }
            Fault::LagReplica => {
                self.cluster.lag(node, time);
                format!("node {node}")
            }
            Fault::DeposeLeader => {
                return self.cluster.depose_leader().then(|| "the leader".into());
            }
            Fault::Rebalance | Fault::Update | Fault::Kill => {
                let action = self.users_action(fault)?;
                return self.cluster.request(action).then(|| NAME.into());
            }
            _ => {
                trace.arm(fault);
                return None;
            }
        };
        Some(format!("{victim} for {time:?}"))
    }

    /// Returns whether the node was up.
    pub fn bring_down(&mut self, node: usize, fault: Fault) -> bool {
        let was_up = self.cluster.crash(node, self.trace.millis(100..=12_000));
        if was_up && matches!(fault, Fault::PowerCut | Fault::PowerCutInSync) {
            self.workers.slots_on(node).into_iter().for_each(|slot| self.workers.crash(slot));
            self.cluster.disks[node].cut_power();
        }
        was_up
    }

    fn users_action(&self, fault: Fault) -> Option<Action> {
        let topology = NAME.into();
        Some(match fault {
            Fault::Rebalance => {
                let mut random = self.trace.random();
                let workers = random.bool().then(|| random.u32(1..=3));
                let executors = [(random.choice(COMPONENTS)?.into(), random.u32(1..=3))].into();
                let change = Rebalance { workers, executors };
                Action::Rebalance { topology, wait_secs: Some(0), change }
            }
            Fault::Update => {
                let after = self.cluster.state().topology(NAME)?.updated.as_ref().map(|it| it.id);
                let is_broken = self.trace.random().u8(..4) == 0;
                let definition = self.upload(is_broken);
                Action::Update { topology, after, definition, start_secs: 5, needs_handover: false }
            }
            _ => Action::Kill { topology, wait_secs: Some(self.trace.random().u32(..2)) },
        })
    }
}
