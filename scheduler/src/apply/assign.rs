//! Takes a plan's placements into the state, draws their epochs, and records what moved and why.

use std::collections::BTreeSet;

use storm_topology::ids::{AttemptId, Epoch, Generation};
use storm_topology::state::Mode;

use super::{Change, require, valid};
use crate::command::{Assign, Cause, Refusal};
use crate::executor_assignment::Pools;
use crate::explain::{count, eviction};
use crate::limits::MAX_WORKERS;
use crate::topology::{Slot, Status, Topology, WorkerPlacement};

/// Past this many moves in one plan, the rest are only counted, to spare the history.
const MOVES_RECORDED: usize = 16;

impl Change<'_> {
    pub(super) fn assign(&mut self, assign: Assign) -> Result<String, Refusal> {
        let old = self.find(&assign.topology)?;
        require(old.revision == assign.basis, stale)?;
        let mut new = Topology::clone(&old);
        let mut cause = assign.cause;
        match (&old.status, assign.cause, old.after_pause()) {
            (Status::Rebalancing { was_active, .. }, Cause::Rebalance, Some(after)) => {
                (new.definition, cause) = after;
                new.status = if *was_active { Status::Active } else { Status::Inactive };
            }
            (Status::Draining(_), ..) | (_, Cause::Rebalance, _) => return Err(stale()),
            _ => {}
        }
        require(assign.cause != Cause::Rebalance || !old.must_hand_over(), stale)?;
        self.check_workers(&new, &assign.workers)?;

        let same_pools =
            old.workers.iter().map(|worker| worker.pool).eq(assign.workers.iter().map(|s| s.0));
        let switches = assign.cause == Cause::Rebalance && old.update.is_some();
        let is_new_generation =
            switches || !same_pools || old.definition.layout != new.definition.layout;
        new.revision = self.next_revision();
        if is_new_generation {
            new.generation = Generation(new.revision.0);
            new.checkpoints.attempt = AttemptId(new.revision.0);
            new.checkpoints.halted = None;
            // A drain would run `finish`, and change the state after its last checkpoint.
            new.drains_predecessors = old.definition.mode == Mode::Off;
        }
        if switches {
            self.switch(&old, &mut new);
        }
        new.workers = (assign.workers.iter().enumerate())
            .map(|(index, &(pool, slot))| match old.workers.get(index) {
                Some(worker) if !is_new_generation && worker.slot == slot => *worker,
                _ => WorkerPlacement { pool, slot, epoch: self.mint(Epoch) },
            })
            .collect();
        // Otherwise the workers that stay would run on until they miss the one that moves.
        let has_moved = assign.cause == Cause::Rebalance && new.workers != old.workers;
        if has_moved && new.definition.mode.rolls_back() {
            new.checkpoints.attempt = AttemptId(new.revision.0);
        }
        self.store(new.clone());

        if is_new_generation {
            self.record_generation(&old, &new, cause);
        } else {
            self.record_moves(&old, &new, cause);
        }
        if new.workers.iter().any(|worker| worker.slot.is_none()) {
            let reasons = self.state.unplaced(&new).join("; ");
            self.record("unplaced", Some(&new.id), reasons);
        }
        Ok(new.id)
    }

    fn check_workers(
        &self,
        topology: &Topology,
        workers: &[(u16, Option<Slot>)],
    ) -> Result<(), Refusal> {
        let pools = Pools::new(&topology.definition);
        let whole = pools.is_whole(workers.iter().map(|&(pool, _)| pool));
        valid(whole && workers.len() <= MAX_WORKERS as usize, || {
            "the plan leaves an executor without a worker, or a worker without an executor".into()
        })?;
        let held: BTreeSet<Slot> = topology.placed().map(|(_, slot, _)| slot).collect();
        let mut taken = BTreeSet::new();
        for (pool, slot) in workers.iter().filter_map(|&(pool, slot)| Some((pool, slot?))) {
            let fits = self.state.node(slot.node).is_some_and(|node| {
                (held.contains(&slot) || node.is_up() && !node.draining)
                    && node.info.ports.contains(&slot.port)
                    && pools.shortfall(pool, &node.info).is_none()
            });
            require(fits && taken.insert(slot), stale)?;
        }
        let others = self.state.topologies().filter(|other| other.id != topology.id);
        require(!others.flat_map(Topology::placed).any(|(_, slot, _)| taken.contains(&slot)), stale)
    }

    fn record_generation(&mut self, old: &Topology, new: &Topology, cause: Cause) {
        let nodes: BTreeSet<_> = new.placed().map(|(_, slot, _)| slot.node).collect();
        if nodes.is_empty() {
            return;
        }
        let place =
            format!("{} on {}", count(new.placed().count(), "worker"), count(nodes.len(), "node"));
        let (kind, message) = match cause {
            Cause::Rebalance if old.update.is_some() => {
                let version = if new.update.is_some() { "new" } else { "old" };
                ("switched", format!("the {version} version starts as {place}"))
            }
            Cause::Rebalance => ("rebalanced", format!("rebalanced: restarted as {place}")),
            _ if old.placed().next().is_none() => ("placed", format!("placed as {place}")),
            Cause::Grow => ("grown", format!("restarted as {place}: slots came free")),
            Cause::Repair | Cause::NoRoom => {
                let why = old.workers.iter().find_map(|worker| eviction(self.state, old, worker));
                let why = why.unwrap_or_else(|| "a worker had no place".into());
                ("reshaped", format!("restarted as {place}: {why}, and no slot was free"))
            }
        };
        self.record(kind, Some(&new.id), message);
    }

    fn record_moves(&mut self, old: &Topology, new: &Topology, cause: Cause) {
        let moves: Vec<_> = (old.workers.iter().zip(&new.workers).enumerate())
            .filter(|(_, (before, after))| before.slot != after.slot)
            .collect();
        for &(index, (before, after)) in moves.iter().take(MOVES_RECORDED) {
            let why = eviction(self.state, old, before);
            let why = why.as_deref().unwrap_or(match cause {
                Cause::Rebalance => "to even the load",
                Cause::NoRoom => "the disk had no room for the topology's bundle or checkpoints",
                _ => "a worker with a `placement` needed its slot",
            });
            let message = match (self.address(before), self.address(after)) {
                (Some(from), Some(to)) => format!("moved from node {from} to node {to}: {why}"),
                (None, Some(to)) => format!("placed on node {to}"),
                (_, None) => format!("lost its place: {why}"),
            };
            self.record("worker_moved", Some(&new.id), format!("worker {index} {message}"));
        }
        if moves.len() > MOVES_RECORDED {
            let more = count(moves.len() - MOVES_RECORDED, "more worker");
            self.record("worker_moved", Some(&new.id), format!("{more} moved"));
        }
        if cause == Cause::Rebalance {
            let message = format!("rebalanced: {} moved", count(moves.len(), "worker"));
            self.record("rebalanced", Some(&new.id), message);
        }
    }

    fn address(&self, worker: &WorkerPlacement) -> Option<String> {
        Some(self.state.node(worker.slot?.node)?.info.address.clone())
    }
}

fn stale() -> Refusal {
    Refusal::Conflict("the cluster has changed since the plan was made".into())
}
