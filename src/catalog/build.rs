//! Gives each component of a spec its code. The wiring stays the spec's.

use storm_runtime::TopologyBuilder;
use storm_runtime::internal::{keeps_of, state_traits_of};
use storm_topology::problem::{Path, Problem};
use storm_topology::spec::{ComponentSpec, Guarantee, TopologySpec};
use storm_topology::state::{KIND, Shape};

use super::types::{Typed, fill_key_types};
use super::{flux, kinds, time_uses};

/// A topology with Java components needs its [Java folder](crate::java::folder).
pub fn build(
    spec: &TopologySpec,
    java_folder: Option<&std::path::Path>,
) -> Result<TopologyBuilder, String> {
    let mut topology = TopologyBuilder::new(&spec.name);
    topology.guarantee(spec.guarantee);
    let mut typed = Typed::new(spec).kinds;
    let mut time_uses = time_uses::find(spec);
    for component in &spec.components {
        if flux::counts_in_memory(component) {
            topology.bolt(&component.id, flux::CountInMemory::default);
            continue;
        }
        let kind = typed.remove(&*component.id);
        let kind = kind.map_or_else(|| kinds::read(component, &Path::default()), Ok);
        let mut kind = kind.map_err(|problem| problem.to_string())?;
        kind.apply_time_uses(time_uses.remove(&*component.id).unwrap_or_default());
        kind.add(&component.id, &mut topology).map_err(|error| error.to_string())?;
    }
    if spec.has_java() {
        let folder = java_folder.ok_or("the topology has Java components, and no jar")?;
        crate::java::worker::add_components(&mut topology, spec, folder)
            .map_err(|error| format!("{error:#}"))?;
    }
    Ok(topology)
}

/// Fills in what a built-in keeps, by asking the very code that a worker would run. That may depend
/// on the guarantee.
pub fn describe_state(
    component: &mut ComponentSpec,
    guarantee: Guarantee,
    path: &Path,
) -> Result<(), Problem> {
    let mut code = TopologyBuilder::new("");
    let added = kinds::read(component, path)?.add(&component.id, code.guarantee(guarantee));
    added.map_err(|why| Problem::error(path.clone(), why.to_string(), "correct it"))?;
    component.keeps = keeps_of(&code, &component.id);
    component.state = state_traits_of(&code, &component.id);
    if let Some(builtin) = &component.builtin
        && (!component.keeps.is_empty() || component.state.is_sink)
    {
        component.state.options.insert(KIND.into(), builtin.kind.clone());
    }
    Ok(())
}

/// Gives the shape of a submitted topology's state. A bundle of release 0.1.0 does not say what its
/// state depends on, but has the options from which that follows.
pub fn shape_of(spec: &TopologySpec) -> Shape {
    let mut spec = spec.clone();
    for component in &mut spec.components {
        let mut described = component.clone();
        if describe_state(&mut described, spec.guarantee, &Path::default()).is_ok()
            && described.keeps == component.keeps
        {
            *component = described;
        }
    }
    fill_key_types(&mut spec);
    Shape::of(&spec)
}
