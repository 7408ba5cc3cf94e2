//! Runs the Python package, whose sources are in this binary. They are written to the cache where
//! they are first needed, so a machine needs nothing but Python.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::{env, fs, io};

use anyhow::{Context, bail, ensure};
use ring::digest::{self, SHA256};
use serde::Deserialize;
use storm_runtime::internal::python::Declared;
use storm_topology::secrets::{DIR_ENV, Secrets};
use storm_topology::spec::{Builtin, PYTHON_KIND, TopologySpec};

use crate::java::cache::{self, WriteLock};
use crate::security::withhold_keys;

/// Names the machine's interpreter, for the components that do not name one.
const INTERPRETER_ENV: &str = "STORM_NODE_PYTHON";
const REQUIREMENTS: &str = "requirements.txt";

/// Each file's path below `python/storm_node`, and its content.
const SOURCES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/python_sources.rs"));

/// Makes the package's folder a program. Any version of Python can read it.
const MAIN: &str = r#"import sys

if sys.version_info < (3, 10):
    sys.exit("%s is Python %d.%d, and 3.10 or later is needed" % ((sys.executable,) + sys.version_info[:2]))
from storm_node._child import main

main()
"#;

pub fn default_interpreter() -> String {
    env::var(INTERPRETER_ENV).ok().filter(|it| !it.is_empty()).unwrap_or("python3".into())
}

/// Gives the folder that holds the package, and writes it if need be.
fn package_folder() -> anyhow::Result<PathBuf> {
    let mut hash = digest::Context::new(&SHA256);
    for (name, text) in SOURCES.iter().chain([&("", MAIN.as_bytes())]) {
        hash.update(name.as_bytes());
        hash.update(text);
    }
    let parent = cache::folder("python")?;
    let folder = parent.join(hex::encode(&hash.finish().as_ref()[..16]));
    let files = || {
        let package =
            SOURCES.iter().map(|(name, text)| (Path::new("storm_node").join(name), *text));
        package.chain([("__main__.py".into(), MAIN.as_bytes())])
    };
    // A power cut may have left files short, and a cleaner of old files may have taken some.
    let is_whole =
        |name: &Path, text: &[u8]| fs::read(folder.join(name)).is_ok_and(|it| it == text);
    if files().all(|(name, text)| is_whole(&name, text)) {
        return Ok(folder);
    }
    let lock = WriteLock::acquire(&parent)?;
    for (name, text) in files().filter(|(name, text)| !is_whole(name, text)) {
        let draft = lock.scratch.path().join("draft");
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&folder))
            .and_then(|()| fs::write(&draft, text))
            .and_then(|()| fs::rename(&draft, &path))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(folder)
}

/// The words of the command for one of the jobs that `_child.py` lists.
pub fn job(interpreter: &str, job: &str) -> anyhow::Result<Vec<String>> {
    let text =
        |path: PathBuf| path.to_str().map(String::from).context("the cache's path is no text");
    let package = text(package_folder()?)?;
    let installed = text(cache::folder("python-packages")?)?;
    Ok(vec![interpreter.into(), package, installed, job.into()])
}

/// The kind and the options of each of a topology's components in Python.
pub fn components(spec: &TopologySpec) -> impl Iterator<Item = &Builtin> {
    spec.components.iter().filter_map(|it| it.builtin.as_ref()).filter(|it| it.kind == PYTHON_KIND)
}

/// The commands that install a topology's `requirements.txt`: one for each of its interpreters.
pub fn install_commands(spec: &TopologySpec, resources: &Path) -> anyhow::Result<Vec<Vec<String>>> {
    if !resources.join(REQUIREMENTS).is_file() {
        return Ok(Vec::new());
    }
    let named = components(spec).map(|it| it.with.get("python").and_then(|it| it.as_str()));
    let interpreters: BTreeSet<_> =
        named.map(|it| it.map_or_else(default_interpreter, String::from)).collect();
    interpreters.iter().map(|interpreter| job(interpreter, "install")).collect()
}

/// Makes a command that runs on this machine, in `folder`. A program's path counts from there.
fn command_in(folder: &Path, words: &[String]) -> anyhow::Result<Command> {
    let (program, args) = words.split_first().context("the command is empty")?;
    let folder = std::path::absolute(folder)?;
    let mut command =
        Command::new(if program.contains('/') { folder.join(program) } else { program.into() });
    withhold_keys(&mut command, &Secrets::from_env()).env_remove(DIR_ENV);
    command.args(args).current_dir(folder).stdin(Stdio::null());
    Ok(command)
}

/// Runs a job in the current folder, with the machine's interpreter. What it prints goes to stderr.
pub fn run_job(name: &str, arguments: &[&Path]) -> anyhow::Result<ExitStatus> {
    let interpreter = default_interpreter();
    let mut command = command_in(Path::new("."), &job(&interpreter, name)?)?;
    command.args(arguments).stdout(io::stderr());
    command.status().with_context(|| cannot_start(&interpreter))
}

fn cannot_start(interpreter: &str) -> String {
    format!("cannot start `{interpreter}`: install Python 3.10 or later, or set {INTERPRETER_ENV}")
}

/// Installs the requirements in `folder` unless the cache has them, and gives their place.
fn install(interpreter: &str, folder: &Path) -> anyhow::Result<PathBuf> {
    let mut command = command_in(folder, &job(interpreter, "install")?)?;
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| cannot_start(interpreter))?;
    ensure!(output.status.success(), "cannot install {}", folder.join(REQUIREMENTS).display());
    Ok(String::from_utf8(output.stdout)?.trim_end().into())
}

/// What the job `declare` writes.
#[derive(Deserialize)]
#[serde(untagged)]
enum Declaration {
    Made { declared: Declared },
    Failed { error: String, may_need_packages: bool },
}

/// Where and how a class is imported on this machine.
pub struct Import<'a> {
    pub class: &'a str,
    pub interpreter: &'a str,
    pub env: &'a BTreeMap<String, String>,
    pub folder: &'a Path,
    /// Whether the topology's `setup` may bring modules, or the interpreter, that are not here yet.
    pub has_setup: bool,
}

impl Import<'_> {
    /// Asks the class what it keeps. Requirements are installed only if it cannot say without them.
    pub fn declare(&self) -> anyhow::Result<Declared> {
        let is_missing =
            self.interpreter.contains('/') && !self.folder.join(self.interpreter).exists();
        let interpreter = if self.has_setup && is_missing {
            default_interpreter()
        } else {
            self.interpreter.into()
        };
        let mut declaration = self.ask(&interpreter)?;
        if let Declaration::Failed { may_need_packages: true, .. } = declaration
            && install(&interpreter, self.folder).is_ok()
        {
            declaration = self.ask(&interpreter)?;
        }
        match declaration {
            Declaration::Made { declared } => Ok(declared),
            Declaration::Failed { error, .. } => bail!("{error}"),
        }
    }

    fn ask(&self, interpreter: &str) -> anyhow::Result<Declaration> {
        let mut command = command_in(self.folder, &job(interpreter, "declare")?)?;
        command.arg(self.class).arg(self.has_setup.to_string()).envs(self.env);
        let output = command.output().with_context(|| cannot_start(interpreter))?;
        serde_json::from_slice(&output.stdout).ok().with_context(|| {
            let said = String::from_utf8_lossy(&output.stderr);
            format!("Python ended with {}: {}", output.status, said.trim())
        })
    }
}
