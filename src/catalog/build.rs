//! Gives each component of a spec its code. The wiring stays the spec's.

use storm_runtime::TopologyBuilder;
use storm_topology::problem::Path;
use storm_topology::spec::TopologySpec;

use super::kinds;
use super::types::Typed;

pub fn build(spec: &TopologySpec) -> Result<TopologyBuilder, String> {
    let mut topology = TopologyBuilder::new(&spec.name);
    topology.guarantee(spec.guarantee);
    let mut typed = Typed::new(spec).kinds;
    for component in &spec.components {
        let kind = typed.remove(&*component.id);
        let kind = kind.map_or_else(|| kinds::read(component, &Path::default()), Ok);
        let kind = kind.map_err(|problem| problem.to_string())?;
        kind.add(&component.id, &mut topology).map_err(|error| error.to_string())?;
    }
    Ok(topology)
}
