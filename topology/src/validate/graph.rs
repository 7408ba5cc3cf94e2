//! Checks the streams between components: that they exist, and keep keys together.

use std::collections::{BTreeMap, BTreeSet};

use crate::layout::Layout;
use crate::problem::{Path, Problem, Problems, list, quote, suggest};
use crate::spec::{ComponentSpec, Grouping, Input, Role, TopologySpec, find_field};

pub(super) fn check(spec: &TopologySpec, layout: &Layout, problems: &mut Problems) {
    let mut first_subscribers = BTreeMap::new();
    for (index, component) in spec.components.iter().enumerate() {
        let path = Path::component(index);
        let id = quote(&component.id);
        match (component.role, component.inputs.is_empty()) {
            // A Java bolt may live on ticks or threads alone.
            (Role::Bolt, true) if component.is_hosted() => {}
            (Role::Bolt, true) if is_shell_with_ticks(spec, component) => {
                problems.push(Problem::warning(
                    path.key("id"),
                    format!("bolt {id} has no input but its ticks"),
                    "lead a stream to it, unless that is meant",
                ))
            }
            (Role::Bolt, true) => problems.error(
                path.key("id"),
                format!("bolt {id} has no input"),
                "lead a stream to it, or remove it",
            ),
            (Role::Spout, false) => {
                let cause = format!("a stream leads to {id}, which is a spout");
                problems.error(path.key("inputs").index(0), cause, "only bolts take input");
                continue;
            }
            _ => {}
        }
        let mut seen = BTreeSet::new();
        for (index, input) in component.inputs.iter().enumerate() {
            if problems.is_full() {
                return;
            }
            let path = path.key("inputs").index(index);
            let source = (&input.component, &input.stream);
            if !seen.insert(source) {
                let cause = format!("{id} subscribes twice to {}", stream_name(input));
                problems.error(path, cause, "remove one of the two");
                continue;
            }
            check_input(spec, component, input, &path, problems);
            let direct = input.grouping == Grouping::Direct;
            let (first, first_direct) =
                *first_subscribers.entry(source).or_insert((component, direct));
            if direct != first_direct {
                problems.error(
                    path.key("grouping"),
                    format!(
                        "{} is DIRECT for only one of {} and {id}",
                        stream_name(input),
                        quote(&first.id)
                    ),
                    "an emit is either direct or not: use a second stream",
                );
            }
        }
        let tasks = layout.component(&component.id).map_or(1, |laid| laid.tasks.count());
        check_keys(component, tasks, &path, problems);
    }
}

fn is_shell_with_ticks(spec: &TopologySpec, bolt: &ComponentSpec) -> bool {
    bolt.builtin.as_ref().is_some_and(|builtin| builtin.kind == "shell")
        && spec.settings_in(&spec.config_of(bolt)).tick.is_some()
}

fn stream_name(input: &Input) -> String {
    format!("stream {} of {}", quote(&input.stream), quote(&input.component))
}

fn check_input(
    spec: &TopologySpec,
    bolt: &ComponentSpec,
    input: &Input,
    path: &Path,
    problems: &mut Problems,
) {
    let id = quote(&bolt.id);
    let Some(source) = spec.component(&input.component) else {
        let others: Vec<_> =
            spec.components.iter().map(|c| &c.id).filter(|c| **c != bolt.id).collect();
        let cause = format!("{id} takes input from unknown component {}", quote(&input.component));
        return problems.error(path.key("component"), cause, suggest(&input.component, &others));
    };
    let Some(fields) = source.fields(&input.stream) else {
        let suggestion = if source.outputs.is_empty() {
            format!("{} declares no `outputs`", quote(&source.id))
        } else {
            suggest(&input.stream, &source.streams().collect::<Vec<_>>())
        };
        let cause = format!("{id} takes input from unknown {}", stream_name(input));
        return problems.error(path.key("stream"), cause, suggestion);
    };
    let path = path.key("grouping");
    // A Java bolt's tuples are routed as Storm routes them, which knows no paths.
    let is_known = |name: &String| match bolt.is_hosted() {
        true => fields.contains(name),
        false => find_field(&fields, name).is_some(),
    };
    let mut seen = BTreeSet::new();
    for (index, field) in input.grouping.fields().iter().enumerate() {
        let path = path.key("fields").index(index);
        if problems.is_full() {
            return;
        } else if !is_known(field) {
            let name = quote(field);
            let stream = stream_name(input);
            let cause = format!("{id} groups by unknown field {name} of {stream}");
            problems.error(path, cause, suggest(field, &fields));
        } else if !seen.insert(field) {
            problems.error(path, format!("{id} groups by {} twice", quote(field)), "name it once");
        }
    }
    match &input.grouping {
        Grouping::Fields(named) if named.is_empty() => problems.error(
            path,
            format!("the FIELDS grouping of {id} names no field"),
            format!("name some of {}, or use GLOBAL", list(&fields)),
        ),
        Grouping::PartialKey(_) if fields.is_empty() => problems.error(
            path,
            format!("{} has no field to be the partial key of {id}", stream_name(input)),
            "use SHUFFLE",
        ),
        Grouping::Custom if bolt.is_hosted() && source.is_hosted() => {}
        Grouping::Custom if bolt.builtin.is_some() => problems.error(
            path,
            format!(
                "{id} has a CUSTOM grouping, which runs only in a Rust topology or between two \
                 Java components"
            ),
            "use PARTIAL_KEY, or DIRECT with a bolt that names the task",
        ),
        _ => {}
    }
}

/// Checks that equal keys meet in one task. They do only if every input is routed alike, by some of
/// the key's fields.
fn check_keys(bolt: &ComponentSpec, tasks: u32, path: &Path, problems: &mut Problems) {
    let Some(key) = &bolt.keyed_by else { return };
    let mut first = None;
    for (index, input) in bolt.inputs.iter().enumerate() {
        let grouping = &input.grouping;
        let gathers = match grouping {
            // The sender chooses, and only its author knows how.
            Grouping::Direct | Grouping::Custom => continue,
            Grouping::Fields(fields) => fields.iter().all(|field| key.contains(field)),
            other => *other == Grouping::Global,
        };
        if gathers && *first.get_or_insert(grouping) == grouping {
            continue;
        }
        let id = quote(&bolt.id);
        let from = quote(&input.component);
        let (keeps, remedy) = match key.as_slice() {
            [] => ("keeps one state for all tuples".into(), "GLOBAL".into()),
            key => (format!("is keyed by {}", list(key)), format!("FIELDS on {}", list(key))),
        };
        let how = match grouping.fields() {
            _ if gathers => format!("a grouping from {from} unlike its first"),
            [] => format!("the {} grouping from {from}", grouping.name()),
            fields => format!("the {} grouping on {} from {from}", grouping.name(), list(fields)),
        };
        let path = path.key("inputs").index(index).key("grouping");
        let suggestion = format!("group every input of {id} with {remedy}");
        problems.push(if tasks > 1 {
            let cause = format!("{id} {keeps}, but {how} scatters its keys over {tasks} tasks");
            Problem::error(path, cause, suggestion)
        } else {
            let cause =
                format!("{id} {keeps}, and {how} would scatter its keys over a second task");
            Problem::warning(path, cause, suggestion)
        });
    }
}
