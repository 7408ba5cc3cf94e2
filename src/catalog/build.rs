//! Gives each component of a spec its code. The wiring stays the spec's.

use storm_runtime::TopologyBuilder;
use storm_topology::problem::Path;
use storm_topology::spec::TopologySpec;

use super::kinds;

pub fn build(spec: &TopologySpec) -> Result<TopologyBuilder, String> {
    let mut topology = TopologyBuilder::new(&spec.name);
    topology.guarantee(spec.guarantee);
    for component in &spec.components {
        let kind = kinds::read(component, &Path::default());
        let kind = kind.map_err(|problem| problem.to_string())?;
        kind.add(&component.id, &mut topology).map_err(|error| error.to_string())?;
    }
    Ok(topology)
}
