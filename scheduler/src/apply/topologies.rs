//! Commands about a topology's life: Storm's status changes, their waits, and log levels.
//!
//! Each returns the topology's id.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use storm_topology::ids::{Generation, TimerId};
use storm_topology::layout::MAX_TASKS;
use storm_topology::state::Mode;
use storm_topology::validate::check_name;

use super::updates::check_not_updating;
use super::{Change, require, valid};
use crate::checkpoint_state::CheckpointState;
use crate::command::{Cause, LevelChange, Rebalance, Refusal};
use crate::executor_assignment::Pools;
use crate::explain::count;
use crate::limits::{
    MAX_DEFINITION_BYTES, MAX_LOGGER_BYTES, MAX_LOGGERS, MAX_TOPOLOGIES, MAX_WAIT_SECS, MAX_WORKERS,
};
use crate::stored::encode;
use crate::topology::{DRAIN_DEADLINE, Definition, LogLevel, Status, Timer, Topology};

/// A handover may take the message timeout, and at least this long.
const HANDOVER_SECS: u32 = 10;

impl Change<'_> {
    pub(super) fn check_submit(&self, definition: &Definition) -> Result<(), Refusal> {
        check_definition(definition, self.state.format())?;
        let name = &definition.name;
        if let Some(taken) = self.state.topology(name) {
            return Err(Refusal::Conflict(match taken.status {
                Status::Killed(_) | Status::Draining(_) => format!(
                    "topology `{name}` is being killed; its name is free once its workers have stopped"
                ),
                _ => format!(
                    "a topology named `{name}` exists; update it, kill it, or choose another name"
                ),
            }));
        }
        require(self.state.topologies.len() < MAX_TOPOLOGIES, || {
            Refusal::Conflict(format!("the cluster has its limit of {MAX_TOPOLOGIES} topologies"))
        })
    }

    pub(super) fn submit(
        &mut self,
        definition: Definition,
        active: bool,
    ) -> Result<String, Refusal> {
        self.check_submit(&definition)?;
        let name = &definition.name;
        let counter = &mut self.state.counters.submitted;
        *counter = counter.saturating_add(1);
        let id = format!("{name}-{counter}-{}", self.at_ms / 1000);
        let topology = Topology {
            id: id.clone(),
            submitted_ms: self.at_ms,
            definition,
            status: if active { Status::Active } else { Status::Inactive },
            log_levels: BTreeMap::new(),
            revision: self.next_revision(),
            generation: Generation(0),
            workers: Vec::new(),
            drains_predecessors: false,
            checkpoints: CheckpointState { lineage: id.clone(), ..CheckpointState::default() },
            update: None,
            updated: None,
        };
        self.state.topologies.insert(id.clone(), Arc::new(topology));
        let message = if active { "submitted" } else { "submitted, inactive" };
        self.record("submitted", Some(&id), message.into());
        Ok(id)
    }

    pub(super) fn set_active(&mut self, name: &str, active: bool) -> Result<String, Refusal> {
        let topology = self.find(name)?;
        let (status, done) = match active {
            true => (Status::Active, "activated"),
            false => (Status::Inactive, "deactivated"),
        };
        if !topology.status.is_dormant() {
            check_settled(&topology, done)?;
        } else if !active {
            return Ok(topology.id.clone());
        }
        if topology.status != status {
            self.set_status(&topology, status);
            self.record(done, Some(&topology.id), done.into());
        }
        Ok(topology.id.clone())
    }

    /// An update or a rebalance that was under way is given up. A topology that was being killed has
    /// no place left, and so gets no worker either.
    pub(super) fn suspend_all(&mut self) {
        let has_ended = |status: &Status| status.is_killed() || status.is_finished();
        let live = self.state.topologies().filter(|topology| !has_ended(&topology.status));
        for mut topology in live.cloned().collect::<Vec<_>>() {
            self.cancel_update(&mut topology, "the topology was restored as inactive");
            topology.workers.clear();
            self.set_status(&topology, Status::Suspended);
            let message = "restored as inactive: it has no worker until it is activated";
            self.record("deactivated", Some(&topology.id), message.into());
        }
    }

    pub(super) fn finish(
        &mut self,
        name: &str,
        generation: Generation,
        dead_letters: u64,
    ) -> Result<String, Refusal> {
        let mut topology = Topology::clone(&*self.find(name)?);
        let is_running = matches!(topology.status, Status::Active | Status::Inactive);
        require(is_running && topology.generation == generation, || {
            Refusal::Conflict(format!("topology `{name}` has changed since its input ended"))
        })?;
        check_not_updating(&topology)?;
        topology.workers.clear();
        topology.checkpoints.halted = None;
        self.set_status(&topology, Status::Finished { dead_letters });
        let letters = match dead_letters {
            0 => String::new(),
            letters => format!(" with {}", count(letters as usize, "dead letter")),
        };
        let message = format!("finished{letters}: its input has ended, and its slots are free");
        self.record("finished", Some(&topology.id), message);
        Ok(topology.id)
    }

    pub(super) fn kill(&mut self, name: &str, wait_secs: Option<u32>) -> Result<String, Refusal> {
        let mut topology = Topology::clone(&*self.find(name)?);
        let secs = wait_of(&topology, wait_secs.or(topology.status.is_finished().then_some(0)))?;
        self.cancel_update(&mut topology, "the topology was killed");
        if !matches!(topology.status, Status::Draining(_)) {
            let wait = self.timer(secs);
            self.set_status(&topology, Status::Killed(wait));
            let message = format!("killed: spouts stop now, and workers after {secs} s");
            self.record("killed", Some(&topology.id), message);
        }
        Ok(topology.id.clone())
    }

    pub(super) fn rebalance(
        &mut self,
        name: &str,
        wait_secs: Option<u32>,
        change: Rebalance,
    ) -> Result<String, Refusal> {
        let mut topology = Topology::clone(&*self.find(name)?);
        let definition = &topology.definition;
        let keeps = definition.mode != Mode::Off;
        let secs = wait_of(&topology, wait_secs.or(keeps.then_some(0)))?;
        change.workers.map_or(Ok(()), check_workers)?;
        for (id, &executors) in &change.executors {
            let mut components = definition.layout.components.iter().zip(&definition.task_bounds);
            let (_, &(_, most)) = components.find(|(it, _)| it.id == *id).ok_or_else(|| {
                Refusal::Invalid(format!("topology `{name}` has no component `{id}`"))
            })?;
            valid(executors > 0, || format!("component `{id}` needs at least 1 executor"))?;
            valid(executors <= most, || {
                format!(
                    "component `{id}` may have at most {}, too few for {executors} executors; \
                     update it with a higher `numTasks` or `topology.max.task.parallelism`",
                    count(most as usize, "task")
                )
            })?;
        }
        check_definition(&definition.rebalanced(&change), self.state.format())?;
        check_settled(&topology, "rebalanced")?;
        check_not_updating(&topology)?;

        self.pause(&mut topology, secs, change, Cause::Rebalance);
        let when = match (keeps, secs) {
            (false, _) => format!("{secs} s"),
            (true, 0) => "a checkpoint".into(),
            (true, _) => format!("a checkpoint and {secs} s"),
        };
        let id = topology.id.clone();
        self.store(topology);
        let message = format!("rebalancing: spouts stop now, and workers move after {when}");
        self.record("rebalancing", Some(&id), message);
        Ok(id)
    }

    pub(super) fn hand_over(&mut self, name: &str, cause: Cause) -> Result<String, Refusal> {
        let mut topology = Topology::clone(&*self.find(name)?);
        check_settled(&topology, "moved")?;
        check_not_updating(&topology)?;
        self.pause(&mut topology, 0, Rebalance::default(), cause);
        let id = topology.id.clone();
        self.store(topology);
        Ok(id)
    }

    /// Stops the spouts until Nimbus gives the topology its next placements.
    pub(super) fn pause(
        &mut self,
        topology: &mut Topology,
        secs: u32,
        change: Rebalance,
        cause: Cause,
    ) {
        let definition = &topology.definition;
        let handover_secs = definition.message_timeout_secs.max(HANDOVER_SECS).max(secs);
        let wait = self.timer(secs);
        let was_active = topology.status == Status::Active || topology.status.is_finished();
        let handover = (definition.mode != Mode::Off).then(|| self.timer(handover_secs));
        topology.status = Status::Rebalancing { wait, change, was_active, handover, cause };
        topology.revision = self.next_revision();
    }

    pub(super) fn set_log_levels(
        &mut self,
        name: &str,
        changes: BTreeMap<String, Option<LevelChange>>,
    ) -> Result<String, Refusal> {
        let topology = self.find(name)?;
        let mut loggers: BTreeSet<&String> = topology.log_levels.keys().collect();
        for (logger, change) in &changes {
            let Some(LevelChange { level, timeout_secs }) = change else {
                loggers.remove(logger);
                continue;
            };
            valid((1..=MAX_LOGGER_BYTES).contains(&logger.len()), || {
                format!("a logger's name has 1 to {MAX_LOGGER_BYTES} bytes")
            })?;
            valid(LogLevel::NAMES.contains(&&*level.to_ascii_uppercase()), || {
                format!("`{level}` is not a log level; use one of {}", LogLevel::NAMES.join(", "))
            })?;
            check_wait(*timeout_secs)?;
            loggers.insert(logger);
        }
        valid(loggers.len() <= MAX_LOGGERS, || {
            format!("a topology sets the levels of at most {MAX_LOGGERS} loggers")
        })?;

        let mut changed = Topology::clone(&topology);
        for (logger, change) in changes {
            match change {
                Some(LevelChange { level, timeout_secs }) => {
                    let timeout = (timeout_secs > 0).then(|| self.timer(timeout_secs));
                    let level = level.to_ascii_uppercase();
                    changed.log_levels.insert(logger, LogLevel { level, timeout })
                }
                None => changed.log_levels.remove(&logger),
            };
        }
        self.store(changed);
        Ok(topology.id.clone())
    }

    /// Acts on the end of a timer. One that has been replaced since is ignored.
    pub(super) fn elapsed(&mut self, name: &str, timer: TimerId) -> Result<String, Refusal> {
        let topology = self.find(name)?;
        match topology.status {
            Status::Killed(wait) if wait.id == timer => {
                let deadline = self.timer(DRAIN_DEADLINE.as_secs() as u32);
                self.set_status(&topology, Status::Draining(deadline));
            }
            Status::Draining(deadline) if deadline.id == timer => {
                self.state.topologies.remove(&topology.id);
                self.save(&topology);
                self.forget_ended_histories();
                self.record("removed", Some(&topology.id), "removed: its name is free".into());
            }
            _ => {
                let mut changed = Topology::clone(&topology);
                changed.log_levels.retain(|_, set| set.timeout.is_none_or(|set| set.id != timer));
                self.store(changed);
            }
        }
        Ok(topology.id.clone())
    }

    pub(super) fn find(&self, name: &str) -> Result<Arc<Topology>, Refusal> {
        let found =
            self.state.topology(name).and_then(|found| self.state.topologies.get(&found.id));
        found.cloned().ok_or_else(|| Refusal::NotFound(format!("there is no topology `{name}`")))
    }

    pub(super) fn store(&mut self, topology: Topology) {
        self.state.topologies.insert(topology.id.clone(), Arc::new(topology));
    }

    fn set_status(&mut self, topology: &Topology, status: Status) {
        let revision = self.next_revision();
        self.store(Topology { status, revision, ..topology.clone() });
    }

    pub(super) fn timer(&mut self, secs: u32) -> Timer {
        Timer { id: self.mint(TimerId), started_ms: self.at_ms, secs }
    }
}

