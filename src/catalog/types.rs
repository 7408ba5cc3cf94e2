//! Follows the types of fields from the components that declare them to those that read them,
//! and their uses back again.

use std::collections::{BTreeMap, BTreeSet};

use storm_connectors::kind::{Emits, Files, Kind, Place, Type, Types, Use, Uses};
use storm_topology::cycles::Cycles;
use storm_topology::problem::{Path, Problem};
use storm_topology::spec::{
    ComponentSpec, DEFAULT_STREAM, Grouping, Input, InputOrder, TopologySpec,
};
use storm_topology::validate::MAX_STREAMS;

use super::{kinds, outputs};

/// A topology's kinds, once each has been told the types of its inputs.
#[derive(Default)]
pub struct Typed<'a> {
    /// The kinds, by component id. A kind whose options cannot be read is left out. So is one that
    /// refuses its types, so that a topology which an earlier release accepted still runs.
    pub kinds: BTreeMap<&'a str, Box<dyn kinds::Builtin>>,
    /// The expressions and aggregates that can never work with the types of their inputs.
    pub problems: Vec<Problem>,
    /// The types on the default stream of each component that has been visited.
    emitted: BTreeMap<&'a str, Types>,
    /// The visited components whose input is all stored and ends, unlike a pipe or a live source.
    stored: BTreeSet<&'a str>,
}

impl<'a> Typed<'a> {
    pub fn new(spec: &'a TopologySpec) -> Self {
        let mut typed = Self::default();
        let mut waiting: Vec<_> = spec.components.iter().enumerate().collect();
        let mut visited = Vec::new();
        let cycles = Cycles::of(spec);
        while !waiting.is_empty() {
            let is_ready = |(_, bolt): &(usize, &ComponentSpec)| {
                let mut sources = bolt.inputs.iter().take(MAX_STREAMS).map(|it| &*it.component);
                sources.all(|it| typed.emitted.contains_key(it) || cycles.is_feedback(it, &bolt.id))
            };
            // What comes back on a feedback edge has no known type.
            let (index, component) = waiting.remove(waiting.iter().position(is_ready).unwrap_or(0));
            let types = typed.visit(spec, component, &Path::component(index));
            typed.emitted.insert(&component.id, types.unwrap_or_default());
            visited.push(component);
        }
        let mut uses = BTreeMap::new();
        for component in visited.into_iter().rev() {
            let later = uses.remove(&*component.id).unwrap_or_default();
            let own = typed.apply_uses(spec, component, &later).unwrap_or_default();
            for input in component.inputs.iter().take(MAX_STREAMS) {
                Use::record_all(&own, uses.entry(&*input.component).or_default());
            }
        }
        typed
    }

    /// How the values of a bolt's key are read, once for each way that its inputs have.
    fn key_types(&self, bolt: &ComponentSpec) -> Vec<String> {
        let of_input = |input: &Input| {
            let types = self.emitted.get(&*input.component);
            let types = types.filter(|_| input.stream == DEFAULT_STREAM);
            let fields = bolt.key_fields(input).iter();
            let names = fields.map(|field| key_type(types.and_then(|it| it.get(field))));
            names.collect::<Vec<_>>().join(", ")
        };
        let inputs = bolt.inputs.iter().take(MAX_STREAMS).filter(|it| it.grouping != Grouping::All);
        Vec::from_iter(inputs.map(of_input).collect::<BTreeSet<_>>())
    }

    /// Tells a kind what later bolts do with its outputs, and returns the uses of its inputs.
    fn apply_uses(
        &mut self,
        spec: &TopologySpec,
        component: &ComponentSpec,
        later: &Uses,
    ) -> Option<Uses> {
        let kind = self.kinds.get_mut(&*component.id)?;
        let inputs = outputs::inputs(spec, component)?;
        let place = outputs::place(component, &inputs);
        let renamed = renamed(kind.as_ref(), &place)?.into_iter();
        let later = renamed.filter_map(|(name, own)| Some((own, *later.get(&name)?)));
        Some(kind.apply_uses(&place, &later.collect()))
    }

    fn visit(
        &mut self,
        spec: &TopologySpec,
        component: &'a ComponentSpec,
        path: &Path,
    ) -> Option<Types> {
        let mut kind = kinds::read(component, path).ok()?;
        let is_stored = match &component.inputs[..] {
            [] => reads_stored_input(kind.as_ref()),
            inputs => inputs.iter().all(|input| self.stored.contains(&*input.component)),
        };
        let sources = component.inputs.iter().map(|input| &*input.component);
        sources.filter(|it| self.stored.contains(it)).for_each(|it| kind.apply_stored_source(it));
        if is_stored {
            self.stored.insert(&component.id);
            kind.apply_stored_input();
        }
        let inputs = outputs::inputs(spec, component)?;
        let received = component.inputs.iter().take(inputs.len()).map(|input| {
            let types = self.emitted.get(&*input.component);
            types.filter(|_| input.stream == DEFAULT_STREAM).cloned().unwrap_or_default()
        });
        let place = outputs::place(component, &inputs);
        let types = (kind.apply_types(&place, &received.collect::<Vec<_>>()))
            .map_err(|fault| self.problems.push(kinds::problem(fault, component, path)))
            .ok()?;
        let renamed = renamed(kind.as_ref(), &place);
        self.kinds.insert(&component.id, kind);
        Some(
            renamed?
                .into_iter()
                .filter_map(|(name, own)| Some((name, *types.get(&own)?)))
                .collect(),
        )
    }
}

/// Whether a spout's input is stored and ends, unlike a pipe or a live source.
pub fn reads_stored_input(spout: &dyn Kind) -> bool {
    spout.order() == InputOrder::Finite && !matches!(spout.files(), Files::Stdin)
}

/// Records the types of each built-in's key, since `007` is one key as text and another as a number.
pub fn fill_key_types(spec: &mut TopologySpec) {
    let is_keyed = |it: &ComponentSpec| it.builtin.is_some() && !it.keeps.keyed.is_empty();
    if !spec.components.iter().any(is_keyed) {
        return;
    }
    let typed = Typed::new(spec);
    let all = spec.components.iter().map(|it| is_keyed(it).then(|| typed.key_types(it)));
    let all: Vec<_> = all.collect();
    drop(typed);
    for (component, key_types) in spec.components.iter_mut().zip(all) {
        component.state.key_types = key_types;
    }
}

/// Names a key's type. Types that make the same key of a value have one name. Checkpoints store the
/// name, so it must not change.
fn key_type(known: Option<&Type>) -> &'static str {
    match known {
        Some(Type::Integer | Type::Fraction | Type::Number) => "number",
        Some(Type::Timestamp) => "timestamp",
        Some(Type::Boolean) => "boolean",
        _ => "text",
    }
}

/// The name that the topology gives to each output of a kind, with the kind's own name for it.
fn renamed(kind: &dyn Kind, place: &Place<'_>) -> Option<Vec<(String, String)>> {
    let names = place.outputs?;
    let own_names = match kind.emits(place).ok()? {
        Emits::Fields(fields) | Emits::Streams(fields, _) => fields,
        _ => names.to_vec(),
    };
    Some(names.iter().cloned().zip(own_names).collect())
}
