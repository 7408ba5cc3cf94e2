//! Refuses a topology too large to run, before anything is allocated for it.

use std::collections::BTreeSet;

use super::{MAX_COMPONENTS, MAX_CONFIG_KEYS, MAX_FIELDS, MAX_STREAMS};
use crate::config::{self, Settings};
use crate::layout::{Layout, MAX_TASKS};
use crate::problem::{Path, Problem, Problems, quote};
use crate::spec::{Grouping, Role, TopologySpec};

/// The most executors of one component, each of which is a thread.
pub const MAX_EXECUTORS_PER_COMPONENT: u32 = 1024;

/// The most pairs of a sending and a receiving executor. Each pair has a buffer and credit.
pub const MAX_EXECUTOR_PAIRS: u64 = 262_144;

/// Whether the lists in `spec` are short enough for the other checks to walk them.
pub(super) fn check_counts(spec: &TopologySpec, problems: &mut Problems) -> bool {
    let mut fits = true;
    let mut limit = |path: Path, owner: &str, count: usize, what: &str, max: usize| {
        if count > max {
            let cause = format!("{owner} has {count} {what}");
            problems.error(path, cause, format!("the limit is {max}"));
            fits = false;
        }
    };
    let count = spec.components.len();
    limit(Path::of("components"), "the topology", count, "components", MAX_COMPONENTS);
    limit(Path::of("config"), "the topology", spec.config.len(), "config keys", MAX_CONFIG_KEYS);
    for (index, component) in spec.components.iter().enumerate().take(MAX_COMPONENTS) {
        let path = Path::component(index);
        let id = quote(&component.id);
        limit(path.key("config"), &id, component.config.len(), "config keys", MAX_CONFIG_KEYS);
        limit(path.key("inputs"), &id, component.inputs.len(), "inputs", MAX_STREAMS);
        limit(path.key("outputs"), &id, component.outputs.len(), "streams", MAX_STREAMS);
        let groupings = component.inputs.iter().map(|input| input.grouping.fields().len());
        let lists = component.outputs.values().chain(&component.keyed_by).map(Vec::len);
        let longest = lists.chain(groupings).max().unwrap_or(0);
        limit(path.key("outputs"), &id, longest, "fields in one list", MAX_FIELDS);
    }
    fits
}

pub(super) fn check(spec: &TopologySpec, layout: &Layout, problems: &mut Problems) {
    let mut sane = true;
    for (index, component) in spec.components.iter().enumerate() {
        let path = Path::component(index);
        let id = quote(&component.id);
        if !(1..=MAX_EXECUTORS_PER_COMPONENT).contains(&component.parallelism) {
            sane = false;
            problems.error(
                path.key("parallelism"),
                format!("{id} has a parallelism of {}", component.parallelism),
                executor_advice(),
            );
        }
        match component.tasks {
            Some(tasks) if !(1..=MAX_TASKS).contains(&tasks) => {
                sane = false;
                let suggestion = format!("set `numTasks` from 1 to {MAX_TASKS}, or leave it out");
                problems.error(path.key("tasks"), format!("{id} has {tasks} tasks"), suggestion);
            }
            Some(tasks) if sane && tasks < component.parallelism => {
                problems.push(Problem::warning(
                    path.key("tasks"),
                    format!("{id} has fewer tasks than its parallelism, so only {tasks} will run"),
                    "raise `numTasks`, or leave it out",
                ));
            }
            _ => {}
        }
    }
    if !sane {
        return;
    }
    problems.extend(validate_layout(spec, layout));
    let workers = Settings::read(&spec.config).workers;
    let executors = layout.executors().count();
    if workers as usize > executors && !problems.has_errors() {
        problems.push(Problem::warning(
            Path::of("config").key(config::WORKERS),
            format!("`{}` is {workers}, but there are {executors} executors", config::WORKERS),
            "a worker needs an executor to run: lower it, or raise some `parallelism`",
        ));
    }
}

fn executor_advice() -> String {
    format!(
        "each executor is a thread: use 1 to {MAX_EXECUTORS_PER_COMPONENT}, near the core count"
    )
}

/// Checks the limits that depend on executor and task counts.
fn validate_layout(spec: &TopologySpec, layout: &Layout) -> Problems {
    let mut problems = Problems::default();
    let executors = |id: &str| layout.component(id).map_or(0, |c| u64::from(c.executor_count));
    let mut pairs = 0;
    let mut widest = (0, Path::default());
    for (index, component) in spec.components.iter().enumerate() {
        let Some(laid) = layout.component(&component.id) else { continue };
        let id = quote(&component.id);
        let tasks = laid.tasks.count();
        let key = if component.tasks.is_some() { "tasks" } else { "parallelism" };
        let path = Path::component(index).key(key);
        if laid.executor_count > MAX_EXECUTORS_PER_COMPONENT {
            let cause = format!("{id} has {} executors", laid.executor_count);
            problems.error(path.clone(), cause, executor_advice());
        }
        let hashed = component.inputs.iter().any(|i| matches!(i.grouping, Grouping::Fields(_)));
        if hashed && !component.is_hosted() && tasks > layout.key_groups {
            problems.error(
                path.clone(),
                format!("{id} has {tasks} tasks to share {} key groups", layout.key_groups),
                format!("use fewer tasks, or raise `{}`", config::KEY_GROUPS),
            );
        }
        let mut sources: BTreeSet<_> = component.inputs.iter().map(|i| &*i.component).collect();
        if component.role == Role::Bolt && sources.is_empty() {
            // The spouts send it their barriers and their end.
            let spouts = spec.components.iter().filter(|it| it.role == Role::Spout);
            sources.extend(spouts.map(|it| &*it.id));
        }
        pairs += executors(&component.id) * sources.into_iter().map(executors).sum::<u64>();
        if tasks > widest.0 {
            widest = (tasks, path);
        }
    }
    if layout.last_task() > MAX_TASKS {
        let cause = format!("the topology has {} tasks", layout.last_task());
        let suggestion = format!("the limit is {MAX_TASKS}: lower `parallelism` or `numTasks`");
        problems.error(widest.1, cause, suggestion);
    } else if pairs > MAX_EXECUTOR_PAIRS {
        let cause = format!("the topology has {pairs} pairs of a sending and a receiving executor");
        let suggestion = format!("the limit is {MAX_EXECUTOR_PAIRS}: lower `parallelism`");
        problems.error(widest.1, cause, suggestion);
    }
    problems
}
