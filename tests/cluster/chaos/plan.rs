//! What the nemesis does, as a pure function of a seed.
//!
//! A plan is an endless series of rounds. Each strikes with one or two faults, holds them, and
//! mends them. Kinds are dealt from a shuffled deck, so even a short run meets all of its kinds.
//! No plan asks more than a cluster promises: a round destroys or damages at most one disk,
//! starting from a healthy cluster of three nodes or more.

use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;

pub const MEMBERS: RangeInclusive<usize> = 3..=6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillWorker,
    /// Kills the process of one task of a Python spout or bolt.
    KillPython,
    /// Kills the node's process alone, so its workers may be adopted.
    KillNode,
    TerminateNode,
    /// Kills the node, its workers and their children.
    KillHost,
    KillLeader,
    KillEverything,
    PauseWorker,
    PauseNode,
    PauseHost,
    Wipe,
    Join,
    /// Drains a running node, and removes it.
    Remove,
    /// Destroys a node, and removes it.
    RemoveDead,
    /// Cuts the links both ways, between one node and all others.
    Isolate,
    /// Cuts the links both ways, between two nodes that all others still reach.
    CutLink,
    /// Cuts the links both ways, between two nodes and all others.
    Split,
    /// The node can call the others, and cannot be called.
    RefuseCalls,
    /// The node can be called, and cannot call.
    BlockCalls,
    /// The node's packets go out, and none from the others come in.
    DropIncoming,
    /// Kills a host, and flips one bit of its Raft store.
    FlipBit,
    /// Kills a host, and cuts its Raft store short.
    TruncateStore,
    /// Leaves a node that runs a worker too little room for a checkpoint.
    LowDisk,
    /// Every host loses what it has not synced.
    PowerCut,
    /// Gives the exactly-once workload's components other numbers of tasks.
    Rescale,
    /// Gives it a new version, with another shape.
    Update,
}

use Kind::*;

pub const PROCESSES: &[Kind] = &[
    KillWorker,
    KillNode,
    TerminateNode,
    KillHost,
    KillLeader,
    KillEverything,
    PauseWorker,
    PauseNode,
    PauseHost,
];
pub const MEMBERSHIP: &[Kind] = &[Wipe, Join, Remove, RemoveDead];
pub const DAMAGE: &[Kind] = &[FlipBit, TruncateStore];
/// The kinds that need a disk of its own under each node.
pub const DISKS: &[Kind] = &[LowDisk, PowerCut];
pub const RESHAPES: &[Kind] = &[Rescale, Update];
pub const LINKS: &[Kind] = &[Isolate, CutLink, Split, RefuseCalls, BlockCalls, DropIncoming];