pub(super) fn check_settled(topology: &Topology, done: &str) -> Result<(), Refusal> {
    require(topology.status != Status::Suspended, || {
        let name = &topology.definition.name;
        Refusal::Conflict(format!(
            "topology `{name}` was restored as inactive and has no workers, so it cannot be {done}; \
             activate it, or kill it and `apply` another version"
        ))
    })?;
    require(topology.status.timer().is_none(), || {
        let name = &topology.definition.name;
        let status = topology.status.name();
        Refusal::Conflict(format!("topology `{name}` is {status}, so it cannot be {done}"))
    })
}

fn wait_of(topology: &Topology, given: Option<u32>) -> Result<u32, Refusal> {
    let secs = given.unwrap_or(topology.definition.message_timeout_secs.min(MAX_WAIT_SECS));
    check_wait(secs).map(|()| secs)
}

pub(super) fn check_wait(secs: u32) -> Result<(), Refusal> {
    valid(secs <= MAX_WAIT_SECS, || format!("{secs} s is past the limit of {MAX_WAIT_SECS} s"))
}

fn check_workers(workers: u32) -> Result<(), Refusal> {
    valid((1..=MAX_WORKERS).contains(&workers), || {
        format!("topology.workers must be from 1 to {MAX_WORKERS}, not {workers}")
    })
}

