//! Gives each component of a spec its code. The wiring stays the spec's.

use storm_connectors::{Count, FileSink, FileSpout, Split, StdoutSink};
use storm_runtime::TopologyBuilder;
use storm_runtime::multilang::{ShellBolt, ShellSpout};
use storm_topology::problem::{Path, quote};
use storm_topology::spec::{Role, TopologySpec};

use super::flux::{Log, RunningCount};
use super::kinds::Kind;

pub fn build(spec: &TopologySpec) -> Result<TopologyBuilder, String> {
    let mut topology = TopologyBuilder::new(&spec.name);
    for component in &spec.components {
        let id = &component.id;
        let builtin =
            component.builtin.as_ref().ok_or_else(|| format!("{} has no kind", quote(id)))?;
        match Kind::of(component, builtin, &Path::default())
            .map_err(|problem| problem.to_string())?
        {
            Kind::FileSpout(with) => _ = topology.spout(id, move || FileSpout::new(with.clone())),
            Kind::Split(with) => _ = topology.bolt(id, move || Split::new(with.clone())),
            Kind::Count(with) => _ = topology.bolt(id, move || Count::new(with.clone())),
            Kind::FileSink(with) => _ = topology.bolt(id, move || FileSink::new(with.clone())),
            Kind::Stdout(with) => _ = topology.bolt(id, move || StdoutSink::new(with.clone())),
            Kind::Log => _ = topology.bolt(id, || Log),
            Kind::RunningCount => _ = topology.bolt(id, RunningCount::default),
            Kind::Shell(with) if component.role == Role::Spout => {
                _ = topology.spout(id, move || ShellSpout::new(with.shell()))
            }
            Kind::Shell(with) => _ = topology.bolt(id, move || ShellBolt::new(with.shell())),
        }
    }
    Ok(topology)
}
