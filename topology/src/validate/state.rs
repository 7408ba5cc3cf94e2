//! Checks that state can follow its keys, and that the guarantee can be kept.

use crate::config::{ACKER_EXECUTORS, Settings};
use crate::layout::Layout;
use crate::problem::{Path, Problem, Problems, quote, suggest};
use crate::spec::{ComponentSpec, Grouping, Guarantee, Role, TopologySpec};

pub(super) fn check(spec: &TopologySpec, layout: &Layout, problems: &mut Problems) {
    let exactly_once = spec.guarantee == Guarantee::ExactlyOnce;
    for (index, component) in spec.components.iter().enumerate() {
        let path = Path::component(index);
        let id = quote(&component.id);
        if exactly_once && component.role == Role::Spout && !component.keeps.entries {
            problems.error(
                path.key("id"),
                format!("`exactly-once` needs spouts that can rewind, and spout {id} cannot"),
                "use `at-least-once`, or a spout that stores its position",
            );
        }
        if layout.component(&component.id).is_some_and(|laid| laid.tasks.count() > 1) {
            check_spread(component, &path, problems);
        }
        let fields: Vec<_> = component.outputs.values().flatten().collect();
        if let Some(time) = component.event_time.as_ref().filter(|it| !fields.contains(&&it.field))
        {
            let cause = format!("{id} emits no field {} for its event time", quote(&time.field));
            problems.error(path.key("event_time"), cause, suggest(&time.field, &fields));
        }
    }
    if exactly_once
        && Settings::read(&spec.config).acking
        && spec.config.contains_key(ACKER_EXECUTORS)
    {
        let cause = "tuples are not tracked under `exactly-once`: checkpoints cover them";
        problems.push(Problem::note(
            Path::of("config").key(ACKER_EXECUTORS),
            cause,
            "remove the key",
        ));
    }
}

/// Checks that every input leads a key to the one task that has its key group. A broadcast reaches
/// that task too.
fn check_spread(bolt: &ComponentSpec, path: &Path, problems: &mut Problems) {
    let inputs = bolt.inputs.iter().enumerate().filter(|_| !bolt.keeps.keyed.is_empty());
    let mut first = None;
    for (index, input) in inputs {
        let width = match &input.grouping {
            Grouping::Fields(fields) => Some(fields.len()),
            Grouping::Global => Some(0),
            Grouping::Direct | Grouping::Custom => None,
            // With a declared key, `check_keys` has reported this already.
            _ if bolt.keyed_by.is_some() => continue,
            Grouping::All => continue,
            _ => None,
        };
        if width.is_none() || *first.get_or_insert(width) != width {
            problems.error(
                path.key("inputs").index(index).key("grouping"),
                format!(
                    "{} keeps state in several tasks, and the {} grouping from {} does not lead \
                     each key to the task that has it",
                    quote(&bolt.id),
                    input.grouping.name(),
                    quote(&input.component)
                ),
                "group every input with FIELDS on the key, or all with GLOBAL",
            );
        }
    }
}
