//! Topology files, a superset of Flux's YAML, and `storm.yaml`.
//!
//! Loading gives a valid spec or a report of every fault, each with its file and line. Any bytes
//! may be given: size, depth and aliases are bounded. `${secret:NAME}` is never touched.

mod classes;
mod component;
mod document;
mod event_time;
mod files;
mod fill;
mod flux;
mod generated;
pub mod jars;
mod literal;
mod object;
mod parse;
mod placeholder;
mod properties;
mod reader;
mod report;
mod source;
mod storm_yaml;
mod stream;
mod substitute;
#[cfg(test)]
mod tests;
mod tree;

use std::collections::BTreeMap;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;

pub use self::generated::Generated;
pub use self::report::{Diagnostic, Report};
pub use self::source::MAX_FILE_BYTES;
pub use self::storm_yaml::{StormYaml, load_storm_yaml};

use self::document::Document;
use self::files::TopologyFile;
use self::jars::Jars;
use self::reader::Reader;
use self::source::Source;
use self::substitute::Values;
use crate::config::{self, Config};
use crate::problem::{Path, Problem, Problems, Severity, Step};
use crate::spec::{ComponentSpec, Role, TopologySpec};
use crate::validate::validate;

/// The built-in kinds, which this crate does not know.
pub trait Catalog {
    /// Asks the component's own code, if it has any, for what `complete` must know. That code is
    /// in `folder`, which a posted file lacks, and the topology's `setup` may add to it.
    fn ask_code(
        &self,
        _component: &mut ComponentSpec,
        _path: &Path,
        _folder: Option<&FilePath>,
        _has_setup: bool,
    ) -> Result<(), Problem> {
        Ok(())
    }

    /// Checks the `kind` and `with` of the component at `path`, and fills in what follows from
    /// them: its key, and what it keeps.
    fn complete(&self, component: &mut ComponentSpec, path: &Path) -> Result<(), Problem>;

    /// How the component `input` names the key of `bolt`, if its inputs name it differently.
    fn key_of(&self, _bolt: &ComponentSpec, _input: &str) -> Option<Vec<String>> {
        None
    }

    /// Fills in the outputs of the built-ins, and the event times that they imply, once their
    /// inputs are wired.
    fn fill_outputs(&self, _spec: &mut TopologySpec) -> Vec<Problem> {
        Vec::new()
    }

    /// Checks that each built-in gets the fields and files that it reads.
    fn check_needs(&self, spec: &TopologySpec, resources: Option<&FilePath>) -> Problems;
}

/// What the command line's flags add to a topology file.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// The name to use in place of the file's `name`.
    pub name: Option<String>,
    /// The config from `storm.yaml`. The file's config wins over it.
    pub defaults: Config,
    /// The config from `-c`. It wins over the file's config, but not over a component's.
    pub overrides: Config,
    /// The folder to use in place of the file's resources folder.
    pub resources: Option<PathBuf>,
    /// The folder from which classes are imported, if that is not the resources folder.
    pub code: Option<PathBuf>,
    /// The file that fills in `${key}`.
    pub properties: Option<PathBuf>,
    /// The variables that fill in `${ENV-NAME}`.
    pub environment: Option<BTreeMap<String, String>>,
    /// The jars that have the file's classes. With them, no built-in stands for a class.
    pub jars: Option<Arc<dyn Jars>>,
}

#[derive(Debug, Clone)]
pub struct Loaded {
    pub spec: TopologySpec,
    /// The folder that ships with the topology, if it has one.
    pub resources: Option<PathBuf>,
    /// The warnings and notes about the file.
    pub report: Report,
}

pub fn load_file(
    path: &FilePath,
    options: &Options,
    catalog: &dyn Catalog,
) -> Result<Loaded, Report> {
    let source = Source::read(path).map_err(|syntax_error| *syntax_error)?;
    load_local(TopologyFile::Yaml(source), path, options, catalog)
}

/// Loads what the program at `path` generated, as if it were a topology file in that place.
pub fn load_generated(
    path: &FilePath,
    generated: Generated,
    options: &Options,
    catalog: &dyn Catalog,
) -> Result<Loaded, Report> {
    load_local(TopologyFile::Generated(generated), path, options, catalog)
}

fn load_local(
    file: TopologyFile,
    path: &FilePath,
    options: &Options,
    catalog: &dyn Catalog,
) -> Result<Loaded, Report> {
    let properties = options.properties.as_deref().map(Source::read).transpose().map_err(|e| *e)?;
    let properties = properties.map(|source| properties::parse(&source.text));
    let values = Values::Flags {
        properties: properties.as_ref(),
        environment: options.environment.as_ref(),
    };
    load(file, Some(path), values, options, catalog)
}

/// Loads a file that came over the network. It can reach no file and no environment variable of
/// this machine, so `includes`, `resources` and placeholders are refused.
pub fn load_posted(
    bytes: &[u8],
    options: &Options,
    catalog: &dyn Catalog,
) -> Result<Loaded, Report> {
    let source =
        Source::decode("topology.yaml".into(), bytes).map_err(|syntax_error| *syntax_error)?;
    let values = Values::Unavailable("post the value in its place, or use `storm-node submit -f`");
    load(TopologyFile::Yaml(source), None, values, options, catalog)
}

