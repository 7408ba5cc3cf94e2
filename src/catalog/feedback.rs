//! Refuses a topology whose `file` spout would read what a sink has written of its own records.

use std::path::{Path as FilePath, PathBuf};

use storm_connectors::kind::{Files, path_matches};
use storm_topology::problem::{Path, Problems, quote};
use storm_topology::spec::TopologySpec;

use super::graph::{Graph, Node};

/// Checks for a cluster, without looking at any file. On a node, relative inputs and outputs are in
/// different folders.
pub fn check_for_cluster(spec: &TopologySpec, problems: &mut Problems) {
    check(spec, problems, |input, output| {
        input.is_absolute() && output.is_absolute() && path_matches(input, output)
    });
}

/// Checks for a local run, in which inputs start from `resources` and outputs from the current
/// folder.
pub fn check_feedback(spec: &TopologySpec, resources: &FilePath) -> Problems {
    let mut problems = Problems::default();
    check(spec, &mut problems, |input, output| {
        let (folder, pattern) = resolve(&resources.join(input));
        let (existing, rest) = resolve(&FilePath::new(".").join(output));
        existing.join(rest).strip_prefix(folder).is_ok_and(|file| path_matches(&pattern, file))
    });
    problems
}

fn check(
    spec: &TopologySpec,
    problems: &mut Problems,
    reads: impl Fn(&FilePath, &FilePath) -> bool,
) {
    let graph = Graph::new(spec);
    let files = |node: &Node<'_>| node.kind.as_ref().map_or(Files::None, |kind| kind.files());
    for sink in &graph.nodes {
        let Files::Output(output) = files(sink) else { continue };
        for spout in graph.ancestors(sink) {
            if matches!(files(spout), Files::Input(input) if reads(&input, &output)) {
                problems.error(
                    Path::component(spout.index).key("builtin").key("with").key("path"),
                    format!(
                        "{} would read what {} writes, so its records would come round again",
                        quote(&spout.spec.id),
                        quote(&sink.spec.id),
                    ),
                    "narrow the spout's `path`, or have the sink write to another folder",
                );
            }
        }
    }
}

/// The part of `path` that exists, without links, and the rest of it.
fn resolve(path: &FilePath) -> (PathBuf, PathBuf) {
    let split = |start: &FilePath| {
        Some((start.canonicalize().ok()?, path.strip_prefix(start).ok()?.to_owned()))
    };
    path.ancestors().find_map(split).unwrap_or_else(|| (PathBuf::new(), path.into()))
}
