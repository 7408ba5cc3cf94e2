//! Tells the components that read records from text what later bolts do with their times.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use storm_connectors::WindowOptions;
use storm_connectors::kind::TimeUses;
use storm_topology::spec::TopologySpec;

use super::graph::{Graph, Node};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Finds the uses of times, by component id. Outputs and event times must have been filled in.
pub fn find(spec: &TopologySpec) -> BTreeMap<&str, TimeUses> {
    let graph = Graph::new(spec);
    let mut uses = BTreeMap::<&str, TimeUses>::new();
    for component in &spec.components {
        let Some(time) = &component.event_time else { continue };
        let fields = time.more_fields.iter().chain([&time.field]).cloned();
        uses.entry(&component.id).or_default().event_times.extend(fields);
    }
    for node in &graph.nodes {
        let Some((time, zone)) = calendar(node) else { continue };
        for (index, field) in origins(&graph, node, time) {
            let zones = &mut uses.entry(&spec.components[index].id).or_default().zones;
            zones.insert((field, zone.clone()));
        }
    }
    uses
}

/// The time field and the zone of a window to which it matters where a day starts.
fn calendar(node: &Node<'_>) -> Option<(String, Option<String>)> {
    let kind: &dyn Any = node.kind.as_deref()?;
    let window = kind.downcast_ref::<WindowOptions>()?;
    let has_days = window.timezone.is_some() || window.size >= Some(DAY);
    Some((window.time.clone().filter(|_| has_days)?, window.timezone.clone()))
}

/// The fields of the components upstream from which a bolt's input field may be made.
fn origins(graph: &Graph<'_>, bolt: &Node<'_>, field: String) -> BTreeSet<(usize, String)> {
    let mut found = BTreeSet::new();
    let mut waiting = vec![(bolt, field)];
    while let Some((bolt, field)) = waiting.pop() {
        for input in &bolt.spec.inputs {
            let Some(source) = graph.source(input) else { continue };
            if !found.insert((source.index, field.clone())) {
                continue;
            }
            let earlier = match (source.copied_field(&input.stream, &field), source.timing()) {
                (Some(copied), _) => vec![copied],
                (None, Some(timed)) if source.awaits(&input.stream, &field) => vec![timed.field],
                _ => source.likely_sources(&field),
            };
            waiting.extend(earlier.into_iter().map(|field| (source, field)));
        }
    }
    found
}
