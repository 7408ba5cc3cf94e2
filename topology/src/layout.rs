//! Task numbering: which task ids a component has, and which executor runs each.
//!
//! A layout is made once, at submit, and stored with the topology. A rebalance changes only how
//! many executors share a component's tasks.
//!
//! A topology with Java components skips the ids of Storm's ackers and event loggers. Its tasks then
//! have the ids that they had on Storm, by which stateful bolts name their state in Redis.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::config::{ACKER_EXECUTORS, Settings, keys};
use crate::spec::TopologySpec;

/// The most tasks in one topology. A root id has 16 bits for its spout's task.
pub const MAX_TASKS: u32 = 16_384;

/// One instance of a spout or bolt. Ids run from 1, over components in the order of their ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TaskId(pub u32);

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Consecutive tasks, both ends included. An executor is named by the tasks that it runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskRange {
    pub first: TaskId,
    pub last: TaskId,
}

impl TaskRange {
    pub fn count(self) -> u32 {
        self.last.0 - self.first.0 + 1
    }

    pub fn contains(self, task: TaskId) -> bool {
        (self.first..=self.last).contains(&task)
    }

    pub fn iter(self) -> impl Iterator<Item = TaskId> {
        (self.first.0..=self.last.0).map(TaskId)
    }
}

/// Storm's spelling of an executor id, such as `[3-4]`.
impl fmt::Display for TaskRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}-{}]", self.first, self.last)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// The components, in the order of their ids and so of their tasks.
    pub components: Vec<ComponentLayout>,
    /// A fields grouping hashes a key to one of this many groups, and groups map to tasks.
    pub key_groups: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ComponentLayout {
    pub id: String,
    pub tasks: TaskRange,
    /// How many executors share the tasks, from 1 to the number of tasks.
    pub executor_count: u32,
}

impl Layout {
    /// Numbers the tasks of a valid topology.
    pub fn new(spec: &TopologySpec) -> Self {
        let mut declared: Vec<_> = spec.components.iter().collect();
        declared.sort_by_key(|component| &component.id);
        let mut skipped = skipped_tasks(spec);
        let mut next = 1;
        let components = declared
            .into_iter()
            .map(|component| {
                let passed = skipped.extract_if(.., |(id, _)| *id < component.id.as_str());
                next += passed.map(|(_, count)| count).sum::<u32>();
                let settings = Settings::read(&spec.config_of(component));
                let count = (component.tasks.or(settings.tasks).unwrap_or(component.parallelism))
                    .min(settings.max_task_parallelism.unwrap_or(MAX_TASKS))
                    .clamp(1, MAX_TASKS);
                let tasks = TaskRange { first: TaskId(next), last: TaskId(next + count - 1) };
                next += count;
                let executor_count = component.parallelism.clamp(1, count);
                ComponentLayout { id: component.id.clone(), tasks, executor_count }
            })
            .collect();
        Self { components, key_groups: Settings::read(&spec.config).key_groups }
    }

    pub fn component(&self, id: &str) -> Option<&ComponentLayout> {
        self.components.iter().find(|component| component.id == id)
    }

    pub fn component_of(&self, task: TaskId) -> Option<&ComponentLayout> {
        let at = self.components.partition_point(|component| component.tasks.last < task);
        self.components.get(at).filter(|component| component.tasks.contains(task))
    }

    pub fn task_count(&self) -> u32 {
        self.components.iter().map(|component| component.tasks.count()).sum()
    }

    /// The highest id of a task.
    pub fn last_task(&self) -> u32 {
        self.components.last().map_or(0, |component| component.tasks.last.0)
    }

    /// Every executor, in the order of its tasks.
    pub fn executors(&self) -> impl Iterator<Item = TaskRange> + '_ {
        self.components.iter().flat_map(ComponentLayout::executors)
    }
}

/// The components that Storm would add to the topology, each with its number of tasks.
fn skipped_tasks(spec: &TopologySpec) -> Vec<(&'static str, u32)> {
    if !spec.has_java() {
        return Vec::new();
    }
    let workers = spec.settings().workers.into();
    let count = |key: &str, default: u64| {
        let stated = spec.config.get(key).map(|count| keys::whole(count).unwrap_or(workers));
        stated.unwrap_or(default).min(MAX_TASKS.into()) as u32
    };
    vec![
        ("__acker", count(ACKER_EXECUTORS, workers)),
        ("__eventlogger", count("topology.eventlogger.executors", 0)),
    ]
}

impl ComponentLayout {
    /// Divides the tasks into consecutive ranges, the larger first: 10 tasks over 3 executors give
    /// 4, 3 and 3.
    pub fn executors(&self) -> impl Iterator<Item = TaskRange> + use<> {
        let count = self.executor_count.clamp(1, self.tasks.count());
        let size = self.tasks.count() / count;
        let larger = self.tasks.count() % count;
        let first = self.tasks.first.0;
        let start = move |index: u32| first + index * size + index.min(larger);
        (0..count).map(move |index| TaskRange {
            first: TaskId(start(index)),
            last: TaskId(start(index + 1) - 1),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::MAX_TASK_PARALLELISM;
    use crate::spec::{ComponentSpec, Role};

    fn spec(components: &[(&str, u32, Option<u32>)]) -> TopologySpec {
        let components = components.iter().map(|&(id, parallelism, tasks)| ComponentSpec {
            parallelism,
            tasks,
            ..ComponentSpec::new(id, Role::Bolt)
        });
        TopologySpec { components: components.collect(), ..TopologySpec::default() }
    }

    fn executors(spec: &TopologySpec) -> String {
        Layout::new(spec).executors().map(|executor| executor.to_string()).collect()
    }

    #[test]
    fn tasks_are_numbered_by_component_id_and_shared_larger_first() {
        let spec = spec(&[("split", 3, Some(10)), ("count", 2, None), ("Zed", 1, None)]);
        assert_eq!(executors(&spec), "[1-1][2-2][3-3][4-7][8-10][11-13]");
        let layout = Layout::new(&spec);
        let owner = |task| layout.component_of(TaskId(task)).map(|found| found.id.as_str());
        assert_eq!(
            [0, 1, 3, 4, 14].map(owner),
            [None, Some("Zed"), Some("count"), Some("split"), None]
        );
    }

    #[test]
    fn a_java_topology_skips_the_ids_of_storms_ackers() {
        let mut spec = spec(&[("$coordinator", 1, None), ("__metricsA", 1, None), ("b", 2, None)]);
        let kind = crate::java::KIND.into();
        spec.components[0].builtin = Some(crate::spec::Builtin { kind, with: Default::default() });
        spec.config.insert(crate::config::WORKERS.into(), 3.into());
        assert_eq!(executors(&spec), "[1-1][5-5][6-6][7-7]");
        assert_eq!(Layout::new(&spec).task_count(), 4);
        assert_eq!(Layout::new(&spec).component_of(TaskId(3)), None);
        spec.config.insert(ACKER_EXECUTORS.into(), 0.into());
        spec.config.insert("topology.eventlogger.executors".into(), 1.into());
        assert_eq!(executors(&spec), "[1-1][3-3][4-4][5-5]");
    }

    #[test]
    fn there_are_never_more_executors_than_tasks() {
        let mut spec = spec(&[("a", 4, Some(2)), ("b", 8, None)]);
        spec.config.insert(MAX_TASK_PARALLELISM.into(), 3.into());
        assert_eq!(executors(&spec), "[1-1][2-2][3-3][4-4][5-5]");
    }
}
