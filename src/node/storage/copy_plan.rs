//! Decides which node is asked for a copy of which file, until each file has enough. It does no I/O.
//!
//! Every home of a file is asked at once. A stand-in is asked only if the file cannot get enough
//! copies from those that have neither failed nor fallen behind.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use storm_scheduler::BlobId;
use storm_topology::assignment::NodeId;

use super::homes::COPIES;

/// The files to ask each node to store.
pub type Asks = BTreeMap<NodeId, Vec<BlobId>>;

pub struct CopyPlan {
    /// How many copies each file needs.
    needed: usize,
    files: BTreeMap<BlobId, Copies>,
    asks: Asks,
}

struct Copies {
    stored: usize,
    /// The nodes that have been asked, and are expected to answer soon.
    expected: BTreeSet<NodeId>,
    stand_ins: VecDeque<NodeId>,
}

impl CopyPlan {
    pub fn new(needed: usize) -> Self {
        Self { needed, files: BTreeMap::new(), asks: Asks::new() }
    }

    /// Adds a file with its ranking of the nodes. `holder` has a copy already.
    pub fn add(&mut self, file: BlobId, ranking: &[NodeId], holder: Option<NodeId>) {
        let (homes, stand_ins) = ranking.split_at(COPIES.min(ranking.len()));
        let lacks = |node: &NodeId| Some(*node) != holder;
        let copies = Copies {
            stored: ranking.iter().filter(|node| !lacks(node)).count(),
            expected: homes.iter().copied().filter(lacks).collect(),
            stand_ins: stand_ins.iter().copied().filter(lacks).collect(),
        };
        copies.expected.iter().for_each(|node| self.asks.entry(*node).or_default().push(file));
        self.files.insert(file, copies);
    }

    /// Takes the requests that are now to be sent.
    pub fn take_asks(&mut self) -> Asks {
        for (file, copies) in &mut self.files {
            while copies.stored + copies.expected.len() < self.needed
                && let Some(node) = copies.stand_ins.pop_front()
            {
                copies.expected.insert(node);
                self.asks.entry(node).or_default().push(*file);
            }
        }
        std::mem::take(&mut self.asks)
    }

    pub fn on_answer(&mut self, node: NodeId, files: &[BlobId], is_stored: bool) {
        for file in files {
            if let Some(copies) = self.files.get_mut(file) {
                copies.expected.remove(&node);
                copies.stored += usize::from(is_stored);
            }
        }
    }

    /// Stops expecting answers of some nodes. Their copies count if they still come.
    pub fn give_up_on(&mut self, is_overdue: impl Fn(NodeId) -> bool) {
        self.files.values_mut().for_each(|copies| copies.expected.retain(|it| !is_overdue(*it)));
    }

    pub fn is_done(&self) -> bool {
        self.files.values().all(|copies| copies.stored >= self.needed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stand_ins_are_asked_only_for_copies_that_the_homes_do_not_make() {
        let file = BlobId([1; 32]);
        let nodes = [1, 2, 3, 4, 5, 6].map(NodeId);
        let asked = |plan: &mut CopyPlan| Vec::from_iter(plan.take_asks().keys().map(|it| it.0));
        let mut plan = CopyPlan::new(3);
        plan.add(file, &nodes, Some(nodes[3]));
        assert_eq!(asked(&mut plan), [1, 2, 3]);
        plan.on_answer(nodes[0], &[file], false);
        assert_eq!(asked(&mut plan), [0; 0]);
        plan.on_answer(nodes[1], &[file], true);
        plan.give_up_on(|_| true);
        assert_eq!(asked(&mut plan), [5]);
        assert!(!plan.is_done());
        plan.on_answer(nodes[2], &[file], true);
        assert!(plan.is_done());
    }
}
