//! A topology in a Python file. The embedded package imports it, and answers with the tree of a
//! topology file and the modules that its components need. `python/storm_node/_app/` does that part.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::ensure;
use serde::Deserialize;
use storm_topology::yaml::{self, Diagnostic, Generated, Loaded, Options, Report};

use crate::bundle::{MAX_MANIFEST_BYTES, Staged};
use crate::catalog::Builtins;
use crate::{Invalid, python};

pub const IMPORT_PATH_ENV: &str = "PYTHONPATH";

#[derive(Deserialize)]
struct Answer {
    topology: Generated,
    shipped: Modules,
}

/// The files outside the resources folder that an app's components need. They ship among the
/// resources.
#[derive(Default, Deserialize)]
pub struct Modules(Vec<Module>);

#[derive(Deserialize)]
struct Module {
    /// The folder from which it is imported.
    root: PathBuf,
    /// Its path from `root`, and so from the resources folder on a node.
    path: PathBuf,
}

impl Modules {
    /// Links to the files from a temporary resources folder, unless there are none.
    pub fn stage(&self) -> anyhow::Result<Option<Staged>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let staged = Staged::with_resources_of(&[])?;
        for Module { root, path } in &self.0 {
            staged.add_file(&root.join(path), path)?;
        }
        Ok(Some(staged))
    }

    pub fn contains(&self, path: &Path) -> bool {
        self.0.iter().any(|module| module.path == path)
    }

    /// The `PYTHONPATH` by which a local run finds the files where they are, ahead of the folders
    /// of `given` or else of this process's own. `None` if the run's `folder` has them all.
    pub fn import_path(&self, folder: &Path, given: Option<&String>) -> Option<String> {
        let roots = self.0.iter().map(|module| &module.root).filter(|root| *root != folder);
        let roots: BTreeSet<_> = roots.map(|root| root.to_string_lossy().into_owned()).collect();
        if roots.is_empty() {
            return None;
        }
        let others = given.cloned().or_else(|| env::var(IMPORT_PATH_ENV).ok());
        Some(Vec::from_iter(roots.into_iter().chain(others.filter(|it| !it.is_empty()))).join(":"))
    }
}

pub fn is_app(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "py")
}

/// Runs the file, and loads what it declares. The inner error is all that is wrong with that.
pub fn load(path: &Path, options: Options) -> anyhow::Result<Result<(Loaded, Modules), Report>> {
    fs::File::open(path)
        .map_err(|error| Invalid(format!("cannot read {}: {error}", path.display())))?;
    let beside = || path.with_file_name("resources");
    let resources = options.resources.clone().unwrap_or_else(beside);
    let Answer { topology, shipped } = compile(path, &resources)?;
    // Classes are imported as a node will have them, so that a file which they lack shows here.
    let staged = shipped.stage()?;
    if let Some(staged) = staged.as_ref().filter(|_| resources.is_dir()) {
        staged.add_resources(&resources)?;
    }
    let options = Options { code: staged.as_ref().map(Staged::resources), ..options };
    Ok(match yaml::load_generated(path, topology, &options, &Builtins) {
        Ok(loaded) => Ok((loaded, shipped)),
        Err(report) => Err(report.iter().cloned().map(in_python_words).collect()),
    })
}

fn compile(path: &Path, resources: &Path) -> anyhow::Result<Answer> {
    let folder = crate::temporary::private_folder("storm-compile-")?;
    let answer = folder.path().join("answer.json");
    let status = python::run_job("compile", &[path, resources, &answer])?;
    let name = path.display();
    let Some(size) = fs::metadata(&answer).ok().filter(|_| status.success()).map(|it| it.len())
    else {
        return Err(Invalid(format!("Python ended with {status} while it read {name}")).into());
    };
    let limit = MAX_MANIFEST_BYTES >> 20;
    ensure!(size <= MAX_MANIFEST_BYTES, Invalid(format!("{name} declares more than {limit} MiB")));
    serde_json::from_slice(&fs::read(&answer)?).map_err(|error| {
        Invalid(format!("{name} declares a value that cannot be read: {error}")).into()
    })
}

/// Respells the advice to add an option, since a Python file has no `with`.
fn in_python_words(mut found: Diagnostic) -> Diagnostic {
    let option = found.suggestion.strip_prefix("add `with: { ");
    if let Some(option) = option.and_then(|rest| rest.strip_suffix(": ... }`")) {
        found.suggestion = format!("add `{option}=...`");
    }
    found
}
