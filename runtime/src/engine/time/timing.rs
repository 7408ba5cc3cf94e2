//! Each component's part in event time, which follows from the graph.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use storm_topology::spec::{ComponentSpec, EventTime, LATE_STREAM, PYTHON_KIND, Role};
use storm_topology::state::TIMERS;

use crate::Timestamp;

#[derive(Debug, Clone, Default)]
pub(crate) struct Timing {
    /// Whether times are read in it or upstream, so that it has a watermark of its own.
    pub has_own: bool,
    /// How the component reads the times in what it emits, if it does.
    pub(super) reads: Option<Reads>,
    /// The components, itself among them, that report times for the partitions that pass through it.
    pub(super) reporters: Vec<(usize, Rules)>,
    pub lineage: Lineage,
    /// Whether a component downstream keeps state by key, and so would count a corrected row again.
    pub feeds_state: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Reads {
    /// The component reports each partition's latest time to the spout.
    Reports(Rules),
    /// The watermark of the component's input is about another time, and it shifts that.
    Shifts(Rules),
}

/// Where a component's watermarks start.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lineage {
    /// Each of its executors makes its own.
    #[default]
    Own,
    /// Each of its executors passes on those of all these components.
    From(BTreeSet<usize>),
}

/// A component's `event_time`, with the greatest lateness that is written for it or downstream.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Rules {
    /// How many fields hold times.
    pub fields: usize,
    /// The lateness in microseconds, like `max_ahead`. `None` if nobody has written one.
    pub lateness: Option<i64>,
    pub max_ahead: i64,
    pub idle: Duration,
}

impl Rules {
    /// The watermark that follows from the latest time of a partition.
    pub fn behind(&self, latest: i64) -> Option<Timestamp> {
        let lateness = self.lateness.unwrap_or(micros(EventTime::DEFAULT_LATENESS_MS));
        // Another tuple may well have the very time of the latest.
        Timestamp::from_unix_micros(latest.saturating_sub(lateness).saturating_sub(1))
    }
}

impl Timing {
    /// Works out the timing of each component, in their order.
    pub fn of_all(components: &[&ComponentSpec]) -> Vec<Timing> {
        let graph = Graph::new(components);
        let mut all = vec![Timing::default(); components.len()];
        for index in graph.upstream_first() {
            all[index].reads = graph.reads(index, &all);
        }
        let reporters = |index| {
            graph.with_descendants(index).filter_map(|reporter| match all[reporter].reads? {
                Reads::Reports(rules) => Some((reporter, rules)),
                Reads::Shifts(_) => None,
            })
        };
        let reporters: Vec<Vec<_>> = (0..all.len()).map(|it| reporters(it).collect()).collect();
        for (timing, reporters) in all.iter_mut().zip(reporters) {
            timing.reporters = reporters;
        }
        for index in graph.upstream_first() {
            let has_own_input = graph.sources[index].iter().any(|source| all[*source].has_own);
            let lineage = match all[index].reads {
                _ if components[index].role == Role::Spout => Lineage::Own,
                Some(Reads::Shifts(_)) => Lineage::Own,
                Some(Reads::Reports(_)) => Lineage::From([index].into()),
                None => Lineage::From(graph.roots(index, &all)),
            };
            let timing = &mut all[index];
            timing.has_own = has_own_input || timing.reads.is_some();
            timing.lineage = lineage;
            let mut below = graph.with_descendants(index).filter(|it| *it != index);
            timing.feeds_state = below.any(|it| !components[it].keeps.keyed.is_empty());
        }
        all
    }

    /// Whether the component has any watermarks, its own or those for a reader further down.
    pub fn has_watermarks(&self) -> bool {
        self.has_own || !self.reporters.is_empty()
    }

    /// The components, itself among them, for which watermarks come to it from the spouts.
    pub fn readers(&self) -> impl Iterator<Item = usize> {
        self.reporters.iter().map(|(component, _)| *component)
    }

