//! Placement: compares where workers are with where they can be, and yields the difference.
//!
//! Equal inputs give equal plans, and once plans have been applied there is nothing left to plan.
//! A healthy worker moves only in a rebalance. No topology takes a slot from another.

use std::cmp::Reverse;

use crate::command::{Assign, Cause};
use crate::executor_assignment::Pools;
use crate::locality::{Locality, Nearness};
use crate::slots::Slots;
use crate::state::ClusterState;
use crate::topology::{Definition, Slot, Status, Topology};

/// The assignments to apply, in order. `wait_is_over` tells whether a rebalancing topology's pause
/// has ended.
///
/// Lost workers are served first, then new topologies, and last those that would grow. Among
/// equals, the oldest topology is first.
pub fn plan(
    state: &ClusterState,
    wait_is_over: &dyn Fn(&Topology) -> bool,
    locality: &Locality<'_>,
) -> Vec<Assign> {
    let mut slots = Slots::new(state);
    let mut work: Vec<(Cause, &Topology)> = (state.topologies())
        .filter_map(|topology| Some((need(&slots, topology, wait_is_over)?, topology)))
        .collect();
    work.sort_by_key(|&(cause, topology)| {
        (cause == Cause::Grow, topology.placed().next().is_none(), topology.submitted_ms)
    });

    let mut assigns = Vec::new();
    for (cause, topology) in work {
        let after = topology.after_pause().filter(|_| cause == Cause::Rebalance);
        let (definition, aim) =
            after.as_ref().map_or((&topology.definition, cause), |(next, aim)| (next, *aim));
        let nearness = locality.of(&topology.checkpoints.lineage);
        let draft = Draft { nearness, ..Draft::new(&mut slots, topology, definition) };
        let workers = draft.complete(aim);
        let before = topology.workers.iter().map(|worker| (worker.pool, worker.slot));
        if cause == Cause::Rebalance || !before.eq(workers.iter().copied()) {
            let basis = topology.revision;
            assigns.push(Assign { topology: topology.id.clone(), basis, cause, workers });
        }
    }
    assigns
}

/// Where a rebalance that changes no count would put each worker of a topology.
pub(crate) fn rebalanced_slots(state: &ClusterState, topology: &Topology) -> Vec<Slot> {
    let mut slots = Slots::new(state);
    let workers = Draft::new(&mut slots, topology, &topology.definition).complete(Cause::Rebalance);
    workers.into_iter().filter_map(|(_, slot)| slot).collect()
}

fn need(
    slots: &Slots<'_>,
    topology: &Topology,
    wait_is_over: &dyn Fn(&Topology) -> bool,
) -> Option<Cause> {
    match topology.status {
        Status::Draining(_) | Status::Suspended | Status::Finished { .. } => return None,
        Status::Killed(_) if topology.placed().next().is_none() => return None,
        Status::Rebalancing { .. } if wait_is_over(topology) => return Some(Cause::Rebalance),
        _ => {}
    }
    let pools = Pools::new(&topology.definition);
    let sound = topology.workers.iter().all(|worker| {
        let host = worker.slot.and_then(|slot| viable(slots, &pools, worker.pool, slot));
        host.is_some_and(|host| slots.hosts[host].takes_workers())
    });
    if !sound || topology.workers.is_empty() {
        return Some(Cause::Repair);
    }
    let settled = topology.status.timer().is_none() && topology.update.is_none();
    (settled && topology.workers.len() < pools.target()).then_some(Cause::Grow)
}

/// The slot's host, if a worker of this pool can run there. It may be draining.
fn viable(slots: &Slots<'_>, pools: &Pools<'_>, pool: u16, slot: Slot) -> Option<usize> {
    slots.index(slot.node).filter(|&host| {
        let node = slots.hosts[host].node;
        node.is_up()
            && node.info.ports.contains(&slot.port)
            && pools.shortfall(pool, &node.info).is_none()
    })
}

#[derive(Clone, Copy)]
struct Worker {
    pool: u16,
    /// The worker's slot, after the index of its host in [`Slots::hosts`].
    place: Option<(usize, Slot)>,
}

/// One topology's workers, while they are being placed.
struct Draft<'a, 'b> {
    slots: &'a mut Slots<'b>,
    pools: Pools<'a>,
    workers: Vec<Worker>,
    /// How many of these workers each host has.
    own: Vec<usize>,
    nearness: Nearness,
}

