//! Follows the types of fields from the components that declare them to those that read them.

use std::collections::BTreeMap;

use storm_connectors::kind::{Emits, Kind, Types};
use storm_topology::problem::{Path, Problem};
use storm_topology::spec::{ComponentSpec, DEFAULT_STREAM, TopologySpec};
use storm_topology::validate::MAX_STREAMS;

use super::{kinds, outputs};

/// A topology's kinds, once each has been told the types of its inputs.
#[derive(Default)]
pub struct Typed<'a> {
    /// By their components' ids. Those whose options cannot be read are left out. So are those that
    /// refuse their types, so that a topology that an earlier release accepted still runs.
    pub kinds: BTreeMap<&'a str, Box<dyn Kind>>,
    /// What can never work with those types.
    pub problems: Vec<Problem>,
    /// The types on the default stream of each component that has been visited.
    emitted: BTreeMap<&'a str, Types>,
}

impl<'a> Typed<'a> {
    pub fn new(spec: &'a TopologySpec) -> Self {
        let mut typed = Self::default();
        let mut waiting: Vec<_> = spec.components.iter().enumerate().collect();
        while !waiting.is_empty() {
            let is_ready = |(_, bolt): &(usize, &ComponentSpec)| {
                let mut sources = bolt.inputs.iter().take(MAX_STREAMS).map(|it| &*it.component);
                sources.all(|source| typed.emitted.contains_key(source))
            };
            // In a cycle, what comes from further on has no known type.
            let (index, component) = waiting.remove(waiting.iter().position(is_ready).unwrap_or(0));
            let types = typed.visit(spec, component, &Path::component(index));
            typed.emitted.insert(&component.id, types.unwrap_or_default());
        }
        typed
    }

    fn visit(
        &mut self,
        spec: &TopologySpec,
        component: &'a ComponentSpec,
        path: &Path,
    ) -> Option<Types> {
        let mut kind = kinds::read(component, path).ok()?;
        let inputs = outputs::inputs(spec, component)?;
        let received = component.inputs.iter().take(inputs.len()).map(|input| {
            let types = self.emitted.get(&*input.component);
            types.filter(|_| input.stream == DEFAULT_STREAM).cloned().unwrap_or_default()
        });
        let place = outputs::place(component, &inputs);
        let types = (kind.apply_types(&place, &received.collect::<Vec<_>>()))
            .map_err(|fault| self.problems.push(kinds::problem(fault, component, path)))
            .ok()?;
        let emits = kind.emits(&place);
        self.kinds.insert(&component.id, kind);
        let names = place.outputs?;
        let own_names = match emits.ok()? {
            Emits::Fields(fields) | Emits::Streams(fields, _) => fields,
            _ => names.to_vec(),
        };
        let renamed = names.iter().zip(&own_names);
        Some(renamed.filter_map(|(name, own)| Some((name.clone(), *types.get(own)?))).collect())
    }
}
