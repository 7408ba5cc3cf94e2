//! Keeps each key's records in order on their way to a sink in which a later one replaces an earlier,
//! or to a bolt that goes by their order.

use std::collections::BTreeMap;

use storm_topology::problem::{Path, Problem, quote};
use storm_topology::spec::{DEFAULT_STREAM, Grouping, TopologySpec, find_field};

use super::graph::{Graph, Node};

/// Replaces each shuffle that would spread the sink's key over several tasks, as far upstream as bolts
/// keep no state. Outputs must have been filled in.
pub fn fill(spec: &mut TopologySpec) -> Vec<Problem> {
    let graph = Graph::new(spec);
    let mut regroupings = Vec::new();
    let mut problems = Vec::new();
    let mut seen = BTreeMap::<_, Option<Vec<String>>>::new();
    let keyed = graph.nodes.iter().filter_map(|it| Some((it, it.kind.as_ref()?.overwrites()?.1)));
    // Each bolt comes with the key as its inputs name it, unless a bolt behind it makes the key.
    let mut waiting: Vec<_> =
        keyed.filter(|(_, key)| !key.is_empty()).map(|(sink, key)| (sink, Some(key))).collect();
    waiting.extend(graph.nodes.iter().flat_map(|bolt| ordered_sources(&graph, bolt)));
    while let Some((bolt, mut key)) = waiting.pop() {
        // A bolt that feeds several keys keeps them all in order by the fields that they share.
        if let Some(earlier) = seen.get(&bolt.index) {
            key = earlier.clone().zip(key).map(|(mut shared, other)| {
                shared.retain(|field| other.contains(field));
                shared
            });
            if key == *earlier {
                continue;
            }
        }
        seen.insert(bolt.index, key.clone());
        for (index, input) in bolt.spec.inputs.iter().enumerate() {
            let Some(source) = graph.source(input) else { continue };
            let fields = source.spec.fields(&input.stream).unwrap_or_default();
            let is_there = |name: &String| find_field(&fields, name).is_some();
            let key = key.clone().filter(|key| !key.is_empty() && key.iter().all(is_there));
            if input.grouping.is_shuffle() && bolt.spec.tasks.unwrap_or(bolt.spec.parallelism) > 1 {
                problems.extend(key.is_none().then(|| runs_alone(bolt)));
                let grouping = key.clone().map_or(Grouping::Global, Grouping::Fields);
                regroupings.push((bolt.index, index, grouping));
            }
            if source.spec.keeps.is_empty() && input.stream == DEFAULT_STREAM {
                waiting.push((source, key.map(|key| key_before(source, &key))));
            }
        }
    }
    for (bolt, input, grouping) in regroupings {
        spec.components[bolt].inputs[input].grouping = grouping;
    }
    problems.dedup();
    problems
}

/// The stateless sources whose tuples a bolt needs in order, each with the key as its inputs name it.
fn ordered_sources<'a, 'b>(
    graph: &'b Graph<'a>,
    bolt: &Node<'_>,
) -> Vec<(&'b Node<'a>, Option<Vec<String>>)> {
    let Some(kind) = &bolt.kind else { return Vec::new() };
    let inputs = bolt.spec.inputs.iter().filter(|input| input.stream == DEFAULT_STREAM);
    let with_key = |input| {
        let source = graph.source(input).filter(|source| source.spec.keeps.is_empty())?;
        let key = kind.key_of(&source.spec.id).or_else(|| kind.key())?;
        Some((source, Some(key_before(source, &key))))
    };
    inputs.filter(|input| kind.needs_order(&input.component)).filter_map(with_key).collect()
}

fn runs_alone(bolt: &Node<'_>) -> Problem {
    let id = quote(&bolt.spec.id);
    Problem::warning(
        Path::component(bolt.index),
        format!(
            "one task of {id} gets all of its input, since that lacks the key of a bolt behind it, \
             whose records must stay in order"
        ),
        "to use all tasks, give it a stream with FIELDS on what one key's records have in common",
    )
}

/// The fields of a stateless bolt's input that it emits as `key`. Where that is not known, as of a
/// child, it is taken to keep their names.
fn key_before(bolt: &Node<'_>, key: &[String]) -> Vec<String> {
    let before = |field: &String| bolt.copied_field(DEFAULT_STREAM, field).unwrap_or(field.clone());
    key.iter().map(before).collect()
}