/// Validation has given users better messages for most of this. It is checked again because all
/// that reads the state relies on it.
pub(super) fn check_definition(definition: &Definition, level: u32) -> Result<(), Refusal> {
    check_name(&definition.name).map_err(Refusal::Invalid)?;
    check_workers(definition.workers)?;
    let size = encode(level, definition)?.len();
    valid(size <= MAX_DEFINITION_BYTES, || {
        format!(
            "component ids, placement rules and config overrides take {size} bytes, and the limit \
             is {MAX_DEFINITION_BYTES}; shorten the ids, or move config into the topology file"
        )
    })?;

    let components = &definition.layout.components;
    let mut next = 1;
    for component in components {
        let first = component.tasks.first.0;
        let last = component.tasks.last.0;
        let follows = first == next || (first > next && definition.java.is_some());
        valid(follows && (first..=MAX_TASKS).contains(&last), || {
            format!("a topology has at most {MAX_TASKS} tasks, numbered from 1 without a gap")
        })?;
        valid((1..=component.tasks.count()).contains(&component.executor_count), || {
            format!("component `{}` has no executor, or more than it has tasks", component.id)
        })?;
        next = last + 1;
    }
    valid(definition.placements.len() <= MAX_WORKERS as usize, || {
        format!("a topology has at most {MAX_WORKERS} different placements")
    })?;
    let pools = Pools::new(definition);
    valid(pools.required().all(|pool| pools.executors(pool) > 0), || {
        "the topology, or one of its placements, has no component".into()
    })?;
    let bounds = &definition.task_bounds;
    let are_sound =
        bounds.iter().all(|&(first, most)| 0 < first && first <= most && most <= MAX_TASKS);
    valid(are_sound && bounds.len() == components.len(), || {
        "each component needs bounds for its number of tasks".into()
    })
}