    /// Whether the component's batches must name their partitions, for a component further down.
    pub fn passes_partitions(&self) -> bool {
        self.reporters.len() > usize::from(matches!(self.reads, Some(Reads::Reports(_))))
    }

    /// Whether the component has to know which input each of its emits stems from.
    pub fn follows_origins(&self) -> bool {
        self.reads.is_some() || !self.reporters.is_empty()
    }
}

struct Graph<'a> {
    components: &'a [&'a ComponentSpec],
    /// The components to which each component subscribes.
    sources: Vec<Vec<usize>>,
    ancestors: Vec<BTreeSet<usize>>,
}

impl<'a> Graph<'a> {
    fn new(components: &'a [&'a ComponentSpec]) -> Self {
        let indexes: BTreeMap<_, _> = components.iter().map(|it| &it.id).zip(0..).collect();
        let sources_of = |bolt: &&ComponentSpec| -> Vec<usize> {
            bolt.inputs.iter().filter_map(|input| indexes.get(&input.component).copied()).collect()
        };
        let sources: Vec<_> = components.iter().map(sources_of).collect();
        let ancestors_of = |nearest: &Vec<usize>| {
            let mut found = BTreeSet::new();
            let mut waiting = nearest.clone();
            while let Some(next) = waiting.pop() {
                if found.insert(next) {
                    waiting.extend(&sources[next]);
                }
            }
            found
        };
        let ancestors = sources.iter().map(ancestors_of).collect();
        Self { components, sources, ancestors }
    }

    /// A component has more ancestors than any of them has.
    fn upstream_first(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.components.len()).collect();
        order.sort_by_key(|index| self.ancestors[*index].len());
        order
    }

    fn with_descendants(&self, index: usize) -> impl Iterator<Item = usize> {
        (0..self.components.len())
            .filter(move |it| *it == index || self.ancestors[*it].contains(&index))
    }

    /// `known` has the answer for each ancestor.
    fn reads(&self, index: usize, known: &[Timing]) -> Option<Reads> {
        let spec = self.components[index].event_time.as_ref()?;
        let below = self.with_descendants(index).map(|it| self.components[it]);
        let written = below.flat_map(|it| {
            [it.lateness_ms, it.event_time.as_ref().and_then(|time| time.lateness_ms)]
        });
        let rules = Rules {
            fields: spec.fields().count(),
            lateness: written.flatten().max().map(micros),
            max_ahead: micros(spec.max_ahead_ms.unwrap_or(EventTime::DEFAULT_MAX_AHEAD_MS)),
            idle: Duration::from_millis(spec.idle_ms),
        };
        // What a bolt emits as its watermark moves belongs to no one partition.
        let goes_by_watermarks = |bolt: &usize| {
            let ComponentSpec { builtin, keeps, outputs, .. } = self.components[*bolt];
            let may_have_event_timers = match builtin {
                Some(builtin) if builtin.kind != PYTHON_KIND => outputs.contains_key(LATE_STREAM),
                Some(python) if python.with.get("time").is_some_and(|it| !it.is_null()) => true,
                _ => keeps.keyed.contains_key(TIMERS),
            };
            may_have_event_timers
                && self.ancestors[*bolt].iter().any(|it| known[*it].reads.is_some())
        };
        let shifts = self.ancestors[index].iter().chain([&index]).any(goes_by_watermarks);
        Some(if shifts { Reads::Shifts(rules) } else { Reads::Reports(rules) })
    }

    /// The components at which the watermarks of its inputs start.
    fn roots(&self, index: usize, known: &[Timing]) -> BTreeSet<usize> {
        let mut roots = BTreeSet::new();
        for &source in self.sources[index].iter().filter(|it| known[**it].has_watermarks()) {
            match &known[source].lineage {
                Lineage::Own => roots.extend([source]),
                Lineage::From(further) => roots.extend(further),
            }
        }
        roots
    }
}

fn micros(millis: u64) -> i64 {
    i64::try_from(millis).unwrap_or(i64::MAX).saturating_mul(1000)
}
