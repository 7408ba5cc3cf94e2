//! Keeps each key's records in order on their way to a sink in which a later one replaces an earlier.

use std::collections::BTreeSet;

use storm_topology::spec::{DEFAULT_STREAM, Grouping, Input, TopologySpec};

use super::graph::{Graph, Node};

/// Groups by the sink's key wherever a shuffle would spread that key over several tasks, as far
/// upstream as the key's fields can be followed. Outputs must have been filled in.
pub fn fill(spec: &mut TopologySpec) {
    let graph = Graph::new(spec);
    let mut regroupings = Vec::new();
    let mut seen = BTreeSet::new();
    let keyed = graph.nodes.iter().filter_map(|it| Some((it, it.kind.as_ref()?.overwrites()?.1)));
    // Each bolt comes with the key as its inputs name it.
    let mut waiting: Vec<_> = keyed.filter(|(_, key)| !key.is_empty()).collect();
    while let Some((bolt, key)) = waiting.pop() {
        if !seen.insert(bolt.index) {
            continue;
        }
        for (index, input) in bolt.spec.inputs.iter().enumerate() {
            let Some(source) = graph.source(input) else { continue };
            let fields = source.spec.fields(&input.stream).unwrap_or_default();
            if !key.iter().all(|field| fields.contains(field)) {
                continue;
            }
            if input.grouping.is_shuffle() && bolt.spec.tasks.unwrap_or(bolt.spec.parallelism) > 1 {
                regroupings.push((bolt.index, index, key.clone()));
            }
            waiting.extend(key_before(source, input, &key).map(|key| (source, key)));
        }
    }
    for (bolt, input, key) in regroupings {
        spec.components[bolt].inputs[input].grouping = Grouping::Fields(key);
    }
}

/// The fields of a stateless bolt's input that it emits as `key`. Where that is not known, as of a
/// child, it is taken to keep their names.
fn key_before(bolt: &Node<'_>, taken_as: &Input, key: &[String]) -> Option<Vec<String>> {
    let before = |field: &String| bolt.copied_field(DEFAULT_STREAM, field).unwrap_or(field.clone());
    let can_follow = bolt.spec.keeps.is_empty() && taken_as.stream == DEFAULT_STREAM;
    can_follow.then(|| key.iter().map(before).collect())
}
