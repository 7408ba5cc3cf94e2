//! Shares a topology's executors among its workers.
//!
//! The state stores only each worker's pool, and every node works out the rest, so that a
//! topology of any size has a small record. That makes this algorithm a stored format.
//!
//! Components with the same `placement` form a pool, and run only in that pool's workers. The
//! others form pool 0, and run in all workers.

use storm_topology::layout::TaskRange;

use crate::state::{Jdk, NodeInfo};
use crate::topology::Definition;

pub(crate) struct Pools<'a> {
    definition: &'a Definition,
    /// The pool of each component.
    pool_of: Vec<u16>,
    /// The number of executors in each pool. A pool has at most as many workers, so that none is
    /// empty.
    executors: Vec<usize>,
}

impl<'a> Pools<'a> {
    pub fn new(definition: &'a Definition) -> Self {
        let components = &definition.layout.components;
        let mut pool_of = vec![0; components.len()];
        for (pool, (_, members)) in (1..=u16::MAX).zip(&definition.placements) {
            for &member in members {
                if let Some(entry) = pool_of.get_mut(member as usize) {
                    *entry = pool;
                }
            }
        }
        let mut executors = vec![0; definition.placements.len() + 1];
        for (component, &pool) in components.iter().zip(&pool_of) {
            executors[usize::from(pool)] += component.executor_count as usize;
        }
        Self { definition, pool_of, executors }
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = u16> + use<> {
        0..self.executors.len() as u16
    }

    /// The pools that need a worker for every executor to have one.
    pub fn required(&self) -> std::ops::Range<u16> {
        if self.executors.len() == 1 { 0..1 } else { 1..self.executors.len() as u16 }
    }

    pub fn executors(&self, pool: u16) -> usize {
        self.executors.get(usize::from(pool)).copied().unwrap_or(0)
    }

    /// How many workers the topology has when slots are plenty.
    pub fn target(&self) -> usize {
        let useful = (self.definition.workers as usize).min(self.executors.iter().sum());
        useful.max(self.required().len())
    }

    /// The ids of the components in a pool.
    pub fn members(&self, pool: u16) -> impl Iterator<Item = &str> {
        let components = self.definition.layout.components.iter().zip(&self.pool_of);
        components.filter(move |(_, of)| **of == pool).map(|(component, _)| &*component.id)
    }

    /// What a node lacks to run a worker of this pool.
    pub fn shortfall(&self, pool: u16, node: &NodeInfo) -> Option<Shortfall<'a>> {
        if let Some(platform) = &self.definition.platform
            && *platform != node.platform
        {
            return Some(Shortfall::Platform(platform));
        }
        if let Some(needed) = self.definition.java
            && !matches!(node.jdk, Jdk::Version(version) if version >= needed)
        {
            return Some(Shortfall::Jdk(needed));
        }
        let (labels, _) = self.definition.placements.get(usize::from(pool).checked_sub(1)?)?;
        let missing = labels.iter().find(|&(key, value)| node.labels.get(key) != Some(value));
        missing.map(|(key, value)| Shortfall::Label(key, value))
    }

    /// Whether workers of these pools give each executor a worker, and each worker an executor.
    pub fn is_whole(&self, pools: impl Iterator<Item = u16>) -> bool {
        let mut workers = vec![0; self.executors.len()];
        for pool in pools {
            match workers.get_mut(usize::from(pool)) {
                Some(count) => *count += 1,
                None => return false,
            }
        }
        self.required().all(|pool| workers[usize::from(pool)] > 0)
            && workers.iter().zip(&self.executors).all(|(workers, executors)| workers <= executors)
    }

    /// Spreads each component evenly over the workers open to it. What does not divide goes to
    /// those with the fewest executors.
    pub fn assign_executors(&self, pools: impl Iterator<Item = u16>) -> Vec<Vec<TaskRange>> {
        let pools: Vec<u16> = pools.collect();
        let mut per_worker = vec![Vec::new(); pools.len()];
        for pool in self.all().rev() {
            let mut open: Vec<usize> =
                (0..pools.len()).filter(|&worker| pool == 0 || pools[worker] == pool).collect();
            let components = self.definition.layout.components.iter().zip(&self.pool_of);
            for (component, _) in components.filter(|(_, of)| **of == pool) {
                open.sort_by_key(|&worker| (per_worker[worker].len(), worker));
                for (executor, &worker) in component.executors().zip(open.iter().cycle()) {
                    per_worker[worker].push(executor);
                }
            }
        }
        per_worker.iter_mut().for_each(|executors| executors.sort());
        per_worker
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Shortfall<'a> {
    Platform(&'a str),
    /// A JDK of this version or a later one.
    Jdk(u32),
    Label(&'a str, &'a str),
}
