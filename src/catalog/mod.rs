//! The built-in components: from `kind` and `with` to checked options, fields and a component.
//!
//! The same checks run on a file, on a posted topology and on a bundle's spec, so that a worker
//! is never given options that it cannot read.

mod build;
mod connect;
mod corrections;
mod delivery;
mod event_time;
mod feedback;
mod flux;
mod graph;
mod java;
mod key_order;
mod kinds;
#[cfg(test)]
mod model_tests;
mod outputs;
mod python;
#[cfg(all(test, feature = "kafka"))]
mod reference;
mod rollback;
mod shell;
#[cfg(test)]
mod tests;
mod time_uses;
mod types;
mod with;

use std::path::Path as FilePath;

use storm_connectors::kind::{Files, Reads, names_a_file};
use storm_topology::problem::{Path, Problem, Problems, list, quote, suggest};
use storm_topology::spec::{ComponentSpec, Grouping, TopologySpec, find_field};
use storm_topology::validate::{self, validate};
use storm_topology::yaml::{self, Catalog, Loaded, Report};

pub use self::build::{build, shape_of};
pub use self::connect::connect;
pub use self::delivery::{guarantee, replayed_to_children, sink_guarantees};
pub use self::feedback::check_feedback;
pub use self::rollback::{Restored, all_spouts_go_back, rollback_effects};

pub struct Builtins;

/// Loads a topology file that came over REST. It reaches no file or variable of this node.
pub fn load_posted(yaml: &[u8], options: &yaml::Options) -> Result<Loaded, Report> {
    let loaded = yaml::load_posted(yaml, options, &Builtins)?;
    let mut problems = Problems::default();
    check_for_cluster(&loaded.spec, &mut problems);
    if problems.has_errors() { Err(problems.into()) } else { Ok(loaded) }
}

/// Checks a spec that did not come through the loader: a program's, or a bundle's.
pub fn check(spec: &TopologySpec, is_program: bool) -> Problems {
    let mut problems = validate(spec);
    if is_program || problems.has_errors() {
        return problems;
    }
    let mut completed = spec.clone();
    for (index, component) in completed.components.iter_mut().enumerate() {
        if let Err(problem) = Builtins.complete(component, &Path::component(index)) {
            problems.push(problem);
            component.builtin = None;
        }
    }
    problems.extend(Builtins.fill_outputs(&mut completed));
    for (index, (own, due)) in spec.components.iter().zip(&completed.components).enumerate() {
        // Event time is not compared, since a bundle keeps what its own release made of it.
        let agree =
            own.outputs == due.outputs && own.keyed_by == due.keyed_by && own.keeps == due.keeps;
        if due.builtin.is_some() && !agree && !flux::counts_in_memory(own) {
            problems.error(
                Path::component(index),
                format!(
                    "the outputs, key or state of {} do not follow from its kind",
                    quote(&own.id)
                ),
                "submit it with the same release of storm-node as the cluster runs",
            );
        }
    }
    check_inputs(spec, &mut problems);
    check_types(spec, &mut problems);
    check_for_cluster(spec, &mut problems);
    problems
}

fn check_for_cluster(spec: &TopologySpec, problems: &mut Problems) {
    feedback::check_for_cluster(spec, problems);
    // A worker's standard input is empty, so a spout that read it would end at once, in silence.
    for (spout, _, path) in kinds(spec).filter(|(_, kind, _)| matches!(kind.files(), Files::Stdin))
    {
        let cause = format!("{} reads standard input, which only `run` has", quote(&spout.id));
        problems.error(path, cause, "give it the `path` of a file");
    }
}

impl Catalog for Builtins {
    fn ask_code(
        &self,
        component: &mut ComponentSpec,
        path: &Path,
        folder: Option<&FilePath>,
        has_setup: bool,
    ) -> Result<(), Problem> {
        python::declare(component, path, folder, has_setup)
    }

    fn complete(&self, component: &mut ComponentSpec, path: &Path) -> Result<(), Problem> {
        component.keyed_by = kinds::read(component, path)?.key();
        Ok(())
    }

    fn key_of(&self, bolt: &ComponentSpec, input: &str) -> Option<Vec<String>> {
        kinds::read(bolt, &Path::default()).ok()?.key_of(input)
    }

    fn fill_outputs(&self, spec: &mut TopologySpec) -> Vec<Problem> {
        let problems = outputs::fill(spec);
        event_time::fill(spec);
        let waits = event_time::check_waits(spec);
        let problems = [problems, waits, corrections::fill(spec), key_order::fill(spec)].concat();
        if problems.is_empty() {
            types::fill_key_types(spec);
        }
        problems
    }

    fn check_needs(&self, spec: &TopologySpec, resources: Option<&FilePath>) -> Problems {
        let mut problems = Problems::default();
        check_inputs(spec, &mut problems);
        check_types(spec, &mut problems);
        check_files(spec, resources, &mut problems);
        problems
    }
}

