//! Decides which components read event times, for the built-ins that go by them.
//!
//! A time is read as far upstream as it is known to be the same, so that a tuple which a filter
//! drops still moves the watermark. A component that declares `event_time` reads it in any case.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};

use storm_connectors::JoinOptions;
use storm_topology::problem::{Path, Problem, quote};
use storm_topology::spec::{DEFAULT_STREAM, EventTime, Input, InputOrder, Role, TopologySpec};

use super::graph::{Graph, Node};

/// The fields whose times each component reads, by the component's index.
type Readers = BTreeMap<usize, BTreeSet<String>>;

/// Sets each component's event time, lateness and order. Outputs must have been filled in.
pub fn fill(spec: &mut TopologySpec) {
    let graph = Graph::new(spec);
    let declared = graph.nodes.iter().filter(|node| declared(node).is_some());
    let declared: Readers = declared.map(|node| (node.index, BTreeSet::new())).collect();
    // A component that reads one time replaces the watermark, so it must read all that it passes
    // on. The second search stops at the readers that the first has found, and so finds no others.
    let mut readers = declared.clone();
    readers.append(&mut find_readers(&graph, &declared));
    let readers = find_readers(&graph, &readers);

    let filled = graph.nodes.iter().map(|node| {
        let order = node.kind.as_ref().map_or(InputOrder::Unknown, |kind| kind.order());
        (event_time(&graph, node, &readers), lateness_ms(node), order)
    });
    let filled: Vec<_> = filled.collect();
    for (component, (event_time, lateness_ms, order)) in spec.components.iter_mut().zip(filled) {
        component.event_time = event_time;
        component.lateness_ms = lateness_ms;
        component.order = order;
    }
}

/// Refuses a bolt of event time behind a join whose tuples may wait for a table's row for longer than
/// the bolt's lateness. Such a join goes by the clock, and so holds no watermark back.
pub fn check_waits(spec: &TopologySpec) -> Vec<Problem> {
    let graph = Graph::new(spec);
    let problem = |bolt: &Node<'_>| {
        let lateness = bolt.timing()?.lateness;
        let join = graph.ancestors(bolt).into_iter().find(|node| {
            let kind = node.kind.as_deref().map(|kind| kind as &dyn Any);
            let join = kind.and_then(|kind| kind.downcast_ref::<JoinOptions>());
            let Some(JoinOptions { table: Some(table), time: None, within, .. }) = join else {
                return false;
            };
            let table = graph.nodes.iter().find(|node| node.spec.id == *table);
            table.is_some_and(|table| !graph.has_stored_input(table))
                && (within.is_none() || lateness < *within)
        })?;
        let id = quote(&bolt.spec.id);
        let join = quote(&join.spec.id);
        Some(Problem::error(
            Path::component(bolt.index),
            format!("a tuple that waits in {join} for its table's row could be late for {id}"),
            format!(
                "give {join} a `time`, or a `within` and {id} a `lateness` that is at least as long"
            ),
        ))
    };
    graph.nodes.iter().filter_map(problem).collect()
}

/// Gives a component's own `event_time`, unless its watermark waits for that time anyway.
fn declared<'a>(node: &Node<'a>) -> Option<&'a EventTime> {
    let is_awaited = |time: &&EventTime| node.awaits(DEFAULT_STREAM, &time.field);
    node.spec.event_time.as_ref().filter(|time| !is_awaited(time))
}

/// The greatest lateness that is written on a bolt.
fn lateness_ms(node: &Node<'_>) -> Option<u64> {
    let timed = node.timing()?;
    let in_event_time = node.spec.event_time.as_ref().and_then(|time| time.lateness_ms);
    let in_options = timed.lateness.map(|lateness| lateness.as_millis() as u64);
    in_options.max(in_event_time).max(node.spec.lateness_ms)
}

