//! The places in nodes' data folders where a topology's sinks have written.

use std::path::Path;

use storm_scheduler::stats::Part;
use storm_scheduler::{ClusterState, Node};
use storm_topology::spec::{Role, TopologySpec};

use crate::api::OutputPlace;

/// Lists the outputs that nodes have reported, and then where each silent node would have any.
pub fn places(
    state: &ClusterState,
    spec: Option<&TopologySpec>,
    parts: &[(&Node, Part)],
) -> Vec<OutputPlace> {
    let place = |node: &Node, path: &String, confirmed| OutputPlace {
        node: node.info.address.clone(),
        path: path.clone(),
        confirmed,
    };
    let mut places = Vec::new();
    for (node, part) in parts {
        places.extend(part.outputs.iter().map(|path| place(node, path, true)));
    }
    let relative = spec.map(relative_paths).unwrap_or_default();
    let is_silent = |node: &&Node| !parts.iter().any(|(heard, _)| heard.id == node.id);
    for node in state.nodes().filter(is_silent).filter(|node| !node.info.ports.is_empty()) {
        places.extend(relative.iter().map(|path| place(node, path, false)));
    }
    places
}

/// Where the `file` sinks with relative paths write, from a node's data folder.
fn relative_paths(spec: &TopologySpec) -> Vec<String> {
    let bolts = spec.components.iter().filter(|component| component.role == Role::Bolt);
    let sinks = bolts.filter_map(|bolt| bolt.builtin.as_ref()).filter(|it| it.kind == "file");
    let paths = sinks.filter_map(|sink| sink.with.get("path")?.as_str());
    let relative = paths.filter(|path| Path::new(path).is_relative());
    relative.map(|path| format!("output/{}/{path}", spec.name)).collect()
}
