//! The route that samples a running component's tuples.
//!
//! The nodes that run the component hold the samples, and a reader's cursor holds its place with
//! each of them. The answering node keeps nothing, so a reader may change nodes as it goes.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use storm_scheduler::Topology;
use storm_topology::assignment::NodeId;
use storm_topology::layout::ComponentLayout;
use storm_topology::problem::suggest;
use storm_topology::spec::{ComponentSpec, Role};
use storm_topology::tap::{Direction, LEASE_MS, MAX_PER_SEC, Tap, TappedTuple};
use utoipa::IntoParams;

use super::openapi::INTERNAL;
use super::topology::{Id, component_of, spec_of};
use super::{Node, Reply};
use crate::api;
use crate::backend::{Answer, Question, TapMark};
use crate::error::ApiError;
use crate::extract::{Path, Query};
use crate::fan_out::{ask_nodes, split_answers};
use crate::pages::Snapshot;

const DEFAULT_PER_SEC: u32 = 10;
/// How often a request with no cursor, which has just opened its tap, looks again for a first
/// tuple.
const FIRST_LOOKS: u32 = 4;
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

type Marks = BTreeMap<NodeId, TapMark>;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(rename_all = "camelCase")]
pub struct Wanted {
    /// From an earlier reply to the same request: go on from there.
    cursor: Option<String>,
    /// `out` for what it emits, or `in` for what it receives. The default is `out`, unless the
    /// component declares no stream, or only receives the one that is named.
    direction: Option<String>,
    /// Only this stream.
    stream: Option<String>,
    /// The most tuples a second, up to 1000. The default is 10.
    rate: Option<u32>,
    /// For how many milliseconds sampling goes on after this request: 10000, or less.
    lease_ms: Option<u64>,
}

/// Samples of a component's tuples
///
/// The read-only token gets 403.
#[utoipa::path(get, path = "/api/v1/topology/{id}/component/{component}/tap", tag = INTERNAL,
    params(Id, ("component" = String, Path, description = "A spout's or a bolt's id"), Wanted),
    responses((status = OK, body = api::Tapped)))]
pub async fn tap(
    State(backend): Node,
    Path((id, component)): Path<(String, String)>,
    Query(wanted): Query<Wanted>,
) -> Reply<api::Tapped> {
    let snapshot = Snapshot::take(&*backend);
    let topology = snapshot.topology(&id)?;
    let layout = component_of(topology, &component)?;
    let spec = spec_of(&*backend, topology).await?;
    let declared = spec.component(&component);
    let tap = choose(declared.ok_or_else(|| snapshot.unknown("component", &component))?, &wanted)?;
    let lease_ms = wanted.lease_ms.unwrap_or(LEASE_MS);
    if !(1..=LEASE_MS).contains(&lease_ms) {
        return Err(ApiError::invalid(format!(
            "`leaseMs` is from 1 to {LEASE_MS}, not {lease_ms}"
        )));
    }
    let cursor = wanted.cursor.filter(|cursor| !cursor.is_empty());
    let mut marks = cursor.as_deref().map(read_cursor).transpose()?.unwrap_or_default();

    let (nodes, mut gaps) = hosts(&snapshot, topology, layout);
    let direction = if tap.direction == Direction::In { "in" } else { "out" };
    let mut tuples = Vec::new();
    let mut dropped = 0u64;
    let mut looks = if cursor.is_none() { FIRST_LOOKS } else { 0 };
    let unanswered = loop {
        let topology_id = topology.id.clone();
        let after = marks.values().copied().collect();
        let question = Question::Tap { topology_id, tap: tap.clone(), after, lease_ms };
        let answers = ask_nodes(&*backend, nodes.clone(), question).await;
        let mut errors = answers.iter().filter_map(|(_, answer)| answer.as_ref().err());
        if let Some(full) = errors.find(|it| it.status() == StatusCode::TOO_MANY_REQUESTS) {
            return Err(full.clone());
        }
        let (answers, unanswered) = split_answers(answers, "tuples", |answer| match answer {
            Answer::Tap(samples) => Some(samples),
            _ => None,
        });
        for (node, samples) in answers {
            marks.insert(node.id, samples.mark);
            dropped = dropped.saturating_add(samples.dropped);
            tuples.extend(samples.tuples);
        }
        if looks == 0 || !tuples.is_empty() || !unanswered.is_empty() {
            break unanswered;
        }
        looks -= 1;
        tokio::time::sleep(LOOK_INTERVAL).await;
    };
    gaps.extend(unanswered);
    marks.retain(|id, _| nodes.iter().any(|node| node.id == *id));
    tuples.sort_by_key(|tuple| tuple.unix_ms);
    let caught = tuples.len();
    let tuples: Vec<_> = tuples.into_iter().filter_map(|it| show(it, direction)).collect();
    Ok(Json(api::Tapped {
        topology_id: topology.id.clone(),
        direction: direction.into(),
        dropped: dropped.saturating_add((caught - tuples.len()) as u64),
        tuples,
        cursor: write_cursor(&marks),
        incomplete: gaps,
    }))
}