impl<'a, 'b> Draft<'a, 'b> {
    /// Starts from the present placements, less the slots that are gone.
    fn new(slots: &'a mut Slots<'b>, topology: &Topology, definition: &'a Definition) -> Self {
        let own = vec![0; slots.hosts.len()];
        let mut draft = Self {
            slots,
            pools: Pools::new(definition),
            workers: Vec::new(),
            own,
            nearness: Nearness::default(),
        };
        for (index, worker) in topology.workers.iter().enumerate() {
            let place = worker.slot.and_then(|slot| Some((draft.slots.index(slot.node)?, slot)));
            draft.workers.push(Worker { pool: worker.pool, place });
            if let Some((host, slot)) = place {
                draft.own[host] += 1;
                if viable(draft.slots, &draft.pools, worker.pool, slot).is_none() {
                    draft.vacate(index);
                }
            }
        }
        // After an update, the numbers of the pools may mean something else.
        if definition.placements != topology.definition.placements {
            (0..draft.workers.len()).rev().for_each(|index| draft.remove_worker(index));
        }
        if draft.workers.is_empty() {
            draft.workers.extend(draft.pools.required().map(|pool| Worker { pool, place: None }));
        }
        draft
    }

    fn complete(mut self, cause: Cause) -> Vec<(u16, Option<Slot>)> {
        let idle = self.workers.iter().all(|worker| worker.place.is_none());
        if cause == Cause::Rebalance {
            self.trim();
        }
        self.place_unplaced();
        if self.make_room() {
            self.place_unplaced();
        }
        let shrunk = self.shrink();
        // Growing restarts every worker, so a repair grows only if it restarts them anyway.
        if cause != Cause::Repair || idle || shrunk {
            self.grow();
        }
        if cause == Cause::Rebalance {
            self.balance();
        }
        self.workers
            .iter()
            .map(|worker| (worker.pool, worker.place.map(|(_, slot)| slot)))
            .collect()
    }

    /// Drops the workers that a rebalance has left no use for, from the fullest hosts.
    fn trim(&mut self) {
        loop {
            let sizes = self.pool_sizes();
            let size = |pool: u16| sizes[usize::from(pool)];
            let overfull = self.pools.all().find(|&pool| size(pool) > self.pools.executors(pool));
            let surplus = self.workers.len() > self.pools.target();
            let spare = |pool: u16| match overfull {
                Some(overfull) => pool == overfull,
                None => surplus && (size(pool) > 1 || !self.pools.required().contains(&pool)),
            };
            let chosen = (0..self.workers.len())
                .filter(|&index| spare(self.workers[index].pool))
                .max_by_key(|&index| (!self.has_stable_slot(index), self.host_load(index)));
            match chosen {
                Some(index) => self.remove_worker(index),
                None => return,
            }
        }
    }

    /// Finds slots for the workers that have none or are on a draining node. Those with the fewest
    /// suitable hosts go first.
    fn place_unplaced(&mut self) {
        let mut unplaced: Vec<usize> =
            (0..self.workers.len()).filter(|&index| !self.has_stable_slot(index)).collect();
        unplaced.sort_by_key(|&index| {
            let worker = self.workers[index];
            let hosts = (0..self.own.len()).filter(|&host| self.has_room(worker.pool, host));
            (worker.pool == 0, worker.place.is_some(), hosts.count())
        });
        for index in unplaced {
            if let Some(host) = self.best_host(self.workers[index].pool, Some(index)) {
                self.place_on(index, host);
            }
        }
    }

    /// Gives each pool that has no running worker the slot of one that could run anywhere.
    fn make_room(&mut self) -> bool {
        let mut made = false;
        for pool in self.pools.required().filter(|&pool| pool != 0) {
            let donor = (0..self.workers.len()).find(|&index| {
                let Worker { pool: own, place } = self.workers[index];
                own == 0
                    && self.has_stable_slot(index)
                    && place.is_some_and(|(at, _)| self.suits(pool, at))
            });
            if let Some(donor) = donor
                && let Some(recipient) = self.workers.iter().position(|worker| worker.pool == pool)
                && !self.has_stable_worker(|worker| worker.pool == pool)
            {
                self.vacate(recipient);
                self.workers[recipient].place = self.workers[donor].place.take();
                made = true;
            }
        }
        made
    }