fn load(
    file: TopologyFile,
    path: Option<&FilePath>,
    values: Values,
    options: &Options,
    catalog: &dyn Catalog,
) -> Result<Loaded, Report> {
    let mut reader = Reader::default();
    let overrides = fill::overrides(&mut reader, &options.overrides, values);
    let options = &mut Options { overrides, ..options.clone() };
    let folder = path.map(files::folder_of);
    let read = documents(&mut reader, file, path, values, options).and_then(|documents| {
        let named = document::setting(&documents, "resources");
        let resources = options.resources.clone();
        let resources = resources.or_else(|| files::resources(&mut reader, named, folder?));
        let own_code = options.code.clone();
        let code = own_code.as_deref().or(resources.as_deref()).or(folder);
        let mut spec = document::read(&mut reader, &documents, options, catalog, code)?;
        spec.passwords = reader.passwords.iter().cloned().collect();
        check(&mut reader, &mut spec, resources.as_deref(), options, catalog);
        Some((spec, resources))
    });
    let report = reader.finish();
    match read {
        Some((spec, resources)) if !report.has_errors() => Ok(Loaded { spec, resources, report }),
        _ => Err(report),
    }
}

/// The file and those that it includes, in order of precedence. A posted file has no `path`.
fn documents(
    reader: &mut Reader,
    file: TopologyFile,
    path: Option<&FilePath>,
    values: Values,
    options: &Options,
) -> Option<Vec<Document>> {
    let root = files::open(reader, file, values, options)?;
    if root.is_null() {
        reader.error(root.span, "the topology file is empty", "give it a `name` and `spouts`");
        return None;
    }
    reader.place(Path::default(), root.span);
    if let Some(path) = path {
        return files::with_includes(reader, root, path, values, options);
    }
    for key in ["includes", "resources"] {
        if let Some(node) = root.get(key).filter(|node| !reader::items(node).is_empty()) {
            let cause = format!("`{key}` needs other files, and only this one was posted");
            reader.error(node.span, cause, "use `storm-node submit`, which sends them along");
            return None;
        }
    }
    Some(vec![Document { root, position: 0 }])
}

/// Applies the flags, then validates.
fn check(
    reader: &mut Reader,
    spec: &mut TopologySpec,
    resources: Option<&FilePath>,
    options: &Options,
    catalog: &dyn Catalog,
) {
    let key_path = |key: &String| Path::of("config").key(key);
    let is_inherited =
        |key: &&String| !spec.config.contains_key(*key) && !options.overrides.contains_key(*key);
    let inherited: std::collections::BTreeSet<_> =
        options.defaults.keys().filter(is_inherited).map(key_path).collect();
    options.overrides.keys().map(key_path).for_each(|path| reader.unplace(path));
    inherited.iter().for_each(|path| reader.unplace(path.clone()));
    if options.name.is_some() {
        reader.unplace(Path::of("name"));
    }
    options.apply(spec);
    for problem in validate(spec).into_iter().chain(catalog.check_needs(spec, resources)) {
        // Loading storm.yaml has already said what there is to say about its keys.
        let repeated = problem.severity != Severity::Error && inherited.contains(&problem.path);
        let may_be_elsewhere = reader.is_partial && is_a_lack(spec, &problem);
        if !repeated && !may_be_elsewhere && !follows_from_unread(spec, &problem) {
            reader.locate(problem);
        }
    }
}

impl Options {
    /// Gives `spec` the name and the config of the flags, with Storm's precedence.
    pub fn apply(&self, spec: &mut TopologySpec) {
        spec.config.extend(self.overrides.clone());
        if let Some(name) = &self.name {
            spec.name.clone_from(name);
        } else if let ("", Some(name)) = (&*spec.name, spec.config.get(config::NAME)) {
            spec.name = name.as_str().unwrap_or_default().into();
        }
        config::under(&mut spec.config, &self.defaults);
        config::normalize(&mut spec.config);
    }
}

/// Whether `problem` is about the outputs of a component that could not be read, and whose own
/// fault has been reported.
fn follows_from_unread(spec: &TopologySpec, problem: &Problem) -> bool {
    let [_, Step::Index(bolt), Step::Key(list), Step::Index(input), _, ..] = &*problem.path.0
    else {
        return false;
    };
    let input = spec.components.get(*bolt).and_then(|bolt| bolt.inputs.get(*input));
    let source = input.and_then(|input| spec.component(&input.component));
    list == "inputs" && source.is_some_and(|source| source.builtin.is_none())
}

/// Whether `problem` is the lack of a name, a spout, a bolt's input or the source of one.
fn is_a_lack(spec: &TopologySpec, problem: &Problem) -> bool {
    let steps = &*problem.path.0;
    let is_key = |step: &Step, name: &str| matches!(step, Step::Key(key) if key == name);
    match steps {
        [key] if is_key(key, "name") => spec.name.is_empty(),
        [key] => is_key(key, "components"),
        [_, Step::Index(bolt), key] if is_key(key, "id") => spec
            .components
            .get(*bolt)
            .is_some_and(|it| it.role == Role::Bolt && it.inputs.is_empty()),
        [_, _, list, _, key] => is_key(list, "inputs") && is_key(key, "component"),
        _ => false,
    }
}
