//! Gives a built-in that goes by event time a source of watermarks, if the file names none.
//!
//! They start as far upstream as the time's field is known, since each hop after that mixes the
//! order of the tuples.

use std::collections::{BTreeMap, BTreeSet};

use storm_topology::problem::{Path, Problem, quote};
use storm_topology::spec::{ComponentSpec, EventTime, Input, TopologySpec};

use super::kinds;

/// Outputs must have been filled in.
pub fn fill(spec: &mut TopologySpec) -> Vec<Problem> {
    let (mut implied, mut problems) = (BTreeMap::<String, EventTime>::new(), Vec::new());
    for (bolt, kind, path) in kinds(spec) {
        let mut walk = Walk { spec, seen: BTreeSet::new(), sources: Vec::new(), lagging: None };
        for input in &bolt.inputs {
            let Some(timed) = kind.timed_by(&input.component) else { continue };
            let asked = timed.lateness.map(|lateness| lateness.as_millis() as u64);
            let mut wanted = EventTime::new(timed.field);
            wanted.lateness_ms = asked.unwrap_or(wanted.lateness_ms);
            walk.seen.clear();
            walk.up(input, &wanted.field);
            problems.extend(walk.lagging.take().map(|source| {
                let (id, from, field) = (quote(&bolt.id), quote(&source.id), quote(&wanted.field));
                Problem::warning(
                    path.key("builtin").key("with").key("time"),
                    format!("{from} emits times in {field} behind its watermark, which may be late for {id}"),
                    format!("give {from} an `event_time` with a `lateness` well above its own span"),
                )
            }));
            for source in walk.sources.drain(..) {
                let time = match &source.event_time {
                    Some(declared) => declared,
                    None => implied
                        .entry(source.id.clone())
                        .and_modify(|time| {
                            time.lateness_ms = time.lateness_ms.max(wanted.lateness_ms);
                        })
                        .or_insert_with(|| wanted.clone()),
                };
                problems.extend(mixes_partitions(spec, bolt, &path, source));
                problems.extend(mismatch(bolt, &path, source, time, &wanted, asked));
            }
        }
    }
    for component in &mut spec.components {
        component.event_time = component.event_time.take().or(implied.remove(&component.id));
    }
    problems
}

/// On a backlog, a Kafka spout reads one partition far ahead of another.
fn mixes_partitions(
    spec: &TopologySpec,
    bolt: &ComponentSpec,
    path: &Path,
    source: &ComponentSpec,
) -> Option<Problem> {
    let mut feeders = source.inputs.iter().filter_map(|input| spec.component(&input.component));
    let spout = feeders.find(|it| it.builtin.as_ref().is_some_and(|it| it.kind == "kafka"))?;
    let (id, from, spout) = (quote(&bolt.id), quote(&source.id), quote(&spout.id));
    let cause = format!(
        "{id} gets its times from {from}, where the partitions of {spout} are already mixed, so \
         records of a backlog will come late"
    );
    let suggestion = format!("have {spout} emit the time itself, with `format: json`");
    Some(Problem::warning(path.clone(), cause, suggestion))
}

fn mismatch(
    bolt: &ComponentSpec,
    path: &Path,
    source: &ComponentSpec,
    time: &EventTime,
    wanted: &EventTime,
    asked: Option<u64>,
) -> Option<Problem> {
    let (id, from, with) = (quote(&bolt.id), quote(&source.id), path.key("builtin").key("with"));
    let (own, other) = (quote(&wanted.field), quote(&time.field));
    if source.event_time.is_none() && time.field != wanted.field {
        let cause =
            format!("{id} goes by the time in {own} of {from}, and another bolt by {other}");
        let suggestion = format!("give {from} an `event_time` with the field that is behind");
        return Some(Problem::error(with.key("time"), cause, suggestion));
    }
    (asked > Some(time.lateness_ms)).then(|| {
        let cause = format!("the `lateness` of {id} is ignored, since {from} has `event_time`");
        Problem::warning(with.key("lateness"), cause, "set it there")
    })
}

struct Walk<'a> {
    spec: &'a TopologySpec,
    /// Also bounds the walk in a graph with cycles, which is refused later.
    seen: BTreeSet<&'a str>,
    /// Where watermarks start, or must.
    sources: Vec<&'a ComponentSpec>,
    /// A bolt on the way that holds tuples back, and not their watermark.
    lagging: Option<&'a ComponentSpec>,
}

impl<'a> Walk<'a> {
    fn source(&self, input: &Input, field: &String) -> Option<&'a ComponentSpec> {
        let source = self.spec.component(&input.component)?;
        source.outputs.get(&input.stream)?.contains(field).then_some(source)
    }

    fn up(&mut self, input: &Input, field: &String) {
        let Some(source) = self.source(input, field).filter(|it| !self.seen.contains(&*it.id))
        else {
            return;
        };
        self.seen.insert(&source.id);
        let kind = kinds::read(source, &Path::default());
        if source.event_time.is_none() && kind.is_ok_and(|kind| kind.lags(field)) {
            self.lagging = Some(source);
        }
        let is_passed_on = source.inputs.iter().any(|input| self.source(input, field).is_some());
        if source.event_time.is_none() && is_passed_on {
            source.inputs.iter().for_each(|input| self.up(input, field));
        } else if source.event_time.is_some() || !self.gets_watermarks(source) {
            self.sources.push(source);
        }
    }

    /// Whether something upstream declares an event time or goes by one, under another name.
    fn gets_watermarks(&self, bolt: &'a ComponentSpec) -> bool {
        let (mut waiting, mut seen) = (vec![bolt], BTreeSet::new());
        while let Some(next) = waiting.pop() {
            let kind = kinds::read(next, &Path::default()).ok();
            let is_timed = |it: &Input| kind.as_ref().and_then(|kind| kind.timed_by(&it.component));
            if next.event_time.is_some() || next.inputs.iter().any(|it| is_timed(it).is_some()) {
                return true;
            }
            let fresh = next.inputs.iter().filter(|input| seen.insert(&input.component));
            waiting.extend(fresh.filter_map(|input| self.spec.component(&input.component)));
        }
        false
    }
}