/// The components whose options can be read, each with its path.
fn kinds(
    spec: &TopologySpec,
) -> impl Iterator<Item = (&ComponentSpec, Box<dyn kinds::Builtin>, Path)> {
    spec.components.iter().enumerate().filter_map(|(index, component)| {
        let path = Path::component(index);
        Some((component, kinds::read(component, &path).ok()?, path))
    })
}

/// Refuses an expression or an aggregate that is bound to fail with the known types of its inputs.
fn check_types(spec: &TopologySpec, problems: &mut Problems) {
    if !problems.has_errors() {
        problems.extend(types::Typed::new(spec).problems);
    }
}

/// Checks that every input of a bolt carries the fields that the bolt reads.
fn check_inputs(spec: &TopologySpec, problems: &mut Problems) {
    for (bolt, kind, path) in kinds(spec) {
        for (index, input) in bolt.inputs.iter().enumerate().take(validate::MAX_STREAMS) {
            let source = spec.component(&input.component).filter(|source| source.builtin.is_some());
            let fields = source.and_then(|source| source.fields(&input.stream));
            let Some(fields) = fields.filter(|f| f.len() <= validate::MAX_FIELDS) else { continue };
            let id = quote(&bolt.id);
            let from = quote(&input.component);
            if let Some(key) = kind.key_of(&input.component)
                && input.grouping != Grouping::Fields(key.clone())
            {
                problems.error(
                    path.key("inputs").index(index).key("grouping"),
                    format!(
                        "{id} keeps the tuples of {from} by {}, and groups them otherwise",
                        list(&key)
                    ),
                    "group them with FIELDS on that key, or use `input`",
                );
            }
            for reads in kind.reads() {
                let takes_paths = matches!(reads, Reads::Paths(..));
                match reads {
                    _ if problems.is_full() => return,
                    Reads::FirstField if fields.is_empty() => problems.error(
                        path.key("inputs").index(index),
                        format!("{id} reads its input's first field, and {from} emits none"),
                        format!("declare the `outputs` of {from}"),
                    ),
                    Reads::Named(option, names) | Reads::Paths(option, names) => {
                        let known = |name: &String| match find_field(&fields, name) {
                            Some((_, rest)) => takes_paths || rest.is_none(),
                            // An unknown field of the grouping has been reported already.
                            None => input.grouping.fields().contains(name),
                        };
                        if let Some(at) = names.iter().position(|name| !known(name)) {
                            problems.error(
                                path.key("builtin").key("with").key(option).index(at),
                                format!("{id} reads unknown field {} of {from}", quote(&names[at])),
                                suggest(&names[at], &fields),
                            );
                        }
                    }
                    Reads::FirstField => {}
                }
            }
        }
    }
}

/// The scripts and inputs that `run` finds in `folder`, beside a topology file that has no resources
/// folder. A cluster would not get them.
pub fn unshipped_files(
    spec: &TopologySpec,
    folder: &FilePath,
    is_shipped: &dyn Fn(&FilePath) -> bool,
) -> Vec<Problem> {
    let found = kinds(spec).filter_map(|(component, kind, path)| {
        let mut files = match kind.files() {
            Files::Code(files) => files,
            // `setup` may fetch an input.
            Files::Input(file) if spec.setup.is_empty() => vec![file],
            _ => Vec::new(),
        };
        files.retain(|file| file.is_relative() && names_a_file(folder, file) && !is_shipped(file));
        let id = quote(&component.id);
        let file = quote(&files.first()?.to_string_lossy());
        Some(Problem::warning(
            path,
            format!("{id} needs {file}, which is beside the topology file and is not submitted"),
            "move it into `resources/` there, or name its folder with `--resources`",
        ))
    });
    found.collect()
}

/// Whether a built-in names a script or an input that `folder` has, and `own` lacks.
pub fn needs_files_of(spec: &TopologySpec, folder: &FilePath, own: &FilePath) -> bool {
    let mut files = kinds(spec).flat_map(|(_, kind, _)| match kind.files() {
        Files::Code(files) => files,
        Files::Input(file) => vec![file],
        _ => Vec::new(),
    });
    files.any(|file| names_a_file(folder, &file) && !names_a_file(own, &file))
}

/// Warns of a relative input that will not ship. An absolute one may exist on the nodes alone,
/// and `setup` may fetch any.
fn check_files(spec: &TopologySpec, resources: Option<&FilePath>, problems: &mut Problems) {
    for (spout, kind, path) in kinds(spec).filter(|_| spec.setup.is_empty()) {
        let Files::Input(file) = kind.files() else { continue };
        if file.is_absolute() {
            continue;
        }
        let leaves = file.components().any(|part| part == std::path::Component::ParentDir);
        if leaves || !resources.is_some_and(|folder| names_a_file(folder, &file)) {
            let id = quote(&spout.id);
            let file = quote(&file.to_string_lossy());
            problems.push(Problem::warning(
                path.key("builtin").key("with").key("path"),
                format!("{id} reads {file}, which is not in the resources folder that nodes get"),
                "put it in `resources/` beside the topology file, or give an absolute path",
            ));
        }
    }
}