    /// Hands the executors of workers that found no slot to the others, where placement allows.
    fn shrink(&mut self) -> bool {
        let before = self.workers.len();
        for index in (0..self.workers.len()).rev() {
            let Worker { pool, place } = self.workers[index];
            let can_take_over = |other: &Worker| pool == 0 || other.pool == pool;
            let has_placed_substitute =
                || self.workers.iter().any(|w| can_take_over(w) && w.place.is_some());
            if !self.has_stable_slot(index)
                && (self.has_stable_worker(can_take_over)
                    || place.is_none() && has_placed_substitute())
            {
                self.remove_worker(index);
            }
        }
        self.workers.len() != before
    }

    /// Adds workers up to the target, each to the pool with the most executors per worker.
    fn grow(&mut self) {
        let mut sizes = self.pool_sizes();
        let mut open: Vec<u16> = self.pools.all().collect();
        while self.workers.len() < self.pools.target() {
            open.retain(|&pool| sizes[usize::from(pool)] < self.pools.executors(pool));
            let load =
                |pool: u16| self.pools.executors(pool) * 1024 / (sizes[usize::from(pool)] + 1);
            let Some(&pool) = open.iter().max_by_key(|&&pool| load(pool)) else { return };
            match self.best_host(pool, Some(self.workers.len())) {
                Some(host) => {
                    sizes[usize::from(pool)] += 1;
                    self.workers.push(Worker { pool, place: None });
                    self.place_on(self.workers.len() - 1, host);
                }
                None => open.retain(|&other| other != pool),
            }
        }
    }

    /// Moves workers off the fullest hosts for as long as a move makes the spread more even:
    /// first that of this topology's workers, then that of all workers.
    fn balance(&mut self) {
        loop {
            let best: Vec<_> = self.pools.all().map(|pool| self.best_host(pool, None)).collect();
            let gains = (0..self.workers.len()).filter_map(|index| {
                let to = best[usize::from(self.workers[index].pool)]?;
                let after = (self.own[to] + 1, self.slots.hosts[to].used + 1);
                (after < self.host_load(index)).then_some((self.host_load(index), index, to))
            });
            match gains.max() {
                Some((_, index, to)) => self.place_on(index, to),
                None => return,
            }
        }
    }

    /// Among the hosts with the fewest of these workers, it is the nearest to the files of `worker`,
    /// and then the emptiest.
    fn best_host(&self, pool: u16, worker: Option<usize>) -> Option<usize> {
        (0..self.own.len()).filter(|&host| self.has_room(pool, host)).min_by_key(|&index| {
            let host = &self.slots.hosts[index];
            let nearness = worker.map(|worker| self.nearness.of(host.node.id, worker));
            (self.own[index], Reverse(nearness), host.used, Reverse(host.free.len()))
        })
    }

    fn has_room(&self, pool: u16, host: usize) -> bool {
        !self.slots.hosts[host].free.is_empty() && self.suits(pool, host)
    }

    fn suits(&self, pool: u16, host: usize) -> bool {
        self.pools.shortfall(pool, &self.slots.hosts[host].node.info).is_none()
    }

    fn has_stable_slot(&self, index: usize) -> bool {
        self.workers[index].place.is_some_and(|(host, _)| self.slots.hosts[host].takes_workers())
    }

    fn has_stable_worker(&self, among: impl Fn(&Worker) -> bool) -> bool {
        (0..self.workers.len())
            .any(|index| among(&self.workers[index]) && self.has_stable_slot(index))
    }

    /// How many workers of this topology, and of all, are on a worker's host.
    fn host_load(&self, index: usize) -> (usize, usize) {
        let place = self.workers[index].place;
        place.map_or((0, 0), |(host, _)| (self.own[host], self.slots.hosts[host].used))
    }

    fn pool_sizes(&self) -> Vec<usize> {
        let mut sizes = vec![0; self.pools.all().count()];
        for worker in &self.workers {
            sizes[usize::from(worker.pool)] += 1;
        }
        sizes
    }

    fn place_on(&mut self, index: usize, host: usize) {
        if let Some(slot) = self.slots.take(host) {
            self.vacate(index);
            self.own[host] += 1;
            self.workers[index].place = Some((host, slot));
        }
    }

    fn vacate(&mut self, index: usize) {
        if let Some((host, slot)) = self.workers[index].place.take() {
            self.own[host] -= 1;
            self.slots.release(host, slot.port);
        }
    }

    fn remove_worker(&mut self, index: usize) {
        self.vacate(index);
        self.workers.remove(index);
    }
}