fn choose(component: &ComponentSpec, wanted: &Wanted) -> Result<Tap, ApiError> {
    let id = &component.id;
    let stream = wanted.stream.as_deref().filter(|it| !it.is_empty());
    let emitted: Vec<_> = component.streams().collect();
    let mut received: Vec<_> = component.inputs.iter().map(|it| &*it.stream).collect();
    received.sort_unstable();
    received.dedup();
    let is_only_received = match stream {
        Some(stream) => !emitted.contains(&stream) && received.contains(&stream),
        None => component.role == Role::Bolt && component.outputs.values().all(Vec::is_empty),
    };
    let (direction, verb, streams) = match wanted.direction.as_deref().unwrap_or_default() {
        "in" if component.role == Role::Spout => {
            return Err(ApiError::invalid(format!("`{id}` is a spout, and receives no tuples")));
        }
        "in" => (Direction::In, "receives", received),
        "" if is_only_received => (Direction::In, "receives", received),
        "" | "out" => (Direction::Out, "emits", emitted),
        other => return Err(ApiError::invalid(format!("`direction` is in or out, not {other:?}"))),
    };
    if let Some(stream) = stream.filter(|it| !streams.contains(it)) {
        let hint = suggest(stream, &streams);
        return Err(ApiError::invalid(format!("`{id}` {verb} no stream `{stream}`; {hint}")));
    }
    let per_sec = wanted.rate.unwrap_or(DEFAULT_PER_SEC);
    if !(1..=MAX_PER_SEC).contains(&per_sec) {
        return Err(ApiError::invalid(format!("`rate` is from 1 to {MAX_PER_SEC}, not {per_sec}")));
    }
    Ok(Tap { component: id.clone(), direction, stream: stream.map(String::from), per_sec })
}

/// The nodes that run the component, and what to say if some of it runs on none.
pub(super) fn hosts<'a>(
    snapshot: &'a Snapshot,
    topology: &Topology,
    component: &ComponentLayout,
) -> (Vec<&'a storm_scheduler::Node>, Vec<String>) {
    let mut nodes = BTreeMap::new();
    let mut hosted = 0;
    for (seat, hand) in topology.workers.iter().zip(topology.executors()) {
        let count = hand.iter().filter(|it| component.tasks.contains(it.first)).count();
        let node = seat.slot.and_then(|slot| snapshot.state.node(slot.node));
        if let Some(node) = node.filter(|node| count > 0 && node.is_up()) {
            nodes.insert(node.id, node);
            hosted += count;
        }
    }
    let id = &component.id;
    let all = component.executor_count as usize;
    let gap = (hosted < all).then(|| format!("{hosted} of `{id}`'s {all} executors have a node"));
    (nodes.into_values().collect(), gap.into_iter().collect())
}

/// Converts a sample for the reply. It gives `None` if the values, which a user's program wrote,
/// are no JSON array.
fn show(tuple: TappedTuple, direction: &str) -> Option<api::SampledTuple> {
    let TappedTuple { unix_ms, task, source, stream, fields, values, cut } = tuple;
    let values = serde_json::from_str(&values).ok()?;
    let direction = direction.into();
    Some(api::SampledTuple {
        unix_ms,
        task: task.0,
        direction,
        source,
        stream,
        fields,
        values,
        cut,
    })
}

/// Writes a cursor. It is never empty, which would read as no cursor.
fn write_cursor(marks: &Marks) -> String {
    let places = marks.iter().map(|(node, TapMark { tap, caught, dropped })| {
        format!("-{:x}.{tap:x}.{caught:x}.{dropped:x}", node.0)
    });
    format!("1{}", places.collect::<String>())
}

fn read_cursor(cursor: &str) -> Result<Marks, ApiError> {
    let place = |text: &str| {
        let numbers = text.split('.').map(|number| u64::from_str_radix(number, 16).ok());
        let [node, tap, caught, dropped] = numbers.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some((NodeId(node), TapMark { tap, caught, dropped }))
    };
    let mut pieces = cursor.split('-');
    let version = pieces.next().filter(|version| *version == "1");
    let marks = version.and_then(|_| pieces.map(place).collect());
    marks.ok_or_else(|| ApiError::invalid("that is not a tap's cursor"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_reads_back_and_nothing_else_passes_for_one() {
        let mark = TapMark { tap: u64::MAX, caught: 0, dropped: 17 };
        for marks in [Marks::new(), Marks::from([(NodeId(1), mark), (NodeId(u64::MAX), mark)])] {
            assert_eq!(read_cursor(&write_cursor(&marks)), Ok(marks));
        }
        for text in ["2", "1-", "1-1.2.3", "1-1.2.3.4.5", "1-1.2.3.g", "77-1024"] {
            assert!(read_cursor(text).is_err(), "{text}");
        }
    }
}
