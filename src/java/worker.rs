//! Gives a worker's Java components their JVM.

use std::path::Path;

use storm_runtime::TopologyBuilder;
use storm_topology::spec::TopologySpec;

pub fn add_components(_: &mut TopologyBuilder, _: &TopologySpec, _: &Path) -> anyhow::Result<()> {
    anyhow::bail!("workers do not run Java components yet")
}
