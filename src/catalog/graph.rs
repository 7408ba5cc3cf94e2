//! A topology's components with their kinds, for the checks that follow fields through the graph.

use std::collections::BTreeSet;

use storm_connectors::kind::{self, Emits, Timed};
use storm_topology::problem::Path;
use storm_topology::spec::{ComponentSpec, DEFAULT_STREAM, Input, TopologySpec};

use super::types::reads_stored_input;
use super::{kinds, outputs};

/// A topology whose outputs have been filled in. It may have cycles.
pub struct Graph<'a> {
    /// The components, in the order of the spec.
    pub nodes: Vec<Node<'a>>,
}

pub struct Node<'a> {
    pub index: usize,
    pub spec: &'a ComponentSpec,
    /// The component's kind, or `None` if its options cannot be read.
    pub kind: Option<Box<dyn kinds::Builtin>>,
    /// The kind's names for the fields of the default stream, before `outputs` renames them.
    own_names: Vec<String>,
    inputs: Vec<kind::Input>,
}

impl<'a> Graph<'a> {
    pub fn new(spec: &'a TopologySpec) -> Self {
        let node = |(index, component): (usize, &'a ComponentSpec)| {
            let kind = kinds::read(component, &Path::default()).ok();
            let inputs = outputs::inputs(spec, component).unwrap_or_default();
            let emits = kind.as_ref().map(|kind| kind.emits(&outputs::place(component, &inputs)));
            let own_names = match emits {
                Some(Ok(Emits::Fields(all) | Emits::Exactly(all) | Emits::Streams(all, _))) => all,
                _ => Vec::new(),
            };
            Node { index, spec: component, kind, own_names, inputs }
        };
        Self { nodes: spec.components.iter().enumerate().map(node).collect() }
    }

    pub fn source(&self, input: &Input) -> Option<&Node<'a>> {
        self.nodes.iter().find(|node| node.spec.id == input.component)
    }

    /// The bolts that take a component's default stream, each with that input.
    pub fn subscribers(&self, of: &Node<'_>) -> impl Iterator<Item = (&Node<'a>, &'a Input)> {
        let inputs = self.nodes.iter().flat_map(|it| it.spec.inputs.iter().map(move |i| (it, i)));
        inputs.filter(|(_, input)| input.component == of.spec.id && input.stream == DEFAULT_STREAM)
    }

    /// Whether all that a component gets, or reads, is stored and ends.
    pub fn has_stored_input(&self, of: &Node<'_>) -> bool {
        let all = self.ancestors(of).into_iter().chain([&self.nodes[of.index]]);
        let mut spouts = all.filter(|node| node.spec.inputs.is_empty());
        spouts.all(|spout| spout.kind.iter().any(|kind| reads_stored_input(kind.as_ref())))
    }

    /// The components upstream of one, the nearest first.
    pub fn ancestors(&self, of: &Node<'_>) -> Vec<&Node<'a>> {
        let mut seen = BTreeSet::new();
        let mut found = vec![&self.nodes[of.index]];
        let mut next = 0;
        while let Some(node) = found.get(next) {
            let sources = node.spec.inputs.iter().filter_map(|input| self.source(input));
            found.extend(sources.filter(|source| seen.insert(source.index)));
            next += 1;
        }
        found.split_off(1)
    }
}

impl Node<'_> {
    /// The fields of its default stream, each with its kind's name for it.
    pub fn fields(&self) -> impl Iterator<Item = (&String, &String)> {
        self.spec.outputs.get(DEFAULT_STREAM).into_iter().flatten().zip(&self.own_names)
    }

    /// The event time that this bolt reads from an input.
    pub fn timed_by(&self, input: &Input) -> Option<Timed> {
        self.kind.as_ref()?.timed_by(&input.component)
    }

    /// The event time that this bolt reads from its first input, if it goes by event time at all.
    pub fn timing(&self) -> Option<Timed> {
        self.timed_by(self.spec.inputs.first()?)
    }

    /// Its kind's name for a field of one of its streams.
    fn own_name(&self, stream: &str, field: &str) -> Option<&String> {
        let (_, own) = self.fields().find(|(name, _)| *name == field)?;
        (stream == DEFAULT_STREAM).then_some(own)
    }

    /// Whether it holds its watermark behind the times that it emits in this field.
    pub fn awaits(&self, stream: &str, field: &str) -> bool {
        let (Some(kind), Some(own)) = (&self.kind, self.own_name(stream, field)) else {
            return false;
        };
        kind.holds_watermark_for(own, &outputs::place(self.spec, &self.inputs))
    }

    /// The fields of its inputs from which it may compute a field of its default stream.
    pub fn likely_sources(&self, field: &str) -> Vec<String> {
        let own = self.own_name(DEFAULT_STREAM, field).map_or(field, String::as_str);
        self.kind.as_ref().map(|kind| kind.computes_from(own)).unwrap_or_default()
    }

    /// The field of its inputs that it emits unchanged under this name.
    pub fn copied_field(&self, stream: &str, field: &str) -> Option<String> {
        self.kind.as_ref()?.copies(self.own_name(stream, field)?)
    }
}