/// Finds the components that read the times which bolts go by. The search goes no further upstream
/// than those in `stops`.
fn find_readers(graph: &Graph<'_>, stops: &Readers) -> Readers {
    let timed = graph.nodes.iter().flat_map(|bolt| {
        bolt.spec.inputs.iter().filter_map(|input| Some((input, bolt.timed_by(input)?.field)))
    });
    let mut wanted: Vec<_> = timed.collect();
    let mut readers = Readers::new();
    while let Some((input, field)) = wanted.pop() {
        for (index, field) in origins(graph, input, &field, stops) {
            if !readers.entry(index).or_default().insert(field.clone()) {
                continue;
            }
            // Behind a window or a join no spout can help, so a bolt that changes a time needs a
            // watermark for the old one.
            let maker = &graph.nodes[index];
            if is_behind_timed_bolt(graph, maker) && maker.likely_sources(&field).contains(&field) {
                wanted.extend(maker.spec.inputs.iter().map(|input| (input, field.clone())));
            }
        }
    }
    readers
}

fn is_behind_timed_bolt(graph: &Graph<'_>, node: &Node<'_>) -> bool {
    graph.ancestors(node).iter().any(|it| it.timing().is_some())
}

/// The components that first emit a field of an input, each with its name there. One whose
/// watermark waits for the field is left out.
fn origins(graph: &Graph<'_>, input: &Input, field: &str, stops: &Readers) -> Vec<(usize, String)> {
    let mut origins = Vec::new();
    let mut seen = BTreeSet::new();
    let mut waiting = vec![(input, field.to_owned())];
    while let Some((input, field)) = waiting.pop() {
        let Some(source) = graph.source(input) else { continue };
        let is_emitted = source.spec.fields(&input.stream).is_some_and(|all| all.contains(&field));
        if !is_emitted || !seen.insert((source.index, field.clone())) {
            continue;
        }
        let is_stop = stops.contains_key(&source.index);
        match source.copied_field(&input.stream, &field).filter(|_| !is_stop) {
            Some(old) => waiting.extend(source.spec.inputs.iter().map(|it| (it, old.clone()))),
            None if !is_stop && source.awaits(&input.stream, &field) => {}
            None => origins.push((source.index, field)),
        }
    }
    origins
}

/// Gives the event time that a component reads, with the settings written on it or upstream.
fn event_time(graph: &Graph<'_>, node: &Node<'_>, readers: &Readers) -> Option<EventTime> {
    let own = declared(node);
    let Some(fields) = readers.get(&node.index) else { return own.cloned() };
    let ancestors = graph.ancestors(node);
    let written = own.into_iter().chain(ancestors.iter().filter_map(|it| declared(it)));
    let mut time = own.cloned().or_else(|| Some(EventTime::new(fields.first()?)))?;
    time.more_fields = fields.iter().filter(|field| **field != time.field).cloned().collect();
    time.idle_ms = written.clone().next().map_or(time.idle_ms, |nearest| nearest.idle_ms);
    time.lateness_ms = written.clone().filter_map(|it| it.lateness_ms).max();

    let mut spouts = ancestors.iter().chain([&node]).filter(|it| it.spec.role == Role::Spout);
    let is_sorted = |it: &&Node<'_>| it.kind.iter().any(|kind| kind.order() == InputOrder::Sorted);
    let unbounded = spouts.all(is_sorted).then_some(u64::MAX);
    time.max_ahead_ms = written.clone().find_map(|it| it.max_ahead_ms).or(unbounded);
    let may_shift = node.timing().is_some() || is_behind_timed_bolt(graph, node);
    time.follows = may_shift.then(|| followed(graph, node, &time.field, readers)).flatten();
    Some(time)
}

/// A field of a bolt's input that its input's watermark is about, and by preference one from which
/// the bolt computes `own`.
fn followed(graph: &Graph<'_>, bolt: &Node<'_>, own: &str, readers: &Readers) -> Option<String> {
    let covered = bolt.spec.inputs.iter().flat_map(|input| {
        let fields = graph.source(input).and_then(|source| source.spec.fields(&input.stream));
        fields.into_iter().flatten().filter(move |field| {
            let is_read = |(maker, name): &(usize, String)| {
                readers.get(maker).is_some_and(|fields| fields.contains(name))
            };
            origins(graph, input, field, readers).iter().all(is_read)
        })
    });
    let likely = bolt.likely_sources(own);
    covered.min_by_key(|field| !likely.contains(field))
}
