//! Works out what the bolts behind a window, an aggregate or a join make of a row that corrects an earlier one.

use std::collections::BTreeSet;

use storm_connectors::kind::{Delivery, RowKey, Rows};
use storm_topology::problem::{Path, Problem, quote};
use storm_topology::spec::{Corrections, DEFAULT_STREAM, Grouping, Guarantee, TopologySpec};

use super::graph::{Graph, Node};

/// Tells each window and join what becomes of its corrected rows, keeps those rows in order where
/// that matters, and gives each alert behind a window its `time`. Outputs must have been filled in.
pub fn fill(spec: &mut TopologySpec) -> Vec<Problem> {
    let mut graph = Graph::new(spec);
    apply_stored_input(&mut graph);
    let mut problems = Vec::new();
    let mut filled = Vec::new();
    let mut alerts = Vec::new();
    let mut regroupings = Vec::new();
    for node in &graph.nodes {
        let Some(correcting) = node.kind.as_ref().and_then(|kind| kind.corrects()) else {
            continue;
        };
        let has_windows = correcting.key.as_ref().is_none_or(|key| key.has_windows);
        let key = correcting.key.and_then(|key| renamed(&key, node, |own| Some(own.into())));
        let mut walk = Traversal::new(&graph);
        walk.visit_downstream(node, key.as_ref(), None);
        if walk.needs_order {
            regroupings.append(&mut walk.shuffles);
        }
        let worst = walk.ends.iter().map(End::corrections).max();
        filled.push((node.index, worst.unwrap_or(Corrections::Append)));
        for end in walk.ends {
            if let Some(option) = correcting.option {
                problems.extend(match has_windows {
                    true => end.problem(node, option),
                    false => end.problem_of_total(node),
                });
            }
            if let End::Alert { index, time: Some(field) } = end {
                alerts.push((index, field));
            }
        }
    }
    let timed_alerts = graph.nodes.iter().filter(|node| is_alert_with_time(node));
    let misplaced = timed_alerts.filter(|node| alerts.iter().all(|(it, _)| *it != node.index));
    problems.extend(misplaced.map(time_without_window));
    for regrouping in regroupings {
        regrouping.apply(spec);
    }
    for (index, corrections) in filled {
        spec.components[index].corrections = Some(corrections);
    }
    for (index, field) in alerts {
        let options = spec.components[index].builtin.iter_mut().map(|builtin| &mut builtin.with);
        options.for_each(|with| _ = with.entry("time").or_insert_with(|| field.clone().into()));
    }
    problems
}

/// Tells each kind that corrects its rows whether all its input is stored.
fn apply_stored_input(graph: &mut Graph<'_>) {
    for index in 0..graph.nodes.len() {
        let node = &graph.nodes[index];
        let corrects = node.kind.iter().any(|kind| kind.corrects().is_some());
        if corrects && graph.has_stored_input(node) {
            graph.nodes[index].kind.iter_mut().for_each(|kind| kind.apply_stored_input());
        }
    }
}

fn is_alert_with_time(node: &Node<'_>) -> bool {
    let is_alert = node.kind.as_ref().is_some_and(|it| matches!(it.rows(), Rows::Watched { .. }));
    is_alert && node.spec.builtin.iter().any(|builtin| builtin.with.contains_key("time"))
}

/// An alert does not sort its input, so only a window's rows come in the order that `time` needs.
fn time_without_window(alert: &Node<'_>) -> Problem {
    let path = Path::component(alert.index).key("builtin").key("with").key("time");
    let id = quote(&alert.spec.id);
    let cause = format!("{id} takes tuples as they come, and no window puts each key's in order");
    Problem::error(path, cause, "remove it, or put a `window` with the same `by` before the alert")
}

/// The grouping that keeps each key's rows in order, in place of a shuffle from `source` to `bolt`.
struct Regrouping {
    bolt: usize,
    source: String,
    grouping: Grouping,
}

impl Regrouping {
    fn apply(self, spec: &mut TopologySpec) {
        for input in &mut spec.components[self.bolt].inputs {
            let is_from_source = input.component == self.source && input.stream == DEFAULT_STREAM;
            if is_from_source && input.grouping.is_shuffle() {
                input.grouping = self.grouping.clone();
            }
        }
    }
}