/// Who leads is not known until the time comes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    Leader,
    /// The index of a member, modulo their number.
    Member(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    pub target: Target,
    /// Picks the worker, or the other node.
    pub choice: usize,
    /// The time until the round's next fault, or until all are mended.
    pub then_wait: Duration,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Round {
    /// Whether the round waits for the cluster to recover from the last one.
    pub starts_healthy: bool,
    pub faults: Vec<Fault>,
}

/// In milliseconds, on each side of what a cluster times: an election, a node's loss, and then a
/// voter's replacement and an orphaned worker's exit.
const HOLDS: [RangeInclusive<u64>; 4] = [0..=1500, 1500..=4500, 4500..=8000, 10_000..=18_000];

pub struct Plan {
    rng: Rng,
    kinds: Vec<Kind>,
    companions: Vec<Kind>,
    holds: &'static [RangeInclusive<u64>],
    deck: Vec<Kind>,
    members: usize,
    has_updated: bool,
}

impl Plan {
    /// Each round is led by one of `kinds`, and may be joined by one of `companions`.
    pub fn new(seed: u64, kinds: &[Kind], companions: &[Kind]) -> Self {
        assert!(
            !companions.iter().any(|kind| MEMBERSHIP.contains(kind) || RESHAPES.contains(kind))
        );
        Self {
            rng: Rng::with_seed(seed),
            kinds: kinds.into(),
            companions: companions.into(),
            holds: &HOLDS[..3],
            deck: Vec::new(),
            members: *MEMBERS.start(),
            has_updated: false,
        }
    }

    pub fn with_long_holds(self) -> Self {
        Self { holds: &HOLDS, ..self }
    }

    pub fn with_short_holds(self) -> Self {
        Self { holds: &HOLDS[..1], ..self }
    }

    /// The deck's next kind, or the change of membership that must come before it.
    fn deal(&mut self) -> Kind {
        if self.deck.is_empty() {
            self.deck = self.kinds.clone();
            // A deck adds as many nodes as it removes, so the size wanders over its whole range.
            self.deck.extend(self.kinds.iter().find(|kind| **kind == Join));
            self.rng.shuffle(&mut self.deck);
        }
        let kind = self.deck.pop().expect("a plan has kinds");
        let first = match kind {
            Remove | RemoveDead if self.members == *MEMBERS.start() => Join,
            Join if self.members == *MEMBERS.end() => Remove,
            _ => return kind,
        };
        match self.deck.iter().position(|later| *later == first) {
            Some(later) => self.deck[later] = kind,
            None => self.deck.push(kind),
        }
        first
    }

    /// The rounds of one deck.
    pub fn once(mut self) -> Vec<Round> {
        let mut rounds = vec![self.round()];
        while !self.deck.is_empty() {
            rounds.push(self.round());
        }
        rounds
    }

    pub fn round(&mut self) -> Round {
        let kind = self.deal();
        match kind {
            Join => self.members += 1,
            Remove | RemoveDead => self.members -= 1,
            _ => {}
        }
        // A damaged node comes back as a new member.
        let changes_members = MEMBERSHIP.contains(&kind) || DAMAGE.contains(&kind);
        let hold = self.holds[self.rng.usize(..self.holds.len())].clone();
        // A change of members is over within a second or so, and is only of interest with company.
        let has_company = changes_members || self.rng.u8(..3) == 0;
        let has_company = has_company || (RESHAPES.contains(&kind) && self.rng.bool());
        // The first update has no excuse to be reverted, so every run has one that takes effect.
        if kind == Update && !std::mem::replace(&mut self.has_updated, true) {
            return Round { starts_healthy: true, faults: vec![self.fault(kind, hold)] };
        }
        let faults = match self.rng.choice(self.companions.clone()).filter(|_| has_company) {
            None => vec![self.fault(kind, hold)],
            Some(companion) => {
                let gap =
                    if changes_members || RESHAPES.contains(&kind) { 0..=600 } else { 0..=3000 };
                vec![self.fault(kind, gap), self.fault(companion, hold)]
            }
        };
        Round {
            starts_healthy: changes_members || DISKS.contains(&kind) || self.rng.u8(..4) != 0,
            faults,
        }
    }

    fn fault(&mut self, kind: Kind, wait: RangeInclusive<u64>) -> Fault {
        let target = match kind == KillLeader || self.rng.u8(..3) == 0 {
            true => Target::Leader,
            false => Target::Member(self.rng.usize(..60)),
        };
        let then_wait = Duration::from_millis(self.rng.u64(wait));
        Fault { kind, target, choice: self.rng.usize(..60), then_wait }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(seed: u64) -> Plan {
        Plan::new(seed, &[PROCESSES, MEMBERSHIP, LINKS].concat(), PROCESSES)
    }

    #[test]
    fn a_seed_gives_one_plan_whose_first_deck_has_every_kind() {
        assert_ne!(plan(1).once(), plan(2).once());
        for seed in 0..100 {
            let rounds = plan(seed).once();
            assert_eq!(rounds, plan(seed).once());
            for kind in [PROCESSES, MEMBERSHIP, LINKS].concat() {
                assert!(rounds.iter().any(|round| round.faults[0].kind == kind), "seed {seed}");
            }
        }
    }

    #[test]
    fn no_plan_asks_more_than_a_quorum_can_bear() {
        for seed in 0..100 {
            let mut plan = plan(seed);
            for _ in 0..200 {
                let round = plan.round();
                let changes = round.faults.iter().filter(|it| MEMBERSHIP.contains(&it.kind));
                assert!(changes.count() <= usize::from(round.starts_healthy), "seed {seed}");
                assert!(MEMBERS.contains(&plan.members), "seed {seed}");
            }
        }
    }
}
