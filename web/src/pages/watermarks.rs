//! Watermarks as replies show them, with what is unknown about them.

use std::collections::{BTreeMap, BTreeSet};

use storm_scheduler::stats::watermarks::{cause_in_words, cause_name, deciding};
use storm_topology::metrics::{ExecutorReport, HeldBy, WatermarkReport};
use storm_topology::spec::TopologySpec;

use crate::api;

/// The components at which watermarks start, and all that are downstream of them.
pub fn timed_components(spec: &TopologySpec) -> BTreeSet<String> {
    let mut subscribers = BTreeMap::<&str, Vec<&str>>::new();
    for bolt in &spec.components {
        for input in &bolt.inputs {
            subscribers.entry(&input.component).or_default().push(&bolt.id);
        }
    }
    let sources = spec.components.iter().filter(|it| it.event_time.is_some());
    let mut unvisited: Vec<&str> = sources.map(|it| &*it.id).collect();
    let mut timed = BTreeSet::new();
    while let Some(id) = unvisited.pop() {
        timed.insert(id.to_owned());
        unvisited.extend(subscribers.remove(id).unwrap_or_default());
    }
    timed
}

/// Takes a report for each of a component's executors, or `None` for one that does not report.
/// `is_timed` tells a watermark that is unknown from a component that has none.
pub fn of_component(reports: &[Option<&ExecutorReport>], is_timed: bool) -> Option<api::Watermark> {
    let known = reports.iter().flatten().filter_map(|report| report.watermark.as_ref());
    let partial = known.clone().count() < reports.len();
    match deciding(known) {
        Some(report) => Some(api::Watermark { partial, ..of_executor(report) }),
        None => is_timed.then(|| api::Watermark { partial, ..of_executor(&<_>::default()) }),
    }
}

pub fn of_executor(report: &WatermarkReport) -> api::Watermark {
    let held_by_name = match &report.held_by {
        HeldBy::Partition(name) | HeldBy::Input(name) if !name.is_empty() => Some(name.clone()),
        _ => None,
    };
    api::Watermark {
        unix_ms: report.unix_ms,
        held_by: cause_name(&report.held_by).into(),
        held_by_name,
        explanation: cause_in_words(&report.held_by),
        partial: false,
    }
}