/// Where a corrected row ends up.
enum End<'a> {
    Upsert,
    /// The row reaches the alert at `index`. `time` is the field that tells its windows apart, if
    /// each of the alert's keys has one window at a time.
    Alert {
        index: usize,
        time: Option<String>,
    },
    Appended,
    /// This bolt would count the row a second time.
    Counted(&'a str),
    /// The row is upserted, but may overtake the earlier row at this bolt.
    Reordered(&'a str),
    /// The row would be upserted, but this bolt may drop it and leave the earlier row standing.
    Filtered(&'a str),
    /// This bolt would upsert the row under another key than the earlier row.
    Rekeyed(&'a str),
}

impl End<'_> {
    fn corrections(&self) -> Corrections {
        match self {
            End::Upsert | End::Alert { .. } => Corrections::Replace,
            End::Appended | End::Reordered(_) | End::Filtered(_) => Corrections::Append,
            End::Counted(_) | End::Rekeyed(_) => Corrections::Double,
        }
    }

    /// Why a window cannot have an `option` that gives it several rows.
    fn problem(&self, window: &Node<'_>, option: &str) -> Option<Problem> {
        let (harm, suggestion) = match self {
            End::Counted(bolt) => (
                format!("{} would count each of them", quote(bolt)),
                format!("remove it, or give {} a window of its own without it", quote(bolt)),
            ),
            End::Reordered(bolt) => (
                format!("the tasks of {} could let an older one overwrite a newer", quote(bolt)),
                format!("group the input of {} with FIELDS on the window's key", quote(bolt)),
            ),
            End::Filtered(bolt) => (
                format!("{} could drop a newer one after an older was upserted", quote(bolt)),
                format!("remove it or {}, or filter the rows where they are read", quote(bolt)),
            ),
            End::Rekeyed(bolt) => (
                format!("{} would keep each, since a session's end moves", quote(bolt)),
                format!("give {} a `key` with `window_start` and not `window_end`", quote(bolt)),
            ),
            _ => return None,
        };
        let path = Path::component(window.index).key("builtin").key("with").key(option);
        let id = quote(&window.spec.id);
        let cause = format!("`{option}` gives a window of {id} several rows, and {harm}");
        Some(Problem::error(path, cause, suggestion))
    }

    /// Why an aggregate cannot emit a key again as it changes.
    fn problem_of_total(&self, aggregate: &Node<'_>) -> Option<Problem> {
        let id = quote(&aggregate.spec.id);
        let (harm, suggestion) = match self {
            End::Counted(bolt) => (
                format!("{} would count each of its rows", quote(bolt)),
                format!(
                    "give {} the input of {id}, or read input that ends and set no `emit_every`",
                    quote(bolt)
                ),
            ),
            End::Reordered(bolt) => (
                format!("the tasks of {} could let an older row overwrite a newer", quote(bolt)),
                format!("group the input of {} with FIELDS on the aggregate's key", quote(bolt)),
            ),
            End::Filtered(bolt) => (
                format!("{} could drop a newer row after an older was upserted", quote(bolt)),
                format!("remove {}, and filter the rows where they are read", quote(bolt)),
            ),
            _ => return None,
        };
        let cause = format!("{id} emits a key again whenever it changes, and {harm}");
        Some(Problem::error(Path::component(aggregate.index), cause, suggestion))
    }
}

struct Traversal<'a> {
    graph: &'a Graph<'a>,
    ends: Vec<End<'a>>,
    /// The states that have been visited, which bound the search in a graph with many paths or with
    /// cycles.
    seen: BTreeSet<(usize, Option<RowKey>, bool)>,
    /// Whether the search has reached an upsert or an alert, to which the order of rows matters.
    needs_order: bool,
    /// The shuffles that the search has crossed, into bolts that have several tasks and no state.
    shuffles: Vec<Regrouping>,
}

impl<'a> Traversal<'a> {
    fn new(graph: &'a Graph<'a>) -> Self {
        let seen = BTreeSet::new();
        Self { graph, ends: Vec::new(), seen, needs_order: false, shuffles: Vec::new() }
    }

    /// Follows the rows that `from` emits. `key` is their key, for as long as a later row replaces
    /// an earlier one. `reorderer` is the first bolt on the way that may reorder them.
    fn visit_downstream(
        &mut self,
        from: &Node<'_>,
        key: Option<&RowKey>,
        reorderer: Option<&'a str>,
    ) {
        if !self.seen.insert((from.index, key.cloned(), reorderer.is_some())) {
            return;
        }
        let subscribers: Vec<_> = self.graph.subscribers(from).collect();
        if subscribers.is_empty() {
            self.ends.push(End::Appended);
        }
        for (bolt, input) in subscribers {
            let Some(kind) = &bolt.kind else { continue };
            let mut keeps_order = match &input.grouping {
                Grouping::Global => true,
                Grouping::Fields(fields) => key.is_some_and(|key| key.includes(fields)),
                _ => bolt.spec.tasks.unwrap_or(bolt.spec.parallelism) == 1,
            };
            if let Some(key) = key
                && !keeps_order
                && input.grouping.is_shuffle()
                && matches!(kind.rows(), Rows::Mapped | Rows::Filtered)
            {
                let grouping = match key.by.is_empty() {
                    true => Grouping::Global,
                    false => Grouping::Fields(key.by.clone()),
                };
                let source = from.spec.id.clone();
                self.shuffles.push(Regrouping { bolt: bolt.index, source, grouping });
                keeps_order = true;
            }
            let reorderer = reorderer.or((!keeps_order).then_some(&*bolt.spec.id));
            let own_key = kind.key().unwrap_or_default();
            let delivery = kind.delivery(Guarantee::default());
            let upserts = matches!(delivery, Some(Delivery::Idempotent(_)));
            let end = match (kind.rows(), key) {
                _ if kind.keeps_latest_of(&input.component) => End::Appended,
                (Rows::Counted, _) => End::Counted(&bolt.spec.id),
                (Rows::Filtered, _) => {
                    let before = self.ends.len();
                    let key = key.and_then(|key| renamed(key, bolt, |own| kind.copies(own)));
                    self.visit_downstream(bolt, key.as_ref(), reorderer);
                    for end in &mut self.ends[before..] {
                        match end {
                            End::Upsert | End::Reordered(_) => *end = End::Filtered(&bolt.spec.id),
                            End::Alert { .. } => *end = End::Appended,
                            _ => {}
                        }
                    }
                    continue;
                }
                (Rows::Mapped, _) => {
                    let key = key.and_then(|key| renamed(key, bolt, |own| kind.copies(own)));
                    self.visit_downstream(bolt, key.as_ref(), reorderer);
                    continue;
                }
                (Rows::Watched { has_streaks }, Some(key)) => {
                    self.needs_order = true;
                    let has_own_windows = key.by.iter().all(|field| own_key.contains(field));
                    let time = key.bounds.first().filter(|_| has_own_windows).cloned();
                    match time.is_none() && has_streaks {
                        true => End::Appended,
                        false => {
                            reorderer.map_or(End::Alert { index: bolt.index, time }, End::Reordered)
                        }
                    }
                }
                (Rows::Watched { .. }, None) => End::Appended,
                (_, Some(key)) if upserts && key.moving.iter().any(|it| own_key.contains(it)) => {
                    End::Rekeyed(&bolt.spec.id)
                }
                (_, Some(key)) if upserts && key.is(&own_key) => {
                    self.needs_order = true;
                    reorderer.map_or(End::Upsert, End::Reordered)
                }
                _ => {
                    self.visit_downstream(bolt, None, reorderer);
                    End::Appended
                }
            };
            self.ends.push(end);
        }
    }
}

/// The key as `node` emits it. `old_name` tells which field each of its own is a copy of.
fn renamed(
    key: &RowKey,
    node: &Node<'_>,
    old_name: impl Fn(&str) -> Option<String>,
) -> Option<RowKey> {
    let new_names = |old: &String| -> Vec<String> {
        let copies = node.fields().filter(|(_, own)| old_name(own).as_ref() == Some(old));
        copies.map(|(new, _)| new.clone()).collect()
    };
    let by = key.by.iter().map(|old| new_names(old).pop()).collect::<Option<_>>()?;
    let bounds = key.bounds.iter().flat_map(&new_names).collect();
    let moving = key.moving.iter().flat_map(&new_names).collect();
    Some(RowKey { by, bounds, moving, has_windows: key.has_windows })
}
