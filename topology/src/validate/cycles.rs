//! Refuses a cycle that nothing feeds, and any in a topology with barriers or watermarks. Those wait
//! for all of a bolt's inputs, so they would never get into a loop.

use crate::cycles::Cycles;
use crate::problem::{Path, Problems, quote};
use crate::spec::{Guarantee, Role, TopologySpec};
use crate::state::Mode;

pub(super) fn check(spec: &TopologySpec, problems: &mut Problems) {
    let cycles = Cycles::of(spec);
    let obstacle = obstacle(spec);
    for cycle in cycles.all() {
        let (Some(head), Some(tail)) = (cycle.first(), cycle.last()) else { continue };
        let members = spec.components.iter().filter(|it| cycles.share_a_loop(head, &it.id));
        let mut inputs = members.flat_map(|bolt| &bolt.inputs);
        let is_fed = inputs.any(|input| !cycles.share_a_loop(head, &input.component));
        let (why, suggestion) = match &obstacle {
            _ if problems.is_full() => return,
            _ if !is_fed => ("no other stream leads into it", "lead one to it, or remove it"),
            Some((why, suggestion)) => (why.as_str(), *suggestion),
            None => continue,
        };
        let names: Vec<_> = cycle.iter().chain([head]).map(|id| quote(id)).collect();
        let cause = format!("the streams form a cycle: {}, and {why}", names.join(" -> "));
        problems.error(path_of_edge(spec, tail, head).unwrap_or_default(), cause, suggestion);
    }
}

/// Why the topology can have no cycle, and what to do about that.
fn obstacle(spec: &TopologySpec) -> Option<(String, &'static str)> {
    let stateful = spec.components.iter().find(|it| it.role == Role::Bolt && !it.keeps.is_empty());
    let timed = spec.components.iter().find(|it| it.event_time.is_some());
    let no_checkpoints = "checkpoints, which cannot pass through a cycle";
    Some(if spec.guarantee == Guarantee::ExactlyOnce {
        let suggestion = "use `at-least-once`, or remove one of the streams";
        (format!("`exactly-once` needs {no_checkpoints}"), suggestion)
    } else if let Some(bolt) = stateful {
        let suggestion = "move that bolt to another topology, or remove one of the streams";
        (format!("{} keeps its state in {no_checkpoints}", quote(&bolt.id)), suggestion)
    } else if Mode::of(spec).rolls_back() {
        let suggestion = "list the letters, send their records in again, and then clear them";
        (format!("a replay of dead letters needs {no_checkpoints}"), suggestion)
    } else {
        let id = quote(&timed?.id);
        let why = format!("{id} reads event time, whose watermarks cannot pass through a cycle");
        (why, "remove its `event_time`, or one of the streams")
    })
}

fn path_of_edge(spec: &TopologySpec, from: &str, to: &str) -> Option<Path> {
    let bolt = spec.components.iter().position(|it| it.id == to)?;
    let input = spec.components[bolt].inputs.iter().position(|it| it.component == from)?;
    Some(Path::component(bolt).key("inputs").index(input))
}
